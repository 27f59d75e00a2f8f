/* The cycles of a CPU and its simulated accelerator together. runtime/clock/clock.h tells how they are found. */
#ifndef TENON_RUN_SYSTEM_CLOCK_H
#define TENON_RUN_SYSTEM_CLOCK_H

#include "run/program.h"

/* Of the last case, for a program that `has_counters`. */
bool system_clock_time(const Program *program, const Cases *inputs, Timing *timing);

#endif
