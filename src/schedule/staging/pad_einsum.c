/* pad_einsum: round a stage's loops up to multiples, and let it work on padded copies.
 *
 *                                                  a_pad[d0, d1] = if d0 < 7 and d1 < 5 then a[d0, d1] else 0
 *     y[i] = sum[k < 5](a[i, k])      =>           y: y_pad[i] = sum[k < 8](a_pad[i, k])
 *                                                  y_pad: y[i] = y_pad[i]
 *
 * The extra results land in the padding, which is not copied back. The extra terms must be the reduction's identity. */
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

typedef struct Padded {
    const Stmt *store;
    StmtList loops;
    Substitution ends; /* of the loops that grow */
    Map names;         /* in use */
} Padded;

/* The element of a new buffer that stands for `load`. A dimension that the stage's loops do not run over has size 1. */
static const Expr *padded_element(Step *step, Padded *padded, const Expr *load)
{
    Context *cx = step->cx;
    ExprList own = loop_variables(cx, padded->loops);
    const Expr *shape[MAX_RANK] = {0}, *subscripts[MAX_RANK] = {0};
    for (int d = 0; d < load->count; d++) {
        const Expr *subscript = load->args[d];
        bool grows = expr_contains_any(subscript, padded->ends.from), varies = expr_contains_any(subscript, own);
        if ((grows && subscript->kind != EXPR_VAR) || expr_find(subscript, EXPR_LOAD))
            step_refuse(step, "the subscript %s of %s is not a plain loop", print_expr(cx, subscript),
                        load->buffer->name);
        shape[d] = grows    ? expr_substitute(cx, subscript, &padded->ends)
                   : varies ? load->buffer->shape[d]
                            : expr_index(cx, 1);
        subscripts[d] = varies ? subscript : expr_index(cx, 0);
    }
    const char *name = map_claim_name(cx, &padded->names, cx_format(cx, "%s_pad", load->buffer->name));
    const Buffer *buffer = buffer_new(cx, name, load->type, load->count, shape);
    return cx->failed ? expr_poison() : expr_load(cx, buffer, subscripts);
}

static const Stmt *copy_in(Step *step, const Padded *padded, const Expr *load, const Expr *element, const Expr *filler)
{
    Context *cx = step->cx;
    ExprList positions = positions_new(cx, load->count), conditions = {0};
    const Expr *subscripts[MAX_RANK] = {0};
    for (int d = 0; d < load->count; d++) {
        subscripts[d] =
            element->args[d] == load->args[d] && load->args[d]->kind != EXPR_CONST ? positions.items[d] : load->args[d];
        if (exprs_find(padded->ends.from, load->args[d]) >= 0)
            vec_push(cx, &conditions,
                     expr_binary(cx, OP_LT, subscripts[d], stmt_find_loop(step->proc->body, load->args[d])->loop.end));
    }
    const Expr *original = expr_load(cx, load->buffer, subscripts);
    ExprList bounds = load_bounds(cx, original);
    vec_append(cx, &conditions, bounds);
    Use nest = {0};
    for (int d = 0; d < load->count; d++)
        vec_push(cx, &nest.loops, stmt_loop(cx, positions.items[d], element->buffer->shape[d], stmt_empty()));
    const Scope *scope = use_scope(cx, scope_at(cx, step->proc, padded->loops.items[0]), &nest);
    const Stmt *copy = stmt_store(cx, expr_load(cx, element->buffer, positions.items),
                                  expr_select(cx, conditions_needed(cx, scope, conditions), original, filler));
    return stmt_then(cx, stmt_let(cx, element->buffer), loops_holding(cx, nest.loops, copy));
}

static const Stmt *copy_out(Context *cx, const Padded *padded, const Expr *element)
{
    const Expr *reduce = reduction_of(padded->store);
    StmtList loops = {0};
    vec_each (loop, padded->loops)
        if (!reduce || !reduction_runs_over(reduce, (*loop)->loop.var))
            vec_push(cx, &loops, stmt_labelled(cx, *loop, NULL));
    const Stmt *copy = stmt_labelled(cx, stmt_store(cx, padded->store->store.target, element), element->buffer->name);
    return stmt_refresh(cx, loops_holding(cx, loops, copy));
}

static const Expr *filler_for(Context *cx, const Padded *padded, const Expr *load)
{
    const Expr *reduce = reduction_of(padded->store);
    if (reduce && reduce->op != OP_ADD && reduce->args[0] == load)
        return expr_const(cx, load->type, op_identity(reduce->op, load->type));
    return expr_int(cx, load->type, 0);
}

static bool require_harmless(Step *step, const Padded *padded, const Expr *var, ExprList loads)
{
    Context *cx = step->cx;
    const Expr *reduce = reduction_of(padded->store), *target = padded->store->store.target;
    if (!reduce || !reduction_runs_over(reduce, var))
        return expr_contains(target, var) ||
               step_refuse(step, "the extra iterations of %s would overwrite %s", var->name, print_expr(cx, target));
    Substitution fillers = {0};
    vec_each (load, loads)
        if (expr_contains(*load, var))
            substitution_add(cx, &fillers, *load, filler_for(cx, padded, *load));
    const Expr *term = expr_substitute(cx, reduce->args[0], &fillers);
    if (term == (reduce->op == OP_ADD ? expr_int(cx, term->type, 0)
                                      : expr_const(cx, term->type, op_identity(reduce->op, term->type))))
        return true;
    return step_refuse(step, "each extra iteration of %s would bring in the term %s", var->name, print_expr(cx, term));
}

static bool survey(Step *step, Padded *padded)
{
    Context *cx = step->cx;
    const Stmt *store = padded->store;
    Nest nest;
    if (!require_own_loops(step, &step->args[0], step->args[1].items.count, &nest))
        return false;
    padded->loops = nest.loops;
    if (store->kind != STMT_STORE || nest.body != store || nest.guards.count ||
        stmt_reads(store, store->store.target->buffer))
        return step_refuse(step,
                           "%s is not a definition that stands alone in loops without guards; pad it before "
                           "splitting or decomposing it",
                           step->args[0].text);
    const Stmt *outermost = reduction_of(store) ? reduction_outermost_loop(cx, step->proc->body, store) : store;
    if (!stmt_contains(nest.loops.items[0], outermost))
        return step_refuse(step, "its reduction starts at %s; give a multiple for that too", outermost->loop.var->name);
    for (int i = 0; i < nest.loops.count; i++) {
        const Loop *loop = &nest.loops.items[i]->loop;
        int64_t multiple = step->args[1].items.items[i].integer;
        if (!expr_is_int(loop->begin, 0) || !has_fixed_length(step, nest.loops.items[i]))
            return step_refuse(step, "%s does not run from 0 to a fixed end", loop->var->name);
        const Expr *tiles = expr_with(cx, OP_DIV, expr_with(cx, OP_ADD, loop->end, multiple - 1), multiple);
        const Expr *end = simplify_expr(cx, NULL, expr_with(cx, OP_MUL, tiles, multiple));
        if (end != simplify_expr(cx, NULL, loop->end))
            substitution_add(cx, &padded->ends, loop->var, end);
    }
    return true;
}

const Proc *apply_pad_einsum(Step *step)
{
    Context *cx = step->cx;
    Padded padded = {.store = step->args[0].stmt, .names = step_names_in_use(step, true)};
    if (!survey(step, &padded))
        return NULL;
    const Expr *target = padded.store->store.target;
    ExprList loads = expr_find_all(cx, padded.store->store.value, EXPR_LOAD);
    vec_each (var, padded.ends.from)
        if (!require_harmless(step, &padded, *var, loads))
            return NULL;
    vec_push(cx, &loads, target);
    const Proc *proc = step->proc;
    const Stmt *before = stmt_empty(), *after = stmt_empty();
    Substitution copies = {0};
    vec_each (load, loads) {
        if (!expr_contains_any(*load, padded.ends.from))
            continue;
        const Expr *element = padded_element(step, &padded, *load);
        if (cx->failed)
            return NULL;
        substitution_add(cx, &copies, *load, element);
        if (*load == target)
            after = copy_out(cx, &padded, element);
        else if (!is_input(proc, (*load)->buffer))
            proc = proc_speculating(cx, proc);
        before = stmt_then(cx, before,
                           *load == target ? stmt_let(cx, element->buffer)
                                           : copy_in(step, &padded, *load, element, filler_for(cx, &padded, *load)));
    }
    StmtList grown = {0};
    vec_each (loop, padded.loops) {
        const Loop *old = &(*loop)->loop;
        const Expr *end = expr_substitute(cx, old->var, &padded.ends);
        vec_push(cx, &grown,
                 loop_rebuilt(cx, *loop, old->var, old->begin, end == old->var ? old->end : end, old->body));
    }
    const Stmt *nest = loops_holding(cx, grown, stmt_substitute(cx, padded.store, &copies));
    return proc_with_body(
        cx, proc,
        stmt_replace(cx, proc->body, padded.loops.items[0], stmt_then(cx, before, stmt_then(cx, nest, after))));
}
