/* Chooses a register tile from a model of a core that starts two multiply-adds and two loads each cycle. */
#include "rules/tile.h"

#include "ir/linear.h"

#include <math.h>

enum {
    LEAST_REUSE_TO_PACK = 4,
    ACCUMULATORS_TO_HIDE_LATENCY = 8,
    SLOTS_TO_STREAM_VECTOR = 3, /* from the second-level cache */
    MOST_VECTORS = 12,
    MOST_ROWS = 16,
    SHAPES_OFFERED = 24,
    CACHE_WAYS = 8
};

int64_t nest_reuse(const Nest *nest, int access)
{
    int64_t reuse = 1;
    vec_each (axis, nest->axes)
        if (!axis->reduces && axis->strides[access] == 0)
            reuse *= axis->extent;
    return reuse;
}

static bool can_pack(const Planner *planner, const Nest *nest, int access)
{
    return buffers_find(planner->constants, nest->accesses.items[access]->buffer) >= 0 ||
           nest_reuse(nest, access) >= LEAST_REUSE_TO_PACK;
}

static Tile with_lane_axis(const Planner *planner, const Nest *nest, int lane_axis)
{
    const int64_t *strides = nest->axes.items[lane_axis].strides;
    Tile tile = {.lane_axis = lane_axis,
                 .data = nest->term_loads > 0,
                 .lanes = plan_lanes(planner, nest->term->type),
                 .group = 1,
                 .group_axis = -1,
                 .window = 1};
    if (nest->term_loads == 2 && (strides[1] || strides[2])) {
        bool first_is_weights = !strides[2] || (strides[1] && nest_reuse(nest, 1) > nest_reuse(nest, 2));
        tile.weights = first_is_weights ? 1 : 2;
        tile.data = first_is_weights ? 2 : 1;
    }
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
        if (axis->strides[i] != 0 && axis->strides[i] != 1 && !(i == tile->weights && can_pack(planner, nest, i)))
            rate *= axis->strides[i] == STRIDE_IRREGULAR && plan_can_permute(planner) ? 0.5 : 0.1;
    return rate;
}

bool tile_choose_lanes(const Planner *planner, const Nest *nest, Tile *tile)
{
    double best_rate = nest_reduces_along_memory(planner, nest) ? 0.11 : 0;
    bool found = false, reduces = false;
    for (int i = nest->axes.count - 1; i >= 0 && nest->term; i--) {
        reduces |= nest->axes.items[i].reduces;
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
    return found && reduces;
}

static bool is_widened(const Expr *factor, const Expr *load)
{
    return factor->kind == EXPR_CAST && factor->args[0] == load;
}

/* How many terms lie side by side in the data. */
static int64_t run_of_terms(const Nest *nest, int data)
{
    int64_t run = 1;
    for (int i = nest->axes.count - 1; i >= 0; i--)
        if (nest->axes.items[i].reduces && nest->axes.items[i].strides[data] == run)
            run *= nest->axes.items[i].extent;
    return run;
}

/* For an instruction that takes rows of data: the outermost of the terms that waste least of it. */
static int term_to_group(const Nest *nest, int data, int64_t group)
{
    int best = -1;
    double best_use = 0;
    for (int i = 0; i < nest->axes.count; i++) {
        const Axis *axis = &nest->axes.items[i];
        double use = (double)axis->extent / (double)round_up(axis->extent, group);
        if (axis->reduces && axis->strides[data] > 0 && use > best_use) {
            best = i;
            best_use = use;
        }
    }
    return best;
}

/* Instructions for each product of the definition, marked up for the copies that this one would need. */
static double product_cost(const Planner *planner, const Nest *nest, const Tile *tile, const ProductInstr *product,
                           int group_axis)
{
    const Buffer *data = nest->accesses.items[tile->data]->buffer;
    int64_t run = group_axis < 0 ? run_of_terms(nest, tile->data) : nest->axes.items[group_axis].extent;
    /* Scalar sums take an instruction each, so a wider description of them saves nothing. */
    int64_t lanes_at_once = product->sums_in_vector ? product->lanes : 1;
    int64_t terms_at_once = product->sums_in_vector || planner->target->vector_bytes ? product->group : 1;
    double cost = (double)round_up(run, product->group) / (double)(run * lanes_at_once * terms_at_once);
    if (group_axis >= 0) /* the rows must be interleaved */
        cost *= 1.5;
    if (run % product->group)
        cost *= buffers_find(planner->schedule->proc->params, data) >= 0 ? 1.3 : 1.05;
    if (nest_reuse(nest, tile->weights) > 1)
        return cost;
    if (!planner_on_microcontroller(planner)) /* the weights stream in, so wider ones take longer */
        cost *= type_bytes(product->weight_type);
    return product->data_type != data->type ? 2 * cost : cost;
}

bool tile_choose_product(const Planner *planner, const Nest *nest, Tile *tile)
{
    const Expr *term = nest->term, *data = nest->accesses.items[tile->data],
               *weights = nest->accesses.items[tile->weights];
    if (!tile->weights || !expr_is_op(term, OP_MUL) || !can_pack(planner, nest, tile->weights) ||
        !is_widened(term->args[tile->data - 1], data) || !is_widened(term->args[tile->weights - 1], weights))
        return false;
    bool data_runs_along_terms = false;
    vec_each (axis, nest->axes)
        data_runs_along_terms |= axis->reduces && axis->strides[tile->data] == 1;
    bool data_runs_along_lanes = nest->axes.items[tile->lane_axis].strides[tile->data] == 1;

    ProductInstrList products = target_products(planner->cx, planner->target);
    double least_cost = 0, rank = 1;
    vec_each (product, products) {
        int group_axis =
            tile->data_per_lane && product->group > 1 ? term_to_group(nest, tile->data, product->group) : -1;
        bool data_fits = tile->data_per_lane ? data_runs_along_lanes && (product->group == 1 || group_axis >= 0)
                                             : data_runs_along_terms;
        if (product->data_per_lane != tile->data_per_lane || !data_fits || product->sum_type != term->type ||
            !type_holds_all_of(product->data_type, data->type) ||
            !type_holds_all_of(product->weight_type, weights->type))
            continue;
        double cost = rank * product_cost(planner, nest, tile, product, group_axis);
        rank *= 1.1; /* the description lists the best first */
        if (!tile->product || cost < least_cost) {
            least_cost = cost;
            tile->product = product;
            tile->lanes = product->lanes;
            tile->group = product->group;
            tile->group_axis = group_axis;
        }
    }
    return tile->product;
}

/* Of one step of the reduction, in issue slots. Loads cost a little even when they are not the limit. */
static double step_cost(const Tile *tile, const int64_t shape[3])
{
    int64_t vectors = shape[0], rows = shape[1] * shape[2];
    double products = (double)(vectors * rows), fetches = (double)rows;
    if (tile->in_order) /* every instruction counts, and weights have to be unpacked or read at several offsets */
        return products * 2 + (double)(3 * vectors + rows) + 1;
    if (tile->window > 1)
        fetches = (double)(shape[2] * ((shape[1] - 1) * tile->pace + tile->window)) / (double)tile->window;
    else if (tile->data_per_lane)
        fetches /= 2;
    if (tile->rows_crowd && !tile->holds_window && vectors == 1) /* half of each line is wasted */
        fetches *= 2;
    double loads = (double)vectors + fetches * (double)(tile->data_per_lane ? vectors * tile->group : 1);
    if (rows == 2 && !tile->product && !tile->data_per_lane) /* GCC loads a weight twice rather than hold it */
        loads += (double)vectors;
    if (vectors > tile->near_vectors)
        loads = fmax(loads, (double)(SLOTS_TO_STREAM_VECTOR * vectors));
    return fmax(fmax(products, loads), ACCUMULATORS_TO_HIDE_LATENCY) + 0.25 * loads + 1;
}

static double total_cost(const Tile *tile, const int64_t extents[3])
{
    const int64_t sizes[3] = {tile->vectors, tile->rows[0], tile->rows[1]};
    double cost = 0;
    for (int ragged = 0; ragged < 8; ragged++) { /* a bit for each axis whose remainder this kind of tile takes */
        int64_t shape[3], count = 1;
        for (int i = 0; i < 3; i++) {
            shape[i] = ragged >> i & 1 ? extents[i] % sizes[i] : sizes[i];
            count *= ragged >> i & 1 ? shape[i] != 0 : extents[i] / sizes[i];
        }
        cost += (double)count * step_cost(tile, shape);
    }
    return cost * (1 + 0.01 * (double)(tile->rows[1] - 1)); /* neighbours in the innermost row axis share cache lines */
}

static bool fits_in_registers(const Planner *planner, const Tile *tile)
{
    int64_t rows = tile->rows[0] * tile->rows[1], accumulators = tile->vectors * rows;
    if (tile->rows_collide && rows > CACHE_WAYS)
        return false;
    if (tile->product && tile->product->most_sums)
        return accumulators <= tile->product->most_sums;
    if (tile->in_order && tile->data_per_lane && tile->weights) /* beside three weights and their data */
        return tile->rows[1] == 1 && (tile->vectors == 1 || rows == 1) &&
               accumulators <= planner->target->registers - 5;
    if (tile->window > 1 && !tile->holds_window)
        return tile->vectors <= 1 + tile->rows_crowd && rows <= ACCUMULATORS_TO_HIDE_LATENCY &&
               accumulators + 6 <= planner->target->registers;
    if (tile->window > 1 && !tile->in_order) /* beside a window of weights and one of data */
        return accumulators + tile->window * (tile->vectors + (tile->data_per_lane ? tile->vectors : 1)) +
                   (tile->product || tile->data_per_lane ? 4 : 1) <=
               planner->target->registers;
    /* With data in every lane, the rest of the registers hold the weights and the data that neighbouring rows share. */
    if (tile->data_per_lane)
        return accumulators <= (planner->target->registers + 8) / 4;
    int64_t temporaries = 1 + (tile->product || tile->lanes == 1);
    return accumulators + (rows > 1 ? tile->vectors : 1) + temporaries <= planner->target->registers;
}

typedef struct Shape {
    Tile tile;
    double cost;
} Shape;

/* Keeps the cheapest few, in order; of two that cost the same, the earlier. */
static void rank_shape(Shape *ranked, int *count, Shape shape)
{
    int at = *count < SHAPES_OFFERED ? (*count)++ : SHAPES_OFFERED;
    for (; at > 0 && shape.cost < ranked[at - 1].cost; at--)
        ranked[at] = ranked[at - 1];
    ranked[at] = shape;
}

void tile_choose_shape(const Planner *planner, int64_t vector_count, const int64_t row_extents[2], Tile *tile)
{
    const int64_t extents[3] = {vector_count, row_extents[0], row_extents[1]};
    Shape ranked[SHAPES_OFFERED + 1];
    int count = 0;
    tile->in_order = planner_on_microcontroller(planner);
    Tile shape = *tile;
    for (shape.vectors = 1; shape.vectors <= vector_count && shape.vectors <= MOST_VECTORS; shape.vectors++)
        for (shape.rows[0] = 1; shape.rows[0] <= extents[1] && shape.rows[0] <= MOST_ROWS; shape.rows[0]++)
            for (shape.rows[1] = 1; shape.rows[1] <= extents[2] && shape.rows[0] * shape.rows[1] <= MOST_ROWS;
                 shape.rows[1]++)
                if (count == 0 || fits_in_registers(planner, &shape))
                    rank_shape(ranked, &count, (Shape){shape, total_cost(&shape, extents)});
    Option options[SHAPES_OFFERED];
    for (int i = 0; i < count; i++) {
        const Tile *offered = &ranked[i].tile;
        options[i] = (Option){ranked[i].cost, {offered->vectors, offered->rows[0], offered->rows[1]}};
    }
    if (count)
        *tile = ranked[schedule_decide_among(planner->schedule, options, count)].tile;
}
