/* Every question looks at the pairs of accesses that could conflict, and asks whether two of their iterations touch one
 * element while a condition on the two iterations holds. The second iteration gets twins of the loop variables, except
 * for those that analysis/alias.h finds equal in both. That usually makes the condition false without the solver. */
#include "analysis/dependence.h"

#include "analysis/alias.h"
#include "base/map.h"
#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

typedef struct Pair {
    const Access *first, *second;
    Substitution twins; /* for the loops of `second` */
} Pair;

typedef struct Question Question;
struct Question {
    Conflict conflict;
    const Expr *(*condition)(Context *cx, const Question *question, const Pair *pair);
    ExprList old_order, new_order;
};

static bool is_update(const Access *access)
{
    return access->use == USE_UPDATE || access->use == USE_ACCUMULATE;
}

static bool does(const Access *access, unsigned wanted)
{
    unsigned done = is_update(access)         ? ACCESS_READS | ACCESS_WRITES
                    : access->use == USE_READ ? ACCESS_READS
                                              : ACCESS_WRITES;
    return !wanted || (wanted & done);
}

static bool updates_commute(const Access *a, const Access *b, bool strict_fp)
{
    if (!is_update(a) || !is_update(b) || a->op != b->op)
        return false;
    Type type =
        a->use == USE_ACCUMULATE && a->stmt->kind == STMT_STORE ? reduction_of(a->stmt)->type : a->element->type;
    return !(strict_fp && type_is_float(type));
}

static bool may_conflict(const Conflict *conflict, const Access *a, const Access *b)
{
    const Buffer *buffer = a->element->buffer;
    if (buffer != b->element->buffer || (conflict->buffer && buffer != conflict->buffer))
        return false;
    if ((a->use == USE_READ && b->use == USE_READ) || !does(a, conflict->first_access) ||
        !does(b, conflict->second_access))
        return false;
    if ((a->use == USE_ACCUMULATE || b->use == USE_ACCUMULATE) && (a->use != b->use || a->position != b->position))
        return false;
    return !(conflict->updates_commute && updates_commute(a, b, conflict->strict_fp));
}

static const char *describe_conflict(Context *cx, const Proc *proc, const Pair *pair, const Solution *found)
{
    static const char *const verbs[] = {
        [USE_READ] = "reads", [USE_WRITE] = "writes", [USE_UPDATE] = "updates", [USE_ACCUMULATE] = "updates"};
    const Access *a = pair->first, *b = pair->second;
    if (found->verdict == VERDICT_UNKNOWN)
        return cx_format(cx, "the uses of `%s` are too intricate to prove independent", a->element->buffer->name);
    const char *first = describe_iteration(cx, a, NULL, found);
    const char *second = describe_iteration(cx, b, &pair->twins, found);
    if (a->position != b->position || !*first) {
        first = describe_instance(cx, a, NULL, found);
        second = describe_instance(cx, b, &pair->twins, found);
    }
    return cx_format(cx, "%s %s %s, which %s %s%s%s%s", first, verbs[a->use], describe_element(cx, a->element, found),
                     second, found->verdict == VERDICT_PERHAPS ? "possibly " : "", verbs[b->use],
                     a->use == b->use ? " too" : "", describe_sizes(cx, proc, found));
}

static const char *ask_of_pair(Context *cx, const Proc *proc, const Question *question, Access *a, Access *b, int depth)
{
    if (alias_is_impossible(cx, proc, a, b))
        return NULL;
    ExprList equal = alias_equal_vars(cx, proc, a, b, a->declared_depth > depth ? a->declared_depth : depth);
    Pair pair = {.first = a, .second = b};
    vec_each (loop, b->loops)
        if (exprs_find(equal, (*loop)->loop.var) < 0)
            substitution_add(cx, &pair.twins, (*loop)->loop.var, var_twin(cx, (*loop)->loop.var));
    const Expr *condition = question->condition(cx, question, &pair);
    if (expr_is_int(condition, 0))
        return NULL;
    const Expr *both =
        expr_and(cx, access_domain(cx, proc, a), expr_substitute(cx, access_domain(cx, proc, b), &pair.twins));
    both = expr_and(cx, both, same_element(cx, a->element, b->element, &pair.twins));
    Solution found = solve(cx, expr_and(cx, both, condition));
    return found.verdict == VERDICT_NEVER ? NULL : describe_conflict(cx, proc, &pair, &found);
}

/* The buffer of the pair that is one too many, or NULL. */
static const Buffer *crowded_buffer(const Conflict *conflict, AccessList firsts, AccessList seconds)
{
    int pairs = 0;
    if ((int64_t)firsts.count * seconds.count > MAX_ACCESS_PAIRS)
        vec_each (a, firsts)
            vec_each (b, seconds)
                if (may_conflict(conflict, a, b) && ++pairs > MAX_ACCESS_PAIRS)
                    return a->element->buffer;
    return NULL;
}

static const char *ask(Context *cx, const Proc *proc, const Question *question)
{
    const Conflict *conflict = &question->conflict;
    AccessList firsts = accesses_of(cx, proc, conflict->first);
    AccessList seconds = conflict->second == conflict->first ? firsts : accesses_of(cx, proc, conflict->second);
    int depth = loop_depth(cx, proc, conflict->within);
    const Buffer *crowded = crowded_buffer(conflict, firsts, seconds);
    if (crowded)
        return cx_format(cx, "`%s` is used in too many places to prove them independent", crowded->name);
    /* A write that is read later explains a refusal best, so writes are tried first. */
    for (int writes = 1; writes >= 0; writes--)
        vec_each (a, firsts) {
            if (cx_should_stop(cx))
                return "there was no time to find out";
            if ((a->use != USE_READ) != writes)
                continue;
            vec_each (b, seconds) {
                const char *obstacle =
                    may_conflict(conflict, a, b) ? ask_of_pair(cx, proc, question, a, b, depth) : NULL;
                if (obstacle)
                    return obstacle;
            }
        }
    return NULL;
}

static const Expr *given_condition(Context *cx, const Question *question, const Pair *pair)
{
    if (!question->conflict.condition)
        return expr_bool(cx, true);
    Substitution merged = {0};
    bool ends_both = pair->first->follows && pair->first->follows == pair->second->follows &&
                     pair->first->position == pair->second->position;
    vec_each (loop, pair->second->loops) /* what follows a reduction happens once, not in each of its iterations */
        if (exprs_find(pair->twins.from, (*loop)->loop.var) < 0 ||
            (ends_both && !access_repeats_in(pair->second, *loop)))
            substitution_add(cx, &merged, var_twin(cx, (*loop)->loop.var), (*loop)->loop.var);
    return simplify_expr(cx, NULL, expr_substitute(cx, question->conflict.condition, &merged));
}

const char *conflict_find(Context *cx, const Proc *proc, Conflict conflict)
{
    return ask(cx, proc, &(Question){.conflict = conflict, .condition = given_condition});
}

static const Stmt *innermost_around(Context *cx, const Proc *proc, const Stmt *stmt)
{
    StmtList loops = stmt_enclosing_loops(cx, proc->body, stmt);
    return loops.count ? vec_last(loops) : NULL;
}

static const Expr *in_old_order(Context *cx, const Question *question, const Pair *pair)
{
    return iteration_precedes(cx, question->old_order, &pair->twins);
}

bool loop_is_concurrent(const Stmt *loop)
{
    return loop->loop.kind == LOOP_VECTOR || loop->loop.kind == LOOP_PARALLEL;
}

const char *obstacle_to_concurrency(Context *cx, const Proc *proc, const Stmt *loop)
{
    const Stmt *body = loop->loop.body;
    Question question = {.conflict = {body, body, .within = innermost_around(cx, proc, loop)},
                         .condition = in_old_order};
    vec_push(cx, &question.old_order, loop->loop.var);
    return ask(cx, proc, &question);
}

const char *obstacle_to_marks(Context *cx, const Proc *proc, const Proc *maybe_sound, const Stmt **loop)
{
    Map sound = {0};
    for (int i = 0; maybe_sound && i < stmt_count(maybe_sound->body); i++)
        map_put(cx, &sound, stmt_at(maybe_sound->body, i), maybe_sound);
    StmtList loops = {0};
    for (int i = 0; i < stmt_count(proc->body); i++)
        if (!map_get(&sound, stmt_at(proc->body, i)))
            stmt_collect(cx, stmt_at(proc->body, i), STMT_FOR, &loops);
    vec_each (candidate, loops) {
        *loop = *candidate;
        const char *race = loop_is_concurrent(*loop) ? obstacle_to_concurrency(cx, proc, *loop) : NULL;
        if (race)
            return race;
    }
    return NULL;
}

static bool is_reduced(const Pair *pair, const Expr *var)
{
    return (pair->first->follows && reduction_runs_over(pair->first->follows, var)) ||
           (pair->second->follows && reduction_runs_over(pair->second->follows, var));
}

/* The loops whose order is the order of the two accesses: not those from the outermost loop of a reduction on, if one
 * of them follows that reduction. */
static ExprList deciding_vars(Context *cx, ExprList order, const Pair *pair)
{
    ExprList deciding = {0};
    vec_each (var, order) {
        if (is_reduced(pair, *var))
            break;
        vec_push(cx, &deciding, *var);
    }
    return deciding;
}

/* The first iteration came before the second, and may no longer. */
static const Expr *order_changes(Context *cx, const Question *question, const Pair *pair)
{
    ExprList unreduced = {0};
    vec_each (var, question->old_order)
        if (!is_reduced(pair, *var))
            vec_push(cx, &unreduced, *var);
    const Expr *came_first = iteration_precedes(cx, unreduced, &pair->twins);
    const Expr *before = iteration_precedes(cx, deciding_vars(cx, question->old_order, pair), &pair->twins);
    const Expr *after = iteration_precedes(cx, deciding_vars(cx, question->new_order, pair), &pair->twins);
    if (before == came_first && after == came_first)
        return expr_bool(cx, false);
    const Expr *kept = before == came_first ? after : expr_and(cx, before, after);
    return expr_and(cx, came_first, expr_unary(cx, OP_NOT, kept));
}

const char *obstacle_to_reorder(Context *cx, const Proc *proc, StmtList nest, ExprList order, bool strict_fp)
{
    const Stmt *body = vec_last(nest)->loop.body;
    Question question = {.conflict = {body, body, .within = innermost_around(cx, proc, nest.items[0]),
                                      .updates_commute = true, .strict_fp = strict_fp},
                         .condition = order_changes,
                         .new_order = order};
    vec_each (loop, nest)
        vec_push(cx, &question.old_order, (*loop)->loop.var);
    return ask(cx, proc, &question);
}

static StmtList loops_around_both(Context *cx, const Proc *proc, const Stmt *first, const Stmt *second)
{
    Access a = {.loops = stmt_enclosing_loops(cx, proc->body, first)};
    Access b = {.loops = stmt_enclosing_loops(cx, proc->body, second)};
    a.loops.count = accesses_common_depth(&a, &b);
    return a.loops;
}

const char *obstacle_to_exchange(Context *cx, const Proc *proc, const Stmt *first, const Stmt *second, bool strict_fp)
{
    StmtList loops = loops_around_both(cx, proc, first, second);
    return conflict_find(cx, proc,
                         (Conflict){first, second, .within = loops.count ? vec_last(loops) : NULL,
                                    .updates_commute = true, .strict_fp = strict_fp});
}

const char *obstacle_to_separation(Context *cx, const Proc *proc, const Stmt *loop, const Stmt *first,
                                   const Stmt *second, bool strict_fp)
{
    Question question = {.conflict = {second, first, .within = innermost_around(cx, proc, loop),
                                      .updates_commute = true, .strict_fp = strict_fp},
                         .condition = in_old_order};
    StmtList loops = loops_around_both(cx, proc, first, second);
    for (int i = loop_depth(cx, proc, loop) - 1; i < loops.count; i++)
        vec_push(cx, &question.old_order, loops.items[i]->loop.var);
    return ask(cx, proc, &question);
}

const char *obstacle_to_separating_all(Context *cx, const Proc *proc, const Stmt *loop, StmtList firsts,
                                       StmtList seconds, bool strict_fp)
{
    vec_each (first, firsts)
        vec_each (second, seconds) {
            const char *obstacle = obstacle_to_separation(cx, proc, loop, *first, *second, strict_fp);
            if (obstacle)
                return obstacle;
        }
    return NULL;
}
