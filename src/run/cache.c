#include "run/cache.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "run/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { KEEP_SECONDS = 30 * 24 * 60 * 60 };

/* Only files named so are the cache's to remove. Temporary folders are named so too. */
#define PREFIX "tenon-"

uint64_t hash_text(uint64_t hash, const char *text)
{
    return hash_bytes(hash, text, strlen(text) + 1);
}

uint64_t hash_file(Context *cx, uint64_t hash, const char *path)
{
    size_t size_bytes = 0;
    const uint8_t *bytes = path_resolve(cx, path) ? file_read(cx, path, &size_bytes) : NULL;
    hash = hash_text(hash, cx_format(cx, "%s %zu", path, size_bytes));
    return bytes ? hash_bytes(hash, bytes, size_bytes) : hash;
}

static const char *folder_under(Context *cx, const char *variable, const char *rest)
{
    const char *value = getenv(variable);
    return value && *value ? path_join(cx, value, rest) : NULL;
}

static void remove_cache(void *cache)
{
    folder_remove(cache);
}

const char *cache_open_temporary(Context *cx)
{
    const char *cache = folder_make_temporary(cx, NULL);
    if (cache)
        cx_on_destroy(cx, remove_cache, (void *)cache);
    return cache;
}

const char *cache_open(Context *cx)
{
    const char *cache = folder_under(cx, "TENON_CACHE_DIR", "programs");
    if (cache)
        return folder_make(cx, cache) ? path_resolve(cx, cache) : NULL;
    cache = folder_under(cx, "XDG_CACHE_HOME", "tenon/programs");
    if (!cache)
        cache = folder_under(cx, "HOME", ".cache/tenon/programs");
    if (cx->failed)
        return NULL;
    if (cache && folder_make(cx, cache) && access(cache, W_OK) == 0)
        return path_resolve(cx, cache);
    cx_take_error(cx);
    return cache_open_temporary(cx);
}

static const char *list_path(Context *cx, const char *cache, uint64_t fingerprint)
{
    return cx_format(cx, "%s/" PREFIX "%016" PRIx64 ".headers", cache, fingerprint);
}

static const char *entry_path(Context *cx, const char *cache, uint64_t fingerprint, NameList headers)
{
    vec_each (header, headers)
        fingerprint = hash_file(cx, fingerprint, *header);
    return cx_format(cx, "%s/" PREFIX "%016" PRIx64, cache, fingerprint);
}

/* Also tells whether it is there. */
static bool mark_used(const char *path)
{
    return utimensat(AT_FDCWD, path, NULL, 0) == 0 || access(path, R_OK) == 0;
}

const char *cache_find(Context *cx, const char *cache, uint64_t fingerprint)
{
    const char *path = list_path(cx, cache, fingerprint);
    size_t size_bytes;
    const char *list = mark_used(path) ? (const char *)file_read(cx, path, &size_bytes) : NULL;
    if (!list)
        return NULL;
    NameList headers = {0};
    for (const char *end; (end = strchr(list, '\n')); list = end + 1)
        vec_push(cx, &headers, cx_substring(cx, list, (size_t)(end - list)));
    const char *entry = entry_path(cx, cache, fingerprint, headers);
    return mark_used(entry) ? entry : NULL;
}

static void remove_unused(Context *cx, const char *cache)
{
    NameList names = folder_list(cx, cache);
    vec_each (name, names) {
        const char *path = path_join(cx, cache, *name);
        struct stat status;
        if (text_starts_with(*name, PREFIX) && lstat(path, &status) == 0 && status.st_mtime < time(NULL) - KEEP_SECONDS)
            folder_remove(path);
    }
}

const char *cache_add(Context *cx, const char *cache, uint64_t fingerprint, NameList headers, const char *folder)
{
    const char *entry = entry_path(cx, cache, fingerprint, headers);
    /* If another process was quicker, its entry is as good. */
    if (!cx->failed && rename(folder, entry) != 0 && errno != EEXIST && errno != ENOTEMPTY)
        cx_fail(cx, "cannot add to the cache in %s: %s", cache, strerror(errno));
    Text list = {.cx = cx};
    vec_each (header, headers)
        text_line(&list, "%s", *header);
    remove_unused(cx, cache);
    return file_publish_text(cx, list_path(cx, cache, fingerprint), text_string(&list)) ? entry : NULL;
}
