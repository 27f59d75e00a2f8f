/* Slices and broadcasts. An open stride times an index is not affine, so nothing could be proved of it. Instead the
 * tensor is seen in a shape that has an axis for each such stride:
 *
 *     y[i, j] = x[2 * N * i + j + 1]    =>    y[i, j] = x[i, j + 1]        where x is [M, 2 * N] */
#include "ops/definition.h"

#include "analysis/solver.h"
#include "ir/linear.h"

typedef struct Striding {
    int rank; /* of the result */
    int64_t shape[MAX_RANK], strides[MAX_RANK], offset;

    int levels; /* the axes of `x` */
    int64_t extents[MAX_RANK], starts[MAX_RANK];
    int level[MAX_RANK]; /* along which each axis of the result moves */
    int64_t steps[MAX_RANK];
} Striding;

/* Without its common factor, and positive. */
static int64_t primitive_part(Context *cx, int64_t stride)
{
    int64_t factor = size_common_factor(cx, stride);
    return size_divide(cx, stride, size_range(cx, stride).max > 0 ? factor : -factor, NULL);
}

/* The next axis of `x`, of which `span` elements are left, is for the open stride that divides no other. */
static int64_t next_pitch(Context *cx, const Striding *striding, int64_t span)
{
    int64_t part = 1, factor = size_common_factor(cx, span);
    for (int axis = 0; axis < striding->rank; axis++) {
        int64_t stride = striding->strides[axis];
        if (striding->level[axis] < 0 && size_is_open(stride) && size_divides(cx, part, stride))
            part = primitive_part(cx, stride);
    }
    for (int axis = 0; axis < striding->rank; axis++)
        if (striding->level[axis] < 0 && size_is_open(striding->strides[axis]) &&
            primitive_part(cx, striding->strides[axis]) == part)
            factor = int64_gcd(factor, size_common_factor(cx, striding->strides[axis]));
    return part == 1 ? 1 : size_mul(cx, part, factor);
}

static bool find_levels(Context *cx, Striding *striding, int64_t span)
{
    int64_t offset = striding->offset, pitch = 0, rest;
    for (int axis = 0; axis < striding->rank; axis++) {
        striding->level[axis] = -1;
        striding->strides[axis] = striding->shape[axis] == 1 ? 0 : striding->strides[axis];
    }
    for (; pitch != 1 && !cx->failed; span = pitch) {
        int level = striding->levels++;
        pitch = next_pitch(cx, striding, span);
        if (level == MAX_RANK || !size_divides(cx, pitch, span))
            return false;
        striding->extents[level] = size_divide(cx, span, pitch, NULL);
        striding->starts[level] = size_divide(cx, offset, pitch, &offset);
        if (size_range(cx, offset).max < 0) {
            striding->starts[level] = size_sub(cx, striding->starts[level], 1);
            offset = size_add(cx, offset, pitch);
        }
        for (int axis = 0; axis < striding->rank; axis++) {
            int64_t step = size_divide(cx, striding->strides[axis], pitch, &rest);
            if (striding->level[axis] < 0 && !rest && !size_is_open(step)) {
                striding->level[axis] = level;
                striding->steps[axis] = step;
            }
        }
    }
    for (int axis = 0; axis < striding->rank; axis++)
        if (striding->level[axis] < 0)
            return false;
    return !cx->failed;
}

/* Wherever the result has elements. */
static bool stays_inside(Context *cx, const Striding *striding)
{
    const Expr *has_elements = expr_bool(cx, true);
    for (int axis = 0; axis < striding->rank; axis++)
        has_elements = expr_and(cx, has_elements, expr_with(cx, OP_GE, size_expr(cx, striding->shape[axis]), 1));
    for (int level = 0; level < striding->levels; level++) {
        const Expr *ends[2] = {size_expr(cx, striding->starts[level]), size_expr(cx, striding->starts[level])};
        for (int axis = 0; axis < striding->rank; axis++) {
            int64_t step = striding->level[axis] == level ? striding->steps[axis] : 0;
            const Expr *last = expr_with(cx, OP_SUB, size_expr(cx, striding->shape[axis]), 1);
            ends[step > 0] = expr_add(cx, ends[step > 0], expr_with(cx, OP_MUL, last, step));
        }
        const Expr *inside = expr_and(cx, expr_with(cx, OP_GE, ends[0], 0),
                                      expr_binary(cx, OP_LT, ends[1], size_expr(cx, striding->extents[level])));
        if (solve(cx, expr_and(cx, has_elements, expr_unary(cx, OP_NOT, inside))).verdict != VERDICT_NEVER)
            return false;
    }
    return true;
}

/* Without open sizes `x` is seen flat. */
static bool fits_flat(Striding *striding, int64_t count)
{
    int64_t ends[2] = {striding->offset, striding->offset};
    for (int axis = 0; axis < striding->rank && ends[0] >= 0 && ends[1] < count; axis++) {
        int64_t step = striding->steps[axis] = striding->strides[axis];
        ends[step > 0] += step * (striding->shape[axis] - 1);
    }
    striding->levels = 1;
    striding->extents[0] = count;
    striding->starts[0] = striding->offset;
    return ends[0] >= 0 && ends[1] < count;
}

static bool read_striding(Context *cx, const Layer *layer, Striding *striding)
{
    const Tensor *x = layer->inputs.items[0];
    int64_t offset[MAX_RANK] = {0};
    *striding = (Striding){0};
    striding->rank = attribute_sizes(cx, layer, "shape", 1, striding->shape);
    if (striding->rank < 0 || attribute_sizes(cx, layer, "strides", -INT32_MAX, striding->strides) != striding->rank ||
        imaxabs(attribute_sizes(cx, layer, "offset", 0, offset)) != 1)
        return cx_fail(cx, "strided needs a `shape`, and as many `strides`");
    striding->offset = offset[0];
    if (!tensor_is_open(x) && !attributes_are_open(layer->attributes))
        return fits_flat(striding, tensor_elements(x)) ||
               cx_fail(cx, "these strides reach outside `%s`: that is %s", x->name, tensor_type_text(cx, x));
    return (find_levels(cx, striding, tensor_size(cx, x)) && stays_inside(cx, striding)) ||
           cx_fail(
               cx,
               "cannot prove that a part of the shape %s stays inside `%s`, which is %s, at all sizes in their ranges",
               integers_text(cx, striding->shape, striding->rank), x->name, tensor_type_text(cx, x));
}

static bool infer_strided(Context *cx, const Layer *layer, Tensor *result)
{
    Striding striding;
    if (!read_striding(cx, layer, &striding))
        return false;
    take_shape(result, tensor_new(cx, "", result->type, striding.rank, striding.shape));
    return require_same_encoding(cx, layer->inputs.items[0], result);
}

static void define_strided(Definition *definition)
{
    Context *cx = definition->cx;
    Striding striding;
    if (!read_striding(cx, definition->layer, &striding))
        return;
    Subscripts current = result_axes(definition), source = {0};
    for (int level = 0; level < striding.levels; level++) {
        const Expr *moved = expr_index(cx, 0);
        for (int axis = 0; axis < striding.rank; axis++)
            if (striding.level[axis] == level)
                moved = expr_add(cx, moved, times_constant(cx, current.at[axis], striding.steps[axis]));
        source.at[level] = expr_add(cx, moved, size_expr(cx, striding.starts[level]));
    }
    Tensor *x = tensor_reshaped(cx, definition->layer->inputs.items[0], striding.levels, striding.extents);
    define_result(definition, read_moved(definition, define_input(definition, "x", x), source.at));
}

const Operator strided_operators[] = {
    {"strided", 1, 1, "shape strides offset", infer_strided, define_strided, 0,
     "A slice, a broadcast or both: `y[i, j]` is element `offset + i * strides[0] + j * strides[1]` of the flat `x`"},
    {0},
};
