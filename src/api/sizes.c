/* The sizes that a model leaves open. */
#include "api/handles.h"

#include "graph/sizes.h"

TnStatus tn_list_sizes(const TnModel *model, const TnSize **sizes, int *count)
{
    GraphSizeList own = model->graph->sizes;
    TnSize *listed = cx_array(model->context->cx, TnSize, own.count);
    *count = 0;
    for (int i = 0; i < own.count; i++)
        if (!graph_size_is_hidden(model->context->cx, model->graph, i))
            listed[(*count)++] = (TnSize){own.items[i].name, own.items[i].range.min, own.items[i].range.max};
    *sizes = listed;
    return api_finish(model->context);
}

const char *tn_model_size_text(const TnModel *model, const TnTensor *declared, int axis)
{
    const Tensor *tensor = declared->tensor;
    return axis >= 0 && axis < tensor->rank ? graph_size_text(model->context->cx, model->graph, tensor->shape[axis])
                                            : "";
}

TnStatus tn_model_find_sizes(TnModel *model, const int64_t *before, const TnTensor *const *tensors, int count,
                             const int64_t **values, const TnTensor *const **declared)
{
    Context *cx = model->context->cx;
    const Graph *graph = model->graph;
    if (count != graph->inputs.count && count != graph->inputs.count + graph->outputs.count)
        return api_bad_argument(model->context, "the model has %d inputs, but got %d", graph->inputs.count, count);
    TensorList given = {0}, sized = {0};
    for (int i = 0; i < count; i++)
        vec_push(cx, &given, tensors[i]->tensor);
    int64_t *all_before = before ? cx_array(cx, int64_t, graph->sizes.count) : NULL;
    for (int i = 0; before && i < graph->sizes.count; i++)
        all_before[i] = graph_size_is_hidden(cx, graph, i) ? 0 : *before++;
    const int64_t *found = sizes_from_shapes_after(cx, graph, all_before, given, (NameList){0});
    if (!found)
        return cx_lacks_memory(cx) ? api_finish(model->context)
                                   : api_bad_argument(model->context, "%s", cx_take_error(cx));
    Graph edges = {.inputs = graph->inputs, .outputs = graph->outputs, .sizes = graph->sizes};
    const Graph *bound = graph_at_sizes(cx, &edges, found);
    for (int i = 0; bound && i < bound->inputs.count + bound->outputs.count; i++)
        vec_push(cx, &sized,
                 i < bound->inputs.count ? bound->inputs.items[i] : bound->outputs.items[i - bound->inputs.count]);
    int64_t *listed = cx_array(cx, int64_t, graph->sizes.count);
    for (int i = 0, next = 0; i < graph->sizes.count; i++)
        if (!graph_size_is_hidden(cx, graph, i))
            listed[next++] = found[i];
    *values = listed;
    *declared = api_tensors(cx, sized);
    return api_finish(model->context);
}
