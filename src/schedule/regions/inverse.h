/* From an element back to the iteration that comes to it, through splits, fusions, reshapes and reversals. */
#ifndef TENON_SCHEDULE_INVERSE_H
#define TENON_SCHEDULE_INVERSE_H

#include "schedule/regions/region.h"

/* Those of the use's loop variables that `subscripts` are proved to decide, in terms of `positions`. */
Substitution use_invert(Site site, const Use *use, ExprList subscripts, ExprList positions);

/* That some iteration of the use has `subscripts` equal to `positions`. The inverse must give all its variables. */
ExprList inverse_conditions(Context *cx, const Use *use, ExprList subscripts, ExprList positions,
                            const Substitution *inverse);

ExprList use_conditions(Context *cx, const Use *use); /* its loops' bounds, and its guards */

/* Exact, where ranges are not: does the claim hold whenever the use runs? Loops outside it may have any values. */
bool use_proves(Site site, const Use *use, const Expr *claim);
const Expr *use_conditions_needed(Site site, const Use *use, ExprList conditions); /* their conjunction, less those */

#endif
