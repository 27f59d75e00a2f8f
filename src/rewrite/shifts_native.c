/* Gives up exactness for one shift. Each channel's weights are scaled so that its multiplier is a power of two, and
 * rounded again, to a byte or to two; zero points and the half that rounds go into the bias. An addition gets factors
 * of a few bits:
 *
 *     clamp(rescale(bias[o] + sum, m[o], s[o]))    =>    clamp(bias'[o] + sum' >> s'[o])
 *     clamp(a * x + b * y + c >> 22)               =>    clamp(c' + a' * x + b' * y >> 7) */
#include "rewrite/shifts.h"

#include "ir/linear.h"
#include "rewrite/kernel.h"
#include "schedule/lines/lines.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_FRACTION_BITS = 8, LONGEST_TOTAL_SHIFT = 20 };
enum { TAPS_SHARE = 2, LEAST_SHIFT_FOR_ROUND_BIAS = 12 };

/* Of the tensor that a value is loaded from: where its values gather, so where an error in its factor should vanish. */
static double zero_point_in(const Layer *layer, const Expr *value)
{
    const Expr *load = expr_find(value, EXPR_LOAD);
    int input = load ? buffers_find(layer->kernel->params, load->buffer) : -1;
    const Quantization *quantization = &layer->inputs.items[input < 0 ? 0 : input]->quantization;
    return quantization->count == 1 ? (double)quantization->zero_points[0] : 0;
}

static const Expr *within(Context *cx, const Expr *value, Range limits)
{
    return expr_with(cx, OP_MIN, expr_with(cx, OP_MAX, value, limits.min), limits.max);
}

/* Additions */

/* `factors . inputs + offset`, in steps of the result and before they are rounded down. */
typedef struct Line {
    double offset, factors[2];
    ExprList inputs;
} Line;

static bool add_terms(Context *cx, Line *line, const Expr *value, double times)
{
    int64_t number;
    bool is_sum = expr_is_op(value, OP_ADD) || expr_is_op(value, OP_SUB);
    if (expr_get_int(value, &number)) {
        line->offset += times * (double)number;
    } else if (is_sum && range_proves_no_wrap(cx, NULL, value)) {
        return add_terms(cx, line, value->args[0], times) &&
               add_terms(cx, line, value->args[1], value->op == OP_SUB ? -times : times);
    } else if (expr_is_op(value, OP_MUL) && expr_get_int(value->args[1], &number) &&
               range_proves_no_wrap(cx, NULL, value)) {
        return add_terms(cx, line, value->args[0], times * (double)number);
    } else if (value->kind == EXPR_CAST && value->args[0]->kind == EXPR_LOAD && value->args[0]->type == TYPE_I8 &&
               line->inputs.count < COUNT_OF(line->factors)) {
        line->factors[line->inputs.count] = times;
        vec_push(cx, &line->inputs, value);
    } else {
        return false;
    }
    return true;
}

static bool read_addition(Context *cx, Clamped outer, Line *line)
{
    int64_t shift;
    line->offset = (double)outer.offset;
    return range_fits(outer.limits, TYPE_I8) && expr_is_op(outer.core, OP_SHR) && outer.core->type == TYPE_I32 &&
           expr_get_int(outer.core->args[1], &shift) && shift > MOST_FRACTION_BITS && shift < 32 &&
           add_terms(cx, line, outer.core->args[0], ldexp(1, (int)-shift)) && line->inputs.count;
}

bool shifts_is_addition(Context *cx, const Expr *value)
{
    return read_addition(cx, clamped_read(cx, value), &(Line){0});
}

/* In steps of the result, if the factors keep so many bits. */
static double largest_error(const Layer *layer, const Line *line, int bits)
{
    double error = 0;
    for (int i = 0; i < line->inputs.count; i++)
        error += fabs(remainder(line->factors[i], ldexp(1, -bits))) *
                 (128 + fabs(zero_point_in(layer, line->inputs.items[i])));
    return error;
}

const Expr *shifts_native_addition(const Rescaling *rescaling)
{
    Context *cx = rescaling->cx;
    Clamped outer = clamped_read(cx, rescaling->store->store.value);
    Line line = {0};
    if (!read_addition(cx, outer, &line))
        return NULL;
    int bits = 0;
    while (bits < MOST_FRACTION_BITS && largest_error(rescaling->layer, &line, bits) >= 1)
        bits++;
    const Expr *value = NULL;
    for (int i = 0; i < line.inputs.count; i++) {
        int64_t factor = llround(ldexp(line.factors[i], bits));
        line.offset +=
            (line.factors[i] - ldexp((double)factor, -bits)) * zero_point_in(rescaling->layer, line.inputs.items[i]);
        const Expr *term = expr_with(cx, OP_MUL, line.inputs.items[i], factor);
        value = value ? expr_add(cx, value, term) : term;
    }
    value = expr_with(cx, OP_SHR, expr_with(cx, OP_ADD, value, (int64_t)floor(ldexp(line.offset, bits))), bits);
    return expr_cast(cx, TYPE_I8, within(cx, value, outer.limits));
}

/* Products */

static double scale_of_lane(const Lane *lane)
{
    return ldexp((double)lane->multiplier, (int)(-31 - lane->shift));
}

/* The longest shift that leaves the channel's weights within `limit`, or `otherwise` if they are all 0. */
static int64_t longest_shift(const Rescaling *rescaling, int64_t channel, int64_t limit, int64_t otherwise)
{
    int64_t largest = 0;
    for (int64_t j = 0, terms = rescaling_terms(rescaling); j < terms; j++)
        largest = int64_max(largest, abs(rescaling->new_weights[rescaling_weight_position(rescaling, channel, j)]));
    double most = (double)largest * scale_of_lane(&rescaling->lanes[channel]);
    return most > 0 ? int64_min(ilogb(((double)limit + 0.49) / most), LONGEST_TOTAL_SHIFT) : otherwise;
}

/* Sets each channel's shift, and returns the least. */
static int64_t choose_shifts(const Rescaling *rescaling, int64_t limit, bool by_lane, int64_t *shifts)
{
    int64_t least = LONGEST_SHIFT;
    for (int64_t o = 0; o < rescaling->channels; o++)
        least = int64_min(least, longest_shift(rescaling, o, limit, least));
    bool shifts_twice = limit == INT8_MAX && least >= LONGEST_SHIFT - 1; /* only very small scales are worth it */
    for (int64_t o = 0; o < rescaling->channels; o++)
        shifts[o] = int64_min(by_lane ? longest_shift(rescaling, o, limit, least) : least,
                              shifts_twice ? LONGEST_TOTAL_SHIFT : LONGEST_SHIFT);
    return least;
}

/* One channel's weights as they are rounded. An input channel's taps lie `inputs` apart. */
typedef struct Rounding {
    int64_t terms, inputs, limit;
    double *values, *errors, *input_errors, total; /* the last two are sums of the errors */
} Rounding;

/* Neighbouring pixels are alike, and so in part are channels, so errors that cancel matter less. Among every `stride`th
 * weight, this turns round the roundings that most lower `errors^2 + TAPS_SHARE * input_errors^2 + share * total^2`. */
static void cancel_errors(Rounding *rounding, int64_t first, int64_t stride, double share)
{
    for (;;) {
        int64_t best = -1;
        double least = -1e-6;
        for (int64_t j = first; j < rounding->terms; j += stride) {
            double step = rounding->errors[j] > 0 ? -1 : 1;
            double change = 1 + TAPS_SHARE + share +
                            2 * step *
                                (rounding->errors[j] + TAPS_SHARE * rounding->input_errors[j % rounding->inputs] +
                                 share * rounding->total);
            if (change < least && fabs(rounding->values[j] + step) <= (double)rounding->limit)
                least = change, best = j;
        }
        if (best < 0)
            return;
        double step = rounding->errors[best] > 0 ? -1 : 1;
        rounding->values[best] += step;
        rounding->errors[best] += step;
        rounding->input_errors[best % rounding->inputs] += step;
        rounding->total += step;
    }
}

/* Returns the sum of the errors that are left. */
static double scale_weights(const Rescaling *rescaling, int64_t channel, double ratio, Rounding rounding, void *scaled)
{
    for (int64_t input = 0; input < rounding.inputs; input++) {
        rounding.input_errors[input] = 0;
        for (int64_t j = input; j < rounding.terms; j += rounding.inputs) {
            double wanted = ratio * rescaling->new_weights[rescaling_weight_position(rescaling, channel, j)];
            rounding.values[j] = rint(wanted);
            rounding.input_errors[input] += rounding.errors[j] = rounding.values[j] - wanted;
        }
        rounding.total += rounding.input_errors[input];
        cancel_errors(&rounding, input, rounding.inputs, 0);
    }
    cancel_errors(&rounding, 0, 1, 1);
    for (int64_t j = 0; j < rounding.terms; j++)
        scalar_store(rounding.limit > INT8_MAX ? TYPE_I16 : TYPE_I8, scaled,
                     rescaling_weight_position(rescaling, channel, j),
                     (Scalar){.integer = (int64_t)rounding.values[j]});
    return rounding.total;
}

/* The reduction, with weights of two bytes that are still to be filled in. */
static const Expr *widened_sum(Rescaling *rescaling, void **data)
{
    Context *cx = rescaling->cx;
    const Tensor *old = layer_constant(rescaling->layer, rescaling->weights->buffer);
    const Buffer *wide = rescaling_add_constant(rescaling, "weights", TYPE_I16, old->rank, old->shape, data);
    const Expr *weight = expr_cast(cx, TYPE_I32, expr_load(cx, wide, rescaling->weights->args));
    const Expr *term = expr_mul(cx, rescaling->data, expr_with(cx, OP_MIN, weight, LARGEST_WEIGHT));
    return expr_reduce(cx, OP_ADD, term, rescaling->reduce->args + 1, rescaling->reduce->count - 1);
}

/* The device's product adds a bias faster than its ALU, if that is seen to be a small multiple of `unit`. */
static const Expr *bias_of(Rescaling *rescaling, int64_t *biases, int64_t unit, int64_t reach)
{
    for (int64_t o = 0; o < rescaling->channels; o++)
        if (llabs(biases[o]) >= reach * unit)
            return rescaling_constant(rescaling, "bias", TYPE_I32, biases);
    for (int64_t o = 0; o < rescaling->channels; o++)
        biases[o] = floor_div(biases[o] + unit / 2, unit);
    const Expr *bias = rescaling_constant(rescaling, "bias", TYPE_I32, biases);
    return expr_with(rescaling->cx, OP_MUL, within(rescaling->cx, bias, (Range){-reach, reach}), unit);
}

const Expr *shifts_native_product(Rescaling *rescaling, int64_t block, bool is_wide)
{
    Context *cx = rescaling->cx;
    Clamped outer = clamped_read(cx, rescaling->store->store.value);
    int64_t *shifts = cx_alloc_data(cx, sizeof *shifts * (size_t)rescaling->channels);
    int64_t *biases = cx_alloc_data(cx, sizeof *biases * (size_t)rescaling->channels);
    if (outer.core != rescaling->node || !range_fits(outer.limits, TYPE_I8) || !shifts || !biases ||
        !rescaling_own_weights(rescaling))
        return NULL;
    void *scaled = rescaling->new_weights;
    const Expr *sum = is_wide ? widened_sum(rescaling, &scaled) : rescaling->reduce;
    int64_t limit = is_wide ? LARGEST_WEIGHT : INT8_MAX, least = choose_shifts(rescaling, limit, block, shifts);
    int64_t terms = rescaling_terms(rescaling);
    double *room = cx_alloc_data(cx, 3 * sizeof *room * (size_t)terms);
    if (!scaled || !room || least < 0)
        return NULL;
    const Expr *load = rescaling->weights;
    int64_t inputs =
        load->args[load->count - 1] == rescaling->channel ? 1 : load->buffer->shape[load->count - 1]->value.integer;
    Rounding rounding = {terms, inputs, limit, room, room + terms, room + 2 * terms, 0};
    double zero_point = zero_point_in(rescaling->layer, rescaling->reduce);
    for (int64_t o = 0; o < rescaling->channels; o++) {
        const Lane *lane = &rescaling->lanes[o];
        double ratio = ldexp(scale_of_lane(lane), (int)shifts[o]);
        /* `rescale` rounds twice, which lifts a result unless it is below zero and ties go away from that. */
        double lift = rescaling->ties_away && rescaling->limits.min < 0 ? 0 : ldexp(0.5, (int)-lane->shift);
        double bias = ratio * (double)lane->bias - zero_point * scale_weights(rescaling, o, ratio, rounding, scaled) +
                      ldexp((double)outer.offset + 0.5 + lift, (int)shifts[o]);
        if (fabs(bias) + 0x1p7 * (double)((limit + 1) * terms) > INT32_MAX)
            return NULL;
        biases[o] = (int64_t)floor(bias);
    }
    int64_t unit = is_wide && least >= LEAST_SHIFT_FOR_ROUND_BIAS ? 256 : 1;
    sum = expr_add(cx, bias_of(rescaling, biases, unit, lines_largest_addend(block)), sum);
    return expr_cast(cx, TYPE_I8, within(cx, rescaling_shift_right(rescaling, sum, shifts), outer.limits));
}
