/* ONNX's pools, and the normalisation that is one along the channels. */
#include "import/onnx/onnx.h"

#include "ir/linear.h"

#include <math.h>

static const View *pool_image(OnnxNode *node, const char *pool, const View *x, const Reach *reaches)
{
    Context *cx = node->cx;
    const View *y =
        BUILD(node->builder, pool, view_move_axis(cx, x, 1, 3),
              with_pair(cx, "window", reaches[0].taps, reaches[1].taps), reaches_attributes(cx, reaches, true));
    return view_move_axis(cx, y, 3, 1);
}

/* A pool is separable, so a volume is pooled within its planes and then across them. */
static const View *pool(OnnxNode *node, const char *name, const View *x, const Reach *reaches)
{
    Context *cx = node->cx;
    if (x->rank == 3)
        return view_index(cx, pool_image(node, name, view_new_axis(cx, x, 2), (Reach[]){no_reach, reaches[0]}), 2, 0);
    if (x->rank != 5)
        return pool_image(node, name, x, reaches);
    const View *planes = pool_image(node, name, view_merge(node->builder, x, 1, 3), reaches + 1);
    int64_t shape[] = {x->shape[0], x->shape[1], x->shape[2], planes->shape[2] * planes->shape[3], planes->shape[3]};
    const View *y =
        pool_image(node, name, view_reshape(node->builder, planes, 4, shape), (Reach[]){reaches[0], no_reach});
    shape[2] = y->shape[2];
    shape[3] = planes->shape[2];
    return view_reshape(node->builder, y, 5, shape);
}

static bool read_pool(OnnxNode *node, Reach *reaches)
{
    const View *x = node->inputs.items[0];
    return reaches_read(node, x, NULL, reaches) &&
           reaches_slide(node, reaches, x->rank - 2, node_integer(node, "ceil_mode"));
}

/* Padding that counts becomes data. */
static const View *with_zeros_around(OnnxNode *node, const View *x, Reach *reaches, bool with_overhang)
{
    for (int i = 0; i < x->rank - 2; i++) {
        x = build_padded(node->builder, x, 2 + i, reaches[i].before,
                         reaches[i].after + with_overhang * reaches[i].overhang, 0);
        reaches[i].before = reaches[i].after = 0;
        reaches[i].overhang *= !with_overhang;
    }
    return x;
}

static void import_average_pool(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Reach reaches[MOST_SPATIAL_AXES] = {0};
    if (!read_pool(node, reaches))
        return;
    if (node_integer(node, "count_include_pad"))
        x = with_zeros_around(node, x, reaches, false);
    node_give(node, pool(node, "average_pool", x, reaches));
}

static double tap_count(const Reach *reaches, int count)
{
    return count ? (double)reaches->taps * tap_count(reaches + 1, count - 1) : 1;
}

static void import_lp_pool(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Reach reaches[MOST_SPATIAL_AXES] = {0};
    if (!read_pool(node, reaches))
        return;
    const View *powers = with_zeros_around(node, BUILD(node->builder, "pow(abs(a), p)", node->inputs), reaches, true);
    const View *count = view_number(node->cx, x->type, tap_count(reaches, x->rank - 2));
    node_give(node,
              BUILD(node->builder, "pow(mul(a, b), div(1, p))", pool(node, "average_pool", powers, reaches), count));
}

/* The position of each element in the flat `x`, whose spatial axes `storage_order` may reverse. */
static const View *flat_positions(OnnxNode *node, const View *x)
{
    View stored = *x;
    if (view_is_open(x))
        cx_fail(node->cx, "its indices need fixed sizes, but its input is %s", view_type_text(node->cx, x));
    int64_t order[MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        order[axis] = axis >= 2 && node_integer(node, "storage_order") ? x->rank + 1 - axis : axis;
        stored.shape[axis] = x->shape[order[axis]];
    }
    const View *positions = view_range(node->cx, view_elements(x), 0);
    return view_transpose(node->cx, view_reshape(node->builder, positions, x->rank, stored.shape), order);
}

/* Going through the taps backwards leaves the first that holds the maximum. Padding is NaN, which equals nothing. */
static const View *find_maxima(OnnxNode *node, const View *x, const View *maxima, const Reach *reaches)
{
    const View *both[] = {x, flat_positions(node, x)}, *found = NULL;
    int count = x->rank - 2;
    for (int i = 0; i < 2 * count; i++)
        both[i % 2] = build_padded(node->builder, both[i % 2], 2 + i / 2, reaches[i / 2].before,
                                   reaches[i / 2].after + reaches[i / 2].overhang, i % 2 ? 0 : NAN);
    if (tap_count(reaches, count) > MOST_UNROLLED_TAPS)
        cx_fail(node->cx, "its indices are supported only for windows of up to %d elements", MOST_UNROLLED_TAPS);
    for (int64_t tap = node->cx->failed ? -1 : (int64_t)tap_count(reaches, count) - 1; tap >= 0; tap--) {
        const View *under[] = {both[0], both[1]};
        for (int64_t i = count - 1, rest = tap; i >= 0; rest = floor_div(rest, reaches[i--].taps))
            for (int j = 0; j < 2; j++)
                under[j] =
                    view_slice(node->cx, under[j], 2 + (int)i, floor_mod(rest, reaches[i].taps) * reaches[i].dilation,
                               reaches[i].output, reaches[i].stride);
        found = found ? BUILD(node->builder, "where(equal(a, b), c, d)", under[0], maxima, under[1], found) : under[1];
    }
    return found ? found : x;
}

static void import_max_pool(OnnxNode *node)
{
    Type type = node->inputs.items[0]->type;
    const View *x = build_cast(node->builder, node->inputs.items[0], type_bytes(type) == 1 ? TYPE_F32 : type);
    Reach reaches[MOST_SPATIAL_AXES] = {0};
    if (!read_pool(node, reaches))
        return;
    const View *maxima = pool(node, "max_pool", reaches_pad_open_sizes(node->builder, x, reaches, -INFINITY), reaches);
    node_give(node, build_cast(node->builder, maxima, type));
    if (node->result_count > 1)
        node_give(node, find_maxima(node, x, maxima, reaches));
}

static void import_global_pool(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    node_give(node,
              BUILD(node->builder, node->op->recipe, x, with_axes_from(node->cx, 2, x), with_flag("keep_dims", true)));
}

/* The window runs along the channels. */
static void import_lrn(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int64_t size = node_size(node, "size", 1);
    if (!view_require_rank(node->cx, x, 3, MAX_RANK))
        return;
    const View *squares = view_merge(node->builder, BUILD(node->builder, "square", node->inputs), 2, x->rank);
    squares = view_new_axis(node->cx, build_padded(node->builder, squares, 1, (size - 1) / 2, size / 2, 0), 1);
    const View *means = BUILD(node->builder, "average_pool(a, window=[1, b])", squares, size);
    node_give(node, BUILD(node->builder, "div(a, pow(add(bias, mul(alpha, b)), beta))", x,
                          view_reshape(node->builder, means, x->rank, x->shape)));
}

const OnnxOperator onnx_pool_operators[] = {
    {"AveragePool", "x", WINDOW "ceil_mode=0 count_include_pad=0", import_average_pool, NULL},
    {"GlobalAveragePool", "x", "", import_global_pool, "mean"},
    {"GlobalLpPool", "x", "p=2", import_global_pool, "pow(reduce_sum(pow(abs(a), p), ...), div(1, p))"},
    {"GlobalMaxPool", "x", "", import_global_pool, "reduce_max"},
    {"LpPool", "x", WINDOW "ceil_mode=0 p=2", import_lp_pool, NULL},
    {"LRN", "x", "alpha=0.0001 beta=0.75 bias=1 size", import_lrn, NULL},
    {"MaxPool", "x", WINDOW "ceil_mode=0 storage_order=0", import_max_pool, NULL},
    {0},
};
