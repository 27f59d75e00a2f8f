/* Takes a block of rows through all the stages that keep rows apart, so that only that block of their results exists.
 *
 *     s[h, i, j] = f(h, i, j)                  for h { for block {
 *     y[h, i, k] = sum[j](s[h, i, j] ...)  =>    s[row, j] = f(h, 64 * block + row, j)
 *                                                y[h, 64 * block + row, k] = sum[j](s[row, j] ...) } }
 *
 * Safe because a stage's outer loops are its rows, and it touches nothing else's row of what these stages write. So a
 * row may also be done twice: the last block starts early, and needs no code of its own. */
#include "ir/size.h"
#include "ir/walk.h"
#include "rewrite/attention.h"

enum { LEAST_BLOCKS_TO_TRIM = 3 }; /* with fewer, a causal mask hides too little to repay the code */

typedef struct Blocking {
    Context *cx;
    const RowChain *chain;
    int64_t all_rows, block_rows;
    ExprList outer;    /* for each axis of the scores before their rows, a variable or 0 */
    const Expr *first; /* the block's first row */
    Map homes, blocks; /* a buffer -> its first view -> its block */
    StmtList lets;
    const char *why_not;

    /* Of the current stage. */
    ExprList vars, extents; /* its outer loops, without those that run once */
    const Expr *row;
} Blocking;

static bool is_unit(const Expr *extent)
{
    return expr_is_int(extent, 1);
}

static const Expr *rows_of_head(const Blocking *blocking)
{
    return blocking->chain->scores->shape[blocking->chain->scores->rank - 2];
}

/* What is inside the loops over all rows; or NULL. */
static const Stmt *inside_rows(Blocking *blocking, const Stmt *stage)
{
    Context *cx = blocking->cx;
    blocking->vars = blocking->extents = (ExprList){0};
    for (int64_t rows = 1; !cx->failed;) {
        bool is_loop = stmt_is_sized_loop(cx, stage);
        if (is_loop && is_unit(stage->loop.end)) {
            stage = stmt_replace_expr(cx, stage->loop.body, stage->loop.var, expr_index(cx, 0));
            continue;
        }
        if (rows == blocking->all_rows || !is_loop)
            return rows == blocking->all_rows ? stage : NULL;
        rows = size_mul(cx, rows, size_of_expr(cx, stage->loop.end));
        vec_push(cx, &blocking->vars, stage->loop.var);
        vec_push(cx, &blocking->extents, stage->loop.end);
        stage = stage->loop.body;
    }
    return NULL;
}

/* The first axis after those that say which row it is; -1 unless that is the stage's own. */
static int axis_after_rows(const Blocking *blocking, const Expr *load)
{
    int axis = 0;
    for (int i = 0; i < blocking->vars.count; i++, axis++) {
        while (axis < load->count && is_unit(load->buffer->shape[axis]))
            axis++;
        if (axis == load->count || load->args[axis] != blocking->vars.items[i] ||
            load->buffer->shape[axis] != blocking->extents.items[i])
            return -1;
    }
    return axis;
}

static const Expr *load_from_block(Context *cx, const Expr *load, void *state)
{
    Blocking *blocking = state;
    const Buffer *home = load->kind == EXPR_LOAD ? map_get(&blocking->homes, load->buffer) : NULL;
    if (cx->failed || (!home && (load->kind != EXPR_LOAD || load->buffer != blocking->chain->result)))
        return load;
    int axis = axis_after_rows(blocking, load), long_axes = 0;
    const Expr *column = expr_index(cx, 0), *width = expr_index(cx, 1);
    for (int i = axis; home && i >= 0 && i < load->count; i++) {
        if (is_unit(load->buffer->shape[i]))
            continue;
        column = load->args[i];
        width = load->buffer->shape[i];
        long_axes++;
    }
    if (axis < 0 || long_axes > 1)
        blocking->why_not = "a layer between the products does not work on each row by itself";
    if (!home || blocking->why_not)
        return load;
    if (!map_get(&blocking->blocks, home)) {
        const Buffer *block =
            buffer_new(cx, home->name, home->type, 2, (const Expr *[]){expr_index(cx, blocking->block_rows), width});
        map_put(cx, &blocking->blocks, home, block);
        vec_push(cx, &blocking->lets, stmt_let(cx, block));
    }
    return expr_load(cx, map_get(&blocking->blocks, home), (const Expr *[]){blocking->row, column});
}

/* The stage may count its rows in another shape than the scores do. */
static const Stmt *at_current_row(Blocking *blocking, const Stmt *body)
{
    Context *cx = blocking->cx;
    const Buffer *scores = blocking->chain->scores;
    ExprList places = {0}, extents = {0};
    for (int axis = 0; axis < scores->rank - 1; axis++) {
        if (is_unit(scores->shape[axis]))
            continue;
        vec_push(cx, &places,
                 axis < blocking->outer.count ? blocking->outer.items[axis]
                                              : expr_add(cx, blocking->first, blocking->row));
        vec_push(cx, &extents, scores->shape[axis]);
    }
    Substitution values = {.from = blocking->vars};
    bool is_found = subscripts_reshaped(cx, places, extents, blocking->extents, &values.to);
    vec_each (var, blocking->vars)
        if (!is_found && stmt_mentions(body, *var))
            blocking->why_not = "a layer between the products sees their open sizes in another shape";
    return is_found ? stmt_substitute(cx, body, &values) : body;
}

/* The rules want a nest's guard directly around its store. */
static const Stmt *guarded(Context *cx, const Stmt *body, const Expr *condition)
{
    if (body->kind == STMT_FOR && stage_store(cx, body))
        return loop_with_body(cx, body, guarded(cx, body->loop.body, condition));
    return stmt_guard(cx, condition, body);
}

static const Stmt *stage_in_block(Blocking *blocking, const Stmt *stage)
{
    Context *cx = blocking->cx;
    const Stmt *body = inside_rows(blocking, stage);
    if (!body) {
        blocking->why_not = "a layer between the products does not have its rows as its outer loops";
        return stage;
    }
    blocking->row = blocking->block_rows > 1 ? expr_var(cx, "row") : expr_index(cx, 0);
    body = at_current_row(blocking, stmt_rewrite_exprs(cx, body, load_from_block, blocking));
    if (blocking->block_rows == 1)
        return body;
    if (rows_of_head(blocking)->kind != EXPR_CONST)
        body = guarded(cx, body,
                       expr_binary(cx, OP_LT, expr_add(cx, blocking->first, blocking->row), rows_of_head(blocking)));
    return stmt_loop(cx, blocking->row, expr_index(cx, blocking->block_rows), body);
}

/* Parts the stages into those that run first, whole, and those that come to depend on the scores. Whatever local one of
 * the latter writes is kept by blocks too. */
static void sort_stages(Blocking *blocking, StmtList *before, StmtList *inside)
{
    Context *cx = blocking->cx;
    const Stmt *body = blocking->chain->body;
    StmtList others = {0};
    for (int i = 0; i < stmt_count(body); i++) {
        const Stmt *stage = stmt_at(body, i);
        BufferList used = stmt_buffers(cx, stage);
        bool is_inside = false;
        vec_each (buffer, used)
            is_inside |= stage->kind != STMT_LET && map_get(&blocking->homes, *buffer);
        vec_push(cx, is_inside ? inside : &others, stage);
        vec_each (buffer, used) {
            if (!stmt_writes(stage, *buffer) || stmt_find_let(stage, *buffer) || map_get(&blocking->homes, *buffer))
                continue;
            if (is_inside && *buffer != blocking->chain->result)
                map_put(cx, &blocking->homes, *buffer, *buffer);
            if (!is_inside && (*buffer == blocking->chain->result || stmt_uses(stmt_seq(cx, *inside), *buffer)))
                blocking->why_not = "a stage of one of its layers must wait for all the rows";
        }
    }
    vec_each (stage, others) {
        if ((*stage)->kind == STMT_LET && map_get(&blocking->homes, (*stage)->buffer))
            continue;
        vec_each (buffer, stmt_buffers(cx, *stage))
            if (map_get(&blocking->homes, *buffer))
                blocking->why_not = "a stage of one of its layers writes all the rows beforehand";
        vec_push(cx, before, *stage);
    }
}

const Stmt *chain_in_blocks(Context *cx, const RowChain *chain, int64_t block_rows, const char **why_not)
{
    const Buffer *scores = chain->scores;
    Blocking blocking = {cx, chain, .all_rows = 1, .block_rows = block_rows};
    vec_each (buffer, stmt_buffers(cx, chain->body))
        if (map_get(&chain->homes, *buffer))
            map_put(cx, &blocking.homes, *buffer, map_get(&chain->homes, *buffer));
    for (int axis = 0; axis < scores->rank - 1; axis++) {
        blocking.all_rows = size_mul(cx, blocking.all_rows, size_of_expr(cx, scores->shape[axis]));
        if (axis < scores->rank - 2)
            vec_push(cx, &blocking.outer,
                     is_unit(scores->shape[axis]) ? expr_index(cx, 0)
                                                  : expr_var(cx, axis == scores->rank - 3 ? "head" : "batch"));
    }
    const Expr *rows = rows_of_head(&blocking);
    const Expr *count = expr_with(cx, OP_DIV, expr_plus(cx, rows, block_rows - 1), block_rows);
    const Expr *block = is_unit(count) ? expr_index(cx, 0) : expr_var(cx, "block");
    blocking.first = expr_mul(cx, expr_index(cx, block_rows), block);
    if (rows->kind == EXPR_CONST && rows->value.integer % block_rows)
        blocking.first = expr_with(cx, OP_MIN, blocking.first, rows->value.integer - block_rows);

    StmtList before = {0}, inside = {0};
    sort_stages(&blocking, &before, &inside);
    for (int i = 0; i < inside.count && !blocking.why_not; i++)
        inside.items[i] = stage_in_block(&blocking, inside.items[i]);
    const Stmt *nest = stmt_then(cx, stmt_seq(cx, blocking.lets), stmt_seq(cx, inside));
    const Expr *width = scores->shape[scores->rank - 1]; /* if it is fixed, lowering does not cut tiles at a guard */
    if (!chain->strict_fp && !blocking.why_not && block_rows > 1 && width->is_open &&
        size_largest(size_of_expr(cx, rows)) >= LEAST_BLOCKS_TO_TRIM * block_rows)
        nest = without_hidden_columns(cx, nest, width);
    nest = block->kind == EXPR_VAR ? stmt_loop(cx, block, count, nest) : nest;
    for (int axis = blocking.outer.count - 1; axis >= 0; axis--)
        if (blocking.outer.items[axis]->kind == EXPR_VAR)
            nest = stmt_loop(cx, blocking.outer.items[axis], scores->shape[axis], nest);
    *why_not = blocking.why_not;
    return blocking.why_not || cx->failed ? NULL : stmt_then(cx, stmt_seq(cx, before), nest);
}
