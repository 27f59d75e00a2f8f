/* How the factors reach a register tile: packed, copied or widened. */
#include "rules/tiling.h"

#include "ir/walk.h"

enum { LEAST_ROWS_TO_COPY_PANEL = 24, MOST_ROWS_TO_STREAM_PANEL = 128 };

const Buffer *tiling_buffer(const Tiling *tiling, int access)
{
    return tiling->nest->accesses.items[access]->buffer;
}

bool tiling_has_constant_weights(const Tiling *tiling)
{
    return tiling->tile.weights &&
           buffers_find(tiling->planner->constants, tiling_buffer(tiling, tiling->tile.weights)) >= 0;
}

int64_t tiling_cache_step(const Tiling *tiling, Axis axis, int access)
{
    return axis.strides[access] % CACHE_WAY_BYTES * type_bytes(tiling_buffer(tiling, access)->type) % CACHE_WAY_BYTES;
}

int64_t tiling_bytes_of_vector(const Tiling *tiling)
{
    const Tile *tile = &tiling->tile;
    Type type = tile->product ? tile->product->weight_type : tiling_buffer(tiling, tile->weights)->type;
    return axes_iterations(tiling->terms) * tile->lanes * type_bytes(type);
}

int64_t tiling_panel_bytes(const Tiling *tiling)
{
    return tiling_bytes_of_vector(tiling) * tiling->tile.group * tiling->tile.vectors;
}

bool tiling_weights_crowd(const Tiling *tiling)
{
    enum { NEARLY_BYTES = 16 }; /* so small a drift leaves a block of terms in those few sets */
    int64_t step = tiling_cache_step(tiling, vec_last(tiling->terms), tiling->tile.weights);
    return (step + NEARLY_BYTES) % CROWDING_BYTES <= 2 * NEARLY_BYTES;
}

bool tiling_should_pack_weights(const Tiling *tiling)
{
    const Tile *tile = &tiling->tile;
    if (!tile->weights || tile->product || tiling_has_constant_weights(tiling))
        return tile->weights;
    int64_t reuse = nest_reuse(tiling->nest, tile->weights);
    bool lies_in_rows = tiling->nest->axes.items[tile->lane_axis].strides[tile->weights] == 1;
    bool stays_in_l1 = buffer_bytes(tiling_buffer(tiling, tile->weights)) <= tiling->planner->target->l1_bytes;
    bool streams =
        reuse <= MOST_ROWS_TO_STREAM_PANEL && tiling_can_stream_weights(tiling) && !tiling_weights_crowd(tiling);
    return tiling->planner->target->l1_bytes && reuse > 1 &&
           (!lies_in_rows || (reuse >= LEAST_ROWS_TO_COPY_PANEL && !stays_in_l1 && !streams));
}

static const char *type_argument(Context *cx, Type wanted, const Buffer *buffer)
{
    return wanted == buffer->type ? "" : cx_format(cx, ", type=%s", type_name(wanted));
}

/* By any instruction of the target that interleaves rows in this way. */
static void interleave_by_instr(Tiling *tiling, const char *packed)
{
    Planner *planner = tiling->planner;
    vec_each (instr, planner->target->instrs) {
        BufferList operands = (*instr)->meaning->params;
        const Stmt *store = stmt_find((*instr)->meaning->body, STMT_STORE);
        if (planner->cx->failed || operands.count != 2 || !store || store->store.updates ||
            store->store.target->type != tiling->tile.product->weight_type || store->store.target->count != 2)
            continue;
        if (plan_try_tensorize(planner, packed, tiling->lane, *instr))
            return;
    }
}

/* Constants are packed whole, when building; other weights a panel at a time. */
const char *tiling_pack_weights(Tiling *tiling)
{
    Planner *planner = tiling->planner;
    Context *cx = planner->cx;
    const Expr *load = tiling->nest->accesses.items[tiling->tile.weights];
    AxisList layout = {0};
    if (tiling_has_constant_weights(tiling)) {
        vec_each (axis, tiling->batches)
            if (expr_contains(load, axis->var))
                vec_push(cx, &layout, *axis);
        axes_append(cx, &layout, tiling->blocks);
        axes_append(cx, &layout, tiling->sheaves);
    }
    if (tiling_has_constant_weights(tiling) || tiling->sheaves.count)
        vec_push(cx, &layout, tiling->panel);
    axes_append(cx, &layout, tiling->terms);
    vec_push(cx, &layout, tiling->vector);
    const ProductInstr *product = tiling->tile.product;
    bool lanes_innermost = product && product->lanes_innermost;
    if (!lanes_innermost)
        vec_push(cx, &layout, tiling->lane);
    if (tiling->tile.group > 1)
        vec_push(cx, &layout, tiling->member);
    if (lanes_innermost)
        vec_push(cx, &layout, tiling->lane);
    const char *packed = plan_fresh_name(planner, cx_format(cx, "%s_packed", load->buffer->name));
    schedule_applyf(planner->schedule, "%s = pack(%s, [%s], stage=%s%s)", packed, load->buffer->name,
                    plan_names(planner, layout), tiling->stage,
                    product ? type_argument(cx, product->weight_type, load->buffer) : "");
    if (tiling->sheaves.count && !tiling_has_constant_weights(tiling)) { /* the source is read in longer runs */
        AxisList order = {0};
        axes_append(cx, &order, tiling->terms);
        vec_push(cx, &order, tiling->panel);
        vec_each (axis, order)
            *axis = plan_loop(planner, cx_format(cx, "%s.%s", packed, axis->var->name), *axis);
        plan_reorder(planner, order);
    }
    if (tiling->tile.group > 1 && !tiling_has_constant_weights(tiling))
        interleave_by_instr(tiling, packed);
    return packed;
}

/* An instruction may want wider data, or read past the end of a row, which only a local buffer can allow. */
bool tiling_needs_data_copy(const Tiling *tiling, bool reads_past_end)
{
    const Buffer *data = tiling_buffer(tiling, tiling->tile.data);
    bool is_param = buffers_find(tiling->planner->schedule->proc->params, data) >= 0;
    return tiling->tile.product &&
           (tiling->tile.product->data_type != data->type || tiling->gathers_terms || (is_param && reads_past_end));
}

void tiling_copy_whole_data(Tiling *tiling)
{
    Planner *planner = tiling->planner;
    const Buffer *data = tiling_buffer(tiling, tiling->tile.data);
    Type wanted = tiling->tile.product->data_type;
    bool is_local = buffers_find(planner->schedule->proc->params, data) < 0;
    const char *copy = plan_fresh_name(planner, cx_format(planner->cx, "%s_copy", data->name));
    schedule_applyf(planner->schedule, "%s = cache_read(%s, stage=%s%s)", copy, data->name, tiling->stage,
                    type_argument(planner->cx, wanted, data));
    if (is_local && !planner->cx->failed) { /* one pass can define and widen */
        schedule_applyf(planner->schedule, "inline(%s)", data->name);
        cx_take_refusal(planner->cx);
    }
}

/* Where memory is scarce, only the rows of one tile are copied, interleaved as the tile reads them. */
void tiling_copy_data_of_tile(Tiling *tiling, AxisList outer)
{
    Planner *planner = tiling->planner;
    Context *cx = planner->cx;
    const Buffer *data = tiling_buffer(tiling, tiling->tile.data);
    AxisList layout = {0}, loops = {0};
    axes_append(cx, &layout, tiling->terms);
    axes_append(cx, &layout, tiling->rows);
    vec_push(cx, &layout, tiling->member);
    const char *copy = plan_fresh_name(planner, cx_format(cx, "%s_rows", data->name));
    const char *at = outer.count > 1 ? cx_format(cx, ", at=%s", plan_name(planner, outer.items[outer.count - 2])) : "";
    schedule_applyf(planner->schedule, "%s = pack(%s, [%s], stage=%s%s%s)", copy, data->name,
                    plan_names(planner, layout), tiling->stage, at,
                    type_argument(cx, tiling->tile.product->data_type, data));
    vec_each (axis, layout)
        vec_push(cx, &loops, plan_loop(planner, cx_format(cx, "%s.%s", copy, axis->var->name), *axis));
    if (planner->target->vector_bytes && !tiling->gathers_terms)
        plan_mark(planner, "vectorize", loops.items[--loops.count]);
    plan_unroll_inner(planner, loops, tiling->gathers_terms ? axes_iterations(loops) : MOST_PRODUCTS_UNROLLED / 4,
                      true);
}
