/* Replaces a sum of products by up to three stages. The CPU lays out those factors that the device cannot load as they
 * lie, as matrices padded with zeros to whole tiles; the accelerator multiplies them; and the CPU does what is left of
 * the epilogue.
 *
 * The answer stays because the padding adds only zeros, and integer sums are the same in any order. */
#include "schedule/offload/offload.h"

#include "ir/linear.h"
#include "ir/walk.h"

#include <math.h>

static unsigned directions_of(const Matrix *matrix)
{
    return 1U << matrix->outer | 1U << matrix->inner | (matrix->is_shared ? 0 : 1U << BATCH);
}

static const Expr *position_at_loops(const TileWriter *writer, Direction direction)
{
    return side_position(writer->offload->cx, &writer->offload->sides[direction], &writer->cuts[direction]);
}

static const Expr *packed_at_loops(const TileWriter *writer, Role role, int plane)
{
    const Expr *at[DIRECTION_COUNT];
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        at[direction] = position_at_loops(writer, direction);
    return packed_element(writer, role, plane, at);
}

static bool is_padded(const TileWriter *writer, Direction direction)
{
    return tile_positions(writer, direction) > writer->offload->sides[direction].extent;
}

/* Zeroes the matrix past its end in the direction `beyond`, or all of it if that side has gaps. */
static const Stmt *clear_margin(const TileWriter *writer, Role role, Direction beyond)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    if (!is_padded(writer, beyond) || !(directions_of(matrix) >> beyond & 1))
        return stmt_empty();
    const Expr *at[] = {expr_var(cx, "row"), expr_var(cx, "column"), expr_var(cx, "depth"), expr_var(cx, "matrix")};
    const Expr *target = packed_element(writer, role, 0, at);
    const Stmt *nest = stmt_store(cx, target, expr_int(cx, target->type, 0));
    Direction order[] = {matrix->inner, matrix->outer, BATCH};
    for (int i = 0; i < COUNT_OF(order) - matrix->is_shared; i++) {
        const Side *side = &offload->sides[order[i]];
        int64_t begin = order[i] == beyond && side->runs.count <= 1 ? side->extent : 0;
        nest = stmt_for(cx, (Loop){at[order[i]], expr_index(cx, begin),
                                   expr_index(cx, tile_positions(writer, order[i])), .body = nest});
    }
    return nest;
}

static const Stmt *pack(const TileWriter *writer, Role role)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Matrix *matrix = &offload->matrices[role];
    const Stmt *stages = stmt_let(cx, writer->packed[role]);
    for (Direction direction = ROWS; direction < DIRECTION_COUNT; direction++)
        stages = stmt_then(cx, stages, clear_margin(writer, role, direction));
    const Stmt *copy = stmt_store(cx, packed_at_loops(writer, role, 0), matrix->element);
    return stmt_then(cx, stages, sides_nest(offload, directions_of(matrix), copy));
}

/* (a + p) * (b + q) = a * b + p * b + q * a + p * q, so the offset of one factor needs the other's sum over the depth.
 */
static const Expr *offset_term(const TileWriter *writer, Role role, StmtList *stages)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    Type type = offload->sum->type;
    const Matrix *matrix = &offload->matrices[role];
    Direction across = role == DATA ? ROWS : COLUMNS;
    int64_t shape[] = {tile_positions(writer, BATCH), tile_positions(writer, across)};
    const Expr *at[] = {position_at_loops(writer, BATCH), position_at_loops(writer, across)};
    const char *name = cx_format(cx, "%s_%s_sums", writer->name, role == DATA ? "row" : "column");
    const Expr *total = expr_load(cx, buffer_sized(cx, name, type, COUNT_OF(shape), shape, NULL), at);
    unsigned directions = 1U << across | 1U << BATCH;
    vec_push(cx, stages, stmt_let(cx, total->buffer));
    vec_push(cx, stages, sides_nest(offload, directions, stmt_store(cx, total, expr_int(cx, type, 0))));
    vec_push(cx, stages,
             sides_nest(offload, directions | 1U << DEPTH,
                        stmt_update(cx, total, OP_ADD, expr_cast(cx, type, matrix->element))));
    return expr_with(cx, OP_MUL, total, offload->matrices[role == DATA ? WEIGHTS : DATA].offset);
}

static const Expr *gather_sum(const TileWriter *writer, StmtList *stages)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    Type type = offload->sum->type;
    int top = offload_planes(offload) - 1;
    const Expr *sum = expr_cast(cx, type, packed_at_loops(writer, RESULTS, top));
    for (int plane = top - 1; plane >= 0; plane--)
        sum = expr_add(cx, expr_with(cx, OP_MUL, sum, 256),
                       expr_cast(cx, type, expr_cast(cx, TYPE_U8, packed_at_loops(writer, RESULTS, plane))));
    int64_t data_offset = offload->matrices[DATA].offset, weight_offset = offload->matrices[WEIGHTS].offset;
    if (weight_offset)
        sum = expr_add(cx, sum, offset_term(writer, DATA, stages));
    if (data_offset)
        sum = expr_add(cx, sum, offset_term(writer, WEIGHTS, stages));
    uint64_t both = (uint64_t)data_offset * (uint64_t)weight_offset * (uint64_t)offload->sides[DEPTH].extent;
    return both ? expr_with(cx, OP_ADD, sum, scalar_wrap(type, (int64_t)both)) : sum;
}

static const Stmt *unpack(const TileWriter *writer)
{
    const Offload *offload = writer->offload;
    Context *cx = offload->cx;
    const Matrix *results = &offload->matrices[RESULTS];
    StmtList stages = {0};
    const Expr *value = packed_at_loops(writer, RESULTS, 0);
    if (offload->exit != EXIT_FINISHED) {
        value = expr_replace(cx, offload->epilogue, offload->sum, gather_sum(writer, &stages));
    } else if (offload->versions) {
        const Expr **at = cx_copy(cx, value->args, sizeof *at * (size_t)value->count);
        at[0] = expr_add(cx, at[0], expr_with(cx, OP_MUL, offload->versions->loop.var, tile_positions(writer, BATCH)));
        value = expr_rebuild(cx, value, at);
    }
    const Stmt *store = stmt_labelled(cx, stmt_store(cx, results->element, value), offload->store->label);
    vec_push(cx, &stages, sides_nest(offload, directions_of(results) | ALONG_VERSIONS, store));
    return stmt_seq(cx, stages);
}

/* The results are held in the way that fits, and is cheapest to begin and finish. */
static TileWriter best_writer(const Offload *offload, const char *name, Tiling tiling, TileCode *code)
{
    Context *cx = offload->cx;
    TileWriter best = {0};
    double least = INFINITY;
    for (TileLayout layout = LAYOUT_BLOCKS; layout <= LAYOUT_ROWS && !cx->failed; layout++) {
        Offload *own = cx_copy(cx, offload, sizeof *own);
        own->matrices[RESULTS].layout = layout;
        TileWriter writer = tile_writer(own, name, tiling);
        int64_t bytes;
        if (!(offload->layouts >> layout & 1) ||
            (layout && offload_slots(own, writer.cuts, &tiling, writer.slots, &bytes)))
            continue;
        TileCode found = tile_code(&writer);
        double cycles =
            tile_code_is_whole(&found) ? calls_cycles(cx, stmt_then(cx, found.begin, found.finish)) : INFINITY;
        if (layout == LAYOUT_BLOCKS || cycles < least) {
            least = cycles;
            best = writer;
            *code = found;
        }
    }
    return best;
}

static const Proc *offloaded(Step *step, const Offload *offload, Tiling tiling)
{
    Context *cx = step->cx;
    TileCode code = {0};
    TileWriter writer =
        best_writer(offload, step_fresh_name(step, cx_format(cx, "%s_device", offload->store->label)), tiling, &code);
    if (cx->failed)
        return NULL;
    if (writer.cuts[COLUMNS].tiles % tiling.panel)
        return step_refuse(step, "there are %lld tiles of columns, which `panel` must divide",
                           (long long)writer.cuts[COLUMNS].tiles);
    if (tiling.gathers && (writer.packed[DATA] || !code.loads[DATA] || !code.multiply))
        return step_refuse(step, "the device cannot load these tiles from the data's own tensor; use data=pack");
    if (!tile_code_is_whole(&code))
        return step_refuse(step, "the device's instructions cannot move tiles of this shape; try others");
    if (offload->store->store.value->kind == EXPR_LOAD && (writer.packed[DATA] || writer.packed[RESULTS]))
        return step_refuse(step, "the device cannot move these rows as they lie, so the CPU would copy them anyway");
    StmtList stages = {0};
    bool has_stale_elements = false;
    for (Role role = DATA; role < RESULTS; role++) {
        const Matrix *matrix = &offload->matrices[role];
        if (writer.packed[role])
            vec_push(cx, &stages, pack(&writer, role));
        else
            has_stale_elements |=
                is_padded(&writer, matrix->outer) || is_padded(&writer, matrix->inner) || is_padded(&writer, BATCH);
    }
    if (writer.packed[RESULTS])
        vec_push(cx, &stages, stmt_let(cx, writer.packed[RESULTS]));
    vec_append(cx, &stages, writer.preparation);
    for (Role role = DATA; role < ROLE_COUNT; role++)
        vec_push(cx, &stages, stmt_let(cx, writer.held[role]));
    vec_each (vector, writer.vectors)
        vec_push(cx, &stages, stmt_let(cx, *vector));
    vec_push(cx, &stages, sweep_tiles(&writer, &code));
    if (writer.packed[RESULTS])
        vec_push(cx, &stages, unpack(&writer));
    const Proc *replaced = step_replace(step, offload->nest, stmt_seq(cx, stages));
    if (cx->failed)
        return NULL;
    Proc *proc = cx_copy(cx, replaced, sizeof *proc);
    proc->is_speculative |= has_stale_elements;
    return proc;
}

const Proc *apply_offload(Step *step)
{
    Context *cx = step->cx;
    const Arg *args = step->args;
    const Stmt *store = stmt_inside_loops(args[0].stmt);
    Offload offload;
    if (store->kind != STMT_STORE)
        return step_refuse(step, "%s is more than one statement", args[0].text);
    Location blame = cx->blame;
    cx->blame = (Location){0};
    bool readable = offload_read(cx, step->schedule, store, &offload);
    cx->blame = blame;
    if (!readable)
        return step_refuse(step, "%s", cx_take_error(cx));
    if (args[1].items.count != BATCH)
        return step_refuse(step, "a tile is [rows, columns, depth], counted in the instruction's blocks");
    Tiling tiling = {.panel = args[2].value ? args[2].integer : 1,
                     .keeps_weights = args[3].value && args[3].integer,
                     .copies = args[4].value ? args[4].integer : 2,
                     .gathers = args[5].value && args[5].integer};
    for (Direction direction = ROWS; direction < BATCH; direction++)
        tiling.blocks[direction] = args[1].items.items[direction].integer;
    offload = offload_with_runs(&offload, tiling.gathers);
    return offloaded(step, &offload, tiling);
}
