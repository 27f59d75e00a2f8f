/* The passes of lowering, which compile/pipeline.c runs, and what they share with the emitter. */
#ifndef TENON_LOWER_PASSES_H
#define TENON_LOWER_PASSES_H

#include "ir/range.h"
#include "lower/lower.h"
#include "target/helper.h"

typedef const Proc *LowerPass(Context *cx, const Proc *proc, const LowerOptions *options);

LowerPass lower_reductions, lower_skipped_terms, lower_loops, lower_dead_buffers, lower_repeated_constants,
    lower_shared_borders, lower_registers, lower_memory, lower_vectors;

/* The width of a vector loop's lanes: that of its widest data. Narrower integers are carried widened. */
bool lower_position_is_computed(const Expr *load); /* from data, with arithmetic that is worth vectors */
int lower_lane_bytes(const Stmt *loop);
int64_t lower_most_lanes(Context *cx, const Stmt *loop); /* that a lowered vector loop uses; -1 if data decides */

void lower_remark(Context *cx, const LowerOptions *options, const char *subject, const char *why_not); /* on vectors */
void lower_remark_on_loop(Context *cx, const LowerOptions *options, const Stmt *loop, const char *why_not);

const Expr *lower_position(Context *cx, const Scope *scope, const Expr *load); /* flat, and simplified */

/* Lanes of the C variable that holds this buffer: 1 for a scalar variable, 0 for an array. */
int64_t lower_variable_lanes(const Target *target, const Buffer *buffer);

/* The helper that does an operation, and its operands, of which the unused are NULL. It may take in a product. */
Helper lower_helper_for(Context *cx, const LowerOptions *options, const Scope *scope, const Expr *expr, int64_t lanes,
                        const Expr *operands[3]);

/* False where -ffast-math would let Clang fold or fuse C's operator, so that the helper must be called. */
bool lower_float_operator_is_exact(const LowerOptions *options, const Expr *expr);

/* `min(max(value >> shift, -128), 127) + offset`, of `i32`. Either the shift or the offset is 0. */
typedef struct Saturation {
    const Expr *value;
    int64_t shift, offset;
} Saturation;
bool lower_read_saturation(Context *cx, const Scope *scope, const Expr *expr, Saturation *saturation);
bool lower_read_saturation_to(Context *cx, const Scope *scope, const Expr *expr, Type type,
                              Saturation *saturation); /* or to another range */

#endif
