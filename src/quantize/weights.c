/* Weights get 8 bits, and a scale for each output channel. Rounding them shifts the mean of each sum, by an amount that
 * follows from the mean of the data; the bias takes that back. */
#include "base/arena.h"
#include "ops/window.h"
#include "quantize/quantizer.h"

#include <math.h>
#include <string.h>

/* The weights as [outputs, taps, channels], whatever their order. */
typedef struct Filters {
    const float *values;
    int64_t outputs, taps, channels;
    int64_t output_stride, tap_stride;
    int64_t outputs_per_group;
    int axis; /* of the outputs */
} Filters;

int64_t data_channels(const Layer *layer)
{
    return layer_calls(layer, "dense") ? layer->inputs.items[1]->shape[1] : layer->inputs.items[0]->shape[3];
}

static Filters filters_of(const Layer *layer)
{
    const Tensor *w = layer->inputs.items[1];
    int64_t taps = w->rank == 4 ? w->shape[1] * w->shape[2] : 1, last = w->shape[w->rank - 1];
    Filters filters = layer_calls(layer, "depthwise")
                          ? (Filters){w->data, last, taps, 1, 1, last, .axis = 3}
                          : (Filters){w->data, w->shape[0], taps, last, taps * last, last, .axis = 0};
    filters.outputs_per_group = filters.outputs / (data_channels(layer) / filters.channels);
    return filters;
}

static int64_t position_of(const Filters *filters, int64_t o, int64_t term)
{
    return o * filters->output_stride + term / filters->channels * filters->tap_stride + term % filters->channels;
}

static double share_inside(const WindowAxis *axis, int64_t tap)
{
    int64_t inside = 0;
    if (size_is_open(axis->input))
        return 1;
    for (int64_t at = 0; at < axis->output; at++) {
        int64_t source = at * axis->stride + tap * axis->dilation - axis->before;
        inside += source >= 0 && source < axis->input;
    }
    return (double)inside / (double)axis->output;
}

/* For each tap, the share of the results for which it meets data, and not padding. */
static const double *tap_shares(Context *cx, const Layer *layer, const Filters *filters)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1], *y = layer->outputs.items[0];
    double *shares = cx_try_array(cx, double, filters->taps);
    Window window = {0};
    bool slides = layer_calls(layer, "conv depthwise") && window_of(cx, layer, &w->shape[1], &window);
    for (int64_t tap = 0; shares && tap < filters->taps; tap++) {
        if (slides)
            shares[tap] =
                share_inside(&window.axes[0], tap / w->shape[2]) * share_inside(&window.axes[1], tap % w->shape[2]);
        else
            shares[tap] = w->rank == 2 ? 1 : (double)(x->shape[1] * x->shape[2]) / (double)(y->shape[1] * y->shape[2]);
    }
    return shares;
}

/* The finest at which the weights fit in a byte, and the bias and the largest sum each in a quarter of the total. */
static float scale_for(const Filters *filters, int64_t o, double bias, const Tensor *x)
{
    double largest = 0, sizes = 0, room = x->type == TYPE_I16 ? 0x1p45 : 0x1p29;
    for (int64_t term = 0; term < filters->taps * filters->channels; term++) {
        double size = fabsf(filters->values[position_of(filters, o, term)]);
        largest = fmax(largest, size);
        sizes += size;
    }
    double span = (double)(type_max(x->type) - type_min(x->type));
    return (float)fmax(largest / INT8_MAX, fmax(sizes * span, fabs(bias) / scale_of(x)) / room);
}

static Tensor *round_weights(Quantizer *quantizer, const Tensor *w, const Filters *filters, const float *scales)
{
    Context *cx = quantizer->cx;
    Tensor *rounded = map_get(&quantizer->weights_made, w);
    if (rounded && rounded->quantization.count == filters->outputs && rounded->quantization.axis == filters->axis &&
        !memcmp(rounded->quantization.scales, scales, sizeof *scales * (size_t)filters->outputs))
        return rounded;
    int8_t *bytes = cx_alloc_data(cx, (size_t)tensor_elements(w));
    int64_t *zero_points = cx_try_array(cx, int64_t, filters->outputs);
    if (cx->failed)
        return NULL;
    for (int64_t o = 0; o < filters->outputs; o++) {
        for (int64_t term = 0; term < filters->taps * filters->channels; term++) {
            int64_t at = position_of(filters, o, term);
            bytes[at] = (int8_t)lrintf(filters->values[at] / scales[o]);
        }
    }
    rounded = tensor_new(cx, w->name, TYPE_I8, w->rank, w->shape);
    rounded->quantization = (Quantization){(int)filters->outputs, filters->axis, scales, zero_points, 0};
    rounded->data = bytes;
    map_put(cx, &quantizer->weights_made, w, rounded);
    return rounded;
}

/* Sets `shifts` to how much the rounded weights raise each channel's mean. Returns their relative error. */
static double compare_weights(Context *cx, const Choice *choice, const Filters *filters, const Tensor *rounded,
                              double *shifts)
{
    const double *shares = tap_shares(cx, choice->layer, filters);
    double errors = 0, sizes = 0;
    for (int64_t o = 0; shares && o < filters->outputs; o++) {
        const double *means = choice->data_means + o / filters->outputs_per_group * filters->channels;
        for (int64_t term = 0; term < filters->taps * filters->channels; term++) {
            int64_t at = position_of(filters, o, term);
            double value = filters->values[at];
            double error = ((const int8_t *)rounded->data)[at] * (double)rounded->quantization.scales[o] - value;
            shifts[o] += error * shares[term / filters->channels] * means[term % filters->channels];
            errors += error * error;
            sizes += value * value;
        }
    }
    return sizes > 0 ? sqrt(errors / sizes) : 0;
}

/* A channel of next to nothing gets a scale not far below the others, so that its multiplier is an ordinary one. If all
 * are so, the multiplier must still be one that TFLite's form can hold, or the bias would be lost. */
static const float *channel_scales(Context *cx, const Filters *filters, const float *bias, const Tensor *x,
                                   const Tensor *y)
{
    float least = (float)(0x1p-30 * scale_of(y) / scale_of(x));
    float *scales = cx_try_array(cx, float, filters->outputs), largest = 0;
    for (int64_t o = 0; scales && o < filters->outputs; o++) {
        scales[o] = scale_for(filters, o, bias ? bias[o] : 0, x);
        largest = fmaxf(largest, scales[o]);
    }
    for (int64_t o = 0; scales && o < filters->outputs; o++)
        scales[o] = largest > 1e-30F ? fmaxf(scales[o], fmaxf(largest * 0x1p-16F, least)) : 1;
    return scales;
}

bool add_integer_weights(Quantizer *quantizer, Choice *choice, const Tensor *result, TensorList *inputs)
{
    Context *cx = quantizer->cx;
    const Layer *layer = choice->layer;
    const Tensor *x = inputs->items[0], *w = layer->inputs.items[1];
    const float *bias = layer->inputs.count > 2 ? layer->inputs.items[2]->data : NULL;
    if (!w->data || w->type != TYPE_F32 || (layer->inputs.count > 2 && !bias))
        return cx_fail(cx, "its weights are not constant floats");
    Filters filters = filters_of(layer);
    const float *scales = channel_scales(cx, &filters, bias, x, result);
    Tensor *rounded = scales ? round_weights(quantizer, w, &filters, scales) : NULL;
    Tensor *corrected = tensor_new(cx, "", x->type == TYPE_I16 ? TYPE_I64 : TYPE_I32, 1, &filters.outputs);
    void *totals = cx_alloc_data(cx, (size_t)tensor_bytes(corrected));
    double *shifts = cx_try_array(cx, double, filters.outputs);
    if (!rounded || cx->failed)
        return false;
    choice->weight_error = compare_weights(cx, choice, &filters, rounded, shifts);
    for (int64_t o = 0; o < filters.outputs; o++)
        scalar_store(corrected->type, totals, o,
                     (Scalar){.integer = llround(((bias ? bias[o] : 0) - shifts[o]) / (scale_of(x) * scales[o]))});
    corrected->data = totals;
    vec_push(cx, inputs, rounded);
    vec_push(cx, inputs, corrected);
    return !cx->failed;
}
