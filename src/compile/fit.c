/* Plan the workspace, and under a limit give up speed, a little at a time, until it fits: first let outputs slide over
 * inputs, then run layers in strips, for ever smaller budgets.
 *
 * The budgets do not depend on the limit, which only says where to stop. So the least size that a refusal names is
 * exactly the least limit that is accepted. limit.c says so, if no plan fits. */
#include "compile/constants.h"
#include "compile/passes.h"
#include "graph/flow.h"
#include "graph/part.h"
#include "memory/backwards.h"
#include "memory/plan.h"

#include <inttypes.h>

/* The layers that one budget gives. */
typedef struct Attempt {
    RunList runs;
    int64_t estimated_bytes;
} Attempt;
typedef Vec(Attempt) AttemptList;

typedef struct Fitting {
    Context *cx;
    Graph *graph;
    const CompileOptions *options;
    Graph whole; /* before any strips */
    Graph least; /* with the smallest plan so far */
    const Strips *strips;
    Map layers; /* by a description of the run */
    bool goes_backwards;
    Map opposites; /* lowered kernel -> the same with its copies going the other way */
} Fitting;

static const Proc *opposite_of(Fitting *fitting, const Layer *layer)
{
    Context *cx = fitting->cx;
    if (!map_get(&fitting->opposites, layer->lowered.proc)) {
        const Proc *backwards = layer->memory.locals.count && !layer->has_schedule
                                    ? kernel_copy_backwards(cx, layer->lowered.hoisted)
                                    : NULL;
        const Proc *opposite = backwards ? lower_kernel(cx, backwards, &fitting->options->lower) : NULL;
        if (cx_take_refusal(cx) || !opposite)
            opposite = layer->lowered.proc;
        map_put(cx, &fitting->opposites, layer->lowered.proc, opposite);
        map_put(cx, &fitting->opposites, opposite, layer->lowered.proc);
    }
    return map_get(&fitting->opposites, layer->lowered.proc);
}

static void turn_copies_round(Fitting *fitting)
{
    vec_each (layer, fitting->graph->layers)
        (*layer)->lowered.proc = opposite_of(fitting, *layer);
    fitting->goes_backwards = !fitting->goes_backwards;
}

/* All copies go one way, so that layers which are alike still share their code. */
static bool plan_tightly(Fitting *fitting, bool measures)
{
    Graph *graph = fitting->graph;
    const LowerOptions *options = &fitting->options->lower;
    memory_plan(fitting->cx, graph, options, true, measures);
    int64_t forwards_bytes = graph->workspace_bytes;
    turn_copies_round(fitting);
    if (memory_plan(fitting->cx, graph, options, true, false) && graph->workspace_bytes < forwards_bytes)
        return true;
    turn_copies_round(fitting);
    return memory_plan(fitting->cx, graph, options, true, false);
}

static Layer *layer_for(Fitting *fitting, Run run)
{
    Context *cx = fitting->cx;
    if (!run.rows)
        return fitting->whole.layers.items[run.first];
    const char *key = cx_format(cx, "%d %d %" PRId64, run.first, run.count, run.rows);
    if (!map_get_name(&fitting->layers, key))
        map_put_name(cx, &fitting->layers, key,
                     strip_layer(cx, &fitting->whole, fitting->options, fitting->strips, run));
    return map_get_name(&fitting->layers, key);
}

/* Whether the graph's plan will do. If not, the least that any plan has needed is kept for the refusal. */
static bool accept(Fitting *fitting, int64_t estimated_bytes)
{
    Graph *graph = fitting->graph, *least = &fitting->least;
    graph->least_limit_bytes = graph->workspace_bytes > estimated_bytes ? graph->workspace_bytes : estimated_bytes;
    if (graph->least_limit_bytes < least->least_limit_bytes)
        *least = *graph;
    return meets_limits(graph, fitting->options);
}

static bool try_attempt(Fitting *fitting, const Attempt *attempt)
{
    Context *cx = fitting->cx;
    Graph *graph = fitting->graph;
    if (fitting->goes_backwards)
        turn_copies_round(fitting);
    graph->layers = (LayerList){0};
    vec_each (run, attempt->runs)
        vec_push(cx, &graph->layers, cx->failed ? NULL : layer_for(fitting, *run));
    return !cx_take_refusal(cx) && !cx->failed && plan_tightly(fitting, false) &&
           accept(fitting, attempt->estimated_bytes);
}

static AttemptList list_attempts(const Fitting *fitting)
{
    Context *cx = fitting->cx;
    AttemptList attempts = {0};
    int64_t least = strips_least_budget(cx, fitting->strips), peak = fitting->whole.workspace_bytes;
    while (peak > least && !cx_should_stop(cx)) {
        int64_t budget = peak - 1 - peak / 32;
        Attempt attempt = {.runs = strips_choose(cx, fitting->strips, budget > least ? budget : least)};
        vec_each (run, attempt.runs)
            if (run->estimated_bytes > attempt.estimated_bytes)
                attempt.estimated_bytes = run->estimated_bytes;
        peak = attempt.estimated_bytes;
        vec_push(cx, &attempts, attempt);
    }
    return attempts;
}

static bool fit_with_strips(Fitting *fitting)
{
    AttemptList attempts = list_attempts(fitting);
    int first = 0;
    while (first < attempts.count && attempts.items[first].estimated_bytes > limit_in_bytes(fitting->options))
        first++;
    for (int i = first; i < attempts.count && !fitting->cx->failed; i++)
        if (try_attempt(fitting, &attempts.items[i]))
            return true;
    for (int i = first - 1; i >= 0 && attempts.items[i].estimated_bytes < fitting->least.least_limit_bytes; i--)
        if (fitting->cx->failed || try_attempt(fitting, &attempts.items[i]))
            return true;
    return false;
}

/* A user's schedule must apply to a strip too. An empty one asks for the kernel as it is written. */
static const RowUse *row_use_of(const Fitting *fitting, const Layer *layer)
{
    Context *cx = fitting->cx;
    bool stays_whole = (layer->scheduled.placed && !layer->scheduled.is_only_aligned) ||
                       (layer->has_schedule && !layer->schedule.count) || proc_is_open(layer->kernel);
    const RowUse *use = stays_whole ? NULL : rows_of(cx, layer->kernel);
    if (!use || !layer->has_schedule)
        return use;
    const LowerOptions *options = &fitting->options->lower;
    const Proc *slice = rows_slice(cx, use, 1, expr_var(cx, "row"));
    InstrList instrs = instrs_visible(cx, fitting->graph->instrs, options->target->instrs);
    schedule_apply_all(schedule_begin(cx, slice, instrs, options->strict_fp), layer->schedule);
    return cx_take_refusal(cx) ? NULL : use;
}

/* A loop's next value may overwrite the last, which the other layers of a run would still be reading. */
static bool feeds_flow(const Map *homes, const Layer *layer)
{
    vec_each (output, layer->outputs)
        if (map_get(homes, tensor_home(*output)))
            return true;
    return layer->flow;
}

static bool fit(Context *cx, Graph *graph, const CompileOptions *options)
{
    Fitting fitting = {.cx = cx, .graph = graph, .options = options, .least = {.least_limit_bytes = INT64_MAX}};
    graph->io_in_workspace = options->io_in_workspace;
    graph->pools = options->pools;
    if (!options->lower.target->saves_memory &&
        (!memory_plan(cx, graph, &options->lower, false, false) || accept(&fitting, 0)))
        return !cx->failed;
    if (!plan_tightly(&fitting, has_limit(options)) || accept(&fitting, 0))
        return !cx->failed;
    fitting.whole = *graph;
    const RowUse **uses = cx_array(cx, const RowUse *, graph->layers.count);
    Map homes = flow_homes(cx, graph);
    for (int i = 0; i < graph->layers.count && !cx_should_stop(cx); i++)
        uses[i] = feeds_flow(&homes, graph->layers.items[i]) ? NULL : row_use_of(&fitting, graph->layers.items[i]);
    fitting.strips = strips_survey(cx, graph, uses);
    if (fitting.strips && !fit_with_strips(&fitting)) {
        *graph = fitting.least;
        graph->layers = fitting.whole.layers;
    }
    if (!cx->failed)
        constants_share(cx, graph, false);
    return !cx->failed;
}

bool fit_workspace(Context *cx, Graph *graph, const CompileOptions *options)
{
    if (fit(cx, graph, options))
        graph_count_repeats(cx, graph);
    return !cx->failed;
}
