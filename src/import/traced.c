/* What an integer that a model computes comes to, where that is a multiple of another plus a constant. */
#include "import/flow.h"

#include "ir/linear.h"
#include "ops/definition.h"

enum { MOST_LAYERS_TRACED = 32, LARGEST_SCALE = 1 << 20 };

Layer *graph_producer(const Graph *graph, const Tensor *tensor)
{
    for (int i = graph->layers.count - 1; i >= 0 && !tensor->data; i--)
        if (tensors_find(graph->layers.items[i]->outputs, tensor) >= 0)
            return graph->layers.items[i];
    return NULL;
}

static bool take_constant(Traced *traced, const Layer *layer, int side)
{
    Tensor *x = layer->inputs.items[!side];
    const Tensor *constant = layer->inputs.items[side];
    int64_t count = tensor_elements(traced->base), own = tensor_elements(constant);
    if (!constant->data || layer->attributes.count || tensor_elements(x) != count || (own != 1 && own != count))
        return false;
    int64_t value = scalar_load(constant->type, constant->data, traced->element % own).integer;
    if (value < -INT32_MAX || value > INT32_MAX)
        return false;
    if (!layer_calls(layer, "mul"))
        traced->offset += traced->scale * (layer_calls(layer, "sub") ? -value : value);
    else if (imaxabs(traced->scale * value) <= LARGEST_SCALE)
        traced->scale *= value;
    else
        return false;
    traced->base = x;
    return true;
}

static bool step_back(Traced *traced, const Layer *layer)
{
    if (!layer || !layer->op || (traced->base->type != TYPE_I32 && traced->base->type != TYPE_I64))
        return false;
    if (layer_calls(layer, "reshape") || (layer_calls(layer, "cast") && layer->inputs.items[0]->type == TYPE_I32)) {
        traced->base = layer->inputs.items[0];
        return true;
    }
    if (layer_calls(layer, "concat") && traced->base->rank == 1) {
        Tensor *const *part = layer->inputs.items;
        while (traced->element >= tensor_elements(*part))
            traced->element -= tensor_elements(*part++);
        traced->base = *part;
        return true;
    }
    bool commutes = layer_calls(layer, "add") || layer_calls(layer, "mul");
    return ((commutes || layer_calls(layer, "sub")) && take_constant(traced, layer, 1)) ||
           (commutes && take_constant(traced, layer, 0));
}

Traced trace_integer(const Graph *graph, Tensor *tensor, int64_t element)
{
    Traced traced = {tensor, element, 1, 0};
    for (int i = 0; i < MOST_LAYERS_TRACED && step_back(&traced, graph_producer(graph, traced.base)); i++)
        continue;
    if (!traced.base->data)
        return traced;
    uint64_t value = (uint64_t)scalar_load(traced.base->type, traced.base->data, traced.element).integer;
    return (Traced){.offset = (int64_t)(value * (uint64_t)traced.scale + (uint64_t)traced.offset)};
}

bool traced_together(Traced a, Traced b)
{
    return a.base == b.base && a.element == b.element && a.scale == b.scale;
}

const View *traced_view(Builder *builder, Traced traced, Type type)
{
    Context *cx = builder->cx;
    const View *offset = view_number(cx, type, (double)traced.offset);
    if (!traced.base)
        return offset;
    const View *all = view_merge(builder, view_of(cx, traced.base), 0, traced.base->rank);
    const View *element = build_cast(builder, view_index(cx, all, 0, traced.element), type);
    if (traced.scale != 1)
        element = BUILD(builder, "mul", element, traced.scale);
    return traced.offset ? BUILD(builder, "add", element, offset) : element;
}

bool traced_within(Traced traced, int64_t least, int64_t most)
{
    if (traced.base && !traced.base->steps)
        return false;
    int64_t first = traced.offset, last = traced.base ? first + traced.scale * (traced.base->steps - 1) : first;
    return int64_min(first, last) >= least && int64_max(first, last) <= most;
}

const View *build_moving_slice(Builder *builder, const View *x, int axis, MovingSlice slice)
{
    Context *cx = builder->cx;
    if (slice.count < 1 || (slice.count - 1) * imaxabs(slice.step) >= x->shape[axis]) {
        cx_fail(cx, "`%s` is %s, so it lacks %" PRId64 " elements along axis %d", x->base->name, view_type_text(cx, x),
                slice.count, axis);
        return x;
    }
    const View *start = view_new_axis(cx, traced_view(builder, slice.start, slice.start.base->type), 0);
    const View *positions = start;
    if (slice.count > 1)
        positions = BUILD(builder, "add(a, mul(b, c))", start,
                          build_cast(builder, view_range(cx, slice.count, 0), start->type), slice.step);
    if (slice.has_two_ends && slice.reach && !traced_within(slice.start, int64_max(0, -slice.reach), INT64_MAX))
        positions = BUILD(builder, "where(logical_or(less(a, c), less_equal(d, a)), b, e)", start, positions,
                          int64_min(0, -slice.reach), int64_max(0, -slice.reach), INT32_MAX);
    return BUILD(builder, "gather(a, b, axis=c, positions=d)", x, positions, axis,
                 slice.has_two_ends ? "from_either_end" : "from_start");
}
