/* TFLite's operators that only move elements. Most are views. */
#include "import/tflite/operators.h"
#include "ir/linear.h"
#include "ops/quantized.h"

#include <math.h>
#include <string.h>

/* The shape is the second input if that is a vector, and otherwise in the options, where [0] is a scalar's. */
static void import_reshape(TfliteNode *node)
{
    ShortList shape = {0};
    FlatVector sizes = flat_vector(node->options, 0, TYPE_I32);
    if (node->inputs.count == 2 && node->inputs.items[1]->rank == 1) {
        shape = tflite_sizes(node, 1, "shape");
    } else {
        for (; shape.count < sizes.count && shape.count < COUNT_OF(shape.items); shape.count++)
            shape.items[shape.count] = flat_element(sizes, shape.count).integer;
        shape.count -= shape.count == 1 && !shape.items[0];
    }
    tflite_give(node, TFLITE_CALL(node, "reshape", node->inputs.items[0],
                                  with_list(node->cx, "shape", shape.items, shape.count)));
}

static void import_squeeze(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    FlatVector listed = flat_vector(node->options, 0, TYPE_I32);
    unsigned chosen = 0;
    for (int64_t i = 0; i < listed.count; i++)
        chosen |= 1U << view_axis(cx, x, flat_element(listed, i).integer);
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        if ((!chosen || chosen >> axis & 1) && tflite_require_fixed(node, x, axis) && chosen && x->shape[axis] != 1)
            cx_fail(cx, "axis %d of `%s` has more than one element", axis, x->base->name);
        if (chosen ? chosen >> axis & 1 : x->shape[axis] == 1)
            x = view_index(cx, x, axis, 0);
    }
    tflite_give(node, x);
}

static void import_expand(TfliteNode *node)
{
    tflite_give(node, view_new_axis(node->cx, node->inputs.items[0], (int)tflite_number(node, 1, "axis")));
}

static void import_shape(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    tflite_give(
        node, build_cast(node->builder, build_sizes(node->builder, x->shape, x->rank), node->declared.items[0]->type));
}

static void import_rank(TfliteNode *node)
{
    tflite_give(node, view_number(node->cx, TYPE_I32, node->inputs.items[0]->rank));
}

static void import_broadcast_shape(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *whole = view_number(cx, TYPE_BOOL, 0);
    for (int i = 0; i < 2; i++) {
        ShortList shape = tflite_list(node, i, "shape");
        whole = view_broadcast(cx, whole, shape.count, shape.items);
    }
    tflite_give(node,
                build_cast(node->builder, view_integers(cx, whole->shape, whole->rank), node->declared.items[0]->type));
}

static void import_zeros(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    tflite_give(node, view_full(node->cx, x->type, 0, x->rank, x->shape));
}

static void import_range(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *const *inputs = node->inputs.items;
    vec_each (input, node->inputs)
        if (!(*input)->base->data || view_elements(*input) != 1)
            cx_fail(cx, "its start, limit and step must be numbers that are known when building");
    double count = (view_real(inputs[1], 0) - view_real(inputs[0], 0)) / view_real(inputs[2], 0);
    count = ceil(inputs[0]->type == TYPE_F32 ? (float)count : count);
    const View *steps = view_range(cx, scalar_cast(TYPE_I64, TYPE_F64, (Scalar){.real = count}).integer, 0);
    steps = build_cast(node->builder, steps, inputs[0]->type);
    tflite_give(node, BUILD(node->builder, "add(a, mul(b, c))", inputs[0], steps, inputs[2]));
}

static void import_transpose(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    ShortList order = tflite_list_of(node, 1, "order", x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        order.items[axis] = view_axis(node->cx, x, order.items[axis]);
    tflite_give(node, BUILD(node->builder, "transpose", x, with_list(node->cx, "order", order.items, x->rank)));
}

static void import_reverse(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    ShortList axes = tflite_list(node, 1, "axes");
    for (int i = 0; i < axes.count; i++)
        x = view_reverse(node->cx, x, (int)axes.items[i]);
    tflite_give(node, x);
}

static void import_strided_slice(TfliteNode *node)
{
    enum { OPEN_START, OPEN_END, ELLIPSIS, NEW_AXIS, INDEX, END_IS_OFFSET };
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    bool moves = false;
    for (int i = 1; i <= 2; i++)
        moves |= !view_is_constant(node->inputs.items[i]) && !view_size_values(node->builder, node->inputs.items[i]);
    ShortList steps = tflite_list(node, 3, "strides");
    ShortList starts = moves ? steps : tflite_sizes_of(node, 1, "starts", steps.count);
    ShortList ends = moves ? steps : tflite_sizes_of(node, 2, "ends", steps.count);
    uint32_t masks[END_IS_OFFSET];
    for (int field = 0; field < END_IS_OFFSET; field++)
        masks[field] = (uint32_t)tflite_option(node, field, TYPE_U32);
    for (int i = 0, axis = 0; i < starts.count && !cx->failed; i++) {
        if (masks[ELLIPSIS] >> i & 1) {
            axis = x->rank;
            for (int later = i + 1; later < starts.count; later++)
                axis -= !(masks[NEW_AXIS] >> later & 1);
            continue;
        }
        if (masks[NEW_AXIS] >> i & 1) {
            x = view_new_axis(cx, x, axis++);
            continue;
        }
        int64_t size = x->shape[view_axis(cx, x, axis)], step = steps.items[i], far = step < 0 ? -INT32_MAX : INT32_MAX;
        Striding striding = {step, !(masks[OPEN_START] >> i & 1), !(masks[OPEN_END] >> i & 1), masks[INDEX] >> i & 1,
                             tflite_option(node, END_IS_OFFSET, TYPE_U8)};
        ShortList bounds = {{starts.items[i], ends.items[i]}, 2};
        const View *taken = moves && step && tflite_require_fixed(node, x, view_axis(cx, x, axis))
                                ? tflite_stride_by_data(node, x, view_axis(cx, x, axis), i, striding, &bounds)
                                : NULL;
        if (taken) {
            x = taken;
            axis += !striding.is_index;
            continue;
        }
        int64_t start = striding.has_start ? bounds.items[0] : -far;
        int64_t first = clamp_position(cx, start, size, -(step < 0), size_sub(cx, size, step < 0));
        int64_t end = striding.has_end ? size_add(cx, bounds.items[1], striding.end_is_offset ? first : 0) : far;
        if (!step)
            cx_fail(cx, "one of its strides is 0");
        else if (striding.is_index)
            x = view_index(cx, x, axis, first);
        else
            x = view_between(cx, x, view_axis(cx, x, axis++), start, first < 0 ? 0 : end, step);
    }
    tflite_give(node, x);
}

static void import_split(TfliteNode *node)
{
    const View *x = node->inputs.items[1];
    int axis = view_axis(node->cx, x, tflite_number(node, 0, "axis")), count = node->declared.count;
    if (tflite_require_fixed(node, x, axis) && x->shape[axis] % count)
        cx_fail(node->cx, "`%s` is %s, which has no %d equal parts along axis %d", x->base->name,
                view_type_text(node->cx, x), count, axis);
    for (int64_t part = 0, size = x->shape[axis] / count; part < count; part++)
        tflite_give(node, view_slice(node->cx, x, axis, part * size, size, 1));
}

/* One size may be -1, for what the others leave. */
static void import_uneven_split(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *sizes = node->inputs.items[1];
    int axis = view_axis(cx, x, tflite_number(node, 2, "axis"));
    if (!sizes->base->data || !type_is_integer(sizes->type) || view_elements(sizes) != node->declared.count)
        cx_fail(cx, "its sizes must be integers that are known when building, one for each result");
    int64_t rest = tflite_require_fixed(node, x, axis) ? x->shape[axis] : 0, start = 0;
    for (int i = 0; i < node->declared.count && rest >= 0; i++)
        rest -= view_element(sizes, i).integer > 0 ? view_element(sizes, i).integer : 0;
    for (int i = 0; i < node->declared.count && !cx->failed; i++) {
        int64_t size = view_element(sizes, i).integer == -1 ? rest : view_element(sizes, i).integer;
        const View *part = view_slice(cx, x, axis, start, size, 1);
        if (size)
            tflite_give(node, part);
        else /* Keras's GRU leaves one, which nothing reads */
            vec_push(cx, &node->results,
                     tensor_new(cx, node->declared.items[i]->name, x->type, part->rank, part->shape));
        start += cx->failed ? 0 : size;
    }
    if (start != x->shape[axis])
        cx_fail(cx, "its sizes do not add up to %" PRId64, x->shape[axis]);
}

static void import_unpack(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    int axis = view_axis(node->cx, x, tflite_option(node, 1, TYPE_I32));
    for (int64_t i = 0; i < x->shape[axis] && tflite_require_fixed(node, x, axis) && !node->cx->failed; i++)
        tflite_give(node, view_index(node->cx, x, axis, i));
}

static void import_pack(TfliteNode *node)
{
    int axis = (int)tflite_option(node, 1, TYPE_I32);
    ViewList parts = {0};
    vec_each (input, node->inputs)
        vec_push(node->cx, &parts, view_new_axis(node->cx, *input, axis));
    tflite_give(node, TFLITE_CALL(node, "concat", parts, with_int("axis", axis)));
}

/* Only u8 parts may differ from the result in their quantisation, and TFLite converts those through floats. */
static const View *converted_part(TfliteNode *node, const View *part)
{
    Context *cx = node->cx;
    const Tensor *x = part->base, *y = node->declared.items[0];
    if (x->type != TYPE_U8 || y->type != TYPE_U8 || x->quantization.count != 1 || y->quantization.count != 1 ||
        tensor_same_encoding(x, y))
        return part;
    float inverse = 1 / (float)scale_of(y), factor = (float)scale_of(x) * inverse;
    float offset = (float)-zero_point_of(x) * factor;
    uint8_t *entries = cx_array(cx, uint8_t, TABLE_ENTRIES);
    for (int i = 0; i < TABLE_ENTRIES; i++) {
        float product = (float)i * factor;
        entries[i] = (uint8_t)fmin(fmax(roundf(product + offset) + (double)zero_point_of(y), 0), UINT8_MAX);
    }
    const View *table = view_constant(cx, TYPE_U8, 1, (int64_t[]){TABLE_ENTRIES}, entries);
    return TFLITE_CALL(node, "lookup", part, build_relabelled(node->builder, table, y->quantization));
}

static void import_concatenation(TfliteNode *node)
{
    if (tflite_join_cuts(node))
        return;
    ViewList parts = {0};
    vec_each (input, node->inputs)
        vec_push(node->cx, &parts, converted_part(node, *input));
    const View *whole = TFLITE_CALL(node, "concat", parts, with_int("axis", tflite_option(node, 0, TYPE_I32)));
    tflite_give(node, tflite_activate(node, whole, 1));
}

/* `pairs` has the two sides of each axis. The last two may be NULL. */
static const View *padded(TfliteNode *node, const View *x, const int64_t *pairs, int rank, const View *value,
                          const char *mode)
{
    int64_t sides[2][MAX_RANK];
    for (int i = 0; i < 2 * rank; i++)
        sides[i % 2][i / 2] = pairs[i];
    return BUILD(node->builder, "pad", x, value, with_list(node->cx, "before", sides[0], rank),
                 with_list(node->cx, "after", sides[1], rank), with_word("mode", mode));
}

static void import_pad(TfliteNode *node)
{
    const View *x = node->inputs.items[0], *value = tflite_input(node, 2);
    ShortList pairs = tflite_list_of(node, 1, "padding", 2 * x->rank);
    const char *mode = !node->op->options_type ? NULL : tflite_flag(node, 0) ? "symmetric" : "reflect";
    x = build_relabelled(node->builder, x, node->declared.items[0]->quantization);
    tflite_give(node, padded(node, x, pairs.items, x->rank, value, mode));
}

static void import_embedding(TfliteNode *node)
{
    tflite_give(node, BUILD(node->builder, "gather(b, a, axis=0, positions=from_start)", node->inputs));
}

static void import_broadcast(TfliteNode *node)
{
    bool is_fill = !strcmp(node->op->name, "FILL");
    ShortList shape = tflite_sizes(node, !is_fill, "shape");
    tflite_give(node, view_broadcast(node->cx, node->inputs.items[is_fill], shape.count, shape.items));
}

static void import_tile(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    ShortList counts = tflite_sizes_of(node, 1, "multiples", x->rank);
    for (int axis = 0; axis < counts.count && !cx->failed; axis++)
        x = view_tile(node->builder, x, axis, counts.items[axis]);
    tflite_give(node, x);
}

/* Sees `x` in a shape of six axes, reorders those, and joins them into the image's, each from so many. */
static const View *shuffled(TfliteNode *node, const View *x, const int64_t *shape, const int64_t *order,
                            const int *joins)
{
    view_require_rank(node->cx, x, 4, 4);
    x = view_transpose(node->cx, view_reshape(node->builder, x, 6, shape), order);
    for (int axis = 0; axis < 4; axis++)
        x = view_merge(node->builder, x, axis, axis + joins[axis]);
    return x;
}

static int64_t block_size(const TfliteNode *node, int64_t size)
{
    if (size < 1)
        cx_fail(node->cx, "its block size must be at least 1");
    return size < 1 ? 1 : size;
}

static void import_depth_to_space(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    int64_t block = block_size(node, tflite_option(node, 0, TYPE_I32));
    int64_t shape[] = {x->shape[0], x->shape[1], x->shape[2], block, block, x->shape[3] / block / block};
    tflite_give(node, shuffled(node, x, shape, (int64_t[]){0, 1, 3, 2, 4, 5}, (int[]){1, 2, 2, 1}));
}

static void import_space_to_depth(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    int64_t block = block_size(node, tflite_option(node, 0, TYPE_I32));
    int64_t shape[] = {x->shape[0], x->shape[1] / block, block, x->shape[2] / block, block, x->shape[3]};
    tflite_give(node, shuffled(node, x, shape, (int64_t[]){0, 1, 3, 2, 4, 5}, (int[]){1, 1, 1, 3}));
}

/* Converters write a dilated convolution as a plain one between these two. A signal is an image of one column. */
static void import_batch_shuffle(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    int axes = x->rank == 3 ? 1 : 2;
    ShortList blocks = tflite_list_of(node, 1, "block", axes), sides = tflite_list_of(node, 2, "padding", 2 * axes);
    int64_t high = block_size(node, blocks.items[0]), wide = axes == 2 ? block_size(node, blocks.items[1]) : 1;
    const int64_t pairs[] = {0, 0, sides.items[0], sides.items[1], sides.items[2], sides.items[3], 0, 0};
    x = axes == 1 ? view_new_axis(cx, x, 2) : x;
    if (!strcmp(node->op->name, "SPACE_TO_BATCH_ND")) {
        x = padded(node, x, pairs, 4, NULL, NULL);
        int64_t shape[] = {x->shape[0], x->shape[1] / high, high, x->shape[2] / wide, wide, x->shape[3]};
        x = shuffled(node, x, shape, (int64_t[]){2, 4, 0, 1, 3, 5}, (int[]){3, 1, 1, 1});
    } else {
        int64_t shape[] = {high,        wide,        size_divide(cx, x->shape[0], high * wide, NULL),
                           x->shape[1], x->shape[2], x->shape[3]};
        x = shuffled(node, x, shape, (int64_t[]){2, 3, 0, 4, 1, 5}, (int[]){1, 2, 2, 1});
        for (int64_t axis = 1; axis <= 2; axis++)
            x = view_slice(cx, x, (int)axis, pairs[2 * axis], x->shape[axis] - pairs[2 * axis] - pairs[2 * axis + 1],
                           1);
    }
    tflite_give(node, axes == 1 ? view_index(cx, x, 2, 0) : x);
}

const TfliteOperator tflite_shape_operators[] = {
    {"BATCH_TO_SPACE_ND", 0, 3, 3, import_batch_shuffle, NULL},
    {"BROADCAST_ARGS", 0, 2, 2, import_broadcast_shape, NULL},
    {"BROADCAST_TO", 0, 2, 2, import_broadcast, NULL},
    {"CONCATENATION", 10, 1, MAX_OPERATOR_INPUTS, import_concatenation, NULL},
    {"DEPTH_TO_SPACE", 94, 1, 1, import_depth_to_space, NULL},
    {"EMBEDDING_LOOKUP", 0, 2, 2, import_embedding, NULL},
    {"EXPAND_DIMS", 0, 2, 2, import_expand, NULL},
    {"FILL", 0, 2, 2, import_broadcast, NULL},
    {"MIRROR_PAD", 77, 2, 2, import_pad, NULL},
    {"PACK", 59, 1, MAX_OPERATOR_INPUTS, import_pack, NULL},
    {"PAD", 0, 2, 2, import_pad, NULL},
    {"PADV2", 0, 2, 3, import_pad, NULL},
    {"RANGE", 0, 3, 3, import_range, NULL},
    {"RANK", 0, 1, 1, import_rank, NULL},
    {"RESHAPE", 17, 1, 2, import_reshape, NULL},
    {"REVERSE_V2", 0, 2, 2, import_reverse, NULL},
    {"SHAPE", 0, 1, 1, import_shape, NULL},
    {"SLICE", 0, 3, 3, tflite_import_slice, NULL},
    {"SPACE_TO_BATCH_ND", 0, 3, 3, import_batch_shuffle, NULL},
    {"SPACE_TO_DEPTH", 19, 1, 1, import_space_to_depth, NULL},
    {"SPLIT", 0, 2, 2, import_split, NULL},
    {"SPLIT_V", 0, 3, 3, import_uneven_split, NULL},
    {"SQUEEZE", 30, 1, 1, import_squeeze, NULL},
    {"STRIDED_SLICE", 32, 4, 4, import_strided_slice, NULL},
    {"TILE", 0, 2, 2, import_tile, NULL},
    {"TRANSPOSE", 0, 2, 2, import_transpose, NULL},
    {"UNPACK", 64, 1, 1, import_unpack, NULL},
    {"ZEROS_LIKE", 0, 1, 1, import_zeros, NULL},
    {0},
};
