/* How many bits each layer gets, where the user has not said. That is 8, except around a tensor with a few values far
 * larger than the rest. The running sum that a normalisation reads is taken to be one, and the normalisation's scale
 * and shift are fused with it, so there 16 bits cost little. */
#include "quantize/quantizer.h"

#include <math.h>

static bool is_norm(const Choice *choice)
{
    return layer_calls(choice->layer, "layer_norm rms_norm");
}

/* The input that is no constant, if there is just one. */
static const Real *only_data(const Quantizer *quantizer, const Layer *layer)
{
    const Tensor *found = NULL;
    vec_each (input, layer->inputs) {
        if (!(*input)->data && found)
            return NULL;
        found = (*input)->data ? found : *input;
    }
    return real_of(quantizer, found);
}

static bool follows_norm(const Quantizer *quantizer, const Choice *choice)
{
    while (choice && layer_calls(choice->layer, "add sub mul")) {
        const Real *x = only_data(quantizer, choice->layer);
        choice = x && x->readers == 1 ? x->producer : NULL;
    }
    return choice && is_norm(choice);
}

/* What it shifts or scales by a constant, or NULL. */
static const Real *shifted_or_scaled(const Quantizer *quantizer, const Choice *choice)
{
    return layer_calls(choice->layer, "add sub mul") ? only_data(quantizer, choice->layer) : NULL;
}

/* Whether one step of `x` would be several of the result's. */
static bool magnifies_steps(const Quantizer *quantizer, const Layer *layer, const Real *x)
{
    enum { MOST_STEPS = 4 };
    const Tensor *constant = layer->inputs.items[layer->inputs.items[0] == x->tensor];
    double gain = !layer_calls(layer, "mul");
    for (int64_t i = 0; layer_calls(layer, "mul") && i < tensor_elements(constant); i++)
        gain = fmax(gain, fabsf(((const float *)constant->data)[i]));
    Interval given = x->histogram.range, made = result_of(quantizer, layer)->histogram.range;
    return made.most > made.least && gain * (given.most - given.least) > MOST_STEPS * (made.most - made.least);
}

/* A model may begin by bringing its features to one scale, such as a pressure of 101325 beside an acceleration of 0.1.
 * No one encoding suits them until then. */
static void keep_standardization(const Quantizer *quantizer, Choice *last)
{
    const Real *x = shifted_or_scaled(quantizer, last);
    if (!x || last->is_kept || !magnifies_steps(quantizer, last->layer, x))
        return;
    Vec(Choice *) steps = {0};
    vec_push(quantizer->cx, &steps, last);
    while (x && x->producer) {
        Choice *step = x->producer;
        if (step->role != ROLE_MOVE && !step->is_kept)
            vec_push(quantizer->cx, &steps, step);
        x = step->role == ROLE_MOVE ? real_of(quantizer, step->layer->inputs.items[0])
                                    : shifted_or_scaled(quantizer, step);
    }
    for (int i = 0; x && !x->tensor->data && i < steps.count; i++)
        steps.items[i]->why_float = "it brings the model's input to one scale";
}

/* The tensor of which an elementwise layer's result is a function, through such layers and numbers alone; or NULL. */
static Real *argument_of(const Quantizer *quantizer, const Layer *layer)
{
    Real *argument = NULL;
    if (!layer_is_built_in(layer) || !(layer->op->properties & OPERATOR_ELEMENTWISE))
        return NULL;
    vec_each (input, layer->inputs) {
        Real *x = real_of(quantizer, *input), *root = x && x->argument ? x->argument : x;
        if (number_of(*input, &(double){0}))
            continue;
        if (!root || (*input)->data || (argument && root != argument))
            return NULL;
        argument = root;
    }
    return argument && tensor_same_shape(argument->tensor, layer->outputs.items[0]) ? argument : NULL;
}

static const char *obstacle(const Quantizer *quantizer, const Choice *choice, const Real *argument)
{
    const Layer *layer = choice->layer;
    if (choice->why_float)
        return choice->why_float;
    if (choice->precision == PRECISION_FLOAT)
        return "it is kept so";
    if (choice->region)
        return "it is inside a loop or a branch";
    if (!layer_is_built_in(layer))
        return layer->op ? "your schedule or replacement is for floats" : "it is your own kernel";
    if (choice->role == ROLE_NONE && !argument)
        return cx_format(quantizer->cx, "this `%s` has no form in %d bits", layer->op->name,
                         choice->precision == PRECISION_INT8 ? 8 : 16);
    for (int i = 0; i <= layer->inputs.count; i++) {
        const Real *real =
            i < layer->inputs.count ? real_of(quantizer, layer->inputs.items[i]) : result_of(quantizer, layer);
        bool is_limit = real && real->tensor->data && (argument || layer_calls(layer, "clip"));
        if (real && !is_limit && !span_is_finite(real))
            return "its values are not all finite";
    }
    return NULL;
}

static bool reads_reals(const Quantizer *quantizer, const Layer *layer)
{
    vec_each (input, layer->inputs)
        if (real_of(quantizer, *input))
            return !layer_calls(layer, "quantize") && layer->flow == FLOW_NONE;
    return false;
}

static bool scales_rows(const Quantizer *quantizer, const Layer *layer)
{
    const Real *scales = layer_calls(layer, "mul") ? real_of(quantizer, layer->inputs.items[1]) : NULL;
    return scales && scales->producer && layer_calls(scales->producer->layer, "gather");
}

static void widen_sums_before_norms(const Quantizer *quantizer)
{
    Map wide = {0};
    for (int i = quantizer->choices.count - 1; i >= 0; i--) {
        Choice *choice = quantizer->choices.items[i];
        const Layer *layer = choice->layer;
        bool passes_on = (layer_calls(layer, "add") || scales_rows(quantizer, layer) || choice->role == ROLE_MOVE ||
                          choice->role == ROLE_JOIN) &&
                         map_get(&wide, layer->outputs.items[0]);
        if (!choice->is_kept && (passes_on || follows_norm(quantizer, choice)))
            choice->precision = PRECISION_INT16;
        for (int j = 0; j < layer->inputs.count && (passes_on || is_norm(choice)); j++)
            map_put(quantizer->cx, &wide, layer->inputs.items[j], layer);
    }
}

static bool can_widen(const Quantizer *quantizer, const Choice *choice)
{
    const Real *y = result_of(quantizer, choice->layer);
    return y && !y->argument && !choice->is_kept && choice->precision == PRECISION_INT8 &&
           (choice->role == ROLE_WEIGHTED || layer_calls(choice->layer, "add sub mul"));
}

/* A tensor gets 16 bits only if it can be both written and read so. A table can write them. */
static void widen_around_outliers(const Quantizer *quantizer)
{
    Map widened = {0};
    vec_each (item, quantizer->choices) {
        Choice *reader = *item;
        for (int i = 0; i < reader->layer->inputs.count; i++) {
            const Real *x = real_of(quantizer, reader->layer->inputs.items[i]);
            if (!x || !x->producer || !(reader->precision == PRECISION_INT16 || can_widen(quantizer, reader)))
                continue;
            bool widens_writer = can_widen(quantizer, x->producer);
            if ((widens_writer || x->argument || x->producer->precision == PRECISION_INT16) && needs_more_bits(x)) {
                map_put(quantizer->cx, &widened, reader, reader);
                if (widens_writer)
                    map_put(quantizer->cx, &widened, x->producer, reader);
            }
        }
    }
    vec_each (choice, quantizer->choices)
        if (map_get(&widened, *choice))
            (*choice)->precision = PRECISION_INT16;
}

static void note_wanted(const Quantizer *quantizer)
{
    for (int i = quantizer->choices.count - 1; i >= 0; i--) {
        const Choice *choice = quantizer->choices.items[i];
        const Real *y = result_of(quantizer, choice->layer);
        bool follows = y && choice->role == ROLE_MOVE && !choice->is_kept && !choice->why_float;
        Precision wanted = follows ? y->wanted : choice->precision;
        vec_each (input, choice->layer->inputs) {
            Real *x = real_of(quantizer, *input);
            if (x && wanted > x->wanted)
                x->wanted = wanted;
        }
    }
}

void choose_precisions(Quantizer *quantizer)
{
    widen_sums_before_norms(quantizer);
    vec_each (choice, quantizer->choices)
        if (!quantizer->options->has_int8_io && !(*choice)->region)
            keep_standardization(quantizer, *choice);
    vec_each (item, quantizer->choices) {
        Choice *choice = *item;
        Real *y = result_of(quantizer, choice->layer);
        Real *argument = y && choice->precision == PRECISION_INT8 ? argument_of(quantizer, choice->layer) : NULL;
        bool computes = reads_reals(quantizer, choice->layer);
        choice->why_float = computes ? obstacle(quantizer, choice, argument) : NULL;
        if (choice->why_float || !computes)
            choice->precision = PRECISION_FLOAT;
        else if (y)
            y->argument = argument;
    }
    widen_around_outliers(quantizer);
    note_wanted(quantizer);
}
