#include "rewrite/new_layers.h"

Relisting relisting_begin(Context *cx, const Graph *graph)
{
    return (Relisting){cx, .names = layers_by_name(cx, graph->layers)};
}

bool layer_is_free_call(const Layer *layer, const char *op)
{
    return layer->op == operator_find(op) && !layer->has_schedule && !layer->replacement;
}

Tensor *tensor_encoded_like(Context *cx, const Tensor *like, int rank, const int64_t *shape)
{
    Tensor *tensor = tensor_new(cx, like->name, like->type, rank, shape);
    tensor->quantization = like->quantization;
    return tensor;
}

Layer *relisting_add(Relisting *relisting, const Layer *origin, const char *op, Tensor *input, Tensor *result)
{
    Context *cx = relisting->cx;
    Layer *layer = cx_new(cx, Layer);
    *layer = (Layer){map_claim_name(cx, &relisting->names, cx_format(cx, "%s_%s", origin->name, op)),
                     .location = origin->location, .op = operator_find(op)};
    vec_push(cx, &layer->inputs, input);
    vec_push(cx, &layer->outputs, result);
    vec_push(cx, &relisting->layers, layer);
    return layer;
}

void relisting_add_reshape(Relisting *relisting, const Layer *origin, Tensor *input, Tensor *result)
{
    Layer *layer = relisting_add(relisting, origin, "reshape", input, result);
    vec_push(relisting->cx, &layer->attributes, with_list(relisting->cx, "shape", result->shape, result->rank));
}
