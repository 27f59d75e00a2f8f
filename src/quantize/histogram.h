/* The values that a tensor has taken, in bins whose width grows with their distance from 0. */
#ifndef TENON_QUANTIZE_HISTOGRAM_H
#define TENON_QUANTIZE_HISTOGRAM_H

#include "base/context.h"

typedef struct Interval {
    double least, most;
} Interval;

typedef struct Histogram {
    Interval range; /* which includes 0 */
    bool has_nan;
    int64_t total;
    int64_t *counts; /* NULL if only the range is wanted */
} Histogram;

bool histogram_start(Context *cx, Histogram *histogram);
void histogram_add(Histogram *histogram, const float *values, int64_t count);

/* The part of `limits` which, cut into so many steps, holds the values with the least error. */
Interval histogram_best_range(const Histogram *histogram, Interval limits, int steps);

/* What rounding to so many steps over `limits` loses, relative to the values' root mean square. */
double histogram_rounding_error(const Histogram *histogram, Interval limits, int steps);

#endif
