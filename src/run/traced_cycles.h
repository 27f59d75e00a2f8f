/* Cycles for a Cortex-M: QEMU lists the code that it runs, and that goes through the description's `timings`. */
#ifndef TENON_RUN_TRACED_CYCLES_H
#define TENON_RUN_TRACED_CYCLES_H

#include "run/program.h"

/* After `program_time`: sets `timing->modelled`, if the program was counted under QEMU and its target has timings. */
bool program_model_cycles(const Program *program, const Cases *inputs, Timing *timing);

/* `program_time`, but in modelled cycles where there are any. */
bool program_cost(const Program *program, const Cases *inputs, double seconds, Timing *timing);

#endif
