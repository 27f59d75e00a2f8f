/* What scalar and vector code decide alike: where an element lies, and which helper does an operation. */
#include "lower/passes.h"

#include "ir/simplify.h"

#include <math.h>

const Expr *lower_position(Context *cx, const Scope *scope, const Expr *load)
{
    return simplify_expr(cx, scope, expr_flat_position(cx, load));
}

int64_t lower_variable_lanes(const Target *target, const Buffer *buffer)
{
    if (!buffer_in(buffer, MEMORY_REGISTER))
        return 0;
    return buffer->rank ? target->vector_bytes / type_bytes(buffer->type) : 1;
}

bool lower_float_operator_is_exact(const LowerOptions *options, const Expr *expr)
{
    if (!type_is_float(expr->type))
        return false;
    if (expr->op != OP_MUL)
        return expr->op == OP_ADD || expr->op == OP_NEG || (expr->op == OP_SUB && expr->args[0] != expr->args[1]);
    for (int i = 0; i < 2; i++)
        if (expr->args[i]->kind == EXPR_CONST && expr->args[i]->value.real == 0)
            return false;
    return !options->strict_fp;
}

static bool is_number(const Expr *expr)
{
    return expr->kind == EXPR_CONST && !isnan(expr->value.real);
}

/* C compilers fuse the other sums of integers themselves, and have shorter ways to multiply by some numbers. */
static bool adds_number_to_product(const Expr *expr)
{
    int64_t factor;
    if (expr->type != TYPE_I32 || !expr_is_op(expr, OP_ADD) || !expr_is_op(expr->args[0], OP_MUL) ||
        expr->args[1]->kind != EXPR_CONST)
        return false;
    return !expr_get_int(expr->args[0]->args[1], &factor) || __builtin_popcount((uint32_t)factor) > 2;
}

static Helper fuse_product(Helper fused, const Expr *sum, int side, const Expr *operands[3])
{
    operands[0] = sum->args[side]->args[0];
    operands[1] = sum->args[side]->args[1];
    operands[2] = sum->args[1 - side];
    return fused;
}

Helper lower_helper_for(Context *cx, const LowerOptions *options, const Scope *scope, const Expr *expr, int64_t lanes,
                        const Expr *operands[3])
{
    Op op = expr->op;
    Helper helper = {ACTION_OP, expr->args[expr->count - 1]->type, lanes, .op = op};
    for (int i = 0; i < 3; i++)
        operands[i] = i < expr->count ? expr->args[i] : NULL;
    if (op == OP_RESCALE || op == OP_RESCALE_UP) /* ranges usually prove this clamp needless */
        operands[2] = simplify_expr(cx, scope, clamp_between(cx, expr->args[2], 1, 31));
    Helper fused = {ACTION_FMA, helper.type, .lanes = lanes};
    if (adds_number_to_product(expr) && helper_own_body(cx, options->target, fused))
        return fuse_product(fused, expr, 0, operands);
    if (!type_is_float(helper.type))
        return helper;

    /* `min` and `max` pass on a NaN only from their second operand; `minimum` and `maximum` test the other too. */
    if ((op == OP_MIN || op == OP_MAX) && is_number(expr->args[1])) {
        operands[0] = expr->args[1];
        operands[1] = expr->args[0];
    } else if ((op == OP_MIN || op == OP_MAX) && !is_number(expr->args[0])) {
        helper.action = op == OP_MIN ? ACTION_MINIMUM : ACTION_MAXIMUM;
    }
    if (op_facts[op].properties & APPROXIMATED && helper.type == TYPE_F32 && lanes > 1 && !options->strict_fp)
        helper.action = ACTION_FAST;
    /* erf does not magnify the error of its argument, which exporters divide by the root of 2. */
    if (helper.action == ACTION_FAST && op == OP_ERF)
        operands[0] = expr_times_reciprocal(cx, operands[0]);
    int side = op == OP_ADD && expr_is_op(expr->args[1], OP_MUL);
    if (op != OP_ADD || !expr_is_op(expr->args[side], OP_MUL) || options->strict_fp ||
        !helper_own_body(cx, options->target, fused))
        return helper;
    return fuse_product(fused, expr, side, operands);
}

bool lower_read_saturation_to(Context *cx, const Scope *scope, const Expr *expr, Type type, Saturation *saturation)
{
    int64_t least, most, shift = 0;
    if (expr->type != TYPE_I32 || !expr_is_op(expr, OP_MIN) || !expr_is_op(expr->args[0], OP_MAX) ||
        !expr_get_int(expr->args[1], &most) || !expr_get_int(expr->args[0]->args[1], &least) ||
        most - least != type_max(type) - type_min(type))
        return false;
    const Expr *value = expr->args[0]->args[0];
    *saturation = (Saturation){value, 0, least - type_min(type)};
    if (saturation->offset) {
        saturation->value = expr_with(cx, OP_SUB, value, saturation->offset);
        return expr_is_op(saturation->value, OP_SUB) && range_proves_no_wrap(cx, scope, saturation->value);
    }
    if (expr_is_op(value, OP_SHR) && expr_get_int(value->args[1], &shift) && shift > 0 && shift < 32)
        *saturation = (Saturation){value->args[0], shift, 0};
    return true;
}

bool lower_read_saturation(Context *cx, const Scope *scope, const Expr *expr, Saturation *saturation)
{
    return lower_read_saturation_to(cx, scope, expr, TYPE_I8, saturation);
}
