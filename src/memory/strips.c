/* Every possible run gets an estimate of its memory and of its time. Choosing is then a shortest path over the layers.
 * Rows that two steps share are kept, not computed again, so a run costs only copies and shorter loops. */
#include "memory/strips.h"

#include "base/map.h"
#include "ir/linear.h"

#include <string.h>

/* Costs are in multiply-accumulates. */
enum { COST_OF_A_TURN = 200, COST_OF_A_COPIED_BYTE = 4 };

/* Past these a strip saves nothing, and its sizes could overflow. */
enum { FASTEST_RATE = 1 << 16, MOST_ROWS_BEYOND = 64 };

typedef struct Member {
    const Layer *layer;
    const RowUse *use;     /* NULL if it cannot be sliced */
    int *producers;        /* by input */
    int last_reader;       /* of its output */
    int64_t carried_bytes; /* in the workspace when it starts */
    int64_t constant_bytes;
} Member;

struct Strips {
    Member *members;
    int count;
    Map last_readers; /* storage -> int */
    RunList runs;     /* in order of their last layers */
};

const RowUse *strips_row_use(const Strips *strips, int layer)
{
    return strips->members[layer].use;
}

int strips_producer(const Strips *strips, int layer, int input)
{
    return strips->members[layer].producers[input];
}

int64_t pace_kept_rows(Pace pace)
{
    return pace.end - pace.start - pace.rate;
}

Pace pace_in_periods(Pace pace, const RowUse *use)
{
    pace.rate /= rows_period(use);
    pace.end /= rows_period(use);
    pace.start = pace.end - pace.rate;
    return pace;
}

static const Buffer *output_of(const Member *member)
{
    return vec_last(member->layer->kernel->params);
}

static bool have_one_form(const Buffer *a, const Buffer *b)
{
    return a->type == b->type && buffer_same_shape(a, b);
}

/* The producer must be ahead of this reader, and keep what it still needs. */
static bool serve(Pace *producer, Pace reader, Reach reach)
{
    Pace needed = {.rate = reach.stride * reader.rate,
                   .start = reach.stride * (reader.end - reader.rate) + reach.least,
                   .end = reach.stride * (reader.end - 1) + reach.most + 1};
    if (!producer->rate)
        *producer = needed;
    producer->start = int64_min(producer->start, needed.start);
    producer->end = int64_max(producer->end, needed.end);
    return reach.stride && producer->rate == needed.rate && needed.rate <= FASTEST_RATE && needed.start > INT32_MIN &&
           needed.end < INT32_MAX;
}

bool strips_pace(const Strips *strips, Run run, Pace paces[LONGEST_RUN])
{
    int last = run.count - 1;
    memset(paces, 0, sizeof *paces * (size_t)run.count);
    paces[last] = (Pace){.rate = run.rows, .end = run.rows};
    for (int i = last; i >= 0; i--) {
        const Member *member = &strips->members[run.first + i];
        Pace *pace = &paces[i];
        if (!member->use || !pace->rate || pace->rate % rows_period(member->use) ||
            (i < last && member->last_reader > run.first + last))
            return false;
        pace->end = round_up(pace->end, rows_period(member->use));
        pace->start = int64_min(pace->start, pace->end - pace->rate);
        if (pace->end - pace->start > 2 * buffer_rows(output_of(member)) + MOST_ROWS_BEYOND)
            return false;
        pace->first_step = floor_div(-pace->end, pace->rate) + 1;
        pace->last_step = ceil_div(buffer_rows(output_of(member)) - pace->end, pace->rate);
        pace->last_step = int64_min(pace->last_step, paces[last].last_step);
        for (int input = 0; input < member->layer->inputs.count; input++) {
            int producer = member->producers[input];
            const Buffer *param = member->layer->kernel->params.items[input];
            if (producer >= run.first && (!have_one_form(param, output_of(&strips->members[producer])) ||
                                          !serve(&paces[producer - run.first], pace_in_periods(*pace, member->use),
                                                 rows_reach(member->use, param))))
                return false;
        }
    }
    return true;
}

static int64_t workspace_bytes_of(Tensor *tensor)
{
    const Tensor *storage = tensor_storage(tensor);
    return storage->data || storage->offset_bytes < 0 ? 0 : tensor_bytes(storage);
}

static int last_reader_of(const Strips *strips, Tensor *tensor)
{
    const int *layer = map_get(&strips->last_readers, tensor_storage(tensor));
    return layer ? *layer : -1;
}

/* A small scratch holds one tile, which a slice needs too. A large one is taken to shrink with the rows. */
static int64_t tile_scratch_bytes(const Layer *layer)
{
    enum { LARGEST_TILE_BYTES = 8192 };
    return layer->memory.scratch && tensor_bytes(layer->memory.scratch) <= LARGEST_TILE_BYTES
               ? tensor_bytes(layer->memory.scratch)
               : 0;
}

/* The output is taken to slide over the inputs that die. */
static void estimate(const Strips *strips, Run *run, const Pace *paces)
{
    int64_t ending_bytes[LONGEST_RUN] = {0}, window_bytes = 0, kept_bytes = 0, peak_bytes = 0;
    int64_t growth_bytes = workspace_bytes_of(strips->members[run->first + run->count - 1].layer->outputs.items[0]);
    for (int i = 0; i < run->count; i++) {
        const Member *member = &strips->members[run->first + i];
        const Layer *layer = member->layer;
        Pace pace = paces[i];
        int64_t row_bytes = buffer_row_bytes(output_of(member)),
                own_bytes = rows_own_bytes(member->use, pace_in_periods(pace, member->use).rate);
        if (i < run->count - 1) {
            window_bytes += (pace.end - pace.start) * row_bytes;
            ending_bytes[member->last_reader - run->first] += (pace.end - pace.start) * row_bytes;
        }
        for (int input = 0; input < layer->inputs.count; input++)
            if (member->producers[input] < run->first &&
                last_reader_of(strips, layer->inputs.items[input]) == run->first + i)
                growth_bytes -= workspace_bytes_of(layer->inputs.items[input]);
        kept_bytes += pace_kept_rows(pace) * row_bytes;
        int64_t live_bytes = window_bytes + own_bytes + tile_scratch_bytes(layer);
        peak_bytes = int64_max(peak_bytes, live_bytes);
        window_bytes -= ending_bytes[i];

        double macs = (double)layer->macs * (double)pace.rate / (double)buffer_rows(output_of(member));
        int64_t copied_bytes = own_bytes + (2 * pace_kept_rows(pace) + pace.rate) * row_bytes;
        run->cost += (double)(pace.last_step - pace.first_step + 1) *
                     (macs + (double)(COST_OF_A_TURN + member->constant_bytes + COST_OF_A_COPIED_BYTE * copied_bytes));
    }
    run->estimated_bytes =
        strips->members[run->first].carried_bytes + int64_max(growth_bytes, 0) + kept_bytes + peak_bytes;
}

/* Each upsampling in a run needs a factor in it. */
static int64_t next_height(int64_t rows)
{
    int64_t power = 1;
    while (power <= rows)
        power *= 2;
    return int64_min(rows + 1 + rows / 4, power);
}

static void list_runs(Context *cx, Strips *strips, int last)
{
    const Member *member = &strips->members[last];
    vec_push(cx, &strips->runs, (Run){last, 1, 0, member->layer->memory.live_bytes, (double)member->layer->macs});
    int64_t all_rows = member->use ? buffer_rows(output_of(member)) : 0;
    for (int64_t rows = 1; rows < all_rows && rows <= FASTEST_RATE; rows = next_height(rows))
        for (int count = 1; count <= LONGEST_RUN && count <= last + 1; count++) {
            Run run = {.first = last + 1 - count, .count = count, .rows = rows};
            Pace paces[LONGEST_RUN];
            if (!strips_pace(strips, run, paces))
                break;
            estimate(strips, &run, paces);
            vec_push(cx, &strips->runs, run);
        }
}

static void note_position(Context *cx, Map *positions, TensorList tensors, int position)
{
    vec_each (tensor, tensors)
        map_put(cx, positions, tensor_storage(*tensor), cx_copy(cx, &position, sizeof position));
}

/* Adds the tensors to what is carried into the layers after `born`, up to their last readers. */
static void carry(const Strips *strips, TensorList tensors, int born, int64_t *changes)
{
    vec_each (tensor, tensors)
        if (last_reader_of(strips, *tensor) > born) {
            changes[born + 1] += workspace_bytes_of(*tensor);
            changes[last_reader_of(strips, *tensor) + 1] -= workspace_bytes_of(*tensor);
        }
}

static Member survey_layer(Context *cx, const Strips *strips, const Layer *layer, const RowUse *use,
                           const Map *producers)
{
    Member member = {.layer = layer,
                     .use = use,
                     .producers = cx_array(cx, int, layer->inputs.count),
                     .last_reader = layer->flow ? -1 : last_reader_of(strips, layer->outputs.items[0])};
    for (int input = 0; input < layer->inputs.count; input++) {
        Tensor *tensor = layer->inputs.items[input];
        const int *producer = map_get(producers, tensor_storage(tensor));
        member.producers[input] = producer ? *producer : -1;
        member.constant_bytes += tensor->data ? tensor_bytes(tensor) : 0;
    }
    return member;
}

const Strips *strips_survey(Context *cx, const Graph *graph, const RowUse *const *uses)
{
    Strips *strips =
        cx_make(cx, Strips, .members = cx_array(cx, Member, graph->layers.count), .count = graph->layers.count);
    for (int i = 0; i < strips->count; i++)
        note_position(cx, &strips->last_readers, graph->layers.items[i]->inputs, i);
    note_position(cx, &strips->last_readers, graph_sinks(cx, graph), strips->count);

    Map producers = {0};
    int64_t *changes = cx_array(cx, int64_t, strips->count + 2), carried_bytes = 0;
    carry(strips, graph_sources(cx, graph), -1, changes);
    for (int i = 0; i < strips->count && !cx_should_stop(cx); i++) {
        const Layer *layer = graph->layers.items[i];
        strips->members[i] = survey_layer(cx, strips, layer, uses[i], &producers);
        strips->members[i].carried_bytes = carried_bytes += changes[i];
        carry(strips, layer->outputs, i, changes);
        note_position(cx, &producers, layer->outputs, i);
        list_runs(cx, strips, i);
    }
    return cx->failed ? NULL : strips;
}

int64_t strips_least_budget(Context *cx, const Strips *strips)
{
    int64_t *least = cx_array(cx, int64_t, strips->count + 1); /* for the layers before each */
    for (int i = 1; i <= strips->count; i++)
        least[i] = INT64_MAX;
    vec_each (run, strips->runs) {
        int end = run->first + run->count;
        least[end] = int64_min(least[end], int64_max(least[run->first], run->estimated_bytes));
    }
    return least[strips->count];
}

RunList strips_choose(Context *cx, const Strips *strips, int64_t budget_bytes)
{
    double *costs = cx_array(cx, double, strips->count + 1);
    const Run **endings = cx_array(cx, const Run *, strips->count + 1);
    vec_each (run, strips->runs) {
        int end = run->first + run->count;
        if (run->estimated_bytes <= budget_bytes && (!run->first || endings[run->first]) &&
            (!endings[end] || costs[run->first] + run->cost < costs[end])) {
            costs[end] = costs[run->first] + run->cost;
            endings[end] = run;
        }
    }
    RunList backwards = {0}, runs = {0};
    for (int end = strips->count; endings[end]; end = endings[end]->first)
        vec_push(cx, &backwards, *endings[end]);
    while (backwards.count)
        vec_push(cx, &runs, backwards.items[--backwards.count]);
    return runs;
}
