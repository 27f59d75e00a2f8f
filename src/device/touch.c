#include "device/touch.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"
#include "syntax/print.h"

typedef struct Operand {
    const Buffer *declared, *buffer;
    const Expr *position, *span; /* in elements */
    Touch whole;
    int64_t alignment_bytes;
    int entry; /* in the list, during the walk numbered `walk` */
    int64_t walk;
} Operand;

typedef struct Facts {
    Vec(Operand) operands;
    const Expr *precondition;
    bool is_steady; /* a loop that only shifts addresses, by equal steps: its ends tell all */
} Facts;

typedef struct Walk {
    Tracer *tracer;
    const Device *device;
    TouchList *touches;
    int64_t calls;
} Walk;

static Touch whole_buffer(const Device *device, const Buffer *buffer, bool writes)
{
    static const char scratch;
    const void *space = device_memory(device, buffer->memory);
    int64_t first = buffer->offset_bytes < 0 ? 0 : buffer->offset_bytes;
    if (!space)
        space = buffer->offset_bytes < 0 ? (const void *)buffer : &scratch;
    return (Touch){space, first, first + buffer_bytes(buffer), writes, buffer_is_on_device(device, buffer)};
}

TouchList touches_of_cpu(Context *cx, const Device *device, const Stmt *stmt)
{
    TouchList touches = {0};
    vec_each (buffer, stmt_buffers(cx, stmt))
        vec_push(cx, &touches, whole_buffer(device, *buffer, stmt_writes(stmt, *buffer)));
    return touches;
}

static void study_call(Context *cx, const Device *device, const Stmt *call, Facts *facts)
{
    const Instr *instr = call->call.instr;
    facts->precondition = call_evaluate(cx, call, instr->precondition);
    for (int i = 0; i < instr->meaning->params.count; i++) {
        const Buffer *declared = instr->meaning->params.items[i];
        const Expr *arg = call->call.args.items[i];
        if (instr_takes_value(instr, i))
            continue;
        const Memory *memory = device_memory(device, arg->buffer->memory);
        Operand operand = {declared,
                           arg->buffer,
                           simplify_expr(cx, NULL, expr_flat_position(cx, arg)),
                           call_evaluate(cx, call, operand_span(cx, declared)),
                           whole_buffer(device, arg->buffer, stmt_writes(instr->meaning->body, declared)),
                           .alignment_bytes = memory ? memory->row_bytes : 1};
        if (declared->alignment_bytes > operand.alignment_bytes)
            operand.alignment_bytes = declared->alignment_bytes;
        vec_push(cx, &facts->operands, operand);
    }
}

static bool moves_steadily(Context *cx, const Stmt *stmt, const Expr *var)
{
    for (int i = 0; i < stmt_expr_count(stmt); i++) {
        const Expr *expr = stmt_expr(stmt, i);
        int64_t stride;
        if (expr_contains(expr, var) &&
            !(stmt->kind == STMT_CALL && expr->kind == EXPR_LOAD &&
              linear_stride(cx, simplify_expr(cx, NULL, expr_flat_position(cx, expr)), var, &stride)))
            return false;
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (!moves_steadily(cx, stmt_child(stmt, i), var))
            return false;
    return true;
}

static Facts *facts_of(const Walk *walk, Node *node)
{
    Context *cx = walk->tracer->cx;
    const Stmt *stmt = node->stmt;
    if (node->facts)
        return node->facts;
    Facts *facts = node->facts = cx_new(cx, Facts);
    if (stmt->kind == STMT_CALL)
        study_call(cx, walk->device, stmt, facts);
    facts->is_steady = stmt->kind == STMT_FOR && moves_steadily(cx, stmt->loop.body, stmt->loop.var);
    return facts;
}

static void touch_operand(const Walk *walk, const Stmt *call, Operand *operand)
{
    Tracer *tracer = walk->tracer;
    Touch touch = operand->whole;
    int64_t bytes = type_bytes(operand->buffer->type), start = touch.first;
    if (touch.is_on_device || operand->alignment_bytes > bytes)
        start += bytes * trace_value(tracer, call, operand->position);
    if (start % operand->alignment_bytes)
        cx_fail_at(tracer->cx, call->location,
                   "%s of %s must start at a multiple of %lld bytes, but is %lld bytes into %s",
                   operand->declared->name, call->call.instr->meaning->name, (long long)operand->alignment_bytes,
                   (long long)(start - touch.first), operand->buffer->name);
    if (touch.is_on_device) {
        touch.first = start;
        touch.end = start + bytes * trace_value(tracer, call, operand->span);
    }
    if (operand->walk != tracer->steps) {
        operand->walk = tracer->steps;
        operand->entry = walk->touches->count;
        vec_push(tracer->cx, walk->touches, touch);
    }
    Touch *entry = &walk->touches->items[operand->entry];
    entry->first = int64_min(touch.first, entry->first);
    entry->end = int64_max(touch.end, entry->end);
}

static void walk_call(Walk *walk, const Stmt *call, const Facts *facts)
{
    Context *cx = walk->tracer->cx;
    if (++walk->calls > MAX_DEVICE_CALLS)
        cx_fail_at(cx, call->location, "there are too many calls here to check them all");
    if (!trace_value(walk->tracer, call, facts->precondition))
        cx_fail_at(cx, call->location, "%s needs %s, which does not hold at this call", call->call.instr->meaning->name,
                   print_expr(cx, call->call.instr->precondition));
    vec_each (operand, facts->operands)
        touch_operand(walk, call, operand);
}

static void walk_node(Walk *walk, Node *node)
{
    Tracer *tracer = walk->tracer;
    const Stmt *stmt = node->stmt;
    const Facts *facts = facts_of(walk, node);
    if (cx_should_stop(tracer->cx))
        return;
    if (stmt->kind == STMT_CALL) {
        walk_call(walk, stmt, facts);
    } else if (stmt->kind == STMT_FOR) {
        int64_t begin = trace_value(tracer, stmt, stmt->loop.begin), end = trace_value(tracer, stmt, stmt->loop.end);
        trace_enter_loop(tracer, stmt);
        for (int64_t value = begin; value < end && !tracer->cx->failed; value++) {
            value = vec_last(tracer->values) = facts->is_steady && value > begin + 1 ? end - 1 : value;
            walk_node(walk, node->children);
        }
        trace_leave_loop(tracer);
    } else if (stmt->kind == STMT_IF) {
        walk_node(walk, &node->children[!trace_value(tracer, stmt, stmt->branch.condition)]);
    } else {
        for (int i = 0; i < node->child_count; i++)
            walk_node(walk, &node->children[i]);
    }
}

void touches_of_calls(Tracer *tracer, const Device *device, Node *node, TouchList *touches)
{
    touches->count = 0;
    walk_node(&(Walk){tracer, device, touches, 0}, node);
}
