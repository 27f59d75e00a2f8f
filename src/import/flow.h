/* Building loops and branches out of views, for importers. */
#ifndef TENON_IMPORT_FLOW_H
#define TENON_IMPORT_FLOW_H

#include "graph/flow.h"
#include "import/build.h"

/* flow.c */

/* A loop or a branch whose layers are being added. Start from the zero value. */
typedef struct OpenRegion {
    int first;                   /* the position of its first layer */
    TensorList initial, carried; /* of a loop */
    Tensor *counter;             /* of a loop that has a most number of steps */
    int64_t length;              /* of a loop that has an open size for that number; else 0 */
    const Layer *length_test;    /* which ends it then */
    TensorList first_side;       /* of a branch */
    bool is_counted;             /* once a loop has ended: it always takes all its steps */
    Map outer_copies;
} OpenRegion;

/* Returns the value that each step starts with. Call it before `build_loop`, unless `initial` is a constant. */
const View *build_carry(Builder *builder, OpenRegion *loop, const View *initial);
void build_loop(Builder *builder, OpenRegion *loop, int64_t steps); /* perhaps open; 0: only `build_while` ends it */
void build_while(Builder *builder, const View *condition);
ViewList build_repeat(Builder *builder, OpenRegion *loop, ViewList next); /* a result for each, unless it fails */

void build_if(Builder *builder, OpenRegion *branch, const View *condition);
void build_else(Builder *builder, OpenRegion *branch, ViewList values);
ViewList build_end_if(Builder *builder, OpenRegion *branch, ViewList values);

/* `x` with `part` put at this position along an axis. */
const View *build_update(Builder *builder, const View *x, const View *part, int axis, const View *start);

/* traced.c */

/* An integer that is an element of `base`, times `scale`, plus `offset`; or without a base, just the offset. */
typedef struct Traced {
    Tensor *base;
    int64_t element, scale, offset;
} Traced;

/* Looks back through the layers that pack, reshape, scale and add to integers, as exporters spell positions. */
Traced trace_integer(const Graph *graph, Tensor *tensor, int64_t element);
bool traced_together(Traced a, Traced b); /* they differ by their offsets alone */
const View *traced_view(Builder *builder, Traced traced, Type type);
bool traced_within(Traced traced, int64_t least, int64_t most); /* certainly, as a loop's counter may be */

/* `count` elements along an axis. It is an error at run time if one lies outside, or if `start + reach` has another
 * sign than `start`: there the slice of a model would be shorter. Negative positions count back if `has_two_ends`. */
typedef struct MovingSlice {
    Traced start;
    int64_t count, step, reach;
    bool has_two_ends;
} MovingSlice;
const View *build_moving_slice(Builder *builder, const View *x, int axis, MovingSlice slice);

Layer *graph_producer(const Graph *graph, const Tensor *tensor); /* NULL if no layer gives it */

/* loops.c. The loop's body is the graph's last layers, and it has no markers yet. Returns the layers that must follow
 * its end. */
LayerList loop_simplify(Builder *builder, OpenRegion *loop, TensorList *next, TensorList *results);

#endif
