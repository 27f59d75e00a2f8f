#include "rewrite/staircase.h"

#include "ir/linear.h"

#include <math.h>

int64_t first_total_with(Rising *rising, const void *state, int64_t level, Range range, int64_t guess)
{
    for (int64_t stride = 1; range.max - range.min > 1; stride = int64_min(2 * stride, INT32_MAX)) {
        if (stride == 1)
            guess = int64_clamp(guess, range.min + 1, range.max - 1);
        else if (guess <= range.min || guess >= range.max)
            guess = range.min + (range.max - range.min) / 2;
        bool reaches = rising(state, guess) >= level;
        *(reaches ? &range.max : &range.min) = guess;
        guess += reaches ? -stride : stride;
    }
    return range.max;
}

static int64_t scaled(const void *scale, int64_t total)
{
    float product = (float)total * *(const float *)scale;
    return llrintf(product);
}

/* Beyond an i32 if no total gives the level, or if all do. */
static int64_t device_threshold(float scale, int64_t level)
{
    Range all = {(int64_t)INT32_MIN - 1, (int64_t)INT32_MAX + 1};
    return first_total_with(scaled, &scale, level, all, (int64_t)ceil(((double)level - 0.5) / scale));
}

static bool fit_biases(const Staircase *stairs, Range limits, float scale, Scaling *scaling)
{
    Range totals = stairs->totals, results = stairs->results, near = {-INT64_MAX, INT64_MAX};
    int64_t low = INT32_MAX - totals.max, high = INT32_MIN - totals.min, doubled_sum = 0;
    int64_t before = device_threshold(scale, results.min - 1), here = device_threshold(scale, results.min);
    for (int64_t k = results.min; k <= results.max + 1; k++) {
        int64_t after = device_threshold(scale, k + 1);
        bool is_lowest = k == results.min, is_beyond = k > results.max;
        int64_t first = is_lowest ? totals.min : is_beyond ? 0 : stairs->first_with[k - INT8_MIN];
        int64_t last = is_beyond ? totals.max : is_lowest ? 0 : stairs->last_without[k - INT8_MIN];
        if (!is_lowest && k <= limits.max)
            low = int64_min(low, here - last - 1);
        if (!is_lowest && k < limits.max)
            near.max = int64_min(near.max, after - last - 1);
        if (!is_beyond && k > limits.min)
            high = int64_max(high, here - first);
        if (!is_beyond && k - 1 > limits.min)
            near.min = int64_max(near.min, before - first);
        if (!is_lowest && !is_beyond)
            doubled_sum += 2 * here - first - last - 1;
        before = here;
        here = after;
    }
    int64_t steps = results.max - results.min;
    int64_t nearest = steps ? floor_div(doubled_sum + steps, 2 * steps) : 0;
    nearest = int64_clamp(nearest, int64_min(low, high), int64_max(low, high));
    if (high <= low)
        low = high = nearest;
    *scaling =
        (Scaling){scale, (int32_t)low, (int32_t)high, (int32_t)nearest, near.min <= nearest && nearest <= near.max};
    return range_fits((Range){low, high}, TYPE_I32) &&
           range_fits((Range){totals.min + low, totals.max + high}, TYPE_I32);
}

bool staircase_fit(const Staircase *stairs, Range limits, Scaling *scaling)
{
    /* With one step or none, any scale will do that makes no more. The true one may be 0, or leave no room for the
     * zero point in the bias. */
    Range totals = stairs->totals;
    int64_t steps = stairs->results.max - stairs->results.min;
    if (steps <= 1 && fit_biases(stairs, limits, 0.9F / (float)(totals.max - totals.min + 2), scaling) &&
        scaling->low == scaling->high)
        return true;
    if (!(stairs->slope >= 0x1p-40 && stairs->slope <= 0x1p20) ||
        !fit_biases(stairs, limits, (float)stairs->slope, scaling))
        return false;

    /* A mean of an even number of values has ties, which a slightly larger scale takes away from zero. */
    Scaling larger;
    double unit = 1 / stairs->slope;
    if (scaling->low < scaling->high && fabs(unit - rint(unit)) < 1e-6 * unit &&
        fit_biases(stairs, limits, (float)(stairs->slope * (1 + 0x1p-21)), &larger) && larger.low == larger.high)
        *scaling = larger;
    return true;
}
