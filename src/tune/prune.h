/* Which winners stay, once the whole model has been measured with them and without. */
#ifndef TENON_TUNE_PRUNE_H
#define TENON_TUNE_PRUNE_H

#include "tune/budget.h"

typedef struct Pruned {
    bool is_final; /* else those that are left must be checked again */
    Score tuned;   /* the model, with those that are left */
} Pruned;

/* Drops the others from the database. If it `must_end`, and the model is no faster, that is all of them. */
Pruned winners_prune(const Search *search, TaskList tasks, RecordList winners, const Outcome *outcome, bool must_end);

#endif
