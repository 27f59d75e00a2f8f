#include "plan/nest.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

/* A guard does not end a nest: the copies that packing makes have them. */
static const Stmt *inside_guard(const Stmt *stmt)
{
    return stmt->kind == STMT_IF && stmt_is_empty(stmt->branch.otherwise) ? stmt->branch.then : stmt;
}

static void find(Context *cx, const Stmt *stmt, ExprList *found)
{
    if (stmt->kind == STMT_FOR && (stmt->loop.instr || stmt->loop.kind == LOOP_VECTOR))
        return;
    if (stmt_is_sized_loop(cx, stmt) && inside_guard(stmt->loop.body)->kind == STMT_STORE)
        vec_push(cx, found, stmt->loop.var);
    for (int i = 0; i < stmt_child_count(stmt); i++)
        find(cx, stmt_child(stmt, i), found);
}

ExprList nests_find(Context *cx, const Proc *proc)
{
    ExprList found = {0};
    find(cx, proc->body, &found);
    return found;
}

static bool uses_as_value(const Expr *expr, const Expr *var)
{
    for (int i = 0; i < (expr->kind == EXPR_REDUCE ? 1 : expr->count) && expr->kind != EXPR_LOAD; i++)
        if (uses_as_value(expr->args[i], var))
            return true;
    return expr == var;
}

static Axis read_axis(Context *cx, const Nest *nest, const Stmt *loop, ExprList positions, const Stmt *body)
{
    const Expr *var = loop->loop.var, *reduce = reduction_of(nest->store);
    Axis axis = {
        .var = var,
        .extent = loop_largest_extent(cx, loop),
        .is_open = loop->loop.end->is_open,
        .reduces =
            reduce ? reduction_runs_over(reduce, var) : nest->term && !expr_contains(nest->store->store.target, var),
        .used_as_value = uses_as_value(nest->store->store.value, var) ||
                         (body->kind == STMT_IF && expr_contains(body->branch.condition, var)),
        .strides = cx_array(cx, int64_t, positions.count),
    };
    for (int i = 0; i < positions.count; i++)
        if (!linear_stride(cx, positions.items[i], var, &axis.strides[i]))
            axis.strides[i] = STRIDE_IRREGULAR;
    return axis;
}

bool nest_read(Context *cx, const Proc *proc, const Expr *innermost, Nest *nest)
{
    const Stmt *last = stmt_find_loop(proc->body, innermost);
    if (!last || !stmt_is_sized_loop(cx, last) || inside_guard(last->loop.body)->kind != STMT_STORE)
        return false;
    const Stmt *store = inside_guard(last->loop.body);
    const Expr *reduce = reduction_of(store);
    *nest = (Nest){.store = store, .term = reduce ? reduce->args[0] : store->store.updates ? store->store.value : NULL};
    vec_push(cx, &nest->accesses, store->store.target);
    if (nest->term)
        expr_collect(cx, nest->term, EXPR_LOAD, &nest->accesses);
    nest->term_loads = nest->accesses.count - 1;
    expr_collect(cx, store->store.value, EXPR_LOAD, &nest->accesses);

    const Scope *scope = scope_at(cx, proc, store);
    ExprList positions = {0};
    vec_each (access, nest->accesses)
        vec_push(cx, &positions, simplify_expr(cx, scope, expr_at_largest(cx, expr_flat_position(cx, *access))));
    StmtList loops = stmt_enclosing_loops(cx, proc->body, store);
    int first = loops.count - 1;
    while (first > 0 && stmt_is_sized_loop(cx, loops.items[first - 1]) &&
           loops.items[first - 1]->loop.body == loops.items[first])
        first--;
    nest->around = (StmtList){loops.items, first, 0};
    nest->loop = loops.items[first];
    for (int i = first; i < loops.count; i++)
        vec_push(cx, &nest->axes, read_axis(cx, nest, loops.items[i], positions, last->loop.body));
    return !cx->failed;
}

bool nest_reduces(const Nest *nest)
{
    bool reduces = false;
    vec_each (axis, nest->axes)
        reduces |= axis->reduces;
    return reduces;
}

int64_t nest_terms(const Nest *nest)
{
    int64_t terms = 1;
    vec_each (axis, nest->axes)
        terms *= axis->reduces ? axis->extent : 1;
    return terms;
}

int64_t nest_reuse(const Nest *nest, int access)
{
    int64_t reuse = 1;
    vec_each (axis, nest->axes)
        if (!axis->reduces && axis->strides[access] == 0)
            reuse *= axis->extent;
    return reuse;
}

const Buffer *nest_buffer(const Nest *nest, int access)
{
    return nest->accesses.items[access]->buffer;
}

Axis axis_of_loop(Context *cx, const Stmt *loop)
{
    return (Axis){
        .var = loop->loop.var, .extent = loop_largest_extent(cx, loop), .is_open = loop_extent(cx, loop)->is_open};
}

int64_t plan_bytes(Context *cx, const Buffer *buffer)
{
    return buffer_largest_elements(cx, buffer) * type_bytes(buffer->type);
}

int64_t nest_bytes(Context *cx, const Nest *nest, int access)
{
    const Expr *load = nest->accesses.items[access];
    int64_t bytes = plan_bytes(cx, load->buffer);
    for (int i = 0; i < load->count && nest->around.count; i++) {
        const Expr *subscript = load->args[i];
        bool moves = false;
        vec_each (axis, nest->axes)
            moves |= expr_contains(subscript, axis->var);
        if (!moves)
            bytes /= int64_max(range_of(cx, size_scope(cx), load->buffer->shape[i]).max, 1);
    }
    return bytes;
}

int64_t axes_iterations(AxisList axes)
{
    int64_t iterations = 1;
    vec_each (axis, axes)
        if (__builtin_mul_overflow(iterations, axis->extent, &iterations))
            return INT64_MAX;
    return iterations;
}

void axes_append(Context *cx, AxisList *list, AxisList more)
{
    vec_append(cx, list, more);
}

bool nest_is_constant(const Nest *nest, BufferList constants)
{
    for (int i = ACCESS_TARGET + 1; i < nest->accesses.count; i++)
        if (buffers_find(constants, nest->accesses.items[i]->buffer) < 0)
            return false;
    return !nest->around.count && nest->accesses.count > 1;
}

/* As a table is: the axis moves it only through other accesses. */
static bool is_picked_by_data(const Expr *access, const Axis *axis)
{
    for (int i = 0; i < access->count; i++)
        if (uses_as_value(access->args[i], axis->var))
            return false;
    return true;
}

bool axes_join(const Nest *nest, const Axis *outer, const Axis *inner)
{
    if (outer->reduces != inner->reduces || inner->used_as_value || inner->is_open)
        return false;
    for (int i = 0; i < nest->accesses.count; i++) {
        int64_t span;
        if (is_picked_by_data(nest->accesses.items[i], outer) && is_picked_by_data(nest->accesses.items[i], inner))
            continue;
        if (inner->strides[i] == STRIDE_IRREGULAR || __builtin_mul_overflow(inner->strides[i], inner->extent, &span) ||
            outer->strides[i] != span)
            return false;
    }
    return true;
}
