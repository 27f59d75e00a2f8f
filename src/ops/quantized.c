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

double largest_element(const Tensor *tensor)
{
    double most = tensor->data ? 0 : INFINITY;
    for (int64_t i = 0; tensor->data && i < tensor_elements(tensor); i++)
        most = fmax(most, fabs((double)scalar_load(tensor->type, tensor->data, i).integer));
    return most;
}

double largest_weight_sum(const Tensor *w, bool has_channels_first)
{
    int64_t channels = w->shape[has_channels_first ? 0 : w->rank - 1], terms = tensor_elements(w) / channels;
    int64_t most = w->data ? 0 : UINT8_MAX * terms;
    for (int64_t o = 0; w->data && o < channels; o++) {
        int64_t total = 0;
        for (int64_t i = 0; i < terms; i++)
            total +=
                imaxabs(scalar_load(w->type, w->data, has_channels_first ? o * terms + i : i * channels + o).integer -
                        zero_point_of(w));
        most = total > most ? total : most;
    }
    return (double)most;
}

const Expr *centred(Context *cx, const Tensor *tensor, const Expr *element)
{
    return plus_constant(cx, expr_cast(cx, TYPE_I32, element), -zero_point_of(tensor));
}

const Expr *define_centred(Definition *definition, const char *name, int position)
{
    return centred(definition->cx, definition->layer->inputs.items[position],
                   define_operand(definition, name, position));
}

/* With this one, whatever is not 0 already lies beyond 16 bits. */
static int useful_exponent(Multiplier multiplier)
{
    enum { SATURATING_EXPONENT = 18 };
    return multiplier.exponent < SATURATING_EXPONENT ? multiplier.exponent : SATURATING_EXPONENT;
}

/* A gain of 1 or more starts with a shift to the left, before which the value is cut to what still fits,
 * unless it cannot be that large. */
const Expr *define_bounded_rescale(Definition *definition, const Expr *value, double largest,
                                   const Multiplier *multipliers, int64_t count, const Expr *channel)
{
    Context *cx = definition->cx;
    int32_t *mantissas = cx_alloc_data(cx, 4 * sizeof(int32_t) * (size_t)count);
    if (!mantissas)
        return value;
    int32_t *lefts = mantissas + count, *rights = lefts + count, *limits = rights + count;
    bool all_shift_right = true, any_shifts_left = false, fits = true;
    for (int64_t i = 0; i < count; i++) {
        /* Any shift will do for a multiplier of 0. */
        int exponent = multipliers[i].mantissa ? useful_exponent(multipliers[i]) : -1;
        mantissas[i] = multipliers[i].mantissa;
        lefts[i] = exponent > 0 ? exponent : 0;
        rights[i] = exponent < 0 ? -exponent : 0;
        limits[i] = exponent > 0 ? 1 << (30 - exponent) : INT32_MAX;
        all_shift_right &= exponent < 0;
        any_shifts_left |= exponent > 0;
        fits &= largest <= limits[i];
    }
    if (count == 1 && mantissas[0] == 1 << 30 && lefts[0] == 1)
        return value;
    const Expr *mantissa = define_per_channel(definition, "multiplier", TYPE_I32, count, mantissas, channel);
    const Expr *right = define_per_channel(definition, "shift", TYPE_I32, count, rights, channel);
    if (all_shift_right)
        return FORMULA(cx, "rescale(a, b, c)", value, mantissa, right);
    if (any_shifts_left && fits) {
        for (int64_t i = 0; i < count; i++)
            lefts[i] = 1 << lefts[i];
        value = expr_mul(cx, value, define_per_channel(definition, "factor", TYPE_I32, count, lefts, channel));
    } else if (any_shifts_left) {
        const Expr *limit = define_per_channel(definition, "limit", TYPE_I32, count, limits, channel);
        value = FORMULA(cx, "min(max(a, -b), b) << c", value, limit,
                        define_per_channel(definition, "left_shift", TYPE_I32, count, lefts, channel));
    }
    return FORMULA(cx, "round_shift(qmul(a, b), c)", value, mantissa, right);
}

const Expr *define_rescale(Definition *definition, const Expr *value, const Multiplier *multipliers, int64_t count,
                           const Expr *channel)
{
    return define_bounded_rescale(definition, value, INFINITY, multipliers, count, channel);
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

/* With gains below a quarter, the low half of the product decides nothing, and its upper 32 bits are made of two
 * products that each fit. NULL for other gains. */
static const Expr *define_halved_rescale(Definition *definition, const Expr *value, const Multiplier *multipliers,
                                         int64_t count, const Expr *channel)
{
    enum { LARGEST_EXPONENT = -2 };
    Context *cx = definition->cx;
    int32_t *mantissas = cx_alloc_data(cx, 2 * sizeof *mantissas * (size_t)count);
    if (!mantissas)
        return NULL;
    int32_t *shifts = mantissas + count;
    for (int64_t i = 0; i < count; i++) {
        mantissas[i] = (int32_t)short_mantissa(multipliers[i]);
        shifts[i] = mantissas[i] ? LARGEST_EXPONENT - multipliers[i].exponent : 0;
        if (shifts[i] < 0)
            return NULL;
    }
    const Expr *mantissa = define_per_channel(definition, "multiplier", TYPE_I32, count, mantissas, channel);
    const Expr *shift = define_per_channel(definition, "shift", TYPE_I32, count, shifts, channel);
    return FORMULA(cx, "((((a >> 16) * b + (((a & 65535) * b) >> 16)) >> c) + 1) >> 1", value, mantissa, shift);
}

const Expr *define_wide_rescale(Definition *definition, const Expr *value, const Multiplier *multipliers, int64_t count,
                                const Expr *channel)
{
    Context *cx = definition->cx;
    enum { UNSHIFTED_EXPONENT = 14 };
    const Expr *halved =
        value->type == TYPE_I32 ? define_halved_rescale(definition, value, multipliers, count, channel) : NULL;
    if (halved)
        return halved;
    Type type = TYPE_I16;
    for (int64_t i = 0; i < count; i++)
        type = multipliers[i].exponent > UNSHIFTED_EXPONENT ? TYPE_I32 : type;
    int16_t *shifts = cx_alloc_data(cx, sizeof *shifts * (size_t)count); /* all but the last place, which rounds */
    void *mantissas = cx_alloc_data(cx, (size_t)(type_bytes(type) * count));
    if (!shifts || !mantissas)
        return value;
    for (int64_t i = 0; i < count; i++) {
        int left = useful_exponent(multipliers[i]) - UNSHIFTED_EXPONENT;
        scalar_store(type, mantissas, i, (Scalar){.integer = short_mantissa(multipliers[i]) << (left > 0 ? left : 0)});
        shifts[i] = (int16_t)(left < 0 ? -left : 0);
    }
    const Expr *mantissa = define_per_channel(definition, "multiplier", type, count, mantissas, channel);
    const Expr *shift = define_per_channel(definition, "shift", TYPE_I16, count, shifts, channel);
    return FORMULA(cx, "(((i64(a) * i64(b)) >> i64(c)) + 1) >> 1", value, mantissa, shift);
}

const Expr *define_scaled(Definition *definition, const Expr *value, double factor)
{
    Multiplier multiplier = multiplier_of(factor);
    return define_rescale(definition, value, &multiplier, 1, NULL);
}

const Expr *narrow_result(Definition *definition, const Expr *value, int64_t offset)
{
    return narrow_within(definition, value, offset, activation_of(definition->cx, definition->layer));
}

const Expr *narrow_within(Definition *definition, const Expr *value, int64_t offset, Activation limits)
{
    Context *cx = definition->cx;
    const Tensor *result = definition->result;
    value = clamp_between(cx, value, quantized_limit(result, limits.least) - offset,
                          quantized_limit(result, limits.most) - offset);
    return expr_cast(cx, result->type, plus_constant(cx, value, offset));
}

void define_narrowed(Definition *definition, const Expr *value)
{
    define_result(definition, narrow_result(definition, value, zero_point_of(definition->result)));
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
