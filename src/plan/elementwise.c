/* A nest without a reduction: the loops that run through memory as one are fused and made vector. */
#include "plan/unit.h"

enum { MOST_ELEMENTS_UNROLLED = 4, UNROLLED_BESIDE_DEVICE = 24, LARGEST_UNROLLED_VALUE = 60 };

static bool gathers(const Nest *nest, const Axis *lane)
{
    for (int i = 0; i < nest->accesses.count; i++)
        if (lane->strides[i] != 0 && lane->strides[i] != 1)
            return true;
    return false;
}

/* The target takes an element from each of a few rows in turn. */
static bool interleaves(const Planner *planner, const Nest *nest, const Axis *along, const Axis *across)
{
    Type type = nest->store->store.target->type;
    bool found = type_bytes(type) == 4 && plan_can_permute(planner) && along->extent >= plan_lanes(planner, type) &&
                 across->strides[ACCESS_TARGET] == 1 && along->strides[ACCESS_TARGET] == across->extent &&
                 !along->used_as_value && !across->used_as_value;
    for (int i = ACCESS_TARGET + 1; i < nest->accesses.count; i++)
        found &= along->strides[i] == 0 || along->strides[i] == 1;
    return found;
}

/* In a long transposition, a block of lanes goes through the whole loop along
 * which their source runs, so that each of its lines is fetched once. */
static void block_transposition(Planner *planner, const Nest *nest, AxisList *outer, Axis *lane)
{
    enum { BLOCK_LANES = 64, SOURCE = ACCESS_TARGET + 1 };
    if (!planner->target->l1_bytes || nest->accesses.count <= SOURCE || lane->strides[SOURCE] <= 1 ||
        lane->extent < 4 * BLOCK_LANES || !outer->count || vec_last(*outer).strides[SOURCE] != 1)
        return;
    Axis along = vec_last(*outer);
    vec_last(*outer) = *lane;
    *lane = plan_split(planner, &vec_last(*outer), BLOCK_LANES, "block", "lane");
    vec_push(planner->cx, outer, along);
    plan_reorder(planner, *outer);
}

enum { SHORTEST_SIDE = 8, BLOCK_SIDE = 16 };

/* A plain copy is the instruction's. Any other value reads a transposed copy of the block. */
static void transpose_blocks(Planner *planner, const Nest *nest, int source, AxisList loops, Axis along, Axis lane)
{
    Context *cx = planner->cx;
    bool is_along_longer = along.extent > lane.extent;
    Axis block[] = {plan_split(planner, &along, BLOCK_SIDE, "block", "row"),
                    plan_split(planner, &lane, BLOCK_SIDE, "block", "lane")};
    vec_push(cx, &loops, is_along_longer ? along : lane);
    vec_push(cx, &loops, is_along_longer ? lane : along);
    AxisList outer = loops;
    vec_push(cx, &loops, block[0]);
    vec_push(cx, &loops, block[1]);
    plan_reorder(planner, loops);
    const Buffer *buffer = nest_buffer(nest, source);
    if (nest->store->store.value->kind != EXPR_LOAD) {
        Copy copy = {buffer, "block", buffer->type, block[1], vec_last(outer).var};
        const Buffer *moved = plan_pack(planner, copy, (AxisList){block, 2, 0});
        plan_mark(planner, "vectorize", block[1]);
        block[0] = plan_nest_filling(planner, moved, 2).loops.items[0];
    }
    if (!plan_move_by_instr(planner, block[0]))
        cx_fail(cx, "the target has no instruction that transposes %s", type_name(buffer->type));
    if (planner->threads > 1 && !planner->outer_loops.count)
        plan_parallel(planner, outer, axes_iterations(nest->axes) / SHORTEST_SIDE);
}

/* For a source that runs along another loop than the target does. */
static bool transposes_by_instr(Planner *planner, const Nest *nest, AxisList outer, Axis lane)
{
    if (!planner->target->l1_bytes || !planner->target->vector_bytes || planner->target->device ||
        lane.strides[ACCESS_TARGET] != 1 || lane.extent < SHORTEST_SIDE || lane.is_open)
        return false;
    for (int source = ACCESS_TARGET + 1; source < nest->accesses.count; source++) {
        AxisList others = {0}, along = {0};
        vec_each (axis, outer) {
            bool runs = !along.count && axis->strides[source] == 1 && axis->extent >= SHORTEST_SIDE && !axis->is_open;
            vec_push(planner->cx, runs ? &along : &others, *axis);
        }
        if (lane.strides[source] <= 1 || !along.count)
            continue;
        Planner trial = plan_trial(planner);
        transpose_blocks(&trial, nest, source, others, along.items[0], lane);
        return plan_keep(planner, &trial, REMARK_FORM, "transposed blocks");
    }
    return false;
}

/* Beside an accelerator such loops are most of the CPU's work, and there is room for code. A plain copy or fill is left
 * to the C library. */
static bool repays_unrolling(const Planner *planner, const Nest *nest, const Axis *lane)
{
    const Expr *value = nest->store->store.value;
    if (expr_is_op(value, OP_SELECT) && value->args[2]->kind == EXPR_CONST)
        value = value->args[1];
    bool is_plain = (value->kind == EXPR_LOAD || value->kind == EXPR_CONST) && lane->strides[ACCESS_TARGET] == 1 &&
                    !gathers(nest, lane) && lane->extent >= UNROLLED_BESIDE_DEVICE;
    bool is_on_cpu = true;
    for (int i = 0; i < nest->accesses.count; i++)
        is_on_cpu &= !buffer_is_on_device(planner->target->device, nest_buffer(nest, i));
    return planner->target->device && plan_counts_instructions(planner) && !planner->target->small_buffers &&
           !planner->target->vector_bytes && is_on_cpu && !is_plain && value->size <= LARGEST_UNROLLED_VALUE;
}

bool rule_elementwise(Planner *planner, const Nest *nest)
{
    Context *cx = planner->cx;
    AxisList outer = {0};
    vec_each (axis, nest->axes) {
        if (axis->reduces)
            return false;
        vec_push(cx, &outer, *axis);
    }
    int64_t lanes = plan_lanes(planner, nest->store->store.target->type), work = axes_iterations(nest->axes) / lanes;
    bool shares = planner->threads > 1 && !planner->outer_loops.count;

    /* Threads need an outer loop to share; a long inner loop gains nothing from growing. */
    while (outer.count > 1 && vec_last(outer).extent == 1)
        outer.count--;
    Axis lane = outer.items[--outer.count];
    while (outer.count && vec_last(outer).extent > 1 && axes_join(nest, &vec_last(outer), &lane) &&
           !(shares && lane.extent >= 64 * lanes))
        lane = plan_fuse(planner, outer.items[--outer.count], lane);
    if (transposes_by_instr(planner, nest, outer, lane))
        return true;
    block_transposition(planner, nest, &outer, &lane);
    if (shares && lane.extent >= 4096 * lanes) {
        vec_push(cx, &outer, lane);
        lane = plan_split(planner, &vec_last(outer), 256 * lanes, "outer", "inner");
    }
    const Stmt *store = plan_store_inside(planner, lane);
    if (store && plan_use_elementwise_instr(planner, schedule_stage_name(planner->schedule, store))) {
        if (shares)
            plan_parallel(planner, outer, work);
        return true;
    }
    bool is_short = !lane.is_open && lane.extent <= MOST_ELEMENTS_UNROLLED && gathers(nest, &lane);
    if (!shares && repays_unrolling(planner, nest, &lane)) {
        vec_push(cx, &outer, lane);
        plan_unroll_inner(planner, outer, UNROLLED_BESIDE_DEVICE, true);
    } else if (is_short && outer.count && interleaves(planner, nest, &vec_last(outer), &lane)) {
        plan_mark(planner, "vectorize",
                  plan_fuse(planner, plan_split(planner, &vec_last(outer), lanes, "run", "lane"), lane));
    } else if (is_short) {
        plan_mark(planner, "unroll", lane);
    } else if (lanes > 1 && lane.strides[ACCESS_TARGET] == 1) {
        plan_mark(planner, "vectorize", lane);
    }
    if (shares)
        plan_parallel(planner, outer, work);
    return true;
}
