/* The winners, for the compiler and as a file. */
#include "tune/tune.h"

#include "syntax/print.h"

#include <string.h>

bool tune_read_database(Context *cx, const char *path, CompileOptions *options)
{
    Database *database = database_open(cx, path, false);
    if (!database)
        return false;
    Map scripts = scripts_by_key(cx, database_winners(database)), keys = database_keys(database);
    if (cx->failed)
        return false;
    options->tuned_scripts = scripts;
    options->tuned_keys = keys;
    return true;
}

/* Nothing fuses into a kernel that the user both wrote and scheduled, so what fusion made of it is written out. */
static const char *add_whole_kernel(Text *text, const Layer *layer, Map *names)
{
    Context *cx = text->cx;
    Proc *whole = cx_copy(cx, layer->kernel, sizeof *whole);
    whole->name = map_claim_name(cx, names, cx_format(cx, "%s_tuned", layer->name));
    whole->is_whole = true;
    text_printf(text, "%s\nreplace %s with %s\n\n", print_kernel(cx, whole), layer->name, whole->name);
    return whole->name;
}

const char *tune_export(Context *cx, const Graph *graph, const CompileOptions *compile, Map scripts, bool is_tuned)
{
    const LowerOptions *options = &compile->lower;
    Text text = {.cx = cx, .indent_width = 2};
    Map names = layers_by_name(cx, graph->layers);
    text_line(&text, "# Tuned schedules, for --with, on the target %s.", print_string(cx, options->target->name));
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        vec_each (slice, layer->scheduled.slices)
            if (map_get_name(&scripts, compile_record_key(cx, *slice, options, &scripts)))
                cx_warn(cx, "the schedule of %s is for a strip, and is not exported; build with --db", (*slice)->name);
        const char *script = layer->scheduled.strip_count
                                 ? NULL
                                 : map_get_name(&scripts, compile_record_key(cx, layer, options, &scripts));
        if (script && !is_tuned) { /* a record may be a stranger's, so only the steps that it comes to are written */
            Workload workload = workload_of_layer(cx, graph, layer);
            const char *refusal;
            script = workload_script(cx, &workload, compile, script, NULL, &refusal);
            if (refusal)
                cx_warn(cx, "the tuning record for %s is stale, and is not exported: %s", layer->name, refusal);
        }
        if (!script || (is_tuned && strcmp(script, script_of_steps(cx, layer->scheduled.steps)) != 0))
            continue;
        if (!layer->op && !layer->as_written && layer->rounding == REQUANTIZE_SCALE) {
            cx_warn(cx, "%s is made by a rewrite, so its schedule is not exported; build with --db", layer->name);
            continue;
        }
        text_add(&text, "\n");
        const char *name = layer->has_fused && !layer->op ? add_whole_kernel(&text, layer, &names) : layer->name;
        text_open(&text, "schedule %s", name);
        bool has_layouts = options->target->device && options->target->device->rounding == REQUANTIZE_SCALE;
        if (layer->as_written || (layer->needs_rewrite_step && layer->op) || layer->rounding != REQUANTIZE_EXACT ||
            (has_layouts && layer->op))
            text_line(&text, "rewrite()");
        text_lines(&text, script);
        text_close(&text);
    }
    return text_string(&text);
}
