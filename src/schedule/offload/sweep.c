/* Takes a tile's code through all the tiles.
 *
 *     for each panel of columns { for each row of tiles { for each column of the panel {
 *       for each tile in depth { load the data and the weights, unless they are there already; multiply }
 *       store the results } } }
 *
 * Where the queues are short, the CPU cannot issue past a full one, so work overlaps only if it is mixed finely. Each
 * step in depth is then cut into *parts*. Between the parts of its products go those of the next step's loads, of the
 * stores of the results before, and of the next results' bias. Those use other slots, so the answer stays. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

#include <math.h>

enum { MATRIX, PANEL, ROW, COLUMN, STEP, LEVELS };
#define LEAST_PART_CYCLES 96.0
#define PARTS_SLACK 1.5 /* a queue still holds some calls of the part before */

typedef struct TileLoops {
    const TileWriter *writer;
    int64_t extents[LEVELS];
} TileLoops;

bool offload_interleaves(const Offload *offload, const Tiling *tiling)
{
    const Device *device = offload->product->device;
    return device->is_interlocked && tiling->copies > 1 &&
           device->queues.items[device_queue(device, offload->product->queue)].depth;
}

/* How many iterations of the outermost `count` loops have gone before. */
static const Expr *steps_taken(Context *cx, const TileLoops *sweep, const Expr *const *at, int count)
{
    const Expr *steps = expr_index(cx, 0);
    for (int i = 0; i < count; i++)
        steps = expr_add(cx, expr_with(cx, OP_MUL, steps, sweep->extents[i]), at[i]);
    return steps;
}

/* The code as it runs in this iteration of the loops. Each load takes the next slot, round and round. */
static const Stmt *code_at(const TileLoops *sweep, const Expr *const *at, const Expr *results, const Expr *step,
                           const Stmt *code)
{
    const TileWriter *writer = sweep->writer;
    Context *cx = writer->offload->cx;
    int64_t panel = writer->tiling.panel, deep = sweep->extents[STEP];
    Substitution values = {0};
    substitution_add(cx, &values, writer->tile[BATCH], at[MATRIX]);
    substitution_add(cx, &values, writer->tile[ROWS], at[ROW]);
    substitution_add(cx, &values, writer->tile[COLUMNS],
                     expr_add(cx, expr_with(cx, OP_MUL, at[PANEL], panel), at[COLUMN]));
    substitution_add(cx, &values, writer->tile[DEPTH], at[STEP]);
    const Expr *zero = expr_index(cx, 0),
               *kept_weights = expr_add(cx, expr_with(cx, OP_MUL, at[COLUMN], deep), at[STEP]);
    const Expr *turns[] = {panel > 1 ? steps_taken(cx, sweep, at, COLUMN) : step,
                           writer->tiling.keeps_weights ? steps_taken(cx, sweep, at, ROW) : step, results};
    const Expr *places[] = {panel > 1 ? at[STEP] : zero, writer->tiling.keeps_weights ? kept_weights : zero, zero};
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        substitution_add(cx, &values, writer->sets[role],
                         expr_with(cx, OP_MOD, turns[role], writer->slots[role].copies));
        substitution_add(cx, &values, writer->places[role], places[role]);
    }
    return stmt_refresh(cx, stmt_substitute(cx, code, &values));
}

/* `code` for the step `step` of the results that are the `number`th in turn. */
static const Stmt *numbered_code(const TileLoops *sweep, const Expr *number, const Expr *step, const Stmt *code)
{
    Context *cx = sweep->writer->offload->cx;
    const Expr *at[LEVELS] = {[STEP] = step}, *left = number;
    for (int i = COLUMN; i >= 0; i--) {
        at[i] = expr_with(cx, OP_MOD, left, sweep->extents[i]);
        left = expr_with(cx, OP_DIV, left, sweep->extents[i]);
    }
    return code_at(sweep, at, number, expr_add(cx, expr_with(cx, OP_MUL, number, sweep->extents[STEP]), step), code);
}

/* Loads are left out where the tile is there already. */
static const Stmt *if_absent(const TileLoops *sweep, Role role, const Stmt *loads)
{
    const TileWriter *writer = sweep->writer;
    Context *cx = writer->offload->cx;
    const Expr *place =
        role == DATA ? expr_with(cx, OP_MOD, writer->tile[COLUMNS], writer->tiling.panel) : writer->tile[ROWS];
    return role == DATA || writer->tiling.keeps_weights ? stmt_guard(cx, expr_with(cx, OP_EQ, place, 0), loads) : loads;
}

static const Stmt *sweep_in_order(const TileLoops *sweep, const TileCode *code)
{
    static const char *const names[] = {"matrix", "panel", "row_tile", "column_tile", "depth_tile"};
    Context *cx = sweep->writer->offload->cx;
    const Expr *at[LEVELS];
    for (int i = 0; i < LEVELS; i++)
        at[i] = sweep->extents[i] > 1 ? expr_var(cx, names[i]) : expr_index(cx, 0);
    const Stmt *nest =
        stmt_then(cx, if_absent(sweep, DATA, code->loads[DATA]), if_absent(sweep, WEIGHTS, code->loads[WEIGHTS]));
    nest = stmt_then(cx, nest, code->multiply);
    const Expr *results = steps_taken(cx, sweep, at, STEP), *step = steps_taken(cx, sweep, at, LEVELS);
    nest = code_at(sweep, at, results, step, nest);
    for (int i = STEP; i >= 0; i--) {
        if (sweep->extents[i] > 1)
            nest = stmt_loop(cx, at[i], expr_index(cx, sweep->extents[i]), nest);
        if (i == STEP)
            nest = stmt_then(cx, stmt_then(cx, code_at(sweep, at, results, step, code->begin), nest),
                             code_at(sweep, at, results, step, stmt_then(cx, code->load_vectors, code->finish)));
    }
    return nest;
}

/* Interleaving */

static const Stmt *rolled_loop(Context *cx, const Expr *var, const Expr *begin, const Expr *end, const Stmt *body)
{
    return stmt_for(cx, (Loop){var, begin, end, LOOP_ROLLED, .body = body});
}

static const Stmt *share_of(Context *cx, const Stmt *code, const Expr *part, int64_t parts);

/* The share of the parts from `first` on. */
static const Stmt *share_within(Context *cx, const Stmt *code, const Expr *part, int64_t first, int64_t parts)
{
    const Expr *inside = expr_and(cx, expr_with(cx, OP_GE, part, first), expr_with(cx, OP_LT, part, first + parts));
    return stmt_guard(cx, inside, share_of(cx, code, expr_with(cx, OP_SUB, part, first), parts));
}

/* Where the share of the parts that `done` cycles of `total` have earned ends. */
static int64_t parts_earned(double done, double total, int64_t parts)
{
    return (int64_t)round(done / fmax(total, 1) * (double)parts);
}

/* A part takes a stretch of the loop, or else an iteration takes several parts. */
static const Stmt *share_of_loop(Context *cx, const Stmt *loop, const Expr *part, int64_t parts)
{
    int64_t extent = loop_constant_extent(cx, loop), each = ceil_div(extent, parts),
            apart = int64_max(parts / extent, 1);
    const Stmt *body = loop->loop.body;
    if (each > 1) {
        const Expr *first = expr_add(cx, loop->loop.begin, expr_with(cx, OP_MUL, part, each)),
                   *end = expr_with(cx, OP_ADD, first, each);
        return stmt_for(cx, (Loop){loop->loop.var, first, expr_binary(cx, OP_MIN, end, loop->loop.end), .body = body});
    }
    const Expr *iteration = expr_add(cx, loop->loop.begin, expr_with(cx, OP_DIV, part, apart));
    const Stmt *share = share_of(cx, body, expr_with(cx, OP_MOD, part, apart), apart);
    return stmt_guard(cx, expr_with(cx, OP_LT, part, extent * apart),
                      stmt_replace_expr(cx, share, loop->loop.var, iteration));
}

/* What `code` does in this part of its time. The parts, in turn, make the same calls in the same order. */
static const Stmt *share_of(Context *cx, const Stmt *code, const Expr *part, int64_t parts)
{
    if (parts == 1 || stmt_is_empty(code))
        return code;
    if (code->kind == STMT_IF)
        return stmt_if(cx, code->branch.condition, share_of(cx, code->branch.then, part, parts),
                       share_of(cx, code->branch.otherwise, part, parts));
    if (code->kind == STMT_FOR)
        return share_of_loop(cx, code, part, parts);
    if (code->kind != STMT_SEQ)
        return stmt_guard(cx, expr_with(cx, OP_EQ, part, 0), code);
    StmtList shares = {0};
    double total = calls_cycles(cx, code), done = 0;
    vec_each (child, code->seq) {
        int64_t first = int64_min(parts_earned(done, total, parts), parts - 1);
        done += calls_cycles(cx, *child);
        vec_push(cx, &shares,
                 share_within(cx, *child, part, first, int64_max(parts_earned(done, total, parts) - first, 1)));
    }
    return stmt_seq(cx, shares);
}

/* Enough parts to let each one's moves wait in their queues, if that leaves products enough to repay its tests. They
 * are the iterations of the products' outer loops, so that the inner ones only add to their addresses. */
static int64_t count_parts(const TileLoops *sweep, const TileCode *code)
{
    const Offload *offload = sweep->writer->offload;
    Context *cx = offload->cx;
    const Device *device = offload->product->device;
    Work loads = work_of(cx, stmt_then(cx, code->loads[DATA], code->loads[WEIGHTS]));
    Work ends = work_of(cx, stmt_then(cx, code->begin, code->finish));
    double wanted = 1, most = calls_cycles(cx, code->multiply) / LEAST_PART_CYCLES;
    for (int queue = 0; queue < device->queues.count; queue++)
        if (device->queues.items[queue].depth)
            wanted = fmax(wanted, (loads.calls[queue] + ends.calls[queue] / (double)sweep->extents[STEP]) /
                                      (double)device->queues.items[queue].depth * PARTS_SLACK);
    const Stmt *loop = code->multiply;
    while (loop->kind == STMT_IF || (loop->kind == STMT_SEQ && loop->seq.count))
        loop = stmt_child(loop, loop->kind == STMT_IF ? 1 : loop->seq.count - 1);
    int64_t parts = loop->kind == STMT_FOR && loop == code->multiply ? 1 : sweep->writer->cuts[DEPTH].blocks;
    for (loop = loop == code->multiply || loop->kind != STMT_FOR ? loop : loop->loop.body; loop->kind == STMT_FOR;
         loop = loop->loop.body) {
        int64_t extent = loop_constant_extent(cx, loop), factor = 1;
        for (int64_t i = 2; i <= extent && (double)(parts * factor) < wanted && (double)(parts * i) <= most; i++)
            factor = extent % i ? factor : i;
        parts *= factor;
        if (factor < extent)
            break;
    }
    return parts;
}

static const Stmt *sweep_interleaved(const TileLoops *sweep, const TileCode *code)
{
    Context *cx = sweep->writer->offload->cx;
    int64_t deep = sweep->extents[STEP], count = 1, parts = count_parts(sweep, code), slices = deep * parts;
    for (int i = 0; i < STEP; i++)
        count *= sweep->extents[i];
    const Expr *tile = expr_var(cx, "tile"), *step = expr_var(cx, "depth_tile"), *part = expr_var(cx, "part");
    const Expr *zero = expr_index(cx, 0), *slice = expr_add(cx, expr_with(cx, OP_MUL, step, parts), part);
    const Expr *next = expr_with(cx, OP_ADD, expr_add(cx, expr_with(cx, OP_MUL, tile, deep), step), 1);
    const Stmt *loads =
        stmt_then(cx, if_absent(sweep, DATA, code->loads[DATA]), if_absent(sweep, WEIGHTS, code->loads[WEIGHTS]));
    const Stmt *finish = stmt_then(cx, code->load_vectors, code->finish);

    /* Loads end early, so that they have landed when the next step begins. */
    StmtList body = {0};
    for (Role role = DATA; role < RESULTS; role++) {
        const Stmt *share = share_within(cx, code->loads[role], part, 0, parts - parts / 4);
        vec_push(cx, &body,
                 stmt_guard(cx, expr_with(cx, OP_LT, next, count * deep),
                            numbered_code(sweep, expr_with(cx, OP_DIV, next, deep), expr_with(cx, OP_MOD, next, deep),
                                          if_absent(sweep, role, share))));
    }
    vec_push(cx, &body, numbered_code(sweep, tile, step, share_of(cx, code->multiply, part, parts)));
    double storing = calls_cycles(cx, finish), both = storing + calls_cycles(cx, code->begin);
    int64_t stores = int64_max(parts_earned(storing, both, slices), 1), first_begin = int64_min(stores, slices - 1);
    vec_push(cx, &body,
             stmt_guard(cx, expr_with(cx, OP_GE, tile, 1),
                        numbered_code(sweep, expr_with(cx, OP_SUB, tile, 1), zero,
                                      share_within(cx, finish, slice, 0, stores))));
    vec_push(cx, &body,
             stmt_guard(cx, expr_with(cx, OP_LT, tile, count - 1),
                        numbered_code(sweep, expr_with(cx, OP_ADD, tile, 1), zero,
                                      share_within(cx, code->begin, slice, first_begin, slices - first_begin))));
    const Stmt *nest = stmt_loop(cx, part, expr_index(cx, parts), stmt_seq(cx, body));
    nest = rolled_loop(cx, tile, zero, expr_index(cx, count), rolled_loop(cx, step, zero, expr_index(cx, deep), nest));
    const Stmt *first = numbered_code(sweep, zero, zero, stmt_then(cx, code->begin, loads));
    return stmt_then(cx, stmt_then(cx, first, nest), numbered_code(sweep, expr_index(cx, count - 1), zero, finish));
}

const Stmt *sweep_tiles(const TileWriter *writer, const TileCode *code)
{
    const Offload *offload = writer->offload;
    const Cut *cuts = writer->cuts;
    int64_t panel = writer->tiling.panel;
    TileLoops sweep = {writer,
                       {cuts[BATCH].tiles, cuts[COLUMNS].tiles / panel, cuts[ROWS].tiles, panel, cuts[DEPTH].tiles}};
    bool has_steps = cuts[BATCH].tiles * cuts[COLUMNS].tiles * cuts[ROWS].tiles * cuts[DEPTH].tiles > 1;
    const Stmt *nest = has_steps && offload_interleaves(offload, &writer->tiling) ? sweep_interleaved(&sweep, code)
                                                                                  : sweep_in_order(&sweep, code);
    return simplify_stmt(offload->cx, offload->scope, nest);
}
