/* What both formats have, and Tenon spells in more than one step. */
#ifndef TENON_IMPORT_COMPOUND_H
#define TENON_IMPORT_COMPOUND_H

#include "import/build.h"

const View *build_plus(Builder *builder, const View *a, const View *b); /* either may be NULL, for nothing */
const View *build_padded(Builder *builder, const View *x, int axis, int64_t before, int64_t after, double value);
const View *build_running_sum(Builder *builder, const View *x, int axis, bool is_exclusive, bool goes_backwards);

/* Takes a row-major position one axis further. `outer` is NULL for the first. */
const View *build_position(Builder *builder, const View *outer, int64_t size, const View *inner);

/* The axes of `x` before `end` number its rows. */
const View *build_scatter(Builder *builder, const View *x, int end, const View *rows, const View *updates,
                          const char *combination);

/* A complex tensor's last axis has the real and the imaginary part. */
const View *complex_of(Builder *builder, const View *re, const View *im); /* `im` may be NULL, for zeros */

/* The transform of complex `x` along one of its axes, which it cuts or pads to `length`. */
const View *complex_transform(Builder *builder, const View *x, int axis, int64_t length, bool is_inverse);

#endif
