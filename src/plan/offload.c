/* A sum of products goes to the accelerator, in the tiling that fits its memories and is estimated to take least,
 * unless the CPU would be quicker. */
#include "plan/offload_cost.h"
#include "plan/planner.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/call.h"
#include "schedule/lines/lines.h"
#include "schedule/matching/operand.h"
#include "schedule/tiling/search.h"

#include <math.h>

/* The instructions that the CPU takes: to copy an element; for a term of a sum; and for each node of an epilogue. */
#define COPY_WORK 3.0
#define TERM_WORK 4.0
#define NODE_WORK 0.5

/* The numbers of a tiling. The first three are its blocks in each direction. */
enum { TILE_PANEL = BATCH, TILE_KEEPS_WEIGHTS, TILE_GATHERS, TILE_COPIES };

typedef struct Search {
    OffloadCosts costs;
    Offload offload;       /* with the runs of the tiling in hand */
    double cpu_cycles;     /* for what the CPU packs and unpacks */
    IntList blocks[BATCH]; /* that are worth trying */
    TileSearch tiles;
} Search;

static double elements_of(const Offload *offload, Role role)
{
    const Matrix *matrix = &offload->matrices[role];
    return (double)offload->sides[matrix->outer].extent * (double)offload->sides[matrix->inner].extent *
           (double)offload->sides[BATCH].extent;
}

static double epilogue_work(const Offload *offload)
{
    return elements_of(offload, RESULTS) * (COPY_WORK + NODE_WORK * offload->epilogue->size);
}

static double packing_work(const Planner *planner, const Offload *offload)
{
    double work = offload->exit == EXIT_FINISHED ? 0 : epilogue_work(offload);
    for (Role role = DATA; role < ROLE_COUNT; role++)
        if (!offload->matrices[role].in_place &&
            (role == RESULTS ? offload->exit == EXIT_FINISHED
                             : !expr_reads_only(planner->cx, offload->matrices[role].element, planner->constants)))
            work += COPY_WORK * elements_of(offload, role);
    return work;
}

static Tiling tiling_of(TileSizes tile)
{
    return (Tiling){{tile.of[ROWS], tile.of[COLUMNS], tile.of[DEPTH]},
                    tile.of[TILE_PANEL],
                    tile.of[TILE_KEEPS_WEIGHTS],
                    tile.of[TILE_COPIES],
                    tile.of[TILE_GATHERS]};
}

static double estimate(void *state, TileSizes tile, double limit)
{
    (void)limit;
    Search *search = state;
    Tiling tiling = tiling_of(tile);
    Cut cuts[DIRECTION_COUNT];
    offload_cut(&search->offload, &tiling, cuts);
    double least = INFINITY;
    for (TileLayout layout = LAYOUT_BLOCKS; layout <= LAYOUT_ROWS; layout++) {
        search->offload.matrices[RESULTS].layout = layout;
        if (search->offload.layouts >> layout & 1)
            least = fmin(least, offload_estimate(&search->costs, &search->offload, &tiling, cuts));
    }
    return least + search->cpu_cycles;
}

static void vary(void *state, TileSizes tile, int which, TileList *tiles)
{
    const Search *search = state;
    Context *cx = search->offload.cx;
    if (which < BATCH) {
        vec_each (blocks, search->blocks[which]) {
            tile.of[which] = *blocks;
            vec_push(cx, tiles, tile);
        }
        return;
    }
    int64_t columns = side_cut(&search->offload.sides[COLUMNS], tile.of[COLUMNS]).tiles;
    for (tile.of[TILE_PANEL] = 1; tile.of[TILE_PANEL] <= columns; tile.of[TILE_PANEL]++)
        for (int keeps = 0; keeps < 2 && columns % tile.of[TILE_PANEL] == 0; keeps++) {
            tile.of[TILE_KEEPS_WEIGHTS] = keeps;
            vec_push(cx, tiles, tile);
        }
}

/* Those that give nearly equal tiles, with the shortest first; those that need more padding are thinned out. */
static IntList blocks_worth_trying(Context *cx, const Side *side)
{
    enum { MOST_BLOCKS = 4096 };
    IntList sizes = {0};
    for (int64_t blocks = 1, tiles = INT64_MAX, last = 0; blocks <= MOST_BLOCKS && tiles > 1; blocks++) {
        Cut cut = side_cut(side, blocks);
        if (cut.blocks < blocks || cut.tiles >= tiles)
            continue;
        tiles = cut.tiles;
        if (tiles == 1 || 4 * blocks >= 5 * last || cut_positions(side, &cut) < side->extent + side->block) {
            vec_push(cx, &sizes, (int)blocks);
            last = blocks;
        }
    }
    return sizes;
}

static bool list_tilings(const Planner *planner, const Offload *offload, bool may_gather, Search *search)
{
    Context *cx = planner->cx;
    search->tiles = (TileSearch){cx, search, vary, estimate, .best.most = LONGEST_SHORTLIST};
    search->offload = offload_with_runs(offload, false);
    bool gathers = may_gather && !search->offload.matrices[DATA].in_place &&
                   offload_with_runs(offload, true).matrices[DATA].in_place;
    search->offload = offload_with_runs(offload, gathers);
    search->cpu_cycles = packing_work(planner, &search->offload) * planner->target->cycles_per_instruction;
    for (Direction direction = ROWS; direction < BATCH; direction++)
        search->blocks[direction] = blocks_worth_trying(
            cx, &search->offload.sides[direction == COLUMNS && offload->is_diagonal ? BATCH : direction]);
    static const int order[] = {ROWS, COLUMNS, DEPTH, TILE_PANEL};
    for (int copies = 2; copies > 0 && !search->tiles.best.count; copies--)
        tiles_try_all(&search->tiles, (TileSizes){{[TILE_GATHERS] = gathers, [TILE_COPIES] = copies}}, order,
                      COUNT_OF(order));
    if (search->tiles.best.count)
        return true;
    Tiling smallest = {{1, 1, 1}, .panel = 1, .copies = 1};
    Cut cuts[DIRECTION_COUNT];
    Slots slots[ROLE_COUNT];
    int64_t bytes;
    search->offload.matrices[RESULTS].layout = LAYOUT_BLOCKS;
    offload_cut(&search->offload, &smallest, cuts);
    const Memory *memory = offload_slots(&search->offload, cuts, &smallest, slots, &bytes);
    if (!memory)
        return cx_fail(cx, "the device holds too few micro-ops");
    return cx_fail(cx, "even one block needs %lld bytes of %s, which has %lld", (long long)bytes, memory->name,
                   (long long)memory->bytes);
}

/* A device that has its own part of main memory needs all three matrices there at once. */
static bool check_matrices_fit(Context *cx, const Offload *offload, const Tiling *tiling)
{
    const Memory *memory = device_staging_memory(offload->product->device);
    if (!memory)
        return true;
    TileWriter writer = tile_writer(offload, "", *tiling);
    int64_t bytes = 0;
    for (Role role = DATA; role < ROLE_COUNT; role++) {
        const Expr *element = offload->matrices[role].element;
        const Buffer *buffer =
            writer.packed[role] || element->kind != EXPR_LOAD ? packed_buffer(&writer, role) : element->buffer;
        bytes += round_up(buffer_bytes(buffer), memory->alignment_bytes);
    }
    int64_t row = cut_positions(&offload->sides[COLUMNS], &writer.cuts[COLUMNS]) * offload->sides[ROWS].block;
    bytes += offload->column_vectors * round_up(row * type_bytes(offload->sum->type), memory->alignment_bytes);
    if (bytes > memory->bytes)
        cx_fail(cx, "its matrices need %lld bytes of %s, which has %lld", (long long)bytes, memory->name,
                (long long)memory->bytes);
    return !cx->failed;
}

static bool apply_best(Schedule *schedule, const Search *search)
{
    const Shortlist *best = &search->tiles.best;
    Tiling tiling =
        tiling_of(tile_of_option(&best->options[schedule_decide_among(schedule, best->options, best->count)]));
    return check_matrices_fit(schedule->cx, &search->offload, &tiling) &&
           schedule_call(schedule, NULL, "offload", argument_word(schedule_stage_name(schedule, search->offload.store)),
                         argument_ints(schedule->cx, tiling.blocks, BATCH),
                         argument_named("panel", argument_int(tiling.panel)),
                         argument_named("weights", argument_word(tiling.keeps_weights ? "keep" : "stream")),
                         argument_named("copies", argument_int(tiling.copies)),
                         argument_named("data", argument_word(tiling.gathers ? "gather" : "pack")));
}

/* A product of matrices always goes to the device. What only resembles one must repay the zeros that it multiplies. */
static bool repays(const Planner *planner, const Nest *nest, const Search *search)
{
    const Offload *offload = &search->offload;
    double terms = nest->term ? TERM_WORK * (double)axes_iterations(nest->axes) : 0;
    double on_cpu = (terms + epilogue_work(offload)) * planner->target->cycles_per_instruction /
                    (double)int64_max(plan_lanes(planner, TYPE_I32), 1);
    if (!offload->is_diagonal && nest->term && expr_multiplies(nest->term))
        return true;
    return search->tiles.best.options[0].estimate < on_cpu ||
           cx_fail(planner->cx, "it would take about %.0f cycles, and the CPU alone %.0f",
                   search->tiles.best.options[0].estimate, on_cpu);
}

static bool begin_search(const Planner *planner, const Nest *nest, Offload *offload, Search *search)
{
    return offload_read(planner->cx, planner->schedule, nest->store, offload) &&
           offload_sample_costs(offload, planner->target->cycles_per_instruction, &search->costs) &&
           list_tilings(planner, offload, true, search);
}

double plan_offload_cycles(const Planner *planner, const Nest *nest)
{
    Offload offload;
    Search search;
    if (begin_search(planner, nest, &offload, &search))
        return search.tiles.best.options[0].estimate;
    cx_take_refusal(planner->cx);
    return INFINITY;
}

static bool offload_nest(Planner *planner, const Nest *nest)
{
    Context *cx = planner->cx;
    Offload offload;
    Search search;
    if (!planner->target->device || !store_may_be_product(cx, nest->store) ||
        !begin_search(planner, nest, &offload, &search) || !repays(planner, nest, &search))
        return false;
    if (apply_best(planner->schedule, &search))
        return true;
    /* The tensor's rows may not be aligned as the device needs. */
    return search.offload.matrices[DATA].in_place && cx_take_refusal(cx) &&
           list_tilings(planner, &offload, false, &search) && repays(planner, nest, &search) &&
           apply_best(planner->schedule, &search);
}

bool rule_offload(Planner *planner, const Nest *nest)
{
    return nest->term && offload_nest(planner, nest);
}

bool rule_offload_elementwise(Planner *planner, const Nest *nest)
{
    bool is_offloaded =
        !nest->term && !lines_block(planner->cx, planner->schedule->instrs) && offload_nest(planner, nest);
    /* A stage of the rules' own needs no remark, nor does what a layer's calls have left. */
    if (!plan_is_parameter(planner, nest_buffer(nest, ACCESS_TARGET)) ||
        stmt_find(planner->schedule->proc->body, STMT_CALL))
        cx_take_refusal(planner->cx);
    return is_offloaded;
}
