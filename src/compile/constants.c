/* Store each constant once. Equal ones, which converters and packing both make, become views of the first. And a table
 * that one layer packs, as with tied embeddings, is read in that layout by the layers that only look things up in it:
 *
 *     packed[p, c, l] = w[16 * p + l, c]
 *     y[i, c] = w[ids[i], c]                 =>    y[i, c] = packed[ids[i] / 16, c, ids[i] % 16]
 *
 * A product that reads every element, and many times, keeps a layout of its own. */
#include "compile/constants.h"

#include "analysis/prove.h"
#include "graph/interpret.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "plan/rules.h"
#include "rewrite/kernel.h"

#include <inttypes.h>
#include <string.h>

enum { SAMPLED_BYTES = 1024, LEAST_TABLE_BYTES = 4096, LEAST_ELEMENTS_PER_READ = 4 };

/* Most constants differ in their first bytes, which saves hashing them whole. */
static Tensor *first_equal(Context *cx, Map *seen, Tensor *constant)
{
    int64_t bytes = tensor_bytes(constant);
    for (int is_whole = 0; is_whole < 2; is_whole++) {
        size_t hashed_bytes = (size_t)(is_whole ? bytes : int64_min(bytes, SAMPLED_BYTES));
        const char *key = cx_format(cx, "%d %d %" PRId64 " %" PRIx64, is_whole, (int)constant->type, bytes,
                                    hash_bytes(HASH_START, constant->data, hashed_bytes));
        Tensor *earlier = map_get_name(seen, key);
        if (!earlier)
            map_put_name(cx, seen, key, earlier = constant);
        if (earlier->data == constant->data || !memcmp(earlier->data, constant->data, (size_t)bytes))
            return earlier;
    }
    return constant;
}

void constants_share(Context *cx, const Graph *graph, bool frees_copies)
{
    Map seen = {0}, settled = {0};
    TensorList copies = {0};
    vec_each (layer, graph->layers)
        vec_each (input, layer_latest_inputs(*layer)) {
            Tensor *storage = tensor_storage(*input);
            if (!storage->data || cx_should_stop(cx) || graph_is_edge(graph, storage))
                continue;
            Tensor *first = map_get(&settled, storage) ? storage : first_equal(cx, &seen, storage);
            map_put(cx, &settled, first, first);
            storage->view_of = first == storage ? NULL : first;
            for (Tensor *view = *input; view != first; view = view->view_of) {
                if (view->owns_data && view->data != first->data) {
                    vec_push(cx, &copies, cx_copy(cx, view, sizeof *view));
                    vec_last(copies)->view_of = NULL;
                    view->owns_data = false;
                }
                view->data = first->data;
            }
        }
    if (frees_copies && !cx->failed)
        constants_release_unread(cx, graph, copies);
}

/* Where a constant's elements lie in a packed copy. */
typedef struct PackedLayout {
    const Expr *element; /* of the constant, with a variable for each subscript */
    const Expr *value;   /* the same, read from the copy */
    const Buffer *buffer;
    Tensor *tensor;
} PackedLayout;

/* The loop variables at which `load` reads `element`, if each subscript is a number with those for its digits. */
static Substitution guess_iteration(Context *cx, StmtList loops, const Expr *load, const Expr *element)
{
    Substitution iteration = {0};
    vec_each (loop, loops) {
        const Expr *var = (*loop)->loop.var, *digit = expr_index(cx, 0);
        int64_t extent = loop_constant_extent(cx, *loop), stride;
        for (int axis = 0; axis < load->count; axis++)
            if (extent > 1 && linear_stride(cx, load->args[axis], var, &stride) && stride > 0)
                digit = expr_with(cx, OP_MOD, expr_with(cx, OP_DIV, element->args[axis], stride), extent);
        substitution_add(cx, &iteration, var, digit);
    }
    return iteration;
}

/* Whether reading `value` from the packed copy gives every `element` of the source. */
static bool gives_back(Context *cx, const PackedLayout *layout, const Tensor *source)
{
    const Buffer *table = layout->element->buffer;
    const Stmt *copy = stmt_store(cx, layout->element, layout->value);
    Proc unpack = {"unpack",
                   {(const Buffer *[]){layout->buffer, table}, 2, 0},
                   1,
                   .body = stmt_nest(cx, table->rank, layout->element->args, table->shape, copy)};
    Tensor *packed = layout->tensor, *unpacked = tensor_for_buffer(cx, "unpacked", table);
    bool is_same = constants_evaluate(cx, &unpack, (TensorList){&packed, 1, 0}, (TensorList){&unpacked, 1, 0}) &&
                   !memcmp(unpacked->data, source->data, (size_t)tensor_bytes(unpacked));
    cx_take_refusal(cx);
    constants_release_unread(cx, &(Graph){0}, (TensorList){&unpacked, 1, 0});
    return is_same;
}

/* NULL unless this store of the packing is shown to copy every element of one constant: by proof, if it is all there
 * is, and else by reading them back. */
static const PackedLayout *invert(Context *cx, const Packing *packing, const Stmt *store, Tensor **source)
{
    const Proc *kernel = packing->kernel;
    int output = buffers_find(kernel->params, store->store.target->buffer) - kernel->input_count;
    const Expr *load = store->store.value, *copies = expr_bool(cx, true), *target = store->store.target;
    while (expr_is_op(load, OP_SELECT) ||
           (load->kind == EXPR_CAST && type_holds_all_of(load->type, load->args[0]->type))) {
        copies = load->kind == EXPR_CAST ? copies : expr_and(cx, copies, load->args[0]);
        load = load->args[load->kind == EXPR_CAST ? 0 : 1];
    }
    int input = load->kind == EXPR_LOAD ? buffers_find(kernel->params, load->buffer) : -1;
    if (output < 0 || input < 0 || input >= kernel->input_count || buffer_bytes(load->buffer) < LEAST_TABLE_BYTES)
        return NULL;

    const Expr *vars[MAX_RANK];
    for (int axis = 0; axis < load->count; axis++)
        vars[axis] = expr_var(cx, "element");
    const Expr *element = expr_load(cx, load->buffer, vars);
    Substitution iteration = guess_iteration(cx, stmt_enclosing_loops(cx, kernel->body, store), load, element);
    const Expr *value = expr_cast(cx, load->type, expr_substitute(cx, target, &iteration));
    const Stmt *probe = stmt_store(cx, element, value), *nest = probe;
    for (int axis = 0; axis < load->count; axis++) {
        copies = expr_and(cx, copies, expr_binary(cx, OP_EQ, load->args[axis], vars[axis]));
        nest = stmt_loop(cx, vars[axis], load->buffer->shape[axis], nest);
    }
    PackedLayout layout = {element, value, target->buffer, packing->outputs.items[output]};
    *source = tensor_storage(packing->inputs.items[input]);
    if (cx->failed || !(*source)->data)
        return NULL;
    bool is_whole =
        store == kernel_elementwise_store(cx, kernel)
            ? !counterexample_at(cx, proc_with_body(cx, kernel, nest), probe, expr_substitute(cx, copies, &iteration))
            : gives_back(cx, &layout, *source);
    return is_whole ? cx_copy(cx, &layout, sizeof layout) : NULL;
}

typedef struct Redirection {
    const Buffer *param;
    const PackedLayout *layout;
} Redirection;

static const Expr *redirect_load(Context *cx, const Expr *expr, void *state)
{
    const Redirection *redirection = state;
    const Expr *element = redirection->layout->element;
    if (expr->kind != EXPR_LOAD || expr->buffer != redirection->param)
        return expr;
    const Expr *same = expr_load_flat(cx, element->buffer, expr_flat_position(cx, expr));
    return expr_at_element(cx, redirection->layout->value, element, same);
}

static void redirect(Context *cx, Layer *layer, int input, const PackedLayout *layout, Map *redirected)
{
    const Proc *old = layer->lowered.hoisted;
    const char *key = cx_format(cx, "%p %d %p", (const void *)old, input, (const void *)layout);
    if (!map_get_name(redirected, key)) {
        Redirection redirection = {old->params.items[input], layout};
        Buffer *param = buffer_clone(cx, layout->buffer);
        param->name = redirection.param->name;
        const Stmt *body = stmt_rewrite_exprs(cx, old->body, redirect_load, &redirection);
        const Proc *proc = proc_with_body(cx, old, stmt_replace_buffer(cx, body, layout->buffer, param));
        proc = proc_replace_param(cx, proc, redirection.param, param);
        map_put_name(cx, redirected, key, simplify_proc(cx, proc));
    }
    if (cx->failed)
        return;
    layer->lowered.hoisted = map_get_name(redirected, key);
    layer->lowered.inputs.items[input] = layout->tensor;
    remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, "another layer's packed copy of its table", NULL, NULL});
}

static bool only_looks_up(Context *cx, const Layer *layer, const Tensor *table)
{
    StmtList loops = stmt_find_all(cx, layer->lowered.hoisted->body, STMT_FOR);
    bool is_plain = !layer->has_schedule && !stmt_find(layer->lowered.hoisted->body, STMT_CALL);
    vec_each (loop, loops)
        is_plain &= !(*loop)->loop.instr;
    const Stmt *branch = stmt_find(layer->kernel->body, STMT_IF);
    if (branch && stmt_copies_if_equal(branch)) /* it works out few of its results */
        return is_plain;
    return is_plain && kernel_elementwise_store(cx, layer->kernel) &&
           tensor_elements(layer->outputs.items[0]) * LEAST_ELEMENTS_PER_READ <= tensor_elements(table);
}

void constants_read_packed(Context *cx, Graph *graph, PackingList packings)
{
    Map looked_up = {0}, needed = {0}, layouts = {0}, redirected = {0};
    vec_each (layer, graph->layers)
        vec_each (input, (*layer)->lowered.inputs)
            if ((*input)->data && tensor_bytes(*input) >= LEAST_TABLE_BYTES)
                map_put(cx, only_looks_up(cx, *layer, *input) ? &looked_up : &needed, tensor_storage(*input), *input);
    vec_each (packing, packings) {
        bool is_wanted = false;
        vec_each (input, packing->inputs)
            is_wanted |= map_get(&looked_up, tensor_storage(*input)) && !map_get(&needed, tensor_storage(*input));
        if (!is_wanted)
            continue;
        vec_each (store, stmt_find_all(cx, packing->kernel->body, STMT_STORE)) {
            Tensor *source = NULL;
            const PackedLayout *layout = invert(cx, packing, *store, &source);
            if (layout && !map_get(&needed, source))
                map_put(cx, &layouts, source, layout);
        }
    }
    for (int i = 0; layouts.count && i < graph->layers.count && !cx->failed; i++) {
        Layer *layer = graph->layers.items[i];
        for (int input = 0; input < layer->lowered.inputs.count; input++) {
            const PackedLayout *layout = map_get(&layouts, tensor_storage(layer->lowered.inputs.items[input]));
            if (layout)
                redirect(cx, layer, input, layout, &redirected);
        }
    }
}
