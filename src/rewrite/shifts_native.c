/* Gives up exactness for one shift. Each channel's weights are scaled, by more than a half, so that its multiplier is a
 * power of two; zero points and the half that rounds go into the bias. A residual addition joins in, at a few more
 * bits:
 *
 *     clamp(a * clamp(rescale(bias[o] + sum, m[o], s[o])) + b * x + c >> 22)
 *     clamp(clamp(bias'[o] + sum' >> s'[o]) + b' * x >> 7) */
#include "rewrite/shifts.h"

#include "ir/linear.h"
#include "rewrite/kernel.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_FRACTION_BITS = 8, LEAST_FRACTION_BITS = 6, LARGEST_FACTOR = 2 * INT8_MAX, LONGEST_TOTAL_SHIFT = 20 };
enum { GROUP_TERMS = 16, LEAST_USES = 8 };

/* `gain * inner + factors . inputs + offset`, in steps of the result and before they are rounded down. */
typedef struct Line {
    const Expr *node; /* the rescaling that `inner` clamps, or NULL */
    Clamped inner;
    double gain, offset, factors[2];
    ExprList inputs;
} Line;

static bool add_terms(Context *cx, Line *line, const Expr *value, double times)
{
    int64_t number;
    Clamped clamped = clamped_read(cx, value);
    bool is_sum = expr_is_op(value, OP_ADD) || expr_is_op(value, OP_SUB);
    if (expr_get_int(value, &number)) {
        line->offset += times * (double)number;
    } else if (clamped.core == line->node && line->gain == 0) {
        line->inner = clamped;
        line->gain = times;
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
           add_terms(cx, line, outer.core->args[0], ldexp(1, (int)-shift)) &&
           (line->node ? line->gain > 0 : line->inputs.count);
}

bool shifts_is_addition(Context *cx, const Expr *value)
{
    return read_addition(cx, clamped_read(cx, value), &(Line){0});
}

/* Of the tensor that a value is loaded from: where its values gather, so where an error in its factor should vanish. */
static double zero_point_in(const Layer *layer, const Expr *value)
{
    const Expr *load = expr_find(value, EXPR_LOAD);
    int input = load ? buffers_find(layer->kernel->params, load->buffer) : -1;
    const Quantization *quantization = &layer->inputs.items[input < 0 ? 0 : input]->quantization;
    return quantization->count == 1 ? (double)quantization->zero_points[0] : 0;
}

static double scale_of_lane(const Lane *lane)
{
    return ldexp((double)lane->multiplier, (int)(-31 - lane->shift));
}

/* The longest shift that leaves the channel's weights within a byte. */
static int64_t longest_shift(const Rescaling *rescaling, int64_t channel, double gain)
{
    int largest = 0;
    for (int64_t j = 0, terms = rescaling_terms(rescaling); j < terms; j++)
        largest =
            (int)int64_max(largest, abs(rescaling->new_weights[rescaling_weight_position(rescaling, channel, j)]));
    double most = largest * gain * scale_of_lane(&rescaling->lanes[channel]);
    return most > 0 ? int64_min(ilogb((INT8_MAX + 0.49) / most), LONGEST_TOTAL_SHIFT) : LONGEST_SHIFT;
}

/* Neighbouring pixels are alike, so the errors of each input channel's taps are made to cancel, by turning round the
 * closest roundings. Returns the sum of the errors that are left. */
static double scale_weights(const Rescaling *rescaling, int64_t channel, double ratio)
{
    const Expr *load = rescaling->weights;
    int64_t terms = rescaling_terms(rescaling), inputs = load->buffer->shape[load->count - 1]->value.integer;
    bool has_taps = load->args[load->count - 1] != rescaling->channel && terms > inputs;
    int64_t size = has_taps ? terms / inputs : GROUP_TERMS;
    double carried = 0, errors[GROUP_TERMS];
    int8_t *group[GROUP_TERMS];
    for (int64_t done = 0; done < terms;) {
        int count = (int)int64_min(int64_min(size - done % size, terms - done), GROUP_TERMS);
        for (int i = 0; i < count; i++, done++) {
            int64_t term = has_taps ? done % size * inputs + done / size : done;
            group[i] = &rescaling->new_weights[rescaling_weight_position(rescaling, channel, term)];
            double wanted = ratio * *group[i];
            *group[i] = (int8_t)lrint(wanted);
            carried += errors[i] = *group[i] - wanted;
        }
        while (fabs(carried) > 0.5) {
            int step = carried > 0 ? -1 : 1, best = -1;
            for (int i = 0; i < count; i++)
                if (errors[i] * step < 0 && abs(*group[i] + step) <= INT8_MAX &&
                    (best < 0 || errors[i] * step < errors[best] * step))
                    best = i;
            if (best < 0)
                break;
            *group[best] = (int8_t)(*group[best] + step);
            errors[best] = 0;
            carried += step;
        }
    }
    return carried;
}

/* `gain * inner + offset`, times 2 to the `bits`, from the sum. NULL if a bias would not fit. */
static const Expr *scaled_sum(Rescaling *rescaling, const Line *line, int64_t *shifts, int bits)
{
    Context *cx = rescaling->cx;
    int64_t *biases = cx_alloc_data(cx, sizeof *biases * (size_t)rescaling->channels);
    double zero_point = zero_point_in(rescaling->layer, rescaling->reduce);
    double offset = line->offset + line->gain * (double)line->inner.offset + ldexp(0.5, -bits);
    for (int64_t o = 0; biases && o < rescaling->channels; o++) {
        const Lane *lane = &rescaling->lanes[o];
        double ratio = ldexp(line->gain * scale_of_lane(lane), (int)shifts[o]);
        double bias = ratio * (double)lane->bias - zero_point * scale_weights(rescaling, o, ratio) +
                      ldexp(offset, (int)shifts[o]);
        if (fabs(bias) + 0x1p14 * (double)rescaling_terms(rescaling) > INT32_MAX)
            return NULL;
        biases[o] = (int64_t)floor(bias);
        shifts[o] -= bits;
    }
    if (!biases)
        return NULL;
    const Expr *total = expr_add(cx, rescaling_constant(rescaling, "bias", TYPE_I32, biases), rescaling->reduce);
    total = rescaling_shift_right(rescaling, total, shifts);
    total =
        expr_with(cx, OP_MAX, total, llround(ldexp(line->gain * (double)line->inner.limits.min + line->offset, bits)));
    return expr_with(cx, OP_MIN, total,
                     llround(ldexp(line->gain * (double)line->inner.limits.max + line->offset, bits)));
}

/* Sets each channel's shift, and returns the least; -1 if the weights are to stay. A layer that uses them only a few
 * times waits for them to load, and has the time to be exact. */
static int64_t choose_shifts(Rescaling *rescaling, double gain, bool by_lane, int64_t *shifts)
{
    int64_t uses = buffer_elements(rescaling->store->store.target->buffer) / rescaling->channels,
            least = LONGEST_TOTAL_SHIFT;
    if (!shifts || !rescaling->weights || (by_lane && uses < LEAST_USES) || !rescaling_own_weights(rescaling))
        return -1;
    for (int64_t o = 0; o < rescaling->channels; o++) {
        shifts[o] = int64_min(longest_shift(rescaling, o, gain), LONGEST_SHIFT);
        least = int64_min(least, shifts[o]);
    }
    for (int64_t o = 0; o < rescaling->channels; o++) /* only a layer of small scales is worth a second shift */
        shifts[o] = !by_lane ? least : least < LONGEST_SHIFT - 1 ? shifts[o] : longest_shift(rescaling, o, gain);
    return least;
}

const Expr *shifts_native(Rescaling *rescaling, bool by_lane)
{
    Context *cx = rescaling->cx;
    Clamped outer = clamped_read(cx, rescaling->store->store.value);
    Line line = {.node = rescaling->node};
    bool adds = outer.core != rescaling->node;
    if (adds ? !by_lane || !read_addition(cx, outer, &line) : !range_fits(outer.limits, TYPE_I8))
        return NULL;
    if (!adds)
        line = (Line){rescaling->node, outer, .gain = 1};
    int64_t *shifts = cx_alloc_data(cx, sizeof *shifts * (size_t)rescaling->channels);
    int64_t least = line.node ? choose_shifts(rescaling, line.gain, by_lane, shifts) : MOST_FRACTION_BITS;
    int bits = (int)int64_min(least, adds ? MOST_FRACTION_BITS : 0);
    while (bits > LEAST_FRACTION_BITS &&
           ldexp(fmax(fabs(line.factors[0]), fabs(line.factors[1])), bits) > LARGEST_FACTOR)
        bits--;
    if (bits < (adds ? LEAST_FRACTION_BITS : 0))
        return NULL;
    int64_t factors[COUNT_OF(line.factors)];
    for (int i = 0; i < line.inputs.count; i++) {
        factors[i] = llround(ldexp(line.factors[i], bits));
        line.offset += (line.factors[i] - ldexp((double)factors[i], -bits)) *
                       zero_point_in(rescaling->layer, line.inputs.items[i]);
    }
    const Expr *value = line.node ? scaled_sum(rescaling, &line, shifts, bits)
                                  : expr_int(cx, TYPE_I32, llround(ldexp(line.offset, bits)));
    if (!value || !adds)
        return value ? expr_cast(cx, TYPE_I8, value) : NULL;
    for (int i = 0; i < line.inputs.count; i++)
        value = expr_add(cx, value, expr_with(cx, OP_MUL, line.inputs.items[i], factors[i]));
    value = expr_with(cx, OP_MAX, expr_with(cx, OP_SHR, value, bits), outer.limits.min);
    return expr_cast(cx, TYPE_I8, expr_with(cx, OP_MIN, value, outer.limits.max));
}
