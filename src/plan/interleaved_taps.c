/* A depthwise sum, for a CPU whose only product is a dot product with one sum. The rows of the window are interleaved,
 * so that a channel's terms lie side by side. Each row of results makes that copy once, for all the window's columns.
 *
 *     for v, c, r, s { y[v, c] += x[h + r, v + s, c] * w[r, s, c] }
 *     =>    taps[v, c, r] = x[h + r, v, c];   for v, c, s, r { y[v, c] += taps[v + s, c, r] * w[r, s, c] } */
#include "plan/tile.h"

#include "ir/linear.h"
#include "schedule/call.h"

enum { MOST_ELEMENTS_COPIED_UNROLLED = 24 };

/* In instructions. Neighbouring results share most of their loads. */
#define PLAIN_PRODUCT 2.9
#define CALL_BESIDE_ITS_COST 1.9
#define COPY_OF_ELEMENT 2.2

static bool find_dot_product(const Planner *planner, const Nest *nest, const Tile *tile, int64_t taps,
                             ProductInstr *best)
{
    const int64_t wanted[DIRECTION_COUNT] = {1, 1, taps, 1};
    bool is_found = false;
    vec_each (instr, planner->target->instrs) {
        ProductInstr product;
        if (!instr_serves_cpu(planner, *instr) || !instr_multiplies(planner->cx, *instr) ||
            product_read_instr(planner->cx, *instr, false, wanted, &product) ||
            product.operands[RESULTS]->type != nest->term->type)
            continue;
        if (product.extents[BATCH] > 1) /* it needs no copy */
            return false;
        if (!is_found && product.extents[ROWS] * product.extents[COLUMNS] == 1 &&
            product.operands[DATA]->type == nest_buffer(nest, tile->data)->type) {
            *best = product;
            is_found = true;
        }
    }
    return is_found;
}

/* The first subscript that a term moves, if a loop over results moves it too and stands outside all that move the
 * later ones. */
static bool find_window(Context *cx, const Nest *nest, const Expr *data, int *dimension, const Axis **row,
                        const Axis **tap)
{
    *row = *tap = NULL;
    for (*dimension = -1; !*tap && ++*dimension < data->count - 1;) {
        *row = NULL;
        vec_each (axis, nest->axes)
            if (axis->extent > 1 && expr_contains(data->args[*dimension], axis->var))
                *(axis->reduces ? tap : row) = axis;
    }
    for (const Axis *outer = nest->axes.items; *row && outer < *row; outer++)
        for (int later = *dimension + 1; later < data->count; later++)
            if (outer->reduces || (outer->extent > 1 && expr_contains(data->args[later], outer->var)))
                return false;
    int64_t stride;
    return *row && *tap && linear_stride(cx, data->args[*dimension], (*tap)->var, &stride) && stride == 1;
}

static Value move_last(Context *cx, int rank, int dimension)
{
    Value map = {.kind = VALUE_MAP};
    for (int d = 0; d < rank; d++) {
        vec_push(cx, &map.from, expr_var(cx, cx_format(cx, "d%d", d)));
        if (d != dimension)
            vec_push(cx, &map.to, vec_last(map.from));
    }
    vec_push(cx, &map.to, map.from.items[dimension]);
    return map;
}

bool rule_interleaved_taps(Planner *planner, const Nest *nest)
{
    Context *cx = planner->cx;
    Tile tile;
    if (planner->target->vector_bytes || !tile_choose_lanes(planner, nest, &tile) || !tile.data_per_lane ||
        !tile.weights)
        return false;
    const Expr *data = nest->accesses.items[tile.data];
    const Axis *row, *tap;
    int dimension;
    ProductInstr dot = {0};
    if (!find_window(cx, nest, data, &dimension, &row, &tap) ||
        !find_dot_product(planner, nest, &tile, tap->extent, &dot))
        return false;
    double results = 1, copied = (double)tap->extent, terms = (double)nest_terms(nest);
    for (const Axis *axis = row + 1; axis <= &vec_last(nest->axes); axis++)
        results *= axis->reduces ? 1 : (double)axis->extent;
    for (int later = dimension + 1; later < data->count; later++)
        copied *= (double)range_of(planner->cx, NULL, data->buffer->shape[later]).max;
    double calls = terms / (double)tap->extent * (double)ceil_div(tap->extent, dot.extents[DEPTH]);
    double cost =
        calls * (CALL_BESIDE_ITS_COST + (double)int64_max(dot.cost_cycles, 1)) + COPY_OF_ELEMENT * copied / results;
    if (!plan_either(planner, cost < PLAIN_PRODUCT * terms)) {
        plan_remark(planner, REMARK_INSTRUCTION, dot.instr->meaning->name,
                    "each channel reads its own data, and interleaving that is estimated to cost more than it saves");
        return false;
    }
    const Buffer *taps =
        plan_cache(planner, "cache_read", (Copy){data->buffer, "taps", data->type, vec_last(nest->axes), row->var});
    if (!taps)
        return false;
    if (!plan_is_parameter(planner, data->buffer)) {
        Planner trial = plan_trial(planner);
        schedule_call(trial.schedule, NULL, "inline", argument_word(data->buffer->name));
        plan_keep(planner, &trial, REMARK_FORM, "one pass to make the data and copy it");
    }
    AxisList loops = plan_nest_filling(planner, taps, taps->rank).loops, order = {0};
    for (int d = 0; d < loops.count; d++)
        if (d != dimension)
            vec_push(cx, &order, loops.items[d]);
    vec_push(cx, &order, loops.items[dimension]);
    plan_reorder(planner, order);
    plan_unroll_inner(planner, order, MOST_ELEMENTS_COPIED_UNROLLED, true);
    schedule_call(planner->schedule, NULL, "transform_layout", argument_word(taps->name),
                  move_last(cx, taps->rank, dimension));
    Nest inner;
    return (!cx->failed && nest_read(cx, planner->schedule->proc, vec_last(nest->axes).var, &inner) &&
            rule_instruction(planner, &inner)) ||
           cx_fail(cx, "%s does not take it", dot.instr->meaning->name);
}
