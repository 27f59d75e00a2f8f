/* Weights that are stored in fewer bits than they are computed with. */
#ifndef TENON_REWRITE_WIDENING_H
#define TENON_REWRITE_WIDENING_H

#include "graph/graph.h"

#define REMARK_STORED_WEIGHTS "stored weights"

/* Both come once operators have their kernels, and return false after an error. */
bool graph_narrow_weights(Context *cx, Graph *graph, int bits); /* --weights: adds `widen` layers */
bool graph_inline_widenings(Context *cx, Graph *graph, bool strict_fp);

bool layer_is_widening(const Layer *layer);
bool layer_may_widen(Context *cx, const Layer *layer); /* its kernel may change the type of an input */

/* The term of a sum: `data * ((f32(element) - zero_point) * scale)`, where `inside` holds. */
typedef struct WidenedTerm {
    const Expr *data, *element;
    const Expr *steps;                       /* what the scale multiplies */
    const Expr *scale, *zero_point, *inside; /* or NULL */
} WidenedTerm;
bool widened_term_read(Context *cx, const Layer *layer, const Expr *reduce, WidenedTerm *term);

#endif
