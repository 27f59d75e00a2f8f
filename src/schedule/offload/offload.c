/* Replaces a sum of products by three stages. The CPU lays both factors out as matrices, padded with zeros to whole
 * tiles; the accelerator multiplies them; and the CPU does what is left of the epilogue.
 *
 *     for each panel of columns { for each row of tiles { for each column of the panel {
 *       for each tile in depth { load the data and the weights, unless they are there already; multiply }
 *       store the results } } }
 *
 * The answer stays because the padding adds only zeros, and integer sums are the same in any order. A tensor that
 * already has the matrix's layout is used where it lies. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"

int64_t offload_tile_count(const Offload *offload, const Tiling *tiling, Direction direction)
{
    const Side *side = &offload->sides[direction];
    return direction == BATCH ? side->extent : ceil_div(side->extent, side->block * tiling->blocks[direction]);
}

int64_t offload_slots(const Offload *offload, const Tiling *tiling, Role role)
{
    int64_t deep = offload_tile_count(offload, tiling, DEPTH), rows = offload_tile_count(offload, tiling, ROWS);
    int64_t columns = offload_tile_count(offload, tiling, COLUMNS) * offload->sides[BATCH].extent;
    int64_t results = int64_min(rows, tiling->copies) * int64_min(columns, tiling->copies);
    if (role == DATA && tiling->panel > 1)
        return deep * int64_min(tiling->copies, rows * ceil_div(columns, tiling->panel));
    if (role == WEIGHTS && tiling->keeps_weights) /* several tiles are replaced one by one, and so overlap anyway */
        return deep * tiling->panel > 1 ? deep * tiling->panel : int64_min(tiling->copies, columns);
    return int64_min(tiling->copies, role == RESULTS ? results : int64_min(results, tiling->copies) * deep);
}

static unsigned directions_of(const Matrix *matrix)
{
    return 1U << matrix->outer | 1U << matrix->inner | 1U << BATCH;
}

static const Expr *home_at_loops(const TileSite *site, Role role, int plane)
{
    const Expr *at[DIRECTION_COUNT];
    for (int i = 0; i < DIRECTION_COUNT; i++)
        at[i] = side_position(site->offload->cx, &site->offload->sides[i]);
    return home_element(site, role, plane, at);
}

static int64_t padded_extent(const TileSite *site, Direction direction)
{
    return site->tile_counts[direction] * site->tiling.blocks[direction] * site->offload->sides[direction].block;
}

/* Makes the kernel's own tensor the matrix's home, if that has every element in the same place. */
static bool use_in_place(TileSite *site, Role role)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    const Expr *element = matrix->element;
    if (element->kind != EXPR_LOAD || !memory_is_cpus(element->buffer->memory) ||
        (role == RESULTS && offload->exit != EXIT_FINISHED) ||
        padded_extent(site, matrix->outer) != offload->sides[matrix->outer].extent ||
        padded_extent(site, matrix->inner) != offload->sides[matrix->inner].extent)
        return false;
    const Scope *scope = offload->scope;
    Substitution idle = {0};
    for (const Stmt *loop = offload->nest; loop != offload->store; loop = loop->loop.body) {
        scope = scope_enter_loop(cx, scope, loop);
        if (expr_is_int(loop->loop.end, 1))
            substitution_add(cx, &idle, loop->loop.var, loop->loop.begin);
    }
    const Expr *distance =
        expr_sub(cx, expr_flat_position(cx, element), expr_flat_position(cx, home_at_loops(site, role, 0)));
    if (!expr_is_int(simplify_expr(cx, scope, expr_substitute(cx, distance, &idle)), 0))
        return false;
    site->homes[role].buffer = element->buffer;
    return true;
}

static const Stmt *loop_between(Context *cx, const Expr *var, int64_t begin, int64_t end, const Stmt *body)
{
    Loop loop = {.var = var, .begin = expr_index(cx, begin), .end = expr_index(cx, end), .body = body};
    return stmt_for(cx, loop);
}

/* Zeroes the matrix past its end in the direction `beyond`. */
static const Stmt *clear_margin(const TileSite *site, Role role, Direction beyond)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    if (padded_extent(site, beyond) == offload->sides[beyond].extent)
        return stmt_empty();
    const Expr *at[] = {expr_var(cx, "row"), expr_var(cx, "column"), expr_var(cx, "depth"), expr_var(cx, "matrix")};
    const Expr *target = home_element(site, role, 0, at);
    const Stmt *nest = stmt_store(cx, target, expr_int(cx, target->type, 0));
    Direction order[] = {matrix->inner, matrix->outer};
    for (int i = 0; i < COUNT_OF(order); i++)
        nest = loop_between(cx, at[order[i]], order[i] == beyond ? offload->sides[beyond].extent : 0,
                            padded_extent(site, order[i]), nest);
    return loop_between(cx, at[BATCH], 0, site->tile_counts[BATCH], nest);
}

static const Stmt *pack(const TileSite *site, Role role)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    const Stmt *margins =
        stmt_then(cx, clear_margin(site, role, matrix->outer), clear_margin(site, role, matrix->inner));
    const Stmt *copy = stmt_store(cx, home_at_loops(site, role, 0), matrix->element);
    return stmt_then(cx, stmt_then(cx, stmt_let(cx, site->homes[role].buffer), margins),
                     sides_nest(offload, directions_of(matrix), copy));
}

/* (a + p) * (b + q) = a * b + p * b + q * a + p * q, so the offset of one factor needs the other's sum over the depth.
 */
static const Expr *offset_term(const TileSite *site, Role role, StmtList *stages)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    Type type = offload->sum->type;
    const Matrix *matrix = &offload->matrices[role];
    Direction across = role == DATA ? ROWS : COLUMNS;
    const Expr *shape[] = {expr_index(cx, offload->sides[BATCH].extent), expr_index(cx, offload->sides[across].extent)};
    const Expr *at[] = {side_position(cx, &offload->sides[BATCH]), side_position(cx, &offload->sides[across])};
    const char *name = cx_format(cx, "%s_%s_sums", site->name, role == DATA ? "row" : "column");
    const Expr *total = expr_load(cx, buffer_new(cx, name, type, 2, shape), at);
    vec_push(cx, stages, stmt_let(cx, total->buffer));
    vec_push(cx, stages, sides_nest(offload, 1U << across | 1U << BATCH, stmt_store(cx, total, expr_int(cx, type, 0))));
    vec_push(cx, stages,
             sides_nest(offload, directions_of(matrix),
                        stmt_update(cx, total, OP_ADD, expr_cast(cx, type, matrix->element))));
    return expr_with(cx, OP_MUL, total, offload->matrices[role == DATA ? WEIGHTS : DATA].offset);
}

static const Expr *gather_sum(const TileSite *site, StmtList *stages)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    Type type = offload->sum->type;
    int top = offload_planes(offload) - 1;
    const Expr *sum = expr_cast(cx, type, home_at_loops(site, RESULTS, top));
    for (int plane = top - 1; plane >= 0; plane--)
        sum = expr_add(cx, expr_with(cx, OP_MUL, sum, 256),
                       expr_cast(cx, type, expr_cast(cx, TYPE_U8, home_at_loops(site, RESULTS, plane))));
    int64_t data_offset = offload->matrices[DATA].offset, weight_offset = offload->matrices[WEIGHTS].offset;
    if (weight_offset)
        sum = expr_add(cx, sum, offset_term(site, DATA, stages));
    if (data_offset)
        sum = expr_add(cx, sum, offset_term(site, WEIGHTS, stages));
    uint64_t both = (uint64_t)data_offset * (uint64_t)weight_offset * (uint64_t)offload->sides[DEPTH].extent;
    return both ? expr_with(cx, OP_ADD, sum, scalar_wrap(type, (int64_t)both)) : sum;
}

static const Stmt *unpack(const TileSite *site)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    StmtList stages = {0};
    const Expr *value = offload->exit == EXIT_FINISHED
                            ? home_at_loops(site, RESULTS, 0)
                            : expr_replace(cx, offload->epilogue, offload->sum, gather_sum(site, &stages));
    const Stmt *store = stmt_labelled(cx, stmt_store(cx, offload->store->store.target, value), offload->store->label);
    vec_push(cx, &stages, sides_nest(offload, directions_of(&offload->matrices[RESULTS]), store));
    return stmt_seq(cx, stages);
}

typedef struct Sweep {
    const Expr *vars[5]; /* the matrix, the panel, the row, the column within the panel, the depth */
    int64_t extents[5];
} Sweep;

/* How many iterations of the outermost `count` loops have gone before. */
static const Expr *steps_taken(Context *cx, const Sweep *sweep, int count)
{
    const Expr *steps = expr_index(cx, 0);
    for (int i = 0; i < count; i++)
        steps = expr_add(cx, expr_with(cx, OP_MUL, steps, sweep->extents[i]), sweep->vars[i]);
    return steps;
}

static Sweep begin_sweep(TileSite *site)
{
    static const char *const names[] = {"matrix", "panel", "row_tile", "column_tile", "depth_tile"};
    Context *cx = site->offload->cx;
    const int64_t *counts = site->tile_counts, panel = site->tiling.panel;
    Sweep sweep = {.extents = {counts[BATCH], counts[COLUMNS] / panel, counts[ROWS], panel, counts[DEPTH]}};
    for (int i = 0; i < COUNT_OF(names); i++) {
        sweep.vars[i] = sweep.extents[i] > 1 ? expr_var(cx, names[i]) : expr_index(cx, 0);
        if (sweep.extents[i] > 1)
            site->scope = scope_bound(cx, site->scope, sweep.vars[i], (Range){0, sweep.extents[i] - 1});
    }
    site->tile[BATCH] = sweep.vars[0];
    site->tile[ROWS] = sweep.vars[2];
    site->tile[COLUMNS] = expr_add(cx, expr_with(cx, OP_MUL, sweep.vars[1], panel), sweep.vars[3]);
    site->tile[DEPTH] = sweep.vars[4];

    /* Each load takes the next slot, round and round. */
    const Expr *row = steps_taken(cx, &sweep, 3), *step = steps_taken(cx, &sweep, 5);
    const Expr *column = expr_add(cx, expr_with(cx, OP_MUL, steps_taken(cx, &sweep, 2), panel), sweep.vars[3]);
    const Expr *kept[] = {panel > 1 ? row : NULL, site->tiling.keeps_weights ? column : NULL};
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        int64_t slots = offload_slots(site->offload, &site->tiling, role);
        const Expr *slot = expr_with(cx, OP_MOD, role == RESULTS ? steps_taken(cx, &sweep, 4) : step, slots);
        if (role != RESULTS && kept[role])
            slot = expr_add(
                cx, expr_with(cx, OP_MUL, expr_with(cx, OP_MOD, kept[role], slots / counts[DEPTH]), counts[DEPTH]),
                sweep.vars[4]);
        site->slots[role] = simplify_expr(cx, site->scope, slot);
    }
    return sweep;
}

static const Stmt *sweep_tiles(Step *step, TileSite *site)
{
    Context *cx = step->cx;
    Sweep sweep = begin_sweep(site);
    TileCode code = tile_code(site);
    if (!code.loads[DATA] || !code.loads[WEIGHTS] || !code.begin || !code.multiply || !code.finish) {
        step_refuse(step, "the device's instructions cannot move tiles of this shape; try others");
        return stmt_empty();
    }
    const Stmt *data = stmt_guard(cx, expr_with(cx, OP_EQ, sweep.vars[3], 0), code.loads[DATA]);
    const Stmt *weights = code.loads[WEIGHTS];
    if (site->tiling.keeps_weights)
        weights = stmt_guard(cx, expr_with(cx, OP_EQ, sweep.vars[2], 0), weights);
    const Stmt *nest = stmt_then(cx, stmt_then(cx, data, weights), code.multiply);
    for (int i = COUNT_OF(sweep.vars) - 1; i >= 0; i--) {
        if (sweep.extents[i] > 1)
            nest = stmt_loop(cx, sweep.vars[i], expr_index(cx, sweep.extents[i]), nest);
        if (i == COUNT_OF(sweep.vars) - 1)
            nest = stmt_then(cx, stmt_then(cx, code.begin, nest), stmt_then(cx, code.load_vectors, code.finish));
    }
    return simplify_stmt(cx, site->offload->scope, nest);
}

static const Stmt *offloaded(Step *step, const Offload *offload, Tiling tiling)
{
    Context *cx = step->cx;
    int64_t counts[DIRECTION_COUNT];
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        counts[direction] = offload_tile_count(offload, &tiling, direction);
    if (counts[COLUMNS] % tiling.panel) {
        step_refuse(step, "there are %lld tiles of columns, which `panel` must divide", (long long)counts[COLUMNS]);
        return stmt_empty();
    }
    const char *name = step_fresh_name(step, cx_format(cx, "%s_device", offload->store->label));
    TileSite site = tile_site(offload, name, tiling, counts);
    StmtList stages = {0};
    for (Role role = DATA; role < RESULTS; role++)
        if (!(role == DATA && tiling.gathers) && !use_in_place(&site, role))
            vec_push(cx, &stages, pack(&site, role));
    bool writes_target = use_in_place(&site, RESULTS);
    if (!writes_target)
        vec_push(cx, &stages, stmt_let(cx, site.homes[RESULTS].buffer));
    const Stmt *sweep = sweep_tiles(step, &site);
    vec_each (stage, site.preparation)
        vec_push(cx, &stages, *stage);
    for (Role role = DATA; role < ROLE_COUNT; role++)
        vec_push(cx, &stages, stmt_let(cx, site.held[role]));
    vec_each (vector, site.vectors)
        vec_push(cx, &stages, stmt_let(cx, *vector));
    vec_push(cx, &stages, sweep);
    if (!writes_target)
        vec_push(cx, &stages, unpack(&site));
    return stmt_seq(cx, stages);
}

const Proc *apply_offload(Step *step)
{
    Context *cx = step->cx;
    const Arg *args = step->args;
    const Stmt *store = args[0].stmt;
    while (store->kind == STMT_FOR)
        store = store->loop.body;
    Offload offload;
    if (store->kind != STMT_STORE)
        return step_refuse(step, "%s is more than one statement", args[0].text);
    Location blame = cx->blame;
    cx->blame = (Location){0};
    bool readable = offload_read(cx, step->schedule, store, &offload);
    cx->blame = blame;
    if (!readable)
        return step_refuse(step, "%s", cx_take_error(cx));
    if (args[1].items.count != BATCH)
        return step_refuse(step, "a tile is [rows, columns, depth], counted in the instruction's blocks");
    Tiling tiling = {.panel = args[2].value ? args[2].integer : 1,
                     .keeps_weights = args[3].value && args[3].integer,
                     .copies = args[4].value ? args[4].integer : 2,
                     .gathers = args[5].value && args[5].integer};
    for (Direction direction = ROWS; direction < BATCH; direction++) {
        const Side *side = &offload.sides[direction];
        tiling.blocks[direction] =
            int64_min(args[1].items.items[direction].integer, ceil_div(side->extent, side->block));
    }
    if (tiling.gathers && !offload_can_gather(&offload, &tiling))
        return step_refuse(step,
                           "the data cannot be gathered in these tiles: they must need no padding, and hold whole "
                           "rows of its tensor or divide them; use data=pack");
    return step_replace(step, offload.nest, offloaded(step, &offload, tiling));
}
