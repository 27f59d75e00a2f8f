#include "ops/quantized.h"

#include <math.h>

Multiplier multiplier_of(double real)
{
    int exponent;
    int64_t mantissa = (int64_t)round(ldexp(frexp(fmax(fmin(real, 0x1p62), -0x1p62), &exponent), 31));
    if (mantissa == INT64_C(1) << 31) {
        mantissa /= 2;
        exponent++;
    }
    return mantissa && exponent >= -31 ? (Multiplier){(int32_t)mantissa, exponent} : (Multiplier){0};
}

int64_t fixed_apply(Op op, int64_t a, int64_t b)
{
    return op_apply(op, TYPE_I32, (Scalar[]){{.integer = a}, {.integer = b}}).integer;
}

int64_t multiplier_apply(Multiplier multiplier, int64_t value)
{
    if (multiplier.exponent > 0)
        value = fixed_apply(OP_SHL, value, multiplier.exponent);
    return fixed_apply(OP_ROUND_SHIFT, fixed_apply(OP_QMUL, value, multiplier.mantissa), -multiplier.exponent);
}

double scale_of(const Tensor *tensor)
{
    return tensor->quantization.scales[0];
}

int64_t zero_point_of(const Tensor *tensor)
{
    return tensor->quantization.zero_points[0];
}

const char *centred(Context *cx, const Tensor *tensor, const char *element)
{
    return plus_constant(cx, cx_format(cx, "i32(%s)", element), -zero_point_of(tensor));
}

const char *define_rescale(Definition *definition, const char *value, const Multiplier *multipliers, int64_t count,
                           const char *channel)
{
    Context *cx = definition->cx;
    int32_t *mantissas = cx_alloc_data(cx, 3 * sizeof(int32_t) * (size_t)count);
    if (!mantissas)
        return value;
    int32_t *lefts = mantissas + count, *rights = lefts + count;
    bool all_shift_right = true, any_shifts_left = false;
    for (int64_t i = 0; i < count; i++) {
        /* Any shift will do for a multiplier of 0. */
        int exponent = multipliers[i].mantissa ? multipliers[i].exponent : -1;
        mantissas[i] = multipliers[i].mantissa;
        lefts[i] = exponent > 0 ? exponent : 0;
        rights[i] = exponent < 0 ? -exponent : 0;
        all_shift_right &= exponent < 0;
        any_shifts_left |= exponent > 0;
    }
    if (count == 1 && mantissas[0] == 1 << 30 && lefts[0] == 1)
        return value;
    const char *mantissa = define_per_channel(definition, "multiplier", TYPE_I32, count, mantissas, channel);
    const char *right = define_per_channel(definition, "shift", TYPE_I32, count, rights, channel);
    if (all_shift_right)
        return cx_format(cx, "rescale(%s, %s, %s)", value, mantissa, right);
    if (any_shifts_left)
        value = cx_format(cx, "(%s) << %s", value,
                          define_per_channel(definition, "left_shift", TYPE_I32, count, lefts, channel));
    return cx_format(cx, "round_shift(qmul(%s, %s), %s)", value, mantissa, right);
}

int64_t quantized_limit(const Tensor *tensor, float real)
{
    double limit = (double)roundf(real / tensor->quantization.scales[0]) + (double)zero_point_of(tensor);
    return (int64_t)fmin(fmax(limit, (double)type_min(tensor->type)), (double)type_max(tensor->type));
}

int64_t short_mantissa(Multiplier multiplier)
{
    return multiplier.mantissa < 0x7FFF0000 ? (multiplier.mantissa + (1 << 15)) >> 16 : INT16_MAX;
}

const char *define_wide_rescale(Definition *definition, const char *value, const Multiplier *multipliers, int64_t count,
                                const char *channel)
{
    Context *cx = definition->cx;
    int16_t *mantissas = cx_alloc_data(cx, 2 * sizeof(int16_t) * (size_t)count);
    if (!mantissas)
        return value;
    int16_t *shifts = mantissas + count; /* all but the last place, which rounds */
    for (int64_t i = 0; i < count; i++) {
        mantissas[i] = (int16_t)short_mantissa(multipliers[i]);
        shifts[i] = (int16_t)(multipliers[i].exponent < 14 ? 14 - multipliers[i].exponent : 0);
    }
    const char *mantissa = define_per_channel(definition, "multiplier", TYPE_I16, count, mantissas, channel);
    const char *shift = define_per_channel(definition, "shift", TYPE_I16, count, shifts, channel);
    return cx_format(cx, "i32(((((%s) * i64(%s)) >> i64(%s)) + 1) >> 1)", value, mantissa, shift);
}

const char *define_scaled(Definition *definition, const char *value, double factor)
{
    Multiplier multiplier = multiplier_of(factor);
    return define_rescale(definition, value, &multiplier, 1, NULL);
}

const char *narrow_result(Definition *definition, const char *value, int64_t offset)
{
    return narrow_within(definition, value, offset, activation_of(definition->cx, definition->layer));
}

const char *narrow_within(Definition *definition, const char *value, int64_t offset, Activation limits)
{
    Context *cx = definition->cx;
    const Tensor *result = definition->result;
    const char *clamped =
        cx_format(cx, "min(max(%s, %" PRId64 "), %" PRId64 ")", value, quantized_limit(result, limits.least) - offset,
                  quantized_limit(result, limits.most) - offset);
    return cx_format(cx, "%s(%s)", type_name(result->type), plus_constant(cx, clamped, offset));
}

bool check_term_count(Context *cx, const Tensor *x, int64_t count)
{
    int bits = x->type == TYPE_I16 ? 14 : 22;
    return count <= 1 << bits ||
           cx_fail(cx, "it takes %" PRId64 " quantised values at once; the limit is 2^%d", count, bits);
}

bool require_bytes(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0];
    return require_quantized(cx, x) &&
           (x->type != TYPE_I16 || cx_fail(cx, "`%s` is i16, which %s does not support", x->name, layer->op->name));
}
