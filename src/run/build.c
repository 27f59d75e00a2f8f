#include "run/build.h"

#include "base/text.h"
#include "run/cache.h"
#include "run/device_runtime.h"
#include "run/model_library.h"
#include "run/process.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* NULL if there is no such regular file, or if it is empty. */
static const char *file_start(Context *cx, const char *path, size_t size_bytes)
{
    struct stat status;
    bool is_regular = stat(path, &status) == 0 && S_ISREG(status.st_mode);
    return is_regular && status.st_size ? (const char *)file_read_part(cx, path, 0, &size_bytes) : NULL;
}

static bool is_users_own(Context *cx, const char *path)
{
    enum { START_BYTES = 1 << 20 };
    bool is_json = text_ends_with(path, ".json"); /* which has no comments, so it is known by a key */
    const char *start = file_start(cx, path, is_json ? START_BYTES : 2 * sizeof GENERATED_MARK);
    return start && !strstr(start, is_json ? "\"workspace_bytes\"" : GENERATED_MARK);
}

static bool holds_text(Context *cx, const char *path, const char *text)
{
    const char *start = file_start(cx, path, strlen(text) + 1);
    return start && strcmp(start, text) == 0;
}

/* `add.tn` is apt to lie beside the user's own `add.c`. */
static bool check_is_ours(Context *cx, const char *path)
{
    if (!is_users_own(cx, path))
        return true;
    return cx_fail(cx, "will not replace %s, which Tenon did not write; choose another folder, or another --name",
                   path);
}

/* The result's path is only its name. */
static bool make_library(Toolchain *toolchain, bool shared, OutputFile *library)
{
    Context *cx = toolchain->cx;
    const char *folder = cache_open_temporary(cx);
    if (!folder)
        return false;
    *library =
        (OutputFile){.path = cx_format(cx, "lib%s.%s", toolchain->name, shared ? "so" : "a"), .executable = shared};
    toolchain->is_archived = !shared;
    const char *path = path_join(cx, folder, library->path);
    library->copy = path;
    return toolchain_compile(toolchain, folder, toolchain->target->platform == PLATFORM_POSIX) &&
           (shared ? toolchain_link(toolchain, path, process_split_words(cx, "-shared"))
                   : toolchain_archive(toolchain, path));
}

/* Fills in `files`, and `*product` unless that is only the C. */
static bool make_product(Context *cx, const Graph *graph, const BuildOptions *options, Product kind, ModelFiles *files,
                         OutputFile *product)
{
    if (kind == PRODUCT_C)
        return toolchain_emit(cx, graph, options, false, files);
    if (kind == PRODUCT_MODEL_LIBRARY) {
        BuildOptions for_tvm = *options;
        bool settled = tvm_settle_options(cx, &for_tvm.firmware.tvm);
        for_tvm.firmware.tvm.wanted = true;
        if (settled && toolchain_emit(cx, graph, &for_tvm, false, files))
            *product = model_library(cx, graph, &for_tvm, files);
        return !cx->failed;
    }
    if (kind == PRODUCT_SHARED && options->lower.target->platform != PLATFORM_POSIX)
        return cx_fail(cx, "the target `%s` has no operating system to load a shared library; use --emit static",
                       options->lower.target->name);
    Toolchain toolchain;
    if (!toolchain_begin(cx, graph, options, false, &toolchain))
        return false;
    *files = toolchain.files;
    return make_library(&toolchain, kind == PRODUCT_SHARED, product);
}

static void remove_if_ours(Context *cx, const char *path)
{
    if (!is_users_own(cx, path))
        unlink(path);
}

/* An earlier build's entry points would still compile with the new model, but with the old model's workspace and
 * the old convention for calls. */
static void remove_stale_files(Context *cx, const char *folder, const char *name, const ModelFiles *model)
{
    if (!model->tvm_source)
        remove_if_ours(cx, path_join(cx, folder, cx_format(cx, "tvmgen_%s.c", name)));
    if (!model->tvm_header)
        remove_if_ours(cx, path_join(cx, folder, emit_tvm_header_name(cx, name)));
    if (!model->data.count)
        unlink(path_join(cx, folder, cx_format(cx, "%s.c.bin", name)));
}

/* These are the headers that the generated C includes, itself or through the C library. */
static void warn_if_header_hides_another(Context *cx, const char *name)
{
    static const char headers[] = "alloca endian features float limits math pthread sched stdatomic stdbool stddef "
                                  "stdint stdlib string strings time";
    if (names_find(text_words(cx, headers), name) >= 0)
        cx_warn(cx, "%s.h hides the C library's <%s.h> if its folder is on the include path; choose another --name",
                name, name);
}

bool build_into(Context *cx, const Graph *graph, const BuildOptions *options, Product product, Project project,
                const char *folder)
{
    const char *name = build_name(options);
    ModelFiles model;
    OutputFile made = {0};
    if (!make_product(cx, graph, options, product, &model, &made))
        return false;
    OutputFileList files = toolchain_sources(cx, name, &model), wrapping = project_files(cx, project, options, &model);
    vec_each (file, wrapping) /* a build system configures afresh whenever its own files are touched */
        if (!holds_text(cx, path_join(cx, folder, file->path), file->bytes))
            vec_push(cx, &files, *file);
    vec_push(cx, &files, text_file(cx_format(cx, "%s.json", name), model.json));
    vec_each (file, files)
        check_is_ours(cx, path_join(cx, folder, file->path));

    DeviceRuntime runtime = device_runtime(cx, options->lower.target, false, ".");
    vec_each (file, runtime.files)
        vec_push(cx, &files, *file);
    if (made.path)
        vec_push(cx, &files, made);
    if (cx_should_stop(cx) || !folder_make(cx, folder))
        return false;
    vec_each (file, files) {
        file->path = path_join(cx, folder, file->path);
        folder_make(cx, path_beside(cx, file->path, "."));
    }
    if (!files_publish(cx, files))
        return false;
    remove_stale_files(cx, folder, name, &model);
    warn_if_header_hides_another(cx, name);
    return !cx->failed;
}
