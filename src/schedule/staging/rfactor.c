/* rfactor: keep one partial result for each iteration of a reduction's loop, and combine them afterwards.
 *
 *     for ko < 9 { for ki < 16 {                let t: f32[16]
 *       y = g(sum[ko, ki](f(ko, ki)))     =>    for ko < 9 { for ki < 16 { t[ki] = sum[ko](f(ko, ki)) } }
 *     } }                                       for ki < 16 { y = g(sum[ki](t[ki])) }
 *
 * The loop no longer carries the reduction, so it can be made vector or parallel. The terms are regrouped, which is
 * exact for integers, and within the licence for floats unless --strict-fp is given.
 *
 * An update such as `y += f(ko, ki)` counts as a reduction over the loops that its target does not mention, as far out
 * as nothing else stands in them. The combining stage then updates the target with the partial results. */
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

typedef struct Factoring {
    const Stmt *store, *loop, *nest;
    const Expr *reduce; /* for an update, the one that it amounts to */
    ExprList others;    /* the variables that the partial results still run over */
    StmtList kept;      /* the factored loop and those that the reduction does not run over, outermost first */
    ExprList guards;    /* those that mention none of `others` */
} Factoring;

int rfactor_dimension(const Step *step, int others, int usual)
{
    const Arg *wanted = &step->args[1];
    return wanted->value ? (int)int64_clamp(wanted->integer + (wanted->integer < 0 ? others + 1 : 0), 0, others)
                         : usual;
}

static void survey(Context *cx, Factoring *factoring)
{
    StmtList loops = stmt_enclosing_loops(cx, factoring->nest, factoring->store);
    vec_each (loop, loops) {
        if (*loop != factoring->loop && reduction_runs_over(factoring->reduce, (*loop)->loop.var))
            vec_push(cx, &factoring->others, (*loop)->loop.var);
        else
            vec_push(cx, &factoring->kept, *loop);
    }
    ExprList guards = guards_around(cx, factoring->nest, factoring->store);
    vec_each (guard, guards)
        if (!expr_contains_any(*guard, factoring->others))
            vec_push(cx, &factoring->guards, *guard);
}

/* The element for the current iteration, of a new buffer with a dimension for each loop that is kept. */
static const Expr *new_partial(Step *step, const Factoring *factoring)
{
    Context *cx = step->cx;
    Site site = site_at(cx, step->proc, factoring->nest);
    if (factoring->kept.count > MAX_RANK) {
        step_refuse(step, "the partial results would have more than %d dimensions", MAX_RANK);
        return NULL;
    }
    const Expr *shape[MAX_RANK] = {0};
    const Expr *subscripts[MAX_RANK] = {0};
    for (int d = 0; d < factoring->kept.count; d++) {
        const Stmt *loop = factoring->kept.items[d];
        const Expr *extent = loop_extent(cx, loop);
        StmtList around = stmt_enclosing_loops(cx, step->proc->body, loop);
        const Expr *most = interval_over(site_at(cx, step->proc, step->proc->body), around, extent).most;
        const Expr *bounds = expr_add(cx, loop->loop.begin, loop->loop.end);
        if (!most || expr_contains_any(bounds, factoring->others) || expr_find(bounds, EXPR_LOAD)) {
            step_refuse(step, "the bounds of %s depend on data or on another loop of the reduction",
                        loop->loop.var->name);
            return NULL;
        }
        shape[d] = simplify_expr(cx, site.scope, expr_with(cx, OP_MAX, most, 1));
        subscripts[d] = simplify_expr(cx, NULL, expr_sub(cx, loop->loop.var, loop->loop.begin));
    }
    const char *name = step_result_name(step, 0, cx_format(cx, "%s_partial", factoring->store->label));
    const Buffer *buffer = buffer_new(cx, name, factoring->reduce->type, factoring->kept.count, shape);
    return cx->failed ? NULL : expr_load(cx, buffer, subscripts);
}

static const Stmt *combining_nest(Context *cx, const Factoring *factoring, const Expr *partial)
{
    Stmt *store = stmt_clone(cx, factoring->store);
    const Expr *total = expr_reduce(cx, factoring->reduce->op, partial, &factoring->loop->loop.var, 1);
    store->store.value =
        store->store.updates ? partial : expr_replace(cx, store->store.value, factoring->reduce, total);
    const Stmt *nest = stmt_guard(cx, conditions_needed(cx, NULL, factoring->guards), store);
    for (int i = factoring->kept.count - 1; i >= 0; i--) {
        Loop loop = factoring->kept.items[i]->loop;
        loop.body = nest;
        loop.instr = NULL;
        nest = stmt_for(cx, loop);
    }
    return stmt_refresh(cx, nest);
}

/* The only statement in `stmt`, within any loops and guards. */
static const Stmt *innermost_statement(const Stmt *stmt)
{
    while (stmt->kind == STMT_FOR || stmt_is_guard(stmt))
        stmt = stmt_child(stmt, 0);
    return stmt;
}

static void find_update(Context *cx, const Proc *proc, Factoring *factoring)
{
    const Stmt *store = innermost_statement(factoring->loop);
    if (store->kind != STMT_STORE || !store->store.updates ||
        expr_contains(store->store.target, factoring->loop->loop.var))
        return;
    StmtList loops = stmt_enclosing_loops(cx, proc->body, store);
    ExprList over = {0};
    vec_each (loop, loops) {
        if (innermost_statement(*loop) != store || expr_contains(store->store.target, (*loop)->loop.var))
            continue;
        if (!over.count)
            factoring->nest = *loop;
        vec_push(cx, &over, (*loop)->loop.var);
    }
    factoring->store = store;
    factoring->reduce = expr_reduce(cx, store->store.op, store->store.value, over.items, over.count);
}

/* The combining stage updates an element even if it had no terms. So whether it has any may depend on nothing but the
 * reduction's own loops; and the nest may not look at the target, which now changes only at the end. */
static bool require_regular_update(Step *step, Factoring *factoring)
{
    Context *cx = step->cx;
    const Expr *target = factoring->store->store.target;
    if (uses_of(cx, factoring->nest, target->buffer).count != 1)
        return step_refuse(step, "its loops read %s, which they update", target->buffer->name);
    ExprList limits = guards_around(cx, factoring->nest, factoring->store);
    vec_each (var, factoring->others) {
        const Loop *loop = &stmt_find_loop(factoring->nest, *var)->loop;
        vec_push(cx, &limits, expr_binary(cx, OP_GE, *var, loop->begin));
        vec_push(cx, &limits, expr_binary(cx, OP_LT, *var, loop->end));
    }
    vec_each (limit, limits) {
        const Expr *rest = *limit;
        for (int i = 1; i < factoring->reduce->count; i++)
            rest = expr_replace(cx, rest, factoring->reduce->args[i], expr_index(cx, 0));
        if (expr_contains_any(*limit, factoring->others) &&
            !site_is_invariant(site_at(cx, step->proc, factoring->nest), rest))
            return step_refuse(step, "under `%s`, an element of %s may have no terms; write it as a `%s`",
                               print_expr(cx, *limit), target->buffer->name, op_reduction_name(factoring->reduce->op));
    }
    const Scope *scope = scope_at(cx, step->proc, factoring->nest);
    vec_each (loop, factoring->kept)
        scope = scope_enter_loop(cx, scope, *loop);
    vec_each (guard, factoring->guards)
        scope = scope_assume(cx, scope, *guard, true);
    vec_push(cx, &factoring->guards, conditions_needed(cx, scope, load_bounds(cx, target)));
    return true;
}

/* Puts the factored loop at that position among those that are kept. */
static void place_factored(Factoring *factoring, int position)
{
    StmtList kept = factoring->kept;
    int from = 0;
    while (kept.items[from] != factoring->loop)
        from++;
    for (int way = position > from ? 1 : -1; from != position; from += way)
        kept.items[from] = kept.items[from + way];
    kept.items[position] = factoring->loop;
}

/* With a `dimension`, the partial results get a whole nest of their own. */
static const Stmt *widest_nest(Step *step, const Stmt *nest)
{
    StmtList path = stmt_path(step->cx, step->proc->body, nest);
    for (int i = path.count - 2;
         step->args[1].value && i >= 0 && lets_guard_through(path.items[i]) && !path.items[i + 1]->label; i--)
        nest = path.items[i]->kind == STMT_FOR ? path.items[i] : nest;
    return nest;
}

static const Proc *rfactor_spelt_out(Step *step, const Stmt *first)
{
    const Expr *var = step->args[0].stmt->loop.var;
    Step apart = *step;
    const Stmt *nest = widest_nest(step, step->args[0].stmt);
    apart.proc = hoist_first_iteration(step, first, step->args[1].value ? nest : NULL);
    if (!apart.proc && cx_take_refusal(step->cx))
        return rfactor_choice(step);
    const Stmt *loop = apart.proc ? stmt_find_loop(apart.proc->body, var) : NULL;
    apart.args[0].stmt = loop;
    return loop ? apply_rfactor(&apart) : step_refuse(step, "%s never runs", var->name);
}

const Proc *apply_rfactor(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    Factoring factoring = {.loop = loop, .store = find_reduction_over(cx, loop, loop->loop.var)};
    if (factoring.store) {
        factoring.reduce = reduction_of(factoring.store);
        factoring.nest = reduction_outermost_loop(cx, step->proc->body, factoring.store);
    } else {
        find_update(cx, step->proc, &factoring);
    }
    if (cx->failed)
        return NULL;
    const Stmt *first = factoring.store ? NULL : find_first_iteration(cx, step->proc, loop);
    if (!factoring.store)
        return first ? rfactor_spelt_out(step, first) : rfactor_choice(step);
    if (innermost_statement(factoring.nest) == factoring.store && !factoring.store->store.updates)
        factoring.nest = widest_nest(step, factoring.nest);
    const Expr *reduce = factoring.reduce;
    if (step->strict_fp && type_is_float(reduce->type))
        return step_refuse(step, "it regroups a floating-point %s, which --strict-fp forbids",
                           op_reduction_name(reduce->op));
    survey(cx, &factoring);
    if (factoring.store->store.updates && !require_regular_update(step, &factoring))
        return NULL;
    bool is_placed = step->args[1].value;
    vec_each (kept, factoring.kept)
        is_placed &= has_fixed_length(step, *kept) && (*kept)->loop.begin->kind == EXPR_CONST;
    if (step->args[1].value && !is_placed)
        return step_refuse(step, "with a `dimension`, the loops that are kept need fixed bounds");
    if (is_placed)
        place_factored(&factoring, rfactor_dimension(step, factoring.kept.count - 1, 0));
    const Expr *partial = new_partial(step, &factoring);
    if (!partial)
        return NULL;
    if (is_placed)
        place_factored(&factoring, factoring.kept.count - 1);

    const Expr *value = reduce->args[0];
    if (factoring.others.count)
        value = expr_reduce(cx, reduce->op, value, factoring.others.items, factoring.others.count);
    const Stmt *partials = stmt_replace(cx, factoring.nest, factoring.store, stmt_store(cx, partial, value));
    const Stmt *combination = combining_nest(cx, &factoring, partial);
    const Buffer *changed = first_written(partials, inputs_of(cx, combination), partial->buffer);
    if (changed)
        return step_refuse(step, "the reduction's guard depends on %s, which its loops change", changed->name);
    const Stmt *both = stmt_then(cx, stmt_then(cx, stmt_let(cx, partial->buffer), partials), combination);
    return step_replace(step, factoring.nest, both);
}
