#include "run/toolchain.h"

#include "base/file.h"
#include "base/text.h"
#include "run/device_runtime.h"
#include "run/process.h"
#include "run/publish.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

enum { MOST_MESSAGE_LINES = 30 };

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
                          .entries = options->entries,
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

static DeviceRuntime runtime_of(const Toolchain *toolchain, const char *folder)
{
    return device_runtime(toolchain->cx, toolchain->target, toolchain->simulates, toolchain->replays, folder);
}

bool toolchain_begin(Context *cx, const Graph *graph, const BuildOptions *options, bool for_harness,
                     Toolchain *toolchain)
{
    const Target *target = options->replays ? options->lower.target->cpu : options->lower.target;
    *toolchain = (Toolchain){cx, options->lower.target, target, build_name(options), .replays = options->replays};
    vec_append(cx, &toolchain->command,
               options->compiler.count && !options->replays ? options->compiler : toolchain_compiler(cx, target));
    if (!toolchain_emit(cx, graph, options, for_harness, &toolchain->files))
        return false;
    if (options->compiler.count && !options->replays && !process_find(cx, toolchain->command.items[0]))
        return cx_fail(cx, "cannot find the C compiler `%s`", toolchain->command.items[0]);
    if (!process_find(cx, toolchain->command.items[0]))
        return cx_fail(cx, "cannot find the C compiler `%s`; install one%s or name it in %s",
                       toolchain->command.items[0], packages_text(cx, target), variable_for(cx, target, "CC"));

    /* The emitter writes out the fused operations that it means; any others would change the answer. */
    vec_append(cx, &toolchain->command, process_split_words(cx, "-O2 -ffp-contract=off"));
    NameList own_flags = words_of_variable(cx, target, "CFLAGS", "");
    vec_append(cx, &toolchain->command, flags_in_force(cx, target->compiler_flags, own_flags));
    toolchain->simulates = emit_model_simulates(&(ModelOptions){options->lower, .for_harness = for_harness});
    toolchain->has_counters = runtime_of(toolchain, ".").has_counters;
    if (toolchain->simulates) /* its memories hold data of any type */
        vec_push(cx, &toolchain->command, "-fno-strict-aliasing");
    if (options->skips_opcodes)
        vec_push(cx, &toolchain->command, "-DTENON_SKIPS_OPCODES");
    if (toolchain->files.uses_threads)
        vec_push(cx, &toolchain->command, "-pthread");
    vec_append(cx, &toolchain->command, own_flags);

    vec_each (path, options->link_paths) {
        size_t size_bytes;
        if (!file_read(cx, *path, &size_bytes))
            return false;
        const char *resolved = path_resolve(cx, *path); /* absolute, so that it cannot pass for a flag */
        vec_push(cx, &toolchain->link_paths, resolved ? resolved : *path);
    }
    return !cx->failed;
}

/* Any part of a word may be a path: -Ifolder, -Wl,-T,script, --specs=file. A file of more flags follows "@". */
static void add_places(Cache *cache, const char *word)
{
    static const char *const prefixes[] = {"-I",      "-L",         "-B",       "-T", "-isystem",
                                           "-iquote", "-idirafter", "-include", "@"};
    Context *cx = cache->cx;
    names_add(cx, &cache->places, word);
    vec_each (part, text_split(cx, word, ",=:")) {
        const char *path = *part;
        for (int i = 0; i < COUNT_OF(prefixes); i++)
            path = text_starts_with(*part, prefixes[i]) ? *part + strlen(prefixes[i]) : path;
        bool has_more = **part == '@' && names_find(cache->places, path) < 0 && file_size(path) > 0;
        names_add(cx, &cache->places, path);
        vec_each (flag, process_split_words(cx, has_more ? file_peek_all(cx, path) : ""))
            add_places(cache, *flag);
    }
}

static void describe_command(Cache *cache, NameList words)
{
    Context *cx = cache->cx;
    struct utsname machine;
    vec_each (word, words) {
        digest_add_text(&cache->key, *word);
        add_places(cache, *word);
        /* A program is known by its file: starting it to ask would cost more than a whole cached run. */
        const char *program = **word == '-' ? NULL : process_find(cx, *word);
        if (program)
            digest_add_status(cx, &cache->key, program);
        if (text_ends_with(*word, "=native") && uname(&machine) >= 0)
            digest_add_text(&cache->key, machine.nodename);
    }
}

static void describe_variables(Cache *cache)
{
    static const char *const variables[] = {"CPATH",         "C_INCLUDE_PATH",  "LIBRARY_PATH",
                                            "COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH"};
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        digest_add_text(&cache->key, value ? value : "");
        if (value) /* an empty part means the current folder */
            add_places(cache, cx_format(cache->cx, "%s:.", value));
    }
    add_places(cache, "/usr/local/include:/usr/local/lib"); /* compilers look there before the system's own */
}

void toolchain_describe(const Toolchain *toolchain, Cache *cache)
{
    Context *cx = toolchain->cx;
    DeviceRuntime runtime = runtime_of(toolchain, ".");
    OutputFileList files = toolchain_sources(cx, toolchain->name, &toolchain->files);
    vec_append(cx, &files, runtime.files);
    vec_each (file, files)
        digest_add_text(&cache->key, cx_format(cx, "%s %s", file->path, output_file_digest(cx, *file)));
    vec_each (source, runtime.sources) /* the user's own are among the dependencies */
        digest_add_text(&cache->key, *source);
    vec_each (path, toolchain->link_paths) {
        digest_add_text(&cache->key, cx_format(cx, "%s %s", *path, file_digest(cx, *path)));
        names_add(cx, &cache->places, path_beside(cx, *path, "."));
    }
    describe_command(cache, toolchain->command);
    describe_command(cache, runtime.flags);
    describe_variables(cache);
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

/* What a tool prints is in its user's language, so the `advice` goes by the job alone. */
static bool run_tool(Toolchain *toolchain, NameList words, const char *job, const char *advice)
{
    Context *cx = toolchain->cx;
    const char *log_path = path_join(cx, toolchain->folder, "log");
    const char *ending = process_run(cx, words, log_path, NULL).failure;
    size_t size_bytes;
    const char *log = ending && !cx->failed ? (const char *)file_read(cx, log_path, &size_bytes) : NULL;
    if (log)
        cx_fail(cx, "cannot %s: %s %s\n%s%s", job, words.items[0], ending, first_lines(cx, log), advice);
    return !cx->failed;
}

/* Reads rules for make, as -MD -MP and the linker write them: each file that was read has a line "PATH:". */
static void note_dependencies(Toolchain *toolchain, const char *rules_path)
{
    Context *cx = toolchain->cx;
    vec_each (line, text_split(cx, file_peek_all(cx, rules_path), "\n")) {
        if (!text_ends_with(*line, ":"))
            continue;
        Text path = {.cx = cx};
        for (const char *c = *line; c[1]; c++)
            if (!(*c == '\\' && strchr(" #", c[1])) && !(*c == '$' && c[1] == '$'))
                text_append(&path, c, 1);
        if (!text_starts_with(text_string(&path), toolchain->folder) && file_size(text_string(&path)) >= 0)
            names_add(cx, &toolchain->dependencies, text_string(&path));
    }
}

static bool compile(Toolchain *toolchain, const char *source, NameList flags, const char *job)
{
    Context *cx = toolchain->cx;
    const char *stem =
        path_join(cx, toolchain->folder, cx_format(cx, "%s-%d", toolchain->name, toolchain->objects.count));
    const char *object = cx_format(cx, "%s.o", stem), *rule_path = cx_format(cx, "%s.d", stem);
    NameList words = {0};
    vec_append(cx, &words, toolchain->command);
    vec_append(cx, &words, flags);
    if (text_ends_with(source, ".C")) /* which the compiler would take for C++ */
        vec_push(cx, &words, "-xc");
    const char *const rest[] = {"-MD", "-MP", "-MF", rule_path, "-c", source, "-o", object};
    for (int i = 0; i < COUNT_OF(rest); i++)
        vec_push(cx, &words, rest[i]);
    const char *advice =
        cx_format(cx, "\nIf the compiler's C library is missing, install it%s.", packages_text(cx, toolchain->cpu));
    if (!run_tool(toolchain, words, job, target_is_cross(toolchain->cpu) ? advice : ""))
        return false;
    vec_push(cx, &toolchain->objects, object);
    if (!text_starts_with(source, toolchain->folder))
        names_add(cx, &toolchain->dependencies, source);
    note_dependencies(toolchain, rule_path);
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

/* A built-in runtime is the same for every model, and takes longer to compile than most. An entry has the object in
 * the place of the program, and the headers that it took in the place of the sizes. */
static void compile_once(Toolchain *toolchain, NameList command, const char *source, NameList flags, const char *job)
{
    Context *cx = toolchain->cx;
    Cache cache = {cx, toolchain->cache->folder, digest_start(), .opened = toolchain->cache->opened};
    DeviceRuntime runtime = runtime_of(toolchain, ".");
    digest_add_text(&cache.key, source + strlen(toolchain->folder));
    vec_each (file, runtime.files)
        digest_add_text(&cache.key, cx_format(cx, "%s %s", file->path, output_file_digest(cx, *file)));
    describe_command(&cache, command);
    describe_command(&cache, runtime.flags);
    describe_variables(&cache);
    const char *entry = cache_find(&cache);
    if (entry) {
        const char *list = path_join(cx, entry, CACHED_SIZES);
        NameList headers = text_split(cx, file_peek_all(cx, list), "\n");
        names_add_all(cx, &toolchain->dependencies, headers);
        const char *object = path_join(cx, toolchain->folder, cx_format(cx, "kept-%d.o", toolchain->objects.count));
        file_write(cx, (OutputFile){object, .copy = path_join(cx, entry, CACHED_PROGRAM)});
        vec_push(cx, &toolchain->objects, object);
        return;
    }
    Toolchain own = *toolchain;
    own.dependencies = (NameList){0};
    TemporaryFolder folder = temporary_folder_make(cx, cache.folder);
    const char *made = folder.path ? path_join(cx, folder.path, "entry") : NULL;
    if (made && compile(&own, source, flags, job) && folder_make(cx, made) &&
        file_write(cx, (OutputFile){path_join(cx, made, CACHED_PROGRAM), .copy = vec_last(own.objects)}) &&
        file_write(cx, text_file(path_join(cx, made, CACHED_SIZES), text_join(cx, own.dependencies, "\n"))))
        cache_add(&cache, own.dependencies, made);
    temporary_folder_remove(folder);
    toolchain->objects = own.objects;
    names_add_all(cx, &toolchain->dependencies, own.dependencies);
}

bool toolchain_compile(Toolchain *toolchain, const char *folder, bool position_independent)
{
    Context *cx = toolchain->cx;
    toolchain->folder = folder;
    OutputFileList sources = toolchain_sources(cx, toolchain->name, &toolchain->files);
    vec_each (file, sources)
        file->path = path_join(cx, folder, file->path);

    NameList flags = process_split_words(cx, position_independent ? "-fPIC" : "");
    DeviceRuntime runtime = runtime_of(toolchain, folder);
    if (!files_write(cx, sources) || !files_write(cx, runtime.files))
        return false;
    NameList command = toolchain->command;
    vec_append(cx, &toolchain->command, runtime.flags);
    NameList model_flags = process_split_words(cx, "-Werror=implicit-function-declaration");
    vec_append(cx, &model_flags, flags);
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
    for (int i = 0; i < runtime.sources.count && !toolchain->is_archived && !cx->failed; i++) {
        const char *source = runtime.sources.items[i], *job = "compile the accelerator's runtime";
        if (toolchain->cache && text_starts_with(source, folder))
            compile_once(toolchain, command, source, flags, job);
        else
            compile(toolchain, source, flags, job);
    }
    return !cx->failed;
}

bool toolchain_link(Toolchain *toolchain, const char *output, NameList extra)
{
    Context *cx = toolchain->cx;
    NameList words = {0};
    vec_each (word, toolchain->command) /* these would link code that has the whole process take subnormals for 0 */
        if (!text_has_word("-Ofast -ffast-math -funsafe-math-optimizations", *word))
            vec_push(cx, &words, *word);
    vec_append(cx, &words, extra);
    vec_append(cx, &words, toolchain->objects);
    vec_append(cx, &words, toolchain->libraries);
    /* A library serves only the objects before it. Old linkers cannot say what they read, so few are asked to. */
    const char *rules_path = path_join(cx, toolchain->folder, "link.d");
    vec_each (word, toolchain->command) {
        if (!text_starts_with(*word, "-l") || !(*word)[strlen("-l")])
            continue;
        vec_push(cx, &words, *word);
        vec_push(cx, &words, "-Xlinker");
        vec_push(cx, &words, cx_format(cx, "--dependency-file=%s", rules_path));
    }
    vec_append(cx, &words, process_split_words(cx, toolchain->is_archived ? "-o" : "-lm -o"));
    vec_push(cx, &words, output);
    const char *advice = cx_format(cx, "\nIf a function is undefined, pass the file that defines it with --link.%s",
                                   toolchain->cpu->memory_map
                                       ? " If a region overflows, the model is too large for the target's `memory_map`."
                                       : "");
    if (run_tool(toolchain, words, "link the model", advice))
        note_dependencies(toolchain, rules_path);
    return !cx->failed;
}

bool toolchain_archive(Toolchain *toolchain, const char *output)
{
    Context *cx = toolchain->cx;
    const char *compiler = toolchain->command.items[0];
    bool has_own = target_is_cross(toolchain->cpu) && text_ends_with(compiler, "-gcc");
    NameList words = words_of_variable(cx, toolchain->target, "AR", has_own ? "" : "ar");
    if (!words.count)
        vec_push(cx, &words, cx_format(cx, "%.*sar", (int)(strlen(compiler) - strlen("gcc")), compiler));
    vec_push(cx, &words, "rcs");
    vec_push(cx, &words, output);
    vec_append(cx, &words, toolchain->objects);
    vec_each (path, toolchain->libraries) {
        if (!path_has_extension(*path, ".o"))
            return cx_fail(cx, "a static library cannot hold %s; link your program with both instead", *path);
        vec_push(cx, &words, *path);
    }
    return run_tool(toolchain, words, "make the static library", "");
}
