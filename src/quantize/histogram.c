#include "quantize/histogram.h"

#include "base/arena.h"

#include <math.h>
#include <string.h>

/* A bin is a float's sign, exponent and first fraction bits. */
enum {
    FRACTION_BITS = 5,
    DROPPED_BITS = 23 - FRACTION_BITS,
    LEAST_EXPONENT = -24,
    EXPONENTS = 48,
    FIRST_KEY = (127 + LEAST_EXPONENT) << FRACTION_BITS,
    SIDE_BINS = EXPONENTS << FRACTION_BITS,
};

bool histogram_start(Context *cx, Histogram *histogram)
{
    histogram->counts = cx_try_array(cx, int64_t, 2 * SIDE_BINS);
    return histogram->counts != NULL;
}

void histogram_add(Histogram *histogram, const float *values, int64_t count)
{
    float least = 0, most = 0;
    for (int64_t i = 0; i < count; i++) {
        least = values[i] < least ? values[i] : least;
        most = values[i] > most ? values[i] : most;
        histogram->has_nan |= isnan(values[i]) != 0;
    }
    histogram->total += count;
    histogram->range = (Interval){fmin(histogram->range.least, least), fmax(histogram->range.most, most)};
    for (int64_t i = 0; histogram->counts && i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        int bin = (int)((bits & INT32_MAX) >> DROPPED_BITS) - FIRST_KEY;
        histogram->counts[(bits >> 31) * SIDE_BINS + (bin < 0 ? 0 : bin < SIDE_BINS ? bin : SIDE_BINS - 1)]++;
    }
}

static double bin_middle(int bin)
{
    int within = bin % SIDE_BINS, fraction = within % (1 << FRACTION_BITS);
    double size = ldexp(1 + (fraction + 0.5) / (1 << FRACTION_BITS), LEAST_EXPONENT + (within >> FRACTION_BITS));
    return bin < SIDE_BINS ? size : -size;
}

/* A value that is cut off errs the same way each time, while roundings cancel in the next sum; so it counts for more.
 */
static double error_within(const Histogram *histogram, Interval limits, Interval range, int steps)
{
    const double cut_weight = 16;
    double step = (range.most - range.least) / steps, total = 0;
    for (int bin = 0; bin < 2 * SIDE_BINS; bin++) {
        if (!histogram->counts[bin])
            continue;
        double value = fmin(fmax(bin_middle(bin), limits.least), limits.most);
        double cut = fmax(fmax(range.least - value, value - range.most), 0);
        total += (double)histogram->counts[bin] * (cut_weight * cut * cut + fmin(value * value, step * step / 12));
    }
    return total;
}

Interval histogram_best_range(const Histogram *histogram, Interval limits, int steps)
{
    enum { TRIES = 32, ROUNDS = 2 };
    Interval best = limits;
    double size = fmax(-limits.least, limits.most);
    if (!histogram->counts || size < ldexp(steps, LEAST_EXPONENT) || size > ldexp(1, LEAST_EXPONENT + EXPONENTS))
        return best;
    /* Unseen cases reach further than these, which only a clear gain makes up for. */
    double least_error = 0.8 * error_within(histogram, limits, best, steps);
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        double end = turn % 2 ? limits.least : limits.most;
        for (int i = 0; i < TRIES && end != 0; i++) {
            Interval range = best;
            *(turn % 2 ? &range.least : &range.most) = end * exp2(-2.0 * i / TRIES);
            double error = error_within(histogram, limits, range, steps);
            if (error < least_error) {
                least_error = error;
                best = range;
            }
        }
    }
    return best;
}

double histogram_rounding_error(const Histogram *histogram, Interval limits, int steps)
{
    double squares = 0;
    for (int bin = 0; histogram->counts && bin < 2 * SIDE_BINS; bin++)
        squares += (double)histogram->counts[bin] * pow(fmin(fmax(bin_middle(bin), limits.least), limits.most), 2);
    return squares > 0 ? sqrt(error_within(histogram, limits, limits, steps) / squares) : 0;
}
