/* What the simulator tells its user: counters and faults. */
#include "machine.h"

TenonCounter vta_counters[COUNTER_KINDS + 1] = {
    [COUNT_CYCLES] = {"cycles", 0},
    [COUNT_MACS] = {"macs", 0},
    [COUNT_COMMANDS] = {"commands", 0},
    [COUNT_RUNS] = {"runs", 0},
    [COUNT_GEMM_STEPS] = {"gemm_steps", 0},
    [COUNT_ALU_STEPS] = {"alu_steps", 0},
    [COUNT_MOVED_BYTES + VTA_MEM_ID_UOP] = {"uop_load_bytes", 0},
    [COUNT_MOVED_BYTES + VTA_MEM_ID_WGT] = {"wgt_load_bytes", 0},
    [COUNT_MOVED_BYTES + VTA_MEM_ID_INP] = {"inp_load_bytes", 0},
    [COUNT_MOVED_BYTES + VTA_MEM_ID_ACC] = {"acc_load_bytes", 0},
    [COUNT_MOVED_BYTES + VTA_MEM_ID_OUT] = {"store_bytes", 0},
};

void (*tenon_simulator_on_work)(int queue, uint64_t start, uint64_t end);
const TenonCpu *tenon_simulator_cpu;

const char *const vta_stage_names[VTA_STAGE_COUNT] = {"load", "compute", "store"};

const TenonCounter *tenon_simulator_counters(void)
{
    return vta_counters;
}

const char *tenon_simulator_assumptions(void)
{
    static char text[64];
    snprintf(text, sizeof text, "L = %d, P = %d, a %d-bit bus", VTA_LATENCY, VTA_PIPELINE_CYCLES, 8 * BUS_BYTES);
    return text;
}

/* A run blocks, so only the runtime can have work left. Other runtimes than ours cannot say. */
#ifdef __ELF__
#pragma weak vta_runtime_expect_idle
#endif

void tenon_simulator_expect_idle(void)
{
    void (*volatile ask_runtime)(void) = vta_runtime_expect_idle;
    if (ask_runtime)
        ask_runtime();
}

void vta_fault(const char *format, ...)
{
    static const char *const opcode_names[8] = {"LOAD", "STORE", "GEMM", "FINISH", "ALU", "?", "?", "?"};
    char reason[320];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    const Running *running = &vta_running;
    if (!running->instruction)
        tenon_simulator_fault("VTA", "%s", reason);
    tenon_simulator_fault("VTA", "at instruction %" PRIu32 " of run %" PRIu32 ", %s: %s",
                          running->known.of[running->stage] - 1, running->run,
                          vta_is_no_op(running->instruction) ? "a no-op" : opcode_names[running->instruction->opcode],
                          reason);
}

void vta_report_race(const History *history, bool writes, const char *memory, uint64_t index)
{
    const uint32_t *known = vta_running.known.of;
    VtaStage other = 0;
    while (other < VTA_STAGE_STORE && !vta_conflicts(history, writes, other))
        other++;
    bool other_writes = history->written.of[other] > known[other];
    vta_fault("a token is missing: it %s %s[%" PRIu64 "], which instruction %" PRIu32 " %s in the %s stage, and "
              "nothing orders the two",
              writes ? "writes" : "reads", memory, index,
              (other_writes ? history->written : history->read).of[other] - 1, other_writes ? "writes" : "reads",
              vta_stage_names[other]);
}
