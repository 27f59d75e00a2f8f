/* Every tensor between layers, each layer's own buffers and its scratch become blocks, with the layers that they live
 * through. Blocks that meet only in one layer may overlap as far as that layer's order of accesses allows. */
#include "memory/plan.h"

#include "base/map.h"
#include "graph/flow.h"
#include "graph/part.h"
#include "memory/device.h"
#include "memory/overlap.h"
#include "memory/pools.h"

/* Beyond this many buffers in one kernel, finding the overlap for each pair would take too long. */
enum { MOST_BUFFERS_TO_PAIR = 64 };

/* A buffer of a layer's kernel, and the tensor whose memory it is in. */
typedef struct Operand {
    const Buffer *buffer;
    Tensor *storage;
    bool is_part;
} Operand;
typedef Vec(Operand) OperandList;

typedef struct MemoryPlanner {
    Context *cx;
    Graph *graph;
    bool slides;
    const Region *const *regions;
    BlockList blocks;
    TensorList tensors; /* one for each block */
    Map numbers;        /* tensor -> its block's number */
    Map sweeps;         /* by lowered kernel */
} MemoryPlanner;

static Block *block_of(const MemoryPlanner *planner, const Tensor *storage)
{
    const int *number = map_get(&planner->numbers, storage);
    return number ? &planner->blocks.items[*number] : NULL;
}

/* Blocks count layers from 1: the caller writes the inputs in "layer" 0, and reads the outputs after the last. */
static void keep_alive(MemoryPlanner *planner, Tensor *tensor, int layer)
{
    Context *cx = planner->cx;
    Tensor *storage = tensor_home(tensor);
    if (!block_of(planner, storage)) {
        map_put(cx, &planner->numbers, storage, cx_copy(cx, &planner->blocks.count, sizeof(int)));
        vec_push(cx, &planner->blocks, (Block){.size_bytes = tensor_bytes(storage), .first_layer = layer});
        vec_push(cx, &planner->tensors, storage);
    }
    if (cx->failed)
        return;
    Block *block = block_of(planner, storage);
    if (layer >= 1 && layer <= planner->graph->layers.count)
        layer = 1 + flow_needed_until(planner->regions[layer - 1], block->first_layer - 1, layer - 1);
    block->last_layer = layer > block->last_layer ? layer : block->last_layer;
}

static Operand operand_of(const Buffer *buffer, Tensor *tensor)
{
    return (Operand){buffer, tensor_home(tensor), tensor_part(tensor) != NULL};
}

/* Inputs, then its own buffers, then outputs: the order in which their lives usually begin. */
static OperandList operands_of(Context *cx, const Layer *layer)
{
    OperandList operands = {0};
    BufferList params = layer->lowered.proc->params, own = lower_planned_buffers(cx, layer->lowered.proc);
    for (int i = 0; i < layer->lowered.inputs.count; i++)
        vec_push(cx, &operands, operand_of(params.items[i], layer->lowered.inputs.items[i]));
    for (int i = 0; i < own.count; i++)
        vec_push(cx, &operands, operand_of(own.items[i], layer->memory.locals.items[i]));
    for (int i = 0; i < layer->outputs.count; i++)
        vec_push(cx, &operands, operand_of(params.items[layer->lowered.inputs.count + i], layer->outputs.items[i]));
    return operands;
}

static void claim_alignment(Graph *graph, int64_t alignment_bytes)
{
    if (alignment_bytes > graph->workspace_alignment_bytes)
        graph->workspace_alignment_bytes = alignment_bytes;
}

static bool is_in_workspace(const Graph *graph, Tensor *home)
{
    return !home->data && !home->steps && (graph->io_in_workspace || !graph_is_edge(graph, home));
}

/* A marker's own buffers hold the values that it would overwrite before it has copied them. */
static void add_copy_blocks(MemoryPlanner *planner, Layer *marker, int number)
{
    Context *cx = planner->cx;
    FlowCopyList copies = flow_copies(cx, planner->graph, planner->regions[number - 1], number - 1);
    for (int i = 0; i < copies.count; i++) {
        Tensor *to = copies.items[i].to;
        if (is_in_workspace(planner->graph, tensor_home(to)))
            keep_alive(planner, to, number);
        if (!flow_copy_must_wait(copies, i))
            continue;
        vec_push(cx, &marker->memory.locals, tensor_new(cx, to->name, to->type, to->rank, to->shape));
        keep_alive(planner, vec_last(marker->memory.locals), number);
    }
}

static void add_layer_blocks(MemoryPlanner *planner, Layer *layer, int number, const LowerOptions *options)
{
    Context *cx = planner->cx;
    Graph *graph = planner->graph;
    BufferList own = lower_planned_buffers(cx, layer->lowered.proc);
    layer->memory.locals = (TensorList){0};
    vec_each (buffer, own)
        vec_push(cx, &layer->memory.locals, tensor_for_buffer(cx, (*buffer)->name, *buffer));
    int64_t scratch_bytes = lower_scratch_bytes(layer->lowered.proc, options);
    layer->memory.scratch = scratch_bytes ? tensor_new(cx, "scratch", TYPE_U8, 1, &scratch_bytes) : NULL;
    if (layer->memory.scratch)
        keep_alive(planner, layer->memory.scratch, number);
    claim_alignment(graph, lower_scratch_layout(layer->lowered.proc, options->target).alignment_bytes);

    add_copy_blocks(planner, layer, number);

    vec_each (operand, operands_of(cx, layer))
        if (device_plan_offset(graph->device_plan, operand->storage) >= 0) {
            operand->storage->offset_bytes = -1;
        } else if (is_in_workspace(graph, operand->storage)) {
            keep_alive(planner, operand->storage, number);
            claim_alignment(graph, lower_alignment_bytes(options->target, operand->buffer));
        }
}

static void add_edge_blocks(MemoryPlanner *planner, TensorList tensors, int number)
{
    for (int i = 0; planner->graph->io_in_workspace && i < tensors.count; i++) {
        keep_alive(planner, tensors.items[i], number);
        claim_alignment(planner->graph, type_bytes(tensors.items[i]->type));
    }
}

static void add_state_blocks(MemoryPlanner *planner, int number)
{
    vec_each (state, planner->graph->states) {
        keep_alive(planner, state->value, number);
        keep_alive(planner, state->next, number);
        claim_alignment(planner->graph, type_bytes(state->value->type));
    }
    vec_each (kept, planner->graph->kept_sizes) {
        keep_alive(planner, kept->place, number);
        claim_alignment(planner->graph, type_bytes(kept->place->type));
    }
}

static const Sweeps *sweeps_for(MemoryPlanner *planner, const Layer *layer, OperandList operands)
{
    Context *cx = planner->cx;
    if (!map_get(&planner->sweeps, layer->lowered.proc)) {
        BufferList buffers = {0}; /* the same for a twin, whose constants are in the same places */
        vec_each (operand, operands)
            if (!operand->storage->data)
                vec_push(cx, &buffers, operand->buffer);
        map_put(cx, &planner->sweeps, layer->lowered.proc, sweeps_of(cx, layer->lowered.proc, buffers));
    }
    return map_get(&planner->sweeps, layer->lowered.proc);
}

static Clearance clearance_of(MemoryPlanner *planner, int number, OperandList operands, const Tensor *old,
                              Operand fresh)
{
    const Layer *layer = planner->graph->layers.items[number - 1];
    Clearance apart = {tensor_bytes(fresh.storage), tensor_bytes(old)}, needed = {CLEARANCE_ANY, CLEARANCE_ANY};
    bool dies = block_of(planner, old)->last_layer == number;
    vec_each (output, layer->outputs) /* even one that nothing reads, for `verify` does */
        dies &= tensor_home(*output) != old;
    if (!dies || proc_is_open(layer->kernel) || layer->scheduled.is_in_place ||
        (fresh.is_part && layer->outputs.count > 1) || block_of(planner, fresh.storage)->first_layer != number)
        return apart;
    const Sweeps *sweeps = sweeps_for(planner, layer, operands);
    vec_each (operand, operands) { /* a tensor may be passed twice */
        if (operand->storage != old)
            continue;
        if (!types_may_alias(operand->buffer->type, fresh.buffer->type))
            return apart;
        Clearance own = sweeps_clearance(sweeps, operand->buffer, fresh.buffer);
        if ((operand->is_part || fresh.is_part) && own.lead_bytes != CLEARANCE_ANY)
            return apart;
        needed.lead_bytes = own.lead_bytes > needed.lead_bytes ? own.lead_bytes : needed.lead_bytes;
        needed.trail_bytes = own.trail_bytes > needed.trail_bytes ? own.trail_bytes : needed.trail_bytes;
    }
    return planner->slides || needed.lead_bytes == CLEARANCE_ANY ? needed : apart;
}

/* Either may be the one that takes over from the other; the way round that forbids less is taken. */
static void allow_overlap(MemoryPlanner *planner, int number, OperandList operands, Operand earlier, Operand later)
{
    Block *other = block_of(planner, earlier.storage), *block = block_of(planner, later.storage);
    if (!block || !other || block == other || block->first_layer != number)
        return;
    Clearance usual = clearance_of(planner, number, operands, earlier.storage, later);
    Clearance reverse = clearance_of(planner, number, operands, later.storage, earlier);
    if (reverse.lead_bytes + reverse.trail_bytes < usual.lead_bytes + usual.trail_bytes)
        usual = (Clearance){reverse.trail_bytes, reverse.lead_bytes};
    vec_push(planner->cx, &block->overlaps,
             (Overlap){(int)(other - planner->blocks.items), -usual.lead_bytes, usual.trail_bytes});
}

static void allow_overlaps(MemoryPlanner *planner, int number)
{
    const Layer *layer = planner->graph->layers.items[number - 1];
    OperandList operands = operands_of(planner->cx, layer);
    if (layer->flow || operands.count > MOST_BUFFERS_TO_PAIR)
        return;
    for (int later = layer->lowered.inputs.count; later < operands.count; later++)
        for (int earlier = 0; earlier < later; earlier++)
            allow_overlap(planner, number, operands, operands.items[earlier], operands.items[later]);
}

/* What a layer's own blocks save by overlapping, when they are placed with no others. */
static int64_t saving_bytes(const MemoryPlanner *planner, int number)
{
    Context *cx = planner->cx;
    OperandList operands = operands_of(cx, planner->graph->layers.items[number - 1]);
    TensorList members = {0};
    BlockList blocks = {0};
    int64_t apart_bytes = 0;
    vec_each (operand, operands) {
        const Block *block = block_of(planner, operand->storage);
        if (!block || tensors_find(members, operand->storage) >= 0)
            continue;
        Block alone = {.size_bytes = block->size_bytes};
        for (int i = 0; i < block->overlaps.count && block->first_layer == number; i++) {
            Overlap overlap = block->overlaps.items[i];
            overlap.other = tensors_find(members, planner->tensors.items[overlap.other]);
            vec_push(cx, &alone.overlaps, overlap);
        }
        vec_push(cx, &members, operand->storage);
        vec_push(cx, &blocks, alone);
        apart_bytes += alone.size_bytes;
    }
    return apart_bytes - blocks_place(cx, blocks, 1);
}

static void measure_layers(const MemoryPlanner *planner)
{
    LayerList layers = planner->graph->layers;
    int64_t *changes = cx_array(planner->cx, int64_t, layers.count + 3);
    vec_each (block, planner->blocks) {
        changes[block->first_layer] += block->size_bytes;
        changes[block->last_layer + 1] -= block->size_bytes;
    }
    int64_t live_bytes = changes[0];
    for (int i = 0; i < layers.count; i++) {
        live_bytes += changes[i + 1];
        layers.items[i]->memory.live_bytes = live_bytes - saving_bytes(planner, i + 1);
    }
}

bool memory_plan(Context *cx, Graph *graph, const LowerOptions *options, bool slides, bool measures)
{
    if (cx->failed)
        return false;
    MemoryPlanner planner = {.cx = cx, .graph = graph, .slides = slides, .regions = graph_regions(cx, graph)};
    graph->workspace_alignment_bytes = options->target->alignment_bytes;
    graph->device_plan = memory_plan_device(cx, graph, options->target->device);
    add_edge_blocks(&planner, graph->inputs, 0);
    add_state_blocks(&planner, 0);
    for (int number = 1; number <= graph->layers.count && !cx->failed; number++)
        add_layer_blocks(&planner, graph->layers.items[number - 1], number, options);
    add_edge_blocks(&planner, graph->outputs, graph->layers.count + 1);
    add_state_blocks(&planner, graph->layers.count + 1);
    for (int number = 1; number <= graph->layers.count && !cx_should_stop(cx); number++)
        allow_overlaps(&planner, number);
    if (cx->failed)
        return false;
    if (measures)
        measure_layers(&planner);
    graph->workspace_bytes = graph->pools.count
                                 ? pools_place(cx, &graph->pools, planner.blocks, graph->workspace_alignment_bytes)
                                 : blocks_place(cx, planner.blocks, graph->workspace_alignment_bytes);
    for (int i = 0; i < planner.blocks.count; i++)
        planner.tensors.items[i]->offset_bytes = planner.blocks.items[i].offset_bytes;
    return !cx->failed;
}

static bool share_bytes(const Tensor *a, const Tensor *b)
{
    return a != b && !a->data && !b->data && a->offset_bytes >= 0 && b->offset_bytes >= 0 &&
           a->offset_bytes < b->offset_bytes + tensor_bytes(b) && b->offset_bytes < a->offset_bytes + tensor_bytes(a);
}

/* In a tensor of the caller's, a part may be spelt as the whole, and GCC then warns of `restrict`. */
static bool is_updated(const Layer *layer, const Operand *a, const Operand *b)
{
    return layer->scheduled.is_in_place && a != b && a->storage == b->storage &&
           (buffer_elements(a->buffer) == buffer_elements(b->buffer) || a->storage->offset_bytes < 0);
}

BufferList memory_overlapped(Context *cx, const Layer *layer)
{
    BufferList overlapped = {0};
    OperandList operands = operands_of(cx, layer);
    vec_each (operand, operands)
        vec_each (other, operands)
            if (share_bytes(operand->storage, other->storage) || is_updated(layer, operand, other)) {
                vec_push(cx, &overlapped, operand->buffer);
                break;
            }
    return overlapped;
}
