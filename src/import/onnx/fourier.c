/* ONNX's Fourier transforms, and the windows and filters that go with them. A signal's last axis has one element if it
 * is real, and two if it is complex. */
#include "import/onnx/onnx.h"

#include <math.h>
#include <string.h>

static bool require_signal(const OnnxNode *node, const View *x)
{
    return view_require_rank(node->cx, x, 2, MAX_RANK) &&
           (x->shape[x->rank - 1] == 1 || x->shape[x->rank - 1] == 2 ||
            cx_fail(node->cx, "`%s` is %s, but its last axis must have 1 element or, if it is complex, 2",
                    x->base->name, view_type_text(node->cx, x)));
}

static const View *transformed(OnnxNode *node, const View *x, int axis, int64_t length, bool is_inverse)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    bool is_real = x->shape[x->rank - 1] == 1, is_one_sided = node_integer(node, "onesided");
    if (is_real && is_one_sided && !is_inverse) {
        x = view_move_axis(cx, view_index(cx, x, -1, 0), axis, -1);
        return view_move_axis(cx, BUILD(builder, "rfft(a, length=b)", x, length), -2, axis);
    }
    x = is_real ? complex_of(builder, view_index(cx, x, -1, 0), NULL) : x;
    if (is_one_sided && is_inverse) {
        x = BUILD(builder, "irfft(a, length=b)", view_move_axis(cx, x, axis, -2), length);
        return view_new_axis(cx, view_move_axis(cx, x, -1, axis), x->rank);
    }
    x = complex_transform(builder, x, axis, length, is_inverse);
    return is_one_sided ? view_slice(cx, x, axis, 0, length / 2 + 1, 1) : x;
}

static void import_dft(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    if (!require_signal(node, x))
        return;
    int axis = node_has(node, "axis") ? node_axis(node) : node->scope->opset < 20 ? 1 : x->rank - 2;
    if (axis == x->rank - 1)
        cx_fail(node->cx, "its axis cannot be the last, which holds the parts of a number");
    bool is_inverse = node_integer(node, "inverse");
    int64_t given = x->shape[axis];
    int64_t length =
        node_size(node, "dft_length", is_inverse && node_integer(node, "onesided") ? 2 * given - 2 : given);
    node_give(node, transformed(node, x, axis, length, is_inverse));
}

/* PyTorch has written signals without their last axis, and ONNX Runtime takes those. */
static void import_stft(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *window = node_input(node, "window");
    x = x->rank == 2 ? view_new_axis(cx, x, 2) : x;
    if (!view_require_rank(node->cx, x, 3, 3) || !require_signal(node, x) ||
        (window && !view_require_rank(node->cx, window, 1, 1)))
        return;
    int64_t step = node_size(node, "frame_step", 1);
    int64_t length = node_size(node, "frame_length", window ? window->shape[0] : x->shape[1]);
    if (length > x->shape[1] || (window && window->shape[0] != length))
        cx_fail(cx, "its frames have %" PRId64 " samples, so the window must have as many and the signal no fewer",
                length);
    const View *frames = view_frames(cx, x, 1, length, step);
    if (window)
        frames = BUILD(node->builder, "mul", frames, view_new_axis(cx, window, 1));
    node_give(node, transformed(node, frames, 2, length, false));
}

static void give_reals(OnnxNode *node, const View *reals)
{
    int64_t code = node_integer(node, "output_datatype");
    node_give_half(node, build_cast(node->builder, reals, onnx_type(node->cx, code)), onnx_half(code));
}

/* The row has the window as a recipe over its angles. */
static void import_window(OnnxNode *node)
{
    int64_t size;
    node_sizes(node, "size", 1, 0, 1, &size);
    const View *period = view_number(node->cx, TYPE_F64, (double)(size - !node_integer(node, "periodic")));
    const View *angles =
        BUILD(node->builder, "div(mul(cast(a, to=f64), 6.283185307179586), b)", view_range(node->cx, size, 0), period);
    bool is_older_hamming = !strcmp(node->op->name, "HammingWindow") && node->scope->opset < 29;
    give_reals(node,
               BUILD(node->builder, is_older_hamming ? "div(sub(25, mul(21, cos(a))), 46)" : node->op->recipe, angles));
}

static double mel_of(const OnnxNode *node, const char *name)
{
    return 2595 * log10(1 + node_real(node, name) / 700);
}

/* A triangle for each filter, from one corner through the next to the third. */
static void import_mel_weights(OnnxNode *node)
{
    enum { MOST_WEIGHTS = 1 << 27 };
    Context *cx = node->cx;
    int64_t filters = node_size(node, "num_mel_bins", 1), length = node_size(node, "dft_length", 1);
    int64_t rate = node_size(node, "sample_rate", 1);
    double low = mel_of(node, "lower_edge_hertz"),
           step = (mel_of(node, "upper_edge_hertz") - low) / (double)(filters + 2);
    int64_t bins = length / 2 + 1;
    if (bins * filters > MOST_WEIGHTS)
        cx_fail(cx, "a matrix of more than 2^27 weights is not supported");
    double *weights = cx->failed ? NULL : cx_alloc_data(cx, sizeof *weights * (size_t)(bins * filters));
    for (int64_t filter = 0; weights && filter < filters; filter++) {
        double corners[3];
        for (int i = 0; i < 3; i++) {
            double hertz = 700 * (pow(10, (low + (double)(filter + i) * step) / 2595) - 1);
            corners[i] = floor((double)(length + 1) * hertz / (double)rate);
        }
        if (!(low >= 0 && step >= 0 && corners[2] <= (double)bins))
            cx_fail(cx, "its edges must be in order, from 0 to half the sample rate");
        for (int64_t bin = 0; bin < bins; bin++) {
            double at = (double)bin, foot = at < corners[1] ? corners[0] : corners[2];
            bool is_inside = at > corners[0] && at < corners[2]; /* a narrow triangle has a side of no width */
            weights[bin * filters + filter] = at == corners[1] ? 1 : is_inside ? (at - foot) / (corners[1] - foot) : 0;
        }
    }
    give_reals(node, view_constant(cx, TYPE_F64, 2, (int64_t[]){bins, filters}, weights));
}

#define OF_WINDOW "output_datatype=1 periodic=1"

const OnnxOperator onnx_fourier_operators[] = {
    {"BlackmanWindow", "size!", OF_WINDOW, import_window,
     "add(sub(0.42, mul(0.5, cos(a))), mul(0.08, cos(add(a, a))))"},
    {"DFT", "x dft_length?! axis?!", "axis inverse=0 onesided=0", import_dft, NULL},
    {"HammingWindow", "size!", OF_WINDOW " alpha=0.54 beta=0.46", import_window, "sub(alpha, mul(beta, cos(a)))"},
    {"HannWindow", "size!", OF_WINDOW, import_window, "sub(0.5, mul(0.5, cos(a)))"},
    {"MelWeightMatrix", "num_mel_bins! dft_length! sample_rate! lower_edge_hertz! upper_edge_hertz!",
     "output_datatype=1", import_mel_weights, NULL},
    {"STFT", "x frame_step! window? frame_length?!", "onesided=1", import_stft, NULL},
    {0},
};
