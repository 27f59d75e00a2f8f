/* TFLite Micro's compressed constants, which are expanded when building. Each is a stream of bits, the highest of each
 * byte first, and a table that follows a header of 16 bytes. */
#include "import/tflite/operators.h"

#include <string.h>

enum { HEADER_KIND = 0, HEADER_VERSION = 1, HEADER_KIND_VERSION = 4, HEADER_WIDTH = 5, HEADER_STRIDE = 6 };
enum { HEADER_BYTES = 16 };
enum { KIND_LOOKUP, KIND_HUFFMAN, KIND_PRUNED };

typedef struct Decoder {
    const Tensor *result;
    FlatBuffer stream, table; /* the table with its header */
    int64_t bit, entries_used;
} Decoder;

/* Zeros follow the end, since a code may look further than it reaches. */
static int64_t take_bits(Decoder *decoder, int count)
{
    int64_t value = 0;
    for (int i = 0; i < count; i++, decoder->bit++) {
        size_t byte = (size_t)decoder->bit / 8;
        value =
            2 * value + (byte < decoder->stream.size_bytes && decoder->stream.bytes[byte] & 0x80 >> decoder->bit % 8);
    }
    return value;
}

static Scalar entry_at(Decoder *decoder, Type type, int64_t position)
{
    uint64_t aligned = 0, size_bytes = (uint64_t)type_bytes(type);
    const uint8_t *bytes = flat_bytes(&decoder->table, HEADER_BYTES + (uint64_t)position * size_bytes, size_bytes);
    if (bytes)
        memcpy(&aligned, bytes, size_bytes);
    return scalar_load(type, &aligned, 0);
}

/* An entry has a bit that marks a symbol, 4 bits for a length, and the symbol or the distance to a further table. */
static Scalar take_symbol(Decoder *decoder)
{
    int layout = decoder->table.bytes[HEADER_WIDTH], value_bits = layout & 1 ? 27 : 11, width = (layout >> 4) + 1;
    for (int64_t position = 0; !decoder->table.damaged && decoder->bit <= 8 * (int64_t)decoder->stream.size_bytes;) {
        position += take_bits(decoder, width);
        int64_t entry = entry_at(decoder, layout & 1 ? TYPE_U32 : TYPE_U16, position).integer;
        int length = (int)(entry >> value_bits & 15);
        if (entry >> (value_bits + 4)) {
            decoder->bit -= width > length ? width - length : 0;
            return (Scalar){.integer = scalar_wrap(decoder->result->type, entry)};
        }
        width = length + 1;
        position += entry & ((1 << value_bits) - 1);
    }
    return (Scalar){0};
}

static Scalar take_element(Decoder *decoder, int64_t channel)
{
    const uint8_t *header = decoder->table.bytes;
    const Tensor *result = decoder->result;
    if (header[HEADER_KIND] == KIND_HUFFMAN)
        return take_symbol(decoder);
    if (header[HEADER_KIND] == KIND_LOOKUP)
        return entry_at(decoder, result->type,
                        channel * header[HEADER_STRIDE] + take_bits(decoder, header[HEADER_WIDTH] & 7));
    if (take_bits(decoder, 1))
        return entry_at(decoder, result->type, decoder->entries_used++);
    return (Scalar){.integer = result->quantization.count ? result->quantization.zero_points[channel] : 0};
}

/* `scales` are the result's, which each have their own part of a lookup table. */
static const View *decode(Context *cx, const Tensor *stream, const Tensor *table, const Tensor *result,
                          Quantization scales)
{
    if (!stream->data || !table->data || tensor_bytes(table) < HEADER_BYTES)
        cx_fail(cx, "`%s` and `%s` must be constants, and the second must have a header", stream->name, table->name);
    if (cx->failed || !tensor_check(cx, result))
        return view_poison(cx);
    const uint8_t *header = table->data;
    if (header[HEADER_VERSION] != 1 || header[HEADER_KIND_VERSION] != 1 || header[HEADER_KIND] > KIND_PRUNED ||
        (header[HEADER_KIND] == KIND_HUFFMAN && !type_is_integer(result->type)))
        cx_fail(cx, "`%s` has a kind of compression that is not supported; give the model from before that",
                result->name);
    Decoder decoder = {result, .stream = {stream->data, .size_bytes = (size_t)tensor_bytes(stream)},
                       .table = {table->data, .size_bytes = (size_t)tensor_bytes(table)}};
    int64_t count = tensor_elements(result), channels = scales.count ? scales.count : 1;
    int64_t run = scales.axis ? 1 : (count + channels - 1) / channels, bits = 8 * tensor_bytes(stream);
    void *data = cx->failed || count > bits ? NULL : cx_alloc_data(cx, (size_t)tensor_bytes(result));
    for (int64_t i = 0; data && i < count; i++)
        scalar_store(result->type, data, i, take_element(&decoder, i / run % channels));
    if (!data || decoder.table.damaged || decoder.bit > bits)
        cx_fail(cx, "the compressed data of `%s` is damaged or cut off", result->name);
    return cx->failed ? view_poison(cx) : view_constant(cx, result->type, result->rank, result->shape, data);
}

static void import_decode(TfliteNode *node)
{
    Context *cx = node->cx;
    if (node->inputs.count != 2 * node->declared.count)
        cx_fail(cx, "it must have two inputs for each result");
    for (int64_t i = 0; i < node->declared.count && !cx->failed; i++)
        tflite_give(node, decode(cx, node->inputs.items[2 * i]->base, node->inputs.items[2 * i + 1]->base,
                                 node->declared.items[i], tflite_read_scales(cx, tflite_stored_result(node, (int)i))));
}

/* A sparse tensor is dense as soon as it is read. */
static void import_densify(TfliteNode *node)
{
    tflite_give(node, node->inputs.items[0]);
}

const TfliteOperator tflite_decode_operators[] = {
    {"DENSIFY", 0, 1, 1, import_densify, NULL},
    {"TFLM_DECODE", 0, 2, MAX_OPERATOR_INPUTS, import_decode, NULL},
    {0},
};
