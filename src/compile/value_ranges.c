/* Tells lowering the bounds of each integer constant and loop counter, so that it can drop clamps and guards against
 * wrapping that those values never need. Layers that share code share the union of their bounds. */
#include "compile/passes.h"

#include "analysis/check.h"
#include "ir/range.h"
#include "ir/walk.h"

static void widen_range(Range *range, Tensor *tensor)
{
    int64_t steps = tensor_storage(tensor)->steps;
    if (steps) {
        *range = (Range){range->min < 0 ? range->min : 0, range->max >= steps ? range->max : steps - 1};
        return;
    }
    if (!tensor->data) { /* where a layer that shares its code has a counter */
        *range = (Range){INT32_MIN, INT32_MAX};
        return;
    }
    for (int64_t i = tensor_elements(tensor) - 1; i >= 0; i--) {
        int64_t value = scalar_load(tensor->type, tensor->data, i).integer;
        range->min = value < range->min ? value : range->min;
        range->max = value > range->max ? value : range->max;
    }
}

/* The same kernel, in which each parameter for an integer constant has bounds of its own, as yet empty. */
static const Proc *with_empty_ranges(Context *cx, const Proc *kernel, TensorList inputs, Range *ranges)
{
    const Proc *proc = cx_copy(cx, kernel, sizeof *proc);
    for (int i = 0; i < inputs.count; i++) {
        const Buffer *param = kernel->params.items[i];
        bool is_known = inputs.items[i]->data || tensor_storage(inputs.items[i])->steps;
        if (is_known && param->type == TYPE_I32 && buffer_elements(param) > 0) {
            Buffer *bounded = buffer_clone(cx, param);
            ranges[i] = (Range){INT64_MAX, INT64_MIN};
            bounded->values = &ranges[i];
            proc = proc_replace_param(cx, proc, param, bounded);
        }
    }
    return proc;
}

static void widen_ranges(const Proc *bounded, TensorList inputs, Range *ranges)
{
    for (int i = 0; i < inputs.count; i++)
        if (bounded->params.items[i]->values)
            widen_range(&ranges[i], inputs.items[i]);
}

const Proc *layer_bounded_kernel(Context *cx, const Layer *layer)
{
    Range *ranges = cx_array(cx, Range, layer->inputs.count);
    const Proc *bounded = with_empty_ranges(cx, layer->kernel, layer->inputs, ranges);
    if (!cx->failed)
        widen_ranges(bounded, layer->inputs, ranges);
    return bounded;
}

/* A kernel that was printed after lowering stays in bounds only by these same values. */
bool check_layer(Context *cx, Layer *layer)
{
    const Proc *bounded = layer_bounded_kernel(cx, layer);
    if (cx->failed)
        return false;
    const Proc *checked = check_proc(cx, bounded);
    if (!checked || checked == bounded)
        return checked;
    const Stmt *body = checked->body;
    for (int i = 0; i < layer->inputs.count; i++)
        body = stmt_replace_buffer(cx, body, bounded->params.items[i], layer->kernel->params.items[i]);
    layer->kernel = proc_with_body(cx, layer->kernel, body);
    return !cx->failed;
}

bool bound_constants(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    Map ranges_of_layer = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        Range *ranges = layer->lowered.twin ? map_get(&ranges_of_layer, layer->lowered.twin)
                                            : cx_array(cx, Range, layer->lowered.inputs.count);
        map_put(cx, &ranges_of_layer, layer, ranges);
        layer->lowered.hoisted = layer->lowered.twin
                                     ? layer->lowered.twin->lowered.hoisted
                                     : with_empty_ranges(cx, layer->lowered.hoisted, layer->lowered.inputs, ranges);
        widen_ranges(layer->lowered.hoisted, layer->lowered.inputs, ranges);
    }
    return !cx->failed;
}
