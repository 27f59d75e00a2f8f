/* The portable C of each helper. These follow `op_apply`, with no undefined behaviour; but the shift of a rescale is
 * already within 1..31. Vectors use the extension that GCC and Clang share. */
#include "target/helper.h"

enum {
    SIGNED = 1 << CLASS_SIGNED,
    UNSIGNED = 1 << CLASS_UNSIGNED,
    FLOAT = 1 << CLASS_FLOAT,
    INTEGER = SIGNED | UNSIGNED,
    ANY = INTEGER | FLOAT
};

typedef struct Row {
    Op op;
    unsigned classes;
    const char *body;
} Row;

#define HIGH_PRODUCT "const int64_t high = ((int64_t)a * b + 0x40000000) >> 31;\n"

/* clang-format off */
static const Row scalar_rows[] = {
    {OP_ADD,         INTEGER,  "return ($T)(($U)a + ($U)b);"},
    {OP_SUB,         INTEGER,  "return ($T)(($U)a - ($U)b);"},
    {OP_MUL,         INTEGER,  "return ($T)(($U)a * ($U)b);"},
    {OP_NEG,         INTEGER,  "return ($T)(0 - ($U)a);"},
    {OP_DIV,         SIGNED,   "return b == 0 ? 0 : b == -1 ? $t_neg(a) : ($T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));"},
    {OP_DIV,         UNSIGNED, "return b == 0 ? 0 : ($T)(a / b);"},
    {OP_DIV_TRUNC,   SIGNED,   "return b == 0 ? 0 : b == -1 ? $t_neg(a) : ($T)(a / b);"},
    {OP_DIV_TRUNC,   UNSIGNED, "return $t_div(a, b);"},
    {OP_MOD,         SIGNED,   "return b == 0 || b == -1 ? 0 : ($T)(a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0));"},
    {OP_MOD,         UNSIGNED, "return b == 0 ? 0 : ($T)(a % b);"},
    {OP_MOD,         FLOAT,    "const $T r = fmod$f(a, b);\nreturn r != 0 && (r < 0) != (b < 0) ? r + b : r;"},
    {OP_SUB,         FLOAT,    "return a - $H_hide(b);"},
    {OP_MUL,         FLOAT,    "return $H_hide($H_hide(a) * $H_hide(b));"},
    {OP_DIV,         FLOAT,    "return a / $H_hide(b);"},
    {OP_SQRT,        FLOAT,    "#if defined(TENON_ASSUMES_FINITE) && defined(__x86_64__) /* or it is estimated */\n"
                               "return ($T)sqrt(f64_hide(a));\n#else\nreturn sqrt$f(a);\n#endif"},
    {OP_MIN,         FLOAT,    "return $H_lt(a, b) ? a : b;"},
    {OP_MAX,         FLOAT,    "return $H_gt(a, b) ? a : b;"},
    {OP_MIN,         INTEGER,  "return a < b ? a : b;"},
    {OP_MAX,         INTEGER,  "return a > b ? a : b;"},
    {OP_SHL,         INTEGER,  "return ($U)b < $B ? ($T)(($U)a << b) : 0;"},
    {OP_SHR,         SIGNED,   "return ($T)(a >> (($U)b < $B ? b : $B - 1));"},
    {OP_SHR,         UNSIGNED, "return b < $B ? ($T)(a >> b) : 0;"},
    {OP_BIT_NOT,     INTEGER,  "return ($T)~a;"},
    {OP_ABS,         SIGNED,   "return a < 0 ? $t_neg(a) : a;"},
    {OP_ABS,         UNSIGNED, "return a;"},
    {OP_CLZ,         SIGNED,   "int32_t n = 32;\nfor (uint32_t rest = (uint32_t)a; rest; rest >>= 1)\n    n--;\nreturn n;"},
    {OP_QMUL,        SIGNED,   HIGH_PRODUCT "return high > INT32_MAX ? INT32_MAX : (int32_t)high;"},
    {OP_ROUND_SHIFT, SIGNED,   "const int32_t n = b < 0 ? 0 : b > 31 ? 31 : b;\n"
                               "const int32_t mask = (int32_t)(((uint32_t)1 << n) - 1);\n"
                               "return (a >> n) + ((a & mask) > (mask >> 1) + (a < 0));"},
    {OP_RESCALE,     SIGNED,   HIGH_PRODUCT "return (int32_t)((high + (1 << (c - 1)) - (high < 0)) >> c);"},
    {OP_RESCALE_UP,  SIGNED,   HIGH_PRODUCT "return (int32_t)((high + (1 << (c - 1))) >> c);"},
    {OP_MUL_HIGH_ADD, SIGNED,  "return i32_add((int32_t)(((int64_t)a * b) >> 32), c);"},
};

static const Row vector_rows[] = {
    {OP_ADD,     INTEGER,  "return ($V)(($U)a + ($U)b);"},
    {OP_SUB,     INTEGER,  "return ($V)(($U)a - ($U)b);"},
    {OP_MUL,     INTEGER,  "return ($V)(($U)a * ($U)b);"},
    {OP_NEG,     INTEGER,  "return ($V)(-($U)a);"},
    {OP_SUB,     FLOAT,    "return a - $H_hide(b);"},
    {OP_MUL,     FLOAT,    "return $H_hide($H_hide(a) * $H_hide(b));"},
    {OP_DIV,     FLOAT,    "return a / $H_hide(b);"},
    {OP_DIV_TRUNC, SIGNED, "const $V is_special = ($V)(($U)b + 1 < 2); /* -1 or 0 */\n"
                           "return $V_select(is_special, $V_mul(a, b), a / $V_select(is_special, $V_splat(1), b));"},
    {OP_MIN,     ANY,      "return $V_select($V_lt(a, b), a, b);"},
    {OP_MAX,     ANY,      "return $V_select($V_gt(a, b), a, b);"},
    {OP_SHL,     INTEGER,  "return ($V)(($U)a << (($U)b & ($B - 1))) & ($V)(($U)b < $B);"},
    {OP_SHR,     SIGNED,   "return a >> ((b | ($V)(($U)b >= $B)) & ($B - 1));"},
    {OP_SHR,     UNSIGNED, "return (a >> (b & ($B - 1))) & ($V)(b < $B);"},
    {OP_ABS,     SIGNED,   "return $V_max(a, $V_neg(a));"},
    {OP_ABS,     FLOAT,    "return ($V)(($U)a << 1 >> 1);"},
    {OP_ROUND_SHIFT, SIGNED, "const $V n = $V_min($V_max(b, $V_splat(0)), $V_splat(31));\n"
                           "const $V mask = ($V)((($U)$V_splat(1) << ($U)n) - 1);\n"
                           "return (a >> n) - ((a & mask) > (mask >> 1) - (a >> 31));"},
    {OP_SELECT,  ANY,      "return ($V)((a & ($M)b) | (~a & ($M)c));"},
};

#define EACH_LANE(count, statement) "for (int i = 0; i < " count "; i++)\n    " statement "\n"
#define BUILT(count, value) "$V r = {0};\n" EACH_LANE(count, "r[i] = " value ";") "return r;"

/* For f32. The polynomials are minimax fits, and each `min` and `max` has `a` second so that a NaN passes through.
 * Adding 1.5 * 2^23 rounds to an integer, which is then in the low bits, here with an exponent's bias. For exp, that
 * power of two is halved so that it never overflows; at the low end it is 0. */
#define HORNER(variable, coefficient) "p = $V_fma(p, " variable ", $V_splat(" #coefficient "f));\n"
#define SIGN_OF_A "(($U)a >> 31 << 31)"
#define POWER_OF_TWO "($V)(($U)n << 23)"
#define REDUCED_BY_LOG_2 \
    "const $V x = $V_min($V_splat(89.0f), $V_max($V_splat(-87.0f), a));\n" \
    "const $V n = $V_fma(x, $V_splat(1.442695f), $V_splat(12583038.0f)), k = n - 12583038.0f;\n" \
    "const $V r = $V_fma(k, $V_splat(-1.4286068e-6f), $V_fma(k, $V_splat(-0.69314575f), x));\n"
static const char fast_exp[] =
    REDUCED_BY_LOG_2 "$V p = $V_splat(0.0027630446f);\n"
    HORNER("r", 0.016737498) HORNER("r", 0.08333676) HORNER("r", 0.3333304) HORNER("r", 0.9999999)
    HORNER("r", 2.0) HORNER("r", 2.0)
    "return p * " POWER_OF_TWO ";";
static const char fast_expm1[] =
    REDUCED_BY_LOG_2 "$V p = $V_splat(0.001386985f);\n"
    HORNER("r", 0.008366253) HORNER("r", 0.041667443) HORNER("r", 0.16666546) HORNER("r", 0.49999997)
    "const $V half = $V_fma($V_fma(p, r * r, r), " POWER_OF_TWO ", " POWER_OF_TWO " - 0.5f);\n"
    "return half + half;";
static const char fast_tanh[] =
    "const $V x = $V_min($V_splat(10.0f), $V_abs(a)), grown = $V_fast_expm1(x + x);\n"
    "return ($V)(($U)(grown / (grown + 2.0f)) | " SIGN_OF_A ");";
/* e^(-x * x) times a ratio. Half of the sign bit is the bits of 2. */
static const char fast_erfc[] =
    "const $V x = $V_min($V_splat(9.38f), $V_abs(a)), u = x * -1.442695f;\n"
    "const $V n = $V_fma(x, u, $V_splat(12583039.0f)), r = $V_fma(x, u, 12583039.0f - n);\n"
    "$V p = $V_splat(0.08139371f);\n"
    HORNER("x", 0.4326693) HORNER("x", 0.96725476) HORNER("x", 1.0)
    "const $V numerator = p;\n"
    "p = $V_splat(0.14431454f);\n"
    HORNER("x", 0.7657716) HORNER("x", 1.7974021) HORNER("x", 2.09563) HORNER("x", 1.0)
    "const $V ratio = numerator / p * ($V)(($U)n << 23 | " SIGN_OF_A ");\n"
    "p = $V_splat(0.0013224572f);\n"
    HORNER("r", 0.009671723) HORNER("r", 0.05550896) HORNER("r", 0.24022238) HORNER("r", 0.6931468) HORNER("r", 1.0)
    "return $V_fma(p, ratio, ($V)(" SIGN_OF_A " >> 1));";
/* a is (1 + r) * 2^k, with 1 + r between the square roots of 1/2 and 2. A subnormal number is scaled up first. */
static const char fast_log[] =
    "const $V zero = $V_splat(0.0f);\n"
    "const $M is_tiny = $V_lt(a, $V_splat(0x1p-126f));\n"
    "const $U bits = ($U)$V_select(is_tiny, a * 0x1p23f, a) - 0x3f3504f3;\n"
    "const $V k = __builtin_convertvector((($M)bits >> 23) - (is_tiny & 23), $V);\n"
    "const $V r = ($V)((bits & 0x7fffff) + 0x3f3504f3) - 1.0f;\n"
    "$V p = $V_splat(0.08737508f);\n"
    HORNER("r", -0.14307146) HORNER("r", 0.14916533) HORNER("r", -0.16570398) HORNER("r", 0.19962233)
    HORNER("r", -0.25001773) HORNER("r", 0.33333945) HORNER("r", -0.4999999)
    "p = $V_fma(k, $V_splat(0.6931472f), $V_fma(p, r * r, r));\n"
    "const $M special = (($M)a | $V_lt(a, zero)) | ($V_eq(a, zero) & -0x800000);\n"
    "return ($V)$V_select($V_gt(a, zero) & $V_le(a, $V_splat(0x1.fffffep127f)), p, ($V)special);";
/* `lost` is what rounding took from the sum. */
static const char fast_log1p[] =
    "const $V sum = $V_hide(a + 1.0f), lost = $V_hide(a - $V_hide(sum - 1.0f));\n"
    "const $M matters = $V_lt($V_abs(a - 1.0f), $V_splat(2.0f));\n"
    "return $V_fast_log(sum) + ($V)(($M)(lost / sum) & matters);";
/* r is a less k times pi, whose pieces are so short that the products are exact. Huge angles go to the C library. */
#define SINE(function, k) \
    k "$V r = $V_fma(k, $V_splat(-0x1.fbp-11f), $V_fma(k, $V_splat(-0x1.92p1f), a));\n" \
    "r = $V_fma(k, $V_splat(-1.21542e-10f), $V_fma(k, $V_splat(-0x1.51p-21f), r));\n" \
    "r = $V_fma(k, $V_splat(-1.1442378e-17f), r);\n" \
    "const $V s = r * r;\n$V p = $V_splat(2.6057423e-06f);\n" \
    HORNER("s", -0.00019809658) HORNER("s", 0.008333068) HORNER("s", -0.1666666) HORNER("s", 1.0) \
    "p = ($V)(($U)(p * r) ^ ($U)n << 31);\n" \
    "const $M is_huge = $V_gt($V_abs(a), $V_splat(25000.0f));\nint32_t any = 0;\n" \
    EACH_LANE("$N", "any |= is_huge[i];") \
    "if (any) {\n    $T all[$N];\n    $V_store(all, $V_select(is_huge, a, p));\n" \
    "    for (int i = 0; i < $N; i++)\n        all[i] = is_huge[i] ? " function "(all[i]) : all[i];\n" \
    "    p = $V_load(all);\n}\nreturn p;"
static const char fast_sin[] =
    SINE("sinf", "const $V n = $V_fma(a, $V_splat(0.31830987f), $V_splat(12582912.0f)), k = n - 12582912.0f;\n");
static const char fast_cos[] =
    SINE("cosf", "const $V n = $V_hide($V_fma(a, $V_splat(0.31830987f), $V_splat(0.5f)) + 12582912.0f);\n"
                 "const $V k = $V_hide(n - 12582912.0f) - 0.5f;\n");
/* A ratio, because its two short chains run side by side. It reaches 1 at the limit. */
#define WITHIN(limit, value) "$V_min($V_splat(" #limit "f), $V_max($V_splat(-" #limit "f), " value "))"
static const char fast_erf[] =
    "const $V x = " WITHIN(3.9, "a") ", s = x * x;\n"
    "$V p = $V_splat(2.9582911e-06f);\n"
    HORNER("s", 0.00040808594) HORNER("s", 0.0053517106) HORNER("s", 0.07539793) HORNER("s", 0.27152115)
    HORNER("s", 1.6153498)
    "const $V numerator = x * p;\n"
    "p = $V_splat(5.4786076e-05f);\n"
    HORNER("s", 0.0016568656) HORNER("s", 0.02135082) HORNER("s", 0.16293962) HORNER("s", 0.71781737)
    HORNER("s", 1.4315665)
    "return " WITHIN(1.0, "numerator / p") ";";

static const char *const fast_bodies[OP_COUNT] = {
    [OP_EXP] = fast_exp, [OP_EXPM1] = fast_expm1, [OP_TANH] = fast_tanh, [OP_ERF] = fast_erf, [OP_ERFC] = fast_erfc,
    [OP_LOG] = fast_log, [OP_LOG1P] = fast_log1p, [OP_SIN] = fast_sin,   [OP_COS] = fast_cos};

static const struct {
    Action action;
    bool vector;
    const char *signature, *body;
} actions[] = {
    {ACTION_FMA,               false, "$V @($V a, $V b, $V c)",       "return a * b + c;"},
    {ACTION_LOAD,              false, "$T @(const void *p)",          "const struct __attribute__((packed, may_alias)) { $T value; } *unaligned = p;\nreturn unaligned->value;"},
    {ACTION_SATURATE,          false, "$T @($T a, int n)",            "return $t_min($t_max(a >> n, $[), $]);"},
    {ACTION_SATURATE,          true,  "$V @($V a, int n)",            "return $V_min($V_max(a >> n, $V_splat($[)), $V_splat($]));"},
    {ACTION_HIDE,              false, "$V @($V a)",                   "TENON_HIDE(a);\nreturn a;"},
    {ACTION_HIDE,              true,  "$V @($V a)",                   "TENON_HIDE(a);\nreturn a;"},
    {ACTION_HAS_NAN_BITS,      false, "$M @($V a)",                   "$U bits;\nTENON_COPY(&bits, &a, sizeof a);\nreturn bits << 1 >> 1 > $I;"},
    {ACTION_HAS_NAN_BITS,      true,  "$M @($V a)",                   "return ($M)(($U)a << 1 >> 1 > $I);"},
    {ACTION_FROM,              false, "$T @($O a)",                   "return $o_ne(a, a) ? 0 : a <= ($O)$< ? $< : a >= ($O)$> ? $> : ($T)a;"},
    {ACTION_FMA,               true,  "$V @($V a, $V b, $V c)",       "return a * b + c;"},
    {ACTION_FMA_SCALAR,        true,  "$V @($V a, $T b, $V c)",       "return $V_fma(a, $V_splat(b), c);"},
    {ACTION_MINIMUM,           false, "$V @($V a, $V b)",             "return $H_ne(b, b) ? b : $H_min(b, a);"},
    {ACTION_MAXIMUM,           false, "$V @($V a, $V b)",             "return $H_ne(b, b) ? b : $H_max(b, a);"},
    {ACTION_MINIMUM,           true,  "$V @($V a, $V b)",             "return ($V)(($M)$H_min(b, a) | $H_ne(b, b));"},
    {ACTION_MAXIMUM,           true,  "$V @($V a, $V b)",             "return ($V)(($M)$H_max(b, a) | $H_ne(b, b));"},
    {ACTION_SPLAT,             true,  "$V @($T a)",                   "return a - ($V){0};"},
    {ACTION_SPLAT_BYTES,       true,  "$V @(const void *p)",          "return $V_splat($t_load(p));"},
    {ACTION_MASK,              true,  "$M @($M a)",                   "return a;"},
    {ACTION_MERGE,             true,  "$V @($V a, $V b, int n)",      EACH_LANE("n", "a[i] = b[i];") "return a;"},
    {ACTION_PERMUTE,           true,  "$V @($V a, $M b)",             BUILT("$N", "a[b[i]]")},
    {ACTION_LOOKUP,            true,  "$V @(const $T *p, $V a)",      BUILT("$N", "p[a[i]]")},
    {ACTION_GATHER,            true,  "$V @(const $O *p, $M a, int n)", "$V r = {0};\n#pragma GCC unroll 16\n" EACH_LANE("n", "r[i] = p[a[i]];") "return r;"},
    {ACTION_LOAD,              true,  "$V @(const void *p)",          "$V r;\nTENON_COPY(&r, p, sizeof r);\nreturn r;"},
    {ACTION_LOAD_SCALARS,      true,  "$V @(const $T *p)",            "return $V_load(p);"},
    {ACTION_LOAD_PART,         true,  "$V @(const void *p, int n)",   "$V r = {0};\nTENON_COPY(&r, p, n * sizeof($T));\nreturn r;"},
    {ACTION_LOAD_NARROW,       true,  "$V @(const $O *p)",            BUILT("$N", "p[i]")},
    {ACTION_LOAD_NARROW_PART,  true,  "$V @(const $O *p, int n)",     BUILT("n", "p[i]")},
    {ACTION_STORE,             true,  "void @(void *p, $V a)",        "TENON_COPY(p, &a, sizeof a);"},
    {ACTION_STORE_PART,        true,  "void @(void *p, $V a, int n)", "/* Else GCC keeps the vector in memory all through the loop that sums it. */\n"
                                                                      "__asm__(\"\" : \"+m\"(a));\nTENON_COPY(p, &a, n * sizeof($T));"},
    {ACTION_STORE_NARROW,      true,  "void @(void *p, $V a)",        EACH_LANE("$N", "(($O *)p)[i] = ($O)a[i];")},
    {ACTION_STORE_NARROW_PART, true,  "void @(void *p, $V a, int n)", EACH_LANE("n", "(($O *)p)[i] = ($O)a[i];")},
    {ACTION_STORE_SATURATED,   true,  "void @(void *p, $V a)",        "$V_store_$o(p, $V_min($V_max(a, $V_splat($[)), $V_splat($])));"},
    {ACTION_WRAP,              true,  "$V @($V a)",                   "const int high_bits = $B - 8 * sizeof($O);\nconst $U top = ($U)a << high_bits;\n"
                                                                      "return ($O)-1 > 0 ? ($V)(top >> high_bits) : ($V)top >> high_bits;"},
    {ACTION_FROM,              true,  "$V @($ox$N a)",                BUILT("$N", "$t_from_$o(a[i])")},
    {ACTION_CONVERT,           true,  "$V @($ox$N a)",                "return __builtin_convertvector(a, $V);"},
};
/* clang-format on */

const char *c_operator(Op op)
{
    if (op == OP_AND || op == OP_OR || op == OP_NOT)
        return op == OP_AND ? "&&" : op == OP_OR ? "||" : "!";
    if (op == OP_ABS)
        return "fabs";
    bool in_math_h = (op_facts[op].properties & ON_ANY) == ON_FLOAT;
    return op_facts[op].precedence != PREC_CALL || in_math_h ? op_facts[op].spelling : NULL;
}

static const char *find_body(const Row *rows, int count, Op op, Type type)
{
    for (int i = 0; i < count; i++)
        if (rows[i].op == op && rows[i].classes & (1U << type_class(type)))
            return rows[i].body;
    return NULL;
}

static HelperCode comparison(Context *cx, Op op, Type type, bool vector)
{
    const char *plain = vector ? "$V_mask(($M)(a $= b))" : "a $= b", *body = cx_format(cx, "return %s;", plain);
    const char *either = vector ? "|" : "||", *unless = vector ? "~unordered &" : "!unordered &&";
    if (type_is_float(type))
        body = cx_format(cx,
                         "#ifdef TENON_ASSUMES_FINITE\nTENON_HIDE(a);\nTENON_HIDE(b);\n"
                         "const $M unordered = $H_has_nan_bits(a) %s $H_has_nan_bits(b);\n"
                         "return %s %s;\n#else\n%s\n#endif",
                         either, op == OP_NE ? cx_format(cx, "unordered %s", either) : unless, plain, body);
    return (HelperCode){"$M @($V a, $V b)", body, false};
}

static HelperCode operation(Context *cx, Op op, Type type, bool vector)
{
    static const char *const signatures[] = {"$V @($V a)", "$V @($V a, $V b)", "$V @($V a, $V b, $V c)"};
    static const char *const names[] = {"a", "a, b"}, *const lanes[] = {"a[i]", "a[i], b[i]", "a[i], b[i], c[i]"};
    int arity = op_facts[op].arity;
    if (!op_accepts(op, type) || (op == OP_SELECT && !vector))
        return (HelperCode){0};
    if (op_facts[op].properties & COMPARES)
        return comparison(cx, op, type, vector);
    const char *body = vector ? find_body(vector_rows, COUNT_OF(vector_rows), op, type)
                              : find_body(scalar_rows, COUNT_OF(scalar_rows), op, type);
    bool by_lanes = !body && vector;
    if (by_lanes)
        body = cx_format(cx, BUILT("$N", "$t_%s(%s)"), helper_op_word(op), lanes[arity - 1]);
    else if (!body && op_facts[op].precedence == PREC_CALL)
        body = cx_format(cx, "return $=$f(%s);", names[arity > 1]);
    else if (!body)
        body = arity == 1 ? "return $=a;" : "return a $= b;";
    return (HelperCode){op == OP_SELECT ? "$V @($M a, $V b, $V c)" : signatures[arity - 1], body, by_lanes};
}

static bool is_for_storing(Type type)
{
    return type_is_half(type) || type_is_nibble(type);
}

HelperCode helper_portable(Context *cx, Helper helper)
{
    bool vector = helper.lanes > 1, saturates = helper.action == ACTION_FROM;
    if (helper_names_other_type(helper) && (is_for_storing(helper.type) || is_for_storing(helper.other)))
        return helper_for_stored(helper);
    if (helper.type == TYPE_BOOL || (saturates && (type_is_float(helper.type) || !type_is_float(helper.other))))
        return (HelperCode){0};
    if (helper.action == ACTION_OP)
        return operation(cx, helper.op, helper.type, vector);
    if (helper.action == ACTION_FAST && vector && fast_bodies[helper.op])
        return (HelperCode){"$V @($V a)", fast_bodies[helper.op], false};
    if (helper.action == ACTION_SCALAR && vector && op_accepts(helper.op, helper.type) &&
        op_facts[helper.op].arity == 2 && !(op_facts[helper.op].properties & COMPARES))
        return (HelperCode){"$V @($V a, $T b)",
                            cx_format(cx, "return $V_%s(a, $V_splat(b));", helper_op_word(helper.op)), false};
    if (helper.action == ACTION_CLAMPED && !vector && type_is_float(helper.type) &&
        (helper.op == OP_RINT || helper.op == OP_ROUND))
        return (HelperCode){"int32_t @($T a, int32_t b, int32_t c)",
                            "return i32_min(i32_max(i32_from_$t($=$f(a)), b), c);", false};
    for (int i = 0; i < COUNT_OF(actions); i++)
        if (actions[i].vector == vector && actions[i].action == helper.action)
            return (HelperCode){actions[i].signature, actions[i].body, vector && saturates};
    return (HelperCode){0};
}
