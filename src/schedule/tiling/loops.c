#include "schedule/tiling/loops.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"

const Expr *loops_add(Context *cx, Loops *loops, const char *name, int64_t extent)
{
    if (extent == 1)
        return expr_index(cx, 0);
    const Expr *var = expr_var(cx, name);
    vec_push(cx, &loops->loops, (Loop){var, expr_index(cx, 0), .end = expr_index(cx, extent)});
    loops->scope = scope_bound(cx, loops->scope, var, (Range){0, extent - 1});
    return var;
}

const Stmt *loops_around(Context *cx, const Loops *loops, const Stmt *body)
{
    body = body && loops->guard ? stmt_guard(cx, loops->guard, body) : body;
    for (int i = loops->loops.count - 1; i >= 0 && body; i--) {
        Loop loop = loops->loops.items[i];
        loop.body = body;
        body = stmt_for(cx, loop);
    }
    return body;
}

void loops_sort(Context *cx, Loops *loops, const Expr *position)
{
    Loop *all = loops->loops.items;
    position = simplify_expr(cx, loops->scope, position);
    for (int i = 1; i < loops->loops.count; i++)
        for (int j = i; j > 0; j--) {
            int64_t outer, inner;
            if (!linear_stride(cx, position, all[j - 1].var, &outer) ||
                !linear_stride(cx, position, all[j].var, &inner) || !outer || (inner && outer >= inner))
                break;
            Loop moved = all[j];
            all[j] = all[j - 1];
            all[j - 1] = moved;
        }
}

const Stmt *loops_join(Context *cx, Loops *loops, const Stmt *copy)
{
    copy = simplify_stmt(cx, loops->scope, copy);
    while (loops->loops.count > 1 && !cx->failed && copy->store.value->kind == EXPR_LOAD &&
           (!loops->guard || simplify_proves(cx, loops->scope, loops->guard))) {
        Loop inner = vec_last(loops->loops), outer = (&vec_last(loops->loops))[-1];
        int64_t length = inner.end->value.integer;
        for (int side = 0; side < 2; side++) {
            const Expr *position = simplify_expr(cx, loops->scope, expr_flat_position(cx, stmt_expr(copy, side)));
            int64_t step, row;
            if (!linear_stride(cx, position, inner.var, &step) || !linear_stride(cx, position, outer.var, &row) ||
                row != step * length)
                return copy;
        }
        loops->loops.count -= 2;
        loops->guard = NULL;
        const Expr *both = loops_add(cx, loops, inner.var->name, outer.end->value.integer * length);
        copy = stmt_replace_expr(cx, copy, outer.var, expr_with(cx, OP_DIV, both, length));
        copy = stmt_replace_expr(cx, copy, inner.var, expr_with(cx, OP_MOD, both, length));
    }
    return copy;
}

const Expr *index_step(Context *cx, const Expr *a, int64_t times, const Expr *b)
{
    return expr_add(cx, expr_with(cx, OP_MUL, a, times), b);
}

const Stmt *calls_then(Context *cx, const Stmt *first, const Stmt *second)
{
    return first && second ? stmt_then(cx, first, second) : NULL;
}

Buffer *buffer_sized(Context *cx, const char *name, Type type, int rank, const int64_t *extents, const char *memory)
{
    const Expr *shape[MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = expr_index(cx, extents[i]);
    Buffer *buffer = buffer_new(cx, name, type, rank, shape);
    buffer->memory = memory;
    return buffer;
}
