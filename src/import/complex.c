#include "import/complex.h"

#include <inttypes.h>

const View *complex_part(Context *cx, const View *x, int part)
{
    return view_index(cx, x, -1, part);
}

const View *complex_of(Builder *builder, const View *re, const View *im)
{
    Context *cx = builder->cx;
    re = view_new_axis(cx, re, re->rank);
    if (!im)
        return build(builder, OPERANDS(re), "pad(a, axes=[%d], before=[0], after=[1])", re->rank - 1);
    return build_concat(builder, OPERANDS(re, view_new_axis(cx, im, im->rank)), re->rank - 1);
}

const View *complex_transform(Builder *builder, const View *x, int axis, int64_t length, bool is_inverse)
{
    Context *cx = builder->cx;
    const View *y = build(builder, OPERANDS(view_move_axis(cx, x, axis, -2)), "fft(a, length=%" PRId64 "%s)", length,
                          is_inverse ? ", inverse=true" : "");
    return view_move_axis(cx, y, -2, axis);
}
