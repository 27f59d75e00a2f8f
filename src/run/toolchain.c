#include "run/toolchain.h"

#include "base/file.h"
#include "base/text.h"
#include "run/cache.h"
#include "run/device_runtime.h"
#include "run/files.h"
#include "run/process.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

enum { MOST_MESSAGE_LINES = 30 };

static void add_all(Context *cx, NameList *words, NameList more)
{
    vec_each (word, more)
        vec_push(cx, words, *word);
}

static const char *variable_for(Context *cx, const Target *target, const char *variable)
{
    return cx_format(cx, "%s%s", target_is_cross(target) ? "CROSS_" : "", variable);
}

static NameList words_of_variable(Context *cx, const Target *target, const char *variable, const char *otherwise)
{
    const char *value = getenv(variable_for(cx, target, variable));
    NameList words = process_split_words(cx, value ? value : "");
    return words.count ? words : process_split_words(cx, otherwise);
}

static bool is_source(const char *path)
{
    return path_has_extension(path, ".c") || path_has_extension(path, ".s");
}

bool toolchain_emit(Context *cx, const Graph *graph, const BuildOptions *options, bool for_harness, ModelFiles *files)
{
    ModelOptions model = {.lower = options->lower,
                          .name = build_name(options),
                          .firmware = options->firmware,
                          .for_harness = for_harness};
    return emit_model(cx, graph, &model, files);
}

OutputFileList toolchain_sources(Context *cx, const char *name, const ModelFiles *files)
{
    OutputFileList sources = {0};
    vec_push(cx, &sources, text_file(cx_format(cx, "%s.c", name), files->source));
    vec_push(cx, &sources, text_file(cx_format(cx, "%s.h", name), files->header));
    if (files->data.count)
        vec_push(cx, &sources, (OutputFile){.path = cx_format(cx, "%s.c.bin", name), .more = files->data});
    if (files->tvm_source)
        vec_push(cx, &sources, text_file(cx_format(cx, "tvmgen_%s.c", name), files->tvm_source));
    if (files->tvm_header)
        vec_push(cx, &sources, text_file(emit_tvm_header_name(cx, name), files->tvm_header));
    return sources;
}

const char *build_name(const BuildOptions *options)
{
    return options->name ? options->name : "model";
}

NameList toolchain_compiler(Context *cx, const Target *target)
{
    NameList words = words_of_variable(cx, target, "CC", target_is_cross(target) ? target->compiler : "");
    return words.count ? words : process_split_words(cx, "cc");
}

static const char *packages_text(Context *cx, const Target *target)
{
    const char *packages = target_is_cross(target) ? target->compiler_packages : "gcc";
    return packages ? cx_format(cx, " (on Debian: apt install %s)", packages) : "";
}

bool toolchain_begin(Context *cx, const Graph *graph, const BuildOptions *options, bool for_harness,
                     Toolchain *toolchain)
{
    const Target *target = options->lower.target;
    *toolchain = (Toolchain){cx, target, build_name(options), .command = toolchain_compiler(cx, target)};
    if (!toolchain_emit(cx, graph, options, for_harness, &toolchain->files))
        return false;
    if (!process_find(cx, toolchain->command.items[0]))
        return cx_fail(cx, "cannot find the C compiler `%s`; install one%s or name it in %s",
                       toolchain->command.items[0], packages_text(cx, target), variable_for(cx, target, "CC"));

    /* The emitter writes out the fused operations that it means; any others would change the answer. */
    add_all(cx, &toolchain->command, process_split_words(cx, "-O2 -ffp-contract=off"));
    add_all(cx, &toolchain->command, target->compiler_flags);
    toolchain->simulates = emit_model_simulates(&(ModelOptions){options->lower, .for_harness = for_harness});
    toolchain->has_counters = device_runtime(cx, target, toolchain->simulates, ".").has_counters;
    if (toolchain->simulates) /* its memories hold data of any type */
        vec_push(cx, &toolchain->command, "-fno-strict-aliasing");
    if (toolchain->files.uses_threads)
        vec_push(cx, &toolchain->command, "-pthread");
    add_all(cx, &toolchain->command, words_of_variable(cx, target, "CFLAGS", ""));

    vec_each (path, options->link_paths) {
        size_t size_bytes;
        if (!file_read(cx, *path, &size_bytes))
            return false;
        const char *resolved = path_resolve(cx, *path); /* absolute, so that it cannot pass for a flag */
        vec_push(cx, &toolchain->link_paths, resolved ? resolved : *path);
    }
    return !cx->failed;
}

/* A program is known by its place, size and time: starting it to ask would cost more than a whole cached run. */
static uint64_t hash_program(Context *cx, uint64_t hash, const char *name)
{
    const char *found = process_find(cx, name);
    const char *path = found ? path_resolve(cx, found) : NULL;
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return hash;
    return hash_text(hash, cx_format(cx, "%s %lld %lld.%ld", path, (long long)status.st_size,
                                     (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec));
}

uint64_t toolchain_fingerprint(const Toolchain *toolchain)
{
    static const char *const compiler_variables[] = {"CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "GCC_EXEC_PREFIX"};
    Context *cx = toolchain->cx;
    uint64_t hash = hash_text(hash_text(HASH_START, toolchain->files.source), toolchain->files.header);
    vec_each (piece, toolchain->files.data)
        hash = hash_bytes(hash, piece->start, piece->count);
    struct utsname machine;
    vec_each (word, toolchain->command) {
        hash = hash_text(hash, *word);
        if (**word != '-')
            hash = hash_program(cx, hash, *word);
        else if (text_ends_with(*word, "=native") && uname(&machine) >= 0)
            hash = hash_text(hash, machine.nodename);
    }
    for (int i = 0; i < COUNT_OF(compiler_variables); i++) {
        const char *value = getenv(compiler_variables[i]);
        hash = hash_text(hash, value ? value : "");
    }
    vec_each (path, toolchain->link_paths)
        hash = hash_file(cx, hash, *path);
    DeviceRuntime runtime = device_runtime(cx, toolchain->target, toolchain->simulates, ".");
    return device_runtime_hash(cx, hash, &runtime);
}

static const char *first_lines(Context *cx, const char *text)
{
    const char *end = text;
    for (int line = 0; line < MOST_MESSAGE_LINES && *end; line++) {
        end += strcspn(end, "\n");
        end += *end != '\0';
    }
    bool more = *end != '\0';
    if (!more && end > text && end[-1] == '\n')
        end--;
    return cx_format(cx, "%.*s%s", (int)(end - text), text, more ? "..." : "");
}

static const char *advice_on(const Toolchain *toolchain, const char *log)
{
    if (strstr(log, "undefined reference") || strstr(log, "undefined symbol"))
        return "; pass the file that defines the missing function with --link";
    if (strstr(log, "will not fit in region"))
        return "; the model is too large for the target's `memory_map`";
    if (strstr(log, "cannot read spec file") || strstr(log, "string.h: No such") || strstr(log, "stdint.h: No such"))
        return cx_format(toolchain->cx, "; install its C library%s", packages_text(toolchain->cx, toolchain->target));
    return "";
}

static bool run_tool(Toolchain *toolchain, NameList words, const char *job)
{
    Context *cx = toolchain->cx;
    const char *log_path = path_join(cx, toolchain->folder, "log");
    const char *ending = process_run(cx, words, log_path);
    size_t size_bytes;
    const char *log = ending && !cx->failed ? (const char *)file_read(cx, log_path, &size_bytes) : NULL;
    if (log)
        cx_fail(cx, "cannot %s: %s %s%s\n%s", job, words.items[0], ending, advice_on(toolchain, log),
                first_lines(cx, log));
    return !cx->failed;
}

/* Reads a rule for make, "object: source header...", as -MMD writes it. */
static void note_headers(Toolchain *toolchain, const char *rule_path)
{
    Context *cx = toolchain->cx;
    size_t size_bytes;
    const char *rule = path_resolve(cx, rule_path) ? (const char *)file_read(cx, rule_path, &size_bytes) : NULL;
    const char *colon = rule ? strstr(rule, ": ") : NULL;
    for (const char *c = colon ? colon + 1 : ""; *c && !cx->failed;) {
        Text word = {.cx = cx};
        for (; *c && !strchr(" \n", *c) && !(*c == '\\' && c[1] == '\n'); c++) {
            if ((*c == '\\' && (c[1] == ' ' || c[1] == '#')) || (*c == '$' && c[1] == '$'))
                c++;
            text_append(&word, c, 1);
        }
        c += *c != '\0';
        if (word.length && !text_starts_with(text_string(&word), toolchain->folder))
            vec_push(cx, &toolchain->headers, text_string(&word));
    }
}

static bool compile(Toolchain *toolchain, const char *source, NameList flags, const char *job)
{
    Context *cx = toolchain->cx;
    const char *stem =
        path_join(cx, toolchain->folder, cx_format(cx, "%s-%d", toolchain->name, toolchain->objects.count));
    const char *object = cx_format(cx, "%s.o", stem), *rule_path = cx_format(cx, "%s.d", stem);
    NameList words = {0};
    add_all(cx, &words, toolchain->command);
    add_all(cx, &words, flags);
    if (text_ends_with(source, ".C")) /* which the compiler would take for C++ */
        vec_push(cx, &words, "-xc");
    const char *const rest[] = {"-MMD", "-MF", rule_path, "-c", source, "-o", object};
    for (int i = 0; i < COUNT_OF(rest); i++)
        vec_push(cx, &words, rest[i]);
    if (!run_tool(toolchain, words, job))
        return false;
    vec_push(cx, &toolchain->objects, object);
    note_headers(toolchain, rule_path);
    return !cx->failed;
}

/* The path passes through a C string and then one of the assembler's, so what either would misread goes in octal. */
static const char *data_path_flag(const Toolchain *toolchain)
{
    Text flag = {.cx = toolchain->cx};
    text_add(&flag, "-D" DATA_PATH_MACRO "=\"");
    for (const unsigned char *c = (const unsigned char *)toolchain->folder; *c; c++)
        text_printf(&flag, *c < ' ' || strchr("\"\\?", *c) ? "\\\\%03o" : "%c", *c);
    text_printf(&flag, "/%s.c.bin\"", toolchain->name);
    return text_string(&flag);
}

bool toolchain_compile(Toolchain *toolchain, const char *folder, bool position_independent)
{
    Context *cx = toolchain->cx;
    toolchain->folder = folder;
    OutputFileList sources = toolchain_sources(cx, toolchain->name, &toolchain->files);
    vec_each (file, sources) {
        file->path = path_join(cx, folder, file->path);
        if (!file_write(cx, *file))
            return false;
    }

    NameList flags = process_split_words(cx, position_independent ? "-fPIC" : "");
    DeviceRuntime runtime = device_runtime(cx, toolchain->target, toolchain->simulates, folder);
    if (!device_runtime_write(cx, &runtime))
        return false;
    add_all(cx, &toolchain->command, runtime.flags);
    NameList model_flags = process_split_words(cx, "-Werror=implicit-function-declaration");
    add_all(cx, &model_flags, flags);
    vec_push(cx, &model_flags, data_path_flag(toolchain));
    vec_each (path, toolchain->link_paths) { /* an instruction may include a header that lies beside its C */
        vec_push(cx, &model_flags, "-iquote");
        vec_push(cx, &model_flags, path_beside(cx, *path, "."));
    }
    vec_each (file, sources)
        if (is_source(file->path))
            compile(toolchain, file->path, model_flags, "compile the generated C");
    vec_each (path, toolchain->link_paths) {
        if (is_source(*path))
            compile(toolchain, *path, flags, cx_format(cx, "compile %s", *path));
        else
            vec_push(cx, &toolchain->libraries, *path);
    }
    for (int i = 0; i < runtime.sources.count && !toolchain->is_archived && !cx->failed; i++)
        compile(toolchain, runtime.sources.items[i], flags, "compile the accelerator's runtime");
    return !cx->failed;
}

bool toolchain_link(Toolchain *toolchain, const char *output, NameList extra)
{
    Context *cx = toolchain->cx;
    NameList words = {0};
    add_all(cx, &words, toolchain->command);
    add_all(cx, &words, extra);
    add_all(cx, &words, toolchain->objects);
    add_all(cx, &words, toolchain->libraries);
    add_all(cx, &words, process_split_words(cx, "-lm -o"));
    vec_push(cx, &words, output);
    return run_tool(toolchain, words, "link the model");
}

bool toolchain_archive(Toolchain *toolchain, const char *output)
{
    Context *cx = toolchain->cx;
    const char *compiler = toolchain->command.items[0];
    bool has_own = target_is_cross(toolchain->target) && text_ends_with(compiler, "-gcc");
    NameList words = words_of_variable(cx, toolchain->target, "AR", has_own ? "" : "ar");
    if (!words.count)
        vec_push(cx, &words, cx_format(cx, "%.*sar", (int)(strlen(compiler) - strlen("gcc")), compiler));
    vec_push(cx, &words, "rcs");
    vec_push(cx, &words, output);
    add_all(cx, &words, toolchain->objects);
    vec_each (path, toolchain->libraries) {
        if (!path_has_extension(*path, ".o"))
            return cx_fail(cx, "a static library cannot hold %s; link your program with both instead", *path);
        vec_push(cx, &words, *path);
    }
    return run_tool(toolchain, words, "make the static library");
}
