/* The files of `targets/` and `runtime/`, built into the library. */
#ifndef TENON_BASE_EMBEDDED_H
#define TENON_BASE_EMBEDDED_H

#include "base/context.h"

typedef struct EmbeddedFile {
    const char *path; /* such as "runtime/thread_pool.c" */
    const char *text;
} EmbeddedFile;

extern const EmbeddedFile embedded_files[]; /* sorted; ends with a NULL path */

const char *embedded_text(const char *path); /* NULL if absent */

/* "; that name belongs to the target a or b", if built-in descriptions have this phrase; else `otherwise`. */
const char *embedded_name_owners(Context *cx, const char *phrase, const char *otherwise);

#endif
