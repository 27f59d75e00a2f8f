/* A reduction that is spelt out in steps becomes one statement, whose loops the planner can tile:
 *
 *     let t = b[j]
 *     for k { t += x[k] * w[k, j] }    =>    for k { y[j] = max(b[j] + sum[k](x[k] * w[k, j]), 0) }
 *     y[j] = max(t, 0)
 *
 * Each step may have loops of its own over the elements. The terms keep their order. */
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"
#include "schedule/matching/match.h"

/* From the loops of `stage` to those of `nest`, such that `element` becomes `target`, and both go over the same ones.
 */
static bool pair_loops(Context *cx, const Stmt *stage, const Expr *element, const Stmt *nest, const Expr *target,
                       Substitution *pairs)
{
    if (element->buffer != target->buffer)
        return false;
    for (; stage->kind == STMT_FOR; stage = stage->loop.body) {
        int axis = subscript_position(element, stage->loop.var);
        const Stmt *loop = axis < 0 ? NULL : stmt_find_loop(nest, target->args[axis]);
        if (!loop || loop->loop.end != stage->loop.end || exprs_find(pairs->to, loop->loop.var) >= 0)
            return false;
        substitution_add(cx, pairs, stage->loop.var, loop->loop.var);
    }
    return expr_substitute(cx, element, pairs) == target && !expr_find(expr_flat_position(cx, target), EXPR_LOAD);
}

/* NULL unless `first` gives the elements that `nest` updates their initial values. */
static const Stmt *join_initial_value(const Rewriting *rewriting, const Stmt *first, const Stmt *nest)
{
    Context *cx = rewriting->cx;
    const Stmt *start = stage_store(cx, first), *store = stage_store(cx, nest);
    Store update = store ? match_plain_update(cx, store)->store : (Store){0};
    Substitution pairs = {0};
    if (!start || !update.updates || start->store.updates || reduction_of(start) || reduction_of(store) ||
        expr_reads(start->store.value, update.target->buffer) ||
        !pair_loops(cx, first, start->store.target, nest, update.target, &pairs))
        return NULL;
    ExprList over = {0};
    for (const Stmt *loop = nest; loop != store; loop = loop->loop.body)
        if (exprs_find(pairs.to, loop->loop.var) < 0)
            vec_push(cx, &over, loop->loop.var);
    Type type = update.target->type;
    const Expr *initial = expr_substitute(cx, start->store.value, &pairs);
    const Expr *value = expr_reduce(cx, update.op, update.value, over.items, over.count);
    bool starts_afresh = initial == expr_const(cx, type, op_identity(update.op, type));
    if (!over.count || (!starts_afresh && rewriting->strict_fp && type_is_float(type)))
        return NULL;
    value = starts_afresh ? value : expr_binary(cx, update.op, initial, value);
    return stmt_replace(cx, nest, store, stmt_store(cx, update.target, value));
}

/* NULL unless `last` takes each of the nest's results to one element. */
static const Stmt *join_epilogue(Context *cx, const Stmt *nest, const Stmt *last)
{
    const Stmt *store = stage_store(cx, nest), *end = stage_store(cx, last);
    const Expr *reduce = store ? reduction_of(store) : NULL;
    if (!reduce || !end || reduction_of(end))
        return NULL;
    const Expr *result = store->store.target, *value = store_whole_value(cx, &end->store), *read = NULL;
    vec_each (load, expr_find_all(cx, value, EXPR_LOAD)) {
        if (read && (*load)->buffer == result->buffer)
            return NULL;
        read = (*load)->buffer == result->buffer ? *load : read;
    }
    Substitution pairs = {0};
    if (!read || !pair_loops(cx, last, read, nest, result, &pairs) ||
        count_reads(value, result->buffer, true) != count_reads(value, result->buffer, false))
        return NULL;
    const Expr *target = expr_substitute(cx, end->store.target, &pairs);
    for (const Stmt *loop = nest; loop != store; loop = loop->loop.body)
        if (!reduction_runs_over(reduce, loop->loop.var) &&
            (exprs_find(pairs.to, loop->loop.var) < 0 || subscript_position(target, loop->loop.var) < 0))
            return NULL;
    value = expr_replace(cx, expr_substitute(cx, value, &pairs), result, store->store.value);
    if (expr_reads(value, target->buffer) || expr_find(expr_flat_position(cx, target), EXPR_LOAD) ||
        (target->buffer == result->buffer && target != result) || value->size > LARGEST_FUSED_VALUE)
        return NULL;
    return stmt_replace(cx, nest, store, stmt_store(cx, target, value));
}

/* The result may go unstored if `last` overwrites it, or else if it is a local that nothing more uses. */
static const Stmt *without_result(Context *cx, const Stmt *body, const Stmt *nest, const Stmt *last)
{
    const Stmt *joined = join_epilogue(cx, nest, last);
    if (!joined)
        return body;
    const Buffer *result = stage_store(cx, nest)->store.target->buffer;
    const Stmt *let = stmt_find_let(body, result);
    const Stmt *changed = stmt_replace(cx, stmt_replace(cx, body, last, stmt_empty()), nest, joined);
    if (stmt_writes(last, result))
        return changed;
    changed = let ? stmt_replace(cx, changed, let, stmt_empty()) : changed;
    return let && !stmt_uses(changed, result) ? changed : body;
}

static const Stmt *join_steps(Context *cx, const Stmt *body, void *rewriting)
{
    for (int i = 0; i + 1 < stmt_count(body) && !cx->failed; i++) {
        const Stmt *first = stmt_at(body, i), *second = stmt_at(body, i + 1);
        const Stmt *joined = join_initial_value(rewriting, first,
                                                match_added_sum(cx, second, ((const Rewriting *)rewriting)->strict_fp));
        const Stmt *changed = joined ? stmt_replace(cx, stmt_replace(cx, body, first, stmt_empty()), second, joined)
                                     : without_result(cx, body, first, second);
        if (changed != body)
            return join_steps(cx, changed, rewriting);
    }
    return body;
}

bool rewrite_reductions(const Rewriting *rewriting)
{
    Layer *layer = rewriting->layer;
    const Proc *kernel = layer->kernel;
    const Stmt *body = stmt_rewrite(rewriting->cx, kernel->body, join_steps, (void *)rewriting);
    if (rewriting->cx->failed || body == kernel->body)
        return false;
    remarks_add(rewriting->cx, &layer->remarks, (Remark){REMARK_FORM, "a reduction as one statement", NULL, NULL});
    layer->kernel = proc_with_body(rewriting->cx, kernel, body);
    return true;
}
