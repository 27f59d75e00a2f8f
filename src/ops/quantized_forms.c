/* The forms that operators on plain numbers take when their first input is quantised. They give the bits of TFLite's
 * reference kernels. */
#include "ops/quantized.h"

#include <math.h>
#include <string.h>

static bool infer_elementwise(Context *cx, const Layer *layer, Tensor *result)
{
    return require_float_or_quantized(cx, layer, layer->inputs.count, result) && infer_broadcast(cx, layer, result);
}

static bool infer_elementwise_bytes(Context *cx, const Layer *layer, Tensor *result)
{
    return require_bytes(cx, layer) && infer_elementwise(cx, layer, result);
}

static void define_mul(Definition *definition)
{
    Tensor *const *inputs = definition->layer->inputs.items;
    const Expr *a = define_centred(definition, "a", 0), *b = define_centred(definition, "b", 1);
    double factor = scale_of(inputs[0]) * scale_of(inputs[1]) / scale_of(definition->result);
    define_narrowed(definition, define_scaled(definition, expr_mul(definition->cx, a, b), factor));
}

static bool infer_extreme(Context *cx, const Layer *layer, Tensor *result)
{
    return require_same_encoding(cx, layer->inputs.items[0], result) &&
           require_same_encoding(cx, layer->inputs.items[1], result) && infer_broadcast(cx, layer, result);
}

static void define_extreme(Definition *definition)
{
    const Expr *operands[2];
    for (int i = 0; i < 2; i++) {
        Tensor *x = definition->layer->inputs.items[i];
        Subscripts own = broadcast_axes(definition, x);
        operands[i] = read_moved(definition, define_input(definition, i ? "b" : "a", x), own.at);
    }
    define_result(definition,
                  formula_apply(definition->cx, definition->layer->op->meaning, (ExprList){operands, 2, 0}));
}

static float real_input(const Layer *layer, int position)
{
    return (float)scalar_load(TYPE_F32, layer->inputs.items[position]->data, 0).real;
}

/* The inputs after the first are real numbers. */
static bool infer_with_reals(Context *cx, const Layer *layer, Tensor *result)
{
    for (int i = 1; i < layer->inputs.count; i++) {
        const Tensor *input = layer->inputs.items[i];
        if (input->type != TYPE_F32 || !input->data || tensor_elements(input) != 1 || isnan(real_input(layer, i)))
            return cx_fail(cx, "`%s` must be a constant of one f32 number, since `%s` is quantised", input->name,
                           layer->inputs.items[0]->name);
    }
    return require_float_or_quantized(cx, layer, 1, result) && infer_broadcast(cx, layer, result);
}

static const Expr *in_result_scale(Definition *definition, const Expr *value)
{
    double factor = scale_of(definition->layer->inputs.items[0]) / scale_of(definition->result);
    return define_scaled(definition, value, factor);
}

static void define_clip(Definition *definition)
{
    const Layer *layer = definition->layer;
    Activation limits =
        layer->inputs.count > 1 ? (Activation){real_input(layer, 1), real_input(layer, 2)} : (Activation){0, INFINITY};
    const Expr *value = in_result_scale(definition, define_centred(definition, "a", 0));
    define_result(definition, narrow_within(definition, value, zero_point_of(definition->result), limits));
}

static void define_abs(Definition *definition)
{
    const Expr *size = expr_unary(definition->cx, OP_ABS, define_centred(definition, "a", 0));
    define_narrowed(definition, in_result_scale(definition, size));
}

static bool infer_prelu(Context *cx, const Layer *layer, Tensor *result)
{
    if (type_is_float(layer->inputs.items[1]->type))
        return infer_with_reals(cx, layer, result);
    return require_float_or_quantized(cx, layer, 1, result) && require_quantized(cx, layer->inputs.items[1]) &&
           infer_broadcast(cx, layer, result);
}

static void define_prelu(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    const Tensor *slope = layer->inputs.items[1];
    const Expr *x = define_centred(definition, "a", 0), *below = expr_with(cx, OP_MIN, x, 0);
    if (slope->quantization.count)
        below = expr_mul(cx, below, define_centred(definition, "b", 1));
    double product =
        scale_of(layer->inputs.items[0]) * (slope->quantization.count ? scale_of(slope) : real_input(layer, 1));
    double factor = product / scale_of(definition->result);
    const Expr *above = in_result_scale(definition, expr_with(cx, OP_MAX, x, 0));
    define_narrowed(definition, expr_add(cx, above, define_scaled(definition, below, factor)));
}

static bool infer_matmul(Context *cx, const Layer *layer, Tensor *result)
{
    return require_bytes(cx, layer) && require_float_or_quantized(cx, layer, 2, result) &&
           infer_matmul_shape(cx, layer, result);
}

static void define_matmul(Definition *definition)
{
    Tensor *const *inputs = definition->layer->inputs.items;
    float product = (float)(scale_of(inputs[0]) * scale_of(inputs[1]));
    define_narrowed(definition,
                    define_scaled(definition, define_matmul_total(definition), product / scale_of(definition->result)));
}

static const OperatorForm forms[] = {
    {"sub", infer_elementwise, define_add},     {"squared_difference", infer_elementwise_bytes, define_add},
    {"mul", infer_elementwise, define_mul},     {"minimum", infer_extreme, define_extreme},
    {"maximum", infer_extreme, define_extreme}, {"relu", infer_with_reals, define_clip},
    {"clip", infer_with_reals, define_clip},    {"abs", infer_elementwise, define_abs},
    {"prelu", infer_prelu, define_prelu},       {"sigmoid", infer_sigmoid, define_sigmoid},
    {"tanh", infer_sigmoid, define_sigmoid},    {"matmul", infer_matmul, define_matmul},
    {"reduce_sum", infer_mean, define_mean},
};

OperatorForm operator_form(const Layer *layer)
{
    const Operator *op = layer->op;
    if (layer->inputs.count && layer->inputs.items[0]->quantization.count) {
        for (int i = 0; i < COUNT_OF(forms); i++)
            if (!strcmp(forms[i].name, op->name))
                return forms[i];
        if (op->properties & OPERATOR_IS_FORMULA && op->most_inputs == 1)
            return (OperatorForm){op->name, infer_tabulated, define_tabulated};
    }
    return (OperatorForm){op->name, op->infer, op->define};
}
