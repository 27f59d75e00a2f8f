/* Take each reduction apart into its initial value, its updates and its epilogue. */
#include "lower/passes.h"

#include "ir/reduction.h"
#include "ir/walk.h"

static const Stmt *find_unmarked_reduction(Context *cx, const Proc *proc, const Stmt **at)
{
    vec_each (store, stmt_find_all(cx, proc->body, STMT_STORE)) {
        if (!reduction_of(*store))
            continue;
        *at = reduction_outermost_loop(cx, proc->body, *store);
        bool marked = (*at)->loop.instr && stmt_find(*at, STMT_STORE) == *store;
        vec_each (loop, stmt_enclosing_loops(cx, proc->body, *at))
            marked |= (*loop)->loop.instr != NULL;
        if (!marked)
            return *store;
    }
    return NULL;
}

/* A reduction that lies wholly inside a tensorized loop stays whole, for its instruction to match. */
const Proc *lower_reductions(Context *cx, const Proc *proc, const LowerOptions *options)
{
    const Stmt *store, *at = NULL;
    while (!cx->failed && (store = find_unmarked_reduction(cx, proc, &at)))
        proc = reduction_take_apart(cx, proc, store, at, ACCUMULATE_IN_BEST, options->strict_fp);
    return proc;
}
