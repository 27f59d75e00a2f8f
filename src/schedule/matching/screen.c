#include "schedule/matching/screen.h"

#include "ir/device.h"
#include "ir/linear.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

static uint64_t bit_of(Op op)
{
    return op == OP_MIN || op == OP_MAX || op == OP_MUL || op == OP_RINT ? UINT64_C(1) << op : 0;
}

/* A bit for each of some operations that no other spelling avoids. Those of an instruction that take a value count only
 * `with_values`, as the value may leave nothing to do. */
static uint64_t operations_in(const Expr *expr, bool with_values)
{
    uint64_t bits = 0;
    bool takes_value = false;
    for (int i = 0; i < expr->count && expr->kind != EXPR_LOAD; i++) {
        bits |= operations_in(expr->args[i], with_values);
        takes_value |= expr->args[i]->kind == EXPR_LOAD && !expr->args[i]->count;
    }
    return bits | (expr->kind == EXPR_OP && (with_values || !takes_value) ? bit_of(expr->op) : 0);
}

/* Likewise, of those that are applied to the device's memories: no value that the CPU passes can hold them. */
static uint64_t operations_on_device(const Expr *expr, bool *reads_device)
{
    uint64_t bits = 0;
    bool reads = expr->kind == EXPR_LOAD && !memory_is_cpus(expr->buffer->memory);
    for (int i = 0; i < expr->count && expr->kind != EXPR_LOAD; i++)
        bits |= operations_on_device(expr->args[i], &reads);
    *reads_device |= reads;
    return bits | (reads && expr->kind == EXPR_OP ? bit_of(expr->op) : 0);
}

bool instr_has_other_operations(Context *cx, const Instr *instr, const Stmt *store)
{
    const Stmt *own = stmt_inside_loops(instr->meaning->body);
    if (own->kind != STMT_STORE)
        return false;
    const Expr *pattern = store_whole_value(cx, &own->store), *subject = store_whole_value(cx, &store->store);
    return operations_in(pattern, false) & ~operations_in(subject, true) ||
           operations_on_device(subject, &(bool){false}) & ~operations_in(pattern, true);
}

Strides strides_of(Context *cx, const Stmt *store, const Expr *const *vars, int count)
{
    ExprList tensors = {0}, on_device = {0};
    vec_each (load, expr_find_all(cx, store->store.value, EXPR_LOAD)) {
        if (!(*load)->count || *load == store->store.target)
            continue;
        vec_push(cx, &tensors, *load);
        if (!memory_is_cpus((*load)->buffer->memory))
            vec_push(cx, &on_device, *load);
    }
    const Expr *source = tensors.count == 1 ? tensors.items[0] : on_device.count == 1 ? on_device.items[0] : NULL;
    const Expr *accesses[] = {store->store.target, source};
    Strides found = {count, .sources = tensors.count};
    for (int i = 0; i < count && source; i++)
        vec_each (other, tensors)
            found.moves_others[i] |= *other != source && expr_contains(*other, vars[i]);
    for (int access = 0; access < COUNT_OF(accesses); access++) {
        const Expr *position =
            accesses[access] ? simplify_expr(cx, NULL, expr_flat_position(cx, accesses[access])) : NULL;
        for (int i = 0; i < count; i++)
            if (!position || !linear_stride(cx, position, vars[i], &found.strides[i][access]) ||
                found.strides[i][access] < 0)
                found.strides[i][access] = -1;
    }
    return found;
}

Strides strides_of_instr(Context *cx, const Instr *instr)
{
    const Expr *vars[MAX_SIDES];
    const Stmt *nest = instr->meaning->body;
    int count = 0;
    for (; nest->kind == STMT_FOR && count < MAX_SIDES; nest = nest->loop.body)
        vars[count++] = nest->loop.var;
    return nest->kind == STMT_STORE && !reduction_of(nest) ? strides_of(cx, nest, vars, count) : (Strides){0};
}

/* Each loop of the box must step as one of the instruction's does, or else carry on
 * where another ends. */
bool strides_may_fit(const Strides *own, const Strides *wanted, const int64_t *sides)
{
    int starts = 0;
    if (own->sources > 1 && wanted->sources != 1)
        return true;
    for (int i = 0; i < own->count && wanted->count; i++) {
        const int64_t *strides = own->strides[i];
        bool carries_on = sides[i] == 1 || strides[0] < 0, has_partner = false;
        for (int j = 0; j < own->count; j++)
            carries_on |= j != i && sides[j] > 1 && strides[0] == own->strides[j][0] * sides[j] &&
                          (strides[1] < 0 || own->strides[j][1] < 0 || strides[1] == own->strides[j][1] * sides[j]);
        for (int j = 0; j < wanted->count; j++)
            has_partner |= (wanted->strides[j][0] < 0 || wanted->strides[j][0] == strides[0]) &&
                           (wanted->strides[j][1] < 0 || strides[1] < 0 || wanted->strides[j][1] == strides[1]);
        if (sides[i] > 1 && own->moves_others[i] && wanted->sources == 1)
            return false;
        if (!carries_on && (!has_partner || ++starts > wanted->count))
            return false;
    }
    return true;
}
