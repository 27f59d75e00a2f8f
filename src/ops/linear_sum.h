/* TFLite adds two quantised values with three rescales. Two bytes make only 65,536 cases, so a cheaper formula can be
 * tried on every one of them:
 *
 *     (a * factors[0] + b * factors[1] + offset) >> shift */
#ifndef TENON_OPS_LINEAR_SUM_H
#define TENON_OPS_LINEAR_SUM_H

#include "ops/quantized.h"

/* rescale(rescale((a - zero point) << bits) + sign * rescale((b - zero point) << bits)), within `least` and `most`. */
typedef struct RescaledSum {
    const Tensor *addends[2]; /* of 8 bits */
    double scales[2], result_scale;
    int bits, sign;
    int64_t least, most;
} RescaledSum;

typedef struct LinearSum {
    int64_t factors[2], offset;
    int shift;
} LinearSum;

/* False if none was found that, within the same limits, gives the same result in every case. */
bool linear_sum_find(const RescaledSum *sum, LinearSum *linear);

#endif
