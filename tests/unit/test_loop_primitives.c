#include "support.h"

#include "ir/walk.h"
#include "syntax/print.h"

static const char *const matmul = "kernel k(x: i8[10, 7], w: i8[7, 9]) -> (y: i32[10, 9]) {"
                                  "  y[i, j] = sum[k < 7](i32(x[i, k]) * i32(w[k, j])) }";

static const char *const skew = "kernel skew(x: i32[8, 8]) -> (a: i32[8, 8]) { a[r, c] = x[r, c]"
                                "  for i in 1..8 { for j < 7 { a[i, j] = a[i - 1, j + 1] + 1 } } }";

static const char *const rows = "kernel k(x: i32[6, 5]) -> (y: i32[6, 5]) { for i < 6 {"
                                "  let t: i32[5]; t[j] = x[i, j] * 3; y[i, c] = t[4 - c] } }";

static const char *shown(const Schedule *schedule)
{
    return print_kernel_loops(schedule->cx, schedule->proc);
}

static void split_guards_only_a_tail(void **state)
{
    Schedule *schedule = test_begin(*state, matmul);
    assert_accepted(schedule, "io, ii = split(i, 5) jo, ji = split(j, parts=3)");
    assert_null(stmt_find(schedule->proc->body, STMT_IF));
    assert_accepted(schedule, "ko, ki = split(k, 4)");
    assert_int_equal(stmt_find(schedule->proc->body, STMT_IF)->branch.then->kind, STMT_STORE);
    assert_accepted(schedule, "split(ji, 16) split(ii, parts=4)");
}

static void register_tile(void **state)
{
    Schedule *schedule = test_begin(*state, matmul);
    assert_accepted(schedule, "io, jo, ii, ji = tile(i, j, 4, 4) reorder(io, jo, k, ii, ji)");
    assert_accepted(schedule,
                    "unroll(ii) vectorize(ji) f = fuse(io, jo) parallel(f) decompose_reduction(y, into=tile)");
    assert_contains(shown(schedule), "let y_acc: i32[4, 4]");
    assert_contains(shown(schedule), "parallel for f < 9");
    assert_refused(schedule, "split(ji, 2)", "already marked as vector");
    assert_refused(schedule, "decompose_reduction(y)", "not a reduction");
}

static void reorder_names_a_conflict(void **state)
{
    Schedule *schedule = test_begin(*state, skew);
    assert_refused(schedule, "reorder(j, i)", "(i=1, j=1) writes a[1, 1], which (i=2, j=0) reads");
    assert_refused(schedule, "tile(i, j, 2, 2)", "writes a[1, 2]");
    assert_refused(schedule, "parallel(i)", "(i=1, j=1) writes a[1, 1], which (i=2, j=0) reads");
    assert_refused(schedule, "reorder(c, i)", "not in one nest");
    assert_refused(schedule, "reorder(i, i)", "listed twice");
    assert_accepted(schedule, "vectorize(j) reorder(c, r)");
}

static void triangular_sums_are_reordered(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[8, 8]) -> (y: i32[8]) { y[i] = sum[j in i..8](x[i, j]) }");
    assert_refused(schedule, "unroll(j)", "varies");
    assert_accepted(schedule, "jo, ji = split(j, 3) reorder(jo, ji, i)");
}

static void strict_sums_keep_their_order(void **state)
{
    const char *text = "kernel k(x: f32[4, 5, 3]) -> (y: f32[4]) { y[i] = sum[a < 5, b < 3](x[i, a, b]) }";
    assert_accepted(test_begin(*state, text), "reorder(b, a)");
    Schedule *schedule = test_begin(*state, text);
    schedule->strict_fp = true;
    assert_refused(schedule, "reorder(b, a)", "--strict-fp");
    assert_accepted(schedule, "reorder(a, b, i)");
}

static void only_like_updates_commute(void **state)
{
    const char *format = "kernel k(x: i32[4, 4]) -> (y: i32) { y = 0;"
                         "  for i < 4 { for j < 4 { y += x[i, j]; y %s x[j, i] } } }";
    assert_accepted(test_begin(*state, cx_format(*state, format, "+=")), "reorder(j, i)");
    assert_refused(test_begin(*state, cx_format(*state, format, "+=")), "vectorize(j)", "updates y");
    assert_refused(test_begin(*state, cx_format(*state, format, "max=")), "reorder(j, i)", "updates y");
}

static void guard_on_data_is_not_retested(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[4, 4]) -> (y: i32[4, 4]) { y[r, c] = x[r, c];"
                                            "  for i < 4 { if y[i, 0] > 0 { for j < 4 { y[i, j] = -1 } } } }");
    assert_refused(schedule, "reorder(j, i)", "tested again after `y` has changed");
    assert_refused(schedule, "fuse(i, j)", "tested again");
}

static void fuse_needs_a_rectangle_of_one_kind(void **state)
{
    Schedule *schedule = test_begin(*state, matmul);
    assert_refused(schedule, "fuse(j, k)", "runs over only one of j and k");
    assert_refused(schedule, "fuse(i, k)", "none left out");
    assert_refused(schedule, "fuse(j, i)", "i is not inside j");
    assert_refused(schedule, "fuse(i, i)", "each loop once");
    assert_refused(test_begin(*state, rows), "fuse(i, j)", "other statements stand between");
}

static void marks_stay_true(void **state)
{
    Schedule *schedule = test_begin(*state, "kernel k(x: i32[6, 6]) -> (a: i32[6, 6]) { a[r, c] = x[r, c]"
                                            "  for i in 1..6 { for j in 1..6 { a[i, j] = a[i - 1, j - 1] + 1 } } }");
    assert_accepted(schedule, "parallel(j) vectorize(r)");
    assert_refused(schedule, "reorder(j, i)", "j could no longer be a parallel loop");
    assert_refused(schedule, "vectorize(c)", "already a vector loop");
    assert_refused(schedule, "parallel(c)", "cannot stand inside a vector loop");
    assert_refused(test_begin(*state, matmul), "vectorize(k)", "use rfactor");
    assert_accepted(test_begin(*state, rows), "parallel(i)");
}

static void decompose_stays_outside_the_reduction(void **state)
{
    Schedule *schedule = test_begin(*state, matmul);
    assert_accepted(schedule, "reorder(k, j)");
    assert_refused(schedule, "decompose_reduction(y, j)", "starts at k");
    assert_accepted(schedule, "decompose_reduction(y, i, into=target)");
    assert_null(stmt_find(schedule->proc->body, STMT_LET));
}

static void peeling_removes_guards(void **state)
{
    Schedule *schedule = test_begin(*state, matmul);
    assert_accepted(schedule, "io, ii = split(i, 4) last = peel(io)");
    assert_null(stmt_find(schedule_find_loop(schedule, "io"), STMT_IF));
    assert_contains(shown(schedule), "for last in 2..3");
    assert_refused(schedule, "peel(last)", "only 1 iteration");
    assert_accepted(schedule, "peel(k, first=2) a, b, c = partition(j, 2, 3) unroll(c)");
    assert_contains(shown(schedule), "unrolled for c in 5..9");
    assert_refused(schedule, "p, q = partition(c, 1, 1)", "gives 3 loops");
}

static void fission_widens_private_buffers(void **state)
{
    Schedule *schedule = test_begin(*state, rows);
    assert_refused(schedule, "fission(i, y)", "nothing follows");
    assert_accepted(schedule, "rest = fission(i, t)");
    assert_contains(shown(schedule), "let t: i32[6, 5]");
    assert_accepted(schedule, "reorder(c, rest)");

    schedule = test_begin(*state, "kernel k(x: i32[6]) -> (y: i32[6], z: i32[6]) { z[n] = x[n]; y[0] = 0;"
                                  "  for i in 1..6 { a: y[i] = z[i - 1]; b: z[i] = y[i] + 1 } }");
    assert_refused(schedule, "fission(i, a)", "`b` at (i=1) writes z[1], which `a` at (i=2) reads");
}

static void merge_and_move_respect_dependences(void **state)
{
    Schedule *schedule =
        test_begin(*state, "kernel k(x: i32[6]) -> (p: i32[6], q: i32[6], r: i32[6]) {"
                           "  p[a] = x[a] + 1; q[b] = p[5 - b]; let t: i32[6]; t[c] = x[c]; r[d] = t[d] + p[d] }");
    assert_refused(schedule, "merge(a, b)", "reads p[5], which `p` at (a=5) writes");
    assert_refused(schedule, "merge(a, c)", "move them away");
    assert_refused(schedule, "move(q, before=p)", "`p` at (a=0) writes p[0], which `q` at (b=5) reads");
    assert_accepted(schedule, "move(t, after=p) move(q, after=r) all = merge(a, c, d)");
    assert_int_equal(stmt_count(schedule_find_loop(schedule, "all")->loop.body), 3);
}

static void interleave_duplicates_private_buffers(void **state)
{
    Schedule *schedule = test_begin(*state, rows);
    assert_accepted(schedule, "io, thread = split(i, 4) interleave(thread)");
    assert_contains(shown(schedule), "let t: i32[4, 5]");
    const Stmt *body = schedule_find_loop(schedule, "io")->loop.body;
    assert_int_equal(stmt_count(body), 3);
    assert_int_equal(stmt_at(body, 2)->loop.kind, LOOP_UNROLLED);
    assert_refused(test_begin(*state, skew), "interleave(i)", "writes a[1, 1]");
}

static void blocks_and_unit_loops(void **state)
{
    Schedule *schedule = test_begin(*state, matmul);
    assert_accepted(schedule, "row = blockize(j) one = add_unit_loop(row) reorder(one, i) split(row.k, 2)");
    assert_ptr_equal(schedule->proc->body, schedule_find_loop(schedule, "one"));
    assert_refused(schedule, "blockize(j)", "already the stage `row`");
}

static void sizes_may_be_symbolic(void **state)
{
    Context *cx = *state;
    Schedule *schedule = test_begin(cx, "kernel k(x: i32[M, K]) -> (y: i32[M]) { y[i] = sum[k < K](x[i, k]) }");
    const Proc *original = schedule->proc;
    assert_true(schedule_applyf(schedule, "io, ii = split(i, 4) reorder(k, ii) vectorize(ii) peel(io) split(k, 3)"));
    for (int size = 1; size < 10; size++) {
        Substitution sizes = {0};
        vec_each (symbol, original->sizes)
            substitution_add(cx, &sizes, *symbol, expr_index(cx, size));
        assert_same_results(cx, proc_bind_sizes(cx, original, &sizes), proc_bind_sizes(cx, schedule->proc, &sizes),
                            true);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(split_guards_only_a_tail),
        TEST(register_tile),
        TEST(reorder_names_a_conflict),
        TEST(triangular_sums_are_reordered),
        TEST(strict_sums_keep_their_order),
        TEST(only_like_updates_commute),
        TEST(guard_on_data_is_not_retested),
        TEST(fuse_needs_a_rectangle_of_one_kind),
        TEST(marks_stay_true),
        TEST(decompose_stays_outside_the_reduction),
        TEST(peeling_removes_guards),
        TEST(fission_widens_private_buffers),
        TEST(merge_and_move_respect_dependences),
        TEST(interleave_duplicates_private_buffers),
        TEST(blocks_and_unit_loops),
        TEST(sizes_may_be_symbolic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
