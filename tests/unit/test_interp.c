/* The interpreter against results worked out by hand. */
#include "support.h"

#include "interp/interp.h"

static void run(Context *cx, const char *text, const void *input, void *output)
{
    interp_run(cx, test_kernel(cx, text), (void *[]){(void *)input, output});
}

#define assert_results(cx, text, input, T, ...)                \
    do {                                                       \
        const T expected[] = __VA_ARGS__;                      \
        T found[COUNT_OF(expected)];                           \
        run(cx, text, input, found);                           \
        assert_no_error(cx);                                   \
        assert_memory_equal(found, expected, sizeof expected); \
    } while (0)

static const int32_t six[] = {1, 2, 3, 4, 5, 6};
#define FROM_SIX(shape, body) "kernel k(a: i32[2, 3]) -> (y: i32[" shape "]) { " body " }"

static void division_of_negative_indices_rounds_down(void **state)
{
    assert_results(*state, FROM_SIX("7", "y[i] = i32((i - 4) / 3)"), six, int32_t, {-2, -1, -1, -1, 0, 0, 0});
    assert_results(*state, FROM_SIX("7", "y[i] = i32((i - 4) % 3)"), six, int32_t, {2, 0, 1, 2, 0, 1, 2});
    assert_results(*state, FROM_SIX("3", "y[i] = a[(i - 1) / 2 + 1, (i - 1) % 3]"), six, int32_t, {3, 4, 5});
}

static void reductions_have_their_initial_value_and_epilogue(void **state)
{
    assert_results(*state, FROM_SIX("3", "y[j] = 2 * (10 + sum[i < 2](a[i, j]))"), six, int32_t, {30, 34, 38});
    assert_results(*state, FROM_SIX("2", "y[i] = product[j < 3](a[i, j])"), six, int32_t, {6, 120});
    assert_results(*state, FROM_SIX("3", "y[j] = max[e < j](-a[1, e])"), six, int32_t, {INT32_MIN, -4, -4});
}

static void choices_guard_reads(void **state)
{
    assert_results(*state, FROM_SIX("4", "y[j] = if j >= 1 and a[0, j - 1] > 1 then a[1, j - 1] else 9"), six, int32_t,
                   {9, 9, 5, 6});
    assert_results(*state, FROM_SIX("4", "y[j] = i32(j == 3 or a[0, j] == 2)"), six, int32_t, {0, 1, 0, 1});
}

static void subscripts_may_be_data(void **state)
{
    assert_results(*state, FROM_SIX("3", "y[j] = a[1, 3 - a[0, j]]"), six, int32_t, {6, 5, 4});
}

static void loops_may_start_anywhere_and_depend_on_one_another(void **state)
{
    assert_results(*state, FROM_SIX("3", "y[e] = 0; for i in -1..2 { for j in i + 1..3 { y[j] += a[0, i + 1] } }"), six,
                   int32_t, {1, 3, 6});
}

static void a_float_constant_keeps_nine_digits(void **state)
{
    const float one = 1;
    assert_results(*state, "kernel k(a: f32) -> (y: f32[1]) { y[i] = a * 1000.00006 }", &one, float, {0x1.f40002p+9F});
}

static void a_call_does_what_its_instruction_means(void **state)
{
    assert_results(*state,
                   "instr column(o: i32[1, n], p: i32[n] stride [s], plus: i32) {"
                   "  does { for u < 1 { for e < n { o[u, e] = p[e] + plus } } } emit \"\" }" FROM_SIX(
                       "2", "column(y[0], a[0, 1], a[1, 2], 2, 3)"),
                   six, int32_t, {8, 11});
}

static void an_access_out_of_bounds_names_the_element(void **state)
{
    int32_t y[3];
    run(*state, FROM_SIX("3", "y[j] = a[0, j + 1]"), six, y);
    assert_error(*state, "a[0, 3] is out of bounds");
    run(*state, FROM_SIX("3", "for j < 3 { y[j - 1] = 0 }"), six, y);
    assert_error(*state, "y[-1] is out of bounds");
    run(*state, FROM_SIX("N", "y[j] = 0"), six, y);
    assert_error(*state, "symbolic");
}

static void each_let_starts_afresh(void **state)
{
    const char *text = FROM_SIX("2", "for i < 2 { let t: i32[1]; t[0] += a[i, 0]; y[i] = t[0] }");
    assert_results(*state, text, six, int32_t, {1, 4});
    int32_t y[2];
    assert_true(interp_run_on_junk(*state, test_kernel(*state, text), (void *[]){(void *)six, y}));
    assert_int_not_equal(y[0], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(division_of_negative_indices_rounds_down),
        TEST(reductions_have_their_initial_value_and_epilogue),
        TEST(choices_guard_reads),
        TEST(subscripts_may_be_data),
        TEST(loops_may_start_anywhere_and_depend_on_one_another),
        TEST(a_float_constant_keeps_nine_digits),
        TEST(a_call_does_what_its_instruction_means),
        TEST(an_access_out_of_bounds_names_the_element),
        TEST(each_let_starts_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
