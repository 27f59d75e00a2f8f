/* Fusing loops of symbolic extents gives questions such as whether `f / n >= 32` while `f < 32 * n`. For a positive n:
 *
 *     f = (f / n) * n + f % n,  with 0 <= f % n < n        f / n >= 32  implies  (f / n) * n >= 32 * n
 *
 * Those are linear in the products, once each product has one spelling. */
#include "analysis/products.h"

#include "ir/linear.h"
#include "ir/range.h"

#include <stdlib.h>

enum { MOST_FACTORS = 6, MOST_TERMS = 32, LARGEST_COEFFICIENT = 1 << 28 };

typedef struct Facts {
    const Scope *scope;
    ExprList factors; /* positive ones, by which every comparison is multiplied */
    const Expr *divisions;
    ExprList quotients;
    Substitution names;
} Facts;

static bool is_nonlinear(const Expr *expr)
{
    if (expr->type != TYPE_INDEX || expr->count != 2 || expr->args[1]->kind == EXPR_CONST || expr_find(expr, EXPR_LOAD))
        return false;
    return expr_is_op(expr, OP_MUL) ? expr->args[0]->kind != EXPR_CONST : expr_is_division(expr);
}

/* Of two products whose factors stand in the order of their serial numbers. */
static const Expr *sorted_product(Context *cx, const Expr *a, const Expr *b)
{
    if (expr_is_op(b, OP_MUL))
        return sorted_product(cx, sorted_product(cx, a, b->args[0]), b->args[1]);
    if (!expr_is_op(a, OP_MUL))
        return a->serial < b->serial ? expr_mul(cx, a, b) : expr_mul(cx, b, a);
    if (a->args[1]->serial <= b->serial)
        return expr_mul(cx, a, b);
    return expr_mul(cx, sorted_product(cx, a->args[0], b), a->args[1]);
}

static const Expr *multiplied_out(Context *cx, const Expr *a, const Expr *b)
{
    Linear sums[] = {linear_of(cx, a), linear_of(cx, b)}, product = {0};
    bool is_small = sums[0].terms.count * sums[1].terms.count <= MOST_TERMS;
    for (int i = 0; i < 2; i++) {
        vec_push(cx, &sums[i].terms, (Term){expr_index(cx, 1), sums[i].constant});
        vec_each (term, sums[i].terms)
            is_small &= llabs(term->coefficient) <= LARGEST_COEFFICIENT;
    }
    if (!is_small)
        return expr_mul(cx, a, b);
    vec_each (left, sums[0].terms)
        vec_each (right, sums[1].terms)
            if (left->coefficient && right->coefficient)
                product = linear_add(cx, product, linear_of(cx, sorted_product(cx, left->atom, right->atom)),
                                     left->coefficient * right->coefficient);
    return linear_expr(cx, product);
}

static bool add_factor(Context *cx, Facts *facts, const Expr *factor)
{
    if (range_of(cx, facts->scope, factor).min < 1)
        return false;
    Linear sum = linear_of(cx, factor);
    factor =
        sum.terms.count == 1 && !sum.constant && sum.terms.items[0].coefficient > 0 ? sum.terms.items[0].atom : factor;
    if (exprs_find(facts->factors, factor) < 0 && facts->factors.count < MOST_FACTORS)
        vec_push(cx, &facts->factors, factor);
    return true;
}

static const Expr *normalise(Context *cx, const Expr *expr, void *state)
{
    Facts *facts = state;
    if (!is_nonlinear(expr))
        return expr;
    const Expr *a = expr->args[0], *b = expr->args[1];
    bool is_positive = add_factor(cx, facts, b);
    if (expr->op == OP_MUL) {
        add_factor(cx, facts, a);
        add_factor(cx, facts, multiplied_out(cx, a, b));
        return multiplied_out(cx, a, b);
    }
    const Expr *quotient = expr_binary(cx, OP_DIV, a, b), *rest = expr_binary(cx, OP_MOD, a, b);
    if (!is_positive || !is_nonlinear(quotient) || exprs_find(facts->quotients, quotient) >= 0)
        return expr;
    const Expr *multiple = multiplied_out(cx, quotient, b);
    const Expr *fact = expr_and(cx, expr_binary(cx, OP_EQ, a, expr_add(cx, multiple, rest)),
                                expr_and(cx, expr_with(cx, OP_GE, rest, 0), expr_binary(cx, OP_LT, rest, b)));
    vec_push(cx, &facts->quotients, quotient);
    facts->divisions = expr_and(cx, facts->divisions, fact);
    return expr;
}

/* `index >= 0`, and the same times each factor. */
static const Expr *not_negative(Context *cx, const Facts *facts, const Expr *index)
{
    const Expr *all = expr_with(cx, OP_GE, index, 0);
    vec_each (factor, facts->factors)
        all = expr_and(cx, all, expr_with(cx, OP_GE, multiplied_out(cx, index, *factor), 0));
    return all;
}

static const Expr *strengthened(Context *cx, const Facts *facts, const Expr *condition, bool holds)
{
    Linear sum;
    if (expr_is_op(condition, OP_NOT))
        return strengthened(cx, facts, condition->args[0], !holds);
    if (expr_is_op(condition, OP_AND) || expr_is_op(condition, OP_OR)) {
        const Expr *first = strengthened(cx, facts, condition->args[0], holds);
        return expr_binary(cx, (condition->op == OP_AND) == holds ? OP_AND : OP_OR, first,
                           strengthened(cx, facts, condition->args[1], holds));
    }
    bool is_known = !expr_find(condition, EXPR_LOAD);
    if (is_known && (expr_is_op(condition, OP_EQ) || expr_is_op(condition, OP_NE)) &&
        condition->args[0]->type == TYPE_INDEX) {
        const Expr *at_most = expr_op(cx, OP_LE, condition->args), *at_least = expr_op(cx, OP_GE, condition->args);
        return strengthened(cx, facts, expr_and(cx, at_most, at_least), (condition->op == OP_EQ) == holds);
    }
    if (is_known && linear_of_comparison(cx, condition, &sum))
        return not_negative(cx, facts,
                            linear_expr(cx, holds ? sum : linear_add(cx, (Linear){.constant = -1}, sum, -1)));
    return holds ? condition : expr_unary(cx, OP_NOT, condition);
}

static void name_parts(Context *cx, const Expr *expr, Substitution *names)
{
    if (!is_nonlinear(expr))
        for (int i = 0; i < expr->count; i++)
            name_parts(cx, expr->args[i], names);
    else if (exprs_find(names->from, expr) < 0)
        substitution_add(cx, names, expr, expr_var(cx, "product"));
}

const Expr *with_product_facts(Context *cx, const Expr *condition)
{
    Facts facts = {.scope = scope_assume(cx, NULL, condition, true), .divisions = expr_bool(cx, true)};
    condition = expr_rewrite(cx, condition, normalise, &facts);
    if (!facts.factors.count)
        return NULL;
    condition = strengthened(cx, &facts, expr_and(cx, facts.divisions, condition), true);
    name_parts(cx, condition, &facts.names);
    return expr_substitute(cx, condition, &facts.names);
}
