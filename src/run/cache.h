/* Compiled programs, kept by content in $TENON_CACHE_DIR, $XDG_CACHE_HOME/tenon or ~/.cache/tenon.
 *
 * An entry is a folder that appears whole, by a rename, and never changes; so any number of processes can share the
 * cache. Which headers and libraries a program takes is known only once it has been compiled, so a lookup has two
 * steps: the key names a list of those files, and the key with their state names the entry. */
#ifndef TENON_RUN_CACHE_H
#define TENON_RUN_CACHE_H

#include "base/digest.h"
#include "base/vec.h"

#include <time.h>

/* The files of an entry. */
#define CACHED_PROGRAM "program"
#define CACHED_SIZES "sizes"

typedef struct Cache {
    Context *cx;
    const char *folder;
    Digest key;      /* of all that is known before compiling */
    NameList places; /* the paths that the compiler's flags and variables may mean, whether or not they exist */
    struct timespec opened;
} Cache;

/* Sets `folder`. If there is no usual place that is the user's alone, it is a temporary one. */
bool cache_open(Cache *cache, bool is_temporary);

const char *cache_find(const Cache *cache); /* the entry's folder, or NULL */

/* Turns `folder`, which lies within the cache, into an entry, and returns that. Entries unused for a month go. */
const char *cache_add(const Cache *cache, NameList dependencies, const char *folder);

/* A file's identity, size and times: for one that is too large to read at each lookup. */
void digest_add_status(Context *cx, Digest *digest, const char *path);

#endif
