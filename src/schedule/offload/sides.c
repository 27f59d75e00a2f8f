/* Numbers the iterations of a side's loops as the rows, columns or depth of a matrix, and cuts them into tiles.
 *
 * A tile is a box of the runs: some whole, one in part, and one iteration of each of the rest. So an element's address
 * in a tensor is that of the tile's corner plus an offset that is the same in every tile. For a convolution, a tile's
 * rows are then whole rows of the image, or a stretch of one. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

/* True if each tensor that `element` may read has one stride along `inner`, and `extent` times that along `outer`.
 * Without an `outer`, the stride must be 1 if `extent` is. */
static bool steps_evenly(Context *cx, const Expr *element, const Expr *inner, int64_t extent, const Expr *outer)
{
    if (expr_is_op(element, OP_SELECT))
        return !expr_find(element->args[0], EXPR_LOAD) &&
               !(outer && (expr_contains(element->args[0], inner) || expr_contains(element->args[0], outer))) &&
               steps_evenly(cx, element->args[1], inner, extent, outer) &&
               steps_evenly(cx, element->args[2], inner, extent, outer);
    if (element->kind != EXPR_LOAD || !memory_is_cpus(element->buffer->memory))
        return false;
    const Expr *position = simplify_expr(cx, NULL, expr_flat_position(cx, element));
    int64_t stride, next;
    if (expr_find(position, EXPR_LOAD) || !linear_stride(cx, position, inner, &stride) || stride < 0)
        return false;
    return outer ? linear_stride(cx, position, outer, &next) && next == stride * extent : extent > 1 || stride == 1;
}

static StmtList moving_loops(Context *cx, const Side *side)
{
    StmtList loops = {0};
    vec_each (loop, side->loops)
        if (loop_constant_extent(cx, *loop) > 1)
            vec_push(cx, &loops, *loop);
    return loops;
}

bool element_steps_by_one(Context *cx, const Expr *element, const Side *side)
{
    StmtList loops = moving_loops(cx, side);
    return steps_evenly(cx, element, loops.count ? vec_last(loops)->loop.var : expr_var(cx, "none"), 1 + !loops.count,
                        NULL);
}

static bool spans(const Matrix *matrix, Direction direction)
{
    return direction == matrix->outer || direction == matrix->inner || (direction == BATCH && !matrix->is_shared);
}

/* With `in_runs`, along each of the sides' runs; else along each loop. */
static bool is_regular(const Offload *offload, const Matrix *matrix, bool in_runs)
{
    Context *cx = offload->cx;
    bool is = element_steps_by_one(cx, matrix->element, &offload->sides[matrix->inner]);
    for (Direction direction = ROWS; direction < DIRECTION_COUNT && is; direction++) {
        StmtList loops = moving_loops(cx, &offload->sides[direction]);
        is = loops.count <= MAX_RUNS;
        vec_each (loop, loops)
            is &= steps_evenly(cx, matrix->element, (*loop)->loop.var, 2, NULL);
        vec_each (run, offload->sides[direction].runs)
            for (int i = 1; i < run->loops.count && in_runs && spans(matrix, direction); i++)
                is &= steps_evenly(cx, matrix->element, run->loops.items[i]->loop.var,
                                   loop_constant_extent(cx, run->loops.items[i]), run->loops.items[i - 1]->loop.var);
    }
    return is;
}

bool run_continues(Context *cx, const Expr *element, const Side *side, int run)
{
    const Run *runs = side->runs.items;
    return steps_evenly(cx, element, vec_last(runs[run].loops)->loop.var, runs[run].extent,
                        vec_last(runs[run + 1].loops)->loop.var);
}

static void find_runs(Offload *offload, Direction direction)
{
    Context *cx = offload->cx;
    Side *side = &offload->sides[direction];
    StmtList loops = moving_loops(cx, side);
    side->runs = (__typeof__(side->runs)){0};
    int64_t extent = 1;
    for (int i = loops.count - 1, end = loops.count; i >= 0; i--) {
        int64_t own = loop_constant_extent(cx, loops.items[i]);
        bool goes_on = i > 0;
        for (const Matrix *matrix = offload->matrices; matrix < offload->matrices + ROLE_COUNT; matrix++)
            goes_on = goes_on && (!matrix->in_place || steps_evenly(cx, matrix->element, loops.items[i]->loop.var, own,
                                                                    loops.items[i - 1]->loop.var));
        extent *= own;
        if (goes_on)
            continue;
        vec_push(cx, &side->runs, (Run){{loops.items + i, end - i, 0}, extent});
        end = i;
        extent = 1;
    }
    side->starts_blocks = direction == DEPTH;
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        Matrix *matrix = &offload->matrices[role];
        bool needs_blocks = direction == matrix->inner || (role == RESULTS && direction == matrix->outer);
        matrix->gaps &= ~(1U << direction);
        for (int run = 0; matrix->in_place && spans(matrix, direction) && run + 1 < side->runs.count; run++) {
            bool has_gap = !run_continues(cx, matrix->element, side, run);
            matrix->gaps |= (unsigned)(has_gap && !run) << direction;
            side->starts_blocks |= has_gap && needs_blocks;
        }
    }
}

static void find_all_runs(Offload *offload)
{
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        find_runs(offload, direction);
}

Offload offload_with_runs(const Offload *offload, bool gathers)
{
    Offload own = *offload;
    Matrix *data = &own.matrices[DATA], *weights = &own.matrices[WEIGHTS], *results = &own.matrices[RESULTS];
    weights->in_place = false;
    data->in_place = gathers && is_regular(&own, data, false);
    results->in_place = own.exit == EXIT_FINISHED && is_regular(&own, results, false);
    find_all_runs(&own);
    data->in_place |= is_regular(&own, data, true) && !gathers;
    weights->in_place = is_regular(&own, weights, true);
    if (data->in_place && own.sides[data->outer].runs.count > 1 && own.sides[data->outer].block > 1)
        data->layout = LAYOUT_STRIPS;
    find_all_runs(&own);
    return own;
}

/* False if a tile would end within a block. */
static bool cut_runs(const Side *side, int64_t blocks, bool starts_blocks, Cut *cut)
{
    int64_t place = 1, length = 0, room = blocks * side->block;
    *cut = (Cut){.tiles = 1};
    for (int i = 0; i < side->runs.count; i++) {
        int64_t extent = side->runs.items[i].extent, steps = length ? 1 : int64_min(extent, room / place);
        while (!length && steps < extent && steps > 0 && steps * place % side->block)
            steps--;
        if (!steps)
            return false;
        length = !length && steps < extent ? steps * place : length;
        cut->steps[i] = steps;
        cut->places[i] = place;
        cut->tiles *= ceil_div(extent, steps);
        place = round_up(place * round_up(extent, steps), starts_blocks ? side->block : 1);
    }
    cut->blocks = ceil_div(length ? length : place, side->block);
    return true;
}

Cut side_cut(const Side *side, int64_t blocks)
{
    Cut cut;
    if (side->starts_blocks || !cut_runs(side, blocks, false, &cut))
        cut_runs(side, blocks, true, &cut);
    return cut;
}

void offload_cut(const Offload *offload, const Tiling *tiling, Cut cuts[DIRECTION_COUNT])
{
    for (Direction direction = ROWS; direction < BATCH; direction++)
        cuts[direction] = side_cut(&offload->sides[direction], tiling->blocks[direction]);
    cuts[BATCH] = side_cut(&offload->sides[BATCH], offload->is_diagonal ? tiling->blocks[COLUMNS] : 1);
}

int64_t cut_positions(const Side *side, const Cut *cut)
{
    return cut->tiles * cut->blocks * side->block;
}

const Expr *side_position(Context *cx, const Side *side, const Cut *cut)
{
    const Expr *position = expr_index(cx, 0);
    for (int i = 0; i < side->runs.count; i++) {
        const Expr *index = expr_index(cx, 0);
        vec_each (loop, side->runs.items[i].loops)
            index = expr_add(cx, expr_mul(cx, index, (*loop)->loop.end), (*loop)->loop.var);
        position = expr_add(cx, position, expr_with(cx, OP_MUL, index, cut->places[i]));
    }
    return position;
}

const Stmt *sides_nest(const Offload *offload, unsigned directions, const Stmt *body)
{
    Context *cx = offload->cx;
    for (int i = offload->loops.count - 1; i >= 0; i--) {
        const Stmt *loop = offload->loops.items[i];
        bool is_wanted = loop == offload->versions && directions & ALONG_VERSIONS;
        for (int side = 0; side < DIRECTION_COUNT; side++)
            is_wanted |= directions >> side & 1 && stmts_have(offload->sides[side].loops, loop);
        body = is_wanted ? stmt_loop(cx, loop->loop.var, loop->loop.end, body)
                         : stmt_replace_expr(cx, body, loop->loop.var, loop->loop.begin);
    }
    return simplify_stmt(cx, offload->scope, stmt_refresh(cx, body));
}
