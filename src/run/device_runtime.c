#include "run/device_runtime.h"

#include "base/embedded.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define TOP "runtime/"

/* The runtime's header of parameters, for this design: its own header if it has one, and each number that a flag gives
 * a macro. So the runtime that `build` writes needs no flags. */
static const char *design_header(Context *cx, const Target *target, const char *stock)
{
    const Device *device = target->device;
    Text text = {.cx = cx};
    text_add(&text, device->design.header ? device->design.header : stock);
    vec_each (macro, target->set_macros)
        text_printf(&text, "\n%s", *macro);
    vec_each (flag, device->runtime_flags) {
        const char *equals = strchr(*flag, '='), *name = *flag + strlen("-D");
        if (text_starts_with(*flag, "-D") && equals && isdigit((unsigned char)equals[1]))
            text_printf(&text, "\n#ifndef %.*s\n#define %.*s %s\n#endif\n", (int)(equals - name), name,
                        (int)(equals - name), name, equals + 1);
    }
    return text_string(&text);
}

/* The whole of a device's folder is written, for its headers and its other drivers. */
static void add_own_folder(Context *cx, const Target *target, const char *entry, const char *folder,
                           DeviceRuntime *runtime)
{
    const char *name = entry + strlen(TOP), *root = cx_substring(cx, entry, strlen(TOP) + strcspn(name, "/") + 1);
    const char *flag = cx_format(cx, "-I%s", path_join(cx, folder, root));
    bool is_new = names_find(runtime->flags, flag) < 0;
    if (is_new) {
        vec_push(cx, &runtime->flags, flag);
        vec_push(cx, &runtime->flags, cx_format(cx, "%sinclude", flag));
    }
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        if (is_new && text_starts_with(file->path, root))
            vec_push(cx, &runtime->files,
                     text_file(path_join(cx, folder, file->path), text_ends_with(file->path, "_params.h")
                                                                      ? design_header(cx, target, file->text)
                                                                      : file->text));
        if (text_starts_with(file->path, entry) && text_ends_with(file->path, ".c"))
            vec_push(cx, &runtime->sources, path_join(cx, folder, file->path));
    }
    runtime->has_counters = true;
}

DeviceRuntime device_runtime(Context *cx, const Target *target, bool simulates, bool replays, const char *folder)
{
    DeviceRuntime runtime = {0};
    if (!target->device)
        return runtime;
    const char *const part[][2] = {{"/simulator/", replays ? "/replay/" : "/simulator/"}};
    if (simulates)
        add_own_folder(cx, target, text_replace(cx, TOP "described/simulator/", part, 1), folder, &runtime);
    vec_each (entry, target->device->runtime) {
        if (text_ends_with(*entry, "/") && text_starts_with(*entry, TOP)) {
            add_own_folder(cx, target, text_replace(cx, *entry, part, 1), folder, &runtime);
            continue;
        }
        const char *resolved = path_resolve(cx, *entry); /* absolute, so that it cannot pass for a flag */
        if (!resolved)
            cx_fail(cx, "the target %s names %s as its `runtime`, but there is no such file", target->name, *entry);
        vec_push(cx, &runtime.sources, resolved ? resolved : "");
    }
    if (runtime.has_counters) {
        static const char *const headers[] = {TOP "simulator.h", TOP "clock/clock.h"};
        for (int i = 0; i < 1 + (simulates || replays); i++)
            vec_push(cx, &runtime.files, text_file(path_join(cx, folder, headers[i]), embedded_text(headers[i])));
        vec_push(cx, &runtime.flags, cx_format(cx, "-I%s", path_join(cx, folder, TOP)));
    }
    if (simulates)
        vec_push(cx, &runtime.flags, "-DTENON_DESCRIBED");
    if (replays)
        vec_push(cx, &runtime.flags, "-DTENON_REPLAY");
    vec_append(cx, &runtime.flags, target->device->runtime_flags);
    return runtime;
}
