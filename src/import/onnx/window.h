/* What ONNX's convolutions and pools share. They run channels-last, over two axes: a signal is an image of one row, and
 * a volume is taken apart into images. */
#ifndef TENON_IMPORT_ONNX_WINDOW_H
#define TENON_IMPORT_ONNX_WINDOW_H

#include "import/onnx/onnx.h"

enum { MOST_SPATIAL_AXES = 3, MOST_UNROLLED_TAPS = 1024 };

typedef struct Reach {
    int64_t input, taps, stride, dilation, before, after;
    int64_t output;
    int64_t overhang; /* what `ceil_mode` reads past the padding */
} Reach;

static const Reach no_reach = {1, 1, 1, 1, 0, 0, 1, 0};

int64_t reach_span(const Reach *reach);
void reach_share_padding(const OnnxNode *node, Reach *reach, int64_t total);
bool node_pads_to_same(const OnnxNode *node);
/* One for each axis after the channels. `w` is NULL for a pool. */
bool reaches_read(OnnxNode *node, const View *x, const View *w, Reach *reaches);
bool reaches_slide(OnnxNode *node, Reach *reaches, int count, bool rounds_up);
/* As attributes: the strides and dilations, and perhaps the padding. */
ValueList reaches_attributes(Context *cx, const Reach *reaches, bool with_padding);

/* Loops are cut at their padding only where it has a fixed place, so beside an open size it becomes data. */
const View *reaches_pad_open_sizes(Builder *builder, const View *x, Reach *reaches, double value);

#endif
