/* float16 at a model's edges and in its casts. Tenon computes in f32, and holds a float16 as the u16 of its bits.
 * The language cannot reinterpret bits, so both conversions are exact arithmetic. */
#include "import/onnx/onnx.h"

#include <math.h>

enum { EXPONENTS = 32, INFINITE_BITS = 0x7c00, NAN_BITS = 0x7e00, SIGN_BIT = 0x8000 };

/* For each exponent, what the last bit is worth. */
static const View *steps_table(Context *cx)
{
    float *steps = cx_array(cx, float, EXPONENTS);
    for (int exponent = 0; exponent < EXPONENTS; exponent++)
        steps[exponent] = ldexpf(1, (exponent ? exponent : 1) - 25);
    return view_constant(cx, TYPE_F32, 1, (int64_t[]){EXPONENTS}, steps);
}

const View *onnx_from_half(Builder *builder, const View *bits)
{
    bits = build_cast(builder, bits, TYPE_I32);
    const View *size = build(builder, OPERANDS(bits), "bit_and(a, %d)", SIGN_BIT - 1);
    const View *value = build(
        builder, OPERANDS(size, steps_table(builder->cx)),
        "mul(cast(minimum(a, bit_or(bit_and(a, 1023), 1024)), to=f32), gather(b, shift_right(a, 10), positions=clamped))");
    value = build(builder, OPERANDS(value, size), "where(less(b, %d), a, where(equal(b, %d), inf, mul(a, nan)))",
                  INFINITE_BITS, INFINITE_BITS);
    return build(builder, OPERANDS(value, bits), "where(less(b, %d), a, neg(a))", SIGN_BIT);
}

/* `e` is the exponent less one, or 0 for a subnormal. A fraction that rounds up carries into it, as far as infinity. */
const View *onnx_to_half(Builder *builder, const View *x)
{
    x = type_is_float(x->type) ? x : build_cast(builder, x, TYPE_F32);
    const View *size = build(builder, OPERANDS(x), "minimum(abs(a), 65536)");
    const View *e = build(builder, OPERANDS(size), "maximum(sub(31, clz(cast(mul(a, 16384), to=i32))), 0)");
    const View *bits = build(builder, OPERANDS(e, size, build_cast(builder, steps_table(builder->cx), x->type)),
                             "add(mul(a, 1024), cast(rint(div(b, gather(c, add(a, 1), positions=clamped))), to=i32))");
    bits = build(builder, OPERANDS(bits, x), "where(not_equal(b, b), %d, where(less(div(1, b), 0), add(a, %d), a))",
                 NAN_BITS, SIGN_BIT);
    bits = build(builder, OPERANDS(bits, x), "where(equal(b, -inf), %d, a)", SIGN_BIT + INFINITE_BITS);
    return build_cast(builder, bits, TYPE_U16);
}
