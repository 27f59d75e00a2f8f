/* Positions that are data. `checked(p, n)` is `p`, and an error unless 0 <= p < n. Only definitions hold it: a kernel
 * that is scheduled has clamps alone, so it may read ahead and run in any order, and a kernel of its own checks. */
#ifndef TENON_IR_POSITIONS_H
#define TENON_IR_POSITIONS_H

#include "ir/stmt.h"

const Proc *proc_without_checks(Context *cx, const Proc *proc);

/* A kernel that takes some of the same inputs, and whose one output is 1 if a position is outside; the interpreter
 * says which. NULL if none can be. */
const Proc *proc_position_check(Context *cx, const Proc *proc);

/* `scheduled`, which only clamps, after an assertion that the positions of its `definition` are inside. */
const Proc *proc_with_checks_of(Context *cx, const Proc *scheduled, const Proc *definition);

#endif
