/* Arithmetic on data, compared by its values and not its spelling. */
#ifndef TENON_SCHEDULE_READING_ARITHMETIC_H
#define TENON_SCHEDULE_READING_ARITHMETIC_H

#include "ir/range.h"

/* A normal form. Integers become indices, which never wrap, and a cast is left only where a value may. What holds one
 * of `data` is clamped last, as `min(max(sum, least), most)`. If `is_loose`, nothing is taken to wrap and roundings
 * that are nearly the same become one: that form suggests what to prove, and proves nothing. */
const Expr *arithmetic_form(Context *cx, const Expr *expr, ExprList data, bool is_loose);

/* True if a = b + difference is proved for all values of the loads: by their forms, or by trying a few bytes' worth. */
bool arithmetic_equal(Context *cx, const Expr *a, const Expr *b, int64_t difference);
bool arithmetic_equal_over(Context *cx, const Expr *a, const Expr *b, int64_t difference, ExprList data);

/* Values for variables and loads, to evaluate expressions without building any. */
enum { MAX_NUMBERS = 96 };
typedef struct Numbers {
    int count;
    const Expr *names[MAX_NUMBERS];
    int64_t values[MAX_NUMBERS];
} Numbers;

void numbers_set(Numbers *numbers, const Expr *name, int64_t value);
bool numbers_evaluate(const Numbers *numbers, const Expr *expr, int64_t *value); /* false if a part has no value */
int64_t numbers_value(const Numbers *numbers, const Expr *expr);                 /* 0 if so */
const Expr *numbers_substitute(Context *cx, const Numbers *numbers, const Expr *expr);

#endif
