/* Steps that prepare a kernel for an accelerator, and reductions that are spelt out. */
#include "support.h"

#include "ir/walk.h"

static const char DENSE[] = "kernel k(x: f32[5, 6], w: f32[6, 7], b: f32[7]) -> (y: f32[5, 7]) {"
                            "  y[i, j] = b[j] + sum[k < 6](x[i, k] * w[k, j]) }";
static const char POOLS[] = "kernel k(x: i32[12, 12, 4]) -> (y: i32[8, 8, 4]) { let t: i32[10, 10, 4]"
                            "  t[p, q, e] = max[a < 3, b < 3](x[p + a, q + b, e])"
                            "  y[h, v, c] = max[r < 3, s < 3](t[h + r, v + s, c]) }";

static void pads_to_multiples(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, "pad_einsum(y, [1, 4, 4])");
    assert_shows(schedule, "y: y_pad[i, j] = b_pad[j] + sum[k](x_pad[i, k] * w_pad[k, j])");
    assert_shows(schedule, "let w_pad: f32[8, 8]");

    schedule = test_begin(*state, "kernel k(x: i32[5]) -> (y: i32[1], z: i32[1], u: i32[3]) {"
                                  "  y[i] = max[k < 5](x[k]); z[j] = sum[l < 5](x[l] + 1); u[m] = x[m + 1] }");
    assert_accepted(schedule, "pad_einsum(y, [4])");
    assert_refused(schedule, "pad_einsum(z, [4])", "would bring in the term 1");
    assert_refused(schedule, "pad_einsum(u, [4])", "not a plain loop");
}

static void separates_padding_from_its_copy(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i8[4, 6]) -> (y: i8[4, 9], z: i8[4]) { z[r] = x[r, 0]"
                                            "  y[i, j] = if j >= 2 and j < 8 then x[i, j - 2] else 5 }");
    assert_refused(schedule, "decompose_padding(z, r)", "not of the form");
    assert_refused(schedule, "decompose_padding(y, r)", "not inside");
    assert_accepted(schedule, "fill = decompose_padding(y, i)");
    assert_shows(schedule, "fill: y[i, j] = 5");
    assert_shows(schedule, "for j in 2..8 {");
    assert_null(stmt_find(schedule->proc->body, STMT_IF));
}

static void pipelines_a_loop(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, "row = cache_read(x, at=i); out = cache_write(y, at=i)");
    assert_refused(schedule, "pipeline(i, [0, 1])", "holds 3 statements");
    assert_refused(schedule, "pipeline(i, [1, 0, 1])", "would not keep them in turn");
    assert_refused(schedule, "pipeline(i, [0, 0, 1], [1, 0, 2])", "would not keep them in turn");
    assert_refused(schedule, "pipeline(i, [0, 1, 2], [0, 0, 2])", "each of 0 to 2 once");
    assert_accepted(schedule, "pipeline(i, [0, 2, 3], [2, 1, 0])");
    assert_shows(schedule, "let row: f32[3, 1, 6]");
    assert_shows(schedule, "let out: f32[2, 1, 7]");
    assert_shows(schedule, "for i < 8 {");
}

static void rolls_a_window_of_tiles(void **state)
{
    Schedule *schedule = test_begin(*state, POOLS);
    assert_accepted(schedule, "ho, hi = split(h, 3); co, ci = split(c, 2); reorder(ho, co, hi, v, ci)");
    assert_accepted(schedule, "rolling_buffer(t, co)");
    assert_shows(schedule, "let t: i32[2, 5, 10, 2]");

    schedule = test_begin(*state, POOLS);
    assert_accepted(schedule, "u = cache_read(x); ho, hi = split(h, 3); compute_at(t, ho); compute_at(u, ho)");
    assert_refused(schedule, "rolling_buffer(t)", "roll it first");
    assert_accepted(schedule, "rolling_buffer(u); rolling_buffer(t)");

    schedule = test_begin(*state, POOLS);
    assert_accepted(schedule, "reorder(c, h, v)");
    assert_refused(schedule, "rolling_buffer(t, c)", "overlapping windows");
}

static void rolls_a_chain_in_any_tiles(void **state)
{
    for (int tiles = 0; tiles < 24; tiles++) {
        Schedule *schedule = test_begin(*state, POOLS);
        assert_accepted(schedule,
                        cx_format(*state,
                                  "u = cache_read(x); ho, hi = split(h, %d); vo, vi = split(v, %d);"
                                  "co, ci = split(c, 3); reorder(%s, hi, vi, ci); compute_at(t, %s); compute_at(u, %s)",
                                  1 + tiles % 3, 2 + tiles / 3 % 4 * 2, tiles < 12 ? "ho, vo, co" : "vo, co, ho",
                                  tiles < 12 ? "co" : "ho", tiles < 12 ? "co" : "ho"));
        assert_accepted(schedule, "rolling_buffer(u); rolling_buffer(t)");
    }
}

static void makes_a_block_of_neighbours(void **state)
{
    Schedule *schedule = test_begin(*state, POOLS);
    assert_refused(schedule, "blockize(y, t)", "does not follow");
    assert_accepted(schedule, "both = blockize(t, y); cache_read(x, stage=both)");
    assert_shows(schedule, "both: for unit < 1 {");
}

static void binds_to_threads(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_refused(schedule, "bind(k, blockIdx.x)", "cannot run at once");
    assert_accepted(schedule, "bind(i, blockIdx.x); bind(k, threadIdx.x)");
    assert_shows(schedule, "for i < 5 on \"blockIdx.x\" {");
    assert_refused(schedule, "split(i, 2)", "already marked as blockIdx.x");
}

static void copies_for_chosen_readers(void **state)
{
    static const char text[] = "kernel k(x: i32[8]) -> (y: i32[8], z: i32[8]) { let t: i32[8]"
                               "  for i < 8 { t[i] = x[i] * 2; y[i] = t[i] + 1 }; z[j] = t[7 - j] }";
    Schedule *schedule = test_begin(*state, text);
    assert_accepted(schedule, "u = cache_read(t, readers=[y, z])");
    assert_shows(schedule, "y[i] = u[i] + 1");
    assert_shows(schedule, "z[j] = u[7 - j]");

    schedule = test_begin(*state, text);
    assert_refused(schedule, "cache_write(t, at=i, readers=[z])", "not known to hold what z reads");
    assert_accepted(schedule, "u = cache_write(t, readers=[z])");
    assert_shows(schedule, "z[j] = u[7 - j]");
}

static Schedule *begin_choice(Context *cx, const char *test)
{
    return test_begin(cx, cx_format(cx,
                                    "kernel k(x: i32[3, 22]) -> (at: i32[3], best: i32[3]) { for i < 3 { for k < 22 {"
                                    "  if k == 0 { s_init: at[i] = -1; s_init: best[i] = 0 }"
                                    "  let v = x[i, k] %% 3"
                                    "  if %s { s: at[i] = i32(k); s: best[i] = v } } } }",
                                    test));
}

static void factors_an_argmax_and_keeps_its_ties(void **state)
{
    static const char *const tests[] = {"v > best[i]", "v >= best[i]",
                                        "v < best[i] or (v == best[i] and i32(k) > at[i])"};
    for (int i = 0; i < COUNT_OF(tests); i++) {
        Schedule *schedule = begin_choice(*state, tests[i]);
        assert_accepted(schedule, "ko, ki = split(k, 4); lanes = rfactor(ki, dimension=1); vectorize(ki)");
        assert_shows(schedule, "let lanes_at: i32[3, 4]");
    }
    assert_refused(begin_choice(*state, "v != best[i]"), "rfactor(k)", "nor a choice among terms");
    assert_refused(begin_choice(*state, "v > best[i] + 1"), "rfactor(k)", "nor a choice among terms");
}

static void moves_a_stage_with_two_results(void **state)
{
    static const char text[] =
        "kernel k(x: i32[8, 5]) -> (y: i32[8]) { let s: i32[8]; let m: i32[8]"
        "  for i < 8 { s[i] = x[i, 0] + x[i, 1]; m[i] = max(s[i], x[i, 2]) }; y[j] = s[j] * m[7 - j] }";
    Schedule *schedule = test_begin(*state, text);
    assert_refused(schedule, "reverse_compute_at(y, i)", "only afterwards");
    assert_accepted(schedule, "jo, ji = split(j, 4); compute_at(s, jo)");

    schedule = test_begin(*state, "kernel k(x: i32[8]) -> (y: i32[8]) { let s: i32[8]; let m: i32[8]"
                                  "  for i < 8 { s[i] = x[i] * 3; m[i] = max(s[i], 0) }; y[j] = s[j] * m[j] }");
    Schedule *other = schedule_fork(schedule);
    assert_accepted(schedule, "compute_at(m, j)");
    assert_shows(schedule, "let s: i32[1]");
    assert_accepted(other, "reverse_compute_at(y, i)");
    assert_shows(other, "for j < 1 {");
}

static void takes_out_the_first_iteration(void **state)
{
    Schedule *schedule = begin_choice(*state, "v > best[i]");
    assert_refused(schedule, "decompose_reduction(s, into=tile)", "accumulates in its target");
    assert_accepted(schedule, "decompose_reduction(s, i); reorder(k, i)");

    schedule = test_begin(*state, "kernel k(x: i32[3, 8]) -> (y: i32[3]) {"
                                  "  for i < 3 { for k < 8 { if k == 0 { y_init: y[i] = 1 }; y[i] += x[i, k] } } }");
    assert_accepted(schedule, "ko, ki = split(k, 3); rfactor(ki); vectorize(ki)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(pads_to_multiples),
                                       TEST(separates_padding_from_its_copy),
                                       TEST(pipelines_a_loop),
                                       TEST(rolls_a_window_of_tiles),
                                       TEST(rolls_a_chain_in_any_tiles),
                                       TEST(makes_a_block_of_neighbours),
                                       TEST(binds_to_threads),
                                       TEST(copies_for_chosen_readers),
                                       TEST(factors_an_argmax_and_keeps_its_ties),
                                       TEST(moves_a_stage_with_two_results),
                                       TEST(takes_out_the_first_iteration)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
