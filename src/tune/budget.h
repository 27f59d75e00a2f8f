/* Which layers there are to tune, and which of them the next batch is best spent on. */
#ifndef TENON_TUNE_BUDGET_H
#define TENON_TUNE_BUDGET_H

#include "tune/task.h"

typedef Vec(Task) TaskList;

TaskList tasks_find(Context *cx, const Graph *graph, const LowerOptions *options);

/* What all its uses cost in a model. */
Score task_score_in(const Task *task, const ModelScore *model);

/* Sets each one's `model_cost` and `bound`. */
void tasks_weigh(Context *cx, TaskList tasks, const ModelScore *untuned);

/* NULL if none is worth a batch. */
Task *tasks_most_promising(TaskList tasks, int64_t most_trials_per_layer);

#endif
