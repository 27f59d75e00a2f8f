/* ONNX's convolutions, plain and transposed. */
#include "import/onnx/onnx.h"

#include <string.h>

static void check_groups(OnnxNode *node, int64_t weight_channels_per_group)
{
    const View *x = node->inputs.items[0], *w = node->inputs.items[1];
    int64_t groups = node_size(node, "group", 1);
    if (w->shape[0] % groups || x->shape[1] % groups || x->shape[1] / groups != weight_channels_per_group)
        cx_fail(node->cx, "the weights are %s, which does not suit %" PRId64 " channels in %" PRId64 " groups",
                view_type_text(node->cx, w), x->shape[1], groups);
}

static void import_conv(OnnxNode *node)
{
    const View *x = node->inputs.items[0], *w = node->inputs.items[1];
    Reach reaches[MOST_SPATIAL_AXES] = {0};
    if (!reaches_read(node, x, w, reaches) || !reaches_slide(node, reaches, x->rank - 2, false))
        return;
    check_groups(node, w->shape[1]);
    x = reaches_pad_open_sizes(node->builder, x, reaches, 0);
    node_give(node, build_convolution(node->builder, x, w, node_input(node, "bias"), reaches, false));
}

static void size_transposed(OnnxNode *node, Reach *reaches, int count)
{
    int64_t extra[MAX_RANK], wanted[MAX_RANK + 2];
    int skipped = node_integers(node, "output_shape").count == count + 2 ? 2 : 0;
    node_sizes(node, "output_padding", count, 0, 0, extra);
    node_sizes(node, "output_shape", skipped + count, 1, 0, wanted);
    for (int i = 0; i < count; i++) {
        Reach *reach = &reaches[i];
        int64_t whole = (reach->input - 1) * reach->stride + reach_span(reach) + extra[i];
        reach->output = wanted[skipped + i]       ? wanted[skipped + i]
                        : node_pads_to_same(node) ? reach->input * reach->stride
                                                  : 0;
        if (reach->output)
            reach_share_padding(node, reach, whole > reach->output ? whole - reach->output : 0);
        else
            reach->output = whole - reach->before - reach->after;
    }
}

static void import_conv_transpose(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *w = node->inputs.items[1];
    Reach reaches[MOST_SPATIAL_AXES] = {0};
    int64_t groups = node_size(node, "group", 1), shape[MAX_RANK];
    if (!reaches_read(node, x, w, reaches))
        return;
    check_groups(node, w->shape[0] / groups);
    size_transposed(node, reaches, x->rank - 2);
    memcpy(shape + 1, w->shape, sizeof *shape * (size_t)w->rank);
    shape[0] = groups;
    shape[1] /= groups;
    w = view_merge(node->builder, view_move_axis(cx, view_reshape(node->builder, w, w->rank + 1, shape), 2, 1), 0, 2);
    node_give(node, build_convolution(node->builder, x, w, node_input(node, "bias"), reaches, true));
}

const OnnxOperator onnx_convolution_operators[] = {
    {"Conv", "x w bias?", WINDOW "group=1", import_conv, NULL},
    {"ConvTranspose", "x w bias?", WINDOW "group=1 output_padding output_shape", import_conv_transpose, NULL},
    {0},
};
