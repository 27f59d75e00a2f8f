#include "graph/macs.h"
#include "ir/linear.h"
#include "ops/quantized.h"

#include <string.h>

static const Operator *const families[] = {
    convolution_operators, pooling_operators,        elementwise_operators, lookup_operators,   arithmetic_operators,
    softmax_operators,     reduction_operators,      matmul_operators,      shape_operators,    strided_operators,
    indexing_operators,    resize_operators,         widen_operators,       bilinear_operators, recurrent_operators,
    size_operators,        quantized_lstm_operators, fourier_operators,     audio_operators,    normalization_operators,
    suppression_operators};

const Operator *operator_find(const char *name)
{
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const Operator *op = families[family]; op->name; op++)
            if (!strcmp(op->name, name))
                return op;
    return NULL;
}

NameList operator_names(Context *cx)
{
    NameList names = {0};
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const Operator *op = families[family]; op->name; op++)
            vec_push(cx, &names, op->name);
    return names;
}

/* Each of these means the same to all operators, which need not check it themselves. */
static const char flags[] = "coupled exclusive inverse last reset_after rounds_data smallest";
static const char reals[] = "cell_clip epsilon least outside overlap";

static bool check_keywords(Context *cx, const Layer *layer)
{
    NameList known = text_words(cx, layer->op->attributes);
    vec_each (attribute, layer->attributes) {
        if (names_find(known, attribute->keyword) < 0)
            return attribute_fail(cx, attribute, "%s has no attribute `%s`%s", layer->op->name, attribute->keyword,
                                  text_suggest(cx, attribute->keyword, known));
        if (attribute_find(layer, attribute->keyword) != attribute)
            return attribute_fail(cx, attribute, "`%s` is given twice", attribute->keyword);
        if (text_has_word(flags, attribute->keyword))
            (void)attribute_flag(cx, layer, attribute->keyword);
        if (text_has_word(reals, attribute->keyword))
            (void)attribute_real(cx, layer, attribute->keyword, 0);
    }
    (void)activation_of(cx, layer);
    return !cx->failed;
}

static bool check_input_count(Context *cx, const Layer *layer)
{
    const Operator *op = layer->op;
    if (layer->inputs.count >= op->least_inputs && layer->inputs.count <= op->most_inputs)
        return true;
    const char *least = op->least_inputs == op->most_inputs ? "" : cx_format(cx, "%d to ", op->least_inputs);
    return cx_fail(cx, "%s takes %s%d input%s, not %d", op->name, least, op->most_inputs,
                   op->most_inputs == 1 ? "" : "s", layer->inputs.count);
}

Tensor *operator_infer(Context *cx, const Layer *layer, const Tensor *declared)
{
    Tensor *result = tensor_new(cx, declared->name, declared->type, 0, NULL);
    result->quantization = declared->quantization;
    bool accepted = check_input_count(cx, layer) && check_keywords(cx, layer) &&
                    require_fixed_where_needed(cx, layer) && operator_form(layer).infer(cx, layer, result);
    return accepted && !cx->failed && tensor_check(cx, result) ? result : NULL;
}

bool operator_define(Context *cx, Layer *layer)
{
    return operator_define_with_rescales(cx, layer, false);
}

bool operator_define_with_rescales(Context *cx, Layer *layer, bool keeps_rescales)
{
    Tensor *result = layer->outputs.items[0];
    Block body = {.lasts = true};
    Definition definition = {
        cx, layer, result, tensor_as_buffer(cx, "y", result), .block = &body, .keeps_rescales = keeps_rescales};
    operator_form(layer).define(&definition);
    while (definition.block != &body)
        define_end(&definition);
    Proc kernel = {layer->name, definition.params, definition.params.count, .body = stmt_seq(cx, body.body),
                   .location = cx->blame};
    vec_push(cx, &kernel.params, definition.y);
    if (cx->failed)
        return false;
    layer->kernel = cx_copy(cx, &kernel, sizeof kernel);
    if (definition.most_macs)
        layer->macs = int64_min(definition.most_macs, kernel_count_macs(cx, layer->kernel));
    layer->inputs = definition.inputs;
    layer->outputs.items[0] = definition.result;
    return true;
}

bool layer_calls(const Layer *layer, const char *operators)
{
    return layer && layer->op && text_has_word(operators, layer->op->name);
}

bool layer_is_built_in(const Layer *layer)
{
    return layer->op && !layer->has_schedule && !layer->replacement;
}
