/* Bilinear resizing of quantised images. Unlike `resize` it takes both axes at once, so that it rounds only once.
 * As in TFLite, positions have 10 fraction bits for signed data, and are floats for the model's own u8. */
#include "ops/quantized.h"
#include "ops/upsampling.h"
#include "ops/window.h"

#include <math.h>

typedef enum Grid { GRID_HALF_PIXEL, GRID_CORNERS, GRID_ASYMMETRIC } Grid;

enum { FRACTION_BITS = 10, UNIT = 1 << FRACTION_BITS, LARGEST_SIZE = 1 << 20 };

static Grid grid_of(Context *cx, const Layer *layer)
{
    return (Grid)attribute_choice(cx, layer, "grid", "half_pixel align_corners asymmetric");
}

static bool infer_bilinear(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    (void)grid_of(cx, layer);
    if (!require_rank(cx, x, 4, "[batch, height, width, channels]") || !require_quantized(cx, x))
        return false;
    take_shape(result, x);
    if (!attribute_find(layer, "size"))
        return cx_fail(cx, "bilinear needs its `size`, such as size=[32, 32]");
    attribute_pair(cx, layer, "size", &result->shape[1]);
    for (int axis = 1; axis <= 2; axis++)
        if (x->shape[axis] > LARGEST_SIZE || result->shape[axis] > LARGEST_SIZE)
            return cx_fail(cx, "heights and widths over 2^20 are not supported");
    return require_same_encoding(cx, x, result);
}

/* Where in the input a result lies. */
static double source_of(Grid grid, int64_t input, int64_t output, int64_t at, bool in_floats)
{
    int64_t corners = grid == GRID_CORNERS && output > 1, from = input - corners, to = output - corners;
    if (in_floats) {
        float step = (float)from / (float)to, centre = ((float)at + 0.5F) * step;
        return grid == GRID_HALF_PIXEL ? centre - 0.5F : (float)at * step;
    }
    int64_t step = (UNIT * from + to / 2) / to, start = grid == GRID_HALF_PIXEL ? step / 2 - UNIT / 2 : 0;
    return (double)(start + at * step) / UNIT;
}

/* The two neighbours along one axis: their positions and weights. */
typedef struct Neighbours {
    const Expr *positions[2], *weights[2];
    Upsampling upsampling; /* of rows; with that, `positions` are the result's own */
} Neighbours;

static Neighbours define_neighbours(Definition *definition, int axis, const char *name, Type weight_type)
{
    Context *cx = definition->cx;
    int64_t input = definition->layer->inputs.items[0]->shape[axis], output = definition->result->shape[axis];
    int32_t *positions = cx_alloc_data(cx, 2 * sizeof *positions * (size_t)output);
    void *weights = cx_alloc_data(cx, (size_t)(type_bytes(weight_type) * output));
    bool in_floats = type_is_float(weight_type);
    Grid grid = grid_of(cx, definition->layer);
    for (int64_t at = 0; at < output && !cx->failed; at++) {
        double source = source_of(grid, input, output, at, in_floats), first = fmax(floor(source), 0);
        positions[2 * at] = (int32_t)fmin(first, (double)input - 1);
        positions[2 * at + 1] = (int32_t)fmax(fmin(ceil(source), (double)input - 1), 0);
        Scalar weight = {.real = (source - first) * (in_floats ? 1 : UNIT)};
        scalar_store(weight_type, weights, at, scalar_cast(weight_type, TYPE_F64, weight));
    }
    Upsampling upsampling = axis == 1 && !cx->failed ? upsampling_fit(positions, 2, input, output) : (Upsampling){0};
    const Buffer *places =
        upsampling.factor ? NULL
                          : define_constant(definition, cx_format(cx, "%ss", name), TYPE_I32, 2 * output, positions);
    const Buffer *shares = define_constant(definition, cx_format(cx, "%s_weights", name), weight_type, output, weights);
    const Expr *index = result_axes(definition).at[axis], *weight = AT(cx, shares, index);
    Neighbours neighbours = {
        {index, index}, {expr_sub(cx, expr_int(cx, weight_type, in_floats ? 1 : UNIT), weight), weight}, upsampling};
    for (int i = 0; places && i < 2; i++)
        neighbours.positions[i] = AT(cx, places, plus_constant(cx, times_constant(cx, index, 2), i));
    return neighbours;
}

/* Which way a tie goes depends on the sign, so the total is of the model's own values. */
static void define_bilinear(Definition *definition)
{
    Context *cx = definition->cx;
    Tensor *x = definition->layer->inputs.items[0];
    Type type = x->type == TYPE_U8 && !x->quantization.added ? TYPE_F32
                : type_bytes(x->type) == 1                   ? TYPE_I32
                                                             : TYPE_I64;
    const Buffer *image = define_input(definition, "x", x);
    Neighbours rows = define_neighbours(definition, 1, "row", type);
    Neighbours columns = define_neighbours(definition, 2, "column", type);
    const Expr *const *at = definition->current.at, *total = NULL;
    for (int corner = 0; corner < 4; corner++) {
        Subscripts source = {{at[0], rows.positions[corner % 2], columns.positions[corner / 2], at[3]}};
        const Expr *pixel = rows.upsampling.factor ? upsampling_read(cx, &rows.upsampling, corner % 2, image, source, 1)
                                                   : expr_load(cx, image, source.at);
        const Expr *term =
            FORMULA(cx, "a * b * c", expr_cast(cx, type, pixel), rows.weights[corner % 2], columns.weights[corner / 2]);
        if (type == TYPE_F32) /* No term is that low, but a product that is fused with its sum can round otherwise. */
            term = FORMULA(cx, "max(a, -1024)", term);
        total = total ? expr_add(cx, total, term) : term;
    }
    if (type == TYPE_F32)
        total = FORMULA(cx, "i32(a + 0.5)", total);
    else if (type == TYPE_I32)
        total = expr_with(cx, OP_ROUND_SHIFT, plus_constant(cx, total, -x->quantization.added * UNIT * UNIT),
                          INT64_C(2) * FRACTION_BITS);
    else
        total = FORMULA(cx, "round_shift(i32(a), 1)", expr_with(cx, OP_DIV_TRUNC, total, UNIT * UNIT / 2));
    define_result(definition, narrow_result(definition, total, definition->result->quantization.added));
}

const Operator bilinear_operators[] = {
    {"bilinear", 1, 1, "size grid", infer_bilinear, define_bilinear, 0,
     "A quantised image, resized to `size=[height, width]`. `grid` is `half_pixel`, `align_corners` or `asymmetric`"},
    {0},
};
