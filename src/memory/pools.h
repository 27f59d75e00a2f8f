/* A workspace in several pieces, such as fast and slow RAM. */
#ifndef TENON_MEMORY_POOLS_H
#define TENON_MEMORY_POOLS_H

#include "graph/graph.h"
#include "memory/place.h"

/* Like `blocks_place`, for a workspace that is the pools one after another. It replaces the list by one with starts
 * and sizes. No block straddles two, and the last takes whatever is left, even beyond its limit. */
int64_t pools_place(Context *cx, PoolList *pools, BlockList blocks, int64_t alignment_bytes);

#endif
