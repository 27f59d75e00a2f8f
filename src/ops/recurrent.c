/* Recurrent layers on floats: the part that has to go step by step. What the inputs add to each gate is known for all
 * steps beforehand, as one matrix product, and comes in as `gates`.
 *
 * The inputs are gates[steps, batch, G * H], w[G * H, H], initial[S, batch, H], running[steps, batch] and a vector
 * `extra`. The result is the state after each step, [steps, S, batch, H]; it stays as it is where `running` is false.
 */
#include "ops/definition.h"

#include <math.h>
#include <string.h>

typedef struct Cell {
    int gates, states, functions;
    int extra; /* times H */
} Cell;

static Cell cell_of(const Layer *layer)
{
    return !strcmp(layer->op->name, "lstm")  ? (Cell){4, 2, 3, 3}
           : !strcmp(layer->op->name, "gru") ? (Cell){3, 1, 2, 1}
                                             : (Cell){1, 1, 1, 0};
}

static const Expr *clipped(Context *cx, const Layer *layer, const char *keyword, const Expr *value)
{
    double limit = attribute_real(cx, layer, keyword, INFINITY);
    return isfinite(limit) ? FORMULA(cx, "min(max(a, -b), b)", value, real_number(cx, value->type, limit)) : value;
}

/* An entry of `functions` is an elementwise operator's name, or a list of that and its further operands. */
static const Expr *apply_function(Context *cx, const Layer *layer, int position, const Expr *argument)
{
    const Value *functions = attribute_find(layer, "functions");
    Cell cell = cell_of(layer);
    if (functions && functions->list.count != cell.functions) {
        attribute_fail(cx, functions, "`functions` must be a list of %d", cell.functions);
        return argument;
    }
    const Value *entry = functions ? &functions->list.items[position] : NULL;
    const char *name = !entry              ? (position || cell.functions == 1 ? "tanh" : "sigmoid")
                       : entry->list.count ? entry->list.items[0].text
                                           : entry->text;
    const Operator *op = name ? operator_find(name) : NULL;
    int count = entry && entry->list.count ? entry->list.count : 1;
    if (!op || !formula_maps_reals(op) || op->least_inputs != count) {
        cx_fail(cx, "each of `functions` must be an operator on floats, such as tanh or [prelu, 0.1]");
        return argument;
    }
    const Expr *operands[3] = {position < 2 ? clipped(cx, layer, "clip", argument) : argument};
    for (int i = 1; i < count; i++) {
        const Value *number = &entry->list.items[i];
        if (number->kind != VALUE_INT && number->kind != VALUE_REAL)
            attribute_fail(cx, number, "after its name, each of `functions` takes only numbers");
        operands[i] = real_number(cx, argument->type, number->real);
    }
    return formula_apply(cx, op->meaning, (ExprList){operands, count, 0});
}

static bool infer_recurrent(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *gates = layer->inputs.items[0], *w = layer->inputs.items[1];
    Cell cell = cell_of(layer);
    if (!require_rank(cx, gates, 3, "[steps, batch, gates]") || !require_rank(cx, w, 2, "[gates, hidden]"))
        return false;
    Type type = type_is_float(gates->type) ? gates->type : TYPE_F32;
    int64_t steps = gates->shape[0], batch = gates->shape[1], hidden = w->shape[1];
    const Tensor *expected[] = {tensor_new(cx, "", type, 3, (int64_t[]){steps, batch, cell.gates * hidden}),
                                tensor_new(cx, "", type, 2, (int64_t[]){cell.gates * hidden, hidden}),
                                tensor_new(cx, "", type, 3, (int64_t[]){cell.states, batch, hidden}),
                                tensor_new(cx, "", TYPE_BOOL, 2, gates->shape),
                                tensor_new(cx, "", type, 1, (int64_t[]){cell.extra * hidden})};
    for (int i = 0; i < layer->inputs.count; i++)
        if (!require_like(cx, layer->inputs.items[i], expected[i]))
            return false;
    for (int i = 0; i < cell.functions; i++)
        apply_function(cx, layer, i, expr_int(cx, type, 0));
    result->type = type;
    take_shape(result, tensor_new(cx, "", type, 4, (int64_t[]){steps, cell.states, batch, hidden}));
    return true;
}

/* One step. `n` and `j` are the indices of the statement that is being built: in the batch, and in a state or gates. */
typedef struct Step {
    Definition *definition;
    const Buffer *gates, *w, *running, *extra, *state;
    const Expr *t, *n, *j;
    int64_t hidden;
} Step;

static Step define_steps(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    Step step = {definition, .hidden = definition->result->shape[3]};
    step.gates = define_input(definition, "gates", layer->inputs.items[0]);
    step.w = define_input(definition, "w", layer->inputs.items[1]);
    const Buffer *initial = define_input(definition, "initial", layer->inputs.items[2]);
    step.running = define_input(definition, "running", layer->inputs.items[3]);
    step.extra = layer->inputs.count > 4 ? define_input(definition, "extra", layer->inputs.items[4]) : NULL;
    step.state = define_local(definition, "state", initial->type, 3, layer->inputs.items[2]->shape);
    Subscripts each = define_axes(definition, "snj", layer->inputs.items[2]);
    define_store(definition, "start", expr_load(cx, step.state, each.at), expr_load(cx, initial, each.at));
    step.t = define_loop(definition, "t", definition->result->shape[0]);
    return step;
}

static void begin_statement(Step *step, const char *name, int gates)
{
    step->n = define_index(step->definition, "n", step->definition->result->shape[2]);
    step->j = define_index(step->definition, name, gates * step->hidden);
}

static const Expr *in_gate(const Step *step, int gate)
{
    return plus_constant(step->definition->cx, step->j, gate * step->hidden);
}

static const Expr *state_at(const Step *step, int state, const Expr *j)
{
    return AT(step->definition->cx, step->state, expr_index(step->definition->cx, state), step->n, j);
}

/* The product of the weights of some gates with `source`, or else with the hidden state. The first gates start from
 * the inputs' share, and later ones from `extra`. */
static const Buffer *define_gates(Step *step, const char *name, int first, int count, const Buffer *source)
{
    Definition *definition = step->definition;
    Context *cx = definition->cx;
    const Buffer *totals = define_local(definition, name, step->w->type, 2,
                                        (int64_t[]){definition->result->shape[2], count * step->hidden});
    begin_statement(step, "o", count);
    const Expr *c = define_index(definition, "c", step->hidden),
               *data = source ? AT(cx, source, step->n, c) : state_at(step, 0, c);
    const Expr *total = expr_reduce(cx, OP_ADD, expr_mul(cx, data, AT(cx, step->w, in_gate(step, first), c)), &c, 1);
    if (!first || step->extra)
        total =
            expr_add(cx, first ? AT(cx, step->extra, step->j) : AT(cx, step->gates, step->t, step->n, step->j), total);
    define_store(definition, NULL, AT(cx, totals, step->n, step->j), total);
    return totals;
}

static const Expr *gate_value(const Step *step, const Buffer *totals, int gate)
{
    Context *cx = step->definition->cx;
    const Layer *layer = step->definition->layer;
    const Expr *total = AT(cx, totals, step->n, in_gate(step, gate));
    if (cell_of(layer).states > 1 && step->extra && gate < 3) /* a peephole */
        total = FORMULA(cx, "a + b * c", total, AT(cx, step->extra, in_gate(step, gate)), state_at(step, 1, step->j));
    return apply_function(cx, layer, gate == 3, total);
}

static void define_state(Step *step, int state, const Expr *value)
{
    Definition *definition = step->definition;
    Context *cx = definition->cx;
    const Expr *number = expr_index(cx, state);
    value = expr_select(cx, AT(cx, step->running, step->t, step->n), value, state_at(step, state, step->j));
    define_store(definition, cx_format(cx, "y%d", state), AT(cx, definition->y, step->t, number, step->n, step->j),
                 value);
    begin_statement(step, "j", 1);
    define_store(definition, cx_format(cx, "keep%d", state), state_at(step, state, step->j),
                 AT(cx, definition->y, step->t, number, step->n, step->j));
}

static void define_rnn(Definition *definition)
{
    Step step = define_steps(definition);
    const Buffer *totals = define_gates(&step, "total", 0, 1, NULL);
    begin_statement(&step, "j", 1);
    define_state(&step, 0, gate_value(&step, totals, 0));
}

/* The gates are update, reset and candidate. `extra` is the bias of the candidate's recurrent part. */
static void define_gru(Definition *definition)
{
    Context *cx = definition->cx;
    Step step = define_steps(definition);
    const Buffer *totals = define_gates(&step, "total", 0, 2, NULL), *damped = NULL;
    if (!attribute_flag(cx, definition->layer, "reset_after")) {
        damped = define_local(definition, "damped", totals->type, 2, definition->result->shape + 2);
        begin_statement(&step, "j", 1);
        const Expr *value = expr_mul(cx, gate_value(&step, totals, 1), state_at(&step, 0, step.j));
        define_store(definition, NULL, AT(cx, damped, step.n, step.j), value);
    }
    const Buffer *recalled = define_gates(&step, "recalled", 2, 1, damped);
    begin_statement(&step, "j", 1);
    const Expr *share = AT(cx, recalled, step.n, step.j);
    share = damped ? share : expr_mul(cx, share, gate_value(&step, totals, 1));
    share = expr_add(cx, AT(cx, step.gates, step.t, step.n, in_gate(&step, 2)), share);
    define_state(&step, 0,
                 FORMULA(cx, "(1 - a) * b + a * c", gate_value(&step, totals, 0),
                         apply_function(cx, definition->layer, 1, share), state_at(&step, 0, step.j)));
}

/* The gates are input, output, forget and candidate. `extra` has the peepholes of the first three. */
static void define_lstm(Definition *definition)
{
    Context *cx = definition->cx;
    const Layer *layer = definition->layer;
    Step step = define_steps(definition);
    const Buffer *totals = define_gates(&step, "total", 0, 4, NULL);
    begin_statement(&step, "j", 1);
    const Expr *input = gate_value(&step, totals, 0);
    const Expr *forget =
        attribute_flag(cx, layer, "coupled") ? FORMULA(cx, "1 - a", input) : gate_value(&step, totals, 2);
    const Expr *cell =
        FORMULA(cx, "a * b + c * d", forget, state_at(&step, 1, step.j), input, gate_value(&step, totals, 3));
    define_state(&step, 1, clipped(cx, layer, "cell_clip", cell));
    begin_statement(&step, "j", 1);
    const Expr *output = gate_value(&step, totals, 1);
    define_state(&step, 0, expr_mul(cx, output, apply_function(cx, layer, 2, state_at(&step, 1, step.j))));
}

const Operator recurrent_operators[] = {
    {"rnn", 4, 4, "functions clip", infer_recurrent, define_rnn, 0,
     "The states `[steps, 1, batch, H]`, from the inputs' share `[steps, batch, H]`, the weights `[H, H]`, the first "
     "state `[1, batch, H]` and `bool[steps, batch]`, which is false where a step is skipped"},
    {"gru", 4, 5, "functions clip reset_after", infer_recurrent, define_gru, 0,
     "Likewise, with ONNX's three gates, and an optional bias for the last one's recurrent part"},
    {"lstm", 4, 5, "functions clip cell_clip coupled", infer_recurrent, define_lstm, 0,
     "Likewise, with ONNX's four gates, the cell as a second state, and optional peepholes"},
    {0},
};
