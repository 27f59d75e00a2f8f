/* The instructions that multiply and accumulate integers, recognised by their meaning:
 *
 *     for n < lanes { for k < group { acc[n] += T(data[k] or data[k, n]) * T(weights[n, k]) } }
 *
 * The rows of `data[k, n]` may be any distance apart. */
#ifndef TENON_TARGET_PRODUCT_H
#define TENON_TARGET_PRODUCT_H

#include "target/target.h"

typedef struct ProductInstr {
    const Instr *instr;
    int64_t lanes, group;
    int64_t weight_spacing; /* in elements, between one lane's group and the next */
    Type sum_type, data_type, weight_type;
    bool data_per_lane;   /* else every lane takes the same data */
    bool sums_in_vector;  /* else each is a scalar */
    bool lanes_innermost; /* the weights are [k, n] */
    int64_t most_sums;    /* how many of its accumulators fit in registers, if the description says; else 0 */
} ProductInstr;
typedef Vec(ProductInstr) ProductInstrList;

ProductInstrList target_products(Context *cx, const Target *target); /* in the description's order: best first */

#endif
