/* Questions about the order in which statements may run. Each returns NULL for "nothing stands in the way", or else the
 * obstacle, as a clause in the user's names: "(i=1, j=1) writes a[1, 1], which (i=2, j=0) reads". What cannot be
 * decided is an obstacle too. Only an interrupt or a lack of memory fails the context. The statements must be parts of
 * `proc`.
 *
 * Two accesses conflict if they touch one element and one of them writes it. A buffer declared inside a loop is a new
 * one in each iteration. Updates with one operation commute, unless they are on floats and `strict_fp` is set. */
#ifndef TENON_ANALYSIS_DEPENDENCE_H
#define TENON_ANALYSIS_DEPENDENCE_H

#include "analysis/solver.h"
#include "ir/stmt.h"

bool loop_is_concurrent(const Stmt *loop); /* marked vector or parallel */

/* May the iterations of this loop run at the same time? Updates of one element race, although they commute. */
const char *obstacle_to_concurrency(Context *cx, const Proc *proc, const Stmt *loop);

/* The same for each loop that is marked vector or parallel; `*loop` gets the first that fails. The stages that
 * `proc` shares with `maybe_sound`, an earlier form of it that passed, are not looked at again. */
const char *obstacle_to_marks(Context *cx, const Proc *proc, const Proc *maybe_sound, const Stmt **loop);

/* May `nest`, which is loops with only guards between them, outermost first, run in the order of these variables? */
const char *obstacle_to_reorder(Context *cx, const Proc *proc, StmtList nest, ExprList order, bool strict_fp);

/* May all of `second` run before any of `first`, within one iteration of the loops around both? */
const char *obstacle_to_exchange(Context *cx, const Proc *proc, const Stmt *first, const Stmt *second, bool strict_fp);

/* Both are inside `loop`, `first` before `second`. May `first` run for all iterations of it, and of the loops in it
 * that are around both, before `second` runs for any? */
const char *obstacle_to_separation(Context *cx, const Proc *proc, const Stmt *loop, const Stmt *first,
                                   const Stmt *second, bool strict_fp);

/* The same for each of `firsts` with each of `seconds`. */
const char *obstacle_to_separating_all(Context *cx, const Proc *proc, const Stmt *loop, StmtList firsts,
                                       StmtList seconds, bool strict_fp);

enum { ACCESS_READS = 1 << 0, ACCESS_WRITES = 1 << 1 };

/* The general question: is there an access in `first` that conflicts with one in `second`? */
typedef struct Conflict {
    const Stmt *first, *second; /* they may be the same, or one inside the other */
    /* Both run in one iteration of this loop and of those around it. NULL: in any iterations at all. */
    const Stmt *within;
    /* NULL, or what else holds. The loops inside `within` have their own variables for `first`, and `var_twin` of them
     * for `second`. */
    const Expr *condition;
    const Buffer *buffer;                 /* NULL: any */
    unsigned first_access, second_access; /* 0: any; else only accesses that do one of these */
    bool updates_commute;
    bool strict_fp;
} Conflict;

const char *conflict_find(Context *cx, const Proc *proc, Conflict conflict);

#endif
