/* Works outward from the first operand on the device, an operation at a time and in place.
 *
 *     for i < n { y[i] = i8(max(t[i] >> 6, 0)) }   =>   for i < n { t[i] = t[i] >> 6 }
 *                                                       for i < n { t[i] = max(t[i], 0) }
 *                                                       for i < n { y[i] = i8(t[i]) }
 *
 * The place is the target if that is on the device, and else the operand, provided that nothing reads it afterwards.
 * Each iteration must have an element of it to itself, and the store may use that buffer in no other way. */
#include "device/steps.h"

#include "ir/walk.h"

static const Stmt *select_store(Context *cx, Selector *selector, const Scope *scope, const Stmt *nest,
                                const Expr *target, const Expr *value)
{
    nest = stmt_replace(cx, nest, stmt_find(nest, STMT_STORE), stmt_store(cx, target, value));
    return select_instrs(cx, selector, scope, stmt_refresh(cx, nest));
}

/* A device without a move adds to zero. */
static const Stmt *select_move(Context *cx, Selector *selector, const Scope *scope, const Stmt *nest, const Expr *to,
                               const Expr *from)
{
    const Stmt *move = to == from ? stmt_empty() : select_store(cx, selector, scope, nest, to, from);
    if (move || !type_is_integer(to->type))
        return move;
    const Stmt *clear = select_store(cx, selector, scope, nest, to, expr_int(cx, to->type, 0));
    const Stmt *add = clear ? select_store(cx, selector, scope, nest, to, expr_add(cx, to, from)) : NULL;
    return add ? stmt_then(cx, clear, add) : NULL;
}

const Stmt *select_in_steps(Context *cx, Selector *selector, const Device *device, const Scope *scope, const Stmt *nest,
                            BufferList spent)
{
    const Stmt *store = stmt_find(nest, STMT_STORE);
    const Expr *target = store->store.target, *value = store->store.value, *done = NULL;
    ExprList loads = expr_find_all(cx, value, EXPR_LOAD);
    for (int i = loads.count - 1; i >= 0; i--)
        if (buffer_is_on_device(device, loads.items[i]->buffer) && done != target &&
            nest_visits_once(cx, nest, loads.items[i]))
            done = loads.items[i];
    if (!done || store->store.updates)
        return NULL;
    const Expr *place = buffer_is_on_device(device, target->buffer) && target->type == done->type ? target : done;
    const Expr *hole = expr_load(cx, buffer_new(cx, "done", done->type, 0, NULL), NULL);
    if ((place != target && buffers_find(spent, place->buffer) < 0) || !nest_visits_once(cx, nest, place) ||
        expr_reads(expr_replace(cx, value, done, hole), place->buffer) ||
        (place != done && place->buffer == done->buffer))
        return NULL;

    for (const Stmt *calls = select_move(cx, selector, scope, nest, place, done); calls && !cx->failed;) {
        const Expr *rest = expr_replace(cx, value, done, place), *link = expr_parent(value, done);
        const Stmt *last = rest == target ? stmt_empty() : select_store(cx, selector, scope, nest, target, rest);
        if (last)
            return stmt_then(cx, calls, last);
        if (!link || link->type != place->type || expr_contains(expr_replace(cx, value, link, hole), done))
            return NULL;
        const Stmt *step = select_store(cx, selector, scope, nest, place, expr_replace(cx, link, done, place));
        calls = step ? stmt_then(cx, calls, step) : NULL;
        done = link;
    }
    return NULL;
}
