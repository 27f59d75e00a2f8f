#include "run/device_runtime.h"

#include "base/embedded.h"
#include "base/text.h"
#include "run/cache.h"

#include <string.h>

#define TOP "runtime/"

/* The whole of a device's folder is written, for its headers and its other drivers. */
static void add_own_folder(Context *cx, const char *entry, const char *folder, DeviceRuntime *runtime)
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
            vec_push(cx, &runtime->files, text_file(path_join(cx, folder, file->path), file->text));
        if (text_starts_with(file->path, entry) && text_ends_with(file->path, ".c"))
            vec_push(cx, &runtime->sources, path_join(cx, folder, file->path));
    }
    runtime->has_counters = true;
}

DeviceRuntime device_runtime(Context *cx, const Target *target, bool simulates, const char *folder)
{
    DeviceRuntime runtime = {0};
    if (!target->device)
        return runtime;
    if (simulates)
        add_own_folder(cx, TOP "described/", folder, &runtime);
    vec_each (entry, target->device->runtime) {
        if (text_ends_with(*entry, "/") && text_starts_with(*entry, TOP)) {
            add_own_folder(cx, *entry, folder, &runtime);
            continue;
        }
        const char *resolved = path_resolve(cx, *entry); /* absolute, so that it cannot pass for a flag */
        if (!resolved)
            cx_fail(cx, "the target %s names %s as its `runtime`, but there is no such file", target->name, *entry);
        vec_push(cx, &runtime.sources, resolved ? resolved : "");
    }
    if (runtime.has_counters) {
        const char *header = TOP "simulator.h";
        vec_push(cx, &runtime.files, text_file(path_join(cx, folder, header), embedded_text(header)));
        vec_push(cx, &runtime.flags, cx_format(cx, "-I%s", path_join(cx, folder, TOP)));
    }
    vec_each (flag, target->device->runtime_flags)
        vec_push(cx, &runtime.flags, *flag);
    return runtime;
}

bool device_runtime_write(Context *cx, const DeviceRuntime *runtime)
{
    vec_each (file, runtime->files)
        folder_make(cx, cx_substring(cx, file->path, (size_t)(strrchr(file->path, '/') - file->path)));
    return !cx->failed && files_publish(cx, runtime->files);
}

uint64_t device_runtime_hash(Context *cx, uint64_t hash, const DeviceRuntime *runtime)
{
    vec_each (file, runtime->files)
        hash = hash_text(hash, file->bytes);
    vec_each (flag, runtime->flags)
        hash = hash_text(hash, *flag);
    vec_each (source, runtime->sources)
        hash = **source == '/' ? hash_file(cx, hash, *source) : hash_text(hash, *source);
    return hash;
}
