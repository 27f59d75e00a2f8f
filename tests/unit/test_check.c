#include "support.h"

#include "analysis/check.h"
#include "analysis/prove.h"
#include "ir/walk.h"

/* `phrase` is NULL for a kernel that passes. */
static void expect(Context *cx, const char *body, const char *phrase)
{
    const char *text = cx_format(cx, "kernel k(x: i32[8], n: i32[N]) -> (y: i32[8]) {\n%s\n}", body);
    bool passes = check_proc(cx, test_kernel(cx, text));
    if (phrase)
        assert_error(cx, phrase);
    assert_no_error(cx);
    assert_int_equal(passes, !phrase);
}

static void bounds_come_with_an_index(void **state)
{
    expect(*state, "y[i] = x[i + 1]", "test.tn:2:1: x[i + 1] goes out of bounds: `y` at (i=7) reads x[8]");
    expect(*state, "y[i] = x[(i - 1) / 2]", "reads x[-1]");
    expect(*state, "y[i] = x[(i - 1) % 8]", NULL);
    expect(*state, "y[i] = n[(i - 3) % N]", NULL);
    expect(*state, "y[i] = n[i % N + 1]", "out of bounds");
    expect(*state, "y[i] = n[i]", "(i=1) reads n[1] when N=1");
    expect(*state, "y[i] = n[min(i, N - 1)] + sum[k < N](n[N - 1 - k])", NULL);
    expect(*state, "for i < 9 { y[i] = 0 }", "writes y[8]");
    expect(*state, "y[i] = x[i * i]", "may go out of bounds");
    expect(*state, "y[i] = x[x[i]] + n[x[i]]", NULL);
}

static void conditions_guard_reads(void **state)
{
    expect(*state, "y[i] = if i > 0 then x[i - 1] else 0", NULL);
    expect(*state, "y[i] = if i > 0 then 0 else x[i - 1]", "reads x[-1]");
    expect(*state, "y[i] = i32(i < 7 and x[i + 1] > 0) + i32(i == 0 or x[i - 1] > 0)", NULL);
    expect(*state, "y[i] = i32(x[i + 1] > 0 and i < 7)", "reads x[8]");
    expect(*state, "for i < 8 { if i % 2 == 1 { y[i] = 0 } else { y[i] = x[i + 1] } }", NULL);
    expect(*state, "y[i] = if index(x[i]) >= 1 and index(x[i]) < 9 then x[index(x[i]) - 1] else 0", NULL);
    expect(*state, "y[i] = 0; if index(y[0]) == 1 { y[0] = 99; y[1] = x[index(y[0])] }", "may go out of bounds");
    expect(*state, "y[i] = if x[i] > 0 then x[i + 1] else 0", "may go out of bounds");
    expect(*state, "y[i] = if i < 7 then sum[k < 2](x[i + k]) else 0", NULL);
    expect(*state, "for i < 8 { for k < 2 { y[i] = if i < 7 then sum[k](x[i + k]) else 0 } }", "(i=7, k=1) reads x[8]");
    expect(*state, "for i < 8 { for k < i { if x[i - 1] > 0 { y[i] = sum[k](x[k]) } } }", "(i=0) reads x[-1]");
    expect(*state, "y[i] = if i < 7 then x[i + 1] + sum[k < 2](x[k]) else 0", NULL);
    expect(*state, "for i < 8 { for k < 2 { if i + k < 7 { y[i] = x[i + 1] + sum[k](x[k]) } } }", "(i=7) reads x[8]");
}

static void marked_loops_do_not_race(void **state)
{
    expect(*state, "parallel for i < 8 { let t = x[i]; y[i] = t }", NULL);
    expect(*state, "let t: i32; parallel for i < 8 { t = x[i]; y[i] = t }", "i cannot be a parallel loop");
    expect(*state, "y[0] = 0; vector for i in 1..8 { y[i] = y[i - 1] }", "(i=1) writes y[1], which (i=2) reads");
    expect(*state, "for i < 8 { vector for k < 8 { y[i] = sum[k](x[k]) } }", "k cannot be a vector loop");
    expect(*state, "y[j] = 0; parallel for i < 8 { y[x[i]] = 1 }", "possibly writes too");
}

static void operand_passed_by_value_is_private(void **state)
{
    const char *text = "instr fill(out: i32[2], p: i32) { does { for n < 2 { out[n] = p } } emit \"\" }"
                       "kernel k(x: i32[4]) -> (y: i32[4, 2]) { parallel for i < 4 { fill(y[i, 0], x[i]) } }";
    assert_true(check_proc(*state, test_kernel(*state, text)));
}

static void elements_are_written_first(void **state)
{
    expect(*state, "y[i] += x[i]", "(i=0) updates y[0], which has not been written");
    expect(*state, "for i < 7 { y[i] = 0 }", "the output y[7] is never written");
    expect(*state, "let t: i32[8]; for i < 4 { t[2 * i] = 1 }; y[i] = t[i]", "reads t[1]");
    expect(*state, "for i < 8 { let t: i32[8]; t[i] = 1; y[i] = t[0] }", "(i=1) reads t[0]");
    expect(*state, "let t: i32[8]; for i < 8 { t[i] = 1; y[i] = t[0] }", NULL);
    expect(*state, "y[0] = 1; for i in 1..8 { y[i] = y[i - 1] * 2 }", NULL);
    expect(*state, "for i < 8 { if x[i] > 0 { y[i] = 1 } else { y[i] = 2 } }", NULL);
    expect(*state, "for i < 8 { y[x[i]] = 1 }", NULL);
}

static void expect_cleared(Context *cx, const char *body, int buffers)
{
    const Proc *proc = test_kernel(cx, cx_format(cx, "kernel k(x: i32[8]) -> (y: i32[8]) {\n%s\n}", body));
    const Proc *checked = check_proc(cx, proc);
    assert_no_error(cx);
    StmtList before = {0}, after = {0};
    stmt_collect(cx, proc->body, STMT_STORE, &before);
    stmt_collect(cx, checked->body, STMT_STORE, &after);
    assert_int_equal(after.count - before.count, buffers);
    assert_ptr_equal(check_proc(cx, checked), checked);
}

static void only_what_data_may_leave_unwritten_is_cleared(void **state)
{
    expect_cleared(*state, "for i < 8 { y[x[i]] = 1 }", 1);
    expect_cleared(*state, "let t: i32[8]; for i < 4 { t[i] = 1; t[i + 4] = 2 }; y[i] = t[x[i]]", 0);
    expect_cleared(*state, "let t: i32[8]; for i < 4 { t[i] = 1 }; y[i] = t[x[i]]", 1);
    expect_cleared(*state, "y[i] = 1; for i < 8 { y[x[i]] += 1 }", 0);
    expect_cleared(*state, "for i < 8 { let t: i32; if x[i] > 0 { t = 1 }; if t > 0 { y[i] = t } }", 2);
    expect_cleared(*state, "for i < 8 { if x[i] > 0 { y[i] = 1 } else { y[i] = 2 } }", 0);
    expect_cleared(*state, "for i < 8 { if x[i] > 0 { y[i] = 1 } else { if x[i] < 0 { y[i] = 2 } else { y[i] = 3 } } }",
                   0);
}

static void proofs_use_loops_and_branches(void **state)
{
    Context *cx = *state;
    const Proc *proc = test_kernel(cx, "kernel k() -> (y: i32[8]) { for i < 8 { if i % 3 == 1 { y[i] = 0 } } }");
    const Stmt *store = stmt_find(proc->body, STMT_STORE);
    const Expr *i = proc->body->loop.var;
    assert_null(counterexample_at(cx, proc, store, expr_with(cx, OP_NE, i, 5)));
    assert_string_equal(counterexample_at(cx, proc, store, expr_with(cx, OP_LT, i, 3)), "at (i=4)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(bounds_come_with_an_index),
        TEST(conditions_guard_reads),
        TEST(marked_loops_do_not_race),
        TEST(operand_passed_by_value_is_private),
        TEST(elements_are_written_first),
        TEST(proofs_use_loops_and_branches),
        TEST(only_what_data_may_leave_unwritten_is_cleared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
