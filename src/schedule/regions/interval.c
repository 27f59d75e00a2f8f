/* Symbolic bounds of an index over some loops, in terms of the variables outside them. */
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/region.h"

enum { MAX_SPREAD = INT32_MAX };

static const Interval unbounded = {.spread = -1};

static Interval with_spread(Site site, const Expr *least, const Expr *most, int64_t spread)
{
    if (!least || !most)
        return (Interval){least, most, -1};
    Context *cx = site.cx;
    Interval interval = {simplify_expr(cx, site.scope, least), simplify_expr(cx, site.scope, most), spread};
    const Expr *difference = simplify_expr(cx, site.scope, expr_sub(cx, interval.most, interval.least));
    int64_t widest = range_of(cx, site.scope, difference).max;
    if (widest <= MAX_SPREAD && (spread < 0 || widest < spread))
        interval.spread = widest < 0 ? 0 : widest;
    return interval;
}

static Interval of_loop(Site site, StmtList loops, const Loop *loop)
{
    const Expr *last = expr_with(site.cx, OP_SUB, loop->end, 1);
    return with_spread(site, interval_over(site, loops, loop->begin).least, interval_over(site, loops, last).most, -1);
}

static const Expr *combine(Context *cx, Op op, const Expr *a, const Expr *b)
{
    return a && b ? expr_binary(cx, op, a, b) : NULL;
}

/* One bound of a minimum or maximum. If `either` is set, a bound on one operand is enough. */
static const Expr *extreme(Context *cx, Op op, const Expr *a, const Expr *b, bool either)
{
    if (either && (!a || !b))
        return a ? a : b;
    return combine(cx, op, a, b);
}

static Interval of_extreme(Site site, StmtList loops, const Expr *atom)
{
    Interval a = interval_over(site, loops, atom->args[0]);
    Interval b = interval_over(site, loops, atom->args[1]);
    int64_t widest = a.spread > b.spread ? a.spread : b.spread;
    return with_spread(site, extreme(site.cx, atom->op, a.least, b.least, atom->op == OP_MAX),
                       extreme(site.cx, atom->op, a.most, b.most, atom->op == OP_MIN),
                       a.spread < 0 || b.spread < 0 ? -1 : widest);
}

static Interval of_division(Site site, StmtList loops, const Expr *atom, int64_t divisor)
{
    Context *cx = site.cx;
    const Expr *by = atom->args[1];
    Interval a = interval_over(site, loops, atom->args[0]);
    Interval quotient = with_spread(site, combine(cx, OP_DIV, a.least, by), combine(cx, OP_DIV, a.most, by),
                                    a.spread < 0 ? -1 : ceil_div(a.spread, divisor));
    if (atom->op == OP_DIV)
        return quotient;
    if (quotient.spread == 0)
        return with_spread(site, combine(cx, OP_MOD, a.least, by), combine(cx, OP_MOD, a.most, by), a.spread);
    return with_spread(site, expr_index(cx, 0), expr_index(cx, divisor - 1), -1);
}

static Interval of_atom(Site site, StmtList loops, const Expr *atom)
{
    if (!expr_moves_with(atom, loops) && !expr_find(atom, EXPR_LOAD))
        return (Interval){atom, atom, 0};
    vec_each (loop, loops)
        if ((*loop)->loop.var == atom)
            return of_loop(site, loops, &(*loop)->loop);
    if (expr_is_op(atom, OP_MIN) || expr_is_op(atom, OP_MAX))
        return of_extreme(site, loops, atom);
    int64_t divisor = 0;
    if (expr_divides_by_constant(atom, OP_DIV, &divisor) || expr_divides_by_constant(atom, OP_MOD, &divisor))
        return of_division(site, loops, atom, divisor);

    const Scope *scope = site.scope;
    vec_each (loop, loops)
        scope = scope_enter_loop(site.cx, scope, *loop);
    Range range = range_of(site.cx, scope, atom);
    if (range.min < -MAX_SPREAD || range.max > MAX_SPREAD)
        return unbounded;
    return with_spread(site, expr_index(site.cx, range.min), expr_index(site.cx, range.max), -1);
}

Interval interval_over(Site site, StmtList loops, const Expr *index)
{
    Context *cx = site.cx;
    if (cx->failed) /* a loop's variable and its bound may now be one poison */
        return unbounded;
    Linear sum = linear_of(cx, index);
    Interval total = {expr_index(cx, sum.constant), expr_index(cx, sum.constant), 0};
    vec_each (term, sum.terms) {
        Interval atom = of_atom(site, loops, term->atom);
        const Expr *factor = expr_index(cx, term->coefficient);
        bool rises = term->coefficient > 0;
        total.least = combine(cx, OP_ADD, total.least, combine(cx, OP_MUL, rises ? atom.least : atom.most, factor));
        total.most = combine(cx, OP_ADD, total.most, combine(cx, OP_MUL, rises ? atom.most : atom.least, factor));
        int64_t step = 0;
        if (total.spread < 0 || atom.spread < 0 || __builtin_mul_overflow(atom.spread, term->coefficient, &step) ||
            step > MAX_SPREAD || step < -MAX_SPREAD)
            total.spread = -1;
        else
            total.spread += rises ? step : -step;
    }
    return with_spread(site, total.least, total.most, total.spread);
}
