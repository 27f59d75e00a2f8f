/* Values for a graph's inputs or outputs, for one or more runs. */
#ifndef TENON_RUN_CASES_H
#define TENON_RUN_CASES_H

#include "graph/graph.h"

typedef struct Cases {
    int64_t count;
    bool stacked;       /* each tensor has an extra, leading axis of `count` */
    TensorList tensors; /* with their data, in declaration order */
} Cases;

/* Checks `given`, one for each of the graph's inputs, against their types and shapes. If some are stacks, the others
 * serve in every case. `origins` says where each came from, for messages; it may be empty. */
bool cases_of_inputs(Context *cx, const Graph *graph, TensorList given, NameList origins, Cases *cases);

/* Zeroed tensors like the `declared` ones. */
bool cases_allocate(Context *cx, TensorList declared, int64_t count, bool stacked, Cases *cases);

/* The same values on every machine, stacked if `count` is more than 1. Floats are within [-1, 1). Integers take their
 * whole range in even cases, and small values, which saturate less and make likely subscripts, in odd ones. */
bool cases_random(Context *cx, TensorList declared, int64_t count, uint64_t seed, Cases *cases);

Cases cases_part(Context *cx, const Cases *cases, int64_t first, int64_t count); /* sharing their data */
Cases cases_last(Context *cx, const Cases *cases);
void *cases_data(const Cases *cases, int tensor, int64_t which_case);

#endif
