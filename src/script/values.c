/* Expressions, with TVM's rules for mixing types. */
#include "script/reader.h"

#include "base/text.h"
#include "script/spelling.h"
#include "syntax/lexer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool can_count(Type type)
{
    return type == TYPE_I32 || type == TYPE_I64;
}

/* An operation on integers as the same on indices, or NULL if those lack it. */
static const Expr *index_operation(Context *cx, const Scope *scope, Op op, const Expr *const *args)
{
    int64_t constant = -1;
    if (op_accepts(op, TYPE_INDEX))
        return expr_op(cx, op, args);
    if (op_facts[op].arity != 2)
        return NULL;
    expr_get_int(args[1], &constant);
    if ((op == OP_SHL || op == OP_SHR) && constant >= 0 && constant < 31)
        return expr_with(cx, op == OP_SHL ? OP_MUL : OP_DIV, args[0], INT64_C(1) << constant);
    if (op == OP_BIT_AND && constant >= 0 && constant < INT32_MAX && !(constant & (constant + 1)))
        return expr_with(cx, OP_MOD, args[0], constant + 1);
    if (op == OP_DIV_TRUNC && range_of(cx, scope, args[0]).min >= 0 && range_of(cx, scope, args[1]).min > 0)
        return expr_op(cx, OP_DIV, args);
    return NULL;
}

/* The index that equals `value`, or NULL if there is none, or if the loops' bounds may make `value` wrap. */
static const Expr *lift(Reader *reader, const Expr *value)
{
    Context *cx = reader->cx;
    const Expr *index = NULL;
    if (value->type == TYPE_INDEX || !can_count(value->type))
        return value->type == TYPE_INDEX ? value : NULL;
    if (value->kind == EXPR_CONST)
        return expr_cast(cx, TYPE_INDEX, value);
    if (value->kind == EXPR_CAST)
        index = lift(reader, value->args[0]);
    if (value->kind == EXPR_OP) {
        const Expr *args[3] = {value->args[0], value->args[0], value->args[0]};
        for (int i = value->op == OP_SELECT; i < value->count; i++)
            if (!(args[i] = lift(reader, value->args[i])))
                return NULL;
        index = index_operation(cx, reader->scope, value->op, args);
    }
    return index && script_index_fits(cx, reader->scope, index, value->type) ? index : NULL;
}

const Expr *reader_as_index(Reader *reader, const Expr *value)
{
    if (!type_is_integer(value->type))
        cx_fail(reader->cx, "expected an integer, not %s", type_name(value->type));
    const Expr *index = lift(reader, value);
    return index ? index : expr_cast(reader->cx, TYPE_INDEX, value);
}

const Expr *reader_convert(Reader *reader, Type type, const Expr *value)
{
    const Expr *index = value->type == type ? NULL : lift(reader, value);
    return expr_cast(reader->cx, type, index ? index : value);
}

static Type common_type(Type a, Type b)
{
    if (type_is_float(a) != type_is_float(b))
        return type_is_float(a) ? a : b;
    if (a == TYPE_BOOL || b == TYPE_BOOL)
        return a == TYPE_BOOL ? b : a;
    if (type_bits(a) != type_bits(b))
        return type_bits(a) > type_bits(b) ? a : b;
    return type_class(a) == CLASS_UNSIGNED ? a : b;
}

const Expr *apply_binary(Reader *reader, Op op, const Expr *a, const Expr *b)
{
    Context *cx = reader->cx;
    Type type = common_type(a->type, b->type);
    a = reader_convert(reader, type, a);
    b = reader_convert(reader, type, b);
    if (type == TYPE_BOOL && (op == OP_BIT_AND || op == OP_BIT_OR || op == OP_BIT_XOR || op == OP_MIN || op == OP_MAX))
        op = op == OP_BIT_XOR ? OP_NE : op == OP_BIT_AND || op == OP_MIN ? OP_AND : OP_OR;
    if (op == OP_DIV_TRUNC && type_is_float(type))
        op = OP_DIV;
    const Expr *left = op_facts[op].properties & COMPARES ? lift(reader, a) : NULL;
    const Expr *right = left ? lift(reader, b) : NULL;
    return right ? expr_binary(cx, op, left, right) : expr_binary(cx, op, a, b);
}

const Expr *apply_select(Reader *reader, const Expr *condition, const Expr *a, const Expr *b)
{
    Type type = common_type(a->type, b->type);
    a = reader_convert(reader, type, a);
    return expr_select(reader->cx, condition, a, reader_convert(reader, type, b));
}

const Expr *apply_symbol(Reader *reader, const Node *at, const char *symbol, const Expr *a, const Expr *b)
{
    reader->cx->blame = at->location;
    if (!strcmp(symbol, "/"))
        return apply_binary(reader, OP_DIV_TRUNC, a, b);
    if (!strcmp(symbol, "**"))
        return apply_binary(reader, OP_POW, a, b);
    if (!strcmp(symbol, "//")) {
        const Expr *quotient = apply_binary(reader, OP_DIV, a, b);
        return type_is_float(quotient->type) ? expr_unary(reader->cx, OP_FLOOR, quotient) : quotient;
    }
    for (int op = 0; op < OP_COUNT; op++)
        if (op_facts[op].arity == 2 && !strcmp(op_facts[op].spelling, symbol))
            return apply_binary(reader, (Op)op, a, b);
    refuse_construct(reader, at);
    return expr_poison();
}

const Expr *reader_use_lanes(Reader *reader, const Node *node, int64_t lanes)
{
    if (lanes < 1 || lanes > INT32_MAX)
        reader_refuse(reader, node, "a vector cannot have %" PRId64 " lanes", lanes);
    else if (reader->lanes && reader->lanes != lanes)
        reader_refuse(reader, node, "this has %" PRId64 " lanes, but the rest of the statement has %d", lanes,
                      reader->lanes);
    else if (!reader->lanes)
        reader->scope = scope_bound(reader->cx, reader->scope, reader->lane, (Range){0, lanes - 1});
    reader->lanes = reader->cx->failed ? 0 : (int)lanes;
    return reader->lane;
}

static bool special_real(const char *text, double *value)
{
    const char *word = text + (*text == '-' || *text == '+');
    *value = !strcmp(word, "nan") ? NAN : *text == '-' ? -INFINITY : INFINITY;
    return !strcmp(word, "inf") || !strcmp(word, "nan") || !strcmp(word, "infinity");
}

const Expr *read_literal(Reader *reader, const Node *node, Type type)
{
    Context *cx = reader->cx;
    const Node *number = reader_resolve(reader, node);
    bool is_negative = number->kind == NODE_OPERATOR && number->parts.count == 1 && !strcmp(number->text, "-");
    number = is_negative ? number->parts.items[0] : number;
    if (number->kind == NODE_CALL && number->parts.count == 2 && node_is_name(number->parts.items[0], "float"))
        number = number->parts.items[1];
    Scalar value = {.real = number->real};
    if (number->kind == NODE_INT && !type_is_float(type)) {
        value.integer = (int64_t)(is_negative ? 0 - number->integer : number->integer);
        uint64_t limit = is_negative        ? 0 - (uint64_t)type_min(type)
                         : type == TYPE_U64 ? UINT64_MAX
                                            : (uint64_t)type_max(type);
        if (number->integer > limit)
            reader_refuse(reader, node, "%s%s does not fit in %s", is_negative ? "-" : "", number->text,
                          type_name(type));
        return expr_const(cx, type, value);
    }
    if (number->kind == NODE_INT)
        value.real = (double)number->integer;
    else if (number->kind != NODE_REAL &&
             !((number->kind == NODE_STRING || (number->kind == NODE_NAME && !reader_find(reader, number))) &&
               special_real(number->text, &value.real)))
        return NULL;
    value.real = is_negative ? -value.real : value.real;
    return expr_const(cx, type, scalar_cast(type, TYPE_F64, value));
}

/* A bare integer is an int32 if it can be. */
static const Expr *read_bare_literal(Reader *reader, const Node *node)
{
    bool is_negative = node->kind == NODE_OPERATOR;
    const Node *number = is_negative ? node->parts.items[0] : node;
    if (number->kind != NODE_INT)
        return number->kind == NODE_STRING ? NULL : read_literal(reader, node, TYPE_F32);
    return read_literal(reader, node, number->integer <= (uint64_t)INT32_MAX + is_negative ? TYPE_I32 : TYPE_I64);
}

/* A variable that a parameter's shape mentions is a size. A scalar parameter that none does is an input. */
static void settle_variable(Reader *reader, const Node *node, Meaning *meaning)
{
    Context *cx = reader->cx;
    if (reader->in_signature && can_count(meaning->type)) {
        vec_push(cx, &reader->sizes,
                 expr_var(cx, map_claim_name(cx, &reader->buffer_names, lexer_valid_name(cx, meaning->name))));
        reader->scope = scope_bound(cx, reader->scope, vec_last(reader->sizes), (Range){1, INT64_MAX});
        meaning->value = expr_cast(cx, meaning->type, vec_last(reader->sizes));
        if (meaning->storage)
            meaning->storage->buffer = NULL;
    } else if (meaning->storage) {
        meaning->value = expr_load(cx, meaning->storage->buffer, NULL);
    } else {
        reader_refuse(reader, node, "nothing gives `%s` a value: it is neither a parameter nor in the shape of one",
                      node->text);
        return;
    }
    meaning->kind = MEANS_VALUE;
}

static const Expr *read_name(Reader *reader, const Node *node)
{
    Context *cx = reader->cx;
    if (node_is_name(node, "True") || node_is_name(node, "False"))
        return expr_bool(cx, *node->text == 'T');
    Meaning *meaning = reader_find(reader, node);
    if (!meaning && reader->in_signature && lexer_is_name_char(*node->text))
        meaning = reader_bind(reader, node, (Meaning){.kind = MEANS_UNBOUND, .type = TYPE_I32});
    if (meaning && meaning->kind == MEANS_UNBOUND)
        settle_variable(reader, node, meaning);
    if (meaning && meaning->kind == MEANS_VALUE) {
        if (meaning->lanes)
            reader_use_lanes(reader, node, meaning->lanes);
        return meaning->value;
    }
    NameList known = {0};
    vec_each (other, reader->names)
        names_add(cx, &known, (*other)->name);
    if (meaning)
        reader_refuse(reader, node, "`%s` is a buffer or a pointer, and a number is needed here", node->text);
    reader_refuse(reader, node, "`%s` is not defined here%s", node->text, text_suggest(cx, node->text, known));
    return expr_poison();
}

static const Expr *read_unary(Reader *reader, const Node *node)
{
    const Expr *literal = *node->text == '-' ? read_bare_literal(reader, node) : NULL;
    if (literal)
        return literal;
    const Expr *operand = read_value(reader, node->parts.items[0]);
    reader->cx->blame = node->location;
    Op op = *node->text == '-' ? OP_NEG : *node->text == '~' && operand->type != TYPE_BOOL ? OP_BIT_NOT : OP_NOT;
    return *node->text == '+' ? operand : expr_unary(reader->cx, op, operand);
}

static const Expr *read_operator(Reader *reader, const Node *node)
{
    if (node->parts.count == 1)
        return read_unary(reader, node);
    const Expr *a = read_value(reader, node->parts.items[0]), *b = read_value(reader, node->parts.items[1]);
    if (node->parts.count == 3)
        return apply_select(reader, a, b, read_value(reader, node->parts.items[2]));
    bool divides_numbers = !strcmp(node->text, "/") && b->kind == EXPR_CONST &&
                           reader_resolve(reader, node->parts.items[0])->kind == NODE_INT;
    return apply_symbol(reader, node, node->text, divides_numbers ? reader_convert(reader, TYPE_F32, a) : a, b);
}

/* `A.shape[0]`, `A.strides[0]`, or an element. */
static const Expr *read_indexed(Reader *reader, const Node *node)
{
    const Node *owner = node->parts.items[0];
    bool is_shape = !strcmp(owner->text, "shape");
    if (owner->kind != NODE_ATTRIBUTE || node->parts.count != 2 || !(is_shape || !strcmp(owner->text, "strides"))) {
        const View *view = read_view(reader, owner);
        block_note_load(reader, node);
        return view ? expr_cast(reader->cx, view->element.type, read_element(reader, node)) : expr_poison();
    }
    const View *view = read_view(reader, owner->parts.items[0]);
    int64_t dimension = read_integer(reader, node->parts.items[1]);
    if (view && (dimension < -view->rank || dimension >= view->rank))
        reader_refuse(reader, node, "`%s` has %d dimensions", view->name, view->rank);
    if (!view || reader->cx->failed)
        return expr_poison();
    return expr_cast(reader->cx, TYPE_I32,
                     (is_shape ? view->shape : view->strides)[(dimension + view->rank) % view->rank]);
}

static const Expr *read_resolved(Reader *reader, const Node *node)
{
    const Expr *literal = node->kind == NODE_OPERATOR ? NULL : read_bare_literal(reader, node);
    if (literal)
        return literal;
    if (node->kind == NODE_NAME)
        return read_name(reader, node);
    if (node->kind == NODE_OPERATOR)
        return read_operator(reader, node);
    if (node->kind == NODE_INDEX)
        return read_indexed(reader, node);
    if (node->kind == NODE_CALL)
        return read_function_call(reader, node);
    if (node->kind == NODE_STRING && reader->in_signature)
        return read_value(reader, tree_parse_size(reader->cx, node));
    const View *view = node->kind == NODE_ATTRIBUTE && !strcmp(node->text, "elem_offset")
                           ? read_view(reader, node->parts.items[0])
                           : NULL;
    if (view && reader->is_intrinsic && view->storage->buffer->memory)
        reader_refuse(reader, node,
                      "Tenon places `%s` itself; ask for its address with `access_ptr(\"r\", \"uint32\")`", view->name);
    if (view)
        return expr_cast(reader->cx, TYPE_I32, view->offset);
    refuse_construct(reader, node);
    return expr_poison();
}

const Expr *read_value(Reader *reader, const Node *node)
{
    Location blame = reader->cx->blame;
    reader->cx->blame = node->location;
    const Expr *value = reader_descend(reader, node) ? read_resolved(reader, reader_resolve(reader, node)) : NULL;
    reader->depth--;
    reader->cx->blame = blame;
    return reader->cx->failed ? expr_poison() : value;
}

const Expr *read_index(Reader *reader, const Node *node)
{
    const Expr *value = read_value(reader, node);
    if (!type_is_integer(value->type) || expr_contains(value, reader->lane))
        reader_refuse(reader, node, "expected one integer");
    return reader_as_index(reader, value);
}

int64_t read_integer(Reader *reader, const Node *node)
{
    int64_t value = 0;
    if (!expr_get_int(read_index(reader, node), &value))
        reader_refuse(reader, node, "expected a constant");
    return value;
}
