/* The answers of analysis/ on small random nests must be exactly those found by listing every access. */
#include "support.h"

#include "analysis/coverage.h"
#include "analysis/dependence.h"
#include "base/text.h"
#include "ir/linear.h"
#include "ir/walk.h"

enum { DEPTH = 3, CASES = 250 };

/* ((coefficients . (i, j, k) + constant) / divisor) % modulus; a modulus of 0 is none. */
typedef struct Formula {
    int64_t coefficients[DEPTH], constant, divisor, modulus;
} Formula;

/* Two statements, `p: t[0] = t[1]` and `q: t[2] = t[3]`, each of which may instead be an update without the read. */
typedef struct Example {
    int64_t extents[DEPTH];
    bool is_triangular, updates[2];
    Formula guard, subscripts[4][2];
} Example;

typedef struct Event {
    int64_t iteration[DEPTH], element[2];
    int statement;
    bool writes, updates;
} Event;
typedef Vec(Event) EventList;

static Formula random_formula(Rng *rng)
{
    static const int64_t coefficients[] = {0, 0, 0, 1, 1, 1, -1, 2, 3, 4}, divisors[] = {1, 1, 1, 1, 2, 3};
    static const int64_t moduli[] = {0, 0, 0, 0, 2, 3};
    Formula formula = {.constant = rng_between(rng, -2, 2)};
    formula.divisor = rng_pick(rng, divisors);
    formula.modulus = rng_pick(rng, moduli);
    for (int i = 0; i < DEPTH; i++)
        formula.coefficients[i] = rng_pick(rng, coefficients);
    return formula;
}

static Example random_example(Rng *rng)
{
    Example example = {.is_triangular = rng_between(rng, 0, 3) == 0};
    example.guard = rng_between(rng, 0, 2) ? (Formula){.divisor = 1} : random_formula(rng);
    for (int i = 0; i < DEPTH; i++)
        example.extents[i] = rng_between(rng, 1, 4);
    for (int i = 0; i < 2; i++)
        example.updates[i] = rng_between(rng, 0, 2) == 0;
    /* Shared subscripts are what the shortcuts in analysis/alias.c work on. */
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 2; j++)
            example.subscripts[i][j] = i && rng_between(rng, 0, 3) ? example.subscripts[0][j] : random_formula(rng);
    return example;
}

static const char *formula_text(Context *cx, const Formula *f)
{
    const char *text = cx_format(cx, "(%d * i + %d * j + %d * k + %d) / %d", (int)f->coefficients[0],
                                 (int)f->coefficients[1], (int)f->coefficients[2], (int)f->constant, (int)f->divisor);
    return f->modulus ? cx_format(cx, "%s %% %d", text, (int)f->modulus) : text;
}

static int64_t formula_value(const Formula *formula, const int64_t *iteration)
{
    int64_t value = formula->constant;
    for (int i = 0; i < DEPTH; i++)
        value += formula->coefficients[i] * iteration[i];
    value = floor_div(value, formula->divisor);
    return formula->modulus ? floor_mod(value, formula->modulus) : value;
}

static const char *example_text(Context *cx, const Example *example)
{
    Text text = {.cx = cx};
    text_printf(&text, "kernel f() -> (t: i32[9, 9]) { for i < %d { for j < %s%d { for k < %d { if %s >= 0 {\n",
                (int)example->extents[0], example->is_triangular ? "i + " : "", (int)example->extents[1],
                (int)example->extents[2], formula_text(cx, &example->guard));
    for (int i = 0; i < 4; i++) {
        const char *element = cx_format(cx, "t[%s, %s]", formula_text(cx, &example->subscripts[i][0]),
                                        formula_text(cx, &example->subscripts[i][1]));
        if (i % 2 == 0)
            text_printf(&text, "%s: %s", i ? "q" : "p", element);
        else
            text_printf(&text, " %s\n", example->updates[i / 2] ? "+= 1" : cx_format(cx, "= %s", element));
    }
    text_add(&text, "} } } } }");
    return text_string(&text);
}

static void add_events(Context *cx, const Example *example, Event event, EventList *events)
{
    static const int in_time[] = {1, 0, 3, 2};
    for (int n = 0; n < 4 && formula_value(&example->guard, event.iteration) >= 0; n++) {
        event.statement = in_time[n] / 2;
        event.writes = in_time[n] % 2 == 0;
        event.updates = example->updates[event.statement];
        for (int j = 0; j < 2; j++)
            event.element[j] = formula_value(&example->subscripts[in_time[n]][j], event.iteration);
        if (event.writes || !event.updates)
            vec_push(cx, events, event);
    }
}

static EventList list_events(Context *cx, const Example *example)
{
    EventList events = {0};
    for (int64_t i = 0; i < example->extents[0]; i++)
        for (int64_t j = 0; j < example->extents[1] + (example->is_triangular ? i : 0); j++)
            for (int64_t k = 0; k < example->extents[2]; k++)
                add_events(cx, example, (Event){.iteration = {i, j, k}}, &events);
    return events;
}

static bool same_place(const Event *a, const Event *b)
{
    return a->element[0] == b->element[0] && a->element[1] == b->element[1];
}

/* The first position in `order` at which the iterations differ; DEPTH if none. */
static int first_difference(const Event *a, const Event *b, const int *order)
{
    int position = 0;
    while (position < DEPTH && a->iteration[order[position]] == b->iteration[order[position]])
        position++;
    return position;
}

static const int orders[][DEPTH] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

typedef struct Obstacles {
    bool concurrency[DEPTH], separation[DEPTH], reorder[COUNT_OF(orders)], exchange, reading;
} Obstacles;

static void note_conflict(const Event *early, const Event *late, Obstacles *found)
{
    int level = first_difference(early, late, orders[0]);
    if (level < DEPTH)
        found->concurrency[level] = true;
    if (early->updates && late->updates)
        return;
    found->exchange |= level == DEPTH && early->statement != late->statement;
    for (int outer = 0; outer <= level && level < DEPTH; outer++)
        found->separation[outer] |= early->statement > late->statement;
    for (int i = 0; i < COUNT_OF(orders) && level < DEPTH; i++) {
        int loop = orders[i][first_difference(early, late, orders[i])];
        found->reorder[i] |= early->iteration[loop] > late->iteration[loop];
    }
}

static Obstacles enumerate(EventList events)
{
    Obstacles found = {0};
    vec_each (late, events) {
        bool is_stored = false;
        for (const Event *early = events.items; early < late; early++) {
            if (same_place(early, late) && (early->writes || late->writes))
                note_conflict(early, late, &found);
            is_stored |= same_place(early, late) && early->statement == 0 && early->writes && !early->updates &&
                         early->iteration[0] == late->iteration[0];
        }
        found.reading |= late->statement == 1 && (!late->writes || late->updates) && !is_stored;
    }
    return found;
}

typedef struct Tally {
    const char *text;
    int answers[2];
} Tally;

static void compare(Tally *tally, const char *question, const char *obstacle, bool expected)
{
    if ((obstacle != NULL) != expected)
        fail_msg("%s: %s in\n%s", question, obstacle ? obstacle : "missed an obstacle", tally->text);
    tally->answers[expected]++;
}

static void check_example(Context *cx, const Example *example, Tally *tally)
{
    tally->text = example_text(cx, example);
    const Proc *proc = test_kernel(cx, tally->text);
    StmtList loops = {0}, stores = {0};
    stmt_collect(cx, proc->body, STMT_FOR, &loops);
    stmt_collect(cx, proc->body, STMT_STORE, &stores);
    if (stores.count < 2)
        return;
    const Stmt *p = stores.items[0], *q = stores.items[1];
    Obstacles expected = enumerate(list_events(cx, example));
    for (int i = 0; i < DEPTH; i++) {
        compare(tally, "concurrency", obstacle_to_concurrency(cx, proc, loops.items[i]), expected.concurrency[i]);
        compare(tally, "separation", obstacle_to_separation(cx, proc, loops.items[i], p, q, false),
                expected.separation[i]);
    }
    for (int i = 1; i < COUNT_OF(orders); i++) {
        ExprList order = {0};
        for (int j = 0; j < DEPTH; j++)
            vec_push(cx, &order, loops.items[orders[i][j]]->loop.var);
        compare(tally, "reorder", obstacle_to_reorder(cx, proc, loops, order, false), expected.reorder[i]);
    }
    compare(tally, "exchange", obstacle_to_exchange(cx, proc, p, q, false), expected.exchange);
    compare(tally, "reading", obstacle_to_reading(cx, proc, proc->params.items[0], p, q, loops.items[0]),
            expected.reading);
}

static void answers_match_enumeration(void **state)
{
    Tally tally = {0};
    for (int seed = 0; seed < CASES; seed++) {
        Rng rng = {(uint64_t)seed};
        Example example = random_example(&rng);
        check_example(*state, &example, &tally);
    }
    assert_true(tally.answers[false] > CASES && tally.answers[true] > CASES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(answers_match_enumeration)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
