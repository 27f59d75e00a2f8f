/* A tensor as a TFLite file declares it: its type, its quantisation and its data. */
#include "import/importer.h"
#include "import/stored.h"
#include "import/tflite/operators.h"

#include <string.h>

/* Field numbers in the schema. */
enum { TENSOR_SHAPE = 0, TENSOR_TYPE = 1, TENSOR_BUFFER = 2, TENSOR_NAME = 3, TENSOR_QUANTIZATION = 4 };
enum { TENSOR_SPARSITY = 6, TYPE_CODE_COMPLEX64 = 8 };
enum { QUANTIZATION_SCALE = 2, QUANTIZATION_ZERO_POINT = 3, QUANTIZATION_DETAILS_TYPE = 4, QUANTIZATION_AXIS = 6 };
enum { BUFFER_DATA = 0, BUFFER_OFFSET = 1, BUFFER_SIZE = 2 };

/* In the order of the schema's TensorType. TYPE_INDEX marks those that Tenon lacks. A RESOURCE is a variable's number.
 */
static const struct {
    const char *name;
    Type type;
} tensor_types[] = {
    {"FLOAT32", TYPE_F32},   {"FLOAT16", TYPE_F16},  {"INT32", TYPE_I32},     {"UINT8", TYPE_U8},
    {"INT64", TYPE_I64},     {"STRING", TYPE_INDEX}, {"BOOL", TYPE_BOOL},     {"INT16", TYPE_I16},
    {"COMPLEX64", TYPE_F32}, {"INT8", TYPE_I8},      {"FLOAT64", TYPE_F64},   {"COMPLEX128", TYPE_INDEX},
    {"UINT64", TYPE_U64},    {"RESOURCE", TYPE_I32}, {"VARIANT", TYPE_INDEX}, {"UINT32", TYPE_U32},
    {"UINT16", TYPE_U16},    {"INT4", TYPE_I4},      {"BFLOAT16", TYPE_BF16},
};

bool tflite_is_complex(FlatTable tensor)
{
    return flat_integer(tensor, TENSOR_TYPE, TYPE_U8, 0) == TYPE_CODE_COMPLEX64;
}

static bool read_type(Context *cx, FlatTable table, Tensor *tensor)
{
    int64_t code = flat_integer(table, TENSOR_TYPE, TYPE_U8, 0);
    if (code >= COUNT_OF(tensor_types))
        return cx_fail(cx, "tensors of type %" PRId64 " are not supported", code);
    if (tensor_types[code].type == TYPE_INDEX)
        return cx_fail(cx, "%s tensors are not supported", tensor_types[code].name);
    tensor->type = tensor_types[code].type;
    FlatVector shape = flat_vector(table, TENSOR_SHAPE, TYPE_I32);
    if (shape.count + tflite_is_complex(table) > MAX_RANK)
        return cx_fail(cx, "`%s` has more than %d axes", tensor->name, MAX_RANK);
    for (; tensor->rank < shape.count; tensor->rank++)
        tensor->shape[tensor->rank] = flat_element(shape, tensor->rank).integer;
    if (tflite_is_complex(table))
        tensor->shape[tensor->rank++] = 2;
    return true;
}

/* A bias has scales too, but they follow from those of the data and the weights. */
static bool read_quantization(Context *cx, FlatTable table, Tensor *tensor)
{
    FlatVector scales = flat_vector(table, QUANTIZATION_SCALE, TYPE_F32);
    FlatVector zero_points = flat_vector(table, QUANTIZATION_ZERO_POINT, TYPE_I64);
    if (flat_integer(table, QUANTIZATION_DETAILS_TYPE, TYPE_U8, 0))
        return cx_fail(cx, "custom quantisation is not supported");
    if (!scales.count || !type_is_integer(tensor->type) || type_bytes(tensor->type) > 2)
        return true;
    if (zero_points.count > 1 && zero_points.count != scales.count)
        return cx_fail(cx, "`%s` has %" PRId64 " scales but %" PRId64 " zero points", tensor->name, scales.count,
                       zero_points.count);
    float *scale_values = cx_alloc_data(cx, sizeof(float) * (size_t)scales.count);
    int64_t *zero_point_values = cx_alloc_data(cx, sizeof(int64_t) * (size_t)scales.count);
    if (!scale_values || !zero_point_values)
        return false;
    for (int64_t i = 0; i < scales.count; i++) {
        scale_values[i] = (float)flat_element(scales, i).real;
        zero_point_values[i] = zero_points.count ? flat_element(zero_points, i % zero_points.count).integer : 0;
    }
    int axis = (int)flat_integer(table, QUANTIZATION_AXIS, TYPE_I32, 0);
    tensor->quantization = (Quantization){(int)scales.count, axis, scale_values, zero_point_values, 0};
    return true;
}

Quantization tflite_read_scales(Context *cx, FlatTable table)
{
    Tensor narrow = {.name = tflite_text(cx, table, TENSOR_NAME), .type = TYPE_I16};
    read_quantization(cx, flat_table(table, TENSOR_QUANTIZATION), &narrow);
    return narrow.quantization;
}

Quantization tflite_read_scale(Context *cx, FlatTable table)
{
    Quantization one = tflite_read_scales(cx, table);
    if (one.count != 1 || !(one.scales[0] > 0))
        cx_fail(cx, "`%s` must have one positive scale and a zero point", tflite_text(cx, table, TENSOR_NAME));
    return one;
}

/* The data is copied only if the file does not align it. Models over 2 GB keep it after the FlatBuffer. */
static bool read_data(Context *cx, FlatTable table, FlatVector buffers, Tensor *tensor)
{
    int64_t number = flat_integer(table, TENSOR_BUFFER, TYPE_U32, 0);
    if (!number)
        return true;
    FlatTable buffer = flat_table_at(buffers, number);
    FlatVector inside = flat_vector(buffer, BUFFER_DATA, TYPE_U8);
    uint64_t offset = (uint64_t)flat_integer(buffer, BUFFER_OFFSET, TYPE_U64, 0);
    uint64_t size_bytes =
        offset > 1 ? (uint64_t)flat_integer(buffer, BUFFER_SIZE, TYPE_U64, 0) : (uint64_t)inside.count;
    const uint8_t *bytes = flat_bytes(table.buffer, offset > 1 ? offset : inside.position, size_bytes);
    if (bytes && flat_table(table, TENSOR_SPARSITY).position)
        return tflite_densify(cx, flat_table(table, TENSOR_SPARSITY), (FlatBuffer){bytes, .size_bytes = size_bytes},
                              tensor);
    if (!bytes || !size_bytes)
        return true;
    if ((uint64_t)tensor_bytes(tensor) > size_bytes << type_is_nibble(tensor->type))
        return cx_fail(cx, "`%s` is %s, but the model has only %" PRIu64 " bytes for it", tensor->name,
                       tensor_type_text(cx, tensor), size_bytes);
    if (type_is_nibble(tensor->type))
        bytes = unpack_bits(cx, bytes, tensor_elements(tensor), 4);
    tensor->data = bytes;
    if ((uintptr_t)bytes % (uintptr_t)type_bytes(tensor->type) == 0)
        return true;
    void *data = cx_alloc_data(cx, (size_t)tensor_bytes(tensor) + 1);
    tensor->data = data ? memcpy(data, bytes, (size_t)tensor_bytes(tensor)) : NULL;
    return data != NULL;
}

const char *tflite_text(Context *cx, FlatTable table, int field)
{
    FlatVector chars = flat_vector(table, field, TYPE_U8);
    size_t length = chars.count < MOST_NAME_BYTES ? (size_t)chars.count : MOST_NAME_BYTES;
    return printable_name(cx, cx_substring(cx, (const char *)table.buffer->bytes + chars.position, length));
}

Tensor *tflite_read_tensor(Context *cx, FlatTable table, FlatVector buffers, int64_t number)
{
    const char *name = tflite_text(cx, table, TENSOR_NAME);
    Tensor *tensor = tensor_new(cx, *name ? name : cx_format(cx, "tensor_%" PRId64, number), TYPE_F32, 0, NULL);
    if (!read_type(cx, table, tensor) || !read_quantization(cx, flat_table(table, TENSOR_QUANTIZATION), tensor) ||
        !read_data(cx, table, buffers, tensor))
        return NULL;
    return cx->failed ? NULL : tensor;
}
