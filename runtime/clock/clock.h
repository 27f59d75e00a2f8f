/* One clock for a CPU and its accelerator. The simulator is too slow to run under an emulator, and must not be counted
 * there, so a model is run three times:
 *
 *   1. beside the simulator, with the CPU taken to be free. That gives the device's cycles, and a record of what the
 *      device wrote before each of the CPU's calls to it (simulate.c);
 *   2. on the emulated CPU, with no device. The record supplies the results, so the CPU takes the branches that it
 *      really would. That gives the instructions from each call to the next (replay.c);
 *   3. beside the simulator again, which now sees each call at the time when the CPU makes it (simulate.c).
 *
 * The end of a layer counts as a call. Tenon's run/system_clock.c passes each run's stream on to the next. */
#ifndef TENON_CLOCK_H
#define TENON_CLOCK_H

#include <stddef.h>
#include <stdint.h>

typedef enum ClockPass { CLOCK_RECORD = 2, CLOCK_REPLAY, CLOCK_COMBINE } ClockPass; /* as the request gives it */

/* In the record, its bytes follow each write. One with no bytes ends the record, and has the number of all calls. */
typedef struct ClockWrite {
    uint64_t call; /* how many came before the one that shows it to the CPU */
    uint64_t memory, offset, bytes;
} ClockWrite;

/* Both programs number their memories alike, by the order in which they are added. */
typedef struct ClockMemory {
    struct ClockMemory *earlier;
    uint8_t *data;
    uint64_t number, bytes;
} ClockMemory;

extern ClockMemory *tenon_clock_memories;
extern ClockMemory tenon_clock_locals[4]; /* the first of them, moved to the local variables that one call writes */
void tenon_clock_add_memory(void *data, size_t bytes);

void tenon_clock_run(ClockPass pass, size_t layers, void (*model)(void));

/* In the replay, a command or a wait. It counts as one instruction. */
void tenon_clock_call(void);
#ifdef __riscv
#define TENON_DEVICE_CALL() __asm__ volatile(".insn r 0x7b, 0, 0, x0, x0, x0" ::: "memory")
#else
#define TENON_DEVICE_CALL() tenon_clock_call()
#endif

#endif
