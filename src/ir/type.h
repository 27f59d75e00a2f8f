/* Element types, and single values of them. */
#ifndef TENON_IR_TYPE_H
#define TENON_IR_TYPE_H

#include "base/context.h"

typedef enum TypeClass { CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } TypeClass;

/* `index` is the type of loop variables, sizes and subscripts: a mathematical integer that never wraps.
 *
 * The types from f16 to u4 are for storing. An operation on halves is one on f32, with its result rounded, and C holds
 * their bits. Nibbles take no operation. They have a byte each inside Tenon, and only the C packs them, the even
 * element into the low bits. */
/* clang-format off */
/*                 spelling  bytes  class           in C */
#define TYPES(X) \
    X(TYPE_BOOL,   "bool",   1,     CLASS_BOOL,     "bool") \
    X(TYPE_I8,     "i8",     1,     CLASS_SIGNED,   "int8_t") \
    X(TYPE_I16,    "i16",    2,     CLASS_SIGNED,   "int16_t") \
    X(TYPE_I32,    "i32",    4,     CLASS_SIGNED,   "int32_t") \
    X(TYPE_I64,    "i64",    8,     CLASS_SIGNED,   "int64_t") \
    X(TYPE_U8,     "u8",     1,     CLASS_UNSIGNED, "uint8_t") \
    X(TYPE_U16,    "u16",    2,     CLASS_UNSIGNED, "uint16_t") \
    X(TYPE_U32,    "u32",    4,     CLASS_UNSIGNED, "uint32_t") \
    X(TYPE_U64,    "u64",    8,     CLASS_UNSIGNED, "uint64_t") \
    X(TYPE_F32,    "f32",    4,     CLASS_FLOAT,    "float") \
    X(TYPE_F64,    "f64",    8,     CLASS_FLOAT,    "double") \
    X(TYPE_F16,    "f16",    2,     CLASS_FLOAT,    "uint16_t") \
    X(TYPE_BF16,   "bf16",   2,     CLASS_FLOAT,    "uint16_t") \
    X(TYPE_I4,     "i4",     1,     CLASS_SIGNED,   "uint8_t") \
    X(TYPE_U4,     "u4",     1,     CLASS_UNSIGNED, "uint8_t") \
    X(TYPE_INDEX,  "index",  8,     CLASS_SIGNED,   "int64_t")
/* clang-format on */

#define AS_ENUMERATOR(name, ...) name,
typedef enum Type { TYPES(AS_ENUMERATOR) } Type;
enum { TYPE_COUNT = TYPE_INDEX + 1 };

/* Integers are held sign- or zero-extended (a u64 by its bits), and an f32 as the double of the same value. */
typedef union Scalar {
    int64_t integer;
    double real;
} Scalar;

const char *type_name(Type type);
const char *type_long_name(Context *cx, Type type); /* as NumPy and TVM have it: "float32" */
const char *type_c_name(Type type);
int type_bytes(Type type);
int type_bits(Type type);
TypeClass type_class(Type type);
bool type_is_float(Type type);
bool type_is_half(Type type);         /* f16 or bf16 */
bool type_is_nibble(Type type);       /* i4 or u4 */
bool types_may_alias(Type a, Type b); /* C lets one function use the same bytes as both */
bool type_is_integer(Type type);      /* index too; bool not */
bool type_from_name(const char *name, Type *type);
Type type_integer(int bytes, bool is_signed);

/* For integers and bool. A u64's largest value is given as INT64_MAX. */
int64_t type_min(Type type);
int64_t type_max(Type type);
bool type_holds_all_of(Type wide, Type narrow); /* a cast from `narrow` keeps every value */

int64_t scalar_wrap(Type type, int64_t value);

/* Between integers a cast wraps. From a float it truncates and saturates, and NaN gives 0. */
Scalar scalar_cast(Type to, Type from, Scalar value);
Scalar scalar_load(Type type, const void *elements, int64_t position);
void scalar_store(Type type, void *elements, int64_t position, Scalar value);
uint16_t half_bits(Type type, double value); /* of the nearest, or the even one of two */
const char *scalar_text(Context *cx, Type type, Scalar value);

#endif
