/* Models compute shapes as small tensors of integers. Where those hold open sizes they are no constants, but their
 * elements are still known when building, as the codes of ir/size.h. */
#ifndef TENON_IMPORT_SIZE_VALUES_H
#define TENON_IMPORT_SIZE_VALUES_H

#include "import/build.h"

const View *build_sizes(Builder *builder, const int64_t *sizes, int count); /* i64[count]; at most MAX_RANK */
const View *build_size(Builder *builder, int64_t size, Type type);          /* without axes */
const View *build_range(Builder *builder, int64_t count, int axes_after);   /* `view_range`, for any size */

/* The elements in row-major order, or NULL unless they are few, known, and computed from open sizes. */
const int64_t *view_size_values(const Builder *builder, const View *view);
const View *view_settled(const Builder *builder, const View *view); /* a constant, if none of those is open */

void size_values_follow(Builder *builder, const Layer *layer); /* notes those of a new layer's result */

#endif
