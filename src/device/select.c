/* The CPU cannot reach an accelerator's memories, so every nest that touches one must become calls of instructions.
 * Those that the schedule did not tensorize are given the instructions that match them; any other is an error. */
#include "device/passes.h"

#include "device/steps.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"
#include "target/custom.h"

typedef struct Selection {
    const Target *target;
    Selector selector;
    const Stmt *body;
    const char *difference; /* from the largest nest that has failed to match */
} Selection;

static const Stmt *drop_control(Context *cx, const Stmt *stmt, void *state)
{
    (void)cx, (void)state;
    return stmt->kind == STMT_CALL && stmt->call.instr->is_control ? stmt_empty() : stmt;
}

const Proc *device_forget_controls(Context *cx, const Proc *proc, const Target *target)
{
    return target->device ? proc_with_body(cx, proc, stmt_rewrite(cx, proc->body, drop_control, NULL)) : proc;
}

static const Buffer *device_buffer_in(const Device *device, const Expr *expr)
{
    const Buffer *found = expr->kind == EXPR_LOAD && buffer_is_on_device(device, expr->buffer) ? expr->buffer : NULL;
    for (int i = 0; i < expr->count && !found; i++)
        found = device_buffer_in(device, expr->args[i]);
    return found;
}

/* The first that the CPU would have to read or write for this statement alone. */
static const Buffer *device_buffer_for_cpu(const Device *device, const Stmt *stmt)
{
    const Buffer *found = NULL;
    for (int i = 0; i < stmt_expr_count(stmt) && !found; i++) {
        const Expr *expr = stmt_expr(stmt, i);
        const Instr *instr = stmt->kind == STMT_CALL ? stmt->call.instr : NULL;
        if (!instr || i >= instr->meaning->params.count || instr_takes_value(instr, i))
            found = device_buffer_in(device, expr);
    }
    return found;
}

static void check_call(Context *cx, const Target *target, const Stmt *call)
{
    const Instr *instr = call->call.instr;
    if (!instr->device && !device_check_instr(cx, target, instr))
        return;
    for (int i = 0; (instr->queue || target_memories(target)) && i < instr->meaning->params.count; i++) {
        const Buffer *operand = instr->meaning->params.items[i];
        const Buffer *buffer = instr_takes_value(instr, i) ? NULL : call->call.args.items[i]->buffer;
        if (buffer && (buffer_is_on_device(target_memories(target), operand)
                           ? !buffer_in(buffer, operand->memory)
                           : buffer_is_on_device(target_memories(target), buffer)))
            cx_fail_at(cx, call->location, "%s of %s must be in %s, but %s is in %s", operand->name,
                       instr->meaning->name, operand->memory ? operand->memory : "main memory", buffer->name,
                       buffer->memory ? buffer->memory : "main memory");
    }
}

/* Widens `span` to every position of the buffer that the statement may use. */
static void add_positions(Context *cx, const Scope *scope, const Stmt *stmt, const Buffer *buffer, Range *span)
{
    ExprList loads = {0};
    if (stmt->kind == STMT_CALL && stmt_uses(stmt, buffer))
        add_positions(cx, scope, call_meaning(cx, stmt), buffer, span);
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        expr_collect(cx, stmt_expr(stmt, i), EXPR_LOAD, &loads);
    vec_each (load, loads) {
        if ((*load)->buffer != buffer)
            continue;
        Range range = range_of(cx, scope, simplify_expr(cx, scope, expr_flat_position(cx, *load)));
        *span = (Range){int64_min(range.min, span->min), int64_max(range.max, span->max)};
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        add_positions(cx, scope_enter_child(cx, scope, stmt, i), stmt_child(stmt, i), buffer, span);
}

/* The buffers of the nest's own block whose elements, as far as it uses them, are not used after it. */
static BufferList spent_after(Context *cx, const Scope *scope, const Stmt *body, const Stmt *nest)
{
    StmtList path = stmt_path(cx, body, nest);
    BufferList spent = {0};
    const Stmt *block = path.count > 1 ? path.items[path.count - 2] : nest;
    int position = 0;
    while (block->kind == STMT_SEQ && stmt_at(block, position) != nest)
        position++;
    for (int i = 0; i < position; i++) {
        if (stmt_at(block, i)->kind != STMT_LET)
            continue;
        const Buffer *buffer = stmt_at(block, i)->buffer;
        Range own = {INT64_MAX, INT64_MIN}, later = own;
        for (int j = position; j < stmt_count(block); j++)
            add_positions(cx, scope, stmt_at(block, j), buffer, j == position ? &own : &later);
        if (own.max < later.min || later.max < own.min)
            vec_push(cx, &spent, buffer);
    }
    return spent;
}

static const Stmt *select_for_nest(Context *cx, Selection *selection, const Scope *scope, const Stmt *nest)
{
    Selector *selector = &selection->selector;
    Location blame = cx->blame;
    cx->blame = stmt_find(nest, STMT_STORE)->location;
    const Stmt *calls = select_instrs(cx, selector, scope, nest);
    const char *difference = selection->difference ? selection->difference : selector->difference;
    if (!calls)
        calls = select_in_steps(cx, selector, target_memories(selection->target), scope, nest,
                                spent_after(cx, scope, selection->body, nest));
    selection->difference = calls ? NULL : difference;
    cx->blame = blame;
    return calls;
}

static bool uses_unit(Context *cx, const Target *target, const Stmt *stmt)
{
    BufferList used = {0};
    if (target->unit)
        stmt_collect_buffers(cx, stmt, &used);
    vec_each (buffer, used)
        if (buffer_is_on_device(target->unit, *buffer))
            return true;
    return false;
}

static const Stmt *select_in(Context *cx, const Scope *scope, const Stmt *stmt, void *state)
{
    Selection *selection = state;
    const Device *device = target_memories(selection->target);
    const Stmt *innermost = stmt_inside_loops(stmt);
    if (stmt->kind == STMT_CALL)
        check_call(cx, selection->target, stmt);
    if (cx->failed)
        return stmt;
    bool needs_instr = innermost->kind == STMT_STORE && device_buffer_for_cpu(device, innermost);
    const Stmt *calls = needs_instr ? select_for_nest(cx, selection, scope, stmt) : NULL;
    if (calls)
        return calls;
    const char *difference = selection->difference;
    const Buffer *buffer = device_buffer_for_cpu(device, stmt);
    if (buffer)
        cx_fail_at(cx, stmt->location,
                   "%s is in %s, which the CPU cannot reach, and no instruction of %s does this:\n%s%s", buffer->name,
                   buffer->memory, selection->target->name, print_stmt(cx, stmt),
                   difference ? difference : "copy it to or from main memory with cache_read or cache_write");
    stmt = scope_map_children(cx, scope, stmt, select_in, state);
    if (stmt->kind == STMT_FOR && stmt->loop.kind != LOOP_SERIAL && stmt->loop.kind != LOOP_ROLLED &&
        (stmt_calls_device(stmt) || uses_unit(cx, selection->target, stmt)))
        cx_fail_at(cx, stmt->location, "the loop %s cannot be %s: it drives the accelerator, which has one stream",
                   stmt->loop.var->name, loop_kind_name(stmt->loop.kind));
    return stmt;
}

const Proc *device_select(Context *cx, const Proc *proc, const Target *target)
{
    Selection selection = {target, {.instrs = target->instrs, .strict_fp = true}, .body = proc->body};
    return proc_with_body(cx, proc, select_in(cx, NULL, proc->body, &selection));
}
