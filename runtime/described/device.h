/* A device that Tenon simulates from its description. The model's own C carries out each instruction's meaning, at
 * once, and tells the simulator what it touches. That finds when the instruction would have run, and whether anything
 * orders it after those that it conflicts with. */
#ifndef TENON_DESCRIBED_DEVICE_H
#define TENON_DESCRIBED_DEVICE_H

#include "clock/clock.h"

enum { TENON_MOST_QUEUES = 8 };

/* Where an operand is, if not in one of the device's memories. A local variable is the CPU's at once, like a register.
 */
enum { TENON_IN_MAIN_MEMORY = -1, TENON_IN_LOCAL = -2 };

typedef struct TenonQueue {
    const char *name;
    uint64_t depth, latency_cycles;
    int is_unordered;
} TenonQueue;

typedef struct TenonMemory {
    const char *name; /* NULL ends the list */
    uint8_t *data;
    size_t bytes, row_bytes;
    int is_shared; /* the CPU reaches it too */
} TenonMemory;

typedef struct TenonDevice {
    TenonQueue queues[TENON_MOST_QUEUES];
    const TenonMemory *memories;
    int is_interlocked;
    uint32_t most_tokens;
} TenonDevice;

typedef struct TenonOperand {
    const char *name;
    const void *data;
    int memory, is_written, element_bytes, rank;
    const long *extents, *strides;
} TenonOperand;

extern const TenonDevice tenon_device;

void tenon_device_begin(const char *name, int queue, int64_t cycles, const TenonOperand *operands, int count);
void tenon_device_end(void);
void tenon_device_fence(void);
void tenon_device_signal(int from, int to);
void tenon_device_wait(int from, int to);
void tenon_device_control(void); /* any other */

/* Where the CPU's instructions are counted, it takes one to hand over each value of an instruction's template. */
#define TENON_DEVICE_VALUE(value) __asm__ volatile("nop" : : "r"(value))
#ifdef TENON_REPLAY /* what only a meaning uses */
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"
#endif

#endif
