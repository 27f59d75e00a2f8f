/* What every pass must leave true: layers have distinct names, a tensor is written once, before it is read and in
 * a region around the reader, and each kernel is well formed and takes the tensors that it is given. */
#include "graph/verify.h"

#include "graph/flow.h"
#include "ir/verify.h"

static bool verify_call(Context *cx, const Layer *layer, const Proc *kernel, TensorList inputs, Map *verified)
{
    if (!kernel)
        return true;
    if (kernel->input_count != inputs.count || kernel->params.count != inputs.count + layer->outputs.count)
        return cx_fail(cx, "the kernel of %s does not take %s", layer->name,
                       signature_text(cx, inputs, layer->outputs));
    for (int i = 0; i < kernel->params.count && !kernel->sizes.count; i++) {
        const Buffer *param = kernel->params.items[i];
        const Tensor *tensor = tensor_among(inputs, layer->outputs, i);
        if (param->type != tensor->type || tensor_size(cx, tensor_for_buffer(cx, "", param)) != tensor_size(cx, tensor))
            return cx_fail(cx, "%s of %s does not suit `%s`, which is %s", param->name, layer->name, tensor->name,
                           tensor_type_text(cx, tensor));
    }
    if (map_get(verified, kernel))
        return true;
    map_put(cx, verified, kernel, kernel);
    return verify_proc(cx, kernel);
}

static bool verify_kernels(Context *cx, const Layer *layer, Map *verified)
{
    if (!layer->kernel)
        return layer->op || cx_fail(cx, "%s has neither an operator nor a kernel", layer->name);
    const LoweredLayer *lowered = &layer->lowered;
    return verify_call(cx, layer, layer->kernel, layer->inputs, verified) &&
           verify_call(cx, layer, layer->scheduled.proc, layer->inputs, verified) &&
           verify_call(cx, layer, lowered->hoisted, lowered->inputs, verified) &&
           verify_call(cx, layer, lowered->proc, lowered->inputs, verified);
}

static bool verify_reads(Context *cx, TensorList tensors, const Map *written, const char *reader)
{
    vec_each (tensor, tensors)
        if (!tensor_storage(*tensor)->data && !map_get(written, tensor_storage(*tensor)) && tensor_elements(*tensor))
            return cx_fail(cx, "%s reads `%s` before anything has written it", reader, (*tensor)->name);
    return true;
}

/* The graph's outputs are exempt, as the candidates of the tuner all write the same ones. */
static bool verify_writes(Context *cx, TensorList tensors, Map *written, const Map *outputs, const char *writer)
{
    vec_each (tensor, tensors) {
        const Tensor *storage = tensor_storage(*tensor);
        if (storage->data || (map_get(written, storage) && !map_get(outputs, *tensor)))
            return cx_fail(cx, "%s writes `%s`, which already has a value", writer, (*tensor)->name);
        map_put(cx, written, storage, storage);
    }
    return true;
}

static bool verify_scopes(Context *cx, const Graph *graph)
{
    const Region *const *regions = graph_regions(cx, graph);
    Map ends = {0}; /* storage -> the last position that may read it */
    for (int i = 0; i < graph->layers.count; i++) {
        const Layer *layer = graph->layers.items[i];
        const Region *region = regions[i];
        if (layer->flow && (!region || region->last <= region->first))
            return cx_fail(cx, "%s belongs to no whole loop or branch", layer->name);
        vec_each (input, layer->inputs) {
            const int *end = map_get(&ends, tensor_storage(*input));
            if (end && *end < i)
                return cx_fail(cx, "%s reads `%s` outside its loop or branch", layer->name, (*input)->name);
        }
        region = region && region->last == i ? region->outer : region;
        vec_each (output, layer->outputs)
            if (region && !tensor_storage(*output)->data)
                map_put(cx, &ends, tensor_storage(*output),
                        region->is_loop || i > region->middle ? &region->last : &region->middle);
    }
    return true;
}

bool graph_verify(Context *cx, const Graph *graph, Map *verified)
{
    Map names = {0}, written = {0}, outputs = {0};
    vec_each (output, graph->outputs)
        map_put(cx, &outputs, *output, *output);
    verify_writes(cx, graph_sources(cx, graph), &written, &outputs, "the caller");
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        if (map_get_name(&names, layer->name))
            return cx_fail(cx, "two layers are called %s", layer->name);
        map_put_name(cx, &names, layer->name, layer);
        if (cx->failed || !verify_reads(cx, layer_latest_inputs(layer), &written, layer->name) ||
            !verify_writes(cx, layer->outputs, &written, &outputs, layer->name) || !verify_kernels(cx, layer, verified))
            return false;
    }
    return verify_reads(cx, graph_sinks(cx, graph), &written, "the caller") && verify_scopes(cx, graph) && !cx->failed;
}

bool blame_layer(Context *cx, const Graph *graph, const Layer *layer)
{
    if (graph->is_lone_kernel || cx->interrupted)
        return false;
    const char *error = cx_take_error(cx);
    cx->blame = (Location){0};
    return cx_fail(cx, "%s\nin the layer `%s`", error, layer->name);
}
