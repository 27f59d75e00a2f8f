/* Each subscript is taken to be a number whose digits are its terms, and `x / c` with `x % c` to give `x`:
 *
 *     p = 16*i + j / 2,  q = 64*(j % 2) + k      =>      i = p / 16,  j = 2*(p % 16) + q / 64,  k = q % 64
 *
 * That is only a guess, and the solver has to confirm it for each variable. */
#include "schedule/regions/inverse.h"

#include "analysis/solver.h"
#include "ir/linear.h"
#include "ir/simplify.h"

#include <stdlib.h>

ExprList use_conditions(Context *cx, const Use *use)
{
    ExprList conditions = {0};
    vec_each (stmt, use->loops) {
        vec_push(cx, &conditions, expr_binary(cx, OP_GE, (*stmt)->loop.var, (*stmt)->loop.begin));
        vec_push(cx, &conditions, expr_binary(cx, OP_LT, (*stmt)->loop.var, (*stmt)->loop.end));
    }
    vec_append(cx, &conditions, use->guards);
    return conditions;
}

bool use_proves(Site site, const Use *use, const Expr *claim)
{
    Context *cx = site.cx;
    if (simplify_proves(cx, use_scope(cx, site.scope, use), claim))
        return true;
    const Expr *fails = expr_unary(cx, OP_NOT, claim);
    ExprList conditions = use_conditions(cx, use);
    vec_each (size, site.sizes)
        vec_push(cx, &conditions, expr_with(cx, OP_GE, *size, 1));
    vec_each (condition, conditions)
        fails = expr_and(cx, *condition, fails);
    return solve(cx, fails).verdict == VERDICT_NEVER;
}

const Expr *use_conditions_needed(Site site, const Use *use, ExprList conditions)
{
    Context *cx = site.cx;
    Use so_far = *use;
    so_far.guards.capacity = so_far.guards.count;
    ExprList needed = {0};
    vec_each (condition, conditions) {
        if (use_proves(site, &so_far, *condition))
            continue;
        vec_push(cx, &needed, *condition);
        vec_push(cx, &so_far.guards, *condition);
    }
    return conditions_needed(cx, use_scope(cx, site.scope, use), needed);
}

typedef struct Guess {
    Context *cx;
    const Scope *scope;
    ExprList vars;
    Substitution equations, known; /* both from expressions of the variables to those of the positions */
} Guess;

static const Expr *known_value(const Guess *guess, const Expr *expr)
{
    expr = expr_substitute(guess->cx, expr, &guess->known);
    return expr_contains_any(expr, guess->vars) ? NULL : expr;
}

static int by_falling_stride(const void *a, const void *b)
{
    const Term *first = a, *second = b;
    if (llabs(first->coefficient) != llabs(second->coefficient))
        return llabs(first->coefficient) > llabs(second->coefficient) ? -1 : 1;
    return first->atom->serial < second->atom->serial ? -1 : 1;
}

/* Digits that seem to overlap may be kept apart by a guard, so with `may_overlap` they are taken too. */
static void take_digits(Guess *guess, const Expr *number, const Expr *value, bool may_overlap)
{
    Context *cx = guess->cx;
    Linear sum = linear_of(cx, number), digits = {0};
    value = expr_with(cx, OP_SUB, value, sum.constant);
    vec_each (term, sum.terms) {
        const Expr *known = known_value(guess, term->atom);
        if (known)
            value = expr_sub(cx, value, expr_with(cx, OP_MUL, known, term->coefficient));
        else
            vec_push(cx, &digits.terms, *term);
    }
    if (digits.terms.count > 1)
        qsort(digits.terms.items, (size_t)digits.terms.count, sizeof(Term), by_falling_stride);
    int64_t *zeros = cx_array(cx, int64_t, digits.terms.count);
    double span = 0;
    for (int i = digits.terms.count - 1; i >= 0; i--) {
        Term digit = digits.terms.items[i];
        Range range = range_of(cx, guess->scope, digit.atom);
        bool is_bounded = range_fits(range, TYPE_I32);
        if ((i && !is_bounded) || (span >= (double)llabs(digit.coefficient) && !may_overlap))
            return;
        zeros[i] = !is_bounded ? 0 : digit.coefficient > 0 ? range.min : range.max;
        span += (double)llabs(digit.coefficient) * ((double)range.max - (double)range.min);
        value = expr_sub(cx, value, expr_with(cx, OP_MUL, expr_index(cx, zeros[i]), digit.coefficient));
    }
    for (int i = 0; i < digits.terms.count; i++) {
        Term digit = digits.terms.items[i];
        const Expr *steps = expr_with(cx, OP_DIV, value, llabs(digit.coefficient));
        steps = expr_binary(cx, digit.coefficient > 0 ? OP_ADD : OP_SUB, expr_index(cx, zeros[i]), steps);
        substitution_add(cx, &guess->known, digit.atom, simplify_expr(cx, NULL, steps));
        value = expr_with(cx, OP_MOD, value, llabs(digit.coefficient));
    }
}

static void join_halves(Guess *guess, const Expr *half)
{
    Context *cx = guess->cx;
    if ((!expr_is_op(half, OP_DIV) && !expr_is_op(half, OP_MOD)) || expr_contains_any(half->args[1], guess->vars))
        return;
    const Expr *whole = half->args[0];
    const Expr *quotient = known_value(guess, simplify_expr(cx, guess->scope, expr_op(cx, OP_DIV, half->args)));
    const Expr *rest = known_value(guess, simplify_expr(cx, guess->scope, expr_op(cx, OP_MOD, half->args)));
    if (quotient && rest && exprs_find(guess->equations.from, whole) < 0)
        substitution_add(cx, &guess->equations, whole, expr_add(cx, expr_mul(cx, quotient, half->args[1]), rest));
}

Substitution use_invert(Site site, const Use *use, ExprList subscripts, ExprList positions)
{
    Context *cx = site.cx;
    Use unguarded = {.loops = use->loops};
    Guess guess = {cx, use_scope(cx, site.scope, &unguarded), .vars = loop_variables(cx, use->loops)};
    vec_each (loop, use->loops)
        if (loop_constant_extent(cx, *loop) == 1 && known_value(&guess, (*loop)->loop.begin))
            substitution_add(cx, &guess.known, (*loop)->loop.var, known_value(&guess, (*loop)->loop.begin));
    for (int d = 0; d < subscripts.count; d++)
        if (!expr_find(subscripts.items[d], EXPR_LOAD))
            substitution_add(cx, &guess.equations, simplify_expr(cx, guess.scope, subscripts.items[d]),
                             positions.items[d]);
    for (int idle = 0; idle < 2 && !cx->failed;) {
        int before = guess.known.from.count + guess.equations.from.count;
        for (int i = 0; i < guess.equations.from.count; i++)
            take_digits(&guess, guess.equations.from.items[i], guess.equations.to.items[i], idle);
        vec_each (atom, guess.known.from)
            join_halves(&guess, *atom);
        idle = guess.known.from.count + guess.equations.from.count > before ? 0 : idle + 1;
    }
    Substitution inverse = {0};
    vec_each (var, guess.vars) {
        const Expr *value = cx->failed ? NULL : known_value(&guess, *var);
        if (value &&
            use_proves(site, use, expr_binary(cx, OP_EQ, *var, positions_fill(cx, value, positions, subscripts.items))))
            substitution_add(cx, &inverse, *var, value);
    }
    return inverse;
}

ExprList inverse_conditions(Context *cx, const Use *use, ExprList subscripts, ExprList positions,
                            const Substitution *inverse)
{
    ExprList conditions = use_conditions(cx, use);
    for (int d = 0; d < subscripts.count; d++)
        vec_push(cx, &conditions, expr_binary(cx, OP_EQ, subscripts.items[d], positions.items[d]));
    vec_each (condition, conditions)
        *condition = expr_substitute(cx, *condition, inverse);
    return conditions;
}
