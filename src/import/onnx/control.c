/* ONNX's subgraphs, sequences and optionals, as far as they are resolved when building: a loop is unrolled, and a
 * sequence is a list of views. flow.c has the loops and branches that stay. */
#include "import/onnx/onnx.h"

#include "base/arena.h"
#include "import/size_values.h"

#include <string.h>

const Onnx__Graph *node_subgraph(OnnxNode *node, const char *name)
{
    const Onnx__Attribute *attribute = node_attribute(node, name);
    if (!attribute || !attribute->has_graph)
        cx_fail(node->cx, "it lacks its subgraph `%s`", name);
    if (!attribute || node->cx->failed)
        return NULL;
    const uint8_t *bytes = attribute->graph.data;
    const Onnx__Graph *graph = bytes ? map_get(&node->importer->subgraphs, bytes) : NULL;
    if (!graph && (graph = onnx_decode(node->cx, &onnx__graph__descriptor, bytes, attribute->graph.len)) && bytes)
        map_put(node->cx, &node->importer->subgraphs, bytes, graph);
    return graph;
}

bool node_run_body(OnnxNode *node, const Onnx__Graph *graph, OnnxValueList arguments, int least, OnnxValueList *results)
{
    int problems = node->importer->problems.count;
    *results = graph ? onnx_run_subgraph(node, graph, arguments) : (OnnxValueList){0};
    if (results->count < least)
        return cx_fail(node->cx, "its subgraph has %d results, but it must have %d", results->count, least);
    vec_each (result, *results)
        if (result->kind == ONNX_UNKNOWN)
            return false;
    return !node->cx->failed && node->importer->problems.count == problems;
}

const View *onnx_tensor_of(Context *cx, OnnxValue value)
{
    if (!value.view)
        cx_fail(cx, "a sequence or an optional is not supported here");
    return value.view ? value.view : view_poison(cx);
}

static OnnxValue value_of(const View *view, const char *source)
{
    return (OnnxValue){ONNX_TENSOR, view, .source = view_is_constant(view) ? NULL : source};
}

/* Views that lie evenly spaced in one tensor, as its parts do, need no copy. */
static const View *stack_of(Builder *builder, ViewList items)
{
    Context *cx = builder->cx;
    if (!items.count)
        cx_fail(cx, "it would give an empty tensor, which is not supported");
    ViewList rows = {0};
    vec_each (item, items)
        vec_push(cx, &rows, view_new_axis(cx, *item, 0));
    if (cx->failed || rows.count == 1)
        return cx->failed ? view_poison(cx) : rows.items[0];
    View all = *rows.items[0];
    all.strides[0] = rows.items[1]->offset - all.offset;
    size_t bytes = sizeof *all.shape * (size_t)(all.rank - 1);
    for (int i = 1; i < rows.count; i++) {
        const View *row = rows.items[i];
        if (row->base != all.base || sizes_are_open(all.base->shape, all.base->rank) || row->rank != all.rank ||
            row->offset != all.offset + i * all.strides[0] || memcmp(row->shape + 1, all.shape + 1, bytes) != 0 ||
            memcmp(row->strides + 1, all.strides + 1, bytes) != 0)
            return build_concat(builder, rows, 0);
    }
    all.shape[0] = rows.count;
    return cx_copy(cx, &all, sizeof all);
}

static bool have_one_shape(ViewList items)
{
    vec_each (item, items)
        if (!view_same_shape(*item, items.items[0]))
            return false;
    return items.count > 0;
}

static bool goes_on(OnnxNode *node, OnnxValue condition)
{
    const View *view = onnx_tensor_of(node->cx, condition);
    if (view_is_constant(view))
        return view_real(view, 0) != 0;
    node->importer->unrolling->is_in_vain = true;
    return cx_fail(node->cx, "it must be unrolled, but when it ends is not known: %s",
                   node_cause(node, condition.source));
}

typedef struct Unrolled {
    OnnxNode *node;
    const Onnx__Graph *body;
    OnnxValueList state; /* the body's arguments */
    int carried, stacked;
    ViewList *rows; /* for each result that is stacked */
} Unrolled;

static Unrolled begin_unrolling(OnnxNode *node, int carried)
{
    int stacked = node->output_count > carried ? node->output_count - carried : 0;
    Unrolled loop = {
        node, node_subgraph(node, "body"), node->values, carried, stacked, cx_try_array(node->cx, ViewList, stacked)};
    vec_unshare(node->cx, &loop.state);
    return loop;
}

/* A Loop's body has a step and a condition before its arguments, and gives a condition first; a Scan's has neither. */
static bool take_step(Unrolled *loop, int has_condition)
{
    OnnxValueList results;
    int kept = has_condition + loop->carried;
    if (!node_run_body(loop->node, loop->body, loop->state, kept + loop->stacked, &results))
        return false;
    for (int i = 0; i < kept; i++)
        loop->state.items[has_condition + i] = results.items[i];
    for (int i = 0; i < loop->stacked; i++)
        vec_push(loop->node->cx, &loop->rows[i], onnx_tensor_of(loop->node->cx, results.items[kept + i]));
    return true;
}

static void give_unrolled(const Unrolled *loop, int first_carried)
{
    OnnxNode *node = loop->node;
    Context *cx = node->cx;
    for (int i = 0; i < loop->carried; i++)
        vec_push(cx, &node->results, loop->state.items[first_carried + i]);
    for (int i = 0; i < loop->stacked && !cx->failed; i++) {
        ViewList rows = loop->rows[i], ordered = {0};
        bool reverses = node_entry_or_zero(node, "scan_output_directions", i);
        for (int step = 0; step < rows.count; step++)
            vec_push(cx, &ordered, rows.items[reverses ? rows.count - 1 - step : step]);
        const View *stack = stack_of(node->builder, ordered);
        int axis = view_axis(cx, stack, node_entry_or_zero(node, "scan_output_axes", i));
        node_give(node, view_move_axis(cx, stack, 0, axis));
    }
}

void onnx_unroll_loop(OnnxNode *node, int carried)
{
    Context *cx = node->cx;
    Unrolled loop = begin_unrolling(node, carried);
    int64_t limit = node_has(node, "count") ? node_integer(node, "count") : INT64_MAX;
    bool has_condition = node_has(node, "condition");
    for (int64_t step = 0; step < limit && !cx->failed && (!has_condition || goes_on(node, loop.state.items[1]));
         step++) {
        loop.state.items[0] = value_of(view_number(cx, TYPE_I64, (double)step), NULL);
        if (!has_condition)
            loop.state.items[1] = value_of(view_number(cx, TYPE_BOOL, 1), NULL);
        if (!take_step(&loop, true))
            return;
    }
    give_unrolled(&loop, 2);
}

int64_t node_entry_or_zero(OnnxNode *node, const char *name, int position)
{
    Integers list = node_integers(node, name);
    return position < list.count ? list.items[position] : 0;
}

const View *node_scanned_input(OnnxNode *node, int first, int position)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[first + position];
    x = view_move_axis(cx, x, view_axis(cx, x, node_entry_or_zero(node, "scan_input_axes", position)), 0);
    const char *directions = node->scope->opset < 9 ? "directions" : "scan_input_directions";
    return node_entry_or_zero(node, directions, position) ? view_reverse(cx, x, 0) : x;
}

void onnx_unroll_scan(OnnxNode *node, int carried)
{
    Unrolled loop = begin_unrolling(node, carried);
    for (int64_t step = 0; step < node_scanned_input(node, carried, 0)->shape[0] && !node->cx->failed; step++) {
        for (int i = carried; i < loop.state.count; i++)
            loop.state.items[i].view = view_index(node->cx, node_scanned_input(node, carried, i - carried), 0, step);
        if (!take_step(&loop, false))
            return;
    }
    give_unrolled(&loop, 0);
}

static void give_sequence(OnnxNode *node, ViewList items)
{
    vec_push(node->cx, &node->results, (OnnxValue){ONNX_SEQUENCE, .items = items});
}

void onnx_refuse_carried(Context *cx)
{
    cx_fail(cx, "a loop may append to a sequence that it carries, but more than that only a loop that is unrolled can "
                "do; give the loop a short, fixed length");
}

ViewList onnx_items_of(Context *cx, OnnxValue value)
{
    if (value.stack)
        cx_fail(cx, "here a sequence needs a fixed length; give --dim one value, or stack its tensors in the model");
    else if (value.earlier)
        onnx_refuse_carried(cx);
    return value.items;
}

static ViewList sequence_input(OnnxNode *node)
{
    if (node->values.items[0].kind != ONNX_SEQUENCE)
        cx_fail(node->cx, "its first input must be a sequence");
    return onnx_items_of(node->cx, node->values.items[0]);
}

/* NULL unless its length is open. */
static const View *open_sequence(const OnnxNode *node)
{
    return node->values.items[0].items.count ? NULL : node->values.items[0].stack;
}

/* From 0 to `most`, which is also what an omitted one means. */
static int sequence_position(OnnxNode *node, ViewList items, int most)
{
    const View *given = node_input(node, "position");
    if (given && !view_is_constant(given))
        cx_fail(node->cx, "its tensors differ in shape, so its position must be known when building, but %s",
                node_cause(node, node->values.items[1].source));
    int64_t position = node_has(node, "position") ? node_integer(node, "position") : most;
    if (position < -items.count || position > most)
        cx_fail(node->cx, "a sequence of %d tensors has no position %" PRId64, items.count, position);
    return node->cx->failed ? -1 : (int)(position < 0 ? position + items.count : position);
}

static void import_sequence(OnnxNode *node)
{
    give_sequence(node, node->inputs);
}

static void import_sequence_at(OnnxNode *node)
{
    const View *given = node->inputs.items[1], *stack = open_sequence(node);
    ViewList items = stack ? (ViewList){0} : sequence_input(node);
    if (stack || (!view_is_constant(given) && have_one_shape(items))) {
        stack = stack ? stack : stack_of(node->builder, items);
        node_give(node,
                  BUILD(node->builder, "gather(a, b, axis=0)", stack, view_reshape(node->builder, given, 0, NULL)));
        return;
    }
    int position = sequence_position(node, items, items.count - 1);
    if (position >= 0)
        node_give(node, items.items[position]);
}

/* Inserts the node's tensor, or without one erases. */
static void import_sequence_edit(OnnxNode *node)
{
    enum { TENSORS_PER_NODE = 256 }; /* to copy, for the same cost */
    const View *added = node_input(node, "tensor");
    OnnxValue old = node->values.items[0];
    ViewList items =
                 old.earlier && !old.stack && added && !node_has(node, "position") ? old.items : sequence_input(node),
             edited = {0};
    int position = sequence_position(node, items, items.count - !added);
    if (items.count >= MAX_OPERATOR_INPUTS + !added)
        cx_fail(node->cx, "a sequence that is edited may have at most %d tensors", MAX_OPERATOR_INPUTS);
    node->importer->expanded_nodes += items.count / TENSORS_PER_NODE;
    for (int i = 0; i <= items.count && !node->cx->failed; i++) {
        if (i == position && added)
            vec_push(node->cx, &edited, added);
        if (i < items.count && (i != position || added))
            vec_push(node->cx, &edited, items.items[i]);
    }
    vec_push(node->cx, &node->results, (OnnxValue){ONNX_SEQUENCE, .items = edited, .earlier = old.earlier});
}

static void import_sequence_length(OnnxNode *node)
{
    const View *stack = open_sequence(node);
    node_give(node, build_size(node->builder, stack ? stack->shape[0] : sequence_input(node).count, TYPE_I64));
}

static void import_sequence_concat(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *stack = open_sequence(node);
    ViewList items = stack ? (ViewList){0} : sequence_input(node);
    int64_t axis = node_integer(node, "axis");
    bool is_new = node_integer(node, "new_axis");
    if (!stack && (is_new || (have_one_shape(items) && items.items[0]->rank < MAX_RANK &&
                              items.items[0]->base == vec_last(items)->base)))
        stack = stack_of(node->builder, items);
    if (!stack) {
        node_give(node, build_concat(node->builder, items, (int)(axis % INT32_MAX)));
        return;
    }
    View row = *stack;
    row.rank -= !is_new && !cx->failed;
    int own = view_axis(cx, &row, axis);
    stack = view_move_axis(cx, stack, 0, own);
    node_give(node, is_new ? stack : view_merge(node->builder, stack, own, own + 2));
}

/* PyTorch writes `unbind` as parts of 1 without `keepdims`, and ONNX Runtime then drops the axis. */
static void import_sequence_split(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *split = node_input(node, "split");
    int axis = node_axis(node);
    Integers lengths = node_integers(node, "split");
    bool is_listed = split && split->rank;
    int64_t start = 0, even = lengths.count ? lengths.items[0] : 1;
    bool keeps_axis = is_listed || even != 1 || node_integer(node, "keepdims");
    if (size_is_open(x->shape[axis]) && !is_listed && even == 1) {
        const View *stack = view_move_axis(cx, x, axis, 0);
        stack = keeps_axis ? view_new_axis(cx, stack, axis + 1) : stack;
        vec_push(cx, &node->results, (OnnxValue){ONNX_SEQUENCE, .stack = stack, .earlier = stack});
        return;
    }
    if (size_is_open(x->shape[axis]))
        cx_fail(cx, "along an open size its parts must be 1 long; give --dim one value");
    ViewList parts = {0};
    while (!cx->failed && parts.count < ONNX_MOST_PARTS &&
           (is_listed ? parts.count < lengths.count : start < x->shape[axis])) {
        int64_t left = x->shape[axis] - start, length = is_listed     ? lengths.items[parts.count]
                                                        : even < left ? even
                                                                      : left;
        vec_push(cx, &parts, keeps_axis ? view_slice(cx, x, axis, start, length, 1) : view_index(cx, x, axis, start));
        start += cx->failed ? 0 : length;
    }
    if (start != x->shape[axis])
        cx_fail(cx, "it must make at most 2^16 parts, which add up to %" PRId64 " elements", x->shape[axis]);
    give_sequence(node, parts);
}

/* The body runs on the items of each position. An input that is a tensor goes to every run. */
static void import_sequence_map(OnnxNode *node)
{
    Context *cx = node->cx;
    const Onnx__Graph *body = node_subgraph(node, "body");
    int length = sequence_input(node).count;
    vec_each (value, node->values)
        if (value->kind == ONNX_SEQUENCE && onnx_items_of(cx, *value).count != length)
            cx_fail(cx, "its sequences must be equally long");
    OnnxValueList mapped = {0}, results;
    for (int i = 0; i < node->output_count; i++)
        vec_push(cx, &mapped, (OnnxValue){.kind = ONNX_SEQUENCE});
    for (int position = 0; position < length && !cx->failed; position++) {
        OnnxValueList arguments = {0};
        vec_each (value, node->values)
            vec_push(cx, &arguments,
                     value->kind == ONNX_SEQUENCE ? value_of(value->items.items[position], value->source) : *value);
        if (!node_run_body(node, body, arguments, mapped.count, &results))
            return;
        for (int i = 0; i < mapped.count; i++)
            vec_push(cx, &mapped.items[i].items, onnx_tensor_of(cx, results.items[i]));
    }
    node->results = mapped;
}

static void import_optional(OnnxNode *node)
{
    vec_push(node->cx, &node->results, node->values.items[0]);
}

static void import_has_element(OnnxNode *node)
{
    node_give(node, view_number(node->cx, TYPE_BOOL, node->values.items[0].kind != ONNX_NOTHING));
}

const OnnxOperator onnx_control_operators[] = {
    {"ConcatFromSequence", "sequence@", "axis new_axis=0", import_sequence_concat, NULL},
    {"Identity", "x?@", "", import_optional, NULL},
    {"Optional", "x?@", "type", import_optional, NULL},
    {"OptionalGetElement", "x@", "", import_optional, NULL},
    {"OptionalHasElement", "x?@#", "", import_has_element, NULL},
    {"SequenceAt", "sequence@ position", "", import_sequence_at, NULL},
    {"SequenceConstruct", "tensors*", "", import_sequence, NULL},
    {"SequenceEmpty", "", "dtype", import_sequence, NULL},
    {"SequenceErase", "sequence@ position?!", "", import_sequence_edit, NULL},
    {"SequenceInsert", "sequence@ tensor position?!", "", import_sequence_edit, NULL},
    {"SequenceLength", "sequence@#", "", import_sequence_length, NULL},
    {"SequenceMap", "sequence@ others@?*", "body", import_sequence_map, NULL},
    {"SplitToSequence", "x split?!", "axis=0 keepdims=1", import_sequence_split, NULL},
    {0},
};
