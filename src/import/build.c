#include "import/build.h"
#include "import/flow.h"
#include "import/importer.h"
#include "import/size_values.h"
#include "ops/definition.h"
#include "syntax/parse.h"

#include <string.h>

Argument argument_of_view(const View *view)
{
    return (Argument){ARGUMENT_VIEW, .view = view};
}

Argument argument_of_views(ViewList views)
{
    return (Argument){ARGUMENT_LISTS, .views = views};
}

Argument argument_of_value(Value value)
{
    return (Argument){ARGUMENT_VALUE, .value = value};
}

Argument argument_of_values(ValueList values)
{
    return (Argument){ARGUMENT_LISTS, .values = values};
}

Argument argument_of_int(int64_t number)
{
    return argument_of_value(with_int(NULL, number));
}

Argument argument_of_real(double number)
{
    return argument_of_value(with_real(NULL, number));
}

Argument argument_of_word(const char *word)
{
    return argument_of_value(with_word(NULL, word));
}

/* The arguments of a call or a recipe. Each operand is one view or one value. */
typedef struct CallArguments {
    ArgumentList operands;
    ValueList attributes;
} CallArguments;

static CallArguments unpacked(Context *cx, ArgumentList arguments)
{
    CallArguments call = {0};
    vec_each (argument, arguments) {
        vec_each (view, argument->views)
            vec_push(cx, &call.operands, argument_of_view(*view));
        attributes_add(cx, &call.attributes, argument->value.keyword ? ATTRIBUTES(argument->value) : argument->values);
        if (argument->kind != ARGUMENT_LISTS && !argument->value.keyword)
            vec_push(cx, &call.operands, *argument);
    }
    return call;
}

Layer *layer_on_views(Builder *builder, const char *op, ArgumentList arguments)
{
    CallArguments call = unpacked(builder->cx, arguments);
    Layer *layer = layer_new(builder->cx, op, (TensorList){0}, call.attributes);
    vec_each (operand, call.operands)
        if (operand->view)
            vec_push(builder->cx, &layer->inputs, view_tensor(builder, operand->view));
    return layer;
}

static Tensor *add_call(Builder *builder, Layer *layer, const Tensor *declared)
{
    Context *cx = builder->cx;
    if (!layer->inputs.count && !declared)
        cx_fail(cx, "it lacks its inputs");
    if (cx_should_stop(cx))
        return NULL;
    return graph_add_call(cx, builder->graph, layer,
                          declared ? declared : tensor_like(cx, builder->name, layer->inputs.items[0]));
}

Tensor *build_layer(Builder *builder, Layer *layer, const Tensor *declared)
{
    Context *cx = builder->cx;
    Tensor *result = add_call(builder, layer, declared);
    if (result && layer_is_constant(layer)) {
        builder->graph->layers.count--;
        if (!layer_evaluate(cx, layer, result))
            return NULL;
        vec_push(cx, &builder->evaluated, result);
    } else if (result) {
        size_values_follow(builder, layer);
    }
    return graph_check_size(cx, builder->graph) ? result : NULL;
}

/* The view without the repeats that broadcasting added. */
static const View *without_repeats(Context *cx, const View *view)
{
    for (int axis = 0; axis < view->rank; axis++)
        if (!view->strides[axis] && view->shape[axis] > 1)
            view = view_slice(cx, view, axis, 0, 1, 1);
    return view;
}

/* The input whose layout the call keeps: the largest that is computed, and of equals the last that is transposed.
 * Scores keep their rows, so that attention is found; a bias of positions is then transposed once for all its layers.
 */
static const View *leading_input(const Builder *builder, ViewList inputs, int rank)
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
        bool takes_tie = lead && is_transposed && view_elements(view) == view_elements(lead) &&
                         !layer_calls(graph_producer(builder->graph, lead->base), "matmul");
        if (!lead || takes_tie || view_elements(view) > view_elements(lead))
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
    const View *lead = leading_input(builder, inputs, rank);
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
    const View *result = view_of(cx, build_layer(builder, layer, NULL));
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

/* Numbers have the type of the last tensor that is not bool, or else `type`. */
static const View *call_operator(Builder *builder, const char *op, CallArguments call, Type type)
{
    Context *cx = builder->cx;
    vec_each (operand, call.operands)
        type = operand->view && operand->view->type != TYPE_BOOL ? operand->view->type : type;
    ViewList inputs = {0};
    vec_each (operand, call.operands) {
        int64_t size = operand->value.integer;
        if (size_is_open(size) && size_is_valid(cx, size))
            vec_push(cx, &inputs, build_size(builder, size, type));
        else if (operand->kind == ARGUMENT_VALUE || operand->view)
            vec_push(cx, &inputs, operand->view ? operand->view : view_number(cx, type, operand->value.real));
    }
    return call_layer(builder, layer_new(cx, op, (TensorList){0}, call.attributes), inputs);
}

typedef struct Recipe {
    Builder *builder;
    Lexer lexer;
    CallArguments given;
    Type type; /* of its first operand */
} Recipe;

/* What the value stands for, if it is a letter or the keyword of one of the builder's numbers. */
static Argument resolve(const Recipe *recipe, Value value)
{
    value.location = (Location){0}; /* errors must not point into Tenon's own text */
    vec_each (item, value.list)
        *item = resolve(recipe, *item).value;
    vec_each (number, recipe->builder->numbers)
        if (value.kind == VALUE_NAME && !strcmp(number->keyword, value.text))
            return argument_of_real(number->real);
    if (value.kind != VALUE_NAME || strlen(value.text) != 1)
        return argument_of_value(value);
    ArgumentList operands = recipe->given.operands;
    return *value.text - 'a' < operands.count ? operands.items[*value.text - 'a'] : argument_of_view(NULL);
}

/* recipe = operator "(" (recipe | value | keyword "=" value | "..."), ... ")" */
static const View *follow_recipe(Recipe *recipe)
{
    Context *cx = recipe->builder->cx;
    Lexer *lexer = &recipe->lexer;
    const char *op = lexer_expect_name(lexer, "an operator");
    CallArguments call = {0};
    lexer_expect(lexer, "(");
    for (int i = 0; lexer_in_list(lexer, i, ")"); i++) {
        if (lexer_accept(lexer, "..") && lexer_expect(lexer, ".")) {
            attributes_add(cx, &call.attributes, recipe->given.attributes);
        } else if (token_is(lexer_peek(lexer), "(")) {
            vec_push(cx, &call.operands, argument_of_view(follow_recipe(recipe)));
        } else if (token_is(lexer_peek(lexer), "=")) {
            const char *keyword = lexer_next(lexer).text;
            lexer_next(lexer);
            vec_push(cx, &call.attributes, resolve(recipe, parse_value(lexer)).value);
            vec_last(call.attributes).keyword = keyword;
        } else {
            vec_push(cx, &call.operands, resolve(recipe, parse_value(lexer)));
        }
    }
    return cx->failed ? view_poison(cx) : call_operator(recipe->builder, op, call, recipe->type);
}

const View *build(Builder *builder, const char *recipe, ArgumentList arguments)
{
    Context *cx = builder->cx;
    CallArguments given = unpacked(cx, arguments);
    if (cx->failed)
        return view_poison(cx);
    Type type = given.operands.count && given.operands.items[0].view ? given.operands.items[0].view->type : TYPE_F32;
    if (!strchr(recipe, '('))
        return call_operator(builder, recipe, given, type);
    const Source *source = cx_copy(cx, &(Source){"<recipe>", recipe}, sizeof *source);
    return follow_recipe(&(Recipe){builder, lexer_start(cx, source), given, type});
}

const View *build_cast(Builder *builder, const View *view, Type type)
{
    return view->type == type ? view : BUILD(builder, "cast", view, with_word("to", type_name(type)));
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
        result->base = build_layer(builder, layer_reshaping(cx, base, base->rank, base->shape), &declared);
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
    Layer *layer = layer_new(cx, "concat", (TensorList){0}, ATTRIBUTES(with_int("axis", axis)));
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
    if (tensor && (tensor->data || graph_is_edge(builder->graph, tensor)))
        tensor = add_call(builder, layer_reshaping(cx, tensor, view->rank, view->shape), NULL);
    if (tensor) {
        tensor->name = name;
        vec_push(cx, &builder->graph->outputs, tensor);
    }
    return graph_check_size(cx, builder->graph) ? tensor : NULL;
}
