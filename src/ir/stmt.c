#include "ir/stmt.h"

#include "ir/simplify.h"
#include "ir/walk.h"

#include <string.h>

const Stmt *stmt_empty(void)
{
    static const Stmt empty = {.kind = STMT_SEQ};
    return &empty;
}

static const Stmt *make(Context *cx, Stmt stmt)
{
    stmt.location = cx->blame;
    return cx->failed ? stmt_empty() : cx_copy(cx, &stmt, sizeof stmt);
}

const Stmt *stmt_seq(Context *cx, StmtList parts)
{
    int count = 0;
    vec_each (part, parts)
        count += stmt_count(*part);
    StmtList flat = {cx_array(cx, const Stmt *, count), 0, count};
    vec_each (part, parts)
        for (int i = 0; i < stmt_count(*part); i++)
            flat.items[flat.count++] = stmt_at(*part, i);
    return count == 0 ? stmt_empty() : count == 1 ? flat.items[0] : make(cx, (Stmt){.kind = STMT_SEQ, .seq = flat});
}

const Stmt *stmt_then(Context *cx, const Stmt *first, const Stmt *second)
{
    return stmt_seq(cx, (StmtList){(const Stmt *[]){first, second}, 2, 2});
}

const Stmt *stmt_for(Context *cx, Loop loop)
{
    if (loop.begin->type != TYPE_INDEX || loop.end->type != TYPE_INDEX)
        cx_fail(cx, "a loop's bounds must be indices, not %s",
                type_name(loop.begin->type != TYPE_INDEX ? loop.begin->type : loop.end->type));
    if (cx->failed) /* still a loop, as those who asked for one go on to look at its header */
        loop = (Loop){.var = expr_poison(), .begin = expr_poison(), .end = expr_poison(), .body = stmt_empty()};
    return cx_make(cx, Stmt, .kind = STMT_FOR, .location = cx->blame, .loop = loop);
}

const Stmt *stmt_loop(Context *cx, const Expr *var, const Expr *extent, const Stmt *body)
{
    return stmt_for(cx, (Loop){.var = var, .begin = expr_index(cx, 0), .end = extent, .body = body});
}

const Stmt *stmt_nest(Context *cx, int count, const Expr *const *vars, const Expr *const *extents, const Stmt *body)
{
    for (int i = count - 1; i >= 0; i--)
        body = stmt_loop(cx, vars[i], extents[i], body);
    return body;
}

const Stmt *stmt_if(Context *cx, const Expr *condition, const Stmt *then, const Stmt *otherwise)
{
    if (condition->type != TYPE_BOOL)
        cx_fail(cx, "a condition must be a bool, not %s; compare it with something", type_name(condition->type));
    if (condition->kind == EXPR_CONST)
        return condition->value.integer ? then : otherwise;
    if (stmt_is_empty(then) && stmt_is_empty(otherwise))
        return then;
    return make(cx, (Stmt){.kind = STMT_IF, .branch = {condition, then, otherwise}});
}

const Stmt *stmt_guard(Context *cx, const Expr *condition, const Stmt *then)
{
    return stmt_if(cx, condition, then, stmt_empty());
}

const Stmt *stmt_let(Context *cx, const Buffer *buffer)
{
    return make(cx, (Stmt){.kind = STMT_LET, .buffer = buffer});
}

static bool can_update_with(const Expr *target, const Expr *value)
{
    return !expr_reads(value, target->buffer) && !expr_find(value, EXPR_REDUCE);
}

static const Stmt *make_store(Context *cx, Store store)
{
    if (cx->failed)
        return stmt_empty();
    const Buffer *buffer = store.target->buffer;
    if (store.value->type != buffer->type)
        cx_fail(cx, "%s holds %s, but this value is %s; convert it with %s(...)", buffer->name, type_name(buffer->type),
                type_name(store.value->type), type_name(buffer->type));
    return make(cx, (Stmt){.kind = STMT_STORE, .label = buffer->name, .store = store});
}

const Stmt *stmt_store(Context *cx, const Expr *target, const Expr *value)
{
    if (value->kind == EXPR_OP && op_facts[value->op].properties & REDUCES)
        for (int i = 0; i < 2; i++)
            if (value->args[i] == target && can_update_with(target, value->args[1 - i]))
                return make_store(cx, (Store){target, value->args[1 - i], true, value->op});
    return make_store(cx, (Store){.target = target, .value = value});
}

const Stmt *stmt_update(Context *cx, const Expr *target, Op op, const Expr *value)
{
    if (!cx->failed && op_accepts(op, target->type) && can_update_with(target, value))
        return make_store(cx, (Store){target, value, true, op});
    return make_store(cx, (Store){.target = target, .value = expr_binary(cx, op, target, value)});
}

const Expr *branch_condition_for(Context *cx, const Stmt *branch, const Stmt *side)
{
    return side == branch->branch.then ? branch->branch.condition : expr_unary(cx, OP_NOT, branch->branch.condition);
}

const Expr *store_whole_value(Context *cx, const Store *store)
{
    return store->updates ? expr_binary(cx, store->op, store->target, store->value) : store->value;
}

const Stmt *stmt_call(Context *cx, const Instr *instr, ExprList args)
{
    return make(cx, (Stmt){.kind = STMT_CALL, .call = {instr, args}});
}

Stmt *stmt_clone(Context *cx, const Stmt *stmt)
{
    return cx_copy(cx, stmt, sizeof *stmt);
}

const Stmt *stmt_labelled(Context *cx, const Stmt *stmt, const char *label)
{
    Stmt *labelled = stmt_clone(cx, stmt);
    labelled->label = label;
    return labelled;
}

const Stmt *loop_with_body(Context *cx, const Stmt *loop, const Stmt *body)
{
    if (loop->kind != STMT_FOR || body == loop->loop.body)
        return loop;
    Stmt *changed = stmt_clone(cx, loop);
    changed->loop.body = body;
    return changed;
}

int stmt_count(const Stmt *stmt)
{
    return stmt->kind == STMT_SEQ ? stmt->seq.count : 1;
}

const Stmt *stmt_at(const Stmt *stmt, int position)
{
    return stmt->kind == STMT_SEQ ? stmt->seq.items[position] : stmt;
}

bool stmt_is_empty(const Stmt *stmt)
{
    return stmt_count(stmt) == 0;
}

bool stmt_is_guard(const Stmt *stmt)
{
    return stmt->kind == STMT_IF && stmt_is_empty(stmt->branch.otherwise);
}

const char *loop_kind_name(LoopKind kind)
{
#define AS_NAME(kind, name) name,
    static const char *const names[] = {LOOP_KINDS(AS_NAME)};
#undef AS_NAME
    return names[kind];
}

const Expr *loop_extent(Context *cx, const Stmt *loop)
{
    return simplify_expr(cx, NULL, expr_sub(cx, loop->loop.end, loop->loop.begin));
}

int64_t loop_constant_extent(Context *cx, const Stmt *loop)
{
    int64_t extent;
    return !expr_get_int(loop_extent(cx, loop), &extent) ? -1 : extent < 0 ? 0 : extent;
}

const Proc *proc_named(Context *cx, const Proc *proc, const char *name)
{
    Proc *copy = cx_copy(cx, proc, sizeof *proc);
    copy->name = name;
    return copy;
}

bool stmt_is_unmarked_loop(const Stmt *stmt)
{
    return stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_SERIAL && !stmt->loop.instr && !stmt->loop.thread;
}

bool stmt_is_counted_loop(Context *cx, const Stmt *stmt)
{
    return stmt_is_unmarked_loop(stmt) && expr_is_int(stmt->loop.begin, 0) && loop_constant_extent(cx, stmt) > 0;
}

const Proc *proc_with_body(Context *cx, const Proc *proc, const Stmt *body)
{
    Proc *changed = cx_copy(cx, proc, sizeof *proc);
    changed->body = body;
    return changed;
}

static const Buffer *bind_buffer(Context *cx, const Buffer *buffer, const Substitution *values)
{
    const Expr *shape[MAX_RANK];
    bool changed = false;
    for (int i = 0; i < buffer->rank; i++) {
        shape[i] = expr_substitute(cx, buffer->shape[i], values);
        changed |= shape[i] != buffer->shape[i] || buffer->strides[i];
    }
    if (!changed)
        return buffer;
    Buffer *bound = buffer_reshaped(cx, buffer, buffer->rank, shape);
    for (int i = 0; i < buffer->rank; i++)
        bound->strides[i] = buffer->strides[i] ? expr_substitute(cx, buffer->strides[i], values) : NULL;
    return bound;
}

const Proc *proc_bind_sizes(Context *cx, const Proc *proc, const Substitution *values)
{
    Proc *bound = cx_copy(cx, proc, sizeof *proc);
    bound->params = (BufferList){0};
    bound->sizes = (ExprList){0};
    bound->body = stmt_substitute(cx, proc->body, values);
    vec_each (param, proc->params) {
        vec_push(cx, &bound->params, bind_buffer(cx, *param, values));
        bound->body = stmt_replace_buffer(cx, bound->body, *param, vec_last(bound->params));
    }
    ExprList vars = {0};
    vec_each (size, proc->sizes)
        expr_collect(cx, expr_substitute(cx, *size, values), EXPR_VAR, &vars);
    vec_each (var, vars)
        if (!(*var)->is_open)
            vec_push(cx, &bound->sizes, *var);
    return bound;
}

const Instr *instrs_find(InstrList instrs, const char *name)
{
    vec_each (instr, instrs)
        if (strcmp((*instr)->meaning->name, name) == 0)
            return *instr;
    return NULL;
}

bool instr_takes_value(const Instr *instr, int operand)
{
    const Buffer *param = instr->meaning->params.items[operand];
    return param->rank == 0 && !stmt_writes(instr->meaning->body, param);
}

bool instr_refuse_opaque(Context *cx, const Instr *instr, const char *action)
{
    return cx_fail_at(
        cx, instr->meaning->location,
        "Tenon knows what `%s` reads and writes, but not what it computes, so cannot %s; describe it with `instr`",
        instr->meaning->name, action);
}

typedef struct Operands {
    const Instr *instr;
    const Substitution *sizes;
    ExprList args;
} Operands;

static const Expr *access_argument(Context *cx, const Expr *expr, void *state)
{
    const Operands *operands = state;
    int operand = expr->kind == EXPR_LOAD ? buffers_find(operands->instr->meaning->params, expr->buffer) : -1;
    if (operand < 0)
        return expr;
    const Expr *arg = operands->args.items[operand];
    if (instr_takes_value(operands->instr, operand))
        return arg;
    const Expr *offset = expr_substitute(cx, expr_flat_position(cx, expr), operands->sizes);
    return expr_load_flat(cx, arg->buffer, simplify_expr(cx, NULL, expr_add(cx, expr_flat_position(cx, arg), offset)));
}

const Stmt *call_meaning(Context *cx, const Stmt *call)
{
    const Proc *meaning = call->call.instr->meaning;
    Substitution sizes = {0};
    for (int i = 0; i < meaning->sizes.count; i++)
        substitution_add(cx, &sizes, meaning->sizes.items[i], call->call.args.items[meaning->params.count + i]);

    Location blame = cx->blame;
    cx->blame = call->location;
    Operands operands = {.instr = call->call.instr, .sizes = &sizes};
    StmtList parts = {0};
    for (int i = 0; i < meaning->params.count; i++) {
        const Expr *arg = call->call.args.items[i];
        if (instr_takes_value(operands.instr, i) && expr_find(arg, EXPR_LOAD)) {
            /* A value is read once, before the instruction writes anything. */
            const Buffer *value = buffer_new(cx, meaning->params.items[i]->name, arg->type, 0, NULL);
            vec_push(cx, &parts, stmt_let(cx, value));
            vec_push(cx, &parts, stmt_store(cx, expr_load(cx, value, NULL), arg));
            arg = expr_load(cx, value, NULL);
        }
        vec_push(cx, &operands.args, arg);
    }
    const Stmt *body = stmt_substitute(cx, stmt_refresh(cx, meaning->body), &sizes);
    vec_push(cx, &parts, stmt_rewrite_exprs(cx, body, access_argument, &operands));
    cx->blame = blame;
    return stmt_seq(cx, parts);
}
