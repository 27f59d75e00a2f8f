#ifndef TENON_GRAPH_VERIFY_H
#define TENON_GRAPH_VERIFY_H

#include "base/map.h"
#include "graph/graph.h"

/* Fails unless the graph and its kernels are well formed. `verified` remembers the kernels from call to call. */
bool graph_verify(Context *cx, const Graph *graph, Map *verified);

#endif
