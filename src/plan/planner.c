#include "plan/planner.h"

#include "ir/linear.h"
#include "ir/walk.h"

Planner plan_trial(const Planner *planner)
{
    Planner trial = *planner;
    trial.schedule = schedule_fork(planner->schedule);
    return trial;
}

bool plan_keep(Planner *planner, const Planner *trial, RemarkKind kind, const char *subject)
{
    const char *refusal = planner->cx->error;
    if (!planner->cx->failed) {
        *planner->schedule = *trial->schedule;
        return true;
    }
    cx_take_refusal(planner->cx);
    plan_remark(planner, kind, subject, refusal);
    return false;
}

bool plan_try_mark(Planner *planner, const char *primitive, Axis axis, RemarkKind kind, const char *subject)
{
    if (planner->cx->failed)
        return false;
    Planner trial = plan_trial(planner);
    plan_mark(&trial, primitive, axis);
    return plan_keep(planner, &trial, kind, subject);
}

void plan_remark(const Planner *planner, RemarkKind kind, const char *subject, const char *why_not)
{
    remarks_add(planner->cx, planner->remarks, (Remark){kind, subject, why_not, planner->stage});
}

double plan_thread_use(const Planner *planner, Axis axis)
{
    return axis.extent > 0 ? (double)axis.extent / (double)round_up(axis.extent, planner->threads) : 0;
}

bool plan_is_shared_further_out(Planner *planner, Axis axis)
{
    const Stmt *body = planner->schedule->proc->body, *own = stmt_find_loop(body, axis.var);
    StmtList loops = own ? stmt_enclosing_loops(planner->cx, body, own) : (StmtList){0};
    vec_each (loop, loops)
        if ((*loop)->loop.kind == LOOP_PARALLEL || exprs_find(planner->outer_loops, (*loop)->loop.var) >= 0)
            return true;
    return exprs_find(planner->outer_loops, axis.var) >= 0;
}

void plan_parallel(Planner *planner, AxisList candidates, int64_t work)
{
    const Axis *best = NULL;
    double best_use = 1.2 / planner->threads;
    vec_each (axis, candidates) {
        double use = plan_thread_use(planner, *axis);
        if (!axis->reduces && use > best_use * (best ? 1.1 : 1)) {
            best = axis;
            best_use = use;
        }
    }
    if (best && work >= planner->target->parallel_work && !plan_is_shared_further_out(planner, *best))
        plan_try_mark(planner, "parallel", *best, REMARK_FORM, "threads");
}

bool plan_is_constant(const Planner *planner, const Buffer *buffer)
{
    return buffers_find(planner->constants, buffer) >= 0;
}

bool plan_is_parameter(const Planner *planner, const Buffer *buffer)
{
    return buffers_find(planner->schedule->proc->params, buffer) >= 0;
}

bool plan_counts_instructions(const Planner *planner)
{
    return planner->target->issue_width == 1;
}

int64_t plan_lanes(const Planner *planner, Type type)
{
    return planner->target->vector_bytes ? planner->target->vector_bytes / type_bytes(type) : 1;
}

bool plan_can_permute(const Planner *planner)
{
    return map_get_name(&planner->target->helpers,
                        cx_format(planner->cx, "i32x%d_permute", (int)plan_lanes(planner, TYPE_I32)));
}

void plan_unroll_inner(Planner *planner, AxisList loops, int64_t budget, bool in_part)
{
    for (; loops.count && !vec_last(loops).is_open && vec_last(loops).extent <= budget; loops.count--) {
        budget /= vec_last(loops).extent;
        plan_mark(planner, "unroll", vec_last(loops));
    }
    if (!loops.count || !in_part || vec_last(loops).is_open)
        return;
    Axis outer = vec_last(loops);
    int64_t factor = budget;
    while (factor > budget / 2 && outer.extent % factor)
        factor--;
    factor = factor > budget / 2 ? factor : budget;
    if (factor > 1)
        plan_mark(planner, "unroll", plan_split(planner, &outer, factor, "trip", "copy"));
}
