/* The custom operators of TFLite Micro's signal library. Where those use a ring buffer, the samples that are still
 * needed are a state here. Elements that they leave unwritten are defined here all the same. */
#include "import/tflite/operators.h"

#include <string.h>

static int64_t option(const TfliteNode *node, const char *key, int64_t least)
{
    return tflite_custom_option(node, key, least, INT32_MAX);
}

/* As plain numbers, whatever scale the file gives them. */
static const View *input(TfliteNode *node, int position)
{
    return tflite_plain(node, node->inputs.items[position]);
}

static const View *typed_input(TfliteNode *node, int position, Type type, int least_rank, int most_rank)
{
    const View *x = input(node, position);
    if (x->type != type || x->rank < least_rank || x->rank > most_rank)
        cx_fail(node->cx, "`%s` is %s, but it must be %s, of %s%d ax%cs", x->base->name, view_type_text(node->cx, x),
                type_name(type), least_rank == most_rank ? "" : "at least ", least_rank, least_rank == 1 ? 'i' : 'e');
    return node->cx->failed ? view_poison(node->cx) : x;
}

/* A new state, which starts as `initial` if that is given and otherwise as zeros. */
static const View *new_state(TfliteNode *node, const char *name, const View *form, const View *initial,
                             Variable **variable)
{
    Context *cx = node->cx;
    *variable = cx_copy(cx, &(Variable){.initial = initial ? initial->base : NULL}, sizeof(Variable));
    vec_push(cx, node->variables, *variable);
    name = cx_format(cx, "%s_%s", node->declared.items[0]->name, name);
    Tensor *declared = tensor_new(cx, name, form->type, form->rank, form->shape);
    return view_of(cx, cx->failed ? NULL : tflite_read_variable(node->builder, *variable, declared));
}

static void keep(TfliteNode *node, Variable *variable, const View *next)
{
    variable->current = view_tensor(node->builder, next);
}

static View with_last_size(const View *view, int64_t size)
{
    View form = *view;
    form.shape[form.rank - 1] = size;
    return form;
}

/* Each row of `x`, after the `count` samples that came before it. `fill` is a truth value or NULL: where it is true,
 * those are copies of the row. */
static const View *with_history(TfliteNode *node, const View *x, int64_t count, const View *fill)
{
    if (!count || node->cx->failed)
        return x;
    Variable *variable;
    View form = with_last_size(x, count);
    int64_t length = x->shape[x->rank - 1];
    const View *history = new_state(node, "history", &form, NULL, &variable);
    if (fill)
        history = BUILD(node->builder, "where", fill, view_tile(node->builder, x, 0, count / length), history);
    const View *whole = build_concat(node->builder, OPERANDS(history, x), x->rank - 1);
    keep(node, variable, view_slice(node->cx, whole, -1, length, count, 1));
    return whole;
}

/* False for the first `wait` runs, and from then on true in every `period`. */
static const View *every_so_often(TfliteNode *node, const char *name, int64_t wait, int64_t period)
{
    Context *cx = node->cx;
    if (!wait && period == 1)
        return view_number(cx, TYPE_BOOL, 1);
    Variable *variable;
    const View *initial = view_number(cx, TYPE_I32, (double)wait),
               *left = new_state(node, name, initial, initial, &variable);
    keep(node, variable, BUILD(node->builder, "where(equal(a, 0), b, sub(a, 1))", left, period - 1));
    return BUILD(node->builder, "equal(a, 0)", left);
}

static void import_delay(TfliteNode *node)
{
    const View *x = typed_input(node, 0, TYPE_I16, 1, MAX_RANK);
    const View *whole = with_history(node, x, option(node, "delay_length", 0), NULL);
    tflite_give(node, view_slice(node->cx, whole, -1, 0, x->shape[x->rank - 1], 1));
}

/* Without zeros before the first sample, a frame starts at a multiple of the step, and is given once it is whole. */
static void import_framer(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = typed_input(node, 0, TYPE_I16, 1, MAX_RANK);
    bool is_prefilled = option(node, "prefill", 0);
    int64_t step = option(node, "frame_step", 1), size = option(node, "frame_size", is_prefilled ? step : 1);
    int64_t length = x->shape[x->rank - 1], kept = is_prefilled ? size - step : (size - 1) / step * step;
    if (length % step)
        cx_fail(cx, "its %" PRId64 " samples are no multiple of its step, %" PRId64, length, step);
    tflite_give(node, view_frames(cx, with_history(node, x, kept, NULL), x->rank - 1, size, step));
    tflite_give(node, every_so_often(node, "wait", is_prefilled ? 0 : (kept + length - 1) / length, 1));
}

/* The first frame stands for those before it. */
static void import_stacker(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = typed_input(node, 0, TYPE_I16, 1, 1), *is_first = NULL;
    int64_t channels = tflite_custom_option(node, "num_channels", x->shape[0], x->shape[0]);
    int64_t left = tflite_custom_option(node, "stacker_left_context", 0, INT16_MAX);
    int64_t right = tflite_custom_option(node, "stacker_right_context", 0, INT16_MAX);
    int64_t step = tflite_custom_option(node, "stacker_step", 1, left + right + 1);
    if (left) {
        Variable *variable;
        const View *truth = view_number(cx, TYPE_BOOL, 1);
        is_first = new_state(node, "first", truth, truth, &variable);
        keep(node, variable, view_number(cx, TYPE_BOOL, 0));
    }
    tflite_give(node, with_history(node, x, (left + right) * channels, is_first));
    tflite_give(node, every_so_often(node, "wait", right, step));
}

static void import_overlap_add(TfliteNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *given = typed_input(node, 0, node->inputs.items[0]->type, 2, MAX_RANK), *carried = NULL;
    const View *x = view_merge(builder, given, 0, given->rank - 2);
    int64_t step = tflite_custom_option(node, "frame_step", 1, x->shape[2]), done = x->shape[1] * step;
    Variable *variable = NULL;
    if (step < x->shape[2])
        carried =
            new_state(node, "overlap", &(View){.type = x->type, 2, {x->shape[0], x->shape[2] - step}}, NULL, &variable);
    const View *sums = BUILD(builder, "overlap_add(a, b, step=c)", x, carried, step);
    if (variable)
        keep(node, variable, view_slice(cx, sums, 1, done, x->shape[2] - step, 1));
    View form = *given;
    form.shape[given->rank - 2] = done;
    tflite_give(node, view_reshape(builder, view_slice(cx, sums, 1, 0, done, 1), given->rank - 1, form.shape));
}

/* The weights repeat through all the samples. */
static void import_window(TfliteNode *node)
{
    const View *x = typed_input(node, 0, TYPE_I16, 1, MAX_RANK), *w = typed_input(node, 1, TYPE_I16, 1, 1);
    const View *rows = view_reshape(node->builder, x, 2, (int64_t[]){view_elements(x) / w->shape[0], w->shape[0]});
    rows = BUILD(node->builder, "apply_window(a, b, shift=c)", rows, w, option(node, "shift", 0));
    tflite_give(node, view_reshape(node->builder, rows, x->rank, x->shape));
}

static void import_auto_scale(TfliteNode *node)
{
    const View *x = typed_input(node, 0, TYPE_I16, 1, 1), *bits = BUILD(node->builder, "headroom", x);
    tflite_give(node, BUILD(node->builder, "mul(a, cast(shift_left(1, b), to=i16))", x, bits));
    tflite_give(node, bits);
}

/* Real and imaginary parts take turns along the last axis. */
static const View *as_complex(TfliteNode *node, const View *x)
{
    View form = with_last_size(view_new_axis(node->cx, x, x->rank), 2);
    form.shape[x->rank - 1] /= 2;
    return view_reshape(node->builder, x, form.rank, form.shape);
}

static void import_rfft(TfliteNode *node)
{
    const View *y = BUILD(node->builder, "rfft(a, length=b)", input(node, 0), option(node, "fft_length", 1));
    tflite_give(node, view_merge(node->builder, y, y->rank - 2, y->rank));
}

static void import_irfft(TfliteNode *node)
{
    const View *x = as_complex(node, typed_input(node, 0, node->inputs.items[0]->type, 1, MAX_RANK));
    tflite_give(node, BUILD(node->builder, "irfft(a, length=b)", x, option(node, "fft_length", 1)));
}

static void import_energy(TfliteNode *node)
{
    const View *x = as_complex(node, typed_input(node, 0, TYPE_I16, 1, 1));
    int64_t end = tflite_custom_option(node, "end_index", 0, x->shape[0]);
    tflite_give(node, BUILD(node->builder, "energy(a, start=b, end=c)", x,
                            tflite_custom_option(node, "start_index", 0, end), end));
}

/* The bins come in bands. A filter is the rising side over one band and the falling side over the next. */
static void import_filter_bank(TfliteNode *node)
{
    enum { FALLING = 1, RISING, FIRST_BINS, FIRST_WEIGHTS, WIDTHS, MOST_WEIGHTS = 1 << 27 };
    Context *cx = node->cx;
    const View *x = typed_input(node, 0, TYPE_U32, 1, 1), *tables[WIDTHS + 1];
    int64_t filters = tflite_custom_option(node, "num_channels", 1, MOST_WEIGHTS / x->shape[0]), bins = x->shape[0];
    for (int i = FALLING; i <= WIDTHS; i++) {
        tables[i] = typed_input(node, i, TYPE_I16, 1, 1);
        if (!view_is_constant(tables[i]) || (i >= FIRST_BINS && tables[i]->shape[0] <= filters))
            cx_fail(cx, "its tables must be constants, and describe one band more than it has channels");
    }
    int32_t *weights = cx->failed ? NULL : cx_alloc_data(cx, sizeof *weights * (size_t)(filters * bins));
    for (int64_t filter = 0; weights && filter < filters; filter++) {
        int32_t *row = memset(weights + filter * bins, 0, sizeof *row * (size_t)bins);
        for (int side = FALLING; side <= RISING; side++) {
            int64_t band = filter + (side == FALLING), width = view_element(tables[WIDTHS], band).integer;
            int64_t bin = view_element(tables[FIRST_BINS], band).integer;
            int64_t weight = view_element(tables[FIRST_WEIGHTS], band).integer;
            if (width > 0 && (bin < 0 || bin + width > bins || weight < 0 || weight + width > tables[side]->shape[0]))
                cx_fail(cx, "its band %" PRId64 " lies outside its bins or its weights", band);
            for (int64_t j = 0; j < width && !cx->failed; j++)
                row[bin + j] += (int32_t)view_element(tables[side], weight + j).integer;
        }
    }
    const View *w = view_constant(cx, TYPE_I32, 2, (int64_t[]){filters, bins}, weights);
    tflite_give(node, BUILD(node->builder, "filter_bank", x, w));
}

static void import_square_root(TfliteNode *node)
{
    const View *x = input(node, 0);
    tflite_give(node, BUILD(node->builder, "shift_right(integer_sqrt(a), cast(b, to=u32))", x,
                            typed_input(node, 1, TYPE_I32, 0, 0)));
}

/* An option that has an alternate for the odd channels. */
static const View *alternating(TfliteNode *node, const char *key, int64_t channels)
{
    Context *cx = node->cx;
    const View *even = view_number(cx, TYPE_U32, (double)option(node, key, 0));
    const View *odd = view_number(cx, TYPE_U32, (double)option(node, cx_format(cx, "alternate_%s", key), 0));
    return BUILD(node->builder, "cast(where(equal(bit_and(a, 1), 0), b, c), to=u64)", view_range(cx, channels, 0), even,
                 odd);
}

static void import_spectral_subtraction(TfliteNode *node)
{
    Builder *builder = node->builder;
    const View *x = typed_input(node, 0, TYPE_U32, 1, 1);
    int64_t channels = tflite_custom_option(node, "num_channels", x->shape[0], x->shape[0]);
    int64_t extra = tflite_custom_option(node, "smoothing_bits", 0, 31),
            bits = tflite_custom_option(node, "spectral_subtraction_bits", 0, 63);
    Variable *variable;
    const View *noise = new_state(node, "noise", x, NULL, &variable);
    const View *scaled = BUILD(builder, "shift_left", x, extra);
    const View *share = alternating(node, "smoothing", channels),
               *rest = alternating(node, "one_minus_smoothing", channels);
    noise = BUILD(builder, "cast(shift_right(add(mul(cast(a, to=u64), b), mul(cast(c, to=u64), d)), e), to=u32)",
                  scaled, share, noise, rest, bits);
    noise = option(node, "clamping", 0) ? BUILD(builder, "minimum", noise, scaled) : noise;
    keep(node, variable, noise);
    const View *least = BUILD(builder, "cast(shift_right(mul(cast(a, to=u64), b), c), to=u32)", x,
                              option(node, "min_signal_remaining", 0), bits);
    tflite_give(node, BUILD(builder, "maximum(shift_right(sub(a, minimum(a, b)), d), c)", scaled, noise, least, extra));
    tflite_give(node, noise);
}

static void import_pcan(TfliteNode *node)
{
    tflite_give(node, BUILD(node->builder, "pcan(a, b, c, shift=d)", input(node, 0), input(node, 1), input(node, 2),
                            option(node, "snr_shift", 0)));
}

static void import_log(TfliteNode *node)
{
    int64_t shift = option(node, "input_correction_bits", 0), scale = option(node, "output_scale", 0);
    tflite_give(node, BUILD(node->builder, "integer_log(a, shift=b, scale=c)", input(node, 0), shift, scale));
}

const TfliteOperator tflite_signal_operators[] = {
    {"SignalDelay", 0, 1, 1, import_delay, NULL},
    {"SignalEnergy", 0, 1, 1, import_energy, NULL},
    {"SignalFftAutoScale", 0, 1, 1, import_auto_scale, NULL},
    {"SignalFilterBank", 0, 6, 6, import_filter_bank, NULL},
    {"SignalFilterBankLog", 0, 1, 1, import_log, NULL},
    {"SignalFilterBankSpectralSubtraction", 0, 1, 1, import_spectral_subtraction, NULL},
    {"SignalFilterBankSquareRoot", 0, 2, 2, import_square_root, NULL},
    {"SignalFramer", 0, 1, 1, import_framer, NULL},
    {"SignalIrfft", 0, 1, 1, import_irfft, NULL},
    {"SignalOverlapAdd", 0, 1, 1, import_overlap_add, NULL},
    {"SignalPCAN", 0, 3, 3, import_pcan, NULL},
    {"SignalRfft", 0, 1, 1, import_rfft, NULL},
    {"SignalStacker", 0, 1, 1, import_stacker, NULL},
    {"SignalWindow", 0, 2, 2, import_window, NULL},
    {0},
};
