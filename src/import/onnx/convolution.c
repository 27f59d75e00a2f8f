/* ONNX's convolutions, plain and transposed. */
#include "import/onnx/window.h"

#include "ir/linear.h"

#include <string.h>

/* Its tensors and its result have ONNX's order of axes. */
typedef const View *ImageLayer(OnnxNode *node, const View *x, const View *w, const View *bias, const Reach *reaches);

static const View *convolve_image(OnnxNode *node, const View *x, const View *w, const View *bias, const Reach *reaches)
{
    Context *cx = node->cx;
    bool is_depthwise = w->shape[1] == 1 && x->shape[1] > 1;
    w = is_depthwise ? view_move_axis(cx, w, 0, 3) : view_move_axis(cx, w, 1, 3);
    const View *y = BUILD(node->builder, is_depthwise ? "depthwise" : "conv", view_move_axis(cx, x, 1, 3), w, bias,
                          reaches_attributes(cx, reaches, true));
    return view_move_axis(cx, y, 3, 1);
}

/* Row `stride * h + p` of a transposed convolution takes only every `stride`th tap, from `p` on. So it is a plain
 * convolution with a set of outputs for each such phase, whose results are interleaved; no product is with a gap. */
static const View *spread_by_phases(OnnxNode *node, const View *x, const View *w, const View *bias,
                                    const Reach *reaches)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    int64_t outputs = w->shape[0], rows = reaches[0].stride, columns = reaches[1].stride;
    Reach plain[2] = {no_reach, no_reach};
    for (int i = 0; i < 2; i++) {
        const Reach *reach = &reaches[i];
        plain[i].taps = ceil_div(reach->taps, reach->stride);
        plain[i].before = plain[i].taps - 1;
        plain[i].after = int64_max(ceil_div(reach->before + reach->output, reach->stride) - reach->input, 0);
        w = build_padded(builder, w, 2 + i, 0, plain[i].taps * reach->stride - reach->taps, 0);
    }
    w = view_reshape(builder, w, 6, (int64_t[]){outputs, w->shape[1], plain[0].taps, rows, plain[1].taps, columns});
    w = view_transpose(cx, view_reverse(cx, view_reverse(cx, w, 2), 4), (int64_t[]){3, 5, 0, 1, 2, 4});
    if (bias)
        bias = view_merge(builder, view_broadcast(cx, bias, 3, (int64_t[]){rows, columns, outputs}), 0, 3);
    const View *y = convolve_image(node, x, view_merge(builder, w, 0, 3), bias, plain);
    y = view_reshape(builder, y, 6, (int64_t[]){y->shape[0], rows, columns, outputs, y->shape[2], y->shape[3]});
    y = view_merge(builder, view_merge(builder, view_transpose(cx, y, (int64_t[]){0, 4, 1, 5, 2, 3}), 3, 5), 1, 3);
    for (int i = 0; i < 2; i++)
        y = view_slice(cx, y, 1 + i, reaches[i].before, reaches[i].output, 1);
    return view_move_axis(cx, y, 3, 1);
}

static const View *spread_image(OnnxNode *node, const View *x, const View *w, const View *bias, const Reach *reaches)
{
    Context *cx = node->cx;
    bool is_strided = reaches[0].stride > 1 || reaches[1].stride > 1, is_covered = true;
    for (int i = 0; i < 2; i++)
        is_covered &= reaches[i].dilation == 1 && reaches[i].stride <= reaches[i].taps;
    if (is_strided && is_covered && w->shape[1] == x->shape[1])
        return spread_by_phases(node, x, w, bias, reaches);
    const View *y =
        BUILD(node->builder, "conv_transpose", view_move_axis(cx, x, 1, 3), view_move_axis(cx, w, 1, 3), bias,
              reaches_attributes(cx, reaches, false), with_pair(cx, "crop", reaches[0].before, reaches[1].before),
              with_pair(cx, "size", reaches[0].output, reaches[1].output));
    return view_move_axis(cx, y, 3, 1);
}

/* A volume, which must already be padded in depth, is the sum over the window's depth of stacks of images. */
static const View *apply_to_images(OnnxNode *node, ImageLayer *layer, const View *x, const View *w,
                                   const Reach *reaches)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *bias = node_input(node, "bias"), *total = NULL;
    if (x->rank == 3)
        return view_index(
            cx, layer(node, view_new_axis(cx, x, 2), view_new_axis(cx, w, 2), bias, (Reach[]){no_reach, reaches[0]}), 2,
            0);
    if (x->rank != 5)
        return layer(node, x, w, bias, reaches);
    if (reaches->taps > MOST_UNROLLED_TAPS)
        cx_fail(cx, "a window more than %d deep is not supported", MOST_UNROLLED_TAPS);
    for (int64_t tap = 0; tap < reaches->taps && !cx->failed; tap++) {
        const View *stack = view_slice(cx, x, 2, tap * reaches->dilation, reaches->output, reaches->stride);
        const View *part = layer(node, view_merge(builder, view_move_axis(cx, stack, 2, 1), 0, 2),
                                 view_index(cx, w, 2, tap), tap ? NULL : bias, reaches + 1);
        total = total ? BUILD(builder, "add", total, part) : part;
    }
    if (!total)
        return view_poison(cx);
    int64_t shape[] = {x->shape[0], reaches->output, total->shape[1], total->shape[2], total->shape[3]};
    return view_move_axis(cx, view_reshape(builder, total, 5, shape), 1, 2);
}

static int64_t read_groups(OnnxNode *node, int64_t weight_channels_per_group, int64_t split)
{
    const View *x = node->inputs.items[0], *w = node->inputs.items[1];
    int64_t groups;
    node_sizes(node, "group", 1, 1, 1, &groups);
    if (split % groups || x->shape[1] % groups || x->shape[1] / groups != weight_channels_per_group)
        cx_fail(node->cx, "the weights are %s, which does not suit %" PRId64 " channels in %" PRId64 " groups",
                view_type_text(node->cx, w), x->shape[1], groups);
    return groups;
}

static void import_conv(OnnxNode *node)
{
    const View *x = node->inputs.items[0], *w = node->inputs.items[1];
    Reach reaches[MOST_SPATIAL_AXES] = {0};
    if (!reaches_read(node, x, w, reaches) || !reaches_slide(node, reaches, x->rank - 2, false))
        return;
    read_groups(node, w->shape[1], w->shape[0]);
    if (x->rank == 5)
        x = build_padded(node->builder, x, 2, reaches->before, reaches->after, 0);
    x = reaches_pad_open_sizes(node->builder, x, reaches, 0);
    node_give(node, apply_to_images(node, convolve_image, x, w, reaches));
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

/* Puts zeros between the planes of a volume and around them, so that its depth needs only a plain convolution. */
static const View *spread_depth(Builder *builder, const View *x, Reach *reach)
{
    x = view_merge(builder, build_padded(builder, view_new_axis(builder->cx, x, 3), 3, 0, reach->stride - 1, 0), 2, 4);
    int64_t length = reach->output + reach_span(reach) - 1;
    x = build_padded(builder, x, 2, reach_span(reach) - 1, length + reach->before, 0);
    reach->stride = 1;
    return view_slice(builder->cx, x, 2, reach->before, length, 1);
}

static void import_conv_transpose(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *w = node->inputs.items[1];
    Reach reaches[MOST_SPATIAL_AXES] = {0};
    int64_t groups, shape[MAX_RANK];
    node_sizes(node, "group", 1, 1, 1, &groups);
    if (!reaches_read(node, x, w, reaches))
        return;
    read_groups(node, w->shape[0] / groups, w->shape[0]);
    size_transposed(node, reaches, x->rank - 2);
    memcpy(shape + 1, w->shape, sizeof *shape * (size_t)w->rank);
    shape[0] = groups;
    shape[1] /= groups;
    w = view_merge(node->builder, view_move_axis(cx, view_reshape(node->builder, w, w->rank + 1, shape), 2, 1), 0, 2);
    if (x->rank == 5) {
        x = spread_depth(node->builder, x, reaches);
        w = view_reverse(cx, w, 2);
    }
    node_give(node, apply_to_images(node, spread_image, x, w, reaches));
}

const OnnxOperator onnx_convolution_operators[] = {
    {"Conv", "x w bias?", WINDOW "group=1", import_conv, NULL},
    {"ConvTranspose", "x w bias?", WINDOW "group=1 output_padding output_shape", import_conv_transpose, NULL},
    {0},
};
