/* The search for one distinct layer: what to try next, and what came of it. */
#ifndef TENON_TUNE_TASK_H
#define TENON_TUNE_TASK_H

#include "base/rng.h"
#include "tune/cost_model.h"
#include "tune/job.h"
#include "tune/tune.h"

typedef struct Candidate {
    const char *script;
    DecisionList decisions;
    bool is_new; /* else it has been measured before, perhaps by another tuner, and is no trial */
} Candidate;
typedef Vec(Candidate) CandidateList;

/* What the tasks share. */
typedef struct Search {
    Context *cx;
    const CompileOptions *compile;
    const TuneOptions *options;
    Database *database;
    CostModel *cost_model;
    Rng rng;
    CostUnit unit;
    bool is_emulated;
    int64_t trials;
    /* NULL, or why the model no longer fits its memory if the layer with this key has this script. */
    const char *(*memory_refusal)(void *user, Record record);
    void *user;
} Search;

typedef struct Task {
    int number;
    const char *key;
    const Layer *layer;
    NameList uses;            /* the names of the layers that are like it, or that run it in strips */
    double share;             /* of their cost, which the slices of a layer in strips divide evenly */
    double model_cost, bound; /* of one use, as the untuned model has it; and the least that it could be */

    bool is_started, is_exhausted, is_left_alone;
    Workload workload;
    Candidate best;
    const char *untuned_script;
    double untuned_cost, best_cost; /* as batches have them; 0 before the first */
    Map seen;                       /* scripts that need no trial */
    Map judged;                     /* scripts whose batches have ended */
    int64_t last_row;               /* of the trials that have been read */
    Map measured;                   /* scripts that this tuner has measured, or is about to */
    Vec(uint64_t) drawn;            /* hashes of the picks that have been made into scripts */
    CandidateList challengers;      /* to be measured again, beside the best */
    int64_t trials;
    int batches, fruitless_batches, batches_under_way;
} Task;

/* A batch: the best so far, then up to `most` new candidates and any challengers. Empty if there is nothing to try. */
CandidateList task_propose(Search *search, Task *task, int most);

/* `base_cost` is what the first candidate's cost was, when the batch was proposed. */
void task_learn(Search *search, Task *task, CandidateList candidates, double base_cost, const Outcome *outcome);

void search_report(const Search *search, const char *format, ...) PRINTF_LIKE(2);
const char *search_cost_text(const Search *search, double cost);

#endif
