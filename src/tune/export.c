/* The winners, for the compiler and as a file. */
#include "tune/tune.h"

#include "ir/walk.h"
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

const char *tune_export(Context *cx, const Graph *graph, const LowerOptions *options, Map scripts, bool is_tuned)
{
    Text text = {.cx = cx, .indent_width = 2};
    Map names = {0};
    vec_each (layer, graph->layers)
        map_put_name(cx, &names, (*layer)->name, *layer);
    text_line(&text, "# Tuned schedules, for --with, on the target %s.", print_string(cx, options->target->name));
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        const char *script = layer->strip_count ? NULL : map_get_name(&scripts, compile_tuning_key(cx, layer, options));
        if (!script || (is_tuned && strcmp(script, script_of_steps(cx, layer->schedule)) != 0))
            continue;
        text_add(&text, "\n");
        const char *name = layer->has_fused && !layer->op ? add_whole_kernel(&text, layer, &names) : layer->name;
        text_open(&text, "schedule %s", name);
        text_lines(&text, script);
        text_close(&text);
    }
    return text_string(&text);
}
