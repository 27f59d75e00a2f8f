/* Evaluate now the stages of a scheduled kernel that read only constants, such as the packing of weights. Their
 * results become constant inputs, and constants that nothing reads any more are dropped.
 *
 *     kernel(x, w) { let packed; packed[...] = w[...]; y[...] = f(x, packed) }
 *     =>    kernel(x, packed) { y[...] = f(x, packed) }
 *
 * Safe when such stages alone write the buffer, and all of them come before any other statement reads it. */
#include "base/text.h"
#include "compile/constants.h"
#include "compile/passes.h"
#include "graph/interpret.h"
#include "ir/device.h"
#include "ir/walk.h"
#include "rewrite/short_rescales.h"

typedef struct Hoisting {
    const Proc *whole;
    const Proc *prologue; /* from the constant inputs to the hoisted buffers */
    const Proc *rest;
} Hoisting;

static bool uses_only(Context *cx, const Stmt *stage, BufferList constants, BufferList hoisted)
{
    if (proc_is_open(&(Proc){.body = stage}))
        return false;
    vec_each (buffer, stmt_buffers(cx, stage))
        if (buffers_find(constants, *buffer) < 0 && buffers_find(hoisted, *buffer) < 0 &&
            !stmt_find_let(stage, *buffer))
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
    bool has_constants = constants.count || stmt_calls_device(body); /* which may be given tables of numbers */
    for (int i = 0; has_constants && i < stmt_count(body); i++) {
        const Buffer *buffer = stmt_at(body, i)->kind == STMT_LET ? stmt_at(body, i)->buffer : NULL;
        if (buffer && !buffer_is_open(buffer) &&
            (!buffer->memory || buffer_in(buffer, MEMORY_WORKSPACE) || buffer_in(buffer, MEMORY_STACK)))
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
    Proc *proc = cx_make(cx, Proc, .name = whole->name, .body = stmt_seq(cx, stages), .location = whole->location);
    proc->is_speculative = whole->is_speculative;
    proc->is_check = whole->is_check;
    return proc;
}

static const Hoisting *split_kernel(Context *cx, const Layer *layer)
{
    const Proc *whole = layer->scheduled.proc;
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
    return cx_make(cx, Hoisting, whole, prologue, rest);
}

typedef struct Hoister {
    Context *cx;
    Map hoistings; /* by scheduled kernel */
    Map results;   /* TensorList, by the prologue and its inputs */
    Map shortened; /* see rewrite/short_rescales.h */
    PackingList packings;
} Hoister;

/* Layers that do the same to the same constants, as the steps of an unrolled loop do, get the same results. */
static TensorList evaluate(Hoister *hoister, const Layer *layer, const Proc *prologue)
{
    Context *cx = hoister->cx;
    Packing packing = {.kernel = prologue};
    Text key = {.cx = cx};
    text_printf(&key, "%p", (const void *)prologue);
    vec_each (input, layer->inputs)
        if ((*input)->data) {
            bool is_read = stmt_uses(prologue->body, prologue->params.items[packing.inputs.count]);
            text_printf(&key, " %p", is_read ? (void *)tensor_storage(*input) : NULL);
            vec_push(cx, &packing.inputs, *input);
        }
    const TensorList *known = map_get_name(&hoister->results, text_string(&key));
    if (known)
        return *known;
    for (int i = prologue->input_count; i < prologue->params.count; i++) {
        const Buffer *param = prologue->params.items[i];
        vec_push(cx, &packing.outputs, tensor_for_buffer(cx, cx_format(cx, "%s_%s", layer->name, param->name), param));
    }
    if (!cx->failed && packing.outputs.count && constants_evaluate(cx, prologue, packing.inputs, packing.outputs))
        vec_push(cx, &hoister->packings, packing);
    map_put_name(cx, &hoister->results, text_string(&key), cx_copy(cx, &packing.outputs, sizeof(TensorList)));
    return packing.outputs;
}

static bool hoist_layer(Hoister *hoister, Layer *original)
{
    Context *cx = hoister->cx;
    const Layer *shortened = map_get(&hoister->shortened, original), *layer = shortened ? shortened : original;
    if (layer->flow) {
        original->lowered = (LoweredLayer){.inputs = layer->inputs, .hoisted = layer->kernel};
        return true;
    }
    const Hoisting *hoisting = map_get(&hoister->hoistings, layer->scheduled.proc);
    if (!hoisting)
        map_put(cx, &hoister->hoistings, layer->scheduled.proc, hoisting = split_kernel(cx, layer));
    if (cx->failed)
        return false;
    TensorList results = evaluate(hoister, layer, hoisting->prologue), inputs = {0};
    for (int i = 0; i < hoisting->rest->input_count && !cx->failed; i++) {
        const Buffer *param = hoisting->rest->params.items[i];
        int given = buffers_find(hoisting->whole->params, param);
        int result = buffers_find(hoisting->prologue->params, param) - hoisting->prologue->input_count;
        vec_push(cx, &inputs, given >= 0 ? layer->inputs.items[given] : results.items[result]);
    }
    original->lowered = (LoweredLayer){.inputs = inputs, .hoisted = hoisting->rest};
    return !cx->failed;
}

bool hoist_constants(Context *cx, Graph *graph, const CompileOptions *options)
{
    Hoister hoister = {.cx = cx};
    bool drops = options->drops_unpacked && !has_limit(options); /* strips pack them afresh */
    constants_share(cx, graph, drops);
    hoister.shortened = rescales_shorten(cx, graph, options->lower.target);
    vec_each (layer, graph->layers) {
        if (!hoist_layer(&hoister, *layer))
            return blame_layer(cx, graph, *layer);
        if (drops)
            constants_release_unread(cx, graph, (*layer)->inputs);
    }
    constants_share(cx, graph, drops);
    constants_read_packed(cx, graph, hoister.packings);
    Map firsts = {0};
    vec_each (layer, graph->layers) {
        (*layer)->lowered.twin = map_get(&firsts, (*layer)->lowered.hoisted);
        if (!(*layer)->lowered.twin)
            map_put(cx, &firsts, (*layer)->lowered.hoisted, *layer);
    }
    return !cx->failed;
}
