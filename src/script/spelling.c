#include "script/spelling.h"

#include <string.h>

/* The first name of an operation is the one that is printed. */
static const struct {
    const char *name;
    Op op;
} functions[] = {
    {"min", OP_MIN},
    {"max", OP_MAX},
    {"Min", OP_MIN},
    {"Max", OP_MAX},
    {"bitwise_and", OP_BIT_AND},
    {"bitwise_or", OP_BIT_OR},
    {"bitwise_xor", OP_BIT_XOR},
    {"bitwise_not", OP_BIT_NOT},
    {"shift_left", OP_SHL},
    {"shift_right", OP_SHR},
    {"abs", OP_ABS},
    {"fabs", OP_ABS},
    {"truncdiv", OP_DIV_TRUNC},
    {"clz", OP_CLZ},
    {"floor", OP_FLOOR},
    {"ceil", OP_CEIL},
    {"round", OP_ROUND},
    {"nearbyint", OP_RINT},
    {"sqrt", OP_SQRT},
    {"exp", OP_EXP},
    {"log", OP_LOG},
    {"tanh", OP_TANH},
    {"erf", OP_ERF},
    {"sin", OP_SIN},
    {"cos", OP_COS},
    {"log1p", OP_LOG1P},
    {"tan", OP_TAN},
    {"asin", OP_ASIN},
    {"acos", OP_ACOS},
    {"atan", OP_ATAN},
    {"sinh", OP_SINH},
    {"cosh", OP_COSH},
    {"asinh", OP_ASINH},
    {"acosh", OP_ACOSH},
    {"atanh", OP_ATANH},
    {"pow", OP_POW},
    {"power", OP_POW},
};

const char *script_loop_name(LoopKind kind)
{
    static const char *const names[] = {[LOOP_SERIAL] = "serial",
                                        [LOOP_ROLLED] = "serial",
                                        [LOOP_UNROLLED] = "unroll",
                                        [LOOP_VECTOR] = "vectorized",
                                        [LOOP_PARALLEL] = "parallel"};
    return names[kind];
}

bool script_index_fits(Context *cx, const Scope *scope, const Expr *index, Type type)
{
    if (range_fits(range_of(cx, scope, index), type))
        return true;
    vec_each (var, expr_find_all(cx, index, EXPR_VAR))
        if (!range_fits(range_of(cx, scope, *var), TYPE_I32))
            return true;
    return false;
}

const char *script_op_name(Op op)
{
    for (int i = 0; i < COUNT_OF(functions); i++)
        if (functions[i].op == op)
            return functions[i].name;
    return NULL;
}

bool script_op_named(const char *name, Op *op)
{
    for (int i = 0; i < COUNT_OF(functions); i++)
        if (!strcmp(functions[i].name, name)) {
            *op = functions[i].op;
            return true;
        }
    return false;
}
