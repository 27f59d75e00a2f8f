/* Expressions as TVMScript. An index is written as an int32 where that is wide enough. */
#include "script/writer.h"

#include "script/spelling.h"

#include <float.h>
#include <math.h>

static const char *text_within(ScriptWriter *writer, const Expr *expr, Precedence loosest);

const char *script_number_text(Context *cx, Type type, Scalar value)
{
    if (type == TYPE_BOOL)
        return value.integer ? "True" : "False";
    bool is_extreme = type == TYPE_F32 && fabs(value.real) == FLT_MAX; /* TVM finds its shortest form out of range */
    const char *digits = scalar_text(cx, is_extreme ? TYPE_F64 : type, value);
    return type_is_float(type) && !isfinite(value.real) ? cx_format(cx, "float(\"%s\")", digits) : digits;
}

static const char *constant_text(Context *cx, const Expr *expr)
{
    const char *number = script_number_text(cx, expr->type, expr->value);
    bool is_int32 = expr->type == TYPE_I32 || (expr->type == TYPE_INDEX &&
                                               range_fits((Range){expr->value.integer, expr->value.integer}, TYPE_I32));
    return is_int32 ? number : cx_format(cx, "T.%s(%s)", type_long_name(cx, expr->type), number);
}

static const Expr *rounded_shift(Context *cx, const Expr *value, const Expr *amount, bool ties_away)
{
    const Expr *half = expr_with(cx, OP_SHR, expr_binary(cx, OP_SHL, expr_int(cx, TYPE_I64, 1), amount), 1);
    const Expr *lowers = expr_with(cx, OP_LT, value, 0);
    lowers = expr_and(cx, lowers, expr_with(cx, OP_GT, amount, 0));
    const Expr *sum = expr_add(cx, value, half);
    return expr_binary(cx, OP_SHR, ties_away ? expr_sub(cx, sum, expr_cast(cx, TYPE_I64, lowers)) : sum, amount);
}

/* TVM lacks these operations, or their rounding, so they are spelt out in 64 bits. NULL for any other. */
static const Expr *spelt_out(Context *cx, const Expr *expr)
{
    Op op = expr->op;
    if (op == OP_CHECKED)
        return expr->args[0];
    /* A subscript that is data is checked again when it is read, unless it keeps its clamp. */
    const Expr *inner = op == OP_MIN && expr_is_op(expr->args[0], OP_MAX) ? expr->args[0]->args[0] : expr;
    if (expr_is_op(inner, OP_CHECKED) && expr == expr_checked_subscript(cx, inner->args[0], inner->args[1]))
        return inner->args[0];
    if (op == OP_EXPM1 || op == OP_ERFC) {
        const Expr *x = expr_cast(cx, TYPE_F64, expr->args[0]);
        const Expr *less_one = expr_with(cx, OP_SUB, expr_unary(cx, op == OP_ERFC ? OP_ERF : OP_EXP, x), 1);
        return expr_cast(cx, expr->type, op == OP_ERFC ? expr_unary(cx, OP_NEG, less_one) : less_one);
    }
    if (op == OP_MUL_HIGH_ADD) {
        const Expr *product =
            expr_mul(cx, expr_cast(cx, TYPE_I64, expr->args[0]), expr_cast(cx, TYPE_I64, expr->args[1]));
        return expr_add(cx, expr_cast(cx, TYPE_I32, expr_with(cx, OP_SHR, product, 32)), expr->args[2]);
    }
    if (op != OP_QMUL && op != OP_ROUND_SHIFT && op != OP_RESCALE && op != OP_RESCALE_UP)
        return NULL;
    const Expr *a = expr_cast(cx, TYPE_I64, expr->args[0]), *b = expr_cast(cx, TYPE_I64, expr->args[1]);
    const Expr *high = expr_with(cx, OP_SHR, expr_with(cx, OP_ADD, expr_mul(cx, a, b), INT64_C(1) << 30), 31);
    const Expr *amount =
        clamp_between(cx, expr_cast(cx, TYPE_I64, expr->args[expr->count - 1]), op != OP_ROUND_SHIFT, 31);
    return expr_cast(cx, TYPE_I32,
                     op == OP_QMUL ? expr_with(cx, OP_MIN, high, INT32_MAX)
                                   : rounded_shift(cx, op == OP_ROUND_SHIFT ? a : high, amount, op != OP_RESCALE_UP));
}

static const char *operator_text(ScriptWriter *writer, const Expr *expr)
{
    Context *cx = writer->cx;
    Precedence own = op_facts[expr->op].precedence, tighter = (Precedence)(own + 1);
    const char *symbol = expr->op == OP_DIV && !type_is_float(expr->type) ? "//" : op_facts[expr->op].spelling;
    const char *first = text_within(writer, expr->args[0], own == PREC_COMPARE ? tighter : own);
    if (expr->type == TYPE_INDEX && !script_index_fits(cx, writer->scope, expr, TYPE_I32))
        first = cx_format(cx, "T.Cast(\"int64\", %s)", first);
    if (expr->count == 1)
        return cx_format(cx, "%s%s", expr->op == OP_NOT ? "not " : symbol, first);
    return cx_format(cx, "%s %s %s", first, symbol, text_within(writer, expr->args[1], tighter));
}

static const char *operation_text(ScriptWriter *writer, const Expr *expr, Precedence loosest)
{
    Context *cx = writer->cx;
    const Expr *plain = spelt_out(cx, expr);
    if (plain)
        return text_within(writer, plain, loosest);
    const char *name = expr->op == OP_SELECT ? "if_then_else" : script_op_name(expr->op);
    if (expr->op == OP_MOD && type_is_float(expr->type))
        name = "FloorMod"; /* TVM's `%` is for integers */
    if (name)
        return cx_format(cx, "T.%s(%s)", name, script_exprs_text(writer, expr->args, expr->count));
    const char *text = operator_text(writer, expr);
    return op_facts[expr->op].precedence < loosest ? cx_format(cx, "(%s)", text) : text;
}

static const char *text_within(ScriptWriter *writer, const Expr *expr, Precedence loosest)
{
    Context *cx = writer->cx;
    switch (cx->failed ? EXPR_POISON : expr->kind) {
    case EXPR_CONST: return constant_text(cx, expr);
    case EXPR_VAR: return printer_name(&writer->printer, expr, expr->name);
    case EXPR_LOAD:
        return cx_format(cx, "%s[%s]", printer_name(&writer->printer, expr->buffer, expr->buffer->name),
                         expr->count ? script_exprs_text(writer, expr->args, expr->count) : "()");
    case EXPR_CAST:
        return cx_format(cx, "T.Cast(\"%s\", %s)", type_long_name(cx, expr->type),
                         script_expr_text(writer, expr->args[0]));
    case EXPR_OP: return operation_text(writer, expr, loosest);
    case EXPR_REDUCE: /* the printer of statements has dealt with it */
    case EXPR_POISON: break;
    }
    return "";
}

const char *script_expr_text(ScriptWriter *writer, const Expr *expr)
{
    return text_within(writer, expr, PREC_CHOICE);
}

const char *script_exprs_text(ScriptWriter *writer, const Expr *const *exprs, int count)
{
    NameList parts = {0};
    for (int i = 0; i < count; i++)
        vec_push(writer->cx, &parts, script_expr_text(writer, exprs[i]));
    return text_join(writer->cx, parts, ", ");
}
