/* Gives layers the schedules and kernels that a file has for them. A name or a pattern selects layers by their own
 * names or by those of the kernels that they call. An exact name wins over a pattern, and a later file over an earlier.
 */
#include "base/text.h"
#include "import/source_file.h"
#include "ir/walk.h"

#include <fnmatch.h>
#include <string.h>

static bool is_pattern(const char *text)
{
    return strpbrk(text, "*?[") != NULL;
}

static const Proc *user_kernel(const Layer *layer)
{
    return layer->replacement ? layer->replacement : layer->flow ? NULL : layer->kernel;
}

static bool selects(const char *pattern, const Layer *layer)
{
    if (layer->flow)
        return false;
    return !fnmatch(pattern, layer->name, 0) || (user_kernel(layer) && !fnmatch(pattern, user_kernel(layer)->name, 0));
}

typedef struct Selector {
    Graph *graph;
    const SourceFile *file;
    Map layers; /* name -> LayerList: those that have it, or that call or have called a kernel that has it */
} Selector;

static void note_name(Context *cx, Selector *selector, const char *name, Layer *layer)
{
    LayerList *layers = map_get_name(&selector->layers, name);
    if (!layers)
        map_put_name(cx, &selector->layers, name, layers = cx_new(cx, LayerList));
    if (!layers->count || vec_last(*layers) != layer)
        vec_push(cx, layers, layer);
}

/* All that the pattern could select. A printed model has a schedule for each of thousands of layers. */
static LayerList candidates_for(const Selector *selector, const char *pattern)
{
    const LayerList *named = map_get_name(&selector->layers, pattern);
    return is_pattern(pattern) ? selector->graph->layers : named ? *named : (LayerList){0};
}

static bool refuse_unmatched(Context *cx, const Graph *graph, const SourceFile *file, const Override *override)
{
    NameList layers = graph_layer_names(cx, graph);
    if (graph->is_lone_kernel) {
        NameList kernels = file->is_overlay ? layers : source_file_kernel_names(cx, file);
        return cx_fail_at(cx, override->location, "`%s` names no kernel%s", override->pattern,
                          text_suggest(cx, override->pattern, kernels));
    }
    return cx_fail_at(cx, override->location, "`%s` matches no layer and no kernel of `%s`; its layers are %s",
                      override->pattern, graph->name, text_join(cx, layers, ", "));
}

static bool apply_replacement(Context *cx, Selector *selector, const Override *override)
{
    const SourceFile *file = selector->file;
    const Proc *kernel = source_file_kernel(file, override->kernel);
    if (!kernel)
        return cx_fail_at(cx, override->location, "this file has no kernel `%s`%s", override->kernel,
                          text_suggest(cx, override->kernel, source_file_kernel_names(cx, file)));
    bool matched = false;
    vec_each (layer, candidates_for(selector, override->pattern)) {
        if (!selects(override->pattern, *layer))
            continue;
        matched = true;
        note_name(cx, selector, kernel->name, *layer);
        (*layer)->replacement = kernel;
        (*layer)->has_schedule = false;
        (*layer)->schedule = (CommandList){0};
    }
    return matched || refuse_unmatched(cx, selector->graph, file, override);
}

/* The schedule of one of the file's own kernels goes wherever that kernel does, which may be nowhere. */
static bool apply_schedule(Context *cx, Selector *selector, const Override *override)
{
    const SourceFile *file = selector->file;
    LayerList candidates = candidates_for(selector, override->pattern);
    bool names_kernel = source_file_kernel(file, override->pattern), matched = names_kernel;
    vec_each (item, candidates) {
        Layer *layer = *item;
        if (names_kernel ? user_kernel(layer) && !strcmp(user_kernel(layer)->name, override->pattern)
                         : selects(override->pattern, layer)) {
            matched = true;
            layer->has_schedule = true;
            layer->schedule = override->steps;
        }
    }
    return matched || refuse_unmatched(cx, selector->graph, file, override);
}

typedef bool OverrideAction(Context *cx, Selector *selector, const Override *override);

static bool apply_each(Context *cx, Selector *selector, OverrideList overrides, OverrideAction *apply)
{
    for (int exact = 0; exact <= 1; exact++)
        vec_each (override, overrides)
            if (is_pattern(override->pattern) != exact && (cx_should_stop(cx) || !apply(cx, selector, override)))
                return false;
    return true;
}

bool overrides_apply(Context *cx, Graph *graph, const SourceFile *file)
{
    Selector selector = {.graph = graph, .file = file};
    vec_each (layer, graph->layers) {
        note_name(cx, &selector, (*layer)->name, *layer);
        if (user_kernel(*layer))
            note_name(cx, &selector, user_kernel(*layer)->name, *layer);
    }
    return apply_each(cx, &selector, file->replacements, apply_replacement) &&
           apply_each(cx, &selector, file->schedules, apply_schedule);
}

/* A kernel that no `replace` mentions replaces whatever has its name. */
static void add_implied_replacements(Context *cx, SourceFile *file)
{
    Map mentioned = {0};
    vec_each (replacement, file->replacements)
        map_put_name(cx, &mentioned, replacement->kernel, file);
    vec_each (kernel, file->kernels)
        if (!map_get_name(&mentioned, (*kernel)->name))
            vec_push(
                cx, &file->replacements,
                (Override){.pattern = (*kernel)->name, .location = (*kernel)->location, .kernel = (*kernel)->name});
}

/* Schedules look instructions up by name later, but a kernel's text has already chosen its own. */
static bool check_hidden_instrs(Context *cx, const Proc *kernel, InstrList newer)
{
    StmtList uses = stmt_find_all(cx, kernel->body, STMT_CALL);
    stmt_collect(cx, kernel->body, STMT_FOR, &uses);
    vec_each (use, uses) {
        const Instr *instr = (*use)->kind == STMT_CALL ? (*use)->call.instr : (*use)->loop.instr;
        const Instr *other = instr ? instrs_find(newer, instr->meaning->name) : NULL;
        if (other && other != instr)
            return cx_fail_at(cx, other->meaning->location,
                              "cannot replace the instruction `%s`, because the kernel `%s` calls it by name; "
                              "replace that kernel too",
                              instr->meaning->name, kernel->name);
    }
    return true;
}

bool frontend_overlay(Context *cx, Graph *graph, const Source *source, InstrList target_instrs)
{
    if (!*source->text)
        cx_warn(cx, "%s is empty, so it changes nothing", source->path);
    SourceFile file = {.source = source, .is_overlay = true};
    if (!source_file_parse(cx, &file, instrs_visible(cx, graph->instrs, target_instrs)))
        return false;
    add_implied_replacements(cx, &file);
    if (!overrides_apply(cx, graph, &file))
        return false;
    vec_each (layer, graph->layers)
        if (user_kernel(*layer) && !check_hidden_instrs(cx, user_kernel(*layer), file.instrs))
            return false;
    graph->instrs = instrs_visible(cx, file.instrs, graph->instrs);
    return !cx->failed;
}
