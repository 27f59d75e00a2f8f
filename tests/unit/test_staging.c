/* Copies of data: cache_read, cache_write, pack, pad and reindex. */
#include "support.h"

#include "analysis/check.h"
#include "syntax/print.h"

static const char DENSE[] = "kernel k(x: i8[13, 9], w: i8[9, 21], b: i32[21]) -> (y: i32[13, 21]) {"
                            "  y[i, j] = max(b[j] + sum[k < 9](i32(x[i, k]) * i32(w[k, j])), 0) }";
static const char MATMUL[] = "kernel k(a: f32[13, 10], b: f32[10, 70]) -> (c: f32[13, 70]) {"
                             "  c[i, j] = sum[k < 10](a[i, k] * b[k, j]) }";
static const char CONV[] =
    "kernel k(x: i8[1, 5, 5, 3], w: i8[20, 3, 3, 3]) -> (y: i8[1, 5, 5, 20]) {"
    "  let padded: i8[1, 7, 7, 3]"
    "  padded[m, p, q, e] = if p >= 1 and p <= 5 and q >= 1 and q <= 5 then x[m, p - 1, q - 1, e] else 0"
    "  y[n, h, v, o] = i8(sum[r < 3, s < 3, c < 3](i32(padded[n, h + r, v + s, c]) * i32(w[o, r, s, c])) >> 8) }";
static const char TILED[] = "io, ii = split(i, 6); jo, ji = split(j, 16); reorder(io, jo, k, ii, ji)";

static void packs_with_zeros_past_the_edge(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, TILED);
    assert_accepted(schedule, "wp = pack(w, [jo, k, ji], type=i16); vectorize(wp.ji)");
    assert_shows(schedule, "let wp: i16[2, 9, 16]");
    assert_shows(schedule, "< 21 then i16(w[");
    assert_shows(schedule, "* i32(wp[jo, k, ji])");
    assert_accepted(schedule, "bp = pack(b, [jo, ji]); xp = pack(x, [k, ii], stage=y)");
    assert_shows(schedule, "let xp: i8[9, 6]");
}

static void packs_a_decomposed_stage_and_repeats_for_other_loops(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, TILED);
    assert_accepted(schedule, "decompose_reduction(y, k); pack(w, [k, ii, ji], at=jo)");
    assert_shows(schedule, "let w_packed: i8[9, 6, 16]");
}

static void refuses_bad_packs(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, TILED);
    assert_refused(schedule, "pack(w, [k, ji], at=io)", "changes with the loop jo");
    assert_refused(schedule, "pack(w, [k, k])", "listed twice");
    assert_refused(schedule, "pack(w, [k], type=u8)", "does not hold every value");
    assert_refused(schedule, "pack(b, [k])", "inside all of those loops");
    assert_refused(schedule, "pack(b, [ji], at=ii)", "choose a loop further out");
}

static void pads_a_convolution_for_dot_products(void **state)
{
    Schedule *schedule = test_begin(*state, CONV);
    assert_accepted(schedule, "sc = fuse(s, c); ko, ki = split(sc, 4); oo, oi = split(o, 16);"
                              "reorder(oo, r, ko, oi, ki); wp = pack(w, [oo, r, ko, oi, ki]); pad(ki)");
    assert_shows(schedule, "let padded: i8[1, 7, 8, 3]");
    assert_accepted(schedule, "decompose_reduction(y, r); pad(oi)");
    const char *update = print_stmt(*state, schedule_find_loop(schedule, "r"));
    assert_lacks(update, "if");
    assert_true(check_bounds(*state, schedule->proc));
}

static void packs_for_a_user_who_only_pads(void **state)
{
    Schedule *schedule = test_begin(*state, MATMUL);
    assert_accepted(schedule, "ko, ki = split(k, 4); pad(ki)");
    assert_shows(schedule, "a_packed[i, ko, ki] * b_packed[j, ko, ki]");
    assert_lacks(print_stmt(*state, schedule_find_loop(schedule, "ko")), "if");

    schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, TILED);
    assert_accepted(schedule, "pad(ji); pad(ii); pad(k)");
    assert_lacks(print_stmt(*state, schedule_find_loop(schedule, "k")), "if");
}

static void refuses_padding_that_would_show(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, "ko, ki = split(k, 4); pack(w, [ko, j, ki])");
    assert_refused(schedule, "pad(ki)", "cache_read or pack it");
    assert_accepted(schedule, "cache_read(x, at=i); pad(ki)");

    schedule = test_begin(*state, "kernel k(x: i8[9]) -> (y: i8) { y = max[k < 9](x[k]) }");
    assert_accepted(schedule, "ko, ki = split(k, 4)");
    assert_refused(schedule, "pad(ki)", "would change elements of y");

    schedule = test_begin(*state, MATMUL);
    assert_accepted(schedule, "ko, ki = split(k, 4); pack(b, [ko, j, ki]); cache_read(a)");
    assert_refused(schedule, "pad(ki)", "every factor of a float sum");

    schedule = test_begin(*state, "kernel k(x: i32[9]) -> (y: i32) { y = 0"
                                  "  for i < 9 { let t: i32[9]; t[p] = x[p]; add: y += t[8 - i] } }");
    assert_accepted(schedule, "io, ii = split(i, 4)");
    assert_refused(schedule, "pad(ii)", "cannot pad(ii)");
}

static void caches_reads_with_their_halo(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i8[23]) -> (y: i32[21]) {"
                                            "  y[i] = i32(x[i]) + i32(x[i + 1]) + i32(x[i + 2]) }");
    assert_accepted(schedule, "io, ii = split(i, 8); t = cache_read(x, at=io, memory=stack, type=i16); unroll(t.d0)");
    assert_shows(schedule, "let t: i16[10] in stack");
    assert_shows(schedule, "i32(t[ii + 2])");
}

static void refuses_a_stale_copy(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[9]) -> (y: i32[9]) {"
                                            "  y[0] = x[0]; for i in 1..9 { y[i] = y[i - 1] + x[i] } }");
    assert_refused(schedule, "cache_read(y)", "would go stale");
    assert_refused(schedule, "cache_write(x)", "does not write x");
    assert_accepted(schedule, "io, ii = split(i, 3); cache_write(y, at=io)");
    assert_shows(schedule, "let y_cache: i32[4]");
}

static const char BLOCKED[] = "io, ii = split(i, 6); jo, ji = split(j, 64); ko, ki = split(k, 4);"
                              "reorder(ko, jo, io, ki, ii, ji)";

static void caches_an_accumulator_inside_its_reduction(void **state)
{
    for (int decomposed = 0; decomposed < 2; decomposed++) {
        Schedule *schedule = test_begin(*state, MATMUL);
        assert_accepted(schedule, BLOCKED);
        if (decomposed)
            assert_accepted(schedule, "decompose_reduction(c, ko, into=target)");
        assert_accepted(schedule, "acc = cache_write(c, stage=c, at=io, memory=register)");
        assert_accepted(schedule, "vectorize(acc.d1); vectorize(acc_store.d1); vectorize(ji)");
        assert_shows(schedule, "let acc: f32[6, 64] in register");
        assert_shows(schedule, "acc[d0, d1] = c[");
        assert_shows(schedule, "acc[ii, ji] += ");
    }
}

static void loads_nothing_that_is_overwritten(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, TILED);
    assert_accepted(schedule, "t = cache_write(y, at=jo)");
    assert_lacks(print_kernel_loops(*state, schedule->proc), "= y[");
}

static void keeps_what_is_not_written(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[8]) -> (y: i32[8]) {"
                                            "  y[j] = x[j]; even: for i < 4 { y[2 * i] = 7 } }");
    assert_accepted(schedule, "t = cache_write(even)");
    assert_shows(schedule, "t[d0] = y[d0]");
}

static void stages_symbolic_sizes(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]) {"
                                            "  c[i, j] = sum[k < K](a[i, k] * b[k, j]) }");
    const Proc *before = schedule->proc;
    assert_true(schedule_applyf(schedule, "%s; t = cache_read(a, at=io); bp = pack(b, [jo, k, ji])", TILED));
    assert_true(schedule_applyf(schedule, "u = cache_write(c, at=jo); pad(ji); pad(ii)"));
    Substitution sizes = {0};
    vec_each (size, before->sizes)
        substitution_add(*state, &sizes, *size, expr_index(*state, 17 + sizes.from.count));
    assert_same_results(*state, proc_bind_sizes(*state, before, &sizes),
                        proc_bind_sizes(*state, schedule->proc, &sizes), false);
    assert_shows(schedule, "let t: f32[6, K]");
    assert_shows(schedule, "let u: f32[6, 16]");
}

static void reindexes_reads_and_writes(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[10], w: i32[3]) -> (y: i32[8]) {"
                                            "  for i < 8 { y[7 - i] = sum[r < 3](x[i + r] * w[r]) } }");
    assert_accepted(schedule, "u = reindex(x, y); v = reindex(y, y)");
    assert_shows(schedule, "let u: i32[8, 3]");
    assert_shows(schedule, "v[i] = sum");

    schedule = test_begin(*state, "kernel k(x: i32[9]) -> (y: i32[8]) { y[i] = x[i] + x[i + 1] }");
    assert_refused(schedule, "reindex(x, y)", "use cache_read");
}

static void refuses_a_buffer_whose_size_overflows(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: f32[3000000]) -> (y: f32[1000000]) {"
                                            "  y[i] = sum[r < 1000000, s < 1000](x[i + r + s]) }");
    assert_refused(schedule, "pack(x, [i, r, s])", "too large");
    assert_refused(schedule, "transform_layout(x, [p] -> [p, p, p, p])", "too large");
}

static void makes_signed_bytes_unsigned(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE);
    assert_refused(schedule, "make_unsigned(b, y)", "must be a sum of products");
    assert_accepted(schedule, "u, extra = make_unsigned(x, y)");
    assert_shows(schedule, "let u: u8[13, 9]");
    assert_shows(schedule, "let extra: i32[21]");

    schedule = test_begin(*state, CONV);
    assert_accepted(schedule, "make_unsigned(padded, y); make_unsigned(w, y)");

    schedule = test_begin(*state, DENSE);
    assert_accepted(schedule, TILED);
    assert_refused(schedule, "make_unsigned(x, y)", "take this step first");
}

static void makes_bytes_unsigned_no_oftener_than_they_change(void **state)
{
    static const char *const cases[][2] = {
        {"x[t, k]) * i32(w[j, k]", "* -128\n    }\n  }\n  for t < 3"},
        {"x[t, k]) * i32(h[t, k] + w[j, k]", "^ 128\n    }\n  }\n  for t < 3"},
        {"h[t, k]) * i32(w[j, k]", "* -128\n    }\n  }\n  for t < 3"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Schedule *schedule = test_begin(
            *state, cx_format(*state,
                              "kernel k(x: i8[3, 4], w: i8[4, 4]) -> (h: i8[4, 4]) { for m < 4 { h[0, m] = x[0, m] }"
                              "  for t < 3 { let p: i32[4]; p[j] = sum[k < 4](i32(%s));"
                              "    for n < 4 { h[t + 1, n] = i8(p[n]) } } }",
                              cases[i][0]));
        assert_accepted(schedule, cx_format(*state, "make_unsigned(%c, p)", cases[i][0][0]));
        assert_shows(schedule, cases[i][1]);
    }
}

static void prefetches_what_an_iteration_touches(void **state)
{
    const char *hint = "instr prefetch_f32(first: f32[1], offset: index) { does nothing emit \"\" }";
    Schedule *schedule = test_begin(*state, cx_format(*state, "%s %s", hint, MATMUL));
    assert_accepted(schedule, "io, ii = split(i, 6); jo, ji = split(j, 32); reorder(jo, io, k, ii, ji)");
    assert_refused(schedule, "tensorize(ji, prefetch_f32)", "does nothing");
    assert_accepted(schedule, "bp = pack(b, [jo, k, ji]); prefetch(bp, jo, spread=k); prefetch(c, io, ahead=0)");
    assert_shows(schedule, "prefetch_f32(bp[0, 0, 0], jo * 320 + io * 110 + bp_line0 * 16 + k * 11 + 320)");
    assert_shows(schedule, "prefetch_f32(c[0, 0], io * 420 + c_line1 * 70 + jo * 32 + c_line0 * 16)");
    assert_accepted(schedule, "prefetch(c, io, spread=k)"); /* a hint does not use the unfinished sums */
    assert_refused(schedule, "prefetch(a, k, spread=io)", "is not reached from");
    assert_refused(schedule, "prefetch(b, k)", "used inside it");

    /* Ten runs of 32: among 30 turns, each takes a part of one; among 4, each takes three. */
    const char *steps[] = {"split(i, 6); reorder(jo, io, k, ii, ji); prefetch(b, jo, spread=k)",
                           "split(i, 4); reorder(jo, io, k, ii, ji); prefetch(b, jo, spread=io)"};
    const char *requests[] = {"k * 70 + b_line1 * 70 + jo * 32 + b_line0 * 16 + io * 11 + 32)",
                              "io * 210 + b_line1 * 70 + jo * 32 + b_line0 * 16 + 32)"};
    for (int i = 0; i < COUNT_OF(steps); i++) {
        schedule = test_begin(*state, cx_format(*state, "%s %s", hint, MATMUL));
        assert_accepted(schedule, cx_format(*state, "jo, ji = split(j, 32); io, ii = %s", steps[i]));
        assert_shows(schedule, requests[i]);
    }
    /* The last quarter of the next run, the third of the one after, and so on. */
    const char *lone_row = "kernel f(w: f32[9, 4096]) -> (y: f32[9]) { y[i] = sum[k < 4096](w[i, k]) }";
    schedule = test_begin(*state, cx_format(*state, "%s %s", hint, lone_row));
    assert_accepted(schedule, "ko, ki = split(k, 64); prefetch(w, i, spread=ko)");
    assert_shows(schedule, "i * 4096 + w_line1 * 3072 + ko * 16 + w_line0 * 16 + 7168)");
    assert_refused(test_begin(*state, MATMUL), "prefetch(a, i)", "the target has no `instr prefetch_f32(");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(packs_with_zeros_past_the_edge),
        TEST(packs_a_decomposed_stage_and_repeats_for_other_loops),
        TEST(refuses_bad_packs),
        TEST(makes_signed_bytes_unsigned),
        TEST(makes_bytes_unsigned_no_oftener_than_they_change),
        TEST(prefetches_what_an_iteration_touches),
        TEST(pads_a_convolution_for_dot_products),
        TEST(packs_for_a_user_who_only_pads),
        TEST(refuses_padding_that_would_show),
        TEST(caches_reads_with_their_halo),
        TEST(refuses_a_stale_copy),
        TEST(caches_an_accumulator_inside_its_reduction),
        TEST(loads_nothing_that_is_overwritten),
        TEST(keeps_what_is_not_written),
        TEST(stages_symbolic_sizes),
        TEST(reindexes_reads_and_writes),
        TEST(refuses_a_buffer_whose_size_overflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
