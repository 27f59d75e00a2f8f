#include "run/cache.h"

#include "base/map.h"
#include "base/text.h"
#include "run/publish.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEEP_SECONDS = 30 * 24 * 60 * 60 };

#define PREFIX "tenon-"
#define LIST_ENDING ".dependencies"

/* The user owns it, nobody else can write to it, and it is no link. */
static bool is_private(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && status.st_uid == geteuid() && !S_ISLNK(status.st_mode) &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static const char *folder_under(Context *cx, const char *variable, const char *rest)
{
    const char *value = getenv(variable);
    return value && *value ? path_join(cx, value, rest) : NULL;
}

/* Of a folder and those above it, one in which another user could put something else in a program's place; or NULL.
 * In a container, the owner of the top may stand for root. */
static const char *unsafe_folder(Context *cx, const char *folder)
{
    struct stat top, status;
    for (; folder && stat("/", &top) == 0 && stat(folder, &status) == 0;
         folder = strcmp(folder, "/") ? path_resolve(cx, path_join(cx, folder, "..")) : NULL) {
        bool is_open = status.st_mode & S_IWOTH || (status.st_mode & S_IWGRP && status.st_gid != getegid());
        if ((is_open && !(status.st_mode & S_ISVTX)) ||
            (status.st_uid && status.st_uid != geteuid() && status.st_uid != top.st_uid))
            return folder;
    }
    return NULL;
}

/* Where users share a cache, all but the first have their number in their folder's name. */
static const char *private_folder(Context *cx, const char *root)
{
    const char *unsafe = unsafe_folder(cx, path_resolve(cx, root));
    if (unsafe) {
        cx_warn(cx,
                "nothing is cached, as another user could replace what is in %s; `chmod +t` it if it is yours, "
                "or set TENON_CACHE_DIR",
                unsafe);
        return NULL;
    }
    const char *const names[] = {"programs", cx_format(cx, "programs-%ld", (long)geteuid())};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *path = path_join(cx, root, names[i]);
        mkdir(path, S_IRWXU);
        if (is_private(path) && access(path, W_OK) == 0)
            return path_resolve(cx, path);
    }
    return NULL;
}

bool cache_open(Cache *cache, bool is_temporary)
{
    Context *cx = cache->cx;
    clock_gettime(CLOCK_REALTIME, &cache->opened);
    const char *named = folder_under(cx, "TENON_CACHE_DIR", "");
    const char *root = named ? named : folder_under(cx, "XDG_CACHE_HOME", "tenon");
    if (!root)
        root = folder_under(cx, "HOME", ".cache/tenon");
    if (root && !is_temporary && !cx->failed) {
        if (folder_make(cx, root))
            cache->folder = private_folder(cx, root);
        else if (!named)
            cx_take_refusal(cx);
    }
    if (!cache->folder)
        cache->folder = folder_for_context(cx);
    return !cx->failed;
}

void digest_add_status(Context *cx, Digest *digest, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        digest_add_text(digest,
                        cx_format(cx, "%llu %lld %lld.%ld", (unsigned long long)status.st_ino,
                                  (long long)status.st_size, (long long)status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
}

/* A walk over what a search for headers and libraries could find. */
typedef struct Walk {
    Context *cx;
    Digest *digest;
    Map names;   /* each part of each dependency's path */
    Map visited; /* folders */
} Walk;

/* A new file can come before one that was used. So a folder counts with its headers, its libraries, and whatever is
 * named like a part of a dependency's path. */
static void add_folder(Walk *walk, const char *path)
{
    Context *cx = walk->cx;
    const char *folder = path_resolve(cx, path);
    if (!folder || map_get_name(&walk->visited, folder))
        return;
    map_put_name(cx, &walk->visited, folder, folder);
    vec_each (name, folder_list(cx, folder)) {
        bool is_library = text_starts_with(*name, "lib"), is_on_the_way = map_get_name(&walk->names, *name);
        if (is_library || is_on_the_way || text_ends_with(*name, ".h"))
            digest_add_text(walk->digest, path_join(cx, folder, *name));
        if (is_library)
            digest_add_status(cx, walk->digest, path_join(cx, folder, *name));
        if (is_on_the_way)
            add_folder(walk, path_join(cx, folder, *name));
    }
}

static bool changed_since(const char *path, struct timespec moment)
{
    struct stat status;
    return stat(path, &status) == 0 &&
           (status.st_ctim.tv_sec != moment.tv_sec ? status.st_ctim.tv_sec > moment.tv_sec
                                                   : status.st_ctim.tv_nsec > moment.tv_nsec);
}

static const char *entry_path(const Cache *cache, NameList dependencies)
{
    Context *cx = cache->cx;
    Digest digest = cache->key;
    Walk walk = {cx, &digest, {0}, {0}};
    vec_each (path, dependencies) {
        digest_add_text(&digest, cx_format(cx, "%s %s", *path, file_digest(cx, *path)));
        if (changed_since(*path, cache->opened)) /* the compiler may have seen either form, so no lookup may match */
            digest_add_bytes(&digest, &cache->opened, sizeof cache->opened);
        vec_each (part, text_split(cx, *path, "/"))
            map_put_name(cx, &walk.names, *part, *part);
    }
    vec_each (place, cache->places) {
        digest_add_status(cx, &digest, *place);
        add_folder(&walk, *place);
    }
    NameList folders = {0};
    vec_each (path, dependencies)
        names_add(cx, &folders, path_beside(cx, *path, "."));
    vec_each (folder, folders)
        add_folder(&walk, *folder);
    return cx_format(cx, "%s/" PREFIX "%s", cache->folder, digest_text(cx, digest));
}

static const char *list_path(const Cache *cache)
{
    return cx_format(cache->cx, "%s/" PREFIX "%s" LIST_ENDING, cache->folder, digest_text(cache->cx, cache->key));
}

/* A cleaner of old files may have taken part of it. */
static bool is_sound(Context *cx, const char *entry)
{
    return is_private(entry) && is_private(path_join(cx, entry, CACHED_PROGRAM)) &&
           is_private(path_join(cx, entry, CACHED_SIZES));
}

const char *cache_find(const Cache *cache)
{
    Context *cx = cache->cx;
    const char *list = list_path(cache);
    if (!is_private(list))
        return NULL;
    const char *entry = entry_path(cache, text_split(cx, file_peek_all(cx, list), "\n"));
    if (!is_sound(cx, entry))
        return NULL;
    utimensat(AT_FDCWD, list, NULL, 0);
    utimensat(AT_FDCWD, entry, NULL, 0);
    return entry;
}

static bool is_named_by_digest(const char *name)
{
    if (!text_starts_with(name, PREFIX) || strspn(name + strlen(PREFIX), "0123456789abcdef") != DIGEST_DIGITS)
        return false;
    const char *rest = name + strlen(PREFIX) + DIGEST_DIGITS;
    return !*rest || strcmp(rest, LIST_ENDING) == 0;
}

static void remove_unused(const Cache *cache)
{
    vec_each (name, folder_list(cache->cx, cache->folder)) {
        const char *path = path_join(cache->cx, cache->folder, *name);
        struct stat status;
        if (is_named_by_digest(*name) && lstat(path, &status) == 0 && status.st_uid == geteuid() &&
            status.st_mtime < cache->opened.tv_sec - KEEP_SECONDS)
            folder_remove(path);
    }
}

const char *cache_add(const Cache *cache, NameList dependencies, const char *folder)
{
    Context *cx = cache->cx;
    const char *entry = entry_path(cache, dependencies), *list = path_beside(cx, folder, "list");
    if (!file_write(cx, text_file(list, text_join(cx, dependencies, "\n"))))
        return NULL;
    const char *const made[] = {list, folder, path_join(cx, folder, CACHED_PROGRAM),
                                path_join(cx, folder, CACHED_SIZES)};
    for (int i = 0; i < COUNT_OF(made); i++)
        chmod(made[i], S_IRWXU);
    if (access(entry, F_OK) == 0 && !is_sound(cx, entry))
        folder_remove(entry);
    /* If another process was quicker, its entry is as good. */
    if ((rename(folder, entry) != 0 && !is_sound(cx, entry)) || rename(list, list_path(cache)) != 0)
        cx_fail(cx, "cannot add to the cache in %s: %s", cache->folder, strerror(errno));
    remove_unused(cache);
    return cx->failed ? NULL : entry;
}
