/* The largest of a window is the largest of its rows' largest, and neighbouring windows share those:
 *
 *     y = max_pool(x, window=[5, 5])    =>    t = max_pool(x, window=[1, 5]);  y = max_pool(t, window=[5, 1]) */
#include "ops/window.h"
#include "rewrite/new_layers.h"
#include "rewrite/rewrite.h"

enum { LEAST_GAIN = 2 }; /* in taps, to repay storing the rows */

static ValueList pooling_along(Context *cx, const Window *window, int along)
{
    WindowAxis axes[2] = {window->axes[0], window->axes[1]};
    axes[!along] = (WindowAxis){.taps = 1, .stride = 1, .dilation = 1};
    int64_t padding[] = {axes[0].before, axes[1].before, axes[0].after, axes[1].after};
    ValueList attributes = {0};
    attributes_add(cx, &attributes,
                   ATTRIBUTES(with_pair(cx, "window", axes[0].taps, axes[1].taps),
                              with_pair(cx, "stride", axes[0].stride, axes[1].stride),
                              with_pair(cx, "dilation", axes[0].dilation, axes[1].dilation),
                              with_list(cx, "padding", padding, COUNT_OF(padding))));
    return attributes;
}

static void separate(Relisting *relisting, Layer *layer)
{
    Context *cx = relisting->cx;
    Tensor *x = layer->inputs.items[0];
    const Tensor *y = layer->outputs.items[0];
    int64_t taps[2];
    Window window;
    if (tensor_is_open(x) || !attribute_pair(cx, layer, "window", taps) || !window_of(cx, layer, taps, &window))
        return;
    double taps_apart = (double)x->shape[1] / (double)y->shape[1] * (double)taps[1] + (double)taps[0];
    if (LEAST_GAIN * taps_apart > (double)taps[0] * (double)taps[1])
        return;
    Tensor *rows = tensor_encoded_like(cx, x, 4, (int64_t[]){x->shape[0], x->shape[1], y->shape[2], x->shape[3]});
    relisting_add(relisting, layer, "max_pool", x, rows)->attributes = pooling_along(cx, &window, 1);
    const Value *activation = attribute_find(layer, "activation");
    layer->attributes = pooling_along(cx, &window, 0);
    if (activation)
        vec_push(cx, &layer->attributes, *activation);
    layer->inputs = (TensorList){0};
    vec_push(cx, &layer->inputs, rows);
}

bool graph_separate_pools(Context *cx, Graph *graph)
{
    Relisting relisting = relisting_begin(cx, graph);
    vec_each (layer, graph->layers) {
        if (layer_is_free_call(*layer, "max_pool") && !cx->failed)
            separate(&relisting, *layer);
        vec_push(cx, &relisting.layers, *layer);
    }
    graph->layers = relisting.layers;
    return !cx->failed;
}
