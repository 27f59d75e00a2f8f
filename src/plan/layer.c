/* Gives each stage to the instruction that is a whole layer and is estimated to be fastest, if that beats the CPU. What
 * one leaves of an epilogue is a stage like any, which another may take. */
#include "plan/planner.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "schedule/layers/layers.h"
#include "schedule/matching/product.h"
#include "target/custom.h"

#include <math.h>

typedef struct Offer {
    const Instr *instr;
    double cycles;
} Offer;

/* The last store of a stage that computes something when running; else NULL. */
static const Stmt *computing_store(const Planner *planner, const Stmt *stage)
{
    Context *cx = planner->cx;
    StmtList stores = stmt_find_all(cx, stage, STMT_STORE);
    BufferList used = stmt_buffers(cx, stage);
    bool varies = false;
    vec_each (buffer, used)
        varies |= !plan_is_constant(planner, *buffer) && !stmt_writes(stage, *buffer);
    return varies && !stage_only_copies(cx, stage) && !stmt_find(stage, STMT_CALL) ? vec_last(stores) : NULL;
}

/* Vectors speed up a whole layer more than they do copies. */
static double work_per_cycle(const Planner *planner, bool of_whole_layer)
{
    double lanes = (double)plan_lanes(planner, TYPE_I32);
    return lanes == 1 ? 1 : (double)planner->target->issue_width * (of_whole_layer ? lanes : sqrt(lanes));
}

static bool take_offer(Planner *planner, const Stmt *store, const Instr *instr)
{
    Planner trial = plan_trial(planner);
    schedule_call(trial.schedule, NULL, "tensorize", argument_word(schedule_stage_name(trial.schedule, store)),
                  argument_word(instr->meaning->name), argument_named("form", argument_word("layer")));
    if (!plan_keep(planner, &trial, REMARK_INSTRUCTION, instr->meaning->name))
        return false;
    plan_remark(planner, REMARK_INSTRUCTION, instr->meaning->name, NULL);
    if (instr->queue)
        plan_remark(planner, REMARK_ACCELERATOR, REMARK_THE_ACCELERATOR, NULL);
    return true;
}

static bool has_block_product(const Planner *planner)
{
    vec_each (instr, planner->target->instrs)
        if ((*instr)->queue && instr_multiplies(planner->cx, *instr) && !plan_takes_layers(planner, *instr))
            return true;
    return false;
}

/* A device whose products are all whole layers has nothing for `offload`, nor a reason from it. */
bool rule_offload_blocks(Planner *planner, const Nest *nest)
{
    bool has_layers = false;
    vec_each (instr, planner->target->instrs)
        has_layers |= (*instr)->queue && plan_takes_layers(planner, *instr);
    return (!has_layers || has_block_product(planner)) && rule_offload(planner, nest);
}

static double offload_cycles(const Planner *planner, const Stmt *store)
{
    const Proc *proc = planner->schedule->proc;
    StmtList loops = stmt_enclosing_loops(planner->cx, proc->body, store);
    Nest nest;
    return loops.count && has_block_product(planner) && nest_read(planner->cx, proc, vec_last(loops)->loop.var, &nest)
               ? plan_offload_cycles(planner, &nest)
               : INFINITY;
}

static void offer_stage(Planner *planner, InstrList instrs, const Stmt *store)
{
    Context *cx = planner->cx;
    Vec(Offer) offers = {0};
    Offer best = {NULL, INFINITY};
    LayerMapping nearest = {0};
    const char *rival = "the CPU";
    double rival_cycles = INFINITY;
    bool has_offload = has_block_product(planner); /* then, of those built in, only the best is of note */
    vec_each (instr, instrs) {
        LayerMapping mapping = layer_map(planner->schedule, store, *instr);
        if (!mapping.proc) {
            if (mapping.nearness > NEAR_NOT && !(has_offload && instr_is_built_in(*instr)))
                plan_remark(planner, REMARK_INSTRUCTION, (*instr)->meaning->name, mapping.difference);
            nearest =
                (*instr)->queue && (!nearest.difference || mapping.nearness > nearest.nearness) ? mapping : nearest;
            continue;
        }
        vec_push(cx, &offers, (Offer){*instr, layer_cycles(mapping.cost, work_per_cycle(planner, false))});
        best = vec_last(offers).cycles < best.cycles ? vec_last(offers) : best;
        rival_cycles = mapping.cost.cpu_work_alone / work_per_cycle(planner, true);
    }
    double offloaded = best.instr ? offload_cycles(planner, store) : INFINITY;
    rival = offloaded < rival_cycles ? "`offload`" : rival;
    rival_cycles = fmin(offloaded, rival_cycles);
    /* The tuner may turn the choice round. */
    if (best.instr && plan_either(planner, best.cycles < rival_cycles) && take_offer(planner, store, best.instr)) {
        rival = best.instr->meaning->name;
        rival_cycles = best.cycles;
    }
    vec_each (offer, offers) {
        if (has_offload && offer->instr != best.instr && instr_is_built_in(offer->instr))
            continue;
        nearest.difference = cx_format(cx, "it is estimated to take %.0f cycles with its copies, and %s %.0f",
                                       offer->cycles, rival, rival_cycles);
        plan_remark(planner, REMARK_INSTRUCTION, offer->instr->meaning->name, nearest.difference);
    }
    if (nearest.difference && planner->target->device && !planner->stage && !has_offload)
        plan_remark(planner, REMARK_ACCELERATOR, REMARK_THE_ACCELERATOR, nearest.difference);
}

/* A CPU's elementwise instructions go inside the loops that other rules make. */
bool plan_takes_layers(const Planner *planner, const Instr *instr)
{
    return (instr->queue || (instr->cost_cycles && !instr_is_built_in(instr))) &&
           !instr_is_custom(planner->target, instr) && instr_is_layer(planner->cx, instr, instr->queue != NULL);
}

/* Beside a product of blocks, what works on the device's memories is there to finish its sums. */
static bool is_offered(const Planner *planner, const Instr *instr)
{
    Context *cx = planner->cx;
    if (!plan_takes_layers(planner, instr))
        return !instr_is_built_in(instr) && !instr_is_custom(planner->target, instr) &&
               instr_has_finisher(cx, instr, planner->target->instrs);
    return !instr_device_operand(instr) || instr_is_layer(cx, instr, false) || !has_block_product(planner);
}

void rule_layers(Planner *planner)
{
    Context *cx = planner->cx;
    InstrList instrs = {0};
    vec_each (instr, planner->target->instrs)
        if (is_offered(planner, *instr))
            vec_push(cx, &instrs, *instr);
    StmtList tried = {0};
    for (int i = 0; instrs.count && i < stmt_count(planner->schedule->proc->body) && !cx->failed; i++) {
        const Proc *proc = planner->schedule->proc;
        const Stmt *stage = stmt_at(proc->body, i), *store = computing_store(planner, stage);
        if (!store || stmts_have(tried, stage))
            continue;
        planner->stage = tried.count ? store->label : NULL;
        offer_stage(planner, instrs, store);
        vec_push(cx, &tried, stage);
        if (planner->schedule->proc == proc)
            continue;
        /* Of the new stages, only the rest of a reduction's epilogue is worth offering. */
        for (i = 0; i < stmt_count(planner->schedule->proc->body); i++) {
            const Stmt *made = stmt_at(planner->schedule->proc->body, i), *own = stmt_find(made, STMT_STORE);
            if (own && !stmt_contains(proc->body, made) &&
                (!reduction_of(store) || !stmt_uses(proc->body, own->store.target->buffer)))
                vec_push(cx, &tried, made);
        }
        i = -1;
    }
    planner->stage = NULL;
}
