/* A stage of a kernel that is one sum of products, seen apart from its spelling:
 *
 *     y[...] = f(sum[...]((T(x[...]) - zero_point) * weights))
 *
 * where `x` may slide under a window and past its edges, and those terms are 0. The kernel may say so by a condition
 * on the term, or on the element, or by a padded copy. */
#ifndef TENON_REWRITE_SUM_H
#define TENON_REWRITE_SUM_H

#include "graph/graph.h"
#include "ir/range.h"

/* An axis of the data whose subscript is `stride * position + dilation * tap + a constant`. */
typedef struct SlidingAxis {
    int axis;
    const Expr *position, *tap;
    int64_t stride, dilation;
} SlidingAxis;

typedef struct ProductSum {
    const Proc *kernel;
    const Stmt *nest, *store; /* the nest is perfect, and a statement of the kernel's body */
    const Expr *reduce;
    const Expr *data;    /* the load, whose subscripts may leave its buffer on the sliding axes */
    const Expr *read;    /* the load in the sum itself: that, or one of the padded copy */
    int64_t zero_point;  /* 0 for floats */
    const Expr *weights; /* the other factor */
    bool has_data_first;
    Vec(SlidingAxis) window;
    bool is_padded;
    const Stmt *copy; /* the stage that pads the data, or NULL */
} ProductSum;

/* False if this statement of the layer's kernel is no such sum. */
bool sum_read(Context *cx, const Layer *layer, const Stmt *nest, ProductSum *sum);

int64_t sum_extent(Context *cx, const ProductSum *sum, const Expr *var);
int64_t sum_iterations(Context *cx, const ProductSum *sum);
bool sum_is_per_channel(const ProductSum *sum); /* it runs over a window, and nothing else */
const Expr *sum_term(Context *cx, const ProductSum *sum, const Expr *element, int64_t zero_point);

/* The kernel with these statements for the nest, and without the padded copy. */
const Proc *sum_replace(Context *cx, const ProductSum *sum, const Stmt *stages);

/* How far a load's subscripts reach past each edge of its buffer, on the sliding axes. */
typedef struct Overhang {
    int64_t before[MAX_RANK], after[MAX_RANK];
    const Expr *inside; /* the condition that they do not */
} Overhang;
Overhang sum_overhang(Context *cx, const ProductSum *sum, const Scope *scope, const Expr *load);

#endif
