/* pad: drop the guard that a split left on a loop, so that whole tiles are computed.
 *
 *     for ki < 4 { if 4*ko + ki < 9 { acc += x[4*ko + ki] * wp[ko, ki] } }   =>   for ki < 4 { acc += ... }
 *
 * The extra iterations of a store are harmless if they write only elements that nothing reads, or if they add 0: a
 * factor is a packed buffer that is 0 wherever the guard fails. With floats every factor must be, because 0 * inf is
 * not 0. Local buffers grow to hold whatever the extra iterations touch. */
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

#include <math.h>

typedef struct Padding {
    Step step; /* its procedure advances as the obstacles are cleared, one at a time */
    const Expr *var;
    const Stmt *branch;
    const Expr *guard; /* the part of the branch's condition that is to go */
    const Expr *rest;
    const Expr *packs_for; /* the guard for which buffers are being packed without the user's asking */
    NameList packed;       /* those buffers */
} Padding;

static bool find_guard(Padding *padding)
{
    Context *cx = padding->step.cx;
    StmtList branches = stmt_find_all(cx, stmt_find_loop(padding->step.proc->body, padding->var), STMT_IF);
    vec_each (branch, branches) {
        if (!stmt_is_guard(*branch))
            continue;
        ExprList parts = conjuncts_of(cx, (*branch)->branch.condition);
        padding->branch = *branch;
        padding->guard = NULL;
        padding->rest = expr_bool(cx, true);
        vec_each (part, parts) {
            if (!padding->guard && expr_contains(*part, padding->var) && !expr_find(*part, EXPR_LOAD))
                padding->guard = *part;
            else
                padding->rest = expr_and(cx, padding->rest, *part);
        }
        if (padding->guard)
            return true;
    }
    return false;
}

static const Stmt *unguarded(const Padding *padding)
{
    const Stmt *stmt = stmt_guard(padding->step.cx, padding->rest, padding->branch->branch.then);
    return padding->branch->label && !stmt->label ? stmt_labelled(padding->step.cx, stmt, padding->branch->label)
                                                  : stmt;
}

static Use first_use_in(Context *cx, const Stmt *root, const Stmt *stmt, const Expr *load)
{
    UseList uses = uses_of(cx, root, load->buffer);
    vec_each (use, uses)
        if (use->stmt == stmt && use->load == load)
            return *use;
    return (Use){0};
}

static bool writes_only_dead_elements(const Padding *padding, const Stmt *store)
{
    Context *cx = padding->step.cx;
    const Expr *target = store->store.target;
    const Stmt *home = home_of(cx, padding->step.proc, target->buffer);
    if (!home || reduction_of(store))
        return false;
    Site site = site_at(cx, padding->step.proc, home);
    ExprList positions = positions_new(cx, target->count);
    Use write = first_use_in(cx, home, store, target);
    const Expr *is_live = use_express(site, &write, positions, padding->guard);
    if (!is_live)
        return false;
    UseList reads = uses_that_only_read(cx, uses_of(cx, home, target->buffer));
    vec_each (read, reads)
        if (!simplify_proves(cx, use_scope(cx, site.scope, read),
                             positions_fill(cx, is_live, positions, read->load->args)))
            return false;
    return true;
}

static bool is_zero(const Expr *expr)
{
    return expr_is_int(expr, 0) || (expr->kind == EXPR_CONST && type_is_float(expr->type) && expr->value.real == 0);
}

/* Is this read 0 wherever the guard fails? */
static bool reads_padding(const Padding *padding, const Stmt *store, const Expr *load)
{
    Context *cx = padding->step.cx;
    const Stmt *home = load->kind == EXPR_LOAD ? home_of(cx, padding->step.proc, load->buffer) : NULL;
    if (!home)
        return false;
    UseList writes = uses_that_write(cx, uses_of(cx, home, load->buffer));
    if (writes.count != 1 || writes.items[0].reads || writes.items[0].stmt->kind != STMT_STORE)
        return false;
    const Use *write = &writes.items[0];
    const Expr *value = write->stmt->store.value;
    if (!expr_is_op(value, OP_SELECT) || !is_zero(value->args[2]) ||
        sequence_position(home, write->stmt) >= sequence_position(home, store))
        return false;

    Site site = site_at(cx, padding->step.proc, home);
    ExprList positions = positions_new(cx, load->count);
    const Expr *is_real = use_express(site, write, positions, value->args[0]);
    Use read = first_use_in(cx, stmt_replace(cx, home, padding->branch, unguarded(padding)), store, load);
    if (!is_real || !read.load || expr_find(is_real, EXPR_LOAD))
        return false;
    const Scope *scope = use_scope(cx, site.scope, &read);
    is_real = simplify_expr(cx, scope, positions_fill(cx, is_real, positions, load->args));
    return use_covers(site, write, (UseList){&read, 1, 1}) &&
           (expr_is_int(is_real, 0) || simplify_proves(cx, scope_assume(cx, scope, is_real, true), padding->guard));
}

static void collect_factors(Context *cx, const Expr *term, bool is_float, ExprList *factors)
{
    if (term->kind == EXPR_CAST || expr_is_op(term, OP_NEG)) {
        collect_factors(cx, term->args[0], is_float, factors);
    } else if (expr_is_op(term, OP_MUL) && type_is_float(term->type) == is_float) {
        collect_factors(cx, term->args[0], is_float, factors);
        collect_factors(cx, term->args[1], is_float, factors);
    } else if (term->kind != EXPR_CONST || (type_is_float(term->type) && !isfinite(term->value.real))) {
        vec_push(cx, factors, term);
    }
}

/* The factors of what the store adds; none if it is not a sum. */
static ExprList factors_of(Context *cx, const Stmt *store)
{
    const Expr *reduce = reduction_of(store);
    const Expr *term = reduce ? reduce->args[0] : store->store.value;
    ExprList factors = {0};
    if (reduce ? reduce->op == OP_ADD : store->store.updates && store->store.op == OP_ADD)
        collect_factors(cx, term, type_is_float(term->type), &factors);
    return factors;
}

static int count_zero_factors(const Padding *padding, const Stmt *store, ExprList factors)
{
    int count = 0;
    vec_each (factor, factors)
        count += reads_padding(padding, store, *factor);
    return count;
}

/* A user who has packed something for this guard is choosing the layouts, and is told instead of overruled. */
static bool may_pack(const Padding *padding, const Stmt *store, const Expr *load)
{
    if (load->kind != EXPR_LOAD || store->kind != STMT_STORE || stmt_writes(padding->branch, load->buffer))
        return false;
    /* Packing a copy, or for one, would never end. */
    if (names_find(padding->packed, load->buffer->name) >= 0 || names_find(padding->packed, store->label) >= 0)
        return false;
    return padding->packs_for == padding->guard ||
           count_zero_factors(padding, store, factors_of(padding->step.cx, store)) == 0;
}

static void pack_for_user(Padding *padding, const Stmt *stmt, const Expr *load)
{
    Step *step = &padding->step;
    Context *cx = step->cx;
    Packing packing = {.name = step_fresh_name(step, cx_format(cx, "%s_packed", load->buffer->name)),
                       .type = load->type};
    UseList reads = uses_that_only_read(cx, uses_of(cx, step->proc->body, load->buffer));
    vec_each (read, reads)
        if (read->stmt == stmt && read->load == load && read->in_term == (reduction_of(stmt) != NULL))
            vec_push(cx, &packing.uses, *read);
    if (!packing.uses.count) {
        step_refuse(step, "%s would have to be packed first", print_expr(cx, load));
        return;
    }
    vec_each (loop, packing.uses.items[0].loops) {
        const Expr *var = (*loop)->loop.var;
        if (stmt_writes(*loop, load->buffer))
            packing.loops.count = 0;
        else if (expr_contains(load, var) || expr_contains(padding->guard, var))
            vec_push(cx, &packing.loops, *loop);
    }
    padding->packs_for = padding->guard;
    vec_push(cx, &padding->packed, packing.name);
    step->proc = pack_uses(step, &packing);
}

static void grow(Padding *padding, const Buffer *buffer, int dimension, const Expr *extent)
{
    Context *cx = padding->step.cx;
    const Proc *proc = padding->step.proc;
    const Expr *shape[MAX_RANK] = {0};
    for (int d = 0; d < buffer->rank; d++)
        shape[d] = d == dimension ? extent : buffer->shape[d];
    const Buffer *grown = buffer_reshaped(cx, buffer, buffer->rank, shape);
    if (!cx->failed && require_no_calls(&padding->step, uses_of(cx, proc->body, buffer)))
        padding->step.proc = proc_with_body(cx, proc, stmt_replace_buffer(cx, proc->body, buffer, grown));
}

static bool is_at_least(Site site, const Expr *size, const Expr *needed)
{
    if (size == needed || simplify_proves(site.cx, site.scope, expr_binary(site.cx, OP_GE, size, needed)))
        return true;
    return expr_is_op(size, OP_MAX) &&
           (is_at_least(site, size->args[0], needed) || is_at_least(site, size->args[1], needed));
}

/* True if the use is within bounds without the guard. Otherwise it takes a step toward that, or refuses. */
static bool stays_in_bounds(Padding *padding, const Use *use)
{
    Step *step = &padding->step;
    Context *cx = step->cx;
    const Buffer *buffer = use->load->buffer;
    Site top = site_at(cx, step->proc, step->proc->body);
    const Scope *scope = use_scope(cx, top.scope, use);
    for (int d = 0; d < buffer->rank; d++) {
        const Expr *subscript = use->load->args[d];
        bool starts_inside = simplify_proves(cx, scope, expr_with(cx, OP_GE, subscript, 0));
        if (starts_inside && simplify_proves(cx, scope, expr_binary(cx, OP_LT, subscript, buffer->shape[d])))
            continue;
        const Expr *most = interval_over(top, use->loops, subscript).most;
        if (starts_inside && most && home_of(cx, step->proc, buffer)) {
            const Expr *needed = simplify_expr(cx, top.scope, expr_with(cx, OP_ADD, most, 1));
            if (is_at_least(top, buffer->shape[d], needed))
                continue;
            grow(padding, buffer, d, simplify_expr(cx, top.scope, expr_binary(cx, OP_MAX, buffer->shape[d], needed)));
        } else if (!use->writes && may_pack(padding, use->stmt, use->load)) {
            pack_for_user(padding, use->stmt, use->load);
        } else {
            step_refuse(step, "the extra iterations would %s %s out of bounds; %s first",
                        use->writes ? "write" : "read", print_expr(cx, use->load),
                        use->writes ? "cache_write it" : "cache_read or pack it");
        }
        return false;
    }
    return true;
}

static bool all_stay_in_bounds(Padding *padding, bool of_parameters)
{
    Context *cx = padding->step.cx;
    const Proc *proc = padding->step.proc;
    const Stmt *padded = unguarded(padding);
    const Stmt *body = stmt_replace(cx, proc->body, padding->branch, padded);
    vec_each (buffer, stmt_buffers(cx, padded)) {
        if ((buffers_find(proc->params, *buffer) >= 0) != of_parameters)
            continue;
        UseList uses = uses_of(cx, body, *buffer);
        vec_each (use, uses) {
            bool runs_more = stmt_contains(padded, use->stmt) && (use->in_term || !reduction_of(use->stmt));
            if (runs_more && !stays_in_bounds(padding, use))
                return false;
        }
    }
    return true;
}

/* True if the store's extra iterations change nothing. Otherwise it takes a step toward that, or refuses. */
static bool is_harmless(Padding *padding, const Stmt *store)
{
    Step *step = &padding->step;
    Context *cx = step->cx;
    if (writes_only_dead_elements(padding, store))
        return true;
    ExprList factors = factors_of(cx, store);
    const char *guard = print_expr(cx, padding->guard);
    if (!factors.count)
        return step_refuse(step, "without the guard %s, %s would change elements of %s that matter; cache_write it",
                           guard, store->label, store->store.target->buffer->name);
    const Expr *reduce = reduction_of(store);
    bool is_float = type_is_float((reduce ? reduce : store->store.value)->type);
    if (is_float && step->strict_fp && !reduce)
        return step_refuse(step, "adding 0 turns -0.0 into 0.0, which --strict-fp forbids; pad before decomposing");
    if (count_zero_factors(padding, store, factors) >= (is_float ? factors.count : 1))
        return true;
    const Expr *obstacle = NULL;
    for (int i = factors.count - 1; i >= 0; i--) {
        if (reads_padding(padding, store, factors.items[i]))
            continue;
        obstacle = factors.items[i];
        if (may_pack(padding, store, obstacle)) {
            pack_for_user(padding, store, obstacle);
            return false;
        }
    }
    return step_refuse(step, "%s is not known to be 0 where %s fails%s", print_expr(cx, obstacle), guard,
                       is_float ? ", as every factor of a float sum must be; pack it" : "; pack a factor");
}

/* A guard on none of a reduction's own loops also covers its final store, so the two must be told apart first. */
static bool guards_only_term(Padding *padding, const Stmt *store)
{
    Step *step = &padding->step;
    Context *cx = step->cx;
    const Expr *reduce = reduction_of(store);
    vec_each (var, expr_find_all(cx, padding->guard, EXPR_VAR))
        if (reduction_runs_over(reduce, *var))
            return true;
    const Stmt *at = reduction_outermost_loop(cx, step->proc->body, store);
    const Stmt *loop = stmt_find_loop(step->proc->body, padding->var);
    at = stmt_contains(loop, at) ? loop : at;
    step->proc = reduction_take_apart(cx, step->proc, store, at, ACCUMULATE_IN_TILE, step->strict_fp);
    return false;
}

static void advance(Padding *padding)
{
    Step *step = &padding->step;
    if (stmt_find(padding->branch, STMT_CALL)) {
        step_refuse(step, "the guard %s is around a call", print_expr(step->cx, padding->guard));
        return;
    }
    StmtList stores = stmt_find_all(step->cx, padding->branch, STMT_STORE);
    vec_each (store, stores)
        if (reduction_of(*store) && !guards_only_term(padding, *store))
            return;
    if (!all_stay_in_bounds(padding, true))
        return;
    vec_each (store, stores)
        if (!is_harmless(padding, *store))
            return;
    if (all_stay_in_bounds(padding, false))
        step->proc = proc_speculating(step->cx, step_replace(step, padding->branch, unguarded(padding)));
}

const Proc *apply_pad(Step *step)
{
    Padding padding = {.step = *step, .var = step->args[0].stmt->loop.var};
    while (!step->cx->failed && find_guard(&padding))
        advance(&padding);
    return step->cx->failed ? NULL : padding.step.proc;
}
