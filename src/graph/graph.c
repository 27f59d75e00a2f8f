#include "graph/graph.h"

#include "base/map.h"
#include "base/text.h"
#include "ir/simplify.h"
#include "syntax/print.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

Tensor *tensor_new(Context *cx, const char *name, Type type, int rank, const int64_t *shape)
{
    Tensor *tensor = cx_make(cx, Tensor, .name = name, .type = type, .rank = rank, .offset_bytes = -1);
    for (int axis = 0; axis < rank; axis++)
        tensor->shape[axis] = shape[axis];
    return tensor;
}

Tensor *tensor_for_buffer(Context *cx, const char *name, const Buffer *buffer)
{
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < buffer->rank; axis++)
        if (!expr_get_int(buffer->shape[axis], &shape[axis]))
            shape[axis] = expr_is_size(buffer->shape[axis], (ExprList){0}) ? size_of_expr(cx, buffer->shape[axis]) : -1;
    return tensor_new(cx, name, buffer->type, buffer->rank, shape);
}

Buffer *tensor_as_buffer(Context *cx, const char *name, const Tensor *tensor)
{
    return buffer_of_shape(cx, name, tensor->type, tensor->rank, tensor->shape);
}

Tensor *tensor_reshaped(Context *cx, Tensor *tensor, int rank, const int64_t *shape)
{
    Tensor *view = tensor_new(cx, tensor->name, tensor->type, rank, shape);
    if (tensor_same_shape(view, tensor))
        return tensor;
    if (tensor_is_open(tensor) && tensor_size(cx, view) != tensor_size(cx, tensor))
        cx_fail(cx, "`%s` is %s, but here its sizes must be fixed", tensor->name, tensor_type_text(cx, tensor));
    if (tensor->quantization.count == 1)
        view->quantization = tensor->quantization;
    view->data = tensor->data;
    view->view_of = tensor->data ? NULL : tensor;
    return view;
}

static bool check_quantization(Context *cx, const Tensor *tensor)
{
    const Quantization *quantization = &tensor->quantization;
    if (quantization->count && !type_is_integer(tensor->type))
        return cx_fail(cx, "`%s` is %s, but only integers can be quantised", tensor->name, type_name(tensor->type));
    if (quantization->count > 1 && (quantization->axis < 0 || quantization->axis >= tensor->rank ||
                                    tensor->shape[quantization->axis] != quantization->count))
        return cx_fail(cx, "`%s` has %d scales for axis %d, but it is %s", tensor->name, quantization->count,
                       quantization->axis, tensor_type_text(cx, tensor));
    for (int i = 0; i < quantization->count; i++) {
        float scale = quantization->scales[i];
        int64_t zero_point = quantization->zero_points[i];
        /* Converters give a scale of 0 to a channel of weights that are all 0. */
        if (!isfinite(scale) || scale < 0 || (scale == 0 && !tensor->data))
            return cx_fail(cx, "`%s` has the scale %s, but a scale must be positive and finite", tensor->name,
                           text_of_real(cx, scale, true));
        if (zero_point < type_min(tensor->type) || zero_point > type_max(tensor->type))
            return cx_fail(cx, "`%s` has the zero point %" PRId64 ", which does not fit in %s", tensor->name,
                           zero_point, type_name(tensor->type));
    }
    return true;
}

bool tensor_check(Context *cx, const Tensor *tensor)
{
    for (int axis = 0; axis < tensor->rank; axis++)
        if (size_range(cx, tensor->shape[axis]).min < !size_is_open(tensor->shape[axis]))
            return cx_fail(cx, "`%s` is %s, but %s", tensor->name, tensor_type_text(cx, tensor),
                           size_is_open(tensor->shape[axis]) ? "that can be negative; give --dim a higher start"
                                                             : "every size must be at least 1");
    return tensor_check_maybe_empty(cx, tensor);
}

bool tensor_check_maybe_empty(Context *cx, const Tensor *tensor)
{
    bool is_valid = !tensor->data || !tensor_is_open(tensor);
    for (int axis = 0; axis < tensor->rank; axis++)
        is_valid &= size_is_valid(cx, tensor->shape[axis]);
    if (!is_valid && tensor->data)
        return cx_fail(cx, "`%s` is %s, but a constant's sizes must be fixed, and below 2^40", tensor->name,
                       tensor_type_text(cx, tensor));
    if (!is_valid || tensor_elements(tensor) < 0 || tensor_bytes(tensor) > MAX_BUFFER_BYTES)
        return cx_fail(cx, "`%s` is too large: %s has more than 2^40 bytes", tensor->name,
                       tensor_type_text(cx, tensor));
    return check_quantization(cx, tensor);
}

bool tensor_is_open(const Tensor *tensor)
{
    return sizes_are_open(tensor->shape, tensor->rank);
}

int64_t tensor_size(Context *cx, const Tensor *tensor)
{
    return tensor_is_open(tensor) ? size_product(cx, tensor->shape, tensor->rank) : tensor_elements(tensor);
}

int64_t tensor_elements(const Tensor *tensor)
{
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = size_largest(tensor->shape[axis]);
        if (size < 0 || (size && count > MAX_BUFFER_BYTES / size))
            return -1;
        count *= size;
    }
    return count;
}

int64_t tensor_bytes(const Tensor *tensor)
{
    return tensor_elements(tensor) * type_bytes(tensor->type);
}

Tensor *tensor_storage(Tensor *tensor)
{
    while (tensor->view_of)
        tensor = tensor->view_of;
    return tensor;
}

bool tensor_same_shape(const Tensor *a, const Tensor *b)
{
    return a->rank == b->rank && !memcmp(a->shape, b->shape, sizeof(int64_t) * (size_t)a->rank);
}

bool tensor_same_encoding(const Tensor *a, const Tensor *b)
{
    const Quantization *first = &a->quantization, *second = &b->quantization;
    bool same =
        a->type == b->type && first->count == second->count && (first->count <= 1 || first->axis == second->axis);
    for (int i = 0; same && i < first->count; i++)
        same = first->scales[i] == second->scales[i] && first->zero_points[i] == second->zero_points[i];
    return same;
}

Tensor *tensor_like(Context *cx, const char *name, const Tensor *like)
{
    Tensor *tensor = tensor_new(cx, name, like->type, like->rank, like->shape);
    tensor->quantization = like->quantization;
    return tensor;
}

const char *integers_text(Context *cx, const int64_t *values, int count)
{
    Text text = {.cx = cx};
    text_add(&text, "[");
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", print_size(cx, values[i]));
    text_add(&text, "]");
    return text_string(&text);
}

const char *tensor_type_text(Context *cx, const Tensor *tensor)
{
    return cx_format(cx, "%s%s", type_name(tensor->type),
                     tensor->rank ? integers_text(cx, tensor->shape, tensor->rank) : "");
}

int tensors_find(TensorList tensors, const Tensor *tensor)
{
    for (int i = 0; i < tensors.count; i++)
        if (tensors.items[i] == tensor)
            return i;
    return -1;
}

static Tensor *clone_tensor(Context *cx, Map *clones, const Tensor *tensor)
{
    Tensor *clone = map_get(clones, tensor);
    if (!clone) {
        clone = cx_copy(cx, tensor, sizeof *tensor);
        map_put(cx, clones, tensor, clone);
        clone->owns_data = false;
        clone->view_of = tensor->view_of ? clone_tensor(cx, clones, tensor->view_of) : NULL;
    }
    return clone;
}

static TensorList clone_tensors(Context *cx, Map *clones, TensorList tensors)
{
    TensorList list = {0};
    vec_each (tensor, tensors)
        vec_push(cx, &list, clone_tensor(cx, clones, *tensor));
    return list;
}

Graph *graph_clone(Context *cx, const Graph *graph)
{
    Map clones = {0};
    Graph *clone = cx_copy(cx, graph, sizeof *graph);
    clone->inputs = clone_tensors(cx, &clones, graph->inputs);
    clone->outputs = clone_tensors(cx, &clones, graph->outputs);
    clone->states = (StateList){0};
    vec_each (each, graph->states) {
        State state = *each;
        state.value = clone_tensor(cx, &clones, state.value);
        state.next = clone_tensor(cx, &clones, state.next);
        vec_push(cx, &clone->states, state);
    }
    clone->kept_sizes = (KeptSizeList){0};
    vec_each (kept, graph->kept_sizes) {
        vec_push(cx, &clone->kept_sizes, *kept);
        vec_last(clone->kept_sizes).place = clone_tensor(cx, &clones, kept->place);
    }
    clone->layers = (LayerList){0};
    for (int i = 0; i < graph->layers.count && !cx->failed; i++) {
        Layer *layer = cx_copy(cx, graph->layers.items[i], sizeof *layer);
        layer->inputs = clone_tensors(cx, &clones, layer->inputs);
        layer->outputs = clone_tensors(cx, &clones, layer->outputs);
        layer->attributes.capacity = layer->schedule.capacity = layer->remarks.capacity = 0; /* not to grow in place */
        vec_push(cx, &clone->layers, layer);
    }
    clone->instrs.capacity = 0;
    return clone;
}

bool graph_size_is_tied(Context *cx, const GraphSize *size)
{
    return size->range.min < size->range.max ? size_expr(cx, size->size) != size->var : size_is_open(size->size);
}

const KeptSize *graph_kept_size(const Graph *graph, int position)
{
    vec_each (kept, graph->kept_sizes)
        if (kept->position == position)
            return kept;
    return NULL;
}

/* The one that is tied to this sum of others, or NULL. */
static const GraphSize *size_called(Context *cx, const Graph *graph, int64_t size)
{
    vec_each (own, graph->sizes)
        if (own->size == size && graph_size_is_tied(cx, own) && size_expr(cx, size)->kind != EXPR_VAR)
            return own;
    return NULL;
}

static bool has_size(Context *cx, const Graph *graph, TensorList tensors, const GraphSize *size)
{
    vec_each (tensor, tensors)
        for (int axis = 0; axis < (*tensor)->rank; axis++) {
            const GraphSize *named = size_called(cx, graph, (*tensor)->shape[axis]);
            const Expr *extent = size_expanded(cx, size_expr(cx, (*tensor)->shape[axis]));
            if ((*tensor)->shape[axis] == size->size || (!named && expr_contains(extent, size->var)))
                return true;
        }
    return false;
}

bool graph_size_is_hidden(Context *cx, const Graph *graph, int position)
{
    const GraphSize *size = &graph->sizes.items[position];
    bool follows_state = false;
    vec_each (kept, graph->kept_sizes)
        follows_state |=
            expr_contains(size_expanded(cx, size_expr(cx, size->size)), graph->sizes.items[kept->position].var);
    return follows_state && !has_size(cx, graph, graph->inputs, size) && !has_size(cx, graph, graph->outputs, size);
}

const char *graph_size_text(Context *cx, const Graph *graph, int64_t size)
{
    if (graph->kept_sizes.count && size_called(cx, graph, size))
        return size_called(cx, graph, size)->name;
    Substitution names = {0};
    vec_each (own, graph->sizes)
        substitution_add(cx, &names, own->var, expr_var(cx, own->name));
    return print_expr(cx, expr_substitute(cx, size_expanded(cx, size_expr(cx, size)), &names));
}

bool graph_is_edge(const Graph *graph, Tensor *tensor)
{
    const Tensor *storage = tensor_storage(tensor);
    vec_each (state, graph->states)
        if (storage == state->value || storage == state->next)
            return true;
    return tensors_find(graph->inputs, storage) >= 0 || tensors_find(graph->outputs, storage) >= 0;
}

static TensorList ends_of(Context *cx, const Graph *graph, bool at_start)
{
    TensorList ends = {0}, own = at_start ? graph->inputs : graph->outputs;
    vec_append(cx, &ends, own);
    vec_each (state, graph->states)
        vec_push(cx, &ends, at_start ? state->value : state->next);
    return ends;
}

TensorList graph_sources(Context *cx, const Graph *graph)
{
    return ends_of(cx, graph, true);
}

TensorList graph_sinks(Context *cx, const Graph *graph)
{
    return ends_of(cx, graph, false);
}

const void *state_initial_bytes(Context *cx, const State *state)
{
    const Tensor *value = state->value;
    if (state->initial)
        return state->initial;
    void *zeros = cx_alloc_data(cx, (size_t)tensor_bytes(value));
    for (int64_t i = 0; zeros && value->quantization.count && i < tensor_elements(value); i++)
        scalar_store(value->type, zeros, i, (Scalar){.integer = value->quantization.zero_points[0]});
    return zeros;
}

Map layers_by_name(Context *cx, LayerList layers)
{
    Map names = {0};
    vec_each (layer, layers)
        map_put_name(cx, &names, (*layer)->name, *layer);
    return names;
}

Tensor *tensor_among(TensorList inputs, TensorList outputs, int position)
{
    return position < inputs.count ? inputs.items[position] : outputs.items[position - inputs.count];
}

Tensor *layer_operand(const Layer *layer, int position)
{
    return tensor_among(layer->inputs, layer->outputs, position);
}

void layer_set_operand(Context *cx, Layer *layer, int position, Tensor *tensor)
{
    bool is_input = position < layer->inputs.count;
    TensorList *list = is_input ? &layer->inputs : &layer->outputs;
    vec_unshare(cx, list);
    list->items[is_input ? position : position - layer->inputs.count] = tensor;
}

TensorList layer_latest_inputs(const Layer *layer)
{
    return layer->lowered.hoisted ? layer->lowered.inputs : layer->inputs;
}

BufferList layer_constant_params(Context *cx, const Layer *layer, const Proc *proc)
{
    BufferList constants = {0};
    for (int i = 0; i < layer->inputs.count; i++)
        if (layer->inputs.items[i]->data)
            vec_push(cx, &constants, proc->params.items[i]);
    return constants;
}

NameList tensor_names(Context *cx, TensorList tensors)
{
    NameList names = {0};
    vec_each (tensor, tensors)
        vec_push(cx, &names, (*tensor)->name);
    return names;
}

NameList graph_layer_names(Context *cx, const Graph *graph)
{
    NameList names = {0};
    vec_each (layer, graph->layers)
        vec_push(cx, &names, (*layer)->name);
    return names;
}

static void bind_sizes(Context *cx, const Buffer *param, const Tensor *tensor, Substitution *sizes)
{
    for (int axis = 0; axis < param->rank && axis < tensor->rank; axis++)
        if (param->shape[axis]->kind == EXPR_VAR && !param->shape[axis]->is_open &&
            exprs_find(sizes->from, param->shape[axis]) < 0)
            substitution_add(cx, sizes, param->shape[axis], size_expr(cx, tensor->shape[axis]));
}

static bool param_fits(Context *cx, const Buffer *param, const Tensor *tensor, const Substitution *sizes)
{
    bool fits = param->type == tensor->type && param->rank == tensor->rank;
    for (int axis = 0; fits && axis < param->rank; axis++) {
        const Expr *size = simplify_expr(cx, NULL, expr_substitute(cx, param->shape[axis], sizes));
        fits = !expr_is_size(size, (ExprList){0}) || size_match(cx, size_of_expr(cx, size), tensor->shape[axis]);
    }
    return fits;
}

static const char *bound_sizes_text(Context *cx, const Substitution *sizes)
{
    Text text = {.cx = cx};
    for (int i = 0; i < sizes->from.count; i++)
        text_printf(&text, "%s%s = %s", i ? ", " : " with ", sizes->from.items[i]->name,
                    print_expr(cx, sizes->to.items[i]));
    return text_string(&text);
}

bool kernel_fits(Context *cx, const Proc *kernel, TensorList inputs, TensorList outputs, Substitution *sizes,
                 const char **mismatch)
{
    int output_count = kernel->params.count - kernel->input_count;
    if (kernel->input_count != inputs.count || output_count != outputs.count) {
        bool in_inputs = kernel->input_count != inputs.count;
        int count = in_inputs ? kernel->input_count : output_count;
        *mismatch = cx_format(cx, "it has %d %s%s, not %d", count, in_inputs ? "input" : "output",
                              count == 1 ? "" : "s", in_inputs ? inputs.count : outputs.count);
        return false;
    }
    const Tensor **tensors = cx_array(cx, const Tensor *, kernel->params.count);
    for (int i = 0; i < kernel->params.count; i++) {
        tensors[i] = tensor_among(inputs, outputs, i);
        if (tensors[i])
            bind_sizes(cx, kernel->params.items[i], tensors[i], sizes);
    }
    for (int i = 0; i < kernel->params.count; i++) {
        const Buffer *param = kernel->params.items[i];
        if (tensors[i] && !param_fits(cx, param, tensors[i], sizes)) {
            *mismatch = cx_format(cx, "its `%s` is %s%s, but `%s` is %s", param->name, print_buffer_type(cx, param),
                                  buffer_elements(param) < 0 ? bound_sizes_text(cx, sizes) : "", tensors[i]->name,
                                  tensor_type_text(cx, tensors[i]));
            return false;
        }
    }
    return true;
}

static const char *types_text(Context *cx, TensorList tensors)
{
    NameList types = {0};
    vec_each (tensor, tensors)
        vec_push(cx, &types, tensor_type_text(cx, *tensor));
    return text_join(cx, types, ", ");
}

const char *signature_text(Context *cx, TensorList inputs, TensorList outputs)
{
    return cx_format(cx, "(%s) -> (%s)", types_text(cx, inputs), types_text(cx, outputs));
}
