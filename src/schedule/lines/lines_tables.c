/* The CPU's stages. Those that read only constants are evaluated when building. */
#include "schedule/lines/lines.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum { SHORT_COPY_BYTES = 16 };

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

/* Loops over the tensor's own elements. Sets where one is in the tensor, and in the copy. */
static Loops over_image(Context *cx, const Image *image, const Buffer *copy, const Expr **own, const Expr **copied)
{
    Loops loops = {0};
    int64_t line_elems = image->shape[PIXEL] * image->shape[CHANNEL];
    bool pads_pixels = image->pixel_bytes != image->shape[CHANNEL];
    const Expr *line = loops_add(cx, &loops, "line", image->shape[IMAGE] * image->shape[ROW]);
    const Expr *pixel = loops_add(cx, &loops, "pixel", pads_pixels ? image->shape[PIXEL] : 1);
    const Expr *byte = loops_add(cx, &loops, "byte", pads_pixels ? image->shape[CHANNEL] : line_elems);
    if (byte->kind == EXPR_VAR && loops.loops.count > 1 && vec_last(loops.loops).end->value.integer <= SHORT_COPY_BYTES)
        vec_last(loops.loops).kind = LOOP_UNROLLED;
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
    int64_t count = image->shape[IMAGE] * image->shape[ROW];
    const Buffer *copy = new_table(cx, name, TYPE_I8, count, image->line_bytes, stages);
    Loops whole = {0};
    const Expr *line = loops_add(cx, &whole, "line", count), *byte = loops_add(cx, &whole, "byte", image->line_bytes);
    add_stage(cx, &whole, entry(cx, copy, line, byte), expr_int(cx, TYPE_I8, lines->fill), stages);
    const Expr *own, *copied;
    Loops loops = over_image(cx, image, copy, &own, &copied);
    add_stage(cx, &loops, copied, own, stages);
    return copy;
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
static const Expr *weight_at(const Lines *lines, const Expr *const at[IMAGE_AXES], const Expr *meets)
{
    Context *cx = lines->cx;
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
    return expr_select(cx, meets, weight, expr_int(cx, TYPE_I8, 0));
}

static int64_t pack_phase(const Lines *lines, const Phase *phase, const Buffer *table, int64_t first, StmtList *stages)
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
    add_stage(cx, &loops, entry(cx, table, position, element), weight_at(lines, at, meets), stages);
    return phase->blocks * rows * phase->taps;
}

/* In the order in which they are loaded. */
const Buffer *lines_pack_weights(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    const Buffer *table =
        new_table(cx, name, TYPE_I8, layout->counts.blocks * layout->counts.depth * layout->weight_blocks,
                  lines->block * lines->block, stages);
    int64_t first = 0;
    vec_each (phase, lines->phases)
        first += pack_phase(lines, phase, table, first, stages);
    if (lines->phases.count)
        return table;
    static const char *const names[] = {"block_tile", "depth_tile", "block", "row", "tap", "depth_block"};
    const int64_t extents[] = {layout->counts.blocks,   layout->counts.depth, layout->tile.blocks,
                               lines->slides[ROW].taps, lines->along.taps,    layout->tile.depth};
    const Expr *vars[COUNT_OF(names)], *position = expr_index(cx, 0), *lane, *depth;
    Loops loops = {0};
    for (int i = 0; i < COUNT_OF(names); i++)
        position = index_step(cx, position, extents[i], vars[i] = loops_add(cx, &loops, names[i], extents[i]));
    const Expr *element = over_block(lines, &loops, &lane, &depth);
    const Expr *block = index_step(cx, vars[0], layout->tile.blocks, vars[2]);
    const Expr *data_block = lines->is_per_channel ? block : index_step(cx, vars[1], layout->tile.depth, vars[5]);
    const Expr *at[] = {index_step(cx, block, lines->block, lane), vars[3], vars[4],
                        index_step(cx, data_block, lines->block, depth)};
    add_stage(cx, &loops, entry(cx, table, position, element), weight_at(lines, at, expr_bool(cx, true)), stages);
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

/* For each tile of blocks, one vector after another. */
const Buffer *lines_pack_vectors(const Lines *lines, const LinesLayout *layout, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    ExprList vectors = lines->program.vectors;
    const Buffer *table = new_table(cx, name, TYPE_I32, vectors.count * lines->period_blocks, lines->block, stages);
    for (int i = 0; i < vectors.count; i++) {
        Loops loops = {0};
        const Expr *tile = loops_add(cx, &loops, "block_tile", layout->counts.blocks);
        const Expr *block = loops_add(cx, &loops, "block", layout->tile.blocks);
        const Expr *lane = loops_add(cx, &loops, "lane", lines->block), *value = vectors.items[i];
        const Expr *channel = index_step(cx, index_step(cx, tile, layout->tile.blocks, block), lines->block, lane);
        if (lines->vars[CHANNEL]->kind == EXPR_VAR)
            value = expr_replace(cx, value, lines->vars[CHANNEL],
                                 expr_with(cx, OP_MOD, channel, lines->results.shape[CHANNEL]));
        const Expr *position =
            index_step(cx, index_step(cx, tile, vectors.count, expr_index(cx, i)), layout->tile.blocks, block);
        add_stage(cx, &loops, entry(cx, table, position, lane), value, stages);
    }
    return table;
}

const Buffer *lines_pack_fill(const Lines *lines, int64_t blocks, const char *name, StmtList *stages)
{
    Context *cx = lines->cx;
    const Buffer *table = new_table(cx, name, TYPE_I8, blocks, lines->block, stages);
    Loops loops = {0};
    const Expr *block = loops_add(cx, &loops, "block", blocks), *lane = loops_add(cx, &loops, "lane", lines->block);
    add_stage(cx, &loops, entry(cx, table, block, lane), expr_int(cx, TYPE_I8, lines->fill), stages);
    return table;
}
