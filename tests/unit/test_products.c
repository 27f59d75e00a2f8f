/* The rules fit seeded convolutions to seeded instructions, of any shape and layout, and keep the answer. */
#include "support.h"

#include "base/file.h"
#include "base/text.h"
#include "ir/walk.h"
#include "lower/lower.h"
#include "plan/rules.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <string.h>

/* `name: type[...]` and `name[...]`, with its two directions either way round, and perhaps a stride of its own. */
static void random_operand(Context *cx, Rng *rng, const char *name, const char *type, const char *vars,
                           const int extents[2], const char *texts[2])
{
    int outer = rng_between(rng, 0, 1), inner = !outer, form = rng_between(rng, 0, 2);
    texts[0] = cx_format(cx, "%s: %s[%d, %d]%s", name, type, extents[outer], extents[inner],
                         form == 1 ? cx_format(cx, " stride [ld%s, 1]", name) : "");
    texts[1] = cx_format(cx, "%s[%c, %c]", name, vars[outer], vars[inner]);
    if (form < 2 || extents[outer] % 2)
        return;
    texts[0] = cx_format(cx, "%s: %s[%d, %d, 2]", name, type, extents[outer] / 2, extents[inner]);
    texts[1] = cx_format(cx, "%s[%c / 2, %c, %c %% 2]", name, vars[outer], vars[inner], vars[outer]);
}

static const Instr *random_tile(Context *cx, Rng *rng, const char *factor, const char *sum)
{
    int rows = 1 << rng_between(rng, 0, 2), columns = rng_between(rng, 1, 6), depth = rng_between(rng, 1, 8);
    const char *c[2], *a[2], *b[2];
    random_operand(cx, rng, "c", sum, "ij", (int[]){rows, columns}, c);
    random_operand(cx, rng, "a", factor, "ik", (int[]){rows, depth}, a);
    random_operand(cx, rng, "b", factor, "kj", (int[]){depth, columns}, b);
    bool in_register = rows * columns == 4 && !strstr(c[0], "stride"), swaps = rng_between(rng, 0, 1);
    const char *text = cx_format(cx,
                                 "instr unit(%s%s, %s, %s) { emit \"\" does {"
                                 "  for j < %d { for k < %d { for i < %d { %s += %s(%s) * %s(%s) } } } } }",
                                 c[0], in_register ? " in register" : "", a[0], b[0], columns, depth, rows, c[1], sum,
                                 (swaps ? b : a)[1], sum, (swaps ? a : b)[1]);
    Lexer lexer = lexer_start(cx, source_from_bytes(cx, "unit.tn", text, strlen(text)));
    return parse_instr(&lexer, (InstrList){0});
}

static const char *random_layer(Context *cx, Rng *rng, const char *factor, const char *sum)
{
    int height = rng_between(rng, 1, 4), width = rng_between(rng, 1, 6), taps = rng_between(rng, 1, 3);
    int channels = rng_between(rng, 2, 12), outputs = rng_between(rng, 2, 19), stride = rng_between(rng, 1, 2);
    return cx_format(cx,
                     "kernel k(x: %s[%d, %d, %d], w: %s[%d, %d, %d], b: %s[%d]) -> (y: %s[%d, %d, %d]) {"
                     "  y[h, v, o] = max(0, b[o] + sum[s < %d, c < %d](%s(x[h, %d * v + s, c]) * %s(w[o, s, c]))) }",
                     factor, height, (width - 1) * stride + taps, channels, factor, outputs, taps, channels, sum,
                     outputs, sum, height, width, outputs, taps, channels, sum, stride, sum);
}

static void instructions_of_any_layout_are_used(void **state)
{
    static const char *const names[] = {"c", "aarch64", "cortex-m4"};
    Context *cx = *state;
    Rng rng = {4};
    for (int i = 0; i < 90; i++) {
        const char *factor = i % 2 ? "f32" : "i8", *sum = i % 2 ? "f32" : "i32";
        Target target = *target_load(cx, names[i % COUNT_OF(names)]);
        const Instr *instr = random_tile(cx, &rng, factor, sum);
        target.instrs = (InstrList){&instr, 1, 1};
        const char *text = random_layer(cx, &rng, factor, sum);
        const Proc *kernel = test_kernel(cx, text);
        Schedule *schedule = schedule_begin(cx, kernel, target.instrs, false);
        RemarkList remarks = rules_apply(schedule, &target, (BufferList){kernel->params.items + 1, 2, 0}, 1);
        const Proc *lowered = lower_kernel(cx, schedule->proc, &(LowerOptions){.target = &target, .threads = 1});
        assert_no_error(cx);
        assert_same_results(cx, kernel, lowered, false);
        if (!stmt_find(lowered->body, STMT_CALL))
            fail_msg("%s does not use\n%s%s\n%s", target.name, print_instr(cx, instr), text,
                     text_join(cx, remarks_lines(cx, remarks), "\n"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(instructions_of_any_layout_are_used)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
