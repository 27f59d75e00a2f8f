/* Sizes that are known only at run time. Shapes hold numbers, and an open size is a code among them: it can be copied,
 * and two sizes are equal exactly when their codes are. All other arithmetic goes through here.
 *
 * A code stands for a polynomial over the model's sizes. In a kernel each of those is a variable that carries its range
 * and is in scope everywhere. So is each product of them, which keeps the kernel's indices quasi-affine. */
#ifndef TENON_IR_SIZE_H
#define TENON_IR_SIZE_H

#include "ir/range.h"

typedef struct OpenSize {
    Expr var;
    Range range;
    const Expr *definition; /* NULL for one of the model's own */
    ExprList factors;       /* of a product, oldest first */
    Map *names;             /* those taken by the variables of its model */
} OpenSize;

const Expr *size_variable(Context *cx, const char *name, Range range, Map *names);

static inline const OpenSize *open_size_of(const Expr *expr) /* NULL unless it is such a variable */
{
    return expr->kind == EXPR_VAR && expr->is_open ? (const OpenSize *)expr : NULL;
}

/* A code has this tag, a number in the context's table, and the largest magnitude of the size. */
enum { SIZE_TAG = 0x5a, SIZE_TAG_SHIFT = 56, SIZE_NUMBER_SHIFT = 41 };

static inline bool size_is_open(int64_t size)
{
    return (uint64_t)size >> SIZE_TAG_SHIFT == SIZE_TAG;
}

static inline int64_t size_largest(int64_t size)
{
    return size_is_open(size) ? size & ((INT64_C(1) << SIZE_NUMBER_SHIFT) - 1) : size;
}

/* All of these take plain numbers too. Arithmetic on those saturates. */
bool sizes_are_open(const int64_t *sizes, int count); /* any of them */
bool size_is_valid(Context *cx, int64_t size);        /* false for a number from a file that only looks like a code */
Range size_range(Context *cx, int64_t size);
const Expr *size_expr(Context *cx, int64_t size);
int64_t size_of_expr(Context *cx, const Expr *expr); /* of numbers and open sizes */
int64_t size_add(Context *cx, int64_t a, int64_t b);
int64_t size_sub(Context *cx, int64_t a, int64_t b);
int64_t size_mul(Context *cx, int64_t a, int64_t b);
int64_t size_apply(Context *cx, Op op, int64_t a, int64_t b);
int64_t size_product(Context *cx, const int64_t *sizes, int count);
bool size_at_most(Context *cx, int64_t a, int64_t b); /* provably, all through their ranges */

/* Long division of polynomials: a = quotient * b + rest. `rest` may be NULL. */
int64_t size_divide(Context *cx, int64_t a, int64_t b, int64_t *rest);
bool size_divides(Context *cx, int64_t b, int64_t a);
int64_t size_common_factor(Context *cx, int64_t size); /* the greatest number that divides it; 0 for 0 */

/* True if they are equal. If two open sizes are not, the pair is kept for an importer, which may make them so. */
bool size_match(Context *cx, int64_t a, int64_t b);
const Expr *size_take_mismatch(Context *cx); /* the first pair's difference since the last call, or NULL */

/* From now on this lies in the range, because the entry point checks that. Codes made before must not be used again. */
void size_assume(Context *cx, const Expr *expr, Range range);
const Scope *size_scope(Context *cx);                       /* what has been assumed */
const Expr *size_facts(Context *cx, const Expr *condition); /* all that is known of the open sizes in it */

const Expr *size_expanded(Context *cx, const Expr *expr);               /* over the model's own sizes alone */
int64_t size_at(Context *cx, int64_t size, const Substitution *values); /* given those */

const Expr *expr_at_largest(Context *cx, const Expr *expr); /* with each open size at the top of its range */
bool expr_is_size(const Expr *expr, ExprList sizes);        /* made of numbers, open sizes and these variables */
int64_t loop_largest_extent(Context *cx, const Stmt *loop); /* -1 unless that is constant or an open size */
bool stmt_is_sized_loop(Context *cx, const Stmt *stmt); /* unmarked, from 0 to a positive constant or an open size */
Buffer *buffer_of_shape(Context *cx, const char *name, Type type, int rank, const int64_t *shape);
bool buffer_is_open(const Buffer *buffer);
int64_t buffer_largest_elements(Context *cx, const Buffer *buffer);
bool proc_is_open(const Proc *proc);
ExprList proc_open_sizes(Context *cx, const Proc *proc); /* their variables, in order of first use */

#endif
