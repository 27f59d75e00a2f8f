#include "schedule/loops/loops.h"

#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/size.h"
#include "ir/walk.h"
#include "syntax/print.h"

/* clang-format off */
#define LOOP {"loop", PARAM_LOOP, OCCURS_ONCE, NULL}
#define LOOPS {"loops", PARAM_LOOP, OCCURS_REPEATED, NULL}
#define THREAD_AXES "blockIdx.x blockIdx.y blockIdx.z threadIdx.x threadIdx.y threadIdx.z"

const Primitive loop_primitives[] = {
    {"split", apply_split, 2, {LOOP, OPTIONAL("factor", PARAM_POSITIVE), OPTIONAL("parts", PARAM_POSITIVE)}},
    {"tile", apply_tile, 4, {REQUIRED("x", PARAM_LOOP), REQUIRED("y", PARAM_LOOP),
                             REQUIRED("x_factor", PARAM_POSITIVE), REQUIRED("y_factor", PARAM_POSITIVE)}},
    {"fuse", apply_fuse, 1, {LOOPS}},
    {"reorder", apply_reorder, 0, {LOOPS}},
    {"unroll", apply_unroll, 0, {LOOP}},
    {"roll", apply_roll, 0, {LOOP}},
    {"vectorize", apply_vectorize, 0, {LOOP}},
    {"parallel", apply_parallel, 0, {LOOP}},
    {"bind", apply_bind, 0, {LOOP, {"thread", PARAM_WORD, OCCURS_ONCE, THREAD_AXES}}},
    {"decompose_reduction", apply_decompose_reduction, 0,
     {REQUIRED("stage", PARAM_STAGE), OPTIONAL("loop", PARAM_LOOP), {"into", PARAM_WORD, OCCURS_OPTIONAL, "target tile zeros"}}},
    {"decompose_padding", apply_decompose_padding, 1, {REQUIRED("stage", PARAM_STAGE), LOOP}},
    {"partition", apply_partition, RESULTS_VARY, {LOOP, {"lengths", PARAM_POSITIVE, OCCURS_REPEATED, NULL}}},
    {"peel", apply_peel, 1, {LOOP, OPTIONAL("last", PARAM_POSITIVE), OPTIONAL("first", PARAM_POSITIVE)}},
    {"fission", apply_fission, 1, {LOOP, REQUIRED("after", PARAM_PLACE)}},
    {"merge", apply_merge, 1, {LOOPS}},
    {"move", apply_move, 0, {REQUIRED("place", PARAM_PLACE), OPTIONAL("before", PARAM_PLACE), OPTIONAL("after", PARAM_PLACE)}},
    {"interleave", apply_interleave, 0, {LOOP}},
    {"add_unit_loop", apply_add_unit_loop, 1, {REQUIRED("place", PARAM_PLACE)}},
    {"blockize", apply_blockize, 1, {REQUIRED("loop", PARAM_PLACE), OPTIONAL("last", PARAM_PLACE)}},
    {0},
};
/* clang-format on */

bool require_index_bounds(Step *step, const Stmt *loop)
{
    if (expr_find(loop->loop.begin, EXPR_LOAD) || expr_find(loop->loop.end, EXPR_LOAD))
        return step_refuse(step, "the bounds of %s depend on data; give it fixed bounds, and an `if` inside",
                           loop->loop.var->name);
    return true;
}

bool require_unmarked(Step *step, const Stmt *loop)
{
    if (!stmt_is_unmarked_loop(loop))
        return step_refuse(step, "%s is already marked as %s; take this step before the one that marks it",
                           loop->loop.var->name,
                           loop->loop.instr    ? loop->loop.instr->meaning->name
                           : loop->loop.thread ? loop->loop.thread
                                               : loop_kind_name(loop->loop.kind));
    return require_index_bounds(step, loop);
}

bool has_fixed_length(Step *step, const Stmt *loop)
{
    const Expr *extent = loop_extent(step->cx, loop);
    return expr_is_size(extent, step->proc->sizes) &&
           range_of(step->cx, scope_of_proc(step->cx, step->proc), extent).min >= !extent->is_open;
}

bool require_stable_guard(Step *step, const Stmt *branch, const Stmt *region)
{
    vec_each (load, expr_find_all(step->cx, branch->branch.condition, EXPR_LOAD))
        if (stmt_writes(region, (*load)->buffer))
            return step_refuse(step, "the condition `%s` would be tested again after `%s` has changed",
                               print_expr(step->cx, branch->branch.condition), (*load)->buffer->name);
    return true;
}

bool require_nest(Step *step, const Stmt *outer, const Stmt *inner, Nest *nest)
{
    Context *cx = step->cx;
    const char *outer_name = outer->loop.var->name, *inner_name = inner->loop.var->name;
    StmtList path = stmt_path(cx, outer, inner);
    if (!path.count)
        return step_refuse(step, "%s is not inside %s", inner_name, outer_name);
    *nest = (Nest){.body = inner->loop.body};
    vec_each (part, path) {
        const Stmt *stmt = *part;
        if (stmt->kind == STMT_SEQ)
            return step_refuse(step,
                               "other statements stand between %s and %s; take this step before the one that put "
                               "them there, or separate them with fission",
                               outer_name, inner_name);
        if (stmt->kind == STMT_IF && !stmt_is_guard(stmt))
            return step_refuse(step, "an `if` with an `else` stands between %s and %s", outer_name, inner_name);
        if (stmt->kind == STMT_FOR ? !require_index_bounds(step, stmt) : !require_stable_guard(step, stmt, outer))
            return false;
        vec_push(cx, stmt->kind == STMT_FOR ? &nest->loops : &nest->guards, stmt);
    }
    return true;
}

/* Nothing may be read on the way in, since the condition may be what keeps that read in bounds. */
bool lets_guard_through(const Stmt *stmt)
{
    if (!(stmt->kind == STMT_FOR && !stmt->loop.instr) && !stmt_is_guard(stmt))
        return false;
    for (int i = 0; i < stmt_expr_count(stmt); i++)
        if (expr_find(stmt_expr(stmt, i), EXPR_LOAD))
            return false;
    return true;
}

const Stmt *guard_innermost(Context *cx, const Expr *condition, const Stmt *body)
{
    if (expr_is_int(condition, 1))
        return body;
    if (expr_find(condition, EXPR_LOAD) || !lets_guard_through(body))
        return stmt_guard(cx, condition, body);
    const Stmt *inside = guard_innermost(cx, condition, stmt_child(body, 0));
    if (body->kind == STMT_FOR)
        return loop_with_body(cx, body, inside);
    Stmt *guard = stmt_clone(cx, body);
    guard->branch.then = inside;
    return guard;
}

const Stmt *nest_guarded_body(Context *cx, const Nest *nest)
{
    const Stmt *body = nest->body;
    for (int i = nest->guards.count - 1; i >= 0; i--)
        body = guard_innermost(cx, nest->guards.items[i]->branch.condition, body);
    return body;
}

const Stmt *loop_rebuilt(Context *cx, const Stmt *loop, const Expr *var, const Expr *begin, const Expr *end,
                         const Stmt *body)
{
    if (cx->failed)
        return stmt_empty();
    Stmt *rebuilt = stmt_clone(cx, loop);
    rebuilt->loop.var = var;
    rebuilt->loop.begin = begin;
    rebuilt->loop.end = end;
    rebuilt->loop.body = body;
    return rebuilt;
}

const Stmt *loops_holding(Context *cx, StmtList loops, const Stmt *body)
{
    for (int i = loops.count - 1; i >= 0; i--)
        body = loop_with_body(cx, loops.items[i], body);
    return body;
}

const Stmt *innermost_loop(Context *cx, const Proc *proc, const Stmt *stmt)
{
    StmtList loops = stmt_enclosing_loops(cx, proc->body, stmt);
    return loops.count ? vec_last(loops) : NULL;
}

typedef struct Succession {
    const Expr *var;
    ExprList successors;
} Succession;

static const Expr *pass_reduction_on(Context *cx, const Expr *expr, void *state)
{
    const Succession *succession = state;
    if (expr->kind != EXPR_REDUCE || !reduction_runs_over(expr, succession->var))
        return expr;
    ExprList over = {0};
    for (int i = 1; i < expr->count; i++) {
        if (expr->args[i] != succession->var)
            vec_push(cx, &over, expr->args[i]);
        else
            vec_append(cx, &over, succession->successors);
    }
    return expr_reduce(cx, expr->op, expr->args[0], over.items, over.count);
}

const Stmt *substitute_loop(Context *cx, const Stmt *body, const Expr *var, const Expr *value, ExprList successors)
{
    body = stmt_rewrite_exprs(cx, body, pass_reduction_on, &(Succession){var, successors});
    return stmt_replace_expr(cx, body, var, value);
}

ExprList exprs_of(Context *cx, const Expr *first, const Expr *second)
{
    ExprList list = {0};
    vec_push(cx, &list, first);
    if (second)
        vec_push(cx, &list, second);
    return list;
}

const Proc *step_replace_simplified(Step *step, const Stmt *from, const Stmt *to)
{
    if (step->cx->failed)
        return NULL;
    return step_replace(step, from, simplify_stmt(step->cx, scope_at(step->cx, step->proc, from), to));
}

const Stmt *find_reduction_over(Context *cx, const Stmt *root, const Expr *var)
{
    vec_each (store, stmt_find_all(cx, root, STMT_STORE))
        if (reduction_of(*store) && reduction_runs_over(reduction_of(*store), var))
            return *store;
    return NULL;
}
