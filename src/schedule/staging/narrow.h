/* Cutting a stage's loops down, so that it works on one box of a buffer and no more. */
#ifndef TENON_SCHEDULE_NARROW_H
#define TENON_SCHEDULE_NARROW_H

#include "schedule/primitive.h"
#include "schedule/regions/region.h"

/* A subscript that is `stride * var + rest`, where the rest is made of the other loops that a split left. */
typedef struct Cut {
    const Expr *subscript, *var;
    const Expr *innermost; /* of the subscript's loops */
    int64_t stride;
    Range rest;
} Cut;

typedef struct Narrowing {
    Site site; /* where the stage is going */
    Region region;
    Vec(Cut) cuts[MAX_RANK];
} Narrowing;

/* Finds the loops of `stage` that run over this dimension, if its subscripts are sums of them. Dimensions come in
 * order. */
bool narrowing_choose_loops(Narrowing *narrowing, const Proc *proc, const Stmt *stage, int dimension);
const Stmt *narrowing_apply(Narrowing *narrowing, const Stmt *stage);

/* For subscripts of any form. The loops that can be cut down are those around all of a stage, with their guards. */
Use narrowable_loops(Context *cx, const Stmt *stage);

/* The iterations of `stage` that meet the conditions, to stand in the loop `at`. In all of them, the subscripts must be
 * in the box. Both may mention only narrowable loops. */
const Stmt *narrow_to_box(Step *step, const Stmt *at, const Stmt *stage, ExprList subscripts, const Region *box,
                          ExprList conditions);

#endif
