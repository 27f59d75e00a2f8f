/* What a description adds to a CPU: docs/custom-instructions.md. */
#ifndef TENON_TARGET_CUSTOM_H
#define TENON_TARGET_CUSTOM_H

#include "syntax/lexer.h"
#include "target/target.h"

/* A pipeline that starts one instruction at a time, in order. A latency runs from there until its result can be used.
 */
typedef struct Core {
    int64_t load_latency, multiply_latency, shift_latency, opcode_latency;
    int64_t opcode_wait_cycles; /* from a load, a store or a branch until a custom opcode can start */
    int64_t divide_cycles;
    int64_t reload_cycles; /* more, for a load of the word that one of the last two instructions stored */
    int64_t jump_cycles, mispredicted_cycles; /* a branch is expected to be taken if it goes backward */
    int64_t code_cache_bytes, data_cache_bytes, cache_line_bytes; /* direct-mapped; 0 if there is none */
    int64_t miss_cycles; /* of a fetch or a load; a store goes through to memory, and never waits */
} Core;

void parse_core(Lexer *lexer, Target *target);
void target_settle_custom(Context *cx, Target *target); /* once it is loaded */

bool instr_is_built_in(const Instr *instr);
bool instr_is_custom(const Target *target, const Instr *instr); /* the user's, and one that the CPU's rules may use */
const Device *target_memories(const Target *target);            /* its unit's or its accelerator's; or NULL */

#endif
