/* A subscript that both accesses share has one value in both iterations. From there equality spreads: to the terms of a
 * sum that are like the digits of a number (6 * io + ii, with ii < 6), and to `f` from `f / 4` and `f % 4`. */
#include "analysis/alias.h"

#include "ir/linear.h"
#include "ir/simplify.h"

#include <stdlib.h>

typedef struct Equalities {
    Context *cx;
    const Scope *scopes[2];
    ExprList known; /* each has one value in both iterations */
} Equalities;

bool alias_is_impossible(Context *cx, const Proc *proc, Access *a, Access *b)
{
    for (int i = 0; i < a->element->count; i++) {
        if (a->element->args[i] == b->element->args[i])
            continue;
        Range first = range_of(cx, access_scope(cx, proc, a), a->element->args[i]);
        Range second = range_of(cx, access_scope(cx, proc, b), b->element->args[i]);
        if (first.max < second.min || second.max < first.min)
            return true;
    }
    return false;
}

static bool is_known(const Equalities *e, const Expr *index)
{
    if (index->kind == EXPR_CONST || (index->kind == EXPR_VAR && index->is_open) || exprs_find(e->known, index) >= 0)
        return true;
    for (int i = 0; index->kind == EXPR_OP && i < index->count; i++)
        if (!is_known(e, index->args[i]))
            return false;
    return index->kind == EXPR_OP;
}

static void learn(Equalities *e, const Expr *index)
{
    if (!is_known(e, index) && !expr_find(index, EXPR_LOAD))
        vec_push(e->cx, &e->known, index);
}

/* How far apart its values in the two iterations can be; -1 if that is unknown. */
static int64_t width_of(const Equalities *e, const Expr *index)
{
    Range a = range_of(e->cx, e->scopes[0], index), b = range_of(e->cx, e->scopes[1], index);
    int64_t min = a.min < b.min ? a.min : b.min, max = a.max > b.max ? a.max : b.max;
    return min > INT64_MIN / 2 && max < INT64_MAX / 2 && min <= max ? max - min : -1;
}

/* A term is equal in both if one step of it is more than all the other unknown terms can make up for. Those are taken
 * together, because the guard of a split may bound their sum. */
static void learn_from_sum(Equalities *e, Linear sum)
{
    const Term *largest = NULL;
    vec_each (term, sum.terms)
        if (!is_known(e, term->atom) && (!largest || llabs(term->coefficient) > llabs(largest->coefficient)))
            largest = term;
    if (!largest)
        return;
    Linear rest = {0};
    vec_each (term, sum.terms)
        if (term != largest && !is_known(e, term->atom))
            vec_push(e->cx, &rest.terms, *term);
    int64_t slack = width_of(e, linear_expr(e->cx, rest));
    if (slack >= 0 && slack < llabs(largest->coefficient))
        learn(e, largest->atom);
}

static void learn_from(Equalities *e, const Expr *index)
{
    int64_t divisor = 0;
    if (expr_is_division(index) && expr_get_int(index->args[1], &divisor)) {
        const Expr *rest = expr_with(e->cx, index->op == OP_DIV ? OP_MOD : OP_DIV, index->args[0], divisor);
        if (divisor > 0 && (is_known(e, rest) || is_known(e, simplify_expr(e->cx, NULL, rest))))
            learn(e, index->args[0]);
    } else if (index->kind == EXPR_OP) {
        learn_from_sum(e, linear_of(e->cx, index));
    }
}

ExprList alias_equal_vars(Context *cx, const Proc *proc, Access *a, Access *b, int shared_depth)
{
    Equalities e = {.cx = cx, .scopes = {access_scope(cx, proc, a), access_scope(cx, proc, b)}};
    vec_each (size, proc->sizes)
        learn(&e, *size);
    for (int i = 0; i < accesses_common_depth(a, b); i++) {
        const Expr *var = a->loops.items[i]->loop.var;
        if (i < shared_depth || width_of(&e, var) == 0)
            learn(&e, var);
    }
    for (int i = 0; i < a->element->count; i++)
        if (a->element->args[i] == b->element->args[i])
            learn(&e, a->element->args[i]);
    for (int count = 0; count != e.known.count && !cx->failed;) {
        count = e.known.count;
        for (int i = 0; i < e.known.count; i++)
            learn_from(&e, e.known.items[i]);
    }
    ExprList vars = {0};
    vec_each (known, e.known)
        if ((*known)->kind == EXPR_VAR)
            vec_push(cx, &vars, *known);
    return vars;
}
