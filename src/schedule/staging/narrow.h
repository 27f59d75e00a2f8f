/* Cutting a stage's loops down, so that it works on one box of a buffer and no more. */
#ifndef TENON_SCHEDULE_NARROW_H
#define TENON_SCHEDULE_NARROW_H

#include "schedule/primitive.h"
#include "schedule/staging/region.h"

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

/* Finds the loops of `stage` that run over this dimension, or refuses the step. Dimensions come in order. */
bool narrowing_choose_loops(Step *step, Narrowing *narrowing, const Stmt *stage, int dimension, const char *advice);
const Stmt *narrowing_apply(Narrowing *narrowing, const Stmt *stage);

#endif
