/* Operators that combine the elements along whole axes. */
#include "ops/quantized.h"
#include "ops/tournament.h"

#include <math.h>
#include <string.h>

static void set_reduced_shape(Context *cx, const Layer *layer, unsigned reduced, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    bool keeps_axes = attribute_flag(cx, layer, "keep_dims");
    for (int axis = 0; axis < x->rank; axis++)
        if (keeps_axes || !(reduced >> axis & 1))
            result->shape[result->rank++] = reduced >> axis & 1 ? 1 : x->shape[axis];
}

/* The indices of the axes that stay are the result's, and the others' come after them. */
static const Expr *define_reduction(Definition *definition, Op op, bool widens)
{
    Context *cx = definition->cx;
    Tensor *x = definition->layer->inputs.items[0];
    unsigned reduced = attribute_axes(cx, definition->layer);
    Subscripts source = {0};
    ExprList over = {0};
    for (int axis = 0, kept = 0; axis < x->rank; axis++) {
        if (!(reduced >> axis & 1))
            source.at[axis] = define_index(definition, cx_substring(cx, &AXIS_NAMES[axis], 1), x->shape[axis]);
        if (source.at[axis] || definition->result->rank == x->rank)
            definition->current.at[kept++] = source.at[axis] ? source.at[axis] : expr_index(cx, 0);
    }
    for (int axis = 0; axis < x->rank; axis++) {
        if (source.at[axis])
            continue;
        source.at[axis] = define_index(definition, cx_substring(cx, &AXIS_NAMES[axis], 1), x->shape[axis]);
        vec_push(cx, &over, source.at[axis]);
    }
    const Buffer *input = define_input(definition, "x", x);
    const Expr *term =
        widens ? expr_cast(cx, TYPE_I32, expr_load(cx, input, source.at)) : read_moved(definition, input, source.at);
    return expr_reduce(cx, op, term, over.items, over.count);
}

static int64_t count_terms(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0];
    unsigned reduced = attribute_axes(cx, layer);
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++)
        count = reduced >> axis & 1 ? size_mul(cx, count, x->shape[axis]) : count;
    return count;
}

bool infer_mean(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    set_reduced_shape(cx, layer, attribute_axes(cx, layer), result);
    int64_t count = count_terms(cx, layer);
    if (size_is_open(count) && !type_is_float(x->type))
        return cx_fail(cx, "`%s` is %s, but a quantised mean needs a fixed number of terms", x->name,
                       tensor_type_text(cx, x));
    return require_float_or_quantized(cx, layer, 1, result) &&
           (type_is_float(x->type) || check_term_count(cx, x, count));
}

/* The division is folded into the multiplier, with as many of its bits kept as will fit. */
static Multiplier mean_multiplier(double ratio, int64_t count)
{
    Multiplier whole = multiplier_of(ratio);
    int bits = ilogb((double)count);
    if (bits > 31 + whole.exponent)
        bits = 31 + whole.exponent;
    return (Multiplier){(int32_t)(((int64_t)whole.mantissa << bits) / count), whole.exponent - bits};
}

void define_mean(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[0], *y = definition->result;
    int64_t count = count_terms(cx, definition->layer);
    const Expr *total = define_reduction(definition, OP_ADD, !type_is_float(x->type));
    if (type_is_float(x->type)) {
        define_result(definition, expr_binary(cx, OP_DIV, total, expr_cast(cx, x->type, size_expr(cx, count))));
        return;
    }
    bool divides = !strcmp(definition->layer->op->name, "mean");
    Multiplier multiplier = mean_multiplier(scale_of(x) / scale_of(y), divides ? count : 1);
    total = plus_constant(cx, total, -count * zero_point_of(x));
    define_narrowed(definition, define_rescale(definition, total, &multiplier, 1, NULL));
}

static bool require_numbers(Context *cx, const Tensor *x)
{
    return x->type != TYPE_BOOL || cx_fail(cx, "`%s` is bool, but here it must hold numbers", x->name);
}

static bool infer_total(Context *cx, const Layer *layer, Tensor *result)
{
    set_reduced_shape(cx, layer, attribute_axes(cx, layer), result);
    return require_numbers(cx, layer->inputs.items[0]) && require_plain(cx, layer, 0, result);
}

static bool infer_extreme(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    set_reduced_shape(cx, layer, attribute_axes(cx, layer), result);
    return require_numbers(cx, x) && require_same_encoding(cx, x, result);
}

/* The operator's name ends in that of the reduction. */
static Op reduction_named(const Layer *layer)
{
    Op op = 0;
    while (!(op_facts[op].properties & REDUCES) || !text_ends_with(layer->op->name, op_reduction_name(op)))
        op++;
    return op;
}

static void define_reduce(Definition *definition)
{
    define_result(definition, define_reduction(definition, reduction_named(definition->layer), false));
}

static bool infer_position(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    set_reduced_shape(cx, layer, 1U << attribute_axis(cx, layer), result);
    result->type = attribute_choice(cx, layer, "to", "i64 i32") ? TYPE_I32 : TYPE_I64;
    result->quantization = (Quantization){0};
    return require_numbers(cx, x) && (x->quantization.count <= 1 || require_quantized(cx, x));
}

/* `x` as [before, along, after] of the axis, within loops over the first and the last. */
typedef struct Line {
    const Buffer *x;
    const Expr *i, *k;
    int64_t length;
} Line;

static Line define_lines(Definition *definition)
{
    const Tensor *x = definition->layer->inputs.items[0];
    int axis = attribute_axis(definition->cx, definition->layer);
    int64_t shape[] = {1, 1, 1};
    for (int i = 0; i < x->rank; i++)
        shape[(i >= axis) + (i > axis)] = size_mul(definition->cx, shape[(i >= axis) + (i > axis)], x->shape[i]);
    int64_t result_shape[] = {shape[0], definition->result->rank == x->rank ? definition->result->shape[axis] : 1,
                              shape[2]};
    const Buffer *lines = define_reshaped(definition, 3, shape, result_shape);
    const Expr *i = define_loop(definition, "i", shape[0]), *k = define_loop(definition, "k", shape[2]);
    return (Line){lines, i, k, shape[1]};
}

/* A NaN is the extreme of either kind, as in NumPy. */
static void define_position(Definition *definition)
{
    Context *cx = definition->cx;
    bool last = attribute_flag(cx, definition->layer, "last");
    Type type = definition->result->type;
    Line line = define_lines(definition);
    const Expr *j = define_index(definition, "j", line.length);
    const Expr *best = expr_reduce(cx, reduction_named(definition->layer), AT(cx, line.x, line.i, j, line.k), &j, 1);
    best = define_let(definition, "best", best);
    j = define_index(definition, "j", line.length);
    const Expr *found =
        FORMULA(cx, type_is_float(best->type) ? "a == b or a != a" : "a == b", AT(cx, line.x, line.i, j, line.k), best);
    const Expr *term = expr_select(cx, found, expr_cast(cx, type, j),
                                   expr_cast(cx, type, size_expr(cx, last ? 0 : size_sub(cx, line.length, 1))));
    definition->current = (Subscripts){{line.i, expr_index(cx, 0), line.k}};
    define_result(definition, expr_reduce(cx, last ? OP_MAX : OP_MIN, term, &j, 1));
}

static bool infer_top(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    int axis = attribute_axis(cx, layer);
    if (!require_numbers(cx, x) || !require_plain(cx, layer, 0, result))
        return false;
    take_shape(result, x);
    result->type = TYPE_I64;
    result->shape[axis] = attribute_integer(cx, layer, "count", 1, 1);
    return size_at_most(cx, result->shape[axis], x->shape[axis]) ||
           cx_fail(cx, "`%s` has only %" PRId64 " elements along axis %d", x->name, size_range(cx, x->shape[axis]).min,
                   axis);
}

static void define_top(Definition *definition)
{
    Context *cx = definition->cx;
    Line line = define_lines(definition);
    Tournament tournament = {line.x, line.i, line.k, line.length,
                             .smallest = attribute_flag(cx, definition->layer, "smallest")};
    const Expr *winner = define_tournament(definition, &tournament);
    const Expr *round = define_loop(definition, "r", attribute_integer(cx, definition->layer, "count", 1, 1));
    define_store(definition, NULL, AT(cx, definition->y, line.i, round, line.k), expr_cast(cx, TYPE_I64, winner));
    define_drop_winner(definition, &tournament);
}

static bool infer_running_sum(Context *cx, const Layer *layer, Tensor *result)
{
    (void)attribute_axis(cx, layer);
    take_shape(result, layer->inputs.items[0]);
    return require_numbers(cx, layer->inputs.items[0]) && require_plain(cx, layer, 0, result);
}

static void define_running_sum(Definition *definition)
{
    Context *cx = definition->cx;
    Line line = define_lines(definition);
    const Expr *total = define_let(definition, "total", expr_int(cx, line.x->type, 0));
    const Expr *j = define_index(definition, "j", line.length);
    const Stmt *steps[] = {stmt_update(cx, total, OP_ADD, AT(cx, line.x, line.i, j, line.k)),
                           stmt_store(cx, AT(cx, definition->y, line.i, j, line.k), total)};
    bool exclusive = attribute_flag(cx, definition->layer, "exclusive");
    define_statement(definition, stmt_then(cx, steps[exclusive], steps[!exclusive]));
}

static bool infer_norm(Context *cx, const Layer *layer, Tensor *result)
{
    take_shape(result, layer->inputs.items[0]);
    return require_axis(cx, layer) && require_float(cx, layer, result);
}

static void define_norm(Definition *definition)
{
    Context *cx = definition->cx;
    const Buffer *x = define_rows(definition);
    const Expr *middle = NULL, *count = expr_cast(cx, x->type, x->shape[1]);
    if (!strcmp(definition->layer->op->name, "layer_norm"))
        middle =
            LET(definition, "middle", "a / b", reduce_row(definition, OP_ADD, define_in_row(definition, x)), count);
    const Expr *value = define_in_row(definition, x);
    value = middle ? expr_sub(cx, value, middle) : value;
    const Expr *squares = reduce_row(definition, OP_ADD, expr_mul(cx, value, value));
    const Expr *epsilon = real_number(cx, x->type, attribute_real(cx, definition->layer, "epsilon", 1e-5));
    const Expr *factor = LET(definition, "factor", "1 / sqrt(a / b + c)", squares, count, epsilon);
    value = define_in_row(definition, x);
    define_result(definition, expr_mul(cx, middle ? expr_sub(cx, value, middle) : value, factor));
}

const Operator reduction_operators[] = {
    {"mean", 1, 1, "axes keep_dims", infer_mean, define_mean, OPERATOR_ANY_LAYOUT, "The mean"},
    {"reduce_sum", 1, 1, "axes keep_dims", infer_total, define_reduce, OPERATOR_ANY_LAYOUT, "The sum"},
    {"reduce_product", 1, 1, "axes keep_dims", infer_total, define_reduce, OPERATOR_ANY_LAYOUT, "The product"},
    {"reduce_max", 1, 1, "axes keep_dims", infer_extreme, define_reduce, OPERATOR_ANY_LAYOUT, "The largest"},
    {"reduce_min", 1, 1, "axes keep_dims", infer_extreme, define_reduce, OPERATOR_ANY_LAYOUT, "The smallest"},
    {"arg_max", 1, 1, "axis keep_dims last to", infer_position, define_position, OPERATOR_ANY_LAYOUT,
     "Where the largest is first, or `last`, as `i64` or with `to=i32`"},
    {"arg_min", 1, 1, "axis keep_dims last to", infer_position, define_position, OPERATOR_ANY_LAYOUT,
     "The same for the smallest"},
    {"arg_top", 1, 1, "axis count smallest", infer_top, define_top, OPERATOR_ANY_LAYOUT,
     "Where the `count` largest, or `smallest`, are, in order; of equals the first comes first, and a NaN is largest"},
    {"running_sum", 1, 1, "axis exclusive", infer_running_sum, define_running_sum, OPERATOR_ANY_LAYOUT,
     "The sum up to each element, which `exclusive` leaves out"},
    {"layer_norm", 1, 1, "epsilon", infer_norm, define_norm, 0,
     "`(x - mean) / sqrt(variance + epsilon)` over the last axis. A `mul` and an `add` after it are fused in"},
    {"rms_norm", 1, 1, "epsilon", infer_norm, define_norm, 0, "The same, without taking off the mean"},
    {0},
};
