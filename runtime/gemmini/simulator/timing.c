/* The cycle model. Load, execute and store each have a clock and run in order. An instruction starts at the latest of
 * its issue, its unit being free, and the end of earlier conflicting accesses to its local rows. Issue stalls while the
 * unit's reservation entries are full.
 *
 * The same conflicts say which loads the hardware is sure to finish before a store, so that is traced here too. */
#include "machine.h"

enum { BUS_BYTES = 16, REQUESTS_IN_FLIGHT = 16, ARRAY_DEPTH = 2 * DIM, MOST_ENTRIES = 16 };

static const int reservation_entries[UNIT_KINDS] = {[UNIT_LOAD] = 8, [UNIT_EXECUTE] = 16, [UNIT_STORE] = 4};

typedef struct Moment {
    uint64_t cycle;
    uint64_t load; /* the last mvin that comes before it, however long anything takes */
} Moment;

typedef struct RowHistory {
    Moment read[UNIT_KINDS], written[UNIT_KINDS];
} RowHistory;

typedef struct UnitState {
    Moment free;
    uint64_t done[MOST_ENTRIES]; /* a ring: when each reservation entry is given back */
    int oldest;
} UnitState;

void (*tenon_simulator_on_work)(int queue, uint64_t start, uint64_t end);
const TenonCpu *tenon_simulator_cpu;

static RowHistory scratchpad_history[SCRATCHPAD_ROWS], accumulator_history[ACC_ROWS];
static UnitState units[UNIT_KINDS];
static uint64_t cpu_cycle, all_done, last_fenced_load;

/* A preload can overlap the compute before it. */
static struct {
    uint64_t preload_issue, compute_start, empty;
    int preload_entry;
    uint64_t compute_banks;
} array;

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static void follow(Moment *moment, Moment earlier)
{
    moment->cycle = later(moment->cycle, earlier.cycle);
    moment->load = later(moment->load, earlier.load);
}

void gemmini_add_rows(Footprint *footprint, Tile tile, Rows rows)
{
    rows.in_accumulator = tile.in_accumulator;
    rows.first += tile.row;
    int last = rows.first + (rows.count - 1) * rows.step, there = tile.in_accumulator ? ACC_ROWS : SCRATCHPAD_ROWS;
    if (last >= there)
        gemmini_fault("it uses rows %d to %d of the %s, which has %d", rows.first, last,
                      tile.in_accumulator ? "accumulator" : "scratchpad", there);
    footprint->parts[footprint->count++] = rows;
}

static RowHistory *history(const Rows *rows, int index)
{
    return (rows->in_accumulator ? accumulator_history : scratchpad_history) + rows->first + index * rows->step;
}

/* A unit's writes do not wait for its own earlier ones. */
static void follow_conflicts(Moment *start, Unit unit, const Footprint *footprint)
{
    for (const Rows *rows = footprint->parts; rows < footprint->parts + footprint->count; rows++) {
        for (int index = 0; index < rows->count; index++) {
            const RowHistory *row = history(rows, index);
            for (Unit other = 0; other < UNIT_KINDS; other++) {
                if (rows->written && other == unit)
                    continue;
                follow(start, row->written[other]);
                if (rows->written)
                    follow(start, row->read[other]);
            }
        }
    }
}

/* Loads start in order, but memory answers them in any. One is sure to have landed once another unit has used its row.
 */
static void check_earlier_loads(const Footprint *footprint)
{
    for (const Rows *rows = footprint->parts; rows < footprint->parts + footprint->count; rows++) {
        for (int index = 0; index < rows->count; index++) {
            const RowHistory *row = history(rows, index);
            uint64_t used = later(row->read[UNIT_EXECUTE].load, row->written[UNIT_EXECUTE].load);
            if (row->written[UNIT_LOAD].load > later(last_fenced_load, later(used, row->read[UNIT_STORE].load)))
                gemmini_fault("a fence is missing: it writes row %d of the %s, and an earlier mvin may do so later",
                              rows->first + index * rows->step, rows->in_accumulator ? "accumulator" : "scratchpad");
        }
    }
}

static void record(Unit unit, const Footprint *footprint, Moment read, Moment written)
{
    for (const Rows *rows = footprint->parts; rows < footprint->parts + footprint->count; rows++) {
        for (int index = 0; index < rows->count; index++) {
            if (rows->written)
                history(rows, index)->written[unit] = written;
            else
                history(rows, index)->read[unit] = read;
        }
    }
}

/* Stalls the CPU until there is an entry, and returns it. */
static int reserve(Unit unit)
{
    UnitState *state = &units[unit];
    int entry = state->oldest;
    state->oldest = (entry + 1) % reservation_entries[unit];
    cpu_cycle = later(cpu_cycle, state->done[entry]);
    return entry;
}

static void complete(Unit unit, int entry, uint64_t cycle)
{
    units[unit].done[entry] = cycle;
    all_done = later(all_done, cycle);
}

static Moment earliest_start(Unit unit)
{
    return (Moment){later(cpu_cycle, units[unit].free.cycle), units[unit].free.load};
}

void gemmini_time_issue(void)
{
    cpu_cycle += later(1, tenon_simulator_cpu_cycles(GEMMINI_ISSUE_CYCLES));
}

uint64_t gemmini_time_now(void)
{
    return cpu_cycle;
}

void gemmini_time_config(Unit unit)
{
    int entry = reserve(unit);
    units[unit].free = earliest_start(unit);
    if (unit == UNIT_EXECUTE) { /* it waits for the array to empty */
        units[unit].free.cycle = later(units[unit].free.cycle, array.empty);
        array.compute_start = units[unit].free.cycle;
    }
    complete(unit, entry, units[unit].free.cycle);
}

static uint64_t divide_up(uint64_t a, uint64_t b)
{
    return (a + b - 1) / b;
}

uint64_t gemmini_time_move(Unit unit, const Footprint *footprint, int requests, int request_bytes, int least_cycles)
{
    if (unit == UNIT_LOAD)
        check_earlier_loads(footprint);
    int entry = reserve(unit);
    Moment moment = earliest_start(unit);
    follow_conflicts(&moment, unit, footprint);
    moment.load += unit == UNIT_LOAD;

    uint64_t latency = request_bytes ? GEMMINI_LATENCY : 0;
    uint64_t on_the_bus = (uint64_t)requests * divide_up((uint64_t)request_bytes, BUS_BYTES);
    uint64_t in_flight = divide_up((uint64_t)requests * latency, REQUESTS_IN_FLIGHT);
    uint64_t start = moment.cycle;
    moment.cycle += later(later(on_the_bus, in_flight), (uint64_t)least_cycles);
    units[unit].free = moment;
    tenon_simulator_note_work((int)unit, start, moment.cycle);

    moment.cycle += latency;
    record(unit, footprint, moment, moment);
    complete(unit, entry, moment.cycle);
    return moment.load;
}

void gemmini_time_preload(void)
{
    array.preload_entry = reserve(UNIT_EXECUTE);
    array.preload_issue = cpu_cycle;
}

/* As a set. A bank has one port, so `shared` says that two operands take turns. */
static uint64_t banks_read(const Footprint *footprint, bool *shared)
{
    uint64_t banks = 0;
    for (const Rows *rows = footprint->parts; rows < footprint->parts + footprint->count; rows++) {
        uint64_t bank = rows->written ? 0 : UINT64_C(1) << rows->first / BANK_ROWS % 64;
        *shared |= (banks & bank) != 0;
        banks |= bank;
    }
    return banks;
}

/* When the array holds the new operand. */
static Moment time_latching(const Footprint *latched)
{
    Moment moment = {later(array.preload_issue, array.compute_start), units[UNIT_EXECUTE].free.load};
    follow_conflicts(&moment, UNIT_EXECUTE, latched);
    bool shared = false, overlaps = moment.cycle < units[UNIT_EXECUTE].free.cycle;
    moment.cycle += overlaps && (banks_read(latched, &shared) & array.compute_banks) ? 2 * DIM : DIM;
    record(UNIT_EXECUTE, latched, moment, moment);
    return moment;
}

void gemmini_time_compute(const Footprint *latched, const Footprint *streamed, int cycles)
{
    int entry = reserve(UNIT_EXECUTE);
    Moment moment = earliest_start(UNIT_EXECUTE);
    if (latched)
        follow(&moment, time_latching(latched));
    follow_conflicts(&moment, UNIT_EXECUTE, streamed);

    bool shared = false;
    array.compute_banks = banks_read(streamed, &shared);
    array.compute_start = moment.cycle;
    moment.cycle += (uint64_t)(shared ? 2 * cycles : cycles);
    units[UNIT_EXECUTE].free = moment;
    tenon_simulator_note_work(UNIT_EXECUTE, array.compute_start, moment.cycle);

    /* It is the preload that names the result, and so holds its entry until that is written. */
    Moment visible = {moment.cycle + ARRAY_DEPTH, moment.load};
    array.empty = visible.cycle;
    record(UNIT_EXECUTE, streamed, moment, visible);
    complete(UNIT_EXECUTE, array.preload_entry, visible.cycle);
    complete(UNIT_EXECUTE, entry, moment.cycle);
}

uint64_t gemmini_time_fence(void)
{
    last_fenced_load = units[UNIT_LOAD].free.load;
    cpu_cycle = later(cpu_cycle + tenon_simulator_cpu_cycles(0), all_done);
    return cpu_cycle;
}
