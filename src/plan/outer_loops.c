/* A loop around several stages, such as the rows of a softmax, is the best one to share among threads: each thread
 * then keeps the stages' results in its own cache. It is chosen first, so that the nests inside are left alone, and
 * marked last, so that their steps need not prove it independent again. */
#include "plan/planner.h"

#include "analysis/dependence.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/call.h"

#include <math.h>

static double count_stores(Context *cx, const Stmt *stmt)
{
    double stores = stmt->kind == STMT_STORE;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        stores += count_stores(cx, stmt_child(stmt, i));
    return stmt->kind == STMT_FOR ? stores * fmax((double)loop_largest_extent(cx, stmt), 1) : stores;
}

static bool holds_stages(const Stmt *stmt)
{
    while (stmt->kind == STMT_FOR)
        stmt = stmt->loop.body;
    return stmt->kind == STMT_SEQ && stmt_find(stmt, STMT_FOR);
}

static void choose(Planner *planner, const Stmt *stmt, ExprList *chosen)
{
    Context *cx = planner->cx;
    if (stmt->kind == STMT_FOR && holds_stages(stmt)) {
        Axis axis = axis_of_loop(cx, stmt);
        double work = count_stores(cx, stmt) / (double)plan_lanes(planner, TYPE_F32);
        if (plan_thread_use(planner, axis) >= 0.85 && work >= (double)planner->target->parallel_work &&
            !obstacle_to_concurrency(cx, planner->schedule->proc, stmt)) {
            vec_push(cx, chosen, axis.var);
            return;
        }
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        choose(planner, stmt_child(stmt, i), chosen);
}

void plan_choose_outer_loops(Planner *planner)
{
    if (planner->threads > 1)
        choose(planner, planner->schedule->proc->body, &planner->outer_loops);
}

void plan_share_outer_loops(Planner *planner)
{
    vec_each (var, planner->outer_loops)
        plan_try_mark(planner, "parallel", (Axis){*var, .extent = planner->threads}, REMARK_FORM, "threads");
}

static bool waits_for_reductions(Context *cx, const Stmt *body)
{
    enum { LONGEST_ROW = 512 };
    if (body->kind != STMT_SEQ || stmt_find(body, STMT_IF))
        return false;
    bool waits = false;
    vec_each (stage, stmt_find_all(cx, body, STMT_FOR)) {
        if ((*stage)->loop.body->kind != STMT_STORE || loop_largest_extent(cx, *stage) > LONGEST_ROW)
            return false;
        waits |= reduction_of((*stage)->loop.body) != NULL;
    }
    return waits;
}

/* A row's stages wait for each other's reductions, for longer than the core can look ahead. So each stage takes a few
 * rows in turn. */
void plan_group_rows(Planner *planner)
{
    enum { MOST_ROWS = 8 };
    Context *cx = planner->cx;
    if (plan_counts_instructions(planner) || !planner->target->vector_bytes || planner->target->small_buffers)
        return;
    vec_each (loop, stmt_find_all(cx, planner->schedule->proc->body, STMT_FOR)) {
        Axis rows = axis_of_loop(cx, *loop);
        int64_t count =
            plan_rows_together(rows, MOST_ROWS, *loop == planner->schedule->proc->body ? planner->threads : 1);
        if (count == 1 || !waits_for_reductions(cx, (*loop)->loop.body))
            continue;
        Planner trial = plan_trial(planner);
        Axis row = plan_split(&trial, &rows, count, "group", "row");
        StmtList stages = stmt_find_all(cx, (*loop)->loop.body, STMT_STORE);
        for (int i = stages.count - 2; i >= 0 && !cx->failed; i--)
            schedule_call(trial.schedule, NULL, "fission", argument_loop(trial.schedule, row.var),
                          argument_word(stages.items[i]->label));
        plan_keep(planner, &trial, REMARK_FORM, "several rows in turn");
    }
}
