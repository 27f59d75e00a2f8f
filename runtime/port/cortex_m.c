/* Start-up, faults and the clock of any Cortex-M. The assembly keeps to what a Cortex-M0 has. */
#include "port.h"

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)
#define FAULT_STATUS (*(volatile uint32_t *)0xe000ed28)
#define SYSTICK_CONTROL (*(volatile uint32_t *)0xe000e010)
#define SYSTICK_RELOAD (*(volatile uint32_t *)0xe000e014)
#define SYSTICK_VALUE (*(volatile uint32_t *)0xe000e018)

enum { SYSTICK_BITS = 24, SYSTICK_ON_CPU_CLOCK_WITH_INTERRUPT = 7, STACKED_PC = 6, UNALIGNED_FAULT = 1 << 24 };
enum { ILLEGAL_FAULTS = 1 << 16 | 1 << 19 /* undefined, or for an absent coprocessor */ };
enum { CALIBRATION_INSTRUCTIONS = 200000 };

extern uint32_t image_stack_end[];
void cpu_reset(void);
void cpu_report_fault(const uint32_t *frame);

static volatile uint32_t systick_wraps;

void cpu_reset(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    COPROCESSOR_ACCESS |= 0xfu << 20;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    bare_metal_start();
}

__attribute__((used)) void cpu_report_fault(const uint32_t *frame)
{
#if __ARM_ARCH_ISA_THUMB == 1
    const char *kind = "a fault, such as an unaligned access,";
#else
    const uint32_t status = FAULT_STATUS;
    const char *kind = status & UNALIGNED_FAULT  ? "an unaligned access"
                       : status & ILLEGAL_FAULTS ? "an illegal instruction"
                                                 : "a fault";
#ifdef TENON_SKIPS_OPCODES /* It is overwritten by a `nop` of its length, and tried again. */
    volatile uint16_t *code = (volatile uint16_t *)frame[STACKED_PC];
    if (status & ILLEGAL_FAULTS) {
        FAULT_STATUS = status;
        if (code[0] >= 0xe800)
            code[1] = 0x8000;
        code[0] = code[0] >= 0xe800 ? 0xf3af : 0xbf00;
        __asm__ volatile("dsb\n isb" ::: "memory");
        return;
    }
#endif
#endif
    bare_metal_fault(kind, frame[STACKED_PC]);
}

__attribute__((naked)) static void on_fault(void)
{
    __asm__ volatile("mov r0, sp\n push {r0, lr}\n bl cpu_report_fault\n pop {r0, pc}");
}

static void on_systick(void)
{
    systick_wraps++;
}

__attribute__((used, section(".start"))) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {image_stack_end, {cpu_reset, on_fault, on_fault, on_fault, on_fault, on_fault, [14] = on_systick}};

intptr_t cpu_semihost(uintptr_t operation, const void *argument)
{
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return (intptr_t)r0;
}

/* The counter rests at 0 for a tick, during which its wrap may or may not have been counted. */
uint64_t port_ticks(void)
{
    uint32_t wraps, value;
    do {
        wraps = systick_wraps;
        value = SYSTICK_VALUE;
    } while (value == 0 || wraps != systick_wraps);
    return ((uint64_t)(wraps + 1) << SYSTICK_BITS) - value;
}

static uint64_t ticks_of_cheap_instructions(uint32_t count)
{
    uint64_t start = port_ticks();
    __asm__ volatile(".syntax unified\n1: subs %0, #2\n bne 1b" : "+l"(count) : : "cc");
    return port_ticks() - start;
}

static uint64_t ticks_of_dear_instructions(uint32_t count)
{
    uint64_t start = port_ticks();
    __asm__ volatile(".syntax unified\n1: isb\n isb\n subs %0, #4\n bne 1b" : "+l"(count) : : "cc");
    return port_ticks() - start;
}

/* SysTick counts cycles on silicon. In an emulator whose time advances by instructions, all take equally long, and the
 * two loops show that. The second of them is ten times as long, to give the rate to five digits. */
Clock port_start_clock(void)
{
    SYSTICK_RELOAD = (1u << SYSTICK_BITS) - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = SYSTICK_ON_CPU_CLOCK_WITH_INTERRUPT;
    uint64_t dear = ticks_of_dear_instructions(CALIBRATION_INSTRUCTIONS);
    uint64_t cheap = ticks_of_cheap_instructions(10 * CALIBRATION_INSTRUCTIONS);
    if (dear + 3 < cheap / 10 || dear > cheap / 10 + 3)
        return (Clock){UNIT_CYCLES, .ticks = 1, .units = 1};
    return (Clock){UNIT_INSTRUCTIONS, .ticks = cheap, .units = 10 * CALIBRATION_INSTRUCTIONS};
}
