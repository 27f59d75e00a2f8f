#include "ops/call.h"

#include "graph/interpret.h"
#include "ops/definition.h"

Value with_int(const char *keyword, int64_t number)
{
    return (Value){VALUE_INT, keyword, .integer = number, .real = (double)number};
}

Value with_real(const char *keyword, double number)
{
    return (Value){VALUE_REAL, keyword, .real = number};
}

Value with_f32(const char *keyword, double number)
{
    return with_real(keyword, real_with_fewest_digits(number));
}

Value with_word(const char *keyword, const char *word)
{
    return (Value){VALUE_NAME, keyword, .text = word};
}

Value with_flag(const char *keyword, bool is_set)
{
    return with_word(keyword, is_set ? "true" : NULL);
}

Value with_list(Context *cx, const char *keyword, const int64_t *numbers, int count)
{
    Value list = {VALUE_LIST, .keyword = keyword};
    for (int i = 0; i < count; i++)
        vec_push(cx, &list.list, with_int(NULL, numbers[i]));
    return list;
}

Value with_pair(Context *cx, const char *keyword, int64_t first, int64_t second)
{
    return with_list(cx, keyword, (int64_t[]){first, second}, 2);
}

Value with_values(Context *cx, const char *keyword, ValueList items)
{
    Value list = {VALUE_LIST, .keyword = keyword};
    attributes_add(cx, &list.list, items);
    return list;
}

Value only_if(bool condition, Value attribute)
{
    return condition ? attribute : with_word(attribute.keyword, NULL);
}

void attributes_add(Context *cx, ValueList *attributes, ValueList more)
{
    vec_each (attribute, more) {
        Value own = *attribute;
        own.list = (ValueList){0}; /* since a change of layout renames axes in place */
        attributes_add(cx, &own.list, attribute->list);
        if (own.kind != VALUE_NAME || own.text)
            vec_push(cx, attributes, own);
    }
}

Layer *layer_like(Context *cx, const Layer *call, TensorList inputs)
{
    Layer *layer = cx_copy(cx, &(Layer){call->name, .op = call->op}, sizeof *layer);
    vec_append(cx, &layer->inputs, inputs);
    attributes_add(cx, &layer->attributes, call->attributes);
    return layer;
}

Layer *layer_new(Context *cx, const char *op, TensorList inputs, ValueList attributes)
{
    return layer_like(cx, &(Layer){.op = operator_find(op), .attributes = attributes}, inputs);
}

Layer *layer_reshaping(Context *cx, Tensor *x, int rank, const int64_t *shape)
{
    return layer_new(cx, "reshape", TENSORS(x), ATTRIBUTES(with_list(cx, "shape", shape, rank)));
}

Tensor *graph_add_call(Context *cx, Graph *graph, Layer *layer, const Tensor *declared)
{
    Tensor *result = cx->failed ? NULL : operator_infer(cx, layer, declared);
    if (result) {
        vec_push(cx, &layer->outputs, result);
        vec_push(cx, &graph->layers, layer);
    }
    return result;
}

bool layer_is_constant(const Layer *layer)
{
    vec_each (tensor, layer->inputs)
        if (!(*tensor)->data)
            return false;
    return !attributes_are_open(layer->attributes);
}

bool layer_evaluate(Context *cx, const Layer *layer, Tensor *result)
{
    Layer own = *layer;
    own.name = own.name ? own.name : own.op->name;
    own.outputs = TENSORS(result);
    return !cx->failed && operator_define(cx, &own) && constants_evaluate(cx, own.kernel, own.inputs, own.outputs);
}
