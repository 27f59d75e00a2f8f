/* A reduction that runs along memory, such as a dot product or a row's maximum: each lane keeps a partial result. */
#include "rules/tile.h"

#include "ir/reduction.h"
#include "ir/walk.h"

/* Enough independent vectors to hide the latency of the operation. */
enum { PARTIAL_VECTORS = 4 };

bool nest_reduces_along_memory(const Planner *planner, const Nest *nest)
{
    const Axis *axis = &vec_last(nest->axes);
    int64_t lanes = nest->term ? plan_lanes(planner, nest->term->type) : 1;
    if (lanes == 1 || !reduction_of(nest->store) || !axis->reduces || axis->extent < 2 * lanes ||
        (planner->schedule->strict_fp && type_is_float(nest->term->type)))
        return false;
    for (int i = 1; i <= nest->term_loads; i++)
        if (axis->strides[i] != 0 && axis->strides[i] != 1)
            return false;
    return true;
}

/* By any instruction of the target that takes a vector into a scalar in the same way. */
static void combine_by_instr(Planner *planner, const Nest *nest, Axis lane)
{
    Context *cx = planner->cx;
    vec_each (instr, planner->target->instrs) {
        BufferList operands = (*instr)->meaning->params;
        const Stmt *update = stmt_find((*instr)->meaning->body, STMT_STORE);
        if (cx->failed || operands.count != 2 || !update || !update->store.updates || update->store.target->count ||
            update->store.op != reduction_of(nest->store)->op || update->store.target->type != nest->term->type)
            continue;
        if (plan_try_tensorize(planner, nest->store->label, lane, *instr))
            return;
    }
}

bool rule_partial_results(Planner *planner, const Nest *nest)
{
    if (!nest_reduces_along_memory(planner, nest))
        return false;
    Context *cx = planner->cx;
    Axis steps = vec_last(nest->axes);
    int64_t lanes = plan_lanes(planner, nest->term->type);
    Axis lane =
        plan_split(planner, &steps, steps.extent >= 8 * PARTIAL_VECTORS * lanes ? PARTIAL_VECTORS * lanes : lanes,
                   "outer", "lane");
    const char *partial = plan_fresh_name(planner, cx_format(cx, "%s_partial", nest->store->label));
    schedule_applyf(planner->schedule, "%s = rfactor(%s)", partial, plan_name(planner, lane));
    plan_mark(planner, "vectorize", lane);
    combine_by_instr(planner, nest, lane);
    plan_parallel(planner, nest->axes, nest_iterations(nest) / lanes);
    return true;
}
