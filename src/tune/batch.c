/* Several schedules of a layer become the layers of one program, which runs them in turn, round after round:
 *
 *     sweep the caches;  warm up;  overwrite, schedule 0;  overwrite, schedule 1;  ...
 *
 * So the C compiler starts once for all of them, and whatever disturbs the machine disturbs them alike. Each has its
 * own copy of the weights, which the sweep leaves as cold as the rest of the model would; the data stays warm. If
 * anything goes wrong, each runs in a program of its own, which shows whose fault it was. */
#include "tune/job.h"

#include "base/arena.h"
#include "base/text.h"
#include "graph/interpret.h"
#include "import/source_file.h"
#include "run/compare.h"
#include "run/process.h"
#include "run/traced_cycles.h"
#include "syntax/parse.h"

#include <math.h>
#include <string.h>

enum {
    CASES = 2,
    MOST_MACS_INTERPRETED = 5000000,
    ROUNDS = 10,
    ROUNDS_PER_LAYER_ROUND = 3, /* the harness spends a third of its time on single layers */
    SLOWDOWN_THAT_IS_A_HANG = 10,
    LEAST_LIMIT_SECONDS = 2,
    COMPILER_LIMIT_SECONDS = 300,
};
#define SWEPT_BYTES_PER_SECOND 1e10
#define SHORTEST_TIMING_SECONDS 0.06
#define LONGEST_TIMING_SECONDS 1.0

typedef struct BatchRun {
    Context *cx;
    const Job *job;
    const Batch *batch;
    Outcome outcome;
    Vec(const void *) expected; /* each output of each case, from the first script */
    double run_seconds;
} BatchRun;

/* Those of the scripts that run in one program. */
typedef struct Group {
    Context *cx;
    IntList members;
    Graph *graph;
    IntList positions; /* of each member's layer */
    const Program *program;
    Cases inputs, timed_inputs;
} Group;

static const char sweep_text[] =
    "instr tenon_sweep(y: u8[1]) {\n"
    "  does { y[0] = 0 }\n"
    "  declare \"static volatile unsigned char tenon_flushed[%lld];\"\n"
    "  emit \"if (!tenon_flushed[0])\n" /* pages that were never written are all one page */
    "          for (unsigned long at = 0; at < sizeof tenon_flushed; at += 4096) tenon_flushed[at] = 1;\n"
    "        for (unsigned long at = 0; at < sizeof tenon_flushed; at += 64) (void)tenon_flushed[at];\n"
    "        {y}[0] = 0;\"\n"
    "}\n"
    "kernel sweep() -> (y: u8[1]) { tenon_sweep(y[0]) }\n";

static void add_helper(Group *group, const Proc *kernel, Tensor *output)
{
    Context *cx = group->cx;
    Layer *layer = cx_make(cx, Layer, .name = cx_format(cx, "helper%d", group->graph->layers.count), .kernel = kernel);
    vec_push(cx, &layer->outputs, output);
    vec_push(cx, &group->graph->layers, layer);
}

static void add_sweep(Group *group, int64_t bytes)
{
    Context *cx = group->cx;
    SourceFile file = {.source = cx_make(cx, Source, "<tuner>", cx_format(cx, sweep_text, (long long)bytes))};
    if (!source_file_parse(cx, &file, (InstrList){0}))
        return;
    Tensor *nothing = tensor_new(cx, "swept", TYPE_U8, 1, (int64_t[]){1});
    vec_push(cx, &group->graph->outputs, nothing);
    add_helper(group, file.kernels.items[0], nothing);
    group->graph->instrs = instrs_visible(cx, file.instrs, group->graph->instrs);
}

/* All write the same outputs, and none may profit from what another left there. */
static void add_overwrite(Group *group, Tensor *output)
{
    enum { LITTER = 90 };
    Context *cx = group->cx;
    const Buffer *y = buffer_of_shape(cx, "y", output->type, 1, (int64_t[]){tensor_size(cx, output)});
    const Expr *at = expr_var(cx, "i"), *litter = expr_int(cx, y->type, y->type == TYPE_BOOL ? 1 : LITTER);
    Proc *kernel = cx_make(cx, Proc, .name = "overwrite",
                           .body = stmt_loop(cx, at, y->shape[0], stmt_store(cx, expr_load(cx, y, &at), litter)));
    vec_push(cx, &kernel->params, y);
    add_helper(group, kernel, output);
}

static void add_member(Group *group, const Layer *workload, const char *script)
{
    Context *cx = group->cx;
    Layer *layer = cx_copy(cx, workload, sizeof *workload);
    layer->name = cx_format(cx, "candidate%d", group->graph->layers.count);
    layer->has_schedule = true;
    layer->schedule = parse_commands_text(cx, script);
    layer->inputs = (TensorList){0};
    vec_each (input, workload->inputs)
        vec_push(cx, &layer->inputs, (*input)->data ? cx_copy(cx, *input, sizeof **input) : *input);
    vec_push(cx, &group->graph->layers, layer);
}

static void add_layers(Group *group, const Batch *batch)
{
    const Layer *workload = group->graph->layers.items[0];
    group->graph->layers = (LayerList){0};
    if (batch->flush_bytes > 0) {
        add_sweep(group, batch->flush_bytes);
        add_member(group, workload, batch->scripts.items[group->members.items[0]]);
    }
    vec_each (member, group->members) {
        for (int i = 0; i < workload->outputs.count && group->members.count > 1; i++)
            add_overwrite(group, workload->outputs.items[i]);
        vec_push(group->cx, &group->positions, group->graph->layers.count);
        add_member(group, workload, batch->scripts.items[*member]);
    }
}

static bool build(Group *group, const Job *job)
{
    Context *cx = group->cx;
    CompileOptions options = {.lower = options_for_child(cx, &job->compile).lower};
    group->graph = workload_graph(cx, &job->batch.workload, options.lower.target, true);
    if (!group->graph)
        return false;
    add_layers(group, &job->batch);
    BuildOptions build = {options.lower, "workload", job->build.link_paths, job->build.runner, .skips_cache = true};
    cx->process_limit_seconds = COMPILER_LIMIT_SECONDS;
    if (compile_graph(cx, group->graph, &options, STAGE_SCHEDULED, STAGE_LOWERED))
        group->program = program_at_largest(cx, group->graph, &build);
    if (group->program)
        group->graph = (Graph *)group->program->graph;
    return group->program && cases_random(cx, group->graph->inputs, CASES, 0, &group->inputs) &&
           cases_random(cx, group->graph->inputs, 1, 0, &group->timed_inputs);
}

static void compare(const BatchRun *run, Context *cx, const Tensor *output, const void *actual, const void *expected,
                    const char *standard)
{
    int64_t elements = tensor_elements(output), terms = run->batch->workload.macs / (elements + 1) + 1;
    if (memcmp(actual, expected, (size_t)tensor_bytes(output)) == 0)
        return;
    double tolerance = run->job->compile.lower.strict_fp ? 0 : compare_tolerance(output->type, terms);
    const char *difference = compare_tensors(cx, output, actual, expected, tolerance, elements < FEW_ELEMENTS);
    if (difference)
        cx_fail(cx, "it differs from %s: %s", standard, difference);
}

/* `first` is the position in `written` of the layer's first output. */
static void check_definition(const BatchRun *run, const Group *group, const Layer *layer, const Cases *written,
                             int first)
{
    TensorValues values = {0};
    for (int i = 0; i < group->graph->inputs.count; i++)
        values_set(group->cx, &values, group->graph->inputs.items[i], cases_data(&group->inputs, i, CASES - 1));
    if (!layer_interpret(group->cx, layer, &values))
        return;
    for (int i = 0; i < layer->outputs.count; i++)
        compare(run, group->cx, layer->outputs.items[i], cases_data(written, first + i, CASES - 1),
                values_get(group->cx, &values, layer->outputs.items[i]), "its definition");
}

static void check_member(BatchRun *run, const Group *group, int place, const Cases *written)
{
    const Layer *layer = group->graph->layers.items[group->positions.items[place]];
    int first = 0;
    for (int i = 0; i < group->positions.items[place]; i++)
        first += group->graph->layers.items[i]->outputs.count;
    bool is_standard = group->members.items[place] == 0;
    if (is_standard && run->batch->interprets && layer->macs <= MOST_MACS_INTERPRETED)
        check_definition(run, group, layer, written, first);
    for (int i = 0; i < CASES * layer->outputs.count && !group->cx->failed; i++) {
        const Tensor *output = layer->outputs.items[i / CASES];
        const void *actual = cases_data(written, first + i / CASES, i % CASES);
        if (i < run->expected.count) {
            compare(run, group->cx, output, actual, run->expected.items[i], "the untuned schedule");
            continue;
        }
        void *kept = cx_alloc_data(run->cx, (size_t)tensor_bytes(output));
        if (kept)
            vec_push(run->cx, &run->expected, memcpy(kept, actual, (size_t)tensor_bytes(output)));
        else
            cx_fail_for_memory(group->cx);
    }
}

static double limit_seconds(const BatchRun *run, const Group *group, double timing_seconds)
{
    return LEAST_LIMIT_SECONDS + SLOWDOWN_THAT_IS_A_HANG * (timing_seconds + run->run_seconds * group->members.count);
}

static bool check_outputs(BatchRun *run, Group *group)
{
    Cases written, outputs;
    bool sets_pace = group->members.count == 1 && group->members.items[0] == 0;
    double start = process_clock_seconds();
    group->cx->process_limit_seconds = limit_seconds(run, group, 0) * (sets_pace ? SLOWDOWN_THAT_IS_A_HANG : 1);
    if (!program_watch(group->program, &group->inputs, &written, &outputs))
        return false;
    if (sets_pace) /* this machine may be slower than the one that ran the model */
        run->run_seconds = fmax(run->run_seconds, process_clock_seconds() - start);
    for (int place = 0; place < group->members.count; place++)
        check_member(run, group, place, &written);
    return !group->cx->failed;
}

/* Returns each member's cost, or NULL after an error. */
static double *time_once(BatchRun *run, const Group *group)
{
    const Batch *batch = run->batch;
    double round =
        batch->layer_seconds * (group->members.count + 1) + (double)batch->flush_bytes / SWEPT_BYTES_PER_SECOND;
    double seconds =
        fmin(fmax(ROUNDS_PER_LAYER_ROUND * ROUNDS * round, SHORTEST_TIMING_SECONDS), LONGEST_TIMING_SECONDS);
    Timing timing;
    group->cx->process_limit_seconds = limit_seconds(run, group, seconds + ROUNDS * round);
    if (!program_cost(group->program, &group->timed_inputs, seconds, &timing))
        return NULL;
    run->outcome.unit = timing.unit;
    run->outcome.is_emulated = group->program->is_emulated;
    double *costs = cx_array(group->cx, double, group->members.count);
    for (int place = 0; place < group->members.count; place++) {
        /* The whole of a small program is timed more finely than its layer. */
        double cost = group->graph->layers.count == 1 && timing.unit == COST_MICROSECONDS
                          ? timing.total
                          : timing.layers[group->positions.items[place]];
        costs[place] = timing.unit == COST_MICROSECONDS ? fmax(cost, 1e-3) : cost;
    }
    return costs;
}

/* A gain in time may be the luck of one process's pages, so it is measured in two more. */
static void time_members(BatchRun *run, const Group *group)
{
    double *costs = time_once(run, group);
    bool seems_to_gain = false;
    for (int place = 1; costs && place < group->members.count; place++)
        seems_to_gain |= run->outcome.unit == COST_MICROSECONDS && costs[place] < costs[0];
    const double *second = seems_to_gain ? time_once(run, group) : costs;
    const double *third = seems_to_gain && second ? time_once(run, group) : second;
    for (int place = 0; third && place < group->members.count; place++) {
        double cost = costs[place];
        if (seems_to_gain)
            cost = fmin(costs[0], fmin(second[0], third[0])) *
                   median_of((double[]){cost / costs[0], second[place] / second[0], third[place] / third[0]}, 3);
        run->outcome.scripts.items[group->members.items[place]].cost = cost;
    }
}

/* Returns NULL, or what went wrong. */
static const char *run_group(BatchRun *run, IntList members)
{
    Group group = {.cx = cx_create_child(run->cx), .members = members};
    if (group.cx && build(&group, run->job) && check_outputs(run, &group))
        time_members(run, &group);
    return child_finish(run->cx, group.cx);
}

static void forget_outputs(BatchRun *run)
{
    vec_each (output, run->expected)
        cx_release_data(run->cx, *output);
    run->expected.count = 0;
}

static void run_apart(BatchRun *run)
{
    Outcome *outcome = &run->outcome;
    IntList sound = {0};
    forget_outputs(run);
    for (int i = 0; i < run->batch->scripts.count && !outcome->problem && !run->cx->failed; i++) {
        const char *problem = run_group(run, (IntList){.items = &i, .count = 1});
        *(i ? &outcome->scripts.items[i].problem : &outcome->problem) = problem;
        if (!problem)
            vec_push(run->cx, &sound, i);
    }
    /* Times taken apart have to serve only if the sound ones cannot share a program, as on a small board. */
    if (outcome->unit == COST_MICROSECONDS && sound.count > 1 && sound.count < run->batch->scripts.count)
        run_group(run, sound);
}

Outcome batch_run(Context *cx, const Job *job)
{
    BatchRun run = {cx, job, &job->batch, .run_seconds = job->batch.run_seconds};
    IntList all = {0};
    for (int i = 0; i < job->batch.scripts.count; i++) {
        vec_push(cx, &all, i);
        vec_push(cx, &run.outcome.scripts, (Score){0});
    }
    if (!cx->failed && run_group(&run, all))
        run_apart(&run);
    forget_outputs(&run);
    return run.outcome;
}
