#include "import/windows.h"

#include "ir/linear.h"

int64_t reach_span(const Reach *reach)
{
    return (reach->taps - 1) * reach->dilation + 1;
}

ValueList reaches_attributes(Context *cx, const Reach *reaches, bool with_padding)
{
    const Reach *rows = &reaches[0], *columns = &reaches[1];
    int64_t sides[] = {rows->before, columns->before, rows->after + rows->overhang, columns->after + columns->overhang};
    ValueList attributes = {0};
    vec_push(cx, &attributes, with_pair(cx, "stride", rows->stride, columns->stride));
    if (rows->dilation > 1 || columns->dilation > 1)
        vec_push(cx, &attributes, with_pair(cx, "dilation", rows->dilation, columns->dilation));
    if (with_padding)
        vec_push(cx, &attributes, with_list(cx, "padding", sides, 4));
    return attributes;
}

static const View *convolve_image(Builder *builder, const View *x, const View *w, const View *bias,
                                  const Reach *reaches)
{
    Context *cx = builder->cx;
    bool is_depthwise = w->shape[1] == 1 && x->shape[1] > 1;
    w = is_depthwise ? view_move_axis(cx, w, 0, 3) : view_move_axis(cx, w, 1, 3);
    const View *y = BUILD(builder, is_depthwise ? "depthwise" : "conv", view_move_axis(cx, x, 1, 3), w, bias,
                          reaches_attributes(cx, reaches, true));
    return view_move_axis(cx, y, 3, 1);
}

/* Row `stride * h + p` of a transposed convolution takes only every `stride`th tap, from `p` on. So it is a plain
 * convolution with a set of outputs for each such phase, whose results are interleaved; no product is with a gap. */
static const View *spread_by_phases(Builder *builder, const View *x, const View *w, const View *bias,
                                    const Reach *reaches)
{
    Context *cx = builder->cx;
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
    const View *y = convolve_image(builder, x, view_merge(builder, w, 0, 3), bias, plain);
    y = view_reshape(builder, y, 6, (int64_t[]){y->shape[0], rows, columns, outputs, y->shape[2], y->shape[3]});
    y = view_merge(builder, view_merge(builder, view_transpose(cx, y, (int64_t[]){0, 4, 1, 5, 2, 3}), 3, 5), 1, 3);
    for (int i = 0; i < 2; i++)
        y = view_slice(cx, y, 1 + i, reaches[i].before, reaches[i].output, 1);
    return view_move_axis(cx, y, 3, 1);
}

static const View *spread_image(Builder *builder, const View *x, const View *w, const View *bias, const Reach *reaches)
{
    Context *cx = builder->cx;
    bool is_strided = reaches[0].stride > 1 || reaches[1].stride > 1, is_covered = true;
    for (int i = 0; i < 2; i++)
        is_covered &= reaches[i].dilation == 1 && reaches[i].stride <= reaches[i].taps;
    if (is_strided && is_covered && w->shape[1] == x->shape[1])
        return spread_by_phases(builder, x, w, bias, reaches);
    const View *y =
        BUILD(builder, "conv_transpose", view_move_axis(cx, x, 1, 3), view_move_axis(cx, w, 1, 3), bias,
              reaches_attributes(cx, reaches, false), with_pair(cx, "crop", reaches[0].before, reaches[1].before),
              with_pair(cx, "size", reaches[0].output, reaches[1].output));
    return view_move_axis(cx, y, 3, 1);
}

/* If that takes a copy, it has the channels last. */
static const View *as_images(Builder *builder, const View *volumes)
{
    Context *cx = builder->cx;
    return view_move_axis(cx, view_merge(builder, view_move_axis(cx, volumes, 1, -1), 0, 2), -1, 1);
}

/* With the depth before the channels. */
static const View *as_volumes(Builder *builder, const View *images, int64_t batch, int64_t depth)
{
    return view_reshape(builder, images, 5,
                        (int64_t[]){batch, depth, images->shape[1], images->shape[2], images->shape[3]});
}

/* The sum, over the depth of the window, of convolutions of stacks of images. */
static const View *convolve_volume(Builder *builder, const View *x, const View *w, const View *bias,
                                   const Reach *reaches)
{
    Context *cx = builder->cx;
    const View *total = NULL;
    x = build_padded(builder, x, 2, reaches->before, reaches->after, 0);
    for (int64_t tap = 0; tap < reaches->taps && !cx->failed; tap++) {
        const View *planes =
            as_images(builder, view_slice(cx, x, 2, tap * reaches->dilation, reaches->output, reaches->stride));
        total = build_plus(builder, total,
                           convolve_image(builder, planes, view_index(cx, w, 2, tap), tap ? NULL : bias, reaches + 1));
    }
    return total ? view_move_axis(cx, as_volumes(builder, total, x->shape[0], reaches->output), 1, 2) : x;
}

/* Each tap's planes are spread out by the stride afterwards, so that no product is with a gap. */
static const View *spread_volume(Builder *builder, const View *x, const View *w, const View *bias, const Reach *reaches)
{
    Context *cx = builder->cx;
    const View *total = NULL;
    for (int64_t tap = 0; tap < reaches->taps && !cx->failed; tap++) {
        const View *part = spread_image(builder, as_images(builder, x), view_index(cx, w, 2, tap), NULL, reaches + 1);
        part = view_move_axis(cx, as_volumes(builder, part, x->shape[0], x->shape[2]), 2, 4);
        part =
            view_merge(builder, build_padded(builder, view_new_axis(cx, part, 2), 2, 0, reaches->stride - 1, 0), 1, 3);
        int64_t first = tap * reaches->dilation - reaches->before, lacking = reaches->output - first - part->shape[1];
        part = build_padded(builder, part, 1, int64_max(first, 0), int64_max(lacking, 0), 0);
        total = build_plus(builder, total, view_slice(cx, part, 1, int64_max(-first, 0), reaches->output, 1));
    }
    return total ? view_move_axis(cx, build_plus(builder, total, bias), 4, 1) : x;
}

const View *build_convolution(Builder *builder, const View *x, const View *w, const View *bias, const Reach *reaches,
                              bool is_transposed)
{
    Context *cx = builder->cx;
    if (x->rank == 3) {
        const View *y = build_convolution(builder, view_new_axis(cx, x, 2), view_new_axis(cx, w, 2), bias,
                                          (Reach[]){no_reach, reaches[0]}, is_transposed);
        return view_index(cx, y, 2, 0);
    }
    if (x->rank == 5 && reaches->taps > MOST_UNROLLED_TAPS)
        cx_fail(cx, "a window more than %d deep is not supported", MOST_UNROLLED_TAPS);
    if (cx->failed)
        return view_poison(cx);
    if (x->rank == 5)
        return (is_transposed ? spread_volume : convolve_volume)(builder, x, w, bias, reaches);
    return (is_transposed ? spread_image : convolve_image)(builder, x, w, bias, reaches);
}
