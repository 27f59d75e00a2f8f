/* Questions about expressions, and rewrites of them. */
#include "ir/expr.h"

ExprList expr_args(const Expr *expr)
{
    return (ExprList){(const Expr **)expr->args, expr->count, 0};
}

bool expr_is_op(const Expr *expr, Op op)
{
    return expr->kind == EXPR_OP && expr->op == op;
}

bool expr_divides_by_constant(const Expr *expr, Op op, int64_t *divisor)
{
    return expr_is_op(expr, op) && expr_get_int(expr->args[1], divisor) && *divisor > 0;
}

bool expr_is_choice(const Expr *expr)
{
    return expr_is_op(expr, OP_SELECT) || expr_is_op(expr, OP_AND) || expr_is_op(expr, OP_OR);
}

bool expr_get_int(const Expr *expr, int64_t *value)
{
    if (expr->kind != EXPR_CONST || type_is_float(expr->type))
        return false;
    *value = expr->value.integer;
    return true;
}

bool expr_is_int(const Expr *expr, int64_t value)
{
    int64_t actual;
    return expr_get_int(expr, &actual) && actual == value;
}

bool expr_contains(const Expr *expr, const Expr *part)
{
    if (expr->height <= part->height)
        return expr == part;
    for (int i = 0; i < expr->count; i++)
        if (expr_contains(expr->args[i], part))
            return true;
    return false;
}

bool expr_contains_any(const Expr *expr, ExprList parts)
{
    vec_each (part, parts)
        if (expr_contains(expr, *part))
            return true;
    return false;
}

bool expr_any(const Expr *expr, bool (*test)(const Expr *node))
{
    bool found = test(expr);
    for (int i = 0; i < expr->count && !found; i++)
        found = expr_any(expr->args[i], test);
    return found;
}

bool expr_is_division(const Expr *expr)
{
    return expr_is_op(expr, OP_DIV) || expr_is_op(expr, OP_MOD);
}

bool expr_reads(const Expr *expr, const Buffer *buffer)
{
    if (expr->kind == EXPR_LOAD && expr->buffer == buffer)
        return true;
    for (int i = 0; i < expr->count; i++)
        if (expr_reads(expr->args[i], buffer))
            return true;
    return false;
}

const Expr *expr_find(const Expr *expr, ExprKind kind)
{
    const Expr *found = expr->kind == kind ? expr : NULL;
    for (int i = 0; i < expr->count && !found; i++)
        found = expr_find(expr->args[i], kind);
    return found;
}

int exprs_find(ExprList exprs, const Expr *expr)
{
    for (int i = 0; i < exprs.count; i++)
        if (exprs.items[i] == expr)
            return i;
    return -1;
}

void expr_collect(Context *cx, const Expr *expr, ExprKind kind, ExprList *found)
{
    if (expr->kind == kind && exprs_find(*found, expr) < 0)
        vec_push(cx, found, expr);
    for (int i = 0; i < expr->count; i++)
        expr_collect(cx, expr->args[i], kind, found);
}

ExprList expr_find_all(Context *cx, const Expr *expr, ExprKind kind)
{
    ExprList found = {0};
    expr_collect(cx, expr, kind, &found);
    return found;
}

const Expr *conjunction_of(Context *cx, ExprList parts)
{
    const Expr *all = expr_bool(cx, true);
    vec_each (part, parts)
        all = expr_and(cx, all, *part);
    return all;
}

ExprList conjuncts_of(Context *cx, const Expr *condition)
{
    ExprList parts = {0};
    expr_conjuncts(cx, condition, &parts);
    return parts;
}

void expr_conjuncts(Context *cx, const Expr *condition, ExprList *parts)
{
    if (expr_is_op(condition, OP_AND)) {
        expr_conjuncts(cx, condition->args[0], parts);
        expr_conjuncts(cx, condition->args[1], parts);
    } else if (!expr_is_int(condition, 1)) {
        vec_push(cx, parts, condition);
    }
}

const Expr *expr_map_args(Context *cx, const Expr *expr, ExprRewrite *map, void *state)
{
    const Expr *few[MAX_RANK];
    const Expr **args = expr->count <= MAX_RANK ? few : cx_array(cx, const Expr *, expr->count);
    for (int i = 0; i < expr->count; i++)
        args[i] = map(cx, expr->args[i], state);
    return expr_rebuild(cx, expr, args);
}

typedef struct Rewriter {
    ExprRewrite *rewrite;
    void *state;
} Rewriter;

static const Expr *rewrite_from_leaves(Context *cx, const Expr *expr, void *state)
{
    const Rewriter *rewriter = state;
    expr = expr_map_args(cx, expr, rewrite_from_leaves, state);
    return cx->failed ? expr_poison() : rewriter->rewrite(cx, expr, rewriter->state);
}

const Expr *expr_rewrite(Context *cx, const Expr *expr, ExprRewrite *rewrite, void *state)
{
    return rewrite_from_leaves(cx, expr, &(Rewriter){rewrite, state});
}

void substitution_add(Context *cx, Substitution *substitution, const Expr *from, const Expr *to)
{
    vec_push(cx, &substitution->from, from);
    vec_push(cx, &substitution->to, to);
}

static const Expr *substitute(Context *cx, const Expr *expr, void *state)
{
    const Substitution *substitution = state;
    int position = exprs_find(substitution->from, expr);
    return position >= 0 ? substitution->to.items[position] : expr_map_args(cx, expr, substitute, state);
}

const Expr *expr_substitute(Context *cx, const Expr *expr, const Substitution *substitution)
{
    return substitute(cx, expr, (void *)substitution);
}

const Expr *expr_replace(Context *cx, const Expr *expr, const Expr *from, const Expr *to)
{
    return expr_substitute(cx, expr, &(Substitution){{&from, 1, 1}, {&to, 1, 1}});
}

const Expr *expr_at_element(Context *cx, const Expr *expr, const Expr *element, const Expr *other)
{
    ExprList from = {(const Expr **)element->args, other->count, 0};
    return expr_substitute(cx, expr, &(Substitution){from, expr_args(other)});
}

const Expr *expr_flat_position(Context *cx, const Expr *load)
{
    const Expr *position = expr_index(cx, 0);
    for (int i = 0; i < load->count; i++) {
        const Buffer *buffer = load->buffer;
        if (buffer->strides[i])
            position = expr_add(cx, position, expr_mul(cx, load->args[i], buffer->strides[i]));
        else
            position = expr_add(cx, expr_mul(cx, position, buffer->shape[i]), load->args[i]);
    }
    return position;
}

const Expr *expr_load_flat(Context *cx, const Buffer *buffer, const Expr *position)
{
    const Expr *subscripts[MAX_RANK];
    for (int i = 0; i < buffer->rank && buffer->strides[0]; i++) {
        subscripts[i] = expr_binary(cx, OP_DIV, position, buffer->strides[i]);
        position = expr_binary(cx, OP_MOD, position, buffer->strides[i]);
    }
    for (int i = buffer->rank - 1; i >= 0 && !buffer->strides[0]; i--) {
        subscripts[i] = i ? expr_binary(cx, OP_MOD, position, buffer->shape[i]) : position;
        position = expr_binary(cx, OP_DIV, position, buffer->shape[i]);
    }
    return expr_load(cx, buffer, subscripts);
}

const Expr *expr_parent(const Expr *expr, const Expr *part)
{
    for (int i = 0; i < expr->count; i++) {
        if (expr->args[i] == part)
            return expr;
        if (expr_contains(expr->args[i], part))
            return expr_parent(expr->args[i], part);
    }
    return NULL;
}
