/* Quantising a float model. */
#include "api/handles.h"

#include "graph/sizes.h"
#include "quantize/quantize.h"
#include "run/publish.h"

/* Training code keeps its cases along the axis of the batch, and not along one more. */
static Tensor *as_stack(Context *cx, Tensor *given, const Tensor *declared)
{
    int64_t batch = declared->rank && !size_is_open(declared->shape[0]) ? declared->shape[0] : 1;
    bool fits = declared->rank && given->rank && given->shape[0] <= size_largest(declared->shape[0]);
    if (fits || given->rank != declared->rank || !given->rank || given->rank == MAX_RANK || given->shape[0] % batch)
        return given;
    int64_t shape[MAX_RANK] = {given->shape[0] / batch, batch};
    for (int axis = 1; axis < given->rank; axis++) {
        if (given->shape[axis] != declared->shape[axis] && !size_is_open(declared->shape[axis]))
            return given;
        shape[axis + 1] = given->shape[axis];
    }
    return tensor_reshaped(cx, given, given->rank + 1, shape);
}

static bool read_cases(const TnModel *model, const TnQuantizing *quantizing, Cases *cases, const int64_t **sizes)
{
    Context *cx = model->context->cx;
    TensorList declared = model->graph->inputs, stacks = {0};
    NameList origins = {0};
    for (int i = 0; i < quantizing->input_count; i++) {
        const TnTensor *given = quantizing->calibration[i];
        if (!given->tensor->data)
            return cx_fail_as(cx, ERROR_BAD_ARGUMENT, "%s has no data", given->origin);
        vec_push(cx, &stacks, i < declared.count ? as_stack(cx, given->tensor, declared.items[i]) : given->tensor);
        vec_push(cx, &origins, given->origin);
    }
    const Graph *graph = model->graph;
    if (graph->kept_sizes.count)
        return cx_fail(cx, "state that grows cannot be calibrated; store the weights in fewer bits with --weights, or "
                           "quantise it on cases that hold a cache, and give --state when building");
    if (graph->sizes.count && stacks.count == declared.count) {
        *sizes = sizes_from_shapes(cx, graph, stacks, origins);
        graph = *sizes ? graph_at_sizes(cx, graph, *sizes) : NULL;
    }
    return graph && cases_of_inputs(cx, graph, stacks, origins, cases);
}

TnStatus tn_model_quantize(TnModel *model, const TnQuantizing *quantizing, const TnQuantized **quantized)
{
    Context *cx = model->context->cx;
    if (model->stage != TN_STAGE_GRAPH)
        return api_bad_argument(model->context, "a model to quantise must be compiled to TN_STAGE_GRAPH");
    QuantizeOptions options = {quantizing->kept, quantizing->kept_count, quantizing->has_int8_io,
                               model->compile,   model->build,           .sizes = NULL};
    options.compile.drops_unpacked = false;
    Cases cases;
    LayerErrorList errors = {0};
    const Graph *graph = NULL;
    if ((!quantizing->path || text_check_may_publish(cx, quantizing->path)) &&
        read_cases(model, quantizing, &cases, &options.sizes))
        graph = quantize_graph(cx, model->graph, &cases, &options, &errors);
    const char *text = graph ? compile_print(cx, graph, &model->compile, STAGE_GRAPH) : NULL;
    if (text && quantizing->path && !cx_should_stop(cx))
        text_publish(cx, quantizing->path, text, CHECKSUM_HASH);
    const TnQuantized *result = cx_make(cx, TnQuantized, text, errors.items, errors.count);
    if (!cx->failed)
        *quantized = result;
    return api_finish(model->context);
}
