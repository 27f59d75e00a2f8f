/* TFLite's convolutions over [batch, depth, height, width, channels]. */
#include "import/tflite/operators.h"
#include "import/windows.h"
#include "ir/linear.h"

enum { PADDING = 0, STRIDES = 1, ACTIVATION = 4, DILATIONS = 5 }; /* the options, in the order depth, width, height */
enum { LARGEST_SIZE = 1 << 24 };

/* `sizes` are those of the volume that the window slides over, which is the result of a transposed convolution. */
static bool read_reaches(TfliteNode *node, const View *x, const View *w, const int64_t *sizes, Reach *reaches)
{
    static const int fields[] = {0, 2, 1};
    Context *cx = node->cx;
    if (x->rank != 5 || w->rank != 5 || !type_is_float(x->type))
        return cx_fail(cx, "its data and its weights must be floats of 5 axes");
    for (int i = 0; i < 3; i++) {
        int64_t stride = tflite_option(node, STRIDES + fields[i], TYPE_I32);
        int64_t dilation = flat_integer(node->options, DILATIONS + fields[i], TYPE_I32, 1);
        if (stride < 1 || dilation < 1 || sizes[i] < 1 || int64_max(stride, dilation) > LARGEST_SIZE ||
            int64_max(x->shape[1 + i], w->shape[i]) > LARGEST_SIZE)
            return cx_fail(cx, "its sizes, strides and dilations must be from 1 to 2^24");
        int64_t span = (w->shape[i] - 1) * dilation + 1;
        int64_t count = ceil_div(sizes[i] - (tflite_flag(node, PADDING) ? span - 1 : 0), stride);
        int64_t excess = int64_max((count - 1) * stride + span - sizes[i], 0);
        reaches[i] = (Reach){x->shape[1 + i], w->shape[i], stride, dilation, excess / 2, excess - excess / 2, count, 0};
    }
    return !cx->failed;
}

/* The weights are [depth, height, width, channels, outputs]; if it is transposed, with the last two swapped. */
static void import_conv(TfliteNode *node)
{
    Context *cx = node->cx;
    int is_transposed = node->op->least_inputs == 3;
    const View *x = node->inputs.items[is_transposed ? 2 : 0], *w = node->inputs.items[1];
    ShortList shape = is_transposed ? tflite_list_of(node, 0, "result's shape", 5) : (ShortList){0};
    Reach reaches[3] = {0};
    if (!read_reaches(node, x, w, (is_transposed ? shape.items : x->shape) + 1, reaches))
        return;
    for (int i = 0; is_transposed && i < 3; i++)
        reaches[i].output = shape.items[1 + i];
    w = view_transpose(cx, w, (int64_t[]){4 - is_transposed, 3 + is_transposed, 0, 1, 2});
    const View *y = build_convolution(node->builder, view_move_axis(cx, x, 4, 1), w,
                                      tflite_input(node, 2 + is_transposed), reaches, is_transposed);
    tflite_give(node, tflite_activate(node, view_move_axis(cx, y, 1, -1), ACTIVATION));
}

const TfliteOperator tflite_volume_operators[] = {
    {"CONV_3D", 106, 2, 3, import_conv, NULL},
    {"CONV_3D_TRANSPOSE", 106, 3, 4, import_conv, NULL},
    {0},
};
