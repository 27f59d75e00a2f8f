/* A product of signed bytes, on a target whose best dot product takes unsigned data. Converting costs a pass over each
 * factor, so both must be used often enough, or be constants. */
#include "rules/tile.h"

#include "ir/reduction.h"
#include "ir/walk.h"

enum { LEAST_REUSE = 16, MOST_COPIES_FOR_PRODUCT = 4 };

/* As in a long recurrence, where each step would convert the states of all steps in order to read one. */
static bool would_convert_too_much(const Planner *planner, const Nest *nest, const Buffer *data)
{
    StmtList loops = stmt_enclosing_loops(planner->cx, planner->schedule->proc->body, nest->store);
    return stmt_writes(loops.items[0], data) && buffer_elements(data) / MOST_COPIES_FOR_PRODUCT > nest_iterations(nest);
}

bool rule_signed_data(Planner *planner, const Nest *nest)
{
    Tile tile;
    if (!reduction_of(nest->store) || !target_prefers_unsigned_data(planner->target) ||
        !tile_choose_lanes(planner, nest, &tile) || tile.data_per_lane || !tile_choose_product(planner, nest, &tile))
        return false;
    const Buffer *data = nest->accesses.items[tile.data]->buffer, *weights = nest->accesses.items[tile.weights]->buffer;
    bool repays = buffers_find(planner->constants, weights) >= 0 || nest_reuse(nest, tile.weights) >= LEAST_REUSE;
    repays &= !would_convert_too_much(planner, nest, data);
    if (data->type != TYPE_I8 || weights->type != TYPE_I8 || !plan_either(planner, repays))
        return false;
    return schedule_applyf(planner->schedule, "make_unsigned(%s, %s)", data->name,
                           schedule_stage_name(planner->schedule, nest->store));
}
