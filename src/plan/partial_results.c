/* A reduction that runs along memory, such as a dot product or a row's maximum: each lane keeps a partial result. */
#include "plan/tile.h"

#include "ir/reduction.h"
#include "schedule/call.h"

/* Enough independent vectors to hide the latency of the operation. */
enum { PARTIAL_VECTORS = 4 };

const char *obstacle_to_partial_results(const Planner *planner, const Nest *nest)
{
    const Axis *axis = &vec_last(nest->axes);
    int64_t lanes = plan_lanes(planner, nest->term->type);
    if (lanes == 1)
        return "the target has no vectors for its type";
    if (!reduction_of(nest->store))
        return "it is an update, not a whole `sum`, `max` or the like";
    if (!axis->reduces || axis->extent < 2 * lanes)
        return "its innermost loop does not run over two vectors of terms";
    if (planner->schedule->strict_fp && type_is_float(nest->term->type))
        return "--strict-fp keeps the order of its terms";
    for (int i = 1; i <= nest->term_loads; i++)
        if (axis->strides[i] != 0 && axis->strides[i] != 1)
            return "its terms do not lie side by side";
    return NULL;
}

bool rule_partial_results(Planner *planner, const Nest *nest)
{
    if (!nest_reduces(nest) || !planner->target->vector_bytes)
        return false;
    const char *obstacle = obstacle_to_partial_results(planner, nest);
    if (obstacle)
        return cx_fail(planner->cx, "%s", obstacle);
    Axis steps = vec_last(nest->axes);
    int64_t lanes = plan_lanes(planner, nest->term->type),
            vectors = !steps.is_open && steps.extent >= 8 * PARTIAL_VECTORS * lanes ? PARTIAL_VECTORS : 1;
    Axis lane = plan_split(planner, &steps, vectors * lanes, "outer", "lane");
    Results partial = {.wanted = {cx_format(planner->cx, "%s_partial", nest->store->label)}};
    schedule_call(planner->schedule, &partial, "rfactor", argument_loop(planner->schedule, lane.var));
    plan_mark(planner, "vectorize", lane);
    plan_move_by_instr(planner, plan_nest_emptying(planner, partial.buffer, 1).loops.items[0]);
    plan_parallel(planner, nest->axes, axes_iterations(nest->axes) / lanes);
    return true;
}
