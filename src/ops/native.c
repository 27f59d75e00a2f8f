/* Rewrites a quantised convolution or dense layer so that an accelerator can round its results. This changes them.
 *
 * Such a device has one scale for all channels, and no zero point. So each channel's weights are scaled down to share
 * the largest scale, or the next power of two above it, and the zero point and the half that rounds go into the bias.
 */
#include "ops/quantized.h"

#include <math.h>

enum { LONGEST_SHIFT = 22 }; /* beyond it, the zero point would overflow the bias */

static bool is_symmetric(const Tensor *w)
{
    for (int i = 0; i < w->quantization.count; i++)
        if (w->quantization.zero_points[i])
            return false;
    return w->type == TYPE_I8 && w->data && w->quantization.count &&
           (w->quantization.count == 1 || !w->quantization.axis);
}

static bool suits(Context *cx, const Layer *layer, Requantizer rounding)
{
    if (!layer->op || !(layer->op->properties & OPERATOR_DOT_PRODUCT) || layer->has_schedule || layer->replacement)
        return false;
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1], *y = layer->outputs.items[0];
    bool is_grouped = w->rank > 2 && x->shape[x->rank - 1] != w->shape[w->rank - 1];
    if (x->type != TYPE_I8 || y->type != TYPE_I8 || !is_symmetric(w) || is_grouped || !x->quantization.count ||
        !y->quantization.count || (layer->inputs.count > 2 && !layer->inputs.items[2]->data))
        return false;
    Activation activation = activation_of(cx, layer); /* a scaling device clamps only to the type */
    return rounding == REQUANTIZE_SHIFT ||
           (quantized_limit(y, activation.least) == INT8_MIN && quantized_limit(y, activation.most) == INT8_MAX);
}

void operator_round_natively(Context *cx, Layer *layer, Requantizer rounding)
{
    if (!suits(cx, layer, rounding))
        return;
    const Tensor *w = layer->inputs.items[1], *y = layer->outputs.items[0];
    const float *scales = w->quantization.scales;
    double unit = scale_of(layer->inputs.items[0]) / scale_of(y), common = 0;
    for (int i = 0; i < w->quantization.count; i++)
        common = fmax(common, unit * scales[i]);
    common = rounding == REQUANTIZE_SHIFT ? exp2(ceil(log2(common))) : (float)common;
    if (!(common <= 1 && common >= ldexp(1, -LONGEST_SHIFT)))
        return;

    int64_t channels = w->shape[0], per_channel = tensor_elements(w) / channels;
    int8_t *weights = cx_alloc_data(cx, (size_t)tensor_elements(w));
    int32_t *biases = cx_alloc_data(cx, sizeof *biases * (size_t)channels);
    double offset = ((double)zero_point_of(y) + (rounding == REQUANTIZE_SHIFT ? 0.5 : 0)) / common;
    for (int64_t o = 0; o < channels && weights && biases; o++) {
        double ratio = fmin(1, unit * scales[w->quantization.count > 1 ? o : 0] / common);
        for (int64_t i = o * per_channel; i < (o + 1) * per_channel; i++)
            weights[i] = (int8_t)round(ratio * ((const int8_t *)w->data)[i]);
        int64_t bias = layer->inputs.count > 2 ? scalar_load(TYPE_I32, layer->inputs.items[2]->data, o).integer : 0;
        biases[o] = (int32_t)fmin(fmax(round(ratio * (double)bias + offset), INT32_MIN), INT32_MAX);
    }
    Tensor *scaled = tensor_new(cx, w->name, TYPE_I8, w->rank, w->shape);
    Tensor *bias = tensor_new(cx, cx_format(cx, "%s_bias", layer->name), TYPE_I32, 1, &channels);
    scaled->quantization = w->quantization;
    scaled->data = weights;
    bias->data = biases;
    Tensor *inputs[] = {layer->inputs.items[0], scaled, bias};
    layer->inputs = (TensorList){0};
    for (int i = 0; i < COUNT_OF(inputs); i++)
        vec_push(cx, &layer->inputs, inputs[i]);
    layer->rounding = rounding;
    layer->native_scale = common;
}

const Expr *define_native_rounding(Definition *definition, const Expr *total)
{
    enum { LONGEST_STEP = 15 }; /* that VTA shifts by */
    Context *cx = definition->cx;
    double scale = definition->layer->native_scale;
    if (definition->layer->rounding == REQUANTIZE_SCALE)
        return FORMULA(cx, "i8(rint(f32(a) * b))", total, real_number(cx, TYPE_F32, scale));
    for (int left = -ilogb(scale); left > 0; left -= LONGEST_STEP)
        total = expr_with(cx, OP_SHR, total, left < LONGEST_STEP ? left : LONGEST_STEP);
    return narrow_result(definition, total, 0);
}
