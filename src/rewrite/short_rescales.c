/* TFLite's two roundings and its zero point as one multiplication, on a target with a helper for `mul_high_add`:
 *
 *     min(max(rescale(bias[o] + sum, multiplier[o], shift[o]), 0), 255) - 128
 *     =>    min(max(mul_high_add(line[o, 0] + sum, line[o, 1], line[o, 2]) >> 6, -128), 127)
 *
 * Both are step functions of the sum. They are equal if they step at the same sums, among those that the channel's
 * weights can reach, and that leaves a small range for the line's offset. The addend alone is too coarse to hit it, so
 * the bias moves too. One shift for all channels can be part of the instruction that clamps.
 *
 * Channels that have one shift keep their multipliers, and need no search: see `keep_factors`.
 *
 * The numbers come from the definition, and go into the scheduled kernel. That is sound because a schedule holds for
 * any constants, and knows nothing of a rescale. So schedules, records and replacements all see the usual kernel. */
#include "rewrite/short_rescales.h"

#include "base/arena.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "rewrite/epilogue.h"
#include "rewrite/kernel.h"
#include "target/helper.h"

#include <inttypes.h>

/* These keep all the arithmetic here within 64 bits. */
enum { LONGEST_SHIFT = 16, LARGEST_RESULT = 1024, LARGEST_TOTAL = 1 << 30, MOST_OFFSETS_TRIED = 1 << 16 };
enum { OWN_SHIFTS = -1 };

static const char *const TIES_DIFFER = "below zero, ties are rounded the other way";
static const char *const SUBJECT = "one multiplication to requantise";

/* min(max(rescale(total, multiplier, shift), least), most) */
typedef struct Clamped {
    const Expr *rescale;
    Range limits;
} Clamped;

typedef struct Channel {
    int64_t bias, multiplier, shift;
    Range totals, limits;
    int64_t zero_point;
    Op op;
} Channel;

/* The columns of the table. */
enum { BIAS, FACTOR, ADDEND, SHIFT, COLUMN_COUNT };
typedef struct Line {
    int64_t numbers[COLUMN_COUNT];
} Line;

typedef struct Member {
    Layer *layer;
    Clamped clamped;
    int params[3]; /* the positions of the bias, the multiplier and the shift; -1 for a literal */
    int64_t count; /* of channels */
    Channel *channels;
    Line *lines;
} Member;
typedef Vec(Member) MemberList;

static bool read_clamped(const Expr *expr, Clamped *clamped)
{
    if (!expr_is_op(expr, OP_MIN) || !expr_is_op(expr->args[0], OP_MAX))
        return false;
    clamped->rescale = expr->args[0]->args[0];
    return (expr_is_op(clamped->rescale, OP_RESCALE) || expr_is_op(clamped->rescale, OP_RESCALE_UP)) &&
           expr_get_int(expr->args[0]->args[1], &clamped->limits.min) &&
           expr_get_int(expr->args[1], &clamped->limits.max);
}

/* The numbers */

static int64_t result_of(const void *state, int64_t total)
{
    const Channel *channel = state;
    Scalar operands[] = {{.integer = total}, {.integer = channel->multiplier}, {.integer = channel->shift}};
    return int64_clamp(op_apply(channel->op, TYPE_I32, operands).integer, channel->limits.min, channel->limits.max);
}

static Range results_of(const Channel *channel)
{
    return (Range){result_of(channel, channel->totals.min), result_of(channel, channel->totals.max)};
}

/* The offsets with which `(total * factor + offset) >> (32 + shift)`, once clamped, is the channel's result. */
static Range offsets_for(const Channel *channel, int64_t factor, int64_t shift)
{
    Range results = results_of(channel), totals = channel->totals;
    int64_t unit = INT64_C(1) << (32 + shift), zero = channel->zero_point;
    Range offsets = {(results.min + zero - 1) * unit - totals.max * factor,
                     (results.max + zero + 2) * unit - totals.min * factor};
    if (results.min > channel->limits.min)
        offsets.min = (results.min + zero) * unit - totals.min * factor;
    if (results.max < channel->limits.max)
        offsets.max = (results.max + zero + 1) * unit - totals.max * factor - 1;
    int64_t pace = (INT64_C(1) << (31 + channel->shift)) / int64_max(channel->multiplier, 1), first = totals.min;
    for (int64_t level = results.min + 1; level <= results.max && offsets.min <= offsets.max; level++) {
        first = first_total_with(result_of, channel, level, totals, first + pace);
        offsets.min = int64_max(offsets.min, (level + zero) * unit - first * factor);
        offsets.max = int64_min(offsets.max, (level + zero) * unit - (first - 1) * factor - 1);
    }
    return offsets;
}

/* Spells one of the offsets as `added * factor + addend * 2^32`, with a total that `added` does not make wrap. */
static bool split_offset(const Channel *channel, Range offsets, Line *line)
{
    const int64_t word = INT64_C(1) << 32, factor = line->numbers[FACTOR];
    int64_t addend = floor_div(offsets.max, word);
    for (int i = 0; i < MOST_OFFSETS_TRIED && offsets.min <= offsets.max; i++, addend--) {
        int64_t added = (offsets.max - addend * word) / factor;
        if (added > INT32_MAX - channel->totals.max)
            break;
        if (added * factor + addend * word >= offsets.min) {
            line->numbers[BIAS] = channel->bias + added;
            line->numbers[ADDEND] = addend;
            return true;
        }
    }
    return false;
}

static int64_t longest_shift(const Channel *channel)
{
    Range results = results_of(channel);
    return results.min == results.max ? LONGEST_SHIFT : int64_min(channel->shift - 1, LONGEST_SHIFT);
}

/* The factors that work form a range around the true scale, so only its two neighbours need be tried. */
static bool fit_line(const Channel *channel, int64_t shift, Line *line)
{
    Range results = results_of(channel);
    *line = (Line){{channel->bias, 0, (results.min + channel->zero_point) * (INT64_C(1) << shift), shift}};
    if (results.min == results.max)
        return true;
    if (channel->totals.min < -LARGEST_TOTAL || channel->totals.max > LARGEST_TOTAL)
        return false;
    int64_t below = channel->multiplier >> (channel->shift - 1 - shift);
    for (int64_t factor = int64_max(below, 1); factor <= int64_min(below + 1, INT32_MAX); factor++) {
        line->numbers[FACTOR] = factor;
        if (split_offset(channel, offsets_for(channel, factor, shift), line))
            return true;
    }
    return false;
}

static bool fit_lines(Context *cx, MemberList members, int64_t shift)
{
    vec_each (member, members)
        for (int64_t o = 0; o < member->count; o++) {
            const Channel *channel = &member->channels[o];
            if (cx_should_stop(cx) ||
                !fit_line(channel, shift == OWN_SHIFTS ? longest_shift(channel) : shift, &member->lines[o]))
                return false;
        }
    return true;
}

/* Channels that share their shift have no room in their constants for an addend each. With four times the total, both
 * roundings fall in the high word, and are one number for all. Returns NULL, or why not. */
static const char *keep_factors(MemberList members)
{
    vec_each (member, members)
        for (int64_t o = 0; o < member->count; o++) {
            const Channel *channel = &member->channels[o];
            if (channel->op == OP_RESCALE && channel->limits.min < 0)
                return TIES_DIFFER;
            if (channel->shift > LONGEST_SHIFT || channel->totals.min < INT32_MIN / 4 ||
                channel->totals.max > INT32_MAX / 4)
                return "the sums are too large";
            int64_t addend = 1 + (1 + 2 * channel->zero_point) * (INT64_C(1) << channel->shift);
            member->lines[o] = (Line){{channel->bias, channel->multiplier, addend}};
        }
    return NULL;
}

/* The definition */

typedef struct Search {
    const Expr *multiplier, *shift;
    int count;
} Search;

static const Expr *count_rescale(Context *cx, const Expr *expr, void *state)
{
    (void)cx;
    Search *search = state;
    search->count += (expr_is_op(expr, OP_RESCALE) || expr_is_op(expr, OP_RESCALE_UP)) &&
                     expr->args[1] == search->multiplier && expr->args[2] == search->shift;
    return expr;
}

static int reads_in(Context *cx, const Stmt *body, const Buffer *buffer)
{
    StmtList stores = stmt_find_all(cx, body, STMT_STORE);
    int count = 0;
    vec_each (store, stores)
        count += count_reads((*store)->store.value, buffer, false) + count_reads((*store)->store.target, buffer, false);
    return count;
}

/* A literal, or the only read of a constant with an element for each channel. */
static bool read_number(Context *cx, const Layer *layer, const Epilogue *epilogue, const Expr *expr, int *param)
{
    *param = expr->kind == EXPR_LOAD ? buffers_find(layer->kernel->params, expr->buffer) : -1;
    return expr->kind == EXPR_CONST ||
           (expr->kind == EXPR_LOAD && expr->count == 1 && expr->args[0] == epilogue->channel &&
            !expr->buffer->strides[0] && buffer_elements(expr->buffer) == epilogue->channels &&
            reads_in(cx, layer->kernel->body, expr->buffer) == 1);
}

static int64_t number_at(const Layer *layer, const Expr *expr, int64_t channel)
{
    return expr->kind == EXPR_CONST ? expr->value.integer
                                    : scalar_load(TYPE_I32, layer_constant(layer, expr->buffer)->data, channel).integer;
}

static int64_t zero_point_after(const Expr *value, const Expr *clamp)
{
    const Expr *parent = expr_parent(value, clamp);
    int64_t zero_point = 0;
    if (parent && (expr_is_op(parent, OP_ADD) || expr_is_op(parent, OP_SUB)))
        expr_get_int(parent->args[1], &zero_point);
    return imaxabs(zero_point) > LARGEST_RESULT ? 0 : parent && expr_is_op(parent, OP_SUB) ? -zero_point : zero_point;
}

static bool read_channels(Context *cx, const Epilogue *epilogue, const Expr *const numbers[3], int64_t zero_point,
                          Member *member)
{
    const Layer *layer = member->layer;
    const Range *reach = epilogue_reach(cx, layer, epilogue);
    member->channels = cx_try_array(cx, Channel, epilogue->channels);
    member->lines = cx_try_array(cx, Line, epilogue->channels);
    if (!reach || !member->channels || !member->lines)
        return false;
    member->count = epilogue->channels;
    for (int64_t o = 0; o < member->count; o++) {
        int64_t bias = number_at(layer, numbers[0], o);
        Channel *channel = &member->channels[o];
        *channel = (Channel){bias,
                             number_at(layer, numbers[1], o),
                             int64_clamp(number_at(layer, numbers[2], o), 1, 31),
                             {bias + reach[o].min, bias + reach[o].max},
                             member->clamped.limits,
                             zero_point,
                             member->clamped.rescale->op};
        if (channel->multiplier < 0 || !range_fits(channel->totals, TYPE_I32))
            return false;
    }
    return true;
}

static bool read_member(Context *cx, Layer *layer, Member *member)
{
    *member = (Member){.layer = layer};
    const Stmt *body = layer->kernel->body;
    const Stmt *store = stmt_count(body) ? stage_store(cx, stmt_at(body, stmt_count(body) - 1)) : NULL;
    const Expr *sum = store ? reduction_of(store) : NULL, *value = sum ? store->store.value : NULL, *clamp = sum;
    for (int depth = 0; depth < 4 && clamp; depth++)
        clamp = expr_parent(value, clamp);
    Epilogue epilogue;
    if (!clamp || !read_clamped(clamp, &member->clamped) || stmt_find(body, STMT_CALL) ||
        !epilogue_read_part(cx, layer, member->clamped.rescale, &epilogue))
        return false;
    const Expr *rescale = member->clamped.rescale, *total = rescale->args[0];
    Range limits = member->clamped.limits;
    if (!expr_is_op(total, OP_ADD) || expr_parent(value, sum) != total || limits.min < -LARGEST_RESULT ||
        limits.max > LARGEST_RESULT || limits.min > limits.max)
        return false;
    const Expr *numbers[3] = {total->args[total->args[0] == sum], rescale->args[1], rescale->args[2]};
    for (int i = 0; i < 3; i++)
        if (!read_number(cx, layer, &epilogue, numbers[i], &member->params[i]))
            return false;
    Search search = {numbers[1], numbers[2], 0};
    stmt_rewrite_exprs(cx, body, count_rescale, &search);
    return search.count == 1 && member->params[0] >= 0 &&
           read_channels(cx, &epilogue, numbers, zero_point_after(value, clamp), member);
}

/* With one scale, all the channels get one line, so that its numbers can be literals. */
static bool has_one_scale(const Member *member)
{
    return member->params[1] < 0 && member->params[2] < 0;
}

static void unite_totals(MemberList members)
{
    Range all = {0, 0};
    for (int is_known = 0; is_known < 2; is_known++)
        vec_each (member, members)
            for (Channel *channel = member->channels; channel < member->channels + member->count; channel++) {
                all.min = int64_min(all.min, channel->totals.min);
                all.max = int64_max(all.max, channel->totals.max);
                channel->totals = is_known ? all : channel->totals;
            }
}

/* The scheduled kernel */

typedef struct Shortening {
    const Member *first;
    const Buffer *old[3], *table;
    int64_t shift, block;  /* the table's columns lie side by side, for so many channels at a time */
    int64_t table_columns; /* the other numbers are literals */
    bool keeps_factors;    /* see `keep_factors` */
    int replaced;
    bool is_stuck;
} Shortening;

static const Expr *table_entry(Context *cx, const Shortening *shortening, const Expr *channel, int column)
{
    int64_t block = shortening->block;
    if (column >= shortening->table_columns)
        return expr_int(cx, TYPE_I32, shortening->first->lines[0].numbers[column]);
    const Expr *subscripts[] = {expr_with(cx, OP_DIV, channel, block), expr_index(cx, column),
                                expr_with(cx, OP_MOD, channel, block)};
    return expr_load(cx, shortening->table, subscripts);
}

static bool is_number(const Shortening *shortening, const Expr *rescale, int position)
{
    const Expr *given = rescale->args[position];
    return shortening->old[position] ? given->kind == EXPR_LOAD && given->buffer == shortening->old[position]
                                     : given == shortening->first->clamped.rescale->args[position];
}

static const Expr *shorten_expr(Context *cx, const Expr *expr, void *state)
{
    Shortening *shortening = state;
    if (expr->kind == EXPR_LOAD && expr->buffer == shortening->old[0])
        return table_entry(cx, shortening, expr->args[0], BIAS);
    int64_t zero_point = shortening->first->channels[0].zero_point;
    const Expr *centred = expr->kind == EXPR_OP ? expr->args[0] : expr;
    if (expr_is_op(centred, OP_SUB) && expr_is_int(centred->args[1], zero_point) &&
        zero_point_after(expr, centred) == zero_point && zero_point)
        return centred->args[0];
    Clamped clamped;
    Range limits = shortening->first->clamped.limits;
    if (!read_clamped(expr, &clamped) || !is_number(shortening, clamped.rescale, 1) ||
        !is_number(shortening, clamped.rescale, 2) || clamped.limits.min != limits.min ||
        clamped.limits.max != limits.max)
        return expr;
    shortening->replaced++;
    const Expr *channel = expr_find(clamped.rescale->args[shortening->old[1] ? 1 : 2], EXPR_LOAD);
    channel = channel ? channel->args[0] : NULL;
    const Expr *operands[] = {clamped.rescale->args[0], table_entry(cx, shortening, channel, FACTOR),
                              table_entry(cx, shortening, channel, ADDEND)};
    const Expr *shift = shortening->shift == OWN_SHIFTS
                            ? expr_with(cx, OP_BIT_AND, table_entry(cx, shortening, channel, SHIFT), 31)
                            : expr_int(cx, TYPE_I32, shortening->shift);
    operands[0] = expr_with(cx, OP_MUL, operands[0], shortening->keeps_factors ? 4 : 1);
    const Expr *result = expr_binary(cx, OP_SHR, expr_op(cx, OP_MUL_HIGH_ADD, operands), shift);
    result = expr_with(cx, OP_MIN, expr_with(cx, OP_MAX, result, limits.min + zero_point), limits.max + zero_point);
    return zero_point ? expr_with(cx, OP_SUB, result, zero_point) : result;
}

static const Expr *note_leftover(Context *cx, const Expr *expr, void *state)
{
    (void)cx;
    Shortening *shortening = state;
    shortening->is_stuck |= (expr_is_op(expr, OP_RESCALE) || expr_is_op(expr, OP_RESCALE_UP)) &&
                            is_number(shortening, expr, 1) && is_number(shortening, expr, 2);
    return expr;
}

/* What an instruction has been matched with must stay as it is. */
static const Stmt *shorten_stmt(Context *cx, const Stmt *stmt, void *state)
{
    Shortening *shortening = state;
    if (stmt->kind == STMT_STORE)
        return stmt_rewrite_exprs(cx, stmt, shorten_expr, state);
    const Stmt *changed = stmt_map_children(cx, stmt, shorten_stmt, state);
    shortening->is_stuck |= stmt->kind == STMT_FOR && stmt->loop.instr && changed != stmt;
    return changed;
}

static int64_t lanes_of(const Target *target)
{
    return int64_max(target->vector_bytes / type_bytes(TYPE_I32), 1);
}

/* True if each vector of channels starts at a multiple of `block`. */
static bool reads_whole_blocks(Context *cx, const Proc *proc, const Buffer *buffer, int64_t block)
{
    vec_each (store, stmt_find_all(cx, proc->body, STMT_STORE)) {
        vec_each (load, expr_find_all(cx, (*store)->store.value, EXPR_LOAD)) {
            if ((*load)->buffer != buffer)
                continue;
            const Expr *lane =
                simplify_expr(cx, scope_at(cx, proc, *store), expr_with(cx, OP_MOD, (*load)->args[0], block));
            if (lane->kind != EXPR_VAR)
                return false;
        }
    }
    return true;
}

static const Proc *shorten_kernel(Context *cx, const Target *target, Shortening *shortening)
{
    const Member *first = shortening->first;
    const Proc *old = first->layer->scheduled.proc;
    int64_t block = lanes_of(target);
    for (int i = 0; i < 3; i++) {
        shortening->old[i] = first->params[i] < 0 ? NULL : old->params.items[first->params[i]];
        if (block > 1 && shortening->old[i] && !reads_whole_blocks(cx, old, shortening->old[i], block))
            block = first->count;
    }
    shortening->block = block = has_one_scale(first) ? first->count : block;
    shortening->table = buffer_of_shape(cx, shortening->old[0]->name, TYPE_I32, 3,
                                        (int64_t[]){ceil_div(first->count, block), shortening->table_columns, block});
    const Stmt *body = shorten_stmt(cx, old->body, shortening);
    stmt_rewrite_exprs(cx, body, note_leftover, shortening);
    for (int i = 0; i < 3; i++)
        shortening->is_stuck |= shortening->old[i] && stmt_uses(body, shortening->old[i]);
    if (cx->failed || shortening->is_stuck || !shortening->replaced)
        return NULL;
    Proc *proc = cx_copy(cx, old, sizeof *old);
    proc->body = body;
    proc->params = (BufferList){0};
    vec_each (param, old->params)
        vec_push(cx, &proc->params, *param == shortening->old[0] ? shortening->table : *param);
    return proc;
}

static Tensor *table_of(Context *cx, const Member *member, const Buffer *buffer)
{
    Tensor *table = tensor_for_buffer(cx, cx_format(cx, "%s_rescale", member->layer->name), buffer);
    int64_t columns = table->shape[1], block = table->shape[2];
    int32_t *numbers = cx_try_array(cx, int32_t, tensor_elements(table));
    for (int64_t o = 0; numbers && o < member->count; o++)
        for (int64_t column = 0; column < columns; column++)
            numbers[(o / block * columns + column) * block + o % block] =
                (int32_t)scalar_wrap(TYPE_I32, member->lines[o].numbers[column]);
    table->data = numbers;
    return table;
}

/* Returns NULL, or why not. */
static const char *choose_lines(Context *cx, MemberList members, const Target *target, Shortening *shortening)
{
    const Member *first = members.items;
    if (first->params[1] >= 0 && first->params[2] < 0) {
        shortening->keeps_factors = true;
        shortening->table_columns = ADDEND;
        shortening->shift = first->channels[0].shift + 1;
        return target->vector_bytes ? "with one shift for all channels, the usual form is as short"
                                    : keep_factors(members);
    }
    if (has_one_scale(first))
        unite_totals(members);
    shortening->table_columns = has_one_scale(first) ? FACTOR : SHIFT;
    shortening->shift = LONGEST_SHIFT;
    vec_each (member, members)
        for (int64_t o = 0; o < member->count; o++)
            shortening->shift = int64_min(shortening->shift, longest_shift(&member->channels[o]));
    if (fit_lines(cx, members, shortening->shift))
        return NULL;
    if (first->clamped.limits.min < 0)
        return TIES_DIFFER;
    shortening->shift = OWN_SHIFTS;
    shortening->table_columns = COLUMN_COUNT;
    bool fits = !target->vector_bytes && !has_one_scale(first) && fit_lines(cx, members, OWN_SHIFTS);
    return fits ? NULL : "no one shift keeps every channel exact";
}

/* Likewise. */
static const char *shorten_members(Context *cx, MemberList members, const Target *target, Map *shortened)
{
    Shortening shortening = {.first = members.items};
    const char *why_not = choose_lines(cx, members, target, &shortening);
    if (why_not)
        return why_not;
    const Proc *proc = shorten_kernel(cx, target, &shortening);
    if (!proc)
        return "the schedule copies its constants, or gives it to an instruction";
    vec_each (member, members) {
        Layer *layer = cx_copy(cx, member->layer, sizeof(Layer));
        layer->scheduled.proc = proc;
        layer->inputs = (TensorList){0};
        for (int i = 0; i < member->layer->inputs.count; i++)
            vec_push(cx, &layer->inputs,
                     i == member->params[0] ? table_of(cx, member, shortening.table) : member->layer->inputs.items[i]);
        map_put(cx, shortened, member->layer, layer);
    }
    return NULL;
}

Map rescales_shorten(Context *cx, const Graph *graph, const Target *target)
{
    Map shortened = {0}, by_proc = {0};
    Helper helper = {ACTION_OP, TYPE_I32, lanes_of(target), .op = OP_MUL_HIGH_ADD};
    if (target->device || !helper_own_body(cx, target, helper))
        return shortened;
    Vec(LayerList *) groups = {0};
    vec_each (layer, graph->layers) {
        if (!map_get(&by_proc, (*layer)->scheduled.proc)) {
            vec_push(cx, &groups, cx_new(cx, LayerList));
            map_put(cx, &by_proc, (*layer)->scheduled.proc, vec_last(groups));
        }
        if (cx->failed)
            return shortened;
        vec_push(cx, (LayerList *)map_get(&by_proc, (*layer)->scheduled.proc), *layer);
    }
    vec_each (group, groups) {
        MemberList members = {0};
        Member member;
        vec_each (layer, **group)
            if (!cx->failed && read_member(cx, *layer, &member))
                vec_push(cx, &members, member);
        if (cx->failed || members.count < (*group)->count)
            continue;
        const char *why_not = shorten_members(cx, members, target, &shortened);
        vec_each (layer, **group)
            remarks_add(cx, &(*layer)->remarks, (Remark){REMARK_FORM, SUBJECT, why_not, NULL});
    }
    return shortened;
}
