/* A reduction that runs along memory, such as a dot product or a row's maximum: each lane keeps a partial result. */
#include "plan/tile.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "target/helper.h"

#include <math.h>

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

/* Returns the loop that combines the lanes. Each iteration of the loops of `tile` gets a vector of its own. */
static Axis keep_partial_results(Planner *planner, const Nest *nest, Axis steps, int64_t lanes, AxisList tile)
{
    Axis lane = plan_split(planner, &steps, lanes, "outer", "lane");
    if (tile.count) {
        AxisList order = {0};
        for (int i = 0; i < nest->axes.count - 1; i++)
            if (nest->axes.items[i].reduces)
                vec_push(planner->cx, &order, nest->axes.items[i]);
        vec_push(planner->cx, &order, steps);
        vec_append(planner->cx, &order, tile);
        vec_push(planner->cx, &order, lane);
        plan_reorder(planner, order);
    }
    Results partial = {.wanted = {cx_format(planner->cx, "%s_partial", nest->store->label)}};
    schedule_call(planner->schedule, &partial, "rfactor", argument_loop(planner->schedule, lane.var));
    plan_mark(planner, "vectorize", lane);
    vec_each (row, tile)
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
    Axis rows = nest->axes.items[nest->axes.count > 1 ? nest->axes.count - 2 : 0];
    int64_t together = plan_rows_together(rows, PARTIAL_VECTORS, 1);
    bool is_long = steps.extent >= 8 * wide, is_even = !steps.is_open && steps.extent % wide == 0;
    bool takes_rows = (!is_long || steps.is_open) && !rows.reduces && together > 1 && planner->threads == 1 &&
                      !plan_counts_instructions(planner);
    AxisList tile = {0};
    if (takes_rows)
        vec_push(planner->cx, &tile,
                 together < rows.extent ? plan_split(planner, &rows, together, "tile", "row") : rows);
    else if ((is_long && !(steps.is_open && plan_counts_instructions(planner))) || (is_even && steps.extent > 2 * wide))
        steps = keep_partial_results(planner, nest, steps, wide, tile);
    plan_move_by_instr(planner, keep_partial_results(planner, nest, steps, lanes, tile));
    plan_parallel(planner, nest->axes, axes_iterations(nest->axes) / lanes);
    return true;
}

static bool is_approximated(const Expr *expr)
{
    return expr->kind == EXPR_OP && op_facts[expr->op].properties & APPROXIMATED;
}

/* Gives what follows a tile's sums a loop of its own, so that it calls no library. */
static void finish_in_vectors(Planner *planner, Axis lane)
{
    const Stmt *store = plan_store_inside(planner, lane);
    if (!store)
        return;
    StmtList loops = stmt_enclosing_loops(planner->cx, planner->schedule->proc->body, store);
    schedule_call(planner->schedule, NULL, "decompose_reduction",
                  argument_word(schedule_stage_name(planner->schedule, store)),
                  argument_loop(planner->schedule, loops.items[loops.count - 3]->loop.var),
                  argument_named("into", argument_word("tile")));
    store = plan_store_inside(planner, lane);
    AxisList results = plan_nest_emptying(planner, store ? store->store.target->buffer : NULL, 2).loops;
    plan_mark(planner, "vectorize", plan_fuse(planner, results.items[0], results.items[1]));
}

/* A product with so few columns that they would leave most lanes idle, as in a network's last convolution. Its terms
 * take the lanes, and a tile is all the columns of a few rows. Dot products of integers waste less. */
bool rule_few_columns(Planner *planner, const Nest *nest)
{
    enum { PRODUCTS_PER_LANE_SUM = 12 }; /* in time */
    Context *cx = planner->cx;
    if (!nest_reduces(nest) || nest->term_loads != 2 || nest_buffer(nest, 1)->type != nest_buffer(nest, 2)->type ||
        !planner->target->vector_bytes || obstacle_to_partial_results(planner, nest))
        return false;
    AxisList outer = {0}, tile = {0};
    bool is_plain = true;
    vec_each (axis, nest->axes) {
        is_plain &= !axis->is_open && (axis->reduces || outer.count == axis - nest->axes.items);
        if (!axis->reduces)
            vec_push(cx, &outer, *axis);
    }
    if (!is_plain || outer.count < 2)
        return false;
    Axis columns = outer.items[--outer.count], *rows = &vec_last(outer), steps = vec_last(nest->axes);
    int64_t lanes = plan_lanes(planner, nest->term->type);
    bool is_float = type_is_float(nest->term->type);
    double whole_vectors = ceil((double)steps.extent / (double)lanes) / (double)steps.extent;
    double saved = (double)nest_terms(nest) * (1 / (double)columns.extent - whole_vectors); /* for each result */
    bool repays =
        plan_counts_instructions(planner) ? lanes >= 8 && saved > 0 : is_float && saved >= PRODUCTS_PER_LANE_SUM;
    if (!repays || columns.extent * (is_float ? 2 : 8) > lanes || rows->extent == 1)
        return false;
    int64_t most = (target_registers(planner->target, nest->term->type) - 1 - columns.extent) / columns.extent;
    int64_t together = int64_clamp(most, 1, 2 * PARTIAL_VECTORS);
    if (2 * plan_rows_together(*rows, together, 1) > together)
        together = plan_rows_together(*rows, together, 1);
    vec_push(cx, &tile, plan_split(planner, rows, together, "tile", "row"));
    vec_push(cx, &tile, columns);
    Axis lane = keep_partial_results(planner, nest, steps, lanes, tile);
    if (expr_any(nest->store->store.value, is_approximated))
        finish_in_vectors(planner, lane);
    plan_move_by_instr(planner, lane);
    plan_parallel(planner, outer, axes_iterations(nest->axes) / lanes);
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
