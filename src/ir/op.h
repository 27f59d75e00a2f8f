/* Scalar operations. Every one is total: `op_apply` is their meaning, which folding, the interpreter and the
 * generated C share. docs/language.md states it in words. */
#ifndef TENON_IR_OP_H
#define TENON_IR_OP_H

#include "ir/type.h"

typedef enum Precedence {
    PREC_CHOICE,
    PREC_OR,
    PREC_AND,
    PREC_NOT,
    PREC_COMPARE,
    PREC_BIT_OR,
    PREC_BIT_XOR,
    PREC_BIT_AND,
    PREC_SHIFT,
    PREC_SUM,
    PREC_PRODUCT,
    PREC_UNARY,
    PREC_CALL
} Precedence;

enum {
    ON_BOOL = 1 << 0,
    ON_INTEGER = 1 << 1,
    ON_INDEX = 1 << 2,
    ON_FLOAT = 1 << 3,
    ON_I32 = 1 << 4,
    ON_NUMBER = ON_INTEGER | ON_INDEX | ON_FLOAT,
    ON_ANY = ON_NUMBER | ON_BOOL,
    COMMUTES = 1 << 5,
    COMPARES = 1 << 6,     /* the result is a bool */
    REDUCES = 1 << 7,      /* associative, with an identity */
    APPROXIMATED = 1 << 8, /* vectors of f32 have a faster form, which is less exact */
};

/* All operands have one type, but for the condition of OP_SELECT, which evaluates only the side that it chooses. */
/* clang-format off */
/*                    spelling       arity  precedence    properties */
#define OPS(X) \
    X(OP_ADD,         "+",           2,     PREC_SUM,     ON_NUMBER | COMMUTES | REDUCES) \
    X(OP_SUB,         "-",           2,     PREC_SUM,     ON_NUMBER) \
    X(OP_MUL,         "*",           2,     PREC_PRODUCT, ON_NUMBER | COMMUTES | REDUCES) \
    X(OP_DIV,         "/",           2,     PREC_PRODUCT, ON_NUMBER) \
    X(OP_MOD,         "%",           2,     PREC_PRODUCT, ON_NUMBER) \
    X(OP_MIN,         "min",         2,     PREC_CALL,    ON_NUMBER | COMMUTES | REDUCES) \
    X(OP_MAX,         "max",         2,     PREC_CALL,    ON_NUMBER | COMMUTES | REDUCES) \
    X(OP_BIT_AND,     "&",           2,     PREC_BIT_AND, ON_INTEGER | COMMUTES) \
    X(OP_BIT_OR,      "|",           2,     PREC_BIT_OR,  ON_INTEGER | COMMUTES) \
    X(OP_BIT_XOR,     "^",           2,     PREC_BIT_XOR, ON_INTEGER | COMMUTES) \
    X(OP_SHL,         "<<",          2,     PREC_SHIFT,   ON_INTEGER) \
    X(OP_SHR,         ">>",          2,     PREC_SHIFT,   ON_INTEGER) \
    X(OP_LT,          "<",           2,     PREC_COMPARE, ON_NUMBER | COMPARES) \
    X(OP_LE,          "<=",          2,     PREC_COMPARE, ON_NUMBER | COMPARES) \
    X(OP_GT,          ">",           2,     PREC_COMPARE, ON_NUMBER | COMPARES) \
    X(OP_GE,          ">=",          2,     PREC_COMPARE, ON_NUMBER | COMPARES) \
    X(OP_EQ,          "==",          2,     PREC_COMPARE, ON_ANY | COMPARES | COMMUTES) \
    X(OP_NE,          "!=",          2,     PREC_COMPARE, ON_ANY | COMPARES | COMMUTES) \
    X(OP_AND,         "and",         2,     PREC_AND,     ON_BOOL) \
    X(OP_OR,          "or",          2,     PREC_OR,      ON_BOOL) \
    X(OP_NOT,         "not",         1,     PREC_NOT,     ON_BOOL) \
    X(OP_NEG,         "-",           1,     PREC_UNARY,   ON_NUMBER) \
    X(OP_BIT_NOT,     "~",           1,     PREC_UNARY,   ON_INTEGER) \
    X(OP_SELECT,      "if",          3,     PREC_CHOICE,  ON_ANY) \
    X(OP_ABS,         "abs",         1,     PREC_CALL,    ON_INTEGER | ON_FLOAT) \
    X(OP_DIV_TRUNC,   "div_trunc",   2,     PREC_CALL,    ON_INTEGER) \
    X(OP_CHECKED,     "checked",     2,     PREC_CALL,    ON_INTEGER | ON_INDEX) \
    X(OP_CLZ,         "clz",         1,     PREC_CALL,    ON_I32) \
    X(OP_QMUL,        "qmul",        2,     PREC_CALL,    ON_I32 | COMMUTES) \
    X(OP_ROUND_SHIFT, "round_shift", 2,     PREC_CALL,    ON_I32) \
    X(OP_RESCALE,     "rescale",     3,     PREC_CALL,    ON_I32) \
    X(OP_RESCALE_UP,  "rescale_up",  3,     PREC_CALL,    ON_I32) \
    X(OP_MUL_HIGH_ADD, "mul_high_add", 3,   PREC_CALL,    ON_I32) \
    X(OP_FLOOR,       "floor",       1,     PREC_CALL,    ON_FLOAT) \
    X(OP_CEIL,        "ceil",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_ROUND,       "round",       1,     PREC_CALL,    ON_FLOAT) \
    X(OP_RINT,        "rint",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_SQRT,        "sqrt",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_EXP,         "exp",         1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_LOG,         "log",         1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_TANH,        "tanh",        1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_ERF,         "erf",         1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_SIN,         "sin",         1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_COS,         "cos",         1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_EXPM1,       "expm1",       1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_LOG1P,       "log1p",       1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_ERFC,        "erfc",        1,     PREC_CALL,    ON_FLOAT | APPROXIMATED) \
    X(OP_TAN,         "tan",         1,     PREC_CALL,    ON_FLOAT) \
    X(OP_ASIN,        "asin",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_ACOS,        "acos",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_ATAN,        "atan",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_SINH,        "sinh",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_COSH,        "cosh",        1,     PREC_CALL,    ON_FLOAT) \
    X(OP_ASINH,       "asinh",       1,     PREC_CALL,    ON_FLOAT) \
    X(OP_ACOSH,       "acosh",       1,     PREC_CALL,    ON_FLOAT) \
    X(OP_ATANH,       "atanh",       1,     PREC_CALL,    ON_FLOAT) \
    X(OP_POW,         "pow",         2,     PREC_CALL,    ON_FLOAT)
/* clang-format on */

typedef enum Op { OPS(AS_ENUMERATOR) } Op;
#define AS_ONE_MORE(...) +1 /* NOLINT(bugprone-macro-parentheses): the terms of a sum */
enum { OP_COUNT = 0 OPS(AS_ONE_MORE) };

typedef struct OpFacts {
    const char *spelling;
    int arity;
    Precedence precedence;
    unsigned properties;
} OpFacts;

extern const OpFacts op_facts[OP_COUNT];

bool op_accepts(Op op, Type type);

/* `type` is that of the operands. */
Scalar op_apply(Op op, Type type, const Scalar *operands);
Scalar op_identity(Op op, Type type); /* for operations that reduce */
const char *op_reduction_name(Op op); /* "sum", "product", "min", "max" */

#endif
