#include "quantize/quantizer.h"

#include "import/importer.h"

Real *real_of(const Quantizer *quantizer, const Tensor *tensor)
{
    return map_get(&quantizer->real_of_tensor, tensor);
}

Real *result_of(const Quantizer *quantizer, const Layer *layer)
{
    return layer->outputs.count ? real_of(quantizer, layer->outputs.items[0]) : NULL;
}

bool number_of(const Tensor *tensor, double *number)
{
    bool is_number = tensor->data && tensor->type == TYPE_F32 && tensor_elements(tensor) == 1;
    if (is_number)
        *number = scalar_load(TYPE_F32, tensor->data, 0).real;
    return is_number;
}

static void warn_of_floats(const Quantizer *quantizer)
{
    const Choice *first = NULL;
    int count = 0;
    vec_each (choice, quantizer->choices) {
        if ((*choice)->why_float && !((*choice)->is_kept && (*choice)->precision == PRECISION_FLOAT)) {
            first = first ? first : *choice;
            count++;
        }
    }
    if (first)
        cx_warn(quantizer->cx, "%s%s in float, where targets may differ in the last bits: %s", first->layer->name,
                count > 1 ? cx_format(quantizer->cx, " and %d more layer%s stay", count - 1, count > 2 ? "s" : "")
                          : " stays",
                first->why_float);
}

Graph *quantize_graph(Context *cx, const Graph *graph, const Cases *cases, const QuantizeOptions *options,
                      LayerErrorList *errors)
{
    Quantizer quantizer = {cx, options, .floats = NULL};
    if (!prepare_choices(&quantizer, graph) || !calibrate(&quantizer, cases))
        return NULL;
    find_useful_ranges(&quantizer);
    choose_precisions(&quantizer);
    if (!convert_layers(&quantizer))
        return NULL;
    *errors = measure_errors(&quantizer, cases);
    if (cx->failed)
        return NULL;
    convert_interface(&quantizer);
    name_layers(cx, quantizer.integers);
    warn_of_floats(&quantizer);
    return cx->failed ? NULL : quantizer.integers;
}
