#include "schedule/call.h"

#include "ir/walk.h"
#include "schedule/primitive.h"

Value argument_loop(Schedule *schedule, const Expr *var)
{
    return argument_word(var && !schedule->cx->failed ? schedule_loop_name(schedule, var) : NULL);
}

Value argument_word(const char *word)
{
    return (Value){VALUE_NAME, .text = word};
}

Value argument_int(int64_t number)
{
    return (Value){VALUE_INT, .integer = number, .real = (double)number};
}

Value argument_list(ValueList items)
{
    return (Value){VALUE_LIST, .list = items};
}

Value argument_ints(Context *cx, const int64_t *numbers, int count)
{
    ValueList items = {0};
    for (int i = 0; i < count; i++)
        vec_push(cx, &items, argument_int(numbers[i]));
    return argument_list(items);
}

Value argument_named(const char *keyword, Value value)
{
    value.keyword = keyword;
    return value;
}

bool schedule_call_with(Schedule *schedule, Results *results, const char *primitive, ValueList arguments)
{
    Context *cx = schedule->cx;
    if (cx->failed)
        return false;
    Command command = {.name = primitive};
    vec_each (argument, arguments)
        if (argument->kind != VALUE_NAME || argument->text)
            vec_push(cx, &command.args, *argument);
    Map taken = results ? step_names_in_use(&(Step){cx, schedule, .proc = schedule->proc}, true) : (Map){0};
    for (int i = 0; results && i < COUNT_OF(results->wanted) && results->wanted[i]; i++)
        vec_push(cx, &command.results, map_claim_name(cx, &taken, results->wanted[i]));
    int loops_before = schedule->loop_names.count;
    if (!schedule_apply(schedule, &command))
        return false;
    for (int i = 0; results && i < command.results.count; i++) {
        if (loops_before + i < schedule->loop_names.count)
            results->loops[i] = schedule->loop_names.items[loops_before + i].var;
        else
            results->buffer = schedule_find_buffer(schedule, command.results.items[i]);
    }
    return !cx->failed;
}
