/* Stages that each go through the rows of a tensor, as those of a softmax or a normalisation do, take one row at a
 * time, which then stays in the cache:
 *
 *     total[i] = sum[j](exp(x[i, j]))              for i { powers[j] = exp(x[i, j])
 *     y[i, j] = exp(x[i, j]) / total[i]     =>             total = sum[j](powers[j])
 *                                                          y[i, j] = powers[j] / total }
 *
 * On the way, a reduction that a loop would only repeat is moved out of it, and a costly term that is needed again is
 * kept. */
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "rewrite/rewrite.h"

static bool reads_what_is_written(Context *cx, const Stmt *reader, const Stmt *writer)
{
    vec_each (buffer, stmt_buffers(cx, reader))
        if (stmt_reads(reader, *buffer) && stmt_writes(writer, *buffer))
            return true;
    return false;
}

/* `y[j] = f(sum[k](g(k)))` becomes `let total = sum[k](g(k))` and `y[j] = f(total)`, within the loop. */
static const Stmt *name_repeated_reduction(Context *cx, const Stmt *loop, Map *names)
{
    const Stmt *inner = loop->loop.body, *store = stage_store(cx, inner);
    const Expr *reduce = store ? reduction_of(store) : NULL;
    if (!reduce || expr_contains(reduce, loop->loop.var))
        return inner;
    for (const Stmt *each = inner; each != store; each = each->loop.body)
        if (!reduction_runs_over(reduce, each->loop.var))
            return inner;
    const Buffer *total = buffer_new(cx, map_claim_name(cx, names, "total"), reduce->type, 0, NULL);
    const Stmt *summing = stmt_replace(cx, inner, store, stmt_store(cx, expr_load(cx, total, NULL), reduce));
    return stmt_then(cx, stmt_then(cx, stmt_let(cx, total), summing),
                     stmt_replace_expr(cx, store, reduce, expr_load(cx, total, NULL)));
}

/* Moves out each `let` that the next statement alone fills, in the same way in every iteration. */
static const Stmt *hoist_repeated(Context *cx, const Stmt *loop, void *names)
{
    if (!stmt_is_counted_loop(cx, loop) || loop_constant_extent(cx, loop) == 1)
        return loop;
    const Stmt *body = name_repeated_reduction(cx, loop, names), *before = stmt_empty();
    while (stmt_count(body) > 2 && stmt_at(body, 0)->kind == STMT_LET && !cx->failed) {
        const Stmt *let = stmt_at(body, 0), *filling = stmt_at(body, 1), *store = stage_store(cx, filling);
        if (!store || !reduction_of(store) || store->store.target->buffer != let->buffer ||
            stage_only_writer(body, let->buffer) != 1 || stmt_mentions(filling, loop->loop.var) ||
            reads_what_is_written(cx, filling, body))
            break;
        before = stmt_then(cx, before, stmt_then(cx, let, filling));
        body = stmt_seq(cx, (StmtList){.items = body->seq.items + 2, .count = body->seq.count - 2});
    }
    return stmt_is_empty(before) ? loop : stmt_then(cx, before, loop_with_body(cx, loop, body));
}

/* True if what passes between the stages is, in this one, always in the row of its outermost loop. The outputs have
 * kept the `depth` axes that the locals have lost. */
static bool keeps_to_its_row(Context *cx, const Stmt *body, const Stmt *stage, int depth)
{
    ExprList loads = {0};
    stmt_collect_exprs(cx, stage, EXPR_LOAD, &loads);
    vec_each (item, loads) {
        const Expr *load = *item;
        int axis = stmt_find_let(body, load->buffer) ? 0 : depth;
        if (stmt_writes(body, load->buffer) && !stmt_find_let(stage, load->buffer) &&
            (load->count <= axis || load->args[axis] != stage->loop.var))
            return false;
    }
    return true;
}

/* A sum whose rows all read one operand, as those of a matrix product do, is better off with several rows at once. */
static bool reduces_own_row(Context *cx, const Stmt *stage, bool *reduces)
{
    vec_each (store, stmt_find_all(cx, stage, STMT_STORE)) {
        const Expr *reduce = reduction_of(*store), *row = stage->loop.var;
        ExprList loads = {0};
        if ((*store)->store.updates || (reduce && reduction_runs_over(reduce, row)))
            return false;
        if (reduce)
            expr_collect(cx, reduce, EXPR_LOAD, &loads);
        vec_each (load, loads) {
            *reduces |= (*load)->count > 1 && reduction_runs_over(reduce, (*load)->args[(*load)->count - 1]);
            if ((*load)->count && !expr_contains(*load, row) && !stmt_find_let(stage, (*load)->buffer))
                return false;
        }
    }
    return true;
}

static const Expr *without_first_axis(Context *cx, const Expr *expr, void *narrowed)
{
    const Buffer *buffer = expr->kind == EXPR_LOAD ? map_get(narrowed, expr->buffer) : NULL;
    return buffer ? expr_load(cx, buffer, expr->args + 1) : expr;
}

static const Stmt *merge_stages(Context *cx, const Stmt *body, int depth)
{
    const Stmt *first = NULL;
    int stages = 0;
    bool reduces = false;
    for (int i = 0; i < stmt_count(body); i++) {
        const Stmt *stage = stmt_at(body, i);
        if (stage->kind == STMT_LET
                ? !stage->buffer->rank || stage->buffer->memory
                : !stmt_is_counted_loop(cx, stage) || (first && stage->loop.end != first->loop.end) ||
                      !keeps_to_its_row(cx, body, stage, depth) || !reduces_own_row(cx, stage, &reduces))
            return body;
        stages += stage->kind != STMT_LET;
        first = first || stage->kind == STMT_LET ? first : stage;
    }
    if (stages < 2 || !reduces)
        return body;
    Map narrowed = {0};
    StmtList parts = {0};
    for (int i = 0; i < stmt_count(body); i++) {
        const Stmt *stage = stmt_at(body, i);
        if (stage->kind == STMT_LET) {
            const Buffer *row = buffer_reshaped(cx, stage->buffer, stage->buffer->rank - 1, stage->buffer->shape + 1);
            map_put(cx, &narrowed, stage->buffer, row);
            vec_push(cx, &parts, stmt_let(cx, row));
        } else {
            vec_push(cx, &parts, stmt_replace_expr(cx, stage->loop.body, stage->loop.var, first->loop.var));
        }
    }
    const Stmt *merged = stmt_rewrite_exprs(cx, stmt_seq(cx, parts), without_first_axis, &narrowed);
    return loop_with_body(cx, first, merge_stages(cx, merged, depth + 1));
}

/* It calls a function of floats alone, such as `exp`. */
static bool is_costly(const Expr *expr)
{
    return expr->kind == EXPR_OP && op_facts[expr->op].precedence == PREC_CALL &&
           (op_facts[expr->op].properties & ON_ANY) == ON_FLOAT;
}

/* Of `total = sum[j](term)`, if a later loop of that length computes the term again. */
static const Stmt *keep_terms(Context *cx, const Stmt *body, void *names)
{
    for (int i = 0; body->kind == STMT_SEQ && i < body->seq.count; i++) {
        const Stmt *summing = stmt_at(body, i);
        const Expr *reduce = stmt_is_counted_loop(cx, summing) ? reduction_of(summing->loop.body) : NULL;
        if (!reduce || reduce->count != 2 || reduce->args[1] != summing->loop.var ||
            !expr_any(reduce->args[0], is_costly) || !expr_contains(reduce->args[0], summing->loop.var))
            continue;
        for (int k = i + 1; k < body->seq.count; k++) {
            const Stmt *later = stmt_at(body, k);
            const Expr *term = reduce->args[0], *var = summing->loop.var;
            if (reads_what_is_written(cx, summing, later))
                break;
            if (!stmt_is_counted_loop(cx, later) || later->loop.end != summing->loop.end ||
                !stmt_mentions(later, expr_replace(cx, term, var, later->loop.var)))
                continue;
            const Buffer *terms = buffer_new(cx, map_claim_name(cx, names, "terms"), term->type, 1, &later->loop.end);
            const Stmt *keeping = stmt_loop(cx, var, later->loop.end, stmt_store(cx, expr_load(cx, terms, &var), term));
            keeping = stmt_then(cx, stmt_let(cx, terms), stmt_refresh(cx, keeping));
            body = stmt_replace(cx, body, later,
                                stmt_replace_expr(cx, later, expr_replace(cx, term, var, later->loop.var),
                                                  expr_load(cx, terms, &later->loop.var)));
            return stmt_replace(
                cx, body, summing,
                stmt_then(cx, keeping, stmt_replace_expr(cx, summing, term, expr_load(cx, terms, &var))));
        }
    }
    return body;
}

/* A loop that divides by a sum of kept powers multiplies by its reciprocal instead. That overflows only if they all are
 * so small that they may be 0. */
static const Stmt *share_total(Context *cx, const Stmt *body, void *names)
{
    for (int i = 1; body->kind == STMT_SEQ && i + 1 < body->seq.count; i++) {
        const Stmt *keeping = stage_store(cx, stmt_at(body, i - 1)), *summing = stage_store(cx, stmt_at(body, i));
        const Stmt *later = stmt_at(body, i + 1), *store = stage_store(cx, later);
        if (!keeping || !summing || !store || keeping->store.updates || summing->store.updates ||
            !expr_is_op(keeping->store.value, OP_EXP) || stmt_at(body, i)->kind != STMT_FOR)
            continue;
        const Expr *sum = summing->store.value, *total = summing->store.target, *value = store->store.value;
        if (sum->kind != EXPR_REDUCE || sum->op != OP_ADD || sum->args[0]->kind != EXPR_LOAD ||
            sum->args[0]->buffer != keeping->store.target->buffer || total->count || !expr_is_op(value, OP_DIV) ||
            value->args[1] != total || stmt_writes(later, total->buffer))
            continue;
        const Buffer *scalar = buffer_new(cx, map_claim_name(cx, names, "share"), total->type, 0, NULL);
        const Expr *share = expr_load(cx, scalar, NULL);
        const Stmt *dividing = stmt_store(cx, share, expr_binary(cx, OP_DIV, expr_int(cx, total->type, 1), total));
        return stmt_replace(cx, body, later,
                            stmt_then(cx, stmt_then(cx, stmt_let(cx, scalar), dividing),
                                      stmt_replace_expr(cx, later, value, expr_mul(cx, value->args[0], share))));
    }
    return body;
}

bool rewrite_rows(const Rewriting *rewriting)
{
    Context *cx = rewriting->cx;
    const Proc *kernel = rewriting->layer->kernel;
    Map names = kernel_names(cx, kernel);
    const Stmt *hoisted = stmt_rewrite(cx, kernel->body, hoist_repeated, &names);
    const Stmt *body = stmt_rewrite(cx, merge_stages(cx, hoisted, 0), keep_terms, &names);
    if (!rewriting->strict_fp && body != kernel->body)
        body = stmt_rewrite(cx, body, share_total, &names);
    if (cx->failed || body == kernel->body)
        return false;
    remarks_add(cx, &rewriting->layer->remarks, (Remark){REMARK_FORM, "one row at a time", NULL, NULL});
    rewriting->layer->kernel = proc_with_body(cx, kernel, body);
    return true;
}
