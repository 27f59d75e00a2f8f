/* The first and the last run of clock.h, beside a simulator. */
#include "clock/clock.h"
#include "port.h"
#include "simulator.h"

#include <string.h>

enum { CPU_QUEUE = 8, BINS = 1024, MOST_COUNTERS = 32 };

/* The bins widen as the layer goes on, so that any length fits. */
typedef struct LayerTimes {
    uint64_t cycles, instructions, bin_cycles;
    uint64_t busy_cycles[CPU_QUEUE + 1][BINS];
} LayerTimes;

extern void (*tenon_harness_layer)(int layer);

static ClockPass current_pass;
static LayerTimes times, *totals;
static uint64_t calls, layer_start, *device_cycles;
static uint64_t millicycles_each, millicycles;
static uint64_t unseen_cycles; /* the CPU's since its last call, of which the simulator has yet to hear */

/* Writes wait here until their bytes are in place. Neighbours are joined. */
static struct Span {
    const uint8_t *data;
    size_t bytes;
} * spans;
static size_t span_count, span_room;

static void note_write(const void *data, size_t bytes)
{
    if (current_pass != CLOCK_RECORD || !bytes)
        return;
    if (span_count && spans[span_count - 1].data + spans[span_count - 1].bytes == data) {
        spans[span_count - 1].bytes += bytes;
        return;
    }
    if (span_count == span_room) {
        span_room = 2 * span_room + 16;
        struct Span *larger = port_allocate(span_room * sizeof *spans);
        spans = span_count ? memcpy(larger, spans, span_count * sizeof *spans) : larger;
    }
    spans[span_count++] = (struct Span){data, bytes};
}

static void record_span(struct Span span)
{
    while (span.bytes) {
        const ClockMemory *memory = tenon_clock_memories;
        while (memory && (uintptr_t)span.data - (uintptr_t)memory->data >= memory->bytes)
            memory = memory->earlier;
        if (!memory)
            port_fail("the CPU cannot be counted: the device writes outside the workspace and the outputs");
        ClockWrite write = {calls, memory->number, (uint64_t)(span.data - memory->data), span.bytes};
        if (write.bytes > memory->bytes - write.offset)
            write.bytes = memory->bytes - write.offset;
        port_send(&write, sizeof write);
        port_send(span.data, (size_t)write.bytes);
        span = (struct Span){span.data + write.bytes, span.bytes - (size_t)write.bytes};
    }
}

static uint64_t after(uint64_t cycle, uint64_t start)
{
    return cycle > start ? cycle - start : 0;
}

static void note_work(int queue, uint64_t start, uint64_t end)
{
    start = after(start, layer_start);
    end = after(end, layer_start);
    for (; end > times.bin_cycles * BINS; times.bin_cycles *= 2)
        for (int each = 0; each <= CPU_QUEUE; each++)
            for (int bin = 0; bin < BINS; bin++)
                times.busy_cycles[each][bin] =
                    bin < BINS / 2 ? times.busy_cycles[each][2 * bin] + times.busy_cycles[each][2 * bin + 1] : 0;
    while (start < end) {
        uint64_t bin = start / times.bin_cycles, part_end = end - after(end, (bin + 1) * times.bin_cycles);
        times.busy_cycles[queue][bin] += part_end - start;
        start = part_end;
    }
}

static uint64_t cpu_now(void)
{
    return tenon_simulator_counters()->value + unseen_cycles;
}

static void reach_call(void)
{
    for (size_t i = 0; i < span_count; i++)
        record_span(spans[i]);
    span_count = 0;
    calls++;
    if (current_pass != CLOCK_COMBINE)
        return;
    uint64_t instructions, start = cpu_now();
    port_receive(&instructions, sizeof instructions);
    times.instructions += instructions;
    millicycles += instructions * millicycles_each;
    unseen_cycles += millicycles / 1000;
    millicycles %= 1000;
    note_work(CPU_QUEUE, start, cpu_now());
}

static uint64_t cpu_cycles(void)
{
    reach_call();
    uint64_t cycles = unseen_cycles;
    unseen_cycles = 0;
    return cycles;
}

/* The steps of a loop are laid over each other, so that a bin stands for the same part of each. */
static void add_times(LayerTimes *total)
{
    total->cycles += times.cycles;
    total->instructions += times.instructions;
    total->bin_cycles += times.bin_cycles;
    for (int queue = 0; queue <= CPU_QUEUE; queue++)
        for (int bin = 0; bin < BINS; bin++)
            total->busy_cycles[queue][bin] += times.busy_cycles[queue][bin];
}

static void end_layer(int layer)
{
    reach_call();
    device_cycles[layer] += times.cycles = cpu_now() - layer_start;
    if (current_pass == CLOCK_COMBINE)
        add_times(&totals[layer]);
    layer_start = cpu_now();
    memset(&times, 0, sizeof times);
    times.bin_cycles = 1;
}

static void *allocate_zeros(size_t bytes)
{
    return memset(port_allocate(bytes), 0, bytes);
}

static void send_text(const char *text)
{
    port_send(text, strlen(text) + 1);
}

void tenon_clock_run(ClockPass pass, size_t layers, void (*model)(void))
{
    static const TenonCpu cpu = {cpu_cycles, note_write, tenon_clock_add_memory};
    const TenonCounter *counters = tenon_simulator_counters();
    uint64_t before[MOST_COUNTERS] = {0};
    for (int i = 0; i < MOST_COUNTERS && counters[i].name; i++)
        before[i] = counters[i].value;
    current_pass = pass;
    calls = 0;
    times.bin_cycles = 1;
    layer_start = cpu_now();
    device_cycles = allocate_zeros((layers + 1) * sizeof *device_cycles);
    tenon_simulator_cpu = &cpu;
    tenon_harness_layer = end_layer;
    if (current_pass == CLOCK_COMBINE) {
        port_receive(&millicycles_each, sizeof millicycles_each);
        tenon_simulator_on_work = note_work;
        totals = allocate_zeros((layers + 1) * sizeof *totals);
    }
    model();
    end_layer((int)layers); /* what follows the last */
    const char *assumptions = tenon_simulator_assumptions();
    tenon_simulator_cpu = NULL;
    if (current_pass == CLOCK_RECORD) {
        port_send(&(ClockWrite){.call = calls}, sizeof(ClockWrite));
        port_send(device_cycles, (layers + 1) * sizeof *device_cycles);
        return;
    }
    for (size_t layer = 0; layer <= layers; layer++) {
        totals[layer].bin_cycles += !totals[layer].bin_cycles; /* it never ran */
        port_send(&totals[layer], sizeof *totals);
    }
    send_text(assumptions);
    counters = tenon_simulator_counters();
    for (int i = 0; i < MOST_COUNTERS && counters[i].name; i++) {
        send_text(counters[i].name);
        port_send(&(uint64_t){counters[i].value - before[i]}, sizeof(uint64_t));
    }
    send_text("");
}
