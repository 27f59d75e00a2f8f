/* TFLite's operators that select elements by positions that are data. Each numbers the rows of a matrix. */
#include "import/tflite/operators.h"

#include <math.h>
#include <string.h>

/* Positions are worked out in i32 where that will do, since small machines have no more. */
static Type position_type(const View *x)
{
    return view_elements(x) <= INT32_MAX ? TYPE_I32 : TYPE_I64;
}

static const View *checked(TfliteNode *node, const View *positions, int64_t size, Type type)
{
    if (positions->type != TYPE_I32 && positions->type != TYPE_I64)
        positions = build_cast(node->builder, tflite_plain(node, positions), TYPE_I32);
    return build_cast(node->builder, BUILD(node->builder, "checked", positions, size), type);
}

/* Where in the flat `x` its rows along `axis` start, counted in those rows: in the shape of the axes before, and
 * with more of size 1. */
static const View *row_starts(TfliteNode *node, const View *x, int axis, int axes_after)
{
    Context *cx = node->cx;
    const View *starts = view_number(cx, position_type(x), 0);
    for (int i = 0; i < axis; i++) {
        const View *own =
            build_cast(node->builder, build_range(node->builder, x->shape[i], axis - 1 - i + axes_after), starts->type);
        starts = BUILD(node->builder, "mul(add(a, b), c)", starts, own,
                       build_size(node->builder, x->shape[i + 1], starts->type));
    }
    return starts;
}

/* The first `shared` axes of the positions are those of `x`. */
static const View *gather_batches(TfliteNode *node, const View *x, const View *positions, int axis, int shared)
{
    const View *starts = row_starts(node, x, axis, positions->rank - shared);
    positions = checked(node, positions, x->shape[axis], starts->type);
    for (int i = shared; i < axis; i++)
        positions = view_new_axis(node->cx, positions, shared);
    return BUILD(node->builder, "gather(a, add(b, c), axis=0, positions=clamped)",
                 view_merge(node->builder, x, 0, axis + 1), starts, positions);
}

static void import_gather(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *positions = node->inputs.items[1];
    int axis = view_axis(cx, x, tflite_option(node, 0, TYPE_I32));
    int64_t shared = tflite_option(node, 1, TYPE_I32);
    shared += shared < 0 ? positions->rank : 0;
    if (shared < 0 || shared > axis || shared > positions->rank ||
        memcmp(x->shape, positions->shape, sizeof *x->shape * (size_t)shared) != 0) {
        cx_fail(cx, "its batch_dims do not suit %s and %s", view_type_text(cx, x), view_type_text(cx, positions));
        return;
    }
    if (shared)
        tflite_require_fixed(node, x, axis);
    if (positions->type == TYPE_I16)
        positions = build_cast(node->builder, tflite_plain(node, positions), TYPE_I32);
    tflite_give(node, shared ? gather_batches(node, x, positions, axis, (int)shared)
                             : BUILD(node->builder, "gather(a, b, axis=c, positions=from_start)", x, positions, axis));
}

/* The last axis of `subscripts` has one for each of the first axes of `x`. */
static const View *row_positions(TfliteNode *node, const View *x, const View *subscripts, int *axes)
{
    Context *cx = node->cx;
    int64_t count = subscripts->shape[view_axis(cx, subscripts, -1)];
    if (count < 1 || count > x->rank)
        cx_fail(cx, "the positions are %s, which does not suit %s", view_type_text(cx, subscripts),
                view_type_text(cx, x));
    *axes = cx->failed ? 0 : (int)count;
    const View *rows = view_number(cx, position_type(x), 0);
    for (int axis = 0; axis < *axes; axis++) {
        const View *own = checked(node, view_index(cx, subscripts, -1, axis), x->shape[axis], rows->type);
        rows = axis ? BUILD(node->builder, "add(mul(a, c), b)", rows, own, x->shape[axis]) : own;
    }
    return rows;
}

static void import_gather_nd(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    int axes;
    const View *rows = row_positions(node, x, node->inputs.items[1], &axes);
    tflite_give(node, BUILD(node->builder, "gather(a, b, axis=0, positions=clamped)",
                            view_merge(node->builder, x, 0, axes), rows));
}

/* The first `axes` axes of `x` number its rows. */
static const View *scatter_rows(TfliteNode *node, const View *x, int axes, const View *rows, const View *updates,
                                const char *combination)
{
    updates = tflite_plain(node, updates);
    return build_scatter(node->builder, tflite_plain(node, x), axes, rows, updates, combination);
}

static void import_scatter_nd(TfliteNode *node)
{
    const View *updates = node->inputs.items[1];
    ShortList shape = tflite_list(node, 2, "shape");
    const View *zeros = view_full(node->cx, updates->type, 0, shape.count, shape.items);
    int axes;
    const View *rows = row_positions(node, zeros, node->inputs.items[0], &axes);
    tflite_give(node, scatter_rows(node, zeros, axes, rows, updates, updates->type == TYPE_BOOL ? "none" : "add"));
}

static void import_sparse_to_dense(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *const *inputs = node->inputs.items, *subscripts = view_with_last_axes(cx, inputs[0], 2);
    ShortList shape = tflite_list(node, 1, "shape");
    const View *x = view_broadcast(cx, inputs[3], shape.count, shape.items);
    int axes;
    const View *rows = row_positions(node, x, subscripts, &axes);
    tflite_give(node, scatter_rows(node, x, axes, rows, view_broadcast(cx, inputs[2], 1, rows->shape), "none"));
}

static int64_t segment_count(TfliteNode *node)
{
    const View *numbers = node->inputs.items[1];
    if (node->inputs.count == 3)
        return tflite_number(node, 2, "number of segments");
    if (!numbers->base->data || numbers->type != TYPE_I32 || !view_elements(numbers))
        cx_fail(node->cx, "the shape of its result depends on its segments, which are not known when building");
    return node->cx->failed ? 1 : view_element(numbers, view_elements(numbers) - 1).integer + 1;
}

/* What has a negative number goes to a further row, which is dropped. An empty segment's extreme is a finite one. */
static void import_segments(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *numbers = node->inputs.items[1];
    const char *combination = node->op->text;
    int64_t count = segment_count(node), shape[MAX_RANK + 1] = {count + 1};
    int rank = 1;
    for (int axis = numbers->rank; axis < x->rank; axis++)
        shape[rank++] = x->shape[axis];
    double most = x->type == TYPE_F32 ? 0x1.fffffep127 : INFINITY;
    double start = !strcmp(combination, "min")   ? most
                   : !strcmp(combination, "max") ? -most
                                                 : !strcmp(combination, "mul");
    const View *rows = BUILD(node->builder, "checked(add(maximum(a, -1), 1), b)", numbers, count + 1);
    const View *y = view_full(cx, x->type, start, rank, shape);
    tflite_give(node, view_slice(cx, scatter_rows(node, y, 1, rows, x, combination), 0, 1, count, 1));
}

static void import_top(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    int last = view_axis(node->cx, x, -1);
    const View *positions =
        BUILD(node->builder, "arg_top(a, count=b)", tflite_plain(node, x), tflite_number(node, 1, "count"));
    const View *starts = row_starts(node, x, last, 1);
    tflite_give(node, BUILD(node->builder, "gather(a, add(b, c), axis=0, positions=clamped)",
                            view_flat(node->builder, x), starts, build_cast(node->builder, positions, starts->type)));
    tflite_give(node, build_cast(node->builder, positions, vec_last(node->declared)->type));
}

static void import_one_hot(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *const *inputs = node->inputs.items;
    const View *positions = view_new_axis(cx, inputs[0], 0);
    int axis = view_axis(cx, positions, tflite_option(node, 0, TYPE_I32));
    const View *classes = view_range(cx, tflite_number(node, 1, "depth"), inputs[0]->rank - axis);
    classes = build_cast(node->builder, classes, positions->type);
    tflite_give(node, BUILD(node->builder, "where(equal(a, b), c, d)", view_move_axis(cx, positions, 0, axis), classes,
                            tflite_plain(node, inputs[2]), tflite_plain(node, inputs[3])));
}

static void import_reverse_sequence(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *lengths = node->inputs.items[1];
    int time = view_axis(cx, x, tflite_option(node, 0, TYPE_I32)),
        batch = view_axis(cx, x, tflite_option(node, 1, TYPE_I32));
    if (time == batch || lengths->rank != 1 || lengths->shape[0] != x->shape[batch]) {
        cx_fail(cx, "it needs two different axes, and a length for each sequence");
        return;
    }
    int later_time = time + (time < batch); /* once the batch is first */
    x = view_move_axis(cx, view_move_axis(cx, x, batch, 0), later_time, 1);
    lengths = view_new_axis(cx, checked(node, lengths, x->shape[1] + 1, TYPE_I32), 1);
    const View *steps = BUILD(node->builder, "where(less(a, b), sub(sub(b, 1), a), a)",
                              build_cast(node->builder, view_range(cx, x->shape[1], 0), TYPE_I32), lengths);
    const View *y = gather_batches(node, x, steps, 1, 1);
    tflite_give(node, view_move_axis(cx, view_move_axis(cx, y, 1, later_time), 0, batch));
}

/* With one input, the matrix is square and its other elements are 0. */
static void import_diagonal(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *diagonal = tflite_plain(node, vec_last(node->inputs));
    int64_t length = diagonal->shape[view_axis(cx, diagonal, -1)];
    const View *x = node->inputs.count == 2 ? tflite_plain(node, node->inputs.items[0])
                                            : view_full(cx, diagonal->type, 0, 2, (int64_t[]){length, length});
    int64_t rows = x->shape[view_axis(cx, x, -2)], columns = x->shape[view_axis(cx, x, -1)];
    ViewList operands = OPERANDS(view_range(cx, rows, 1), view_range(cx, columns, 0),
                                 view_new_axis(cx, diagonal, length == rows ? -1 : -2), x);
    tflite_give(node, BUILD(node->builder, "where(equal(a, b), c, d)", operands));
}

static void import_bucketize(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    FlatVector listed = flat_vector(node->options, 0, TYPE_F32);
    float *limits = cx_alloc_data(cx, sizeof *limits * (size_t)(listed.count + 1));
    for (int64_t i = 0; limits && i <= listed.count; i++)
        limits[i] = i < listed.count ? (float)flat_element(listed, i).real : NAN; /* so that there is one */
    Type type = x->type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
    const View *all =
        build_cast(node->builder, view_constant(cx, TYPE_F32, 1, (int64_t[]){listed.count + 1}, limits), type);
    tflite_give(node, BUILD(node->builder, "sub(c, reduce_sum(cast(less(a, b), to=i32), axes=[-1]))",
                            view_new_axis(cx, build_cast(node->builder, x, type), -1), all, listed.count));
}

const TfliteOperator tflite_indexing_operators[] = {
    {"BUCKETIZE", 115, 1, 1, import_bucketize, NULL},
    {"GATHER", 23, 2, 2, import_gather, NULL},
    {"GATHER_ND", 0, 2, 2, import_gather_nd, NULL},
    {"MATRIX_DIAG", 0, 1, 1, import_diagonal, NULL},
    {"MATRIX_SET_DIAG", 0, 2, 2, import_diagonal, NULL},
    {"ONE_HOT", 61, 4, 4, import_one_hot, NULL},
    {"REVERSE_SEQUENCE", 87, 2, 2, import_reverse_sequence, NULL},
    {"SCATTER_ND", 0, 3, 3, import_scatter_nd, NULL},
    {"SEGMENT_SUM", 0, 2, 2, import_segments, "add"},
    {"SPARSE_TO_DENSE", 0, 4, 4, import_sparse_to_dense, NULL},
    {"TOPK_V2", 0, 2, 2, import_top, NULL},
    {"UNSORTED_SEGMENT_MAX", 0, 3, 3, import_segments, "max"},
    {"UNSORTED_SEGMENT_MIN", 0, 3, 3, import_segments, "min"},
    {"UNSORTED_SEGMENT_PROD", 0, 3, 3, import_segments, "mul"},
    {"UNSORTED_SEGMENT_SUM", 0, 3, 3, import_segments, "add"},
    {0},
};
