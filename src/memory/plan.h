/* Where everything lies in the workspace. */
#ifndef TENON_MEMORY_PLAN_H
#define TENON_MEMORY_PLAN_H

#include "graph/graph.h"
#include "lower/lower.h"

/* Sets the offsets of the tensors, and of the lowered layers' own buffers and scratch, and the size of the workspace.
 * Within a layer, a buffer may always take the bytes of one that earlier stages have finished with. With `slides` it
 * may also follow closely behind the reads of one that is still in use, which costs both their `restrict`.
 * With `measures` it also sets the layers' `live_bytes`. */
bool memory_plan(Context *cx, Graph *graph, const LowerOptions *options, bool slides, bool measures);

/* The planned layer's parameters and own buffers that share a byte with another. */
BufferList memory_overlapped(Context *cx, const Layer *layer);

#endif
