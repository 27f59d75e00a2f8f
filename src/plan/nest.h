/* What the rules know of a kernel: its perfect nests, and how each loop moves through each access. */
#ifndef TENON_PLAN_NEST_H
#define TENON_PLAN_NEST_H

#include "ir/size.h"
#include "ir/stmt.h"

#define STRIDE_IRREGULAR INT64_MIN

typedef struct Axis {
    const Expr *var;
    int64_t extent; /* at most; strides too are those at the largest sizes */
    bool is_open;
    bool reduces;
    bool used_as_value; /* outside subscripts, as in a padding condition */
    int64_t *strides;   /* in elements, for each of the nest's accesses */
} Axis;
typedef Vec(Axis) AxisList;

typedef struct Nest {
    const Stmt *loop, *store; /* the outermost and the innermost statement */
    const Expr *term;         /* of a reduction or an update; else NULL */
    ExprList accesses;        /* the target, the term's loads, then the others */
    int term_loads;
    AxisList axes;   /* outermost first */
    StmtList around; /* the loops outside it */
} Nest;

enum { ACCESS_TARGET };

/* The innermost variable of each nest of unmarked loops whose extents are constant or open sizes, around one store. */
ExprList nests_find(Context *cx, const Proc *proc);
bool nest_read(Context *cx, const Proc *proc, const Expr *innermost, Nest *nest); /* false if it is no longer one */

bool nest_reduces(const Nest *nest);
int64_t nest_terms(const Nest *nest);                          /* of each result */
bool nest_is_constant(const Nest *nest, BufferList constants); /* it reads something, and only constants */

/* How many times each element of this access is used, for different elements of the target. */
int64_t nest_reuse(const Nest *nest, int access);
const Buffer *nest_buffer(const Nest *nest, int access);
int64_t nest_bytes(Context *cx, const Nest *nest,
                   int access); /* of its buffer, for one step of the loops around the nest */

Axis axis_of_loop(Context *cx, const Stmt *loop);      /* its extent is -1 if other loops or data decide it */
int64_t plan_bytes(Context *cx, const Buffer *buffer); /* at most */
int64_t axes_iterations(AxisList axes);                /* INT64_MAX if there are more */
void axes_append(Context *cx, AxisList *list, AxisList more);

/* True if every access moves through the two loops as it would through one. */
bool axes_join(const Nest *nest, const Axis *outer, const Axis *inner);

#endif
