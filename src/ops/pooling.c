/* Pools over a window. */
#include "ops/quantized.h"
#include "ops/window.h"

#include <math.h>

static bool pool_window(Context *cx, const Layer *layer, Window *window)
{
    int64_t taps[2] = {0};
    if (!attribute_find(layer, "window"))
        return cx_fail(cx, "%s needs its `window`, such as window=[2, 2]", layer->op->name);
    return attribute_pair(cx, layer, "window", taps) && window_of(cx, layer, taps, window);
}

static bool infer_pool(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    Window window = {0};
    if (!require_rank(cx, x, 4, "[batch, height, width, channels]") ||
        !require_float_or_quantized(cx, layer, 1, result) || !pool_window(cx, layer, &window))
        return false;
    for (int i = 0; i < 2; i++)
        if (window.axes[i].before >= window_span(&window.axes[i]) ||
            window.axes[i].after >= window_span(&window.axes[i]))
            return cx_fail(cx, "the padding must be smaller than the window, or some windows would hold nothing");
    if (!type_is_float(x->type) && (x->type != result->type || zero_point_of(x) != zero_point_of(result) ||
                                    fabs(scale_of(x) - scale_of(result)) > 1e-6))
        return cx_fail(cx, "`%s` must have the type, scale and zero point of `%s`", result->name, x->name);
    window_set_shape(&window, x->shape[0], x->shape[3], result);
    return type_is_float(x->type) || check_term_count(cx, x, window.axes[0].taps * window.axes[1].taps);
}

/* A reduction over the taps of the current window, in the type of what stands for the padding. */
static const Expr *reduce_taps(Definition *definition, const Window *window, Op op, const Expr *padding)
{
    Context *cx = definition->cx;
    const Buffer *x = define_input(definition, "x", definition->layer->inputs.items[0]);
    Tap tap = define_tap(definition, "nhvc", window);
    const Expr *element = AT(cx, x, definition->current.at[0], tap.source[0], tap.source[1], definition->current.at[3]);
    return expr_reduce(cx, op, expr_select(cx, tap.inside, expr_cast(cx, padding->type, element), padding), tap.over,
                       2);
}

static const Expr *taps_inside(Context *cx, const WindowAxis *axis, const Expr *index)
{
    const Expr *start = times_constant(cx, index, axis->stride), *taps = expr_index(cx, axis->taps);
    const Expr *first = expr_index(cx, axis->before), *end = size_expr(cx, size_add(cx, axis->before, axis->input));
    if (!axis->before && !axis->after)
        return taps;
    return FORMULA(cx,
                   axis->dilation > 1 ? "min(b, (d - 1 - a) / e + 1) - max(0, (c + e - 1 - a) / e)"
                                      : "min(a + b, d) - max(a, c)",
                   start, taps, first, end, expr_index(cx, axis->dilation));
}

/* TFLite rounds the mean of the raw values, with ties away from zero. Halving 2 * total / taps does the same while it
 * names the total only once. Which way a tie goes depends on the sign, so the total is of the model's own values. */
static void define_average_pool(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[0];
    Window window = {0};
    pool_window(cx, definition->layer, &window);
    Type type = type_is_float(x->type) ? x->type : TYPE_I32;
    int64_t added = x->quantization.added;
    const Expr *total = reduce_taps(definition, &window, OP_ADD, expr_int(cx, type, added));
    const Expr *rows = taps_inside(cx, &window.axes[0], definition->current.at[1]);
    const Expr *taps =
        expr_cast(cx, type, expr_mul(cx, rows, taps_inside(cx, &window.axes[1], definition->current.at[2])));
    if (type_is_float(type)) {
        define_result(definition, activate_float(definition, expr_binary(cx, OP_DIV, total, taps)));
        return;
    }
    total = plus_constant(cx, total, -added * window.axes[0].taps * window.axes[1].taps);
    const Expr *mean = FORMULA(cx, "round_shift(div_trunc(2 * a, b), 1)", total, taps);
    define_result(definition, narrow_result(definition, mean, definition->result->quantization.added));
}

static void define_max_pool(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[0], *y = definition->result;
    Window window = {0};
    pool_window(cx, definition->layer, &window);
    const Expr *top = reduce_taps(definition, &window, OP_MAX, expr_const(cx, x->type, op_identity(OP_MAX, x->type)));
    if (type_is_float(x->type))
        top = activate_float(definition, top);
    else if (x->type != y->type || isfinite(activation_of(cx, definition->layer).least))
        top = narrow_result(definition, expr_cast(cx, TYPE_I32, top), zero_point_of(y) - zero_point_of(x));
    define_result(definition, top);
}

const Operator pooling_operators[] = {
    {"average_pool", 1, 1, "window stride dilation padding activation", infer_pool, define_average_pool, 0,
     "The mean of each window. Padding is not counted"},
    {"max_pool", 1, 1, "window stride dilation padding activation", infer_pool, define_max_pool, 0,
     "The largest of each window. Padding never wins"},
    {0},
};
