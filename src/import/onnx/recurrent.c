/* ONNX's recurrent layers. */
#include "import/onnx/onnx.h"

#include <string.h>

/* `parameters` is how many of `alpha` and `beta` a function takes. */
static const struct {
    const char *name, *callee;
    int parameters;
    double defaults[2];
} functions[] = {
    {"Relu", "relu", 0, {0}},         {"Tanh", "tanh", 0, {0}},
    {"Sigmoid", "sigmoid", 0, {0}},   {"Softsign", "softsign", 0, {0}},
    {"Softplus", "softplus", 0, {0}}, {"LeakyRelu", "prelu", 1, {0.01}},
    {"Elu", "elu", 1, {1}},           {"HardSigmoid", "hard_sigmoid", 2, {0.2, 0.5}},
};

/* `used` counts the entries of the two lists that earlier functions took. */
static Value function_of(OnnxNode *node, ProtobufCBinaryData spelt, int64_t *used)
{
    Context *cx = node->cx;
    const char *name = printable_name(cx, cx_substring(cx, spelt.len ? (const char *)spelt.data : "", spelt.len));
    for (int row = 0; row < COUNT_OF(functions); row++) {
        if (strcmp(functions[row].name, name) != 0)
            continue;
        ValueList parts = {0};
        vec_push(cx, &parts, with_word(NULL, functions[row].callee));
        for (int i = 0; i < functions[row].parameters; i++) {
            const View *list = node_numbers(node, i ? "activation_beta" : "activation_alpha");
            double value =
                list && used[i] < view_elements(list) ? view_real(list, used[i]++) : functions[row].defaults[i];
            vec_push(cx, &parts, with_f32(NULL, value));
        }
        return functions[row].parameters ? with_values(cx, NULL, parts) : parts.items[0];
    }
    cx_fail(cx, "its activation %s is not supported", name);
    return with_word(NULL, NULL);
}

static Value cell_functions(OnnxNode *node, int direction, int directions)
{
    const Onnx__Attribute *listed = node_attribute(node, "activations");
    ValueList chosen = {0};
    int64_t used[2] = {0};
    for (size_t i = 0; listed && i < listed->n_texts; i++) {
        Value function = function_of(node, listed->texts[i], used);
        if (i * (size_t)directions / listed->n_texts == (size_t)direction)
            vec_push(node->cx, &chosen, function);
    }
    if (chosen.count > 1 && !strcmp(node->op->name, "RNN")) /* its default list has two, even for one direction */
        chosen.count = 1;
    return only_if(chosen.count, with_values(node->cx, "functions", chosen));
}

/* With layout=1 the batch comes first. */
static const View *steps_first(OnnxNode *node, const View *x)
{
    return node_integer(node, "layout") ? view_move_axis(node->cx, x, 0, 1) : x;
}

static const View *initial_state(OnnxNode *node, int direction, int64_t batch, int64_t hidden)
{
    Context *cx = node->cx;
    ViewList states = {0};
    for (int i = 0; i < 1 + !strcmp(node->op->name, "LSTM"); i++) {
        const View *given = node_input(node, i ? "initial_c" : "initial_h");
        given = given ? view_index(cx, steps_first(node, given), 0, direction)
                      : view_number(cx, node->inputs.items[0]->type, 0);
        vec_push(cx, &states, view_broadcast(cx, given, 3, (int64_t[]){1, batch, hidden}));
    }
    return build_concat(node->builder, states, 0);
}

/* The two biases add up, except for a GRU's last recurrent one, which the reset gate may scale. That is `*extra`. */
static const View *input_share(OnnxNode *node, const View *x, int direction, const View **extra)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    const View *w = view_index(cx, node->inputs.items[1], 0, direction), *both = node_input(node, "bias"), *bias = NULL;
    *extra = node_input(node, "peepholes") ? view_index(cx, node_input(node, "peepholes"), 0, direction) : NULL;
    if (both) {
        int64_t count = w->shape[0], apart = strcmp(node->op->name, "GRU") ? 0 : count / 3;
        both = view_index(cx, both, 0, direction);
        if (apart)
            *extra = view_slice(cx, both, 0, 2 * count - apart, apart, 1);
        bias = BUILD(builder, "add(a, pad(b, after=[c]))", view_slice(cx, both, 0, 0, count, 1),
                     view_slice(cx, both, 0, count, count - apart, 1), apart);
    }
    return BUILD(builder, "dense(a, b, c, keep_dims=true)", x, w, bias);
}

static void give_recurrent_results(OnnxNode *node, ViewList *parts)
{
    for (int i = 0; i < 3 && parts[i].count; i++) {
        const View *joined = build_concat(node->builder, parts[i], i == 0);
        node_give(node, node_integer(node, "layout") ? view_move_axis(node->cx, joined, -2, 0) : joined);
    }
}

/* Going backwards, the steps past a sequence's length come first, and leave the state as it is. */
static void import_recurrent(OnnxNode *node)
{
    Context *cx = node->cx;
    Builder *builder = node->builder;
    for (int i = 0; i < 3; i++)
        view_require_rank(node->cx, node->inputs.items[i], 3, 3);
    const View *x = steps_first(node, node->inputs.items[0]), *lengths = node_input(node, "sequence_lens");
    if (lengths && size_is_open(x->shape[0]))
        cx_fail(cx, "with `sequence_lens` its number of steps must be fixed; give --dim one value");
    if (!size_at_most(cx, 1, x->shape[0]))
        cx_fail(cx, "it needs at least one step; let the range of --dim start higher");
    for (int i = 1; i < 4; i++)
        if (node->inputs.items[i] && sizes_are_open(node->inputs.items[i]->shape, node->inputs.items[i]->rank))
            cx_fail(cx, "the sizes of its weights must be fixed; give --dim one value");
    if (cx->failed)
        return;
    const View *running = lengths ? BUILD(builder, "less(a, checked(b, c))", view_range(cx, x->shape[0], 1),
                                          build_cast(builder, lengths, TYPE_I64), x->shape[0] + 1)
                                  : view_full(cx, TYPE_BOOL, 1, 2, x->shape);
    int directions = 1 + node_text_is(node, "direction", "bidirectional");
    ViewList parts[3] = {0}; /* of the three results */
    for (int direction = 0; direction < directions; direction++) {
        bool reverses = direction || node_text_is(node, "direction", "reverse");
        const View *w = view_index(cx, node->inputs.items[2], 0, direction), *extra;
        const View *gates = input_share(node, reverses ? view_reverse(cx, x, 0) : x, direction, &extra);
        const View *first = initial_state(node, direction, x->shape[1], w->shape[1]);
        ValueList attributes =
            ATTRIBUTES(cell_functions(node, direction, directions),
                       node_has(node, "clip") ? with_f32("clip", node_real(node, "clip")) : with_word("clip", NULL),
                       with_flag("reset_after", node_flag(node, "linear_before_reset")),
                       with_flag("coupled", node_flag(node, "input_forget")));
        const View *states = BUILD(builder, node->op->recipe, gates, w, first,
                                   reverses ? view_reverse(cx, running, 0) : running, extra, attributes);
        const View *y = view_slice(cx, reverses ? view_reverse(cx, states, 0) : states, 1, 0, 1, 1);
        if (lengths)
            y = BUILD(builder, "where(a, b, 0)", view_new_axis(cx, view_new_axis(cx, running, 1), 3), y);
        vec_push(cx, &parts[0], y);
        for (int i = 0; i < states->shape[1] && !cx->failed; i++)
            vec_push(cx, &parts[1 + i],
                     view_slice(cx, view_index(cx, states, 0, size_sub(cx, x->shape[0], 1)), 0, i, 1, 1));
    }
    give_recurrent_results(node, parts);
}

#define RECURRENT_INPUTS "x w r bias? sequence_lens? initial_h?"
#define RECURRENT \
    "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout=0"

const OnnxOperator onnx_recurrent_operators[] = {
    {"GRU", RECURRENT_INPUTS, RECURRENT " linear_before_reset", import_recurrent, "gru"},
    {"LSTM", RECURRENT_INPUTS " initial_c? peepholes?", RECURRENT " input_forget", import_recurrent, "lstm"},
    {"RNN", RECURRENT_INPUTS, RECURRENT, import_recurrent, "rnn"},
    {0},
};
