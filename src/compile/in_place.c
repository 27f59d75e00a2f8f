/* Leave out the copies of concatenations and slices, by giving the smaller tensor a place within the larger.
 *
 *     a = f(x); b = g(x); y = concat(a, b)    =>    f and g write into y, with its strides; concat does nothing
 *
 * Any kernel that only copies is matched, whoever wrote it. Its layer stays, with the copies that are still needed,
 * so every tensor keeps its definition. Safe because a tensor is written once, and a concatenation's parts are
 * disjoint.
 *
 * Concatenations are taken last first and then slices in order, so that the larger tensor's own place is known. */
#include "compile/passes.h"
#include "graph/part.h"
#include "ir/linear.h"
#include "ir/walk.h"

#include <inttypes.h>

/* A store that copies all of `inner` to or from some of `outer`. */
typedef struct Copy {
    Layer *layer;
    const Stmt *nest;
    const Expr *inner, *outer;
    const char *why_kept; /* NULL if it is left out */
} Copy;
typedef Vec(Copy) CopyList;

typedef enum Kinds { NO_KINDS, CONCATENATIONS, SLICES, BOTH_KINDS } Kinds;

typedef struct Placer {
    Context *cx;
    Graph *graph;
    const CompileOptions *options;
    Map users;    /* storage -> LayerList */
    Map left_out; /* by `name_of_copy` */
} Placer;

static Tensor *tensor_of(const Copy *copy, const Expr *access)
{
    return tensor_storage(layer_operand(copy->layer, buffers_find(copy->layer->kernel->params, access->buffer)));
}

/* The one store in `nest`, if the loops run over `access` in order. */
static const Stmt *store_over(const Stmt *nest, const Expr *access)
{
    for (int axis = 0; axis < access->count; axis++, nest = nest->loop.body)
        if (!stmt_is_unmarked_loop(nest) || nest->loop.var != access->args[axis] || !expr_is_int(nest->loop.begin, 0) ||
            nest->loop.end != access->buffer->shape[axis])
            return NULL;
    return nest->kind == STMT_STORE && !nest->store.updates ? nest : NULL;
}

/* None, unless the kernel is a slice (or else a concatenation) and nothing more. */
static CopyList find_copies(Context *cx, Layer *layer, bool of_slice)
{
    const Proc *kernel = layer->kernel;
    CopyList copies = {0};
    int64_t elements = 0;
    if (layer->flow || proc_is_open(kernel) || layer->outputs.count != 1 || (stmt_count(kernel->body) == 1) != of_slice)
        return copies;
    for (int i = 0; i < stmt_count(kernel->body); i++) {
        const Stmt *nest = stmt_at(kernel->body, i), *store = stmt_find(nest, STMT_STORE);
        const Expr *load = store ? expr_find(store->store.value, EXPR_LOAD) : NULL;
        int input = load ? buffers_find(kernel->params, load->buffer) : -1;
        if (input < 0 || input >= kernel->input_count || stmt_reads(nest, vec_last(kernel->params)))
            return (CopyList){0};
        const Expr *inner = of_slice ? store->store.target : load, *outer = of_slice ? load : store->store.target;
        if (store_over(nest, inner) != store || (of_slice && load != store->store.value))
            return (CopyList){0};
        elements += buffer_elements(inner->buffer);
        vec_push(cx, &copies, (Copy){layer, nest, inner, outer, load == store->store.value ? NULL : "it is converted"});
    }
    return elements == tensor_elements(layer->outputs.items[0]) ? copies : (CopyList){0};
}

/* Where `inner` would lie; NULL unless its elements come in order there, as they do not in a transposition. */
static const Part *part_for(Context *cx, const Copy *copy)
{
    Tensor *outer = tensor_of(copy, copy->outer);
    const Buffer *strided = buffer_over_tensor(cx, copy->outer->buffer, outer);
    if (!strided)
        return NULL;
    Linear position = linear_of(cx, expr_flat_position(cx, expr_load(cx, strided, copy->outer->args)));
    vec_each (term, position.terms)
        if (term->atom->kind != EXPR_VAR)
            return NULL;
    Part part = {tensor_home(outer), position.constant + (outer->part ? outer->part->offset_elems : 0), .rank = 0};
    for (int axis = 0; axis < copy->inner->count; axis++) {
        int64_t extent = copy->inner->buffer->shape[axis]->value.integer;
        int64_t stride = linear_coefficient(position, copy->inner->args[axis]);
        if (extent == 1)
            continue;
        if (stride < 1 || (part.rank && part.stride_elems[part.rank - 1] < stride * extent))
            return NULL;
        if (part.rank && part.stride_elems[part.rank - 1] == stride * extent)
            extent *= part.extents[--part.rank];
        part.extents[part.rank] = extent;
        part.stride_elems[part.rank++] = stride;
    }
    if (!part.rank)
        part.extents[0] = part.stride_elems[0] = part.rank = 1;
    return cx->failed ? NULL : cx_copy(cx, &part, sizeof part);
}

static const char *obstacle_in_user(const Placer *placer, const Layer *user, Tensor *inner)
{
    Context *cx = placer->cx;
    const CompileOptions *options = placer->options;
    if (user->flow)
        return "a loop or a branch passes it on";
    if (options->keeps_all_plain || map_get_name(&options->plain_layers, user->name))
        return "the workspace would exceed its limit";
    for (int i = 0; i < user->kernel->params.count; i++)
        if (tensor_storage(layer_operand(user, i)) == inner &&
            user->kernel->params.items[i]->alignment_bytes > tensor_alignment_bytes(placer->graph, options, inner))
            return cx_format(cx, "%s needs it aligned", user->name);
    for (int i = 0; !part_is_contiguous(inner->part) && i < user->kernel->params.count; i++) {
        const Buffer *param = user->kernel->params.items[i];
        const Buffer *strided =
            tensor_storage(layer_operand(user, i)) == inner ? buffer_over_tensor(cx, param, inner) : param;
        if (!strided)
            return cx_format(cx, "%s takes it in a shape that has no strides there", user->name);
        if (strided != param && (user->has_schedule || stmt_find(user->kernel->body, STMT_CALL)))
            return cx_format(cx, "%s is scheduled for a dense tensor", user->name);
        if (strided != param && options->tuned_scripts.count &&
            map_get_name(&options->tuned_scripts, compile_record_key(cx, user, &options->lower, &options->tuned_keys)))
            return cx_format(cx, "%s is tuned for a dense tensor", user->name);
    }
    return NULL;
}

/* With `inner` in its new place. */
static const char *obstacle_to_place(const Placer *placer, Tensor *inner)
{
    const Target *target = placer->options->lower.target;
    const Part *part = inner->part;
    int64_t run = part->stride_elems[part->rank - 1] == 1 ? part->extents[part->rank - 1] : 1;
    if (!part_is_contiguous(part) && target->device)
        return "the accelerator needs dense tensors";
    if (!part_is_contiguous(part) && run * type_bytes(inner->type) < int64_max(target->vector_bytes / 2, 4))
        return cx_format(placer->cx, "it would lie in runs of only %" PRId64 " bytes", run * type_bytes(inner->type));
    const LayerList *users = map_get(&placer->users, inner);
    const char *obstacle = NULL;
    for (int i = 0; i < users->count && !obstacle; i++)
        obstacle = obstacle_in_user(placer, users->items[i], inner);
    return obstacle;
}

/* Where each concatenation gathers all earlier results again, nearly all the copies would stay, and be strided. */
static bool repeats_concatenations(const Placer *placer, const Layer *layer)
{
    enum { MOST_CONCATENATIONS = 2 };
    for (int i = 0; layer->inputs.count > 1 && i < layer->inputs.count; i++) {
        const Tensor *input = tensor_storage(layer->inputs.items[i]);
        const LayerList *users = map_get(&placer->users, input);
        int count = 0;
        for (int k = 0; k < users->count && count <= MOST_CONCATENATIONS; k++)
            count += users->items[k]->outputs.count && tensor_storage(users->items[k]->outputs.items[0]) != input &&
                     find_copies(placer->cx, users->items[k], false).count;
        if (count > MOST_CONCATENATIONS && !input->data)
            return true;
    }
    return false;
}

static const char *try_to_place(const Placer *placer, const Copy *copy, const Part *part)
{
    Tensor *inner = tensor_of(copy, copy->inner);
    if (copy->layer->has_schedule)
        return "it has a schedule of yours";
    if (inner->data || part->whole->data)
        return "it is a constant";
    if (part->whole->steps)
        return "it is a loop's counter";
    if (graph_is_edge(placer->graph, inner))
        return "it is an input or an output of the model";
    if (inner->part)
        return "it already lies within another tensor";
    inner->part = part;
    const char *obstacle = obstacle_to_place(placer, inner);
    inner->part = obstacle ? NULL : part;
    return obstacle;
}

/* Of the tensors that are alive together. */
static int64_t peak_bytes(Context *cx, const Placer *placer)
{
    const Graph *graph = placer->graph;
    int64_t *changes = cx_array(cx, int64_t, graph->layers.count + 1), live = 0, peak = 0;
    Map seen[2] = {{0}, {0}};
    for (int ending = 0; ending < 2; ending++)
        for (int step = 0; step < graph->layers.count; step++) {
            int number = ending ? graph->layers.count - 1 - step : step;
            const Layer *layer = graph->layers.items[number];
            for (int i = 0; i < layer->kernel->params.count; i++) {
                Tensor *home = tensor_home(layer_operand(layer, i));
                if (home->data || map_get(&seen[ending], home) ||
                    (!placer->options->io_in_workspace && graph_is_edge(graph, home)))
                    continue;
                map_put(cx, &seen[ending], home, home);
                changes[number + ending] += ending ? -tensor_bytes(home) : tensor_bytes(home);
            }
        }
    for (int i = 0; i < graph->layers.count; i++)
        peak = int64_max(peak, live += changes[i]);
    return peak;
}

/* Layers may share one kernel. */
static const char *name_of_copy(Context *cx, const Layer *layer, const Stmt *nest)
{
    return cx_format(cx, "%s %p", layer->name, (const void *)nest);
}

/* The larger tensor now lives as long as any of its parts. */
static void place_all(Placer *placer, bool of_slices, bool is_affordable)
{
    Context *cx = placer->cx;
    LayerList layers = placer->graph->layers;
    int64_t before_bytes = peak_bytes(cx, placer);
    CopyList all = {0};
    for (int i = 0; i < layers.count && !cx_should_stop(cx); i++) {
        CopyList copies = find_copies(cx, layers.items[of_slices ? i : layers.count - 1 - i], of_slices);
        bool repeats = copies.count && repeats_concatenations(placer, copies.items[0].layer);
        vec_each (copy, copies) {
            const Part *part = part_for(cx, copy);
            if (part && repeats && !part_is_contiguous(part))
                copy->why_kept = "other concatenations copy the same tensors";
            if (part && !copy->why_kept)
                copy->why_kept = try_to_place(placer, copy, part);
            if (part)
                vec_push(cx, &all, *copy);
        }
    }
    bool grows = !is_affordable || (all.count && peak_bytes(cx, placer) > before_bytes * 3 / 2);
    vec_each (copy, all) {
        if (grows && !copy->why_kept) {
            tensor_of(copy, copy->inner)->part = NULL;
            copy->why_kept = "the workspace would grow";
        }
        const char *subject = cx_format(cx, "%s in place", copy->inner->buffer->name);
        remarks_add(cx, &copy->layer->remarks, (Remark){REMARK_FORM, subject, copy->why_kept, NULL});
        copy->layer->scheduled.is_in_place |= !copy->why_kept;
        if (!copy->why_kept)
            map_put_name(cx, &placer->left_out, name_of_copy(cx, copy->layer, copy->nest), copy->nest);
    }
}

static bool place_kernel(const Placer *placer, Layer *layer)
{
    Context *cx = placer->cx;
    const Proc *kernel = layer->kernel;
    Proc placed = *kernel;
    Map replacements = {0};
    placed.params = (BufferList){0};
    for (int i = 0; i < kernel->params.count; i++) {
        const Buffer *param = kernel->params.items[i],
                     *strided = buffer_over_tensor(cx, param, layer_operand(layer, i));
        if (strided != param && stmt_find(kernel->body, STMT_CALL))
            return cx_fail_at(cx, kernel->location, "%s of %s has strides, which its tensor does not have here",
                              param->name, kernel->name);
        if (strided != param)
            map_put(cx, &replacements, param, strided);
        vec_push(cx, &placed.params, strided);
    }
    StmtList kept = {0};
    for (int i = 0; i < stmt_count(kernel->body); i++)
        if (!layer->scheduled.is_in_place ||
            !map_get_name(&placer->left_out, name_of_copy(cx, layer, stmt_at(kernel->body, i))))
            vec_push(cx, &kept, stmt_at(kernel->body, i));
    if (layer->scheduled.is_in_place || replacements.count) {
        placed.body = stmt_replace_buffers(cx, stmt_seq(cx, kept), replacements);
        layer->scheduled.placed = cx_copy(cx, &placed, sizeof placed);
    }
    return !cx->failed;
}

static bool place(Context *cx, Graph *graph, const CompileOptions *options, Kinds affordable)
{
    Placer placer = {.cx = cx, .graph = graph, .options = options};
    vec_each (layer, graph->layers)
        for (int i = 0; i < (*layer)->kernel->params.count && !cx->failed; i++) {
            LayerList *users = map_entry(cx, &placer.users, tensor_storage(layer_operand(*layer, i)), LayerList);
            vec_push(cx, users, *layer);
        }
    for (int of_slices = 0; of_slices < 2 && !graph->is_lone_kernel && !cx->failed; of_slices++)
        place_all(&placer, of_slices, affordable & (of_slices ? SLICES : CONCATENATIONS));
    LayerList updates = cx->failed ? (LayerList){0} : reuse_memory(cx, graph, options);
    vec_each (layer, updates) {
        (*layer)->scheduled.is_in_place = true;
        map_put_name(cx, &placer.left_out, name_of_copy(cx, *layer, stmt_at((*layer)->kernel->body, 0)), *layer);
    }
    vec_each (layer, graph->layers)
        if (cx->failed || !place_kernel(&placer, *layer))
            return false;
    return align_tensors(cx, graph, options);
}

/* The workspace of a copy of the graph; -1 if that has nothing in place although `kinds` allow it. */
static int64_t planned_bytes(Context *cx, const Graph *graph, const CompileOptions *options, Kinds kinds)
{
    Graph *trial = graph_clone(cx, graph);
    bool is_in_place = false;
    if (!cx->failed && place(cx, trial, options, kinds))
        vec_each (layer, trial->layers)
            is_in_place |= (*layer)->scheduled.is_in_place;
    if (kinds && !is_in_place && !cx->failed)
        return -1;
    CompileOptions unlimited = *options;
    unlimited.has_workspace_limit = unlimited.drops_unpacked = false;
    unlimited.pools = (PoolList){0};
    unlimited.on_pass = NULL;
    void (*warn)(void *, const char *) = cx->warn;
    cx->warn = NULL;
    run_passes(cx, trial, &unlimited, stage_last_pass(STAGE_SCHEDULED), stage_last_pass(STAGE_LOWERED));
    cx->warn = warn;
    return cx_take_refusal(cx) ? INT64_MAX : trial->workspace_bytes;
}

/* A small machine spends no memory on this. Parts cannot slide over their inputs, so only whole plans can tell. */
static Kinds affordable_kinds(Context *cx, const Graph *graph, const CompileOptions *options)
{
    int64_t bytes = options->lower.target->saves_memory ? planned_bytes(cx, graph, options, BOTH_KINDS) : -1;
    int64_t usual_bytes = bytes < 0 ? 0 : planned_bytes(cx, graph, options, NO_KINDS);
    Kinds kinds = BOTH_KINDS;
    while (bytes > usual_bytes && --kinds != NO_KINDS) {
        bytes = planned_bytes(cx, graph, options, kinds);
        bytes = bytes < 0 ? INT64_MAX : bytes;
    }
    return kinds;
}

bool place_copies(Context *cx, Graph *graph, const CompileOptions *options)
{
    Kinds kinds = affordable_kinds(cx, graph, options);
    return !cx->failed && place(cx, graph, options, kinds);
}
