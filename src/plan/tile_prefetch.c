/* What a register tile asks the cache for while it multiplies. */
#include "plan/tiling.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/call.h"

static void try_prefetch(Planner *planner, const Buffer *buffer, Axis along, const Expr *spread)
{
    int64_t line_bytes = planner->target->line_bytes;
    Planner trial = plan_trial(planner);
    schedule_call(
        trial.schedule, NULL, "prefetch", argument_word(buffer->name), argument_loop(trial.schedule, along.var),
        argument_named("spread", argument_loop(trial.schedule, spread == along.var ? NULL : spread)),
        argument_named("line", line_bytes == USUAL_LINE_BYTES ? argument_word(NULL) : argument_int(line_bytes)));
    plan_keep(planner, &trial, REMARK_FORM, "prefetching");
}

/* The innermost loop around the products that is not unrolled. */
static const Expr *innermost_rolled_loop(Tiling *tiling)
{
    Context *cx = tiling->planner->cx;
    const Stmt *body = tiling->planner->schedule->proc->body;
    const Expr *found = NULL;
    StmtList loops = stmt_enclosing_loops(cx, body, stmt_find_loop(body, tiling->vector.var));
    for (int i = 0; i < loops.count && loops.items[i]->loop.kind != LOOP_UNROLLED; i++)
        if (loop_largest_extent(cx, loops.items[i]) > 1)
            found = loops.items[i]->loop.var;
    return found;
}

/* A model's weights come from memory, as do those that stream. Each panel's tiles fetch the next panel, or its first
 * tile would wait. Even a lone tile gains, as it then reads from several places at once. */
static bool fetches_panels(const Tiling *tiling)
{
    const Target *target = tiling->planner->target;
    if (!target->l2_bytes || !tiling->panels_outside || tiling->tile.data_per_lane)
        return false;
    if (tiling_has_constant_weights(tiling))
        return axes_iterations(tiling->row_tiles) > 1 ||
               tiling_panel_bytes(tiling) * tiling->panel.extent > target->l2_bytes;
    return !tiling->packs_weights && tiling_can_stream_weights(tiling) &&
           nest_reuse(tiling->nest, tiling->tile.weights) > 1 && !tiling_weights_crowd(tiling);
}

/* It asks for a few lines before each tile, or else for a part of one in each step. */
bool tiling_prefetches_in_steps(const Tiling *tiling)
{
    enum { MOST_LINES_AT_ONCE = 16 };
    if (!fetches_panels(tiling))
        return false;
    bool has_open_rows = false;
    vec_each (axis, tiling->row_tiles)
        has_open_rows |= axis->is_open;
    return has_open_rows || !tiling->row_tiles.count || !tiling_has_constant_weights(tiling) ||
           tiling_panel_bytes(tiling) / tiling->planner->target->line_bytes >
               MOST_LINES_AT_ONCE * axes_iterations(tiling->row_tiles);
}

void tiling_prefetch_weights(Tiling *tiling, const Buffer *packed)
{
    Planner *planner = tiling->planner;
    if (planner->cx->failed || !fetches_panels(tiling))
        return;
    const Expr *spread =
        tiling_prefetches_in_steps(tiling) ? innermost_rolled_loop(tiling) : vec_last(tiling->row_tiles).var;
    const Buffer *weights = nest_buffer(tiling->nest, tiling->tile.weights);
    if (spread && plan_either(planner, plan_bytes(planner->cx, weights) > 2 * planner->target->l1_bytes))
        try_prefetch(planner, packed ? packed : weights, tiling->panel, spread);
}

/* A strided layer touches only a part of its data. */
static int64_t bytes_in_batch(const Tiling *tiling, int access)
{
    const Buffer *buffer = nest_buffer(tiling->nest, access);
    int64_t touched = axes_iterations(tiling->nest->axes) / nest_reuse(tiling->nest, access);
    return int64_min(touched, buffer_largest_elements(tiling->planner->cx, buffer)) * type_bytes(buffer->type) /
           axes_iterations(tiling->batches);
}

/* Where the rows are outermost, all that moves with them passes through the cache once. Where the panels are, each
 * takes only a slice of the target, but all the data. With data in every lane, requests cost more than they save. */
BufferList tiling_streamed_rows(const Tiling *tiling)
{
    int64_t cache_bytes = tiling->planner->target->l2_bytes;
    BufferList streamed = {0};
    if (!cache_bytes || tiling->tile.data_per_lane || axes_iterations(tiling->row_tiles) == 1)
        return streamed;
    for (int i = 0; i < tiling->nest->accesses.count; i++) {
        const Buffer *buffer = nest_buffer(tiling->nest, i);
        int64_t bytes = bytes_in_batch(tiling, i);
        bool is_weights = i != ACCESS_TARGET && i == tiling->tile.weights;
        bool is_far = tiling->panels_outside ? i == tiling->tile.data && bytes > cache_bytes
                                             : !is_weights && bytes >= cache_bytes / 2;
        bool would_evict = i == tiling->tile.data && tiling->tile.rows_collide; /* the rows that are being read */
        if (is_far && !would_evict && buffers_find(streamed, buffer) < 0)
            vec_push(tiling->planner->cx, &streamed, buffer);
    }
    return streamed;
}

/* A tile reads and writes its rows in bursts, and between those the cache's own prefetcher is idle. */
void tiling_prefetch_rows(Tiling *tiling, BufferList streamed)
{
    Planner *planner = tiling->planner;
    AxisList rows = tiling->row_tiles;
    while (rows.count > 1 && vec_last(rows).extent == 1)
        rows.count--;
    vec_each (buffer, streamed) {
        const Expr *spread = planner->cx->failed ? NULL : innermost_rolled_loop(tiling);
        if (!spread)
            return;
        try_prefetch(planner, *buffer, vec_last(rows), spread);
    }
}
