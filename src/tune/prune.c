/* What the whole model shows outweighs what the batches did, and it must come out faster. On a noisy machine it shows
 * little of one layer, whose winner then has the benefit of the doubt, up to what it gained in its batches. */
#include "tune/prune.h"

#include <math.h>

typedef struct Pruner {
    const Search *search;
    Vec(const Task *) tasks; /* that have winners */
    const Outcome *outcome;
    double saved; /* by those that have been dropped */
} Pruner;

static double gain_in_batches(const Task *task)
{
    return task->untuned_cost > 0 ? task->model_cost * task->uses.count * (1 - task->best_cost / task->untuned_cost)
                                  : 0;
}

/* An earlier search's winner that has not been measured in this one may have gained any amount. */
static double credit_of(const Task *task)
{
    return task->batches ? gain_in_batches(task) : INFINITY;
}

static double gain_in_place(const Task *task, const Outcome *outcome)
{
    return task_score_in(task, &outcome->untuned).cost - task_score_in(task, &outcome->tuned).cost;
}

static double merit_of(const Task *task, const Outcome *outcome)
{
    if (outcome->tuned.total.problem)
        return gain_in_batches(task);
    return gain_in_place(task, outcome) + fmin(task_score_in(task, &outcome->tuned).doubt, credit_of(task));
}

/* Returns how many had no more merit than this. */
static int drop_winners(Pruner *pruner, double merit)
{
    int dropped = 0;
    vec_each (task, pruner->tasks) {
        if (merit_of(*task, pruner->outcome) > merit)
            continue;
        dropped++;
        pruner->saved -= gain_in_place(*task, pruner->outcome);
        if (database_drop_winner(pruner->search->database, (*task)->key))
            search_report(pruner->search,
                          "%s keeps its untuned schedule, as the whole model is no faster with the other",
                          (*task)->layer->name);
    }
    return dropped;
}

Pruned winners_prune(const Search *search, TaskList tasks, RecordList winners, const Outcome *outcome, bool must_end)
{
    Pruner pruner = {search, .outcome = outcome};
    Map checked = scripts_by_key(search->cx, winners);
    double *merits = cx_array(search->cx, double, tasks.count + 1);
    vec_each (task, tasks) {
        if (!map_get_name(&checked, task->key))
            continue;
        merits[pruner.tasks.count] = merit_of(task, outcome);
        vec_push(search->cx, &pruner.tasks, task);
    }
    Score tuned = outcome->tuned.total, untuned = outcome->untuned.total;
    if (tuned.problem)
        search_report(search, "the model fails with them: %s", tuned.problem);
    if (tuned.problem || tuned.cost >= untuned.cost) {
        /* If each gains by itself, they harm other layers, and the lesser half goes. */
        if (!drop_winners(&pruner, must_end ? INFINITY : 0))
            drop_winners(&pruner, median_of(merits, pruner.tasks.count));
        return (Pruned){.tuned = untuned};
    }
    /* A lone layer's time is known better from the whole. */
    int dropped = outcome->untuned.layers.count > 1 ? drop_winners(&pruner, 0) : 0;
    tuned.cost -= pruner.saved;
    /* A count is worth getting exactly; a time is not worth another build. */
    bool is_final = !dropped || must_end || outcome->unit == COST_MICROSECONDS;
    return (Pruned){is_final, dropped == pruner.tasks.count ? untuned : tuned};
}
