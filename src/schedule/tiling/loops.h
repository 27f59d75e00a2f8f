/* Writes the loops and buffers of a tile. */
#ifndef TENON_SCHEDULE_TILING_LOOPS_H
#define TENON_SCHEDULE_TILING_LOOPS_H

#include "ir/range.h"

/* Loops from 0 to a number, before they have a body. */
typedef struct Loops {
    Vec(Loop) loops; /* outermost first */
    const Scope *scope;
    const Expr *guard; /* NULL, or a condition inside them all */
} Loops;

const Expr *loops_add(Context *cx, Loops *loops, const char *name, int64_t extent); /* 0, and no loop, for one step */
const Stmt *loops_around(Context *cx, const Loops *loops, const Stmt *body);        /* NULL if the body is */

/* Those that take the longest steps through `position` go outermost. */
void loops_sort(Context *cx, Loops *loops, const Expr *position);

/* Makes one loop of the innermost two for as long as both sides of the copy run through them as one. */
const Stmt *loops_join(Context *cx, Loops *loops, const Stmt *copy);

const Expr *index_step(Context *cx, const Expr *a, int64_t times, const Expr *b); /* `a * times + b` */
const Stmt *calls_then(Context *cx, const Stmt *first, const Stmt *second);       /* NULL if either is */
Buffer *buffer_sized(Context *cx, const char *name, Type type, int rank, const int64_t *extents, const char *memory);

#endif
