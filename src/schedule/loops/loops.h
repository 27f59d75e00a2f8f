/* The primitives that rearrange loops, and what they share. docs/schedules.md describes each. */
#ifndef TENON_SCHEDULE_LOOPS_H
#define TENON_SCHEDULE_LOOPS_H

#include "schedule/primitive.h"

const Proc *apply_split(Step *step);
const Proc *apply_tile(Step *step);
const Proc *apply_fuse(Step *step);
const Proc *apply_reorder(Step *step);
const Proc *apply_unroll(Step *step);
const Proc *apply_roll(Step *step);
const Proc *apply_vectorize(Step *step);
const Proc *apply_parallel(Step *step);
const Proc *apply_bind(Step *step);
const Proc *apply_decompose_reduction(Step *step);
const Proc *apply_decompose_padding(Step *step);
const Proc *apply_partition(Step *step);
const Proc *apply_peel(Step *step);
const Proc *apply_fission(Step *step);
const Proc *apply_interleave(Step *step);
const Proc *apply_merge(Step *step);
const Proc *apply_move(Step *step);
const Proc *apply_add_unit_loop(Step *step);
const Proc *apply_blockize(Step *step);

/* The step's procedure with the loops over these variables in this order, among the places that they had. */
const Proc *reorder_loops(Step *step, ExprList vars);

/* Each refuses the step, and returns false, unless what it names holds. */
bool require_index_bounds(Step *step, const Stmt *loop);                       /* they read no data */
bool require_unmarked(Step *step, const Stmt *loop);                           /* and that too */
bool require_stable_guard(Step *step, const Stmt *branch, const Stmt *region); /* `region` leaves its condition alone */

bool has_fixed_length(Step *step, const Stmt *loop); /* a positive one, made of constants and sizes */

/* Loops inside each other with nothing between them but guards. */
typedef struct Nest {
    StmtList loops, guards;
    const Stmt *body;
} Nest;
bool require_nest(Step *step, const Stmt *outer, const Stmt *inner, Nest *nest);

/* `body` under a condition on indices, which goes as far in as it can without being repeated. */
const Stmt *guard_innermost(Context *cx, const Expr *condition, const Stmt *body);
bool lets_guard_through(const Stmt *stmt);
const Stmt *nest_guarded_body(Context *cx, const Nest *nest);

/* `loop`, with its label, location and marks, over another variable and range. */
const Stmt *loop_rebuilt(Context *cx, const Stmt *loop, const Expr *var, const Expr *begin, const Expr *end,
                         const Stmt *body);

const Stmt *loops_holding(Context *cx, StmtList loops, const Stmt *body);    /* in place of their own bodies */
const Stmt *innermost_loop(Context *cx, const Proc *proc, const Stmt *stmt); /* around it; NULL if there is none */

/* Neighbouring statements of a sequence, both ends included. It is empty if `first` is greater than `last`. */
typedef struct Span {
    const Stmt *sequence;
    int first, last;
} Span;

int sequence_position(const Stmt *sequence, const Stmt *part); /* of the statement that holds `part`; -1 if none does */
const Stmt *span_stmt(Context *cx, Span span);
const Stmt *span_replace(Context *cx, Span span, const Stmt *by); /* the whole new sequence */

const Stmt *common_parent(Context *cx, const Stmt *root, const Stmt *a,
                          const Stmt *b); /* the innermost that holds both */

/* Takes `part` out of `loop`, to run before it in loops of its own. */
typedef struct Hoisted {
    const Stmt *lets; /* of the private buffers that both use, with a slot for each iteration */
    const Stmt *part, *rest;
} Hoisted;
bool require_hoist(Step *step, const Stmt *loop, const Stmt *part, Hoisted *hoisted);

/* For a reduction that is spelt out, with its initial value under `if k == 0`. NULL if `stage` has none. */
const Stmt *find_first_iteration(Context *cx, const Proc *proc, const Stmt *stage);
const Proc *hoist_first_iteration(Step *step, const Stmt *guard, const Stmt *loop);

/* Replaces a loop's variable by `value`. A reduction that ran over it runs over `successors` instead. */
const Stmt *substitute_loop(Context *cx, const Stmt *body, const Expr *var, const Expr *value, ExprList successors);
ExprList exprs_of(Context *cx, const Expr *first, const Expr *second); /* `second` may be NULL */

/* Like `step_replace`, and simplifies the new statement where it stands. */
const Proc *step_replace_simplified(Step *step, const Stmt *from, const Stmt *to);

/* The first store in `root` with a reduction over `var`, or NULL. */
const Stmt *find_reduction_over(Context *cx, const Stmt *root, const Expr *var);

#endif
