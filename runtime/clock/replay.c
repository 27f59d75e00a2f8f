/* The second run of clock.h, on a CPU whose clock counts instructions. The count rests during each call to the device.
 * On RISC-V a call is any instruction with a custom opcode, which traps, so the code counted is the code shipped. */
#include "clock/clock.h"
#include "port.h"

#include <string.h>

enum { BATCH = 512, CALIBRATION_CALLS = 64, INPUT_BYTES = 4096 };

extern void (*tenon_harness_layer)(int layer);

static Clock rate;
static ClockWrite next_write;
static uint64_t calls, gaps[BATCH];
static uint64_t resumed, own_ticks, counted_instructions;
static uint64_t overhead; /* the instructions of CALIBRATION_CALLS calls, beyond the one that each stands for */
static uint64_t skipped;  /* custom instructions of the CPU's own, which the emulator lacks */
static int is_calibrating;
static volatile uint16_t trapped = 0x7b; /* the low half of the instruction */

/* Most writes are short, and each request to the debugger is slow. `unread` bytes of the record are still to come. */
static uint8_t input[INPUT_BYTES];
static size_t input_at, input_bytes;
static uint64_t unread;

static void read_record(void *to, uint64_t bytes)
{
    for (uint8_t *next = to; bytes;) {
        if (input_at == input_bytes) {
            input_at = 0;
            input_bytes = unread < INPUT_BYTES ? (size_t)unread : INPUT_BYTES;
            if (!input_bytes)
                port_fail("the record is cut short");
            port_receive(input, input_bytes);
            unread -= input_bytes;
        }
        size_t part = bytes < input_bytes - input_at ? (size_t)bytes : input_bytes - input_at;
        memcpy(next, input + input_at, part);
        next += part;
        input_at += part;
        bytes -= part;
    }
}

static void diverge(void)
{
    port_fail("the CPU cannot be counted: on it, the model uses the device otherwise than it does on this machine");
}

static void apply_writes(void)
{
    for (; next_write.bytes && next_write.call == calls; read_record(&next_write, sizeof next_write)) {
        const ClockMemory *memory = tenon_clock_memories;
        while (memory && memory->number != next_write.memory)
            memory = memory->earlier;
        if (!memory || (memory->bytes && next_write.offset + next_write.bytes > memory->bytes))
            diverge();
        else
            read_record(memory->data + next_write.offset, next_write.bytes);
    }
}

/* Gaps come from running totals, so that a clock which ticks once in many instructions loses none. */
__attribute__((noinline)) static void take_call(uint64_t ticks)
{
    own_ticks += ticks;
    if (is_calibrating)
        return;
#ifdef TENON_DESCRIBED /* whose calls are all TENON_DEVICE_CALL */
    if (trapped != 0x7b) {
        skipped++;
        return;
    }
#endif
    uint64_t all = rate.units == rate.ticks ? own_ticks : own_ticks * rate.units / rate.ticks;
    uint64_t known = (calls + skipped + 1) * overhead / CALIBRATION_CALLS + counted_instructions;
    counted_instructions += gaps[calls % BATCH] = all > known ? all - known : 0;
    apply_writes();
    if (++calls % BATCH == 0)
        port_send(gaps, sizeof gaps);
}

__attribute__((noinline)) void tenon_clock_call(void)
{
    take_call(port_ticks() - resumed);
    resumed = port_ticks();
}

#ifdef __riscv
enum { ILLEGAL_CAUSE = 2, CUSTOM_OPCODES = 1u << 0x02 | 1u << 0x0a | 1u << 0x16 | 1u << 0x1e };

__attribute__((interrupt("machine"), aligned(4))) static void on_trap(void)
{
    uintptr_t cause, address;
    __asm__ volatile(WITH_CSRS("csrr %0, mcause\n csrr %1, mepc") : "=r"(cause), "=r"(address));
    if (cause != ILLEGAL_CAUSE || !(CUSTOM_OPCODES >> ((trapped = *(const uint16_t *)address) >> 2 & 31) & 1))
        bare_metal_fault("a fault", address);
    tenon_clock_call();
    __asm__ volatile(WITH_CSRS("csrw mepc, %0") : : "r"(address + 4));
}
#endif

#define FOUR_TIMES(code) \
    code;                \
    code;                \
    code;                \
    code

__attribute__((noinline)) static void calibrate(void)
{
    is_calibrating = 1;
    TENON_DEVICE_CALL();
    own_ticks = 0;
    FOUR_TIMES(FOUR_TIMES(FOUR_TIMES(TENON_DEVICE_CALL())));
    /* Clearing the total took an instruction or two, which the division by the calls drops. */
    overhead = own_ticks * rate.units / rate.ticks - CALIBRATION_CALLS;
    if (rate.units == rate.ticks)
        overhead -= overhead % CALIBRATION_CALLS;
    is_calibrating = 0;
}

static void end_layer(int layer)
{
    (void)layer;
    TENON_DEVICE_CALL();
}

void tenon_clock_run(ClockPass pass, size_t layers, void (*model)(void))
{
    (void)pass, (void)layers;
    rate = port_start_clock();
    if (rate.unit != UNIT_INSTRUCTIONS)
        port_fail("the runner of the accelerator's CPU does not count instructions");
#ifdef __riscv
    __asm__ volatile(WITH_CSRS("csrw mtvec, %0") : : "r"(on_trap));
#endif
    port_receive(&unread, sizeof unread);
    read_record(&next_write, sizeof next_write);
    tenon_harness_layer = end_layer;
    calibrate();
    calls = skipped = own_ticks = counted_instructions = 0;
    model();
    TENON_DEVICE_CALL();
    if (next_write.bytes || next_write.call != calls)
        diverge();
    port_send(gaps, (size_t)(calls % BATCH) * sizeof *gaps);
}
