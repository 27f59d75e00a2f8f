/* Loops and branches. A graph's layers stay one list, in which markers open and close regions:
 *
 *     LOOP     initial values -> carried values, and perhaps a counter
 *       ...
 *     WHILE    condition                 any number of these: the loop ends, with the values that this step began with
 *       ...
 *     REPEAT   next values -> results
 *
 *     IF       condition
 *       ...
 *     ELSE     the first side's values
 *       ...
 *     END_IF   the second side's values -> results
 *
 * So each tensor still has one layer that defines it, and a pass that looks at one layer at a time needs no changes.
 * Layers read any tensor of the regions around them. A marker's kernel is empty: what it copies is `flow_copies`. */
#ifndef TENON_GRAPH_FLOW_H
#define TENON_GRAPH_FLOW_H

#include "graph/graph.h"

/* Positions among the graph's layers. */
typedef struct Region {
    int first, last;
    int middle; /* its ELSE, or its last WHILE; else `first` */
    bool is_loop;
    const struct Region *outer;
} Region;

/* For each layer the innermost region that it lies in or is a marker of, or NULL. The markers must be paired. */
const Region *const *graph_regions(Context *cx, const Graph *graph);
bool graph_has_flow(const Graph *graph);

Layer *flow_marker(Context *cx, Flow flow, TensorList inputs, TensorList outputs);
Tensor *flow_new_counter(Context *cx, const char *name, int64_t steps);
Tensor *flow_counter(const Layer *loop); /* NULL if only a WHILE ends it */

typedef struct FlowCopy {
    Tensor *from, *to;
} FlowCopy;
typedef Vec(FlowCopy) FlowCopyList;

/* What the marker at this position copies, as if all at once; and what a loop copies when it has ended. */
FlowCopyList flow_copies(Context *cx, const Graph *graph, const Region *region, int position);
FlowCopyList flow_results(Context *cx, const Graph *graph, const Region *loop);

bool flow_copy_is_needless(FlowCopy copy);                /* both lie in one place */
bool flow_copy_must_wait(FlowCopyList copies, int which); /* an earlier one overwrites its source */

/* A tensor that is written at `written`, and read at `read` in this region, is needed until this position. */
int flow_needed_until(const Region *region, int written, int read);

Map flow_homes(Context *cx, const Graph *graph); /* of all the markers' tensors */

void graph_count_repeats(Context *cx, Graph *graph);
int64_t layer_in_all(const Layer *layer, int64_t each_time); /* times its `repeats` */

#endif
