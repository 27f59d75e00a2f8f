/* The total of a product of two quantised matrices. A dot product of bytes cannot take off zero points, so where both
 * factors are used often, their share is summed apart, once for each row and each column:
 *
 *     sum((a - p) * (b - q))  =  sum(a * b) - q * sum(a) - p * sum(b - q)
 *
 * With only a few rows, `a - p` is worked out first, in 16 bits, which leaves `b` raw and needs no pass over it. */
#include "ir/size.h"
#include "ops/quantized.h"

enum { LEAST_REUSE = 8 };

typedef struct Factor {
    const Buffer *buffer;
    Tensor *tensor;
    int depth_axis, kept_axis;
    int64_t zero_point;
} Factor;

static Factor read_factor(Definition *definition, int position)
{
    Tensor *tensor = definition->layer->inputs.items[position];
    bool turns = attribute_flag(definition->cx, definition->layer, position ? "transpose_b" : "transpose_a");
    int kept = position != turns;
    return (Factor){define_input(definition, position ? "b" : "a", tensor), tensor, tensor->rank - 1 - kept,
                    tensor->rank - 2 + kept, zero_point_of(tensor)};
}

/* A copy of the factor: centred in i16, or in i8, since dot products take signed weights whatever their data is. */
static void convert(Definition *definition, Factor *factor, Type type)
{
    Context *cx = definition->cx;
    const Tensor *tensor = factor->tensor;
    bool centres = type == TYPE_I16;
    const Buffer *copy = define_local(definition, centres ? "centred" : "signed", type, tensor->rank, tensor->shape);
    Subscripts own = define_axes(definition, AXIS_NAMES, tensor);
    const Expr *target = expr_load(cx, copy, own.at), *element = expr_load(cx, factor->buffer, own.at);
    define_store(definition, NULL, target,
                 centres ? expr_cast(cx, type, centred(cx, tensor, element)) : FORMULA(cx, "i8(a ^ 128)", element));
    factor->buffer = copy;
    factor->zero_point = centres ? 0 : factor->zero_point - 128;
}

/* `times * sum(element - less)` along the depth, which it keeps as an axis of 1; or NULL for nothing. */
static const Buffer *define_share(Definition *definition, const char *name, const Factor *factor, int64_t times,
                                  int64_t less)
{
    Context *cx = definition->cx;
    if (!times)
        return NULL;
    Tensor form = *factor->tensor;
    form.shape[factor->depth_axis] = 1;
    const Buffer *share = define_local(definition, name, TYPE_I32, form.rank, form.shape);
    Subscripts place = define_axes(definition, AXIS_NAMES, &form), own = place;
    const Expr *c = own.at[factor->depth_axis] =
        define_index(definition, "c", factor->tensor->shape[factor->depth_axis]);
    const Expr *term = expr_cast(cx, TYPE_I32, expr_load(cx, factor->buffer, own.at));
    const Expr *count = expr_cast(cx, TYPE_I32, size_expr(cx, factor->tensor->shape[factor->depth_axis]));
    const Expr *total = expr_sub(cx, expr_reduce(cx, OP_ADD, term, &c, 1), times_constant(cx, count, less));
    define_store(definition, NULL, expr_load(cx, share, place.at), times_constant(cx, total, times));
    return share;
}

static const Expr *element(Definition *definition, const Factor *factor, int position, const Buffer *buffer,
                           const Expr *depth)
{
    Subscripts own = broadcast_axes(definition, factor->tensor);
    own.at[factor->kept_axis] = definition->current.at[definition->result->rank - 2 + position];
    own.at[factor->depth_axis] = depth;
    return expr_cast(definition->cx, TYPE_I32, expr_load(definition->cx, buffer, own.at));
}

const Expr *define_byte_matmul_total(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *y = definition->result;
    Tensor *const *inputs = definition->layer->inputs.items;
    bool has_few_rows = size_largest(y->shape[y->rank - 2]) < LEAST_REUSE;
    if (type_bytes(inputs[0]->type) > 1 || size_largest(y->shape[y->rank - 1]) < LEAST_REUSE ||
        (has_few_rows && (definition->keeps_rescales || (!zero_point_of(inputs[0]) && !zero_point_of(inputs[1])))))
        return define_matmul_total(definition);
    Factor factors[2];
    for (int i = 0; i < 2; i++)
        factors[i] = read_factor(definition, i);
    if (has_few_rows)
        convert(definition, &factors[0], TYPE_I16);
    else if (factors[1].buffer->type == TYPE_U8)
        convert(definition, &factors[1], TYPE_I8);
    const Buffer *shares[2];
    shares[0] = define_share(definition, "row_share", &factors[0], factors[1].zero_point, 0);
    shares[1] = define_share(definition, "column_share", &factors[1], factors[0].zero_point, factors[1].zero_point);
    result_axes(definition);
    const Expr *c = define_index(definition, "c", factors[0].tensor->shape[factors[0].depth_axis]);
    const Expr *left = element(definition, &factors[0], 0, factors[0].buffer, c);
    const Expr *total = expr_mul(cx, left, element(definition, &factors[1], 1, factors[1].buffer, c));
    total = expr_reduce(cx, OP_ADD, total, &c, 1);
    for (int i = 0; i < 2; i++)
        if (shares[i])
            total = expr_sub(cx, total, element(definition, &factors[i], i, shares[i], expr_index(cx, 0)));
    return total;
}
