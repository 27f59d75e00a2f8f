/* Operators whose every result element comes from the matching elements of the inputs, broadcast as NumPy does. */
#include "ops/linear_sum.h"

#include <math.h>
#include <string.h>

static bool infer_add(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *a = layer->inputs.items[0];
    bool is_plain = type_is_integer(a->type) && !a->quantization.count && !attribute_find(layer, "activation");
    return (is_plain ? require_plain(cx, layer, 0, result) : require_float_or_quantized(cx, layer, 2, result)) &&
           infer_broadcast(cx, layer, result);
}

/* An addend in units of `unit` / 2^bits. */
static const Expr *aligned_addend(Definition *definition, const char *name, int position, double unit, int bits)
{
    Context *cx = definition->cx;
    const Tensor *input = definition->layer->inputs.items[position];
    if (!input->quantization.count)
        return define_operand(definition, name, position);
    const Expr *value = define_centred(definition, name, position);
    if (bits && scale_of(input) == unit / 2 &&
        definition->keeps_rescales) /* exactly half, as the value is even and small */
        return FORMULA(cx, "rescale(a, 2147483647, 1)", expr_with(cx, OP_SHL, value, bits));
    if (bits && scale_of(input) == unit / 2)
        return expr_with(cx, OP_SHL, value, bits - 1);
    return define_scaled(definition, expr_with(cx, OP_SHL, value, bits), scale_of(input) / unit);
}

static bool define_linear_add(Definition *definition, double unit, int bits)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    const Tensor *a = layer->inputs.items[0], *b = layer->inputs.items[1], *y = definition->result;
    if (type_bytes(a->type) > 1 || type_bytes(b->type) > 1)
        return false;
    Activation limits = activation_of(cx, layer);
    RescaledSum sum = {.addends = {a, b},
                       .scales = {scale_of(a) / unit, scale_of(b) / unit},
                       .result_scale = ldexp(unit, -bits) / scale_of(y),
                       .bits = bits,
                       .sign = strcmp(layer->op->name, "add") ? -1 : 1,
                       .least = quantized_limit(y, limits.least) - zero_point_of(y),
                       .most = quantized_limit(y, limits.most) - zero_point_of(y)};
    LinearSum linear;
    if (!linear_sum_find(&sum, &linear))
        return false;
    const Expr *first = define_operand(definition, "a", 0), *second = define_operand(definition, "b", 1);
    const Expr *total = FORMULA(cx, "i32(a) * c + i32(b) * d", first, second, i32_number(cx, linear.factors[0]),
                                i32_number(cx, linear.factors[1]));
    define_narrowed(definition, expr_with(cx, OP_SHR, plus_constant(cx, total, linear.offset), linear.shift));
    return true;
}

void define_add(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    const Tensor *a = layer->inputs.items[0], *b = layer->inputs.items[1], *y = definition->result;
    bool is_plain = !y->quantization.count, squares = !strcmp(layer->op->name, "squared_difference");
    int bits = y->type == TYPE_I16 ? (squares ? 0 : 15) : squares ? 7 : 20;
    double unit = is_plain ? 1 : 2 * fmax(scale_of(a), scale_of(b)), step = ldexp(unit, -bits);
    if (!is_plain && !squares && !definition->keeps_rescales && define_linear_add(definition, unit, bits))
        return;
    const Expr *first = aligned_addend(definition, "a", 0, unit, bits);
    const Expr *second = aligned_addend(definition, "b", 1, unit, bits);
    const Expr *total = expr_binary(cx, strcmp(layer->op->name, "add") ? OP_SUB : OP_ADD, first, second);
    if (is_plain) {
        define_result(definition, activate_float(definition, total));
        return;
    }
    if (squares)
        total = expr_mul(cx, total, total);
    define_narrowed(definition, define_scaled(definition, total, (squares ? step * step : step) / scale_of(y)));
}

static Op rounding_function(Context *cx, const Layer *layer)
{
    return attribute_choice(cx, layer, "ties", "away even") ? OP_RINT : OP_ROUND;
}

static bool infer_quantize(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    (void)rounding_function(cx, layer);
    if (attribute_find(layer, "ties") && !type_is_float(x->type))
        return cx_fail(cx, "`ties` is for floats, but `%s` is %s", x->name, type_name(x->type));
    return (type_is_float(x->type) || require_quantized(cx, x)) && require_quantized(cx, result) &&
           infer_broadcast(cx, layer, result);
}

static void define_quantize(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[0], *y = definition->result;
    const Expr *value = define_operand(definition, "x", 0);
    if (type_is_float(x->type)) {
        value = expr_binary(cx, OP_DIV, value, real_number(cx, x->type, scale_of(y)));
        value = expr_cast(cx, TYPE_I32, expr_unary(cx, rounding_function(cx, definition->layer), value));
    } else {
        value = define_scaled(definition, centred(cx, x, value), scale_of(x) / scale_of(y));
    }
    define_narrowed(definition, value);
}

static bool infer_dequantize(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    bool has_channels = x->quantization.count > 1 && type_bytes(x->type) == 1;
    result->type = TYPE_F32;
    result->quantization = (Quantization){0};
    return (has_channels || require_quantized(cx, x)) && infer_broadcast(cx, layer, result);
}

static void define_dequantize(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[0];
    const Quantization *quantization = &x->quantization;
    const Expr *element = define_operand(definition, "x", 0);
    const Expr *channel = quantization->count > 1 ? result_axes(definition).at[quantization->axis] : NULL;
    const Expr *zero_point =
        define_per_channel(definition, "zero_point", TYPE_I64, quantization->count, quantization->zero_points, channel);
    const Expr *scale =
        define_per_channel(definition, "scale", TYPE_F32, quantization->count, quantization->scales, channel);
    define_result(definition, FORMULA(cx, "f32(i32(a) - i32(b)) * c", element, zero_point, scale));
}

static bool infer_rescale(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    if (x->type != TYPE_I32)
        return cx_fail(cx, "`%s` is %s, but rescale takes i32", x->name, type_name(x->type));
    if (!(attribute_real(cx, layer, "gain", 0) > 0))
        return cx_fail(cx, "rescale needs a positive `gain`");
    return require_plain(cx, layer, 0, result) && infer_broadcast(cx, layer, result);
}

/* Unlike `define_scaled`, this keeps all 32 bits of a result. */
static void define_rescaled(Definition *definition)
{
    Context *cx = definition->cx;
    double gain = attribute_real(cx, definition->layer, "gain", 0);
    Multiplier multiplier = multiplier_of(gain);
    const Expr *x = define_operand(definition, "x", 0);
    if (multiplier.exponent <= 0) {
        define_result(definition, define_scaled(definition, x, gain));
        return;
    }
    int64_t shift = multiplier.exponent < 31 ? 31 - multiplier.exponent : 0;
    x = FORMULA(cx, "(i64(a) * i64(b) + c) >> d", x, i32_number(cx, multiplier.mantissa),
                expr_int(cx, TYPE_I64, INT64_C(1) << shift >> 1), expr_int(cx, TYPE_I64, shift));
    define_result(definition, expr_cast(cx, TYPE_I32, clamp_between(cx, x, INT32_MIN, INT32_MAX)));
}

const Operator elementwise_operators[] = {
    {"add", 2, 2, "activation", infer_add, define_add, OPERATOR_ELEMENTWISE, "`a + b`"},
    {"quantize", 1, 1, "ties", infer_quantize, define_quantize, 0,
     "`x`, float or quantised, in the declared quantisation. The `ties` of floats go `away` from 0, or to `even`"},
    {"dequantize", 1, 1, "", infer_dequantize, define_dequantize, 0, "`x` as `f32`"},
    {"rescale", 1, 1, "gain", infer_rescale, define_rescaled, OPERATOR_ELEMENTWISE,
     "A plain `i32` times `gain`, rounded as a requantisation is. It saturates"},
    {0},
};
