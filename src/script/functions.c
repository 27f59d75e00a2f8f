/* Calls within expressions. Those that are no operation of Tenon's are written with the ones that it has. */
#include "script/reader.h"

#include "base/text.h"
#include "script/spelling.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MOST_ARGUMENTS = 7 };

typedef const Expr *Formula(Reader *reader, const Expr *const *x);

static const Expr *real_like(Context *cx, const Expr *other, double value)
{
    return expr_const(cx, other->type, scalar_cast(other->type, TYPE_F64, (Scalar){.real = value}));
}

static const Expr *reciprocal(Context *cx, const Expr *x)
{
    return expr_binary(cx, OP_DIV, real_like(cx, x, 1), x);
}

static const Expr *same(Reader *reader, const Expr *const *x)
{
    (void)reader;
    return x[0];
}

static const Expr *choose(Reader *reader, const Expr *const *x)
{
    return apply_select(reader, x[0], x[1], x[2]);
}

static const Expr *negate(Reader *reader, const Expr *const *x)
{
    return expr_unary(reader->cx, OP_NOT, x[0]);
}

static const Expr *sigmoid(Reader *reader, const Expr *const *x)
{
    Context *cx = reader->cx;
    return reciprocal(cx, expr_with(cx, OP_ADD, expr_unary(cx, OP_EXP, expr_unary(cx, OP_NEG, x[0])), 1));
}

static const Expr *reciprocal_root(Reader *reader, const Expr *const *x)
{
    return reciprocal(reader->cx, expr_unary(reader->cx, OP_SQRT, x[0]));
}

static const Expr *power_of_2(Reader *reader, const Expr *const *x)
{
    return expr_binary(reader->cx, OP_POW, real_like(reader->cx, x[0], 2), x[0]);
}

static const Expr *power_of_10(Reader *reader, const Expr *const *x)
{
    return expr_binary(reader->cx, OP_POW, real_like(reader->cx, x[0], 10), x[0]);
}

static const Expr *logarithm(Context *cx, const Expr *x, double log_of_base)
{
    const Expr *natural = expr_unary(cx, OP_LOG, expr_cast(cx, type_is_float(x->type) ? TYPE_F64 : x->type, x));
    return expr_cast(cx, x->type, expr_binary(cx, OP_DIV, natural, real_like(cx, natural, log_of_base)));
}

static const Expr *logarithm_2(Reader *reader, const Expr *const *x)
{
    return logarithm(reader->cx, x[0], M_LN2);
}

static const Expr *logarithm_10(Reader *reader, const Expr *const *x)
{
    return logarithm(reader->cx, x[0], M_LN10);
}

static const Expr *truncate_toward_zero(Reader *reader, const Expr *const *x)
{
    Context *cx = reader->cx;
    if (!type_is_float(x[0]->type))
        return x[0];
    const Expr *up = expr_unary(cx, OP_CEIL, x[0]), *down = expr_unary(cx, OP_FLOOR, x[0]);
    return expr_select(cx, expr_with(cx, OP_LT, x[0], 0), up, down);
}

static const Expr *truncated_remainder(Reader *reader, const Expr *const *x)
{
    Context *cx = reader->cx;
    const Expr *quotient = apply_binary(reader, OP_DIV_TRUNC, x[0], x[1]);
    if (!type_is_float(quotient->type))
        return apply_binary(reader, OP_SUB, x[0], apply_binary(reader, OP_MUL, quotient, x[1]));
    const Expr *a = expr_unary(cx, OP_ABS, reader_convert(reader, quotient->type, x[0]));
    const Expr *size = expr_binary(cx, OP_MOD, a, expr_unary(cx, OP_ABS, reader_convert(reader, quotient->type, x[1])));
    const Expr *negated = expr_unary(cx, OP_NEG, size);
    return expr_select(cx, expr_with(cx, OP_LT, x[0], 0), negated, size);
}

static const Expr *quotient_rounded_up(Reader *reader, const Expr *const *x)
{
    const Expr *raised = expr_with(reader->cx, OP_SUB, apply_binary(reader, OP_ADD, x[0], x[1]), 1);
    return apply_binary(reader, OP_DIV, raised, x[1]);
}

static const Expr *is_nan(Reader *reader, const Expr *const *x)
{
    return expr_binary(reader->cx, OP_NE, x[0], x[0]);
}

static const Expr *compare_with_infinity(Context *cx, Op op, const Expr *x)
{
    const Expr *size = expr_unary(cx, OP_ABS, expr_cast(cx, TYPE_F64, x));
    return expr_binary(cx, op, size, real_like(cx, size, INFINITY));
}

static const Expr *is_infinite(Reader *reader, const Expr *const *x)
{
    return compare_with_infinity(reader->cx, OP_EQ, x[0]);
}

static const Expr *is_finite(Reader *reader, const Expr *const *x)
{
    return compare_with_infinity(reader->cx, OP_LT, x[0]);
}

static const Expr *multiply_add(Reader *reader, const Expr *const *x)
{
    return apply_binary(reader, OP_ADD, apply_binary(reader, OP_MUL, x[0], x[1]), x[2]);
}

/* (x << left) * y / 2^(q + right) in 64 bits, with halves going up. */
static const Expr *fixed_point_product(Reader *reader, const Expr *const *x, const Expr *left, const Expr *right,
                                       const Expr *q)
{
    Context *cx = reader->cx;
    const Expr *shifted = apply_binary(reader, OP_SHL, reader_convert(reader, TYPE_I64, x[0]), left);
    const Expr *product = apply_binary(reader, OP_MUL, shifted, x[1]);
    const Expr *shift = reader_convert(reader, TYPE_I64, apply_binary(reader, OP_ADD, right, q));
    const Expr *one = expr_int(cx, TYPE_I64, 1), *half = expr_binary(cx, OP_SHL, one, expr_sub(cx, shift, one));
    return expr_cast(cx, TYPE_I32, expr_binary(cx, OP_SHR, expr_add(cx, product, half), shift));
}

static const Expr *multiply_shift(Reader *reader, const Expr *const *x)
{
    Context *cx = reader->cx;
    const Expr *left = expr_with(cx, OP_MAX, x[3], 0);
    return fixed_point_product(reader, x, left, expr_with(cx, OP_MAX, expr_unary(cx, OP_NEG, x[3]), 0), x[2]);
}

static const Expr *multiply_shift_per_axis(Reader *reader, const Expr *const *x)
{
    const Expr *zero = expr_int(reader->cx, x[2]->type, 0);
    const Expr *left = expr_select(reader->cx, expr_with(reader->cx, OP_NE, x[5], 0), x[2], zero);
    return fixed_point_product(reader, x, left, x[3], x[4]);
}

static const struct {
    const char *names, *signature;
    Formula *formula;
} formulas[] = {
    {"likely", "cond", same},
    {"if_then_else", "cond t f", choose},
    {"Select", "condition true_value false_value", choose},
    {"Not", "a", negate},
    {"sigmoid", "x", sigmoid},
    {"rsqrt", "x", reciprocal_root},
    {"exp2", "x", power_of_2},
    {"exp10", "x", power_of_10},
    {"log2", "x", logarithm_2},
    {"log10", "x", logarithm_10},
    {"trunc", "x", truncate_toward_zero},
    {"truncmod Mod fmod", "a b", truncated_remainder},
    {"ceildiv", "lhs rhs", quotient_rounded_up},
    {"isnan", "x", is_nan},
    {"isinf", "x", is_infinite},
    {"isfinite", "x", is_finite},
    {"fma", "x y z", multiply_add},
    {"q_multiply_shift", "x y q s", multiply_shift},
    {"q_multiply_shift_per_axis", "x y ls rs q is_lshift_required is_rshift_required", multiply_shift_per_axis},
};

static const struct {
    const char *names, *symbol;
} operators[] = {{"Add", "+"},
                 {"Sub", "-"},
                 {"Mul", "*"},
                 {"Div div", "/"},
                 {"FloorDiv floordiv indexdiv", "//"},
                 {"FloorMod floormod indexmod", "%"},
                 {"LT", "<"},
                 {"LE", "<="},
                 {"GT", ">"},
                 {"GE", ">="},
                 {"EQ", "=="},
                 {"NE", "!="},
                 {"And", "and"},
                 {"Or", "or"}};

static bool read_values(Reader *reader, const Node *call, const char *signature, const Expr **values)
{
    const Node *given[MOST_ARGUMENTS] = {0};
    bool is_whole = read_arguments(reader, call, signature, given);
    for (int i = 0; i < MOST_ARGUMENTS; i++)
        values[i] = is_whole && given[i] ? read_value(reader, given[i]) : expr_poison();
    return !reader->cx->failed;
}

static const Expr *read_cast(Reader *reader, const Node *call, DataType type, const Node *operand)
{
    if (type.lanes > 1)
        reader_use_lanes(reader, call, type.lanes);
    const Expr *value = read_value(reader, operand);
    bool keeps_bits = value->type == type.type || (type_is_integer(value->type) && type_is_integer(type.type) &&
                                                   type_bits(value->type) == type_bits(type.type));
    if (reader_calls(reader, call, "reinterpret") && !keeps_bits)
        reader_refuse(reader, call, "`T.reinterpret` from %s to %s is outside the subset of TVMScript that Tenon reads",
                      type_name(value->type), type_name(type.type));
    return reader_convert(reader, type.type, value);
}

static const Expr *read_typed_number(Reader *reader, const Node *call, DataType type, const Node *operand)
{
    const Expr *literal = read_literal(reader, operand, type.type);
    return literal ? literal : read_cast(reader, call, type, operand);
}

static const Expr *read_extreme(Reader *reader, const Node *call, Type type)
{
    bool is_least = reader_calls(reader, call, "min_value");
    if (!type_is_float(type))
        return expr_int(reader->cx, type, is_least ? type_min(type) : type == TYPE_U64 ? -1 : type_max(type));
    static const double largest[TYPE_COUNT] = {
        [TYPE_F16] = 0x1.ffcp15, [TYPE_BF16] = 0x1.fep127, [TYPE_F32] = FLT_MAX, [TYPE_F64] = DBL_MAX};
    double most = reader_calls(reader, call, "infinity") ? INFINITY : largest[type];
    return expr_const(reader->cx, type, (Scalar){.real = is_least ? -most : most});
}

/* NULL unless it is a call that names a type. */
static const Expr *read_typed_call(Reader *reader, const Node *call)
{
    const Node *given[2];
    DataType type;
    if (data_type_named(reader->cx, reader_builtin(reader, call), &type))
        return read_arguments(reader, call, "expr", given) ? read_typed_number(reader, call, type, given[0]) : NULL;
    if (reader_calls(reader, call, "Cast reinterpret IntImm FloatImm cast const")) {
        int value = reader_calls(reader, call, "cast const") ? 0 : 1;
        bool is_older = call->parts.count == 3 && !call->parts.items[1]->keyword && call->parts.items[2]->keyword &&
                        !strcmp(call->parts.items[2]->keyword, "dtype");
        value = is_older ? 0 : value;
        if (!read_arguments(reader, call, value ? "dtype value" : "value dtype", given))
            return NULL;
        type = read_data_type(reader, given[!value]);
        return reader_calls(reader, call, "IntImm FloatImm const") ? read_typed_number(reader, call, type, given[value])
                                                                   : read_cast(reader, call, type, given[value]);
    }
    if (calls_method(call, "astype") && read_arguments(reader, call, "dtype", given))
        return read_cast(reader, call, read_data_type(reader, given[0]), call->parts.items[0]->parts.items[0]);
    if (reader_calls(reader, call, "min_value max_value infinity") && read_arguments(reader, call, "dtype", given))
        return read_extreme(reader, call, read_data_type(reader, given[0]).type);
    return NULL;
}

static const Expr *read_vector(Reader *reader, const Node *call)
{
    const Node *given[3];
    bool is_ramp = reader_calls(reader, call, "Ramp ramp");
    if (!read_arguments(reader, call, is_ramp ? "base stride lanes" : "value lanes", given))
        return expr_poison();
    const Expr *base = read_value(reader, given[0]);
    const Expr *lane = reader_use_lanes(reader, call, read_integer(reader, given[1 + is_ramp]));
    if (!is_ramp)
        return base;
    const Expr *stride = read_value(reader, given[1]);
    return apply_binary(reader, OP_ADD, base,
                        apply_binary(reader, OP_MUL, expr_cast(reader->cx, base->type, lane), stride));
}

static const Expr *apply_named(Reader *reader, Op op, const Expr *const *x)
{
    if (op_facts[op].arity == 2)
        return apply_binary(reader, op, x[0], x[1]);
    bool rounds = op == OP_FLOOR || op == OP_CEIL || op == OP_ROUND || op == OP_RINT;
    if (rounds && type_is_integer(x[0]->type))
        return x[0];
    if (op == OP_ROUND && reader->module->is_current) /* TVM changed its meaning */
        op = OP_RINT;
    return expr_unary(reader->cx, op == OP_BIT_NOT && x[0]->type == TYPE_BOOL ? OP_NOT : op, x[0]);
}

const Expr *read_function_call(Reader *reader, const Node *call)
{
    const Expr *x[MOST_ARGUMENTS], *typed = read_typed_call(reader, call);
    const Node *callee = call->parts.items[0];
    Op op;
    if (typed)
        return typed;
    if (reader_calls(reader, call, "Ramp ramp Broadcast broadcast"))
        return read_vector(reader, call);
    if (script_op_named(callee->kind == NODE_NAME ? callee->text : reader_builtin(reader, call), &op) &&
        read_values(reader, call, op_facts[op].arity == 1 ? "x" : "a b", x))
        return apply_named(reader, op, x);
    for (int i = 0; i < COUNT_OF(operators); i++)
        if (reader_calls(reader, call, operators[i].names) && read_values(reader, call, "a b", x))
            return apply_symbol(reader, call, operators[i].symbol, x[0], x[1]);
    for (int i = 0; i < COUNT_OF(formulas); i++)
        if (reader_calls(reader, call, formulas[i].names) && read_values(reader, call, formulas[i].signature, x))
            return formulas[i].formula(reader, x);
    if (reader->description && calls_method(call, "access_ptr"))
        return read_intrinsic_address(reader, call);
    if (reader->description && reader_calls(reader, call, "call_extern call_pure_extern"))
        return read_intrinsic_result(reader, call);
    if (reader_calls(reader, call, "call_extern call_pure_extern"))
        reader_refuse(reader, call, "Tenon takes an external call as a statement, but cannot use its result");
    refuse_construct(reader, call);
    return expr_poison();
}
