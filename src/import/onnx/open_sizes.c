/* Which of ONNX's operators take open sizes. Any other computes with its shapes as numbers, so it is refused. */
#include "import/onnx/onnx.h"

/* Besides the whole families below. The built-in operators that they call may still refuse. */
static const char any_axis[] =
    "Concat ConcatFromSequence DequantizeLinear DynamicQuantizeLinear Einsum Expand EyeLike Flatten Gather "
    "GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Identity If Loop MatMul MatMulInteger "
    "OneHot Optional OptionalGetElement OptionalHasElement Pad QLinearMatMul QuantizeLinear Reshape Resize Scan Scatter "
    "ScatterElements ScatterND SequenceConstruct SequenceInsert Shape Size Slice Split SplitToSequence Squeeze Tile "
    "TopK Transpose Trilu Unsqueeze Upsample com.microsoft.DequantizeLinear com.microsoft.QGemm com.microsoft.QLinearAdd "
    "com.microsoft.QLinearConcat com.microsoft.QLinearGlobalAveragePool com.microsoft.QLinearLeakyRelu "
    "com.microsoft.QLinearMul com.microsoft.QLinearSigmoid com.microsoft.QLinearSoftmax com.microsoft.QuantizeLinear "
    "com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat com.microsoft.MatMulNBits "
    "com.microsoft.GatherBlockQuantized";

/* Of their first input: along the batch, or also along a line or an image. */
static const char first_axis[] = "ConvTranspose DepthToSpace SpaceToDepth";
static const char windows[] =
    "AveragePool Conv ConvInteger LpPool MaxPool QLinearConv com.microsoft.QLinearAveragePool";

static bool takes_axis(const OnnxOperator *op, const View *x, int axis)
{
    return text_has_word(windows, op->name) ? !axis || (axis > 1 && x->rank <= 4)
                                            : !axis && text_has_word(first_axis, op->name);
}

static bool takes_any_axis(const OnnxOperator *op)
{
    return onnx_operator_in(onnx_math_operators, op->name) || onnx_operator_in(onnx_norm_operators, op->name) ||
           onnx_operator_in(onnx_attention_operators, op->name) ||
           onnx_operator_in(onnx_recurrent_operators, op->name) || text_has_word(any_axis, op->name);
}

void node_refuse_open_inputs(OnnxNode *node)
{
    Context *cx = node->cx;
    for (int i = 0; i < node->inputs.count; i++) {
        const View *input = node->inputs.items[i];
        for (int axis = 0; input && axis < input->rank; axis++)
            if (size_is_open(input->shape[axis]) && !takes_any_axis(node->op) &&
                (i || !takes_axis(node->op, input, axis)))
                cx_fail(cx, "`%s` is %s, but this operator needs a fixed size along axis %d; give --dim one value",
                        input->base->name, view_type_text(cx, input), axis);
    }
}
