/* Exporters spell some layers out in steps. This puts them back together.
 *
 *     d = x - mean(x); d / sqrt(mean(d * d) + epsilon)   =>   layer_norm(x)
 *     conv(x, w, bias) * scale + shift                   =>   conv(x, w * scale, bias * scale + shift)
 *
 * Each is the same function of real numbers, but rounds differently, so neither is done under --strict-fp. The last
 * layer of a pattern becomes the new one; those before it are dropped afterwards, if nothing else needs them. */
#include "import/build.h"
#include "ops/definition.h"

#include <math.h>

typedef struct Matcher {
    Context *cx;
    Builder *builder;
    Map producers; /* tensor -> layer */
    Map shared;
} Matcher;

Map graph_shared_tensors(Context *cx, const Graph *graph)
{
    Map read = {0}, shared = {0};
    vec_each (output, graph->outputs)
        map_put(cx, &shared, *output, *output);
    vec_each (layer, graph->layers)
        vec_each (input, (*layer)->inputs)
            map_put(cx, map_get(&read, *input) ? &shared : &read, *input, *input);
    return shared;
}

static bool is_call(const Layer *layer, const char *name)
{
    return layer_calls(layer, name) && !attribute_find(layer, "activation");
}

/* The layer that gives this one an input, if it is a call of that operator. */
static Layer *fed_by(const Matcher *matcher, const Layer *layer, int input, const char *name)
{
    Layer *producer = layer ? map_get(&matcher->producers, layer->inputs.items[input]) : NULL;
    return is_call(producer, name) ? producer : NULL;
}

static bool is_row_mean(Context *cx, const Layer *mean)
{
    int rank = mean ? mean->inputs.items[0]->rank : 0;
    return rank && attribute_flag(cx, mean, "keep_dims") && attribute_axes(cx, mean) == 1U << (rank - 1);
}

static void match_layer_norm(Matcher *matcher, Layer *last)
{
    Context *cx = matcher->cx;
    const Layer *centred = fed_by(matcher, last, 0, "sub"), *mean = fed_by(matcher, centred, 1, "mean");
    const Layer *padded = fed_by(matcher, fed_by(matcher, last, 1, "sqrt"), 0, "add");
    const Layer *variance = fed_by(matcher, padded, 0, "mean"), *square = fed_by(matcher, variance, 0, "square");
    if (!is_row_mean(cx, mean) || !is_row_mean(cx, variance) || !square || fed_by(matcher, square, 0, "sub") != centred)
        return;
    const Tensor *epsilon = padded->inputs.items[1];
    if (mean->inputs.items[0] != centred->inputs.items[0] || !epsilon->data || epsilon->rank ||
        !type_is_float(epsilon->type))
        return;
    Value value = with_real("epsilon", scalar_load(epsilon->type, epsilon->data, 0).real);
    if (!isfinite((float)value.real))
        return;
    last->op = operator_find("layer_norm");
    last->inputs = mean->inputs;
    vec_push(cx, &last->attributes, value);
}

static bool is_weighted_sum(const Layer *layer)
{
    bool fits = is_call(layer, "conv") || is_call(layer, "depthwise") || is_call(layer, "conv_transpose") ||
                is_call(layer, "dense");
    for (int i = 1; fits && i < layer->inputs.count; i++)
        fits = layer->inputs.items[i]->data && type_is_float(layer->inputs.items[i]->type);
    return fits;
}

/* As a vector, if the tensor is a finite constant with an entry for each channel of `y`; else NULL. */
static const View *per_channel(Matcher *matcher, Tensor *tensor, const Tensor *y)
{
    int64_t channels = y->shape[y->rank - 1];
    bool fits = tensor->data && tensor->rank && tensor->rank <= y->rank && tensor_elements(tensor) == channels &&
                tensor->shape[tensor->rank - 1] == channels;
    for (int64_t i = 0; fits && i < channels; i++)
        fits = isfinite(scalar_load(tensor->type, tensor->data, i).real);
    return fits ? view_reshape(matcher->builder, view_of(matcher->cx, tensor), 1, &channels) : NULL;
}

static void match_affine(Matcher *matcher, Layer *last, int side)
{
    Context *cx = matcher->cx;
    Builder *builder = matcher->builder;
    Tensor *between = last->inputs.items[side];
    const Layer *sum = map_get(&matcher->producers, between);
    const View *vector = is_weighted_sum(sum) && !map_get(&matcher->shared, between)
                             ? per_channel(matcher, last->inputs.items[!side], between)
                             : NULL;
    if (!vector)
        return;
    const View *w = view_of(cx, sum->inputs.items[1]),
               *bias = sum->inputs.count > 2 ? view_of(cx, sum->inputs.items[2]) : NULL;
    bool scales = is_call(last, "mul");
    builder->name = w->base->name;
    if (scales)
        w = BUILD(builder, "mul", w,
                  is_call(sum, "depthwise") ? vector : view_move_axis(cx, view_with_rank(cx, vector, w->rank), -1, 0));
    builder->name = vector->base->name;
    bias = bias ? BUILD(builder, last->op->name, bias, vector) : scales ? NULL : vector;
    *last = (Layer){.op = sum->op, .attributes = sum->attributes, .outputs = last->outputs};
    vec_push(cx, &last->inputs, sum->inputs.items[0]);
    vec_push(cx, &last->inputs, view_tensor(builder, w));
    if (bias)
        vec_push(cx, &last->inputs, view_tensor(builder, bias));
}

void build_merge_patterns(Builder *builder)
{
    Context *cx = builder->cx;
    Matcher matcher = {.cx = cx, .builder = builder, .shared = graph_shared_tensors(cx, builder->graph)};
    vec_each (item, builder->graph->layers) {
        Layer *layer = *item;
        if (is_call(layer, "div") && !cx->failed)
            match_layer_norm(&matcher, layer);
        for (int side = 0; side < 2 && (is_call(layer, "mul") || is_call(layer, "add")) && !cx->failed; side++)
            match_affine(&matcher, layer, side);
        vec_each (output, layer->outputs)
            map_put(cx, &matcher.producers, *output, layer);
    }
    if (!cx->failed)
        graph_drop_unused_layers(cx, builder->graph);
}
