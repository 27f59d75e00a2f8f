/* Follows a kernel's loops and branches when building, without its data, as far down as chosen statements: the *sites*.
 * A pass flags the visits at which a site needs something, and gets back a condition on the loop variables that holds
 * at exactly those. So what is placed is neither too little nor too much, whatever the schedule. */
#ifndef TENON_DEVICE_TRACE_H
#define TENON_DEVICE_TRACE_H

#include "ir/stmt.h"

typedef struct Visit {
    const int64_t *iteration; /* of the loops around the site, outermost first */
    unsigned flags;
} Visit;

/* One place in the kernel. The same statement may stand in several. */
typedef struct Node {
    const Stmt *stmt;
    struct Node *parent, *children;
    int child_count;
    bool is_site, leads_to_site;
    bool is_followed_once; /* a loop whose later iterations tell the pass nothing new */
    Vec(Visit) visits;
    void *facts;            /* the pass's own */
    StmtList before, after; /* to be added around it */
} Node;

typedef struct Tracer {
    Context *cx;
    ExprList vars;
    Vec(int64_t) values;
    int64_t steps;
    void (*visit)(struct Tracer *tracer, Node *site); /* the visit is the last of the site's */
    void *state;
    bool keeps_no_visits; /* so sites have no conditions, and may be as many as the calls */
} Tracer;

Node *node_tree(Context *cx, const Stmt *root);
void node_make_site(Node *node);
const Stmt *node_rebuild(Context *cx, const Node *node);
const Expr *node_condition(Context *cx, const Node *site, unsigned flag);

void trace(Tracer *tracer, Node *node);

/* At the current iteration. It fails, at `stmt`, if the value depends on data. */
int64_t trace_value(Tracer *tracer, const Stmt *stmt, const Expr *expr);
void trace_enter_loop(Tracer *tracer, const Stmt *loop); /* then set `vec_last(tracer->values)` */
void trace_leave_loop(Tracer *tracer);

#endif
