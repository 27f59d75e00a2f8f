/* Functions of 16-bit values, which TFLite's reference kernels interpolate in tables. */
#include "ops/quantized.h"

#include <math.h>
#include <string.h>

enum { SIGMOID_ENTRIES = 256, SIGMOID_STEPS_PER_UNIT = 24, CURVE_STEPS = 512 };

static double sigmoid_at(double entry)
{
    return 65536 / (1 + exp(-entry / SIGMOID_STEPS_PER_UNIT));
}

/* Each entry is raised by half of what the chord after it falls short of the curve. */
const Buffer *define_sigmoid_table(Definition *definition)
{
    uint16_t *table = cx_array(definition->cx, uint16_t, SIGMOID_ENTRIES);
    for (int i = 0; i < SIGMOID_ENTRIES - 1; i++)
        table[i] = (uint16_t)round(sigmoid_at(i) + (sigmoid_at(i + 0.5) - (sigmoid_at(i) + sigmoid_at(i + 1)) / 2) / 2);
    table[SIGMOID_ENTRIES - 1] = UINT16_MAX;
    return define_constant(definition, "table", TYPE_U16, SIGMOID_ENTRIES, table);
}

bool require_fraction(Context *cx, const Tensor *x, const Tensor *result)
{
    if (result->type == TYPE_I16 && fabs(scale_of(result) * 32768 - 1) <= 0.001 && !zero_point_of(result) &&
        !zero_point_of(x))
        return true;
    return cx_fail(cx, "`%s` must be i16 with the scale 1/32768, and both it and `%s` must have the zero point 0",
                   result->name, x->name);
}

bool infer_sigmoid(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    if (x->type != TYPE_I16)
        return infer_tabulated(cx, layer, result);
    take_shape(result, x);
    return require_float_or_quantized(cx, layer, 1, result) && require_fraction(cx, x, result) &&
           (scale_of(x) < 2 || cx_fail(cx, "`%s` must have a scale under 2", x->name));
}

/* Since tanh(x) = 2 * sigmoid(2 * x) - 1, one table serves both. */
const Expr *define_sigmoid_at(Definition *definition, const Buffer *table, const Expr *at, bool is_tanh)
{
    Context *cx = definition->cx;
    int bits = is_tanh ? 8 : 9;
    const Expr *entry = LET(definition, "entry", "abs(a) >> b", at, i32_number(cx, bits));
    const Expr *low = define_let(definition, "low", expr_cast(cx, TYPE_I32, AT(cx, table, entry)));
    const Expr *level = FORMULA(cx, "(a << d) + (abs(b) & ((1 << d) - 1)) * (i32(c) - a)", low, at,
                                AT(cx, table, plus_constant(cx, entry, 1)), i32_number(cx, bits));
    const Expr *limit = i32_number(cx, is_tanh ? 0xFFFF << 8 : 0x7FFF << 10);
    level = LET(definition, "level", "if a >= 255 then b else c", entry, limit, level);
    return FORMULA(cx,
                   is_tanh ? "i16(((if a >= 0 then b - (1 << 23) else (1 << 23) - 1 - b) + 128) >> 8)"
                           : "i16(((if a >= 0 then b else (1 << 25) - 1 - b) + 512) >> 10)",
                   at, level);
}

void define_sigmoid(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[0];
    if (x->type != TYPE_I16) {
        define_tabulated(definition);
        return;
    }
    bool is_tanh = !strcmp(definition->layer->op->name, "tanh");
    int shift = 0;
    while (ldexp(scale_of(x) * 4096 * 3, shift) <= INT16_MAX / 2.0 && shift < 31)
        shift++;
    int64_t count = tensor_elements(x);
    const Buffer *flat = define_reshaped(definition, 1, &count, &count);
    const Buffer *table = define_sigmoid_table(definition);
    const Expr *i = definition->current.at[0] = define_loop(definition, "i", count);
    const Expr *factor = i32_number(cx, (int)ldexp(scale_of(x) * 4096 * 3, shift));
    const Expr *at = LET(definition, "at", "(i32(a) * b + c) >> d", AT(cx, flat, i), factor,
                         i32_number(cx, 1U << shift >> 1), i32_number(cx, shift));
    define_result(definition, define_sigmoid_at(definition, table, at, is_tanh));
}

static double reciprocal_after_one(double x)
{
    return 1 / (1 + x);
}

/* A function into 0..1, with 15 fraction bits. Each entry is moved by half of the error of the chord after it. */
static const Buffer *define_curve(Definition *definition, const char *name, double (*function)(double), double least,
                                  double most)
{
    int16_t *table = cx_array(definition->cx, int16_t, CURVE_STEPS + 1);
    double step = (most - least) / CURVE_STEPS;
    for (int i = 0; i <= CURVE_STEPS; i++) {
        double x = least + i * step, sample = round(function(x) * 32768);
        double error = round((function(x + step) * 32768 + sample) / 2) - round(function(x + step / 2) * 32768);
        table[i] = (int16_t)fmin(sample - (i < CURVE_STEPS ? round(error / 2) : 0), INT16_MAX);
    }
    return define_constant(definition, name, TYPE_I16, CURVE_STEPS + 1, table);
}

/* `at` is a position from 0 to 65535. */
static const Expr *curve_at(Context *cx, const Buffer *curve, const Expr *at)
{
    const Expr *entry = expr_with(cx, OP_SHR, at, 7);
    return FORMULA(cx, "i32(a) + (((i32(b) - i32(a)) * (c & 127) + 64) >> 7)", AT(cx, curve, entry),
                   AT(cx, curve, plus_constant(cx, entry, 1)), at);
}

/* The entries are at every 128th value, and worked out in f32 as TFLite's are. It gives the logarithm and the inverse
 * root of what is not positive as the ends of the range. NULL after an error. */
static const int16_t *formula_curve(Definition *definition)
{
    enum { COUNT = 2 * CURVE_STEPS + 2 }; /* each entry's place and the middle after it, then the end */
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    float scale = (float)scale_of(layer->inputs.items[0]), result_scale = (float)scale_of(definition->result);
    int64_t zero_point = zero_point_of(layer->inputs.items[0]);
    float least = scale * (float)(INT16_MIN - zero_point), most = scale * (float)(INT16_MAX - zero_point);
    float step = (most - least) / CURVE_STEPS, lowest = result_scale * INT16_MIN, highest = result_scale * INT16_MAX;
    float *values = cx_array(cx, float, COUNT), *steps = cx_array(cx, float, COUNT),
          inverse = 65536 / (highest - lowest);
    for (int i = 0; i < COUNT; i++) {
        float offset = floorf((float)i / 2) * step;
        values[i] = i == COUNT - 1 ? most : least + offset + (i % 2 ? step / 2 : 0);
    }
    const float *results = formula_results(cx, layer, values, COUNT);
    if (!results)
        return NULL;
    float outside = !strcmp(layer->op->name, "log") ? lowest : !strcmp(layer->op->name, "rsqrt") ? highest : 0;
    for (int i = 0; i < COUNT; i++)
        steps[i] = (outside != 0 && values[i] <= 0 ? outside : results[i]) * inverse;
    int16_t *table = cx_array(cx, int16_t, CURVE_STEPS + 1);
    for (int i = 0; i <= CURVE_STEPS; i++, steps += 2) {
        float sample = roundf(steps[i == CURVE_STEPS]);
        float error = i == CURVE_STEPS ? 0 : roundf((steps[2] + sample) / 2) - roundf(steps[1]);
        sample += (float)zero_point_of(definition->result) - (isnan(error) ? 0 : roundf(error / 2));
        table[i] = (int16_t)fminf(fmaxf(sample, INT16_MIN), INT16_MAX);
    }
    return table;
}

/* The formulas that TFLite does not interpolate go through floats. Its slopes wrap at 16 bits. */
void define_interpolated(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    const Tensor *input = layer->inputs.items[0], *y = definition->result;
    if (y->type != TYPE_I16 || !text_has_word("exp log rsqrt gelu gelu_tanh", layer->op->name)) {
        ExprList operands = {0};
        vec_push(
            cx, &operands,
            FORMULA(cx, "f32(a) * b", define_centred(definition, "x", 0), real_number(cx, TYPE_F32, scale_of(input))));
        for (int i = 1; i < layer->inputs.count; i++)
            vec_push(cx, &operands, define_operand(definition, "b", i));
        const Expr *real = formula_apply(cx, layer->op->meaning, operands);
        define_narrowed(definition, FORMULA(cx, "i32(round(a / b))", real, real_number(cx, TYPE_F32, scale_of(y))));
        return;
    }
    const int16_t *table = formula_curve(definition);
    const Expr *x = expr_cast(cx, TYPE_I32, define_operand(definition, "x", 0));
    const Buffer *curve = define_constant(definition, "curve", TYPE_I16, CURVE_STEPS + 1, table);
    const Expr *entry = FORMULA(cx, "(a >> 7) + 256", x);
    define_result(definition, FORMULA(cx, "a + i16((i32(b - a) * (c & 127) + 64) >> 7)", AT(cx, curve, entry),
                                      AT(cx, curve, plus_constant(cx, entry, 1)), x));
}

void define_wide_softmax_row(Definition *definition, const Buffer *x, const Expr *top, double step)
{
    Context *cx = definition->cx;
    int64_t length = definition->result->shape[1];
    const Buffer *exponentials = define_curve(definition, "exponentials", exp, -10, 0);
    const Buffer *reciprocals = define_curve(definition, "reciprocals", reciprocal_after_one, 0, 1);
    const Buffer *powers = define_local(definition, "powers", TYPE_I16, 1, &length);
    const Expr *j = define_loop(definition, "j", length);
    const Expr *at = FORMULA(cx, "i32(a) - i32(b)", AT(cx, x, definition->current.at[0], j), top);
    Multiplier gain = multiplier_of(step / (10.0 / UINT16_MAX));
    at = define_bounded_rescale(definition, at, UINT16_MAX, &gain, 1, NULL);
    at = LET(definition, "at", "min(max(a + 65535, 0), 65535)", at);
    define_store(definition, NULL, AT(cx, powers, j), expr_cast(cx, TYPE_I16, curve_at(cx, exponentials, at)));
    define_end(definition);
    const Expr *power = expr_cast(cx, TYPE_I32, define_in_row(definition, powers));
    const Expr *total = define_let(definition, "total", reduce_row(definition, OP_ADD, power));
    const Expr *zeros = LET(definition, "zeros", "clz(a)", total);
    const Expr *normal = LET(definition, "normal", "min(round_shift(a << (b - 1), 14) - 65536, 65535)", total, zeros);
    const Expr *inverse = define_let(definition, "inverse", curve_at(cx, reciprocals, normal));
    const Expr *shift = LET(definition, "shift", "(31 - a) & 31", zeros);
    const Expr *half = LET(definition, "half", "(1 << a) >> 1", shift); /* which rounds, as no product is negative */
    power = define_in_row(definition, powers);
    define_result(definition,
                  FORMULA(cx, "i16(min(max((i32(a) * b + c) >> d, 0), 32767))", power, inverse, half, shift));
}
