/* Softmax over the last axis. The quantised form gives the bits of TFLite's reference kernel. An 8-bit value lies one
 * of only 256 distances below its row's maximum, so that kernel's fixed-point exponential becomes a table. */
#include "ops/quantized.h"

#include <math.h>

enum {
    DISTANCE_COUNT = 256,
    ARGUMENT_FRACTION_BITS = 26,
    TOTAL_INTEGER_BITS = 12, /* so a row of 2^12 elements can overflow 32 bits */
};

static bool infer_softmax(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    if (!require_float_or_quantized(cx, layer, 1, result))
        return false;
    if (!x->rank)
        return cx_fail(cx, "`%s` is a scalar, but softmax needs an axis", x->name);
    if (attribute_real(cx, layer, "beta", 1) <= 0)
        return attribute_fail(cx, attribute_find(layer, "beta"), "`beta` must be positive");
    take_shape(result, x);
    if (x->type == TYPE_I16)
        return require_fraction(cx, x, result) && check_term_count(cx, x, x->shape[x->rank - 1]);
    if (!type_is_float(x->type) &&
        (fabs(scale_of(result) * 256 - 1) > 0.001 || zero_point_of(result) != type_min(result->type)))
        return cx_fail(cx, "`%s` must have the scale 1/256 and the zero point %" PRId64, result->name,
                       type_min(result->type));
    return true;
}

/* e^argument, for an argument of at most 0, with 31 fraction bits: a Taylor series around -1/8 for the last quarter,
 * and a factor for each higher bit. */
static int32_t fixed_point_exp(int64_t argument)
{
    enum { QUARTER_BIT = ARGUMENT_FRACTION_BITS - 2, THIRD = 715827883, EXP_MINUS_EIGHTH = 1895147668 };
    if (argument == 0)
        return INT32_MAX;
    int64_t quarter = INT64_C(1) << QUARTER_BIT, rest = fixed_apply(OP_MOD, argument, quarter) - quarter;
    int64_t u = 32 * rest + (1 << 28), square = fixed_apply(OP_QMUL, u, u);
    int64_t higher =
        fixed_apply(OP_ROUND_SHIFT, fixed_apply(OP_QMUL, square, square), 2) + fixed_apply(OP_QMUL, square, u);
    int64_t series = u + fixed_apply(OP_ROUND_SHIFT, fixed_apply(OP_QMUL, higher, THIRD) + square, 1);
    int64_t power = EXP_MINUS_EIGHTH + fixed_apply(OP_QMUL, EXP_MINUS_EIGHTH, series);
    static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};
    for (int bit = 0; bit < COUNT_OF(factors); bit++)
        if ((rest - argument) >> (QUARTER_BIT + bit) & 1)
            power = fixed_apply(OP_QMUL, power, factors[bit]);
    return (int32_t)power;
}

/* A distance too large for the argument's five integer bits keeps 0. */
static const int32_t *exp_table(Context *cx, double step)
{
    Multiplier multiplier = multiplier_of(fmin(ldexp(step, ARGUMENT_FRACTION_BITS), INT32_MAX));
    int32_t *table = cx_array(cx, int32_t, DISTANCE_COUNT);
    for (int distance = 0; distance < DISTANCE_COUNT; distance++) {
        double scaled = ldexp(distance, multiplier.exponent);
        if (scaled <= ldexp(31, ARGUMENT_FRACTION_BITS))
            table[distance] = fixed_point_exp(fixed_apply(OP_QMUL, -(int64_t)scaled, multiplier.mantissa));
    }
    return table;
}

/* The reciprocal of the normalised total is three Newton steps from the line 48/17 - 32/17 * x, with 29 fraction
 * bits. With fewer than four leading zeros the total is so large that every result rounds to 0. */
static void define_quantized_row(Definition *definition, int64_t length)
{
    Context *cx = definition->cx;
    Text *body = &definition->body;
    const char *power = "powers[i32(top) - i32(x[i, j])]";
    const char *term = cx_format(cx, "round_shift(%s, %d)", power, TOTAL_INTEGER_BITS);
    if (length < 1 << TOTAL_INTEGER_BITS)
        text_line(body, "let total = sum[j < %" PRId64 "](%s)", length, term);
    else
        text_line(body, "let total = i32(min(sum[j < %" PRId64 "](i64(%s)), %d))", length, term, INT32_MAX);
    text_line(body, "let zeros = clz(total)");
    text_line(body, "let normal = total << (zeros - 1)");
    text_line(body, "let guess0 = 1515870810 + qmul(normal, -1010580540)");
    for (int step = 0; step < 3; step++)
        text_line(body, "let guess%d = guess%d + 4 * qmul(guess%d, 536870912 - qmul(normal, guess%d))", step + 1, step,
                  step, step);
    text_line(body, "let inverse = if zeros < 4 then 0 else if guess3 >= 1073741824 then %d else 2 * guess3",
              INT32_MAX);
    const char *share = cx_format(cx, "round_shift(qmul(inverse, %s), 35 - zeros)", power);
    text_line(body, "y[i, j] = %s", narrow_result(definition, share, zero_point_of(definition->result)));
}

static void define_float_row(Definition *definition, int64_t length, float beta)
{
    Context *cx = definition->cx;
    Text *body = &definition->body;
    Type type = definition->result->type;
    text_line(body, "let powers: %s[%" PRId64 "]", type_name(type), length);
    if (beta == 1)
        text_line(body, "powers[j] = exp(x[i, j] - top)");
    else
        text_line(body, "powers[j] = exp((x[i, j] - top) * %s)", text_of_real(cx, beta, type == TYPE_F32));
    text_line(body, "let total = sum[j < %" PRId64 "](powers[j])", length);
    text_line(body, "let share = 1 / total");
    text_line(body, "y[i, j] = powers[j] * share");
}

static void define_softmax(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *x = definition->layer->inputs.items[0];
    float beta = (float)attribute_real(cx, definition->layer, "beta", 1);
    int64_t length = x->shape[x->rank - 1], shape[] = {tensor_elements(x) / length, length};
    define_input(definition, "x", tensor_reshaped(cx, x, 2, shape));
    definition->result = tensor_reshaped(cx, definition->result, 2, shape);
    text_open(&definition->body, "for i < %" PRId64, shape[0]);
    text_line(&definition->body, "let top = max[j < %" PRId64 "](x[i, j])", length);
    if (type_is_float(x->type)) {
        define_float_row(definition, length, beta);
    } else if (x->type == TYPE_I16) {
        define_wide_softmax_row(definition, length, beta * scale_of(x));
    } else {
        define_constant(definition, "powers", TYPE_I32, DISTANCE_COUNT, exp_table(cx, beta * scale_of(x)));
        define_quantized_row(definition, length);
    }
    text_close(&definition->body);
}

const Operator softmax_operators[] = {
    {"softmax", 1, 1, "beta", infer_softmax, define_softmax, 0,
     "Over the last axis. An 8-bit result has the scale 1/256, and its type's least value as zero point"},
    {0},
};
