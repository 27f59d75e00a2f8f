/* All numbers are little-endian. A table starts with the distance back to its vtable, which holds its own size, the
 * table's size, and each field's offset in the table, or 0. A reference is the distance forward to what it refers to.
 * A vector or a string starts with its length. */
#include "import/tflite/flatbuffer.h"

#include <string.h>

const uint8_t *flat_bytes(FlatBuffer *buffer, uint64_t position, uint64_t count)
{
    if (position <= buffer->size_bytes && count <= buffer->size_bytes - position)
        return buffer->bytes + position;
    buffer->damaged = true;
    return NULL;
}

uint64_t flat_bits(FlatBuffer *buffer, uint64_t position, uint64_t count)
{
    const uint8_t *bytes = flat_bytes(buffer, position, count);
    uint64_t bits = 0;
    for (uint64_t i = count; bytes && i > 0; i--)
        bits = bits << 8 | bytes[i - 1];
    return bits;
}

static Scalar read_scalar(FlatBuffer *buffer, uint64_t position, Type type)
{
    uint64_t bits = flat_bits(buffer, position, (uint64_t)type_bytes(type));
    if (type != TYPE_F32)
        return (Scalar){.integer = scalar_wrap(type, (int64_t)bits)};
    float real;
    memcpy(&real, &(uint32_t){(uint32_t)bits}, sizeof real);
    return (Scalar){.real = real};
}

static uint64_t follow(FlatBuffer *buffer, uint64_t position)
{
    return position + flat_bits(buffer, position, 4);
}

/* 0 if the field is absent. */
static uint64_t field_position(FlatTable table, int field)
{
    if (!table.position)
        return 0;
    uint64_t vtable = table.position - (uint64_t)read_scalar(table.buffer, table.position, TYPE_I32).integer;
    uint64_t entry = 4 + 2 * (uint64_t)field;
    if (entry + 2 > flat_bits(table.buffer, vtable, 2))
        return 0;
    uint64_t offset = flat_bits(table.buffer, vtable + entry, 2);
    return offset ? table.position + offset : 0;
}

FlatTable flat_root(FlatBuffer *buffer)
{
    return (FlatTable){buffer, follow(buffer, 0)};
}

int64_t flat_integer(FlatTable table, int field, Type type, int64_t fallback)
{
    uint64_t position = field_position(table, field);
    return position ? read_scalar(table.buffer, position, type).integer : fallback;
}

float flat_float(FlatTable table, int field)
{
    uint64_t position = field_position(table, field);
    return position ? (float)read_scalar(table.buffer, position, TYPE_F32).real : 0;
}

FlatTable flat_table(FlatTable table, int field)
{
    uint64_t position = field_position(table, field);
    return (FlatTable){table.buffer, position ? follow(table.buffer, position) : 0};
}

FlatVector flat_vector(FlatTable table, int field, Type type)
{
    FlatVector vector = {.buffer = table.buffer, .type = type};
    uint64_t start = flat_table(table, field).position;
    uint64_t count = start ? flat_bits(table.buffer, start, 4) : 0;
    if (count && flat_bytes(table.buffer, start + 4, count * (uint64_t)type_bytes(type))) {
        vector.position = start + 4;
        vector.count = (int64_t)count;
    }
    return vector;
}

/* 0 if there is no such element. */
static uint64_t element_position(FlatVector vector, int64_t position)
{
    /* Tables may share a vector, so that a small file could otherwise take time by the square of its size. */
    enum { READS_PER_BYTE = 16, SPARE_READS = 1 << 22 };
    FlatBuffer *buffer = vector.buffer;
    if (position >= 0 && position < vector.count &&
        ++buffer->elements_read < READS_PER_BYTE * (uint64_t)buffer->size_bytes + SPARE_READS)
        return vector.position + (uint64_t)(position * type_bytes(vector.type));
    buffer->damaged = true;
    return 0;
}

Scalar flat_element(FlatVector vector, int64_t position)
{
    uint64_t at = element_position(vector, position);
    return at ? read_scalar(vector.buffer, at, vector.type) : (Scalar){0};
}

FlatTable flat_table_at(FlatVector vector, int64_t position)
{
    uint64_t at = element_position(vector, position);
    return (FlatTable){vector.buffer, at ? follow(vector.buffer, at) : 0};
}
