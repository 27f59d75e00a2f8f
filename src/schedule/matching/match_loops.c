/* Pairs the loops of two perfect nests, in any order that keeps the answer. A loop of the pattern may stand for one of
 * the subject, for several in a row or (if its extent can be 1) for none; and several in a row may stand for one.
 * Both bodies are then written in the variables of the finer side, and compared. */
#include "schedule/matching/match_search.h"

#include "ir/reduction.h"
#include "ir/walk.h"
#include "syntax/print.h"

enum { MAX_LOOPS = 16, UNPAIRED = -1 };

typedef struct Nest {
    const Stmt *loops[MAX_LOOPS];
    int count;
    const Stmt *body;
} Nest;

typedef struct Nests {
    Nest pattern, subject;
    const Goal *goal;
} Nests;

typedef struct Pairing {
    int next;              /* the pattern's loops before this one are paired */
    unsigned subject_used; /* a bit for each loop */
    int8_t partner[MAX_LOOPS];
    Substitution vars; /* of either side, in terms of those that stay */
} Pairing;

/* Loops in a row, seen as one. */
typedef struct Run {
    const Nest *nest;
    int first, count;
} Run;

static Nest nest_of(const Stmt *stmt)
{
    Nest nest = {.body = stmt};
    for (; nest.body->kind == STMT_FOR && nest.count < MAX_LOOPS; nest.body = nest.body->loop.body)
        nest.loops[nest.count++] = nest.body;
    return nest;
}

/* Loop order */

static ExprList accesses_to(Context *cx, const Stmt *body, const Buffer *buffer)
{
    StmtList stmts = stmt_find_all(cx, body, STMT_STORE);
    stmt_collect(cx, body, STMT_IF, &stmts);
    stmt_collect(cx, body, STMT_FOR, &stmts);
    ExprList loads = {0}, accesses = {0};
    vec_each (stmt, stmts) {
        for (int i = 0; i < stmt_expr_count(*stmt); i++)
            expr_collect(cx, stmt_expr(*stmt, i), EXPR_LOAD, &loads);
    }
    vec_each (load, loads) {
        if ((*load)->buffer == buffer)
            vec_push(cx, &accesses, *load);
    }
    return accesses;
}

/* True if different values of `var` touch different elements, because some subscript is always just `var`. */
static bool keeps_apart(ExprList accesses, const Expr *var)
{
    for (int dimension = 0; dimension < accesses.items[0]->count; dimension++) {
        bool always = true;
        vec_each (access, accesses)
            always = always && (*access)->args[dimension] == var;
        if (always)
            return true;
    }
    return false;
}

/* True if the body is one accumulation, whose terms may come in any order. */
static bool only_accumulates(const Search *search, const Stmt *body)
{
    if (body->kind != STMT_STORE)
        return false;
    return body->store.updates && search_reassociates(search, body->store.op, body->store.target->type);
}

static bool is_reassociable_reduction_loop(const Search *search, const Stmt *body, const Expr *var)
{
    const Expr *reduce = body->kind == STMT_STORE ? reduction_of(body) : NULL;
    return reduce && reduction_runs_over(reduce, var) && search_reassociates(search, reduce->op, reduce->type);
}

/* Iterations that touch one element agree in the loops that keep elements apart, so they stay in order if the other
 * loops do. The pattern can answer for both sides, since operands that are written overlap nothing. */
static bool order_is_legal(Search *search, const Decided *decided, const Nest *pattern, const Pairing *pairing)
{
    if (only_accumulates(search, pattern->body))
        return true;
    vec_each (buffer, stmt_buffers(search->cx, pattern->body)) {
        if (!stmt_writes(pattern->body, *buffer))
            continue;
        ExprList accesses = accesses_to(search->cx, pattern->body, *buffer);
        for (int i = 0, outer = UNPAIRED; i < pattern->count; i++) {
            const Expr *var = pattern->loops[i]->loop.var;
            if (pairing->partner[i] == UNPAIRED || keeps_apart(accesses, var) ||
                is_reassociable_reduction_loop(search, pattern->body, var))
                continue;
            if (outer != UNPAIRED && pairing->partner[i] < pairing->partner[outer])
                return DIFFER(search, decided, "the order differs: %s runs %s outside %s, which may change the result",
                              search->instr->meaning->name, pattern->loops[outer]->loop.var->name, var->name);
            outer = i;
        }
    }
    return true;
}

/* Pairing */

static const Expr *run_extent(Context *cx, Run run, const Pairing *pairing)
{
    const Expr *extent = expr_index(cx, 1);
    for (int i = run.first; i < run.first + run.count; i++)
        extent = expr_mul(cx, extent, run.nest->loops[i]->loop.end);
    return expr_substitute(cx, extent, &pairing->vars);
}

/* The number of the iteration, counted through the whole run. Its variables enter the scope. */
static const Expr *enter_run(Context *cx, Run run, const Pairing *pairing, Decided *decided)
{
    const Expr *number = expr_index(cx, 0);
    for (int i = run.first; i < run.first + run.count; i++) {
        const Expr *var = run.nest->loops[i]->loop.var;
        const Expr *extent = expr_substitute(cx, run_extent(cx, (Run){run.nest, i, 1}, pairing), &decided->sizes);
        number = i == run.first ? var : expr_add(cx, expr_mul(cx, number, extent), var);
        decided->scope = scope_enter_loop(cx, decided->scope, stmt_loop(cx, var, extent, run.nest->body));
    }
    return number;
}

static bool pair_rest(Search *search, Decided decided, const Nests *nests, Pairing pairing);

/* At least one of the runs is a single loop. */
static bool pair_runs(Search *search, Decided decided, const Nests *nests, Pairing pairing, Run pattern, Run subject)
{
    Context *cx = search->cx;
    const Expr *wanted = run_extent(cx, pattern, &pairing), *found = run_extent(cx, subject, &pairing);
    if (!unify_indices(search, &decided, wanted, found)) {
        return pattern.count == 1 && subject.count == 1 &&
               DIFFER(search, &decided, "the extent differs: %s runs %s times, but %s of %s runs %s times",
                      subject.nest->loops[subject.first]->loop.var->name, print_expr(cx, found),
                      pattern.nest->loops[pattern.first]->loop.var->name, search->instr->meaning->name,
                      print_expr(cx, expr_substitute(cx, wanted, &decided.sizes)));
    }
    Run coarse = pattern.count == 1 ? pattern : subject, fine = pattern.count == 1 ? subject : pattern;
    const Expr *number = enter_run(cx, fine, &pairing, &decided);
    substitution_add(cx, &pairing.vars, coarse.nest->loops[coarse.first]->loop.var, number);
    for (int i = 0; i < pattern.count; i++)
        pairing.partner[pairing.next++] = (int8_t)(subject.count ? subject.first : UNPAIRED);
    pairing.subject_used |= ((1U << subject.count) - 1) << subject.first;
    decided.goals_met += subject.count > 0;
    return pair_rest(search, decided, nests, pairing);
}

static bool can_extend(Run run, unsigned used)
{
    int next = run.first + run.count;
    return next < run.nest->count && !(used >> next & 1) && run.nest->loops[next]->loop.end->kind == EXPR_CONST;
}

static bool match_bodies(Search *search, Decided decided, const Nests *nests, const Pairing *pairing)
{
    for (int i = 0; i < nests->subject.count; i++) {
        if (!(pairing->subject_used >> i & 1))
            return DIFFER(search, &decided, "the loops differ: %s has none for %s", search->instr->meaning->name,
                          nests->subject.loops[i]->loop.var->name);
    }
    if (!order_is_legal(search, &decided, &nests->pattern, pairing))
        return false;
    Goal bodies = *nests->goal;
    bodies.kind = GOAL_STMTS;
    bodies.pattern_stmt = stmt_substitute(search->cx, nests->pattern.body, &pairing->vars);
    bodies.subject_stmt = stmt_substitute(search->cx, nests->subject.body, &pairing->vars);
    return match_goals(search, decided, &bodies);
}

static bool pair_rest(Search *search, Decided decided, const Nests *nests, Pairing pairing)
{
    if (search->steps_left-- <= 0)
        return false;
    if (pairing.next == nests->pattern.count)
        return match_bodies(search, decided, nests, &pairing);
    Run one = {&nests->pattern, pairing.next, 1};
    for (int i = 0; i < nests->subject.count; i++) {
        if (pairing.subject_used >> i & 1)
            continue;
        Run partner = {&nests->subject, i, 1};
        if (pair_runs(search, decided, nests, pairing, one, partner))
            return true;
        for (Run several = partner; can_extend(several, pairing.subject_used);) {
            several.count++;
            if (pair_runs(search, decided, nests, pairing, one, several))
                return true;
        }
        for (Run several = one; can_extend(several, 0);) {
            several.count++;
            if (pair_runs(search, decided, nests, pairing, several, partner))
                return true;
        }
    }
    return pair_runs(search, decided, nests, pairing, one, (Run){&nests->subject, 0, 0}) ||
           DIFFER(search, &decided, "the loops differ: the kernel has none for %s of %s",
                  nests->pattern.loops[pairing.next]->loop.var->name, search->instr->meaning->name);
}

bool match_nests(Search *search, Decided decided, const Goal *goal)
{
    Nests nests = {nest_of(goal->pattern_stmt), nest_of(goal->subject_stmt), goal};
    return pair_rest(search, decided, &nests, (Pairing){0});
}
