/* Complex tensors, for importers: those whose last axis has the real and the imaginary part. */
#ifndef TENON_IMPORT_COMPLEX_H
#define TENON_IMPORT_COMPLEX_H

#include "import/view.h"

const View *complex_part(Context *cx, const View *x, int part);
const View *complex_of(Builder *builder, const View *re, const View *im); /* `im` may be NULL, for zeros */

/* The transform of complex `x` along one of its axes, which it cuts or pads to `length`. */
const View *complex_transform(Builder *builder, const View *x, int axis, int64_t length, bool is_inverse);

#endif
