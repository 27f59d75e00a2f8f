/* Recognises a sum of products by its meaning, in a kernel or in an instruction:
 *
 *     results[batch, row, column] += data[batch, row, depth] * weights[batch, depth, column]
 *
 * Each of those four directions stands for any number of loops, in any order. So a convolution is one, and so is a dot
 * product. In a depthwise convolution the channels are the batch. */
#ifndef TENON_SCHEDULE_PRODUCT_H
#define TENON_SCHEDULE_PRODUCT_H

#include "ir/stmt.h"

typedef enum Direction { ROWS, COLUMNS, DEPTH, BATCH, DIRECTION_COUNT } Direction;
typedef enum Role { DATA, WEIGHTS, RESULTS, ROLE_COUNT } Role;

typedef struct Product {
    Type type;                       /* of the sum */
    const Expr *factors[RESULTS];    /* as they are multiplied */
    const Expr *values[ROLE_COUNT];  /* the same without casts that keep every value; and the store's target */
    StmtList loops[DIRECTION_COUNT]; /* outermost first */
} Product;

/* `nest` is loops around one store. The weights are the factor that moves with the target's last subscript, or with
 * `swapped` the other one. Returns NULL, or why it is no sum of products. */
const char *product_read(Context *cx, const Stmt *nest, bool swapped, Product *product);

/* The instruction takes any stride here. */
enum { STRIDE_FREE = 1 << 30 };

/* One loop of an instruction, along which each operand has one stride. A loop that is divided, as `k` is in
 * `b[k / 4, j, k % 4]`, counts as several. */
typedef struct InstrLoop {
    Direction direction;
    int64_t extent, strides[ROLE_COUNT];
} InstrLoop;

typedef struct ProductInstr {
    const Instr *instr;
    const Buffer *operands[ROLE_COUNT];
    int64_t extents[DIRECTION_COUNT];
    Vec(InstrLoop) loops; /* those that run more than once; within a direction, the longest steps first */
    int64_t cost_cycles;  /* 0 if the description does not say */
} ProductInstr;

/* True if it multiplies elements of tensors, in whatever way. */
bool expr_multiplies(const Expr *expr);
bool instr_multiplies(Context *cx, const Instr *instr);

const Expr *without_exact_casts(const Expr *expr);          /* those that keep every value */
int64_t expr_divisor_of(const Expr *expr, const Expr *var); /* the `n` of the first `var / n` in it, or 0 */

/* Gives the instruction the sizes that cover `wanted` iterations in each direction with least padding.
 * Returns NULL, or why it is no sum of products. */
const char *product_read_instr(Context *cx, const Instr *instr, bool swapped, const int64_t wanted[DIRECTION_COUNT],
                               ProductInstr *result);

/* The positions in `loops` of those that move this operand, from the longest stride to the shortest. */
IntList product_layout(Context *cx, const ProductInstr *product, Role role);

#endif
