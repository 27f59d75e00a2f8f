/* Sees a nest as a product of matrices, and finds out by trial what the accelerator's instructions can do of it. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum { WIDER_THAN_ANY = 1 << 20 };

static bool read_sides(Offload *offload, const Product *product)
{
    Context *cx = offload->cx;
    for (int i = 0; i < DIRECTION_COUNT; i++) {
        Side *side = &offload->sides[i];
        *side = (Side){product->loops[i], .extent = 1, .block = 1, .largest_block = 1};
        vec_each (loop, side->loops)
            if (__builtin_mul_overflow(side->extent, loop_constant_extent(cx, *loop), &side->extent) ||
                side->extent > INT32_MAX)
                return cx_fail(cx, "as a matrix it would have more than %d rows or columns", INT32_MAX);
    }
    return true;
}

static const char *read_largest(Context *cx, const Instr *instr, bool swapped, ProductInstr *read)
{
    static const int64_t wanted[] = {WIDER_THAN_ANY, WIDER_THAN_ANY, WIDER_THAN_ANY, 1};
    return product_read_instr(cx, instr, swapped, wanted, read);
}

static bool read_sum(Offload *offload, const Schedule *schedule, Product *product)
{
    Context *cx = offload->cx;
    StmtList path = stmt_path(cx, schedule->proc->body, offload->store);
    while (path.count > 1 && stmt_is_counted_loop(cx, path.items[path.count - 2]))
        path.count--;
    vec_each (around, path)
        for (int i = 0; *around != offload->store && i < stmt_expr_count(*around); i++)
            if (expr_find(stmt_expr(*around, i), EXPR_LOAD))
                return cx_fail(cx, "whether it runs depends on data");
    offload->nest = vec_last(path);
    offload->scope = scope_at(cx, schedule->proc, offload->nest);
    int64_t largest[BATCH] = {1, 1, 1};
    vec_each (instr, offload->instrs) {
        ProductInstr read;
        if (largest[DEPTH] == 1 && (*instr)->device && instr_multiplies(cx, *instr) &&
            !read_largest(cx, *instr, false, &read))
            for (int i = 0; i < BATCH; i++)
                largest[i] = read.extents[i];
    }
    const char *why_not = offload_read_form(offload, largest, product);
    if (why_not)
        return cx_fail(cx, "%s", why_not);
    if (type_is_float(product->type) && schedule->strict_fp)
        return cx_fail(cx, "--strict-fp keeps the order of its sum");
    return read_sides(offload, product);
}

/* Data that the operand's type cannot hold, such as u8 in i8, is moved into its range by an offset. */
static bool narrow_factor(const Offload *offload, const Product *product, Role role, Matrix *matrix)
{
    Context *cx = offload->cx;
    const Expr *factor = product->factors[role];
    Type type = matrix->operand->type;
    if (type_is_float(type) || type_is_float(factor->type)) {
        matrix->element = factor->type == type ? factor : product->values[role];
        return matrix->element->type == type;
    }
    Range range = range_of(cx, offload->scope, factor);
    if ((double)range.max - (double)range.min > (double)type_max(type) - (double)type_min(type))
        return false;
    matrix->offset = range_fits(range, type) ? 0 : range.min - type_min(type);
    factor = matrix->offset ? expr_with(cx, OP_SUB, factor, matrix->offset) : factor;
    bool is_widened = factor->kind == EXPR_CAST && factor->args[0]->type == type;
    matrix->element = simplify_expr(cx, NULL, is_widened ? factor->args[0] : expr_cast(cx, type, factor));
    return true;
}

static Matrix lay_out_block(Context *cx, const ProductInstr *instr, Role role, Direction a, Direction b)
{
    IntList layout = product_layout(cx, instr, role);
    const InstrLoop *last = layout.count ? &instr->loops.items[vec_last(layout)] : NULL;
    bool ends_with_a = last && last->direction == a && last->strides[role] == 1;
    return (Matrix){.outer = ends_with_a ? b : a, .inner = ends_with_a ? a : b, .operand = instr->operands[role]};
}

/* Returns NULL if the instruction multiplies the blocks, and else why not. */
static const char *take_instr(Offload *offload, const Product *product, const Instr *instr, bool swapped)
{
    Context *cx = offload->cx;
    int64_t wanted[DIRECTION_COUNT];
    for (int i = 0; i < DIRECTION_COUNT; i++)
        wanted[i] = offload->sides[i].extent;
    ProductInstr read, largest;
    const char *name = instr->meaning->name, *why_not = product_read_instr(cx, instr, swapped, wanted, &read);
    if (why_not || (why_not = read_largest(cx, instr, swapped, &largest)))
        return cx_format(cx, "the target has no instruction that multiplies blocks; of %s: %s", name, why_not);
    for (Role role = DATA; role < ROLE_COUNT; role++)
        if (!buffer_is_on_device(instr->device, read.operands[role]))
            return cx_format(cx, "%s of %s is not in one of the device's memories", read.operands[role]->name, name);
    if (read.extents[BATCH] > 1)
        return cx_format(cx, "the outputs of %s do not share their data", name);
    if (largest.loops.count > BATCH)
        return cx_format(cx, "%s multiplies several blocks at once", name);
    Matrix *matrices = offload->matrices;
    matrices[DATA] = lay_out_block(cx, &largest, DATA, ROWS, DEPTH);
    matrices[WEIGHTS] = lay_out_block(cx, &largest, WEIGHTS, DEPTH, COLUMNS);
    matrices[RESULTS] = lay_out_block(cx, &largest, RESULTS, ROWS, COLUMNS);
    matrices[RESULTS].element = product->values[RESULTS];
    if (read.operands[RESULTS]->type != product->type || !narrow_factor(offload, product, DATA, &matrices[DATA]) ||
        !narrow_factor(offload, product, WEIGHTS, &matrices[WEIGHTS]))
        return cx_format(cx, "it multiplies %s by %s into %s, and the device %s by %s into %s",
                         type_name(product->values[DATA]->type), type_name(product->values[WEIGHTS]->type),
                         type_name(product->type), type_name(read.operands[DATA]->type),
                         type_name(read.operands[WEIGHTS]->type), type_name(read.operands[RESULTS]->type));
    matrices[WEIGHTS].is_shared = !expr_moves_with(matrices[WEIGHTS].element, offload->sides[BATCH].loops);
    offload->product = instr;
    for (int i = 0; i < BATCH; i++) {
        offload->sides[i].block = read.extents[i];
        offload->sides[i].largest_block = largest.extents[i];
    }
    for (Role role = DATA; role < ROLE_COUNT; role++) { /* a block's rows must be whole rows of its memory */
        Side *inner = &offload->sides[matrices[role].inner];
        const Buffer *operand = matrices[role].operand;
        if (operand->strides[0] &&
            inner->block * type_bytes(operand->type) % device_memory(instr->device, operand->memory)->row_bytes)
            inner->block = inner->largest_block;
    }
    return NULL;
}

typedef Vec(Offload) OffloadList;

/* The CPU's copies that it would need; the data's counts most, as it repeats a window's elements. */
static int copies_needed(const Offload *offload)
{
    const Matrix *data = &offload->matrices[DATA], *results = &offload->matrices[RESULTS];
    return 2 * !element_steps_by_one(offload->cx, data->element, &offload->sides[data->inner]) +
           !element_steps_by_one(offload->cx, results->element, &offload->sides[results->inner]);
}

/* Each instruction that multiplies, either way round, with the fewest copies first. Of the reasons against several, it
 * gives that of the first which adds to sums: others may be the same with a zero start. */
static OffloadList list_ways(Offload *offload, const Product *product)
{
    Context *cx = offload->cx;
    OffloadList ways = {0};
    const char *reason = NULL;
    for (int swapped = 0; swapped < 2; swapped++)
        vec_each (instr, offload->instrs) {
            if (!(*instr)->device || !instr_multiplies(cx, *instr))
                continue;
            bool had_sums = offload->matrices[RESULTS].operand;
            const char *why_not = take_instr(offload, product, *instr, swapped);
            reason = !reason || (!had_sums && offload->matrices[RESULTS].operand) ? why_not : reason;
            if (why_not)
                continue;
            vec_push(cx, &ways, *offload);
            for (Offload *at = &vec_last(ways); at > ways.items && copies_needed(at - 1) > copies_needed(offload);
                 at--) {
                at[0] = at[-1];
                at[-1] = *offload;
            }
        }
    if (!ways.count && reason)
        cx_fail(cx, "%s", reason);
    else if (!ways.count)
        cx_fail(cx, "the target has no accelerator that multiplies matrices");
    return ways;
}

static Sample typical(const Offload *offload, TilePart part)
{
    static const int64_t blocks[BATCH] = {2, 4, 4};
    return tile_sample(offload, blocks, false, part);
}

/* Whole rows may spare the CPU a copy, so blocks must be clearly cheaper to move. */
static Sample choose_packing(Offload *offload, Role role)
{
    Matrix *matrix = &offload->matrices[role];
    Sample by_rows = typical(offload, (TilePart)role);
    matrix->in_blocks = true;
    Sample by_blocks = typical(offload, (TilePart)role);
    matrix->in_blocks = by_blocks.is_possible &&
                        (!by_rows.is_possible || 1.5 * work_cycles(&by_blocks.work) < work_cycles(&by_rows.work));
    return matrix->in_blocks ? by_blocks : by_rows;
}

static void find_layouts(Offload *offload)
{
    const Side *outer = &offload->sides[offload->matrices[RESULTS].outer];
    offload->layouts = 1U << LAYOUT_BLOCKS;
    for (TileLayout layout = LAYOUT_FULL_BLOCKS; layout <= LAYOUT_ROWS && outer->largest_block > 1; layout++) {
        Offload other = *offload;
        other.matrices[RESULTS].layout = layout;
        bool differs = layout == LAYOUT_ROWS ? outer == &offload->sides[COLUMNS] : outer->block < outer->largest_block;
        Sample ends = differs ? typical(&other, PART_RESULTS) : (Sample){0};
        offload->layouts |= (unsigned)(ends.is_possible && ends.can_begin && typical(&other, PART_PRODUCTS).is_possible)
                            << layout;
    }
}

/* True if the epilogue reads nothing that differs from row to row. */
static bool epilogue_may_move(const Offload *offload)
{
    if (expr_varies_in(offload->epilogue, offload->sides[ROWS].loops) ||
        expr_varies_in(offload->epilogue, offload->sides[DEPTH].loops))
        return false;
    return !offload->matrices[DATA].offset && !offload->matrices[WEIGHTS].offset &&
           !expr_reads(offload->epilogue, offload->store->store.target->buffer);
}

/* Returns NULL if the device can do all of it, with this exit; and else why not. */
static const char *try_way(Offload *offload, Exit exit)
{
    Context *cx = offload->cx;
    const Matrix *matrices = offload->matrices;
    offload->exit = exit;
    Sample ends = choose_packing(offload, RESULTS);
    if (!ends.is_possible)
        return cx_format(cx, "no instruction copies whole %s sums from %s to main memory",
                         type_name(offload->sum->type), matrices[RESULTS].operand->memory);
    if (!typical(offload, PART_PRODUCTS).is_possible)
        return cx_format(cx, "%s cannot multiply blocks that lie one after another", offload->product->meaning->name);
    for (Role role = DATA; role < RESULTS; role++)
        if (!choose_packing(offload, role).is_possible)
            return cx_format(cx, "no instruction copies %s from main memory to %s",
                             type_name(matrices[role].operand->type), matrices[role].operand->memory);
    if (!ends.can_begin)
        return cx_format(cx, "no instruction sets sums in %s to 0", matrices[RESULTS].operand->memory);
    offload->column_vectors = ends.vector_count;
    find_layouts(offload);
    return NULL;
}

/* The bytes of a copy are in range, so a store that saturates serves too. */
static const char *try_finishing(Offload *offload)
{
    Context *cx = offload->cx;
    if (offload->store->store.value->kind == EXPR_LOAD) {
        Offload saturating = *offload;
        const Expr *bounded = clamp_between(cx, offload->sum, INT8_MIN, INT8_MAX);
        saturating.epilogue = expr_cast(cx, TYPE_I8, bounded);
        if (!try_way(&saturating, EXIT_FINISHED)) {
            *offload = saturating;
            return NULL;
        }
    }
    return epilogue_may_move(offload) ? try_way(offload, EXIT_FINISHED) : "";
}

bool offload_read(Context *cx, const Schedule *schedule, const Stmt *store, Offload *offload)
{
    *offload = (Offload){.cx = cx, .store = store, .instrs = schedule->instrs};
    Product product = {0};
    if (!read_sum(offload, schedule, &product))
        return false;
    OffloadList ways = list_ways(offload, &product);
    const char *reason = NULL;
    for (Exit exit = EXIT_FINISHED; exit <= EXIT_BYTES && !cx->failed; exit++) {
        reason = NULL;
        vec_each (way, ways) {
            *offload = *way;
            const char *why_not = exit == EXIT_FINISHED ? try_finishing(offload) : try_way(offload, exit);
            if (!why_not)
                return !cx->failed;
            reason = reason ? reason : why_not;
        }
    }
    return reason ? cx_fail(cx, "%s", reason) : false;
}
