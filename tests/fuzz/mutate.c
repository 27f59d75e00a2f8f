/* libFuzzer's own changes seldom leave a text that parses or a protocol buffer whose lengths agree. These replace a
 * whole word, line, field or aligned integer, by an awkward number or by another from this input or an earlier one. */
#include "mutate.h"

#include "base/rng.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_DEPTH = 8,
    SHELF_COUNT = 64,
    SHELF_LENGTH = 64,
    KEPT_BYTES = 160,
    WIRE_NUMBER = 0,
    WIRE_BYTES = 2,
    WIRE_FLOAT = 5
};

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size_bytes, size_t capacity);

typedef struct Span {
    size_t start, end;
} Span;

typedef struct Input {
    uint8_t *bytes;
    size_t size, capacity;
    Rng rng;
} Input;

/* A piece of an earlier input. */
typedef struct Kept {
    uint8_t bytes[KEPT_BYTES];
    size_t size;
} Kept;

static size_t below(Input *in, size_t count)
{
    return count ? rng_bits(&in->rng) % count : 0;
}

static int64_t awkward_number(Input *in)
{
    static const int powers[] = {4, 7, 8, 15, 16, 20, 24, 31, 32, 40, 62, 63};
    if (below(in, 3))
        return rng_between(&in->rng, -2, 9);
    uint64_t large = (UINT64_C(1) << rng_pick(&in->rng, powers)) + below(in, 3) - 1;
    return (int64_t)(below(in, 4) ? large : -large);
}

static void replace(Input *in, Span old, const void *bytes, size_t size)
{
    uint8_t copy[KEPT_BYTES];
    if (size > sizeof copy || in->size - (old.end - old.start) + size > in->capacity)
        return;
    memcpy(copy, bytes, size);
    memmove(in->bytes + old.start + size, in->bytes + old.end, in->size - old.end);
    memcpy(in->bytes + old.start, copy, size);
    in->size = in->size - (old.end - old.start) + size;
}

/* Puts a kept piece of the same sort in the place of `old` or before it, and keeps `old` for later. */
static void trade(Input *in, Span old, uint64_t sort, bool inserts)
{
    static Kept shelves[SHELF_COUNT][SHELF_LENGTH];
    Kept *shelf = shelves[sort % SHELF_COUNT], taken = shelf[below(in, SHELF_LENGTH)];
    Kept *slot = &shelf[below(in, SHELF_LENGTH)];
    if (old.end - old.start <= KEPT_BYTES)
        memcpy(slot->bytes, in->bytes + old.start, slot->size = old.end - old.start);
    if (taken.size)
        replace(in, (Span){old.start, inserts ? old.start : old.end}, taken.bytes, taken.size);
}

static bool is_in_word(uint8_t byte)
{
    return isalnum(byte) || byte == '_';
}

static bool is_in_line(uint8_t byte)
{
    return byte != '\n';
}

static Span any_run(Input *in, bool (*belongs)(uint8_t))
{
    Span run = {.start = below(in, in->size)};
    for (int tries = 0; tries < 20 && !belongs(in->bytes[run.start]); tries++)
        run.start = below(in, in->size);
    for (run.end = run.start; run.end < in->size && belongs(in->bytes[run.end]);)
        run.end++;
    while (run.start && belongs(in->bytes[run.start - 1]))
        run.start--;
    return run;
}

static void mutate_line(Input *in)
{
    Span line = any_run(in, is_in_line);
    line.end += line.end < in->size;
    size_t indentation = 0;
    while (line.start + indentation < line.end && in->bytes[line.start + indentation] == ' ')
        indentation++;
    if (below(in, 2))
        trade(in, line, 8 + indentation, below(in, 2));
    else if (below(in, 2))
        replace(in, line, "", 0);
    else
        replace(in, (Span){line.start, line.start}, in->bytes + line.start, line.end - line.start);
}

static void mutate_text(Input *in)
{
    Span word = any_run(in, is_in_word), other = any_run(in, is_in_word);
    bool wants_number = below(in, 2);
    for (int tries = 0; tries < 8 && wants_number && !isdigit(in->bytes[word.start]); tries++)
        word = any_run(in, is_in_word);
    char digits[24];
    if (!below(in, 5))
        mutate_line(in);
    else if (isdigit(in->bytes[word.start]))
        replace(in, word, digits, (size_t)snprintf(digits, sizeof digits, "%" PRId64, awkward_number(in)));
    else if (word.end < in->size && strchr("(\"", in->bytes[word.end]))
        trade(in, word, in->bytes[word.end] == '(', false);
    else
        replace(in, word, in->bytes + other.start, other.end - other.start);
}

static void mutate_integer(Input *in, size_t alignment)
{
    size_t at = in->size < 4 ? 0 : alignment * below(in, (in->size - 4) / alignment + 1);
    int32_t value = (int32_t)awkward_number(in);
    if (in->size >= 4)
        memcpy(in->bytes + at, &value, sizeof value);
}

static uint64_t read_varint(const Input *in, size_t *at, size_t end)
{
    uint64_t value = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        value |= (uint64_t)(in->bytes[*at] & 0x7f) << shift;
        if (in->bytes[(*at)++] < 0x80)
            return value;
    }
    *at = end + 1;
    return 0;
}

static void write_varint(Input *in, Span old, uint64_t value)
{
    uint8_t bytes[10];
    size_t size = 0;
    do
        bytes[size++] = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
    while (value >>= 7);
    replace(in, old, bytes, size);
}

typedef struct Field {
    uint64_t key;
    Span whole, number; /* the number is the value, or the length of what follows */
} Field;

/* False if the span is no message. Long fields are the likelier, since they hold the others. */
static bool any_field(Input *in, Span message, Field *chosen)
{
    size_t at = message.start, mark = at + below(in, message.end - at);
    while (at < message.end) {
        Field field = {.whole.start = at};
        field.key = read_varint(in, &at, message.end);
        field.number.start = at;
        uint64_t wire = field.key & 7, size = wire == WIRE_FLOAT ? 4 : 0;
        if (field.key < 8 || (wire != WIRE_NUMBER && wire != WIRE_BYTES && wire != WIRE_FLOAT))
            return false;
        uint64_t number = wire == WIRE_FLOAT ? 0 : read_varint(in, &at, message.end);
        field.number.end = at;
        size = wire == WIRE_BYTES ? number : size;
        if (at > message.end || size > message.end - at)
            return false;
        field.whole.end = at += size;
        if (field.whole.start <= mark)
            *chosen = field;
    }
    return message.start < message.end;
}

static bool mutate_message(Input *in, Span message, uint64_t sort, int depth)
{
    Field field = {0};
    if (depth > MOST_DEPTH || !any_field(in, message, &field))
        return false;
    sort = sort * 31 + field.key;
    size_t size_before = in->size;
    Span content = {field.number.end, field.whole.end};
    uint64_t wire = field.key & 7;
    if (wire == WIRE_NUMBER && below(in, 4))
        write_varint(in, field.number, (uint64_t)awkward_number(in));
    else if (wire == WIRE_BYTES && below(in, 8) && mutate_message(in, content, sort, depth + 1))
        write_varint(in, field.number, content.end - content.start + in->size - size_before);
    else if (wire == WIRE_BYTES && content.end - content.start >= 8 && below(in, 2))
        memcpy(in->bytes + content.start + 8 * below(in, (content.end - content.start) / 8),
               &(int64_t){awkward_number(in)}, 8);
    else if (below(in, 4))
        trade(in, field.whole, sort % (SHELF_COUNT - 3), !below(in, 3));
    else
        replace(in, field.whole, "", 0);
    return true;
}

size_t mutate(const char *kind, uint8_t *bytes, size_t size_bytes, size_t capacity, unsigned seed)
{
    Input in = {bytes, size_bytes, capacity, {seed}};
    if (!size_bytes || !below(&in, 4))
        return LLVMFuzzerMutate(bytes, size_bytes, capacity);
    if (!strcmp(kind, "onnx"))
        mutate_message(&in, (Span){0, size_bytes}, 0, 0);
    else if (!strcmp(kind, "tflite") || (!strcmp(kind, "npy") && below(&in, 2)))
        mutate_integer(&in, strcmp(kind, "npy") ? 4 : 1); /* an archive aligns nothing */
    else
        mutate_text(&in);
    return in.size;
}
