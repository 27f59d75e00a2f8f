/* The options of a custom operator: a FlexBuffer that maps names to values. */
#ifndef TENON_IMPORT_FLEXBUFFER_H
#define TENON_IMPORT_FLEXBUFFER_H

#include "import/tflite/flatbuffer.h"

/* False if the bytes are no such map, or if it has no number or truth value under this key. */
bool flex_find_number(FlatVector bytes, const char *key, double *value);

#endif
