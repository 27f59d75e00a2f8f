#include "analysis/prove.h"

#include "analysis/access.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static Access place_of(Context *cx, const Proc *proc, const Stmt *stmt)
{
    Access place = {.stmt = stmt};
    StmtList path = stmt_path(cx, proc->body, stmt);
    for (int i = 0; i + 1 < path.count; i++) {
        const Stmt *outer = path.items[i];
        if (outer->kind == STMT_FOR)
            vec_push(cx, &place.loops, outer);
        else if (outer->kind == STMT_IF)
            vec_push(cx, &place.conditions, branch_condition_for(cx, outer, path.items[i + 1]));
    }
    return place;
}

const char *counterexample_at(Context *cx, const Proc *proc, const Stmt *stmt, const Expr *condition)
{
    Access place = place_of(cx, proc, stmt);
    if (simplify_proves(cx, access_scope(cx, proc, &place), condition))
        return NULL;
    Solution found = solve(cx, expr_and(cx, access_domain(cx, proc, &place), expr_unary(cx, OP_NOT, condition)));
    if (found.verdict == VERDICT_NEVER)
        return NULL;
    if (found.verdict != VERDICT_EXAMPLE)
        return "for all that can be proved";
    const char *iteration = describe_iteration(cx, &place, NULL, &found);
    return cx_format(cx, "at %s%s", *iteration ? iteration : "the start", describe_sizes(cx, proc, &found));
}
