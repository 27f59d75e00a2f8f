/* Softmax over the last axis. The quantised form gives the bits of TFLite's reference kernel. An 8-bit value lies one
 * of only 256 distances below its row's maximum, so that kernel's fixed-point exponential becomes a table. */
#include "ops/fixed_point.h"

#include <math.h>

enum {
    DISTANCE_COUNT = 256,
    SHORT_ROW = 8,
    ARGUMENT_FRACTION_BITS = 26,
    TOTAL_INTEGER_BITS = 12, /* so a row of 2^12 elements can overflow 32 bits */
};

/* Beyond the 8 of the scale 1/256. */
static int extra_bits(const Tensor *result)
{
    if (result->type == TYPE_I16)
        return 8;
    return (int)fmin(fmax(round(-log2(scale_of(result))) - 8, 0), SOFTMAX_MOST_EXTRA_BITS);
}

static bool infer_softmax(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    bool widens = type_bytes(x->type) == 1 && result->type == TYPE_I16;
    if (widens ? !require_quantized(cx, x) || !require_quantized(cx, result)
               : !require_float_or_quantized(cx, layer, 1, result))
        return false;
    if (!require_axis(cx, layer))
        return false;
    if (attribute_real(cx, layer, "beta", 1) <= 0)
        return attribute_fail(cx, attribute_find(layer, "beta"), "`beta` must be positive");
    take_shape(result, x);
    if (x->type == TYPE_I16)
        return require_fraction(cx, x, result) && check_term_count(cx, x, x->shape[x->rank - 1]);
    if (!type_is_float(x->type) && (fabs(ldexp(scale_of(result), 8 + extra_bits(result)) - 1) > 0.001 ||
                                    zero_point_of(result) != type_min(result->type)))
        return cx_fail(cx, "`%s` must have the scale 1/%d and the zero point %" PRId64 "%s", result->name,
                       widens ? 65536 : 256, type_min(result->type),
                       widens ? "" : "; the scale may also be a power of two down to 1/32768");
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

const Buffer *define_softmax_powers(Definition *definition, double step)
{
    return define_constant(definition, "powers", TYPE_I32, DISTANCE_COUNT, exp_table(definition->cx, step));
}

const Expr *define_softmax_total(Definition *definition, const Buffer *x, const Expr *top, const Buffer *powers)
{
    Context *cx = definition->cx;
    const Expr *power = AT(cx, powers, FORMULA(cx, "i32(a) - i32(b)", top, define_in_row(definition, x)));
    const Expr *term =
        FORMULA(cx, "i32((u32(a) + (1 << (b - 1))) >> b)", power, expr_int(cx, TYPE_U32, TOTAL_INTEGER_BITS));
    bool is_long = size_largest(definition->result->shape[1]) >= 1 << TOTAL_INTEGER_BITS;
    const Expr *total = reduce_row(definition, OP_ADD, is_long ? expr_cast(cx, TYPE_I64, term) : term);
    return LET(definition, "total", is_long ? "i32(min(a, 2147483647))" : "a", total);
}

/* With fewer than four leading zeros the total is so large that every 8-bit result rounds to 0. */
static void define_quantized_row(Definition *definition, const Buffer *x, const Expr *top, double step)
{
    Context *cx = definition->cx;
    const Buffer *powers = define_softmax_powers(definition, step);
    const Expr *total = define_softmax_total(definition, x, top, powers);
    const Expr *zeros = LET(definition, "zeros", "clz(a)", total);
    const Expr *inverse = define_reciprocal(definition, FORMULA(cx, "a << (b - 1)", total, zeros));
    int extra = extra_bits(definition->result);
    if (extra < 4 && size_largest(definition->result->shape[1]) >= 1 << (TOTAL_INTEGER_BITS - 3))
        inverse = LET(definition, "share", "if a < c then 0 else b", zeros, inverse, i32_number(cx, 4 - extra));
    const Expr *power = AT(cx, powers, FORMULA(cx, "i32(a) - i32(b)", top, define_in_row(definition, x)));
    define_narrowed(definition,
                    FORMULA(cx, "rescale_up(a, b, d - c)", inverse, power, zeros, i32_number(cx, 35 - extra)));
}

static void define_float_row(Definition *definition, const Buffer *x, const Expr *top, float beta)
{
    Context *cx = definition->cx;
    const Buffer *powers = define_local(definition, "powers", x->type, 1, &definition->result->shape[1]);
    const Expr *below = expr_sub(cx, define_in_row(definition, x), top);
    const Expr *power = FORMULA(cx, beta == 1 ? "exp(a)" : "exp(a * b)", below, real_number(cx, x->type, beta));
    define_store(definition, NULL, AT(cx, powers, definition->current.at[1]), power);
    const Expr *total =
        define_let(definition, "total", reduce_row(definition, OP_ADD, define_in_row(definition, powers)));
    const Expr *share = LET(definition, "share", "1 / a", total);
    define_result(definition, expr_mul(cx, define_in_row(definition, powers), share));
}

static void define_softmax(Definition *definition)
{
    float beta = (float)attribute_real(definition->cx, definition->layer, "beta", 1);
    const Buffer *x = define_rows(definition);
    const Expr *element = define_in_row(definition, x);
    if (type_bytes(x->type) == 1 &&
        size_largest(definition->result->shape[1]) < SHORT_ROW) /* so that rows can be lanes */
        element = expr_cast(definition->cx, TYPE_I32, element);
    const Expr *top = define_let(definition, "top", reduce_row(definition, OP_MAX, element));
    if (type_is_float(x->type))
        define_float_row(definition, x, top, beta);
    else if (x->type == TYPE_I16)
        define_wide_softmax_row(definition, x, top, beta * scale_of(definition->layer->inputs.items[0]));
    else
        define_quantized_row(definition, x, top, beta * scale_of(definition->layer->inputs.items[0]));
}

static int64_t keys_before(Context *cx, const Layer *layer)
{
    int64_t values[MAX_RANK] = {0};
    if (attribute_sizes(cx, layer, "past", 0, values) > 1)
        attribute_fail(cx, attribute_find(layer, "past"), "`past` must be one size");
    return values[0];
}

static bool infer_causal(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    keys_before(cx, layer);
    take_shape(result, x);
    return x->rank >= 2 ? require_float(cx, layer, result) && !cx->failed
                        : cx_fail(cx, "`%s` needs an axis of queries and one of keys", x->name);
}

static void define_causal(Definition *definition)
{
    Context *cx = definition->cx;
    const Expr *score = define_operand(definition, "x", 0);
    Subscripts axes = result_axes(definition);
    int rank = definition->result->rank;
    const Expr *newest = expr_add(cx, axes.at[rank - 2], size_expr(cx, keys_before(cx, definition->layer)));
    define_result(definition, expr_select(cx, expr_binary(cx, OP_LE, axes.at[rank - 1], newest), score,
                                          real_number(cx, score->type, -INFINITY)));
}

const Operator softmax_operators[] = {
    {"causal", 1, 1, "past", infer_causal, define_causal, 0,
     "Scores, with `-inf` where the column is beyond the row plus `past`"},
    {"softmax", 1, 1, "beta", infer_softmax, define_softmax, 0,
     "Over the last axis. Of 8-bit data, the result has the scale 1/256, or a power of two down to 1/32768, or 1/65536 if it is `i16`, and its type's least value as zero point"},
    {0},
};
