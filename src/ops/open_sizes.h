/* `strided`, where its tensor or its attributes have open sizes. */
#ifndef TENON_OPS_OPEN_SIZES_H
#define TENON_OPS_OPEN_SIZES_H

#include "ops/definition.h"

bool strided_is_open(const Layer *layer);
bool infer_open_strided(Context *cx, const Layer *layer, Tensor *result);
void define_open_strided(Definition *definition);

#endif
