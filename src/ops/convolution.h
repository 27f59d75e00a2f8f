/* What the operators that are a sum of products share. */
#ifndef TENON_OPS_CONVOLUTION_H
#define TENON_OPS_CONVOLUTION_H

#include "ops/window.h"

/* The sum, in the parts that differ between the operators. */
typedef struct Product {
    const Expr *data;
    Subscripts weight;
    const Expr *channel; /* of the result */
    ExprList over;
    const Expr *inside;      /* if not NULL, the terms where this fails are 0 */
    bool rounds_scale_early; /* TFLite's rule for one scale in a fully-connected layer, and for u8 weights */
} Product;

/* Defines the inputs after the data, and returns an element of the result. */
const Expr *define_product(Definition *definition, const Product *product);

/* The channel of the data that is number `c` in the group of the output channel `o`. */
const Expr *channel_in_group(const Definition *definition, const Expr *o, const Expr *c);

/* conv_transpose.c. In this window `before` is what is cropped from the start of the result. */
bool transposed_window(Context *cx, const Layer *layer, Window *window);
void define_conv_transpose(Definition *definition);

#endif
