/* Elementwise operators on plain numbers. Each is a formula over its inputs `a`, `b` and `c`, which broadcast as in
 * NumPy. */
#include "ops/definition.h"

static bool infer_numbers(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *a = layer->inputs.items[0];
    if (a->type == TYPE_BOOL)
        return cx_fail(cx, "`%s` is bool, but %s takes numbers", a->name, layer->op->name);
    return require_plain(cx, layer, 0, result) && infer_broadcast(cx, layer, result);
}

static bool infer_floats(Context *cx, const Layer *layer, Tensor *result)
{
    return require_float(cx, layer, result) && infer_broadcast(cx, layer, result);
}

static bool infer_integers(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *a = layer->inputs.items[0];
    if (!type_is_integer(a->type))
        return cx_fail(cx, "`%s` is %s, but %s takes integers", a->name, type_name(a->type), layer->op->name);
    return infer_numbers(cx, layer, result);
}

static bool require_bool(Context *cx, const Tensor *tensor)
{
    return tensor->type == TYPE_BOOL ||
           cx_fail(cx, "`%s` is %s, but it must be bool", tensor->name, type_name(tensor->type));
}

static bool infer_equality(Context *cx, const Layer *layer, Tensor *result)
{
    bool fits = require_plain(cx, layer, 0, result) && infer_broadcast(cx, layer, result);
    result->type = TYPE_BOOL;
    return fits;
}

static bool infer_order(Context *cx, const Layer *layer, Tensor *result)
{
    return infer_numbers(cx, layer, result) && infer_equality(cx, layer, result);
}

static bool infer_logic(Context *cx, const Layer *layer, Tensor *result)
{
    return require_bool(cx, layer->inputs.items[0]) && infer_equality(cx, layer, result);
}

static bool infer_where(Context *cx, const Layer *layer, Tensor *result)
{
    return require_bool(cx, layer->inputs.items[0]) && require_plain(cx, layer, 1, result) &&
           infer_broadcast(cx, layer, result);
}

static bool infer_i32(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *a = layer->inputs.items[0];
    if (a->type != TYPE_I32)
        return cx_fail(cx, "`%s` is %s, but %s takes i32", a->name, type_name(a->type), layer->op->name);
    return infer_numbers(cx, layer, result);
}

bool formula_maps_reals(const Operator *op)
{
    return op->properties & OPERATOR_IS_FORMULA && (op->infer == infer_floats || op->infer == infer_numbers);
}

static void define_formula(Definition *definition)
{
    static const char *const names[] = {"a", "b", "c"};
    ExprList operands = {0};
    for (int i = 0; i < COUNT_OF(names) && i < definition->layer->inputs.count; i++)
        vec_push(definition->cx, &operands, define_operand(definition, names[i], i));
    define_result(definition, formula_apply(definition->cx, definition->layer->op->meaning, operands));
}

/* By squaring, for each bit of the exponent. */
static void define_integer_pow(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *y = definition->result;
    define_result_loops(definition);
    const Expr *a = define_operand(definition, "a", 0), *b = define_operand(definition, "b", 1);
    const Expr *power = define_let(definition, "power", expr_int(cx, y->type, 1));
    const Expr *factor = define_let(definition, "factor", a), *rest = define_let(definition, "rest", b);
    define_loop(definition, "bit", INT64_C(8) * type_bytes(y->type));
    define_store(definition, NULL, power, FORMULA(cx, "a * (if (b & 1) != 0 then c else 1)", power, rest, factor));
    define_store(definition, NULL, factor, expr_mul(cx, factor, factor));
    define_store(definition, NULL, rest, expr_with(cx, OP_SHR, rest, 1));
    define_end(definition);
    define_result(definition, FORMULA(cx, "if b < 0 and abs(a) != 1 then 0 else c", a, b, power));
}

static bool infer_cast(Context *cx, const Layer *layer, Tensor *result)
{
    const Value *to = attribute_find(layer, "to");
    if (!require_plain(cx, layer, 0, result))
        return false;
    if (!to || !to->text || !type_from_name(to->text, &result->type) || result->type == TYPE_INDEX)
        return cx_fail(cx, "cast needs the type to convert to, such as to=f32");
    return infer_broadcast(cx, layer, result);
}

static void define_cast(Definition *definition)
{
    Type to = definition->result->type;
    const Expr *x = define_operand(definition, "x", 0);
    define_result(definition, to == TYPE_BOOL && x->type != to ? expr_with(definition->cx, OP_NE, x, 0)
                                                               : expr_cast(definition->cx, to, x));
}

#define ROW(name, inputs, infer, formula)                                                                    \
    {                                                                                                        \
        name, inputs, inputs, "", infer, define_formula, OPERATOR_ELEMENTWISE | OPERATOR_IS_FORMULA, formula \
    }

/* clang-format off */
const Operator arithmetic_operators[] = {
    ROW("sub",          2, infer_numbers,  "a - b"),
    ROW("mul",          2, infer_numbers,  "a * b"),
    ROW("squared_difference", 2, infer_numbers, "(a - b) * (a - b)"),
    ROW("div",          2, infer_numbers,  "a / b"),
    ROW("div_trunc",    2, infer_integers, "div_trunc(a, b)"),
    ROW("mod",          2, infer_numbers,  "a % b"),
    ROW("mod_trunc",    2, infer_numbers,  "if (a < 0) == (b < 0) then a % b else if a < 0 then a % -b else -(-a % b)"),
    ROW("pow",          2, infer_floats,   "pow(a, b)"),
    ROW("minimum",      2, infer_numbers,  "min(a, b)"),
    ROW("maximum",      2, infer_numbers,  "max(a, b)"),
    ROW("clip",         3, infer_numbers,  "min(max(a, b), c)"),
    ROW("neg",          1, infer_numbers,  "-a"),
    ROW("abs",          1, infer_numbers,  "abs(a)"),
    ROW("square",       1, infer_numbers,  "a * a"),
    ROW("floor",        1, infer_floats,   "floor(a)"),
    ROW("ceil",         1, infer_floats,   "ceil(a)"),
    ROW("rint",         1, infer_floats,   "rint(a)"),
    ROW("sqrt",         1, infer_floats,   "sqrt(a)"),
    ROW("rsqrt",        1, infer_floats,   "1 / sqrt(a)"),
    ROW("exp",          1, infer_floats,   "exp(a)"),
    ROW("log",          1, infer_floats,   "log(a)"),
    ROW("erf",          1, infer_floats,   "erf(a)"),
    ROW("sin",          1, infer_floats,   "sin(a)"),
    ROW("cos",          1, infer_floats,   "cos(a)"),
    ROW("expm1",        1, infer_floats,   "expm1(a)"),
    ROW("log1p",        1, infer_floats,   "log1p(a)"),
    ROW("tan",          1, infer_floats,   "tan(a)"),
    ROW("asin",         1, infer_floats,   "asin(a)"),
    ROW("acos",         1, infer_floats,   "acos(a)"),
    ROW("atan",         1, infer_floats,   "atan(a)"),
    ROW("sinh",         1, infer_floats,   "sinh(a)"),
    ROW("cosh",         1, infer_floats,   "cosh(a)"),
    ROW("asinh",        1, infer_floats,   "asinh(a)"),
    ROW("acosh",        1, infer_floats,   "acosh(a)"),
    ROW("atanh",        1, infer_floats,   "atanh(a)"),
    ROW("tanh",         1, infer_floats,   "tanh(a)"),
    ROW("sigmoid",      1, infer_floats,   "1 / (1 + exp(-a))"),
    ROW("relu",         1, infer_numbers,  "max(a, 0)"),
    ROW("prelu",        2, infer_numbers,  "max(a, 0) + b * min(a, 0)"),
    ROW("elu",          2, infer_floats,   "max(a, 0) + b * expm1(min(a, 0))"),
    ROW("softplus",     1, infer_floats,   "max(a, 0) + log1p(exp(-abs(a)))"),
    ROW("softsign",     1, infer_floats,   "a / (1 + abs(a))"),
    ROW("hard_sigmoid", 3, infer_floats,   "min(max(a * b + c, 0), 1)"),
    ROW("hard_swish",   1, infer_floats,   "a * (min(max(a + 3, 0), 6) * (1.0 / 6))"),
    ROW("gelu",         1, infer_floats,   "0.5 * a * erfc(a * -0.7071067811865476)"),
    ROW("gelu_tanh",    1, infer_floats,   "a / (1 + exp(a * (-1.5957691216057308 - 0.07135481627260025 * a * a)))"),
    ROW("equal",        2, infer_equality, "a == b"),
    ROW("not_equal",    2, infer_equality, "a != b"),
    ROW("less",         2, infer_order,    "a < b"),
    ROW("less_equal",   2, infer_order,    "a <= b"),
    ROW("logical_and",  2, infer_logic,    "a and b"),
    ROW("logical_or",   2, infer_logic,    "a or b"),
    ROW("logical_not",  1, infer_logic,    "not a"),
    ROW("bit_and",      2, infer_integers, "a & b"),
    ROW("bit_or",       2, infer_integers, "a | b"),
    ROW("bit_xor",      2, infer_integers, "a ^ b"),
    ROW("bit_not",      1, infer_integers, "~a"),
    ROW("shift_left",   2, infer_integers, "a << b"),
    ROW("shift_right",  2, infer_integers, "a >> b"),
    ROW("checked",      2, infer_integers, "checked(a, b)"),
    ROW("clz",          1, infer_i32,      "clz(a)"),
    ROW("where",        3, infer_where,    "if a then b else c"),
    {"integer_pow", 2, 2, "", infer_integers, define_integer_pow, OPERATOR_ELEMENTWISE,
     "`a` to the power `b`, which wraps. A negative power is rounded toward 0"},
    {"cast", 1, 1, "to", infer_cast, define_cast, OPERATOR_ELEMENTWISE,
     "`x` in the type `to`, as [a cast](language.md#types) gives it. Only 0 becomes `false`"},
    {0},
};
/* clang-format on */
