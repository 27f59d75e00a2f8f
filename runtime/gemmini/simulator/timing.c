/* The way from the CPU to the units. Commands pass in order to three reservation stations, so a full station holds up
 * the commands for the others. An entry goes to its unit when earlier entries of the other two, whose ranges of rows
 * conflict with its own, have completed. Two hardware loops run at a time, and pass over a station that is full. */
#include "timing.h"

enum { COMMANDS = 6, COMMAND_CYCLES = 3, DISPATCHED = 2, ENTRIES = 28, RING = 16 };
enum { LONGEST_WAIT = (1 << 21) + 4 * DIM * GEMMINI_LATENCY };
enum { RUNNING_LOOPS = 2, LOOPS = 4 }; /* a third may be among the commands while a fourth is put together */

static const struct {
    uint32_t entries; /* as a set */
    unsigned queue_length;
} stations[UNIT_KINDS] = {[UNIT_LOAD] = {0xff, 8}, [UNIT_EXECUTE] = {0xffff00, 10}, [UNIT_STORE] = {0xf000000, 2}};

typedef struct WorkQueue {
    Work works[RING];
    unsigned head, tail;
} WorkQueue;

typedef struct Entry {
    Work work;
    uint32_t waits_for;
} Entry;

typedef struct StreamWork {
    Work *works;
    int count, room, sent;
} StreamWork;

typedef struct Loop {
    StreamWork streams[STREAM_KINDS];
    bool is_convolution;
} Loop;

void (*tenon_simulator_on_work)(int queue, uint64_t start, uint64_t end);
const TenonCpu *tenon_simulator_cpu;
uint64_t gemmini_cycle;

static uint64_t cpu_cycle, stuck_cycles; /* that the CPU has waited since an entry completed */
static WorkQueue commands, dispatched;
static Entry entries[ENTRIES];
static uint32_t taken;

static struct {
    int waiting[RING]; /* its entries, in order */
    unsigned head, tail;
    WorkQueue issued;
    int promised; /* entries that are taken, or that dispatched commands will take */
} units[UNIT_KINDS];

static Loop loops[LOOPS];
static unsigned loops_made, loops_started, loops_ended;
static StreamWork *open_stream;

static unsigned length(const WorkQueue *queue)
{
    return queue->tail - queue->head;
}

static void push(WorkQueue *queue, const Work *work, int cycles)
{
    Work *last = &queue->works[queue->tail++ % RING];
    *last = *work;
    last->ready = gemmini_cycle + (uint64_t)cycles;
}

static Work *ready_work(WorkQueue *queue, unsigned ahead)
{
    Work *work = &queue->works[(queue->head + ahead) % RING];
    return ahead < length(queue) && work->ready <= gemmini_cycle ? work : NULL;
}

const Work *gemmini_issued_work(Unit unit, unsigned ahead)
{
    return ready_work(&units[unit].issued, ahead);
}

void gemmini_take_work(Unit unit)
{
    units[unit].issued.head++;
}

void gemmini_complete(int entry)
{
    stuck_cycles = 0;
    taken &= ~(UINT32_C(1) << entry);
    units[entries[entry].work.unit].promised--;
    for (int other = 0; other < ENTRIES; other++)
        entries[other].waits_for &= taken;
}

static void issue(Unit unit)
{
    int entry = units[unit].waiting[units[unit].head % RING];
    if (units[unit].head == units[unit].tail || entries[entry].waits_for ||
        length(&units[unit].issued) == stations[unit].queue_length)
        return;
    units[unit].head++;
    push(&units[unit].issued, &entries[entry].work, unit == UNIT_EXECUTE ? 2 : 1);
    if (entries[entry].work.kind == WORK_CONFIG && unit != UNIT_EXECUTE)
        gemmini_complete(entry);
}

static bool spans_conflict(const Span *a, const Span *b)
{
    return a->rows && b->rows && (a->written || b->written) && a->in_accumulator == b->in_accumulator &&
           a->first < b->first + b->rows && b->first < a->first + a->rows;
}

static void reserve(void)
{
    const Work *work = ready_work(&dispatched, 0);
    uint32_t vacant = work ? stations[work->unit].entries & ~taken : 0;
    if (!vacant)
        return;
    int entry = 0;
    while (!(vacant >> entry & 1))
        entry++;
    entries[entry] = (Entry){.work = *work};
    entries[entry].work.entry = entry;
    uint32_t others = taken & ~stations[work->unit].entries;
    for (int other = 0; others >> other; other++)
        for (int pair = 0; pair < 4 && (others >> other & 1); pair++)
            if (spans_conflict(&work->spans[pair / 2], &entries[other].work.spans[pair % 2]))
                entries[entry].waits_for |= UINT32_C(1) << other;
    taken |= UINT32_C(1) << entry;
    units[work->unit].waiting[units[work->unit].tail++ % RING] = entry;
    dispatched.head++;
}

static void dispatch(const Work *work)
{
    push(&dispatched, work, 1);
    units[work->unit].promised++;
}

static bool is_sent(const Loop *loop, Stream stream)
{
    return loop->streams[stream].sent == loop->streams[stream].count;
}

static bool loads_are_sent(const Loop *loop)
{
    return is_sent(loop, STREAM_BIAS) && is_sent(loop, STREAM_WEIGHTS) && is_sent(loop, STREAM_INPUT);
}

static bool may_send(const Loop *loop, const Loop *oldest, Stream stream, const Work *work)
{
    static const int room[UNIT_KINDS] = {[UNIT_LOAD] = 8, [UNIT_EXECUTE] = 16, [UNIT_STORE] = 4};
    if (units[work->unit].promised >= room[work->unit])
        return false;
    if (stream == STREAM_STORE)
        return loop->streams[STREAM_EXECUTE].sent >= work->after;
    if (stream == STREAM_EXECUTE)
        return is_sent(loop, STREAM_BIAS) && is_sent(loop, STREAM_INPUT) &&
               loop->streams[STREAM_WEIGHTS].sent >= work->after;
    return loop == oldest || !loop->is_convolution || loads_are_sent(oldest);
}

/* Each stream serves the older loop until it has no more for it. The first stream that can go, does. */
static void step_loops(void)
{
    Loop *oldest = &loops[loops_ended % LOOPS], *newest = &loops[(loops_started - 1) % LOOPS];
    for (Stream stream = 0; stream < STREAM_KINDS && length(&dispatched) < DISPATCHED; stream++) {
        Loop *loop = is_sent(oldest, stream) ? newest : oldest;
        StreamWork *from = &loop->streams[stream];
        if (!is_sent(loop, stream) && may_send(loop, oldest, stream, &from->works[from->sent])) {
            dispatch(&from->works[from->sent++]);
            return;
        }
    }
    if (loads_are_sent(oldest) && is_sent(oldest, STREAM_EXECUTE) && is_sent(oldest, STREAM_STORE))
        loops_ended++;
}

static void step_commands(void)
{
    unsigned running = loops_started - loops_ended;
    if (running)
        step_loops();
    const Work *work = ready_work(&commands, 0);
    if (!work)
        return;
    if (work->kind == WORK_LOOP_SETTING || work->kind == WORK_LOOP) {
        bool mixed = loops[loops_ended % LOOPS].is_convolution != loops[loops_started % LOOPS].is_convolution;
        if (running == RUNNING_LOOPS || (work->kind == WORK_LOOP && running && mixed))
            return;
        loops_started += work->kind == WORK_LOOP;
    } else if (running || length(&dispatched) == DISPATCHED) {
        return;
    } else if (work->kind != WORK_FLUSH) {
        dispatch(work);
    }
    commands.head++;
}

/* From the back to the front, so that nothing passes two stages in a cycle. */
static void step(void)
{
    Ports ports = {NO_BANK, NO_BANK, {NO_BANK, NO_BANK}, false, false};
    step_commands();
    for (Unit unit = 0; unit < UNIT_KINDS; unit++)
        issue(unit);
    reserve();
    gemmini_step_results(&ports);
    gemmini_step_loaded_rows(&ports);
    gemmini_step_array(&ports);
    gemmini_step_moves(&ports);
    gemmini_cycle++;
}

static bool is_idle(void)
{
    return !taken && !length(&commands) && !length(&dispatched) && loops_started == loops_ended &&
           gemmini_moves_are_idle();
}

static void catch_up(void)
{
    while (gemmini_cycle < cpu_cycle && !is_idle())
        step();
    gemmini_cycle = later(gemmini_cycle, cpu_cycle);
}

static void wait_a_cycle(void)
{
    if (++stuck_cycles > LONGEST_WAIT)
        gemmini_fault("deadlock: a preload waits for its compute, which is behind moves that wait for the preload");
    step();
}

static void add_to_stream(const Work *work)
{
    if (open_stream->count == open_stream->room) {
        open_stream->room = 2 * open_stream->room + 64;
        Work *works = realloc(open_stream->works, (size_t)open_stream->room * sizeof *works);
        if (!works)
            gemmini_fault("the host is out of memory");
        open_stream->works = works;
    }
    const StreamWork *streams = loops[loops_made % LOOPS].streams;
    Work *last = &open_stream->works[open_stream->count++];
    *last = *work;
    last->after = streams[work->unit == UNIT_STORE ? STREAM_EXECUTE : STREAM_WEIGHTS].count;
}

void gemmini_time_work(const Work *work)
{
    if (open_stream) {
        add_to_stream(work);
        return;
    }
    cpu_cycle += later(1, tenon_simulator_cpu_cycles(GEMMINI_ISSUE_CYCLES));
    catch_up();
    while (length(&commands) == COMMANDS)
        wait_a_cycle();
    push(&commands, work, COMMAND_CYCLES);
    cpu_cycle = gemmini_cycle;
}

void gemmini_time_stream(Stream stream)
{
    Loop *loop = &loops[loops_made % LOOPS];
    for (Stream each = 0; !open_stream && each < STREAM_KINDS; each++)
        loop->streams[each].count = loop->streams[each].sent = 0;
    open_stream = &loop->streams[stream];
}

void gemmini_time_loop(bool is_convolution)
{
    loops[loops_made++ % LOOPS].is_convolution = is_convolution;
    open_stream = NULL;
    gemmini_time_work(&(Work){.kind = WORK_LOOP});
}

uint64_t gemmini_time_now(void)
{
    return cpu_cycle;
}

uint64_t gemmini_time_fence(void)
{
    cpu_cycle += tenon_simulator_cpu_cycles(0);
    catch_up();
    while (!is_idle())
        wait_a_cycle();
    return cpu_cycle = gemmini_cycle;
}
