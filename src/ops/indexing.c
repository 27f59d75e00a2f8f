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
    return FORMULA(cx, formulas[position_mode(cx, definition->layer)], position, expr_int(cx, TYPE_I64, size));
}

static bool infer_gather(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *positions = layer->inputs.items[1];
    int axis = attribute_axis(cx, layer);
    (void)position_mode(cx, layer);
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

const Operator indexing_operators[] = {
    {"gather", 2, 2, "axis positions", infer_gather, define_gather, 0,
     "`x` at `positions`, whose axes take the place of `axis`. They are `from_either_end`, so that negative ones count back; `from_start`; or `clamped` and never an error"},
    {"scatter", 3, 3, "combine", infer_scatter, define_scatter, 0,
     "The matrix `x`, with `rows` put at `positions` in turn. `combine` is `none`, `add`, `mul`, `min` or `max`"},
    {0},
};
