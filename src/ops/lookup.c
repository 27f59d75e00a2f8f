/* A function of one 8-bit value is a table of 256 results, worked out when building. Its entries run from the type's
 * least value, so it stays the same when the input goes from i8 to u8. Most tables hold the rounded results of the
 * float operator; where TFLite computes in fixed point instead, so does this. */
#include "ir/linear.h"
#include "ops/call.h"
#include "ops/quantized.h"

#include <math.h>
#include <string.h>

/* `entries` are relative to the result's zero point. With several channels, each entry has a value for each. */
static void define_table(Definition *definition, const int64_t *entries, int64_t channels)
{
    Context *cx = definition->cx;
    const Tensor *y = definition->result;
    Tensor *table = tensor_new(cx, cx_format(cx, "%s_table", definition->layer->name), y->type, 1 + (channels > 1),
                               (int64_t[]){TABLE_ENTRIES, channels});
    void *values = cx_alloc_data(cx, (size_t)tensor_bytes(table));
    for (int64_t i = 0; values && i < TABLE_ENTRIES * channels; i++) {
        int64_t value = int64_clamp(entries[i] + zero_point_of(y), type_min(y->type), type_max(y->type));
        scalar_store(y->type, values, i, (Scalar){.integer = value});
    }
    table->data = values;
    const Expr *x = define_operand(definition, "x", 0);
    const Expr *position = plus_constant(cx, expr_cast(cx, TYPE_I32, x), -type_min(x->type));
    const Expr *channel = channels > 1 ? result_axes(definition).at[y->rank - 1] : NULL;
    define_result(definition, AT(cx, define_input(definition, "table", table), position, channel));
}

static int64_t centred_entry(const Tensor *x, int entry)
{
    return type_min(x->type) + entry - zero_point_of(x);
}

Tensor *real_values_of(Context *cx, const Tensor *tensor)
{
    float *values = cx_array(cx, float, TABLE_ENTRIES);
    for (int i = 0; i < TABLE_ENTRIES; i++)
        values[i] = (float)scale_of(tensor) * (float)centred_entry(tensor, i);
    Tensor *result = tensor_new(cx, tensor->name, TYPE_F32, 1, (int64_t[]){TABLE_ENTRIES});
    result->data = values;
    return result;
}

/* The same call on other data. */
static Layer *layer_on(Context *cx, const Layer *layer, Tensor *x)
{
    Layer *other = layer_like(cx, layer, layer->inputs);
    other->inputs.items[0] = x;
    return other;
}

const float *formula_results(Context *cx, const Layer *layer, const float *values, int64_t count)
{
    Tensor *x = tensor_new(cx, "", TYPE_F32, 1, &count), *results = tensor_new(cx, "", TYPE_F32, 1, &count);
    x->data = values;
    return layer_evaluate(cx, layer_on(cx, layer, x), results) ? results->data : NULL;
}

static void tabulate_floats(Definition *definition, int64_t *entries)
{
    Context *cx = definition->cx;
    const Tensor *values = real_values_of(cx, definition->layer->inputs.items[0]);
    const float *results = formula_results(cx, definition->layer, values->data, TABLE_ENTRIES);
    float inverse = 1 / (float)scale_of(definition->result);
    for (int i = 0; results && i < TABLE_ENTRIES; i++) {
        float steps = results[i] * inverse;
        entries[i] = scalar_cast(TYPE_I32, TYPE_F32, (Scalar){.real = roundf(steps)}).integer;
    }
}

static int64_t shifted_short(int64_t value, int amount)
{
    return int64_clamp(value * (INT64_C(1) << int64_clamp(amount, 0, 16)), INT16_MIN, INT16_MAX);
}

/* Times the multiplier's mantissa, cut to 16 bits. */
static int64_t short_product(int64_t value, Multiplier multiplier)
{
    return fixed_apply(OP_QMUL, value, short_mantissa(multiplier) << 16);
}

/* In 16 bits: x with 7 more fraction bits, times a gate that runs from 0 at x = -3 to 2^15 at x = 3. */
static int64_t hard_swish_entry(int64_t x, float input_scale, float result_scale)
{
    float fine_scale = input_scale / 128;
    Multiplier to_result = multiplier_of(fine_scale / result_scale),
               to_gate = multiplier_of(fine_scale / (3.0F / 32768));
    int64_t gate = short_product(shifted_short(128 * x, to_gate.exponent - 1), to_gate);
    gate = to_gate.exponent > 0 ? shifted_short(gate, 1) : fixed_apply(OP_ROUND_SHIFT, gate, -to_gate.exponent);
    int64_t product = (gate + (1 << 15)) / 2 * short_product(128 * x, to_result) / (1 << 15);
    return to_result.exponent > 0 ? shifted_short(product, to_result.exponent)
                                  : fixed_apply(OP_ROUND_SHIFT, product, -to_result.exponent);
}

static int64_t multiplied(int64_t value, Multiplier multiplier, int more_exponent)
{
    int exponent = multiplier.exponent + more_exponent;
    value = int64_clamp(value * (INT64_C(1) << int64_clamp(exponent, 0, 31)), INT32_MIN, INT32_MAX);
    return fixed_apply(OP_ROUND_SHIFT, fixed_apply(OP_QMUL, value, multiplier.mantissa), exponent < 0 ? -exponent : 0);
}

/* Five Newton steps from 1, with 28 fraction bits, on x scaled by fours to lie from 2^27 to 2^29. */
static Multiplier inverse_root(int64_t x)
{
    enum { ONE = 1 << 28, HALF_ROOT_TWO = 1518500250 };
    if (x == 1)
        return (Multiplier){INT32_MAX, 0};
    int exponent = -11;
    for (; x < ONE / 2; exponent++)
        x *= 4;
    int64_t guess = ONE;
    for (int step = 0; step < 5; step++) {
        int64_t cube = int64_clamp(64 * fixed_apply(OP_QMUL, fixed_apply(OP_QMUL, guess, guess), guess), 0, INT32_MAX);
        guess = 8 * (fixed_apply(OP_QMUL, ONE + ONE / 2, guess) - fixed_apply(OP_QMUL, x / 4, cube));
    }
    int left = exponent > 0 ? exponent : 0;
    return (Multiplier){(int32_t)(fixed_apply(OP_QMUL, guess, HALF_ROOT_TWO) << left), exponent - left};
}

static int64_t rsqrt_entry(int64_t x, float input_scale, float result_scale)
{
    enum { FRACTION_BITS = 20 };
    if (x <= 0)
        return INT32_MAX;
    float inverse_factor = sqrtf(input_scale) * result_scale;
    return multiplied(multiplied(1, inverse_root(x), FRACTION_BITS), multiplier_of(1.0 / inverse_factor),
                      -FRACTION_BITS);
}

bool infer_tabulated(Context *cx, const Layer *layer, Tensor *result)
{
    Tensor real = {.name = layer->inputs.items[0]->name, .type = TYPE_F32};
    const Layer *on_reals = layer_on(cx, layer, &real);
    take_shape(result, layer->inputs.items[0]);
    return require_quantized(cx, layer->inputs.items[0]) && require_quantized(cx, result) && !cx->failed &&
           operator_infer(cx, on_reals, &real);
}

void define_tabulated(Definition *definition)
{
    const Tensor *x = definition->layer->inputs.items[0];
    const char *name = definition->layer->op->name;
    if (x->type == TYPE_I16) {
        define_interpolated(definition);
        return;
    }
    int64_t entries[TABLE_ENTRIES] = {0};
    int64_t (*entry_of)(int64_t, float, float) = !strcmp(name, "hard_swish") ? hard_swish_entry
                                                 : !strcmp(name, "rsqrt")    ? rsqrt_entry
                                                                             : NULL;
    for (int i = 0; entry_of && i < TABLE_ENTRIES; i++)
        entries[i] = entry_of(centred_entry(x, i), (float)scale_of(x), (float)scale_of(definition->result));
    if (!entry_of)
        tabulate_floats(definition, entries);
    define_table(definition, entries, 1);
}

static bool infer_lookup(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *table = layer->inputs.items[1];
    bool has_channels = table->rank == 2 && x->rank && table->shape[1] == x->shape[x->rank - 1];
    if (!table->data || (table->rank != 1 && !has_channels) || table->shape[0] != TABLE_ENTRIES)
        return cx_fail(cx, "`%s` must be a constant of %d entries, or of as many rows with one for each channel",
                       table->name, TABLE_ENTRIES);
    take_shape(result, layer->inputs.items[0]);
    return require_bytes(cx, layer) && require_quantized(cx, result) && require_same_encoding(cx, table, result);
}

static void define_lookup(Definition *definition)
{
    const Tensor *table = definition->layer->inputs.items[1];
    int64_t count = tensor_elements(table), *entries = cx_alloc_data(definition->cx, sizeof *entries * (size_t)count);
    if (!entries)
        return;
    for (int64_t i = 0; i < count; i++)
        entries[i] = scalar_load(table->type, table->data, i).integer - zero_point_of(table);
    define_table(definition, entries, count / TABLE_ENTRIES);
}

const Operator lookup_operators[] = {
    {"lookup", 2, 2, "", infer_lookup, define_lookup, 0,
     "A quantised `x` through a quantised constant `table[256]`, whose first entry is for the least value of `x`'s type. `table[256, C]` has one for each position on the last axis"},
    {0},
};
