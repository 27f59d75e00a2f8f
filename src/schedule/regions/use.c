#include "schedule/regions/use.h"

#include "analysis/access.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static Use use_from(Context *cx, const Access *access)
{
    Use use = {.load = access->element,
               .stmt = access->stmt,
               .reads = access->use != USE_WRITE,
               .writes = access->use != USE_READ,
               .in_term = reduction_of(access->stmt) && !access->follows};
    vec_each (loop, access->loops)
        if (access_repeats_in(access, *loop))
            vec_push(cx, &use.loops, *loop);
    vec_each (condition, access->conditions)
        expr_conjuncts(cx, *condition, &use.guards);
    use.escapes = access->follows && access->loops.count - use.loops.count < access->follows->count - 1;
    return use;
}

UseList uses_of(Context *cx, const Stmt *root, const Buffer *buffer)
{
    AccessList accesses = accesses_of(cx, &(Proc){.body = root}, root);
    UseList uses = {0};
    vec_each (access, accesses)
        if (access->element->buffer == buffer && access->use != USE_ACCUMULATE)
            vec_push(cx, &uses, use_from(cx, access));
    return uses;
}

ExprList loop_variables(Context *cx, StmtList loops)
{
    ExprList vars = {0};
    vec_each (loop, loops)
        vec_push(cx, &vars, (*loop)->loop.var);
    return vars;
}

const Scope *use_scope(Context *cx, const Scope *outside, const Use *use)
{
    const Scope *scope = outside;
    Substitution once = {0}; /* a question may leave out the loops that run once */
    vec_each (loop, use->loops) {
        scope = scope_enter_loop(cx, scope, *loop);
        if (loop_constant_extent(cx, *loop) == 1)
            substitution_add(cx, &once, (*loop)->loop.var, (*loop)->loop.begin);
    }
    vec_each (guard, use->guards) {
        scope = scope_assume(cx, scope, *guard, true);
        if (expr_contains_any(*guard, once.from))
            scope = scope_assume(cx, scope, expr_substitute(cx, *guard, &once), true);
    }
    return scope;
}

ExprList uses_common_guards(Context *cx, UseList uses)
{
    ExprList common = {0};
    vec_each (guard, uses.items[0].guards) {
        bool is_common = true;
        vec_each (use, uses)
            is_common = is_common && exprs_find(use->guards, *guard) >= 0;
        if (is_common)
            vec_push(cx, &common, *guard);
    }
    return common;
}

/* A widened copy holds only values of the original type, so a conversion may start from the copy. */
static const Expr *skip_narrowing(Context *cx, const Expr *cast, const Relocation *relocation)
{
    const Expr *narrowed = cast->args[0];
    if (relocation->to->kind != EXPR_LOAD || narrowed->kind != EXPR_CAST || narrowed->type != relocation->from->type)
        return cast;
    const Expr *copy = narrowed->args[0];
    if (copy->kind != EXPR_LOAD || copy->buffer != relocation->to->buffer)
        return cast;
    bool converts_alike = type_is_float(copy->type) == type_is_float(narrowed->type);
    return converts_alike || type_holds_all_of(cast->type, narrowed->type) ? expr_cast(cx, cast->type, copy) : cast;
}

static const Expr *relocate_node(Context *cx, const Expr *expr, void *state)
{
    const Relocation *relocation = state;
    if (expr->kind == EXPR_CAST)
        return skip_narrowing(cx, expr, relocation);
    if (expr->kind != EXPR_LOAD || expr->buffer != relocation->from || (relocation->only && expr != relocation->only))
        return expr;
    const Expr *moved = positions_fill(cx, relocation->to, relocation->positions, expr->args);
    return expr_cast(cx, expr->type, simplify_expr(cx, NULL, moved));
}

const Stmt *relocate_all(Context *cx, const Stmt *root, Relocation relocation)
{
    return stmt_rewrite_exprs(cx, root, relocate_node, &relocation);
}

typedef struct Selection {
    UseList uses;
    Relocation relocation;
    bool in_term, outside_term; /* where the statement at hand has one of the uses */
} Selection;

static const Expr *relocate_selected_parts(Context *cx, const Expr *expr, void *state)
{
    Selection *selection = state;
    const Expr *moved = expr_rewrite(cx, expr, relocate_node, &selection->relocation);
    const Expr *reduce = expr_find(expr, EXPR_REDUCE);
    if (!reduce)
        return selection->outside_term ? moved : expr;
    const Expr *moved_reduce = expr_rewrite(cx, reduce, relocate_node, &selection->relocation);
    if (!selection->outside_term)
        return expr_replace(cx, expr, reduce, moved_reduce);
    return selection->in_term ? moved : expr_replace(cx, moved, moved_reduce, reduce);
}

static const Stmt *relocate_selected(Context *cx, const Stmt *stmt, void *state)
{
    Selection *selection = state;
    const Stmt *rebuilt = stmt_map_children(cx, stmt, relocate_selected, selection);
    selection->in_term = selection->outside_term = false;
    vec_each (use, selection->uses) {
        selection->in_term |= use->stmt == stmt && use->in_term;
        selection->outside_term |= use->stmt == stmt && !use->in_term;
    }
    if (!selection->in_term && !selection->outside_term)
        return rebuilt;
    return stmt_map_exprs(cx, rebuilt, relocate_selected_parts, selection);
}

const Stmt *relocate_uses(Context *cx, const Stmt *root, UseList uses, Relocation relocation)
{
    return relocate_selected(cx, root, &(Selection){.uses = uses, .relocation = relocation});
}

Relocation relocation_to_slot(Context *cx, const Buffer *buffer, const Expr *slot, int64_t count)
{
    Relocation relocation = {.from = buffer, .positions = positions_new(cx, buffer->rank)};
    const Expr *shape[MAX_RANK] = {expr_index(cx, count)}, *subscripts[MAX_RANK] = {slot};
    for (int d = 0; d < buffer->rank; d++) {
        shape[d + 1] = buffer->shape[d];
        subscripts[d + 1] = relocation.positions.items[d];
    }
    relocation.to = expr_load(cx, buffer_reshaped(cx, buffer, buffer->rank + 1, shape), subscripts);
    return relocation;
}

ExprList positions_new(Context *cx, int rank)
{
    ExprList positions = {0};
    for (int d = 0; d < rank; d++)
        vec_push(cx, &positions, expr_var(cx, cx_format(cx, "d%d", d)));
    return positions;
}

const Expr *positions_fill(Context *cx, const Expr *expr, ExprList positions, const Expr *const *subscripts)
{
    Substitution values = {0};
    for (int d = 0; d < positions.count; d++)
        substitution_add(cx, &values, positions.items[d], subscripts[d]);
    return expr_substitute(cx, expr, &values);
}

ExprList load_bounds(Context *cx, const Expr *load)
{
    ExprList bounds = {0};
    for (int d = 0; d < load->count; d++) {
        vec_push(cx, &bounds, expr_with(cx, OP_GE, load->args[d], 0));
        vec_push(cx, &bounds, expr_binary(cx, OP_LT, load->args[d], load->buffer->shape[d]));
    }
    return bounds;
}

const Expr *load_inside(Context *cx, const Expr *load)
{
    return conjunction_of(cx, load_bounds(cx, load));
}

bool load_gathers(const Expr *load)
{
    for (int d = 0; d < load->count; d++)
        if (expr_find(load->args[d], EXPR_LOAD))
            return true;
    return false;
}
