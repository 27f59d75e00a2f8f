/* Index expressions as sums: constant + coefficient * atom + ..., where an atom is anything that is not such a sum. */
#ifndef TENON_IR_LINEAR_H
#define TENON_IR_LINEAR_H

#include "ir/expr.h"

typedef struct Term {
    const Expr *atom;
    int64_t coefficient; /* never 0 */
} Term;

typedef struct Linear {
    Vec(Term) terms; /* by the atom's serial number */
    int64_t constant;
} Linear;

Linear linear_of(Context *cx, const Expr *index);
const Expr *linear_expr(Context *cx, Linear sum); /* equal sums give the same expression */
Linear linear_add(Context *cx, Linear a, Linear b, int64_t b_times);
int64_t linear_coefficient(Linear sum, const Expr *atom);

/* True if `index` is stride * var + something without `var`. */
bool linear_stride(Context *cx, const Expr *index, const Expr *var, int64_t *stride);

/* A comparison of indices (<, <=, >, >=) as `sum >= 0`. */
bool linear_of_comparison(Context *cx, const Expr *condition, Linear *sum);

/* For `sum >= 0` with one quotient of an open size in it: the same without the quotient. `v < n / 4` gives
 * `4 * v + 4 <= n`, which is how the guard of a whole tile has it. False if there is no such quotient. */
bool linear_multiply_out(Context *cx, Linear *sum);

int64_t floor_div(int64_t a, int64_t b); /* b > 0, in all four */
int64_t floor_mod(int64_t a, int64_t b);
int64_t ceil_div(int64_t a, int64_t b);
int64_t round_up(int64_t a, int64_t b);
int64_t int64_gcd(int64_t a, int64_t b);

static inline int64_t int64_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t int64_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t int64_clamp(int64_t value, int64_t least, int64_t most)
{
    return int64_min(int64_max(value, least), most);
}

#endif
