/* Each nest gets the first rule that applies and whose steps are all accepted. Reductions go first, because they make
 * copies, which are then scheduled like any other nest. */
#include "plan/unit.h"

#include "ir/reduction.h"
#include "ir/walk.h"

/* A rule that is refused is always remarked on. */
typedef struct NamedRule {
    Rule *apply;
    const char *subject;
    RemarkKind kind;
    bool is_remarked_if_used;
} NamedRule;

static bool try_rule(Planner *planner, const NamedRule *rule, const Nest *nest)
{
    Planner trial = plan_trial(planner);
    bool applies = rule->apply(&trial, nest);
    if (!plan_keep(planner, &trial, rule->kind, rule->subject) || !applies)
        return false;
    if (rule->is_remarked_if_used)
        plan_remark(planner, rule->kind, rule->subject, NULL);
    return true;
}

static void apply_to_nests(Planner *planner, const NamedRule *rules, int rule_count, const Stmt *only_reduction)
{
    Context *cx = planner->cx;
    ExprList nests = nests_find(cx, planner->schedule->proc);
    vec_each (innermost, nests) {
        Nest nest;
        if (cx->failed || !nest_read(cx, planner->schedule->proc, *innermost, &nest))
            continue;
        if (nest_is_constant(&nest, planner->constants) &&
            !plan_is_parameter(planner, nest_buffer(&nest, ACCESS_TARGET)))
            continue; /* it will be evaluated when building */
        planner->stage =
            only_reduction && nest.term && nest.store->label == only_reduction->label ? NULL : nest.store->label;
        int threads = planner->threads;
        if (planner->outer_loops.count && plan_is_shared_further_out(planner, (Axis){.var = *innermost}))
            planner->threads = 1; /* one thread has the whole nest */
        for (int i = 0; i < rule_count && !cx->failed && !try_rule(planner, &rules[i], &nest);)
            i++;
        planner->threads = threads;
    }
    planner->stage = NULL;
}

static const Stmt *find_only_reduction(Context *cx, const Proc *proc)
{
    StmtList reductions = {0};
    vec_each (store, stmt_find_all(cx, proc->body, STMT_STORE))
        if (reduction_of(*store) || (*store)->store.updates)
            vec_push(cx, &reductions, *store);
    return reductions.count == 1 ? reductions.items[0] : NULL;
}

bool kernel_is_scheduled(Context *cx, const Proc *proc)
{
    vec_each (loop, stmt_find_all(cx, proc->body, STMT_FOR))
        if ((*loop)->loop.kind != LOOP_SERIAL || (*loop)->loop.instr)
            return true;
    return stmt_find(proc->body, STMT_CALL);
}

RemarkList rules_apply(Schedule *schedule, const Target *target, BufferList constants, int threads)
{
    static const NamedRule for_images[] = {{rule_lines, "lines of the image on the accelerator", REMARK_FORM, false}};
    static const NamedRule for_types[] = {{rule_signed_data, "unsigned data", REMARK_FORM, true}};
    static const NamedRule for_lanes[] = {
        {rule_groups, "a product for each group", REMARK_FORM, true},
        {rule_narrow_rows, "several pixels in a vector", REMARK_FORM, true},
    };
    static const NamedRule for_reductions[] = {
        {rule_offload_blocks, REMARK_THE_ACCELERATOR, REMARK_ACCELERATOR, true},
        {rule_interleaved_taps, "a copy with the window's rows interleaved", REMARK_FORM, true},
        {rule_few_columns, "terms in the lanes, for few columns", REMARK_FORM, true},
        {rule_instruction, "an instruction", REMARK_FORM, false},
        {rule_tile, "a register tile", REMARK_FORM, true},
        {rule_partial_results, "a partial result in each lane", REMARK_FORM, true},
        {rule_unrolled_terms, "unrolled terms", REMARK_FORM, false},
    };
    static const NamedRule for_the_rest[] = {
        {rule_offload_elementwise, REMARK_THE_ACCELERATOR, REMARK_ACCELERATOR, true},
        {rule_elementwise, "vectors", REMARK_VECTORS, false},
    };
    Context *cx = schedule->cx;
    RemarkList remarks = {0};
    Planner planner = {cx, schedule, target, constants, threads, .remarks = &remarks};
    if (kernel_is_scheduled(cx, schedule->proc)) {
        plan_remark(&planner, REMARK_FORM, "the rules", "the kernel has marked loops, or calls, of its own");
        return remarks;
    }
    if (threads > 1 && target->unit) {
        plan_remark(&planner, REMARK_FORM, "threads", "the target's instructions keep state in one core");
        planner.threads = 1;
    }
    Location blame = cx->blame;
    cx->blame = (Location){0}; /* a refusal becomes a remark, which needs no place */
    if (rule_repair(&planner) || rule_short_rows(&planner)) {
        cx->blame = blame;
        return remarks;
    }
    const Stmt *only_reduction = find_only_reduction(cx, schedule->proc);
    rule_layers(&planner);
    plan_group_rows(&planner);
    plan_choose_outer_loops(&planner);
    apply_to_nests(&planner, for_images, COUNT_OF(for_images), only_reduction);
    apply_to_nests(&planner, for_types, COUNT_OF(for_types), only_reduction);
    apply_to_nests(&planner, for_lanes, COUNT_OF(for_lanes), only_reduction);
    apply_to_nests(&planner, for_reductions, COUNT_OF(for_reductions), only_reduction);
    apply_to_nests(&planner, for_the_rest, COUNT_OF(for_the_rest), only_reduction);
    rule_elementwise_instrs(&planner);
    rule_straight_lines(&planner);
    plan_share_outer_loops(&planner);
    plan_remark_on_instrs(&planner);
    cx->blame = blame;
    return remarks;
}
