/* Reverse the outermost loop of each stage that copies into a local buffer, as padding does.
 *
 *     for h < 10 { padded[h, ...] = x[h - 1, ...] }    =>    for h < 10 { padded[9 - h, ...] = x[8 - h, ...] }
 *
 * Going forwards, a copy that grows must start well below its source; going backwards it may start anywhere above it,
 * which also wins back the room that sliding outputs use up. Safe when the loop's iterations do not conflict. */
#include "memory/backwards.h"

#include "analysis/dependence.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static bool only_copies(Context *cx, const Proc *proc, const Stmt *stage)
{
    vec_each (store, stmt_find_all(cx, stage, STMT_STORE))
        if (reduction_of(*store) || (*store)->store.updates ||
            buffers_find(proc->params, (*store)->store.target->buffer) >= 0)
            return false;
    return true;
}

const Proc *kernel_copy_backwards(Context *cx, const Proc *scheduled)
{
    const Stmt *body = scheduled->body;
    for (int i = 0; i < stmt_count(scheduled->body); i++) {
        const Stmt *stage = stmt_at(scheduled->body, i), *loop = stage;
        while (stmt_is_unmarked_loop(loop) && loop_constant_extent(cx, loop) == 1)
            loop = loop->loop.body;
        if (!stmt_is_unmarked_loop(loop) || !only_copies(cx, scheduled, stage) ||
            obstacle_to_concurrency(cx, scheduled, loop))
            continue;
        const Expr *ends = expr_with(cx, OP_SUB, expr_add(cx, loop->loop.begin, loop->loop.end), 1);
        const Stmt *mirrored =
            stmt_replace_expr(cx, loop->loop.body, loop->loop.var, expr_sub(cx, ends, loop->loop.var));
        body = stmt_replace(cx, body, loop, loop_with_body(cx, loop, mirrored));
    }
    return body == scheduled->body ? NULL : simplify_proc(cx, proc_with_body(cx, scheduled, body));
}
