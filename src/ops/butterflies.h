/* Complex arithmetic within a definition, and the small transforms that a fast one is made of. Integers are fractions,
 * and are rounded where TFLite Micro's transforms round them. */
#ifndef TENON_OPS_BUTTERFLIES_H
#define TENON_OPS_BUTTERFLIES_H

#include "ops/definition.h"

#define PI 3.14159265358979323846
enum { LARGEST_RADIX = 13, LARGEST_INTEGER_RADIX = 5 };

/* Integer parts are i32, and may lie outside their stored type until they are stored or wrapped. */
typedef struct Complex {
    const Expr *re, *im;
} Complex;

typedef struct Fourier {
    Definition *definition;
    Type type; /* as stored: a float, i16 or i32 */
    bool is_inverse;
    int names; /* given to scalars so far */
} Fourier;

Scalar fourier_fraction(const Fourier *fourier, double value); /* from -1 to 1, in the stored type */
const Expr *fourier_widened(const Fourier *fourier, const Expr *stored);
const Expr *fourier_wrapped(const Fourier *fourier, const Expr *value); /* as if it were stored and read again */
const Expr *fourier_halved(const Fourier *fourier, const Expr *value);

Complex complex_let(Fourier *fourier, Complex value);
Complex complex_add(const Fourier *fourier, Complex a, Complex b);
Complex complex_sub(const Fourier *fourier, Complex a, Complex b);
Complex complex_mul(const Fourier *fourier, Complex a, Complex b);
Complex complex_conjugate(const Fourier *fourier, Complex a);

/* Integers are divided before they are summed, to make room. Floats stay as they are. */
Complex complex_shrunk(const Fourier *fourier, Complex a, int divisor);

/* Replaces `points` by their transform. The radix is 1, 2, 4 or odd. */
void define_butterfly(Fourier *fourier, int radix, Complex *points);

#endif
