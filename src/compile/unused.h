/* Says of each instruction of the user's that no layer uses why not. */
#ifndef TENON_COMPILE_UNUSED_H
#define TENON_COMPILE_UNUSED_H

#include "graph/graph.h"
#include "lower/lower.h"

/* A sentence for each, with the nearest layer and what differs. There are none before the layers are scheduled. */
NameList graph_unused_instrs(Context *cx, const Graph *graph, const LowerOptions *options);

#endif
