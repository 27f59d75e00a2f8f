/* Make one loop of several that stand directly inside each other.
 *
 *     for i < n { for j < 4 { body(i, j) } }   =>   for f < 4 * n { body(f / 4, f % 4) }
 *
 * Iterations keep their order. A reduction must run over all of the loops or none, since it runs over whole loops. */
#include "schedule/loops/loops.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "syntax/print.h"

static bool require_fusable(Step *step, const Nest *nest, int position)
{
    Context *cx = step->cx;
    const Stmt *loop = nest->loops.items[position], *outermost = nest->loops.items[0];
    const char *name = loop->loop.var->name;
    if (position > 0 && !has_fixed_length(step, loop))
        return step_refuse(step, "only the outermost loop may vary in length, and the extent of %s is %s", name,
                           print_expr(cx, loop_extent(cx, loop)));
    vec_each (store, stmt_find_all(cx, nest->body, STMT_STORE)) {
        const Expr *reduce = reduction_of(*store);
        if (reduce && reduction_runs_over(reduce, loop->loop.var) != reduction_runs_over(reduce, outermost->loop.var))
            return step_refuse(step,
                               "the reduction of `%s` runs over only one of %s and %s; use decompose_reduction first",
                               (*store)->label, outermost->loop.var->name, name);
    }
    return require_unmarked(step, loop);
}

const Proc *apply_fuse(Step *step)
{
    Context *cx = step->cx;
    const Arg *listed = step->args[0].items.items;
    int count = step->args[0].items.count;
    Nest nest;
    if (!require_nest(step, listed[0].stmt, listed[count - 1].stmt, &nest))
        return NULL;
    NameList names = {0};
    for (int i = 0; i < nest.loops.count; i++) {
        const Stmt *loop = nest.loops.items[i];
        if (names.count < count && loop == listed[names.count].stmt)
            vec_push(cx, &names, loop->loop.var->name);
        else if (loop_constant_extent(cx, loop) != 1)
            return step_refuse(step,
                               "the loops must be listed from the outside in, with none left out, and %s comes next; "
                               "reorder them first",
                               loop->loop.var->name);
        if (!require_fusable(step, &nest, i))
            return NULL;
    }
    if (names.count < count)
        return step_refuse(step, "list each loop once, from the outside in");
    const Expr *fused = step_result_loop(step, 0, text_join(cx, names, "_"));
    const Stmt *body = nest_guarded_body(cx, &nest);
    const Expr *stride = expr_index(cx, 1), *rest = fused;
    for (int i = nest.loops.count - 1; i >= 0; i--) {
        const Stmt *loop = nest.loops.items[i];
        const Expr *extent = loop_extent(cx, loop), *offset = i > 0 ? expr_binary(cx, OP_MOD, rest, extent) : rest;
        body = substitute_loop(cx, body, loop->loop.var, expr_add(cx, loop->loop.begin, offset),
                               exprs_of(cx, fused, NULL));
        stride = expr_mul(cx, extent, stride);
        rest =
            stride->kind == EXPR_CONST ? expr_binary(cx, OP_DIV, fused, stride) : expr_binary(cx, OP_DIV, rest, extent);
    }
    const Stmt *outermost = nest.loops.items[0];
    return step_replace_simplified(step, outermost,
                                   loop_rebuilt(cx, outermost, fused, expr_index(cx, 0), stride, body));
}
