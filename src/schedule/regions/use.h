/* The places where a subtree touches a buffer, and ways to send them somewhere else. */
#ifndef TENON_SCHEDULE_USE_H
#define TENON_SCHEDULE_USE_H

#include "ir/range.h"

typedef struct Use {
    const Expr *load;
    const Stmt *stmt;
    bool reads, writes;
    bool in_term; /* of a reduction */
    bool escapes; /* it is the target or epilogue of a reduction that ends outside the subtree */
    /* What lies between the subtree's root and the use, outermost first. A reduction's target and epilogue lack the
     * loops that it runs over, and the guards that mention them. */
    StmtList loops;
    ExprList guards;
} Use;
typedef Vec(Use) UseList;

UseList uses_of(Context *cx, const Stmt *root, const Buffer *buffer); /* in the order in which they first run */
ExprList loop_variables(Context *cx, StmtList loops);
const Scope *use_scope(Context *cx, const Scope *outside, const Use *use);
ExprList uses_common_guards(Context *cx, UseList uses);

/* Each load of `from` becomes `to`, with its subscripts in place of `positions`, converted back to its own type. */
typedef struct Relocation {
    const Buffer *from;
    const Expr *only; /* NULL, or the one load to change */
    ExprList positions;
    const Expr *to;
} Relocation;

/* Into a new buffer with `count` copies of this one, which must have fewer than MAX_RANK dimensions. */
Relocation relocation_to_slot(Context *cx, const Buffer *buffer, const Expr *slot, int64_t count);

const Stmt *relocate_all(Context *cx, const Stmt *root, Relocation relocation);
const Stmt *relocate_uses(Context *cx, const Stmt *root, UseList uses, Relocation relocation);

/* New variables d0, d1, ..., one for each dimension. */
ExprList positions_new(Context *cx, int rank);
const Expr *positions_fill(Context *cx, const Expr *expr, ExprList positions, const Expr *const *subscripts);

/* That each subscript lies within its dimension. */
ExprList load_bounds(Context *cx, const Expr *load);
const Expr *load_inside(Context *cx, const Expr *load); /* their conjunction */
bool load_gathers(const Expr *load);                    /* a subscript depends on data */

#endif
