/* The parts of the VTA simulator, which stands behind the driver ABI.
 *
 * stages.c runs the instructions in one order that their tokens allow. Every other such order gives the same result,
 * because each access is checked against what its stage can know to have finished, and not against what happens to
 * have. */
#ifndef TENON_VTA_MACHINE_H
#define TENON_VTA_MACHINE_H

#include "simulator.h"

#include <inttypes.h>
#include <string.h>
#include <vta/driver.h>
#include <vta/instruction.h>

#ifndef VTA_LATENCY
#define VTA_LATENCY 32 /* L: cycles for DRAM to answer */
#endif
#ifndef VTA_PIPELINE_CYCLES
#define VTA_PIPELINE_CYCLES 7 /* P: cycles to fill the pipeline of a GEMM or an ALU instruction */
#endif

#ifndef VTA_IMMEDIATE_CYCLES
#define VTA_IMMEDIATE_CYCLES                                                                \
    2 /* for an ALU step with an immediate: 2 in the Xilinx design, and 1 in the Chisel one \
       */
#endif

#define BUS_BYTES (1 << (VTA_LOG_BUS_WIDTH - 3))
#define INP_DEPTH (1 << VTA_LOG_INP_DEPTH)
#define WGT_DEPTH (1 << VTA_LOG_WGT_DEPTH)
#define ACC_DEPTH (1 << VTA_LOG_ACC_DEPTH)
#define TILE_LANES (VTA_BATCH * VTA_BLOCK)
#define NEVER_WRITTEN 0x5b

typedef enum Counter {
    COUNT_CYCLES,
    COUNT_MACS,
    COUNT_COMMANDS,
    COUNT_RUNS,
    COUNT_GEMM_STEPS,
    COUNT_ALU_STEPS,
    COUNT_MOVED_BYTES, /* and on, by memory id */
    COUNTER_KINDS = COUNT_MOVED_BYTES + VTA_MEM_ID_OUT + 1
} Counter;

extern TenonCounter vta_counters[];
extern const char *const vta_stage_names[VTA_STAGE_COUNT];

/* Instructions, by their places in the stream counted from 1; 0 is none. */
typedef struct PerStage {
    uint32_t of[VTA_STAGE_COUNT];
} PerStage;

/* The instruction that is running. */
typedef struct Running {
    uint32_t run;
    const VtaInstruction *instruction;
    VtaStage stage;
    PerStage known; /* the last of each stage that tokens put before it; for its own stage, itself */
} Running;

extern Running vta_running;

/* The last accesses to an element. */
typedef struct History {
    uint32_t run;
    PerStage read, written;
} History;

#ifdef __GNUC__
__attribute__((format(printf, 1, 2)))
#endif
_Noreturn void
vta_fault(const char *format, ...);
_Noreturn void vta_report_race(const History *history, bool writes, const char *memory, uint64_t index);

static inline bool vta_conflicts(const History *history, bool writes, VtaStage other)
{
    uint32_t known = vta_running.known.of[other];
    return history->written.of[other] > known || (writes && history->read.of[other] > known);
}

static inline void vta_access(History *history, bool writes, const char *memory, uint64_t index)
{
    const Running *running = &vta_running;
    if (history->run != running->run)
        *history = (History){.run = running->run};
    for (VtaStage other = 0; other < VTA_STAGE_COUNT; other++)
        if (vta_conflicts(history, writes, other))
            vta_report_race(history, writes, memory, index);
    (writes ? &history->written : &history->read)->of[running->stage] = running->known.of[running->stage];
}

/* Each lane is sign-extended. */
#if VTA_LOG_INP_WIDTH <= 4 && VTA_LOG_WGT_WIDTH <= 4
typedef int16_t Lane;
#else
typedef int32_t Lane;
#endif

typedef struct Memories {
    VtaUop uop[VTA_UOP_DEPTH];
    Lane inp[INP_DEPTH][TILE_LANES];
    Lane wgt[WGT_DEPTH][VTA_BLOCK * VTA_BLOCK];
    int32_t acc[ACC_DEPTH][TILE_LANES];

    bool uop_loaded[VTA_UOP_DEPTH];
    bool out_matches_acc[ACC_DEPTH]; /* hardware stores from OUT, which only results reach */
    History inp_history[INP_DEPTH], wgt_history[WGT_DEPTH], acc_history[ACC_DEPTH];
} Memories;

extern Memories vta_memories;

static inline uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline int32_t sign_extend(uint32_t value, int bits)
{
    return (int32_t)(value << (32 - bits)) >> (32 - bits);
}

static inline uint64_t little_endian(const uint8_t *bytes, int count)
{
    uint64_t value = 0;
    while (count--)
        value = value << 8 | bytes[count];
    return value;
}

/* dram.c. A fault unless the bytes lie in one allocation. */
const uint8_t *vta_dram_fetch(uint64_t address, uint64_t bytes);
uint8_t *vta_dram_access(uint64_t address, uint64_t bytes, bool writes);

/* transfer.c and compute.c. Each runs an instruction and returns its cycles. */
uint64_t vta_run_transfer(const VtaTransfer *transfer, bool is_store, uint64_t start);
uint64_t vta_run_operation(const VtaOperation *operation, bool is_alu);

/* timing.c. Cycles count from the start of a run. Ask in the order of `start`; each returns the end. */
void vta_time_run(void);
uint64_t vta_time_read(uint64_t start, uint64_t rows, uint64_t row_bytes, bool goes_first);
uint64_t vta_time_transfer(uint64_t start, const VtaTransfer *transfer, uint64_t padding);

#endif
