/* Resampling by a whole factor reads positions that a formula gives. Unlike a table, that shows which rows of the input
 * a row of the result needs. */
#ifndef TENON_OPS_UPSAMPLING_H
#define TENON_OPS_UPSAMPLING_H

#include "ops/definition.h"

/* Tap t of result i is at (i + offsets[t]) / factor; where that is outside the input, it is the other tap. */
typedef struct Upsampling {
    int64_t input, factor; /* the second is 0 if there is no such formula */
    int64_t offsets[2];
} Upsampling;

/* `positions` has `taps` for each result. One that is negative may be any. */
Upsampling upsampling_fit(const int32_t *positions, int64_t taps, int64_t input, int64_t output);

/* The element that a tap reads, where `source` has the result's own index on that axis. */
const Expr *upsampling_read(Context *cx, const Upsampling *upsampling, int tap, const Buffer *x, Subscripts source,
                            int axis);

#endif
