/* Running a graph's compiled code to see its inner tensors, and what calibration gathers from those. */
#include "base/arena.h"
#include "graph/sizes.h"
#include "import/build.h"
#include "import/importer.h"
#include "quantize/quantizer.h"

#include <math.h>

enum { BATCH_BYTES = 64 << 20 };

/* The graph with those tensors for its outputs. */
static Program *build_observer(const Quantizer *quantizer, const Observed *observed)
{
    Context *cx = quantizer->cx;
    Graph view = *observed->graph;
    view.outputs = (TensorList){0};
    view.layers.capacity = 0; /* not to grow in place */
    view.is_lone_kernel = false;
    Builder builder = {cx, &view, .name = NULL};
    for (int i = 0; i < observed->tensors.count && !cx->failed; i++) {
        Tensor *tensor = observed->tensors.items[i];
        if (graph_is_edge(&view, tensor)) {
            builder.name = tensor->name;
            tensor = build_layer(&builder, layer_reshaping(cx, tensor, tensor->rank, tensor->shape), NULL);
        }
        vec_push(cx, &view.outputs, tensor);
    }
    Graph *graph = cx->failed ? NULL : graph_clone(cx, &view);
    if (cx->failed)
        return NULL;
    for (int i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i]->name = cx_format(cx, "observed_%d", i);
    graph_drop_unused_layers(cx, graph);
    name_layers(cx, graph);
    graph = compile_graph(cx, graph, &quantizer->options->compile, STAGE_LOOPS, STAGE_LOWERED);
    Program *program = graph ? program_build(cx, graph, &quantizer->options->build) : NULL;
    if (program && graph->sizes.count)
        program->graph = graph_at_sizes(cx, graph, quantizer->options->sizes);
    return cx->failed ? NULL : program;
}

bool observe(Quantizer *quantizer, Observed *observed, int count, const Cases *cases, BatchVisitor *visit, void *user)
{
    Context *cx = quantizer->cx;
    const Program **programs = cx_array(cx, const Program *, count);
    int64_t case_bytes = 0;
    for (int i = 0; i < count && !cx->failed; i++) {
        programs[i] = build_observer(quantizer, &observed[i]);
        if (!programs[i])
            return false;
        vec_each (tensor, programs[i]->graph->outputs)
            case_bytes += tensor_bytes(*tensor);
    }
    int64_t batch = BATCH_BYTES / (case_bytes + 1) + 1;
    for (int64_t first = 0; first < cases->count && !cx_should_stop(cx); first += batch) {
        Context *child = cx_create_child(cx);
        if (!child)
            return cx_fail_for_memory(cx);
        Cases inputs = cases_part(child, cases, first, batch < cases->count - first ? batch : cases->count - first);
        for (int i = 0; i < count && !child->failed; i++) {
            Program program = *programs[i];
            program.cx = child;
            program_run(&program, &inputs, &observed[i].values);
        }
        if (child->failed)
            cx_fail_as(cx, child->error_kind, "%s", child->error);
        else
            visit(quantizer, observed, user);
        cx_destroy(child);
    }
    return !cx->failed;
}

/* A row whose every value is so low has been masked out whole. */
#define MASKED_BELOW (-5000)

static void note_row_tops(Real *real, const Tensor *stack)
{
    const float *values = stack->data;
    int64_t count = tensor_elements(stack), length = stack->shape[stack->rank - 1];
    for (const float *row = values; row < values + count; row += length) {
        float top = -INFINITY;
        for (int64_t i = 0; i < length; i++)
            top = row[i] > top ? row[i] : top;
        if (top > MASKED_BELOW)
            real->least_row_top = fmin(real->least_row_top, top);
    }
}

static void add_to_means(const Choice *choice, const float *values, int64_t count, double share_of_cases)
{
    int64_t channels = data_channels(choice->layer);
    double share = share_of_cases * (double)channels / fmax((double)count, 1);
    for (const float *row = values; row < values + count; row += channels)
        for (int64_t c = 0; c < channels; c++)
            choice->data_means[c] += share * row[c];
}

static void gather(Quantizer *quantizer, const Observed *observed, void *cases)
{
    for (int i = 0; i < observed->tensors.count; i++) {
        const Tensor *stack = observed->values.tensors.items[i];
        Real *real = real_of(quantizer, observed->tensors.items[i]);
        histogram_add(&real->histogram, stack->data, tensor_elements(stack));
        if (real->feeds_softmax)
            note_row_tops(real, stack);
        vec_each (choice, quantizer->choices)
            if ((*choice)->data_means && (*choice)->layer->inputs.items[0] == real->tensor)
                add_to_means(*choice, stack->data, tensor_elements(stack),
                             (double)observed->values.count / (double)((const Cases *)cases)->count);
    }
}

static bool check_cases(Context *cx, const Graph *graph, const Cases *cases)
{
    for (int t = 0; t < graph->inputs.count; t++) {
        const Tensor *stack = cases->tensors.items[t];
        Histogram seen = {0};
        if (stack->type != TYPE_F32)
            continue;
        histogram_add(&seen, stack->data, tensor_elements(stack));
        if (seen.has_nan)
            return cx_fail(cx, "the calibration cases for `%s` hold a NaN", graph->inputs.items[t]->name);
        if (seen.range.least == seen.range.most)
            cx_warn(cx, "the calibration cases for `%s` are all 0, so other values will be lost",
                    graph->inputs.items[t]->name);
    }
    return true;
}

bool calibrate(Quantizer *quantizer, const Cases *cases)
{
    Context *cx = quantizer->cx;
    Observed observed = {.graph = quantizer->floats};
    vec_each (item, quantizer->reals) {
        Real *real = *item;
        if (real->tensor->data)
            histogram_add(&real->histogram, real->tensor->data, tensor_elements(real->tensor));
        else if (!real->is_in_region && histogram_start(cx, &real->histogram))
            vec_push(cx, &observed.tensors, real->tensor);
    }
    vec_each (choice, quantizer->choices)
        if ((*choice)->role == ROLE_WEIGHTED)
            (*choice)->data_means = cx_try_array(cx, double, data_channels((*choice)->layer));
    return !cx->failed && check_cases(cx, quantizer->floats, cases) &&
           observe(quantizer, &observed, 1, cases, gather, (void *)cases);
}
