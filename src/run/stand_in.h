/* An emulator may lack the opcodes of a description's own instructions. Results then come from a program in which each
 * call is its `does`. Counts come from the real program, with each opcode skipped as one instruction. */
#ifndef TENON_RUN_STAND_IN_H
#define TENON_RUN_STAND_IN_H

#include "base/text.h"
#include "run/program.h"

typedef struct StandIn {
    NameList instrs; /* the program's custom ones */
    bool is_needed;  /* the emulator has met an opcode that it lacks */
    const Program *for_results, *for_counts;
} StandIn;

StandIn *stand_in_prepare(const Program *program); /* NULL unless QEMU runs it, and it has custom instructions */

/* As `runner_exchange`, but on the model of the core, or with a stand-in, where that is called for. */
const uint8_t *stand_in_exchange(const Program *program, Text request, size_t *response_bytes);

void stand_in_add_costs(const Program *measured, Timing *timing);

#endif
