/* A kernel that ends by taking an i32 total to an i8, seen apart from its spelling. The total is a sum of bytes, each
 * perhaps times a constant weight. Or else the kernel is elementwise, and close to a line in its one or two bytes:
 * then whole weights are chosen for them. */
#ifndef TENON_REWRITE_EPILOGUE_H
#define TENON_REWRITE_EPILOGUE_H

#include "graph/graph.h"
#include "rewrite/staircase.h"

typedef struct Epilogue {
    const Stmt *nest, *store; /* the nest is perfect, and the last statement of the kernel's body */
    const Expr *total;
    const Expr *data;    /* of a sum: its byte, which may be a choice between an element and padding */
    const Expr *channel; /* the one loop variable on which the constants depend, or NULL */
    int64_t channels, terms;
    Range limits;      /* narrower than an i8, if the kernel clamps its result so */
    Scaling *scalings; /* for each channel */
    int32_t *weights;  /* likewise: the sum of its weights */
} Epilogue;

/* False if the layer's kernel has no such form. */
bool epilogue_read(Context *cx, const Layer *layer, Epilogue *epilogue);

/* The same for a part of the last store's value, which holds its sum. */
bool epilogue_read_part(Context *cx, const Layer *layer, const Expr *part, Epilogue *epilogue);

/* The totals that each channel of a sum can reach; NULL if its weights are not found by strides. */
Range *epilogue_reach(Context *cx, const Layer *layer, const Epilogue *epilogue);

/* Gives it the rest, or returns why no scale will do. An elementwise total takes one more term for each
 * 1 / `terms_per_step` of a step by which that brings it closer. */
const char *epilogue_fit(Context *cx, const Layer *layer, Epilogue *epilogue, double terms_per_step);

#endif
