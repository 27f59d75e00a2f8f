/* What the parts of the unifier share. The *pattern* is an instruction's meaning, the *subject* the kernel's nest.
 *
 * It is a depth-first search over a list of goals. Each `match_` function meets one goal and then all that follow it,
 * so any choice can be taken back: what has been decided is passed by value, and its lists only grow. */
#ifndef TENON_SCHEDULE_MATCH_SEARCH_H
#define TENON_SCHEDULE_MATCH_SEARCH_H

#include "schedule/matching/match.h"
#include "schedule/matching/operand.h"

typedef struct Binding {
    const Buffer *operand; /* or a local buffer of the pattern */
    const Expr *argument;  /* the load of the first element, or a value */
    const Expr *position;  /* of that element; NULL for a value */
} Binding;

typedef struct Decided {
    const Scope *scope;
    Substitution sizes;
    Vec(Binding) bindings;
    int goals_met;
} Decided;

typedef enum GoalKind { GOAL_NESTS, GOAL_STMTS, GOAL_EXPRS, GOAL_TERMS } GoalKind;

typedef struct Goal {
    GoalKind kind;
    bool conditional; /* the subject may skip this part, so its reads may be out of bounds when they are skipped */
    const Stmt *pattern_stmt, *subject_stmt;
    const Expr *pattern, *subject;
    Op op;                                 /* of GOAL_TERMS: these combine to the same, in any order */
    ExprList pattern_terms, subject_terms; /* likewise */
    const struct Goal *next;
} Goal;

typedef struct Search {
    Context *cx;
    const Instr *instr;
    MatchOptions options;
    const Stmt *subject;
    ExprList inner;  /* the loop variables of both sides */
    ExprList guards; /* what holds when the call is made */
    int steps_left;
    const char *difference; /* that of the attempt which came furthest */
    int difference_goals_met;
    const Stmt *call;
} Search;

/* match.c */
bool match_goals(Search *search, Decided decided, const Goal *goals);
bool search_reassociates(const Search *search, Op op, Type type);

/* Notes a difference, if no attempt has come further, and is false. The arguments are evaluated only then. */
#define DIFFER(search, decided, ...) \
    (search_came_furthest(search, decided) && search_note(search, cx_format((search)->cx, __VA_ARGS__)))
bool search_came_furthest(Search *search, const Decided *decided);
bool search_note(Search *search, const char *difference);

/* match_form.c: the form that both sides are brought into. */
const Stmt *match_form(Context *cx, const Scope *scope, const Stmt *nest, MatchOptions options);
/* Loops that store `if inside then x else padding`, as loops that store x, under an `if` that all of them is inside.
 * Any other nest comes back as it is. */
const Stmt *match_without_padding(Context *cx, const Scope *scope, const Stmt *nest);
void collect_terms(Context *cx, const Expr *expr, Op op, ExprList *terms);

/* match_clamps.c */
const Expr *match_with_outermost(Context *cx, const Scope *scope, const Expr *expr, Op op); /* or as it is */
const Stmt *match_rounding_of(Context *cx, const Scope *scope, const Stmt *nest, const Stmt *pattern);

/* match_loops.c */
bool match_nests(Search *search, Decided decided, const Goal *goal);

/* match_operand.c */
bool search_is_invariant(const Search *search, const Expr *subject);
bool unify_indices(Search *search, Decided *decided, const Expr *pattern, const Expr *subject);
bool unify_value(Search *search, Decided *decided, const Goal *goal);
bool unify_access(Search *search, Decided *decided, const Goal *goal);
bool unify_locals(Search *search, Decided *decided, const Buffer *pattern, const Buffer *subject);
const Binding *find_binding(const Decided *decided, const Buffer *operand);
const Expr *canonical_index(Context *cx, const Scope *scope, const Expr *index);

/* match_call.c: the last goal. It checks what the instruction demands of its arguments, and sets `search->call`. */
bool match_call(Search *search, Decided decided);

#endif
