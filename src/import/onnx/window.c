/* The attributes that ONNX's convolutions and pools share. */
#include "import/onnx/onnx.h"

#include "ir/linear.h"
#include "ops/window.h"
#include "syntax/print.h"

void reach_share_padding(const OnnxNode *node, Reach *reach, int64_t total)
{
    int64_t half = total >= 0 ? total / 2 : (total - 1) / 2;
    reach->before = node_text_is(node, "auto_pad", "SAME_UPPER") ? half : total - half;
    reach->after = total - reach->before;
}

bool node_pads_to_same(const OnnxNode *node)
{
    return text_starts_with(node_text(node, "auto_pad"), "SAME");
}

bool reaches_read(OnnxNode *node, const View *x, const View *w, Reach *reaches)
{
    if (!view_require_rank(node->cx, x, 3, 2 + MOST_SPATIAL_AXES) ||
        (w && !view_require_rank(node->cx, w, x->rank, x->rank)))
        return false;
    int count = x->rank - 2;
    int64_t taps[MAX_RANK], strides[MAX_RANK], dilations[MAX_RANK], pads[MAX_RANK];
    node_sizes(node, "kernel_shape", count, 1, 0, taps);
    node_sizes(node, "strides", count, 1, 1, strides);
    node_sizes(node, "dilations", count, 1, 1, dilations);
    node_sizes(node, "pads", 2 * count, 0, 0, pads);
    for (int i = 0; i < count; i++) {
        if (w ? (taps[i] && taps[i] != w->shape[2 + i]) || w->shape[2 + i] > INT32_MAX : !taps[i])
            return cx_fail(node->cx, "`kernel_shape` must give the size of the window");
        if (size_largest(x->shape[2 + i]) > INT32_MAX)
            return cx_fail(node->cx, "an axis of more than 2^31 elements is not supported here");
        reaches[i] = (Reach){
            x->shape[2 + i], w ? w->shape[2 + i] : taps[i], strides[i], dilations[i], pads[i], pads[count + i], 0, 0};
    }
    return !node->cx->failed;
}

static void slide_along_open_size(Context *cx, Reach *reach, bool rounds_up)
{
    reach->overhang = rounds_up ? reach->stride - 1 : 0;
    int64_t least = reach_span(reach) - reach->before - reach->after - reach->overhang;
    if (size_range(cx, reach->input).min < least)
        cx_fail(cx, "its window needs %" PRId64 " elements, but %s may be fewer; give --dim a higher start", least,
                print_size(cx, reach->input));
    if (reach->overhang && reach->after + reach->overhang >= reach_span(reach))
        cx_fail(cx, "with `ceil_mode` its last window may hold only padding; give --dim one value");
    reach->output = size_add(cx, size_apply(cx, OP_DIV, size_sub(cx, reach->input, least), reach->stride), 1);
}

const View *reaches_pad_open_sizes(Builder *builder, const View *x, Reach *reaches, double value)
{
    int64_t axes[MOST_SPATIAL_AXES], before[MOST_SPATIAL_AXES], after[MOST_SPATIAL_AXES];
    int count = x->rank - 2;
    bool pads = false;
    for (int i = 0; i < count && sizes_are_open(x->shape + 2, count); i++) {
        axes[i] = 2 + i;
        before[i] = reaches[i].before;
        after[i] = reaches[i].after + reaches[i].overhang;
        reaches[i].before = reaches[i].after = reaches[i].overhang = 0;
        pads |= before[i] || after[i];
    }
    if (!pads)
        return x;
    Context *cx = builder->cx;
    return BUILD(builder, "pad", x, value, with_list(cx, "axes", axes, count), with_list(cx, "before", before, count),
                 with_list(cx, "after", after, count));
}

/* The last window of `ceil_mode` must start before the padding at the end. */
bool reaches_slide(OnnxNode *node, Reach *reaches, int count, bool rounds_up)
{
    for (Reach *reach = reaches; reach < reaches + count; reach++) {
        if (node_pads_to_same(node))
            reach_share_padding(node, reach,
                                window_same_padding(node->cx, reach->input, reach_span(reach), reach->stride));
        if (size_is_open(reach->input)) {
            slide_along_open_size(node->cx, reach, rounds_up);
            continue;
        }
        int64_t room = reach->before + reach->input + reach->after - reach_span(reach);
        if (room + (rounds_up ? reach->stride - 1 : 0) < 0)
            return cx_fail(node->cx,
                           "its window spans %" PRId64 " elements along axis %d, but the data has %" PRId64
                           " with its padding",
                           reach_span(reach), 2 + (int)(reach - reaches), reach->before + reach->input + reach->after);
        reach->output = (rounds_up ? ceil_div : floor_div)(room, reach->stride) + 1;
        if (rounds_up && (reach->output - 1) * reach->stride >= reach->before + reach->input)
            reach->output--;
        int64_t overhang = (reach->output - 1) * reach->stride - room;
        reach->overhang = overhang > 0 ? overhang : 0;
    }
    return !node->cx->failed;
}
