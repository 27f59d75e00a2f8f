/* The cycles of Thumb code on an in-order pipeline that has a description's `timings`. */
#ifndef TENON_RUN_PIPELINE_MODEL_H
#define TENON_RUN_PIPELINE_MODEL_H

#include "run/thumb.h"
#include "target/timings.h"

typedef struct TimedInstr {
    Thumb thumb;
    const OpcodeTiming *timing;
    bool is_narrow;
} TimedInstr;

/* Instructions that run one after another, of which only the last may branch. */
typedef struct CodeBlock {
    uint64_t start, end;
    Vec(TimedInstr) instrs;
    Vec(struct Arrival {
        const struct CodeBlock *from;
        int64_t cycles;
    }) arrivals;
    uint64_t expected; /* where the predictor expects it to go */
    bool is_sure;      /* so one surprise will not change its mind */
} CodeBlock;

void code_block_add(Context *cx, const Timings *timings, CodeBlock *block, uint64_t address, int bytes,
                    const char *text);

/* What running `block` adds, just after `previous` has run. Stalls that go back further are not seen. */
int64_t pipeline_cycles(Context *cx, const Timings *timings, CodeBlock *previous, CodeBlock *block);

#endif
