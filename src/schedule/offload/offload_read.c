/* Sees a nest as a product of matrices, and finds out by trial what the accelerator's instructions can do of it. */
#include "schedule/offload/offload.h"

#include "base/embedded.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static bool read_sides(Offload *offload, const Product *product)
{
    Context *cx = offload->cx;
    for (int i = 0; i < DIRECTION_COUNT; i++) {
        Side *side = &offload->sides[i];
        *side = (Side){product->loops[i], .extent = 1, .block = 1};
        vec_each (loop, side->loops)
            if (__builtin_mul_overflow(side->extent, loop_constant_extent(cx, *loop), &side->extent) ||
                side->extent > INT32_MAX)
                return cx_fail(cx, "as a matrix it would have more than %d rows or columns", INT32_MAX);
    }
    const Expr *target = product->values[RESULTS];
    if (offload->sides[BATCH].extent > 1 && (offload->sides[COLUMNS].extent == 1 || offload->sides[ROWS].extent == 1) &&
        expr_contains(target->args[target->count - 1], vec_last(offload->sides[BATCH].loops)->loop.var))
        return cx_fail(cx, "each output channel reads its own data, so it is no product of matrices");
    return true;
}

static bool read_sum(Offload *offload, const Schedule *schedule, Product *product)
{
    Context *cx = offload->cx;
    const Store *store = &offload->store->store;
    StmtList path = stmt_path(cx, schedule->proc->body, offload->store);
    while (path.count > 1 && stmt_is_counted_loop(cx, path.items[path.count - 2]))
        path.count--;
    offload->nest = vec_last(path);
    const char *why_not =
        store->target->count ? product_read(cx, offload->nest, false, product) : "it is no product of matrices";
    if (why_not)
        return cx_fail(cx, "%s", why_not);
    if (type_is_float(product->type) && schedule->strict_fp)
        return cx_fail(cx, "--strict-fp keeps the order of its sum");
    const Expr *reduce = reduction_of(offload->store);
    offload->scope = scope_at(cx, schedule->proc, offload->nest);
    offload->sum = expr_load(cx, buffer_new(cx, "sum", product->type, 0, NULL), NULL);
    offload->epilogue =
        reduce ? expr_replace(cx, store->value, reduce, offload->sum) : expr_add(cx, store->target, offload->sum);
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
static const char *take_instr(Offload *offload, const Product *product, const Instr *instr)
{
    Context *cx = offload->cx;
    int64_t wanted[DIRECTION_COUNT];
    for (int i = 0; i < DIRECTION_COUNT; i++)
        wanted[i] = offload->sides[i].extent;
    ProductInstr read;
    const char *name = instr->meaning->name, *why_not = product_read_instr(cx, instr, false, wanted, &read);
    if (why_not)
        return cx_format(cx, "the target has no instruction that multiplies blocks; of %s: %s", name, why_not);
    for (Role role = DATA; role < ROLE_COUNT; role++)
        if (!buffer_is_on_device(instr->device, read.operands[role]))
            return cx_format(cx, "%s of %s is not in one of the device's memories", read.operands[role]->name, name);
    if (read.extents[BATCH] > 1)
        return cx_format(cx, "the outputs of %s do not share their data", name);
    Matrix *matrices = offload->matrices;
    matrices[DATA] = lay_out_block(cx, &read, DATA, ROWS, DEPTH);
    matrices[WEIGHTS] = lay_out_block(cx, &read, WEIGHTS, DEPTH, COLUMNS);
    matrices[RESULTS] = lay_out_block(cx, &read, RESULTS, ROWS, COLUMNS);
    matrices[RESULTS].element = product->values[RESULTS];
    if (read.operands[RESULTS]->type != product->type || !narrow_factor(offload, product, DATA, &matrices[DATA]) ||
        !narrow_factor(offload, product, WEIGHTS, &matrices[WEIGHTS]))
        return cx_format(cx, "it multiplies %s by %s into %s, and the device %s by %s into %s",
                         type_name(product->values[DATA]->type), type_name(product->values[WEIGHTS]->type),
                         type_name(product->type), type_name(read.operands[DATA]->type),
                         type_name(read.operands[WEIGHTS]->type), type_name(read.operands[RESULTS]->type));
    offload->product = instr;
    for (int i = 0; i < BATCH; i++)
        offload->sides[i].block = read.extents[i];
    return NULL;
}

/* Of the reasons against several, that of the first which adds to sums: others may be the same with a zero start. */
static bool choose_product(Offload *offload, const Product *product)
{
    Context *cx = offload->cx;
    const char *reason = NULL;
    vec_each (instr, offload->instrs) {
        if (!(*instr)->device || !instr_multiplies(cx, *instr))
            continue;
        bool had_sums = offload->matrices[RESULTS].operand;
        const char *why_not = take_instr(offload, product, *instr);
        if (!why_not)
            return true;
        reason = !reason || (!had_sums && offload->matrices[RESULTS].operand) ? why_not : reason;
    }
    if (reason)
        return cx_fail(cx, "%s", reason);
    return cx_fail(cx, "the target has no accelerator that multiplies matrices%s",
                   embedded_suggest_targets(cx, "\ncontrol " CONTROL_FENCE "(", ""));
}

static double total_cycles(Context *cx, const Stmt *calls)
{
    Work work = calls ? work_of(cx, calls) : (Work){.cycles = {1e30}};
    double total = 0;
    for (int queue = 0; queue < MAX_QUEUES; queue++)
        total += work.cycles[queue];
    return total;
}

/* Whole rows may spare the CPU a copy, so blocks must be clearly cheaper to move. Returns the code that it settled on.
 */
static TileCode choose_layouts(Offload *offload)
{
    static const int64_t blocks[BATCH] = {2, 4, 4};
    TileCode code[2];
    int vectors[2];
    for (int in_blocks = 0; in_blocks < 2; in_blocks++) {
        for (int role = 0; role < ROLE_COUNT; role++)
            offload->matrices[role].in_blocks = in_blocks;
        code[in_blocks] = tile_code_typical(offload, blocks, false, &vectors[in_blocks]);
    }
    for (int role = 0; role < ROLE_COUNT; role++) {
        const Stmt **by_rows = role == RESULTS ? &code[0].finish : &code[0].loads[role];
        const Stmt *by_blocks = role == RESULTS ? code[1].finish : code[1].loads[role];
        offload->matrices[role].in_blocks =
            1.5 * total_cycles(offload->cx, by_blocks) < total_cycles(offload->cx, *by_rows);
        *by_rows = offload->matrices[role].in_blocks ? by_blocks : *by_rows;
    }
    offload->column_vectors = vectors[offload->matrices[RESULTS].in_blocks];
    return code[0];
}

/* True if the epilogue reads nothing that differs from row to row. */
static bool epilogue_may_move(const Offload *offload)
{
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        vec_each (loop, offload->sides[direction].loops)
            if (direction != COLUMNS && expr_contains(offload->epilogue, (*loop)->loop.var))
                return false;
    return !offload->matrices[DATA].offset && !offload->matrices[WEIGHTS].offset &&
           !expr_reads(offload->epilogue, offload->store->store.target->buffer);
}

bool offload_read(Context *cx, const Schedule *schedule, const Stmt *store, Offload *offload)
{
    *offload = (Offload){.cx = cx, .store = store, .instrs = schedule->instrs};
    Product product = {0};
    if (!read_sum(offload, schedule, &product) || !choose_product(offload, &product))
        return false;
    const Matrix *matrices = offload->matrices;
    for (Exit exit = epilogue_may_move(offload) ? EXIT_FINISHED : EXIT_SUMS; exit <= EXIT_BYTES; exit++) {
        offload->exit = exit;
        TileCode code = choose_layouts(offload);
        for (int role = 0; role < RESULTS; role++)
            if (!code.loads[role])
                return cx_fail(cx, "no instruction copies %s from main memory to %s",
                               type_name(matrices[role].operand->type), matrices[role].operand->memory);
        if (!code.multiply)
            return cx_fail(cx, "%s cannot multiply blocks that lie one after another", offload->product->meaning->name);
        if (!code.begin)
            return cx_fail(cx, "no instruction sets sums in %s to 0", matrices[RESULTS].operand->memory);
        if (code.finish) {
            offload_read_runs(offload);
            return !cx->failed;
        }
    }
    return cx_fail(cx, "no instruction copies whole %s sums from %s to main memory", type_name(offload->sum->type),
                   matrices[RESULTS].operand->memory);
}
