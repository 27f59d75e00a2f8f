/* Moves operands between main memory and the device's, with the instructions that the unifier finds for the copies. */
#include "schedule/layers/writer.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/select.h"

#include <math.h>

static const Stmt *select_move(Mapper *mapper, const Scope *scope, const Stmt *nest)
{
    Selector selector = {.instrs = mapper->schedule->instrs, .strict_fp = true};
    return select_instrs(mapper->cx, &selector, scope, nest);
}

static const Stmt *flat_move(Context *cx, const Buffer *tile, const Buffer *copy, const Expr *row, bool stores)
{
    const Expr *var = expr_var(cx, "moved");
    const Expr *ends[] = {rows_element(cx, tile, expr_index(cx, 0), var), rows_element(cx, copy, row, var)};
    return stmt_loop(cx, var, tile->shape[1], stmt_store(cx, ends[stores], ends[!stores]));
}

static double cycles_of(Context *cx, const Stmt *stmt)
{
    const Expr *cost = stmt->kind == STMT_CALL ? stmt->call.instr->cost_cycles : NULL;
    double cycles =
        cost ? (double)numbers_value(&(Numbers){0}, call_evaluate(cx, stmt, cost)) : stmt->kind == STMT_CALL;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        cycles += cycles_of(cx, stmt_child(stmt, i));
    return stmt->kind == STMT_FOR ? cycles * (double)loop_constant_extent(cx, stmt) : cycles;
}

static const Stmt *trial_move(Mapper *mapper, const Buffer *operand, int64_t length, bool stores)
{
    Context *cx = mapper->cx;
    Buffer *tile = rows_new(&(Writer){mapper, .names = &(Map){0}}, operand, "tile", 1, length),
           *copy = buffer_clone(cx, tile);
    tile->memory = operand->memory;
    return select_move(mapper, NULL, flat_move(cx, tile, copy, expr_index(cx, 0), stores));
}

/* It is timed on a short copy and a long one. */
const Mover *mover_of(Mapper *mapper, const Device *device, const Buffer *operand, bool stores)
{
    enum { SHORT_MOVE = 64, LONG_MOVE = 1024 };
    Context *cx = mapper->cx;
    const void *key = stores ? (const void *)&operand->shape : operand;
    Mover *mover = map_get(&mapper->movers, key);
    if (mover)
        return mover->alignment_bytes ? mover : NULL;
    map_put(cx, &mapper->movers, key, mover = cx_new(cx, Mover));
    mover->unit = int64_max(device_memory(device, operand->memory)->row_bytes / type_bytes(operand->type), 1);
    while (mover->unit < LONG_MOVE && !trial_move(mapper, operand, mover->unit, stores))
        mover->unit *= 2;
    int64_t few = round_up(SHORT_MOVE, mover->unit), many = round_up(LONG_MOVE + few, mover->unit);
    const Stmt *calls = trial_move(mapper, operand, few, stores), *more = trial_move(mapper, operand, many, stores);
    if (!calls || !more)
        return NULL;
    mover->cycles_per_element = (cycles_of(cx, more) - cycles_of(cx, calls)) / (double)(many - few);
    mover->cycles_per_call = fmax(cycles_of(cx, calls) - mover->cycles_per_element * (double)few, 0);
    mover->moves_any = trial_move(mapper, operand, 1, stores);
    mover->alignment_bytes = 1;
    vec_each (param, stmt_find(calls, STMT_CALL)->call.instr->meaning->params)
        if (!(*param)->memory)
            mover->alignment_bytes = int64_max(mover->alignment_bytes, (*param)->alignment_bytes);
    return mover;
}

/* Makes one loop of the innermost two for as long as both sides run through them as one. */
static const Stmt *with_long_runs(Writer *writer, Loops *loops, const Stmt *store)
{
    Context *cx = writer->mapper->cx;
    store = simplify_stmt(cx, loops->scope, store);
    while (loops->counters.count > 1 && !cx->failed && store->store.value->kind == EXPR_LOAD &&
           (!loops->guard || simplify_proves(cx, loops->scope, loops->guard))) {
        Counter inner = vec_last(loops->counters), outer = (&vec_last(loops->counters))[-1];
        for (int side = 0; side < 2; side++) {
            const Expr *position = simplify_expr(cx, loops->scope, expr_flat_position(cx, stmt_expr(store, side)));
            int64_t step, row;
            if (!linear_stride(cx, position, inner.var, &step) || !linear_stride(cx, position, outer.var, &row) ||
                row != step * inner.extent)
                return store;
        }
        loops->counters.count -= 2;
        loops->guard = NULL;
        const Expr *both = writer_loop(writer, loops, inner.var->name, outer.extent * inner.extent);
        store = stmt_replace_expr(cx, store, outer.var, expr_with(cx, OP_DIV, both, inner.extent));
        store = stmt_replace_expr(cx, store, inner.var, expr_with(cx, OP_MOD, both, inner.extent));
    }
    return store;
}

static bool starts_at_rows(Context *cx, const Scope *scope, const Stmt *stmt, const Buffer *tile)
{
    for (int i = 0; stmt->kind == STMT_CALL && i < stmt->call.instr->meaning->params.count; i++) {
        const Expr *arg = stmt->call.args.items[i];
        if (arg->kind != EXPR_LOAD || arg->buffer != tile)
            continue;
        int64_t bytes = int64_max(device_memory(stmt->call.instr->device, tile->memory)->row_bytes,
                                  stmt->call.instr->meaning->params.items[i]->alignment_bytes);
        const Expr *start = expr_with(cx, OP_MUL, expr_flat_position(cx, arg), type_bytes(arg->type));
        if (!expr_is_int(simplify_expr(cx, scope, expr_with(cx, OP_MOD, start, bytes)), 0))
            return false;
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (!starts_at_rows(cx, scope_enter_child(cx, scope, stmt, i), stmt_child(stmt, i), tile))
            return false;
    return true;
}

const Stmt *writer_move(Writer *writer, const Scope *scope, const Expr **tiles, const OperandUse *use,
                        const Buffer *tile, const Buffer *copy, bool stores)
{
    Context *cx = writer->mapper->cx;
    const Stmt *loops = NULL;
    if (copy) {
        loops = flat_move(cx, tile, copy, writer_row(writer, use, NULL, tiles), stores);
    } else {
        Loops own = {.scope = scope};
        const Expr *position, *value = writer_visit(writer, &own, use, tiles, &position);
        const Expr *element = rows_element(cx, tile, expr_index(cx, 0), position);
        writer_sort_loops(cx, &own, position);
        const Stmt *store =
            with_long_runs(writer, &own, stores ? stmt_store(cx, value, element) : stmt_store(cx, element, value));
        loops = writer_nest(writer, &own, store);
    }
    const Stmt *calls = select_move(writer->mapper, scope, loops);
    calls = calls && starts_at_rows(cx, scope, calls, tile) ? calls : NULL;
    writer->has_failed |=
        !calls &&
        !REJECT(writer->mapper, NEAR_IN_SIZES, "no instruction moves the %lld elements of %s %s %s",
                (long long)buffer_elements(tile), use->access->buffer->name, stores ? "from" : "to", tile->memory);
    return calls ? calls : stmt_empty();
}

Buffer *writer_tile(Writer *writer, const Buffer *operand, int64_t length)
{
    const Memory *memory = device_memory(writer->plan->way->match->pattern->instr->device, operand->memory);
    Buffer *tile = rows_new(writer, operand, "tile", 1,
                            round_up(length, int64_max(memory->row_bytes / type_bytes(operand->type), 1)));
    tile->memory = operand->memory;
    return tile;
}

const Stmt *writer_clear(Writer *writer, const Buffer *tile, const Expr *value)
{
    return select_move(writer->mapper, NULL, writer_fill(writer, tile, value));
}
