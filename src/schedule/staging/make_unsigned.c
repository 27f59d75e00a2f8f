/* make_unsigned: read signed bytes as unsigned ones, for a dot product that takes only those.
 *
 *                                           u[i, k] = u8(a[i, k]) ^ 128
 *     y[i, j] = sum[k](i32(a[i, k]) * f)  =>  excess[j] = -128 * sum[k](f)
 *                                           y[i, j] = excess[j] + sum[k](i32(u[i, k]) * f)
 *
 * Each u is a + 128, and integer sums wrap, so the two are equal. The new stages stand outside the loops that would
 * only repeat them. */
#include "schedule/staging/make_unsigned.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"

const Expr *expr_as_unsigned(Context *cx, const Expr *byte)
{
    return expr_with(cx, OP_BIT_XOR, expr_cast(cx, TYPE_U8, byte), UNSIGNED_OFFSET);
}

/* The unmarked loops that hold nothing but the store, outermost first, if their ranges are independent. */
static StmtList own_loops(Context *cx, const Proc *proc, const Stmt *store)
{
    StmtList around = stmt_enclosing_loops(cx, proc->body, store), loops = {0};
    int first = around.count;
    for (const Stmt *inner = store; first > 0; inner = around.items[--first]) {
        const Stmt *loop = around.items[first - 1];
        bool is_box = loop->loop.body == inner && loop->loop.kind == LOOP_SERIAL && !loop->loop.instr &&
                      expr_is_int(loop->loop.begin, 0) &&
                      site_is_invariant(site_at(cx, proc, proc->body), loop->loop.end);
        if (!is_box)
            break;
    }
    for (int i = first; i < around.count; i++)
        vec_push(cx, &loops, around.items[i]);
    return loops;
}

static const Stmt *unsigned_copy(Context *cx, const Buffer *from, const Buffer *to)
{
    ExprList positions = positions_new(cx, from->rank);
    const Expr *value = expr_as_unsigned(cx, expr_load(cx, from, positions.items));
    const Stmt *copy = stmt_store(cx, expr_load(cx, to, positions.items), value);
    return stmt_then(cx, stmt_let(cx, to), stmt_nest(cx, from->rank, positions.items, from->shape, copy));
}

/* Sets `element` to the one that belongs to the store's iteration. */
static const Stmt *excess_stage(Step *step, StmtList loops, const Expr *reduce, const Expr *factor,
                                const Expr **element)
{
    Context *cx = step->cx;
    ExprList subscripts = {0}, shape = {0};
    StmtList kept = {0};
    vec_each (loop, loops) {
        const Expr *var = (*loop)->loop.var;
        bool reduces = reduction_runs_over(reduce, var);
        if (reduces || expr_contains(factor, var))
            vec_push(cx, &kept, *loop);
        if (!reduces && expr_contains(factor, var)) {
            vec_push(cx, &subscripts, var);
            vec_push(cx, &shape, (*loop)->loop.end);
        }
    }
    const char *name = step_result_name(step, 1, cx_format(cx, "%s_excess", step->args[1].text));
    const Buffer *excess = buffer_new(cx, name, reduce->type, shape.count, shape.items);
    if (cx->failed)
        return stmt_empty();
    *element = expr_load(cx, excess, subscripts.items);
    const Expr *total = expr_reduce(cx, OP_ADD, factor, reduce->args + 1, reduce->count - 1);
    const Stmt *nest = stmt_store(cx, *element, expr_with(cx, OP_MUL, total, -UNSIGNED_OFFSET));
    for (int i = kept.count - 1; i >= 0; i--)
        nest = stmt_loop(cx, kept.items[i]->loop.var, kept.items[i]->loop.end, nest);
    return stmt_then(cx, stmt_let(cx, excess), stmt_refresh(cx, nest));
}

static int widened_side(const Expr *term, const Buffer *buffer)
{
    for (int side = 0; side < 2 && expr_is_op(term, OP_MUL); side++) {
        const Expr *factor = term->args[side];
        if (factor->kind == EXPR_CAST && factor->args[0]->kind == EXPR_LOAD && factor->args[0]->buffer == buffer)
            return side;
    }
    return -1;
}

static bool is_same_throughout(Context *cx, const Stmt *stage, const Stmt *loop)
{
    BufferList inputs = inputs_of(cx, stage);
    vec_each (input, inputs)
        if (stmt_find_let(loop, *input))
            return false;
    return !stmt_mentions(stage, loop->loop.var) && !first_written(loop, inputs, NULL);
}

/* Puts `stage` before `nest`, or before a loop around it. It stays inside guards, which its reads may need. */
static const Stmt *place_early(Context *cx, const Stmt *root, const Stmt *nest, const Stmt *stage)
{
    StmtList path = stmt_path(cx, root, nest);
    const Stmt *place = nest;
    for (int i = path.count - 2; i >= 0; i--) {
        const Stmt *around = path.items[i];
        if (around->kind == STMT_SEQ)
            continue;
        if (!stmt_is_counted_loop(cx, around) || !is_same_throughout(cx, stage, around))
            break;
        place = around;
    }
    return stmt_replace(cx, root, place, stmt_then(cx, stage, place));
}

const Proc *apply_make_unsigned(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[0].buffer;
    const Stmt *store = step->args[1].stmt;
    const Expr *reduce = reduction_of(store);
    bool sums_integers = reduce && reduce->op == OP_ADD && (reduce->type == TYPE_I32 || reduce->type == TYPE_I64);
    int side = sums_integers && buffer->type == TYPE_I8 ? widened_side(reduce->args[0], buffer) : -1;
    if (side < 0)
        return step_refuse(step, "%s must be a sum of products `i32(%s[...]) * ...`, and %s must be i8",
                           step->args[1].text, buffer->name, buffer->name);
    StmtList loops = own_loops(cx, step->proc, store);
    if (!loops.count || !stmt_contains(loops.items[0], reduction_outermost_loop(cx, step->proc->body, store)))
        return step_refuse(step, "the loops of its sum have guards, marks or other statements; take this step first");

    const Expr *factors[2] = {reduce->args[0]->args[0], reduce->args[0]->args[1]}, *excess = NULL;
    Buffer *copy = buffer_new(cx, step_result_name(step, 0, cx_format(cx, "%s_unsigned", buffer->name)), TYPE_U8,
                              buffer->rank, buffer->shape);
    const Stmt *before = excess_stage(step, loops, reduce, factors[!side], &excess);
    if (cx->failed)
        return NULL;
    factors[side] = expr_cast(cx, reduce->type, expr_load(cx, copy, factors[side]->args[0]->args));
    const Expr *total = expr_reduce(cx, OP_ADD, expr_op(cx, OP_MUL, factors), reduce->args + 1, reduce->count - 1);
    Stmt *changed = stmt_clone(cx, store);
    changed->store.value = expr_replace(cx, store->store.value, reduce, expr_add(cx, excess, total));
    const Stmt *nest = stmt_replace(cx, loops.items[0], store, changed);
    const Stmt *body = stmt_replace(cx, step->proc->body, loops.items[0], nest);
    body = place_early(cx, body, nest, unsigned_copy(cx, buffer, copy));
    const Proc *proc = step_replace(step, step->proc->body, place_early(cx, body, nest, before));
    return is_input(step->proc, buffer) ? proc : proc_speculating(cx, proc);
}
