/* The encoding of each tensor. It spans the values that calibration saw, less those that its readers cannot tell apart:
 * the negative ones before a relu, or the -10000 with which a mask hides a score from a softmax. */
#include "quantize/quantizer.h"

#include <float.h>
#include <math.h>

static const Interval everything = {-INFINITY, INFINITY};

Interval clamp_of(const Layer *layer)
{
    Interval clamp = {0, INFINITY};
    bool is_clamp =
        layer_calls(layer, "relu") || (layer_calls(layer, "clip") && number_of(layer->inputs.items[1], &clamp.least) &&
                                       number_of(layer->inputs.items[2], &clamp.most));
    return is_clamp && clamp.least < clamp.most && tensor_same_shape(layer->inputs.items[0], layer->outputs.items[0])
               ? clamp
               : everything;
}

double gain_of(const Layer *layer)
{
    double gain = 0;
    bool scales = layer_calls(layer, "mul") && number_of(layer->inputs.items[1], &gain);
    return scales && gain > 0x1p-20 && gain < 0x1p20 ? gain : 0;
}

static Interval within(Interval range, Interval limits)
{
    return (Interval){fmin(fmax(range.least, limits.least), limits.most),
                      fmax(fmin(range.most, limits.most), limits.least)};
}

/* Whatever is lower still, all of a row's values together get less than a thousandth of it. */
static double softmax_floor(Context *cx, const Layer *layer, const Real *x)
{
    double length = (double)size_largest(x->tensor->shape[x->tensor->rank - 1]);
    return isinf(x->least_row_top) ? -INFINITY
                                   : x->least_row_top - log(1000 * length) / attribute_real(cx, layer, "beta", 1);
}

static Interval useful_to(const Quantizer *quantizer, const Choice *choice, int position)
{
    const Layer *layer = choice->layer;
    const Real *y = result_of(quantizer, layer);
    if (!y || choice->role == ROLE_NONE)
        return everything;
    if (layer_calls(layer, "softmax"))
        return (Interval){softmax_floor(quantizer->cx, layer, real_of(quantizer, layer->inputs.items[0])), INFINITY};
    if (layer_calls(layer, "add")) {
        Interval other = real_of(quantizer, layer->inputs.items[!position])->histogram.range;
        return (Interval){isinf(y->useful.least) ? -INFINITY : y->useful.least - other.most,
                          isinf(y->useful.most) ? INFINITY : y->useful.most - other.least};
    }
    if (position == 0 && gain_of(layer) > 0)
        return (Interval){y->useful.least / gain_of(layer), y->useful.most / gain_of(layer)};
    Interval clamp = clamp_of(layer);
    if (position == 0 && (isfinite(clamp.least) || isfinite(clamp.most)))
        return within(y->useful, clamp);
    bool averages = layer_calls(layer, "average_pool") || resize_filter(quantizer->cx, layer) != FILTER_NEAREST;
    Activation limits = activation_of(quantizer->cx, layer);
    bool picks = (choice->role == ROLE_MOVE && !averages) || choice->role == ROLE_JOIN;
    return picks ? within(y->useful, (Interval){limits.least, limits.most}) : everything;
}

static void widen(Interval *range, Interval more)
{
    *range = (Interval){fmin(range->least, more.least), fmax(range->most, more.most)};
}

void find_useful_ranges(Quantizer *quantizer)
{
    vec_each (item, quantizer->reals) {
        Real *real = *item;
        bool is_result = real->producer && graph_is_edge(quantizer->floats, real->tensor);
        real->useful = is_result || !real->readers ? everything : (Interval){0};
        real->readers += is_result;
        real->keeps_extremes = is_result || real->feeds_softmax || !real->producer;
    }
    for (int i = quantizer->choices.count - 1; i >= 0; i--) {
        const Choice *choice = quantizer->choices.items[i];
        const Layer *layer = choice->layer;
        Real *y = result_of(quantizer, layer);
        for (int position = 0; position < layer->inputs.count; position++) {
            Real *x = real_of(quantizer, layer->inputs.items[position]);
            if (!x)
                continue;
            widen(&x->useful, useful_to(quantizer, choice, position));
            bool passes_on = y && (choice->role == ROLE_MOVE || choice->role == ROLE_JOIN || gain_of(layer) > 0);
            x->keeps_extremes |= choice->role == ROLE_POSITION || (passes_on && y->keeps_extremes) ||
                                 layer_calls(layer, "max_pool reduce_max reduce_min");
            if (y && x->readers == 1 &&
                (choice->role == ROLE_JOIN ||
                 (choice->role == ROLE_MOVE && y->joins && !layer_calls(layer, "average_pool resize"))))
                x->joins = y->joins ? y->joins : y;
        }
    }
}

static Interval span_of(const Real *real)
{
    return within(real->histogram.range, real->useful);
}

bool span_is_finite(const Real *real)
{
    Interval range = span_of(real);
    return !real->histogram.has_nan && range.most - range.least < FLT_MAX / 4;
}

bool needs_more_bits(const Real *real)
{
    const double most_error = 0.03;
    return span_is_finite(real) && histogram_rounding_error(&real->histogram, span_of(real), UINT8_MAX) > most_error;
}

Tensor *encoded_as(Context *cx, const Tensor *shaped, Type type, double scale, int64_t zero_point)
{
    Tensor *tensor = cx_copy(cx, shaped, sizeof *shaped);
    tensor->type = type;
    tensor->data = NULL;
    tensor->owns_data = false;
    tensor->quantization = (Quantization){1, 0, cx_make(cx, float, (float)fmax(scale, FLT_MIN)),
                                          cx_copy(cx, &zero_point, sizeof zero_point), 0};
    return tensor;
}

/* A sum that has been seen only a few times, such as a classifier's scores, will go further. For normal values this
 * margin balances what is cut off against the coarser steps. */
static Interval with_margin(Context *cx, const Real *real, Interval range)
{
    const Choice *producer = real->producer;
    if (!producer || (producer->role != ROLE_WEIGHTED && !layer_calls(producer->layer, "matmul reduce_sum")))
        return range;
    double factor = 1 + fmin(fmax(log(20000 / (double)real->histogram.total) / 8, 0), 1);
    Activation limits = activation_of(cx, producer->layer);
    return within((Interval){factor * range.least, factor * range.most},
                  within(real->useful, (Interval){limits.least, limits.most}));
}

Tensor *encoded(Context *cx, const Real *real, Precision precision)
{
    const Real *model = real->joins && span_is_finite(real->joins) ? real->joins : real;
    Interval range = span_of(model);
    if (precision == PRECISION_INT8 && !model->keeps_extremes)
        range = histogram_best_range(&model->histogram, range, UINT8_MAX);
    if (precision == PRECISION_INT8)
        range = with_margin(cx, model, range);
    if (range.least == range.most)
        range.most = 1;
    if (precision != PRECISION_INT8) { /* one bit is left for values that calibration did not see */
        double room = model->tensor->data ? 1 : 2;
        return encoded_as(cx, real->tensor, TYPE_I16, room * fmax(-range.least, range.most) / INT16_MAX, 0);
    }
    double scale = (range.most - range.least) / UINT8_MAX;
    return encoded_as(cx, real->tensor, TYPE_I8, scale, INT8_MIN - llround(range.least / scale));
}

Tensor *constant_in(Context *cx, const Tensor *constant, const Tensor *encoding)
{
    Tensor *tensor = encoded_as(cx, constant, encoding->type, scale_of(encoding), zero_point_of(encoding));
    void *data = cx_alloc_data(cx, (size_t)tensor_bytes(tensor));
    for (int64_t i = 0, count = tensor_elements(tensor); data && i < count; i++) {
        float value = ((const float *)constant->data)[i];
        scalar_store(tensor->type, data, i, (Scalar){.integer = quantized_limit(tensor, isnan(value) ? 0 : value)});
    }
    tensor->data = data;
    return tensor;
}
