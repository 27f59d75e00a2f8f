#include "run/build.h"

#include "base/text.h"
#include "run/model_library.h"
#include "run/output.h"
#include "run/process.h"

/* The result's path is only its name. */
static bool make_library(Toolchain *toolchain, const char *folder, TnEmit kind, OutputFile *library)
{
    bool shared = kind == TN_EMIT_SHARED;
    Context *cx = toolchain->cx;
    *library =
        (OutputFile){.path = cx_format(cx, "lib%s.%s", toolchain->name, shared ? "so" : "a"), .executable = shared};
    if (kind == TN_EMIT_OBJECT)
        library->path = cx_format(cx, "%s.o", toolchain->name);
    toolchain->is_archived = !shared;
    const char *path = path_join(cx, folder, library->path);
    library->copy = path;
    return toolchain_compile(toolchain, folder, toolchain->target->platform == PLATFORM_POSIX) &&
           (kind == TN_EMIT_STATIC
                ? toolchain_archive(toolchain, path)
                : toolchain_link(toolchain, path, process_split_words(cx, shared ? "-shared" : "-r -nostdlib")));
}

/* Fills in `files`, and `*product` unless that is only the C. A library lies in `*scratch`. */
static bool make_product(Context *cx, const Graph *graph, const BuildOptions *options, TnEmit kind, ModelFiles *files,
                         OutputFile *product, TemporaryFolder *scratch, NameList *compiled_from)
{
    if (kind == TN_EMIT_C)
        return toolchain_emit(cx, graph, options, false, files);
    if (kind == TN_EMIT_MLF) {
        BuildOptions for_tvm = *options;
        bool settled = tvm_settle_options(cx, &for_tvm.firmware.tvm);
        for_tvm.firmware.tvm.wanted = true;
        if (settled && toolchain_emit(cx, graph, &for_tvm, false, files))
            *product = model_library(cx, graph, &for_tvm, files);
        return !cx->failed;
    }
    if (kind == TN_EMIT_SHARED && options->lower.target->platform != PLATFORM_POSIX)
        return cx_fail(cx, "the target `%s` has no operating system to load a shared library; use --emit static",
                       options->lower.target->name);
    Toolchain toolchain;
    if (!toolchain_begin(cx, graph, options, false, &toolchain))
        return false;
    *files = toolchain.files;
    *scratch = temporary_folder_make(cx, NULL);
    bool is_made = scratch->path && make_library(&toolchain, scratch->path, kind, product);
    *compiled_from = toolchain.dependencies;
    return is_made;
}

/* These are the headers that the generated C includes, itself or through the C library. */
static void warn_if_header_hides_another(Context *cx, const char *name)
{
    static const char headers[] = "alloca endian features float limits math pthread sched stdatomic stdbool stddef "
                                  "stdint stdlib string strings time";
    if (text_has_word(headers, name))
        cx_warn(cx, "%s.h hides the C library's <%s.h> if its folder is on the include path; choose another --name",
                name, name);
}

bool build_into(Context *cx, const Graph *graph, const BuildOptions *options, TnEmit kind, TnProject project,
                const char *folder, NameList *compiled_from)
{
    ModelFiles model = {0};
    OutputFile product = {0};
    TemporaryFolder scratch = {0};
    if (make_product(cx, graph, options, kind, &model, &product, &scratch, compiled_from))
        output_write(cx, folder, options, project, &model, product);
    temporary_folder_remove(scratch);
    warn_if_header_hides_another(cx, build_name(options));
    return !cx->failed;
}
