/* Finds the accelerator's instruction for a nest that nobody has tensorized, such as the copy that `cache_read` makes.
 */
#ifndef TENON_SCHEDULE_SELECT_H
#define TENON_SCHEDULE_SELECT_H

#include "base/map.h"
#include "ir/range.h"

typedef struct Selector {
    InstrList instrs; /* those without a queue are ignored */
    bool strict_fp;
    Map served;             /* configuration -> the buffer in main memory that it last moved */
    const char *difference; /* after a failure: what stood against the nearest instruction, or NULL if none is near */
} Selector;

/* Calls, in loops, that do what `nest` does, or NULL. The nest is one store inside loops that hold nothing else. Loops
 * with constant extents are cut where they exceed what one call can do. It does not fail the context. */
const Stmt *select_instrs(Context *cx, Selector *selector, const Scope *scope, const Stmt *nest);

/* True if such a nest has constant extents, and `element` is a different one in each iteration. */
bool nest_visits_once(Context *cx, const Stmt *nest, const Expr *element);

#endif
