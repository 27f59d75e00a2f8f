/* Starts a tile's sums from the bias, and takes them through the epilogue to main memory. */
#include "schedule/offload/offload.h"

#include "ir/simplify.h"
#include "ir/walk.h"

static const Expr *in_version(const Offload *offload, const Expr *expr, int version)
{
    return offload->versions
               ? expr_replace(offload->cx, expr, offload->versions->loop.var, expr_index(offload->cx, version))
               : expr;
}

static const Expr *other_operand(const Offload *offload, const Expr *link, const Expr *part)
{
    bool is_binary = link && link->kind == EXPR_OP && link->count == 2 && link->type == offload->sum->type;
    const Expr *other = is_binary ? link->args[link->args[0] == part] : NULL;
    return other && !expr_contains(other, offload->sum) ? other : NULL;
}

/* Has the CPU tabulate `value` for each column, as blocks of results with `rows` rows. Returns the cursor's entry. */
static const Expr *tabulate(TileWriter *writer, const Expr *value, int64_t rows, const Cursor *cursor)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Side *sides = offload->sides;
    bool by_batch = expr_moves_with(value, sides[BATCH].loops);
    int across = offload->matrices[RESULTS].outer == ROWS ? 3 : 2, down = 5 - across;
    int64_t block = sides[COLUMNS].block;
    int64_t shape[4] = {by_batch ? cut_positions(&sides[BATCH], &writer->cuts[BATCH]) : 1,
                        cut_positions(&sides[COLUMNS], &writer->cuts[COLUMNS]) / block};
    shape[across] = block;
    shape[down] = rows;
    const char *name = cx_format(cx, "%s_columns_%d", writer->name, writer->preparation.count);
    const Buffer *table = buffer_sized(cx, name, value->type, COUNT_OF(shape), shape, NULL);
    const Expr *all[] = {expr_var(cx, "group"), expr_var(cx, "block"), expr_var(cx, "row"), expr_var(cx, "lane")};
    const Stmt *clear = stmt_store(cx, expr_load(cx, table, all), expr_int(cx, value->type, 0));
    clear = stmt_nest(cx, COUNT_OF(all), all, table->shape, clear);

    const Expr *zero = expr_index(cx, 0), *column = side_position(cx, &sides[COLUMNS], &writer->cuts[COLUMNS]);
    const Expr *entry[4] = {by_batch ? side_position(cx, &sides[BATCH], &writer->cuts[BATCH]) : zero,
                            expr_with(cx, OP_DIV, column, block)};
    entry[across] = expr_with(cx, OP_MOD, column, block);
    entry[down] = expr_var(cx, "copy");
    const Stmt *fill =
        stmt_loop(cx, entry[down], table->shape[down], stmt_store(cx, expr_load(cx, table, entry), value));
    vec_push(cx, &writer->preparation,
             stmt_then(cx, stmt_then(cx, stmt_let(cx, table), clear),
                       sides_nest(offload, 1U << COLUMNS | (unsigned)by_batch << BATCH, fill)));
    entry[0] = by_batch ? tile_position(writer, cursor->at, BATCH) : zero;
    entry[1] = expr_add(cx, expr_with(cx, OP_MUL, writer->tile[COLUMNS], writer->cuts[COLUMNS].blocks),
                        cursor->block[COLUMNS]);
    entry[across] = cursor->element[COLUMNS];
    entry[down] = rows > 1 ? cursor->element[ROWS] : zero;
    return expr_load(cx, table, entry);
}

/* A move repeats a row of a block, but not an element along one. */
static const Stmt *apply_bias(TileWriter *writer, const Expr *bias, bool adds)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    Cursor cursor = cursor_new(writer);
    int64_t rows = offload->matrices[RESULTS].outer == ROWS ? 1 : offload->sides[ROWS].block;
    const Expr *result = held_element(writer, RESULTS, cursor.at), *entry = tabulate(writer, bias, rows, &cursor);
    const Stmt *code = tile_throughout(writer, RESULTS, &cursor,
                                       adds ? stmt_update(cx, result, OP_ADD, entry) : stmt_store(cx, result, entry));
    writer->preparation.count -= !code;
    return code;
}

/* If the device can start the sums from a bias, returns that code and moves `*done` past the addition. */
const Stmt *tile_begin_with_bias(TileWriter *writer, const Expr **done)
{
    const Offload *offload = writer->offload;
    const Expr *link = expr_parent(offload->epilogue, *done), *bias = other_operand(offload, link, *done);
    if (offload->exit != EXIT_FINISHED || !bias || link->op != OP_ADD)
        return NULL;
    const Stmt *code = apply_bias(writer, in_version(offload, bias, 0), false);
    *done = code ? link : *done;
    return code;
}

/* Brings a row of blocks with `*value` for each column next to the results, and points `*value` at it. */
static const Stmt *load_vector(TileWriter *writer, const Cursor *cursor, const Expr **value)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Matrix *results = &offload->matrices[RESULTS];
    int64_t shape[] = {writer->cuts[BATCH].blocks, writer->cuts[COLUMNS].blocks, offload->sides[results->outer].block,
                       offload->sides[results->inner].block};
    const Buffer *vector = buffer_sized(cx, cx_format(cx, "%s_vector_%d", writer->name, writer->vectors.count),
                                        results->operand->type, COUNT_OF(shape), shape, results->operand->memory);
    vec_push(cx, &writer->vectors, vector);
    Cursor one_row = *cursor;
    one_row.block[ROWS] = expr_index(cx, 0);
    const Expr *entry = tabulate(writer, *value, offload->sides[ROWS].block, cursor);
    *value = expr_load(cx, vector,
                       (const Expr *[]){cursor->block[BATCH], cursor->block[COLUMNS], cursor->element[results->outer],
                                        cursor->element[results->inner]});
    return tile_throughout(writer, RESULTS, &one_row, stmt_store(cx, *value, entry));
}

/* `value` is over the cursor. */
static const Stmt *store_plane(TileWriter *writer, int plane, const Cursor *cursor, const Expr *value)
{
    const Offload *offload = writer->offload;
    if (!writer->packed[RESULTS])
        return tile_move_in_place(writer, RESULTS, in_version(offload, offload->matrices[RESULTS].element, plane),
                                  cursor, value);
    const Expr *at[DIRECTION_COUNT];
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        at[direction] = tile_position(writer, cursor->at, direction);
    return tile_throughout(writer, RESULTS, cursor,
                           stmt_store(offload->cx, packed_element(writer, RESULTS, plane, at), value));
}

/* `rest` with a table's entry for each part that differs from column to column; NULL if that would take a store for
 * each element, as it does unless columns lie along the rows of a block. */
static const Expr *with_tables(TileWriter *writer, const Cursor *cursor, const Expr *rest, const Expr *result)
{
    const Offload *offload = writer->offload;
    if (rest == result || !expr_find(rest, EXPR_VAR))
        return rest;
    if (!expr_contains(rest, result))
        return offload->matrices[RESULTS].outer == COLUMNS ? tabulate(writer, rest, 1, cursor) : NULL;
    const Expr *args[MAX_RANK];
    for (int i = 0; i < rest->count; i++)
        if (rest->kind == EXPR_LOAD || !(args[i] = with_tables(writer, cursor, rest->args[i], result)))
            return NULL;
    return expr_rebuild(offload->cx, rest, args);
}

/* Stores each version in turn, after adding what its bias has more than the one before. */
static const Stmt *store_versions(TileWriter *writer, const Expr *done, const Cursor *cursor)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Expr *result = held_element(writer, RESULTS, cursor->at),
               *rest = expr_replace(cx, offload->epilogue, done, result);
    const Expr *bias = expr_is_op(done, OP_ADD) ? other_operand(offload, done, offload->sum) : NULL;
    if (offload->versions && (!bias || !expr_contains(done, offload->sum) || expr_contains(bias, offload->sum) ||
                              (done->args[0] != offload->sum && done->args[1] != offload->sum) ||
                              expr_contains(rest, offload->versions->loop.var)))
        return NULL;
    int prepared = writer->preparation.count;
    rest = with_tables(writer, cursor, rest, result);
    const Stmt *code = rest ? stmt_empty() : NULL;
    for (int version = 0; version < offload_planes(offload) && code; version++) {
        if (version)
            code = calls_then(
                cx, code,
                apply_bias(writer,
                           expr_sub(cx, in_version(offload, bias, version), in_version(offload, bias, version - 1)),
                           true));
        code = calls_then(cx, code, store_plane(writer, version, cursor, rest));
    }
    writer->preparation.count = code ? writer->preparation.count : prepared;
    return code;
}

/* Works outward from `done`, which the results hold, an operation at a time, until the store can do the rest. */
static const Stmt *finish_epilogue(TileWriter *writer, const Expr *done, const Stmt **load_vectors)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    Cursor cursor = cursor_new(writer);
    const Expr *result = held_element(writer, RESULTS, cursor.at);
    for (const Stmt *code = stmt_empty(); code && !cx->failed;) {
        const Stmt *store = store_versions(writer, done, &cursor);
        if (store || offload->versions)
            return calls_then(cx, code, store);
        const Expr *link = expr_parent(offload->epilogue, done), *other = other_operand(offload, link, done);
        if (!other)
            return NULL;
        const Stmt *load = other->kind == EXPR_CONST ? stmt_empty() : load_vector(writer, &cursor, &other);
        if (!load)
            return NULL;
        *load_vectors = stmt_then(cx, *load_vectors, load);
        bool done_first = link->args[0] == done;
        const Expr *value = expr_binary(cx, link->op, done_first ? result : other, done_first ? other : result);
        code = calls_then(cx, code, tile_throughout(writer, RESULTS, &cursor, stmt_store(cx, result, value)));
        done = link;
    }
    return NULL;
}

static const Stmt *store_sums(TileWriter *writer)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    Cursor cursor = cursor_new(writer);
    const Expr *result = held_element(writer, RESULTS, cursor.at);
    const Stmt *code = offload->exit == EXIT_BYTES && type_is_float(result->type) ? NULL : stmt_empty();
    for (int plane = 0; plane < offload_planes(offload) && code; plane++) {
        if (plane)
            code = calls_then(
                cx, code,
                tile_throughout(writer, RESULTS, &cursor, stmt_store(cx, result, expr_with(cx, OP_SHR, result, 8))));
        code = calls_then(cx, code,
                          store_plane(writer, plane, &cursor, expr_cast(cx, writer->packed[RESULTS]->type, result)));
    }
    return code;
}

const Stmt *tile_finish(TileWriter *writer, const Expr *done, const Stmt **load_vectors)
{
    if (writer->offload->exit != EXIT_FINISHED)
        return store_sums(writer);
    TileWriter before = *writer;
    const Stmt *code = finish_epilogue(writer, done, load_vectors);
    if (code || writer->packed[RESULTS])
        return code;
    *writer = before;
    *load_vectors = stmt_empty();
    writer->packed[RESULTS] = packed_buffer(writer, RESULTS);
    return finish_epilogue(writer, done, load_vectors);
}
