/* Give each built-in operator its kernel, and drop the layers that need not run: a reshape becomes a view, and a layer
 * that reads only constants is evaluated now. Going in order lets a definition see such results as constants. */
#include "compile/passes.h"
#include "graph/interpret.h"
#include "ops/operator.h"
#include "rewrite/widening.h"
#include "schedule/layers/layers.h"

/* A result that is the caller's output takes over the input's bytes, unless the caller or a constant has those. */
static bool make_view(const Graph *graph, Tensor *input, Tensor *result)
{
    bool is_output = graph_is_edge(graph, result);
    if (is_output && (input->data || graph_is_edge(graph, input)))
        return false;
    if (is_output)
        tensor_storage(input)->view_of = result;
    else if (input->data)
        result->data = input->data;
    else
        result->view_of = input;
    return true;
}

/* Stored weights stay so, unless --weights is to round them afresh, to fewer bits. */
static bool can_fold(const Graph *graph, const Layer *layer, int weight_bits)
{
    bool folds = !layer->kernel->is_check && !layer->flow && !proc_is_open(layer->kernel);
    if (layer_is_widening(layer))
        folds = weight_bits && weight_bits < type_bits(layer->inputs.items[0]->type);
    vec_each (input, layer->inputs)
        folds &= (*input)->data != NULL;
    vec_each (output, layer->outputs)
        folds &= !graph_is_edge(graph, *output);
    return folds;
}

bool define_layers(Context *cx, Graph *graph, const CompileOptions *options)
{
    const Target *target = options->lower.target;
    Requantizer rounding =
        options->requantizes_natively && target->device ? target->device->rounding : REQUANTIZE_EXACT;
    if (options->requantizes_natively && rounding == REQUANTIZE_EXACT)
        return cx_fail(cx, "the target %s has no accelerator that says how it can `requantize`", target->name);
    bool keeps_rescales = false;
    vec_each (instr, target->instrs)
        keeps_rescales |= (*instr)->queue && instr_adds_rescaled(cx, *instr);
    LayerList kept = {0};
    TensorList widened = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        bool may_drop = !layer->has_schedule && !layer->replacement;
        cx->blame = layer->location;
        if (may_drop && layer->op && layer->op->properties & OPERATOR_IS_VIEW &&
            make_view(graph, layer->inputs.items[0], layer->outputs.items[0]))
            continue;
        TensorList given = layer->inputs;
        if (layer->op && !operator_define_with_rescales(cx, layer, keeps_rescales))
            return blame_layer(cx, graph, layer);
        constants_release_unread(cx, graph, given); /* a definition may take one in another form */
        if (!may_drop || !can_fold(graph, layer, options->weight_bits))
            vec_push(cx, &kept, layer);
        else if (!constants_evaluate(cx, layer->kernel, layer->inputs, layer->outputs))
            return blame_layer(cx, graph, layer);
        else if (layer_is_widening(layer))
            vec_append(cx, &widened, layer->inputs);
    }
    graph->layers = kept;
    constants_release_unread(cx, graph, widened);
    return !cx->failed;
}
