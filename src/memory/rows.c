/* Going back from the output, region inference says which rows of the buffers before each stage one row needs.
 *
 *     padded[h, v] = if h >= 1 and h < 9 then x[h - 1, v] else 0        padded: 2 h + 0..2      x: 2 h + -1..1
 *     y[h, v] = sum[r < 3](padded[2 * h + r, v])
 *
 * A slice keeps the stages and their loops. Subscripts count from the window's start, and all other uses of the row's
 * index, as in the condition above, keep its true value. Safe when each stage has a loop over the rows of the one
 * buffer that it writes, or over the periods of the output, whose iterations touch no other row of that. Several stages
 * may each write a part of the output, as in a concatenation. */
#include "memory/rows.h"

#include "analysis/check.h"
#include "base/map.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "plan/rules.h"
#include "schedule/regions/region.h"

#include <stdlib.h>

enum { FARTHEST_REACH = 1 << 20 };

typedef struct RowLoop {
    const Stmt *loop;
    int64_t step; /* the rows that an iteration moves on by */
} RowLoop;

struct RowUse {
    const Proc *kernel;
    BufferList buffers; /* the parameters and the outermost locals */
    Map reaches;        /* by buffer */
    Map written;        /* stage -> its buffer */
    Map loops;          /* stage -> RowLoop */
};

static int row_axis(const Buffer *buffer)
{
    int axis = 0;
    while (axis < buffer->rank - 1 && expr_is_int(buffer->shape[axis], 1))
        axis++;
    return axis;
}

int64_t buffer_rows(const Buffer *buffer)
{
    return buffer->rank ? buffer->shape[row_axis(buffer)]->value.integer : 1;
}

int64_t buffer_row_bytes(const Buffer *buffer)
{
    return buffer_bytes(buffer) / buffer_rows(buffer);
}

Buffer *buffer_with_rows(Context *cx, const Buffer *buffer, int64_t rows)
{
    Buffer *window = buffer_clone(cx, buffer);
    window->shape[row_axis(buffer)] = expr_index(cx, rows);
    return window;
}

int64_t reach_rows(Reach reach, int64_t output_rows)
{
    return reach.stride * (output_rows - 1) + reach.most - reach.least + 1;
}

Reach rows_reach(const RowUse *use, const Buffer *buffer)
{
    const Reach *reach = map_get(&use->reaches, buffer);
    return reach ? *reach : (Reach){0};
}

int64_t rows_period(const RowUse *use)
{
    return rows_reach(use, vec_last(use->kernel->params)).stride;
}

const Stmt *rows_relocate(Context *cx, const Stmt *root, const Buffer *from, RowWindow to)
{
    if (!to.row)
        return stmt_replace_buffer(cx, root, from, to.buffer);
    ExprList positions = positions_new(cx, from->rank);
    const Expr *subscripts[MAX_RANK] = {0};
    for (int axis = 0; axis < positions.count; axis++)
        subscripts[axis] = expr_add(cx, positions.items[axis], axis == row_axis(to.whole) ? to.row : expr_index(cx, 0));
    return relocate_all(cx, root,
                        (Relocation){from, .positions = positions, .to = expr_load(cx, to.buffer, subscripts)});
}

static const Expr *first_row_within(Context *cx, Reach reach, const Expr *first_row)
{
    return expr_with(cx, OP_ADD, expr_with(cx, OP_MUL, first_row, reach.stride), reach.least);
}

/* The stage, computing only what these rows of the output need. */
static const Stmt *cut_stage(Context *cx, const RowUse *use, const Stmt *stage, int64_t rows, const Expr *first_row)
{
    const RowLoop *found = map_get(&use->loops, stage);
    if (!found)
        return stage;
    const Stmt *loop = found->loop;
    Reach reach = found->step > 1 ? (Reach){.stride = 1} : rows_reach(use, map_get(&use->written, stage));
    Stmt *shorter = stmt_clone(cx, loop);
    shorter->loop.end = expr_index(cx, reach_rows(reach, rows));
    shorter->loop.body = stmt_replace_expr(cx, loop->loop.body, loop->loop.var,
                                           expr_add(cx, loop->loop.var, first_row_within(cx, reach, first_row)));
    return stmt_replace(cx, stage, loop, shorter);
}

/* `reads` are those of one buffer, in a stage that has been cut down for the output's `row`. */
static bool extend_reach(Context *cx, RowUse *use, UseList reads, const Expr *row)
{
    const Buffer *buffer = reads.items[0].load->buffer;
    int axis = row_axis(buffer);
    bool moves = false;
    vec_each (read, reads)
        moves |= buffer->rank && expr_contains(read->load->args[axis], row);
    Reach reach = {0};
    if (moves) {
        Region region = region_of((Site){.cx = cx}, reads);
        Linear start = linear_of(cx, region.start[axis]);
        reach = (Reach){linear_coefficient(start, row), start.constant, start.constant};
        if (start.terms.count != 1 || reach.stride <= 0 || reach.stride >= FARTHEST_REACH ||
            llabs(reach.least) >= FARTHEST_REACH || region.extent[axis]->value.integer >= FARTHEST_REACH)
            return false;
        reach.most += region.extent[axis]->value.integer - 1;
    }
    Reach *known = map_get(&use->reaches, buffer);
    if (!known)
        map_put(cx, &use->reaches, buffer, known = cx_copy(cx, &reach, sizeof reach));
    known->least = int64_min(known->least, reach.least);
    known->most = int64_max(known->most, reach.most);
    return known->stride == reach.stride;
}

/* It must stand in nothing but loops, so that no buffer of the stage's own lives from one row to the next. */
static RowLoop find_row_loop(Context *cx, const Stmt *stage, const Buffer *written)
{
    UseList uses = uses_of(cx, stage, written);
    ExprList rows = {0};
    vec_each (use, uses)
        if (exprs_find(rows, use->load->args[row_axis(written)]) < 0)
            vec_push(cx, &rows, use->load->args[row_axis(written)]);
    for (const Scope *scope = NULL; rows.count == 1 && stage->kind == STMT_FOR; stage = stage->loop.body) {
        const Expr *var = stage->loop.var;
        int64_t step = linear_coefficient(linear_of(cx, rows.items[0]), var);
        Range phases = range_of(cx, scope, expr_sub(cx, rows.items[0], expr_with(cx, OP_MUL, var, step)));
        if (step > 0 && phases.min >= 0 && phases.max < step && expr_is_int(stage->loop.begin, 0) &&
            expr_is_int(stage->loop.end, ceil_div(buffer_rows(written) - phases.min, step)))
            return (RowLoop){stage, step};
        scope = scope_enter_loop(cx, scope, stage);
    }
    return (RowLoop){0};
}

static int64_t divisor_of(const Expr *expr, const Expr *var)
{
    int64_t divisor = 1;
    if (expr->type == TYPE_INDEX && expr_divides_by_constant(expr, OP_DIV, &divisor) && expr_contains(expr, var))
        return divisor;
    divisor = 1;
    for (int i = 0; i < expr->count && divisor == 1; i++)
        divisor = expr->kind == EXPR_LOAD || expr->args[i]->type != TYPE_INDEX ? divisor_of(expr->args[i], var) : 1;
    return divisor;
}

/* The step of the last stage's loop over the rows, or else what it divides that loop's variable by. */
static int64_t find_period(Context *cx, const Proc *kernel)
{
    const Stmt *last = stmt_count(kernel->body) ? stmt_at(kernel->body, stmt_count(kernel->body) - 1) : kernel->body;
    RowLoop found = find_row_loop(cx, last, vec_last(kernel->params));
    const Stmt *store = found.loop ? stmt_find(found.loop, STMT_STORE) : NULL;
    return !store ? 1 : found.step > 1 ? found.step : divisor_of(store->store.value, found.loop->loop.var);
}

static const Expr *simplify_division(Context *cx, const Expr *expr, void *state)
{
    (void)state;
    return expr->type == TYPE_INDEX && expr_is_op(expr, OP_DIV) ? simplify_expr(cx, NULL, expr) : expr;
}

static bool survey_stage(Context *cx, RowUse *use, const Stmt *stage, BufferList *written_later)
{
    const Buffer *written = NULL, *output = vec_last(use->kernel->params);
    vec_each (buffer, use->buffers) {
        bool writes = stmt_writes(stage, *buffer);
        bool conflicts = *buffer == output ? stmt_reads(stage, output) : stmt_uses(stage, *buffer);
        if ((writes && written) || (buffers_find(*written_later, *buffer) >= 0 && conflicts))
            return false;
        written = writes ? *buffer : written;
    }
    if (!written)
        return false;
    vec_push(cx, written_later, written);
    if (rows_reach(use, written).stride) {
        RowLoop found = find_row_loop(cx, stage, written);
        if (!found.loop || (found.step > 1 && (written != output || found.step != rows_period(use))))
            return false;
        map_put(cx, &use->written, stage, written);
        map_put(cx, &use->loops, stage, cx_copy(cx, &found, sizeof found));
    }
    const Expr *row = expr_var(cx, "row");
    const Stmt *cut = cut_stage(cx, use, stage, 1, row);
    if (rows_period(use) > 1) /* takes the row out of the divisions */
        cut = stmt_rewrite_exprs(cx, cut, simplify_division, NULL);
    vec_each (buffer, use->buffers) {
        UseList reads = uses_of(cx, cut, *buffer);
        if (*buffer != written && reads.count && !extend_reach(cx, use, reads, row))
            return false;
    }
    return true;
}

const RowUse *rows_of(Context *cx, const Proc *kernel)
{
    const Buffer *output = vec_last(kernel->params);
    if (kernel->params.count != kernel->input_count + 1 || kernel->sizes.count || buffer_rows(output) < 2 ||
        kernel_is_scheduled(cx, kernel))
        return NULL;
    RowUse *use = cx_new(cx, RowUse);
    use->kernel = kernel;
    vec_append(cx, &use->buffers, kernel->params);
    for (int i = 0; i < stmt_count(kernel->body); i++)
        if (stmt_at(kernel->body, i)->kind == STMT_LET)
            vec_push(cx, &use->buffers, stmt_at(kernel->body, i)->buffer);
    vec_each (buffer, use->buffers)
        if (buffer_bytes(*buffer) <= 0)
            return NULL;
    int64_t period = find_period(cx, kernel);
    if (period >= FARTHEST_REACH)
        return NULL;
    map_put(cx, &use->reaches, output, cx_make(cx, Reach, period, 0, period - 1));
    BufferList written = {0};
    for (int i = stmt_count(kernel->body) - 1; i >= 0; i--)
        if (stmt_at(kernel->body, i)->kind != STMT_LET && !survey_stage(cx, use, stmt_at(kernel->body, i), &written))
            return NULL;

    /* A guard may have kept some access in bounds only for the rows that exist. */
    check_bounds(cx, rows_slice(cx, use, 1, expr_sub(cx, expr_var(cx, "after"), expr_var(cx, "before"))));
    return cx_take_refusal(cx) || cx->failed ? NULL : use;
}

const Proc *rows_slice(Context *cx, const RowUse *use, int64_t rows, const Expr *first_row)
{
    StmtList stages = {0};
    for (int i = 0; i < stmt_count(use->kernel->body); i++)
        vec_push(cx, &stages, cut_stage(cx, use, stmt_at(use->kernel->body, i), rows, first_row));
    Proc *slice = cx_copy(cx, use->kernel, sizeof *slice);
    slice->body = stmt_seq(cx, stages);
    if (rows_period(use) > 1)
        slice->body = stmt_rewrite_exprs(cx, slice->body, simplify_division, NULL);
    slice->params = (BufferList){0};
    vec_each (whole, use->buffers) {
        Reach reach = rows_reach(use, *whole);
        const Buffer *buffer = reach.stride ? buffer_with_rows(cx, *whole, reach_rows(reach, rows)) : *whole;
        if (reach.stride) {
            RowWindow window = {*whole, *whole, expr_unary(cx, OP_NEG, first_row_within(cx, reach, first_row))};
            slice->body = stmt_replace_buffer(cx, rows_relocate(cx, slice->body, *whole, window), *whole, buffer);
        }
        if (slice->params.count < use->kernel->params.count)
            vec_push(cx, &slice->params, buffer);
    }
    slice->sizes = (ExprList){0};
    expr_collect(cx, first_row, EXPR_VAR, &slice->sizes);
    return slice;
}

int64_t rows_own_bytes(const RowUse *use, int64_t rows)
{
    int64_t bytes = 0;
    for (int i = use->kernel->params.count; i < use->buffers.count; i++) {
        const Buffer *buffer = use->buffers.items[i];
        Reach reach = rows_reach(use, buffer);
        bytes += reach.stride ? reach_rows(reach, rows) * buffer_row_bytes(buffer) : buffer_bytes(buffer);
    }
    return bytes;
}
