/* ONNX's operators that select elements by position, and the losses that are made of them. */
#include "import/onnx/onnx.h"

#include <string.h>

static const View *flat(Builder *builder, const View *x)
{
    return view_merge(builder, x, 0, x->rank);
}

static const View *from_either_end(Builder *builder, const View *positions, int64_t size)
{
    if (!type_is_integer(positions->type))
        cx_fail(builder->cx, "`%s` is %s, but positions must be integers", positions->base->name,
                type_name(positions->type));
    return build(builder, OPERANDS(build_cast(builder, positions, TYPE_I64)),
                 "checked(where(less(a, 0), add(a, %" PRId64 "), a), %" PRId64 ")", size, size);
}

/* Takes a row-major position one axis further. */
static const View *within(Builder *builder, const View *outer, int64_t size, const View *inner)
{
    return outer ? build(builder, OPERANDS(outer, inner), "add(mul(a, %" PRId64 "), b)", size) : inner;
}

/* Where in the flat `x` each of `positions` points: along `axis` as it says, and elsewhere at its own place. */
static const View *element_positions(Builder *builder, const View *x, const View *positions, int axis)
{
    Context *cx = builder->cx;
    const View *total = NULL;
    bool fits = x->rank == positions->rank;
    for (int i = 0; i < x->rank; i++) {
        fits &= i == axis || size_at_most(cx, positions->shape[i], x->shape[i]) ||
                size_match(cx, positions->shape[i], x->shape[i]);
        total = within(builder, total, x->shape[i],
                       i == axis ? from_either_end(builder, positions, x->shape[i])
                                 : build_range(builder, positions->shape[i], x->rank - 1 - i));
    }
    if (!fits || !total)
        cx_fail(cx, "the positions are %s, which does not suit %s", view_type_text(cx, positions),
                view_type_text(cx, x));
    return total ? total : positions;
}

/* For positions that have been checked. There is nothing to clamp to in a tensor that may be empty. */
static const char *known_inside(Context *cx, const View *x)
{
    return size_at_most(cx, 1, view_size(cx, x)) ? "clamped" : "from_start";
}

static const View *gather_elements(Builder *builder, const View *x, const View *positions, int axis)
{
    return build(builder, OPERANDS(flat(builder, x), element_positions(builder, x, positions, axis)),
                 "gather(a, b, axis=0, positions=%s)", known_inside(builder->cx, x));
}

static void import_gather_elements(OnnxNode *node)
{
    node_give(node, gather_elements(node->builder, node->inputs.items[0], node->inputs.items[1], node_axis(node)));
}

/* The last axis of `indices` holds subscripts for the axes of `x` after the `shared` ones. `*end` is the next axis. */
static const View *row_positions(OnnxNode *node, int64_t shared, int *end)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *indices = node->inputs.items[1], *total = NULL;
    int last = indices->rank - 1;
    if (shared < 0 || shared > last || shared + indices->shape[last] > x->rank)
        cx_fail(cx, "the positions are %s, which does not suit %s", view_type_text(cx, indices), view_type_text(cx, x));
    *end = cx->failed ? 0 : (int)(shared + indices->shape[last]);
    for (int axis = 0; axis < *end; axis++)
        total = within(node->builder, total, x->shape[axis],
                       axis < shared ? build_range(node->builder, x->shape[axis], last - 1 - axis)
                                     : from_either_end(node->builder, view_index(cx, indices, last, axis - shared),
                                                       x->shape[axis]));
    return total ? total : indices;
}

static void import_gather_nd(OnnxNode *node)
{
    int end;
    const View *rows = row_positions(node, node_integer(node, "batch_dims"), &end);
    node_give(node, build(node->builder, OPERANDS(view_merge(node->builder, node->inputs.items[0], 0, end), rows),
                          "gather(a, b, axis=0, positions=%s)", known_inside(node->cx, node->inputs.items[0])));
}

/* The axes of `x` before `end` number its rows. */
static const View *scatter_rows(OnnxNode *node, const View *x, int end, const View *positions, const View *updates)
{
    Builder *builder = node->builder;
    const View *matrix = view_merge(builder, view_merge(builder, x, end, x->rank), 0, end);
    updates = view_reshape(builder, updates, 2, (int64_t[]){view_size(node->cx, positions), matrix->shape[1]});
    const View *y = build(builder, OPERANDS(matrix, flat(builder, positions), updates), "scatter(a, b, c, combine=%s)",
                          node_has(node, "reduction") ? node_text(node, "reduction") : "none");
    return view_reshape(builder, y, x->rank, x->shape);
}

static void import_scatter_elements(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    const View *positions = element_positions(node->builder, x, node->inputs.items[1], node_axis(node));
    node_give(node, scatter_rows(node, x, x->rank, positions, node->inputs.items[2]));
}

static void import_scatter_nd(OnnxNode *node)
{
    int end;
    const View *rows = row_positions(node, 0, &end);
    node_give(node, scatter_rows(node, node->inputs.items[0], end, rows, node->inputs.items[2]));
}

/* The positions are those in the flat result. */
static void import_max_unpool(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    if (!node_require_rank(node, x, 3, MAX_RANK))
        return;
    int count = x->rank - 2;
    int64_t taps[MAX_RANK], strides[MAX_RANK], pads[2 * MAX_RANK], shape[MAX_RANK];
    node_sizes(node, "kernel_shape", count, 1, 1, taps);
    node_sizes(node, "strides", count, 1, 1, strides);
    node_sizes(node, "pads", 2 * count, 0, 0, pads);
    node_sizes(node, "output_shape", x->rank, 1, 0, shape);
    for (int axis = 0, i = -2; axis < x->rank; axis++, i++)
        if (!shape[axis] && x->shape[axis] <= INT32_MAX)
            shape[axis] =
                i < 0 ? x->shape[axis] : (x->shape[axis] - 1) * strides[i] + taps[i] - pads[i] - pads[count + i];
    const View *zeros = view_broadcast(node->cx, view_number(node->cx, x->type, 0), x->rank, shape);
    node_give(node, scatter_rows(node, zeros, x->rank, node->inputs.items[1], x));
}

static void import_top(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int axis = node_axis(node);
    const View *positions = build(node->builder, OPERANDS(x), "arg_top(a, axis=%d, count=%" PRId64 ", smallest=%s)",
                                  axis, node_integer(node, "k"), node_integer(node, "largest") ? "false" : "true");
    node_give(node, gather_elements(node->builder, x, positions, axis));
    node_give(node, positions);
}

static void import_one_hot(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *values = flat(node->builder, node->inputs.items[2]);
    const View *positions = build_cast(node->builder, node->inputs.items[0], TYPE_I64);
    int axis = view_axis(cx, view_new_axis(cx, positions, 0), node_integer(node, "axis"));
    int64_t depth = node_integer(node, "depth");
    node_give(node, build(node->builder,
                          OPERANDS(view_new_axis(cx, positions, axis), view_range(cx, depth, positions->rank - axis),
                                   view_index(cx, values, 0, 1), view_index(cx, values, 0, 0)),
                          "where(logical_or(equal(a, b), equal(a, sub(b, %" PRId64 "))), c, d)", depth));
}

/* How far above the `k`th diagonal each element of a matrix lies. */
static const View *above_diagonal(OnnxNode *node, const View *x)
{
    if (!node_require_rank(node, x, 2, MAX_RANK))
        return x;
    const View *k = build_cast(node->builder, view_reshape(node->builder, node_numbers(node, "k"), 0, NULL), TYPE_I64);
    return build(node->builder,
                 OPERANDS(build_range(node->builder, x->shape[x->rank - 1], 0),
                          build_range(node->builder, x->shape[x->rank - 2], 1), k),
                 "sub(a, add(b, c))");
}

static void import_trilu(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    node_give(node, build(node->builder, OPERANDS(x, above_diagonal(node, x), view_number(node->cx, x->type, 0)),
                          "where(%s, a, c)", node_integer(node, "upper") ? "less_equal(0, b)" : "less_equal(b, 0)"));
}

static void import_eye(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Type type = node_has(node, "dtype") ? onnx_type(node->cx, node_integer(node, "dtype")) : x->type;
    node_give(node,
              build(node->builder, OPERANDS(above_diagonal(node, x)), "cast(equal(a, 0), to=%s)", type_name(type)));
}

static void import_reverse_sequence(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *lengths = node->inputs.items[1];
    int time = !node_text_is(node, "time_axis", "0");
    if (!node_require_rank(node, x, 2, MAX_RANK))
        return;
    lengths = build(node->builder, OPERANDS(lengths), "checked(a, %" PRId64 ")", x->shape[time] + 1);
    lengths = view_move_axis(cx, view_with_rank(cx, lengths, x->rank), -1, 1 - time);
    const View *steps = build(node->builder, OPERANDS(view_range(cx, x->shape[time], x->rank - 1 - time), lengths),
                              "where(less(a, b), sub(sub(b, 1), a), a)");
    node_give(node, gather_elements(node->builder, x, view_broadcast(cx, steps, x->rank, x->shape), time));
}

static const View *loss_of(OnnxNode *node, const View *log_likelihoods)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *labels = node->inputs.items[1], *by_class = node_input(node, "weights");
    const View *ignored = node_has(node, "ignore_index") ? build(builder, OPERANDS(labels), "equal(a, %" PRId64 ")",
                                                                 node_integer(node, "ignore_index"))
                                                         : NULL;
    labels = ignored ? build(builder, OPERANDS(ignored, labels), "where(a, 0, b)") : labels;
    const View *chosen =
        view_index(cx, gather_elements(builder, log_likelihoods, view_new_axis(cx, labels, 1), 1), 1, 0);
    const View *weights = by_class ? build(builder, OPERANDS(by_class, labels), "gather(a, b, axis=0)")
                                   : view_broadcast(cx, view_number(cx, chosen->type, 1), labels->rank, labels->shape);
    if (ignored) {
        weights = build(builder, OPERANDS(ignored, weights), "where(a, 0, b)");
        chosen = build(builder, OPERANDS(ignored, chosen), "where(a, 0, b)");
    }
    return build(builder, OPERANDS(build(builder, OPERANDS(chosen, weights), "neg(mul(a, b))"), weights), "%s",
                 node_text_is(node, "reduction", "none")  ? "reduce_sum(a, axes=[])"
                 : node_text_is(node, "reduction", "sum") ? "reduce_sum(a)"
                                                          : "div(reduce_sum(a), reduce_sum(b))");
}

static void import_likelihood_loss(OnnxNode *node)
{
    node_give(node, loss_of(node, node->inputs.items[0]));
}

static void import_cross_entropy_loss(OnnxNode *node)
{
    const View *logs = onnx_log_softmax(node->builder, node->inputs.items[0], 1);
    node_give(node, loss_of(node, logs));
    node_give(node, logs);
}

#define COMBINING "reduction=none|add|mul|min|max"
#define LOSS "ignore_index reduction=mean|sum|none"

const OnnxOperator onnx_indexing_operators[] = {
    {"EyeLike", "x#", "dtype k=0", import_eye, NULL},
    {"GatherElements", "data indices", "axis=0", import_gather_elements, NULL},
    {"GatherND", "data indices", "batch_dims=0", import_gather_nd, NULL},
    {"MaxUnpool", "x indices output_shape?!", "kernel_shape pads strides", import_max_unpool, NULL},
    {"NegativeLogLikelihoodLoss", "x labels weights?", LOSS, import_likelihood_loss, NULL},
    {"OneHot", "indices depth! values", "axis=-1", import_one_hot, NULL},
    {"ReverseSequence", "x lengths", "batch_axis=1|0 time_axis=0|1", import_reverse_sequence, NULL},
    {"Scatter", "data indices updates", "axis=0", import_scatter_elements, NULL},
    {"ScatterElements", "data indices updates", "axis=0 " COMBINING, import_scatter_elements, NULL},
    {"ScatterND", "data indices updates", COMBINING, import_scatter_nd, NULL},
    {"SoftmaxCrossEntropyLoss", "scores labels weights?", LOSS, import_cross_entropy_loss, NULL},
    {"TopK", "x k?!$", "axis=-1 k largest=1 sorted", import_top, NULL},
    {"Trilu", "x% k?", "k=0 upper=1", import_trilu, NULL},
    {0},
};
