/* Turning outputs and inputs into state, as --state and a graph's `state` statements ask. */
#ifndef TENON_IMPORT_STATES_H
#define TENON_IMPORT_STATES_H

#include "graph/graph.h"

/* The names may each have one `*`, which stands for the same text in both. */
typedef struct Feedback {
    const char *output, *input;
} Feedback;
typedef Vec(Feedback) FeedbackList;

bool states_feed_back(Context *cx, Graph *graph, FeedbackList feedbacks);

/* By their exact names. `initial` is a constant, or NULL for zeros. */
bool states_add(Context *cx, Graph *graph, Feedback names, const Tensor *initial);
bool states_keep_size(Context *cx, Graph *graph, int64_t size, int64_t next);

/* Once all have been added: keeps the sizes of their shapes, and checks that each output fits its input. */
bool states_settle(Context *cx, Graph *graph);

#endif
