/* Rounding a constant of f32 to fewer bits. Each gives the inputs of a `widen` layer; or none, if the constant does not
 * fit and after an error. */
#ifndef TENON_REWRITE_ROUNDING_H
#define TENON_REWRITE_ROUNDING_H

#include "graph/graph.h"

TensorList round_to_halves(Context *cx, const Tensor *weights);
TensorList round_to_bytes(Context *cx, const Tensor *weights, unsigned shared_axes); /* along which one scale holds */
TensorList round_to_nibbles(Context *cx, const Tensor *weights, int axis, int64_t block);

#endif
