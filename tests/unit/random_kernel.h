/* Random kernels and random steps for them, as `.tn` text. */
#ifndef TENON_TESTS_RANDOM_KERNEL_H
#define TENON_TESTS_RANDOM_KERNEL_H

#include "schedule/primitive.h"
#include "support.h"

enum { RANDOM_SYMBOLIC_SIZE = 5 }; /* a value for `N`, in the kernels that have it */

/* A few instructions, then a valid kernel of several small stages: stencils, reductions, recurrences, triangular loops,
 * scatters, and loops with private buffers. */
const char *random_kernel(Context *cx, Rng *rng);

const Proc *random_with_sizes(Context *cx, const Proc *proc); /* with `N` bound */

/* A well-formed step of this primitive, which may or may not be legal; "" if the kernel has nothing that it could apply
 * to; NULL if there is no generator for it. */
const char *random_step(Schedule *schedule, Rng *rng, const char *primitive);

/* All but `offload`, which needs an accelerator: test_accelerators.py tries it at random. */
PrimitiveList random_primitives(Context *cx);

#endif
