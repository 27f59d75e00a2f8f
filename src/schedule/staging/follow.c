/* reverse_compute_at for a consumer that does not read the producer's tiles one for one: it has a halo, or a reshape.
 * Each of its iterations runs in the iteration of the producer that writes the furthest element that it reads.
 *
 *     for o < 4 { for p < 8 { t[8*o + p] = ... } }         for o < 4 {
 *     for i < 30 { y[i] = t[i] + t[i + 2] }           =>     for p < 8 { t[8*o + p] = ... }
 *                                                            for i < 8 { if 8*o + i >= 2 { y[8*o + i - 2] = ... } }
 *
 * The solver confirms that there is such an iteration, and that no later one writes what has been read. */
#include "analysis/access.h"
#include "analysis/dependence.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/inverse.h"
#include "schedule/staging/narrow.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

typedef struct Following {
    const Stmt *producer, *consumer, *loop;
    const Buffer *buffer;
    Site site;
    Use own;           /* the consumer's outer loops over its results */
    ExprList furthest; /* what one iteration of those reads, in each dimension */
    Use tiles;         /* the producer's loops and guards, as far in as `loop` */
    Substitution tile; /* the iteration of those in which the consumer's is to run */
} Following;

static bool counts_results(Context *cx, const Stmt *consumer, const Stmt *loop)
{
    BufferList outputs = outputs_of(cx, consumer);
    vec_each (output, outputs) {
        UseList writes = uses_that_write(cx, uses_of(cx, consumer, *output));
        vec_each (write, writes)
            if (!expr_contains(write->load, loop->loop.var))
                return false;
    }
    return true;
}

static bool find_furthest(Step *step, Following *following)
{
    Context *cx = step->cx;
    StmtList around = stmt_enclosing_loops(cx, step->proc->body, following->consumer);
    vec_each (loop, around)
        if (find_reduction_over(cx, following->consumer, (*loop)->loop.var))
            return step_refuse(step, "its reduction over %s is under way there; use decompose_reduction first",
                               (*loop)->loop.var->name);
    Use outer = narrowable_loops(cx, following->consumer);
    vec_each (loop, outer.loops)
        if (counts_results(cx, following->consumer, *loop))
            vec_push(cx, &following->own.loops, *loop);
    const Scope *scope = use_scope(cx, following->site.scope, &following->own);
    UseList reads = uses_of(cx, following->consumer, following->buffer);
    for (int d = 0; d < following->buffer->rank; d++) {
        const Expr *furthest = NULL;
        vec_each (read, reads) {
            StmtList inner = {0};
            vec_each (loop, read->loops)
                if (!stmts_have(following->own.loops, *loop))
                    vec_push(cx, &inner, *loop);
            const Expr *most = interval_over(following->site, inner, read->load->args[d]).most;
            if (!most)
                return step_refuse(step, "how far %s reaches is not known; use compute_at on the producer instead",
                                   print_expr(cx, read->load));
            furthest = furthest ? simplify_expr(cx, scope, expr_binary(cx, OP_MAX, furthest, most)) : most;
        }
        vec_push(cx, &following->furthest, furthest);
    }
    return true;
}

/* Widens the box by what a guarded read may reach beyond the buffer, which the tiles at its edges take on. */
static bool find_tile(Step *step, Following *following, Region *box)
{
    Context *cx = step->cx;
    const Stmt *loop = following->loop;
    const char *name = following->buffer->name;
    const Use *write = uses_that_write(cx, uses_of(cx, following->producer, following->buffer)).items;
    Substitution inverse = use_invert(following->site, write, expr_args(write->load), box->positions);
    const Scope *scope = use_scope(cx, following->site.scope, &following->own);
    const Expr *clamped[MAX_RANK] = {0};
    for (int d = 0; d < following->furthest.count; d++) {
        const Expr *furthest = following->furthest.items[d];
        const Expr *last = expr_with(cx, OP_SUB, following->buffer->shape[d], 1);
        int64_t below = -int64_clamp(range_of(cx, scope, furthest).min, -INT32_MAX, 0);
        int64_t above = int64_clamp(range_of(cx, scope, expr_sub(cx, furthest, last)).max, 0, INT32_MAX);
        below = use_proves(following->site, &following->own, expr_with(cx, OP_GE, furthest, 0)) ? 0 : below;
        above = use_proves(following->site, &following->own, expr_binary(cx, OP_LE, furthest, last)) ? 0 : above;
        clamped[d] = below ? expr_with(cx, OP_MAX, furthest, 0) : furthest;
        clamped[d] = above ? expr_binary(cx, OP_MIN, clamped[d], last) : clamped[d];
        box->start[d] = expr_with(cx, OP_SUB, box->start[d], below);
        box->extent[d] = expr_with(cx, OP_ADD, box->extent[d], below + above);
    }
    following->tiles = (Use){.loops = stmt_enclosing_loops(cx, following->producer, loop->loop.body),
                             .guards = guards_around(cx, following->producer, loop)};
    vec_each (around, following->tiles.loops) {
        const Expr *var = (*around)->loop.var, *value = expr_substitute(cx, var, &inverse);
        if (value == var)
            return step_refuse(step, "%s is not finished when an iteration of %s ends; choose an outer loop", name,
                               var->name);
        substitution_add(cx, &following->tile, var,
                         simplify_expr(cx, scope, positions_fill(cx, value, box->positions, clamped)));
    }
    ExprList conditions = use_conditions(cx, &following->tiles);
    vec_each (condition, conditions)
        if (!use_proves(following->site, &following->own, expr_substitute(cx, *condition, &following->tile)))
            return step_refuse(step,
                               "its loops may reach elements of %s that no iteration of %s writes, so part of its "
                               "output would be left uncomputed",
                               name, loop->loop.var->name);
    return true;
}

/* The consumer's iterations for one tile. */
static const Stmt *consumer_of_tile(Step *step, Following *following, const Region *box, const Stmt *within)
{
    Context *cx = step->cx;
    const Expr *differ = twins_differ(cx, following->tile.to, loop_variables(cx, following->own.loops));
    ExprList conditions = {0};
    for (int i = 0; i < following->tile.from.count; i++)
        vec_push(cx, &conditions, expr_binary(cx, OP_EQ, following->tile.to.items[i], following->tile.from.items[i]));
    const char *obstacle = conflict_find(
        cx, step->proc, (Conflict){following->consumer, following->consumer, within, .condition = differ});
    if (obstacle) {
        step_refuse(step, "%s, and they would belong to different tiles", obstacle);
        return NULL;
    }
    Region plain = *box;
    plain.conditions = (ExprList){0};
    ExprList claims = region_membership(cx, &plain, expr_load(cx, box->buffer, following->furthest.items));
    const Expr *is_in_box = expr_substitute(cx, conjunction_of(cx, claims), &following->tile);
    ExprList subscripts = use_proves(following->site, &following->own, is_in_box) ? following->furthest : (ExprList){0};
    return narrow_to_box(step, following->loop, following->consumer, subscripts, box, conditions);
}

const Proc *follow_producer(Step *step, const Stmt *home, const Stmt *consumer, const Stmt *loop, const Buffer *buffer)
{
    Context *cx = step->cx;
    int from = sequence_position(home, consumer), to = sequence_position(home, loop);
    Following following = {stmt_at(home, to), consumer, loop, buffer, .site = site_at(cx, step->proc, home)};
    const Stmt *within = innermost_loop(cx, step->proc, home), *body = loop->loop.body;
    Region box = region_of(site_at(cx, step->proc, body), uses_that_write(cx, uses_of(cx, body, buffer)));
    const Stmt *moved = find_furthest(step, &following) && find_tile(step, &following, &box)
                            ? consumer_of_tile(step, &following, &box, within)
                            : NULL;
    if (!moved)
        return NULL;
    const Stmt *joint = loop_with_body(cx, loop, stmt_then(cx, body, moved));
    const Stmt *merged = merge_into_producer(cx, home, to, from, stmt_replace(cx, following.producer, loop, joint));
    const Proc *proc = step_replace(step, home, merged);
    Substitution twins = twins_of(cx, loop_variables(cx, following.tiles.loops));
    Conflict early = {.within = within, .condition = iteration_precedes(cx, twins.from, &twins)};
    for (int i = 0; proc && i < stmt_count(moved); i++) {
        early.first = stmt_at(moved, i);
        early.second = joint;
        const char *obstacle = conflict_find(cx, proc, early);
        if (obstacle)
            return step_refuse(step, "%s only afterwards; use compute_at on the producer instead", obstacle);
    }
    const Proc *smaller = proc ? privatise(cx, proc, buffer, joint) : NULL;
    return smaller ? smaller : proc;
}
