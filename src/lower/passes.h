/* The passes of lowering, in order, and what they share with the emitter. */
#ifndef TENON_LOWER_PASSES_H
#define TENON_LOWER_PASSES_H

#include "lower/lower.h"

typedef const Proc *LowerPass(Context *cx, const Proc *proc, const LowerOptions *options);

LowerPass lower_reductions, lower_skipped_terms, lower_loops, lower_dead_buffers, lower_registers, lower_memory;

/* The width of a vector loop's lanes: that of its widest data. Narrower integers are carried widened. */
int lower_lane_bytes(const Stmt *loop);

#endif
