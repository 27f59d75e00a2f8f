#include "ir/walk.h"

int stmt_child_count(const Stmt *stmt)
{
    return stmt->kind == STMT_SEQ ? stmt->seq.count : stmt->kind == STMT_FOR ? 1 : stmt->kind == STMT_IF ? 2 : 0;
}

const Stmt *stmt_child(const Stmt *stmt, int position)
{
    if (stmt->kind == STMT_IF)
        return position == 0 ? stmt->branch.then : stmt->branch.otherwise;
    return stmt->kind == STMT_FOR ? stmt->loop.body : stmt->seq.items[position];
}

int stmt_expr_count(const Stmt *stmt)
{
    switch (stmt->kind) {
    case STMT_FOR:
    case STMT_STORE: return 2;
    case STMT_IF: return 1;
    case STMT_CALL: return stmt->call.args.count;
    case STMT_SEQ:
    case STMT_LET: break;
    }
    return 0;
}

const Expr *stmt_expr(const Stmt *stmt, int position)
{
    switch (stmt->kind) {
    case STMT_FOR: return position == 0 ? stmt->loop.begin : stmt->loop.end;
    case STMT_STORE: return position == 0 ? stmt->store.target : stmt->store.value;
    case STMT_IF: return stmt->branch.condition;
    case STMT_CALL: return stmt->call.args.items[position];
    case STMT_SEQ:
    case STMT_LET: break;
    }
    return expr_poison();
}

void stmt_collect(Context *cx, const Stmt *root, StmtKind kind, StmtList *found)
{
    if (root->kind == kind)
        vec_push(cx, found, root);
    for (int i = 0; i < stmt_child_count(root); i++)
        stmt_collect(cx, stmt_child(root, i), kind, found);
}

StmtList stmt_find_all(Context *cx, const Stmt *root, StmtKind kind)
{
    StmtList found = {0};
    stmt_collect(cx, root, kind, &found);
    return found;
}

const Stmt *stmt_search(const Stmt *root, StmtTest *test, const void *subject)
{
    const Stmt *found = test(root, subject) ? root : NULL;
    for (int i = 0; i < stmt_child_count(root) && !found; i++)
        found = stmt_search(stmt_child(root, i), test, subject);
    return found;
}

static bool has_kind(const Stmt *stmt, const void *kind)
{
    return stmt->kind == *(const StmtKind *)kind;
}

const Stmt *stmt_find(const Stmt *root, StmtKind kind)
{
    return stmt_search(root, has_kind, &kind);
}

static bool binds(const Stmt *stmt, const void *var)
{
    return stmt->kind == STMT_FOR && stmt->loop.var == var;
}

const Stmt *stmt_find_loop(const Stmt *root, const Expr *var)
{
    return stmt_search(root, binds, var);
}

static bool declares(const Stmt *stmt, const void *buffer)
{
    return stmt->kind == STMT_LET && stmt->buffer == buffer;
}

const Stmt *stmt_find_let(const Stmt *root, const Buffer *buffer)
{
    return stmt_search(root, declares, buffer);
}

const Stmt *stmt_inside_loops(const Stmt *stmt)
{
    while (stmt->kind == STMT_FOR)
        stmt = stmt->loop.body;
    return stmt;
}

bool expr_moves_with(const Expr *expr, StmtList loops)
{
    vec_each (loop, loops)
        if (expr_contains(expr, (*loop)->loop.var))
            return true;
    return false;
}

bool stmts_have(StmtList stmts, const Stmt *stmt)
{
    vec_each (other, stmts)
        if (*other == stmt)
            return true;
    return false;
}

static bool is_same(const Stmt *stmt, const void *other)
{
    return stmt == other;
}

bool stmt_contains(const Stmt *root, const Stmt *part)
{
    return stmt_search(root, is_same, part);
}

static bool mentions(const Stmt *stmt, const void *part)
{
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        if (expr_contains(stmt_expr(stmt, i), part))
            return true;
    for (int i = 0; stmt->kind == STMT_LET && i < stmt->buffer->rank; i++)
        if (expr_contains(stmt->buffer->shape[i], part))
            return true;
    return false;
}

bool stmt_mentions(const Stmt *root, const Expr *part)
{
    return stmt_search(root, mentions, part);
}

static bool extend_path(Context *cx, const Stmt *stmt, const Stmt *part, StmtList *path)
{
    vec_push(cx, path, stmt);
    if (stmt == part)
        return true;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (extend_path(cx, stmt_child(stmt, i), part, path))
            return true;
    path->count--;
    return false;
}

StmtList stmt_path(Context *cx, const Stmt *root, const Stmt *part)
{
    StmtList path = {0};
    extend_path(cx, root, part, &path);
    return path;
}

StmtList stmt_enclosing_loops(Context *cx, const Stmt *root, const Stmt *part)
{
    StmtList path = stmt_path(cx, root, part), loops = {0};
    vec_each (step, path)
        if ((*step)->kind == STMT_FOR && *step != part)
            vec_push(cx, &loops, *step);
    return loops;
}

/* The operand of the instruction's meaning, if this argument is the place of one and not a value. */
static const Buffer *placed_operand(const Stmt *stmt, int position)
{
    if (stmt->kind != STMT_CALL)
        return NULL;
    const Instr *instr = stmt->call.instr;
    bool is_place = position < instr->meaning->params.count && !instr_takes_value(instr, position);
    return is_place ? instr->meaning->params.items[position] : NULL;
}

static bool reads(const Stmt *stmt, const void *buffer)
{
    for (int i = 0; i < stmt_expr_count(stmt); i++) {
        const Expr *expr = stmt_expr(stmt, i);
        const Buffer *operand = placed_operand(stmt, i);
        bool only_written = operand ? !stmt_reads(stmt->call.instr->meaning->body, operand)
                                    : stmt->kind == STMT_STORE && i == 0 && !stmt->store.updates;
        if (!only_written && expr_reads(expr, buffer))
            return true;
        for (int j = 0; only_written && j < expr->count; j++)
            if (expr_reads(expr->args[j], buffer))
                return true;
    }
    return false;
}

bool stmt_reads(const Stmt *root, const Buffer *buffer)
{
    return stmt_search(root, reads, buffer);
}

static bool writes(const Stmt *stmt, const void *buffer)
{
    for (int i = 0; stmt->kind == STMT_CALL && i < stmt->call.args.count; i++) {
        const Buffer *operand = placed_operand(stmt, i);
        if (operand && stmt->call.args.items[i]->buffer == buffer &&
            stmt_writes(stmt->call.instr->meaning->body, operand))
            return true;
    }
    return stmt->kind == STMT_STORE && stmt->store.target->buffer == buffer;
}

bool stmt_writes(const Stmt *root, const Buffer *buffer)
{
    return stmt_search(root, writes, buffer);
}

static bool uses(const Stmt *stmt, const void *buffer)
{
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        if (expr_reads(stmt_expr(stmt, i), buffer))
            return true;
    return false;
}

bool stmt_uses(const Stmt *root, const Buffer *buffer)
{
    return stmt_search(root, uses, buffer);
}

static void collect_expr_buffers(Context *cx, const Expr *expr, BufferList *used)
{
    if (expr->kind == EXPR_LOAD && buffers_find(*used, expr->buffer) < 0)
        vec_push(cx, used, expr->buffer);
    for (int i = 0; i < expr->count; i++)
        collect_expr_buffers(cx, expr->args[i], used);
}

void stmt_collect_buffers(Context *cx, const Stmt *root, BufferList *used)
{
    for (int i = 0; i < stmt_expr_count(root); i++)
        collect_expr_buffers(cx, stmt_expr(root, i), used);
    for (int i = 0; i < stmt_child_count(root); i++)
        stmt_collect_buffers(cx, stmt_child(root, i), used);
}

BufferList stmt_buffers(Context *cx, const Stmt *root)
{
    BufferList used = {0};
    stmt_collect_buffers(cx, root, &used);
    return used;
}

void stmt_collect_exprs(Context *cx, const Stmt *root, ExprKind kind, ExprList *found)
{
    for (int i = 0; i < stmt_expr_count(root); i++)
        expr_collect(cx, stmt_expr(root, i), kind, found);
    for (int i = 0; i < stmt_child_count(root); i++)
        stmt_collect_exprs(cx, stmt_child(root, i), kind, found);
}
