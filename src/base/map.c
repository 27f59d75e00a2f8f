#include "base/map.h"

#include "base/arena.h"
#include "base/text.h"

#include <string.h>

typedef struct MapEntry {
    const void *key; /* NULL in a free slot */
    const void *value;
} MapEntry;

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static MapEntry *find_slot(const Map *map, const void *key, bool by_name)
{
    uint64_t hash = by_name ? hash_bytes(HASH_START, key, strlen(key)) : (uintptr_t)key;
    for (size_t i = (hash * UINT64_C(0x9e3779b97f4a7c15)) >> 32;; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || entry->key == key || (by_name && strcmp(entry->key, key) == 0))
            return entry;
    }
}

static void *get(const Map *map, const void *key, bool by_name)
{
    return map->count ? (void *)find_slot(map, key, by_name)->value : NULL;
}

static void grow(Context *cx, Map *map, bool by_name)
{
    Map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 8};
    grown.entries = cx_try_array(cx, MapEntry, grown.capacity);
    if (!grown.entries)
        return;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key)
            *find_slot(&grown, map->entries[i].key, by_name) = map->entries[i];
    *map = grown;
}

/* A large table that cannot grow fills its other half for the code that is winding down. */
static void put(Context *cx, Map *map, const void *key, const void *value, bool by_name)
{
    if (2 * map->count >= map->capacity)
        grow(cx, map, by_name);
    if (map->count + 1 >= map->capacity)
        return;
    MapEntry *entry = find_slot(map, key, by_name);
    map->count += !entry->key;
    *entry = (MapEntry){key, value};
}

void *map_get(const Map *map, const void *key)
{
    return get(map, key, false);
}

void map_put(Context *cx, Map *map, const void *key, const void *value)
{
    put(cx, map, key, value, false);
}

void *map_get_name(const Map *map, const char *name)
{
    return get(map, name, true);
}

void map_put_name(Context *cx, Map *map, const char *name, const void *value)
{
    put(cx, map, name, value, true);
}

static bool has_name(const void *map, const char *name)
{
    return map_get_name(map, name);
}

const char *map_claim_name(Context *cx, Map *taken, const char *wanted)
{
    const char *name = text_free_name(cx, wanted, has_name, taken);
    map_put_name(cx, taken, name, name);
    return name;
}

void *map_get_or_add(Context *cx, Map *map, const void *key, size_t value_bytes)
{
    void *value = map_get(map, key);
    if (!value)
        map_put(cx, map, key, value = cx_alloc(cx, value_bytes));
    return value;
}
