#include "schedule/reading/layer.h"

#include "ir/device.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/matching/operand.h"
#include "schedule/matching/select.h"
#include "schedule/staging/staging.h"

static const Buffer *only_output(Context *cx, const Stmt *stage)
{
    BufferList outputs = outputs_of(cx, stage);
    return outputs.count == 1 ? outputs.items[0] : NULL;
}

static bool reduces(Context *cx, const Stmt *stage)
{
    vec_each (store, stmt_find_all(cx, stage, STMT_STORE))
        if (reduction_of(*store) || (*store)->store.updates)
            return true;
    return false;
}

bool stage_only_copies(Context *cx, const Stmt *stage)
{
    StmtList stores = stmt_find_all(cx, stage, STMT_STORE);
    if (stores.count != 1 || stores.items[0]->store.updates)
        return !stores.count;
    const Expr *value = stores.items[0]->store.value;
    while (expr_is_op(value, OP_SELECT) && value->args[2]->kind == EXPR_CONST && !expr_reads_tensor(value->args[0]))
        value = value->args[1];
    return (value->kind == EXPR_LOAD && !load_looks_up(value)) || value->kind == EXPR_CONST;
}

static bool stands_for(const LayerReading *layer, const Stmt *body, int position)
{
    const Stmt *stage = stmt_at(body, position);
    return position >= layer->first && position < layer->end && stage->kind != STMT_LET &&
           !stmts_have(layer->skipped, stage);
}

/* True if its stages leave nothing for others but its result. */
static bool is_closed(Context *cx, const Proc *proc, const LayerReading *layer)
{
    for (int i = layer->first; i < layer->end; i++) {
        const Buffer *inner = only_output(cx, stmt_at(proc->body, i));
        if (!stands_for(layer, proc->body, i) || inner == layer->result)
            continue;
        if (buffers_find(proc->params, inner) >= 0)
            return false;
        for (int j = 0; j < stmt_count(proc->body); j++)
            if (!stands_for(layer, proc->body, j) && stmt_at(proc->body, j)->kind != STMT_LET &&
                stmt_uses(stmt_at(proc->body, j), inner))
                return false;
    }
    return true;
}

/* Takes in the stages that start its sums or pad its data, or those that finish its results. */
static LayerReading widen(Context *cx, const Proc *proc, LayerReading layer, int step)
{
    for (LayerReading wider = layer; step < 0 ? wider.first > 0 : wider.end < stmt_count(proc->body);) {
        const Stmt *next = stmt_at(proc->body, step < 0 ? --wider.first : wider.end++);
        if (next->kind == STMT_LET)
            continue;
        const Buffer *written = only_output(cx, next);
        bool joins = written && !reduces(cx, next) && !stmt_find(next, STMT_CALL);
        if (step > 0 && (!joins || !stmt_reads(next, wider.result)))
            break;
        vec_each (other, wider.skipped)
            joins = joins && stage_only_copies(cx, next) && !stmt_uses(*other, written) &&
                    !first_written(*other, inputs_of(cx, next), NULL);
        if (!joins)
            vec_push(cx, &wider.skipped, next);
        wider.result = step > 0 ? written : wider.result;
        layer = joins && is_closed(cx, proc, &wider) ? wider : layer;
    }
    return layer;
}

/* False unless their extents are numbers. The reduction stays one, even over a single term. */
static bool drop_unit_axes(Context *cx, LayerReading *layer)
{
    Formula *formula = &layer->formula;
    FormulaAxes given = formula->axes;
    Substitution once = {0};
    formula->axes = (FormulaAxes){0};
    vec_each (axis, given) {
        int64_t extent = 0;
        if (!expr_get_int(axis->extent, &extent) || extent < 1)
            return false;
        if (extent == 1)
            substitution_add(cx, &once, axis->var, expr_index(cx, 0));
        else
            vec_push(cx, &formula->axes, *axis);
        layer->scope = scope_bound(cx, layer->scope, axis->var, (Range){0, extent - 1});
    }
    const Expr *reduce = formula->reduce;
    if (reduce) {
        formula->reduce = expr_reduce(cx, reduce->op, expr_substitute(cx, reduce->args[0], &once), reduce->args + 1,
                                      reduce->count - 1);
        substitution_add(cx, &once, reduce, formula->reduce);
    }
    formula->value = expr_substitute(cx, formula->value, &once);
    formula->target = expr_substitute(cx, formula->target, &once);
    return true;
}

static const char *read_stages(Context *cx, const Proc *proc, LayerReading *layer)
{
    const Formula *formula = &layer->formula;
    const Stmt *stages = stmt_empty();
    for (int i = layer->first; i < layer->end; i++)
        stages = stands_for(layer, proc->body, i) ? stmt_then(cx, stages, stmt_at(proc->body, i)) : stages;
    if (!layer->result)
        return "the layer writes more than one tensor";
    const char *why_not = formula_read(cx, NULL, stages, layer->result, &layer->formula);
    if (why_not)
        return cx_format(cx, "the layer is no single formula\n%s", why_not);
    if (formula_has_other_reductions(cx, formula))
        return "the layer has more than one reduction";
    if (proc->sizes.count || !drop_unit_axes(cx, layer))
        return "the layer's sizes have no values yet";
    vec_each (load, expr_find_all(cx, formula->value, EXPR_LOAD)) {
        if (*load != formula->target && stmt_writes(stages, (*load)->buffer))
            return cx_format(cx, "the layer reads what it writes to %s", (*load)->buffer->name);
        if (!memory_is_cpus((*load)->buffer->memory) || buffer_in((*load)->buffer, MEMORY_REGISTER))
            return cx_format(cx, "%s is not in main memory", (*load)->buffer->name);
    }
    const Stmt *visits = stmt_store(cx, formula->target, formula->target);
    vec_each (axis, formula->axes)
        visits = axis->reduces ? visits : stmt_loop(cx, axis->var, axis->extent, visits);
    if (!nest_visits_once(cx, visits, formula->target) || !memory_is_cpus(layer->result->memory))
        return "the layer does not write each result once to main memory";
    return cx->failed ? "" : NULL;
}

LayerReadings layer_readings(Context *cx, const Proc *proc, const Stmt *place)
{
    enum { EARLIER = 1, LATER = 2 };
    int at = sequence_position(proc->body, place);
    LayerReading own = {at, at + 1, .result = only_output(cx, stmt_at(proc->body, at))};
    LayerReadings readings = {0};
    for (int sides = own.result && reduces(cx, stmt_at(proc->body, at)) ? EARLIER | LATER : 0; sides >= 0; sides--) {
        LayerReading layer = sides & LATER ? widen(cx, proc, own, 1) : own;
        layer = sides & EARLIER ? widen(cx, proc, layer, -1) : layer;
        bool is_new = true;
        vec_each (other, readings)
            is_new &= other->first != layer.first || other->end != layer.end;
        if (!is_new)
            continue;
        layer.has_earlier_stages = layer.first < at;
        layer.why_not = read_stages(cx, proc, &layer);
        vec_push(cx, &readings, layer);
    }
    return readings;
}

bool layer_settle_factor(Context *cx, const LayerReading *layer, Factor *factor)
{
    const Expr *element = simplify_expr(cx, layer->scope, factor->element);
    factor->value = expr_replace(cx, factor->value, factor->element, element);
    factor->inside = simplify_expr(cx, layer->scope, factor->inside);
    factor->padding = expr_is_int(factor->inside, 1) ? NULL : factor->padding;
    factor->element = element;
    return !factor->padding || factor_only_pads(cx, &layer->formula, factor);
}

const Expr *layer_load_outside(Context *cx, const LayerReading *layer, const Expr *expr, const Expr *except)
{
    vec_each (load, expr_find_all(cx, expr, EXPR_LOAD)) {
        const Expr *element = simplify_expr(cx, layer->scope, *load);
        if (element != except && !simplify_proves(cx, layer->scope, load_inside(cx, element)))
            return *load;
    }
    return NULL;
}

const Proc *layer_replace(Context *cx, const Proc *proc, const LayerReading *layer, const Stmt *statements)
{
    StmtList parts = {0}, used = {0};
    for (int i = 0; i < stmt_count(proc->body); i++) {
        if (!stands_for(layer, proc->body, i))
            vec_push(cx, &parts, stmt_at(proc->body, i));
        if (i + 1 == layer->end)
            vec_push(cx, &parts, statements);
    }
    vec_each (part, parts) {
        bool is_used = (*part)->kind != STMT_LET;
        vec_each (other, parts)
            is_used = is_used || ((*other)->kind != STMT_LET && stmt_uses(*other, (*part)->buffer));
        if (is_used)
            vec_push(cx, &used, *part);
    }
    return proc_with_body(cx, proc, stmt_seq(cx, used));
}
