/* Operators that rescale each row by a function of the whole row. On bytes they give the bits of TFLite's reference
 * kernels. */
#include "ops/fixed_point.h"

#include <math.h>

/* TFLite fixes the scale and the zero point of the result; the second is given for i8. */
static bool infer_rows(Context *cx, const Layer *layer, Tensor *result, int steps_per_unit, int zero_point)
{
    const Tensor *x = layer->inputs.items[0];
    take_shape(result, x);
    if (!require_axis(cx, layer) || !require_float_or_quantized(cx, layer, 1, result) || type_is_float(x->type))
        return !cx->failed;
    zero_point += result->type == TYPE_U8 ? 128 : 0;
    if (require_bytes(cx, layer) &&
        (fabs(scale_of(result) * steps_per_unit - 1) > 0.001 || zero_point_of(result) != zero_point))
        return cx_fail(cx, "`%s` must have the scale 1/%d and the zero point %d", result->name, steps_per_unit,
                       zero_point);
    return !cx->failed;
}

static bool infer_log_softmax(Context *cx, const Layer *layer, Tensor *result)
{
    return infer_rows(cx, layer, result, 16, INT8_MAX);
}

/* With 26 fraction bits, -2^30 is -16, which is below every result. */
static void define_quantized_log_softmax(Definition *definition, const Buffer *x, const Expr *top)
{
    Context *cx = definition->cx;
    double step = scale_of(definition->layer->inputs.items[0]);
    Multiplier multiplier = multiplier_of(fmin(fmax(ldexp(step, 26), 1), INT32_MAX));
    const Expr *total = define_softmax_total(definition, x, top, define_softmax_powers(definition, step));
    const Expr *logarithm = define_logarithm(definition, total);
    const Expr *below = FORMULA(cx, "i32(a) - i32(b)", define_in_row(definition, x), top);
    below = FORMULA(cx, "if a < b then -(1 << 30) else max(qmul(a << c, d), -(1 << 30))", below,
                    i32_number(cx, -((INT64_C(31) << 26) >> multiplier.exponent)), i32_number(cx, multiplier.exponent),
                    i32_number(cx, multiplier.mantissa));
    define_narrowed(definition, FORMULA(cx, "round_shift(a - b, 22)", below, logarithm));
}

static void define_log_softmax(Definition *definition)
{
    Context *cx = definition->cx;
    const Buffer *x = define_rows(definition);
    const Expr *top = define_let(definition, "top", reduce_row(definition, OP_MAX, define_in_row(definition, x)));
    if (!type_is_float(x->type)) {
        define_quantized_log_softmax(definition, x, top);
        return;
    }
    /* The 1 of the largest term is kept out of the sum, where it would swallow small shares. */
    const Expr *is_top = FORMULA(cx, "a - b == 0", define_in_row(definition, x), top);
    const Expr *ties = LET(definition, "ties", "a - 1", reduce_row(definition, OP_ADD, expr_cast(cx, x->type, is_top)));
    const Expr *power = FORMULA(cx, "if a - b == 0 then 0 else exp(a - b)", define_in_row(definition, x), top);
    const Expr *logarithm = LET(definition, "logarithm", "log1p(a + b)", reduce_row(definition, OP_ADD, power), ties);
    define_result(definition, FORMULA(cx, "a - b - c", define_in_row(definition, x), top, logarithm));
}

static bool infer_l2_normalize(Context *cx, const Layer *layer, Tensor *result)
{
    enum { LONGEST_ROW = 1 << 15 }; /* whose squares still fit in an i32 */
    const Tensor *x = layer->inputs.items[0];
    return infer_rows(cx, layer, result, 128, 0) &&
           (type_is_float(x->type) || x->shape[x->rank - 1] <= LONGEST_ROW ||
            cx_fail(cx, "`%s` has rows of more than 2^15 quantised values", x->name));
}

/* A model's own u8 values are multiplied by 128 first, and i8 ones only by what the shift does not take back. */
static void define_l2_normalize(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *input = definition->layer->inputs.items[0];
    const Buffer *x = define_rows(definition);
    const Expr *value = define_in_row(definition, x);
    value = type_is_float(x->type) ? value : centred(cx, input, value);
    const Expr *total = define_let(definition, "total", reduce_row(definition, OP_ADD, expr_mul(cx, value, value)));
    if (type_is_float(x->type)) {
        const Expr *length = LET(definition, "length", "max(sqrt(a), 1e-6)", total);
        define_result(definition, expr_binary(cx, OP_DIV, define_in_row(definition, x), length));
        return;
    }
    InverseRoot root = define_inverse_root(definition, total);
    bool is_unsigned = type_min(x->type) == input->quantization.added;
    const Expr *left = is_unsigned ? i32_number(cx, 7) : LET(definition, "left", "max(7 - a, 0)", root.shift);
    value = centred(cx, input, define_in_row(definition, x));
    define_narrowed(definition,
                    FORMULA(cx, "round_shift(qmul(a << b, c), b + d - 7)", value, left, root.mantissa, root.shift));
}

const Operator normalization_operators[] = {
    {"log_softmax", 1, 1, "", infer_log_softmax, define_log_softmax, 0,
     "The logarithm of `softmax`. An 8-bit result has the scale 1/16, and its type's largest value as zero point"},
    {"l2_normalize", 1, 1, "", infer_l2_normalize, define_l2_normalize, 0,
     "`x / max(sqrt(sum(x * x)), 1e-6)` over the last axis. An 8-bit result has the scale 1/128, and its type's middle "
     "as zero point"},
    {0},
};
