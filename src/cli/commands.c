#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VERIFY_CASES = 2, VERIFY_SIZES = 5 };
#define BENCH_SECONDS "0.5"
#define TUNE_SECONDS "60"

/* A model with the inputs to run it on. */
typedef struct Job {
    TnModel *model;
    const TnTensor *const *inputs;
    int input_count;
    int64_t seed, cases; /* of random inputs, or in raw files */
} Job;

static double option_seconds(const Invocation *invocation, const char *otherwise)
{
    const char *text = option_text(invocation, OPTION_SECONDS, otherwise);
    char *end;
    double seconds = strtod(text, &end);
    if (*end || end == text)
        fail(EXIT_USAGE, "--seconds takes a number, not `%s`", text);
    return seconds;
}

static Job start_job(const Invocation *invocation)
{
    bool has_files = is_given(invocation, OPTION_INPUT);
    if (has_files && is_given(invocation, OPTION_SEED))
        fail(EXIT_USAGE, "--seed is for random inputs, so it cannot go with --input");
    Job job = {.seed = option_integer(invocation, OPTION_SEED, 0)};
    job.cases =
        option_integer(invocation, OPTION_CASES, invocation->command == VERIFY && !has_files ? VERIFY_CASES : 1);
    /* A sweep finishes the compilation, and draws random inputs, for each design. */
    job.model = compile(invocation, invocation->command == SWEEP ? TN_STAGE_LOOPS : TN_STAGE_LOWERED);
    const TnTensor *const *declared = tn_model_inputs(job.model, &job.input_count);
    if (has_files) {
        const char **paths = assign_paths(invocation, OPTION_INPUT, declared, job.input_count);
        check(tn_model_load_cases(job.model, paths, job.input_count, job.cases, &job.inputs));
    } else if (invocation->command != SWEEP) {
        check(tn_model_random_inputs(job.model, job.cases, (uint64_t)job.seed, &job.inputs));
        if (job.input_count && tn_tensor_rank(job.inputs[0]) == tn_tensor_rank(declared[0]))
            job.cases = 1; /* its state allows no more */
    }
    return job;
}

void perform_build(const Invocation *invocation)
{
    const char *folder = option_required(invocation, OPTION_FOLDER, "folder");
    TnEmit emit = (TnEmit)option_choice(invocation, OPTION_EMIT, TN_EMIT_C);
    if ((emit == TN_EMIT_C || emit == TN_EMIT_MLF) && is_given(invocation, OPTION_LINK))
        fail(EXIT_USAGE,
             "--emit %s links nothing, so it cannot go with --link; compile your file with the C "
             "that Tenon writes, or use --emit static or --emit shared",
             option_text(invocation, OPTION_EMIT, "c"));
    TnModel *model = compile_entries(invocation);
    check(tn_model_build(model, emit, folder));
    if (is_given(invocation, OPTION_DEPFILE))
        check(tn_model_write_dependencies(model, folder, option_text(invocation, OPTION_DEPFILE, NULL)));
}

/* Saves the outputs that have a path, and prints the others. */
void perform_run(const Invocation *invocation)
{
    Job job = start_job(invocation);
    int count, saved_count = 0;
    const TnTensor *const *outputs = tn_model_outputs(job.model, &count);
    int own = count - tn_model_extra_output_count(job.model);
    int named = invocation->values[OPTION_OUTPUT].count > own ? count : own; /* counts need no files */
    const char **paths = assign_paths(invocation, OPTION_OUTPUT, outputs, named);
    if (job.input_count && !is_given(invocation, OPTION_INPUT))
        fprintf(stderr, "tenon: no --input was given, so the inputs are random (seed %lld)\n", (long long)job.seed);
    check(tn_model_run(job.model, job.inputs, job.input_count, &outputs));
    check(tn_model_trim_outputs(job.model, outputs, &outputs));
    const TnTensor **saved = allocate(count, sizeof(const TnTensor *));
    for (int i = 0; i < count; i++) {
        if (i < named && paths[i]) {
            paths[saved_count] = paths[i];
            saved[saved_count++] = outputs[i];
        } else {
            print_tensor_summary(outputs[i]);
        }
    }
    check(tn_tensors_save(invocation->context, saved, paths, saved_count));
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

static void print_native_difference(const Job *job)
{
    TnDifference difference;
    check(tn_model_compare_with_exact(job->model, job->inputs, job->input_count, &difference));
    printf("native requantisation: %lld of %lld output elements differ from the exact ones, by at most %g and by "
           "%.3g on average\n",
           (long long)difference.different, (long long)difference.elements, difference.largest, difference.mean);
}

/* By default the job has had the largest sizes, and the next seed gives the least. */
static void verify_other_sizes(Job job)
{
    for (int i = 1; i < VERIFY_SIZES; i++) {
        check(tn_model_random_inputs(job.model, job.cases, (uint64_t)job.seed + (uint64_t)i, &job.inputs));
        check(tn_model_verify(job.model, job.inputs, job.input_count));
    }
    printf("ok: the same at %d more choices of the open sizes\n", VERIFY_SIZES - 1);
}

void perform_verify(const Invocation *invocation)
{
    Job job = start_job(invocation);
    check(tn_model_verify(job.model, job.inputs, job.input_count));
    print_verified(invocation, &job);
    const TnSize *sizes;
    int size_count;
    check(tn_list_sizes(job.model, &sizes, &size_count));
    if (size_count && !is_given(invocation, OPTION_INPUT))
        verify_other_sizes(job);
    if (strcmp(option_text(invocation, OPTION_REQUANTIZE, "exact"), "native") == 0)
        print_native_difference(&job);
}

void perform_tune(const Invocation *invocation)
{
    TnTuning tuning = {.database_path = option_required(invocation, OPTION_DATABASE, "database"),
                       .seconds = option_seconds(invocation, TUNE_SECONDS),
                       .most_trials = option_integer(invocation, OPTION_TRIALS, 0),
                       .export_path = option_text(invocation, OPTION_EXPORT, NULL),
                       .report = print_line,
                       .user = ""};
    check(tn_model_tune(compile(invocation, TN_STAGE_LOWERED), &tuning));
}

void perform_bench(const Invocation *invocation)
{
    double seconds = option_seconds(invocation, BENCH_SECONDS);
    Job job = start_job(invocation);
    const TnMeasurement *measurement;
    check(tn_model_bench(job.model, job.inputs, job.input_count, seconds, &measurement));
    (is_given(invocation, OPTION_JSON) ? print_measurement_json : print_measurement)(measurement);
}

void perform_report(const Invocation *invocation)
{
    const char *path = option_required(invocation, OPTION_FOLDER, "page");
    double seconds = option_seconds(invocation, BENCH_SECONDS);
    Job job = start_job(invocation);
    check(tn_model_report(job.model, job.inputs, job.input_count, seconds, path));
}

void perform_sweep(const Invocation *invocation)
{
    Words given = invocation->values[OPTION_PARAMETER];
    TnParameter *parameters = allocate(given.count, sizeof *parameters);
    for (int i = 0; i < given.count; i++)
        parameters[i] = parse_parameter(given.items[i]);
    double seconds = option_seconds(invocation, BENCH_SECONDS);
    Job job = start_job(invocation);
    if (job.cases < 1)
        fail(EXIT_USAGE, "the number of cases must be at least 1, not %lld", (long long)job.cases);
    TnSweep sweep = {.parameters = parameters,
                     .parameter_count = given.count,
                     .inputs = job.inputs,
                     .input_count = job.input_count,
                     .cases = job.cases,
                     .seed = (uint64_t)job.seed,
                     .seconds = seconds,
                     .page_path = option_text(invocation, OPTION_FOLDER, NULL),
                     .report = isatty(STDERR_FILENO) ? print_line : NULL,
                     .user = ""};
    const TnDesign *designs;
    int count;
    check(tn_model_sweep(job.model, &sweep, &designs, &count));
    (is_given(invocation, OPTION_JSON) ? print_sweep_json : print_sweep)(&sweep, designs, count);
    if (!best_design(designs, count))
        fail(EXIT_REFUSED, "every design was refused");
}

void perform_show(const Invocation *invocation)
{
    const char *text, *pass = option_text(invocation, OPTION_AFTER, NULL);
    TnStage stage = (TnStage)option_choice(invocation, OPTION_STAGE, TN_STAGE_SCHEDULED);
    if (pass && is_given(invocation, OPTION_STAGE))
        fail(EXIT_USAGE, "give either --stage or --after");
    if (pass)
        check(tn_print_after_pass(make_settings(invocation), invocation->file, NULL, pass, &text));
    else
        check(tn_model_print(compile(invocation, stage), &text));
    fputs(text, stdout);
}

void perform_passes(const Invocation *invocation)
{
    const TnPassInfo *passes;
    int count;
    check(tn_list_passes(invocation->context, &passes, &count));
    for (int i = 0; i < count; i++)
        printf("%-20s %-10s %s\n", passes[i].name, options[OPTION_STAGE].choices[passes[i].stage], passes[i].summary);
}

void perform_targets(const Invocation *invocation)
{
    const TnTargetInfo *targets;
    int count;
    check(tn_list_targets(invocation->context, &targets, &count));
    for (int i = 0; i < count; i++) {
        printf("%-20s %s", targets[i].name, targets[i].summary);
        if (targets[i].missing)
            printf(" (this machine lacks %s)", targets[i].missing);
        puts("");
    }
}
