/* How the factors reach a register tile: packed, copied or widened. */
#include "plan/tiling.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/call.h"

enum { LEAST_ROWS_TO_COPY_PANEL = 24, MOST_ROWS_TO_STREAM_PANEL = 128 };

bool tiling_has_constant_weights(const Tiling *tiling)
{
    return tiling->tile.weights && plan_is_constant(tiling->planner, nest_buffer(tiling->nest, tiling->tile.weights));
}

bool tiling_repacks_for_rows(const Tiling *tiling)
{
    return tiling->packs_weights && !tiling_has_constant_weights(tiling) && axes_iterations(tiling->row_tiles) > 1;
}

int64_t tiling_cache_step(const Tiling *tiling, Axis axis, int access)
{
    int64_t way_bytes = tiling->planner->target->l1_way_bytes;
    return axis.strides[access] % way_bytes * type_bytes(nest_buffer(tiling->nest, access)->type) % way_bytes;
}

int64_t tiling_bytes_of_vector(const Tiling *tiling)
{
    const Tile *tile = &tiling->tile;
    Type type = tile->product ? tile->product->operands[WEIGHTS]->type : nest_buffer(tiling->nest, tile->weights)->type;
    return ceil_div(axes_iterations(tiling->updates) * axes_iterations(tiling->terms) * tile->lanes * type_bits(type),
                    8);
}

int64_t tiling_panel_bytes(const Tiling *tiling)
{
    return tiling_bytes_of_vector(tiling) * tiling->tile.group * tiling->tile.vectors;
}

bool tiling_weights_crowd(const Tiling *tiling)
{
    enum { NEARLY_BYTES = 16 }; /* so small a drift leaves a block of terms in those few sets */
    int64_t step = tiling_cache_step(tiling, vec_last(tiling->terms), tiling->tile.weights);
    return (step + NEARLY_BYTES) % (tiling->planner->target->l1_way_bytes / CROWDED_SETS) <= 2 * NEARLY_BYTES;
}

/* Whether the loops around the nest come back to the same weights, as attention's blocks do to the keys. */
static bool returns_to_weights(const Tiling *tiling)
{
    const Expr *weights = tiling->nest->accesses.items[tiling->tile.weights];
    for (StmtList loops = tiling->nest->around; loops.count; loops.count--) {
        const Stmt *loop = vec_last(loops);
        if (expr_contains(weights, loop->loop.var) || stmt_writes(loop, weights->buffer))
            return false;
        if (loop_largest_extent(tiling->planner->cx, loop) > 1)
            return true;
    }
    return false;
}

bool tiling_should_pack_weights(const Tiling *tiling)
{
    const Tile *tile = &tiling->tile;
    if (!tile->weights || tile->product || tiling_has_constant_weights(tiling))
        return tile->weights;
    int64_t reuse = nest_reuse(tiling->nest, tile->weights);
    bool lies_in_rows = tiling->nest->axes.items[tile->lane_axis].strides[tile->weights] == 1;
    bool stays_in_l1 =
        nest_bytes(tiling->planner->cx, tiling->nest, tile->weights) <= tiling->planner->target->l1_bytes;
    bool streams =
        reuse <= MOST_ROWS_TO_STREAM_PANEL && tiling_can_stream_weights(tiling) && !tiling_weights_crowd(tiling);
    if (lies_in_rows && tile->has_open_rows && !tiling_weights_crowd(tiling))
        return false; /* they may be few, as in a step of decoding, and then the copy would take most of the time */
    return tiling->planner->target->l1_bytes && reuse > 1 &&
           (!lies_in_rows || (reuse >= LEAST_ROWS_TO_COPY_PANEL && !stays_in_l1 && !streams));
}

static Copy copy_of(const Tiling *tiling, Role role, const char *suffix)
{
    const Tile *tile = &tiling->tile;
    const Buffer *buffer = nest_buffer(tiling->nest, role == DATA ? tile->data : tile->weights);
    return (Copy){buffer, suffix, (tile->product ? tile->product->operands[role] : buffer)->type,
                  .user = vec_last(tiling->terms)};
}

/* Constants are packed whole, when building, and so are weights that outer loops come back to. Others are packed a
 * panel at a time, unless the rows must be outermost. */
const Buffer *tiling_pack_weights(Tiling *tiling)
{
    Planner *planner = tiling->planner;
    Context *cx = planner->cx;
    bool is_constant = tiling_has_constant_weights(tiling);
    bool is_whole = is_constant || (planner->target->l2_bytes && returns_to_weights(tiling));
    AxisList layout = {0}, inner = tiling_inner_layout(tiling, WEIGHTS);
    if (is_whole) {
        vec_each (axis, tiling->batches)
            if (expr_contains(tiling->nest->accesses.items[tiling->tile.weights], axis->var))
                vec_push(cx, &layout, *axis);
        axes_append(cx, &layout, tiling->term_blocks);
        axes_append(cx, &layout, tiling->panel_blocks);
    }
    if (is_whole || tiling->panel_blocks.count ||
        (tiling->tile.packs_data && (!planner->target->small_buffers || tiling_repacks_for_rows(tiling))))
        vec_push(cx, &layout, tiling->panel);
    if (is_whole)
        axes_append(cx, &layout, tiling->updates);
    axes_append(cx, &layout, tiling->terms);
    vec_push(cx, &layout, tiling->vector);
    axes_append(cx, &layout, inner);
    const Buffer *packed = plan_pack(planner, copy_of(tiling, WEIGHTS, "packed"), layout);
    if (is_constant)
        return packed;
    AxisList loops = plan_nest_filling(planner, packed, layout.count).loops;
    if (tiling->panel_blocks.count &&
        !is_whole) { /* with the terms outside the panels, the source is read in longer runs */
        AxisList order = {0};
        axes_append(cx, &order, (AxisList){loops.items + 1, tiling->terms.count, 0});
        vec_push(cx, &order, loops.items[0]);
        plan_reorder(planner, order);
    }
    if (tiling->tile.group > 1)
        plan_move_by_instr(planner, loops.items[loops.count - inner.count]);
    return packed;
}

/* The constants that each update of a column reads, such as the scale of a block of weights, then stream as those do.
 */
void tiling_pack_scales(Tiling *tiling)
{
    Context *cx = tiling->planner->cx;
    const Nest *nest = tiling->nest;
    AxisList layout = {0};
    vec_push(cx, &layout, tiling->panel);
    axes_append(cx, &layout, tiling->updates);
    vec_push(cx, &layout, tiling->vector);
    axes_append(cx, &layout, tiling->inner[COLUMNS]);
    for (int i = nest->term_loads + 1; i < nest->accesses.count && !tiling->panel_blocks.count; i++) {
        const Buffer *buffer = nest_buffer(nest, i);
        if (plan_is_constant(tiling->planner, buffer) && vec_last(tiling->updates).strides[i] &&
            nest->axes.items[tiling->tile.lane_axis].strides[i])
            plan_pack(tiling->planner, (Copy){buffer, "packed", buffer->type, .user = vec_last(tiling->terms)}, layout);
    }
}

/* Other products have `packs_data` for this. */
static bool lacks_alignment(const Tiling *tiling, const Buffer *data)
{
    int needed = tiling->tile.product->operands[DATA]->alignment_bytes;
    return tiling->tile.data_per_lane && needed > type_bytes(data->type) && needed > data->alignment_bytes;
}

/* An instruction may want wider data, or read past the end of a row, which only a local buffer can allow. */
bool tiling_needs_data_copy(const Tiling *tiling, bool reads_past_end)
{
    Copy copy = copy_of(tiling, DATA, "");
    return tiling->tile.product &&
           (copy.type != copy.of->type || tiling->tile.packs_data || tiling->gathers_terms ||
            ((reads_past_end || lacks_alignment(tiling, copy.of)) && plan_is_parameter(tiling->planner, copy.of)));
}

void tiling_copy_whole_data(Tiling *tiling)
{
    Planner *planner = tiling->planner;
    Copy copy = copy_of(tiling, DATA, "copy");
    if (!plan_cache(planner, "cache_read", copy) || plan_is_parameter(planner, copy.of))
        return;
    Planner trial = plan_trial(planner);
    schedule_call(trial.schedule, NULL, "inline", argument_word(copy.of->name));
    plan_keep(planner, &trial, REMARK_FORM, "one pass to make the data and copy it");
}

/* A product that takes its terms out of order may come with a move that puts those of one row so. The last of the
 * copy's `loops` stand for the product's `inner` ones. */
static bool copy_terms_by_instr(Tiling *tiling, AxisList loops, AxisList inner)
{
    Planner *planner = tiling->planner;
    int outer_count = loops.count - inner.count;
    AxisList order = {0};
    axes_append(planner->cx, &order, (AxisList){loops.items, outer_count, 0});
    for (Direction direction = ROWS; direction <= DEPTH; direction++)
        vec_each (axis, tiling->inner[direction])
            for (int i = 0; i < inner.count; i++)
                if (inner.items[i].var == axis->var)
                    vec_push(planner->cx, &order, loops.items[outer_count + i]);
    Planner trial = plan_trial(planner);
    plan_reorder(&trial, order);
    order.count -= tiling->inner[DEPTH].count;
    if (!plan_move_by_instr(&trial, order.items[order.count]))
        return false;
    plan_unroll_inner(&trial, order, MOST_PRODUCTS_UNROLLED / 4 / tiling->tile.group, true);
    *planner->schedule = *trial.schedule;
    return true;
}

/* Only the rows of one tile are copied, interleaved as the tile reads them. */
void tiling_copy_data_of_tile(Tiling *tiling, AxisList outer)
{
    Planner *planner = tiling->planner;
    Context *cx = planner->cx;
    AxisList layout = {0}, inner = tiling_inner_layout(tiling, DATA);
    axes_append(cx, &layout, tiling->terms);
    axes_append(cx, &layout, tiling->rows);
    axes_append(cx, &layout, inner);
    Copy copy = copy_of(tiling, DATA, "rows");
    copy.at = outer.count > 1 ? outer.items[outer.count - 2].var : NULL;
    AxisList loops = plan_nest_filling(planner, plan_pack(planner, copy, layout), layout.count).loops;
    if (!cx->failed && tiling->inner[DEPTH].count > 1 && tile_has_scalar_sums(&tiling->tile) &&
        copy_terms_by_instr(tiling, loops, inner))
        return;
    for (; inner.count > 1 && vec_last(inner).reduces && inner.items[inner.count - 2].reduces; inner.count--)
        plan_fuse_last_two(planner, &loops);
    if (planner->target->vector_bytes && !tiling->gathers_terms)
        plan_mark(planner, "vectorize", loops.items[--loops.count]);
    if (tile_sums_in_registers(&tiling->tile))
        plan_unroll_inner(planner, loops, tiling->gathers_terms ? axes_iterations(loops) : MOST_PRODUCTS_UNROLLED / 4,
                          true);
}
