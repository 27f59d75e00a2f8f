/* Converters spell an image's upsampling as a broadcast along a new axis, between reshapes, or as a gather. As a
 * `resize` it keeps the image's own axes, so that it can run in strips with the layers around it:
 *
 *     [H, W, C] -> [H, 1, W, C] -> [H, 2, W, C] -> [2 H, W, C]    =>    [H, W, C] -> [2 H, W, C] */
#include "ops/call.h"
#include "ops/definition.h"
#include "rewrite/new_layers.h"
#include "rewrite/rewrite.h"

/* True if the layer repeats each run of `*length` elements `*times` times. */
static bool read_repeat(Context *cx, const Layer *layer, int64_t *length, int64_t *times)
{
    const Tensor *y = layer->outputs.items[0];
    int64_t strides[MAX_RANK], dense = 1;
    if (attribute_integers(cx, layer, "strides", -INT32_MAX, strides) != y->rank ||
        attribute_integer(cx, layer, "offset", 0, 0))
        return false;
    *times = 1;
    for (int axis = y->rank - 1; axis >= 0; axis--) {
        if (y->shape[axis] == 1)
            continue;
        if (strides[axis] == dense) {
            dense *= y->shape[axis];
        } else if (strides[axis] == 0 && *times == 1) {
            *length = dense;
            *times = y->shape[axis];
        } else {
            return false;
        }
    }
    return *times > 1 && dense == tensor_elements(layer->inputs.items[0]);
}

/* The axis, other than the last, whose elements are runs of this length; or -1. */
static int axis_of_runs(const Tensor *x, int64_t length)
{
    int64_t run = 1;
    for (int axis = x->rank - 1; axis > 0; axis--) {
        run *= x->shape[axis];
        if (run == length && x->shape[axis - 1] > 1)
            return axis - 1;
    }
    return -1;
}

enum { LARGEST_SIZE = 1 << 16 }; /* up to which `resize` finds the nearest element exactly */

static void become_resize(Context *cx, Layer *layer, Tensor *x, Tensor *y, int axis)
{
    layer->op = operator_find("resize");
    layer->inputs = layer->outputs = (TensorList){0};
    layer->attributes = (ValueList){0};
    vec_push(cx, &layer->inputs, x);
    vec_push(cx, &layer->outputs, y);
    vec_push(cx, &layer->attributes, with_int("axis", axis));
    vec_push(cx, &layer->attributes, with_int("size", y->shape[axis]));
}

static void replace_broadcast(Relisting *relisting, Map *origins, Layer *layer)
{
    Context *cx = relisting->cx;
    Tensor *x = map_get(origins, layer->inputs.items[0]), *y = layer->outputs.items[0];
    int64_t length = 0, times = 0;
    int axis = x && !x->data && read_repeat(cx, layer, &length, &times) ? axis_of_runs(x, length) : -1;
    if (axis < 0 || x->shape[axis] * times > LARGEST_SIZE)
        return;
    Tensor *resized = tensor_encoded_like(cx, y, x->rank, x->shape);
    resized->shape[axis] *= times;
    become_resize(cx, layer, x, resized, axis);
    relisting_add_reshape(relisting, layer, resized, y);
    map_put(cx, origins, y, resized);
}

static void replace_gather(Context *cx, Layer *layer)
{
    Tensor *x = layer->inputs.items[0], *positions = layer->inputs.items[1];
    int axis = attribute_axis(cx, layer);
    if (x->data || !positions->data || positions->rank != 1 || axis == x->rank - 1 || x->shape[axis] < 1)
        return;
    int64_t count = positions->shape[0], times = count / x->shape[axis];
    bool repeats = times > 1 && count % x->shape[axis] == 0 && count <= LARGEST_SIZE;
    for (int64_t i = 0; repeats && i < count; i++)
        repeats = scalar_load(positions->type, positions->data, i).integer == i / times;
    if (repeats)
        become_resize(cx, layer, x, layer->outputs.items[0], axis);
}

bool graph_find_repeats(Context *cx, Graph *graph)
{
    Relisting relisting = relisting_begin(cx, graph);
    Map origins = {0}; /* for the result of reshapes, what they started from */
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        vec_push(cx, &relisting.layers, layer);
        if (cx->failed || !layer->op || !layer->inputs.count || tensor_is_open(layer->inputs.items[0]) ||
            tensor_is_open(layer->outputs.items[0]))
            continue;
        if (layer_is_free_call(layer, "reshape")) {
            Tensor *x = layer->inputs.items[0], *origin = map_get(&origins, x);
            if (tensor_same_encoding(x, layer->outputs.items[0]))
                map_put(cx, &origins, layer->outputs.items[0], origin ? origin : x);
        } else if (layer_is_free_call(layer, "strided") && !tensor_is_open(layer->inputs.items[0]) &&
                   !attributes_are_open(layer->attributes)) {
            replace_broadcast(&relisting, &origins, layer);
        } else if (layer_is_free_call(layer, "gather")) {
            replace_gather(cx, layer);
        }
    }
    graph->layers = relisting.layers;
    return !cx->failed;
}
