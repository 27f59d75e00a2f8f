/* A growable array in a context's memory. The zero value is empty. */
#ifndef TENON_BASE_VEC_H
#define TENON_BASE_VEC_H

#include "base/context.h"

#define Vec(T)               \
    struct {                 \
        T *items;            \
        int count, capacity; \
    }

#define vec_push(cx, vec, ...)                                                                      \
    do {                                                                                            \
        __typeof__(*(vec)->items) pushed_ = __VA_ARGS__;                                            \
        (vec)->items = vec_grow(cx, (vec)->items, &(vec)->count, &(vec)->capacity, sizeof pushed_); \
        (vec)->items[(vec)->count++] = pushed_;                                                     \
    } while (0)

/* `item` points at each element in turn. */
#define vec_each(item, vec) \
    for (__typeof__(*(vec).items) *item = (vec).items; (vec).count && item < (vec).items + (vec).count; item++)

#define vec_last(vec) ((vec).items[(vec).count - 1])

typedef Vec(const char *) NameList;
typedef Vec(int) IntList;

/* Makes room for one more. If a long array cannot grow, the context fails and the last item gives up its place. */
void *vec_grow(Context *cx, void *items, int *count, int *capacity, size_t item_bytes);

int names_find(NameList names, const char *name);               /* -1 if absent */
void names_add(Context *cx, NameList *names, const char *name); /* unless it is there */

#endif
