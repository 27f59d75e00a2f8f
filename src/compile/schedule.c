/* Schedule each layer by its tuning record, or the user's steps, or else the target's rules. Layers that are the same
 * but for their tensors are scheduled once, and from here on share one procedure. */
#include "base/embedded.h"
#include "base/text.h"
#include "compile/passes.h"
#include "ir/walk.h"
#include "plan/rules.h"
#include "syntax/parse.h"
#include "syntax/print.h"
#include "target/custom.h"

#include <string.h>

static const char *key_for_design(Context *cx, const Layer *layer, const LowerOptions *options, NameList facts)
{
    Text key = {.cx = cx};
    text_printf(&key, "%s ", options->target->name);
    vec_each (fact, facts)
        text_printf(&key, "%s ", *fact);
    text_printf(&key, "threads=%d%s inputs=", options->threads, options->strict_fp ? " strict-fp" : "");
    vec_each (input, layer->inputs)
        text_add(&key, (*input)->data ? "c" : "v");
    vec_each (size, proc_open_sizes(cx, layer->kernel))
        text_printf(&key, " %s<=%lld", (*size)->name, (long long)open_size_of(*size)->range.max);
    text_printf(&key, "\n%s", print_kernel(cx, proc_named(cx, layer->kernel, "layer")));
    if (layer->has_schedule)
        text_add(&key, print_schedule(cx, "layer", layer->schedule));
    return text_string(&key);
}

const char *compile_tuning_key(Context *cx, const Layer *layer, const LowerOptions *options)
{
    const Device *device = target_memories(options->target);
    return key_for_design(cx, layer, options, device ? device->design.facts : (NameList){0});
}

/* The keys of 0.1.0 have only the target's name, which tells the design unless a configuration was given beside it. */
const char *compile_record_key(Context *cx, const Layer *layer, const LowerOptions *options, const Map *records)
{
    const char *key = compile_tuning_key(cx, layer, options);
    const Target *target = options->target;
    if (!target->device || !records->count || map_get_name(records, key) || strchr(target->origin, ':') ||
        embedded_text(cx_format(cx, "targets/%s.tn", target->name)))
        return key;
    return key_for_design(cx, layer, options, (NameList){0});
}

static const char *reason_for_cpu(const Layer *layer)
{
    if (stmt_calls_device(layer->scheduled.proc->body))
        return NULL;
    return layer->has_schedule ? "its schedule does not use the device" : "it is no product of matrices";
}

/* A record from another version of Tenon, or of the target, may no longer apply. Whether tiles fit in an
 * accelerator's memories shows only in lowering. */
static bool replay_record(Schedule *schedule, const Layer *layer, const char *script, const LowerOptions *options)
{
    Context *cx = schedule->cx;
    Schedule *replay = schedule_fork(schedule);
    if (schedule_apply_all(replay, parse_commands_text(cx, script)) &&
        (!target_memories(options->target) || lower_kernel(cx, replay->proc, options))) {
        *schedule = *replay;
        return true;
    }
    const char *warning =
        cx_format(cx, "the tuning record for %s is stale, and was skipped: %s", layer->name, cx->error);
    cx_take_refusal(cx);
    if (cx->warn && !cx->failed)
        cx->warn(cx->warn_user, warning);
    return false;
}

/* Each step checks the whole kernel, so the rules take time by the square of its size. */
static bool suits_rules(Context *cx, const Layer *layer, const Proc *kernel)
{
    StmtList stores = stmt_find_all(cx, kernel->body, STMT_STORE);
    if (stores.count > MAX_STORES_FOR_RULES)
        cx_warn(cx, "%s has more than %d assignments, so it is not scheduled, and may be slow; split it", layer->name,
                MAX_STORES_FOR_RULES);
    return stores.count <= MAX_STORES_FOR_RULES;
}

static void remark_on_marks(Context *cx, Layer *layer)
{
    vec_each (loop, stmt_find_all(cx, layer->scheduled.proc->body, STMT_FOR))
        if ((*loop)->loop.instr)
            remarks_add(cx, &layer->remarks,
                        (Remark){REMARK_INSTRUCTION, .subject = (*loop)->loop.instr->meaning->name});
}

/* The CPU cannot do a remainder whose operands are in a unit, and only lowering shows whether one is left. */
static RemarkList apply_rules(Schedule *schedule, const LowerOptions *options)
{
    Context *cx = schedule->cx;
    Schedule *trial = schedule_fork(schedule);
    Target target = *options->target;
    RemarkList remarks = rules_apply(trial, &target, schedule->constants, options->threads);
    if (cx->failed || !target.unit || lower_kernel(cx, trial->proc, options)) {
        *schedule = *trial;
        return remarks;
    }
    const char *refusal = cx->error;
    cx_take_refusal(cx);
    remarks = (RemarkList){0};
    target.instrs = (InstrList){0};
    vec_each (instr, options->target->instrs)
        if ((*instr)->device)
            remarks_add(cx, &remarks, (Remark){REMARK_INSTRUCTION, (*instr)->meaning->name, refusal, NULL});
        else
            vec_push(cx, &target.instrs, *instr);
    remarks_add_all(cx, &remarks, rules_apply(schedule, &target, schedule->constants, options->threads));
    return remarks;
}

static void apply_own_steps(Schedule *schedule, const Layer *layer, const Device *device)
{
    Context *cx = schedule->cx;
    if (schedule_apply_all(schedule, layer->schedule) || cx->interrupted || !layer->op || !device ||
        device->rounding == REQUANTIZE_EXACT || schedule_asks_for_rewrites(layer->schedule))
        return;
    const char *error = cx_take_error(cx);
    cx->blame = (Location){0};
    cx_fail(cx,
            "%s\nSteps that are copied from `show` need rewrite() first, for the accelerator's rounding and layouts",
            error);
}

static bool schedule_layer(Context *cx, Layer *layer, InstrList instrs, const char *record,
                           const CompileOptions *options)
{
    const Proc *kernel = layer->scheduled.placed ? layer->scheduled.placed : layer->kernel;
    cx->blame = layer->location;
    Schedule *schedule = schedule_begin(cx, proc_named(cx, kernel, layer->name), instrs, options->lower.strict_fp);
    schedule->decisions = options->decisions;
    schedule->constants = layer_constant_params(cx, layer, kernel);
    RemarkList remarks = {0};
    bool is_tuned = record && replay_record(schedule, layer, record, &options->lower);
    if (!is_tuned && layer->has_schedule)
        apply_own_steps(schedule, layer, options->lower.target->device);
    else if (!is_tuned && suits_rules(cx, layer, kernel))
        remarks = apply_rules(schedule, &options->lower);
    layer->scheduled.proc = schedule->proc;
    layer->scheduled.steps = schedule->trace;
    if (is_tuned || layer->has_schedule)
        remark_on_marks(cx, layer);
    remarks_add_all(cx, &layer->remarks, remarks);
    if (options->lower.target->device && !remarks_why_on_cpu(remarks))
        remarks_add(cx, &layer->remarks, remark_on_accelerator(reason_for_cpu(layer)));
    return !cx_should_stop(cx);
}

bool schedule_layers(Context *cx, Graph *graph, const CompileOptions *options)
{
    InstrList instrs = instrs_visible(cx, graph->instrs, options->lower.target->instrs);
    Map by_key = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (layer->flow) {
            layer->scheduled.proc = layer->kernel;
            continue;
        }
        if (graph->is_lone_kernel && !layer->has_schedule && layer->kernel->sizes.count)
            return refuse_unbound_sizes(cx, layer->kernel);
        const char *key = compile_record_key(cx, layer, &options->lower, &options->tuned_keys);
        layer->scheduled.is_in_database = map_get_name(&options->tuned_keys, key) != NULL;
        const char *record = map_get_name(&options->tuned_scripts, key);
        if (layer->scheduled.placed)
            key = cx_format(cx, "%s%s", key, print_kernel(cx, proc_named(cx, layer->scheduled.placed, "placed")));
        const Layer *twin = map_get_name(&by_key, key);
        if (twin) {
            layer->scheduled = twin->scheduled;
            remarks_add_all(cx, &layer->remarks, twin->remarks);
        } else if (schedule_layer(cx, layer, instrs, record, options)) {
            map_put_name(cx, &by_key, key, layer);
        } else {
            return blame_layer(cx, graph, layer);
        }
    }
    return !cx->failed;
}
