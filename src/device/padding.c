/* A copy that surrounds its data with zeros becomes one call, if the device can pad as it loads. This comes before
 * loops are cut, which would part the zeros from the data.
 *
 *     for h < 16 { for v < 16 { for e < 16 { t[h, v, e] = if h >= 1 and v < 15 then x[h - 1, v, e] else 0 } } }
 *
 * The unifier cannot solve for margins that may be 0, so the instruction must have these operands, under any names:
 *
 *     (to: T[rows, columns, N] in memory, from: T[y, x, N] stride [ld, N, 1], top: index, left: index) */
#include "device/passes.h"

#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"
#include "schedule/matching/select.h"
#include "schedule/reading/formula.h"

enum { MAX_LOOPS = 8 };

typedef struct Axis {
    const Stmt *loop;
    int64_t extent, first, end; /* the data lies from `first` to `end` */
    int64_t to_stride, from_stride;
} Axis;

typedef struct Copy {
    Axis axes[MAX_LOOPS];
    int count;
    const Expr *to, *from;
} Copy;

/* True if it leaves `from[r - top, c - left, e]` in each `to[r, c, e]`, or 0 where there is no such element. */
static bool only_pads(Context *cx, const Instr *instr)
{
    const Buffer *const *operands = instr->meaning->params.items;
    Substitution margins = {0}; /* as variables, since the solver knows nothing of data */
    for (int i = 2; i < 4; i++)
        substitution_add(cx, &margins, expr_load(cx, operands[i], NULL), expr_var(cx, "margin"));
    Formula formula;
    Factor factor;
    if (formula_read(cx, instr_scope(cx, instr), stmt_substitute(cx, instr->meaning->body, &margins), operands[0],
                     &formula) ||
        formula.axes.count != 3 || !factor_read(cx, formula.value, &factor) || factor.value != factor.element ||
        !factor.padding || !expr_is_int(factor.padding, 0))
        return false;
    const Expr *at[3];
    for (int i = 0; i < COUNT_OF(at); i++) {
        const FormulaAxis *axis = &formula.axes.items[i];
        if (formula.target->args[i] != axis->var || axis->extent != operands[0]->shape[i])
            return false;
        at[i] = i < 2 ? expr_sub(cx, axis->var, margins.to.items[i]) : axis->var;
    }
    return factor.element == simplify_expr(cx, NULL, expr_load(cx, operands[1], at)) &&
           factor_only_pads(cx, &formula, &factor);
}

/* The length of its rows, or 0 if it is no such instruction between these buffers. */
static int64_t padding_row_elements(Context *cx, const Instr *instr, const Copy *copy)
{
    const Proc *meaning = instr->meaning;
    if (!instr->queue || instr->is_opaque || meaning->params.count != 4 || meaning->sizes.count != 5)
        return 0;
    const Buffer *to = meaning->params.items[0], *from = meaning->params.items[1];
    int64_t row = 0;
    bool fits = to->rank == 3 && from->rank == 3 && to->type == copy->to->type && from->type == to->type &&
                buffer_in(to, copy->to->buffer->memory) && memory_is_cpus(from->memory) && !to->strides[0] &&
                from->strides[0] && expr_get_int(to->shape[2], &row) && expr_is_int(from->shape[2], row) &&
                expr_is_int(from->strides[1], row) && expr_is_int(from->strides[2], 1);
    const Expr *sizes[] = {to->shape[0], to->shape[1], from->shape[0], from->shape[1], from->strides[0]};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        fits &= sizes[i] == meaning->sizes.items[i];
    for (int i = 2; i < 4; i++)
        fits &= instr_takes_value(instr, i) && meaning->params.items[i]->type == TYPE_INDEX;
    return fits && only_pads(cx, instr) ? row : 0;
}

static bool read_margin(Context *cx, const Expr *condition, Copy *copy)
{
    Linear sum;
    if (!linear_of_comparison(cx, condition, &sum) || sum.terms.count != 1)
        return false;
    Term term = sum.terms.items[0];
    for (Axis *axis = copy->axes; axis < copy->axes + copy->count; axis++) {
        if (axis->loop->loop.var != term.atom)
            continue;
        int64_t bound = term.coefficient > 0 ? ceil_div(-sum.constant, term.coefficient)
                                             : floor_div(sum.constant, -term.coefficient) + 1;
        axis->first = term.coefficient > 0 ? int64_max(bound, axis->first) : axis->first;
        axis->end = term.coefficient < 0 ? int64_min(bound, axis->end) : axis->end;
        return axis->first < axis->end;
    }
    return false;
}

static bool read_copy(Context *cx, const Device *device, const Scope *scope, const Stmt *nest, Copy *copy)
{
    const Stmt *store = nest;
    for (*copy = (Copy){0}; store->kind == STMT_FOR && copy->count < MAX_LOOPS; store = store->loop.body) {
        int64_t extent = loop_constant_extent(cx, store);
        if (!expr_is_int(store->loop.begin, 0) || extent < 1 || store->loop.instr)
            return false;
        copy->axes[copy->count++] = (Axis){store, extent, 0, .end = extent};
        scope = scope_enter_loop(cx, scope, store);
    }
    if (store->kind != STMT_STORE || store->store.updates || !buffer_is_on_device(device, store->store.target->buffer))
        return false;
    const Expr *value = simplify_expr(cx, scope, store->store.value);
    if (!expr_is_op(value, OP_SELECT) || value->args[1]->kind != EXPR_LOAD || !expr_is_int(value->args[2], 0))
        return false;
    copy->to = store->store.target;
    copy->from = value->args[1];
    vec_each (condition, conjuncts_of(cx, value->args[0]))
        if (!read_margin(cx, *condition, copy))
            return false;
    const Expr *to = simplify_expr(cx, scope, expr_flat_position(cx, copy->to));
    const Expr *from = simplify_expr(cx, scope, expr_flat_position(cx, copy->from));
    for (Axis *axis = copy->axes; axis < copy->axes + copy->count; axis++)
        if (!linear_stride(cx, to, axis->loop->loop.var, &axis->to_stride) ||
            !linear_stride(cx, from, axis->loop->loop.var, &axis->from_stride))
            return false;
    return memory_is_cpus(copy->from->buffer->memory) && nest_visits_once(cx, nest, copy->to);
}

static bool is_padded(const Axis *axis)
{
    return axis->end - axis->first < axis->extent;
}

/* Takes out of the copy the loop that steps by `stride` through the target, if there is one. */
static Axis take_axis(Context *cx, Copy *copy, int64_t stride, bool in_both, Substitution *to_start,
                      Substitution *from_start)
{
    for (Axis *axis = copy->axes; axis < copy->axes + copy->count; axis++) {
        Axis found = *axis;
        if (!found.loop || found.extent == 1 || found.to_stride != stride || (in_both && found.from_stride != stride))
            continue;
        substitution_add(cx, to_start, found.loop->loop.var, expr_index(cx, 0));
        substitution_add(cx, from_start, found.loop->loop.var, expr_index(cx, found.first));
        axis->loop = NULL;
        return found;
    }
    return (Axis){.extent = 1, .end = 1, .from_stride = stride};
}

static const Stmt *call_for(Context *cx, const Instr *instr, int64_t row, Copy copy)
{
    Substitution to_start = {0}, from_start = {0};
    int64_t unit = 1; /* the elements under one step of the columns */
    Axis columns;
    while ((columns = take_axis(cx, &copy, unit, true, &to_start, &from_start)).loop && !is_padded(&columns))
        unit *= columns.extent;
    Axis rows = take_axis(cx, &copy, unit * columns.extent, false, &to_start, &from_start);
    if (unit % row || rows.from_stride < 1)
        return NULL;
    unit /= row;
    const int64_t numbers[] = {rows.first,
                               unit * columns.first,
                               rows.extent,
                               unit * columns.extent,
                               rows.end - rows.first,
                               unit * (columns.end - columns.first),
                               rows.from_stride};
    ExprList args = {0};
    vec_push(cx, &args, expr_substitute(cx, copy.to, &to_start));
    vec_push(cx, &args, expr_substitute(cx, copy.from, &from_start));
    for (int i = 0; i < COUNT_OF(numbers); i++)
        vec_push(cx, &args, expr_index(cx, numbers[i]));
    const Stmt *calls = stmt_call(cx, instr, args);
    if (cx->failed || !expr_is_int(call_evaluate(cx, calls, instr->precondition), 1))
        return NULL;
    for (int i = copy.count - 1; i >= 0; i--) {
        const Axis *axis = &copy.axes[i];
        if (axis->loop && is_padded(axis))
            return NULL;
        calls = axis->loop ? loop_with_body(cx, axis->loop, calls) : calls;
    }
    return calls;
}

const Stmt *device_select_padding(Context *cx, const Target *target, const Scope *scope, const Stmt *nest)
{
    Copy copy;
    if (!target->device || !read_copy(cx, target->device, scope, nest, &copy))
        return NULL;
    vec_each (instr, target->instrs) {
        int64_t row = padding_row_elements(cx, *instr, &copy);
        const Stmt *calls = row ? call_for(cx, *instr, row, copy) : NULL;
        if (calls)
            return calls;
    }
    return NULL;
}
