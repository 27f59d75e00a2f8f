/* Windows that slide over signals, images and volumes. Tenon's own operators run channels-last, over two axes: a signal
 * is an image of one row, and a volume is taken apart into images. */
#ifndef TENON_IMPORT_WINDOWS_H
#define TENON_IMPORT_WINDOWS_H

#include "import/compound.h"

enum { MOST_SPATIAL_AXES = 3, MOST_UNROLLED_TAPS = 1024 };

/* Along one axis. That of a transposed convolution has what its result loses for `before`. */
typedef struct Reach {
    int64_t input, taps, stride, dilation, before, after;
    int64_t output;
    int64_t overhang; /* what `ceil_mode` reads past the padding */
} Reach;

static const Reach no_reach = {1, 1, 1, 1, 0, 0, 1, 0};

int64_t reach_span(const Reach *reach);
ValueList reaches_attributes(Context *cx, const Reach *reaches, bool with_padding); /* of an image's two */

/* `x` and the result are [batch, channels, ...], and `w` is [outputs, channels, ...]. `bias` may be NULL. */
const View *build_convolution(Builder *builder, const View *x, const View *w, const View *bias, const Reach *reaches,
                              bool is_transposed);

#endif
