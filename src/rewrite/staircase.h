/* A byte that rises with an i32 total, and how near a scaling device comes to it. Such a device gives
 *
 *     i8(rint(f32(bias + total) * scale))
 *
 * Both are step functions, so comparing the totals at which they step compares them for every total. */
#ifndef TENON_REWRITE_STAIRCASE_H
#define TENON_REWRITE_STAIRCASE_H

#include "ir/range.h"

enum { BYTE_VALUES = 256 };

typedef struct Staircase {
    Range totals, results; /* those that can occur */
    double slope;          /* in steps for each unit of the total */
    /* For each result k above the least, at k + 128: the least total that gives k or more, and the greatest that gives
     * less. They are neighbours, unless the total does not settle the result. */
    int64_t first_with[BYTE_VALUES], last_without[BYTE_VALUES];
} Staircase;

typedef struct Scaling {
    float scale;
    int32_t low, high; /* biases with which the result is never too large, and never too small; equal if it is exact */
    int32_t nearest;   /* that with which it is right most often */
    bool is_near;      /* with that, it is never off by more than a step */
} Scaling;

/* The device's result is cut to `limits`. False if the total and a bias could overflow. */
bool staircase_fit(const Staircase *stairs, Range limits, Scaling *scaling);

/* The least total in (range.min, range.max] for which `rising` gives `level` or more, as it does at the end and not at
 * the start. It takes two calls if the guess is right. */
typedef int64_t Rising(const void *state, int64_t total);
int64_t first_total_with(Rising *rising, const void *state, int64_t level, Range range, int64_t guess);

#endif
