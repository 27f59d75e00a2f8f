/* A product of signed bytes, on a target whose best dot product takes unsigned data. Converting costs a pass over each
 * factor, so both must be used often enough, or be constants. */
#include "rules/tile.h"

#include "ir/reduction.h"

enum { LEAST_REUSE = 16 };

bool rule_signed_data(Planner *planner, const Nest *nest)
{
    Tile tile;
    if (!reduction_of(nest->store) || !target_prefers_unsigned_data(planner->target) ||
        !tile_choose_lanes(planner, nest, &tile) || tile.data_per_lane || !tile_choose_product(planner, nest, &tile))
        return false;
    const Buffer *data = nest->accesses.items[tile.data]->buffer, *weights = nest->accesses.items[tile.weights]->buffer;
    bool repays = buffers_find(planner->constants, weights) >= 0 || nest_reuse(nest, tile.weights) >= LEAST_REUSE;
    if (data->type != TYPE_I8 || weights->type != TYPE_I8 || !plan_either(planner, repays))
        return false;
    return schedule_applyf(planner->schedule, "make_unsigned(%s, %s)", data->name,
                           schedule_stage_name(planner->schedule, nest->store));
}
