/* A context's memory: chunks that go all at once, and a reserve for when the system refuses more.
 *
 * The reserve is address space that is never touched unless memory runs out, so it costs nothing. It grows with the
 * nodes, because the code that winds down may still want a table with an entry for each of some kind of them. */
#define _DEFAULT_SOURCE /* NOLINT: the C library's name for what declares MAP_ANONYMOUS */

#include "base/arena.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* AddressSanitizer sees only whole chunks, unless it is told where each allocation ends. */
#ifdef TENON_SANITIZE
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

enum {
    CHUNK_BYTES = 128 << 10,
    LARGE_BYTES = 64 << 10,
    LEAST_RESERVE_BYTES = 8 << 20,
    NODE_BYTES_PER_RESERVED_BYTE = 4,
    NODE_ALIGNMENT = 8,
    DATA_ALIGNMENT = 64,
};

typedef struct Chunk {
    struct Chunk *next;
} Chunk;

typedef struct Cleanup {
    struct Cleanup *next;
    void (*release)(void *);
    void *resource;
} Cleanup;

typedef struct Space {
    char *free;
    size_t free_bytes;
} Space;

/* It stands at the start of its mapping, once that has been drawn on. */
typedef struct SpentReserve {
    struct SpentReserve *earlier;
    size_t mapped_bytes;
} SpentReserve;

typedef struct Arena {
    Chunk *nodes, *data;
    Cleanup *cleanups;
    size_t node_bytes;
    Space current, reserve;
    bool reserve_is_untouched;
    SpentReserve *spent;
    void (*watch)(Context *cx);
} Arena;

static char *chunk_start(Chunk *chunk)
{
    char *start = (char *)(chunk + 1);
    return start + (-(uintptr_t)start & (DATA_ALIGNMENT - 1));
}

static char *new_chunk(Chunk **list, size_t bytes)
{
    Chunk *chunk = bytes < SIZE_MAX / 2 ? calloc(1, sizeof(Chunk) + DATA_ALIGNMENT + bytes) : NULL;
    if (!chunk)
        return NULL;
    chunk->next = *list;
    *list = chunk;
    ASAN_POISON_MEMORY_REGION(chunk_start(chunk) + bytes,
                              (size_t)((char *)(chunk + 1) + DATA_ALIGNMENT - chunk_start(chunk)));
    return chunk_start(chunk);
}

static void free_chunks(Chunk *chunk)
{
    for (Chunk *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
}

static char *map_pages(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static void drop_untouched_reserve(Arena *arena)
{
    if (arena->reserve_is_untouched)
        munmap(arena->reserve.free, arena->reserve.free_bytes);
}

static bool keep_reserve(Arena *arena)
{
    size_t needed_bytes = LEAST_RESERVE_BYTES + arena->node_bytes / NODE_BYTES_PER_RESERVED_BYTE;
    if (arena->reserve.free_bytes >= needed_bytes)
        return true;
    size_t bytes = needed_bytes + needed_bytes / 4;
    char *pages = map_pages(bytes);
    if (!pages)
        return false;
    drop_untouched_reserve(arena);
    arena->reserve = (Space){pages, bytes};
    arena->reserve_is_untouched = true;
    return true;
}

Context *cx_create(void)
{
    Context *cx = calloc(1, sizeof(Context) + sizeof(Arena));
    if (!cx)
        return NULL;
    cx->arena = (Arena *)(cx + 1);
    cx->next_serial = 1;
    if (keep_reserve(cx->arena))
        return cx;
    free(cx);
    return NULL;
}

Context *cx_create_child(const Context *parent)
{
    Context *cx = cx_create();
    if (cx)
        cx->parent = parent;
    return cx;
}

void cx_destroy(Context *cx)
{
    if (!cx)
        return;
    Arena *arena = cx->arena;
    for (Cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->release(cleanup->resource);
    free_chunks(arena->nodes);
    free_chunks(arena->data);
    drop_untouched_reserve(arena);
    for (SpentReserve *spent = arena->spent, *earlier; spent; spent = earlier) {
        earlier = spent->earlier;
        munmap(spent, spent->mapped_bytes);
    }
    free(cx);
}

void cx_on_destroy(Context *cx, void (*release)(void *), void *resource)
{
    Cleanup *cleanup = cx_make(cx, Cleanup, cx->arena->cleanups, release, resource);
    cx->arena->cleanups = cleanup;
}

bool cx_fail_for_memory(Context *cx)
{
    if (!cx->failed) {
        cx->error = cx->error_reason = OUT_OF_MEMORY;
        cx->error_kind = ERROR_NO_MEMORY;
    }
    cx->failed = true;
    return false;
}

static void *take(Space *space, size_t bytes)
{
    if (bytes > space->free_bytes)
        abort();
    space->free += bytes;
    space->free_bytes -= bytes;
    return space->free - bytes;
}

static void *alloc_from_reserve(Context *cx, size_t bytes)
{
    Arena *arena = cx->arena;
    cx_fail_for_memory(cx);
    if (arena->reserve_is_untouched) {
        SpentReserve spent = {arena->spent, arena->reserve.free_bytes};
        arena->spent = memcpy(take(&arena->reserve, sizeof spent), &spent, sizeof spent);
        arena->reserve_is_untouched = false;
    }
    return take(&arena->reserve, bytes);
}

void cx_watch_allocations(Context *cx, void (*watch)(Context *cx))
{
    cx->arena->watch = watch;
}

static bool is_denied(Context *cx)
{
    if (cx->arena->watch)
        cx->arena->watch(cx);
    cx->allocations++;
    return cx->first_denied && cx->allocations >= cx->first_denied;
}

static char *new_node_chunk(Arena *arena, size_t bytes)
{
    char *chunk = keep_reserve(arena) ? new_chunk(&arena->nodes, bytes) : NULL;
    arena->node_bytes += chunk ? bytes : 0;
    return chunk;
}

void *cx_alloc(Context *cx, size_t wanted_bytes)
{
    Arena *arena = cx->arena;
    size_t bytes = GAP_BYTES + (wanted_bytes ? (wanted_bytes + NODE_ALIGNMENT - 1) & ~(size_t)(NODE_ALIGNMENT - 1)
                                             : NODE_ALIGNMENT);
#ifdef TENON_SANITIZE
    assert(bytes <= arena->reserve.free_bytes && "what the reserve could not serve needs cx_try_alloc");
#endif
    if (is_denied(cx))
        return alloc_from_reserve(cx, bytes);
    if (bytes > arena->current.free_bytes) {
        bool alone = bytes > CHUNK_BYTES / 8;
        char *chunk = new_node_chunk(arena, alone ? bytes - GAP_BYTES : CHUNK_BYTES);
        if (!chunk)
            return alloc_from_reserve(cx, bytes);
        if (alone)
            return chunk;
        ASAN_POISON_MEMORY_REGION(chunk, CHUNK_BYTES);
        arena->current = (Space){chunk, CHUNK_BYTES};
    }
    void *result = take(&arena->current, bytes);
    ASAN_UNPOISON_MEMORY_REGION(result, wanted_bytes);
    return result;
}

void *cx_copy(Context *cx, const void *data, size_t bytes)
{
    void *copy = cx_alloc(cx, bytes);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

void *cx_alloc_data(Context *cx, size_t bytes)
{
    void *data = is_denied(cx) ? NULL : new_chunk(&cx->arena->data, bytes);
    if (!data)
        cx_fail_as(cx, ERROR_NO_MEMORY, OUT_OF_MEMORY ": cannot hold %zu bytes", bytes);
    return data;
}

void *cx_try_alloc(Context *cx, size_t bytes)
{
    if (bytes <= LARGE_BYTES)
        return cx_alloc(cx, bytes);
    /* Else a text or list that cannot grow would ask the system again for each of its remaining items. */
    return cx_lacks_memory(cx) ? NULL : cx_alloc_data(cx, bytes);
}

void cx_release_data(Context *cx, const void *data)
{
    for (Chunk **link = &cx->arena->data; *link; link = &(*link)->next) {
        Chunk *chunk = *link;
        if (chunk_start(chunk) == data) {
            *link = chunk->next;
            free(chunk);
            return;
        }
    }
}

bool cx_check_room(Context *cx, size_t bytes)
{
    char *pages = is_denied(cx) ? NULL : map_pages(bytes);
    if (!pages)
        return cx_fail_for_memory(cx);
    munmap(pages, bytes);
    return true;
}
