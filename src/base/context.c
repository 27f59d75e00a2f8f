#include "base/context.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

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
    RESERVE_BYTES = 8 << 20, /* untouched, and so free of cost, unless memory runs out */
    NODE_ALIGNMENT = 8,
    DATA_ALIGNMENT = 64,
    EXCERPT_RADIUS = 80,
};

static const char out_of_memory[] = "out of memory";

typedef struct Chunk {
    struct Chunk *next;
} Chunk;

typedef struct Cleanup {
    struct Cleanup *next;
    void (*release)(void *);
    void *resource;
} Cleanup;

typedef struct Arena {
    Chunk *chunks;
    Cleanup *cleanups;
    char *free;
    size_t free_bytes;
    char *reserve;
    size_t reserve_bytes;
} Arena;

static char *chunk_start(Chunk *chunk)
{
    char *start = (char *)(chunk + 1);
    return start + (-(uintptr_t)start & (DATA_ALIGNMENT - 1));
}

static char *new_chunk(Arena *arena, size_t bytes)
{
    Chunk *chunk = bytes < SIZE_MAX / 2 ? calloc(1, sizeof(Chunk) + DATA_ALIGNMENT + bytes) : NULL;
    if (!chunk)
        return NULL;
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    ASAN_POISON_MEMORY_REGION(chunk_start(chunk) + bytes,
                              (size_t)((char *)(chunk + 1) + DATA_ALIGNMENT - chunk_start(chunk)));
    return chunk_start(chunk);
}

Context *cx_create(void)
{
    Context *cx = calloc(1, sizeof(Context) + sizeof(Arena));
    if (!cx)
        return NULL;
    cx->arena = (Arena *)(cx + 1);
    cx->next_serial = 1;
    /* Not from calloc, which clears recycled memory: `cx_alloc` clears what it hands out. */
    Chunk *reserve = malloc(RESERVE_BYTES);
    if (!reserve) {
        free(cx);
        return NULL;
    }
    reserve->next = NULL;
    cx->arena->chunks = reserve;
    cx->arena->reserve = (char *)(reserve + 1);
    cx->arena->reserve_bytes = RESERVE_BYTES - sizeof(Chunk);
    return cx;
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
    for (Cleanup *cleanup = cx->arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->release(cleanup->resource);
    for (Chunk *chunk = cx->arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(cx);
}

void cx_on_destroy(Context *cx, void (*release)(void *), void *resource)
{
    Cleanup *cleanup = cx_new(cx, Cleanup);
    *cleanup = (Cleanup){cx->arena->cleanups, release, resource};
    cx->arena->cleanups = cleanup;
}

static void *alloc_from_reserve(Context *cx, size_t bytes)
{
    Arena *arena = cx->arena;
    if (!cx->failed)
        cx->error = out_of_memory;
    cx->failed = true;
    if (bytes > arena->reserve_bytes)
        abort();
    void *result = memset(arena->reserve, 0, bytes);
    arena->reserve += bytes;
    arena->reserve_bytes -= bytes;
    return result;
}

static bool is_denied(Context *cx)
{
    cx->allocations++;
    return cx->first_denied && cx->allocations >= cx->first_denied;
}

void *cx_alloc(Context *cx, size_t wanted_bytes)
{
    Arena *arena = cx->arena;
    size_t bytes = GAP_BYTES + (wanted_bytes ? (wanted_bytes + NODE_ALIGNMENT - 1) & ~(size_t)(NODE_ALIGNMENT - 1)
                                             : NODE_ALIGNMENT);
    if (is_denied(cx))
        return alloc_from_reserve(cx, bytes);
    if (bytes > arena->free_bytes) {
        bool alone = bytes > CHUNK_BYTES / 8;
        char *chunk = new_chunk(arena, alone ? bytes - GAP_BYTES : CHUNK_BYTES);
        if (!chunk)
            return alloc_from_reserve(cx, bytes);
        if (alone)
            return chunk;
        ASAN_POISON_MEMORY_REGION(chunk, CHUNK_BYTES);
        arena->free = chunk;
        arena->free_bytes = CHUNK_BYTES;
    }
    void *result = arena->free;
    arena->free += bytes;
    arena->free_bytes -= bytes;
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
    void *data = is_denied(cx) ? NULL : new_chunk(cx->arena, bytes);
    if (!data)
        cx_fail(cx, "%s: cannot hold %zu bytes", out_of_memory, bytes);
    return data;
}

void cx_release_data(Context *cx, const void *data)
{
    for (Chunk **link = &cx->arena->chunks; *link; link = &(*link)->next) {
        Chunk *chunk = *link;
        if (chunk_start(chunk) == data) {
            *link = chunk->next;
            free(chunk);
            return;
        }
    }
}

char *cx_format(Context *cx, const char *format, ...)
{
    Text text = {.cx = cx};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    return text.chars ? text.chars : cx_alloc(cx, 1);
}

char *cx_substring(Context *cx, const char *start, size_t length)
{
    return memcpy(cx_alloc(cx, length + 1), start, length);
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

static const char *line_start(Location location)
{
    const char *start = location.source->text + location.offset_bytes;
    while (start > location.source->text && start[-1] != '\n')
        start--;
    return start;
}

static void write_position(Text *text, Location location)
{
    int line = 1, column = 1;
    const char *start = line_start(location);
    for (const char *c = location.source->text; c < start; c++)
        line += *c == '\n';
    for (const char *c = start; c < location.source->text + location.offset_bytes; c++)
        column += starts_character(*c);
    text_printf(text, "%s:%d:%d: ", location.source->path, line, column);
}

static void write_excerpt(Text *text, Location location)
{
    const char *at = location.source->text + location.offset_bytes;
    const char *start = line_start(location), *end = at;
    while (at - start > EXCERPT_RADIUS || (start < at && !starts_character(*start)))
        start++;
    while (*end && *end != '\n' && (end - at < EXCERPT_RADIUS || !starts_character(*end)))
        end++;
    text_add(text, "\n    ");
    text_append(text, start, (size_t)(end - start));
    text_add(text, "\n    ");
    for (const char *c = start; c < at; c++)
        if (starts_character(*c))
            text_add(text, *c == '\t' ? "\t" : " ");
    text_add(text, "^");
}

static void fail(Context *cx, Location location, const char *format, va_list arguments)
{
    if (cx->failed)
        return;
    Text cause = {.cx = cx}, message = {.cx = cx};
    text_vprintf(&cause, format, arguments);
    const char *whole = text_string(&cause);
    size_t first_line = strcspn(whole, "\n");
    if (location.source)
        write_position(&message, location);
    text_append(&message, whole, first_line);
    if (location.source)
        write_excerpt(&message, location);
    text_add(&message, whole + first_line);
    if (!cx->failed)
        cx->error = text_string(&message);
    cx->failed = true;
}

void cx_warn(Context *cx, const char *format, ...)
{
    Text message = {.cx = cx};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&message, format, arguments);
    va_end(arguments);
    if (cx->warn && !cx->failed)
        cx->warn(cx->warn_user, text_string(&message));
}

bool cx_fail(Context *cx, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(cx, cx->blame, format, arguments);
    va_end(arguments);
    return false;
}

bool cx_fail_at(Context *cx, Location location, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(cx, location.source ? location : cx->blame, format, arguments);
    va_end(arguments);
    return false;
}

bool cx_take_refusal(Context *cx)
{
    bool failed = cx->failed;
    if (failed && !cx->interrupted && !strstr(cx->error, out_of_memory))
        cx_take_error(cx);
    return failed;
}

const char *cx_take_error(Context *cx)
{
    const char *error = cx->error;
    cx->error = NULL;
    cx->failed = false;
    return error;
}
