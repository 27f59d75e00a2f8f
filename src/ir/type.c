#include "ir/type.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    int bytes;
    TypeClass class;
    const char *c_name;
} facts[TYPE_COUNT] = {
#define AS_ROW(type, ...) [type] = {__VA_ARGS__},
    TYPES(AS_ROW)
#undef AS_ROW
};

const char *type_name(Type type)
{
    return facts[type].name;
}

const char *type_c_name(Type type)
{
    return facts[type].c_name;
}

int type_bytes(Type type)
{
    return facts[type].bytes;
}

int type_bits(Type type)
{
    return type_is_nibble(type) ? 4 : 8 * facts[type].bytes;
}

TypeClass type_class(Type type)
{
    return facts[type].class;
}

bool type_is_float(Type type)
{
    return facts[type].class == CLASS_FLOAT;
}

bool type_is_half(Type type)
{
    return type == TYPE_F16 || type == TYPE_BF16;
}

bool type_is_nibble(Type type)
{
    return type == TYPE_I4 || type == TYPE_U4;
}

bool type_is_integer(Type type)
{
    return facts[type].class == CLASS_SIGNED || facts[type].class == CLASS_UNSIGNED;
}

bool type_from_name(const char *name, Type *type)
{
    for (int i = 0; i < TYPE_COUNT; i++)
        if (strcmp(facts[i].name, name) == 0) {
            *type = (Type)i;
            return true;
        }
    return false;
}

Type type_integer(int bytes, bool is_signed)
{
    return (Type)((is_signed ? TYPE_I8 : TYPE_U8) + (bytes > 1) + (bytes > 2) + (bytes > 4));
}

int64_t type_min(Type type)
{
    return type_class(type) == CLASS_SIGNED ? -type_max(type) - 1 : 0;
}

int64_t type_max(Type type)
{
    if (type == TYPE_BOOL)
        return 1;
    int bits = type_bits(type) - (type_class(type) == CLASS_SIGNED);
    return bits >= 63 ? INT64_MAX : (INT64_C(1) << bits) - 1;
}

bool type_holds_all_of(Type wide, Type narrow)
{
    if (wide == narrow)
        return true;
    if (type_is_float(wide))
        return type_bytes(narrow) < type_bytes(wide);
    if (type_is_float(narrow) || narrow == TYPE_U64)
        return false;
    return type_min(wide) <= type_min(narrow) && type_max(wide) >= type_max(narrow);
}

int64_t scalar_wrap(Type type, int64_t value)
{
    if (type == TYPE_BOOL)
        return value != 0;
    int unused_bits = 64 - type_bits(type);
    uint64_t top = (uint64_t)value << unused_bits;
    return type_class(type) == CLASS_SIGNED ? (int64_t)top >> unused_bits : (int64_t)(top >> unused_bits);
}

static int64_t saturate(Type type, double value)
{
    if (type == TYPE_BOOL)
        return value != 0;
    if (isnan(value))
        return 0;
    if (value <= (double)type_min(type))
        return type_min(type);
    if (type == TYPE_U64)
        return value >= 0x1p64 ? -1 : (int64_t)(uint64_t)value;
    return value >= (double)type_max(type) ? type_max(type) : (int64_t)value;
}

uint16_t half_bits(Type type, double value)
{
    enum { DOUBLE_FRACTION_BITS = 52, DOUBLE_BIAS = 1023 };
    int fraction_bits = type == TYPE_F16 ? 10 : 7, least_exponent = type == TYPE_F16 ? -14 : -126;
    uint64_t bits, one = UINT64_C(1) << DOUBLE_FRACTION_BITS, infinity = 0x7fffU >> fraction_bits << fraction_bits;
    memcpy(&bits, &value, sizeof bits);
    int exponent = (int)(bits >> DOUBLE_FRACTION_BITS & 0x7ff) - DOUBLE_BIAS;
    int steps =
        exponent > least_exponent ? exponent - least_exponent : 0; /* a fraction that rounds up carries into it */
    int shift = DOUBLE_FRACTION_BITS - fraction_bits + least_exponent + steps - exponent;
    uint64_t whole = (bits & (one - 1)) | one;
    uint64_t size = shift > DOUBLE_FRACTION_BITS + 1
                        ? 0
                        : (whole + (UINT64_C(1) << (shift - 1)) - 1 + (whole >> shift & 1)) >> shift;
    size += (uint64_t)steps << fraction_bits;
    size = isnan(value) ? infinity | 1U << (fraction_bits - 1) : size < infinity ? size : infinity;
    return (uint16_t)((bits >> 48 & 0x8000) | size);
}

static double half_value(Type type, uint16_t bits)
{
    if (type == TYPE_BF16) {
        float value;
        memcpy(&value, &(uint32_t){(uint32_t)bits << 16}, sizeof value);
        return value;
    }
    int exponent = bits >> 10 & 31;
    int64_t fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                 : 0x1p-25 * (double)(exponent ? (fraction + 1024) << exponent : 2 * fraction);
    return bits >> 15 ? -size : size;
}

Scalar scalar_cast(Type to, Type from, Scalar value)
{
    if (type_is_half(to)) {
        double real = type_is_float(from) ? value.real : scalar_cast(TYPE_F32, from, value).real;
        return (Scalar){.real = half_value(to, half_bits(to, real))};
    }
    if (!type_is_float(to))
        return (Scalar){.integer = type_is_float(from) ? saturate(to, value.real) : scalar_wrap(to, value.integer)};
    if (type_is_float(from))
        return (Scalar){.real = to == TYPE_F32 ? (double)(float)value.real : value.real};
    if (from == TYPE_U64)
        return (Scalar){.real =
                            to == TYPE_F32 ? (double)(float)(uint64_t)value.integer : (double)(uint64_t)value.integer};
    return (Scalar){.real = to == TYPE_F32 ? (double)(float)value.integer : (double)value.integer};
}

/* Through memcpy: the tensors inside a model's file need not be aligned. */
#define RETURN_ELEMENT(T, field, Wide)                                                                 \
    do {                                                                                               \
        T element;                                                                                     \
        memcpy(&element, (const char *)elements + position * (int64_t)sizeof element, sizeof element); \
        return (Scalar){.field = (Wide)element};                                                       \
    } while (0)

Scalar scalar_load(Type type, const void *elements, int64_t position)
{
    switch (type) {
    case TYPE_BOOL: return (Scalar){.integer = ((const uint8_t *)elements)[position] != 0};
    case TYPE_I8: RETURN_ELEMENT(int8_t, integer, int64_t);
    case TYPE_I16: RETURN_ELEMENT(int16_t, integer, int64_t);
    case TYPE_I32: RETURN_ELEMENT(int32_t, integer, int64_t);
    case TYPE_U8: RETURN_ELEMENT(uint8_t, integer, int64_t);
    case TYPE_U16: RETURN_ELEMENT(uint16_t, integer, int64_t);
    case TYPE_U32: RETURN_ELEMENT(uint32_t, integer, int64_t);
    case TYPE_F32: RETURN_ELEMENT(float, real, double);
    case TYPE_F64: RETURN_ELEMENT(double, real, double);
    case TYPE_F16:
    case TYPE_BF16:
        return (Scalar){.real = half_value(type, (uint16_t)scalar_load(TYPE_U16, elements, position).integer)};
    case TYPE_I4:
    case TYPE_U4: return (Scalar){.integer = scalar_wrap(type, ((const uint8_t *)elements)[position])};
    case TYPE_I64:
    case TYPE_U64:
    case TYPE_INDEX: break;
    }
    RETURN_ELEMENT(int64_t, integer, int64_t);
}

#define STORE_ELEMENT(T, field) \
    memcpy((char *)elements + position * (int64_t)sizeof(T), &(T){(T)value.field}, sizeof(T))

void scalar_store(Type type, void *elements, int64_t position, Scalar value)
{
    if (type_is_half(type))
        value.integer = half_bits(type, value.real);
    if (type == TYPE_F32)
        STORE_ELEMENT(float, real);
    else if (type_bytes(type) == 1)
        STORE_ELEMENT(uint8_t, integer);
    else if (type_bytes(type) == 2)
        STORE_ELEMENT(uint16_t, integer);
    else if (type_bytes(type) == 4)
        STORE_ELEMENT(uint32_t, integer);
    else
        STORE_ELEMENT(uint64_t, integer);
}

const char *scalar_text(Context *cx, Type type, Scalar value)
{
    switch (type_class(type)) {
    case CLASS_BOOL: return value.integer ? "true" : "false";
    case CLASS_SIGNED: return cx_format(cx, "%" PRId64, value.integer);
    case CLASS_UNSIGNED: return cx_format(cx, "%" PRIu64, (uint64_t)value.integer);
    case CLASS_FLOAT: break;
    }
    return text_of_real(cx, value.real, type != TYPE_F64);
}

bool types_may_alias(Type a, Type b)
{
    return a == b || a == TYPE_I8 || a == TYPE_U8 || b == TYPE_I8 || b == TYPE_U8;
}

const char *type_long_name(Context *cx, Type type)
{
    static const char *const kinds[] = {[CLASS_SIGNED] = "int", [CLASS_UNSIGNED] = "uint", [CLASS_FLOAT] = "float"};
    return type == TYPE_BOOL
               ? "bool"
               : cx_format(cx, "%s%s%d", type == TYPE_BF16 ? "b" : "", kinds[type_class(type)], type_bits(type));
}
