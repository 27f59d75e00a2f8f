/* Which of the CPU's instructions a nest gets, and why not the others. Each that fits a sum of products is costed, and
 * they are tried from the cheapest up. */
#include "plan/tile.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "plan/unit.h"

#include <string.h>

/* For data that an instruction of one row cannot read where it lies: any other way to use an instruction is better. */
#define LAST_RESORT 1e6

static bool takes_cpu_operands(const Instr *instr)
{
    vec_each (operand, instr->meaning->params)
        if (!memory_is_cpus((*operand)->memory))
            return false;
    return !instr->is_hint && !instr->is_control;
}

bool instr_serves_cpu(const Planner *planner, const Instr *instr)
{
    return (takes_cpu_operands(instr) || instr_is_custom(planner->target, instr)) && !plan_takes_layers(planner, instr);
}

static void remark_on(const Planner *planner, const Instr *instr, const char *why_not)
{
    plan_remark(planner, REMARK_INSTRUCTION, instr->meaning->name, why_not);
    if (instr->queue && !why_not)
        remarks_add(planner->cx, planner->remarks, remark_on_accelerator(NULL));
}

static bool keep_instr(Planner *planner, const Planner *trial, const Instr *instr)
{
    bool is_used = plan_keep(planner, trial, REMARK_INSTRUCTION, instr->meaning->name);
    if (is_used)
        remark_on(planner, instr, NULL);
    return is_used;
}

static bool try_at_loop(Planner *planner, Axis axis, const Instr *instr)
{
    Planner trial = plan_trial(planner);
    plan_tensorize(&trial, axis, instr);
    return keep_instr(planner, &trial, instr);
}

/* Products */

typedef Vec(Tile) TileList;

const char *tile_memory_of_sums(const Tile *tile)
{
    const char *memory = tile->product ? tile->product->operands[RESULTS]->memory : NULL;
    return memory_is_cpus(memory) ? NULL : memory;
}

bool tile_sums_in_vector(const Tile *tile)
{
    return tile->lanes * tile->height > 1 && tile->product->operands[RESULTS]->memory && !tile_memory_of_sums(tile);
}

/* So few that C compilers keep them in registers, although they are an array. */
bool tile_has_scalar_sums(const Tile *tile)
{
    enum { MOST_SCALAR_SUMS = 8 };
    return tile->product && !tile->product->operands[RESULTS]->memory && tile->lanes * tile->height <= MOST_SCALAR_SUMS;
}

bool tile_sums_in_registers(const Tile *tile)
{
    return tile->height == 1 || tile_has_scalar_sums(tile) || tile_sums_in_vector(tile) || tile_memory_of_sums(tile);
}

/* How many iterations of these loops lie `stride` apart, from the innermost out. */
static int64_t run_of(const Nest *nest, int data, bool of_terms, int64_t stride)
{
    int64_t run = 1;
    for (int i = nest->axes.count - 1; i >= 0; i--) {
        const Axis *axis = &nest->axes.items[i];
        if (axis->reduces == of_terms && axis->strides[data] == run * stride)
            run *= axis->extent;
    }
    return run;
}

const Axis *tile_innermost_row_axis(const Nest *nest, const Tile *tile)
{
    const Axis *found = NULL;
    vec_each (axis, nest->axes)
        if (!axis->reduces && !axis->strides[tile->weights] && (axis->extent > 1 || !found))
            found = axis;
    return found;
}

/* The iterations that calls must cover before they start afresh, in each direction. */
static void measure_runs(const Nest *nest, const Tile *tile, int64_t runs[DIRECTION_COUNT])
{
    const Axis *row = tile_innermost_row_axis(nest, tile);
    runs[COLUMNS] = runs[BATCH] = nest->axes.items[tile->lane_axis].extent;
    runs[ROWS] = nest_reuse(nest, tile->weights);
    if (row && !tile->packs_data && row->strides[tile->data] > 0)
        runs[ROWS] = run_of(nest, tile->data, false, row->strides[tile->data]);
    runs[DEPTH] = run_of(nest, tile->data, true, 1);
    vec_each (axis, nest->axes)
        if (axis->reduces && (tile->data_per_lane || (tile->packs_data && runs[DEPTH] == 1)))
            runs[DEPTH] = int64_max(runs[DEPTH], axis->extent);
}

static double padding_of(int64_t run, int64_t step)
{
    return (double)round_up(run, step) / (double)run;
}

/* For an instruction that takes rows of data: the outermost of the terms that waste least of it. */
static int term_to_group(const Nest *nest, const Tile *tile)
{
    int best = -1;
    for (int i = 0; i < nest->axes.count; i++) {
        const Axis *axis = &nest->axes.items[i];
        if (axis->reduces && axis->strides[tile->data] > 0 && (tile->lanes > 1 || axis->strides[tile->data] == 1) &&
            (best < 0 ||
             padding_of(axis->extent, tile->group) < padding_of(nest->axes.items[best].extent, tile->group)))
            best = i;
    }
    return best;
}

static bool reads_data_in_place(const Nest *nest, const Tile *tile)
{
    int64_t steps[DIRECTION_COUNT] = {0};
    const Axis *row = tile_innermost_row_axis(nest, tile);
    steps[ROWS] = row ? row->strides[tile->data] : 0;
    steps[BATCH] = nest->axes.items[tile->lane_axis].strides[tile->data];
    if (tile->group_axis >= 0)
        steps[DEPTH] = nest->axes.items[tile->group_axis].strides[tile->data];
    vec_each (axis, nest->axes)
        if (!tile->data_per_lane && axis->reduces && axis->strides[tile->data] == 1)
            steps[DEPTH] = 1;
    for (int i = tile->product->loops.count - 1; i >= 0; i--) {
        const InstrLoop *loop = &tile->product->loops.items[i];
        int64_t *step = &steps[loop->direction];
        if (loop->direction == COLUMNS)
            continue;
        if (*step <= 0 || (loop->strides[DATA] < STRIDE_FREE && loop->strides[DATA] != *step))
            return false;
        *step *= loop->extent;
    }
    return true;
}

/* The CPU loads each word of a factor for every call; or, to put it into the unit, once for all its uses if it fits. */
static double loads_for_unit(const Planner *planner, const Nest *nest, const Tile *tile, Role role)
{
    enum { WORD_BYTES = 4, SLOTS_TO_HOLD_WORD = 3 };
    const Buffer *operand = tile->product->operands[role];
    int access = role == DATA ? tile->data : tile->weights;
    int64_t across = role == WEIGHTS || tile->data_per_lane ? tile->lanes : tile->height;
    double words = (double)ceil_div(across * tile->group * type_bytes(operand->type), WORD_BYTES);
    if (memory_is_cpus(operand->memory))
        return words;
    bool fits = buffer_elements(nest_buffer(nest, access)) * type_bytes(operand->type) <=
                plan_room_for(planner, tile->product->instr, operand->memory);
    int64_t uses = fits ? ceil_div(nest_reuse(nest, access), role == DATA ? tile->lanes : tile->height) : 1;
    return SLOTS_TO_HOLD_WORD * words / (double)uses;
}

/* The slots that a call takes, for each of its products. */
static double slots_for_product(const Planner *planner, const Nest *nest, const Tile *tile)
{
    double products = (double)(tile->lanes * tile->height * tile->group);
    if (tile_memory_of_sums(tile))
        return ((double)int64_max(tile->product->cost_cycles, 1) + loads_for_unit(planner, nest, tile, DATA) +
                loads_for_unit(planner, nest, tile, WEIGHTS)) /
               products;
    if (tile->product->cost_cycles)
        return (double)(tile->product->cost_cycles * planner->target->products_per_cycle) / products;
    if (tile->height > 1 || tile_sums_in_vector(tile))
        return 1 / products;
    if (tile->lanes == 1 && plan_counts_instructions(planner) && instr_is_custom(planner->target, tile->product->instr))
        return (double)planner->target->products_per_cycle / products; /* one sum is taken to be one opcode */
    /* Scalar sums take an instruction each, so a wider description of them saves nothing. */
    return planner->target->vector_bytes ? 1 / (double)tile->group : 1;
}

/* Constants whose sums become floats were quantised for their size, so they are widened in registers if they can be. */
static bool keeps_weights_small(const Planner *planner, const Nest *nest, const Tile *tile)
{
    return type_is_integer(nest->term->type) && type_is_float(nest_buffer(nest, ACCESS_TARGET)->type) &&
           plan_is_constant(planner, nest_buffer(nest, tile->weights));
}

static bool some_product_takes(const Planner *planner, Type type)
{
    vec_each (instr, planner->target->instrs)
        vec_each (param, (*instr)->meaning->params)
            if (type_bytes((*param)->type) == type_bytes(type) && instr_multiplies(planner->cx, *instr) &&
                !instr_is_elementwise(planner, *instr))
                return true;
    return false;
}

/* Where memory is scarce and there is a choice, only a few weights that are each used very often are worth keeping in a
 * wider type. */
static bool wastes_memory(const Planner *planner, const Nest *nest, const Tile *tile)
{
    enum { LEAST_USES = 400, MOST_BYTES = 1024 };
    const Buffer *weights = nest_buffer(nest, tile->weights);
    return planner->target->small_buffers &&
           type_bytes(tile->product->operands[WEIGHTS]->type) > type_bytes(weights->type) &&
           (!plan_is_constant(planner, weights) || nest_reuse(nest, tile->weights) < LEAST_USES ||
            buffer_bytes(weights) > MOST_BYTES) &&
           some_product_takes(planner, weights->type);
}

/* Marked up for the copies that the instruction needs. */
static double product_cost(const Planner *planner, const Nest *nest, const Tile *tile, const int64_t *runs)
{
    const Buffer *data = nest_buffer(nest, tile->data);
    const Buffer *const *operands = tile->product->operands;
    int64_t terms = tile->group_axis < 0 ? runs[DEPTH] : nest->axes.items[tile->group_axis].extent;
    double cost = slots_for_product(planner, nest, tile) * padding_of(terms, tile->group) *
                  padding_of(runs[COLUMNS], tile->lanes) * padding_of(runs[ROWS], tile->height);
    bool widens = operands[DATA]->type != data->type, is_parameter = plan_is_parameter(planner, data);
    if (tile->group_axis >= 0) /* the rows must be interleaved */
        cost *= 1.5;
    if (tile->height > 1 && tile_has_scalar_sums(tile) && tile->packs_data && !widens)
        return LAST_RESORT * cost; /* the loads that it saves do not repay a copy that is made for it alone */
    if (tile->height > 1) {
        bool copies =
            tile->packs_data || widens || (is_parameter && (terms % tile->group || runs[ROWS] % tile->height));
        double lanes =
            run_of(nest, tile->data, true, 1) > 1 ? (double)int64_min(plan_lanes(planner, data->type), terms) : 1;
        cost *= runs[ROWS] < tile->height ? 1.5 : 1; /* rows of padding still take their loads and registers */
        if (tile_sums_in_vector(tile))               /* each sum must then move to its row */
            cost += 2 / (double)nest_terms(nest);
        return cost + (copies ? 2 / (lanes * (double)runs[COLUMNS]) : 0);
    }
    if (terms % tile->group)
        cost *= is_parameter ? 1.3 : 1.05;
    cost *= tile->packs_data ? LAST_RESORT : 1;
    if (keeps_weights_small(planner, nest, tile))
        cost *= type_bytes(operands[WEIGHTS]->type);
    if (nest_reuse(nest, tile->weights) > 1)
        return widens ? 1.001 * cost : cost;
    if (!plan_counts_instructions(planner)) /* the weights stream in, so wider ones take longer */
        cost *= type_bytes(operands[WEIGHTS]->type);
    return widens ? 2.001 * cost : cost;
}

static const char *difference_in_sums(Context *cx, Type own, Type wanted)
{
    return cx_format(cx, "for sums of %s, and these are of %s", type_name(own), type_name(wanted));
}

static bool takes_one_row(Context *cx, const Tile *tile, bool swapped)
{
    const int64_t wanted[DIRECTION_COUNT] = {1, tile->lanes, tile->group, 1};
    ProductInstr least;
    return !product_read_instr(cx, tile->product->instr, swapped, wanted, &least) && least.extents[ROWS] == 1;
}

/* Returns NULL, or what rules the instruction out. */
static const char *fit_instr(const Planner *planner, const Nest *nest, const Instr *instr, bool swapped, Tile *tile)
{
    Context *cx = planner->cx;
    int64_t runs[DIRECTION_COUNT];
    measure_runs(nest, tile, runs);
    ProductInstr *product = cx_new(cx, ProductInstr);
    const char *why_not = product_read_instr(cx, instr, swapped, runs, product);
    if (why_not)
        return why_not;
    const int64_t *extents = product->extents;
    tile->product = product;
    tile->lanes = extents[COLUMNS] * extents[BATCH];
    tile->height = extents[ROWS];
    tile->group = extents[DEPTH];
    const Buffer *const *operands = product->operands;
    Type data = nest_buffer(nest, tile->data)->type, weights = nest_buffer(nest, tile->weights)->type;
    if (operands[RESULTS]->type != nest->term->type)
        return difference_in_sums(cx, operands[RESULTS]->type, nest->term->type);
    if (!type_holds_all_of(operands[DATA]->type, data) || !type_holds_all_of(operands[WEIGHTS]->type, weights))
        return cx_format(cx, "for %s times %s, and this is %s times %s", type_name(operands[DATA]->type),
                         type_name(operands[WEIGHTS]->type), type_name(data), type_name(weights));
    int within = nest_buffer(nest, tile->weights)->within;
    if (operands[WEIGHTS]->within && (!within || within > operands[WEIGHTS]->within))
        return cx_format(cx, "for constant weights from -%d to %d", operands[WEIGHTS]->within,
                         operands[WEIGHTS]->within);
    if (wastes_memory(planner, nest, tile))
        return "the weights would take more memory in its type, and are too many or too seldom used to repay that";
    if (extents[BATCH] > 1 && extents[ROWS] * extents[COLUMNS] > 1)
        return "for several products of matrices at once, which the rules do not look for";
    bool has_one_sum = tile->lanes * tile->height == 1 && run_of(nest, tile->data, true, 1) > 1;
    if ((extents[BATCH] > 1) != tile->data_per_lane && !has_one_sum)
        return tile->data_per_lane ? "for outputs that share their data, and here each channel reads its own"
                                   : "for channels that each read their own data, and here the outputs share it";
    if (tile->lanes == 1 && tile->height > 1 && swapped)
        return "its lanes would have to run along the rows";
    if (tile->height > 1 && !tile_innermost_row_axis(nest, tile))
        return "for several rows, and here no loop runs over rows, not even once";
    if (!tile_can_pack(planner, nest, tile->weights))
        return "the weights would have to be packed, and are neither constant nor used often enough to repay that";
    tile->group_axis = tile->data_per_lane && tile->group > 1 ? term_to_group(nest, tile) : -1;
    if (tile->packs_data ? tile->data_per_lane : !reads_data_in_place(nest, tile))
        return "the data does not have the strides that it takes";
    if (tile_memory_of_sums(tile) && !reduction_of(nest->store))
        return "its sums stay in the unit, and here they must start from the target";
    tile->has_short_calls = tile->height > 1 && (tile_memory_of_sums(tile) || tile_has_scalar_sums(tile)) &&
                            takes_one_row(cx, tile, swapped);
    tile->cost = product_cost(planner, nest, tile, runs);
    return NULL;
}

/* Returns NULL, or why no instruction can take the nest. */
static const char *read_kernel_product(Context *cx, const Nest *nest, Product *product)
{
    const char *why_not = product_read(cx, nest->loop, false, product);
    if (!why_not && (product->values[DATA]->kind != EXPR_LOAD || product->values[WEIGHTS]->kind != EXPR_LOAD))
        return "a factor is more than an element of a tensor; compute it first, with `let`";
    return why_not;
}

/* Each way to use one of the target's instructions in the tile. It remarks on those that do not fit. */
static TileList tiles_with_instrs(const Planner *planner, const Nest *nest, const Tile *plain)
{
    Context *cx = planner->cx;
    Product product;
    const char *obstacle = read_kernel_product(cx, nest, &product);
    if (!obstacle && (!plain || !plain->weights))
        obstacle = "no loop over the results runs through one factor's elements and can fill the lanes";
    TileList tiles = {0};
    double rank = 1;
    vec_each (instr, planner->target->instrs) {
        if (!instr_serves_cpu(planner, *instr) || !instr_multiplies(cx, *instr) ||
            instr_is_elementwise(planner, *instr))
            continue;
        Type written = stmt_find((*instr)->meaning->body, STMT_STORE)->store.target->type;
        const char *why_not =
            obstacle && written != nest->term->type ? difference_in_sums(cx, written, nest->term->type) : obstacle;
        int before = tiles.count;
        for (int way = 0; way < 4 && !obstacle && !cx->failed; way++) {
            Tile tile = *plain;
            tile.packs_data = way & 1;
            const char *difference = fit_instr(planner, nest, *instr, way & 2, &tile);
            tile.cost *= rank;
            why_not = why_not ? why_not : difference;
            if (!difference)
                vec_push(cx, &tiles, tile);
        }
        if (tiles.count == before)
            remark_on(planner, *instr, why_not);
        else
            rank *= 1.1; /* the description lists the best first */
    }
    return tiles;
}

/* A core that does one thing at a time would spend as long on the loop as on the calls. */
static bool try_along_terms(Planner *planner, Axis terms, const Instr *instr, int64_t group)
{
    enum { CALLS_UNROLLED = 8 };
    if (!plan_counts_instructions(planner) || terms.is_open || terms.extent <= group || terms.extent % group)
        return try_at_loop(planner, terms, instr);
    Planner trial = plan_trial(planner);
    plan_tensorize(&trial, plan_split(&trial, &terms, group, "group", "member"), instr);
    plan_unroll_inner(&trial, (AxisList){&terms, 1, 0}, CALLS_UNROLLED, true);
    return keep_instr(planner, &trial, instr);
}

/* A dot product with one sum needs no tile, and no packing: it can take the innermost loop as that is. */
static bool use_lone_dot_product(Planner *planner, const Nest *nest)
{
    static const int64_t wanted[DIRECTION_COUNT] = {1, 1, INT32_MAX, 1};
    Product product;
    ProductInstr dot;
    vec_each (instr, planner->target->instrs)
        if (vec_last(nest->axes).reduces && takes_cpu_operands(*instr) && instr_multiplies(planner->cx, *instr) &&
            !read_kernel_product(planner->cx, nest, &product) &&
            !product_read_instr(planner->cx, *instr, false, wanted, &dot) &&
            dot.operands[RESULTS]->type == product.type &&
            dot.extents[ROWS] * dot.extents[COLUMNS] * dot.extents[BATCH] == 1 &&
            try_along_terms(planner, vec_last(nest->axes), *instr, dot.extents[DEPTH]))
            return true;
    return false;
}

/* A convolution with one output channel has no loop to fill the lanes. On a core that does one thing at a time, an
 * instruction still wins with all but one of them padded. */
static bool choose_lanes(const Planner *planner, const Nest *nest, Tile *tile)
{
    enum { LEAST_ROWS = 16 };
    if (tile_choose_lanes(planner, nest, tile))
        return true;
    Nest padded = *nest;
    padded.axes = (AxisList){0};
    axes_append(planner->cx, &padded.axes, nest->axes);
    Axis *last = NULL;
    vec_each (axis, padded.axes)
        last = axis->reduces ? last : axis;
    if (!plan_counts_instructions(planner) || !last || last->extent != 1)
        return false;
    last->extent = plan_lanes(planner, nest->term->type);
    return tile_choose_lanes(planner, &padded, tile) && !tile->data_per_lane &&
           plan_is_constant(planner, nest_buffer(nest, tile->weights)) && nest_reuse(nest, tile->weights) >= LEAST_ROWS;
}

bool rule_instruction(Planner *planner, const Nest *nest)
{
    Context *cx = planner->cx;
    if (!nest_reduces(nest) || !expr_multiplies(nest->term))
        return false;
    Tile plain;
    TileList tiles = tiles_with_instrs(planner, nest, choose_lanes(planner, nest, &plain) ? &plain : NULL);
    while (tiles.count && !cx->failed) {
        Tile *cheapest = tiles.items;
        vec_each (tile, tiles)
            cheapest = tile->cost < cheapest->cost ? tile : cheapest;
        const Instr *instr = cheapest->product->instr;
        Planner trial = plan_trial(planner);
        tile_apply(&trial, nest, *cheapest, false);
        if (keep_instr(planner, &trial, instr)) {
            vec_each (other, tiles)
                remark_on(planner, other->product->instr,
                          cx_format(cx, "%s is estimated to be faster", instr->meaning->name));
            return true;
        }
        memmove(cheapest, cheapest + 1, sizeof *cheapest * (size_t)(&vec_last(tiles) - cheapest));
        tiles.count--;
    }
    return use_lone_dot_product(planner, nest);
}

/* Other instructions */

/* The instruction's store, if it copies elements or combines them as they are. */
static const Stmt *moving_store(const Instr *instr)
{
    const Stmt *store = takes_cpu_operands(instr) ? stmt_find(instr->meaning->body, STMT_STORE) : NULL;
    const Expr *value = store ? store->store.value : NULL;
    value = value && value->kind == EXPR_CAST ? value->args[0] : value;
    return value && value->kind == EXPR_LOAD && instr->meaning->params.count == 2 ? store : NULL;
}

bool plan_move_by_instr(Planner *planner, Axis axis)
{
    const Stmt *loop = planner->cx->failed ? NULL : stmt_find_loop(planner->schedule->proc->body, axis.var);
    const Stmt *store = loop ? stmt_find(loop, STMT_STORE) : NULL;
    const Expr *reduce = store ? reduction_of(store) : NULL;
    vec_each (instr, planner->target->instrs) {
        const Stmt *own = moving_store(*instr);
        if (store && own && !planner->cx->failed && own->store.updates == (reduce || store->store.updates) &&
            own->store.target->type == (reduce ? reduce : store->store.target)->type &&
            (!reduce || own->store.op == reduce->op) && try_at_loop(planner, axis, *instr))
            return true;
    }
    return false;
}

void plan_remark_on_instrs(const Planner *planner)
{
    StmtList loops = stmt_find_all(planner->cx, planner->schedule->proc->body, STMT_FOR);
    vec_each (instr, planner->target->instrs) {
        bool is_used = false, is_elementwise = instr_is_elementwise(planner, *instr);
        vec_each (loop, loops)
            is_used |= (*loop)->loop.instr == *instr;
        if (is_elementwise)
            remark_on(planner, *instr, is_used ? NULL : "no part of this layer is what it computes");
        else if (takes_cpu_operands(*instr) && !instr_multiplies(planner->cx, *instr) && !moving_store(*instr) &&
                 !plan_takes_layers(planner, *instr))
            remark_on(planner, *instr, "the rules choose no instruction of this form; name it in `tensorize`");
        else if (is_used && instr_is_custom(planner->target, *instr) && !instr_multiplies(planner->cx, *instr))
            remark_on(planner, *instr, NULL);
    }
}
