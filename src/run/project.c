/* Each kind of project is a folder of templates in runtime/project/. */
#include "run/project.h"

#include "base/embedded.h"
#include "emit/model_parts.h"
#include "run/device_runtime.h"

#include <string.h>

static const char *const folders[] = {
    [TN_PROJECT_CMAKE] = "runtime/project/cmake/",
    [TN_PROJECT_ZEPHYR] = "runtime/project/zephyr/",
    [TN_PROJECT_ARDUINO] = "runtime/project/arduino/",
};

static const char *cmake_arguments(Context *cx, NameList words)
{
    Text text = {.cx = cx};
    vec_each (word, words) {
        text_add(&text, text.length ? " \"" : "\"");
        for (const char *c = *word; *c; c++)
            text_printf(&text, "%s%c", strchr("\\\"$;", *c) ? "\\" : "", *c);
        text_add(&text, "\"");
    }
    return words.count ? text_string(&text) : "\"\"";
}

static const char *device_includes(Context *cx, const Target *target)
{
    NameList flags = device_runtime(cx, target, false, false, ".").flags, folders_named = {0};
    vec_each (flag, flags)
        if (text_starts_with(*flag, "-I"))
            vec_push(cx, &folders_named, *flag + strlen("-I"));
    return cmake_arguments(cx, folders_named);
}

OutputFileList project_files(Context *cx, TnProject project, const BuildOptions *options, const ModelFiles *files)
{
    const Target *target = options->lower.target;
    const char *name = build_name(options), *folder = folders[project];
    const char *const values[][2] = {
        {"@MARK@", GENERATED_MARK},
        {"@NAME@", name},
        {"@MACRO@", model_name_in_case(cx, name, true)},
        {"@SOURCES@", files->tvm_source ? cx_format(cx, "%s.c tvmgen_%s.c", name, name) : cx_format(cx, "%s.c", name)},
        {"@FLAGS@", cmake_arguments(cx, target->compiler_flags)},
        {"@DEVICE_INCLUDES@", device_includes(cx, target)},
        {"@IS_BARE@", target->platform == PLATFORM_POSIX ? "FALSE" : "TRUE"},
        {"@LIBRARIES@", files->uses_threads ? "-lm -pthread" : "-lm"},
    };
    OutputFileList list = {0};
    for (const EmbeddedFile *file = embedded_files; folder && file->path; file++)
        if (text_starts_with(file->path, folder))
            vec_push(cx, &list,
                     text_file(file->path + strlen(folder), text_replace(cx, file->text, values, COUNT_OF(values))));
    return list;
}
