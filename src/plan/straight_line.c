/* An innermost loop of several statements, which runs along memory or has the arithmetic to make up for the
 * elements that must be moved one by one: it becomes a vector loop. */
#include "plan/planner.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static int count_operations(const Expr *expr)
{
    int count = expr->kind == EXPR_OP && expr->type != TYPE_INDEX && expr->type != TYPE_BOOL;
    for (int i = 0; i < expr->count && expr->kind != EXPR_LOAD; i++)
        count += count_operations(expr->args[i]);
    return count;
}

static bool suits_vectors(Context *cx, const Scope *scope, const Stmt *loop)
{
    int operations = 0, scattered = 0;
    ExprList accesses = {0};
    for (int i = 0; i < stmt_count(loop->loop.body); i++) {
        const Stmt *stmt = stmt_at(loop->loop.body, i);
        if (stmt->kind != STMT_STORE && (stmt->kind != STMT_LET || stmt->buffer->rank))
            return false;
        for (int j = 0; j < stmt_expr_count(stmt); j++) {
            expr_collect(cx, stmt_expr(stmt, j), EXPR_LOAD, &accesses);
            operations += count_operations(stmt_expr(stmt, j));
        }
    }
    vec_each (access, accesses) {
        int64_t stride;
        if (!linear_stride(cx, simplify_expr(cx, scope, expr_flat_position(cx, *access)), loop->loop.var, &stride))
            return false;
        scattered += stride != 0 && stride != 1;
    }
    return operations >= 2 * scattered;
}

static void vectorize(Planner *planner, const Expr *var)
{
    Context *cx = planner->cx;
    const Proc *proc = planner->schedule->proc;
    const Stmt *loop = stmt_find_loop(proc->body, var);
    if (loop->loop.kind != LOOP_SERIAL || stmt_count(loop->loop.body) < 2 ||
        !suits_vectors(cx, scope_at(cx, proc, stmt_at(loop->loop.body, 0)), loop))
        return;
    Axis lane = axis_of_loop(cx, loop);
    int64_t work = lane.extent * stmt_count(loop->loop.body) / plan_lanes(planner, TYPE_F32);
    AxisList outer = {0};
    vec_each (around, stmt_enclosing_loops(cx, proc->body, loop)) {
        vec_push(cx, &outer, axis_of_loop(cx, *around));
        if (vec_last(outer).extent < 1 || __builtin_mul_overflow(work, vec_last(outer).extent, &work))
            return;
    }
    if (plan_try_mark(planner, "vectorize", lane, REMARK_VECTORS, cx_format(cx, "vectors for the loop %s", var->name)))
        plan_parallel(planner, outer, work);
}

void rule_straight_lines(Planner *planner)
{
    vec_each (loop, stmt_find_all(planner->cx, planner->schedule->proc->body, STMT_FOR))
        if (planner->target->vector_bytes && !planner->cx->failed && !stmt_find((*loop)->loop.body, STMT_FOR))
            vectorize(planner, (*loop)->loop.var);
}
