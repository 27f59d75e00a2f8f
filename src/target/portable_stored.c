/* The portable C of the helpers that widen and narrow the types for storing. They work on bits, so that no compiler
 * flag or mode of flushing to zero changes a result. */
#include "target/helper.h"

#define EACH_LANE(count, statement) "for (int i = 0; i < " count "; i++)\n    " statement "\n"
#define THROUGH_ARRAY "$O all[$N] = {0};\n"
#define BITS_OF_A(T) T " bits;\nTENON_COPY(&bits, &a, sizeof a);\n"
#define RETURN_FLOAT "float r;\nTENON_COPY(&r, &bits, sizeof r);\nreturn r;"

/* A subnormal f16 is a whole number of 2^-24. */
static const char from_f16[] = "const uint32_t size = a & 0x7fffu;\n"
                               "uint32_t bits = (size << 13) + (size < 0x7c00 ? 0x38000000u : 0x70000000u);\n"
                               "if (size < 0x400) {\n"
                               "    const float small = (float)(int32_t)size * 0x1p-24f;\n"
                               "    TENON_COPY(&bits, &small, sizeof bits);\n"
                               "}\n"
                               "bits |= (uint32_t)(a >> 15) << 31;\n" RETURN_FLOAT;
static const char load_f16[] =
    "const i32x$N a = i32x$N_load_u16(p), size = a & 0x7fff, is_small = size < 0x400;\n"
    "const i32x$N small = (i32x$N)($V_convert_i32(size) * 0x1p-24f);\n"
    "const i32x$N large = (size << 13) + 0x38000000 + ((size >= 0x7c00) & 0x38000000);\n"
    "return ($V)(i32x$N_select(is_small, small, large) | (i32x$N)((u32x$N)(a ^ size) << 16));";
static const char to_f16[] = BITS_OF_A(
    "uint32_t") "const uint32_t size = bits & 0x7fffffff, sign = bits >> 16 & 0x8000;\n"
                "if (size >= 0x47800000 || size < 0x33000000)\n"
                "    return (uint16_t)(sign | (size > 0x7f800000 ? 0x7e00 : size < 0x33000000 ? 0 : 0x7c00));\n"
                "const uint32_t shift = size < 0x38800000 ? 126 - (size >> 23) : 13;\n"
                "const uint32_t whole = size < 0x38800000 ? (size & 0x7fffff) | 0x800000 : size - 0x38000000;\n"
                "return (uint16_t)(sign | (whole + ((uint32_t)1 << (shift - 1)) - 1 + (whole >> shift & 1)) >> shift);";
static const char to_bf16[] = BITS_OF_A(
    "uint32_t") "return (uint16_t)((bits & 0x7fffffff) > 0x7f800000 ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);";

/* What an f32 loses becomes its last bit, so that the second rounding is the only one that counts. */
static const char from_f64[] = BITS_OF_A("uint64_t") "bits = (bits | ((bits & 0x1fffffff) + 0x1fffffff)) >> 29 << 29;\n"
                                                     "TENON_COPY(&a, &bits, sizeof a);\nreturn $t_from_f32((float)a);";

static HelperCode scalar_helper(Helper helper)
{
    if (type_is_half(helper.type) && helper.action == ACTION_FROM && !type_is_half(helper.other) &&
        type_is_float(helper.other))
        return (HelperCode){"$T @($O a)",
                            helper.other == TYPE_F64  ? from_f64
                            : helper.type == TYPE_F16 ? to_f16
                                                      : to_bf16,
                            false};
    if (helper.type != TYPE_F32 || !type_is_half(helper.other))
        return (HelperCode){0};
    if (helper.action == ACTION_FROM)
        return (HelperCode){"$T @($O a)", "return @_bits(a);", false};
    const char *body = helper.other == TYPE_F16 ? from_f16 : "const uint32_t bits = (uint32_t)a << 16;\n" RETURN_FLOAT;
    return (HelperCode){helper.action == ACTION_FROM_BITS ? "$T @($O a)" : NULL, body, false};
}

static HelperCode helper_for_halves(Helper helper)
{
    Action action = helper.action;
    if (action == ACTION_LOAD_NARROW)
        return (HelperCode){"$V @(const $O *p)",
                            helper.other == TYPE_F16 ? load_f16 : "return ($V)((u32x$N)i32x$N_load_u16(p) << 16);",
                            false};
    if (action == ACTION_LOAD_NARROW_PART)
        return (HelperCode){"$V @(const $O *p, int n)",
                            THROUGH_ARRAY "TENON_COPY(all, p, n * sizeof *p);\nreturn $V_load_$o(all);", false};
    if (action == ACTION_STORE_NARROW)
        return (HelperCode){"void @($O *p, $V a)", EACH_LANE("$N", "p[i] = $o_from_f32(a[i]);"), true};
    if (action == ACTION_STORE_NARROW_PART)
        return (HelperCode){"void @($O *p, $V a, int n)",
                            THROUGH_ARRAY "$V_store_$o(all, a);\nTENON_COPY(p, all, n * sizeof *p);", false};
    if (action == ACTION_WRAP)
        return (HelperCode){"$V @($V a)", THROUGH_ARRAY "$V_store_$o(all, a);\nreturn $V_load_$o(all);", false};
    return (HelperCode){0};
}

/* Each lane of 32 bits gets the word that has its nibble, and moves that to its top. */
#define NIBBLES_AT_TOP                                                                                     \
    "uint32_t words[($N + 7) / 8] = {0};\nTENON_COPY(words, p, $N / 2);\nu32x$N all, shifts;\n" EACH_LANE( \
        "$N",                                                                                              \
        "shifts[i] = 28 - i % 8 * 4;") "all = u32x$N_splat(words[0]);\n"                                   \
                                       "if ($N > 8)\n    all = (u32x$N)i32x$N_merge(i32x$N_splat((int32_t)words[$N > 8]), (i32x$N)all, 8);\n"

static HelperCode helper_for_nibbles(Helper helper)
{
    bool is_signed = helper.other == TYPE_I4, is_part = helper.action == ACTION_LOAD_NARROW_PART;
    if (is_part)
        return (HelperCode){"$V @(const $O *p, int n)",
                            THROUGH_ARRAY "TENON_COPY(all, p, (n + 1) / 2);\nreturn $V_load_$o(all);", false};
    if (helper.action != ACTION_LOAD_NARROW)
        return (HelperCode){0};
    const char *body = is_signed ? NIBBLES_AT_TOP "return ($V)((i32x$N)(all << shifts) >> 28);"
                                 : NIBBLES_AT_TOP "return ($V)(all << shifts >> 28);";
    if (type_bytes(helper.type) != 4 || helper.lanes > 16)
        body = is_signed ? "$V r;\n" EACH_LANE("$N", "r[i] = ((p[i / 2] >> i % 2 * 4 & 15) ^ 8) - 8;") "return r;"
                         : "$V r;\n" EACH_LANE("$N", "r[i] = p[i / 2] >> i % 2 * 4 & 15;") "return r;";
    return (HelperCode){"$V @(const $O *p)", body, false};
}

HelperCode helper_for_stored(Helper helper)
{
    if (helper.lanes == 1)
        return scalar_helper(helper);
    if (type_is_half(helper.other))
        return helper.type == TYPE_F32 ? helper_for_halves(helper) : (HelperCode){0};
    return type_is_nibble(helper.other) && type_is_integer(helper.type) ? helper_for_nibbles(helper) : (HelperCode){0};
}
