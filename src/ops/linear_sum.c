#include "ops/linear_sum.h"

#include "ir/linear.h"

#include <math.h>

enum { LARGEST_NUDGE = 2, LEAST_SHIFT = 16, MOST_SHIFT = 30 };

typedef struct Cases {
    const RescaledSum *sum;
    int64_t firsts[2];                 /* the least value of each addend's type */
    int64_t aligned[2][TABLE_ENTRIES]; /* each addend, ready to add */
    Multiplier multiplier;
} Cases;

static int64_t result_of(const Cases *cases, int i, int j)
{
    return multiplier_apply(cases->multiplier, cases->aligned[0][i] + cases->aligned[1][j]);
}

/* Each case bounds the offset: from one side only, if its result is at a limit. */
static bool settle_offset(const Cases *cases, LinearSum *linear)
{
    const RescaledSum *sum = cases->sum;
    int64_t low = -INT32_MAX, high = INT32_MAX, step = INT64_C(1) << linear->shift;
    for (int i = 0; i < TABLE_ENTRIES && low <= high; i++)
        for (int j = 0; j < TABLE_ENTRIES; j++) {
            int64_t result = int64_min(int64_max(result_of(cases, i, j), sum->least), sum->most);
            int64_t products =
                (cases->firsts[0] + i) * linear->factors[0] + (cases->firsts[1] + j) * linear->factors[1];
            low = int64_max(low, (result > sum->least ? result * step : INT32_MIN) - products);
            high = int64_min(high, (result < sum->most ? (result + 1) * step - 1 : INT32_MAX) - products);
        }
    linear->offset = low;
    return low <= high;
}

/* The results are largest at the corners. */
static int largest_shift(const Cases *cases)
{
    int64_t largest = 0;
    for (int corner = 0; corner < 4; corner++) {
        int64_t result = result_of(cases, corner % 2 * (TABLE_ENTRIES - 1), corner / 2 * (TABLE_ENTRIES - 1));
        largest = int64_max(largest, int64_max(result, -result) + 1);
    }
    return MOST_SHIFT - ilogb((double)largest);
}

bool linear_sum_find(const RescaledSum *sum, LinearSum *linear)
{
    Cases cases = {.sum = sum, .multiplier = multiplier_of(sum->result_scale)};
    int64_t nearest[2];
    for (int i = 0; i < 2; i++) {
        cases.firsts[i] = type_min(sum->addends[i]->type);
        for (int value = 0; value < TABLE_ENTRIES; value++) {
            int64_t shifted = (cases.firsts[i] + value - zero_point_of(sum->addends[i])) * (1 << sum->bits);
            cases.aligned[i][value] = (i ? sum->sign : 1) * multiplier_apply(multiplier_of(sum->scales[i]), shifted);
        }
    }
    linear->shift = largest_shift(&cases);
    if (linear->shift < LEAST_SHIFT || cases.multiplier.exponent > 0)
        return false;
    for (int i = 0; i < 2; i++)
        nearest[i] =
            (i ? sum->sign : 1) * llround(ldexp(sum->scales[i] * sum->result_scale, sum->bits + linear->shift));

    /* Rounding the factors can move a case across a step, and a nudge often moves it back. */
    for (int a = 0; a <= 2 * LARGEST_NUDGE; a++)
        for (int b = 0; b <= 2 * LARGEST_NUDGE; b++) {
            linear->factors[0] = nearest[0] + (a % 2 ? -(a + 1) / 2 : a / 2);
            linear->factors[1] = nearest[1] + (b % 2 ? -(b + 1) / 2 : b / 2);
            if (settle_offset(&cases, linear))
                return true;
        }
    return false;
}
