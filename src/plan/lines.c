/* A layer over images goes to an accelerator that multiplies one row at a time, in the tile that fits and is estimated
 * to take least, unless the CPU would be quicker. */
#include "plan/planner.h"

#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "schedule/lines/lines.h"

#include <math.h>

/* The CPU's cycles, roughly: for each node of an expression, for a byte that it copies, and to start the device. */
#define NODE_CYCLES 0.7
#define COPY_CYCLES 2.0
#define START_CYCLES 150.0

/* What fetching an instruction takes from the loads of a device with micro-ops. */
#define FETCH_CYCLES 2.0

typedef struct Transfer {
    double call_cycles, burst_cycles, block_cycles;
} Transfer;

typedef struct Estimator {
    Lines *lines;
    Transfer transfers[ROLE_COUNT];
    double product_cycles, compare_cycles, latency_cycles;
    Shortlist best;
} Estimator;

/* Of moving every other run of so many blocks. */
static double transfer_cycles(Lines *lines, Role role, int64_t runs, int64_t blocks)
{
    Context *cx = lines->cx;
    const Buffer *held = lines_buffer(lines, "held", role, runs * blocks);
    Buffer *home = lines_buffer(lines, "home", role, 2 * runs * blocks);
    home->memory = NULL;
    home->type = TYPE_I8;
    Loops loops = {0};
    const Expr *run = loops_add(cx, &loops, "run", runs), *block = loops_add(cx, &loops, "block", blocks);
    const Expr *element = loops_add(cx, &loops, "element", held->shape[1]->value.integer);
    const Expr *ends[] = {expr_load(cx, held, (const Expr *[]){index_step(cx, run, blocks, block), element}),
                          expr_load(cx, home, (const Expr *[]){index_step(cx, run, 2 * blocks, block), element})};
    const Stmt *store = stmt_store(cx, ends[role == RESULTS], expr_cast(cx, TYPE_I8, ends[role != RESULTS]));
    const Stmt *calls = select_instrs(cx, &lines->selector, NULL, loops_around(cx, &loops, store));
    if (!calls)
        cx_fail(cx, "no instruction moves bytes between main memory and %s", held->memory);
    return calls ? lines_cycles(cx, calls) : 0;
}

static Transfer sample_transfer(Lines *lines, Role role)
{
    double two = transfer_cycles(lines, role, 1, 2), four = transfer_cycles(lines, role, 1, 4);
    double burst = transfer_cycles(lines, role, 2, 2) - four;
    return (Transfer){2 * two - four - burst, burst, (four - two) / 2};
}

static void sample_costs(Estimator *estimator)
{
    Lines *lines = estimator->lines;
    Context *cx = lines->cx;
    Place places[ROLE_COUNT];
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        estimator->transfers[role] = sample_transfer(lines, role);
        places[role] = (Place){lines_buffer(lines, "tile", role, 1), expr_index(cx, 0)};
    }
    const Stmt *product = lines_multiply(lines, NULL, places), *compare = product;
    if (lines->reduce && lines->reduce->op != OP_ADD)
        compare = lines_apply(lines, NULL, (Operation){.op = lines->reduce->op, OPERAND_TILE}, places[RESULTS],
                              (Place){lines_buffer(lines, "other", RESULTS, 1), expr_index(cx, 0)});
    if (!product || !compare) {
        cx_fail(cx, "the device has no instruction for its reduction");
        return;
    }
    estimator->product_cycles = lines_cycles(cx, product);
    estimator->compare_cycles = lines_cycles(cx, compare);
    int queue = device_queue(lines->device, stmt_find(product, STMT_CALL)->call.instr->queue);
    estimator->latency_cycles = (double)lines->device->queues.items[queue].latency_cycles;
}

/* A call moves rows of whole pixels, or else one row's pixels. */
static double box_cycles(Transfer transfer, int64_t rows, int64_t pixels, int64_t blocks, bool whole_pixels,
                         bool whole_rows)
{
    double bursts = !whole_pixels ? (double)(rows * pixels) : whole_rows ? 1 : (double)rows;
    return (whole_pixels || whole_rows ? 1 : (double)rows) * transfer.call_cycles + bursts * transfer.burst_cycles +
           (double)(rows * pixels * blocks) * transfer.block_cycles;
}

static double estimate(const Estimator *estimator, const LinesLayout *layout)
{
    const Lines *lines = estimator->lines;
    const Transfer *transfers = estimator->transfers;
    LinesTile tile = layout->tile, counts = layout->counts;
    double blocks = (double)layout->tile_blocks, depths = (double)counts.depth, latency = estimator->latency_cycles;
    bool pads = lines->along.before > 0 || (counts.periods == 1 && layout->box_length > lines->data_length);
    double data =
        box_cycles(transfers[DATA], layout->box_rows, layout->box_length, layout->box_blocks,
                   layout->box_blocks == lines->data_blocks, layout->box_length == lines->data_length && !pads) +
        (pads ? (double)layout->box_rows * (transfers[DATA].call_cycles + transfers[DATA].burst_cycles) *
                    fmin(2, 4 / (double)counts.periods)
              : 0);
    double weights =
        layout->weight_blocks ? box_cycles(transfers[WEIGHTS], 1, 1, layout->weight_blocks, true, true) : 0;
    double inputs = lines->program.inputs.count * box_cycles(transfers[DATA], tile.rows, tile.periods, tile.blocks,
                                                             counts.blocks == 1, counts.periods == 1);
    double store =
        box_cycles(transfers[RESULTS], tile.rows, tile.periods, tile.blocks, counts.blocks == 1, counts.periods == 1);
    double taps = (double)(lines->slides[ROW].taps * lines->along.taps);
    double products =
        layout->weight_blocks ? (double)(layout->weight_blocks * tile.rows * tile.periods) : taps * blocks;
    double reducing =
        products * estimator->compare_cycles + latency * (double)int64_max(lines->phases.count, layout->parts);
    if (lines->device->micro_ops && layout->tile_blocks < 3) /* each term is then an instruction */
        reducing += products / blocks * latency * 1.5;
    if (lines->reduce && lines->reduce->op != OP_ADD)
        reducing += (2.0 * (double)(layout->box_rows * layout->box_length * layout->box_blocks) + blocks) *
                    estimator->product_cycles;
    double finishing =
        (lines->program.cycles + estimator->product_cycles) * blocks + latency * (lines->program.operations.count + 1);

    bool keeps_data = layout->slots[DATA] == 1;
    double loading = (keeps_data ? 0 : data) + (counts.depth > 1 ? weights : 0);
    double each = fmax((depths - 1) * fmax(loading, reducing) + fmax(loading + inputs, reducing + finishing), store);
    double panel = (double)layout->steps * each +
                   (lines->program.vectors.count
                        ? box_cycles(transfers[DATA], 1, 1, 4 * lines->program.vectors.count * tile.blocks, true, true)
                        : 0);
    /* New weights can load only while the last two tiles of the old ones are worked on. */
    double slack = layout->steps > 1 ? 2 * each - loading - inputs - fmin(loading, reducing) : each - loading - inputs;
    double stall = counts.depth > 1 ? 0 : fmax(0, weights - slack);
    double fetching =
        lines->device->micro_ops
            ? FETCH_CYCLES * (double)(counts.blocks * layout->steps) *
                  (lines->program.operations.count + depths * (layout->tile_blocks < 3 ? products / blocks : 4))
            : 0;
    double hidden = fmin(weights, reducing) * (1 - 1 / (double)int64_max(lines->phases.count, layout->parts));
    store *= layout->late_rows ? (double)layout->late_rows / (double)tile.rows : 1;
    return fetching + data + weights - hidden + (double)counts.blocks * (panel + stall) - stall + store;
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
    vec_each (phase, lines->phases)
        listed +=
            listed_micro_ops((int64_t[]){rows, phase->taps, 1}, (int64_t[]){tile.rows, tile.periods, phase->blocks});
    if (lines->reduce && !lines->phases.count)
        listed = layout->parts *
                 listed_micro_ops((int64_t[]){rows, joins ? 1 : taps, joins ? taps * tile.depth : tile.depth},
                                  (int64_t[]){tile.rows, tile.periods, tile.blocks / layout->parts});
    if (lines->reduce && lines->reduce->op != OP_ADD)
        listed += int64_min(tile.rows, tile.blocks) + 2;
    int64_t variants = layout->slots[RESULTS] * (layout->counts.depth > 1 ? 2
                                                 : layout->steps > 1      ? layout->slots[WEIGHTS]
                                                                          : 1);
    int64_t total = listed * variants + 2 * (int64_t)(lines->program.operations.count + 1);
    return !lines->device->micro_ops || total <= lines->device->micro_ops;
}

static bool fits(const Lines *lines, const LinesLayout *layout)
{
    vec_each (memory, lines->device->memories) {
        int64_t bytes = 0;
        for (Role role = DATA; role < ROLE_COUNT; role++)
            if (buffer_in(lines->operands[role], memory->name))
                bytes += layout->held_blocks[role] * buffer_bytes(lines->operands[role]);
        if (bytes > memory->bytes)
            return false;
    }
    return true;
}

/* The next size that cuts `extent` into fewer tiles, or that divides it; 0 after the last. */
static int64_t next_size(int64_t extent, int64_t size, bool divides)
{
    if (size >= extent)
        return 0;
    for (size++; divides && extent % size;)
        size++;
    return divides ? size : ceil_div(extent, ceil_div(extent, size - 1) - 1);
}

static void search(Estimator *estimator)
{
    const Lines *lines = estimator->lines;
    LinesTile most = lines_layout(lines, (LinesTile){INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX}).tile, tile;
    for (tile.blocks = lines->phases.count ? most.blocks : 1; tile.blocks;
         tile.blocks = next_size(most.blocks, tile.blocks, true))
        for (tile.depth = 1; tile.depth; tile.depth = next_size(most.depth, tile.depth, true))
            for (tile.rows = 1; tile.rows && !cx_should_stop(lines->cx);
                 tile.rows = next_size(most.rows, tile.rows, false))
                for (tile.periods = 1; tile.periods; tile.periods = next_size(most.periods, tile.periods, false)) {
                    LinesLayout layout = lines_layout(lines, tile);
                    if (fits(lines, &layout) && micro_ops_fit(lines, &layout))
                        shortlist_add(&estimator->best, (Option){estimate(estimator, &layout),
                                                                 {tile.rows, tile.periods, tile.blocks, tile.depth}});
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
        !(nest->term || plan_is_parameter(planner, target)) || !lines_product(cx, schedule->instrs))
        return false;
    Lines lines;
    Estimator estimator = {&lines, .best = {.most = LONGEST_SHORTLIST}};
    if (lines_read(cx, schedule, nest->store, &lines))
        sample_costs(&estimator);
    if (cx->failed)
        return false;
    search(&estimator);
    const Shortlist *best = &estimator.best;
    if (!best->count)
        return cx_fail(cx, "no tile fits the device's memories");
    if (!check_worth(&lines, nest, best->options[0].estimate))
        return false;
    const int64_t *sizes = best->options[schedule_decide_among(schedule, best->options, best->count)].traits;
    Value tile[] = {argument_int(sizes[0]), argument_int(sizes[1]), argument_int(sizes[2]), argument_int(sizes[3])};
    return schedule_call(schedule, NULL, "offload_lines", argument_word(schedule_stage_name(schedule, nest->store)),
                         argument_list((ValueList){cx_copy(cx, tile, sizeof tile), COUNT_OF(tile), 0}));
}
