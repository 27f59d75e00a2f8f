#include "graph/interpret.h"

#include "graph/flow.h"
#include "interp/interp.h"
#include "ir/range.h"
#include "ir/walk.h"

#include <math.h>
#include <string.h>

void values_set(Context *cx, TensorValues *values, Tensor *tensor, void *elements)
{
    map_put(cx, &values->elements, tensor_storage(tensor), elements);
}

void *values_get(Context *cx, TensorValues *values, Tensor *tensor)
{
    Tensor *storage = tensor_storage(tensor);
    if (storage->data)
        return (void *)storage->data;
    void *elements = map_get(&values->elements, storage);
    if (!elements) {
        elements = cx_alloc_data(cx, (size_t)tensor_bytes(storage));
        values_set(cx, values, storage, elements);
    }
    return elements;
}

static bool run(Context *cx, const Proc *proc, TensorList inputs, TensorList outputs, TensorValues *values)
{
    void **arguments = cx_array(cx, void *, inputs.count + outputs.count);
    for (int i = 0; i < inputs.count + outputs.count; i++)
        arguments[i] = values_get(cx, values, tensor_among(inputs, outputs, i));
    return !cx->failed && interp_run(cx, proc, arguments);
}

bool layer_interpret(Context *cx, const Layer *layer, TensorValues *values)
{
    return run(cx, layer->kernel, layer->inputs, layer->outputs, values);
}

/* One source may be another's destination, so all are read first. */
static void copy_values(Context *cx, TensorValues *values, FlowCopyList copies, TensorValues *spares)
{
    for (int is_second = 0; is_second < 2; is_second++)
        vec_each (copy, copies) {
            void *spare = values_get(cx, spares, copy->to);
            void *own = values_get(cx, values, is_second ? copy->to : copy->from);
            if (!cx->failed)
                memcpy(is_second ? own : spare, is_second ? spare : own, (size_t)tensor_bytes(copy->to));
        }
}

static bool holds(Context *cx, TensorValues *values, const Layer *marker)
{
    const uint8_t *condition = values_get(cx, values, marker->inputs.items[0]);
    return condition && *condition;
}

/* False if the loop has had all its steps. */
static bool count_step(Context *cx, TensorValues *values, const Layer *loop, bool is_first)
{
    Tensor *counter = flow_counter(loop);
    int32_t *step = counter ? values_get(cx, values, counter) : NULL;
    if (step)
        *step = is_first ? 0 : *step + 1;
    return !step || *step < counter->steps;
}

bool graph_follow(Context *cx, const Graph *graph, TensorValues *values, LayerRun *run_layer, void *user)
{
    const Region *const *regions = graph_regions(cx, graph);
    FlowCopyList *copies = cx_array(cx, FlowCopyList, graph->layers.count);
    for (int i = 0; i < graph->layers.count; i++)
        copies[i] = flow_copies(cx, graph, regions[i], i);
    TensorValues spares = {0};
    for (int i = 0; i < graph->layers.count && !cx_should_stop(cx); i++) {
        const Layer *layer = graph->layers.items[i];
        const Region *region = regions[i];
        bool ends_loop = false;
        copy_values(cx, values, copies[i], &spares);
        switch (layer->flow) {
        case FLOW_NONE: run_layer(cx, layer, values, user); break;
        case FLOW_LOOP: count_step(cx, values, layer, true); break;
        case FLOW_WHILE: ends_loop = !holds(cx, values, layer); break;
        case FLOW_REPEAT:
            ends_loop = !count_step(cx, values, graph->layers.items[region->first], false);
            i = region->first;
            break;
        case FLOW_IF: i = holds(cx, values, layer) ? i : region->middle; break;
        case FLOW_ELSE: i = region->last; break;
        case FLOW_END_IF: break;
        }
        if (ends_loop) {
            copy_values(cx, values, flow_results(cx, graph, region), &spares);
            i = region->last;
        }
    }
    return !cx->failed;
}

static bool run_definition(Context *cx, const Layer *layer, TensorValues *values, void *user)
{
    (void)user;
    return layer_interpret(cx, layer, values);
}

bool graph_interpret(Context *cx, const Graph *graph, TensorValues *values)
{
    return graph_follow(cx, graph, values, run_definition, NULL);
}

/* At most, but for loops whose extent depends on data, which count once. */
static double count_stores(Context *cx, const Scope *scope, const Stmt *stmt)
{
    if (stmt->kind == STMT_CALL)
        return count_stores(cx, scope, call_meaning(cx, stmt));
    double count = stmt->kind == STMT_STORE;
    for (int i = 0; i < stmt_child_count(stmt); i++)
        count += count_stores(cx, scope_enter_child(cx, scope, stmt, i), stmt_child(stmt, i));
    const Expr *extent = stmt->kind == STMT_FOR ? loop_extent(cx, stmt) : NULL;
    if (!extent || expr_find(extent, EXPR_LOAD))
        return count;
    return fmin(fmax(count, 1) * fmax((double)range_of(cx, scope, extent).max, 0), 0x1p64);
}

static bool check_work(Context *cx, const Proc *proc, TensorList inputs, TensorList outputs)
{
    double allowed = MAX_FOLDED_STORES, count = count_stores(cx, NULL, proc->body);
    vec_each (input, inputs)
        allowed += MAX_FOLDED_STORES_PER_ELEMENT * (double)tensor_elements(*input);
    return count <= allowed ||
           cx_fail(cx,
                   "computing the constant `%s` would take %.0f steps, which is too long when building; store it in "
                   "the model, or make it an input",
                   outputs.items[0]->name, count);
}

bool constants_evaluate(Context *cx, const Proc *proc, TensorList inputs, TensorList outputs)
{
    TensorValues values = {0};
    if (!check_work(cx, proc, inputs, outputs))
        return false;
    if (!run(cx, proc, inputs, outputs, &values))
        return false;
    vec_each (output, outputs) {
        const void *data = values_get(cx, &values, *output);
        for (Tensor *tensor = *output; tensor; tensor = tensor->view_of)
            tensor->data = data;
        (*output)->owns_data = true;
    }
    return true;
}

static bool is_read(const Graph *graph, const Tensor *constant)
{
    vec_each (layer, graph->layers)
        vec_each (input, layer_latest_inputs(*layer))
            if ((uintptr_t)(*input)->data - (uintptr_t)constant->data < (uintptr_t)tensor_bytes(constant))
                return true;
    vec_each (output, graph->outputs)
        if (tensor_storage(*output)->data)
            return true;
    return false;
}

void constants_release_unread(Context *cx, const Graph *graph, TensorList tensors)
{
    enum { LEAST_BYTES = 1 << 19 }; /* so that the search is seldom made */
    vec_each (item, tensors)
        for (Tensor *tensor = *item; tensor; tensor = tensor->view_of)
            if (tensor->owns_data && tensor_bytes(tensor) >= LEAST_BYTES && !is_read(graph, tensor)) {
                cx_release_data(cx, tensor->data);
                tensor->owns_data = false;
            }
}
