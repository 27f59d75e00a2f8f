/* Moves operands between main memory and the device's, with the instructions that the unifier finds for the copies. */
#include "schedule/layers/writer.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/select.h"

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

const Transfer *transfer_of(Mapper *mapper, const Device *device, const Buffer *operand, bool stores)
{
    Context *cx = mapper->cx;
    const void *key = stores ? (const void *)&operand->shape : operand;
    const Transfer **known = map_get(&mapper->transfers, key);
    if (!known) {
        map_put(cx, &mapper->transfers, key, known = cx_new(cx, const Transfer *));
        *known = transfer_find(cx, mapper->schedule->instrs, device, operand, operand->type, stores);
    }
    return *known;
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
        loops_sort(cx, &own, position);
        const Stmt *store =
            loops_join(cx, &own, stores ? stmt_store(cx, value, element) : stmt_store(cx, element, value));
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
