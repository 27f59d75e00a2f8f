/* Which operators take open sizes, and the two that make tensors of them. */
#include "ops/definition.h"

#include <string.h>

/* Any other operator computes with its sizes as numbers, so it is refused. */
static const char any_axis[] =
    "reshape transpose strided concat pad gather scatter update lookup matmul quantize dequantize mean reduce_sum reduce_product reduce_max reduce_min arg_max arg_min arg_top running_sum layer_norm rms_norm causal";
static const char all_but_channels[] = "conv depthwise average_pool max_pool";

static bool may_be_open(Context *cx, const Layer *layer, int input, int axis)
{
    const Tensor *x = layer->inputs.items[input];
    const char *name = layer->op->name;
    if (layer->op->properties & OPERATOR_ELEMENTWISE || text_has_word(any_axis, name))
        return true;
    if (text_has_word("rnn gru lstm", name))
        return axis < x->rank - 1 + (x->type == TYPE_BOOL) && input != 1;
    if (!strcmp(name, "resize"))
        return axis != attribute_axis(cx, layer);
    if (text_has_word("log_softmax l2_normalize", name))
        return axis < x->rank - 1;
    if (!strcmp(name, "softmax"))
        return x->type != TYPE_I16 || axis < x->rank - 1;
    return input == 0 && (!strcmp(name, "dense") || (axis < 3 && text_has_word(all_but_channels, name)) ||
                          (axis == 0 && text_has_word("conv_transpose bilinear", name)));
}

bool attributes_are_open(ValueList attributes)
{
    vec_each (attribute, attributes)
        if (size_is_open(attribute->integer) || attributes_are_open(attribute->list))
            return true;
    return false;
}

bool require_fixed_where_needed(Context *cx, const Layer *layer)
{
    for (int input = 0; input < layer->inputs.count; input++) {
        const Tensor *x = layer->inputs.items[input];
        for (int axis = 0; axis < x->rank; axis++)
            if (size_is_open(x->shape[axis]) && !may_be_open(cx, layer, input, axis))
                return cx_fail(cx, "`%s` is %s, but %s needs a fixed size along axis %d; give --dim one value", x->name,
                               tensor_type_text(cx, x), layer->op->name, axis);
    }
    return true;
}

static bool infer_sizes(Context *cx, const Layer *layer, Tensor *result)
{
    int64_t values[MAX_RANK];
    *result = *tensor_new(cx, result->name, TYPE_I64, 1,
                          (int64_t[]){attribute_sizes(cx, layer, "values", -INT32_MAX, values)});
    return result->shape[0] > 0 || cx_fail(cx, "sizes needs its `values`, such as values=[N, 4]");
}

static void define_sizes(Definition *definition)
{
    Context *cx = definition->cx;
    int64_t values[MAX_RANK];
    for (int i = 0, count = attribute_sizes(cx, definition->layer, "values", -INT32_MAX, values); i < count; i++)
        define_store(definition, cx_format(cx, "size%d", i), AT(cx, definition->y, expr_index(cx, i)),
                     expr_cast(cx, TYPE_I64, size_expr(cx, values[i])));
}

static bool infer_range(Context *cx, const Layer *layer, Tensor *result)
{
    int64_t values[MAX_RANK];
    if (attribute_sizes(cx, layer, "count", 1, values) != 1)
        return cx_fail(cx, "range needs its `count`, such as count=N");
    *result = *tensor_new(cx, result->name, TYPE_I64, 1, values);
    return true;
}

static void define_range(Definition *definition)
{
    define_result(definition, expr_cast(definition->cx, TYPE_I64, result_axes(definition).at[0]));
}

const Operator size_operators[] = {
    {"sizes", 0, 0, "values", infer_sizes, define_sizes, 0,
     "The `values`, which may be [open sizes](sizes.md), as a vector of `i64`"},
    {"range", 0, 0, "count", infer_range, define_range, 0, "0, 1 and so on, as `count` elements of `i64`"},
    {0},
};
