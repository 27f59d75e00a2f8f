/* The functions that TFLite's reference kernels work out in 32-bit fixed point, as scalars of a definition. */
#ifndef TENON_OPS_FIXED_POINT_H
#define TENON_OPS_FIXED_POINT_H

#include "ops/quantized.h"

/* 1 / (2 * half) with 31 fraction bits, where `half` lies from 1/2 to 1 with as many. */
const Expr *define_reciprocal(Definition *definition, const Expr *half);

/* The logarithm, with 26 fraction bits, of a scalar that is at least 1 with 19. */
const Expr *define_logarithm(Definition *definition, const Expr *x);

/* 1 / sqrt(x) for a scalar integer, as `mantissa` * 2^(-31 - `shift`). */
typedef struct InverseRoot {
    const Expr *mantissa, *shift;
} InverseRoot;
InverseRoot define_inverse_root(Definition *definition, const Expr *x);

#endif
