/* TFLite's convolutions over [batch, depth, height, width, channels]. Each is a sum, over the depth of its window, of
 * convolutions of stacks of images. */
#include "import/tflite/operators.h"
#include "ir/linear.h"

enum { PADDING = 0, STRIDES = 1, ACTIVATION = 4, DILATIONS = 5 }; /* the options, in the order depth, width, height */
enum { MOST_TAPS = 256, LARGEST_SIZE = 1 << 24 };

/* Along the depth, the height and the width. */
typedef struct Reach {
    int64_t stride[3], dilation[3];
    int64_t before[3], after[3], count[3]; /* the padding and the positions of a window that slides over a volume */
} Reach;

static bool read_reach(TfliteNode *node, const View *x, const View *w, const int64_t *sizes, Reach *reach)
{
    static const int fields[] = {0, 2, 1};
    Context *cx = node->cx;
    if (x->rank != 5 || w->rank != 5 || !type_is_float(x->type))
        return cx_fail(cx, "its data and its weights must be floats of 5 axes");
    if (w->shape[0] > MOST_TAPS)
        return cx_fail(cx, "a window more than %d deep is not supported", MOST_TAPS);
    for (int i = 0; i < 3; i++) {
        int64_t stride = reach->stride[i] = tflite_option(node, STRIDES + fields[i], TYPE_I32);
        int64_t dilation = reach->dilation[i] = flat_integer(node->options, DILATIONS + fields[i], TYPE_I32, 1);
        if (stride < 1 || dilation < 1 || sizes[i] < 1 || int64_max(stride, dilation) > LARGEST_SIZE ||
            int64_max(x->shape[1 + i], w->shape[i]) > LARGEST_SIZE)
            return cx_fail(cx, "its sizes, strides and dilations must be from 1 to 2^24");
        int64_t span = (w->shape[i] - 1) * dilation + 1;
        reach->count[i] = ceil_div(sizes[i] - (tflite_flag(node, PADDING) ? span - 1 : 0), stride);
        int64_t excess = int64_max((reach->count[i] - 1) * stride + span - sizes[i], 0);
        reach->before[i] = excess / 2;
        reach->after[i] = excess - excess / 2;
    }
    return !cx->failed;
}

static const View *as_volumes(TfliteNode *node, const View *images, int64_t batch, int64_t depth)
{
    return view_reshape(node->builder, images, 5,
                        (int64_t[]){batch, depth, images->shape[1], images->shape[2], images->shape[3]});
}

/* The weights are [depth, height, width, channels, outputs]. */
static void import_conv(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *w = node->inputs.items[1], *total = NULL;
    Reach reach = {0};
    if (!read_reach(node, x, w, x->shape + 1, &reach))
        return;
    x = build_padded(node->builder, x, 1, reach.before[0], reach.after[0], 0);
    for (int64_t tap = 0; tap < w->shape[0]; tap++) {
        const View *planes = view_slice(cx, x, 1, tap * reach.dilation[0], reach.count[0], reach.stride[0]);
        ViewList operands =
            OPERANDS(view_merge(node->builder, planes, 0, 2), view_move_axis(cx, view_index(cx, w, 0, tap), 3, 0),
                     !tap && node->inputs.count > 2 ? node->inputs.items[2] : NULL);
        total = build_plus(node->builder, total,
                           BUILD(node->builder, "conv", operands, with_list(cx, "stride", reach.stride + 1, 2),
                                 with_list(cx, "dilation", reach.dilation + 1, 2),
                                 with_word("padding", tflite_flag(node, PADDING) ? "valid" : "same")));
    }
    if (total)
        tflite_give(node, as_volumes(node, tflite_activate(node, total, ACTIVATION), x->shape[0], reach.count[0]));
}

/* The weights are [depth, height, width, outputs, channels]. Each tap's planes are spread out by the stride. */
static void import_transposed_conv(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[2], *w = node->inputs.items[1], *total = NULL;
    ShortList shape = tflite_list_of(node, 0, "result's shape", 5);
    Reach reach = {0};
    if (!read_reach(node, x, w, shape.items + 1, &reach))
        return;
    for (int64_t tap = 0; tap < w->shape[0]; tap++) {
        ViewList operands =
            OPERANDS(view_merge(node->builder, x, 0, 2), view_move_axis(cx, view_index(cx, w, 0, tap), 2, 0));
        const View *part =
            BUILD(node->builder, "conv_transpose", operands, with_list(cx, "stride", reach.stride + 1, 2),
                  with_list(cx, "dilation", reach.dilation + 1, 2), with_list(cx, "crop", reach.before + 1, 2),
                  with_list(cx, "size", shape.items + 2, 2));
        part = view_new_axis(cx, as_volumes(node, part, x->shape[0], x->shape[1]), 2);
        part = view_merge(node->builder, build_padded(node->builder, part, 2, 0, reach.stride[0] - 1, 0), 1, 3);
        int64_t first = tap * reach.dilation[0] - reach.before[0];
        part = build_padded(node->builder, part, 1, int64_max(first, 0),
                            int64_max(shape.items[1] - first - part->shape[1], 0), 0);
        total = build_plus(node->builder, total, view_slice(cx, part, 1, int64_max(-first, 0), shape.items[1], 1));
    }
    if (total)
        tflite_give(node,
                    tflite_activate(
                        node, node->inputs.count > 3 ? build_plus(node->builder, total, node->inputs.items[3]) : total,
                        ACTIVATION));
}

const TfliteOperator tflite_volume_operators[] = {
    {"CONV_3D", 106, 2, 3, import_conv, NULL},
    {"CONV_3D_TRANSPOSE", 106, 3, 4, import_transposed_conv, NULL},
    {0},
};
