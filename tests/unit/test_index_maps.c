/* Steps that follow or invert an index map: halos, reshapes, symbolic fusion, remap and layouts. */
#include "support.h"

#include "analysis/check.h"
#include "ir/walk.h"

static const char RESHAPE[] = "kernel k(x: i32[6, 8]) -> (y: i32[3, 4, 4]) { let t: i32[6, 8]"
                              "  t[p, q] = x[p, q] * 3"
                              "  y[a, b, c] = t[(a * 16 + b * 4 + c) / 8, (b * 4 + c) % 8] + i32(b) }";
static const char MATMUL[] = "kernel k(a: f32[5, 6], b: f32[6, 7]) -> (c: f32[5, 7]) {"
                             "  c[i, j] = sum[k < 6](a[i, k] * b[k, j]) }";

static void merges_through_a_reshape(void **state)
{
    Schedule *schedule = test_begin(*state, RESHAPE);
    assert_accepted(schedule, "reverse_inline(y)");
    assert_null(stmt_find(schedule->proc->body, STMT_IF));
    assert_null(stmt_find(schedule->proc->body, STMT_LET));

    schedule = test_begin(*state, RESHAPE);
    assert_accepted(schedule, "po, pi = split(p, 2); reverse_compute_at(y, po)");
    assert_shows(schedule, "let t: i32[2, 8]");
    assert_shows(schedule, "for a < 1 {");

    schedule = test_begin(*state, "kernel k(x: i32[8]) -> (y: i32[4, 4]) { let t: i32[8]"
                                  "  t[p] = x[p]; y[a, b] = t[a + b] }");
    assert_refused(schedule, "reverse_inline(y)", "do not correspond one to one");
}

static void a_consumer_follows_with_its_halo(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[32]) -> (y: i32[30]) { let t: i32[32]"
                                            "  t[p] = x[p] * 3; y[i] = sum[r < 3](t[i + r]) }");
    assert_accepted(schedule, "o, n = split(p, 8); reverse_compute_at(y, o)");
    assert_shows(schedule, "for i < 8 {");

    schedule = test_begin(*state, "kernel k(x: i32[32]) -> (y: i32[32]) { let t: i32[32]; t[p] = x[p] * 3"
                                  "  y[i] = (if i > 0 then t[i - 1] else 0) + (if i < 31 then t[i + 1] else 0) }");
    assert_accepted(schedule, "o, n = split(p, 8); reverse_compute_at(y, o)");
    assert_shows(schedule, "for i < 9 {");

    schedule = test_begin(*state, "kernel k(x: i32[32]) -> (y: i32[30]) { let t: i32[32]"
                                  "  for p < 32 { t[31 - p] = x[p] }; y[i] = t[i] + t[i + 2] }");
    assert_refused(schedule, "reverse_compute_at(y, p)", "only afterwards");

    schedule = test_begin(*state, "kernel k(x: i32[7]) -> (y: i32[5]) { let t: i32[7]; t[p] = x[p] * 3"
                                  "  y[i] = t[i + 1] + sum[k < i + 1](t[i] - x[k]) }");
    assert_accepted(schedule, "reverse_compute_at(y, p)");
}

static void a_reversed_producer_moves(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[9, 4]) -> (y: i32[9, 4]) { let t: i32[9, 4]"
                                            "  for p < 9 { for q < 4 { t[8 - p, q] = x[p, q] } }; y[i, j] = t[i, j] }");
    assert_accepted(schedule, "compute_at(t, i)");
    assert_shows(schedule, "for p < 1 {");
}

static void assert_right_for_sizes(Context *cx, const char *kernel, const char *steps)
{
    Schedule *schedule = test_begin(cx, kernel);
    const Proc *original = schedule->proc;
    assert_true(schedule_applyf(schedule, "%s", steps) && check_bounds(cx, schedule->proc));
    for (int size = 1; size < 12; size += 5) {
        Substitution sizes = {0};
        vec_each (symbol, original->sizes)
            substitution_add(cx, &sizes, *symbol, expr_index(cx, size + sizes.from.count));
        assert_same_results(cx, proc_bind_sizes(cx, original, &sizes), proc_bind_sizes(cx, schedule->proc, &sizes),
                            true);
    }
}

static void sizes_stay_symbolic(void **state)
{
    static const char cube[] = "kernel k(x: i32[3, M, N]) -> (y: i32[3, M, N]) { y[i, j, l] = x[i, j, l] + i32(j) }";
    assert_right_for_sizes(*state, cube, "f = fuse(i, j, l); parallel(f)");
    assert_right_for_sizes(*state, "kernel k(x: i32[B, M, N]) -> (y: i32[B, M, N]) { y[i, j, l] = x[i, j, l] }",
                           "f = fuse(i, j, l); o, n = split(f, 8); parallel(o)");
    assert_right_for_sizes(*state, cube, "o, n = split(l, parts=4); parallel(o)");
    assert_right_for_sizes(*state, "kernel k(x: i32[N]) -> (y: i32[N]) { let t: i32[N]; t[p] = x[p] * 2; y[i] = t[i] }",
                           "o, n = split(p, 4); reverse_compute_at(y, o)");

    Context *cx = *state;
    assert_false(check_bounds(cx, try_parse(cx,
                                            "kernel k(x: i32[3, N]) -> (y: i32[1]) {"
                                            "  y[0] = sum[f < 3 * N + 1](x[f / N, f % N]) }",
                                            NULL)));
    assert_error(cx, "out of bounds");
    Schedule *schedule = test_begin(cx, "kernel k(x: i32[4]) -> (y: i32[4]) { y[i] = sum[k < i + 1](x[k]) }");
    assert_refused(schedule, "split(k, parts=2)", "varies");
    assert_refused(schedule, "fuse(i, k)", "the extent of k is i + 1");
}

static void remaps_loops(void **state)
{
    Schedule *schedule = test_begin(*state, MATMUL);
    assert_refused(schedule, "remap(c, [i, j, k] -> [i + j, k])", "tell the iterations of i apart");
    assert_refused(schedule, "remap(c, [i, j, k] -> [i, j * 6 + k])", "mixes loops");
    schedule->strict_fp = true;
    assert_refused(schedule, "remap(c, [i, j, k] -> [i, j, 5 - k])", "would not keep them in turn");
    assert_accepted(schedule, "t, u, v = remap(c, [i, j, k] -> [k / 4, i * 7 + j, k % 4])");
    assert_shows(schedule, "c[u / 7, u % 7] = sum[t, v]");
    assert_shows(schedule, "if t * 4 + v < 6");
}

static void lays_out_a_copy_by_the_loops(void **state)
{
    Schedule *schedule = test_begin(*state, MATMUL);
    assert_refused(schedule, "reindex(a, c, [i, j, k] -> [i + k])", "in the same place");
    assert_accepted(schedule, "t = reindex(b, c, [i, j, k] -> [j / 4, k, j % 4], stack)");
    assert_shows(schedule, "let t: f32[2, 6, 4] in stack");
    assert_accepted(schedule, "u = reindex(c, c, [i, j, k] -> [j, i])");
    assert_shows(schedule, "let u: f32[7, 5]");
    assert_accepted(schedule, "split(k, 2); v = reindex(a, c, [p, q] -> [q, p])");
    assert_shows(schedule, "let v: f32[6, 5]");
}

static void fills_the_gaps_of_a_layout(void **state)
{
    Schedule *schedule = test_begin(*state, RESHAPE);
    assert_refused(schedule, "transform_layout(t, [p, q] -> [p / 4, q, p % 4], gaps=0.5)", "a number that i32 holds");
    assert_accepted(schedule, "transform_layout(t, [p, q] -> [p / 4, q, p % 4], gaps=7)");
    assert_shows(schedule, "t_gaps: t[d0, d1, d2] = 7");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(merges_through_a_reshape),
                                       TEST(a_consumer_follows_with_its_halo),
                                       TEST(a_reversed_producer_moves),
                                       TEST(sizes_stay_symbolic),
                                       TEST(remaps_loops),
                                       TEST(lays_out_a_copy_by_the_loops),
                                       TEST(fills_the_gaps_of_a_layout)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
