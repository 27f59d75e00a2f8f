/* A file is a magic string, a version, the length of a header, the header and the elements. The header is a Python
 * dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */
#include "import/npy.h"

#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, LENGTH_OFFSET = 8, DATA_ALIGNMENT = 64 };

typedef struct Layout {
    bool swapped, column_major;
} Layout;

static char native_byte_order(void)
{
    const uint16_t one = 1;
    return *(const uint8_t *)&one ? '<' : '>';
}

static const char *type_code(Context *cx, Type type)
{
    static const char letters[] = {
        [CLASS_BOOL] = 'b', [CLASS_SIGNED] = 'i', [CLASS_UNSIGNED] = 'u', [CLASS_FLOAT] = 'f'};
    if (type == TYPE_BF16) /* as NumPy saves that of ml_dtypes */
        return "V2";
    return cx_format(cx, "%c%d", letters[type_class(type)], type_bytes(type));
}

/* The text after `'key':`, or "" if the header has no such key. */
static const char *header_value(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at)
        return "";
    at += strlen(key);
    return at + strspn(at, "'\": ");
}

static bool read_type(Context *cx, const char *header, Tensor *tensor, Layout *layout)
{
    const char *value = header_value(header, "descr");
    if (*value == '[')
        return cx_fail(cx, "%s holds records; save each field as an array of its own", tensor->name);
    const char *code = cx_substring(cx, value, strspn(value, "<>|=0123456789abcefimuMOSUV"));
    if (*code && strchr("<>|=", *code)) {
        layout->swapped = strchr("<>", *code) && *code != native_byte_order();
        code++;
    }
    for (Type type = 0; type <= TYPE_BF16; type++) {
        if (!strcmp(code, type_code(cx, type))) {
            tensor->type = type;
            return true;
        }
    }
    return cx_fail(
        cx, "%s has the element type '%s'; use astype() to make it bool, an integer, float16, float32 or float64",
        tensor->name, code);
}

static bool read_shape(Context *cx, const char *header, Tensor *tensor)
{
    const char *at = header_value(header, "shape");
    if (*at != '(')
        return cx_fail(cx, "%s is damaged: its header has no shape", tensor->name);
    for (at += 1 + strspn(at + 1, " "); *at != ')'; at += strspn(at, ", ")) {
        if (!isdigit((unsigned char)*at))
            return cx_fail(cx, "%s is damaged: its shape is not a list of sizes", tensor->name);
        if (tensor->rank == MAX_RANK)
            return cx_fail(cx, "%s has more than %d axes", tensor->name, MAX_RANK);
        char *end;
        tensor->shape[tensor->rank++] = strtoll(at, &end, 10);
        at = end;
    }
    if (tensor_elements(tensor) < 0 || tensor_is_open(tensor))
        return cx_fail(cx, "%s is too large: it says that it is %s", tensor->name, tensor_type_text(cx, tensor));
    return true;
}

static int64_t column_major_position(const Tensor *tensor, int64_t row_major_position)
{
    int64_t position = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        position = position * tensor->shape[axis] + row_major_position % tensor->shape[axis];
        row_major_position /= tensor->shape[axis];
    }
    return position;
}

static bool read_elements(Context *cx, const uint8_t *source, Layout layout, Tensor *tensor)
{
    int64_t count = tensor_elements(tensor), width = type_bytes(tensor->type);
    uint8_t *data = cx_alloc_data(cx, (size_t)(count * width) + 1);
    if (!data)
        return false;
    tensor->data = data;
    if (!layout.swapped && !layout.column_major && tensor->type != TYPE_BOOL) {
        memcpy(data, source, (size_t)(count * width));
        return true;
    }
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *element = source + width * (layout.column_major ? column_major_position(tensor, i) : i);
        for (int64_t byte = 0; byte < width; byte++)
            data[i * width + byte] = element[layout.swapped ? width - 1 - byte : byte];
        if (tensor->type == TYPE_BOOL)
            data[i] = data[i] != 0;
    }
    return true;
}

bool npy_recognizes(const uint8_t *bytes, size_t size_bytes)
{
    return bytes_start_with(bytes, size_bytes, MAGIC);
}

/* Returns the header, and sets where the elements start. */
static const char *read_header(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes, size_t *start)
{
    if (size_bytes < LENGTH_OFFSET || !npy_recognizes(bytes, size_bytes)) {
        cx_fail(cx, "%s is not a .npy file or a .npz archive; write one with numpy.save, or name raw elements *.bin",
                path);
        return NULL;
    }
    int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3) {
        cx_fail(cx, "%s has version %d of the .npy format; Tenon reads 1 to 3", path, version);
        return NULL;
    }
    size_t header_start = LENGTH_OFFSET + (version == 1 ? 2 : 4), length = 0;
    for (size_t i = header_start; i > LENGTH_OFFSET && header_start <= size_bytes; i--)
        length = length << 8 | bytes[i - 1];
    if (header_start > size_bytes || length > size_bytes - header_start) {
        cx_fail(cx, "%s is cut off within its header", path);
        return NULL;
    }
    *start = header_start + length;
    return cx_substring(cx, (const char *)bytes + header_start, length);
}

Tensor *npy_decode(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes)
{
    size_t start = 0;
    const char *header = read_header(cx, path, bytes, size_bytes, &start);
    if (!header)
        return NULL;
    Tensor *tensor = tensor_new(cx, path, TYPE_U8, 0, NULL);
    Layout layout = {.column_major = !strncmp(header_value(header, "fortran_order"), "True", 4)};
    if (!read_type(cx, header, tensor, &layout) || !read_shape(cx, header, tensor))
        return NULL;
    if ((uint64_t)tensor_bytes(tensor) > size_bytes - start) {
        cx_fail(cx, "%s is cut off: %s needs %" PRId64 " bytes, but it has %zu", path, tensor_type_text(cx, tensor),
                tensor_bytes(tensor), size_bytes - start);
        return NULL;
    }
    return read_elements(cx, bytes + start, layout, tensor) ? tensor : NULL;
}

bool npy_take_raw_elements(Context *cx, const uint8_t *bytes, Tensor *tensor)
{
    return read_elements(cx, bytes, (Layout){.swapped = native_byte_order() != '<'}, tensor);
}

const uint8_t *npy_encode(Context *cx, const Tensor *tensor, size_t *size_bytes)
{
    enum { HEADER_START = LENGTH_OFFSET + 2 };
    Text header = {.cx = cx};
    text_printf(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                type_bytes(tensor->type) == 1 ? '|' : native_byte_order(), type_code(cx, tensor->type));
    for (int axis = 0; axis < tensor->rank; axis++)
        text_printf(&header, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    text_add(&header, tensor->rank == 1 ? ",), }" : "), }");
    int spaces = DATA_ALIGNMENT - 1 - (int)((HEADER_START + header.length) % DATA_ALIGNMENT);
    text_printf(&header, "%*s\n", spaces, "");

    size_t data_bytes = (size_t)tensor_bytes(tensor);
    *size_bytes = HEADER_START + header.length + data_bytes;
    uint8_t *bytes = cx_alloc_data(cx, *size_bytes);
    if (cx->failed)
        return NULL;
    memcpy(bytes, MAGIC "\1", LENGTH_OFFSET);
    bytes[LENGTH_OFFSET] = (uint8_t)header.length;
    bytes[LENGTH_OFFSET + 1] = (uint8_t)(header.length >> 8);
    memcpy(bytes + HEADER_START, text_string(&header), header.length);
    if (data_bytes)
        memcpy(bytes + HEADER_START + header.length, tensor->data, data_bytes);
    return bytes;
}

const char *npy_tensor_dtype(Context *cx, const Tensor *tensor)
{
    return type_long_name(cx, tensor->type);
}
