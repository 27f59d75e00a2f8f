/* Tell each kernel which of its tensors are aligned, where the target's own instructions gain by that.
 *
 *     kernel conv(x: i8[25, 5, 64], ...)    =>    kernel conv(x: i8[25, 5, 64] align 4, ...)
 *
 * Tenon places the constants and the workspace, at the target's alignment. The caller's tensors have none. */
#include "compile/passes.h"
#include "graph/part.h"
#include "ir/walk.h"

int tensor_alignment_bytes(const Graph *graph, const CompileOptions *options, Tensor *tensor)
{
    const Part *part = tensor_part(tensor);
    int64_t bytes = options->lower.target->alignment_bytes;
    while (part && part->offset_elems * type_bytes(tensor->type) % bytes)
        bytes /= 2;
    bool is_callers = !options->io_in_workspace && graph_is_edge(graph, tensor_home(tensor));
    return is_callers || (part && part->whole->data) ? type_bytes(tensor->type) : (int)bytes;
}

static void align_layer(Context *cx, const Graph *graph, const CompileOptions *options, Layer *layer)
{
    const Proc *kernel = layer->scheduled.placed ? layer->scheduled.placed : layer->kernel, *aligned = kernel;
    for (int i = 0; i < kernel->params.count; i++) {
        const Buffer *param = kernel->params.items[i];
        int bytes = tensor_alignment_bytes(graph, options, layer_operand(layer, i));
        if (bytes > type_bytes(param->type) && bytes > param->alignment_bytes && param->rank) {
            Buffer *copy = buffer_clone(cx, param);
            copy->alignment_bytes = bytes;
            aligned = proc_replace_param(cx, aligned, param, copy);
        }
    }
    if (aligned != kernel) {
        layer->scheduled.is_only_aligned = !layer->scheduled.placed;
        layer->scheduled.placed = aligned;
    }
}

bool align_tensors(Context *cx, Graph *graph, const CompileOptions *options)
{
    for (int i = 0; options->lower.target->has_custom_instrs && i < graph->layers.count; i++)
        align_layer(cx, graph, options, graph->layers.items[i]);
    return !cx->failed;
}
