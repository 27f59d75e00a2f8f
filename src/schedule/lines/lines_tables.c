/* The CPU's stages. Those that read only constants are evaluated when building. */
#include "schedule/lines/lines.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum { MOST_UNROLLED_PIXELS = 8 };

static const Buffer *new_table(Context *cx, const char *name, Type type, int64_t rows, int64_t length, StmtList *stages)
{
    const Buffer *table = buffer_sized(cx, name, type, 2, (int64_t[]){rows, length}, NULL);
    vec_push(cx, stages, stmt_let(cx, table));
    return table;
}

static const Expr *entry(Context *cx, const Buffer *table, const Expr *row, const Expr *column)
{
    return expr_load(cx, table, (const Expr *[]){row, column});
}

static void add_stage(Context *cx, const Loops *loops, const Expr *target, const Expr *value, StmtList *stages)
{
    vec_push(cx, stages, simplify_stmt(cx, NULL, loops_around(cx, loops, stmt_store(cx, target, value))));
}

static const Buffer *filled_table(const Lines *lines, const char *name, int64_t rows, int64_t length, StmtList *stages)
{
    Context *cx = lines->cx;
    const Buffer *table = new_table(cx, name, TYPE_I8, rows, length, stages);
    Loops loops = {0};
    const Expr *line = loops_add(cx, &loops, "line", rows), *byte = loops_add(cx, &loops, "byte", length);
    add_stage(cx, &loops, entry(cx, table, line, byte), expr_int(cx, TYPE_I8, lines->fill), stages);
    return table;
}

/* Loops over the tensor's own elements. Sets where one is in the tensor, and in the copy. */
static Loops over_image(Context *cx, const Image *image, const Buffer *copy, const Expr **own, const Expr **copied)
{
    Loops loops = {0};
    int64_t line_elems = image->shape[PIXEL] * image->shape[CHANNEL];
    bool pads_pixels = image->pixel_bytes != image->shape[CHANNEL];
    const Expr *line = loops_add(cx, &loops, "line", image->shape[IMAGE] * image->shape[ROW]);
    const Expr *pixel = loops_add(cx, &loops, "pixel", pads_pixels ? image->shape[PIXEL] : 1);
    const Expr *byte = loops_add(cx, &loops, "byte", pads_pixels ? image->shape[CHANNEL] : line_elems);
    *own = expr_load_flat(cx, image->buffer,
                          index_step(cx, line, line_elems, index_step(cx, pixel, image->shape[CHANNEL], byte)));
    *copied = entry(cx, copy, line,
                    index_step(cx, pixel, image->pixel_bytes, expr_with(cx, OP_ADD, byte, image->margin_bytes)));
    return loops;
}

const Buffer *lines_copy_in(const Lines *lines, const Image *image, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    if (!image_is_copied(image))
        return image->buffer;
    const Buffer *copy = filled_table(lines, name, image->shape[IMAGE] * image->shape[ROW], image->line_bytes, stages);
    const Expr *own, *copied;
    Loops loops = over_image(cx, image, copy, &own, &copied);
    add_stage(cx, &loops, copied, own, stages);
    return copy;
}

const Buffer *lines_stack_rows(const Lines *lines, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    const Stack *stack = &lines->stack;
    const int64_t *shape = lines->data.shape, *own = stack->source.shape;
    int64_t top = stack->rows.before, left = stack->pixels.before * own[CHANNEL];
    int64_t step = stack->pixels.stride * own[CHANNEL], own_length = own[PIXEL] * own[CHANNEL];
    int64_t height = (shape[ROW] - 1) * stack->rows.stride + stack->count,
            length = (shape[PIXEL] - 1) * step + stack->pitch;
    const Buffer *padded = filled_table(lines, cx_format(cx, "%s_padded", name), shape[IMAGE] * height, length, stages);

    Loops inside = {0};
    Range rows = {int64_max(top, 0), int64_min(top + own[ROW], height) - 1};
    Range bytes = {int64_max(left, 0), int64_min(left + own_length, length) - 1};
    if (rows.min <= rows.max && bytes.min <= bytes.max) {
        const Expr *image = loops_add(cx, &inside, "image", shape[IMAGE]);
        const Expr *row = expr_with(cx, OP_ADD, loops_add(cx, &inside, "row", rows.max - rows.min + 1), rows.min);
        const Expr *byte = expr_with(cx, OP_ADD, loops_add(cx, &inside, "byte", bytes.max - bytes.min + 1), bytes.min);
        const Expr *position = index_step(cx, index_step(cx, image, own[ROW], expr_with(cx, OP_SUB, row, top)),
                                          own_length, expr_with(cx, OP_SUB, byte, left));
        add_stage(cx, &inside, entry(cx, padded, index_step(cx, image, height, row), byte),
                  expr_load_flat(cx, stack->source.buffer, position), stages);
    }

    Loops loops = {0};
    const Buffer *table = new_table(cx, name, TYPE_I8, shape[IMAGE] * shape[ROW] * shape[PIXEL], lines->block, stages);
    const Expr *image = loops_add(cx, &loops, "image", shape[IMAGE]), *row = loops_add(cx, &loops, "row", shape[ROW]);
    const Expr *tap = loops_add(cx, &loops, "tap", stack->count), *pixel = loops_add(cx, &loops, "pixel", shape[PIXEL]);
    if (shape[PIXEL] <= MOST_UNROLLED_PIXELS)
        vec_last(loops.loops).kind = LOOP_UNROLLED;
    const Expr *byte = loops_add(cx, &loops, "byte", stack->pitch);
    add_stage(cx, &loops,
              entry(cx, table, index_step(cx, index_step(cx, image, shape[ROW], row), shape[PIXEL], pixel),
                    index_step(cx, tap, stack->pitch, byte)),
              entry(cx, padded, index_step(cx, image, height, index_step(cx, row, stack->rows.stride, tap)),
                    index_step(cx, pixel, step, byte)),
              stages);
    return table;
}

const Buffer *lines_copy_out(const Lines *lines, const char *name, StmtList *before, StmtList *after)
{
    Context *cx = lines->cx;
    const Image *image = &lines->results;
    if (!image_is_copied(image))
        return image->buffer;
    const Buffer *copy =
        new_table(cx, name, TYPE_I8, image->shape[IMAGE] * image->shape[ROW], image->line_bytes, before);
    const Expr *own, *copied;
    Loops loops = over_image(cx, image, copy, &own, &copied);
    add_stage(cx, &loops, own, copied, after);
    return copy;
}

/* Adds the loops over one block of weights, and returns the element's place in it. */
static const Expr *over_block(const Lines *lines, Loops *loops, const Expr **lane, const Expr **depth)
{
    Context *cx = lines->cx;
    const Expr *outer = loops_add(cx, loops, "outer", lines->block),
               *inner = loops_add(cx, loops, "inner", lines->block);
    *lane = lines->lanes_are_outer ? outer : inner;
    *depth = lines->lanes_are_outer ? inner : outer;
    return index_step(cx, outer, lines->block, inner);
}

/* `at` has the output channel, then the taps. The weight is 0 unless `meets`, and beyond the tensor. */
static const Expr *weight_at(const Lines *lines, const Expr *plane, const Expr *at[IMAGE_AXES], const Expr *meets)
{
    Context *cx = lines->cx;
    const Stack *stack = &lines->stack;
    if (stack->count) {
        const Expr *byte = expr_with(cx, OP_MOD, at[CHANNEL], stack->pitch);
        at[ROW] = index_step(cx, at[ROW], stack->count, expr_with(cx, OP_DIV, at[CHANNEL], stack->pitch));
        at[PIXEL] = expr_with(cx, OP_DIV, byte, stack->source.shape[CHANNEL]);
        at[CHANNEL] = expr_with(cx, OP_MOD, byte, stack->source.shape[CHANNEL]);
        meets = expr_and(cx, expr_with(cx, OP_LT, at[ROW], stack->rows.taps),
                         expr_with(cx, OP_LT, at[PIXEL], stack->pixels.taps));
    }
    Substitution values = {0};
    if (lines->vars[CHANNEL]->kind == EXPR_VAR)
        substitution_add(cx, &values, lines->vars[CHANNEL], at[0]);
    for (int axis = ROW; axis < IMAGE_AXES; axis++)
        if (lines->slides[axis].tap)
            substitution_add(cx, &values, lines->slides[axis].tap, at[axis]);
    meets = expr_and(cx, meets, expr_with(cx, OP_LT, at[0], lines->results.shape[CHANNEL]));
    meets = expr_and(cx, meets,
                     lines->is_per_channel ? expr_binary(cx, OP_EQ, at[CHANNEL], at[0])
                                           : expr_with(cx, OP_LT, at[CHANNEL], lines->data.shape[CHANNEL]));
    const Expr *weight = lines->weights ? expr_substitute(cx, lines->weights, &values) : expr_int(cx, TYPE_I8, 1);
    if (lines->planes > 1) /* the low byte is signed too */
        weight = expr_cast(cx, TYPE_I8,
                           expr_select(cx, expr_with(cx, OP_EQ, plane, 0),
                                       expr_with(cx, OP_SHR, expr_with(cx, OP_ADD, weight, 128), 8), weight));
    return expr_select(cx, meets, weight, expr_int(cx, TYPE_I8, 0));
}

static int64_t pack_phase(const Lines *lines, const Phase *phase, const Buffer *table, int64_t plane, int64_t first,
                          StmtList *stages)
{
    Context *cx = lines->cx;
    const Slide *slide = &lines->slides[PIXEL];
    int64_t inputs = lines->data.shape[CHANNEL], outputs = lines->results.shape[CHANNEL],
            rows = lines->slides[ROW].taps;
    Loops loops = {0};
    const Expr *block = loops_add(cx, &loops, "block", phase->blocks), *row = loops_add(cx, &loops, "row", rows);
    const Expr *tap = loops_add(cx, &loops, "tap", phase->taps), *lane, *depth;
    const Expr *element = over_block(lines, &loops, &lane, &depth);
    const Expr *result = index_step(cx, expr_with(cx, OP_ADD, block, phase->first), lines->block, lane);
    const Expr *byte =
        index_step(cx, expr_with(cx, OP_ADD, tap, phase->first_tap - lines->along.before), lines->block, depth);
    const Expr *distance = index_step(cx, expr_with(cx, OP_DIV, result, outputs), -slide->stride,
                                      expr_with(cx, OP_ADD, expr_with(cx, OP_DIV, byte, inputs), slide->before));
    const Expr *at[] = {expr_with(cx, OP_MOD, result, outputs), row, expr_with(cx, OP_DIV, distance, slide->dilation),
                        expr_with(cx, OP_MOD, byte, inputs)};
    const Expr *meets = expr_and(cx, expr_with(cx, OP_GE, at[PIXEL], 0), expr_with(cx, OP_LT, at[PIXEL], slide->taps));
    meets = expr_and(cx, meets, expr_with(cx, OP_EQ, expr_with(cx, OP_MOD, distance, slide->dilation), 0));
    const Expr *position =
        index_step(cx, index_step(cx, block, rows, row), phase->taps, expr_with(cx, OP_ADD, tap, first));
    add_stage(cx, &loops, entry(cx, table, position, element), weight_at(lines, expr_index(cx, plane), at, meets),
              stages);
    return phase->blocks * rows * phase->taps;
}

/* In the order in which they are loaded. */
const Buffer *lines_pack_weights(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    const Buffer *table = new_table(
        cx, name, TYPE_I8, layout->counts.blocks * layout->counts.depth * lines->planes * layout->weight_blocks,
        lines->block * lines->block, stages);
    for (int64_t plane = 0, first = 0; plane < lines->planes; plane++)
        vec_each (phase, lines->phases)
            first += pack_phase(lines, phase, table, plane, first, stages);
    if (lines->phases.count)
        return table;
    static const char *const names[] = {"block_tile", "depth_tile", "plane", "block", "row", "tap", "depth_block"};
    const int64_t extents[] = {layout->counts.blocks,   layout->counts.depth, lines->planes,     layout->tile.blocks,
                               lines->slides[ROW].taps, lines->along.taps,    layout->tile.depth};
    const Expr *vars[COUNT_OF(names)], *position = expr_index(cx, 0), *lane, *depth;
    Loops loops = {0};
    for (int i = 0; i < COUNT_OF(names); i++)
        position = index_step(cx, position, extents[i], vars[i] = loops_add(cx, &loops, names[i], extents[i]));
    const Expr *element = over_block(lines, &loops, &lane, &depth);
    const Expr *block = index_step(cx, vars[0], layout->tile.blocks, vars[3]);
    const Expr *data_block = lines->is_per_channel ? block : index_step(cx, vars[1], layout->tile.depth, vars[6]);
    const Expr *at[] = {index_step(cx, block, lines->block, lane), vars[4], vars[5],
                        index_step(cx, data_block, lines->block, depth)};
    add_stage(cx, &loops, entry(cx, table, position, element), weight_at(lines, vars[2], at, expr_bool(cx, true)),
              stages);
    return table;
}

const Buffer *lines_pack_diagonals(const Lines *lines, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    const Buffer *table =
        new_table(cx, name, TYPE_I8, lines->program.diagonals.count, lines->block * lines->block, stages);
    for (int i = 0; i < lines->program.diagonals.count; i++) {
        Loops loops = {0};
        const Expr *lane, *depth, *element = over_block(lines, &loops, &lane, &depth);
        const Expr *value =
            expr_select(cx, expr_binary(cx, OP_EQ, lane, depth),
                        expr_int(cx, TYPE_I8, lines->program.diagonals.items[i]), expr_int(cx, TYPE_I8, 0));
        add_stage(cx, &loops, entry(cx, table, expr_index(cx, i), element), value, stages);
    }
    return table;
}

/* Adds the loops over the blocks of one of the `vectors`, and returns the block's place: for each tile of blocks, one
 * vector follows another. `*first` is the block's first channel. */
static const Expr *over_vector(const Lines *lines, const LinesLayout *layout, ExprList vectors, int which, Loops *loops,
                               const Expr **first)
{
    Context *cx = lines->cx;
    const Expr *tile = loops_add(cx, loops, "block_tile", layout->counts.blocks);
    const Expr *block = loops_add(cx, loops, "block", layout->tile.blocks);
    *first = expr_with(cx, OP_MUL, index_step(cx, tile, layout->tile.blocks, block), lines->block);
    return index_step(cx, index_step(cx, tile, vectors.count, expr_index(cx, which)), layout->tile.blocks, block);
}

static const Expr *vector_at(const Lines *lines, const Expr *vector, const Expr *first, const Expr *lane)
{
    Context *cx = lines->cx;
    const Expr *channel = expr_with(cx, OP_MOD, expr_add(cx, first, lane), lines->results.shape[CHANNEL]);
    return lines->vars[CHANNEL]->kind == EXPR_VAR ? expr_replace(cx, vector, lines->vars[CHANNEL], channel) : vector;
}

const Buffer *lines_pack_vectors(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    ExprList vectors = lines->program.vectors;
    const Buffer *table = new_table(cx, name, TYPE_I32, vectors.count * lines->period_blocks, lines->block, stages);
    for (int i = 0; i < vectors.count; i++) {
        Loops loops = {0};
        const Expr *first, *position = over_vector(lines, layout, vectors, i, &loops, &first);
        const Expr *lane = loops_add(cx, &loops, "lane", lines->block);
        add_stage(cx, &loops, entry(cx, table, position, lane), vector_at(lines, vectors.items[i], first, lane),
                  stages);
    }
    return table;
}

/* The first digit counts ones, and the others share the multiples of 127 evenly. */
const Buffer *lines_pack_addends(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    ExprList addends = lines->program.addends;
    const Buffer *table =
        new_table(cx, name, TYPE_I8, addends.count * lines->period_blocks, lines->block * lines->block, stages);
    for (int i = 0; i < addends.count; i++) {
        Loops loops = {0};
        const Expr *first, *position = over_vector(lines, layout, addends, i, &loops, &first);
        const Expr *lane, *depth, *element = over_block(lines, &loops, &lane, &depth);
        const Expr *value = vector_at(lines, addends.items[i], first, lane);
        const Expr *shared = expr_add(cx, expr_with(cx, OP_DIV, value, INT8_MAX),
                                      expr_cast(cx, TYPE_I32, expr_with(cx, OP_SUB, depth, 1)));
        value = expr_select(cx, expr_with(cx, OP_EQ, depth, 0), expr_with(cx, OP_MOD, value, INT8_MAX),
                            expr_with(cx, OP_DIV, shared, lines->block - 1));
        add_stage(cx, &loops, entry(cx, table, position, element), expr_cast(cx, TYPE_I8, value), stages);
    }
    return table;
}

const Buffer *lines_pack_units(const Lines *lines, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    const Buffer *table = new_table(cx, name, TYPE_I8, 1, lines->block, stages);
    Loops loops = {0};
    const Expr *depth = loops_add(cx, &loops, "depth", lines->block);
    add_stage(
        cx, &loops, entry(cx, table, expr_index(cx, 0), depth),
        expr_select(cx, expr_with(cx, OP_EQ, depth, 0), expr_int(cx, TYPE_I8, 1), expr_int(cx, TYPE_I8, INT8_MAX)),
        stages);
    return table;
}

const Buffer *lines_pack_fill(const Lines *lines, int64_t blocks, const char *name, StmtList *stages)
{
    return filled_table(lines, name, blocks, lines->block, stages);
}
