/* The rebuilding half of ir/walk.h. What a rewrite does not change keeps its address. */
#include "ir/walk.h"

/* `rebuilt` is a new node of the same kind as `original`, or else whatever its constructor folded it to. */
static const Stmt *in_place_of(Context *cx, const Stmt *original, const Stmt *rebuilt)
{
    if (rebuilt->kind != original->kind)
        return rebuilt;
    Stmt *result = stmt_clone(cx, rebuilt);
    result->label = original->label;
    result->location = original->location;
    return result;
}

static const Stmt *rebuild_branch(Context *cx, const Stmt *original, Branch branch)
{
    if (branch.condition == original->branch.condition && branch.then == original->branch.then &&
        branch.otherwise == original->branch.otherwise)
        return original;
    const Stmt *rebuilt = stmt_if(cx, branch.condition, branch.then, branch.otherwise);
    return branch.condition->kind == EXPR_CONST ? rebuilt : in_place_of(cx, original, rebuilt);
}

static const Stmt *map_seq(Context *cx, const Stmt *stmt, StmtRewrite *map, void *state)
{
    StmtList parts = {0};
    for (int i = 0; i < stmt->seq.count; i++) {
        const Stmt *part = map(cx, stmt->seq.items[i], state);
        if (part != stmt->seq.items[i] && !parts.items) {
            parts = stmt->seq;
            parts.items = cx_copy(cx, parts.items, (size_t)parts.count * sizeof(Stmt *));
        }
        if (parts.items)
            parts.items[i] = part;
    }
    return parts.items ? stmt_seq(cx, parts) : stmt;
}

const Stmt *stmt_map_children(Context *cx, const Stmt *stmt, StmtRewrite *map, void *state)
{
    if (cx->failed)
        return stmt_empty();
    switch (stmt->kind) {
    case STMT_SEQ: return map_seq(cx, stmt, map, state);
    case STMT_FOR: return loop_with_body(cx, stmt, map(cx, stmt->loop.body, state));
    case STMT_IF: {
        const Stmt *then = map(cx, stmt->branch.then, state);
        return rebuild_branch(cx, stmt, (Branch){stmt->branch.condition, then, map(cx, stmt->branch.otherwise, state)});
    }
    case STMT_LET:
    case STMT_STORE:
    case STMT_CALL: break;
    }
    return stmt;
}

static const Stmt *with_exprs(Context *cx, const Stmt *stmt, const Expr **exprs)
{
    switch (stmt->kind) {
    case STMT_FOR: {
        Stmt *loop = stmt_clone(cx, stmt);
        loop->loop.begin = exprs[0];
        loop->loop.end = exprs[1];
        return loop;
    }
    case STMT_IF: return rebuild_branch(cx, stmt, (Branch){exprs[0], stmt->branch.then, stmt->branch.otherwise});
    case STMT_STORE:
        return in_place_of(cx, stmt,
                           stmt->store.updates ? stmt_update(cx, exprs[0], stmt->store.op, exprs[1])
                                               : stmt_store(cx, exprs[0], exprs[1]));
    case STMT_CALL: {
        Stmt *call = stmt_clone(cx, stmt);
        call->call.args.items = exprs;
        call->call.args.capacity = call->call.args.count;
        return call;
    }
    case STMT_SEQ:
    case STMT_LET: break;
    }
    return stmt;
}

const Stmt *stmt_map_exprs(Context *cx, const Stmt *stmt, ExprRewrite *map, void *state)
{
    const Expr *pair[2] = {expr_poison(), expr_poison()};
    int count = stmt_expr_count(stmt);
    const Expr **exprs = stmt->kind == STMT_CALL ? cx_array(cx, const Expr *, count) : pair;
    bool changed = false;
    for (int i = 0; i < count; i++) {
        exprs[i] = map(cx, stmt_expr(stmt, i), state);
        changed |= exprs[i] != stmt_expr(stmt, i);
    }
    return cx->failed ? stmt_empty() : changed ? with_exprs(cx, stmt, exprs) : stmt;
}

typedef struct Rewriter {
    StmtRewrite *rewrite;
    ExprRewrite *rewrite_expr;
    void *state;
} Rewriter;

static const Stmt *rewrite_from_leaves(Context *cx, const Stmt *stmt, void *state)
{
    const Rewriter *rewriter = state;
    stmt = stmt_map_children(cx, stmt, rewrite_from_leaves, state);
    return cx->failed ? stmt_empty() : rewriter->rewrite(cx, stmt, rewriter->state);
}

const Stmt *stmt_rewrite(Context *cx, const Stmt *root, StmtRewrite *rewrite, void *state)
{
    return rewrite_from_leaves(cx, root, &(Rewriter){.rewrite = rewrite, .state = state});
}

/* Applies `rewrite_expr` to each whole expression, exactly once. */
static const Stmt *map_all_exprs(Context *cx, const Stmt *stmt, void *state)
{
    const Rewriter *rewriter = state;
    const Stmt *mapped = stmt_map_children(cx, stmt, map_all_exprs, state);
    bool survives = stmt->kind != STMT_SEQ && mapped->kind == stmt->kind;
    return survives ? stmt_map_exprs(cx, mapped, rewriter->rewrite_expr, rewriter->state) : mapped;
}

static const Expr *rewrite_nodes(Context *cx, const Expr *expr, void *state)
{
    const Rewriter *rewriter = state;
    return expr_rewrite(cx, expr, rewriter->rewrite_expr, rewriter->state);
}

const Stmt *stmt_rewrite_exprs(Context *cx, const Stmt *root, ExprRewrite *rewrite, void *state)
{
    Rewriter nodes = {.rewrite_expr = rewrite, .state = state};
    return map_all_exprs(cx, root, &(Rewriter){.rewrite_expr = rewrite_nodes, .state = &nodes});
}

typedef struct Replacement {
    const void *from, *to;
} Replacement;

static const Stmt *replace_stmt(Context *cx, const Stmt *stmt, void *state)
{
    const Replacement *replacement = state;
    return stmt == replacement->from ? replacement->to : stmt_map_children(cx, stmt, replace_stmt, state);
}

const Stmt *stmt_replace(Context *cx, const Stmt *root, const Stmt *from, const Stmt *to)
{
    return replace_stmt(cx, root, &(Replacement){from, to});
}

static const Expr *replace_loaded_buffer(Context *cx, const Expr *expr, void *replacements)
{
    const Buffer *to = expr->kind == EXPR_LOAD ? map_get(replacements, expr->buffer) : NULL;
    return to ? expr_load(cx, to, expr->args) : expr;
}

static const Stmt *replace_declared_buffer(Context *cx, const Stmt *stmt, void *replacements)
{
    const Buffer *to = stmt->kind == STMT_LET ? map_get(replacements, stmt->buffer) : NULL;
    return to ? in_place_of(cx, stmt, stmt_let(cx, to)) : stmt;
}

const Stmt *stmt_replace_buffers(Context *cx, const Stmt *root, Map replacements)
{
    if (!replacements.count)
        return root;
    root = stmt_rewrite_exprs(cx, root, replace_loaded_buffer, &replacements);
    return stmt_rewrite(cx, root, replace_declared_buffer, &replacements);
}

const Stmt *stmt_replace_buffer(Context *cx, const Stmt *root, const Buffer *from, const Buffer *to)
{
    Map replacements = {0};
    if (from != to)
        map_put(cx, &replacements, from, to);
    return stmt_replace_buffers(cx, root, replacements);
}

static const Expr *substitute_whole(Context *cx, const Expr *expr, void *state)
{
    return expr_substitute(cx, expr, state);
}

const Stmt *stmt_substitute(Context *cx, const Stmt *root, const Substitution *substitution)
{
    vec_each (let, stmt_find_all(cx, root, STMT_LET)) {
        const Buffer *buffer = (*let)->buffer;
        const Expr *shape[MAX_RANK];
        bool changed = false;
        for (int i = 0; i < buffer->rank; i++) {
            shape[i] = expr_substitute(cx, buffer->shape[i], substitution);
            changed |= shape[i] != buffer->shape[i];
        }
        if (changed)
            root = stmt_replace_buffer(cx, root, buffer, buffer_reshaped(cx, buffer, buffer->rank, shape));
    }
    return map_all_exprs(cx, root, &(Rewriter){.rewrite_expr = substitute_whole, .state = (void *)substitution});
}

const Stmt *stmt_replace_expr(Context *cx, const Stmt *root, const Expr *from, const Expr *to)
{
    return stmt_substitute(cx, root, &(Substitution){{&from, 1, 1}, {&to, 1, 1}});
}

/* Every node is copied, even one that mentions nothing renamed, so that addresses still tell statements apart. */
static const Stmt *copy_with_new_variable(Context *cx, const Stmt *stmt, void *state)
{
    Stmt *copy = stmt_clone(cx, stmt);
    if (stmt->kind == STMT_FOR) {
        copy->loop.var = expr_var(cx, stmt->loop.var->name);
        substitution_add(cx, state, stmt->loop.var, copy->loop.var);
    }
    return copy;
}

const Stmt *stmt_refresh(Context *cx, const Stmt *root)
{
    Substitution renamed = {0};
    root = stmt_rewrite(cx, root, copy_with_new_variable, &renamed);
    if (renamed.from.count)
        root = stmt_substitute(cx, root, &renamed);
    Map fresh = {0};
    vec_each (let, stmt_find_all(cx, root, STMT_LET))
        map_put(cx, &fresh, (*let)->buffer, buffer_clone(cx, (*let)->buffer));
    return stmt_replace_buffers(cx, root, fresh);
}

const Proc *proc_replace_param(Context *cx, const Proc *proc, const Buffer *from, const Buffer *to)
{
    Proc *changed = cx_copy(cx, proc, sizeof *proc);
    vec_unshare(cx, &changed->params);
    vec_each (param, changed->params)
        *param = *param == from ? to : *param;
    changed->body = stmt_replace_buffer(cx, proc->body, from, to);
    return changed;
}
