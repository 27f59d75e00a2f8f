#include "ir/expr.h"

#include <string.h>

Buffer *buffer_new(Context *cx, const char *name, Type type, int rank, const Expr *const *shape)
{
    Buffer *buffer = cx_make(cx, Buffer, .name = name, .serial = cx->next_serial++, .type = type, .offset_bytes = -1);
    if (rank > MAX_RANK) {
        cx_fail(cx, "%s would have %d dimensions, and the most is %d", name, rank, MAX_RANK);
        return buffer;
    }
    int64_t bytes = type_bytes(type), extent;
    for (int i = 0; i < rank && !cx->failed; i++) {
        if (shape[i]->type != TYPE_INDEX)
            cx_fail(cx, "the sizes of %s must be indices, not %s", name, type_name(shape[i]->type));
        else if (expr_get_int(shape[i], &extent) && extent < 0)
            cx_fail(cx, "%s cannot have the negative size %lld", name, (long long)extent);
        else if (expr_get_int(shape[i], &extent) &&
                 (__builtin_mul_overflow(bytes, extent ? extent : 1, &bytes) || bytes > MAX_BUFFER_BYTES))
            cx_fail(cx, "%s is too large: a buffer may have at most 2^40 bytes", name);
    }
    buffer->rank = rank;
    for (int i = 0; i < rank; i++)
        buffer->shape[i] = cx->failed ? expr_poison() : shape[i];
    return buffer;
}

Buffer *buffer_clone(Context *cx, const Buffer *buffer)
{
    Buffer *clone = cx_copy(cx, buffer, sizeof *buffer);
    clone->serial = cx->next_serial++;
    return clone;
}

Buffer *buffer_reshaped(Context *cx, const Buffer *buffer, int rank, const Expr *const *shape)
{
    Buffer *reshaped = buffer_new(cx, buffer->name, buffer->type, rank, shape);
    reshaped->memory = buffer->memory;
    reshaped->alignment_bytes = buffer->alignment_bytes;
    reshaped->within = buffer->within;
    reshaped->offset_bytes = buffer->offset_bytes;
    return reshaped;
}

int64_t buffer_elements(const Buffer *buffer)
{
    int64_t elements = 1, extent;
    for (int i = 0; i < buffer->rank; i++)
        if (!expr_get_int(buffer->shape[i], &extent) || __builtin_mul_overflow(elements, extent, &elements))
            return -1;
    return elements;
}

int64_t buffer_bytes(const Buffer *buffer)
{
    int64_t elements = buffer_elements(buffer);
    return elements < 0 ? -1 : elements * type_bytes(buffer->type);
}

bool buffer_in(const Buffer *buffer, const char *memory)
{
    return buffer->memory && strcmp(buffer->memory, memory) == 0;
}

int buffers_find(BufferList buffers, const Buffer *buffer)
{
    for (int i = 0; i < buffers.count; i++)
        if (buffers.items[i] == buffer)
            return i;
    return -1;
}

bool buffer_same_shape(const Buffer *a, const Buffer *b)
{
    return a->rank == b->rank && !memcmp(a->shape, b->shape, sizeof(Expr *) * (size_t)a->rank);
}
