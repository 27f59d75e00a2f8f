/* Measuring a whole model: at first to see where its time goes, and at last to see that the winners gain in place. */
#include "tune/job.h"

#include "run/process.h"
#include "run/traced_cycles.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_TURNS = 5, MOST_TURNS = 100, PATIENCE_WITH_A_LOSS = 3, LONG_RUN_MICROSECONDS = 1000 };
enum { HANG_SECONDS = 20, RUNS_THAT_ARE_A_HANG = 100 };
#define PROFILE_SECONDS 0.3
#define TURN_SECONDS 0.03
#define DOUBT_IN_DEVIATIONS 3.7 /* two standard errors of a median, from the median deviation */

typedef struct Variant {
    Context *cx;
    const Program *program;
    Cases inputs;
    Vec(Timing) turns;
} Variant;

const Graph *check_compile(Context *child, const Job *job, Stage stage, bool is_tuned, CompileOptions *options)
{
    *options = options_for_child(child, &job->compile);
    options->tuned_scripts = is_tuned ? scripts_by_key(child, job->check.winners) : (Map){0};
    if (child->failed)
        return NULL;
    return job->check.source ? compile_source(child, job->check.source, options, stage)
                             : compile_file(child, job->check.path, options, stage);
}

static bool enter(Context *cx, const Job *job, bool is_tuned, Variant *variant)
{
    Context *child = variant->cx = cx_create_child(cx);
    CompileOptions options;
    const Graph *graph = child ? check_compile(child, job, STAGE_LOWERED, is_tuned, &options) : NULL;
    if (!graph)
        return false;
    BuildOptions build = job->build;
    build.lower = options.lower;
    build.skips_cache = is_tuned;
    variant->program = program_at_largest(child, graph, &build);
    return variant->program && cases_random(child, variant->program->graph->inputs, 1, 0, &variant->inputs) &&
           program_fit_positions(variant->program, &variant->inputs);
}

static bool take_turn(Variant *variant, double seconds)
{
    Timing timing;
    if (program_cost(variant->program, &variant->inputs, seconds, &timing))
        vec_push(variant->cx, &variant->turns, timing);
    return !variant->cx->failed;
}

static bool profile(Variant *untuned, double seconds, Outcome *outcome)
{
    const Program *program = untuned->program;
    Cases outputs;
    double start = process_clock_seconds();
    if (!program_run(program, &untuned->inputs, &outputs))
        return false;
    outcome->run_seconds = process_clock_seconds() - start;
    outcome->model_bytes = program->constant_bytes + program->graph->workspace_bytes;
    outcome->is_emulated = program->is_emulated;
    if (!take_turn(untuned, seconds))
        return false;
    outcome->unit = untuned->turns.items[0].unit;
    return true;
}

static int compare_reals(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median_of(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_reals);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

enum { WHOLE = -1 };

/* A long run is seldom left in peace from end to end, but each of its layers sometimes is. */
static double cost_in_turn(const Variant *variant, int turn, int layer)
{
    const Timing *timing = &variant->turns.items[turn];
    if (layer != WHOLE)
        return timing->layers[layer];
    double sum = 0;
    for (int i = 0; i < variant->program->graph->layers.count; i++)
        sum += timing->layers[i];
    return timing->unit == COST_MICROSECONDS && sum > LONG_RUN_MICROSECONDS ? sum : timing->total;
}

static double least_cost(const Variant *variant, int layer)
{
    double least = INFINITY;
    for (int turn = 0; turn < variant->turns.count; turn++)
        least = fmin(least, cost_in_turn(variant, turn, layer));
    return least;
}

/* A machine has slow spells and quick ones, but neighbouring turns mostly fall in the same. */
static Score score_beside(const Variant *variant, const Variant *untuned, int layer)
{
    bool has_partner = layer == WHOLE || variant->program->graph->layers.count == untuned->program->graph->layers.count;
    double base = has_partner ? least_cost(untuned, layer) : 0, ratios[MOST_TURNS];
    if (variant == untuned || variant->turns.count == 1 || base == 0)
        return (Score){.cost = least_cost(variant, layer)};
    for (int turn = 0; turn < variant->turns.count; turn++)
        ratios[turn] = cost_in_turn(variant, turn, layer) / cost_in_turn(untuned, turn, layer);
    int turns = variant->turns.count;
    double ratio = median_of(ratios, turns);
    for (int turn = 0; turn < turns; turn++)
        ratios[turn] = fabs(ratios[turn] - ratio);
    return (Score){.cost = base * ratio, .doubt = base * DOUBT_IN_DEVIATIONS * median_of(ratios, turns) / sqrt(turns)};
}

static ModelScore score_of(Context *cx, const Variant *variant, const Variant *untuned)
{
    ModelScore score = {.total = score_beside(variant, untuned, WHOLE)};
    LayerList layers = variant->program->graph->layers;
    for (int i = 0; i < layers.count; i++)
        vec_push(cx, &score.layers,
                 (LayerScore){cx_format(cx, "%s", layers.items[i]->name), score_beside(variant, untuned, i)});
    return score;
}

/* A loss throws the search away, so it is put to the test for longer. */
static bool wants_turn(const Variant *untuned, const Variant *tuned, double seconds, double elapsed)
{
    int patience = score_beside(tuned, untuned, WHOLE).cost < least_cost(untuned, WHOLE) ? 1 : PATIENCE_WITH_A_LOSS;
    return tuned->turns.items[0].unit == COST_MICROSECONDS && tuned->turns.count < MOST_TURNS &&
           (tuned->turns.count < FEWEST_TURNS * patience || elapsed < seconds * patience);
}

static bool take_turns(Variant *untuned, Variant *tuned, double seconds, const Outcome *outcome)
{
    double start = process_clock_seconds();
    tuned->cx->process_limit_seconds = HANG_SECONDS + RUNS_THAT_ARE_A_HANG * outcome->run_seconds;
    while (take_turn(tuned, TURN_SECONDS)) {
        if (!wants_turn(untuned, tuned, seconds, process_clock_seconds() - start))
            return true;
        if (!take_turn(untuned, TURN_SECONDS))
            break;
    }
    return false;
}

Outcome check_run(Context *cx, const Job *job)
{
    Outcome outcome = {0};
    Variant untuned = {0}, tuned = {0};
    bool is_ready = enter(cx, job, false, &untuned), compares = is_ready && job->check.winners.count;
    bool has_tuned = compares && enter(cx, job, true, &tuned);
    if (is_ready && profile(&untuned, compares ? TURN_SECONDS : PROFILE_SECONDS, &outcome)) {
        if (has_tuned && take_turns(&untuned, &tuned, job->check.seconds, &outcome))
            outcome.tuned = score_of(cx, &tuned, &untuned);
        outcome.untuned = score_of(cx, &untuned, &untuned);
    }
    outcome.problem = child_finish(cx, untuned.cx);
    if (compares)
        outcome.tuned.total.problem = child_finish(cx, tuned.cx);
    return outcome;
}
