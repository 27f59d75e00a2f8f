/* An innermost loop of several statements, which runs along memory wherever it moves: it becomes a vector loop. */
#include "plan/planner.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static bool runs_along_memory(Context *cx, const Scope *scope, const Stmt *loop)
{
    ExprList accesses = {0};
    for (int i = 0; i < stmt_count(loop->loop.body); i++) {
        const Stmt *stmt = stmt_at(loop->loop.body, i);
        if (stmt->kind != STMT_STORE && (stmt->kind != STMT_LET || stmt->buffer->rank))
            return false;
        for (int j = 0; j < stmt_expr_count(stmt); j++)
            expr_collect(cx, stmt_expr(stmt, j), EXPR_LOAD, &accesses);
    }
    vec_each (access, accesses) {
        int64_t stride;
        if (!linear_stride(cx, simplify_expr(cx, scope, expr_flat_position(cx, *access)), loop->loop.var, &stride) ||
            (stride != 0 && stride != 1))
            return false;
    }
    return true;
}

static void vectorize(Planner *planner, const Expr *var)
{
    Context *cx = planner->cx;
    const Proc *proc = planner->schedule->proc;
    const Stmt *loop = stmt_find_loop(proc->body, var);
    if (loop->loop.kind != LOOP_SERIAL || stmt_count(loop->loop.body) < 2 ||
        !runs_along_memory(cx, scope_at(cx, proc, stmt_at(loop->loop.body, 0)), loop))
        return;
    Axis lane = {.var = var, .extent = loop_constant_extent(cx, loop)};
    int64_t work = lane.extent * stmt_count(loop->loop.body) / plan_lanes(planner, TYPE_F32);
    AxisList outer = {0};
    StmtList loops = stmt_enclosing_loops(cx, proc->body, loop);
    vec_each (around, loops) {
        vec_push(cx, &outer, (Axis){.var = (*around)->loop.var, .extent = loop_constant_extent(cx, *around)});
        if (vec_last(outer).extent < 1 || __builtin_mul_overflow(work, vec_last(outer).extent, &work))
            return;
    }
    if (plan_try_mark(planner, "vectorize", lane, REMARK_VECTORS, cx_format(cx, "vectors for the loop %s", var->name)))
        plan_parallel(planner, outer, work);
}

void rule_straight_lines(Planner *planner)
{
    StmtList loops = {0};
    stmt_collect(planner->cx, planner->schedule->proc->body, STMT_FOR, &loops);
    vec_each (loop, loops)
        if (planner->target->vector_bytes && !planner->cx->failed && !stmt_find((*loop)->loop.body, STMT_FOR))
            vectorize(planner, (*loop)->loop.var);
}
