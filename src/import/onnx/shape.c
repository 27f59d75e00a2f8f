/* ONNX's constants, and its operators that rearrange elements. Most only make a new view. */
#include "import/onnx/onnx.h"

#include <math.h>
#include <string.h>

static const View *stored_value(OnnxNode *node, Type *half)
{
    const Onnx__Attribute *attribute = node_attribute(node, "value");
    if (!attribute->tensor)
        cx_fail(node->cx, "its attribute `value` must be a tensor");
    *half = attribute->tensor ? onnx_half(attribute->tensor->element_type) : 0;
    return view_of(node->cx, attribute->tensor ? onnx_read_tensor(node->importer, attribute->tensor) : NULL);
}

static void import_constant(OnnxNode *node)
{
    Type half = 0;
    if (node->attributes.count != 1) {
        cx_fail(node->cx, "it must have one value");
        return;
    }
    node_give(node, node_has(node, "value") ? stored_value(node, &half)
                                            : node_numbers(node, node->attributes.items[0]->name));
    vec_last(node->results).half = half;
}

static void import_constant_of_shape(OnnxNode *node)
{
    Type half = 0;
    Integers shape = node_integers(node, "shape");
    const View *value = node_has(node, "value") ? stored_value(node, &half) : view_number(node->cx, TYPE_F32, 0);
    node_give(node, view_broadcast(node->cx, view_reshape(node->builder, value, 0, NULL), shape.count, shape.items));
    vec_last(node->results).half = half;
}

/* The recipe is over the angle. */
static void give_window(OnnxNode *node, const char *recipe)
{
    int64_t size = node_integer(node, "size");
    const View *steps = build_cast(node->builder, view_range(node->cx, size, 0), TYPE_F64);
    const View *angles = build(node->builder, OPERANDS(steps), "div(mul(a, 6.283185307179586), %" PRId64 ")",
                               size > 0 ? size - !node_integer(node, "periodic") : 1);
    node_give(node, build_cast(node->builder, build(node->builder, OPERANDS(angles), "%s", recipe),
                               onnx_type(node->cx, node_integer(node, "output_datatype"))));
}

static void import_window(OnnxNode *node)
{
    give_window(node, node->op->recipe);
}

/* Before opset 29 its coefficients were fixed, and slightly different. */
static void import_hamming_window(OnnxNode *node)
{
    give_window(node, node->scope->opset < 29 ? "div(sub(25, mul(21, cos(a))), 46)" : node->op->recipe);
}

static void import_range(OnnxNode *node)
{
    double count = ceil((node_real(node, "limit") - node_real(node, "start")) / node_real(node, "delta"));
    const View *start = node->inputs.items[0];
    const View *steps =
        view_range(node->cx, scalar_cast(TYPE_I64, TYPE_F64, (Scalar){.real = fmax(count, 0)}).integer, 0);
    node_give(node, build(node->builder,
                          OPERANDS(build_cast(node->builder, steps, start->type), node->inputs.items[2], start),
                          "add(mul(a, b), c)"));
}

/* A position that may count from the end. */
static int64_t clamp_position(int64_t position, int64_t size, int64_t least, int64_t most)
{
    position += position < 0 ? size : 0;
    return position > most ? most : position < least ? least : position;
}

static void import_shape(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int64_t start = clamp_position(node_integer(node, "start"), x->rank, 0, x->rank);
    int64_t end = node_has(node, "end") ? clamp_position(node_integer(node, "end"), x->rank, start, x->rank) : x->rank;
    node_give(node, view_integers(node->cx, x->shape + start, (int)(end - start)));
}

static void import_size(OnnxNode *node)
{
    node_give(node, view_number(node->cx, TYPE_I64, (double)view_elements(node->inputs.items[0])));
}

static void import_reshape(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers shape = node_integers(node, "shape");
    int64_t rest = view_elements(x), *open = NULL;
    for (int axis = 0; axis < shape.count; axis++) {
        int64_t *size = &shape.items[axis];
        if (!*size && axis < x->rank && !node_integer(node, "allowzero"))
            *size = x->shape[axis];
        if (*size > 0)
            rest /= *size;
        else if (*size == -1)
            open = size;
    }
    if (open)
        *open = rest;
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
            cx_fail(node->cx, "axis %d of `%s` has the size %" PRId64 ", not 1", axis, x->base->name, x->shape[axis]);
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
    Integers shape = node_integers(node, "shape");
    node_give(node, view_broadcast(node->cx, node->inputs.items[0], shape.count, shape.items));
}

static void import_tile(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int64_t repeats[MAX_RANK];
    node_sizes(node, "repeats", x->rank, 0, 1, repeats);
    for (int axis = x->rank - 1; axis >= 0; axis--)
        x = view_tile(node->builder, x, axis, repeats[axis]);
    node_give(node, x);
}

static const View *slice_between(Context *cx, const View *x, int axis, int64_t start, int64_t end, int64_t step)
{
    int64_t size = x->shape[axis], backward = step < 0;
    start = clamp_position(start, size, 0, size - backward);
    end = clamp_position(end, size, -backward, size - backward);
    step = step > size ? size + 1 : step < -size ? -size - 1 : step;
    int64_t length = backward ? start - end : end - start;
    return view_slice(cx, x, axis, start, length > 0 && size ? (length - 1) / imaxabs(step) + 1 : 0, step);
}

static void import_slice(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers starts = node_integers(node, "starts"), ends = node_integers(node, "ends");
    Integers steps = node_integers(node, "steps"), axes = node_axes(node, "axes", x->rank);
    if (ends.count != starts.count || axes.count < starts.count || (steps.count && steps.count != starts.count))
        cx_fail(node->cx, "`starts`, `ends`, `axes` and `steps` must have one length");
    for (int i = 0; i < starts.count && !node->cx->failed; i++) {
        int64_t step = steps.count ? steps.items[i] : 1;
        if (step)
            x = slice_between(node->cx, x, (int)axes.items[i], starts.items[i], ends.items[i], step);
        else
            cx_fail(node->cx, "a step cannot be 0");
    }
    node_give(node, x);
}

static void import_split(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int axis = node_axis(node);
    int64_t size = x->shape[axis], start = 0;
    int64_t count = node_has(node, "num_outputs") ? node_integer(node, "num_outputs") : node->output_count;
    Integers lengths = node_integers(node, "split");
    if (count != node->output_count || (lengths.count && lengths.count != count))
        cx_fail(node->cx, "it has %d results, but another number of parts", node->output_count);
    for (int i = 0; i < count && !node->cx->failed; i++) {
        int64_t even = (size + count - 1) / count;
        int64_t length = lengths.count ? lengths.items[i] : even < size - start ? even : size - start;
        node_give(node, view_slice(node->cx, x, axis, start, length, 1));
        start += node->cx->failed ? 0 : length;
    }
    if (start != size)
        cx_fail(node->cx, "its parts must add up to %" PRId64 " elements", size);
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
        x = view_slice(cx, x, (int)axes.items[i], first, x->shape[axes.items[i]] - first - last, 1);
        before[i] += first;
        after[i] += last;
        pads |= before[i] || after[i];
    }
    if (!pads)
        return x;
    return build(node->builder, OPERANDS(x, value), "pad(a, b, axes=%s, before=%s, after=%s, mode=%s)",
                 integers_text(cx, axes.items, axes.count), integers_text(cx, before, axes.count),
                 integers_text(cx, after, axes.count), mode);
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
    int64_t block;
    node_sizes(node, "blocksize", 1, 1, 1, &block);
    node_require_rank(node, node->inputs.items[0], 4, 4);
    return block;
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
    if (!view_is_constant(positions) || view_elements(positions) != 1 || !type_is_integer(positions->type)) {
        node_give(node, build(node->builder, OPERANDS(x, positions), "gather(a, b, axis=%d)", axis));
        return;
    }
    int64_t position = view_element(positions, 0).integer;
    x = view_index(cx, x, axis, position < 0 ? position + x->shape[axis] : position);
    for (int i = 0; i < positions->rank; i++)
        x = view_new_axis(cx, x, axis);
    node_give(node, x);
}

const OnnxOperator onnx_shape_operators[] = {
    {"BlackmanWindow", "size!", "output_datatype=1 periodic=1", import_window,
     "add(sub(0.42, mul(0.5, cos(a))), mul(0.08, cos(mul(a, 2))))"},
    {"CenterCropPad", "data shape!", "axes", import_center_crop_pad, NULL},
    {"Concat", "parts*", "axis", import_concat, NULL},
    {"Constant", "", "value value_float value_floats value_int value_ints", import_constant, NULL},
    {"ConstantOfShape", "shape!", "value", import_constant_of_shape, NULL},
    {"DepthToSpace", "x", "blocksize mode=DCR|CRD", import_depth_to_space, NULL},
    {"Expand", "data shape!", "", import_expand, NULL},
    {"Flatten", "data", "axis=1", import_flatten, NULL},
    {"Gather", "data indices", "axis=0", import_gather, NULL},
    {"HammingWindow", "size!", "alpha=0.54 beta=0.46 output_datatype=1 periodic=1", import_hamming_window,
     "sub(alpha, mul(beta, cos(a)))"},
    {"HannWindow", "size!", "output_datatype=1 periodic=1", import_window, "sub(0.5, mul(0.5, cos(a)))"},
    {"Pad", "data pads?! value? axes?!", "mode=constant|reflect|edge|wrap pads value", import_pad, NULL},
    {"Range", "start! limit! delta!", "stash_type", import_range, NULL},
    {"Reshape", "data shape!", "allowzero=0", import_reshape, NULL},
    {"Shape", "data#", "start=0 end", import_shape, NULL},
    {"Size", "data#", "", import_size, NULL},
    {"Slice", "data starts?! ends?! axes?! steps?!", "starts ends axes", import_slice, NULL},
    {"SpaceToDepth", "x", "blocksize mode=DCR|CRD", import_space_to_depth, NULL},
    {"Split", "data split?!", "axis=0 num_outputs split", import_split, NULL},
    {"Squeeze", "data axes?!", "axes", import_squeeze, NULL},
    {"Tile", "data repeats!", "", import_tile, NULL},
    {"Transpose", "data", "perm", import_transpose, NULL},
    {"Unsqueeze", "data axes?!", "axes", import_unsqueeze, NULL},
    {0},
};
