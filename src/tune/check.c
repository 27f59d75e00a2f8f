/* Measuring a whole model: at first to see where its time goes, and at last to see that the winners gain in place. */
#include "tune/job.h"

#include "run/process.h"

#include <math.h>

enum { FEWEST_TURNS = 3, MOST_TURNS = 8 };
#define TURN_SECONDS 0.15

typedef struct Contestant {
    Context *cx;
    const Program *program;
    Cases inputs;
    ModelScore *score;
} Contestant;

const Graph *check_compile(Context *child, const Job *job, Stage stage, bool is_tuned, CompileOptions *options)
{
    *options = options_for_child(child, &job->compile);
    options->tuned_scripts = is_tuned ? scripts_by_key(child, job->check.winners) : (Map){0};
    if (child->failed)
        return NULL;
    return job->check.source ? compile_source(child, job->check.source, options, stage)
                             : compile_file(child, job->check.path, options, stage);
}

static bool enter(Context *cx, const Job *job, bool is_tuned, Contestant *contestant)
{
    Context *child = contestant->cx = cx_create_child(cx);
    CompileOptions options;
    const Graph *graph = child ? check_compile(child, job, STAGE_LOWERED, is_tuned, &options) : NULL;
    if (!graph)
        return false;
    BuildOptions build = job->build;
    build.lower = options.lower;
    build.skips_cache = is_tuned;
    contestant->program = program_build(child, graph, &build);
    contestant->score->total.cost = INFINITY;
    vec_each (layer, graph->layers)
        vec_push(cx, &contestant->score->layers, (LayerScore){cx_format(cx, "%s", (*layer)->name), INFINITY});
    return contestant->program && cases_random(child, graph->inputs, 1, 0, &contestant->inputs) && !cx->failed;
}

static bool take_turn(const Contestant *contestant, Outcome *outcome)
{
    Timing timing;
    ModelScore *score = contestant->score;
    if (!program_time(contestant->program, &contestant->inputs, TURN_SECONDS, &timing))
        return false;
    outcome->unit = timing.unit;
    score->total.cost = fmin(score->total.cost, timing.total);
    for (int i = 0; i < score->layers.count; i++)
        score->layers.items[i].cost = fmin(score->layers.items[i].cost, timing.layers[i]);
    return true;
}

static bool survey(const Contestant *untuned, Outcome *outcome)
{
    const Program *program = untuned->program;
    Cases outputs;
    double start = process_clock_seconds();
    if (!program_run(program, &untuned->inputs, &outputs))
        return false;
    outcome->run_seconds = process_clock_seconds() - start;
    outcome->model_bytes = program->constant_bytes + program->graph->workspace_bytes;
    outcome->is_emulated = program->runner.count && !program->options.runner;
    return take_turn(untuned, outcome);
}

/* Noise only ever adds time, so a verdict against the winners is put to the test for longer. */
static bool wants_turn(const Outcome *outcome, int turns)
{
    if (outcome->unit != COST_MICROSECONDS)
        return false;
    return turns < (outcome->tuned.total.cost < outcome->untuned.total.cost ? FEWEST_TURNS : MOST_TURNS);
}

Outcome check_run(Context *cx, const Job *job)
{
    Outcome outcome = {0};
    Contestant untuned = {.score = &outcome.untuned}, tuned = {.score = &outcome.tuned};
    bool compares = job->check.winners.count, is_ready = enter(cx, job, false, &untuned);
    bool has_rival = is_ready && compares && enter(cx, job, true, &tuned);
    if (is_ready && survey(&untuned, &outcome) && has_rival)
        for (int turns = 1;
             take_turn(&tuned, &outcome) && wants_turn(&outcome, turns) && take_turn(&untuned, &outcome);)
            turns++;
    outcome.problem = child_finish(cx, untuned.cx);
    if (is_ready && compares)
        outcome.tuned.total.problem = child_finish(cx, tuned.cx);
    return outcome;
}
