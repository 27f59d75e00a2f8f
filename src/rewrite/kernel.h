/* What the rewrites ask of a kernel, and what they build for it. A stage is a statement of its body. */
#ifndef TENON_REWRITE_KERNEL_H
#define TENON_REWRITE_KERNEL_H

#include "base/map.h"
#include "graph/graph.h"

enum { LARGEST_FUSED_VALUE = 400 }; /* in nodes: a long chain is cut, so that one loop's body stays small */

const Stmt *stage_store(Context *cx, const Stmt *stage);       /* if it is counted loops around one store; else NULL */
const Stmt *stage_elementwise_store(const Stmt *stage);        /* if it is `y[i, j, ...] = e`, without a reduction */
int stage_only_writer(const Stmt *body, const Buffer *buffer); /* its position; -1 unless there is just one */

/* The plain store that alone writes the kernel's only output, which nothing reads; or NULL. */
const Stmt *kernel_sole_store(Context *cx, const Proc *kernel);
const Stmt *kernel_elementwise_store(Context *cx, const Proc *kernel); /* if that is its only stage */
Map kernel_names(Context *cx, const Proc *kernel);                     /* of its buffers and loops */

bool layer_reads_only_constants(Context *cx, const Layer *layer, const Expr *expr); /* and reads something */
Tensor *layer_constant(const Layer *layer, const Buffer *param);                    /* NULL if it is none */

/* Gives the layer an input, which its kernel already reads. It takes the place and the name of `instead`, if that is
 * not NULL and no longer read. */
void layer_add_input(Context *cx, Layer *layer, Buffer *param, Tensor *tensor, const Buffer *instead);

/* Only the reads that are always evaluated, and not within a subscript, are `plain`. */
int count_reads(const Expr *expr, const Buffer *buffer, bool plain_only);
int subscript_position(const Expr *load, const Expr *var); /* -1 unless it is a whole subscript */

const Expr *expr_plus(Context *cx, const Expr *a, int64_t constant); /* a + 3, a - 3 or a; (a - 3) + 3 is a */

/* The same element of a tensor in the shape `to`. False if that would take arithmetic on open sizes. */
bool subscripts_reshaped(Context *cx, ExprList subscripts, ExprList from, ExprList to, ExprList *result);

#endif
