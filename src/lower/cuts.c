/* A condition `c * var + rest >= 0` always holds on one side of the loop's range and never on the other; the range of
 * `rest` gives the stretch between them, which for a split's guard is the one last iteration. */
#include "lower/cuts.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

#include <stdlib.h>

enum { LONGEST_STRETCH_PEELED = 2 };

typedef struct Search {
    Context *cx;
    const Expr *var;
    int64_t begin, end;
    bool is_vector;
    CutList cuts;
} Search;

static void add_cut(Search *search, int64_t at)
{
    if (at < search->begin || at > search->end)
        return;
    vec_each (cut, search->cuts)
        if (*cut == at)
            return;
    vec_push(search->cx, &search->cuts, at);
}

static int64_t turning_point(int64_t coefficient, int64_t rest)
{
    return coefficient > 0 ? ceil_div(-rest, coefficient) : floor_div(rest, -coefficient) + 1;
}

static void cut_at_inequality(Search *search, const Scope *scope, const Expr *condition)
{
    Context *cx = search->cx;
    Linear sum;
    if (!linear_of_comparison(cx, simplify_expr(cx, scope, condition), &sum))
        return;
    int64_t coefficient = linear_coefficient(sum, search->var);
    const Expr *rest = linear_expr(cx, linear_add(cx, sum, linear_of(cx, search->var), -coefficient));
    Range range = range_of(cx, scope, rest);
    if (coefficient == 0 || expr_contains(rest, search->var) || !range_fits(range, TYPE_INDEX))
        return;
    if (search->is_vector && rest->is_open) /* it would be left in pieces, and the condition still undecided */
        return;
    int64_t a = turning_point(coefficient, range.min), b = turning_point(coefficient, range.max);
    add_cut(search, a);
    add_cut(search, b);
    if (llabs(a - b) == LONGEST_STRETCH_PEELED)
        add_cut(search, a + (b - a) / 2);
}

static void search_expr(Search *search, const Scope *scope, const Expr *expr)
{
    Context *cx = search->cx;
    if (expr->count == 0 || !expr_contains(expr, search->var))
        return;
    if (expr->kind == EXPR_OP && expr->args[0]->type == TYPE_INDEX) {
        bool splits_in_three = expr->op == OP_EQ || expr->op == OP_NE;
        if (splits_in_three || expr->op == OP_MIN || expr->op == OP_MAX)
            cut_at_inequality(search, scope, expr_op(cx, OP_GE, expr->args));
        if (op_facts[expr->op].properties & COMPARES)
            cut_at_inequality(search, scope, splits_in_three ? expr_op(cx, OP_LE, expr->args) : expr);
    }
    for (int i = 0; i < expr->count; i++)
        search_expr(search, scope, expr->args[i]);
}

/* The guard around the body of a rolled loop is left to become that loop's bounds. */
static void search_stmt(Search *search, const Scope *scope, const Stmt *stmt, bool is_rolled_body)
{
    for (int i = 0; i < stmt_expr_count(stmt) && !(is_rolled_body && stmt->kind == STMT_IF); i++)
        search_expr(search, scope, stmt_expr(stmt, i));
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (!stmt_is_empty(stmt_child(stmt, i)))
            search_stmt(search, scope_enter_child(search->cx, scope, stmt, i), stmt_child(stmt, i),
                        stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_ROLLED);
}

static int compare_cuts(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

CutList cuts_find(Context *cx, const Scope *scope, const Stmt *loop, int64_t begin, int64_t end)
{
    Search search = {
        .cx = cx, .var = loop->loop.var, .begin = begin, .end = end, .is_vector = loop->loop.kind == LOOP_VECTOR};
    vec_push(cx, &search.cuts, begin);
    vec_push(cx, &search.cuts, end);
    search_stmt(&search, scope_enter_loop(cx, scope, loop), loop->loop.body, false);
    qsort(search.cuts.items, (size_t)search.cuts.count, sizeof(int64_t), compare_cuts);
    return search.cuts;
}
