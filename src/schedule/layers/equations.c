/* Guesses the operands of an epilogue. The two sides are taken apart together, from the outside in, and wherever the
 * instruction has only operands, those must equal what the layer has there:
 *
 *     min(max(v + zp, lo), hi)    and    min(max(v - 128, -128), 127)    =>    zp = -128, lo = -128, hi = 127
 *
 * Nothing here is trusted: values.c proves the result. */
#include "schedule/layers/mapping.h"

#include "ir/linear.h"
#include "ir/simplify.h"

enum { FAR = 1 << 30 };

/* min(max(coefficient * atom + ... + offset, least), most) */
typedef struct Parts {
    ExprList atoms, coefficients;
    const Expr *offset, *bounds[2];
} Parts;

static void add_terms(Context *cx, const Expr *expr, const Expr *times, ExprList data, Parts *parts)
{
    bool is_product = expr_is_op(expr, OP_MUL), first_is_data = expr->count && expr_contains_any(expr->args[0], data);
    if (!expr_contains_any(expr, data)) {
        parts->offset = expr_add(cx, parts->offset, expr_mul(cx, expr, times));
    } else if (expr_is_op(expr, OP_ADD) || expr_is_op(expr, OP_SUB)) {
        add_terms(cx, expr->args[0], times, data, parts);
        add_terms(cx, expr->args[1], expr->op == OP_ADD ? times : expr_unary(cx, OP_NEG, times), data, parts);
    } else if (expr_is_op(expr, OP_NEG)) {
        add_terms(cx, expr->args[0], expr_unary(cx, OP_NEG, times), data, parts);
    } else if (is_product && first_is_data != expr_contains_any(expr->args[1], data)) {
        add_terms(cx, expr->args[!first_is_data], expr_mul(cx, times, expr->args[first_is_data]), data, parts);
    } else {
        vec_push(cx, &parts->atoms, expr);
        vec_push(cx, &parts->coefficients, times);
    }
}

static int data_rank(const Expr *expr, ExprList data)
{
    int rank = 0;
    while (rank < data.count && !expr_contains(expr, data.items[rank]))
        rank++;
    return rank;
}

static Parts take_apart(Context *cx, const Expr *expr, ExprList data)
{
    Parts parts = {.offset = expr_int(cx, expr->type, 0)};
    for (int upper = 1; upper >= 0; upper--)
        if (expr_is_op(expr, upper ? OP_MIN : OP_MAX) &&
            expr_contains_any(expr->args[0], data) != expr_contains_any(expr->args[1], data)) {
            int own = !expr_contains_any(expr->args[0], data);
            parts.bounds[upper] = expr->args[!own];
            expr = expr->args[own];
        }
    add_terms(cx, expr, expr_int(cx, expr->type, 1), data, &parts);
    if (parts.atoms.count == 2 && data_rank(parts.atoms.items[0], data) > data_rank(parts.atoms.items[1], data)) {
        Parts given = parts;
        parts.atoms = parts.coefficients = (ExprList){0};
        for (int i = 1; i >= 0; i--) {
            vec_push(cx, &parts.atoms, given.atoms.items[i]);
            vec_push(cx, &parts.coefficients, given.coefficients.items[i]);
        }
    }
    return parts;
}

static void equate(Equations *equations, const Expr *pattern, const Expr *subject)
{
    substitution_add(equations->cx, &equations->sides, pattern, subject);
}

static const Expr *without_lifting(const Expr *expr)
{
    while (expr->kind == EXPR_CAST && type_is_integer(expr->type) && type_is_integer(expr->args[0]->type))
        expr = expr->args[0];
    return expr;
}

static const char *describe(Context *cx, const Expr *atom)
{
    if (expr_is_op(atom, OP_ROUND_SHIFT) && expr_is_op(without_lifting(atom->args[0]), OP_QMUL))
        return "TFLite's `rescale`";
    if (atom->kind == EXPR_OP)
        return cx_format(cx, "`%s`", op_facts[atom->op].spelling);
    return atom->kind == EXPR_CAST ? cx_format(cx, "a cast to %s", type_name(atom->type)) : "nothing";
}

static const char *pair_atoms(Equations *equations, const Expr *pattern, const Expr *subject, ExprList data)
{
    Context *cx = equations->cx;
    pattern = without_lifting(pattern);
    subject = without_lifting(subject);
    if (pattern->kind == EXPR_LOAD && subject->kind == EXPR_LOAD)
        return NULL;
    bool is_alike = pattern->kind == subject->kind && pattern->count == subject->count &&
                    (pattern->kind != EXPR_OP || pattern->op == subject->op);
    if (!is_alike && (expr_is_op(pattern, OP_SHR) || expr_is_op(pattern, OP_ROUND_SHIFT)) &&
        subject->kind == EXPR_LOAD && without_lifting(pattern->args[0])->kind == EXPR_LOAD)
        equate(equations, pattern->args[1], expr_int(cx, pattern->type, 0));
    if (!is_alike)
        return cx_format(cx, "the layer has %s where %s has %s", describe(cx, subject), equations->pattern->name,
                         describe(cx, pattern));
    bool swaps = pattern->kind == EXPR_OP && (op_facts[pattern->op].properties & COMMUTES) &&
                 data_rank(pattern->args[0], data) != data_rank(subject->args[0], data);
    const char *difference = NULL;
    for (int i = pattern->count - 1; i >= 0; i--) { /* a shift to the right decides a signed one */
        const Expr *a = pattern->args[i], *b = subject->args[swaps ? 1 - i : i];
        const char *inner =
            equations_pair(equations, arithmetic_form(cx, a, data, true), arithmetic_form(cx, b, data, true), data);
        difference = difference ? difference : inner;
    }
    return difference;
}

static const Expr *no_bound(Context *cx, const Expr *subject, bool upper)
{
    if (type_is_float(subject->type))
        return expr_const(cx, subject->type, op_identity(upper ? OP_MIN : OP_MAX, subject->type));
    Range range = range_of(cx, NULL, subject);
    return expr_int(cx, subject->type, int64_clamp(upper ? range.max : range.min, INT32_MIN, INT32_MAX));
}

const char *equations_pair(Equations *equations, const Expr *pattern, const Expr *subject, ExprList data)
{
    Context *cx = equations->cx;
    const char *name = equations->pattern->name, *difference = NULL;
    if (cx->failed || pattern->type != subject->type)
        return cx_format(cx, "only one of the layer and %s computes in floating point", name);
    if (!expr_contains_any(pattern, data) || !expr_contains_any(subject, data)) {
        if (expr_contains_any(pattern, data) || expr_contains_any(subject, data))
            return cx_format(cx, "the layer and %s combine their data differently", name);
        equate(equations, pattern, subject);
        return NULL;
    }
    Parts own = take_apart(cx, pattern, data), other = take_apart(cx, subject, data);
    for (int upper = 0; upper < 2; upper++) {
        if (own.bounds[upper])
            equate(equations, own.bounds[upper],
                   other.bounds[upper] ? other.bounds[upper] : no_bound(cx, subject, upper));
        else if (other.bounds[upper])
            difference = cx_format(cx, "the layer clamps a value where %s does not", name);
    }
    if (own.atoms.count != other.atoms.count)
        return cx_format(cx, "the layer adds %d terms where %s adds %d", other.atoms.count, name, own.atoms.count);
    for (int i = 0; i < own.atoms.count; i++) {
        const char *inner = pair_atoms(equations, own.atoms.items[i], other.atoms.items[i], data);
        difference = inner ? inner : difference;
        equate(equations, own.coefficients.items[i], other.coefficients.items[i]);
    }
    equate(equations, own.offset, other.offset);
    return difference;
}

/* Solving */

static ExprList unknowns_in(const Equations *equations, const Expr *expr)
{
    ExprList unknowns = {0};
    vec_each (load, expr_find_all(equations->cx, expr, EXPR_LOAD))
        if (buffers_find(equations->pattern->instr->meaning->params, (*load)->buffer) >= 0 &&
            exprs_find(equations->pattern->geometry, *load) < 0)
            vec_push(equations->cx, &unknowns, *load);
    return unknowns;
}

static void bind(Equations *equations, const Expr *unknown, const Expr *value)
{
    Context *cx = equations->cx;
    const Expr *plain = without_lifting(arithmetic_form(cx, value, (ExprList){0}, false));
    substitution_add(cx, equations->bound, unknown, simplify_expr(cx, NULL, expr_cast(cx, unknown->type, plain)));
}

/* What the one unknown in `expr` would be for it to equal `value`. */
static const Expr *invert(Context *cx, const Expr *expr, const Expr *unknown, const Expr *value)
{
    if (expr == unknown || cx->failed || !expr->count)
        return value;
    value = arithmetic_form(cx, value, (ExprList){0}, true);
    int own = expr->count > 1 && !expr_contains(expr->args[0], unknown);
    if (expr->kind == EXPR_CAST || expr->count != 2 || expr_contains(expr->args[!own], unknown))
        return invert(cx, expr->args[own], unknown, expr_is_op(expr, OP_NEG) ? expr_unary(cx, OP_NEG, value) : value);
    const Expr *other = arithmetic_form(cx, expr->args[!own], (ExprList){0}, true);
    int64_t number, divisor;
    if (other->type != value->type)
        return value;
    if (expr->op == OP_ADD || expr->op == OP_SUB)
        value = expr->op == OP_ADD ? expr_sub(cx, value, other)
                : own              ? expr_sub(cx, other, value)
                                   : expr_add(cx, value, other);
    else if (expr->op == OP_MUL && expr_get_int(other, &divisor) && divisor < 0)
        value = expr_with(cx, OP_DIV, expr_unary(cx, OP_NEG, value), -divisor);
    else if (expr->op == OP_MUL)
        value = expr_binary(cx, OP_DIV, value, other);
    else if (expr->op == OP_SHL && own && expr_get_int(value, &number) && number > 0)
        value = expr_index(cx, __builtin_ctzll((uint64_t)number));
    else if (expr->op == OP_SHL && own && expr_is_op(without_lifting(value), OP_SHL))
        value = without_lifting(value)->args[1];
    return invert(cx, expr->args[own], unknown, value);
}

/* A tensor that the instruction clamps as the layer does can be passed as it is. */
static const Expr *solution(Context *cx, const Expr *pattern, const Expr *subject, const Expr *unknown)
{
    const Expr *load = expr_find(subject, EXPR_LOAD);
    if (load && unknown->count && load->type == unknown->type &&
        arithmetic_form(cx, expr_replace(cx, pattern, unknown, load), (ExprList){0}, true) == subject)
        return load;
    return invert(cx, pattern, unknown, subject);
}

/* The value with which an operand does least. */
static const Expr *neutral_value(Context *cx, const Expr *expr, const Expr *unknown)
{
    const Expr *parent = expr_parent(expr, unknown);
    while (parent && (parent->kind == EXPR_CAST || expr_is_op(parent, OP_ADD)))
        parent = expr_parent(expr, parent);
    if (!parent || (!expr_is_op(parent, OP_MIN) && !expr_is_op(parent, OP_MAX)))
        return expr_int(cx, unknown->type, 0);
    const Expr *identity = expr_const(cx, unknown->type, op_identity(parent->op, unknown->type));
    return type_is_float(unknown->type)
               ? identity
               : expr_int(cx, unknown->type, int64_clamp(identity->value.integer, -FAR / 2, FAR / 2));
}

/* Of several unknowns, a term that can vary as the layer's side does is solved for, and the others do nothing. */
static void drop_unknown(Equations *equations, const Expr *pattern, const Expr *subject, ExprList unknowns)
{
    Context *cx = equations->cx;
    const Expr *worst = NULL;
    int worst_score = INT32_MAX;
    vec_each (unknown, unknowns) {
        const Expr *term = arithmetic_form(cx, *unknown, (ExprList){0}, true);
        bool is_term = pattern->type == TYPE_INDEX && linear_coefficient(linear_of(cx, pattern), term);
        int score = 4 * is_term + 2 * (((*unknown)->count > 0) == (expr_find(subject, EXPR_VAR) != NULL)) +
                    ((*unknown)->count <= 1);
        worst = score < worst_score ? *unknown : worst;
        worst_score = score < worst_score ? score : worst_score;
    }
    bind(equations, worst, neutral_value(cx, pattern, worst));
}

void equations_solve(Equations *equations)
{
    Context *cx = equations->cx;
    while (!cx->failed) {
        const Expr *pattern = NULL, *subject = NULL;
        ExprList fewest = {0};
        for (int i = 0; i < equations->sides.from.count && fewest.count != 1; i++) {
            const Expr *side = expr_substitute(cx, equations->sides.from.items[i], equations->bound);
            side = arithmetic_form(cx, side, (ExprList){0}, true);
            ExprList unknowns = unknowns_in(equations, side);
            if (!unknowns.count || (pattern && unknowns.count >= fewest.count))
                continue;
            pattern = side;
            subject = arithmetic_form(cx, equations->sides.to.items[i], (ExprList){0}, true);
            fewest = unknowns;
        }
        if (!pattern)
            return;
        if (fewest.count == 1)
            bind(equations, fewest.items[0], solution(cx, pattern, subject, fewest.items[0]));
        else
            drop_unknown(equations, pattern, subject, fewest);
    }
}
