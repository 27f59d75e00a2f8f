/* Which layers to run in strips, and how those layers keep step.
 *
 * A run is a few consecutive layers, of which only the last has an output that outlives it. They take turns, in steps:
 * in each, every layer computes the next few rows of its output, just far enough ahead for those that read it. */
#ifndef TENON_MEMORY_STRIPS_H
#define TENON_MEMORY_STRIPS_H

#include "graph/graph.h"
#include "memory/rows.h"

enum { LONGEST_RUN = 48 };

typedef struct Run {
    int first, count; /* among the graph's layers */
    int64_t rows;     /* of the last output, in each step; 0 for one layer that runs whole */
    int64_t estimated_bytes;
    double cost;
} Run;
typedef Vec(Run) RunList;

/* In step s a layer computes the `rate` rows before rate * s + end. Its readers need those from rate * s + start on. */
typedef struct Pace {
    int64_t rate, start, end;
    int64_t first_step, last_step; /* in which any of those rows exists; the last layer starts at 0 */
} Pace;

/* The rows that are still needed in the step after the one that computed them. */
int64_t pace_kept_rows(Pace pace);

Pace pace_in_periods(Pace pace, const RowUse *use); /* as the layer's reaches count */

typedef struct Strips Strips;

/* The graph must have been planned and measured. `uses` has NULL for each layer that must run whole. */
const Strips *strips_survey(Context *cx, const Graph *graph, const RowUse *const *uses);

/* The cheapest runs that cover the graph and are each estimated to fit; none if there are no such. */
RunList strips_choose(Context *cx, const Strips *strips, int64_t budget_bytes);
int64_t strips_least_budget(Context *cx, const Strips *strips);

bool strips_pace(const Strips *strips, Run run, Pace paces[LONGEST_RUN]); /* false if the layers cannot keep step */
const RowUse *strips_row_use(const Strips *strips, int layer);
int strips_producer(const Strips *strips, int layer, int input); /* of one of its `inputs`; -1 if none */

#endif
