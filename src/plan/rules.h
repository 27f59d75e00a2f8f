/* The schedule that a kernel gets when nobody gives it one: ordinary steps, chosen from its structure. */
#ifndef TENON_PLAN_RULES_H
#define TENON_PLAN_RULES_H

#include "ir/remark.h"
#include "schedule/schedule.h"
#include "target/target.h"

/* `constants` are the inputs whose values are known when building, so that packing them costs nothing.
 * Returns what was considered. */
RemarkList rules_apply(Schedule *schedule, const Target *target, BufferList constants, int threads);

bool kernel_is_scheduled(Context *cx, const Proc *proc); /* by its author: it has marks, or calls */

bool stmt_copies_if_equal(const Stmt *stmt); /* `if a[...] == b[...] { y[...] = a[...] } else ...`, on bytes */

#endif
