/* Moving and merging stages, and laying their buffers out. */
#include "support.h"

#include "analysis/check.h"
#include "syntax/print.h"

static const char BLUR[] = "kernel k(x: i32[13, 12]) -> (y: i32[11, 10]) {"
                           "  let t: i32[13, 10]"
                           "  t[p, q] = x[p, q] + x[p, q + 1] * 3 + x[p, q + 2]"
                           "  y[h, v] = t[h, v] + t[h + 1, v] * 5 + t[h + 2, v] }";
static const char DENSE_RELU[] = "kernel k(x: i32[7, 9], w: i32[9, 10], b: i32[10]) -> (y: i8[7, 10]) {"
                                 "  let t: i32[7, 10]"
                                 "  t[i, j] = sum[k < 9](x[i, k] * w[k, j])"
                                 "  y[p, q] = i8(max(t[p, q] + b[q], 0) >> 20) }";
static const char TRANSPOSED[] = "kernel k(x: i32[5, 7], b: i32[7]) -> (y: i32[7]) {"
                                 "  let t: i32[7, 5]; let u: i32[7]"
                                 "  t[p, q] = x[q, p]; u[e] = b[e] * 3"
                                 "  y[i] = u[i] + sum[k < 5](t[i, k] * i32(k)) }";
static const char SUM[] = "kernel k(x: i32[129]) -> (y: i32) { y = 5 + sum[k < 129](x[k]) }";

static void computes_a_tile_with_its_halo(void **state)
{
    Schedule *schedule = test_begin(*state, BLUR);
    assert_accepted(schedule, "ho, hi = split(h, 4); vo, vi = split(v, 4); reorder(ho, vo, hi, vi); compute_at(t, ho)");
    assert_shows(schedule, "let t: i32[6, 10]");
    assert_accepted(schedule, "compute_at(t, vo); vectorize(q); parallel(ho)");
    assert_shows(schedule, "let t: i32[6, 4]");
    assert_accepted(schedule, "compute_at(t, hi)");
    assert_shows(schedule, "let t: i32[3, 4]");
}

static void narrows_loops_that_are_already_split(void **state)
{
    Schedule *schedule = test_begin(*state, BLUR);
    assert_accepted(schedule, "po, pi = split(p, 2); qo, qi = split(q, 4); reorder(po, qo, pi, qi); vectorize(qi)");
    assert_accepted(schedule, "ho, hi = split(h, 4); compute_at(t, ho)");
    assert_shows(schedule, "let t: i32[6, 10]");
    assert_shows(schedule, "for po < 3 {");
    assert_accepted(schedule, "compute_at(t, v)");
    assert_shows(schedule, "let t: i32[3, 1]");

    schedule = test_begin(*state, DENSE_RELU);
    assert_accepted(schedule, "jo, ji = split(j, 4); qo, qi = split(q, 3); reverse_compute_at(y, jo)");
    assert_shows(schedule, "let t: i32[1, 4]");

    schedule = test_begin(*state, BLUR);
    assert_accepted(schedule, "f = fuse(p, q)");
    assert_accepted(schedule, "fo, fi = split(f, 5); compute_at(t, h)");
    assert_shows(schedule, "let t: i32[3, 10]");
}

static void computes_inside_a_reduction_unless_its_epilogue_reads(void **state)
{
    Schedule *schedule = test_begin(*state, TRANSPOSED);
    assert_accepted(schedule, "compute_at(t, k)");
    assert_shows(schedule, "let t: i32[1, 1]");
    assert_refused(schedule, "compute_at(u, k)", "after its reduction has ended");
    assert_refused(schedule, "compute_at(y, k)", "use reverse_compute_at");
}

static void refuses_to_cut_a_recurrence(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[8]) -> (y: i32[8]) { let t: i32[8]"
                                            "  for p < 8 { t[p] = x[p] + (if p > 0 then t[p - 1] else 0) }"
                                            "  y[i] = t[i] }");
    assert_refused(schedule, "compute_at(t, i)", "may pass values on through t");
    assert_refused(schedule, "inline(t)", "written meanwhile");

    schedule = test_begin(*state, "kernel k(x: i32[8]) -> (y: i32[8]) { let t: i32[8]; t[p] = x[p]"
                                  "  for h < 8 { for v in h..8 { again: t[h] = t[v] - x[v] } }  y[i] = t[i] }");
    assert_accepted(schedule, "cache_write(t, again, at=h)");
    assert_refused(schedule, "compute_at(t, i)", "may pass values on through t");
}

static void leaves_nothing_of_1023_uncomputed(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[1023]) -> (y: i32[1023]) {"
                                            "  let t: i32[1023]; t[i] = x[i] * 3; y[p] = t[p] + 1 }");
    assert_accepted(schedule, "io, ii = split(i, 32); iio, iii = split(ii, 5); reverse_compute_at(y, iio)");
    assert_shows(schedule, "let t: i32[5]");

    schedule = test_begin(*state, "kernel k(x: i32[1023]) -> (y: i32[1024]) { let t: i32[1023]"
                                  "  t[i] = x[i] * 3; y[p] = if p < 1023 then t[p] else 0 }");
    assert_accepted(schedule, "io, ii = split(i, 32)");
    assert_refused(schedule, "reverse_inline(y)", "not known to write");
    assert_accepted(schedule, "reverse_compute_at(y, io)");
}

static void moves_a_consumer_to_finished_tiles(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE_RELU);
    assert_accepted(schedule, "io, ii = split(i, 4); jo, ji = split(j, 4); reorder(io, jo, k, ii, ji)");
    assert_refused(schedule, "reverse_compute_at(y, ii)", "not finished");
    assert_accepted(schedule, "f = fuse(io, jo); reverse_compute_at(y, f); parallel(f); vectorize(q)");
    assert_shows(schedule, "let t: i32[4, 4]");
}

static void moves_a_write_cache_under_a_tile(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE_RELU);
    assert_accepted(schedule, "io, ii = split(i, 4); u = cache_write(t); decompose_reduction(t, ii, into=target);"
                              "reverse_compute_at(u_store, io)");
    assert_shows(schedule, "let u: i32[4, 10]");
}

static void inlines_a_transpose_into_a_reduction(void **state)
{
    Schedule *schedule = test_begin(*state, TRANSPOSED);
    assert_accepted(schedule, "po, pi = split(p, 3); inline(t); inline(u)");
    assert_shows(schedule, "x[k, i]");
    assert_lacks(print_kernel(*state, schedule->proc), "let");

    schedule = test_begin(*state, TRANSPOSED);
    assert_accepted(schedule, "f = fuse(p, q); fo, fi = split(f, 4); inline(t)");
    assert_shows(schedule, "x[k, i]");
}

static void inlines_into_a_gather_within_bounds(void **state)
{
    Schedule *schedule =
        test_begin(*state, "kernel k(x: i32[4], at: i8[5]) -> (y: i32[5]) { let t: i32[6]; let u: i32[4]"
                           "  t[p] = if p < 4 then x[p] else 0; u[q] = x[q] * 3; y[i] = t[at[i]] + u[at[i]] }");
    assert_accepted(schedule, "inline(u)");
    assert_accepted(schedule, "inline(t)");
    assert_true(check_bounds(*state, schedule->proc));
}

static void inlines_a_consumer_into_an_epilogue(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE_RELU);
    assert_refused(schedule, "inline(t)", "is a reduction");
    assert_accepted(schedule, "jo, ji = split(j, 4); reorder(jo, k, ji); reverse_inline(y)");
    assert_lacks(print_kernel(*state, schedule->proc), "let");

    schedule = test_begin(*state, "kernel k(x: i32[6, 5]) -> (y: i32[4, 3]) { let t: i32[6, 5]"
                                  "  t[i, j] = x[i, j] * 3; y[p, q] = t[q + 2, p] + i32(p) }");
    assert_accepted(schedule, "reverse_inline(y)");
    assert_refused(test_begin(*state, BLUR), "reverse_inline(y)", "is also read as");
}

static void factors_129_elements_twice(void **state)
{
    Schedule *schedule = test_begin(*state, SUM);
    assert_accepted(schedule, "ko, ki = split(k, 16); a = rfactor(ki)");
    assert_shows(schedule, "let a: i32[16]");
    assert_accepted(schedule, "koo, koi = split(ko, 4); b = rfactor(koi); vectorize(ki)");
    assert_shows(schedule, "let b: i32[4, 16]");

    schedule = test_begin(*state, SUM);
    assert_accepted(schedule, "ko, ki = split(k, 16); a = rfactor(ko); b = rfactor(ki); parallel(ko)");
}

static void factors_an_update(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[3, 37]) -> (y: i32[3]) { y[p] = x[p, 0]"
                                            "  for k < 37 { for i < 3 { more: y[i] += x[i, k] } } }");
    assert_refused(schedule, "rfactor(i)", "neither an update nor a choice");
    assert_accepted(schedule, "ko, ki = split(k, 8); a = rfactor(ki); vectorize(ki)");
    assert_shows(schedule, "let a: i32[8, 3]");

    schedule = test_begin(*state, SUM);
    assert_accepted(schedule, "ko, ki = split(k, 16); decompose_reduction(y); rfactor(ko); parallel(ko)");

    schedule = test_begin(*state, "kernel k(x: i32[8]) -> (y: i32) { y = 0"
                                  "  for k < 8 { if y < 100 { more: y += x[k] } } }");
    assert_refused(schedule, "rfactor(k)", "its loops read y");

    schedule = test_begin(*state, "kernel k(x: i32[4, 4]) -> (y: i32[4]) { y[p] = 0"
                                  "  for i < 4 { for j < 4 { for k < i { more: y[i] max= x[j, k] } } } }");
    assert_refused(schedule, "rfactor(j)", "may have no terms");
}

static void refuses_to_regroup_strict_floats(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: f32[3, 9]) -> (y: f32[3]) { y[i] = sum[k < 9](x[i, k]) }");
    schedule->strict_fp = true;
    assert_refused(schedule, "rfactor(k)", "--strict-fp");
    assert_refused(schedule, "rfactor(i)", "no reduction runs over i");
}

static void places_and_aligns_buffers(void **state)
{
    Schedule *schedule = test_begin(*state, BLUR);
    assert_accepted(schedule, "set_scope(t, workspace); storage_align(t, 0, 8, 1)");
    assert_shows(schedule, "let t: i32[13, 17] in workspace");
    assert_refused(schedule, "set_scope(x, stack)", "is a parameter");
    assert_refused(schedule, "storage_align(t, 1, 8)", "the stride of the last is always 1");
}

static void transforms_layouts(void **state)
{
    Schedule *schedule = test_begin(*state, BLUR);
    assert_refused(schedule, "transform_layout(t, [i, j] -> [i + j])", "in the same place");
    assert_refused(schedule, "transform_layout(t, [i, j] -> [i - j, j])", "may be negative");
    assert_refused(schedule, "transform_layout(t, [i] -> [i])", "the map takes 1");
    assert_accepted(schedule, "transform_layout(t, [i, j] -> [j / 4, i, j % 4])");
    assert_shows(schedule, "let t: i32[3, 13, 4]");
    assert_accepted(schedule, "u = transform_layout(x, [i, j] -> [j, i]); transform_layout(y, [i, j] -> [j, i])");
    assert_shows(schedule, "let u: i32[12, 13]");
    assert_shows(schedule, "let y_layout: i32[10, 11]");
}

static void rolls_a_window(void **state)
{
    Schedule *schedule = test_begin(*state, BLUR);
    assert_refused(schedule, "rolling_buffer(t)", "move it there with compute_at");
    assert_accepted(schedule, "rolling_buffer(t, at=h)");
    assert_shows(schedule, "let t: i32[3, 10]");
    assert_shows(schedule, "h == 0 or p >= 2");
    assert_refused(schedule, "parallel(h)", "t[");

    schedule = test_begin(*state, BLUR);
    assert_accepted(schedule, "ho, hi = split(h, 4); compute_at(t, ho); rolling_buffer(t)");
    assert_shows(schedule, "% 6");
}

static void rolls_a_chain_of_stencils(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[20]) -> (y: i32[16]) { let a: i32[20]; let b: i32[18]"
                                            "  a[p] = x[p] * 3; b[q] = sum[r < 3](a[q + r]); y[i] = b[i] - b[i + 2] }");
    assert_accepted(schedule, "rolling_buffer(b, at=i); rolling_buffer(a, at=i)");
    assert_shows(schedule, "let b: i32[3]");
    assert_shows(schedule, "let a: i32[5]");
}

static void fills_the_next_buffer_ahead(void **state)
{
    Schedule *schedule = test_begin(*state, DENSE_RELU);
    assert_refused(schedule, "double_buffer(x)", "is a parameter");
    assert_accepted(schedule, "ko, ki = split(k, 2); reorder(i, ko, j, ki); u = cache_read(w, at=ko)");
    assert_accepted(schedule, "double_buffer(u); vectorize(u.d1); vectorize(u_first.d1)");
    assert_shows(schedule, "let u: i32[2, 2, 10]");
    assert_shows(schedule, "u[(ko + 1) % 2, d0, d1] = ");

    schedule = test_begin(*state, "kernel k(x: i32[8]) -> (y: i32[8]) {"
                                  "  y[0] = x[0]; for i in 1..8 { let t = y[i - 1]; y[i] = t + x[i] } }");
    assert_refused(schedule, "double_buffer(t)", "which changes inside i");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(computes_a_tile_with_its_halo),
        TEST(narrows_loops_that_are_already_split),
        TEST(computes_inside_a_reduction_unless_its_epilogue_reads),
        TEST(refuses_to_cut_a_recurrence),
        TEST(leaves_nothing_of_1023_uncomputed),
        TEST(moves_a_consumer_to_finished_tiles),
        TEST(moves_a_write_cache_under_a_tile),
        TEST(inlines_a_transpose_into_a_reduction),
        TEST(inlines_into_a_gather_within_bounds),
        TEST(inlines_a_consumer_into_an_epilogue),
        TEST(factors_129_elements_twice),
        TEST(factors_an_update),
        TEST(refuses_to_regroup_strict_floats),
        TEST(places_and_aligns_buffers),
        TEST(transforms_layouts),
        TEST(rolls_a_window),
        TEST(rolls_a_chain_of_stencils),
        TEST(fills_the_next_buffer_ahead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
