/* A FlexBuffer ends with its root, the root's type and the root's width. A reference is a distance back. A map points
 * at its values, which a type byte for each follows. Before them are a reference to its keys, their width and their
 * count. The low two bits of a type byte give the width of what a reference leads to. */
#include "import/tflite/flatbuffer.h"

#include <string.h>

enum { FLEX_INT = 1, FLEX_UINT = 2, FLEX_FLOAT = 3, FLEX_MAP = 9, FLEX_BOOL = 26 };

static uint64_t read_bits(FlatBuffer *buffer, uint64_t position, uint64_t width)
{
    buffer->damaged |= width != 1 && width != 2 && width != 4 && width != 8;
    return buffer->damaged ? 0 : flat_bits(buffer, position, width);
}

static uint64_t follow(FlatBuffer *buffer, uint64_t position, uint64_t width)
{
    return position - read_bits(buffer, position, width);
}

static bool read_number(uint64_t bits, uint64_t type, int width, double *value)
{
    if (type == FLEX_FLOAT && width >= 4) {
        float single;
        memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
        memcpy(value, &bits, sizeof *value);
        *value = width == 4 ? (double)single : *value;
        return true;
    }
    *value = type == FLEX_INT ? (double)scalar_wrap(type_integer(width, true), (int64_t)bits) : (double)bits;
    return type == FLEX_INT || type == FLEX_UINT || type == FLEX_BOOL;
}

bool flex_find_number(FlatVector bytes, const char *key, double *value)
{
    if (!bytes.count)
        return false;
    FlatBuffer *buffer = &(FlatBuffer){bytes.buffer->bytes + bytes.position, .size_bytes = (size_t)bytes.count};
    uint64_t end = buffer->size_bytes, root_width = read_bits(buffer, end - 1, 1), type = read_bits(buffer, end - 2, 1);
    uint64_t values = follow(buffer, end - 2 - root_width, root_width), width = UINT64_C(1) << (type & 3);
    uint64_t keys = follow(buffer, values - 3 * width, width), key_width = read_bits(buffer, values - 2 * width, width);
    uint64_t count = type >> 2 == FLEX_MAP ? read_bits(buffer, values - width, width) : 0;
    for (uint64_t i = 0; i < count && !buffer->damaged; i++) {
        uint64_t name = follow(buffer, keys + i * key_width, key_width);
        if (name >= end || end - name <= strlen(key) || memcmp(buffer->bytes + name, key, strlen(key) + 1) != 0)
            continue;
        uint64_t bits = read_bits(buffer, values + i * width, width);
        return read_number(bits, read_bits(buffer, values + count * width + i, 1) >> 2, (int)width, value) &&
               !buffer->damaged;
    }
    return false;
}
