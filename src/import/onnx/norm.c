/* ONNX's normalisations, softmax among them. */
#include "import/onnx/onnx.h"

#include <string.h>

/* A vector with an entry for each channel, ready to broadcast over `x`. */
static const View *along_channels(Context *cx, const View *vector, const View *x)
{
    return view_with_last_axes(cx, vector, x->rank - 1);
}

static Value all_but_channels(Context *cx, const View *x)
{
    int64_t axes[MAX_RANK] = {0};
    for (int axis = 2; axis < x->rank; axis++)
        axes[axis - 1] = axis;
    return with_list(cx, "axes", axes, x->rank > 1 ? x->rank - 1 : 1);
}

static const View *mean_of(Builder *builder, const View *x, Value axes)
{
    return BUILD(builder, "mean", x, axes, with_flag("keep_dims", true));
}

static const View *variance_of(Builder *builder, const View *x, const View *mean, Value axes)
{
    return mean_of(builder, BUILD(builder, "square(sub(a, b))", x, mean), axes);
}

/* One multiplication and one addition for each element; with constant statistics the rest is done now. */
static const View *scale_and_shift(OnnxNode *node, const View *x, const View *mean, const View *variance)
{
    Builder *builder = node->builder;
    const View *scale = along_channels(node->cx, build_cast(builder, node_input(node, "scale"), x->type), x);
    const View *bias = along_channels(node->cx, build_cast(builder, node_input(node, "bias"), x->type), x);
    const View *factor = BUILD(builder, "div(a, sqrt(add(b, epsilon)))", scale, variance);
    if (!view_is_constant(mean))
        return BUILD(builder, "add(mul(sub(a, d), b), c)", x, factor, bias, mean);
    return BUILD(builder, "add(mul(a, b), sub(c, mul(d, b)))", x, factor, bias, mean);
}

static void import_batch_norm(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0], *stored[2], *used[2];
    for (int i = 0; i < 2; i++) {
        stored[i] = build_cast(builder, node->inputs.items[3 + i], x->type);
        used[i] = along_channels(node->cx, stored[i], x);
    }
    bool trains = node_integer(node, "training_mode");
    if (trains) {
        used[0] = mean_of(builder, x, all_but_channels(node->cx, x));
        used[1] = variance_of(builder, x, used[0], all_but_channels(node->cx, x));
    }
    node_give(node, scale_and_shift(node, x, used[0], used[1]));
    for (int i = 0; trains && i < 2; i++)
        node_give(node, BUILD(builder, "add(mul(a, momentum), mul(b, sub(1, momentum)))", stored[i],
                              view_merge(builder, used[i], 0, x->rank)));
}

static void import_instance_norm(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Value axes = with_axes_from(node->cx, 2, x);
    const View *mean = mean_of(node->builder, x, axes);
    node_give(node, scale_and_shift(node, x, mean, variance_of(node->builder, x, mean, axes)));
}

static const View *normalize_from(OnnxNode *node, const char *norm, const View *x, int axis)
{
    const View *rows = BUILD(node->builder, norm, view_merge(node->builder, x, axis, x->rank),
                             with_f32("epsilon", node_real(node, "epsilon")));
    return view_reshape(node->builder, rows, x->rank, x->shape);
}

static void import_layer_norm(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0], *bias = node_input(node, "bias");
    int axis = node_axis(node);
    const View *y = BUILD(builder, "mul", normalize_from(node, node->op->recipe, x, axis), node->inputs.items[1]);
    node_give(node, build_plus(builder, y, bias));
    if (node->result_count == 1 || !strcmp(node->op->recipe, "rms_norm"))
        return;
    Value axes = with_axes_from(node->cx, axis, x);
    const View *mean = mean_of(builder, x, axes);
    node_give(node, mean);
    node_give(node, BUILD(builder, "rsqrt(add(a, epsilon))", variance_of(builder, x, mean, axes)));
}

/* ONNX Runtime's fused forms, whose last result is the sum that they normalise. */
static void give_normalized(OnnxNode *node, const View *sum)
{
    if (!view_require_rank(node->cx, sum, 2, 3))
        return;
    const View *y = normalize_from(node, node->op->recipe, sum, sum->rank - 1), *shift = node_input(node, "shift");
    node_give(node,
              BUILD(node->builder, shift ? "add(mul(a, b), c)" : "mul(a, b)", y, node_input(node, "scale"), shift));
}

static void import_skip_norm(OnnxNode *node)
{
    const View *x = node->inputs.items[0], *bias = node_input(node, "bias");
    const View *sum = BUILD(node->builder, bias ? "add(add(a, c), b)" : "add(a, b)", x, node->inputs.items[1], bias);
    give_normalized(node, sum);
    if (node->result_count == 1 || node->cx->failed)
        return;
    Value axes = with_axes_from(node->cx, sum->rank - 1, sum);
    const View *mean = mean_of(node->builder, sum, axes);
    if (!strcmp(node->op->recipe, "rms_norm"))
        mean = view_full(node->cx, mean->type, 0, mean->rank, mean->shape);
    node_give(node, mean);
    node_give(node, BUILD(node->builder, "rsqrt(add(a, epsilon))", variance_of(node->builder, sum, mean, axes)));
    node_give(node, sum);
}

/* Its second result is the number of tokens in each row of the mask. */
static void import_embedding_norm(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *ids = node->inputs.items[0], *positions = node_input(node, "position_ids"),
               *mask = node_input(node, "mask");
    if (!view_require_rank(node->cx, ids, 2, 2))
        return;
    const View *sum = BUILD(builder, "add(gather(a, b, axis=0), gather(c, d, axis=0))", node_input(node, "words"), ids,
                            node_input(node, "places"), positions ? positions : build_range(builder, ids->shape[1], 0));
    if (node_input(node, "segment_ids") && node_input(node, "segments"))
        sum = BUILD(builder, "add(a, gather(b, c, axis=0))", sum, node_input(node, "segments"),
                    node_input(node, "segment_ids"));
    give_normalized(node, sum);
    node_give(node,
              mask ? BUILD(builder, "reduce_sum(a, axes=[1])", mask) : view_full(node->cx, TYPE_I32, 0, 1, ids->shape));
    node_give(node, sum);
}

/* Before opset 21 the scale and the bias have an entry for each group, not each channel. */
static void import_group_norm(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0], *scale = node->inputs.items[1], *bias = node->inputs.items[2];
    int64_t groups = node_size(node, "num_groups", 1);
    if (!view_require_rank(node->cx, x, 2, MAX_RANK) || size_is_open(x->shape[1]) || x->shape[1] % groups) {
        cx_fail(node->cx, "its channels do not make %" PRId64 " equal groups", groups);
        return;
    }
    int64_t shape[] = {x->shape[0], groups,
                       size_mul(node->cx, x->shape[1] / groups, size_product(node->cx, x->shape + 2, x->rank - 2))};
    const View *y = normalize_from(node, "layer_norm", view_reshape(builder, x, 3, shape), 2);
    if (scale->shape[0] == x->shape[1])
        y = view_reshape(builder, y, x->rank, x->shape);
    y = BUILD(builder, "add(mul(a, b), c)", y, along_channels(node->cx, scale, y), along_channels(node->cx, bias, y));
    node_give(node, view_reshape(builder, y, x->rank, x->shape));
}

static void import_mean_variance_norm(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers given = node_axes(node, "axes", x->rank);
    Value axes = node_has(node, "axes") ? with_list(node->cx, "axes", given.items, given.count)
                                        : with_list(node->cx, "axes", (int64_t[]){0, 2, 3}, 3);
    const View *mean = mean_of(node->builder, x, axes);
    node_give(node, BUILD(node->builder, "div(sub(a, b), add(sqrt(c), 1e-9))", x, mean,
                          variance_of(node->builder, x, mean, axes)));
}

static void import_lp_norm(OnnxNode *node)
{
    const char *recipe = node_integer(node, "p") == 2 ? "sqrt(reduce_sum(square(a), axes=[b], keep_dims=true))"
                                                      : "abs(reduce_sum(abs(a), axes=[b], keep_dims=true))";
    const View *norm = BUILD(node->builder, recipe, node->inputs.items[0], node_axis(node));
    node_give(node, BUILD(node->builder, "where(equal(b, 0), 0, div(a, b))", node->inputs.items[0], norm));
}

const View *onnx_log_softmax(Builder *builder, const View *x, int axis)
{
    if (axis == x->rank - 1 && !size_is_open(x->shape[axis]))
        return BUILD(builder, "log_softmax", x);
    Value over = with_list(builder->cx, "axes", &(int64_t){axis}, 1);
    const View *below = BUILD(builder, "sub(a, reduce_max(a, ..., keep_dims=true))", x, over);
    return BUILD(builder, "sub", below, onnx_log_sum_exp(builder, below, over));
}

static const View *over_axis(OnnxNode *node, const View *x, int axis)
{
    Context *cx = node->cx;
    if (!strcmp(node->op->name, "LogSoftmax"))
        return onnx_log_softmax(node->builder, x, axis);
    if (!strcmp(node->op->name, "Softmax"))
        return view_move_axis(cx, BUILD(node->builder, "softmax", view_move_axis(cx, x, axis, -1)), -1, axis);
    const View *positions = build_range(node->builder, x->shape[axis], x->rank - 1 - axis);
    return BUILD(node->builder, "cast(equal(arg_max(a, axis=c, keep_dims=true), b), to=d)", x, positions, axis,
                 type_name(x->type));
}

/* Before opset 13 these take all the axes from `axis` on as one. */
static void import_softmax(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    bool merges = node->scope->opset < 13;
    int axis = node_has(node, "axis") ? node_axis(node) : view_axis(node->cx, x, merges ? 1 : -1);
    const View *y = over_axis(node, merges ? view_merge(node->builder, x, axis, x->rank) : x, axis);
    node_give(node, merges ? view_reshape(node->builder, y, x->rank, x->shape) : y);
}

const OnnxOperator onnx_norm_operators[] = {
    {"BatchNormalization", "x scale bias mean variance", "epsilon=1e-5 momentum=0.9 spatial training_mode=0",
     import_batch_norm, NULL},
    {"GroupNormalization", "x scale bias", "epsilon=1e-5 num_groups stash_type", import_group_norm, NULL},
    {"Hardmax", "x", "axis", import_softmax, NULL},
    {"InstanceNormalization", "x scale bias", "epsilon=1e-5", import_instance_norm, NULL},
    {"LayerNormalization", "x scale bias?", "axis=-1 epsilon=1e-5 stash_type", import_layer_norm, "layer_norm"},
    {"LogSoftmax", "x", "axis", import_softmax, NULL},
    {"LpNormalization", "x", "axis=-1 p=2|1", import_lp_norm, NULL},
    {"MeanVarianceNormalization", "x", "axes", import_mean_variance_norm, NULL},
    {"RMSNormalization", "x scale", "axis=-1 epsilon=1e-5 stash_type", import_layer_norm, "rms_norm"},
    {"SimplifiedLayerNormalization", "x scale", "axis=-1 epsilon=1e-5 stash_type", import_layer_norm, "rms_norm"},
    {"Softmax", "x", "axis", import_softmax, NULL},
    {"com.microsoft.EmbedLayerNormalization", "ids segment_ids? words places segments? scale shift mask? position_ids?",
     "epsilon=1e-12 mask_index_type", import_embedding_norm, "layer_norm"},
    {"com.microsoft.SkipLayerNormalization", "x skip scale shift? bias?", "epsilon=1e-12", import_skip_norm,
     "layer_norm"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "x skip scale bias?", "epsilon=1e-12", import_skip_norm,
     "rms_norm"},
    {0},
};
