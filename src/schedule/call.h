/* Steps that Tenon takes itself. They are made from loops, buffers and numbers, and are checked and recorded like a
 * user's, so they print and replay. */
#ifndef TENON_SCHEDULE_CALL_H
#define TENON_SCHEDULE_CALL_H

#include "schedule/schedule.h"

enum { USUAL_LINE_BYTES = 64 }; /* what `prefetch` takes a cache line to be, unless it is told */

Value argument_loop(Schedule *schedule, const Expr *var); /* NULL leaves the argument out */
Value argument_word(const char *word);                    /* likewise */
Value argument_int(int64_t number);
Value argument_list(ValueList items);
Value argument_ints(Context *cx, const int64_t *numbers, int count);
Value argument_named(const char *keyword, Value value);

/* The results that a step is to have. Each is given a free name like the one wanted. */
typedef struct Results {
    const char *wanted[2];
    const Expr *loops[2]; /* once it is accepted, unless they never run */
    const Buffer *buffer; /* or else */
} Results;

/* `results` may be NULL. False after a refusal, or an earlier error. */
bool schedule_call_with(Schedule *schedule, Results *results, const char *primitive, ValueList arguments);
#define schedule_call(schedule, results, primitive, ...) \
    schedule_call_with(schedule, results, primitive,     \
                       (ValueList){(Value[]){__VA_ARGS__}, (int)(sizeof((Value[]){__VA_ARGS__}) / sizeof(Value)), 0})

#endif
