/* Reads a target's description:
 *
 *     description = "target" string "{" setting... "}" { instruction | "instructions" string }
 *     setting     = "extends" string | "helper" name string | name value...
 */
#include "target/target.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/text.h"
#include "schedule/matching/product.h"
#include "syntax/parse.h"
#include "target/accelerator.h"
#include "target/custom.h"
#include "target/timings.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HIGHEST_HOST_RANK = 100 };

typedef enum SettingKind {
    SETTING_STRING,
    SETTING_LIST,
    SETTING_NUMBER,
    SETTING_POWER_OF_TWO,
    SETTING_PLATFORM
} SettingKind;

static const char *const platform_names[] = {
    [PLATFORM_POSIX] = "posix",
    [PLATFORM_CORTEX_M] = "cortex-m",
    [PLATFORM_RISCV] = "riscv",
    [PLATFORM_CORTEX_A] = "cortex-a",
};

/* clang-format off */
#define TEXT(name, kind, field)    {name, kind, offsetof(Target, field), 0, 0}
#define NUMBER(field, least, most) {#field, SETTING_NUMBER, offsetof(Target, field), least, most}
#define POWER(field, least, most)  {#field, SETTING_POWER_OF_TWO, offsetof(Target, field), least, most}
/* clang-format on */

static const struct Setting {
    const char *name;
    SettingKind kind;
    size_t offset;
    int64_t least, most;
} settings[] = {
    TEXT("summary", SETTING_STRING, summary),
    TEXT("architecture", SETTING_STRING, architecture),
    TEXT("flags", SETTING_LIST, compiler_flags),
    TEXT("features", SETTING_LIST, cpu_features),
    TEXT("compiles_if", SETTING_LIST, compile_conditions),
    TEXT("include", SETTING_LIST, includes),
    TEXT("declare", SETTING_LIST, declarations),
    TEXT("platform", SETTING_PLATFORM, platform),
    TEXT("compiler", SETTING_STRING, compiler),
    TEXT("compiler_packages", SETTING_STRING, compiler_packages),
    TEXT("runner", SETTING_STRING, runner),
    TEXT("runner_packages", SETTING_STRING, runner_packages),
    TEXT("counting_runner", SETTING_STRING, counting_runner),
    TEXT("memory_map", SETTING_STRING, memory_map),
    NUMBER(host_rank, 0, HIGHEST_HOST_RANK),
    POWER(pointer_bytes, 2, 8),
    POWER(vector_bytes, 0, 64),
    NUMBER(registers, 2, 256),
    NUMBER(float_registers, 0, 256),
    NUMBER(stack_buffer_bytes, 0, 1 << 20),
    POWER(alignment_bytes, 1, 64),
    NUMBER(saves_memory, 0, 1),
    NUMBER(small_buffers, 0, 1),
    NUMBER(hides_addresses, 0, 1),
    NUMBER(reach_bytes, 0, 1 << 20),
    NUMBER(issue_width, 1, 64),
    NUMBER(products_per_cycle, 1, 16),
    NUMBER(loads_per_cycle, 1, 16),
    NUMBER(product_latency_cycles, 1, 64),
    NUMBER(l1_bytes, 0, INT32_MAX),
    NUMBER(l1_ways, 1, 1024),
    POWER(l1_way_bytes, 256, 1 << 20),
    NUMBER(l2_bytes, 0, INT32_MAX),
    NUMBER(l2_slowdown, 1, 64),
    POWER(line_bytes, 8, 1024),
    NUMBER(prefetch_streams, 1, 1024),
    NUMBER(parallel_work, 1, INT32_MAX),
};

#define USUAL_CPU "parts/rv64gc" /* beside an accelerator whose description names none that can be counted */

enum { UNSTATED = -1, USUAL_ISSUE_WIDTH = 4 };

static Target *load(Context *cx, const char *name, const char *beside, int depth, NameList assignments);

static void parse_value_of(Lexer *lexer, const struct Setting *setting, Target *target)
{
    void *field = (char *)target + setting->offset;
    Location location = lexer->token.location;
    if (setting->kind == SETTING_STRING) {
        *(const char **)field = lexer_expect_string(lexer, "a string");
        if (field == &target->runner) /* an inherited one would run on another machine than this */
            target->counting_runner = NULL;
    } else if (setting->kind == SETTING_PLATFORM) {
        NameList choices = {(const char **)platform_names, .count = COUNT_OF(platform_names)};
        const char *name = lexer_expect_string(lexer, "a string");
        int found = names_find(choices, name);
        if (found < 0)
            cx_fail_at(lexer->cx, location, "unknown platform `%s`%s", name, text_suggest(lexer->cx, name, choices));
        else
            *(Platform *)field = (Platform)found;
    } else if (setting->kind == SETTING_LIST) {
        do
            vec_push(lexer->cx, (NameList *)field, lexer_expect_string(lexer, "a string"));
        while (lexer->token.kind == TOKEN_STRING);
    } else {
        int64_t value = *(int64_t *)field = lexer_expect_int(lexer, "a number");
        bool power = setting->kind == SETTING_POWER_OF_TWO;
        if (value < setting->least || value > setting->most || (power && (value & (value - 1))))
            cx_fail_at(lexer->cx, location, "%s must be %sfrom %lld to %lld", setting->name,
                       power ? "a power of two, " : "", (long long)setting->least, (long long)setting->most);
    }
}

/* helper = "helper" name string */
static void parse_helper(Lexer *lexer, Target *target)
{
    const char *name = lexer_expect_name(lexer, "a helper's name");
    map_put_name(lexer->cx, &target->helpers, name, lexer_expect_string(lexer, "its C body, in quotes"));
    vec_push(lexer->cx, &target->helper_names, name);
}

/* accumulators = "accumulators" name n */
static void parse_accumulators(Lexer *lexer, Target *target)
{
    Context *cx = lexer->cx;
    Location location = lexer->token.location;
    const char *instr = lexer_expect_name(lexer, "an instruction's name");
    int64_t count = lexer_expect_int(lexer, "how many of its accumulators fit in registers");
    if (count < 1)
        cx_fail_at(cx, location, "at least one accumulator must fit");
    map_put_name(cx, &target->accumulators, instr, cx_copy(cx, &count, sizeof count));
    vec_push(cx, &target->accumulator_names, instr);
}

/* probe = "probe" ( "hwcap" n | "cpuid" leaf subleaf register [ "state" mask ] ) { string bit } */
static void parse_probe(Lexer *lexer, Target *target)
{
    static const char *const registers[] = {"eax", "ebx", "ecx", "edx"};
    Probe probe = {.is_hwcap = lexer_accept(lexer, "hwcap")};
    if (probe.is_hwcap) {
        probe.word = (int)parse_bounded(lexer, "hwcap", 1, 2);
    } else if (lexer_expect(lexer, "cpuid")) {
        probe.leaf = (unsigned)parse_bounded(lexer, "a leaf", 0, UINT32_MAX);
        probe.subleaf = (unsigned)parse_bounded(lexer, "a subleaf", 0, UINT32_MAX);
        while (probe.word < COUNT_OF(registers) && !lexer_accept(lexer, registers[probe.word]))
            probe.word++;
        if (probe.word == COUNT_OF(registers))
            lexer_fail_expected(lexer, "`eax`, `ebx`, `ecx` or `edx`");
        if (lexer_accept(lexer, "state"))
            probe.state = (uint64_t)parse_bounded(lexer, "state", 0, UINT32_MAX);
    }
    do {
        probe.lack = lexer_expect_string(lexer, "a feature's name, in quotes");
        probe.bit = (int)parse_bounded(lexer, "a bit", 0, probe.is_hwcap ? 63 : 31);
        map_put_name(lexer->cx, &target->probes, probe.lack, cx_copy(lexer->cx, &probe, sizeof probe));
    } while (lexer->token.kind == TOKEN_STRING);
}

static bool is_overridden(const char *flag, NameList later)
{
    size_t length = strcspn(flag, "=");
    vec_each (other, later)
        if (text_starts_with(flag, "-m") && flag[length] && strncmp(flag, *other, length + 1) == 0)
            return true;
    return false;
}

NameList flags_in_force(Context *cx, NameList flags, NameList later)
{
    NameList kept = {0};
    vec_each (flag, flags) {
        NameList rest = {flag + 1, .count = (int)(&vec_last(flags) - flag)};
        if (!is_overridden(*flag, rest) && !is_overridden(*flag, later))
            vec_push(cx, &kept, *flag);
    }
    return kept;
}

static bool can_count_instructions(const Target *target)
{
    return target->platform != PLATFORM_POSIX && target->compiler && (target->counting_runner || target->runner);
}

/* The target that the next token names, which gets the blame for its errors. */
static Target *load_named(Lexer *lexer, int depth, NameList assignments)
{
    Context *cx = lexer->cx;
    Location blame = cx->blame;
    cx->blame = lexer->token.location;
    const char *name = lexer_expect_string(lexer, "a target's name, in quotes");
    Target *target = load(cx, name, lexer->source->path, depth + 1, assignments);
    cx->blame = blame;
    return target;
}

/* cpu = "cpu" string */
static void parse_cpu(Lexer *lexer, Target *target, int depth)
{
    Context *cx = lexer->cx;
    Location location = lexer->token.location;
    Target *cpu = load_named(lexer, depth, (NameList){0});
    if (!cpu)
        return;
    if (!target->device)
        cx_fail_at(cx, location, "`cpu` belongs to an accelerator; give the target a `queue` first");
    else if (!can_count_instructions(cpu))
        cx_fail_at(
            cx, location,
            "instructions cannot be counted on %s: it needs a `platform` without an operating system, a `compiler` and a `runner`, as riscv32 has",
            cpu->name);
    else
        target->cpu = cpu;
    cpu->summary = cpu->summary ? cpu->summary : cpu->name;
}

/* device = "device" string */
static void parse_device(Lexer *lexer, Target *target, const Configuration *configuration, int depth)
{
    Context *cx = lexer->cx;
    Location blame = cx->blame;
    cx->blame = lexer->token.location;
    const Target *other = load_named(lexer, depth, configuration->assignments);
    if (other)
        device_join(cx, target, other);
    cx->blame = blame;
}

/* cycles = "cycles_per_instruction" number */
static void parse_cycles_per_instruction(Lexer *lexer, Target *target)
{
    Location location = lexer->token.location;
    target->cycles_per_instruction =
        lexer->token.kind == TOKEN_REAL ? lexer_next(lexer).real : (double)lexer_expect_int(lexer, "a number");
    if (!target->device)
        cx_fail_at(lexer->cx, location, "this belongs to an accelerator; give the target a `queue` first");
    if (!(target->cycles_per_instruction >= 0.01 && target->cycles_per_instruction <= 1000))
        cx_fail_at(lexer->cx, location, "cycles_per_instruction must be from 0.01 to 1000");
}

static void parse_setting(Lexer *lexer, Target *target, Configuration *configuration, int depth)
{
    static const struct {
        const char *name;
        void (*parse)(Lexer *lexer, Target *target);
    } tables[] = {{"helper", parse_helper},   {"accumulators", parse_accumulators},
                  {"probe", parse_probe},     {"core", parse_core},
                  {"timings", parse_timings}, {"cycles_per_instruction", parse_cycles_per_instruction}};
    Context *cx = lexer->cx;
    Location location = lexer->token.location;
    const char *key = lexer_expect_name(lexer, "a setting");
    for (int i = 0; i < COUNT_OF(tables); i++)
        if (strcmp(key, tables[i].name) == 0) {
            tables[i].parse(lexer, target);
            return;
        }
    if (strcmp(key, "cpu") == 0) {
        parse_cpu(lexer, target, depth);
        return;
    }
    if (strcmp(key, "device") == 0) {
        parse_device(lexer, target, configuration, depth);
        return;
    }
    NameList known = text_words(cx, "cpu device");
    for (int i = 0; i < COUNT_OF(settings); i++) {
        if (strcmp(key, settings[i].name) == 0) {
            parse_value_of(lexer, &settings[i], target);
            return;
        }
        vec_push(cx, &known, settings[i].name);
    }
    if (parse_parameter_setting(lexer, key, target, configuration, &known) ||
        parse_device_setting(lexer, key, target, configuration, &known))
        return;
    for (int i = 0; i < COUNT_OF(tables); i++)
        vec_push(cx, &known, tables[i].name);
    if (strcmp(key, "extends") == 0)
        cx_fail_at(cx, location, "`extends` must be the first setting");
    cx_fail_at(cx, location, "unknown setting `%s`%s", key, text_suggest(cx, key, known));
}

/* A built-in file, or else one at this path; NULL if the name is no path either. */
static const Source *find_source(Context *cx, const char *name, const char *beside)
{
    const char *path = cx_format(cx, "targets/%s.tn", name), *text = embedded_text(path);
    if (text)
        return source_from_bytes(cx, path, text, strlen(text));
    return strpbrk(name, "/.") ? source_read(cx, path_beside(cx, beside, name)) : NULL;
}

static void parse_instrs(Lexer *lexer, Target *target, const char *path, int depth)
{
    while (lexer->token.kind != TOKEN_END && !lexer->cx->failed) {
        Location location = lexer->token.location;
        if (lexer_accept(lexer, "instructions")) {
            const char *name = lexer_expect_string(lexer, "a file's path, in quotes");
            const Source *source = lexer->cx->failed ? NULL : find_source(lexer->cx, name, path);
            if (!source || depth >= MAX_TARGET_ANCESTORS) {
                cx_fail_at(lexer->cx, location, source ? "%s takes itself in" : "there is no file of instructions %s",
                           name);
                return;
            }
            Lexer part = lexer_start(lexer->cx, source);
            part.constants = lexer->constants;
            parse_instrs(&part, target, source->path, depth + 1);
            continue;
        }
        const Instr *instr = parse_instr(lexer, target->device ? target->device->controls : (InstrList){0});
        instr = instr ? device_adopt(lexer->cx, target, instr) : NULL;
        if (instr && instrs_find(target->instrs, instr->meaning->name))
            cx_fail_at(lexer->cx, instr->meaning->location, "there is already an instruction called %s",
                       instr->meaning->name);
        if (instr)
            vec_push(lexer->cx, &target->instrs, instr);
    }
}

static Target *parse_description(Context *cx, const Source *source, Configuration *configuration, int depth)
{
    Lexer lexer = lexer_start(cx, source);
    Location location = lexer.token.location;
    lexer_expect(&lexer, "target");
    const char *name = lexer_expect_string(&lexer, "the target's name, in quotes");
    lexer_expect(&lexer, "{");
    Target *target =
        cx_make(cx, Target, .issue_width = UNSTATED, .small_buffers = UNSTATED, .cycles_per_instruction = 1);
    if (lexer_accept(&lexer, "extends"))
        target = load_named(&lexer, depth, configuration->assignments);
    else if (!embedded_text(source->path) || strcmp(name, "defaults") != 0)
        target = load(cx, "parts/defaults", "", 0, (NameList){0});
    if (!target)
        return NULL;
    target->name = name;
    target->host_rank = 0;
    lexer.constants = &target->parameters;
    while (lexer_in_block(&lexer))
        parse_setting(&lexer, target, configuration, depth);
    target->compiler_flags = flags_in_force(cx, target->compiler_flags, (NameList){0});
    if (target->vector_bytes && target->vector_bytes < 8)
        cx_fail(cx, "%s: vector_bytes must be 0, or at least 8", source->path);
    vec_each (feature, target->cpu_features)
        if (!map_get_name(&target->probes, *feature)) {
            Probe unknown = {cx_format(cx, "a `probe` that would find %s", *feature), .bit = -1};
            map_put_name(cx, &target->probes, *feature, cx_copy(cx, &unknown, sizeof unknown));
        }
    /* Its own instructions come first, so they win over, and may replace, those that it inherits. */
    InstrList inherited = target->instrs;
    target->instrs = (InstrList){0};
    parse_instrs(&lexer, target, source->path, 0);
    vec_each (instr, inherited)
        if (!instrs_find(target->instrs, (*instr)->meaning->name))
            vec_push(cx, &target->instrs, *instr);
    vec_each (instr, target->accumulator_names)
        if (!instrs_find(target->instrs, *instr))
            cx_fail(cx, "%s: `accumulators` names %s, which is not an instruction of this target", source->path,
                    *instr);
    char folder[PATH_MAX]; /* for the headers that its instructions include */
    if (target->device && !embedded_text(source->path) && realpath(path_beside(cx, source->path, "."), folder))
        vec_push(cx, &target->device->runtime_flags, cx_format(cx, "-I%s", folder));
    device_check_complete(cx, target, location);
    if (configuration->path && !configuration->is_used)
        cx_fail(cx, "target %s has no `param` of its own for %s to set", name, configuration->path);
    return cx->failed ? NULL : target;
}

/* Without parsing the description, which takes a millisecond or more. */
static int64_t stated_host_rank(Context *cx, const char *name)
{
    const Source *source = find_source(cx, name, "");
    if (!source || cx->failed)
        return 0;
    for (Lexer lexer = lexer_start(cx, source); lexer.token.kind != TOKEN_END && !cx->failed; lexer_next(&lexer))
        if (lexer_accept(&lexer, "host_rank"))
            return lexer_expect_int(&lexer, "a number");
    return 0;
}

static Target *load_host(Context *cx)
{
    NameList names = target_builtin_names(cx);
    int64_t *ranks = cx_array(cx, int64_t, names.count);
    for (int i = 1; i < names.count; i++)
        ranks[i] = stated_host_rank(cx, names.items[i]);
    for (int rank = HIGHEST_HOST_RANK; rank > 0; rank--)
        for (int i = 1; i < names.count; i++) {
            Target *target = ranks[i] == rank ? load(cx, names.items[i], "", 0, (NameList){0}) : NULL;
            if (target && !target_missing_on_host(target))
                return target;
        }
    return NULL;
}

static Target *load(Context *cx, const char *name, const char *beside, int depth, NameList assignments)
{
    if (depth > MAX_TARGET_ANCESTORS)
        cx_fail(cx, "target %s extends itself, or more than %d others", name, MAX_TARGET_ANCESTORS);
    if (cx->failed)
        return NULL;
    if (strcmp(name, "host") == 0)
        return load_host(cx);
    NameList own = access(path_beside(cx, beside, name), F_OK) ? assignments_take(cx, &name) : (NameList){0};
    if (own.count) { /* the first for a name counts, so those from outside win */
        vec_unshare(cx, &assignments);
        vec_append(cx, &assignments, own);
        Target *target = load(cx, name, beside, depth, assignments);
        vec_each (assignment, own)
            if (target && !target_check_settable(cx, target, cx_substring(cx, *assignment, strcspn(*assignment, "="))))
                return NULL;
        return target;
    }
    Configuration configuration = {0};
    const char *colon = strchr(name, ':');
    if (colon && access(path_beside(cx, beside, name), F_OK) != 0) {
        configuration_read(cx, path_beside(cx, beside, colon + 1), &configuration);
        name = cx_substring(cx, name, (size_t)(colon - name));
    } else if (path_has_extension(name, ".json") || path_has_extension(name, ".h")) {
        cx_fail(cx, "%s is a design's configuration, not a description; put its target first, as in `%s:%s`", name,
                path_has_extension(name, ".h") ? "gemmini" : "vta", name);
    }
    configuration.assignments = assignments;
    const Source *source = find_source(cx, name, beside);
    if (!source)
        cx_fail(cx, "unknown target `%s`%s", name, text_suggest(cx, name, target_builtin_names(cx)));
    return source ? parse_description(cx, source, &configuration, depth) : NULL;
}

static bool prefers_unsigned_data(Context *cx, const Target *target)
{
    static const int64_t wanted[DIRECTION_COUNT] = {1, 1, 1, 1};
    ProductInstr product;
    vec_each (instr, target->instrs)
        if (!(*instr)->queue && instr_multiplies(cx, *instr) &&
            !product_read_instr(cx, *instr, false, wanted, &product) &&
            type_is_integer(product.operands[RESULTS]->type))
            return (product.operands[DATA]->type == TYPE_U8) != (product.operands[WEIGHTS]->type == TYPE_U8);
    return false;
}

static int weights_within(const Target *target)
{
    vec_each (instr, target->instrs)
        vec_each (operand, (*instr)->meaning->params)
            if ((*operand)->within)
                return (*operand)->within;
    return 0;
}

const Target *target_load(Context *cx, const char *name)
{
    Target *target = load(cx, name, "", 0, (NameList){0});
    if (!target)
        return NULL;
    target->origin = name;
    target_settle_custom(cx, target);
    if (target->device && !target->cpu)
        target->cpu = can_count_instructions(target) ? target : load(cx, USUAL_CPU, "", 0, (NameList){0});
    target->prefers_unsigned_data = prefers_unsigned_data(cx, target);
    target->weights_within = target->prefers_unsigned_data ? 0 : weights_within(target);
    /* A description that leaves these out, as those of Tenon 0.1 do, means a small core unless it gives a cache. */
    if (target->issue_width == UNSTATED)
        target->issue_width = target->l1_bytes ? USUAL_ISSUE_WIDTH : 1;
    if (target->small_buffers == UNSTATED)
        target->small_buffers = !target->l1_bytes;
    if (target->small_buffers) /* whatever serves a cache takes copies, or another order of the rows */
        target->l1_bytes = target->l2_bytes = 0;
    return cx->failed ? NULL : target;
}

NameList target_builtin_names(Context *cx)
{
    static const char folder[] = "targets/";
    NameList names = {0};
    vec_push(cx, &names, "host");
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        if (!text_starts_with(file->path, folder))
            continue;
        const char *name = file->path + strlen(folder);
        if (!strchr(name, '/'))
            vec_push(cx, &names, cx_substring(cx, name, strlen(name) - strlen(".tn")));
    }
    return names;
}
