/* The product of two stacks of matrices, neither of which need be a constant. */
#include "ops/quantized.h"

bool infer_matmul_shape(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *a = layer->inputs.items[0], *b = layer->inputs.items[1];
    bool turns_a = attribute_flag(cx, layer, "transpose_a"), turns_b = attribute_flag(cx, layer, "transpose_b");
    if (a->type == TYPE_BOOL || a->rank < 2 || b->rank < 2 ||
        !size_match(cx, a->shape[a->rank - 1 - turns_a], b->shape[b->rank - 2 + turns_b]))
        return cx_fail(cx, "`%s` is %s and `%s` is %s, which cannot be multiplied as matrices", a->name,
                       tensor_type_text(cx, a), b->name, tensor_type_text(cx, b));
    if (!broadcast_with(cx, result, a, a->rank - 2) || !broadcast_with(cx, result, b, b->rank - 2))
        return false;
    result->shape[result->rank++] = a->shape[a->rank - 2 + turns_a];
    result->shape[result->rank++] = b->shape[b->rank - 1 - turns_b];
    return true;
}

static bool infer_matmul(Context *cx, const Layer *layer, Tensor *result)
{
    if (!require_plain(cx, layer, 0, result))
        return false;
    if (attribute_flag(cx, layer, "widens") && (!type_is_integer(result->type) || type_bytes(result->type) > 2))
        return cx_fail(cx, "`widens` is for integers of up to 16 bits, not %s", type_name(result->type));
    result->type = attribute_flag(cx, layer, "widens") ? TYPE_I32 : result->type;
    return infer_matmul_shape(cx, layer, result);
}

/* `c` is the column of the first factor, and the row of the second. */
static const Expr *define_factor(Definition *definition, int position, const Expr *c)
{
    Context *cx = definition->cx;
    Tensor *factor = definition->layer->inputs.items[position];
    bool turns = attribute_flag(cx, definition->layer, position ? "transpose_b" : "transpose_a");
    Subscripts own = broadcast_axes(definition, factor);
    int kept = position != turns;
    own.at[factor->rank - 2 + kept] = definition->current.at[definition->result->rank - 2 + position];
    own.at[factor->rank - 1 - kept] = c;
    const Expr *element = expr_load(cx, define_input(definition, position ? "b" : "a", factor), own.at);
    if (!factor->quantization.count)
        return expr_cast(cx, definition->result->type, element);
    return plus_constant(cx, expr_cast(cx, factor->type == TYPE_I16 ? TYPE_I64 : TYPE_I32, element),
                         -zero_point_of(factor));
}

const Expr *define_matmul_total(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *a = definition->layer->inputs.items[0];
    result_axes(definition);
    const Expr *c =
        define_index(definition, "c", a->shape[a->rank - 1 - attribute_flag(cx, definition->layer, "transpose_a")]);
    const Expr *left = define_factor(definition, 0, c), *right = define_factor(definition, 1, c);
    return expr_reduce(cx, OP_ADD, expr_mul(cx, left, right), &c, 1);
}

static void define_matmul(Definition *definition)
{
    define_result(definition, define_matmul_total(definition));
}

static bool infer_row_dot(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    bool is_float = type_is_float(x->type);
    if (!require_rank(cx, x, 3, "[batch, rows, columns]") ||
        !require_like(cx, w, tensor_new(cx, "", w->type, 2, x->shape + 1)) ||
        !require_float_or_quantized(cx, layer, 2, is_float ? result : x) ||
        (!is_float && !require_quantized(cx, result)))
        return false;
    take_shape(result, x);
    result->rank = 2;
    return layer->inputs.count < 3 ||
           require_like(cx, layer->inputs.items[2], tensor_new(cx, "", is_float ? x->type : TYPE_I32, 1, w->shape));
}

/* TFLite works this multiplier out in f32. */
static void define_row_dot(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    bool is_float = type_is_float(x->type);
    Subscripts each = definition->current = define_axes(definition, "noc", x);
    const Expr *data = expr_load(cx, define_input(definition, "x", x), each.at);
    const Expr *weight = expr_load(cx, define_input(definition, "w", w), each.at + 1);
    const Expr *term =
        is_float ? expr_mul(cx, data, weight) : expr_mul(cx, centred(cx, x, data), centred(cx, w, weight));
    const Expr *total = expr_reduce(cx, OP_ADD, term, each.at + 2, 1);
    if (layer->inputs.count > 2)
        total = expr_add(cx, AT(cx, define_input(definition, "bias", layer->inputs.items[2]), each.at[1]), total);
    if (is_float) {
        define_result(definition, total);
        return;
    }
    float product = (float)(scale_of(x) * scale_of(w));
    define_narrowed(definition, define_scaled(definition, total, product / (float)scale_of(definition->result)));
}

const Operator matmul_operators[] = {
    {"matmul", 2, 2, "transpose_a transpose_b widens", infer_matmul, define_matmul, 0,
     "The matrix product over the last two axes of `a` and `b`; the axes before them broadcast. With `widens`, integers are summed as `i32`"},
    {"row_dot", 2, 3, "", infer_row_dot, define_row_dot, 0,
     "Each row of `x[batch, rows, columns]` times the same row of `w`, summed, plus an optional `bias[rows]`. Quantised, "
     "the sums have 32 bits"},
    {0},
};
