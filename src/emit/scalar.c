/* Scalar expressions as C. An operator is used where ranges prove that it gives the right value; else a helper. */
#include "emit/emitter.h"

#include "ir/simplify.h"

#include <math.h>

static const char *at_least(Context *cx, Code code, Precedence precedence)
{
    return code.precedence < precedence ? cx_format(cx, "(%s)", code.text) : code.text;
}

Code emit_helper_call(Emitter *emitter, Helper helper, const Code *args, int count)
{
    Text text = {.cx = emitter->cx};
    text_printf(&text, "%s(", cfile_use_helper(emitter->file, helper));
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
    if (type_is_half(type))
        text = cx_format(cx, "0x%04x", (unsigned)half_bits(type, expr->value.real));
    else if (type_is_float(type) && !isfinite(expr->value.real))
        text = cx_format(cx, "%s(%s)", cfile_use_helper(emitter->file, (Helper){ACTION_HIDE, type, .lanes = 1}),
                         isnan(expr->value.real) ? "NAN"
                         : expr->value.real < 0  ? "-INFINITY"
                                                 : "INFINITY");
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
    return lower_position(emitter->cx, emitter->scope, load);
}

/* Of the low four bits of an unsigned value. */
static Code nibble_value(Context *cx, Type type, Code bits)
{
    const char *low = cx_format(cx, "%s & 15", at_least(cx, bits, PREC_UNARY));
    return (Code){cx_format(cx, type == TYPE_U4 ? "(%s)" : "((int)((%s) ^ 8) - 8)", low), PREC_CALL};
}

static const Expr *divided(Emitter *emitter, Op op, const Expr *position)
{
    return simplify_expr(emitter->cx, emitter->scope, expr_with(emitter->cx, op, position, 2));
}

static Code emit_nibble(Emitter *emitter, const Expr *load)
{
    Context *cx = emitter->cx;
    const Expr *position = emit_position(emitter, load);
    Code args[] = {{cx_format(cx, "%s[%s]", emitter_name(emitter, load->buffer),
                              emit_scalar(emitter, divided(emitter, OP_DIV, position)).text),
                    PREC_CALL},
                   emit_scalar(emitter, expr_with(cx, OP_MUL, divided(emitter, OP_MOD, position), 4))};
    return nibble_value(cx, load->type, code_operator(cx, OP_SHR, args));
}

static Code emit_load(Emitter *emitter, const Expr *load)
{
    if (type_is_nibble(load->type))
        return emit_nibble(emitter, load);
    const char *name = emitter_name(emitter, load->buffer);
    const Expr *position = emit_position(emitter, load);
    if (emitter->vectors && buffers_find(emitter->vectors->locals, load->buffer) >= 0)
        position = emitter->vectors->loop->loop.var;
    else if (lower_variable_lanes(emitter->target, load->buffer) == 1)
        return (Code){name, PREC_CALL};
    return (Code){cx_format(emitter->cx, "%s[%s]", name, emit_scalar(emitter, position).text), PREC_CALL};
}

Code emit_element_address(Emitter *emitter, const char *pointer, Type type, const Expr *position)
{
    if (type_is_nibble(type) && !expr_is_int(divided(emitter, OP_MOD, position), 0))
        cx_fail(emitter->cx, "an operand of type %s must start at an even element, as two share a byte",
                type_name(type));
    position = type_is_nibble(type) ? divided(emitter, OP_DIV, position) : position;
    return (Code){cx_format(emitter->cx, "&%s[%s]", pointer, emit_scalar(emitter, position).text), PREC_UNARY};
}

const char *emit_address(Emitter *emitter, const Expr *load)
{
    if (type_is_nibble(load->type))
        return emit_element_address(emitter, emitter_name(emitter, load->buffer), load->type,
                                    emit_position(emitter, load))
            .text;
    return cx_format(emitter->cx, "&%s", emit_load(emitter, load).text);
}

/* A float that is rounded and then clamped to constants, by a cast or by `min` and `max`, if the target has a helper.
 */
static bool emit_clamped(Emitter *emitter, const Expr *expr, Code *code)
{
    Context *cx = emitter->cx;
    const Expr *cast = expr;
    int64_t least = type_min(expr->type), most = type_max(expr->type);
    if (expr_is_op(expr, OP_MIN) && expr_is_op(expr->args[0], OP_MAX) && expr_get_int(expr->args[1], &most) &&
        expr_get_int(expr->args[0]->args[1], &least))
        cast = expr->args[0]->args[0];
    if (cast->kind != EXPR_CAST || cast->args[0]->kind != EXPR_OP || !type_is_integer(cast->type) ||
        !type_holds_all_of(TYPE_I32, cast->type) || least > most)
        return false;
    Helper helper = {ACTION_CLAMPED, cast->args[0]->type, 1, .op = cast->args[0]->op};
    if (!type_is_float(helper.type) || !helper_own_body(cx, emitter->target, helper))
        return false;
    Code args[] = {emit_scalar(emitter, cast->args[0]->args[0]), emit_constant(emitter, expr_int(cx, TYPE_I32, least)),
                   emit_constant(emitter, expr_int(cx, TYPE_I32, most))};
    *code = emit_helper_call(emitter, helper, args, COUNT_OF(args));
    *code = expr->type == TYPE_I32 ? *code : code_cast(cx, type_c_name(expr->type), *code);
    return true;
}

/* C compilers know the clamp from 0 by themselves. */
static bool emit_saturated(Emitter *emitter, const Expr *expr, Type type, Code *code)
{
    Context *cx = emitter->cx;
    Helper helper = {ACTION_SATURATE, TYPE_I32, 1, .other = type};
    Saturation saturation;
    if (!lower_read_saturation_to(cx, emitter->scope, expr, type, &saturation) ||
        saturation.offset == -type_min(type) || !helper_own_body(cx, emitter->target, helper))
        return false;
    Code args[] = {emit_scalar(emitter, saturation.value),
                   emit_constant(emitter, expr_int(cx, TYPE_I32, saturation.shift))};
    *code = emit_helper_call(emitter, helper, args, COUNT_OF(args));
    if (saturation.offset)
        *code = code_operator(cx, OP_ADD,
                              (Code[]){*code, emit_constant(emitter, expr_int(cx, TYPE_I32, saturation.offset))});
    return true;
}

static Code emit_cast(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    Type from = expr->args[0]->type, to = c_type(emitter, expr->type);
    if (type_is_nibble(to) && type_is_float(from))
        return emit_scalar(emitter,
                           clamp_between(cx, expr_cast(cx, TYPE_I32, expr->args[0]), type_min(to), type_max(to)));
    Code args[2] = {emit_scalar(emitter, expr->args[0]), {"0", PREC_CALL}};
    if (type_is_nibble(to))
        return nibble_value(cx, to, code_cast(cx, "uint8_t", args[0]));
    if (to == TYPE_BOOL)
        return type_is_float(from) ? emit_helper_call(emitter, (Helper){ACTION_OP, from, 1, .op = OP_NE}, args, 2)
                                   : code_operator(cx, OP_NE, args);
    if ((type_is_float(from) && !type_is_float(to)) || type_is_half(from) || type_is_half(to))
        return emit_helper_call(emitter, (Helper){ACTION_FROM, to, 1, .other = from}, args, 1);
    return code_cast(cx, type_c_name(to), args[0]);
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

static Code emit_operation(Emitter *emitter, const Expr *expr)
{
    Context *cx = emitter->cx;
    const LowerOptions *options = &emitter->file->options;
    const Scope *scope = emitter->scope;
    const Expr *operands[3];
    Helper helper = lower_helper_for(cx, options, scope, expr, 1, operands);
    Code args[3] = {{"", PREC_CALL}, {"", PREC_CALL}, {"", PREC_CALL}};
    int count = 0;
    for (; count < 3 && operands[count]; count++) {
        if (expr_is_choice(expr) && count > 0)
            emitter->scope = scope_assume(cx, scope, operands[0], count == 1 && expr->op != OP_OR);
        args[count] = emit_scalar(emitter, operands[count]);
    }
    emitter->scope = scope;
    bool is_exact = type_is_float(expr->args[0]->type) ? lower_float_operator_is_exact(options, expr)
                                                       : integer_operator_is_exact(emitter, expr);
    helper.type = c_type(emitter, helper.type);
    return is_exact && helper.action == ACTION_OP ? code_operator(cx, expr->op, args)
                                                  : emit_helper_call(emitter, helper, args, count);
}

Code emit_scalar(Emitter *emitter, const Expr *expr)
{
    if (expr->type == TYPE_INDEX && emitter->index_type == TYPE_I32 &&
        !range_fits(range_of(emitter->cx, emitter->scope, expr), TYPE_I32))
        emitter->index_too_wide = true;
    emitter->file->uses_floats |= type_is_float(expr->type);
    Code code;
    if (type_is_integer(expr->type) &&
        (emit_clamped(emitter, expr, &code) || emit_saturated(emitter, expr, TYPE_I8, &code) ||
         emit_saturated(emitter, expr, TYPE_I16, &code)))
        return code;
    switch (expr->kind) {
    case EXPR_CONST: return emit_constant(emitter, expr);
    case EXPR_VAR: return (Code){emitter_name(emitter, expr), PREC_CALL};
    case EXPR_LOAD: return emit_load(emitter, expr);
    case EXPR_CAST: return emit_cast(emitter, expr);
    case EXPR_OP: return emit_operation(emitter, expr);
    case EXPR_POISON:
    case EXPR_REDUCE: break;
    }
    cx_fail(emitter->cx, "%s has not been lowered", emitter->function_name);
    return (Code){"", PREC_CALL};
}
