/* A TVMScript function as a graph of one call, whose built-in constants are the kernel's last inputs. */
#include "import/source_file.h"

Tensor *script_constant_tensor(Context *cx, const ScriptConstant *constant)
{
    Tensor *tensor = tensor_for_buffer(cx, constant->buffer->name, constant->buffer);
    tensor->data = constant->data;
    return tensor;
}

Graph *tvmscript_import(Context *cx, const Source *source, const ReadOptions *options, Dimensions *dimensions)
{
    const ScriptModule *module = script_parse(cx, source);
    const ScriptKernel *kernel = module ? script_read_kernel(cx, module, options->entry) : NULL;
    if (!kernel)
        return NULL;
    SourceFile file = {.source = source};
    source_file_add_kernel(cx, &file, kernel->proc);
    ReadOptions only_kernel = {.may_stay_symbolic = options->may_stay_symbolic};
    Graph *graph = source_file_entry(cx, &file, &only_kernel, dimensions);
    if (!graph)
        return NULL;
    graph->instrs = kernel->instrs;
    graph->inputs.count -= kernel->constants.count;
    for (int i = 0; i < kernel->constants.count; i++)
        graph->layers.items[0]->inputs.items[graph->inputs.count + i]->data = kernel->constants.items[i].data;
    name_layers(cx, graph);
    return cx->failed ? NULL : graph;
}
