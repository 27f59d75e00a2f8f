/* What a schedule is expected to cost, from the decisions that made it. It starts as the rules' own estimates, and each
 * measurement corrects it. */
#ifndef TENON_TUNE_FORECAST_H
#define TENON_TUNE_FORECAST_H

#include "schedule/decision.h"

typedef struct Forecast Forecast;

Forecast *forecast_create(Context *cx);

/* One plausible view of how things are. Views with the same `seed` agree; with a `daring` of 0, all do. */
typedef struct View {
    uint64_t seed;
    double daring;
} View;

/* The logarithm of how much more the layer costs with this option than with the first. */
double forecast_option(const Forecast *forecast, int layer, const Decision *decision, int pick, View view);

/* The schedule of `tried` cost `ratio` times as much as that of `known`. */
void forecast_learn(Context *cx, Forecast *forecast, int layer, DecisionList known, DecisionList tried, double ratio);

#endif
