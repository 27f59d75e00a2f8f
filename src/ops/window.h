/* A window that slides over the height and width of an NHWC tensor, as the `stride`, `dilation` and `padding`
 * attributes say. In definitions `h` and `v` are its position, and `r` and `s` the tap within it. */
#ifndef TENON_OPS_WINDOW_H
#define TENON_OPS_WINDOW_H

#include "ops/definition.h"

typedef struct WindowAxis {
    int64_t input, taps, stride, dilation;
    int64_t before, after; /* the padding that some position reaches */
    int64_t output;
} WindowAxis;

typedef struct Window {
    WindowAxis axes[2];
} Window;

/* `taps` has the height and the width. */
bool window_of(Context *cx, const Layer *layer, const int64_t *taps, Window *window);
int64_t window_span(const WindowAxis *axis); /* from its first tap to its last */
bool window_pads(const Window *window);
void window_set_shape(const Window *window, int64_t batch, int64_t channels, Tensor *result);

/* An attribute with a height and a width, or one number for both. It is left as it is if absent. */
bool attribute_pair(Context *cx, const Layer *layer, const char *keyword, int64_t *pair);

const char *window_taps(Context *cx, const Window *window); /* r < 3, s < 3 */

/* The row and the column of the current tap, in the padded image. */
void window_position(Context *cx, const Window *window, const char **position);

/* `x` at a position of the padded image, which may be guarded: `if inside then x[n, ..., c] else padding`.
 * The two texts around the element may convert it. */
const char *window_read(Context *cx, const Window *window, const char *const *position, const char *before_element,
                        const char *after_element, const char *padding);

/* Its parts: the condition, which is NULL without padding, and the element. */
const char *window_inside(Context *cx, const Window *window, const char *const *position);
const char *window_element(Context *cx, const Window *window, const char *const *position, const char *channel);

#endif
