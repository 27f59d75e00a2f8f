/* Questions about which elements have been written. They answer as those of analysis/dependence.h do.
 * A write whose place or condition depends on data does not count. */
#ifndef TENON_ANALYSIS_COVERAGE_H
#define TENON_ANALYSIS_COVERAGE_H

#include "ir/stmt.h"

/* Is every element of `buffer` that `reader` reads (or updates) stored earlier by `writer`, in the same iteration of
 * the loop `within` and of those around it? `within` may be NULL; `reader` and `writer` may be any subtrees, even the
 * same. */
const char *obstacle_to_reading(Context *cx, const Proc *proc, const Buffer *buffer, const Stmt *writer,
                                const Stmt *reader, const Stmt *within);

/* Fails, at the statement, if a read surely finds an element unwritten, or an output surely keeps one.
 * Adds to `doubtful` the buffers for which that depends on data. */
bool check_coverage(Context *cx, const Proc *proc, BufferList *doubtful);

#endif
