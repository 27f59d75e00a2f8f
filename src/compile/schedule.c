/* Schedule each layer by its tuning record, or the user's steps, or else the target's rules. Layers that are the same
 * but for their tensors are scheduled once, and from here on share one procedure. */
#include "base/text.h"
#include "compile/passes.h"
#include "ir/walk.h"
#include "rules/rules.h"
#include "syntax/parse.h"
#include "syntax/print.h"

const char *compile_tuning_key(Context *cx, const Layer *layer, const LowerOptions *options)
{
    Text key = {.cx = cx};
    text_printf(&key, "%s threads=%d%s inputs=", options->target->name, options->threads,
                options->strict_fp ? " strict-fp" : "");
    vec_each (input, layer->kernel_inputs)
        text_add(&key, (*input)->data ? "c" : "v");
    text_printf(&key, "\n%s", print_kernel(cx, proc_named(cx, layer->kernel, "layer")));
    if (layer->has_schedule)
        text_add(&key, print_schedule(cx, "layer", layer->given_schedule));
    return text_string(&key);
}

static const char *reason_for_cpu(const Layer *layer, const Schedule *schedule, const Target *target)
{
    if (!target->device || stmt_calls_device(schedule->proc->body))
        return NULL;
    if (layer->has_schedule)
        return "its schedule does not use the device";
    return schedule->why_on_cpu ? schedule->why_on_cpu : "it is no product of matrices";
}

/* A record from another version of Tenon, or of the target, may no longer apply. Whether tiles fit in an
 * accelerator's memories shows only in lowering. */
static bool replay_record(Schedule *schedule, const Layer *layer, const char *script, const LowerOptions *options)
{
    Context *cx = schedule->cx;
    Schedule *replay = schedule_fork(schedule);
    if (schedule_apply_all(replay, parse_commands_text(cx, script)) &&
        (!options->target->device || lower_kernel(cx, replay->proc, options))) {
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
static bool suits_rules(Context *cx, const Layer *layer)
{
    StmtList stores = {0};
    stmt_collect(cx, layer->kernel->body, STMT_STORE, &stores);
    if (stores.count > MAX_STORES_FOR_RULES)
        cx_warn(cx, "%s has more than %d assignments, so it is not scheduled, and may be slow; split it", layer->name,
                MAX_STORES_FOR_RULES);
    return stores.count <= MAX_STORES_FOR_RULES;
}

static bool schedule_layer(Context *cx, Layer *layer, InstrList instrs, const char *record,
                           const CompileOptions *options)
{
    cx->blame = layer->location;
    Schedule *schedule =
        schedule_begin(cx, proc_named(cx, layer->kernel, layer->name), instrs, options->lower.strict_fp);
    schedule->decisions = options->decisions;
    if (!record || !replay_record(schedule, layer, record, &options->lower)) {
        if (layer->has_schedule)
            schedule_apply_all(schedule, layer->schedule);
        else if (suits_rules(cx, layer))
            rules_apply(schedule, options->lower.target, layer_constant_params(cx, layer, layer->kernel),
                        options->lower.threads);
    }
    layer->scheduled = schedule->proc;
    layer->schedule = schedule->trace;
    layer->why_on_cpu = reason_for_cpu(layer, schedule, options->lower.target);
    return !cx_should_stop(cx);
}

static void warn_of_unused_records(Context *cx, const LowerOptions *options)
{
    if (cx->warn && !cx->failed)
        cx->warn(cx->warn_user,
                 cx_format(cx, "none of the tuning records is for a layer of this model, on %s with %d thread%s",
                           options->target->name, options->threads, options->threads == 1 ? "" : "s"));
}

bool schedule_layers(Context *cx, Graph *graph, const CompileOptions *options)
{
    InstrList instrs = instrs_visible(cx, graph->instrs, options->lower.target->instrs);
    Map by_key = {0};
    bool uses_records = false;
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (graph->is_lone_kernel && !layer->has_schedule && layer->kernel->sizes.count)
            return refuse_unbound_sizes(cx, layer->kernel);
        layer->given_schedule = layer->schedule;
        const char *key = compile_tuning_key(cx, layer, &options->lower);
        uses_records |= map_get_name(&options->tuned_keys, key) != NULL;
        layer->twin = map_get_name(&by_key, key);
        if (layer->twin) {
            layer->scheduled = layer->twin->scheduled;
            layer->schedule = layer->twin->schedule;
            layer->why_on_cpu = layer->twin->why_on_cpu;
        } else if (schedule_layer(cx, layer, instrs, map_get_name(&options->tuned_scripts, key), options)) {
            map_put_name(cx, &by_key, key, layer);
        } else {
            return blame_layer(cx, graph, layer);
        }
    }
    if (options->tuned_keys.count && !uses_records)
        warn_of_unused_records(cx, &options->lower);
    return !cx->failed;
}
