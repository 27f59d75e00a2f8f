/* A layer that only moves elements, such as a transposition, is left out where those that read it are copies too,
 * or sums that use each element once, and whose terms lie side by side in the source.
 *
 *     t[i, j] = x[j, i]
 *     y[k] = t[2, k] + b[k]    =>    y[k] = x[k, 2] + b[k]
 *
 * Each reader keeps its name and its loops, and is joined even if it has a schedule or awaits a `whole` replacement:
 * those are written for the kernel that `tenon show` prints. */
#include "base/map.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

enum {
    LARGEST_MOVED_VALUE = 2, /* operations on the element, such as a scaling */
    LARGEST_POSITION = 64,   /* in nodes: each reshape in a chain can double them */
    MOST_ROWS_INTERLEAVED = 4,
    LEAST_ELEMENT_BYTES = 4, /* narrower lanes cannot be permuted */
};

static bool may_change(const Layer *layer)
{
    return layer->op && !layer->kernel->is_whole && !proc_is_open(layer->kernel);
}

/* The one load of this buffer, however often it is spelt; NULL if there are several, or its place is data. */
static const Expr *sole_load(Context *cx, const Stmt *store, const Buffer *buffer)
{
    const Expr *found = NULL;
    vec_each (load, expr_find_all(cx, store->store.value, EXPR_LOAD)) {
        if ((*load)->buffer != buffer)
            continue;
        if (found || expr_find(expr_flat_position(cx, *load), EXPR_LOAD))
            return NULL;
        found = *load;
    }
    return found;
}

/* Those outside subscripts. The copy may go lane by lane, so any but the cheapest counts as too many. */
static int count_operations(const Expr *expr)
{
    if (expr->kind == EXPR_LOAD || expr->kind == EXPR_CONST)
        return 0;
    bool is_cheap =
        expr_is_op(expr, OP_ADD) || expr_is_op(expr, OP_SUB) || expr_is_op(expr, OP_MUL) || expr_is_op(expr, OP_NEG);
    int count = is_cheap ? 1 : LARGEST_MOVED_VALUE + 1;
    for (int i = 0; i < expr->count; i++)
        count += count_operations(expr->args[i]);
    return count;
}

/* Neighbouring lanes would each need a division of their own. */
static bool divides_lanes(const Expr *position, const Expr *lane)
{
    int64_t by;
    if (!expr_contains(position, lane))
        return false;
    if (expr_is_division(position))
        return position->args[0] != lane || !expr_get_int(position->args[1], &by) || by > MOST_ROWS_INTERLEAVED;
    bool found = false;
    for (int i = 0; i < position->count; i++)
        found |= divides_lanes(position->args[i], lane);
    return found;
}

static const Expr *innermost_variable(const Expr *target)
{
    int axis = target->count - 1;
    while (axis > 0 && expr_is_int(target->buffer->shape[axis], 1))
        axis--;
    return target->args[axis];
}

/* The kernel's one statement, if it is a reduction with no more terms in all than this buffer has elements. */
static const Stmt *reduction_without_reuse(Context *cx, const Proc *kernel, const Buffer *buffer)
{
    const Stmt *stmt = kernel->body;
    double terms = 1;
    for (; stmt_is_counted_loop(cx, stmt); stmt = stmt->loop.body)
        terms *= (double)loop_constant_extent(cx, stmt);
    return stmt->kind == STMT_STORE && reduction_of(stmt) && terms <= (double)buffer_elements(buffer) ? stmt : NULL;
}

static bool runs_along(Context *cx, const Expr *position, const Expr *var)
{
    return !expr_contains(linear_expr(cx, linear_of(cx, expr_sub(cx, position, var))), var);
}

/* The reader's kernel, with the move's input in the place of `input`; or NULL. */
static const Proc *read_through(Context *cx, const Layer *move, const Layer *reader, int input)
{
    const Proc *kernel = reader->kernel;
    const Stmt *moving = kernel_elementwise_store(cx, move->kernel), *store = kernel_elementwise_store(cx, kernel);
    const Buffer *param = kernel->params.items[input];
    store = store || !may_change(reader) ? store : reduction_without_reuse(cx, kernel, param);
    const Expr *load = store && store->store.target->count ? sole_load(cx, store, param) : NULL;
    if (!load || !may_change(reader) || load->type != moving->store.target->type)
        return NULL;
    const Scope *scope = scope_at(cx, kernel, store);
    const Expr *target = moving->store.target;
    const Expr *element = simplify_expr(cx, scope, expr_load_flat(cx, target->buffer, expr_flat_position(cx, load)));
    Substitution at_element = {0};
    for (int axis = 0; axis < target->count && !cx->failed; axis++)
        substitution_add(cx, &at_element, target->args[axis], element->args[axis]);
    const Expr *source = sole_load(cx, moving, move->kernel->params.items[0]);
    const Expr *position = simplify_expr(cx, scope, expr_substitute(cx, expr_flat_position(cx, source), &at_element));
    if (cx->failed || position->size > LARGEST_POSITION ||
        divides_lanes(position, innermost_variable(store->store.target)))
        return NULL;
    const Expr *sum = reduction_of(store);
    if (sum && (!runs_along(cx, position, sum->args[sum->count - 1]) || moving->store.value != source))
        return NULL;

    Buffer *flat =
        buffer_reshaped(cx, source->buffer, 1, (const Expr *[]){expr_index(cx, buffer_elements(source->buffer))});
    flat->name = param->name;
    substitution_add(cx, &at_element, source, expr_load(cx, flat, &position));
    const Expr *value = expr_substitute(cx, moving->store.value, &at_element);
    return proc_replace_param(cx, proc_with_body(cx, kernel, stmt_replace_expr(cx, kernel->body, load, value)), param,
                              flat);
}

static bool only_moves(Context *cx, const Graph *graph, const Layer *layer)
{
    const Stmt *store = may_change(layer) && !layer->has_schedule && !layer->replacement && layer->inputs.count == 1
                            ? kernel_elementwise_store(cx, layer->kernel)
                            : NULL;
    return store && type_bytes(store->store.target->type) >= LEAST_ELEMENT_BYTES &&
           sole_load(cx, store, layer->kernel->params.items[0]) &&
           count_operations(store->store.value) <= LARGEST_MOVED_VALUE &&
           !graph_is_edge(graph, layer->outputs.items[0]);
}

typedef struct Reading {
    Layer *reader;
    int input;
    const Proc *kernel;
} Reading;
typedef Vec(Reading) ReadingList;

/* All the readers or none, and between them they may take no more elements than were moved. */
static bool leave_out(Context *cx, const Layer *move, ReadingList readings)
{
    int64_t elements = tensor_elements(move->outputs.items[0]);
    vec_each (reading, readings) {
        if (reading->reader->flow)
            return false;
        elements -= tensor_elements(reading->reader->outputs.items[0]);
        if (elements < 0 || (reading != readings.items && reading->reader == reading[-1].reader))
            return false;
        reading->kernel = read_through(cx, move, reading->reader, reading->input);
        if (!reading->kernel || cx->failed)
            return false;
    }
    Tensor *source = move->inputs.items[0];
    vec_each (reading, readings) {
        layer_set_operand(cx, reading->reader, reading->input,
                          tensor_reshaped(cx, source, 1, (int64_t[]){tensor_elements(source)}));
        reading->reader->kernel = reading->kernel;
        reading->reader->has_fused = true;
    }
    return true;
}

bool graph_join_moves(Context *cx, Graph *graph)
{
    Map readings = {0}; /* storage -> ReadingList */
    vec_each (layer, graph->layers)
        for (int i = 0; i < (*layer)->inputs.count; i++) {
            const Tensor *storage = tensor_storage((*layer)->inputs.items[i]);
            ReadingList *own = map_entry(cx, &readings, storage, ReadingList);
            vec_push(cx, own, (Reading){*layer, i, NULL});
        }
    LayerList kept = {0};
    vec_each (layer, graph->layers) {
        const ReadingList *own = (*layer)->flow ? NULL : map_get(&readings, tensor_storage((*layer)->outputs.items[0]));
        if (cx_should_stop(cx) || !own || !only_moves(cx, graph, *layer) || !leave_out(cx, *layer, *own))
            vec_push(cx, &kept, *layer);
    }
    graph->layers = kept;
    return !cx->failed;
}
