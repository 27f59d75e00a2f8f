/* Drops the layers that no output depends on, and the values that a loop or a branch passes on to none. */
#include "graph/flow.h"

typedef struct Sweep {
    Context *cx;
    Graph *graph;
    const Region *const *regions;
    Map needed; /* layers, regions, and the storage of tensors */
} Sweep;

static bool is_needed(const Sweep *sweep, Tensor *tensor)
{
    return map_get(&sweep->needed, tensor_storage(tensor));
}

static void need(Sweep *sweep, Tensor *tensor)
{
    map_put(sweep->cx, &sweep->needed, tensor_storage(tensor), tensor);
}

static void need_sources(Sweep *sweep, FlowCopyList copies)
{
    vec_each (copy, copies)
        if (is_needed(sweep, copy->to))
            need(sweep, copy->from);
}

static void visit(Sweep *sweep, int position)
{
    Context *cx = sweep->cx;
    const Layer *layer = sweep->graph->layers.items[position];
    const Region *region = sweep->regions[position];
    bool runs = layer->flow ? map_get(&sweep->needed, region) != NULL : layer->kernel && layer->kernel->is_check;
    vec_each (output, layer->outputs)
        runs |= is_needed(sweep, *output);
    if (!runs)
        return;
    map_put(cx, &sweep->needed, layer, layer);
    for (const Region *around = region; around; around = around->outer)
        map_put(cx, &sweep->needed, around, around);
    if (layer->flow == FLOW_REPEAT)
        need_sources(sweep, flow_results(cx, sweep->graph, region));
    need_sources(sweep, flow_copies(cx, sweep->graph, region, position));
    if (!layer->flow || layer->flow == FLOW_WHILE || layer->flow == FLOW_IF)
        vec_each (input, layer->inputs)
            need(sweep, *input);
}

static Layer *with_needed_values(const Sweep *sweep, int position)
{
    Context *cx = sweep->cx;
    Layer *marker = sweep->graph->layers.items[position];
    FlowCopyList copies = flow_copies(cx, sweep->graph, sweep->regions[position], position);
    if (!copies.count || cx->failed)
        return marker;
    TensorList inputs = {0}, outputs = {0};
    for (int i = 0; i < copies.count; i++)
        if (is_needed(sweep, copies.items[i].to))
            vec_push(cx, &inputs, marker->inputs.items[i]);
    for (int i = 0; i < marker->outputs.count; i++)
        if (i >= copies.count || is_needed(sweep, copies.items[i].to))
            vec_push(cx, &outputs, marker->outputs.items[i]);
    Layer *pruned = flow_marker(cx, marker->flow, inputs, outputs);
    pruned->name = marker->name;
    pruned->location = marker->location;
    return pruned;
}

void graph_drop_unused_layers(Context *cx, Graph *graph)
{
    Sweep sweep = {cx, graph, graph_regions(cx, graph), .needed = {0}};
    vec_each (sink, graph_sinks(cx, graph))
        need(&sweep, *sink);
    size_t before;
    do { /* a step may need what an earlier one gave */
        before = sweep.needed.count;
        for (int i = graph->layers.count - 1; i >= 0 && !cx->failed; i--)
            visit(&sweep, i);
    } while (sweep.needed.count > before && graph_has_flow(graph) && !cx_should_stop(cx));
    LayerList kept = {0};
    for (int i = 0; i < graph->layers.count && !cx->failed; i++)
        if (map_get(&sweep.needed, graph->layers.items[i]))
            vec_push(cx, &kept, with_needed_values(&sweep, i));
    graph->layers = cx->failed ? graph->layers : kept;
}
