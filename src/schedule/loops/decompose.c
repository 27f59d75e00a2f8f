/* Take a reduction apart into its initial value, its update and its epilogue, as ir/reduction.h shows. At its outermost
 * loop that is its meaning. Further out, the first and last parts of several results move past each other's terms,
 * which is safe if nothing in the loop depends on when those results are stored. */
#include "schedule/loops/loops.h"

#include "analysis/dependence.h"
#include "ir/reduction.h"
#include "ir/walk.h"

static const Stmt *only_reduction(Step *step, const Stmt *stage)
{
    StmtList stores = {0};
    stmt_collect(step->cx, stage, STMT_STORE, &stores);
    const Stmt *found = NULL;
    vec_each (store, stores) {
        if (reduction_of(*store) && found)
            step_refuse(step, "`%s` holds several reductions; name one, such as `%s`", stage->label, found->label);
        found = reduction_of(*store) ? *store : found;
    }
    if (!found)
        step_refuse(step, "`%s` is not a reduction, or has been taken apart already", stage->label);
    return step->cx->failed ? NULL : found;
}

static const char *obstacle_to_delay(Step *step, const Stmt *store, const Stmt *at)
{
    Context *cx = step->cx;
    StmtList loops = stmt_enclosing_loops(cx, at, store), around = stmt_enclosing_loops(cx, step->proc->body, at);
    const Expr *differ = expr_bool(cx, false);
    vec_each (loop, loops) {
        const Expr *var = (*loop)->loop.var;
        if (!reduction_runs_over(reduction_of(store), var))
            differ = expr_binary(cx, OP_OR, differ, expr_binary(cx, OP_NE, var, var_twin(cx, var)));
    }
    return conflict_find(
        cx, step->proc,
        (Conflict){store, store, .within = around.count ? vec_last(around) : NULL, .condition = differ});
}

const Proc *apply_decompose_reduction(Step *step)
{
    Context *cx = step->cx;
    const Stmt *store = only_reduction(step, step->args[0].stmt);
    if (!store)
        return NULL;
    const Stmt *outermost = reduction_outermost_loop(cx, step->proc->body, store);
    const Stmt *at = step->args[1].stmt ? step->args[1].stmt : outermost;
    const char *name = outermost->loop.var->name;
    if (!stmt_contains(at, outermost))
        return step_refuse(step, "the reduction of `%s` starts at %s; choose that loop or one around it", store->label,
                           name);
    const char *obstacle = at == outermost ? NULL : obstacle_to_delay(step, store, at);
    if (obstacle)
        return step_refuse(step, "%s, so each result must be stored in its turn; choose %s", obstacle, name);
    const Arg *into = &step->args[2];
    static const Accumulator choices[] = {ACCUMULATE_IN_TARGET, ACCUMULATE_IN_TILE, ACCUMULATE_FROM_IDENTITY};
    Accumulator accumulator = into->value ? choices[into->integer] : ACCUMULATE_IN_BEST;
    return reduction_take_apart(cx, step->proc, store, at, accumulator, step->strict_fp);
}
