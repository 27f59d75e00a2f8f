/* The memory that a model needs: its workspace, its constants and its stack. */
#include "emit/model_parts.h"

#include "ir/linear.h"
#include "ir/walk.h"

#include <stdlib.h>
#include <string.h>

/* A C compiler decides the stack, so the bound is our own buffers plus allowances, which tests hold against GCC and
 * Clang: words for saved registers and library calls, and a spilled register for each statement, up to a point. */
enum { FIXED_STACK_WORDS = 128, MOST_SPILLED_WORDS = 128, MOST_SPILLED_VECTORS = 16, POOL_ALIGNMENT = 16 };

typedef struct StackUse {
    int64_t array_bytes, statements;
} StackUse;

/* Returns the most bytes of variables that are in scope at once. */
static int64_t survey_stack(const Stmt *stmt, const Target *target, StackUse *use)
{
    use->statements += stmt->kind != STMT_SEQ && stmt->kind != STMT_LET;
    int64_t declared = 0, deepest = 0;
    for (int i = 0; i < stmt_child_count(stmt); i++) {
        const Stmt *child = stmt_child(stmt, i);
        const Buffer *buffer = child->kind == STMT_LET ? child->buffer : NULL;
        if (buffer && buffer_in(buffer, MEMORY_STACK) && buffer->rank)
            use->array_bytes += buffer_bytes(buffer) + int64_max(buffer->alignment_bytes, target->vector_bytes);
        else if (buffer && (buffer_in(buffer, MEMORY_STACK) || buffer_in(buffer, MEMORY_REGISTER)))
            declared += buffer_bytes(buffer);
        deepest = int64_max(deepest, declared + survey_stack(child, target, use));
    }
    return deepest;
}

static int64_t stack_bound(const Graph *graph, const Target *target)
{
    /* Portable code may be compiled for any machine. */
    int64_t word_bytes = target->architecture ? target->pointer_bytes : (int64_t)sizeof(uint64_t);
    int64_t kernel_bytes = 0, arguments = 0;
    vec_each (layer, graph->layers) {
        StackUse use = {0};
        int64_t variable_bytes = survey_stack((*layer)->lowered.proc->body, target, &use);
        int64_t spill_bytes = int64_min(use.statements, MOST_SPILLED_WORDS) * word_bytes +
                              int64_min(use.statements, MOST_SPILLED_VECTORS) * target->vector_bytes;
        kernel_bytes = int64_max(kernel_bytes, variable_bytes + use.array_bytes + spill_bytes);
        arguments = int64_max(arguments, (*layer)->lowered.proc->params.count + (*layer)->memory.locals.count);
    }
    arguments += graph->inputs.count + graph->outputs.count;
    return round_up(kernel_bytes + (FIXED_STACK_WORDS + 2 * arguments) * word_bytes, 64);
}

static const Tensor *stored_form(Context *cx, const Tensor *tensor)
{
    Tensor *stored = cx_copy(cx, tensor, sizeof *tensor);
    stored->type = type_is_half(tensor->type) ? TYPE_U16 : type_is_nibble(tensor->type) ? TYPE_U8 : tensor->type;
    if (!type_is_nibble(tensor->type))
        return stored;
    int64_t count = tensor_elements(tensor);
    const uint8_t *elements = tensor->data;
    uint8_t *pairs = cx_alloc_data(cx, (size_t)count / 2 + 1);
    for (int64_t i = 0; pairs && i < count; i++)
        pairs[i / 2] |= (uint8_t)((elements[i] & 15) << i % 2 * 4);
    stored->rank = 1;
    stored->shape[0] = pairs ? ceil_div(count, 2) : 0;
    stored->data = pairs ? pairs : elements;
    return stored;
}

static void note_constant(Context *cx, ConstantList *constants, Map *numbers, Constant use)
{
    if (!map_get(numbers, use.tensor)) {
        map_put(cx, numbers, use.tensor, cx_copy(cx, &constants->count, sizeof(int)));
        vec_push(cx, constants,
                 (Constant){use.tensor, stored_form(cx, use.tensor), .alignment_bytes = type_bytes(use.tensor->type)});
    }
    if (cx->failed)
        return;
    Constant *constant = &constants->items[*(const int *)map_get(numbers, use.tensor)];
    constant->alignment_bytes = int64_max(constant->alignment_bytes, use.alignment_bytes);
    constant->reads_per_byte += use.reads_per_byte;
}

/* A kernel is taken to read the largest of its constants for each multiplication, and the others for each result. */
static ConstantList collect_constants(Context *cx, const Graph *graph, int64_t least_alignment_bytes)
{
    ConstantList constants = {0};
    Map numbers = {0};
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        int64_t largest_bytes = 0, results = layer->outputs.count ? tensor_elements(layer->outputs.items[0]) : 0;
        vec_each (input, layer->lowered.inputs)
            largest_bytes = int64_max(largest_bytes, tensor_storage(*input)->data ? tensor_bytes(*input) : 0);
        for (int i = 0; i < layer->lowered.inputs.count; i++) {
            const Tensor *tensor = tensor_storage(layer->lowered.inputs.items[i]);
            int64_t reads = tensor_bytes(tensor) == largest_bytes ? int64_max(layer->macs, results) : results;
            int64_t alignment_bytes =
                int64_max(layer->lowered.proc->params.items[i]->alignment_bytes, least_alignment_bytes);
            reads = layer_in_all(layer, reads);
            if (tensor->data && !model_fills_with(layer, layer->lowered.inputs.items[i]))
                note_constant(cx, &constants, &numbers,
                              (Constant){tensor, .alignment_bytes = alignment_bytes,
                                         .reads_per_byte = (double)reads / (double)int64_max(tensor_bytes(tensor), 1)});
        }
    }
    vec_each (output, graph->outputs)
        if (tensor_storage(*output)->data)
            note_constant(cx, &constants, &numbers, (Constant){.tensor = tensor_storage(*output)});
    return constants;
}

static int busier_first(const void *left, const void *right)
{
    const Constant *a = *(Constant *const *)left, *b = *(Constant *const *)right;
    if (a->reads_per_byte != b->reads_per_byte)
        return a->reads_per_byte > b->reads_per_byte ? -1 : 1;
    return (a > b) - (a < b); /* their order in the one list */
}

static void fill_pool(Context *cx, Area *pool, int64_t limit_bytes, Constant *const *sorted, int count)
{
    for (int i = 0; i < count; i++) {
        Constant *constant = sorted[i];
        int64_t offset = round_up(pool->size_bytes, constant->alignment_bytes);
        if (constant->pool || offset + tensor_bytes(constant->stored) > limit_bytes)
            continue;
        constant->pool = pool;
        constant->offset_bytes = offset;
        pool->size_bytes = offset + tensor_bytes(constant->stored);
        pool->alignment_bytes = int64_max(pool->alignment_bytes, constant->alignment_bytes);
    }
    pool->constants = cx_alloc_data(cx, (size_t)pool->size_bytes + 1);
    for (int i = 0; i < count && pool->constants; i++)
        if (sorted[i]->pool == pool)
            memcpy(pool->constants + sorted[i]->offset_bytes, sorted[i]->stored->data,
                   (size_t)tensor_bytes(sorted[i]->stored));
}

static void add_area(Context *cx, Interface *interface, const Pool *pool, int64_t alignment_bytes)
{
    const char *name = pool->name ? cx_format(cx, "%s_POOL", model_name_in_case(cx, pool->name, true)) : "WORKSPACE";
    vec_push(cx, &interface->areas,
             (Area){pool->name, pool->start_bytes, pool->size_bytes, alignment_bytes,
                    .macro_prefix = cx_format(cx, "%s_%s", interface->macro_prefix, name)});
}

ConstantList model_lay_out(Context *cx, const Graph *graph, const ModelOptions *options, Interface *interface)
{
    const Target *target = options->lower.target;
    const PoolList constant_pools = options->firmware.constant_pools;
    if (!graph->pools.count)
        add_area(cx, interface, &(Pool){.size_bytes = graph->workspace_bytes}, graph->workspace_alignment_bytes);
    vec_each (pool, graph->pools)
        add_area(cx, interface, pool, graph->workspace_alignment_bytes);
    vec_each (pool, constant_pools)
        add_area(cx, interface, pool, 1);

    int64_t least_alignment_bytes = int64_min(target->alignment_bytes, POOL_ALIGNMENT);
    ConstantList constants =
        collect_constants(cx, graph, int64_max(least_alignment_bytes, options->firmware.tvm.constant_alignment_bytes));
    Constant **sorted = cx_array(cx, Constant *, constants.count);
    for (int i = 0; i < constants.count; i++) {
        sorted[i] = &constants.items[i];
        interface->constant_bytes += tensor_bytes(sorted[i]->stored);
    }
    qsort(sorted, (size_t)constants.count, sizeof(Constant *), busier_first);
    for (int i = 0; i < constant_pools.count && !cx->failed; i++)
        fill_pool(cx, &interface->areas.items[interface->areas.count - constant_pools.count + i],
                  constant_pools.items[i].limit_bytes, sorted, constants.count);
    interface->stack_bytes = stack_bound(graph, target);
    return constants;
}

Area *model_area_at(const Interface *interface, int64_t workspace_offset_bytes)
{
    vec_each (area, interface->areas)
        if (!area->constants && workspace_offset_bytes < area->start_bytes + area->size_bytes)
            return area;
    return interface->areas.items;
}

bool model_defines_workspace(const ModelOptions *options)
{
    return options->firmware.workspace_section && !options->firmware.tvm.wanted;
}

const char *model_placement_text(Context *cx, int64_t alignment_bytes, const char *section)
{
    return cx_format(cx, "TENON_ALIGNED(%d)%s", (int)alignment_bytes,
                     section ? cx_format(cx, " TENON_SECTION(\"%s\")", section) : "");
}
