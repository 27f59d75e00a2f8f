/* Weights that a model stores in fewer bits than it computes with. They stay so, behind a `widen` layer. */
#ifndef TENON_IMPORT_STORED_H
#define TENON_IMPORT_STORED_H

#include "import/build.h"

enum { LEAST_STORED_ELEMENTS = 256 }; /* fewer are not worth widening on each run */

const View *build_widened(Builder *builder, ArgumentList arguments); /* `widen`, whose result is no constant */
const View *build_dequantized(Builder *builder, const View *quantized, bool rounds_data); /* by its own scales */

/* `count` elements of `bits` bits, from the low bits of each byte up, as a byte each. NULL after an error. */
uint8_t *unpack_bits(Context *cx, const uint8_t *bytes, int64_t count, int bits);
const float *widen_halves(Context *cx, Type type, const void *halves, int64_t count); /* likewise */

/* Importers move and join constants as floats. Afterwards this asks for each large one that a layer reads, and gives
 * the layer what `find` returns instead, unless that is NULL. */
typedef const View *StoredFinder(Builder *builder, const Layer *reader, Tensor *constant, void *state);
void build_stored_forms(Builder *builder, StoredFinder *find, void *state);
void build_stored_halves(Builder *builder); /* those that are exact in a type of `builder->half_types` */

/* integer_layers.c. The scales that a model's constants were stored with: one, or one for each channel. */
typedef Vec(Quantization) ScalesList;

/* Turns the float layers between `dequantize` and `quantize` into integer ones, where there are such. */
void build_integer_layers(Builder *builder, ScalesList constant_scales);
void build_stored_bytes(Builder *builder, ScalesList constant_scales); /* for the layers that are left in floats */

#endif
