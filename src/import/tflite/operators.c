#include "import/tflite/operators.h"
#include "ir/linear.h"

#include <math.h>
#include <string.h>

/* In the order of their codes. */
static const char builtin_names[] =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR "
    "FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC "
    "LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH "
    "SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER "
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE "
    "BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM "
    "ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE "
    "TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK "
    "LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL "
    "FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL "
    "REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND "
    "HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM "
    "BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS "
    "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE "
    "ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU "
    "DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 "
    "UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT";

const char *tflite_operator_name(Context *cx, int64_t code)
{
    const char *name = builtin_names;
    for (int64_t i = 0; name && i < code; i++)
        name = strchr(name + 1, ' ');
    if (!name || code < 0)
        return cx_format(cx, "operator %" PRId64, code);
    name += *name == ' ';
    return cx_substring(cx, name, strcspn(name, " "));
}

static const TfliteOperator *const families[] = {
    tflite_layer_operators,     tflite_math_operators,   tflite_shape_operators,    tflite_state_operators,
    tflite_complex_operators,   tflite_signal_operators, tflite_indexing_operators, tflite_integer_operators,
    tflite_volume_operators,    tflite_stream_operators, tflite_control_operators,  tflite_moving_operators,
    tflite_detection_operators, tflite_decode_operators};

const TfliteOperator *tflite_operator(const char *name)
{
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const TfliteOperator *op = families[family]; op->name; op++)
            if (!strcmp(op->name, name))
                return op;
    return NULL;
}

NameList tflite_supported_names(Context *cx)
{
    NameList names = {0};
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const TfliteOperator *op = families[family]; op->name; op++)
            vec_push(cx, &names, op->name);
    return names;
}

int64_t tflite_option(const TfliteNode *node, int field, Type type)
{
    return flat_integer(node->options, field, type, 0);
}

int64_t tflite_custom_option(const TfliteNode *node, const char *key, int64_t least, int64_t most)
{
    double value;
    if (!flex_find_number(node->custom_options, key, &value))
        cx_fail(node->cx, "its options lack a number for `%s`", key);
    else if (!(value >= (double)least && value <= (double)most))
        cx_fail(node->cx, "its option `%s` is %g, but it must be from %" PRId64 " to %" PRId64, key, value, least,
                most);
    return node->cx->failed ? least : (int64_t)value;
}

const View *tflite_input(const TfliteNode *node, int position)
{
    return position < node->inputs.count ? node->inputs.items[position] : NULL;
}

FlatTable tflite_stored_input(const TfliteNode *node, int position)
{
    return tflite_input(node, position)
               ? flat_table_at(node->tensors, flat_element(node->input_numbers, position).integer)
               : (FlatTable){0};
}

FlatTable tflite_stored_result(const TfliteNode *node, int position)
{
    return flat_table_at(node->tensors, flat_element(node->result_numbers, position).integer);
}

bool tflite_flag(const TfliteNode *node, int field)
{
    return tflite_option(node, field, TYPE_U8) != 0;
}

ShortList tflite_list(const TfliteNode *node, int position, const char *what)
{
    const View *list = node->inputs.items[position];
    ShortList result = {0};
    if (!type_is_integer(list->type) || view_elements(list) > COUNT_OF(result.items))
        cx_fail(node->cx, "its %s must be a short list of integers", what);
    else if (tensors_find(node->builder->graph->inputs, list->base) >= 0)
        cx_fail(node->cx, "its %s must be known when building, but it is an input; fix that with --const %s=FILE.npy",
                what, list->base->name);
    else if (view_size_values(node->builder, list))
        cx_fail(node->cx, "its %s must be fixed, but it follows from open sizes; give --dim one value", what);
    else if (!list->base->data)
        cx_fail(node->cx,
                "its %s must be known when building, but it depends on data; convert the model with fixed "
                "sizes, or end it before this operator",
                what);
    for (; !node->cx->failed && result.count < view_elements(list); result.count++) {
        int64_t value = view_element(list, result.count).integer;
        result.items[result.count] = int64_clamp(value, -INT32_MAX, INT32_MAX);
    }
    return result;
}

ShortList tflite_sizes(const TfliteNode *node, int position, const char *what)
{
    const View *list = node->inputs.items[position];
    const int64_t *sizes = view_size_values(node->builder, list);
    ShortList result = {0};
    if (!sizes || view_elements(list) > COUNT_OF(result.items))
        return tflite_list(node, position, what);
    for (; result.count < view_elements(list); result.count++)
        result.items[result.count] = sizes[result.count];
    return result;
}

static ShortList with_count(const TfliteNode *node, ShortList list, const char *what, int count)
{
    if (list.count != count)
        cx_fail(node->cx, "its %s must have %d entries, not %d", what, count, list.count);
    return list;
}

ShortList tflite_list_of(const TfliteNode *node, int position, const char *what, int count)
{
    return with_count(node, tflite_list(node, position, what), what, count);
}

ShortList tflite_sizes_of(const TfliteNode *node, int position, const char *what, int count)
{
    return with_count(node, tflite_sizes(node, position, what), what, count);
}

int64_t tflite_number(const TfliteNode *node, int position, const char *what)
{
    return tflite_list_of(node, position, what, 1).items[0];
}

const View *tflite_call(TfliteNode *node, const char *op, ArgumentList arguments)
{
    Layer *layer = layer_on_views(node->builder, op, arguments);
    return view_of(node->cx, build_layer(node->builder, layer, node->declared.items[0]));
}

const View *tflite_plain(TfliteNode *node, const View *x)
{
    return build_relabelled(node->builder, x, (Quantization){0});
}

const View *tflite_reals(TfliteNode *node, const View *x)
{
    return x->base->quantization.count ? BUILD(node->builder, "dequantize", x) : x;
}

/* Integer kernels take bytes at least. Old converters declared signed weights as UINT8, with the zero point 0. */
const View *tflite_weights(TfliteNode *node, const View *weights)
{
    Context *cx = node->cx;
    if (!weights || !weights->base->data || !weights->base->quantization.count || !node->declared.count || cx->failed)
        return weights;
    Tensor *own = cx_copy(cx, weights->base, sizeof *own);
    if (node->declared.items[0]->type != TYPE_F32) {
        if (own->type != TYPE_I4)
            return weights;
        return build_relabelled(node->builder, build_cast(node->builder, tflite_plain(node, weights), TYPE_I8),
                                own->quantization);
    }
    if (own->type == TYPE_U8 && !own->quantization.zero_points[0])
        own->type = TYPE_I8;
    return build_dequantized(node->builder, view_of(cx, own), true); /* TFLite too rounds the data to 8 bits */
}

void tflite_give(TfliteNode *node, const View *result)
{
    Context *cx = node->cx;
    if (node->results.count == node->declared.count)
        cx_fail(cx, "it gives more results than the %d that it lists", node->declared.count);
    if (cx->failed)
        return;
    const Tensor *declared = node->declared.items[node->results.count];
    if (result->type != declared->type)
        cx_fail(cx, "its result is declared %s, but it gives %s", type_name(declared->type), type_name(result->type));
    node->builder->name = declared->name;
    result = build_relabelled(node->builder, view_settled(node->builder, result), declared->quantization);
    vec_push(cx, &node->results, view_tensor(node->builder, result));
}

/* In the order of the schema's ActivationFunctionType. */
static const struct {
    const char *name;
    double least, most;
} activations[] = {{"none", 0, 0}, {"relu", 0, INFINITY}, {"relu_n1_to_1", -1, 1}, {"relu6", 0, 6}};

static int activation_code(const TfliteNode *node, int field)
{
    enum { TANH = 4 };
    int code = (int)tflite_option(node, field, TYPE_U8);
    if (code < COUNT_OF(activations))
        return code;
    cx_fail(node->cx, "its fused activation %s is not supported",
            code == TANH ? "TANH" : cx_format(node->cx, "%d", code));
    return 0;
}

Value tflite_activation(const TfliteNode *node, int field)
{
    int code = activation_code(node, field);
    return only_if(code, with_word("activation", activations[code].name));
}

const View *tflite_clip(TfliteNode *node, const View *x, double least, double most)
{
    Type type = x->base->quantization.count ? TYPE_F32 : x->type;
    if (least == 0 && isinf(most))
        return TFLITE_CALL(node, "relu", x);
    return TFLITE_CALL(node, "clip", x, view_number(node->cx, type, least), view_number(node->cx, type, most));
}

const View *tflite_activate(TfliteNode *node, const View *x, int field)
{
    int code = activation_code(node, field);
    return code ? tflite_clip(node, x, activations[code].least, activations[code].most) : x;
}
