/* ONNX states a quantised layer as a float one between conversions. This gives each such layer an integer twin.
 *
 *     quantize(conv(dequantize(x), w))          =>   conv(x, w as integers)
 *     quantize(f(g(dequantize(x))))             =>   lookup(x, table)
 *     transpose(dequantize(x))                  =>   dequantize(transpose(x))
 *
 * A twin rounds to the scale of the `quantize` that alone reads its result, so it differs from the floats by at most a
 * step. The float layers stay, and are dropped afterwards if nothing needs them: whatever has no twin is still right.
 */

#include "base/arena.h"
#include "import/stored.h"
#include "ops/quantized.h"

#include <math.h>

/* A tensor as a function of a quantised one of its shape. */
typedef struct Known {
    Tensor *source;
    Tensor *table; /* its value for each of the source's; NULL if it is the real number that the source stands for */
} Known;

typedef struct Converter {
    Context *cx;
    Builder *builder;
    ScalesList constant_scales;
    Map known, producers, destinations;
} Converter;

/* Its results are elements of its first input, and so it does not matter on which side of it they are rounded. */
static bool picks_elements(Context *cx, const Layer *layer)
{
    if (layer_calls(layer, "pad") && layer->inputs.count > 1) {
        const Tensor *last = vec_last(layer->inputs);
        return last->data && last->type == TYPE_F32 && scalar_load(TYPE_F32, last->data, 0).real == 0;
    }
    if (layer_calls(layer, "resize"))
        return resize_filter(cx, layer) == FILTER_NEAREST && !attribute_find(layer, "outside");
    return layer_calls(layer, "reshape transpose strided pad gather max_pool reduce_max reduce_min");
}

static bool is_number(const Tensor *tensor)
{
    return tensor->data && !tensor->rank;
}

static bool is_clamp(const Layer *layer)
{
    return layer_calls(layer, "relu") ||
           (layer_calls(layer, "clip") && is_number(layer->inputs.items[1]) && is_number(layer->inputs.items[2]));
}

/* Going backwards, finds the quantised tensor that is all that becomes of each tensor, where there is one. */
static void find_destinations(Converter *converter, LayerList layers)
{
    Context *cx = converter->cx;
    Map shared = graph_shared_tensors(cx, converter->builder->graph);
    for (int i = layers.count - 1; i >= 0; i--) {
        const Layer *layer = layers.items[i];
        if (layer->flow)
            continue;
        const Tensor *result = layer->outputs.items[0], *destination = map_get(&converter->destinations, result);
        if (layer_calls(layer, "quantize"))
            destination = result;
        else if (!destination || !layer->op || !(picks_elements(cx, layer) || is_clamp(layer)))
            continue;
        vec_each (input, layer->inputs)
            if (!map_get(&shared, *input))
                map_put(cx, &converter->destinations, *input, destination);
    }
}

/* They can hold the same real numbers, though one may be i8 and the other u8. */
static bool same_steps(const Tensor *a, const Tensor *b)
{
    return a->quantization.count == 1 && b->quantization.count == 1 && scale_of(a) == scale_of(b) &&
           type_bytes(a->type) == type_bytes(b->type) &&
           zero_point_of(a) - type_min(a->type) == zero_point_of(b) - type_min(b->type);
}

/* The earliest tensor that this one is only another name or type for. */
static Tensor *origin(const Converter *converter, Tensor *tensor)
{
    Tensor *earliest = tensor;
    for (const Layer *layer; (layer = map_get(&converter->producers, tensor));) {
        Tensor *input = layer->inputs.count ? layer->inputs.items[0] : tensor;
        bool converts =
            layer_calls(layer, "quantize") && tensor_same_encoding(tensor, earliest) && same_steps(input, tensor);
        if (!converts && !(layer_calls(layer, "reshape") && tensor_same_shape(input, tensor)))
            break;
        tensor = input;
        earliest = same_steps(tensor, earliest) ? tensor : earliest;
    }
    return earliest;
}

static void learn(Converter *converter, const Layer *layer, Known known)
{
    if (known.source)
        map_put(converter->cx, &converter->known, layer->outputs.items[0],
                cx_copy(converter->cx, &known, sizeof known));
}

/* The constant as i8, if it is exactly whole steps of these scales, which repeat along the axis; else NULL. */
static Tensor *in_steps_of(Context *cx, const Tensor *constant, Quantization steps, int axis)
{
    const float *values = constant->data;
    int64_t channels = steps.count > 1 ? constant->shape[axis] : 1;
    int64_t count = tensor_elements(constant), run = axis ? 1 : count / channels;
    float least = 0, most = 0;
    for (int64_t i = 0; i < count; i++) {
        float scale = steps.scales[i / run % steps.count], whole = rintf(values[i] / scale);
        least = fminf(least, whole);
        most = fmaxf(most, whole);
        if (whole * scale != values[i] || most - least > UINT8_MAX)
            return NULL;
    }
    bool is_symmetric = least >= INT8_MIN && most <= INT8_MAX;
    int8_t *bytes = is_symmetric || steps.count == 1 ? cx_alloc_data(cx, (size_t)count) : NULL;
    if (!bytes)
        return NULL;
    int64_t *zero_points = cx_try_array(cx, int64_t, channels);
    float *scales = cx_try_array(cx, float, channels);
    if (!zero_points || !scales)
        return NULL;
    for (int64_t i = 0; i < channels; i++)
        scales[i] = steps.scales[i % steps.count];
    zero_points[0] = is_symmetric ? 0 : INT8_MIN - (int64_t)least;
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (int8_t)((int64_t)rintf(values[i] / steps.scales[i / run % steps.count]) + zero_points[0]);
    Tensor *result = tensor_new(cx, constant->name, TYPE_I8, constant->rank, constant->shape);
    result->quantization = (Quantization){(int)channels, axis, scales, zero_points, 0};
    result->data = bytes;
    return result;
}

/* A quantised tensor that stands for the float one, or NULL. A constant has become floats and may have been transposed
 * since, so its scales are found again by trying the model's. `channel_axis` is its first or last axis, or -1. */
static Tensor *as_integers(Converter *converter, const Tensor *tensor, int channel_axis)
{
    const Known *known = map_get(&converter->known, tensor);
    if (known || !tensor->data || tensor->type != TYPE_F32)
        return known && !known->table ? known->source : NULL;
    vec_each (scales, converter->constant_scales) {
        bool fits = scales->count == 1 || (channel_axis >= 0 && tensor->shape[channel_axis] % scales->count == 0);
        Tensor *found = fits ? in_steps_of(converter->cx, tensor, *scales, scales->count > 1 ? channel_axis : 0) : NULL;
        if (found)
            return found;
    }
    return NULL;
}

/* The same call on other inputs. Returns its result, or NULL if an input is NULL or the operator refuses them. */
static Tensor *add_twin(Converter *converter, const Layer *layer, TensorList inputs, const Tensor *declared)
{
    Context *cx = converter->cx;
    if (cx->failed || !declared || tensors_find(inputs, NULL) >= 0)
        return NULL;
    Tensor *result = graph_add_call(cx, converter->builder->graph, layer_like(cx, layer, inputs), declared);
    return cx_take_refusal(cx) ? NULL : result;
}

/* In units of the products. NULL if one of those is a step of the result or more, or if it does not fit in `room`. */
static Tensor *integer_bias(Context *cx, const Tensor *bias, const Tensor *x, const Tensor *w, const Tensor *y,
                            double room)
{
    int32_t *values = bias->data ? cx_alloc_data(cx, sizeof *values * (size_t)bias->shape[0]) : NULL;
    for (int64_t o = 0; values && o < bias->shape[0]; o++) {
        float unit = (float)scale_of(x) * w->quantization.scales[o % w->quantization.count];
        double whole = rint(scalar_load(TYPE_F32, bias->data, o).real / unit);
        if (!(fabs(whole) < room) || unit >= scale_of(y))
            return NULL;
        values[o] = (int32_t)whole;
    }
    Tensor *result = tensor_new(cx, bias->name, TYPE_I32, 1, bias->shape);
    result->data = values;
    return values ? result : NULL;
}

static Tensor *convert_weighted(Converter *converter, const Layer *layer, const Tensor *y)
{
    Context *cx = converter->cx;
    Tensor *x = as_integers(converter, layer->inputs.items[0], -1);
    int channel_axis = layer_calls(layer, "depthwise") ? 3 : 0;
    Tensor *w = x ? as_integers(converter, layer->inputs.items[1], channel_axis) : NULL;
    double room = w ? INT32_MAX - UINT8_MAX * largest_weight_sum(w, !channel_axis) : 0; /* for the bias, in an i32 */
    if (room <= 0)
        return NULL;
    if (layer->inputs.count == 2)
        return add_twin(converter, layer, TENSORS(x, w), y);
    return add_twin(converter, layer, TENSORS(x, w, integer_bias(cx, layer->inputs.items[2], x, w, y, room)), y);
}

/* Whether the integer form is within a step, with `x` as an input. A pool does not rescale, and a sum keeps 19 bits
 * below the steps of its coarser addend. */
static bool stays_within_a_step(Context *cx, const Layer *layer, const Tensor *x, const Tensor *y)
{
    const Tensor *a = layer->inputs.items[0];
    if (layer_calls(layer, "average_pool"))
        return fabs(scale_of(x) / scale_of(y) - 1) < 1e-3;
    if (layer_calls(layer, "matmul"))
        return a->shape[a->rank - 1 - attribute_flag(cx, layer, "transpose_a")] < INT32_MAX / (UINT8_MAX * UINT8_MAX);
    return !layer_calls(layer, "add sub") || scale_of(x) / scale_of(y) < 0x1p16;
}

static Tensor *convert_arithmetic(Converter *converter, const Layer *layer, const Tensor *y)
{
    Context *cx = converter->cx;
    TensorList inputs = {0};
    vec_each (input, layer->inputs) {
        Tensor *x = as_integers(converter, *input, -1);
        if (!x || !stays_within_a_step(cx, layer, x, y))
            return NULL;
        if (layer_calls(layer, "concat") && !tensor_same_encoding(x, y))
            x = build_layer(converter->builder, layer_new(cx, "quantize", TENSORS(x), NO_ATTRIBUTES), y);
        vec_push(cx, &inputs, x);
    }
    return add_twin(converter, layer, inputs, y);
}

/* The first input keeps its encoding. Padding is a real 0 without being told. */
static Tensor *convert_picking(Converter *converter, const Layer *layer, Tensor *x)
{
    TensorList inputs = {0};
    vec_push(converter->cx, &inputs, x);
    for (int i = 1; i < layer->inputs.count && !layer_calls(layer, "pad"); i++)
        vec_push(converter->cx, &inputs, layer->inputs.items[i]);
    return add_twin(converter, layer, inputs, x);
}

/* If the layer is a function of one 8-bit tensor and of numbers. */
static Known tabulate(Converter *converter, const Layer *layer)
{
    Context *cx = converter->cx;
    Tensor *source = NULL;
    TensorList inputs = {0};
    if (!(layer->op->properties & OPERATOR_ELEMENTWISE) || layer->attributes.count)
        return (Known){0};
    vec_each (input, layer->inputs) {
        const Known *known = map_get(&converter->known, *input);
        if (known ? source && source != known->source : !is_number(*input))
            return (Known){0};
        source = known ? known->source : source;
        vec_push(cx, &inputs, !known ? *input : known->table ? known->table : real_values_of(cx, source));
    }
    return (Known){source, source ? build_layer(converter->builder, layer_like(cx, layer, inputs), NULL) : NULL};
}

/* As that of a product with a number is, when the result's scale has been multiplied too. */
static bool keeps_bytes(const Tensor *table, const Tensor *source)
{
    bool keeps = table && table->type == source->type;
    for (int i = 0; keeps && i < TABLE_ENTRIES; i++)
        keeps = scalar_load(table->type, table->data, i).integer == type_min(table->type) + i;
    return keeps;
}

static void convert_quantize(Converter *converter, Layer *layer, const Known *known)
{
    Context *cx = converter->cx;
    Tensor *y = layer->outputs.items[0], *table = known->table;
    if (table)
        table = build_layer(converter->builder,
                            layer_new(cx, "quantize", TENSORS(table), ATTRIBUTES(with_word("ties", "even"))), y);
    TensorList outputs = layer->outputs;
    if (table ? keeps_bytes(table, known->source) : tensor_same_encoding(known->source, y))
        *layer = *layer_reshaping(cx, known->source, y->rank, y->shape);
    else if (table)
        *layer = *layer_new(cx, "lookup", TENSORS(known->source, table), NO_ATTRIBUTES);
    else
        *layer = *layer_new(cx, "quantize", TENSORS(known->source), NO_ATTRIBUTES);
    layer->outputs = outputs;
}

static void convert_layer(Converter *converter, Layer *layer)
{
    Context *cx = converter->cx;
    const Known *first = map_get(&converter->known, layer->inputs.items[0]);
    Tensor *x = first && !first->table ? first->source : NULL;
    bool is_float = layer->outputs.items[0]->type == TYPE_F32;
    const Tensor *y = is_float ? map_get(&converter->destinations, layer->outputs.items[0]) : NULL;
    Known known = {0};
    converter->builder->name = layer->outputs.items[0]->name;
    if (layer_calls(layer, "dequantize"))
        known.source = layer->inputs.items[0] = origin(converter, layer->inputs.items[0]);
    else if (first && layer_calls(layer, "quantize"))
        convert_quantize(converter, layer, first);
    else if (x && (picks_elements(cx, layer) || (y && is_clamp(layer) && same_steps(x, y))))
        known.source = convert_picking(converter, layer, x);
    else if (y && layer_calls(layer, "conv depthwise conv_transpose dense"))
        known.source = convert_weighted(converter, layer, y);
    else
        known = tabulate(converter, layer);
    if (!known.source && y && layer_calls(layer, "add sub mul prelu matmul concat mean average_pool softmax"))
        known.source = convert_arithmetic(converter, layer, y);
    learn(converter, layer, known);
}

static const View *find_bytes(Builder *builder, const Layer *reader, Tensor *constant, void *converter)
{
    Tensor *bytes = as_integers(converter, constant, layer_calls(reader, "depthwise matmul") ? constant->rank - 1 : 0);
    return bytes ? build_dequantized(builder, view_of(builder->cx, bytes), false) : NULL;
}

void build_stored_bytes(Builder *builder, ScalesList constant_scales)
{
    build_stored_forms(builder, find_bytes, &(Converter){builder->cx, builder, .constant_scales = constant_scales});
}

void build_integer_layers(Builder *builder, ScalesList constant_scales)
{
    Context *cx = builder->cx;
    Graph *graph = builder->graph;
    Converter converter = {.cx = cx, .builder = builder, .constant_scales = constant_scales};
    LayerList layers = graph->layers;
    find_destinations(&converter, layers);
    graph->layers = (LayerList){0};
    vec_each (item, layers) {
        Layer *layer = *item;
        if (layer->op && layer->inputs.count && !cx->failed &&
            (converter.known.count || layer_calls(layer, "dequantize")))
            convert_layer(&converter, layer);
        vec_push(cx, &graph->layers, layer);
        vec_each (output, layer->outputs)
            map_put(cx, &converter.producers, *output, layer);
    }
    graph_drop_unused_layers(cx, graph);
}
