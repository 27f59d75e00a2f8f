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

/* Totals since the program began, so measure by differences. The first is "cycles": the CPU's modelled clock when its
 * last call to the device returned. The rest are the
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

/* How the harness puts the CPU on the simulator's clock: see clock/clock.h. The functions below use it. */
typedef struct TenonCpu {
    uint64_t (*cycles)(void);
    void (*note_write)(const void *data, size_t bytes);
    void (*note_memory)(void *data, size_t bytes);
} TenonCpu;

extern const TenonCpu *tenon_simulator_cpu;

/* Call once for each command or wait of the CPU's. Returns the cycles that the CPU has worked since the one before:
 * 0 if it is taken to be free, and `assumed` if nothing counts them. */
static inline uint64_t tenon_simulator_cpu_cycles(uint64_t assumed)
{
    return tenon_simulator_cpu ? tenon_simulator_cpu->cycles() : assumed;
}

/* The device writes these bytes of main memory. They must be in place by the next `tenon_simulator_cpu_cycles`. */
static inline void tenon_simulator_note_write(const void *data, size_t bytes)
{
    if (tenon_simulator_cpu)
        tenon_simulator_cpu->note_write(data, bytes);
}

/* Memory that the device may write, other than the workspace and the model's outputs. */
static inline void tenon_simulator_note_memory(void *data, size_t bytes)
{
    if (tenon_simulator_cpu)
        tenon_simulator_cpu->note_memory(data, bytes);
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
