/* First the untuned model is measured. Then races go to the layers with most to gain, until the time is up. Last, the
 * model is measured with and without the winners, and those that do not gain in their place are dropped. */
#include "tune/tune.h"

#include "base/text.h"
#include "run/files.h"
#include "run/process.h"
#include "tune/verdict.h"

#include <math.h>

enum {
    CANDIDATES_PER_RACE = 5,
    MOST_CHECKS = 6,
    LEAST_BALLAST_BYTES = 256 << 10, /* less stays in any cache */
    MOST_BALLAST_BYTES = 96 << 20,   /* more stays in none */
};
#define CHECK_IN_SURVEYS 2.5 /* how long the last check takes, which is kept back from the search */
#define MOST_KEPT_BACK 0.25
#define SHARE_OF_A_CHECK 0.02 /* the longer the search, the more carefully it is judged */

typedef enum Phase { PHASE_SURVEY, PHASE_RACES, PHASE_CHECK, PHASE_OVER } Phase;

typedef struct Errand {
    Job job;
    Task *task; /* NULL for the whole model */
    CandidateList candidates;
    double base_cost;
    int64_t number; /* 0 while it waits to be tried again */
    int failures;
} Errand;

struct Tuner {
    Search search;
    TuneOptions options;
    const Graph *graph;
    Job whole;
    TaskList tasks;
    Phase phase;
    Vec(Errand *) errands;
    bool is_held_up; /* a job has failed, and none has succeeded since */
    int64_t jobs, trials_asked, races_asked;
    int checks;
    double started, deadline;
    Outcome survey;
    double untuned_cost;
    Score tuned;
};

static const char *misfit(void *user, Record record)
{
    Tuner *tuner = user;
    Context *cx = tuner->search.cx;
    Job job = tuner->whole;
    if (!job.compile.has_workspace_limit && !job.compile.pools.count)
        return NULL;
    job.check.winners = database_winners(tuner->search.database);
    vec_push(cx, &job.check.winners, record);
    Context *child = cx_create_child(cx);
    CompileOptions options;
    const Graph *graph = child ? check_compile(child, &job, STAGE_LOWERED, true, &options) : NULL;
    if (graph && graph->layers.count < tuner->graph->layers.count)
        cx_fail(child, "more layers would have to run in strips");
    return child_finish(cx, child);
}

Tuner *tuner_begin(Context *cx, const Graph *graph, const Job *whole, const TuneOptions *options)
{
    Tuner *tuner = cx_new(cx, Tuner);
    *tuner = (Tuner){.options = *options, .graph = graph, .whole = *whole, .started = process_clock_seconds()};
    tuner->search =
        (Search){cx, &tuner->whole.compile, &tuner->options, .dice = {options->seed}, .misfit = misfit, .user = tuner};
    tuner->search.database = database_open(cx, options->database_path, true);
    tuner->search.forecast = forecast_create(cx);
    tuner->tasks = tasks_find(cx, graph, &whole->compile.lower);
    return cx->failed ? NULL : tuner;
}

static Errand *new_errand(Tuner *tuner)
{
    Errand *errand = cx_new(tuner->search.cx, Errand);
    errand->job = tuner->whole;
    vec_push(tuner->search.cx, &tuner->errands, errand);
    return errand;
}

/* The other candidates' weights pass through the caches too. */
static int64_t ballast_bytes(const Tuner *tuner, const Task *task, int entrants)
{
    int64_t bytes = tuner->survey.model_bytes;
    vec_each (input, task->layer->inputs)
        bytes -= (*input)->data ? entrants * tensor_bytes(*input) : 0;
    bool has_caches =
        tuner->search.unit == COST_MICROSECONDS && tuner->whole.compile.lower.target->platform == PLATFORM_POSIX;
    if (!has_caches || tuner->graph->layers.count == 1 || bytes < LEAST_BALLAST_BYTES)
        return 0;
    return bytes < MOST_BALLAST_BYTES ? bytes : MOST_BALLAST_BYTES;
}

static Errand *race_errand(Tuner *tuner, Task *task, CandidateList candidates)
{
    Errand *errand = new_errand(tuner);
    errand->task = task;
    errand->candidates = candidates;
    errand->base_cost = task->best_cost;
    errand->job.is_race = true;
    errand->job.race = (Race){.subject = task->subject,
                              .interprets = task->races == 0,
                              .ballast_bytes = ballast_bytes(tuner, task, candidates.count),
                              .layer_seconds = tuner->search.unit == COST_MICROSECONDS ? 1e-6 * task->model_cost : 0,
                              .run_seconds = tuner->survey.run_seconds};
    vec_each (candidate, candidates) {
        vec_push(tuner->search.cx, &errand->job.race.scripts, candidate->script);
        tuner->trials_asked += candidate != candidates.items && candidate->is_new;
    }
    task->races_under_way++;
    tuner->races_asked++;
    return errand;
}

static int within(int most, int64_t limit, int64_t used)
{
    return limit && limit - used < most ? (int)(limit - used) : most;
}

/* However short the time, there is one race. */
static Errand *next_race(Tuner *tuner)
{
    const TuneOptions *options = &tuner->options;
    while (!cx_should_stop(tuner->search.cx) && options->seconds > 0 &&
           (!tuner->races_asked || process_clock_seconds() < tuner->deadline)) {
        int most = within(CANDIDATES_PER_RACE, options->most_trials, tuner->trials_asked);
        Task *task = most ? tasks_most_promising(tuner->tasks, options->most_trials_per_layer) : NULL;
        if (!task)
            break;
        CandidateList candidates =
            task_propose(&tuner->search, task, within(most, options->most_trials_per_layer, task->trials));
        if (candidates.count)
            return race_errand(tuner, task, candidates);
    }
    return NULL;
}

static RecordList own_winners(const Tuner *tuner)
{
    RecordList winners = {0};
    vec_each (task, tuner->tasks) {
        Record winner = database_winner(tuner->search.database, task->key);
        if (winner.script)
            vec_push(tuner->search.cx, &winners, winner);
    }
    return winners;
}

static Errand *next_check(Tuner *tuner)
{
    RecordList winners = own_winners(tuner);
    tuner->phase = winners.count ? PHASE_CHECK : PHASE_OVER;
    tuner->tuned = (Score){.cost = tuner->untuned_cost};
    if (!winners.count)
        return NULL;
    search_report(&tuner->search, "checking %d schedule%s in the whole model", winners.count,
                  winners.count == 1 ? "" : "s");
    Errand *errand = new_errand(tuner);
    errand->job.check.winners = winners;
    errand->job.check.seconds = SHARE_OF_A_CHECK * (process_clock_seconds() - tuner->started);
    return errand;
}

static Errand *next_errand(Tuner *tuner)
{
    Errand *waiting = NULL;
    int out = 0;
    vec_each (errand, tuner->errands) {
        out += (*errand)->number != 0;
        waiting = (*errand)->number ? waiting : *errand;
    }
    /* A machine that fails is soon free again, and would otherwise be given every job. */
    if (tuner->is_held_up && out)
        return NULL;
    if (waiting)
        return waiting;
    Errand *race = tuner->phase == PHASE_RACES ? next_race(tuner) : NULL;
    if (race || out || tuner->phase == PHASE_OVER || tuner->search.cx->failed)
        return race;
    return tuner->phase == PHASE_SURVEY ? new_errand(tuner) : next_check(tuner);
}

const Job *tuner_ask(Tuner *tuner, int64_t *number)
{
    Errand *errand = cx_should_stop(tuner->search.cx) ? NULL : next_errand(tuner);
    if (!errand || tuner->search.cx->failed)
        return NULL;
    *number = errand->number = ++tuner->jobs;
    return &errand->job;
}

static bool is_wanted(const Tuner *tuner, const Task *task)
{
    bool wanted = !tuner->options.layers.count;
    vec_each (name, task->uses)
        wanted |= names_find(tuner->options.layers, *name) >= 0;
    return wanted;
}

static void take_survey(Tuner *tuner, const Outcome *outcome)
{
    Search *search = &tuner->search;
    tuner->survey = *outcome;
    search->unit = outcome->unit;
    tuner->untuned_cost = outcome->untuned.total.cost;
    tasks_weigh(search->cx, tuner->tasks, &outcome->untuned);
    vec_each (task, tuner->tasks) /* an accelerator's cycles leave out the layers that stay on the CPU */
        task->is_left_alone =
            !is_wanted(tuner, task) || (task->model_cost == 0 && search->compile->lower.target->device);
    double seconds = tuner->options.seconds, taken = process_clock_seconds() - tuner->started;
    tuner->deadline = tuner->started + seconds -
                      fmin(CHECK_IN_SURVEYS * taken + SHARE_OF_A_CHECK * seconds, MOST_KEPT_BACK * seconds);
    tuner->phase = PHASE_RACES;
    if (outcome->is_emulated && outcome->unit == COST_MICROSECONDS)
        search_report(search, "warning: these are an emulator's times, which say little of the real machine; "
                              "give that with --runner");
}

static void take_check(Tuner *tuner, const Job *job, const Outcome *outcome)
{
    Verdict verdict =
        verdict_reach(&tuner->search, tuner->tasks, job->check.winners, outcome, ++tuner->checks >= MOST_CHECKS);
    tuner->untuned_cost = outcome->untuned.total.cost;
    tuner->tuned = verdict.tuned;
    if (verdict.is_final)
        tuner->phase = PHASE_OVER;
}

static const char *problem_of(const Tuner *tuner, const Errand *errand, const Outcome *outcome)
{
    if (outcome->problem || tuner->phase == PHASE_SURVEY)
        return outcome->problem;
    if (outcome->unit != tuner->survey.unit || outcome->is_emulated != tuner->survey.is_emulated)
        return "it was measured in another way than the whole model was, such as under an emulator";
    return outcome->scripts.count == errand->candidates.count ? NULL : "its result is that of another job";
}

static int find_errand(const Tuner *tuner, int64_t number)
{
    for (int i = 0; i < tuner->errands.count; i++)
        if (number > 0 && tuner->errands.items[i]->number == number)
            return i;
    return -1;
}

bool tuner_awaits(const Tuner *tuner, int64_t number)
{
    return find_errand(tuner, number) >= 0;
}

void tuner_tell(Tuner *tuner, int64_t number, Outcome outcome)
{
    Search *search = &tuner->search;
    int position = find_errand(tuner, number);
    if (position < 0 || search->cx->failed)
        return;
    Errand *errand = tuner->errands.items[position];
    const char *problem = problem_of(tuner, errand, &outcome);
    errand->number = 0;
    tuner->is_held_up = problem && errand->failures++ < tuner->options.most_retries;
    if (tuner->is_held_up) {
        search_report(search, "warning: a job failed, and will be tried again: %s", problem);
        return;
    }
    tuner->errands.items[position] = tuner->errands.items[--tuner->errands.count];
    Task *task = errand->task;
    if (task) {
        task->races_under_way--;
        task->is_left_alone |= problem != NULL;
    }
    if (problem && task)
        search_report(search, "%s cannot be tuned: %s", task->layer->name, problem);
    else if (problem)
        cx_fail(search->cx, "%s", problem);
    else if (task)
        task_learn(search, task, errand->candidates, errand->base_cost, &outcome);
    else if (tuner->phase == PHASE_SURVEY)
        take_survey(tuner, &outcome);
    else
        take_check(tuner, &errand->job, &outcome);
}

static void summarize(const Tuner *tuner, int winners)
{
    const Search *search = &tuner->search;
    const char *trials =
        cx_format(search->cx, "%lld trial%s", (long long)search->trials, search->trials == 1 ? "" : "s");
    if (tuner->phase != PHASE_OVER) {
        search_report(search, "stopped after %s; what has been found is in %s", trials, tuner->options.database_path);
        return;
    }
    const char *tuned = search_cost_text(search, tuner->tuned.cost);
    if (tuner->tuned.doubt > 0)
        tuned = cx_format(search->cx, "%s (give or take %.1f%%)", tuned, 100 * tuner->tuned.doubt / tuner->tuned.cost);
    search_report(search, "%s; %d of %d distinct layers have a faster schedule; the model takes %s, and %s untuned",
                  trials, winners, tuner->tasks.count, tuned, search_cost_text(search, tuner->untuned_cost));
}

bool tuner_end(Tuner *tuner)
{
    Context *cx = tuner->search.cx;
    bool was_interrupted = atomic_exchange(&cx->interrupted, false);
    if (was_interrupted)
        cx_take_error(cx);
    RecordList winners = cx->failed ? (RecordList){0} : own_winners(tuner);
    if (!cx->failed)
        summarize(tuner, winners.count);
    if (!cx->failed && tuner->options.export_path) {
        const char *text =
            tune_export(cx, tuner->graph, &tuner->whole.compile.lower, scripts_by_key(cx, winners), false);
        OutputFile file = text_file(tuner->options.export_path, text);
        files_publish(cx, (OutputFileList){.items = &file, .count = 1});
    }
    tuner->phase = PHASE_OVER;
    tuner->errands.count = 0;
    if (was_interrupted)
        cx->interrupted = true;
    return !cx_should_stop(cx);
}
