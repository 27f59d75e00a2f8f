/* A factor that only a few rows use costs more to transpose, or to repeat for the heads that share it, than to
 * multiply.
 *
 *     t[h, c, j] = keys[h / 3, j, c] * 0.125
 *     s[h, j] = sum[c](q[h, c] * t[h, c, j])    =>    s[h, j] = sum[c](q[h, c] * keys[h / 3, j, c]) * 0.125 */
#include "ir/walk.h"
#include "rewrite/attention.h"

MovedFactor factor_of(Context *cx, const Buffer *param, Tensor *tensor)
{
    MovedFactor factor = {param, .source = tensor};
    for (int axis = 0; axis < param->rank; axis++)
        vec_push(cx, &factor.axes, expr_var(cx, cx_format(cx, "%c", 'i' + axis)));
    factor.element = expr_load(cx, param, factor.axes.items);
    return factor;
}

static ExprList shape_of(const Buffer *buffer)
{
    return (ExprList){(const Expr **)buffer->shape, buffer->rank, 0};
}

bool factor_see_through(Context *cx, MovedFactor *factor, Layer *move, bool may_scale)
{
    const Stmt *store = move->inputs.count == 1 && !cx->failed ? kernel_elementwise_store(cx, move->kernel) : NULL;
    if (!store)
        return false;
    const Expr *load = store->store.value, *target = store->store.target, *scale = NULL, *element = factor->element;
    if (may_scale && type_is_float(load->type) && expr_is_op(load, OP_MUL)) {
        int side = load->args[0]->kind == EXPR_CONST;
        scale = load->args[!side];
        load = load->args[side];
    }
    Substitution place = {.from = expr_args(target)};
    if (load->kind != EXPR_LOAD || (scale && scale->kind != EXPR_CONST) ||
        !subscripts_reshaped(cx, expr_args(element), shape_of(element->buffer), shape_of(target->buffer), &place.to))
        return false;
    for (int axis = 0; axis < load->count; axis++)
        if (expr_find(load->args[axis], EXPR_LOAD))
            return false;
    Buffer *source = buffer_clone(cx, load->buffer);
    source->name = factor->param->name;
    factor->element = expr_substitute(cx, expr_load(cx, source, load->args), &place);
    factor->scale = !scale ? factor->scale : factor->scale ? expr_mul(cx, factor->scale, scale) : scale;
    factor->source = move->inputs.items[0];
    vec_push(cx, &factor->moves, move);
    return !cx->failed;
}

bool factor_keeps_rows(const MovedFactor *factor)
{
    const Expr *element = factor->element;
    return element->count && factor->axes.count && element->args[element->count - 1] == vec_last(factor->axes);
}

static const Expr *read_at_source(Context *cx, const MovedFactor *factor, const Expr *load)
{
    return expr_substitute(cx, factor->element, &(Substitution){factor->axes, expr_args(load)});
}

static const Expr *redirect(Context *cx, const Expr *expr, void *state)
{
    const MovedFactor *factor = state;
    if (!factor->scale)
        return expr->kind == EXPR_LOAD && expr->buffer == factor->param ? read_at_source(cx, factor, expr) : expr;
    const Expr *term = expr->kind == EXPR_REDUCE && expr->op == OP_ADD ? expr->args[0] : expr_poison();
    for (int side = 0; side < 2 && expr_is_op(term, OP_MUL); side++) {
        const Expr *load = term->args[side];
        if (load->kind != EXPR_LOAD || load->buffer != factor->param)
            continue;
        term = expr_mul(cx, side ? term->args[0] : read_at_source(cx, factor, load),
                        side ? read_at_source(cx, factor, load) : term->args[1]);
        return expr_mul(cx, expr_reduce(cx, OP_ADD, term, expr->args + 1, expr->count - 1), factor->scale);
    }
    return expr;
}

const Stmt *factor_read_directly(Context *cx, const Stmt *body, const MovedFactor *factor)
{
    body = stmt_rewrite_exprs(cx, body, redirect, (void *)factor);
    return cx->failed || stmt_uses(body, factor->param) ? NULL : body;
}

const Stmt *factor_copied_first(Context *cx, const Stmt *body, const MovedFactor *factor)
{
    Buffer *copy = buffer_clone(cx, factor->param);
    copy->name = cx_format(cx, "%s_moved", copy->name);
    const Expr *value = factor->scale ? expr_mul(cx, factor->element, factor->scale) : factor->element;
    const Stmt *store = stmt_store(cx, expr_load(cx, copy, factor->axes.items), value);
    const Stmt *stage = stmt_nest(cx, copy->rank, factor->axes.items, copy->shape, store);
    return stmt_then(cx, stmt_then(cx, stmt_let(cx, copy), stage), stmt_replace_buffer(cx, body, factor->param, copy));
}
