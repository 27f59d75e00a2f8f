/* Constants belong to the module, not to the layers that read them. */
#ifndef TENON_COMPILE_CONSTANTS_H
#define TENON_COMPILE_CONSTANTS_H

#include "graph/graph.h"

/* Makes each constant that a layer reads a view of the first that has the same elements. The layers' definitions
 * cannot run after `frees_copies`. */
void constants_share(Context *cx, const Graph *graph, bool frees_copies);

/* A kernel that has been run on constants, such as one that packs weights. */
typedef struct Packing {
    const Proc *kernel;
    TensorList inputs, outputs;
} Packing;
typedef Vec(Packing) PackingList;

/* Has the scheduled layers that pick a few elements from a large constant take them from a packed copy of it. */
void constants_read_packed(Context *cx, Graph *graph, PackingList packings);

#endif
