/* The program in which `tenon run`, `verify` and `bench` run a model. It reads a request and writes a response, which
 * docs/firmware.md describes, and reaches its system only through port/port.h. */
#include "clock/clock.h"
#include "port.h"

#include <string.h>

/* The model's side: see `for_harness` in Tenon's emit/model.h. */
int32_t tenon_harness_call(void *const *tensors, void *workspace);
void tenon_harness_exchange(void *const *tensors, uint8_t *workspace, int after);
void (*tenon_harness_tensor)(const void *data, uint64_t bytes);
void (*tenon_harness_layer)(int layer);

/* Under a sanitizer, a block of the exact size shows more than guards do: reads too. */
#if defined(__SANITIZE_ADDRESS__)
#define GUARD_BYTES 0
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define GUARD_BYTES 0
#endif
#endif
#ifndef GUARD_BYTES
#define GUARD_BYTES 64
#endif

#ifdef TENON_SIMULATOR
#include "simulator.h"
#endif
#ifdef TENON_DESCRIBED
#include "described/device.h"
#endif

enum { GUARD = 0xc3, LITTER = 0x5a, SHORTEST_SAMPLE_PS = 20000000, FEWEST_SAMPLES = 3 };
enum { WATCH_TENSORS = 1, WATCH_STRETCHES = 5, POSITION_OUTSIDE = -2 };

typedef struct Block {
    uint8_t *data;
    size_t bytes;
} Block;

static int32_t status;
static Block workspace;
static void **tensors;
static Clock clock_rate;
static uint64_t layer_start;

/* A layer in a loop runs many times in one run, and one in a branch perhaps never. */
static struct LayerCost {
    uint64_t ticks, calls; /* in this run */
    uint64_t least_ticks, least_calls;
} * layer_costs;

static uint64_t receive_word(void)
{
    uint64_t word;
    port_receive(&word, sizeof word);
    return word;
}

static void send_word(uint64_t word)
{
    port_send(&word, sizeof word);
}

static void send_tensor(const void *data, uint64_t bytes)
{
    port_send(data, (size_t)bytes);
}

static Block guarded_block(size_t bytes, size_t skew_bytes)
{
    uint8_t *start = port_allocate(skew_bytes + bytes + 2 * GUARD_BYTES);
    memset(start, GUARD, skew_bytes + bytes + 2 * GUARD_BYTES);
    return (Block){start + skew_bytes + GUARD_BYTES, bytes};
}

static void check_guards(Block block, const char *complaint)
{
    for (int i = 0; i < GUARD_BYTES; i++)
        if (block.data[-1 - i] != GUARD || block.data[block.bytes + (size_t)i] != GUARD)
            port_fail(complaint);
}

static void call_model(void)
{
    status = tenon_harness_call(tensors, workspace.data);
    if (status && status != POSITION_OUTSIDE)
        port_fail("the model returned an error");
#ifdef TENON_SIMULATOR
    tenon_simulator_expect_idle();
#endif
}

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t in_units(uint64_t ticks)
{
    return ticks * clock_rate.units / clock_rate.ticks;
}

/* Instructions and a microcontroller's cycles are the same each time, so one sample does. */
static int wants_sample(int64_t samples, uint64_t start, uint64_t budget_ns)
{
    if (clock_rate.unit != UNIT_PICOSECONDS)
        return samples == 0;
    return samples < FEWEST_SAMPLES || in_units(port_ticks() - start) / 1000 < budget_ns;
}

/* A sample is as many calls as it takes to dwarf the cost of reading the clock. */
static void time_model(uint64_t budget_ns)
{
    uint64_t best = UINT64_MAX, calls = 1, start = port_ticks();
    for (int64_t samples = 0; wants_sample(samples, start, budget_ns);) {
        tenon_harness_exchange(tensors, workspace.data, 0);
        uint64_t before = port_ticks();
        for (uint64_t call = 0; call < calls; call++)
            call_model();
        uint64_t sample = in_units(port_ticks() - before);
        if (clock_rate.unit == UNIT_PICOSECONDS && sample < SHORTEST_SAMPLE_PS) {
            calls *= 2;
        } else {
            best = least(best, sample / calls);
            samples++;
        }
    }
    send_word(best);
}

static void note_layer_time(int layer)
{
    uint64_t end = port_ticks();
    layer_costs[layer].ticks += end - layer_start;
    layer_costs[layer].calls++;
    layer_start = end;
}

/* Layers are timed within whole runs, so that each meets the caches as it does in use.
 * One more "layer", which does nothing, measures the cost of measuring. */
static void time_layers(size_t layers, uint64_t budget_ns)
{
    layer_costs = memset(port_allocate((layers + 1) * sizeof *layer_costs), 0, (layers + 1) * sizeof *layer_costs);
    tenon_harness_layer = note_layer_time;
    uint64_t start = port_ticks();
    for (int64_t samples = 0; wants_sample(samples, start, budget_ns); samples++) {
        tenon_harness_exchange(tensors, workspace.data, 0);
        layer_start = port_ticks();
        call_model();
        note_layer_time((int)layers);
        for (struct LayerCost *cost = layer_costs; cost <= layer_costs + layers; cost++) {
            if (!samples || cost->ticks < cost->least_ticks) {
                cost->least_ticks = cost->ticks;
                cost->least_calls = cost->calls;
            }
            cost->ticks = cost->calls = 0;
        }
    }
    for (const struct LayerCost *cost = layer_costs; cost < layer_costs + layers; cost++) {
        uint64_t measuring = cost->least_calls * layer_costs[layers].least_ticks;
        send_word(in_units(cost->least_ticks - least(cost->least_ticks, measuring)));
    }
}

#ifdef __thumb__
/* Tenon finds these by name in the emulator's trace, so the compiler must keep them apart. */
static volatile int is_traced;
void tenon_harness_start(void), tenon_harness_stop(void);

__attribute__((noinline, used)) void tenon_harness_start(void)
{
    is_traced = 1;
}

__attribute__((noinline, used)) void tenon_harness_stop(void)
{
    is_traced = 0;
}

static void note_stretch(int layer)
{
    tenon_harness_stop();
    send_word((uint64_t)(int64_t)layer);
    if (layer >= 0)
        tenon_harness_start();
}

static void run_in_stretches(size_t layers)
{
    void (*volatile note)(int) = tenon_harness_layer = note_stretch;
    tenon_harness_start();
    call_model();
    note((int)layers);
    note(-1);
}
#else
#define run_in_stretches(layers) port_fail("only a Cortex-M is traced")
#endif

#if defined(TENON_SIMULATOR) || defined(TENON_REPLAY)
#define LOCAL(number, earlier)   \
    {                            \
        earlier, NULL, number, 0 \
    }
ClockMemory tenon_clock_locals[4] = {LOCAL(0, NULL), LOCAL(1, tenon_clock_locals), LOCAL(2, tenon_clock_locals + 1),
                                     LOCAL(3, tenon_clock_locals + 2)};
ClockMemory *tenon_clock_memories = tenon_clock_locals + 3;

void tenon_clock_add_memory(void *data, size_t bytes)
{
    ClockMemory *memory = port_allocate(sizeof *memory), *earlier = tenon_clock_memories;
    *memory = (ClockMemory){earlier, data, earlier->number + 1, bytes};
    tenon_clock_memories = memory;
}
#else
#define tenon_clock_add_memory(data, bytes) (void)0
#define tenon_clock_run(pass, layers, model) port_fail("this program has no simulator")
#endif

/* Returns the bytes of stack that it took. */
static size_t run_case(const Block *blocks, size_t inputs, size_t count, uint64_t watch, size_t layers)
{
    (void)layers;
    /* Nothing may depend on what an earlier case left behind, nor on memory that happens to be zero. */
    memset(workspace.data, LITTER, workspace.bytes);
    for (size_t t = 0; t < count; t++) {
        if (t < inputs)
            port_receive(blocks[t].data, blocks[t].bytes);
        else
            memset(blocks[t].data, LITTER, blocks[t].bytes);
    }
    tenon_harness_exchange(tensors, workspace.data, 0);
    size_t stack_bytes = 0;
    if (watch == WATCH_STRETCHES)
        run_in_stretches(layers);
    else if (watch >= CLOCK_RECORD)
        tenon_clock_run((ClockPass)watch, layers, call_model);
    else
        stack_bytes = port_call_measuring_stack(call_model);
    tenon_harness_exchange(tensors, workspace.data, 1);
    check_guards(workspace, "the model wrote outside its workspace");
    for (size_t t = 0; t < count; t++)
        check_guards(blocks[t], "the model wrote outside an input or output");
    for (size_t t = inputs; t < count; t++)
        port_send(blocks[t].data, blocks[t].bytes);
    return stack_bytes;
}

int harness_main(void)
{
    const uint64_t cases = receive_word();
    const uint64_t watch = receive_word();
    const uint64_t timing_ns = receive_word();
    const size_t layers = (size_t)receive_word();
    workspace = guarded_block((size_t)receive_word(), 0);
    const size_t inputs = (size_t)receive_word();
    const size_t count = inputs + (size_t)receive_word();

    Block *blocks = port_allocate(count * sizeof *blocks);
    tensors = port_allocate(count * sizeof *tensors);
    for (size_t t = 0; t < count; t++) {
        size_t bytes = (size_t)receive_word(), element_bytes = (size_t)receive_word();
        /* A tensor gets no more alignment than its elements need, except to be timed. */
        blocks[t] = guarded_block(bytes, timing_ns || watch >= CLOCK_RECORD ? 0 : element_bytes);
        tensors[t] = blocks[t].data;
        tenon_clock_add_memory(tensors[t], bytes);
    }
    tenon_clock_add_memory(workspace.data, workspace.bytes);
#ifdef TENON_DESCRIBED
    for (const TenonMemory *memory = tenon_device.memories; memory->name; memory++)
        tenon_clock_add_memory(memset(memory->data, LITTER, memory->bytes), memory->bytes);
#endif

    size_t stack_bytes = 0;
    tenon_harness_tensor = watch == WATCH_TENSORS ? send_tensor : NULL;
    for (uint64_t c = 0; c < cases; c++) {
        stack_bytes = run_case(blocks, inputs, count, watch, layers);
        if (status == POSITION_OUTSIDE) {
            send_word(c);
            port_send("outside", sizeof "outside");
            return 0;
        }
    }
    tenon_harness_tensor = NULL;
#ifdef TENON_SIMULATOR
    for (const TenonCounter *counter = tenon_simulator_counters(); counter->name && !watch; counter++) {
        send_word(counter->value);
        port_send(counter->name, strlen(counter->name) + 1);
    }
#endif

    if (timing_ns) {
        clock_rate = port_start_clock();
        send_word(clock_rate.unit);
        send_word(stack_bytes);
        time_model(timing_ns - timing_ns / 3);
        time_layers(layers, timing_ns / 3);
    }
    return 0;
}
