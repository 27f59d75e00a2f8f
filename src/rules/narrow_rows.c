/* A depthwise sum with too few channels to fill the lanes: neighbouring pixels share a vector.
 *
 *     for v < 48 { for c < 8 { ... } }    =>    for v < 24 { for vc < 16 { ... } }
 *
 * What the epilogue reads for each channel is repeated to match. The weights will be packed anyway. */
#include "rules/tile.h"

#include "ir/linear.h"

enum { MOST_PIXELS_JOINED = 8 };

static bool joins_or_repeats(const Planner *planner, const Nest *nest, const Axis *row, const Axis *lane)
{
    for (int i = 0; i < nest->accesses.count; i++) {
        bool is_constant = buffers_find(planner->constants, nest->accesses.items[i]->buffer) >= 0;
        if (!(lane->strides[i] == 1 && row->strides[i] == lane->extent) && !(is_constant && row->strides[i] == 0))
            return false;
    }
    return !lane->used_as_value && !row->used_as_value;
}

bool rule_narrow_rows(Planner *planner, const Nest *nest)
{
    Tile tile;
    if (planner_on_microcontroller(planner) || !tile_choose_lanes(planner, nest, &tile) || !tile.data_per_lane ||
        !tile.weights || tile.lane_axis == 0)
        return false;
    Axis lane = nest->axes.items[tile.lane_axis], row = nest->axes.items[tile.lane_axis - 1];
    int64_t pixels = 1;
    while (pixels * lane.extent % tile.lanes)
        pixels *= 2;
    if (4 * lane.extent > 3 * round_up(lane.extent, tile.lanes) || pixels > MOST_PIXELS_JOINED || row.reduces ||
        row.extent % pixels || !joins_or_repeats(planner, nest, &row, &lane))
        return false;
    const char *stage = schedule_stage_name(planner->schedule, nest->store);
    Axis joined = plan_fuse(planner, plan_split(planner, &row, pixels, "run", "pixel"), lane);
    for (int i = 1 + nest->term_loads; i < nest->accesses.count; i++) {
        const char *name = nest->accesses.items[i]->buffer->name;
        if (lane.strides[i] && !row.strides[i])
            schedule_applyf(planner->schedule, "%s = pack(%s, [%s], stage=%s)",
                            plan_fresh_name(planner, cx_format(planner->cx, "%s_repeated", name)), name,
                            plan_name(planner, joined), stage);
    }
    return true;
}
