/* The small inline functions that generated C is written in: `i32_add`, `f32x16_load`, `i32x16_store_i8_part`.
 *
 * A name says everything about its function: a type, perhaps a number of lanes, and an action. Its body is the target's
 * own if it has one, else portable. docs/targets.md lists the actions. */
#ifndef TENON_TARGET_HELPER_H
#define TENON_TARGET_HELPER_H

#include "target/target.h"

/* In a spelling, # stands for the operation and % for the other type. */
/* clang-format off */
#define HELPER_ACTIONS(X) \
    X(ACTION_TYPE,              "") /* the vector type itself */ \
    X(ACTION_OP,                "_#") \
    X(ACTION_FAST,              "_fast_#") \
    X(ACTION_SCALAR,            "_scalar_#") \
    X(ACTION_CLAMPED,           "_clamped_#") \
    X(ACTION_FMA,               "_fma") \
    X(ACTION_FMA_SCALAR,        "_fma_scalar") \
    X(ACTION_MINIMUM,           "_minimum") \
    X(ACTION_MAXIMUM,           "_maximum") \
    X(ACTION_HIDE,              "_hide") \
    X(ACTION_HAS_NAN_BITS,      "_has_nan_bits") \
    X(ACTION_SPLAT,             "_splat") \
    X(ACTION_SPLAT_BYTES,       "_splat_bytes") \
    X(ACTION_MASK,              "_mask") \
    X(ACTION_MERGE,             "_merge") \
    X(ACTION_PERMUTE,           "_permute") \
    X(ACTION_LOOKUP,            "_lookup") \
    X(ACTION_GATHER,            "_gather_%") \
    X(ACTION_LOAD,              "_load") \
    X(ACTION_LOAD_SCALARS,      "_load_scalars") \
    X(ACTION_LOAD_PART,         "_load_part") \
    X(ACTION_LOAD_NARROW,       "_load_%") \
    X(ACTION_LOAD_NARROW_PART,  "_load_%_part") \
    X(ACTION_STORE,             "_store") \
    X(ACTION_STORE_PART,        "_store_part") \
    X(ACTION_STORE_NARROW,      "_store_%") \
    X(ACTION_STORE_NARROW_PART, "_store_%_part") \
    X(ACTION_STORE_SATURATED,   "_store_%_saturated") \
    X(ACTION_SATURATE,          "_saturate_%") \
    X(ACTION_WRAP,              "_wrap_%") \
    X(ACTION_FROM_BITS,         "_from_%_bits") \
    X(ACTION_FROM,              "_from_%") \
    X(ACTION_CONVERT,           "_convert_%")
/* clang-format on */
typedef enum Action { HELPER_ACTIONS(AS_ENUMERATOR) } Action;

typedef struct Helper {
    Action action;
    Type type;
    int64_t lanes; /* 1 for a scalar */
    Op op;
    Type other;
} Helper;

typedef struct HelperCode {
    const char *signature; /* NULL for a vector type, or if there is no such function */
    const char *body;      /* of a vector type: the target's own C type, or NULL */
    bool by_lanes;         /* it is a loop over the scalar helper */
} HelperCode;

const char *helper_type(Context *cx, Type type, int64_t lanes); /* "i32", or "i32x16" for more than one lane */
const char *helper_name(Context *cx, Helper helper);
bool helper_names_other_type(Helper helper);
bool helper_read_name(Context *cx, const char *name, Helper *helper); /* false unless it is a helper or a vector type */
const char *helper_own_body(Context *cx, const Target *target, Helper helper); /* NULL if it is the portable one */
HelperCode helper_code(Context *cx, const Target *target, Helper helper);

/* In both texts: @ is the name; $T the element's C type and $t its name; $V the scalar or vector type, and $H the start
 * of its helpers' names; $N the lanes; $B the bits; $U an unsigned type of the same shape, in which arithmetic wraps;
 * $M the type of a mask; $O and $o the other type's C type and name; $< and $> the element's limits, $[ and $] the
 * other type's; $I the bits of infinity; $f the suffix of <math.h>; $= the operation's C operator or function. */
HelperCode helper_portable(Context *cx, Helper helper);
HelperCode helper_for_stored(Helper helper); /* likewise, of those that convert halves or nibbles */

const char *helper_op_word(Op op);
const char *c_operator(Op op); /* or the name of its function in <math.h>; NULL if C has neither */

#endif
