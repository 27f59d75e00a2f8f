/* ONNX's constants, and its operators that rearrange elements. Most only make a new view. */
#include "import/onnx/onnx.h"

#include "ir/linear.h"
#include "syntax/print.h"

#include <math.h>

static const View *stored_value(OnnxNode *node, Type *half)
{
    const Onnx__Tensor *stored = node_attribute(node, "value")->tensor;
    if (!stored)
        cx_fail(node->cx, "its attribute `value` must be a tensor");
    *half = stored ? onnx_half(stored->element_type) : 0;
    return view_of(node->cx, stored ? onnx_read_tensor(node->importer, stored) : NULL);
}

static void import_constant(OnnxNode *node)
{
    Type half = 0;
    if (node->attributes.count != 1) {
        cx_fail(node->cx, "it must have one value");
        return;
    }
    const View *value =
        node_has(node, "value") ? stored_value(node, &half) : node_numbers(node, node->attributes.items[0]->name);
    node_give_half(node, value, half);
}

static void import_constant_of_shape(OnnxNode *node)
{
    Type half = 0;
    Integers shape = node_open_sizes(node, "shape");
    const View *value = node_has(node, "value") ? stored_value(node, &half) : view_number(node->cx, TYPE_F32, 0);
    value = view_reshape(node->builder, value, 0, NULL);
    node_give_half(node, view_broadcast(node->cx, value, shape.count, shape.items), half);
}

/* How many steps of this length start within the distance. */
static int64_t range_length(OnnxNode *node)
{
    Context *cx = node->cx;
    if (view_is_constant(node->inputs.items[0]) && view_is_constant(node->inputs.items[1])) {
        double count = ceil((node_real(node, "limit") - node_real(node, "start")) / node_real(node, "delta"));
        return scalar_cast(TYPE_I64, TYPE_F64, (Scalar){.real = fmin(fmax(count, 0), MAX_BUFFER_BYTES)}).integer;
    }
    Integers start = node_open_sizes(node, "start"), limit = node_open_sizes(node, "limit");
    int64_t delta = node_integer(node, "delta");
    if (start.count != 1 || limit.count != 1 || !delta || delta < -INT32_MAX || delta > INT32_MAX)
        return cx_fail(cx, "it needs one number for each input, and a step that is not 0");
    int64_t distance = size_sub(cx, limit.items[0], start.items[0]);
    return count_of_steps(cx, delta < 0 ? size_sub(cx, 0, distance) : distance, imaxabs(delta));
}

static void import_range(OnnxNode *node)
{
    const View *start = node->inputs.items[0], *steps = build_range(node->builder, range_length(node), 0);
    node_give(node, BUILD(node->builder, "add(mul(a, b), c)", build_cast(node->builder, steps, start->type),
                          node->inputs.items[2], start));
}

static void import_shape(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int64_t start = clamp_position(node->cx, node_integer(node, "start"), x->rank, 0, x->rank);
    int64_t end =
        node_has(node, "end") ? clamp_position(node->cx, node_integer(node, "end"), x->rank, start, x->rank) : x->rank;
    node_give(node, build_sizes(node->builder, x->shape + start, (int)(end - start)));
}

static void import_size(OnnxNode *node)
{
    node_give(node, build_size(node->builder, view_size(node->cx, node->inputs.items[0]), TYPE_I64));
}

static void import_reshape(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers shape = node_open_sizes(node, "shape");
    int64_t known = 1, *inferred = NULL;
    for (int axis = 0; axis < shape.count; axis++) {
        int64_t *size = &shape.items[axis];
        if (!*size && axis < x->rank && !node_integer(node, "allowzero"))
            *size = x->shape[axis];
        if (*size > 0)
            known = size_mul(node->cx, known, *size);
        else if (*size == -1)
            inferred = size;
    }
    if (inferred)
        *inferred = size_divide(node->cx, view_size(node->cx, x), known, NULL);
    node_give(node, view_reshape(node->builder, x, shape.count, shape.items));
}

static void import_flatten(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int axis = node_integer(node, "axis") == x->rank ? x->rank : node_axis(node);
    node_give(node, view_merge(node->builder, view_merge(node->builder, x, axis, x->rank), 0, axis));
}

static unsigned axis_bits(Integers axes)
{
    unsigned bits = 0;
    vec_each (axis, axes)
        bits |= 1U << *axis;
    return bits;
}

static void import_squeeze(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    unsigned chosen = axis_bits(node_axes(node, "axes", x->rank));
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        if (chosen >> axis & 1 && x->shape[axis] == 1)
            x = view_index(node->cx, x, axis, 0);
        else if (chosen >> axis & 1 && node_has(node, "axes"))
            cx_fail(node->cx, "axis %d of `%s` has the size %s, not 1", axis, x->base->name,
                    print_size(node->cx, x->shape[axis]));
        else if (chosen >> axis & 1 && size_is_open(x->shape[axis]) && size_range(node->cx, x->shape[axis]).min <= 1)
            cx_fail(node->cx, "`%s` is %s, so the result's rank would vary; give the node its `axes`", x->base->name,
                    view_type_text(node->cx, x));
    }
    node_give(node, x);
}

static void import_unsqueeze(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int count = node_integers(node, "axes").count;
    unsigned chosen = count ? axis_bits(node_axes(node, "axes", x->rank + count)) : 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (chosen >> axis & 1)
            x = view_new_axis(node->cx, x, axis);
    node_give(node, x);
}

static void import_transpose(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers order = node_axes(node, "perm", x->rank);
    if (order.count != x->rank)
        cx_fail(node->cx, "`perm` must name each of %d axes", x->rank);
    for (int axis = 0; axis < order.count && !node_has(node, "perm"); axis++)
        order.items[axis] = x->rank - 1 - axis;
    node_give(node, view_transpose(node->cx, x, order.items));
}

static void import_expand(OnnxNode *node)
{
    Integers shape = node_open_sizes(node, "shape");
    node_give(node, view_broadcast(node->cx, node->inputs.items[0], shape.count, shape.items));
}

static void import_tile(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers repeats = node_open_sizes(node, "repeats");
    if (repeats.count != x->rank)
        cx_fail(node->cx, "`repeats` must be %d integers", x->rank);
    for (int axis = x->rank - 1; axis >= 0 && !node->cx->failed; axis--)
        x = view_tile(node->builder, x, axis, repeats.items[axis]);
    node_give(node, x);
}

static void import_slice(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    bool moves = node->values.items[1].source || node->values.items[2].source;
    Integers starts = moves ? (Integers){0} : node_open_sizes(node, "starts");
    Integers ends = moves ? starts : node_open_sizes(node, "ends");
    Integers steps = node_integers(node, "steps"), axes = node_axes(node, "axes", x->rank);
    int64_t count = moves && node_has(node, "starts") ? view_elements(node_numbers(node, "starts")) : starts.count;
    if ((moves ? !count : ends.count != count) || axes.count < count || (steps.count && steps.count != count))
        cx_fail(node->cx, "`starts`, `ends`, `axes` and `steps` must have one length");
    vec_each (step, steps)
        if (!*step)
            cx_fail(node->cx, "a step cannot be 0");
    for (int i = 0; i < count && !node->cx->failed; i++) {
        int64_t step = steps.count ? steps.items[i] : 1,
                bounds[] = {moves ? 0 : starts.items[i], moves ? 0 : ends.items[i]};
        const View *taken = moves ? onnx_slice_by_data(node, x, (int)axes.items[i], i, step, bounds) : NULL;
        x = taken ? taken : view_between(node->cx, x, (int)axes.items[i], bounds[0], bounds[1], step);
    }
    node_give(node, x);
}

static void import_split(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int axis = node_axis(node);
    int64_t size = x->shape[axis], start = 0;
    int64_t count = node_has(node, "num_outputs") ? node_integer(node, "num_outputs") : node->output_count;
    Integers lengths = node_open_sizes(node, "split");
    if (count != node->output_count || (lengths.count && lengths.count != count))
        cx_fail(node->cx, "it has %d results, but another number of parts", node->output_count);
    for (int i = 0; i < count && !node->cx->failed; i++) {
        int64_t length = lengths.count ? lengths.items[i] : count_of_steps(node->cx, size, count);
        int64_t end = size_add(node->cx, start, length);
        node_give(node, lengths.count ? view_slice(node->cx, x, axis, start, length, 1)
                                      : view_between(node->cx, x, axis, start, end, 1));
        start = node->cx->failed ? start : end;
    }
    if (lengths.count && !size_match(node->cx, start, size))
        cx_fail(node->cx, "its parts must add up to %s elements", print_size(node->cx, size));
}

static void import_concat(OnnxNode *node)
{
    node_give(node, build_concat(node->builder, node->inputs, (int)(node_integer(node, "axis") % INT32_MAX)));
}

/* Negative padding crops. */
static const View *pad_axes(OnnxNode *node, Integers axes, int64_t *before, int64_t *after, const View *value,
                            const char *mode)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    bool pads = false;
    for (int i = 0; i < axes.count; i++) {
        int64_t first = before[i] < 0 ? -before[i] : 0, last = after[i] < 0 ? -after[i] : 0;
        x = view_slice(cx, x, (int)axes.items[i], first, size_sub(cx, x->shape[axes.items[i]], first + last), 1);
        before[i] += first;
        after[i] += last;
        pads |= before[i] || after[i];
    }
    if (!pads)
        return x;
    return BUILD(node->builder, "pad", x, value, with_list(cx, "axes", axes.items, axes.count),
                 with_list(cx, "before", before, axes.count), with_list(cx, "after", after, axes.count),
                 with_word("mode", mode));
}

static void import_pad(OnnxNode *node)
{
    const View *x = node->inputs.items[0], *value = NULL;
    Integers axes = node_axes(node, "axes", x->rank);
    int64_t pads[2 * MAX_RANK];
    node_sizes(node, "pads", 2 * axes.count, -INT32_MAX, 0, pads);
    if (node_has(node, "value") && node_text_is(node, "mode", "constant"))
        value = view_reshape(node->builder, build_cast(node->builder, node_numbers(node, "value"), x->type), 0, NULL);
    node_give(node, pad_axes(node, axes, pads, pads + axes.count, value, node_text(node, "mode")));
}

static void import_center_crop_pad(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers axes = node_axes(node, "axes", x->rank);
    int64_t sizes[MAX_RANK], before[MAX_RANK], after[MAX_RANK];
    node_sizes(node, "shape", axes.count, 1, 1, sizes);
    for (int i = 0; i < axes.count; i++) {
        before[i] = (sizes[i] - x->shape[axes.items[i]]) / 2;
        after[i] = sizes[i] - x->shape[axes.items[i]] - before[i];
    }
    node_give(node, pad_axes(node, axes, before, after, NULL, "constant"));
}

static int64_t block_size(OnnxNode *node)
{
    view_require_rank(node->cx, node->inputs.items[0], 4, 4);
    return node_size(node, "blocksize", 1);
}

static void import_depth_to_space(OnnxNode *node)
{
    const int64_t *in = node->inputs.items[0]->shape;
    int64_t block = block_size(node), channels = in[1] / block / block;
    bool blocks_first = node_text_is(node, "mode", "DCR");
    const View *x = view_reshape(node->builder, node->inputs.items[0], 6,
                                 blocks_first ? (int64_t[]){in[0], block, block, channels, in[2], in[3]}
                                              : (int64_t[]){in[0], channels, block, block, in[2], in[3]});
    x = view_transpose(node->cx, x, blocks_first ? (int64_t[]){0, 4, 1, 5, 2, 3} : (int64_t[]){0, 4, 2, 5, 3, 1});
    x = view_merge(node->builder, view_merge(node->builder, x, 3, 5), 1, 3);
    node_give(node, view_move_axis(node->cx, x, 3, 1));
}

static void import_space_to_depth(OnnxNode *node)
{
    const int64_t *in = node->inputs.items[0]->shape;
    int64_t block = block_size(node);
    const View *x = view_reshape(node->builder, node->inputs.items[0], 6,
                                 (int64_t[]){in[0], in[1], in[2] / block, block, in[3] / block, block});
    x = view_transpose(
        node->cx, x, node_text_is(node, "mode", "DCR") ? (int64_t[]){0, 2, 4, 3, 5, 1} : (int64_t[]){0, 2, 4, 1, 3, 5});
    node_give(node, view_move_axis(node->cx, view_merge(node->builder, x, 3, 6), 3, 1));
}

static void import_gather(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *positions = node->inputs.items[1];
    int axis = node_axis(node);
    Integers known = view_is_constant(positions) && view_elements(positions) == 1 && type_is_integer(positions->type)
                         ? node_integers(node, "indices")
                         : (Integers){0};
    int64_t position = known.count ? known.items[0] : 0, least = size_range(cx, x->shape[axis]).min;
    if (!known.count || (size_is_open(x->shape[axis]) && (position >= least || position < -least))) {
        node_give(node, BUILD(node->builder, "gather(a, b, axis=c)", x, positions, axis));
        return;
    }
    x = view_index(cx, x, axis, position < 0 ? size_add(cx, position, x->shape[axis]) : position);
    for (int i = 0; i < positions->rank; i++)
        x = view_new_axis(cx, x, axis);
    node_give(node, x);
}

const OnnxOperator onnx_shape_operators[] = {
    {"CenterCropPad", "data shape!", "axes", import_center_crop_pad, NULL},
    {"Concat", "parts*", "axis", import_concat, NULL},
    {"Constant", "", "value value_float value_floats value_int value_ints", import_constant, NULL},
    {"ConstantOfShape", "shape!$", "value", import_constant_of_shape, NULL},
    {"DepthToSpace", "x", "blocksize mode=DCR|CRD", import_depth_to_space, NULL},
    {"Expand", "data shape!$", "", import_expand, NULL},
    {"Flatten", "data", "axis=1", import_flatten, NULL},
    {"Gather", "data indices", "axis=0", import_gather, NULL},
    {"Pad", "data pads?! value? axes?!", "mode=constant|reflect|edge|wrap pads value", import_pad, NULL},
    {"Range", "start!$ limit!$ delta!", "stash_type", import_range, NULL},
    {"Reshape", "data shape!$", "allowzero=0", import_reshape, NULL},
    {"Shape", "data#", "start=0 end", import_shape, NULL},
    {"Size", "data#", "", import_size, NULL},
    {"Slice", "data starts?~!$ ends?~!$ axes?! steps?!", "starts ends axes", import_slice, NULL},
    {"SpaceToDepth", "x", "blocksize mode=DCR|CRD", import_space_to_depth, NULL},
    {"Split", "data split?!$", "axis=0 num_outputs split", import_split, NULL},
    {"Squeeze", "data axes?!", "axes", import_squeeze, NULL},
    {"Tile", "data repeats!$", "", import_tile, NULL},
    {"Transpose", "data", "perm", import_transpose, NULL},
    {"Unsqueeze", "data axes?!", "axes", import_unsqueeze, NULL},
    {0},
};
