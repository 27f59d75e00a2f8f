#include "ops/butterflies.h"

#include <math.h>

Scalar fourier_fraction(const Fourier *fourier, double value)
{
    if (type_is_integer(fourier->type))
        value = floor(0.5 + (double)type_max(fourier->type) * value);
    return scalar_cast(fourier->type, TYPE_F64, (Scalar){.real = value});
}

const Expr *fourier_widened(const Fourier *fourier, const Expr *stored)
{
    return fourier->type == TYPE_I16 ? expr_cast(fourier->definition->cx, TYPE_I32, stored) : stored;
}

const Expr *fourier_wrapped(const Fourier *fourier, const Expr *value)
{
    return fourier_widened(fourier, expr_cast(fourier->definition->cx, fourier->type, value));
}

const Expr *fourier_halved(const Fourier *fourier, const Expr *value)
{
    return FORMULA(fourier->definition->cx, type_is_float(fourier->type) ? "0.5 * a" : "a >> 1", value);
}

static const Expr *product(const Fourier *fourier, const Expr *a, const Expr *b)
{
    return FORMULA(fourier->definition->cx, fourier->type == TYPE_I32 ? "i64(a) * i64(b)" : "a * b", a, b);
}

static const Expr *rounded(const Fourier *fourier, const Expr *products)
{
    if (type_is_float(fourier->type))
        return products;
    return FORMULA(fourier->definition->cx,
                   fourier->type == TYPE_I32 ? "i32((a + 1073741824) >> 31)" : "(a + 16384) >> 15", products);
}

static Complex scaled(const Fourier *fourier, Complex a, Scalar fraction)
{
    const Expr *factor = fourier_widened(fourier, expr_const(fourier->definition->cx, fourier->type, fraction));
    a.re = rounded(fourier, product(fourier, a.re, factor));
    a.im = rounded(fourier, product(fourier, a.im, factor));
    return a;
}

Complex complex_let(Fourier *fourier, Complex value)
{
    Definition *definition = fourier->definition;
    value.re = define_let(definition, cx_format(definition->cx, "re%d", fourier->names), value.re);
    value.im = define_let(definition, cx_format(definition->cx, "im%d", fourier->names++), value.im);
    return value;
}

static Complex each_part(const Fourier *fourier, Op op, Complex a, Complex b)
{
    a.re = expr_binary(fourier->definition->cx, op, a.re, b.re);
    a.im = expr_binary(fourier->definition->cx, op, a.im, b.im);
    return a;
}

Complex complex_add(const Fourier *fourier, Complex a, Complex b)
{
    return each_part(fourier, OP_ADD, a, b);
}

Complex complex_sub(const Fourier *fourier, Complex a, Complex b)
{
    return each_part(fourier, OP_SUB, a, b);
}

Complex complex_mul(const Fourier *fourier, Complex a, Complex b)
{
    Context *cx = fourier->definition->cx;
    const Expr *re = expr_sub(cx, product(fourier, a.re, b.re), product(fourier, a.im, b.im));
    const Expr *im = expr_add(cx, product(fourier, a.re, b.im), product(fourier, a.im, b.re));
    return (Complex){rounded(fourier, re), rounded(fourier, im)};
}

Complex complex_conjugate(const Fourier *fourier, Complex a)
{
    return (Complex){a.re, fourier_wrapped(fourier, expr_unary(fourier->definition->cx, OP_NEG, a.im))};
}

Complex complex_shrunk(const Fourier *fourier, Complex a, int divisor)
{
    return type_is_float(fourier->type) ? a
                                        : scaled(fourier, a, (Scalar){.integer = type_max(fourier->type) / divisor});
}

/* a + ib and a - ib */
static void turn_both_ways(const Fourier *fourier, Complex a, Complex b, Complex *plus, Complex *minus)
{
    Context *cx = fourier->definition->cx;
    *plus = (Complex){expr_sub(cx, a.re, b.im), expr_add(cx, a.im, b.re)};
    *minus = (Complex){expr_add(cx, a.re, b.im), expr_sub(cx, a.im, b.re)};
}

static void sum_and_difference(Fourier *fourier, Complex *a, Complex *b)
{
    Complex sum = complex_let(fourier, complex_add(fourier, *a, *b));
    *b = complex_let(fourier, complex_sub(fourier, *a, *b));
    *a = sum;
}

static void define_radix_4(Fourier *fourier, Complex *points)
{
    sum_and_difference(fourier, &points[0], &points[2]);
    sum_and_difference(fourier, &points[1], &points[3]);
    Complex even = points[0], odd = points[1];
    int ahead = fourier->is_inverse ? 1 : 3;
    turn_both_ways(fourier, points[2], points[3], &points[ahead], &points[4 - ahead]);
    points[0] = complex_add(fourier, even, odd);
    points[2] = complex_sub(fourier, even, odd);
}

/* Opposite points share a cosine, and have opposite sines. So do opposite results. */
static void define_odd_radix(Fourier *fourier, int radix, Complex *points)
{
    Complex given[LARGEST_RADIX] = {points[0]};
    for (int q = 1; q <= radix / 2; q++) {
        given[q] = points[q];
        given[radix - q] = points[radix - q];
        sum_and_difference(fourier, &given[q], &given[radix - q]);
        points[0] = complex_add(fourier, points[0], given[q]);
    }
    for (int t = 1; t <= radix / 2; t++) {
        Complex even = given[0], odd = {0};
        for (int q = 1; q <= radix / 2; q++) {
            int turn = q * t % radix;
            bool is_mirrored = turn > radix / 2;
            double angle = (fourier->is_inverse ? 2 : -2) * PI * (is_mirrored ? radix - turn : turn) / radix;
            if (radix == 3)
                even =
                    complex_sub(fourier, even,
                                (Complex){fourier_halved(fourier, given[q].re), fourier_halved(fourier, given[q].im)});
            else
                even = complex_add(fourier, even, scaled(fourier, given[q], fourier_fraction(fourier, cos(angle))));
            Complex term = scaled(fourier, given[radix - q], fourier_fraction(fourier, sin(angle)));
            odd = q == 1 ? term : each_part(fourier, is_mirrored ? OP_SUB : OP_ADD, odd, term);
        }
        even = complex_let(fourier, even);
        turn_both_ways(fourier, even, complex_let(fourier, odd), &points[t], &points[radix - t]);
    }
}

void define_butterfly(Fourier *fourier, int radix, Complex *points)
{
    if (radix == 2) {
        Complex first = points[0];
        points[0] = complex_add(fourier, first, points[1]);
        points[1] = complex_sub(fourier, first, points[1]);
    } else if (radix == 4) {
        define_radix_4(fourier, points);
    } else {
        define_odd_radix(fourier, radix, points);
    }
}
