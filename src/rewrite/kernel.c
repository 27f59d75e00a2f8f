#include "rewrite/kernel.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "plan/rules.h"

#include <inttypes.h>

const Stmt *stage_store(Context *cx, const Stmt *stage)
{
    while (stmt_is_sized_loop(cx, stage))
        stage = stage->loop.body;
    return stage->kind == STMT_STORE ? stage : NULL;
}

const Stmt *stage_elementwise_store(const Stmt *stage)
{
    const Stmt *store = stmt_find(stage, STMT_STORE);
    if (!store || store->store.updates || reduction_of(store))
        return NULL;
    const Expr *target = store->store.target;
    for (int axis = 0; axis < target->count; axis++, stage = stage->loop.body)
        if (stage->kind != STMT_FOR || stage->loop.var != target->args[axis] || !expr_is_int(stage->loop.begin, 0) ||
            stage->loop.end != target->buffer->shape[axis])
            return NULL;
    return stage == store ? store : NULL;
}

int stage_only_writer(const Stmt *body, const Buffer *buffer)
{
    int found = -1;
    for (int i = 0; i < stmt_count(body); i++) {
        if (!stmt_writes(stmt_at(body, i), buffer))
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}

const Stmt *kernel_sole_store(Context *cx, const Proc *kernel)
{
    const Buffer *output = kernel->params.count == kernel->input_count + 1 ? vec_last(kernel->params) : NULL;
    if (!output || kernel_is_scheduled(cx, kernel) || stmt_reads(kernel->body, output))
        return NULL;
    StmtList stores = stmt_find_all(cx, kernel->body, STMT_STORE);
    const Stmt *found = NULL;
    vec_each (store, stores) {
        if ((*store)->store.target->buffer != output)
            continue;
        if (found)
            return NULL;
        found = *store;
    }
    return found;
}

const Stmt *kernel_elementwise_store(Context *cx, const Proc *kernel)
{
    return kernel_sole_store(cx, kernel) ? stage_elementwise_store(kernel->body) : NULL;
}

Map kernel_names(Context *cx, const Proc *kernel)
{
    Map names = {0};
    BufferList buffers = stmt_buffers(cx, kernel->body);
    StmtList loops = stmt_find_all(cx, kernel->body, STMT_FOR);
    vec_each (buffer, kernel->params)
        map_put_name(cx, &names, (*buffer)->name, *buffer);
    vec_each (buffer, buffers)
        map_put_name(cx, &names, (*buffer)->name, *buffer);
    vec_each (loop, loops)
        map_put_name(cx, &names, (*loop)->loop.var->name, *loop);
    return names;
}

Tensor *layer_constant(const Layer *layer, const Buffer *param)
{
    int position = buffers_find(layer->kernel->params, param);
    bool is_constant = position >= 0 && position < layer->inputs.count && layer->inputs.items[position]->data;
    return is_constant ? layer->inputs.items[position] : NULL;
}

bool layer_reads_only_constants(Context *cx, const Layer *layer, const Expr *expr)
{
    ExprList loads = expr_find_all(cx, expr, EXPR_LOAD);
    vec_each (load, loads)
        if (!layer_constant(layer, (*load)->buffer))
            return false;
    return loads.count;
}

void layer_add_input(Context *cx, Layer *layer, Buffer *param, Tensor *tensor, const Buffer *instead)
{
    const Proc *old = layer->kernel;
    bool replaces = instead && !stmt_uses(old->body, instead);
    int place = replaces ? buffers_find(old->params, instead) : old->input_count;
    Map names = kernel_names(cx, old);
    param->name = replaces ? instead->name : map_claim_name(cx, &names, param->name);
    Proc *kernel = cx_copy(cx, old, sizeof *old);
    TensorList inputs = {0};
    kernel->params = (BufferList){0};
    for (int i = 0; i < old->params.count; i++) {
        if (i == place) {
            vec_push(cx, &kernel->params, param);
            vec_push(cx, &inputs, tensor);
        }
        if (i == place && replaces)
            continue;
        vec_push(cx, &kernel->params, old->params.items[i]);
        if (i < old->input_count)
            vec_push(cx, &inputs, layer->inputs.items[i]);
    }
    kernel->input_count = inputs.count;
    layer->kernel = kernel;
    layer->inputs = inputs;
}

int count_reads(const Expr *expr, const Buffer *buffer, bool plain_only)
{
    int count = expr->kind == EXPR_LOAD && expr->buffer == buffer;
    for (int i = 0; i < expr->count; i++)
        if (!plain_only || (expr->kind != EXPR_LOAD && !(expr_is_choice(expr) && i > 0)))
            count += count_reads(expr->args[i], buffer, plain_only);
    return count;
}

int subscript_position(const Expr *load, const Expr *var)
{
    return exprs_find(expr_args(load), var);
}

const Expr *expr_plus(Context *cx, const Expr *a, int64_t constant)
{
    int64_t own;
    if (expr_is_op(a, OP_SUB) && expr_get_int(a->args[1], &own) && own == constant)
        return a->args[0];
    return constant ? expr_with(cx, constant < 0 ? OP_SUB : OP_ADD, a, imaxabs(constant)) : a;
}

/* From the last axis, each run of old axes that has as many elements as a run of new ones is mapped by itself. */
bool subscripts_reshaped(Context *cx, ExprList subscripts, ExprList from, ExprList to, ExprList *result)
{
    const Expr *found[MAX_RANK], *position = expr_index(cx, 0);
    int64_t left = 1; /* the run's elements that no new axis has taken yet */
    for (int axis = to.count - 1, old = from.count - 1; axis >= 0 && !cx->failed; axis--) {
        while (old >= 0 && expr_is_int(from.items[old], 1))
            old--;
        int64_t size, own;
        if (left == 1 && old >= 0 && from.items[old] == to.items[axis]) {
            found[axis] = subscripts.items[old--];
            continue;
        }
        if (!expr_get_int(to.items[axis], &size) || size < 1)
            return false;
        for (; left % size; left *= own, old--) {
            if (old < 0 || !expr_get_int(from.items[old], &own))
                return false;
            position = expr_add(cx, expr_mul(cx, expr_index(cx, left), subscripts.items[old]), position);
        }
        left /= size;
        found[axis] = size == 1 ? expr_index(cx, 0) : left == 1 ? position : expr_with(cx, OP_MOD, position, size);
        position = left == 1 ? expr_index(cx, 0) : expr_with(cx, OP_DIV, position, size);
    }
    for (int axis = 0; axis < to.count && !cx->failed; axis++)
        vec_push(cx, result, found[axis]);
    return !cx->failed;
}
