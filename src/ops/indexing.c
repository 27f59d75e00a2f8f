/* Operators that move elements to or from positions that are data. One that is out of range is an error. */
#include "ops/definition.h"

static bool require_positions(Context *cx, const Tensor *positions)
{
    return positions->type == TYPE_I32 || positions->type == TYPE_I64 ||
           cx_fail(cx, "`%s` is %s, but positions must be i32 or i64", positions->name, type_name(positions->type));
}

enum { FROM_EITHER_END, FROM_START, CLAMPED };

static int position_mode(Context *cx, const Layer *layer)
{
    return attribute_choice(cx, layer, "positions", "from_either_end from_start clamped");
}

static const Expr *subscript_for(Definition *definition, const Expr *position, int64_t size)
{
    static const char *const formulas[] = {[FROM_EITHER_END] = "checked(if a < 0 then i64(a) + b else i64(a), b)",
                                           [FROM_START] = "checked(i64(a), b)",
                                           [CLAMPED] = "i64(a)"};
    Context *cx = definition->cx;
    return FORMULA(cx, formulas[position_mode(cx, definition->layer)], position,
                   expr_cast(cx, TYPE_I64, size_expr(cx, size)));
}

static bool infer_gather(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *positions = layer->inputs.items[1];
    int axis = attribute_axis(cx, layer);
    if (position_mode(cx, layer) == CLAMPED && !size_at_most(cx, 1, x->shape[axis]))
        return cx_fail(cx, "`%s` is %s, so it may have nothing to clamp to", x->name, tensor_type_text(cx, x));
    if (x->rank + positions->rank - 1 > MAX_RANK)
        return cx_fail(cx, "the result would have more than %d axes", MAX_RANK);
    for (int i = 0; i < x->rank; i++)
        for (int j = 0; j < (i == axis ? positions->rank : 1); j++)
            result->shape[result->rank++] = i == axis ? positions->shape[j] : x->shape[i];
    return require_positions(cx, positions) && require_same_encoding(cx, x, result);
}

static void define_gather(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    const Buffer *x = define_input(definition, "x", inputs[0]),
                 *positions = define_input(definition, "positions", inputs[1]);
    int axis = attribute_axis(cx, definition->layer);
    Subscripts current = result_axes(definition), source = current;
    source.at[axis] = subscript_for(definition, expr_load(cx, positions, &current.at[axis]), inputs[0]->shape[axis]);
    for (int i = axis + 1; i < x->rank; i++)
        source.at[i] = current.at[i + positions->rank - 1];
    define_result(definition, read_moved(definition, x, source.at));
}

static int scatter_mode(Context *cx, const Layer *layer)
{
    return attribute_choice(cx, layer, "combine", "none add mul min max");
}

static bool infer_scatter(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *positions = layer->inputs.items[1], *rows = layer->inputs.items[2];
    if (!require_rank(cx, x, 2, "[rows, columns]") || !require_rank(cx, positions, 1, "[updates]") ||
        !require_rank(cx, rows, 2, "[updates, columns]") || !require_positions(cx, positions))
        return false;
    if (rows->shape[0] != positions->shape[0] || rows->shape[1] != x->shape[1])
        return cx_fail(cx, "`%s` is %s, but it must have a row of `%s` for each of `%s`", rows->name,
                       tensor_type_text(cx, rows), x->name, positions->name);
    if (scatter_mode(cx, layer) && (x->type == TYPE_BOOL || x->quantization.count))
        return cx_fail(cx, "`combine` needs plain numbers, which `%s` does not hold", x->name);
    take_shape(result, x);
    return require_same_encoding(cx, x, result) && require_same_encoding(cx, rows, result);
}

static void define_scatter(Definition *definition)
{
    static const Op combinations[] = {OP_ADD, OP_MUL, OP_MIN, OP_MAX};
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    Subscripts current = result_axes(definition);
    define_result(definition, read_moved(definition, define_input(definition, "x", inputs[0]), current.at));
    const Buffer *positions = define_input(definition, "positions", inputs[1]);
    Subscripts update = define_axes(definition, "ij", inputs[2]);
    const Expr *row = subscript_for(definition, expr_load(cx, positions, update.at), inputs[0]->shape[0]);
    const Expr *target = AT(cx, definition->y, row, update.at[1]);
    const Expr *value = read_moved(definition, define_input(definition, "rows", inputs[2]), update.at);
    int mode = scatter_mode(cx, definition->layer);
    define_store(definition, "update", target, mode ? expr_binary(cx, combinations[mode - 1], target, value) : value);
}

static bool infer_update(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *part = layer->inputs.items[1], *starts = layer->inputs.items[2];
    unsigned axes = attribute_axes(cx, layer) & ((1U << x->rank) - 1);
    if (attribute_flag(cx, layer, "clamped") && sizes_are_open(x->shape, x->rank))
        return cx_fail(cx, "a clamped update needs fixed sizes; give --dim one value");
    bool fits = part->rank == x->rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = axes >> axis & 1 ? size_at_most(cx, part->shape[axis], x->shape[axis])
                                : part->shape[axis] == x->shape[axis];
    if (!fits)
        return cx_fail(cx, "`%s` is %s, but it must fit within `%s`, which is %s, and fill it except along `axes`",
                       part->name, tensor_type_text(cx, part), x->name, tensor_type_text(cx, x));
    if (tensor_elements(starts) != __builtin_popcount(axes))
        return cx_fail(cx, "`%s` is %s, but it must have one start for each of `axes`", starts->name,
                       tensor_type_text(cx, starts));
    take_shape(result, x);
    return require_positions(cx, starts) && require_same_encoding(cx, x, result) &&
           require_same_encoding(cx, part, result);
}

static void define_update(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    unsigned axes = attribute_axes(cx, definition->layer);
    bool is_clamped = attribute_flag(cx, definition->layer, "clamped");
    Subscripts current = result_axes(definition);
    define_result(definition, read_moved(definition, define_input(definition, "x", inputs[0]), current.at));
    const Buffer *part = define_input(definition, "part", inputs[1]);
    const Buffer *starts =
        define_input(definition, "starts", tensor_reshaped(cx, inputs[2], 1, (int64_t[]){tensor_elements(inputs[2])}));
    Subscripts source = define_axes(definition, AXIS_NAMES, inputs[1]), target = source;
    for (int axis = 0, count = 0; axis < part->rank; axis++) {
        if (!(axes >> axis & 1))
            continue;
        int64_t last = size_sub(cx, inputs[0]->shape[axis], inputs[1]->shape[axis]);
        const Expr *start = AT(cx, starts, expr_index(cx, count++));
        start = is_clamped ? clamp_between(cx, expr_cast(cx, TYPE_INDEX, start), 0, last)
                           : expr_checked_subscript(cx, start, size_expr(cx, size_add(cx, last, 1)));
        target.at[axis] = expr_add(cx, start, source.at[axis]);
    }
    define_store(definition, "update", expr_load(cx, definition->y, target.at),
                 read_moved(definition, part, source.at));
}

const Operator indexing_operators[] = {
    {"gather", 2, 2, "axis positions", infer_gather, define_gather, 0,
     "`x` at `positions`, whose axes take the place of `axis`. They are `from_either_end`, so that negative ones count back; `from_start`; or `clamped` and never an error"},
    {"scatter", 3, 3, "combine", infer_scatter, define_scatter, 0,
     "The matrix `x`, with `rows` put at `positions` in turn. `combine` is `none`, `add`, `mul`, `min` or `max`"},
    {"update", 3, 3, "axes clamped", infer_update, define_update, 0,
     "`x`, with `part` put at `starts`, which has an entry for each of `axes` in rising order. A part that would reach outside is an error, or with `clamped` is moved inside"},
    {0},
};
