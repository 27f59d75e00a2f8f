/* Fits the inside of a tile to its instruction: a loop for each of the instruction's, sums that lie as it wants them,
 * and padding to whole calls. */
#include "plan/tiling.h"

#include "ir/reduction.h"
#include "plan/unit.h"
#include "schedule/call.h"
#include "schedule/staging/extract.h"

#include <string.h>

static Direction inner_direction(const InstrLoop *loop)
{
    return loop->direction == BATCH ? COLUMNS : loop->direction;
}

void tiling_split_inner(Tiling *tiling, Axis axis, Direction direction)
{
    const ProductInstr *product = tiling->tile.product;
    for (int i = 0; product && i < product->loops.count; i++) {
        const InstrLoop *loop = &product->loops.items[i];
        if (inner_direction(loop) != direction || loop->extent >= axis.extent)
            continue;
        Axis low = plan_split(tiling->planner, &axis, axis.extent / loop->extent, "high", "low");
        vec_push(tiling->planner->cx, &tiling->inner[direction], axis);
        axis = low;
    }
    vec_push(tiling->planner->cx, &tiling->inner[direction], axis);
}

AxisList tiling_inner_layout(const Tiling *tiling, Role role)
{
    Context *cx = tiling->planner->cx;
    const ProductInstr *product = tiling->tile.product;
    IntList layout = product && !cx->failed ? product_layout(cx, product, role) : (IntList){0};
    AxisList axes = {0};
    if (role != DATA && (!layout.count || tiling->tile.lanes == 1))
        axes_append(cx, &axes, tiling->inner[COLUMNS]);
    vec_each (position, layout) {
        Direction direction = inner_direction(&product->loops.items[*position]);
        int earlier = 0;
        for (int i = 0; i < *position; i++)
            earlier += inner_direction(&product->loops.items[i]) == direction;
        vec_push(cx, &axes, tiling->inner[direction].items[earlier]);
    }
    return axes;
}

static void mark_nest(Tiling *tiling, AxisList loops, bool as_vectors)
{
    if (as_vectors)
        plan_mark(tiling->planner, "vectorize", loops.items[--loops.count]);
    vec_each (axis, loops)
        if (tile_sums_in_registers(&tiling->tile))
            plan_mark(tiling->planner, "unroll", *axis);
}

/* `loops` stand for the tile's vectors and the instruction's loops. Puts them in the order of the target's rows. */
static AxisList order_by_rows(Tiling *tiling, AxisList loops)
{
    Context *cx = tiling->planner->cx;
    AxisList layout = tiling_inner_layout(tiling, RESULTS), order = {0};
    for (Direction direction = ROWS; direction <= COLUMNS; direction++) {
        if (direction == COLUMNS && tiling->tile.height > 1)
            vec_push(cx, &order, loops.items[0]);
        vec_each (axis, tiling->inner[direction])
            for (int i = 0; i < layout.count; i++)
                if (layout.items[i].var == axis->var)
                    vec_push(cx, &order, loops.items[i + 1]);
    }
    plan_reorder(tiling->planner, order);
    return order;
}

/* A register holds parts of several rows, so the sums start a lane at a time, and change places for the epilogue. */
static void regroup_sums(Tiling *tiling, const Buffer *sums, int count)
{
    Planner *planner = tiling->planner;
    mark_nest(tiling, plan_nest_filling(planner, sums, count).loops, false);
    AxisList rows = order_by_rows(tiling, plan_nest_emptying(planner, sums, count).loops);
    if (planner->cx->failed)
        return;
    AxisList layout = plan_nest_emptying(planner, sums, tiling->rows.count + count).loops;
    const Buffer *regrouped = plan_pack(planner, (Copy){sums, "rows", sums->type, .user = vec_last(rows)}, layout);
    mark_nest(tiling, plan_nest_filling(planner, regrouped, layout.count).loops, false);
    while (rows.count > tiling->inner[ROWS].count + 1)
        plan_fuse_last_two(planner, &rows);
    mark_nest(tiling, rows, true);
}

/* The sums leave the unit by an instruction that finishes them, or else as they are. */
static void start_and_finish_in_unit(Tiling *tiling, const Buffer *sums, int count)
{
    enum { MOST_RESULTS_UNROLLED = 16 };
    Planner *planner = tiling->planner;
    Context *cx = planner->cx;
    order_by_rows(tiling, plan_nest_emptying(planner, sums, count).loops);
    if (cx->failed)
        return;
    const char *start = schedule_stage_name(planner->schedule, plan_nest_filling(planner, sums, 0).store);
    const char *finish = schedule_stage_name(planner->schedule, plan_nest_emptying(planner, sums, 0).store);
    const Expr *initial = plan_store_named(planner, start)->store.value;
    plan_pad_stage(planner, start, initial->kind == EXPR_CONST ? INT32_MAX : 1);
    plan_move_in_unit(planner, start);
    plan_unroll_stage(planner, start, INT64_MAX);

    if (!plan_use_elementwise_instr(planner, finish) && !cx->failed) {
        ExprList parts = expr_parts(cx, plan_store_named(planner, finish)->store.value);
        Extraction extraction = {finish, .loops = plan_axes_of_nest(planner, finish)};
        while (parts.items[extraction.part]->kind != EXPR_LOAD || parts.items[extraction.part]->buffer != sums)
            extraction.part++;
        const char *read = plan_extract(planner, extraction);
        plan_pad_stage(planner, read, tiling->tile.lanes > 1);
        plan_move_in_unit(planner, read);
        plan_unroll_stage(planner, read, INT64_MAX);
    }
    plan_unroll_stage(planner, finish, MOST_RESULTS_UNROLLED);
}

/* Factors that the instruction takes from the unit's memories. */
static void hold_factors(Tiling *tiling, Axis user, const Buffer *packed_weights)
{
    Planner *planner = tiling->planner;
    const ProductInstr *product = tiling->tile.product;
    for (Role role = DATA; role < RESULTS; role++) {
        const Stmt *update = plan_store_inside(planner, user);
        if (!update || memory_is_cpus(product->operands[role]->memory))
            continue;
        Extraction extraction = {schedule_stage_name(planner->schedule, update),
                                 .loops = tiling_inner_layout(tiling, role)};
        ExprList parts = expr_parts(planner->cx, update->store.value);
        for (int i = 0; i < parts.count; i++)
            if (parts.items[i]->kind == EXPR_LOAD && memory_is_cpus(parts.items[i]->buffer->memory) &&
                (strcmp(parts.items[i]->buffer->name, packed_weights->name) == 0) == (role == WEIGHTS))
                extraction.part = i;
        plan_hold_operand(planner, extraction, product->instr, product->operands[role]);
    }
}

static void make_accumulators(Tiling *tiling, int count)
{
    Planner *planner = tiling->planner;
    const Tile *tile = &tiling->tile;
    const Buffer *sums = plan_decompose(planner, plan_store_inside(planner, tiling->vector), tile_memory_of_sums(tile));
    if (tile_memory_of_sums(tile)) {
        start_and_finish_in_unit(tiling, sums, count);
        return;
    }
    bool has_vectors = planner->target->vector_bytes;
    if (has_vectors && tile->height > 1 && tile_sums_in_vector(tile)) {
        regroup_sums(tiling, sums, count);
        return;
    }
    mark_nest(tiling, order_by_rows(tiling, plan_nest_filling(planner, sums, count).loops),
              has_vectors && (tile_sums_in_vector(tile) || tile->height > 1));
    mark_nest(tiling, order_by_rows(tiling, plan_nest_emptying(planner, sums, count).loops), has_vectors);
}

/* As where each lane's three weights are followed by a fourth place that is not used. */
static void space_weights(Tiling *tiling, const Buffer *packed)
{
    const ProductInstr *product = tiling->tile.product;
    IntList layout = product_layout(tiling->planner->cx, product, WEIGHTS);
    int64_t dense = 1;
    for (int i = layout.count - 1; i >= 0 && packed; i--) {
        const InstrLoop *loop = &product->loops.items[layout.items[i]];
        if (loop->strides[WEIGHTS] > dense && loop->strides[WEIGHTS] < STRIDE_FREE) {
            schedule_call(tiling->planner->schedule, NULL, "storage_align", argument_word(packed->name),
                          argument_int(i - layout.count), argument_int(loop->strides[WEIGHTS]));
            return;
        }
        dense *= loop->extent;
    }
}

void tiling_use_instr(Tiling *tiling, const bool ragged[BATCH], const Buffer *packed_weights)
{
    static const Direction directions[] = {COLUMNS, ROWS, DEPTH};
    Planner *planner = tiling->planner;
    AxisList loops = tiling_inner_layout(tiling, RESULTS);
    if (reduction_of(tiling->nest->store))
        make_accumulators(tiling, 1 + loops.count);
    if (loops.count > 2) { /* the parts of a loop that the instruction divides must be neighbours, to match it */
        loops = (AxisList){0};
        axes_append(planner->cx, &loops, tiling->inner[ROWS]);
        axes_append(planner->cx, &loops, tiling->inner[COLUMNS]);
        plan_reorder(planner, loops);
    }
    if (tiling->tile.height > 1)
        plan_mark(planner, "unroll", tiling->vector);
    for (int i = 0; i < COUNT_OF(directions); i++)
        vec_each (axis, tiling->inner[directions[i]])
            if (ragged[directions[i]])
                plan_mark(planner, "pad", *axis);
    space_weights(tiling, packed_weights);
    hold_factors(tiling, loops.items[0], packed_weights);
    plan_tensorize(planner, loops.items[0], tiling->tile.product->instr);
}
