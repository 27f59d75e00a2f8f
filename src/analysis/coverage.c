/* Looks for an iteration of a read for which no earlier iteration of a store has the same element. That an output is
 * filled is the same question, about a read of all of it after the last statement. */
#include "analysis/coverage.h"

#include "analysis/access.h"
#include "base/map.h"
#include "ir/linear.h"
#include "ir/walk.h"

#include <limits.h>

/* The everyday case: a nest that has ended before the read, and that stores the whole buffer whenever the read runs. */
static bool plainly_fills(Context *cx, const Access *write, const Access *read, int shared_depth)
{
    if (write->position >= read->position)
        return false;
    vec_each (condition, write->conditions)
        if (expr_find(*condition, EXPR_LOAD) || exprs_find(read->conditions, *condition) < 0)
            return false;
    int common_depth = accesses_common_depth(write, read), spanned = 0;
    if (common_depth < shared_depth || common_depth > access_ordered_depth(write))
        return false;
    const Expr *element = write->element;
    for (int i = common_depth; i < write->loops.count; i++) {
        const Stmt *loop = write->loops.items[i];
        int dimension = exprs_find(expr_args(element), loop->loop.var);
        if (dimension >= 0 && expr_is_int(loop->loop.begin, 0) && loop->loop.end == element->buffer->shape[dimension])
            spanned++;
        else if (access_repeats_in(write, loop) && loop_constant_extent(cx, loop) <= 0)
            return false;
    }
    return spanned == element->count;
}

static const Expr *written_earlier(Context *cx, const Proc *proc, const Access *write, const Access *read, int depth)
{
    int common_depth = accesses_common_depth(write, read);
    int ordered_depth =
        (int)int64_min(common_depth, int64_min(access_ordered_depth(write), access_ordered_depth(read)));
    if (ordered_depth < depth)
        return expr_bool(cx, false);
    Substitution twins = {0};
    ExprList ordering = {0};
    for (int i = depth; i < write->loops.count; i++) {
        const Expr *var = write->loops.items[i]->loop.var;
        substitution_add(cx, &twins, var, var_twin(cx, var));
        if (i < ordered_depth)
            vec_push(cx, &ordering, var);
    }
    const Expr *earlier = NULL;
    if (write->position < read->position && ordered_depth == common_depth) {
        earlier = expr_unary(cx, OP_NOT, iteration_precedes(cx, ordering, &twins));
    } else {
        Substitution back = {twins.to, twins.from};
        earlier = iteration_precedes(cx, (ExprList){twins.to.items, ordering.count, 0}, &back);
    }
    const Expr *happens = expr_substitute(cx, access_domain(cx, proc, write), &twins);
    return expr_and(cx, expr_and(cx, happens, same_element(cx, read->element, write->element, &twins)), earlier);
}

/* The stores of a statement by their buffers, and how many pairs of a read and a store have been looked at. */
typedef struct Writes {
    Map lists; /* buffer -> AccessList */
    int64_t pairs;
} Writes;

static Writes writes_among(Context *cx, AccessList accesses)
{
    Writes writes = {0};
    for (int i = 0; i < accesses.count && !cx->failed; i++) {
        const Buffer *buffer = accesses.items[i].element->buffer;
        if (accesses.items[i].use != USE_WRITE)
            continue;
        AccessList *list = map_get(&writes.lists, buffer);
        if (!list)
            map_put(cx, &writes.lists, buffer, list = cx_new(cx, AccessList));
        vec_push(cx, list, accesses.items[i]);
    }
    return writes;
}

static AccessList writes_for(const Writes *writes, const Access *read)
{
    const AccessList *list = map_get(&writes->lists, read->element->buffer);
    return list ? *list : (AccessList){0};
}

static bool is_plainly_filled(Context *cx, Writes *writes, const Access *read, int depth)
{
    vec_each (write, writes_for(writes, read)) {
        writes->pairs++;
        if (plainly_fills(cx, write, read, depth > read->declared_depth ? depth : read->declared_depth))
            return true;
    }
    return false;
}

static Solution find_unwritten(Context *cx, const Proc *proc, Writes *writes, const Access *read, int depth)
{
    if (is_plainly_filled(cx, writes, read, depth))
        return (Solution){.verdict = VERDICT_NEVER};
    ExprList exceptions = {0};
    vec_each (write, writes_for(writes, read)) {
        const Expr *exception =
            written_earlier(cx, proc, write, read, depth > read->declared_depth ? depth : read->declared_depth);
        if (!expr_is_int(exception, 0))
            vec_push(cx, &exceptions, exception);
    }
    return solve_except(cx, access_domain(cx, proc, read), exceptions);
}

static bool reads(const Access *access)
{
    return access->use == USE_READ || access->use == USE_UPDATE;
}

static const char *too_intricate(Context *cx, const Buffer *buffer)
{
    return cx_format(cx, "the uses of `%s` are too intricate to prove that it is written in time", buffer->name);
}

static const char *describe_early_read(Context *cx, const Proc *proc, const Access *read, const Solution *found)
{
    if (found->verdict == VERDICT_UNKNOWN)
        return too_intricate(cx, read->element->buffer);
    return cx_format(cx, "%s %s %s, which %s been written%s", describe_instance(cx, read, NULL, found),
                     read->use == USE_UPDATE ? "updates" : "reads", describe_element(cx, read->element, found),
                     found->verdict == VERDICT_PERHAPS ? "may not have" : "has not", describe_sizes(cx, proc, found));
}

const char *obstacle_to_reading(Context *cx, const Proc *proc, const Buffer *buffer, const Stmt *writer,
                                const Stmt *reader, const Stmt *within)
{
    Writes writes = writes_among(cx, accesses_of(cx, proc, writer));
    AccessList accesses = accesses_of(cx, proc, reader);
    int depth = loop_depth(cx, proc, within);
    vec_each (read, accesses) {
        if (!reads(read) || read->element->buffer != buffer)
            continue;
        if (writes.pairs > MAX_ACCESS_PAIRS)
            return too_intricate(cx, buffer);
        Solution found = find_unwritten(cx, proc, &writes, read, depth);
        if (found.verdict != VERDICT_NEVER)
            return describe_early_read(cx, proc, read, &found);
    }
    return NULL;
}

/* `read`, anywhere along each dimension whose subscript is data; without `subscripts`, anywhere at all. */
static Access read_anywhere(Context *cx, Access read, const Buffer *buffer, const Expr *const *subscripts)
{
    const Expr *widened[MAX_RANK];
    ExprList conditions = {0};
    vec_append(cx, &conditions, read.conditions);
    for (int i = 0; i < buffer->rank; i++) {
        bool is_known = subscripts && !expr_find(subscripts[i], EXPR_LOAD);
        widened[i] = is_known ? subscripts[i] : expr_var(cx, "i");
        if (!is_known) {
            vec_push(cx, &conditions, expr_with(cx, OP_GE, widened[i], 0));
            vec_push(cx, &conditions, expr_binary(cx, OP_LT, widened[i], buffer->shape[i]));
        }
    }
    read.conditions = conditions;
    read.element = expr_load(cx, buffer, widened);
    return read;
}

/* The reads that take the solver. Finding them all first makes the refusal of too many a quick one. */
static AccessList doubtful_reads(Context *cx, const Proc *proc, AccessList accesses, Writes *writes)
{
    AccessList doubtful = {0};
    for (int i = 0; i < accesses.count && !proc->is_speculative && !cx_should_stop(cx); i++) {
        const Access *read = &accesses.items[i];
        int param = buffers_find(proc->params, read->element->buffer);
        if (reads(read) && (param < 0 || param >= proc->input_count) && !is_plainly_filled(cx, writes, read, 0))
            vec_push(cx, &doubtful, *read);
        if (writes->pairs > MAX_ACCESS_PAIRS)
            cx_fail_at(cx, read->stmt->location,
                       "`%s` is read and written in too many places to check them; use loops, or split this kernel",
                       read->element->buffer->name);
    }
    return doubtful;
}

/* Without the loops that surely run, as those of a sum do. */
static const Stmt *within_loops(Context *cx, const Stmt *stmt)
{
    while (stmt_is_counted_loop(cx, stmt))
        stmt = stmt->loop.body;
    return stmt;
}

/* What both sides of a branch store is stored whichever way data sends it. For the solver, this stores it again. */
static const Stmt *with_common_stores(Context *cx, const Stmt *stmt, void *state)
{
    (void)state;
    if (stmt->kind != STMT_IF || !expr_find(stmt->branch.condition, EXPR_LOAD))
        return stmt;
    const Stmt *result = stmt;
    for (int i = 0; i < stmt_count(stmt->branch.then); i++) {
        for (int j = 0; j < stmt_count(stmt->branch.otherwise); j++) {
            const Stmt *a = within_loops(cx, stmt_at(stmt->branch.then, i));
            const Stmt *b = within_loops(cx, stmt_at(stmt->branch.otherwise, j));
            if (a->kind == STMT_STORE && b->kind == STMT_STORE && a->store.target == b->store.target)
                result = stmt_then(cx, result, stmt_store(cx, a->store.target, expr_int(cx, a->store.target->type, 0)));
        }
    }
    return result;
}

static bool data_decides_uses(Context *cx, const Proc *proc, AccessList accesses, const Buffer *buffer)
{
    vec_each (access, accesses) {
        if (access->element->buffer != buffer)
            continue;
        if (expr_find(access_domain(cx, proc, access), EXPR_LOAD) ||
            expr_find(expr_flat_position(cx, access->element), EXPR_LOAD))
            return true;
    }
    return false;
}

bool check_coverage(Context *cx, const Proc *proc, BufferList *doubtful)
{
    proc = proc_with_body(cx, proc, stmt_rewrite(cx, proc->body, with_common_stores, NULL));
    AccessList accesses = accesses_of(cx, proc, proc->body);
    Writes writes = writes_among(cx, accesses);
    AccessList questions = doubtful_reads(cx, proc, accesses, &writes);
    for (int i = proc->input_count; i < proc->params.count; i++)
        vec_push(cx, &questions, read_anywhere(cx, (Access){.position = INT_MAX}, proc->params.items[i], NULL));
    for (int i = 0; i < questions.count && !cx_should_stop(cx); i++) {
        const Access *read = &questions.items[i];
        const Buffer *buffer = read->element->buffer;
        Solution found = find_unwritten(cx, proc, &writes, read, 0);
        if (found.verdict == VERDICT_EXAMPLE && read->stmt)
            return cx_fail_at(cx, read->stmt->location, "%s; give it a value first",
                              describe_early_read(cx, proc, read, &found));
        if (found.verdict == VERDICT_EXAMPLE)
            return cx_fail_at(cx, proc->location,
                              "the output %s is never written%s; a kernel must write all of each output",
                              describe_element(cx, read->element, &found), describe_sizes(cx, proc, &found));
        /* A doubt that comes only from symbolic sizes is settled once they are bound. */
        if (found.verdict != VERDICT_PERHAPS || buffers_find(*doubtful, buffer) >= 0 ||
            (proc->sizes.count && !data_decides_uses(cx, proc, accesses, buffer)))
            continue;
        Access widest = read_anywhere(cx, *read, buffer, read->element->args);
        if (!cx->failed && find_unwritten(cx, proc, &writes, &widest, 0).verdict != VERDICT_NEVER)
            vec_push(cx, doubtful, buffer);
    }
    return !cx->failed;
}
