/* The load and store units, and main memory. A row moves in requests for aligned powers of two. Memory takes one beat a
 * cycle, and gives one: it answers requests in order, GEMMINI_LATENCY cycles after each. */
#include "timing.h"

enum {
    BUS_BYTES = 16,
    MOVES_IN_FLIGHT = GEMMINI_REQUESTS / DIM + 1,
    REQUEST_CYCLES = 6,  /* from a unit to the bus */
    ARRIVAL_CYCLES = 8,  /* from the bus to a bank */
    ARRIVING = 8,        /* requests between those two */
    CYCLES_TO_SCALE = 4, /* a row that is loaded */
    READ_CYCLES = 3,
    ROWS_BEING_READ = 4,
    SCALE_CYCLES = 8,
    SCRATCHPAD_CYCLES = 5, /* in their place, for its rows */
    ROWS_BEING_SCALED = 5
};

_Static_assert(GEMMINI_REQUESTS >= 1 && GEMMINI_REQUESTS <= 128, "GEMMINI_REQUESTS must be from 1 to 128");

typedef struct Request {
    int skipped, bytes, beats;
} Request;

static struct {
    int row, bytes_asked, moves, requests;
    Queue arriving; /* `count` rows to write; `cycles` spent on the first */
    uint64_t start;
} load;

static struct {
    int step, requests;
    Queue reading, scaling; /* rows, with the `count` bytes to write after each */
    Item writing;           /* `cycles` are the beats left of its present request */
    bool had_the_bus, rests;
    uint64_t start;
} store;

static Queue answers; /* each takes `cycles` of the bus, and brings `count` rows: none for a write */

/* The smallest that takes as many of the bytes as any does. */
static Request request_for(uint64_t address, int bytes)
{
    Request best = {0};
    for (int size = BUS_BYTES; size == BUS_BYTES || size <= MAX_BYTES; size *= 2) {
        int skipped = (int)(address & (uint64_t)(size - 1)), taken = smaller(size - skipped, bytes);
        if (taken > best.bytes)
            best = (Request){skipped, taken, size / BUS_BYTES};
    }
    return best;
}

/* An answer is cut into local rows, one a cycle, and the next waits for that. `offset` bytes of the first row came with
 * the request before. */
static void time_answer(Item *answer, Request request, int offset, int row_bytes)
{
    int cycle = 0;
    for (int sent = 0; sent < request.bytes; sent += row_bytes - offset, offset = 0) {
        int beat = (request.skipped + smaller(sent + row_bytes, request.bytes) + BUS_BYTES - 1) / BUS_BYTES;
        cycle = beat > cycle ? beat : cycle + 1;
        answer->count++;
    }
    answer->cycles = cycle >= request.beats ? cycle : request.beats + (cycle == request.beats - 1);
}

void gemmini_step_loaded_rows(Ports *ports)
{
    Item *rows = queue_ready(&load.arriving);
    if (!rows || (rows->slow && ++rows->cycles < CYCLES_TO_SCALE) || rows->bank == ports->result)
        return;
    ports->loaded = rows->bank;
    ports->loaded_adds = rows->add;
    rows->cycles = 0;
    if (--rows->count)
        return;
    if (rows->last) {
        gemmini_complete(rows->entry);
        load.moves--;
        tenon_simulator_note_work(UNIT_LOAD, load.start, gemmini_cycle + 1);
        load.start = gemmini_cycle + 1;
    }
    load.arriving.head++;
}

static void step_answers(void)
{
    Item *answer = queue_ready(&answers);
    if (!answer || (answer->count && queue_length(&load.arriving) >= ARRIVING) || --answer->cycles)
        return;
    answers.head++;
    if (!answer->count) {
        store.requests--;
        return;
    }
    load.requests--;
    answer->ready = gemmini_cycle + (uint64_t)(ARRIVAL_CYCLES - smaller(answer->count - 1, 3));
    queue_push(&load.arriving, *answer);
}

/* Returns whether it has used the bus. */
static bool step_load(bool bus_is_free)
{
    const Work *work = gemmini_issued_work(UNIT_LOAD, 0);
    if (work && work->kind == WORK_CONFIG)
        gemmini_take_work(UNIT_LOAD);
    if (!work || work->kind == WORK_CONFIG)
        return false;
    bool begins = !load.row && !load.bytes_asked;
    if ((begins && load.moves == MOVES_IN_FLIGHT) ||
        (work->address ? !bus_is_free || load.requests == GEMMINI_REQUESTS : queue_length(&load.arriving) >= 2))
        return false;
    if (begins && load.moves++ == 0)
        load.start = gemmini_cycle;

    Item item = {.entry = work->entry, .bank = bank_of(work->spans[0], load.row), .add = work->add};
    if (work->address) {
        int local_bytes = work->wide ? DIM * (int)sizeof(acc_t) : DIM;
        uint64_t address = work->address + (uint64_t)load.row * work->stride + (uint64_t)load.bytes_asked;
        Request request = request_for(address, work->row_bytes - load.bytes_asked);
        time_answer(&item, request, load.bytes_asked % local_bytes, local_bytes);
        load.bytes_asked = (load.bytes_asked + request.bytes) % work->row_bytes;
        load.requests++;
        item.ready = gemmini_cycle + REQUEST_CYCLES + GEMMINI_LATENCY;
        item.slow = work->scaled;
    } else {
        item.count = work->blocks;
        item.ready = gemmini_cycle + 2;
    }
    item.count *= work->repeats;
    item.last = !load.bytes_asked && ++load.row == work->rows;
    queue_push(work->address ? &answers : &load.arriving, item);
    bool used_the_bus = work->address != 0;
    if (item.last) {
        load.row = 0;
        gemmini_take_work(UNIT_LOAD);
    }
    return used_the_bus;
}

/* The writer gathers the blocks of a row, or the pixels of a window, and takes no more while it sends them. */
static void step_writer(bool bus_is_free)
{
    Item *row = &store.writing;
    if (row->count && !row->cycles && bus_is_free && store.requests < GEMMINI_REQUESTS) {
        Request request = request_for(row->address, row->count);
        row->address += (uint64_t)request.bytes;
        row->count -= request.bytes;
        row->cycles = request.beats;
        store.requests++;
    }
    store.had_the_bus = row->cycles != 0;
    if (row->cycles && !--row->cycles)
        queue_push(&answers, (Item){.ready = gemmini_cycle + REQUEST_CYCLES + GEMMINI_LATENCY, .cycles = 1});
    const Item *next = queue_ready(&store.scaling);
    if (next && !row->count && !row->cycles) {
        *row = *next;
        store.scaling.head++;
    }
}

static bool can_read(const Ports *ports, int bank)
{
    if (bank >= BANK_NUM)
        return !(bank == ports->result && ports->result_adds) && !(bank == ports->loaded && ports->loaded_adds);
    return bank != ports->result && bank != ports->loaded && bank != ports->operands[0] && bank != ports->operands[1];
}

/* A mvout completes when its last row has been read. */
static void step_store(const Ports *ports)
{
    Item *read = queue_ready(&store.reading);
    if (read && queue_length(&store.scaling) < ROWS_BEING_SCALED) {
        read->ready = gemmini_cycle + (read->bank < BANK_NUM ? SCRATCHPAD_CYCLES : SCALE_CYCLES);
        queue_push(&store.scaling, *read);
        store.reading.head++;
    }
    const Work *work = store.rests ? NULL : gemmini_issued_work(UNIT_STORE, 0);
    store.rests = false;
    if (work && work->kind == WORK_CONFIG)
        gemmini_take_work(UNIT_STORE);
    if (!work || work->kind == WORK_CONFIG || queue_length(&store.reading) == ROWS_BEING_READ ||
        !can_read(ports, bank_of(work->spans[0], 0)))
        return;
    if (!store.step)
        store.start = gemmini_cycle;
    int row = store.step++ / work->blocks;
    queue_push(&store.reading, (Item){.ready = gemmini_cycle + READ_CYCLES,
                                      .address = work->address + (uint64_t)row * work->stride,
                                      .bank = bank_of(work->spans[0], 0),
                                      .count = store.step % work->blocks ? 0 : work->row_bytes});
    if (store.step == work->rows * work->blocks) {
        store.rests = store.step == 1; /* none takes under two cycles */
        store.step = 0;
        tenon_simulator_note_work(UNIT_STORE, store.start, gemmini_cycle + 1);
        gemmini_complete(work->entry);
        gemmini_take_work(UNIT_STORE);
    }
}

/* The two units take turns at the bus, a request each. */
void gemmini_step_moves(const Ports *ports)
{
    step_answers();
    bool writes = store.writing.cycles || (store.writing.count && !store.had_the_bus);
    step_writer(!step_load(!writes));
    step_store(ports);
}

bool gemmini_moves_are_idle(void)
{
    return !store.requests && !store.writing.count && !queue_length(&store.scaling) && !queue_length(&store.reading) &&
           !gemmini_issued_work(UNIT_LOAD, 0) && !gemmini_issued_work(UNIT_STORE, 0);
}
