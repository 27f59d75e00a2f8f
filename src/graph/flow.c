#include "graph/flow.h"

#include "graph/part.h"

const Region *const *graph_regions(Context *cx, const Graph *graph)
{
    const Region **regions = cx_array(cx, const Region *, graph->layers.count);
    Region *open = NULL;
    for (int i = 0; i < graph->layers.count; i++) {
        Flow flow = graph->layers.items[i]->flow;
        if (flow == FLOW_LOOP || flow == FLOW_IF)
            open = cx_make(cx, Region, i, i, i, flow == FLOW_LOOP, open);
        regions[i] = open;
        if (open && (flow == FLOW_WHILE || flow == FLOW_ELSE))
            open->middle = i;
        if (open && (flow == FLOW_REPEAT || flow == FLOW_END_IF)) {
            open->last = i;
            open = (Region *)open->outer;
        }
    }
    return regions;
}

bool graph_has_flow(const Graph *graph)
{
    vec_each (layer, graph->layers)
        if ((*layer)->flow)
            return true;
    return false;
}

Layer *flow_marker(Context *cx, Flow flow, TensorList inputs, TensorList outputs)
{
    static const char *const names[] = {
        [FLOW_LOOP] = "loop", [FLOW_WHILE] = "loop_test",  [FLOW_REPEAT] = "loop_end",
        [FLOW_IF] = "branch", [FLOW_ELSE] = "branch_else", [FLOW_END_IF] = "branch_end"};
    Proc kernel = {names[flow], .input_count = inputs.count, .body = stmt_empty(), .is_whole = true};
    for (int i = 0; i < inputs.count + outputs.count && !cx->failed; i++) {
        const Tensor *tensor = tensor_among(inputs, outputs, i);
        vec_push(cx, &kernel.params, tensor_as_buffer(cx, cx_format(cx, "value%d", i), tensor));
    }
    Layer *marker = cx_make(cx, Layer, .inputs = inputs, .outputs = outputs, .location = cx->blame, .flow = flow);
    marker->kernel = cx_copy(cx, &kernel, sizeof kernel);
    return marker;
}

Tensor *flow_new_counter(Context *cx, const char *name, int64_t steps)
{
    Tensor *counter = tensor_new(cx, name, TYPE_I32, 0, NULL);
    counter->steps = steps;
    return counter;
}

Tensor *flow_counter(const Layer *loop)
{
    return loop->flow == FLOW_LOOP && loop->outputs.count > loop->inputs.count ? vec_last(loop->outputs) : NULL;
}

static FlowCopyList pairs_of(Context *cx, TensorList from, TensorList to)
{
    FlowCopyList copies = {0};
    for (int i = 0; i < from.count && i < to.count; i++)
        vec_push(cx, &copies, (FlowCopy){from.items[i], to.items[i]});
    return copies;
}

FlowCopyList flow_copies(Context *cx, const Graph *graph, const Region *region, int position)
{
    const Layer *marker = graph->layers.items[position];
    if (!marker->flow || marker->flow == FLOW_WHILE || marker->flow == FLOW_IF)
        return (FlowCopyList){0};
    return pairs_of(cx, marker->inputs, graph->layers.items[region->is_loop ? region->first : region->last]->outputs);
}

FlowCopyList flow_results(Context *cx, const Graph *graph, const Region *loop)
{
    return pairs_of(cx, graph->layers.items[loop->first]->outputs, graph->layers.items[loop->last]->outputs);
}

bool flow_copy_is_needless(FlowCopy copy)
{
    return tensor_home(copy.from) == tensor_home(copy.to);
}

bool flow_copy_must_wait(FlowCopyList copies, int which)
{
    for (int i = 0; i < which; i++)
        if (!flow_copy_is_needless(copies.items[i]) &&
            tensor_home(copies.items[i].to) == tensor_home(copies.items[which].from))
            return true;
    return false;
}

int flow_needed_until(const Region *region, int written, int read)
{
    for (; region && region->first > written; region = region->outer)
        if (region->is_loop && region->first < read)
            read = region->last;
    return read;
}

Map flow_homes(Context *cx, const Graph *graph)
{
    Map homes = {0};
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        for (int i = 0; layer->flow && i < layer->inputs.count; i++)
            map_put(cx, &homes, tensor_home(layer->inputs.items[i]), layer);
        for (int i = 0; layer->flow && i < layer->outputs.count; i++)
            map_put(cx, &homes, tensor_home(layer->outputs.items[i]), layer);
    }
    return homes;
}

/* Totals over a graph's layers must not overflow. */
static int64_t bounded_product(int64_t a, int64_t b)
{
    const int64_t most = INT64_MAX / MAX_LAYERS;
    return b <= 1 || !a ? a : a > most / b ? most : a * b;
}

void graph_count_repeats(Context *cx, Graph *graph)
{
    const Region *const *regions = graph_regions(cx, graph);
    for (int i = 0; i < graph->layers.count; i++) {
        Layer *layer = graph->layers.items[i];
        layer->repeats = 1;
        for (const Region *region = regions[i]; region; region = region->outer) {
            const Tensor *counter = flow_counter(graph->layers.items[region->first]);
            if (counter && region->first < i)
                layer->repeats = bounded_product(layer->repeats, counter->steps);
        }
    }
}

int64_t layer_in_all(const Layer *layer, int64_t each_time)
{
    return bounded_product(each_time, layer->repeats);
}
