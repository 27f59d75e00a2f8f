/* What every accelerator's simulator offers to the program around it. A program links one simulator, which defines
 * what is declared here. */
#ifndef TENON_SIMULATOR_H
#define TENON_SIMULATOR_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct TenonCounter {
    const char *name;
    uint64_t value;
} TenonCounter;

/* Totals since the program began, so measure by differences. The first is "cycles": modelled, not measured, and counted
 * up to the last time that the CPU waited for the device. The second is "macs", padding included. The rest are the
 * device's own, and a NULL name ends the list. */
const TenonCounter *tenon_simulator_counters(void);

/* The cycle model's parameters, such as "L = 32, H = 4", to be stated with its results. */
const char *tenon_simulator_assumptions(void);

/* Call when a model has returned: it is a fault if the device has work that nobody waited for. */
void tenon_simulator_expect_idle(void);

/* If set, it is told of the cycles from `start` to `end` in which a queue works. Queues count from 0, in the order of
 * the target's description. */
extern void (*tenon_simulator_on_work)(int queue, uint64_t start, uint64_t end);

static inline void tenon_simulator_note_work(int queue, uint64_t start, uint64_t end)
{
    if (tenon_simulator_on_work)
        tenon_simulator_on_work(queue, start, end);
}

/* Says what the program did wrong, on standard error, and ends it with status 1. */
#ifdef __GNUC__
__attribute__((format(printf, 2, 3)))
#endif
static inline _Noreturn void
tenon_simulator_fault(const char *device, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s simulator: ", device);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    fflush(NULL);
    _Exit(1);
}

#endif
