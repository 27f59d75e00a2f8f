/* Evaluate now the stages of a scheduled kernel that read only constants, such as the packing of weights. Their
 * results become constant inputs, and constants that nothing reads any more are dropped.
 *
 *     kernel(x, w) { let packed; packed[...] = w[...]; y[...] = f(x, packed) }   =>   kernel(x, packed) { y[...] = ...
 * }
 *
 * Safe when such stages alone write the buffer, and all of them come before any other statement reads it. */
#include "base/map.h"
#include "compile/passes.h"
#include "graph/interpret.h"
#include "ir/walk.h"

typedef struct Hoisting {
    const Proc *whole;
    const Proc *prologue; /* from the constant inputs to the hoisted buffers */
    const Proc *rest;
} Hoisting;

static bool is_local_to(Context *cx, const Stmt *stage, const Buffer *buffer)
{
    StmtList lets = {0};
    stmt_collect(cx, stage, STMT_LET, &lets);
    vec_each (let, lets)
        if ((*let)->buffer == buffer)
            return true;
    return false;
}

static bool uses_only(Context *cx, const Stmt *stage, BufferList constants, BufferList hoisted)
{
    BufferList used = {0};
    stmt_collect_buffers(cx, stage, &used);
    vec_each (buffer, used)
        if (buffers_find(constants, *buffer) < 0 && buffers_find(hoisted, *buffer) < 0 &&
            !is_local_to(cx, stage, *buffer))
            return false;
    return true;
}

static bool can_hoist(Context *cx, const Stmt *body, const Buffer *buffer, BufferList constants, BufferList hoisted)
{
    bool written = false, read_when_running = false;
    for (int i = 0; i < stmt_count(body); i++) {
        const Stmt *stage = stmt_at(body, i);
        if (stage->kind == STMT_LET || !stmt_uses(stage, buffer))
            continue;
        bool is_constant = uses_only(cx, stage, constants, hoisted), writes = stmt_writes(stage, buffer);
        if (writes && (!is_constant || read_when_running))
            return false;
        written |= writes;
        read_when_running |= !is_constant;
    }
    return written;
}

/* Starts from every buffer in ordinary memory, and strikes out until what is left holds up. */
static BufferList find_hoisted(Context *cx, const Stmt *body, BufferList constants)
{
    BufferList hoisted = {0};
    for (int i = 0; constants.count && i < stmt_count(body); i++) {
        const Buffer *buffer = stmt_at(body, i)->kind == STMT_LET ? stmt_at(body, i)->buffer : NULL;
        if (buffer && (!buffer->memory || buffer_in(buffer, MEMORY_WORKSPACE) || buffer_in(buffer, MEMORY_STACK)))
            vec_push(cx, &hoisted, buffer);
    }
    for (;;) {
        BufferList kept = {0};
        vec_each (buffer, hoisted)
            if (can_hoist(cx, body, *buffer, constants, hoisted))
                vec_push(cx, &kept, *buffer);
        if (kept.count == hoisted.count)
            return kept;
        hoisted = kept;
    }
}

static Proc *proc_of_stages(Context *cx, const Proc *whole, StmtList stages)
{
    Proc *proc = cx_new(cx, Proc);
    *proc = (Proc){.name = whole->name, .body = stmt_seq(cx, stages), .location = whole->location};
    proc->is_speculative = whole->is_speculative;
    return proc;
}

static const Hoisting *split_kernel(Context *cx, const Layer *layer)
{
    const Proc *whole = layer->scheduled;
    BufferList constants = layer_constant_params(cx, layer, whole);
    BufferList hoisted = find_hoisted(cx, whole->body, constants);
    StmtList early = {0}, late = {0};
    for (int i = 0; i < stmt_count(whole->body); i++) {
        const Stmt *stage = stmt_at(whole->body, i);
        if (stage->kind != STMT_LET)
            vec_push(cx, hoisted.count && uses_only(cx, stage, constants, hoisted) ? &early : &late, stage);
        else if (buffers_find(hoisted, stage->buffer) < 0)
            vec_push(cx, &late, stage);
    }
    Proc *prologue = proc_of_stages(cx, whole, early), *rest = proc_of_stages(cx, whole, late);
    prologue->params = constants;
    prologue->input_count = constants.count;
    for (int i = 0; i < whole->input_count; i++)
        if (!layer->inputs.items[i]->data || stmt_uses(rest->body, whole->params.items[i]))
            vec_push(cx, &rest->params, whole->params.items[i]);
    vec_each (buffer, hoisted) {
        Buffer *param = buffer_clone(cx, *buffer);
        param->memory = NULL;
        prologue->body = stmt_replace_buffer(cx, prologue->body, *buffer, param);
        rest->body = stmt_replace_buffer(cx, rest->body, *buffer, param);
        vec_push(cx, &prologue->params, param);
        if (stmt_uses(rest->body, param))
            vec_push(cx, &rest->params, param);
    }
    rest->input_count = rest->params.count;
    for (int i = whole->input_count; i < whole->params.count; i++)
        vec_push(cx, &rest->params, whole->params.items[i]);
    return cx_copy(cx, &(Hoisting){whole, prologue, rest}, sizeof(Hoisting));
}

static bool hoist_layer(Context *cx, Layer *layer, const Hoisting *hoisting)
{
    const Proc *prologue = hoisting->prologue;
    Map tensors = {0}; /* by parameter */
    TensorList constants = {0}, results = {0};
    for (int i = 0; i < layer->inputs.count; i++) {
        map_put(cx, &tensors, hoisting->whole->params.items[i], layer->inputs.items[i]);
        if (layer->inputs.items[i]->data)
            vec_push(cx, &constants, layer->inputs.items[i]);
    }
    for (int i = prologue->input_count; i < prologue->params.count; i++) {
        const Buffer *param = prologue->params.items[i];
        vec_push(cx, &results, tensor_for_buffer(cx, cx_format(cx, "%s_%s", layer->name, param->name), param));
        map_put(cx, &tensors, param, vec_last(results));
    }
    if (cx->failed || (results.count && !constants_evaluate(cx, prologue, constants, results)))
        return false;
    layer->scheduled = hoisting->rest;
    layer->inputs = (TensorList){0};
    for (int i = 0; i < hoisting->rest->input_count; i++)
        vec_push(cx, &layer->inputs, map_get(&tensors, hoisting->rest->params.items[i]));
    return true;
}

bool hoist_constants(Context *cx, Graph *graph, const CompileOptions *options)
{
    Map hoistings = {0}; /* by layer */
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        const Hoisting *hoisting = layer->twin ? map_get(&hoistings, layer->twin) : split_kernel(cx, layer);
        map_put(cx, &hoistings, layer, hoisting);
        if (!hoist_layer(cx, layer, hoisting))
            return blame_layer(cx, graph, layer);
        if (options->drops_unpacked && !options->has_workspace_limit) /* strips pack them afresh */
            constants_release_unread(cx, graph, layer->kernel_inputs);
    }
    return true;
}
