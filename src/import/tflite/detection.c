/* TFLite's operators that pick a detector's boxes. Their results have room for the most that may be picked, and zeros
 * follow those that were. */
#include "import/tflite/operators.h"

#include <math.h>

/* `fallback` is NAN if the option is required. */
static float real_option(const TfliteNode *node, const char *key, double fallback)
{
    double value;
    value = flex_find_number(node->custom_options, key, &value) ? value : fallback;
    if (!isfinite((float)value))
        cx_fail(node->cx, "its options lack a number for `%s`", key);
    return (float)value;
}

static const View *rows_at(TfliteNode *node, const View *x, const View *positions)
{
    return BUILD(node->builder, "gather(a, b, axis=0, positions=clamped)", x, positions);
}

static const View *suppress(TfliteNode *node, const View *boxes, const View *scores, int64_t count, float least,
                            float overlap)
{
    return BUILD(node->builder, "suppress", boxes, scores, with_int("count", count), with_f32("overlap", overlap),
                 only_if(least != -INFINITY, with_f32("least", least)));
}

static const View *is_picked(TfliteNode *node, const View *positions)
{
    return BUILD(node->builder, "less_equal(0, a)", positions);
}

static const View *count_picked(TfliteNode *node, const View *positions)
{
    return BUILD(node->builder, "reduce_sum(cast(a, to=i32))", is_picked(node, positions));
}

static const View *or_zero(TfliteNode *node, const View *positions, const View *x)
{
    positions = view_with_last_axes(node->cx, positions, x->rank);
    return BUILD(node->builder, "where(a, b, 0)", is_picked(node, positions), x);
}

/* From centres and sizes, relative to those of the anchors, to corners. */
static const View *decode_boxes(TfliteNode *node, const View *offsets, const View *anchors)
{
    Context *cx = node->cx;
    float scales[] = {real_option(node, "y_scale", NAN), real_option(node, "x_scale", NAN),
                      real_option(node, "h_scale", NAN), real_option(node, "w_scale", NAN)};
    const View *divisors = view_constant(cx, TYPE_F32, 1, (int64_t[]){4}, cx_copy(cx, scales, sizeof scales));
    offsets = BUILD(node->builder, "div", view_slice(cx, offsets, 1, 0, 4, 1), divisors);
    ViewList parts = OPERANDS(view_slice(cx, offsets, 1, 0, 2, 1), view_slice(cx, offsets, 1, 2, 2, 1),
                              view_slice(cx, anchors, 1, 0, 2, 1), view_slice(cx, anchors, 1, 2, 2, 1));
    ViewList box = OPERANDS(BUILD(node->builder, "add(mul(a, d), c)", parts),
                            BUILD(node->builder, "mul(exp(b), mul(d, 0.5))", parts));
    return BUILD(node->builder, "concat(sub(a, b), add(a, b), axis=1)", box);
}

/* `positions` are those of boxes, and then -1. Each has a row of classes and of their scores. */
typedef struct Detections {
    const View *positions, *classes, *scores;
} Detections;

static const View *suppress_by_options(TfliteNode *node, const View *boxes, const View *scores, int64_t count)
{
    return suppress(node, boxes, scores, count, real_option(node, "nms_score_threshold", NAN),
                    real_option(node, "nms_iou_threshold", NAN));
}

/* The boxes compete by their best scores, whatever their classes. */
static Detections detect_across_classes(TfliteNode *node, const View *boxes, const View *scores, int64_t most,
                                        int64_t labels)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *best = view_new_axis(cx, BUILD(builder, "reduce_max(a, axes=[1])", scores), 0);
    const View *positions = view_index(cx, suppress_by_options(node, boxes, best, most), 0, 0);
    const View *rows = rows_at(node, scores, positions);
    const View *classes = BUILD(builder, "arg_top(a, axis=1, count=b)", rows, labels);
    const View *places = build_position(builder, view_range(cx, most, 1), scores->shape[1], classes);
    return (Detections){positions, classes, rows_at(node, view_merge(builder, rows, 0, 2), places)};
}

static Detections detect_within_classes(TfliteNode *node, const View *boxes, const View *scores, int64_t most)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    int64_t classes = scores->shape[1],
            each = (int64_t)fmin(fmax(real_option(node, "detections_per_class", 100), 0), (double)most);
    scores = view_move_axis(cx, scores, 1, 0);
    const View *positions = suppress_by_options(node, boxes, scores, each);
    const View *places =
        build_position(builder, view_range(cx, classes, 1), scores->shape[1], build_cast(builder, positions, TYPE_I64));
    scores = BUILD(builder, "where(a, b, -inf)", is_picked(node, positions),
                   rows_at(node, view_merge(builder, scores, 0, 2), places));
    scores = view_merge(builder, scores, 0, 2);
    const View *best = BUILD(builder, "arg_top(a, count=b)", scores, classes * each < most ? classes * each : most);
    return (Detections){rows_at(node, view_merge(builder, positions, 0, 2), best),
                        view_new_axis(cx, BUILD(builder, "div", best, each), 1),
                        view_new_axis(cx, rows_at(node, scores, best), 1)};
}

/* The first two axes become one, of this length. */
static void give_detections(TfliteNode *node, const View *positions, const View *x, int64_t length)
{
    Builder *builder = node->builder;
    x = view_merge(builder, or_zero(node, positions, build_cast(builder, x, TYPE_F32)), 0, 2);
    if (x->shape[0] < length)
        x = BUILD(builder, "pad(a, axes=[0], before=[0], after=[b])", x, length - x->shape[0]);
    tflite_give(node, view_new_axis(node->cx, x, 0));
}

static void import_detection(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *offsets = tflite_reals(node, node->inputs.items[0]),
               *scores = tflite_reals(node, node->inputs.items[1]),
               *anchors = tflite_reals(node, node->inputs.items[2]);
    int64_t classes = tflite_custom_option(node, "num_classes", 1, INT32_MAX), count = anchors->shape[0];
    int64_t most = tflite_custom_option(node, "max_detections", 1, INT32_MAX);
    int64_t labels = tflite_custom_option(node, "max_classes_per_detection", 1, classes);
    int64_t background = scores->shape[2] - classes;
    if (offsets->rank != 3 || scores->rank != 3 || anchors->rank != 2 || offsets->shape[0] != 1 ||
        scores->shape[0] != 1 || offsets->shape[1] != count || scores->shape[1] != count || offsets->shape[2] < 4 ||
        anchors->shape[1] != 4 || background < 0 || background > 1)
        cx_fail(cx, "it needs boxes [1, N, 4 or more], scores [1, N, num_classes or one more] and anchors [N, 4]");
    if (cx->failed)
        return;
    const View *boxes = decode_boxes(node, view_index(cx, offsets, 0, 0), anchors);
    scores = view_slice(cx, view_index(cx, scores, 0, 0), 1, background, classes, 1);
    Detections found = real_option(node, "use_regular_nms", 0) != 0
                           ? detect_within_classes(node, boxes, scores, most)
                           : detect_across_classes(node, boxes, scores, most, labels);
    const View *repeated = view_broadcast(cx, view_new_axis(cx, found.positions, 1), 2, found.scores->shape);
    give_detections(node, found.positions, rows_at(node, boxes, repeated), most * labels);
    give_detections(node, found.positions, found.classes, most * labels);
    give_detections(node, found.positions, found.scores, most * labels);
    tflite_give(node, view_new_axis(cx, build_cast(node->builder, count_picked(node, found.positions), TYPE_F32), 0));
}

static float real_input(TfliteNode *node, int position, const char *what)
{
    const View *x = node->inputs.items[position];
    if (!x->base->data || view_elements(x) != 1 || isnan(view_real(x, 0)))
        cx_fail(node->cx, "its %s must be one number that is known when building", what);
    return node->cx->failed ? 0 : (float)view_real(x, 0);
}

/* Here a box may start at any corner. A score must exceed its limit, and an overlap need only reach its own. */
static void import_suppression(TfliteNode *node)
{
    enum { BOXES, SCORES, COUNT, OVERLAP, LEAST, SIGMA };
    Context *cx = node->cx;
    const View *boxes = node->inputs.items[BOXES], *scores = node->inputs.items[SCORES];
    bool gives_scores = node->inputs.count > SIGMA;
    if (gives_scores && real_input(node, SIGMA, "sigma") != 0)
        cx_fail(cx, "soft suppression is not supported; convert the model with soft_nms_sigma=0");
    if (boxes->rank != 2 || boxes->shape[1] != 4 || scores->rank != 1)
        cx_fail(cx, "it needs boxes [N, 4] and scores [N]");
    if (cx->failed)
        return;
    boxes = BUILD(node->builder, "concat(minimum(a, b), maximum(a, b), axis=1)", view_slice(cx, boxes, 1, 0, 2, 1),
                  view_slice(cx, boxes, 1, 2, 2, 1));
    float least = real_input(node, LEAST, "least score");
    const View *positions =
        suppress(node, boxes, view_new_axis(cx, scores, 0), tflite_number(node, COUNT, "count"),
                 nextafterf(least, INFINITY), nextafterf(real_input(node, OVERLAP, "overlap"), -INFINITY));
    positions = view_index(cx, positions, 0, 0);
    tflite_give(node, or_zero(node, positions, positions));
    if (gives_scores)
        tflite_give(node, or_zero(node, positions, rows_at(node, scores, positions)));
    tflite_give(node, count_picked(node, positions));
}

const TfliteOperator tflite_detection_operators[] = {
    {"NON_MAX_SUPPRESSION_V4", 0, 5, 5, import_suppression, NULL},
    {"NON_MAX_SUPPRESSION_V5", 0, 6, 6, import_suppression, NULL},
    {"TFLite_Detection_PostProcess", 0, 3, 3, import_detection, NULL},
    {0},
};
