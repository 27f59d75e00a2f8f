/* Sees a nest as a product of matrices, and finds out by trial what the accelerator's instructions can do of it. */
#include "schedule/offload.h"

#include "base/embedded.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/match.h"
#include "schedule/operand.h"

enum {
    LARGEST_BLOCK = 4096,
    USUAL_BLOCK = 64, /* where the instruction allows even more */
};

static const Expr *without_cast(const Expr *expr)
{
    return expr->kind == EXPR_CAST ? expr->args[0] : expr;
}

/* The columns are those of the factor that moves with the target's last subscript. */
static void order_factors(Context *cx, const Expr *target, const Expr *term, const Expr *factors[RESULTS])
{
    ExprList last = {0};
    if (target->count)
        expr_collect(cx, target->args[target->count - 1], EXPR_VAR, &last);
    bool swaps = expr_contains_any(term->args[0], last) && !expr_contains_any(term->args[1], last);
    factors[DATA] = term->args[swaps];
    factors[WEIGHTS] = term->args[!swaps];
}

/* DIRECTION_COUNT if the loop moves neither factor. */
static Direction direction_of(const Expr *var, bool reduces, const Expr *const factors[RESULTS])
{
    bool in_data = expr_contains(factors[DATA], var), in_weights = expr_contains(factors[WEIGHTS], var);
    if (reduces)
        return DEPTH;
    if (in_data)
        return in_weights ? BATCH : ROWS;
    return in_weights ? COLUMNS : DIRECTION_COUNT;
}

static bool read_sides(Offload *offload, const Expr *reduce, const Expr *const factors[RESULTS])
{
    Context *cx = offload->cx;
    for (int i = 0; i < DIRECTION_COUNT; i++)
        offload->sides[i] = (Side){.extent = 1, .block = 1};
    for (int i = 1; reduce && i < reduce->count; i++)
        if (!stmt_find_loop(offload->nest, reduce->args[i]))
            return cx_fail(cx, "its loops are not one nest of plain loops with constant extents");
    for (const Stmt *loop = offload->nest; loop != offload->store; loop = loop->loop.body) {
        const Expr *var = loop->loop.var;
        int64_t extent = loop_constant_extent(cx, loop);
        bool reduces = reduce ? reduction_runs_over(reduce, var) : !expr_contains(offload->store->store.target, var);
        Direction direction = extent == 1 && !reduces ? ROWS : direction_of(var, reduces, factors);
        if (direction == DIRECTION_COUNT)
            return cx_fail(cx, "neither factor depends on the loop %s", var->name);
        Side *side = &offload->sides[direction];
        if (side->extent > INT32_MAX / extent)
            return cx_fail(cx, "as a matrix it would have more than %d rows or columns", INT32_MAX);
        vec_push(cx, &side->loops, loop);
        side->extent *= extent;
    }
    if (offload->sides[BATCH].extent > 1 && (offload->sides[COLUMNS].extent == 1 || offload->sides[ROWS].extent == 1) &&
        expr_contains(offload->store->store.target->args[offload->store->store.target->count - 1],
                      vec_last(offload->sides[BATCH].loops)->loop.var))
        return cx_fail(cx, "each output channel reads its own data, so it is no product of matrices");
    return true;
}

static bool read_sum(Offload *offload, const Schedule *schedule, const Expr *factors[RESULTS])
{
    Context *cx = offload->cx;
    const Store *store = &offload->store->store;
    const Expr *reduce = reduction_of(offload->store), *term = reduce ? reduce->args[0] : store->value;
    bool adds = reduce ? reduce->op == OP_ADD : store->updates && store->op == OP_ADD;
    if (!adds || !expr_is_op(term, OP_MUL) || !expr_find(term->args[0], EXPR_LOAD) ||
        !expr_find(term->args[1], EXPR_LOAD) || !store->target->count)
        return cx_fail(cx, "it is no product of matrices");
    if (type_is_float(term->type) && schedule->strict_fp)
        return cx_fail(cx, "--strict-fp keeps the order of its sum");
    StmtList path = stmt_path(cx, schedule->proc->body, offload->store);
    while (path.count > 1 && stmt_is_counted_loop(cx, path.items[path.count - 2]))
        path.count--;
    offload->nest = vec_last(path);
    offload->scope = scope_at(cx, schedule->proc, offload->nest);
    offload->sum = expr_load(cx, buffer_new(cx, "sum", term->type, 0, NULL), NULL);
    offload->epilogue =
        reduce ? expr_replace(cx, store->value, reduce, offload->sum) : expr_add(cx, store->target, offload->sum);
    offload->matrices[RESULTS].element = store->target;
    order_factors(cx, store->target, term, factors);
    return read_sides(offload, reduce, factors);
}

/* Data that the operand's type cannot hold, such as u8 in i8, is moved into its range by an offset. */
static bool narrow_factor(const Offload *offload, const Expr *factor, Matrix *matrix)
{
    Context *cx = offload->cx;
    Type type = matrix->operand->type;
    if (type_is_float(type) || type_is_float(factor->type)) {
        matrix->element = factor->type == type ? factor : without_cast(factor);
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

static void lay_out_block(Matrix *matrix, const Expr *access, const Expr *const vars[BATCH], Direction a, Direction b)
{
    bool ends_with_a = access->count && access->args[access->count - 1] == vars[a];
    *matrix = (Matrix){.outer = ends_with_a ? b : a, .inner = ends_with_a ? a : b, .operand = access->buffer};
}

/* Takes `instr` if it is `c[i, j] += a[i, k] * b[k, j]`, in any layout. `limits` gets the extents that it allows. */
static bool read_product_instr(Offload *offload, const Instr *instr, Range limits[BATCH])
{
    Context *cx = offload->cx;
    const Stmt *store = instr->meaning->body;
    while (store->kind == STMT_FOR)
        store = store->loop.body;
    if (!instr->device || store->kind != STMT_STORE || !store->store.updates || store->store.op != OP_ADD ||
        !expr_is_op(store->store.value, OP_MUL))
        return false;
    const Expr *target = store->store.target, *factors[RESULTS], *vars[BATCH] = {0};
    order_factors(cx, target, store->store.value, factors);
    for (int role = 0; role < RESULTS; role++) {
        factors[role] = without_cast(factors[role]);
        if (factors[role]->kind != EXPR_LOAD || !buffer_is_on_device(instr->device, factors[role]->buffer))
            return false;
    }
    limits[ROWS] = limits[COLUMNS] = limits[DEPTH] = (Range){1, 1};
    for (const Stmt *loop = instr->meaning->body; loop != store; loop = loop->loop.body) {
        Direction direction = direction_of(loop->loop.var, !expr_contains(target, loop->loop.var), factors);
        if (direction >= BATCH || vars[direction])
            return false;
        vars[direction] = loop->loop.var;
        limits[direction] = range_of(cx, instr_scope(cx, instr), loop_extent(cx, loop));
        if (limits[direction].min < 1 || limits[direction].min > int64_min(limits[direction].max, LARGEST_BLOCK))
            return false;
    }
    offload->product = instr;
    lay_out_block(&offload->matrices[DATA], factors[DATA], vars, ROWS, DEPTH);
    lay_out_block(&offload->matrices[WEIGHTS], factors[WEIGHTS], vars, DEPTH, COLUMNS);
    lay_out_block(&offload->matrices[RESULTS], target, vars, ROWS, COLUMNS);
    offload->matrices[RESULTS].element = offload->store->store.target;
    return buffer_is_on_device(instr->device, target->buffer);
}

static bool blocks_are_aligned(const Offload *offload)
{
    for (const Matrix *matrix = offload->matrices; matrix < offload->matrices + ROLE_COUNT; matrix++) {
        const Buffer *operand = matrix->operand;
        int64_t bytes =
            offload->sides[matrix->outer].block * offload->sides[matrix->inner].block * type_bytes(operand->type);
        if (bytes % device_memory(offload->product->device, operand->memory)->row_bytes ||
            (operand->alignment_bytes && bytes % operand->alignment_bytes))
            return false;
    }
    return true;
}

static bool precondition_admits_blocks(const Offload *offload)
{
    Context *cx = offload->cx;
    Substitution sizes = {0};
    for (const Matrix *matrix = offload->matrices; matrix < offload->matrices + ROLE_COUNT; matrix++) {
        const Buffer *operand = matrix->operand;
        for (int i = 0; i < operand->rank; i++) {
            int64_t length = offload->sides[i == operand->rank - 1 ? matrix->inner : matrix->outer].block;
            if (operand->shape[i]->kind == EXPR_VAR)
                substitution_add(cx, &sizes, operand->shape[i], expr_index(cx, length));
        }
        if (operand->rank == 2 && operand->strides[0] && operand->strides[0]->kind == EXPR_CONST &&
            !expr_is_int(operand->strides[0], offload->sides[matrix->inner].block))
            return false;
    }
    return !expr_is_int(simplify_expr(cx, NULL, expr_substitute(cx, offload->product->precondition, &sizes)), 0);
}

/* Blocks are as large as they may be, and then evened out so that little of them is padding. */
static void choose_blocks(Offload *offload, const Range limits[BATCH])
{
    for (int i = 0; i < BATCH; i++)
        offload->sides[i].block =
            limits[i].max <= LARGEST_BLOCK ? limits[i].max : int64_max(limits[i].min, USUAL_BLOCK);
    for (int i = 0; i < BATCH; i++) {
        Side *side = &offload->sides[i];
        int64_t largest = side->block, even = ceil_div(side->extent, ceil_div(side->extent, largest));
        side->block = int64_max(even, limits[i].min);
        while (side->block < largest && !(blocks_are_aligned(offload) && precondition_admits_blocks(offload)))
            side->block++;
    }
}

static bool choose_product(Offload *offload, const Expr *const factors[RESULTS])
{
    Context *cx = offload->cx;
    const char *offered = NULL;
    vec_each (instr, offload->instrs) {
        Range limits[BATCH];
        if (!read_product_instr(offload, *instr, limits))
            continue;
        Matrix *matrices = offload->matrices;
        if (matrices[RESULTS].operand->type == offload->sum->type &&
            narrow_factor(offload, factors[DATA], &matrices[DATA]) &&
            narrow_factor(offload, factors[WEIGHTS], &matrices[WEIGHTS])) {
            choose_blocks(offload, limits);
            return true;
        }
        offered = cx_format(cx, "%s by %s into %s", type_name(matrices[DATA].operand->type),
                            type_name(matrices[WEIGHTS].operand->type), type_name(matrices[RESULTS].operand->type));
    }
    if (!offered)
        return cx_fail(cx, "the target has no accelerator that multiplies matrices%s",
                       embedded_suggest_targets(cx, "\ncontrol " CONTROL_FENCE "(", ""));
    return cx_fail(cx, "it multiplies %s by %s into %s, and the device %s",
                   type_name(without_cast(factors[DATA])->type), type_name(without_cast(factors[WEIGHTS])->type),
                   type_name(offload->sum->type), offered);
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
    const Expr *factors[RESULTS] = {expr_poison(), expr_poison()};
    if (!read_sum(offload, schedule, factors) || !choose_product(offload, factors))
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
