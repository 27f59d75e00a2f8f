/* The steps of ONNX's optimisers, for training on a device. After the rate and the count of steps come the tensors,
 * then their gradients, then each kind of running statistic. The results are the same without the gradients. */
#include "import/onnx/onnx.h"

enum { RATE, STEPS, FIRST_TENSOR };
enum { MOST_STATISTICS = 2 };

/* `values` are a tensor and its statistics, and become their next values. */
typedef void Update(OnnxNode *node, const View *rate, const View *steps, const View *gradient, const View **values);

static void import_optimizer(OnnxNode *node, int statistics, Update *update)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *const *inputs = node->inputs.items;
    int count = (node->inputs.count - FIRST_TENSOR) / (2 + statistics);
    if (count * (2 + statistics) != node->inputs.count - FIRST_TENSOR)
        cx_fail(cx, "it must have %d inputs for each tensor, after the first two", 2 + statistics);
    ViewList results[1 + MOST_STATISTICS] = {0};
    for (int i = 0; i < count && !cx->failed; i++) {
        const View *x = inputs[FIRST_TENSOR + i], *values[1 + MOST_STATISTICS] = {x};
        for (int kind = 1; kind <= statistics; kind++)
            values[kind] = inputs[FIRST_TENSOR + (1 + kind) * count + i];
        const View *gradient = BUILD(builder, "add(mul(a, norm_coefficient), b)", x, inputs[FIRST_TENSOR + count + i]);
        const View *steps = build_cast(builder, inputs[STEPS], x->type);
        update(node, build_cast(builder, inputs[RATE], x->type), steps, gradient, values);
        for (int kind = 0; kind <= statistics; kind++)
            vec_push(cx, &results[kind], values[kind]);
    }
    for (int kind = 0; kind <= statistics; kind++)
        vec_each (result, results[kind])
            node_give(node, *result);
}

static void update_adagrad(OnnxNode *node, const View *rate, const View *steps, const View *gradient,
                           const View **values)
{
    values[1] = BUILD(node->builder, "add(a, square(b))", values[1], gradient);
    values[0] = BUILD(node->builder, "sub(a, div(mul(b, div(d, add(mul(e, decay_factor), 1))), add(sqrt(c), epsilon)))",
                      values[0], gradient, values[1], rate, steps);
}

static void update_adam(OnnxNode *node, const View *rate, const View *steps, const View *gradient, const View **values)
{
    Builder *builder = node->builder;
    values[1] = BUILD(builder, "add(mul(a, alpha), mul(b, sub(1, alpha)))", values[1], gradient);
    values[2] = BUILD(builder, "add(mul(a, beta), mul(square(b), sub(1, beta)))", values[2], gradient);
    rate = BUILD(builder, "where(less(0, b), div(mul(a, sqrt(sub(1, pow(beta, b)))), sub(1, pow(alpha, b))), a)", rate,
                 steps);
    values[0] = BUILD(builder, "mul(sub(a, div(mul(b, d), add(sqrt(c), epsilon))), sub(1, norm_coefficient_post))",
                      values[0], values[1], values[2], rate);
}

static void update_momentum(OnnxNode *node, const View *rate, const View *steps, const View *gradient,
                            const View **values)
{
    values[1] =
        BUILD(node->builder, "add(mul(a, alpha), mul(b, where(less(0, c), beta, 1)))", values[1], gradient, steps);
    if (node_text_is(node, "mode", "nesterov"))
        gradient = BUILD(node->builder, "add(mul(a, alpha), b)", values[1], gradient);
    else
        gradient = values[1];
    values[0] = BUILD(node->builder, "sub(a, mul(b, c))", values[0], gradient, rate);
}

static void import_adagrad(OnnxNode *node)
{
    import_optimizer(node, 1, update_adagrad);
}

static void import_adam(OnnxNode *node)
{
    import_optimizer(node, 2, update_adam);
}

static void import_momentum(OnnxNode *node)
{
    import_optimizer(node, 1, update_momentum);
}

#define INPUTS "rate steps tensors*"

const OnnxOperator onnx_optimizer_operators[] = {
    {"ai.onnx.preview.training.Adagrad", INPUTS, "decay_factor=0 epsilon=1e-6 norm_coefficient=0", import_adagrad,
     NULL},
    {"ai.onnx.preview.training.Adam", INPUTS,
     "alpha=0.9 beta=0.999 epsilon=1e-6 norm_coefficient=0 norm_coefficient_post=0", import_adam, NULL},
    {"ai.onnx.preview.training.Momentum", INPUTS, "alpha=0 beta=1 mode=standard|nesterov norm_coefficient=0",
     import_momentum, NULL},
    {0},
};
