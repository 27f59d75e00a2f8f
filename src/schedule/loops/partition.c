/* Cut a loop's range into consecutive loops, each with a copy of the body that is simplified for its range. Peeling the
 * last iteration of a split's outer loop so removes the guard from all the others.
 *
 *     for i < 10 { y: body }   =>   for i < 9 { y: body }; for i_tail in 9..10 { y_tail: body }
 *
 * Iterations keep their order. A reduction that is under way at the loop is taken apart first, because it is one
 * statement and cannot be copied. The main piece keeps the variables, labels and buffers. */
#include "schedule/loops/loops.h"

#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum { MAX_PIECES = 64 };

static const Stmt *reduction_under_way(Step *step, const Stmt *loop)
{
    StmtList loops = stmt_enclosing_loops(step->cx, step->proc->body, loop);
    vec_push(step->cx, &loops, loop);
    vec_each (around, loops) {
        const Stmt *store = find_reduction_over(step->cx, loop, (*around)->loop.var);
        if (store)
            return store;
    }
    return NULL;
}

/* Returns the step's loop in its new `proc`, or NULL after an error. */
static const Stmt *prepare_loop(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    if (!require_index_bounds(step, loop))
        return NULL;
    for (const Stmt *store; (store = reduction_under_way(step, loop));) {
        const Stmt *at = reduction_outermost_loop(cx, step->proc->body, store);
        const Proc *proc = reduction_take_apart(cx, step->proc, store, at, ACCUMULATE_IN_BEST, step->strict_fp);
        if (cx->failed)
            return NULL;
        step->proc = proc;
        loop = stmt_find_loop(proc->body, loop->loop.var);
    }
    return loop;
}

typedef struct Renaming {
    const char *suffix;
    Map taken, given;
} Renaming;

static const char *renamed(Context *cx, Renaming *renaming, const char *name)
{
    if (!map_get_name(&renaming->given, name))
        map_put_name(cx, &renaming->given, name,
                     map_claim_name(cx, &renaming->taken, cx_format(cx, "%s_%s", name, renaming->suffix)));
    return map_get_name(&renaming->given, name);
}

static const Stmt *rename_stage(Context *cx, const Stmt *stmt, void *renaming)
{
    return stmt->label ? stmt_labelled(cx, stmt, renamed(cx, renaming, stmt->label)) : stmt_clone(cx, stmt);
}

/* The copy's stages and buffers get the suffix, so that the names that a schedule has been using stay unambiguous. */
static const Stmt *copy_piece(Step *step, const Stmt *loop, int result, const char *suffix, const Expr *const *range)
{
    Context *cx = step->cx;
    Renaming renaming = {.suffix = suffix, .taken = step_names_in_use(step, true)};
    const Stmt *copy = stmt_rewrite(cx, stmt_refresh(cx, loop), rename_stage, &renaming);
    vec_each (let, stmt_find_all(cx, copy, STMT_LET)) {
        Buffer *buffer = buffer_clone(cx, (*let)->buffer);
        buffer->name = renamed(cx, &renaming, buffer->name);
        copy = stmt_replace_buffer(cx, copy, (*let)->buffer, buffer);
    }
    const Expr *var = step_result_loop(step, result, cx_format(cx, "%s_%s", loop->loop.var->name, suffix));
    if (cx->failed)
        return stmt_empty();
    return loop_rebuilt(cx, copy, var, range[0], range[1], stmt_replace_expr(cx, copy->loop.body, copy->loop.var, var));
}

static const Stmt *main_piece(Context *cx, const Stmt *loop, const Expr *const *range)
{
    return loop_rebuilt(cx, loop, loop->loop.var, range[0], range[1], loop->loop.body);
}

static bool require_more_than(Step *step, const Stmt *loop, int64_t length)
{
    int64_t extent = loop_constant_extent(step->cx, loop);
    if (extent >= 0 && extent <= length)
        return step_refuse(step, "%s has only %lld iteration%s, so none would be left", loop->loop.var->name,
                           (long long)extent, extent == 1 ? "" : "s");
    return true;
}

static const Expr *cut_after(Context *cx, const Loop *loop, int64_t length)
{
    return expr_binary(cx, OP_MIN, expr_with(cx, OP_ADD, loop->begin, length), loop->end);
}

const Proc *apply_partition(Step *step)
{
    Context *cx = step->cx;
    int count = step->args[1].items.count + 1, named = step->command->results.count;
    if (count > MAX_PIECES)
        return step_refuse(step, "it can make at most %d loops; use split for equal lengths", MAX_PIECES);
    if (named && named != count)
        return step_refuse(step, "it gives %d loops, one for each length and one for the rest, not %d", count, named);
    const Stmt *loop = prepare_loop(step);
    if (!loop)
        return NULL;
    ExprList cuts = exprs_of(cx, loop->loop.begin, NULL);
    int64_t total = 0;
    vec_each (length, step->args[1].items) {
        total += length->integer;
        vec_push(cx, &cuts, cut_after(cx, &loop->loop, total));
    }
    vec_push(cx, &cuts, loop->loop.end);
    if (!require_more_than(step, loop, total))
        return NULL;
    step_bind_loop(step, 0, loop->loop.var);
    StmtList pieces = {0};
    vec_push(cx, &pieces, main_piece(cx, loop, cuts.items));
    for (int i = 1; i < count && !cx->failed; i++)
        vec_push(cx, &pieces, copy_piece(step, loop, i, cx_format(cx, "part%d", i + 1), cuts.items + i));
    return step_replace_simplified(step, loop, stmt_seq(cx, pieces));
}

const Proc *apply_peel(Step *step)
{
    Context *cx = step->cx;
    const Arg *last = &step->args[1], *first = &step->args[2];
    if (last->value && first->value)
        return step_refuse(step, "give either `last` or `first`; two steps peel both ends");
    int64_t length = first->value ? first->integer : last->value ? last->integer : 1;
    const Stmt *loop = prepare_loop(step);
    if (!loop || !require_more_than(step, loop, length))
        return NULL;
    const Expr *cuts[] = {loop->loop.begin, cut_after(cx, &loop->loop, length), loop->loop.end};
    if (first->value) {
        const Stmt *head = copy_piece(step, loop, 0, "head", cuts);
        return step_replace_simplified(step, loop, stmt_then(cx, head, main_piece(cx, loop, cuts + 1)));
    }
    cuts[1] = expr_binary(cx, OP_MAX, expr_with(cx, OP_SUB, loop->loop.end, length), loop->loop.begin);
    const Stmt *tail = copy_piece(step, loop, 0, "tail", cuts + 1);
    return step_replace_simplified(step, loop, stmt_then(cx, main_piece(cx, loop, cuts), tail));
}
