#include "schedule/matching/operand.h"

const Scope *instr_scope(Context *cx, const Instr *instr)
{
    return scope_assume(cx, scope_of_proc(cx, instr->meaning), instr->precondition, true);
}

const Expr *operand_stride(Context *cx, const Buffer *operand, int dimension)
{
    if (operand->strides[dimension])
        return operand->strides[dimension];
    const Expr *stride = expr_index(cx, 1);
    for (int i = dimension + 1; i < operand->rank; i++)
        stride = expr_mul(cx, stride, operand->shape[i]);
    return stride;
}

static const Expr *span_of_dimensions(Context *cx, const Buffer *operand, int first, int end)
{
    const Expr *span = expr_index(cx, 1);
    for (int i = first; i < end; i++)
        span = expr_add(cx, span,
                        expr_mul(cx, expr_with(cx, OP_SUB, operand->shape[i], 1), operand_stride(cx, operand, i)));
    return span;
}

const Expr *operand_span(Context *cx, const Buffer *operand)
{
    return span_of_dimensions(cx, operand, 0, operand->rank);
}

static const Expr *steps_over(Context *cx, const Buffer *operand, int dimension, int first, int end)
{
    return expr_binary(
        cx, OP_OR, expr_with(cx, OP_LE, operand->shape[dimension], 1),
        expr_binary(cx, OP_GE, operand->strides[dimension], span_of_dimensions(cx, operand, first, end)));
}

/* Each dimension steps over all of those after it, or each over all of those before it. */
const Expr *operand_is_spread_out(Context *cx, const Buffer *operand)
{
    const Expr *by_rows = expr_bool(cx, true), *by_columns = by_rows;
    for (int i = 0; i < operand->rank && operand->strides[0]; i++) {
        by_rows = expr_and(cx, by_rows, steps_over(cx, operand, i, i + 1, operand->rank));
        by_columns = expr_and(cx, by_columns, steps_over(cx, operand, i, 0, i));
    }
    return expr_binary(cx, OP_OR, by_rows, by_columns);
}

bool expr_reads_tensor(const Expr *expr)
{
    bool found = expr->kind == EXPR_LOAD && expr->count;
    for (int i = 0; i < expr->count && !found; i++)
        found = expr_reads_tensor(expr->args[i]);
    return found;
}

bool expr_reads_only(Context *cx, const Expr *value, BufferList buffers)
{
    vec_each (load, expr_find_all(cx, value, EXPR_LOAD))
        if (buffers_find(buffers, (*load)->buffer) < 0)
            return false;
    return true;
}

bool load_looks_up(const Expr *load)
{
    bool found = false;
    for (int i = 0; i < load->count; i++)
        found |= expr_reads_tensor(load->args[i]);
    return found;
}
