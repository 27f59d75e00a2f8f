/* TFLite's operators on images, and those with weights. */
#include "import/tflite/operators.h"

#include <math.h>

/* The schema has each width just before its height. */
static Value pair(const TfliteNode *node, const char *keyword, int width_field, int64_t fallback)
{
    return with_pair(node->cx, keyword, flat_integer(node->options, width_field + 1, TYPE_I32, fallback),
                     flat_integer(node->options, width_field, TYPE_I32, fallback));
}

/* Convolutions and pools all start with the padding and the strides. */
static Value padding(const TfliteNode *node)
{
    return with_word("padding", tflite_flag(node, 0) ? "valid" : "same");
}

static void give_window(TfliteNode *node, Value more, Value sides, int activation_field)
{
    tflite_give(node, TFLITE_CALL(node, node->op->text, node->inputs, more, pair(node, "stride", 1, 0), sides,
                                  tflite_activation(node, activation_field)));
}

static Value dilation(const TfliteNode *node, int width_field)
{
    Value both = pair(node, "dilation", width_field, 1);
    return only_if(both.list.items[0].integer != 1 || vec_last(both.list).integer != 1, both);
}

/* With a stride, the padding that `same` stands for varies with an open size. So the data gets the most that it could
 * be, and is then cut. */
static const View *padded_to_same(Builder *builder, const View *x, int axis, int64_t span, int64_t stride)
{
    Context *cx = builder->cx;
    int64_t size = x->shape[axis], steps = size_apply(cx, OP_DIV, size_sub(cx, size, 1), stride);
    int64_t length = size_add(cx, size_mul(cx, steps, stride), span), most_before = (span - 1) / 2;
    int64_t before = size_apply(cx, OP_DIV, size_apply(cx, OP_MAX, size_sub(cx, length, size), 0), 2);
    x = BUILD(builder, "pad(a, axes=[b], before=[c], after=[d])", x, axis, most_before, span / 2);
    return view_slice(cx, x, axis, size_sub(cx, most_before, before), length, 1);
}

static void give_convolution(TfliteNode *node, int dilation_field, int activation_field)
{
    const View **x = node->inputs.items, *weights = node->inputs.items[1];
    Value strides = pair(node, "stride", 1, 0), spacing = pair(node, "dilation", dilation_field, 1);
    bool varies = false, is_sound = !tflite_flag(node, 0) && (*x)->rank == 4 && weights->rank == 4;
    for (int i = 0; i < 2 && is_sound; i++) {
        int64_t stride = strides.list.items[i].integer, size = (*x)->shape[1 + i];
        is_sound = stride > 0 && spacing.list.items[i].integer > 0 && !view_is_open(weights);
        varies |= is_sound && weights->shape[1 + i] > 1 && size_is_open(size) && !size_divides(node->cx, stride, size);
    }
    for (int i = 0; i < 2 && varies && is_sound; i++)
        *x = padded_to_same(node->builder, *x, 1 + i, (weights->shape[1 + i] - 1) * spacing.list.items[i].integer + 1,
                            strides.list.items[i].integer);
    give_window(node, dilation(node, dilation_field),
                varies && is_sound ? with_word("padding", "valid") : padding(node), activation_field);
}

static void import_conv(TfliteNode *node)
{
    give_convolution(node, 4, 3);
}

/* The depth multiplier follows from the shapes, and TFLite too takes it from there. */
static void import_depthwise(TfliteNode *node)
{
    give_convolution(node, 5, 4);
}

static void import_pool(TfliteNode *node)
{
    give_window(node, pair(node, "window", 3, 0), padding(node), 5);
}

static void import_l2_pool(TfliteNode *node)
{
    const View *y = BUILD(node->builder, "sqrt(average_pool(square(a), ...))", node->inputs, pair(node, "window", 3, 0),
                          pair(node, "stride", 1, 0), padding(node));
    tflite_give(node, tflite_activate(node, y, 5));
}

/* The window runs along the channels. */
static void import_response_normalization(TfliteNode *node)
{
    enum { RADIUS, BIAS, ALPHA, BETA };
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0];
    int64_t channels = x->shape[view_axis(cx, x, -1)], radius = tflite_option(node, RADIUS, TYPE_I32);
    radius = radius < channels ? radius : channels;
    const View *rows =
        view_reshape(builder, x, 4, (int64_t[]){1, view_elements(x) / (channels + !channels), channels, 1});
    const View *means = BUILD(builder, "average_pool(pad(square(a), axes=[2], before=[b], after=[b]), window=[1, c])",
                              rows, radius, 2 * radius + 1);
    double alpha = flat_float(node->options, ALPHA) * (double)(2 * radius + 1);
    tflite_give(node,
                BUILD(builder, "mul(a, pow(add(c, mul(d, b)), e))", x, view_reshape(builder, means, x->rank, x->shape),
                      flat_float(node->options, BIAS), alpha, -flat_float(node->options, BETA)));
}

static void import_dense(TfliteNode *node)
{
    if (tflite_flag(node, 1))
        cx_fail(node->cx, "shuffled weights are not supported");
    tflite_give(node, TFLITE_CALL(node, "dense", node->inputs, with_flag("keep_dims", tflite_flag(node, 2)),
                                  tflite_activation(node, 0)));
}

/* The result loses what a convolution from its size would have padded. */
static void import_transposed_conv(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *const *inputs = node->inputs.items;
    ShortList shape = tflite_sizes_of(node, 0, "result's shape", 4);
    if (sizes_are_open(shape.items + 1, 3))
        shape = tflite_list(node, 0, "result's shape"); /* to refuse it */
    int64_t crop[2] = {0};
    for (int i = 0; i < 2; i++) {
        int64_t stride = tflite_option(node, 2 - i, TYPE_I32), size = shape.items[1 + i];
        if (stride < 1 || size < 1 || tflite_flag(node, 0))
            continue;
        int64_t excess = (size - 1) / stride * stride + inputs[1]->shape[1 + i] - size;
        crop[i] = excess > 0 ? excess / 2 : 0;
    }
    const View *bias = tflite_input(node, 3);
    if (bias && bias->type == TYPE_I16)
        bias = build_cast(node->builder, tflite_plain(node, bias), TYPE_I64);
    tflite_give(node, TFLITE_CALL(node, "conv_transpose", inputs[2], inputs[1], bias, pair(node, "stride", 1, 0),
                                  with_list(cx, "crop", crop, 2), with_list(cx, "size", shape.items + 1, 2),
                                  tflite_activation(node, 3)));
}

static void import_matmul(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *a = node->inputs.items[0], *b = node->inputs.items[1];
    bool turns_a = tflite_flag(node, 0), turns_b = tflite_flag(node, 1);
    if (b->base->data && b->rank == 2 && a->type != TYPE_I16 && !turns_a && a->rank >= 2)
        tflite_give(node, TFLITE_CALL(node, "dense", a, turns_b ? b : view_move_axis(cx, b, 0, 1),
                                      with_flag("keep_dims", true)));
    else
        tflite_give(node, TFLITE_CALL(node, "matmul", a, b, with_flag("transpose_a", turns_a),
                                      with_flag("transpose_b", turns_b)));
}

static ShortList resized_shape(const TfliteNode *node, bool may_be_open)
{
    enum { LARGEST_SIZE = 1 << 20 };
    const View *x = node->inputs.items[0];
    ShortList size = (may_be_open ? tflite_sizes_of : tflite_list_of)(node, 1, "size", 2);
    view_require_rank(node->cx, x, 4, 4);
    for (int i = 0; i < 2; i++)
        if (size.items[i] < 1 || size_largest(size.items[i]) > LARGEST_SIZE)
            cx_fail(node->cx, "its height and width must be from 1 to 2^20");
    return size;
}

static void import_bilinear(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    ShortList size = resized_shape(node, false);
    bool aligns = tflite_flag(node, 2), centres = tflite_flag(node, 3);
    const char *grid = aligns ? "align_corners" : centres ? "half_pixel" : "asymmetric";
    if (aligns && centres)
        cx_fail(node->cx, "it cannot have both align_corners and half_pixel_centers");
    for (int i = 0; i < 2 && type_is_float(x->type); i++)
        if (size.items[i] != x->shape[1 + i])
            x = BUILD(node->builder, "resize(a, axis=b, size=c, filter=linear, grid=d)", x, 1 + i, size.items[i],
                      size.items[i] == 1 && aligns ? "asymmetric" : grid);
    if (!type_is_float(x->type))
        x = BUILD(node->builder, "bilinear", x, with_list(node->cx, "size", size.items, 2), with_word("grid", grid));
    tflite_give(node, x);
}

/* The positions are worked out in f32, as TFLite's are: a rounding error there picks another pixel. */
static void import_nearest(TfliteNode *node)
{
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0];
    ShortList size = resized_shape(node, true);
    bool aligns = tflite_flag(node, 0);
    for (int axis = 2; axis >= 1 && !node->cx->failed; axis--) {
        const View *input = build_size(builder, x->shape[axis], TYPE_F32),
                   *places = build_range(builder, size.items[axis - 1], 0);
        const View *corners =
            BUILD(builder, "minimum(sub(a, 1), b)", build_size(builder, places->shape[0], TYPE_F32), (int)aligns);
        const View *source =
            BUILD(builder, "mul(add(cast(a, to=f32), b), div(sub(c, e), sub(d, e)))", places,
                  tflite_flag(node, 1) ? 0.5 : 0, input, build_size(builder, places->shape[0], TYPE_F32), corners);
        source =
            aligns ? BUILD(builder, "add(floor(a), cast(less_equal(0.5, sub(a, floor(a))), to=f32))", source) : source;
        x = BUILD(builder, "gather(a, cast(minimum(b, sub(c, 1)), to=i32), axis=d)", x, source, input, axis);
    }
    tflite_give(node, x);
}

const TfliteOperator tflite_layer_operators[] = {
    {"AVERAGE_POOL_2D", 5, 1, 1, import_pool, "average_pool"},
    {"BATCH_MATMUL", 101, 2, 2, import_matmul, NULL},
    {"CONV_2D", 1, 2, 3, import_conv, "conv"},
    {"DEPTHWISE_CONV_2D", 2, 2, 3, import_depthwise, "depthwise"},
    {"FULLY_CONNECTED", 8, 2, 3, import_dense, NULL},
    {"L2_POOL_2D", 5, 1, 1, import_l2_pool, NULL},
    {"LOCAL_RESPONSE_NORMALIZATION", 13, 1, 1, import_response_normalization, NULL},
    {"MAX_POOL_2D", 5, 1, 1, import_pool, "max_pool"},
    {"RESIZE_BILINEAR", 15, 2, 2, import_bilinear, NULL},
    {"RESIZE_NEAREST_NEIGHBOR", 74, 2, 2, import_nearest, NULL},
    {"TRANSPOSE_CONV", 49, 3, 4, import_transposed_conv, NULL},
    {0},
};
