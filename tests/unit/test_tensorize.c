#include "support.h"

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/match.h"
#include "syntax/print.h"

#define INSTR(name, operands, meaning) "instr " name "(" operands ") { " meaning " emit \"\" }\n"
#define ADD8 INSTR("add", "o: f32[8], p: f32[8], q: f32[8]", "does { for n < 8 { o[n] = p[n] + q[n] } }")
#define ADD_N INSTR("add", "o: f32[n], p: f32[n], q: f32[n]", "where n <= 8 does { for e < n { o[e] = p[e] + q[e] } }")
#define AXPY INSTR("axpy", "y: f32[8], x: f32[8], alpha: f32", "does { for n < 8 { y[n] += alpha * x[n] } }")
#define MMA                                                                                                  \
    INSTR("mma", "z: i32[4, 4] stride [ldz, 1], x: i32[4, 4] stride [ldx, 1], y: i32[4, 4] stride [ldy, 1]", \
          "does { for r < 4 { for s < 4 { for t < 4 { z[r, s] += x[r, t] * y[t, s] } } } }")
#define ZERO INSTR("zero", "z: i32[4, 4] stride [ldz, 1]", "does { for r < 4 { for s < 4 { z[r, s] = 0 } } }")
#define DOT                                                        \
    INSTR("dot", "acc: i32[4] in register, a: u8[4], b: i8[4, 4]", \
          "does { for l < 4 { for e < 4 { acc[l] += i32(a[e]) * i32(b[l, e]) } } }")
#define COPY(to, from) INSTR("copy", "to: " to ", from: " from, "does { for n < 8 { to[n] = from[n] } }")
#define VECTORS(length, body) "kernel k(a: f32[" length "], b: f32[" length "]) -> (c: f32[" length "]) { " body " }"
#define MATMUL(m, n, k)                                                                 \
    "kernel k(a: i32[" m ", " k "], b: i32[" k ", " n "]) -> (c: i32[" m ", " n "]) { " \
    "c[i, j] = sum[k < " k "](a[i, k] * b[k, j]) }"

/* Does what lowering does, in the plainest way: unrolls the loops around a mark, and matches each copy. */
static const Stmt *make_calls(Context *cx, const Stmt *stmt, void *state)
{
    const Schedule *schedule = state;
    if (stmt->kind != STMT_FOR)
        return stmt_map_children(cx, stmt, make_calls, state);
    if (stmt->loop.instr) {
        const char *difference;
        const Stmt *call = match_instr(cx, NULL, stmt, stmt->loop.instr, schedule->strict_fp, &difference);
        return call ? call : stmt;
    }
    StmtList loops = {0}, copies = {0};
    stmt_collect(cx, stmt, STMT_FOR, &loops);
    bool holds_mark = false;
    vec_each (loop, loops)
        holds_mark = holds_mark || (*loop)->loop.instr;
    if (!holds_mark)
        return stmt;
    for (int64_t i = 0; i < loop_constant_extent(cx, stmt); i++) {
        const Stmt *copy = stmt_replace_expr(cx, stmt_refresh(cx, stmt->loop.body), stmt->loop.var,
                                             expr_with(cx, OP_ADD, stmt->loop.begin, i));
        vec_push(cx, &copies, make_calls(cx, simplify_stmt(cx, NULL, copy), state));
    }
    return stmt_seq(cx, copies);
}

typedef struct Accepted {
    const char *text, *steps;
    int call_count;
    const char *call; /* one of them */
} Accepted;

static const Accepted accepted[] = {
    {ADD8 VECTORS("8", "c[i] = b[i] + a[i]"), "tensorize(i, add)", 1, "add(c[0], b[0], a[0])"},
    {ADD8 VECTORS("21", "c[i] = a[i] + b[i]"), "io, ii = split(i, 8); tensorize(ii, add)", 2, "add(c[8], a[8], b[8])"},
    {ADD8 VECTORS("21", "c[i] = a[i] + b[i]"), "tensorize(i, add)", 2, "add(c[8], a[8], b[8])"},
    {ADD_N VECTORS("21", "c[i] = a[i] + b[i]"), "tensorize(i, add)", 3, "add(c[16], a[16], b[16], 5)"},
    {ADD_N VECTORS("1", "c[i] = a[i] + b[i]"), "tensorize(i, add)", 1, "add(c[0], a[0], b[0], 1)"},
    {ADD8 VECTORS("11", "c[e] = 0; for i in 2..10 { c[i] = a[i + 1] + b[i - 2] }"), "tensorize(i, add)", 1,
     "add(c[2], a[3], b[0])"},
    {ADD_N VECTORS("8", "c[e] = 0; for i < 8 { if i >= 3 { c[i] = a[i - 3] + b[i] } }"), "tensorize(i, add)", 1,
     "add(c[3], a[0], b[3], 5)"},
    {ADD8 VECTORS("24", "c[i] = if i >= 3 and i < 23 then a[i] + b[i] else 7"),
     "io, ii = split(i, 8); tensorize(ii, add)", 1, "add(c[8], a[8], b[8])"},
    /* Several loops against one, and one against several. */
    {ADD8 VECTORS("2, 4", "c[i, j] = a[i, j] + b[i, j]"), "tensorize(i, add)", 1, "add(c[0, 0], a[0, 0], b[0, 0])"},
    {ADD8 VECTORS("8, 3", "c[i, j] = a[i, j] + b[i, j]"), "f = fuse(i, j); tensorize(f, add)", 3, "add(c[2, 2], "},
    {ZERO "kernel k(a: i32) -> (c: i32[16]) { c[i] = 0 }", "tensorize(i, zero)", 1, "zero(c[0], 4)"},
    /* Loops that run once, on either side. */
    {ADD8 VECTORS("3, 1, 8", "c[h, u, i] = a[h, u, i] + b[h, u, i]"), "tensorize(u, add)", 3, "add(c[2, 0, 0], "},
    {INSTR("row", "o: f32[1, 8] stride [s, 1], p: f32[8]", "does { for u < 1 { for n < 8 { o[u, n] = p[n] } } }")
         VECTORS("8", "c[i] = a[i]"),
     "tensorize(i, row)", 1, "row(c[0], a[0], 8)"},
    {INSTR(
         "one", "acc: i32[1] in register, p: i32[4]",
         "does { for l < 1 { for e < 4 { acc[l] += p[e] } } }") "kernel k(a: i32[3, 8]) -> (c: i32[3]) { c[i] = sum[k < 8](a[i, k]) }",
     "tensorize(k, one)", 6, "a[2, 4])"},
    /* Values. */
    {AXPY VECTORS("8", "c[e] = 1; for i < 8 { c[i] = b[3] * a[i] * 2 + c[i] }"), "tensorize(i, axpy)", 1,
     "axpy(c[0], a[0], b[3] * 2.0)"},
    {AXPY VECTORS("8", "c[e] = 1; for i < 8 { c[i] += a[i] }"), "tensorize(i, axpy)", 1, "axpy(c[0], a[0], 1.0)"},
    /* Reductions, strides and loop orders. */
    {MMA MATMUL("4", "4", "4"), "reorder(k, j, i); tensorize(k, mma)", 1, "a[0, 0], b[0, 0], 4, 4, 4)"},
    {MMA MATMUL("9", "8", "13"), "tensorize(i, mma)", 12, "mma(c[4, 4], a[4, 8], b[8, 4], 8, 13, 8)"},
    {MMA ZERO MATMUL("8", "8", "8"), "tensorize(i, mma, reset=zero)", 12, "zero("},
    {MMA ZERO "kernel k(a: i32[4, 8], b: i32[8, 4], d: i32[4]) -> (c: i32[4, 4]) {"
              "c[i, j] = max(0, d[j] + sum[k < 8](a[i, k] * b[k, j])) }",
     "tensorize(i, mma, reset=zero)", 3, "zero("},
    {INSTR("mm", "z: i32[4, 4], x: i32[4, 4], y: i32[4, 4]", "does { z[r, s] = sum[t < 4](y[t, s] * x[r, t]) }")
         MATMUL("8", "4", "4"),
     "tensorize(i, mm)", 2, "mm(c[4, 0], a[4, 0], b[0, 0])"},
    {DOT "kernel k(x: u8[5, 3], w: i8[3, 4, 4]) -> (y: i32[2, 4]) { let t: i32[2, 4]; t[v, e] = 0;"
         "for h < 2 { for ko < 3 { for o < 4 { for ki < 4 {"
         "t[h, o] += i32(w[ko, o, ki]) * i32(x[h + (4 * ko + ki) / 3, (4 * ko + ki) % 3]) } } } } y[g, f] = t[g, f] }",
     "tensorize(o, dot)", 6, "dot(t[1, 0], x[3, 2], w[2, 0, 0])"},
    /* Scalars that only name a part. */
    {INSTR(
         "sums", "acc: i32[4], p: i32[4, 4] stride [ld, 1]",
         "does { acc[l] += sum[e < 4](p[l, e]) }") "kernel k(a: i32[4, 16]) -> (c: i32[4]) { c[i] = sum[k < 16](a[i, k]) }",
     "tensorize(i, sums)", 4, "sums(c[0], a[0, 12], 16)"},
    {MMA
     "kernel k(a: i32[8, 4], b: i32[4, 4]) -> (c: i32[8, 4]) { c[u, v] = 1; c[i, j] += sum[k < 4](a[i, k] * b[k, j]) }",
     "io, ii = split(i, 4); tensorize(ii, mma)", 2, "mma(c[4, 0], a[4, 0], b[0, 0], 4, 4, 4)"},
    {ADD8 VECTORS("20", "for i < 20 { let p = a[i]; let q = b[i] + p; c[i] = q }"), "tensorize(i, add)", 2,
     "add(c[8], b[8], a[8])"},
    /* Several statements, choices and tables. */
    {INSTR(
         "both", "s: f32[8], d: f32[8], p: f32[8]",
         "does { for n < 8 { s[n] = p[n]; d[n] = -p[n] } }") "kernel k(a: f32[20]) -> (c: f32[20], e: f32[20]) { for i < 20 { c[i] = a[i]; e[i] = -a[i] } }",
     "tensorize(i, both)", 2, "both(c[8], e[8], a[8])"},
    {INSTR("relu", "o: f32[8], p: f32[8]", "does { o[n] = if p[n] > 0 then p[n] else 0 }")
         VECTORS("8", "c[i] = if 0 < a[i] then a[i] else 0"),
     "tensorize(i, relu)", 1, "relu(c[0], a[0])"},
    {INSTR("pick", "o: f32[8], t: f32[m], p: u8[8]",
           "does { o[n] = t[p[n]] }") "kernel k(a: f32[256], x: u8[16]) -> (c: f32[16]) { c[i] = a[x[i]] }",
     "tensorize(i, pick)", 2, "pick(c[8], a[0], x[8], 256)"},
    /* Parts of one buffer that are apart; a local buffer is aligned as needed. */
    {COPY("f32[8]", "f32[8]") VECTORS("16", "c[e] = a[e]; for i < 8 { c[i] = c[i + 8] }"), "tensorize(i, copy)", 1,
     "copy(c[0], c[8])"},
    {COPY("f32[8] align 32", "f32[8]") VECTORS("16", "let t: f32[16]; t[i] = a[i]; c[e] = t[e]"), "tensorize(i, copy)",
     2, "copy(t[8], a[8])"},
};

static void maps_nests_onto_calls(void **state)
{
    Context *cx = *state;
    for (int i = 0; i < COUNT_OF(accepted); i++) {
        Schedule *schedule = test_begin(cx, accepted[i].text);
        const Proc *before = schedule->proc;
        assert_accepted(schedule, accepted[i].steps);
        const Proc *after = proc_with_body(cx, schedule->proc, make_calls(cx, schedule->proc->body, schedule));
        assert_same_results(cx, before, after, false);
        assert_contains(print_kernel_loops(cx, after), accepted[i].call);
        StmtList calls = {0};
        stmt_collect(cx, after->body, STMT_CALL, &calls);
        assert_int_equal(calls.count, accepted[i].call_count);
    }
}

static const char *const refused[][3] = {
    {ADD8 VECTORS("8", "c[i] = a[i] - b[i]"), "tensorize(i, add)", "the operator differs: the kernel has `-`"},
    {ADD8 VECTORS("64", "c[i] = a[i] * b[i]"), "tensorize(i, add)", "the operator differs: the kernel has `*`"},
    {ADD8 VECTORS("8", "c[i] = a[i] - b[i]"), "tensorize(i, add)", "add does:\nfor n < 8"},
    {ADD8 VECTORS("7", "c[i] = a[i] + b[i]"), "tensorize(i, add)", "the extent differs: i runs 7 times, but n of add"},
    {ADD8 VECTORS("8", "c[i] = a[i] + b[i] + 1"), "tensorize(i, add)", "number of terms"},
    {ADD8 VECTORS("8, 8", "c[j, i] = a[i, j] + b[j, i]"), "tensorize(i, add)", "a[i, j] has stride 8"},
    {ADD8 VECTORS("8", "c[i] = a[i] + b[0]"), "tensorize(i, add)", "b[0] has stride 0"},
    {ADD8 VECTORS("3, 8", "c[j, i] = a[j, i] + b[j, i]"), "tensorize(j, add)", "the loops differ: add has none for j"},
    {ADD8 "kernel k(a: i32[8]) -> (c: i32[8]) { c[i] = a[i] + a[i] }", "tensorize(i, add)", "c[i] is i32"},
    {ADD8 VECTORS("9", "c[e] = 0; for i < 8 { c[i + 1] = c[i] + a[i] }"), "tensorize(i, add)", "may overlap"},
    {ADD8 VECTORS("8", "c[i] = a[i] + b[i]"), "tensorize(i, ad)", "did you mean `add`"},
    {AXPY VECTORS("8", "c[e] = 1; for i < 8 { c[i] += a[i] * b[i] }"), "tensorize(i, axpy)", "changes within the nest"},
    {AXPY VECTORS("8", "c[e] = 1; for i < 8 { c[i] += a[i] * c[2] }"), "tensorize(i, axpy)", "changes within the nest"},
    {COPY("f32[8] in register", "f32[8]") VECTORS("8", "c[i] = a[i]"), "tensorize(i, copy)", "the memory differs"},
    {COPY("f32[8]", "f32[8] align 32") VECTORS("8", "c[i] = a[i]"), "tensorize(i, copy)", "the alignment differs"},
    {COPY("f32[8] align 32", "f32[8]") VECTORS("8", "let t: f32[9]; for i < 8 { t[i + 1] = a[i] } c[e] = t[e + 1]"),
     "tensorize(i, copy)", "which t[1] may not have"},
    {INSTR("even", "o: f32[n]", "where n % 2 == 0 does { o[e] = 0 }") VECTORS("7", "c[i] = 0"), "tensorize(i, even)",
     "even needs n % 2 == 0, but here n is 7"},
    {ZERO "kernel k(a: i32) -> (c: i32[7]) { c[e] = 0; for i < 4 { for j < 4 { c[i + j] = 0 } } }",
     "tensorize(i, zero)", "may overlap"},
    {INSTR(
         "last", "o: f32, p: f32[2, 4]",
         "does { for r < 2 { for s < 4 { o = o * 2 + p[r, s] } } }") "kernel k(a: f32[2, 4]) -> (c: f32) { c = 0; for j < 4 { for i < 2 { c = c * 2 + a[i, j] } } }",
     "tensorize(j, last)", "differs"},
    {ADD8 ZERO VECTORS("8", "c[i] = a[i] + b[i]"), "tensorize(i, add, reset=zero)", "no initial value"},
};

static void names_the_first_difference(void **state)
{
    for (int i = 0; i < COUNT_OF(refused); i++)
        assert_refused(test_begin(*state, refused[i][0]), refused[i][1], refused[i][2]);
}

static void strict_floats_keep_their_order(void **state)
{
    static const char *const cases[] = {
        INSTR("f", "o: f32[8], p: f32[8], q: f32[8]", "does { o[n] = p[n] + (q[n] + 1) }")
            VECTORS("8", "c[i] = a[i] + b[i] + 1"),
        INSTR(
            "f", "o: f32, p: f32[2, 4]",
            "does { for r < 2 { for s < 4 { o += p[r, s] } } }") "kernel k(a: f32[2, 4]) -> (c: f32) { c = 0; for i < 4 { for j < 2 { c += a[j, i] } } }",
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Schedule *schedule = test_begin(*state, cases[i]);
        schedule->strict_fp = true;
        assert_refused(schedule, "tensorize(i, f)", "differs");
        schedule->strict_fp = false;
        assert_accepted(schedule, "tensorize(i, f)");
    }
}

static void a_later_step_cannot_break_the_nest(void **state)
{
    Schedule *schedule = test_begin(*state, ADD8 VECTORS("8, 8", "c[j, i] = a[j, i] + b[j, i]"));
    assert_accepted(schedule, "tensorize(i, add)");
    assert_refused(schedule, "reorder(i, j)", "add");
    assert_refused(schedule, "tensorize(i, add)", "already");
    assert_accepted(schedule, "jo, ji = split(j, 3)");
}

static void sizes_may_be_symbolic(void **state)
{
    Schedule *schedule = test_begin(*state, MMA MATMUL("M", "N", "K"));
    assert_true(schedule_applyf(schedule, "tensorize(i, mma)"));
    assert_contains(print_kernel_loops(*state, schedule->proc), "as mma");
}

/* Random pairs of nests that are the same or nearly so. */

static const char *random_access(Context *cx, Rng *rng, const char *buffer, const char *const vars[3], int row,
                                 int column)
{
    static const char *const steps[] = {"0", "1", "2", "3", "7"};
    const char *first = rng_pick(rng, steps), *second = rng_pick(rng, steps), *picked[3];
    if (rng_between(rng, 0, 3))
        return cx_format(cx, "%s[%s + %s, %s + %s]", buffer, vars[row], first, vars[column], second);
    for (int i = 0; i < 3; i++)
        picked[i] = vars[rng_between(rng, 0, 2)];
    return cx_format(cx, "%s[%s * %s, %s * %s + %s]", buffer, first, picked[0], second, picked[1], picked[2]);
}

static const char *random_pair(Context *cx, Rng *rng)
{
    static const char *const forms[] = {"%s += %s * %s", "%s = %s - %s", "%s max= %s + %s", "%s = %s * 3 + %s"};
    static const char *const orders[][3] = {{"i", "j", "k"}, {"i", "k", "j"}, {"j", "i", "k"},
                                            {"j", "k", "i"}, {"k", "i", "j"}, {"k", "j", "i"}};
    static const char *const guards[] = {"true",       "true",   "true",      "i + g < 4",
                                         "2 * j >= g", "g != 1", "i + j < 3", "k <= i"};
    static const char *const sources[] = {"a", "a", "a", "b", "c"};
    int64_t form = rng_between(rng, 0, COUNT_OF(forms) - 1);
    bool recurs = form == 3;
    const char *const *vars = orders[0], *const *order = rng_pick(rng, orders);
    const char *target = random_access(cx, rng, "c", vars, 0, recurs ? 0 : 1);
    const char *left = recurs ? target : random_access(cx, rng, rng_pick(rng, sources), vars, 0, 2);
    const char *right = random_access(cx, rng, rng_pick(rng, sources), vars, 2, 1);
    Text text = {.cx = cx};
    text_printf(&text, "instr f(%s, y: i32[p, n] stride [ldy, 1]) { does { for r < m { for s < n { for t < p { ",
                recurs ? "z: i32[m] stride [ldz]" : "z: i32[m, n] stride [ldz, 1], x: i32[m, p] stride [ldx, 1]");
    text_printf(&text, forms[form], recurs ? "z[r]" : "z[r, s]", recurs ? "z[r]" : "x[r, t]", "y[t, s]");
    text_add(&text, " } } } } emit \"\" }\nkernel k(a: i32[32, 32], b: i32[32, 32]) -> (c: i32[32, 32]) {"
                    "c[u, v] = b[v, u]; for g < 3 { ");
    for (int i = 0; i < 3; i++)
        text_printf(&text, "for %s < %d { ", order[i], (int)rng_between(rng, 1, 4));
    text_printf(&text, "if %s { ", rng_pick(rng, guards));
    text_printf(&text, forms[form], target, left, right);
    text_add(&text, " } } } } } }");
    return text_string(&text);
}

static void whatever_matches_does_the_same(void **state)
{
    (void)state;
    enum { ROUNDS = 1500 };
    Rng rng = {1};
    int matched = 0;
    for (int round = 0; round < ROUNDS; round++) {
        Context *cx = cx_create();
        InstrList instrs;
        const Proc *proc = try_parse(cx, random_pair(cx, &rng), &instrs);
        assert_no_error(cx);
        const Stmt *nest = stmt_at(proc->body, 1)->loop.body;
        const char *difference = NULL;
        const Stmt *call = match_instr(cx, scope_at(cx, proc, nest), nest, instrs.items[0], false, &difference);
        assert_no_error(cx);
        assert_true(call || difference);
        if (call)
            assert_same_results(cx, proc, proc_with_body(cx, proc, stmt_replace(cx, proc->body, nest, call)), false);
        matched += call != NULL;
        cx_destroy(cx);
    }
    assert_in_range(matched, ROUNDS / 5, ROUNDS * 4 / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(maps_nests_onto_calls),          TEST(names_the_first_difference),
        TEST(strict_floats_keep_their_order), TEST(a_later_step_cannot_break_the_nest),
        TEST(sizes_may_be_symbolic),          TEST(whatever_matches_does_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
