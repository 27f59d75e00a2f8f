/* ONNX's operators that resample. */
#include "import/onnx/onnx.h"

#include <math.h>
#include <string.h>

typedef struct Sizing {
    int64_t size;
    double scale; /* 0 for the ratio of two sizes, if one is open */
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

static Sizing scaled(Context *cx, int64_t size, double scale)
{
    enum { FINEST_SCALE = 64, LARGEST_SCALE = 1024 };
    if (!size_is_open(size))
        return (Sizing){whole_size((float)(scale * (double)size)), scale};
    for (int64_t parts = 1; parts <= FINEST_SCALE && scale > 0 && scale <= LARGEST_SCALE; parts *= 2)
        if (scale * (double)parts == floor(scale * (double)parts))
            return (Sizing){size_apply(cx, OP_DIV, size_mul(cx, size, (int64_t)(scale * (double)parts)), parts), scale};
    cx_fail(cx, "an open size can be scaled only by a multiple of 1/%d, not by %g; give --dim one value", FINEST_SCALE,
            scale);
    return (Sizing){1, 1};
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
    Integers sizes = has_sizes ? node_open_sizes(node, "sizes") : (Integers){0};
    bool is_open = false;
    for (int i = 0; i < axes.count && !node->cx->failed; i++) {
        int64_t size = x->shape[axes.items[i]], wanted = has_sizes ? sizes.items[i] : 0;
        is_open |= size_is_open(size) || size_is_open(wanted);
        sizings[i] = !has_sizes                                   ? scaled(node->cx, size, view_real(given, i))
                     : size_is_open(size) || size_is_open(wanted) ? (Sizing){wanted, wanted == size}
                                                                  : (Sizing){wanted, (double)wanted / (double)size};
    }
    if (!has_sizes || node_text_is(node, "keep_aspect_ratio_policy", "stretch"))
        return !node->cx->failed;
    keep_aspect_ratio(node, axes, sizings);
    return !is_open || cx_fail(node->cx, "it can keep the aspect ratio only of fixed sizes; give --dim one value");
}

static ValueList filter_attributes(OnnxNode *node, const Sizing *sizing)
{
    bool is_old = node->scope->opset <= 10;
    const char *grid = is_old ? "asymmetric" : node_text(node, "coordinate_transformation_mode");
    ValueList attributes = {0};
    attributes_add(node->cx, &attributes,
                   ATTRIBUTES(with_word("filter", node_text(node, "mode")), with_word("grid", grid)));
    if (is_old)
        vec_push(node->cx, &attributes, with_word("rounding", sizing->scale < 1 ? "ceil" : "floor"));
    else if (node_text_is(node, "mode", "nearest"))
        vec_push(node->cx, &attributes, with_word("rounding", node_text(node, "nearest_mode")));
    else
        attributes_add(node->cx, &attributes,
                       ATTRIBUTES(with_f32("cubic", node_real(node, "cubic_coeff_a")),
                                  with_flag("antialias", node_flag(node, "antialias")),
                                  with_flag("exclude_outside", node_flag(node, "exclude_outside"))));
    return attributes;
}

/* None for an axis that is kept whole. */
static ValueList region_attributes(OnnxNode *node, int position, int count)
{
    const View *region = node_input(node, "roi");
    ValueList attributes = {0};
    if (!node_text_is(node, "coordinate_transformation_mode", "tf_crop_and_resize"))
        return attributes;
    if (!region || view_elements(region) != 2 * count) {
        cx_fail(node->cx, "`roi` must have a start and an end for each of %d axes", count);
        return attributes;
    }
    double start = view_real(region, position), end = view_real(region, count + position);
    if (start != 0 || end != 1)
        attributes_add(node->cx, &attributes,
                       ATTRIBUTES(with_real("start", start), with_real("end", end),
                                  with_f32("outside", node_real(node, "extrapolation_value"))));
    return attributes;
}

/* ONNX Runtime cuts off the fractions of a plain linear interpolation. A whole value must survive rounding errors. */
static const View *whole_values(OnnxNode *node, const View *x)
{
    if (!node_text_is(node, "mode", "linear") || node_integer(node, "antialias"))
        return BUILD(node->builder, "rint", x);
    return BUILD(node->builder, "mul", x,
                 view_number(node->cx, x->type, 1 + (x->type == TYPE_F32 ? 0x1p-21 : 0x1p-50)));
}

/* Along one axis, the elements that each sample takes, and their weights. */
typedef struct Neighbours {
    int count;
    const View *positions[4], *weights[4];
} Neighbours;

/* `count` is 1 for the nearest, 2 for a line, and 4 for Keys's cubic with the coefficient -0.75. Weights are as if the
 * axis had no ends. */
static Neighbours neighbours_of(Builder *builder, const View *at, int count)
{
    static const char *const weights[] = {"add(mul(mul(sub(mul(a, 1.25), 2.25), a), a), 1)",
                                          "mul(mul(sub(a, 1), square(sub(a, 2))), -0.75)"};
    Neighbours found = {.count = count};
    for (int i = 0; i < count; i++) {
        found.positions[i] = BUILD(builder, count == 1 ? "add(rint(a), b)" : "add(floor(a), b)", at, i - count / 4);
        const View *distance = BUILD(builder, "abs(sub(a, b))", at, found.positions[i]);
        found.weights[i] = count == 4 ? BUILD(builder, weights[i % 3 == 0], distance)
                                      : BUILD(builder, "sub(1, mul(a, b))", distance, count - 1);
    }
    return found;
}

/* Along an open axis, the positions and their weights are worked out as the model runs. */
static const View *resize_open(OnnxNode *node, const View *x, int axis, Sizing sizing)
{
    static const char *const grids[][2] = {
        {"half_pixel", "sub(div(add(a, 0.5), b), 0.5)"},
        {"pytorch_half_pixel", "mul(sub(div(add(a, 0.5), b), 0.5), minimum(sub(d, 1), 1))"},
        {"asymmetric", "div(a, b)"},
        {"align_corners", "div(mul(a, sub(c, 1)), maximum(sub(d, 1), 1))"}};
    static const char *const roundings[][2] = {{"round_prefer_floor", "ceil(sub(a, 0.5))"},
                                               {"round_prefer_ceil", "floor(add(a, 0.5))"},
                                               {"floor", "floor"},
                                               {"ceil", "ceil"}};
    Builder *builder = node->builder;
    bool is_old = node->scope->opset <= 10;
    const View *input = build_size(builder, x->shape[axis], TYPE_F64),
               *output = build_size(builder, sizing.size, TYPE_F64);
    const View *scale =
        sizing.scale ? view_number(node->cx, TYPE_F64, sizing.scale) : BUILD(builder, "div", output, input);
    const View *places = build_cast(builder, build_range(builder, sizing.size, 0), TYPE_F64), *at = NULL, *y = NULL;
    for (int i = 0; i < COUNT_OF(grids); i++)
        if (!strcmp(grids[i][0], is_old ? "asymmetric" : node_text(node, "coordinate_transformation_mode")))
            at = build_cast(builder, BUILD(builder, grids[i][1], places, scale, input, output), TYPE_F32);
    int taps = node_text_is(node, "mode", "nearest") ? 1 : node_text_is(node, "mode", "linear") ? 2 : 4;
    if (!at || node_flag(node, "antialias") || node_flag(node, "exclude_outside") ||
        (taps == 4 && node_real(node, "cubic_coeff_a") != -0.75)) {
        cx_fail(node->cx, "with these attributes it needs a fixed size along axis %d; give --dim one value", axis);
        return x;
    }
    const char *rounding = !is_old ? node_text(node, "nearest_mode") : sizing.scale < 1 ? "ceil" : "floor";
    for (int i = 0; taps == 1 && i < COUNT_OF(roundings); i++)
        at = strcmp(roundings[i][0], rounding) ? at : BUILD(builder, roundings[i][1], at);
    Neighbours near = neighbours_of(builder, at, taps);
    for (int i = 0; i < taps; i++) {
        const View *part =
            BUILD(builder, "gather(a, cast(b, to=i32), axis=c, positions=clamped)", x, near.positions[i], axis);
        const View *weights =
            view_with_last_axes(node->cx, build_cast(builder, near.weights[i], x->type), x->rank - axis);
        y = build_plus(builder, y, taps == 1 ? part : BUILD(builder, "mul", part, weights));
    }
    return y;
}

/* The last axes go first, so that the largest step works on whole rows. Integers are interpolated as floats. */
static void import_resize(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    Integers axes = node_axes(node, "axes", x->rank);
    Sizing sizings[MAX_RANK] = {0};
    if (!read_sizings(node, axes, sizings))
        return;
    Type type = x->type;
    if (!type_is_float(type) && !node_text_is(node, "mode", "nearest"))
        x = build_cast(node->builder, x, type_bytes(type) <= 2 ? TYPE_F32 : TYPE_F64);
    for (int i = axes.count - 1; i >= 0; i--) {
        ValueList region = region_attributes(node, i, axes.count);
        if (sizings[i].scale == 1 && !region.count)
            continue;
        if (size_is_open(sizings[i].size) || size_is_open(x->shape[axes.items[i]]))
            x = resize_open(node, x, (int)axes.items[i], sizings[i]);
        else
            x = BUILD(node->builder, "resize(a, axis=b, size=c, scale=d, ...)", x, axes.items[i], sizings[i].size,
                      sizings[i].scale, filter_attributes(node, &sizings[i]), region);
    }
    node_give(node, x->type == type ? x : build_cast(node->builder, whole_values(node, x), type));
}

/* Into 0..span, which the elements' centres cover with `corners`, and otherwise their whole widths. */
static const View *reflected(Builder *builder, const View *at, int64_t span, bool corners)
{
    return BUILD(builder, "sub(sub(b, abs(sub(mod(add(a, c), d), b))), c)", at, span, corners ? 0 : 0.5, 2 * span);
}

static Neighbours find_neighbours(OnnxNode *node, const View *coordinate, int64_t size)
{
    Builder *builder = node->builder;
    bool corners = node_integer(node, "align_corners");
    int64_t span = size - corners;
    bool reflects = node_text_is(node, "padding_mode", "reflection") && span;
    const char *mode = node_text(node, "mode");
    int count = !strcmp(mode, "nearest") ? 1 : text_ends_with(mode, "cubic") ? 4 : 2;
    const View *at = BUILD(builder, "sub(div(mul(add(a, 1), b), 2), c)", coordinate, span, corners ? 0 : 0.5);
    Neighbours found = neighbours_of(builder, reflects ? reflected(builder, at, span, corners) : at, count);
    for (int i = 0; i < count; i++) {
        const View *near =
            reflects && count == 4 ? reflected(builder, found.positions[i], span, corners) : found.positions[i];
        const View *inside = BUILD(builder, "clip(a, 0, b)", near, size - 1);
        if (node_text_is(node, "padding_mode", "zeros"))
            found.weights[i] = BUILD(builder, "where(equal(b, c), a, 0)", found.weights[i], near, inside);
        found.positions[i] = build_cast(builder, inside, TYPE_I64);
    }
    return found;
}

/* The weighted sum of rows of `pixels` over the neighbours along this axis and all later ones. */
static const View *blend(Builder *builder, const View *pixels, const View *row, const int64_t *sizes,
                         const Neighbours *axes, int count)
{
    if (!count)
        return BUILD(builder, "gather(a, b, axis=0, positions=clamped)", pixels, row);
    const View *total = NULL;
    for (int i = 0; i < axes->count; i++) {
        const View *inner = build_position(builder, row, *sizes, axes->positions[i]);
        const View *part = blend(builder, pixels, inner, sizes + 1, axes + 1, count - 1);
        total =
            build_plus(builder, total, BUILD(builder, "mul", part, view_new_axis(builder->cx, axes->weights[i], -1)));
    }
    return total;
}

/* The grid has the coordinates in reverse order: x, then y. */
static void import_grid_sample(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0], *grid = node->inputs.items[1];
    int count = x->rank - 2;
    if (!view_require_rank(node->cx, x, 3, 5) || grid->rank != x->rank || grid->shape[count + 1] != count) {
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

/* Evenly spaced samples of each region along the height (0) or the width (1), as [regions, height, width] with a size
 * of 1 for the other. One that is more than a pixel outside counts as 0. */
static Neighbours region_samples(OnnxNode *node, int axis, int64_t count)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    int64_t size = node->inputs.items[0]->shape[2 + axis];
    const char *mode = "coordinate_transformation_mode";
    bool is_centred = node_has(node, mode) ? node_text_is(node, mode, "half_pixel") : node->scope->opset >= 16;
    const View *edges = BUILD(builder, "sub(mul(a, spatial_scale), b)", node->inputs.items[1], is_centred ? 0.5 : 0);
    edges = view_new_axis(cx, view_new_axis(cx, edges, 1), 1);
    const View *first = view_index(cx, edges, 3, 1 - axis), *last = view_index(cx, edges, 3, 3 - axis);
    const View *length = BUILD(builder, is_centred ? "sub" : "maximum(sub(a, b), 1)", last, first);
    const View *steps = build_cast(builder, view_range(cx, count, 1 - axis), edges->type);
    const View *at = BUILD(builder, "add(a, mul(b, div(add(c, 0.5), d)))", first, length, steps, count);
    Neighbours found = neighbours_of(builder, at, 2);
    for (int i = 0; i < found.count; i++) {
        found.weights[i] =
            BUILD(builder, "where(logical_or(less(b, -1), less(c, b)), 0, a)", found.weights[i], at, size);
        found.positions[i] = BUILD(builder, "cast(clip(a, 0, b), to=i64)", found.positions[i], size - 1);
    }
    return found;
}

static void import_region_align(OnnxNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0], *regions = node->inputs.items[1], *images = node->inputs.items[2];
    if (node_integer(node, "sampling_ratio") <= 0 || !node_text_is(node, "mode", "avg"))
        cx_fail(cx,
                "only the mean of a fixed number of samples is supported; export it with a sampling_ratio such as 2");
    int64_t samples = node_size(node, "sampling_ratio", 1);
    int64_t height = node_size(node, "output_height", 1), width = node_size(node, "output_width", 1);
    if (x->rank != 4 || regions->rank != 2 || regions->shape[1] != 4 || images->rank != 1 ||
        images->shape[0] != regions->shape[0])
        cx_fail(cx, "it needs images of 4 axes, regions [N, 4], and an image's position for each");
    if (cx->failed)
        return;
    Neighbours axes[] = {region_samples(node, 0, height * samples), region_samples(node, 1, width * samples)};
    images = BUILD(builder, "checked", build_cast(builder, images, TYPE_I64), x->shape[0]);
    const View *y = blend(builder, view_merge(builder, view_move_axis(cx, x, 1, -1), 0, 3),
                          view_new_axis(cx, view_new_axis(cx, images, 1), 1), x->shape + 2, axes, 2);
    y = BUILD(builder, "average_pool(a, window=b, stride=b)", y, samples);
    node_give(node, view_move_axis(cx, y, -1, 1));
}

const OnnxOperator onnx_resize_operators[] = {
    {"GridSample", "x grid",
     "align_corners=0 mode=linear|bilinear|nearest|cubic|bicubic padding_mode=zeros|border|reflection",
     import_grid_sample, NULL},
    {"Resize", "x roi?! scales?! sizes?!$",
     "antialias=0 axes cubic_coeff_a=-0.75 exclude_outside=0 extrapolation_value=0 mode=nearest|linear|cubic "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
     "tf_half_pixel_for_nn|tf_crop_and_resize keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     import_resize, NULL},
    {"RoiAlign", "x rois batch_indices",
     "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height=1 output_width=1 "
     "sampling_ratio=0 spatial_scale=1",
     import_region_align, NULL},
    {"Upsample", "x scales?!", "mode=nearest|linear scales", import_resize, NULL},
    {0},
};
