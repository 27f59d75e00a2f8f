#include "ir/verify.h"

#include "base/map.h"
#include "ir/reduction.h"
#include "ir/size.h"
#include "ir/walk.h"

typedef struct Verifier {
    Context *cx;
    const Proc *proc;
    ExprList vars;      /* in scope */
    BufferList buffers; /* in scope */
    Map bound;          /* every variable and buffer that has been bound so far */
} Verifier;

static void verify_expr(Verifier *verifier, const Expr *expr)
{
    if (expr->kind == EXPR_VAR && !expr->is_open && exprs_find(verifier->vars, expr) < 0)
        cx_fail(verifier->cx, "%s is used outside its loop", expr->name);
    if (expr->kind == EXPR_LOAD && buffers_find(verifier->buffers, expr->buffer) < 0)
        cx_fail(verifier->cx, "%s is used outside the block that declares it", expr->buffer->name);
    for (int i = 0; i < expr->count; i++)
        verify_expr(verifier, expr->args[i]);
}

static void bind(Verifier *verifier, const void *identity, const char *name)
{
    if (map_get(&verifier->bound, identity))
        cx_fail(verifier->cx, "%s is bound twice", name);
    map_put(verifier->cx, &verifier->bound, identity, name);
}

static void verify_reduction(Verifier *verifier, const Stmt *store)
{
    Context *cx = verifier->cx;
    const Expr *reduce = reduction_of(store);
    for (int i = 1; i < reduce->count; i++)
        if (expr_is_size(reduce->args[i], verifier->proc->sizes))
            cx_fail(cx, "%s is a size, and a reduction runs over loops", reduce->args[i]->name);
    if (!cx->failed)
        reduction_check(cx, reduction_outermost_loop(cx, verifier->proc->body, store), store);
}

static void verify_own_parts(Verifier *verifier, const Stmt *stmt)
{
    Context *cx = verifier->cx;
    for (int i = 0; i < stmt_expr_count(stmt); i++) {
        verify_expr(verifier, stmt_expr(stmt, i));
        if (!(stmt->kind == STMT_STORE && i == 1) && expr_find(stmt_expr(stmt, i), EXPR_REDUCE))
            cx_fail(cx, "a reduction can only stand on the right of `=`; compute it first, with `let`");
    }
    for (int i = 0; stmt->kind == STMT_LET && i < stmt->buffer->rank; i++) {
        verify_expr(verifier, stmt->buffer->shape[i]);
        if (expr_find(stmt->buffer->shape[i], EXPR_LOAD))
            cx_fail(cx, "the size of %s cannot depend on data: memory is planned when building", stmt->buffer->name);
    }
    for (int i = 0; stmt_child_count(stmt) == 0 && i < verifier->proc->input_count; i++)
        if (stmt_writes(stmt, verifier->proc->params.items[i]))
            cx_fail(cx, "%s is an input, so it cannot be written", verifier->proc->params.items[i]->name);
    if (reduction_of(stmt))
        verify_reduction(verifier, stmt);
}

static void verify_stmt(Verifier *verifier, const Stmt *stmt)
{
    Context *cx = verifier->cx;
    Location blame = cx->blame;
    if (!blame.source) /* otherwise a schedule step is at fault */
        cx->blame = stmt->location;
    verify_own_parts(verifier, stmt);
    cx->blame = blame;

    if (stmt->kind == STMT_LET) {
        bind(verifier, stmt->buffer, stmt->buffer->name);
        vec_push(cx, &verifier->buffers, stmt->buffer);
        return;
    }
    int var_count = verifier->vars.count, buffer_count = verifier->buffers.count;
    if (stmt->kind == STMT_FOR) {
        bind(verifier, stmt->loop.var, stmt->loop.var->name);
        vec_push(cx, &verifier->vars, stmt->loop.var);
    }
    for (int i = 0; i < stmt_child_count(stmt) && !cx->failed; i++) {
        verify_stmt(verifier, stmt_child(stmt, i));
        if (stmt->kind != STMT_SEQ)
            verifier->buffers.count = buffer_count;
    }
    verifier->vars.count = var_count;
    verifier->buffers.count = buffer_count;
}

bool verify_proc(Context *cx, const Proc *proc)
{
    Verifier verifier = {.cx = cx, .proc = proc};
    if (cx->failed)
        return false;
    vec_append(cx, &verifier.vars, proc->sizes);
    vec_append(cx, &verifier.buffers, proc->params);
    verify_stmt(&verifier, proc->body);
    return !cx->failed;
}
