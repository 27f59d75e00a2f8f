#include "analysis/access.h"

#include "base/map.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "syntax/print.h"

typedef struct Collector {
    Context *cx;
    const Stmt *part;
    const Stmt *call;    /* whose meaning is being walked */
    BufferList hidden;   /* declared by meanings, so private to one call */
    Map declared_depths; /* buffer -> int, for those declared inside loops */
    int position;
    StmtList loops;
    ExprList conditions;
    Vec(int) conditions_outside; /* how many there are around each loop */
    AccessList found;
} Collector;

/* A list whose items stay as they are when the original is pushed to or popped. */
#define SNAPSHOT(cx, list)                                                                                    \
    {                                                                                                         \
        (list).count ? cx_copy(cx, (list).items, sizeof(void *) * (size_t)(list).count) : NULL, (list).count, \
            (list).count                                                                                      \
    }

static void add(Collector *c, Access access, UseKind use, const Expr *element)
{
    access.use = use;
    access.element = element;
    const int *depth = map_get(&c->declared_depths, element->buffer);
    access.declared_depth = depth ? *depth : 0;
    if (buffers_find(c->hidden, element->buffer) < 0)
        vec_push(c->cx, &c->found, access);
}

static Access guarded(Context *cx, Access access, const Expr *condition, bool holds)
{
    access.conditions.capacity = access.conditions.count;
    vec_push(cx, &access.conditions, holds ? condition : expr_unary(cx, OP_NOT, condition));
    return access;
}

/* Leaves out the term of a reduction, which the selects around it do not guard. */
static void add_reads(Collector *c, Access at, const Expr *expr)
{
    if (expr->kind == EXPR_REDUCE || !expr_find(expr, EXPR_LOAD))
        return;
    bool chooses = expr_is_choice(expr);
    for (int i = 0; i < expr->count; i++) {
        bool holds = i == 1 && !expr_is_op(expr, OP_OR);
        add_reads(c, chooses && i > 0 ? guarded(c->cx, at, expr->args[0], holds) : at, expr->args[i]);
    }
    if (expr->kind == EXPR_LOAD)
        add(c, at, USE_READ, expr);
}

/* The conditions inside the reduction's loops that do not mention them are tested for the epilogue too. */
static Access after_reduction(Collector *c, Access at, const Expr *reduce)
{
    at.follows = reduce;
    int depth = access_ordered_depth(&at);
    int outside = depth < at.loops.count ? c->conditions_outside.items[depth] : at.conditions.count;
    ExprList inside = {0};
    for (int i = outside; i < at.conditions.count; i++)
        expr_conjuncts(c->cx, at.conditions.items[i], &inside);
    at.conditions.count = outside;
    vec_each (condition, inside) {
        if (varies_with_terms(*condition, reduce))
            continue;
        add_reads(c, at, *condition);
        at = guarded(c->cx, at, *condition, true);
    }
    return at;
}

static void add_store(Collector *c, Access at, const Stmt *stmt)
{
    const Store *store = &stmt->store;
    const Expr *reduce = reduction_of(stmt);
    if (reduce) {
        at.op = reduce->op;
        add_reads(c, at, reduce->args[0]);
        add(c, at, USE_ACCUMULATE, store->target);
        at = after_reduction(c, at, reduce);
    }
    add_reads(c, at, store->value);
    for (int i = 0; i < store->target->count; i++)
        add_reads(c, at, store->target->args[i]);
    at.op = store->op;
    add(c, at, store->updates ? USE_UPDATE : USE_WRITE, store->target);
}

static void add_own_accesses(Collector *c, const Stmt *stmt)
{
    bool reads = stmt->kind == STMT_STORE;
    for (int i = 0; !reads && i < stmt_expr_count(stmt); i++)
        reads = expr_find(stmt_expr(stmt, i), EXPR_LOAD);
    if (!reads)
        return;
    Access at = {.stmt = c->call ? c->call : stmt,
                 .position = c->position,
                 .loops = SNAPSHOT(c->cx, c->loops),
                 .conditions = SNAPSHOT(c->cx, c->conditions)};
    if (stmt->kind == STMT_STORE)
        add_store(c, at, stmt);
    else
        for (int i = 0; i < stmt_expr_count(stmt); i++)
            add_reads(c, at, stmt_expr(stmt, i));
}

/* Puts its value in the place of each `let name = value` that reads no data, so that the solver sees through it. */
static const Stmt *inline_names(Context *cx, const Stmt *stmt, void *state)
{
    for (int i = 0; i + 1 < stmt_count(stmt) && !cx->failed; i++) {
        const Stmt *let = stmt_at(stmt, i), *store = stmt_at(stmt, i + 1);
        if (let->kind != STMT_LET || let->buffer->rank || store->kind != STMT_STORE || store->store.updates ||
            store->store.target->buffer != let->buffer || expr_find(store->store.value, EXPR_LOAD) ||
            reduction_of(store))
            continue;
        const Stmt *rest = stmt_replace(cx, stmt_replace(cx, stmt, let, stmt_empty()), store, stmt_empty());
        if (!stmt_writes(rest, let->buffer))
            return inline_names(cx, stmt_replace_expr(cx, rest, store->store.target, store->store.value), state);
    }
    return stmt_map_children(cx, stmt, inline_names, state);
}

static void collect(Collector *c, const Stmt *stmt, bool inside)
{
    inside |= stmt == c->part;
    c->position++;
    if (stmt->kind == STMT_CALL) {
        c->call = stmt;
        collect(c, inline_names(c->cx, call_meaning(c->cx, stmt), NULL), inside);
        c->call = NULL;
        c->hidden.count = 0;
        return;
    }
    if (stmt->kind == STMT_LET && c->call)
        vec_push(c->cx, &c->hidden, stmt->buffer);
    else if (stmt->kind == STMT_LET && c->loops.count)
        map_put(c->cx, &c->declared_depths, stmt->buffer, cx_copy(c->cx, &c->loops.count, sizeof(int)));
    if (inside)
        add_own_accesses(c, stmt);
    int loop_count = c->loops.count, condition_count = c->conditions.count;
    for (int i = 0; i < stmt_child_count(stmt); i++) {
        const Stmt *child = stmt_child(stmt, i);
        if (stmt_is_empty(child))
            continue;
        if (stmt->kind == STMT_FOR) {
            vec_push(c->cx, &c->loops, stmt);
            vec_push(c->cx, &c->conditions_outside, condition_count);
        }
        if (stmt->kind == STMT_IF)
            vec_push(c->cx, &c->conditions,
                     i == 0 ? stmt->branch.condition : expr_unary(c->cx, OP_NOT, stmt->branch.condition));
        collect(c, child, inside);
        c->loops.count = c->conditions_outside.count = loop_count;
        c->conditions.count = condition_count;
    }
}

AccessList accesses_of(Context *cx, const Proc *proc, const Stmt *part)
{
    Collector collector = {.cx = cx, .part = part};
    collect(&collector, proc->body, false);
    return collector.found;
}

bool access_repeats_in(const Access *access, const Stmt *loop)
{
    return !access->follows || !reduction_runs_over(access->follows, loop->loop.var);
}

const Scope *access_scope(Context *cx, const Proc *proc, Access *access)
{
    if (!access->scope) {
        const Scope *scope = scope_of_proc(cx, proc);
        vec_each (loop, access->loops)
            if (access_repeats_in(access, *loop))
                scope = scope_enter_loop(cx, scope, *loop);
        vec_each (condition, access->conditions)
            if (!expr_find(*condition, EXPR_LOAD))
                scope = scope_assume(cx, scope, *condition, true);
        access->scope = scope;
    }
    return access->scope;
}

const Expr *access_domain(Context *cx, const Proc *proc, const Access *access)
{
    const Expr *domain = expr_bool(cx, true);
    vec_each (size, proc->sizes)
        domain = expr_and(cx, domain, expr_with(cx, OP_GE, *size, 1));
    vec_each (stmt, access->loops) {
        const Loop *loop = &(*stmt)->loop;
        if (access_repeats_in(access, *stmt))
            domain = expr_and(cx, domain,
                              expr_and(cx, expr_binary(cx, OP_GE, loop->var, loop->begin),
                                       expr_binary(cx, OP_LT, loop->var, loop->end)));
    }
    vec_each (condition, access->conditions)
        domain = expr_and(cx, domain, *condition);
    return domain;
}

int accesses_common_depth(const Access *a, const Access *b)
{
    int depth = 0;
    while (depth < a->loops.count && depth < b->loops.count && a->loops.items[depth] == b->loops.items[depth])
        depth++;
    return depth;
}

int access_ordered_depth(const Access *access)
{
    int depth = 0;
    while (depth < access->loops.count && access_repeats_in(access, access->loops.items[depth]))
        depth++;
    return depth;
}

int loop_depth(Context *cx, const Proc *proc, const Stmt *loop)
{
    return loop ? stmt_enclosing_loops(cx, proc->body, loop).count + 1 : 0;
}

const Expr *same_element(Context *cx, const Expr *a, const Expr *b, const Substitution *renaming)
{
    const Expr *same = expr_bool(cx, true);
    for (int i = 0; i < a->count; i++)
        same = expr_and(cx, same, expr_binary(cx, OP_EQ, a->args[i], expr_substitute(cx, b->args[i], renaming)));
    return same;
}

const Expr *iteration_precedes(Context *cx, ExprList vars, const Substitution *renaming)
{
    const Expr *precedes = expr_bool(cx, false);
    for (int i = vars.count - 1; i >= 0; i--) {
        const Expr *var = vars.items[i], *other = expr_substitute(cx, var, renaming);
        if (other != var)
            precedes = expr_binary(cx, OP_OR, expr_binary(cx, OP_LT, var, other),
                                   expr_and(cx, expr_binary(cx, OP_EQ, var, other), precedes));
    }
    return precedes;
}

static void add_binding(Context *cx, NameList *parts, const Expr *var, const Expr *renamed, const Solution *found)
{
    const Expr *value = expr_substitute(cx, renamed, &found->example);
    if (value->kind == EXPR_CONST)
        vec_push(cx, parts, cx_format(cx, "%s=%s", var->name, print_expr(cx, value)));
}

const char *describe_iteration(Context *cx, const Access *access, const Substitution *renaming, const Solution *found)
{
    NameList parts = {0};
    vec_each (loop, access->loops) {
        const Expr *var = (*loop)->loop.var;
        if (access_repeats_in(access, *loop))
            add_binding(cx, &parts, var, renaming ? expr_substitute(cx, var, renaming) : var, found);
    }
    return parts.count ? cx_format(cx, "(%s)", text_join(cx, parts, ", ")) : "";
}

const char *describe_instance(Context *cx, const Access *access, const Substitution *renaming, const Solution *found)
{
    const Stmt *stmt = access->stmt;
    const char *name = stmt->kind == STMT_STORE  ? cx_format(cx, "`%s`", stmt->label)
                       : stmt->kind == STMT_CALL ? cx_format(cx, "`%s`", stmt->call.instr->meaning->name)
                       : stmt->kind == STMT_FOR  ? cx_format(cx, "the bound of %s", stmt->loop.var->name)
                                                 : "a condition";
    const char *iteration = describe_iteration(cx, access, renaming, found);
    return *iteration ? cx_format(cx, "%s at %s", name, iteration) : name;
}

const char *describe_element(Context *cx, const Expr *element, const Solution *found)
{
    NameList parts = {0};
    for (int i = 0; i < element->count; i++) {
        const Expr *subscript = expr_substitute(cx, element->args[i], &found->example);
        vec_push(cx, &parts, print_expr(cx, simplify_expr(cx, NULL, subscript)));
    }
    const char *name = element->buffer->name;
    return parts.count ? cx_format(cx, "%s[%s]", name, text_join(cx, parts, ", ")) : name;
}

const char *describe_sizes(Context *cx, const Proc *proc, const Solution *found)
{
    NameList parts = {0};
    vec_each (size, proc->sizes)
        add_binding(cx, &parts, *size, *size, found);
    vec_each (var, found->example.from)
        if ((*var)->is_open)
            add_binding(cx, &parts, *var, *var, found);
    return parts.count ? cx_format(cx, " when %s", text_join(cx, parts, ", ")) : "";
}
