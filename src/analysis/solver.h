/* Integer arithmetic, decided by isl, which no other file sees. Questions are conditions of the IR, so that asking
 * one twice costs a look-up. A part that is not quasi-affine (data, a product of variables) may have any value. */
#ifndef TENON_ANALYSIS_SOLVER_H
#define TENON_ANALYSIS_SOLVER_H

#include "ir/expr.h"

typedef enum Verdict {
    VERDICT_NEVER,
    VERDICT_EXAMPLE, /* it holds for the example */
    VERDICT_PERHAPS, /* it holds for the example, if the parts that are not quasi-affine fall that way */
    VERDICT_UNKNOWN, /* too much work; there is no example */
} Verdict;

typedef struct Solution {
    Verdict verdict;
    Substitution example; /* a constant for each variable: the least, in order of first use, where there is a least */
} Solution;

/* Can `condition` hold? */
Solution solve(Context *cx, const Expr *condition);

/* Can it hold while none of `exceptions` does? In those, each variable that `condition` lacks means "for some value".
 */
Solution solve_except(Context *cx, const Expr *condition, ExprList exceptions);

/* A second variable of the same name, always the same one, for questions about two iterations. */
const Expr *var_twin(Context *cx, const Expr *var);
Substitution twins_of(Context *cx, ExprList vars);
const Expr *twins_differ(Context *cx, ExprList values,
                         ExprList vars); /* one of the values changes if the twins come in */

#endif
