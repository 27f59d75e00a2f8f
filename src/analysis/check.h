/* What `verify_proc` cannot see in a kernel as the user wrote it: accesses that may go out of bounds, races in loops
 * marked vector or parallel, reads of elements that nothing has written, and outputs left partly unwritten. */
#ifndef TENON_ANALYSIS_CHECK_H
#define TENON_ANALYSIS_CHECK_H

#include "ir/stmt.h"

/* Fails at the statement's location, with an iteration that goes wrong. Otherwise returns the kernel, in which a buffer
 * starts as zeros if data decides which of its elements are written. */
const Proc *check_proc(Context *cx, const Proc *proc);

/* Only the first of those checks. */
bool check_bounds(Context *cx, const Proc *proc);

/* For any kernel whose sizes are bound: its loops' constant bounds, and their product in each nest, are in range. */
bool check_iterations(Context *cx, const Proc *proc);

#endif
