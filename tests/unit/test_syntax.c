#include "support.h"

#include "syntax/parse.h"
#include "syntax/print.h"

#include <string.h>

#define KERNEL(body) "kernel k(a: f32[4], n: i32[4]) -> (y: f32[4]) {\n  " body "\n}"

/* The caret must stand where the `@` is. */
static const char *const mistakes[][2] = {
    {KERNEL("y[i] = @b[i]"), "unknown name `b`"},
    {KERNEL("y[i] = @sqr(a[i])"), "did you mean `sqrt`"},
    {KERNEL("y[i] = @a[i, 0]"), "a has 1 dimension, but 2 subscripts"},
    {KERNEL("y[i] = @a(i)"), "subscripts go in square brackets"},
    {KERNEL("y[i] = a[i] @+ n[i]"), "has f32 and i32"},
    {KERNEL("y[i] = a[i] @& a[i]"), "`&` does not apply to f32"},
    {KERNEL("y[i] = @max(a[i])"), "max takes 2 arguments, not 1"},
    {KERNEL("y[i] = f32(n[i] + @1.5)"), "1.5 is not an integer"},
    {KERNEL("y[i] = f32(n[i] + @2147483648)"), "does not fit in i32"},
    {KERNEL("y[i] = f32(@99999999999999999999)"), "more than 64 bits"},
    {KERNEL("y[i] = if 0 < i @< 3 then 1 else 0"), "do not chain"},
    {KERNEL("y[i] = if i > 0 @&& i < 3 then 1 else 0"), "write `and`"},
    {KERNEL("y[i] = a[i] @// half"), "comments start with `#`"},
    {KERNEL("y[i] = (a[i] @]"), "expected `)`, but found `]`"},
    {KERNEL("@y[i] = n[i]"), "y holds f32, but this value is i32"},
    {KERNEL("y[i] = 0; @a[j] = 0"), "a is an input"},
    {KERNEL("let @for: f32"), "reserved word"},
    {KERNEL("let @a: f32"), "already names something"},
    {KERNEL("let t: @f8[4]"), "unknown type `f8`"},
    {KERNEL("for i < @a[0] { y[i] = 0 }"), "must be an index"},
    {KERNEL("for j < 4 { let t = a[j] } y[i] = @t"), "unknown name `t`"},
    {"kernel k(a: f32[4]) -> (y: f32[4]) {\n  y[i] = a[i]@", "found the end of the file"},
    {"kernel k(a: @f32[4294967296, 4294967296]) -> (y: f32) { y = 0 }", "too large"},
    {"instr @f(o: f32) { emit \"\" }", "needs `does"},
    {"instr f(out: f32) { does { out = 0 } emit @\"g({ot});\" }", "did you mean `out`"},
    {"instr f(o: f32) { does { o = 0 } emit @\"g(); }", "no closing quote"},
};

static void a_mistake_has_its_place_and_cause(void **state)
{
    Context *cx = *state;
    for (int i = 0; i < COUNT_OF(mistakes); i++) {
        const char *text = mistakes[i][0], *mark = strchr(text, '@'), *line_start = text;
        int line = 1;
        for (const char *c = text; c < mark; c++) {
            line += *c == '\n';
            line_start = *c == '\n' ? c + 1 : line_start;
        }
        assert_null(try_parse(cx, cx_format(cx, "%.*s%s", (int)(mark - text), text, mark + 1), NULL));
        const char *error = cx_take_error(cx);
        int column = (int)(mark - line_start) + 1;
        assert_contains(error, mistakes[i][1]);
        assert_contains(error, cx_format(cx, "test.tn:%d:%d: ", line, column));

        const char *caret_line = strrchr(error, '\n') + 1;
        const char *quoted = strchr(error, '\n') + 1;
        int indent = (int)(strchr(caret_line, '^') - caret_line) - (column - 1);
        assert_true(indent >= 0);
        assert_memory_equal(quoted + indent, line_start, (size_t)column - 1);
    }
}

static const char *const programs[] = {
    "kernel k(x: f32[6, 3], w: f32[3, 3], b: f32) -> (y: f32[6]) { let p: f32[8, 3]\n"
    "  p[h, c] = if h >= 1 and h <= 6 then x[h - 1, c] else 0\n"
    "  y[h] = max(0, b + sum[r < 3, c in 0..3](p[h + r, c] * w[r, c])) }",

    "kernel k(a: i8[8, 4]) -> (y: i32[8], z: i8) { z = -128\n"
    "  parallel for o < 2 { let t: i32[4] in register\n"
    "    for k < 4 { vector for e < 4 { first: t[e] = sum[k](i32(a[4 * o + e, k])) } }\n"
    "    unrolled for e in 0..4 { if e % 2 == 0 { y[4 * o + e] = t[e] } else { y[4 * o + e] = -t[e] } } }\n"
    "  for i < 8 { let s = a[i, a[i, 0]]; z max= s } }",

    "instr f(o: f32[m, 2] stride [ld, 1] align 16, v: f32[2] in register, s: f32) { where m <= 4 and ld % 2 == 0\n"
    "  does { for r < m { for e < 2 { o[r, e] += s * v[e] } } }\n"
    "  declare \"#include \\\"f.h\\\"\\n\" emit \"f({o}, {v}, {s}, {m}, {ld});\" }\n"
    "kernel k(a: f32[2]) -> (y: f32[3, 4]) { y[i, j] = 1e-3; f(y[0, 0], a[0], 0.1, 3, 4)\n"
    "  for r < 3 as f { for e < 2 { y[r, e] += 2 * a[e] } } }",
};

static const char *print_file(Context *cx, const char *text, const char *(*print)(Context *, const Proc *))
{
    InstrList instrs;
    const Proc *proc = try_parse(cx, text, &instrs);
    assert_no_error(cx);
    return cx_format(cx, "%s%s", instrs.count ? print_instr(cx, instrs.items[0]) : "", print(cx, proc));
}

static void programs_print_and_parse_back(void **state)
{
    Context *cx = *state;
    for (int i = 0; i < 2 * COUNT_OF(programs); i++) {
        const char *(*print)(Context *, const Proc *) = i % 2 ? print_kernel : print_kernel_loops;
        const char *printed = print_file(cx, programs[i / 2], print);
        assert_string_equal(print_file(cx, printed, print), printed);
        assert_same_results(cx, test_kernel(cx, programs[i / 2]), test_kernel(cx, printed), true);
    }
}

static void commands_print_and_parse_back(void **state)
{
    const char *text = "a, b = step(y.h, -3, 0.5, \"x\\\"y\", [1, [k]], map=[i, j] -> [j / 4, i, j % 4])";
    CommandList commands = parse_commands_text(*state, text);
    assert_int_equal(commands.count, 1);
    assert_string_equal(print_command(*state, &commands.items[0]), text);
}

static void deep_nesting_is_an_error(void **state)
{
    static const char *const pieces[] = {"(", "-", "abs(", "if true then 1 else ", "a[0] + ", "a[n["};
    Context *cx = *state;
    for (int i = 0; i < COUNT_OF(pieces); i++) {
        Text text = {.cx = cx};
        for (int depth = 0; depth < 100000; depth++)
            text_add(&text, pieces[i]);
        assert_null(try_parse(cx, cx_format(cx, KERNEL("y[i] = %s"), text_string(&text)), NULL));
        assert_error(cx, "deep");
    }
}

/* Replaces a few characters by a piece of another place. What still parses must print and parse back. */
static void damaged_text_is_refused_or_sound(void **state)
{
    (void)state;
    Rng rng = {1};
    int accepted = 0;
    for (int round = 0; round < 5000; round++) {
        Context *cx = cx_create();
        const char *text = rng_pick(&rng, programs);
        int64_t last = (int64_t)strlen(text) - 8, at = rng_between(&rng, 0, last), from = rng_between(&rng, 0, last);
        int inserted = (int)rng_between(&rng, 0, 6), removed = (int)rng_between(&rng, 0, 6);
        text = cx_format(cx, "%.*s%.*s%s", (int)at, text, inserted, text + from, text + at + removed);
        if (try_parse(cx, text, NULL)) {
            const char *printed = print_file(cx, text, print_kernel);
            assert_string_equal(print_file(cx, printed, print_kernel), printed);
            accepted++;
        } else {
            assert_error(cx, "test.tn:");
        }
        cx_destroy(cx);
    }
    assert_true(accepted > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_mistake_has_its_place_and_cause), TEST(programs_print_and_parse_back),
        TEST(commands_print_and_parse_back),     TEST(deep_nesting_is_an_error),
        TEST(damaged_text_is_refused_or_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
