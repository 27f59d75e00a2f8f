#include "base/vec.h"

#include "base/arena.h"

#include <limits.h>
#include <string.h>

void *vec_grow(Context *cx, void *items, int *count, int *capacity, size_t item_bytes)
{
    if (*count < *capacity)
        return items;
    size_t wanted = *count < 4 ? 4 : 2 * (size_t)*count, bytes = item_bytes * wanted;
    void *grown = *count ? cx_try_alloc(cx, wanted > INT_MAX ? SIZE_MAX : bytes) : cx_alloc(cx, bytes);
    if (!grown) {
        --*count;
        return items;
    }
    *capacity = (int)wanted;
    return *count ? memcpy(grown, items, item_bytes * (size_t)*count) : grown;
}

int names_find(NameList names, const char *name)
{
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return i;
    return -1;
}

void names_add(Context *cx, NameList *names, const char *name)
{
    if (names_find(*names, name) < 0)
        vec_push(cx, names, name);
}

void names_add_all(Context *cx, NameList *names, NameList more)
{
    vec_each (name, more)
        names_add(cx, names, *name);
}
