#include "ops/fixed_point.h"

enum { ROOT_HALF = 1518500250 }; /* with 31 fraction bits */

/* For a value that is not negative. */
static const Expr *saturating_shift(Context *cx, const Expr *value, const Expr *amount)
{
    return FORMULA(cx, "if a > 2147483647 >> b then 2147483647 else a << b", value, amount);
}

/* Three Newton steps from the line 48/17 - 32/17 * half, with 29 fraction bits. */
const Expr *define_reciprocal(Definition *definition, const Expr *half)
{
    Context *cx = definition->cx;
    half = define_let(definition, "half", half);
    const Expr *guess = LET(definition, "guess0", "1515870810 + qmul(a, -1010580540)", half);
    for (int i = 1; i <= 3; i++)
        guess = LET(definition, cx_format(cx, "guess%d", i), "a + 4 * qmul(a, 536870912 - qmul(b, a))", guess, half);
    return define_let(definition, "inverse", saturating_shift(cx, guess, i32_number(cx, 1)));
}

/* x is r * 2^power, where r is within a factor of 2^(1/4) of 2^(-1/4), and log r is a ratio of polynomials. */
const Expr *define_logarithm(Definition *definition, const Expr *x)
{
    Context *cx = definition->cx;
    const Expr *root_half = i32_number(cx, ROOT_HALF), *centre = i32_number(cx, 1805811301);
    const Expr *zeros = LET(definition, "zeros", "clz(a)", x);
    const Expr *room = LET(definition, "room", "clz(qmul(a, b)) - 1", x, root_half);
    const Expr *lowered = LET(definition, "lowered", "qmul(a << (b - 1), c)", x, zeros, root_half);
    const Expr *r = LET(definition, "r", "min(a, b)", saturating_shift(cx, lowered, i32_number(cx, 1)),
                        saturating_shift(cx, x, room));
    const Expr *power =
        LET(definition, "power", "max(((12 - a) << 25) + (1 << 23), ((12 - b) << 25) - (1 << 23))", zeros, room);
    const Expr *q = LET(definition, "q", "2 * (a - b)", r, centre);
    const Expr *square = LET(definition, "square", "qmul(a, a)", q);
    const Expr *above = LET(definition, "above", "qmul(a, b) + qmul(qmul(a, c), 117049297)", q, r, square);
    const Expr *below =
        FORMULA(cx, "qmul(d + ((b - d + 1) >> 1), 1057819769 + a + qmul(c, 127690142)) + qmul(a, 638450708)", q, r,
                square, centre);
    const Expr *inverse = define_reciprocal(definition, FORMULA(cx, "(a >> 1) + (1 << 30)", below));
    return LET(definition, "logarithm", "2 * (qmul(a, 1488522236) + qmul(round_shift(b, 6), c))", power, above,
               inverse);
}

/* Five Newton steps from 1, with 28 fraction bits, on x scaled by fours to lie from 2^27 to 2^29. */
InverseRoot define_inverse_root(Definition *definition, const Expr *x)
{
    Context *cx = definition->cx;
    const Expr *fours = LET(definition, "fours", "((clz(a) - 1) >> 1) - 1", x);
    const Expr *half = LET(definition, "half", "round_shift((if b < 0 then a >> 2 else a << 2 * b) >> 1, 1)", x, fours);
    const Expr *guess = i32_number(cx, 1 << 28);
    for (int i = 1; i <= 5; i++) {
        const Expr *cube = LET(definition, cx_format(cx, "cube%d", i), "qmul(qmul(a, a), a)", guess);
        guess = LET(definition, cx_format(cx, "guess%d", i), "8 * (qmul(a, 402653184) - qmul(b, c))", guess, half,
                    saturating_shift(cx, cube, i32_number(cx, 6)));
    }
    const Expr *mantissa = LET(definition, "mantissa", "if a <= 1 then 2147483647 else qmul(b, c) << max(d - 11, 0)", x,
                               guess, i32_number(cx, ROOT_HALF), fours);
    return (InverseRoot){mantissa, LET(definition, "shift", "max(11 - a, 0)", fours)};
}
