/* A layer over images goes to an accelerator that multiplies one row at a time, in the tile that fits and is estimated
 * to take least, unless the CPU would be quicker. */
#include "plan/planner.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "schedule/lines/lines.h"
#include "schedule/tiling/search.h"
#include "schedule/tiling/transfer.h"

#include <math.h>

/* The CPU's cycles, roughly: for each node of an expression, for a byte that it copies, and to start the device. */
#define NODE_CYCLES 0.7
#define COPY_CYCLES 2.0
#define START_CYCLES 150.0

/* What fetching an instruction takes from the loads of a device with micro-ops. */
#define FETCH_CYCLES 2.0

enum { TILE_ROWS, TILE_PERIODS, TILE_BLOCKS, TILE_DEPTH, TILE_SIZES };

typedef struct Estimator {
    Lines *lines;
    Transfer transfers[ROLE_COUNT]; /* whose elements are blocks */
    double product_cycles, compare_cycles;
    int queue; /* that multiplies */
} Estimator;

static bool sample_costs(Estimator *estimator)
{
    Lines *lines = estimator->lines;
    Context *cx = lines->cx;
    Place places[ROLE_COUNT];
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        const Buffer *operand = lines->operands[role];
        const Transfer *transfer =
            transfer_find(cx, lines->selector.instrs, lines->device, operand, TYPE_I8, role == RESULTS);
        if (!transfer)
            return cx_fail(cx, "no instruction moves bytes between main memory and %s", operand->memory);
        estimator->transfers[role] = *transfer;
        estimator->transfers[role].element_cycles *= (double)(lines->block * (role == WEIGHTS ? lines->block : 1));
        places[role] = (Place){lines_buffer(lines, "tile", role, 1), expr_index(cx, 0)};
    }
    const Stmt *product = lines_multiply(lines, NULL, places), *compare = product;
    if (lines->reduce && lines->reduce->op != OP_ADD)
        compare = lines_apply(lines, NULL, (Operation){.op = lines->reduce->op, OPERAND_TILE}, places[RESULTS],
                              (Place){lines_buffer(lines, "other", RESULTS, 1), expr_index(cx, 0)});
    if (!product || !compare)
        return cx_fail(cx, "the device has no instruction for its reduction");
    estimator->product_cycles = calls_cycles(cx, product);
    estimator->compare_cycles = calls_cycles(cx, compare);
    estimator->queue = device_queue(lines->device, stmt_find(product, STMT_CALL)->call.instr->queue);
    return !cx->failed;
}

/* A call moves rows of whole pixels, or else one row's pixels. */
static double box_cycles(const Transfer *transfer, int64_t rows, int64_t pixels, int64_t blocks, bool whole_pixels,
                         bool whole_rows)
{
    double runs = !whole_pixels ? (double)(rows * pixels) : whole_rows ? 1 : (double)rows;
    return transfer_cycles(transfer, whole_pixels || whole_rows ? 1 : (double)rows, runs,
                           (double)(rows * pixels * blocks));
}

static double layout_cycles(const Estimator *estimator, const LinesLayout *layout)
{
    const Lines *lines = estimator->lines;
    const Transfer *transfers = estimator->transfers;
    LinesTile tile = layout->tile, counts = layout->counts;
    double blocks = (double)layout->tile_blocks, depths = (double)counts.depth;
    double latency = (double)lines->device->queues.items[estimator->queue].latency_cycles;
    bool pads = lines->along.before > 0 || (counts.periods == 1 && layout->box_length > lines->data_length);
    double data =
        box_cycles(&transfers[DATA], layout->box_rows, layout->box_length, layout->box_blocks,
                   layout->box_blocks == lines->data_blocks, layout->box_length == lines->data_length && !pads) +
        (pads ? (double)layout->box_rows * transfer_cycles(&transfers[DATA], 1, 1, 0) *
                    fmin(2, 4 / (double)counts.periods)
              : 0);
    double weights = layout->weight_blocks
                         ? box_cycles(&transfers[WEIGHTS], 1, 1, lines->planes * layout->weight_blocks, true, true)
                         : 0;
    double inputs = lines->program.inputs.count * box_cycles(&transfers[DATA], tile.rows, tile.periods, tile.blocks,
                                                             counts.blocks == 1, counts.periods == 1);
    double store =
        box_cycles(&transfers[RESULTS], tile.rows, tile.periods, tile.blocks, counts.blocks == 1, counts.periods == 1);
    double taps = (double)(lines->slides[ROW].taps * lines->along.taps);
    double products = layout->weight_blocks ? (double)(lines->planes * layout->weight_blocks * tile.rows * tile.periods)
                                            : taps * blocks;
    double parts = (double)(lines->planes * int64_max(lines->phases.count, layout->parts));
    double reducing =
        products * estimator->compare_cycles + latency * (lines->phases.count ? parts : parts / (double)layout->steps);
    if (lines->device->micro_ops && layout->tile_blocks < 3) /* each term is then an instruction */
        reducing += products / blocks * latency * 1.5;
    if (lines->reduce && lines->reduce->op != OP_ADD)
        reducing += (2.0 * (double)(layout->box_rows * layout->box_length * layout->box_blocks) + blocks) *
                    estimator->product_cycles;
    double finishing =
        (lines->program.cycles + estimator->product_cycles) * blocks + latency * (lines->program.operations.count + 1);

    double reloaded[] = {layout->slots[DATA] == 1 ? 0 : data, counts.depth > 1 ? weights : 0};
    TileWork work = {estimator->queue, .steps = depths};
    for (Role role = DATA; role < RESULTS; role++)
        work_add_cycles(&work.step, transfers[role].queue, reloaded[role]);
    work.step.cycles[work.queue] += reducing;
    work_add_cycles(&work.finish, transfers[DATA].queue, inputs);
    work_add_cycles(&work.finish, work.queue, finishing);
    work_add_cycles(&work.store, transfers[RESULTS].queue, store);
    double each = tile_cycles(lines->device, &work, 2), loading = reloaded[DATA] + reloaded[WEIGHTS];
    double panel = (double)layout->steps * each +
                   (lines->program.vectors.count
                        ? box_cycles(&transfers[DATA], 1, 1, 4 * lines->program.vectors.count * tile.blocks, true, true)
                        : 0);
    /* New weights can load only while the last two tiles of the old ones are worked on. */
    double slack = layout->steps > 1 ? 2 * each - loading - inputs - fmin(loading, reducing) : each - loading - inputs;
    double stall = counts.depth > 1 ? 0 : fmax(0, weights - slack);
    double fetching =
        lines->device->micro_ops
            ? FETCH_CYCLES * (double)(counts.blocks * layout->steps) *
                  (lines->program.operations.count + depths * (layout->tile_blocks < 3 ? products / blocks : 4))
            : 0;
    double hidden = fmin(weights, reducing) * (1 - 1 / parts);
    int64_t last_rows = tile.rows;
    for (int64_t late; (late = lines_late_rows(lines, tile, last_rows)); last_rows = late)
        store = store * (double)late / (double)last_rows + latency * (lines->program.operations.count + 4);
    return fetching + (lines->reduce ? data : inputs / 2) + weights - hidden + (double)counts.blocks * (panel + stall) -
           stall + store;
}

/* The hardware runs two of a nest's loops, and the rest are listed. Writes to one row must be three steps apart. */
static int64_t listed_micro_ops(const int64_t terms[3], const int64_t results[3])
{
    const int64_t extents[] = {terms[0], terms[1], terms[2], results[0], results[1], results[2], 1, 1};
    int64_t all_terms = terms[0] * terms[1] * terms[2], all_results = results[0] * results[1] * results[2];
    int64_t least = all_terms * all_results;
    for (int outer = 0; outer < COUNT_OF(extents); outer++)
        for (int inner = outer + 1; inner < COUNT_OF(extents); inner++) {
            int64_t listed_terms = all_terms / (outer < 3 ? extents[outer] : 1) / (inner < 3 ? extents[inner] : 1);
            int64_t listed = all_terms * all_results / extents[outer] / extents[inner];
            if (listed / listed_terms >= 3 || all_terms == 1 ||
                (listed_terms == 1 && inner >= 3 && listed * extents[inner] >= 3))
                least = int64_min(least, listed);
        }
    return least;
}

static bool micro_ops_fit(const Lines *lines, const LinesLayout *layout)
{
    LinesTile tile = layout->tile;
    int64_t rows = lines->slides[ROW].taps, taps = lines->along.taps, listed = 0;
    bool joins = !lines->is_per_channel && lines->along.dilation == 1;
    const int64_t terms[] = {rows, joins ? 1 : taps, joins ? taps * tile.depth : tile.depth};
    vec_each (phase, lines->phases)
        listed +=
            listed_micro_ops((int64_t[]){rows, phase->taps, 1}, (int64_t[]){tile.rows, tile.periods, phase->blocks});
    if (lines->reduce && !lines->phases.count)
        listed =
            layout->parts * listed_micro_ops(terms, (int64_t[]){tile.rows, tile.periods, tile.blocks / layout->parts}) +
            (layout->parts > 1 && layout->steps > 1) *
                listed_micro_ops(terms, (int64_t[]){tile.rows, tile.periods, tile.blocks});
    if (lines->reduce && lines->reduce->op != OP_ADD)
        listed += int64_min(tile.rows, tile.blocks) + 2;
    int64_t variants = layout->slots[RESULTS] * (layout->counts.depth > 1 ? 2
                                                 : layout->steps > 1      ? layout->slots[WEIGHTS]
                                                                          : 1);
    int64_t total = lines->planes * listed * variants + 8 * (int64_t)(lines->program.operations.count + 1);
    return !lines->device->micro_ops || total <= lines->device->micro_ops;
}

static double estimate(void *state, TileSizes tile, double limit)
{
    (void)limit;
    const Estimator *estimator = state;
    const Lines *lines = estimator->lines;
    LinesLayout layout = lines_layout(
        lines, (LinesTile){tile.of[TILE_ROWS], tile.of[TILE_PERIODS], tile.of[TILE_BLOCKS], tile.of[TILE_DEPTH]});
    return lines_fit(lines, &layout) && micro_ops_fit(lines, &layout) ? layout_cycles(estimator, &layout) : INFINITY;
}

/* The least size for each number of tiles. Those of blocks and depth must divide the whole. */
static void vary(void *state, TileSizes tile, int which, TileList *tiles)
{
    const Lines *lines = ((const Estimator *)state)->lines;
    LinesTile most = lines_layout(lines, (LinesTile){INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX}).tile;
    int64_t extent = (int64_t[]){most.rows, most.periods, most.blocks, most.depth}[which];
    bool is_whole = which == TILE_BLOCKS ? lines->phases.count > 0 : which == TILE_DEPTH && lines->planes > 1;
    for (int64_t count = is_whole ? 1 : extent; count; count = ceil_div(extent, tile.of[which]) - 1) {
        tile.of[which] = ceil_div(extent, count);
        if (which < TILE_BLOCKS || extent % tile.of[which] == 0)
            vec_push(lines->cx, tiles, tile);
    }
}

static int64_t image_bytes(const Image *image)
{
    return image->shape[IMAGE] * image->shape[ROW] * image->line_bytes;
}

static bool check_worth(const Lines *lines, const Nest *nest, double device_cycles)
{
    Context *cx = lines->cx;
    const Memory *shared = device_staging_memory(lines->device);
    int64_t tensors = 1 + lines->program.inputs.count, results = image_bytes(&lines->results);
    LinesLayout whole = lines_layout(lines, (LinesTile){1, 1, INT32_MAX, INT32_MAX});
    int64_t bytes = tensors * results + image_bytes(&lines->data) +
                    (whole.held_blocks[WEIGHTS] + 8) * buffer_bytes(lines->operands[WEIGHTS]) +
                    whole.held_blocks[RESULTS] * buffer_bytes(lines->operands[RESULTS]) +
                    device_memory(lines->device, lines->operands[DATA]->memory)->bytes;
    if (shared && bytes > shared->bytes)
        return cx_fail(cx, "its tensors need %lld bytes of %s, which has %lld", (long long)bytes, shared->name,
                       (long long)shared->bytes);
    double copied = (double)(image_is_copied(&lines->results) * tensors * results +
                             image_is_copied(&lines->data) * image_bytes(&lines->data));
    double nodes = (double)buffer_elements(lines->results.buffer) * (4.0 + 2 * lines->program.operations.count) +
                   (lines->reduce ? 4.0 * (double)axes_iterations(nest->axes) : 0);
    if (!lines->weights && device_cycles + copied * COPY_CYCLES + START_CYCLES > nodes * NODE_CYCLES)
        return cx_fail(cx, "the CPU is estimated to be quicker");
    return true;
}

bool rule_lines(Planner *planner, const Nest *nest)
{
    Context *cx = planner->cx;
    Schedule *schedule = planner->schedule;
    const Buffer *target = nest_buffer(nest, ACCESS_TARGET);
    if (!planner->target->device || target->type != TYPE_I8 || nest->around.count ||
        !(nest->term || plan_is_parameter(planner, target)) || !lines_block(cx, schedule->instrs))
        return false;
    Lines lines;
    Estimator estimator = {.lines = &lines};
    if (!lines_read(cx, schedule, nest->store, &lines) || !sample_costs(&estimator))
        return false;
    static const int order[] = {TILE_BLOCKS, TILE_DEPTH, TILE_ROWS, TILE_PERIODS};
    TileSearch search = {cx, &estimator, vary, estimate, .best.most = LONGEST_SHORTLIST};
    tiles_try_all(&search, (TileSizes){0}, order, COUNT_OF(order));
    const Shortlist *best = &search.best;
    if (!best->count)
        return cx_fail(cx, "no tile fits the device's memories");
    if (!check_worth(&lines, nest, best->options[0].estimate))
        return false;
    const int64_t *sizes = best->options[schedule_decide_among(schedule, best->options, best->count)].traits;
    return schedule_call(schedule, NULL, "offload_lines", argument_word(schedule_stage_name(schedule, nest->store)),
                         argument_ints(cx, sizes, TILE_SIZES));
}
