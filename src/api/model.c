/* Compiling a model, and writing it out. */
#include "api/handles.h"

#include "base/file.h"
#include "compile/unused.h"
#include "run/build.h"
#include "run/publish.h"
#include "run/replacement.h"

#include <string.h>
#include <strings.h>

_Static_assert((int)TN_STAGE_GRAPH == STAGE_GRAPH && (int)TN_STAGE_LOWERED == STAGE_LOWERED, "they are cast");

static const char *path_stem(Context *cx, const char *path)
{
    const char *start = path_name(path), *dot = strrchr(start, '.');
    return dot && dot > start ? cx_substring(cx, start, (size_t)(dot - start)) : start;
}

const Graph *api_compile(const TnModel *model, const CompileOptions *options)
{
    Context *cx = model->context->cx;
    if (cx->failed)
        return NULL;
    return model->source ? compile_source(cx, model->source, options, (Stage)model->stage)
                         : compile_file(cx, model->path, options, (Stage)model->stage);
}

static void warn_of_idle_device(Context *cx, const Graph *graph)
{
    const Layer *largest = NULL;
    vec_each (layer, graph->layers) {
        if ((*layer)->flow)
            continue;
        if (!remarks_why_on_cpu((*layer)->remarks))
            return;
        if (!largest || (*layer)->macs > largest->macs)
            largest = *layer;
    }
    if (largest)
        cx_warn(cx, "nothing runs on the accelerator; %s stays on the CPU because %s", largest->name,
                remarks_why_on_cpu(largest->remarks));
}

static void check_replacement(void *user, const Replacement *replacement)
{
    TnModel *model = user;
    model->has_replacements = true;
    replacement_check_followers(model->context->cx, replacement);
}

/* Without `text`, reads the file. */
static TnStatus compile_model(const TnOptions *options, const char *path, const char *text, TnStage stage,
                              TnModel **result)
{
    Context *cx = options->context->cx;
    if ((unsigned)stage > TN_STAGE_LOWERED)
        return api_bad_argument(options->context, "there is no stage %d", (int)stage);
    path = api_copy(cx, path);
    TnModel *model =
        cx_make(cx, TnModel, .context = options->context, .compile = api_compile_options(options), .stage = stage);
    model->path = path;
    model->source = text ? source_from_bytes(cx, path, text, strlen(text)) : NULL;
    CompileOptions timed = api_timing_passes(options, model->compile);
    timed.on_replacement = check_replacement;
    timed.on_replacement_user = model;
    model->graph = api_compile(model, &timed);
    model->paths_read = files_read_since(cx, options->reads_before);
    if (cx_should_stop(cx))
        return api_finish(options->context);
    model->build = (BuildOptions){
        .lower = model->compile.lower,
        .name = options->name ? options->name : emit_model_name(cx, path_stem(cx, path)),
        .link_paths = options->link_paths,
        .runner = options->runner,
        .compiler = options->compiler,
        .firmware = options->firmware,
    };
    model->project = options->project;
    warn_of_idle_device(cx, model->graph);
    vec_each (sentence, graph_unused_instrs(cx, model->graph, &model->compile.lower))
        cx_warn(cx, "%s", *sentence);
    model->inputs = api_tensors(cx, model->graph->inputs);
    model->outputs = api_tensors(cx, model->graph->outputs);
    *result = model;
    return api_finish(options->context);
}

TnStatus tn_compile_file(const TnOptions *options, const char *path, TnStage stage, TnModel **model)
{
    return compile_model(options, path, NULL, stage, model);
}

TnStatus tn_compile_text(const TnOptions *options, const char *path, const char *text, TnStage stage, TnModel **model)
{
    return compile_model(options, path, text, stage, model);
}

TnStatus tn_model_print(TnModel *model, const char **text)
{
    *text = compile_print(model->context->cx, model->graph, &model->compile, (Stage)model->stage);
    return api_finish(model->context);
}

const char *tn_model_name(const TnModel *model)
{
    return model->build.name;
}

bool tn_model_is_loadable(const TnModel *model)
{
    const Target *target = model->compile.lower.target;
    bool is_plain = !model->build.entries.count && !model->compile.io_in_workspace && !model->compile.pools.count &&
                    !model->build.firmware.constant_pools.count && !model->build.runner;
    return is_plain && !target->device && !target_is_cross(target) && !target_missing_on_host(target);
}

bool tn_model_keeps_state(const TnModel *model)
{
    return model->graph->states.count > 0;
}

bool tn_model_is_native(const TnModel *model)
{
    return tn_model_is_loadable(model) && !tn_model_keeps_state(model);
}

int tn_model_layer_count(const TnModel *model)
{
    return model->graph->layers.count;
}

const TnTensor *const *tn_model_inputs(const TnModel *model, int *count)
{
    *count = model->graph->inputs.count;
    return model->inputs;
}

const TnTensor *const *tn_model_outputs(const TnModel *model, int *count)
{
    *count = model->graph->outputs.count;
    return model->outputs;
}

bool api_has_reached(const TnModel *model, TnStage stage)
{
    return model->stage >= stage ||
           cx_fail_as(model->context->cx, ERROR_BAD_ARGUMENT, "the model must be compiled to %s for this",
                      stage == TN_STAGE_LOWERED ? "TN_STAGE_LOWERED" : "TN_STAGE_SCHEDULED");
}

TnStatus tn_model_build(TnModel *model, TnEmit emit, const char *folder)
{
    if ((unsigned)emit > TN_EMIT_OBJECT)
        return api_bad_argument(model->context, "there is no kind of output %d", (int)emit);
    if (!*folder)
        return api_bad_argument(model->context, "the folder's name is empty");
    if (api_has_reached(model, TN_STAGE_LOWERED))
        build_into(model->context->cx, model->graph, &model->build, emit, model->project, folder,
                   &model->compiled_from);
    return api_finish(model->context);
}

static bool check_entry(const TnModel *model, const TnModel *first, EntryList earlier)
{
    Context *cx = first->context->cx;
    const LowerOptions *own = &model->build.lower, *common = &first->build.lower;
    if (model->context != first->context || strcmp(own->target->name, common->target->name) != 0 ||
        own->threads != common->threads || own->strict_fp != common->strict_fp || model->build.entries.count)
        return cx_fail_as(cx, ERROR_BAD_ARGUMENT,
                          "entries must be single models with one context, target, number of threads and strictness");
    vec_each (entry, earlier)
        if (strcasecmp(entry->name, model->build.name) == 0)
            return cx_fail_as(cx, ERROR_BAD_ARGUMENT, "two entries are called `%s`", entry->name);
    return api_has_reached(model, TN_STAGE_LOWERED);
}

TnStatus tn_join_models(TnModel *const *models, int count, const char *c_name, TnModel **joined)
{
    if (count < 1)
        return TN_BAD_ARGUMENT;
    Context *cx = models[0]->context->cx;
    TnOptions named = {.context = models[0]->context};
    TnStatus status = tn_set_name(&named, c_name);
    if (status != TN_OK)
        return status;
    TnModel *model = cx_copy(cx, models[0], sizeof *model);
    model->build.name = named.name;
    model->build.entries = (EntryList){0};
    model->program = NULL;
    model->paths_read = (NameList){0};
    for (int i = 0; i < count && check_entry(models[i], models[0], model->build.entries); i++) {
        vec_push(cx, &model->build.entries, (Entry){models[i]->build.name, models[i]->graph});
        names_add_all(cx, &model->paths_read, models[i]->paths_read);
    }
    *joined = model;
    return api_finish(model->context);
}

TnStatus tn_publish_file(TnContext *context, const char *built, const char *path, bool is_earlier_output)
{
    Context *cx = context->cx;
    if (file_check_may_replace(cx, path, is_earlier_output || file_is_unedited(cx, path)))
        file_publish(cx, (OutputFile){path, .copy = built});
    return api_finish(context);
}
