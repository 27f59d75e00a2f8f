/* Keep i8 activations as u8, for a target whose 8-bit dot product takes unsigned data; or u8 activations as i8, for an
 * accelerator that stores only those.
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

#include <string.h>

/* The pass `shifts` keeps its distances in u8 too, but they are no data. */
static const Expr *without_distance(Context *cx, const Expr *expr, void *state)
{
    (void)cx, (void)state;
    return expr_is_op(expr, OP_SHR) ? expr->args[0] : expr;
}

static bool uses_unsigned_bytes(Context *cx, const Proc *kernel)
{
    vec_each (buffer, stmt_buffers(cx, stmt_rewrite_exprs(cx, kernel->body, without_distance, NULL)))
        if ((*buffer)->type == TYPE_U8)
            return true;
    return false;
}

static bool can_change(const Map *pinned, const Tensor *tensor, Type from)
{
    return tensor->type == from && tensor->quantization.count == 1 && !tensor->data && !map_get(pinned, tensor);
}

static void pin(Context *cx, Map *pinned, TensorList tensors)
{
    vec_each (tensor, tensors)
        map_put(cx, pinned, *tensor, *tensor);
}

/* Both sides of a view have one type. */
static void pin_across_views(Context *cx, const Graph *graph, Map *pinned, Type from)
{
    for (bool changed = true; changed && !cx->failed;) {
        changed = false;
        vec_each (item, graph->layers) {
            const Layer *layer = *item;
            if (!layer->op || !(layer->op->properties & OPERATOR_IS_VIEW) ||
                can_change(pinned, layer->inputs.items[0], from) == can_change(pinned, layer->outputs.items[0], from))
                continue;
            pin(cx, pinned, layer->inputs);
            pin(cx, pinned, layer->outputs);
            changed = true;
        }
    }
}

static void change_type(Context *cx, Tensor *tensor)
{
    tensor->quantization.added = tensor->type == TYPE_I8 ? UNSIGNED_OFFSET : -UNSIGNED_OFFSET;
    tensor->type = tensor->type == TYPE_I8 ? TYPE_U8 : TYPE_I8;
    int64_t zero_point = tensor->quantization.zero_points[0] + tensor->quantization.added;
    tensor->quantization.zero_points = cx_copy(cx, &zero_point, sizeof zero_point);
}

static void change_unpinned(Context *cx, Graph *graph, Map *pinned, Type from)
{
    pin(cx, pinned, graph_sources(cx, graph));
    pin(cx, pinned, graph_sinks(cx, graph));
    pin_across_views(cx, graph, pinned, from);
    vec_each (layer, graph->layers)
        vec_each (output, (*layer)->outputs)
            if (can_change(pinned, *output, from))
                change_type(cx, *output);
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
    change_unpinned(cx, graph, &pinned, TYPE_I8);
    return !cx->failed;
}

/* Gives the layer an i8 twin for its first input or its result, and returns the layer that converts between the two. */
static Layer *convert_beside(Context *cx, Layer *layer, bool of_result, Map *names)
{
    TensorList *own = of_result ? &layer->outputs : &layer->inputs;
    Tensor *tensor = own->items[0], *twin = tensor_new(cx, tensor->name, TYPE_U8, tensor->rank, tensor->shape);
    twin->quantization = tensor->quantization;
    change_type(cx, twin);
    vec_unshare(cx, own);
    own->items[0] = twin;
    Layer *conversion = cx_new(cx, Layer);
    twin->name = map_claim_name(cx, names, cx_format(cx, "%s_%s", layer->name, of_result ? "unsigned" : "signed"));
    *conversion = (Layer){twin->name, .location = layer->location, .op = operator_find("quantize")};
    vec_push(cx, &conversion->inputs, of_result ? twin : tensor);
    vec_push(cx, &conversion->outputs, of_result ? tensor : twin);
    return conversion;
}

static bool is_free(Context *cx, const Layer *layer)
{
    const Proc *given = layer->replacement;
    bool asks = layer->schedule.count && !strcmp(layer->schedule.items[0].name, "rewrite");
    return layer->op && (given ? given->is_whole && !uses_unsigned_bytes(cx, given) : !layer->has_schedule || asks);
}

bool graph_make_signed(Context *cx, Graph *graph)
{
    Map pinned = {0}, names = layers_by_name(cx, graph->layers);
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (!is_free(cx, layer) || layer->op == operator_find("bilinear")) { /* which works on u8 in floats */
            pin(cx, &pinned, layer->inputs);
            pin(cx, &pinned, layer->outputs);
        } else if (layer->op->properties & OPERATOR_CONVOLUTION) {
            map_put(cx, &pinned, layer->inputs.items[1], layer); /* its weights */
        }
    }
    change_unpinned(cx, graph, &pinned, TYPE_U8);
    LayerList layers = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        bool converts = is_free(cx, layer) && layer->op->properties & OPERATOR_CONVOLUTION &&
                        layer->inputs.items[1]->data && layer->inputs.items[1]->type == TYPE_I8;
        if (converts && can_change(&(Map){0}, layer->inputs.items[0], TYPE_U8))
            vec_push(cx, &layers, convert_beside(cx, layer, false, &names));
        vec_push(cx, &layers, layer);
        if (converts && can_change(&(Map){0}, layer->outputs.items[0], TYPE_U8))
            vec_push(cx, &layers, convert_beside(cx, layer, true, &names));
    }
    graph->layers = layers;
    return !cx->failed;
}
