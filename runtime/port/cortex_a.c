/* Start-up, faults and the clock of a 32-bit Cortex-A with no operating system, as in QEMU's `virt` machine. */
#include "port.h"

enum { CALIBRATION_INSTRUCTIONS = 200000, CALIBRATION_SLACK = 64, SECTIONS = 4096, NORMAL_SECTION = 0x1c0e };

void cpu_start(void);
void cpu_report_fault(uintptr_t address);

/* clang-format off */
__asm__(".section .start, \"ax\"\n"
        ".arm\n"
        ".global cpu_reset\n"
        "cpu_reset:\n"
        "    b 1f\n"
        "    .rept 7\n b 2f\n .endr\n"
        "1:  adr r0, cpu_reset\n"
        "    mcr p15, 0, r0, c12, c0, 0\n" /* the vectors */
        "    mov r0, #0xf00000\n"
        "    mcr p15, 0, r0, c1, c0, 2\n" /* the floating-point unit */
        "    isb\n"
        "    mov r0, #0x40000000\n"
        "    vmsr fpexc, r0\n"
        "    ldr sp, =image_stack_end\n"
        "    b cpu_start\n"
        "2:  ldr sp, =image_stack_end\n"
        "    sub r0, lr, #4\n"
        "    b cpu_report_fault\n"
        ".ltorg\n"
        ".text\n");
/* clang-format on */

/* Without the MMU, all memory counts as a device's and refuses unaligned accesses. */
__attribute__((used)) void cpu_start(void)
{
    static _Alignas(4 * SECTIONS) uint32_t table[SECTIONS] __attribute__((section(".text.table,\"ax\",%progbits @")));
    for (uint32_t i = 0; i < SECTIONS; i++)
        table[i] = i << 20 | NORMAL_SECTION;
    uint32_t control;
    __asm__ volatile("mcr p15, 0, %1, c2, c0, 0\n mcr p15, 0, %2, c3, c0, 0\n mrc p15, 0, %0, c1, c0, 0\n"
                     "orr %0, %0, #1\n mcr p15, 0, %0, c1, c0, 0\n isb"
                     : "=&r"(control)
                     : "r"(table), "r"(~0u)
                     : "memory");
    bare_metal_start();
}

__attribute__((used)) void cpu_report_fault(uintptr_t address)
{
    bare_metal_fault("a fault", address);
}

intptr_t cpu_semihost(uintptr_t operation, const void *argument)
{
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("svc 0x123456" : "+r"(r0) : "r"(r1) : "memory", "lr");
    return (intptr_t)r0;
}

uint64_t port_ticks(void)
{
    uint64_t ticks;
    __asm__ volatile("mrrc p15, 1, %Q0, %R0, c14" : "=r"(ticks));
    return ticks;
}

/* With `-icount shift=4`, the generic timer ticks once for each instruction. */
Clock port_start_clock(void)
{
    uint32_t left = CALIBRATION_INSTRUCTIONS;
    uint64_t start = port_ticks();
    __asm__ volatile("1: subs %0, #2\n bne 1b" : "+r"(left) : : "cc");
    if (port_ticks() - start - CALIBRATION_INSTRUCTIONS >= CALIBRATION_SLACK)
        port_fail("the timer does not count instructions; give QEMU `-cpu cortex-a15 -icount shift=4`");
    return (Clock){UNIT_INSTRUCTIONS, .ticks = 1, .units = 1};
}
