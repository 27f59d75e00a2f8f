/* Which of TFLite's operators take open sizes. Any other computes with its shapes as numbers, so it is refused. */
#include "import/tflite/operators.h"

#include <string.h>

/* Besides the elementwise operators and the reductions. The built-in operators that they call may still refuse. */
static const char any_axis[] =
    "AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CONCATENATION CONV_2D CUMSUM DEPTHWISE_CONV_2D EMBEDDING_LOOKUP EXPAND_DIMS "
    "FULLY_CONNECTED GATHER MAX_POOL_2D MIRROR_PAD ONE_HOT PACK PAD PADV2 QUANTIZE RANK RESHAPE RESIZE_NEAREST_NEIGHBOR "
    "REVERSE_V2 SHAPE SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK ZEROS_LIKE";
static const char first_axis[] =
    "BATCH_TO_SPACE_ND DEPTH_TO_SPACE RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH TRANSPOSE_CONV";

bool tflite_require_fixed(const TfliteNode *node, const View *x, int axis)
{
    return !size_is_open(x->shape[axis]) ||
           cx_fail(node->cx, "`%s` is %s, but this operator needs a fixed size along axis %d; give --dim one value",
                   x->base->name, view_type_text(node->cx, x), axis);
}

bool tflite_takes_open_inputs(const TfliteNode *node)
{
    const char *name = node->op->name;
    bool takes_any = text_has_word(any_axis, name);
    for (const TfliteOperator *row = tflite_math_operators; row->name; row++)
        takes_any |=
            row == node->op && (strcmp(name, "REDUCE_PROD") != 0 || !node->declared.items[0]->quantization.count);
    for (int i = 0; i < node->inputs.count; i++) {
        const View *input = node->inputs.items[i];
        bool is_complex = tflite_is_complex(tflite_stored_input(node, i));
        for (int axis = text_has_word(first_axis, name); input && (!takes_any || is_complex) && axis < input->rank;
             axis++)
            tflite_require_fixed(node, input, axis);
    }
    return !node->cx->failed;
}
