/* Take a reduction apart into its initial value, its update and its epilogue, as ir/reduction.h shows. At its outermost
 * loop that is its meaning. Further out, the first and last parts of several results move past each other's terms,
 * which is safe if nothing in the loop depends on when those results are stored.
 *
 * A reduction that is spelt out has its initial value under `if k == 0`, and that statement is taken out of the loops.
 * decompose_padding does the same with the constant of `t[i] = if inside then x[i] else 0`. */
#include "schedule/loops/loops.h"

#include "analysis/dependence.h"
#include "analysis/prove.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <stdlib.h>

static const Stmt *only_reduction(Step *step, const Stmt *stage)
{
    StmtList stores = stmt_find_all(step->cx, stage, STMT_STORE);
    const Stmt *found = NULL;
    vec_each (store, stores) {
        if (reduction_of(*store) && found)
            step_refuse(step, "`%s` holds several reductions; name one, such as `%s`", step->args[0].text,
                        found->label);
        found = reduction_of(*store) ? *store : found;
    }
    if (!found)
        step_refuse(step, "`%s` is not a reduction, or has been taken apart already", step->args[0].text);
    return step->cx->failed ? NULL : found;
}

static const char *obstacle_to_delay(Step *step, const Stmt *store, const Stmt *at)
{
    Context *cx = step->cx;
    ExprList results = {0};
    vec_each (loop, stmt_enclosing_loops(cx, at, store))
        if (!reduction_runs_over(reduction_of(store), (*loop)->loop.var))
            vec_push(cx, &results, (*loop)->loop.var);
    return conflict_find(
        cx, step->proc,
        (Conflict){store, store, innermost_loop(cx, step->proc, at), .condition = twins_differ(cx, results, results)});
}

const Stmt *find_first_iteration(Context *cx, const Proc *proc, const Stmt *stage)
{
    StmtList path = stmt_path(cx, proc->body, stage);
    const Stmt *body = stage->kind == STMT_STORE && path.count > 1 ? path.items[path.count - 2] : stage;
    while (body->kind == STMT_FOR || stmt_is_guard(body))
        body = stmt_child(body, 0);
    for (int i = 0; i + 1 < stmt_count(body); i++) {
        const Stmt *part = stmt_at(body, i), *store = stmt_is_guard(part) ? stmt_find(part, STMT_STORE) : NULL;
        if (!store || expr_find(part->branch.condition, EXPR_LOAD) || stmt_contains(part, stage))
            continue;
        for (int j = i + 1; j < stmt_count(body); j++)
            if (stmt_writes(stmt_at(body, j), store->store.target->buffer) &&
                stmt_writes(stage, store->store.target->buffer))
                return part;
    }
    return NULL;
}

/* The loops around `guard` that it lets only the first iteration of through, outermost first. */
static StmtList pinned_loops(Context *cx, const Proc *proc, const Stmt *guard)
{
    StmtList loops = stmt_enclosing_loops(cx, proc->body, guard), pinned = {0};
    vec_each (stmt, loops) {
        const Loop *loop = &(*stmt)->loop;
        if (!stmt_mentions(guard->branch.then, loop->var) &&
            !counterexample_at(cx, proc, guard->branch.then, expr_binary(cx, OP_EQ, loop->var, loop->begin)) &&
            simplify_proves(cx, scope_at(cx, proc, *stmt), expr_binary(cx, OP_LT, loop->begin, loop->end)))
            vec_push(cx, &pinned, *stmt);
    }
    return pinned;
}

const Proc *hoist_first_iteration(Step *step, const Stmt *guard, const Stmt *loop)
{
    Context *cx = step->cx;
    StmtList pinned = pinned_loops(cx, step->proc, guard);
    while (pinned.count && !expr_contains(guard->branch.condition, pinned.items[0]->loop.var))
        pinned = (StmtList){pinned.items + 1, pinned.count - 1, 0};
    if (!pinned.count)
        return step_refuse(step, "`%s` does not pick the first iteration of a loop",
                           print_expr(cx, guard->branch.condition));
    loop = loop ? loop : pinned.items[0];
    if (!stmt_contains(loop, pinned.items[0]))
        return step_refuse(step, "the reduction starts at %s; choose that loop or one around it",
                           pinned.items[0]->loop.var->name);
    Hoisted hoisted;
    if (!require_hoist(step, loop, guard, &hoisted))
        return NULL;
    StmtList before = stmt_enclosing_loops(cx, loop, guard);
    StmtList now = stmt_find_all(cx, hoisted.part, STMT_FOR);
    for (int i = before.count - 1; i >= 0 && now.count >= before.count; i--) {
        const Stmt *copy = stmt_find_loop(hoisted.part, now.items[i]->loop.var);
        if (stmts_have(pinned, before.items[i]))
            hoisted.part = stmt_replace(cx, hoisted.part, copy,
                                        stmt_replace_expr(cx, copy->loop.body, copy->loop.var, copy->loop.begin));
    }
    return step_replace_simplified(step, loop, stmt_then(cx, hoisted.lets, stmt_then(cx, hoisted.part, hoisted.rest)));
}

/* Turns what it can of the guard into bounds of the loops that hold nothing else. */
static const Stmt *tighten(Context *cx, const Stmt *nest, const Stmt *guard)
{
    StmtList path = stmt_path(cx, nest, guard);
    ExprList conditions = conjuncts_of(cx, guard->branch.condition);
    int top = path.count - 1;
    for (; top > 0 && lets_guard_through(path.items[top - 1]); top--) {
        const Stmt *stmt = path.items[top - 1];
        Stmt *tight = stmt_clone(cx, stmt);
        path.items[top - 1] = tight;
        for (int i = 0; i < conditions.count && stmt->kind == STMT_FOR; i++) {
            Linear sum;
            int64_t stride = 0;
            bool is_plain = linear_of_comparison(cx, conditions.items[i], &sum) && stmt_is_unmarked_loop(stmt) &&
                            linear_stride(cx, linear_expr(cx, sum), stmt->loop.var, &stride) && llabs(stride) == 1;
            for (int j = top; j < path.count; j++)
                is_plain &=
                    path.items[j]->kind != STMT_FOR || !expr_contains(conditions.items[i], path.items[j]->loop.var);
            if (!is_plain)
                continue;
            const Expr *rest = expr_replace(cx, linear_expr(cx, sum), stmt->loop.var, expr_index(cx, 0));
            if (stride > 0)
                tight->loop.begin = expr_binary(cx, OP_MAX, tight->loop.begin, expr_unary(cx, OP_NEG, rest));
            else
                tight->loop.end = expr_binary(cx, OP_MIN, tight->loop.end, expr_with(cx, OP_ADD, rest, 1));
        }
        *(stmt->kind == STMT_FOR ? &tight->loop.body : &tight->branch.then) = path.items[top];
    }
    return stmt_replace(cx, nest, stmt_path(cx, nest, guard).items[top], path.items[top]);
}

const Proc *apply_decompose_padding(Step *step)
{
    Context *cx = step->cx;
    const Stmt *store = step->args[0].stmt, *loop = step->args[1].stmt;
    const Expr *value = store->kind == STMT_STORE && !store->store.updates
                            ? simplify_expr(cx, scope_at(cx, step->proc, store), store->store.value)
                            : expr_poison();
    int constant = !expr_is_op(value, OP_SELECT)        ? 0
                   : value->args[2]->kind == EXPR_CONST ? 2
                                                        : value->args[1]->kind == EXPR_CONST;
    if (!constant || expr_find(value->args[0], EXPR_LOAD) || reduction_of(store) ||
        stmt_reads(store, store->store.target->buffer))
        return step_refuse(step, "%s is not of the form `if inside then value else constant`, with some of each",
                           step->args[0].text);
    if (!stmt_contains(loop, store))
        return step_refuse(step, "%s is not inside %s", step->args[0].text, step->args[1].text);
    const char *label = step_result_name(step, 0, cx_format(cx, "%s_pad_const", store->label));
    const Stmt *fill = stmt_labelled(cx, stmt_store(cx, store->store.target, value->args[constant]), label);
    Stmt *copy = stmt_clone(cx, store);
    copy->store.value = value->args[3 - constant];
    const Expr *inside =
        simplify_expr(cx, NULL, constant == 2 ? value->args[0] : expr_unary(cx, OP_NOT, value->args[0]));
    Step both = *step;
    both.proc = step_replace(step, store, stmt_then(cx, fill, stmt_guard(cx, inside, copy)));
    loop = both.proc ? stmt_find_loop(both.proc->body, loop->loop.var) : NULL;
    Hoisted hoisted;
    if (!loop || !require_hoist(&both, loop, fill, &hoisted))
        return NULL;
    StmtList guards = stmt_find_all(cx, hoisted.rest, STMT_IF);
    for (int i = 0; i < guards.count; i++)
        if (guards.items[i]->branch.condition == inside && guards.items[i]->branch.then->label == store->label &&
            stmt_is_guard(guards.items[i]) && !reduction_of(guards.items[i]->branch.then)) {
            hoisted.rest = tighten(cx, hoisted.rest, guards.items[i]);
            break;
        }
    return step_replace_simplified(&both, loop, stmt_then(cx, hoisted.lets, stmt_then(cx, hoisted.part, hoisted.rest)));
}

const Proc *apply_decompose_reduction(Step *step)
{
    Context *cx = step->cx;
    const Stmt *first = find_first_iteration(cx, step->proc, step->args[0].stmt);
    if (first && step->args[2].integer)
        return step_refuse(step, "%s is spelt out, and accumulates in its target; use cache_write", step->args[0].text);
    if (first)
        return hoist_first_iteration(step, first, step->args[1].stmt);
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
