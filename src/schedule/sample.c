#include "schedule/sample.h"

#include "syntax/print.h"

#include <math.h>
#include <string.h>

enum { USUAL_INNER_FACTOR = 16, LARGEST_EXTENT_FACTORED = 1 << 24 };

static const char *const step_names[] = {"sample_categorical", "sample_perfect_tile"};

NameList sample_step_names(void)
{
    return (NameList){(const char **)step_names, COUNT_OF(step_names), 0};
}

int sample_choose(Context *cx, Decisions *decisions, const char *kind, const int64_t *values, int count)
{
    if (!decisions || count < 2)
        return 0;
    Option *options = cx_array(cx, Option, count);
    for (int i = 0; i < count; i++) {
        int64_t octave = values[i] > 0 ? ilogb((double)values[i]) : -1;
        options[i] = (Option){.traits = {values[i], octave, octave / 2, (octave + 1) / 2}};
    }
    return decisions_make(cx, decisions, kind, options, count);
}

static void bind(Schedule *schedule, const char *name, int64_t number)
{
    vec_push(schedule->cx, &schedule->numbers,
             (Value){.kind = VALUE_INT, .keyword = name, .integer = number, .real = (double)number});
}

static bool sample_categorical(Schedule *schedule, const Command *step)
{
    const Value *options = step->args.items;
    bool is_valid = step->results.count == 1 && step->args.count == 1 && options->kind == VALUE_LIST &&
                    options->list.count && !options->keyword;
    for (int i = 0; is_valid && i < options->list.count; i++)
        is_valid = options->list.items[i].kind == VALUE_INT;
    if (!is_valid)
        return cx_fail(schedule->cx,
                       "this takes one list of integers and gives one, as in `f = sample_categorical([4, 8, 16])`");
    int64_t *values = cx_array(schedule->cx, int64_t, options->list.count);
    for (int i = 0; i < options->list.count; i++)
        values[i] = options->list.items[i].integer;
    const char *name = step->results.items[0];
    bind(schedule, name, values[sample_choose(schedule->cx, schedule->decisions, name, values, options->list.count)]);
    return true;
}

/* The usual sizes come first, from the largest down. */
static int64_t pick_divisor(Schedule *schedule, const char *name, int64_t extent)
{
    Vec(int64_t) divisors = {0};
    for (int64_t i = 0; i < extent; i++) {
        int64_t usual = extent < USUAL_INNER_FACTOR ? extent : USUAL_INNER_FACTOR,
                candidate = i < usual ? usual - i : i + 1;
        if (extent % candidate == 0)
            vec_push(schedule->cx, &divisors, candidate);
    }
    int pick = sample_choose(schedule->cx, schedule->decisions, name, divisors.items, divisors.count);
    return divisors.items ? divisors.items[pick] : 1;
}

static bool sample_perfect_tile(Schedule *schedule, const Command *step)
{
    Context *cx = schedule->cx;
    if (step->results.count < 2 || step->args.count != 1 || step->args.items[0].kind != VALUE_NAME ||
        step->args.items[0].keyword)
        return cx_fail(
            cx, "this takes one loop and gives two or more factors, as in `outer, inner = sample_perfect_tile(i)`");
    const Stmt *loop = schedule_find_loop(schedule, step->args.items[0].text);
    int64_t extent = loop ? loop_constant_extent(cx, loop) : 0;
    if (extent < 1 || extent > LARGEST_EXTENT_FACTORED)
        return cx_fail(cx, "cannot %s: the loop needs a constant extent, from 1 to %d", print_command(cx, step),
                       LARGEST_EXTENT_FACTORED);
    for (int i = step->results.count - 1; i >= 0; i--) {
        int64_t factor = i ? pick_divisor(schedule, step->results.items[i], extent) : extent;
        bind(schedule, step->results.items[i], factor);
        extent /= factor;
    }
    return true;
}

bool sample_apply(Schedule *schedule, const Command *step)
{
    return strcmp(step->name, step_names[0]) == 0 ? sample_categorical(schedule, step)
                                                  : sample_perfect_tile(schedule, step);
}

static ValueList fill_in(const Schedule *schedule, ValueList values)
{
    ValueList filled = {0};
    vec_each (given, values) {
        Value value = *given;
        value.list = fill_in(schedule, value.list);
        vec_each (number, schedule->numbers)
            if (given->kind == VALUE_NAME && strcmp(given->text, number->keyword) == 0) {
                value.kind = VALUE_INT;
                value.integer = number->integer;
                value.real = number->real;
            }
        vec_push(schedule->cx, &filled, value);
    }
    return filled;
}

const Command *sample_fill_in(const Schedule *schedule, const Command *step)
{
    if (!schedule->numbers.count)
        return step;
    Command *filled = cx_copy(schedule->cx, step, sizeof *step);
    filled->args = fill_in(schedule, step->args);
    return filled;
}
