/* Convolution, depthwise convolution and fully-connected layers. Each is one sum of products with its epilogue,
 * after a stage that pads or converts the data if that is needed. Weights keep the model's layout: schedules pack them.
 *
 * In the quantised forms the sum is over the raw data. The zero point's share, -zero point * sum(w), is folded into
 * the bias, and so the padding holds the zero point. */
#include "ops/quantized.h"
#include "ops/winograd.h"

/* The sum, in the parts that differ between the operators. The output channel is `o`. */
typedef struct Product {
    const char *target, *ranges, *data, *weight;
    int channel_axis;        /* of the weights: the first or the last */
    bool rounds_scale_early; /* TFLite's rule for one scale in a fully-connected layer, and for u8 weights */
    const char *inside;      /* if not NULL, the terms where this fails are 0 */
} Product;

static bool check_quantized_weights(Context *cx, const Tensor *w, int channel_axis)
{
    const Quantization *quantization = &w->quantization;
    if (w->type == TYPE_I16)
        return cx_fail(cx, "the weights `%s` are i16, but they must have 8 bits", w->name);
    if (quantization->count <= 1 || w->type != TYPE_I8)
        return require_quantized(cx, w);
    if (quantization->axis != channel_axis)
        return cx_fail(cx, "`%s` has scales along axis %d, but its output channels are on axis %d", w->name,
                       quantization->axis, channel_axis);
    for (int i = 0; i < quantization->count; i++)
        if (quantization->zero_points[i])
            return cx_fail(cx, "`%s` has a scale for each channel, so its zero points must be 0", w->name);
    return true;
}

/* That of the bias too. 16-bit data is summed in 64 bits, unless its bias has only 32. */
static Type total_type(const Layer *layer)
{
    Type data = layer->inputs.items[0]->type;
    bool is_wide = data == TYPE_I16 && (layer->inputs.count < 3 || layer->inputs.items[2]->type != TYPE_I32);
    return type_is_float(data) ? data : is_wide ? TYPE_I64 : TYPE_I32;
}

static bool check_operands(Context *cx, const Layer *layer, const Tensor *result, int channel_axis)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    bool is_float = type_is_float(x->type);
    (void)activation_of(cx, layer);
    if (!require_float_or_quantized(cx, layer, is_float ? 2 : 1, result) ||
        (!is_float && !check_quantized_weights(cx, w, channel_axis)))
        return false;
    if (layer->inputs.count < 3)
        return true;
    const Tensor *bias = layer->inputs.items[2];
    const Tensor *expected = tensor_new(cx, "", total_type(layer), 1, &w->shape[channel_axis]);
    if (bias->type != expected->type || !tensor_same_shape(bias, expected))
        return cx_fail(cx, "the bias `%s` is %s, but it must be %s", bias->name, tensor_type_text(cx, bias),
                       tensor_type_text(cx, expected));
    return true;
}

static bool refuse_channels(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    return cx_fail(cx, "the weights `%s` are %s, which does not suit the channels of `%s`: that is %s", w->name,
                   tensor_type_text(cx, w), x->name, tensor_type_text(cx, x));
}

static bool infer_window(Context *cx, const Layer *layer, Tensor *result, int channel_axis)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    Window window;
    if (!check_operands(cx, layer, result, channel_axis) || !window_of(cx, layer, &w->shape[1], &window))
        return false;
    window_set_shape(&window, x->shape[0], w->shape[channel_axis], result);
    return true;
}

static bool check_groups(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    if (!require_rank(cx, x, 4, "[batch, height, width, channels]") ||
        !require_rank(cx, w, 4, "[outputs, height, width, channels]"))
        return false;
    if (x->shape[3] % w->shape[3] || w->shape[0] % (x->shape[3] / w->shape[3]))
        return refuse_channels(cx, layer);
    return true;
}

static bool infer_conv(Context *cx, const Layer *layer, Tensor *result)
{
    return check_groups(cx, layer) && infer_window(cx, layer, result, 0);
}

static bool infer_depthwise(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    if (!require_rank(cx, x, 4, "[batch, height, width, channels]") ||
        !require_rank(cx, w, 4, "[1, height, width, outputs]"))
        return false;
    if (w->shape[0] != 1 || w->shape[3] % x->shape[3])
        return refuse_channels(cx, layer);
    return infer_window(cx, layer, result, 3);
}

/* A transposed convolution is a plain one, with its weights mirrored, over the data spread out by the stride. In this
 * window `before` is where the first row lands, which is negative if it is cropped away. */
static bool spread_window(Context *cx, const Layer *layer, Window *window)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    int64_t stride[2] = {1, 1}, dilation[2] = {1, 1}, size[2] = {0}, crop[MAX_RANK] = {0};
    int count = attribute_integers(cx, layer, "crop", -INT32_MAX, crop);
    if (count >= 0 && count != 2)
        return attribute_fail(cx, attribute_find(layer, "crop"), "`crop` must be [top, left]");
    if (!attribute_pair(cx, layer, "stride", stride) || !attribute_pair(cx, layer, "dilation", dilation) ||
        !attribute_pair(cx, layer, "size", size))
        return false;
    for (int i = 0; i < 2; i++) {
        if (w->shape[1 + i] > INT32_MAX / dilation[i] || x->shape[1 + i] > INT32_MAX / stride[i])
            return cx_fail(cx, "the result is too large: it spans more than 2^31 elements");
        WindowAxis *axis = &window->axes[i];
        *axis = (WindowAxis){x->shape[1 + i], w->shape[1 + i], stride[i], dilation[i], 0, 0, 0};
        axis->before = window_span(axis) - 1 - crop[i];
        axis->output = size[i] ? size[i] : (axis->input - 1) * stride[i] + window_span(axis) - 2 * crop[i];
    }
    return true;
}

static bool infer_conv_transpose(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *w = layer->inputs.items[1];
    Window window = {0};
    if (!check_groups(cx, layer) || !check_operands(cx, layer, result, 0) || !spread_window(cx, layer, &window))
        return false;
    window_set_shape(&window, layer->inputs.items[0]->shape[0], w->shape[0], result);
    return true;
}

static bool infer_dense(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    if (!require_rank(cx, w, 2, "[outputs, inputs]") || !check_operands(cx, layer, result, 0))
        return false;
    bool keeps_axes = attribute_flag(cx, layer, "keep_dims");
    if (keeps_axes ? !x->rank || x->shape[x->rank - 1] != w->shape[1] : tensor_elements(x) % w->shape[1] != 0)
        return refuse_channels(cx, layer);
    result->rank = keeps_axes ? x->rank : 2;
    for (int axis = 0; axis < result->rank - 1; axis++)
        result->shape[axis] = keeps_axes ? x->shape[axis] : tensor_elements(x) / w->shape[1];
    result->shape[result->rank - 1] = w->shape[0];
    return true;
}

static bool converts_data(const Layer *layer)
{
    return layer->multiplies_unsigned && layer->inputs.items[0]->type == TYPE_I8;
}

/* Of the data as the sum reads it. */
static int64_t data_zero_point(const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0];
    return type_is_float(x->type) ? 0 : zero_point_of(x) + (converts_data(layer) ? 128 : 0);
}

/* Returns the name of the buffer that the sum reads. */
static const char *define_padding(Definition *definition, const Window *window)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    bool converts = converts_data(layer);
    if (!converts && !window_pads(window))
        return "x";
    Tensor padded = *layer->inputs.items[0];
    padded.type = converts ? TYPE_U8 : padded.type;
    for (int i = 0; i < 2; i++)
        padded.shape[1 + i] += window->axes[i].before + window->axes[i].after;
    text_line(&definition->body, "let padded: %s", tensor_type_text(cx, &padded));
    text_line(&definition->body, "padded[n, h, v, c] = %s",
              window_read(cx, window, (const char *[]){"h", "v"}, converts ? "u8(" : "", converts ? ") ^ 128" : "",
                          cx_format(cx, "%" PRId64, data_zero_point(layer))));
    return "padded";
}

static void define_folded_bias(Definition *definition, int channel_axis)
{
    const Layer *layer = definition->layer;
    const Tensor *w = layer->inputs.items[1];
    int64_t channels = w->shape[channel_axis], per_channel = tensor_elements(w) / channels;
    uint32_t *bias = cx_alloc_data(definition->cx, sizeof *bias * (size_t)channels); /* unsigned, since sums wrap */
    if (!bias)
        return;
    int64_t zero_point = data_zero_point(layer), weight_zero_point = zero_point_of(w);
    for (int64_t o = 0; o < channels; o++) {
        int64_t total = 0;
        for (int64_t i = 0; i < per_channel; i++) {
            int64_t position = channel_axis == 0 ? o * per_channel + i : i * channels + o;
            total += scalar_load(w->type, w->data, position).integer - weight_zero_point;
        }
        int64_t given = layer->inputs.count > 2 ? scalar_load(TYPE_I32, layer->inputs.items[2]->data, o).integer : 0;
        bias[o] = (uint32_t)(given - zero_point * total);
    }
    define_constant(definition, "bias", TYPE_I32, channels, bias);
}

static const char *define_requantization(Definition *definition, const Product *product, const char *total)
{
    const Tensor *x = definition->layer->inputs.items[0], *y = definition->result;
    if (definition->layer->rounding != REQUANTIZE_EXACT)
        return define_native_rounding(definition, total);
    const Quantization *weights = &definition->layer->inputs.items[1]->quantization;
    Multiplier *multipliers = cx_array(definition->cx, Multiplier, weights->count);
    for (int o = 0; o < weights->count; o++) {
        double scale = scale_of(x) * weights->scales[o];
        if ((product->rounds_scale_early || definition->layer->inputs.items[1]->type == TYPE_U8) && weights->count == 1)
            scale = (float)scale;
        multipliers[o] = multiplier_of(scale / scale_of(y));
    }
    bool is_wide = total_type(definition->layer) == TYPE_I64;
    total = (is_wide ? define_wide_rescale : define_rescale)(definition, total, multipliers, weights->count, "o");
    return narrow_result(definition, total, zero_point_of(y));
}

static const char *quantized_factor(Context *cx, const Layer *layer, const char *element, int64_t zero_point)
{
    const char *wide = cx_format(cx, "%s(%s)", type_name(total_type(layer)), element);
    return zero_point ? cx_format(cx, "(%s)", plus_constant(cx, wide, -zero_point)) : wide;
}

static void define_product(Definition *definition, const Product *product)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    Tensor *w = layer->inputs.items[1], *bias = layer->inputs.count > 2 ? layer->inputs.items[2] : NULL;
    bool is_float = type_is_float(w->type);
    bool folds = total_type(layer) == TYPE_I32 && w->data && (!bias || bias->data);
    define_input(definition, "w", w);
    if (folds)
        define_folded_bias(definition, product->channel_axis);
    else if (bias)
        define_input(definition, "bias", bias);

    const char *data = product->data, *weight = product->weight;
    if (!is_float) {
        data = quantized_factor(cx, layer, data, folds ? 0 : data_zero_point(layer));
        weight = quantized_factor(cx, layer, weight, zero_point_of(w));
    }
    const char *term = cx_format(cx, "%s * %s", data, weight);
    if (product->inside)
        term = cx_format(cx, "if %s then %s else 0", product->inside, term);
    const char *total = cx_format(cx, "%ssum[%s](%s)", folds || bias ? "bias[o] + " : "", product->ranges, term);
    text_line(&definition->body, "%s = %s", product->target,
              is_float ? activate_float(definition, total) : define_requantization(definition, product, total));
}

/* Defines the input, and the product's element under the current tap: from a padded copy, or only where it is inside.
 */
static void define_tap(Definition *definition, const Window *window, const char *channel, bool skips_padding,
                       Product *product)
{
    Context *cx = definition->cx;
    const char *position[2];
    window_position(cx, window, position);
    define_input(definition, "x", definition->layer->inputs.items[0]);
    if (skips_padding) {
        product->data = window_element(cx, window, position, channel);
        product->inside = window_inside(cx, window, position);
    } else {
        const char *padded = define_padding(definition, window);
        product->data = cx_format(cx, "%s[n, %s, %s, %s]", padded, position[0], position[1], channel);
    }
}

/* Edges need code of their own, which pays where an element is used too seldom to repay its copy, or where much of the
 * work would be on zeros. A tile is then kept to one row of the image, and needs outputs for its lanes. */
static bool should_skip_padding(const Definition *definition, const Window *window)
{
    enum { PRODUCTS_TO_REPAY_COPY = 400, LEAST_WIDTH = 6 };
    const Layer *layer = definition->layer;
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    double uses = (double)tensor_elements(w) / (double)x->shape[3], growth = 1;
    for (int i = 0; i < 2; i++) {
        const WindowAxis *axis = &window->axes[i];
        uses /= (double)axis->stride;
        growth *= (double)(axis->before + axis->input + axis->after) / (double)axis->input;
    }
    return layer->may_use_fast_algorithm && type_is_float(x->type) && w->shape[0] > 1 &&
           window->axes[1].output >= LEAST_WIDTH && (uses < PRODUCTS_TO_REPAY_COPY || growth > 1.5);
}

static const char *grouped_channel(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    int64_t groups = x->shape[3] / w->shape[3];
    return groups == 1 ? "c" : cx_format(cx, "o / %" PRId64 " * %" PRId64 " + c", w->shape[0] / groups, w->shape[3]);
}

static void define_conv(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *w = definition->layer->inputs.items[1];
    Window window = {0};
    if (window_of(cx, definition->layer, &w->shape[1], &window) && winograd_define(definition, &window))
        return;
    Product product = {"y[n, h, v, o]", .weight = "w[o, r, s, c]", .channel_axis = 0};
    const char *channel = grouped_channel(cx, definition->layer);
    define_tap(definition, &window, channel, should_skip_padding(definition, &window), &product);
    product.ranges = cx_format(cx, "%s, c < %" PRId64, window_taps(cx, &window), w->shape[3]);
    define_product(definition, &product);
}

static void define_conv_transpose(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    Tensor padded = *layer->inputs.items[0];
    Window window = {0};
    spread_window(cx, layer, &window);
    const char *inside[2], *source[2], *position[2];
    for (int i = 0; i < 2; i++) {
        WindowAxis *axis = &window.axes[i];
        const char *from_first = plus_constant(cx, i ? "v" : "h", -axis->before);
        source[i] = cx_format(cx, "(%s) / %" PRId64, from_first, axis->stride);
        inside[i] = cx_format(cx, "%s >= 0 and %s < %" PRId64 " and (%s) %% %" PRId64 " == 0", from_first, from_first,
                              axis->input * axis->stride, from_first, axis->stride);
        padded.shape[1 + i] = axis->output + window_span(axis) - 1;
        axis->stride = 1;
    }
    define_input(definition, "x", layer->inputs.items[0]);
    text_line(&definition->body, "let padded: %s", tensor_type_text(cx, &padded));
    text_line(&definition->body, "padded[n, h, v, c] = if %s and %s then x[n, %s, %s, c] else %" PRId64, inside[0],
              inside[1], source[0], source[1], data_zero_point(layer));
    window_position(cx, &window, position);
    const char *ranges = cx_format(cx, "%s, c < %" PRId64, window_taps(cx, &window), layer->inputs.items[1]->shape[3]);
    const char *data = cx_format(cx, "padded[n, %s, %s, %s]", position[0], position[1], grouped_channel(cx, layer));
    const char *weight =
        cx_format(cx, "w[o, %" PRId64 " - r, %" PRId64 " - s, c]", window.axes[0].taps - 1, window.axes[1].taps - 1);
    define_product(definition, &(Product){"y[n, h, v, o]", ranges, data, weight, .channel_axis = 0});
}

static void define_depthwise(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[0], *w = definition->layer->inputs.items[1];
    int64_t multiplier = w->shape[3] / x->shape[3];
    Window window = {0};
    const char *channel = multiplier == 1 ? "o" : cx_format(cx, "o / %" PRId64, multiplier);
    Product product = {"y[n, h, v, o]", .weight = "w[0, r, s, o]", .channel_axis = 3};
    window_of(cx, definition->layer, &w->shape[1], &window);
    /* With so little work for each element, a padded copy of floats would cost too much. */
    define_tap(definition, &window, channel, type_is_float(x->type), &product);
    product.ranges = window_taps(cx, &window);
    define_product(definition, &product);
}

static void define_dense(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *x = definition->layer->inputs.items[0];
    const Tensor *w = definition->layer->inputs.items[1];
    int64_t rows = tensor_elements(x) / w->shape[1];
    x = tensor_reshaped(cx, x, 2, (int64_t[]){rows, w->shape[1]});
    definition->result = tensor_reshaped(cx, definition->result, 2, (int64_t[]){rows, w->shape[0]});
    define_input(definition, "x", x);
    bool converts = converts_data(definition->layer);
    if (converts) {
        text_line(&definition->body, "let padded: u8%s", integers_text(cx, x->shape, 2));
        text_line(&definition->body, "padded[n, c] = u8(x[n, c]) ^ 128");
    }
    define_product(definition,
                   &(Product){"y[n, o]", cx_format(cx, "c < %" PRId64, w->shape[1]),
                              converts ? "padded[n, c]" : "x[n, c]", "w[o, c]", .rounds_scale_early = true});
}

const Operator convolution_operators[] = {
    {"conv", 2, 3, "stride dilation padding activation", infer_conv, define_conv, OPERATOR_DOT_PRODUCT,
     "`x`, `w[outputs, height, width, channels]` and an optional `bias`. Fewer channels in `w` than in `x` make groups"},
    {"conv_transpose", 2, 3, "stride dilation crop size activation", infer_conv_transpose, define_conv_transpose, 0,
     "The same inputs. The whole result loses `crop=[top, left]`, and as much at its ends unless `size` is given"},
    {"depthwise", 2, 3, "stride dilation padding activation", infer_depthwise, define_depthwise, 0,
     "`x`, `w[1, height, width, outputs]` and an optional `bias`"},
    {"dense", 2, 3, "keep_dims activation", infer_dense, define_dense, OPERATOR_DOT_PRODUCT,
     "`x`, `w[outputs, inputs]` and an optional `bias`. Without `keep_dims`, `x` is seen as rows"},
    {0},
};
