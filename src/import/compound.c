#include "import/compound.h"

const View *build_plus(Builder *builder, const View *a, const View *b)
{
    return a && b ? BUILD(builder, "add", a, b) : a ? a : b;
}

const View *build_padded(Builder *builder, const View *x, int axis, int64_t before, int64_t after, double value)
{
    if (!before && !after)
        return x;
    const View *filler = value == 0 ? NULL : view_number(builder->cx, x->type, value); /* `pad` has 0 built in */
    return BUILD(builder, "pad(a, b, axes=[c], before=[d], after=[e])", x, filler, axis, before, after);
}

const View *build_running_sum(Builder *builder, const View *x, int axis, bool is_exclusive, bool goes_backwards)
{
    x = goes_backwards ? view_reverse(builder->cx, x, axis) : x;
    x = BUILD(builder, "running_sum", x, with_int("axis", axis), with_flag("exclusive", is_exclusive));
    return goes_backwards ? view_reverse(builder->cx, x, axis) : x;
}

const View *build_position(Builder *builder, const View *outer, int64_t size, const View *inner)
{
    return outer ? BUILD(builder, "add(mul(a, c), b)", outer, inner, size) : inner;
}

const View *build_scatter(Builder *builder, const View *x, int end, const View *rows, const View *updates,
                          const char *combination)
{
    const View *matrix = view_merge(builder, view_merge(builder, x, end, x->rank), 0, end);
    updates = view_reshape(builder, updates, 2, (int64_t[]){view_size(builder->cx, rows), matrix->shape[1]});
    const View *y =
        BUILD(builder, "scatter(a, b, c, combine=d)", matrix, view_flat(builder, rows), updates, combination);
    return view_reshape(builder, y, x->rank, x->shape);
}

const View *complex_of(Builder *builder, const View *re, const View *im)
{
    Context *cx = builder->cx;
    re = view_new_axis(cx, re, re->rank);
    if (!im)
        return BUILD(builder, "pad(a, axes=[b], before=[0], after=[1])", re, re->rank - 1);
    return build_concat(builder, OPERANDS(re, view_new_axis(cx, im, im->rank)), re->rank - 1);
}

const View *complex_transform(Builder *builder, const View *x, int axis, int64_t length, bool is_inverse)
{
    x = view_move_axis(builder->cx, x, axis, -2);
    x = BUILD(builder, "fft", x, with_int("length", length), with_flag("inverse", is_inverse));
    return view_move_axis(builder->cx, x, -2, axis);
}
