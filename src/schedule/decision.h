/* The choices that the rules and `sample_*` steps leave open. Without a tuner, each takes its first option. */
#ifndef TENON_SCHEDULE_DECISION_H
#define TENON_SCHEDULE_DECISION_H

#include "base/vec.h"

enum { MOST_TRAITS = 12, LONGEST_SHORTLIST = 32 };

/* What the tuner may know of an option before it has measured it. */
typedef struct Option {
    double estimate;             /* of its cost, in any unit; 0 if there is none */
    int64_t traits[MOST_TRAITS]; /* such as a tile's sides: what is learnt of one option serves those that share them */
} Option;

/* The `most` cheapest of the options that it is given, in order; of two that cost the same, the earlier. */
typedef struct Shortlist {
    int most, count;
    Option options[LONGEST_SHORTLIST + 1];
} Shortlist;
void shortlist_add(Shortlist *list, Option option);

typedef struct Decision {
    const char *kind; /* the same wherever this question arises, in any kernel */
    const char *name; /* the kind, and how many of that kind came before */
    int count, pick;
    const Option *options; /* NULL if nothing is known but their order */
} Decision;
typedef Vec(Decision) DecisionList;

/* Picks are wanted by name, as one decision may change which others arise; or else by position, as records have them.
 */
typedef struct Decisions {
    DecisionList wanted;
    IntList wanted_in_order;
    DecisionList made;
} Decisions;

/* One of `count` options, which are listed best first. `decisions` and `options` may be NULL. */
int decisions_make(Context *cx, Decisions *decisions, const char *kind, const Option *options, int count);

#endif
