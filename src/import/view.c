#include "import/view.h"

#include "analysis/solver.h"
#include "base/text.h"
#include "import/size_values.h"
#include "ir/linear.h"
#include "syntax/print.h"

#include <inttypes.h>
#include <string.h>

static void set_dense_strides(Context *cx, View *view)
{
    int64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        view->strides[axis] = stride;
        stride = size_mul(cx, stride, view->shape[axis]);
    }
}

/* Sizes past the rank are 1, so that code that is winding down after an error divides by no 0. */
const View *view_of(Context *cx, Tensor *tensor)
{
    View *view = cx_new(cx, View);
    tensor = tensor ? tensor : tensor_new(cx, "", TYPE_F32, 2, (int64_t[]){1, 1});
    *view = (View){.base = tensor, .type = tensor->type, .rank = tensor->rank};
    for (int axis = 0; axis < MAX_RANK; axis++)
        view->shape[axis] = axis < tensor->rank ? tensor->shape[axis] : 1;
    set_dense_strides(cx, view);
    return view;
}

const View *view_poison(Context *cx)
{
    return view_of(cx, NULL);
}

const View *view_constant(Context *cx, Type type, int rank, const int64_t *shape, const void *data)
{
    if (cx->failed)
        return view_poison(cx);
    Tensor *tensor = tensor_new(cx, "constant", type, rank, shape);
    tensor->data = data;
    return view_of(cx, tensor);
}

const View *view_number(Context *cx, Type type, double value)
{
    void *data = cx_new(cx, Scalar);
    scalar_store(type, data, 0, scalar_cast(type, TYPE_F64, (Scalar){.real = value}));
    return view_constant(cx, type, 0, NULL, data);
}

const View *view_full(Context *cx, Type type, double value, int rank, const int64_t *shape)
{
    return view_broadcast(cx, view_number(cx, type, value), rank, shape);
}

const View *view_integers(Context *cx, const int64_t *values, int count)
{
    return view_constant(cx, TYPE_I64, 1, (int64_t[]){count}, cx_copy(cx, values, sizeof *values * (size_t)count));
}

const View *view_range(Context *cx, int64_t count, int axes_after)
{
    enum { LONGEST_RANGE = 1 << 27 };
    if (count < 0 || count > LONGEST_RANGE)
        cx_fail(cx, "a range of %" PRId64 " elements is not supported", count);
    int64_t *data = cx->failed ? NULL : cx_alloc_data(cx, sizeof *data * (size_t)(count + 1));
    for (int64_t i = 0; data && i < count; i++)
        data[i] = i;
    return view_with_last_axes(cx, view_constant(cx, TYPE_I64, 1, &count, data), 1 + axes_after);
}

static Tensor form_of(const View *view)
{
    Tensor form = {.name = view->base->name, .type = view->type, .rank = view->rank};
    memcpy(form.shape, view->shape, sizeof form.shape);
    return form;
}

int64_t view_elements(const View *view)
{
    Tensor form = form_of(view);
    return tensor_elements(&form);
}

int64_t view_size(Context *cx, const View *view)
{
    Tensor form = form_of(view);
    return tensor_size(cx, &form);
}

bool view_is_open(const View *view)
{
    return sizes_are_open(view->shape, view->rank) || size_is_open(view->offset);
}

bool view_same_shape(const View *a, const View *b)
{
    return a->rank == b->rank && !memcmp(a->shape, b->shape, sizeof *a->shape * (size_t)a->rank);
}

const char *view_type_text(Context *cx, const View *view)
{
    Tensor form = form_of(view);
    return tensor_type_text(cx, &form);
}

bool view_is_constant(const View *view)
{
    return (view->base->data && !view_is_open(view)) || !view_elements(view);
}

int64_t view_offset_of(const View *view, int64_t position)
{
    int64_t offset = view->offset;
    for (int axis = view->rank - 1; axis >= 0; position /= view->shape[axis--])
        offset += position % view->shape[axis] * view->strides[axis];
    return offset;
}

Scalar view_element(const View *view, int64_t position)
{
    if (!view_is_constant(view) || position >= view_elements(view))
        return (Scalar){0};
    return scalar_load(view->type, view->base->data, view_offset_of(view, position));
}

double view_real(const View *view, int64_t position)
{
    return scalar_cast(TYPE_F64, view->type, view_element(view, position)).real;
}

bool view_require_rank(Context *cx, const View *view, int least, int most)
{
    if (view->rank < least || view->rank > most)
        cx_fail(cx, "`%s` is %s, but it must have %s%d axes", view->base->name, view_type_text(cx, view),
                least == most        ? ""
                : view->rank < least ? "at least "
                                     : "at most ",
                view->rank < least ? least : most);
    return !cx->failed;
}

int view_axis(Context *cx, const View *view, int64_t axis)
{
    if (axis >= -view->rank && axis < view->rank)
        return (int)(axis < 0 ? axis + view->rank : axis);
    cx_fail(cx, "`%s` has no axis %" PRId64 ": it is %s", view->base->name, axis, view_type_text(cx, view));
    return 0;
}

static int64_t stride_length(const View *view, int64_t axis)
{
    return imaxabs(size_largest(view->strides[axis]));
}

void view_memory_order(const View *view, int64_t *order)
{
    for (int axis = 0; axis < view->rank; axis++) {
        int place = axis;
        for (; place && stride_length(view, order[place - 1]) < stride_length(view, axis); place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
}

static View *copy_of(Context *cx, const View *view)
{
    return cx_copy(cx, view, sizeof *view);
}

const View *view_transpose(Context *cx, const View *view, const int64_t *order)
{
    View *result = copy_of(cx, view);
    for (int axis = 0; axis < view->rank && !cx->failed; axis++) {
        result->shape[axis] = view->shape[order[axis]];
        result->strides[axis] = view->strides[order[axis]];
    }
    return result;
}

const View *view_move_axis(Context *cx, const View *view, int from, int to)
{
    int64_t order[MAX_RANK] = {0};
    from = view_axis(cx, view, from);
    to = view_axis(cx, view, to);
    for (int axis = 0, next = 0; axis < view->rank; axis++) {
        next += next == from;
        order[axis] = axis == to ? from : next++;
    }
    return view_transpose(cx, view, order);
}

/* Wherever it has elements. An axis that only repeats one element has any that are asked of it. */
static bool open_slice_fits(Context *cx, const View *view, int axis, int64_t start, int64_t count, int64_t step)
{
    const Expr *first = size_expr(cx, start), *length = size_expr(cx, count), *size = size_expr(cx, view->shape[axis]);
    const Expr *last = expr_add(cx, first, expr_with(cx, OP_MUL, expr_with(cx, OP_SUB, length, 1), step));
    const Expr *inside = expr_and(cx, expr_with(cx, OP_GE, step < 0 ? last : first, 0),
                                  expr_binary(cx, OP_LT, step < 0 ? first : last, size));
    const Expr *strays = expr_and(cx, expr_with(cx, OP_GE, length, 1), expr_unary(cx, OP_NOT, inside));
    bool takes_repeat = !view->strides[axis] && view->shape[axis] > 1 && !start && count == 1;
    return takes_repeat || (size_range(cx, count).min >= 0 && solve(cx, strays).verdict == VERDICT_NEVER);
}

const View *view_slice(Context *cx, const View *view, int axis, int64_t start, int64_t count, int64_t step)
{
    axis = view_axis(cx, view, axis);
    int64_t size = view->shape[axis];
    if (sizes_are_open((int64_t[]){size, start, count}, 3)) {
        if (!open_slice_fits(cx, view, axis, start, count, step))
            cx_fail(cx, "`%s` is %s, so it may lack %s elements from %s on along axis %d; give --dim narrower ranges",
                    view->base->name, view_type_text(cx, view), print_size(cx, count), print_size(cx, start), axis);
    } else if (count < 0 || (count && (start < 0 || start >= size)) ||
               (count > 1 &&
                (!step || step < -size || imaxabs(step) > (step < 0 ? start : size - 1 - start) / (count - 1)))) {
        cx_fail(cx, "`%s` is %s, so it lacks %" PRId64 " elements from %" PRId64 " on along axis %d", view->base->name,
                view_type_text(cx, view), count, start, axis);
    }
    if (cx->failed)
        return view;
    View *result = copy_of(cx, view);
    result->shape[axis] = count;
    result->offset = size_add(cx, view->offset, count ? size_mul(cx, start, view->strides[axis]) : 0);
    result->strides[axis] = size_mul(cx, view->strides[axis], count > 1 ? step : 1);
    return result;
}

const View *view_frames(Context *cx, const View *view, int axis, int64_t size, int64_t step)
{
    axis = view_axis(cx, view, axis);
    View *result = copy_of(cx, view_new_axis(cx, view_slice(cx, view, axis, 0, size, 1), axis));
    if (cx->failed)
        return view_poison(cx);
    result->shape[axis] = (view->shape[axis] - size) / step + 1;
    result->strides[axis] = result->shape[axis] > 1 ? step * view->strides[axis] : result->strides[axis];
    return result;
}

int64_t count_of_steps(Context *cx, int64_t distance, int64_t step)
{
    distance = size_apply(cx, OP_MAX, distance, 0);
    return size_add(cx, size_apply(cx, OP_DIV, size_sub(cx, distance, 1), step), 1);
}

int64_t clamp_position(Context *cx, int64_t position, int64_t size, int64_t least, int64_t most)
{
    Range range = size_range(cx, position);
    if (range.min < 0 && range.max >= 0)
        cx_fail(cx, "the position %s may count from either end; give --dim narrower ranges", print_size(cx, position));
    if (range.min > size_largest(size) || range.max < -size_largest(size))
        return range.min > 0 ? most : size_apply(cx, OP_MIN, least, most);
    position = size_add(cx, position, range.min < 0 ? size : 0);
    position = size_at_most(cx, least, position) ? position : size_apply(cx, OP_MAX, position, least);
    return size_at_most(cx, position, most) ? position : size_apply(cx, OP_MIN, position, most);
}

/* A forward slice's length comes from ends that are each clamped on one side only. That is the same number, but its
 * range is tight and its form plain: `x[1:]` is as long as `x[:-1]` even if `x` may be empty. */
const View *view_between(Context *cx, const View *x, int axis, int64_t start, int64_t end, int64_t step)
{
    int64_t size = x->shape[axis], backward = step < 0, most = size_sub(cx, size, backward),
            longest = size_largest(size) + 1;
    int64_t first = clamp_position(cx, start, size, 0, most);
    start = backward ? first : clamp_position(cx, start, size, 0, longest);
    end = clamp_position(cx, end, size, backward ? -1 : -longest, most);
    step = int64_max(int64_min(step, longest), -longest);
    int64_t length = backward ? size_sub(cx, start, end) : size_sub(cx, end, start);
    return view_slice(cx, x, axis, first, count_of_steps(cx, length, imaxabs(step)), step);
}

const View *view_reverse(Context *cx, const View *view, int axis)
{
    axis = view_axis(cx, view, axis);
    return view_slice(cx, view, axis, size_sub(cx, view->shape[axis], 1), view->shape[axis], -1);
}

const View *view_index(Context *cx, const View *view, int axis, int64_t position)
{
    View *result = copy_of(cx, view_move_axis(cx, view_slice(cx, view, axis, position, 1, 1), axis, -1));
    result->rank -= !cx->failed;
    return result;
}

const View *view_new_axis(Context *cx, const View *view, int axis)
{
    if (view->rank == MAX_RANK)
        cx_fail(cx, "tensors of more than %d axes are not supported", MAX_RANK);
    if (cx->failed)
        return view;
    View *result = copy_of(cx, view);
    result->shape[result->rank++] = 1;
    axis = view_axis(cx, result, axis);
    result->strides[view->rank] = axis < view->rank ? size_mul(cx, view->strides[axis], view->shape[axis]) : 1;
    if (axis == 0 && view->rank)
        result->strides[view->rank] = tensor_size(cx, view->base); /* so that it comes first in memory too */
    return view_move_axis(cx, result, -1, axis);
}

const View *view_with_rank(Context *cx, const View *view, int rank)
{
    while (view->rank < rank && !cx->failed)
        view = view_new_axis(cx, view, 0);
    return view;
}

const View *view_with_last_axes(Context *cx, const View *view, int rank)
{
    while (view->rank < rank && !cx->failed)
        view = view_new_axis(cx, view, -1);
    return view;
}

static bool check_size(Context *cx, const View *view)
{
    Tensor form = form_of(view);
    for (int axis = 0; axis < form.rank; axis++)
        form.shape[axis] = size_range(cx, form.shape[axis]).min < 0 ? -1 : form.shape[axis] + !form.shape[axis];
    return tensor_elements(&form) >= 0 ||
           cx_fail(cx, "the shape %s is negative or too large", integers_text(cx, view->shape, view->rank));
}

const View *view_broadcast(Context *cx, const View *view, int rank, const int64_t *shape)
{
    View *result = copy_of(cx, view_with_rank(cx, view, rank));
    for (int i = 0; i < rank && !cx->failed; i++) {
        int axis = result->rank - rank + i;
        if (shape[i] == 1 || shape[i] == result->shape[axis])
            continue;
        if (result->shape[axis] != 1 && !size_match(cx, result->shape[axis], shape[i]))
            cx_fail(cx, "`%s` is %s, which cannot be broadcast with %s", view->base->name, view_type_text(cx, view),
                    integers_text(cx, shape, rank));
        result->shape[axis] = shape[i];
        result->strides[axis] = 0;
    }
    return !cx->failed && check_size(cx, result) ? result : view_poison(cx);
}

/* False if no strides give these elements in this shape. From the last axis, each run of the old axes that is evenly
 * spaced must end where a new axis does. */
static bool find_strides(Context *cx, const View *view, View *reshaped)
{
    int next = view->rank - 1;
    int64_t left = 1, stride = 1; /* of the current run */
    for (int axis = reshaped->rank - 1; axis >= 0; axis--) {
        for (; !size_divides(cx, reshaped->shape[axis], left); next--) {
            if (next >= 0 && view->shape[next] == 1)
                continue;
            if (next < 0 || (left > 1 && view->strides[next] != size_mul(cx, stride, left)))
                return false;
            stride = left > 1 ? stride : view->strides[next];
            left = size_mul(cx, left, view->shape[next]);
        }
        reshaped->strides[axis] = stride;
        stride = size_mul(cx, stride, reshaped->shape[axis]);
        left = size_divide(cx, left, reshaped->shape[axis], NULL);
    }
    if (reshaped->rank && reshaped->shape[0] == 1)
        reshaped->strides[0] = tensor_size(cx, view->base);
    return true;
}

const View *view_reshape(Builder *builder, const View *view, int rank, const int64_t *shape)
{
    Context *cx = builder->cx;
    if (rank > MAX_RANK)
        cx_fail(cx, "tensors of more than %d axes are not supported", MAX_RANK);
    if (cx->failed)
        return view_poison(cx);
    View *result = copy_of(cx, view);
    result->rank = rank;
    for (int axis = 0; axis < MAX_RANK; axis++)
        result->shape[axis] = axis < rank ? shape[axis] : 1;
    if (!check_size(cx, result) || !size_match(cx, view_size(cx, result), view_size(cx, view))) {
        cx_fail(cx, "`%s` is %s, which cannot take the shape %s", view->base->name, view_type_text(cx, view),
                integers_text(cx, shape, rank));
        return view_poison(cx);
    }
    if (!view_elements(view) || find_strides(cx, view, result))
        return result;
    result->base = view_tensor(builder, view);
    result->offset = 0;
    set_dense_strides(cx, result);
    return cx->failed ? view_poison(cx) : result;
}

const View *view_merge(Builder *builder, const View *view, int first, int end)
{
    int64_t shape[MAX_RANK + 1], merged = 1;
    for (int axis = first; axis < end && axis < view->rank; axis++)
        merged = size_mul(builder->cx, merged, view->shape[axis]);
    int rank = 0;
    for (int axis = 0; axis <= view->rank; axis++) {
        if (axis == first)
            shape[rank++] = merged;
        if (axis < view->rank && (axis < first || axis >= end))
            shape[rank++] = view->shape[axis];
    }
    return view_reshape(builder, view, rank, shape);
}

const View *view_flat(Builder *builder, const View *view)
{
    return view_merge(builder, view, 0, view->rank);
}

const View *view_tile(Builder *builder, const View *view, int axis, int64_t repeats)
{
    if (repeats == 1)
        return view;
    const View *once = view_new_axis(builder->cx, view, axis);
    View repeated = *once;
    repeated.shape[axis] = repeats;
    return view_merge(builder, view_broadcast(builder->cx, once, repeated.rank, repeated.shape), axis, axis + 2);
}

static bool is_contiguous(Context *cx, const View *view)
{
    View dense = *view;
    set_dense_strides(cx, &dense);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1 && view->strides[axis] != dense.strides[axis])
            return false;
    return true;
}

static Tensor *make_tensor(Builder *builder, const View *view)
{
    Context *cx = builder->cx;
    Tensor *base = view->base, form = form_of(view);
    bool is_whole = view_size(cx, view) == tensor_size(cx, base);
    if (is_contiguous(cx, view) && is_whole && tensor_same_shape(base, &form))
        return base;
    if (is_contiguous(cx, view) && view_is_constant(view) && base->quantization.count <= 1) {
        Tensor *part = tensor_new(cx, base->name, base->type, view->rank, view->shape);
        part->quantization = base->quantization;
        part->data = (const char *)base->data + view->offset * type_bytes(base->type);
        return part;
    }
    if (is_contiguous(cx, view) && is_whole)
        return build_layer(builder, layer_reshaping(cx, base, view->rank, view->shape), NULL);
    int64_t order[MAX_RANK] = {0}, inverse[MAX_RANK] = {0};
    view_memory_order(view, order);
    const View *stored = view_transpose(cx, view, order);
    for (int axis = 0; axis < view->rank; axis++)
        inverse[order[axis]] = axis;
    if (is_contiguous(cx, stored) && is_whole)
        return build_layer(
            builder,
            layer_on_views(builder, "transpose", ARGUMENTS(stored, with_list(cx, "order", inverse, view->rank))), NULL);
    ValueList attributes =
        ATTRIBUTES(with_list(cx, "shape", view->shape, view->rank), with_list(cx, "strides", view->strides, view->rank),
                   with_int("offset", view->offset));
    return build_layer(builder, layer_new(cx, "strided", TENSORS(base), attributes), NULL);
}

/* Equal for views that have the same elements of one base. */
static const char *key_of(Context *cx, const View *view)
{
    Text key = {.cx = cx};
    text_printf(&key, "%" PRId64, view->offset);
    for (int axis = 0; axis < view->rank; axis++)
        text_printf(&key, " %" PRId64 " %" PRId64, view->shape[axis], view->strides[axis]);
    return text_string(&key);
}

Tensor *view_tensor(Builder *builder, const View *view)
{
    Context *cx = builder->cx;
    if (!view_elements(view))
        cx_fail(cx, "`%s` is %s, and empty tensors are not supported here", view->base->name, view_type_text(cx, view));
    if (cx->failed)
        return NULL;
    Map *copies = map_entry(cx, &builder->copies, view->base, Map);
    const char *key = key_of(cx, view);
    Tensor *tensor = map_get_name(copies, key);
    if (!tensor && (tensor = make_tensor(builder, view)))
        map_put_name(cx, copies, key, tensor);
    return tensor;
}
