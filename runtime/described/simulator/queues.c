/* Each queue has a clock and runs its calls in order. A call starts at the latest of its issue, the end of its queue's
 * last call, the tokens that it takes and, where the hardware is interlocked, the calls that it conflicts with. It
 * takes its `cost`, and its results can be used the queue's `latency` later. The CPU stalls while the queue is full. */
#include "machine.h"

#include <string.h>

enum { COUNT_CYCLES, COUNT_COMMANDS, COUNT_FENCES, COUNT_LOAD_BYTES, COUNT_STORE_BYTES };

typedef struct Token {
    Moment sent;
    uint32_t taken_by;
} Token;

/* Those since the last fence. */
typedef struct Tokens {
    Token *items;
    uint32_t room, sent, taken;
} Tokens;

typedef struct QueueState {
    Moment free, visible;
    uint64_t calls, *starts; /* a ring of the last `depth` */
    Tokens arriving[TENON_MOST_QUEUES];
} QueueState;

void (*tenon_simulator_on_work)(int queue, uint64_t start, uint64_t end);
const TenonCpu *tenon_simulator_cpu;

static TenonCounter counters[] = {{"cycles", 0},     {"commands", 0},    {"fences", 0},
                                  {"load_bytes", 0}, {"store_bytes", 0}, {NULL, 0}};
static uint64_t *const cpu_cycle = &counters[COUNT_CYCLES].value;
static QueueState queues[TENON_MOST_QUEUES];
static Call call;
static uint64_t call_cycles;

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

void device_fault(const char *format, ...)
{
    static char text[512] = "the device's simulator: ";
    va_list arguments;
    va_start(arguments, format);
    for (const char *c = format; *c; c++) {
        char digits[24] = {*c}, *first = digits + sizeof digits - 1;
        const char *part = digits;
        if (*c == '%' && *++c == 's') {
            part = va_arg(arguments, const char *);
        } else if (*digits == '%') {
            for (long value = va_arg(arguments, long); value > 0 || !*first; value /= 10)
                *--first = (char)('0' + value % 10);
            part = first;
            c++;
        }
        strncat(text, part, sizeof text - 1 - strlen(text));
    }
    va_end(arguments);
    port_fail(text);
}

void tenon_device_control(void)
{
    *cpu_cycle += tenon_simulator_cpu_cycles(0);
}

static void count_traffic(const TenonOperand *operand)
{
    uint64_t bytes = (uint64_t)operand->element_bytes;
    for (int i = 0; i < operand->rank; i++)
        bytes *= (uint64_t)operand->extents[i];
    if (operand->memory < 0 || tenon_device.memories[operand->memory].is_shared)
        counters[operand->is_written ? COUNT_STORE_BYTES : COUNT_LOAD_BYTES].value += bytes;
}

void tenon_device_begin(const char *name, int queue, int64_t cycles, const TenonOperand *operands, int count)
{
    if (cycles < 0)
        device_fault("the `cost` of %s comes to less than 0", name);
    call = (Call){name, queue, count, operands, .start = queues[queue].free};
    call_cycles = (uint64_t)cycles;
    accesses_interlock(&call);
    accesses_begin(&call);
    for (int i = 0; i < count; i++)
        count_traffic(&operands[i]);
    counters[COUNT_COMMANDS].value++;
}

void tenon_device_end(void)
{
    const TenonQueue *described = &tenon_device.queues[call.queue];
    QueueState *queue = &queues[call.queue];
    bool gives_value = false;
    for (int i = 0; i < call.count; i++)
        gives_value |= call.operands[i].memory == TENON_IN_LOCAL && call.operands[i].is_written;
    if (gives_value)
        accesses_note_locals(&call);
    tenon_device_control();
    uint64_t unlimited = 0, *entry = &unlimited;
    if (described->depth) {
        size_t bytes = (size_t)described->depth * sizeof *entry;
        queue->starts = queue->starts ? queue->starts : memset(port_allocate(bytes), 0, bytes);
        entry = &queue->starts[queue->calls++ % described->depth];
    }
    *cpu_cycle = later(*cpu_cycle, *entry);
    *entry = call.start.cycle = later(call.start.cycle, *cpu_cycle);

    queue->free = call.start;
    queue->free.cycle += call_cycles;
    queue->free.known[call.queue]++;
    tenon_simulator_note_work(call.queue, call.start.cycle, queue->free.cycle);
    call.visible = queue->free;
    call.visible.cycle += described->latency_cycles;
    queue->visible = call.visible;
    if (gives_value)
        *cpu_cycle = call.visible.cycle;
    accesses_end(&call);
}

void tenon_device_signal(int from, int to)
{
    tenon_device_control();
    Tokens *tokens = &queues[to].arriving[from];
    uint32_t most = tenon_device.most_tokens;
    if (most && tokens->sent >= most && tokens->items[tokens->sent - most].taken_by > queues[from].free.known[to])
        device_fault("more than %ld tokens from the queue %s may wait for the queue %s", (long)most,
                     tenon_device.queues[from].name, tenon_device.queues[to].name);
    if (tokens->sent == tokens->room) {
        tokens->room = 2 * tokens->room + 16;
        Token *larger = port_allocate(tokens->room * sizeof *larger);
        tokens->items = tokens->sent ? memcpy(larger, tokens->items, tokens->sent * sizeof *larger) : larger;
    }
    Token *token = &tokens->items[tokens->sent++];
    *token = (Token){queues[from].free, UINT32_MAX};
    follow(&token->sent, &queues[from].visible);
    token->sent.cycle = later(token->sent.cycle, *cpu_cycle);
}

void tenon_device_wait(int from, int to)
{
    tenon_device_control();
    Tokens *tokens = &queues[to].arriving[from];
    if (tokens->taken == tokens->sent)
        device_fault("the queue %s waits for a token that the queue %s has not sent", tenon_device.queues[to].name,
                     tenon_device.queues[from].name);
    Token *token = &tokens->items[tokens->taken++];
    token->taken_by = queues[to].free.known[to] + 1;
    follow(&queues[to].free, &token->sent);
}

void tenon_device_fence(void)
{
    accesses_fence();
    tenon_device_control();
    counters[COUNT_FENCES].value++;
    for (int to = 0; to < TENON_MOST_QUEUES; to++) {
        *cpu_cycle = later(*cpu_cycle, queues[to].visible.cycle);
        queues[to].free = queues[to].visible = (Moment){0};
        for (int from = 0; from < TENON_MOST_QUEUES; from++) {
            Tokens *tokens = &queues[to].arriving[from];
            if (tokens->taken < tokens->sent)
                device_fault("a token from the queue %s to the queue %s is left over at a fence",
                             tenon_device.queues[from].name, tenon_device.queues[to].name);
            tokens->sent = tokens->taken = 0;
        }
    }
}

const TenonCounter *tenon_simulator_counters(void)
{
    return counters;
}

const char *tenon_simulator_assumptions(void)
{
    return "the description's costs, latencies and depths, and a call takes the CPU one instruction, and one more for "
           "each value in its `emit`";
}

void tenon_simulator_expect_idle(void)
{
    for (int queue = 0; queue < TENON_MOST_QUEUES; queue++)
        if (queues[queue].free.known[queue])
            device_fault("a fence is missing: the program goes on while the queue %s may still be at work",
                         tenon_device.queues[queue].name);
}
