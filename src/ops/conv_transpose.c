/* A transposed convolution adds x[i] * w[r] to y[stride * i + dilation * r - crop]. The results that lie a stride apart
 * take the same taps, so each such phase is a plain convolution of its own, and no inserted zero is multiplied:
 *
 *     y[2 * h]     = sum[r < 2](padded[h + r] * w[2 - 2 * r])        for three taps, at a stride of 2
 *     y[2 * h + 1] = sum[r < 1](padded[h + 1] * w[1])
 *
 * Neighbouring phases that read the same data share one statement. */
#include "ops/convolution.h"

#include "ir/linear.h"
#include "ops/quantized.h"

#include <math.h>

enum { MOST_RUNS = 8 }; /* along one axis; a statement for each pair of them */

/* A run of phases. Tap `r` of the first reads x[h + first_source + r * source_step] * w[first_tap - r * tap_step]. */
typedef struct Phases {
    int64_t first, count;
    int64_t positions, taps;
    int64_t first_source, first_tap;
} Phases;

typedef struct PhasedAxis {
    WindowAxis window;
    int64_t source_step, tap_step;
    Phases runs[MOST_RUNS];
    int run_count;
    int64_t before, after; /* the padding that they reach */
} PhasedAxis;

bool transposed_window(Context *cx, const Layer *layer, Window *window)
{
    const Tensor *x = layer->inputs.items[0], *w = layer->inputs.items[1];
    int64_t stride[2] = {1, 1}, dilation[2] = {1, 1}, size[2] = {0}, crop[MAX_RANK] = {0};
    int count = attribute_integers(cx, layer, "crop", -INT32_MAX, crop);
    if (count >= 0 && count != 2)
        return attribute_fail(cx, attribute_find(layer, "crop"), "`crop` must be [top, left]");
    if (!attribute_pair(cx, layer, "stride", stride) || !attribute_pair(cx, layer, "dilation", dilation) ||
        !attribute_pair(cx, layer, "size", size))
        return false;
    for (int i = 0; i < 2; i++) {
        if (w->shape[1 + i] > INT32_MAX / dilation[i] || x->shape[1 + i] > INT32_MAX / stride[i])
            return cx_fail(cx, "the result is too large: it spans more than 2^31 elements");
        WindowAxis *axis = &window->axes[i];
        *axis = (WindowAxis){x->shape[1 + i], w->shape[1 + i], stride[i], dilation[i], crop[i], 0, 0};
        axis->output = size[i] ? size[i] : (axis->input - 1) * stride[i] + window_span(axis) - 2 * crop[i];
    }
    return true;
}

static Phases phase_at(const PhasedAxis *axis, int64_t phase)
{
    const WindowAxis *window = &axis->window;
    Phases one = {phase, 1, ceil_div(window->output - phase, window->stride), .first_tap = window->taps - 1};
    int64_t place = phase + window->before, lowest = int64_max(window->taps - axis->tap_step, 0);
    if (window->dilation == 1)
        one.first_tap -= floor_mod(one.first_tap - place, window->stride);
    while (one.first_tap >= lowest && (place - one.first_tap * window->dilation) % window->stride)
        one.first_tap--;
    if (one.first_tap >= lowest) {
        one.taps = one.first_tap / axis->tap_step + 1;
        one.first_source = (place - one.first_tap * window->dilation) / window->stride;
    }
    return one;
}

static bool continues(const Phases *run, const Phases *next)
{
    return next->positions == run->positions && next->taps == run->taps &&
           (!run->taps || (next->first_source == run->first_source && next->first_tap == run->first_tap + run->count));
}

/* False if there are too many runs, as a dilation can give, or if they would read more padding than anything else. */
static bool find_phases(Context *cx, WindowAxis window, PhasedAxis *axis)
{
    if (window.input == 1) /* any stride gives the same, and with this one no tap falls on padding */
        window.stride = int64_max(window.output + imaxabs(window.before), window_span(&window));
    int64_t common = int64_gcd(int64_max(window.stride, 1), window.dilation);
    *axis = (PhasedAxis){window, window.dilation / common, .tap_step = window.stride / common};
    for (int64_t phase = 0; phase < window.stride && phase < window.output; phase++) {
        Phases one = phase_at(axis, phase);
        if (axis->run_count && continues(&axis->runs[axis->run_count - 1], &one))
            axis->runs[axis->run_count - 1].count++;
        else if (axis->run_count == MOST_RUNS || cx_should_stop(cx))
            return false;
        else
            axis->runs[axis->run_count++] = one;
        if (!one.taps)
            continue;
        int64_t last_source = one.first_source + (one.taps - 1) * axis->source_step + one.positions - 1;
        axis->before = int64_max(axis->before, -one.first_source);
        axis->after = int64_max(axis->after, last_source - (window.input - 1));
    }
    return axis->before + axis->after <= window.output + window_span(&window);
}

static const Buffer *define_padded(Definition *definition, const Buffer *x, const PhasedAxis axes[2])
{
    Context *cx = definition->cx;
    Tensor whole = *definition->layer->inputs.items[0];
    if (!axes[0].before && !axes[0].after && !axes[1].before && !axes[1].after)
        return x;
    for (int i = 0; i < 2; i++)
        whole.shape[1 + i] += axes[i].before + axes[i].after;
    const Buffer *padded = define_local(definition, "padded", x->type, 4, whole.shape);
    Subscripts target = define_axes(definition, "nhvc", &whole), source = target;
    const Expr *inside = expr_bool(cx, true);
    for (int i = 0; i < 2; i++) {
        const Expr *index = target.at[1 + i];
        if (axes[i].before)
            inside = expr_and(cx, inside, expr_with(cx, OP_GE, index, axes[i].before));
        if (axes[i].after)
            inside = expr_and(cx, inside, expr_with(cx, OP_LT, index, axes[i].before + axes[i].window.input));
        source.at[1 + i] = plus_constant(cx, index, -axes[i].before);
    }
    const Expr *zero = expr_int(cx, x->type, type_is_float(x->type) ? 0 : zero_point_of(&whole));
    define_store(definition, NULL, expr_load(cx, padded, target.at),
                 expr_select(cx, inside, expr_load(cx, x, source.at), zero));
    return padded;
}

/* An element of the result, over variables for which each statement puts in its own. */
typedef struct Pattern {
    const Expr *n, *o, *over[3], *sources[2], *taps[2];
    const Expr *value;
} Pattern;

static Pattern define_pattern(Definition *definition, const Buffer *data)
{
    Context *cx = definition->cx;
    Pattern pattern = {expr_var(cx, "n"), .o = expr_var(cx, "o")};
    for (int i = 0; i < 2; i++) {
        pattern.over[i] = expr_var(cx, "r");
        pattern.sources[i] = expr_var(cx, "source");
        pattern.taps[i] = expr_var(cx, "tap");
    }
    const Expr *c = pattern.over[2] = expr_var(cx, "c");
    const Expr *element =
        AT(cx, data, pattern.n, pattern.sources[0], pattern.sources[1], channel_in_group(definition, pattern.o, c));
    Subscripts weight = {{pattern.o, pattern.taps[0], pattern.taps[1], c}};
    pattern.value = define_product(definition, &(Product){element, weight, pattern.o, .over = {pattern.over, 3, 0}});
    return pattern;
}

static void define_phases(Definition *definition, const Pattern *pattern, const PhasedAxis axes[2],
                          const Phases *const runs[2], const char *label)
{
    Context *cx = definition->cx;
    const Expr *value = pattern->value, *phases[2], *positions[2];
    const int64_t *shape = definition->result->shape;
    Subscripts target = {{define_index(definition, "n", shape[0])}};
    for (int i = 0; i < 2; i++)
        phases[i] = runs[i]->count > 1 ? define_index(definition, i ? "q" : "p", runs[i]->count) : expr_index(cx, 0);
    for (int i = 0; i < 2; i++) {
        positions[i] = define_index(definition, i ? "v" : "h", runs[i]->positions);
        const Expr *start = times_constant(cx, positions[i], axes[i].window.stride);
        target.at[1 + i] = plus_constant(cx, expr_add(cx, start, phases[i]), runs[i]->first);
    }
    target.at[3] = define_index(definition, "o", shape[3]);
    Substitution own = {0};
    substitution_add(cx, &own, pattern->n, target.at[0]);
    substitution_add(cx, &own, pattern->o, target.at[3]);
    bool has_terms = runs[0]->taps && runs[1]->taps;
    for (int i = 0; has_terms && i < 2; i++) {
        const Expr *r = define_index(definition, i ? "s" : "r", runs[i]->taps);
        const Expr *source = expr_add(cx, positions[i], times_constant(cx, r, axes[i].source_step));
        const Expr *first_tap = plus_constant(cx, phases[i], runs[i]->first_tap);
        substitution_add(cx, &own, pattern->over[i], r);
        substitution_add(cx, &own, pattern->sources[i],
                         plus_constant(cx, source, runs[i]->first_source + axes[i].before));
        substitution_add(cx, &own, pattern->taps[i], expr_sub(cx, first_tap, times_constant(cx, r, axes[i].tap_step)));
    }
    const Expr *sum = expr_find(value, EXPR_REDUCE);
    if (has_terms)
        substitution_add(cx, &own, pattern->over[2],
                         define_index(definition, "c", definition->layer->inputs.items[1]->shape[3]));
    else if (sum)
        value = expr_replace(cx, value, sum, expr_int(cx, sum->type, 0));
    define_store(definition, label, expr_load(cx, definition->y, target.at), expr_substitute(cx, value, &own));
}

/* One statement that tests each tap. */
static void define_tested_taps(Definition *definition, const Buffer *x, const Window *window)
{
    Context *cx = definition->cx;
    Subscripts current = definition->current = define_axes(definition, "nhvo", definition->result);
    const Expr *over[3], *sources[2], *inside = expr_bool(cx, true), *o = current.at[3];
    for (int i = 0; i < 2; i++) {
        const WindowAxis *axis = &window->axes[i];
        over[i] = define_index(definition, i ? "s" : "r", axis->taps);
        const Expr *place = plus_constant(
                       cx, expr_sub(cx, current.at[1 + i], times_constant(cx, over[i], axis->dilation)), axis->before),
                   *stride = expr_index(cx, axis->stride);
        inside = FORMULA(cx, "a and b >= 0 and b < c * d and b % d == 0", inside, place, expr_index(cx, axis->input),
                         stride);
        sources[i] = expr_binary(cx, OP_DIV, place, stride);
    }
    over[2] = define_index(definition, "c", definition->layer->inputs.items[1]->shape[3]);
    const Expr *data = AT(cx, x, current.at[0], sources[0], sources[1], channel_in_group(definition, o, over[2]));
    Product product = {data, {{o, over[0], over[1], over[2]}}, o, {over, 3, 0}, .inside = inside};
    define_result(definition, define_product(definition, &product));
}

void define_conv_transpose(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *const *inputs = definition->layer->inputs.items;
    const Buffer *x = define_input(definition, "x", inputs[0]);
    Window window = {0};
    PhasedAxis axes[2];
    if (!transposed_window(cx, definition->layer, &window))
        return;
    /* Each pixel of the data meets each weight once. */
    int64_t pixels = tensor_elements(inputs[0]) / inputs[0]->shape[3];
    definition->most_macs = (int64_t)fmin((double)pixels * (double)tensor_elements(inputs[1]), 0x1p62);
    if (!find_phases(cx, window.axes[0], &axes[0]) || !find_phases(cx, window.axes[1], &axes[1])) {
        define_tested_taps(definition, x, &window);
        return;
    }
    Pattern pattern = define_pattern(definition, define_padded(definition, x, axes));
    for (int i = 0; i < axes[0].run_count; i++)
        for (int j = 0; j < axes[1].run_count && !cx->failed; j++) {
            const Phases *runs[] = {&axes[0].runs[i], &axes[1].runs[j]};
            bool is_alone = axes[0].run_count * axes[1].run_count == 1;
            define_phases(definition, &pattern, axes, runs, is_alone ? NULL : cx_format(cx, "phase%d%d", i, j));
        }
}
