/* The end of a requantisation can be spelt in several ways, and the simplifier picks one:
 *
 *     min(max(rescale_up(a, m, n), 0), 255) - 128    is    max(min(rescale(a, m, n) + -128, 127), -128)
 *
 * These give the kernel's side the spelling that an instruction has. */
#include "schedule/matching/match_search.h"

#include "ir/walk.h"

static bool adds_without_wrapping(Context *cx, const Scope *scope, const Expr *expr, int64_t number)
{
    Range range = range_of(cx, scope, expr);
    return range.min >= type_min(expr->type) - number && range.max <= type_max(expr->type) - number;
}

const Expr *match_with_outermost(Context *cx, const Scope *scope, const Expr *expr, Op op)
{
    int64_t outer, inner;
    if (expr->kind != EXPR_OP || expr->type != TYPE_I32 || expr->count != 2 || !expr_get_int(expr->args[1], &outer))
        return expr;
    if (expr->op == OP_SUB)
        return match_with_outermost(cx, scope, expr_add(cx, expr->args[0], expr_unary(cx, OP_NEG, expr->args[1])), op);
    if (expr->op == op || (expr->op != OP_ADD && expr->op != OP_MIN && expr->op != OP_MAX))
        return expr;
    const Expr *below = match_with_outermost(cx, scope, expr->args[0], op);
    if (!expr_is_op(below, op) || !expr_get_int(below->args[1], &inner))
        return expr;
    const Expr *rest = below->args[0];
    if (op == OP_ADD && adds_without_wrapping(cx, scope, rest, inner) &&
        adds_without_wrapping(cx, scope, expr->args[1], -inner))
        return expr_with(cx, OP_ADD, expr_with(cx, expr->op, rest, outer - inner), inner);
    if (expr->op == OP_ADD && adds_without_wrapping(cx, scope, rest, outer) &&
        adds_without_wrapping(cx, scope, below->args[1], outer))
        return expr_with(cx, op, expr_with(cx, OP_ADD, rest, outer), inner + outer);
    if (op != OP_ADD && expr->op != OP_ADD && (op == OP_MIN ? outer <= inner : inner <= outer))
        return expr_with(cx, op, expr_with(cx, expr->op, rest, outer), inner);
    return expr;
}

static bool is_never_negative(Context *cx, const Scope *scope, const Expr *expr)
{
    return range_of(cx, scope, expr).min >= 0;
}

/* The two roundings differ only below zero. */
static const Expr *round_away(Context *cx, const Expr *expr, void *scope)
{
    if (expr_is_op(expr, OP_RESCALE_UP) && is_never_negative(cx, scope, expr->args[0]) &&
        is_never_negative(cx, scope, expr->args[1]))
        return expr_op(cx, OP_RESCALE, expr->args);
    for (int i = 0; i < 2 && expr_is_op(expr, OP_MAX); i++)
        if (expr_is_op(expr->args[i], OP_RESCALE_UP) && is_never_negative(cx, scope, expr->args[1 - i]))
            return expr_binary(cx, OP_MAX, expr_op(cx, OP_RESCALE, expr->args[i]->args), expr->args[1 - i]);
    return expr;
}

const Expr *match_rounding_away(Context *cx, const Expr *expr)
{
    return expr_rewrite(cx, expr, round_away, NULL);
}

static const Expr *note_rounding(Context *cx, const Expr *expr, void *rounds_away)
{
    (void)cx;
    *(bool *)rounds_away |= expr_is_op(expr, OP_RESCALE);
    return expr;
}

const Stmt *match_rounding_of(Context *cx, const Scope *scope, const Stmt *nest, const Stmt *pattern)
{
    bool rounds_away = false;
    stmt_rewrite_exprs(cx, pattern, note_rounding, &rounds_away);
    return rounds_away ? stmt_rewrite_exprs(cx, nest, round_away, (void *)scope) : nest;
}
