#include "plan/offload_cost.h"

#include "ir/linear.h"

#include <math.h>

/* Costs are sampled at tiles of these widths, in blocks, and interpolated. */
static const int64_t sampled_widths[WIDTH_SAMPLES] = {1, 4, 16};
enum { SAMPLED_ROWS = 2 };

/* What the CPU takes to issue a call, and for the loops of a step in depth. */
enum { CALL_INSTRUCTIONS = 10, STEP_INSTRUCTIONS = 60 };

/* What moving a tile of this many rows of blocks, and this wide, takes. */
static bool sample_tile(const Offload *offload, Role role, int64_t rows, int64_t width, bool whole_rows, Work *work,
                        Work *vectors)
{
    Context *cx = offload->cx;
    int64_t blocks[] = {1, 1, 1};
    blocks[offload->matrices[role].outer] = rows;
    blocks[offload->matrices[role].inner] = width;
    Sample sample = tile_sample(offload, blocks, whole_rows, (TilePart)role);
    if (!sample.is_possible || !sample.can_begin)
        return cx_fail(cx, "the device's instructions cannot move tiles of every shape");
    *work = sample.work;
    if (vectors)
        *vectors = sample.vectors;
    return true;
}

/* Twice a tile's cost, less that of one twice as high, is the part that does not grow with the rows. */
static bool sample_moves(const Offload *offload, Role role, bool whole_rows, MoveCosts *moves, Work *vectors)
{
    Work tiles[WIDTH_SAMPLES], high;
    for (int i = 0; i < WIDTH_SAMPLES; i++)
        if (!sample_tile(offload, role, SAMPLED_ROWS, sampled_widths[i], whole_rows, &tiles[i],
                         vectors ? &vectors[i] : NULL))
            return false;
    if (!sample_tile(offload, role, 2 * SAMPLED_ROWS, sampled_widths[1], whole_rows, &high, NULL))
        return false;
    work_add(&moves->fixed, &tiles[1], 2);
    work_add(&moves->fixed, &high, -1);
    for (int i = 0; i < WIDTH_SAMPLES; i++) {
        work_add(&moves->rows[i], &tiles[i], 1.0 / SAMPLED_ROWS);
        work_add(&moves->rows[i], &moves->fixed, -1.0 / SAMPLED_ROWS);
    }
    return true;
}

/* Whole rows differ only for moves that span blocks, as they do where a block is one row. */
static bool sample_both_ways(const Offload *offload, Role role, MoveCosts moves[2], Work *vectors)
{
    if (!sample_moves(offload, role, false, &moves[0], vectors))
        return false;
    bool may_differ =
        offload->matrices[role].in_blocks || offload->sides[offload->matrices[role].outer].largest_block == 1;
    moves[1] = may_differ ? (MoveCosts){0} : moves[0];
    return !may_differ || sample_moves(offload, role, true, &moves[1], NULL);
}

static double product_cycles(const Offload *offload, const OffloadCosts *costs, int64_t rows, int64_t columns)
{
    return tile_sample(offload, (int64_t[]){rows, columns, 1}, true, PART_PRODUCTS).work.cycles[costs->queue];
}

bool offload_sample_costs(const Offload *offload, double instruction_cycles, OffloadCosts *costs)
{
    const Device *device = offload->product->device;
    *costs = (OffloadCosts){device, .instruction_cycles = instruction_cycles,
                            .queue = device_queue(device, offload->product->queue)};
    for (TileLayout layout = LAYOUT_BLOCKS; layout <= LAYOUT_ROWS; layout++) {
        Offload own = *offload;
        own.matrices[RESULTS].layout = layout;
        if (offload->layouts >> layout & 1 && !sample_both_ways(&own, RESULTS, costs->results[layout], costs->vectors))
            return false;
    }
    for (Role role = DATA; role < RESULTS; role++)
        if (!sample_both_ways(offload, role, costs->factors[role], NULL))
            return false;
    double one = product_cycles(offload, costs, 1, 1);
    costs->side_cycles[ROWS] = 2 * one - product_cycles(offload, costs, 1, 2);
    costs->side_cycles[COLUMNS] = 2 * one - product_cycles(offload, costs, 2, 1);
    costs->block_cycles = one - costs->side_cycles[ROWS] - costs->side_cycles[COLUMNS];
    return !offload->cx->failed;
}

static void add_interpolated(Work *total, const Work samples[WIDTH_SAMPLES], int64_t width, double times)
{
    int low = width > sampled_widths[1];
    double share = (double)(width - sampled_widths[low]) / (double)(sampled_widths[low + 1] - sampled_widths[low]);
    work_add(total, &samples[low], (1 - share) * times);
    work_add(total, &samples[low + 1], share * times);
}

static Work tile_work(const OffloadCosts *costs, const Offload *offload, const Cut *cuts, Role role)
{
    const Matrix *matrix = &offload->matrices[role];
    const Side *outer = &offload->sides[matrix->outer], *inner = &offload->sides[matrix->inner];
    bool whole_rows = !(matrix->in_place && (matrix->gaps || offload->is_diagonal)) && cuts[matrix->inner].tiles == 1;
    const MoveCosts *moves =
        role == RESULTS ? &costs->results[matrix->layout][whole_rows] : &costs->factors[role][whole_rows];
    int64_t width = cuts[matrix->inner].blocks, members = matrix->is_shared ? 1 : cuts[BATCH].blocks;
    int64_t own = matrix->gaps >> matrix->inner & 1 ? ceil_div(cuts[matrix->inner].steps[0], inner->block) : width;
    double pieces = (double)(width * members) / (double)own, rows = (double)cuts[matrix->outer].blocks;
    if (matrix->in_place && own == 1 && inner->runs.count && inner->runs.items[0].extent == inner->block) {
        own = members; /* groups of channels lie side by side */
        pieces /= (double)members;
    }
    if (matrix->gaps >> matrix->outer & 1) { /* a move of a few rows is taken to cost half a block's, at least */
        double run = (double)cuts[matrix->outer].steps[0] / (double)outer->block, rest = run - floor(run);
        rows = floor(rows * (double)outer->block / (double)cuts[matrix->outer].places[1]) *
               (floor(run) + (rest > 0 ? fmax(0.5, rest) : 0));
    }
    Work work = {0};
    add_interpolated(&work, moves->rows, own, rows * pieces);
    work_add(&work, &moves->fixed, pieces);
    if (role == RESULTS)
        add_interpolated(&work, costs->vectors, cuts[COLUMNS].blocks * members, 1);
    return work;
}

/* From the start of this work until its results can be used, leaving out the queue that multiplies. */
static double moving_cycles(const OffloadCosts *costs, Work work)
{
    work.cycles[costs->queue] = work.calls[costs->queue] = 0;
    return work_in_turn(costs->device, &work);
}

typedef struct Candidate {
    const OffloadCosts *costs;
    const Offload *offload;
    const Tiling *tiling;
    const Cut *cuts;
    Slots slots[ROLE_COUNT];
    Work moves[ROLE_COUNT];
    double multiplying, products; /* the cycles and the blocks of a step in depth */
} Candidate;

/* A move to or from a bank that the array is using holds it up for as long. */
static double conflict_cycles(const Candidate *candidate, Role role, double times)
{
    const Memory *memory = device_memory(candidate->costs->device, candidate->offload->matrices[role].operand->memory);
    const Slots *slots = &candidate->slots[role];
    return memory->banks > 1 && (!slots->has_own_banks || slots->copies == 1)
               ? times * work_cycles(&candidate->moves[role])
               : 0;
}

/* For one tile of results, each of whose steps in depth loads these factors. */
static double result_cycles(const Candidate *candidate, const bool loads_factor[RESULTS])
{
    const OffloadCosts *costs = candidate->costs;
    const Device *device = costs->device;
    const Tiling *tiling = candidate->tiling;
    int queue = costs->queue;
    TileWork tile = {queue, (double)candidate->cuts[DEPTH].tiles, (double)tiling->copies - 1,
                     offload_interleaves(candidate->offload, tiling), .store = candidate->moves[RESULTS]};
    double conflicts = conflict_cycles(candidate, RESULTS, 1);
    for (Role role = DATA; role < RESULTS; role++) {
        work_add(&tile.step, &candidate->moves[role], loads_factor[role]);
        conflicts += conflict_cycles(candidate, role, tile.steps * loads_factor[role]);
    }
    Work all = tile.store;
    work_add(&all, &tile.step, tile.steps);
    work_add_cycles(&tile.step, queue, candidate->multiplying + (tile.is_mixed ? conflicts / tile.steps : 0));
    if (tiling->copies == 1 || !queue_overlaps(device, queue)) {
        tile.store.calls[queue] = 0;
        return tile_cycles(device, &tile, 1);
    }
    tile.store.calls[queue] = 1; /* it waits for the last product */
    if (!tile.is_mixed) {
        double latency = (double)device->queues.items[queue].latency_cycles;
        int planes = offload_planes(candidate->offload); /* each but the last must leave before the next is made */
        double between_planes = moving_cycles(costs, tile.store) / planes + 2 * latency;
        tile.finish.cycles[queue] =
            tile.store.cycles[queue] + (tile.steps + 4) * latency + (planes - 1) * between_planes;
        tile.store.cycles[queue] = 0;
        return tile_cycles(device, &tile, tiling->copies);
    }
    all.cycles[queue] += tile.steps * candidate->multiplying + conflicts;
    double issuing = tile.steps * (STEP_INSTRUCTIONS + candidate->products * CALL_INSTRUCTIONS);
    for (int other = 0; other < MAX_QUEUES; other++)
        issuing += 2 * CALL_INSTRUCTIONS * all.calls[other];
    issuing *= costs->instruction_cycles;
    double exposed = (work_cycles(&all) + issuing) / 20; /* no overlap is perfect */
    return fmax(tile_cycles(device, &tile, tiling->copies), issuing) + exposed;
}

/* A micro-op kernel has its addresses built in, so each pair of slots needs one, with the loop that the hardware does
 * not run written out. */
static bool micro_ops_fit(const Candidate *candidate)
{
    if (!candidate->offload->product->micro_op)
        return true;
    const Cut *cuts = candidate->cuts;
    int64_t rows = cuts[ROWS].blocks, columns = cuts[COLUMNS].blocks * cuts[BATCH].blocks;
    int64_t listed = rows * columns < 3 ? rows * columns * cuts[DEPTH].blocks : int64_min(rows, columns);
    for (Role role = DATA; role < ROLE_COUNT; role++)
        listed *= candidate->slots[role].copies * candidate->slots[role].tiles;
    return listed <= candidate->costs->device->micro_ops / 4;
}

double offload_estimate(const OffloadCosts *costs, const Offload *offload, const Tiling *tiling, const Cut *cuts)
{
    Candidate candidate = {costs, offload, tiling, .cuts = cuts};
    int64_t bytes;
    if (offload_slots(offload, cuts, tiling, candidate.slots, &bytes) || !micro_ops_fit(&candidate))
        return INFINITY;
    double rows = (double)cuts[ROWS].blocks, columns = (double)cuts[COLUMNS].blocks;
    double layers = (double)(cuts[BATCH].blocks * cuts[DEPTH].blocks), cycles = 0;
    candidate.products = layers * rows * columns;
    candidate.multiplying = candidate.products * costs->block_cycles +
                            layers * (rows * costs->side_cycles[ROWS] + columns * costs->side_cycles[COLUMNS]);
    const Memory *memory = device_memory(costs->device, offload->matrices[DATA].operand->memory);
    if (memory->banks > 1 && !candidate.slots[DATA].has_own_banks)
        candidate.multiplying *= 2; /* the factors may share a bank, and are then read in turn */
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        candidate.moves[role] = tile_work(costs, offload, cuts, role);
        cycles += moving_cycles(costs, candidate.moves[role]);
    }
    double panel = (double)tiling->panel, panels = (double)(cuts[COLUMNS].tiles * cuts[BATCH].tiles) / panel;
    for (int first_row = 0; first_row < 2; first_row++)
        for (int first_column = 0; first_column < 2; first_column++)
            cycles += panels * (first_row ? 1 : (double)cuts[ROWS].tiles - 1) * (first_column ? 1 : panel - 1) *
                      result_cycles(&candidate, (bool[]){first_column, first_row || !tiling->keeps_weights});
    return cycles;
}
