/* The elements of a line in order, best first, each for a logarithm of the line's length. */
#ifndef TENON_OPS_TOURNAMENT_H
#define TENON_OPS_TOURNAMENT_H

#include "ops/definition.h"

typedef struct Tournament {
    const Buffer *x;
    const Expr *i, *k; /* the line is x[i, j, k], or x[i, j], for each j */
    int64_t length;
    bool smallest;      /* is best. Of equals the first is better, and a NaN is larger than any number */
    const Expr *least;  /* only elements this large take part; may be NULL */
    const Buffer *tree; /* made by `define_tournament` */
} Tournament;

/* Returns a load of the best element's position, which is -1 when none is left. */
const Expr *define_tournament(Definition *definition, Tournament *tournament);
void define_drop_winner(Definition *definition, const Tournament *tournament);

#endif
