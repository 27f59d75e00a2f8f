/* Elementwise layers that between them are a function of one 8-bit value become one table.
 *
 *     s = sigmoid(x)
 *     y = mul(x, s)    =>    y = lookup(x, table)
 *
 * The entries come from running the layers' own definitions on all 256 values, so the bits are the same. The first
 * layer keeps its name and its loops, and takes the others in even if it has a schedule or awaits a `whole`
 * replacement: those are written for the kernel that `tenon show` prints. */
#include "base/map.h"
#include "graph/flow.h"
#include "ops/call.h"
#include "ops/operator.h"
#include "ops/quantized.h"
#include "rewrite/rewrite.h"

#include <string.h>

typedef struct Chain {
    Tensor *source;
    LayerList layers;      /* each reads the source, the result of the one before, or both */
    int64_t most_channels; /* that may have a table each: those of the last axis, or 1 */
} Chain;

static Tensor *result_of(const Chain *chain)
{
    return chain->layers.count ? vec_last(chain->layers)->outputs.items[0] : chain->source;
}

static bool is_quantized_byte(const Tensor *tensor)
{
    return type_bytes(tensor->type) == 1 && tensor->quantization.count == 1;
}

static bool is_table_of(const Layer *layer, const Tensor *input)
{
    return layer_calls(layer, "lookup") && input == layer->inputs.items[1];
}

/* One number, or one for each channel. */
static bool is_constant_of_channel(const Chain *chain, const Tensor *tensor)
{
    int64_t count = tensor_elements(tensor);
    return tensor->data && (count == 1 || (count == chain->most_channels && count == tensor->shape[tensor->rank - 1]));
}

static int64_t channels_of(const Chain *chain)
{
    vec_each (layer, chain->layers)
        vec_each (input, (*layer)->inputs)
            if ((*input)->data && tensor_elements(*input) > 1 && !is_table_of(*layer, *input))
                return chain->most_channels;
    return 1;
}

/* A table for each channel is read one element at a time, which pays on a core that does one thing at a time. It also
 * takes flash, so there must be few channels, and many elements in each. */
static int64_t most_channels_of(const Tensor *source, const Target *target)
{
    enum { MOST_CHANNELS = 64, LEAST_ELEMENTS_IN_CHANNEL = 64 };
    int64_t channels = source->rank ? source->shape[source->rank - 1] : 1;
    bool pays = target->issue_width == 1 && !target->device && !target->unit && channels <= MOST_CHANNELS &&
                tensor_elements(source) >= channels * LEAST_ELEMENTS_IN_CHANNEL;
    return pays ? channels : 1;
}

static bool can_extend(const Chain *chain, const Layer *layer)
{
    if (layer_calls(layer, "reshape")) /* which may give the same bytes another scale */
        return chain->layers.count && is_quantized_byte(layer->outputs.items[0]) &&
               tensor_same_shape(layer->outputs.items[0], chain->source) && !layer->has_schedule && !layer->replacement;
    bool is_elementwise =
        layer_calls(layer, "quantize") || layer_calls(layer, "dequantize") ||
        (layer_calls(layer, "lookup") && layer->inputs.items[1]->data && layer->inputs.items[1]->rank == 1) ||
        (layer->op && layer->op->properties & OPERATOR_ELEMENTWISE);
    if (!is_elementwise || !(is_quantized_byte(layer->outputs.items[0]) || layer->outputs.items[0]->type == TYPE_F32) ||
        !tensor_same_shape(layer->outputs.items[0], chain->source))
        return false;
    vec_each (input, layer->inputs)
        if (*input != chain->source && *input != result_of(chain) && !is_table_of(layer, *input) &&
            !is_constant_of_channel(chain, *input))
            return false;
    return chain->layers.count ? !layer->has_schedule && !layer->replacement
                               : !layer->replacement || layer->replacement->is_whole;
}

/* NULL if no table could start here. Fewer uses than it has entries would not repay its bytes. */
static Chain *start_chain(Context *cx, const Layer *layer, const Target *target)
{
    vec_each (input, layer->inputs) {
        if ((*input)->data || !is_quantized_byte(*input) ||
            layer_in_all(layer, tensor_elements(*input)) < TABLE_ENTRIES)
            continue;
        Chain chain = {.source = *input, .most_channels = most_channels_of(*input, target)};
        if (can_extend(&chain, layer))
            return cx_copy(cx, &chain, sizeof chain);
    }
    return NULL;
}

static Tensor *table_like(Context *cx, const Tensor *tensor, int64_t channels)
{
    Tensor *table = tensor_new(cx, cx_format(cx, "%s_table", tensor->name), tensor->type, 1 + (channels > 1),
                               (int64_t[]){TABLE_ENTRIES, channels});
    table->quantization = tensor->quantization;
    return table;
}

/* NULL after an error. */
static Tensor *evaluate(Context *cx, const Chain *chain)
{
    int64_t channels = channels_of(chain);
    Tensor *values = table_like(cx, chain->source, channels), *table = values, *last_result = chain->source;
    uint8_t *bytes = cx_alloc_data(cx, (size_t)(TABLE_ENTRIES * channels));
    for (int i = 0; bytes && i < TABLE_ENTRIES * channels; i++)
        bytes[i] = (uint8_t)(type_min(values->type) + i / channels);
    values->data = bytes;
    vec_each (layer, chain->layers) {
        Layer *small = layer_like(cx, *layer, (*layer)->inputs);
        vec_each (input, small->inputs)
            *input = *input == chain->source ? values
                     : *input == last_result ? table
                                             : tensor_reshaped(cx, *input, 1, (int64_t[]){tensor_elements(*input)});
        last_result = (*layer)->outputs.items[0];
        table = table_like(cx, last_result, channels);
        if (layer_calls(*layer, "reshape")) {
            table->data = small->inputs.items[0]->data;
            continue;
        }
        cx->blame = (*layer)->location;
        if (!layer_evaluate(cx, small, table))
            return NULL;
    }
    return table;
}

/* A table is about as fast as one rescaling. A lone layer is that, or a table already; but a slope takes two. */
static bool repays_table(const Chain *chain)
{
    int steps = 0;
    vec_each (layer, chain->layers)
        steps += !layer_calls(*layer, "reshape");
    return steps > 1 || layer_calls(chain->layers.items[0], "prelu");
}

/* For each tensor its only reader, or the graph itself if it has several. */
static Map find_readers(Context *cx, Graph *graph)
{
    Map readers = {0};
    vec_each (layer, graph->layers)
        vec_each (input, (*layer)->inputs) {
            const void *earlier = map_get(&readers, tensor_storage(*input));
            map_put(cx, &readers, tensor_storage(*input), earlier && earlier != *layer ? (void *)graph : *layer);
        }
    return readers;
}

static void extend(Context *cx, const Graph *graph, const Map *readers, Chain *chain, Layer *layer)
{
    do {
        vec_push(cx, &chain->layers, layer);
        layer = map_get(readers, tensor_storage(result_of(chain)));
    } while (!cx->failed && layer && (const void *)layer != graph && !graph_is_edge(graph, result_of(chain)) &&
             can_extend(chain, layer));
    while (chain->layers.count && !is_quantized_byte(result_of(chain))) /* floats may only lie within it */
        chain->layers.count--;
}

bool graph_tabulate(Context *cx, Graph *graph, const Target *target)
{
    Map readers = find_readers(cx, graph), taken_in = {0};
    LayerList kept = {0};
    graph_count_repeats(cx, graph);
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (map_get(&taken_in, layer))
            continue;
        vec_push(cx, &kept, layer);
        Chain *chain = start_chain(cx, layer, target);
        if (chain)
            extend(cx, graph, &readers, chain, layer);
        if (!chain || cx->failed || !chain->layers.count || !repays_table(chain))
            continue;
        Tensor *table = evaluate(cx, chain);
        if (!table)
            return blame_layer(cx, graph, layer);
        vec_each (member, chain->layers)
            map_put(cx, &taken_in, *member, layer);
        layer->op = operator_find("lookup");
        layer->attributes = (ValueList){0};
        layer->outputs = vec_last(chain->layers)->outputs;
        layer->inputs = (TensorList){0};
        vec_push(cx, &layer->inputs, chain->source);
        vec_push(cx, &layer->inputs, table);
    }
    graph->layers = kept;
    return !cx->failed;
}
