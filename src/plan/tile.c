/* A reduction with an axis for the lanes: matrix products, convolutions, pooling.
 *
 *     for batches, blocks of terms
 *       for panels of lanes, tiles of rows          in the order that keeps the larger operand still
 *         accumulators = initial values
 *         for terms
 *           unrolled for rows, vectors              vector lanes, or one instruction
 *         target = epilogue(accumulators)
 *
 * The weights are packed in the order in which the tile reads them. */
#include "plan/tiling.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"

enum { MOST_TERMS_GATHERED = 96 };
enum { PRODUCTS_TO_REPAY_FLASH = 1 << 17 }; /* a smaller layer on a small core takes the smaller of two forms */

static bool is_grouped(const Tile *tile, int position, const Axis *term)
{
    return tile->group_axis >= 0 ? position == tile->group_axis : tile->group > 1 && term->strides[tile->data] == 1;
}

static void classify_axes(Tiling *tiling)
{
    Context *cx = tiling->planner->cx;
    const Tile *tile = &tiling->tile;
    const Axis *row_axis = tile_innermost_row_axis(tiling->nest, tile);
    AxisList innermost_terms = {0}, order = {0};
    for (int i = 0; i < tiling->nest->axes.count; i++) {
        Axis axis = tiling->nest->axes.items[i];
        if (i == tile->lane_axis)
            tiling->panel = axis;
        else if (axis.reduces)
            vec_push(cx, is_grouped(tile, i, &axis) ? &innermost_terms : &tiling->terms, axis);
        else if (axis.extent > 1 && !axis.strides[ACCESS_TARGET] && tile->weights && axis.strides[tile->weights])
            vec_push(cx, &tiling->updates, axis);
        else if (&tiling->nest->axes.items[i] == row_axis && tile->height > 1)
            vec_push(cx, &tiling->row_tiles, axis);
        else
            vec_push(cx,
                     axis.extent == 1 || (tile->weights && axis.strides[tile->weights]) ? &tiling->batches
                                                                                        : &tiling->row_tiles,
                     axis);
    }
    axes_append(cx, &tiling->terms, innermost_terms);
    axes_append(cx, &order, tiling->batches);
    axes_append(cx, &order, tiling->row_tiles);
    vec_push(cx, &order, tiling->panel);
    axes_append(cx, &order, tiling->updates);
    axes_append(cx, &order, tiling->terms);
    plan_reorder(tiling->planner, order);
}

/* Short runs of terms each fill only part of an instruction, unless a copy puts them side by side. With vectors, that
 * copy goes an element or a word at a time, and may take longer than the calls that it saves. */
static bool repays_gathering(const Tiling *tiling)
{
    enum { WORD_BYTES = 4, FEW_TERMS = 32 };
    const Tile *tile = &tiling->tile;
    int64_t count = axes_iterations(tiling->terms), run = vec_last(tiling->terms).extent;
    int64_t steps = count / run * ceil_div(run, tile->group), gathered = ceil_div(count, tile->group);
    if (!tiling->planner->target->small_buffers || tile->data_per_lane || count > MOST_TERMS_GATHERED)
        return false;
    if (tile->packs_data && tile->height > 1 && tile_has_scalar_sums(tile) &&
        count <= FEW_TERMS) /* it is copied anyway */
        return gathered < steps;
    int64_t moves = run % WORD_BYTES ? count : count / WORD_BYTES;
    bool is_slower = tiling->planner->target->vector_bytes && moves >= (steps - gathered) * tiling->panel.extent;
    return 4 * gathered <= 3 * steps && (!is_slower || axes_iterations(tiling->nest->axes) < PRODUCTS_TO_REPAY_FLASH);
}

/* Longer loops leave smaller remainders. The weights need not be contiguous, as they will be packed. */
static void fuse_contiguous_axes(Tiling *tiling)
{
    Planner *planner = tiling->planner;
    const Tile *tile = &tiling->tile;
    AxisList *rows = &tiling->row_tiles, *terms = &tiling->terms;
    /* Rows that whole tiles fill stay apart, so that the output can follow the input closely. */
    bool gathers_rows = tile->packs_data &&
                        !(tile->height > 1 && tile_has_scalar_sums(tile) && vec_last(*rows).extent % tile->height == 0);
    while (rows->count > 1 && !vec_last(*rows).is_open &&
           (gathers_rows || axes_join(tiling->nest, &vec_last(*rows) - 1, &vec_last(*rows)))) {
        plan_fuse_last_two(planner, rows);
        tiling->may_block = false; /* a tile of fused rows is no box of the target */
    }
    while (terms->count > 1 && !vec_last(*terms).is_open && vec_last(*terms).extent % tile->group &&
           tile->group_axis < 0 && terms->items[terms->count - 2].strides[tile->data] == vec_last(*terms).extent)
        plan_fuse_last_two(planner, terms);

    tiling->gathers_terms = repays_gathering(tiling);
    while (tiling->gathers_terms && terms->count > 1)
        plan_fuse_last_two(planner, terms);
}

/* Where fetching the data costs as much as multiplying it, each row goes through a whole window before the next row
 * begins. The C compiler then fetches once what they share. With few registers, floats in every lane do better if each
 * weight goes through all the rows. */
static void choose_window(Tiling *tiling)
{
    enum { LONGEST_WINDOW = 7, SPARE_REGISTERS = 10, FEW_REGISTERS = 16 };
    Tile *tile = &tiling->tile;
    bool is_limit = tile->data_per_lane || tiling->panel.extent <= tile->lanes;
    int64_t registers = tile->registers;
    tile->holds_window = !tile->data_per_lane || tile->product || tile->lanes == 1 || registers > FEW_REGISTERS;
    int64_t longest =
        tile->holds_window ? int64_min(LONGEST_WINDOW, (registers - SPARE_REGISTERS) / 2) : LONGEST_WINDOW;
    if (plan_counts_instructions(tiling->planner))
        is_limit = tile_takes_plain_words(tiling->planner, tile);
    if (!is_limit || !tile->weights || !tiling->row_tiles.count || tile->height > 1 || tile->packs_data)
        return;
    int64_t row_stride = vec_last(tiling->row_tiles).strides[tile->data];
    for (int i = tiling->skips_terms; i < tiling->terms.count - (tile->group > 1); i++) {
        const Axis *term = &tiling->terms.items[i];
        int64_t stride = term->strides[tile->data];
        if (!term->is_open && stride > 0 && row_stride > 0 && row_stride % stride == 0 &&
            row_stride / stride < term->extent && term->extent <= longest) {
            tile->window = term->extent;
            tile->pace = row_stride / stride;
            tiling->window_term = i;
        }
    }
}

static void split_into_tiles(Tiling *tiling)
{
    Planner *planner = tiling->planner;
    Tile *tile = &tiling->tile;
    AxisList row_tiles = tiling->row_tiles;
    if (tile->height > 1)
        tiling_split_inner(tiling, plan_split(planner, &vec_last(row_tiles), tile->height, "bands", "line"), ROWS);
    int64_t row_extents[2] = {1, 1};
    for (int i = 0; i < 2 && i < row_tiles.count; i++)
        row_extents[i] = row_tiles.items[row_tiles.count - 1 - i].extent;
    if (tiling->skips_terms)
        row_extents[1] = 1;
    int64_t row_bytes =
        row_tiles.count && !tile->packs_data ? tiling_cache_step(tiling, vec_last(row_tiles), tile->data) : 1;
    tile->rows_collide = planner->target->l1_bytes && row_bytes == 0;
    tile->rows_crowd = planner->target->l1_bytes && row_bytes % (planner->target->l1_way_bytes / CROWDED_SETS) == 0;
    tile->has_open_rows = row_tiles.count && vec_last(row_tiles).is_open;
    bool reuses_weights = planner->target->l1_bytes && tile->weights && axes_iterations(row_tiles) > 1;
    tile->near_vectors =
        reuses_weights ? planner->target->l1_bytes * 3 / 4 / tiling_bytes_of_vector(tiling) : INT64_MAX;
    tile->copies_rows = tiling->gathers_terms;
    tile->products = axes_iterations(tiling->nest->axes);
    tile_choose_shape(planner, ceil_div(tiling->panel.extent, tile->lanes), row_extents, tile);

    for (int i = 1; i >= 0; i--)
        if (tile->rows[i] > 1)
            vec_push(planner->cx, &tiling->rows,
                     plan_split(planner, &row_tiles.items[row_tiles.count - 1 - i], tile->rows[i], "tile", "row"));
    tiling_split_inner(tiling, plan_split(planner, &tiling->panel, tile->lanes, "vectors", "lane"), COLUMNS);
    tiling->vector = plan_split(planner, &tiling->panel, tile->vectors, "panel", "vector");
    if (tile->group > 1)
        tiling_split_inner(tiling, plan_split(planner, &vec_last(tiling->terms), tile->group, "group", "member"),
                           DEPTH);
}

static void unroll_terms(Tiling *tiling, bool prefetches)
{
    enum { SMALL_TILE = 16, LONG_LOOP_STEPS = 128 };
    const Tile *tile = &tiling->tile;
    bool in_order = plan_counts_instructions(tiling->planner);
    if (!tile_sums_in_registers(tile))
        return; /* one call does so much that the loop costs nothing beside it */
    int64_t instructions = tile->vectors * axes_iterations(tiling->rows);
    int64_t most = in_order || tile->lanes == 1 ? MOST_PRODUCTS_UNROLLED / 2 : MOST_PRODUCTS_UNROLLED;
    if (tile_memory_of_sums(tile)) /* a load for each word */
        instructions *= ceil_div((tile->data_per_lane ? tile->lanes : tile->height + tile->lanes) * tile->group, 4);
    else if (in_order && tile->product) /* wide steps soon pass the reach of a load's offset */
        instructions *= tile->lanes * tile->height * (tile->lanes * tile->group >= 64 ? 2 : 1);
    /* A short loop gains little by more copies, and a last column that is alone would repeat them all. */
    bool is_short = axes_iterations(tiling->terms) * instructions <= 2 * most;
    bool is_repeated = tiling->nest->axes.items[tile->lane_axis].extent % tile->lanes;
    if (tile->height > 1 && tile_has_scalar_sums(tile) && tile->products < PRODUCTS_TO_REPAY_FLASH &&
        (is_short || is_repeated))
        most /= 2;
    const int64_t budgets[] = {most, 2 * most, most / 2, 4 * most, 0};
    most = budgets[schedule_decide(tiling->planner->schedule, COUNT_OF(budgets))];
    AxisList terms = tiling->terms;
    if (tiling->skips_terms) {
        plan_mark(tiling->planner, "roll", *terms.items++);
        terms.count--;
    }
    /* The sums leave no register for a second counter. Both factors are packed, so one loop runs through them. */
    while (tile->packs_data && tile->height > 1 && tile_has_scalar_sums(tile) && terms.count > 1 &&
           !vec_last(terms).is_open)
        plan_fuse_last_two(tiling->planner, &terms);
    /* Several steps share the prefetches of a small tile, and the copies of sums that GCC leaves around assembly. */
    bool in_part = in_order || (prefetches && instructions <= SMALL_TILE) ||
                   (tile->product && vec_last(tiling->terms).extent >= LONG_LOOP_STEPS);
    plan_unroll_inner(tiling->planner, terms, int64_max(most / instructions, tile->window),
                      plan_either(tiling->planner, in_part));
}

/* Marks the tile's loops in a stage that copies the accumulators in or out. */
static void mark_copy(Tiling *tiling, CopyNest copy)
{
    for (int i = copy.loops.count - 1; i >= 0; i--) {
        bool is_lane = tiling->tile.lanes > 1 && i == copy.loops.count - 1;
        plan_mark(tiling->planner, is_lane ? "vectorize" : "unroll", copy.loops.items[i]);
    }
}

/* Sums that start from the target, as those of an update or of a later block of terms do. */
static void cache_target(Tiling *tiling, Axis innermost_outer)
{
    Planner *planner = tiling->planner;
    const Buffer *target = nest_buffer(tiling->nest, ACCESS_TARGET);
    const Buffer *sums =
        plan_cache(planner, "cache_write", (Copy){target, "acc", target->type, tiling->vector, innermost_outer.var});
    mark_copy(tiling, plan_nest_filling(planner, sums, target->rank));
    mark_copy(tiling, plan_nest_emptying(planner, sums, target->rank));
}

static bool leaves_remainder(Axis axis, int64_t step)
{
    return axis.is_open ? step > 1 : axis.extent % step;
}

void tile_apply(Planner *planner, const Nest *nest, Tile tile, bool may_block)
{
    Tiling tiling = {planner, nest, tile, .may_block = may_block};
    classify_axes(&tiling);
    fuse_contiguous_axes(&tiling);
    bool ragged[BATCH] = {[ROWS] = tile.height > 1 && !tile.has_short_calls &&
                                   leaves_remainder(vec_last(tiling.row_tiles), tile.height),
                          [COLUMNS] = leaves_remainder(tiling.panel, tile.lanes),
                          [DEPTH] = leaves_remainder(vec_last(tiling.terms), tile.group)};
    /* A lone lane would need the data in another register, as a scalar. An open number would be masked in each step. */
    bool pads_lanes = tiling.panel.is_open ? planner->target->l2_bytes : tiling.panel.extent % tile.lanes == 1;
    bool copies_data = tiling_needs_data_copy(&tiling, ragged[DEPTH] || ragged[tile.data_per_lane ? COLUMNS : ROWS]);
    bool copies_by_tile =
        tile.packs_data ||
        (planner->target->small_buffers && tile.group * tile.height > 1 &&
         !(tile.data_per_lane && tile.product && instr_is_custom(planner->target, tile.product->instr)));
    if (copies_data && !copies_by_tile)
        tiling_copy_whole_data(&tiling);
    tiling.skips_terms = tiling.terms.count > 1 && tiling.terms.items[0].used_as_value &&
                         tiling.terms.items[0].extent > 1 && !planner->schedule->strict_fp &&
                         !plan_counts_instructions(planner);
    choose_window(&tiling);
    split_into_tiles(&tiling);
    tiling.packs_weights = tiling_should_pack_weights(&tiling);
    if (tile.weights && !tile.product && !tiling_has_constant_weights(&tiling))
        tiling.packs_weights = plan_either(planner, tiling.packs_weights);
    tiling_block_terms(&tiling);
    AxisList outer = tiling_order_loops(&tiling);
    const Buffer *packed = tiling.packs_weights ? tiling_pack_weights(&tiling) : NULL;
    if (packed && tiling.updates.count)
        tiling_pack_scales(&tiling);
    if (copies_data && copies_by_tile)
        tiling_copy_data_of_tile(&tiling, outer);

    vec_each (row, tiling.rows)
        plan_mark(planner, "unroll", *row);
    if (tile.height == 1)
        plan_mark(planner, "unroll", tiling.vector);
    if (!tile.product)
        plan_mark(planner, "vectorize", tiling.inner[COLUMNS].items[0]);
    if (!reduction_of(nest->store) || tiling.term_blocks.count) /* else lowering takes it apart, marks and all */
        cache_target(&tiling, vec_last(outer));
    if (tile.product)
        tiling_use_instr(&tiling, ragged, packed);
    else if (packed && !tile.data_per_lane && pads_lanes)
        plan_try_mark(planner, "pad", tiling.inner[COLUMNS].items[0], REMARK_VECTORS, "a vector for the last lane");
    BufferList streamed = tiling_streamed_rows(&tiling);
    if (streamed.count && !plan_either(planner, true))
        streamed.count = 0;
    unroll_terms(&tiling, streamed.count || tiling_prefetches_in_steps(&tiling));
    tiling_prefetch_weights(&tiling, packed);
    tiling_prefetch_rows(&tiling, streamed);
    tiling_share_among_threads(&tiling, outer);
}

bool rule_tile(Planner *planner, const Nest *nest)
{
    Tile tile;
    if (!tile_choose_lanes(planner, nest, &tile))
        return false;
    Planner trial = plan_trial(planner);
    tile_apply(&trial, nest, tile, true);
    if (!plan_keep(planner, &trial, REMARK_FORM, "blocks of terms that fit the cache"))
        tile_apply(planner, nest, tile, false);
    return true;
}
