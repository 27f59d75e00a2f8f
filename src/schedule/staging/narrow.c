/* To the box of 10 elements that starts at s:
 *
 *     for p < 34 { t[p] = f(p) }                 =>   for p < 10 { t[s + p] = f(s + p) }
 *
 *     for po < 9 { for pi < 4 {                  =>   for po < 4 { for pi < 4 {
 *       t[4*po + pi] = ...                              if s <= 4*(s/4 + po) + pi < s + 10 { ...
 *
 * Leaving iterations out is safe if each keeps to its own slice of everything that the loops write. */
#include "schedule/staging/narrow.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/inverse.h"
#include "schedule/staging/staging.h"

static bool all_have_subscript(UseList uses, int dimension, const Expr *subscript)
{
    vec_each (use, uses)
        if (use->load->args[dimension] != subscript)
            return false;
    return true;
}

/* A buffer through which the loop's iterations may matter to each other or to the rest of the stage, or NULL. */
static const Buffer *shared_output(Context *cx, const Stmt *stage, const Stmt *loop, const Expr *subscript)
{
    BufferList outputs = outputs_of(cx, loop);
    vec_each (output, outputs) {
        if (stmt_find_let(stage, *output))
            return *output;
        UseList uses = uses_of(cx, loop, *output);
        bool is_sliced = false;
        for (int d = 0; d < (*output)->rank; d++)
            is_sliced = is_sliced || all_have_subscript(uses, d, subscript);
        if (!is_sliced)
            return *output;
    }
    return NULL;
}

static bool is_taken(const Narrowing *narrowing, int dimension, const Expr *var)
{
    for (int d = 0; d < dimension; d++)
        vec_each (cut, narrowing->cuts[d])
            if (expr_contains(cut->subscript, var))
                return true;
    return false;
}

/* The loops that the use's subscript is a sum of, outermost first; none if it is anything else. */
static StmtList loops_of_subscript(Context *cx, const Narrowing *narrowing, const Stmt *stage, const Use *use,
                                   int dimension)
{
    const Expr *subscript = use->load->args[dimension];
    Linear sum = linear_of(cx, subscript);
    StmtList around = stmt_enclosing_loops(cx, stage, use->stmt), loops = {0};
    vec_each (loop, around) {
        const Expr *var = (*loop)->loop.var;
        if (linear_coefficient(sum, var) > 0 && !is_taken(narrowing, dimension, var))
            vec_push(cx, &loops, *loop);
    }
    if (!loops.count || loops.count != sum.terms.count ||
        !all_have_subscript(uses_of(cx, loops.items[0], use->load->buffer), dimension, subscript))
        return (StmtList){0};
    return loops;
}

static Cut cut_of(Context *cx, const Proc *proc, const Expr *subscript, StmtList loops)
{
    Linear sum = linear_of(cx, subscript);
    const Stmt *innermost = vec_last(loops);
    Cut cut = {.subscript = subscript, .var = expr_poison(), .innermost = innermost->loop.var};
    vec_each (term, sum.terms)
        if (term->coefficient > cut.stride) {
            cut.var = term->atom;
            cut.stride = term->coefficient;
        }
    const Expr *rest = expr_sub(cx, subscript, expr_with(cx, OP_MUL, cut.var, cut.stride));
    cut.rest = range_of(cx, scope_enter_loop(cx, scope_at(cx, proc, innermost), innermost), rest);
    return cut;
}

static bool has_cut(const Narrowing *narrowing, int dimension, const Expr *subscript)
{
    vec_each (cut, narrowing->cuts[dimension])
        if (cut->subscript == subscript)
            return true;
    return false;
}

bool narrowing_choose_loops(Narrowing *narrowing, const Proc *proc, const Stmt *stage, int dimension)
{
    Context *cx = narrowing->site.cx;
    UseList uses = uses_of(cx, stage, narrowing->region.buffer);
    vec_each (use, uses) {
        const Expr *subscript = use->load->args[dimension];
        if (has_cut(narrowing, dimension, subscript))
            continue;
        StmtList loops = loops_of_subscript(cx, narrowing, stage, use, dimension);
        const Buffer *shared = NULL;
        for (int i = 0; i < loops.count && !shared; i++)
            shared = shared_output(cx, stage, loops.items[i], subscript);
        Cut cut = loops.count && !shared ? cut_of(cx, proc, subscript, loops) : (Cut){0};
        if (!cut.stride || !range_fits(cut.rest, TYPE_I32) || cut.rest.min > cut.rest.max)
            return false;
        vec_push(cx, &narrowing->cuts[dimension], cut);
    }
    return true;
}

/* That the subscript is in the box. Shortening its loop sees to the box's ends, if that loop is all there is to it. */
static ExprList conditions_of_cut(Context *cx, const Region *region, int d, const Cut *cut)
{
    ExprList conditions = region_conditions_on(cx, region, d);
    vec_each (condition, conditions)
        *condition = expr_replace(cx, *condition, region->positions.items[d], cut->subscript);
    if (cut->subscript != cut->var) {
        const Expr *offset = expr_sub(cx, cut->subscript, region->start[d]);
        vec_push(cx, &conditions, expr_with(cx, OP_GE, offset, 0));
        vec_push(cx, &conditions, expr_binary(cx, OP_LT, offset, region->extent[d]));
    }
    return conditions;
}

/* Runs `loop` over only those values for which the subscript can be in the box. */
static const Stmt *shorten(const Narrowing *narrowing, int d, const Cut *cut, const Stmt *loop, ExprList conditions)
{
    Site site = narrowing->site;
    Context *cx = site.cx;
    const Expr *first = narrowing->region.start[d], *count = narrowing->region.extent[d];
    if (cut->subscript != cut->var) {
        const Expr *last = expr_with(cx, OP_SUB, expr_add(cx, first, count), 1 + cut->rest.min);
        const Expr *reach = expr_with(cx, OP_ADD, count, cut->rest.max - cut->rest.min + cut->stride - 1);
        first = expr_with(cx, OP_DIV, expr_with(cx, OP_ADD, first, cut->stride - 1 - cut->rest.max), cut->stride);
        count = expr_with(cx, OP_ADD, expr_sub(cx, expr_with(cx, OP_DIV, last, cut->stride), first), 1);
        count = simplify_expr(cx, site.scope, count);
        if (!site_is_invariant(site, count))
            count = simplify_expr(cx, site.scope, expr_with(cx, OP_DIV, reach, cut->stride));
        count = simplify_expr(cx, site.scope, expr_with(cx, OP_MAX, count, 1));
    }
    const Expr *position = expr_add(cx, first, cut->var);
    vec_push(cx, &conditions, expr_binary(cx, OP_GE, cut->var, loop->loop.begin));
    vec_push(cx, &conditions, expr_binary(cx, OP_LT, cut->var, loop->loop.end));
    vec_each (condition, conditions)
        *condition = expr_replace(cx, *condition, cut->var, position);
    Stmt *shortened = stmt_clone(cx, loop);
    shortened->loop.begin = expr_index(cx, 0);
    shortened->loop.end = count;
    const Expr *guard = conditions_needed(cx, scope_enter_loop(cx, site.scope, shortened), conditions);
    shortened->loop.body = guard_innermost(cx, guard, stmt_replace_expr(cx, loop->loop.body, cut->var, position));
    return shortened;
}

static const Stmt *narrow_loop(Context *cx, const Stmt *stmt, void *state)
{
    const Narrowing *narrowing = state;
    for (int d = 0; d < narrowing->region.buffer->rank && stmt->kind == STMT_FOR; d++) {
        vec_each (cut, narrowing->cuts[d]) {
            bool is_innermost = stmt->loop.var == cut->innermost;
            ExprList conditions = is_innermost ? conditions_of_cut(cx, &narrowing->region, d, cut) : (ExprList){0};
            if (stmt->loop.var == cut->var)
                return shorten(narrowing, d, cut, stmt, conditions);
            if (is_innermost)
                return loop_with_body(cx, stmt,
                                      guard_innermost(cx, conditions_needed(cx, NULL, conditions), stmt->loop.body));
        }
    }
    return stmt;
}

const Stmt *narrowing_apply(Narrowing *narrowing, const Stmt *stage)
{
    Site site = narrowing->site;
    const Expr *is_needed =
        conditions_needed(site.cx, site.scope, region_conditions_on(site.cx, &narrowing->region, -1));
    stage = guard_innermost(site.cx, is_needed, stmt_rewrite(site.cx, stage, narrow_loop, narrowing));
    return simplify_stmt(site.cx, site.scope, stage);
}

Use narrowable_loops(Context *cx, const Stmt *stage)
{
    Use outer = {.stmt = stage};
    for (; lets_guard_through(outer.stmt); outer.stmt = stmt_child(outer.stmt, 0))
        if (outer.stmt->kind == STMT_FOR)
            vec_push(cx, &outer.loops, outer.stmt);
    return outer;
}

/* The loops' variables in terms of new loops over the box. Where only `x / c` is known, `x % c` may be anything. */
static Substitution invert_over_box(Site site, const Use *use, ExprList subscripts, const Region *box, StmtList *loops)
{
    Context *cx = site.cx;
    ExprList known = {0}, values = {0};
    for (int d = 0; d < subscripts.count; d++) {
        vec_push(cx, loops, stmt_loop(cx, expr_var(cx, "d"), box->extent[d], stmt_empty()));
        vec_push(cx, &known, subscripts.items[d]);
        vec_push(cx, &values, vec_last(*loops)->loop.var);
    }
    Substitution inverse = use_invert(site, use, known, values);
    ExprList parts = {0}, unsolved = {0};
    vec_each (loop, use->loops)
        if (exprs_find(inverse.from, (*loop)->loop.var) < 0)
            vec_push(cx, &unsolved, (*loop)->loop.var);
    vec_each (subscript, subscripts)
        expr_collect(cx, *subscript, EXPR_OP, &parts);
    vec_each (part, parts) {
        int64_t divisor = 0;
        if (!expr_divides_by_constant(*part, OP_DIV, &divisor) || !expr_contains_any(*part, unsolved))
            continue;
        vec_push(cx, loops, stmt_loop(cx, expr_var(cx, "d"), (*part)->args[1], stmt_empty()));
        vec_push(cx, &known, expr_op(cx, OP_MOD, (*part)->args));
        vec_push(cx, &values, vec_last(*loops)->loop.var);
    }
    inverse = known.count > subscripts.count ? use_invert(site, use, known, values) : inverse;
    Substitution starts = {0};
    for (int d = 0; d < subscripts.count; d++)
        substitution_add(cx, &starts, values.items[d],
                         expr_is_int(box->extent[d], 1) ? box->start[d] : expr_add(cx, box->start[d], values.items[d]));
    vec_each (value, inverse.to)
        *value = expr_substitute(cx, *value, &starts);
    return inverse;
}

const Stmt *narrow_to_box(Step *step, const Stmt *at, const Stmt *stage, ExprList subscripts, const Region *box,
                          ExprList conditions)
{
    Context *cx = step->cx;
    Site site = site_at(cx, step->proc, at->loop.body);
    Use outer = narrowable_loops(cx, stage);
    outer.guards = guards_around(cx, stage, outer.stmt);
    StmtList box_loops = {0};
    Substitution inverse = invert_over_box(site, &outer, subscripts, box, &box_loops), shifts = {0};
    conditions.capacity = conditions.count;
    for (int i = 0; i < inverse.from.count && !cx->failed; i++) {
        const Expr *var = inverse.from.items[i];
        const Stmt *loop = stmt_find_loop(stage, var);
        Interval values = interval_over(site, box_loops, inverse.to.items[i]);
        int64_t extent = loop_constant_extent(cx, loop);
        if (values.spread < 0 || (extent >= 0 && values.spread >= extent - 1))
            continue;
        vec_push(cx, &conditions, expr_binary(cx, OP_GE, var, loop->loop.begin));
        vec_push(cx, &conditions, expr_binary(cx, OP_LT, var, loop->loop.end));
        substitution_add(cx, &shifts, var, expr_add(cx, values.least, var));
        stage = stmt_replace(
            cx, stage, loop,
            loop_rebuilt(cx, loop, var, expr_index(cx, 0), expr_index(cx, values.spread + 1), loop->loop.body));
    }
    stage = stmt_substitute(cx, stage, &shifts);
    Use inside = {.loops = stmt_enclosing_loops(cx, step->proc->body, at->loop.body)};
    outer = narrowable_loops(cx, stage);
    vec_each (loop, outer.loops) /* a reduction stores its result even if it has no terms */
        if (!find_reduction_over(cx, stage, (*loop)->loop.var))
            vec_push(cx, &inside.loops, *loop);
    ExprList shifted = {0};
    vec_each (condition, conditions)
        vec_push(cx, &shifted, expr_substitute(cx, *condition, &shifts));
    return simplify_stmt(cx, site.scope, guard_innermost(cx, use_conditions_needed(site, &inside, shifted), stage));
}
