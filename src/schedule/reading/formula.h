/* Statements as one formula, whatever their spelling: `let`s, stages, updates and branches are gone.
 *
 *     let t: i32 = b[o]
 *     for c < 8 { if c >= 1 { t += x[c - 1] } }    =>    y[o] = max(b[o] + sum[c](if c >= 1 then x[c - 1] else 0), 0)
 *     y[o] = max(t, 0) */
#ifndef TENON_SCHEDULE_READING_FORMULA_H
#define TENON_SCHEDULE_READING_FORMULA_H

#include "ir/range.h"

typedef struct FormulaAxis {
    const Expr *var, *extent;
    bool reduces;
} FormulaAxis;
typedef Vec(FormulaAxis) FormulaAxes;

/* It stands for the statements only if `target` is another element at each point of the axes that do not reduce. */
typedef struct Formula {
    FormulaAxes axes;           /* in the order of the target's subscripts, and then the reduction's */
    const Expr *target, *value; /* a load in the value reads what was there before the statements */
    const Expr *reduce;         /* the value's first reduction, whose axes those are; or NULL */
    FormulaAxes loops;          /* all that the statements have */
} Formula;

/* What `body` leaves in `result`. Returns NULL, or why that is no such formula. */
const char *formula_read(Context *cx, const Scope *scope, const Stmt *body, const Buffer *result, Formula *formula);
Formula formula_with_value(Context *cx, Formula formula, const Expr *value);
bool formula_has_other_reductions(Context *cx, const Formula *formula);

/* The term of a reduction is one factor, or a product of two. Each is `if inside then value else padding`. */
typedef struct Factor {
    const Expr *element; /* the load in `value` */
    const Expr *inside, *value;
    const Expr *padding; /* NULL if it is always inside */
} Factor;

/* With the conditions around a product moved into one of its factors. */
const Expr *formula_term(Context *cx, const Formula *formula);
bool factor_read(Context *cx, const Expr *value, Factor *factor); /* false if it has another form */

/* For one with padding: that is one value, and stands exactly where its element would be out of bounds. */
bool factor_only_pads(Context *cx, const Formula *formula, const Factor *factor);

/* Returns how many there are, or 0 if the term has another form. */
int formula_factors(Context *cx, const Formula *formula, Factor factors[2]);

#endif
