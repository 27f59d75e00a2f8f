/* The unifier: does this loop nest do what an instruction does, and with which arguments? */
#ifndef TENON_SCHEDULE_MATCH_H
#define TENON_SCHEDULE_MATCH_H

#include "ir/range.h"

/* Returns a call that does exactly what `nest` does, or NULL with the first difference in `*difference`.
 * The call stands under an `if` when the nest has a guard that its loops do not change, or may run no iteration.
 * A mismatch is an everyday answer: it does not fail the context. Operands are compared by their flat positions, so
 * buffers of any rank match. */
const Stmt *match_instr(Context *cx, const Scope *scope, const Stmt *nest, const Instr *instr, bool strict_fp,
                        const char **difference);

typedef struct MatchOptions {
    bool strict_fp;
    bool full_tiles;   /* the call does what the nest does only when its `if` holds: no guard cuts the nest short */
    bool aligns_local; /* takes every buffer but the parameters to be aligned as the instruction needs */
    BufferList params; /* of the kernel, if known: they lie in main memory */
} MatchOptions;

const Stmt *match_instr_with(Context *cx, const Scope *scope, const Stmt *nest, const Instr *instr,
                             MatchOptions options, const char **difference);

/* What an instruction does, in the form in which it is compared. */
const Stmt *match_meaning(Context *cx, const Instr *instr, bool strict_fp);

/* `i32(i16(a) * i16(b))` as `i32(a) * i32(b)`, if it cannot wrap. Anything else comes back as it is. */
const Expr *match_plain_product(Context *cx, const Expr *term);

/* With `rescale` wherever the simplifier may have put `rescale_up` for it. */
const Expr *match_rounding_away(Context *cx, const Expr *expr);

/* `a = a + e` as `a += e`, and likewise for `max` and the others. Any other statement comes back as it is. */
const Stmt *match_plain_update(Context *cx, const Stmt *stmt);

/* Loops around `a += sum[k](e)`, as loops around `a += e`. Any other nest comes back as it is. */
const Stmt *match_added_sum(Context *cx, const Stmt *nest, bool strict_fp);

/* The loops at the top of a nest that run more than once and hold nothing but one another and guards. */
StmtList match_outer_loops(Context *cx, const Stmt *nest);

#endif
