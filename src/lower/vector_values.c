/* The values of a vector loop: which operator or helper computes each, and what must be computed lane by lane. */
#include "lower/passes.h"
#include "lower/vector_code.h"

#include "base/text.h"
#include "ir/size.h"

enum { TALLEST_VALUE = 4 };

Type vector_carrier(const VectorLoop *loop, Type type)
{
    return type != TYPE_BOOL && type_bits(type) == 8 * loop->lane_bytes ? type : type_integer(loop->lane_bytes, true);
}

/* What a subscript computes with may be wider than the lanes. */
bool vector_has_carrier(const VectorLoop *loop, Type type)
{
    return type != TYPE_INDEX && type_bytes(type) <= loop->lane_bytes &&
           (!type_is_float(type) || type_bytes(type) == loop->lane_bytes);
}

bool vector_varies(const VectorLoop *loop, const Expr *expr)
{
    if (expr == loop->loop->loop.var || (expr->kind == EXPR_LOAD && buffers_find(loop->locals, expr->buffer) >= 0))
        return true;
    for (int i = 0; i < expr->count; i++)
        if (vector_varies(loop, expr->args[i]))
            return true;
    return false;
}

Vector *vector_new(Vectorizer *vectorizer, Vector vector)
{
    vector.type = vector_carrier(vectorizer->loop, vector.type);
    for (const Vector *arg; vector.count < COUNT_OF(vector.args) && (arg = vector.args[vector.count]); vector.count++)
        if (!arg->is_named && arg->height >= vector.height)
            vector.height = arg->height + 1;
    return cx_copy(vectorizer->cx, &vector, sizeof vector);
}

Helper vector_helper(const Vectorizer *vectorizer, Type type, Action action)
{
    return (Helper){action, vector_carrier(vectorizer->loop, type), vectorizer->loop->width, .other = type};
}

bool vector_has_own(const Vectorizer *vectorizer, Helper helper)
{
    return helper_own_body(vectorizer->cx, vectorizer->options->target, helper);
}

Vector *vector_call(Vectorizer *vectorizer, Helper helper, const Vector *a, const Vector *b, const Vector *c)
{
    bool compares = helper.action == ACTION_OP && op_facts[helper.op].properties & COMPARES;
    return vector_new(vectorizer, (Vector){VECTOR_CALL, compares ? TYPE_BOOL : helper.type, helper, .args = {a, b, c}});
}

Vector *vector_cast(Vectorizer *vectorizer, Type type, Vector *value)
{
    bool is_same = vector_carrier(vectorizer->loop, type) == value->type;
    return is_same ? value : vector_new(vectorizer, (Vector){VECTOR_CAST, type, .args = {value}});
}

static Vector *scalar(Vectorizer *vectorizer, const Expr *expr)
{
    return vector_new(vectorizer, (Vector){VECTOR_SCALAR, expr->type, .expr = expr});
}

Vector *vector_count(Vectorizer *vectorizer, int64_t count)
{
    return scalar(vectorizer, expr_index(vectorizer->cx, count));
}

static Vector *with_operator(Vectorizer *vectorizer, Op op, Type type, const Vector *a, const Vector *b,
                             const Vector *c)
{
    Helper helper = vector_helper(vectorizer, type, ACTION_OP);
    helper.op = op;
    return vector_new(vectorizer, (Vector){VECTOR_OPERATOR, type, helper, .args = {a, b, c}});
}

static bool is_inside(Context *cx, const Scope *scope, const Expr *load)
{
    for (int i = 0; i < load->count; i++)
        if (range_of(cx, scope, load->args[i]).min < 0 ||
            range_of(cx, scope, expr_sub(cx, load->buffer->shape[i], load->args[i])).min < 1)
            return false;
    return true;
}

/* True if evaluating this in every lane reads nothing out of bounds. */
static bool is_safe_unguarded(Vectorizer *vectorizer, const Expr *expr)
{
    for (int i = 0; i < expr->count; i++)
        if (!is_safe_unguarded(vectorizer, expr->args[i]))
            return false;
    if (expr->kind != EXPR_LOAD)
        return true;
    if (buffer_is_open(expr->buffer))
        return is_inside(vectorizer->cx, vectorizer->scope, expr);
    Range range = range_of(vectorizer->cx, vectorizer->scope, lower_position(vectorizer->cx, vectorizer->scope, expr));
    return range.min >= 0 && range.max < buffer_elements(expr->buffer);
}

static bool needs_guard(Vectorizer *vectorizer, const Expr *expr)
{
    return expr_is_choice(expr) && !is_safe_unguarded(vectorizer, expr);
}

static const char *type_obstacle(const VectorLoop *loop, Type type)
{
    if (vector_has_carrier(loop, type))
        return NULL;
    if (type == TYPE_INDEX)
        return "it computes with the lane's index";
    return type_bytes(type) > loop->lane_bytes ? "its values are wider than the loop's lanes"
                                               : "its floats are narrower than the loop's lanes";
}

/* Halves have no lanes of their own beside floats, so they must come straight from a load or a rounding. */
static const char *obstacle_to_widening(Vectorizer *vectorizer, const Expr *half, bool whole)
{
    if (half->kind == EXPR_CAST && half->args[0]->type == TYPE_F32)
        return vector_obstacle(vectorizer, half->args[0], whole);
    return half->kind == EXPR_LOAD && vector_is_run(vectorizer, half) ? NULL
                                                                      : "its halves are not neighbours in memory";
}

const char *vector_obstacle(Vectorizer *vectorizer, const Expr *expr, bool whole)
{
    const VectorLoop *loop = vectorizer->loop;
    const char *obstacle = type_obstacle(loop, expr->type);
    if (obstacle || !vector_varies(loop, expr))
        return obstacle;
    if (expr->kind == EXPR_LOAD)
        return vector_load_obstacle(vectorizer, expr);
    if (expr->kind == EXPR_CAST && type_is_half(expr->args[0]->type))
        return obstacle_to_widening(vectorizer, expr->args[0], whole);
    if (expr->kind == EXPR_CAST && type_is_nibble(expr->type))
        return "it makes integers of 4 bits";
    if (expr->kind == EXPR_OP && loop->lane_bytes != type_bytes(TYPE_I32) && op_facts[expr->op].properties & ON_I32)
        return "it takes lanes of 32 bits, and the loop's are wider";
    /* A choice that is the same in all lanes stays lazy, unless a part of it has to be computed beforehand. */
    bool is_guard = needs_guard(vectorizer, expr);
    if (is_guard && (expr->op != OP_SELECT || vector_varies(loop, expr->args[0])))
        return "it keeps some lanes from reading outside a tensor";
    for (int i = 0; i < expr->count && !obstacle; i++)
        obstacle = whole || is_guard ? vector_obstacle(vectorizer, expr->args[i], true)
                                     : type_obstacle(loop, expr->args[i]->type);
    return obstacle;
}

void vector_remark(Vectorizer *vectorizer, const Expr *expr, const char *why_not)
{
    Context *cx = vectorizer->cx;
    const char *subject = expr->kind == EXPR_LOAD ? cx_format(cx, "vector reads of %s", expr->buffer->name)
                          : expr->kind == EXPR_OP ? cx_format(cx, "vectors for `%s`", op_facts[expr->op].spelling)
                                                  : cx_format(cx, "vectors for the cast to %s", type_name(expr->type));
    lower_remark(cx, vectorizer->options, subject, why_not);
}

static Vector *wrapped(Vectorizer *vectorizer, Type type, Vector *value)
{
    bool is_narrow = type_is_integer(type) && vector_carrier(vectorizer->loop, type) != type;
    return is_narrow ? vector_call(vectorizer, vector_helper(vectorizer, type, ACTION_WRAP), value, NULL, NULL) : value;
}

static Vector *call_for(Vectorizer *vectorizer, const Expr *expr, Helper helper, Vector *const args[3])
{
    if (helper_portable(vectorizer->cx, helper).by_lanes && !vector_has_own(vectorizer, helper))
        vector_remark(vectorizer, expr, "the target has no helper for it");
    return vector_call(vectorizer, helper, args[0], args[1], args[2]);
}

static Vector *conversion(Vectorizer *vectorizer, const Expr *expr)
{
    Context *cx = vectorizer->cx;
    const Expr *operand = expr->args[0];
    Type to = expr->type, from = operand->type, carrier = vector_carrier(vectorizer->loop, to);
    if (type_is_half(from) && operand->kind == EXPR_LOAD)
        return vector_load(vectorizer, operand);
    if (type_is_half(from))
        return vector_call(vectorizer, (Helper){ACTION_WRAP, to, vectorizer->loop->width, .other = from},
                           vector_value(vectorizer, operand->args[0]), NULL, NULL);
    if (to == TYPE_BOOL && type_is_nibble(from))
        operand = expr_cast(cx, TYPE_I8, operand);
    if (to == TYPE_BOOL)
        return vector_value(vectorizer, expr_with(cx, OP_NE, operand, 0));
    if (from == TYPE_BOOL)
        return vector_value(vectorizer, expr_select(cx, operand, expr_int(cx, to, 1), expr_int(cx, to, 0)));
    if (type_is_float(from) && to != carrier) {
        const Expr *wide = expr_with(cx, OP_MAX, expr_cast(cx, carrier, operand), type_min(to));
        return vector_value(vectorizer, expr_with(cx, OP_MIN, wide, type_max(to)));
    }
    Vector *value = vector_value(vectorizer, operand);
    if (type_is_float(from) || type_is_float(to)) {
        Helper helper = vector_helper(vectorizer, to, type_is_float(from) ? ACTION_FROM : ACTION_CONVERT);
        helper.other = value->type;
        return call_for(vectorizer, expr, helper, (Vector *[3]){value});
    }
    value = vector_cast(vectorizer, to, value);
    return range_fits(range_of(cx, vectorizer->scope, operand), to) ? value : wrapped(vectorizer, to, value);
}

static Vector *shift_by_constant(Vectorizer *vectorizer, const Expr *expr, int64_t amount)
{
    Type type = expr->op == OP_SHR ? expr->type : type_integer(vectorizer->loop->lane_bytes, false);
    Vector *value = vector_cast(vectorizer, type, vector_value(vectorizer, expr->args[0]));
    value = with_operator(vectorizer, expr->op, type, value, vector_count(vectorizer, amount), NULL);
    value = vector_cast(vectorizer, expr->type, value);
    bool fits = expr->op == OP_SHR || range_proves_no_wrap(vectorizer->cx, vectorizer->scope, expr);
    return fits ? value : wrapped(vectorizer, expr->type, value);
}

/* NULL unless one of the first two operands is the same in all lanes, and the target can take it as a scalar. Other
 * than a product's data, such values are better kept as vectors while the registers hold them all. */
static Vector *with_scalar_operand(Vectorizer *vectorizer, Helper helper, const Expr *const operands[3])
{
    bool is_fma = helper.action == ACTION_FMA;
    if (!is_fma && (helper.action != ACTION_OP || !vectorizer->has_many_constants || !operands[1] ||
                    type_is_float(helper.type) || operands[1]->type != helper.type))
        return NULL;
    int uniform = !vector_varies(vectorizer->loop, operands[1]) || !(op_facts[helper.op].properties & COMMUTES);
    helper.action = is_fma ? ACTION_FMA_SCALAR : ACTION_SCALAR;
    if (vector_varies(vectorizer->loop, operands[uniform]) || !vector_has_own(vectorizer, helper))
        return NULL;
    const Vector *varying = vector_value(vectorizer, operands[!uniform]);
    return vector_call(vectorizer, helper, varying, scalar(vectorizer, operands[uniform]),
                       is_fma ? vector_value(vectorizer, operands[2]) : NULL);
}

static Vector *operation(Vectorizer *vectorizer, const Expr *expr)
{
    Context *cx = vectorizer->cx;
    const LowerOptions *options = vectorizer->options;
    Op op = expr->op;
    int64_t amount;
    if ((op == OP_SHL || op == OP_SHR) && expr_get_int(expr->args[1], &amount) && amount >= 0 &&
        amount < INT64_C(8) * type_bytes(expr->type))
        return shift_by_constant(vectorizer, expr, amount);
    if (op == OP_DIV_TRUNC && expr->type == TYPE_I32 && expr_get_int(expr->args[1], &amount) && amount > 0 &&
        !(amount & (amount - 1))) {
        const Expr *raise = expr_with(cx, OP_BIT_AND, expr_with(cx, OP_SHR, expr->args[0], 31), amount - 1);
        return vector_value(
            vectorizer, expr_with(cx, OP_SHR, expr_add(cx, expr->args[0], raise), __builtin_ctzll((uint64_t)amount)));
    }
    Helper saturate = {ACTION_SATURATE, TYPE_I32, vectorizer->loop->width, .other = TYPE_I8};
    Saturation saturation;
    if (vectorizer->loop->lane_bytes == type_bytes(TYPE_I32) &&
        lower_read_saturation(cx, vectorizer->scope, expr, &saturation) && saturation.shift &&
        vector_has_own(vectorizer, saturate))
        return vector_call(vectorizer, saturate, vector_value(vectorizer, saturation.value),
                           vector_count(vectorizer, saturation.shift), NULL);
    const Expr *operands[3];
    Helper helper = lower_helper_for(cx, options, vectorizer->scope, expr, vectorizer->loop->width, operands);
    helper.type = vector_carrier(vectorizer->loop, helper.type);
    Vector *mixed = with_scalar_operand(vectorizer, helper, operands);
    if (mixed)
        return mixed;
    bool is_lazy = op == OP_SELECT && !vector_varies(vectorizer->loop, operands[0]);
    bool was_guarded = vectorizer->is_guarded;
    vectorizer->is_guarded |= needs_guard(vectorizer, expr);
    Vector *args[3] = {0};
    for (int i = 0; i < 3 && operands[i]; i++)
        args[i] = is_lazy && i == 0 ? scalar(vectorizer, operands[0]) : vector_value(vectorizer, operands[i]);
    vectorizer->is_guarded = was_guarded;

    op = op == OP_AND ? OP_BIT_AND : op == OP_OR ? OP_BIT_OR : op == OP_NOT ? OP_BIT_NOT : op;
    if (is_lazy || op == OP_BIT_AND || op == OP_BIT_OR || op == OP_BIT_XOR)
        return with_operator(vectorizer, op, expr->type, args[0], args[1], args[2]);
    if (op == OP_BIT_NOT || (helper.action == ACTION_OP && lower_float_operator_is_exact(options, expr)))
        return wrapped(vectorizer, expr->type, with_operator(vectorizer, op, expr->type, args[0], args[1], NULL));
    Vector *result = call_for(vectorizer, expr, helper, args);
    bool fits = op == OP_SELECT || !type_is_integer(expr->type) || range_proves_no_wrap(cx, vectorizer->scope, expr);
    return fits ? result : wrapped(vectorizer, expr->type, result);
}

static Vector *new_value(Vectorizer *vectorizer, const Expr *expr)
{
    Context *cx = vectorizer->cx;
    const Expr *in_a_lane =
        expr->type == TYPE_BOOL ? expr_select(cx, expr, expr_index(cx, -1), expr_index(cx, 0)) : expr;
    if (!vector_varies(vectorizer->loop, expr))
        return vector_call(vectorizer, vector_helper(vectorizer, expr->type, ACTION_SPLAT),
                           scalar(vectorizer, in_a_lane), NULL, NULL);
    const char *obstacle = vector_obstacle(vectorizer, expr, false);
    if (obstacle) {
        vector_remark(vectorizer, expr, obstacle);
        return vector_new(vectorizer, (Vector){VECTOR_BY_LANES, expr->type, .expr = in_a_lane});
    }
    return expr->kind == EXPR_LOAD   ? vector_load(vectorizer, expr)
           : expr->kind == EXPR_CAST ? conversion(vectorizer, expr)
                                     : operation(vectorizer, expr);
}

Vector *vector_value(Vectorizer *vectorizer, const Expr *expr)
{
    Vector *value = map_get(&vectorizer->values, expr);
    if (value) {
        value->is_named |= expr->kind == EXPR_OP && value->count > 1;
        return value;
    }
    value = new_value(vectorizer, expr);
    if (vectorizer->is_guarded)
        return value;
    value->is_named |= value->height >= TALLEST_VALUE;
    map_put(vectorizer->cx, &vectorizer->values, expr, value);
    return value;
}
