/* NAME.h and NAME.json: what a caller needs to know about a model. */
#include "emit/model_parts.h"
#include "emit/wrap.h"

#include "base/arena.h"
#include "import/npy.h"

#include <stdlib.h>
#include <string.h>

static const char *braced(Context *cx, NameList items)
{
    return cx_format(cx, "{%s}", text_join(cx, items, ", "));
}

static void define_quantization(Text *text, const char *prefix, const Quantization *quantization)
{
    Context *cx = text->cx;
    NameList scales = {0}, zero_points = {0};
    for (int i = 0; i < quantization->count; i++) {
        vec_push(cx, &scales, cx_format(cx, "%sf", text_of_real(cx, quantization->scales[i], true)));
        vec_push(cx, &zero_points, cx_format(cx, "%lld", (long long)quantization->zero_points[i]));
    }
    if (scales.count == 1) {
        text_line(text, "#define %s_SCALE %s", prefix, scales.items[0]);
        text_line(text, "#define %s_ZERO_POINT (%s)", prefix, zero_points.items[0]);
    } else if (scales.count > 1) {
        text_line(text, "#define %s_QUANTIZED_AXIS %d", prefix, quantization->axis);
        text_line(text, "#define %s_SCALES %s", prefix, braced(cx, scales));
        text_line(text, "#define %s_ZERO_POINTS %s", prefix, braced(cx, zero_points));
    }
}

static void define_tensors(Text *text, const Interface *interface, const char *role_prefix, TensorList tensors)
{
    Context *cx = text->cx;
    for (int i = 0; i < tensors.count; i++) {
        const Tensor *tensor = tensors.items[i];
        const char *prefix = cx_format(cx, "%s%d", role_prefix, i);
        NameList shape = {0};
        for (int axis = 0; axis < tensor->rank; axis++)
            vec_push(cx, &shape, cx_format(cx, "%lld", (long long)size_largest(tensor->shape[axis])));
        text_line(text, "/* %s */", model_describe_tensor(cx, tensor));
        text_line(text, "#define %s_RANK %d", prefix, tensor->rank);
        if (tensor->rank)
            text_line(text, "#define %s_SHAPE %s", prefix, braced(cx, shape));
        text_line(text, "#define %s_ELEMENTS %lld", prefix, (long long)tensor_elements(tensor));
        text_line(text, "#define %s_BYTES %lld", prefix, (long long)tensor_bytes(tensor));
        int64_t offset_bytes = tensor_storage(tensors.items[i])->offset_bytes;
        const Area *area = model_area_at(interface, offset_bytes);
        if (offset_bytes >= 0)
            text_line(text, "#define %s_OFFSET %lld", prefix, (long long)(offset_bytes - area->start_bytes));
        if (offset_bytes >= 0 && area->pool)
            text_line(text, "#define %s_POOL %d /* %s */", prefix, (int)(area - interface->areas.items), area->pool);
        define_quantization(text, prefix, &tensor->quantization);
        text_add(text, "\n");
    }
}

static void define_area(Text *text, const Area *area)
{
    text_line(text, "#define %s_SIZE %lld", area->macro_prefix, (long long)area->size_bytes);
    text_line(text, "#define %s_ALIGN %d", area->macro_prefix, (int)area->alignment_bytes);
    if (area->constants)
        model_define_pool_data(text, cx_format(text->cx, "%s_DATA", area->macro_prefix), area);
}

const char *model_header(Context *cx, const Graph *graph, const ModelOptions *options, const Interface *interface)
{
    const char *prefix = interface->macro_prefix;
    Text text = {.cx = cx};
    text_add(&text, model_banner(cx, options));
    text_printf(&text, "#ifndef TENON_MODEL_%s_H\n#define TENON_MODEL_%s_H\n\n", prefix, prefix);
    text_add(&text, "#include <stdbool.h>\n#include <stdint.h>\n\n");
    vec_each (area, interface->areas)
        define_area(&text, area);
    text_line(&text, "#define %s_STACK_SIZE %lld /* at most, when optimised */\n", prefix,
              (long long)interface->stack_bytes);
    model_define_sizes(&text, graph, interface);
    define_tensors(&text, interface, cx_format(cx, "%s_INPUT", prefix), graph->inputs);
    define_tensors(&text, interface, cx_format(cx, "%s_OUTPUT", prefix), graph->outputs);
    text_add(&text, "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
    if (model_defines_workspace(options))
        text_line(&text, "extern uint8_t %s_workspace[]; /* in the section %s */\n", options->name,
                  options->firmware.workspace_section);
    if (interface->data_file)
        model_declare_data_file(&text, interface->data_file, options);
    if (graph->states.count)
        text_printf(&text,
                    "/* The model keeps state in %s alone between runs. Call this before the\n"
                    " * first run, and to start afresh. */\n%s;\n\n",
                    graph->pools.count ? "its pools, so leave those" : "the workspace, so leave that",
                    model_reset_prototype(cx, interface, options->name));
    if (device_keeps_memory(options->lower.target->device))
        text_printf(
            &text,
            "/* The first run takes memory for the accelerator, and later runs use it again. This gives it back.\n"
            " * Runs must not overlap, whatever their workspaces. */\nvoid %s_close(void);\n\n",
            options->name);
    text_add(&text,
             graph->io_in_workspace
                 ? "/* Tensors are dense and row-major, and lie in the workspace at the offsets above. A run may\n"
                   " * overwrite the inputs. Returns 0, or -1 if the workspace is missing or misaligned. */\n"
                 : "/* Tensors are dense and row-major, and must not overlap. The workspace is scratch memory of the\n"
                   " * size and alignment above. Returns 0, or -1 if the workspace is missing or misaligned. */\n");
    if (graph->sizes.count)
        text_add(&text, "/* It returns -3, and writes nothing, if a size is outside its range. */\n");
    bool checks = false;
    vec_each (layer, graph->layers)
        checks |= (*layer)->lowered.proc->is_check;
    text_add(&text,
             checks ? "/* It returns -2, with the outputs unfinished, if a position is outside its tensor. */\n" : "");
    text_printf(&text, "%s;\n\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n", interface->prototype);
    return c_wrap_lines(cx, text_string(&text));
}

/* JSON cannot hold bytes that are not UTF-8, so a name with some is given with escapes. */
json_t *model_json_name(Context *cx, const char *name)
{
    return json_string(text_is_utf8(name) ? name : model_comment_text(cx, name));
}

static json_t *json_of_quantization(const Quantization *quantization)
{
    json_t *scales = json_array(), *zero_points = json_array();
    for (int i = 0; i < quantization->count; i++) {
        json_array_append_new(scales, json_real(quantization->scales[i]));
        json_array_append_new(zero_points, json_integer(quantization->zero_points[i]));
    }
    json_t *axis = quantization->count > 1 ? json_integer(quantization->axis) : NULL;
    return json_pack("{s:o, s:o, s:o*}", "scales", scales, "zero_points", zero_points, "axis", axis);
}

static json_t *json_of_tensors(Context *cx, const Graph *graph, const Interface *interface, TensorList tensors)
{
    json_t *list = json_array();
    vec_each (item, tensors) {
        const Tensor *tensor = *item;
        json_t *shape = json_array(), *largest = tensor_is_open(tensor) ? json_array() : NULL;
        for (int axis = 0; axis < tensor->rank; axis++) {
            int64_t size = tensor->shape[axis];
            json_array_append_new(shape, size_is_open(size) ? model_json_name(cx, graph_size_text(cx, graph, size))
                                                            : json_integer(size));
            json_array_append_new(largest, json_integer(size_largest(size)));
        }
        json_t *quantization = tensor->quantization.count ? json_of_quantization(&tensor->quantization) : NULL;
        json_t *entry =
            json_pack("{s:o, s:s, s:o, s:o*, s:o*}", "name", model_json_name(cx, tensor->name), "dtype",
                      npy_tensor_dtype(cx, tensor), "shape", shape, "max_shape", largest, "quantization", quantization);
        if (tensor->count_name)
            json_object_set_new(entry, "count",
                                json_pack("{s:i, s:o}", "axis", tensor->counted_axis, "output",
                                          model_json_name(cx, tensor->count_name)));
        int64_t offset_bytes = tensor_storage(*item)->offset_bytes;
        const Area *area = model_area_at(interface, offset_bytes);
        if (offset_bytes >= 0)
            json_object_set_new(entry, "offset", json_integer(offset_bytes - area->start_bytes));
        if (offset_bytes >= 0 && area->pool)
            json_object_set_new(entry, "pool", json_string(area->pool));
        if (json_array_append_new(list, entry))
            cx_fail(cx, "out of memory");
    }
    return list;
}

static json_t *json_of_pools(const Interface *interface)
{
    json_t *pools = NULL;
    vec_each (area, interface->areas) {
        if (!area->pool)
            continue;
        pools = pools ? pools : json_array();
        json_array_append_new(pools, json_pack("{s:s, s:s, s:I, s:i}", "name", area->pool, "holds",
                                               area->constants ? "constants" : "workspace", "bytes",
                                               (json_int_t)area->size_bytes, "align", (int)area->alignment_bytes));
    }
    return pools;
}

const char *model_json(Context *cx, const Graph *graph, const ModelOptions *options, const Interface *interface)
{
    json_t *flags = json_array();
    vec_each (flag, options->lower.target->compiler_flags)
        json_array_append_new(flags, model_json_name(cx, *flag));
    json_t *root = json_pack(
        "{s:s, s:o, s:o, s:i, s:I, s:i, s:I, s:I, s:o*, s:o, s:o}", "name", options->name, "target",
        model_json_name(cx, options->lower.target->name), "compiler_flags", flags, "threads", options->lower.threads,
        "workspace_bytes", (json_int_t)graph->workspace_bytes, "workspace_align", (int)graph->workspace_alignment_bytes,
        "constant_bytes", (json_int_t)interface->constant_bytes, "stack_bytes", (json_int_t)interface->stack_bytes,
        "pools", json_of_pools(interface), "inputs", json_of_tensors(cx, graph, interface, graph->inputs), "outputs",
        json_of_tensors(cx, graph, interface, graph->outputs));
    if (graph->sizes.count)
        json_object_set_new(root, "sizes", model_json_of_sizes(cx, graph, false));
    if (graph->kept_sizes.count)
        json_object_set_new(root, "state_sizes", model_json_of_sizes(cx, graph, true));
    if (graph->states.count)
        json_object_set_new(root, "keeps_state", json_true());
    return model_json_text(cx, root, JSON_REAL_PRECISION(9));
}

const char *model_joint_header(Context *cx, const ModelOptions *options, NameList headers, const DataFile *data)
{
    const char *banner = model_banner(cx, options);
    Text text = {.cx = cx};
    text_add(&text, banner);
    vec_each (header, headers)
        text_printf(&text, "%s\n", *header + (text_starts_with(*header, banner) ? strlen(banner) : 0));
    if (data->size_bytes)
        model_declare_data_file(&text, data, options);
    return text_string(&text);
}

const char *model_joint_json(Context *cx, const ModelOptions *options, NameList descriptions, int64_t constant_bytes)
{
    json_t *entries = json_array();
    vec_each (description, descriptions)
        json_array_append_new(entries, json_loads(*description, JSON_ALLOW_NUL, NULL));
    json_t *root = json_pack("{s:s, s:I, s:o}", "name", options->name, "constant_bytes", (json_int_t)constant_bytes,
                             "entries", entries);
    return model_json_text(cx, root, JSON_REAL_PRECISION(9));
}

const char *model_json_text(Context *cx, json_t *root, size_t flags)
{
    char *dumped = json_dumps(root, JSON_INDENT(2) | flags);
    /* Jansson leaves out what it could not allocate. If that happened, there is no room now either. */
    if (!dumped || !cx_check_room(cx, strlen(dumped) + (1 << 20)))
        cx_fail_for_memory(cx);
    const char *json = cx_format(cx, "%s\n", dumped ? dumped : "");
    free(dumped);
    json_decref(root);
    return json;
}
