/* The loops around a register tile: which operand stays in which cache, and what the threads share. */
#include "plan/tiling.h"

#include "ir/linear.h"

static bool can_block(const Tiling *tiling)
{
    return tiling->may_block && !tiling->updates.count && tiling->tile.weights && !tiling->tile.product &&
           tiling->planner->target->l2_bytes && tiling->nest->term->type == tiling->nest->store->store.target->type;
}

bool tiling_can_stream_weights(const Tiling *tiling)
{
    return can_block(tiling) && tiling->panel.extent > 1 && !tiling->panel.is_open &&
           !vec_last(tiling->terms).is_open && axes_iterations(tiling->terms) == vec_last(tiling->terms).extent &&
           nest_bytes(tiling->planner->cx, tiling->nest, tiling->tile.weights) > tiling->planner->target->l2_bytes / 2;
}

/* A panel must stay in the second-level cache. One that is not copied is read a few rows at a time instead, so that
 * each of those rows is a stream which can be prefetched. Partial sums wait in the target. */
void tiling_block_terms(Tiling *tiling)
{
    enum { TERMS_TO_REPAY_ROWS = 64 };
    Planner *planner = tiling->planner;
    if (!can_block(tiling))
        return;
    Axis *first = tiling->terms.items;
    while (first->extent == 1 && first < &vec_last(tiling->terms))
        first++;
    int64_t count = 1;
    if (!tiling->packs_weights && tiling_can_stream_weights(tiling))
        count = ceil_div(first->extent, nest_reuse(tiling->nest, tiling->tile.weights) == 1
                                            ? planner->target->prefetch_streams
                                            : TERMS_TO_REPAY_ROWS);
    else if (axes_iterations(tiling->row_tiles) > 1)
        count = ceil_div(tiling_panel_bytes(tiling), planner->target->l2_bytes / 2);
    int64_t block = ceil_div(first->extent, count);
    const int64_t blocks[] = {block, ceil_div(block, 2), 2 * block, ceil_div(block, 4)};
    block = blocks[schedule_decide(planner->schedule,
                                   tiling_panel_bytes(tiling) > planner->target->l1_bytes ? COUNT_OF(blocks) : 1)];
    if (block >= first->extent)
        return;
    vec_push(planner->cx, &tiling->term_blocks, *first);
    *first = plan_split(planner, &vec_last(tiling->term_blocks), block, "block", "term");
}

/* In one batch. */
static int64_t bytes_for_thread(const Tiling *tiling, int access)
{
    return nest_bytes(tiling->planner->cx, tiling->nest, access) /
           (axes_iterations(tiling->batches) * tiling->planner->threads);
}

static int64_t bytes_of_rows(const Tiling *tiling)
{
    return bytes_for_thread(tiling, tiling->tile.data) + bytes_for_thread(tiling, ACCESS_TARGET);
}

/* Outermost panels read all the data once each; outermost rows read all the weights once each. */
static bool panels_go_outside(const Tiling *tiling)
{
    const Target *target = tiling->planner->target;
    const Tile *tile = &tiling->tile;
    if (target->small_buffers) /* so that the output can overwrite the input as it goes, unless that costs copies */
        return tiling_repacks_for_rows(tiling);
    if (!target->l2_bytes || bytes_of_rows(tiling) <= target->l2_bytes / 2)
        return true;
    if (!tile->weights || tile->data_per_lane)
        return false;
    return !tiling_has_constant_weights(tiling) ||
           tiling_panel_bytes(tiling) * tiling->panel.extent > target->l2_bytes / 2;
}

/* Rows that do not stay in the cache go through a block of as many panels as do, each time that they are fetched. */
static void block_panels(Tiling *tiling)
{
    Planner *planner = tiling->planner;
    if (!tiling->packs_weights || tiling->tile.data_per_lane || !planner->target->l2_bytes ||
        axes_iterations(tiling->row_tiles) == 1 || tiling->panel.is_open)
        return;
    int64_t panels = tiling->panel.extent, most = planner->target->l2_bytes / 2 / tiling_panel_bytes(tiling);
    /* Constants gain as much from having the next panel fetched ahead, unless the rows are many times too large. */
    int64_t cache_bytes = planner->target->l2_bytes / 2;
    bool repays = bytes_of_rows(tiling) > (tiling_has_constant_weights(tiling) ? 16 * cache_bytes : cache_bytes);
    if (most < 2 || panels < 2 || !plan_either(planner, repays))
        return;
    int64_t blocks = round_up(ceil_div(panels, most), planner->threads);
    vec_push(planner->cx, &tiling->panel_blocks, tiling->panel);
    tiling->panel = plan_split(planner, &vec_last(tiling->panel_blocks), ceil_div(panels, blocks), "block", "slot");
}

/* Each group reads a narrow slice of every pixel. Where the data outgrows the cache, they all finish with one row of
 * the image before any starts on the next. */
static bool groups_go_inside(const Tiling *tiling)
{
    const Tile *tile = &tiling->tile;
    int64_t cache_bytes = tiling->planner->target->l2_bytes / 2;
    if (!cache_bytes || !tiling->batches.count || tiling->row_tiles.count < 2 || !tiling_has_constant_weights(tiling))
        return false;
    int64_t stride = vec_last(tiling->batches).strides[tile->data];
    return stride < vec_last(tiling->row_tiles).strides[tile->data] && vec_last(tiling->batches).extent > 1 &&
           plan_bytes(tiling->planner->cx, nest_buffer(tiling->nest, tile->weights)) <= cache_bytes &&
           plan_bytes(tiling->planner->cx, nest_buffer(tiling->nest, tile->data)) > cache_bytes;
}

/* Threads that take rows find them in their own caches, where the layer before left them. But each then reads all the
 * weights, which takes enough rows to hide. */
static void split_rows_among_threads(Tiling *tiling)
{
    enum { LEAST_ROWS_FOR_THREAD = 32 };
    Planner *planner = tiling->planner;
    if (planner->threads == 1 || !tiling->row_tiles.count || tiling->row_tiles.items[0].is_open ||
        axes_iterations(tiling->batches) > 1)
        return;
    Axis *first = tiling->row_tiles.items;
    int64_t rows = axes_iterations(tiling->row_tiles) * axes_iterations(tiling->rows);
    bool copies_panels = tiling->packs_weights && !tiling_has_constant_weights(tiling);
    if (!plan_either(planner, plan_thread_use(planner, *first) >= 0.85 && !copies_panels &&
                                  rows >= (int64_t)LEAST_ROWS_FOR_THREAD * planner->threads))
        return;
    vec_push(planner->cx, &tiling->thread_parts, *first);
    *first =
        plan_split(planner, &vec_last(tiling->thread_parts), ceil_div(first->extent, planner->threads), "share", "own");
}

AxisList tiling_order_loops(Tiling *tiling)
{
    Context *cx = tiling->planner->cx;
    AxisList order = {0};
    bool panels_outside = panels_go_outside(tiling) && !tiling->tile.packs_data; /* all the panels share a copy */
    if (tiling->panel.extent > 1 && !tiling->planner->target->small_buffers && !tiling->tile.packs_data)
        panels_outside = plan_either(tiling->planner, panels_outside);
    if (panels_outside) {
        split_rows_among_threads(tiling);
        block_panels(tiling);
    }
    panels_outside &= !tiling->panel_blocks.count;
    tiling->panels_outside = panels_outside;
    AxisList batches = tiling->batches, row_tiles = tiling->row_tiles;
    bool groups_inside = groups_go_inside(tiling);
    batches.count -= groups_inside;
    axes_append(cx, &order, batches);
    axes_append(cx, &order, tiling->thread_parts);
    axes_append(cx, &order, tiling->term_blocks);
    if (groups_inside) {
        vec_push(cx, &order, *row_tiles.items++);
        row_tiles.count--;
        vec_push(cx, &order, vec_last(tiling->batches));
    }
    axes_append(cx, &order, tiling->panel_blocks);
    if (panels_outside)
        vec_push(cx, &order, tiling->panel);
    axes_append(cx, &order, row_tiles);
    if (!panels_outside)
        vec_push(cx, &order, tiling->panel);
    int outer_count = order.count;
    axes_append(cx, &order, tiling->updates);
    /* A window that slides along a row needs few registers if each row finishes with it before the next begins. Eight
     * vectors have no room for the window's weights. */
    bool slides = plan_counts_instructions(tiling->planner) &&
                  (!tiling->planner->target->vector_bytes || tiling->planner->target->registers > 8) &&
                  tiling->tile.data_per_lane && tiling->tile.weights && tiling->rows.count;
    for (int i = tiling->window_term; tiling->tile.window > 1 && i + 1 < tiling->terms.count; i++) {
        Axis window = tiling->terms.items[i];
        tiling->terms.items[i] = tiling->terms.items[i + 1];
        tiling->terms.items[i + 1] = window;
    }
    slides |= tiling->tile.window > 1 && tiling->tile.holds_window;
    axes_append(cx, &order, tiling->terms);
    order.count -= slides;
    axes_append(cx, &order, tiling->rows);
    if (slides)
        vec_push(cx, &order, vec_last(tiling->terms));
    vec_push(cx, &order, tiling->vector);
    axes_append(cx, &order, tiling_inner_layout(tiling, RESULTS));
    axes_append(cx, &order, tiling->inner[DEPTH]);
    plan_reorder(tiling->planner, order);
    order.count = outer_count;
    return order;
}

/* Cores differ in speed, if only because of their other work. With a share's panels in the parallel loop, a thread that
 * has finished its own takes over some of another's. */
void tiling_share_among_threads(Tiling *tiling, AxisList outer)
{
    Planner *planner = tiling->planner;
    int64_t work = axes_iterations(tiling->nest->axes) / (tiling->tile.lanes * tiling->tile.group);
    if (tiling->thread_parts.count && !tiling->term_blocks.count && work >= planner->target->parallel_work) {
        Axis *shares = &outer.items[tiling->batches.count];
        shares[1] = plan_fuse(planner, shares[0], shares[1]);
        outer = (AxisList){shares + 1, 1, 0};
    }
    plan_parallel(planner, outer, work);
}
