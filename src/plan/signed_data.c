/* A product of signed bytes, on a target whose best dot product takes unsigned data. Converting costs a pass over each
 * factor, so both must be used often enough, or be constants. */
#include "plan/tile.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/call.h"

enum { LEAST_REUSE = 16, MOST_COPIES_FOR_PRODUCT = 4 };

/* As in a long recurrence, where each step would convert the states of all steps in order to read one. */
static bool would_convert_too_much(const Planner *planner, const Nest *nest, const Buffer *data)
{
    StmtList loops = stmt_enclosing_loops(planner->cx, planner->schedule->proc->body, nest->store);
    return stmt_writes(loops.items[0], data) &&
           buffer_largest_elements(planner->cx, data) / MOST_COPIES_FOR_PRODUCT > axes_iterations(nest->axes);
}

bool rule_signed_data(Planner *planner, const Nest *nest)
{
    Tile tile;
    Product product;
    if (!reduction_of(nest->store) || !(planner->target->prefers_unsigned_data || planner->target->weights_within) ||
        product_read(planner->cx, nest->loop, false, &product) || !tile_choose_lanes(planner, nest, &tile) ||
        tile.data_per_lane || !tile_can_pack(planner, nest, tile.weights))
        return false;
    const Buffer *data = nest_buffer(nest, tile.data), *weights = nest_buffer(nest, tile.weights);
    if (data->type != TYPE_I8 || weights->type != TYPE_I8 || type_is_float(product.type))
        return false;
    if (!planner->target->prefers_unsigned_data &&
        (!weights->within || weights->within > planner->target->weights_within))
        return false;
    bool repays = plan_is_constant(planner, weights) || nest_reuse(nest, tile.weights) >= LEAST_REUSE;
    if (!plan_either(planner, repays && !would_convert_too_much(planner, nest, data)))
        return cx_fail(planner->cx, "its factors are used too few times to repay converting them");
    return schedule_call(planner->schedule, NULL, "make_unsigned", argument_word(data->name),
                         argument_word(schedule_stage_name(planner->schedule, nest->store)));
}
