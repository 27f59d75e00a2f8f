#include "rewrite/rounding.h"

#include "base/text.h"
#include "ir/linear.h"

#include <math.h>

enum { NIBBLE_ZERO = 8, NIBBLE_MOST = 15 };

/* Its elements are 0, and NULL if there is no memory. */
static void *add_part(Context *cx, TensorList *parts, const char *name, Type type, int rank, const int64_t *shape)
{
    Tensor *part = tensor_new(cx, name, type, rank, shape);
    void *elements = cx_alloc_data(cx, (size_t)tensor_bytes(part));
    part->data = elements;
    part->owns_data = true;
    vec_push(cx, parts, part);
    return elements;
}

static bool all_finite(const Tensor *weights)
{
    const float *values = weights->data;
    bool is_finite = true;
    for (int64_t i = 0, count = tensor_elements(weights); i < count; i++)
        is_finite &= isfinite(values[i]) != 0;
    return is_finite;
}

TensorList round_to_halves(Context *cx, const Tensor *weights)
{
    enum { INFINITE_BITS = 0x7c00 };
    TensorList parts = {0};
    const float *values = weights->data;
    uint16_t *halves = add_part(cx, &parts, weights->name, TYPE_F16, weights->rank, weights->shape);
    for (int64_t i = 0, count = tensor_elements(weights); halves && i < count; i++) {
        halves[i] = half_bits(TYPE_F16, values[i]);
        if ((halves[i] & INT16_MAX) == INFINITE_BITS && isfinite(values[i]))
            return (TensorList){0};
    }
    return cx->failed ? (TensorList){0} : parts;
}

/* Of the scale of the first element in a row of the last axis. */
static int64_t first_scale(const Tensor *weights, const int64_t *scales_shape, int64_t row)
{
    int64_t position = 0, stride = scales_shape[weights->rank - 1];
    for (int axis = weights->rank - 2; axis >= 0; row /= weights->shape[axis--]) {
        position += row % weights->shape[axis] % scales_shape[axis] * stride;
        stride *= scales_shape[axis];
    }
    return position;
}

TensorList round_to_bytes(Context *cx, const Tensor *weights, unsigned shared_axes)
{
    int64_t shape[MAX_RANK] = {0};
    for (int axis = 0; axis < weights->rank; axis++)
        shape[axis] = shared_axes >> axis & 1 ? 1 : weights->shape[axis];
    TensorList parts = {0};
    const float *values = weights->data;
    int8_t *bytes = add_part(cx, &parts, weights->name, TYPE_I8, weights->rank, weights->shape);
    float *scales = add_part(cx, &parts, cx_format(cx, "%s_scale", weights->name), TYPE_F32, weights->rank, shape);
    if (cx->failed || !all_finite(weights))
        return (TensorList){0};
    int64_t length = weights->shape[weights->rank - 1], step = shape[weights->rank - 1] > 1;
    for (int has_scales = 0; has_scales < 2; has_scales++)
        for (int64_t row = 0, rows = tensor_elements(weights) / length; row < rows; row++) {
            float *scale = scales + first_scale(weights, shape, row);
            for (int64_t at = row * length; at < (row + 1) * length; at++, scale += step) {
                float steps = values[at] / (has_scales ? *scale : INT8_MAX);
                if (!has_scales)
                    *scale = fabsf(steps) > *scale ? fabsf(steps) : *scale;
                else if (*scale > 0)
                    bytes[at] = (int8_t)int64_clamp((int64_t)(steps + copysignf(0.5F, steps)), -INT8_MAX, INT8_MAX);
            }
        }
    return parts;
}

typedef struct Run {
    const float *values;
    uint8_t *nibbles;
    int64_t count, stride;
} Run;

/* Returns the error. That of a large weight counts for more, as such weights do in the results. */
static double round_block(Run run, float scale, double typical)
{
    double error = 0, inverse = scale != 0 ? 1 / (double)scale : 0;
    for (int64_t i = 0, at = 0; i < run.count; i++, at += run.stride) {
        double value = run.values[at], steps = value * inverse + (NIBBLE_ZERO + 0.5);
        int nibble = steps < 0 ? 0 : steps > NIBBLE_MOST ? NIBBLE_MOST : (int)steps;
        double lost = value - (double)scale * (nibble - NIBBLE_ZERO);
        run.nibbles[at] = (uint8_t)nibble;
        error += lost * lost * (typical + fabs(value));
    }
    return error;
}

/* The weight of the greatest size goes to the side that has 8 steps, or near it. */
static uint16_t choose_scale(Run run)
{
    static const double extremes[] = {-8, -7.6, -8.4, -7.2, -8.8, 7};
    double extreme = 0, typical = 0, least_error = INFINITY;
    for (int64_t i = 0; i < run.count; i++) {
        double value = run.values[i * run.stride];
        extreme = fabs(value) > fabs(extreme) ? value : extreme;
        typical += fabs(value) / (double)run.count;
    }
    uint16_t best = 0;
    for (int i = 0; i < COUNT_OF(extremes); i++) {
        uint16_t bits = half_bits(TYPE_BF16, extreme / extremes[i]);
        double error = round_block(run, (float)scalar_load(TYPE_BF16, &bits, 0).real, typical);
        best = error < least_error ? bits : best;
        least_error = error < least_error ? error : least_error;
    }
    round_block(run, (float)scalar_load(TYPE_BF16, &best, 0).real, typical);
    return best;
}

/* The scales are bf16, which has the range of the weights and is widened by a shift. Their few bits cost nothing, as
 * the weights are rounded to the scale that is stored. */
TensorList round_to_nibbles(Context *cx, const Tensor *weights, int axis, int64_t block)
{
    int64_t shape[MAX_RANK] = {0}, length = weights->shape[axis], stride = 1;
    for (int i = 0; i < weights->rank; i++) {
        shape[i] = i == axis ? ceil_div(length, block) : weights->shape[i];
        stride *= i > axis ? shape[i] : 1;
    }
    TensorList parts = {0};
    uint8_t *nibbles = add_part(cx, &parts, weights->name, TYPE_U4, weights->rank, weights->shape);
    uint16_t *scales = add_part(cx, &parts, cx_format(cx, "%s_scale", weights->name), TYPE_BF16, weights->rank, shape);
    uint8_t *zero_point = add_part(cx, &parts, "zero_point", TYPE_U4, 0, NULL);
    if (cx->failed || !all_finite(weights))
        return (TensorList){0};
    *zero_point = NIBBLE_ZERO;
    for (int64_t i = 0, count = tensor_elements(parts.items[1]); i < count && !cx_should_stop(cx); i++) {
        int64_t start = i / stride % shape[axis] * block;
        int64_t first = (i / stride / shape[axis] * length + start) * stride + i % stride;
        scales[i] = choose_scale(
            (Run){(const float *)weights->data + first, nibbles + first, int64_min(block, length - start), stride});
    }
    return cx->failed ? (TensorList){0} : parts;
}
