/* Give the statements of a loop's body loops of their own. A buffer that was private to an iteration, and is now used
 * by several of those loops, gets a leading dimension with a slot for each iteration.
 *
 *     for i < 2 { let t; a(t); b(t) }   =>   let t[2]; for i < 2 { a(t[i]) }; for i < 2 { b(t[i]) }
 *
 * Fission does so at one point, which is legal if no conflict leads from the second part back to a later iteration of
 * the first. Interleaving does so at every point, inside inner loops too, which is legal if no iterations conflict. */
#include "schedule/loops/loops.h"

#include "analysis/dependence.h"
#include "ir/walk.h"
#include "schedule/regions/use.h"
#include "syntax/print.h"

enum { MAX_INTERLEAVED = 64 };

/* `to` is NULL after a refusal. */
static Relocation give_slots(Step *step, const Buffer *buffer, const Stmt *loop)
{
    Context *cx = step->cx;
    int64_t extent = loop_constant_extent(cx, loop);
    if (extent <= 0 || buffer->rank == MAX_RANK) {
        step_refuse(step, "`%s` would need a slot for each iteration of %s, %s", buffer->name, loop->loop.var->name,
                    extent <= 0 ? "whose extent is not a constant; split it first" : "and has too many dimensions");
        return (Relocation){0};
    }
    Relocation slots = relocation_to_slot(cx, buffer, expr_sub(cx, loop->loop.var, loop->loop.begin), extent);
    return cx->failed ? (Relocation){0} : slots;
}

typedef struct Halves {
    BufferList shared; /* declared inside, and used by both */
    const Stmt *first, *second;
    bool hoists; /* the first is one statement alone, and the second keeps the loops */
} Halves;

static void cut_sequence(Context *cx, const Stmt *seq, const Stmt *inner, Halves *halves)
{
    StmtList before = {0}, after = {0};
    int position = 0;
    for (; stmt_at(seq, position) != inner; position++)
        vec_push(cx, halves->hoists && stmt_at(seq, position)->kind != STMT_LET ? &after : &before,
                 stmt_at(seq, position));
    vec_push(cx, &before, halves->first);
    vec_push(cx, &after, halves->second);
    while (++position < stmt_count(seq))
        vec_push(cx, &after, stmt_at(seq, position));
    const Stmt *first = stmt_seq(cx, before), *second = stmt_seq(cx, after);
    StmtList kept = {0};
    for (int i = 0; i < stmt_count(first); i++) {
        const Stmt *part = stmt_at(first, i);
        if (part->kind != STMT_LET || !stmt_uses(second, part->buffer))
            vec_push(cx, &kept, part);
        else if (stmt_uses(first, part->buffer))
            vec_push(cx, &halves->shared, part->buffer);
        else
            second = stmt_then(cx, part, second);
    }
    halves->first = stmt_seq(cx, kept);
    halves->second = second;
}

static bool cut_loop(Step *step, const Stmt *stmt, bool is_outermost, Halves *halves)
{
    Context *cx = step->cx;
    const Loop *loop = &stmt->loop;
    if (!require_index_bounds(step, stmt))
        return false;
    vec_each (buffer, halves->shared) {
        Relocation slots = give_slots(step, *buffer, stmt);
        if (!slots.to)
            return false;
        halves->first = relocate_all(cx, halves->first, slots);
        halves->second = relocate_all(cx, halves->second, slots);
        *buffer = slots.to->buffer;
    }
    bool swaps = halves->hoists && !stmt_is_empty(halves->second);
    const Stmt **main = swaps ? &halves->second : &halves->first, **copy = swaps ? &halves->first : &halves->second;
    *main = loop_with_body(cx, stmt, *main);
    if (stmt_is_empty(*copy))
        return true;
    const Expr *var = expr_var(cx, loop->var->name);
    if (is_outermost && !halves->hoists)
        step_bind_loop(step, 0, var);
    const Stmt *body = stmt_replace_expr(cx, *copy, loop->var, var);
    *copy = stmt_labelled(cx, loop_rebuilt(cx, stmt, var, loop->begin, loop->end, body), NULL);
    return !cx->failed;
}

static bool cut_branch(Step *step, const Stmt *branch, const Stmt *loop, Halves *halves)
{
    if (!stmt_is_guard(branch))
        return step_refuse(step, "the statement is in an `if` with an `else`");
    halves->first = stmt_guard(step->cx, branch->branch.condition, halves->first);
    if (stmt_is_empty(halves->second))
        return true;
    halves->second = stmt_guard(step->cx, branch->branch.condition, halves->second);
    return require_stable_guard(step, branch, loop);
}

/* The statements that stand beside the path, and its end: those up to that end, and those after it. */
static void collect_sides(Context *cx, StmtList path, StmtList *firsts, StmtList *seconds)
{
    for (int i = 0; i + 1 < path.count; i++) {
        StmtList *side = firsts;
        for (int j = 0; j < stmt_child_count(path.items[i]); j++) {
            const Stmt *child = stmt_child(path.items[i], j);
            if (child == path.items[i + 1])
                side = seconds;
            else if (!stmt_is_empty(child))
                vec_push(cx, side, child);
        }
    }
    vec_push(cx, firsts, vec_last(path));
}

/* The `let`s of what the halves share; NULL after a refusal. */
static const Stmt *cut_along(Step *step, StmtList path, Halves *halves)
{
    for (int i = path.count - 2; i >= 0; i--) {
        const Stmt *stmt = path.items[i];
        if (stmt->kind == STMT_SEQ)
            cut_sequence(step->cx, stmt, path.items[i + 1], halves);
        else if (stmt->kind == STMT_FOR ? !cut_loop(step, stmt, i == 0, halves)
                                        : !cut_branch(step, stmt, path.items[0], halves))
            return NULL;
    }
    StmtList lets = {0};
    vec_each (buffer, halves->shared)
        vec_push(step->cx, &lets, stmt_let(step->cx, *buffer));
    return stmt_seq(step->cx, lets);
}

bool require_hoist(Step *step, const Stmt *loop, const Stmt *part, Hoisted *hoisted)
{
    Context *cx = step->cx;
    StmtList path = stmt_path(cx, loop, part), earlier = {0}, others = {0};
    collect_sides(cx, path, &earlier, &others);
    const char *obstacle = NULL;
    for (int i = 0; i + 1 < earlier.count && !obstacle; i++) {
        obstacle = obstacle_to_exchange(cx, step->proc, earlier.items[i], part, step->strict_fp);
        vec_push(cx, &others, earlier.items[i]);
    }
    if (!obstacle)
        obstacle = obstacle_to_separating_all(cx, step->proc, loop, (StmtList){&part, 1, 1}, others, step->strict_fp);
    if (obstacle)
        return step_refuse(step, "%s afterwards; choose a loop further in", obstacle);
    Halves halves = {.first = part, .second = stmt_empty(), .hoists = true};
    hoisted->lets = cut_along(step, path, &halves);
    hoisted->part = halves.first;
    hoisted->rest = halves.second;
    return hoisted->lets && !cx->failed;
}

const Proc *apply_fission(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    StmtList path = stmt_path(cx, loop, step->args[1].stmt), firsts = {0}, seconds = {0};
    if (path.count < 2)
        return step_refuse(step, "`%s` is not inside %s", step->args[1].text, loop->loop.var->name);
    collect_sides(cx, path, &firsts, &seconds);
    if (!seconds.count)
        return step_refuse(step, "nothing follows `%s` in %s", step->args[1].text, loop->loop.var->name);
    const char *obstacle = obstacle_to_separating_all(cx, step->proc, loop, firsts, seconds, step->strict_fp);
    if (obstacle)
        return step_refuse(step, "%s afterwards; choose a loop inside the first one in which the two differ", obstacle);
    Halves halves = {.first = vec_last(path), .second = stmt_empty()};
    const Stmt *lets = cut_along(step, path, &halves);
    return lets ? step_replace_simplified(step, loop, stmt_then(cx, lets, stmt_then(cx, halves.first, halves.second)))
                : NULL;
}

typedef struct Interleaving {
    Step *step;
    const Stmt *loop;
    const Expr *guard; /* the conditions passed on the way in that depend on the loop */
    bool is_variable_used;
} Interleaving;

static bool holds_several(const Stmt *stmt)
{
    for (int i = 0; i < stmt_child_count(stmt); i++)
        if (stmt->kind == STMT_SEQ || holds_several(stmt_child(stmt, i)))
            return true;
    return false;
}

/* A nest without a sequence in it counts as one statement, as does one that must run as a whole. */
static bool is_one_statement(const Interleaving *interleaving, const Stmt *stmt)
{
    if (!holds_several(stmt))
        return true;
    if (stmt->kind == STMT_FOR && (stmt->loop.instr || loop_is_concurrent(stmt)))
        return true;
    for (int i = 0; i < stmt_expr_count(stmt); i++) {
        const Expr *expr = stmt_expr(stmt, i);
        if (expr_find(expr, EXPR_LOAD) || (expr_contains(expr, interleaving->loop->loop.var) && !stmt_is_guard(stmt)))
            return true;
    }
    return false;
}

static const Stmt *repeat(Interleaving *interleaving, const Stmt *stmt)
{
    Context *cx = interleaving->step->cx;
    Loop loop = interleaving->loop->loop;
    loop.kind = LOOP_UNROLLED;
    loop.body = guard_innermost(cx, interleaving->guard, stmt);
    if (interleaving->is_variable_used) {
        loop.var = expr_var(cx, loop.var->name);
        loop.body = stmt_replace_expr(cx, loop.body, interleaving->loop->loop.var, loop.var);
    }
    interleaving->is_variable_used = true;
    return stmt_for(cx, loop);
}

static const Stmt *widen_lets(Interleaving *interleaving, const Stmt *seq)
{
    Context *cx = interleaving->step->cx;
    for (int i = 0; i < stmt_count(seq) && !cx->failed; i++) {
        const Stmt *let = stmt_at(seq, i);
        Relocation slots =
            let->kind == STMT_LET ? give_slots(interleaving->step, let->buffer, interleaving->loop) : (Relocation){0};
        if (slots.to)
            seq = relocate_all(cx, stmt_replace(cx, seq, let, stmt_let(cx, slots.to->buffer)), slots);
    }
    return seq;
}

static const Stmt *interleave(Context *cx, const Stmt *stmt, void *state)
{
    Interleaving *interleaving = state;
    if (stmt->kind == STMT_LET || stmt_is_empty(stmt) || cx->failed)
        return stmt;
    if (is_one_statement(interleaving, stmt))
        return repeat(interleaving, stmt);
    if (stmt->kind != STMT_IF || !expr_contains(stmt->branch.condition, interleaving->loop->loop.var))
        return stmt_map_children(cx, stmt->kind == STMT_SEQ ? widen_lets(interleaving, stmt) : stmt, interleave, state);
    const Expr *outer_guard = interleaving->guard;
    interleaving->guard = expr_and(cx, outer_guard, stmt->branch.condition);
    const Stmt *inside = interleave(cx, stmt->branch.then, state);
    interleaving->guard = outer_guard;
    return inside;
}

const Proc *apply_interleave(Step *step)
{
    Context *cx = step->cx;
    const Stmt *loop = step->args[0].stmt;
    const char *name = loop->loop.var->name;
    if (!require_unmarked(step, loop))
        return NULL;
    int64_t extent = loop_constant_extent(cx, loop);
    if (extent <= 0 || extent > MAX_INTERLEAVED)
        return step_refuse(step, "the extent of %s must be a constant from 1 to %d, and is %s; split it first", name,
                           MAX_INTERLEAVED, print_expr(cx, loop_extent(cx, loop)));
    const Stmt *reduction = find_reduction_over(cx, loop, loop->loop.var);
    if (reduction)
        return step_refuse(step, "the reduction of `%s` runs over %s; use rfactor first", reduction->label, name);
    const char *obstacle = obstacle_to_concurrency(cx, step->proc, loop);
    if (obstacle)
        return step_refuse(step, "%s; choose a loop in which the two do not differ", obstacle);
    Interleaving interleaving = {.step = step, .loop = loop, .guard = expr_bool(cx, true)};
    return step_replace_simplified(step, loop, interleave(cx, loop->loop.body, &interleaving));
}
