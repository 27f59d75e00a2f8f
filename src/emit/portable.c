/* These follow `op_apply`, with no undefined behaviour; but the shift of a rescale is already within 1..31.
 * Vectors use the extension that GCC and Clang share. */
#include "emit/portable.h"

#include "emit/helpers.h"

#include <string.h>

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
    {OP_MIN,         ANY,      "return a < b ? a : b;"},
    {OP_MAX,         ANY,      "return a > b ? a : b;"},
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
};

static const Row vector_rows[] = {
    {OP_ADD,     INTEGER,  "return ($V)(($U)a + ($U)b);"},
    {OP_SUB,     INTEGER,  "return ($V)(($U)a - ($U)b);"},
    {OP_MUL,     INTEGER,  "return ($V)(($U)a * ($U)b);"},
    {OP_NEG,     INTEGER,  "return ($V)(-($U)a);"},
    {OP_MIN,     ANY,      "return $V_select(($M)(a < b), a, b);"},
    {OP_MAX,     ANY,      "return $V_select(($M)(a > b), a, b);"},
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
 * Adding 1.5 * 2^23 rounds to an integer, which is then in the low bits. exp's polynomial is twice e^r, so that the
 * power of two that scales it never overflows; at the low end that power is 0. */
#define HORNER(variable, coefficient) "p = $V_fma(p, " variable ", $V_splat(" #coefficient "f));\n"
#define WITH_SIGN_OF_A(size) "($V)(($M)(" size ") | (($M)a & INT32_MIN))"
static const char fast_exp[] =
    "const $V x = $V_min($V_splat(89.0f), $V_max($V_splat(-87.0f), a));\n"
    "const $V n = $V_fma(x, $V_splat(1.442695f), $V_splat(12582912.0f)), k = n - 12582912.0f;\n"
    "const $V r = $V_fma(k, $V_splat(-1.4286068e-6f), $V_fma(k, $V_splat(-0.69314575f), x));\n"
    "$V p = $V_splat(0.0027630446f);\n"
    HORNER("r", 0.016737498) HORNER("r", 0.08333676) HORNER("r", 0.3333304) HORNER("r", 0.9999999)
    HORNER("r", 2.0) HORNER("r", 2.0)
    "return p * ($V)((($U)n + 126) << 23);";
static const char fast_tanh[] =
    "const $V x = $V_abs(a), s = x * x, far = 1.0f - 2.0f / ($V_fast_exp(x + x) + 1.0f);\n"
    "$V p = $V_splat(-0.0057049817f);\n"
    HORNER("s", 0.020639082) HORNER("s", -0.053739715) HORNER("s", 0.13331442) HORNER("s", -0.3333328)
    "return " WITH_SIGN_OF_A("$V_select(($M)(x < 0.625f), $V_fma(p * s, x, x), far)") ";";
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

/* "%" in a name stands for the other type. */
static const struct {
    const char *name;
    bool vector;
    Portable portable;
} actions[] = {
    {"fma",          false, {"$V @($V a, $V b, $V c)",            "return a * b + c;"}},
    {"load",         false, {"$T @(const void *p)",               "$T a;\nmemcpy(&a, p, sizeof a);\nreturn a;"}},
    {"from_%",       false, {"$T @($O a)",                        "return a != a ? 0 : a <= ($O)$< ? $< : a >= ($O)$> ? $> : ($T)a;"}},
    {"fma",          true,  {"$V @($V a, $V b, $V c)",            "return a * b + c;"}},
    {"fast_exp",     true,  {"$V @($V a)",                        fast_exp}},
    {"fast_tanh",    true,  {"$V @($V a)",                        fast_tanh}},
    {"fast_erf",     true,  {"$V @($V a)",                        fast_erf}},
    {"splat",        true,  {"$V @($T a)",                        "return a - ($V){0};"}},
    {"splat_bytes",  true,  {"$V @(const void *p)",               "return $V_splat($t_load(p));"}},
    {"mask",         true,  {"$M @($M a)",                        "return a;"}},
    {"merge",        true,  {"$V @($V a, $V b, int n)",           EACH_LANE("n", "a[i] = b[i];") "return a;"}},
    {"permute",      true,  {"$V @($V a, $M b)",                  BUILT("$N", "a[b[i]]")}},
    {"lookup",       true,  {"$V @(const $T *p, $V a)",           BUILT("$N", "p[a[i]]")}},
    {"load",         true,  {"$V @(const void *p)",               "$V r;\nmemcpy(&r, p, sizeof r);\nreturn r;"}},
    {"load_part",    true,  {"$V @(const void *p, int n)",        "$V r = {0};\nmemcpy(&r, p, n * sizeof($T));\nreturn r;"}},
    {"load_%",       true,  {"$V @(const $O *p)",                 BUILT("$N", "p[i]")}},
    {"load_%_part",  true,  {"$V @(const $O *p, int n)",          BUILT("n", "p[i]")}},
    {"store",        true,  {"void @(void *p, $V a)",             "memcpy(p, &a, sizeof a);"}},
    {"store_part",   true,  {"void @(void *p, $V a, int n)",      "/* Else GCC keeps the vector in memory all through the loop that sums it. */\n"
                                                                  "__asm__(\"\" : \"+m\"(a));\nmemcpy(p, &a, n * sizeof($T));"}},
    {"store_%",      true,  {"void @(void *p, $V a)",             EACH_LANE("$N", "(($O *)p)[i] = ($O)a[i];")}},
    {"store_%_part", true,  {"void @(void *p, $V a, int n)",      EACH_LANE("n", "(($O *)p)[i] = ($O)a[i];")}},
    {"store_%_saturated", true, {"void @(void *p, $V a)",         "$V_store_$o(p, $V_min($V_max(a, $V_splat($[)), $V_splat($])));"}},
    {"wrap_%",       true,  {"$V @($V a)",                        "const int high_bits = $B - 8 * sizeof($O);\nconst $U top = ($U)a << high_bits;\n"
                                                                  "return ($O)-1 > 0 ? ($V)(top >> high_bits) : ($V)top >> high_bits;"}},
    {"from_%",       true,  {"$V @($ox$N a)",                     BUILT("$N", "$t_from_$o(a[i])")}},
    {"convert_%",    true,  {"$V @($ox$N a)",                     "return __builtin_convertvector(a, $V);"}},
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

Portable portable_operation(Context *cx, Op op, Type type, bool vector)
{
    static const char *const signatures[] = {"$V @($V a)", "$V @($V a, $V b)", "$V @($V a, $V b, $V c)"};
    static const char *const names[] = {"a", "a, b"}, *const lanes[] = {"a[i]", "a[i], b[i]", "a[i], b[i], c[i]"};
    int arity = op_facts[op].arity;
    if (!op_accepts(op, type) || type == TYPE_BOOL || op_facts[op].properties & COMPARES ||
        (op == OP_SELECT && !vector))
        return (Portable){0};
    const char *body = vector ? find_body(vector_rows, COUNT_OF(vector_rows), op, type)
                              : find_body(scalar_rows, COUNT_OF(scalar_rows), op, type);
    if (!body && vector)
        body = cx_format(cx, BUILT("$N", "$t_%s(%s)"), helper_action(op), lanes[arity - 1]);
    else if (!body && op_facts[op].precedence == PREC_CALL)
        body = cx_format(cx, "return $=$f(%s);", names[arity > 1]);
    else if (!body)
        body = arity == 1 ? "return $=a;" : "return a $= b;";
    return (Portable){op == OP_SELECT ? "$V @($M a, $V b, $V c)" : signatures[arity - 1], body};
}

Portable portable_action(const char *action, Type type, Type other, bool vector)
{
    bool saturates = strcmp(action, "from_%") == 0;
    if (type == TYPE_BOOL || (saturates && (type_is_float(type) || !type_is_float(other))))
        return (Portable){0};
    for (int i = 0; i < COUNT_OF(actions); i++)
        if (actions[i].vector == vector && strcmp(actions[i].name, action) == 0)
            return actions[i].portable;
    return (Portable){0};
}
