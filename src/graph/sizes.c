#include "graph/sizes.h"

#include "base/rng.h"
#include "graph/macs.h"
#include "ir/linear.h"

#include <inttypes.h>
#include <string.h>

enum { UNKNOWN = -1, MOST_DRAWS = 4096 };

static Substitution known_values(Context *cx, const Graph *graph, const int64_t *values)
{
    Substitution known = {0};
    for (int i = 0; i < graph->sizes.count; i++)
        if (values[i] != UNKNOWN)
            substitution_add(cx, &known, graph->sizes.items[i].var, expr_index(cx, values[i]));
    return known;
}

/* Those that others decide get their values. */
static void follow_ties(Context *cx, const Graph *graph, int64_t *values)
{
    Substitution known = known_values(cx, graph, values);
    for (int i = 0; i < graph->sizes.count; i++) {
        int64_t value = size_at(cx, graph->sizes.items[i].size, &known);
        values[i] = values[i] == UNKNOWN && !size_is_open(value) ? value : values[i];
    }
}

static int first_outside(const Graph *graph, const int64_t *values)
{
    for (int i = 0; i < graph->sizes.count; i++)
        if (values[i] < graph->sizes.items[i].range.min || values[i] > graph->sizes.items[i].range.max)
            return i;
    return -1;
}

/* True if this gave a value to the one size that the axis still lacked. */
static bool learn_from_axis(Context *cx, const Graph *graph, int64_t declared, int64_t given, int64_t *values)
{
    Substitution known = known_values(cx, graph, values);
    Linear sum = linear_of(cx, expr_substitute(cx, size_expanded(cx, size_expr(cx, declared)), &known));
    for (int i = 0; sum.terms.count == 1 && i < graph->sizes.count; i++) {
        int64_t times = linear_coefficient(sum, graph->sizes.items[i].var);
        if (times && (given - sum.constant) / times >= 0) {
            values[i] = (given - sum.constant) / times;
            return true;
        }
    }
    return false;
}

const int64_t *sizes_from_shapes(Context *cx, const Graph *graph, TensorList given, NameList origins)
{
    return sizes_from_shapes_after(cx, graph, NULL, given, origins);
}

const int64_t *sizes_from_shapes_after(Context *cx, const Graph *graph, const int64_t *before, TensorList given,
                                       NameList origins)
{
    int64_t *values = cx_array(cx, int64_t, graph->sizes.count);
    for (int i = 0; i < graph->sizes.count; i++)
        values[i] = UNKNOWN;
    for (int t = 0; t < given.count && !cx->failed; t++) {
        const Tensor *tensor = given.items[t], *declared = t < graph->inputs.count
                                                               ? graph->inputs.items[t]
                                                               : graph->outputs.items[t - graph->inputs.count];
        const char *origin = t < origins.count ? origins.items[t] : "the tensor given";
        int extra = tensor->rank - declared->rank;
        if (extra != 0 && extra != 1)
            cx_fail(cx, "wrong shape: `%s` is %s, but %s holds %s", declared->name, tensor_type_text(cx, declared),
                    origin, tensor_type_text(cx, tensor));
        for (int axis = 0; axis < declared->rank && !cx->failed; axis++)
            if (learn_from_axis(cx, graph, declared->shape[axis], tensor->shape[extra + axis], values))
                t = -1; /* an earlier axis may now lack only one */
    }
    Substitution earlier = before ? known_values(cx, graph, before) : (Substitution){0};
    vec_each (kept, graph->kept_sizes)
        if (kept->grows && values[kept->position] == UNKNOWN)
            values[kept->position] =
                before && !graph_size_is_hidden(cx, graph, kept->position) ? size_at(cx, kept->next, &earlier) : 0;
    follow_ties(cx, graph, values);
    int wrong = cx->failed ? -1 : first_outside(graph, values);
    if (wrong < 0)
        return cx->failed ? NULL : values;
    const GraphSize *size = &graph->sizes.items[wrong];
    if (values[wrong] == UNKNOWN)
        cx_fail(cx, "the shapes of the inputs do not give the size `%s`; fix it with --dim", size->name);
    else
        cx_fail(cx, "the inputs make `%s` %" PRId64 ", but the model is built for %" PRId64 " to %" PRId64, size->name,
                values[wrong], size->range.min, size->range.max);
    return NULL;
}

/* Where ties rule a draw out, the next ones stray ever further from the end that was asked for. */
const int64_t *sizes_choose(Context *cx, const Graph *graph, uint64_t choice)
{
    int64_t *values = cx_array(cx, int64_t, graph->sizes.count);
    Rng rng = {choice};
    bool starts_empty = true; /* unless the inputs can say otherwise */
    for (int i = 0; choice > 1 && i < graph->sizes.count; i++)
        vec_each (kept, graph->kept_sizes)
            starts_empty &=
                !kept->grows || graph_size_is_hidden(cx, graph, i) ||
                !expr_contains(size_expr(cx, graph->sizes.items[i].size), graph->sizes.items[kept->position].var);
    for (int64_t draw = 0; draw < MOST_DRAWS && !cx->failed; draw++) {
        for (int i = 0; i < graph->sizes.count; i++) {
            const GraphSize *size = &graph->sizes.items[i];
            int64_t span = size->range.max - size->range.min;
            int64_t step = rng_between(&rng, 0, choice > 1 ? span : int64_min(span, ceil_div(span * draw, 64)));
            values[i] = graph_size_is_tied(cx, size) ? UNKNOWN
                        : choice                     ? size->range.min + step
                                                     : size->range.max - step;
        }
        vec_each (kept, graph->kept_sizes)
            values[kept->position] = kept->grows && starts_empty ? 0 : values[kept->position];
        follow_ties(cx, graph, values);
        if (first_outside(graph, values) < 0)
            return values;
    }
    cx_fail(cx, "no sizes were found that lie in all the ranges at once; give inputs with --input");
    return NULL;
}

static const int64_t *sizes_after_run(Context *cx, const Graph *graph, const int64_t *before)
{
    Substitution known = known_values(cx, graph, before);
    int64_t *values = cx_array(cx, int64_t, graph->sizes.count);
    for (int i = 0; i < graph->sizes.count; i++)
        values[i] = graph_size_is_tied(cx, &graph->sizes.items[i]) ? UNKNOWN : before[i];
    vec_each (kept, graph->kept_sizes)
        values[kept->position] = size_at(cx, kept->next, &known);
    follow_ties(cx, graph, values);
    return values;
}

SizeStream sizes_of_stream(Context *cx, const Graph *graph, const int64_t *first, int64_t cases)
{
    SizeStream stream = {0};
    vec_push(cx, &stream, first);
    while (stream.count < cases && !cx_should_stop(cx)) {
        const int64_t *values = sizes_after_run(cx, graph, vec_last(stream));
        int full = first_outside(graph, values);
        for (int i = 0; stream.count == 1 && i < graph->sizes.count; i++)
            if (values[i] != first[i] && !graph_size_is_hidden(cx, graph, i))
                cx_fail(
                    cx,
                    "`%s` grows with the state, but the cases of a stack have one shape; call the model from C or Python",
                    graph->sizes.items[i].name);
        if (full >= 0)
            cx_fail(cx,
                    "the state is full: case %d would make `%s` %" PRId64
                    ", but the model is built for at most %" PRId64,
                    stream.count, graph->sizes.items[full].name, values[full], graph->sizes.items[full].range.max);
        vec_push(cx, &stream, values);
    }
    return stream;
}

static void bind_tensors(Context *cx, TensorList tensors, const Substitution *known)
{
    vec_each (item, tensors)
        for (Tensor *tensor = *item; tensor; tensor = tensor->view_of)
            for (int axis = 0; axis < tensor->rank; axis++)
                tensor->shape[axis] = size_at(cx, tensor->shape[axis], known);
}

static const Proc *bound_kernel(Context *cx, const Proc *kernel, const Substitution *known)
{
    Substitution own = {.from = proc_open_sizes(cx, kernel)};
    vec_each (var, own.from)
        vec_push(cx, &own.to, expr_substitute(cx, size_expanded(cx, *var), known));
    return cx->failed ? kernel : proc_bind_sizes(cx, kernel, &own);
}

const Graph *graph_at_sizes(Context *cx, const Graph *graph, const int64_t *values)
{
    Substitution known = known_values(cx, graph, values);
    Graph *bound = graph_clone(cx, graph);
    bound->size_values = values;
    bind_tensors(cx, graph_sources(cx, bound), &known);
    bind_tensors(cx, graph_sinks(cx, bound), &known);
    vec_each (item, bound->layers) {
        Layer *layer = *item;
        bind_tensors(cx, layer->inputs, &known);
        bind_tensors(cx, layer->outputs, &known);
        if (!layer->kernel || !proc_is_open(layer->kernel) || cx->failed)
            continue;
        layer->kernel = bound_kernel(cx, layer->kernel, &known);
        layer->macs = cx->failed ? 0 : kernel_count_macs(cx, layer->kernel);
    }
    return cx->failed ? NULL : bound;
}

int graph_count_position(const Graph *graph, const Tensor *output)
{
    for (int i = 0; output->count_name && i < graph->outputs.count; i++)
        if (!strcmp(graph->outputs.items[i]->name, output->count_name))
            return i;
    return -1;
}
