/* Reading a call's attributes, and checking its inputs. */
#include "ops/definition.h"

#include "syntax/print.h"

#include <math.h>
#include <string.h>

const Value *attribute_find(const Layer *layer, const char *keyword)
{
    vec_each (attribute, layer->attributes)
        if (!strcmp(attribute->keyword, keyword))
            return attribute;
    return NULL;
}

bool attribute_fail(Context *cx, const Value *attribute, const char *format, ...)
{
    Text message = {.cx = cx};
    text_add_arguments(&message, format);
    return cx_fail_at(cx, attribute->location.source ? attribute->location : cx->blame, "%s", text_string(&message));
}

int attribute_choice(Context *cx, const Layer *layer, const char *keyword, const char *choices)
{
    const Value *value = attribute_find(layer, keyword);
    if (!value)
        return 0;
    NameList words = text_words(cx, choices);
    const char *word = value->kind == VALUE_NAME || value->kind == VALUE_STRING ? value->text : print_value(cx, value);
    int position = names_find(words, word);
    if (position >= 0)
        return position;
    attribute_fail(cx, value, "`%s` cannot be %s%s", keyword, word, text_suggest(cx, word, words));
    return 0;
}

bool attribute_flag(Context *cx, const Layer *layer, const char *keyword)
{
    return attribute_choice(cx, layer, keyword, "false true") == 1;
}

double attribute_real(Context *cx, const Layer *layer, const char *keyword, double fallback)
{
    const Value *value = attribute_find(layer, keyword);
    if (value && (value->kind == VALUE_INT || value->kind == VALUE_REAL) && isfinite((float)value->real))
        return value->real;
    if (value)
        attribute_fail(cx, value, "`%s` must be a finite number", keyword);
    return fallback;
}

static int read_integers(Context *cx, const Layer *layer, const char *keyword, int64_t least, bool may_be_open,
                         int64_t *values)
{
    const Value *value = attribute_find(layer, keyword);
    if (!value)
        return -1;
    int count = value->kind == VALUE_LIST ? value->list.count : 1;
    if (count > MAX_RANK) {
        attribute_fail(cx, value, "`%s` has more than %d entries", keyword, MAX_RANK);
        return -1;
    }
    for (int i = 0; i < count; i++) {
        const Value *item = value->kind == VALUE_LIST ? &value->list.items[i] : value;
        bool is_open = size_is_open(item->integer) && size_is_valid(cx, item->integer);
        if (is_open && !may_be_open) {
            attribute_fail(cx, item, "`%s` must be fixed, but it has %s", keyword, print_size(cx, item->integer));
            return -1;
        }
        if (item->kind != VALUE_INT || (!is_open && (item->integer < least || item->integer > INT32_MAX))) {
            attribute_fail(cx, item, "`%s` must hold integers from %" PRId64 " to 2^31 - 1", keyword, least);
            return -1;
        }
        values[i] = item->integer;
    }
    return count;
}

int attribute_integers(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t *values)
{
    return read_integers(cx, layer, keyword, least, false, values);
}

int attribute_sizes(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t *values)
{
    return read_integers(cx, layer, keyword, least, true, values);
}

int64_t attribute_integer(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t fallback)
{
    int64_t values[MAX_RANK] = {fallback};
    int count = attribute_integers(cx, layer, keyword, least, values);
    if (count == 0 || count > 1)
        attribute_fail(cx, attribute_find(layer, keyword), "`%s` must be one number", keyword);
    return values[0];
}

static int normal_axis(Context *cx, const Layer *layer, const char *keyword, int64_t axis)
{
    const Tensor *x = layer->inputs.items[0];
    const Value *attribute = attribute_find(layer, keyword);
    if (axis >= -x->rank && axis < x->rank)
        return (int)(axis < 0 ? axis + x->rank : axis);
    attribute_fail(cx, attribute ? attribute : &(Value){0}, "`%s` has no axis %" PRId64 ": it is %s", x->name, axis,
                   tensor_type_text(cx, x));
    return 0;
}

int attribute_axis(Context *cx, const Layer *layer)
{
    return normal_axis(cx, layer, "axis", attribute_integer(cx, layer, "axis", -MAX_RANK, -1));
}

unsigned attribute_axes(Context *cx, const Layer *layer)
{
    int64_t axes[MAX_RANK];
    int count = attribute_integers(cx, layer, "axes", -MAX_RANK, axes);
    unsigned chosen = count < 0 ? ~0U : 0;
    for (int i = 0; i < count; i++)
        chosen |= 1U << normal_axis(cx, layer, "axes", axes[i]);
    return chosen;
}

bool attribute_per_axis(Context *cx, const Layer *layer, const char *keyword, int64_t least, int64_t *values)
{
    int64_t axes[MAX_RANK], given[MAX_RANK];
    int count = attribute_integers(cx, layer, keyword, least, given);
    int named = attribute_integers(cx, layer, "axes", -MAX_RANK, axes);
    int wanted = named < 0 ? layer->inputs.items[0]->rank : named;
    if (count >= 0 && count != wanted)
        return attribute_fail(cx, attribute_find(layer, keyword), "`%s` must have %d entries, one for each axis",
                              keyword, wanted);
    for (int i = 0; i < count; i++)
        values[named < 0 ? i : normal_axis(cx, layer, "axes", axes[i])] = given[i];
    return !cx->failed;
}

bool require_rank(Context *cx, const Tensor *tensor, int rank, const char *axes)
{
    return tensor->rank == rank ||
           cx_fail(cx, "`%s` is %s, but it must have the axes %s", tensor->name, tensor_type_text(cx, tensor), axes);
}

bool require_axis(Context *cx, const Layer *layer)
{
    const Tensor *x = layer->inputs.items[0];
    return x->rank || cx_fail(cx, "`%s` is a scalar, but %s needs an axis", x->name, layer->op->name);
}

bool require_quantized(Context *cx, const Tensor *tensor)
{
    if (tensor->type != TYPE_I8 && tensor->type != TYPE_U8 && tensor->type != TYPE_I16)
        return cx_fail(cx, "`%s` is %s, but here it must be quantised i8, u8 or i16", tensor->name,
                       type_name(tensor->type));
    if (tensor->quantization.count != 1)
        return cx_fail(cx, "`%s` must have one scale and zero point, but it has %d", tensor->name,
                       tensor->quantization.count);
    return true;
}

bool require_float_or_quantized(Context *cx, const Layer *layer, int input_count, const Tensor *result)
{
    const Tensor *first = layer->inputs.items[0];
    for (int i = 0; i <= input_count; i++) {
        const Tensor *tensor = i < input_count ? layer->inputs.items[i] : result;
        if (!type_is_float(first->type) && !require_quantized(cx, tensor))
            return false;
        if (!type_is_float(first->type) && type_bytes(tensor->type) != type_bytes(first->type))
            return cx_fail(cx, "`%s` is %s but `%s` is %s; they must have as many bits", first->name,
                           type_name(first->type), tensor->name, type_name(tensor->type));
        if (type_is_float(first->type) && tensor->type != first->type)
            return cx_fail(cx, "`%s` is %s but `%s` is %s; they must be all float or all quantised", first->name,
                           type_name(first->type), tensor->name, type_name(tensor->type));
    }
    return true;
}

bool require_plain(Context *cx, const Layer *layer, int first, Tensor *result)
{
    const Tensor *model = layer->inputs.items[first];
    for (int i = first; i < layer->inputs.count; i++) {
        const Tensor *input = layer->inputs.items[i];
        if (input->quantization.count)
            return cx_fail(cx, "`%s` is quantised, which %s does not support", input->name, layer->op->name);
        if (input->type != model->type)
            return cx_fail(cx, "`%s` is %s but `%s` is %s; they must have one type", model->name,
                           type_name(model->type), input->name, type_name(input->type));
    }
    result->type = model->type;
    return !result->quantization.count || cx_fail(cx, "`%s` is quantised, but `%s` is not", result->name, model->name);
}

bool require_float(Context *cx, const Layer *layer, Tensor *result)
{
    const Tensor *x = layer->inputs.items[0];
    return require_plain(cx, layer, 0, result) &&
           (type_is_float(x->type) ||
            cx_fail(cx, "`%s` is %s, but %s takes floats", x->name, type_name(x->type), layer->op->name));
}

bool require_same_encoding(Context *cx, const Tensor *input, const Tensor *result)
{
    const Quantization *from = &input->quantization, *to = &result->quantization;
    if (from->count > 1)
        return cx_fail(cx, "`%s` must have one scale and zero point, but it has %d", input->name, from->count);
    if (!tensor_same_encoding(input, result))
        return cx_fail(cx, "`%s` and `%s` must have the same type%s", input->name, result->name,
                       from->count || to->count ? ", scale and zero point" : "");
    return true;
}

bool require_like(Context *cx, const Tensor *tensor, const Tensor *expected)
{
    return (tensor->type == expected->type && tensor_same_shape(tensor, expected)) ||
           cx_fail(cx, "`%s` is %s, but it must be %s", tensor->name, tensor_type_text(cx, tensor),
                   tensor_type_text(cx, expected));
}

void take_shape(Tensor *result, const Tensor *from)
{
    result->rank = from->rank;
    memcpy(result->shape, from->shape, sizeof result->shape);
}

bool broadcast_with(Context *cx, Tensor *result, const Tensor *input, int rank)
{
    Tensor before = *result;
    result->rank = rank > before.rank ? rank : before.rank;
    for (int back = 1; back <= result->rank; back++) {
        int64_t old = back <= before.rank ? before.shape[before.rank - back] : 1;
        int64_t size = back <= rank ? input->shape[rank - back] : 1;
        if (size != 1 && old != 1 && !size_match(cx, old, size))
            return cx_fail(cx, "`%s` is %s, which cannot be broadcast with %s", input->name,
                           tensor_type_text(cx, input), tensor_type_text(cx, &before));
        result->shape[result->rank - back] = size == 1 ? old : size;
    }
    return true;
}

bool infer_broadcast(Context *cx, const Layer *layer, Tensor *result)
{
    vec_each (input, layer->inputs)
        if (!broadcast_with(cx, result, *input, (*input)->rank))
            return false;
    return true;
}

Activation activation_of(Context *cx, const Layer *layer)
{
    static const Activation limits[] = {{-INFINITY, INFINITY}, {0, INFINITY}, {0, 6}, {-1, 1}};
    return limits[attribute_choice(cx, layer, "activation", "none relu relu6 relu_n1_to_1")];
}
