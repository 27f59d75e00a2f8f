/* ONNX's elementwise operators and reductions. */
#include "import/onnx/onnx.h"

#include <math.h>
#include <string.h>

static void import_chain(OnnxNode *node)
{
    const View *total = node->inputs.items[0];
    for (int i = 1; i < node->inputs.count; i++)
        total = BUILD(node->builder, node->op->recipe, total, node->inputs.items[i]);
    if (!strcmp(node->op->name, "Mean"))
        total = BUILD(node->builder, "div", total, node->inputs.count);
    node_give(node, total);
}

static void import_div(OnnxNode *node)
{
    node_give(node,
              BUILD(node->builder, type_is_float(node->inputs.items[0]->type) ? "div" : "div_trunc", node->inputs));
}

static void import_mod(OnnxNode *node)
{
    node_give(node, BUILD(node->builder, node_integer(node, "fmod") ? "mod_trunc" : "mod", node->inputs));
}

static void import_shift(OnnxNode *node)
{
    node_give(node, BUILD(node->builder, node_text_is(node, "direction", "LEFT") ? "shift_left" : "shift_right",
                          node->inputs));
}

/* A small, whole power is a product, which vectorises. */
static void import_pow(OnnxNode *node)
{
    Builder *builder = node->builder;
    const View *x = node->inputs.items[0], *power = node->inputs.items[1];
    double known = view_is_constant(power) && view_elements(power) == 1 ? view_real(power, 0) : 0;
    bool is_whole = !type_is_float(x->type) && !type_is_float(power->type);
    Type type = is_whole ? TYPE_I64 : type_is_float(x->type) ? x->type : TYPE_F64;
    const View *y = known == 2 || known == 3 ? BUILD(builder, known == 2 ? "square(a)" : "mul(square(a), a)",
                                                     view_with_rank(node->cx, x, power->rank))
                                             : BUILD(builder, is_whole ? "integer_pow" : "pow",
                                                     build_cast(builder, x, type), build_cast(builder, power, type));
    node_give(node, build_cast(builder, y, x->type));
}

static void import_sign(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    node_give(node, BUILD(node->builder,
                          type_class(x->type) == CLASS_UNSIGNED ? "minimum(a, 1)"
                                                                : "where(less(0, a), 1, where(less(a, 0), -1, a))",
                          node->inputs));
}

static void import_clip(OnnxNode *node)
{
    const View *x = node->inputs.items[0], *limits[] = {node_numbers(node, "min"), node_numbers(node, "max")};
    for (int i = 0; i < 2; i++)
        limits[i] = limits[i] && view_elements(limits[i]) ? build_cast(node->builder, limits[i], x->type) : NULL;
    if (limits[0] || limits[1])
        x = BUILD(node->builder, !limits[0] ? "minimum" : !limits[1] ? "maximum" : "clip", x, limits[0], limits[1]);
    node_give(node, x);
}

static void import_is_inf(OnnxNode *node)
{
    node_give(node, BUILD(node->builder, "logical_or(equal(a, b), equal(a, c))", node->inputs,
                          node_integer(node, "detect_positive") ? INFINITY : NAN,
                          node_integer(node, "detect_negative") ? -INFINITY : NAN));
}

static void import_gelu(OnnxNode *node)
{
    const View *x = node_input(node, "bias") ? BUILD(node->builder, "add", node->inputs) : node->inputs.items[0];
    node_give(node, BUILD(node->builder, node_text_is(node, "approximate", "tanh") ? "gelu_tanh" : "gelu", x));
}

/* A half that was computed has all the bits of an f32, which only a wider float may keep. */
static void give_converted(OnnxNode *node, Type type, Type half)
{
    Builder *builder = node->builder;
    const View *y = node->inputs.items[0];
    Type rounding = half || type_is_float(type) ? half : node->values.items[0].half;
    if (rounding)
        y = build_cast(builder, y, rounding);
    if (half && view_is_constant(y))
        builder->half_types |= 1U << half;
    node_give_half(node, build_cast(builder, y, type), half);
}

static void import_cast(OnnxNode *node)
{
    int64_t code = node_integer(node, "to");
    give_converted(node, onnx_type(node->cx, code), onnx_half(code));
}

static void import_cast_like(OnnxNode *node)
{
    give_converted(node, node->inputs.items[1]->type, node->values.items[1].half);
}

static void import_dropout(OnnxNode *node)
{
    const View *x = node->inputs.items[0];
    const View *ratio = node_numbers(node, "ratio");
    bool trains = node_has(node, "training_mode") && node_integer(node, "training_mode");
    if (trains && !view_is_constant(ratio))
        cx_fail(node->cx, "in training its ratio must be known to be 0, but %s",
                node_cause(node, node->values.items[1].source));
    else if (trains && view_real(ratio, 0) != 0)
        cx_fail(node->cx, "it drops elements at random; export the model for inference");
    node_give(node, x);
    node_give(node, view_full(node->cx, node->scope->opset < 10 ? x->type : TYPE_BOOL, 1, x->rank, x->shape));
}

/* Each of the largest elements adds exactly 1, which would drown the others' small share. */
const View *onnx_log_sum_exp(Builder *builder, const View *below, Value axes)
{
    return BUILD(
        builder,
        "log1p(add(reduce_sum(where(equal(a, 0), 0, exp(a)), ...), sub(reduce_sum(cast(equal(a, 0), to=b), ...), 1)))",
        below, type_name(below->type), axes, with_flag("keep_dims", true));
}

static const View *log_sum_exp(Builder *builder, const View *x, Value axes)
{
    const View *top = BUILD(builder, "reduce_max(a, ..., keep_dims=true)", x, axes);
    top = BUILD(builder, "where(equal(abs(a), inf), 0, a)", top);
    return BUILD(builder, "add", top, onnx_log_sum_exp(builder, BUILD(builder, "sub", x, top), axes));
}

/* Bools go through u8, and integers through f64 where a step needs floats. */
static Type reduction_type(const OnnxNode *node)
{
    Type type = node->inputs.items[0]->type;
    bool needs_floats = text_has_word("ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean", node->op->name);
    return type == TYPE_BOOL ? TYPE_U8 : needs_floats && !type_is_float(type) ? TYPE_F64 : type;
}

/* What a reduction gives where it has no terms. */
static const View *reduce_nothing(OnnxNode *node, const View *x, Integers axes)
{
    Context *cx = node->cx;
    const char *name = node->op->name;
    double value = text_has_word("ReduceMax ReduceLogSum ReduceLogSumExp", name) ? -INFINITY
                   : !strcmp(name, "ReduceMin")                                  ? INFINITY
                   : !strcmp(name, "ReduceMean")                                 ? NAN
                                                                                 : !strcmp(name, "ReduceProd");
    View form = *x;
    vec_each (axis, axes)
        form.shape[*axis] = 1;
    return view_full(cx, x->type, value, form.rank, form.shape);
}

static void import_reduce(OnnxNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    Integers axes = node_axes(node, "axes", x->rank);
    if (!axes.count || !node_has(node, "axes")) {
        axes = (Integers){0};
        for (int axis = 0; axis < x->rank && !node_integer(node, "noop_with_empty_axes"); axis++)
            vec_push(cx, &axes, axis);
    }
    Value over = with_list(cx, "axes", axes.items, axes.count);
    const View *result = build_cast(node->builder, x, reduction_type(node));
    result = !view_elements(x)  ? reduce_nothing(node, result, axes)
             : node->op->recipe ? BUILD(node->builder, node->op->recipe, result, over, with_flag("keep_dims", true))
                                : log_sum_exp(node->builder, result, over);
    result = build_cast(node->builder, result, x->type);
    for (int axis = x->rank - 1; axis >= 0 && !node_integer(node, "keepdims"); axis--)
        vec_each (chosen, axes)
            result = *chosen == axis ? view_index(cx, result, axis, 0) : result;
    node_give(node, result);
}

static void import_position(OnnxNode *node)
{
    int axis = node_axis(node);
    const View *result = BUILD(node->builder, node->op->recipe, node->inputs, with_int("axis", axis),
                               with_flag("keep_dims", true), with_flag("last", node_flag(node, "select_last_index")));
    node_give(node, node_integer(node, "keepdims") ? result : view_index(node->cx, result, axis, 0));
}

static void import_running_sum(OnnxNode *node)
{
    node_give(node, build_running_sum(node->builder, node->inputs.items[0], node_axis(node),
                                      node_flag(node, "exclusive"), node_flag(node, "reverse")));
}

#define REDUCE(name, recipe)                                                                 \
    {                                                                                        \
        name, "data axes?!", "axes keepdims=1 noop_with_empty_axes=0", import_reduce, recipe \
    }
#define OF_POSITION "axis=0 keepdims=1 select_last_index=0"

/* clang-format off */
const OnnxOperator onnx_math_operators[] = {
    {"Abs",             "x",     "",                    NULL,         "abs"},
    {"Acos",            "x",     "",                    NULL,         "acos"},
    {"Acosh",           "x",     "",                    NULL,         "acosh"},
    {"Add",             "a b",   "",                    NULL,         "add"},
    {"And",             "a b",   "",                    NULL,         "logical_and"},
    {"Asin",            "x",     "",                    NULL,         "asin"},
    {"Asinh",           "x",     "",                    NULL,         "asinh"},
    {"Atan",            "x",     "",                    NULL,         "atan"},
    {"Atanh",           "x",     "",                    NULL,         "atanh"},
    {"BitShift",        "a b",   "direction=LEFT|RIGHT", import_shift, NULL},
    {"BitwiseAnd",      "a b",   "",                    NULL,         "bit_and"},
    {"BitwiseNot",      "x",     "",                    NULL,         "bit_not"},
    {"BitwiseOr",       "a b",   "",                    NULL,         "bit_or"},
    {"BitwiseXor",      "a b",   "",                    NULL,         "bit_xor"},
    {"Ceil",            "x",     "",                    NULL,         "ceil"},
    {"Celu",            "x",     "alpha=1",             NULL,         "add(relu(a), mul(alpha, expm1(div(minimum(a, 0), alpha))))"},
    {"Cos",             "x",     "",                    NULL,         "cos"},
    {"Cosh",            "x",     "",                    NULL,         "cosh"},
    {"Div",             "a b",   "",                    import_div,   NULL},
    {"Elu",             "x",     "alpha=1",             NULL,         "elu(a, alpha)"},
    {"Equal",           "a b",   "",                    NULL,         "equal"},
    {"Erf",             "x",     "",                    NULL,         "erf"},
    {"Exp",             "x",     "",                    NULL,         "exp"},
    {"Expm1",           "x",     "",                    NULL,         "expm1"},
    {"Floor",           "x",     "",                    NULL,         "floor"},
    {"Gelu",            "x",     "approximate=none|tanh", import_gelu, NULL},
    {"Greater",         "a b",   "",                    NULL,         "less(b, a)"},
    {"GreaterOrEqual",  "a b",   "",                    NULL,         "less_equal(b, a)"},
    {"HardSigmoid",     "x",     "alpha=0.2 beta=0.5",  NULL,         "hard_sigmoid(a, alpha, beta)"},
    {"HardSwish",       "x",     "",                    NULL,         "hard_swish"},
    {"IsNaN",           "x",     "",                    NULL,         "not_equal(a, a)"},
    {"LeakyRelu",       "x",     "alpha=0.01",          NULL,         "prelu(a, alpha)"},
    {"Less",            "a b",   "",                    NULL,         "less"},
    {"LessOrEqual",     "a b",   "",                    NULL,         "less_equal"},
    {"Log",             "x",     "",                    NULL,         "log"},
    {"Log1p",           "x",     "",                    NULL,         "log1p"},
    {"Max",             "x*",    "",                    import_chain, "maximum"},
    {"Mean",            "x*",    "",                    import_chain, "add"},
    {"Min",             "x*",    "",                    import_chain, "minimum"},
    {"Mish",            "x",     "",                    NULL,         "mul(a, tanh(softplus(a)))"},
    {"Mod",             "a b",   "fmod=0",              import_mod,   NULL},
    {"Mul",             "a b",   "",                    NULL,         "mul"},
    {"Neg",             "x",     "",                    NULL,         "neg"},
    {"Not",             "x",     "",                    NULL,         "logical_not"},
    {"Or",              "a b",   "",                    NULL,         "logical_or"},
    {"Pow",             "a b",   "",                    import_pow,   NULL},
    {"PRelu",           "x slope", "",                  NULL,         "prelu"},
    {"Reciprocal",      "x",     "",                    NULL,         "div(1, a)"},
    {"Relu",            "x",     "",                    NULL,         "relu"},
    {"Round",           "x",     "",                    NULL,         "rint"},
    {"Sigmoid",         "x",     "",                    NULL,         "sigmoid"},
    {"Sign",            "x",     "",                    import_sign,  NULL},
    {"Sin",             "x",     "",                    NULL,         "sin"},
    {"Sinh",            "x",     "",                    NULL,         "sinh"},
    {"Softplus",        "x",     "",                    NULL,         "softplus"},
    {"Softsign",        "x",     "",                    NULL,         "softsign"},
    {"Sqrt",            "x",     "",                    NULL,         "sqrt"},
    {"Sub",             "a b",   "",                    NULL,         "sub"},
    {"Sum",             "x*",    "",                    import_chain, "add"},
    {"Swish",           "x",     "alpha=1",             NULL,         "mul(a, sigmoid(mul(a, alpha)))"},
    {"Tan",             "x",     "",                    NULL,         "tan"},
    {"Tanh",            "x",     "",                    NULL,         "tanh"},
    {"ThresholdedRelu", "x",     "alpha=1",             NULL,         "where(less(alpha, a), a, 0)"},
    {"Where",           "condition a b", "",            NULL,         "where"},
    {"Xor",             "a b",   "",                    NULL,         "not_equal"},
    /* clang-format on */
    {"Selu", "x", "alpha=1.67326319217681884765625 gamma=1.05070102214813232421875", NULL, "mul(gamma, elu(a, alpha))"},
    {"Shrink", "x", "bias=0 lambd=0.5", NULL,
     "where(less(lambd, a), sub(a, bias), where(less(a, neg(lambd)), add(a, bias), 0))"},
    {"Clip", "x min? max?", "min max", import_clip, NULL},
    {"IsInf", "x", "detect_negative=1 detect_positive=1", import_is_inf, NULL},
    {"Cast", "x", "to saturate round_mode", import_cast, NULL},
    {"CastLike", "x like#", "saturate round_mode", import_cast_like, NULL},
    {"Dropout", "x ratio? training_mode?!", "ratio=0.5 seed", import_dropout, NULL},
    REDUCE("ReduceL1", "reduce_sum(abs(a), ...)"),
    REDUCE("ReduceL2", "sqrt(reduce_sum(square(a), ...))"),
    REDUCE("ReduceLogSum", "log(reduce_sum(a, ...))"),
    REDUCE("ReduceLogSumExp", NULL),
    REDUCE("ReduceMax", "reduce_max"),
    REDUCE("ReduceMean", "mean"),
    REDUCE("ReduceMin", "reduce_min"),
    REDUCE("ReduceProd", "reduce_product"),
    REDUCE("ReduceSum", "reduce_sum"),
    REDUCE("ReduceSumSquare", "reduce_sum(square(a), ...)"),
    {"ArgMax", "data", OF_POSITION, import_position, "arg_max"},
    {"ArgMin", "data", OF_POSITION, import_position, "arg_min"},
    {"CumSum", "x axis!", "exclusive=0 reverse=0", import_running_sum, NULL},
    {"com.microsoft.BiasGelu", "x bias", "", import_gelu, NULL},
    {"com.microsoft.FastGelu", "x bias?", "approximate=tanh|none", import_gelu, NULL},
    {"com.microsoft.Gelu", "x", "", NULL, "gelu"},
    {"com.microsoft.QuickGelu", "x", "alpha=1.702", NULL, "mul(a, sigmoid(mul(a, alpha)))"},
    {0},
};
