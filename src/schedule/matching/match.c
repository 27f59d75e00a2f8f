/* The unifier's search, and its goals for statements and expressions. Read match_search.h first. */
#include "schedule/matching/match_search.h"

#include "ir/reduction.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/regions/use.h"
#include "syntax/print.h"

/* The search recurses once for each goal that it meets, so both its time and its depth need a bound. */
enum { MAX_STEPS = 20000, MAX_GOALS = 1000 };

bool search_came_furthest(Search *search, const Decided *decided)
{
    if (search->difference && decided->goals_met <= search->difference_goals_met)
        return false;
    search->difference_goals_met = decided->goals_met;
    return true;
}

bool search_note(Search *search, const char *difference)
{
    search->difference = difference;
    return false;
}

bool search_reassociates(const Search *search, Op op, Type type)
{
    if (op == OP_BIT_AND || op == OP_BIT_OR || op == OP_BIT_XOR)
        return true;
    return (op_facts[op].properties & REDUCES) && !(search->options.strict_fp && type_is_float(type));
}

static const Goal *goal_new(Search *search, Goal goal)
{
    return cx_copy(search->cx, &goal, sizeof goal);
}

static const Goal *exprs_goal(Search *search, const Expr *pattern, const Expr *subject, bool conditional,
                              const Goal *next)
{
    return goal_new(search, (Goal){GOAL_EXPRS, conditional, .pattern = pattern, .subject = subject, .next = next});
}

static const Goal *nests_goal(Search *search, const Stmt *pattern, const Stmt *subject, bool conditional,
                              const Goal *next)
{
    return goal_new(search,
                    (Goal){GOAL_NESTS, conditional, .pattern_stmt = pattern, .subject_stmt = subject, .next = next});
}

/* Expressions */

static bool is_value_operand(const Search *search, const Expr *pattern)
{
    if (pattern->kind != EXPR_LOAD)
        return false;
    int operand = buffers_find(search->instr->meaning->params, pattern->buffer);
    return operand >= 0 && instr_takes_value(search->instr, operand);
}

/* Such an operand, which may be narrower than the arithmetic around it. */
static bool is_value_term(const Search *search, const Expr *pattern)
{
    return is_value_operand(search,
                            pattern->kind == EXPR_CAST && type_is_integer(pattern->type) ? pattern->args[0] : pattern);
}

static const char *describe(Context *cx, const Expr *expr)
{
    switch (expr->kind) {
    case EXPR_OP: return cx_format(cx, "`%s`", op_facts[expr->op].spelling);
    case EXPR_REDUCE: return cx_format(cx, "a whole `%s`", op_reduction_name(expr->op));
    case EXPR_CAST: return cx_format(cx, "a cast from %s", type_name(expr->args[0]->type));
    case EXPR_LOAD: return "a read";
    case EXPR_CONST: return "a constant";
    case EXPR_VAR:
    case EXPR_POISON: break;
    }
    return "an index";
}

static bool differ_in_operator(Search *search, const Decided *decided, const Goal *goal)
{
    Context *cx = search->cx;
    return DIFFER(search, decided, "the operator differs: the kernel has %s in %s, where %s has %s in %s",
                  describe(cx, goal->subject), print_expr(cx, goal->subject), search->instr->meaning->name,
                  describe(cx, goal->pattern), print_expr(cx, goal->pattern));
}

static bool differ_in(Search *search, const Decided *decided, const char *what, const Goal *goal)
{
    return DIFFER(search, decided, "the %s differs: the kernel has %s, where %s has %s", what,
                  print_expr(search->cx, goal->subject), search->instr->meaning->name,
                  print_expr(search->cx, goal->pattern));
}

static ExprList without(Context *cx, ExprList exprs, int position)
{
    ExprList rest = {0};
    for (int i = 0; i < exprs.count; i++) {
        if (i != position)
            vec_push(cx, &rest, exprs.items[i]);
    }
    return rest;
}

/* Each term of the pattern takes one of the subject. A value, left to the last, takes all that remain, or none. */
static bool match_terms(Search *search, Decided decided, const Goal *goal)
{
    Context *cx = search->cx;
    ExprList patterns = goal->pattern_terms, subjects = goal->subject_terms;
    if (!patterns.count)
        return subjects.count ? differ_in(search, &decided, "number of terms", goal)
                              : match_goals(search, decided, goal->next);
    int chosen = 0;
    while (chosen + 1 < patterns.count && is_value_term(search, patterns.items[chosen]))
        chosen++;
    const Expr *pattern = patterns.items[chosen];
    if (patterns.count == 1 && is_value_term(search, pattern)) {
        const Expr *all =
            subjects.count ? subjects.items[0] : expr_const(cx, pattern->type, op_identity(goal->op, pattern->type));
        for (int i = 1; i < subjects.count; i++)
            all = expr_binary(cx, goal->op, all, subjects.items[i]);
        return match_goals(search, decided, exprs_goal(search, pattern, all, goal->conditional, goal->next));
    }
    Goal rest = *goal;
    rest.pattern_terms = without(cx, patterns, chosen);
    for (int i = 0; i < subjects.count; i++) {
        rest.subject_terms = without(cx, subjects, i);
        if (match_goals(search, decided, exprs_goal(search, pattern, subjects.items[i], goal->conditional, &rest)))
            return true;
    }
    return differ_in(search, &decided, "number of terms", goal);
}

static bool match_arguments(Search *search, Decided decided, const Goal *goal, bool swapped)
{
    const Expr *pattern = goal->pattern, *subject = goal->subject;
    bool lazy = expr_is_choice(pattern);
    const Goal *goals = goal->next;
    for (int i = pattern->count - 1; i >= 0; i--)
        goals = exprs_goal(search, pattern->args[i], subject->args[swapped ? 1 - i : i],
                           goal->conditional || (lazy && i > 0), goals);
    return match_goals(search, decided, goals);
}

static bool are_mirrored(Op a, Op b)
{
    return (a == OP_LT && b == OP_GT) || (a == OP_GT && b == OP_LT) || (a == OP_LE && b == OP_GE) ||
           (a == OP_GE && b == OP_LE);
}

static bool match_operation(Search *search, Decided decided, const Goal *goal)
{
    const Expr *pattern = goal->pattern, *subject = goal->subject;
    Op op = pattern->op;
    if ((op_facts[op].properties & REDUCES) && search_reassociates(search, op, pattern->type)) {
        Goal terms = *goal;
        terms.kind = GOAL_TERMS;
        terms.op = op;
        collect_terms(search->cx, pattern, op, &terms.pattern_terms);
        collect_terms(search->cx, subject, op, &terms.subject_terms);
        bool has_value = false;
        vec_each (term, terms.pattern_terms)
            has_value = has_value || is_value_term(search, *term);
        if (has_value || expr_is_op(subject, op))
            return match_goals(search, decided, &terms);
    }
    if (op == OP_SUB && !expr_is_op(subject, op) && type_is_integer(pattern->type) &&
        is_value_term(search, pattern->args[1])) {
        const Goal *zero =
            exprs_goal(search, pattern->args[1], expr_int(search->cx, pattern->type, 0), goal->conditional, goal->next);
        return match_goals(search, decided, exprs_goal(search, pattern->args[0], subject, goal->conditional, zero));
    }
    if (subject->kind == EXPR_OP && are_mirrored(op, subject->op))
        return match_arguments(search, decided, goal, true);
    if (!expr_is_op(subject, op))
        return differ_in_operator(search, &decided, goal);
    return match_arguments(search, decided, goal, false) ||
           ((op_facts[op].properties & COMMUTES) && match_arguments(search, decided, goal, true));
}

static bool match_cast(Search *search, Decided decided, const Goal *goal)
{
    Context *cx = search->cx;
    const Expr *inner = goal->pattern->args[0], *subject = goal->subject;
    if (subject->kind == EXPR_CAST)
        return match_arguments(search, decided, goal, false);
    /* The cast of a constant has been folded. */
    if (subject->kind == EXPR_CONST && expr_cast(cx, subject->type, expr_cast(cx, inner->type, subject)) == subject)
        return match_goals(
            search, decided,
            exprs_goal(search, inner, expr_cast(cx, inner->type, subject), goal->conditional, goal->next));
    return differ_in_operator(search, &decided, goal);
}

static bool match_reduction(Search *search, Decided decided, const Goal *goal)
{
    const Expr *pattern = goal->pattern, *subject = goal->subject;
    if (subject->kind != EXPR_REDUCE || subject->op != pattern->op)
        return differ_in_operator(search, &decided, goal);
    bool same_loops = pattern->count == subject->count;
    for (int i = 1; i < pattern->count; i++)
        same_loops = same_loops && reduction_runs_over(subject, pattern->args[i]);
    if (!same_loops)
        return differ_in(search, &decided, "reduction", goal);
    return match_goals(search, decided,
                       exprs_goal(search, pattern->args[0], subject->args[0], goal->conditional, goal->next));
}

/* A table that data picks from is a whole buffer of the same shape. */
static bool match_gather(Search *search, Decided decided, const Goal *goal)
{
    Context *cx = search->cx;
    const Buffer *operand = goal->pattern->buffer, *buffer = goal->subject->buffer;
    const Expr *zeros[MAX_RANK];
    bool same_shape = operand->rank == buffer->rank;
    for (int i = 0; i < operand->rank && same_shape; i++) {
        zeros[i] = expr_index(cx, 0);
        same_shape = unify_indices(search, &decided, operand->shape[i], buffer->shape[i]) &&
                     unify_indices(search, &decided, operand_stride(cx, operand, i), operand_stride(cx, buffer, i));
    }
    if (!same_shape)
        return differ_in(search, &decided, "table's shape", goal);
    Goal first = {.pattern = expr_load(cx, operand, zeros), .subject = expr_load(cx, buffer, zeros)};
    Goal sized = *goal; /* the table's size decides whether a subscript still needs its clamp */
    sized.pattern = simplify_expr(cx, decided.scope, expr_substitute(cx, goal->pattern, &decided.sizes));
    return unify_access(search, &decided, &first) && match_arguments(search, decided, &sized, false);
}

static bool match_exprs(Search *search, Decided decided, const Goal *goal)
{
    Context *cx = search->cx;
    const Expr *pattern = goal->pattern, *subject = goal->subject;
    if (pattern->type != subject->type)
        return DIFFER(search, &decided, "the type differs: %s is %s, but %s of %s is %s", print_expr(cx, subject),
                      type_name(subject->type), print_expr(cx, pattern), search->instr->meaning->name,
                      type_name(pattern->type));
    if (is_value_operand(search, pattern))
        return unify_value(search, &decided, goal) && match_goals(search, decided, goal->next);
    if (pattern->type == TYPE_INDEX && !expr_find(pattern, EXPR_LOAD))
        return unify_indices(search, &decided, pattern, subject) ? match_goals(search, decided, goal->next)
                                                                 : differ_in(search, &decided, "index", goal);
    switch (pattern->kind) {
    case EXPR_OP: {
        Goal respelt = *goal;
        if (pattern->op == OP_ADD || pattern->op == OP_MIN || pattern->op == OP_MAX)
            respelt.subject = match_with_outermost(cx, decided.scope, subject, pattern->op);
        return match_operation(search, decided, goal) ||
               (respelt.subject != subject && match_operation(search, decided, &respelt));
    }
    case EXPR_CAST: return match_cast(search, decided, goal);
    case EXPR_REDUCE: return match_reduction(search, decided, goal);
    case EXPR_LOAD:
        if (subject->kind != EXPR_LOAD)
            return differ_in_operator(search, &decided, goal);
        if (load_gathers(pattern))
            return match_gather(search, decided, goal);
        return unify_access(search, &decided, goal) && match_goals(search, decided, goal->next);
    case EXPR_CONST:
    case EXPR_VAR:
    case EXPR_POISON: break;
    }
    return pattern == subject ? match_goals(search, decided, goal->next) : differ_in(search, &decided, "value", goal);
}

/* Statements */

static const char *describe_stmt(Context *cx, const Stmt *stmt)
{
    switch (stmt->kind) {
    case STMT_SEQ: return cx_format(cx, "%d statements", stmt->seq.count);
    case STMT_FOR: return cx_format(cx, "a loop over %s", stmt->loop.var->name);
    case STMT_IF: return cx_format(cx, "`if %s`", print_expr(cx, stmt->branch.condition));
    case STMT_LET: return cx_format(cx, "`let %s`", stmt->buffer->name);
    case STMT_STORE: return cx_format(cx, "a store to %s", stmt->store.target->buffer->name);
    case STMT_CALL: break;
    }
    return "a call";
}

static bool match_stmts(Search *search, Decided decided, const Goal *goal)
{
    Context *cx = search->cx;
    const Stmt *pattern = goal->pattern_stmt, *subject = goal->subject_stmt;
    if (pattern->kind != subject->kind || stmt_child_count(pattern) != stmt_child_count(subject))
        return DIFFER(search, &decided, "the statements differ: the kernel has %s, where %s has %s",
                      describe_stmt(cx, subject), search->instr->meaning->name, describe_stmt(cx, pattern));
    const Goal *goals = goal->next;
    bool conditional = goal->conditional;
    for (int i = stmt_child_count(pattern) - 1; i >= 0; i--)
        goals = nests_goal(search, stmt_child(pattern, i), stmt_child(subject, i),
                           conditional || pattern->kind == STMT_IF, goals);
    switch (pattern->kind) {
    case STMT_SEQ: break;
    case STMT_IF:
        goals = exprs_goal(search, pattern->branch.condition, subject->branch.condition, conditional, goals);
        break;
    case STMT_LET:
        if (!unify_locals(search, &decided, pattern->buffer, subject->buffer))
            return false;
        break;
    case STMT_STORE:
        goals = exprs_goal(search, store_whole_value(cx, &pattern->store), store_whole_value(cx, &subject->store),
                           conditional, goals);
        goals = exprs_goal(search, pattern->store.target, subject->store.target, conditional, goals);
        break;
    case STMT_FOR:
    case STMT_CALL: return DIFFER(search, &decided, "the nest is too deep to compare");
    }
    return match_goals(search, decided, goals);
}

bool match_goals(Search *search, Decided decided, const Goal *goals)
{
    if (search->cx->failed || search->steps_left-- <= 0)
        return false;
    if (++decided.goals_met > MAX_GOALS)
        return DIFFER(search, &decided, "the nest is too large to compare");
    if (!goals)
        return match_call(search, decided);
    switch (goals->kind) {
    case GOAL_NESTS: return match_nests(search, decided, goals);
    case GOAL_STMTS: return match_stmts(search, decided, goals);
    case GOAL_EXPRS: return match_exprs(search, decided, goals);
    case GOAL_TERMS: return match_terms(search, decided, goals);
    }
    return false;
}

/* The whole */

/* A reduction's loops and guards govern its terms but not its store, so they can be moved only if they never cut. */
static const char *obstacle_in_reductions(Context *cx, const Scope *scope, const Stmt *nest)
{
    StmtList stores = stmt_find_all(cx, nest, STMT_STORE);
    StmtList branches = stmt_find_all(cx, nest, STMT_IF);
    vec_each (store, stores) {
        const Expr *reduce = reduction_of(*store);
        for (int i = 1; reduce && i < reduce->count; i++) {
            const Expr *var = reduce->args[i];
            const Stmt *loop = stmt_find_loop(nest, var);
            if (!loop)
                return cx_format(cx, "the reduction differs: it also runs over %s, outside the nest", var->name);
            bool cuts = !simplify_proves(cx, scope, expr_binary(cx, OP_LT, loop->loop.begin, loop->loop.end));
            vec_each (branch, branches)
                cuts = cuts || expr_contains((*branch)->branch.condition, var);
            if (cuts)
                return cx_format(cx, "the reduction differs: its loop over %s is guarded or may be empty", var->name);
        }
    }
    return NULL;
}

static void assume(Search *search, Decided *decided, const Expr *condition)
{
    condition = simplify_expr(search->cx, decided->scope, condition);
    expr_conjuncts(search->cx, condition, &search->guards);
    decided->scope = scope_assume(search->cx, decided->scope, condition, true);
}

/* The guards around the subject go around the call. So does the condition that its loops run at all. */
static void take_outer_guards(Search *search, Decided *decided)
{
    const Stmt *subject = search->subject;
    for (; stmt_is_guard(subject); subject = subject->branch.then)
        assume(search, decided, subject->branch.condition);
    search->subject = subject;
    for (; subject->kind == STMT_FOR; subject = subject->loop.body) {
        if (search_is_invariant(search, subject->loop.end))
            assume(search, decided, expr_with(search->cx, OP_GE, subject->loop.end, 1));
    }
}

static void add_loop_variables(Search *search, const Stmt *nest)
{
    vec_each (loop, stmt_find_all(search->cx, nest, STMT_FOR))
        vec_push(search->cx, &search->inner, (*loop)->loop.var);
}

const Stmt *match_instr_with(Context *cx, const Scope *scope, const Stmt *nest, const Instr *instr,
                             MatchOptions options, const char **difference)
{
    *difference = obstacle_in_reductions(cx, scope, nest);
    if (!*difference)
        *difference = obstacle_in_reductions(cx, instr_scope(cx, instr), instr->meaning->body);
    if (*difference)
        return NULL;

    const Stmt *pattern = match_meaning(cx, instr, options.strict_fp);
    const Stmt *store = stmt_find(pattern, STMT_STORE);
    if (options.full_tiles && !instr->queue && store && !expr_is_op(store->store.value, OP_SELECT))
        nest = match_without_padding(cx, scope, nest);
    nest = match_rounding_of(cx, scope, match_form(cx, scope, nest, options), pattern);
    Search search = {cx, instr, options, nest, .steps_left = MAX_STEPS};
    Decided decided = {.scope = scope};
    add_loop_variables(&search, pattern);
    add_loop_variables(&search, search.subject);
    take_outer_guards(&search, &decided);
    if (!match_goals(&search, decided, nests_goal(&search, pattern, search.subject, false, NULL))) {
        *difference = search.steps_left > 0 && search.difference ? search.difference
                                                                 : "there are too many ways to pair the two nests";
        return NULL;
    }
    return stmt_guard(cx, conjunction_of(cx, search.guards), search.call);
}

const Stmt *match_instr(Context *cx, const Scope *scope, const Stmt *nest, const Instr *instr, bool strict_fp,
                        const char **difference)
{
    return match_instr_with(cx, scope, nest, instr, (MatchOptions){.strict_fp = strict_fp}, difference);
}
