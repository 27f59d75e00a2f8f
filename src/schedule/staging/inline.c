/* inline and reverse_inline: do away with a local buffer that stands between two stages.
 *
 *     t[i, j] = x[j, i]                       inline(t):          y[i] = sum[k](x[k, i])
 *     y[i] = sum[k](t[i, k])
 *
 *     t[i] = sum[k](x[i, k])                  reverse_inline(y):  y[i] = max(sum[k](x[i, k]), 0)
 *     y[i] = max(t[i], 0)
 *
 * The stage that goes is rewritten as a function of the element's position, so its own loops may have any form. */
#include "analysis/coverage.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/inverse.h"
#include "schedule/staging/staging.h"
#include "syntax/print.h"

/* The one plain store that writes the buffer. */
static const Use *require_definition(Step *step, UseList uses, const Buffer *buffer)
{
    UseList writes = uses_that_write(step->cx, uses);
    if (!require_no_calls(step, uses))
        return NULL;
    if (writes.count == 1 && !writes.items[0].reads)
        return &writes.items[0];
    step_refuse(step, "%s is updated or written in several places, not defined once", buffer->name);
    return NULL;
}

static bool require_covered(Step *step, const Stmt *home, const Use *write, UseList reads)
{
    Context *cx = step->cx;
    if (use_covers(site_at(cx, step->proc, home), write, reads))
        return true;
    const char *obstacle = obstacle_to_reading(cx, step->proc, write->load->buffer, write->stmt, home,
                                               innermost_loop(cx, step->proc, home));
    return !obstacle || step_refuse(step, "%s", obstacle);
}

const Proc *apply_inline(Step *step)
{
    Context *cx = step->cx;
    const Buffer *buffer = require_stage_output(step, &step->args[0]);
    const Stmt *home = buffer ? require_local(step, buffer, "to merge it into its producer, use reverse_inline") : NULL;
    if (!home)
        return NULL;
    UseList uses = uses_of(cx, home, buffer);
    const Use *write = require_definition(step, uses, buffer);
    if (!write)
        return NULL;
    if (reduction_of(write->stmt))
        return step_refuse(step, "%s is a reduction; use compute_at, or reverse_inline on its consumer", buffer->name);
    const Expr *value = write->stmt->store.value;
    ExprList loads = expr_find_all(cx, value, EXPR_LOAD);
    const Stmt *users = span_stmt(cx, span_of_uses(home, uses));
    vec_each (load, loads)
        if (stmt_writes(users, (*load)->buffer))
            return step_refuse(step, "%s is computed from %s, which is written meanwhile", buffer->name,
                               (*load)->buffer->name);

    Relocation relocation = {.from = buffer, .positions = positions_new(cx, buffer->rank)};
    Site site = site_at(cx, step->proc, home);
    relocation.to = use_express(site, write, relocation.positions, value);
    if (!relocation.to) {
        Substitution inverse = use_invert(site, write, expr_args(write->load), relocation.positions);
        relocation.to = expr_substitute(cx, value, &inverse);
    }
    if (expr_contains_any(relocation.to, loop_variables(cx, write->loops)))
        return step_refuse(step, "the subscripts of %s do not decide its value", print_expr(cx, write->load));
    if (!require_covered(step, home, write, uses_that_only_read(cx, uses)))
        return NULL;
    const Stmt *rest = stmt_remove(cx, stmt_remove(cx, home, write->stmt), stmt_find_let(home, buffer));
    return step_replace_simplified(step, home, relocate_all(cx, rest, relocation));
}

/* Of the local buffers that the store reads, the one that is declared or written last. */
static const Buffer *latest_local_input(Step *step, const Stmt *store)
{
    Context *cx = step->cx;
    StmtList stores = stmt_find_all(cx, step->proc->body, STMT_STORE);
    const Buffer *latest = NULL;
    vec_each (earlier, stores) {
        if (*earlier == store)
            break;
        const Buffer *buffer = (*earlier)->store.target->buffer;
        if (expr_reads(store->store.value, buffer) && home_of(cx, step->proc, buffer))
            latest = buffer;
    }
    return latest;
}

/* The consumer's store, for the element that the producer's store computes, and under the condition that the consumer
 * would have come to that element. */
static const Stmt *merge_stores(Step *step, Site site, const Use *write, const Use *read)
{
    Context *cx = step->cx;
    const Stmt *consumer = read->stmt;
    const Expr *target = consumer->store.target;
    ExprList positions = positions_new(cx, read->load->count), subscripts = expr_args(read->load);
    Substitution inverse = use_invert(site, read, subscripts, positions);
    bool is_one_to_one =
        inverse.from.count == read->loops.count &&
        use_invert(site, read, expr_args(target), positions_new(cx, target->count)).from.count == read->loops.count;
    ExprList conditions = inverse_conditions(cx, read, subscripts, positions, &inverse);
    vec_each (condition, conditions) {
        is_one_to_one &= !expr_find(*condition, EXPR_LOAD);
        *condition = positions_fill(cx, *condition, positions, write->load->args);
    }
    if (!is_one_to_one) {
        step_refuse(step, "the elements %s and %s do not correspond one to one", print_expr(cx, target),
                    print_expr(cx, read->load));
        return NULL;
    }
    vec_each (value, inverse.to)
        *value = positions_fill(cx, *value, positions, write->load->args);
    substitution_add(cx, &inverse, read->load, write->stmt->store.value);
    Stmt *merged = stmt_clone(cx, write->stmt);
    merged->store.target = expr_substitute(cx, target, &inverse);
    merged->store.value = expr_substitute(cx, consumer->store.value, &inverse);
    return stmt_guard(cx, use_conditions_needed(site, write, conditions), merged);
}

static const Use *require_sole_reader(Step *step, const Stmt *store, UseList reads)
{
    vec_each (read, reads) {
        if (read->stmt == store && read->load == reads.items[0].load)
            continue;
        step_refuse(step, "%s is also read as %s; use inline or compute_at", read->load->buffer->name,
                    print_expr(step->cx, read->load));
        return NULL;
    }
    return &reads.items[0];
}

const Proc *apply_reverse_inline(Step *step)
{
    Context *cx = step->cx;
    const Stmt *store = step->args[0].stmt;
    const char *stage = step->args[0].text;
    if (store->kind != STMT_STORE || store->store.updates || reduction_of(store))
        return step_refuse(step, "%s is not an elementwise definition; inline its producer instead", stage);
    const Buffer *buffer = latest_local_input(step, store);
    if (!buffer)
        return step_refuse(step, "%s reads no local buffer", stage);
    const Stmt *home = home_of(cx, step->proc, buffer);
    UseList uses = uses_of(cx, home, buffer);
    const Use *write = require_definition(step, uses, buffer);
    const Use *sole_read = write ? require_sole_reader(step, store, uses_that_only_read(cx, uses)) : NULL;
    if (!sole_read)
        return NULL;
    int to = sequence_position(home, write->stmt);
    int from = sequence_position(home, store);
    const Stmt *consumer = stmt_at(home, from);
    if (to >= from || !stmt_is_empty(stmt_remove(cx, consumer, store)))
        return step_refuse(step, "%s shares its loops with other statements; fission them first", stage);
    if (stmt_reads(consumer, store->store.target->buffer))
        return step_refuse(step, "%s reads its own output", stage);
    if (!require_free_passage(step, home, to, from, write->stmt))
        return NULL;

    /* The element is needed whenever the store runs, even if it is read under a condition. */
    Use read = uses_of(cx, consumer, store->store.target->buffer).items[0];
    read.load = sole_read->load;
    Site site = site_at(cx, step->proc, home);
    if (!use_covers(site, write, (UseList){&read, 1, 1}) &&
        (sole_read->guards.count != read.guards.count ||
         obstacle_to_reading(cx, step->proc, buffer, write->stmt, store, innermost_loop(cx, step->proc, home))))
        return step_refuse(step, "%s reaches elements of %s that its producer is not known to write", stage,
                           buffer->name);
    const Stmt *merged = merge_stores(step, site, write, &read);
    if (!merged)
        return NULL;
    const Stmt *producer = simplify_stmt(cx, site.scope, stmt_replace(cx, stmt_at(home, to), write->stmt, merged));
    const Stmt *rest = merge_into_producer(cx, home, to, from, producer);
    return step_replace(step, home, stmt_remove(cx, rest, stmt_find_let(home, buffer)));
}
