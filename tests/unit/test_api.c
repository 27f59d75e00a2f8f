/* The public interface, used as a program outside the project would use it. */
#include "support.h"

#include "base/file.h"
#include "schedule/primitive.h"
#include "tenon.h"

#include <string.h>

#define API_TEST(function) cmocka_unit_test_setup_teardown(function, create_session, destroy_session)
#define assert_ok(call) assert_status(*state, call, TN_OK, "")

static const char matmul[] = "kernel matmul(a: i32[12, 8], b: i32[8, 20]) -> (c: i32[12, 20]) {\n"
                             "  c[i, j] = sum[k < 8](a[i, k] * b[k, j])\n"
                             "}\n";
static const char pipeline[] = "kernel pipeline(x: i32[18, 8]) -> (y: i32[16, 8], z: i32[16, 8]) {\n"
                               "  let t: i32[18, 8]\n"
                               "  let u: i32[16, 8]\n"
                               "  t[p, q] = x[p, q] * 2\n"
                               "  u[i, j] = t[i, j] + t[i + 2, j]\n"
                               "  y[m, n] = u[m, n] + 1\n"
                               "  z[r, s] = x[r, s]\n"
                               "}\n";

static int create_session(void **state)
{
    *state = tn_context_create();
    return *state ? 0 : -1;
}

static int destroy_session(void **state)
{
    tn_context_destroy(*state);
    return 0;
}

static void assert_status(TnContext *context, TnStatus status, TnStatus expected, const char *phrase)
{
    if (status != expected)
        fail_msg("status %d, not %d: %s", status, expected, tn_error(context));
    assert_contains(tn_error(context), phrase);
}

static TnSchedule *begin(void **state, const char *text)
{
    TnSchedule *schedule = NULL;
    assert_ok(tn_schedule_begin(tn_options_create(*state), "k.tn", text, &schedule));
    return schedule;
}

static const TnLoop *loop(void **state, TnSchedule *schedule, const char *name)
{
    const TnLoop *found = NULL;
    assert_ok(tn_find_loop(schedule, name, &found));
    return found;
}

/* The trace holds these steps, and its source replays to the same kernel. */
static void assert_trace(void **state, const TnSchedule *schedule, const char *steps)
{
    const char *trace, *source, *kernel, *replayed;
    assert_ok(tn_print_trace(schedule, &trace));
    assert_contains(trace, steps);
    assert_ok(tn_print_source(schedule, &source));
    assert_ok(tn_print_kernel(schedule, &kernel));
    assert_ok(tn_print_kernel(begin(state, source), &replayed));
    assert_string_equal(kernel, replayed);
}

static void runs_on_the_callers_arrays(void **state)
{
    TnOptions *options = tn_options_create(*state);
    TnModel *model = NULL;
    assert_ok(tn_bind_dim(options, "N", 3));
    assert_ok(tn_compile_text(options, "dir/my net.tn", "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] * 2 }",
                              TN_STAGE_LOWERED, &model));
    assert_string_equal(tn_model_name(model), "my_net");
    int count;
    assert_string_equal(tn_tensor_dtype(tn_model_inputs(model, &count)[0]), "float32");
    assert_int_equal(count, 1);

    const float values[] = {1, 2, 3, 4, 5, 6};
    const TnTensor *input, *const *outputs;
    assert_ok(tn_tensor_wrap(*state, "float32", 1, (int64_t[]){6}, values, &input));
    assert_status(*state, tn_model_run(model, &input, 1, &outputs), TN_FAILED, "wrong shape");
    assert_ok(tn_tensor_wrap(*state, "float32", 2, (int64_t[]){2, 3}, values, &input));
    assert_ok(tn_model_run(model, &input, 1, &outputs));
    assert_string_equal(tn_tensor_type_text(outputs[0]), "f32[2, 3]");
    assert_memory_equal(tn_tensor_data(outputs[0]), ((float[]){2, 4, 6, 8, 10, 12}), sizeof values);

    tn_interrupt(*state);
    assert_status(*state, tn_model_run(model, &input, 1, &outputs), TN_INTERRUPTED, "interrupted");
    assert_ok(tn_model_verify(model, &input, 1));
}

static void refuses_senseless_calls(void **state)
{
    TnOptions *options = tn_options_create(*state);
    TnModel *model = NULL;
    const TnTensor *tensor;
    const int32_t data = 0;
    assert_status(*state, tn_set_target(options, "hots"), TN_BAD_ARGUMENT, "did you mean `host`?");
    assert_status(*state, tn_tensor_wrap(*state, "int31", 0, NULL, &data, &tensor), TN_BAD_ARGUMENT, "int32");
    assert_status(*state, tn_tensor_wrap(*state, "int32", 1, (int64_t[]){-1}, &data, &tensor), TN_BAD_ARGUMENT, "");
    assert_status(*state, tn_compile_text(options, "k.tn", "kernel {", TN_STAGE_GRAPH, &model), TN_FAILED, "k.tn:1:8");
    assert_ok(tn_compile_text(options, "k.tn", matmul, TN_STAGE_LOOPS, &model));
    assert_status(*state, tn_model_build(model, TN_EMIT_C, "out"), TN_BAD_ARGUMENT, "TN_STAGE_LOWERED");
}

static void handles_follow_their_loops(void **state)
{
    TnSchedule *schedule = begin(state, matmul);
    const TnLoop *i = loop(state, schedule, "i"), *j = loop(state, schedule, "j"), *k = loop(state, schedule, "k");
    const TnLoop *tile[4];
    assert_ok(tn_tile_loops(schedule, i, j, 5, 8, tile));
    assert_ok(tn_reorder_loops(schedule, (const TnLoop *[]){k, tile[2], tile[3]}, 3));
    assert_ok(tn_decompose_reduction(schedule, "c", k, "tile"));
    assert_ok(tn_pack(schedule, "b", (const TnLoop *[]){k, tile[3]}, 2, &(TnStaging){.name = "panel", .at = tile[1]}));
    assert_ok(tn_unroll_loop(schedule, tile[2]));
    assert_ok(tn_vectorize_loop(schedule, tile[3]));
    assert_ok(tn_parallelize_loop(schedule, tile[0]));
    assert_int_equal(tn_loop_extent(tile[3]), 8);
    assert_trace(state, schedule, "panel = pack(b, [k, j_inner], at=j_outer)\n  unroll(i_inner)");

    TnModel *model = NULL;
    const TnTensor *const *inputs;
    assert_ok(tn_compile_schedule(schedule, TN_STAGE_LOWERED, &model));
    assert_ok(tn_model_random_inputs(model, 2, 0, &inputs));
    assert_ok(tn_model_verify(model, inputs, 2));
}

static void a_refusal_changes_nothing(void **state)
{
    TnSchedule *schedule = begin(state, matmul), *other = begin(state, matmul);
    const TnLoop *i = loop(state, schedule, "i"), *k = loop(state, schedule, "k");
    const char *before, *after;
    assert_ok(tn_split_loop(schedule, i, 4, NULL, NULL));
    assert_ok(tn_print_source(schedule, &before));
    assert_status(*state, tn_parallelize_loop(schedule, k), TN_FAILED, "cannot parallel(k)");
    assert_status(*state, tn_unroll_loop(schedule, i), TN_FAILED, "is gone");
    assert_status(*state, tn_unroll_loop(other, k), TN_FAILED, "another schedule");
    assert_status(*state, tn_inline(schedule, "c) unroll(k"), TN_FAILED, "has no stage");
    assert_status(*state, tn_rfactor(schedule, k, "a b"), TN_BAD_ARGUMENT, "cannot be a name");
    assert_status(*state, tn_apply_steps(schedule, "unroll(k) split(j, 0)"), TN_FAILED, "at least 1");
    assert_ok(tn_print_source(schedule, &after));
    assert_string_equal(before, after);
    assert_string_equal(tn_loop_name(i), "");
}

static void restructures_loops(void **state)
{
    TnSchedule *schedule = begin(state, pipeline);
    const TnLoop *outer, *inner, *fused, *pieces[3], *part, *merged, *second, *unit;
    assert_ok(
        tn_fuse_loops(schedule, (const TnLoop *[]){loop(state, schedule, "p"), loop(state, schedule, "q")}, 2, &fused));
    assert_ok(tn_split_loop_into(schedule, fused, 2, &outer, &inner));
    assert_ok(tn_interleave_loop(schedule, outer));
    assert_ok(tn_partition_loop(schedule, loop(state, schedule, "i"), (int64_t[]){2, 4}, 2, pieces));
    assert_int_equal(tn_loop_extent(pieces[2]), 10);
    assert_ok(tn_peel_first(schedule, pieces[2], 3, &part));
    assert_int_equal(tn_loop_extent(part), 3);
    assert_ok(tn_peel_last(schedule, pieces[2], 2, &part));
    assert_int_equal(tn_loop_extent(pieces[2]), 5);
    assert_ok(tn_move_before(schedule, "z", "t"));
    assert_ok(tn_move_after(schedule, "z", "y"));
    assert_ok(tn_merge_loops(schedule, (const TnLoop *[]){loop(state, schedule, "m"), loop(state, schedule, "r")}, 2,
                             &merged));
    assert_ok(tn_fission_loop(schedule, merged, "y", &second));
    assert_ok(tn_add_unit_loop(schedule, tn_loop_name(second), &unit));
    assert_int_equal(tn_loop_extent(unit), 1);
    assert_ok(tn_blockize_loop(schedule, unit, "copy"));
    assert_trace(state, schedule, "copy = blockize(loop_unit)");
}

static void stages_buffers(void **state)
{
    TnSchedule *schedule = begin(state, pipeline);
    const TnLoop *i = loop(state, schedule, "i");
    assert_ok(tn_reverse_inline(schedule, "y"));
    assert_ok(tn_compute_at(schedule, "t", i));
    assert_ok(tn_set_scope(schedule, "t", "stack"));
    assert_ok(tn_rolling_buffer(schedule, "t", NULL));
    assert_trace(state, schedule, "set_scope(t, stack)\n  rolling_buffer(t)");

    schedule = begin(state, pipeline);
    assert_ok(tn_inline(schedule, "t"));
    assert_ok(tn_reverse_compute_at(schedule, "y", loop(state, schedule, "i")));
    assert_ok(
        tn_cache_read(schedule, "x", &(TnStaging){.name = "row", .stage = "z", .at = loop(state, schedule, "r")}));
    assert_ok(tn_storage_align(schedule, "row", 0, 16, 1));
    assert_ok(tn_double_buffer(schedule, "row"));
    assert_ok(tn_cache_write(schedule, "z", NULL));
    assert_trace(state, schedule, "row = cache_read(x, stage=z, at=r)");

    schedule = begin(state, matmul);
    const TnLoop *inner;
    assert_ok(tn_transform_layout(schedule, "b", "[r, s] -> [s, r]", "turned"));
    assert_ok(tn_reindex(schedule, "a", "c", NULL));
    assert_ok(tn_split_loop(schedule, loop(state, schedule, "c.k"), 3, NULL, &inner));
    assert_ok(tn_pad_loop(schedule, inner));
    assert_ok(tn_rfactor(schedule, inner, "lanes"));
    assert_trace(state, schedule, "turned = transform_layout(b, [r, s] -> [s, r])");

    schedule = begin(state, matmul);
    assert_ok(tn_pad_einsum(schedule, "c", (int64_t[]){1, 1, 7}, 3));
    assert_ok(tn_decompose_padding(schedule, "a_pad", loop(state, schedule, "a_pad.d0"), "zeros"));
    assert_ok(tn_remap(schedule, "c", "[i, j, k] -> [j, i, k]"));
    assert_ok(tn_cache_read(schedule, "b_pad", &(TnStaging){.at = loop(state, schedule, "ax0")}));
    assert_ok(tn_pipeline_loop(schedule, loop(state, schedule, "ax0"), (int64_t[]){0, 1}, (int64_t[]){1, 0}, 2));
    assert_ok(tn_bind_loop(schedule, loop(state, schedule, "ax1"), "threadIdx.x"));
    assert_trace(state, schedule, "pipeline(ax0, [0, 1], order=[1, 0])");
}

static void tensorizes_with_sizes_left_symbolic(void **state)
{
    TnSchedule *schedule = begin(state, "instr twice(out: i32[4], p: i32[4]) {\n"
                                        "  does { for n < 4 { out[n] = p[n] * 2 } }\n"
                                        "  emit \"for (int n = 0; n < 4; n++) ({out})[n] = ({p})[n] * 2u;\"\n"
                                        "}\n"
                                        "kernel k(x: i32[N, 8]) -> (y: i32[N, 8]) { y[i, j] = 2 * x[i, j] }\n"
                                        "schedule k { jo, ji = split(j, 4) }");
    assert_ok(tn_tensorize(schedule, loop(state, schedule, "ji"), "twice", NULL));
    assert_trace(state, schedule, "split(j, 4)\n  tensorize(ji, twice)");

    const char *source;
    TnOptions *options = tn_options_create(*state);
    TnModel *model = NULL;
    const TnTensor *const *inputs;
    assert_status(*state, tn_compile_schedule(schedule, TN_STAGE_LOWERED, &model), TN_FAILED, "needs a value for N");
    assert_ok(tn_print_source(schedule, &source));
    assert_ok(tn_bind_dim(options, "N", 5));
    assert_ok(tn_compile_text(options, "k.tn", source, TN_STAGE_LOWERED, &model));
    assert_ok(tn_model_random_inputs(model, 1, 0, &inputs));
    assert_ok(tn_model_verify(model, inputs, 1));
}

static void the_rules_choose_what_they_would_unasked(void **state)
{
    TnSchedule *schedule = begin(state, matmul);
    assert_ok(tn_apply_rules(schedule));
    const char *trace, *shown;
    TnModel *model = NULL;
    assert_ok(tn_print_trace(schedule, &trace));
    assert_ok(tn_compile_text(tn_options_create(*state), "k.tn", matmul, TN_STAGE_SCHEDULED, &model));
    assert_ok(tn_model_print(model, &shown));
    assert_contains(shown, trace);
}

static void every_primitive_has_a_function(void **state)
{
    Context *cx = *state;
    size_t size_bytes;
    const char *source = (const char *)file_read(cx, "src/api/primitives.c", &size_bytes);
    assert_non_null(source);
    PrimitiveList primitives = primitives_all(cx);
    vec_each (primitive, primitives) {
        const char *name = (*primitive)->name;
        if (!strstr(source, cx_format(cx, "\"%s(", name)) && !strstr(source, cx_format(cx, "\"%s\"", name)))
            fail_msg("the C API has no function for %s", name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        API_TEST(runs_on_the_callers_arrays),
        API_TEST(refuses_senseless_calls),
        API_TEST(handles_follow_their_loops),
        API_TEST(a_refusal_changes_nothing),
        API_TEST(restructures_loops),
        API_TEST(stages_buffers),
        API_TEST(tensorizes_with_sizes_left_symbolic),
        API_TEST(the_rules_choose_what_they_would_unasked),
        TEST(every_primitive_has_a_function),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
