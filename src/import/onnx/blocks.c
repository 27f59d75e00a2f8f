/* ONNX Runtime's operators on weights that are quantised in blocks, and packed into bytes. */
#include "import/onnx/onnx.h"

#include "import/stored.h"

#include <string.h>

/* The first `length` elements of each of the rows of bytes that `view` holds. */
static const View *unpacked_rows(OnnxNode *node, const View *view, int64_t rows, int64_t length, int bits)
{
    Context *cx = node->cx;
    const Tensor *packed = view_tensor(node->builder, view);
    int64_t row_bytes = packed ? tensor_elements(packed) / rows : 0;
    if (!packed || packed->type != TYPE_U8 || row_bytes * rows != tensor_elements(packed) ||
        row_bytes * 8 < length * bits)
        cx_fail(cx, "`%s` is %s, but it must be bytes for %" PRId64 " rows of %" PRId64 " elements of %d bits",
                view->base->name, view_type_text(cx, view), rows, length, bits);
    int64_t padded = row_bytes * 8 / bits;
    uint8_t *elements = packed && !cx->failed ? unpack_bits(cx, packed->data, rows * padded, bits) : NULL;
    for (int64_t row = 1; elements && padded > length && row < rows; row++)
        memmove(elements + row * length, elements + row * padded, (size_t)length);
    const View *result = view_constant(cx, bits < 8 ? TYPE_U4 : TYPE_U8, 2, (int64_t[]){rows, length}, elements);
    result->base->name = view->base->name;
    return result;
}

static const View *widened_rows(OnnxNode *node, int64_t rows, int64_t length, bool rounds_data)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    int64_t block = node_size(node, "block_size", 1), shape[] = {rows, (length - 1) / block + 1};
    int bits = (int)node_size(node, "bits", 1);
    if (cx->failed)
        return view_poison(cx);
    const View *elements = unpacked_rows(node, node_input(node, "packed"), rows, length, bits),
               *zero = node_input(node, "zero_points");
    zero = !zero                       ? view_number(cx, elements->type, 1 << (bits - 1))
           : type_is_float(zero->type) ? view_reshape(builder, zero, 2, shape)
                                       : unpacked_rows(node, zero, rows, shape[1], bits);
    const View *scales = view_reshape(builder, node_input(node, "scales"), 2, shape);
    return build_widened(builder, ARGUMENTS(elements, scales, zero, with_int("axis", 1), with_int("block", block),
                                            with_flag("rounds_data", rounds_data)));
}

/* Level 4 lets the data be rounded to 8 bits. */
static void import_matmul(OnnxNode *node)
{
    if (node_has(node, "g_idx"))
        cx_fail(node->cx, "its input `g_idx` is not supported; quantise the model without reordering its channels");
    if (!node_has(node, "K") || !node_has(node, "N") || !node_has(node, "block_size"))
        cx_fail(node->cx, "it needs the attributes K, N and block_size");
    const View *w =
        widened_rows(node, node_size(node, "N", 1), node_size(node, "K", 1), node_integer(node, "accuracy_level") == 4);
    node_give(node, BUILD(node->builder, "dense(a, b, c, keep_dims=true)", node->inputs.items[0], w,
                          node_input(node, "bias")));
}

static void import_gather(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *table = node->inputs.items[0];
    int axis = view_axis(cx, table, node_integer(node, "quantize_axis"));
    if (type_is_nibble(table->type))
        table = build_widened(node->builder,
                              ARGUMENTS(table, node_input(node, "scales"), node_input(node, "zero_points"),
                                        with_int("axis", axis), with_int("block", node_size(node, "block_size", 1))));
    else if (table->rank == 2 && axis == 1 && view_elements(table))
        table = widened_rows(node, table->shape[0], table->shape[1] * 8 / node_size(node, "bits", 1), false);
    else
        cx_fail(cx, "a table of bytes must have 2 axes, and blocks along the second");
    node_give(node, BUILD(node->builder, "gather(a, b, axis=c)", table, node->inputs.items[1],
                          node_integer(node, "gather_axis")));
}

const OnnxOperator onnx_block_operators[] = {
    {"com.microsoft.GatherBlockQuantized", "packed! indices scales! zero_points?!",
     "bits=4|2|8 block_size=128 gather_axis=0 quantize_axis=1", import_gather, NULL},
    {"com.microsoft.MatMulNBits", "a packed! scales! zero_points?! g_idx? bias?",
     "K N accuracy_level=0 bits=4|2|8 block_size", import_matmul, NULL},
    {0},
};
