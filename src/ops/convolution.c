/* Convolution, depthwise convolution and fully-connected layers. Each is one sum of products with its epilogue, in
 * which the terms that fall on padding are 0. Weights keep the model's layout: schedules pack them. */
#include "ops/convolution.h"

#include "ops/quantized.h"

#include <math.h>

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

/* Data of i16 that is not quantised gives its sums as they are, in i32. */
static bool has_plain_integers(const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    return x->type == TYPE_I16 && (w->type == TYPE_I8 || w->type == TYPE_I16) && !x->quantization.count &&
           !w->quantization.count && layer->inputs.count == 2 && !attribute_find(layer, "activation");
}

/* That of the bias too. 16-bit data is summed in 64 bits, unless its bias has only 32. */
static Type total_type(const Layer *layer)
{
    Type data = layer->inputs.items[0]->type;
    bool is_wide = data == TYPE_I16 && !has_plain_integers(layer) &&
                   (layer->inputs.count < 3 || layer->inputs.items[2]->type != TYPE_I32);
    return type_is_float(data) ? data : is_wide ? TYPE_I64 : TYPE_I32;
}

static bool check_operands(Context *cx, const Layer *layer, Tensor *result, int channel_axis)
{
    if (has_plain_integers(layer)) {
        result->type = TYPE_I32;
        result->quantization = (Quantization){0};
        return true;
    }
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    bool is_float = type_is_float(x->type);
    bool widens = type_bytes(x->type) == 1 && result->type == TYPE_I16 && result->quantization.count == 1;
    if (!require_float_or_quantized(cx, layer, is_float ? 2 : 1, widens ? x : result) ||
        (!is_float && !check_quantized_weights(cx, w, channel_axis)))
        return false;
    const Tensor *bias = tensor_new(cx, "", total_type(layer), 1, &w->shape[channel_axis]);
    return layer->inputs.count < 3 || require_like(cx, layer->inputs.items[2], bias);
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

static bool infer_conv_transpose(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *w = layer->inputs.items[1];
    Window window = {0};
    if (!check_groups(cx, layer) || !check_operands(cx, layer, result, 0) || !transposed_window(cx, layer, &window))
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
    if (keeps_axes ? !x->rank || x->shape[x->rank - 1] != w->shape[1]
                   : !size_divides(cx, w->shape[1], tensor_size(cx, x)))
        return refuse_channels(cx, layer);
    result->rank = keeps_axes ? x->rank : 2;
    for (int axis = 0; axis < result->rank - 1; axis++)
        result->shape[axis] = keeps_axes ? x->shape[axis] : size_divide(cx, tensor_size(cx, x), w->shape[1], NULL);
    result->shape[result->rank - 1] = w->shape[0];
    return true;
}

/* Of 16-bit data and 8-bit weights, each less its zero point. Only a depthwise layer has its channels last. */
static double largest_total(const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    return (layer->inputs.count > 2 ? largest_element(layer->inputs.items[2]) : 0) +
           (0x1p15 + fabs((double)zero_point_of(x))) * largest_weight_sum(w, !layer_calls(layer, "depthwise"));
}

/* That in which the sum is worked out: 32 bits, where the weights show that no total needs more. A replacement that
 * takes the model's own bias keeps it. */
static Type sum_type(const Layer *layer)
{
    const Proc *given = layer->replacement;
    bool keeps_bias =
        given && layer->inputs.count > 2 && given->input_count > 2 && given->params.items[2]->type == TYPE_I64;
    bool narrows = total_type(layer) == TYPE_I64 && !keeps_bias && largest_total(layer) < INT32_MAX;
    return narrows ? TYPE_I32 : total_type(layer);
}

static const Expr *define_requantization(Definition *definition, const Product *product, const Expr *total)
{
    const Tensor *x = definition->layer->inputs.items[0], *y = definition->result;
    const Quantization *weights = &definition->layer->inputs.items[1]->quantization;
    Multiplier *multipliers = cx_array(definition->cx, Multiplier, weights->count);
    double most_gain = 0;
    for (int o = 0; o < weights->count; o++) {
        double scale = scale_of(x) * weights->scales[o];
        if ((product->rounds_scale_early || definition->layer->inputs.items[1]->type == TYPE_U8) && weights->count == 1)
            scale = (float)scale;
        multipliers[o] = multiplier_of(scale / scale_of(y));
        most_gain = fmax(most_gain, fabs(scale / scale_of(y)));
    }
    bool is_wide = total_type(definition->layer) == TYPE_I64;
    const Expr *o = product->channel;
    total = (is_wide ? define_wide_rescale : define_rescale)(definition, total, multipliers, weights->count, o);
    if (total->type == TYPE_I64 && most_gain * largest_total(definition->layer) < 0x1p30)
        total = expr_cast(definition->cx, TYPE_I32, total); /* in which it is cheaper to clamp */
    return narrow_result(definition, total, zero_point_of(y));
}

static const Expr *factor_of(Context *cx, const Tensor *tensor, const Expr *element, Type type)
{
    element = expr_cast(cx, type, element);
    return tensor->quantization.count ? plus_constant(cx, element, -zero_point_of(tensor)) : element;
}

/* NULL if the layer needs none. One of zeros takes the zero point's share. */
static const Buffer *define_bias(Definition *definition, Type type, int64_t channels)
{
    const Layer *layer = definition->layer;
    Tensor *given = layer->inputs.count > 2 ? layer->inputs.items[2] : NULL;
    if (given && given->type == type)
        return define_input(definition, "bias", given);
    if (!given && (total_type(layer) != TYPE_I32 || !layer->inputs.items[1]->data || has_plain_integers(layer)))
        return NULL;
    int32_t *values = cx_alloc_data(definition->cx, sizeof *values * (size_t)channels);
    for (int64_t o = 0; given && values && o < channels; o++)
        values[o] = (int32_t)scalar_load(given->type, given->data, o).integer;
    return define_constant(definition, "bias", TYPE_I32, channels, values);
}

const Expr *define_product(Definition *definition, const Product *product)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    int64_t channels = definition->result->shape[definition->result->rank - 1];
    Type type = sum_type(definition->layer);
    const Buffer *w = define_input(definition, "w", inputs[1]), *bias = define_bias(definition, type, channels);

    const Expr *data = factor_of(cx, inputs[0], product->data, type);
    const Expr *term = expr_mul(cx, data, factor_of(cx, inputs[1], expr_load(cx, w, product->weight.at), type));
    if (product->inside)
        term = expr_select(cx, product->inside, term, expr_int(cx, term->type, 0));
    const Expr *total = expr_reduce(cx, OP_ADD, term, product->over.items, product->over.count);
    if (bias)
        total = expr_add(cx, AT(cx, bias, product->channel), total);
    if (has_plain_integers(definition->layer))
        return total;
    return type_is_float(type) ? activate_float(definition, total) : define_requantization(definition, product, total);
}

const Expr *channel_in_group(const Definition *definition, const Expr *o, const Expr *c)
{
    Context *cx = definition->cx;
    const Tensor *w = definition->layer->inputs.items[1];
    int64_t groups = definition->layer->inputs.items[0]->shape[3] / w->shape[3];
    return groups == 1
               ? c
               : FORMULA(cx, "a / b * c + d", o, expr_index(cx, w->shape[0] / groups), expr_index(cx, w->shape[3]), c);
}

static Window window_of_weights(Definition *definition)
{
    Window window = {0};
    window_of(definition->cx, definition->layer, &definition->layer->inputs.items[1]->shape[1], &window);
    return window;
}

static void define_conv(Definition *definition)
{
    Tensor *const *inputs = definition->layer->inputs.items;
    Window window = window_of_weights(definition);
    const Buffer *x = define_input(definition, "x", inputs[0]);
    Tap tap = define_tap(definition, "nhvo", &window);
    const Expr *n = definition->current.at[0], *o = definition->current.at[3];
    const Expr *c = tap.over[2] = define_index(definition, "c", inputs[1]->shape[3]);
    const Expr *data = AT(definition->cx, x, n, tap.source[0], tap.source[1], channel_in_group(definition, o, c));
    Product product = {data, {{o, tap.over[0], tap.over[1], c}}, o, {tap.over, 3, 0}, .inside = tap.inside};
    define_result(definition, define_product(definition, &product));
}

static void define_depthwise(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *x = definition->layer->inputs.items[0];
    Window window = window_of_weights(definition);
    Tap tap = define_tap(definition, "nhvo", &window);
    const Expr *n = definition->current.at[0], *o = definition->current.at[3];
    const Expr *channel = expr_with(cx, OP_DIV, o, definition->result->shape[3] / x->shape[3]);
    const Expr *data = AT(cx, define_input(definition, "x", x), n, tap.source[0], tap.source[1], channel);
    Subscripts weight = {{expr_index(cx, 0), tap.over[0], tap.over[1], o}};
    define_result(definition,
                  define_product(definition, &(Product){data, weight, o, {tap.over, 2, 0}, .inside = tap.inside}));
}

static void define_dense(Definition *definition)
{
    const Tensor *w = definition->layer->inputs.items[1];
    int64_t rows = size_product(definition->cx, definition->result->shape, definition->result->rank - 1);
    const Buffer *x = define_reshaped(definition, 2, (int64_t[]){rows, w->shape[1]}, (int64_t[]){rows, w->shape[0]});
    definition->current = define_axes(definition, "no", definition->result);
    const Expr *n = definition->current.at[0], *o = definition->current.at[1],
               *c = define_index(definition, "c", w->shape[1]);
    Product product = {AT(definition->cx, x, n, c), {{o, c}}, o, EXPRS(c), .rounds_scale_early = true};
    define_result(definition, define_product(definition, &product));
}

const Operator convolution_operators[] = {
    {"conv", 2, 3, "stride dilation padding activation", infer_conv, define_conv,
     OPERATOR_CONVOLUTION | OPERATOR_DOT_PRODUCT,
     "`x`, `w[outputs, height, width, channels]` and an optional `bias`. Fewer channels in `w` than in `x` make groups. Plain `i16` data gives sums of `i32`"},
    {"conv_transpose", 2, 3, "stride dilation crop size activation", infer_conv_transpose, define_conv_transpose,
     OPERATOR_CONVOLUTION | OPERATOR_DOT_PRODUCT,
     "The same inputs. The whole result loses `crop=[top, left]`, and as much at its ends unless `size` is given"},
    {"depthwise", 2, 3, "stride dilation padding activation", infer_depthwise, define_depthwise, OPERATOR_CONVOLUTION,
     "`x`, `w[1, height, width, outputs]` and an optional `bias`"},
    {"dense", 2, 3, "keep_dims activation", infer_dense, define_dense, OPERATOR_CONVOLUTION | OPERATOR_DOT_PRODUCT,
     "`x`, `w[outputs, inputs]` and an optional `bias`. Without `keep_dims`, `x` is seen as rows"},
    {0},
};
