#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERIFY_CASES = 2 };
#define BENCH_SECONDS "0.5"
#define TUNE_SECONDS "60"

/* A model with the inputs to run it on. */
typedef struct Job {
    TnModel *model;
    const TnTensor *const *inputs;
    int input_count;
    int64_t seed, cases; /* of random inputs */
} Job;

static bool is_given(const Invocation *invocation, OptionId option)
{
    return invocation->values[option].count > 0;
}

static Exit load_inputs(const Invocation *invocation, const TnTensor *const *declared, Job *job)
{
    const char **paths = allocate(job->input_count, sizeof *paths);
    Exit status = assign_paths(invocation, OPTION_INPUT, declared, job->input_count, paths);
    if (!status)
        status = check(invocation, tn_model_load_inputs(job->model, paths, job->input_count, &job->inputs));
    free(paths);
    return status;
}

/* The caller sets `cases` first. */
static Exit start_job(const Invocation *invocation, Job *job)
{
    bool has_files = is_given(invocation, OPTION_INPUT);
    if (has_files && (is_given(invocation, OPTION_SEED) || is_given(invocation, OPTION_CASES)))
        return fail(EXIT_USAGE, "%s is for random inputs, so it cannot go with --input",
                    is_given(invocation, OPTION_SEED) ? "--seed" : "--cases");
    Exit status = option_integer(invocation, OPTION_SEED, &job->seed);
    if (!status)
        status = option_integer(invocation, OPTION_CASES, &job->cases);
    if (!status)
        status = compile(invocation, TN_STAGE_LOWERED, &job->model);
    if (status)
        return status;
    const TnTensor *const *declared = tn_model_inputs(job->model, &job->input_count);
    if (has_files)
        return load_inputs(invocation, declared, job);
    return check(invocation, tn_model_random_inputs(job->model, job->cases, (uint64_t)job->seed, &job->inputs));
}

Exit perform_build(const Invocation *invocation)
{
    const char *folder = option_text(invocation, OPTION_FOLDER, NULL);
    TnEmit emit = (TnEmit)option_choice(invocation, OPTION_EMIT, TN_EMIT_C);
    if (!folder)
        return fail(EXIT_USAGE, "no folder was given; the usage is: tenon build%s", commands[BUILD].usage);
    if ((emit == TN_EMIT_C || emit == TN_EMIT_MLF) && is_given(invocation, OPTION_LINK))
        return fail(EXIT_USAGE,
                    "--emit %s links nothing, so it cannot go with --link; compile your file with the C "
                    "that Tenon writes, or use --emit static or --emit shared",
                    option_text(invocation, OPTION_EMIT, "c"));
    TnModel *model;
    Exit status = compile(invocation, TN_STAGE_LOWERED, &model);
    if (!status)
        status = check(invocation, tn_model_build(model, emit, folder));
    const char *depfile = option_text(invocation, OPTION_DEPFILE, NULL);
    return status || !depfile ? status : check(invocation, tn_model_write_dependencies(model, folder, depfile));
}

/* Saves those that have a path, and prints the others. `paths` is used up. */
static Exit deliver_outputs(const Invocation *invocation, const TnTensor *const *outputs, const char **paths, int count)
{
    const TnTensor **saved = allocate(count, sizeof(const TnTensor *));
    int saved_count = 0;
    for (int i = 0; i < count; i++) {
        if (paths[i]) {
            paths[saved_count] = paths[i];
            saved[saved_count++] = outputs[i];
        } else {
            print_tensor_summary(outputs[i]);
        }
    }
    Exit status = check(invocation, tn_tensors_save(invocation->context, saved, paths, saved_count));
    free(saved);
    return status;
}

static Exit run_job(const Invocation *invocation, const Job *job)
{
    int count;
    const TnTensor *const *declared = tn_model_outputs(job->model, &count);
    const TnTensor *const *outputs;
    const char **paths = allocate(count, sizeof *paths);
    Exit status = assign_paths(invocation, OPTION_OUTPUT, declared, count, paths);
    if (!status && job->input_count && !is_given(invocation, OPTION_INPUT))
        fprintf(stderr, "tenon: no --input was given, so the inputs are random (seed %lld)\n", (long long)job->seed);
    if (!status)
        status = check(invocation, tn_model_run(job->model, job->inputs, job->input_count, &outputs));
    if (!status)
        status = deliver_outputs(invocation, outputs, paths, count);
    free(paths);
    return status;
}

Exit perform_run(const Invocation *invocation)
{
    Job job = {.cases = 1};
    Exit status = start_job(invocation, &job);
    if (!status)
        status = run_job(invocation, &job);
    return status;
}

static void print_verified(const Invocation *invocation, const Job *job)
{
    int layers = tn_model_layer_count(job->model);
    printf("ok: %d kernel%s with the reference interpreter on ", layers, layers == 1 ? " agrees" : "s agree");
    if (is_given(invocation, OPTION_INPUT))
        puts("the given inputs");
    else
        printf("%lld random case%s (seed %lld)\n", (long long)job->cases, job->cases == 1 ? "" : "s",
               (long long)job->seed);
    int instrs = tn_model_instr_count(job->model);
    if (instrs)
        printf("ok: %d instruction%s on random and extreme values\n", instrs,
               instrs == 1 ? " does what it says" : "s do what they say");
}

static Exit print_native_difference(const Invocation *invocation, const Job *job)
{
    TnDifference difference;
    Exit status =
        check(invocation, tn_model_compare_with_exact(job->model, job->inputs, job->input_count, &difference));
    if (!status)
        printf("native requantisation: %lld of %lld output elements differ from the exact ones, by at most %g and by "
               "%.3g on average\n",
               (long long)difference.different, (long long)difference.elements, difference.largest, difference.mean);
    return status;
}

Exit perform_verify(const Invocation *invocation)
{
    Job job = {.cases = VERIFY_CASES};
    Exit status = start_job(invocation, &job);
    if (!status)
        status = check(invocation, tn_model_verify(job.model, job.inputs, job.input_count));
    if (!status)
        print_verified(invocation, &job);
    if (!status && strcmp(option_text(invocation, OPTION_REQUANTIZE, "exact"), "native") == 0)
        status = print_native_difference(invocation, &job);
    return status;
}

static Exit option_seconds(const Invocation *invocation, const char *otherwise, double *seconds)
{
    const char *text = option_text(invocation, OPTION_SECONDS, otherwise);
    char *end;
    *seconds = strtod(text, &end);
    return *end || end == text ? fail(EXIT_USAGE, "--seconds takes a number, not `%s`", text) : EXIT_OK;
}

Exit perform_tune(const Invocation *invocation)
{
    TnTuning tuning = {.database_path = option_text(invocation, OPTION_DATABASE, NULL),
                       .export_path = option_text(invocation, OPTION_EXPORT, NULL),
                       .report = print_line,
                       .user = ""};
    if (!tuning.database_path)
        return fail(EXIT_USAGE, "no database was given; the usage is: tenon tune%s", commands[TUNE].usage);
    TnModel *model;
    Exit status = option_seconds(invocation, TUNE_SECONDS, &tuning.seconds);
    if (!status)
        status = option_integer(invocation, OPTION_TRIALS, &tuning.most_trials);
    if (!status)
        status = compile(invocation, TN_STAGE_LOWERED, &model);
    return status ? status : check(invocation, tn_model_tune(model, &tuning));
}

Exit perform_bench(const Invocation *invocation)
{
    double seconds;
    if (option_seconds(invocation, BENCH_SECONDS, &seconds))
        return EXIT_USAGE;
    Job job = {.cases = 1};
    const TnMeasurement *measurement;
    Exit status = start_job(invocation, &job);
    if (!status)
        status = check(invocation, tn_model_bench(job.model, job.inputs, job.input_count, seconds, &measurement));
    if (!status)
        (is_given(invocation, OPTION_JSON) ? print_measurement_json : print_measurement)(measurement);
    return status;
}

Exit perform_report(const Invocation *invocation)
{
    const char *path = option_text(invocation, OPTION_FOLDER, NULL);
    if (!path)
        return fail(EXIT_USAGE, "no page was named; the usage is: tenon report%s", commands[REPORT].usage);
    double seconds;
    Job job = {.cases = 1};
    Exit status = option_seconds(invocation, BENCH_SECONDS, &seconds);
    if (!status)
        status = start_job(invocation, &job);
    if (!status)
        status = check(invocation, tn_model_report(job.model, job.inputs, job.input_count, seconds, path));
    return status;
}

Exit perform_show(const Invocation *invocation)
{
    TnModel *model;
    const char *text;
    Exit status = compile(invocation, (TnStage)option_choice(invocation, OPTION_STAGE, TN_STAGE_SCHEDULED), &model);
    if (!status)
        status = check(invocation, tn_model_print(model, &text));
    if (!status)
        fputs(text, stdout);
    return status;
}

Exit perform_targets(const Invocation *invocation)
{
    const TnTargetInfo *targets;
    int count = 0;
    Exit status = check(invocation, tn_list_targets(invocation->context, &targets, &count));
    for (int i = 0; i < count && !status; i++) {
        printf("%-20s %s", targets[i].name, targets[i].summary);
        if (targets[i].missing)
            printf(" (this machine lacks %s)", targets[i].missing);
        puts("");
    }
    return status;
}
