/* Writing the integer graph. Each layer asks for its inputs in its own precision, and conversions are made as they are
 * asked for. A chain of elementwise layers on one tensor waits until it is asked for too, and then becomes one table.
 */
#include "ops/call.h"
#include "quantize/quantizer.h"

#include <math.h>

/* NULL, with an error, if the operator refuses its tensors. */
static Tensor *add_call(const Quantizer *quantizer, const char *name, Layer *layer, const Tensor *declared)
{
    layer->name = name;
    return graph_add_call(quantizer->cx, quantizer->integers, layer, declared);
}

static Tensor *add_relabelling(const Quantizer *quantizer, const char *name, Tensor *x, const Tensor *declared)
{
    return add_call(quantizer, name, layer_reshaping(quantizer->cx, x, declared->rank, declared->shape), declared);
}

static Precision precision_of(const Tensor *form)
{
    return form->type == TYPE_I8 ? PRECISION_INT8 : form->type == TYPE_I16 ? PRECISION_INT16 : PRECISION_FLOAT;
}

static void set_original(Real *real, Tensor *form)
{
    real->original = real->forms[precision_of(form)] = form;
}

static Tensor *form_of(Quantizer *quantizer, Real *real, Precision precision);

/* The function's value for each of the 256 of `x`, its argument's form. `known` has those found so far. */
static Tensor *tabulate(const Quantizer *quantizer, const Real *real, const Tensor *x, Map *known)
{
    Context *cx = quantizer->cx;
    Tensor *values = real->tensor->data ? tensor_reshaped(cx, real->tensor, 0, NULL) : map_get(known, real);
    if (values || !real->argument)
        return values ? values : real_values_of(cx, x);
    const Layer *written = real->producer->layer;
    Layer *layer = layer_like(cx, written, written->inputs);
    vec_each (input, layer->inputs)
        *input = tabulate(quantizer, real_of(quantizer, *input), x, known);
    values = tensor_new(cx, "", TYPE_F32, 1, (int64_t[]){TABLE_ENTRIES});
    layer_evaluate(cx, layer, values);
    map_put(cx, known, real, values);
    return values;
}

static bool holds_nothing_beyond(const Tensor *x, Interval clamp)
{
    return quantized_limit(x, (float)clamp.least) == type_min(x->type) &&
           quantized_limit(x, (float)clamp.most) == type_max(x->type);
}

/* A gain only changes the scale, and a clamp may have nothing left to do. */
static Tensor *add_function(Quantizer *quantizer, const Real *real, Precision precision)
{
    Context *cx = quantizer->cx;
    const Layer *layer = real->producer->layer;
    Tensor *x = form_of(quantizer, real->argument, PRECISION_INT8);
    if (cx->failed)
        return NULL;
    bool is_direct = layer->inputs.items[0] == real->argument->tensor;
    Interval clamp = is_direct ? clamp_of(layer) : (Interval){-INFINITY, INFINITY};
    bool clamps = isfinite(clamp.least) || isfinite(clamp.most);
    double gain = clamps && holds_nothing_beyond(x, clamp) ? 1 : is_direct ? gain_of(layer) : 0;
    if (gain > 0)
        return add_relabelling(quantizer, layer->name, x,
                               encoded_as(cx, real->tensor, TYPE_I8, scale_of(x) * gain, zero_point_of(x)));
    if (clamps) {
        Layer *same = layer_like(cx, layer, layer->inputs);
        same->inputs.items[0] = x;
        return add_call(quantizer, layer->name, same, encoded(cx, real, PRECISION_INT8));
    }
    const Tensor *declared = encoded(cx, real, precision), *values = tabulate(quantizer, real, x, &(Map){0});
    Tensor *table = cx->failed ? NULL : constant_in(cx, values, declared);
    return add_call(quantizer, layer->name, layer_new(cx, "lookup", TENSORS(x, table), NO_ATTRIBUTES), declared);
}

static Tensor *convert_to(Quantizer *quantizer, Real *real, const Tensor *encoding)
{
    if (real->tensor->data)
        return constant_in(quantizer->cx, real->tensor, encoding);
    Tensor declared = *encoding;
    declared.name = real->tensor->name;
    return add_call(quantizer, NULL, layer_new(quantizer->cx, "quantize", TENSORS(real->original), NO_ATTRIBUTES),
                    &declared);
}

static void require_original(Quantizer *quantizer, Real *real, Precision precision)
{
    if (real->original || !real->argument)
        return;
    Tensor *made = add_function(quantizer, real, real->wanted > precision ? real->wanted : precision);
    if (made)
        set_original(real, made);
}

static Tensor *form_of(Quantizer *quantizer, Real *real, Precision precision)
{
    Context *cx = quantizer->cx;
    require_original(quantizer, real, precision);
    if (cx->failed || real->forms[precision])
        return real->forms[precision];
    if (precision != PRECISION_FLOAT)
        return real->forms[precision] = convert_to(quantizer, real, encoded(cx, real, precision));
    Layer *layer = layer_new(cx, "dequantize", TENSORS(real->original), NO_ATTRIBUTES);
    return real->forms[precision] = add_call(quantizer, NULL, layer, real->tensor);
}

static Tensor *form_like(Quantizer *quantizer, Real *real, const Tensor *encoding)
{
    Precision precision = precision_of(encoding);
    require_original(quantizer, real, precision);
    Tensor *form = real->forms[precision];
    if (quantizer->cx->failed || (form && tensor_same_encoding(form, encoding)))
        return form;
    return convert_to(quantizer, real, encoding);
}

/* The result of a softmax, and of a 16-bit sigmoid or tanh, has a power of two for its scale. Small shares get finer
 * steps. */
static Tensor *declare_result(Context *cx, const Choice *choice, const Real *y)
{
    if (choice->precision == PRECISION_INT16 && layer_calls(choice->layer, "softmax sigmoid tanh"))
        return encoded_as(cx, y->tensor, TYPE_I16, 0x1p-15, 0);
    if (!layer_calls(choice->layer, "softmax"))
        return encoded(cx, y, choice->precision);
    int bits = 0;
    while (!y->keeps_extremes && bits < SOFTMAX_MOST_EXTRA_BITS && ldexp(y->histogram.range.most, bits + 1) < 0.8)
        bits++;
    return encoded_as(cx, y->tensor, TYPE_I8, ldexp(1, -8 - bits), INT8_MIN);
}

static Layer *as_bilinear(Context *cx, const Layer *resize, TensorList inputs)
{
    Value size = with_list(cx, "size", &resize->outputs.items[0]->shape[1], 2);
    return layer_new(cx, "bilinear", inputs, ATTRIBUTES(size, with_word("grid", bilinear_grid(resize))));
}

static Layer *as_mean_of_tiles(const Quantizer *quantizer, Tensor *x, const Tensor *y)
{
    Context *cx = quantizer->cx;
    if (y->shape[1] * y->shape[2] == 1)
        return layer_new(cx, "mean", TENSORS(x), ATTRIBUTES(with_pair(cx, "axes", 1, 2), with_flag("keep_dims", true)));
    int64_t shape[] = {x->shape[0], y->shape[1], x->shape[1] / y->shape[1], y->shape[2], x->shape[2] / y->shape[2],
                       x->shape[3]};
    Tensor *tiles = add_call(quantizer, NULL, layer_reshaping(cx, x, COUNT_OF(shape), shape), x);
    return layer_new(cx, "mean", TENSORS(tiles), ATTRIBUTES(with_pair(cx, "axes", 2, 4)));
}

static Tensor *add_integer_layer(Quantizer *quantizer, Choice *choice)
{
    Context *cx = quantizer->cx;
    const Layer *layer = choice->layer;
    const Real *y = result_of(quantizer, layer);
    const Tensor *declared = y ? declare_result(cx, choice, y) : layer->outputs.items[0];
    TensorList inputs = {0};
    for (int i = 0; i < (choice->role == ROLE_WEIGHTED ? 1 : layer->inputs.count) && !cx->failed; i++) {
        Real *x = i && layer_calls(layer, "clip") ? NULL : real_of(quantizer, layer->inputs.items[i]);
        vec_push(cx, &inputs,
                 !x                          ? layer->inputs.items[i]
                 : choice->role == ROLE_JOIN ? form_like(quantizer, x, declared)
                                             : form_of(quantizer, x, choice->precision));
    }
    if (cx->failed || (choice->role == ROLE_WEIGHTED && !add_integer_weights(quantizer, choice, declared, &inputs)))
        return NULL;
    if (choice->role == ROLE_RESCALE && layer_calls(layer, "average_pool"))
        return add_call(quantizer, layer->name, as_mean_of_tiles(quantizer, inputs.items[0], declared), declared);
    if (choice->role == ROLE_MOVE)
        declared =
            encoded_as(cx, declared, inputs.items[0]->type, scale_of(inputs.items[0]), zero_point_of(inputs.items[0]));
    bool interpolates = resize_filter(cx, layer) != FILTER_NEAREST;
    return add_call(quantizer, layer->name,
                    interpolates ? as_bilinear(cx, layer, inputs) : layer_like(cx, layer, inputs), declared);
}

/* Results that are no floats keep their tensors, which later layers name. */
static void add_float_layer(Quantizer *quantizer, const Layer *layer)
{
    Context *cx = quantizer->cx;
    Layer *copy = cx_copy(cx, layer, sizeof *layer);
    copy->inputs = (TensorList){0};
    vec_each (input, layer->inputs) {
        Real *x = real_of(quantizer, *input);
        vec_push(cx, &copy->inputs, x ? form_of(quantizer, x, PRECISION_FLOAT) : *input);
    }
    vec_each (output, layer->outputs)
        if (real_of(quantizer, *output))
            set_original(real_of(quantizer, *output), *output);
    vec_push(cx, &quantizer->integers->layers, copy);
}

/* A move takes its input as that comes, unless it comes as floats. */
static void follow_input(const Quantizer *quantizer, Choice *choice)
{
    const Real *x = real_of(quantizer, choice->layer->inputs.items[0]), *y = result_of(quantizer, choice->layer);
    if (x->original && x->original->type != TYPE_F32)
        choice->precision = precision_of(x->original);
    else if (x->tensor->data)
        choice->precision =
            y->wanted == PRECISION_INT8 || tensor_elements(x->tensor) >= LARGE_TABLE ? PRECISION_INT8 : PRECISION_INT16;
    else if (x->original || y->wanted != PRECISION_FLOAT)
        choice->precision = y->wanted;
}

/* A conversion that was first asked for inside a region would not be there after it. */
static void convert_before_region(Quantizer *quantizer, const Region *region)
{
    for (int i = region->first; i <= region->last; i++) {
        vec_each (input, quantizer->choices.items[i]->layer->inputs) {
            Real *x = real_of(quantizer, *input);
            if (x && !x->is_in_region)
                form_of(quantizer, x, PRECISION_FLOAT);
        }
    }
}

static void convert_layer(Quantizer *quantizer, Choice *choice)
{
    Context *cx = quantizer->cx;
    Real *y = result_of(quantizer, choice->layer);
    if (y && y->argument)
        return;
    if (choice->region && choice == quantizer->choices.items[choice->region->first])
        convert_before_region(quantizer, choice->region);
    if (choice->role == ROLE_MOVE && choice->precision != PRECISION_FLOAT && !choice->is_kept)
        follow_input(quantizer, choice);
    Tensor *result = choice->precision == PRECISION_FLOAT ? NULL : add_integer_layer(quantizer, choice);
    if (result && y) {
        set_original(y, result);
    } else if (result) {
        vec_last(quantizer->integers->layers)->outputs = choice->layer->outputs;
    } else {
        const char *reason = cx->error_reason;
        if (cx_take_refusal(cx)) {
            choice->why_float = reason;
            choice->is_kept = false;
        }
        choice->precision = PRECISION_FLOAT;
        if (!cx->failed)
            add_float_layer(quantizer, choice->layer);
    }
}

static bool require_finite(Context *cx, const Real *real)
{
    return span_is_finite(real) ||
           cx_fail(cx, "`%s` cannot be int8, as its values are not all finite", real->tensor->name);
}

/* The tensor that the caller gets, with bytes of its own. */
static Tensor *output_for(Quantizer *quantizer, Tensor *tensor, Precision precision)
{
    Real *real = real_of(quantizer, tensor);
    if (!real || (precision == PRECISION_INT8 && !require_finite(quantizer->cx, real)))
        return tensor;
    Tensor *form = form_of(quantizer, real, precision);
    if (!form)
        return tensor;
    form->count_name = tensor->count_name;
    form->counted_axis = tensor->counted_axis;
    return form;
}

bool convert_layers(Quantizer *quantizer)
{
    Context *cx = quantizer->cx;
    const Graph *floats = quantizer->floats;
    Graph *graph = quantizer->integers = cx_copy(cx, floats, sizeof *floats);
    bool has_int8_io = quantizer->options->has_int8_io;
    graph->layers = (LayerList){0};
    vec_each (item, quantizer->reals) {
        Real *real = *item;
        if (!real->producer)
            set_original(real, real->tensor);
        if (has_int8_io && tensors_find(floats->inputs, real->tensor) >= 0 && require_finite(cx, real)) {
            real->original = form_of(quantizer, real, PRECISION_INT8);
            real->forms[PRECISION_FLOAT] = NULL;
        }
    }
    for (int i = 0; i < quantizer->choices.count && !cx_should_stop(cx); i++)
        convert_layer(quantizer, quantizer->choices.items[i]);
    graph->outputs = (TensorList){0};
    graph->states = (StateList){0};
    for (int i = 0; i < floats->outputs.count && !cx->failed; i++)
        vec_push(cx, &graph->outputs,
                 output_for(quantizer, floats->outputs.items[i], has_int8_io ? PRECISION_INT8 : PRECISION_FLOAT));
    for (int i = 0; i < floats->states.count && !cx->failed; i++) {
        State state = floats->states.items[i];
        state.next = output_for(quantizer, state.next, PRECISION_FLOAT);
        vec_push(cx, &graph->states, state);
    }
    if (!cx->failed)
        graph_drop_unused_layers(cx, graph);
    return !cx->failed;
}

void convert_interface(Quantizer *quantizer)
{
    Context *cx = quantizer->cx;
    Graph *graph = quantizer->integers;
    if (!quantizer->options->has_int8_io)
        return;
    graph->inputs = (TensorList){0};
    vec_each (input, quantizer->floats->inputs) {
        const Real *real = real_of(quantizer, *input);
        vec_push(cx, &graph->inputs, real ? real->original : *input);
    }
    LayerList kept = {0};
    vec_each (layer, graph->layers)
        if (!(*layer)->outputs.count || tensors_find(graph->inputs, (*layer)->outputs.items[0]) < 0)
            vec_push(cx, &kept, *layer);
    graph->layers = kept;
}
