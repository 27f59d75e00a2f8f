/* ONNX's quantised operators, as it defines them: conversions around float operators. Its integer tensors are plain,
 * and only a conversion says what they stand for. integer_layers.c then finds the integer kernels. */
#include "import/onnx/onnx.h"

#include "base/arena.h"

#include <math.h>
#include <string.h>

/* As the node has them. `zero` may be NULL. */
typedef struct Encoding {
    const View *scale, *zero;
    int64_t axis, block_size;
} Encoding;

/* Makes a scale or a zero point broadcast with `x`. */
static const View *spread_over(Builder *builder, const View *part, const View *x, Encoding encoding)
{
    Context *cx = builder->cx;
    if (view_elements(part) == 1)
        return view_reshape(builder, part, 0, NULL);
    int axis = view_axis(cx, x, encoding.axis);
    if (encoding.block_size > 0) {
        const View *size = view_number(cx, TYPE_I64, (double)encoding.block_size);
        return BUILD(builder, "gather(a, div(b, c), axis=d)", part, build_range(builder, x->shape[axis], 0), size,
                     axis);
    }
    if (part->rank == 1 && part->shape[0] != x->shape[axis])
        cx_fail(cx, "`%s` is %s, which does not suit axis %d of %s", part->base->name, view_type_text(cx, part), axis,
                view_type_text(cx, x));
    return part->rank == 1 ? view_with_last_axes(cx, part, x->rank - axis) : part;
}

/* Its count is 0 unless they are bytes with usable scales that are known when building: one, or one along the axis. */
static Quantization known_quantization(Context *cx, const View *x, Type type, Encoding encoding)
{
    const View *scale = encoding.scale, *zero = encoding.zero;
    int64_t count = view_elements(scale);
    int axis = count == 1 ? 0 : view_axis(cx, x, encoding.axis);
    if ((type != TYPE_I8 && type != TYPE_U8) || scale->type != TYPE_F32 || !view_is_constant(scale) ||
        (count > 1 && (encoding.block_size || scale->rank > 1 || count != x->shape[axis] || count > INT32_MAX)) ||
        (zero && (!view_is_constant(zero) || view_elements(zero) != count || zero->type != type)))
        return (Quantization){0};
    float *scales = cx_try_array(cx, float, count);
    int64_t *zero_points = cx_try_array(cx, int64_t, count);
    for (int64_t i = 0; i < count && scales && zero_points; i++) {
        scales[i] = (float)view_real(scale, i);
        zero_points[i] = zero ? view_element(zero, i).integer : 0;
        if (!(scales[i] > 0 && isfinite(scales[i])))
            return (Quantization){0};
    }
    return cx->failed ? (Quantization){0} : (Quantization){(int)count, axis, scales, zero_points, 0};
}

/* To or from quantised values, in the layout that `x` has. */
static const View *convert(Builder *builder, const View *x, Type type, Quantization quantization)
{
    Context *cx = builder->cx;
    const char *op = quantization.count ? "quantize" : "dequantize";
    Value ties = only_if(type_is_float(x->type), with_word("ties", "even"));
    if (view_size(cx, x) != tensor_size(cx, x->base))
        x = view_of(cx, view_tensor(builder, x));
    View *result = cx_copy(cx, x, sizeof *x);
    Tensor declared = {.name = builder->name, .type = type, .quantization = quantization};
    result->base = build_layer(builder, layer_new(cx, op, TENSORS(x->base), ATTRIBUTES(ties)), &declared);
    result->type = type;
    return cx->failed ? view_poison(cx) : result;
}

static const View *dequantize_constant(Context *cx, const Tensor *x, Quantization quantization)
{
    int64_t count = x ? tensor_elements(x) : 0, run = 1;
    float *values = x ? cx_alloc_data(cx, sizeof *values * (size_t)count) : NULL;
    if (!values)
        return view_poison(cx);
    for (int axis = quantization.axis + 1; axis < x->rank; axis++)
        run *= x->shape[axis];
    for (int64_t i = 0; i < count; i++) {
        int64_t channel = i / run % quantization.count;
        values[i] = (float)(scalar_load(x->type, x->data, i).integer - quantization.zero_points[channel]) *
                    quantization.scales[channel];
    }
    const View *result = view_constant(cx, TYPE_F32, x->rank, x->shape, values);
    result->base->name = x->name;
    return result;
}

static const View *centred_as(Builder *builder, const View *x, Encoding encoding, Type type)
{
    x = build_cast(builder, x, type);
    if (!encoding.zero)
        return x;
    return BUILD(builder, "sub", x, build_cast(builder, spread_over(builder, encoding.zero, x, encoding), type));
}

/* Whether the weights are beyond the integer kernels, and so are best widened as they are read. */
static bool stays_stored(const View *x, Encoding encoding, Quantization known)
{
    bool has_zero_points = false;
    for (int i = 1; i < known.count; i++)
        has_zero_points |= known.zero_points[i] != known.zero_points[0];
    return view_is_constant(x) && view_elements(x) >= LEAST_STORED_ELEMENTS && type_bytes(x->type) == 1 &&
           encoding.scale->type == TYPE_F32 && view_is_constant(encoding.scale) &&
           (!encoding.zero || view_is_constant(encoding.zero)) && (!known.count || has_zero_points);
}

/* Blocks of nibbles are made unsigned, which is how the dot products take them. */
static const View *widened(Builder *builder, const View *x, Encoding encoding)
{
    Context *cx = builder->cx;
    const View *parts[] = {x, encoding.scale, encoding.zero};
    bool has_blocks = encoding.block_size > 0;
    for (int i = 1; i < 3 && parts[i] && (!has_blocks || view_elements(parts[i]) == 1); i++) {
        parts[i] = spread_over(builder, parts[i], x, encoding);
        parts[i] = parts[i]->rank ? view_with_rank(cx, parts[i], x->rank) : parts[i];
    }
    for (int i = 0; i < 3 && has_blocks && x->type == TYPE_I4; i += 2)
        parts[i] =
            BUILD(builder, "cast(add(cast(a, to=i8), 8), to=u4)", parts[i] ? parts[i] : view_number(cx, TYPE_I4, 0));
    return build_widened(builder,
                         ARGUMENTS(parts[0], parts[1], parts[2], only_if(has_blocks, with_int("axis", encoding.axis)),
                                   only_if(has_blocks, with_int("block", encoding.block_size))));
}

static const View *dequantize(OnnxNode *node, const View *x, Encoding encoding)
{
    Builder *builder = node->builder;
    Quantization known = known_quantization(node->cx, x, x->type, encoding);
    if (!type_is_integer(x->type))
        cx_fail(node->cx, "`%s` is %s, but it must hold integers", x->base->name, type_name(x->type));
    if (!node->cx->failed && stays_stored(x, encoding, known))
        return widened(builder, x, encoding);
    if (known.count && view_is_constant(x)) {
        vec_push(node->cx, &node->importer->constant_scales, known);
        return dequantize_constant(node->cx, view_tensor(builder, x), known);
    }
    if (known.count == 1)
        return convert(builder, build_relabelled(builder, x, known), TYPE_F32, (Quantization){0});
    const View *steps = centred_as(builder, x, encoding, encoding.scale->type);
    return BUILD(builder, "mul", steps, spread_over(builder, encoding.scale, x, encoding));
}

/* Bytes become i8 first, so that the layers between conversions have the one type that every target multiplies. */
static const View *quantize(OnnxNode *node, const View *x, Encoding encoding, Type type)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    Quantization known = known_quantization(cx, x, type, encoding), as_signed = known;
    if (!type_is_integer(type) || type_bytes(type) > 2) {
        cx_fail(cx, "its result must be 8-bit or 16-bit integers, not %s", type_name(type));
        return view_poison(cx);
    }
    x = build_cast(builder, x, encoding.scale->type);
    if (known.count == 1) {
        int64_t zero_point = known.zero_points[0] - type_min(type) + INT8_MIN;
        as_signed.zero_points = cx_copy(cx, &zero_point, sizeof zero_point);
        x = convert(builder, x, TYPE_I8, as_signed);
        return build_relabelled(builder, type == TYPE_I8 ? x : convert(builder, x, type, known), (Quantization){0});
    }
    const View *zero = encoding.zero ? spread_over(builder, encoding.zero, x, encoding) : view_number(cx, type, 0);
    return BUILD(builder, "cast(clip(add(rint(div(a, b)), c), d, e), to=f)", x,
                 spread_over(builder, encoding.scale, x, encoding), build_cast(builder, zero, x->type), type_min(type),
                 type_max(type), type_name(type));
}

static Encoding encoding_of(const OnnxNode *node, const char *name, int64_t axis)
{
    return (Encoding){node_input(node, cx_format(node->cx, "%s_scale", name)),
                      node_input(node, cx_format(node->cx, "%s_zero_point", name)), axis, 0};
}

static Encoding conversion_encoding(const OnnxNode *node)
{
    return (Encoding){node->inputs.items[1], node->inputs.items[2], node_integer(node, "axis"),
                      node_integer(node, "block_size")};
}

static void import_quantize(OnnxNode *node)
{
    Encoding encoding = conversion_encoding(node);
    int64_t code = node_integer(node, "output_dtype");
    Type type = encoding.zero ? encoding.zero->type : code ? onnx_type(node->cx, code) : TYPE_U8;
    node_give(node, quantize(node, node->inputs.items[0], encoding, type));
}

static void import_dequantize(OnnxNode *node)
{
    const View *y = dequantize(node, node->inputs.items[0], conversion_encoding(node));
    int64_t code = node_integer(node, "output_dtype");
    node_give(node, code ? build_cast(node->builder, y, onnx_type(node->cx, code)) : y);
}

static void import_dynamic_quantize(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *least = BUILD(builder, "minimum(reduce_min(a), 0)", node->inputs);
    const View *span = BUILD(builder, "sub(maximum(reduce_max(a), 0), b)", node->inputs.items[0], least);
    const View *scale = BUILD(builder, "where(equal(a, 0), 1, div(a, 255))", span);
    const View *zero = BUILD(builder, "cast(rint(clip(div(neg(a), b), 0, 255)), to=u8)", least, scale);
    node_give(node, quantize(node, node->inputs.items[0], (Encoding){scale, zero, 0, 0}, TYPE_U8));
    node_give(node, scale);
    node_give(node, zero);
}

/* The plain operator that the row names, with the node's attributes. */
static OnnxNode plain_node(const OnnxNode *node)
{
    OnnxNode plain = *node;
    OnnxOperatorList operators = onnx_operators(node->cx);
    vec_each (op, operators)
        plain.op = strcmp((*op)->name, node->op->recipe) ? plain.op : *op;
    plain.inputs = (ViewList){0};
    plain.results = (OnnxValueList){0};
    plain.result_count = plain.output_count = 1;
    return plain;
}

static const View *run_plain(OnnxNode *plain)
{
    if (!plain->cx->failed)
        node_import(plain);
    return plain->cx->failed ? view_poison(plain->cx) : plain->results.items[0].view;
}

/* Where the factors of a product may have a scale for each channel. */
static int64_t channel_axis(const OnnxNode *node, bool is_weights)
{
    if (!strcmp(node->op->recipe, "Conv"))
        return !is_weights;
    return is_weights && !node_flag(node, "transB") ? -1 : -2;
}

static void give_quantized(OnnxNode *node, const View *y, Type fallback)
{
    Encoding encoding = encoding_of(node, "y", 1);
    node_give(node, encoding.scale ? quantize(node, y, encoding, encoding.zero ? encoding.zero->type : fallback) : y);
}

static void import_linear(OnnxNode *node)
{
    Context *cx = node->cx;
    OnnxNode plain = plain_node(node);
    Encoding encodings[] = {encoding_of(node, "a", channel_axis(node, false)),
                            encoding_of(node, "b", channel_axis(node, true))};
    for (int i = 0; i < 2 && encodings[i].scale; i++)
        vec_push(cx, &plain.inputs, dequantize(node, node_input(node, i ? "b" : "a"), encodings[i]));
    if (node_input(node, "bias")) {
        const View *scale = BUILD(node->builder, "mul", encodings[0].scale, encodings[1].scale);
        if (node_has(node, "alpha") && node_real(node, "alpha") != 1)
            scale = BUILD(node->builder, "mul(a, alpha)", scale);
        vec_push(cx, &plain.inputs, dequantize(node, node_input(node, "bias"), (Encoding){scale, NULL, -1, 0}));
    }
    if (node_flag(node, "channels_last"))
        cx_fail(cx, "its attribute channels_last=1 is not supported");
    OnnxScope scope = {.opset = node_has(node, "opset") ? node_integer(node, "opset") : node->scope->opset};
    plain.scope = &scope;
    give_quantized(node, run_plain(&plain), node->inputs.items[0]->type);
}

static void import_linear_concat(OnnxNode *node)
{
    OnnxNode plain = plain_node(node);
    const View *const *inputs = node->inputs.items;
    if (node->inputs.count % 3 != 2)
        cx_fail(node->cx, "each of its parts must have a scale and a zero point");
    for (int i = 2; i < node->inputs.count && !node->cx->failed; i += 3)
        vec_push(node->cx, &plain.inputs, dequantize(node, inputs[i], (Encoding){inputs[i + 1], inputs[i + 2], 1, 0}));
    give_quantized(node, run_plain(&plain), TYPE_U8);
}

static bool is_all_zero(const View *view)
{
    bool is_zero = view_is_constant(view);
    for (int64_t i = 0; is_zero && i < view_elements(view); i++)
        is_zero = !view_element(view, i).integer;
    return is_zero;
}

static bool require_bytes(Context *cx, const View *x)
{
    return x->type == TYPE_I8 || x->type == TYPE_U8 ||
           cx_fail(cx, "`%s` is %s, but it must hold bytes", x->base->name, type_name(x->type));
}

static const View *signed_bytes(Builder *builder, const View *x)
{
    return x->type == TYPE_U8 ? BUILD(builder, "cast(bit_xor(a, 128), to=i8)", x) : x;
}

/* Of what `signed_bytes` makes of this type, as i32, and in a shape to broadcast over `like`. */
static const View *signed_zero_point(Builder *builder, Encoding encoding, const View *like, Type type)
{
    const View *zero =
        encoding.zero ? spread_over(builder, encoding.zero, like, encoding) : view_number(builder->cx, TYPE_I32, 0);
    return BUILD(builder, "sub", build_cast(builder, zero, TYPE_I32), 128 * (type == TYPE_U8));
}

/* The rules cannot fuse a loop of open extent with those around it, so a batch of such sequences becomes one matrix. */
static const View *multiply_rows(Builder *builder, const View *a, const View *b)
{
    bool merges = b->rank == 2 && a->rank > 2 && size_product(builder->cx, a->shape, a->rank - 2) != 1 &&
                  sizes_are_open(a->shape + 1, a->rank - 2);
    const View *y = BUILD(builder, "matmul(a, b, widens=true)", merges ? view_merge(builder, a, 0, a->rank - 1) : a, b);
    if (!merges)
        return y;
    View whole = *a;
    whole.shape[a->rank - 1] = b->shape[1];
    return view_reshape(builder, y, whole.rank, whole.shape);
}

/* The bytes are multiplied as they are, though signed, as every target takes them. The zero points' share follows:
 *
 *     sum((a - p) * (b - q)) = sum(a * b) - p * sum(b) - q * (sum(a) - p * terms) */
static const View *multiply_bytes(OnnxNode *node, const View *const *factors, const Encoding *encodings)
{
    Builder *builder = node->builder;
    const View *bytes[2], *zeros[2];
    for (int i = 0; i < 2; i++) {
        bytes[i] = signed_bytes(builder, factors[i]);
        zeros[i] = signed_zero_point(builder, encodings[i], factors[i], factors[i]->type);
    }
    const View *total = multiply_rows(builder, bytes[0], bytes[1]);
    if (!is_all_zero(zeros[0]))
        total = BUILD(builder, "sub(a, mul(b, reduce_sum(cast(c, to=i32), axes=[-2], keep_dims=true)))", total,
                      zeros[0], bytes[1]);
    if (!is_all_zero(zeros[1]))
        total = BUILD(builder, "sub(a, mul(b, reduce_sum(sub(cast(c, to=i32), d), axes=[-1], keep_dims=true)))", total,
                      zeros[1], bytes[0], zeros[0]);
    return total;
}

static const View *integer_matmul(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *a = node_input(node, "a"), *b = node_input(node, "b");
    if (!require_bytes(cx, a) || !require_bytes(cx, b))
        return view_poison(cx);
    const View *factors[] = {a->rank == 1 ? view_new_axis(cx, a, 0) : a, b->rank == 1 ? view_new_axis(cx, b, 1) : b};
    const View *total =
        multiply_bytes(node, factors, (Encoding[]){encoding_of(node, "a", -2), encoding_of(node, "b", -1)});
    total = a->rank == 1 ? view_index(cx, total, -2, 0) : total;
    return b->rank == 1 ? view_index(cx, total, -1, 0) : total;
}

static void import_integer_matmul(OnnxNode *node)
{
    node_give(node, integer_matmul(node));
}

static void import_integer_matmul_to_float(OnnxNode *node)
{
    const View *total = integer_matmul(node), *bias = node_input(node, "bias");
    const View *y = BUILD(node->builder, "mul(cast(a, to=f32), mul(b, c))", total, node_input(node, "a_scale"),
                          node_input(node, "b_scale"));
    node_give(node, build_plus(node->builder, y, bias));
}

#define INTEGERS_TO_FLOAT "a b a_scale b_scale a_zero_point? b_zero_point? bias?"

static void import_dynamic_matmul(OnnxNode *node)
{
    static const OnnxOperator with_scales = {.inputs = INTEGERS_TO_FLOAT, .attributes = ""};
    OnnxNode steps = *node;
    steps.inputs.count = 1;
    import_dynamic_quantize(&steps);
    const OnnxValue *a = steps.results.items;
    const View *const *given = node->inputs.items;
    if (node->cx->failed)
        return;
    steps.op = &with_scales;
    steps.inputs = OPERANDS(a[0].view, given[1], a[1].view, given[2], a[2].view, given[3], given[4]);
    import_integer_matmul_to_float(&steps);
    node_give(node, vec_last(steps.results).view);
}

static const View *convolve_integers(const OnnxNode *node, const View *x, const View *w)
{
    OnnxNode plain = plain_node(node);
    plain.inputs = OPERANDS(x, w);
    return run_plain(&plain);
}

/* The data loses its zero point, so that it can be padded with zeros. The weights stay bytes, and the share of their
 * zero point is that times the sum of the window; but groups each have a window of their own, and few weights. */
static void import_integer_conv(OnnxNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0], *w = node->inputs.items[1];
    Encoding of_weights = encoding_of(node, "b", channel_axis(node, 1));
    if (!require_bytes(cx, x) || !require_bytes(cx, w))
        return;
    x = centred_as(builder, x, encoding_of(node, "a", channel_axis(node, 0)), TYPE_I16);
    if (x->rank < 3 || w->rank != x->rank || w->shape[1] != x->shape[1]) {
        node_give(node, convolve_integers(node, x, centred_as(builder, w, of_weights, TYPE_I16)));
        return;
    }
    const View *total = convolve_integers(node, x, signed_bytes(builder, w));
    of_weights.axis = 1;
    const View *zero = signed_zero_point(builder, of_weights, total, w->type);
    if (!cx->failed && !is_all_zero(zero)) {
        const View *ones = view_full(cx, TYPE_I8, 1, w->rank, view_slice(cx, w, 0, 0, 1, 1)->shape);
        total = BUILD(builder, "sub(a, mul(b, c))", total, zero, convolve_integers(node, x, ones));
    }
    node_give(node, total);
}

#define A "a a_scale a_zero_point? "
#define B "b b_scale b_zero_point? "
#define Y "y_scale y_zero_point? "
#define INTEGERS "a b a_zero_point? b_zero_point?"
#define CONVERSION "axis=1 block_size=0 output_dtype=0"

const OnnxOperator onnx_quantized_operators[] = {
    {"ConvInteger", INTEGERS, WINDOW "group", import_integer_conv, "Conv"},
    {"DequantizeLinear", "x scale zero_point?", CONVERSION, import_dequantize, NULL},
    {"DynamicQuantizeLinear", "x", "", import_dynamic_quantize, NULL},
    {"MatMulInteger", INTEGERS, "", import_integer_matmul, NULL},
    {"QLinearConv", A B Y "bias?", WINDOW "group", import_linear, "Conv"},
    {"QLinearMatMul", A B Y, "", import_linear, "MatMul"},
    {"QuantizeLinear", "x scale zero_point?", CONVERSION " saturate", import_quantize, NULL},
    {"com.microsoft.DequantizeLinear", "x scale zero_point?", CONVERSION, import_dequantize, NULL},
    {"com.microsoft.DynamicQuantizeMatMul", "a b b_scale b_zero_point? bias?", "", import_dynamic_matmul, NULL},
    {"com.microsoft.MatMulIntegerToFloat", INTEGERS_TO_FLOAT, "", import_integer_matmul_to_float, NULL},
    {"com.microsoft.QGemm", A B "bias? y_scale? y_zero_point?", "alpha=1 transA transB", import_linear, "Gemm"},
    {"com.microsoft.QLinearAdd", A B Y, "", import_linear, "Add"},
    {"com.microsoft.QLinearAveragePool", A Y, WINDOW "ceil_mode count_include_pad channels_last", import_linear,
     "AveragePool"},
    {"com.microsoft.QLinearConcat", Y "parts*", "axis", import_linear_concat, "Concat"},
    {"com.microsoft.QLinearGlobalAveragePool", A Y, "channels_last", import_linear, "GlobalAveragePool"},
    {"com.microsoft.QLinearLeakyRelu", A Y, "alpha", import_linear, "LeakyRelu"},
    {"com.microsoft.QLinearMul", A B Y, "", import_linear, "Mul"},
    {"com.microsoft.QLinearSigmoid", A Y, "", import_linear, "Sigmoid"},
    {"com.microsoft.QLinearSoftmax", A Y, "axis opset", import_linear, "Softmax"},
    {"com.microsoft.QuantizeLinear", "x scale zero_point?", CONVERSION, import_quantize, NULL},
    {0},
};
