/* The check of a kernel is the kernel itself, less all that no position depends on.
 *
 *     for i < 8 {                                  outside = 0
 *       for j < 64 {                               for i < 8 {
 *         y[i, j] = table[ids[i], j]       =>        outside max= i32(not (ids[i] >= 0 and ids[i] < 100))
 *       }                                          }
 *     } */
#include "ir/positions.h"

#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static const Expr *drop_check(Context *cx, const Expr *expr, void *state)
{
    (void)cx, (void)state;
    return expr_is_op(expr, OP_CHECKED) ? expr->args[0] : expr;
}

const Proc *proc_without_checks(Context *cx, const Proc *proc)
{
    const Stmt *body = stmt_rewrite_exprs(cx, proc->body, drop_check, NULL);
    return body == proc->body ? proc : proc_with_body(cx, proc, body);
}

static const Expr *unchecked(Context *cx, const Expr *expr)
{
    return expr_rewrite(cx, expr, drop_check, NULL);
}

/* Whether every position that the expression goes on to use is inside. */
static const Expr *positions_inside(Context *cx, const Scope *scope, const Expr *expr)
{
    const Expr *all = expr_bool(cx, true);
    for (int i = 0; i < expr->count; i++) {
        const Expr *inside = positions_inside(cx, scope, expr->args[i]);
        if (i > 0 && expr_is_choice(expr) && !expr_is_int(inside, 1)) {
            const Expr *condition = unchecked(cx, expr->args[0]);
            bool when_true = i == 1 && expr->op != OP_OR;
            inside = expr_binary(cx, OP_OR, when_true ? expr_unary(cx, OP_NOT, condition) : condition, inside);
        }
        all = inside == all ? all : expr_and(cx, all, inside);
    }
    if (!expr_is_op(expr, OP_CHECKED))
        return all;
    const Expr *position = unchecked(cx, expr->args[0]);
    const Expr *inside =
        expr_and(cx, expr_with(cx, OP_GE, position, 0), expr_binary(cx, OP_LT, position, unchecked(cx, expr->args[1])));
    if (simplify_proves(cx, scope, inside))
        return all;
    /* The second half is never true. It is there for the interpreter to say what is wrong. */
    return expr_and(cx, all, expr_binary(cx, OP_OR, inside, expr_binary(cx, OP_NE, expr, position)));
}

static const Stmt *add_checks(Context *cx, const Scope *scope, const Stmt *stmt, void *outside)
{
    const Expr *all = expr_bool(cx, true);
    for (int i = 0; i < stmt_expr_count(stmt); i++) {
        const Expr *inside = positions_inside(cx, scope, stmt_expr(stmt, i));
        all = inside == all ? all : expr_and(cx, all, inside);
    }
    stmt = scope_map_children(cx, scope, stmt, add_checks, outside);
    if (expr_is_int(all, 1))
        return stmt;
    return stmt_then(cx, stmt_update(cx, outside, OP_MAX, expr_cast(cx, TYPE_I32, expr_unary(cx, OP_NOT, all))), stmt);
}

static bool writes_any(const Stmt *stmt, BufferList buffers, int first)
{
    for (int i = first; i < buffers.count; i++)
        if (stmt_writes(stmt, buffers.items[i]))
            return true;
    return false;
}

/* The first of the `needed` buffers is `outside`, which a loop that only repeats itself leaves as one pass does. */
static const Stmt *keep_needed(Context *cx, const Stmt *stmt, void *state)
{
    const BufferList *needed = state;
    if (stmt->kind == STMT_SEQ)
        return stmt;
    if (stmt->kind == STMT_LET ? buffers_find(*needed, stmt->buffer) < 0 : !writes_any(stmt, *needed, 0))
        return stmt_empty();
    if (stmt->kind != STMT_FOR)
        return stmt;
    const Loop *loop = &stmt->loop;
    if (!stmt_mentions(loop->body, loop->var) && !writes_any(stmt, *needed, 1) && loop_constant_extent(cx, stmt) > 0)
        return loop->body;
    return stmt_for(cx, (Loop){loop->var, loop->begin, loop->end, .body = loop->body});
}

const Proc *proc_position_check(Context *cx, const Proc *proc)
{
    if (proc_without_checks(cx, proc) == proc)
        return NULL;
    proc = reduction_take_all_apart(cx, proc, true);
    if (cx->failed)
        return NULL;
    const Buffer *outside = buffer_new(cx, "outside", TYPE_I32, 0, NULL);
    const Expr *flag = expr_load(cx, outside, NULL);
    const Stmt *whole = add_checks(cx, scope_of_proc(cx, proc), proc->body, (void *)flag), *body = whole;
    if (!stmt_writes(whole, outside))
        return NULL;
    for (int i = proc->input_count; i < proc->params.count; i++)
        whole = stmt_then(cx, stmt_let(cx, proc->params.items[i]), whole);

    BufferList needed = {0};
    vec_push(cx, &needed, outside);
    for (int count = 0; count < needed.count;) {
        count = needed.count;
        body = stmt_rewrite(cx, whole, keep_needed, &needed);
        stmt_collect_buffers(cx, body, &needed);
    }
    Proc *check = cx_make(cx, Proc, proc->name, .is_speculative = proc->is_speculative, .is_check = true,
                          .location = proc->location);
    check->body = stmt_then(cx, stmt_store(cx, flag, expr_int(cx, TYPE_I32, 0)), stmt_refresh(cx, body));
    for (int i = 0; i < proc->input_count; i++)
        if (buffers_find(needed, proc->params.items[i]) >= 0)
            vec_push(cx, &check->params, proc->params.items[i]);
    check->input_count = check->params.count;
    vec_push(cx, &check->params, outside);
    return cx->failed ? NULL : check;
}

const Proc *proc_with_checks_of(Context *cx, const Proc *scheduled, const Proc *definition)
{
    const Proc *check = proc_position_check(cx, definition);
    if (!check)
        return scheduled;
    const Buffer *outside = vec_last(check->params);
    const Expr *flag = expr_load(cx, outside, NULL);
    const Expr *fails = expr_cast(cx, TYPE_U8, expr_with(cx, OP_NE, flag, 0));
    const Expr *assertion = expr_load(cx, buffer_new(cx, "assertion", TYPE_U8, 0, NULL), NULL);
    StmtList body = {0};
    vec_push(cx, &body, stmt_let(cx, outside));
    vec_push(cx, &body, simplify_proc(cx, proc_without_checks(cx, check))->body);
    vec_push(cx, &body, stmt_let(cx, assertion->buffer));
    vec_push(cx, &body, stmt_store(cx, assertion, expr_with(cx, OP_CHECKED, fails, 1)));
    vec_push(cx, &body, scheduled->body);
    return proc_with_body(cx, scheduled, stmt_seq(cx, body));
}
