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
int64_t window_same_padding(Context *cx, int64_t input, int64_t span, int64_t stride); /* of both sides together */
void window_set_shape(const Window *window, int64_t batch, int64_t channels, Tensor *result);

/* An attribute with a height and a width, or one number for both. It is left as it is if absent. */
bool attribute_pair(Context *cx, const Layer *layer, const char *keyword, int64_t *pair);

typedef struct Tap {
    const Expr *over[3];   /* `r` and `s`, with room for one more index of a reduction */
    const Expr *source[2]; /* the row and the column of the image */
    const Expr *inside;    /* whether those are no padding */
} Tap;

/* Defines the result's indices, which have these names, and then those of the tap. */
Tap define_tap(Definition *definition, const char *names, const Window *window);

#endif
