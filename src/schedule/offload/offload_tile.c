/* The accelerator's code for one tile. Each piece is written as plain loops, for which instructions are then selected,
 * so the unifier vouches for every call. */
#include "schedule/offload/offload.h"

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/match.h"

#include <math.h>

enum { TYPICAL_TILES = 4 };

/* A position within a tile: a block, and an element of it, in each direction. */
typedef struct Cursor {
    const Expr *block[BATCH], *element[BATCH];
} Cursor;

static Cursor cursor_new(Context *cx)
{
    static const char *const blocks[] = {"row_block", "column_block", "depth_block"};
    static const char *const elements[] = {"row", "column", "depth"};
    Cursor cursor;
    for (int i = 0; i < BATCH; i++) {
        cursor.block[i] = expr_var(cx, blocks[i]);
        cursor.element[i] = expr_var(cx, elements[i]);
    }
    return cursor;
}

const Expr *side_position(Context *cx, const Side *side)
{
    const Expr *position = expr_index(cx, 0);
    vec_each (loop, side->loops)
        position = expr_add(cx, expr_mul(cx, position, (*loop)->loop.end), (*loop)->loop.var);
    return position;
}

static const Stmt *nest_along(const Offload *offload, const Stmt *loop, unsigned directions, const Stmt *body)
{
    if (loop == offload->store)
        return body;
    body = nest_along(offload, loop->loop.body, directions, body);
    for (int i = 0; i < DIRECTION_COUNT; i++)
        vec_each (own, offload->sides[i].loops)
            if (*own == loop && directions >> i & 1)
                return stmt_loop(offload->cx, loop->loop.var, loop->loop.end, body);
    bool is_idle = expr_is_int(loop->loop.end, 1);
    return is_idle ? stmt_replace_expr(offload->cx, body, loop->loop.var, loop->loop.begin) : body;
}

const Stmt *sides_nest(const Offload *offload, unsigned directions, const Stmt *body)
{
    const Stmt *nest = stmt_refresh(offload->cx, nest_along(offload, offload->nest, directions, body));
    return simplify_stmt(offload->cx, offload->scope, nest);
}

int offload_planes(const Offload *offload)
{
    if (offload->exit != EXIT_BYTES)
        return 1;
    double largest = (double)offload->sides[DEPTH].extent;
    for (int role = 0; role < RESULTS; role++) {
        Type type = offload->matrices[role].operand->type;
        largest *= fmax(-(double)type_min(type), (double)type_max(type));
    }
    int planes = 1;
    while (planes < type_bytes(offload->sum->type) && largest >= ldexp(1, 8 * planes - 1))
        planes++;
    return planes;
}

static const Buffer *new_buffer(Context *cx, const char *name, Type type, int rank, const int64_t *extents,
                                const char *memory)
{
    const Expr *shape[MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = expr_index(cx, extents[i]);
    Buffer *buffer = buffer_new(cx, name, type, rank, shape);
    buffer->memory = memory;
    return buffer;
}

static Home new_home(const TileSite *site, Role role, const char *name)
{
    const Offload *offload = site->offload;
    const Matrix *matrix = &offload->matrices[role];
    Home home = {.outer_blocks = site->tile_counts[matrix->outer] * site->tiling.blocks[matrix->outer],
                 .inner_blocks = site->tile_counts[matrix->inner] * site->tiling.blocks[matrix->inner]};
    int64_t outer = offload->sides[matrix->outer].block, inner = offload->sides[matrix->inner].block;
    int64_t matrices = site->tile_counts[BATCH] * (role == RESULTS ? offload_planes(offload) : 1);
    int64_t by_rows[] = {matrices, home.outer_blocks * outer, home.inner_blocks * inner};
    int64_t by_blocks[] = {matrices, home.outer_blocks, home.inner_blocks, outer, inner};
    Type exit_types[] = {
        [EXIT_FINISHED] = offload->epilogue->type, [EXIT_SUMS] = offload->sum->type, [EXIT_BYTES] = TYPE_I8};
    home.buffer = new_buffer(offload->cx, name, role == RESULTS ? exit_types[offload->exit] : matrix->operand->type,
                             matrix->in_blocks ? 5 : 3, matrix->in_blocks ? by_blocks : by_rows, NULL);
    return home;
}

TileSite tile_site(const Offload *offload, const char *name, Tiling tiling, const int64_t *tile_counts)
{
    static const char *const roles[] = {"data", "weights", "results"};
    Context *cx = offload->cx;
    TileSite site = {offload, name, {.instrs = offload->instrs}, offload->scope, .tiling = tiling};
    for (int i = 0; i < DIRECTION_COUNT; i++)
        site.tile_counts[i] = tile_counts[i];
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        const Matrix *matrix = &offload->matrices[role];
        int64_t shape[] = {offload_slots(offload, &tiling, role), tiling.blocks[matrix->outer],
                           tiling.blocks[matrix->inner], offload->sides[matrix->outer].block,
                           offload->sides[matrix->inner].block};
        site.held[role] = new_buffer(cx, cx_format(cx, "%s_%s_tiles", name, roles[role]), matrix->operand->type,
                                     COUNT_OF(shape), shape, matrix->operand->memory);
        site.homes[role] = new_home(&site, role, cx_format(cx, "%s_%s", name, roles[role]));
    }
    if (tiling.gathers)
        site.homes[DATA].buffer = offload->matrices[DATA].element->buffer;
    return site;
}

const Expr *home_element(const TileSite *site, Role role, int plane, const Expr *const *at)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    int64_t outer = offload->sides[matrix->outer].block, inner = offload->sides[matrix->inner].block;
    const Expr *which = expr_with(cx, OP_ADD, at[BATCH], plane * site->tile_counts[BATCH]);
    const Expr *by_rows[] = {which, at[matrix->outer], at[matrix->inner]};
    const Expr *by_blocks[] = {which, expr_with(cx, OP_DIV, by_rows[1], outer),
                               expr_with(cx, OP_DIV, by_rows[2], inner), expr_with(cx, OP_MOD, by_rows[1], outer),
                               expr_with(cx, OP_MOD, by_rows[2], inner)};
    const Buffer *layout = new_home(site, role, "").buffer, *buffer = site->homes[role].buffer;
    const Expr *const *subscripts = matrix->in_blocks ? by_blocks : by_rows;
    bool same_shape = buffer->rank == layout->rank;
    for (int i = 0; i < buffer->rank && same_shape; i++)
        same_shape = buffer->shape[i] == layout->shape[i];
    if (same_shape)
        return expr_load(cx, buffer, subscripts);
    return expr_load_flat(cx, buffer, expr_flat_position(cx, expr_load(cx, layout, subscripts)));
}

static const Expr *position_at(const TileSite *site, const Cursor *cursor, Direction direction)
{
    Context *cx = site->offload->cx;
    const Expr *first = expr_with(cx, OP_MUL, site->tile[direction], site->tiling.blocks[direction]);
    const Expr *block = expr_add(cx, first, cursor->block[direction]);
    return expr_add(cx, expr_with(cx, OP_MUL, block, site->offload->sides[direction].block),
                    cursor->element[direction]);
}

static const Expr *at_home(const TileSite *site, Role role, int plane, const Cursor *cursor)
{
    const Expr *at[] = {position_at(site, cursor, ROWS), position_at(site, cursor, COLUMNS),
                        position_at(site, cursor, DEPTH), site->tile[BATCH]};
    return home_element(site, role, plane, at);
}

static const Expr *held(const TileSite *site, Role role, const Cursor *cursor)
{
    const Matrix *matrix = &site->offload->matrices[role];
    const Expr *subscripts[] = {site->slots[role], cursor->block[matrix->outer], cursor->block[matrix->inner],
                                cursor->element[matrix->outer], cursor->element[matrix->inner]};
    return expr_load(site->offload->cx, site->held[role], subscripts);
}

static const Stmt *over_elements(const TileSite *site, const Cursor *cursor, Direction direction, const Stmt *body)
{
    Context *cx = site->offload->cx;
    return stmt_loop(cx, cursor->element[direction], expr_index(cx, site->offload->sides[direction].block), body);
}

static const Stmt *over_blocks(const TileSite *site, const Cursor *cursor, Direction direction, const Stmt *body)
{
    Context *cx = site->offload->cx;
    if (!body || cursor->block[direction]->kind != EXPR_VAR)
        return body;
    return stmt_loop(cx, cursor->block[direction], expr_index(cx, site->tiling.blocks[direction]), body);
}

/* Calls that do `store` throughout a tile, or NULL. */
static const Stmt *throughout(TileSite *site, Role role, const Cursor *cursor, const Stmt *store)
{
    Context *cx = site->offload->cx;
    Direction outer = site->offload->matrices[role].outer, inner = site->offload->matrices[role].inner;
    const Stmt *block = over_elements(site, cursor, outer, over_elements(site, cursor, inner, store));
    const Stmt *nest = over_blocks(site, cursor, outer, over_blocks(site, cursor, inner, block));
    return select_instrs(cx, &site->selector, site->scope, simplify_stmt(cx, site->scope, nest));
}

static const Stmt *then(Context *cx, const Stmt *first, const Stmt *second)
{
    return first && second ? stmt_then(cx, first, second) : NULL;
}

/* Multiplies the blocks from `begin` to `end` in depth. With `overwrites`, the first of them starts the sums. */
static const Stmt *multiply(TileSite *site, int64_t begin, int64_t end, bool overwrites)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    Cursor cursor = cursor_new(cx);
    const Scope *scope = scope_bound(cx, site->scope, cursor.block[DEPTH], (Range){begin, end - 1});
    for (Direction direction = ROWS; direction < DEPTH; direction++)
        scope = scope_bound(cx, scope, cursor.block[direction], (Range){0, site->tiling.blocks[direction] - 1});
    const Expr *term = expr_mul(cx, expr_cast(cx, offload->sum->type, held(site, DATA, &cursor)),
                                expr_cast(cx, offload->sum->type, held(site, WEIGHTS, &cursor)));
    const Expr *target = held(site, RESULTS, &cursor);
    const Stmt *nest = overwrites ? stmt_store(cx, target, expr_reduce(cx, OP_ADD, term, &cursor.element[DEPTH], 1))
                                  : stmt_update(cx, target, OP_ADD, term);
    for (int direction = DEPTH; direction >= ROWS; direction--)
        nest = over_elements(site, &cursor, (Direction)direction, nest);
    const char *difference = NULL;
    nest = overwrites ? select_instrs(cx, &site->selector, scope, nest)
                      : match_instr(cx, scope, nest, offload->product, false, &difference);
    nest = over_blocks(site, &cursor, ROWS, over_blocks(site, &cursor, COLUMNS, nest));
    Loop loop = {.var = cursor.block[DEPTH], .begin = expr_index(cx, begin), .end = expr_index(cx, end), .body = nest};
    return nest ? stmt_for(cx, loop) : NULL;
}

/* The epilogue */

static const Expr *other_operand(const Offload *offload, const Expr *link, const Expr *part)
{
    bool is_binary = link && link->kind == EXPR_OP && link->count == 2 && link->type == offload->sum->type;
    const Expr *other = is_binary ? link->args[link->args[0] == part] : NULL;
    return other && !expr_contains(other, offload->sum) ? other : NULL;
}

/* Has the CPU tabulate `value` for each column, `copies` times over for each block. Returns the cursor's entry. */
static const Expr *tabulate(TileSite *site, const Expr *value, int64_t copies, const Cursor *cursor)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    int64_t block = offload->sides[COLUMNS].block;
    int64_t shape[] = {site->tile_counts[COLUMNS] * site->tiling.blocks[COLUMNS], copies, block};
    const char *name = cx_format(cx, "%s_columns_%d", site->name, site->preparation.count);
    const Buffer *table = new_buffer(cx, name, value->type, 3, shape, NULL);
    const Expr *all[] = {expr_var(cx, "block"), expr_var(cx, "copy"), expr_var(cx, "column")};
    const Stmt *clear = stmt_store(cx, expr_load(cx, table, all), expr_int(cx, value->type, 0));
    for (int i = 2; i >= 0; i--)
        clear = stmt_loop(cx, all[i], table->shape[i], clear);
    const Expr *column = side_position(cx, &offload->sides[COLUMNS]), *copy = expr_var(cx, "copy");
    const Expr *entry[] = {expr_with(cx, OP_DIV, column, block), copy, expr_with(cx, OP_MOD, column, block)};
    const Stmt *fill = stmt_loop(cx, copy, table->shape[1], stmt_store(cx, expr_load(cx, table, entry), value));
    vec_push(cx, &site->preparation,
             stmt_then(cx, stmt_then(cx, stmt_let(cx, table), clear), sides_nest(offload, 1U << COLUMNS, fill)));
    entry[0] = expr_with(cx, OP_DIV, position_at(site, cursor, COLUMNS), block);
    entry[1] = copies > 1 ? cursor->element[ROWS] : expr_index(cx, 0);
    entry[2] = cursor->element[COLUMNS];
    return expr_load(cx, table, entry);
}

/* Brings a row of blocks with `*value` for each column next to the results, and points `*value` at it. */
static const Stmt *load_vector(TileSite *site, const Cursor *cursor, const Expr **value)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    const Buffer *results = site->held[RESULTS];
    Direction outer = offload->matrices[RESULTS].outer, inner = offload->matrices[RESULTS].inner;
    Buffer *vector = buffer_reshaped(
        cx, results, 3,
        (const Expr *[]){expr_index(cx, site->tiling.blocks[COLUMNS]), results->shape[3], results->shape[4]});
    vector->name = cx_format(cx, "%s_vector_%d", site->name, site->vectors.count);
    vec_push(cx, &site->vectors, vector);
    Cursor one_row = *cursor;
    one_row.block[ROWS] = expr_index(cx, 0);
    const Expr *entry = tabulate(site, *value, offload->sides[ROWS].block, cursor);
    *value =
        expr_load(cx, vector, (const Expr *[]){cursor->block[COLUMNS], cursor->element[outer], cursor->element[inner]});
    return throughout(site, RESULTS, &one_row, stmt_store(cx, *value, entry));
}

/* Works outward from `done`, which the results hold, an operation at a time, until the store can do the rest. */
static const Stmt *finish_epilogue(TileSite *site, const Expr *done, const Stmt **load_vectors)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    Cursor cursor = cursor_new(cx);
    const Expr *result = held(site, RESULTS, &cursor);
    for (const Stmt *code = stmt_empty(); code && !cx->failed;) {
        const Expr *rest = expr_replace(cx, offload->epilogue, done, result);
        ExprList loads = {0};
        expr_collect(cx, rest, EXPR_LOAD, &loads);
        bool is_uniform = loads.count == 1 && !expr_find(expr_replace(cx, rest, result, offload->sum), EXPR_VAR);
        const Stmt *store =
            is_uniform ? throughout(site, RESULTS, &cursor, stmt_store(cx, at_home(site, RESULTS, 0, &cursor), rest))
                       : NULL;
        if (store)
            return then(cx, code, store);
        const Expr *link = expr_parent(offload->epilogue, done), *other = other_operand(offload, link, done);
        if (!other)
            return NULL;
        const Stmt *load = other->kind == EXPR_CONST ? stmt_empty() : load_vector(site, &cursor, &other);
        if (!load)
            return NULL;
        *load_vectors = stmt_then(cx, *load_vectors, load);
        bool done_first = link->args[0] == done;
        const Expr *value = expr_binary(cx, link->op, done_first ? result : other, done_first ? other : result);
        code = then(cx, code, throughout(site, RESULTS, &cursor, stmt_store(cx, result, value)));
        done = link;
    }
    return NULL;
}

static const Stmt *store_sums(TileSite *site)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    Cursor cursor = cursor_new(cx);
    const Expr *result = held(site, RESULTS, &cursor);
    const Stmt *code = offload->exit == EXIT_BYTES && type_is_float(result->type) ? NULL : stmt_empty();
    for (int plane = 0; plane < offload_planes(offload) && code; plane++) {
        const Expr *target = at_home(site, RESULTS, plane, &cursor);
        if (plane)
            code = then(cx, code,
                        throughout(site, RESULTS, &cursor, stmt_store(cx, result, expr_with(cx, OP_SHR, result, 8))));
        code = then(cx, code,
                    throughout(site, RESULTS, &cursor, stmt_store(cx, target, expr_cast(cx, target->type, result))));
    }
    return code;
}

/* If the device can start the sums from a bias, returns that code and moves `*done` past the addition. */
static const Stmt *begin_with_bias(TileSite *site, const Expr **done)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    const Expr *link = expr_parent(offload->epilogue, *done), *bias = other_operand(offload, link, *done);
    if (offload->exit != EXIT_FINISHED || !bias || link->op != OP_ADD)
        return NULL;
    Cursor cursor = cursor_new(cx);
    const Stmt *store = stmt_store(cx, held(site, RESULTS, &cursor), tabulate(site, bias, 1, &cursor));
    const Stmt *code = throughout(site, RESULTS, &cursor, store);
    site->preparation.count -= !code;
    *done = code ? link : *done;
    return code;
}

TileCode tile_code(TileSite *site)
{
    const Offload *offload = site->offload;
    Context *cx = offload->cx;
    Cursor cursor = cursor_new(cx);
    TileCode code = {.load_vectors = stmt_empty()};
    for (Role role = DATA; role < RESULTS; role++)
        code.loads[role] = role == DATA && site->tiling.gathers
                               ? tile_gather(site)
                               : throughout(site, role, &cursor,
                                            stmt_store(cx, held(site, role, &cursor), at_home(site, role, 0, &cursor)));

    const Expr *done = offload->sum;
    int64_t depth = site->tiling.blocks[DEPTH];
    code.begin = begin_with_bias(site, &done);
    const Stmt *first = code.begin ? NULL : multiply(site, 0, 1, true),
               *later = first ? multiply(site, 0, 1, false) : NULL;
    if (later) {
        code.begin = stmt_empty();
        code.multiply = then(cx, stmt_if(cx, expr_with(cx, OP_EQ, site->tile[DEPTH], 0), first, later),
                             depth > 1 ? multiply(site, 1, depth, false) : stmt_empty());
    } else {
        const Expr *result = held(site, RESULTS, &cursor);
        if (!code.begin)
            code.begin = throughout(site, RESULTS, &cursor, stmt_store(cx, result, expr_int(cx, result->type, 0)));
        code.multiply = multiply(site, 0, depth, false);
    }
    code.finish = offload->exit == EXIT_FINISHED ? finish_epilogue(site, done, &code.load_vectors) : store_sums(site);
    return code;
}

TileCode tile_code_typical(const Offload *offload, const int64_t *blocks, bool is_alone, int *column_vectors)
{
    Context *cx = offload->cx;
    Tiling tiling = {{blocks[ROWS], blocks[COLUMNS], blocks[DEPTH]}, .panel = 1, .copies = 1};
    int64_t count = is_alone ? 1 : TYPICAL_TILES;
    TileSite site = tile_site(offload, "", tiling, (int64_t[]){count, count, count, 1});
    for (int i = 0; i < DIRECTION_COUNT; i++)
        site.tile[i] = expr_index(cx, i < BATCH && !is_alone);
    for (int role = 0; role < ROLE_COUNT; role++)
        site.slots[role] = expr_index(cx, 0);
    TileCode code = tile_code(&site);
    *column_vectors = site.vectors.count;
    return code;
}

static void add_work(Context *cx, const Stmt *stmt, double times, Work *work)
{
    if (stmt->kind == STMT_CALL) {
        const Instr *instr = stmt->call.instr;
        int64_t cycles = 1;
        int queue = instr->device ? device_queue(instr->device, instr->queue) : 0;
        if (instr->cost_cycles)
            expr_get_int(call_evaluate(cx, stmt, instr->cost_cycles), &cycles);
        work->cycles[queue] += times * (double)cycles;
        work->calls[queue] += times;
    }
    times *= stmt->kind == STMT_FOR ? (double)loop_constant_extent(cx, stmt) : 1;
    for (int i = stmt->kind == STMT_IF; i < stmt_child_count(stmt); i++)
        add_work(cx, stmt_child(stmt, i), times, work);
}

Work work_of(Context *cx, const Stmt *calls)
{
    Work work = {0};
    add_work(cx, calls, 1, &work);
    return work;
}
