/* A tensor that lies within another: a slice, or an input of a concatenation. It is still a value of its own, with a
 * layer that defines it; only its place in memory is shared. */
#ifndef TENON_GRAPH_PART_H
#define TENON_GRAPH_PART_H

#include "graph/graph.h"

/* Its elements, in row-major order, are those of a nest of loops over `whole`. No two of the loops could be one. */
typedef struct Part {
    Tensor *whole; /* neither a view nor a part */
    int64_t offset_elems;
    int rank; /* at least 1 */
    int64_t extents[MAX_RANK], stride_elems[MAX_RANK];
} Part;

const Part *tensor_part(Tensor *tensor); /* that of its storage, or NULL */
Tensor *tensor_home(Tensor *tensor);     /* the tensor whose memory it is in */
bool part_is_contiguous(const Part *part);

/* A parameter with the strides that reach the tensor's elements; NULL if none do, in that shape. */
const Buffer *buffer_over_tensor(Context *cx, const Buffer *param, Tensor *tensor);

#endif
