/* Random expressions under random facts: simplifying must keep each value, and a range must hold it. */
#include "support.h"

#include "ir/simplify.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { VAR_COUNT = 3, POINTS = 40 };

typedef struct Fuzzer {
    Context *cx;
    Rng rng;
    const Expr *vars[VAR_COUNT];
    Range ranges[VAR_COUNT];
    int64_t var_values[VAR_COUNT];
    const Expr *data[TYPE_INDEX]; /* a scalar of each type */
    Scalar data_values[TYPE_INDEX];
} Fuzzer;

static Scalar edge_value(Rng *rng, Type type)
{
    static const double reals[] = {0.0, -0.0, 1, -1, 0.1, 2.5, -3.5, 255.5, 3e9, -1e30, 1e-40, INFINITY, NAN};
    if (type_is_float(type))
        return scalar_cast(type, TYPE_F64, (Scalar){.real = rng_pick(rng, reals)});
    if (type == TYPE_INDEX || type == TYPE_BOOL)
        return (Scalar){type == TYPE_BOOL ? rng_between(rng, 0, 1) : rng_between(rng, -9, 17)};
    int64_t integers[] = {0, 1, -1, type_min(type), type_max(type), rng_between(rng, -9, 70), (int64_t)rng_bits(rng)};
    return (Scalar){scalar_wrap(type, rng_pick(rng, integers))};
}

static const Expr *random_expr(Fuzzer *fuzzer, Type type, int depth);

static const Expr *random_index(Fuzzer *fuzzer, int depth)
{
    Context *cx = fuzzer->cx;
    static const int64_t factors[] = {2, 2, 3, 4, 4, 6, 8, 12, -1, -2, 0, 1};
    static const Op with_constant[] = {OP_MUL, OP_DIV, OP_MOD};
    static const Op with_index[] = {OP_ADD, OP_ADD, OP_ADD, OP_ADD, OP_SUB, OP_SUB,
                                    OP_MIN, OP_MAX, OP_MUL, OP_DIV, OP_MOD};
    const Expr *a = random_expr(fuzzer, TYPE_INDEX, depth - 1);
    int64_t kind = rng_between(&fuzzer->rng, 0, 9), factor = rng_pick(&fuzzer->rng, factors);
    if (kind == 0) /* as in the flat position under a fused loop */
        return expr_add(cx, expr_with(cx, OP_MUL, expr_with(cx, OP_DIV, a, factor), factor),
                        expr_with(cx, OP_MOD, a, factor));
    if (kind < 5)
        return expr_with(cx, rng_pick(&fuzzer->rng, with_constant), a, factor);
    const Expr *b = random_expr(fuzzer, TYPE_INDEX, depth - 1);
    return expr_binary(cx, rng_pick(&fuzzer->rng, with_index), a, b);
}

static const Expr *random_operation(Fuzzer *fuzzer, Type type, int depth)
{
    Rng *rng = &fuzzer->rng;
    for (;;) {
        Op op = (Op)rng_between(rng, 0, OP_COUNT - 1);
        bool compares = op_facts[op].properties & COMPARES;
        Type operand_type = !compares                ? type
                            : rng_between(rng, 0, 2) ? TYPE_INDEX
                                                     : (Type)rng_between(rng, 0, TYPE_F64);
        if (!op_accepts(op, operand_type) || (compares && type != TYPE_BOOL) || op == OP_CHECKED)
            continue;
        const Expr *operands[3];
        for (int i = 0; i < op_facts[op].arity; i++)
            operands[i] = random_expr(fuzzer, op == OP_SELECT && i == 0 ? TYPE_BOOL : operand_type, depth - 1);
        return expr_op(fuzzer->cx, op, operands);
    }
}

static const Expr *random_expr(Fuzzer *fuzzer, Type type, int depth)
{
    Rng *rng = &fuzzer->rng;
    int64_t kind = rng_between(rng, 0, 9);
    if (depth == 0 || kind == 0) {
        if (rng_between(rng, 0, 3) == 0)
            return expr_const(fuzzer->cx, type, edge_value(rng, type));
        return type == TYPE_INDEX ? rng_pick(rng, fuzzer->vars) : fuzzer->data[type];
    }
    if (type == TYPE_INDEX && kind == 1) /* from small data only: index arithmetic may not overflow */
        return expr_cast(fuzzer->cx, type, random_expr(fuzzer, rng_between(rng, 0, 1) ? TYPE_I8 : TYPE_U8, depth - 1));
    if (type == TYPE_INDEX)
        return kind == 2 ? random_operation(fuzzer, type, depth) : random_index(fuzzer, depth);
    if (kind < (type == TYPE_BOOL ? 2 : 5))
        return expr_cast(fuzzer->cx, type, random_expr(fuzzer, (Type)rng_between(rng, 0, TYPE_INDEX), depth - 1));
    return random_operation(fuzzer, type, depth);
}

static Scalar evaluate(const Fuzzer *fuzzer, const Expr *expr)
{
    Scalar operands[3];
    for (int i = 0; i < expr->count; i++)
        operands[i] = evaluate(fuzzer, expr->args[i]);
    for (int i = 0; i < VAR_COUNT; i++) {
        if (expr == fuzzer->vars[i])
            return (Scalar){fuzzer->var_values[i]};
    }
    if (expr->count == 0)
        return expr->kind == EXPR_LOAD ? fuzzer->data_values[expr->type] : expr->value;
    return expr->kind == EXPR_CAST ? scalar_cast(expr->type, expr->args[0]->type, operands[0])
                                   : op_apply(expr->op, expr->args[0]->type, operands);
}

static Fuzzer fuzzer_begin(uint64_t seed)
{
    Fuzzer fuzzer = {.cx = cx_create(), .rng = {seed}};
    for (int i = 0; i < VAR_COUNT; i++) {
        fuzzer.vars[i] = expr_var(fuzzer.cx, cx_format(fuzzer.cx, "%c", 'i' + i));
        int64_t least = rng_between(&fuzzer.rng, 0, 2) ? 0 : rng_between(&fuzzer.rng, -9, 9);
        fuzzer.ranges[i] = (Range){least, least + rng_between(&fuzzer.rng, 0, 8)};
    }
    for (Type type = 0; type < TYPE_INDEX; type++) {
        const char *name = cx_format(fuzzer.cx, "x_%s", type_name(type));
        fuzzer.data[type] = expr_load(fuzzer.cx, buffer_new(fuzzer.cx, name, type, 0, NULL), NULL);
    }
    return fuzzer;
}

static void choose_point(Fuzzer *fuzzer)
{
    for (int i = 0; i < VAR_COUNT; i++)
        fuzzer->var_values[i] = rng_between(&fuzzer->rng, fuzzer->ranges[i].min, fuzzer->ranges[i].max);
    for (Type type = 0; type < TYPE_INDEX; type++)
        fuzzer->data_values[type] = edge_value(&fuzzer->rng, type);
}

static bool same_value(Type type, Scalar a, Scalar b)
{
    return a.integer == b.integer || (type_is_float(type) && isnan(a.real) && isnan(b.real));
}

static bool range_holds(Range range, Type type, Scalar value)
{
    if (type == TYPE_U64 && value.integer < 0)
        return range.max == INT64_MAX;
    return type_is_float(type) || (range.min <= value.integer && value.integer <= range.max);
}

static void check_one(Fuzzer *fuzzer, uint64_t seed)
{
    Context *cx = fuzzer->cx;
    const Scope *scope = NULL;
    for (int i = 0; i < VAR_COUNT; i++) {
        Range known = fuzzer->ranges[i];
        known.max = rng_between(&fuzzer->rng, 0, 7) ? known.max : INT64_MAX;
        known.min = rng_between(&fuzzer->rng, 0, 7) ? known.min : INT64_MIN;
        scope = scope_bound(cx, scope, fuzzer->vars[i], known);
    }
    const Expr *fact = seed % 3 ? expr_bool(cx, true) : random_expr(fuzzer, TYPE_BOOL, 3);
    scope = scope_assume(cx, scope, fact, true);
    Type type = seed % 2 ? TYPE_INDEX : seed % 4 ? TYPE_BOOL : (Type)rng_between(&fuzzer->rng, 0, TYPE_F64);
    const Expr *expr = random_expr(fuzzer, type, 4), *simpler = simplify_expr(cx, scope, expr);
    Range range = range_of(cx, scope, expr);
    assert_no_error(cx);
    for (int point = 0; point < POINTS; point++) {
        choose_point(fuzzer);
        Scalar value = evaluate(fuzzer, expr);
        if (evaluate(fuzzer, fact).integer &&
            !(same_value(type, value, evaluate(fuzzer, simpler)) && range_holds(range, type, value)))
            fail_msg("seed %" PRIu64 ": %s is %s at (%" PRId64 ", %" PRId64 ", %" PRId64 "), but has the range %" PRId64
                     "..%" PRId64 " and became %s",
                     seed, print_expr(cx, expr), scalar_text(cx, type, value), fuzzer->var_values[0],
                     fuzzer->var_values[1], fuzzer->var_values[2], range.min, range.max, print_expr(cx, simpler));
    }
}

static void check_round_trip(Fuzzer *fuzzer, uint64_t seed)
{
    Context *cx = fuzzer->cx;
    const Expr *expr = random_expr(fuzzer, (Type)(seed % TYPE_INDEX), 4);
    Proc proc = {.name = "k", .input_count = TYPE_INDEX};
    for (Type type = 0; type < TYPE_INDEX; type++)
        vec_push(cx, &proc.params, fuzzer->data[type]->buffer);
    const Expr *shape[VAR_COUNT] = {expr_index(cx, 2), expr_index(cx, 3), expr_index(cx, 2)};
    vec_push(cx, &proc.params, buffer_new(cx, "y", expr->type, VAR_COUNT, shape));
    proc.body = stmt_store(cx, expr_load(cx, vec_last(proc.params), fuzzer->vars), expr);
    for (int i = VAR_COUNT - 1; i >= 0; i--)
        proc.body = stmt_loop(cx, fuzzer->vars[i], shape[i], proc.body);
    const char *text = print_kernel(cx, &proc);
    const Proc *parsed = test_kernel(cx, text);
    assert_string_equal(print_kernel(cx, parsed), text);
    assert_same_results(cx, &proc, parsed, true);
}

/* TENON_FUZZ_FACTOR makes a longer run. */
static void fuzz(void (*check)(Fuzzer *, uint64_t), uint64_t count)
{
    const char *factor = getenv("TENON_FUZZ_FACTOR");
    count *= factor ? strtoull(factor, NULL, 10) : 1;
    for (uint64_t seed = 0; seed < count; seed++) {
        Fuzzer fuzzer = fuzzer_begin(seed);
        check(&fuzzer, seed);
        cx_destroy(fuzzer.cx);
    }
}

static void values_are_kept_and_within_their_ranges(void **state)
{
    (void)state;
    fuzz(check_one, 10000);
}

static void expressions_print_and_parse_back(void **state)
{
    (void)state;
    fuzz(check_round_trip, 2000);
}

static void indices_reach_their_simplest_form(void **state)
{
    static const char *const cases[][2] = {
        {"(4 * i + j) / 4", "i"},
        {"(4 * i + j) % 4", "j"},
        {"(4 * i + j) / 3 * 3 + (4 * i + j) % 3", "i * 4 + j"},
        {"i / 6 * 6 + i % 6 / 2 * 2 + i % 2", "i"},
        {"i / 3 * 12 + (i % 3 * 4 + j) / 6 * 6 + (i * 4 + j) % 6", "i * 4 + j"},
        {"(j - 4) / 4", "-1"},
        {"(j - 4) % 4", "j"},
        {"(8 * i + j) / 16", "i / 2"},
        {"if j < 1 then (if j >= 1 then 5 / j else 1) else 1", "1"},
        {"min(j, 3) + max(i, 0) - i", "j"},
    };
    Context *cx = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *text = cx_format(cx, "kernel k(a: f32) -> (y: i64[9, 4]) { y[i, j] = i64(%s) }", cases[i][0]);
        const Proc *proc = test_kernel(cx, text);
        const Stmt *store = proc->body->loop.body->loop.body;
        const Expr *index = store->store.value->args[0];
        assert_string_equal(print_expr(cx, simplify_expr(cx, scope_at(cx, proc, store), index)), cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_kept_and_within_their_ranges),
        cmocka_unit_test(expressions_print_and_parse_back),
        TEST(indices_reach_their_simplest_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
