#include "rules/planner.h"

#include "base/text.h"
#include "ir/linear.h"
#include "ir/walk.h"

#include <string.h>

const char *plan_name(Planner *planner, Axis axis)
{
    return planner->cx->failed ? "" : schedule_loop_name(planner->schedule, axis.var);
}

const char *plan_names(Planner *planner, AxisList axes)
{
    NameList names = {0};
    vec_each (axis, axes)
        vec_push(planner->cx, &names, plan_name(planner, *axis));
    return text_join(planner->cx, names, ", ");
}

static bool is_name_used(const Stmt *stmt, const char *name)
{
    const char *own = stmt->kind == STMT_FOR ? stmt->loop.var->name : stmt->kind == STMT_LET ? stmt->buffer->name : "";
    if (strcmp(own, name) == 0 || (stmt->label && strcmp(stmt->label, name) == 0))
        return true;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (is_name_used(stmt_child(stmt, i), name))
            return true;
    return false;
}

const char *plan_fresh_name(Planner *planner, const char *wanted)
{
    const Proc *proc = planner->schedule->proc;
    Map taken = {0};
    vec_each (param, proc->params)
        map_put_name(planner->cx, &taken, (*param)->name, *param);
    const char *name;
    do
        name = map_claim_name(planner->cx, &taken, wanted);
    while (is_name_used(proc->body, name) && !planner->cx->failed);
    return name;
}

Axis plan_loop(Planner *planner, const char *name, Axis like)
{
    const Stmt *loop = planner->cx->failed ? NULL : schedule_find_loop(planner->schedule, name);
    int64_t extent = loop ? loop_constant_extent(planner->cx, loop) : 0;
    if (loop && !planner->cx->failed) { /* the rules divide by extents, so a failure must leave a true one */
        like.var = loop->loop.var;
        like.extent = extent;
    }
    return like;
}

Axis plan_split(Planner *planner, Axis *axis, int64_t factor, const char *outer_suffix, const char *inner_suffix)
{
    Context *cx = planner->cx;
    const char *stem = cx_substring(cx, axis->var->name, strcspn(axis->var->name + 1, "_") + 1);
    const char *outer = plan_fresh_name(planner, cx_format(cx, "%s_%s", stem, outer_suffix));
    const char *inner = plan_fresh_name(planner, cx_format(cx, "%s_%s", stem, inner_suffix));
    schedule_applyf(planner->schedule, "%s, %s = split(%s, %lld)", outer, inner, plan_name(planner, *axis),
                    (long long)factor);
    *axis = plan_loop(planner, outer, *axis);
    return plan_loop(planner, inner, *axis);
}

Axis plan_fuse(Planner *planner, Axis outer, Axis inner)
{
    const char *name = plan_fresh_name(planner, cx_format(planner->cx, "%s%s", outer.var->name, inner.var->name));
    schedule_applyf(planner->schedule, "%s = fuse(%s, %s)", name, plan_name(planner, outer), plan_name(planner, inner));
    inner.used_as_value |= outer.used_as_value;
    return plan_loop(planner, name, inner);
}

void plan_reorder(Planner *planner, AxisList order)
{
    const Stmt *rest = planner->schedule->proc->body;
    vec_each (axis, order)
        rest = rest ? stmt_find_loop(rest, axis->var) : NULL;
    if (!rest)
        schedule_applyf(planner->schedule, "reorder(%s)", plan_names(planner, order));
}

void plan_mark(Planner *planner, const char *primitive, Axis axis)
{
    if (axis.extent > 1)
        schedule_applyf(planner->schedule, "%s(%s)", primitive, plan_name(planner, axis));
}

bool plan_try_tensorize(Planner *planner, const char *stage, Axis axis, const Instr *instr)
{
    if (schedule_applyf(planner->schedule, "tensorize(%s.%s, %s)", stage, axis.var->name, instr->meaning->name))
        return true;
    cx_take_refusal(planner->cx);
    return false;
}

double plan_thread_use(const Planner *planner, Axis axis)
{
    return axis.extent > 0 ? (double)axis.extent / (double)round_up(axis.extent, planner->threads) : 0;
}

static bool is_shared_further_out(Planner *planner, Axis axis)
{
    vec_each (var, planner->outer_loops) {
        const Stmt *outer = stmt_find_loop(planner->schedule->proc->body, *var);
        if (outer && stmt_find_loop(outer, axis.var))
            return true;
    }
    return false;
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
    if (best && work >= LEAST_PARALLEL_WORK && !is_shared_further_out(planner, *best))
        plan_mark(planner, "parallel", *best);
}

bool planner_on_microcontroller(const Planner *planner)
{
    return planner->target->l1_bytes == 0;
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

void axes_append(Context *cx, AxisList *list, AxisList more)
{
    vec_each (axis, more)
        vec_push(cx, list, *axis);
}

int64_t axes_iterations(AxisList axes)
{
    int64_t product = 1;
    vec_each (axis, axes)
        product *= axis->extent;
    return product;
}

void plan_unroll_inner(Planner *planner, AxisList loops, int64_t budget, bool in_part)
{
    for (; loops.count && vec_last(loops).extent <= budget; loops.count--) {
        budget /= vec_last(loops).extent;
        plan_mark(planner, "unroll", vec_last(loops));
    }
    if (!loops.count || !in_part)
        return;
    Axis outer = vec_last(loops);
    int64_t factor = budget;
    while (factor > budget / 2 && outer.extent % factor)
        factor--;
    factor = factor > budget / 2 ? factor : budget;
    if (factor > 1)
        plan_mark(planner, "unroll", plan_split(planner, &outer, factor, "trip", "copy"));
}
