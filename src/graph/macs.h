/* Counting the multiply-accumulates of a kernel. */
#ifndef TENON_GRAPH_MACS_H
#define TENON_GRAPH_MACS_H

#include "graph/graph.h"

int64_t kernel_count_macs(Context *cx, const Proc *kernel);

/* Of the definition's `macs`, those that the lowered kernel leaves to an accelerator. Padding to tiles does not count.
 */
int64_t kernel_count_offloaded_macs(Context *cx, const Proc *lowered, int64_t macs);

#endif
