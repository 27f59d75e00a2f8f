/* Start-up, faults and the clock of a RISC-V core. A reset starts at the first byte of the code, in machine mode.
 * QEMU's user mode starts at the ELF entry, `cpu_reset`, after which nothing is privileged. */
#include "port.h"

enum { SYS_ELAPSED = 0x30, SYS_TICKFREQ = 0x31, CALIBRATION_INSTRUCTIONS = 200000, CALIBRATION_SLACK = 64 };
enum { ILLEGAL_INSTRUCTION = 2 };

#define READ_CSR(name, value) __asm__ volatile(WITH_CSRS("csrr %0, " name) : "=r"(value))

#if __riscv_xlen == 32
#define SAVE "sw"
#define RESTORE "lw"
#else
#define SAVE "sd"
#define RESTORE "ld"
#endif

void cpu_report_fault(void);

static int has_cycle_counter;

/* clang-format off */
__asm__(".section .start, \"ax\"\n"
        WITH_CSRS("la t0, on_fault\n csrw mtvec, t0\n"
                  "li t0, 0x2200\n csrs mstatus, t0") /* turns on floats and vectors, if it has them */
        ".global cpu_reset\n"
        "cpu_reset:\n"
        "    la sp, image_stack_end\n"
        "    la tp, image_thread_data\n"
        "    tail bare_metal_start\n"
        ".balign 4\n"
        "on_fault:\n"
#ifdef TENON_SKIPS_OPCODES /* An illegal instruction is overwritten by a `nop` of its length, and tried again. */
        WITH_CSRS("addi sp, sp, -16\n" SAVE " t0, 0(sp)\n" SAVE " t1, 8(sp)\n"
                  "csrr t0, mcause\n addi t0, t0, -2\n bnez t0, 2f\n"
                  "csrr t0, mepc\n lhu t1, 0(t0)\n andi t1, t1, 3\n addi t1, t1, -3\n"
                  "snez t1, t1\n bnez t1, 1f\n sh zero, 2(t0)\n li t1, 0x13\n"
                  "1: sh t1, 0(t0)\n .insn i 0x0f, 1, zero, zero, 0\n" /* fence.i */
                  RESTORE " t0, 0(sp)\n" RESTORE " t1, 8(sp)\n addi sp, sp, 16\n mret\n 2:")
#endif
        "    la sp, image_stack_end\n"
        "    tail cpu_report_fault\n"
        ".text\n"
        /* A debugger knows the request by these three instructions, uncompressed and within one page. */
        ".option push\n"
        ".balign 16\n"
        ".option norvc\n"
        ".global cpu_semihost\n"
        "cpu_semihost:\n"
        "    slli zero, zero, 0x1f\n"
        "    ebreak\n"
        "    srai zero, zero, 7\n"
        "    ret\n"
        ".option pop\n");
/* clang-format on */

__attribute__((used)) void cpu_report_fault(void)
{
    uintptr_t address, cause;
    READ_CSR("mcause", cause);
    READ_CSR("mepc", address);
    bare_metal_fault(cause == ILLEGAL_INSTRUCTION ? "an illegal instruction" : "a fault", address);
}

static uint64_t read_cycles(void)
{
#if __riscv_xlen == 32
    uint32_t high, low, high_again;
    do { /* NOLINT(bugprone-infinite-loop): the assembly sets both */
        READ_CSR("cycleh", high);
        READ_CSR("cycle", low);
        READ_CSR("cycleh", high_again);
    } while (high != high_again);
    return (uint64_t)high << 32 | low;
#else
    uint64_t cycles;
    READ_CSR("cycle", cycles);
    return cycles;
#endif
}

uint64_t port_ticks(void)
{
    if (has_cycle_counter)
        return read_cycles();
    uint64_t ticks = 0;
    cpu_semihost(SYS_ELAPSED, &ticks);
    return ticks;
}

static int is_calibration_count(uintptr_t count)
{
    return count - CALIBRATION_INSTRUCTIONS < CALIBRATION_SLACK;
}

/* Only an emulator divides in one "cycle". In QEMU's user mode both counters follow the host's clock instead. */
Clock port_start_clock(void)
{
    uintptr_t left = CALIBRATION_INSTRUCTIONS, quotient, retired_before, retired_after;
    uint64_t cycles_before = read_cycles();
    READ_CSR("instret", retired_before);
    __asm__ volatile("1: div %1, %0, %0\n div %1, %0, %1\n addi %0, %0, -4\n bnez %0, 1b"
                     : "+r"(left), "=&r"(quotient));
    READ_CSR("instret", retired_after);
    uintptr_t cycles = (uintptr_t)(read_cycles() - cycles_before);
    has_cycle_counter = is_calibration_count(retired_after - retired_before);
    if (has_cycle_counter)
        return (Clock){is_calibration_count(cycles) ? UNIT_INSTRUCTIONS : UNIT_CYCLES, .ticks = 1, .units = 1};

    intptr_t ticks_per_second = cpu_semihost(SYS_TICKFREQ, NULL);
    if (ticks_per_second <= 0)
        port_fail("neither the CPU nor the debugger has a clock to measure with");
    return (Clock){UNIT_PICOSECONDS, .ticks = 1, .units = UINT64_C(1000000000000) / (uint64_t)ticks_per_second};
}
