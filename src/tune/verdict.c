/* What the whole model shows outweighs what the races did, and it must come out faster. On a noisy machine it shows
 * little of one layer, whose winner then has the benefit of the doubt, up to what it gained in its races. */
#include "tune/verdict.h"

#include <math.h>

typedef struct Hearing {
    const Search *search;
    Vec(const Task *) tasks; /* that have winners */
    const Outcome *outcome;
    double saved; /* by those that have been dropped */
} Hearing;

static double gain_in_races(const Task *task)
{
    return task->untuned_cost > 0 ? task->model_cost * task->uses.count * (1 - task->best_cost / task->untuned_cost)
                                  : 0;
}

/* An earlier search's winner that has not raced in this one may have gained any amount. */
static double credit_of(const Task *task)
{
    return task->races ? gain_in_races(task) : INFINITY;
}

static double gain_in_place(const Task *task, const Outcome *outcome)
{
    return task_score_in(task, &outcome->untuned).cost - task_score_in(task, &outcome->tuned).cost;
}

static double merit_of(const Task *task, const Outcome *outcome)
{
    if (outcome->tuned.total.problem)
        return gain_in_races(task);
    return gain_in_place(task, outcome) + fmin(task_score_in(task, &outcome->tuned).doubt, credit_of(task));
}

/* Returns how many had no more merit than this. */
static int drop_winners(Hearing *hearing, double merit)
{
    int dropped = 0;
    vec_each (task, hearing->tasks) {
        if (merit_of(*task, hearing->outcome) > merit)
            continue;
        dropped++;
        hearing->saved -= gain_in_place(*task, hearing->outcome);
        if (database_drop_winner(hearing->search->database, (*task)->key))
            search_report(hearing->search,
                          "%s keeps its untuned schedule, as the whole model is no faster with the other",
                          (*task)->layer->name);
    }
    return dropped;
}

Verdict verdict_reach(const Search *search, TaskList tasks, RecordList winners, const Outcome *outcome, bool must_end)
{
    Hearing hearing = {search, .outcome = outcome};
    Map checked = scripts_by_key(search->cx, winners);
    double *merits = cx_array(search->cx, double, tasks.count + 1);
    vec_each (task, tasks) {
        if (!map_get_name(&checked, task->key))
            continue;
        merits[hearing.tasks.count] = merit_of(task, outcome);
        vec_push(search->cx, &hearing.tasks, task);
    }
    Score tuned = outcome->tuned.total, untuned = outcome->untuned.total;
    if (tuned.problem)
        search_report(search, "the model fails with them: %s", tuned.problem);
    if (tuned.problem || tuned.cost >= untuned.cost) {
        /* If each gains by itself, they harm other layers, and the lesser half goes. */
        if (!drop_winners(&hearing, must_end ? INFINITY : 0))
            drop_winners(&hearing, median_of(merits, hearing.tasks.count));
        return (Verdict){.tuned = untuned};
    }
    /* A lone layer's time is known better from the whole. */
    int dropped = outcome->untuned.layers.count > 1 ? drop_winners(&hearing, 0) : 0;
    tuned.cost -= hearing.saved;
    /* A count is worth getting exactly; a time is not worth another build. */
    bool is_final = !dropped || must_end || outcome->unit == COST_MICROSECONDS;
    return (Verdict){is_final, dropped == hearing.tasks.count ? untuned : tuned};
}
