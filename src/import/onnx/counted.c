/* Operators on counted tensors. Each is imported twice: on stand-ins that have the true shapes, only for the shapes of
 * its results; and on the padded tensors, whose padding is first given a value that changes nothing. */
#include "import/onnx/counted.h"

#include <math.h>
#include <string.h>

static const char *const fillings[] = {
    "Gemm MatMul ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceSum ReduceSumSquare CumSum", "ReduceProd",
    "ArgMax LogSoftmax ReduceLogSumExp ReduceMax Softmax", "ArgMin ReduceMin"};
static const double fillers[] = {0, 1, -INFINITY, INFINITY};

/* With the elementwise operators that are recipes, these keep elements before padding, if `keeps_order` agrees. */
static const char unfilled[] =
    "BitShift Cast CastLike Clip Concat ConstantOfShape Div Expand Flatten Gather GatherElements "
    "GatherND Gelu IsInf Max Mean Min Mod Pow Range Reshape Sign Slice Split Squeeze Sum "
    "Transpose Unsqueeze DequantizeLinear QuantizeLinear";

static bool is_named(const OnnxNode *node, const char *names)
{
    return text_has_word(names, node->op->name);
}

/* Its elements, if the input must be known when building and has a count among them; else NULL. */
static const int64_t *counts_in_setting(const OnnxNode *node, int position)
{
    NameList words = text_words(node->cx, node->op->inputs);
    const View *view = node->inputs.items[position];
    const int64_t *sizes = view && position < words.count && strchr(words.items[position], '!')
                               ? view_size_values(node->builder, view)
                               : NULL;
    for (int i = 0; sizes && i < view_elements(view); i++)
        if (size_is_count(node->importer, sizes[i]))
            return sizes;
    return NULL;
}

static OnnxNode copy_of(const OnnxNode *node)
{
    OnnxNode copy = *node;
    vec_unshare(node->cx, &copy.inputs);
    return copy;
}

/* The layers that this makes are thrown away. */
static OnnxValueList true_results(const OnnxNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    OnnxNode trial = copy_of(node);
    Map copies = builder->copies;
    int layers = builder->graph->layers.count;
    builder->copies = (Map){0};
    for (int i = 0; i < trial.inputs.count; i++) {
        const View *x = trial.inputs.items[i];
        if (node->values.items[i].extents)
            trial.inputs.items[i] =
                view_of(cx, tensor_new(cx, x->base->name, x->type, x->rank, node->values.items[i].extents));
    }
    node_import(&trial);
    size_take_mismatch(cx);
    builder->graph->layers.count = layers;
    builder->copies = copies;
    return trial.results;
}

static bool is_counted_along(const OnnxNode *node, int input, int64_t axis)
{
    const OnnxValue *value = &node->values.items[input];
    return size_is_count(node->importer, value_shape(value)[view_axis(node->cx, value->view, axis)]);
}

/* The product of the sizes before the one counted axis; -1 if there is another. */
static int64_t size_before_count(const OnnxNode *node, const int64_t *shape, int rank)
{
    int64_t found = -1;
    for (int axis = 0, seen = 0; axis < rank; axis++)
        if (size_is_count(node->importer, shape[axis]))
            found = seen++ ? -1 : size_product(node->cx, shape, axis);
    return found;
}

static bool slices_from_start(const OnnxNode *node)
{
    if (node->values.items[1].source || node->values.items[2].source || counts_in_setting(node, 1))
        return false;
    Integers starts = node_open_sizes(node, "starts"), ends = node_open_sizes(node, "ends");
    Integers steps = node_integers(node, "steps"), axes = node_axes(node, "axes", node->inputs.items[0]->rank);
    for (int i = 0; i < starts.count; i++) {
        bool ends_at_count = size_is_count(node->importer, ends.items[i]);
        if ((ends_at_count || is_counted_along(node, 0, axes.items[i])) &&
            (starts.items[i] < 0 || (steps.count && steps.items[i] < 0) ||
             (ends_at_count && size_range(node->cx, ends.items[i]).min < 0)))
            return false;
    }
    return true;
}

static bool keeps_order(const OnnxNode *node, const View *result)
{
    const OnnxValue *x = &node->values.items[0];
    if (is_named(node, "Reshape Flatten")) {
        int64_t before = size_before_count(node, result->shape, result->rank);
        return before >= 0 && before == size_before_count(node, value_shape(x), x->view->rank);
    }
    if (is_named(node, "Slice"))
        return slices_from_start(node);
    if (is_named(node, "Range"))
        return !counts_in_setting(node, 0) && node_integer(node, "delta") > 0;
    if (is_named(node, "ReduceMean"))
        return type_is_float(x->view->type);
    if (is_named(node, "ArgMax ArgMin"))
        return !node_integer(node, "select_last_index");
    return !is_named(node, "Split") || !is_counted_along(node, 0, node_axis(node));
}

/* Those in the padding become 0. The others count back from, and must stay below, the true sizes. */
static const View *safe_positions(const OnnxNode *node)
{
    OnnxImporter *importer = node->importer;
    const OnnxValue *x = &node->values.items[0], *positions = &node->values.items[1];
    const View *given = positions->view;
    if (!x->extents)
        return value_filled(importer, positions, 0);
    const View *limits =
        is_named(node, "GatherND")
            ? counts_view(importer, x->extents + node_integer(node, "batch_dims"), (int)given->shape[given->rank - 1])
            : count_view(importer, x->extents[node_axis(node)]);
    return BUILD(node->builder, "checked(where(c, where(less(a, 0), add(a, b), a), 0), where(c, b, 1))",
                 build_cast(node->builder, given, TYPE_I64), limits, value_validity(importer, positions));
}

static OnnxNode with_padded_inputs(const OnnxNode *node)
{
    Context *cx = node->cx;
    OnnxNode padded = copy_of(node);
    for (int i = 0; i < padded.inputs.count; i++) {
        const View **input = &padded.inputs.items[i];
        for (int kind = 0; *input && kind < COUNT_OF(fillings); kind++)
            if (is_named(node, fillings[kind]))
                *input = value_filled(node->importer, &node->values.items[i], fillers[kind]);
        const int64_t *sizes = counts_in_setting(node, i);
        int64_t count = sizes ? view_elements(*input) : 0, *bounds = cx_array(cx, int64_t, count);
        for (int j = 0; j < count; j++)
            bounds[j] = size_is_count(node->importer, sizes[j]) ? size_range(cx, sizes[j]).max : sizes[j];
        if (sizes)
            *input = build_cast(node->builder,
                                view_reshape(node->builder, build_sizes(node->builder, bounds, (int)count),
                                             (*input)->rank, (*input)->shape),
                                (*input)->type);
    }
    if (is_named(node, "Gather GatherElements GatherND") && !cx->failed)
        padded.inputs.items[1] = safe_positions(node);
    return padded;
}

/* The padded mean has divided by the bound. */
static const View *rescaled_mean(OnnxNode *node, const View *mean, const View *like)
{
    Context *cx = node->cx;
    const OnnxValue *x = &node->values.items[0];
    int64_t terms = size_divide(cx, size_product(cx, value_shape(x), x->view->rank), view_size(cx, like), NULL);
    const View *number = build_cast(node->builder, count_view(node->importer, terms), mean->type);
    int64_t bound = size_divide(cx, view_size(cx, x->view), view_size(cx, mean), NULL);
    return BUILD(node->builder, "div(mul(a, c), b)", mean, number, bound);
}

static void import_padded(OnnxNode *node)
{
    Context *cx = node->cx;
    bool is_known =
        is_named(node, unfilled) || (onnx_operator_in(onnx_math_operators, node->op->name) && !node->op->import);
    for (int kind = 0; kind < COUNT_OF(fillings); kind++)
        is_known |= is_named(node, fillings[kind]);
    OnnxValueList like = is_known ? true_results(node) : (OnnxValueList){0};
    if (cx->failed || !like.count || !keeps_order(node, like.items[0].view)) {
        cx_fail(cx, "it cannot take a size that depends on the data, such as NonZero gives%s; end the model before it",
                is_known ? ", in this way" : "");
        return;
    }
    OnnxNode padded = with_padded_inputs(node);
    if (!cx->failed)
        node_import(&padded);
    for (int i = 0; i < like.count && !cx->failed; i++) {
        const View *result = padded.results.items[i].view;
        node_give_counted(node, is_named(node, "ReduceMean") ? rescaled_mean(node, result, like.items[i].view) : result,
                          like.items[i].view->shape);
        vec_last(node->results).half = padded.results.items[i].half;
    }
}

/* The parts are joined with their padding, which is then taken out. Equal sums of counts share one new count. */
static void import_concat(OnnxNode *node)
{
    Context *cx = node->cx;
    OnnxImporter *importer = node->importer;
    Builder *builder = node->builder;
    int axis = node_axis(node), rank = node->inputs.items[0]->rank;
    int64_t *shape = cx_array(cx, int64_t, MAX_RANK), total = 0;
    ViewList masks = {0};
    memcpy(shape, value_shape(&node->values.items[0]), sizeof *shape * (size_t)rank);
    vec_each (part, node->values) {
        for (int i = 0; i < rank; i++)
            if (part->view->rank != rank || (i != axis && value_shape(part)[i] != shape[i]))
                cx_fail(cx, "its parts may differ only along axis %d", axis);
        if (cx->failed)
            return;
        OnnxValue line = {.view = view_range(cx, part->view->shape[axis], 0), .extents = &value_shape(part)[axis]};
        vec_push(cx, &masks, view_broadcast(cx, value_validity(importer, &line), 1, line.view->shape));
        total = size_add(cx, total, *line.extents);
    }
    const View *number, *positions = true_positions(builder, build_concat(builder, masks, 0), &number);
    const char *key = cx_format(cx, "sum %" PRId64, total);
    const int64_t *known = map_get_name(counts_in_reach(importer), key);
    shape[axis] = known ? *known : count_new(importer, number, positions->shape[0]);
    map_put_name(cx, counts_in_reach(importer), key, &shape[axis]);
    node_give_counted(node,
                      BUILD(builder, "gather(a, b, axis=c, positions=clamped)",
                            build_concat(builder, node->inputs, axis), positions, axis),
                      shape);
}

/* Of equal elements the first is taken, so none of the padding comes before a true one. */
static void import_top(OnnxNode *node)
{
    Context *cx = node->cx;
    const OnnxValue *x = &node->values.items[0];
    int axis = node_axis(node);
    Integers wanted = node_open_sizes(node, "k");
    if (wanted.count != 1 || !size_at_most(cx, wanted.items[0], value_shape(x)[axis])) {
        cx_fail(cx, "`k` may be more than the data gives; take the least of the two first, as Min does");
        return;
    }
    int64_t shape[MAX_RANK];
    memcpy(shape, value_shape(x), sizeof *shape * (size_t)x->view->rank);
    shape[axis] = wanted.items[0];
    OnnxNode padded = with_padded_inputs(node);
    double largest = type_is_float(x->view->type) ? NAN : INFINITY;
    padded.inputs.items[0] = value_filled(node->importer, x, node_integer(node, "largest") ? -INFINITY : largest);
    node_import(&padded);
    for (int i = 0; i < padded.results.count && !cx->failed; i++)
        node_give_counted(node, padded.results.items[i].view, shape);
}

static void import_shape(OnnxNode *node)
{
    OnnxValueList like = true_results(node);
    const View *result = node->cx->failed ? NULL : like.items[0].view;
    const int64_t *sizes = result ? view_size_values(node->builder, result) : NULL;
    if (sizes)
        result = view_reshape(node->builder, counts_view(node->importer, sizes, (int)view_elements(result)),
                              result->rank, result->shape);
    if (result)
        node_give(node, result);
}

bool node_import_counted(OnnxNode *node)
{
    bool matters = values_are_counted(node->values), joins_counts = false;
    for (int i = 0; node->importer->counts.count && i < node->inputs.count; i++) {
        matters |= counts_in_setting(node, i) != NULL;
        joins_counts |= is_named(node, "Concat") && is_counted_along(node, i, node_axis(node));
    }
    if (!matters || node->cx->failed || is_named(node, "Compress Identity NonMaxSuppression NonZero"))
        return false;
    (joins_counts                   ? import_concat
     : is_named(node, "TopK")       ? import_top
     : is_named(node, "Shape Size") ? import_shape
                                    : import_padded)(node);
    return true;
}
