/* Scalar expressions as C. An operator is used where ranges prove that it gives the right value; else a helper. */
#include "emit/emitter.h"

#include "emit/portable.h"
#include "ir/simplify.h"

#include <math.h>

static const char *at_least(Context *cx, Code code, Precedence precedence)
{
    return code.precedence < precedence ? cx_format(cx, "(%s)", code.text) : code.text;
}

Code code_call(Context *cx, const char *function, const Code *args, int count)
{
    Text text = {.cx = cx};
    text_printf(&text, "%s(", function);
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", args[i].text);
    text_add(&text, ")");
    return (Code){text_string(&text), PREC_CALL};
}

Code code_cast(Context *cx, const char *type, Code operand)
{
    return (Code){cx_format(cx, "(%s)%s", type, at_least(cx, operand, PREC_UNARY)), PREC_UNARY};
}

/* Beyond arithmetic, parentheses go wherever compilers suggest them, which also covers C's looser bit operators. */
Code code_operator(Context *cx, Op op, const Code *args)
{
    Precedence precedence = op_facts[op].precedence, left = PREC_UNARY, right = PREC_UNARY;
    if (op == OP_SELECT)
        return (Code){
            cx_format(cx, "%s ? %s : %s", at_least(cx, args[0], PREC_OR), at_least(cx, args[1], PREC_OR), args[2].text),
            PREC_CHOICE};
    if (op_facts[op].arity == 1)
        return (Code){cx_format(cx, "%s%s", c_operator(op), at_least(cx, args[0], PREC_CALL)),
                      op == OP_NOT ? PREC_NOT : PREC_UNARY};
    if (precedence >= PREC_SUM) {
        left = precedence;
        right = (Precedence)(precedence + 1);
    } else if (precedence <= PREC_COMPARE) {
        right = precedence == PREC_COMPARE ? PREC_SUM : PREC_NOT;
        left = precedence != PREC_COMPARE && args[0].precedence == precedence ? precedence : right;
    }
    return (Code){cx_format(cx, "%s %s %s", at_least(cx, args[0], left), c_operator(op), at_least(cx, args[1], right)),
                  precedence};
}

static Type c_type(const Emitter *emitter, Type type)
{
    return type == TYPE_INDEX ? emitter->index_type : type;
}

static Code emit_constant(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    Type type = expr->type;
    const char *text = scalar_text(cx, type, expr->value);
    if (type_is_float(type) && !isfinite(expr->value.real))
        text = isnan(expr->value.real) ? "NAN" : expr->value.real < 0 ? "-INFINITY" : "INFINITY";
    else if (type == TYPE_F32 || type == TYPE_U32)
        text = cx_format(cx, "%s%s", text, type == TYPE_F32 ? "f" : "u");
    else if ((type == TYPE_I32 || type == TYPE_I64) && expr->value.integer == type_min(type))
        text = type == TYPE_I32 ? "INT32_MIN" : "INT64_MIN";
    else if (type == TYPE_I64 || type == TYPE_U64)
        text = cx_format(cx, "%sINT64_C(%s)", type == TYPE_U64 ? "U" : "", text);
    return (Code){text, *text == '-' ? PREC_UNARY : PREC_CALL};
}

const Expr *emit_position(Emitter *emitter, const Expr *load)
{
    return simplify_expr(emitter->cx, emitter->scope, expr_flat_position(emitter->cx, load));
}

int64_t emitter_variable_lanes(const Emitter *emitter, const Buffer *buffer)
{
    if (!buffer_in(buffer, MEMORY_REGISTER))
        return 0;
    return buffer->rank ? emitter->target->vector_bytes / type_bytes(buffer->type) : 1;
}

static Code emit_load(Emitter *emitter, const Expr *load)
{
    const char *name = emitter_name(emitter, load->buffer);
    const Expr *position = emit_position(emitter, load);
    if (emitter->lanes && buffers_find(emitter->lanes->scalars, load->buffer) >= 0)
        position = emitter->lanes->var;
    else if (emitter_variable_lanes(emitter, load->buffer) == 1)
        return (Code){name, PREC_CALL};
    return (Code){cx_format(emitter->cx, "%s[%s]", name, emit_scalar(emitter, position).text), PREC_CALL};
}

const char *emit_address(Emitter *emitter, const Expr *load)
{
    return cx_format(emitter->cx, "&%s", emit_load(emitter, load).text);
}

static Code call_helper(Emitter *emitter, Type type, const char *action, const Code *args, int count)
{
    return code_call(emitter->cx, cx_format(emitter->cx, "%s_%s", type_name(c_type(emitter, type)), action), args,
                     count);
}

static Code emit_cast(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    Type from = expr->args[0]->type;
    Code operand = emit_scalar(emitter, expr->args[0]);
    if (expr->type == TYPE_BOOL)
        return code_operator(cx, OP_NE, (Code[]){operand, {"0", PREC_CALL}});
    if (type_is_float(from) && !type_is_float(expr->type))
        return call_helper(emitter, expr->type, cx_format(cx, "from_%s", type_name(from)), &operand, 1);
    return code_cast(cx, type_c_name(c_type(emitter, expr->type)), operand);
}

static bool integer_operator_is_exact(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    Op op = expr->op;
    Type type = expr->args[0]->type;
    bool wraps_in_c = type == TYPE_U32 || type == TYPE_U64;
    if (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_NEG)
        return type == TYPE_INDEX || wraps_in_c || range_proves_no_wrap(cx, emitter->scope, expr);
    if (op == OP_BIT_NOT)
        return wraps_in_c || type_class(type) == CLASS_SIGNED;
    if (op != OP_DIV && op != OP_MOD && op != OP_SHL && op != OP_SHR)
        return op_facts[op].precedence != PREC_CALL;
    Range a = range_of(cx, emitter->scope, expr->args[0]), b = range_of(cx, emitter->scope, expr->args[1]);
    if (op == OP_DIV || op == OP_MOD)
        return a.min >= 0 && b.min > 0;
    return b.min >= 0 && b.max < INT64_C(8) * type_bytes(type) &&
           (op == OP_SHR || wraps_in_c || (a.min >= 0 && range_proves_no_wrap(cx, emitter->scope, expr)));
}

bool emit_fuses(const Emitter *emitter, const Expr *sum, int64_t lanes, const Expr *operands[3])
{
    Context *cx = emitter->cx;
    if (!expr_is_op(sum, OP_ADD) || !type_is_float(sum->type) || emitter->file->options.strict_fp)
        return false;
    int product = expr_is_op(sum->args[1], OP_MUL);
    if (!expr_is_op(sum->args[product], OP_MUL))
        return false;
    operands[0] = sum->args[product]->args[0];
    operands[1] = sum->args[product]->args[1];
    operands[2] = sum->args[1 - product];
    return map_get_name(&emitter->target->helpers, cx_format(cx, "%s_fma", helper_type(cx, sum->type, lanes)));
}

const Expr *emit_with_shift_in_range(const Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    if (expr->op != OP_RESCALE && expr->op != OP_RESCALE_UP)
        return expr;
    const Expr *shift = expr_with(cx, OP_MIN, expr_with(cx, OP_MAX, expr->args[2], 1), 31);
    return expr_rebuild(cx, expr,
                        (const Expr *[]){expr->args[0], expr->args[1], simplify_expr(cx, emitter->scope, shift)});
}

static Code emit_operation(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    if (expr->kind != EXPR_OP)
        return emit_scalar(emitter, expr);
    const Scope *scope = emitter->scope;
    const Expr *fused[3];
    Code args[3] = {{"", PREC_CALL}, {"", PREC_CALL}, {"", PREC_CALL}};
    bool fuses = emit_fuses(emitter, expr, 1, fused), chooses = expr_is_choice(expr);
    for (int i = 0; i < (fuses ? 3 : expr->count); i++) {
        if (chooses && i > 0)
            emitter->scope = scope_assume(cx, scope, expr->args[0], i == 1 && expr->op != OP_OR);
        args[i] = emit_scalar(emitter, fuses ? fused[i] : expr->args[i]);
    }
    emitter->scope = scope;
    if (fuses)
        return call_helper(emitter, expr->type, "fma", args, 3);
    Type type = expr->args[0]->type;
    if (type_is_float(type) ? op_facts[expr->op].precedence != PREC_CALL && expr->op != OP_MOD
                            : integer_operator_is_exact(emitter, expr))
        return code_operator(cx, expr->op, args);
    return call_helper(emitter, type, helper_action(expr->op), args, expr->count);
}

Code emit_scalar(Emitter *emitter, const Expr *expr)
{
    if (expr->type == TYPE_INDEX && emitter->index_type == TYPE_I32 &&
        !range_fits(range_of(emitter->cx, emitter->scope, expr), TYPE_I32))
        emitter->index_too_wide = true;
    switch (expr->kind) {
    case EXPR_CONST: return emit_constant(emitter, expr);
    case EXPR_VAR: return (Code){emitter_name(emitter, expr), PREC_CALL};
    case EXPR_LOAD: return emit_load(emitter, expr);
    case EXPR_CAST: return emit_cast(emitter, expr);
    case EXPR_OP: return emit_operation(emitter, emit_with_shift_in_range(emitter, expr));
    case EXPR_POISON:
    case EXPR_REDUCE: break;
    }
    cx_fail(emitter->cx, "%s has not been lowered", emitter->function_name);
    return (Code){"", PREC_CALL};
}
