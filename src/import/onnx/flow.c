/* ONNX's If, Loop and Scan as branches and loops of the graph. A loop that cannot be one, as when a shape changes
 * between its steps, asks to be unrolled in the next attempt. */
#include "import/flow.h"
#include "import/onnx/onnx.h"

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

/* An empty result has no bytes to choose, so both sides must agree on it. */
static ViewList chosen_values(OnnxNode *node, OnnxValueList side, OnnxValueList first)
{
    Context *cx = node->cx;
    ViewList views = {0};
    for (int i = 0; i < node->output_count && !cx->failed; i++) {
        const View *view = onnx_tensor_of(cx, side.items[i]), *other = onnx_tensor_of(cx, first.items[i]);
        if (strcmp(view_type_text(cx, view), view_type_text(cx, other)) != 0)
            cx_fail(cx, "its branches give %s and %s, so its condition must be known when building, but %s",
                    view_type_text(cx, other), view_type_text(cx, view),
                    node_cause(node, node->values.items[0].source));
        if (view_elements(view))
            vec_push(cx, &views, view);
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
    ViewList results = build_end_if(node->builder, &branch, chosen_values(node, sides[1], sides[0]));
    note_sources(node, sides[0], &source);
    note_sources(node, sides[1], &source);
    for (int i = 0, taken = 0; i < node->output_count && !node->cx->failed; i++) {
        OnnxValue own = sides[0].items[i];
        give(node, view_elements(own.view) ? results.items[taken++] : own.view, own.half, source);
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

static void carry(OnnxLoop *loop, OnnxValue initial)
{
    OnnxNode *node = loop->node;
    if (!initial.view)
        cx_fail(
            node->cx,
            "it carries a sequence or an optional, which only a loop that is unrolled can; carry a tensor, or give the loop a short, fixed length");
    OnnxValue value =
        varying(initial.view ? build_carry(node->builder, &loop->region, initial.view) : NULL, initial.source);
    value.half = initial.half;
    vec_push(node->cx, &loop->arguments, value);
}

static void add_constant_argument(OnnxLoop *loop, const View *view)
{
    vec_push(loop->node->cx, &loop->arguments, (OnnxValue){ONNX_TENSOR, .view = view});
}

/* Each step writes its row of a carried stack. */
static void stack_row(OnnxLoop *loop, OnnxValue value, bool goes_backwards)
{
    Context *cx = loop->node->cx;
    Builder *builder = loop->node->builder;
    const View *row = view_new_axis(cx, onnx_tensor_of(cx, value), 0), *step = view_of(cx, loop->region.counter);
    View all = *row;
    all.shape[0] = loop->region.counter->steps;
    const View *zeros = view_broadcast(cx, view_number(cx, row->type, 0), all.rank, all.shape);
    if (goes_backwards)
        step = build(builder, OPERANDS(step), "sub(%" PRId64 ", a)", all.shape[0] - 1);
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

static bool refuse_stack(OnnxNode *node)
{
    return cx_fail(node->cx,
                   "the length of its stacked output depends on data, but memory is planned when building; carry "
                   "a tensor of the largest length instead, and write each row with ScatterND");
}

/* The body takes the step, the condition and the carried values; it gives the condition, those, and rows to stack. The
 * condition and a count that is no constant are carried too, after the values. */
static void keep_loop(OnnxLoop *loop, int carried)
{
    OnnxNode *node = loop->node;
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *count = node_input(node, "count"), *condition = node_input(node, "condition"), *step = NULL;
    int64_t steps = count && view_is_constant(count) ? view_element(count, 0).integer : 0;
    steps = steps > 0 && steps < INT32_MAX ? steps : 0;
    add_constant_argument(loop, NULL);
    add_constant_argument(loop, view_number(cx, TYPE_BOOL, 1));
    for (int i = 0; i < carried; i++)
        carry(loop, node->values.items[2 + i]);
    count = count ? view_reshape(builder, build_cast(builder, count, TYPE_I64), 0, NULL) : NULL;
    condition = condition ? build_carry(builder, &loop->region, view_reshape(builder, condition, 0, NULL)) : NULL;
    step = steps ? NULL : build_carry(builder, &loop->region, view_number(cx, TYPE_I64, 0));
    build_loop(builder, &loop->region, steps);
    if (condition)
        build_while(builder, condition);
    if (step && count)
        build_while(builder, build(builder, OPERANDS(step, count), "less(a, b)"));
    loop->arguments.items[0] =
        varying(step ? step : build_cast(builder, view_of(cx, loop->region.counter), TYPE_I64), NULL);

    OnnxValueList given;
    int wanted = node->result_count > carried ? node->result_count : carried;
    if (!run_step(loop, 1 + wanted, &given))
        return;
    for (int i = 0; i < carried; i++)
        vec_push(cx, &loop->next, onnx_tensor_of(cx, given.items[1 + i]));
    if (condition)
        vec_push(cx, &loop->next, view_reshape(builder, onnx_tensor_of(cx, given.items[0]), 0, NULL));
    if (step)
        vec_push(cx, &loop->next, build(builder, OPERANDS(step), "add(a, 1)"));
    int first_stack = loop->next.count;
    for (int i = carried; i < wanted && (steps || refuse_stack(node)); i++)
        stack_row(loop, given.items[1 + i], false);
    ViewList results = build_repeat(builder, &loop->region, loop->next);
    if (wanted > carried && !cx->failed && (!loop->region.is_counted || loop->region.counter->steps != steps))
        refuse_stack(node);
    for (int i = 0; i < wanted && !cx->failed; i++)
        give(node, results.items[i < carried ? i : first_stack + i - carried], given.items[1 + i].half, loop->source);
}

static void keep_scan(OnnxLoop *loop, int carried)
{
    OnnxNode *node = loop->node;
    Context *cx = node->cx;
    Builder *builder = node->builder;
    ViewList scanned = {0};
    for (int i = 0; i < node->values.count; i++) {
        if (i < carried)
            carry(loop, node->values.items[i]);
        else
            vec_push(cx, &scanned, view_of(cx, view_tensor(builder, node_scanned_input(node, carried, i - carried))));
    }
    int64_t steps = scanned.items[0]->shape[0];
    vec_each (x, scanned)
        if ((*x)->shape[0] != steps || steps >= INT32_MAX)
            cx_fail(cx, "its scanned inputs must have one length, below 2^31");
    build_loop(builder, &loop->region, steps);
    for (int i = 0; i < scanned.count; i++) {
        const View *row = build(builder, OPERANDS(scanned.items[i], view_of(cx, loop->region.counter)),
                                "gather(a, b, axis=0, positions=from_start)");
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
            stack_row(loop, given.items[i], node_entry_or_zero(node, "scan_output_directions", i - carried));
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
        if (is_scan)
            onnx_unroll_scan(node, carried);
        else
            onnx_unroll_loop(node);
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
    if (!node->cx->failed)
        import_either_way(node, node->values.count - 2, steps, false);
}

static void import_scan(OnnxNode *node)
{
    int64_t scanned = node_integer(node, "num_scan_inputs");
    if (node->scope->opset < 9 || scanned < 1 || scanned > node->values.count) {
        cx_fail(node->cx, "it is supported from opset 9, with `num_scan_inputs` from 1 to the number of its inputs");
        return;
    }
    int carried = node->values.count - (int)scanned;
    int64_t steps = node_scanned_input(node, carried, 0)->shape[0];
    if (!node->cx->failed)
        import_either_way(node, carried, steps, true);
}

const OnnxOperator onnx_flow_operators[] = {
    {"If", "condition", "then_branch else_branch", import_if, NULL},
    {"Loop", "count? condition? state@?*", "body", import_loop, NULL},
    {"Scan", "state*",
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions", import_scan,
     NULL},
    {0},
};
