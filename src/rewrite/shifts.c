/* Lets a device that has only shifts and additions round as TFLite does. Floors nest, so a product with a constant is
 * exact as a chain, in which each channel has its own distances between the multiplier's bits:
 *
 *     rescale(t, m[o], s[o])    =>    (((t >> a[o]) + t >> b[o]) + t ... + r[o]) >> s[o] + 1
 *
 * Of the multipliers that give the same results within the clamp, it takes one with fewest bits set. */
#include "rewrite/shifts.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "rewrite/kernel.h"
#include "schedule/lines/lines.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    TOP_BIT = 30,
    MOST_TERMS = 48,
    LARGEST_SHIFT = 21,
    LARGEST_RESULT = 511,
    MEAN_GAIN_BITS = 4,
    LARGEST_MEAN = 1 << 12,
    LEAST_ROWS = 8
};

/* A result that is one step off moves others in the next layer, so only a model's first few products gain from wide
 * weights. They may add a third to what rounding costs the whole model. */
enum { WIDE_PRODUCTS = 3, WIDE_CYCLES_FOR_BLOCK = 3 };

Clamped clamped_read(Context *cx, const Expr *value)
{
    int64_t number;
    if (value->kind == EXPR_CAST && type_is_integer(value->type) && type_is_integer(value->args[0]->type) &&
        range_fits(range_of(cx, NULL, value->args[0]), value->type))
        return clamped_read(cx, value->args[0]);
    bool clamps = expr_is_op(value, OP_MIN) || expr_is_op(value, OP_MAX);
    bool adds = (expr_is_op(value, OP_ADD) || expr_is_op(value, OP_SUB)) && range_proves_no_wrap(cx, NULL, value);
    if (!(clamps || adds) || !expr_get_int(value->args[1], &number))
        return (Clamped){value, 0, {INT32_MIN, INT32_MAX}};
    Clamped inner = clamped_read(cx, value->args[0]);
    Range limits = inner.limits;
    if (adds) {
        number = value->op == OP_SUB ? -number : number;
        return (Clamped){inner.core, inner.offset + number, {limits.min + number, limits.max + number}};
    }
    int64_t (*pick)(int64_t, int64_t) = value->op == OP_MIN ? int64_min : int64_max;
    return (Clamped){inner.core, inner.offset, {pick(limits.min, number), pick(limits.max, number)}};
}

int64_t rescaling_terms(const Rescaling *rescaling)
{
    return buffer_elements(rescaling->weights->buffer) / rescaling->channels;
}

int64_t rescaling_weight_position(const Rescaling *rescaling, int64_t channel, int64_t term)
{
    const Expr *weights = rescaling->weights;
    int64_t inner = 1;
    for (int axis = weights->count - 1; axis >= 0 && weights->args[axis] != rescaling->channel; axis--)
        inner *= weights->buffer->shape[axis]->value.integer;
    return (term / inner * rescaling->channels + channel) * inner + term % inner;
}

int8_t *rescaling_own_weights(Rescaling *rescaling)
{
    const Tensor *weights = layer_constant(rescaling->layer, rescaling->weights->buffer);
    if (!rescaling->new_weights &&
        (rescaling->new_weights = cx_alloc_data(rescaling->cx, (size_t)tensor_bytes(weights))))
        memcpy(rescaling->new_weights, weights->data, (size_t)tensor_bytes(weights));
    return rescaling->new_weights;
}

const Buffer *rescaling_add_constant(Rescaling *rescaling, const char *name, Type type, int rank, const int64_t *shape,
                                     void **data)
{
    Context *cx = rescaling->cx;
    Tensor *tensor = tensor_new(cx, name, type, rank, shape);
    tensor->data = *data = cx_alloc_data(cx, (size_t)tensor_bytes(tensor));
    Buffer *param = tensor_as_buffer(cx, name, tensor);
    vec_push(cx, &rescaling->params, param);
    vec_push(cx, &rescaling->tensors, tensor);
    return param;
}

const Expr *rescaling_constant(Rescaling *rescaling, const char *name, Type type, const int64_t *values)
{
    Context *cx = rescaling->cx;
    if (!memcmp(values, values + 1, sizeof *values * (size_t)(rescaling->channels - 1)))
        return expr_int(cx, TYPE_I32, values[0]);
    void *data;
    const Buffer *param = rescaling_add_constant(rescaling, name, type, 1, &rescaling->channels, &data);
    for (int64_t o = 0; data && o < rescaling->channels; o++)
        scalar_store(type, data, o, (Scalar){.integer = values[o]});
    return cx->failed ? expr_poison() : expr_cast(cx, TYPE_I32, expr_load(cx, param, &rescaling->channel));
}

const Expr *rescaling_shift_right(Rescaling *rescaling, const Expr *value, const int64_t *amounts)
{
    Context *cx = rescaling->cx;
    int64_t *part = cx_alloc_data(cx, sizeof *part * (size_t)rescaling->channels);
    for (int64_t done = 0; part; done += LONGEST_SHIFT) {
        int64_t most = 0;
        for (int64_t o = 0; o < rescaling->channels; o++)
            most = int64_max(most, part[o] = int64_clamp(amounts[o] - done, 0, LONGEST_SHIFT));
        if (!most)
            break;
        const Expr *amount = rescaling_constant(rescaling, "shift", TYPE_U8, part);
        value = expr_binary(cx, OP_SHR, value,
                            amount->kind == EXPR_CONST ? amount : expr_with(cx, OP_BIT_AND, amount, LONGEST_SHIFT));
    }
    return value;
}

/* Reading */

static const Expr *without_casts(const Expr *value)
{
    while (value->kind == EXPR_CAST && type_is_integer(value->type) &&
           type_holds_all_of(value->type, value->args[0]->type))
        value = value->args[0];
    return value;
}

/* False unless it is a number, or a constant's element for the channel. */
static bool value_at(const Rescaling *rescaling, const Expr *value, int64_t channel, int64_t *result)
{
    value = without_casts(value);
    const Tensor *tensor = value->kind == EXPR_LOAD ? layer_constant(rescaling->layer, value->buffer) : NULL;
    if (!tensor || value->count != 1 || (value->args[0] != rescaling->channel && !expr_is_int(value->args[0], 0)))
        return expr_get_int(value, result);
    *result = scalar_load(tensor->type, tensor->data, value->args[0] == rescaling->channel ? channel : 0).integer;
    return type_is_integer(tensor->type);
}

/* The weights, if the term is a byte times one, and the sum goes through all of a channel's once. */
static const Expr *find_weights(Rescaling *rescaling, int64_t terms)
{
    const Expr *term = rescaling->reduce->args[0];
    for (int side = 0; side < 2 && expr_is_op(term, OP_MUL); side++) {
        const Expr *load = without_casts(term->args[side]);
        if (load->kind != EXPR_LOAD || load->type != TYPE_I8 || !layer_constant(rescaling->layer, load->buffer) ||
            without_casts(term->args[!side])->type != TYPE_I8)
            continue;
        int axis = rescaling->channel ? subscript_position(load, rescaling->channel) : -1;
        bool is_plain =
            axis < 0 ? rescaling->channels == 1 : expr_is_int(load->buffer->shape[axis], rescaling->channels);
        for (int i = 0; i < load->count; i++)
            is_plain &=
                i == axis || expr_is_int(load->buffer->shape[i], 1) ||
                (reduction_runs_over(rescaling->reduce, load->args[i]) && subscript_position(load, load->args[i]) == i);
        const Expr *zero = expr_int(rescaling->cx, TYPE_I8, 0);
        rescaling->data = term->args[!side];
        if (is_plain && buffer_elements(load->buffer) == terms * rescaling->channels &&
            !stmt_uses(stmt_replace_expr(rescaling->cx, rescaling->layer->kernel->body, load, zero), load->buffer))
            return load;
    }
    return NULL;
}

static Range sums_of(const Rescaling *rescaling, int64_t channel, int64_t terms)
{
    Range term = range_of(rescaling->cx, NULL, rescaling->reduce->args[0]), sums = {0, 0};
    if (!rescaling->weights)
        return (Range){term.min * terms * rescaling->gain, term.max * terms * rescaling->gain};
    const int8_t *weights = layer_constant(rescaling->layer, rescaling->weights->buffer)->data;
    int64_t first = rescaling_weight_position(rescaling, channel, 0);
    int64_t step = rescaling_weight_position(rescaling, channel, terms - 1) - first == terms - 1;
    for (int64_t j = 0; j < terms; j++) {
        int64_t weight = weights[step ? first + j : rescaling_weight_position(rescaling, channel, j)];
        sums.min += weight * (weight < 0 ? INT8_MAX : INT8_MIN);
        sums.max += weight * (weight < 0 ? INT8_MIN : INT8_MAX);
    }
    return sums;
}

static int64_t lane_result(const Rescaling *rescaling, const Lane *lane, int64_t sum)
{
    const Scalar operands[] = {{.integer = sum + lane->bias}, {.integer = lane->multiplier}, {.integer = lane->shift}};
    return op_apply(rescaling->ties_away ? OP_RESCALE : OP_RESCALE_UP, TYPE_I32, operands).integer;
}

/* `round_shift(div_trunc(2 * sum, n), 1)` is a rescaling too, as trying every sum shows. */
static bool read_mean(Rescaling *rescaling, const Expr *doubled, int64_t terms)
{
    const Expr *value = rescaling->store->store.value, *quotient = expr_parent(value, doubled);
    int64_t count;
    if (!expr_is_op(quotient, OP_DIV_TRUNC) || !expr_get_int(quotient->args[1], &count) || count < 1 ||
        terms > LARGEST_MEAN || without_casts(rescaling->reduce->args[0])->type != TYPE_I8)
        return false;
    rescaling->node = expr_parent(value, quotient);
    if (!rescaling->node || !expr_is_op(rescaling->node, OP_ROUND_SHIFT) || !expr_is_int(rescaling->node->args[1], 1))
        return false;
    int bits = ilogb((double)(2 * count - 1)) - 1;
    rescaling->gain = 1 << MEAN_GAIN_BITS;
    rescaling->channels = 1;
    rescaling->ties_away = true;
    Lane *lane = rescaling->lanes;
    *lane = (Lane){0, ceil_div(INT64_C(1) << (31 + bits), count), bits + MEAN_GAIN_BITS, sums_of(rescaling, 0, terms)};
    for (int64_t sum = lane->sums.min / rescaling->gain; sum <= lane->sums.max / rescaling->gain; sum++)
        if (lane_result(rescaling, lane, sum * rescaling->gain) != (2 * sum + (sum < 0 ? -count : count)) / (2 * count))
            return false;
    return true;
}

static bool read_lanes(Rescaling *rescaling, int64_t terms)
{
    const Expr *value = rescaling->store->store.value, *total = rescaling->reduce, *bias = expr_index(rescaling->cx, 0);
    const Expr *node = expr_parent(value, total);
    if (node && expr_is_op(node, OP_MUL) && expr_is_int(node->args[node->args[0] == total], 2))
        return expr_parent(value, node) && read_mean(rescaling, node, terms);
    if (node && (expr_is_op(node, OP_ADD) || (expr_is_op(node, OP_SUB) && node->args[0] == total))) {
        bias =
            node->op == OP_SUB ? expr_unary(rescaling->cx, OP_NEG, node->args[1]) : node->args[node->args[0] == total];
        node = expr_parent(value, total = node);
    }
    if (!node || !(expr_is_op(node, OP_RESCALE) || expr_is_op(node, OP_RESCALE_UP)) || node->args[0] != total)
        return false;
    rescaling->node = node;
    rescaling->ties_away = node->op == OP_RESCALE;
    rescaling->weights = find_weights(rescaling, terms);
    for (int64_t o = 0; o < rescaling->channels; o++) {
        Lane *lane = &rescaling->lanes[o];
        if (!value_at(rescaling, bias, o, &lane->bias) || !value_at(rescaling, node->args[1], o, &lane->multiplier) ||
            !value_at(rescaling, node->args[2], o, &lane->shift) || lane->multiplier < 0)
            return false;
        lane->shift = int64_clamp(lane->shift, 1, 31);
        lane->sums = sums_of(rescaling, o, terms);
        if (!range_fits((Range){lane->sums.min + lane->bias, lane->sums.max + lane->bias}, TYPE_I32))
            return false;
    }
    return true;
}

/* A channel whose result never changes may have constants of any size, so it gets plain ones and no weights. */
static void settle_dead_lanes(Rescaling *rescaling)
{
    Range limits = rescaling->limits;
    for (int64_t o = 0; rescaling->weights && o < rescaling->channels; o++) {
        Lane *lane = &rescaling->lanes[o];
        int64_t result = int64_clamp(lane_result(rescaling, lane, lane->sums.min), limits.min, limits.max);
        if (result != int64_clamp(lane_result(rescaling, lane, lane->sums.max), limits.min, limits.max))
            continue;
        int8_t *weights = rescaling_own_weights(rescaling);
        for (int64_t j = 0; weights && j < rescaling_terms(rescaling); j++)
            weights[rescaling_weight_position(rescaling, o, j)] = 0;
        *lane = (Lane){result * 512, 1 << TOP_BIT, 8, {0, 0}};
    }
}

static bool read_rescaling(Rescaling *rescaling, const Stmt *nest)
{
    Context *cx = rescaling->cx;
    const Expr *value = rescaling->store->store.value, *last = rescaling->store->store.target;
    last = last->args[last->count - 1];
    int64_t terms = 1;
    for (const Stmt *loop = nest; loop != rescaling->store; loop = loop->loop.body) {
        int64_t extent = loop_constant_extent(cx, loop);
        terms = reduction_runs_over(rescaling->reduce, loop->loop.var) ? int64_min(terms * extent, INT32_MAX) : terms;
        rescaling->channel = loop->loop.var == last ? last : rescaling->channel;
        rescaling->channels = loop->loop.var == last ? extent : rescaling->channels;
    }
    rescaling->lanes = cx_alloc_data(cx, sizeof(Lane) * (size_t)rescaling->channels);
    if (!rescaling->lanes || rescaling->reduce->op != OP_ADD || rescaling->reduce->type != TYPE_I32 ||
        !read_lanes(rescaling, terms))
        return false;
    Clamped clamped = clamped_read(cx, rescaling->node);
    const Expr *outer = rescaling->node, *zero = expr_int(cx, TYPE_I32, 0);
    for (const Expr *next; (next = expr_parent(value, outer)) && clamped_read(cx, next).core == rescaling->node;)
        clamped = clamped_read(cx, outer = next);
    rescaling->limits = (Range){clamped.limits.min - clamped.offset, clamped.limits.max - clamped.offset};
    if (rescaling->limits.min < -LARGEST_RESULT || rescaling->limits.max > LARGEST_RESULT ||
        expr_contains(expr_replace(cx, value, outer, expr_cast(cx, outer->type, zero)), rescaling->reduce))
        return false;
    settle_dead_lanes(rescaling);
    return !cx->failed;
}

/* The chain */

/* Those with which each result within the limits begins at the same total. */
static Range equal_multipliers(const Rescaling *rescaling, const Lane *lane)
{
    Range equal = {1, INT32_MAX};
    if (rescaling->limits.max > LARGEST_RESULT)
        return (Range){lane->multiplier, lane->multiplier};
    for (int64_t result = rescaling->limits.min + 1; result <= rescaling->limits.max; result++) {
        int64_t high = (2 * result - 1) * (INT64_C(1) << (lane->shift - 1)) + (rescaling->ties_away && result <= 0);
        int64_t least = high * (INT64_C(1) << 31) - (1 << 30), first = ceil_div(least, lane->multiplier);
        if (first > 0)
            equal.min = int64_max(equal.min, ceil_div(least, first));
        if (first < 0)
            equal.max = int64_min(equal.max, floor_div(-least, -first));
        if (first > 1)
            equal.max = int64_min(equal.max, floor_div(least - 1, first - 1));
        if (first < 1)
            equal.min = int64_max(equal.min, ceil_div(1 - least, 1 - first));
    }
    return equal;
}

/* Exponents, falling, of powers of two that add up to the multiplier. A long gap is bridged by halving. */
static int powers_of(const Rescaling *rescaling, const Lane *lane, int8_t powers[MOST_TERMS])
{
    Range equal = equal_multipliers(rescaling, lane);
    int64_t multiplier = int64_max(equal.min, lane->multiplier / 2 + 1);
    while (multiplier + (multiplier & -multiplier) <= equal.max)
        multiplier += multiplier & -multiplier;
    int count = 0;
    while (multiplier) {
        int power = ilogb((double)multiplier);
        int64_t rest = multiplier - (INT64_C(1) << power);
        power -= rest && rest << (LONGEST_SHIFT - 1) < INT64_C(1) << power;
        powers[count++] = (int8_t)power;
        multiplier -= INT64_C(1) << power;
    }
    return count;
}

/* What the rescaling gives, or NULL. */
static const Expr *chain_for(Rescaling *rescaling)
{
    Context *cx = rescaling->cx;
    size_t channels = (size_t)rescaling->channels;
    int8_t(*powers)[MOST_TERMS] = cx_alloc_data(cx, MOST_TERMS * channels);
    int64_t *counts = cx_alloc_data(cx, sizeof *counts * channels),
            *values = cx_alloc_data(cx, sizeof *values * channels), terms = 0;
    for (size_t o = 0; o < channels && !cx->failed; o++) {
        const Lane *lane = &rescaling->lanes[o];
        if (!lane->multiplier || lane->shift > LARGEST_SHIFT ||
            int64_max(-lane->sums.min - lane->bias, lane->sums.max + lane->bias) >= 1 << (TOP_BIT - 1))
            return NULL;
        terms = int64_max(terms, counts[o] = powers_of(rescaling, lane, powers[o]));
        values[o] = lane->bias;
    }
    if (cx->failed)
        return NULL;
    for (size_t o = 0; o < channels; o++)
        for (int64_t count = counts[o]; count < terms; count++)
            powers[o][count] = --powers[o][count - 1];
    const Expr *total = rescaling->reduce, *bias = rescaling_constant(rescaling, "bias", TYPE_I32, values);
    total = rescaling->gain > 1 ? expr_with(cx, OP_MUL, total, rescaling->gain) : total;
    total = expr_is_int(bias, 0) ? total : expr_add(cx, bias, total);
    const Expr *chain = total;
    for (int64_t term = terms - 1; term >= 0; term--) {
        for (size_t o = 0; o < channels; o++)
            values[o] = (term ? powers[o][term - 1] : TOP_BIT) - powers[o][term];
        chain = rescaling_shift_right(rescaling, chain, values);
        chain = term ? expr_add(cx, chain, total) : chain;
    }
    /* That is twice the high half of the product, rounded down. A tie below zero goes the other way. */
    if (rescaling->ties_away && rescaling->limits.min < 0) {
        const Expr *sign = expr_with(cx, OP_MAX, expr_with(cx, OP_MIN, total, 0), -1);
        chain = expr_add(cx, expr_add(cx, chain, sign), sign);
    }
    for (size_t o = 0; o < channels; o++)
        values[o] = 1 + (INT64_C(1) << rescaling->lanes[o].shift);
    chain = expr_add(cx, chain, rescaling_constant(rescaling, "half", TYPE_I32, values));
    for (size_t o = 0; o < channels; o++)
        values[o] = rescaling->lanes[o].shift + 1;
    return rescaling_shift_right(rescaling, chain, values);
}

/* For one by numbers, anywhere in an elementwise layer. */
static const Expr *expand_rescaling(Context *cx, const Expr *expr, void *state)
{
    Lane lane = {0};
    (void)state;
    if (!(expr_is_op(expr, OP_RESCALE) || expr_is_op(expr, OP_RESCALE_UP)) ||
        !expr_get_int(expr->args[1], &lane.multiplier) || !expr_get_int(expr->args[2], &lane.shift) ||
        lane.multiplier < 1 || lane.shift < 1 || expr->size > LARGEST_FUSED_VALUE)
        return expr;
    lane.sums = range_of(cx, NULL, expr->args[0]);
    const Expr *chain = chain_for(&(Rescaling){cx, .reduce = expr->args[0], .channels = 1, .gain = 1, .lanes = &lane,
                                               .limits = {INT32_MIN, INT32_MAX}, .ties_away = expr->op == OP_RESCALE});
    return chain ? chain : expr;
}

static const Expr *exact_value(Rescaling *rescaling)
{
    const Expr *value = rescaling->store->store.value, *chain = rescaling->reduce ? chain_for(rescaling) : NULL;
    if (rescaling->reduce)
        return chain ? expr_replace(rescaling->cx, value, rescaling->node, chain) : NULL;
    chain = expr_rewrite(rescaling->cx, value, expand_rescaling, NULL);
    return chain == value ? NULL : chain;
}

/* Keeping */

static const Stmt *last_store(Context *cx, const Proc *kernel)
{
    int count = stmt_count(kernel->body);
    const Stmt *store = count && !kernel->sizes.count ? stage_store(cx, stmt_at(kernel->body, count - 1)) : NULL;
    return store && store->store.target->type == TYPE_I8 && store->store.target->count && !store->store.updates ? store
                                                                                                                : NULL;
}

/* The layer with this value, and with the constants that it reads. */
static Layer with_value(const Rescaling *rescaling, const Expr *value)
{
    Context *cx = rescaling->cx;
    Layer layer = *rescaling->layer;
    const Proc *old = layer.kernel;
    Stmt *store = stmt_clone(cx, rescaling->store);
    store->store.value = value;
    Proc *kernel = cx_copy(cx, old, sizeof *old);
    kernel->body = stmt_replace(cx, old->body, rescaling->store, store);
    kernel->params = (BufferList){0};
    layer.kernel = kernel;
    layer.inputs = (TensorList){0};
    for (int i = 0; i < old->input_count; i++) {
        Tensor *input = rescaling->layer->inputs.items[i];
        if (input->data && !stmt_uses(kernel->body, old->params.items[i]))
            continue;
        if (rescaling->new_weights && old->params.items[i] == rescaling->weights->buffer) {
            input = tensor_new(cx, cx_format(cx, "%s_weights", layer.name), TYPE_I8, input->rank, input->shape);
            input->data = rescaling->new_weights;
        }
        vec_push(cx, &kernel->params, old->params.items[i]);
        vec_push(cx, &layer.inputs, input);
    }
    Map names = kernel_names(cx, kernel);
    map_claim_name(cx, &names, vec_last(old->params)->name);
    for (int i = 0; i < rescaling->params.count; i++) {
        Buffer *param = rescaling->params.items[i];
        param->name = map_claim_name(cx, &names, param->name);
        rescaling->tensors.items[i]->name = cx_format(cx, "%s_%s", layer.name, param->name);
        vec_push(cx, &kernel->params, param);
        vec_push(cx, &layer.inputs, rescaling->tensors.items[i]);
    }
    kernel->input_count = layer.inputs.count;
    vec_push(cx, &kernel->params, vec_last(old->params));
    layer.rounding = REQUANTIZE_SHIFT;
    return layer;
}

/* The CPU would only be slowed by it, so the device must be able to take the kernel. Wide weights are paid for from the
 * `allowance`. */
static bool keep(const Rewriting *rewriting, const Rescaling *rescaling, const Expr *value, WideAllowance *allowance)
{
    Context *cx = rewriting->cx;
    if (!value || cx->failed)
        return false;
    Layer layer = with_value(rescaling, value);
    Lines lines = {0};
    if (lines_block(cx, rewriting->target->instrs) && !cx->failed)
        lines_read(cx, schedule_begin(cx, layer.kernel, rewriting->target->instrs, true), last_store(cx, layer.kernel),
                   &lines);
    if (cx_take_refusal(cx) || cx->failed || (allowance && (allowance->cycles -= lines_low_byte_cycles(&lines)) < 0))
        return false;
    *rewriting->layer = layer;
    return true;
}

/* A product of so few rows waits for its weights to load, and has the time to be exact. */
static bool has_few_rows(const Stmt *store)
{
    const Buffer *result = store->store.target->buffer;
    return buffer_elements(result) < LEAST_ROWS * result->shape[result->rank - 1]->value.integer;
}

bool layer_is_exact_addition(Context *cx, const Layer *layer, bool is_native)
{
    const Stmt *store = last_store(cx, layer->kernel);
    return store && !reduction_of(store) && (!is_native || has_few_rows(store)) &&
           shifts_is_addition(cx, store->store.value);
}

WideAllowance graph_wide_allowance(Context *cx, const Graph *graph, const Target *target)
{
    int64_t block = lines_block(cx, target->instrs), results = 0;
    vec_each (layer, graph->layers)
        vec_each (output, (*layer)->outputs)
            results += (*output)->type == TYPE_I8 ? int64_max(tensor_elements(*output), 0) : 0;
    return block ? (WideAllowance){WIDE_PRODUCTS, results / block * WIDE_CYCLES_FOR_BLOCK} : (WideAllowance){0};
}

static bool keep_native(const Rewriting *rewriting, const Rescaling *read, WideAllowance *allowance)
{
    int64_t block = lines_block(rewriting->cx, rewriting->target->instrs);
    if (!read->reduce)
        return block && keep(rewriting, read, shifts_native_addition(read), NULL);
    if (!read->weights || (block && has_few_rows(read->store)))
        return false;
    Rescaling wide = *read, narrow = *read;
    if (allowance->products-- > 0 && keep(rewriting, &wide, shifts_native_product(&wide, block, true), allowance))
        return true;
    allowance->products = 0;
    return keep(rewriting, &narrow, shifts_native_product(&narrow, block, false), NULL);
}

bool rewrite_into_shifts(const Rewriting *rewriting, WideAllowance *native)
{
    Context *cx = rewriting->cx;
    Layer *layer = rewriting->layer;
    const Stmt *store = layer->outputs.count == 1 ? last_store(cx, layer->kernel) : NULL;
    if (!store)
        return false;
    const Stmt *nest = stmt_at(layer->kernel->body, stmt_count(layer->kernel->body) - 1);
    for (int way = !native; way < 1 + (lines_block(cx, rewriting->target->instrs) > 0); way++) {
        Rescaling rescaling = {cx, layer, store, .reduce = reduction_of(store), .channels = 1, .gain = 1};
        if (rescaling.reduce && !read_rescaling(&rescaling, nest))
            return false;
        if (way ? keep(rewriting, &rescaling, exact_value(&rescaling), NULL)
                : keep_native(rewriting, &rescaling, native)) {
            const char *subject = way ? "exact rounding by shifts and additions" : "the accelerator's rounding";
            remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, .subject = subject});
            return true;
        }
    }
    return false;
}
