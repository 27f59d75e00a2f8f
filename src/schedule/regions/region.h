/* Region inference: the box of a buffer that a subtree touches, in terms of the loops around the subtree.
 *
 *     for ii < 6 { if 6*io + ii < 100 { c[6*io + ii] } }     starts at 6*io, has extent 6, where d0 < 100
 *
 * It needs no solver. What it cannot follow widens the box, at worst to the whole dimension. */
#ifndef TENON_SCHEDULE_REGION_H
#define TENON_SCHEDULE_REGION_H

#include "schedule/regions/use.h"

/* A point of a kernel: just outside the subtree that is looked at. */
typedef struct Site {
    Context *cx;
    ExprList sizes;
    const Scope *scope;
} Site;

Site site_at(Context *cx, const Proc *proc, const Stmt *stmt);
bool site_is_invariant(Site site, const Expr *expr); /* it is made of constants and sizes */

typedef struct Region {
    const Buffer *buffer;
    const Expr *start[MAX_RANK];
    const Expr *extent[MAX_RANK]; /* at least 1, and made of constants and sizes */
    ExprList positions;           /* stand for an element's subscripts in the conditions */
    ExprList conditions;          /* true of every element that is touched */
} Region;

Region region_of(Site site, UseList uses); /* there is at least one use */
Region region_whole(Context *cx, const Buffer *buffer);

/* The region's conditions on this dimension and no other; on none at all if it is -1. */
ExprList region_conditions_on(Context *cx, const Region *region, int dimension);

/* Does this one of the region's uses touch every element of the box that meets the conditions? If so, it touches each
 * once, but for the loops whose variables are added to `repeats`, which may be NULL. */
bool region_is_filled_by(Site site, const Region *region, const Use *use, ExprList *repeats);

/* That the element which `load` names is in the box and meets the conditions; and whether that is sure. */
ExprList region_membership(Context *cx, const Region *region, const Expr *load);
bool region_holds(Context *cx, const Scope *scope, const Region *region, const Expr *load);

/* Is every element that `readers` touch one that `writer` touches? False may mean "not known". */
bool use_covers(Site site, const Use *writer, UseList readers);

/* `expr`, which stands where `use` does, in terms of the element's position instead of the use's loops.
 * NULL if the position is not seen to decide it. */
const Expr *use_express(Site site, const Use *use, ExprList positions, const Expr *expr);

/* The least and greatest values of an index over these loops, outermost first; NULL where none is known. */
typedef struct Interval {
    const Expr *least, *most;
    int64_t spread; /* at least most - least; -1 if no constant is known to be */
} Interval;
Interval interval_over(Site site, StmtList loops, const Expr *index);

/* A buffer of the box's shape, and the way from the region's buffer into it. */
Buffer *region_buffer(Context *cx, const Region *region, const char *name, Type type);
Relocation region_relocation(Context *cx, const Region *region, const Buffer *tile);

/* Loops d0, d1, ... that copy what is within the region and its buffer's bounds to `tile`, or back from it. */
typedef enum CopyWay { COPY_IN, COPY_OUT } CopyWay;
const Stmt *region_copy(Site site, const Region *region, const Buffer *tile, CopyWay way, const char *label);

/* The conjunction, less whatever the scope and the earlier parts imply. */
const Expr *conditions_needed(Context *cx, const Scope *scope, ExprList conditions);

#endif
