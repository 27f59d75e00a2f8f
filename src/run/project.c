/* Each kind of project is a folder of templates in runtime/project/. */
#include "run/project.h"

#include "base/embedded.h"
#include "emit/model_parts.h"
#include "run/device_runtime.h"

#include <string.h>

static const char *const folders[] = {
    [PROJECT_CMAKE] = "runtime/project/cmake/",
    [PROJECT_ZEPHYR] = "runtime/project/zephyr/",
    [PROJECT_ARDUINO] = "runtime/project/arduino/",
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
    NameList flags = device_runtime(cx, target, false, ".").flags, folders_named = {0};
    vec_each (flag, flags)
        if (text_starts_with(*flag, "-I"))
            vec_push(cx, &folders_named, *flag + strlen("-I"));
    return cmake_arguments(cx, folders_named);
}

static Map template_values(Context *cx, const BuildOptions *options, const ModelFiles *files)
{
    const Target *target = options->lower.target;
    const char *name = build_name(options);
    Map values = {0};
    map_put_name(cx, &values, "MARK", GENERATED_MARK);
    map_put_name(cx, &values, "NAME", name);
    map_put_name(cx, &values, "MACRO", model_name_in_case(cx, name, true));
    map_put_name(cx, &values, "SOURCES",
                 files->tvm_source ? cx_format(cx, "%s.c tvmgen_%s.c", name, name) : cx_format(cx, "%s.c", name));
    map_put_name(cx, &values, "FLAGS", cmake_arguments(cx, target->compiler_flags));
    map_put_name(cx, &values, "DEVICE_INCLUDES", device_includes(cx, target));
    map_put_name(cx, &values, "IS_BARE", target->platform == PLATFORM_POSIX ? "FALSE" : "TRUE");
    map_put_name(cx, &values, "LIBRARIES", files->uses_threads ? "-lm -pthread" : "-lm");
    return values;
}

/* Replaces each @KEY@. */
static const char *fill_template(Context *cx, const char *form, const Map *values)
{
    Text text = {.cx = cx};
    for (bool is_key = false; *form; is_key = !is_key) {
        const char *part = cx_substring(cx, form, strcspn(form, "@"));
        text_add(&text, is_key && !cx->failed ? map_get_name(values, part) : part);
        form += strlen(part);
        form += *form != '\0';
    }
    return text_string(&text);
}

OutputFileList project_files(Context *cx, Project project, const BuildOptions *options, const ModelFiles *files)
{
    OutputFileList list = {0};
    Map values = template_values(cx, options, files);
    const char *folder = folders[project];
    for (const EmbeddedFile *file = embedded_files; folder && file->path; file++)
        if (text_starts_with(file->path, folder))
            vec_push(cx, &list, text_file(file->path + strlen(folder), fill_template(cx, file->text, &values)));
    return list;
}
