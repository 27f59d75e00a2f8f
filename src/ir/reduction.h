/* A reduction is one store whose value holds an EXPR_REDUCE over some of the loops around it. What surrounds that
 * node is its epilogue. So its loops are one nest that can be split and reordered freely. It means what it is taken
 * apart into, at the outermost loop that it runs over:
 *
 *     for k < 64 {                                    let y_acc: i32[16]
 *       for j < 16 {                                  for j < 16 { y_init: y_acc[j] = b[j] }
 *         y[j] = max(b[j] + sum[k](f(j, k)), 0)  =>   for k < 64 { for j < 16 { y: y_acc[j] += f(j, k) } }
 *       }                                             for j < 16 { y_store: y[j] = max(y_acc[j], 0) }
 *     }
 *
 * Other statements in the nest, and guards that mention its reduction loops, stay with the update alone. Those
 * statements may not use the target's buffer, nor write what the epilogue reads. */
#ifndef TENON_IR_REDUCTION_H
#define TENON_IR_REDUCTION_H

#include "ir/stmt.h"

const Expr *reduction_of(const Stmt *stmt); /* the EXPR_REDUCE of a store, or NULL */
bool reduction_runs_over(const Expr *reduce, const Expr *var);
bool varies_with_terms(const Expr *expr, const Expr *reduce); /* it mentions a variable that the reduction runs over */
const Stmt *reduction_outermost_loop(Context *cx, const Stmt *root, const Stmt *store);

/* It may not, except to add to it a sum of another type, which is never kept there: y[i] = y[i] + f32(sum[k](...)). */
bool reduction_reads_target(const Expr *target, const Expr *value);

/* Fails unless the reduction can be taken apart at the loop `at`. */
bool reduction_check(Context *cx, const Stmt *at, const Stmt *store);

typedef enum Accumulator {
    ACCUMULATE_IN_BEST,       /* the target if there is no epilogue and the tile is too large for registers */
    ACCUMULATE_IN_TARGET,     /* refused unless the target has the type of the sum */
    ACCUMULATE_IN_TILE,       /* a new buffer, with a dimension for each other loop inside `at` */
    ACCUMULATE_FROM_IDENTITY, /* the same, but a bias stays in the epilogue */
} Accumulator;

/* `at` is the outermost loop that the reduction runs over, or a loop around that. The update keeps the loops' variables
 * and the stage's label; the other two nests get new variables of the same names, and the same kinds.
 * Unless `strict_fp`, an addend of the sum (a bias) becomes the initial value; for integers it always does. */
const Proc *reduction_take_apart(Context *cx, const Proc *proc, const Stmt *store, const Stmt *at,
                                 Accumulator accumulator, bool strict_fp);
const Proc *reduction_take_all_apart(Context *cx, const Proc *proc, bool strict_fp);

#endif
