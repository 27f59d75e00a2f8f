#include "ir/linear.h"

#include <stdlib.h>
#include <string.h>

int64_t floor_div(int64_t a, int64_t b)
{
    return a / b - (a % b < 0);
}

int64_t floor_mod(int64_t a, int64_t b)
{
    return a % b + (a % b < 0 ? b : 0);
}

int64_t ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b > 0);
}

int64_t round_up(int64_t a, int64_t b)
{
    return ceil_div(a, b) * b;
}

int64_t int64_gcd(int64_t a, int64_t b)
{
    return b ? int64_gcd(b, a % b) : llabs(a);
}

/* Results stay clear of the ends of int64_t, so that callers can negate them and add 1. */
static int64_t multiply_add(Context *cx, int64_t a, int64_t b, int64_t addend)
{
    int64_t result;
    if (!__builtin_mul_overflow(a, b, &result) && !__builtin_add_overflow(result, addend, &result) &&
        result > INT64_MIN / 2 && result < INT64_MAX / 2)
        return result;
    cx_fail(cx, "this index arithmetic needs more than 62 bits");
    return 0;
}

static void add_term(Context *cx, Linear *sum, const Expr *atom, int64_t coefficient, int64_t times)
{
    int at = 0;
    while (at < sum->terms.count && sum->terms.items[at].atom->serial < atom->serial)
        at++;
    if (at == sum->terms.count || sum->terms.items[at].atom != atom) {
        vec_push(cx, &sum->terms, (Term){0});
        Term *term = &sum->terms.items[at];
        memmove(term + 1, term, (size_t)(sum->terms.count - 1 - at) * sizeof *term);
        *term = (Term){atom, 0};
    }
    Term *term = &sum->terms.items[at];
    term->coefficient = multiply_add(cx, coefficient, times, term->coefficient);
    if (term->coefficient == 0)
        memmove(term, term + 1, (size_t)(--sum->terms.count - at) * sizeof *term);
}

static void accumulate(Context *cx, Linear *sum, const Expr *index, int64_t times)
{
    int64_t value;
    if (expr_get_int(index, &value)) {
        sum->constant = multiply_add(cx, value, times, sum->constant);
    } else if (expr_is_op(index, OP_ADD) || expr_is_op(index, OP_SUB)) {
        accumulate(cx, sum, index->args[0], times);
        accumulate(cx, sum, index->args[1], index->op == OP_ADD ? times : -times);
    } else if (expr_is_op(index, OP_NEG)) {
        accumulate(cx, sum, index->args[0], -times);
    } else if (expr_is_op(index, OP_MUL) && expr_get_int(index->args[1], &value)) {
        accumulate(cx, sum, index->args[0], multiply_add(cx, value, times, 0));
    } else if (expr_is_op(index, OP_MUL) && expr_get_int(index->args[0], &value)) {
        accumulate(cx, sum, index->args[1], multiply_add(cx, value, times, 0));
    } else {
        add_term(cx, sum, index, 1, times);
    }
}

Linear linear_of(Context *cx, const Expr *index)
{
    Linear sum = {0};
    accumulate(cx, &sum, index, 1);
    return sum;
}

/* Added terms before subtracted ones, and large steps first, as a person would write an address. */
static bool prints_before(Term a, Term b)
{
    if ((a.coefficient > 0) != (b.coefficient > 0))
        return a.coefficient > 0;
    if (a.coefficient != b.coefficient)
        return a.coefficient > 0 ? a.coefficient > b.coefficient : a.coefficient < b.coefficient;
    return a.atom->serial < b.atom->serial;
}

const Expr *linear_expr(Context *cx, Linear sum)
{
    const Expr *result = NULL;
    const Term *previous = NULL;
    for (int done = 0; done < sum.terms.count; done++) {
        const Term *next = NULL;
        vec_each (term, sum.terms)
            if ((!previous || prints_before(*previous, *term)) && (!next || prints_before(*term, *next)))
                next = term;
        if (!next)
            break;
        previous = next;
        bool added = next->coefficient > 0;
        const Expr *part = expr_with(cx, OP_MUL, next->atom, added ? next->coefficient : -next->coefficient);
        if (!result && !added && sum.constant > 0) {
            result = expr_index(cx, sum.constant);
            sum.constant = 0;
        }
        result = result  ? expr_binary(cx, added ? OP_ADD : OP_SUB, result, part)
                 : added ? part
                         : expr_unary(cx, OP_NEG, part);
    }
    if (!result)
        return expr_index(cx, sum.constant);
    return sum.constant < 0 ? expr_with(cx, OP_SUB, result, -sum.constant)
                            : expr_with(cx, OP_ADD, result, sum.constant);
}

Linear linear_add(Context *cx, Linear a, Linear b, int64_t b_times)
{
    Linear sum = {.constant = multiply_add(cx, b.constant, b_times, a.constant)};
    vec_append(cx, &sum.terms, a.terms);
    vec_each (term, b.terms)
        add_term(cx, &sum, term->atom, term->coefficient, b_times);
    return sum;
}

int64_t linear_coefficient(Linear sum, const Expr *atom)
{
    vec_each (term, sum.terms)
        if (term->atom == atom)
            return term->coefficient;
    return 0;
}

bool linear_stride(Context *cx, const Expr *index, const Expr *var, int64_t *stride)
{
    Linear sum = linear_of(cx, index);
    vec_each (term, sum.terms)
        if (term->atom != var && expr_contains(term->atom, var))
            return false;
    *stride = linear_coefficient(sum, var);
    return true;
}

bool linear_multiply_out(Context *cx, Linear *sum)
{
    enum { LARGEST_FACTOR = 1 << 20 };
    const Term *quotient = NULL;
    int64_t divisor = 0;
    vec_each (term, sum->terms) {
        bool divides = term->atom->is_open && expr_divides_by_constant(term->atom, OP_DIV, &divisor);
        if ((divides && quotient) || llabs(term->coefficient) > LARGEST_FACTOR)
            return false;
        quotient = divides ? term : quotient;
    }
    if (!quotient || llabs(quotient->coefficient) != 1 || divisor > LARGEST_FACTOR || llabs(sum->constant) > INT32_MAX)
        return false;
    int64_t sign = quotient->coefficient;
    Linear rest = linear_add(cx, *sum, linear_of(cx, quotient->atom), -sign);
    rest = linear_add(cx, (Linear){.constant = sign < 0 ? divisor - 1 : 0}, rest, divisor);
    *sum = linear_add(cx, rest, linear_of(cx, quotient->atom->args[0]), sign);
    return !cx->failed;
}

bool linear_of_comparison(Context *cx, const Expr *condition, Linear *sum)
{
    bool less = expr_is_op(condition, OP_LT) || expr_is_op(condition, OP_LE);
    if (!(less || expr_is_op(condition, OP_GT) || expr_is_op(condition, OP_GE)) ||
        condition->args[0]->type != TYPE_INDEX)
        return false;
    *sum = (Linear){.constant = -(condition->op == OP_LT || condition->op == OP_GT)};
    accumulate(cx, sum, condition->args[0], less ? -1 : 1);
    accumulate(cx, sum, condition->args[1], less ? 1 : -1);
    return true;
}
