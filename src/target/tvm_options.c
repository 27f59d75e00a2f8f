/* Reads a target string:
 *
 *     string = kind option...
 *     option = ["-" | "--"] key ["=" value | " " value]      a bare key means 1
 */
#include "target/tvm_options.h"

#include "base/text.h"

#include <string.h>

/* What a value says about the machine. The earliest row that has a target decides it. */
typedef struct MachineRow {
    const char *key;
    const char *values; /* a final "*" stands for any ending */
    const char *target;
    const char *flags;
} MachineRow;

/* clang-format off */
static const MachineRow machine_rows[] = {
    {"mattr",      "+dotprod",                                                     "aarch64", NULL},
    {"mattr",      "+mve +mve.fp",                                                 "cortex-m55", NULL},
    {"mcpu",       "cortex-m0 cortex-m0plus cortex-m1 cortex-m3 cortex-m23 "
                   "cortex-m4+nodsp* cortex-m33+nodsp*",                           "cortex-m0", NULL},
    {"mcpu",       "cortex-m4 cortex-m7 cortex-m33 cortex-m35p cortex-m55+nomve",  "cortex-m4", NULL},
    {"mcpu",       "cortex-m4+nofp cortex-m7+nofp cortex-m33+nofp",                "cortex-m4", "-mfloat-abi=soft"},
    {"mcpu",       "cortex-m55 cortex-m85",                                        "cortex-m55", NULL},
    {"mcpu",       "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 "
                   "neoverse-n1 neoverse-n2 neoverse-v1 apple-m1 apple-latest",    "aarch64", NULL},
    {"mcpu",       "cascadelake icelake-client icelake-server sapphirerapids "
                   "znver4",                                                       "x86-64-v4-vnni", NULL},
    {"mcpu",       "skylake-avx512 x86-64-v4",                                     "x86-64-v4", NULL},
    {"mcpu",       "core-avx2 haswell broadwell skylake znver1 znver2 znver3 "
                   "x86-64-v3",                                                    "x86-64-v3", NULL},
    {"mcpu",       "generic-rv32 rocket-rv32 sifive-e31 sifive-e76",               "riscv32", NULL},
    {"mcpu",       "generic-rv64 rocket-rv64 sifive-u54 sifive-u74",               "riscv64", NULL},
    {"mcpu",       "native",                                                       "host", NULL},
    {"march",      "armv6-m armv7-m armv8-m.base armv8-m.main",                    "cortex-m0", NULL},
    {"march",      "armv7e-m armv8-m.main+dsp",                                    "cortex-m4", NULL},
    {"march",      "armv8.1-m.main+mve*",                                          "cortex-m55", NULL},
    {"march",      "armv8.2-a+dotprod armv8.4-a",                                  "aarch64", NULL},
    {"march",      "armv8-a armv8.2-a",                                            "aarch64-neon", NULL},
    {"march",      "rv32*",                                                        "riscv32", NULL},
    {"march",      "rv64*",                                                        "riscv64", NULL},
    {"mtriple",    "aarch64* arm64*",                                              "aarch64-neon", NULL},
    {"mtriple",    "riscv32*",                                                     "riscv32", NULL},
    {"mtriple",    "riscv64*",                                                     "riscv64", NULL},
    {"model",      "rp2040 sam3x8e nrf52840",                                      "cortex-m0", NULL},
    {"model",      "atsamd51 cxd5602gg stm32l4r5zi imxrt10xx stm32f746xx "
                   "stm32h7xx mps2_an521 nrf5340dk stm32u5xx",                     "cortex-m4", NULL},
    {"model",      "mps3_an547",                                                   "cortex-m55", NULL},
    {"model",      "esp32 zynq_mp_r5",                                             "c", NULL},
    {"mattr",      "+avx512f",                                                     "x86-64-v4", NULL},
    {"mattr",      "+avx2",                                                        "x86-64-v3", NULL},
    {"mtriple",    "arm* thumb* x86_64* i686* xtensa*",                            "c", NULL},
    {"mcpu",       "generic x86-64 cortex-r5 cortex-a7 cortex-a9 cortex-a53 "
                   "cortex-a57 cortex-a72 cortex-a73",                             "c", NULL},
    {"model",      "unknown host",                                                 NULL, NULL},
    {"mattr",      "+neon +v8.2a +v8.4a +fullfp16 +dsp +fma +64bit +m +a +f +d +c", NULL, NULL},
    {"mfloat-abi", "soft",                                                         NULL, "-mfloat-abi=soft"},
    {"mfloat-abi", "softfp",                                                       NULL, "-mfloat-abi=softfp"},
    {"mfloat-abi", "hard",                                                         NULL, "-mfloat-abi=hard"},
    {"mabi",       "ilp32 lp64",                                                   NULL, NULL},
    {"mabi",       "ilp32f",                                                       "riscv32", "-march=rv32imafc -mabi=ilp32f"},
    {"mabi",       "ilp32d",                                                       "riscv32", "-march=rv32imafdc -mabi=ilp32d"},
    {"mabi",       "lp64d",                                                        "riscv64", "-march=rv64imafdc -mabi=lp64d"},
};
/* clang-format on */

static const char machine_keys[] = "mcpu march mtriple mattr mfloat-abi mabi model";
static const char interface_keys[] = "executor runtime interface-api unpacked-api system-lib link-params "
                                     "workspace-byte-alignment constants-byte-alignment constant-byte-alignment";
/* These describe a target to TVM's own passes, and are only recorded. */
static const char label_keys[] = "keys tag device from_device target_device_type num-cores opt-level fast-math";

/* Which of the choices it is. */
static int read_choice(Context *cx, const char *key, const char *value, const char *choices)
{
    NameList list = text_words(cx, choices);
    int found = names_find(list, value);
    if (found < 0)
        cx_fail(cx, "unknown value `%s` for `%s`; the choices are %s", value, key, text_join(cx, list, ", "));
    return found;
}

static Answer read_answer(Context *cx, const char *key, const char *value)
{
    return read_choice(cx, key, value, "0 1 false true False True") % 2 == 1 ? YES : NO;
}

static int64_t read_alignment(Context *cx, const char *key, const char *value)
{
    int exponent = read_choice(cx, key, value, "1 2 4 8 16 32 64");
    return exponent < 0 ? 0 : INT64_C(1) << exponent;
}

static bool fail_unknown_key(Context *cx, const char *key, const char *keys)
{
    return cx_fail(cx, "unknown option `%s`; the options are %s", key, text_join(cx, text_words(cx, keys), ", "));
}

bool tvm_set_option(Context *cx, TvmOptions *options, const char *key, const char *value)
{
    if (!text_has_word(interface_keys, key))
        return fail_unknown_key(cx, key, interface_keys);
    if (strcmp(key, "executor") == 0 && strcmp(value, "graph") == 0)
        return cx_fail(cx, "Tenon compiles a graph ahead of time and has no graph executor; use the executor `aot`");
    if (strcmp(key, "executor") == 0)
        read_choice(cx, key, value, "aot");
    else if (strcmp(key, "runtime") == 0)
        options->cpp_runtime = read_choice(cx, key, value, "cpp crt c") == 0 ? YES : NO;
    else if (strcmp(key, "interface-api") == 0)
        options->c_interface = read_choice(cx, key, value, "c packed") == 0 ? YES : NO;
    else if (strcmp(key, "unpacked-api") == 0)
        options->unpacked = read_answer(cx, key, value);
    else if (strcmp(key, "system-lib") == 0)
        options->system_library = read_answer(cx, key, value);
    else if (strcmp(key, "workspace-byte-alignment") == 0)
        options->workspace_alignment_bytes = read_alignment(cx, key, value);
    else if (strcmp(key, "link-params") != 0)
        options->constant_alignment_bytes = read_alignment(cx, key, value);
    else if (read_answer(cx, key, value) == NO)
        cx_fail(cx, "`link-params` cannot be off: the weights are always part of the code, or of a constant pool");
    options->wanted |= !text_ends_with(key, "-alignment");
    return !cx->failed;
}

bool tvm_settle_options(Context *cx, TvmOptions *options)
{
    if (options->c_interface == UNSAID)
        options->c_interface = options->unpacked == YES || !options->wanted ? YES : NO;
    if (options->unpacked == UNSAID)
        options->unpacked = options->c_interface;
    if (options->c_interface == YES && options->unpacked == NO)
        return cx_fail(cx, "`interface-api=c` needs `unpacked-api=1`");
    if (options->cpp_runtime == YES && options->unpacked == YES)
        return cx_fail(cx, "the runtime `cpp` takes only packed functions; use `crt`, or leave out `unpacked-api`");
    return true;
}

static bool row_has(Context *cx, const MachineRow *row, const char *value)
{
    vec_each (own, text_words(cx, row->values))
        if (text_ends_with(*own, "*") ? strncmp(*own, value, strlen(*own) - 1) == 0 : strcmp(*own, value) == 0)
            return true;
    return false;
}

static void mark_row(Context *cx, const char *key, const char *value, bool *marked)
{
    NameList choices = {0};
    for (int i = 0; i < COUNT_OF(machine_rows); i++) {
        if (strcmp(machine_rows[i].key, key) != 0)
            continue;
        if (row_has(cx, &machine_rows[i], value)) {
            marked[i] = true;
            return;
        }
        vec_push(cx, &choices, machine_rows[i].values);
    }
    read_choice(cx, key, value, text_join(cx, choices, " "));
}

static void mark_rows(Context *cx, const char *key, const char *values, bool *marked)
{
    do {
        size_t length = strcmp(key, "mattr") == 0 ? strcspn(values, ",") : strlen(values);
        mark_row(cx, key, cx_substring(cx, values, length), marked);
        values += length;
    } while (*values++ == ',');
}

/* Flags are for a bare CPU, whose compiler Tenon chooses. */
static const Target *choose_target(Context *cx, const char *kind, const bool *marked)
{
    const char *name = NULL;
    for (int i = 0; i < COUNT_OF(machine_rows) && !name; i++)
        name = marked[i] ? machine_rows[i].target : NULL;
    if (name && !text_has_word("c llvm", kind) && strcmp(name, kind) != 0)
        cx_fail(cx, "the options stand for the target `%s`, not `%s`; start the string with `c`", name, kind);
    const Target *base = target_load(cx, name ? name : strcmp(kind, "llvm") == 0 ? "host" : kind);
    Target *target = base ? cx_copy(cx, base, sizeof *base) : NULL;
    for (int i = 0; i < COUNT_OF(machine_rows) && target && target->platform != PLATFORM_POSIX; i++) {
        NameList flags = text_words(cx, marked[i] && machine_rows[i].flags ? machine_rows[i].flags : "");
        vec_append(cx, &target->compiler_flags, flags);
    }
    return target;
}

bool tvm_is_target_string(const char *text)
{
    bool has_options = text[strcspn(text, " :")] == ' ' && !text_ends_with(text, ".tn"); /* not a path with spaces */
    return has_options || strcmp(text, "llvm") == 0;
}

const Target *tvm_read_target_string(Context *cx, const char *text, TvmOptions *options)
{
    NameList words = text_words(cx, text), kinds = target_builtin_names(cx), seen = {0};
    vec_push(cx, &kinds, "llvm");
    const char *kind = words.count ? words.items[0] : "";
    if (names_find(kinds, kind) < 0 && !strpbrk(kind, "/."))
        cx_fail(cx, "unknown target `%s`%s", kind, text_suggest(cx, kind, kinds));
    bool marked[COUNT_OF(machine_rows)] = {false};
    for (int i = 1; i < words.count && !cx->failed; i++) {
        const char *word = words.items[i] + strspn(words.items[i], "-");
        const char *key = cx_substring(cx, word, strcspn(word, "=")), *value = strchr(word, '=');
        bool value_follows = i + 1 < words.count && *words.items[i + 1] != '-' && !strchr(words.items[i + 1], '=');
        value = value ? value + 1 : value_follows ? words.items[++i] : "1";
        if (names_find(seen, key) >= 0)
            cx_fail(cx, "the option `%s` is given twice", key);
        else if (text_has_word(machine_keys, key))
            mark_rows(cx, key, value, marked);
        else if (text_has_word(interface_keys, key))
            tvm_set_option(cx, options, key, value);
        else if (!text_has_word(label_keys, key))
            fail_unknown_key(cx, key, cx_format(cx, "%s %s %s", machine_keys, interface_keys, label_keys));
        vec_push(cx, &seen, key);
    }
    options->target_string = text;
    return choose_target(cx, kind, marked);
}
