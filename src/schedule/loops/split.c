/* Split a loop in two, guarding the tail unless the factor divides the extent. Tile is two splits and a reorder.
 *
 *     for i < n {             for io < (n + 3) / 4 {
 *       body(i)       =>        for ii < 4 {
 *     }                           if 4 * io + ii < n { body(4 * io + ii) }
 *
 * Legal for any positive factor: iterations keep their order. The guard sinks below the loops of the body, which so
 * remain one nest with the new ones. */
#include "schedule/loops/loops.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "syntax/print.h"

/* `outer_extent` is NULL for as many as it takes. */
static const Proc *split(Step *step, const Stmt *stmt, const Expr *outer, const Expr *inner, const Expr *length,
                         const Expr *outer_extent)
{
    Context *cx = step->cx;
    if (cx->failed || !require_unmarked(step, stmt))
        return NULL;
    const Loop *loop = &stmt->loop;
    const Expr *extent = loop_extent(cx, stmt);
    const Expr *offset = expr_add(cx, expr_mul(cx, outer, length), inner);
    const Stmt *body =
        substitute_loop(cx, loop->body, loop->var, expr_add(cx, loop->begin, offset), exprs_of(cx, outer, inner));
    int64_t factor = 1;
    bool divides = expr_get_int(length, &factor) && !outer_extent;
    Linear sum = linear_of(cx, extent);
    vec_each (term, sum.terms)
        divides &= term->coefficient % factor == 0;
    if (!divides || sum.constant % factor != 0)
        body = guard_innermost(cx, expr_binary(cx, OP_LT, offset, extent), body);
    if (!outer_extent)
        outer_extent = expr_with(cx, OP_DIV, expr_with(cx, OP_ADD, extent, factor - 1), factor);
    body = stmt_loop(cx, inner, length, body);
    return step_replace_simplified(step, stmt, loop_rebuilt(cx, stmt, outer, expr_index(cx, 0), outer_extent, body));
}

static const Expr *new_half(Step *step, int position, const Stmt *loop, const char *half)
{
    return step_result_loop(step, position, cx_format(step->cx, "%s_%s", loop->loop.var->name, half));
}

const Proc *apply_split(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    const Arg *factor = &step->args[1], *parts = &step->args[2];
    if (!factor->value == !parts->value)
        return step_refuse(step, "give either a factor (the inner extent) or parts=n (the outer extent)");
    const Expr *outer = new_half(step, 0, loop, "outer"), *inner = new_half(step, 1, loop, "inner");
    if (factor->value)
        return split(step, loop, outer, inner, expr_index(cx, factor->integer), NULL);
    bool is_empty = loop_constant_extent(cx, loop) == 0;
    if (!is_empty && !has_fixed_length(step, loop))
        return step_refuse(step, "the extent of %s, %s, varies; give a factor instead", loop->loop.var->name,
                           print_expr(cx, loop_extent(cx, loop)));
    const Expr *length =
        expr_with(cx, OP_DIV, expr_with(cx, OP_ADD, loop_extent(cx, loop), parts->integer - 1), parts->integer);
    return split(step, loop, outer, inner, is_empty ? expr_index(cx, 1) : length, expr_index(cx, parts->integer));
}

const Proc *apply_tile(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loops[2] = {step->args[0].stmt, step->args[1].stmt};
    if (loops[0] == loops[1])
        return step_refuse(step, "%s is listed twice", loops[0]->loop.var->name);
    ExprList order = {0};
    for (int i = 0; i < 4; i++)
        vec_push(cx, &order, new_half(step, i, loops[i % 2], i < 2 ? "outer" : "inner"));
    Step partial = *step;
    for (int i = 0; i < 2 && partial.proc; i++) {
        const Stmt *loop = stmt_find_loop(partial.proc->body, loops[i]->loop.var);
        if (!loop)
            return step_refuse(step, "%s never runs", loops[i]->loop.var->name);
        partial.proc =
            split(&partial, loop, order.items[i], order.items[i + 2], expr_index(cx, step->args[i + 2].integer), NULL);
    }
    return partial.proc ? reorder_loops(&partial, order) : NULL;
}
