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

/* `item` points at each element in turn. `vec` is evaluated once, so it may be a call. */
#define vec_each(item, vec)                                                                                 \
    for (__typeof__(vec) item##_list = (vec), *item##_once = &item##_list; item##_once; item##_once = NULL) \
        for (__typeof__(*item##_list.items) *item = item##_list.items;                                      \
             item && item < item##_list.items + item##_list.count; item++)

#define vec_append(cx, vec, more)          \
    do {                                   \
        vec_each (appended_, more)         \
            vec_push(cx, vec, *appended_); \
    } while (0)

/* Gives a list items of its own, so that they can be changed where a copy of the list still holds the old ones. */
#define vec_unshare(cx, vec) \
    ((vec)->items =          \
         cx_copy(cx, (vec)->items, sizeof(__typeof__(*(vec)->items)) * (size_t)((vec)->capacity = (vec)->count)))

#define vec_last(vec) ((vec).items[(vec).count - 1])

typedef Vec(const char *) NameList;
typedef Vec(int) IntList;

/* Makes room for one more. If a long array cannot grow, the context fails and the last item gives up its place. */
void *vec_grow(Context *cx, void *items, int *count, int *capacity, size_t item_bytes);

int names_find(NameList names, const char *name);               /* -1 if absent */
void names_add(Context *cx, NameList *names, const char *name); /* unless it is there */
void names_add_all(Context *cx, NameList *names, NameList more);

#endif
