/* The sizes that a model leaves open. */
#include "api/handles.h"

#include "graph/sizes.h"

#include <string.h>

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
        vec_push(cx, &sized, tensor_among(bound->inputs, bound->outputs, i));
    int64_t *listed = cx_array(cx, int64_t, graph->sizes.count);
    for (int i = 0, next = 0; i < graph->sizes.count; i++)
        if (!graph_size_is_hidden(cx, graph, i))
            listed[next++] = found[i];
    *values = listed;
    *declared = api_tensors(cx, sized);
    return api_finish(model->context);
}

int tn_model_extra_output_count(const TnModel *model)
{
    const Graph *graph = model->graph;
    int first = graph->outputs.count;
    vec_each (output, graph->outputs)
        if (graph_count_position(graph, *output) >= 0 && graph_count_position(graph, *output) < first)
            first = graph_count_position(graph, *output);
    return graph->outputs.count - first;
}

static Tensor *cut_short(Context *cx, const Tensor *padded, int axis, int64_t count)
{
    Tensor *tensor = cx_copy(cx, padded, sizeof *padded);
    tensor->shape[axis] = count;
    size_t runs = (size_t)size_product(cx, tensor->shape, axis), bytes = (size_t)tensor_bytes(tensor);
    char *data = cx_alloc_data(cx, bytes + 1);
    for (size_t i = 0; data && i < runs; i++)
        memcpy(data + i * (bytes / runs), (const char *)padded->data + i * ((size_t)tensor_bytes(padded) / runs),
               bytes / runs);
    tensor->data = data;
    return tensor;
}

TnStatus tn_model_trim_outputs(const TnModel *model, const TnTensor *const *outputs, const TnTensor *const **trimmed)
{
    Context *cx = model->context->cx;
    TensorList declared = model->graph->outputs, tensors = {0};
    for (int i = 0; i < declared.count; i++) {
        int position = graph_count_position(model->graph, declared.items[i]), axis = declared.items[i]->counted_axis;
        Tensor *tensor = outputs[i]->tensor;
        if (position >= 0 && !outputs[position]->tensor->rank) {
            double count = tn_tensor_element(outputs[position], 0);
            if (tensor->rank <= axis || !tensor->data || !(count >= 0 && count <= (double)tensor->shape[axis]))
                return api_bad_argument(model->context, "these are not the outputs of a run of the model");
            tensor = cut_short(cx, tensor, axis, (int64_t)count);
        }
        vec_push(cx, &tensors, tensor);
    }
    *trimmed = api_tensors(cx, tensors);
    return api_finish(model->context);
}
