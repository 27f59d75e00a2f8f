/* TFLite's elementwise operators and reductions. */
#include "import/tflite/operators.h"

#include <math.h>
#include <string.h>

static void import_call(TfliteNode *node)
{
    tflite_give(node, TFLITE_CALL(node, node->op->text, node->inputs));
}

/* TFLite compares 16-bit values as they are, whatever their scales. */
static void import_comparison(TfliteNode *node)
{
    int mirrors = !strncmp(node->op->name, "GREATER", strlen("GREATER"));
    ViewList sides = OPERANDS(node->inputs.items[mirrors], node->inputs.items[!mirrors]);
    vec_each (side, sides)
        *side = (*side)->type == TYPE_I16 ? tflite_plain(node, *side) : *side;
    tflite_give(node, TFLITE_CALL(node, node->op->text, sides));
}

/* TFLite picks one of the last two as it is, whatever its scale. */
static void import_choice(TfliteNode *node)
{
    const View **last = &vec_last(node->inputs);
    for (int i = -1; i <= 0; i++)
        last[i] = build_relabelled(node->builder, last[i], node->declared.items[0]->quantization);
    import_call(node);
}

static void import_elu(TfliteNode *node)
{
    tflite_give(node, TFLITE_CALL(node, "elu", node->inputs.items[0], view_number(node->cx, TYPE_F32, 1)));
}

static void import_recipe(TfliteNode *node)
{
    vec_each (input, node->inputs)
        if ((*input)->base->quantization.count)
            cx_fail(node->cx, "quantised data is not supported here");
    tflite_give(node, BUILD(node->builder, node->op->text, node->inputs));
}

static bool has_power_of_two_scale(const Tensor *tensor)
{
    if (tensor->type != TYPE_I16 || tensor->quantization.count != 1 || tensor->quantization.zero_points[0])
        return false;
    float exponent = log2f(tensor->quantization.scales[0]);
    return fabsf(exponent - roundf(exponent)) < 1e-3F;
}

/* With the option pot_scale_int16, and such scales, an addend with finer steps is rounded to the result's first. */
static void round_addends(TfliteNode *node)
{
    const Tensor *y = node->declared.items[0];
    bool rounds = node->options.position && flat_integer(node->options, 1, TYPE_U8, 1) && has_power_of_two_scale(y);
    vec_each (input, node->inputs)
        rounds &= has_power_of_two_scale((*input)->base);
    for (int i = 0; i < node->inputs.count && rounds; i++) {
        const View *x = node->inputs.items[i];
        int shift = (int)roundf(log2f(y->quantization.scales[0] / x->base->quantization.scales[0]));
        if (shift < 0 || shift > 30)
            continue;
        x = tflite_plain(node, x);
        if (shift)
            x = BUILD(node->builder, "cast(shift_right(add(a, add(shift_right(a, 31), b)), c), to=i16)",
                      build_cast(node->builder, x, TYPE_I32), 1 << (shift - 1), shift);
        node->inputs.items[i] = build_relabelled(node->builder, x, y->quantization);
    }
}

static void import_add(TfliteNode *node)
{
    const Tensor *a = node->inputs.items[0]->base;
    round_addends(node);
    if (type_is_float(a->type) || a->quantization.count)
        tflite_give(node, TFLITE_CALL(node, "add", node->inputs, tflite_activation(node, 0)));
    else
        tflite_give(node, tflite_activate(node, TFLITE_CALL(node, "add", node->inputs), 0));
}

static void import_activated(TfliteNode *node)
{
    const Tensor *a = node->inputs.items[0]->base;
    bool truncates = !strcmp(node->op->text, "div") && type_is_integer(a->type) && !a->quantization.count;
    const View *result = TFLITE_CALL(node, truncates ? "div_trunc" : node->op->text, node->inputs);
    tflite_give(node, tflite_activate(node, result, 0));
}

static void import_sub(TfliteNode *node)
{
    round_addends(node);
    import_activated(node);
}

static void import_pow(TfliteNode *node)
{
    tflite_give(node,
                TFLITE_CALL(node, type_is_float(node->inputs.items[0]->type) ? "pow" : "integer_pow", node->inputs));
}

static void import_floor_division(TfliteNode *node)
{
    const View *quotient = TFLITE_CALL(node, "div", node->inputs);
    tflite_give(node, type_is_float(quotient->type) ? TFLITE_CALL(node, "floor", quotient) : quotient);
}

static void import_clip(TfliteNode *node)
{
    bool is_signed = !strcmp(node->op->name, "RELU_N1_TO_1");
    tflite_give(node,
                tflite_clip(node, node->inputs.items[0], is_signed ? -1 : 0, strcmp(node->op->name, "RELU6") ? 1 : 6));
}

static void import_leaky_relu(TfliteNode *node)
{
    const View *slope = view_number(node->cx, TYPE_F32, flat_float(node->options, 0));
    tflite_give(node, TFLITE_CALL(node, "prelu", node->inputs.items[0], slope));
}

static void import_gelu(TfliteNode *node)
{
    tflite_give(node, TFLITE_CALL(node, tflite_flag(node, 0) ? "gelu_tanh" : "gelu", node->inputs));
}

/* Constant halves are widened now, so that they can be moved and joined, and narrowed again at the end. */
static void import_dequantize(TfliteNode *node)
{
    const View *x = node->inputs.items[0];
    if (type_is_half(x->type)) {
        node->builder->half_types |= 1U << x->type;
        x = build_cast(node->builder, x, TYPE_F32);
    } else if (x->base->data && x->base->quantization.count &&
               (view_elements(x) >= LEAST_STORED_ELEMENTS || type_is_nibble(x->type))) {
        x = build_dequantized(node->builder, x, false);
    } else {
        x = TFLITE_CALL(node, "dequantize", node->inputs);
    }
    tflite_give(node, x);
}

static void import_cast(TfliteNode *node)
{
    tflite_give(node,
                build_cast(node->builder, tflite_plain(node, node->inputs.items[0]), node->declared.items[0]->type));
}

static void import_softmax(TfliteNode *node)
{
    float beta = flat_float(node->options, 0);
    tflite_give(node, TFLITE_CALL(node, "softmax", node->inputs, only_if(beta != 1, with_f32("beta", beta))));
}

static Value reduced_axes(const TfliteNode *node)
{
    ShortList axes = tflite_list(node, 1, "axes");
    return with_list(node->cx, "axes", axes.items, axes.count);
}

static void import_reduction(TfliteNode *node)
{
    tflite_give(node, TFLITE_CALL(node, node->op->text, node->inputs.items[0], reduced_axes(node),
                                  with_flag("keep_dims", tflite_flag(node, 0))));
}

static void import_product(TfliteNode *node)
{
    (node->inputs.items[0]->base->quantization.count ? tflite_import_quantized_product : import_reduction)(node);
}

static void import_position(TfliteNode *node)
{
    tflite_give(node, TFLITE_CALL(node, node->op->text, node->inputs.items[0],
                                  with_int("axis", tflite_number(node, 1, "axis")),
                                  with_word("to", type_name(node->declared.items[0]->type))));
}

/* The older operator's condition may be a vector, which chooses whole rows. */
static void import_select(TfliteNode *node)
{
    const View **inputs = node->inputs.items;
    if (inputs[0]->rank == 1)
        inputs[0] = view_with_last_axes(node->cx, inputs[0], inputs[1]->rank);
    import_choice(node);
}

/* Bools go through u8. */
static void import_logical_reduction(TfliteNode *node)
{
    tflite_give(node, BUILD(node->builder, node->op->text, node->inputs, reduced_axes(node),
                            with_flag("keep_dims", tflite_flag(node, 0))));
}

/* The signs of zeros count, as they do in C. */
static void import_atan2(TfliteNode *node)
{
    const View *const *inputs = node->inputs.items;
    const View *angle = BUILD(
        node->builder, "where(equal(abs(a), abs(b)), where(equal(a, 0), 0, 0.7853981633974483), atan(abs(div(a, b))))",
        node->inputs);
    angle = BUILD(node->builder, "where(less(add(a, div(1, a)), 0), sub(3.141592653589793, b), b)", inputs[1], angle);
    tflite_give(node, BUILD(node->builder, "where(less(add(a, div(1, a)), 0), neg(b), b)", inputs[0], angle));
}

/* The range is moved so that 0 is one of its steps. */
static void import_fake_quantization(TfliteNode *node)
{
    Context *cx = node->cx;
    float least = flat_float(node->options, 0), most = flat_float(node->options, 1);
    int64_t bits = tflite_option(node, 2, TYPE_I32);
    if (!(least < most) || bits < 2 || bits > 16) {
        cx_fail(cx, "it needs a range that is not empty, and from 2 to 16 bits");
        return;
    }
    float steps = (float)((1 << bits) - 1 - (tflite_option(node, 3, TYPE_U8) != 0)), scale = (most - least) / steps;
    float zero = fminf(fmaxf(roundf(-least / scale), 0), steps);
    tflite_give(node, BUILD(node->builder, "add(mul(floor(add(mul(sub(clip(a, b, c), b), div(1, d)), 0.5)), d), b)",
                            node->inputs, -zero * scale, (steps - zero) * scale, scale));
}

const TfliteOperator tflite_math_operators[] = {
    {"ABS", 0, 1, 1, import_call, "abs"},
    {"ADD", 11, 2, 2, import_add, NULL},
    {"ARG_MAX", 0, 2, 2, import_position, "arg_max"},
    {"ARG_MIN", 0, 2, 2, import_position, "arg_min"},
    {"ATAN2", 0, 2, 2, import_atan2, NULL},
    {"BITWISE_XOR", 0, 2, 2, import_recipe, "bit_xor(a, b)"},
    {"CAST", 0, 1, 1, import_cast, NULL},
    {"CEIL", 0, 1, 1, import_call, "ceil"},
    {"COS", 0, 1, 1, import_call, "cos"},
    {"DEQUANTIZE", 0, 1, 1, import_dequantize, NULL},
    {"DIV", 29, 2, 2, import_activated, "div"},
    {"ELU", 0, 1, 1, import_elu, NULL},
    {"EQUAL", 0, 2, 2, import_comparison, "equal"},
    {"EXP", 0, 1, 1, import_call, "exp"},
    {"FAKE_QUANT", 58, 1, 1, import_fake_quantization, NULL},
    {"FLOOR", 0, 1, 1, import_call, "floor"},
    {"FLOOR_DIV", 0, 2, 2, import_floor_division, NULL},
    {"FLOOR_MOD", 0, 2, 2, import_call, "mod"},
    {"GELU", 116, 1, 1, import_gelu, NULL},
    {"GREATER", 0, 2, 2, import_comparison, "less"},
    {"GREATER_EQUAL", 0, 2, 2, import_comparison, "less_equal"},
    {"HARD_SWISH", 0, 1, 1, import_call, "hard_swish"},
    {"L2_NORMALIZATION", 0, 1, 1, import_call, "l2_normalize"},
    {"LEAKY_RELU", 75, 1, 1, import_leaky_relu, NULL},
    {"LESS", 0, 2, 2, import_comparison, "less"},
    {"LESS_EQUAL", 0, 2, 2, import_comparison, "less_equal"},
    {"LOG", 0, 1, 1, import_call, "log"},
    {"LOGICAL_AND", 0, 2, 2, import_call, "logical_and"},
    {"LOGICAL_NOT", 0, 1, 1, import_call, "logical_not"},
    {"LOGICAL_OR", 0, 2, 2, import_call, "logical_or"},
    {"LOGISTIC", 0, 1, 1, import_call, "sigmoid"},
    {"LOG_SOFTMAX", 0, 1, 1, import_call, "log_softmax"},
    {"MAXIMUM", 0, 2, 2, import_choice, "maximum"},
    {"MEAN", 27, 2, 2, import_reduction, "mean"},
    {"MINIMUM", 0, 2, 2, import_choice, "minimum"},
    {"MUL", 21, 2, 2, import_activated, "mul"},
    {"NEG", 0, 1, 1, import_call, "neg"},
    {"NOT_EQUAL", 0, 2, 2, import_comparison, "not_equal"},
    {"POW", 0, 2, 2, import_pow, NULL},
    {"PRELU", 0, 2, 2, import_call, "prelu"},
    {"REDUCE_ALL", 27, 2, 2, import_logical_reduction, "cast(reduce_min(cast(a, to=u8), ...), to=bool)"},
    {"REDUCE_ANY", 27, 2, 2, import_logical_reduction, "cast(reduce_max(cast(a, to=u8), ...), to=bool)"},
    {"REDUCE_MAX", 27, 2, 2, import_reduction, "reduce_max"},
    {"REDUCE_MIN", 27, 2, 2, import_reduction, "reduce_min"},
    {"REDUCE_PROD", 27, 2, 2, import_product, "reduce_product"},
    {"RELU", 0, 1, 1, import_call, "relu"},
    {"RELU6", 0, 1, 1, import_clip, NULL},
    {"RELU_0_TO_1", 0, 1, 1, import_clip, NULL},
    {"RELU_N1_TO_1", 0, 1, 1, import_clip, NULL},
    {"RIGHT_SHIFT", 0, 2, 2, import_recipe, "shift_right(a, maximum(b, 0))"},
    {"ROUND", 0, 1, 1, import_call, "rint"},
    {"RSQRT", 0, 1, 1, import_call, "rsqrt"},
    {"SELECT", 0, 3, 3, import_select, "where"},
    {"SELECT_V2", 0, 3, 3, import_choice, "where"},
    {"SIGN", 0, 1, 1, import_recipe, "where(less(0, a), 1, where(less(a, 0), -1, a))"},
    {"SIN", 0, 1, 1, import_call, "sin"},
    {"SOFTMAX", 9, 1, 1, import_softmax, NULL},
    {"SQRT", 0, 1, 1, import_call, "sqrt"},
    {"SQUARE", 0, 1, 1, import_call, "square"},
    {"SQUARED_DIFFERENCE", 0, 2, 2, import_call, "squared_difference"},
    {"SUB", 28, 2, 2, import_sub, "sub"},
    {"SUM", 27, 2, 2, import_reduction, "reduce_sum"},
    {"TANH", 0, 1, 1, import_call, "tanh"},
    {0},
};
