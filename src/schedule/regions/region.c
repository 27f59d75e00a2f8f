#include "schedule/regions/region.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/size.h"
#include "ir/walk.h"

#include <stdlib.h>

Site site_at(Context *cx, const Proc *proc, const Stmt *stmt)
{
    return (Site){cx, proc->sizes, scope_at(cx, proc, stmt)};
}

bool site_is_invariant(Site site, const Expr *expr)
{
    return expr_is_size(expr, site.sizes);
}

/* A use with its fused loops taken apart again and its loops of one iteration gone, so that its subscripts are sums of
 * variables where they can be. */
typedef struct Plain {
    Site site;
    StmtList loops;
    ExprList vars;
    ExprList origins;     /* for each loop, the variable of the use's loop that it came from */
    Substitution changes; /* to make one after the other */
    const Expr *subscripts[MAX_RANK];
    ExprList guards;
} Plain;

static const Expr *plain_expr(const Plain *plain, const Expr *expr)
{
    Context *cx = plain->site.cx;
    for (int i = 0; i < plain->changes.from.count; i++)
        expr = expr_replace(cx, expr, plain->changes.from.items[i], plain->changes.to.items[i]);
    const Scope *scope = plain->site.scope;
    vec_each (loop, plain->loops)
        scope = scope_enter_loop(cx, scope, *loop);
    return simplify_expr(cx, scope, expr);
}

/* A constant that divides `extent`, and that `var` is divided by in `expr`; 0 if there is none. */
static int64_t fused_extent(const Expr *expr, const Expr *var, int64_t extent)
{
    int64_t by = 0;
    if ((expr_is_op(expr, OP_DIV) || expr_is_op(expr, OP_MOD)) && expr->args[0] == var &&
        expr_get_int(expr->args[1], &by) && by > 1 && by < extent && extent % by == 0)
        return by;
    for (int i = 0; i < expr->count; i++)
        if ((by = fused_extent(expr->args[i], var, extent)))
            return by;
    return 0;
}

static void add_loop(Plain *plain, const Expr *load, const Stmt *loop, const Expr *origin)
{
    Context *cx = plain->site.cx;
    const Expr *var = loop->loop.var;
    int64_t extent = loop_constant_extent(cx, loop);
    if (extent == 1) {
        substitution_add(cx, &plain->changes, var, plain_expr(plain, loop->loop.begin));
        return;
    }
    int64_t inner_extent = expr_is_int(loop->loop.begin, 0) ? fused_extent(load, var, extent) : 0;
    if (!inner_extent) {
        Loop bounds = {.var = var, .begin = loop->loop.begin, .end = loop->loop.end, .body = stmt_empty()};
        if (extent < 0) {
            bounds.begin = plain_expr(plain, bounds.begin);
            bounds.end = plain_expr(plain, bounds.end);
        }
        vec_push(cx, &plain->loops, stmt_for(cx, bounds));
        vec_push(cx, &plain->vars, var);
        vec_push(cx, &plain->origins, origin);
        return;
    }
    const Stmt *outer = stmt_loop(cx, expr_var(cx, var->name), expr_index(cx, extent / inner_extent), stmt_empty());
    const Stmt *inner = stmt_loop(cx, expr_var(cx, var->name), expr_index(cx, inner_extent), stmt_empty());
    if (cx->failed)
        return;
    const Expr *value = expr_add(cx, expr_with(cx, OP_MUL, outer->loop.var, inner_extent), inner->loop.var);
    substitution_add(cx, &plain->changes, var, value);
    const Scope *scope = scope_enter_loop(cx, scope_enter_loop(cx, NULL, outer), inner);
    load = simplify_expr(cx, scope, expr_replace(cx, load, var, value));
    add_loop(plain, load, outer, origin);
    add_loop(plain, load, inner, origin);
}

static Plain plain_of(Site site, const Use *use)
{
    Plain plain = {.site = site};
    vec_each (loop, use->loops)
        add_loop(&plain, use->load, *loop, (*loop)->loop.var);
    for (int d = 0; d < use->load->count; d++)
        plain.subscripts[d] = plain_expr(&plain, use->load->args[d]);
    vec_each (guard, use->guards)
        expr_conjuncts(site.cx, plain_expr(&plain, *guard), &plain.guards);
    return plain;
}

/* Solves each subscript for a term of coefficient 1 or -1. If the other variables cancel, the position decides. */
static const Expr *express(const Plain *plain, ExprList positions, const Expr *expr)
{
    Context *cx = plain->site.cx;
    const Expr *subscripts[MAX_RANK];
    for (int d = 0; d < positions.count; d++)
        subscripts[d] = plain->subscripts[d];
    for (int d = 0; d < positions.count; d++) {
        Linear sum = linear_of(cx, subscripts[d]);
        const Term *unit = NULL;
        vec_each (term, sum.terms)
            if (llabs(term->coefficient) == 1 && expr_contains_any(term->atom, plain->vars))
                unit = term;
        if (!unit || expr_find(subscripts[d], EXPR_LOAD))
            continue;
        const Expr *surplus = expr_sub(cx, positions.items[d], subscripts[d]);
        const Expr *value = expr_add(cx, unit->atom, expr_with(cx, OP_MUL, surplus, unit->coefficient));
        value = simplify_expr(cx, NULL, value);
        expr = expr_replace(cx, expr, unit->atom, value);
        for (int later = d + 1; later < positions.count; later++)
            subscripts[later] = simplify_expr(cx, NULL, expr_replace(cx, subscripts[later], unit->atom, value));
    }
    expr = simplify_expr(cx, NULL, expr);
    return cx->failed || expr_contains_any(expr, plain->vars) ? NULL : expr;
}

const Expr *use_express(Site site, const Use *use, ExprList positions, const Expr *expr)
{
    Plain plain = plain_of(site, use);
    return express(&plain, positions, plain_expr(&plain, expr));
}

/* What one use touches. */
typedef struct Reach {
    Plain plain;
    Interval intervals[MAX_RANK];
    ExprList conditions;
    ExprList digits;  /* the variables that count through a dimension without gap or overlap */
    ExprList settled; /* the guards that the intervals account for */
    bool is_exact;
} Reach;

/* A split that does not divide a tile leaves the guard `part < count`. Returns that count, or else `count`. */
static int64_t guarded_count(Reach *reach, const Expr *part, int64_t count, int64_t wanted)
{
    Context *cx = reach->plain.site.cx;
    vec_each (guard, reach->plain.guards) {
        Linear slack;
        if (wanted >= count || !linear_of_comparison(cx, *guard, &slack))
            continue;
        Linear last = linear_add(cx, slack, linear_of(cx, part), 1);
        if (last.terms.count == 0 && last.constant == wanted - 1) {
            vec_push(cx, &reach->settled, *guard);
            return wanted;
        }
    }
    return count;
}

static int by_stride(const void *a, const void *b)
{
    const Term *first = a;
    const Term *second = b;
    if (llabs(first->coefficient) != llabs(second->coefficient))
        return llabs(first->coefficient) < llabs(second->coefficient) ? -1 : 1;
    return first->atom->serial < second->atom->serial ? -1 : 1;
}

/* If the subscript's variables are the digits of a number, returns how many values it takes. */
static const Expr *count_digits(Reach *reach, const Expr *subscript)
{
    const Plain *plain = &reach->plain;
    Context *cx = plain->site.cx;
    Linear sum = linear_of(cx, subscript);
    if (sum.terms.count > 1)
        qsort(sum.terms.items, (size_t)sum.terms.count, sizeof(Term), by_stride);
    const Expr *count = expr_index(cx, 1);
    const Expr *part = expr_index(cx, 0);
    vec_each (term, sum.terms) {
        if (!expr_contains_any(term->atom, plain->vars))
            continue;
        int position = exprs_find(plain->vars, term->atom);
        int64_t stride = llabs(term->coefficient);
        int64_t below = 0;
        if (position < 0 || position >= plain->loops.count || exprs_find(reach->digits, term->atom) >= 0 ||
            !expr_get_int(count, &below) || guarded_count(reach, part, below, stride) != stride)
            return NULL;
        const Stmt *loop = plain->loops.items[position];
        const Expr *extent = loop_extent(cx, loop);
        if (expr_contains_any(expr_add(cx, loop->loop.begin, loop->loop.end), plain->vars))
            return NULL;
        const Expr *digit = term->coefficient > 0 ? expr_sub(cx, term->atom, loop->loop.begin)
                                                  : expr_sub(cx, expr_with(cx, OP_SUB, loop->loop.end, 1), term->atom);
        part = expr_add(cx, part, expr_with(cx, OP_MUL, digit, stride));
        count = expr_with(cx, OP_MUL, extent, stride);
        vec_push(cx, &reach->digits, term->atom);
    }
    return expr_find(expr_add(cx, subscript, count), EXPR_LOAD) ? NULL : count;
}

static bool always_runs(const Plain *plain, const Stmt *loop)
{
    Context *cx = plain->site.cx;
    const Expr *extent = loop_extent(cx, loop);
    return simplify_proves(cx, plain->site.scope, expr_with(cx, OP_GT, extent, 0));
}

static Reach reach_of(Site site, const Use *use, ExprList positions)
{
    Context *cx = site.cx;
    Reach reach = {.plain = plain_of(site, use), .is_exact = true};
    const Plain *plain = &reach.plain;
    for (int d = 0; d < positions.count; d++) {
        Interval *interval = &reach.intervals[d];
        *interval = interval_over(site, plain->loops, plain->subscripts[d]);
        const Expr *count = count_digits(&reach, plain->subscripts[d]);
        if (count && interval->least) {
            const Expr *end = expr_add(cx, interval->least, count);
            interval->most = simplify_expr(cx, site.scope, expr_with(cx, OP_SUB, end, 1));
        } else {
            reach.is_exact = false;
        }
    }
    vec_each (guard, plain->guards) {
        const Expr *condition = expr_find(*guard, EXPR_LOAD) ? NULL : express(plain, positions, *guard);
        if (condition)
            vec_push(cx, &reach.conditions, condition);
        else if (exprs_find(reach.settled, *guard) < 0)
            reach.is_exact = false;
    }
    vec_each (loop, plain->loops)
        if (exprs_find(reach.digits, (*loop)->loop.var) < 0 && !always_runs(plain, *loop))
            reach.is_exact = false;
    return reach;
}

/* Whichever bound is sure to lie beyond the other, in the direction of `op`; NULL if neither is. */
static const Expr *outer_bound(Site site, Op op, const Expr *a, const Expr *b)
{
    if (!a || !b)
        return NULL;
    if (a == b || simplify_proves(site.cx, site.scope, expr_binary(site.cx, op, a, b)))
        return a;
    return simplify_proves(site.cx, site.scope, expr_binary(site.cx, op, b, a)) ? b : NULL;
}

static Interval interval_union(Site site, Interval a, Interval b)
{
    Interval both = {outer_bound(site, OP_LE, a.least, b.least), outer_bound(site, OP_GE, a.most, b.most), -1};
    if (both.least == a.least && both.most == a.most)
        return a;
    return both.least == b.least && both.most == b.most ? b : both;
}

static void set_dimension(Site site, Region *region, int d, Interval interval)
{
    Context *cx = site.cx;
    const Expr *whole = region->buffer->shape[d];
    const Expr *least = interval.least;
    if (!least || (least->kind == EXPR_CONST && least->value.integer < 0))
        least = expr_index(cx, 0);
    const Expr *most = interval.most ? interval.most : expr_with(cx, OP_SUB, whole, 1);
    const Expr *extent = simplify_expr(cx, site.scope, expr_with(cx, OP_ADD, expr_sub(cx, most, least), 1));
    if (site_is_invariant(site, extent) &&
        simplify_proves(cx, site.scope, expr_with(cx, OP_GE, extent, !extent->is_open))) {
        region->start[d] = least;
        region->extent[d] = extent;
        return;
    }
    int64_t longest = range_of(cx, site.scope, extent).max;
    if (interval.spread >= 0 && interval.spread < longest)
        longest = interval.spread + 1;
    int64_t limit = INT32_MAX;
    expr_get_int(whole, &limit);
    if (longest < limit) {
        region->start[d] = least;
        region->extent[d] = expr_index(cx, longest < 1 ? 1 : longest);
    } else {
        vec_push(cx, &region->conditions, expr_binary(cx, OP_GE, region->positions.items[d], least));
    }
    vec_push(cx, &region->conditions, expr_binary(cx, OP_LE, region->positions.items[d], most));
}

Region region_whole(Context *cx, const Buffer *buffer)
{
    Region region = {.buffer = buffer, .positions = positions_new(cx, buffer->rank)};
    for (int d = 0; d < buffer->rank; d++) {
        region.start[d] = expr_index(cx, 0);
        region.extent[d] = buffer->shape[d];
    }
    return region;
}

Region region_of(Site site, UseList uses)
{
    Context *cx = site.cx;
    Region region = region_whole(cx, uses.items[0].load->buffer);
    Reach all = reach_of(site, &uses.items[0], region.positions);
    for (int i = 1; i < uses.count; i++) {
        Reach next = reach_of(site, &uses.items[i], region.positions);
        for (int d = 0; d < region.buffer->rank; d++)
            all.intervals[d] = interval_union(site, all.intervals[d], next.intervals[d]);
        ExprList common = {0};
        vec_each (condition, all.conditions)
            if (exprs_find(next.conditions, *condition) >= 0)
                vec_push(cx, &common, *condition);
        all.conditions = common;
    }
    region.conditions = all.conditions;
    for (int d = 0; d < region.buffer->rank; d++)
        set_dimension(site, &region, d, all.intervals[d]);
    return region;
}

ExprList region_conditions_on(Context *cx, const Region *region, int dimension)
{
    ExprList found = {0};
    vec_each (condition, region->conditions) {
        bool fits = true;
        for (int d = 0; d < region->buffer->rank; d++)
            fits = fits && expr_contains(*condition, region->positions.items[d]) == (d == dimension);
        if (fits)
            vec_push(cx, &found, *condition);
    }
    return found;
}

bool region_is_filled_by(Site site, const Region *region, const Use *use, ExprList *repeats)
{
    Context *cx = site.cx;
    Reach reach = reach_of(site, use, region->positions);
    if (!reach.is_exact)
        return false;
    Region own = region_whole(cx, region->buffer);
    own.positions = region->positions;
    own.conditions = reach.conditions;
    for (int d = 0; d < region->buffer->rank; d++) {
        set_dimension(site, &own, d, reach.intervals[d]);
        if (own.start[d] != region->start[d] || own.extent[d] != region->extent[d])
            return false;
    }
    vec_each (condition, own.conditions)
        if (exprs_find(region->conditions, *condition) < 0)
            return false;
    for (int i = 0; repeats && i < reach.plain.vars.count; i++)
        if (exprs_find(reach.digits, reach.plain.vars.items[i]) < 0)
            vec_push(cx, repeats, reach.plain.origins.items[i]);
    return !cx->failed;
}

ExprList region_membership(Context *cx, const Region *region, const Expr *load)
{
    ExprList claims = {0};
    for (int d = 0; d < load->count; d++) {
        const Expr *offset = expr_sub(cx, load->args[d], region->start[d]);
        vec_push(cx, &claims, expr_with(cx, OP_GE, offset, 0));
        vec_push(cx, &claims, expr_binary(cx, OP_LT, offset, region->extent[d]));
    }
    vec_each (condition, region->conditions)
        vec_push(cx, &claims, positions_fill(cx, *condition, region->positions, load->args));
    return claims;
}

bool region_holds(Context *cx, const Scope *scope, const Region *region, const Expr *load)
{
    return expr_is_int(conditions_needed(cx, scope, region_membership(cx, region, load)), 1);
}

bool use_covers(Site site, const Use *writer, UseList readers)
{
    Context *cx = site.cx;
    UseList alone = {0};
    vec_push(cx, &alone, *writer);
    Region region = region_of(site, alone);
    if (!region_is_filled_by(site, &region, writer, NULL))
        return false;
    vec_each (reader, readers)
        if (!region_holds(cx, use_scope(cx, site.scope, reader), &region, reader->load))
            return false;
    return true;
}

Buffer *region_buffer(Context *cx, const Region *region, const char *name, Type type)
{
    return buffer_new(cx, name, type, region->buffer->rank, region->extent);
}

Relocation region_relocation(Context *cx, const Region *region, const Buffer *tile)
{
    const Expr *offsets[MAX_RANK] = {0};
    for (int d = 0; d < region->buffer->rank; d++)
        offsets[d] = expr_sub(cx, region->positions.items[d], region->start[d]);
    return (Relocation){.from = region->buffer, .positions = region->positions, .to = expr_load(cx, tile, offsets)};
}

const Expr *conditions_needed(Context *cx, const Scope *scope, ExprList conditions)
{
    const Expr *all = expr_bool(cx, true);
    vec_each (condition, conditions) {
        const Expr *needed = simplify_expr(cx, scope, *condition);
        if (expr_is_int(needed, 1))
            continue;
        all = expr_is_int(all, 1) ? needed : expr_and(cx, all, needed);
        scope = scope_assume(cx, scope, needed, true);
    }
    return all;
}

const Stmt *region_copy(Site site, const Region *region, const Buffer *tile, CopyWay way, const char *label)
{
    Context *cx = site.cx;
    int rank = region->buffer->rank;
    ExprList offsets = positions_new(cx, rank);
    const Expr *subscripts[MAX_RANK] = {0};
    const Scope *scope = site.scope;
    for (int d = 0; d < rank && !cx->failed; d++) {
        subscripts[d] = simplify_expr(cx, NULL, expr_add(cx, region->start[d], offsets.items[d]));
        scope = scope_enter_loop(cx, scope, stmt_loop(cx, offsets.items[d], region->extent[d], stmt_empty()));
    }
    if (cx->failed)
        return stmt_empty();
    const Expr *original = expr_load(cx, region->buffer, subscripts);
    const Expr *copy = expr_load(cx, tile, offsets.items);
    ExprList conditions = {0};
    vec_each (condition, region->conditions)
        vec_push(cx, &conditions, positions_fill(cx, *condition, region->positions, subscripts));
    ExprList bounds = load_bounds(cx, original);
    vec_append(cx, &conditions, bounds);

    const Stmt *nest =
        way == COPY_IN ? stmt_store(cx, copy, expr_cast(cx, tile->type, original)) : stmt_store(cx, original, copy);
    nest = stmt_guard(cx, conditions_needed(cx, scope, conditions), stmt_labelled(cx, nest, label));
    return stmt_nest(cx, rank, offsets.items, region->extent, nest);
}
