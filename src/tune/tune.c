/* First the untuned model is measured. Then batches go to the layers with most to gain, until the time is up. Last, the
 * model is measured with and without the winners, and those that do not gain in their place are dropped. */
#include "tune/tune.h"

#include "base/text.h"
#include "run/process.h"
#include "run/publish.h"
#include "tune/prune.h"

#include <math.h>

enum {
    CANDIDATES_PER_BATCH = 5,
    MOST_CHECKS = 6,
    LEAST_FLUSH_BYTES = 256 << 10, /* less stays in any cache */
    MOST_FLUSH_BYTES = 96 << 20,   /* more stays in none */
};
#define CHECK_IN_PROFILES 2.5 /* how long the last check takes, which is kept back from the search */
#define MOST_KEPT_BACK 0.25
#define SHARE_OF_A_CHECK 0.02 /* the longer the search, the more carefully it is judged */

typedef enum Phase { PHASE_PROFILE, PHASE_BATCHES, PHASE_CHECK, PHASE_OVER } Phase;

typedef struct PendingJob {
    Job job;
    Task *task; /* NULL for the whole model */
    CandidateList candidates;
    double base_cost;
    int64_t number; /* 0 while it waits to be tried again */
    int failures;
} PendingJob;

struct Tuner {
    Search search;
    TuneOptions options;
    const Graph *graph;
    Job whole;
    TaskList tasks;
    Phase phase;
    Vec(PendingJob *) pending_jobs;
    bool is_held_up; /* a job has failed, and none has succeeded since */
    int64_t jobs, trials_asked, batches_asked;
    int checks;
    double started, deadline;
    Outcome profile;
    double untuned_cost;
    Score tuned;
};

static int count_slices(const Graph *graph)
{
    int count = 0;
    vec_each (layer, graph->layers)
        count += (*layer)->scheduled.slices.count;
    return count;
}

static const char *memory_refusal(void *user, Record record)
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
    if (graph && count_slices(graph) > count_slices(tuner->graph))
        cx_fail(child, "more layers would have to run in strips");
    return child_finish(cx, child);
}

Tuner *tuner_begin(Context *cx, const Graph *graph, const Job *whole, const TuneOptions *options)
{
    Tuner *tuner =
        cx_make(cx, Tuner, .options = *options, .graph = graph, .whole = *whole, .started = process_clock_seconds());
    tuner->search = (Search){
        cx,           &tuner->whole.compile, &tuner->options, .rng = {options->seed}, .memory_refusal = memory_refusal,
        .user = tuner};
    tuner->search.database = database_open(cx, options->database_path, true);
    tuner->search.cost_model = cost_model_create(cx);
    tuner->tasks = tasks_find(cx, graph, &whole->compile.lower);
    return cx->failed ? NULL : tuner;
}

static PendingJob *new_job(Tuner *tuner)
{
    PendingJob *pending = cx_new(tuner->search.cx, PendingJob);
    pending->job = tuner->whole;
    vec_push(tuner->search.cx, &tuner->pending_jobs, pending);
    return pending;
}

/* The other candidates' weights pass through the caches too. */
static int64_t flush_bytes(const Tuner *tuner, const Task *task, int members)
{
    int64_t bytes = tuner->profile.model_bytes;
    vec_each (input, layer_latest_inputs(task->layer))
        bytes -= (*input)->data ? members * tensor_bytes(*input) : 0;
    bool has_caches =
        tuner->search.unit == COST_MICROSECONDS && tuner->whole.compile.lower.target->platform == PLATFORM_POSIX;
    if (!has_caches || tuner->graph->layers.count == 1 || bytes < LEAST_FLUSH_BYTES)
        return 0;
    return bytes < MOST_FLUSH_BYTES ? bytes : MOST_FLUSH_BYTES;
}

static PendingJob *batch_job(Tuner *tuner, Task *task, CandidateList candidates)
{
    PendingJob *pending = new_job(tuner);
    pending->task = task;
    pending->candidates = candidates;
    pending->base_cost = task->best_cost;
    pending->job.is_batch = true;
    pending->job.batch = (Batch){.workload = task->workload,
                                 .interprets = task->batches == 0,
                                 .flush_bytes = flush_bytes(tuner, task, candidates.count),
                                 .layer_seconds = tuner->search.unit == COST_MICROSECONDS ? 1e-6 * task->model_cost : 0,
                                 .run_seconds = tuner->profile.run_seconds};
    vec_each (candidate, candidates) {
        vec_push(tuner->search.cx, &pending->job.batch.scripts, candidate->script);
        tuner->trials_asked += candidate != candidates.items && candidate->is_new;
    }
    task->batches_under_way++;
    tuner->batches_asked++;
    return pending;
}

static int within(int most, int64_t limit, int64_t used)
{
    return limit && limit - used < most ? (int)(limit - used) : most;
}

/* However short the time, there is one batch. */
static PendingJob *next_batch(Tuner *tuner)
{
    const TuneOptions *options = &tuner->options;
    while (!cx_should_stop(tuner->search.cx) && options->seconds > 0 &&
           (!tuner->batches_asked || process_clock_seconds() < tuner->deadline)) {
        int most = within(CANDIDATES_PER_BATCH, options->most_trials, tuner->trials_asked);
        Task *task = most ? tasks_most_promising(tuner->tasks, options->most_trials_per_layer) : NULL;
        if (!task)
            break;
        CandidateList candidates =
            task_propose(&tuner->search, task, within(most, options->most_trials_per_layer, task->trials));
        if (candidates.count)
            return batch_job(tuner, task, candidates);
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

static PendingJob *next_check(Tuner *tuner)
{
    RecordList winners = own_winners(tuner);
    tuner->phase = winners.count ? PHASE_CHECK : PHASE_OVER;
    tuner->tuned = (Score){.cost = tuner->untuned_cost};
    if (!winners.count)
        return NULL;
    search_report(&tuner->search, "checking %d schedule%s in the whole model", winners.count,
                  winners.count == 1 ? "" : "s");
    PendingJob *pending = new_job(tuner);
    pending->job.check.winners = winners;
    pending->job.check.seconds = SHARE_OF_A_CHECK * (process_clock_seconds() - tuner->started);
    return pending;
}

static PendingJob *next_job(Tuner *tuner)
{
    PendingJob *waiting = NULL;
    int out = 0;
    vec_each (pending, tuner->pending_jobs) {
        out += (*pending)->number != 0;
        waiting = (*pending)->number ? waiting : *pending;
    }
    /* A machine that fails is soon free again, and would otherwise be given every job. */
    if (tuner->is_held_up && out)
        return NULL;
    if (waiting)
        return waiting;
    PendingJob *batch = tuner->phase == PHASE_BATCHES ? next_batch(tuner) : NULL;
    if (batch || out || tuner->phase == PHASE_OVER || tuner->search.cx->failed)
        return batch;
    return tuner->phase == PHASE_PROFILE ? new_job(tuner) : next_check(tuner);
}

const Job *tuner_ask(Tuner *tuner, int64_t *number)
{
    PendingJob *pending = cx_should_stop(tuner->search.cx) ? NULL : next_job(tuner);
    if (!pending || tuner->search.cx->failed)
        return NULL;
    *number = pending->number = ++tuner->jobs;
    return &pending->job;
}

static bool is_wanted(const Tuner *tuner, const Task *task)
{
    bool wanted = !tuner->options.layers.count || names_find(tuner->options.layers, task->layer->name) >= 0;
    vec_each (name, task->uses)
        wanted |= names_find(tuner->options.layers, *name) >= 0;
    return wanted && !task->layer->kernel->is_check;
}

static void take_profile(Tuner *tuner, const Outcome *outcome)
{
    Search *search = &tuner->search;
    tuner->profile = *outcome;
    search->unit = outcome->unit;
    search->is_emulated = outcome->is_emulated;
    tuner->untuned_cost = outcome->untuned.total.cost;
    tasks_weigh(search->cx, tuner->tasks, &outcome->untuned);
    vec_each (task, tuner->tasks)
        task->is_left_alone = !is_wanted(tuner, task);
    double seconds = tuner->options.seconds, taken = process_clock_seconds() - tuner->started;
    tuner->deadline = tuner->started + seconds -
                      fmin(CHECK_IN_PROFILES * taken + SHARE_OF_A_CHECK * seconds, MOST_KEPT_BACK * seconds);
    tuner->phase = PHASE_BATCHES;
    if (outcome->is_emulated && outcome->unit == COST_MICROSECONDS)
        search_report(search, "warning: these are an emulator's times, which say little of the real machine; "
                              "give that with --runner");
}

static void take_check(Tuner *tuner, const Job *job, const Outcome *outcome)
{
    Pruned pruned =
        winners_prune(&tuner->search, tuner->tasks, job->check.winners, outcome, ++tuner->checks >= MOST_CHECKS);
    tuner->untuned_cost = outcome->untuned.total.cost;
    tuner->tuned = pruned.tuned;
    if (pruned.is_final)
        tuner->phase = PHASE_OVER;
}

static const char *problem_of(const Tuner *tuner, const PendingJob *pending, const Outcome *outcome)
{
    if (outcome->problem || tuner->phase == PHASE_PROFILE)
        return outcome->problem;
    if (outcome->unit != tuner->profile.unit || outcome->is_emulated != tuner->profile.is_emulated)
        return "it was measured in another way than the whole model was, such as under an emulator";
    return outcome->scripts.count == pending->candidates.count ? NULL : "its result is that of another job";
}

static int find_job(const Tuner *tuner, int64_t number)
{
    for (int i = 0; i < tuner->pending_jobs.count; i++)
        if (number > 0 && tuner->pending_jobs.items[i]->number == number)
            return i;
    return -1;
}

bool tuner_awaits(const Tuner *tuner, int64_t number)
{
    return find_job(tuner, number) >= 0;
}

void tuner_tell(Tuner *tuner, int64_t number, Outcome outcome)
{
    Search *search = &tuner->search;
    int position = find_job(tuner, number);
    if (position < 0 || search->cx->failed)
        return;
    PendingJob *pending = tuner->pending_jobs.items[position];
    const char *problem = problem_of(tuner, pending, &outcome);
    pending->number = 0;
    tuner->is_held_up = problem && pending->failures++ < tuner->options.most_retries;
    if (tuner->is_held_up) {
        search_report(search, "warning: a job failed, and will be tried again: %s", problem);
        return;
    }
    tuner->pending_jobs.items[position] = tuner->pending_jobs.items[--tuner->pending_jobs.count];
    Task *task = pending->task;
    if (task) {
        task->batches_under_way--;
        task->is_left_alone |= problem != NULL;
    }
    if (problem && task)
        search_report(search, "warning: %s cannot be tuned: %s", task->layer->name, problem);
    else if (problem)
        cx_fail(search->cx, "%s", problem);
    else if (task)
        task_learn(search, task, pending->candidates, pending->base_cost, &outcome);
    else if (tuner->phase == PHASE_PROFILE)
        take_profile(tuner, &outcome);
    else
        take_check(tuner, &pending->job, &outcome);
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
        const char *text = tune_export(cx, tuner->graph, &tuner->whole.compile, scripts_by_key(cx, winners), false);
        text_publish(cx, tuner->options.export_path, text, CHECKSUM_HASH);
    }
    tuner->phase = PHASE_OVER;
    tuner->pending_jobs.count = 0;
    if (was_interrupted)
        cx->interrupted = true;
    return !cx_should_stop(cx);
}
