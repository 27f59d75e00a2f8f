/* A graph whose sizes are open, at particular values of them. Those are listed in the order of `graph->sizes`. */
#ifndef TENON_GRAPH_SIZES_H
#define TENON_GRAPH_SIZES_H

#include "graph/graph.h"

/* From the shapes of the inputs and, after them, of any outputs. An extra leading axis is left out. NULL after an
 * error, such as a size outside its range. `origins` says where each tensor came from; it may be empty. */
const int64_t *sizes_from_shapes(Context *cx, const Graph *graph, TensorList given, NameList origins);

/* The same, where a state's length that the shapes do not show follows from the sizes of the run `before`, or NULL. */
const int64_t *sizes_from_shapes_after(Context *cx, const Graph *graph, const int64_t *before, TensorList given,
                                       NameList origins);

/* Choice 0 is the largest that go together, 1 the least, and any other random. NULL after an error. */
const int64_t *sizes_choose(Context *cx, const Graph *graph, uint64_t choice);

/* Those of each case in a stack, as its state grows. It fails if they leave their ranges. */
typedef Vec(const int64_t *) SizeStream;
SizeStream sizes_of_stream(Context *cx, const Graph *graph, const int64_t *first, int64_t cases);

/* A copy with plain shapes and definitions, to run and to check against. It cannot be built. */
const Graph *graph_at_sizes(Context *cx, const Graph *graph, const int64_t *values);

/* Of the output that holds this one's count; -1 if there is none. */
int graph_count_position(const Graph *graph, const Tensor *output);

#endif
