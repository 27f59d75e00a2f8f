/* Resampling along one axis. Each result is a weighted sum of a few elements; which, and with what weights, is worked
 * out when building. An image is resized one axis after the other. */
#include "ops/upsampling.h"

#include <math.h>

typedef enum Grid {
    GRID_HALF_PIXEL,
    GRID_SYMMETRIC,
    GRID_PYTORCH,
    GRID_CORNERS,
    GRID_ASYMMETRIC,
    GRID_CENTRES,
    GRID_CROP
} Grid;
typedef enum Rounding { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } Rounding;

typedef struct Resize {
    int axis;
    int64_t input, output, taps;
    Filter filter;
    Grid grid;
    Rounding rounding;
    double scale, start, end, cubic;
    double squeeze; /* below 1, it widens the filter against aliasing */
    bool excludes_outside;
    Upsampling upsampling;
} Resize;

enum { MOST_WRITTEN_TAPS = 4, MOST_TABLE_ENTRIES = 1 << 24 };

Filter resize_filter(Context *cx, const Layer *layer)
{
    return (Filter)attribute_choice(cx, layer, "filter", "nearest linear cubic");
}

static Resize resize_of(Context *cx, const Layer *layer)
{
    Resize resize = {.axis = attribute_axis(cx, layer), .taps = 1};
    resize.output = attribute_integer(cx, layer, "size", 1, 1);
    if (!attribute_find(layer, "size"))
        cx_fail(cx, "resize needs one `size`, such as size=32");
    if (cx->failed)
        return resize;
    resize.input = layer->inputs.items[0]->shape[resize.axis];
    resize.filter = resize_filter(cx, layer);
    resize.grid = (Grid)attribute_choice(cx, layer, "grid",
                                         "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                                         "tf_half_pixel_for_nn tf_crop_and_resize");
    resize.rounding =
        (Rounding)attribute_choice(cx, layer, "rounding", "round_prefer_floor round_prefer_ceil floor ceil");
    resize.scale = attribute_real(cx, layer, "scale", (double)resize.output / (double)resize.input);
    resize.start = attribute_real(cx, layer, "start", 0);
    resize.end = attribute_real(cx, layer, "end", 1);
    resize.cubic = attribute_real(cx, layer, "cubic", -0.75);
    resize.excludes_outside = attribute_flag(cx, layer, "exclude_outside");
    resize.squeeze = attribute_flag(cx, layer, "antialias") ? fmin(resize.scale, 1) : 1;
    double taps =
        resize.filter == FILTER_NEAREST ? 1 : 2 * ceil((resize.filter == FILTER_CUBIC ? 2 : 1) / resize.squeeze);
    if (resize.scale <= 0 || taps * (double)resize.output > MOST_TABLE_ENTRIES)
        cx_fail(cx, "the scale must be positive, and the result's size times the filter's width at most 2^24");
    else
        resize.taps = (int64_t)taps;
    return resize;
}

static bool infer_resize(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    Resize resize = resize_of(cx, layer);
    take_shape(result, x);
    result->shape[resize.axis] = resize.output;
    if (resize.filter == FILTER_NEAREST && resize.grid != GRID_CROP)
        return require_same_encoding(cx, x, result);
    return require_float(cx, layer, result);
}

/* Where in the input a result lies. */
static double source_of(const Resize *resize, double at)
{
    double input = (double)resize->input, output = (double)resize->output, centred = (at + 0.5) / resize->scale - 0.5;
    double along = output > 1 ? at * (input - 1) / (output - 1) : 0;
    switch (resize->grid) {
    case GRID_HALF_PIXEL: break;
    case GRID_SYMMETRIC: return input / 2 * (1 - output / (resize->scale * input)) + centred;
    case GRID_PYTORCH: return output > 1 ? centred : 0;
    case GRID_CORNERS: return along;
    case GRID_ASYMMETRIC: return at / resize->scale;
    case GRID_CENTRES: return centred + 0.5;
    case GRID_CROP:
        return resize->start * (input - 1) + (resize->end - resize->start) * (output > 1 ? along : (input - 1) / 2);
    }
    return centred;
}

/* Rounded to f32 first, as runtimes hold it, so that a position that is meant to be whole is. */
static double nearest(Rounding rounding, float source)
{
    switch (rounding) {
    case ROUND_HALF_DOWN: return ceil(source - 0.5);
    case ROUND_HALF_UP: return floor(source + 0.5);
    case ROUND_DOWN: return floorf(source);
    case ROUND_UP: break;
    }
    return ceilf(source);
}

static double filter_weight(const Resize *resize, double distance)
{
    double x = fabs(distance) * resize->squeeze, a = resize->cubic;
    if (resize->filter != FILTER_CUBIC)
        return resize->filter == FILTER_NEAREST ? 1 : fmax(1 - x, 0);
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

static void fill_taps(const Resize *resize, double source, int32_t *positions, double *weights)
{
    double last = (double)resize->input - 1, total = 0;
    double first = resize->filter == FILTER_NEAREST ? nearest(resize->rounding, (float)source)
                                                    : floor(source) + 1 - (double)resize->taps / 2;
    for (int64_t tap = 0; tap < resize->taps; tap++) {
        double at = first + (double)tap;
        positions[tap] = (int32_t)fmin(fmax(at, 0), fmin(last, INT32_MAX));
        weights[tap] = resize->excludes_outside && (at < 0 || at > last) ? 0 : filter_weight(resize, at - source);
        total += weights[tap];
    }
    for (int64_t tap = 0; total != 0 && tap < resize->taps; tap++)
        weights[tap] /= total;
}

/* `weights` is NULL for the nearest element, and `positions` where a formula gives them. */
static const Expr *define_taps(Definition *definition, const Resize *resize, const Buffer *x, const Buffer *positions,
                               const Buffer *weights)
{
    Context *cx = definition->cx;
    Subscripts source = result_axes(definition);
    const Expr *first = times_constant(cx, source.at[resize->axis], resize->taps), *total = NULL;
    const Expr *index = resize->taps > MOST_WRITTEN_TAPS ? define_index(definition, "c", resize->taps) : NULL;
    for (int tap = 0; tap < (index ? 1 : resize->taps); tap++) {
        const Expr *entry = expr_add(cx, first, index ? index : expr_index(cx, tap));
        const Expr *weight = weights ? AT(cx, weights, entry) : NULL;
        source.at[resize->axis] = positions ? AT(cx, positions, entry) : source.at[resize->axis];
        const Expr *term =
            as_moved(definition, positions ? expr_load(cx, x, source.at)
                                           : upsampling_read(cx, &resize->upsampling, tap, x, source, resize->axis));
        term = weight ? expr_mul(cx, weight, term) : term;
        total = total ? expr_add(cx, total, term) : term;
    }
    return index ? expr_reduce(cx, OP_ADD, total, &index, 1) : total;
}

/* Along the last axis a table is as good, and with two taps it is simpler on any but the rows. */
static Upsampling fit_upsampling(Context *cx, const Resize *resize, const Tensor *x, const int32_t *positions,
                                 const double *weights)
{
    bool is_wanted = resize->axis < x->rank - 1;
    for (int axis = 0; axis < resize->axis && resize->taps > 1; axis++)
        is_wanted &= x->shape[axis] == 1;
    int64_t count = resize->output * resize->taps;
    int32_t *needed = is_wanted ? cx_alloc_data(cx, sizeof *needed * (size_t)count) : NULL;
    for (int64_t i = 0; needed && i < count; i++)
        needed[i] = weights[i] == 0 ? -1 : positions[i];
    return needed ? upsampling_fit(needed, resize->taps, resize->input, resize->output) : (Upsampling){0};
}

static void define_resize(Definition *definition)
{
    Context *cx = definition->cx;
    Resize resize = resize_of(cx, definition->layer);
    int64_t count = resize.output * resize.taps;
    int32_t *positions = cx_alloc_data(cx, sizeof *positions * (size_t)count);
    double *weights = cx_alloc_data(cx, sizeof *weights * (size_t)count);
    float *singles = cx_alloc_data(cx, sizeof *singles * (size_t)count);
    bool *inside = cx_alloc_data(cx, (size_t)resize.output);
    if (cx->failed)
        return;
    for (int64_t at = 0; at < resize.output; at++) {
        double source = source_of(&resize, (double)at);
        inside[at] = (float)source >= 0 && (float)source <= (float)(resize.input - 1);
        fill_taps(&resize, source, positions + at * resize.taps, weights + at * resize.taps);
    }
    for (int64_t i = 0; i < count; i++)
        singles[i] = (float)weights[i];
    Type type = definition->result->type;
    const Buffer *x = define_input(definition, "x", definition->layer->inputs.items[0]);
    const Buffer *table = NULL, *factors = NULL;
    resize.upsampling = fit_upsampling(cx, &resize, definition->layer->inputs.items[0], positions, weights);
    if (!resize.upsampling.factor)
        table = define_constant(definition, "positions", TYPE_I32, count, positions);
    if (resize.filter != FILTER_NEAREST)
        factors = define_constant(definition, "weights", type, count, type == TYPE_F32 ? (void *)singles : weights);
    const Expr *value = define_taps(definition, &resize, x, table, factors);
    if (resize.grid == GRID_CROP) {
        const Buffer *flags = define_constant(definition, "inside", TYPE_BOOL, resize.output, inside);
        const Expr *outside = real_number(cx, type, attribute_real(cx, definition->layer, "outside", 0));
        value = expr_select(cx, AT(cx, flags, definition->current.at[resize.axis]), value, outside);
    }
    define_result(definition, value);
}

const Operator resize_operators[] = {
    {"resize", 1, 1, "axis size scale filter grid rounding cubic antialias exclude_outside start end outside",
     infer_resize, define_resize, OPERATOR_ANY_LAYOUT,
     "`x` with `size` elements along `axis`. `filter` is `nearest`, `linear` or `cubic`. `grid`, `rounding` and the "
     "rest take the values of ONNX's Resize"},
    {0},
};
