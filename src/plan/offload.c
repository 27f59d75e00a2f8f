/* A sum of products goes to the accelerator, in the tiling that fits its memories and is estimated to take least. The
 * estimate knows only the description: its instructions' costs, and its queues' depths and latencies. */
#include "plan/planner.h"

#include "ir/linear.h"
#include "schedule/call.h"
#include "schedule/offload/offload.h"

#include <math.h>

/* Costs are sampled at tiles of these widths, in blocks, and interpolated. */
static const int64_t sampled_widths[] = {1, 4, 16};
enum { SAMPLES = COUNT_OF(sampled_widths) };

/* The CPU's copy of the data is not in the estimate. Where it repeats elements, as a convolution's does, avoiding it is
 * worth this many cycles for each. */
#define WORTH_OF_GATHERING 1.04

typedef struct Estimator {
    const Offload *offload;
    const Device *device;
    /* To load one row of blocks, or to begin and finish one of results; the second if tiles are as wide as the matrix.
     */
    Work rows[2][ROLE_COUNT][SAMPLES];
    Work fixed[2][ROLE_COUNT]; /* likewise, for a tile however many rows it has: one burst may move them all */
    Work vectors[SAMPLES];     /* for the epilogue of one tile */
    double block_cycles;       /* to multiply one */
    int queue;                 /* that multiplies */
    bool overlaps;             /* without tokens or interlocks, a queue waits for another by a fence */
    Shortlist best;            /* for the tuner to try */
} Estimator;

typedef Vec(int64_t) Choices;

static void add_scaled(Work *total, const Work *work, double times)
{
    for (int queue = 0; queue < MAX_QUEUES; queue++) {
        total->cycles[queue] += times * work->cycles[queue];
        total->calls[queue] += times * work->calls[queue];
    }
}

/* What each role takes in a tile of these blocks. */
static bool sample_tile(Context *cx, const Estimator *estimator, const int64_t *blocks, bool whole_rows, TileCode *code,
                        Work work[ROLE_COUNT])
{
    int vectors;
    *code = tile_code_typical(estimator->offload, blocks, whole_rows, &vectors);
    if (!code->loads[DATA] || !code->loads[WEIGHTS] || !code->begin || !code->multiply || !code->finish)
        return false;
    const Stmt *pieces[] = {code->loads[DATA], code->loads[WEIGHTS], stmt_then(cx, code->begin, code->finish)};
    for (int role = 0; role < ROLE_COUNT; role++)
        work[role] = work_of(cx, pieces[role]);
    return true;
}

/* Twice a square's cost, less that of a tile twice as high, is the part that does not grow with the rows. */
static bool sample_fixed_cost(Context *cx, Estimator *estimator, bool whole_rows, Role role, const Work *square)
{
    int64_t blocks[] = {sampled_widths[1], sampled_widths[1], sampled_widths[1]};
    blocks[estimator->offload->matrices[role].outer] *= 2;
    TileCode code;
    Work high[ROLE_COUNT];
    if (!sample_tile(cx, estimator, blocks, whole_rows, &code, high))
        return false;
    add_scaled(&estimator->fixed[whole_rows][role], square, 2);
    add_scaled(&estimator->fixed[whole_rows][role], &high[role], -1);
    return true;
}

static bool sample_costs(Context *cx, Estimator *estimator, bool whole_rows)
{
    Work squares[SAMPLES][ROLE_COUNT];
    for (int i = 0; i < SAMPLES; i++) {
        int64_t width = sampled_widths[i];
        TileCode code;
        if (!sample_tile(cx, estimator, (int64_t[]){width, width, width}, whole_rows, &code, squares[i]))
            return false;
        estimator->vectors[i] = work_of(cx, code.load_vectors);
        if (width == 1)
            estimator->block_cycles = work_of(cx, code.multiply).cycles[estimator->queue];
    }
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        if (!sample_fixed_cost(cx, estimator, whole_rows, role, &squares[1][role]))
            return false;
        for (int i = 0; i < SAMPLES; i++) {
            Work *row = &estimator->rows[whole_rows][role][i];
            add_scaled(row, &squares[i][role], 1.0 / (double)sampled_widths[i]);
            add_scaled(row, &estimator->fixed[whole_rows][role], -1.0 / (double)sampled_widths[i]);
        }
    }
    return true;
}

static void add_interpolated(Work *total, const Work samples[SAMPLES], int64_t width, int64_t times)
{
    int low = width > sampled_widths[1];
    double share = (double)(width - sampled_widths[low]) / (double)(sampled_widths[low + 1] - sampled_widths[low]);
    add_scaled(total, &samples[low], (1 - share) * (double)times);
    add_scaled(total, &samples[low + 1], share * (double)times);
}

static Work tile_work(const Estimator *estimator, const Tiling *tiling, Role role)
{
    const Matrix *matrix = &estimator->offload->matrices[role];
    Work work = {0};
    const Side *inner = &estimator->offload->sides[matrix->inner];
    bool gathers = role == DATA && tiling->gathers;
    bool whole_rows = !gathers && offload_tile_count(estimator->offload, tiling, matrix->inner) == 1;
    int64_t width = tiling->blocks[matrix->inner];
    int64_t pieces = gathers && inner->runs.count ? ceil_div(width * inner->block, inner->runs.items[0].extent) : 1;
    add_interpolated(&work, estimator->rows[whole_rows][role], width / pieces, tiling->blocks[matrix->outer] * pieces);
    add_scaled(&work, &estimator->fixed[whole_rows][role], (double)pieces);
    if (role == RESULTS)
        add_interpolated(&work, estimator->vectors, tiling->blocks[COLUMNS], 1);
    return work;
}

/* From the start of this work until its results can be used, leaving out the queue that multiplies. */
static double span_cycles(const Estimator *estimator, const Work *work)
{
    double cycles = 0;
    for (int queue = 0; queue < estimator->device->queues.count; queue++)
        if (queue != estimator->queue && work->calls[queue] > 0)
            cycles += work->cycles[queue] + (double)estimator->device->queues.items[queue].latency_cycles;
    return cycles;
}

/* The CPU cannot issue past a full queue, so multiplying pauses for as much of a burst as the others cannot hold. */
static double burst_cycles(const Estimator *estimator, const Work *work)
{
    double cycles = 0;
    for (int queue = 0; queue < estimator->device->queues.count; queue++) {
        double depth = (double)estimator->device->queues.items[queue].depth;
        if (queue != estimator->queue && depth > 0 && work->calls[queue] > depth)
            cycles += work->cycles[queue] * (1 - depth / work->calls[queue]);
    }
    return cycles;
}

/* For one tile of results, each of whose steps in depth begins with `loads`. */
static double result_cycles(const Estimator *estimator, const Tiling *tiling, const Work *loads, const Work *results)
{
    const Queue *queue = &estimator->device->queues.items[estimator->queue];
    double steps = (double)offload_tile_count(estimator->offload, tiling, DEPTH),
           latency = (double)queue->latency_cycles;
    double multiplying =
        estimator->block_cycles * (double)(tiling->blocks[ROWS] * tiling->blocks[COLUMNS] * tiling->blocks[DEPTH]);
    double loading = span_cycles(estimator, loads), storing = span_cycles(estimator, results);
    Work total = *results;
    add_scaled(&total, loads, steps);
    double busy = total.cycles[estimator->queue] + steps * multiplying;
    if (!estimator->overlaps || tiling->copies == 1)
        return busy + steps * (loading + latency) + storing;
    if (queue->depth) /* a load is issued only so far ahead of its use */
        busy += steps * fmax(0, loading - (double)queue->depth * estimator->block_cycles) +
                burst_cycles(estimator, results);
    else
        busy += (steps + 4) * latency + fmax(0, steps - (double)tiling->copies) * fmax(0, loading - multiplying);
    int planes = offload_planes(estimator->offload); /* each but the last must leave before the next is made */
    busy += (planes - 1) * (storing / planes + 2 * latency);
    if (tiling->panel == 1)
        busy = fmax(busy, steps * (loading + multiplying + latency) / (double)tiling->copies);
    busy = fmax(busy, (storing + latency) / (double)(tiling->copies - 1));
    for (int other = 0; other < MAX_QUEUES; other++)
        busy = fmax(busy, total.cycles[other]);
    return busy;
}

static double estimate(const Estimator *estimator, const Tiling *tiling)
{
    const Offload *offload = estimator->offload;
    Work work[ROLE_COUNT];
    for (Role role = DATA; role < ROLE_COUNT; role++)
        work[role] = tile_work(estimator, tiling, role);
    double rows = (double)offload_tile_count(offload, tiling, ROWS), panel = (double)tiling->panel;
    double panels = (double)(offload_tile_count(offload, tiling, COLUMNS) * offload->sides[BATCH].extent) / panel;
    double cycles = span_cycles(estimator, &work[DATA]) + span_cycles(estimator, &work[WEIGHTS]) +
                    span_cycles(estimator, &work[RESULTS]);
    for (int first_row = 0; first_row < 2; first_row++)
        for (int first_column = 0; first_column < 2; first_column++) {
            Work loads = {0};
            add_scaled(&loads, &work[DATA], first_column);
            add_scaled(&loads, &work[WEIGHTS], first_row || !tiling->keeps_weights);
            cycles += panels * (first_row ? 1 : rows - 1) * (first_column ? 1 : panel - 1) *
                      result_cycles(estimator, tiling, &loads, &work[RESULTS]);
        }
    for (Direction direction = ROWS; direction < BATCH; direction++) /* padding may cost the CPU a copy */
        if (offload->sides[direction].extent % (offload->sides[direction].block * tiling->blocks[direction]))
            cycles *= 1.01;
    if (!tiling->gathers)
        return cycles;
    double copied = (double)offload->sides[ROWS].extent * (double)offload->sides[DEPTH].extent;
    return cycles /
           (copied > (double)buffer_elements(offload->matrices[DATA].element->buffer) ? WORTH_OF_GATHERING : 1.001);
}

/* With `in_banks`, no two matrices share a bank. */
static int64_t bytes_needed(const Estimator *estimator, const Tiling *tiling, const Memory *memory, bool in_banks)
{
    const Offload *offload = estimator->offload;
    int64_t total = 0;
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        const Matrix *matrix = &offload->matrices[role];
        if (device_memory(estimator->device, matrix->operand->memory) != memory)
            continue;
        int64_t block = offload->sides[matrix->outer].block * offload->sides[matrix->inner].block *
                        type_bytes(matrix->operand->type);
        int64_t tiles =
            offload_slots(offload, tiling, role) * tiling->blocks[matrix->outer] * tiling->blocks[matrix->inner];
        total += round_up(block * tiles,
                          in_banks && memory->banks > 1 ? memory->bytes / memory->banks : memory->alignment_bytes);
        if (role == RESULTS)
            total += offload->column_vectors * round_up(block * tiling->blocks[COLUMNS], memory->alignment_bytes);
    }
    return total;
}

static const Memory *overflowing_memory(const Estimator *estimator, const Tiling *tiling, bool in_banks)
{
    vec_each (memory, estimator->device->memories)
        if (bytes_needed(estimator, tiling, memory, in_banks) > memory->bytes)
            return memory;
    return NULL;
}

/* A micro-op kernel has its addresses built in, so each pair of slots needs one, with the loop that the hardware does
 * not run written out. */
static bool micro_ops_fit(const Estimator *estimator, const Tiling *tiling)
{
    if (!estimator->offload->product->micro_op)
        return true;
    int64_t rows = tiling->blocks[ROWS], columns = tiling->blocks[COLUMNS], depth = tiling->blocks[DEPTH];
    int64_t listed = rows * columns < 3 ? rows * columns * depth : rows < columns ? rows : columns;
    for (Role role = DATA; role < ROLE_COUNT; role++)
        listed *= offload_slots(estimator->offload, tiling, role);
    return listed <= estimator->device->micro_ops / 4;
}

static Option as_option(const Tiling *tiling, double cycles)
{
    return (Option){cycles,
                    {tiling->blocks[ROWS], tiling->blocks[COLUMNS], tiling->blocks[DEPTH], tiling->panel,
                     tiling->keeps_weights, tiling->gathers, tiling->copies}};
}

static void consider_tile(Estimator *estimator, Tiling tiling, bool in_banks)
{
    int64_t columns = offload_tile_count(estimator->offload, &tiling, COLUMNS);
    int ways = offload_can_gather(estimator->offload, &tiling) ? 4 : 2;
    tiling.panel = 1;
    if (overflowing_memory(estimator, &tiling, in_banks))
        return;
    for (; tiling.panel <= columns; tiling.panel++)
        for (int way = 0; way < ways && columns % tiling.panel == 0; way++) {
            tiling.keeps_weights = way & 1;
            tiling.gathers = way & 2;
            if (!overflowing_memory(estimator, &tiling, in_banks) && micro_ops_fit(estimator, &tiling))
                shortlist_add(&estimator->best, as_option(&tiling, estimate(estimator, &tiling)));
        }
}

/* Lengths that cut the side into nearly equal tiles, rising; those that need padding are thinned out. */
static Choices tile_lengths(Context *cx, const Side *side)
{
    Choices lengths = {0};
    int64_t blocks = ceil_div(side->extent, side->block);
    for (int64_t length = 1, last = 0; length <= blocks && length <= UINT16_MAX; length++)
        if (blocks % length == 0 || (length == ceil_div(blocks, ceil_div(blocks, length)) && 4 * length >= 5 * last))
            vec_push(cx, &lengths, last = length);
    return lengths;
}

static void search(Context *cx, Estimator *estimator, int64_t copies, bool in_banks)
{
    const Side *sides = estimator->offload->sides;
    Choices rows = tile_lengths(cx, &sides[ROWS]), columns = tile_lengths(cx, &sides[COLUMNS]);
    Choices depths = tile_lengths(cx, &sides[DEPTH]);
    vec_each (row, rows)
        vec_each (column, columns)
            for (int i = 0; i < depths.count && !cx_should_stop(cx); i++)
                consider_tile(estimator, (Tiling){{*row, *column, depths.items[i]}, .copies = copies}, in_banks);
}

static Tiling decide_tiling(Schedule *schedule, const Estimator *estimator)
{
    const Shortlist *best = &estimator->best;
    const int64_t *traits = best->options[schedule_decide_among(schedule, best->options, best->count)].traits;
    return (Tiling){{traits[0], traits[1], traits[2]}, traits[3], traits[4], .gathers = traits[5], .copies = traits[6]};
}

static bool choose_tiling(Schedule *schedule, const Offload *offload, Tiling *tiling)
{
    Context *cx = schedule->cx;
    const Device *device = offload->product->device;
    Estimator estimator = {offload, device, .queue = device_queue(device, offload->product->queue),
                           .overlaps = device->is_interlocked, .best = {.most = LONGEST_SHORTLIST}};
    for (int other = 0; other < MAX_QUEUES; other++)
        estimator.overlaps |= device->queues.items[estimator.queue].has_tokens_with[other];
    if (!sample_costs(cx, &estimator, true) || !sample_costs(cx, &estimator, false))
        return cx_fail(cx, "the device's instructions cannot move tiles of every shape");
    search(cx, &estimator, 2, true);
    for (int64_t copies = 2; copies > 0 && !estimator.best.count; copies--)
        search(cx, &estimator, copies, false);
    if (estimator.best.count) {
        *tiling = decide_tiling(schedule, &estimator);
        return true;
    }
    Tiling smallest = {{1, 1, 1}, .panel = 1, .copies = 1};
    const Memory *memory = overflowing_memory(&estimator, &smallest, false);
    if (!memory)
        return cx_fail(cx, "the device holds too few micro-ops");
    return cx_fail(cx, "even one block needs %lld bytes of %s, which has %lld",
                   (long long)bytes_needed(&estimator, &smallest, memory, false), memory->name,
                   (long long)memory->bytes);
}

/* A device that has its own part of main memory needs all three matrices there at once. */
static bool check_matrices_fit(Context *cx, const Offload *offload, const Tiling *tiling)
{
    const Memory *memory = device_staging_memory(offload->product->device);
    int64_t counts[DIRECTION_COUNT], bytes = 0;
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        counts[direction] = offload_tile_count(offload, tiling, direction);
    TileSite site = tile_site(offload, "", *tiling, counts);
    for (Role role = DATA; memory && role < ROLE_COUNT; role++)
        bytes += round_up(buffer_bytes(site.homes[role].buffer), memory->alignment_bytes);
    if (!memory)
        return !cx->failed;
    int64_t row =
        counts[COLUMNS] * tiling->blocks[COLUMNS] * offload->sides[COLUMNS].block * offload->sides[ROWS].block;
    bytes += offload->column_vectors * round_up(row * type_bytes(offload->sum->type), memory->alignment_bytes);
    if (bytes > memory->bytes)
        cx_fail(cx, "its matrices need %lld bytes of %s, which has %lld", (long long)bytes, memory->name,
                (long long)memory->bytes);
    return !cx->failed;
}

static bool apply_tiling(Schedule *schedule, const Offload *offload, const Tiling *tiling)
{
    Value blocks[] = {argument_int(tiling->blocks[ROWS]), argument_int(tiling->blocks[COLUMNS]),
                      argument_int(tiling->blocks[DEPTH])};
    return check_matrices_fit(schedule->cx, offload, tiling) &&
           schedule_call(schedule, NULL, "offload", argument_word(schedule_stage_name(schedule, offload->store)),
                         argument_list((ValueList){cx_copy(schedule->cx, blocks, sizeof blocks), COUNT_OF(blocks), 0}),
                         argument_named("panel", argument_int(tiling->panel)),
                         argument_named("weights", argument_word(tiling->keeps_weights ? "keep" : "stream")),
                         argument_named("copies", argument_int(tiling->copies)),
                         argument_named("data", argument_word(tiling->gathers ? "gather" : "pack")));
}

bool rule_offload(Planner *planner, const Nest *nest)
{
    Context *cx = planner->cx;
    Schedule *schedule = planner->schedule;
    if (!planner->target->device || !nest->term || !expr_multiplies(nest->term))
        return false;
    Offload offload;
    Tiling tiling = {0};
    if (offload_read(cx, schedule, nest->store, &offload) && choose_tiling(schedule, &offload, &tiling) &&
        !apply_tiling(schedule, &offload, &tiling) && tiling.gathers && cx_take_refusal(cx)) {
        tiling.gathers = false; /* the tensor's rows may not be aligned as the device needs */
        apply_tiling(schedule, &offload, &tiling);
    }
    return !cx->failed;
}
