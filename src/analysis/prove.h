/* Exact facts about indices at a point of a program, where ir/range.h is not enough. */
#ifndef TENON_ANALYSIS_PROVE_H
#define TENON_ANALYSIS_PROVE_H

#include "ir/stmt.h"

/* NULL if `condition` holds whenever `stmt` is reached. Otherwise a clause to follow the claim that failed:
 * "at (i=3, j=0)", or "for all that can be proved". Any other variable in the condition ranges over all integers. */
const char *counterexample_at(Context *cx, const Proc *proc, const Stmt *stmt, const Expr *condition);

#endif
