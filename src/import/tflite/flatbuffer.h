/* Reading FlatBuffers that nobody has vouched for. Every read is checked against the file's size. One that would
 * leave the file sets `damaged` and gives zero or nothing, so a reader may carry on and look once at the end. */
#ifndef TENON_IMPORT_FLATBUFFER_H
#define TENON_IMPORT_FLATBUFFER_H

#include "ir/type.h"

typedef struct FlatBuffer {
    const uint8_t *bytes;
    size_t size_bytes;
    uint64_t elements_read;
    bool damaged;
} FlatBuffer;

/* A position of 0 is an absent table, all of whose fields are absent. */
typedef struct FlatTable {
    FlatBuffer *buffer;
    uint64_t position;
} FlatTable;

typedef struct FlatVector {
    FlatBuffer *buffer;
    uint64_t position; /* of its first element */
    int64_t count;     /* 0 if it is absent */
    Type type;         /* u32 for tables */
} FlatVector;

FlatTable flat_root(FlatBuffer *buffer);

/* `field` is the field's number in the schema. */
int64_t flat_integer(FlatTable table, int field, Type type, int64_t fallback);
float flat_float(FlatTable table, int field);
FlatTable flat_table(FlatTable table, int field);
FlatVector flat_vector(FlatTable table, int field, Type type);

/* A position outside the vector counts as damage. */
Scalar flat_element(FlatVector vector, int64_t position);
FlatTable flat_table_at(FlatVector vector, int64_t position);

const uint8_t *flat_bytes(FlatBuffer *buffer, uint64_t position, uint64_t count); /* NULL if outside the file */
uint64_t flat_bits(FlatBuffer *buffer, uint64_t position, uint64_t count);        /* a number of up to 8 bytes */

/* flexbuffer.c: a custom operator's options. False unless the bytes map this key to a number or a truth value. */
bool flex_find_number(FlatVector bytes, const char *key, double *value);

#endif
