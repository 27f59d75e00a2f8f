/* Fuse an elementwise layer into the store of the layer that feeds it, so that the tensor between them is never built.
 *
 *     t[i] = f(sum[k](...))
 *     y[i] = g(t[i], skip[i])    =>    t[i] = g(f(sum[k](...)), skip[i])     where `t` is now y's tensor
 *
 * Safe because nothing else reads the tensor, and each element passes through the same operations, casts included.
 * The consumer may read the tensor in another shape, and more than once: the C compiler merges the copies of `f`. The
 * pass repeats, so a function that is spelt out in steps, as GELU is, first becomes one layer and then an epilogue.
 * The fused layer keeps the producer's name, stages and loops, and runs where the consumer did, by which time the
 * consumer's other inputs are ready. A kernel that the user both wrote and scheduled stays as it is, and one that
 * is marked `whole` takes nothing in. Nothing moves past the marker of a loop or a branch. */
#include "base/map.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "ops/operator.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

/* The load by which the store reads `input`, if it only ever reads the element that it writes; else NULL. */
static const Expr *matching_read(Context *cx, const Stmt *store, const Buffer *input)
{
    const Expr *target = store->store.target, *value = store->store.value;
    if (!buffer_same_shape(input, target->buffer))
        return NULL;
    const Expr *load = expr_load(cx, input, target->args);
    const Expr *stand_in = expr_load(cx, buffer_new(cx, "element", input->type, 0, NULL), NULL);
    return expr_contains(value, load) && !expr_reads(expr_replace(cx, value, load, stand_in), input) ? load : NULL;
}

typedef struct Fusion {
    Layer *producer;
    const Layer *consumer;
    StmtList stores; /* of the producer's result */
    const Stmt *epilogue;
    BufferList params; /* for the consumer's other inputs */
    TensorList inputs;
    ExprList reads;     /* of the element that the consumer writes */
    BufferList sources; /* for each, a new parameter; or NULL for the producer's result */
} Fusion;

/* Each of the consumer's other inputs gets a parameter, even if the producer reads it too: the signature is what tells
 * a replacement for the fused layer from one for the producer. One that is read element for element takes the
 * producer's shape. Returns how often the producer's result is read, or 0 if it cannot be fused. */
static int adopt_inputs(Context *cx, Fusion *fusion)
{
    const Expr *target = fusion->stores.items[0]->store.target, *value = fusion->epilogue->store.value;
    bool reduces = false;
    vec_each (store, fusion->stores)
        reduces |= reduction_of(*store) != NULL;
    Tensor *between = fusion->producer->outputs.items[0];
    Map names = kernel_names(cx, fusion->producer->kernel);
    int reads = 0;
    for (int i = 0; i < fusion->consumer->inputs.count && !cx->failed; i++) {
        Tensor *input = fusion->consumer->inputs.items[i];
        const Buffer *param = fusion->consumer->kernel->params.items[i];
        const Expr *read = matching_read(cx, fusion->epilogue, param);
        if (tensor_storage(input) == tensor_storage(between)) {
            if (!read || (reduces && count_reads(value, param, true) != count_reads(value, param, false)))
                return 0;
            reads += count_reads(value, param, false);
            vec_push(cx, &fusion->reads, read);
            vec_push(cx, &fusion->sources, NULL);
            continue;
        }
        const Buffer *like = read ? target->buffer : param;
        Buffer *renamed = buffer_reshaped(cx, param, like->rank, like->shape);
        renamed->name = map_claim_name(cx, &names, param->name);
        vec_push(cx, &fusion->params, renamed);
        vec_push(cx, &fusion->inputs, read ? tensor_reshaped(cx, input, between->rank, between->shape) : input);
        if (read) {
            vec_push(cx, &fusion->reads, read);
            vec_push(cx, &fusion->sources, renamed);
        } else {
            fusion->epilogue = stmt_replace_buffer(cx, fusion->epilogue, param, renamed);
        }
    }
    return reads;
}

/* What the store holds once it is fused. NULL if the epilogue needs a loop variable that only a division would give. */
static const Expr *fused_value(Context *cx, const Fusion *fusion, const Stmt *store)
{
    if (cx->failed)
        return NULL;
    const Expr *target = store->store.target, *own = fusion->epilogue->store.target, *element = target;
    Substitution to_producer = {0};
    for (int i = 0; i < fusion->reads.count; i++) {
        const Buffer *source = fusion->sources.items[i];
        substitution_add(cx, &to_producer, fusion->reads.items[i],
                         source ? expr_load(cx, source, target->args) : store->store.value);
    }
    const Expr *rest = expr_substitute(cx, fusion->epilogue->store.value, &to_producer);
    if (!buffer_same_shape(target->buffer, own->buffer))
        element = simplify_expr(cx, scope_at(cx, fusion->producer->kernel, store),
                                expr_load_flat(cx, own->buffer, expr_flat_position(cx, target)));
    for (int axis = 0; axis < own->count && !cx->failed; axis++) {
        if (element != target && expr_any(element->args[axis], expr_is_division) &&
            expr_contains(rest, own->args[axis]))
            return NULL;
        substitution_add(cx, &to_producer, own->args[axis], element->args[axis]);
    }
    return cx->failed ? NULL : expr_substitute(cx, fusion->epilogue->store.value, &to_producer);
}

/* False if one of the stores cannot take the epilogue, or would grow too large. */
static bool fuse_values(Context *cx, const Fusion *fusion, int copies, ExprList *values)
{
    vec_each (store, fusion->stores) {
        if (cx->failed ||
            (int64_t)copies * (*store)->store.value->size + fusion->epilogue->store.value->size > LARGEST_FUSED_VALUE)
            return false;
        const Expr *value = fused_value(cx, fusion, *store);
        if (!value)
            return false;
        vec_push(cx, values, value);
    }
    return !cx->failed;
}

static void fuse(Context *cx, const Fusion *fusion, ExprList values)
{
    Layer *producer = fusion->producer;
    const Proc *kernel = producer->kernel;
    Proc *fused = cx_copy(cx, kernel, sizeof *kernel);
    fused->params = (BufferList){kernel->params.items, kernel->input_count, 0};
    vec_unshare(cx, &fused->params);
    vec_append(cx, &fused->params, fusion->params);
    vec_append(cx, &producer->inputs, fusion->inputs);
    fused->input_count = fused->params.count;
    Buffer *output = buffer_clone(cx, vec_last(kernel->params));
    output->type = fusion->epilogue->store.target->type;
    vec_push(cx, &fused->params, output);

    for (int i = 0; i < values.count; i++) {
        Stmt *joined = stmt_clone(cx, fusion->stores.items[i]);
        joined->store.target = expr_load(cx, output, joined->store.target->args);
        joined->store.value = values.items[i];
        fused->body = stmt_replace(cx, fused->body, fusion->stores.items[i], joined);
    }
    producer->kernel = fused;
    producer->has_fused = true;
    const Tensor *between = producer->outputs.items[0];
    producer->outputs = (TensorList){0};
    vec_push(cx, &producer->outputs,
             tensor_reshaped(cx, fusion->consumer->outputs.items[0], between->rank, between->shape));
}

static bool is_sole_reader(Context *cx, const Graph *graph, Map *reads, const Layer *consumer, Tensor *tensor)
{
    int count = 0;
    vec_each (input, consumer->inputs)
        count += tensor_storage(*input) == tensor_storage(tensor);
    return count && count == *map_entry(cx, reads, tensor_storage(tensor), int) && !graph_is_edge(graph, tensor);
}

/* Of the phases of a transposed convolution, or else the only one. */
static StmtList stores_to_finish(Context *cx, const Layer *producer)
{
    StmtList all = {0}, found = {0};
    const Stmt *sole = kernel_sole_store(cx, producer->kernel);
    if (sole)
        vec_push(cx, &found, sole);
    else if (producer->op && producer->op->properties & OPERATOR_CONVOLUTION && !producer->replacement)
        stmt_collect(cx, producer->kernel->body, STMT_STORE, &all);
    vec_each (store, all)
        if ((*store)->store.target->buffer == vec_last(producer->kernel->params))
            vec_push(cx, &found, *store);
    return stmt_reads(producer->kernel->body, vec_last(producer->kernel->params)) ? (StmtList){0} : found;
}

/* Returns the producer that took the consumer in, or NULL. The latest is preferred: the others' results wait anyway. */
static Layer *fuse_into_producer(Context *cx, const Graph *graph, LayerList earlier, Map *reads, const Layer *consumer)
{
    const Stmt *epilogue = kernel_elementwise_store(cx, consumer->kernel);
    if (!epilogue || consumer->has_schedule || consumer->replacement || consumer->rounding != REQUANTIZE_EXACT)
        return NULL;
    for (int position = earlier.count - 1; position >= 0; position--) {
        Layer *producer = earlier.items[position];
        if (producer && producer->flow)
            break;
        if (!producer || !is_sole_reader(cx, graph, reads, consumer, producer->outputs.items[0]) ||
            tensor_size(cx, producer->outputs.items[0]) != tensor_size(cx, consumer->outputs.items[0]) ||
            producer->kernel->is_whole || producer->rounding != REQUANTIZE_EXACT ||
            (producer->has_schedule && !producer->op && !producer->replacement))
            continue;
        Fusion fusion = {producer, consumer, stores_to_finish(cx, producer), .epilogue = epilogue};
        int copies = fusion.stores.count ? adopt_inputs(cx, &fusion) : 0;
        ExprList values = {0};
        if (!copies || !fuse_values(cx, &fusion, copies, &values))
            continue;
        fuse(cx, &fusion, values);
        earlier.items[position] = NULL;
        return producer;
    }
    return NULL;
}

static bool fuse_once(Context *cx, Graph *graph, Map *reads)
{
    LayerList order = {0};
    vec_each (layer, graph->layers) {
        Layer *producer = cx->failed ? NULL : fuse_into_producer(cx, graph, order, reads, *layer);
        vec_push(cx, &order, producer ? producer : *layer);
    }
    graph->layers = (LayerList){0};
    vec_each (layer, order)
        if (*layer)
            vec_push(cx, &graph->layers, *layer);
    return graph->layers.count < order.count;
}

bool graph_fuse(Context *cx, Graph *graph)
{
    Map reads = {0};
    vec_each (layer, graph->layers)
        vec_each (input, (*layer)->inputs)
            ++*map_entry(cx, &reads, tensor_storage(*input), int);
    while (fuse_once(cx, graph, &reads) && !cx_should_stop(cx))
        continue;
    return !cx->failed;
}
