/* Chooses a register tile by the description's model of the core. */
#include "plan/tile.h"

#include "ir/linear.h"
#include "plan/unit.h"
#include "target/timings.h"

#include <math.h>

enum { LEAST_REUSE_TO_PACK = 4, MOST_VECTORS = 12, MOST_ROWS = 16, SHAPES_OFFERED = 24 };

bool tile_can_pack(const Planner *planner, const Nest *nest, int access)
{
    return plan_is_constant(planner, nest_buffer(nest, access)) || nest_reuse(nest, access) >= LEAST_REUSE_TO_PACK;
}

bool tile_takes_plain_words(const Planner *planner, const Tile *tile)
{
    return plan_counts_instructions(planner) && tile->product &&
           instr_is_custom(planner->target, tile->product->instr) && tile->lanes * tile->height == 1 &&
           !tile->data_per_lane && !tile_memory_of_sums(tile);
}

/* The term is the data times constant weights, and its other loads are their scales and zero points. */
static bool has_scaled_weights(const Planner *planner, const Nest *nest)
{
    bool has = nest->term_loads > 2 && !plan_is_constant(planner, nest_buffer(nest, 1));
    for (int i = 2; i <= nest->term_loads; i++)
        has &= plan_is_constant(planner, nest_buffer(nest, i));
    return has;
}

static int count_widening(const Nest *nest, int weights)
{
    Type type = nest_buffer(nest, weights)->type;
    if (!type_is_float(nest->term->type) || type == nest->term->type)
        return type_is_nibble(type) ? 12 : 0;
    return (type == TYPE_F16 ? 1 : type_is_nibble(type) ? 4 : 2) + 2 * (nest->term_loads - 2);
}

static Tile with_lane_axis(const Planner *planner, const Nest *nest, int lane_axis)
{
    const int64_t *strides = nest->axes.items[lane_axis].strides;
    Tile tile = {.lane_axis = lane_axis,
                 .data = nest->term_loads > 0,
                 .lanes = plan_lanes(planner, nest->term->type),
                 .registers = target_registers(planner->target, nest->term->type),
                 .height = 1,
                 .group = 1,
                 .group_axis = -1,
                 .window = 1};
    if (nest->term_loads == 2 && (strides[1] || strides[2])) {
        bool first_is_weights = !strides[2] || (strides[1] && nest_reuse(nest, 1) > nest_reuse(nest, 2));
        tile.weights = first_is_weights ? 1 : 2;
        tile.data = first_is_weights ? 2 : 1;
    } else if (has_scaled_weights(planner, nest) && strides[2]) {
        tile.weights = 2;
    }
    tile.widening = tile.weights ? count_widening(nest, tile.weights) : 0;
    tile.data_per_lane = !tile.weights || strides[tile.data] != 0;
    return tile;
}

/* Roughly the share of the vector unit's speed that this choice reaches. */
static double rate_lanes(const Planner *planner, const Nest *nest, const Tile *tile)
{
    const Axis *axis = &nest->axes.items[tile->lane_axis];
    double rate = (double)axis->extent / (double)round_up(axis->extent, tile->lanes);
    if (axis->strides[ACCESS_TARGET] != 1)
        rate *= 0.1;
    for (int i = 1; i <= nest->term_loads && tile->lanes > 1; i++)
        if (axis->strides[i] != 0 && axis->strides[i] != 1 && !(i == tile->weights && tile_can_pack(planner, nest, i)))
            rate *= axis->strides[i] == STRIDE_IRREGULAR && plan_can_permute(planner) ? 0.5 : 0.1;
    return rate;
}

bool tile_choose_lanes(const Planner *planner, const Nest *nest, Tile *tile)
{
    if (!nest_reduces(nest))
        return false;
    double best_rate = obstacle_to_partial_results(planner, nest) ? 0 : 0.11;
    bool found = false;
    for (int i = nest->axes.count - 1; i >= 0; i--) {
        if (nest->axes.items[i].reduces || nest->axes.items[i].extent == 1)
            continue;
        Tile candidate = with_lane_axis(planner, nest, i);
        double rate = rate_lanes(planner, nest, &candidate);
        if (rate > best_rate) {
            best_rate = rate;
            *tile = candidate;
            found = true;
        }
    }
    return found;
}

static int64_t sums_to_hide_latency(const Target *target)
{
    return target->products_per_cycle * target->product_latency_cycles;
}

/* What a step's loads and its branch take beyond a cycle each. Where loads overlap, half are taken to follow another.
 */
static double waiting_cycles(const Timings *timings, double loads)
{
    const OpcodeTiming *load = timings ? timings_find(timings, "ldr") : NULL;
    if (!load)
        return 0;
    return loads * fmax((double)load->cycles - 1 - (load->follows ? 0.5 : 0), 0) + (double)timings->taken_cycles;
}

/* Of one step of the reduction, in the time of one multiply-add. Loads cost a little even when they are not the limit.
 */
static double step_cost(const Planner *planner, const Tile *tile, const int64_t shape[3])
{
    const Target *target = planner->target;
    int64_t vectors = shape[0], rows = shape[1] * shape[2];
    double products = (double)(vectors * rows), fetches = (double)rows;
    products += (double)(tile->widening * vectors) / (plan_counts_instructions(planner) ? 2 : 1);
    if (tile->window > 1)
        fetches = (double)(shape[2] * ((shape[1] - 1) * tile->pace + tile->window)) / (double)tile->window;
    if (plan_counts_instructions(planner)) /* other weights have to be unpacked or read at several offsets */
        return products * 2 + (double)((tile_takes_plain_words(planner, tile) ? 1 : 3) * vectors) + fetches + 1 +
               (tile->weights ? waiting_cycles(target->timings, (double)vectors + fetches) : 0);
    if (tile->window == 1 && tile->data_per_lane)
        fetches /= 2;
    if (tile->rows_crowd && !tile->holds_window && vectors == 1) /* half of each line is wasted */
        fetches *= 2;
    double loads = (double)vectors + fetches * (double)(tile->data_per_lane ? vectors * tile->group : 1);
    if (rows == 2 && !tile->product && !tile->data_per_lane) /* GCC loads a weight twice rather than hold it */
        loads += (double)vectors;
    double issuing = (products + loads) * (double)target->products_per_cycle / (double)target->issue_width;
    if (vectors > tile->near_vectors)
        loads = fmax(loads, (double)(target->l2_slowdown * vectors));
    loads *= (double)target->products_per_cycle / (double)target->loads_per_cycle;
    return fmax(fmax(products, loads), fmax(issuing, (double)sums_to_hide_latency(target))) + 0.25 * loads + 1;
}

static double total_cost(const Planner *planner, const Tile *tile, const int64_t extents[3])
{
    const int64_t sizes[3] = {tile->vectors, tile->rows[0], tile->rows[1]};
    double cost = 0;
    for (int ragged = 0; ragged < 8; ragged++) { /* a bit for each axis whose remainder this kind of tile takes */
        int64_t shape[3], count = 1;
        for (int i = 0; i < 3; i++) {
            shape[i] = ragged >> i & 1 ? extents[i] % sizes[i] : sizes[i];
            count *= ragged >> i & 1 ? shape[i] != 0 : extents[i] / sizes[i];
        }
        cost += (double)count * step_cost(planner, tile, shape);
    }
    return cost * (1 + 0.01 * (double)(tile->rows[1] - 1)); /* neighbours in the innermost row axis share cache lines */
}

/* Where an open size says how many rows there are, some of them come alone, as in a step of decoding. */
static double expected_cost(const Planner *planner, const Tile *tile, const int64_t extents[3])
{
    enum { ROWS_FOR_A_LONE_ONE = 16 };
    double lone = tile->has_open_rows ? total_cost(planner, tile, (int64_t[]){extents[0], 1, extents[2]}) : 0;
    return total_cost(planner, tile, extents) + lone * (double)extents[1] / ROWS_FOR_A_LONE_ONE;
}

static bool fits_in_registers(const Planner *planner, const Tile *tile)
{
    int64_t rows = tile->rows[0] * tile->rows[1], accumulators = tile->vectors * rows;
    if (tile->rows_collide && rows * tile->height > planner->target->l1_ways)
        return false;
    const int64_t *most_sums =
        tile->product ? map_get_name(&planner->target->accumulators, tile->product->instr->meaning->name) : NULL;
    const char *memory = tile_memory_of_sums(tile);
    if (memory && !most_sums)
        return accumulators * tile->lanes * tile->height * type_bytes(tile->product->operands[RESULTS]->type) <=
                   plan_room_for(planner, tile->product->instr, memory) &&
               (tile->height > 1 ? accumulators == 1 : rows + tile->vectors <= tile->registers / 2) &&
               (!tile->data_per_lane || (tile->rows[1] == 1 && (tile->vectors == 1 || rows == 1)));
    if (most_sums || !tile_sums_in_registers(tile))
        return accumulators <= (most_sums ? *most_sums : 1);
    if (plan_counts_instructions(planner) && tile->data_per_lane &&
        tile->weights) /* beside three weights and their data */
        return tile->rows[1] == 1 && (tile->vectors == 1 || rows == 1) && accumulators <= tile->registers - 5;
    if (tile_takes_plain_words(planner, tile)) /* it needs none of the registers that are left for unpacking */
        return tile->window > 1 ? accumulators + tile->window * (tile->vectors + 1) + 1 <= tile->registers * 4 / 3
                                : accumulators + (rows > 1 ? tile->vectors : 1) <= tile->registers;
    if (tile->window > 1 && !tile->holds_window)
        return tile->vectors <= 1 + tile->rows_crowd && rows <= sums_to_hide_latency(planner->target) &&
               accumulators + 6 <= tile->registers;
    if (tile->window > 1) /* beside a window of weights and one of data */
        return accumulators + tile->window * (tile->vectors + (tile->data_per_lane ? tile->vectors : 1)) +
                   (tile->product || tile->data_per_lane ? 4 : 1) <=
               tile->registers;
    /* With data in every lane, the rest of the registers hold the weights and the data that neighbouring rows share. */
    if (tile->data_per_lane)
        return accumulators <= (tile->registers + 8) / 4;
    int64_t temporaries = 1 + (tile->product || tile->lanes == 1);
    return accumulators + (rows > 1 ? tile->vectors : 1) + temporaries <= tile->registers;
}

/* On a small core with vectors, a dot product's second set of sums takes every register and as much code again, which
 * takes many calls to repay. Another row saves more loads than another vector, whose weights also need a whole last
 * panel of scarce memory. */
static bool is_wasteful(const Planner *planner, const Tile *tile, const int64_t extents[3])
{
    enum { CALLS_TO_REPAY_ROW = 4096, CALLS_TO_REPAY_VECTOR = 256 };
    if (!planner->target->small_buffers || !planner->target->vector_bytes || !tile_has_scalar_sums(tile))
        return false;
    int64_t calls = tile->products / (tile->lanes * tile->group);
    if (tile->vectors > 1)
        return extents[0] % tile->vectors || extents[1] > 1 || calls < CALLS_TO_REPAY_VECTOR;
    return calls < (tile->copies_rows ? 2 : 1) * (int64_t)CALLS_TO_REPAY_ROW;
}

void tile_choose_shape(const Planner *planner, int64_t vector_count, const int64_t row_extents[2], Tile *tile)
{
    const int64_t extents[3] = {vector_count, row_extents[0], row_extents[1]};
    int64_t *rows = tile->rows;
    Shortlist best = {.most = SHAPES_OFFERED};
    for (tile->vectors = 1; tile->vectors <= int64_min(vector_count, MOST_VECTORS); tile->vectors++)
        for (rows[0] = 1; rows[0] <= int64_min(extents[1], MOST_ROWS); rows[0]++)
            for (rows[1] = 1; rows[1] <= extents[2] && rows[0] * rows[1] <= MOST_ROWS; rows[1]++)
                if (best.count == 0 || (fits_in_registers(planner, tile) && !is_wasteful(planner, tile, extents)))
                    shortlist_add(&best,
                                  (Option){expected_cost(planner, tile, extents), {tile->vectors, rows[0], rows[1]}});
    const int64_t *shape = best.options[schedule_decide_among(planner->schedule, best.options, best.count)].traits;
    tile->vectors = shape[0];
    rows[0] = shape[1];
    rows[1] = shape[2];
}
