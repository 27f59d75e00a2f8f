/* The rules, on seeded shapes and every built-in target: they keep the answer, and they reach the instructions. */
#include "support.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "lower/lower.h"
#include "plan/rules.h"
#include "schedule/matching/product.h"
#include "syntax/print.h"

#include <string.h>

typedef struct Outcome {
    const char *script;
    const Proc *lowered;
} Outcome;

/* The second input is the constant, if there is one. */
static Outcome schedule_by_rules(Context *cx, const char *text, const Target *target, bool constant_weights,
                                 int threads)
{
    const Proc *kernel = test_kernel(cx, text);
    Schedule *schedule = schedule_begin(cx, kernel, target->instrs, false);
    BufferList constants = {kernel->params.items + 1, constant_weights, 0};
    rules_apply(schedule, target, constants, threads);
    const Proc *lowered = lower_kernel(cx, schedule->proc, &(LowerOptions){.target = target, .threads = threads});
    assert_no_error(cx);

    Schedule *replay = schedule_begin(cx, kernel, target->instrs, false);
    schedule_apply_all(replay, schedule->trace);
    assert_no_error(cx);
    assert_string_equal(print_kernel(cx, replay->proc), print_kernel(cx, schedule->proc));
    return (Outcome){print_schedule(cx, "k", schedule->trace), lowered};
}

static Outcome check_answer(Context *cx, const char *text, const Target *target, bool constant_weights)
{
    Outcome outcome = schedule_by_rules(cx, text, target, constant_weights, 1);
    assert_same_results(cx, test_kernel(cx, text), outcome.lowered, false);
    return outcome;
}

static const char *random_convolution(Context *cx, Rng *rng, const char *data, const char *weight, const char *sum,
                                      bool depthwise)
{
    int height = rng_between(rng, 1, 5), width = rng_between(rng, 2, 7), channels = rng_between(rng, 2, 19);
    int outputs = depthwise ? channels : rng_between(rng, 2, 35);
    int rows = rng_between(rng, 1, 3), columns = rng_between(rng, 2, 3), stride = rng_between(rng, 1, 2);
    return cx_format(
        cx,
        "kernel k(x: %s[%d, %d, %d], w: %s[%d, %d, %d, %d], b: %s[%d]) -> (y: %s[%d, %d, %d]) {"
        "  y[h, v, o] = max(0, b[o] + sum[r < %d, s < %d%s](%s(x[%d * h + r, %d * v + s, %s]) * %s(w[%s])))"
        "}",
        data, (height - 1) * stride + rows, (width - 1) * stride + columns, channels, weight, depthwise ? 1 : outputs,
        rows, columns, channels, sum, outputs, sum, height, width, outputs, rows, columns,
        depthwise ? "" : cx_format(cx, ", c < %d", channels), sum, stride, stride, depthwise ? "o" : "c", sum,
        depthwise ? "0, r, s, o" : "o, r, s, c");
}

static bool has_product(Context *cx, const Target *target, bool data_per_lane)
{
    ProductInstr product;
    vec_each (instr, target->instrs)
        if (!(*instr)->queue && instr_multiplies(cx, *instr) &&
            !product_read_instr(cx, *instr, false, (int64_t[]){1, 1, 1, 1}, &product) &&
            (product.extents[BATCH] > 1) == data_per_lane)
            return true;
    return false;
}

static void convolutions_of_any_shape_reach_the_instructions(void **state)
{
    Context *cx = *state;
    Rng rng = {1};
    NameList names = target_builtin_names(cx);
    vec_each (name, names) {
        const Target *target = target_load(cx, *name);
        if (!has_product(cx, target, false))
            continue;
        const char *data = target->prefers_unsigned_data ? "u8" : "i8";
        for (int i = 0; i < 8; i++) {
            bool depthwise = i % 4 == 3;
            const char *text = random_convolution(cx, &rng, data, "i8", "i32", depthwise);
            Outcome outcome = check_answer(cx, text, target, true);
            if (has_product(cx, target, depthwise) && !stmt_find(outcome.lowered->body, STMT_CALL))
                fail_msg("%s uses no instruction for\n%s\n%s", *name, text, outcome.script);
        }
    }
}

static void float_convolutions_are_tiled(void **state)
{
    static const char *const names[] = {"c", "x86-64-v3", "x86-64-v4", "cortex-m4", "cortex-m55"};
    Context *cx = *state;
    Rng rng = {2};
    for (int i = 0; i < 4 * COUNT_OF(names); i++) {
        const char *text = random_convolution(cx, &rng, "f32", "f32", "f32", i % 4 == 3);
        const char *script = check_answer(cx, text, target_load(cx, names[i / 4]), i % 2).script;
        assert_contains(script, strstr(script, "rfactor") ? "unroll(o)" : "_panel");
    }
}

/* Tiny caches bring the choices for large matrices within the interpreter's reach. */
static void large_products_are_blocked(void **state)
{
    static const char *const bodies[] = {
        "c[i, j] = sum[k < 150](a[i, k] * b[k, j])",
        "c[i, j] = 0; for i < 129 { for k < 150 { for j < 70 { c[i, j] += a[i, k] * b[k, j] } } }",
    };
    Context *cx = *state;
    Target target = *target_load(cx, "x86-64-v3");
    target.l1_bytes = 1024;
    target.l2_bytes = 8192;
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        const char *text =
            cx_format(cx, "kernel k(a: f32[129, 150], b: f32[150, 70]) -> (c: f32[129, 70]) { %s }", bodies[i]);
        const char *script = check_answer(cx, text, &target, false).script;
        assert_contains(script, "k_block");
        assert_contains(script, "pack(b");
        assert_contains(script, "cache_write(c");
    }
    const char *one_row =
        "kernel k(a: f32[150], b: f32[150, 200]) -> (c: f32[200]) { c[j] = sum[k < 150](a[k] * b[k, j]) }";
    const char *script = check_answer(cx, one_row, &target, false).script;
    assert_contains(script, "k_block");
    assert_lacks(script, "pack(");
}

static void rows_beyond_the_cache_meet_several_panels(void **state)
{
    static const char *const types[][3] = {{"f32", "f32", "f32"}, {"u8", "i8", "i32"}};
    Context *cx = *state;
    Rng rng = {3};
    Target target = *target_load(cx, "x86-64-v3");
    target.l1_bytes = 512;
    target.l2_bytes = 16384;
    for (int i = 0; i < 8; i++) {
        const char *const *type = types[i % 2];
        int m = rng_between(&rng, 129, 138), n = rng_between(&rng, 100, 130), k = rng_between(&rng, 15, 30);
        const char *text = cx_format(cx,
                                     "kernel k(a: %s[%d, %d], b: %s[%d, %d]) -> (c: %s[%d, %d]) {"
                                     "  c[i, j] = sum[k < %d](%s(a[i, k]) * %s(b[k, j])) }",
                                     type[0], m, k, type[1], k, n, type[2], m, n, k, type[2], type[2]);
        Outcome outcome = schedule_by_rules(cx, text, &target, false, 1 + i / 4);
        assert_contains(outcome.script, "j_block");
        assert_same_results(cx, test_kernel(cx, text), outcome.lowered, false);
    }
}

static void bytes_are_interleaved_by_an_instruction(void **state)
{
    Context *cx = *state;
    for (int ragged = 0; ragged < 4; ragged++) {
        int n = 32 - 3 * (ragged & 1), k = 12 - ragged / 2;
        const char *text = cx_format(cx,
                                     "kernel k(a: u8[9, %d], b: i8[%d, %d]) -> (c: i32[9, %d]) {"
                                     "  c[i, j] = sum[k < %d](i32(a[i, k]) * i32(b[k, j])) }",
                                     k, k, n, n, k);
        Outcome outcome = check_answer(cx, text, target_load(cx, "x86-64-v3"), false);
        assert_contains(print_kernel(cx, outcome.lowered), "interleave2_i8(");
    }
}

static const char *dense_layer(Context *cx, int rows, int columns, int terms)
{
    return cx_format(cx,
                     "kernel k(x: f32[%d, %d], w: f32[%d, %d]) -> (y: f32[%d, %d]) {"
                     "  y[n, o] = sum[c < %d](x[n, c] * w[c, o]) }",
                     rows, terms, terms, columns, rows, columns, terms);
}

/* Two rows by five vectors would divide 80 x 200 evenly, but takes more loads than multiplications. One row takes no
 * more loads than two, but fetches weights that are beyond the first cache once for each. */
static void tiles_are_not_bound_by_their_loads(void **state)
{
    Context *cx = *state;
    const Target *target = target_load(cx, "x86-64-v3");
    assert_lacks(schedule_by_rules(cx, dense_layer(cx, 80, 200, 120), target, true, 1).script, "split(n, 2)");
    assert_contains(schedule_by_rules(cx, dense_layer(cx, 2, 1000, 300), target, true, 1).script, "split(n, 2)");
}

static void few_rows_read_large_weights_in_place(void **state)
{
    Context *cx = *state;
    Target target = *target_load(cx, "x86-64-v3");
    target.l1_bytes = 1024;
    target.l2_bytes = 8192;
    const char *script = check_answer(cx, dense_layer(cx, 29, 70, 150), &target, false).script;
    assert_lacks(script, "pack(");
    assert_contains(script, "prefetch(w, o_panel, spread=c_trip)");
    /* Rows of 1024 bytes would evict one another. */
    assert_contains(schedule_by_rules(cx, dense_layer(cx, 29, 256, 150), &target, false, 1).script, "pack(w");
}

static void rows_that_outgrow_the_cache_are_fetched_ahead(void **state)
{
    Context *cx = *state;
    Target target = *target_load(cx, "x86-64-v3");
    assert_lacks(schedule_by_rules(cx, dense_layer(cx, 301, 16, 37), &target, true, 1).script, "prefetch(");
    target.l2_bytes = 8192;
    const char *script = check_answer(cx, dense_layer(cx, 301, 16, 37), &target, true).script;
    assert_contains(script, "prefetch(x, ");
    assert_contains(script, "prefetch(y, ");
}

static void a_lone_lane_is_summed_as_a_vector(void **state)
{
    Context *cx = *state;
    const Target *target = target_load(cx, "x86-64-v3");
    assert_contains(check_answer(cx, dense_layer(cx, 9, 17, 40), target, true).script, "pad(o_lane)");
    assert_lacks(check_answer(cx, dense_layer(cx, 9, 18, 40), target, true).script, "pad(");
}

static void few_registers_still_slide_a_long_window(void **state)
{
    Context *cx = *state;
    for (int channels = 24; channels <= 256; channels += 232) {
        const char *text = cx_format(cx,
                                     "kernel k(x: f32[6, 18, %d], w: f32[5, 5, %d]) -> (y: f32[2, 14, %d]) {"
                                     "  y[h, v, o] = sum[r < 5, s < 5](x[h + r, v + s, o] * w[r, s, o]) }",
                                     channels, channels, channels);
        assert_contains(check_answer(cx, text, target_load(cx, "x86-64-v3"), true).script,
                        channels == 24 ? "split(v, 8)" : "split(o_vectors, 2)");
    }
}

static void groups_share_each_row_of_a_large_image(void **state)
{
    Context *cx = *state;
    Target target = *target_load(cx, "x86-64-v3");
    const char *text = "kernel k(x: f32[9, 12, 24], w: f32[24, 3, 8]) -> (y: f32[9, 10, 24]) {"
                       "  y[h, v, o] = sum[s < 3, c < 8](x[h, v + s, o / 8 * 8 + c] * w[o, s, c]) }";
    assert_contains(check_answer(cx, text, &target, true).script, "reorder(o_groups, o_panel, h");
    target.l2_bytes = 8192;
    assert_contains(check_answer(cx, text, &target, true).script, "reorder(h_tile, o_groups");
}

static void long_sums_over_fused_rows_are_tiled(void **state)
{
    Context *cx = *state;
    Target target = *target_load(cx, "x86-64-v4");
    target.l2_bytes = 8192;
    const char *text = "kernel k(x: f32[7, 7, 96], w: f32[112, 96]) -> (y: f32[7, 7, 112]) {"
                       "  y[h, v, o] = max(0, sum[c < 96](x[h, v, c] * w[o, c])) }";
    assert_contains(check_answer(cx, text, &target, true).script, "pack(w");
}

static void reductions_along_memory_keep_partial_results(void **state)
{
    Context *cx = *state;
    const char *text = "kernel k(a: f32[5, 131], b: f32[131]) -> (c: f32[5]) { c[i] = sum[k < 131](a[i, k] * b[k]) }";
    assert_contains(check_answer(cx, text, target_load(cx, "x86-64-v4"), false).script, "rfactor");
}

static void only_long_work_is_shared_among_threads(void **state)
{
    Context *cx = *state;
    const Target *target = target_load(cx, "x86-64-v4");
    for (int size = 16; size <= 512; size *= 32) {
        const char *text = cx_format(
            cx,
            "kernel k(a: f32[%d, 64], b: f32[64, %d]) -> (c: f32[%d, %d]) { c[i, j] = sum[k < 64](a[i, k] * b[k, j]) }",
            size, size, size, size);
        (size == 16 ? assert_lacks : assert_contains)(schedule_by_rules(cx, text, target, false, 2).script, "parallel");
    }
}

/* A rule that is refused gives way to the next, so each says here what it must leave in the script. */
static void special_shapes_get_their_rules(void **state)
{
    static const char *const cases[][2] = {
        {"(x: f32[4, 9, 32], w: f32[32, 3, 8]) -> (y: f32[4, 7, 32]) {"
         "  y[h, v, o] = sum[s < 3, c < 8](x[h, v + s, o / 8 * 8 + c] * w[o, s, c]) }",
         "o_groups, o_within = split(o, 16)"},
        {"(x: u8[4, 9, 24], w: i8[40, 3, 12]) -> (y: i32[4, 7, 40]) {"
         "  y[h, v, o] = sum[s < 3, c < 12](i32(x[h, v + s, o / 20 * 12 + c]) * i32(w[o, s, c])) }",
         "dot4_u8_i8"},
        {"(x: i8[4, 5, 12], w: i8[3, 3, 24]) -> (y: i32[2, 3, 24]) {"
         "  y[h, v, o] = sum[r < 3, s < 3](i32(x[h + r, v + s, o / 2]) * i32(w[r, s, o])) }",
         "o_within = split(o, 16)"},
        {"(x: u8[5, 8, 8], w: i8[3, 3, 8]) -> (y: i32[3, 6, 8]) {"
         "  y[h, v, o] = sum[r < 3, s < 3](i32(x[h + r, v + s, o]) * i32(w[r, s, o])) }",
         "v_pixel"},
        {"(x: u8[7, 9, 32], w: i8[3, 3, 32]) -> (y: i32[3, 4, 32]) {"
         "  y[h, v, o] = sum[r < 3, s < 3](i32(x[2 * h + r, 2 * v + s, o]) * i32(w[r, s, o])) }",
         "dot3_lanes_u8"},
        {"(x: f32[4, 5, 16], w: f32[3, 3, 16]) -> (y: f32[4, 5, 16]) { y[h, v, o] = sum[r < 3, s < 3]("
         "  if h + r >= 1 and h + r < 5 and v + s >= 1 and v + s < 6 then x[h + r - 1, v + s - 1, o] * w[r, s, o] else 0) }",
         "roll(r)"},
        {"(a: i8[17, 12], b: i8[12, 20]) -> (c: i32[17, 20]) { c[i, j] = sum[k < 12](i32(a[i, k]) * i32(b[k, j])) }",
         "dot4_u8_i8"},
        {"(a: f32[13, 200], b: f32[200, 130]) -> (c: f32[13, 130]) { c[i, j] = sum[k < 200](a[i, k] * b[k, j]) }",
         "prefetch(b_packed"},
        {"(a: f32[3, 40], b: f32[40]) -> (c: f32[3]) { for i < 3 { let t = sum[k < 40](a[i, k] * b[k]); c[i] = t } }",
         "sum_lanes"},
        {"(a: f32[300, 7], b: f32[1]) -> (c: f32[7, 300]) { c[i, j] = a[j, i] + b[0] }", "reorder(j_block, i)"},
        {"(a: f32[3, 40], b: f32[1]) -> (c: f32[40, 3]) { c[i, j] = a[j, i] + b[0] }", "i_run"},
    };
    Context *cx = *state;
    const Target *target = target_load(cx, "x86-64-v4-vnni");
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_contains(check_answer(cx, cx_format(cx, "kernel k%s", cases[i][0]), target, true).script, cases[i][1]);
}

static void weights_that_are_used_once_stay_narrow(void **state)
{
    Context *cx = *state;
    static const char *const targets[] = {"x86-64-v3", "x86-64-v4"};
    for (int i = 0; i < COUNT_OF(targets); i++)
        for (int rows = 1; rows <= 12; rows *= 12) {
            const char *text = cx_format(cx,
                                         "kernel k(x: i8[%d, 22], w: i8[40, 22]) -> (y: i32[%d, 40]) {"
                                         "  y[n, o] = sum[c < 22](i32(x[n, c]) * i32(w[o, c])) }",
                                         rows, rows);
            assert_contains(check_answer(cx, text, target_load(cx, targets[i]), true).script,
                            rows == 1 ? "dot2_i16_i8)" : "dot2_i16)");
        }
}

static void a_long_recurrence_does_not_convert_all_its_states(void **state)
{
    Context *cx = *state;
    const Target *target = target_load(cx, "x86-64-v4-vnni");
    for (int steps = 2; steps <= 200; steps *= 100) {
        const char *text = cx_format(cx,
                                     "kernel k(x: i8[16], w: i8[16, 16]) -> (h: i8[%d, 16]) {"
                                     "  for a < 16 { h[0, a] = x[a] }"
                                     "  for t < %d { let p: i32[16]; p[j] = sum[k < 16](i32(h[t, k]) * i32(w[j, k]));"
                                     "    for n < 16 { h[t + 1, n] = i8(p[n]) } } }",
                                     steps + 1, steps);
        assert_int_equal(strstr(check_answer(cx, text, target, true).script, "make_unsigned") != NULL, steps == 2);
    }
}

static void a_fused_parallel_loop_keeps_guards_out_of_its_tiles(void **state)
{
    Context *cx = *state;
    const Proc *kernel =
        test_kernel(cx, "kernel k(x: i32[2, 11, 21]) -> (y: i32[2, 11, 21]) { y[n, i, j] = x[n, i, j] * 3 + i32(j) }");
    const Target *target = target_load(cx, "x86-64-v3");
    static const char *const fusions[] = {"fuse(io, jo)", "fuse(n, io, jo)"};
    for (int i = 0; i < COUNT_OF(fusions); i++) {
        Schedule *schedule = schedule_begin(cx, kernel, target->instrs, false);
        assert_accepted(
            schedule, cx_format(cx, "io, jo, ii, ji = tile(i, j, 4, 8) f = %s parallel(f) vectorize(ji)", fusions[i]));
        const Proc *lowered = lower_kernel(cx, schedule->proc, &(LowerOptions){.target = target, .threads = 2});
        assert_same_results(cx, kernel, lowered, true);
        StmtList loops = {0};
        stmt_collect(cx, lowered->body, STMT_FOR, &loops);
        vec_each (loop, loops)
            assert_true((*loop)->loop.kind != LOOP_VECTOR ||
                        (loop_constant_extent(cx, *loop) > 0 && !stmt_find(*loop, STMT_IF)));
        assert_contains(print_kernel(cx, lowered), "vector for ji < 5");
    }
}

static void threads_keep_to_their_rows(void **state)
{
    static const char *const cases[][2] = {
        {"(a: f32[96, 32], b: f32[32, 128]) -> (c: f32[96, 128]) { c[i, j] = sum[k < 32](a[i, k] * b[k, j]) }",
         "parallel(i_sharej_panel)"},
        {"(a: f32[12, 64], b: f32[64, 256]) -> (c: f32[12, 256]) { c[i, j] = sum[k < 64](a[i, k] * b[k, j]) }",
         "parallel(j_panel)"},
        {"(a: f32[64, 512], b: f32[512]) -> (c: f32[64, 512]) {"
         "  for i < 64 { let top = max[k < 512](a[i, k]); c[i, j] = a[i, j] * b[j] - top } }",
         "parallel(i_group)"},
    };
    Context *cx = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *text = cx_format(cx, "kernel k%s", cases[i][0]);
        Outcome outcome = schedule_by_rules(cx, text, target_load(cx, "x86-64-v4"), true, 2);
        assert_contains(outcome.script, cases[i][1]);
        assert_same_results(cx, test_kernel(cx, text), outcome.lowered, false);
    }
}

static void a_recurrence_is_left_in_order(void **state)
{
    Context *cx = *state;
    const char *text = "kernel k(a: i32[40]) -> (c: i32[40]) { c[0] = 0; for i < 39 { c[i + 1] = c[i] * 3 + a[i] } }";
    assert_lacks(check_answer(cx, text, target_load(cx, "x86-64-v4"), false).script, "vectorize");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(convolutions_of_any_shape_reach_the_instructions),
        TEST(float_convolutions_are_tiled),
        TEST(large_products_are_blocked),
        TEST(rows_beyond_the_cache_meet_several_panels),
        TEST(bytes_are_interleaved_by_an_instruction),
        TEST(tiles_are_not_bound_by_their_loads),
        TEST(few_rows_read_large_weights_in_place),
        TEST(rows_that_outgrow_the_cache_are_fetched_ahead),
        TEST(a_lone_lane_is_summed_as_a_vector),
        TEST(few_registers_still_slide_a_long_window),
        TEST(groups_share_each_row_of_a_large_image),
        TEST(long_sums_over_fused_rows_are_tiled),
        TEST(reductions_along_memory_keep_partial_results),
        TEST(only_long_work_is_shared_among_threads),
        TEST(special_shapes_get_their_rules),
        TEST(weights_that_are_used_once_stay_narrow),
        TEST(a_long_recurrence_does_not_convert_all_its_states),
        TEST(a_fused_parallel_loop_keeps_guards_out_of_its_tiles),
        TEST(threads_keep_to_their_rows),
        TEST(a_recurrence_is_left_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
