/* How far each layer of the integer graph is from the float one, when both run on the same cases. */
#include "quantize/quantizer.h"

#include <math.h>

enum { MOST_CASES = 32 };

/* Sums of squares. */
typedef struct Totals {
    double values, rounding, errors;
} Totals;

static void compare(const Real *real, const Tensor *floats, const Tensor *integers, Totals *totals)
{
    const Tensor *form = real->original;
    bool is_float = form->type == TYPE_F32;
    double scale = is_float ? 1 : scale_of(form), zero = is_float ? 0 : (double)zero_point_of(form);
    double least = is_float ? 0 : (double)type_min(form->type) - zero,
           most = is_float ? 0 : (double)type_max(form->type) - zero;
    for (int64_t i = 0, count = tensor_elements(floats); i < count; i++) {
        double value = fmin(fmax(((const float *)floats->data)[i], real->useful.least), real->useful.most);
        Scalar given = scalar_load(form->type, integers->data, i);
        double found = is_float ? given.real : scale * ((double)given.integer - zero);
        double error = fmin(fmax(found, real->useful.least), real->useful.most) - value;
        double rounding = is_float ? 0 : scale * fmin(fmax(rint(value / scale), least), most) - value;
        if (!isfinite(error))
            continue;
        totals->values += value * value;
        totals->rounding += rounding * rounding;
        totals->errors += error * error;
    }
}

static void compare_batch(Quantizer *quantizer, const Observed *observed, void *totals)
{
    for (int i = 0; i < observed->tensors.count; i++)
        compare(real_of(quantizer, observed->tensors.items[i]), observed[0].values.tensors.items[i],
                observed[1].values.tensors.items[i], (Totals *)totals + i);
}

static double relative(double squares, const Totals *totals)
{
    return totals->values > 0 ? sqrt(squares / totals->values) : 0;
}

/* `errors` has a row for each of the tensors. */
static void warn_of_loss(const Quantizer *quantizer, TensorList tensors, LayerErrorList errors)
{
    const double most_error = 0.25;
    double so_far = 0, largest_jump = 0, of_outputs = 0;
    const char *culprit = NULL;
    for (int i = 0; i < errors.count; i++) {
        double error = errors.items[i].total_error;
        if (error - so_far > largest_jump && so_far <= most_error) {
            largest_jump = error - so_far;
            culprit = errors.items[i].name;
        }
        so_far = fmax(so_far, error);
        if (graph_is_edge(quantizer->floats, tensors.items[i]))
            of_outputs = fmax(of_outputs, error);
    }
    if (of_outputs > most_error)
        cx_warn(
            quantizer->cx,
            "an output is off by %.0f%%, and the error jumps at %s; give that layer and those before it more bits with --keep%s",
            100 * of_outputs, culprit, quantizer->options->has_int8_io ? ", or leave out --io int8" : "");
}

LayerErrorList measure_errors(Quantizer *quantizer, const Cases *cases)
{
    Context *cx = quantizer->cx;
    Observed observed[] = {{.graph = quantizer->floats}, {.graph = quantizer->integers}};
    Map made = {0};
    vec_each (layer, quantizer->integers->layers)
        vec_each (output, (*layer)->outputs)
            map_put(cx, &made, *output, *layer);
    vec_each (choice, quantizer->choices) {
        const Real *y = result_of(quantizer, (*choice)->layer);
        bool only_reshapes =
            layer_calls((*choice)->layer, "reshape") && y && !graph_is_edge(quantizer->floats, y->tensor);
        if (y && !y->is_in_region && y->original && map_get(&made, y->original) && !only_reshapes) {
            vec_push(cx, &observed[0].tensors, y->tensor);
            vec_push(cx, &observed[1].tensors, y->original);
        }
    }
    LayerErrorList errors = {0};
    Totals *totals = cx_array(cx, Totals, observed->tensors.count);
    Cases first = cases_part(cx, cases, 0, cases->count < MOST_CASES ? cases->count : MOST_CASES);
    if (!observed->tensors.count || !observe(quantizer, observed, 2, &first, compare_batch, totals))
        return errors;
    for (int i = 0; i < observed->tensors.count; i++) {
        const Real *y = real_of(quantizer, observed->tensors.items[i]);
        const Choice *choice = y->producer;
        Type type = y->original->type;
        bool rounds = choice->role != ROLE_MOVE && !layer_calls(map_get(&made, y->original), "reshape");
        vec_push(cx, &errors,
                 (TnLayerError){choice->layer->name,
                                type == TYPE_I8    ? "int8"
                                : type == TYPE_I16 ? "int16"
                                                   : "float",
                                choice->why_float, choice->why_float ? 0 : choice->weight_error,
                                rounds ? relative(totals[i].rounding, &totals[i]) : 0,
                                relative(totals[i].errors, &totals[i])});
    }
    warn_of_loss(quantizer, observed->tensors, errors);
    return errors;
}
