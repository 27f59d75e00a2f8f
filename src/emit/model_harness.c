/* The functions by which runtime/harness.c calls any model. */
#include "emit/model_parts.h"

#include "graph/part.h"

const char model_harness_declarations[] =
    "extern void (*tenon_harness_tensor)(const void *data, uint64_t bytes);\n"
    "extern void (*tenon_harness_layer)(int layer);\n"
    "void tenon_harness_exchange(void *const *tensors, uint8_t *workspace, int after);\n"
    "int32_t tenon_harness_call(void *const *tensors, void *workspace);\n\n";

/* With loops and branches, the tensors come in an order that only the run knows. */
void model_harness_announce(Text *calls, int layer)
{
    text_line(calls, "if (tenon_harness_tensor) tenon_harness_tensor(&(int32_t){%d}, 4);", layer);
}

/* The harness gets the elements of a tensor with strides one run at a time. */
void model_harness_send(Text *calls, Tensor *tensor, const char *address, const char *whole_bytes)
{
    const Part *part = tensor_part(tensor);
    long long bytes = tensor_bytes(tensor);
    text_indent(calls);
    text_add(calls, "if (tenon_harness_tensor) ");
    for (int i = 0; part && i < part->rank && part->stride_elems[i] != 1; i++) {
        text_printf(calls, "for (long tenon_%d = 0; tenon_%d < %lld; tenon_%d++) ", i, i, (long long)part->extents[i],
                    i);
        address = cx_format(calls->cx, "(const char *)%s + tenon_%d * %lld", address, i,
                            (long long)part->stride_elems[i] * type_bytes(tensor->type));
        bytes /= part->extents[i];
        whole_bytes = cx_format(calls->cx, "%lld", bytes);
    }
    text_printf(calls, "tenon_harness_tensor(%s, %s);\n", address, whole_bytes);
}

/* The harness litters the workspace before each case, so the state that the last one left is kept aside. */
static void write_state_exchange(const Graph *graph, const Interface *interface, const char *name, Text *source)
{
    NameList areas = {0};
    vec_each (area, interface->areas)
        if (!area->constants)
            vec_push(source->cx, &areas, cx_format(source->cx, "workspace + %lld", (long long)area->start_bytes));
    text_printf(source, "    static int has_run;\n    if (!after && !has_run) %s_reset(%s);\n", name,
                text_join(source->cx, areas, ", "));
    vec_each (state, graph->states) {
        long long at = state->value->offset_bytes, size_bytes = tensor_bytes(state->value);
        text_printf(source, "    static uint8_t kept_%lld[%lld];\n", at, size_bytes);
        text_printf(source, "    if (after) memcpy(kept_%lld, workspace + %lld, %lld);\n", at, at, size_bytes);
        text_printf(source, "    else if (has_run) memcpy(workspace + %lld, kept_%lld, %lld);\n", at, at, size_bytes);
    }
    text_add(source, "    has_run |= after;\n");
}

/* To the harness the sizes are one more input, of i32. */
static const char *tensor_in_harness(Context *cx, const Graph *graph, int position)
{
    return cx_format(cx, "tensors[%d]", position + (graph->sizes.count && position >= graph->inputs.count));
}

static void declare_sizes(Text *source, const Graph *graph, const Interface *interface)
{
    for (int i = 0; i < interface->sizes.count; i++)
        text_printf(source, "    const int32_t %s = ((const int32_t *)tensors[%d])[%d];\n    (void)%s;\n",
                    interface->sizes.items[i], graph->inputs.count, i, interface->sizes.items[i]);
}

/* The harness has each tensor in memory of its own, and calls this before a run and after it. */

static void write_exchange(CFile *file, const Graph *graph, const Interface *interface, const char *name, Text *source)
{
    text_add(source, "\nvoid tenon_harness_exchange(void *const *tensors, uint8_t *workspace, int after)\n{\n"
                     "    (void)tensors, (void)workspace, (void)after;\n");
    declare_sizes(source, graph, interface);
    if (graph->states.count)
        write_state_exchange(graph, interface, name, source);
    for (int i = 0; graph->io_in_workspace && i < graph->inputs.count + graph->outputs.count; i++) {
        bool is_input = i < graph->inputs.count;
        Tensor *tensor = tensor_among(graph->inputs, graph->outputs, i);
        const char *own = tensor_in_harness(source->cx, graph, i);
        const char *inside = cx_format(source->cx, "workspace + %lld", (long long)tensor_storage(tensor)->offset_bytes);
        text_printf(source, "    if (%safter) memcpy(%s, %s, %s);\n", is_input ? "!" : "", is_input ? inside : own,
                    is_input ? own : inside, model_bytes_code(file, graph, interface, tensor));
    }
    text_add(source, "}\n");
}

/* The harness has one workspace, which holds the pools one after another. */
void model_harness_entry_points(Text *source, CFile *file, const Graph *graph, const Interface *interface,
                                const char *name)
{
    Context *cx = source->cx;

    write_exchange(file, graph, interface, name, source);
    text_add(source, "\nint32_t tenon_harness_call(void *const *tensors, void *workspace)\n{\n    (void)tensors;\n");
    NameList arguments = {0};
    for (int i = 0; i < interface->parameters.count; i++)
        vec_push(cx, &arguments, tensor_in_harness(cx, graph, i));
    declare_sizes(source, graph, interface);
    vec_each (kept, graph->kept_sizes) /* so that a case can be repeated */
        text_printf(source, "    memcpy((uint8_t *)workspace + %lld, &%s, 4);\n", (long long)kept->place->offset_bytes,
                    interface->sizes.items[kept->position]);
    for (int i = 0; i < interface->sizes.count; i++)
        if (!graph_size_is_hidden(cx, graph, i))
            vec_push(cx, &arguments, interface->sizes.items[i]);
    vec_each (area, interface->areas) {
        if (area->constants)
            text_printf(source, "    %s static const uint8_t %s[] = {%s_DATA};\n",
                        model_placement_text(cx, area->alignment_bytes, NULL), area->parameter, area->macro_prefix);
        vec_push(cx, &arguments,
                 area->constants ? area->parameter
                                 : cx_format(cx, "(uint8_t *)workspace + %lld", (long long)area->start_bytes));
    }
    text_printf(source, "    return %s;\n}\n", model_call_text(cx, cx_format(cx, "%s_run", name), arguments, 4));
}
