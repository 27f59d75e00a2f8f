/* A depthwise sum with too few channels to fill the lanes: neighbouring pixels share a vector.
 *
 *     for v < 48 { for c < 8 { ... } }    =>    for v < 24 { for vc < 16 { ... } }
 *
 * What the epilogue reads for each channel is repeated to match. The weights will be packed anyway. */
#include "plan/tile.h"

#include "ir/linear.h"

enum { MOST_PIXELS_JOINED = 8 };

static bool joins_or_repeats(const Planner *planner, const Nest *nest, const Axis *row, const Axis *lane)
{
    for (int i = 0; i < nest->accesses.count; i++) {
        bool is_constant = plan_is_constant(planner, nest_buffer(nest, i));
        if (!(lane->strides[i] == 1 && row->strides[i] == lane->extent) && !(is_constant && row->strides[i] == 0))
            return false;
    }
    return !lane->used_as_value && !row->used_as_value;
}

bool rule_narrow_rows(Planner *planner, const Nest *nest)
{
    Tile tile;
    if (plan_counts_instructions(planner) || !tile_choose_lanes(planner, nest, &tile) || !tile.data_per_lane ||
        !tile.weights || tile.lane_axis == 0)
        return false;
    Axis lane = nest->axes.items[tile.lane_axis], row = nest->axes.items[tile.lane_axis - 1];
    int64_t pixels = 1;
    while (pixels * lane.extent % tile.lanes)
        pixels *= 2;
    if (4 * lane.extent > 3 * round_up(lane.extent, tile.lanes) || pixels > MOST_PIXELS_JOINED || row.reduces ||
        row.extent % pixels || !joins_or_repeats(planner, nest, &row, &lane))
        return false;
    Axis joined = plan_fuse(planner, plan_split(planner, &row, pixels, "run", "pixel"), lane);
    for (int i = 1 + nest->term_loads; i < nest->accesses.count; i++) {
        Copy copy = {nest_buffer(nest, i), "repeated", nest_buffer(nest, i)->type, .user = joined};
        if (lane.strides[i] && !row.strides[i])
            plan_pack(planner, copy, (AxisList){&joined, 1, 0});
    }
    return true;
}
