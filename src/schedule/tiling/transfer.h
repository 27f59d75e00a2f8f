/* How an operand gets between main memory and the device's, found by selecting instructions for trial copies. */
#ifndef TENON_SCHEDULE_TILING_TRANSFER_H
#define TENON_SCHEDULE_TILING_TRANSFER_H

#include "ir/device.h"

typedef struct Transfer {
    int queue;
    double call_cycles, run_cycles, element_cycles; /* a run is elements that lie side by side in main memory */
    int64_t alignment_bytes;                        /* in main memory */
    int64_t unit;                                   /* the fewest elements that it moves, in whole rows */
    bool moves_any;                                 /* or any number at all */
} Transfer;

/* `type` is that in main memory. NULL if no instruction does it. */
const Transfer *transfer_find(Context *cx, InstrList instrs, const Device *device, const Buffer *operand, Type type,
                              bool stores);

double transfer_cycles(const Transfer *transfer, double calls, double runs, double elements);

#endif
