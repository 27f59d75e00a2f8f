/* Loads tiles of the data straight from the kernel's own tensor, so that the CPU need not lay a matrix out. For a
 * convolution, each row of a tile is then a window's stretch of the image.
 *
 * A side's loops fall into *runs*, within which addresses step evenly. If every run begins at a multiple or a divisor
 * of the tile's length, an element's address is that of the tile's corner plus an offset that is the same in every
 * tile. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/simplify.h"

static bool read_runs(Context *cx, const Expr *position, Side *side)
{
    int64_t below = 1;
    for (int i = side->loops.count - 1; i >= 0; i--) {
        const Stmt *loop = side->loops.items[i];
        int64_t extent = loop_constant_extent(cx, loop), stride;
        if (!linear_stride(cx, position, loop->loop.var, &stride) || stride < 0)
            return false;
        if (side->runs.count && stride == vec_last(side->runs).stride * vec_last(side->runs).extent)
            vec_last(side->runs).extent *= extent;
        else if (extent > 1)
            vec_push(cx, &side->runs, (Run){below, extent, stride});
        below *= extent;
    }
    return true;
}

void offload_read_runs(Offload *offload)
{
    Context *cx = offload->cx;
    const Matrix *data = &offload->matrices[DATA];
    offload->may_gather =
        data->element->kind == EXPR_LOAD && memory_is_cpus(data->element->buffer->memory) && !data->in_blocks;
    const Expr *position = offload->may_gather ? simplify_expr(cx, NULL, expr_flat_position(cx, data->element)) : NULL;
    for (Direction direction = ROWS; direction < DIRECTION_COUNT && offload->may_gather; direction++)
        offload->may_gather = direction == COLUMNS || read_runs(cx, position, &offload->sides[direction]);
    const Side *inner = &offload->sides[data->inner];
    offload->may_gather &= !inner->runs.count || inner->runs.items[0].stride == 1;
}

bool offload_can_gather(const Offload *offload, const Tiling *tiling)
{
    bool can = offload->may_gather;
    for (Direction direction = ROWS; direction < BATCH && can; direction++) {
        const Side *side = &offload->sides[direction];
        int64_t length = side->block * tiling->blocks[direction];
        can = direction == COLUMNS || side->extent % length == 0;
        for (int i = 1; i < side->runs.count; i++) {
            int64_t below = side->runs.items[i].below;
            can &= below % side->block == 0 && (below % length == 0 || length % below == 0);
        }
    }
    return can;
}

/* Where the tile with this number begins along a run. */
static const Expr *corner_in(Context *cx, const Run *run, const Expr *tile, int64_t length)
{
    if (run->below >= length)
        return expr_with(cx, OP_MOD, expr_with(cx, OP_DIV, tile, run->below / length), run->extent);
    int64_t tiles = ceil_div(run->below * run->extent, length);
    return expr_with(cx, OP_MUL, expr_with(cx, OP_MOD, tile, tiles), length / run->below);
}

typedef struct Gathering {
    Vec(Loop) loops;      /* over blocks, innermost first */
    const Expr *position; /* in the tensor */
} Gathering;

/* Returns which block of the tile the loops that it adds are at. */
static const Expr *gather_along(const TileSite *site, Direction direction, const Expr *element, Gathering *gathering)
{
    Context *cx = site->offload->cx;
    const Side *side = &site->offload->sides[direction];
    int64_t length = direction == BATCH ? 1 : side->block * site->tiling.blocks[direction];
    const Expr *block = expr_index(cx, 0);
    vec_each (run, side->runs) {
        const Expr *along = corner_in(cx, run, site->tile[direction], length);
        int64_t steps = int64_min(length / run->below, run->extent);
        int64_t per_block = run->below == 1 ? side->block : 1;
        if (steps > 1) {
            const Expr *var = expr_var(cx, direction == ROWS ? "row_block" : "depth_block");
            vec_push(cx, &gathering->loops, (Loop){.var = var, .end = expr_index(cx, steps / per_block)});
            block = expr_add(cx, block, expr_with(cx, OP_MUL, var, run->below * per_block / side->block));
            along = expr_add(cx, along, expr_with(cx, OP_MUL, var, per_block));
        }
        along = run->below == 1 && element ? expr_add(cx, along, element) : along;
        gathering->position = expr_add(cx, gathering->position, expr_with(cx, OP_MUL, along, run->stride));
    }
    return block;
}

const Stmt *tile_gather(TileSite *site)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    const Matrix *data = &offload->matrices[DATA];
    Substitution origin = {0};
    for (const Stmt *loop = offload->nest; loop != offload->store; loop = loop->loop.body)
        substitution_add(cx, &origin, loop->loop.var, loop->loop.begin);
    Gathering gathering = {.position = expr_substitute(cx, expr_flat_position(cx, data->element), &origin)};
    const Expr *outer = expr_var(cx, "row"), *inner = expr_var(cx, "column");
    const Expr *inner_block = gather_along(site, data->inner, inner, &gathering);
    const Expr *outer_block = gather_along(site, data->outer, outer, &gathering);
    gather_along(site, BATCH, NULL, &gathering);

    const Expr *subscripts[] = {site->slots[DATA], outer_block, inner_block, outer, inner};
    const Expr *position = simplify_expr(cx, site->scope, gathering.position);
    const Stmt *nest = stmt_store(cx, expr_load(cx, site->held[DATA], subscripts),
                                  expr_load_flat(cx, data->element->buffer, position));
    nest = stmt_loop(cx, inner, expr_index(cx, offload->sides[data->inner].block), nest);
    nest = stmt_loop(cx, outer, expr_index(cx, offload->sides[data->outer].block), nest);
    vec_each (loop, gathering.loops)
        nest = stmt_loop(cx, loop->var, loop->end, nest);
    return select_instrs(cx, &site->selector, site->scope, nest);
}
