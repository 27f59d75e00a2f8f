/* ONNX's operators that keep as many elements as the data says. */
#include "import/onnx/counted.h"

#include "ir/linear.h"

#include <math.h>
#include <string.h>

static const View *constant_positions(Context *cx, const View *x)
{
    int64_t count = 0, *positions = cx_alloc_data(cx, sizeof *positions * (size_t)view_elements(x));
    for (int64_t i = 0; positions && i < view_elements(x); i++)
        if (view_real(x, i) != 0)
            positions[count++] = i;
    return view_constant(cx, TYPE_I64, 1, &count, positions);
}

/* The row-major positions of the elements that are not 0. Exporters repeat the node for each tensor that one mask picks
 * from, and those must all have one count. */
static const OnnxValue *nonzero_positions(OnnxNode *node, const OnnxValue *x)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    OnnxValue *found = cx_new(cx, OnnxValue);
    if (view_is_constant(x->view) && !x->extents) {
        found->view = constant_positions(cx, x->view);
        return found;
    }
    const char *key = cx_format(cx, "%p %p", (void *)view_tensor(builder, x->view), (const void *)x->extents);
    if (map_get_name(counts_in_reach(node->importer), key))
        return map_get_name(counts_in_reach(node->importer), key);
    const View *mask = build_cast(builder, value_filled(node->importer, x, 0), TYPE_BOOL), *number;
    found->view = build_cast(builder, true_positions(builder, view_flat(builder, mask), &number), TYPE_I64);
    int64_t count = cx->failed ? 1 : count_new(node->importer, number, found->view->shape[0]);
    found->extents = cx_copy(cx, &count, sizeof count);
    map_put_name(cx, counts_in_reach(node->importer), key, found);
    return found;
}

/* A vector for each axis, with a new axis at `place` along which they are joined. */
static const View *subscripts_of(Builder *builder, const View *positions, const int64_t *shape, int rank, int place)
{
    Context *cx = builder->cx;
    ViewList parts = {0};
    positions = view_new_axis(cx, positions, place);
    for (int axis = 0; axis < rank; axis++)
        vec_push(cx, &parts,
                 rank == 1 ? positions
                           : BUILD(builder, "mod(div(a, b), c)", positions,
                                   size_product(cx, shape + axis + 1, rank - axis - 1), shape[axis]));
    return build_concat(builder, parts, place);
}

static void import_nonzero(OnnxNode *node)
{
    const View *x = view_with_rank(node->cx, node->inputs.items[0], 1);
    const OnnxValue *positions = nonzero_positions(node, &node->values.items[0]);
    node_give_counted(node, subscripts_of(node->builder, positions->view, x->shape, x->rank, 0),
                      (int64_t[]){x->rank, value_shape(positions)[0]});
}

static void import_compress(OnnxNode *node)
{
    Context *cx = node->cx;
    OnnxValue x = node->values.items[0];
    int axis = node_has(node, "axis") ? node_axis(node) : 0;
    if (!node_has(node, "axis") && x.view->rank != 1 && x.extents)
        cx_fail(cx, "it needs its `axis`, since the size of its input depends on the data");
    if (!node_has(node, "axis"))
        x.view = view_merge(node->builder, x.view, 0, x.view->rank);
    if (!view_require_rank(node->cx, node->inputs.items[1], 1, 1))
        return;
    const OnnxValue *positions = nonzero_positions(node, &node->values.items[1]);
    int64_t shape[MAX_RANK];
    memcpy(shape, value_shape(&x), sizeof *shape * (size_t)x.view->rank);
    shape[axis] = value_shape(positions)[0];
    node_give_counted(node, BUILD(node->builder, "gather(a, b, axis=c)", x.view, positions->view, axis), shape);
}

/* As `suppress` takes them. Either diagonal's corners may be given. */
static const View *box_corners(OnnxNode *node, const View *boxes)
{
    Context *cx = node->cx;
    ViewList halves = OPERANDS(view_slice(cx, boxes, -1, 0, 2, 1), view_slice(cx, boxes, -1, 2, 2, 1));
    bool is_centred = node_integer(node, "center_point_box");
    const View *least = BUILD(node->builder, is_centred ? "sub(a, div(b, 2))" : "minimum(a, b)", halves);
    const View *most = BUILD(node->builder, is_centred ? "add(a, div(b, 2))" : "maximum(a, b)", halves);
    return build_concat(node->builder, OPERANDS(least, most), -1);
}

/* A score that is NaN is never taken, so that stands for padding and for those at or under the threshold. */
static void import_suppression(OnnxNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *boxes = node->inputs.items[0], *scores = value_filled(node->importer, &node->values.items[1], NAN);
    if (!view_require_rank(node->cx, boxes, 3, 3) || !view_require_rank(node->cx, scores, 3, 3))
        return;
    if (boxes->shape[0] != scores->shape[0] || boxes->shape[2] != 4 ||
        value_shape(&node->values.items[0])[1] != value_shape(&node->values.items[1])[2]) {
        cx_fail(cx, "its boxes must be [batch, boxes, 4], and its scores [batch, classes, boxes]");
        return;
    }
    if (node_has(node, "score_threshold"))
        scores = BUILD(builder, "where(less(b, a), a, nan)", scores, node_input(node, "score_threshold"));
    const char *limit = "max_output_boxes_per_class";
    bool is_fixed = !node_has(node, limit) || view_is_constant(node_input(node, limit));
    int64_t most = !is_fixed ? INT64_MAX : node_has(node, limit) ? node_integer(node, limit) : 0;
    int64_t shape[] = {scores->shape[0], scores->shape[1], int64_clamp(most, 1, scores->shape[2])};
    double overlap = node_has(node, "iou_threshold") ? node_real(node, "iou_threshold") : 0;
    boxes = box_corners(node, boxes);
    ViewList images = {0};
    for (int64_t image = 0; image < shape[0] && !cx->failed; image++)
        vec_push(cx, &images,
                 BUILD(builder, "suppress", view_index(cx, boxes, 0, image), view_index(cx, scores, 0, image),
                       with_int("count", shape[2]), with_f32("overlap", overlap)));
    const View *kept = build_concat(builder, images, 0), *number;
    const View *allowed = is_fixed ? view_integers(cx, &most, 1) : node_input(node, limit);
    const View *mask =
        BUILD(builder, "logical_and(less_equal(0, a), less(b, c))", kept, view_range(cx, shape[2], 0), allowed);
    const View *places = true_positions(builder, view_merge(builder, mask, 0, 2), &number);
    const View *which =
        BUILD(builder, "gather(a, b, axis=0, positions=clamped)", view_merge(builder, kept, 0, 2), places);
    const View *groups = BUILD(builder, "div", places, shape[2]);
    const View *rows =
        build_concat(builder, OPERANDS(subscripts_of(builder, groups, shape, 2, 1), view_new_axis(cx, which, 1)), 1);
    if (!cx->failed)
        node_give_counted(node, build_cast(builder, rows, TYPE_I64),
                          (int64_t[]){count_new(node->importer, number, rows->shape[0]), 3});
}

const OnnxOperator onnx_selection_operators[] = {
    {"Compress", "data condition", "axis", import_compress, NULL},
    {"NonMaxSuppression", "boxes scores max_output_boxes_per_class? iou_threshold?! score_threshold?",
     "center_point_box=0|1", import_suppression, NULL},
    {"NonZero", "x", "", import_nonzero, NULL},
    {0},
};
