/* Operators that only move elements, to places that are known when building. */
#include "ops/definition.h"

static bool infer_reshape(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    int rank = attribute_sizes(cx, layer, "shape", -1, result->shape);
    if (rank < 0)
        return cx_fail(cx, "reshape needs its `shape`, such as shape=[1, -1]");
    result->rank = rank;
    result->type = x->type;
    const char *wanted = integers_text(cx, result->shape, rank);
    for (int axis = 0; axis < rank; axis++) {
        if (result->shape[axis] != -1)
            continue;
        result->shape[axis] = 1;
        if (tensor_elements(result) > 0)
            result->shape[axis] = size_divide(cx, tensor_size(cx, x), tensor_size(cx, result), NULL);
        break;
    }
    if (tensor_size(cx, result) != tensor_size(cx, x))
        return cx_fail(cx, "`%s` is %s, which cannot take the shape %s", x->name, tensor_type_text(cx, x), wanted);
    return true;
}

static void define_copy(Definition *definition)
{
    int64_t count = tensor_size(definition->cx, definition->result);
    const Buffer *x = define_reshaped(definition, 1, &count, &count);
    define_result(definition, AT(definition->cx, x, result_axes(definition).at[0]));
}

static bool infer_transpose(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    int64_t order[MAX_RANK];
    unsigned seen = 0;
    result->rank = attribute_integers(cx, layer, "order", 0, order);
    for (int axis = 0; axis < result->rank && order[axis] < x->rank; axis++) {
        seen |= 1U << order[axis];
        result->shape[axis] = x->shape[order[axis]];
    }
    if (result->rank != x->rank || seen != (1U << x->rank) - 1)
        return cx_fail(cx, "`order` must name each axis of `%s` once, from 0: that is %s", x->name,
                       tensor_type_text(cx, x));
    return require_same_encoding(cx, x, result);
}

static void define_transpose(Definition *definition)
{
    int64_t order[MAX_RANK];
    int rank = attribute_integers(definition->cx, definition->layer, "order", 0, order);
    Subscripts current = result_axes(definition), source = current;
    for (int axis = 0; axis < rank; axis++)
        source.at[order[axis]] = current.at[axis];
    define_result(definition,
                  read_moved(definition, define_input(definition, "x", definition->layer->inputs.items[0]), source.at));
}

static bool infer_concat(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *first = layer->inputs.items[0];
    int axis = attribute_axis(cx, layer);
    int64_t total = 0;
    take_shape(result, first);
    vec_each (input, layer->inputs) {
        result->shape[axis] = (*input)->shape[axis];
        total = size_add(cx, total, result->shape[axis]);
        for (int i = 0; i < first->rank && i < (*input)->rank; i++)
            size_match(cx, result->shape[i], (*input)->shape[i]);
        if (!tensor_same_shape(*input, result))
            return cx_fail(cx, "`%s` is %s and `%s` is %s, but they may differ only along axis %d", first->name,
                           tensor_type_text(cx, first), (*input)->name, tensor_type_text(cx, *input), axis);
        require_same_encoding(cx, *input, result);
    }
    result->shape[axis] = total;
    return true;
}

static void define_concat(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    int axis = attribute_axis(cx, layer);
    int64_t start = 0;
    for (int i = 0; i < layer->inputs.count; i++) {
        Tensor *part = layer->inputs.items[i];
        Subscripts source = define_axes(definition, AXIS_NAMES, part), target = source;
        target.at[axis] = expr_add(cx, source.at[axis], size_expr(cx, start));
        const Expr *element =
            read_moved(definition, define_input(definition, cx_format(cx, "x%d", i), part), source.at);
        define_store(definition, cx_format(cx, "part%d", i), expr_load(cx, definition->y, target.at), element);
        start = size_add(cx, start, part->shape[axis]);
    }
}

typedef enum PadMode { PAD_CONSTANT, PAD_EDGE, PAD_WRAP, PAD_REFLECT, PAD_SYMMETRIC } PadMode;

typedef struct Padding {
    PadMode mode;
    int64_t before[MAX_RANK], after[MAX_RANK];
} Padding;

static Padding padding_of(Context *cx, const Layer *layer)
{
    Padding padding = {.mode = (PadMode)attribute_choice(cx, layer, "mode", "constant edge wrap reflect symmetric")};
    attribute_per_axis(cx, layer, "before", 0, padding.before);
    attribute_per_axis(cx, layer, "after", 0, padding.after);
    return padding;
}

static bool infer_pad(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *value = vec_last(layer->inputs);
    Padding padding = padding_of(cx, layer);
    if (layer->inputs.count > 1 && (tensor_elements(value) != 1 || padding.mode != PAD_CONSTANT))
        return cx_fail(cx, "`%s` must be one value, and only the mode `constant` takes it", value->name);
    take_shape(result, x);
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t added = padding.before[axis] + padding.after[axis];
        if (added && padding.mode != PAD_CONSTANT && size_is_open(x->shape[axis]))
            return cx_fail(cx, "`%s` is %s, and only the mode `constant` can pad along an open size", x->name,
                           tensor_type_text(cx, x));
        result->shape[axis] = size_add(cx, x->shape[axis], added);
    }
    return require_same_encoding(cx, x, result) && require_same_encoding(cx, value, result);
}

/* Where a position that may lie outside `size` elements reads from. */
static const Expr *padded_source(Context *cx, PadMode mode, const Expr *position, int64_t size)
{
    int64_t period = mode == PAD_SYMMETRIC ? 2 * size : 2 * size - 2;
    switch (mode) {
    case PAD_CONSTANT: break;
    case PAD_EDGE: return clamp_between(cx, position, 0, size - 1);
    case PAD_WRAP: return expr_with(cx, OP_MOD, position, size);
    case PAD_REFLECT:
    case PAD_SYMMETRIC:
        return size == 1 ? expr_index(cx, 0)
                         : FORMULA(cx, "min(a % b, c - a % b)", position, expr_index(cx, period),
                                   expr_index(cx, period - (mode == PAD_SYMMETRIC)));
    }
    return position;
}

static const Expr *define_padding_value(Definition *definition)
{
    const Tensor *y = definition->result;
    if (definition->layer->inputs.count == 1)
        return expr_int(definition->cx, y->type, y->quantization.count ? y->quantization.zero_points[0] : 0);
    Tensor *value = tensor_reshaped(definition->cx, definition->layer->inputs.items[1], 0, NULL);
    return read_moved(definition, define_input(definition, "value", value), NULL);
}

static void define_pad(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *x = definition->layer->inputs.items[0];
    Padding padding = padding_of(cx, definition->layer);
    Subscripts source = result_axes(definition);
    const Expr *inside = expr_bool(cx, true);
    for (int axis = 0; axis < x->rank; axis++) {
        const Expr *index = source.at[axis];
        int64_t before = padding.before[axis];
        if (before)
            inside = expr_and(cx, inside, expr_with(cx, OP_GE, index, before));
        if (padding.after[axis])
            inside = expr_and(cx, inside,
                              expr_binary(cx, OP_LT, index, size_expr(cx, size_add(cx, before, x->shape[axis]))));
        if (before || padding.after[axis])
            source.at[axis] = padded_source(cx, padding.mode, plus_constant(cx, index, -before), x->shape[axis]);
    }
    const Expr *element = read_moved(definition, define_input(definition, "x", x), source.at);
    if (padding.mode == PAD_CONSTANT && !expr_is_int(inside, 1))
        element = expr_select(cx, inside, element, define_padding_value(definition));
    define_result(definition, element);
}

const Operator shape_operators[] = {
    {"reshape", 1, 1, "shape", infer_reshape, define_copy, OPERATOR_IS_VIEW,
     "The same elements. It copies only from an input or an output to an output"},
    {"transpose", 1, 1, "order", infer_transpose, define_transpose, 0,
     "Axis `i` of the result is axis `order[i]` of `x`"},
    {"concat", 1, MAX_OPERATOR_INPUTS, "axis", infer_concat, define_concat, OPERATOR_ANY_LAYOUT,
     "Its inputs, end to end"},
    {"pad", 1, 2, "axes before after mode", infer_pad, define_pad, OPERATOR_ANY_LAYOUT,
     "`x` and an optional value, by default a real 0. `mode` is `constant`, `edge`, `wrap`, `reflect` or `symmetric`"},
    {0},
};
