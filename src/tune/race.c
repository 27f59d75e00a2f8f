/* Several schedules of a layer become the layers of one program, which runs them in turn, round after round:
 *
 *     sweep the caches;  warm up;  litter, schedule 0;  litter, schedule 1;  ...
 *
 * So the C compiler starts once for all of them, and whatever disturbs the machine disturbs them alike. Each has its
 * own copy of the weights, which the sweep leaves as cold as the rest of the model would; the data stays warm. If
 * anything goes wrong, each runs in a program of its own, which shows whose fault it was. */
#include "tune/job.h"

#include "base/text.h"
#include "frontend/source_file.h"
#include "graph/interpret.h"
#include "run/compare.h"
#include "run/process.h"
#include "syntax/parse.h"

#include <math.h>
#include <string.h>

enum {
    CASES = 2,
    MOST_MACS_INTERPRETED = 5000000,
    FEW_ELEMENTS = 16, /* they may all have cancelled to near zero, so the inputs set the scale of errors */
    ROUNDS = 10,
    ROUNDS_PER_LAYER_ROUND = 3, /* the harness spends a third of its time on single layers */
    SLOWDOWN_THAT_IS_A_HANG = 10,
    LEAST_LIMIT_SECONDS = 2,
    COMPILER_LIMIT_SECONDS = 300,
};
#define SWEPT_BYTES_PER_SECOND 1e10
#define SHORTEST_TIMING_SECONDS 0.06
#define LONGEST_TIMING_SECONDS 1.0

typedef struct Racer {
    Context *cx;
    const Job *job;
    const Race *race;
    Outcome outcome;
    Vec(const void *) expected; /* each output of each case, from the first script */
    double run_seconds;
} Racer;

/* Those of the scripts that run in one program. */
typedef struct Heat {
    Context *cx;
    IntList entrants;
    Graph *graph;
    IntList positions; /* of each entrant's layer */
    const Program *program;
    Cases inputs, timed_inputs;
} Heat;

static const char sweep_text[] =
    "instr tenon_sweep(y: u8[1]) {\n"
    "  does { y[0] = 0 }\n"
    "  declare \"static volatile unsigned char tenon_ballast[%lld];\"\n"
    "  emit \"if (!tenon_ballast[0])\n" /* pages that were never written are all one page */
    "          for (unsigned long at = 0; at < sizeof tenon_ballast; at += 4096) tenon_ballast[at] = 1;\n"
    "        for (unsigned long at = 0; at < sizeof tenon_ballast; at += 64) (void)tenon_ballast[at];\n"
    "        {y}[0] = 0;\"\n"
    "}\n"
    "kernel sweep() -> (y: u8[1]) { tenon_sweep(y[0]) }\n";

static void add_helper(Heat *heat, const char *text, Tensor *output)
{
    Context *cx = heat->cx;
    SourceFile file = {.source = cx_copy(cx, &(Source){"<tuner>", text}, sizeof(Source))};
    if (!source_file_parse(cx, &file, (InstrList){0}))
        return;
    Layer *layer = cx_new(cx, Layer);
    *layer = (Layer){.name = cx_format(cx, "helper%d", heat->graph->layers.count), .kernel = file.kernels.items[0]};
    vec_push(cx, &layer->outputs, output);
    vec_push(cx, &heat->graph->layers, layer);
    heat->graph->instrs = instrs_visible(cx, file.instrs, heat->graph->instrs);
}

static void add_sweep(Heat *heat, int64_t bytes)
{
    Tensor *nothing = tensor_new(heat->cx, "swept", TYPE_U8, 1, (int64_t[]){1});
    vec_push(heat->cx, &heat->graph->outputs, nothing);
    add_helper(heat, cx_format(heat->cx, sweep_text, (long long)bytes), nothing);
}

/* All write the same outputs, and none may profit from what another left there. */
static void add_litter(Heat *heat, Tensor *output)
{
    add_helper(heat,
               cx_format(heat->cx, "kernel litter() -> (y: %s[%lld]) { y[i] = %s }", type_name(output->type),
                         (long long)tensor_elements(output), output->type == TYPE_BOOL ? "true" : "90"),
               output);
}

static void add_entrant(Heat *heat, const Layer *subject, const char *script)
{
    Context *cx = heat->cx;
    Layer *layer = cx_copy(cx, subject, sizeof *subject);
    layer->name = cx_format(cx, "candidate%d", heat->graph->layers.count);
    layer->has_schedule = true;
    layer->schedule = parse_commands_text(cx, script);
    layer->inputs = (TensorList){0};
    vec_each (input, subject->inputs)
        vec_push(cx, &layer->inputs, (*input)->data ? cx_copy(cx, *input, sizeof **input) : *input);
    layer->kernel_inputs = layer->inputs;
    vec_push(cx, &heat->graph->layers, layer);
}

static void line_up(Heat *heat, const Race *race)
{
    const Layer *subject = heat->graph->layers.items[0];
    heat->graph->layers = (LayerList){0};
    if (race->ballast_bytes > 0) {
        add_sweep(heat, race->ballast_bytes);
        add_entrant(heat, subject, race->scripts.items[heat->entrants.items[0]]);
    }
    vec_each (entrant, heat->entrants) {
        for (int i = 0; i < subject->outputs.count && heat->entrants.count > 1; i++)
            add_litter(heat, subject->outputs.items[i]);
        vec_push(heat->cx, &heat->positions, heat->graph->layers.count);
        add_entrant(heat, subject, race->scripts.items[*entrant]);
    }
}

static bool build(Heat *heat, const Job *job)
{
    Context *cx = heat->cx;
    CompileOptions options = {.lower = options_for_child(cx, &job->compile).lower};
    heat->graph = subject_graph(cx, &job->race.subject, options.lower.target, true);
    if (!heat->graph)
        return false;
    line_up(heat, &job->race);
    BuildOptions build = {options.lower, "subject", job->build.link_paths, job->build.runner, .skips_cache = true};
    cx->process_limit_seconds = COMPILER_LIMIT_SECONDS;
    if (compile_graph(cx, heat->graph, &options, STAGE_SCHEDULED, STAGE_LOWERED))
        heat->program = program_build(cx, heat->graph, &build);
    return heat->program && cases_random(cx, heat->graph->inputs, CASES, 0, &heat->inputs) &&
           cases_random(cx, heat->graph->inputs, 1, 0, &heat->timed_inputs);
}

static void compare(const Racer *racer, Context *cx, const Tensor *output, const void *actual, const void *expected,
                    const char *standard)
{
    int64_t elements = tensor_elements(output), terms = racer->race->subject.macs / (elements + 1) + 1;
    if (memcmp(actual, expected, (size_t)tensor_bytes(output)) == 0)
        return;
    double tolerance = racer->job->compile.lower.strict_fp ? 0 : compare_tolerance(output->type, terms);
    const char *difference = compare_tensors(cx, output, actual, expected, tolerance, elements < FEW_ELEMENTS);
    if (difference)
        cx_fail(cx, "it differs from %s: %s", standard, difference);
}

/* `first` is the position in `written` of the layer's first output. */
static void check_definition(const Racer *racer, const Heat *heat, const Layer *layer, const Cases *written, int first)
{
    TensorValues values = {0};
    for (int i = 0; i < heat->graph->inputs.count; i++)
        values_set(heat->cx, &values, heat->graph->inputs.items[i], cases_data(&heat->inputs, i, CASES - 1));
    if (!layer_interpret(heat->cx, layer, &values))
        return;
    for (int i = 0; i < layer->outputs.count; i++)
        compare(racer, heat->cx, layer->outputs.items[i], cases_data(written, first + i, CASES - 1),
                values_get(heat->cx, &values, layer->outputs.items[i]), "its definition");
}

static void check_entrant(Racer *racer, const Heat *heat, int place, const Cases *written)
{
    const Layer *layer = heat->graph->layers.items[heat->positions.items[place]];
    int first = 0;
    for (int i = 0; i < heat->positions.items[place]; i++)
        first += heat->graph->layers.items[i]->outputs.count;
    bool is_standard = heat->entrants.items[place] == 0;
    if (is_standard && racer->race->interprets && layer->macs <= MOST_MACS_INTERPRETED)
        check_definition(racer, heat, layer, written, first);
    for (int i = 0; i < CASES * layer->outputs.count && !heat->cx->failed; i++) {
        const Tensor *output = layer->outputs.items[i / CASES];
        const void *actual = cases_data(written, first + i / CASES, i % CASES);
        if (i < racer->expected.count) {
            compare(racer, heat->cx, output, actual, racer->expected.items[i], "the untuned schedule");
            continue;
        }
        void *kept = cx_alloc_data(racer->cx, (size_t)tensor_bytes(output));
        if (kept)
            vec_push(racer->cx, &racer->expected, memcpy(kept, actual, (size_t)tensor_bytes(output)));
        else
            cx_fail(heat->cx, "out of memory");
    }
}

static double limit_seconds(const Racer *racer, const Heat *heat, double timing_seconds)
{
    return LEAST_LIMIT_SECONDS + SLOWDOWN_THAT_IS_A_HANG * (timing_seconds + racer->run_seconds * heat->entrants.count);
}

static bool check_outputs(Racer *racer, Heat *heat)
{
    Cases written, outputs;
    bool sets_pace = heat->entrants.count == 1 && heat->entrants.items[0] == 0;
    double start = process_clock_seconds();
    heat->cx->process_limit_seconds = limit_seconds(racer, heat, 0) * (sets_pace ? SLOWDOWN_THAT_IS_A_HANG : 1);
    if (!program_watch(heat->program, &heat->inputs, &written, &outputs))
        return false;
    if (sets_pace) /* this machine may be slower than the one that ran the model */
        racer->run_seconds = fmax(racer->run_seconds, process_clock_seconds() - start);
    for (int place = 0; place < heat->entrants.count; place++)
        check_entrant(racer, heat, place, &written);
    return !heat->cx->failed;
}

/* Returns each entrant's cost, or NULL after an error. */
static double *time_once(Racer *racer, const Heat *heat)
{
    const Race *race = racer->race;
    double round =
        race->layer_seconds * (heat->entrants.count + 1) + (double)race->ballast_bytes / SWEPT_BYTES_PER_SECOND;
    double seconds =
        fmin(fmax(ROUNDS_PER_LAYER_ROUND * ROUNDS * round, SHORTEST_TIMING_SECONDS), LONGEST_TIMING_SECONDS);
    Timing timing;
    heat->cx->process_limit_seconds = limit_seconds(racer, heat, seconds + ROUNDS * round);
    if (!program_time(heat->program, &heat->timed_inputs, seconds, &timing))
        return NULL;
    racer->outcome.unit = timing.unit;
    racer->outcome.is_emulated = heat->program->runner.count && !racer->job->build.runner;
    double *costs = cx_array(heat->cx, double, heat->entrants.count);
    for (int place = 0; place < heat->entrants.count; place++) {
        /* The whole of a small program is timed more finely than its layer. */
        double cost = heat->graph->layers.count == 1 && timing.unit == COST_MICROSECONDS
                          ? timing.total
                          : timing.layers[heat->positions.items[place]];
        costs[place] = timing.unit == COST_MICROSECONDS ? fmax(cost, 1e-3) : cost;
    }
    return costs;
}

/* A gain in time may be the luck of one process's pages, so it is measured in two more. */
static void time_entrants(Racer *racer, const Heat *heat)
{
    double *costs = time_once(racer, heat);
    bool seems_to_gain = false;
    for (int place = 1; costs && place < heat->entrants.count; place++)
        seems_to_gain |= racer->outcome.unit == COST_MICROSECONDS && costs[place] < costs[0];
    const double *second = seems_to_gain ? time_once(racer, heat) : costs;
    const double *third = seems_to_gain && second ? time_once(racer, heat) : second;
    for (int place = 0; third && place < heat->entrants.count; place++) {
        double cost = costs[place];
        if (seems_to_gain)
            cost = fmin(costs[0], fmin(second[0], third[0])) *
                   median_of((double[]){cost / costs[0], second[place] / second[0], third[place] / third[0]}, 3);
        racer->outcome.scripts.items[heat->entrants.items[place]].cost = cost;
    }
}

/* Returns NULL, or what went wrong. */
static const char *run_heat(Racer *racer, IntList entrants)
{
    Heat heat = {.cx = cx_create_child(racer->cx), .entrants = entrants};
    if (heat.cx && build(&heat, racer->job) && check_outputs(racer, &heat))
        time_entrants(racer, &heat);
    return child_finish(racer->cx, heat.cx);
}

static void forget_outputs(Racer *racer)
{
    vec_each (output, racer->expected)
        cx_release_data(racer->cx, *output);
    racer->expected.count = 0;
}

static void run_apart(Racer *racer)
{
    Outcome *outcome = &racer->outcome;
    IntList sound = {0};
    forget_outputs(racer);
    for (int i = 0; i < racer->race->scripts.count && !outcome->problem && !racer->cx->failed; i++) {
        const char *problem = run_heat(racer, (IntList){.items = &i, .count = 1});
        *(i ? &outcome->scripts.items[i].problem : &outcome->problem) = problem;
        if (!problem)
            vec_push(racer->cx, &sound, i);
    }
    /* Times taken apart have to serve only if the sound ones cannot share a program, as on a small board. */
    if (outcome->unit == COST_MICROSECONDS && sound.count > 1 && sound.count < racer->race->scripts.count)
        run_heat(racer, sound);
}

Outcome race_run(Context *cx, const Job *job)
{
    Racer racer = {cx, job, &job->race, .run_seconds = job->race.run_seconds};
    IntList all = {0};
    for (int i = 0; i < job->race.scripts.count; i++) {
        vec_push(cx, &all, i);
        vec_push(cx, &racer.outcome.scripts, (Score){0});
    }
    if (!cx->failed && run_heat(&racer, all))
        run_apart(&racer);
    forget_outputs(&racer);
    return racer.outcome;
}
