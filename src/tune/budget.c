/* A layer's bound is a roofline: its arithmetic at the best rate that any layer of the model reaches, or its bytes at
 * the best such rate, whichever takes longer. That needs no facts about the machine, and holds in any unit. */
#include "tune/budget.h"

#include "graph/macs.h"

#include <math.h>

#define REACH_OF_THE_BEST 0.9 /* even the best layer is taken to be this far from the machine's limit */
#define LEAST_HEADROOM 0.05

/* A slice is measured as the middle strip. */
static const Layer *in_middle_strip(Context *cx, const Layer *slice, int64_t strip_count)
{
    Substitution number = {0};
    vec_each (size, slice->kernel->sizes)
        substitution_add(cx, &number, *size, expr_index(cx, strip_count / 2 + 1));
    Layer *bound = cx_copy(cx, slice, sizeof *slice);
    bound->kernel = proc_bind_sizes(cx, slice->kernel, &number);
    return bound;
}

TaskList tasks_find(Context *cx, const Graph *graph, const LowerOptions *options)
{
    TaskList tasks = {0};
    Map positions = {0};
    vec_each (item, graph->layers) {
        const ScheduledLayer *whole = &(*item)->scheduled;
        int parts = whole->strip_count ? whole->slices.count : !whole->is_in_place && !(*item)->flow;
        for (int i = 0; i < parts; i++) {
            const Layer *layer = whole->strip_count ? whole->slices.items[i] : *item;
            const char *key = compile_tuning_key(cx, layer, options);
            if (!map_get_name(&positions, key)) {
                map_put_name(cx, &positions, key, cx_copy(cx, &tasks.count, sizeof(int)));
                Task task = {.number = tasks.count, .key = key, .share = 1.0 / parts};
                task.layer = whole->strip_count ? in_middle_strip(cx, layer, whole->strip_count) : layer;
                task.workload = workload_of_layer(cx, graph, task.layer);
                vec_push(cx, &tasks, task);
            }
            if (!cx->failed)
                vec_push(cx, &tasks.items[*(const int *)map_get_name(&positions, key)].uses, (*item)->name);
        }
    }
    return tasks;
}

Score task_score_in(const Task *task, const ModelScore *model)
{
    Score sum = {0};
    vec_each (layer, model->layers)
        if (names_find(task->uses, layer->name) >= 0)
            sum = (Score){.cost = sum.cost + layer->score.cost, .doubt = hypot(sum.doubt, layer->score.doubt)};
    return (Score){.cost = sum.cost * task->share, .doubt = sum.doubt * task->share};
}

typedef struct Demand {
    double arithmetic, bytes;
} Demand;

/* A machine multiplies narrower numbers faster, about in proportion. */
static Demand demand_of(Context *cx, const Layer *layer)
{
    Demand demand = {0};
    int64_t narrowest = INT8_MAX;
    vec_each (input, layer->inputs) {
        demand.bytes += (double)tensor_bytes(*input);
        narrowest = type_bytes((*input)->type) < narrowest ? type_bytes((*input)->type) : narrowest;
    }
    vec_each (output, layer->outputs)
        demand.bytes += (double)tensor_bytes(*output);
    demand.arithmetic = (double)kernel_count_macs(cx, layer->kernel) * (double)narrowest;
    return demand;
}

void tasks_weigh(Context *cx, TaskList tasks, const ModelScore *untuned)
{
    Demand *demands = cx_array(cx, Demand, tasks.count), best_rate = {1e-30, 1e-30};
    vec_each (task, tasks) {
        Demand demand = demands[task->number] = demand_of(cx, task->layer);
        task->model_cost = task_score_in(task, untuned).cost / task->uses.count;
        if (task->model_cost > 0)
            best_rate = (Demand){fmax(best_rate.arithmetic, demand.arithmetic / task->model_cost),
                                 fmax(best_rate.bytes, demand.bytes / task->model_cost)};
    }
    vec_each (task, tasks) {
        Demand demand = demands[task->number];
        task->bound =
            REACH_OF_THE_BEST * fmax(demand.arithmetic / best_rate.arithmetic, demand.bytes / best_rate.bytes);
    }
}

/* What there is to gain, discounted for each batch that has been spent on it, and the more if that found nothing. */
static double promise_of(const Task *task)
{
    double cost = task->model_cost * (task->untuned_cost > 0 ? task->best_cost / task->untuned_cost : 1);
    double headroom = fmax(cost - task->bound, LEAST_HEADROOM * cost) * task->uses.count;
    return headroom / (1 + 0.25 * task->batches + 2 * task->batches_under_way) / pow(1 + task->fruitless_batches, 1.5);
}

Task *tasks_most_promising(TaskList tasks, int64_t most_trials_per_layer)
{
    Task *best = NULL;
    vec_each (task, tasks) {
        bool is_spent = task->is_exhausted || (most_trials_per_layer && task->trials >= most_trials_per_layer);
        if (!task->is_left_alone && (!is_spent || task->challengers.count) &&
            (!best || promise_of(task) > promise_of(best)))
            best = task;
    }
    return best;
}
