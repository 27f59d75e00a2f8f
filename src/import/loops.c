/* Converters write every loop as a test and a body. This finds what they knew:
 *
 *     for (i = 0) { while i < 20; ...; yield i + 1 }        =>    for t < 20 { ... }
 *
 * Such a loop takes at least one step, so two more things keep its results exactly. A layer that reads nothing of the
 * loop's runs once, before it. And a value that each step quantises, and dequantises for the next, is carried
 * quantised. */
#include "import/flow.h"

#include "ir/linear.h"
#include "ops/definition.h"

#include <math.h>

enum { MOST_CONDITIONS_DEEP = 4 };

typedef struct Simplifier {
    Context *cx;
    Graph *graph;
    OpenRegion *loop;
    TensorList *next, *results;
} Simplifier;

/* At step t an integer is `start + t * stride`. */
typedef struct Progression {
    int64_t start, stride;
} Progression;

static bool is_small(int64_t value)
{
    return value > INT32_MIN && value < INT32_MAX;
}

static bool progression_of(const Simplifier *simplifier, Tensor *tensor, Progression *found)
{
    const OpenRegion *loop = simplifier->loop;
    if ((tensor->type != TYPE_I32 && tensor->type != TYPE_I64) || tensor_elements(tensor) != 1)
        return false;
    Traced own = trace_integer(simplifier->graph, tensor, 0);
    *found = (Progression){own.offset, own.base != NULL};
    if (own.base && own.scale != 1)
        return false;
    if (!own.base || own.base == loop->counter)
        return is_small(own.offset);
    int which = tensors_find(loop->carried, own.base);
    if (which < 0 || !loop->initial.items[which]->data)
        return false;
    int64_t start = trace_integer(simplifier->graph, loop->initial.items[which], own.element).offset;
    Traced next = trace_integer(simplifier->graph, simplifier->next->items[which], own.element);
    if (!traced_together(own, next) || !is_small(start))
        return false;
    *found = (Progression){start + own.offset, next.offset};
    return is_small(found->start) && is_small(found->stride);
}

static bool is_true(const Tensor *tensor)
{
    return tensor->data && *(const uint8_t *)tensor->data;
}

/* Lowers `steps` to those for which the condition can hold. True if it does hold for all of those. */
static bool limit_steps(const Simplifier *simplifier, Tensor *condition, int depth, int64_t *steps)
{
    int which = tensors_find(simplifier->loop->carried, condition);
    if (which >= 0)
        return is_true(simplifier->loop->initial.items[which]) && is_true(simplifier->next->items[which]);
    const Layer *layer = graph_producer(simplifier->graph, condition);
    if ((layer_calls(layer, "logical_and") || layer_calls(layer, "reshape")) && depth < MOST_CONDITIONS_DEEP) {
        bool holds = true;
        vec_each (input, layer->inputs)
            holds &= limit_steps(simplifier, *input, depth + 1, steps);
        return holds;
    }
    Progression low, high;
    if (!(layer_calls(layer, "less") || layer_calls(layer, "less_equal")) ||
        !progression_of(simplifier, layer->inputs.items[0], &low) ||
        !progression_of(simplifier, layer->inputs.items[1], &high))
        return is_true(condition);
    int64_t gap = high.start - low.start + layer_calls(layer, "less_equal"), closing = low.stride - high.stride;
    int64_t count = gap > 0 && closing > 0 ? ceil_div(gap, closing) : 0;
    if (!count || !is_small(count) || !is_small(low.start + count * low.stride) ||
        !is_small(high.start + count * high.stride))
        return false;
    *steps = int64_min(*steps, count);
    return true;
}

static int depth_after(int depth, const Layer *layer)
{
    return depth + (layer->flow == FLOW_LOOP || layer->flow == FLOW_IF) -
           (layer->flow == FLOW_REPEAT || layer->flow == FLOW_END_IF);
}

static void count_steps(const Simplifier *simplifier)
{
    OpenRegion *loop = simplifier->loop;
    LayerList *layers = &simplifier->graph->layers;
    int64_t steps = loop->counter ? loop->counter->steps : INT64_MAX;
    LayerList kept = {0};
    bool tests = false;
    for (int i = loop->first, depth = 0; i < layers->count; i++) {
        Layer *layer = layers->items[i];
        bool is_test = !(depth = depth_after(depth, layer)) && layer->flow == FLOW_WHILE && layer != loop->length_test;
        if (is_test && limit_steps(simplifier, layer->inputs.items[0], 0, &steps))
            continue;
        tests |= is_test;
        vec_push(simplifier->cx, &kept, layer);
    }
    if (steps == INT64_MAX && !tests)
        cx_fail(simplifier->cx, "it would never end");
    if (steps == INT64_MAX || simplifier->cx->failed)
        return;
    layers->count = loop->first;
    vec_each (layer, kept)
        layers->items[layers->count++] = *layer;
    loop->counter = loop->counter ? loop->counter : flow_new_counter(simplifier->cx, "step", steps);
    loop->counter->steps = steps;
    loop->is_counted = !tests;
}

static void read_counter(const Simplifier *simplifier)
{
    const OpenRegion *loop = simplifier->loop;
    Map counters = {0};
    vec_each (carried, loop->carried) {
        Progression own;
        if ((*carried)->type == TYPE_I32 && !(*carried)->rank && progression_of(simplifier, *carried, &own) &&
            !own.start && own.stride == 1)
            map_put(simplifier->cx, &counters, *carried, loop);
    }
    for (int i = loop->first; i < simplifier->graph->layers.count; i++)
        vec_each (input, simplifier->graph->layers.items[i]->inputs)
            *input = map_get(&counters, *input) ? loop->counter : *input;
}

/* NULL if it has none or several. */
static Layer *only_reader(const Simplifier *simplifier, const Tensor *tensor)
{
    Layer *reader = NULL;
    int count = tensors_find(*simplifier->next, tensor) >= 0 ? 2 : 0;
    for (int i = simplifier->loop->first; i < simplifier->graph->layers.count; i++)
        if (tensors_find(simplifier->graph->layers.items[i]->inputs, tensor) >= 0 && !count++)
            reader = simplifier->graph->layers.items[i];
    return count == 1 ? reader : NULL;
}

static bool survives_round_trip(const Tensor *tensor)
{
    return tensor->quantization.count == 1 && type_bytes(tensor->type) <= 2 &&
           isnormal(tensor->quantization.scales[0]) && isfinite(tensor->quantization.scales[0] * 0x1p17F);
}

static Tensor *copy_of(Context *cx, const Tensor *tensor)
{
    return cx_copy(cx, tensor, sizeof *tensor);
}

static Layer *same_call(Context *cx, const Layer *layer, Tensor *input, Tensor *output)
{
    Layer *call = layer_like(cx, layer, TENSORS(input));
    vec_push(cx, &call->outputs, output);
    return call;
}

/* Returns its value after the last step. No step reads it. */
static Tensor *carry_out(const Simplifier *simplifier, Tensor *tensor)
{
    Context *cx = simplifier->cx;
    Tensor *zeros = copy_of(cx, tensor), *result = copy_of(cx, tensor);
    zeros->data = cx_alloc_data(cx, (size_t)tensor_bytes(tensor));
    vec_push(cx, &simplifier->loop->initial, zeros);
    vec_push(cx, &simplifier->loop->carried, copy_of(cx, tensor));
    vec_push(cx, simplifier->next, tensor);
    vec_push(cx, simplifier->results, result);
    return result;
}

/* The quantising layer is left reading the initial value, so that it is then moved before the loop. If the two scales
 * differ, the step ends with such a layer too, which a table can join to the one before. Returns the layer that
 * dequantises the result, or NULL. */
static Layer *carry_quantized(const Simplifier *simplifier, int which)
{
    Context *cx = simplifier->cx;
    OpenRegion *loop = simplifier->loop;
    Tensor *real = simplifier->next->items[which], *result = simplifier->results->items[which];
    Layer *first = real->type == TYPE_F32 ? only_reader(simplifier, loop->carried.items[which]) : NULL;
    const Layer *last = layer_calls(first, "quantize") ? graph_producer(simplifier->graph, real) : NULL;
    if (!first || !layer_calls(last, "dequantize") || !survives_round_trip(last->inputs.items[0]) ||
        tensor_is_open(real) || last->inputs.items[0]->data)
        return NULL;
    Tensor *carried = first->outputs.items[0], *given = last->inputs.items[0], *final = copy_of(cx, carried);
    first->inputs.items[0] = loop->initial.items[which];
    first->outputs.items[0] = loop->initial.items[which] = copy_of(cx, carried);
    loop->carried.items[which] = carried;
    simplifier->results->items[which] = final;
    if (tensor_same_encoding(given, carried)) {
        simplifier->next->items[which] = given;
        return same_call(cx, last, final, result);
    }
    Tensor *next = simplifier->next->items[which] = copy_of(cx, carried);
    vec_push(cx, &simplifier->graph->layers, same_call(cx, first, real, next));
    return same_call(cx, last, carry_out(simplifier, given), result);
}

/* The layers that give the `initial` tensors move even from within a branch. */
static void move_invariants(const Simplifier *simplifier, const Map *initial)
{
    Context *cx = simplifier->cx;
    OpenRegion *loop = simplifier->loop;
    LayerList *layers = &simplifier->graph->layers, inside = {0};
    Map varying = {0};
    map_put(cx, &varying, loop->counter, loop);
    vec_each (carried, loop->carried)
        map_put(cx, &varying, *carried, loop);
    for (int i = loop->first, depth = 0; i < layers->count; i++) {
        Layer *layer = layers->items[i];
        bool stays = (depth = depth_after(depth, layer)) || !layer->op;
        vec_each (input, layer->inputs)
            stays |= map_get(&varying, *input) != NULL;
        if (!stays || (layer->op && map_get(initial, layer->outputs.items[0]))) {
            layers->items[loop->first++] = layer;
            continue;
        }
        vec_push(cx, &inside, layer);
        vec_each (output, layer->outputs)
            map_put(cx, &varying, *output, loop);
    }
    for (int i = 0; i < inside.count; i++)
        layers->items[loop->first + i] = inside.items[i];
}

LayerList loop_simplify(Builder *builder, OpenRegion *loop, TensorList *next, TensorList *results)
{
    Context *cx = builder->cx;
    Simplifier simplifier = {cx, builder->graph, loop, next, results};
    LayerList followers = {0};
    Map initial = {0};
    count_steps(&simplifier);
    if (loop->counter && !cx->failed)
        read_counter(&simplifier);
    for (int i = 0; loop->is_counted && !loop->length && i < next->count && !cx_should_stop(cx); i++) {
        Layer *follower = carry_quantized(&simplifier, i);
        if (!follower)
            continue;
        vec_push(cx, &followers, follower);
        map_put(cx, &initial, loop->initial.items[i], loop);
    }
    if (loop->is_counted && !cx->failed && (!loop->length || size_at_most(cx, 1, loop->length)))
        move_invariants(&simplifier, &initial);
    return followers;
}
