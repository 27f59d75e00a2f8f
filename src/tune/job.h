/* A piece of measuring, which can be done here or on another machine. Each compares things that take turns on one
 * machine, so the search needs only ratios, which hold however fast or busy that is. */
#ifndef TENON_TUNE_JOB_H
#define TENON_TUNE_JOB_H

#include "run/program.h"
#include "tune/database.h"
#include "tune/workload.h"

/* Schedules of one layer. The first is the one to beat, and its output is what the others must give. */
typedef struct Batch {
    Workload workload;
    NameList scripts;
    bool interprets;      /* the first is itself checked, against the interpreter */
    int64_t flush_bytes;  /* what the rest of the model would bring through the caches between two runs */
    double layer_seconds; /* about how long the layer takes; 0 if its cost is no time */
    double run_seconds;   /* how long it took to start the whole model and run it once */
} Batch;

/* A whole model, untuned and with the winners, if there are any. */
typedef struct Check {
    const char *path;
    const Source *source; /* NULL to read the file */
    RecordList winners;
    double seconds; /* for the two to take turns */
} Check;

typedef struct Job {
    CompileOptions compile;
    BuildOptions build;
    bool is_batch;
    Batch batch;
    Check check;
} Job;

typedef struct Score {
    const char *problem; /* NULL, or why there is no cost: a refusal, a crash, a hang or a wrong answer */
    double cost;
    double doubt; /* how far noise may have moved it, against the untuned model's */
} Score;

typedef struct LayerScore {
    const char *name;
    Score score;
} LayerScore;

typedef struct ModelScore {
    Score total;
    Vec(LayerScore) layers;
} ModelScore;

typedef struct Outcome {
    const char *problem; /* NULL, or why not even what was to be beaten could be measured */
    CostUnit unit;
    bool is_emulated;
    Vec(Score) scripts;        /* of a batch */
    ModelScore untuned, tuned; /* of a check, as are the rest */
    int64_t model_bytes;
    double run_seconds;
} Outcome;

/* They work in contexts and processes of their own, so only an interrupt fails `cx`. */
Outcome batch_run(Context *cx, const Job *job);
Outcome check_run(Context *cx, const Job *job);

/* The job's model, with its winners. NULL after an error. */
const Graph *check_compile(Context *child, const Job *job, Stage stage, bool is_tuned, CompileOptions *options);

double median_of(double *values, int count); /* it sorts them */

static inline Outcome job_run(Context *cx, const Job *job)
{
    return job->is_batch ? batch_run(cx, job) : check_run(cx, job);
}

#endif
