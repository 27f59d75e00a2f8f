/* What a Cortex-M's instructions take, as its description states: docs/firmware.md. */
#ifndef TENON_TARGET_TIMINGS_H
#define TENON_TARGET_TIMINGS_H

#include "syntax/lexer.h"
#include "target/target.h"

enum { MOST_UNITS = 16 };

typedef struct OpcodeTiming {
    NameList patterns;
    int64_t cycles;          /* until the next instruction can start */
    int64_t words_per_cycle; /* of a list of registers, which adds to those; 0 if it adds nothing */
    int64_t latency;         /* from its start until its result can be used; 0 for its end */
    int64_t early,
        late;     /* by how much it needs its last operand before its start, and its addend or stored value after */
    int unit;     /* from 1; 0 if it needs none */
    int64_t busy; /* until the unit can start another */
    int64_t first, alone;   /* it cannot be the second of a pair; nor the first */
    int64_t leads, follows; /* one that follows may start in the last cycle of one that leads */
    int64_t folds;          /* it is free after an instruction of 16 bits */
} OpcodeTiming;

typedef struct Timings {
    const char *source; /* in words, for the user */
    int64_t pairs;      /* two instructions may start together */
    int64_t taken_cycles, mispredicted_cycles;
    int64_t address_early, writeback_latency;
    Vec(OpcodeTiming) opcodes;
} Timings;

void parse_timings(Lexer *lexer, Target *target);

/* The first row that matches a name such as "ldrb" or "str:indexed"; one cycle if none does. */
const OpcodeTiming *timings_find(const Timings *timings, const char *name);

#endif
