/* The search for faster schedules. It hands out jobs, and is told their outcomes, in any order:
 *
 *     while ((job = tuner_ask(tuner, &number)))
 *         tuner_tell(tuner, number, job_run(cx, job));
 *     tuner_end(tuner); */
#ifndef TENON_TUNE_TUNE_H
#define TENON_TUNE_TUNE_H

#include "tune/job.h"

typedef struct TuneOptions {
    const char *database_path;
    const char *export_path; /* or NULL */
    double seconds;
    int64_t most_trials, most_trials_per_layer; /* 0: no limit */
    NameList layers;                            /* the only ones to tune; empty for all */
    uint64_t seed;
    int most_retries; /* of a job that could not be done at all, as another machine may manage it */
    void (*report)(void *user, const char *line);
    void (*on_trial)(void *user, const int *picks, int count, double cost);
    void *user;
    /* If set, it makes the scripts of a lone kernel in place of the rules, or refuses with NULL. */
    const char *(*space)(void *user, Decisions *decisions);
    void *space_user;
} TuneOptions;

typedef struct Tuner Tuner;

/* `whole` checks the model without winners, and `graph` is that model, lowered. NULL after an error. */
Tuner *tuner_begin(Context *cx, const Graph *graph, const Job *whole, const TuneOptions *options);

/* NULL if there is nothing to do until a job has been told of; so if none is out, the search is over. */
const Job *tuner_ask(Tuner *tuner, int64_t *number);

bool tuner_awaits(const Tuner *tuner, int64_t number);
void tuner_tell(Tuner *tuner, int64_t number, Outcome outcome);

/* Reports, and exports. It does so after an interrupt too. */
bool tuner_end(Tuner *tuner);

/* Gives the options the database's winners. */
bool tune_read_database(Context *cx, const char *path, CompileOptions *options);

/* A file for --with that gives each layer of `graph` its script from `scripts`. If it `is_tuned` with them already,
 * those that were stale are left out. */
const char *tune_export(Context *cx, const Graph *graph, const CompileOptions *compile, Map scripts, bool is_tuned);

#endif
