/* The steps of a fixed-point audio front end that are more than a formula of other operators. They have the bits of
 * TFLite Micro's signal library. */
#include "ops/definition.h"

#include <math.h>

enum { MOST_INPUTS = 3 };

static bool require_types(Context *cx, const Layer *layer, const Type types[MOST_INPUTS], Type result_type,
                          Tensor *result)
{
    for (int i = 0; i < layer->inputs.count && i < MOST_INPUTS; i++) {
        const Tensor *input = layer->inputs.items[i];
        if (input->type != types[i] || input->quantization.count)
            return cx_fail(cx, "`%s` is %s, but it must be plain %s", input->name, tensor_type_text(cx, input),
                           type_name(types[i]));
    }
    take_shape(result, layer->inputs.items[0]);
    result->type = result_type;
    return !result->quantization.count || cx_fail(cx, "`%s` cannot be quantised", result->name);
}

static int64_t shift_of(Context *cx, const Layer *layer, int bits)
{
    int64_t shift = attribute_integer(cx, layer, "shift", 0, 0);
    if (shift >= bits)
        attribute_fail(cx, attribute_find(layer, "shift"), "`shift` must be from 0 to %d", bits - 1);
    return shift;
}

/* Opens one loop over all elements, within which scalars can be named. Returns the current element of `x`. */
static const Expr *define_each(Definition *definition)
{
    int64_t count = tensor_elements(definition->result);
    definition->current.at[0] = define_loop(definition, "i", count);
    return expr_load(definition->cx, define_reshaped(definition, 1, &count, &count), definition->current.at);
}

static bool infer_window(Context *cx, const Layer *layer, Tensor *result)
{
    (void)shift_of(cx, layer, 32);
    return require_types(cx, layer, (Type[MOST_INPUTS]){TYPE_I16, TYPE_I16}, TYPE_I16, result) &&
           infer_broadcast(cx, layer, result);
}

static void define_window(Definition *definition)
{
    Context *cx = definition->cx;
    const Expr *x = define_operand(definition, "x", 0), *w = define_operand(definition, "w", 1);
    define_result(definition, FORMULA(cx, "i16(min(max(i32(a) * i32(b) >> c, -32768), 32767))", x, w,
                                      i32_number(cx, shift_of(cx, definition->layer, 32))));
}

static bool infer_headroom(Context *cx, const Layer *layer, Tensor *result)
{
    bool fits = require_types(cx, layer, (Type[MOST_INPUTS]){TYPE_I16}, TYPE_I32, result);
    result->rank = 0;
    return fits;
}

/* TFLite Micro keeps the largest magnitude in 16 bits, so -32768 makes it forget what came before. Only then do the
 * samples have to be taken in order. */
static void define_headroom(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *input = definition->layer->inputs.items[0];
    int64_t count = tensor_elements(input);
    const Buffer *x = define_input(definition, "x", tensor_reshaped(cx, input, 1, &count));
    const Expr *i = define_index(definition, "i", count), *j = expr_var(cx, "j");
    const Expr *top =
        define_let(definition, "top", expr_reduce(cx, OP_MAX, FORMULA(cx, "abs(i32(a))", AT(cx, x, i)), &i, 1));
    const Expr *next =
        FORMULA(cx, "if i32(b) > a then i32(b) else if -i32(b) > a then i32(-b) else a", top, AT(cx, x, j));
    const Stmt *scan = stmt_loop(cx, j, expr_index(cx, count), stmt_store(cx, top, next));
    scan = stmt_then(cx, stmt_store(cx, top, i32_number(cx, 0)), scan);
    define_statement(definition, stmt_guard(cx, FORMULA(cx, "a > 32767", top), scan));
    define_result(definition, FORMULA(cx, "if a > 0 then clz(a) - 17 else 0", top));
}

static bool infer_energy(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    if (!require_types(cx, layer, (Type[MOST_INPUTS]){TYPE_I16}, TYPE_U32, result) ||
        !require_rank(cx, x, 2, "[bins, 2]"))
        return false;
    int64_t end = attribute_integer(cx, layer, "end", 0, x->shape[0]);
    if (x->shape[1] != 2 || end > x->shape[0] || attribute_integer(cx, layer, "start", 0, 0) > end)
        return cx_fail(cx, "`%s` is %s, but it must be [bins, 2], with `start` <= `end` <= bins", x->name,
                       tensor_type_text(cx, x));
    result->rank = 1;
    return true;
}

static void define_energy(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    const Buffer *x = define_input(definition, "x", layer->inputs.items[0]);
    const Expr *i = result_axes(definition).at[0];
    const Expr *inside =
        expr_and(cx, expr_with(cx, OP_GE, i, attribute_integer(cx, layer, "start", 0, 0)),
                 expr_with(cx, OP_LT, i, attribute_integer(cx, layer, "end", 0, definition->result->shape[0])));
    define_result(definition, FORMULA(cx, "if c then u32(i32(a) * i32(a) + i32(b) * i32(b)) else 0",
                                      AT(cx, x, i, expr_index(cx, 0)), AT(cx, x, i, expr_index(cx, 1)), inside));
}

static bool infer_filter_bank(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    if (!require_types(cx, layer, (Type[MOST_INPUTS]){TYPE_U32, TYPE_I32}, TYPE_U64, result) ||
        !require_rank(cx, x, 1, "[bins]") || !require_rank(cx, w, 2, "[filters, bins]"))
        return false;
    result->shape[0] = w->shape[0];
    return (w->data && w->shape[1] == x->shape[0]) ||
           cx_fail(cx, "`%s` must be a constant with a column for each element of `%s`", w->name, x->name);
}

/* From a filter's first weight that is not 0 to its last; of at least one. */
static int64_t filter_width(const Tensor *w, int64_t filter, int64_t *start)
{
    const int32_t *row = (const int32_t *)w->data + filter * w->shape[1];
    int64_t end = w->shape[1];
    while (end > 1 && !row[end - 1])
        end--;
    for (*start = 0; *start < end - 1 && !row[*start];)
        ++*start;
    return end - *start;
}

/* `count` filters from `first` on, each as `width` weights from a bin of its own. */
static void define_filters(Definition *definition, const Buffer *x, int64_t first, int64_t count, int64_t width)
{
    Context *cx = definition->cx;
    const Tensor *w = definition->layer->inputs.items[1];
    int32_t *starts = cx_alloc_data(cx, sizeof *starts * (size_t)count);
    void *kept = cx_alloc_data(cx, sizeof(int32_t) * (size_t)(count * width));
    if (!starts || !kept)
        return;
    const int32_t *rows = (const int32_t *)w->data + first * w->shape[1];
    Type type = TYPE_U16;
    for (int64_t i = 0; i < count * w->shape[1]; i++)
        type = rows[i] < 0 || rows[i] > UINT16_MAX ? TYPE_I32 : type;
    for (int64_t i = 0, start; i < count; i++) {
        filter_width(w, first + i, &start);
        starts[i] = (int32_t)(start < w->shape[1] - width ? start : w->shape[1] - width);
        for (int64_t j = 0; j < width; j++)
            scalar_store(type, kept, i * width + j, (Scalar){.integer = rows[i * w->shape[1] + starts[i] + j]});
    }
    const Buffer *bins = define_constant(definition, cx_format(cx, "starts%" PRId64, first), TYPE_I32, count, starts);
    const Buffer *weights = define_constant(definition, cx_format(cx, "w%" PRId64, first), type, count * width, kept);
    const Expr *i = define_index(definition, "i", count), *j = define_index(definition, "j", width);
    const Expr *start = expr_cast(cx, TYPE_INDEX, clamp_between(cx, AT(cx, bins, i), 0, w->shape[1] - width));
    const Expr *term = FORMULA(cx, "u64(a) * u64(b)", AT(cx, x, expr_add(cx, start, j)),
                               AT(cx, weights, expr_add(cx, times_constant(cx, i, width), j)));
    define_store(definition, cx_format(cx, "from%" PRId64, first), AT(cx, definition->y, plus_constant(cx, i, first)),
                 expr_reduce(cx, OP_ADD, term, &j, 1));
}

/* Neighbours share a width, and so a nest, while the zeros that this adds cost less than another nest would. */
static void define_filter_bank(Definition *definition)
{
    const Tensor *w = definition->layer->inputs.items[1];
    const Buffer *x = define_input(definition, "x", definition->layer->inputs.items[0]);
    int64_t allowed_zeros = w->shape[0] + w->shape[1] / 16;
    for (int64_t first = 0, count; first < w->shape[0]; first += count) {
        int64_t width = 0, needed = 0, start;
        for (count = 0; first + count < w->shape[0]; count++) {
            int64_t own = filter_width(w, first + count, &start), widest = own > width ? own : width;
            needed += own;
            if (widest * (count + 1) > needed + allowed_zeros)
                break;
            width = widest;
        }
        define_filters(definition, x, first, count, width);
    }
}

static bool infer_sqrt(Context *cx, const Layer *layer, Tensor *result)
{
    return require_types(cx, layer, (Type[MOST_INPUTS]){TYPE_U64}, TYPE_U32, result);
}

/* The number is shifted up by an even amount. Three of Newton's steps give the root of its high word, and a division
 * gives the other 16 bits, or one more. */
static void define_sqrt(Definition *definition)
{
    const Expr *x = define_each(definition);
    const Expr *zeros =
        LET(definition, "zeros", "(if a >> 32 == 0 then 32 + clz(i32(a)) else clz(i32(a >> 32))) & 62", x);
    const Expr *normal = LET(definition, "normal", "a << u64(b)", x, zeros);
    const Expr *high = LET(definition, "high", "u32(a >> 32)", normal);
    const Expr *root = LET(definition, "guess0", "(a >> 17) + 32768", high);
    for (int i = 1; i <= 3; i++)
        root = LET(definition, cx_format(definition->cx, "guess%d", i), "(a + b / a) >> 1", root, high);
    root = LET(definition, "half", "min(a, b / a)", root, high);
    const Expr *low = LET(definition, "low", "((b - a * a) << 15 | u32(c) >> 17) / a", root, high, normal);
    root = LET(definition, "above", "((a << 16) + min(b, 65535)) >> u32(c >> 1)", root, low, zeros);
    root = LET(definition, "root", "if u64(a) * u64(a) > b then a - 1 else a", root, x);
    define_result(definition,
                  FORMULA(definition->cx,
                          "if b - u64(a) * u64(a) > u64(a) and a != 65535 and a != 4294967295 then a + 1 else a", root,
                          x));
}

static bool infer_log(Context *cx, const Layer *layer, Tensor *result)
{
    (void)shift_of(cx, layer, 32);
    (void)attribute_integer(cx, layer, "scale", 0, 1);
    return require_types(cx, layer, (Type[MOST_INPUTS]){TYPE_U32}, TYPE_I16, result);
}

/* With 16 fraction bits. A table has how far log2(1 + f) is above f; between its entries the slope counts for 1/128 of
 * what it should, as in TFLite Micro. */
static void define_log(Definition *definition)
{
    enum { SEGMENTS = 128 };
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    uint16_t *gaps = cx_array(cx, uint16_t, SEGMENTS + 1);
    for (int i = 0; i <= SEGMENTS; i++)
        gaps[i] = (uint16_t)round(65536 * (log2(1 + (double)i / SEGMENTS) - (double)i / SEGMENTS));
    const Expr *x = define_each(definition);
    const Buffer *table = define_constant(definition, "gaps", TYPE_U16, SEGMENTS + 1, gaps);
    x = LET(definition, "shifted", "a << b", x, expr_int(cx, TYPE_U32, shift_of(cx, layer, 32)));
    const Expr *zeros = LET(definition, "zeros", "clz(i32(a | 1))", x);
    const Expr *fraction = LET(definition, "fraction", "i32((a << u32(b)) >> 15) & 65535", x, zeros);
    const Expr *segment = FORMULA(cx, "a >> 9", fraction);
    const Expr *binary =
        LET(definition, "binary", "((31 - a) << 16) + b + i32(c) + ((i32(d) - i32(c)) * (b & 511) >> 16)", zeros,
            fraction, AT(cx, table, segment), AT(cx, table, plus_constant(cx, segment, 1)));
    const Expr *natural = LET(definition, "natural", "u32((45426 * u64(u32(a)) + 32768) >> 16)", binary);
    define_result(definition, FORMULA(cx, "i16(min((a * b + 32768) >> 16, 32767))", natural,
                                      expr_int(cx, TYPE_U32, attribute_integer(cx, layer, "scale", 0, 1))));
}

enum { GAIN_ENTRIES = 125 };

static bool infer_pcan(Context *cx, const Layer *layer, Tensor *result)
{
    Tensor *const *inputs = layer->inputs.items;
    (void)shift_of(cx, layer, 64);
    if (!require_types(cx, layer, (Type[MOST_INPUTS]){TYPE_U32, TYPE_U32, TYPE_I16}, TYPE_U32, result) ||
        !require_like(cx, inputs[1], inputs[0]))
        return false;
    return (inputs[2]->rank == 1 && inputs[2]->shape[0] >= GAIN_ENTRIES) ||
           cx_fail(cx, "`%s` is %s, but it must be a table of %d gains", inputs[2]->name,
                   tensor_type_text(cx, inputs[2]), GAIN_ENTRIES);
}

/* The table has the gains for a noise of 0, 1 and 2, and then a parabola for each power of two. */
static void define_pcan(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    const Expr *x = define_each(definition);
    const Buffer *noises =
        define_input(definition, "noise", tensor_reshaped(cx, inputs[1], 1, definition->result->shape));
    const Buffer *table = define_input(definition, "gains", inputs[2]);
    const Expr *noise = expr_load(cx, noises, definition->current.at);
    const Expr *zeros = LET(definition, "zeros", "clz(i32(a | 2))", noise);
    const Expr *entry = LET(definition, "entry", "if a <= 2 then i32(a) else 122 - 4 * b", noise, zeros);
    const Expr *fraction =
        LET(definition, "fraction", "if a <= 2 then 0 else i32((a << u32(b)) >> 21) & 1023", noise, zeros);
    const Expr *gain = LET(
        definition, "gain", "i32(i16(i32(b) + (((i32(d) * a >> 5) + 32 * i32(c)) * a + 16384 >> 15)))", fraction,
        AT(cx, table, entry), AT(cx, table, plus_constant(cx, entry, 1)), AT(cx, table, plus_constant(cx, entry, 2)));
    const Expr *ratio = LET(definition, "ratio", "u32(u64(a) * u64(u32(b)) >> c)", x, gain,
                            expr_int(cx, TYPE_U64, shift_of(cx, definition->layer, 64)));
    define_result(definition, FORMULA(cx, "if a < 8192 then a * a >> 20 else (a >> 6) - 64", ratio));
}

static bool infer_overlap_add(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0], *start = layer->inputs.items[layer->inputs.count - 1];
    if (!(x->type == TYPE_I16 ? require_plain(cx, layer, 0, result) : require_float(cx, layer, result)) ||
        !require_rank(cx, x, 3, "[rows, frames, samples]"))
        return false;
    int64_t step = attribute_integer(cx, layer, "step", 1, 1);
    if (step > x->shape[2])
        return cx_fail(cx, "the step %" PRId64 " is longer than the frames of `%s`", step, x->name);
    *result = (Tensor){result->name, x->type, .rank = 2, .offset_bytes = result->offset_bytes};
    result->shape[0] = x->shape[0];
    result->shape[1] = (x->shape[1] - 1) * step + x->shape[2];
    return layer->inputs.count == 1 ||
           (start->rank == 2 && start->shape[0] == x->shape[0] && start->shape[1] <= result->shape[1]) ||
           cx_fail(cx, "`%s` is %s, which is no start of %s", start->name, tensor_type_text(cx, start),
                   tensor_type_text(cx, result));
}

static void define_overlap_add(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    const Buffer *x = define_input(definition, "x", layer->inputs.items[0]);
    Subscripts current = result_axes(definition);
    const Expr *value = expr_int(cx, x->type, 0);
    if (layer->inputs.count > 1)
        value =
            expr_select(cx, expr_with(cx, OP_LT, current.at[1], layer->inputs.items[1]->shape[1]),
                        expr_load(cx, define_input(definition, "start", layer->inputs.items[1]), current.at), value);
    define_result(definition, value);
    Subscripts own = define_axes(definition, "ifj", layer->inputs.items[0]);
    const Expr *offset = times_constant(cx, own.at[1], attribute_integer(cx, layer, "step", 1, 1));
    const Expr *target = AT(cx, definition->y, own.at[0], expr_add(cx, offset, own.at[2]));
    define_store(definition, "frames", target,
                 FORMULA(cx, x->type == TYPE_I16 ? "i16(min(max(i32(a) + i32(b), -32768), 32767))" : "a + b", target,
                         expr_load(cx, x, own.at)));
}

const Operator audio_operators[] = {
    {"apply_window", 2, 2, "shift", infer_window, define_window, OPERATOR_ELEMENTWISE,
     "`(a * b) >> shift` on `i16`, saturated"},
    {"headroom", 1, 1, "", infer_headroom, define_headroom, 0,
     "By how many bits all of `i16` `x` can be shifted left, as an `i32`; 0 for silence"},
    {"energy", 1, 1, "start end", infer_energy, define_energy, 0,
     "The squared magnitudes of `i16` `x[bins, 2]` as `u32`, and 0 before `start` and from `end` on"},
    {"filter_bank", 2, 2, "", infer_filter_bank, define_filter_bank, 0,
     "The `u64` product of `u32` `x[bins]` and constant `i32` `w[filters, bins]`, less the zeros at each row's ends"},
    {"integer_sqrt", 1, 1, "", infer_sqrt, define_sqrt, 0,
     "The nearest `u32` to the root of a `u64`, but never rounded up to 2^16 or 2^32"},
    {"integer_log", 1, 1, "shift scale", infer_log, define_log, 0,
     "About `scale * log(x << shift)`, from `u32` to `i16`; 0 for 0"},
    {"pcan", 3, 3, "shift", infer_pcan, define_pcan, 0,
     "`u32` `x` times the gain for its `noise` in an `i16` table of 125, shifted right and compressed"},
    {"overlap_add", 1, 2, "step", infer_overlap_add, define_overlap_add, 0,
     "The frames of `x[rows, frames, samples]`, each `step` after the last, added in turn to an optional `start[rows, n]`. `i16` saturates"},
    {0},
};
