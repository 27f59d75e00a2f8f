/* TFLite's operators that keep a window of their latest inputs. */
#include "import/tflite/operators.h"
#include "ops/quantized.h"

static const View *shifted_in(TfliteNode *node, const View *window, const View *latest, int axis)
{
    const View *kept = view_slice(node->cx, window, axis, 1, window->shape[axis] - 1, 1);
    return build_concat(node->builder, OPERANDS(kept, latest), axis);
}

static Quantization one_scale(Context *cx, float scale, int64_t zero_point)
{
    return (Quantization){1, 0, cx_copy(cx, &scale, sizeof scale), cx_copy(cx, &zero_point, sizeof zero_point), 0};
}

enum { SVDF_DATA, SVDF_FEATURES, SVDF_TIME, SVDF_BIAS, SVDF_STATE, SVDF_INPUTS };
enum { SVDF_RANK, SVDF_ACTIVATION }; /* its options */

/* TFLite works the gain out in f32, so it all goes to the weights. The state's zero point is added after the clamp. */
static const View *quantized_features(TfliteNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *x = node->inputs.items[SVDF_DATA], *w = node->inputs.items[SVDF_FEATURES];
    const Tensor *state = node->inputs.items[SVDF_STATE]->base;
    if (!require_quantized(cx, x->base) || !require_quantized(cx, w->base) || !require_quantized(cx, state))
        return view_poison(cx);
    float product = (float)(scale_of(x->base) * scale_of(w->base));
    w = build_relabelled(builder, w, one_scale(cx, product / (float)scale_of(state), 0));
    x = build_relabelled(builder, x, one_scale(cx, 1, zero_point_of(x->base)));
    Tensor declared = {.name = builder->name, .type = state->type, .quantization = one_scale(cx, 1, 0)};
    const View *features =
        view_of(cx, build_layer(builder, layer_on_views(builder, "dense", ARGUMENTS(x, w)), &declared));
    if (zero_point_of(state))
        features = BUILD(builder, "add", tflite_plain(node, features), zero_point_of(state));
    return build_relabelled(builder, features, state->quantization);
}

/* Each filter remembers its latest results, and each unit weighs all that its `rank` filters remember. On bytes TFLite
 * applies no activation, since the result's range does that. */
static void import_svdf(TfliteNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *const *inputs = node->inputs.items, *x = inputs[SVDF_DATA], *time = inputs[SVDF_TIME];
    int64_t rank = tflite_option(node, SVDF_RANK, TYPE_I32), filters = time->shape[0], memory = time->shape[1];
    if (x->rank != 2 || time->rank != 2 || rank < 1 || filters % rank) {
        cx_fail(cx, "its data and its weights must have 2 axes, and its rank must divide its number of filters");
        return;
    }
    bool is_float = type_is_float(x->type);
    const View *features =
        is_float ? BUILD(builder, "dense", x, tflite_reals(node, inputs[SVDF_FEATURES])) : quantized_features(node);
    const View *state = view_reshape(builder, inputs[SVDF_STATE], 3, (int64_t[]){x->shape[0], filters, memory});
    state = shifted_in(node, state, view_new_axis(cx, features, 2), 2);
    tflite_assign_input(node, SVDF_STATE, state);
    int64_t shape[] = {x->shape[0], filters / rank, rank * memory};
    state = view_reshape(builder, state, 3, shape);
    time = view_reshape(builder, is_float ? tflite_reals(node, time) : time, 2, shape + 1);
    const View *y = TFLITE_CALL(node, "row_dot", state, time, inputs[SVDF_BIAS]);
    tflite_give(node, is_float ? tflite_activate(node, y, SVDF_ACTIVATION) : y);
}

/* With a longer period TFLite Micro abandons the runs in between, whose outputs are then not defined. */
static void import_circular_buffer(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *x = node->inputs.items[0];
    const Tensor *declared = node->declared.items[0];
    if (tflite_custom_option(node, "cycles_max", 1, INT32_MAX) > 1)
        cx_fail(cx, "it ends all but every Nth run early; split the model here, and call the second part that often");
    if (x->rank != 4 || x->shape[0] != 1 || x->shape[1] != 1 || declared->rank != 4 || declared->type != x->type)
        cx_fail(cx, "its input must be [1, 1, width, channels], and its result that with more rows");
    if (cx->failed)
        return;
    Variable *variable = cx_new(cx, Variable);
    vec_push(cx, node->variables, variable);
    Tensor *form = tensor_new(cx, cx_format(cx, "%s_history", declared->name), x->type, 4, x->shape);
    form->shape[1] = declared->shape[1];
    form->quantization = declared->quantization;
    const View *window = shifted_in(node, view_of(cx, tflite_read_variable(node->builder, variable, form)),
                                    build_relabelled(node->builder, x, form->quantization), 1);
    variable->current = view_tensor(node->builder, window);
    tflite_give(node, window);
}

const TfliteOperator tflite_stream_operators[] = {
    {"CIRCULAR_BUFFER", 0, 1, 1, import_circular_buffer, NULL},
    {"SVDF", 6, SVDF_INPUTS, SVDF_INPUTS, import_svdf, NULL},
    {0},
};
