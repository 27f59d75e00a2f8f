/* The rules remark on the instructions that they consider. For any other, the layers are compared with it here. */
#include "compile/unused.h"

#include "compile/passes.h"
#include "ir/walk.h"
#include "schedule/layers/layers.h"
#include "schedule/matching/product.h"
#include "target/custom.h"

#include <string.h>

enum { MOST_LAYERS_COMPARED = 48, MOST_STAGES_COMPARED = 4 };

typedef struct Nearest {
    const Layer *layer;
    const char *difference;
    int nearness;
    double merit; /* among those as near: the gain over the CPU if it fits, else the layer's work */
} Nearest;

static const Proc *latest_kernel(const Layer *layer)
{
    return layer->lowered.proc ? layer->lowered.proc : layer->scheduled.proc;
}

static void add_used(Context *cx, const Stmt *stmt, InstrList *used)
{
    const Instr *instr = stmt->kind == STMT_CALL ? stmt->call.instr : stmt->kind == STMT_FOR ? stmt->loop.instr : NULL;
    if (instr && !instrs_find(*used, instr->meaning->name))
        vec_push(cx, used, instr);
    for (int i = 0; i < stmt_child_count(stmt); i++)
        add_used(cx, stmt_child(stmt, i), used);
}

static bool has_buffer_like(Context *cx, const Proc *kernel, const Buffer *operand)
{
    vec_each (buffer, stmt_buffers(cx, kernel->body))
        if ((*buffer)->type == operand->type && buffer_in(*buffer, operand->memory))
            return true;
    return false;
}

/* An instruction that serves others, such as a load, is near the layers that have tiles of its kind. */
static Nearest compare_service(Context *cx, const Layer *layer, const Buffer *operand)
{
    bool has_tiles = has_buffer_like(cx, latest_kernel(layer), operand);
    return (Nearest){layer,
                     cx_format(cx,
                               has_tiles ? "other instructions do all that it needs with %s in %s"
                                         : "no instruction that it uses has %s in %s",
                               type_name(operand->type), operand->memory),
                     has_tiles, (double)layer->macs};
}

static Nearest compare_meanings(Context *cx, const Layer *layer, const Instr *instr, InstrList instrs, bool strict_fp)
{
    Schedule *schedule = schedule_begin(cx, layer->kernel, instrs, strict_fp);
    schedule->constants = layer_constant_params(cx, layer, layer->kernel);
    const Stmt *body = schedule->proc->body;
    Nearest nearest = {layer, stmt_find(body, STMT_CALL) ? "it calls other instructions" : "it only moves elements", -1,
                       0};
    for (int i = stmt_count(body) - 1, compared = 0; i >= 0 && compared < MOST_STAGES_COMPARED; i--) {
        const Stmt *store = stage_only_copies(cx, stmt_at(body, i)) ? NULL : stmt_find(stmt_at(body, i), STMT_STORE);
        LayerMapping mapping = store ? layer_map(schedule, store, instr) : (LayerMapping){0};
        compared += store != NULL;
        if (store && (int)mapping.nearness > nearest.nearness)
            nearest = (Nearest){layer, mapping.difference, (int)mapping.nearness,
                                mapping.proc ? mapping.cost.cpu_work_alone / layer_cycles(mapping.cost, 1)
                                             : (double)layer->macs};
    }
    return nearest;
}

static const char *remark_against(Context *cx, const Layer *layer, const Instr *instr)
{
    vec_each (remark, layer->remarks)
        if (remark->kind == REMARK_INSTRUCTION && remark->why_not && !strcmp(remark->subject, instr->meaning->name))
            return strncmp(remark->why_not, "for ", 4) ? remark->why_not : cx_format(cx, "it is %s", remark->why_not);
    return NULL;
}

/* What a rule has said comes first, since it knows of limits and costs that the meanings do not show. */
static Nearest compare(Context *cx, const Layer *layer, const Instr *instr, const Graph *graph,
                       const LowerOptions *options)
{
    const char *remark = remark_against(cx, layer, instr);
    const Buffer *operand = instr_device_operand(instr);
    if (operand && !remark && !instr_multiplies(cx, instr) && !instr_is_layer(cx, instr, true))
        return compare_service(cx, layer, operand);
    Nearest nearest = compare_meanings(cx, layer, instr, instrs_visible(cx, graph->instrs, options->target->instrs),
                                       options->strict_fp);
    const char *on_cpu = instr->queue && instr_multiplies(cx, instr) && nearest.nearness > NEAR_NOT
                             ? remarks_why_on_cpu(layer->remarks)
                             : NULL;
    nearest.nearness = 2 * nearest.nearness + (remark != NULL);
    if (remark || (on_cpu && !instr_is_layer(cx, instr, true)))
        nearest.difference = remark ? remark : on_cpu;
    else if (layer->has_schedule && !nearest.difference)
        nearest.difference = "its schedule does not name the instruction in `tensorize`";
    else if (!nearest.difference && instrs_find(graph->instrs, instr->meaning->name))
        nearest.difference = "it fits, but the rules choose only the target's instructions; name it in `tensorize`";
    else if (!nearest.difference)
        nearest.difference = "it fits, but the rules took another way; name it in `tensorize` to have it";
    return nearest;
}

static const char *explain(Context *cx, const Graph *graph, const Instr *instr, const LowerOptions *options)
{
    const char *name = instr->meaning->name;
    if (instr->is_opaque || instr->is_hint)
        return cx_format(cx, "the instruction %s is not used: it does %s, so no layer can match it", name,
                         instr->is_opaque ? "not say what it computes" : "nothing");
    const char *unreadable = instr->queue && instr_multiplies(cx, instr) ? instr_why_no_formula(cx, instr) : NULL;
    if (unreadable)
        return cx_format(cx, "the instruction %s is not used: no layer can be compared with its `does`, as %s", name,
                         unreadable);
    Nearest nearest = {0};
    Map seen = {0};
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        if (!layer->kernel || layer->flow || !latest_kernel(layer) || map_get(&seen, layer->scheduled.proc) ||
            cx_should_stop(cx) || (seen.count >= MOST_LAYERS_COMPARED && !remark_against(cx, layer, instr)))
            continue;
        map_put(cx, &seen, layer->scheduled.proc ? (const void *)layer->scheduled.proc : layer, layer);
        Nearest own = compare(cx, layer, instr, graph, options);
        if (!nearest.layer || own.nearness > nearest.nearness ||
            (own.nearness == nearest.nearness && own.merit > nearest.merit))
            nearest = own;
    }
    if (!nearest.layer)
        return cx_format(cx, "the instruction %s is not used: nothing is left to compute", name);
    return cx_format(cx, "the instruction %s is not used; the nearest layer is %s: %.*s", name, nearest.layer->name,
                     (int)strcspn(nearest.difference, "\n"), nearest.difference);
}

NameList graph_unused_instrs(Context *cx, const Graph *graph, const LowerOptions *options)
{
    NameList sentences = {0};
    InstrList used = {0}, instrs = instrs_visible(cx, graph->instrs, options->target->instrs);
    bool is_lowered = true;
    vec_each (layer, graph->layers) {
        if (!latest_kernel(*layer))
            return sentences;
        is_lowered &= (*layer)->lowered.proc != NULL;
        add_used(cx, latest_kernel(*layer)->body, &used);
    }
    vec_each (instr, instrs) {
        /* Lowering chooses the instructions that serve others. */
        bool is_open = !is_lowered && instr_device_operand(*instr) && !instr_multiplies(cx, *instr) &&
                       !instr_is_layer(cx, *instr, true);
        if (!instr_is_built_in(*instr) && !(*instr)->is_control && !is_open &&
            !instrs_find(used, (*instr)->meaning->name) && !cx->failed)
            vec_push(cx, &sentences, explain(cx, graph, *instr, options));
    }
    return sentences;
}
