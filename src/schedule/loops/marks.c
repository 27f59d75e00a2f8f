/* Steps that only mark or wrap a statement. Lowering acts on a loop's kind; vector and parallel loops must have
 * independent iterations, and the core checks that again after every later step. */
#include "schedule/loops/loops.h"

#include "analysis/dependence.h"
#include "ir/size.h"
#include "ir/walk.h"
#include "syntax/print.h"

static const Proc *mark(Step *step, LoopKind kind)
{
    const Stmt *loop = step->args[0].stmt;
    if (loop->loop.kind != LOOP_SERIAL && loop->loop.kind != kind)
        return step_refuse(step, "%s is already marked as %s; split it first, and mark each half", loop->loop.var->name,
                           loop_kind_name(loop->loop.kind));
    Stmt *marked = stmt_clone(step->cx, loop);
    marked->loop.kind = kind;
    marked->loop.thread = NULL; /* an axis is only noted, so a later mark takes its place */
    return step_replace(step, loop, marked);
}

/* Sizes count as fixed, because they are bound before lowering, or at least while the kernel runs. */
static bool require_fixed_extent(Step *step, const Stmt *loop)
{
    const Expr *extent = loop_extent(step->cx, loop);
    vec_each (var, expr_find_all(step->cx, extent, EXPR_VAR))
        if (!expr_is_size(*var, step->proc->sizes))
            return step_refuse(step, "the extent of %s, %s, varies; split it by a factor and mark the inner loop",
                               loop->loop.var->name, print_expr(step->cx, extent));
    return require_index_bounds(step, loop);
}

/* The loops around this one, and those inside it. */
static StmtList loops_in_line_with(Step *step, const Stmt *loop, int *around_count)
{
    StmtList loops = stmt_enclosing_loops(step->cx, step->proc->body, loop);
    *around_count = loops.count;
    stmt_collect(step->cx, loop->loop.body, STMT_FOR, &loops);
    return loops;
}

static double unrolled_copies(Context *cx, const Stmt *stmt)
{
    double most = 1;
    for (int i = 0; i < stmt_child_count(stmt); i++) {
        double copies = unrolled_copies(cx, stmt_child(stmt, i));
        most = copies > most ? copies : most;
    }
    int64_t extent = stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_UNROLLED ? loop_constant_extent(cx, stmt) : 1;
    return extent > 1 ? most * (double)extent : most;
}

const Proc *apply_unroll(Step *step)
{
    const Expr *extent = loop_extent(step->cx, step->args[0].stmt);
    if (extent->is_open)
        return step_refuse(
            step, "the extent of %s, %s, is known only at run time; split it by a factor and mark the inner loop",
            step->args[0].stmt->loop.var->name, print_expr(step->cx, extent));
    const Proc *proc = require_fixed_extent(step, step->args[0].stmt) ? mark(step, LOOP_UNROLLED) : NULL;
    if (proc && unrolled_copies(step->cx, proc->body) > MAX_UNROLLED_COPIES)
        return step_refuse(step,
                           "that would make more than %d copies of a statement; split the loop and unroll the "
                           "inner one",
                           MAX_UNROLLED_COPIES);
    return proc;
}

const Proc *apply_roll(Step *step)
{
    return mark(step, LOOP_ROLLED);
}

static const Proc *mark_concurrent(Step *step, LoopKind kind)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    const char *name = loop->loop.var->name;
    int around_count = 0;
    StmtList others = loops_in_line_with(step, loop, &around_count);
    for (int i = 0; i < others.count; i++) {
        const Loop *other = &others.items[i]->loop;
        bool is_around = i < around_count;
        if (other->kind == kind)
            return step_refuse(step, "%s, %s it, is already a %s loop; fuse the two first", other->var->name,
                               is_around ? "around" : "inside", loop_kind_name(kind));
        if (loop_is_concurrent(others.items[i]) && is_around == (kind == LOOP_PARALLEL))
            return step_refuse(step, "a parallel loop cannot stand inside a vector loop; reorder %s and %s", name,
                               other->var->name);
    }
    const char *obstacle = obstacle_to_concurrency(cx, step->proc, loop);
    const Stmt *reduction = find_reduction_over(cx, loop, loop->loop.var);
    if (reduction)
        return step_refuse(step,
                           "the reduction of `%s` runs over %s%s%s; use rfactor to give each iteration its own "
                           "partial result",
                           reduction->label, name, obstacle ? ": " : "", obstacle ? obstacle : "");
    if (obstacle)
        return step_refuse(step, "%s, so they cannot run at once; choose a loop in which the two do not differ",
                           obstacle);
    return mark(step, kind);
}

const Proc *apply_vectorize(Step *step)
{
    return require_fixed_extent(step, step->args[0].stmt) ? mark_concurrent(step, LOOP_VECTOR) : NULL;
}

const Proc *apply_parallel(Step *step)
{
    return require_index_bounds(step, step->args[0].stmt) ? mark_concurrent(step, LOOP_PARALLEL) : NULL;
}

/* The threads of one block can combine the terms of a reduction, and blocks cannot. */
const Proc *apply_bind(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    const Expr *var = loop->loop.var;
    if (!loop->loop.thread && !require_unmarked(step, loop))
        return NULL;
    const char *obstacle =
        conflict_find(cx, step->proc,
                      (Conflict){loop->loop.body, loop->loop.body, .within = innermost_loop(cx, step->proc, loop),
                                 .condition = expr_binary(cx, OP_LT, var, var_twin(cx, var)),
                                 .updates_commute = step->args[1].text[0] == 't', .strict_fp = step->strict_fp});
    if (obstacle)
        return step_refuse(step, "%s, so they cannot run at once; choose a loop in which the two do not differ",
                           obstacle);
    Stmt *bound = stmt_clone(cx, loop);
    bound->loop.thread = step->args[1].text;
    return step_replace(step, loop, bound);
}

const Proc *apply_add_unit_loop(Step *step)
{
    const Stmt *place = step->args[0].stmt;
    const Expr *var = step_result_loop(step, 0, "unit");
    return step_replace(step, place, stmt_loop(step->cx, var, expr_index(step->cx, 1), place));
}
