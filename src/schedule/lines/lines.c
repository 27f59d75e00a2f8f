/* Replaces a nest by loops over tiles of its results:
 *
 *     for each tile of blocks { load the vectors
 *       for each image, and tile of rows and of periods { load the inputs
 *         for each tile in depth { load the box of data that the windows cover, and the weights; multiply }
 *         run the program; store } }
 *
 * Weights stay while there is one tile in depth, and so does the data if it is all in one box. A last tile of rows or
 * periods that would be short starts early instead, and stores some results again. Every piece is written as plain
 * loops, for which instructions are then selected, so the unifier vouches for each call. */
#include "schedule/lines/lines.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

typedef struct Sweep {
    Lines *lines;
    Context *cx;
    LinesLayout layout;
    const char *name;
    StmtList before, after, lets;
    const Scope *scope;
    const Expr *block_tile, *image, *row_tile, *period_tile, *depth_tile;
    const Expr *step;                       /* counts the tiles within one of blocks */
    const Expr *lacks_margins;              /* true if the box's slot does not have them from an earlier tile */
    Place packed;                           /* the weights, in main memory */
    Place box, weights, diagonals, vectors; /* on the device, as are the next four */
    Place addends, units;
    Place *inputs, *tiles;
    const Buffer *fill;
} Sweep;

static const char *name_of(const Sweep *sweep, const char *suffix)
{
    return cx_format(sweep->cx, "%s_%s", sweep->name, suffix);
}

static const Stmt *needed(const Sweep *sweep, const Stmt *calls)
{
    if (!calls)
        cx_fail(sweep->cx, "the device's instructions cannot move tiles of this shape");
    return calls ? calls : stmt_empty();
}

/* A buffer on the device, and the slot of it that is in use. */
static Place hold(Sweep *sweep, const char *suffix, Role role, int64_t blocks, const Expr *slot, int64_t slots)
{
    Context *cx = sweep->cx;
    Place place = {lines_buffer(sweep->lines, name_of(sweep, suffix), role, blocks * slots),
                   simplify_expr(cx, sweep->scope, expr_with(cx, OP_MUL, expr_with(cx, OP_MOD, slot, slots), blocks))};
    if (blocks)
        vec_push(cx, &sweep->lets, stmt_let(cx, place.buffer));
    return place;
}

static Place moved(Context *cx, Place place, const Expr *blocks)
{
    return (Place){place.buffer, expr_add(cx, place.block, blocks)};
}

static const Stmt *copy_blocks(Sweep *sweep, Loops *loops, Place to, Place from, int64_t block_elems)
{
    Context *cx = sweep->cx;
    const Expr *element = loops_add(cx, loops, "element", block_elems);
    const Expr *value = expr_cast(cx, to.buffer->type, place_element(sweep->lines, from, block_elems, element));
    const Stmt *nest =
        loops_around(cx, loops, stmt_store(cx, place_element(sweep->lines, to, block_elems, element), value));
    return needed(sweep,
                  select_instrs(cx, &sweep->lines->selector, sweep->scope, simplify_stmt(cx, sweep->scope, nest)));
}

static const Stmt *copy_run(Sweep *sweep, Place to, Place from, int64_t blocks, int64_t block_elems)
{
    Loops loops = {0};
    if (!blocks)
        return stmt_empty();
    const Expr *block = loops_add(sweep->cx, &loops, "block", blocks);
    return copy_blocks(sweep, &loops, moved(sweep->cx, to, block), moved(sweep->cx, from, block), block_elems);
}

/* Rows of a few pixels of a few blocks, with their strides in blocks on the device and in main memory. */
typedef struct Box {
    int64_t extents[3], held_strides[3], home_strides[3];
} Box;

static const Stmt *copy_box(Sweep *sweep, Box box, Place held, Place home, bool stores)
{
    static const char *const names[] = {"row", "pixel", "block"};
    Context *cx = sweep->cx;
    for (int i = 2, inner = 2; i-- > 0;) { /* so that what lies together moves together */
        bool joins = box.held_strides[i] == box.extents[inner] * box.held_strides[inner] &&
                     box.home_strides[i] == box.extents[inner] * box.home_strides[inner];
        box.extents[inner] *= joins ? box.extents[i] : 1;
        box.extents[i] = joins ? 1 : box.extents[i];
        inner = box.extents[i] == 1 ? inner : i;
    }
    Loops loops = {0};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const Expr *var = loops_add(cx, &loops, names[i], box.extents[i]);
        held.block = index_step(cx, var, box.held_strides[i], held.block);
        home.block = index_step(cx, var, box.home_strides[i], home.block);
    }
    return copy_blocks(sweep, &loops, stores ? home : held, stores ? held : home, sweep->lines->block);
}

/* One axis of the tiles, and of their boxes. */
typedef struct Cut {
    const Expr *tile;
    int64_t count, size, extent; /* of tiles, of one, and of the results */
    int64_t box, step, length;   /* positions in a box, the distance between them, and the data's extent */
    const Slide *slide;
} Cut;

static Cut cut_of(const Sweep *sweep, int axis)
{
    const Lines *lines = sweep->lines;
    const LinesLayout *layout = &sweep->layout;
    const Slide *rows = &lines->slides[ROW];
    if (axis == PIXEL)
        return (Cut){sweep->period_tile, layout->counts.periods, layout->tile.periods,
                     lines->periods,     layout->box_length,     1,
                     lines->data_length, &lines->along};
    return (Cut){sweep->row_tile,        layout->counts.rows,
                 layout->tile.rows,      lines->results.shape[ROW],
                 layout->box_rows,       rows->taps == 1 ? rows->stride : 1,
                 lines->data.shape[ROW], rows};
}

static const Expr *first_result(const Sweep *sweep, Cut cut)
{
    Context *cx = sweep->cx;
    return simplify_expr(cx, sweep->scope,
                         expr_with(cx, OP_MIN, expr_with(cx, OP_MUL, cut.tile, cut.size), cut.extent - cut.size));
}

/* The positions of a tile's box that are in the data. */
static Range inside_of(Cut cut, int64_t tile)
{
    int64_t origin = int64_min(tile * cut.size, cut.extent - cut.size) * cut.slide->stride - cut.slide->before;
    return (Range){int64_max(ceil_div(-origin, cut.step), 0),
                   int64_min(floor_div(cut.length - 1 - origin, cut.step), cut.box - 1)};
}

static const Stmt *load_fill(Sweep *sweep, const Expr *position, int64_t pixels)
{
    Context *cx = sweep->cx;
    const LinesLayout *layout = &sweep->layout;
    int64_t blocks = pixels * layout->box_blocks;
    int64_t most = int64_min(layout->box_rows * layout->box_length, 2 * layout->box_length) * layout->box_blocks;
    if (blocks && !sweep->fill)
        sweep->fill = lines_pack_fill(sweep->lines, most, name_of(sweep, "fill"), &sweep->before);
    const Stmt *code = stmt_empty();
    for (int64_t done = 0; done < blocks; done += most) {
        Place to = moved(cx, sweep->box, index_step(cx, position, layout->box_blocks, expr_index(cx, done)));
        code = stmt_then(cx, code,
                         copy_run(sweep, to, (Place){sweep->fill, expr_index(cx, 0)}, int64_min(most, blocks - done),
                                  sweep->lines->block));
    }
    return code;
}

/* The margins of neighbouring rows meet, and are filled as one. */
static const Stmt *load_box(Sweep *sweep, const Buffer *data, const Range inside[2])
{
    Context *cx = sweep->cx;
    const Lines *lines = sweep->lines;
    const LinesLayout *layout = &sweep->layout;
    int64_t rows = inside[0].max - inside[0].min + 1, pixels = inside[1].max - inside[1].min + 1;
    int64_t width = layout->box_length, whole = layout->box_rows * width, blocks = layout->box_blocks;
    if (rows < 1 || pixels < 1)
        return load_fill(sweep, expr_index(cx, 0), whole);
    int64_t first = inside[0].min * width + inside[1].min, end = inside[0].max * width + inside[1].max + 1;
    const Stmt *ends[] = {load_fill(sweep, expr_index(cx, 0), first),
                          load_fill(sweep, expr_index(cx, end), whole - end)};
    const Stmt *code = stmt_empty(), *margins = code;
    for (int i = 0; i < 2; i++) {
        const Stmt **part = (i ? whole - end : first) < width ? &margins : &code;
        *part = stmt_then(cx, *part, ends[i]);
    }
    if (rows > 1 && pixels < width) {
        Loops gaps = {.scope = sweep->scope};
        const Scope *scope = sweep->scope;
        const Expr *gap = index_step(cx, loops_add(cx, &gaps, "gap", rows - 1), width, expr_index(cx, first + pixels));
        sweep->scope = gaps.scope;
        margins = stmt_then(cx, margins, loops_around(cx, &gaps, load_fill(sweep, gap, width - pixels)));
        sweep->scope = scope;
    }
    code = stmt_then(cx, code, stmt_guard(cx, sweep->lacks_margins, margins));
    const Expr *corner[2];
    for (int i = 0; i < 2; i++) {
        Cut cut = cut_of(sweep, ROW + i);
        corner[i] = index_step(cx, first_result(sweep, cut), cut.slide->stride,
                               expr_index(cx, inside[i].min * cut.step - cut.slide->before));
    }
    int64_t line_blocks = lines->data_length * lines->data_blocks;
    const Expr *block = expr_with(cx, OP_MUL, lines->is_per_channel ? sweep->block_tile : sweep->depth_tile, blocks);
    block = index_step(cx, index_step(cx, sweep->image, lines->data.shape[ROW], corner[0]), line_blocks,
                       index_step(cx, corner[1], lines->data_blocks, block));
    Box box = {{rows, pixels, blocks},
               {width * blocks, blocks, 1},
               {line_blocks * cut_of(sweep, ROW).step, lines->data_blocks, 1}};
    return stmt_then(
        cx, code,
        copy_box(sweep, box, moved(cx, sweep->box, expr_index(cx, first * blocks)), (Place){data, block}, false));
}

/* Tiles from `first` on along `axis`. Those that have the same margins share their code. */
static const Stmt *load_data(Sweep *sweep, const Buffer *data, int axis, int64_t first, Range inside[2])
{
    if (axis > PIXEL)
        return load_box(sweep, data, inside);
    Cut cut = cut_of(sweep, axis);
    Range own = inside[axis - ROW] = inside_of(cut, first);
    int64_t end = first + 1;
    while (end < cut.count && inside_of(cut, end).min == own.min && inside_of(cut, end).max == own.max)
        end++;
    const Scope *scope = sweep->scope;
    if (cut.count > 1)
        sweep->scope = scope_bound(sweep->cx, scope, cut.tile, (Range){first, end - 1});
    const Stmt *code = load_data(sweep, data, axis + 1, 0, inside);
    sweep->scope = scope;
    if (end == cut.count)
        return code;
    return stmt_if(sweep->cx, expr_with(sweep->cx, OP_LT, cut.tile, end), code,
                   load_data(sweep, data, axis, end, inside));
}

/* Between rows of a tile and a tensor of the results' shape. */
static const Stmt *copy_tile(Sweep *sweep, Place held, const Buffer *home, Range rows, bool stores)
{
    Context *cx = sweep->cx;
    const Lines *lines = sweep->lines;
    LinesTile tile = sweep->layout.tile;
    const Expr *line = index_step(cx, sweep->image, lines->results.shape[ROW], first_result(sweep, cut_of(sweep, ROW)));
    const Expr *period = index_step(cx, expr_with(cx, OP_ADD, line, rows.min), lines->periods,
                                    first_result(sweep, cut_of(sweep, PIXEL)));
    const Expr *block =
        index_step(cx, period, lines->period_blocks, expr_with(cx, OP_MUL, sweep->block_tile, tile.blocks));
    Box box = {{rows.max - rows.min + 1, tile.periods, tile.blocks},
               {tile.periods * tile.blocks, tile.blocks, 1},
               {lines->periods * lines->period_blocks, lines->period_blocks, 1}};
    held = moved(cx, held, expr_index(cx, rows.min * tile.periods * tile.blocks));
    return copy_box(sweep, box, held, (Place){home, block}, stores);
}

/* `operation` throughout so many blocks. */
static const Stmt *apply(Sweep *sweep, Operation operation, Place to, Place other, int64_t blocks)
{
    Context *cx = sweep->cx;
    bool is_addend = operation.kind == OPERAND_ADDEND;
    int64_t period = operation.kind == OPERAND_VECTOR || is_addend ? sweep->layout.tile.blocks : blocks;
    Loops loops = {.scope = sweep->scope};
    const Expr *pixel = loops_add(cx, &loops, "pixel", blocks / period),
               *block = loops_add(cx, &loops, "block", period);
    to = moved(cx, to, index_step(cx, pixel, period, block));
    other = other.buffer ? moved(cx, other, block) : other;
    Place places[] = {is_addend ? sweep->units : other,
                      is_addend ? other : moved(cx, sweep->diagonals, expr_index(cx, operation.diagonal)), to};
    const Stmt *calls = operation.kind >= OPERAND_INPUT ? lines_multiply(sweep->lines, loops.scope, places)
                                                        : lines_apply(sweep->lines, loops.scope, operation, to, other);
    return needed(sweep, loops_around(cx, &loops, calls));
}

/* Goes through a phase's windows in the box. It multiplies, unless `from` is a copy of the box among the sums. */
static const Stmt *slide(Sweep *sweep, Phase phase, Place weights, Place from, Op op)
{
    Context *cx = sweep->cx;
    Lines *lines = sweep->lines;
    const LinesLayout *layout = &sweep->layout;
    const Slide *rows = &lines->slides[ROW], *along = &lines->along;
    bool by_channel = lines->is_per_channel && !lines->phases.count;
    bool joins = !by_channel && along->dilation == 1; /* the taps along a line follow one another, as do the depths */
    int64_t depth = layout->tile.depth, blocks = layout->box_blocks;
    Loops loops = {.scope = sweep->scope};
    const Expr *row_tap =
        loops_add(cx, &loops, "row_tap", op == OP_ADD || from.buffer != sweep->box.buffer ? rows->taps : 1);
    const Expr *tap = loops_add(cx, &loops, "tap", joins ? 1 : phase.taps);
    const Expr *deep = loops_add(cx, &loops, "depth_block", joins ? phase.taps * depth : depth);
    const Expr *row = loops_add(cx, &loops, "row", layout->tile.rows);
    const Expr *period = loops_add(cx, &loops, "period", layout->tile.periods);
    const Expr *block = loops_add(cx, &loops, "block", phase.blocks);

    const Expr *line =
        index_step(cx, row, rows->taps == 1 ? 1 : rows->stride, expr_with(cx, OP_MUL, row_tap, rows->dilation));
    const Expr *pixel =
        index_step(cx, period, along->stride, index_step(cx, tap, along->dilation, expr_index(cx, phase.first_tap)));
    from = moved(cx, from,
                 index_step(cx, index_step(cx, line, layout->box_length, pixel), blocks,
                            by_channel ? expr_with(cx, OP_ADD, block, phase.first) : deep));
    if (layout->weight_blocks)
        weights = moved(
            cx, weights,
            index_step(cx, index_step(cx, index_step(cx, block, rows->taps, row_tap), phase.taps, tap), depth, deep));
    const Expr *result = index_step(cx, index_step(cx, row, layout->tile.periods, period), layout->tile.blocks,
                                    expr_with(cx, OP_ADD, block, phase.first));
    Place to = moved(cx, sweep->tiles[0], result);
    const Stmt *calls = buffer_in(from.buffer, to.buffer->memory) && from.buffer->type == to.buffer->type
                            ? lines_apply(lines, loops.scope, (Operation){.op = op, OPERAND_TILE}, to, from)
                            : lines_multiply(lines, loops.scope, (Place[]){from, weights, to});
    return needed(sweep, loops_around(cx, &loops, calls));
}

static const Stmt *load_weights(Sweep *sweep, int64_t first, int64_t blocks)
{
    Context *cx = sweep->cx;
    const Expr *offset = expr_index(cx, first);
    const Stmt *load = copy_run(sweep, moved(cx, sweep->weights, offset), moved(cx, sweep->packed, offset), blocks,
                                sweep->lines->block * sweep->lines->block);
    return sweep->layout.counts.depth > 1 ? load : stmt_guard(cx, expr_with(cx, OP_EQ, sweep->step, 0), load);
}

/* Sums start at 0. A maximum starts at its first tap, and reads a copy of the box. */
static const Stmt *reduce_box(Sweep *sweep, int64_t plane)
{
    Context *cx = sweep->cx;
    const Lines *lines = sweep->lines;
    const LinesLayout *layout = &sweep->layout;
    Phase all = {0, layout->tile.blocks, 0, lines->along.taps};
    Op op = lines->reduce->op;
    if (op != OP_ADD) {
        int64_t blocks = layout->box_rows * layout->box_length * layout->box_blocks;
        Place wide = hold(sweep, "wide", RESULTS, blocks, expr_index(cx, 0), 1);
        const Stmt *code = stmt_then(cx, apply(sweep, (Operation){0}, wide, (Place){0}, blocks),
                                     apply(sweep, (Operation){.kind = OPERAND_INPUT}, wide, sweep->box, blocks));
        code = stmt_then(cx, code, slide(sweep, (Phase){0, all.blocks, 0, 1}, sweep->diagonals, sweep->box, op));
        return stmt_then(cx, code, slide(sweep, all, sweep->diagonals, wide, op));
    }
    if (!layout->weight_blocks)
        return slide(sweep, all, sweep->diagonals, sweep->box, op);
    const Stmt *code = stmt_empty();
    Phase part = {0, all.blocks / layout->parts, 0, all.taps};
    for (int64_t i = 0, first = plane * layout->weight_blocks;
         i < (lines->phases.count ? lines->phases.count : layout->parts); i++) {
        part.first = i * part.blocks;
        Phase phase = lines->phases.count ? lines->phases.items[i] : part;
        int64_t blocks = phase.blocks * phase.taps * lines->slides[ROW].taps * layout->tile.depth;
        code = stmt_then(cx, code, load_weights(sweep, first, blocks));
        code =
            stmt_then(cx, code, slide(sweep, phase, moved(cx, sweep->weights, expr_index(cx, first)), sweep->box, op));
        first += blocks;
    }
    if (layout->parts == 1 || layout->steps == 1)
        return code;
    Place weights = moved(cx, sweep->weights, expr_index(cx, plane * layout->weight_blocks));
    return stmt_if(cx, expr_with(cx, OP_EQ, sweep->step, 0), code, slide(sweep, all, weights, sweep->box, op));
}

static const Stmt *run_operations(Sweep *sweep, int begin, int end, Range rows)
{
    Context *cx = sweep->cx;
    int64_t row_blocks = sweep->layout.tile.periods * sweep->layout.tile.blocks;
    const Expr *first = expr_index(cx, rows.min * row_blocks);
    const Stmt *code = stmt_empty();
    for (int i = begin; i < end; i++) {
        Operation operation = sweep->lines->program.operations.items[i];
        Place other = {0};
        if (operation.kind == OPERAND_VECTOR || operation.kind == OPERAND_ADDEND)
            other = moved(cx, operation.kind == OPERAND_VECTOR ? sweep->vectors : sweep->addends,
                          expr_index(cx, operation.operand * sweep->layout.tile.blocks));
        else if (operation.kind > OPERAND_NUMBER)
            other =
                moved(cx, (operation.kind == OPERAND_TILE ? sweep->tiles : sweep->inputs)[operation.operand], first);
        code = stmt_then(cx, code,
                         apply(sweep, operation, moved(cx, sweep->tiles[operation.to], first), other,
                               (rows.max - rows.min + 1) * row_blocks));
    }
    return code;
}

/* Runs the rest of the program on rows of the tile, and stores them. Nothing else could run beside the last tile's
 * store, so that one goes in ever smaller parts. */
static const Stmt *finish_rows(Sweep *sweep, const Buffer *results, Range rows, bool is_last)
{
    Context *cx = sweep->cx;
    const Program *program = &sweep->lines->program;
    int64_t late = is_last ? lines_late_rows(sweep->lines, sweep->layout.tile, rows.max - rows.min + 1) : 0;
    Range part = {rows.min, rows.max - late};
    const Stmt *code = run_operations(sweep, program->early, program->operations.count, part);
    code = stmt_then(cx, code, copy_tile(sweep, sweep->tiles[program->result], results, part, true));
    return late ? stmt_then(cx, code, finish_rows(sweep, results, (Range){part.max + 1, rows.max}, true)) : code;
}

/* Cutting these loops would repeat the code within, and so its micro-ops. */
static const Stmt *tile_loop(Context *cx, const Expr *var, int64_t extent, const Stmt *body)
{
    if (extent == 1)
        return body;
    return stmt_for(cx, (Loop){var, expr_index(cx, 0), expr_index(cx, extent), LOOP_ROLLED, .body = body});
}

static const Stmt *reduce_tile(Sweep *sweep)
{
    Context *cx = sweep->cx;
    const Lines *lines = sweep->lines;
    const LinesLayout *layout = &sweep->layout;
    int64_t depths = layout->counts.depth, blocks = lines->planes * layout->weight_blocks;
    const Expr *turn =
        index_step(cx, index_step(cx, sweep->block_tile, layout->steps, sweep->step), depths, sweep->depth_tile);
    sweep->box =
        hold(sweep, "box", DATA, layout->box_rows * layout->box_length * layout->box_blocks, turn, layout->slots[DATA]);
    sweep->lacks_margins =
        layout->counts.periods > 1 ? expr_bool(cx, true) : expr_with(cx, OP_LT, turn, layout->slots[DATA]);
    sweep->weights =
        hold(sweep, "weights_tiles", WEIGHTS, blocks, depths > 1 ? turn : sweep->block_tile, layout->slots[WEIGHTS]);
    const Buffer *data = lines->stack.count
                             ? lines_stack_rows(lines, name_of(sweep, "data"), &sweep->before)
                             : lines_copy_in(lines, &lines->data, name_of(sweep, "data"), &sweep->before);
    const Stmt *code = load_data(sweep, data, ROW, 0, (Range[2]){0});
    if (layout->slots[DATA] == 1)
        code = stmt_guard(cx, expr_with(cx, OP_EQ, sweep->block_tile, 0), code);
    if (blocks)
        sweep->packed =
            (Place){lines_pack_weights(lines, layout, name_of(sweep, "weights"), &sweep->before),
                    expr_with(cx, OP_MUL, index_step(cx, sweep->block_tile, depths, sweep->depth_tile), blocks)};
    code = tile_loop(cx, sweep->depth_tile, depths, stmt_then(cx, code, reduce_box(sweep, 0)));
    Range rows = {0, layout->tile.rows - 1};
    code = stmt_then(cx, run_operations(sweep, 0, lines->program.first, rows), code);
    code = stmt_then(cx, code, run_operations(sweep, lines->program.first, lines->program.early, rows));
    code = lines->planes > 1 ? stmt_then(cx, code, reduce_box(sweep, 1)) : code;
    return stmt_then(cx, apply(sweep, (Operation){0}, sweep->tiles[0], (Place){0}, layout->tile_blocks), code);
}

static const Stmt *load_addends(Sweep *sweep)
{
    Context *cx = sweep->cx;
    const Lines *lines = sweep->lines;
    const LinesLayout *layout = &sweep->layout;
    int64_t blocks = lines->program.addends.count * layout->tile.blocks;
    if (!blocks)
        return stmt_empty();
    const Expr *zero = expr_index(cx, 0);
    sweep->units = hold(sweep, "units_tile", DATA, 1, zero, 1);
    sweep->addends =
        hold(sweep, "addends_tiles", WEIGHTS, blocks, sweep->block_tile, int64_min(layout->counts.blocks, 2));
    Place units = {lines_pack_units(lines, name_of(sweep, "units"), &sweep->before), zero};
    Place table = {lines_pack_addends(lines, layout, name_of(sweep, "addends"), &sweep->before),
                   expr_with(cx, OP_MUL, sweep->block_tile, blocks)};
    const Stmt *code = stmt_guard(cx, expr_with(cx, OP_EQ, sweep->block_tile, 0),
                                  copy_run(sweep, sweep->units, units, 1, lines->block));
    code = stmt_then(cx, code, copy_run(sweep, sweep->addends, table, blocks, lines->block * lines->block));
    return stmt_guard(cx, expr_with(cx, OP_EQ, sweep->step, 0), code);
}

static const Stmt *compute_tile(Sweep *sweep)
{
    Context *cx = sweep->cx;
    const Lines *lines = sweep->lines;
    const Program *program = &lines->program;
    const LinesLayout *layout = &sweep->layout;
    sweep->step = index_step(cx, index_step(cx, sweep->image, layout->counts.rows, sweep->row_tile),
                             layout->counts.periods, sweep->period_tile);
    const Expr *turn = index_step(cx, sweep->block_tile, layout->steps, sweep->step);
    sweep->tiles = cx_array(cx, Place, program->tiles);
    sweep->inputs = cx_array(cx, Place, program->inputs.count);
    for (int i = 0; i < program->tiles; i++)
        sweep->tiles[i] = hold(sweep, cx_format(cx, "sums_%d", i), RESULTS, layout->tile_blocks, turn,
                               i == program->result ? layout->slots[RESULTS] : 1);
    const Stmt *code = load_addends(sweep);
    code = lines->reduce ? stmt_then(cx, code, reduce_tile(sweep)) : code;
    Range rows = {0, layout->tile.rows - 1};
    for (int i = 0; i < program->inputs.count; i++) {
        const char *suffix = cx_format(cx, "input_%d", i);
        const Buffer *home = lines_copy_in(lines, &program->inputs.items[i], name_of(sweep, suffix), &sweep->before);
        sweep->inputs[i] =
            hold(sweep, cx_format(cx, "%s_tiles", suffix), DATA, layout->tile_blocks, turn, layout->slots[RESULTS]);
        code = stmt_then(cx, code, copy_tile(sweep, sweep->inputs[i], home, rows, false));
    }
    const Buffer *results = lines_copy_out(lines, name_of(sweep, "results"), &sweep->before, &sweep->after);
    const Stmt *finish = finish_rows(sweep, results, rows, true);
    int64_t last = layout->counts.blocks * layout->steps - 1;
    if (last && lines_late_rows(lines, layout->tile, layout->tile.rows))
        finish = stmt_if(cx, expr_with(cx, OP_LT, turn, last), finish_rows(sweep, results, rows, false), finish);
    return stmt_then(cx, code, finish);
}

static const Stmt *sweep_tiles(Sweep *sweep)
{
    Context *cx = sweep->cx;
    const Lines *lines = sweep->lines;
    const LinesLayout *layout = &sweep->layout;
    const Expr *zero = expr_index(cx, 0);
    Loops loops = {0};
    sweep->block_tile = loops_add(cx, &loops, "block_tile", layout->counts.blocks);
    sweep->image = loops_add(cx, &loops, "image", lines->results.shape[IMAGE]);
    sweep->row_tile = loops_add(cx, &loops, "row_tile", layout->counts.rows);
    sweep->period_tile = loops_add(cx, &loops, "period_tile", layout->counts.periods);
    sweep->depth_tile = loops_add(cx, &loops, "depth_tile", layout->counts.depth);
    sweep->scope = loops.scope;
    int64_t vector_blocks = lines->program.vectors.count * layout->tile.blocks,
            diagonals = lines->program.diagonals.count;
    sweep->diagonals = hold(sweep, "diagonals_tile", WEIGHTS, diagonals, zero, 1);
    sweep->vectors = hold(sweep, "vectors_tile", RESULTS, vector_blocks, zero, 1);

    const Stmt *code = tile_loop(cx, sweep->period_tile, layout->counts.periods, compute_tile(sweep));
    code = tile_loop(cx, sweep->image, lines->results.shape[IMAGE],
                     tile_loop(cx, sweep->row_tile, layout->counts.rows, code));
    if (vector_blocks) {
        Place table = {lines_pack_vectors(lines, layout, name_of(sweep, "vectors"), &sweep->before),
                       expr_with(cx, OP_MUL, sweep->block_tile, vector_blocks)};
        code = stmt_then(cx, copy_run(sweep, sweep->vectors, table, vector_blocks, lines->block), code);
    }
    code = tile_loop(cx, sweep->block_tile, layout->counts.blocks, code);
    if (diagonals) {
        Place table = {lines_pack_diagonals(lines, name_of(sweep, "diagonals"), &sweep->before), zero};
        code = stmt_then(cx, copy_run(sweep, sweep->diagonals, table, diagonals, lines->block * lines->block), code);
    }
    code = stmt_then(cx, stmt_then(cx, stmt_seq(cx, sweep->before), stmt_seq(cx, sweep->lets)),
                     simplify_stmt(cx, NULL, code));
    return stmt_then(cx, code, stmt_seq(cx, sweep->after));
}

const Proc *apply_offload_lines(Step *step)
{
    Context *cx = step->cx;
    const Arg *args = step->args, *sizes = args[1].items.items;
    const Stmt *store = stmt_inside_loops(args[0].stmt);
    if (store->kind != STMT_STORE)
        return step_refuse(step, "%s is more than one statement", args[0].text);
    if (args[1].items.count != 4)
        return step_refuse(step, "a tile is [rows, periods, blocks, depth]");
    Lines lines;
    Sweep sweep = {&lines, cx, .name = step_fresh_name(step, cx_format(cx, "%s_device", store->label))};
    const Stmt *code = NULL;
    Location blame = cx->blame;
    cx->blame = (Location){0};
    if (lines_read(cx, step->schedule, store, &lines)) {
        sweep.layout =
            lines_layout(&lines, (LinesTile){sizes[0].integer, sizes[1].integer, sizes[2].integer, sizes[3].integer});
        if (lines.period_blocks % sweep.layout.tile.blocks)
            cx_fail(cx, "the results have %lld blocks, which the tile's must divide", (long long)lines.period_blocks);
        else if (sweep.layout.counts.depth > 1 && lines.data_blocks % sweep.layout.tile.depth)
            cx_fail(cx, "the data has %lld blocks, which the tile's depth must divide", (long long)lines.data_blocks);
        else
            code = sweep_tiles(&sweep);
    }
    cx->blame = blame;
    if (cx->failed)
        return step_refuse(step, "%s", cx_take_error(cx));
    return layer_replace(cx, step->proc, &lines.layer, code);
}
