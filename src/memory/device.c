#include "memory/device.h"

#include "device/passes.h"
#include "graph/flow.h"
#include "graph/part.h"
#include "ir/linear.h"
#include "memory/place.h"

typedef struct Residence {
    Context *cx;
    const Graph *graph;
    DevicePlan *plan;
    TensorList homes; /* that are to be resident */
    Map flow_homes;   /* which the CPU copies between layers */
} Residence;

static int operand_count(const Layer *layer)
{
    return layer->lowered.proc->params.count;
}

static DeviceOperand *operands_of(const Residence *residence, const Layer *layer)
{
    return map_get(&residence->plan->operands, layer);
}

static int64_t offset_in_home(Tensor *tensor)
{
    return tensor_part(tensor) ? tensor_part(tensor)->offset_elems * type_bytes(tensor->type) : 0;
}

int64_t device_plan_offset(const DevicePlan *plan, Tensor *tensor)
{
    const int64_t *offset = plan ? map_get(&plan->residents, tensor_home(tensor)) : NULL;
    return offset ? *offset + offset_in_home(tensor) : -1;
}

static void read_operands(Residence *residence, const Layer *layer)
{
    Context *cx = residence->cx;
    const Proc *kernel = layer->lowered.proc;
    DeviceOperand *operands = cx_array(cx, DeviceOperand, operand_count(layer));
    for (int i = 0; i < operand_count(layer); i++) {
        Tensor *tensor = tensor_among(layer->lowered.inputs, layer->outputs, i);
        int alignment = device_alignment_needed(cx, kernel->body, kernel->params.items[i]);
        Tensor *home = tensor_home(tensor);
        bool must_stage = alignment && (graph_is_edge(residence->graph, home) ||
                                        map_get(&residence->flow_homes, home) || offset_in_home(tensor) % alignment);
        operands[i] = (DeviceOperand){tensor, alignment > 0, .is_staged = must_stage};
        if (alignment && !must_stage && tensors_find(residence->homes, home) < 0)
            vec_push(cx, &residence->homes, home);
    }
    map_put(cx, &residence->plan->operands, layer, operands);
}

static int64_t aligned_bytes(const Residence *residence, const Tensor *tensor)
{
    return round_up(tensor_bytes(tensor), residence->plan->memory->alignment_bytes);
}

/* Returns the end of the layer that needs most. */
static int64_t place_staged(const Residence *residence)
{
    int64_t most = 0;
    vec_each (layer, residence->graph->layers) {
        int64_t end = device_own_bytes(residence->cx, (*layer)->lowered.proc->body, residence->plan->memory);
        DeviceOperand *operand = operands_of(residence, *layer);
        for (int i = 0; i < operand_count(*layer); i++, operand++) {
            operand->is_staged |=
                operand->is_reached && tensors_find(residence->homes, tensor_home(operand->tensor)) < 0;
            operand->offset_bytes = end;
            end += operand->is_staged ? aligned_bytes(residence, operand->tensor) : 0;
        }
        most = int64_max(most, end);
    }
    return most;
}

static void set_offset(const Residence *residence, const Tensor *home, int64_t offset_bytes)
{
    map_put(residence->cx, &residence->plan->residents, home, cx_copy(residence->cx, &offset_bytes, sizeof(int64_t)));
}

static int64_t place_variables(const Residence *residence, int64_t start_bytes)
{
    Context *cx = residence->cx;
    BlockList blocks = {0};
    TensorList placed = {0};
    const Region *const *regions = graph_regions(cx, residence->graph);
    for (int number = 0; number < residence->graph->layers.count; number++) {
        const Layer *layer = residence->graph->layers.items[number];
        for (int i = 0; i < operand_count(layer) && !cx->failed; i++) {
            Tensor *home = tensor_home(operands_of(residence, layer)[i].tensor);
            int known = tensors_find(placed, home);
            if (known >= 0) {
                Block *block = &blocks.items[known];
                int until = flow_needed_until(regions[number], block->first_layer, number);
                block->last_layer = until > block->last_layer ? until : block->last_layer;
            } else if (!home->data && tensors_find(residence->homes, home) >= 0) {
                vec_push(cx, &placed, home);
                vec_push(cx, &blocks, (Block){aligned_bytes(residence, home), number, .last_layer = number});
            }
        }
    }
    int64_t bytes = blocks_place(cx, blocks, residence->plan->memory->alignment_bytes);
    for (int i = 0; i < placed.count && !cx->failed; i++)
        set_offset(residence, placed.items[i], start_bytes + blocks.items[i].offset_bytes);
    return start_bytes + bytes;
}

static void place_all(const Residence *residence)
{
    DevicePlan *plan = residence->plan;
    plan->residents = (Map){0};
    plan->constants = (TensorList){0};
    plan->bytes = place_variables(residence, place_staged(residence));
    vec_each (home, residence->homes)
        if ((*home)->data) {
            set_offset(residence, *home, plan->bytes);
            vec_push(residence->cx, &plan->constants, *home);
            plan->bytes += aligned_bytes(residence, *home);
        }
}

/* Staged tensors share their room, so the largest constants go first, then the largest of the rest. */
static void evict(Residence *residence, int64_t excess_bytes)
{
    TensorList *homes = &residence->homes;
    while (excess_bytes > 0 && homes->count) {
        Tensor **chosen = homes->items;
        vec_each (home, *homes)
            if (!(*home)->data == !(*chosen)->data ? tensor_bytes(*home) > tensor_bytes(*chosen) : !(*chosen)->data)
                chosen = home;
        excess_bytes -= aligned_bytes(residence, *chosen);
        *chosen = homes->items[--homes->count];
    }
}

const DevicePlan *memory_plan_device(Context *cx, const Graph *graph, const Device *device)
{
    bool is_used = false;
    vec_each (layer, graph->layers)
        is_used |= stmt_calls_device((*layer)->lowered.proc->body);
    if (!is_used || !device_keeps_memory(device))
        return NULL;
    DevicePlan *plan = cx_new(cx, DevicePlan);
    plan->memory = device_staging_memory(device);
    Residence residence = {cx, graph, .plan = plan, .flow_homes = flow_homes(cx, graph)};
    vec_each (layer, graph->layers)
        read_operands(&residence, *layer);
    while (!cx_should_stop(cx)) {
        place_all(&residence);
        if (plan->bytes <= plan->memory->bytes)
            break;
        if (!residence.homes.count)
            cx_fail(cx, "a layer's tensors need %lld bytes of %s, which has %lld", (long long)plan->bytes,
                    plan->memory->name, (long long)plan->memory->bytes);
        evict(&residence, plan->bytes - plan->memory->bytes);
    }
    for (int number = 0; number < graph->layers.count && !cx->failed; number++) {
        DeviceOperand *operand = operands_of(&residence, graph->layers.items[number]);
        for (int i = 0; i < operand_count(graph->layers.items[number]); i++, operand++)
            if (!operand->is_staged)
                operand->offset_bytes = device_plan_offset(plan, operand->tensor);
    }
    return cx->failed ? NULL : plan;
}
