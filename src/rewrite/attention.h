/* The parts of the rewrite for attention: attention.c finds the layers and joins them, row_blocks.c puts their stages
 * into one nest, hidden_columns.c trims that to a causal mask, and moved_factors.c sees through the transpositions and
 * repeats that feed them. */
#ifndef TENON_REWRITE_ATTENTION_H
#define TENON_REWRITE_ATTENTION_H

#include "rewrite/kernel.h"

/* The stages of several layers as one body, in which the tensors between them are locals. */
typedef struct RowChain {
    const Stmt *body;
    const Buffer *scores; /* the first of those, whose axes before the last are the rows */
    const Buffer *result;
    Map homes; /* each layer's view of such a tensor -> the tensor's first view */
    bool strict_fp;
} RowChain;

/* The same work, `block_rows` rows at a time. NULL, with the reason, if the stages do not keep their rows apart. */
const Stmt *chain_in_blocks(Context *cx, const RowChain *chain, int64_t block_rows, const char **why_not);

/* `block` declares all its locals; those of this `width` have a column for each key. */
const Stmt *without_hidden_columns(Context *cx, const Stmt *block, const Expr *width);

/* A parameter's elements, as those of a tensor from before the moves that made it. */
typedef struct MovedFactor {
    const Buffer *param;
    ExprList axes;       /* a variable for each of the parameter's */
    const Expr *element; /* a load over those */
    const Expr *scale;   /* a constant that it is multiplied by, or NULL */
    Tensor *source;
    LayerList moves;
} MovedFactor;

/* Goes back through one more layer, which gives the present source; false if that is no plain move. */
bool factor_see_through(Context *cx, MovedFactor *factor, Layer *move, bool may_scale);
MovedFactor factor_of(Context *cx, const Buffer *param, Tensor *tensor);
bool factor_keeps_rows(const MovedFactor *factor); /* its last axis is the source's */
const Stmt *factor_read_directly(Context *cx, const Stmt *body, const MovedFactor *factor); /* NULL if it cannot be */
const Stmt *factor_copied_first(Context *cx, const Stmt *body, const MovedFactor *factor);

#endif
