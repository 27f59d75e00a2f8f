/* Fit the user's kernel into a layer. Its signature says how much of the layer it stands for: the sum alone, the sum
 * with its bias, the whole operator, or the operator with what was fused into it. Several of these can have one
 * signature, so `show` marks its kernels `whole`, and a copy of one always stands for the last.
 *
 * For the first two the layer is cut into three, and fusion later joins what it can:
 *
 *     padded = ...                           NAME_input:     padded = ...
 *     y = f(bias + sum(padded * w))    =>    NAME:           total = the user's kernel(padded, w)
 *                                            NAME_epilogue:  y = f(bias + total) */
#include "base/text.h"
#include "compile/passes.h"
#include "ir/reduction.h"
#include "ir/walk.h"

/* A layer's kernel as earlier stages and one last nest, with a tensor for each buffer that passes between them. */
typedef struct Parts {
    Context *cx;
    Layer *layer;
    const Stmt *stages, *nest, *store;
    BufferList buffers; /* the stages' results, the inputs, and last the output */
    TensorList tensors;
    int staged_count;
} Parts;

/* What a replacement may stand for: a part of the stored value, with or without the stages before it. */
typedef struct Cut {
    const Expr *expr;
    bool includes_stages;
} Cut;
typedef Vec(Cut) CutList;

typedef Vec(Replacement) ReplacementList;

static void add_buffer(Parts *parts, const Buffer *buffer, Tensor *tensor)
{
    Context *cx = parts->cx;
    vec_push(cx, &parts->buffers, buffer);
    vec_push(cx, &parts->tensors,
             tensor ? tensor : tensor_for_buffer(cx, cx_format(cx, "%s_%s", parts->layer->name, buffer->name), buffer));
}

static bool find_parts(Context *cx, Layer *layer, Parts *parts)
{
    const Proc *kernel = layer->kernel;
    *parts = (Parts){.cx = cx, .layer = layer, .store = kernel_sole_store(cx, kernel)};
    if (!parts->store || !reduction_of(parts->store))
        return false;
    parts->nest = stmt_at(kernel->body, stmt_count(kernel->body) - 1);
    const Stmt *innermost = parts->nest;
    while (innermost->kind == STMT_FOR)
        innermost = innermost->loop.body;
    StmtList stages = {0};
    for (int i = 0; i < stmt_count(kernel->body) - 1; i++) {
        const Stmt *stage = stmt_at(kernel->body, i);
        if (stage->kind == STMT_LET && stmt_reads(parts->nest, stage->buffer))
            add_buffer(parts, stage->buffer, NULL);
        else
            vec_push(cx, &stages, stage);
    }
    parts->stages = stmt_seq(cx, stages);
    parts->staged_count = parts->buffers.count;
    for (int i = 0; i < kernel->params.count; i++)
        add_buffer(parts, kernel->params.items[i],
                   i < kernel->input_count ? layer->inputs.items[i] : layer->outputs.items[0]);
    return innermost == parts->store;
}

/* Padding is left to the user only where it is 0: for quantised data the folded bias counts on the zero point. */
static CutList possible_cuts(const Parts *parts)
{
    const Expr *reduce = reduction_of(parts->store), *parent = expr_parent(parts->store->store.value, reduce);
    bool has_bias = parent && expr_is_op(parent, OP_ADD);
    bool may_pad = parts->staged_count && type_is_float(reduce->type);
    CutList cuts = {0};
    for (int includes_stages = 0; includes_stages <= may_pad; includes_stages++)
        for (int with_bias = 0; with_bias <= has_bias; with_bias++)
            vec_push(parts->cx, &cuts, (Cut){with_bias ? parent : reduce, includes_stages});
    return cuts;
}

static bool cut_takes(const Parts *parts, Cut cut, int position)
{
    const Buffer *buffer = parts->buffers.items[position];
    if (!cut.includes_stages)
        return expr_reads(cut.expr, buffer);
    return position >= parts->staged_count && (expr_reads(cut.expr, buffer) || stmt_reads(parts->stages, buffer));
}

static Layer *cut_layer(const Parts *parts, Cut cut)
{
    Context *cx = parts->cx;
    Layer *core = cx_copy(cx, parts->layer, sizeof *core);
    core->inputs = core->outputs = (TensorList){0};
    for (int i = 0; i < parts->buffers.count; i++)
        if (cut_takes(parts, cut, i))
            vec_push(cx, &core->inputs, parts->tensors.items[i]);
    Tensor *result = parts->layer->outputs.items[0];
    if (cut.expr != parts->store->store.value)
        result = tensor_new(cx, cx_format(cx, "%s_total", core->name), cut.expr->type, result->rank, result->shape);
    vec_push(cx, &core->outputs, result);
    return core;
}

/* A layer whose parameters are the buffers that `body` reads, and then those that it writes. */
static Layer *layer_of_body(const Parts *parts, Map *names, const char *suffix, const Stmt *body)
{
    Context *cx = parts->cx;
    Layer *layer = cx_new(cx, Layer);
    Proc *kernel = cx_new(cx, Proc);
    const char *name = map_claim_name(cx, names, cx_format(cx, "%s_%s", parts->layer->name, suffix));
    *layer = (Layer){.name = name, .location = parts->layer->location, .kernel = kernel};
    *kernel = (Proc){.name = name, .body = body, .location = parts->layer->kernel->location};
    for (int written = 0; written <= 1; written++) {
        kernel->input_count = kernel->params.count;
        for (int i = 0; i < parts->buffers.count; i++) {
            if (!stmt_uses(body, parts->buffers.items[i]) || stmt_writes(body, parts->buffers.items[i]) != written)
                continue;
            vec_push(cx, &kernel->params, parts->buffers.items[i]);
            vec_push(cx, written ? &layer->outputs : &layer->inputs, parts->tensors.items[i]);
        }
    }
    return layer;
}

static const Stmt *epilogue_nest(Parts *parts, Cut cut, Tensor *total)
{
    Context *cx = parts->cx;
    const Stmt *store = parts->store;
    const Buffer *buffer = tensor_as_buffer(cx, "total", total);
    add_buffer(parts, buffer, total);
    const Stmt *nest = stmt_replace_expr(cx, store, cut.expr, expr_load(cx, buffer, store->store.target->args));
    StmtList loops = stmt_enclosing_loops(cx, parts->nest, store);
    for (int i = loops.count - 1; i >= 0; i--)
        if (!reduction_runs_over(reduction_of(store), loops.items[i]->loop.var))
            nest = loop_with_body(cx, loops.items[i], nest);
    return nest;
}

/* What computes the cut alone, from the inputs that `cut_layer` gives it. */
static const Proc *cut_kernel(const Parts *parts, Cut cut, const char *result_name)
{
    Context *cx = parts->cx;
    const Expr *target = parts->store->store.target;
    const Buffer *total = buffer_new(cx, result_name, cut.expr->type, target->buffer->rank, target->buffer->shape);
    const Stmt *store = stmt_store(cx, expr_load(cx, total, target->args), cut.expr);
    const Stmt *body = cut.includes_stages ? parts->layer->kernel->body : parts->nest;
    Proc *kernel = cx_make(cx, Proc, .name = parts->layer->name, .body = stmt_replace(cx, body, parts->store, store));
    for (int i = 0; i < parts->buffers.count; i++)
        if (cut_takes(parts, cut, i))
            vec_push(cx, &kernel->params, parts->buffers.items[i]);
    kernel->input_count = kernel->params.count;
    vec_push(cx, &kernel->params, total);
    return cx->failed ? NULL : kernel;
}

const Proc *layer_sum_kernel(Context *cx, Layer *layer, const char *result_name)
{
    Parts parts;
    return find_parts(cx, layer, &parts) ? cut_kernel(&parts, (Cut){reduction_of(parts.store), false}, result_name)
                                         : NULL;
}

/* False, without an error, if the replacement does not take the layer's tensors. */
static bool take_replacement(Context *cx, Layer *layer, ReplacementList *taken)
{
    Substitution sizes = {0};
    const char *mismatch;
    if (!kernel_fits(cx, layer->replacement, layer->inputs, layer->outputs, &sizes, &mismatch))
        return false;
    vec_push(cx, taken, (Replacement){layer, .original = layer->kernel});
    cx->blame = layer->replacement->location;
    layer->kernel = proc_bind_sizes(cx, layer->replacement, &sizes);
    if (layer->kernel->sizes.count)
        return cx_fail(cx, "the layer's shapes do not settle the size `%s` of `%s`",
                       layer->kernel->sizes.items[0]->name, layer->kernel->name);
    layer->op = NULL;
    layer->replacement = NULL;
    return !cx->failed && check_layer(cx, layer);
}

static bool replace_part(Context *cx, Layer *layer, Map *names, LayerList *layers, ReplacementList *taken)
{
    Parts parts;
    CutList cuts = find_parts(cx, layer, &parts) ? possible_cuts(&parts) : (CutList){0};
    vec_each (cut, cuts) {
        Layer *core = cut_layer(&parts, *cut);
        core->kernel = cut_kernel(&parts, *cut, "total");
        if (cx->failed || !take_replacement(cx, core, taken))
            continue;
        if (parts.staged_count && !cut->includes_stages)
            vec_push(cx, layers, layer_of_body(&parts, names, "input", parts.stages));
        vec_push(cx, layers, core);
        Tensor *total = core->outputs.items[0];
        if (total != layer->outputs.items[0])
            vec_push(cx, layers, layer_of_body(&parts, names, "epilogue", epilogue_nest(&parts, *cut, total)));
        return true;
    }
    return false;
}

static LayerList followers_of(Context *cx, const Graph *graph, const Layer *first)
{
    LayerList chain = {0};
    Tensor *last = first->outputs.items[0];
    vec_each (item, graph->layers) {
        bool follows = !(*item)->flow && (*item)->inputs.count && first->outputs.count == 1;
        vec_each (input, (*item)->inputs)
            follows &= tensor_storage(*input) == tensor_storage(last);
        if (follows && kernel_elementwise_store(cx, (*item)->kernel) &&
            tensor_elements((*item)->outputs.items[0]) == tensor_elements(last)) {
            vec_push(cx, &chain, *item);
            last = (*item)->outputs.items[0];
        }
    }
    return chain;
}

static bool report(Context *cx, const Graph *graph, ReplacementList taken, const CompileOptions *options)
{
    for (int i = 0; options->on_replacement && i < taken.count && !cx->failed; i++) {
        taken.items[i].followers = followers_of(cx, graph, taken.items[i].layer);
        options->on_replacement(options->on_replacement_user, &taken.items[i]);
    }
    return !cx->failed;
}

/* A whole kernel stands for the layer after fusion, unless the layer is whole already. */
static bool may_replace_now(const Layer *layer)
{
    return layer->replacement && (!layer->replacement->is_whole || layer->kernel->is_whole);
}

/* A float operator and its sum can have one signature. The sum is tried first, so that the activation is kept.
 * The user's own kernel has no such epilogue to keep, so there all of it comes first. */
bool replace_before_fusion(Context *cx, Graph *graph, const CompileOptions *options)
{
    ReplacementList taken = {0};
    Map names = layers_by_name(cx, graph->layers);
    LayerList layers = {0};
    vec_each (item, graph->layers) {
        Layer *layer = *item;
        if (layer->replacement && layer->kernel->sizes.count)
            return refuse_unbound_sizes(cx, layer->kernel);
        if (may_replace_now(layer) && !layer->op)
            take_replacement(cx, layer, &taken);
        bool was_cut = may_replace_now(layer) && !cx->failed && replace_part(cx, layer, &names, &layers, &taken);
        if (!was_cut && may_replace_now(layer) && !cx->failed)
            take_replacement(cx, layer, &taken);
        if (!was_cut)
            vec_push(cx, &layers, layer);
        if (cx->failed)
            return blame_layer(cx, graph, layer);
    }
    graph->is_lone_kernel &= layers.count == 1;
    graph->layers = layers;
    return report(cx, graph, taken, options);
}

static bool refuse_replacement(Context *cx, Layer *layer)
{
    Text choices = {.cx = cx};
    Parts parts;
    if (find_parts(cx, layer, &parts)) {
        const Layer *core = cut_layer(&parts, possible_cuts(&parts).items[0]);
        text_printf(&choices, "\n  its sum alone:    %s", signature_text(cx, core->inputs, core->outputs));
    }
    text_printf(&choices, "\n  the whole layer:  %s", signature_text(cx, layer->inputs, layer->outputs));
    const char *mismatch = "";
    kernel_fits(cx, layer->replacement, layer->inputs, layer->outputs, &(Substitution){0}, &mismatch);
    cx_fail_at(cx, layer->replacement->location, "`%s` cannot replace the layer `%s`: %s", layer->replacement->name,
               layer->name, mismatch);
    const char *error = cx_take_error(cx);
    return cx_fail_at(cx, (Location){0}, "%s\nA kernel can stand for%s", error, text_string(&choices));
}

bool replace_after_fusion(Context *cx, Graph *graph, const CompileOptions *options)
{
    ReplacementList taken = {0};
    vec_each (layer, graph->layers)
        if ((*layer)->replacement && !take_replacement(cx, *layer, &taken))
            return cx->failed ? blame_layer(cx, graph, *layer) : refuse_replacement(cx, *layer);
    return report(cx, graph, taken, options);
}
