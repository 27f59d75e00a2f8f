/* A candidate is the best schedule so far with a few decisions changed. They are those that gain most in a sample drawn
 * from the cost model, so the search tries what looks good and what is little known alike. */
#include "tune/task.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    GUIDED_DRAWS = 48, /* then any picks will do, which is how a small space gets used up */
    MOST_DRAWS = 500,
    MOST_FRUITLESS_SCRIPTS = 64,
};
#define LEAST_GAIN_IN_TIME 0.01 /* below the noise of a clock, nothing is learnt */
#define RATIO_OF_A_FAILURE 1.5
#define SURE_GAIN 0.02 /* a change that promises so much is made along with any other */

void search_report(const Search *search, const char *format, ...)
{
    Text line = {.cx = search->cx};
    text_add_arguments(&line, format);
    if (search->options->report)
        search->options->report(search->options->user, text_string(&line));
}

const char *search_cost_text(const Search *search, double cost)
{
    if (search->unit == COST_MICROSECONDS)
        return cx_format(search->cx, "%.2f us", cost);
    const Target *target = search->compile->lower.target;
    const char *cycles = target->device || (target->timings && search->is_emulated) ? "modelled cycles" : "cycles";
    return cx_format(search->cx, "%.0f %s", cost, search->unit == COST_CYCLES ? cycles : "instructions");
}

static const char *picks_text(Context *cx, DecisionList decisions)
{
    Text text = {.cx = cx};
    while (decisions.count && vec_last(decisions).pick == 0)
        decisions.count--;
    vec_each (decision, decisions)
        text_printf(&text, "%s%d", text.length ? " " : "", decision->pick);
    return text_string(&text);
}

static IntList picks_from(Context *cx, const char *text)
{
    IntList picks = {0};
    vec_each (word, text_words(cx, text))
        vec_push(cx, &picks, (int)(strtoul(*word, NULL, 10) % INT16_MAX));
    return picks;
}

/* Its script is NULL if it is refused. */
static Candidate make_candidate(const Search *search, const Task *task, Decisions decisions, const char **refusal)
{
    const TuneOptions *options = search->options;
    const char *script = options->space ? options->space(options->space_user, &decisions) : NULL;
    *refusal = "the function that makes its schedules refused";
    if (script || !options->space)
        script =
            workload_script(search->cx, &task->workload, search->compile, script, script ? NULL : &decisions, refusal);
    return (Candidate){script, decisions.made, .is_new = true};
}

static void note(Context *cx, Map *scripts, const char *script)
{
    map_put_name(cx, scripts, script, script);
}

static bool start(Search *search, Task *task)
{
    const char *refusal;
    task->is_started = true;
    task->best = make_candidate(search, task, (Decisions){0}, &refusal);
    if (!task->best.script && !search->cx->failed)
        search_report(search, "warning: %s cannot be tuned: %s", task->layer->name, refusal);
    task->best.script = task->untuned_script = script_of_steps(search->cx, task->layer->scheduled.steps);
    note(search->cx, &task->seen, task->untuned_script);
    note(search->cx, &task->measured, task->untuned_script);
    note(search->cx, &task->judged, task->untuned_script);
    return !refusal;
}

/* The picks of a record may be from other rules than today's, so they are believed only if they give its script. */
static void challenge_with(Search *search, Task *task, const Record *record, bool is_winner)
{
    Context *cx = search->cx;
    if (map_get_name(&task->measured, record->script))
        return;
    note(cx, &task->measured, record->script);
    const char *refusal;
    Candidate remade =
        make_candidate(search, task, (Decisions){.wanted_in_order = picks_from(cx, record->picks)}, &refusal);
    bool is_same = remade.script && strcmp(remade.script, record->script) == 0;
    if (is_same || workload_script(cx, &task->workload, search->compile, record->script, NULL, &refusal))
        vec_push(cx, &task->challengers,
                 (Candidate){.script = record->script, .decisions = is_same ? remade.decisions : task->best.decisions});
    else if (is_winner && !cx->failed && database_drop_winner(search->database, task->key))
        search_report(search, "warning: the record for %s is stale, and was dropped: %s", task->layer->name, refusal);
}

/* Near enough for a prediction, and far quicker than scheduling. */
static DecisionList decisions_like(Context *cx, DecisionList known, const char *picks_text)
{
    IntList picks = picks_from(cx, picks_text);
    DecisionList like = {0};
    for (int i = 0; i < known.count; i++) {
        Decision decision = known.items[i];
        decision.pick = i < picks.count ? picks.items[i] % decision.count : 0;
        vec_push(cx, &like, decision);
    }
    return like;
}

/* Takes up what earlier tuners found, and what others are finding now. */
static void read_records(Search *search, Task *task)
{
    Context *cx = search->cx;
    RecordList trials = database_new_trials(search->database, task->key, &task->last_row);
    const Record *cheapest = NULL;
    for (int i = 0; i < trials.count; i++) {
        const Record *trial = &trials.items[i];
        if (!map_get_name(&task->seen, trial->script) && trial->cost > 0 && (!cheapest || trial->cost < cheapest->cost))
            cheapest = trial;
    }
    vec_each (trial, trials) {
        if (cheapest && !map_get_name(&task->seen, trial->script))
            cost_model_learn(cx, search->cost_model, task->number,
                             decisions_like(cx, task->best.decisions, cheapest->picks),
                             decisions_like(cx, task->best.decisions, trial->picks),
                             trial->cost > 0 ? trial->cost / cheapest->cost : RATIO_OF_A_FAILURE);
        note(cx, &task->seen, trial->script);
    }
    Record winner = database_winner(search->database, task->key);
    if (winner.script) {
        note(cx, &task->seen, winner.script);
        challenge_with(search, task, &winner, true);
    }
    if (cheapest) /* it may have lost its place to a moment's noise */
        challenge_with(search, task, cheapest, false);
}

/* The option other than the present one that looks best. Returns what it would lose. */
static double best_change(const Search *search, const Task *task, const Decision *decision, Sample sample, int *pick)
{
    double least = INFINITY;
    for (int option = 0; option < decision->count; option++) {
        double cost = cost_model_predict(search->cost_model, task->number, decision, option, sample);
        if (option != decision->pick && cost < least) {
            least = cost;
            *pick = option;
        }
    }
    return least - cost_model_predict(search->cost_model, task->number, decision, decision->pick, sample);
}

/* The search widens as the nearest candidates run out. */
static void draw_picks(Search *search, const Task *task, int draw, DecisionList wanted)
{
    Sample sample = {rng_bits(&search->rng), 1 + draw / 8.0};
    int best = 0, best_pick = 0;
    double least_loss = INFINITY;
    for (int i = 0; i < wanted.count; i++) {
        const Decision *decision = &task->best.decisions.items[i];
        int pick = 0;
        if (draw >= GUIDED_DRAWS) {
            wanted.items[i].pick = (int)rng_between(&search->rng, 0, decision->count - 1);
            continue;
        }
        double loss = best_change(search, task, decision, sample, &pick);
        bool joins = loss < -SURE_GAIN && rng_between(&search->rng, 0, wanted.count) < 2 + draw / 8;
        wanted.items[i].pick = joins ? pick : decision->pick;
        if (loss < least_loss) {
            least_loss = loss;
            best = i;
            best_pick = pick;
        }
    }
    if (draw < GUIDED_DRAWS)
        wanted.items[best].pick = best_pick;
}

static bool is_first_drawn(Context *cx, Task *task, DecisionList wanted)
{
    uint64_t hash = HASH_START;
    vec_each (decision, wanted)
        if (decision->pick)
            hash = hash_bytes(hash_bytes(hash, decision->name, strlen(decision->name)), &decision->pick, sizeof(int));
    vec_each (earlier, task->drawn)
        if (*earlier == hash)
            return false;
    vec_push(cx, &task->drawn, hash);
    return true;
}

/* Its script is NULL if none is left. */
static Candidate draw_candidate(Search *search, Task *task)
{
    Context *cx = search->cx;
    DecisionList best = task->best.decisions, wanted = best;
    wanted.items = cx_copy(cx, best.items, sizeof(Decision) * (size_t)best.count);
    for (int draw = 0, scripts = 0; best.count && draw < MOST_DRAWS && scripts < MOST_FRUITLESS_SCRIPTS; draw++) {
        draw_picks(search, task, draw, wanted);
        if (cx->failed || !is_first_drawn(cx, task, wanted))
            continue;
        scripts++;
        const char *refusal;
        Candidate candidate = make_candidate(search, task, (Decisions){.wanted = wanted}, &refusal);
        if (candidate.script && !map_get_name(&task->seen, candidate.script)) {
            note(cx, &task->seen, candidate.script);
            note(cx, &task->measured, candidate.script);
            return candidate;
        }
        if (!candidate.script || strcmp(candidate.script, task->best.script) == 0)
            cost_model_learn(cx, search->cost_model, task->number, best, wanted,
                             candidate.script ? 1 : RATIO_OF_A_FAILURE);
    }
    return (Candidate){0};
}

CandidateList task_propose(Search *search, Task *task, int most)
{
    Context *cx = search->cx;
    CandidateList batch = {0};
    if (!task->is_started && !start(search, task)) {
        task->is_left_alone = true;
        return batch;
    }
    read_records(search, task);
    vec_push(cx, &batch, task->best);
    vec_append(cx, &batch, task->challengers);
    task->challengers.count = 0;
    for (; most > 0 && !task->is_exhausted; most--) {
        Candidate candidate = draw_candidate(search, task);
        task->is_exhausted = !candidate.script;
        if (candidate.script) {
            vec_push(cx, &batch, candidate);
            task->trials++;
        }
    }
    return batch.count > 1 && !cx->failed ? batch : (CandidateList){0};
}

static Record record_of(Context *cx, const Task *task, const Candidate *candidate, double cost)
{
    return (Record){task->key, candidate->script, picks_text(cx, candidate->decisions), cost};
}

/* Another tuner's winner stays until this one has measured it. */
static void publish(Search *search, const Task *task)
{
    Record theirs = database_winner(search->database, task->key);
    if (theirs.script && !map_get_name(&task->judged, theirs.script))
        return;
    if (task->best.script == task->untuned_script)
        database_drop_winner(search->database, task->key);
    else
        database_set_winner(search->database, record_of(search->cx, task, &task->best, task->best_cost));
}

/* `*score` gains a problem if the model has no room for the candidate. */
static void consider(Search *search, Task *task, const Candidate *candidate, Score *score, const Candidate *base)
{
    bool is_timed = search->unit == COST_MICROSECONDS;
    double to_beat = task->best_cost * (is_timed && candidate->is_new ? 1 - LEAST_GAIN_IN_TIME : 1);
    if (score->problem || score->cost >= to_beat)
        return;
    score->problem = search->memory_refusal(search->user, record_of(search->cx, task, candidate, score->cost));
    if (score->problem)
        return;
    if (is_timed && base->script != task->best.script) { /* the best has changed since, and these two have not met */
        vec_push(search->cx, &task->challengers,
                 (Candidate){.script = candidate->script, .decisions = candidate->decisions});
        return;
    }
    task->best = *candidate;
    task->best_cost = score->cost;
    task->fruitless_batches = 0;
    task->is_exhausted = false;
}

/* The cheapest first, as the next gets its turn only if the model has no room for that. */
static void consider_all(Search *search, Task *task, CandidateList candidates, Score *scores)
{
    bool *is_done = cx_array(search->cx, bool, candidates.count);
    for (int turn = 1; turn < candidates.count; turn++) {
        int next = 0;
        for (int i = 1; i < candidates.count; i++)
            next = !is_done[i] && (!next || scores[i].cost < scores[next].cost) ? i : next;
        is_done[next] = true;
        consider(search, task, &candidates.items[next], &scores[next], candidates.items);
    }
}

static void report_candidate(Search *search, const Task *task, const Candidate *candidate, Score score)
{
    Context *cx = search->cx;
    const char *what = candidate->is_new ? cx_format(cx, "trial %lld", (long long)++search->trials) : "again";
    const char *result = score.problem
                             ? cx_format(cx, "dropped (%.*s)", (int)strcspn(score.problem, "\n"), score.problem)
                             : search_cost_text(search, score.cost);
    search_report(search, "%s, %s: %s; best %s, untuned %s", what, task->layer->name, result,
                  search_cost_text(search, task->best_cost), search_cost_text(search, task->untuned_cost));
    IntList picks = {0};
    vec_each (decision, candidate->decisions)
        vec_push(cx, &picks, decision->pick);
    if (candidate->is_new && search->options->on_trial)
        search->options->on_trial(search->options->user, picks.items, picks.count, score.problem ? -1 : score.cost);
}

/* As the task's first batch would have had them. Instructions are the same everywhere. */
static Score *scaled_scores(const Search *search, const Outcome *outcome, double base_cost)
{
    Score *scores = cx_copy(search->cx, outcome->scripts.items, sizeof(Score) * (size_t)outcome->scripts.count);
    double measured = scores[0].cost;
    double scale = measured > 0 && search->unit != COST_INSTRUCTIONS ? base_cost / measured : 1;
    for (int i = 0; i < outcome->scripts.count; i++)
        scores[i].cost = search->unit == COST_MICROSECONDS ? scale * scores[i].cost : round(scale * scores[i].cost);
    return scores;
}

void task_learn(Search *search, Task *task, CandidateList candidates, double base_cost, const Outcome *outcome)
{
    Context *cx = search->cx;
    if (task->untuned_cost == 0)
        task->untuned_cost = task->best_cost = outcome->scripts.items[0].cost;
    Score *scores = scaled_scores(search, outcome, base_cost > 0 ? base_cost : task->untuned_cost);
    task->batches++;
    task->fruitless_batches++;
    consider_all(search, task, candidates, scores);
    database_begin(search->database);
    for (int i = 1; i < candidates.count && !cx->failed; i++) {
        const Candidate *candidate = &candidates.items[i];
        double cost = scores[i].problem ? -1 : scores[i].cost;
        note(cx, &task->judged, candidate->script);
        if (candidate->is_new)
            database_add_trial(search->database, record_of(cx, task, candidate, cost));
        cost_model_learn(cx, search->cost_model, task->number, candidates.items[0].decisions, candidate->decisions,
                         cost > 0 && scores[0].cost > 0 ? cost / scores[0].cost : RATIO_OF_A_FAILURE);
    }
    publish(search, task);
    if (!database_commit(search->database))
        return;
    for (int i = 1; i < candidates.count; i++)
        report_candidate(search, task, &candidates.items[i], scores[i]);
}
