/* Puts a check before each layer that uses data as positions, and leaves the layer to clamp them. A check of constants
 * is made now. */
#include "ir/positions.h"
#include "compile/passes.h"
#include "graph/interpret.h"

static Layer *check_for(Context *cx, const Layer *layer, const Proc *kernel)
{
    Layer *check = cx_make(cx, Layer, .location = layer->location, .kernel = kernel);
    for (int i = 0; i < kernel->input_count; i++)
        vec_push(cx, &check->inputs, layer->inputs.items[buffers_find(layer->kernel->params, kernel->params.items[i])]);
    vec_push(cx, &check->outputs, tensor_new(cx, "outside", TYPE_I32, 0, NULL));
    return check;
}

static bool counters_keep_it_inside(Context *cx, const Layer *layer)
{
    vec_each (input, layer->inputs)
        if (tensor_storage(*input)->steps)
            return !proc_position_check(cx, layer_bounded_kernel(cx, layer));
    return false;
}

bool check_positions(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    LayerList layers = {0};
    Map names = layers_by_name(cx, graph->layers);
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (layer->kernel->sizes.count) /* a lone kernel that is only shown */
            return true;
        const Proc *kernel = counters_keep_it_inside(cx, layer) ? NULL : proc_position_check(cx, layer->kernel);
        Layer *check = kernel ? check_for(cx, layer, kernel) : NULL;
        if (check && (layer_constant_params(cx, check, kernel).count < kernel->input_count || proc_is_open(kernel))) {
            check->name = map_claim_name(cx, &names, cx_format(cx, "%s_check", layer->name));
            check->kernel = proc_named(cx, proc_without_checks(cx, kernel), check->name);
            vec_push(cx, &layers, check);
            graph->is_lone_kernel = false;
        } else if (check && !constants_evaluate(cx, kernel, check->inputs, check->outputs)) {
            return blame_layer(cx, graph, layer);
        }
        layer->kernel = proc_without_checks(cx, layer->kernel);
        vec_push(cx, &layers, layer);
    }
    graph->layers = layers;
    return !cx->failed;
}
