/* A context owns all memory and the first error. Nothing is freed singly, and nothing mutable is global.
 *
 * An error sticks until it is taken. While it does, constructors return poison, so code that builds needs no checks;
 * code that inspects, or that loops, checks `cx->failed` first. */
#ifndef TENON_BASE_CONTEXT_H
#define TENON_BASE_CONTEXT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct Source {
    const char *path;
    const char *text; /* UTF-8 with a final NUL */
} Source;

/* The zero value means "nowhere". */
typedef struct Location {
    const Source *source;
    int offset_bytes;
} Location;

typedef enum ErrorKind {
    ERROR_REFUSAL,      /* of the input, or by the system */
    ERROR_BAD_ARGUMENT, /* of a public function */
    ERROR_NO_MEMORY,    /* this stays the kind until the public function returns, however the message is reworded */
} ErrorKind;

typedef struct Context {
    bool failed;
    atomic_bool interrupted;                       /* set by a signal handler or another thread: see `cx_should_stop` */
    const struct Context *parent;                  /* whose interrupt counts as its own; or NULL */
    double process_limit_seconds;                  /* for each program that it runs; 0: none */
    void (*warn)(void *user, const char *message); /* NULL drops warnings */
    void *warn_user;
    struct PathRead *paths_read; /* base/file.c */
    const char *error;
    const char *error_reason; /* its first line, without the place */
    ErrorKind error_kind;
    Location blame;          /* where `cx_fail` points; set while a statement or schedule step is worked on */
    uint32_t next_serial;    /* identity for hashing and ordering, so that output never depends on addresses */
    struct ExprTable *exprs; /* ir/expr.c */
    struct SizeTable *sizes; /* ir/size.c */
    struct Map *formulas;    /* ops/definition.c */
    struct Map *tile_costs;  /* schedule/offload/samples.c */
    struct Solver *solver;   /* analysis/ */
    struct Arena *arena;
    int64_t allocations;
    int64_t first_denied; /* for tests: memory runs out at this allocation; 0 for never */
} Context;

Context *cx_create(void);                        /* NULL if there is no memory */
Context *cx_create_child(const Context *parent); /* for work whose memory goes when it is done */
void cx_destroy(Context *cx);
void cx_on_destroy(Context *cx, void (*release)(void *), void *resource);

/* Zeroed memory for nodes, names and lists. Never NULL: when the system refuses, the context fails and a reserve serves
 * the code that is winding down. */
void *cx_alloc(Context *cx, size_t wanted_bytes);
void *cx_copy(Context *cx, const void *data, size_t bytes);
#define cx_new(cx, T) ((T *)cx_alloc(cx, sizeof(T)))
#define cx_make(cx, T, ...) ((T *)cx_copy(cx, &(T){__VA_ARGS__}, sizeof(T))) /* from its initialisers */
#define cx_array(cx, T, count) ((T *)cx_alloc(cx, sizeof(T) * (size_t)(count)))

/* Zeroed memory, aligned to 64, whose size the input decides: files and tensors. NULL, with an error, on failure. */
void *cx_alloc_data(Context *cx, size_t bytes);
void cx_release_data(Context *cx, const void *data); /* early, for one that is large and no longer needed */

char *cx_format(Context *cx, const char *format, ...) PRINTF_LIKE(2);
char *cx_substring(Context *cx, const char *start, size_t length);

/* Both keep an earlier error, and return false so that a caller can `return cx_fail(...)`.
 * A message with a location reads "file:line:column: message", followed by the line and a caret. */
bool cx_fail(Context *cx, const char *format, ...) PRINTF_LIKE(2);
bool cx_fail_at(Context *cx, Location location, const char *format, ...) PRINTF_LIKE(3);

bool cx_fail_as(Context *cx, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);

void cx_warn(Context *cx, const char *format, ...) PRINTF_LIKE(2); /* says nothing after an error */

/* `cx->failed`, after turning an interrupt into an error. For work that can take long. */
static inline bool cx_should_stop(Context *cx)
{
    if (cx->parent && cx->parent->interrupted)
        cx->interrupted = true;
    return cx->failed || (cx->interrupted && !cx_fail(cx, "interrupted"));
}

bool cx_lacks_memory(const Context *cx); /* whether that is why it has failed */

/* Returns the error, or NULL, and makes the context usable again. */
const char *cx_take_error(Context *cx);

/* For code that tries something: true if that failed. The error is dropped, unless it is an interrupt or a lack of
 * memory, which no other attempt would get past. */
bool cx_take_refusal(Context *cx);

#endif
