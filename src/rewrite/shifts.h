/* What shifts.c, which is exact, shares with shifts_native.c. */
#ifndef TENON_REWRITE_SHIFTS_H
#define TENON_REWRITE_SHIFTS_H

#include "ir/range.h"
#include "rewrite/rewrite.h"

enum { LONGEST_SHIFT = 15 }; /* by a vector */

/* `min(max(core + offset, limits.min), limits.max)`, however it is spelt. */
typedef struct Clamped {
    const Expr *core;
    int64_t offset;
    Range limits;
} Clamped;

typedef struct Lane {
    int64_t bias, multiplier, shift;
    Range sums; /* without the bias */
} Lane;

/* `rescale(bias + reduce, multiplier, shift)`, where each constant may differ by channel. */
typedef struct Rescaling {
    Context *cx;
    Layer *layer;
    const Stmt *store;
    const Expr *node, *reduce, *channel; /* the last may be NULL */
    const Expr *weights;                 /* a load of a constant that has the channel for a subscript, or NULL */
    const Expr *data;                    /* what they multiply */
    int64_t channels, gain;              /* the reduction is first multiplied by `gain` */
    Lane *lanes;
    Range limits; /* beyond which results make no difference */
    bool ties_away;
    int8_t *new_weights; /* once they are changed */
    Vec(Buffer *) params;
    TensorList tensors; /* new constants, which the layer gets if the rewrite is kept */
} Rescaling;

Clamped clamped_read(Context *cx, const Expr *value);

/* `*data` is for the caller to fill, and NULL after an error. */
const Buffer *rescaling_add_constant(Rescaling *rescaling, const char *name, Type type, int rank, const int64_t *shape,
                                     void **data);

/* A number if they are all equal, and else an element of a new constant. */
const Expr *rescaling_constant(Rescaling *rescaling, const char *name, Type type, const int64_t *values);
const Expr *rescaling_shift_right(Rescaling *rescaling, const Expr *value, const int64_t *amounts);

/* A channel's weights, counted in the order in which they lie. */
int64_t rescaling_terms(const Rescaling *rescaling);
int64_t rescaling_weight_position(const Rescaling *rescaling, int64_t channel, int64_t term);
int8_t *rescaling_own_weights(Rescaling *rescaling); /* NULL after an error */

/* These return what to store, or NULL. Unless the device takes lines, in blocks of `block`, that is 0 and all channels
 * get one shift. */
const Expr *shifts_native_product(Rescaling *rescaling, int64_t block, bool is_wide);
const Expr *shifts_native_addition(const Rescaling *rescaling);
bool shifts_is_addition(Context *cx, const Expr *value); /* of two tensors of bytes, at scales of their own */

#endif
