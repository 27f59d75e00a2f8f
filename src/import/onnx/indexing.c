/* ONNX's operators that select elements by position, and the losses that are made of them. */
#include "import/onnx/onnx.h"

static const View *from_either_end(Builder *builder, const View *positions, int64_t size)
{
    if (!type_is_integer(positions->type))
        cx_fail(builder->cx, "`%s` is %s, but positions must be integers", positions->base->name,
                type_name(positions->type));
    return BUILD(builder, "checked(where(less(a, 0), add(a, b), a), b)", build_cast(builder, positions, TYPE_I64),
                 size);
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
        total = build_position(builder, total, x->shape[i],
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
    return BUILD(builder, "gather(a, b, axis=0, positions=c)", view_flat(builder, x),
                 element_positions(builder, x, positions, axis), known_inside(builder->cx, x));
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
        total =
            build_position(node->builder, total, x->shape[axis],
                           axis < shared ? build_range(node->builder, x->shape[axis], last - 1 - axis)
                                         : from_either_end(node->builder, view_index(cx, indices, last, axis - shared),
                                                           x->shape[axis]));
    return total ? total : indices;
}

static void import_gather_nd(OnnxNode *node)
{
    int end;
    const View *rows = row_positions(node, node_integer(node, "batch_dims"), &end);
    node_give(node, BUILD(node->builder, "gather(a, b, axis=0, positions=c)",
                          view_merge(node->builder, node->inputs.items[0], 0, end), rows,
                          known_inside(node->cx, node->inputs.items[0])));
}

/* The axes of `x` before `end` number its rows. */
static const View *scatter_rows(OnnxNode *node, const View *x, int end, const View *positions, const View *updates)
{
    const char *combination = node_has(node, "reduction") ? node_text(node, "reduction") : "none";
    return build_scatter(node->builder, x, end, positions, updates, combination);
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
    if (!view_require_rank(node->cx, x, 3, MAX_RANK))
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
    const View *zeros = view_full(node->cx, x->type, 0, x->rank, shape);
    node_give(node, scatter_rows(node, zeros, x->rank, node->inputs.items[1], x));
}

static void import_top(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    int axis = node_axis(node);
    const View *positions = BUILD(node->builder, "arg_top(a, axis=b, count=c, ...)", x, axis, node_integer(node, "k"),
                                  with_flag("smallest", !node_integer(node, "largest")));
    node_give(node, gather_elements(node->builder, x, positions, axis));
    node_give(node, positions);
}

static void import_one_hot(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *values = view_flat(node->builder, node->inputs.items[2]);
    const View *positions = build_cast(node->builder, node->inputs.items[0], TYPE_I64);
    int axis = view_axis(cx, view_new_axis(cx, positions, 0), node_integer(node, "axis"));
    int64_t depth = node_integer(node, "depth");
    node_give(node, BUILD(node->builder, "where(logical_or(equal(a, b), equal(a, sub(b, e))), c, d)",
                          view_new_axis(cx, positions, axis), view_range(cx, depth, positions->rank - axis),
                          view_index(cx, values, 0, 1), view_index(cx, values, 0, 0), depth));
}

/* How far above the `k`th diagonal each element of a matrix lies. */
static const View *above_diagonal(OnnxNode *node, const View *x)
{
    if (!view_require_rank(node->cx, x, 2, MAX_RANK))
        return x;
    const View *k = build_cast(node->builder, view_reshape(node->builder, node_numbers(node, "k"), 0, NULL), TYPE_I64);
    return BUILD(node->builder, "sub(a, add(b, c))", build_range(node->builder, x->shape[x->rank - 1], 0),
                 build_range(node->builder, x->shape[x->rank - 2], 1), k);
}

static void import_trilu(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    const char *recipe =
        node_integer(node, "upper") ? "where(less_equal(0, b), a, c)" : "where(less_equal(b, 0), a, c)";
    node_give(node, BUILD(node->builder, recipe, x, above_diagonal(node, x), view_number(node->cx, x->type, 0)));
}

static void import_eye(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Type type = node_has(node, "dtype") ? onnx_type(node->cx, node_integer(node, "dtype")) : x->type;
    node_give(node, BUILD(node->builder, "cast(equal(a, 0), to=b)", above_diagonal(node, x), type_name(type)));
}

static void import_reverse_sequence(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *lengths = node->inputs.items[1];
    int time = node_flag(node, "time_axis");
    if (!view_require_rank(node->cx, x, 2, MAX_RANK))
        return;
    lengths = BUILD(node->builder, "checked", lengths, x->shape[time] + 1);
    lengths = view_move_axis(cx, view_with_rank(cx, lengths, x->rank), -1, 1 - time);
    const View *steps = BUILD(node->builder, "where(less(a, b), sub(sub(b, 1), a), a)",
                              view_range(cx, x->shape[time], x->rank - 1 - time), lengths);
    node_give(node, gather_elements(node->builder, x, view_broadcast(cx, steps, x->rank, x->shape), time));
}

static const View *loss_of(OnnxNode *node, const View *log_likelihoods)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *labels = node->inputs.items[1], *by_class = node_input(node, "weights");
    const View *ignored =
        node_has(node, "ignore_index") ? BUILD(builder, "equal", labels, node_integer(node, "ignore_index")) : NULL;
    labels = ignored ? BUILD(builder, "where(a, 0, b)", ignored, labels) : labels;
    const View *chosen =
        view_index(cx, gather_elements(builder, log_likelihoods, view_new_axis(cx, labels, 1), 1), 1, 0);
    const View *weights = by_class ? BUILD(builder, "gather(a, b, axis=0)", by_class, labels)
                                   : view_full(cx, chosen->type, 1, labels->rank, labels->shape);
    if (ignored) {
        weights = BUILD(builder, "where(a, 0, b)", ignored, weights);
        chosen = BUILD(builder, "where(a, 0, b)", ignored, chosen);
    }
    return BUILD(builder,
                 node_text_is(node, "reduction", "none")  ? "reduce_sum(a, axes=[])"
                 : node_text_is(node, "reduction", "sum") ? "reduce_sum(a)"
                                                          : "div(reduce_sum(a), reduce_sum(b))",
                 BUILD(builder, "neg(mul(a, b))", chosen, weights), weights);
}

/* A cross entropy also gives its logarithms. */
static void import_loss(OnnxNode *node)
{
    const View *scores = node_input(node, "scores"), *logs = scores ? onnx_log_softmax(node->builder, scores, 1) : NULL;
    node_give(node, loss_of(node, logs ? logs : node->inputs.items[0]));
    if (logs)
        node_give(node, logs);
}

#define COMBINING "reduction=none|add|mul|min|max"
#define LOSS "ignore_index reduction=mean|sum|none"

const OnnxOperator onnx_indexing_operators[] = {
    {"EyeLike", "x#", "dtype k=0", import_eye, NULL},
    {"GatherElements", "data indices", "axis=0", import_gather_elements, NULL},
    {"GatherND", "data indices", "batch_dims=0", import_gather_nd, NULL},
    {"MaxUnpool", "x indices output_shape?!", "kernel_shape pads strides", import_max_unpool, NULL},
    {"NegativeLogLikelihoodLoss", "x labels weights?", LOSS, import_loss, NULL},
    {"OneHot", "indices depth! values", "axis=-1", import_one_hot, NULL},
    {"ReverseSequence", "x lengths", "batch_axis=1|0 time_axis=0|1", import_reverse_sequence, NULL},
    {"Scatter", "data indices updates", "axis=0", import_scatter_elements, NULL},
    {"ScatterElements", "data indices updates", "axis=0 " COMBINING, import_scatter_elements, NULL},
    {"ScatterND", "data indices updates", COMBINING, import_scatter_nd, NULL},
    {"SoftmaxCrossEntropyLoss", "scores labels weights?", LOSS, import_loss, NULL},
    {"TopK", "x k?!$", "axis=-1 k largest=1 sorted", import_top, NULL},
    {"Trilu", "x% k?", "k=0 upper=1", import_trilu, NULL},
    {0},
};
