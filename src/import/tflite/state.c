/* TFLite's operators that keep something between runs. Within a run a variable is just its latest tensor. One that is
 * read before it is assigned becomes a state of the graph. */
#include "import/tflite/operators.h"

#include <string.h>

Tensor *tflite_read_variable(Builder *builder, Variable *variable, const Tensor *declared)
{
    Context *cx = builder->cx;
    const Tensor *form = variable->initial ? variable->initial : declared;
    if (variable->current || !tensor_check(cx, form))
        return variable->current;
    Tensor *value = tensor_new(cx, declared->name, form->type, form->rank, form->shape);
    value->quantization = form->quantization;
    variable->state = builder->graph->states.count + 1;
    vec_push(cx, &builder->graph->states, (State){.value = value, .initial = form->data});
    return variable->current = value;
}

void tflite_keep_variable(Builder *builder, const Variable *variable)
{
    Context *cx = builder->cx;
    if (!variable->state || cx->failed)
        return;
    State *state = &builder->graph->states.items[variable->state - 1];
    if (variable->current->type != state->value->type || !tensor_same_shape(variable->current, state->value))
        cx_fail(cx, "`%s` starts as %s, but ends as %s", state->value->name, tensor_type_text(cx, state->value),
                tensor_type_text(cx, variable->current));
    state->next = build_output(builder, view_of(cx, variable->current), cx_format(cx, "%s_next", state->value->name));
    builder->graph->outputs.count -= !cx->failed;
}

/* A handle is the variable's position in the list. */
static void import_handle(TfliteNode *node)
{
    Context *cx = node->cx;
    const char *name = cx_format(cx, "%s\n%s", tflite_text(cx, node->options, 0), tflite_text(cx, node->options, 1));
    int position = 0;
    for (; position < node->variables->count; position++)
        if (node->variables->items[position]->name && !strcmp(node->variables->items[position]->name, name))
            break;
    if (position == MAX_EDGES)
        cx_fail(cx, "a model may have at most %d variables", MAX_EDGES);
    else if (position == node->variables->count)
        vec_push(cx, node->variables, cx_copy(cx, &(Variable){.name = name}, sizeof(Variable)));
    tflite_give(node, view_number(cx, TYPE_I32, position));
}

static Variable *variable_of(const TfliteNode *node)
{
    int64_t position = tflite_number(node, 0, "handle");
    if (position < 0 || position >= node->variables->count)
        cx_fail(node->cx, "its first input is no variable's handle");
    return node->cx->failed ? NULL : node->variables->items[position];
}

static void import_read(TfliteNode *node)
{
    Variable *variable = variable_of(node);
    if (variable)
        tflite_give(node, view_of(node->cx, tflite_read_variable(node->builder, variable, node->declared.items[0])));
}

static void import_assign(TfliteNode *node)
{
    Variable *variable = variable_of(node);
    if (variable)
        variable->current = node->inputs.items[1]->base;
}

/* The positions of an LSTM's inputs. Each group is in the order input, forget, cell, output. */
enum { LSTM_WEIGHTS = 1, LSTM_RECURRENT = 5, LSTM_PEEPHOLES = 9, LSTM_BIASES = 12, LSTM_PROJECTION = 16 };
enum { LSTM_HIDDEN = 18, LSTM_CELL = 19, LSTM_INPUTS = 20 };
enum { LSTM_ACTIVATION, LSTM_CELL_CLIP, LSTM_TIME_MAJOR = 3 }; /* its options */
enum { ACTIVATION_TANH = 4 };

/* In the order of the built-in operators: input, output, forget, cell. The peepholes have no part for the cell.
 * Quantised weights get a scale for each row. */
static const View *joined_gates(TfliteNode *node, int first)
{
    Context *cx = node->cx;
    const View *const *group = node->inputs.items + first;
    ViewList parts = OPERANDS(group[0], group[first == LSTM_PEEPHOLES ? 2 : 3], group[1], group[2]);
    parts.count -= first == LSTM_PEEPHOLES;
    Vec(float) scales = {0};
    Vec(int64_t) zero_points = {0};
    vec_each (part, parts) {
        if (!*part || !view_is_constant(*part)) {
            cx_fail(cx, "it must have constant weights for each gate; coupled gates are not supported");
            return view_poison(cx);
        }
        const Quantization *own = &(*part)->base->quantization;
        for (int64_t row = 0; (own->count == 1 || (own->count && !own->axis)) && row < (*part)->shape[0]; row++) {
            vec_push(cx, &scales, own->scales[row % own->count]);
            vec_push(cx, &zero_points, own->zero_points[row % own->count]);
        }
        *part = tflite_plain(node, *part);
    }
    return tflite_weights(node, build_relabelled(node->builder, build_concat(node->builder, parts, 0),
                                                 (Quantization){scales.count, 0, scales.items, zero_points.items, 0}));
}

void tflite_assign_input(TfliteNode *node, int position, const View *value)
{
    Builder *builder = node->builder;
    const View *old = node->inputs.items[position];
    value = view_reshape(builder, build_cast(builder, value, old->type), old->rank, old->shape);
    vec_each (variable, *node->variables)
        if ((*variable)->current == old->base) {
            (*variable)->current = view_tensor(builder, build_relabelled(builder, value, old->base->quantization));
            return;
        }
    cx_fail(node->cx,
            "its state `%s` must be a variable, or TFLite cannot run it either; convert the layer with unroll=True",
            old->base->name);
}

static Value cell_clip(const TfliteNode *node)
{
    float limit = flat_float(node->options, LSTM_CELL_CLIP);
    return only_if(limit > 0, with_f32("cell_clip", limit));
}

#define LSTM_WITH(function) "lstm(a, b, c, d, e, functions=[sigmoid, " function ", " function "], ...)"

/* The operands are the data, the two sets of weights, the biases and the two states. */
static const View *float_lstm(TfliteNode *node, ViewList operands)
{
    static const char *const recipes[] = {LSTM_WITH("[prelu, 1]"), LSTM_WITH("relu"), LSTM_WITH("[clip, -1, 1]"),
                                          LSTM_WITH("[clip, 0, 6]"), LSTM_WITH("tanh")};
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *const *given = operands.items;
    int64_t code = tflite_option(node, LSTM_ACTIVATION, TYPE_U8);
    if (code >= COUNT_OF(recipes))
        cx_fail(cx, "its activation %" PRId64 " is not supported", code);
    if (cx->failed)
        return view_poison(cx);
    const View *gates = BUILD(builder, "dense(a, b, d, keep_dims=true)", operands);
    const View *first =
        build_concat(builder, OPERANDS(view_new_axis(cx, given[4], 0), view_new_axis(cx, given[5], 0)), 0);
    const View *running = view_full(cx, TYPE_BOOL, 1, 2, given[0]->shape);
    const View *peepholes = node->inputs.items[LSTM_PEEPHOLES + 1] ? joined_gates(node, LSTM_PEEPHOLES) : NULL;
    return BUILD(builder, recipes[code], gates, given[2], first, running, peepholes, cell_clip(node));
}

static const View *integer_lstm(TfliteNode *node, ViewList operands)
{
    Context *cx = node->cx;
    const Tensor *hidden = node->follows_micro || operands.items[0]->type == TYPE_I16
                               ? node->inputs.items[LSTM_HIDDEN]->base
                           : node->intermediate ? node->intermediate
                                                : node->declared.items[0];
    if (node->inputs.items[LSTM_PEEPHOLES + 1] || tflite_option(node, LSTM_ACTIVATION, TYPE_U8) != ACTIVATION_TANH)
        cx_fail(cx, "a quantised LSTM must have the activation TANH, and no peepholes");
    if (hidden->quantization.count != 1)
        cx_fail(cx, "`%s` must have one scale and zero point", hidden->name);
    if (cx->failed)
        return view_poison(cx);
    return BUILD(node->builder, "quantized_lstm", operands, with_f32("scale", hidden->quantization.scales[0]),
                 with_int("zero_point", hidden->quantization.zero_points[0]), cell_clip(node),
                 with_word("arithmetic", node->follows_micro ? "micro" : NULL));
}

static void import_lstm(TfliteNode *node)
{
    Context *cx = node->cx;
    const View *const *inputs = node->inputs.items;
    if (inputs[LSTM_PROJECTION] || node->inputs.count > LSTM_INPUTS)
        cx_fail(cx, "projection and layer normalisation are not supported");
    if (!inputs[0] || !inputs[LSTM_HIDDEN] || !inputs[LSTM_CELL] || inputs[0]->rank != 3)
        cx_fail(cx, "it needs data of 3 axes, and both of its states");
    if (cx->failed)
        return;
    int time_axis = !tflite_option(node, LSTM_TIME_MAJOR, TYPE_U8);
    const View *x = view_move_axis(cx, inputs[0], time_axis, 0), *operands[6] = {x};
    for (int i = 1; i <= 3; i++)
        operands[i] = joined_gates(node, i == 1 ? LSTM_WEIGHTS : i == 2 ? LSTM_RECURRENT : LSTM_BIASES);
    for (int i = 0; i < 2; i++)
        operands[4 + i] =
            view_reshape(node->builder, inputs[LSTM_HIDDEN + i], 2, (int64_t[]){x->shape[1], operands[2]->shape[1]});
    const View *states = (type_is_float(x->type) ? float_lstm : integer_lstm)(node, (ViewList){operands, 6, 0});
    for (int i = 0; i < 2; i++)
        tflite_assign_input(node, LSTM_HIDDEN + i, view_index(cx, view_index(cx, states, 0, x->shape[0] - 1), 0, i));
    tflite_give(node,
                build_cast(node->builder, view_move_axis(cx, view_index(cx, states, 1, 0), 0, time_axis), x->type));
}

const TfliteOperator tflite_state_operators[] = {
    {"ASSIGN_VARIABLE", 0, 2, 2, import_assign, NULL},
    {"CALL_ONCE", 103, 0, 0, NULL, NULL},
    {"READ_VARIABLE", 0, 1, 1, import_read, NULL},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", 71, LSTM_INPUTS, LSTM_INPUTS + 4, import_lstm, NULL},
    {"VAR_HANDLE", 111, 0, 0, import_handle, NULL},
    {0},
};
