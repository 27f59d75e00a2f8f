/* Decoding ONNX's messages, and the tensors stored in them or in files beside the model. */
#include "base/file.h"
#include "graph/interpret.h"
#include "import/onnx/onnx.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LARGE_BYTES = 4096 }; /* from here on, what is decoded has a block of its own */

/* In the order of their codes. TYPE_INDEX marks those that Tenon lacks. */
static const struct {
    const char *name;
    Type type;
} element_types[] = {
    {"UNDEFINED", TYPE_INDEX},
    {"FLOAT", TYPE_F32},
    {"UINT8", TYPE_U8},
    {"INT8", TYPE_I8},
    {"UINT16", TYPE_U16},
    {"INT16", TYPE_I16},
    {"INT32", TYPE_I32},
    {"INT64", TYPE_I64},
    {"STRING", TYPE_INDEX},
    {"BOOL", TYPE_BOOL},
    {"FLOAT16", TYPE_F16},
    {"DOUBLE", TYPE_F64},
    {"UINT32", TYPE_U32},
    {"UINT64", TYPE_U64},
    {"COMPLEX64", TYPE_INDEX},
    {"COMPLEX128", TYPE_INDEX},
    {"BFLOAT16", TYPE_BF16},
    {"FLOAT8E4M3FN", TYPE_INDEX},
    {"FLOAT8E4M3FNUZ", TYPE_INDEX},
    {"FLOAT8E5M2", TYPE_INDEX},
    {"FLOAT8E5M2FNUZ", TYPE_INDEX},
    {"UINT4", TYPE_U4},
    {"INT4", TYPE_I4},
    {"FLOAT4E2M1", TYPE_INDEX},
    {"FLOAT8E8M0", TYPE_INDEX},
    {"UINT2", TYPE_INDEX},
    {"INT2", TYPE_INDEX},
};

Type onnx_type(Context *cx, int64_t code)
{
    if (code < 0 || code >= COUNT_OF(element_types))
        cx_fail(cx, "tensors of type %" PRId64 " are not supported", code);
    else if (element_types[code].type == TYPE_INDEX)
        cx_fail(cx, "%s tensors are not supported; export the model with float or integer ones",
                element_types[code].name);
    return cx->failed || onnx_half(code) ? TYPE_F32 : element_types[code].type;
}

Type onnx_half(int64_t code)
{
    return code >= 0 && code < COUNT_OF(element_types) && type_is_half(element_types[code].type)
               ? element_types[code].type
               : 0;
}

static void *allocate(void *cx, size_t bytes)
{
    return ((Context *)cx)->failed ? NULL : bytes < LARGE_BYTES ? cx_alloc(cx, bytes) : cx_alloc_data(cx, bytes);
}

static void keep(void *cx, void *memory)
{
    (void)cx;
    (void)memory;
}

const void *onnx_decode(Context *cx, const ProtobufCMessageDescriptor *kind, const uint8_t *bytes, size_t size_bytes)
{
    const void *message = protobuf_c_message_unpack(kind, &(ProtobufCAllocator){allocate, keep, cx}, size_bytes, bytes);
    if (!message)
        cx_fail(cx, "it is damaged or cut off");
    return cx->failed ? NULL : message;
}

static const char *external_entry(const Onnx__Tensor *stored, const char *key)
{
    for (size_t i = 0; i < stored->n_external; i++)
        if (!strcmp(stored->external[i]->key, key))
            return stored->external[i]->value;
    return "";
}

static const char *real_path(Context *cx, const char *path)
{
    char *resolved = realpath(path, NULL);
    const char *copy = resolved ? cx_format(cx, "%s", resolved) : NULL;
    if (!copy)
        cx_fail(cx, "cannot read its data from %s: %s; keep that file beside the model", printable_name(cx, path),
                strerror(errno));
    free(resolved);
    return copy;
}

/* What is hidden, such as .ssh or .git, is no part of a model that happens to lie above it. */
static bool lies_within(Context *cx, const char *file, const char *model_path)
{
    const char *folder = real_path(cx, path_beside(cx, model_path, "."));
    size_t length = folder && strcmp(folder, "/") != 0 ? strlen(folder) : 0;
    return folder && !strncmp(file, folder, length) && file[length] == '/' && !strstr(file + length, "/.");
}

/* Links are followed first. A model that is itself a link, as in a hub's cache, may have its data beside its target. */
static const char *external_path(OnnxImporter *importer, const char *location)
{
    Context *cx = importer->cx;
    bool climbs = location[0] == '/' || strstr(cx_format(cx, "/%s/", location), "/../");
    const char *file = climbs ? NULL : real_path(cx, path_beside(cx, importer->path, location));
    const char *model = file ? real_path(cx, importer->path) : NULL;
    if (!model || (!lies_within(cx, file, importer->path) && !lies_within(cx, file, model)))
        cx_fail(
            cx,
            "its data is in `%s`, but only files inside the model's folder are read, and no hidden ones; copy it there",
            printable_name(cx, location));
    return cx->failed ? NULL : file;
}

static void check_is_fetched(Context *cx, const char *path, const char *location)
{
    size_t start_bytes = 64;
    const uint8_t *start = file_read_part(cx, path, 0, &start_bytes);
    if (start)
        file_check_is_fetched(cx, printable_name(cx, location), start, start_bytes);
}

static const uint8_t *read_external(OnnxImporter *importer, const Onnx__Tensor *stored, int64_t size_bytes)
{
    Context *cx = importer->cx;
    const char *location = external_entry(stored, "location"), *length = external_entry(stored, "length");
    const char *path = external_path(importer, location);
    if (!path)
        return NULL;
    char *end;
    long long offset = strtoll(external_entry(stored, "offset"), &end, 10);
    struct stat status;
    bool is_regular = !stat(path, &status) && S_ISREG(status.st_mode);
    bool fits = is_regular && !*end && offset >= 0 && size_bytes <= status.st_size - offset &&
                (!*length || strtoll(length, NULL, 10) == size_bytes);
    if (fits)
        file_note_read(cx, path);
    if (is_regular)
        check_is_fetched(cx, path, location);
    size_t read_bytes = (size_t)size_bytes;
    const uint8_t *bytes = fits ? file_read_part(cx, path, offset, &read_bytes) : NULL;
    if (!bytes || read_bytes != (size_t)size_bytes)
        cx_fail(cx, "cannot read its %" PRId64 " bytes from `%s`: that file is unreadable, cut off or not this model's",
                size_bytes, printable_name(cx, location));
    return cx->failed ? NULL : bytes;
}

/* The elements of a tensor that has them as a list of numbers. */
static const void *read_listed(Context *cx, const Onnx__Tensor *stored, Type type, int64_t count)
{
    const struct {
        Type type;
        const void *items;
        size_t count;
    } lists[] = {{TYPE_F32, stored->floats, stored->n_floats},
                 {TYPE_F64, stored->doubles, stored->n_doubles},
                 {TYPE_I32, stored->small_integers, stored->n_small_integers},
                 {TYPE_I64, stored->integers, stored->n_integers},
                 {TYPE_U64, stored->unsigned_integers, stored->n_unsigned_integers}};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        if (lists[i].count != (size_t)count)
            continue;
        if (lists[i].type == type)
            return lists[i].items;
        void *data = cx_alloc_data(cx, (size_t)(count * type_bytes(type)));
        for (int64_t at = 0; data && at < count; at++)
            scalar_store(type, data, at,
                         scalar_cast(type, lists[i].type, scalar_load(lists[i].type, lists[i].items, at)));
        return data;
    }
    return NULL;
}

static const void *read_elements(OnnxImporter *importer, const Onnx__Tensor *stored, Type type, int64_t count)
{
    Context *cx = importer->cx;
    int64_t size_bytes = count * type_bytes(type);
    const void *data = stored->is_external                     ? read_external(importer, stored, size_bytes)
                       : stored->raw.len == (size_t)size_bytes ? stored->raw.data
                                                               : read_listed(cx, stored, type, count);
    if (!data)
        cx_fail(cx, "the file does not hold its %" PRId64 " elements", count);
    for (int64_t i = 0; data && type == TYPE_BOOL && i < count; i++)
        if (((const uint8_t *)data)[i] > 1)
            cx_fail(cx, "it is bool, but holds a byte that is neither 0 nor 1");
    return cx->failed ? NULL : data;
}

Tensor *onnx_read_tensor(OnnxImporter *importer, const Onnx__Tensor *stored)
{
    Context *cx = importer->cx;
    Type type = onnx_type(cx, stored->element_type), half = onnx_half(stored->element_type);
    if (stored->n_shape > MAX_RANK)
        cx_fail(cx, "tensors of more than %d axes are not supported", MAX_RANK);
    if (cx->failed)
        return NULL;
    const char *name = *stored->name ? printable_name(cx, stored->name) : importer->builder.name;
    Tensor *tensor = tensor_new(cx, name, type, (int)stored->n_shape, stored->shape), filled = *tensor;
    for (int axis = 0; axis < filled.rank; axis++)
        filled.shape[axis] += !filled.shape[axis];
    int64_t count = tensor_is_open(tensor) ? -1 : tensor_elements(tensor);
    if (!tensor_check(cx, &filled) || !count)
        return cx->failed ? NULL : tensor;
    tensor->owns_data = half || type_is_nibble(type) || stored->is_external;
    if (half) { /* so that they can be moved and joined; they are narrowed again at the end */
        const void *halves = read_elements(importer, stored, TYPE_U16, count);
        importer->builder.half_types |= 1U << half;
        tensor->data = widen_halves(cx, half, halves, count);
        if (stored->is_external)
            cx_release_data(cx, halves);
    } else if (type_is_nibble(type)) {
        tensor->data = unpack_bits(cx, read_elements(importer, stored, TYPE_U8, (count + 1) / 2), count, 4);
    } else {
        tensor->data = read_elements(importer, stored, type, count);
    }
    if (tensor->owns_data)
        vec_push(cx, &importer->builder.evaluated, tensor);
    return cx->failed ? NULL : tensor;
}

static int lower_address_first(const void *left, const void *right)
{
    uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

static int lies_against(const void *bytes, const void *address)
{
    const ProtobufCBinaryData *block = bytes;
    uintptr_t start = (uintptr_t)block->data, at = *(const uintptr_t *)address;
    return at < start ? 1 : at - start >= block->len ? -1 : 0;
}

void onnx_release_unread(OnnxImporter *importer)
{
    Context *cx = importer->cx;
    Vec(uintptr_t) read = {0};
    vec_push(cx, &read, 0);
    vec_each (layer, importer->builder.graph->layers)
        vec_each (input, (*layer)->inputs)
            vec_push(cx, &read, (uintptr_t)(*input)->data);
    qsort(read.items, (size_t)read.count, sizeof *read.items, lower_address_first);
    constants_release_unread(cx, importer->builder.graph, importer->builder.evaluated);
    const Onnx__Graph *stored = importer->model->graph;
    for (size_t i = 0; i < stored->n_initializers && !cx->failed; i++) {
        const ProtobufCBinaryData *bytes = &stored->initializers[i]->raw;
        if (bytes->len >= LARGE_BYTES &&
            !bsearch(bytes, read.items, (size_t)read.count, sizeof *read.items, lies_against))
            cx_release_data(cx, bytes->data);
    }
}
