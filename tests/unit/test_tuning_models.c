/* The tuner's two models: what a schedule will cost, and which layer has most to gain. */
#include "support.h"

#include "tune/budget.h"

#include <math.h>

static const Option tiles[] = {{100, {1, 8}}, {110, {2, 4}}, {120, {2, 6}}, {115, {3, 3}}};
static const View plain = {0};

static DecisionList tile_numbered(Context *cx, int pick)
{
    DecisionList decisions = {0};
    vec_push(cx, &decisions, (Decision){"tile", "tile#0", COUNT_OF(tiles), pick, tiles});
    return decisions;
}

static void the_forecast_starts_from_the_estimates_and_learns(void **state)
{
    Context *cx = *state;
    Forecast *forecast = forecast_create(cx);
    DecisionList usual = tile_numbered(cx, 0);
    for (int pick = 0; pick < COUNT_OF(tiles); pick++)
        assert_true(fabs(forecast_option(forecast, 0, usual.items, pick, plain) - log(tiles[pick].estimate / 100)) <
                    0.02);

    for (int i = 0; i < 5; i++) {
        forecast_learn(cx, forecast, 0, usual, tile_numbered(cx, 1), 0.7);
        forecast_learn(cx, forecast, 0, usual, tile_numbered(cx, 3), 1.2);
    }
    assert_true(fabs(forecast_option(forecast, 0, usual.items, 1, plain) - log(0.7)) < 0.05);
    for (int layer = 0; layer < 2; layer++) /* an untried tile profits from the side that it shares, in any layer */
        assert_true(forecast_option(forecast, layer, usual.items, 2, plain) <
                    forecast_option(forecast, layer, usual.items, 3, plain));
}

static void races_go_to_what_is_furthest_above_its_bound(void **state)
{
    (void)state;
    const char *names[] = {"a", "b", "c"};
    Task items[] = {{.model_cost = 100, .bound = 90, .uses = {names, 1}},
                    {.model_cost = 40, .bound = 20, .uses = {names, 1}},
                    {.model_cost = 20, .bound = 10, .uses = {names, 3}}};
    TaskList tasks = {.items = items, .count = COUNT_OF(items)};
    assert_ptr_equal(tasks_most_promising(tasks, 0), &items[2]);
    items[2].fruitless_races = 1;
    assert_ptr_equal(tasks_most_promising(tasks, 0), &items[1]);
    items[1].trials = 5;
    items[2].is_exhausted = true;
    assert_ptr_equal(tasks_most_promising(tasks, 5), &items[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_forecast_starts_from_the_estimates_and_learns),
        TEST(races_go_to_what_is_furthest_above_its_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
