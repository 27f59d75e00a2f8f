/* The execute unit. It feeds the array in passes, a row a cycle. A pass has a compute, or the next preload, or both if
 * they have been issued in time. A row waits while its bank is being written. */
#include "timing.h"

enum {
    SHORTEST_PASS = 4,
    RESULT_CYCLES = 2 * DIM + 7, /* from reading a row to writing its result */
    DRAIN_CYCLES = 2 * DIM + 2,  /* from a row's entering the array to its leaving */
    PASSES_IN_THE_ARRAY = 5
};

static struct {
    Work compute, preload; /* of kind WORK_NONE where it has none */
    Work result;           /* the preload before the compute */
    int row, rows, operands_read;
    uint64_t start;
} pass;

static uint64_t pass_ends[PASSES_IN_THE_ARRAY], passes;
static Queue results;

void gemmini_step_results(Ports *ports)
{
    const Item *row = queue_ready(&results);
    if (!row)
        return;
    ports->result = row->bank;
    ports->result_adds = row->add;
    if (row->last)
        gemmini_complete(row->entry);
    results.head++;
}

static void start_pass(const Work *compute, const Work *preload)
{
    static const Work none = {.kind = WORK_NONE};
    pass.compute = compute ? *compute : none;
    pass.preload = preload ? *preload : none;
    pass.rows = pass.preload.spans[0].rows || pass.preload.whole || pass.compute.whole ? DIM : pass.compute.rows;
    pass.rows = pass.rows < SHORTEST_PASS ? SHORTEST_PASS : pass.rows;
    pass.start = gemmini_cycle;
}

/* Unless it is lean, the design looks at a preload's compute for hazards before it takes the preload early. */
static void choose_pass(void)
{
    const Work *first = gemmini_issued_work(UNIT_EXECUTE, 0);
    if (!first || (passes >= PASSES_IN_THE_ARRAY && gemmini_cycle < pass_ends[passes % PASSES_IN_THE_ARRAY]))
        return;
    const Work *second = gemmini_issued_work(UNIT_EXECUTE, 1);
    if (first->kind == WORK_COMPUTE) {
        bool overlaps = second && second->kind == WORK_PRELOAD &&
                        ((GEMMINI_LEAN && !second->whole) || gemmini_issued_work(UNIT_EXECUTE, 2));
        start_pass(first, overlaps ? second : NULL);
    } else if (first->kind == WORK_PRELOAD && second) {
        start_pass(NULL, first);
    } else if (first->kind == WORK_CONFIG && !queue_length(&results)) {
        gemmini_complete(first->entry);
        gemmini_take_work(UNIT_EXECUTE);
    }
}

static void end_pass(void)
{
    pass_ends[passes++ % PASSES_IN_THE_ARRAY] = gemmini_cycle + DRAIN_CYCLES;
    tenon_simulator_note_work(UNIT_EXECUTE, pass.start, gemmini_cycle + 1);
    pass.row = pass.rows = 0;
    if (pass.compute.kind == WORK_COMPUTE) {
        gemmini_complete(pass.compute.entry);
        gemmini_take_work(UNIT_EXECUTE);
    }
    if (pass.preload.kind != WORK_PRELOAD)
        return;
    pass.result = pass.preload;
    gemmini_take_work(UNIT_EXECUTE);
    if (pass.preload.transposed && pass.preload.spans[0].rows)
        start_pass(NULL, &(Work){.kind = WORK_NONE, .whole = true});
}

/* Operands in one bank take turns. Returns whether the row now has them all. */
static bool read_operands(Ports *ports)
{
    const Span *held = &pass.preload.spans[0];
    int banks[] = {pass.row < pass.compute.rows ? bank_of(pass.compute.spans[0], 0) : NO_BANK,
                   pass.row < pass.compute.spans[1].rows ? bank_of(pass.compute.spans[1], 0) : NO_BANK,
                   pass.row >= DIM - held->rows ? bank_of(*held, 0) : NO_BANK};
    for (int operand = 0, reads = 0; operand < 3; operand++) {
        int bank = banks[operand];
        bool busy =
            bank == ports->result || bank == ports->loaded || bank == ports->operands[0] || bank == ports->operands[1];
        if (bank != NO_BANK && (busy || pass.operands_read >> operand & 1))
            continue;
        if (bank != NO_BANK && reads < 2)
            ports->operands[reads++] = bank;
        pass.operands_read |= 1 << operand;
    }
    return pass.operands_read == 7;
}

void gemmini_step_array(Ports *ports)
{
    if (!pass.rows)
        choose_pass();
    if (!pass.rows || !read_operands(ports))
        return;
    pass.operands_read = 0;
    if (pass.compute.kind == WORK_COMPUTE)
        queue_push(&results, (Item){.ready = gemmini_cycle + RESULT_CYCLES,
                                    .entry = pass.result.entry,
                                    .bank = pass.row < pass.result.rows ? bank_of(pass.result.spans[1], 0) : NO_BANK,
                                    .add = pass.result.add,
                                    .last = pass.row == pass.rows - 1});
    if (++pass.row == pass.rows)
        end_pass();
}
