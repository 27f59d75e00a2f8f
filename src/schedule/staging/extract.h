#ifndef TENON_SCHEDULE_EXTRACT_H
#define TENON_SCHEDULE_EXTRACT_H

#include "ir/range.h"
#include "schedule/primitive.h"

/* As `extract` numbers them: the whole value, and then the parts of each operand in turn. Subscripts are none. */
ExprList expr_parts(Context *cx, const Expr *value);

bool expr_fits_type(Context *cx, const Scope *scope, const Expr *expr,
                    Type type); /* by its range, if that is narrower */

const Proc *apply_extract(Step *step);

#endif
