/* pack and reindex: lay a buffer's elements out in the order in which some loops come to them.
 *
 *                                          let wp: i8[5, 64, 16]
 *                                          wp[jo, k, ji] = if 16*jo + ji < 70 then w[k, 16*jo + ji] else 0
 *     ... w[k, 16*jo + ji] ...        =>   ... wp[jo, k, ji] ...
 *
 * The copy has the same value as the read wherever the read runs, provided that nothing writes the buffer in between.
 * Elsewhere it is 0, which is what lets `pad` drop the guard. */
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

enum { ARG_BUFFER, ARG_LOOPS, ARG_STAGE, ARG_AT, ARG_MEMORY, ARG_TYPE };

static bool encloses_all(const Stmt *loop, UseList uses)
{
    vec_each (use, uses)
        if (!stmts_have(use->loops, loop))
            return false;
    return true;
}

/* The innermost loop that changes the values to be packed, other than by running through the listed loops. */
static const Stmt *outermost_place(const Packing *packing)
{
    const Use *use = &packing->uses.items[0];
    const Stmt *place = NULL;
    vec_each (loop, use->loops) {
        const Expr *var = (*loop)->loop.var;
        bool matters = expr_contains(use->load, var);
        vec_each (listed, packing->loops)
            matters = matters || expr_contains((*listed)->loop.begin, var) || expr_contains((*listed)->loop.end, var);
        if ((matters && !stmts_have(packing->loops, *loop)) || stmt_writes(*loop, use->load->buffer))
            place = *loop;
    }
    return place;
}

static const Stmt *choose_sequence(Step *step, const Packing *packing)
{
    const Expr *load = packing->uses.items[0].load;
    const Stmt *needed = outermost_place(packing);
    const Stmt *at = packing->at ? packing->at : needed;
    if (needed && !stmt_contains(needed, at) && stmt_contains(at, needed)) {
        step_refuse(step, "%s changes with the loop %s, which is inside %s; pack it further in",
                    print_expr(step->cx, load), needed->loop.var->name, at->loop.var->name);
        return NULL;
    }
    const Stmt *sequence = at ? at->loop.body : step->proc->body;
    const Stmt *home = home_of(step->cx, step->proc, load->buffer);
    if (home && stmt_contains(sequence, home))
        sequence = home;
    UseList inside = uses_of(step->cx, sequence, load->buffer);
    vec_each (use, packing->uses) {
        bool is_inside = false;
        vec_each (seen, inside)
            is_inside |= seen->stmt == use->stmt && seen->in_term == use->in_term && !seen->escapes;
        if (!is_inside) {
            step_refuse(step, "%s is not read within an iteration of %s; choose a loop further out",
                        print_expr(step->cx, load), at ? at->loop.var->name : "its loops");
            return NULL;
        }
    }
    return sequence;
}

/* Does the guard say which of the listed loops' iterations are real, in terms that the copy knows? */
static bool guard_applies(const Packing *packing, const Stmt *sequence, const Expr *guard)
{
    const Use *use = &packing->uses.items[0];
    bool mentions_listed = false;
    vec_each (loop, use->loops) {
        if (!expr_contains(guard, (*loop)->loop.var))
            continue;
        if (stmts_have(packing->loops, *loop))
            mentions_listed = true;
        else if (stmt_contains(sequence, *loop))
            return false;
    }
    return mentions_listed && !expr_find(guard, EXPR_LOAD);
}

static const Buffer *new_packed(Step *step, Site site, const Packing *packing)
{
    const Expr *shape[MAX_RANK] = {0};
    if (packing->loops.count > MAX_RANK) {
        step_refuse(step, "a buffer has at most %d dimensions", MAX_RANK);
        return NULL;
    }
    for (int d = 0; d < packing->loops.count; d++) {
        const Stmt *loop = packing->loops.items[d];
        shape[d] = loop_extent(step->cx, loop);
        if (!site_is_invariant(site, shape[d]) || expr_find(loop->loop.begin, EXPR_LOAD) ||
            !simplify_proves(step->cx, site.scope, expr_with(step->cx, OP_GE, shape[d], !shape[d]->is_open))) {
            step_refuse(step, "the extent of %s, %s, is not a fixed positive number", loop->loop.var->name,
                        print_expr(step->cx, shape[d]));
            return NULL;
        }
    }
    Buffer *packed = buffer_new(step->cx, packing->name, packing->type, packing->loops.count, shape);
    if (step->cx->failed)
        return NULL;
    packed->memory = packing->memory;
    packed->within = packing->type == TYPE_I8 ? packing->uses.items[0].load->buffer->within : 0;
    return packed;
}

/* New loops, from 0, that stand for the listed ones. */
typedef struct CopyLoops {
    ExprList vars;
    Substitution values; /* of the listed loops' variables */
    const Scope *scope;
    const Expr *element;  /* of the packed buffer, in the new loops */
    const Expr *original; /* the same element, in the listed loops */
} CopyLoops;

static CopyLoops copy_loops_of(Site site, StmtList loops, const Buffer *packed)
{
    Context *cx = site.cx;
    CopyLoops copying = {.scope = site.scope};
    ExprList offsets = {0};
    ExprList listed = {0};
    for (int d = 0; d < loops.count; d++) {
        const Loop *loop = &loops.items[d]->loop;
        const Expr *var = expr_var(cx, loop->var->name);
        vec_push(cx, &copying.vars, var);
        vec_push(cx, &listed, loop->var);
        vec_push(cx, &offsets, expr_sub(cx, loop->var, loop->begin));
        substitution_add(cx, &copying.values, loop->var, expr_add(cx, loop->begin, var));
        copying.scope = scope_enter_loop(cx, copying.scope, stmt_loop(cx, var, packed->shape[d], stmt_empty()));
    }
    /* A loop may begin at a listed loop's variable. */
    vec_each (value, copying.values.to)
        for (int depth = 0; depth < loops.count && expr_contains_any(*value, listed); depth++)
            *value = expr_substitute(cx, *value, &copying.values);
    copying.element = expr_load(cx, packed, copying.vars.items);
    copying.original = expr_load(cx, packed, offsets.items);
    return copying;
}

static const Expr *conditions_in_copy(Context *cx, const CopyLoops *copying, ExprList conditions)
{
    ExprList moved = {0};
    vec_each (condition, conditions)
        vec_push(cx, &moved, expr_substitute(cx, *condition, &copying->values));
    return conditions_needed(cx, copying->scope, moved);
}

static bool require_plain_subscripts(Step *step, const Expr *load)
{
    if (load_gathers(load))
        return step_refuse(step, "a subscript of %s depends on data; use cache_read or cache_write",
                           load->buffer->name);
    return true;
}

const Proc *pack_uses(Step *step, const Packing *packing)
{
    Context *cx = step->cx;
    const Expr *load = packing->uses.items[0].load;
    if (!require_no_calls(step, packing->uses) || !require_plain_subscripts(step, load))
        return NULL;
    const Stmt *sequence = choose_sequence(step, packing);
    if (!sequence)
        return NULL;
    Span span = span_of_uses(sequence, packing->uses);
    const Stmt *readers = span_stmt(cx, span);
    if (stmt_writes(readers, load->buffer))
        return step_refuse(step, "%s is written while it is being read, so a copy would go stale", load->buffer->name);
    Site site = site_at(cx, step->proc, sequence);
    const Buffer *packed = new_packed(step, site, packing);
    if (!packed)
        return NULL;

    ExprList conditions = {0};
    ExprList guards = uses_common_guards(cx, packing->uses);
    vec_each (guard, guards)
        if (guard_applies(packing, sequence, *guard))
            vec_push(cx, &conditions, *guard);
    ExprList bounds = load_bounds(cx, load);
    vec_append(cx, &conditions, bounds);
    CopyLoops copying = copy_loops_of(site, packing->loops, packed);
    const Expr *is_real = conditions_in_copy(cx, &copying, conditions);
    const Expr *value = simplify_expr(cx, copying.scope, expr_substitute(cx, load, &copying.values));
    value = expr_select(cx, is_real, expr_cast(cx, packed->type, value), expr_int(cx, packed->type, 0));
    const Stmt *fill =
        stmt_nest(cx, packed->rank, copying.vars.items, packed->shape, stmt_store(cx, copying.element, value));

    readers = relocate_uses(cx, readers, packing->uses,
                            (Relocation){.from = load->buffer, .only = load, .to = copying.original});
    const Stmt *staged = stmt_then(cx, stmt_then(cx, stmt_let(cx, packed), fill), readers);
    const Proc *proc = step_replace(step, sequence, span_replace(cx, span, staged));
    return is_input(step->proc, load->buffer) ? proc : proc_speculating(cx, proc);
}

static int count_mentioned(const Expr *load, StmtList loops)
{
    int count = 0;
    vec_each (loop, loops)
        count += expr_contains(load, (*loop)->loop.var);
    return count;
}

/* Of the reads inside all the listed loops, those at the subscripts that mention the most of them. */
static UseList choose_reads(Step *step, const Buffer *buffer, const char *stage, StmtList loops)
{
    Context *cx = step->cx;
    UseList reads = uses_in_stage(step, uses_that_only_read(cx, uses_of(cx, step->proc->body, buffer)), stage);
    UseList chosen = {0};
    const Expr *rival = NULL;
    int most = -1;
    vec_each (read, reads) {
        bool is_inside = true;
        vec_each (loop, loops)
            is_inside = is_inside && stmts_have(read->loops, *loop);
        int count = count_mentioned(read->load, loops);
        if (!is_inside || count < most)
            continue;
        if (count > most) {
            chosen = (UseList){0};
            rival = NULL;
            most = count;
        }
        if (chosen.count && chosen.items[0].load != read->load)
            rival = read->load;
        else
            vec_push(cx, &chosen, *read);
    }
    if (rival)
        step_refuse(step, "both %s and %s are read; use cache_read, which copies a whole box",
                    print_expr(cx, chosen.items[0].load), print_expr(cx, rival));
    if (!chosen.count)
        step_refuse(step, "%s does not read %s%s", stage ? stage : "the kernel", buffer->name,
                    reads.count ? " inside all of those loops" : "");
    return chosen;
}

const Proc *apply_pack(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[ARG_BUFFER].buffer;
    Packing packing = {.at = step->args[ARG_AT].stmt, .memory = step->args[ARG_MEMORY].text};
    vec_each (item, step->args[ARG_LOOPS].items) {
        if (stmts_have(packing.loops, item->stmt))
            return step_refuse(step, "%s is listed twice", item->text);
        vec_push(cx, &packing.loops, item->stmt);
    }
    if (!require_wider_type(step, &step->args[ARG_TYPE], buffer, &packing.type))
        return NULL;
    packing.uses = choose_reads(step, buffer, step->args[ARG_STAGE].text, packing.loops);
    packing.name = step_result_name(step, 0, cx_format(cx, "%s_packed", buffer->name));
    return cx->failed || !packing.uses.count ? NULL : pack_uses(step, &packing);
}

/* The stage writes one element of the new buffer in each iteration, and a copy in the same order puts them in place. */
static const Proc *reindex_write(Step *step, Packing *packing)
{
    Context *cx = step->cx;
    const Use *write = &packing->uses.items[0];
    const Buffer *buffer = write->load->buffer;
    const Stmt *home = home_of(cx, step->proc, buffer);
    const Stmt *sequence = home ? home : step->proc->body;
    Span span = span_of_uses(sequence, packing->uses);
    const Stmt *writer = span_stmt(cx, span);
    UseList uses = uses_of(cx, writer, buffer);
    if (uses.count != 1 || write->reads)
        return step_refuse(step, "%s is updated, or used more than once, in that nest; use cache_write", buffer->name);
    write = &uses.items[0];
    if (!require_no_calls(step, uses) || !require_plain_subscripts(step, write->load))
        return NULL;
    vec_each (guard, write->guards)
        if (expr_find(*guard, EXPR_LOAD))
            return step_refuse(step, "whether %s is written depends on data; use cache_write", buffer->name);
    packing->loops = write->loops;
    Site site = site_at(cx, step->proc, sequence);
    const Buffer *packed = new_packed(step, site, packing);
    if (!packed)
        return NULL;

    CopyLoops copying = copy_loops_of(site, packing->loops, packed);
    const Expr *target = simplify_expr(cx, NULL, expr_substitute(cx, write->load, &copying.values));
    const char *label = step_fresh_name(step, cx_format(cx, "%s_store", packed->name));
    const Stmt *copy = stmt_labelled(cx, stmt_store(cx, target, copying.element), label);
    copy = stmt_nest(cx, packed->rank, copying.vars.items, packed->shape,
                     stmt_guard(cx, conditions_in_copy(cx, &copying, write->guards), copy));
    writer = relocate_all(cx, writer, (Relocation){.from = buffer, .to = copying.original});
    const Stmt *staged = stmt_then(cx, stmt_then(cx, stmt_let(cx, packed), writer), copy);
    return step_replace(step, sequence, span_replace(cx, span, staged));
}

static const Proc *reindex(Step *step, Packing *packing)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[0].buffer;
    const char *stage = step->args[1].text;
    packing->uses = uses_in_stage(step, uses_that_write(cx, uses_of(cx, step->proc->body, buffer)), stage);
    if (packing->uses.count)
        return reindex_write(step, packing);
    packing->uses = choose_reads(step, buffer, stage, (StmtList){0});
    if (cx->failed || !packing->uses.count)
        return NULL;
    const Use *read = &packing->uses.items[0];
    vec_each (loop, read->loops)
        if (expr_contains(read->load, (*loop)->loop.var) && !stmt_writes(*loop, buffer) &&
            encloses_all(*loop, packing->uses))
            vec_push(cx, &packing->loops, *loop);
    return pack_uses(step, packing);
}

/* A map that does not fit the stage's loops is of the buffer's subscripts, and lays out a plain copy. */
static const Proc *cache_for_map(Step *step, const char *name)
{
    Step cache = *step;
    Command named = *step->command;
    named.results = (NameList){&name, 1, 1};
    cache.command = &named;
    cache.args[2] = (Arg){0}; /* it has no `at`, and takes the others in the same places */
    return stmt_writes(step->args[1].stmt, step->args[0].buffer) ? apply_cache_write(&cache) : apply_cache_read(&cache);
}

const Proc *apply_reindex(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = step->args[0].buffer;
    const Value *map = step->args[2].value;
    Packing packing = {.name = step_result_name(step, 0, cx_format(cx, "%s_reindexed", buffer->name)),
                       .memory = step->args[3].text,
                       .type = buffer->type};
    StmtList loops = stmt_enclosing_loops(cx, step->proc->body, step->args[1].stmt);
    if (map && step->args[1].stmt->kind == STMT_FOR)
        return step_refuse(step, "%s holds loops, so it does not use one element at a time", step->args[1].text);
    bool is_of_loops = !map || map->from.count == loops.count;
    if (!is_of_loops && map->from.count != buffer->rank)
        return step_refuse(step, "the map takes %d indices, but %s has %d loops and %s has %d dimensions",
                           map->from.count, step->args[1].text, loops.count, buffer->name, buffer->rank);
    Schedule copied = *step->schedule;
    copied.proc = cx->failed ? NULL : is_of_loops ? reindex(step, &packing) : cache_for_map(step, packing.name);
    const Buffer *copy = map && copied.proc ? schedule_find_buffer(&copied, packing.name) : NULL;
    if (!copy)
        return copied.proc;
    ExprList from = is_of_loops ? (ExprList){0} : map->from;
    vec_each (kept, packing.loops)
        for (int i = 0; i < loops.count; i++)
            if (loops.items[i] == *kept)
                vec_push(cx, &from, map->from.items[i]);
    ExprList to = {0};
    Substitution zeros = {0}; /* for the loops that the copy does not vary with */
    vec_each (index, map->from)
        if (exprs_find(from, *index) < 0)
            substitution_add(cx, &zeros, *index, expr_index(cx, 0));
    vec_each (subscript, map->to)
        vec_push(cx, &to, expr_substitute(cx, *subscript, &zeros));
    Step layout = *step;
    layout.proc = copied.proc;
    return lay_out_by(&layout, copy, from, to);
}
