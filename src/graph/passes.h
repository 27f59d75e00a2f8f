/* Passes over a graph whose layers have their kernels. */
#ifndef TENON_GRAPH_PASSES_H
#define TENON_GRAPH_PASSES_H

#include "graph/graph.h"

bool graph_fuse(Context *cx, Graph *graph);
bool graph_join_moves(Context *cx, Graph *graph);

/* The plain store that alone writes the kernel's only output, which nothing reads; or NULL. */
const Stmt *kernel_sole_store(Context *cx, const Proc *kernel);

/* The kernel's store if its whole body is `y[i, j, ...] = e`, without a reduction. */
const Stmt *kernel_elementwise_store(Context *cx, const Proc *kernel);

int64_t kernel_count_macs(Context *cx, const Proc *kernel);

/* Of the definition's `macs`, those that the lowered kernel leaves to an accelerator. Padding to tiles does not count.
 */
int64_t kernel_count_offloaded_macs(Context *cx, const Proc *lowered, int64_t macs);

#endif
