/* Let a tensor take over the memory of one that it would begin as a copy of.
 *
 *     y = update(x, row, t)      =>    y is x's memory, and only the row is written
 *     yield h_next               =>    the layer that computes h_next writes straight into h
 *     state h_next -> h          =>    likewise
 *
 * The first is any kernel whose first stage copies an input whole. The others are any copy of a loop, a branch or a
 * state. Safe where the old tensor, with all that lies within it, is finished with before the new one is first written.
 */
#include "compile/passes.h"
#include "graph/flow.h"
#include "graph/part.h"
#include "ir/simplify.h"
#include "ir/walk.h"

/* Of the tensors that share one's memory. Positions are among the layers. */
typedef struct Life {
    Tensor *home;
    int first, last;
    bool is_fixed; /* nothing may overwrite it */
    bool is_sink, needs_alignment;
    struct Life *merged_into;
} Life;

typedef struct Reuser {
    Context *cx;
    const Graph *graph;
    const Region *const *regions;
    bool aligns_sinks, updates_states;
    Map lives; /* by home, as it was at the start */
} Reuser;

static Life *life_of(const Reuser *reuser, Tensor *tensor)
{
    Life *life = map_get(&reuser->lives, tensor_home(tensor));
    while (life->merged_into)
        life = life->merged_into;
    return life;
}

static void note_use(Reuser *reuser, Tensor *tensor, int position, const Buffer *param)
{
    Tensor *home = tensor_home(tensor);
    Life *life = map_get(&reuser->lives, home);
    if (!life) {
        life = cx_new(reuser->cx, Life);
        *life = (Life){home, position, position, .is_fixed = home->data || home->steps || position < 0};
        map_put(reuser->cx, &reuser->lives, home, life);
    }
    bool is_layer = position >= 0 && position < reuser->graph->layers.count;
    int until = is_layer ? flow_needed_until(reuser->regions[position], life->first, position) : position;
    life->last = until > life->last ? until : life->last;
    life->is_sink |= position == reuser->graph->layers.count;
    life->needs_alignment |= param && param->alignment_bytes > type_bytes(param->type);
}

static void note_lives(Reuser *reuser)
{
    const Graph *graph = reuser->graph;
    TensorList sources = graph_sources(reuser->cx, graph), sinks = graph_sinks(reuser->cx, graph);
    vec_each (source, sources)
        note_use(reuser, *source, -1, NULL);
    for (int position = 0; position < graph->layers.count; position++) {
        const Layer *layer = graph->layers.items[position];
        const Buffer *const *param = layer->kernel->params.items;
        vec_each (input, layer->inputs)
            note_use(reuser, *input, position, *param++);
        vec_each (output, layer->outputs)
            note_use(reuser, *output, position, *param++);
        if (layer->flow == FLOW_WHILE) /* the loop's results, if it ends here */
            vec_each (carried, graph->layers.items[reuser->regions[position]->first]->outputs)
                note_use(reuser, *carried, position, NULL);
    }
    vec_each (sink, sinks)
        note_use(reuser, *sink, graph->layers.count, NULL);
}

static bool fills_home(Tensor *tensor)
{
    return tensor_bytes(tensor) == tensor_bytes(tensor_home(tensor));
}

/* The caller has shown that their lives allow it. */
static bool merge(const Reuser *reuser, Tensor *a, Tensor *b)
{
    Life *kept = life_of(reuser, a), *other = life_of(reuser, b);
    if (other->is_sink) {
        other = kept;
        kept = life_of(reuser, b);
    }
    if (kept == other || kept->is_fixed || other->is_fixed || other->is_sink || !fills_home(a) || !fills_home(b) ||
        (kept->is_sink && other->needs_alignment && !reuser->aligns_sinks))
        return false;
    kept->first = other->first < kept->first ? other->first : kept->first;
    kept->last = other->last > kept->last ? other->last : kept->last;
    kept->needs_alignment |= other->needs_alignment;
    other->merged_into = kept;
    return true;
}

/* The input that the kernel's first stage copies to its output, and that the others leave alone; or -1. */
static int copied_input(const Proc *kernel)
{
    bool has_form = stmt_count(kernel->body) > 1 && kernel->params.count == kernel->input_count + 1;
    const Stmt *store = has_form ? stage_elementwise_store(stmt_at(kernel->body, 0)) : NULL;
    if (!store || store->store.value->kind != EXPR_LOAD || store->store.target->buffer != vec_last(kernel->params))
        return -1;
    const Expr *from = store->store.value, *to = store->store.target;
    bool copies = from->count == to->count;
    for (int axis = 0; copies && axis < to->count; axis++)
        copies = from->args[axis] == to->args[axis] && from->buffer->shape[axis] == to->buffer->shape[axis];
    for (int i = 1; copies && i < stmt_count(kernel->body); i++)
        copies = !stmt_uses(stmt_at(kernel->body, i), from->buffer);
    int input = buffers_find(kernel->params, from->buffer);
    return copies && input < kernel->input_count ? input : -1;
}

/* Elements from a kept size on are no part of the state until a run has ended well. */
static bool only_appends(const Reuser *reuser, const Proc *kernel)
{
    Context *cx = reuser->cx;
    bool appends = true;
    for (int i = 1; i < stmt_count(kernel->body); i++) {
        const Stmt *store = stage_store(cx, stmt_at(kernel->body, i));
        bool is_past_end = false;
        for (int axis = 0; store && axis < store->store.target->count; axis++)
            vec_each (kept, reuser->graph->kept_sizes) {
                const Expr *length = reuser->graph->sizes.items[kept->position].var;
                const Expr *is_new = expr_binary(cx, OP_GE, store->store.target->args[axis], length);
                is_past_end |= kept->grows && simplify_proves(cx, scope_at(cx, kernel, store), is_new);
            }
        appends &= is_past_end;
    }
    return appends;
}

/* A run that fails must leave the state as it was. */
static bool may_fail_after(const Graph *graph, int position)
{
    for (int i = position; i < graph->layers.count; i++)
        if (graph->layers.items[i]->kernel->is_check)
            return true;
    return false;
}

static const State *state_between(const Graph *graph, Tensor *value, Tensor *next)
{
    vec_each (state, graph->states)
        if (state->value == tensor_storage(value) && state->next == tensor_storage(next))
            return state;
    return NULL;
}

static void overwrite_state(const Reuser *reuser, const State *state)
{
    Life *next = life_of(reuser, state->next);
    next->home = state->value;
    next->is_fixed = true;
}

/* Strips would interleave the last reader of the old state with the writer of the new. */
static void reuse_in_states(const Reuser *reuser, const CompileOptions *options)
{
    vec_each (state, reuser->graph->states) {
        const Life *next = life_of(reuser, state->next);
        if (!has_limit(options) && reuser->updates_states && tensor_same_shape(state->value, state->next) &&
            life_of(reuser, state->value)->last < next->first && !next->needs_alignment &&
            !may_fail_after(reuser->graph, next->first))
            overwrite_state(reuser, state);
    }
}

static const char *try_to_update(const Reuser *reuser, const Layer *layer, int position, int input)
{
    Tensor *x = layer->inputs.items[input], *y = layer->outputs.items[0];
    const Life *old = life_of(reuser, x);
    if (layer->has_schedule)
        return "it has a schedule of yours";
    const State *state = reuser->updates_states ? state_between(reuser->graph, x, y) : NULL;
    if (old->is_fixed && !state)
        return "it is an input or a constant";
    bool is_read = old->last > position;
    for (int i = 0; i < layer->inputs.count; i++)
        is_read |= i != input && life_of(reuser, layer->inputs.items[i]) == old;
    if (is_read)
        return "its old elements are read again";
    if (state && may_fail_after(reuser->graph, position) && !only_appends(reuser, layer->kernel))
        return "the run may still fail, and must then leave the state as it was";
    if (life_of(reuser, y)->first != position || (!state && !merge(reuser, x, y)))
        return "one of the two has a place already";
    if (state)
        overwrite_state(reuser, state);
    return NULL;
}

static void reuse_in_loop(Reuser *reuser, const Region *loop)
{
    Context *cx = reuser->cx;
    FlowCopyList steps = flow_copies(cx, reuser->graph, loop, loop->last);
    FlowCopyList starts = flow_copies(cx, reuser->graph, loop, loop->first);
    FlowCopyList results = flow_results(cx, reuser->graph, loop);
    vec_each (copy, steps)
        if (life_of(reuser, copy->from)->first > life_of(reuser, copy->to)->last)
            merge(reuser, copy->from, copy->to);
    vec_each (copy, results)
        merge(reuser, copy->from, copy->to);
    vec_each (copy, starts)
        if (life_of(reuser, copy->from)->last == loop->first && merge(reuser, copy->from, copy->to))
            note_use(reuser, life_of(reuser, copy->to)->home, loop->last, NULL);
}

static void reuse_in_branch(const Reuser *reuser, const Region *branch, int start, int end)
{
    FlowCopyList copies = flow_copies(reuser->cx, reuser->graph, branch, end);
    Map taken = {0};
    vec_each (copy, copies) {
        const Life *value = life_of(reuser, copy->from);
        if (value->first > start && !map_get(&taken, value) && merge(reuser, copy->from, copy->to))
            map_put(reuser->cx, &taken, life_of(reuser, copy->to), copy);
    }
}

typedef struct Move {
    Tensor *storage;
    Part part;
} Move;
typedef Vec(Move) MoveList;

static void list_moves(const Reuser *reuser, TensorList tensors, MoveList *moves)
{
    vec_each (tensor, tensors) {
        Tensor *storage = tensor_storage(*tensor), *home = life_of(reuser, storage)->home;
        if (home == tensor_home(storage))
            continue;
        Part part = storage->part ? *storage->part : (Part){NULL, 0, 1, {tensor_elements(storage)}, {1}};
        part.whole = home;
        vec_push(reuser->cx, moves, (Move){storage, part});
    }
}

LayerList reuse_memory(Context *cx, Graph *graph, const CompileOptions *options)
{
    Reuser reuser = {cx, graph, graph_regions(cx, graph), .aligns_sinks = options->io_in_workspace};
    reuser.updates_states = !options->lower.target->device;
    LayerList updates = {0};
    note_lives(&reuser);
    for (int position = 0; position < graph->layers.count && !cx_should_stop(cx); position++) {
        Layer *layer = graph->layers.items[position];
        const Region *region = reuser.regions[position];
        if (layer->flow == FLOW_REPEAT)
            reuse_in_loop(&reuser, region);
        if (layer->flow == FLOW_END_IF) {
            reuse_in_branch(&reuser, region, region->first, region->middle);
            reuse_in_branch(&reuser, region, region->middle, region->last);
        }
        int input = layer->scheduled.is_in_place ? -1 : copied_input(layer->kernel);
        const char *why_kept = input < 0 ? NULL : try_to_update(&reuser, layer, position, input);
        if (input < 0 || graph->is_lone_kernel)
            continue;
        const char *subject = cx_format(cx, "%s in place", layer->kernel->params.items[input]->name);
        remarks_add(cx, &layer->remarks, (Remark){REMARK_FORM, subject, why_kept, NULL});
        if (!why_kept)
            vec_push(cx, &updates, layer);
    }
    if (!cx->failed)
        reuse_in_states(&reuser, options);
    MoveList moves = {0};
    for (int i = 0; i < graph->layers.count && !cx->failed; i++)
        list_moves(&reuser, graph->layers.items[i]->outputs, &moves);
    vec_each (move, moves)
        move->storage->part = cx_copy(cx, &move->part, sizeof(Part));
    return updates;
}
