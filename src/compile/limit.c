/* Meet the limits on the workspace with as many fast algorithms as they leave room for.
 *
 * The model is first compiled as if it had no limit, and fit.c then tightens its plan. Only if that is not enough is it
 * compiled with no fast algorithm, which either fits or settles the least limit that is accepted. Then the layers that
 * are small enough get theirs back. */
#include "compile/passes.h"
#include "graph/interpret.h"

#include <inttypes.h>

enum { MOST_MIXTURES = 3 };

bool has_limit(const CompileOptions *options)
{
    return options->has_workspace_limit || (options->pools.count && vec_last(options->pools).limit_bytes < INT64_MAX);
}

int64_t limit_in_bytes(const CompileOptions *options)
{
    int64_t limit = options->has_workspace_limit ? options->workspace_limit_bytes : INT64_MAX, pooled = 0;
    vec_each (pool, options->pools)
        if (__builtin_add_overflow(pooled, pool->limit_bytes, &pooled))
            return limit;
    return options->pools.count && pooled < limit ? pooled : limit;
}

static bool exceeds_workspace_limit(const Graph *graph, const CompileOptions *options)
{
    return options->has_workspace_limit && graph->least_limit_bytes > options->workspace_limit_bytes;
}

static int64_t pool_excess_bytes(const Graph *graph)
{
    return graph->pools.count ? vec_last(graph->pools).size_bytes - vec_last(graph->pools).limit_bytes : 0;
}

bool meets_limits(const Graph *graph, const CompileOptions *options)
{
    return !exceeds_workspace_limit(graph, options) && pool_excess_bytes(graph) <= 0;
}

static Graph *refuse(Context *cx, const Graph *graph, const CompileOptions *options)
{
    bool has_schedules = false;
    vec_each (layer, graph->layers)
        has_schedules |= (*layer)->has_schedule;
    const char *hint =
        has_schedules
            ? "; a layer that has a schedule of yours runs in strips only if it has steps, and they apply to one row"
            : "";
    if (exceeds_workspace_limit(graph, options))
        cx_fail(cx, "the workspace does not fit in %" PRId64 " bytes: the least that can be reached is %" PRId64 "%s%s",
                options->workspace_limit_bytes, graph->least_limit_bytes,
                options->io_in_workspace ? ", with the inputs and outputs" : "", hint);
    else
        cx_fail(
            cx,
            "the workspace does not fit in its pools: the last, `%s`, has %" PRId64 " bytes and needs %" PRId64 "%s",
            vec_last(graph->pools).name, vec_last(graph->pools).limit_bytes, vec_last(graph->pools).size_bytes, hint);
    return NULL;
}

/* Its constants are freed at once if it does not fit, for another attempt will pack them again. */
static Graph *attempt(Context *cx, const Graph *source, const CompileOptions *options)
{
    Graph *graph = compile_graph(cx, graph_clone(cx, source), options, STAGE_GRAPH, STAGE_LOWERED);
    for (int i = 0; graph && !meets_limits(graph, options) && i < graph->layers.count; i++) {
        constants_release_unread(cx, &(Graph){0}, graph->layers.items[i]->lowered.inputs);
        constants_release_unread(cx, &(Graph){0}, graph->layers.items[i]->inputs);
    }
    return graph;
}

/* Those that `plain` runs in strips, and those that need more than the threshold in `fast`. */
static Map choose_plain_layers(Context *cx, const Graph *fast, const Graph *plain, int64_t threshold_bytes)
{
    Map whole = {0}, chosen = {0};
    vec_each (layer, plain->layers)
        if (!(*layer)->scheduled.strip_count)
            map_put_name(cx, &whole, (*layer)->name, *layer);
    vec_each (layer, fast->layers)
        if ((*layer)->memory.live_bytes > threshold_bytes || !map_get_name(&whole, (*layer)->name))
            map_put_name(cx, &chosen, (*layer)->name, *layer);
    return chosen;
}

Graph *compile_within_limits(Context *cx, const Graph *source, CompileOptions *options)
{
    Graph *fast = attempt(cx, source, options), *plain = fast;
    if (!fast || meets_limits(fast, options))
        return fast;
    cx->warn = NULL; /* all has been said once */
    bool can_give_up = allows_fast_algorithms(options);
    vec_each (layer, fast->layers)
        can_give_up |=
            (*layer)->as_written || (*layer)->rounding == REQUANTIZE_SCALE || (*layer)->scheduled.is_in_place;
    if (can_give_up) {
        options->keeps_all_plain = true;
        plain = attempt(cx, source, options);
    }
    if (!plain)
        return NULL;
    if (!meets_limits(plain, options))
        return refuse(cx, fast->least_limit_bytes < plain->least_limit_bytes ? fast : plain, options);

    /* Layers that each fit may still not fit together, as their blocks leave gaps. */
    CompileOptions mixed = *options;
    mixed.keeps_all_plain = false;
    int64_t threshold_bytes = limit_in_bytes(options);
    for (int i = 0; i < MOST_MIXTURES; i++, threshold_bytes -= threshold_bytes / 8) {
        size_t before = mixed.plain_layers.count;
        mixed.plain_layers = choose_plain_layers(cx, fast, plain, threshold_bytes);
        Graph *graph = mixed.plain_layers.count > before ? attempt(cx, source, &mixed) : NULL;
        if (graph && meets_limits(graph, options)) {
            *options = mixed;
            return graph;
        }
    }
    return cx->failed ? NULL : plain;
}
