/* Slices and updates whose positions are data, as in the body of a loop.
 *
 * The converter writes an element of a tensor list as a concatenation around it. The two slices have sizes that vary,
 * so they are only noted, as `Cut`s, until the concatenation shows what they are for:
 *
 *     concat(list[:i], row, list[i + 1:])    =>    update(list, row, i) */
#include "import/flow.h"
#include "import/tflite/operators.h"
#include "ir/linear.h"

typedef struct Cut {
    const View *whole;
    int axis;
    Traced at;
    bool is_head; /* the elements before that position; else those from it on */
} Cut;

typedef struct TracedList {
    Traced items[2 * MAX_RANK];
} TracedList;

/* As for a ShortList, the offsets are cut to 31 bits and a sign. */
static TracedList trace_list(TfliteNode *node, int position, const char *what, int count)
{
    const View *list = node->inputs.items[position];
    TracedList traced = {0};
    if ((list->type != TYPE_I32 && list->type != TYPE_I64) || view_elements(list) != count ||
        count > COUNT_OF(traced.items))
        cx_fail(node->cx, "its %s must be %d integers, not %s", what, count, view_type_text(node->cx, list));
    for (int i = 0; i < count && !node->cx->failed; i++) {
        traced.items[i] = trace_integer(node->builder->graph, list->base, i);
        traced.items[i].offset = int64_max(int64_min(traced.items[i].offset, INT32_MAX), -INT32_MAX);
    }
    return traced;
}

static bool refuse_varying_size(Context *cx)
{
    return cx_fail(cx, "the size of its result depends on data, but memory is planned when building; take a slice of a "
                       "fixed size, and mask what is not wanted");
}

static void give_cut(TfliteNode *node, Cut cut)
{
    Tensor *stand_in = cx_copy(node->cx, node->declared.items[0], sizeof *stand_in);
    map_put(node->cx, node->cuts, stand_in, cx_copy(node->cx, &cut, sizeof cut));
    vec_push(node->cx, &node->results, stand_in);
}

void tflite_import_slice(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    TracedList starts = trace_list(node, 1, "starts", x->rank), sizes = trace_list(node, 2, "sizes", x->rank);
    Cut cut = {.axis = -1};
    for (int axis = 0; axis < x->rank && !cx->failed; axis++) {
        Traced start = starts.items[axis], size = sizes.items[axis];
        bool is_head = size.base && !start.base && !start.offset,
             is_tail = start.base && !size.base && size.offset == -1;
        if (start.base || size.base)
            tflite_require_fixed(node, x, axis);
        if ((is_head || is_tail) && cut.axis < 0)
            cut = (Cut){NULL, axis, is_head ? size : start, is_head};
        else if (size.base || is_tail)
            refuse_varying_size(cx);
        else if (start.base)
            x = build_moving_slice(node->builder, x, axis, (MovingSlice){start, size.offset, .step = 1});
        else if (start.offset || (size.offset != -1 && size.offset != x->shape[axis]))
            x = view_slice(cx, x, axis, start.offset,
                           size.offset == -1 ? size_sub(cx, x->shape[axis], start.offset) : size.offset, 1);
    }
    cut.whole = x;
    if (cut.axis < 0)
        tflite_give(node, x);
    else if (x != node->inputs.items[0])
        refuse_varying_size(cx);
    else
        give_cut(node, cut);
}

const View *tflite_stride_by_data(TfliteNode *node, const View *x, int axis, int entry, Striding striding,
                                  ShortList *bounds)
{
    Context *cx = node->cx;
    int count = (int)int64_min(view_elements(node->inputs.items[3]), INT32_MAX);
    Traced start = trace_list(node, 1, "starts", count).items[entry],
           end = trace_list(node, 2, "ends", count).items[entry];
    start = striding.has_start ? start : (Traced){0};
    end = striding.has_end && !striding.is_index ? end : (Traced){0};
    *bounds = (ShortList){{start.offset, end.offset}, 2};
    if (cx->failed || (!start.base && !end.base))
        return NULL;
    MovingSlice slice = {start, 1, striding.step, .has_two_ends = true};
    if (striding.is_index)
        return view_index(cx, build_moving_slice(node->builder, x, axis, slice), axis, 0);
    if (!striding.has_end || (striding.end_is_offset ? end.base != NULL : !traced_together(start, end))) {
        refuse_varying_size(cx);
        return NULL;
    }
    int64_t span = end.offset - (striding.end_is_offset ? 0 : start.offset);
    slice.count = ceil_div(slice.step < 0 ? -span : span, imaxabs(slice.step));
    slice.reach = striding.end_is_offset ? (slice.count - 1) * slice.step : span;
    return build_moving_slice(node->builder, x, axis, slice);
}

bool tflite_refuse_cut(Context *cx, const Tensor *cut)
{
    return cx_fail(cx,
                   "`%s` is a slice whose size depends on data, but memory is planned when building; take a slice of "
                   "a fixed size, and mask what is not wanted",
                   cut->name);
}

bool tflite_join_cuts(TfliteNode *node)
{
    Context *cx = node->cx;
    const Tensor *found = NULL;
    vec_each (input, node->inputs)
        found = map_get(node->cuts, (*input)->base) ? (*input)->base : found;
    if (!found)
        return false;
    const Cut *head = map_get(node->cuts, node->inputs.items[0]->base),
              *tail = map_get(node->cuts, vec_last(node->inputs)->base);
    const View *row = node->inputs.count == 3 ? node->inputs.items[1] : NULL;
    if (!head || !tail || !row || map_get(node->cuts, row->base) || !head->is_head || tail->is_head ||
        head->whole->base != tail->whole->base || head->axis != tail->axis || !traced_together(head->at, tail->at) ||
        head->axis != view_axis(cx, head->whole, tflite_option(node, 0, TYPE_I32)) ||
        tail->at.offset - head->at.offset != row->shape[head->axis]) {
        tflite_refuse_cut(cx, found);
        return true;
    }
    const View *start = traced_view(node->builder, head->at, head->at.base->type);
    tflite_give(node, tflite_activate(node, build_update(node->builder, head->whole, row, head->axis, start), 1));
    return true;
}

/* A start does not matter along an axis that the part fills. */
static void import_update(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *part = node->inputs.items[1];
    TracedList given = trace_list(node, 2, "starts", x->rank);
    ViewList starts = {0};
    int64_t axes[MAX_RANK];
    for (int axis = 0; axis < x->rank && !cx->failed; axis++) {
        if (part->shape[axis] == x->shape[axis])
            continue;
        axes[starts.count] = axis;
        vec_push(cx, &starts,
                 view_new_axis(cx, traced_view(node->builder, given.items[axis], node->inputs.items[2]->type), 0));
    }
    part = build_relabelled(node->builder, part, x->base->quantization);
    if (starts.count || part->rank != x->rank) {
        const View *all = starts.count ? build_concat(node->builder, starts, 0) : node->inputs.items[2];
        part = BUILD(node->builder, "update(a, b, c, ..., clamped=true)", x, part, all,
                     with_list(cx, "axes", axes, starts.count));
    }
    tflite_give(node, part);
}

const TfliteOperator tflite_moving_operators[] = {
    {"DYNAMIC_UPDATE_SLICE", 0, 3, 3, import_update, NULL},
    {0},
};
