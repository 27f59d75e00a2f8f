#include "ir/simplify.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"

#include <stdlib.h>

typedef struct Simplifier {
    const Scope *scope;
    const Scope *statement_scope; /* for a reduction's term, which the choices in its epilogue do not guard */
} Simplifier;

static const Expr *simplify(Context *cx, const Expr *expr, void *state);
static Linear divide(Context *cx, const Scope *scope, Op op, Linear dividend, int64_t divisor);

static const Expr *sole_atom(Linear sum)
{
    return sum.terms.count == 1 && sum.terms.items[0].coefficient == 1 ? sum.terms.items[0].atom : expr_poison();
}

/* sum = divisor * quotient + rest, where no term of the rest is a multiple of the divisor. */
static Linear extract_multiples(Context *cx, Linear sum, int64_t divisor, Linear *rest)
{
    Linear quotient = {.constant = floor_div(sum.constant, divisor)};
    *rest = (Linear){.constant = floor_mod(sum.constant, divisor)};
    vec_each (term, sum.terms) {
        if (term->coefficient % divisor == 0)
            vec_push(cx, &quotient.terms, (Term){term->atom, term->coefficient / divisor});
        else
            vec_push(cx, &rest->terms, *term);
    }
    return quotient;
}

/* True if `sum / divisor` has the one value `*quotient`. */
static bool within_one_period(Context *cx, const Scope *scope, Linear sum, int64_t divisor, int64_t *quotient)
{
    Range range = range_of(cx, scope, linear_expr(cx, sum));
    *quotient = floor_div(range.min, divisor);
    return range_fits(range, TYPE_INDEX) && *quotient == floor_div(range.max, divisor);
}

/* The quotient or remainder of a sum that has no multiples of the divisor in it. */
static Linear divide_rest(Context *cx, const Scope *scope, Op op, Linear rest, int64_t divisor)
{
    int64_t period, inner;
    if (within_one_period(cx, scope, rest, divisor, &period))
        return op == OP_DIV ? (Linear){.constant = period}
                            : linear_add(cx, rest, (Linear){.constant = period}, -divisor);

    /* (g*a + b) / (g*d) = a / d and (g*a + b) % (g*d) = g * (a % d) + b, if 0 <= b < g. */
    vec_each (term, rest.terms) {
        int64_t factor = int64_gcd(term->coefficient, divisor);
        Linear low, high = extract_multiples(cx, rest, factor, &low);
        if (factor == 1 || !within_one_period(cx, scope, low, factor, &period) || period != 0)
            continue;
        Linear result = divide(cx, scope, op, high, divisor / factor);
        return op == OP_DIV ? result : linear_add(cx, low, result, factor);
    }

    /* (x / a) / b = x / (a*b). */
    const Expr *atom = rest.constant == 0 ? sole_atom(rest) : expr_poison();
    if (op == OP_DIV && expr_divides_by_constant(atom, op, &inner) && inner < INT32_MAX / divisor)
        return divide(cx, scope, op, linear_of(cx, atom->args[0]), inner * divisor);

    /* (k * (x % a) + y) % b = (k*x + y) % b, if b divides k*a. */
    vec_each (term, rest.terms) {
        if (op != OP_MOD || !expr_divides_by_constant(term->atom, op, &inner) ||
            inner % (divisor / int64_gcd(term->coefficient, divisor)))
            continue;
        Linear whole =
            linear_add(cx, rest, linear_of(cx, expr_sub(cx, term->atom->args[0], term->atom)), term->coefficient);
        if (term->atom == atom || range_fits(range_of(cx, scope, linear_expr(cx, whole)), TYPE_INDEX))
            return divide(cx, scope, op, whole, divisor);
    }
    return linear_of(cx, expr_with(cx, op, linear_expr(cx, rest), divisor));
}

static Linear divide(Context *cx, const Scope *scope, Op op, Linear dividend, int64_t divisor)
{
    Linear rest, quotient = extract_multiples(cx, dividend, divisor, &rest);
    if (cx->failed)
        return (Linear){0};
    Linear result = divide_rest(cx, scope, op, rest, divisor);
    return op == OP_DIV ? linear_add(cx, quotient, result, 1) : result;
}

/* k*c * (x / c) + k * (x % c) = k * x: what makes a fused loop's flat position linear again. */
static Linear rejoin_divisions(Context *cx, const Scope *scope, Linear sum)
{
    vec_each (term, sum.terms) {
        int64_t divisor, inner, scaled;
        bool is_quotient = expr_divides_by_constant(term->atom, OP_DIV, &divisor);
        if (!is_quotient && !expr_divides_by_constant(term->atom, OP_MOD, &divisor))
            continue;
        /* The other half may have been simplified, so either may be the one that still shows `x`. */
        Linear whole = linear_of(cx, term->atom->args[0]), own = linear_of(cx, term->atom);
        Linear other = divide(cx, scope, is_quotient ? OP_MOD : OP_DIV, whole, divisor);
        if (!is_quotient && !linear_coefficient(sum, sole_atom(other)) &&
            expr_divides_by_constant(sole_atom(whole), OP_DIV, &inner) && inner < INT32_MAX / divisor) {
            /* (x / a + c) / b = (x + a*c) / (a*b) */
            Linear x = linear_of(cx, sole_atom(whole)->args[0]);
            other = divide(cx, scope, OP_DIV, linear_add(cx, x, (Linear){.constant = whole.constant}, inner),
                           inner * divisor);
        }
        int64_t other_times = linear_coefficient(sum, sole_atom(other));
        int64_t times = is_quotient ? other_times : term->coefficient;
        if (__builtin_mul_overflow(times, divisor, &scaled) ||
            scaled != (is_quotient ? term->coefficient : other_times))
            continue;
        Linear joined = linear_add(cx, linear_add(cx, sum, own, -term->coefficient), other, -other_times);
        joined = linear_add(cx, joined, whole, times);
        return cx->failed ? sum : rejoin_divisions(cx, scope, joined);
    }
    return sum;
}

static bool is_sum(const Expr *expr)
{
    return expr->type == TYPE_INDEX && expr->kind == EXPR_OP &&
           (expr->op == OP_ADD || expr->op == OP_SUB || expr->op == OP_NEG ||
            (expr->op == OP_MUL && (expr->args[0]->kind == EXPR_CONST || expr->args[1]->kind == EXPR_CONST)));
}

static const Expr *simplify_sum(Context *cx, Simplifier *simplifier, const Expr *expr)
{
    Linear given = linear_of(cx, expr), sum = given;
    vec_each (term, given.terms) {
        const Expr *simpler = simplify(cx, term->atom, simplifier);
        if (simpler != term->atom)
            sum = linear_add(cx, sum, linear_of(cx, expr_sub(cx, simpler, term->atom)), term->coefficient);
    }
    return linear_expr(cx, rejoin_divisions(cx, simplifier->scope, sum));
}

/* A sum that is never above this one: each subtracted `a % n` takes its largest value, which for a symbolic `n` no
 * constant range can tell. */
static Linear with_largest_remainders(Context *cx, const Scope *scope, Linear sum)
{
    Linear least = sum;
    vec_each (term, sum.terms) {
        const Expr *atom = term->atom;
        if (term->coefficient < 0 && expr_is_op(atom, OP_MOD) && atom->args[1]->kind != EXPR_CONST &&
            range_of(cx, scope, atom->args[1]).min >= 1)
            least = linear_add(cx, least, linear_of(cx, expr_sub(cx, expr_with(cx, OP_SUB, atom->args[1], 1), atom)),
                               term->coefficient);
    }
    return least;
}

/* `sum >= 0`, written as `terms >= constant` or `terms < constant`. */
static const Expr *simplify_inequality(Context *cx, const Scope *scope, Linear sum)
{
    sum = rejoin_divisions(cx, scope, sum);
    Range range = range_of(cx, scope, linear_expr(cx, sum));
    if (range.min >= 0 || range.max < 0)
        return expr_bool(cx, range.min >= 0);
    Linear least = with_largest_remainders(cx, scope, sum);
    if (least.terms.items != sum.terms.items && range_of(cx, scope, linear_expr(cx, least)).min >= 0)
        return expr_bool(cx, true);
    if (linear_multiply_out(cx, &sum))
        return simplify_inequality(cx, scope, sum);
    int64_t factor = 0, sign = 0, divisor;
    vec_each (term, sum.terms) {
        factor = int64_gcd(term->coefficient, factor);
        sign = term->coefficient > 0 ? 1 : -1; /* the newest variable, usually the innermost, ends up positive */
    }
    if (factor == 0)
        return expr_poison();
    Linear terms = {0};
    vec_each (term, sum.terms)
        vec_push(cx, &terms.terms, (Term){term->atom, term->coefficient / factor * sign});
    int64_t limit = sign > 0 ? -floor_div(sum.constant, factor) : floor_div(sum.constant, factor) + 1;
    Op op = sign > 0 ? OP_GE : OP_LT;
    if (expr_divides_by_constant(sole_atom(terms), OP_DIV, &divisor) && llabs(limit) < INT32_MAX / divisor)
        return simplify_expr(cx, scope, expr_with(cx, op, sole_atom(terms)->args[0], limit * divisor));
    return expr_with(cx, op, linear_expr(cx, terms), limit);
}

/* The sign of a - b, as a range. */
static Range compare(Context *cx, const Scope *scope, const Expr *a, const Expr *b)
{
    if (a == b)
        return (Range){0, 0};
    if (a->type == TYPE_INDEX && !expr_find(a, EXPR_LOAD) && !expr_find(b, EXPR_LOAD))
        return range_of(cx, scope, expr_sub(cx, a, b));
    Range left = range_of(cx, scope, a), right = range_of(cx, scope, b);
    bool left_has_top = left.max != INT64_MAX, right_has_top = right.max != INT64_MAX;
    return (Range){right_has_top && left.min >= right.max ? left.min > right.max : -1,
                   left_has_top && left.max <= right.min ? -(left.max < right.min) : 1};
}

static const Expr *simplify_extreme(Context *cx, const Scope *scope, const Expr *expr)
{
    const Expr *a = expr->args[0], *b = expr->args[1];
    Range difference = compare(cx, scope, a, b);
    if (difference.max <= 0 || difference.min >= 0)
        return (difference.max <= 0) == (expr->op == OP_MIN) ? a : b;
    /* The two roundings differ only below zero. */
    for (int i = 0; i < 2 && expr->op == OP_MAX; i++)
        if (expr_is_op(expr->args[i], OP_RESCALE) && range_of(cx, scope, expr->args[1 - i]).min >= 0)
            return expr_binary(cx, OP_MAX, expr_op(cx, OP_RESCALE_UP, expr->args[i]->args), expr->args[1 - i]);
    return expr;
}

/* Decided if it holds for every possible sign of the difference, or for none. */
static const Expr *simplify_comparison(Context *cx, const Scope *scope, const Expr *expr)
{
    Range difference = compare(cx, scope, expr->args[0], expr->args[1]);
    bool possible[3] = {difference.min < 0, difference.min <= 0 && difference.max >= 0, difference.max > 0};
    bool outcomes[2] = {false, false};
    for (int sign = -1; sign <= 1; sign++)
        outcomes[op_apply(expr->op, TYPE_I64, (Scalar[]){{sign}, {0}}).integer] |= possible[sign + 1];
    return outcomes[0] != outcomes[1] ? expr_bool(cx, outcomes[1]) : expr;
}

/* An inner cast between integers can go if it changes no value, or only bits that the outer cast drops. */
static const Expr *simplify_cast(Context *cx, const Scope *scope, const Expr *expr)
{
    const Expr *inner = expr->args[0];
    if (inner->kind != EXPR_CAST || !type_is_integer(inner->type) || type_is_float(inner->args[0]->type))
        return expr;
    bool drops_them = type_is_integer(expr->type) && type_bits(expr->type) <= type_bits(inner->type);
    if (drops_them || range_fits(range_of(cx, scope, inner->args[0]), inner->type))
        return expr_cast(cx, expr->type, inner->args[0]);
    return expr;
}

/* (a * n + b) / n = a and (a * n + b) % n = b, for an open size `n` and 0 <= b < n. */
static const Expr *divide_by_size(Context *cx, const Scope *scope, const Expr *expr)
{
    const Expr *size = expr->args[1], *quotient = expr_index(cx, 0), *rest = expr->args[0];
    Linear sum = linear_of(cx, rest);
    vec_each (term, sum.terms) {
        if (!expr_is_op(term->atom, OP_MUL) || term->atom->args[1] != size)
            continue;
        quotient = expr_add(cx, quotient, expr_with(cx, OP_MUL, term->atom->args[0], term->coefficient));
        rest = expr_sub(cx, rest, expr_with(cx, OP_MUL, term->atom, term->coefficient));
    }
    if (range_of(cx, scope, rest).min < 0 || range_of(cx, scope, expr_sub(cx, size, rest)).min < 1)
        return expr;
    return linear_expr(cx, linear_of(cx, expr->op == OP_DIV ? quotient : rest));
}

/* `expr` has simplified arguments. */
static const Expr *simplify_node(Context *cx, const Scope *scope, const Expr *expr)
{
    int64_t divisor;
    Linear sum;
    if (expr->kind == EXPR_CAST)
        return simplify_cast(cx, scope, expr);
    if (expr->kind != EXPR_OP || type_is_float(expr->args[0]->type))
        return expr;
    if (is_sum(expr))
        return linear_expr(cx, linear_of(cx, expr));
    if (expr->type == TYPE_INDEX &&
        (expr_divides_by_constant(expr, OP_DIV, &divisor) || expr_divides_by_constant(expr, OP_MOD, &divisor)))
        return linear_expr(cx, divide(cx, scope, expr->op, linear_of(cx, expr->args[0]), divisor));
    if (expr->type == TYPE_INDEX && (expr->op == OP_DIV || expr->op == OP_MOD) && expr->args[1]->is_open &&
        !expr_find(expr, EXPR_LOAD))
        return divide_by_size(cx, scope, expr);
    if (expr->op == OP_RESCALE && range_of(cx, scope, expr->args[0]).min >= 0 &&
        range_of(cx, scope, expr->args[1]).min >= 0)
        return expr_op(cx, OP_RESCALE_UP, expr->args);
    if (expr->op == OP_MIN || expr->op == OP_MAX)
        return simplify_extreme(cx, scope, expr);
    if (linear_of_comparison(cx, expr, &sum))
        return simplify_inequality(cx, scope, sum);
    if (op_facts[expr->op].properties & COMPARES)
        return simplify_comparison(cx, scope, expr);
    if (expr->op == OP_NOT && linear_of_comparison(cx, expr->args[0], &sum))
        return simplify_inequality(cx, scope, linear_add(cx, (Linear){.constant = -1}, sum, -1));
    return expr;
}

static const Expr *simplify_assuming(Context *cx, const Simplifier *simplifier, const Expr *condition, bool holds,
                                     const Expr *expr)
{
    return simplify(cx, expr,
                    &(Simplifier){scope_assume(cx, simplifier->scope, condition, holds), simplifier->statement_scope});
}

static const Expr *simplify(Context *cx, const Expr *expr, void *state)
{
    Simplifier *simplifier = state;
    if (expr->count == 0 || cx->failed)
        return expr;
    if (expr->kind == EXPR_REDUCE)
        return expr_map_args(cx, expr, simplify,
                             &(Simplifier){simplifier->statement_scope, simplifier->statement_scope});
    if (is_sum(expr))
        return simplify_sum(cx, simplifier, expr);
    if (expr_is_choice(expr)) {
        const Expr *first = simplify(cx, expr->args[0], state);
        const Expr *second = simplify_assuming(cx, simplifier, first, expr->op != OP_OR, expr->args[1]);
        if (expr->op != OP_SELECT)
            return expr_binary(cx, expr->op, first, second);
        return expr_select(cx, first, second, simplify_assuming(cx, simplifier, first, false, expr->args[2]));
    }
    return simplify_node(cx, simplifier->scope, expr_map_args(cx, expr, simplify, state));
}

const Expr *simplify_expr(Context *cx, const Scope *scope, const Expr *expr)
{
    return simplify(cx, expr, &(Simplifier){scope, scope});
}

bool simplify_proves(Context *cx, const Scope *scope, const Expr *condition)
{
    return expr_is_int(simplify_expr(cx, scope, condition), 1);
}

/* A reduction without terms still stores its initial value, so a guard on its terms cannot take it away. */
static bool guards_terms(const Stmt *stmt, const void *condition)
{
    return reduction_of(stmt) && varies_with_terms(condition, reduction_of(stmt));
}

static const Stmt *simplify_tree(Context *cx, const Scope *scope, const Stmt *stmt, void *state)
{
    Simplifier simplifier = {scope, scope};
    if (stmt->kind == STMT_IF) {
        const Expr *condition = simplify(cx, stmt->branch.condition, &simplifier);
        if (condition->kind == EXPR_CONST) {
            int taken = !condition->value.integer;
            if (stmt_search(stmt_child(stmt, !taken), guards_terms, stmt->branch.condition))
                return stmt;
            return simplify_tree(cx, scope, stmt_child(stmt, taken), state);
        }
    }
    return scope_map_children(cx, scope, stmt_map_exprs(cx, stmt, simplify, &simplifier), simplify_tree, state);
}

const Stmt *simplify_stmt(Context *cx, const Scope *scope, const Stmt *stmt)
{
    return simplify_tree(cx, scope, stmt, NULL);
}

const Proc *simplify_proc(Context *cx, const Proc *proc)
{
    return proc_with_body(cx, proc, simplify_stmt(cx, scope_of_proc(cx, proc), proc->body));
}
