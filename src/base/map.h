/* A hash table keyed by strings or by addresses (one or the other). The zero value is empty.
 * It cannot be iterated, so its order never reaches the output. */
#ifndef TENON_BASE_MAP_H
#define TENON_BASE_MAP_H

#include "base/context.h"

typedef struct Map {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

void *map_get(const Map *map, const void *key); /* NULL if absent */
void map_put(Context *cx, Map *map, const void *key, const void *value);
void *map_get_name(const Map *map, const char *name);
void map_put_name(Context *cx, Map *map, const char *name, const void *value);

/* The key's value, which is a new, zeroed T if it had none. */
void *map_get_or_add(Context *cx, Map *map, const void *key, size_t value_bytes);
#define map_entry(cx, map, key, T) ((T *)map_get_or_add(cx, map, key, sizeof(T)))

/* Enters and returns `wanted`, or else one of `wanted_2`, `wanted_3`, ... that is not in the map. */
const char *map_claim_name(Context *cx, Map *taken, const char *wanted);

#define HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);

#endif
