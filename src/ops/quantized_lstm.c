/* TFLite's integer LSTM: 8-bit weights, data of 8 or 16 bits, 16-bit gates and cell. LiteRT works its sigmoid and tanh
 * out in 16-bit fixed point, by the same series and Newton steps as the 8-bit softmax. TFLite Micro interpolates them,
 * and rounds and saturates each product as a layer of its own would. The gates are in the order of `lstm`. */
#include "ops/quantized.h"

#include <math.h>

enum { DATA, WEIGHTS, RECURRENT, BIAS, HIDDEN, CELL };
enum { GATE_INTEGER_BITS = 3, ONE = INT16_MAX };

static int cell_integer_bits(const Layer *layer)
{
    return 15 + (int)lround(log2(scale_of(layer->inputs.items[CELL])));
}

static bool is_wide(const Layer *layer)
{
    return layer->inputs.items[DATA]->type == TYPE_I16;
}

/* LiteRT takes no 16-bit data, and the converter may give the cell a scale for which it has no tanh. */
static bool is_micro(Context *cx, const Layer *layer)
{
    return attribute_choice(cx, layer, "arithmetic", "litert micro") || is_wide(layer) ||
           cell_integer_bits(layer) < 0 || cell_integer_bits(layer) > 6;
}

static bool require_symmetric_weights(Context *cx, const Tensor *w)
{
    bool fits = w->quantization.count == 1 || (w->quantization.count && !w->quantization.axis);
    for (int i = 0; i < w->quantization.count; i++)
        fits &= !w->quantization.zero_points[i];
    return fits || cx_fail(cx, "`%s` must have one scale, or one for each row, and the zero point 0", w->name);
}

static bool infer_quantized_lstm(Context *cx, const Layer *layer, Tensor *result)
{
    Tensor *const *inputs = layer->inputs.items;
    if (!require_rank(cx, inputs[DATA], 3, "[steps, batch, inputs]") ||
        !require_rank(cx, inputs[RECURRENT], 2, "[gates, hidden]"))
        return false;
    int64_t batch = inputs[DATA]->shape[1], hidden = inputs[RECURRENT]->shape[1];
    Type type = is_wide(layer) ? TYPE_I16 : TYPE_I8;
    const Tensor *expected[] = {
        tensor_new(cx, "", type, 3, inputs[DATA]->shape),
        tensor_new(cx, "", TYPE_I8, 2, (int64_t[]){4 * hidden, inputs[DATA]->shape[2]}),
        tensor_new(cx, "", TYPE_I8, 2, (int64_t[]){4 * hidden, hidden}),
        tensor_new(cx, "", is_wide(layer) ? TYPE_I64 : TYPE_I32, 1, (int64_t[]){4 * hidden}),
        tensor_new(cx, "", type, 2, (int64_t[]){batch, hidden}),
        tensor_new(cx, "", TYPE_I16, 2, (int64_t[]){batch, hidden}),
    };
    for (int i = 0; i < layer->inputs.count; i++) {
        bool is_weights = i == WEIGHTS || i == RECURRENT;
        if (!require_like(cx, inputs[i], expected[i]) ||
            (is_weights ? !require_symmetric_weights(cx, inputs[i]) : i != BIAS && !require_quantized(cx, inputs[i])))
            return false;
    }
    if (scale_of(inputs[CELL]) == 0 || cell_integer_bits(layer) < -9 || cell_integer_bits(layer) > 10 ||
        zero_point_of(inputs[CELL]))
        return cx_fail(cx, "`%s` must have a scale from 2^-24 to 2^-5, and the zero point 0", inputs[CELL]->name);
    (void)is_micro(cx, layer);
    int64_t zero_point = attribute_integer(cx, layer, "zero_point", INT8_MIN, 0);
    if (!((float)attribute_real(cx, layer, "scale", 0) > 0) || zero_point > INT8_MAX)
        return cx_fail(
            cx,
            "quantized_lstm needs the `scale` of the hidden state that it gives, and a `zero_point` that fits in i8");
    if (is_wide(layer) && (zero_point || zero_point_of(inputs[DATA]) || zero_point_of(inputs[HIDDEN])))
        return cx_fail(cx, "with 16-bit data, quantized_lstm takes no zero point but 0");
    *result = *tensor_new(cx, result->name, TYPE_I16, 4, (int64_t[]){inputs[DATA]->shape[0], 2, batch, hidden});
    return true;
}

static const Expr *fraction(Context *cx, double real)
{
    return i32_number(cx, (int64_t)round(ldexp(real, 15)));
}

/* Rounded, where both have 15 fraction bits. */
static const Expr *product(Context *cx, const Expr *a, const Expr *b)
{
    return FORMULA(cx, "(a * b + 16384) >> 15", a, b);
}

/* e^(u - 1/8), for `u` from -1/8 to 1/8. */
static const Expr *series(Context *cx, const Expr *u)
{
    const Expr *square = product(cx, u, u), *middle = fraction(cx, exp(-0.125));
    const Expr *higher = FORMULA(cx, "((a + 2) >> 2) + b", product(cx, square, square), product(cx, square, u));
    const Expr *rest = FORMULA(cx, "a + ((b + c + 1) >> 1)", u, product(cx, higher, fraction(cx, 1.0 / 3)), square);
    return FORMULA(cx, "min(a + b, 32767)", middle, product(cx, rest, middle));
}

/* Entry i is e^-(i + 1), in the steps of a gate. */
static const Buffer *define_powers(Definition *definition)
{
    enum { COUNT = 1 << (13 - GATE_INTEGER_BITS) };
    Context *cx = definition->cx;
    int16_t *powers = cx_array(cx, int16_t, COUNT);
    for (int i = 0; i < COUNT && !cx->failed; i++)
        powers[i] = (int16_t)series(cx, i32_number(cx, 4096 - ((i + 1) << GATE_INTEGER_BITS)))->value.integer;
    return define_constant(definition, "powers", TYPE_I16, COUNT, powers);
}

/* e^-|v| with 15 fraction bits, where `v` has these integer bits and is not 0: the series for the last quarter, and a
 * factor for each higher bit. */
static const Expr *define_power(Definition *definition, const Buffer *powers, const Expr *v, int integer_bits)
{
    Context *cx = definition->cx;
    int quarter = 1 << (13 - integer_bits), coarser = integer_bits - GATE_INTEGER_BITS;
    const Expr *below = LET(definition, "below", "abs(a) - 1", v),
               *rest = expr_with(cx, OP_BIT_AND, below, quarter - 1);
    const Expr *power;
    if (coarser >= 0) {
        const Expr *entry = coarser ? expr_with(cx, OP_SHL, rest, coarser) : rest;
        power = expr_cast(cx, TYPE_I32, AT(cx, powers, plus_constant(cx, entry, (1 << coarser) - 1)));
    } else {
        power = series(cx, LET(definition, "u", "4096 - (1 << b) - (a << b)", rest, i32_number(cx, integer_bits)));
    }
    power = define_let(definition, "power0", power);
    for (int bit = 0; bit < integer_bits + 2 && bit < 7; bit++)
        power = LET(definition, cx_format(cx, "power%d", bit + 1), "if a << b < 0 then c else d", below,
                    i32_number(cx, 31 - (13 - integer_bits + bit)),
                    product(cx, power, fraction(cx, exp(-ldexp(1, bit - 2)))), power);
    if (integer_bits + 2 <= 7)
        return power;
    return LET(definition, "power", "if a >= 128 * b then 0 else c", below, i32_number(cx, quarter), power);
}

/* The sigmoid or tanh of the scalar `v`, with 15 fraction bits. The last guess is 2 / (1 + power), with 13. */
static const Expr *define_function(Definition *definition, const Buffer *powers, const Expr *v, bool is_tanh,
                                   int integer_bits)
{
    Context *cx = definition->cx;
    if (is_micro(cx, definition->layer)) {
        int shift = integer_bits - GATE_INTEGER_BITS;
        const Expr *at = LET(definition, "at", shift < 0 ? "(3 * a + (1 << (b - 1))) >> b" : "a * (3 << b)", v,
                             i32_number(cx, shift < 0 ? -shift : shift));
        return LET(definition, "f", "i32(a)", define_sigmoid_at(definition, powers, at, is_tanh));
    }
    const Expr *power = define_power(definition, powers, v, integer_bits + is_tanh);
    const Expr *minus_half = LET(definition, "minus_half", "-16384 - (a >> 1)", power);
    const Expr *guess = LET(definition, "guess0", "(15420 * a + ((23130 << 15) + 16384)) >> 15", minus_half);
    for (int round = 1; round <= 3; round++) {
        const Expr *deficit =
            FORMULA(cx, "(a * b + ((8192 << 15) + 16383)) >> 15", guess, minus_half); /* 1 less the product */
        guess = LET(definition, cx_format(cx, "guess%d", round), "a + (b << 2)", guess, product(cx, deficit, guess));
    }
    const Expr *size = LET(definition, "size", is_tanh ? "min((a - 8192) << 2, 32767)" : "min(a << 1, 32767)", guess);
    return LET(definition, "f",
               is_tanh ? "if a == 0 then 0 else (b ^ (a >> 31)) - (a >> 31)"
                       : "if a == 0 then 16384 else b ^ ((a >> 31) & 32767)",
               v, size);
}

/* `round_shift` of the product of two 16-bit values, which is far from wrapping. */
static const Expr *shifted_product(Context *cx, const Expr *a, const Expr *b, int bits)
{
    return FORMULA(cx, "(a + (a >> 31) + (1 << (b - 1))) >> b", expr_mul(cx, a, b), i32_number(cx, bits));
}

static const Expr *saturated(Context *cx, const Expr *value, int limit)
{
    return clamp_between(cx, value, limit == ONE ? INT16_MIN : -limit, limit);
}

/* The inputs, then the states of one sequence, and its position in the batch and in time. */
typedef struct Step {
    const Buffer *const *inputs, *hidden, *cell;
    const Expr *n, *t;
    const Buffer *powers, *starts[2]; /* the second has what each share's sum starts from */
} Step;

static const Expr *widened(Context *cx, const Buffer *vector, const Expr *index, int64_t offset)
{
    return expr_cast(cx, TYPE_I32, AT(cx, vector, plus_constant(cx, index, offset)));
}

/* Of the hidden state, which is kept in the model's own type. */
static int64_t hidden_zero_point(const Layer *layer)
{
    return zero_point_of(layer->inputs.items[HIDDEN]) - layer->inputs.items[HIDDEN]->quantization.added;
}

/* The sums run over the raw bytes, as dot products need, and start from the zero point's share. */
static const Buffer *define_start(Definition *definition, const Buffer *const *inputs, int position)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    const int64_t *shape = layer->inputs.items[position]->shape;
    const Buffer *start = define_local(definition, position == WEIGHTS ? "w_start" : "r_start", TYPE_I32, 1, shape);
    const Expr *o = define_index(definition, "o", shape[0]), *c = define_index(definition, "c", shape[1]);
    const Expr *total = expr_reduce(cx, OP_ADD, expr_cast(cx, TYPE_I32, AT(cx, inputs[position], o, c)), &c, 1);
    total = times_constant(cx, total,
                           position == WEIGHTS ? -zero_point_of(layer->inputs.items[DATA]) : -hidden_zero_point(layer));
    define_store(definition, NULL, AT(cx, start, o),
                 position == WEIGHTS ? expr_add(cx, AT(cx, inputs[BIAS], o), total) : total);
    return start;
}

/* What the data or the hidden state adds to the gate `o`, by the weights at this position. */
static const Expr *define_share(Definition *definition, const Step *step, int position, const Expr *o)
{
    Context *cx = definition->cx;
    const Tensor *x = definition->layer->inputs.items[position == WEIGHTS ? DATA : HIDDEN];
    const Tensor *w = definition->layer->inputs.items[position];
    Multiplier *multipliers = cx_array(cx, Multiplier, w->quantization.count);
    for (int i = 0; i < w->quantization.count; i++)
        multipliers[i] = multiplier_of(ldexp((float)scale_of(x) * w->quantization.scales[i], 15 - GATE_INTEGER_BITS));
    const Expr *c = define_index(definition, "c", w->shape[1]);
    const Expr *data = position == WEIGHTS ? AT(cx, step->inputs[DATA], step->t, step->n, c) : AT(cx, step->hidden, c);
    const Expr *term = FORMULA(cx, "i32(a) * i32(b)", data, AT(cx, step->inputs[position], o, c));
    definition->prefix = position == WEIGHTS ? "w_" : "r_";
    if (is_wide(definition->layer)) {
        const Expr *total = expr_reduce(cx, OP_ADD, expr_cast(cx, TYPE_I64, term), &c, 1);
        total = position == WEIGHTS ? expr_add(cx, AT(cx, step->inputs[BIAS], o), total) : total;
        total = define_wide_rescale(definition, total, multipliers, w->quantization.count, o);
        definition->prefix = NULL;
        return expr_cast(cx, TYPE_I32, saturated(cx, total, ONE));
    }
    const Expr *total = expr_add(cx, AT(cx, step->starts[position - WEIGHTS], o), expr_reduce(cx, OP_ADD, term, &c, 1));
    double largest = UINT8_MAX * -INT8_MIN * (double)w->shape[1];
    if (position == WEIGHTS)
        largest += largest_element(definition->layer->inputs.items[BIAS]);
    total = define_bounded_rescale(definition, total, largest, multipliers, w->quantization.count, o);
    definition->prefix = NULL;
    return total;
}

static const Buffer *define_gates(Definition *definition, const Step *step)
{
    Context *cx = definition->cx;
    int64_t hidden = definition->result->shape[3], count = 4 * hidden;
    const Buffer *fed = define_local(definition, "fed", TYPE_I16, 1, &count);
    const Buffer *total = define_local(definition, "total", TYPE_I16, 1, &count);
    const Buffer *gate = define_local(definition, "gate", TYPE_I16, 1, &count);
    for (int position = WEIGHTS; position <= RECURRENT; position++) {
        const Expr *o = define_index(definition, "o", count), *sum = define_share(definition, step, position, o);
        if (position == RECURRENT && is_micro(cx, definition->layer))
            sum = saturated(cx, sum, ONE);
        sum = position == RECURRENT ? expr_add(cx, widened(cx, fed, o, 0), sum) : sum;
        define_store(definition, NULL, AT(cx, position == WEIGHTS ? fed : total, o),
                     expr_cast(cx, TYPE_I16, saturated(cx, sum, ONE)));
    }
    for (int is_candidate = 0; is_candidate < 2; is_candidate++) {
        int64_t first = is_candidate ? 3 * hidden : 0;
        const Expr *j = define_loop(definition, "j", is_candidate ? hidden : 3 * hidden);
        const Expr *v = define_let(definition, "v", widened(cx, total, j, first));
        const Expr *f =
            expr_cast(cx, TYPE_I16, define_function(definition, step->powers, v, is_candidate, GATE_INTEGER_BITS));
        define_store(definition, is_candidate ? "candidate" : "valves", AT(cx, gate, plus_constant(cx, j, first)), f);
        define_end(definition);
    }
    return gate;
}

/* A gate times the cell, or times another gate, in the cell's steps. */
static const Expr *define_gated(Definition *definition, const Expr *gate, const Expr *value, bool is_cell)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    if (!is_micro(cx, layer))
        return shifted_product(cx, gate, value, is_cell ? 15 : 15 + cell_integer_bits(layer));
    double factor = is_cell ? 0x1p-15 : 0x1p-30 / scale_of(layer->inputs.items[CELL]);
    return saturated(cx, define_scaled(definition, expr_mul(cx, gate, value), factor), ONE);
}

static void define_update(Definition *definition, const Step *step, const Buffer *gate)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    int64_t hidden = definition->result->shape[3], zero_point = attribute_integer(cx, layer, "zero_point", INT8_MIN, 0);
    float clip = (float)attribute_real(cx, layer, "cell_clip", 0) / (float)scale_of(layer->inputs.items[CELL]);
    double factor = 0x1p-30 / (float)attribute_real(cx, layer, "scale", 0);
    factor = is_micro(cx, layer) ? factor : (float)factor;
    const Expr *j = define_loop(definition, "j", hidden);
    const Expr *kept = define_gated(definition, widened(cx, gate, j, 2 * hidden), widened(cx, step->cell, j, 0), true);
    const Expr *cell =
        expr_add(cx, kept, define_gated(definition, widened(cx, gate, j, 0), widened(cx, gate, j, 3 * hidden), false));
    cell = define_let(definition, "v", saturated(cx, cell, clip >= 1 && clip < ONE ? (int)clip : ONE));
    const Expr *f = define_function(definition, step->powers, cell, true, cell_integer_bits(layer));
    const Expr *value = define_scaled(definition, expr_mul(cx, f, widened(cx, gate, j, hidden)), factor);
    Type type = step->hidden->type;
    const Expr *given = define_let(
        definition, "given", clamp_between(cx, plus_constant(cx, value, zero_point), type_min(type), type_max(type)));
    for (int i = 0; i < 2; i++)
        define_store(definition, i ? "y1" : "y0", AT(cx, definition->y, step->t, expr_index(cx, i), step->n, j),
                     expr_cast(cx, TYPE_I16, i ? cell : given));
    define_store(definition, "keep1", AT(cx, step->cell, j), expr_cast(cx, TYPE_I16, cell));
    define_store(definition, "keep0", AT(cx, step->hidden, j), expr_cast(cx, type, given));
}

static void define_quantized_lstm(Definition *definition)
{
    static const char *const names[] = {"x", "w", "r", "bias", "first_hidden", "first_cell"};
    Context *cx = definition->cx;
    Tensor *const *tensors = definition->layer->inputs.items;
    const int64_t *shape = definition->result->shape;
    const Buffer *inputs[COUNT_OF(names)];
    for (int i = 0; i < COUNT_OF(names); i++)
        inputs[i] = define_input(definition, names[i], tensors[i]);
    Step step = {inputs,
                 .powers = (is_micro(cx, definition->layer) ? define_sigmoid_table : define_powers)(definition)};
    for (int position = WEIGHTS; position <= RECURRENT && !is_wide(definition->layer); position++)
        step.starts[position - WEIGHTS] = define_start(definition, inputs, position);
    step.n = define_loop(definition, "n", shape[2]);
    step.hidden = define_local(definition, "hidden", is_wide(definition->layer) ? TYPE_I16 : TYPE_I8, 1, &shape[3]);
    step.cell = define_local(definition, "cell", TYPE_I16, 1, &shape[3]);
    const Expr *j = define_index(definition, "j", shape[3]);
    const Expr *first = AT(cx, inputs[HIDDEN], step.n, j);
    define_store(definition, NULL, AT(cx, step.hidden, j),
                 first->type != TYPE_U8 ? first : FORMULA(cx, "i8(a ^ 128)", first));
    j = define_index(definition, "j", shape[3]);
    define_store(definition, NULL, AT(cx, step.cell, j), AT(cx, inputs[CELL], step.n, j));
    step.t = define_loop(definition, "t", shape[0]);
    define_update(definition, &step, define_gates(definition, &step));
}

const Operator quantized_lstm_operators[] = {
    {"quantized_lstm", 6, 6, "scale zero_point cell_clip arithmetic", infer_quantized_lstm, define_quantized_lstm, 0,
     "The states as `lstm` has them, in plain `i16`, from `i8` `x[steps, batch, I]`, `w[4 H, I]` and `r[4 H, H]`, an `i32` "
     "bias, and the first `i8` hidden state and `i16` cell `[batch, H]`. The hidden states given have `scale` and `zero_point`. "
     "`arithmetic` is `litert` or `micro`. The data and the hidden state may be `i16`, with an `i64` bias"},
    {0},
};
