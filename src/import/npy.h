/* NumPy's `.npy` files. An array is a tensor with `data`. */
#ifndef TENON_IMPORT_NPY_H
#define TENON_IMPORT_NPY_H

#include "graph/graph.h"

bool npy_recognizes(const uint8_t *bytes, size_t size_bytes);

/* The tensor is named after the path, and is row-major in this machine's byte order whatever the file's is.
 * A size may be 0. NULL after an error. */
Tensor *npy_decode(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes);

/* Gives the tensor a copy of as many little-endian, row-major elements as it has. */
bool npy_take_raw_elements(Context *cx, const uint8_t *bytes, Tensor *tensor);

/* A whole file's bytes, or NULL after an error. */
const uint8_t *npy_encode(Context *cx, const Tensor *tensor, size_t *size_bytes);

const char *npy_tensor_dtype(Context *cx, const Tensor *tensor); /* the same, or "float16" */

#endif
