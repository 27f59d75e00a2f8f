/* The float graph in the form that is quantised, and what the user asks of each of its layers. */
#include "base/arena.h"
#include "import/build.h"
#include "ops/window.h"
#include "quantize/quantizer.h"

#include <float.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>

/* The last that names the layer, or NULL. */
static const TnKeep *keep_for(const Quantizer *quantizer, const Layer *layer)
{
    for (int i = quantizer->options->kept_count - 1; i >= 0; i--)
        if (!fnmatch(quantizer->options->kept[i].layers, layer->name, 0))
            return &quantizer->options->kept[i];
    return NULL;
}

static bool check_kept(Context *cx, const Graph *graph, const QuantizeOptions *options)
{
    NameList names = graph_layer_names(cx, graph), precisions = text_words(cx, "int8 int16 float");
    for (const TnKeep *keep = options->kept; keep < options->kept + options->kept_count && !cx->failed; keep++) {
        if (names_find(precisions, keep->precision) < 0)
            return cx_fail_as(cx, ERROR_BAD_ARGUMENT, "a layer cannot be kept in `%s`%s", keep->precision,
                              text_suggest(cx, keep->precision, precisions));
        bool matches = false;
        vec_each (name, names)
            matches |= !fnmatch(keep->layers, *name, 0);
        if (!matches)
            return cx_fail(cx, "there is no layer `%s` to keep%s", keep->layers, text_suggest(cx, keep->layers, names));
    }
    return !cx->failed;
}

static bool fold_if_constant(Context *cx, const Graph *graph, const Layer *layer)
{
    return layer_is_built_in(layer) && !graph_is_edge(graph, layer->outputs.items[0]) && layer_is_constant(layer) &&
           layer_evaluate(cx, layer, layer->outputs.items[0]);
}

/* There is no integer division. */
static void multiply_by_inverse(Context *cx, Layer *layer)
{
    const Tensor *divisor = layer->inputs.items[1];
    if (!divisor->data || divisor->type != TYPE_F32)
        return;
    float *values = cx_alloc_data(cx, (size_t)tensor_bytes(divisor));
    for (int64_t i = 0; values && i < tensor_elements(divisor); i++)
        values[i] = 1 / ((const float *)divisor->data)[i];
    Tensor *inverse = tensor_new(cx, divisor->name, TYPE_F32, divisor->rank, divisor->shape);
    inverse->data = values;
    layer->op = operator_find("mul");
    layer->inputs.items[1] = inverse;
}

/* A large table of embeddings has 8 bits, so each row gets a scale of its own: gather(rows) * gather(scales). */
static bool scale_rows(Context *cx, const Layer *layer, LayerList *layers)
{
    const Tensor *table = layer->inputs.items[0], *y = layer->outputs.items[0];
    if (!table->data || table->type != TYPE_F32 || table->rank != 2 || tensor_elements(table) < LARGE_TABLE ||
        attribute_axis(cx, layer) != 0)
        return false;
    int64_t width = table->shape[1];
    float *rows = cx_alloc_data(cx, (size_t)tensor_bytes(table));
    float *scales = cx_alloc_data(cx, sizeof *scales * (size_t)table->shape[0]);
    for (int64_t row = 0; rows && scales && row < table->shape[0]; row++) {
        const float *values = (const float *)table->data + row * width;
        scales[row] = FLT_MIN;
        for (int64_t i = 0; i < width; i++)
            scales[row] = fmaxf(scales[row], fabsf(values[i]));
        for (int64_t i = 0; i < width; i++)
            rows[row * width + i] = values[i] / scales[row];
    }
    Layer *product =
        cx_copy(cx, &(Layer){layer->name, .outputs = layer->outputs, .op = operator_find("mul")}, sizeof *product);
    for (int part = 0; part < 2; part++) {
        Layer *gather = layer_like(cx, layer, layer->inputs);
        gather->name = cx_format(cx, "%s_%s", layer->name, part ? "scales" : "rows");
        Tensor *source = tensor_new(cx, cx_format(cx, "%s_table", gather->name), TYPE_F32, 2, table->shape);
        Tensor *result = tensor_new(cx, gather->name, TYPE_F32, y->rank, y->shape);
        source->data = part ? scales : rows;
        source->shape[1] = result->shape[y->rank - 1] = part ? 1 : width;
        gather->inputs.items[0] = source;
        vec_push(cx, &gather->outputs, result);
        vec_push(cx, &product->inputs, result);
        vec_push(cx, layers, gather);
    }
    vec_push(cx, layers, product);
    return true;
}

static bool fold_activation(const Quantizer *quantizer, Layer *producer, const Layer *layer)
{
    Context *cx = quantizer->cx;
    Interval clamp = clamp_of(layer);
    const char *name = clamp.least != 0 ? NULL : isinf(clamp.most) ? "relu" : clamp.most == 6 ? "relu6" : NULL;
    const TnKeep *keep = keep_for(quantizer, layer);
    if (!name || !producer || !layer_is_built_in(producer) || !text_has_word(producer->op->attributes, "activation") ||
        attribute_find(producer, "activation") || (keep && keep != keep_for(quantizer, producer)))
        return false;
    vec_push(cx, &producer->attributes, with_word("activation", name));
    producer->outputs = layer->outputs;
    return true;
}

static void simplify(const Quantizer *quantizer)
{
    Context *cx = quantizer->cx;
    Graph *graph = quantizer->floats;
    Map shared = graph_shared_tensors(cx, graph), producers = {0};
    LayerList kept = {0};
    for (int i = 0; i < graph->layers.count && !cx_should_stop(cx); i++) {
        Layer *layer = graph->layers.items[i];
        if (fold_if_constant(cx, graph, layer) || cx->failed)
            continue;
        Tensor *x = layer_is_built_in(layer) && layer->inputs.count ? layer->inputs.items[0] : NULL;
        if (x && layer_calls(layer, "div"))
            multiply_by_inverse(cx, layer);
        if (x && layer_calls(layer, "gather") && !keep_for(quantizer, layer) && scale_rows(cx, layer, &kept))
            continue;
        if (x && x->type == TYPE_F32 && !map_get(&shared, x) && !graph_is_edge(graph, x) &&
            fold_activation(quantizer, map_get(&producers, x), layer))
            continue;
        vec_push(cx, &kept, layer);
        if (layer->flow != FLOW_NONE)
            producers = (Map){0};
        vec_each (output, layer->outputs)
            map_put(cx, &producers, *output, layer);
    }
    graph->layers = kept;
}

const char *bilinear_grid(const Layer *resize)
{
    const Value *grid = attribute_find(resize, "grid");
    if (!grid || text_has_word("half_pixel pytorch_half_pixel", grid->text))
        return "half_pixel";
    return text_has_word("align_corners asymmetric", grid->text) ? grid->text : NULL;
}

/* Whether `bilinear`, whose positions have 10 fraction bits, reads where this linear `resize` does. */
static bool is_bilinear(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0], *y = layer->outputs.items[0];
    const char *grid = bilinear_grid(layer);
    int axis = attribute_axis(cx, layer), corners = grid && !strcmp(grid, "align_corners");
    double ratio = (double)y->shape[axis] / (double)x->shape[axis];
    if (x->rank != 4 || axis < 1 || axis > 2 || y->shape[axis] < 2 || attribute_flag(cx, layer, "antialias") ||
        fabs(attribute_real(cx, layer, "scale", ratio) / ratio - 1) > 1e-6 || !grid)
        return false;
    double step = 1024 * (double)(x->shape[axis] - corners) / (double)(y->shape[axis] - corners);
    return fabs(step - round(step)) * (double)y->shape[axis] < 1024.0 / 32;
}

/* Its windows cover the image, each element once. Then it is a `mean`, whose result has a scale of its own. */
static bool is_mean_of_tiles(Context *cx, const Layer *layer)
{
    int64_t taps[2] = {1, 1};
    Window window = {0};
    bool tiles = !attribute_find(layer, "activation") && attribute_pair(cx, layer, "window", taps) &&
                 window_of(cx, layer, taps, &window);
    for (const WindowAxis *axis = window.axes; tiles && axis < window.axes + 2; axis++)
        tiles = !size_is_open(axis->input) && axis->output * axis->taps == axis->input && !axis->before &&
                !axis->after && axis->dilation == 1 && (axis->stride == axis->taps || axis->output == 1);
    return tiles;
}

static Role role_of(Context *cx, const Layer *layer)
{
    if (!layer_is_built_in(layer))
        return ROLE_NONE;
    if (layer_calls(layer, "resize")) {
        Filter filter = resize_filter(cx, layer);
        return filter == FILTER_NEAREST || (filter == FILTER_LINEAR && is_bilinear(cx, layer)) ? ROLE_MOVE : ROLE_NONE;
    }
    if (layer_calls(layer, "average_pool") && is_mean_of_tiles(cx, layer))
        return ROLE_RESCALE;
    if (layer_calls(layer, "conv depthwise conv_transpose dense"))
        return ROLE_WEIGHTED;
    if (layer_calls(layer, "concat where minimum maximum") || (layer_calls(layer, "pad") && layer->inputs.count > 1))
        return ROLE_JOIN;
    if (layer_calls(layer, "reshape transpose strided gather pad max_pool average_pool reduce_max reduce_min"))
        return ROLE_MOVE;
    if (layer_calls(layer,
                    "add sub mul squared_difference prelu relu clip abs sigmoid tanh matmul mean reduce_sum softmax "
                    "layer_norm rms_norm"))
        return ROLE_RESCALE;
    return layer_calls(layer, "arg_max arg_min arg_top") ? ROLE_POSITION : ROLE_NONE;
}

static Real *note_real(Quantizer *quantizer, Tensor *tensor)
{
    Real *real = real_of(quantizer, tensor);
    if (real || tensor->type != TYPE_F32)
        return real;
    real = cx_new(quantizer->cx, Real);
    *real = (Real){tensor, .least_row_top = INFINITY};
    vec_push(quantizer->cx, &quantizer->reals, real);
    map_put(quantizer->cx, &quantizer->real_of_tensor, tensor, real);
    return real;
}

static void add_choice(Quantizer *quantizer, int position, const Region *region)
{
    Context *cx = quantizer->cx;
    const Layer *layer = quantizer->floats->layers.items[position];
    while (region && region->outer)
        region = region->outer;
    const TnKeep *keep = keep_for(quantizer, layer);
    Choice *choice = cx_new(cx, Choice);
    *choice = (Choice){layer, region, region ? ROLE_NONE : role_of(cx, layer), .is_kept = keep != NULL};
    if (keep && strcmp(keep->precision, "int8") != 0)
        choice->precision = strcmp(keep->precision, "float") ? PRECISION_INT16 : PRECISION_FLOAT;
    vec_push(cx, &quantizer->choices, choice);
    vec_each (input, layer->inputs) {
        Real *real = note_real(quantizer, *input);
        if (real) {
            real->readers++;
            real->feeds_softmax |= layer_calls(layer, "softmax");
        }
    }
    vec_each (output, layer->outputs) {
        Real *real = note_real(quantizer, *output);
        if (real) {
            real->producer = choice;
            real->is_in_region = region && position < region->last;
        }
    }
}

static bool check_has_floats(const Quantizer *quantizer)
{
    vec_each (choice, quantizer->choices)
        if ((*choice)->role != ROLE_NONE ||
            (layer_is_built_in((*choice)->layer) && !layer_calls((*choice)->layer, "quantize cast")))
            vec_each (input, (*choice)->layer->inputs)
                if (real_of(quantizer, *input) && !(*input)->data)
                    return true;
    return cx_fail(quantizer->cx, "there is nothing to quantise: no built-in operator of `%s` computes on float32",
                   quantizer->floats->name);
}

bool prepare_choices(Quantizer *quantizer, const Graph *graph)
{
    Context *cx = quantizer->cx;
    if (!check_kept(cx, graph, quantizer->options))
        return false;
    quantizer->floats = graph_clone(cx, graph);
    if (!cx->failed)
        graph_drop_unused_layers(cx, quantizer->floats);
    simplify(quantizer);
    vec_each (source, graph_sources(cx, quantizer->floats))
        note_real(quantizer, *source);
    const Region *const *regions = cx->failed ? NULL : graph_regions(cx, quantizer->floats);
    for (int i = 0; i < quantizer->floats->layers.count && !cx->failed; i++)
        add_choice(quantizer, i, regions[i]);
    return !cx->failed && check_has_floats(quantizer);
}
