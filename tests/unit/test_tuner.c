/* The tuner's cost model, its sharing of time, and its jobs. tests/test_tuning*.py have the rest. */
#include "support.h"

#include "base/text.h"
#include "run/files.h"
#include "tenon.h"
#include "tune/prune.h"

#include <math.h>
#include <string.h>

static const Option tiles[] = {{100, {1, 8}}, {110, {2, 4}}, {120, {2, 6}}, {115, {3, 3}}};
static const Sample plain = {0};

static DecisionList tile_numbered(Context *cx, int pick)
{
    DecisionList decisions = {0};
    vec_push(cx, &decisions, (Decision){"tile", "tile#0", COUNT_OF(tiles), pick, tiles});
    return decisions;
}

static void the_cost_model_starts_from_the_estimates_and_learns(void **state)
{
    Context *cx = *state;
    CostModel *cost_model = cost_model_create(cx);
    DecisionList usual = tile_numbered(cx, 0);
    for (int pick = 0; pick < COUNT_OF(tiles); pick++)
        assert_true(
            fabs(cost_model_predict(cost_model, 0, usual.items, pick, plain) - log(tiles[pick].estimate / 100)) < 0.02);

    for (int i = 0; i < 5; i++) {
        cost_model_learn(cx, cost_model, 0, usual, tile_numbered(cx, 1), 0.7);
        cost_model_learn(cx, cost_model, 0, usual, tile_numbered(cx, 3), 1.2);
    }
    assert_true(fabs(cost_model_predict(cost_model, 0, usual.items, 1, plain) - log(0.7)) < 0.05);
    for (int layer = 0; layer < 2; layer++) /* an untried tile profits from the side that it shares, in any layer */
        assert_true(cost_model_predict(cost_model, layer, usual.items, 2, plain) <
                    cost_model_predict(cost_model, layer, usual.items, 3, plain));
}

static void batches_go_to_what_is_furthest_above_its_bound(void **state)
{
    (void)state;
    const char *names[] = {"a", "b", "c"};
    Task items[] = {{.model_cost = 100, .bound = 90, .uses = {names, 1}},
                    {.model_cost = 40, .bound = 20, .uses = {names, 1}},
                    {.model_cost = 20, .bound = 10, .uses = {names, 3}}};
    TaskList tasks = {.items = items, .count = COUNT_OF(items)};
    assert_ptr_equal(tasks_most_promising(tasks, 0), &items[2]);
    items[2].fruitless_batches = 1;
    assert_ptr_equal(tasks_most_promising(tasks, 0), &items[1]);
    items[1].trials = 5;
    items[2].is_exhausted = true;
    assert_ptr_equal(tasks_most_promising(tasks, 5), &items[0]);
}

static void count_trials(void *user, const char *line)
{
    *(int *)user += text_starts_with(line, "trial ") && !strstr(line, "dropped");
}

static void jobs_go_out_as_bytes_and_come_back_in_any_order(void **state)
{
    static const char text[] = "graph g(x: f32[2, 4]) -> (y: f32[2, 3]) {\n"
                               "  const w: f32[3, 4] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]\n"
                               "  y = dense(x, w)\n"
                               "}\n";
    const char *folder = folder_for_context(*state);
    int trials = 0;
    TnTuning tuning = {path_join(*state, folder, "t.db"), 1000, 6, .report = count_trials, .user = &trials};
    TnContext *context = tn_context_create();
    TnOptions *options = tn_options_create(context);
    TnModel *model;
    TnTuner *tuner;
    assert_int_equal(tn_set_target(options, "c"), TN_OK);
    assert_int_equal(tn_compile_text(options, "g.tn", text, TN_STAGE_LOWERED, &model), TN_OK);
    assert_int_equal(tn_tuner_begin(model, &tuning, &tuner), TN_OK);
    int most_out = 0;
    for (Vec(TnJob) results = {0};;) {
        const TnJob *job = NULL;
        while (tn_tuner_ask(tuner, &job) == TN_OK && job) {
            TnJob result = {.number = job->number};
            assert_int_equal(tn_job_run(context, job->bytes, job->size_bytes, NULL, &result.bytes, &result.size_bytes),
                             TN_OK);
            vec_push(*state, &results, result);
        }
        if (!results.count)
            break;
        most_out = results.count > most_out ? results.count : most_out;
        TnJob last = results.items[--results.count];
        assert_int_equal(tn_tuner_tell(tuner, last.number, last.bytes, last.size_bytes), TN_OK);
        assert_int_equal(tn_tuner_lose(tuner, last.number, "told twice"), TN_BAD_ARGUMENT);
    }
    assert_int_equal(tn_tuner_end(tuner), TN_OK);
    assert_int_equal(trials, 6);
    assert_int_equal(most_out, 2);
    tn_context_destroy(context);
}

static void a_model_that_seems_slower_keeps_no_winner(void **state)
{
    Context *cx = *state;
    const char *folder = folder_for_context(*state);
    Search search = {cx, .options = &(TuneOptions){0},
                     .database = database_open(cx, cx_format(cx, "%s/db", folder), true)};
    const char *name = "dense";
    Task task = {.key = "key",
                 .layer = &(Layer){.name = name},
                 .uses = {&name, 1},
                 .model_cost = 100,
                 .untuned_cost = 100,
                 .best_cost = 90,
                 .batches = 1};
    for (int cost = 99; cost <= 101; cost += 2) {
        database_set_winner(search.database, (Record){"key", "unroll(i)", "", 90});
        LayerScore untuned = {name, {.cost = 100}}, tuned = {name, {.cost = cost, .doubt = 5}};
        Outcome outcome = {.untuned = {untuned.score, {&untuned, 1}}, .tuned = {tuned.score, {&tuned, 1}}};
        Pruned pruned =
            winners_prune(&search, (TaskList){&task, 1, 0}, database_winners(search.database), &outcome, false);
        assert_true(pruned.tuned.cost <= 100);
        assert_int_equal(database_winners(search.database).count, cost < 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_cost_model_starts_from_the_estimates_and_learns),
        TEST(batches_go_to_what_is_furthest_above_its_bound),
        TEST(jobs_go_out_as_bytes_and_come_back_in_any_order),
        TEST(a_model_that_seems_slower_keeps_no_winner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
