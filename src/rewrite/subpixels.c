/* An accelerator does best with one plain convolution, whose results it also rounds. So a transposed one becomes that,
 * with output channels for each phase of the stride, and a copy that moves those to their pixels:
 *
 *     t[h, v, (p, q, o)] = sum[r, s, c](x[h + r, v + s, c] * w'[(p, q, o), r, s, c])
 *     y[2 * h + p, 2 * v + q, o] = t[h, v, (p, q, o)]
 *
 * A phase with fewer taps than the others gets zeros for the rest. */
#include "ir/linear.h"
#include "ops/convolution.h"
#include "rewrite/new_layers.h"
#include "rewrite/rewrite.h"

#include <string.h>

enum { MOST_PHASES = 64, MOST_GROWTH = 4 };

/* The plain convolution, along one axis. */
typedef struct Plain {
    int64_t taps, before, after, output;
} Plain;

static Plain plain_along(const WindowAxis *axis)
{
    int64_t first = int64_min(ceil_div(axis->before - (window_span(axis) - 1), axis->stride), 0);
    int64_t last = int64_max(floor_div(axis->stride - 1 + axis->before, axis->stride), first);
    int64_t after = int64_max(ceil_div(axis->output, axis->stride) + last - axis->input, 0);
    return (Plain){last - first + 1, -first, after, axis->input + after - last};
}

/* That of the transposed convolution, or -1 if there is none. */
static int64_t original_tap(const WindowAxis *axis, const Plain *plain, int64_t phase, int64_t tap)
{
    int64_t place = phase + axis->before - axis->stride * (tap - plain->before);
    return place >= 0 && place < window_span(axis) && place % axis->dilation == 0 ? place / axis->dilation : -1;
}

static const void *repeated(Context *cx, const void *data, size_t bytes, int64_t times)
{
    char *copies = cx_alloc_data(cx, bytes * (size_t)times);
    for (int64_t i = 0; copies && i < times; i++)
        memcpy(copies + (size_t)i * bytes, data, bytes);
    return copies;
}

/* With its first axis, and the scales along that, repeated for each phase. */
static Tensor *for_each_phase(Context *cx, const Tensor *tensor, int64_t phases)
{
    Tensor *result = tensor_encoded_like(cx, tensor, tensor->rank, tensor->shape);
    Quantization *quantization = &result->quantization;
    size_t count = (size_t)quantization->count;
    result->shape[0] *= phases;
    if (count > 1) {
        quantization->scales = repeated(cx, quantization->scales, count * sizeof(float), phases);
        quantization->zero_points = repeated(cx, quantization->zero_points, count * sizeof(int64_t), phases);
        quantization->count *= (int)phases;
    }
    return result;
}

static Tensor *weights_of_phases(Context *cx, const Tensor *w, const Window *window, const Plain plain[2])
{
    int64_t across = window->axes[1].stride;
    Tensor *result = for_each_phase(cx, w, window->axes[0].stride * across);
    result->shape[1] = plain[0].taps;
    result->shape[2] = plain[1].taps;
    char *values = cx_alloc_data(cx, (size_t)tensor_bytes(result)), *next = values;
    size_t run = (size_t)(w->shape[3] * type_bytes(w->type));
    int zero = w->quantization.count == 1 ? (int)w->quantization.zero_points[0] : 0;
    for (int64_t i = 0; values && i < tensor_elements(result) / w->shape[3]; i++, next += run) {
        int64_t channel = i / (plain[0].taps * plain[1].taps), phase = channel / w->shape[0];
        int64_t r = original_tap(&window->axes[0], &plain[0], phase / across, i / plain[1].taps % plain[0].taps);
        int64_t s = original_tap(&window->axes[1], &plain[1], phase % across, i % plain[1].taps);
        if (r < 0 || s < 0)
            memset(next, zero, run);
        else
            memcpy(next,
                   (const char *)w->data + (size_t)((channel % w->shape[0] * w->shape[1] + r) * w->shape[2] + s) * run,
                   run);
    }
    result->data = values;
    return result;
}

static Tensor *add_strided(Relisting *relisting, const Layer *origin, Tensor *x, Tensor *result, const int64_t *strides)
{
    Context *cx = relisting->cx;
    Layer *layer = relisting_add(relisting, origin, "strided", x, result);
    vec_push(cx, &layer->attributes, with_list(cx, "shape", result->shape, result->rank));
    vec_push(cx, &layer->attributes, with_list(cx, "strides", strides, result->rank));
    return result;
}

static void move_to_pixels(Relisting *relisting, const Layer *layer, const Window *window, Tensor *y)
{
    Context *cx = relisting->cx;
    Tensor *t = layer->outputs.items[0];
    int64_t down = window->axes[0].stride, across = window->axes[1].stride, run = across * y->shape[3];
    int64_t rows = ceil_div(y->shape[1], down), columns = ceil_div(y->shape[2], across),
            line = t->shape[2] * t->shape[3];
    Tensor *moved = tensor_encoded_like(cx, y, 5, (int64_t[]){y->shape[0], rows, down, columns, run});
    add_strided(relisting, layer, t, moved, (int64_t[]){t->shape[1] * line, line, run, t->shape[3], 1});
    if (tensor_elements(moved) == tensor_elements(y))
        relisting_add_reshape(relisting, layer, moved, y);
    else
        add_strided(relisting, layer, moved, y,
                    (int64_t[]){rows * down * columns * run, columns * run, y->shape[3], 1});
}

static void make_plain(Relisting *relisting, Layer *layer)
{
    Context *cx = relisting->cx;
    Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1], *y = layer->outputs.items[0];
    const Tensor *bias = layer->inputs.count > 2 ? layer->inputs.items[2] : NULL;
    Window window = {0};
    if (!transposed_window(cx, layer, &window) || type_bytes(x->type) > 1 || tensor_is_open(x) || !w->data ||
        (bias && !bias->data) || w->shape[3] != x->shape[3])
        return;
    const Plain plain[] = {plain_along(&window.axes[0]), plain_along(&window.axes[1])};
    int64_t phases = window.axes[0].stride * window.axes[1].stride;
    for (int i = 0; i < 2; i++)
        if (phases == 1 || phases > MOST_PHASES ||
            plain[i].taps * window.axes[i].stride > MOST_GROWTH * window.axes[i].taps)
            return;

    const Value *activation = attribute_find(layer, "activation");
    layer->op = operator_find("conv");
    layer->macs = tensor_elements(x) / x->shape[3] * tensor_elements(w);
    layer->attributes = (ValueList){0};
    layer->inputs = layer->outputs = (TensorList){0};
    vec_push(
        cx, &layer->attributes,
        with_list(cx, "padding", (int64_t[]){plain[0].before, plain[1].before, plain[0].after, plain[1].after}, 4));
    if (activation)
        vec_push(cx, &layer->attributes, *activation);
    vec_push(cx, &layer->inputs, x);
    vec_push(cx, &layer->inputs, weights_of_phases(cx, w, &window, plain));
    if (bias) {
        vec_push(cx, &layer->inputs, for_each_phase(cx, bias, phases));
        vec_last(layer->inputs)->data = repeated(cx, bias->data, (size_t)tensor_bytes(bias), phases);
    }
    vec_push(cx, &layer->outputs,
             tensor_encoded_like(cx, y, 4,
                                 (int64_t[]){y->shape[0], plain[0].output, plain[1].output, phases * y->shape[3]}));
    if (!cx->failed)
        move_to_pixels(relisting, layer, &window, y);
}

bool graph_split_subpixels(Context *cx, Graph *graph)
{
    Relisting relisting = relisting_begin(cx, graph);
    vec_each (layer, graph->layers) {
        vec_push(cx, &relisting.layers, *layer);
        if (layer_is_free_call(*layer, "conv_transpose") && !cx->failed)
            make_plain(&relisting, *layer);
    }
    graph->layers = relisting.layers;
    return !cx->failed;
}
