/* Beside an accelerator, the CPU's work on a model's input is done in one pass. A layer that converts or transposes is
 * left out, if all that reads it is a stage that copies, as a transposition and a padded copy do:
 *
 *     t[c, h] = quantize(x[c, h])
 *     padded[h, c] = if h >= 1 then t[c, h - 1] else 0    =>    ... then quantize(x[c, h - 1]) else 0
 *
 * The reader keeps its name, its stages and its loops. */
#include "ir/linear.h"
#include "ir/walk.h"
#include "ops/operator.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

/* What else is elementwise, the accelerator may be able to do. */
static const Stmt *conversion_in(Context *cx, const Layer *layer)
{
    if (!layer_is_built_in(layer) || layer->inputs.count != 1)
        return NULL;
    const Stmt *store = kernel_elementwise_store(cx, layer->kernel);
    ExprList loads = {0};
    if (store && store->store.target->type == TYPE_I8)
        expr_collect(cx, store->store.value, EXPR_LOAD, &loads);
    if (loads.count != 1)
        return NULL;
    const Expr *load = loads.items[0];
    bool transposes = load == store->store.value;
    for (int axis = 0; axis < load->count; axis++)
        transposes &= load->args[axis]->kind == EXPR_VAR;
    return transposes || load->type != TYPE_I8 ? store : NULL;
}

/* The load, if the layer's first stage copies each element of its first input at most once, and nothing else does. */
static const Expr *copied_element(Context *cx, const Layer *layer)
{
    const Stmt *body = layer->kernel->body,
               *stage = stmt_at(body, stmt_count(body) > 1 && stmt_at(body, 0)->kind == STMT_LET);
    const Stmt *store = stage_elementwise_store(stage);
    if (!layer->op || !store || (layer->replacement && !layer_awaits_rewritten_kernel(cx, layer)))
        return NULL;
    const Expr *value = store->store.value, *load = expr_is_op(value, OP_SELECT) ? value->args[1] : value;
    const Buffer *input = layer->kernel->params.items[0];
    if (load->kind != EXPR_LOAD || load->buffer != input || count_reads(value, input, false) != 1 ||
        stmt_reads(stmt_replace(cx, body, stage, stmt_empty()), input))
        return NULL;
    const Expr *target = store->store.target, *position = expr_flat_position(cx, load);
    for (int axis = 0; axis < target->count; axis++) {
        int64_t stride = 1;
        if (!expr_is_int(target->buffer->shape[axis], 1) &&
            (!linear_stride(cx, position, target->args[axis], &stride) || !stride))
            return NULL;
    }
    return load;
}

static bool read_through(Context *cx, const Layer *producer, Layer *reader)
{
    const Stmt *store = conversion_in(cx, producer);
    const Expr *load = store ? copied_element(cx, reader) : NULL;
    if (!load || reader->inputs.items[0] != producer->outputs.items[0])
        return false;
    Buffer *source = buffer_clone(cx, producer->kernel->params.items[0]);
    source->name = load->buffer->name;
    store = stmt_replace_buffer(cx, store, producer->kernel->params.items[0], source);
    if (cx->failed)
        return false;
    const Expr *value = expr_at_element(cx, store->store.value, store->store.target, load);
    const Stmt *body = stmt_replace_expr(cx, reader->kernel->body, load, value);
    reader->kernel = proc_replace_param(cx, proc_with_body(cx, reader->kernel, body), load->buffer, source);
    layer_set_operand(cx, reader, 0, producer->inputs.items[0]);
    return true;
}

bool graph_join_input_copies(Context *cx, Graph *graph, bool into_products)
{
    Map readers = {0}; /* of each storage: its only reader, or else the graph */
    vec_each (layer, graph->layers)
        vec_each (input, (*layer)->inputs)
            map_put(cx, &readers, tensor_storage(*input),
                    map_get(&readers, tensor_storage(*input)) ? (void *)graph : *layer);
    LayerList kept = {0};
    vec_each (layer, graph->layers) {
        Tensor *result = (*layer)->flow ? NULL : (*layer)->outputs.items[0];
        void *reader = result ? map_get(&readers, tensor_storage(result)) : NULL;
        if (cx->failed || !reader || reader == graph || ((Layer *)reader)->flow || graph_is_edge(graph, result) ||
            (!into_products && !kernel_elementwise_store(cx, ((Layer *)reader)->kernel)) ||
            !read_through(cx, *layer, reader))
            vec_push(cx, &kept, *layer);
    }
    graph->layers = kept;
    return !cx->failed;
}
