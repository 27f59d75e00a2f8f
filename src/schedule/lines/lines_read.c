/* Sees a nest as a window that slides over an image, or as none, and cuts the lines into periods. */
#include "schedule/lines/lines.h"

#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"

#include <math.h>

enum { STORE_CYCLES = 3, SHIFT_CYCLES = 2 }; /* for a block, roughly */
enum { MOST_PERIOD_BLOCKS = 64, MOST_PARTS = 8, MOST_STEPS_FOR_PARTS = 8, LEAST_BLOCKS_FOR_EACH_OPERATION = 4 };
enum { PART_WEIGHT_BLOCKS = 32 }; /* a phase ends there, so that its product need not wait for more */

static bool read_product(Context *cx, const Instr *instr, ProductInstr *read)
{
    static const int64_t wanted[DIRECTION_COUNT] = {1 << 10, 1 << 10, 1 << 10, 1};
    if (!instr->device || !instr_multiplies(cx, instr) || product_read_instr(cx, instr, false, wanted, read))
        return false;
    for (Role role = DATA; role < ROLE_COUNT; role++)
        if (!buffer_is_on_device(instr->device, read->operands[role]) ||
            read->operands[role]->type != (role == RESULTS ? TYPE_I32 : TYPE_I8))
            return false;
    return read->extents[ROWS] == 1 && read->extents[BATCH] == 1 && read->extents[COLUMNS] == read->extents[DEPTH];
}

static const Instr *find_product(Context *cx, InstrList instrs, ProductInstr *read)
{
    vec_each (instr, instrs)
        if (read_product(cx, *instr, read))
            return *instr;
    return NULL;
}

int64_t lines_block(Context *cx, InstrList instrs)
{
    ProductInstr read;
    return find_product(cx, instrs, &read) ? read.extents[DEPTH] : 0;
}

static bool read_device(Lines *lines)
{
    ProductInstr read;
    const Instr *product = find_product(lines->cx, lines->selector.instrs, &read);
    if (!product)
        return cx_fail(lines->cx, "the target has no accelerator that multiplies one row of bytes by a square block");
    lines->planes = 1;
    lines->device = product->device;
    lines->block = read.extents[DEPTH];
    for (Role role = DATA; role < ROLE_COUNT; role++)
        lines->operands[role] = read.operands[role];
    vec_each (loop, read.loops)
        lines->lanes_are_outer |= loop->direction == DEPTH && loop->strides[WEIGHTS] == 1;
    return true;
}

/* A buffer of lower rank lacks the first axes; with `has_image` it lacks the middle ones. */
static bool read_image(Context *cx, const Expr *load, bool has_image, Image *image, const Expr *subscripts[IMAGE_AXES])
{
    *image = (Image){load, load->buffer, .shape = {1, 1, 1, 1}};
    for (int axis = 0; axis < IMAGE_AXES; axis++)
        subscripts[axis] = expr_index(cx, 0);
    if (load->kind != EXPR_LOAD || load->type != TYPE_I8 || !memory_is_cpus(load->buffer->memory) ||
        load->buffer->strides[0] || !load->count || load->count > IMAGE_AXES)
        return false;
    for (int i = 0; i < load->count; i++) {
        int axis = has_image && i == 0 && load->count > 1 ? IMAGE : IMAGE_AXES - load->count + i;
        subscripts[axis] = load->args[i];
        if (!expr_get_int(load->buffer->shape[i], &image->shape[axis]))
            return false;
    }
    return true;
}

bool lines_read_input(const Lines *lines, const Expr *load, Image *image)
{
    Context *cx = lines->cx;
    const Expr *target = lines->results.element;
    if (load->kind != EXPR_LOAD || load->type != TYPE_I8 || !memory_is_cpus(load->buffer->memory) ||
        load->buffer->strides[0] || load->buffer == target->buffer ||
        buffer_elements(load->buffer) != buffer_elements(target->buffer))
        return false;
    *image = lines->results;
    image->element = load;
    image->buffer = load->buffer;
    const Expr *distance = expr_sub(cx, expr_flat_position(cx, load), expr_flat_position(cx, target));
    return expr_is_int(simplify_expr(cx, lines->scope, distance), 0);
}

static int64_t extent_of(const Lines *lines, const Expr *var)
{
    vec_each (axis, lines->layer.formula.axes)
        if (axis->var == var)
            return axis->extent->value.integer;
    return 1;
}

static bool has_pixel_variable(const Lines *lines, const Expr *value)
{
    for (int axis = 0; axis < CHANNEL; axis++)
        if (lines->vars[axis]->kind == EXPR_VAR && expr_contains(value, lines->vars[axis]))
            return true;
    return false;
}

/* Returns the data's part of the term. */
static const Expr *read_term(Lines *lines)
{
    Context *cx = lines->cx;
    const Expr *term = formula_term(cx, &lines->layer.formula), *channel = lines->vars[CHANNEL];
    if (lines->reduce->op != OP_ADD || !expr_is_op(term, OP_MUL))
        return term;
    bool swaps = has_pixel_variable(lines, term->args[1]) ||
                 (!has_pixel_variable(lines, term->args[0]) && channel->kind == EXPR_VAR &&
                  expr_contains(term->args[0], channel) && !expr_contains(term->args[1], channel));
    const Expr *weights = term->args[!swaps];
    Range range = range_of(cx, lines->scope, weights);
    if (has_pixel_variable(lines, weights) || range.min < INT16_MIN || range.max > LARGEST_WEIGHT)
        cx_fail(cx, "its weights are not one or two signed bytes that all pixels share");
    /* All the weights are packed, whatever the condition on the terms. */
    if (term != lines->reduce->args[0] && layer_load_outside(cx, &lines->layer, weights, NULL))
        cx_fail(cx, "its weights are read under a condition");
    lines->planes = range_fits(range, TYPE_I8) ? 1 : 2;
    lines->weights = expr_cast(cx, lines->planes > 1 ? TYPE_I32 : TYPE_I8, without_exact_casts(weights));
    return term->args[swaps];
}

static bool read_slide(Lines *lines, int axis, const Expr *subscript)
{
    Linear sum = linear_of(lines->cx, subscript);
    Slide *slide = &lines->slides[axis];
    *slide = (Slide){.taps = 1, .dilation = 1, .before = -sum.constant};
    vec_each (term, sum.terms) {
        if (term->coefficient < 1 || term->coefficient > INT16_MAX)
            return false;
        if (term->atom == lines->vars[axis]) {
            slide->stride = term->coefficient;
            continue;
        }
        if (slide->tap || term->atom->kind != EXPR_VAR || !reduction_runs_over(lines->reduce, term->atom))
            return false;
        slide->tap = term->atom;
        slide->taps = extent_of(lines, term->atom);
        slide->dilation = term->coefficient;
    }
    if (!slide->stride && lines->vars[axis]->kind == EXPR_VAR && axis != CHANNEL)
        return false;
    slide->stride += !slide->stride && axis != CHANNEL;
    return true;
}

/* The load in `if inside then x[...] else fill`, or else what is no load. */
static const Expr *read_data(Lines *lines, const Expr *data)
{
    Factor factor;
    if (!factor_read(lines->cx, data, &factor) || !layer_settle_factor(lines->cx, &lines->layer, &factor) ||
        (factor.padding &&
         (!expr_get_int(factor.padding, &lines->fill) || !range_fits((Range){lines->fill, lines->fill}, TYPE_I8))))
        return expr_poison();
    return without_exact_casts(factor.value);
}

static bool read_window(Lines *lines)
{
    Context *cx = lines->cx;
    const Expr *subscripts[IMAGE_AXES];
    Op op = lines->reduce->op;
    if (!read_image(cx, read_data(lines, read_term(lines)), false, &lines->data, subscripts) || op == OP_MUL ||
        (op == OP_ADD && lines->reduce->type != TYPE_I32))
        return cx_fail(cx, "it is no sum, maximum or minimum over an image of i8");
    bool slides = true;
    ExprList taps = {0};
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        slides &= read_slide(lines, axis, subscripts[axis]);
        const Expr *tap = lines->slides[axis].tap;
        slides &= !tap || exprs_find(taps, tap) < 0;
        if (tap)
            vec_push(cx, &taps, tap);
    }
    vec_each (axis, lines->layer.formula.axes)
        slides &= !axis->reduces || exprs_find(taps, axis->var) >= 0;
    const Slide *image = &lines->slides[IMAGE], *channel = &lines->slides[CHANNEL];
    int64_t channels = lines->data.shape[CHANNEL];
    lines->is_per_channel = channel->stride || (channels == 1 && lines->results.shape[CHANNEL] == 1);
    slides &= image->stride == 1 && !image->tap && !image->before && !channel->before && channel->dilation == 1 &&
              lines->data.shape[IMAGE] >= lines->results.shape[IMAGE];
    slides &= lines->is_per_channel ? channel->stride <= 1 && !channel->tap && channels == lines->results.shape[CHANNEL]
                                    : channel->taps == channels && lines->weights;
    return slides || cx_fail(cx, "its window does not slide over whole pixels, channels last");
}

static bool read_layer(Lines *lines)
{
    Context *cx = lines->cx;
    const Formula *formula = &lines->layer.formula;
    if (lines->layer.why_not)
        return cx_fail(cx, "%s", lines->layer.why_not);
    const Expr *target = formula->target, *first = formula->reduce ? expr_find(formula->reduce, EXPR_LOAD) : NULL;
    lines->scope = lines->layer.scope;
    lines->value = formula->value;
    lines->reduce = formula->reduce;
    bool has_image = target->count == 2 && first && first->count == IMAGE_AXES; /* as a global pool */
    bool is_whole = read_image(cx, target, has_image, &lines->results, lines->vars);
    for (int axis = 0; axis < IMAGE_AXES && is_whole; axis++) {
        const Expr *var = lines->vars[axis];
        is_whole =
            extent_of(lines, var) == lines->results.shape[axis] &&
            (var->kind == EXPR_VAR ? exprs_find((ExprList){lines->vars, axis, 0}, var) < 0 : expr_is_int(var, 0));
    }
    if (!is_whole || expr_reads(lines->value, target->buffer))
        return cx_fail(cx, "it does not write a whole tensor of i8, of at most %d axes", IMAGE_AXES);
    return (!lines->reduce || read_window(lines)) && !cx->failed;
}

/* Periods */

static void set_pitch(const Lines *lines, Image *image, bool pads_pixels)
{
    image->pixel_bytes = pads_pixels ? round_up(image->shape[CHANNEL], lines->block) : image->shape[CHANNEL];
    image->line_bytes = round_up(image->margin_bytes + image->shape[PIXEL] * image->pixel_bytes, lines->block);
}

bool image_is_copied(const Image *image)
{
    return image->line_bytes != image->shape[PIXEL] * image->shape[CHANNEL];
}

/* Returns the blocks of weights that they need. */
static int64_t find_phases(Lines *lines)
{
    const Slide *slide = &lines->slides[PIXEL];
    int64_t block = lines->block, outputs = lines->results.shape[CHANNEL], inputs = lines->data.shape[CHANNEL];
    int64_t start = floor_div(-slide->before * inputs, block), total = 0;
    lines->along = (Slide){ceil_div(lines->period * slide->stride * inputs, block), .dilation = 1, .before = -start};
    for (int64_t j = 0; j < lines->period_blocks; j++) {
        int64_t first_pixel = j * block / outputs;
        int64_t last_pixel = int64_min((j * block + block - 1) / outputs, lines->period - 1);
        int64_t end = (last_pixel * slide->stride - slide->before + (slide->taps - 1) * slide->dilation + 1) * inputs;
        int64_t first_tap = floor_div((first_pixel * slide->stride - slide->before) * inputs, block) - start;
        Phase phase = {j, 1, first_tap, ceil_div(end, block) - start - first_tap};
        if (j && vec_last(lines->phases).first_tap == first_tap && vec_last(lines->phases).taps == phase.taps &&
            vec_last(lines->phases).blocks * phase.taps * lines->slides[ROW].taps < PART_WEIGHT_BLOCKS)
            vec_last(lines->phases).blocks++;
        else
            vec_push(lines->cx, &lines->phases, phase);
        lines->along.taps = int64_max(lines->along.taps, first_tap + phase.taps);
        total += phase.taps * lines->slides[ROW].taps;
    }
    return total;
}

/* Neighbouring pixels share blocks, and the weights have zeros where a lane does not meet a byte. */
static bool try_phases(Lines *lines)
{
    int64_t block = lines->block, width = lines->results.shape[PIXEL], outputs = lines->results.shape[CHANNEL];
    int64_t step = lines->reduce ? lines->slides[PIXEL].stride * lines->data.shape[CHANNEL] : block;
    if (width == 1 || (lines->reduce && lines->reduce->op != OP_ADD) ||
        (outputs % block == 0 && (!lines->reduce || lines->data.shape[CHANNEL] % block == 0)))
        return false;
    for (lines->period = 1; lines->period < width && (lines->period * outputs % block || lines->period * step % block);)
        lines->period++;
    lines->period_blocks = ceil_div(lines->period * outputs, block);
    if (lines->period_blocks > MOST_PERIOD_BLOCKS)
        return false;
    const Memory *memory = device_memory(lines->device, lines->operands[WEIGHTS]->memory);
    Slide *slide = &lines->slides[PIXEL], own = *slide;
    if (lines->data.shape[PIXEL] * lines->data.shape[CHANNEL] % block && slide->before > 0) {
        lines->data.margin_bytes = slide->before * lines->data.shape[CHANNEL]; /* it is copied anyway */
        slide->before = 0;
    }
    if (lines->reduce && find_phases(lines) * lines->planes * block * block > memory->bytes * 7 / 8) {
        *slide = own;
        lines->data.margin_bytes = lines->phases.count = 0;
        return false;
    }
    return true;
}

/* It must save the device twice what it costs the CPU, which is about two instructions for a row and two for a block.
 */
static void try_stacking(Lines *lines)
{
    Slide *rows = &lines->slides[ROW], *pixels = &lines->slides[PIXEL];
    int64_t block = lines->block, pitch = 1, *results = lines->results.shape;
    while (pitch < pixels->taps * lines->data.shape[CHANNEL])
        pitch *= 2;
    if (!lines->weights || lines->is_per_channel || rows->dilation > 1 || pixels->dilation > 1 || block % pitch ||
        block / pitch % rows->stride || results[CHANNEL] % block)
        return;
    int64_t count = block / pitch, taps = ceil_div(rows->taps, count), dilation = count / rows->stride;
    int64_t height = results[ROW] + (taps - 1) * dilation;
    if (results[ROW] * (rows->taps - taps) * (results[CHANNEL] / block) * lines->planes < 4 * (count + 1) * height)
        return;
    lines->stack = (Stack){count, pitch, lines->data, *rows, *pixels};
    lines->data = (Image){.shape = {results[IMAGE], height, results[PIXEL], block}};
    *rows = (Slide){1, taps, dilation, 0, rows->tap};
    *pixels = (Slide){1, 1, 1, 0, pixels->tap};
}

static void cut_lines(Lines *lines)
{
    try_stacking(lines);
    bool shares_blocks = try_phases(lines);
    set_pitch(lines, &lines->results, !shares_blocks);
    set_pitch(lines, &lines->data, !shares_blocks);
    if (!shares_blocks) {
        lines->period = 1;
        lines->period_blocks = lines->results.pixel_bytes / lines->block;
        lines->along = lines->slides[PIXEL];
    }
    lines->periods = ceil_div(lines->results.shape[PIXEL], lines->period);
    lines->results.line_bytes = lines->periods * lines->period_blocks * lines->block;
    lines->data_length = shares_blocks ? lines->data.line_bytes / lines->block : lines->data.shape[PIXEL];
    lines->data_blocks = shares_blocks ? 1 : lines->data.pixel_bytes / lines->block;
}

bool lines_read(Context *cx, const Schedule *schedule, const Stmt *place, Lines *lines)
{
    Lines blank = {cx, .selector = {.instrs = schedule->instrs}};
    if (cx->failed || !read_device(&blank))
        return false;
    vec_each (layer, layer_readings(cx, schedule->proc, place)) {
        cx_take_refusal(cx); /* the last one's is given */
        *lines = blank;
        lines->layer = *layer;
        if (!read_layer(lines))
            continue;
        cut_lines(lines);
        if (lines_compile(lines) && (lines->planes == 1 || lines_have_room(lines)))
            return true;
        cx_fail(cx, "its weights have two bytes, and those for a block of results do not fit the device at once");
    }
    return false;
}

static int64_t box_extent(const Slide *slide, int64_t results)
{
    return (results - 1) * slide->stride + (slide->taps - 1) * slide->dilation + 1;
}

LinesLayout lines_layout(const Lines *lines, LinesTile tile)
{
    const Program *program = &lines->program;
    const Slide *rows = &lines->slides[ROW];
    bool has_depth = lines->reduce && !lines->is_per_channel && !lines->phases.count;
    tile.rows = int64_min(tile.rows, lines->results.shape[ROW]);
    tile.periods = int64_min(tile.periods, lines->periods);
    tile.blocks = lines->phases.count ? lines->period_blocks : int64_min(tile.blocks, lines->period_blocks);
    tile.depth = !has_depth ? 1 : lines->planes > 1 ? lines->data_blocks : int64_min(tile.depth, lines->data_blocks);
    LinesLayout layout = {tile,
                          {ceil_div(lines->results.shape[ROW], tile.rows), ceil_div(lines->periods, tile.periods),
                           ceil_div(lines->period_blocks, tile.blocks),
                           has_depth ? ceil_div(lines->data_blocks, tile.depth) : 1},
                          .tile_blocks = tile.rows * tile.periods * tile.blocks};
    layout.steps = lines->results.shape[IMAGE] * layout.counts.rows * layout.counts.periods;
    if (lines->reduce) {
        layout.box_rows = rows->taps == 1 ? tile.rows : box_extent(rows, tile.rows);
        layout.box_length = box_extent(&lines->along, tile.periods);
        layout.box_blocks = lines->is_per_channel && !lines->phases.count ? tile.blocks : tile.depth;
    }
    vec_each (phase, lines->phases)
        layout.weight_blocks += phase->blocks * phase->taps * rows->taps;
    if (lines->weights && !lines->phases.count)
        layout.weight_blocks = tile.blocks * rows->taps * lines->along.taps * tile.depth;
    bool starts_early = lines->weights && !lines->phases.count && layout.counts.depth == 1 &&
                        layout.steps <= MOST_STEPS_FOR_PARTS && tile.rows * tile.periods >= 3;
    for (layout.parts = starts_early ? MOST_PARTS : 1; tile.blocks % layout.parts;)
        layout.parts--;

    int64_t box = layout.box_rows * layout.box_length * layout.box_blocks;
    layout.slots[RESULTS] = int64_min(layout.steps * layout.counts.blocks, 2);
    layout.slots[WEIGHTS] = int64_min(layout.counts.blocks * layout.counts.depth, 2);
    layout.slots[DATA] = has_depth ? int64_min(layout.steps * layout.counts.depth, 2) : layout.slots[RESULTS];
    layout.held_blocks[DATA] = layout.slots[DATA] * box +
                               layout.slots[RESULTS] * layout.tile_blocks * program->inputs.count +
                               (program->addends.count > 0);
    layout.held_blocks[WEIGHTS] = layout.slots[WEIGHTS] * layout.weight_blocks * lines->planes +
                                  program->diagonals.count +
                                  int64_min(layout.counts.blocks, 2) * program->addends.count * tile.blocks;
    layout.held_blocks[RESULTS] = (layout.slots[RESULTS] + program->tiles - 1) * layout.tile_blocks +
                                  program->vectors.count * tile.blocks +
                                  (lines->reduce && lines->reduce->op != OP_ADD ? box : 0);
    return layout;
}

bool lines_fit(const Lines *lines, const LinesLayout *layout)
{
    vec_each (memory, lines->device->memories) {
        int64_t bytes = 0;
        for (Role role = DATA; role < ROLE_COUNT; role++)
            if (buffer_in(lines->operands[role], memory->name))
                bytes += layout->held_blocks[role] * buffer_bytes(lines->operands[role]);
        if (bytes > memory->bytes)
            return false;
    }
    return true;
}

bool lines_have_room(const Lines *lines)
{
    LinesLayout least = lines_layout(lines, (LinesTile){1, 1, 1, 1});
    return lines_fit(lines, &least);
}

int64_t lines_low_byte_cycles(const Lines *lines)
{
    LinesLayout least = lines_layout(lines, (LinesTile){1, 1, 1, 1});
    return (least.weight_blocks + SHIFT_CYCLES * least.tile_blocks) * least.steps * least.counts.blocks;
}

int64_t lines_late_rows(const Lines *lines, LinesTile tile, int64_t rows)
{
    const Program *program = &lines->program;
    int64_t late =
        (int64_t)ceil((double)rows * STORE_CYCLES / fmax(program->cycles - program->early_cycles, 2 * STORE_CYCLES));
    int64_t least = LEAST_BLOCKS_FOR_EACH_OPERATION * (int64_t)(program->operations.count - program->early + 4);
    return (rows - late) * tile.periods * tile.blocks >= least ? late : 0;
}
