/* A term that is the identity where a condition on indices fails, as outside an image, is not added there at all.
 *
 *     for r < 3 { for s < 3 {                        for r < 3 { if h + r >= 1 { for s < 3 { if v + s >= 1 {
 *       y += if h + r >= 1 and v + s >= 1      =>      y += t
 *            then t else 0 } }                       } } } }
 *
 * Each guard stands as far out as it can, where it may become its loop's bounds. Adding a float 0 can change the sign
 * of a zero, so under --strict-fp such terms stay. */
#include "lower/passes.h"

#include "ir/walk.h"

typedef struct Skipping {
    bool strict_fp;
    const Expr *lane;
    ExprList guards; /* that are still to be placed, around the statement that was last rewritten */
} Skipping;

static const Stmt *rewrite(Context *cx, const Stmt *stmt, void *state);

static const Stmt *guard_update(Context *cx, const Stmt *store, Skipping *skipping)
{
    const Expr *value = store->store.value, *kept = expr_bool(cx, true);
    if (!store->store.updates || !expr_is_op(value, OP_SELECT) ||
        value->args[2] != expr_const(cx, value->type, op_identity(store->store.op, value->type)) ||
        expr_find(value->args[0], EXPR_LOAD) || (skipping->strict_fp && type_is_float(value->type)))
        return store;
    vec_each (part, conjuncts_of(cx, value->args[0])) {
        if (skipping->lane && expr_contains(*part, skipping->lane))
            kept = expr_and(cx, kept, *part);
        else
            vec_push(cx, &skipping->guards, *part);
    }
    Stmt *guarded = stmt_clone(cx, store);
    guarded->store.value = expr_select(cx, kept, value->args[1], value->args[2]);
    return guarded;
}

/* Places the guards that mention `var`, or all of them. */
static const Stmt *place_guards(Context *cx, const Stmt *stmt, Skipping *skipping, const Expr *var)
{
    const Expr *condition = expr_bool(cx, true);
    ExprList rest = {0};
    vec_each (guard, skipping->guards) {
        if (!var || expr_contains(*guard, var))
            condition = expr_and(cx, condition, *guard);
        else
            vec_push(cx, &rest, *guard);
    }
    skipping->guards = rest;
    return expr_is_int(condition, 1) ? stmt : stmt_guard(cx, condition, stmt);
}

static const Stmt *rewrite_whole(Context *cx, const Stmt *stmt, void *state)
{
    return place_guards(cx, rewrite(cx, stmt, state), state, NULL);
}

static const Stmt *rewrite(Context *cx, const Stmt *stmt, void *state)
{
    Skipping *skipping = state;
    if (stmt->kind == STMT_STORE)
        return guard_update(cx, stmt, skipping);
    if (stmt->kind != STMT_FOR) {
        bool is_guard = stmt->kind == STMT_IF && stmt_is_empty(stmt->branch.otherwise);
        return stmt_map_children(cx, stmt, is_guard ? rewrite : rewrite_whole, state);
    }
    if (stmt->loop.instr)
        return stmt;
    const Expr *lane = skipping->lane;
    skipping->lane = stmt->loop.kind == LOOP_VECTOR ? stmt->loop.var : lane;
    const Stmt *body = rewrite(cx, stmt->loop.body, state);
    skipping->lane = lane;
    return loop_with_body(cx, stmt, place_guards(cx, body, skipping, stmt->loop.var));
}

const Proc *lower_skipped_terms(Context *cx, const Proc *proc, const LowerOptions *options)
{
    return proc_with_body(cx, proc, rewrite_whole(cx, proc->body, &(Skipping){.strict_fp = options->strict_fp}));
}
