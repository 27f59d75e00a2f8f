/* What an integer that a model computes comes to, where that is another plus a constant. */
#include "import/flow.h"

#include "ops/definition.h"

#include <string.h>

enum { MOST_LAYERS_TRACED = 32 };

Layer *graph_producer(const Graph *graph, const Tensor *tensor)
{
    for (int i = graph->layers.count - 1; i >= 0 && !tensor->data; i--)
        if (tensors_find(graph->layers.items[i]->outputs, tensor) >= 0)
            return graph->layers.items[i];
    return NULL;
}

static bool is_call(const Layer *layer, const char *name)
{
    return !strcmp(layer->op->name, name);
}

static bool add_constant(Traced *traced, const Layer *layer, int side)
{
    Tensor *x = layer->inputs.items[!side];
    const Tensor *constant = layer->inputs.items[side];
    int64_t count = tensor_elements(traced->base), own = tensor_elements(constant);
    if (!constant->data || layer->attributes.count || tensor_elements(x) != count || (own != 1 && own != count))
        return false;
    int64_t value = scalar_load(constant->type, constant->data, traced->element % own).integer;
    if (value < -INT32_MAX || value > INT32_MAX)
        return false;
    *traced = (Traced){x, traced->element, traced->offset + (is_call(layer, "sub") ? -value : value)};
    return true;
}

static bool step_back(Traced *traced, const Layer *layer)
{
    if (!layer || !layer->op || (traced->base->type != TYPE_I32 && traced->base->type != TYPE_I64))
        return false;
    if (is_call(layer, "reshape") || (is_call(layer, "cast") && layer->inputs.items[0]->type == TYPE_I32)) {
        traced->base = layer->inputs.items[0];
        return true;
    }
    if (is_call(layer, "concat") && traced->base->rank == 1) {
        Tensor *const *part = layer->inputs.items;
        while (traced->element >= tensor_elements(*part))
            traced->element -= tensor_elements(*part++);
        traced->base = *part;
        return true;
    }
    return ((is_call(layer, "add") || is_call(layer, "sub")) && add_constant(traced, layer, 1)) ||
           (is_call(layer, "add") && add_constant(traced, layer, 0));
}

Traced trace_integer(const Graph *graph, Tensor *tensor, int64_t element)
{
    Traced traced = {tensor, element, 0};
    for (int i = 0; i < MOST_LAYERS_TRACED && step_back(&traced, graph_producer(graph, traced.base)); i++)
        continue;
    if (!traced.base->data)
        return traced;
    uint64_t value = (uint64_t)scalar_load(traced.base->type, traced.base->data, traced.element).integer;
    return (Traced){.offset = (int64_t)(value + (uint64_t)traced.offset)};
}

bool traced_together(Traced a, Traced b)
{
    return a.base == b.base && a.element == b.element;
}

const View *traced_view(Builder *builder, Traced traced, Type type)
{
    Context *cx = builder->cx;
    const View *offset = view_number(cx, type, (double)traced.offset);
    if (!traced.base)
        return offset;
    const View *all = view_merge(builder, view_of(cx, traced.base), 0, traced.base->rank);
    const View *element = build_cast(builder, view_index(cx, all, 0, traced.element), type);
    return traced.offset ? build(builder, OPERANDS(element, offset), "add(a, b)") : element;
}
