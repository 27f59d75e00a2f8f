/* Keep i8 activations as u8, for a target whose 8-bit dot product takes unsigned data.
 *
 * Adding 128 to both a value and its zero point keeps the real number that it stands for, and every operator's
 * definition gives the same number for either type. Tensors that the caller or the user's own kernels see keep their
 * type; a dot product that reads one converts it as it pads it. */
#include "base/map.h"
#include "ir/walk.h"
#include "ops/operator.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"
#include "schedule/staging/make_unsigned.h"

static bool uses_unsigned_bytes(Context *cx, const Proc *kernel)
{
    BufferList buffers = {0};
    stmt_collect_buffers(cx, kernel->body, &buffers);
    vec_each (buffer, buffers)
        if ((*buffer)->type == TYPE_U8)
            return true;
    return false;
}

static bool can_change(const Map *pinned, const Tensor *tensor)
{
    return tensor->type == TYPE_I8 && tensor->quantization.count == 1 && !tensor->data && !map_get(pinned, tensor);
}

static void pin(Context *cx, Map *pinned, TensorList tensors)
{
    vec_each (tensor, tensors)
        map_put(cx, pinned, *tensor, *tensor);
}

/* Both sides of a view have one type. */
static void pin_across_views(Context *cx, const Graph *graph, Map *pinned)
{
    for (bool changed = true; changed && !cx->failed;) {
        changed = false;
        vec_each (item, graph->layers) {
            const Layer *layer = *item;
            if (!layer->op || !(layer->op->properties & OPERATOR_IS_VIEW) ||
                can_change(pinned, layer->inputs.items[0]) == can_change(pinned, layer->outputs.items[0]))
                continue;
            pin(cx, pinned, layer->inputs);
            pin(cx, pinned, layer->outputs);
            changed = true;
        }
    }
}

static void make_unsigned(Context *cx, Tensor *tensor)
{
    int64_t zero_point = tensor->quantization.zero_points[0] + UNSIGNED_OFFSET;
    tensor->type = TYPE_U8;
    tensor->quantization.zero_points = cx_copy(cx, &zero_point, sizeof zero_point);
    tensor->quantization.added = UNSIGNED_OFFSET;
}

/* The folded bias depends on the choice, so a replacement gets the one that it was written for. */
static bool takes_unsigned(Context *cx, const Layer *layer, const Target *target)
{
    return layer->replacement && layer->op ? uses_unsigned_bytes(cx, layer->replacement)
                                           : target->prefers_unsigned_data;
}

/* Whether to convert for weights that are no constants is the planner's choice, with the step `make_unsigned`. */
bool sum_wants_unsigned_data(const Rewriting *rewriting, const ProductSum *sum)
{
    const Layer *layer = rewriting->layer;
    bool is_suited = layer->op ? layer->op->properties & OPERATOR_DOT_PRODUCT
                               : !sum_is_per_channel(sum) && sum->reduce->type == TYPE_I32 &&
                                     layer_reads_only_constants(rewriting->cx, layer, sum->weights);
    return is_suited && sum->data->type == TYPE_I8 && takes_unsigned(rewriting->cx, layer, rewriting->target);
}

bool graph_make_unsigned(Context *cx, Graph *graph, const Target *target)
{
    Map pinned = {0};
    pin(cx, &pinned, graph_sources(cx, graph));
    pin(cx, &pinned, graph_sinks(cx, graph));
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        bool is_unsigned = layer->op && takes_unsigned(cx, layer, target);
        if (is_unsigned && layer->op->properties & OPERATOR_DOT_PRODUCT)
            map_put(cx, &pinned, layer->inputs.items[1], layer); /* its weights */
        if (!is_unsigned) {
            pin(cx, &pinned, layer->inputs);
            pin(cx, &pinned, layer->outputs);
        }
    }
    pin_across_views(cx, graph, &pinned);
    vec_each (layer, graph->layers)
        vec_each (output, (*layer)->outputs)
            if (can_change(&pinned, *output))
                make_unsigned(cx, *output);
    return !cx->failed;
}
