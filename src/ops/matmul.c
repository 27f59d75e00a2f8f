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
    return require_plain(cx, layer, 0, result) && infer_matmul_shape(cx, layer, result);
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
    return factor->quantization.count ? centred(cx, factor, element) : element;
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

const Operator matmul_operators[] = {
    {"matmul", 2, 2, "transpose_a transpose_b", infer_matmul, define_matmul, 0,
     "The matrix product over the last two axes of `a` and `b`; the axes before them broadcast"},
    {0},
};
