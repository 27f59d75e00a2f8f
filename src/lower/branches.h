/* A parallel loop stays one loop, so that its last iterations do not wait for the others. Where a serial loop would be
 * cut, its body branches. */
#ifndef TENON_LOWER_BRANCHES_H
#define TENON_LOWER_BRANCHES_H

#include "ir/range.h"
#include "ir/walk.h"

/* The body is in terms of the loops that were fused into this one, as only their variables can decide its guards. */
typedef struct Branches {
    const Stmt *body;
    const Scope *scope;    /* inside those loops */
    Substitution to_fused; /* from their variables back to the loop's own */
    int copies;            /* of the loop's body */
} Branches;

/* The loop has constant bounds. `scope` holds outside it. */
Branches branches_make(Context *cx, const Scope *scope, const Stmt *loop, int most_copies);

/* Where a serial loop holds several large stages that need no cut, its body with branches around only the others; else
 * NULL. The bounds are the loop's. */
const Stmt *branches_in_stages(Context *cx, const Scope *scope, const Stmt *loop, int64_t begin, int64_t end);

#endif
