/* Leaves out, for a block of rows, the columns that a causal mask hides from all of them.
 *
 *     w[row, j] = if j <= first + row then s[row, j] else -inf    =>    each store over j gets `if j < first + rows`
 *
 * Safe because such a column holds a number that is known when building, and adds nothing to any reduction that it
 * reaches: -inf to a maximum, 0 to a sum. That takes 0 * x for 0, which --strict-fp rules out. */
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/attention.h"

#include <math.h>

typedef struct Hiding {
    const Stmt *block;
    const Expr *width; /* of the locals that have a column for each key */
    const Expr *mask;  /* the condition, once found */
    const Expr *shown; /* how many columns some row sees */
    Map values;        /* such a local -> what its hidden columns hold, or NaN if that is not known */
    bool is_unsafe;
} Hiding;

/* The variable at which the store touches those locals; NULL if it does not. */
static const Expr *column_of(Context *cx, Hiding *hiding, const Stmt *store)
{
    const Expr *column = NULL;
    ExprList loads = expr_find_all(cx, store->store.value, EXPR_LOAD);
    vec_push(cx, &loads, store->store.target);
    vec_each (item, loads) {
        const Expr *load = *item;
        int last = load->count - 1;
        if (last < 0 || load->buffer->shape[last] != hiding->width || !stmt_find_let(hiding->block, load->buffer))
            continue;
        hiding->is_unsafe |= load->args[last]->kind != EXPR_VAR || (column && column != load->args[last]);
        column = load->args[last];
    }
    return column;
}

/* The first that is `column <= a sum that grows with the row`. */
static void find_mask(Context *cx, Hiding *hiding, const Stmt *store, const Expr *column)
{
    StmtList loops = stmt_enclosing_loops(cx, hiding->block, store);
    vec_each (select, expr_find_all(cx, store->store.value, EXPR_OP)) {
        Linear sum;
        if (hiding->mask || (*select)->op != OP_SELECT || !linear_of_comparison(cx, (*select)->args[0], &sum) ||
            expr_find((*select)->args[0], EXPR_LOAD) || linear_coefficient(sum, column) != -1)
            continue;
        sum = linear_add(cx, sum, linear_of(cx, expr_plus(cx, column, 1)), 1);
        const Expr *shown = linear_expr(cx, sum);
        vec_each (loop, loops) {
            int64_t stride;
            const Expr *var = (*loop)->loop.var;
            hiding->is_unsafe |= !linear_stride(cx, shown, var, &stride) || stride < 0;
            shown = expr_replace(cx, shown, var, expr_plus(cx, (*loop)->loop.end, -1));
        }
        hiding->mask = (*select)->args[0];
        hiding->shown = expr_binary(cx, OP_MIN, linear_expr(cx, linear_of(cx, shown)), hiding->width);
    }
}

static double when_hidden(const Hiding *hiding, const Expr *expr)
{
    const double *held = expr->kind == EXPR_LOAD ? map_get(&hiding->values, expr->buffer) : NULL;
    if (expr->kind != EXPR_OP || !type_is_float(expr->type))
        return held ? *held : expr->kind == EXPR_CONST && type_is_float(expr->type) ? expr->value.real : NAN;
    double a = when_hidden(hiding, expr->args[expr->op == OP_SELECT]);
    double b = expr->count > 1 ? when_hidden(hiding, expr->args[expr->count - 1]) : NAN;
    if (expr->op == OP_SELECT)
        return expr->args[0] == hiding->mask || a == b ? b : NAN;
    if (a == -INFINITY && (expr->op == OP_ADD || expr->op == OP_SUB || expr->op == OP_EXP))
        return expr->op == OP_EXP ? 0 : a;
    return (a == 0 && expr->op == OP_DIV) || ((a == 0 || b == 0) && expr->op == OP_MUL) ? 0 : NAN;
}

static void follow_store(Context *cx, Hiding *hiding, const Stmt *store, const Expr *column)
{
    const Expr *target = store->store.target, *reduce = reduction_of(store);
    find_mask(cx, hiding, store, column);
    if (reduce && reduction_runs_over(reduce, column)) {
        hiding->is_unsafe |= when_hidden(hiding, reduce->args[0]) != op_identity(reduce->op, TYPE_F32).real;
        return;
    }
    double value = when_hidden(hiding, store->store.value);
    hiding->is_unsafe |= store->store.updates || !target->count || target->args[target->count - 1] != column ||
                         target->buffer->shape[target->count - 1] != hiding->width ||
                         !stmt_find_let(hiding->block, target->buffer) || map_get(&hiding->values, target->buffer);
    map_put(cx, &hiding->values, target->buffer, cx_copy(cx, &value, sizeof value));
}

static const Stmt *guard_columns(Context *cx, const Stmt *stmt, void *state)
{
    Hiding *hiding = state;
    const Expr *column = stmt->kind == STMT_STORE ? column_of(cx, hiding, stmt) : NULL;
    if (stmt->kind != STMT_IF)
        return column ? stmt_guard(cx, expr_binary(cx, OP_LT, column, hiding->shown), stmt) : stmt;
    hiding->is_unsafe |= !stmt_is_empty(stmt->branch.otherwise) || expr_find(stmt->branch.condition, EXPR_LOAD);
    const Stmt *inner = stmt->branch.then;
    return inner->kind != STMT_IF
               ? stmt
               : stmt_guard(cx, expr_and(cx, stmt->branch.condition, inner->branch.condition), inner->branch.then);
}

const Stmt *without_hidden_columns(Context *cx, const Stmt *block, const Expr *width)
{
    Hiding hiding = {block, .width = width};
    vec_each (store, stmt_find_all(cx, block, STMT_STORE)) {
        const Expr *column = column_of(cx, &hiding, *store);
        if (column && !hiding.is_unsafe && !cx->failed)
            follow_store(cx, &hiding, *store, column);
    }
    const Stmt *guarded = hiding.mask ? stmt_rewrite(cx, block, guard_columns, &hiding) : block;
    return hiding.is_unsafe ? block : guarded;
}
