#include "ir/op.h"

#include "ir/linear.h"

#include <math.h>

const OpFacts op_facts[OP_COUNT] = {
#define AS_ROW(op, ...) [op] = {__VA_ARGS__},
    OPS(AS_ROW)
#undef AS_ROW
};

bool op_accepts(Op op, Type type)
{
    if (type_is_nibble(type))
        return op == OP_SELECT;
    unsigned needed = type == TYPE_BOOL     ? ON_BOOL
                      : type == TYPE_INDEX  ? ON_INDEX
                      : type == TYPE_I32    ? ON_INTEGER | ON_I32
                      : type_is_float(type) ? ON_FLOAT
                                            : ON_INTEGER;
    return op_facts[op].properties & needed;
}

static int64_t negate(int64_t value)
{
    return (int64_t)(0 - (uint64_t)value);
}

static int64_t high_product(int64_t a, int64_t b)
{
    return (a * b + (INT64_C(1) << 30)) >> 31;
}

static int64_t shift_rounding(int64_t value, int64_t amount, bool ties_away)
{
    return amount ? (value + (INT64_C(1) << (amount - 1)) - (ties_away && value < 0)) >> amount : value;
}

static int64_t quotient(Type type, int64_t a, int64_t b, bool round_down)
{
    if (b == 0)
        return 0;
    if (type == TYPE_U64)
        return (int64_t)((uint64_t)a / (uint64_t)b);
    if (b == -1)
        return negate(a);
    return a / b - (round_down && a % b != 0 && (a < 0) != (b < 0));
}

static int64_t shift(Op op, Type type, int64_t a, int64_t amount)
{
    bool all_out = amount < 0 || amount >= INT64_C(8) * type_bytes(type);
    if (op == OP_SHR && type_class(type) == CLASS_SIGNED)
        return a >> (all_out ? 63 : amount);
    return all_out ? 0 : (int64_t)(op == OP_SHL ? (uint64_t)a << amount : (uint64_t)a >> amount);
}

static bool less(Type type, Scalar a, Scalar b)
{
    if (type_is_float(type))
        return a.real < b.real;
    return type == TYPE_U64 ? (uint64_t)a.integer < (uint64_t)b.integer : a.integer < b.integer;
}

static bool equal(Type type, Scalar a, Scalar b)
{
    return type_is_float(type) ? a.real == b.real : a.integer == b.integer;
}

static double real_modulo(double a, double b)
{
    double remainder = fmod(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static Scalar truth(bool value)
{
    return (Scalar){.integer = value};
}

/* A double has enough bits that rounding its sum, product, quotient or root to f32 gives the f32 result. */
#define REAL(value) ((Scalar){.real = type != TYPE_F64 ? (double)(float)(value) : (value)})
#define WRAPPED(value) ((Scalar){.integer = scalar_wrap(type, (int64_t)(value))})
#define EITHER(real_value, integer_value) (type_is_float(type) ? REAL(real_value) : WRAPPED(integer_value))

Scalar op_apply(Op op, Type type, const Scalar *operands)
{
    Scalar a = operands[0], b = operands[op_facts[op].arity > 1];
    uint64_t a_bits = (uint64_t)a.integer, b_bits = (uint64_t)b.integer;
    switch (op) {
    case OP_ADD: return EITHER(a.real + b.real, a_bits + b_bits);
    case OP_SUB: return EITHER(a.real - b.real, a_bits - b_bits);
    case OP_MUL: return EITHER(a.real * b.real, a_bits * b_bits);
    case OP_DIV: return EITHER(a.real / b.real, quotient(type, a.integer, b.integer, true));
    case OP_MOD:
        return EITHER(real_modulo(a.real, b.real),
                      b_bits ? a_bits - b_bits * (uint64_t)quotient(type, a.integer, b.integer, true) : 0);
    case OP_MIN: return less(type, b, a) || !equal(type, b, b) ? b : a;
    case OP_MAX: return less(type, a, b) || !equal(type, b, b) ? b : a;
    case OP_AND:
    case OP_BIT_AND: return WRAPPED(a_bits & b_bits);
    case OP_OR:
    case OP_BIT_OR: return WRAPPED(a_bits | b_bits);
    case OP_BIT_XOR: return WRAPPED(a_bits ^ b_bits);
    case OP_SHL:
    case OP_SHR: return WRAPPED(shift(op, type, a.integer, b.integer));
    case OP_LT: return truth(less(type, a, b));
    case OP_LE: return truth(less(type, a, b) || equal(type, a, b));
    case OP_GT: return truth(less(type, b, a));
    case OP_GE: return truth(less(type, b, a) || equal(type, a, b));
    case OP_EQ: return truth(equal(type, a, b));
    case OP_NE: return truth(!equal(type, a, b));
    case OP_NOT: return truth(!a.integer);
    case OP_NEG: return EITHER(-a.real, negate(a.integer));
    case OP_BIT_NOT: return WRAPPED(~a_bits);
    case OP_SELECT: return a.integer ? b : operands[2];
    case OP_ABS: return EITHER(fabs(a.real), a.integer < 0 && type != TYPE_U64 ? negate(a.integer) : a.integer);
    case OP_DIV_TRUNC: return WRAPPED(quotient(type, a.integer, b.integer, false));
    case OP_CHECKED: return a; /* see ir/positions.h */
    case OP_CLZ: return WRAPPED(a_bits ? __builtin_clz((uint32_t)a_bits) : 32);
    case OP_QMUL: return WRAPPED(int64_clamp(high_product(a.integer, b.integer), INT32_MIN, INT32_MAX));
    case OP_ROUND_SHIFT: return WRAPPED(shift_rounding(a.integer, int64_clamp(b.integer, 0, 31), true));
    case OP_RESCALE:
    case OP_RESCALE_UP:
        return WRAPPED(shift_rounding(high_product(a.integer, b.integer), int64_clamp(operands[2].integer, 1, 31),
                                      op == OP_RESCALE));
    case OP_MUL_HIGH_ADD: return WRAPPED(((a.integer * b.integer) >> 32) + operands[2].integer);
    case OP_FLOOR: return REAL(floor(a.real));
    case OP_CEIL: return REAL(ceil(a.real));
    case OP_ROUND: return REAL(round(a.real));
    case OP_RINT: return REAL(rint(a.real));
    case OP_SQRT: return REAL(sqrt(a.real));
    case OP_EXP: return REAL(exp(a.real));
    case OP_LOG: return REAL(log(a.real));
    case OP_TANH: return REAL(tanh(a.real));
    case OP_ERF: return REAL(erf(a.real));
    case OP_SIN: return REAL(sin(a.real));
    case OP_COS: return REAL(cos(a.real));
    case OP_EXPM1: return REAL(expm1(a.real));
    case OP_LOG1P: return REAL(log1p(a.real));
    case OP_ERFC: return REAL(erfc(a.real));
    case OP_TAN: return REAL(tan(a.real));
    case OP_ASIN: return REAL(asin(a.real));
    case OP_ACOS: return REAL(acos(a.real));
    case OP_ATAN: return REAL(atan(a.real));
    case OP_SINH: return REAL(sinh(a.real));
    case OP_COSH: return REAL(cosh(a.real));
    case OP_ASINH: return REAL(asinh(a.real));
    case OP_ACOSH: return REAL(acosh(a.real));
    case OP_ATANH: return REAL(atanh(a.real));
    case OP_POW: break;
    }
    return REAL(pow(a.real, b.real));
}

Scalar op_identity(Op op, Type type)
{
    if (op == OP_ADD || op == OP_MUL)
        return scalar_cast(type, TYPE_I64, (Scalar){.integer = op == OP_MUL});
    return scalar_cast(type, TYPE_F64, (Scalar){.real = op == OP_MIN ? INFINITY : -INFINITY});
}

const char *op_reduction_name(Op op)
{
    return op == OP_ADD ? "sum" : op == OP_MUL ? "product" : op_facts[op].spelling;
}
