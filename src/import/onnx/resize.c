/* ONNX's operators that resample. */
#include "import/onnx/onnx.h"

#include <math.h>

typedef struct Sizing {
    int64_t size;
    double scale;
} Sizing;

static int64_t whole_size(double size)
{
    return scalar_cast(TYPE_I64, TYPE_F64, (Scalar){.real = size}).integer;
}

static void keep_aspect_ratio(OnnxNode *node, Integers axes, Sizing *sizings)
{
    double scale = sizings[0].scale;
    for (int i = 1; i < axes.count; i++)
        scale = (node_text_is(node, "keep_aspect_ratio_policy", "not_larger") ? fmin : fmax)(scale, sizings[i].scale);
    for (int i = 0; i < axes.count; i++)
        sizings[i] = (Sizing){whole_size(scale * (double)node->inputs.items[0]->shape[axes.items[i]] + 0.5), scale};
}

/* Opset 10 has the scales where later ones have the region. */
static bool read_sizings(OnnxNode *node, Integers axes, Sizing *sizings)
{
    const View *x = node->inputs.items[0];
    bool has_sizes = node_has(node, "sizes");
    const View *given = node_numbers(node, has_sizes                                             ? "sizes"
                                           : node_has(node, "scales") || node->scope->opset > 10 ? "scales"
                                                                                                 : "roi");
    if (!given || view_elements(given) != axes.count || !axes.count)
        return cx_fail(node->cx, "it needs `scales` or `sizes`, with an entry for each of %d axes", axes.count);
    for (int i = 0; i < axes.count; i++) {
        double value = view_real(given, i), size = (double)x->shape[axes.items[i]];
        sizings[i] =
            has_sizes ? (Sizing){whole_size(value), value / size} : (Sizing){whole_size((float)(value * size)), value};
    }
    if (has_sizes && !node_text_is(node, "keep_aspect_ratio_policy", "stretch"))
        keep_aspect_ratio(node, axes, sizings);
    return true;
}

static const char *filter_text(OnnxNode *node, const Sizing *sizing)
{
    Context *cx = node->cx;
    const char *mode = node_text(node, "mode");
    if (node->scope->opset <= 10)
        return cx_format(cx, "filter=%s, grid=asymmetric, rounding=%s", mode, sizing->scale < 1 ? "ceil" : "floor");
    const char *common = cx_format(cx, "filter=%s, grid=%s", mode, node_text(node, "coordinate_transformation_mode"));
    if (node_text_is(node, "mode", "nearest"))
        return cx_format(cx, "%s, rounding=%s", common, node_text(node, "nearest_mode"));
    return cx_format(cx, "%s, cubic=%s%s%s", common, text_of_real(cx, node_real(node, "cubic_coeff_a"), true),
                     node_integer(node, "antialias") ? ", antialias=true" : "",
                     node_integer(node, "exclude_outside") ? ", exclude_outside=true" : "");
}

/* "" for an axis that is kept whole. */
static const char *region_text(OnnxNode *node, int position, int count)
{
    Context *cx = node->cx;
    const View *region = node_input(node, "roi");
    if (!node_text_is(node, "coordinate_transformation_mode", "tf_crop_and_resize"))
        return "";
    if (!region || view_elements(region) != 2 * count) {
        cx_fail(cx, "`roi` must have a start and an end for each of %d axes", count);
        return "";
    }
    double start = view_real(region, position), end = view_real(region, count + position);
    return start == 0 && end == 1 ? ""
                                  : cx_format(cx, ", start=%s, end=%s, outside=%s", text_of_real(cx, start, false),
                                              text_of_real(cx, end, false),
                                              text_of_real(cx, node_real(node, "extrapolation_value"), true));
}

/* ONNX Runtime cuts off the fractions of a plain linear interpolation. A whole value must survive rounding errors. */
static const View *whole_values(OnnxNode *node, const View *x)
{
    if (!node_text_is(node, "mode", "linear") || node_integer(node, "antialias"))
        return build(node->builder, OPERANDS(x), "rint(a)");
    return build(node->builder,
                 OPERANDS(x, view_number(node->cx, x->type, 1 + (x->type == TYPE_F32 ? 0x1p-21 : 0x1p-50))),
                 "mul(a, b)");
}

/* The last axes go first, so that the largest step works on whole rows. Integers are interpolated as floats. */
static void import_resize(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    Integers axes = node_axes(node, "axes", x->rank);
    Sizing sizings[MAX_RANK] = {0};
    if (!read_sizings(node, axes, sizings))
        return;
    Type type = x->type;
    if (!type_is_float(type) && !node_text_is(node, "mode", "nearest"))
        x = build_cast(node->builder, x, type_bytes(type) <= 2 ? TYPE_F32 : TYPE_F64);
    for (int i = axes.count - 1; i >= 0; i--) {
        const char *region = region_text(node, i, axes.count);
        if (sizings[i].scale != 1 || *region)
            x = build(node->builder, OPERANDS(x), "resize(a, axis=%d, size=%" PRId64 ", scale=%s, %s%s)",
                      (int)axes.items[i], sizings[i].size, text_of_real(cx, sizings[i].scale, false),
                      filter_text(node, &sizings[i]), region);
    }
    node_give(node, x->type == type ? x : build_cast(node->builder, whole_values(node, x), type));
}

/* Along one axis, the one or two elements that each sample takes, and their weights. */
typedef struct Neighbours {
    int count;
    const View *positions[2], *weights[2];
} Neighbours;

static Neighbours find_neighbours(OnnxNode *node, const View *coordinate, int64_t size)
{
    Builder *builder = node->builder;
    bool corners = node_integer(node, "align_corners");
    int64_t span = size - corners;
    const View *at = build(builder, OPERANDS(coordinate), "div(mul(add(a, 1), %" PRId64 "), 2)", span);
    if (node_text_is(node, "padding_mode", "reflection") && span)
        at = build(builder, OPERANDS(at), "sub(%" PRId64 ", abs(sub(mod(a, %" PRId64 "), %" PRId64 ")))", span,
                   2 * span, span);
    if (!corners)
        at = build(builder, OPERANDS(at), "sub(a, 0.5)");
    Neighbours found = {.count = node_text_is(node, "mode", "nearest") ? 1 : 2};
    for (int i = 0; i < found.count; i++) {
        const View *near = build(builder, OPERANDS(at), "add(%s(a), %d)", found.count == 1 ? "rint" : "floor", i);
        const View *inside = build(builder, OPERANDS(near), "clip(a, 0, %" PRId64 ")", size - 1);
        const View *weight = build(builder, OPERANDS(at, near), "sub(1, mul(abs(sub(a, b)), %d))", found.count - 1);
        if (node_text_is(node, "padding_mode", "zeros"))
            weight = build(builder, OPERANDS(weight, near, inside), "where(equal(b, c), a, 0)");
        found.positions[i] = build_cast(builder, inside, TYPE_I64);
        found.weights[i] = weight;
    }
    return found;
}

/* The weighted sum of rows of `pixels` over the neighbours along this axis and all later ones. */
static const View *blend(Builder *builder, const View *pixels, const View *row, const int64_t *sizes,
                         const Neighbours *axes, int count)
{
    if (!count)
        return build(builder, OPERANDS(pixels, row), "gather(a, b, axis=0, positions=clamped)");
    const View *total = NULL;
    for (int i = 0; i < axes->count; i++) {
        const View *inner = build(builder, OPERANDS(row, axes->positions[i]), "add(mul(a, %" PRId64 "), b)", *sizes);
        const View *part = build(builder,
                                 OPERANDS(blend(builder, pixels, inner, sizes + 1, axes + 1, count - 1),
                                          view_new_axis(builder->cx, axes->weights[i], -1)),
                                 "mul(a, b)");
        total = total ? build(builder, OPERANDS(total, part), "add(a, b)") : part;
    }
    return total;
}

/* The grid has the coordinates in reverse order: x, then y. */
static void import_grid_sample(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *grid = node->inputs.items[1];
    int count = x->rank - 2;
    if (!node_require_rank(node, x, 3, 5) || grid->rank != x->rank || grid->shape[count + 1] != count) {
        cx_fail(cx, "the grid is %s, which does not suit %s", view_type_text(cx, grid), view_type_text(cx, x));
        return;
    }
    Neighbours axes[3] = {0};
    for (int i = 0; i < count; i++)
        axes[i] = find_neighbours(node, view_index(cx, grid, -1, count - 1 - i), x->shape[2 + i]);
    const View *pixels = view_merge(node->builder, view_move_axis(cx, x, 1, -1), 0, x->rank - 1);
    const View *y = blend(node->builder, pixels, view_range(cx, x->shape[0], count), x->shape + 2, axes, count);
    node_give(node, view_move_axis(cx, y, -1, 1));
}

const OnnxOperator onnx_resize_operators[] = {
    {"GridSample", "x grid", "align_corners=0 mode=linear|bilinear|nearest padding_mode=zeros|border|reflection",
     import_grid_sample, NULL},
    {"Resize", "x roi?! scales?! sizes?!",
     "antialias=0 axes cubic_coeff_a=-0.75 exclude_outside=0 extrapolation_value=0 mode=nearest|linear|cubic "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
     "tf_half_pixel_for_nn|tf_crop_and_resize keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     import_resize, NULL},
    {"Upsample", "x scales?!", "mode=nearest|linear scales", import_resize, NULL},
    {0},
};
