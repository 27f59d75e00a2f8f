/* remap: run a nest's iterations in the order of other loops, which an index map gives.
 *
 *     for i < 8 { for j < 6 { body(i, j) } }      [i, j] -> [j / 2, 2*i + j % 2]
 *
 *     =>   for ax0 < 3 { for ax1 < 16 { body(ax1 / 2, 2*ax0 + ax1 % 2) } }
 *
 * Where the map leaves gaps there is a guard. It is legal if no two iterations that conflict change places. */
#include "analysis/access.h"
#include "analysis/dependence.h"
#include "analysis/solver.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/inverse.h"
#include "schedule/staging/narrow.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

bool require_own_loops(Step *step, const Arg *stage, int count, Nest *nest)
{
    StmtList loops = stmt_enclosing_loops(step->cx, step->proc->body, stage->stmt);
    if (count < 1 || count > loops.count)
        return step_refuse(step, "%s has %d loops around it, not %d", stage->text, loops.count, count);
    if (!require_nest(step, loops.items[loops.count - count], vec_last(loops), nest))
        return false;
    vec_each (loop, nest->loops)
        if (!require_unmarked(step, *loop))
            return false;
    return true;
}

static bool mixes(const Expr *expr, ExprList terms, Site site)
{
    vec_each (var, expr_find_all(site.cx, expr, EXPR_VAR))
        if (exprs_find(terms, *var) < 0 && !site_is_invariant(site, *var))
            return expr_contains_any(expr, terms);
    return false;
}

/* The variables of the nest that a reduction runs over. Each new loop must count either terms or results. */
static bool require_apart(Step *step, Site site, const Use *old, ExprList subscripts, ExprList *terms)
{
    Context *cx = step->cx;
    const Stmt *body = vec_last(old->loops)->loop.body;
    vec_each (loop, old->loops) {
        const Stmt *store = find_reduction_over(cx, body, (*loop)->loop.var);
        if (store && store != old->stmt)
            return step_refuse(step, "the reduction of `%s` shares the loops with other statements", store->label);
        if (store)
            vec_push(cx, terms, (*loop)->loop.var);
    }
    ExprList parts = use_conditions(cx, old);
    vec_append(cx, &parts, subscripts);
    vec_each (part, parts)
        if (mixes(*part, *terms, site))
            return step_refuse(step, "%s mixes loops that the reduction runs over with others", print_expr(cx, *part));
    return true;
}

static bool require_order_kept(Step *step, const Use *old, ExprList subscripts)
{
    Context *cx = step->cx;
    Substitution twins = twins_of(cx, loop_variables(cx, old->loops));
    const Expr *swapped = expr_and(cx, iteration_precedes(cx, twins.from, &twins),
                                   expr_unary(cx, OP_NOT, iteration_precedes(cx, subscripts, &twins)));
    const Stmt *body = vec_last(old->loops)->loop.body;
    const char *obstacle = conflict_find(cx, step->proc,
                                         (Conflict){body, body, innermost_loop(cx, step->proc, old->loops.items[0]),
                                                    swapped, .updates_commute = true, .strict_fp = step->strict_fp});
    return !obstacle || step_refuse(step, "%s, and the new order would not keep them in turn", obstacle);
}

static const Expr *run_over(Context *cx, const Expr *reduce, ExprList old, ExprList new)
{
    new.capacity = new.count;
    for (int i = 1; i < reduce->count; i++)
        if (exprs_find(old, reduce->args[i]) < 0)
            vec_push(cx, &new, reduce->args[i]);
    return expr_reduce(cx, reduce->op, reduce->args[0], new.items, new.count);
}

const Proc *apply_remap(Step *step)
{
    Context *cx = step->cx;
    const Value *map = step->args[1].value;
    int named = step->command->results.count;
    if (!map->to.count || map->to.count > MAX_RANK || (named && named != map->to.count))
        return step_refuse(step, "it gives a loop for each of the map's subscripts, which are 1 to %d", MAX_RANK);
    Nest nest;
    if (!require_own_loops(step, &step->args[0], map->from.count, &nest))
        return NULL;
    const Stmt *outermost = nest.loops.items[0];
    Site site = site_at(cx, step->proc, outermost);
    Use old = {.stmt = narrowable_loops(cx, nest.body).stmt, .loops = nest.loops};
    old.guards = guards_around(cx, outermost, old.stmt);
    ExprList subscripts = {0}, vars = {0}, terms = {0}, new_terms = {0};
    vec_each (subscript, map->to)
        vec_push(cx, &subscripts, positions_fill(cx, *subscript, map->from, loop_variables(cx, old.loops).items));
    if (!require_apart(step, site, &old, subscripts, &terms))
        return NULL;
    Use new = {0};
    vec_each (subscript, subscripts) {
        Interval values =
            (*subscript)->type == TYPE_INDEX ? interval_over(site, nest.loops, *subscript) : (Interval){0};
        if (!values.least || !values.most)
            return step_refuse(step, "the subscript %s has no known bounds", print_expr(cx, *subscript));
        vec_push(cx, &vars, step_result_loop(step, vars.count, cx_format(cx, "ax%d", vars.count)));
        vec_push(cx, &new.loops,
                 stmt_for(cx, (Loop){vec_last(vars), values.least, expr_with(cx, OP_ADD, values.most, 1),
                                     .body = stmt_empty()}));
        if (expr_contains_any(*subscript, terms))
            vec_push(cx, &new_terms, vec_last(vars));
    }
    old.guards.count = 0;
    Substitution inverse = use_invert(site, &old, subscripts, vars);
    vec_each (loop, nest.loops) {
        const Expr *var = (*loop)->loop.var, *value = expr_substitute(cx, var, &inverse);
        if (value == var)
            return step_refuse(step, "the new loops are not known to tell the iterations of %s apart", var->name);
        if (exprs_find(terms, var) >= 0 && !expr_contains_any(value, new_terms) && stmt_find(outermost, STMT_IF))
            return step_refuse(step, "no new loop stands for %s, whose terms may have a guard", var->name);
    }
    if (!require_order_kept(step, &old, subscripts))
        return NULL;
    const Stmt *body = nest_guarded_body(cx, &nest);
    if (terms.count)
        body =
            stmt_replace_expr(cx, body, reduction_of(old.stmt), run_over(cx, reduction_of(old.stmt), terms, new_terms));
    const Expr *guard = use_conditions_needed(site, &new, inverse_conditions(cx, &old, subscripts, vars, &inverse));
    body = guard_innermost(cx, guard, stmt_substitute(cx, body, &inverse));
    body = loops_holding(cx, new.loops, body);
    return step_replace_simplified(step, outermost, stmt_labelled(cx, body, outermost->label));
}
