/* Calls of operators on views. */
#include "base/text.h"
#include "graph/interpret.h"
#include "import/importer.h"
#include "import/size_values.h"
#include "ops/definition.h"
#include "syntax/parse.h"

#include <string.h>

static bool is_known_now(const Layer *layer)
{
    vec_each (tensor, layer->inputs)
        if (!(*tensor)->data)
            return false;
    vec_each (attribute, layer->attributes)
        if (attribute_is_open(attribute))
            return false;
    return true;
}

static Tensor *infer_layer(Builder *builder, Layer *layer, const Tensor *declared)
{
    Context *cx = builder->cx;
    if (!layer->inputs.count && !declared)
        cx_fail(cx, "it lacks its inputs");
    if (cx_should_stop(cx))
        return NULL;
    Tensor like_input = declared ? *declared : *layer->inputs.items[0];
    like_input.name = builder->name;
    Tensor *result = operator_infer(cx, layer, declared ? declared : &like_input);
    vec_push(cx, &layer->outputs, result);
    return result;
}

static Tensor *add_layer(Builder *builder, Layer *layer, const Tensor *declared)
{
    Context *cx = builder->cx;
    Tensor *result = infer_layer(builder, layer, declared);
    if (result && is_known_now(layer)) {
        layer->name = layer->op->name;
        if (!operator_define(cx, layer) || !constants_evaluate(cx, layer->kernel, layer->inputs, layer->outputs))
            return NULL;
        vec_push(cx, &builder->evaluated, result);
    } else if (result) {
        vec_push(cx, &builder->graph->layers, layer);
        size_values_follow(builder, layer);
    }
    return graph_check_size(cx, builder->graph) ? result : NULL;
}

Layer *layer_for(Context *cx, const char *call)
{
    Layer *layer = cx_new(cx, Layer);
    CommandList commands = cx->failed ? (CommandList){0} : parse_commands_text(cx, call);
    if (!cx->failed) {
        layer->op = operator_find(commands.items[0].name);
        layer->attributes = commands.items[0].args;
    }
    return layer;
}

Tensor *build_layer(Builder *builder, const char *call, TensorList inputs, const Tensor *declared)
{
    Layer *layer = layer_for(builder->cx, call);
    vec_append(builder->cx, &layer->inputs, inputs);
    return add_layer(builder, layer, declared);
}

/* The view without the repeats that broadcasting added. */
static const View *without_repeats(Context *cx, const View *view)
{
    for (int axis = 0; axis < view->rank; axis++)
        if (!view->strides[axis] && view->shape[axis] > 1)
            view = view_slice(cx, view, axis, 0, 1, 1);
    return view;
}

/* The input whose layout the call keeps: the largest that is computed, and of equals the last that is transposed. */
static const View *leading_input(ViewList inputs, int rank)
{
    const View *lead = NULL;
    vec_each (item, inputs) {
        const View *view = *item;
        if (view_is_constant(view) || view->rank != rank)
            continue;
        int64_t order[MAX_RANK];
        view_memory_order(view, order);
        bool is_transposed = false;
        for (int axis = 0; axis < rank; axis++)
            is_transposed |= order[axis] != axis;
        if (!lead || view_elements(view) + is_transposed > view_elements(lead))
            lead = view;
    }
    return lead;
}

static void rename_axis(Value *axis, const int64_t *places, int rank)
{
    if (axis->kind == VALUE_INT && axis->integer >= -rank && axis->integer < rank)
        axis->real = (double)(axis->integer = places[(axis->integer + rank) % rank]);
}

/* Runs the layer with the axes of its inputs of this rank in the order in which the leading one holds them. */
static const View *call_in_layout(Builder *builder, Layer *layer, ViewList inputs, int rank)
{
    Context *cx = builder->cx;
    const View *lead = leading_input(inputs, rank);
    int64_t order[MAX_RANK], places[MAX_RANK];
    if (lead)
        view_memory_order(lead, order);
    for (int axis = 0; lead && axis < rank; axis++)
        places[order[axis]] = axis;
    for (int i = 0; lead && i < layer->attributes.count; i++) {
        Value *attribute = &layer->attributes.items[i];
        if (strcmp(attribute->keyword, "axis") != 0 && strcmp(attribute->keyword, "axes") != 0)
            continue;
        rename_axis(attribute, places, rank);
        vec_each (axis, attribute->list)
            rename_axis(axis, places, rank);
    }
    vec_each (input, inputs)
        vec_push(cx, &layer->inputs,
                 view_tensor(builder, lead && (*input)->rank == rank ? view_transpose(cx, *input, order) : *input));
    const View *result = view_of(cx, add_layer(builder, layer, NULL));
    return view_settled(builder, lead ? view_transpose(cx, result, places) : result);
}

static const View *call_elementwise(Builder *builder, Layer *layer, ViewList inputs)
{
    Context *cx = builder->cx;
    const View *whole = inputs.items[0];
    vec_each (input, inputs)
        whole = view_broadcast(cx, whole, (*input)->rank, (*input)->shape);
    ViewList operands = {0};
    vec_each (input, inputs) {
        const View *view = without_repeats(cx, *input);
        bool is_number = view_is_constant(view) && (view_elements(view) == 1 || !view_elements(whole));
        if (!view_elements(whole))
            view = view_number(cx, view->type, 0); /* only the result's type is wanted */
        vec_push(cx, &operands,
                 is_number ? view_reshape(builder, view, 0, NULL) : view_with_rank(cx, view, whole->rank));
    }
    return view_broadcast(cx, call_in_layout(builder, layer, operands, whole->rank), whole->rank, whole->shape);
}

/* Its result has the axes of its first input, and its attributes name those that they are about. */
static bool keeps_axes(Context *cx, const Layer *layer)
{
    return layer->op->properties & OPERATOR_ANY_LAYOUT &&
           (attribute_find(layer, "axis") || attribute_find(layer, "axes")) &&
           (!text_has_word(layer->op->attributes, "keep_dims") || attribute_flag(cx, layer, "keep_dims"));
}

static const View *call_layer(Builder *builder, Layer *layer, ViewList inputs)
{
    Context *cx = builder->cx;
    if (!inputs.count)
        cx_fail(cx, "it lacks its inputs");
    if (cx->failed)
        return view_poison(cx);
    if (layer->op->properties & OPERATOR_ELEMENTWISE)
        return call_elementwise(builder, layer, inputs);
    return call_in_layout(builder, layer, inputs, keeps_axes(cx, layer) ? inputs.items[0]->rank : -1);
}

/* An argument in a recipe: a view, or a number that has no type yet. */
typedef struct Term {
    const View *view;
    bool is_number;
    double number;
    int64_t size; /* if that is open, its code */
} Term;

static const View *parse_recipe(Builder *builder, Lexer *lexer, ViewList operands);

/* term = recipe | letter | the keyword of a number | number */
static Term parse_term(Builder *builder, Lexer *lexer, ViewList operands)
{
    if (token_is(lexer_peek(lexer), "("))
        return (Term){.view = parse_recipe(builder, lexer, operands)};
    Value value = parse_value(lexer);
    if (value.kind != VALUE_NAME || builder->cx->failed)
        return (Term){.is_number = true, .number = value.real, .size = value.kind == VALUE_INT ? value.integer : 0};
    vec_each (number, builder->numbers)
        if (!strcmp(number->keyword, value.text))
            return (Term){.is_number = true, .number = number->real};
    return (Term){.view = value.text[0] - 'a' < operands.count ? operands.items[value.text[0] - 'a'] : NULL};
}

/* recipe = operator "(" (term | keyword "=" value), ... ")" */
static const View *parse_recipe(Builder *builder, Lexer *lexer, ViewList operands)
{
    Context *cx = builder->cx;
    Layer *layer = cx_new(cx, Layer);
    layer->op = operator_find(lexer_expect_name(lexer, "an operator"));
    lexer_expect(lexer, "(");
    Vec(Term) terms = {0};
    Type type = operands.items[0] ? operands.items[0]->type : TYPE_F32;
    for (int i = 0; lexer_in_list(lexer, i, ")"); i++) {
        if (token_is(lexer_peek(lexer), "=")) {
            const char *keyword = lexer_next(lexer).text;
            lexer_next(lexer);
            vec_push(cx, &layer->attributes, parse_value(lexer));
            vec_last(layer->attributes).keyword = keyword;
            value_forget_location(&vec_last(layer->attributes)); /* errors must not point into Tenon's own text */
            continue;
        }
        vec_push(cx, &terms, parse_term(builder, lexer, operands));
        const View *view = vec_last(terms).view;
        type = view && view->type != TYPE_BOOL ? view->type : type;
    }
    ViewList inputs = {0};
    vec_each (term, terms)
        if (size_is_open(term->size) && size_is_valid(cx, term->size))
            vec_push(cx, &inputs, build_size(builder, term->size, type));
        else if (term->is_number || term->view)
            vec_push(cx, &inputs, term->is_number ? view_number(cx, type, term->number) : term->view);
    return call_layer(builder, layer, inputs);
}

const View *build(Builder *builder, ViewList operands, const char *recipe, ...)
{
    Context *cx = builder->cx;
    if (cx->failed)
        return view_poison(cx);
    Text text = {.cx = cx};
    text_add_arguments(&text, recipe);
    Lexer lexer = lexer_start(cx, cx_copy(cx, &(Source){"<recipe>", text_string(&text)}, sizeof(Source)));
    return parse_recipe(builder, &lexer, operands);
}

const View *build_cast(Builder *builder, const View *view, Type type)
{
    return view->type == type ? view : build(builder, OPERANDS(view), "cast(a, to=%s)", type_name(type));
}

const View *build_relabelled(Builder *builder, const View *view, Quantization quantization)
{
    Context *cx = builder->cx;
    Tensor *base = view->base, declared = {.name = builder->name, .type = view->type, .quantization = quantization};
    if (cx->failed || tensor_same_encoding(base, &declared))
        return view;
    View *result = cx_copy(cx, view, sizeof *view);
    if (base->data) {
        result->base = cx_copy(cx, base, sizeof *base);
        result->base->quantization = quantization;
        tensor_check(cx, result->base);
    } else {
        const char *call = cx_format(cx, "reshape(shape=%s)", codes_text(cx, base->shape, base->rank));
        result->base = build_layer(builder, call, (TensorList){&base, 1, 0}, &declared);
    }
    return cx->failed ? view_poison(cx) : result;
}

const View *build_concat(Builder *builder, ViewList parts, int axis)
{
    Context *cx = builder->cx;
    ViewList filled = {0};
    vec_each (part, parts)
        if (view_elements(*part))
            vec_push(cx, &filled, *part);
    if (filled.count == 1 || (parts.count && !filled.count))
        return filled.count ? filled.items[0] : parts.items[0];
    Layer *layer = layer_for(cx, cx_format(cx, "concat(axis=%d)", axis));
    const View *first = filled.count && !cx->failed ? filled.items[0] : NULL;
    bool may_be_cache = first && size_is_open(first->shape[view_axis(cx, first, axis)]) &&
                        tensors_find(builder->graph->inputs, first->base) >= 0;
    return may_be_cache ? call_in_layout(builder, layer, filled, -1) : call_layer(builder, layer, filled);
}

Tensor *build_output(Builder *builder, const View *view, const char *name)
{
    Context *cx = builder->cx;
    builder->name = name;
    Tensor *tensor = !graph_check_size(cx, builder->graph) ? NULL
                     : view_elements(view)
                         ? view_tensor(builder, view)
                         : tensor_new(cx, name, view->type, view->rank, view->shape); /* nothing need write it */
    if (tensor && (tensor->data || graph_is_edge(builder->graph, tensor))) {
        Layer *copy = layer_for(cx, cx_format(cx, "reshape(shape=%s)", codes_text(cx, view->shape, view->rank)));
        vec_push(cx, &copy->inputs, tensor);
        vec_push(cx, &builder->graph->layers, copy);
        tensor = infer_layer(builder, copy, NULL);
    }
    if (tensor) {
        tensor->name = name;
        vec_push(cx, &builder->graph->outputs, tensor);
    }
    return graph_check_size(cx, builder->graph) ? tensor : NULL;
}
