/* Each distinct layer is a task. A candidate is the best schedule so far with a decision or two changed; the options of
 * a decision come in the order that the rules' model likes them, and early ones are picked more often. Trials go to the
 * task with the most measured time for each trial since it last gained. */
#include "tune/tune.h"

#include "base/dice.h"
#include "base/text.h"
#include "run/process.h"
#include "tune/database.h"
#include "tune/trial.h"

#include <stdlib.h>

#define LEAST_GAIN_IN_TIME 0.98 /* below the noise of a clock, nothing is learnt */
#define FINAL_MEASURE_SECONDS 0.3
enum { DRAWS_BEFORE_GIVING_UP = 40 };

typedef struct Task {
    const char *key;
    const Layer *layer;
    int uses;
    Subject subject;
    bool started, finished;
    Map tried; /* scripts, and lists of picks */
    Decisions best;
    const char *best_script;
    double untuned_cost, best_cost;
    int trials_since_gain;
} Task;

typedef struct Tuner {
    Context *cx;
    const Graph *graph;
    const CompileOptions *compile;
    const BuildOptions *build;
    const TuneOptions *options;
    Database *database;
    Map winners;
    Vec(Task) tasks;
    Dice dice;
    int64_t trials;
} Tuner;

static void report(const Tuner *tuner, const char *line)
{
    if (tuner->options->report)
        tuner->options->report(tuner->options->user, line);
}

static const char *cost_text(Context *cx, CostUnit unit, double cost)
{
    if (unit == COST_MICROSECONDS)
        return cx_format(cx, "%.2f us", cost);
    return cx_format(cx, "%.0f %s", cost, unit == COST_CYCLES ? "modelled cycles" : "instructions");
}

static const char *picks_text(Context *cx, IntList picks)
{
    Text text = {.cx = cx};
    while (picks.count && vec_last(picks) == 0)
        picks.count--;
    vec_each (pick, picks)
        text_printf(&text, "%s%d", text.length ? " " : "", *pick);
    return text_string(&text);
}

static IntList picks_from(Context *cx, const char *text)
{
    IntList picks = {0};
    NameList words = text_words(cx, text);
    vec_each (word, words)
        vec_push(cx, &picks, (int)(strtoul(*word, NULL, 10) % INT16_MAX));
    return picks;
}

static bool measure_model(const Tuner *tuner, const Graph *graph, double seconds, Timing *timing)
{
    Cases inputs;
    const Program *program = graph ? program_build(tuner->cx, graph, tuner->build) : NULL;
    return program && cases_random(tuner->cx, graph->inputs, 1, 0, &inputs) &&
           program_time(program, &inputs, seconds, timing);
}

static void find_tasks(Tuner *tuner, const Timing *timing)
{
    Context *cx = tuner->cx;
    Map positions = {0};
    for (int i = 0; i < tuner->graph->layers.count; i++) {
        const Layer *layer = tuner->graph->layers.items[i];
        const char *key = compile_tuning_key(cx, layer, &tuner->compile->lower);
        const int *position = map_get_name(&positions, key);
        if (position) {
            tuner->tasks.items[*position].uses++;
            continue;
        }
        map_put_name(cx, &positions, key, cx_copy(cx, &tuner->tasks.count, sizeof(int)));
        vec_push(cx, &tuner->tasks, (Task){.key = key, .layer = layer, .uses = 1, .best_cost = timing->layers[i]});
    }
}

static bool beats(const Task *task, double cost, double other)
{
    return cost < other * (task->subject.unit == COST_MICROSECONDS ? LEAST_GAIN_IN_TIME : 1);
}

/* Takes up the database's winner, if it is still one. */
static void resume(Tuner *tuner, Task *task)
{
    Context *cx = tuner->cx;
    RecordList trials = database_trials(tuner->database, task->key);
    vec_each (trial, trials)
        map_put_name(cx, &task->tried, trial->script, trial);
    const Record *winner = map_get_name(&tuner->winners, task->key);
    double cost = 0;
    if (!winner || trial_measure(cx, &task->subject, winner->script, &cost) || cost >= task->best_cost)
        return;
    Decisions decisions = {.wanted_in_order = picks_from(cx, winner->picks)};
    if (trial_script(cx, &task->subject, &decisions))
        task->best = decisions;
    task->best_script = winner->script;
    task->best_cost = cost;
}

static void start(Tuner *tuner, Task *task)
{
    Context *cx = tuner->cx;
    task->started = true;
    task->subject = subject_of_layer(cx, tuner->graph, task->layer, tuner->compile, tuner->build);
    task->best_script = trial_script(cx, &task->subject, &task->best);
    task->finished = !task->best_script || !task->best.made.count;
    const char *problem =
        task->finished ? NULL : trial_measure(cx, &task->subject, task->best_script, &task->untuned_cost);
    if (problem && !cx->failed)
        report(tuner, cx_format(cx, "%s cannot be tuned: %s", task->layer->name, problem));
    task->finished |= problem != NULL;
    if (task->finished)
        return;
    task->best_cost = task->untuned_cost;
    map_put_name(cx, &task->tried, task->best_script, task);
    resume(tuner, task);
}

static Decisions mutate(Tuner *tuner, const Task *task, int draw)
{
    Decisions next = {0};
    DecisionList counts = task->best.made;
    for (int i = 0; i < counts.count; i++)
        vec_push(tuner->cx, &next.wanted_in_order,
                 i < task->best.wanted_in_order.count ? task->best.wanted_in_order.items[i] : 0);
    /* The search widens as the neighbours run out. */
    for (int changes = 1 + draw / 8; changes > 0 && next.wanted_in_order.items; changes--) {
        int at = (int)dice_between(&tuner->dice, 0, counts.count - 1);
        int64_t a = dice_between(&tuner->dice, 0, counts.items[at].count - 1),
                b = dice_between(&tuner->dice, 0, counts.items[at].count - 1);
        next.wanted_in_order.items[at] = (int)(a < b ? a : b);
    }
    return next;
}

static const char *draw_candidate(Tuner *tuner, Task *task, Decisions *decisions)
{
    Context *cx = tuner->cx;
    for (int draw = 0; draw < DRAWS_BEFORE_GIVING_UP && !cx->failed; draw++) {
        *decisions = mutate(tuner, task, draw);
        const char *picks = cx_format(cx, "# %s", picks_text(cx, decisions->wanted_in_order));
        if (map_get_name(&task->tried, picks))
            continue;
        map_put_name(cx, &task->tried, picks, task);
        const char *script = trial_script(cx, &task->subject, decisions);
        if (script && !map_get_name(&task->tried, script)) {
            map_put_name(cx, &task->tried, script, task);
            return script;
        }
    }
    return NULL;
}

/* A clock drifts with the machine's load, so a gain must show again beside a fresh time of the best. */
static bool confirm(Tuner *tuner, Task *task, const char *script, double *cost)
{
    if (task->subject.unit != COST_MICROSECONDS)
        return true;
    double best_again = 0, again = 0;
    if (trial_measure(tuner->cx, &task->subject, task->best_script, &best_again) ||
        trial_measure(tuner->cx, &task->subject, script, &again))
        return false;
    task->best_cost = best_again < task->best_cost ? best_again : task->best_cost;
    *cost = again < *cost ? again : *cost;
    return beats(task, again, best_again) && beats(task, *cost, task->best_cost);
}

static void try_candidate(Tuner *tuner, Task *task)
{
    Context *cx = tuner->cx;
    Decisions decisions;
    Record trial = {.key = task->key, .script = draw_candidate(tuner, task, &decisions), .cost = -1};
    task->finished = !trial.script;
    if (task->finished)
        return;
    trial.picks = picks_text(cx, decisions.wanted_in_order);
    const char *problem = trial_measure(cx, &task->subject, trial.script, &trial.cost);
    bool wins = !problem && beats(task, trial.cost, task->best_cost) && confirm(tuner, task, trial.script, &trial.cost);
    if (cx->failed || !database_add_trial(tuner->database, trial))
        return;
    tuner->trials++;
    task->trials_since_gain = wins ? 0 : task->trials_since_gain + 1;
    if (wins && database_set_winner(tuner->database, trial)) {
        task->best = decisions;
        task->best_script = trial.script;
        task->best_cost = trial.cost;
    }
    CostUnit unit = task->subject.unit;
    report(tuner, cx_format(cx, "trial %lld, %s: %s; best %s, untuned %s", (long long)tuner->trials, task->layer->name,
                            problem ? cx_format(cx, "dropped (%s)", problem) : cost_text(cx, unit, trial.cost),
                            cost_text(cx, unit, task->best_cost), cost_text(cx, unit, task->untuned_cost)));
}

static Task *most_promising(const Tuner *tuner)
{
    Task *best = NULL;
    double best_promise = -1;
    vec_each (task, tuner->tasks) {
        double promise = task->best_cost * task->uses / (4 + task->trials_since_gain);
        if (!task->finished && promise > best_promise) {
            best = task;
            best_promise = promise;
        }
    }
    return best;
}

/* Layers were measured alone. A winner that is no faster among its neighbours goes. */
static void check_in_place(Tuner *tuner)
{
    Context *cx = tuner->cx;
    Map scripts = {0};
    Timing before, after;
    const Graph *tuned = tune_read_scripts(cx, tuner->options->database_path, &scripts)
                             ? tuner->options->recompile(tuner->options->model, scripts)
                             : NULL;
    if (!measure_model(tuner, tuned, FINAL_MEASURE_SECONDS, &after) ||
        !measure_model(tuner, tuner->graph, FINAL_MEASURE_SECONDS, &before))
        return;
    int kept = 0;
    vec_each (task, tuner->tasks) {
        double gain = 0;
        for (int i = 0; i < tuned->layers.count && tuned->layers.count == tuner->graph->layers.count; i++)
            if (tuner->graph->layers.items[i]->scheduled == task->layer->scheduled)
                gain += before.layers[i] - after.layers[i];
        if (gain < 0 && map_get_name(&scripts, task->key)) {
            database_drop_winner(tuner->database, task->key);
            after.total += gain;
        } else {
            kept += map_get_name(&scripts, task->key) != NULL;
        }
    }
    report(tuner,
           cx_format(cx,
                     "%lld trials; %d of %d distinct layers have a faster schedule; the model takes %s, and %s untuned",
                     (long long)tuner->trials, kept, tuner->tasks.count, cost_text(cx, after.unit, after.total),
                     cost_text(cx, before.unit, before.total)));
}

bool tune_graph(Context *cx, const Graph *graph, const CompileOptions *compile, const BuildOptions *build,
                const TuneOptions *options)
{
    double deadline = process_clock_seconds() + options->seconds;
    Tuner tuner = {.cx = cx, .graph = graph, .compile = compile, .build = build, .options = options};
    Timing timing;
    tuner.database = database_open(cx, options->database_path, true);
    if (!tuner.database || !measure_model(&tuner, graph, FINAL_MEASURE_SECONDS, &timing))
        return false;
    RecordList winners = database_winners(tuner.database);
    vec_each (winner, winners)
        map_put_name(cx, &tuner.winners, winner->key, winner);
    find_tasks(&tuner, &timing);
    for (Task *task; !cx_should_stop(cx) && process_clock_seconds() < deadline &&
                     (!options->most_trials || tuner.trials < options->most_trials) && (task = most_promising(&tuner));)
        (task->started ? try_candidate : start)(&tuner, task);
    if (!cx->failed)
        check_in_place(&tuner);
    if (cx->interrupted)
        report(&tuner, cx_format(cx, "stopped after %lld trials; what they found is in %s", (long long)tuner.trials,
                                 options->database_path));
    return !cx->failed;
}

bool tune_read_scripts(Context *cx, const char *database_path, Map *scripts)
{
    Database *database = database_open(cx, database_path, false);
    RecordList winners = database ? database_winners(database) : (RecordList){0};
    vec_each (winner, winners)
        map_put_name(cx, scripts, winner->key, winner->script);
    return !cx->failed;
}

const char *tune_export(Context *cx, const Graph *graph, const LowerOptions *options, Map scripts)
{
    Text text = {.cx = cx, .indent_width = 2};
    text_line(&text, "# Tuned schedules, for --with.");
    vec_each (layer, graph->layers) {
        const char *script = map_get_name(&scripts, compile_tuning_key(cx, *layer, options));
        if (!script)
            continue;
        text_add(&text, "\n");
        text_open(&text, "schedule %s", (*layer)->name);
        text_lines(&text, script);
        text_close(&text);
    }
    return text_string(&text);
}
