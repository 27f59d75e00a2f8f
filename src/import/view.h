/* Building a graph out of views, for importers. A view is a tensor seen through strides, as in NumPy: transposing,
 * slicing, broadcasting and most reshaping only make a new view, and elements are copied once, when an operator needs
 * them in a row. An operator that cares for no layout runs in the one that its input already has. So the transposes
 * around channels-last convolutions pass through the layers between them, and cancel.
 *
 * After an error every function returns a harmless view. */
#ifndef TENON_IMPORT_VIEW_H
#define TENON_IMPORT_VIEW_H

#include "base/map.h"
#include "graph/graph.h"

typedef struct View {
    Tensor *base; /* one with a size of 0 is empty: it can be concatenated, but no operator takes it */
    Type type;
    int rank;
    int64_t shape[MAX_RANK], strides[MAX_RANK], offset; /* in elements; any of them may be an open size */
} View;
typedef Vec(const View *) ViewList;

typedef struct Builder {
    Context *cx;
    Graph *graph;
    const char *name;     /* for the tensors that are made next */
    ValueList numbers;    /* that a recipe can name by their keywords */
    unsigned half_types;  /* a bit for each of f16 and bf16, if the model has constants of it */
    Map copies;           /* base -> its views that have become tensors */
    TensorList evaluated; /* the constants that calls have given */
    Map size_values;      /* by tensor: see size_values.h */
} Builder;

/* view.c */
const View *view_of(Context *cx, Tensor *tensor);
const View *view_poison(Context *cx);
const View *view_constant(Context *cx, Type type, int rank, const int64_t *shape, const void *data);
const View *view_number(Context *cx, Type type, double value);
const View *view_full(Context *cx, Type type, double value, int rank, const int64_t *shape); /* it is stored once */
const View *view_integers(Context *cx, const int64_t *values, int count);
const View *view_range(Context *cx, int64_t count, int axes_after); /* 0, 1, ... as i64[count, 1, ...] */

bool view_is_constant(const View *view);
bool view_is_open(const View *view);
bool view_same_shape(const View *a, const View *b);
int64_t view_elements(const View *view);                    /* at most */
int64_t view_size(Context *cx, const View *view);           /* their number, which may be open */
int64_t view_offset_of(const View *view, int64_t position); /* within the base, unless it is open */
Scalar view_element(const View *view, int64_t position);    /* of a constant, in row-major order */
double view_real(const View *view, int64_t position);
const char *view_type_text(Context *cx, const View *view);
bool view_require_rank(Context *cx, const View *view, int least, int most); /* false after any error */
int view_axis(Context *cx, const View *view, int64_t axis); /* a negative one counts from the end; 0 after an error */
void view_memory_order(const View *view, int64_t *order);   /* its axes, from the longest stride to the shortest */

const View *view_transpose(Context *cx, const View *view, const int64_t *order); /* must name each axis once */
const View *view_move_axis(Context *cx, const View *view, int from, int to);
const View *view_slice(Context *cx, const View *view, int axis, int64_t start, int64_t count, int64_t step);
const View *view_between(Context *cx, const View *x, int axis, int64_t start, int64_t end,
                         int64_t step);                                                       /* as in ONNX */
const View *view_frames(Context *cx, const View *view, int axis, int64_t size, int64_t step); /* [frames, size] there */
const View *view_reverse(Context *cx, const View *view, int axis);
const View *view_index(Context *cx, const View *view, int axis, int64_t position); /* without that axis */
const View *view_new_axis(Context *cx, const View *view, int axis);
const View *view_with_rank(Context *cx, const View *view, int rank);                       /* new axes come first */
const View *view_with_last_axes(Context *cx, const View *view, int rank);                  /* new axes come last */
const View *view_broadcast(Context *cx, const View *view, int rank, const int64_t *shape); /* of both, as in NumPy */
const View *view_reshape(Builder *builder, const View *view, int rank, const int64_t *shape);
const View *view_tile(Builder *builder, const View *view, int axis, int64_t repeats);
const View *view_merge(Builder *builder, const View *view, int first, int end); /* these axes become one */
const View *view_flat(Builder *builder, const View *view);                      /* all do */

int64_t count_of_steps(Context *cx, int64_t distance, int64_t step); /* that start within the distance */
int64_t clamp_position(Context *cx, int64_t position, int64_t size, int64_t least, int64_t most); /* from either end */

Tensor *view_tensor(Builder *builder, const View *view); /* dense and row-major; NULL after an error */

#endif
