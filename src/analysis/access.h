/* The reads and writes of a statement, each with the iterations in which it happens. For the files of analysis/. */
#ifndef TENON_ANALYSIS_ACCESS_H
#define TENON_ANALYSIS_ACCESS_H

#include "analysis/solver.h"
#include "ir/range.h"

/* A store with a reduction gives a USE_ACCUMULATE and its term's reads in every iteration, and a USE_WRITE and its
 * epilogue's reads once, when the outermost reduction loop ends. Partial sums are not in the target: nothing else sees
 * a USE_ACCUMULATE. */
typedef enum UseKind { USE_READ, USE_WRITE, USE_UPDATE, USE_ACCUMULATE } UseKind;

typedef struct Access {
    UseKind use;
    Op op; /* of an update or an accumulation */
    const Expr *element;
    const Stmt *stmt;
    int position;        /* of the statement in the text of the procedure */
    int declared_depth;  /* how many loops are around the buffer's `let` */
    StmtList loops;      /* all around the statement, outermost first */
    ExprList conditions; /* of the branches and selects around it */
    const Expr *follows; /* the EXPR_REDUCE at whose end it happens, or NULL */
    const Scope *scope;  /* see access_scope */
} Access;
typedef Vec(Access) AccessList;

AccessList accesses_of(Context *cx, const Proc *proc, const Stmt *part);

bool access_repeats_in(const Access *access, const Stmt *loop); /* false for the loops of a reduction that it follows */
const Scope *access_scope(Context *cx, const Proc *proc, Access *access);
const Expr *access_domain(Context *cx, const Proc *proc, const Access *access); /* when it happens */

/* How many loops are around both, and how many of an access's loops are outside any reduction that it follows. */
int accesses_common_depth(const Access *a, const Access *b);
int access_ordered_depth(const Access *access);

/* How many loops are around the body of `loop`, which may be NULL. */
int loop_depth(Context *cx, const Proc *proc, const Stmt *loop);

/* `a` and `b` name one element, with the variables of `b` renamed. */
const Expr *same_element(Context *cx, const Expr *a, const Expr *b, const Substitution *renaming);

/* The iteration with these values comes before the one with their renamed forms. */
const Expr *iteration_precedes(Context *cx, ExprList vars, const Substitution *renaming);

/* "(i=1, j=0)", or "" outside any loop; "a[1, 0]"; " when N=2", or "". `renaming` is applied first. */
const char *describe_iteration(Context *cx, const Access *access, const Substitution *renaming, const Solution *found);
const char *describe_element(Context *cx, const Expr *element, const Solution *found);
const char *describe_sizes(Context *cx, const Proc *proc, const Solution *found);

/* "`y` at (i=1, j=0)" */
const char *describe_instance(Context *cx, const Access *access, const Substitution *renaming, const Solution *found);

#endif
