/* Checks a compiled model against the interpreter, one layer at a time.
 *
 * Each layer's definition is interpreted on what the compiled layers before it wrote. So rounding does not pile up
 * from layer to layer, and the first layer that differs is the one at fault. Those values were taken as they were
 * written, so a tensor that is overwritten while still in use shows too. */
#include "run/verify.h"

#include "graph/interpret.h"
#include "interp/interp.h"
#include "run/compare.h"

#include <math.h>

typedef struct Verifier {
    Context *cx;
    const Program *program;
    TensorValues *values;
    LayerCallList calls; /* of the compiled model */
    int next_call;
    const char *case_text; /* for messages */
} Verifier;

static void *value_of(const Verifier *verifier, Tensor *tensor)
{
    return values_get(verifier->cx, verifier->values, tensor);
}

static double tolerance_for(const Verifier *verifier, const Layer *layer, int64_t elements, Type type)
{
    int64_t work = layer->macs;
    vec_each (input, layer->inputs)
        work = tensor_elements(*input) > work ? tensor_elements(*input) : work;
    return verifier->program->options.lower.strict_fp || elements == 0 ? 0 : compare_tolerance(type, work / elements);
}

static const char *output_difference(const Verifier *verifier, const Layer *layer, const Tensor *output,
                                     const void *actual, const void *expected)
{
    int64_t elements = tensor_elements(output);
    bool sums = layer->macs > elements;
    double least_scale = 0;
    vec_each (input, layer->inputs) {
        sums |= tensor_elements(*input) > elements;
        if (elements < FEW_ELEMENTS && sums)
            least_scale = fmax(least_scale, compare_largest_float(*input, value_of(verifier, *input)));
    }
    double tolerance = tolerance_for(verifier, layer, elements, output->type);
    return compare_tensors(verifier->cx, output, actual, expected, tolerance, least_scale);
}

static bool interpret(Verifier *verifier, const Layer *layer, const Proc *kernel, Cases *results)
{
    Context *cx = verifier->cx;
    if (!cases_allocate(cx, layer->outputs, 1, false, results))
        return false;
    Vec(void *) arguments = {0};
    vec_each (input, layer->inputs)
        vec_push(cx, &arguments, value_of(verifier, *input));
    for (int i = 0; i < layer->outputs.count; i++)
        vec_push(cx, &arguments, cases_data(results, i, 0));
    return !cx->failed && interp_run(cx, kernel, arguments.items);
}

/* A float that may be off in its last places may fall on either side of a step, and then an element may be anything
 * between the two results. Each that is becomes the expected one. */
static bool allow_for_steps(Verifier *verifier, const Layer *layer, void *const *actual, const Cases *expected)
{
    Context *cx = verifier->cx;
    int64_t elements = tensor_elements(layer->outputs.items[0]);
    double tolerance = tolerance_for(verifier, layer, elements, TYPE_F32);
    Cases sides[2];
    for (int side = 0; side < 2; side++) {
        const Proc *nudged = compare_nudge_steps(cx, layer->kernel, side ? tolerance : -tolerance);
        if (nudged == layer->kernel || !interpret(verifier, layer, nudged, &sides[side]))
            return !cx->failed;
    }
    for (int i = 0; i < layer->outputs.count; i++)
        compare_accept_between(layer->outputs.items[i], actual[i], cases_data(&sides[0], i, 0),
                               cases_data(&sides[1], i, 0), cases_data(expected, i, 0));
    return true;
}

static const char *layer_difference(const Verifier *verifier, const Layer *layer, void *const *actual,
                                    const Cases *expected)
{
    const char *difference = NULL;
    for (int i = 0; i < layer->outputs.count && !difference; i++)
        difference = output_difference(verifier, layer, layer->outputs.items[i], actual[i], cases_data(expected, i, 0));
    return difference;
}

static bool verify_layer(Context *cx, const Layer *layer, TensorValues *values, void *user)
{
    Verifier *verifier = user;
    const LayerCall *call =
        verifier->next_call < verifier->calls.count ? &verifier->calls.items[verifier->next_call++] : NULL;
    if (!call || verifier->program->graph->layers.items[call->layer] != layer)
        return cx_fail(cx, "the compiled model does not run `%s` when it should%s", layer->name, verifier->case_text);
    void *const *actual = call->outputs;
    Cases expected;
    if (!interpret(verifier, layer, layer->kernel, &expected))
        return false;
    const char *difference = layer_difference(verifier, layer, actual, &expected);
    if (difference && allow_for_steps(verifier, layer, actual, &expected))
        difference = layer_difference(verifier, layer, actual, &expected);
    if (difference)
        return cx_fail(cx, "the kernel `%s` differs from its definition%s: %s", layer->name, verifier->case_text,
                       difference);
    for (int i = 0; i < layer->outputs.count; i++)
        values_set(cx, values, layer->outputs.items[i], actual[i]);
    return !cx_should_stop(cx);
}

/* `states` has what each state held before the case, and gets what it holds after. */
static bool verify_case(const Program *program, const Cases *inputs, LayerCallList calls, const Cases *outputs,
                        int64_t which_case, const void **states)
{
    Context *cx = program->cx;
    const Graph *graph = program->graph;
    TensorValues values = {0};
    Verifier verifier = {cx, program, &values, .calls = calls};
    verifier.case_text = inputs->stacked ? cx_format(cx, " in case %lld", (long long)which_case) : "";
    for (int i = 0; i < graph->inputs.count; i++)
        values_set(cx, &values, graph->inputs.items[i], cases_data(inputs, i, which_case));
    for (int i = 0; i < graph->states.count; i++)
        values_set(cx, &values, graph->states.items[i].value, (void *)states[i]);
    if (!graph_follow(cx, graph, &values, verify_layer, &verifier))
        return false;
    if (verifier.next_call < calls.count)
        return cx_fail(cx, "the compiled model runs `%s` when it should not%s",
                       graph->layers.items[calls.items[verifier.next_call].layer]->name, verifier.case_text);
    for (int i = 0; i < graph->states.count; i++)
        states[i] = value_of(&verifier, graph->states.items[i].next);
    for (int i = 0; i < graph->outputs.count; i++) {
        Tensor *output = graph->outputs.items[i];
        const char *difference =
            compare_tensors(cx, output, cases_data(outputs, i, which_case), value_of(&verifier, output), 0, 0);
        if (difference)
            return cx_fail(cx, "an output changed after it was computed%s: %s", verifier.case_text, difference);
    }
    return !cx->failed;
}

bool verify_program(const Program *program, const Cases *inputs)
{
    Cases outputs;
    const void **states = cx_array(program->cx, const void *, program->graph->states.count);
    for (int i = 0; i < program->graph->states.count; i++)
        states[i] = state_initial_bytes(program->cx, &program->graph->states.items[i]);
    const LayerCallList *traces = program_trace(program, inputs, &outputs);
    if (!traces)
        return false;
    for (int64_t c = 0; c < inputs->count; c++) {
        Program sized = *program;
        sized.graph = program_graph_of_case(program, c);
        if (!sized.graph || !verify_case(&sized, inputs, traces[c], &outputs, c, states))
            return false;
    }
    return true;
}
