/* `layer_norm` and `rms_norm` in integers alone. With n elements in a row, and t their total or 0,
 *
 *     y = (n * x - t) / sqrt(spread),   spread = n * sum(x * x) - t * t + epsilon in those units. */
#include "ops/quantized.h"

#include <math.h>
#include <string.h>

enum { LONGEST_ROW = 1 << 14 };

static double epsilon_in_spread(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0];
    double unit = scale_of(x) / (double)x->shape[x->rank - 1];
    return fmin(fmax(round(attribute_real(cx, layer, "epsilon", 1e-5) / (unit * unit)), 1), 0x1p60);
}

bool infer_quantized_norm(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    take_shape(result, x);
    if (!x->rank || x->shape[x->rank - 1] > LONGEST_ROW)
        return cx_fail(cx, "`%s` is %s, but a quantised %s takes rows of 1 to %d", x->name, tensor_type_text(cx, x),
                       layer->op->name, LONGEST_ROW);
    return require_float_or_quantized(cx, layer, 1, result);
}

/* Three Newton steps from a line, for a value from 1 to 4 with 28 fraction bits. The result has 30. */
static const Expr *define_inverse_root(Definition *definition, const Expr *value)
{
    const Expr *guess = LET(definition, "guess0", "1144608784 - qmul(a, 1305670058)", value);
    for (int i = 1; i <= 3; i++)
        guess = LET(definition, cx_format(definition->cx, "guess%d", i),
                    "2 * qmul(a, 8 * (201326592 - qmul(b, qmul(a, a))))", guess, value);
    return guess;
}

void define_quantized_norm(Definition *definition)
{
    Context *cx = definition->cx;
    const Tensor *input = definition->layer->inputs.items[0];
    const Buffer *x = define_rows(definition);
    const Expr *count = expr_cast(cx, TYPE_I32, x->shape[1]), *total = i32_number(cx, 0);
    if (!strcmp(definition->layer->op->name, "layer_norm"))
        total = define_let(definition, "total",
                           reduce_row(definition, OP_ADD, centred(cx, input, define_in_row(definition, x))));
    const Expr *value = centred(cx, input, define_in_row(definition, x));
    const Expr *squares =
        reduce_row(definition, OP_ADD, FORMULA(cx, input->type == TYPE_I16 ? "i64(a) * i64(a)" : "a * a", value));
    const Expr *spread = LET(definition, "spread", "i64(a) * i64(b) - i64(c) * i64(c) + d", count, squares, total,
                             expr_int(cx, TYPE_I64, (int64_t)epsilon_in_spread(cx, definition->layer)));

    /* spread = normal * 4^exponent. The differences are brought to 8 - exponent more bits, which gives y 21. */
    const Expr *exponent =
        LET(definition, "exponent", "((if a >> 31 > 0 then 63 - clz(i32(a >> 31)) else 32 - clz(i32(a))) - 29) >> 1",
            spread);
    const Expr *normal =
        LET(definition, "normal", "i32((a << i64(max(-2 * b, 0))) >> i64(max(2 * b, 0)))", spread, exponent);
    const Expr *inverse = define_inverse_root(definition, normal);
    const Expr *left = LET(definition, "left", "max(8 - a, 0)", exponent);
    const Expr *right = LET(definition, "right", "max(a - 8, 0)", exponent);
    value = centred(cx, input, define_in_row(definition, x));
    value = FORMULA(cx, "qmul(((a * b - c) << d) >> e, f)", value, count, total, left, right, inverse);
    define_narrowed(definition, define_scaled(definition, value, 0x1p-21 / scale_of(definition->result)));
}
