/* A loop around several stages whose own loops are shorter than two vectors, as in a softmax over a few classes. Those
 * are unrolled, and each lane takes a row. Its elements lie a row apart, so the target must be able to gather. */
#include "plan/planner.h"

#include "ir/walk.h"
#include "target/helper.h"

static bool has_short_stages(const Planner *planner, const Stmt *loop, StmtList *inner)
{
    Context *cx = planner->cx;
    int64_t lanes = plan_lanes(planner, TYPE_I32);
    stmt_collect(cx, loop->loop.body, STMT_FOR, inner);
    StmtList lets = stmt_find_all(cx, loop->loop.body, STMT_LET);
    bool suits = loop->loop.body->kind == STMT_SEQ && inner->count && lets.count && !stmt_find(loop, STMT_IF) &&
                 loop_constant_extent(cx, loop) >= 2 * lanes;
    vec_each (let, lets)
        suits &= !(*let)->buffer->rank && (*let)->buffer->type == TYPE_I32;
    vec_each (each, *inner) {
        int64_t extent = loop_constant_extent(cx, *each);
        suits &= extent > 0 && extent < 2 * lanes && (*each)->loop.body->kind == STMT_STORE;
    }
    return suits;
}

bool rule_short_rows(Planner *planner)
{
    Context *cx = planner->cx;
    const Stmt *loop = planner->schedule->proc->body;
    Helper gather = {ACTION_GATHER, TYPE_I32, plan_lanes(planner, TYPE_I32), .other = TYPE_I32};
    StmtList inner = {0};
    if (loop->kind != STMT_FOR || planner->threads > 1 || !planner->target->vector_bytes ||
        !helper_own_body(cx, planner->target, gather) || !has_short_stages(planner, loop, &inner))
        return false;
    Planner trial = plan_trial(planner);
    vec_each (each, inner)
        plan_mark(&trial, "unroll", axis_of_loop(cx, *each));
    plan_mark(&trial, "vectorize", axis_of_loop(cx, loop));
    if (!plan_keep(planner, &trial, REMARK_FORM, "a row in each lane"))
        return false;
    plan_remark(planner, REMARK_FORM, "a row in each lane", NULL);
    return true;
}
