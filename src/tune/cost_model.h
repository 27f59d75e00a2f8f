/* What a schedule is expected to cost, from the decisions that made it. It starts as the rules' own estimates, and each
 * measurement corrects it. */
#ifndef TENON_TUNE_COST_MODEL_H
#define TENON_TUNE_COST_MODEL_H

#include "schedule/decision.h"

typedef struct CostModel CostModel;

CostModel *cost_model_create(Context *cx);

/* A draw of the weights from their posterior. The same `seed` gives the same; a `temperature` of 0, the mean. */
typedef struct Sample {
    uint64_t seed;
    double temperature;
} Sample;

/* The logarithm of how much more the layer costs with this option than with the first. */
double cost_model_predict(const CostModel *cost_model, int layer, const Decision *decision, int pick, Sample sample);

/* The schedule of `tried` cost `ratio` times as much as that of `known`. */
void cost_model_learn(Context *cx, CostModel *cost_model, int layer, DecisionList known, DecisionList tried,
                      double ratio);

#endif
