#include "tune/job_files.h"

#include "base/text.h"
#include "run/files.h"

#include <ctype.h>
#include <string.h>

/* Returns its absolute path, or NULL if there is no such file. A link keeps its own name. */
static const char *pack_file(Context *cx, JobFiles *needed, const char *path)
{
    const char *folder = path_resolve(cx, path_beside(cx, path, "."));
    if (!folder || !path_resolve(cx, path))
        return NULL;
    PackedFile file = {.path = path_join(cx, folder, path_name(path))};
    vec_each (packed, needed->files)
        if (strcmp(packed->path, file.path) == 0)
            return file.path;
    file.contents.start = file_read(cx, file.path, &file.contents.count);
    if (file.contents.start)
        vec_push(cx, &needed->files, file);
    return file.path;
}

static bool may_be_in_path(char c)
{
    return isalnum((unsigned char)c) || strchr("_-+./", c);
}

/* Whatever looks like the name of a header, and lies beside one of the `neighbours`. */
static void pack_headers(Context *cx, JobFiles *needed, const char *text, NameList neighbours)
{
    for (const char *end = text; !cx->failed && (end = strstr(end, ".h"));) {
        const char *start = end;
        end += strlen(".h");
        while (start > text && may_be_in_path(start[-1]))
            start--;
        for (int i = 0; i < neighbours.count && *start != '/' && !(*end && may_be_in_path(*end)); i++)
            pack_file(cx, needed, path_beside(cx, neighbours.items[i], cx_substring(cx, start, (size_t)(end - start))));
    }
}

static void pack_target(Context *cx, JobFiles *needed, const Target *target)
{
    const char *origin = strcmp(target->origin, "host") == 0 ? target->name : target->origin;
    const struct PathRead *mark = cx->paths_read;
    target_load(cx, origin);
    vec_each (path, files_read_since(cx, mark))
        pack_file(cx, needed, *path);
    const char *colon = path_resolve(cx, origin) ? NULL : strchr(origin, ':');
    if (colon) {
        needed->configuration = pack_file(cx, needed, colon + 1);
        origin = cx_substring(cx, origin, (size_t)(colon - origin));
    }
    needed->target = names_find(target_builtin_names(cx), origin) >= 0 ? origin : pack_file(cx, needed, origin);
    for (int i = 0; target->device && i < target->device->runtime.count; i++)
        if (!text_ends_with(target->device->runtime.items[i], "/"))
            pack_file(cx, needed, target->device->runtime.items[i]);
}

JobFiles job_files_pack(Context *cx, const Job *job, const char *text)
{
    JobFiles needed = {0};
    pack_target(cx, &needed, job->compile.lower.target);
    vec_each (link, job->build.link_paths) {
        const char *path = pack_file(cx, &needed, *link);
        if (!path)
            cx_fail(cx, "cannot read %s: there is no such file", *link);
        vec_push(cx, &needed.links, path);
    }
    NameList neighbours = {0};
    vec_each (file, needed.files)
        vec_push(cx, &neighbours, file->path);
    pack_headers(cx, &needed, text, neighbours);
    for (int i = 0; i < needed.files.count && !cx->failed; i++) {
        PackedFile file = needed.files.items[i];
        pack_headers(cx, &needed, file.contents.start, neighbours);
        pack_headers(cx, &needed, file.contents.start, (NameList){.items = &file.path, .count = 1});
    }
    return needed;
}

static const char *moved(Context *cx, const char *folder, const char *path)
{
    if (!path || *path != '/' || strstr(path, "/../"))
        cx_fail(cx, "the job is damaged: it has a file without a proper path");
    return cx->failed ? "" : cx_format(cx, "%s%s", folder, path);
}

bool job_files_unpack(Context *cx, const JobFiles *needed, const char *folder, Job *job)
{
    vec_each (file, needed->files) {
        const char *path = moved(cx, folder, file->path);
        if (!cx->failed && folder_make(cx, path_beside(cx, path, ".")))
            file_write(cx, (OutputFile){path, file->contents.start, .size_bytes = file->contents.count});
    }
    vec_each (link, needed->links)
        vec_push(cx, &job->build.link_paths, moved(cx, folder, *link));
    const char *origin = needed->target && *needed->target != '/' ? needed->target : moved(cx, folder, needed->target);
    if (needed->configuration)
        origin = cx_format(cx, "%s:%s", origin, moved(cx, folder, needed->configuration));
    job->compile.lower.target = cx->failed ? NULL : target_load(cx, origin);
    return !cx->failed;
}
