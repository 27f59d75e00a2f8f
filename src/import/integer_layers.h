#ifndef TENON_IMPORT_INTEGER_LAYERS_H
#define TENON_IMPORT_INTEGER_LAYERS_H

#include "import/build.h"

/* The scales that a model's constants were stored with: one, or one for each channel. */
typedef Vec(Quantization) ScalesList;

/* Turns the float layers between `dequantize` and `quantize` into integer ones, where there are such. */
void build_stored_bytes(Builder *builder, ScalesList constant_scales); /* for the layers that are left in floats */
void build_integer_layers(Builder *builder, ScalesList constant_scales);

#endif
