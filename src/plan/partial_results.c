/* A reduction that runs along memory, such as a dot product or a row's maximum: each lane keeps a partial result. */
#include "plan/tile.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "target/helper.h"

/* Enough independent vectors to hide the latency of the operation. */
enum { PARTIAL_VECTORS = 4 };

/* From a table, by a helper of the target. */
static bool is_gathered(const Planner *planner, const Expr *access)
{
    Helper gather = {ACTION_GATHER, TYPE_I32, plan_lanes(planner, TYPE_I32), .other = access->type};
    return expr_find(expr_flat_position(planner->cx, access), EXPR_LOAD) &&
           helper_own_body(planner->cx, planner->target, gather);
}

const char *obstacle_to_partial_results(const Planner *planner, const Nest *nest)
{
    const Axis *axis = &vec_last(nest->axes);
    int64_t lanes = plan_lanes(planner, nest->term->type);
    if (lanes == 1)
        return "the target has no vectors for its type";
    if (!reduction_of(nest->store))
        return "it is an update, not a whole `sum`, `max` or the like";
    if (!axis->reduces || axis->extent < lanes || nest_terms(nest) < lanes + lanes / 2)
        return "its innermost loop does not run over a vector of terms, or there are few more in all";
    if (planner->schedule->strict_fp && type_is_float(nest->term->type))
        return "--strict-fp keeps the order of its terms";
    for (int i = 1; i <= nest->term_loads; i++)
        if (axis->strides[i] != 0 && axis->strides[i] != 1 && !is_gathered(planner, nest->accesses.items[i]))
            return "its terms do not lie side by side";
    return NULL;
}

int64_t plan_rows_together(Axis rows, int64_t most, int threads)
{
    int64_t count = rows.is_open || rows.extent < 1 ? 1 : most;
    while (count > 1 && rows.extent % (count * threads))
        count--;
    return count;
}

/* Returns the loop that combines the lanes. */
static Axis keep_partial_results(Planner *planner, const char *stage, Axis steps, int64_t lanes, const Axis *row)
{
    Axis lane = plan_split(planner, &steps, lanes, "outer", "lane");
    if (row)
        plan_reorder(planner, (AxisList){(Axis[]){steps, *row, lane}, 3, 0});
    Results partial = {.wanted = {cx_format(planner->cx, "%s_partial", stage)}};
    schedule_call(planner->schedule, &partial, "rfactor", argument_loop(planner->schedule, lane.var));
    plan_mark(planner, "vectorize", lane);
    if (row)
        plan_mark(planner, "unroll", *row);
    return plan_nest_emptying(planner, partial.buffer, 1).loops.items[0];
}

/* The independent vectors are parts of a long row, or else a few rows. */
bool rule_partial_results(Planner *planner, const Nest *nest)
{
    if (!nest_reduces(nest) || !planner->target->vector_bytes)
        return false;
    const char *obstacle = obstacle_to_partial_results(planner, nest);
    if (obstacle)
        return cx_fail(planner->cx, "%s", obstacle);
    Axis steps = vec_last(nest->axes);
    int64_t lanes = plan_lanes(planner, nest->term->type), wide = PARTIAL_VECTORS * lanes;
    Axis rows = nest->axes.items[nest->axes.count > 1 ? nest->axes.count - 2 : 0], row;
    int64_t together = plan_rows_together(rows, PARTIAL_VECTORS, 1);
    bool is_long = steps.extent >= 8 * wide, is_even = !steps.is_open && steps.extent % wide == 0;
    bool takes_rows = (!is_long || steps.is_open) && !rows.reduces && together > 1 && planner->threads == 1 &&
                      !plan_counts_instructions(planner);
    if (takes_rows)
        row = together < rows.extent ? plan_split(planner, &rows, together, "tile", "row") : rows;
    else if ((is_long && !(steps.is_open && plan_counts_instructions(planner))) || (is_even && steps.extent > 2 * wide))
        steps = keep_partial_results(planner, nest->store->label, steps, wide, NULL);
    plan_move_by_instr(planner,
                       keep_partial_results(planner, nest->store->label, steps, lanes, takes_rows ? &row : NULL));
    plan_parallel(planner, nest->axes, axes_iterations(nest->axes) / lanes);
    return true;
}

/* What is left runs one term at a time. A core that does one thing at a time would spend as long on the loop,
 * which is worth the code where that runs often. */
bool rule_unrolled_terms(Planner *planner, const Nest *nest)
{
    enum { MOST_TERMS_UNROLLED = 8, LARGEST_TERM = 24, LEAST_ITERATIONS = 512 };
    if (!plan_counts_instructions(planner) || !vec_last(nest->axes).reduces || nest->term->size > LARGEST_TERM)
        return false;
    double iterations = 1;
    StmtList loops = stmt_enclosing_loops(planner->cx, planner->schedule->proc->body, nest->store);
    vec_each (loop, loops)
        iterations *= (double)loop_largest_extent(planner->cx, *loop);
    if (iterations < LEAST_ITERATIONS)
        return false;
    plan_unroll_inner(planner, (AxisList){&vec_last(nest->axes), 1, 0}, MOST_TERMS_UNROLLED, true);
    return true;
}
