#include "api/handles.h"

#include "base/text.h"
#include "run/publish.h"
#include "schedule/sample.h"
#include "tune/budget.h"
#include "tune/serialize.h"
#include "tune/tune.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_TUNING_SECONDS = 30 * 86400, RETRIES_ON_A_FARM = 8, MOST_OPTIONS = 1 << 14 };

struct TnTuner {
    TnContext *context;
    Tuner *tuner;
    TnSpace *space;
    void *user;
    TnJob job; /* the latest */
};

struct TnChoices {
    Context *cx;
    Decisions *decisions;
};

TnStatus tn_set_database(TnOptions *options, const char *path)
{
    Context *cx = options->context->cx;
    file_note_read(cx, path);
    tune_read_database(cx, api_copy(cx, path), &options->compile);
    return api_finish(options->context);
}

const char *tn_target_name(const TnOptions *options)
{
    const Target *target = api_compile_options(options).lower.target;
    return api_finish(options->context) == TN_OK ? target->name : "";
}

TnStatus tn_list_tuning_tasks(const TnModel *model, const TnTuningTask **tasks, int *count)
{
    Context *cx = model->context->cx;
    if (!api_has_reached(model, TN_STAGE_SCHEDULED))
        return api_finish(model->context);
    TaskList found = tasks_find(cx, model->graph, &model->compile.lower);
    TnTuningTask *list = cx_array(cx, TnTuningTask, found.count);
    vec_each (task, found)
        list[task - found.items] = (TnTuningTask){task->layer->name, task->uses.count};
    *tasks = list;
    *count = found.count;
    return api_finish(model->context);
}

TnStatus tn_print_tuned_schedules(const TnModel *model, const char **text)
{
    if (api_has_reached(model, TN_STAGE_SCHEDULED))
        *text = tune_export(model->context->cx, model->graph, &model->compile, model->compile.tuned_scripts, true);
    return api_finish(model->context);
}

int tn_choose(TnChoices *choices, const int64_t *values, int count)
{
    return count > MOST_OPTIONS ? 0 : sample_choose(choices->cx, choices->decisions, "space", values, count);
}

static const char *call_space(void *user, Decisions *decisions)
{
    const TnTuner *handle = user;
    Context *cx = handle->context->cx;
    const char *steps = handle->space(handle->user, &(TnChoices){cx, decisions});
    return steps ? api_copy(cx, steps) : NULL;
}

/* Now, and not when the search is over. */
static TnStatus check_export(const TnModel *model, const TnTuning *tuning)
{
    Context *cx = model->context->cx;
    const char *path = tuning->export_path;
    if (!*path)
        return api_bad_argument(model->context, "the name of the file to export to is empty");
    if (strcmp(path, tuning->database_path) == 0)
        return api_bad_argument(model->context, "cannot export to %s, which is the database", path);
    file_check_may_replace(cx, path, file_is_unedited(cx, path));
    if (access(path_resolve(cx, path) ? path : path_beside(cx, path, "."), W_OK) != 0)
        cx_fail(cx, "cannot write %s: %s", path, strerror(errno));
    return api_finish(model->context);
}

static TnStatus check_tuning(const TnModel *model, const TnTuning *tuning)
{
    if (model->stage != TN_STAGE_LOWERED || model->compile.tuned_scripts.count)
        return api_bad_argument(model->context,
                                "a model to tune must be compiled to TN_STAGE_LOWERED, without a database");
    if (model->compile.drops_unpacked)
        return api_bad_argument(model->context, "a model to tune must be compiled without tn_set_build_only");
    if (!tuning->database_path || !*tuning->database_path)
        return api_bad_argument(model->context, "tuning needs the path of a database");
    if (!(tuning->seconds >= 0 && tuning->seconds <= LONGEST_TUNING_SECONDS) || tuning->most_trials < 0 ||
        tuning->most_trials_per_layer < 0)
        return api_bad_argument(model->context,
                                "the time to tune for must be from 0 to %d seconds, and the trials not negative",
                                LONGEST_TUNING_SECONDS);
    NameList names = graph_layer_names(model->context->cx, model->graph);
    for (int i = 0; tuning->layers && (tuning->layers[i] || i == 0); i++) {
        const char *name = tuning->layers[i] ? tuning->layers[i] : "";
        if (names_find(names, name) < 0)
            return api_bad_argument(model->context, "there is no layer `%s` to tune%s", name,
                                    text_suggest(model->context->cx, name, names));
    }
    if (tuning->space && model->graph->layers.count != 1)
        return api_bad_argument(model->context, "a function makes the schedules of one kernel, but there are %d layers",
                                model->graph->layers.count);
    return tuning->export_path ? check_export(model, tuning) : TN_OK;
}

static TnStatus begin(TnModel *model, const TnTuning *tuning, int most_retries, TnTuner **result)
{
    Context *cx = model->context->cx;
    TnStatus status = check_tuning(model, tuning);
    if (status)
        return status;
    TnTuner *handle = cx_make(cx, TnTuner, .context = model->context, .space = tuning->space, .user = tuning->user);
    TuneOptions options = {
        .database_path = api_copy(cx, tuning->database_path),
        .export_path = tuning->export_path ? api_copy(cx, tuning->export_path) : NULL,
        .seconds = tuning->seconds,
        .most_trials = tuning->most_trials,
        .most_trials_per_layer = tuning->most_trials_per_layer,
        .seed = tuning->seed,
        .most_retries = most_retries,
        .report = tuning->report,
        .on_trial = tuning->on_trial,
        .user = tuning->user,
        .space = tuning->space ? call_space : NULL,
        .space_user = handle,
    };
    for (int i = 0; tuning->layers && tuning->layers[i]; i++)
        vec_push(cx, &options.layers, api_copy(cx, tuning->layers[i]));
    Job whole = {model->compile, model->build, .check = {.path = model->path, .source = model->source}};
    handle->tuner = tuner_begin(cx, model->graph, &whole, &options);
    if (handle->tuner)
        *result = handle;
    return api_finish(model->context);
}

TnStatus tn_model_tune(TnModel *model, const TnTuning *tuning)
{
    TnTuner *handle = NULL;
    TnStatus status = begin(model, tuning, 0, &handle);
    if (!handle)
        return status;
    int64_t number;
    for (const Job *job; (job = tuner_ask(handle->tuner, &number));)
        tuner_tell(handle->tuner, number, job_run(model->context->cx, job));
    return tn_tuner_end(handle);
}

TnStatus tn_tuner_begin(TnModel *model, const TnTuning *tuning, TnTuner **tuner)
{
    return begin(model, tuning, RETRIES_ON_A_FARM, tuner);
}

TnStatus tn_tuner_ask(TnTuner *tuner, const TnJob **job)
{
    Context *cx = tuner->context->cx;
    cx_release_data(cx, tuner->job.bytes);
    tuner->job = (TnJob){0};
    const Job *next = tuner_ask(tuner->tuner, &tuner->job.number);
    Bytes bytes = next ? job_serialize(cx, next) : (Bytes){0};
    tuner->job.bytes = bytes.start;
    tuner->job.size_bytes = bytes.count;
    if (!cx->failed)
        *job = next ? &tuner->job : NULL;
    return api_finish(tuner->context);
}

static TnStatus tell(TnTuner *tuner, int64_t number, Outcome outcome)
{
    if (!tuner_awaits(tuner->tuner, number))
        return api_bad_argument(tuner->context, "the tuner awaits no job %lld", (long long)number);
    tuner_tell(tuner->tuner, number, outcome);
    return api_finish(tuner->context);
}

TnStatus tn_tuner_tell(TnTuner *tuner, int64_t number, const void *result, size_t size_bytes)
{
    return tell(tuner, number, outcome_deserialize(tuner->context->cx, (Bytes){result, size_bytes}));
}

TnStatus tn_tuner_lose(TnTuner *tuner, int64_t number, const char *reason)
{
    return tell(tuner, number, (Outcome){.problem = api_copy(tuner->context->cx, reason)});
}

TnStatus tn_tuner_end(TnTuner *tuner)
{
    tuner_end(tuner->tuner);
    return api_finish(tuner->context);
}

TnStatus tn_job_run(TnContext *context, const void *job, size_t job_bytes, const char *maybe_runner,
                    const void **result, size_t *result_bytes)
{
    Bytes outcome = job_run_serialized(context->cx, (Bytes){job, job_bytes}, maybe_runner);
    if (!context->cx->failed) {
        *result = outcome.start;
        *result_bytes = outcome.count;
    }
    return api_finish(context);
}
