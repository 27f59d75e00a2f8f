/* TFLite's operators whose quantised forms are spelt out in plain integer arithmetic. */
#include "import/tflite/operators.h"
#include "ops/quantized.h"

#include <math.h>

static const View *centred_values(TfliteNode *node, const View *x, int64_t zero_point)
{
    x = build_cast(node->builder, tflite_plain(node, x), TYPE_I32);
    return zero_point ? BUILD(node->builder, "sub", x, zero_point) : x;
}

static const View *narrowed(TfliteNode *node, const View *x, double gain, int64_t zero_point)
{
    Type type = node->declared.items[0]->type;
    x = BUILD(node->builder, "rescale", x, with_real("gain", gain));
    x = BUILD(node->builder, "add(clip(a, b, c), d)", x,
              type_min(type) - (type == TYPE_I32 && zero_point > 0 ? 0 : zero_point),
              type_max(type) - (type == TYPE_I32 && zero_point < 0 ? 0 : zero_point), zero_point);
    return build_cast(node->builder, x, type);
}

static void import_quantize(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    Type type = node->declared.items[0]->type;
    if (type_is_float(x->type) || (x->type != TYPE_I32 && type != TYPE_I32)) {
        tflite_give(node, TFLITE_CALL(node, "quantize", node->inputs));
        return;
    }
    Quantization from = tflite_read_scale(cx, tflite_stored_input(node, 0)),
                 to = tflite_read_scale(cx, tflite_stored_result(node, 0));
    if (!type_is_integer(x->type) || !type_is_integer(type) || type_bytes(type) > 4 || type_bytes(x->type) > 4)
        cx_fail(cx, "it cannot convert %s to %s", type_name(x->type), type_name(type));
    if (cx->failed)
        return;
    x = centred_values(node, x, (int32_t)from.zero_points[0]);
    tflite_give(node, narrowed(node, x, (double)from.scales[0] / to.scales[0], (int32_t)to.zero_points[0]));
}

/* A term of one of TFLite Micro's sums, which have these fraction bits. */
enum { SUM_BITS = 19 };

static const View *term_of(TfliteNode *node, const View *x)
{
    const Tensor *first = node->inputs.items[0]->base;
    if (!first->quantization.count || !require_same_encoding(node->cx, x->base, first))
        return x;
    return centred_values(node, x, zero_point_of(first));
}

/* TFLite Micro, which alone has these sums on bytes, starts them from a stored 0, and not from the zero point. */
static void give_sum(TfliteNode *node, const View *total)
{
    Context *cx = node->cx;
    const Tensor *x = node->inputs.items[0]->base, *y = node->declared.items[0];
    if (x->quantization.count && (x->type != TYPE_I8 || y->type != TYPE_I8))
        cx_fail(cx, "its quantised data must be i8");
    if (x->quantization.count && !cx->failed && require_quantized(cx, x) && require_quantized(cx, y)) {
        enum { LIMIT = INT32_MAX >> SUM_BITS };
        total = BUILD(node->builder, "shift_left(clip(sub(a, b), c, d), e)", total, zero_point_of(x), -LIMIT - 1, LIMIT,
                      SUM_BITS);
        total = narrowed(node, total, scale_of(x) / ((1 << SUM_BITS) * scale_of(y)), zero_point_of(y));
    }
    tflite_give(node, total);
}

static void import_sum_of_all(TfliteNode *node)
{
    const View *total = term_of(node, node->inputs.items[0]);
    for (int i = 1; i < node->inputs.count; i++)
        total = build_plus(node->builder, total, term_of(node, node->inputs.items[i]));
    give_sum(node, total);
}

static void import_running_sum(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = term_of(node, node->inputs.items[0]);
    int axis = view_axis(cx, x, tflite_number(node, 1, "axis"));
    give_sum(node, build_running_sum(node->builder, x, axis, tflite_flag(node, 0), tflite_flag(node, 1)));
}

/* The reduced axes become one, which is the last. */
static const View *factors_last(TfliteNode *node, const View *x)
{
    Context *cx = node->cx;
    ShortList axes = tflite_list(node, 1, "axes");
    unsigned reduced = 0;
    for (int i = 0; i < axes.count; i++)
        reduced |= 1U << view_axis(cx, x, axes.items[i]);
    int64_t shape[MAX_RANK + 1], count = 1;
    int rank = 0, moved = 0;
    const View *ordered = x;
    for (int axis = 0; axis < x->rank; axis++) {
        bool is_reduced = reduced >> axis & 1;
        count *= is_reduced ? x->shape[axis] : 1;
        ordered = is_reduced ? view_move_axis(cx, ordered, axis - moved++, -1) : ordered;
        if (!is_reduced || tflite_flag(node, 0))
            shape[rank++] = is_reduced ? 1 : x->shape[axis];
    }
    shape[rank] = count;
    return view_reshape(node->builder, ordered, rank + 1, shape);
}

/* TFLite rescales after each factor, by an equal share of the whole gain, so their order matters. */
void tflite_import_quantized_product(TfliteNode *node)
{
    enum { MOST_FACTORS = 256, MANTISSA_BITS = 15 };
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const Tensor *source = node->inputs.items[0]->base, *result = node->declared.items[0];
    if (!require_quantized(cx, source) || !require_quantized(cx, result))
        return;
    const View *x = centred_values(node, node->inputs.items[0], zero_point_of(source));
    x = factors_last(node, build_cast(builder, x, TYPE_I64));
    if (cx->failed)
        return;
    int64_t count = x->shape[x->rank - 1];
    Multiplier gain = multiplier_of(scale_of(source) / pow(scale_of(result), 1 / (double)count));
    if (count > MOST_FACTORS || gain.exponent >= MANTISSA_BITS)
        cx_fail(cx, "a quantised product may have at most %d factors, and a gain under 2^14 for each", MOST_FACTORS);
    const View *product = view_index(cx, x, -1, 0);
    for (int64_t i = 1; i <= count && !cx->failed; i++)
        product = BUILD(builder, "clip(shift_right(add(shift_right(mul(mul(a, b), c), d), 1), 1), e, f)", product,
                        i < count ? view_index(cx, x, -1, i) : view_number(cx, TYPE_I64, 1), short_mantissa(gain),
                        MANTISSA_BITS - 1 - gain.exponent, -INT32_MAX, INT32_MAX);
    product = BUILD(builder, "clip(add(a, b), c, d)", product, zero_point_of(result), type_min(result->type),
                    type_max(result->type));
    tflite_give(node, build_cast(builder, product, result->type));
}

const TfliteOperator tflite_integer_operators[] = {
    {"ADD_N", 0, 1, MAX_OPERATOR_INPUTS, import_sum_of_all, NULL},
    {"CUMSUM", 102, 2, 2, import_running_sum, NULL},
    {"QUANTIZE", 0, 1, 1, import_quantize, NULL},
    {0},
};
