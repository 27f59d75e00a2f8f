/* Compiling a model, and writing it out. */
#include "api/handles.h"

#include "base/file.h"
#include "run/build.h"

#include <string.h>

static const Stage stages[] = {
    [TN_STAGE_GRAPH] = STAGE_GRAPH,
    [TN_STAGE_LOOPS] = STAGE_LOOPS,
    [TN_STAGE_SCHEDULED] = STAGE_SCHEDULED,
    [TN_STAGE_LOWERED] = STAGE_LOWERED,
};

static const Product products[] = {
    [TN_EMIT_C] = PRODUCT_C,
    [TN_EMIT_STATIC] = PRODUCT_STATIC,
    [TN_EMIT_SHARED] = PRODUCT_SHARED,
    [TN_EMIT_MLF] = PRODUCT_MODEL_LIBRARY,
};

static const char *path_stem(Context *cx, const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *start = slash ? slash + 1 : path;
    const char *dot = strrchr(start, '.');
    return dot && dot > start ? cx_substring(cx, start, (size_t)(dot - start)) : start;
}

const Graph *api_compile(const TnModel *model, const CompileOptions *options)
{
    Context *cx = model->context->cx;
    if (cx->failed)
        return NULL;
    return model->source ? compile_source(cx, model->source, options, stages[model->stage])
                         : compile_file(cx, model->path, options, stages[model->stage]);
}

static void warn_of_idle_device(Context *cx, const Graph *graph)
{
    const Layer *largest = NULL;
    vec_each (layer, graph->layers) {
        if (!(*layer)->why_on_cpu)
            return;
        if (!largest || (*layer)->macs > largest->macs)
            largest = *layer;
    }
    if (largest)
        cx_warn(cx, "nothing runs on the accelerator; %s stays on the CPU because %s", largest->name,
                largest->why_on_cpu);
}

/* Without `text`, reads the file. */
static TnStatus compile_model(const TnOptions *options, const char *path, const char *text, TnStage stage,
                              TnModel **result)
{
    Context *cx = options->context->cx;
    if ((unsigned)stage >= COUNT_OF(stages))
        return api_bad_argument(options->context, "there is no stage %d", (int)stage);
    path = api_copy(cx, path);
    TnModel *model = cx_new(cx, TnModel);
    *model = (TnModel){.context = options->context, .compile = api_compile_options(options), .stage = stage};
    model->path = path;
    model->source = text ? source_from_bytes(cx, path, text, strlen(text)) : NULL;
    model->graph = api_compile(model, &model->compile);
    model->paths_read = files_read_since(cx, options->reads_before);
    if (cx_should_stop(cx))
        return api_finish(options->context);
    model->build = (BuildOptions){
        .lower = model->compile.lower,
        .name = options->name ? options->name : emit_model_name(cx, path_stem(cx, path)),
        .link_paths = options->link_paths,
        .runner = options->runner,
        .firmware = options->firmware,
    };
    model->project = options->project;
    warn_of_idle_device(cx, model->graph);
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
    *text = compile_print(model->context->cx, model->graph, &model->compile, stages[model->stage]);
    return api_finish(model->context);
}

const char *tn_model_name(const TnModel *model)
{
    return model->build.name;
}

bool tn_model_is_native(const TnModel *model)
{
    const Target *target = model->compile.lower.target;
    bool is_plain = !model->compile.io_in_workspace && !model->compile.pools.count &&
                    !model->build.firmware.constant_pools.count && !model->build.runner && !model->graph->states.count;
    return is_plain && !target->device && !target_is_cross(target) && !target_missing_on_host(target);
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

TnStatus api_require_lowered(const TnModel *model)
{
    if (model->stage != TN_STAGE_LOWERED)
        return api_bad_argument(model->context, "the model must be compiled to TN_STAGE_LOWERED for this");
    return TN_OK;
}

TnStatus tn_model_build(TnModel *model, TnEmit emit, const char *folder)
{
    TnStatus status = api_require_lowered(model);
    if (status)
        return status;
    if ((unsigned)emit >= COUNT_OF(products))
        return api_bad_argument(model->context, "there is no kind of output %d", (int)emit);
    if (!*folder)
        return api_bad_argument(model->context, "the folder's name is empty");
    build_into(model->context->cx, model->graph, &model->build, products[emit], model->project, folder);
    return api_finish(model->context);
}
