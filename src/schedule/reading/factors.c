/* Reads the term of a reduction, wherever its conditions stand: around the product, a factor or an element. */
#include "schedule/reading/formula.h"

#include "analysis/solver.h"
#include "schedule/matching/operand.h"
#include "schedule/reading/arithmetic.h"
#include "schedule/regions/use.h"

static const Expr *choice_around(const Expr *expr, const Expr *element)
{
    if (expr_is_op(expr, OP_SELECT) && expr_contains(expr->args[1], element) != expr_contains(expr->args[2], element))
        return expr;
    const Expr *found = NULL;
    for (int i = 0; i < expr->count && !found && expr != element; i++)
        found = choice_around(expr->args[i], element);
    return found;
}

bool factor_read(Context *cx, const Expr *value, Factor *factor)
{
    ExprList loads = expr_find_all(cx, value, EXPR_LOAD);
    *factor = (Factor){.inside = expr_bool(cx, true), .value = value};
    vec_each (load, loads)
        if ((*load)->count > (factor->element ? factor->element->count : 0))
            factor->element = *load;
    for (const Expr *choice;
         factor->element && !cx->failed && (choice = choice_around(factor->value, factor->element));) {
        int own = expr_contains(choice->args[1], factor->element) ? 1 : 2;
        const Expr *padding = expr_replace(cx, factor->value, choice, choice->args[3 - own]);
        if (expr_reads_tensor(choice->args[0]) || expr_contains(padding, factor->element) ||
            (factor->padding && !arithmetic_equal(cx, padding, factor->padding, 0)))
            return false;
        factor->padding = padding;
        factor->value = expr_replace(cx, factor->value, choice, choice->args[own]);
        factor->inside =
            expr_and(cx, factor->inside, own == 1 ? choice->args[0] : expr_unary(cx, OP_NOT, choice->args[0]));
    }
    return factor->element && !expr_reads_tensor(expr_flat_position(cx, factor->element));
}

bool factor_only_pads(Context *cx, const Formula *formula, const Factor *factor)
{
    const Expr *a = factor->inside, *b = load_inside(cx, factor->element);
    const Expr *differs =
        expr_binary(cx, OP_OR, expr_and(cx, a, expr_unary(cx, OP_NOT, b)), expr_and(cx, b, expr_unary(cx, OP_NOT, a)));
    vec_each (axis, formula->axes)
        differs =
            expr_and(cx, differs,
                     expr_and(cx, expr_with(cx, OP_GE, axis->var, 0), expr_binary(cx, OP_LT, axis->var, axis->extent)));
    return !expr_find(factor->padding, EXPR_VAR) && !cx->failed && solve(cx, differs).verdict == VERDICT_NEVER;
}

/* Moves the conditions around a product into one of its factors. Any other term comes back as it is. */
static const Expr *as_product(Context *cx, const Expr *term)
{
    const Expr *inner = term->kind == EXPR_CAST && type_is_integer(term->type) ? term->args[0] : term;
    if (inner != term && expr_is_op(inner, OP_SELECT))
        return as_product(cx, expr_select(cx, inner->args[0], expr_cast(cx, term->type, inner->args[1]),
                                          expr_cast(cx, term->type, inner->args[2])));
    if (inner != term && expr_is_op(inner, OP_MUL) && type_is_integer(inner->type) &&
        range_proves_no_wrap(cx, NULL, inner))
        return expr_mul(cx, expr_cast(cx, term->type, inner->args[0]), expr_cast(cx, term->type, inner->args[1]));
    if (!expr_is_op(term, OP_SELECT))
        return term;
    const Expr *condition = term->args[0], *zero = expr_int(cx, term->type, 0);
    const Expr *sides[] = {as_product(cx, term->args[1]), as_product(cx, term->args[2])};
    int full = expr_is_op(sides[0], OP_MUL) ? 0 : 1;
    for (int kept = 0; expr_is_op(sides[full], OP_MUL) && kept < 2; kept++) {
        const Expr *common = sides[full]->args[kept], *other = sides[!full], *rest[2] = {NULL};
        rest[full] = sides[full]->args[!kept];
        bool is_decided = other == zero; /* by the variables of the factor that takes it */
        ExprList vars = expr_find_all(cx, condition, EXPR_VAR), own = expr_find_all(cx, sides[full], EXPR_VAR);
        vec_each (var, vars)
            is_decided &= expr_contains(rest[full], *var) || exprs_find(own, *var) < 0;
        for (int i = 0; expr_is_op(other, OP_MUL) && i < 2; i++)
            rest[!full] = other->args[i] == common ? other->args[!i] : rest[!full];
        rest[!full] = is_decided ? zero : rest[!full];
        if (rest[!full])
            return expr_mul(cx, expr_select(cx, condition, rest[0], rest[1]), common);
    }
    return term;
}

const Expr *formula_term(Context *cx, const Formula *formula)
{
    return formula->reduce->op == OP_ADD ? as_product(cx, formula->reduce->args[0]) : formula->reduce->args[0];
}

int formula_factors(Context *cx, const Formula *formula, Factor factors[2])
{
    const Expr *term = formula_term(cx, formula);
    if (expr_is_op(term, OP_MUL) && formula->reduce->op == OP_ADD && expr_reads_tensor(term->args[0]) &&
        expr_reads_tensor(term->args[1]))
        return factor_read(cx, term->args[0], &factors[0]) && factor_read(cx, term->args[1], &factors[1]) ? 2 : 0;
    return factor_read(cx, term, &factors[0]);
}
