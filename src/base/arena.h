/* More of a context's memory, for code that allocates as much as the input says, or lets a library allocate. */
#ifndef TENON_BASE_ARENA_H
#define TENON_BASE_ARENA_H

#include "base/context.h"

#define OUT_OF_MEMORY "out of memory"

/* Zeroed memory of any size, as from `cx_alloc` if it is small. NULL, with an error, if a large piece is refused. */
void *cx_try_alloc(Context *cx, size_t bytes);
#define cx_try_array(cx, T, count) ((T *)cx_try_alloc(cx, sizeof(T) * (size_t)(count)))

/* Fails unless the system could give this much now. For calls into a library that aborts when it is refused. */
bool cx_check_room(Context *cx, size_t bytes);

bool cx_fail_for_memory(Context *cx); /* allocates nothing; returns false */

/* For tests: `watch` is called before each allocation, and may set `cx->first_denied`. */
void cx_watch_allocations(Context *cx, void (*watch)(Context *cx));

#endif
