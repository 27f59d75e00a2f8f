#include "analysis/check.h"
#include "base/file.h"
#include "compile/passes.h"
#include "graph/passes.h"
#include "memory/pools.h"

bool blame_layer(Context *cx, const Graph *graph, const Layer *layer)
{
    if (graph->is_lone_kernel || cx->interrupted)
        return false;
    const char *error = cx_take_error(cx);
    cx->blame = (Location){0};
    return cx_fail(cx, "%s\nin the layer `%s`", error, layer->name);
}

static bool lay_over(Context *cx, Graph *graph, const CompileOptions *options)
{
    vec_each (path, options->overlay_paths) {
        const Source *source = source_read(cx, *path);
        if (!source || !frontend_overlay(cx, graph, source, options->lower.target->instrs))
            return false;
    }
    vec_each (source, options->overlay_sources)
        if (!frontend_overlay(cx, graph, *source, options->lower.target->instrs))
            return false;
    return true;
}

/* Tenon places constants, so they can be aligned; other tensors may be the caller's. */
static bool check_alignments(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        for (int i = 0; i < layer->kernel->params.count; i++) {
            const Buffer *param = layer->kernel->params.items[i];
            if (param->alignment_bytes && !(i < layer->inputs.count && layer->inputs.items[i]->data))
                return cx_fail_at(cx, layer->kernel->location,
                                  "%s of %s cannot have `align`, as it is not a constant; copy it to a local buffer",
                                  param->name, layer->kernel->name);
        }
    }
    return true;
}

static bool check_user_kernels(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    vec_each (layer, graph->layers)
        if ((*layer)->kernel && !check_proc(cx, (*layer)->kernel))
            return blame_layer(cx, graph, *layer);
    return true;
}

static bool fuse_layers(Context *cx, Graph *graph, const CompileOptions *options)
{
    return graph_fuse(cx, graph) && (!allows_fast_algorithms(options) || graph_join_moves(cx, graph));
}

static bool settle_definitions(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    vec_each (layer, graph->layers) {
        if (!check_iterations(cx, (*layer)->kernel))
            return blame_layer(cx, graph, *layer);
        (*layer)->kernel_inputs = (*layer)->inputs;
        if (!(*layer)->macs)
            (*layer)->macs = kernel_count_macs(cx, (*layer)->kernel);
    }
    return !cx->failed;
}

bool lower_layer(Context *cx, Layer *layer, const LowerOptions *options)
{
    layer->lowered = layer->twin ? layer->twin->lowered : lower_kernel(cx, layer->scheduled, options);
    if (cx_should_stop(cx))
        return false;
    if (stmt_calls_device(layer->lowered->body)) {
        layer->why_on_cpu = NULL;
        layer->offloaded_macs = kernel_count_offloaded_macs(cx, layer->lowered, layer->macs);
    }
    return true;
}

static bool lower_layers(Context *cx, Graph *graph, const CompileOptions *options)
{
    vec_each (layer, graph->layers)
        if (!lower_layer(cx, *layer, &options->lower))
            return blame_layer(cx, graph, *layer);
    return true;
}

static bool check_pools(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    return pools_check_limits(cx, graph->pools);
}

static const struct {
    Stage stage; /* the first that needs the pass */
    Pass *run;
} passes[] = {
    {STAGE_GRAPH, lay_over},
    {STAGE_GRAPH, check_user_kernels},
    {STAGE_LOOPS, tabulate_byte_functions},
    {STAGE_LOOPS, prefer_unsigned_data},
    {STAGE_LOOPS, define_layers},
    {STAGE_LOOPS, replace_before_fusion},
    {STAGE_LOOPS, fuse_layers},
    {STAGE_LOOPS, replace_after_fusion},
    {STAGE_LOOPS, settle_definitions},
    {STAGE_LOOPS, check_alignments},
    {STAGE_SCHEDULED, schedule_layers},
    {STAGE_LOWERED, hoist_constants},
    {STAGE_LOWERED, bound_constants},
    {STAGE_LOWERED, lower_layers},
    {STAGE_LOWERED, fit_workspace},
    {STAGE_LOWERED, check_pools},
};

/* Strips are part of the schedule, but only the plan tells which are needed. */
static Stage last_to_run(const CompileOptions *options, Stage last)
{
    return last == STAGE_SCHEDULED && options->has_workspace_limit ? STAGE_LOWERED : last;
}

Graph *compile_graph(Context *cx, Graph *graph, const CompileOptions *options, Stage first, Stage last)
{
    for (int i = 0; graph && i < COUNT_OF(passes) && passes[i].stage <= last_to_run(options, last); i++) {
        cx->blame = (Location){0};
        if (cx_should_stop(cx) || (passes[i].stage >= first && !passes[i].run(cx, graph, options)))
            graph = NULL;
    }
    cx->blame = (Location){0};
    return cx->failed ? NULL : graph;
}

static ReadOptions read_options(const CompileOptions *options, Stage last)
{
    return (ReadOptions){.entry = options->entry,
                         .dimensions = options->dimensions,
                         .fixed_inputs = options->fixed_inputs,
                         .strict_fp = options->lower.strict_fp,
                         .overlay_paths = options->overlay_paths,
                         .target_instrs = options->lower.target->instrs,
                         .may_stay_symbolic = last_to_run(options, last) != STAGE_LOWERED};
}

Graph *compile_file(Context *cx, const char *path, const CompileOptions *options, Stage last)
{
    ReadOptions read = read_options(options, last);
    return compile_graph(cx, frontend_read_file(cx, path, &read), options, STAGE_GRAPH, last);
}

Graph *compile_source(Context *cx, const Source *source, const CompileOptions *options, Stage last)
{
    ReadOptions read = read_options(options, last);
    return compile_graph(cx, frontend_read_source(cx, source, &read), options, STAGE_GRAPH, last);
}
