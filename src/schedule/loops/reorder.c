/* Permute loops of one nest. Guards between them sink to the body. A loop whose bounds use a loop that ends up inside
 * it runs over all the values that it ever had, and its old bounds become a guard:
 *
 *     for i < 8 { for j < i + 1 { body } }   =>   for j < 8 { for i < 8 { if j < i + 1 { body } } }
 *
 * So the iterations stay the same ones. It is legal if no two of them that conflict change places. */
#include "schedule/loops/loops.h"

#include "analysis/dependence.h"
#include "ir/walk.h"
#include "schedule/regions/region.h"

/* Gives `loop` bounds without the variables `inside`, and guards the nest's body with the bounds that it loses. */
static bool widen(Step *step, const Nest *nest, ExprList inside, Loop *loop, const Stmt **body)
{
    Context *cx = step->cx;
    StmtList over = {0};
    vec_each (other, nest->loops)
        if (exprs_find(inside, (*other)->loop.var) >= 0)
            vec_push(cx, &over, *other);
    const Expr **bounds[] = {&loop->begin, &loop->end};
    for (int is_end = 0; is_end < 2; is_end++) {
        const Expr *bound = *bounds[is_end];
        if (!expr_contains_any(bound, inside))
            continue;
        Interval values = interval_over(site_at(cx, step->proc, nest->loops.items[0]), over, bound);
        *bounds[is_end] = is_end ? values.most : values.least;
        if (!*bounds[is_end])
            return step_refuse(step,
                               "the bounds of %s depend on a loop that would be inside it, and have no known limit",
                               loop->var->name);
        *body = guard_innermost(cx, expr_binary(cx, is_end ? OP_LT : OP_GE, loop->var, bound), *body);
    }
    return true;
}

static const Proc *rebuild(Step *step, const Nest *nest, ExprList order)
{
    Context *cx = step->cx;
    const Stmt *outermost = nest->loops.items[0], *body = nest_guarded_body(cx, nest);
    Loop *loops = cx_array(cx, Loop, order.count);
    for (int i = 0; i < order.count; i++) {
        loops[i] = stmt_find_loop(outermost, order.items[i])->loop;
        if (!widen(step, nest, (ExprList){order.items + i + 1, order.count - i - 1, 0}, &loops[i], &body))
            return NULL;
    }
    /* Labels stay where they are: they name a subtree, not a loop. */
    for (int i = order.count - 1; i >= 0; i--) {
        Stmt *stmt = stmt_clone(cx, nest->loops.items[i]);
        stmt->loop = loops[i];
        stmt->loop.body = body;
        body = stmt;
    }
    return step_replace(step, outermost, body);
}

/* The part of the nest in which something moves. */
static bool find_nest(Step *step, ExprList vars, Nest *nest)
{
    StmtList loops = stmt_find_all(step->cx, step->proc->body, STMT_FOR);
    const Stmt *first = NULL, *last = NULL, *previous = NULL;
    int count = 0;
    vec_each (loop, loops) {
        if (exprs_find(vars, (*loop)->loop.var) < 0)
            continue;
        if (previous && !stmt_contains(previous, *loop))
            return step_refuse(step, "%s and %s are not in one nest", previous->loop.var->name,
                               (*loop)->loop.var->name);
        previous = *loop;
        if (exprs_find(vars, (*loop)->loop.var) != count++) {
            first = first ? first : *loop;
            last = *loop;
        }
    }
    if (count < vars.count)
        return step_refuse(step, "one of the loops never runs");
    return !first || require_nest(step, first, last, nest);
}

const Proc *reorder_loops(Step *step, ExprList vars)
{
    Context *cx = step->cx;
    Nest nest = {0};
    if (!find_nest(step, vars, &nest))
        return NULL;
    if (!nest.loops.count)
        return step->proc;
    const Stmt *outermost = nest.loops.items[0];
    ExprList order = {0};
    vec_each (loop, nest.loops)
        vec_push(cx, &order, (*loop)->loop.var);
    int place = 0;
    vec_each (var, vars) {
        while (place < order.count && exprs_find(vars, order.items[place]) < 0)
            place++;
        if (place < order.count && stmt_find_loop(outermost, *var))
            order.items[place++] = *var;
    }
    const char *obstacle = obstacle_to_reorder(cx, step->proc, nest.loops, order, step->strict_fp);
    if (!obstacle)
        return rebuild(step, &nest, order);
    if (step->strict_fp && !obstacle_to_reorder(cx, step->proc, nest.loops, order, false))
        return step_refuse(step,
                           "%s, and --strict-fp keeps the order of floating-point sums; keep the order of the "
                           "loops that they run over",
                           obstacle);
    return step_refuse(step,
                       "%s, and the new order would not keep them in turn; leave outermost the first loop in "
                       "which the two differ",
                       obstacle);
}

const Proc *apply_reorder(Step *step)
{
    ExprList vars = {0};
    vec_each (arg, step->args[0].items) {
        if (exprs_find(vars, arg->stmt->loop.var) >= 0)
            return step_refuse(step, "%s is listed twice", arg->text);
        vec_push(step->cx, &vars, arg->stmt->loop.var);
    }
    return reorder_loops(step, vars);
}
