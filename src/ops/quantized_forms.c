/* The forms that operators on plain numbers take when their first input is quantised. They give the bits of TFLite's
 * reference kernels. */
#include "ops/fixed_point.h"

#include <math.h>
#include <string.h>

static bool infer_elementwise(Context *cx, const Layer *layer, Tensor *result)
{
    return require_float_or_quantized(cx, layer, layer->inputs.count, result) && infer_broadcast(cx, layer, result);
}

static void define_mul(Definition *definition)
{
    Tensor *const *inputs = definition->layer->inputs.items;
    const Expr *a = define_centred(definition, "a", 0), *b = define_centred(definition, "b", 1);
    double factor = scale_of(inputs[0]) * scale_of(inputs[1]) / scale_of(definition->result);
    define_narrowed(definition, define_scaled(definition, expr_mul(definition->cx, a, b), factor));
}

/* The dividend, with as many more bits as fit, times the reciprocal of the divisor. Dividing by 0 saturates. */
static void define_div(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    float product = (float)(scale_of(inputs[1]) * scale_of(definition->result));
    Multiplier gain = multiplier_of((float)scale_of(inputs[0]) / product);
    define_result_loops(definition);
    const Expr *a = define_centred(definition, "a", 0);
    const Expr *b = define_let(definition, "divisor", define_centred(definition, "b", 1));
    a = LET(definition, "dividend", "if b < 0 then -a else a", a, b);
    const Expr *zeros = LET(definition, "zeros", "clz(abs(a))", b);
    const Expr *inverse = define_reciprocal(definition, FORMULA(cx, "max(abs(a) << (b - 1), 1 << 30)", b, zeros));
    const Expr *room = LET(definition, "room", "clz(a ^ (a >> 31)) - 1", a);
    const Expr *shift =
        LET(definition, "shift", "if a == 0 then 0 else b - c + d", b, room, zeros, i32_number(cx, 31 - gain.exponent));
    define_narrowed(definition, FORMULA(cx, "if e > 31 then 0 else round_shift(qmul(qmul(a << b, c), d), e)", a, room,
                                        inverse, i32_number(cx, gain.mantissa), shift));
}

/* For a formula that gives one of its last two inputs. */
static bool infer_choice(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *first = layer->inputs.items[0], *second = layer->inputs.items[layer->inputs.count - 2];
    if (layer->inputs.count == 3 && first->type != TYPE_BOOL)
        return cx_fail(cx, "`%s` is %s, but it must be bool", first->name, type_name(first->type));
    if (result->type == TYPE_BOOL) { /* as the first input is, since nothing else was declared */
        result->type = second->type;
        result->quantization = second->quantization;
    }
    return require_same_encoding(cx, second, result) && require_same_encoding(cx, vec_last(layer->inputs), result) &&
           infer_broadcast(cx, layer, result);
}

static void define_choice(Definition *definition)
{
    static const char *const names[] = {"a", "b", "c"};
    Context *cx = definition->cx;
    ExprList operands = {0};
    for (int i = 0; i < COUNT_OF(names) && i < definition->layer->inputs.count; i++) {
        Tensor *x = definition->layer->inputs.items[i];
        Subscripts own = broadcast_axes(definition, x);
        const Buffer *input = define_input(definition, names[i], x);
        vec_push(cx, &operands,
                 x->type == TYPE_BOOL ? expr_load(cx, input, own.at) : read_moved(definition, input, own.at));
    }
    define_result(definition, formula_apply(cx, definition->layer->op->meaning, operands));
}

static bool infer_comparison(Context *cx, const Layer *layer, Tensor *result)
{
    result->type = TYPE_BOOL;
    result->quantization = (Quantization){0};
    return require_float_or_quantized(cx, layer, 2, layer->inputs.items[0]) && infer_broadcast(cx, layer, result);
}

/* TFLite compares bytes as multiples of 1/256. Other values are compared as they would be in floats. */
static void define_comparison(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    bool rounds = inputs[0]->type != TYPE_I16 && scale_of(inputs[0]) < 1 && scale_of(inputs[1]) < 1;
    const Expr *sides[2];
    for (int i = 0; i < 2; i++) {
        sides[i] = define_centred(definition, i ? "b" : "a", i);
        if (rounds)
            sides[i] = define_scaled(definition, expr_with(cx, OP_SHL, sides[i], 8), scale_of(inputs[i]));
        else if (scale_of(inputs[0]) != scale_of(inputs[1]))
            sides[i] = FORMULA(cx, "f32(a) * b", sides[i], real_number(cx, TYPE_F32, scale_of(inputs[i])));
    }
    define_result(definition, formula_apply(cx, definition->layer->op->meaning, (ExprList){sides, 2, 0}));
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

static bool infer_elu(Context *cx, const Layer *layer, Tensor *result)
{
    return infer_with_reals(cx, layer, result) && infer_tabulated(cx, layer, result);
}

static bool infer_matmul(Context *cx, const Layer *layer, Tensor *result)
{
    return require_float_or_quantized(cx, layer, 2, result) && infer_matmul_shape(cx, layer, result);
}

static void define_matmul(Definition *definition)
{
    Tensor *const *inputs = definition->layer->inputs.items;
    float product = (float)(scale_of(inputs[0]) * scale_of(inputs[1]));
    Multiplier gain = multiplier_of(product / scale_of(definition->result));
    const Expr *total = define_byte_matmul_total(definition);
    total = (inputs[0]->type == TYPE_I16 ? define_wide_rescale : define_rescale)(definition, total, &gain, 1, NULL);
    int depth_axis = inputs[0]->rank - 1 - attribute_flag(definition->cx, definition->layer, "transpose_a");
    if (ldexp((double)size_largest(inputs[0]->shape[depth_axis]), 32 + gain.exponent) < 0x1p30)
        total = expr_cast(definition->cx, TYPE_I32, total); /* in which it is cheaper to clamp */
    define_narrowed(definition, total);
}

static const OperatorForm forms[] = {
    {"sub", infer_elementwise, define_add},
    {"squared_difference", infer_elementwise, define_add},
    {"mul", infer_elementwise, define_mul},
    {"minimum", infer_choice, define_choice},
    {"maximum", infer_choice, define_choice},
    {"relu", infer_with_reals, define_clip},
    {"clip", infer_with_reals, define_clip},
    {"abs", infer_elementwise, define_abs},
    {"prelu", infer_prelu, define_prelu},
    {"sigmoid", infer_sigmoid, define_sigmoid},
    {"tanh", infer_sigmoid, define_sigmoid},
    {"matmul", infer_matmul, define_matmul},
    {"reduce_sum", infer_mean, define_mean},
    {"div", infer_elementwise, define_div},
    {"where", infer_choice, define_choice},
    {"elu", infer_elu, define_tabulated},
    {"equal", infer_comparison, define_comparison},
    {"not_equal", infer_comparison, define_comparison},
    {"less", infer_comparison, define_comparison},
    {"less_equal", infer_comparison, define_comparison},
    {"layer_norm", infer_quantized_norm, define_quantized_norm},
    {"rms_norm", infer_quantized_norm, define_quantized_norm},
};

OperatorForm operator_form(const Layer *layer)
{
    const Operator *op = layer->op;
    int data = !strcmp(op->name, "where");
    if (layer->inputs.count > data && layer->inputs.items[data]->quantization.count) {
        for (int i = 0; i < COUNT_OF(forms); i++)
            if (!strcmp(forms[i].name, op->name))
                return forms[i];
        if (op->properties & OPERATOR_IS_FORMULA && op->most_inputs == 1)
            return (OperatorForm){op->name, infer_tabulated, define_tabulated};
    }
    return (OperatorForm){op->name, op->infer, op->define};
}
