/* A state that grows by concatenation gets room for its greatest length, so that its elements never move.
 *
 *     present[h, t, d] = past[h, t, d]        t < P           next = cache
 *     present[h, P + n, d] = key[h, n, d]               =>    next[h, d, P + n] = key[h, n, d]
 *     turned[h, d, t] = present[h, t, d]
 *     y[h, n, t] = sum[d](q[h, n, d] * turned[h, d, t])       y[h, n, t] = sum[d](q[h, n, d] * next[h, d, t])
 *
 * `past` and `present` become copies out of the cache. A layer that reads a copy reads its source instead, so all the
 * copies that can be seen through are dropped. The axis along which the readers' results run is then put last. The pass
 * `in-place` leaves out `next = cache`. */
#include "base/text.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

#include <string.h>

enum { LINE_BYTES = 64, CONFLICTING_STRIDE_BYTES = 512, LARGEST_SUBSCRIPT = 64 };

typedef struct Cache {
    Context *cx;
    Graph *graph;
    const Target *target;
    bool strict_fp;
    Tensor *value, *next;
    int axis; /* that grows */
    Layer *append;
    Map copies; /* storage -> the layer that copies it out of the cache */
} Cache;

static const char SUBJECT[] = "state that grows in place";

static bool is_cache(const Cache *cache, const Tensor *tensor)
{
    return tensor == cache->value || tensor == cache->next;
}

static bool is_plain(const Layer *layer)
{
    bool plain = !layer->flow && !layer->replacement && !stmt_find(layer->kernel->body, STMT_CALL);
    vec_each (param, layer->kernel->params)
        plain &= !(*param)->strides[0] && !(*param)->alignment_bytes;
    return plain;
}

static bool has_shape(Context *cx, const Buffer *buffer, const Tensor *tensor)
{
    return tensor_same_shape(tensor_for_buffer(cx, "", buffer), tensor);
}

/* Inputs, then outputs. */
static void set_operand(Context *cx, Layer *layer, int position, Tensor *tensor, const Buffer *param, const Stmt *body)
{
    layer->kernel =
        proc_replace_param(cx, proc_with_body(cx, layer->kernel, body), layer->kernel->params.items[position], param);
    layer_set_operand(cx, layer, position, tensor);
    layer->has_fused = true;
}

/* All of `to`, from the same places in `from`. */
static const Stmt *copy_nest(Context *cx, const Buffer *to, const Buffer *from, Map names)
{
    const Expr *vars[MAX_RANK];
    for (int axis = 0; axis < to->rank; axis++)
        vars[axis] = expr_var(cx, map_claim_name(cx, &names, cx_format(cx, "i%d", axis)));
    const Stmt *store = stmt_store(cx, expr_load(cx, to, vars), expr_load(cx, from, vars));
    return stmt_nest(cx, to->rank, vars, to->shape, stmt_labelled(cx, store, map_claim_name(cx, &names, "held")));
}

/* Finding the layer that appends */

/* The input that the first stage copies to the start of the output, and that is the whole state; or -1. */
static int copied_state(Context *cx, const Layer *layer, const State *state)
{
    const Proc *kernel = layer->kernel;
    const Stmt *nest = stmt_at(kernel->body, 0), *store = stage_store(cx, nest);
    const Buffer *y = vec_last(kernel->params);
    if (!store || store->store.updates || store->store.value->kind != EXPR_LOAD || store->store.target->buffer != y)
        return -1;
    const Expr *from = store->store.value;
    int input = buffers_find(kernel->params, from->buffer);
    bool copies = input >= 0 && input < kernel->input_count &&
                  tensor_storage(layer->inputs.items[input]) == state->value &&
                  has_shape(cx, from->buffer, state->value) && has_shape(cx, y, state->next);
    for (int axis = 0; copies && axis < y->rank; axis++) {
        const Stmt *loop = stmt_find_loop(nest, from->args[axis]);
        copies = loop && from->args[axis] == store->store.target->args[axis] &&
                 loop->loop.end == from->buffer->shape[axis] && subscript_position(from, loop->loop.var) == axis;
    }
    for (int i = 1; copies && i < stmt_count(kernel->body); i++)
        copies = !stmt_uses(stmt_at(kernel->body, i), from->buffer);
    return copies ? input : -1;
}

static const char *find_obstacle(Cache *cache, const State *state)
{
    const Layer *layer = cache->append;
    for (int axis = 0; axis < state->next->rank; axis++)
        cache->axis = state->value->shape[axis] != state->next->shape[axis] ? axis : cache->axis;
    if (layer->has_schedule || state->value->quantization.count > 1)
        return layer->has_schedule ? "it has a schedule of yours" : "it has several scales";
    if (!is_plain(layer) || layer->outputs.count != 1 || stmt_count(layer->kernel->body) < 2 ||
        copied_state(cache->cx, layer, state) < 0)
        return "it is not the old state with more after it";
    return NULL;
}

/* Reading through copies */

/* The next axis that is open, or else the rank. */
static int open_axis(const Buffer *buffer, int axis)
{
    while (axis < buffer->rank && !buffer->shape[axis]->is_open)
        axis++;
    return axis;
}

static const Buffer *some_axes(Context *cx, const Buffer *buffer, int first, int end)
{
    return buffer_reshaped(cx, buffer, end - first, buffer->shape + first);
}

static int64_t size_of_axes(Context *cx, const Buffer *axes)
{
    return tensor_size(cx, tensor_for_buffer(cx, "", axes));
}

/* The same element in another shape. Each open axis starts a group that is reshaped by itself, so that no open size is
 * a stride. False if the two shapes have no such groups in common. */
static bool find_subscripts(Context *cx, const Expr *load, const Buffer *to, const Expr **subscripts)
{
    const Buffer *from = load->buffer;
    for (int group = 0, start = 0, to_start = 0; start < from->rank || to_start < to->rank; group = 1) {
        int end = open_axis(from, start + (group && start < from->rank));
        int to_end = open_axis(to, to_start + (group && to_start < to->rank));
        const Buffer *own = some_axes(cx, from, start, end), *other = some_axes(cx, to, to_start, to_end);
        if (cx->failed || size_of_axes(cx, own) != size_of_axes(cx, other))
            return false;
        const Expr *element = expr_load(cx, own, load->args + start);
        if (!has_shape(cx, own, tensor_for_buffer(cx, "", other)))
            element = expr_load_flat(cx, other, expr_flat_position(cx, element));
        for (int axis = 0; axis < element->count; axis++)
            subscripts[to_start + axis] = element->args[axis];
        start = end;
        to_start = to_end;
    }
    return !cx->failed;
}

/* The load in `x[...]`, `x[...] * 2.0` or `x[...] / 2.0`; else NULL. */
static const Expr *scaled_load(const Expr *value)
{
    if (expr_is_op(value, OP_MUL) && value->args[0]->kind == EXPR_CONST)
        value = value->args[1];
    else if ((expr_is_op(value, OP_MUL) || expr_is_op(value, OP_DIV)) && value->args[1]->kind == EXPR_CONST)
        value = value->args[0];
    return value->kind == EXPR_LOAD ? value : NULL;
}

/* sum(a * (x[...] * 2.0)) is sum(a * x[...]) * 2.0, which is a plain sum of products again. */
static const Expr *scale_after_sum(Context *cx, const Expr *expr, void *param)
{
    if (expr->kind != EXPR_REDUCE || expr->op != OP_ADD || !type_is_float(expr->type) ||
        !expr_is_op(expr->args[0], OP_MUL))
        return expr;
    for (int side = 0; side < 2; side++) {
        const Expr *factor = expr->args[0]->args[side], *load = scaled_load(factor);
        if (!load || load == factor || load->buffer != param)
            continue;
        const Expr *term = expr_mul(cx, side ? expr->args[0]->args[0] : load, side ? load : expr->args[0]->args[1]);
        return expr_replace(cx, factor, load, expr_reduce(cx, OP_ADD, term, expr->args + 1, expr->count - 1));
    }
    return expr;
}

/* What `load` is in terms of `param`, which stands for the source of the copy; or NULL. */
static const Expr *value_in_source(Context *cx, const Scope *scope, const Stmt *copy, const Expr *load,
                                   const Buffer *param)
{
    const Expr *subscripts[MAX_RANK] = {0}, *target = copy->store.target, *source = scaled_load(copy->store.value);
    if (!find_subscripts(cx, load, target->buffer, subscripts))
        return NULL;
    Substitution at_element = {0};
    for (int axis = 0; axis < target->count; axis++)
        substitution_add(cx, &at_element, target->args[axis], subscripts[axis]);
    for (int axis = 0; axis < source->count; axis++) {
        subscripts[axis] = simplify_expr(cx, scope, expr_substitute(cx, source->args[axis], &at_element));
        if (subscripts[axis]->size > LARGEST_SUBSCRIPT || expr_find(subscripts[axis], EXPR_LOAD))
            return NULL;
    }
    return expr_replace(cx, copy->store.value, source, expr_load(cx, param, subscripts));
}

static bool read_through(const Cache *cache, Layer *reader, int input, const Layer *copy)
{
    Context *cx = cache->cx;
    const Buffer *old = reader->kernel->params.items[input];
    Buffer *param = tensor_as_buffer(cx, old->name, copy->inputs.items[0]);
    const Stmt *body = reader->kernel->body, *copying = stage_elementwise_store(copy->kernel->body);
    vec_each (store, stmt_find_all(cx, body, STMT_STORE)) {
        Substitution through = {0};
        vec_each (load, expr_find_all(cx, (*store)->store.value, EXPR_LOAD)) {
            if ((*load)->buffer != old)
                continue;
            const Expr *value = value_in_source(cx, scope_at(cx, reader->kernel, *store), copying, *load, param);
            if (!value)
                return false;
            substitution_add(cx, &through, *load, value);
        }
        if (through.from.count)
            body = stmt_replace(cx, body, *store, stmt_substitute(cx, *store, &through));
    }
    if (cx->failed || stmt_uses(body, old))
        return false;
    body = cache->strict_fp ? body : stmt_rewrite_exprs(cx, body, scale_after_sum, param);
    set_operand(cx, reader, input, copy->inputs.items[0], param, body);
    return true;
}

static bool only_copies(const Cache *cache, const Layer *layer)
{
    bool may_go = layer->inputs.count == 1 && is_cache(cache, layer->inputs.items[0]) && !layer->has_schedule;
    const Stmt *store = may_go ? kernel_elementwise_store(cache->cx, layer->kernel) : NULL;
    return store && scaled_load(store->store.value);
}

static void read_through_copies(Cache *cache)
{
    Context *cx = cache->cx;
    vec_each (item, cache->graph->layers) {
        Layer *layer = *item;
        for (int i = 0; i < layer->inputs.count && !cx_should_stop(cx); i++) {
            Layer *copy = map_get(&cache->copies, tensor_storage(layer->inputs.items[i]));
            if (!copy || (is_plain(layer) && read_through(cache, layer, i, copy)))
                continue;
            const char *why = cx_format(cx, "%s cannot take it with other strides", layer->name);
            remarks_add(cx, &copy->remarks, (Remark){REMARK_FORM, "reading the state where it lies", why, NULL});
        }
        if (!cx->failed && only_copies(cache, layer))
            map_put(cx, &cache->copies, tensor_storage(layer->outputs.items[0]), layer);
    }
}

/* The layout */

/* The cache's axis along which the results of the layer's sums run; -1 if it has none. */
static int wanted_last(Context *cx, const Layer *layer, const Buffer *param)
{
    vec_each (store, stmt_find_all(cx, layer->kernel->body, STMT_STORE)) {
        const Expr *target = (*store)->store.target;
        ExprList loads = {0};
        if (reduction_of(*store) && target->count)
            expr_collect(cx, reduction_of(*store), EXPR_LOAD, &loads);
        vec_each (load, loads)
            if ((*load)->buffer == param && target->args[target->count - 1]->kind == EXPR_VAR)
                return subscript_position(*load, target->args[target->count - 1]);
    }
    return -1;
}

/* Where the readers disagree, or one is scheduled by hand, the axes stay as the model has them. */
static int choose_last_axis(const Cache *cache)
{
    int own = cache->value->rank - 1, chosen = -1;
    vec_each (item, cache->graph->layers)
        for (int i = 0; i < (*item)->inputs.count; i++) {
            const Layer *layer = *item;
            if (!is_cache(cache, layer->inputs.items[i]))
                continue;
            int wanted = layer->has_schedule ? own : wanted_last(cache->cx, layer, layer->kernel->params.items[i]);
            chosen = wanted < 0 ? chosen : chosen < 0 || chosen == wanted ? wanted : own;
        }
    return chosen < 0 ? own : chosen;
}

typedef struct Turn {
    const Buffer *from, *to;
    int axis;
} Turn;

static const Expr *turn_access(Context *cx, const Expr *expr, void *state)
{
    const Turn *turn = state;
    if (expr->kind != EXPR_LOAD || expr->buffer != turn->from)
        return expr;
    const Expr *subscripts[MAX_RANK];
    for (int axis = 0; axis < expr->count; axis++)
        subscripts[axis] = expr->args[axis == expr->count - 1 ? turn->axis : axis + (axis >= turn->axis)];
    return expr_load(cx, turn->to, subscripts);
}

/* Rows take whole cache lines, and do not all fall into the same few sets. */
static int64_t row_elements(const Cache *cache, int64_t elements)
{
    int64_t element_bytes = type_bytes(cache->value->type);
    int64_t bytes = round_up(elements * element_bytes, LINE_BYTES);
    bytes += bytes % CONFLICTING_STRIDE_BYTES ? 0 : LINE_BYTES;
    return cache->target->saves_memory ? elements : bytes / element_bytes;
}

static void put_last(const Cache *cache, int axis)
{
    Context *cx = cache->cx;
    int64_t *shape = cache->value->shape, extent = shape[axis];
    memmove(shape + axis, shape + axis + 1, sizeof *shape * (size_t)(cache->value->rank - 1 - axis));
    shape[cache->value->rank - 1] = axis == cache->axis ? row_elements(cache, extent) : extent;
    memcpy(cache->next->shape, shape, sizeof cache->next->shape);
    vec_each (item, cache->graph->layers)
        for (int i = 0; i < (*item)->kernel->params.count && !cx->failed; i++) {
            Layer *layer = *item;
            Tensor *tensor = layer_operand(layer, i);
            if (!is_cache(cache, tensor))
                continue;
            const Buffer *old = layer->kernel->params.items[i];
            Turn turn = {old, tensor_as_buffer(cx, old->name, tensor), axis};
            set_operand(cx, layer, i, tensor, turn.to, stmt_rewrite_exprs(cx, layer->kernel->body, turn_access, &turn));
        }
}

/* The whole */

static Tensor *with_room(Context *cx, const Tensor *tensor, const Tensor *next)
{
    Tensor *roomy = cx_copy(cx, tensor, sizeof *tensor);
    for (int axis = 0; axis < next->rank; axis++)
        roomy->shape[axis] = size_largest(next->shape[axis]);
    return roomy;
}

static Layer *copy_out(Context *cx, Tensor *from, Tensor *to, const char *name)
{
    Proc *kernel = cx_make(cx, Proc, .name = name, .input_count = 1);
    vec_push(cx, &kernel->params, tensor_as_buffer(cx, "x", from));
    vec_push(cx, &kernel->params, tensor_as_buffer(cx, "y", to));
    kernel->body = copy_nest(cx, kernel->params.items[1], kernel->params.items[0], (Map){0});
    Layer *layer = cx_make(cx, Layer, .name = name, .kernel = kernel);
    vec_push(cx, &layer->inputs, from);
    vec_push(cx, &layer->outputs, to);
    return layer;
}

static void add_copies(const Cache *cache, const State *state)
{
    Context *cx = cache->cx;
    Map names = layers_by_name(cx, cache->graph->layers);
    LayerList layers = {0};
    const char *name = cx_format(cx, "%s_copy", cache->append->name);
    vec_push(cx, &layers, copy_out(cx, cache->value, state->value, map_claim_name(cx, &names, name)));
    vec_each (layer, cache->graph->layers) {
        vec_push(cx, &layers, *layer);
        if (*layer == cache->append)
            vec_push(cx, &layers, copy_out(cx, cache->next, state->next, map_claim_name(cx, &names, name)));
    }
    cache->graph->layers = layers;
}

static void give_room(Cache *cache, State *state)
{
    Context *cx = cache->cx;
    Layer *append = cache->append;
    int input = copied_state(cx, append, state), output = append->inputs.count;
    if (input < 0) /* for lack of memory */
        return;
    cache->value = with_room(cx, state->value, state->next);
    cache->next = with_room(cx, state->next, state->next);

    BufferList params = append->kernel->params;
    const Buffer *y = tensor_as_buffer(cx, params.items[output]->name, cache->next);
    StmtList stages = append->kernel->body->seq;
    const Stmt *rest = stmt_seq(cx, (StmtList){stages.items + 1, stages.count - 1, 0});
    set_operand(cx, append, input, cache->value, tensor_as_buffer(cx, params.items[input]->name, cache->value), rest);
    set_operand(cx, append, output, cache->next, y, stmt_replace_buffer(cx, rest, params.items[output], y));
    add_copies(cache, state);
    *state = (State){cache->value, cache->next, NULL};

    read_through_copies(cache);
    if (cx->failed)
        return;
    graph_drop_unused_layers(cx, cache->graph);
    put_last(cache, choose_last_axis(cache));
    const Proc *kernel = append->kernel;
    const Stmt *held =
        copy_nest(cx, kernel->params.items[output], kernel->params.items[input], kernel_names(cx, kernel));
    append->kernel = proc_with_body(cx, kernel, stmt_then(cx, held, kernel->body));
}

bool graph_place_caches(Context *cx, Graph *graph, const Target *target, bool strict_fp)
{
    vec_each (state, graph->states) {
        Cache cache = {cx, graph, target, .strict_fp = strict_fp};
        for (int i = 0; i < graph->layers.count && !tensor_same_shape(state->value, state->next); i++)
            vec_each (output, graph->layers.items[i]->outputs)
                cache.append = tensor_storage(*output) == state->next ? graph->layers.items[i] : cache.append;
        if (!cache.append || cx_should_stop(cx))
            continue;
        const char *obstacle = find_obstacle(&cache, state);
        remarks_add(cx, &cache.append->remarks, (Remark){REMARK_FORM, SUBJECT, obstacle, NULL});
        if (!obstacle && !cx->failed)
            give_room(&cache, state);
    }
    return !cx->failed;
}
