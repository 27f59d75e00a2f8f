/* Reads a target's description:
 *
 *     description = "target" string "{" setting... "}" instruction...
 *     setting     = "extends" string | "helper" name string | name value...
 */
#include "target/target.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/text.h"
#include "syntax/parse.h"
#include "target/accelerator.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
};

static const struct Setting {
    const char *name;
    SettingKind kind;
    size_t offset;
    int64_t least, most;
} settings[] = {
    {"summary", SETTING_STRING, offsetof(Target, summary), 0, 0},
    {"architecture", SETTING_STRING, offsetof(Target, architecture), 0, 0},
    {"flags", SETTING_LIST, offsetof(Target, compiler_flags), 0, 0},
    {"features", SETTING_LIST, offsetof(Target, cpu_features), 0, 0},
    {"include", SETTING_LIST, offsetof(Target, includes), 0, 0},
    {"declare", SETTING_LIST, offsetof(Target, declarations), 0, 0},
    {"host_rank", SETTING_NUMBER, offsetof(Target, host_rank), 0, 100},
    {"pointer_bytes", SETTING_POWER_OF_TWO, offsetof(Target, pointer_bytes), 2, 8},
    {"vector_bytes", SETTING_POWER_OF_TWO, offsetof(Target, vector_bytes), 0, 64},
    {"registers", SETTING_NUMBER, offsetof(Target, registers), 2, 256},
    {"l1_bytes", SETTING_NUMBER, offsetof(Target, l1_bytes), 0, INT32_MAX},
    {"l2_bytes", SETTING_NUMBER, offsetof(Target, l2_bytes), 0, INT32_MAX},
    {"stack_buffer_bytes", SETTING_NUMBER, offsetof(Target, stack_buffer_bytes), 0, 1 << 20},
    {"platform", SETTING_PLATFORM, offsetof(Target, platform), 0, 0},
    {"compiler", SETTING_STRING, offsetof(Target, compiler), 0, 0},
    {"compiler_packages", SETTING_STRING, offsetof(Target, compiler_packages), 0, 0},
    {"runner", SETTING_STRING, offsetof(Target, runner), 0, 0},
    {"runner_packages", SETTING_STRING, offsetof(Target, runner_packages), 0, 0},
    {"counting_runner", SETTING_STRING, offsetof(Target, counting_runner), 0, 0},
    {"memory_map", SETTING_STRING, offsetof(Target, memory_map), 0, 0},
    {"alignment_bytes", SETTING_POWER_OF_TWO, offsetof(Target, alignment_bytes), 1, 64},
    {"saves_memory", SETTING_NUMBER, offsetof(Target, saves_memory), 0, 1},
};

static Target *load(Context *cx, const char *name, const char *beside, int depth);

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

static void parse_setting(Lexer *lexer, Target *target, Configuration *configuration)
{
    Context *cx = lexer->cx;
    Location location = lexer->token.location;
    const char *key = lexer_expect_name(lexer, "a setting");
    if (strcmp(key, "helper") == 0) {
        const char *name = lexer_expect_name(lexer, "a helper's name");
        map_put_name(cx, &target->helpers, name, lexer_expect_string(lexer, "its C body, in quotes"));
        vec_push(cx, &target->helper_names, name);
        return;
    }
    if (strcmp(key, "accumulators") == 0) {
        const char *instr = lexer_expect_name(lexer, "an instruction's name");
        int64_t count = lexer_expect_int(lexer, "how many of its accumulators fit in registers");
        if (count < 1)
            cx_fail_at(cx, location, "at least one accumulator must fit");
        map_put_name(cx, &target->accumulators, instr, cx_copy(cx, &count, sizeof count));
        vec_push(cx, &target->accumulator_names, instr);
        return;
    }
    NameList known = {0};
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
    vec_push(cx, &known, "helper");
    vec_push(cx, &known, "accumulators");
    if (strcmp(key, "extends") == 0)
        cx_fail_at(cx, location, "`extends` must be the first setting");
    cx_fail_at(cx, location, "unknown setting `%s`%s", key, text_suggest(cx, key, known));
}

/* A description's own instructions come first, so they win over, and may replace, those that it inherits. */
static void parse_instrs(Lexer *lexer, Target *target)
{
    InstrList inherited = target->instrs;
    target->instrs = (InstrList){0};
    while (lexer->token.kind != TOKEN_END && !lexer->cx->failed) {
        const Instr *instr = parse_instr(lexer, target->device ? target->device->controls : (InstrList){0});
        instr = instr ? device_adopt(lexer->cx, target, instr) : NULL;
        if (instr && instrs_find(target->instrs, instr->meaning->name))
            cx_fail_at(lexer->cx, instr->meaning->location, "there is already an instruction called %s",
                       instr->meaning->name);
        if (instr)
            vec_push(lexer->cx, &target->instrs, instr);
    }
    vec_each (instr, inherited)
        if (!instrs_find(target->instrs, (*instr)->meaning->name))
            vec_push(lexer->cx, &target->instrs, *instr);
}

static Target *parse_description(Context *cx, const Source *source, Configuration *configuration, int depth)
{
    Lexer lexer = lexer_start(cx, source);
    Location location = lexer.token.location;
    lexer_expect(&lexer, "target");
    const char *name = lexer_expect_string(&lexer, "the target's name, in quotes");
    lexer_expect(&lexer, "{");
    Target *target = cx_new(cx, Target);
    *target = (Target){.pointer_bytes = 4, .registers = 8, .stack_buffer_bytes = 1024, .alignment_bytes = 64};
    if (lexer_accept(&lexer, "extends")) {
        Location blame = cx->blame;
        cx->blame = lexer.token.location;
        target = load(cx, lexer_expect_string(&lexer, "a target's name, in quotes"), source->path, depth + 1);
        cx->blame = blame;
    }
    if (!target)
        return NULL;
    target->name = name;
    target->host_rank = 0;
    lexer.constants = &target->parameters;
    while (lexer_in_block(&lexer))
        parse_setting(&lexer, target, configuration);
    if (target->vector_bytes && target->vector_bytes < 8)
        cx_fail(cx, "%s: vector_bytes must be 0, or at least 8", source->path);
    parse_instrs(&lexer, target);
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

static Target *load_host(Context *cx)
{
    Target *best = NULL;
    NameList names = target_builtin_names(cx);
    for (int i = 1; i < names.count; i++) {
        Target *target = load(cx, names.items[i], "", 0);
        if (target && target->host_rank > (best ? best->host_rank : 0) && !target_missing_on_host(target))
            best = target;
    }
    return cx->failed ? NULL : best;
}

static Target *load(Context *cx, const char *name, const char *beside, int depth)
{
    if (depth > MAX_TARGET_ANCESTORS)
        cx_fail(cx, "target %s extends itself, or more than %d others", name, MAX_TARGET_ANCESTORS);
    if (cx->failed)
        return NULL;
    if (strcmp(name, "host") == 0)
        return load_host(cx);
    Configuration configuration = {0};
    const char *colon = strchr(name, ':');
    if (colon && access(path_beside(cx, beside, name), F_OK) != 0) {
        configuration_read(cx, path_beside(cx, beside, colon + 1), &configuration);
        name = cx_substring(cx, name, (size_t)(colon - name));
    } else if (path_has_extension(name, ".json") || path_has_extension(name, ".h")) {
        cx_fail(cx, "%s is a design's configuration, not a description; put its target first, as in `%s:%s`", name,
                path_has_extension(name, ".h") ? "gemmini" : "vta", name);
    }
    const char *path = cx_format(cx, "targets/%s.tn", name), *text = embedded_text(path);
    const Source *source = NULL;
    if (text)
        source = source_from_bytes(cx, path, text, strlen(text));
    else if (strpbrk(name, "/."))
        source = source_read(cx, path_beside(cx, beside, name));
    else
        cx_fail(cx, "unknown target `%s`%s", name, text_suggest(cx, name, target_builtin_names(cx)));
    return source ? parse_description(cx, source, &configuration, depth) : NULL;
}

const Target *target_load(Context *cx, const char *name)
{
    Target *target = load(cx, name, "", 0);
    if (target)
        target->origin = name;
    return target;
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
