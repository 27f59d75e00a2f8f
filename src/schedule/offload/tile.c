/* The accelerator's code for one tile. Each piece is written as plain loops, for which instructions are then selected,
 * so the unifier vouches for every call. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/match.h"

#include <math.h>

static const char *const role_names[] = {"data", "weights", "results"};

Cursor cursor_new(const TileWriter *writer)
{
    static const char *const blocks[] = {"row_block", "column_block", "depth_block", "group"};
    static const char *const elements[] = {"row", "column", "depth", "member"};
    Context *cx = writer->offload->cx;
    Cursor cursor;
    for (int i = 0; i < DIRECTION_COUNT; i++) {
        cursor.block[i] = expr_var(cx, blocks[i]);
        cursor.element[i] = expr_var(cx, elements[i]);
        cursor.at[i] = expr_with(cx, OP_MUL, cursor.block[i], writer->offload->sides[i].block);
        cursor.at[i] = i == BATCH ? cursor.at[i] : expr_add(cx, cursor.at[i], cursor.element[i]);
    }
    return cursor;
}

int offload_planes(const Offload *offload)
{
    if (offload->exit != EXIT_BYTES)
        return offload->exit == EXIT_FINISHED && offload->versions
                   ? (int)loop_constant_extent(offload->cx, offload->versions)
                   : 1;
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

int64_t tile_positions(const TileWriter *writer, Direction direction)
{
    return cut_positions(&writer->offload->sides[direction], &writer->cuts[direction]);
}

/* Packed matrices */

const Buffer *packed_buffer(const TileWriter *writer, Role role)
{
    const Offload *offload = writer->offload;
    const Matrix *matrix = &offload->matrices[role];
    int64_t outer = offload->sides[matrix->outer].block, inner = offload->sides[matrix->inner].block;
    int64_t matrices =
        matrix->is_shared ? 1 : tile_positions(writer, BATCH) * (role == RESULTS ? offload_planes(offload) : 1);
    int64_t by_rows[] = {matrices, tile_positions(writer, matrix->outer), tile_positions(writer, matrix->inner)};
    int64_t by_blocks[] = {matrices, by_rows[1] / outer, by_rows[2] / inner, outer, inner};
    Type exit_types[] = {
        [EXIT_FINISHED] = offload->epilogue->type, [EXIT_SUMS] = offload->sum->type, [EXIT_BYTES] = TYPE_I8};
    return buffer_sized(offload->cx, cx_format(offload->cx, "%s_%s", writer->name, role_names[role]),
                        role == RESULTS ? exit_types[offload->exit] : matrix->operand->type, matrix->in_blocks ? 5 : 3,
                        matrix->in_blocks ? by_blocks : by_rows, NULL);
}

const Expr *packed_element(const TileWriter *writer, Role role, int plane, const Expr *const *at)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    int64_t outer = offload->sides[matrix->outer].block, inner = offload->sides[matrix->inner].block;
    const Expr *which =
        matrix->is_shared ? expr_index(cx, 0) : expr_with(cx, OP_ADD, at[BATCH], plane * tile_positions(writer, BATCH));
    const Expr *by_rows[] = {which, at[matrix->outer], at[matrix->inner]};
    const Expr *by_blocks[] = {which, expr_with(cx, OP_DIV, by_rows[1], outer),
                               expr_with(cx, OP_DIV, by_rows[2], inner), expr_with(cx, OP_MOD, by_rows[1], outer),
                               expr_with(cx, OP_MOD, by_rows[2], inner)};
    return expr_load(cx, writer->packed[role], matrix->in_blocks ? by_blocks : by_rows);
}

const Expr *tile_position(const TileWriter *writer, const Expr *const *at, Direction direction)
{
    Context *cx = writer->offload->cx;
    int64_t length = writer->cuts[direction].blocks * writer->offload->sides[direction].block;
    return expr_add(cx, expr_with(cx, OP_MUL, writer->tile[direction], length), at[direction]);
}

/* Tiles */

static const Expr *counter(TileWriter *writer, const char *name, int64_t count)
{
    Context *cx = writer->offload->cx;
    const Expr *var = expr_var(cx, name);
    writer->scope = scope_bound(cx, writer->scope, var, (Range){0, count - 1});
    return var;
}

TileWriter tile_writer(const Offload *offload, const char *name, Tiling tiling)
{
    Context *cx = offload->cx;
    TileWriter writer = {offload, name, {.instrs = offload->instrs}, offload->scope, .tiling = tiling};
    offload_cut(offload, &tiling, writer.cuts);
    for (int i = 0; i < DIRECTION_COUNT; i++)
        writer.tile[i] = counter(&writer, "tile", writer.cuts[i].tiles);
    int64_t bytes;
    offload_slots(offload, writer.cuts, &tiling, writer.slots, &bytes);
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        writer.sets[role] = counter(&writer, "set", writer.slots[role].copies);
        writer.places[role] = counter(&writer, "place", writer.slots[role].tiles);
        writer.held[role] = held_buffer(&writer, role, cx_format(cx, "%s_%s_tiles", name, role_names[role]));
        writer.packed[role] = offload->matrices[role].in_place ? NULL : packed_buffer(&writer, role);
    }
    return writer;
}

static const Stmt *over(Context *cx, const Expr *var, int64_t extent, const Stmt *body)
{
    if (!body)
        return NULL;
    return extent == 1 || var->kind != EXPR_VAR ? stmt_replace_expr(cx, body, var, expr_index(cx, 0))
                                                : stmt_loop(cx, var, expr_index(cx, extent), body);
}

const Stmt *tile_throughout(TileWriter *writer, Role role, const Cursor *cursor, const Stmt *store)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    const Stmt *nest = over(cx, cursor->element[matrix->inner], offload->sides[matrix->inner].block, store);
    nest = over(cx, cursor->element[matrix->outer], offload->sides[matrix->outer].block, nest);
    nest = over(cx, cursor->block[matrix->inner], writer->cuts[matrix->inner].blocks, nest);
    nest = over(cx, cursor->block[BATCH], matrix->is_shared ? 1 : writer->cuts[BATCH].blocks, nest);
    nest = over(cx, cursor->block[matrix->outer], writer->cuts[matrix->outer].blocks, nest);
    return select_instrs(cx, &writer->selector, writer->scope,
                         stmt_refresh(cx, simplify_stmt(cx, writer->scope, nest)));
}

static const Stmt *load(TileWriter *writer, Role role)
{
    const Offload *offload = writer->offload;
    const Stmt *calls =
        writer->packed[role] ? NULL : tile_move_in_place(writer, role, offload->matrices[role].element, NULL, NULL);
    if (calls || (role == DATA && writer->tiling.gathers))
        return calls;
    writer->packed[role] = writer->packed[role] ? writer->packed[role] : packed_buffer(writer, role);
    Cursor cursor = cursor_new(writer);
    const Expr *at[DIRECTION_COUNT];
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        at[direction] = tile_position(writer, cursor.at, direction);
    return tile_throughout(
        writer, role, &cursor,
        stmt_store(offload->cx, held_element(writer, role, cursor.at), packed_element(writer, role, 0, at)));
}

/* Multiplying */

static int loops_in(const Stmt *nest)
{
    return nest->kind == STMT_FOR ? 1 + loops_in(nest->loop.body) : 0;
}

/* A call that does the nest, or NULL. It tries the instruction that gave the blocks their shape, then those like it. */
static const Stmt *match_product(const TileWriter *writer, const Scope *scope, const Stmt *nest)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Stmt *call = NULL;
    nest = simplify_stmt(cx, scope, nest);
    for (int i = -1; i < offload->instrs.count && !call && !cx->failed; i++) {
        const Instr *instr = i < 0 ? offload->product : offload->instrs.items[i];
        const char *difference = NULL;
        if (!instr->queue || (i >= 0 && instr == offload->product) || !instr_multiplies(cx, instr))
            continue;
        const Stmt *meaning = match_meaning(cx, instr, false);
        if (!cx->failed && (loops_in(meaning) > BATCH) == (loops_in(nest) > BATCH) &&
            !reduction_of(stmt_find(meaning, STMT_STORE)) == !reduction_of(stmt_find(nest, STMT_STORE)))
            call = match_instr(cx, scope, nest, instr, false, &difference);
    }
    return call;
}

/* Multiplies the first `terms` of the blocks from `begin` to `end` in depth. With `overwrites`, that starts the sums.
 * An instruction may take a whole column of blocks, and so keep one factor in the array. */
static const Stmt *multiply_blocks(TileWriter *writer, int64_t begin, int64_t end, int64_t terms, bool overwrites)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    if (begin >= end || !terms)
        return stmt_empty();
    Cursor cursor = cursor_new(writer);
    const Scope *scope = writer->scope;
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        scope = scope_bound(cx, scope, cursor.block[direction], (Range){0, writer->cuts[direction].blocks - 1});
    const Expr *term = expr_mul(cx, expr_cast(cx, offload->sum->type, held_element(writer, DATA, cursor.at)),
                                expr_cast(cx, offload->sum->type, held_element(writer, WEIGHTS, cursor.at)));
    const Expr *target = held_element(writer, RESULTS, cursor.at);
    const Stmt *block = overwrites ? stmt_store(cx, target, expr_reduce(cx, OP_ADD, term, &cursor.element[DEPTH], 1))
                                   : stmt_update(cx, target, OP_ADD, term);
    for (int i = DEPTH; i >= ROWS; i--)
        block = stmt_loop(cx, cursor.element[i], expr_index(cx, i == DEPTH ? terms : offload->sides[i].block), block);
    const Stmt *nest = match_product(writer, scope, block);
    Direction along = offload->matrices[RESULTS].outer, across = offload->matrices[RESULTS].inner;
    const Stmt *all = over(cx, cursor.block[along], writer->cuts[along].blocks, block);
    const Stmt *run = nest && writer->cuts[along].blocks > 1 ? match_product(writer, scope, all) : NULL;
    if (run)
        nest = over(cx, cursor.block[across], writer->cuts[across].blocks, run);
    for (int i = COLUMNS; i >= ROWS && !run; i--)
        nest = over(cx, cursor.block[i], writer->cuts[i].blocks, nest);
    nest = over(cx, cursor.block[BATCH], writer->cuts[BATCH].blocks, nest);
    Loop loop = {.var = cursor.block[DEPTH], .begin = expr_index(cx, begin), .end = expr_index(cx, end), .body = nest};
    return nest ? stmt_for(cx, loop) : NULL;
}

/* The first `terms` positions in depth. With `starts`, the first tile in depth starts the sums. */
static const Stmt *multiply_terms(TileWriter *writer, int64_t terms, bool starts)
{
    Context *cx = writer->offload->cx;
    int64_t block = writer->offload->sides[DEPTH].block, whole = terms / block, head = int64_min(terms, block);
    const Stmt *code = stmt_empty();
    if (starts) {
        const Stmt *first = multiply_blocks(writer, 0, 1, head, true);
        const Stmt *later = first ? multiply_blocks(writer, 0, 1, head, false) : NULL;
        code = later ? stmt_if(cx, expr_with(cx, OP_EQ, writer->tile[DEPTH], 0), first, later) : NULL;
    }
    code = code ? calls_then(cx, code, multiply_blocks(writer, starts, whole, block, false)) : NULL;
    return whole < starts || !code
               ? code
               : calls_then(cx, code, multiply_blocks(writer, whole, whole + 1, terms % block, false));
}

/* Past the end of the depth, a factor that is used in place holds whatever was there before. That adds nothing to a sum
 * of integers if the other factor is packed, and so holds zeros there. Otherwise those terms must be left out. */
static bool has_stale_terms(const TileWriter *writer)
{
    int packed = !!writer->packed[DATA] + !!writer->packed[WEIGHTS];
    return tile_positions(writer, DEPTH) > writer->offload->sides[DEPTH].extent &&
           packed < (type_is_float(writer->offload->sum->type) ? 2 : 1);
}

static const Stmt *multiply(TileWriter *writer, bool starts)
{
    Context *cx = writer->offload->cx;
    const Side *side = &writer->offload->sides[DEPTH];
    int64_t length = writer->cuts[DEPTH].blocks * side->block, last = writer->cuts[DEPTH].tiles - 1;
    if (!has_stale_terms(writer))
        return multiply_terms(writer, length, starts);
    const Stmt *rest =
        side->runs.count > 1 ? NULL : multiply_terms(writer, side->extent - last * length, starts && !last);
    const Stmt *full = rest && last ? multiply_terms(writer, length, starts) : rest;
    return full && last ? stmt_if(cx, expr_with(cx, OP_GE, writer->tile[DEPTH], last), rest, full) : full;
}

/* Without a bias, the first product starts the sums if it can, and else they are cleared. */
static void add_ends(TileWriter *writer, TileCode *code)
{
    Context *cx = writer->offload->cx;
    const Expr *done = writer->offload->sum;
    code->begin = tile_begin_with_bias(writer, &done);
    if (!code->begin && multiply_blocks(writer, 0, 1, writer->offload->sides[DEPTH].block, true))
        code->begin = stmt_empty();
    if (!code->begin) {
        Cursor cursor = cursor_new(writer);
        const Expr *result = held_element(writer, RESULTS, cursor.at);
        code->begin = tile_throughout(writer, RESULTS, &cursor, stmt_store(cx, result, expr_int(cx, result->type, 0)));
    }
    code->finish = tile_finish(writer, done, &code->load_vectors);
}

TileCode tile_code(TileWriter *writer)
{
    TileCode code = {.load_vectors = stmt_empty()};
    if (writer->offload->cx->failed)
        return code;
    add_ends(writer, &code);
    bool starts = code.begin && stmt_is_empty(code.begin);
    for (int role = WEIGHTS;; role--) {
        writer->selector.served = (Map){0};
        code.loads[DATA] = load(writer, DATA);
        code.loads[WEIGHTS] = load(writer, WEIGHTS);
        code.multiply = multiply(writer, starts);
        if (code.multiply || role < (writer->tiling.gathers ? WEIGHTS : DATA))
            return code;
        writer->packed[role] = packed_buffer(writer, (Role)role); /* whose zeros spare the products that stop short */
    }
}

bool tile_code_is_whole(const TileCode *code)
{
    return code->loads[DATA] && code->loads[WEIGHTS] && code->begin && code->multiply && code->finish;
}

TileCode tile_code_part(TileWriter *writer, TilePart part)
{
    TileCode code = {.load_vectors = stmt_empty()};
    if (part == PART_PRODUCTS)
        code.multiply = multiply(writer, false);
    else if (part == PART_RESULTS)
        add_ends(writer, &code);
    else
        code.loads[part] = load(writer, (Role)part);
    return code;
}
