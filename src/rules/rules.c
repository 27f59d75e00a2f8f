/* Each nest gets the first rule that applies and whose steps are all accepted. Reductions go first, because they make
 * copies, which are then scheduled like any other nest. */
#include "rules/planner.h"

#include "ir/walk.h"

static bool try_rule(Planner *planner, Rule *rule, const Nest *nest)
{
    Planner trial = *planner;
    trial.schedule = schedule_fork(planner->schedule);
    bool applies = rule(&trial, nest);
    if (cx_take_refusal(planner->cx) || !applies)
        return false;
    *planner->schedule = *trial.schedule;
    return true;
}

static void apply_to_nests(Planner *planner, Rule *const *rules, int rule_count)
{
    Context *cx = planner->cx;
    ExprList nests = nests_find(cx, planner->schedule->proc);
    vec_each (innermost, nests) {
        Nest nest;
        if (cx->failed || !nest_read(cx, planner->schedule->proc, *innermost, &nest))
            continue;
        if (nest_is_constant(&nest, planner->constants) &&
            buffers_find(planner->schedule->proc->params, nest.store->store.target->buffer) < 0)
            continue; /* it will be evaluated when building */
        for (int i = 0; i < rule_count && !cx->failed && !try_rule(planner, rules[i], &nest);)
            i++;
    }
}

/* A kernel that has marks, or calls, has been scheduled by its author. */
static bool is_scheduled(Context *cx, const Proc *proc)
{
    StmtList loops = {0};
    stmt_collect(cx, proc->body, STMT_FOR, &loops);
    vec_each (loop, loops)
        if ((*loop)->loop.kind != LOOP_SERIAL || (*loop)->loop.instr)
            return true;
    return stmt_find(proc->body, STMT_CALL);
}

bool rules_apply(Schedule *schedule, const Target *target, BufferList constants, int threads)
{
    static Rule *const for_types[] = {rule_signed_data};
    static Rule *const for_lanes[] = {rule_groups, rule_narrow_rows};
    static Rule *const for_reductions[] = {rule_offload, rule_tile_with_instr, rule_tile, rule_tile_unblocked,
                                           rule_partial_results};
    static Rule *const for_the_rest[] = {rule_elementwise};
    const char *why_on_cpu = NULL;
    Planner planner = {schedule->cx, schedule, target, constants, threads, .why_on_cpu = &why_on_cpu};
    if (!is_scheduled(planner.cx, schedule->proc)) {
        plan_choose_outer_loops(&planner);
        apply_to_nests(&planner, for_types, COUNT_OF(for_types));
        apply_to_nests(&planner, for_lanes, COUNT_OF(for_lanes));
        apply_to_nests(&planner, for_reductions, COUNT_OF(for_reductions));
        apply_to_nests(&planner, for_the_rest, COUNT_OF(for_the_rest));
        rule_straight_lines(&planner);
        plan_share_outer_loops(&planner);
    }
    schedule->why_on_cpu = why_on_cpu;
    return !planner.cx->failed;
}
