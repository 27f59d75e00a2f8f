/* set_scope, storage_align and transform_layout: change where a buffer's elements lie, and every access with them.
 * No value changes as long as different elements keep different places. */
#include "analysis/dependence.h"
#include "analysis/solver.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/inverse.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

static const char STAGE_IT[] = "make a copy with cache_read or cache_write, and change that";

const Proc *apply_set_scope(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[0].buffer;
    if (!require_local(step, buffer, STAGE_IT))
        return NULL;
    Buffer *moved = buffer_clone(cx, buffer);
    moved->memory = step->args[1].text;
    return proc_with_body(cx, step->proc, stmt_replace_buffer(cx, step->proc->body, buffer, moved));
}

/* Gives a local buffer a new shape, in which the element at `positions` is at `subscripts`. */
static const Proc *lay_out(Step *step, const Buffer *buffer, ExprList positions, ExprList subscripts, ExprList shape)
{
    Context *cx = step->cx;
    const Stmt *body = step->proc->body;
    if (!require_no_calls(step, uses_of(cx, body, buffer)))
        return NULL;
    const Buffer *reshaped = buffer_reshaped(cx, buffer, shape.count, shape.items);
    if (cx->failed)
        return NULL;
    Relocation relocation = {.from = buffer, .positions = positions, .to = expr_load(cx, reshaped, subscripts.items)};
    body = stmt_replace(cx, body, stmt_find_let(body, buffer), stmt_let(cx, reshaped));
    return simplify_proc(cx, proc_with_body(cx, step->proc, relocate_all(cx, body, relocation)));
}

/* The dimensions after the aligned one become a single row, which is lengthened. */
const Proc *apply_storage_align(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[0].buffer;
    int64_t dimension = step->args[1].integer < 0 ? step->args[1].integer + buffer->rank : step->args[1].integer;
    if (!require_local(step, buffer, STAGE_IT))
        return NULL;
    if (dimension < 0 || dimension >= buffer->rank - 1)
        return step_refuse(step, "%s has %d dimensions, counted from 0, and the stride of the last is always 1",
                           buffer->name, buffer->rank);
    ExprList positions = positions_new(cx, buffer->rank);
    ExprList subscripts = {0};
    ExprList shape = {0};
    for (int d = 0; d <= dimension; d++) {
        vec_push(cx, &subscripts, positions.items[d]);
        vec_push(cx, &shape, buffer->shape[d]);
    }
    const Expr *column = positions.items[dimension + 1];
    const Expr *length = buffer->shape[dimension + 1];
    for (int64_t d = dimension + 2; d < buffer->rank; d++) {
        if (buffer->shape[d]->kind != EXPR_CONST)
            return step_refuse(step, "the rows of %s have a symbolic length; bind its sizes first", buffer->name);
        column = expr_add(cx, expr_mul(cx, column, buffer->shape[d]), positions.items[d]);
        length = expr_mul(cx, length, buffer->shape[d]);
    }
    const Expr *shortfall = expr_sub(cx, expr_index(cx, step->args[3].integer), length);
    const Expr *stride = expr_add(cx, length, expr_with(cx, OP_MOD, shortfall, step->args[2].integer));
    vec_push(cx, &subscripts, column);
    vec_push(cx, &shape, simplify_expr(cx, NULL, stride));
    return lay_out(step, buffer, positions, subscripts, shape);
}

static const char *element_text(Context *cx, const Expr *load, const Substitution *example)
{
    return print_expr(cx, expr_substitute(cx, load, example));
}

static bool require_injective(Step *step, const Buffer *buffer, const Value *map)
{
    Context *cx = step->cx;
    Substitution twins = twins_of(cx, map->from);
    const Expr *element = expr_load(cx, buffer, map->from.items), *inside = load_inside(cx, element);
    const Expr *clash = expr_and(cx, inside, expr_substitute(cx, inside, &twins));
    vec_each (subscript, map->to)
        clash = expr_and(cx, clash, expr_binary(cx, OP_EQ, *subscript, expr_substitute(cx, *subscript, &twins)));
    Solution solution = solve(cx, expr_and(cx, clash, twins_differ(cx, map->from, map->from)));
    if (solution.verdict == VERDICT_NEVER)
        return true;
    if (solution.verdict != VERDICT_EXAMPLE)
        return step_refuse(step, "the map is not known to give each element of %s a place of its own", buffer->name);
    return step_refuse(step, "the map puts %s and %s in the same place", element_text(cx, element, &solution.example),
                       element_text(cx, expr_substitute(cx, element, &twins), &solution.example));
}

static bool find_shape(Step *step, const Buffer *buffer, const Value *map, ExprList *shape)
{
    Context *cx = step->cx;
    Site site = site_at(cx, step->proc, step->proc->body);
    StmtList loops = {0};
    for (int d = 0; d < buffer->rank; d++)
        vec_push(cx, &loops, stmt_loop(cx, map->from.items[d], buffer->shape[d], stmt_empty()));
    vec_each (subscript, map->to) {
        if (cx->failed || (*subscript)->type != TYPE_INDEX)
            return step_refuse(step, "%s is not an index", print_expr(cx, *subscript));
        Interval interval = interval_over(site, loops, *subscript);
        if (!interval.least || !interval.most || !site_is_invariant(site, interval.most) ||
            !simplify_proves(cx, site.scope, expr_with(cx, OP_GE, interval.least, 0)))
            return step_refuse(step, "the subscript %s may be negative or has no known bound",
                               print_expr(cx, *subscript));
        vec_push(cx, shape, simplify_expr(cx, site.scope, expr_with(cx, OP_ADD, interval.most, 1)));
    }
    return true;
}

/* A parameter keeps the layout that the caller knows, so the kernel works on a copy of it. */
static const Buffer *stage_parameter(Step *step, const Buffer *parameter)
{
    Context *cx = step->cx;
    const Proc *proc = step->proc;
    Site site = site_at(cx, proc, proc->body);
    Region whole = region_whole(cx, parameter);
    const char *name = step_result_name(step, 0, cx_format(cx, "%s_layout", parameter->name));
    const Buffer *copy = region_buffer(cx, &whole, name, parameter->type);
    if (cx->failed)
        return NULL;
    const Stmt *body = stmt_replace_buffer(cx, proc->body, parameter, copy);
    if (is_input(proc, parameter)) {
        body = stmt_then(cx, region_copy(site, &whole, copy, COPY_IN, name), body);
    } else {
        const char *label = step_fresh_name(step, cx_format(cx, "%s_store", name));
        body = stmt_then(cx, body, region_copy(site, &whole, copy, COPY_OUT, label));
    }
    step->proc = proc_with_body(cx, proc, stmt_then(cx, stmt_let(cx, copy), body));
    return copy;
}

static bool require_layout(Step *step, const Buffer *buffer, const Value *map, ExprList *shape)
{
    if (map->from.count != buffer->rank)
        return step_refuse(step, "%s has %d dimensions, and the map takes %d", buffer->name, buffer->rank,
                           map->from.count);
    if (map->to.count > MAX_RANK)
        return step_refuse(step, "a buffer has at most %d dimensions", MAX_RANK);
    return find_shape(step, buffer, map, shape) && require_injective(step, buffer, map);
}

const Proc *lay_out_by(Step *step, const Buffer *buffer, ExprList from, ExprList to)
{
    ExprList shape = {0};
    return require_layout(step, buffer, &(Value){.from = from, .to = to}, &shape)
               ? lay_out(step, buffer, from, to, shape)
               : NULL;
}

/* Stores the value in the places that the map leaves free; where those are not known, in all. */
static const Proc *fill_gaps(Step *step, const Buffer *old, const Value *map, const Value *gaps)
{
    Context *cx = step->cx;
    Schedule now = *step->schedule;
    now.proc = step->proc;
    const Buffer *buffer = schedule_find_buffer(&now, old->name);
    const Expr *value = expr_cast(cx, old->type,
                                  gaps->kind == VALUE_INT ? expr_int(cx, TYPE_I64, gaps->integer)
                                                          : expr_const(cx, TYPE_F64, (Scalar){.real = gaps->real}));
    if (!buffer || (gaps->kind != VALUE_INT && (gaps->kind != VALUE_REAL || !type_is_float(old->type))) ||
        (!type_is_float(old->type) && !expr_is_int(value, gaps->integer)))
        return step_refuse(step, "`gaps` must be a number that %s holds", type_name(old->type));
    Site site = site_at(cx, step->proc, step->proc->body);
    ExprList positions = positions_new(cx, buffer->rank);
    Use elements = {0}, places = {0};
    for (int d = 0; d < old->rank; d++)
        vec_push(cx, &elements.loops, stmt_loop(cx, map->from.items[d], old->shape[d], stmt_empty()));
    for (int d = 0; d < buffer->rank; d++)
        vec_push(cx, &places.loops, stmt_loop(cx, positions.items[d], buffer->shape[d], stmt_empty()));
    Substitution inverse = use_invert(site, &elements, map->to, positions);
    const Expr *is_taken =
        inverse.from.count < old->rank
            ? expr_bool(cx, false)
            : use_conditions_needed(site, &places, inverse_conditions(cx, &elements, map->to, positions, &inverse));
    if (expr_is_int(is_taken, 1))
        return step->proc;
    const Stmt *fill = stmt_labelled(cx, stmt_store(cx, expr_load(cx, buffer, positions.items), value),
                                     step_fresh_name(step, cx_format(cx, "%s_gaps", buffer->name)));
    fill = loops_holding(cx, places.loops, stmt_guard(cx, expr_unary(cx, OP_NOT, is_taken), fill));
    const Stmt *let = stmt_find_let(step->proc->body, buffer);
    return step_replace(step, let, stmt_then(cx, let, fill));
}

const Proc *apply_transform_layout(Step *step)
{
    const Buffer *buffer = step->args[0].buffer;
    const Value *map = step->args[1].value, *gaps = step->args[2].value;
    ExprList shape = {0};
    if (!require_layout(step, buffer, map, &shape))
        return NULL;
    Step progress = *step;
    if (!home_of(step->cx, step->proc, buffer))
        buffer = stage_parameter(&progress, buffer);
    else if (step->command->results.count)
        return step_refuse(step, "%s is local and is changed in place, so there is no copy to name", buffer->name);
    progress.proc = buffer ? lay_out(&progress, buffer, map->from, map->to, shape) : NULL;
    return progress.proc && gaps ? fill_gaps(&progress, buffer, map, gaps) : progress.proc;
}
