/* When do two results agree? */
#ifndef TENON_RUN_COMPARE_H
#define TENON_RUN_COMPARE_H

#include "graph/graph.h"

/* In a tensor with fewer, every element may have cancelled to near zero, so the inputs set the scale of errors. */
enum { FEW_ELEMENTS = 16 };

/* The error allowed in a float, as a share of the largest in its tensor, if it is a sum of so many terms in any order.
 */
double compare_tolerance(Type type, int64_t terms);

/* NULL if they agree, else such as "y[1, 2] is 5, but should be 7 (3 of 64 elements differ)". `like` gives the name,
 * type and shape. A float may be off by `tolerance` times the largest expected one, or times `least_scale`. */
const char *compare_tensors(Context *cx, const Tensor *like, const void *actual, const void *expected, double tolerance,
                            double least_scale);

/* The kernel with each float that may be inexact moved by a share of its size, where it is rounded or compared. The
 * same kernel if there is none. */
const Proc *compare_nudge_steps(Context *cx, const Proc *kernel, double share);

/* Copies to `expected` each element of `actual` that lies between those of the other two. */
void compare_accept_between(const Tensor *like, const void *actual, const void *one, const void *other, void *expected);

double compare_largest_float(const Tensor *like, const void *data); /* of the finite ones; 0 for integers */

#endif
