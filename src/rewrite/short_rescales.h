#ifndef TENON_REWRITE_SHORT_RESCALES_H
#define TENON_REWRITE_SHORT_RESCALES_H

#include "graph/graph.h"
#include "target/target.h"

/* For each scheduled layer that it suits, a copy with other constant `inputs` and another `scheduled.proc`, which give
 * the same results. Layers that shared a procedure still do. The layers themselves get only a remark. */
Map rescales_shorten(Context *cx, const Graph *graph, const Target *target);

#endif
