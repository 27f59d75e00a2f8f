/* Products and quotients of variables, which isl cannot reason about. For solver.c. */
#ifndef TENON_ANALYSIS_PRODUCTS_H
#define TENON_ANALYSIS_PRODUCTS_H

#include "ir/expr.h"

/* A condition that can hold if this one can, with a variable for each such part and facts that relate them.
 * NULL if there is no such fact. */
const Expr *with_product_facts(Context *cx, const Expr *condition);

#endif
