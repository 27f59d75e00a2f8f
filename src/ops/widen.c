/* Floats that are stored in fewer bits. Unlike other layers that read only constants, this one is not evaluated when
 * building: rewrite/widening.c puts its formula into the layers that read it. */
#include "ops/definition.h"

static bool check_part(Context *cx, const Layer *layer, const Tensor *part)
{
    const Tensor *x = layer->inputs.items[0];
    int64_t block = attribute_integer(cx, layer, "block", 1, 1);
    int along = attribute_axis(cx, layer);
    bool fits = part->rank == x->rank || !part->rank;
    for (int axis = 0; fits && axis < part->rank; axis++)
        fits = part->shape[axis] == 1 || part->shape[axis] == (x->shape[axis] - 1) / (axis == along ? block : 1) + 1;
    if (!fits)
        return cx_fail(cx, "`%s` is %s, which does not suit `%s`: that is %s%s", part->name, tensor_type_text(cx, part),
                       x->name, tensor_type_text(cx, x),
                       block > 1 ? cx_format(cx, ", in blocks of %" PRId64 " along axis %d", block, along) : "");
    return true;
}

static bool infer_widen(Context *cx, const Layer *layer, Tensor *result)
{
    vec_each (input, layer->inputs) {
        if ((*input)->quantization.count || (*input)->type == TYPE_BOOL)
            return cx_fail(cx, "`%s` must hold plain numbers", (*input)->name);
        if (input != layer->inputs.items && !check_part(cx, layer, *input))
            return false;
    }
    result->type = TYPE_F32;
    result->quantization = (Quantization){0};
    take_shape(result, layer->inputs.items[0]);
    return true;
}

static const Expr *define_part(Definition *definition, const char *name, int position)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    Tensor *part = layer->inputs.items[position];
    if (tensor_elements(part) == 1)
        return define_operand(definition, name, position);
    Subscripts own = result_axes(definition);
    int along = attribute_axis(cx, layer);
    own.at[along] = expr_with(cx, OP_DIV, own.at[along], attribute_integer(cx, layer, "block", 1, 1));
    for (int axis = 0; axis < part->rank; axis++)
        own.at[axis] = part->shape[axis] == 1 ? expr_index(cx, 0) : own.at[axis];
    return expr_load(cx, define_input(definition, name, part), own.at);
}

static void define_widen(Definition *definition)
{
    Context *cx = definition->cx;
    TensorList inputs = definition->layer->inputs;
    Subscripts current = result_axes(definition);
    const Expr *value = expr_load(cx, define_input(definition, "x", inputs.items[0]), current.at);
    const Expr *scale = inputs.count > 1 ? expr_cast(cx, TYPE_F32, define_part(definition, "scale", 1)) : NULL;
    value = expr_cast(cx, TYPE_F32, value);
    if (inputs.count > 2)
        value = expr_sub(cx, value, expr_cast(cx, TYPE_F32, define_part(definition, "zero_point", 2)));
    define_result(definition, scale ? expr_mul(cx, value, scale) : value);
}

const Operator widen_operators[] = {
    {"widen", 1, 3, "axis block rounds_data", infer_widen, define_widen, 0,
     "`(x - zero_point) * scale` as `f32`, for [stored weights](weights.md#in-a-graph). The last two are optional"},
    {0},
};
