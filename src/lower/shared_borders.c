/* Where memory is scarce, each row of a padded image ends in the border with which the next one begins.
 *
 *     let padded: i8[27, 7, 64]        =>    let padded: i8[26 * 384 + 448]
 *     padded[h, v, c]                        padded[h * 384 + v * 64 + c]
 *
 * Safe if every store that can reach those columns stores one and the same constant. */
#include "lower/passes.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

enum { LEAST_BYTES_SAVED = 256 }; /* less is not worth an odd stride, which costs a small core some instructions */

typedef struct Image {
    const Buffer *buffer, *flat;
    int64_t pixel_elems, row_elems, shared_elems;
    const Expr *constant, *lane; /* of the vector loop around the statement being surveyed, or NULL */
    int alignment_bytes;         /* that calls need of the rows */
} Image;

static const Expr *column_of(Context *cx, const Image *image, const Expr *load)
{
    const Expr *pixel = expr_with(cx, OP_MUL, load->args[load->count - 2], image->pixel_elems);
    return expr_add(cx, pixel, load->args[load->count - 1]);
}

/* Lanes that ran on from one row into the next would no longer be neighbours. */
static const Expr *survey_lanes(Context *cx, const Expr *expr, void *state)
{
    (void)cx;
    Image *image = state;
    for (int i = 0; expr->kind == EXPR_LOAD && expr->buffer == image->buffer && i < expr->count - 2; i++)
        if (expr_contains(expr->args[i], image->lane))
            image->shared_elems = 0;
    return expr;
}

static void survey_store(Context *cx, const Scope *scope, const Store *store, Image *image)
{
    if (!store->updates && store->value->kind == EXPR_CONST && (!image->constant || store->value == image->constant)) {
        image->constant = store->value;
        return;
    }
    Range columns = range_of(cx, scope, simplify_expr(cx, scope, column_of(cx, image, store->target)));
    bool is_inside = columns.min >= 0 && columns.max < image->row_elems;
    int64_t border = is_inside ? int64_min(columns.min, image->row_elems - 1 - columns.max) : 0;
    image->shared_elems = int64_min(image->shared_elems, border);
}

/* An instruction may only read, and within one row. */
static void survey_call(Context *cx, const Scope *scope, const Stmt *call, Image *image)
{
    const Proc *meaning = call->call.instr->meaning;
    for (int i = 0; i < meaning->params.count; i++) {
        const Expr *arg = call->call.args.items[i];
        const Buffer *operand = meaning->params.items[i];
        if (arg->kind != EXPR_LOAD || arg->buffer != image->buffer)
            continue;
        int64_t last = range_of(cx, scope, simplify_expr(cx, scope, column_of(cx, image, arg))).max;
        if (operand->strides[0] || buffer_elements(operand) < 0 || last > image->row_elems - buffer_elements(operand) ||
            stmt_writes(call, image->buffer))
            image->shared_elems = 0;
        image->alignment_bytes = (int)int64_max(image->alignment_bytes, operand->alignment_bytes);
    }
}

static const Stmt *survey(Context *cx, const Scope *scope, const Stmt *stmt, void *state)
{
    Image *image = state;
    if (stmt->kind == STMT_STORE && stmt->store.target->buffer == image->buffer)
        survey_store(cx, scope, &stmt->store, image);
    if (stmt->kind == STMT_CALL)
        survey_call(cx, scope, stmt, image);
    if (stmt->kind == STMT_FOR && stmt->loop.kind == LOOP_VECTOR) {
        image->lane = stmt->loop.var;
        stmt_rewrite_exprs(cx, stmt, survey_lanes, image);
    }
    return image->shared_elems ? scope_map_children(cx, scope, stmt, survey, image) : stmt;
}

static const Expr *flatten(Context *cx, const Expr *expr, void *state)
{
    const Image *image = state;
    if (expr->kind != EXPR_LOAD || expr->buffer != image->buffer)
        return expr;
    const Expr *row = expr->args[0];
    for (int i = 1; i < expr->count - 2; i++)
        row = expr_add(cx, expr_mul(cx, row, image->buffer->shape[i]), expr->args[i]);
    const Expr *position =
        expr_add(cx, expr_with(cx, OP_MUL, row, image->row_elems - image->shared_elems), column_of(cx, image, expr));
    return expr_load(cx, image->flat, &position);
}

static const Stmt *share_borders(Context *cx, const Proc *proc, const Stmt *let, const Target *target)
{
    const Buffer *buffer = let->buffer;
    Image image = {buffer, .alignment_bytes = 1};
    int64_t width;
    if (buffer->rank < 3 || buffer->memory || buffer->strides[0] || type_is_nibble(buffer->type) ||
        buffer_bytes(buffer) <= target->stack_buffer_bytes || !expr_get_int(buffer->shape[buffer->rank - 2], &width) ||
        !expr_get_int(buffer->shape[buffer->rank - 1], &image.pixel_elems))
        return proc->body;
    image.row_elems = width * image.pixel_elems;
    image.shared_elems = image.row_elems / 2;
    survey(cx, scope_of_proc(cx, proc), proc->body, &image);
    int64_t rows = buffer_elements(buffer) / image.row_elems;
    image.shared_elems -= image.shared_elems % image.pixel_elems;
    if (cx->failed || !image.constant ||
        (rows - 1) * image.shared_elems * type_bytes(buffer->type) < LEAST_BYTES_SAVED ||
        image.shared_elems * type_bytes(buffer->type) % image.alignment_bytes)
        return proc->body;
    Buffer *flat = buffer_clone(cx, buffer);
    flat->rank = 1;
    flat->shape[0] = expr_index(cx, buffer_elements(buffer) - (rows - 1) * image.shared_elems);
    image.flat = flat;
    Stmt *flat_let = stmt_clone(cx, let);
    flat_let->buffer = flat;
    return stmt_rewrite_exprs(cx, stmt_replace(cx, proc->body, let, flat_let), flatten, &image);
}

const Proc *lower_shared_borders(Context *cx, const Proc *proc, const LowerOptions *options)
{
    if (!options->target->saves_memory || options->target->device)
        return proc;
    vec_each (let, stmt_find_all(cx, proc->body, STMT_LET))
        if (!cx->failed)
            proc = proc_with_body(cx, proc, share_borders(cx, proc, *let, options->target));
    return proc;
}
