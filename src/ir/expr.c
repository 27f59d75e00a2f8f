/* The constructors of expressions: they check types, fold, and intern. */
#include "ir/expr.h"

#include <math.h>
#include <string.h>

typedef struct ExprTable {
    const Expr **slots;
    size_t count, capacity;
} ExprTable;

const Expr *expr_poison(void)
{
    /* It stands in for loads too, so it has a buffer to look at. */
    static const Buffer none = {.name = "", .type = TYPE_INDEX, .offset_bytes = -1};
    static const Expr poison = {.kind = EXPR_POISON, .type = TYPE_INDEX, .size = 1, .height = 1, .buffer = &none};
    return &poison;
}

static uint64_t payload(const Expr *expr)
{
    return expr->kind == EXPR_LOAD    ? expr->buffer->serial
           : expr->kind == EXPR_CONST ? (uint64_t)expr->value.integer
                                      : 0;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

static bool same_node(const Expr *a, const Expr *b)
{
    return a->kind == b->kind && a->type == b->type && a->op == b->op && a->count == b->count &&
           payload(a) == payload(b) && (!a->count || memcmp(a->args, b->args, (size_t)a->count * sizeof(Expr *)) == 0);
}

static const Expr **find_slot(const ExprTable *table, const Expr *expr)
{
    uint64_t hash = mix(mix(0, (uint64_t)expr->kind << 16 | (uint64_t)expr->type << 8 | expr->op), payload(expr));
    for (int i = 0; i < expr->count; i++)
        hash = mix(hash, expr->args[i]->serial);
    for (;; hash++) {
        const Expr **slot = &table->slots[hash & (table->capacity - 1)];
        if (!*slot || same_node(*slot, expr))
            return slot;
    }
}

static bool reserve_slot(Context *cx)
{
    if (!cx->exprs)
        cx->exprs = cx_new(cx, ExprTable);
    ExprTable *table = cx->exprs;
    if (2 * table->count < table->capacity)
        return true;
    ExprTable grown = {.count = table->count, .capacity = table->capacity ? 4 * table->capacity : 1024};
    grown.slots = cx_alloc_data(cx, grown.capacity * sizeof(Expr *));
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i])
            *find_slot(&grown, table->slots[i]) = table->slots[i];
    cx_release_data(cx, table->slots);
    *table = grown;
    return true;
}

static const Expr *intern(Context *cx, Expr node)
{
    if (cx->failed || !reserve_slot(cx))
        return expr_poison();
    const Expr **slot = find_slot(cx->exprs, &node);
    if (*slot)
        return *slot;
    node.size = node.height = 1;
    for (int i = 0; i < node.count; i++) {
        node.size += node.args[i]->size;
        node.is_open |= node.args[i]->is_open;
        if (node.args[i]->height >= node.height)
            node.height = node.args[i]->height + 1;
    }
    if (node.height > MAX_EXPR_HEIGHT || node.size > MAX_EXPR_SIZE) {
        cx_fail(cx, "this expression is too large (over %d operations, or %d deep); name its parts with `let`",
                MAX_EXPR_SIZE, MAX_EXPR_HEIGHT);
        return expr_poison();
    }
    node.serial = cx->next_serial++;
    node.args = node.count ? cx_copy(cx, node.args, (size_t)node.count * sizeof(Expr *)) : NULL;
    cx->exprs->count++;
    return *slot = cx_copy(cx, &node, sizeof node);
}

const Expr *expr_const(Context *cx, Type type, Scalar value)
{
    return intern(cx, (Expr){.kind = EXPR_CONST, .type = type, .value = scalar_cast(type, type, value)});
}

const Expr *expr_int(Context *cx, Type type, int64_t value)
{
    return expr_const(cx, type, scalar_cast(type, TYPE_I64, (Scalar){.integer = value}));
}

const Expr *expr_index(Context *cx, int64_t value)
{
    return expr_int(cx, TYPE_INDEX, value);
}

const Expr *expr_bool(Context *cx, bool value)
{
    return expr_int(cx, TYPE_BOOL, value);
}

const Expr *expr_var(Context *cx, const char *name)
{
    return cx_make(cx, Expr, .kind = EXPR_VAR, .type = TYPE_INDEX, .serial = cx->next_serial++, .size = 1, .height = 1,
                   .name = name);
}

static const Expr *clamped_subscript(Context *cx, const Expr *data, const Expr *extent, bool checks)
{
    const Expr *index =
        expr_cast(cx, TYPE_INDEX, data->type == TYPE_U64 ? expr_with(cx, OP_MIN, data, INT64_MAX) : data);
    const Expr *from_zero = expr_with(cx, OP_MAX, checks ? expr_binary(cx, OP_CHECKED, index, extent) : index, 0);
    return expr_binary(cx, OP_MIN, from_zero, expr_with(cx, OP_SUB, extent, 1));
}

const Expr *expr_checked_subscript(Context *cx, const Expr *data, const Expr *extent)
{
    return clamped_subscript(cx, data, extent, true);
}

const Expr *expr_load(Context *cx, const Buffer *buffer, const Expr *const *subscripts)
{
    const Expr *args[MAX_RANK];
    for (int i = 0; i < buffer->rank && !cx->failed; i++) {
        if (!type_is_integer(subscripts[i]->type))
            cx_fail(cx, "a subscript of %s must be an integer, not %s", buffer->name, type_name(subscripts[i]->type));
        args[i] = subscripts[i]->type == TYPE_INDEX ? subscripts[i]
                                                    : clamped_subscript(cx, subscripts[i], buffer->shape[i], false);
    }
    return intern(
        cx, (Expr){.kind = EXPR_LOAD, .type = buffer->type, .count = buffer->rank, .args = args, .buffer = buffer});
}

const Expr *expr_cast(Context *cx, Type type, const Expr *operand)
{
    if (operand->type == type)
        return operand;
    if (operand->kind == EXPR_CONST)
        return expr_const(cx, type, scalar_cast(type, operand->type, operand->value));
    bool is_direct =
        type_is_half(operand->type) ? type == TYPE_F32 : !type_is_half(type) || type_is_float(operand->type);
    if (!is_direct && !cx->failed)
        return expr_cast(cx, type, expr_cast(cx, TYPE_F32, operand));
    return intern(cx, (Expr){.kind = EXPR_CAST, .type = type, .count = 1, .args = &operand});
}

static bool check_operands(Context *cx, Op op, const Expr *const *operands)
{
    const OpFacts *facts = &op_facts[op];
    int first = op == OP_SELECT;
    Type type = operands[first]->type;
    if (op == OP_SELECT && operands[0]->type != TYPE_BOOL)
        return cx_fail(cx, "a condition must be a bool, not %s; compare it with something",
                       type_name(operands[0]->type));
    for (int i = first + 1; i < facts->arity; i++)
        if (operands[i]->type != type)
            return cx_fail(cx, "`%s` needs operands of one type, but has %s and %s; convert one, as in %s(...)",
                           facts->spelling, type_name(type), type_name(operands[i]->type),
                           type_name(type != TYPE_INDEX && type_holds_all_of(type, operands[i]->type) ? type
                                     : operands[i]->type == TYPE_INDEX                                ? type
                                                                       : operands[i]->type));
    if (!op_accepts(op, type))
        return cx_fail(cx, "`%s` does not apply to %s%s", facts->spelling, type_name(type),
                       type_is_nibble(type) ? "; widen it first, as in i32(...)" : "");
    return true;
}

static bool overflows_index(Op op, int64_t a, int64_t b)
{
    int64_t result;
    return (op == OP_ADD && __builtin_add_overflow(a, b, &result)) ||
           (op == OP_SUB && __builtin_sub_overflow(a, b, &result)) ||
           (op == OP_MUL && __builtin_mul_overflow(a, b, &result)) || (op == OP_NEG && a == INT64_MIN);
}

static const Expr *fold_constants(Context *cx, Op op, Type result_type, const Expr *const *operands)
{
    Scalar values[3] = {{0}};
    for (int i = 0; i < op_facts[op].arity; i++) {
        if (operands[i]->kind != EXPR_CONST)
            return NULL;
        values[i] = operands[i]->value;
    }
    if (op == OP_CHECKED && (values[0].integer < 0 || values[0].integer >= values[1].integer))
        return NULL; /* an error only if it is reached */
    if (result_type == TYPE_INDEX && overflows_index(op, values[0].integer, values[1].integer))
        cx_fail(cx, "this index arithmetic needs more than 64 bits");
    return expr_const(cx, result_type, op_apply(op, operands[0]->type, values));
}

static bool is_identity(Op op, const Expr *operand, bool on_the_right)
{
    if (op == OP_ADD || op == OP_OR || op == OP_BIT_OR || op == OP_BIT_XOR)
        return expr_is_int(operand, 0);
    if (op == OP_MUL || op == OP_AND)
        return expr_is_int(operand, 1);
    if (op == OP_SUB || op == OP_SHL || op == OP_SHR)
        return on_the_right && expr_is_int(operand, 0);
    return on_the_right && (op == OP_DIV || op == OP_DIV_TRUNC) && expr_is_int(operand, 1);
}

static bool absorbs(Op op, const Expr *operand)
{
    return ((op == OP_MUL || op == OP_AND) && expr_is_int(operand, 0)) || (op == OP_OR && expr_is_int(operand, 1));
}

static const Expr *fold_identities(Op op, const Expr *const *operands)
{
    if (op == OP_SELECT && operands[0]->kind == EXPR_CONST)
        return operands[operands[0]->value.integer ? 1 : 2];
    if (op == OP_SELECT && operands[1] == operands[2])
        return operands[1];
    if (op == OP_NOT && expr_is_op(operands[0], OP_NOT))
        return operands[0]->args[0];
    for (int i = 0; op_facts[op].arity == 2 && i < 2; i++) {
        if (is_identity(op, operands[i], i == 1))
            return operands[1 - i];
        if (absorbs(op, operands[i]))
            return operands[i];
    }
    return NULL;
}

const Expr *expr_op(Context *cx, Op op, const Expr *const *operands)
{
    if (cx->failed || !check_operands(cx, op, operands))
        return expr_poison();
    Type type = op_facts[op].properties & COMPARES ? TYPE_BOOL : operands[op == OP_SELECT]->type;
    if (type_is_half(operands[0]->type)) {
        const Expr *wide[3];
        for (int i = 0; i < 3; i++)
            wide[i] = expr_cast(cx, TYPE_F32, operands[i < op_facts[op].arity ? i : 0]);
        return expr_cast(cx, type, expr_op(cx, op, wide));
    }
    const Expr *folded = fold_identities(op, operands);
    if (!folded)
        folded = fold_constants(cx, op, type, operands);
    if (folded)
        return folded;
    return intern(cx, (Expr){.kind = EXPR_OP, .type = type, .op = op, .count = op_facts[op].arity, .args = operands});
}

const Expr *expr_unary(Context *cx, Op op, const Expr *a)
{
    return expr_op(cx, op, (const Expr *[]){a, a, a});
}

const Expr *expr_binary(Context *cx, Op op, const Expr *a, const Expr *b)
{
    return expr_op(cx, op, (const Expr *[]){a, b, b});
}

const Expr *expr_select(Context *cx, const Expr *condition, const Expr *a, const Expr *b)
{
    return expr_op(cx, OP_SELECT, (const Expr *[]){condition, a, b});
}

const Expr *expr_reduce(Context *cx, Op op, const Expr *term, const Expr *const *over, int over_count)
{
    if (!op_accepts(op, term->type))
        cx_fail(cx, "`%s` does not apply to %s", op_reduction_name(op), type_name(term->type));
    ExprList vars = {0}, args = {0};
    for (int i = 0; i < over_count; i++)
        expr_collect(cx, over[i], EXPR_VAR, &vars);

    vec_push(cx, &args, term);
    vec_each (var, vars)
        if (!(*var)->is_open)
            vec_push(cx, &args, *var);
    if (args.count == 1)
        return term;
    return intern(cx,
                  (Expr){.kind = EXPR_REDUCE, .type = term->type, .op = op, .count = args.count, .args = args.items});
}

const Expr *expr_add(Context *cx, const Expr *a, const Expr *b)
{
    return expr_binary(cx, OP_ADD, a, b);
}

const Expr *expr_sub(Context *cx, const Expr *a, const Expr *b)
{
    return expr_binary(cx, OP_SUB, a, b);
}

const Expr *expr_mul(Context *cx, const Expr *a, const Expr *b)
{
    return expr_binary(cx, OP_MUL, a, b);
}

const Expr *expr_times_reciprocal(Context *cx, const Expr *expr)
{
    if (!expr_is_op(expr, OP_DIV) || expr->type != TYPE_F32 || expr->args[1]->kind != EXPR_CONST ||
        !isnormal(1 / (float)expr->args[1]->value.real))
        return expr;
    return expr_mul(cx, expr->args[0], expr_binary(cx, OP_DIV, expr_int(cx, TYPE_F32, 1), expr->args[1]));
}

const Expr *expr_and(Context *cx, const Expr *a, const Expr *b)
{
    return expr_binary(cx, OP_AND, a, b);
}

const Expr *expr_with(Context *cx, Op op, const Expr *a, int64_t b)
{
    return expr_binary(cx, op, a, expr_int(cx, a->type, b));
}

const Expr *expr_rebuild(Context *cx, const Expr *expr, const Expr *const *args)
{
    if (expr->count == 0 || memcmp(args, expr->args, (size_t)expr->count * sizeof(Expr *)) == 0)
        return expr;
    switch (expr->kind) {
    case EXPR_LOAD: return expr_load(cx, expr->buffer, args);
    case EXPR_CAST: return expr_cast(cx, expr->type, args[0]);
    case EXPR_OP: return expr_op(cx, expr->op, args);
    case EXPR_REDUCE: return expr_reduce(cx, expr->op, args[0], args + 1, expr->count - 1);
    case EXPR_POISON:
    case EXPR_CONST:
    case EXPR_VAR: break;
    }
    return expr;
}

const Expr *clamp_between(Context *cx, const Expr *value, int64_t least, int64_t most)
{
    return expr_with(cx, OP_MIN, expr_with(cx, OP_MAX, value, least), most);
}
