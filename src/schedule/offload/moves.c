/* Moves a tile straight from or to a tensor of the kernel, so that the CPU lays nothing out. The tile is taken in
 * *pieces*, each of which is a box both in the tensor and on the device: its whole blocks, and those at its end; and
 * these again for the last tile of a run, which may be short. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

typedef struct Move {
    TileWriter *writer;
    Role role;
    const Expr *tensor, *value;
    const Cursor *cursor;
} Move;

typedef struct Piece {
    const Scope *scope;
    Loops around[3], within[3]; /* for each side in turn: the loops over blocks, and the one inside a block */
    const Expr *at[DIRECTION_COUNT];
    const Expr *indices[DIRECTION_COUNT][MAX_RUNS];
} Piece;

static Direction direction_at(const Move *move, int level)
{
    const Matrix *matrix = &move->writer->offload->matrices[move->role];
    return level == 0 ? matrix->outer : level == 1 ? BATCH : matrix->inner;
}

static const Expr *add_loop(Context *cx, Piece *piece, Loops *loops, const char *name, int64_t extent)
{
    loops->scope = piece->scope;
    const Expr *var = loops_add(cx, loops, name, extent);
    piece->scope = loops->scope;
    return var;
}

/* `tensor` with a run's index for each of its loops. An index may go on past its run, where the tensor does. */
static const Expr *element_at(Context *cx, const Expr *tensor, const Substitution *indices)
{
    if (cx->failed)
        return expr_poison();
    if (tensor->kind == EXPR_LOAD)
        return expr_load_flat(cx, tensor->buffer,
                              expr_substitute(cx, simplify_expr(cx, NULL, expr_flat_position(cx, tensor)), indices));
    return expr_select(cx, expr_substitute(cx, tensor->args[0], indices), element_at(cx, tensor->args[1], indices),
                       element_at(cx, tensor->args[2], indices));
}

/* A choice among tensors is a branch around the calls, inside the loops that it depends on. */
static const Stmt *select_moves(TileWriter *writer, const Scope *scope, Loops loops, const Stmt *store)
{
    Context *cx = writer->offload->cx;
    if (cx->failed)
        return NULL;
    const Expr *value = store->store.value;
    if (!expr_is_op(value, OP_SELECT) || expr_find(value->args[0], EXPR_LOAD))
        return select_instrs(cx, &writer->selector, scope,
                             stmt_refresh(cx, simplify_stmt(cx, scope, loops_around(cx, &loops, store))));
    Loops outside = {0}, inside = {0};
    vec_each (loop, loops.loops)
        vec_push(cx, expr_contains(value->args[0], loop->var) ? &outside.loops : &inside.loops, *loop);
    const Stmt *first = select_moves(writer, scope, inside, stmt_store(cx, store->store.target, value->args[1]));
    const Stmt *second = select_moves(writer, scope, inside, stmt_store(cx, store->store.target, value->args[2]));
    return first && second ? loops_around(cx, &outside, stmt_if(cx, value->args[0], first, second)) : NULL;
}

static const Stmt *move_piece(const Move *move, const Piece *piece)
{
    const Offload *offload = move->writer->offload;
    Context *cx = offload->cx;
    Substitution indices = {0}, positions = {0};
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++) {
        const Side *side = &offload->sides[direction];
        for (int i = 0; i < side->runs.count && piece->indices[direction][0]; i++)
            substitution_add(cx, &indices, vec_last(side->runs.items[i].loops)->loop.var, piece->indices[direction][i]);
        if (move->value && direction != DEPTH) {
            int64_t block = side->block;
            substitution_add(cx, &positions, move->cursor->block[direction],
                             expr_with(cx, OP_DIV, piece->at[direction], block));
            substitution_add(cx, &positions, move->cursor->element[direction],
                             expr_with(cx, OP_MOD, piece->at[direction], block));
        }
    }
    vec_each (loop, offload->loops)
        if (exprs_find(indices.from, (*loop)->loop.var) < 0)
            substitution_add(cx, &indices, (*loop)->loop.var, (*loop)->loop.begin);
    const Expr *element = element_at(cx, move->tensor, &indices);
    const Stmt *store = move->value ? stmt_store(cx, element, expr_substitute(cx, move->value, &positions))
                                    : stmt_store(cx, held_element(move->writer, move->role, piece->at), element);
    Loops loops = {0};
    for (int level = 0; level < 6; level++)
        vec_append(cx, &loops.loops, level < 3 ? piece->around[level].loops : piece->within[level - 3].loops);
    return select_moves(move->writer, piece->scope, loops, simplify_stmt(cx, piece->scope, store));
}

static const Stmt *move_along(const Move *move, int level, Piece piece);

/* For a tile that has these many iterations of each run. */
static const Stmt *move_box(const Move *move, int level, Piece piece, const int64_t *steps)
{
    Context *cx = move->writer->offload->cx;
    Direction direction = direction_at(move, level);
    const Side *side = &move->writer->offload->sides[direction];
    const Cut *cut = &move->writer->cuts[direction];
    int64_t length = side->runs.count ? steps[0] : 1;
    int joined = 1;
    while (joined < side->runs.count && cut->places[joined] == length &&
           run_continues(cx, move->tensor, side, joined - 1) &&
           steps[joined - 1] == side->runs.items[joined - 1].extent)
        length *= steps[joined++];
    const Expr **indices = piece.indices[direction];
    for (int i = side->runs.count - 1; i >= joined; i--) {
        const Expr *index =
            add_loop(cx, &piece, &piece.around[level], vec_last(side->runs.items[i].loops)->loop.var->name, steps[i]);
        indices[i] = expr_add(cx, indices[i], index);
        piece.at[direction] = expr_add(cx, piece.at[direction], expr_with(cx, OP_MUL, index, cut->places[i]));
    }
    const Stmt *calls = stmt_empty();
    for (int64_t done = 0; done < length && calls;) {
        Piece part = piece;
        int64_t block = int64_min(side->block, length - done), blocks = (length - done) / block;
        const Expr *which = add_loop(cx, &part, &part.around[level], "block", blocks);
        const Expr *within = add_loop(cx, &part, &part.within[level], level ? "lane" : "row", block);
        const Expr *offset = expr_with(cx, OP_ADD, expr_add(cx, expr_with(cx, OP_MUL, which, block), within), done);
        part.at[direction] = expr_add(cx, part.at[direction], offset);
        part.indices[direction][0] = side->runs.count ? expr_add(cx, indices[0], offset) : NULL;
        calls = calls_then(cx, calls, move_along(move, level + 1, part));
        done += blocks * block;
    }
    return calls;
}

static const Stmt *move_along(const Move *move, int level, Piece piece)
{
    if (level == 3)
        return move_piece(move, &piece);
    const TileWriter *writer = move->writer;
    Context *cx = writer->offload->cx;
    Direction direction = direction_at(move, level);
    if (direction == BATCH && writer->offload->matrices[move->role].is_shared)
        return move_along(move, level + 1, piece);
    const Side *side = &writer->offload->sides[direction];
    const Cut *cut = &writer->cuts[direction];
    const Expr *tile = writer->tile[direction], *is_short = NULL;
    int64_t short_steps[MAX_RUNS] = {0};
    for (int i = 0; i < side->runs.count; i++) {
        int64_t extent = side->runs.items[i].extent, steps = cut->steps[i], count = ceil_div(extent, steps);
        const Expr *which = simplify_expr(cx, piece.scope, expr_with(cx, OP_MOD, tile, count));
        piece.indices[direction][i] = expr_with(cx, OP_MUL, which, steps);
        short_steps[i] = extent - (count - 1) * steps;
        is_short = short_steps[i] < steps ? expr_with(cx, OP_GE, which, count - 1) : is_short;
        tile = expr_with(cx, OP_DIV, tile, count);
    }
    if (!is_short)
        return move_box(move, level, piece, cut->steps);
    const Scope *scope = piece.scope;
    piece.scope = scope_assume(cx, scope, is_short, false);
    const Stmt *full = move_box(move, level, piece, cut->steps);
    piece.scope = scope_assume(cx, scope, is_short, true);
    const Stmt *last = full ? move_box(move, level, piece, short_steps) : NULL;
    return last ? stmt_if(cx, is_short, last, full) : NULL;
}

const Stmt *tile_move_in_place(TileWriter *writer, Role role, const Expr *tensor, const Cursor *cursor,
                               const Expr *value)
{
    Piece piece = {.scope = writer->scope};
    for (int i = 0; i < DIRECTION_COUNT; i++)
        piece.at[i] = expr_index(writer->offload->cx, 0);
    return move_along(&(Move){writer, role, tensor, value, cursor}, 0, piece);
}
