/* ONNX's If, Loop and Scan as branches and loops of the graph. A loop that cannot be one, as when a shape changes
 * between its steps, asks to be unrolled in the next attempt. */
#include "import/flow.h"
#include "base/arena.h"
#include "import/onnx/counted.h"
#include "import/size_values.h"
#include "ir/linear.h"

#include <string.h>

enum { LONGEST_FOLDED_LOOP = 1024 };

static void note_sources(const OnnxNode *node, OnnxValueList values, const char **source)
{
    vec_each (value, values)
        *source = onnx_firmer_source(node->importer, *source, value->source);
}

static void give(OnnxNode *node, const View *view, Type half, const char *source)
{
    vec_push(node->cx, &node->results, (OnnxValue){ONNX_TENSOR, view, .half = half, .source = source});
}

static ViewList tensors_in(const OnnxValue *value)
{
    return value->view ? (ViewList){(const View **)&value->view, 1, 0} : value->items;
}

static const char *value_text(Context *cx, const OnnxValue *value)
{
    NameList types = {0};
    vec_each (item, value->items)
        vec_push(cx, &types, view_type_text(cx, *item));
    if (value->kind == ONNX_SEQUENCE)
        return cx_format(cx, "a sequence [%s%s]", value->earlier ? "..., " : "", text_join(cx, types, ", "));
    return value->view ? view_type_text(cx, value->view) : "an empty optional";
}

static bool are_alike(const OnnxValue *a, const OnnxValue *b)
{
    ViewList own = tensors_in(a), other = tensors_in(b);
    bool alike = a->kind == b->kind && a->earlier == b->earlier && own.count == other.count;
    for (int i = 0; alike && i < own.count; i++)
        alike = own.items[i]->type == other.items[i]->type && view_same_shape(own.items[i], other.items[i]);
    return alike;
}

/* An empty result has no bytes to choose, so both sides must agree on it. */
static ViewList chosen_values(OnnxNode *node, OnnxValueList side, OnnxValueList first)
{
    Context *cx = node->cx;
    ViewList views = {0};
    for (int i = 0; i < node->output_count && !cx->failed; i++) {
        const OnnxValue *own = &side.items[i], *other = &first.items[i];
        if (!are_alike(own, other))
            cx_fail(cx, "its branches give %s and %s, so its condition must be known when building, but %s",
                    value_text(cx, other), value_text(cx, own), node_cause(node, node->values.items[0].source));
        vec_each (view, tensors_in(own))
            if (view_elements(*view))
                vec_push(cx, &views, *view);
    }
    return views;
}

static bool run_branch(OnnxNode *node, bool is_second, OnnxValueList *results)
{
    const Onnx__Graph *body = node_subgraph(node, is_second ? "else_branch" : "then_branch");
    return node_run_body(node, body, (OnnxValueList){0}, node->output_count, results);
}

static void import_if(OnnxNode *node)
{
    const View *condition = view_reshape(node->builder, node->inputs.items[0], 0, NULL);
    OnnxValueList sides[2];
    if (view_is_constant(condition)) {
        if (run_branch(node, view_real(condition, 0) == 0, &sides[0]))
            node->results = sides[0];
        return;
    }
    OpenRegion branch = {0};
    const char *name = node->builder->name, *source = node->values.items[0].source;
    build_if(node->builder, &branch, condition);
    bool is_sound = run_branch(node, false, &sides[0]);
    if (is_sound)
        build_else(node->builder, &branch, chosen_values(node, sides[0], sides[0]));
    if (!run_branch(node, true, &sides[1]) || !is_sound)
        return;
    node->builder->name = name;
    if (values_are_counted(sides[0]) || values_are_counted(sides[1])) { /* only now are both bounds known */
        node->builder->graph->layers.count = branch.first - 1;
        node->builder->copies = branch.outer_copies;
        onnx_counted_if(node, condition, sides);
        return;
    }
    ViewList results = build_end_if(node->builder, &branch, chosen_values(node, sides[1], sides[0]));
    note_sources(node, sides[0], &source);
    note_sources(node, sides[1], &source);
    for (int i = 0, taken = 0; i < node->output_count && !node->cx->failed; i++) {
        OnnxValue own = sides[0].items[i];
        ViewList tensors = tensors_in(&own), chosen = {0};
        vec_each (view, tensors)
            vec_push(node->cx, &chosen, view_elements(*view) ? results.items[taken++] : *view);
        if (own.view && chosen.count)
            own.view = chosen.items[0];
        else
            own.items = chosen;
        own.source = source;
        vec_push(node->cx, &node->results, own);
    }
}

typedef struct OnnxLoop {
    OnnxNode *node;
    const char *name, *source; /* an input that it depends on */
    OpenRegion region;
    OnnxValueList arguments;
    ViewList next;
} OnnxLoop;

static OnnxValue varying(const View *view, const char *source)
{
    return (OnnxValue){ONNX_TENSOR, view, .source = source ? source : onnx_loop_source};
}

/* A sequence is not carried itself: what each step appends to it is stacked. */
static void carry(OnnxLoop *loop, const OnnxValue *initial)
{
    OnnxNode *node = loop->node;
    OnnxValue value =
        varying(initial->view ? build_carry(node->builder, &loop->region, initial->view) : NULL, initial->source);
    value.half = initial->half;
    if (initial->kind == ONNX_SEQUENCE)
        value = (OnnxValue){ONNX_SEQUENCE, .earlier = initial, .source = value.source};
    else if (!initial->view)
        cx_fail(node->cx, "it carries an empty optional, so its length must be known when building, but %s",
                node_cause(node, node->values.items[0].source));
    vec_push(node->cx, &loop->arguments, value);
}

static void add_constant_argument(OnnxLoop *loop, const View *view)
{
    vec_push(loop->node->cx, &loop->arguments, (OnnxValue){ONNX_TENSOR, .view = view});
}

/* Each step writes its row of a carried stack. */
static void stack_row(OnnxLoop *loop, const View *value, bool goes_backwards)
{
    Context *cx = loop->node->cx;
    Builder *builder = loop->node->builder;
    const View *row = view_new_axis(cx, value, 0), *step = view_of(cx, loop->region.counter);
    View all = *row;
    all.shape[0] = loop->region.length ? loop->region.length : loop->region.counter->steps;
    if (!size_at_most(cx, 1, all.shape[0]))
        cx_fail(cx, "it stacks its results, so it needs at least one step; let the range of --dim start higher");
    const View *zeros = view_full(cx, row->type, 0, all.rank, all.shape);
    if (goes_backwards)
        step = BUILD(builder, "sub", build_size(builder, size_sub(cx, all.shape[0], 1), TYPE_I32), step);
    const View *stack = build_carry(builder, &loop->region, zeros);
    vec_push(cx, &loop->next, build_update(builder, stack, row, 0, step));
}

static bool run_step(OnnxLoop *loop, int least, OnnxValueList *results)
{
    OnnxNode *node = loop->node;
    if (node->cx->failed || !node_run_body(node, node_subgraph(node, "body"), loop->arguments, least, results))
        return false;
    node->builder->name = loop->name;
    note_sources(node, node->values, &loop->source);
    vec_each (result, *results)
        if (result->source != onnx_loop_source)
            loop->source = onnx_firmer_source(node->importer, loop->source, result->source);
    return true;
}

/* The input that decides a Loop's length, if it is one that --const could fix; else NULL. */
static const char *length_setting(const OnnxNode *node)
{
    const char *source = onnx_firmer_source(node->importer, node->values.items[0].source, node->values.items[1].source);
    return source && onnx_is_setting(node->importer, source) ? source : NULL;
}

static bool refuse_stack(OnnxNode *node)
{
    const char *source = length_setting(node);
    if (source)
        return cx_fail(node->cx, "it stacks its results, so its length must be known when building, but %s",
                       node_cause(node, source));
    return cx_fail(node->cx,
                   "the length of its stacked output depends on data, but memory is planned when building; carry "
                   "a tensor of the largest length instead, and write each row with ScatterND");
}

/* What a step adds to the loop's result of this number, if that is a stack or a sequence. */
static ViewList rows_for(OnnxNode *node, const OnnxValueList *given, int which)
{
    const OnnxValue *own = &given->items[1 + which];
    const OnnxValue *initial = 2 + which < node->values.count ? &node->values.items[2 + which] : NULL;
    if (initial && !initial->view && own->earlier != initial)
        onnx_refuse_carried(node->cx);
    if (!initial)
        onnx_tensor_of(node->cx, *own);
    return node->cx->failed || (initial && initial->view) ? (ViewList){0} : tensors_in(own);
}

static void give_appended(OnnxLoop *loop, OnnxValue sequence, const View *const *stacks, int count)
{
    Context *cx = loop->node->cx;
    ViewList items = {0};
    vec_append(cx, &items, sequence.items);
    if (count && loop->region.length) {
        if (count > 1 || items.count || sequence.earlier)
            cx_fail(cx, "where its length is open, it can append only one tensor in each step, to an empty sequence; "
                        "give --dim one value");
        sequence.earlier = sequence.stack = stacks[0];
        count = 0;
    }
    if (count && items.count + count * stacks[0]->shape[0] > ONNX_MOST_PARTS)
        cx_fail(cx, "it makes a sequence of more than 2^16 tensors; let it stack them as an output instead");
    for (int step = 0; count && step < stacks[0]->shape[0] && !cx->failed; step++)
        for (int i = 0; i < count; i++)
            vec_push(cx, &items, view_index(cx, stacks[i], 0, step));
    sequence.items = items;
    sequence.source = loop->source;
    vec_push(cx, &loop->node->results, sequence);
}

/* The values and then the tests are in `next` already. */
static void finish_loop(OnnxLoop *loop, const OnnxValueList *given, int wanted, int64_t steps)
{
    OnnxNode *node = loop->node;
    Context *cx = node->cx;
    int carried = node->values.count - 2, stack = loop->next.count;
    for (int i = 0; i < wanted; i++) {
        ViewList rows = rows_for(node, given, i);
        for (int k = 0; k < rows.count && (steps || refuse_stack(node)); k++)
            stack_row(loop, rows.items[k], false);
    }
    ViewList results = build_repeat(node->builder, &loop->region, loop->next);
    if (results.count > stack && (!loop->region.is_counted || loop->region.counter->steps != size_largest(steps)))
        refuse_stack(node);
    for (int i = 0, value = 0; i < wanted && !cx->failed; i++) {
        int rows = rows_for(node, given, i).count;
        if (i < carried && !node->values.items[2 + i].view)
            give_appended(loop, node->values.items[2 + i], rows ? &results.items[stack] : NULL, rows);
        else
            give(node, results.items[i < carried ? value++ : stack], given->items[1 + i].half, loop->source);
        stack += rows;
    }
}

/* 0 unless the count is a number or an open size that a counter can hold. */
static int64_t known_steps(OnnxNode *node, const View *count)
{
    if (!count || view_elements(count) != 1)
        return 0;
    const int64_t *sizes = view_size_values(node->builder, count);
    int64_t steps = sizes ? sizes[0] : view_is_constant(count) ? node_integer(node, "count") : 0;
    Range range = size_range(node->cx, steps);
    return range.min >= 0 && range.max > 0 && range.max < INT32_MAX ? steps : 0;
}

/* The body takes the step, the condition and the carried values; it gives the condition, those, and rows to stack. The
 * condition and a count that is no constant are carried too, after the values. */
static void keep_loop(OnnxLoop *loop, int carried)
{
    OnnxNode *node = loop->node;
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *count = node_input(node, "count"), *condition = node_input(node, "condition"), *step = NULL;
    int64_t steps = known_steps(node, count);
    add_constant_argument(loop, NULL);
    add_constant_argument(loop, view_number(cx, TYPE_BOOL, 1));
    for (int i = 0; i < carried; i++)
        carry(loop, &node->values.items[2 + i]);
    count = count ? view_reshape(builder, build_cast(builder, count, TYPE_I64), 0, NULL) : NULL;
    condition = condition ? build_carry(builder, &loop->region, view_reshape(builder, condition, 0, NULL)) : NULL;
    step = steps ? NULL : build_carry(builder, &loop->region, view_number(cx, TYPE_I64, 0));
    build_loop(builder, &loop->region, steps);
    if (condition)
        build_while(builder, condition);
    if (step && count)
        build_while(builder, BUILD(builder, "less", step, count));
    loop->arguments.items[0] =
        varying(step ? step : build_cast(builder, view_of(cx, loop->region.counter), TYPE_I64), NULL);

    OnnxValueList given;
    int wanted = node->result_count > carried ? node->result_count : carried;
    if (!run_step(loop, 1 + wanted, &given))
        return;
    for (int i = 0; i < carried; i++)
        if (node->values.items[2 + i].view)
            vec_push(cx, &loop->next, onnx_tensor_of(cx, given.items[1 + i]));
    if (condition)
        vec_push(cx, &loop->next, view_reshape(builder, onnx_tensor_of(cx, given.items[0]), 0, NULL));
    if (step)
        vec_push(cx, &loop->next, BUILD(builder, "add(a, 1)", step));
    finish_loop(loop, &given, wanted, steps);
}

static void keep_scan(OnnxLoop *loop, int carried)
{
    OnnxNode *node = loop->node;
    Context *cx = node->cx;
    Builder *builder = node->builder;
    ViewList scanned = {0};
    for (int i = 0; i < node->values.count; i++) {
        if (i < carried)
            carry(loop, &node->values.items[i]);
        else
            vec_push(cx, &scanned, view_of(cx, view_tensor(builder, node_scanned_input(node, carried, i - carried))));
    }
    int64_t steps = scanned.items[0]->shape[0];
    vec_each (x, scanned)
        if ((*x)->shape[0] != steps || size_largest(steps) >= INT32_MAX)
            cx_fail(cx, "its scanned inputs must have one length, below 2^31");
    build_loop(builder, &loop->region, steps);
    for (int i = 0; i < scanned.count; i++) {
        const View *row = BUILD(builder, "gather(a, b, axis=0, positions=from_start)", scanned.items[i],
                                view_of(cx, loop->region.counter));
        vec_push(cx, &loop->arguments, varying(row, node->values.items[carried + i].source));
        vec_last(loop->arguments).half = node->values.items[carried + i].half;
    }
    OnnxValueList given;
    int wanted = node->result_count > carried ? node->result_count : carried;
    if (!run_step(loop, wanted, &given))
        return;
    for (int i = 0; i < wanted; i++) {
        if (i < carried)
            vec_push(cx, &loop->next, onnx_tensor_of(cx, given.items[i]));
        else
            stack_row(loop, onnx_tensor_of(cx, given.items[i]),
                      node_entry_or_zero(node, "scan_output_directions", i - carried));
    }
    ViewList results = build_repeat(builder, &loop->region, loop->next);
    for (int i = 0; i < wanted && !cx->failed; i++) {
        const View *result = results.items[i];
        if (i >= carried)
            result = view_move_axis(cx, result, 0,
                                    view_axis(cx, result, node_entry_or_zero(node, "scan_output_axes", i - carried)));
        give(node, result, given.items[i].half, loop->source);
    }
}

static const void *key_of(OnnxNode *node)
{
    return node_subgraph(node, "body") ? node_attribute(node, "body")->graph.data : NULL;
}

static const char *reason_to_unroll(OnnxNode *node)
{
    const Unrolling *unrolling = node->importer->unrolling;
    const char *reason = key_of(node) ? map_get(&unrolling->reasons, key_of(node)) : NULL;
    return reason || !unrolling->unrolls_all ? reason : "the model needs one of its loops' values when building";
}

/* `steps` is the most that it has, if unrolling could work; else -1. */
static void import_either_way(OnnxNode *node, int carried, int64_t steps, bool is_scan)
{
    Context *cx = node->cx;
    OnnxImporter *importer = node->importer;
    Unrolling *unrolling = importer->unrolling;
    const void *key = key_of(node);
    const char *reason = steps < 0 ? NULL : reason_to_unroll(node);
    LayerList *layers = &node->builder->graph->layers;
    int first = layers->count;
    if (reason || !steps) {
        (is_scan ? onnx_unroll_scan : onnx_unroll_loop)(node, carried);
        for (int i = first; reason && i < layers->count; i++)
            remarks_add(cx, &layers->items[i]->remarks, (Remark){REMARK_FORM, "a loop", reason, NULL});
        return;
    }
    size_t unrolled = unrolling->reasons.count;
    int problems = importer->problems.count;
    OnnxLoop loop = {node, .name = node->builder->name};
    (is_scan ? keep_scan : keep_loop)(&loop, carried);
    if (cx->failed)
        reason = cx->error_reason;
    else if (importer->problems.count > problems)
        reason = importer->problems.items[problems].reason;
    else if (node->results.count && !loop.source && steps <= LONGEST_FOLDED_LOOP)
        reason = "it depends on no input";
    unrolling->has_choice |= steps >= 0;
    if (reason && key && steps >= 0 && unrolling->reasons.count == unrolled) /* an inner one is tried first */
        map_put(cx, &unrolling->reasons, key, cx_substring(cx, reason, strcspn(reason, ";")));
    vec_each (result, node->results)
        result->source = result->source ? result->source : onnx_loop_source;
}

static void import_loop(OnnxNode *node)
{
    const View *count = node_input(node, "count"), *condition = node_input(node, "condition");
    int64_t steps = !count ? INT64_MAX : view_is_constant(count) ? node_integer(node, "count") : -1;
    steps = count && view_is_constant(count) && steps < 0 ? 0 : steps;
    if (condition && !view_is_constant(condition))
        steps = steps ? -1 : 0;
    else if (condition && view_real(condition, 0) == 0 && steps > 0)
        steps = 0;
    const char *outer = node->importer->loop_setting;
    node->importer->loop_setting = length_setting(node) ? length_setting(node) : outer;
    if (!node->cx->failed)
        import_either_way(node, node->values.count - 2, steps, false);
    node->importer->loop_setting = outer;
}

static void scan(OnnxNode *node)
{
    int64_t scanned = node_integer(node, "num_scan_inputs");
    if (scanned < 1 || scanned > node->values.count) {
        cx_fail(node->cx, "`num_scan_inputs` must be from 1 to the number of its inputs");
        return;
    }
    int carried = node->values.count - (int)scanned;
    int64_t steps = node_scanned_input(node, carried, 0)->shape[0];
    if (!node->cx->failed)
        import_either_way(node, carried, size_is_open(steps) ? -1 : steps, true);
}

/* Before opset 9 the first input gives the sequences' lengths, and the others have a batch. */
static void scan_batch(OnnxNode *node)
{
    Context *cx = node->cx;
    ViewList *rows = cx_try_array(cx, ViewList, node->result_count + 1);
    if (node->inputs.count < 2 || node->inputs.items[0] || !node->inputs.items[1]->rank ||
        size_is_open(node->inputs.items[1]->shape[0]))
        cx_fail(cx,
                "before opset 9 it needs a fixed batch, and no `sequence_lens`; export the model for a later opset");
    for (int64_t item = 0; !cx->failed && item < node->inputs.items[1]->shape[0]; item++) {
        OnnxNode one = *node;
        one.values = one.results = (OnnxValueList){0};
        one.inputs = (ViewList){0};
        for (int i = 1; i < node->values.count; i++) {
            OnnxValue value = node->values.items[i];
            value.view = view_index(cx, value.view, view_axis(cx, value.view, 0), item);
            vec_push(cx, &one.values, value);
            vec_push(cx, &one.inputs, value.view);
        }
        scan(&one);
        if (one.results.count < node->result_count)
            return;
        for (int i = 0; i < node->result_count; i++)
            vec_push(cx, &rows[i], view_new_axis(cx, onnx_tensor_of(cx, one.results.items[i]), 0));
    }
    for (int i = 0; i < node->result_count && !cx->failed; i++)
        node_give(node, build_concat(node->builder, rows[i], 0));
}

static void import_scan(OnnxNode *node)
{
    bool has_batch = node->scope->opset < 9;
    for (int i = has_batch; i < node->inputs.count; i++)
        if (!node->inputs.items[i])
            cx_fail(node->cx, "it lacks its input %d", i);
    if (!node->cx->failed)
        (has_batch ? scan_batch : scan)(node);
}

static Traced traced_bound(OnnxNode *node, int position, int entry)
{
    const View *list = node->inputs.items[position];
    if (!list || (list->type != TYPE_I32 && list->type != TYPE_I64) || view_elements(list) <= entry)
        cx_fail(node->cx, "`starts` and `ends` must be integers, and have one length");
    Tensor *tensor = node->cx->failed ? NULL : view_tensor(node->builder, list);
    return tensor ? trace_integer(node->builder->graph, tensor, entry) : (Traced){0};
}

/* ONNX shortens a slice that reaches outside, as the last of a loop's may. So unrolling is tried first. */
const View *onnx_slice_by_data(OnnxNode *node, const View *x, int axis, int entry, int64_t step, int64_t *bounds)
{
    Unrolling *unrolling = node->importer->unrolling;
    const char *source = onnx_firmer_source(node->importer, node->values.items[1].source, node->values.items[2].source);
    Traced start = traced_bound(node, 1, entry), end = traced_bound(node, 2, entry);
    bounds[0] = size_is_open(start.offset) ? INT64_MAX : start.offset;
    bounds[1] = size_is_open(end.offset) ? INT64_MAX : end.offset;
    if (node->cx->failed || (!start.base && !end.base))
        return NULL;
    step = int64_max(int64_min(step, INT32_MAX), -INT32_MAX);
    int64_t span = traced_together(start, end) ? end.offset - start.offset : 0;
    MovingSlice slice = {start, ceil_div(step < 0 ? -span : span, imaxabs(step)), step, span, .has_two_ends = true};
    bool has_size = slice.count > 0 && (slice.count - 1) * imaxabs(step) < size_largest(x->shape[axis]);
    bool is_inside =
        has_size && !size_is_open(x->shape[axis]) &&
        traced_within(start, int64_max(0, -span), x->shape[axis] - 1 - int64_max(0, (slice.count - 1) * step));
    const Layer *producer = start.base ? graph_producer(node->builder->graph, start.base) : NULL;
    bool may_fold = source == onnx_loop_source || (unrolling->has_choice && producer && producer->flow == FLOW_REPEAT);
    bool is_doubtful = has_size && !is_inside && may_fold && !unrolling->takes_risks;
    unrolling->has_doubts |= is_doubtful;
    if (!has_size || is_doubtful)
        cx_fail(node->cx, "the size of its result must be known when building, but %s", node_cause(node, source));
    return node->cx->failed ? NULL : build_moving_slice(node->builder, x, axis, slice);
}

const OnnxOperator onnx_flow_operators[] = {
    {"If", "condition", "then_branch else_branch", import_if, NULL},
    {"Loop", "count? condition? state@?*", "body", import_loop, NULL},
    {"Scan", "state?*",
     "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     import_scan, NULL},
    {0},
};
