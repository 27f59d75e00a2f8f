/* Open sizes in a model's interface and entry point. */
#include "emit/emitter.h"
#include "emit/model_parts.h"

#include "syntax/print.h"

const char *model_size_code(CFile *file, const Graph *graph, const Interface *interface, const Expr *size)
{
    Context *cx = file->cx;
    for (Type type = TYPE_I32;; type = TYPE_I64) {
        Emitter emitter = {.cx = cx, .file = file, .target = file->options.target, .index_type = type};
        for (int i = 0; i < interface->sizes.count; i++)
            map_put(cx, &emitter.names, graph->sizes.items[i].var,
                    cx_format(cx, "%s%s", type == TYPE_I64 ? "(int64_t)" : "", interface->sizes.items[i]));
        const char *text = emit_scalar(&emitter, size_expanded(cx, size)).text;
        if (!emitter.index_too_wide)
            return text;
    }
}

const char *model_bytes_code(CFile *file, const Graph *graph, const Interface *interface, const Tensor *tensor)
{
    Context *cx = file->cx;
    if (!tensor_is_open(tensor))
        return cx_format(cx, "%lld", (long long)tensor_bytes(tensor));
    const Expr *bytes = size_expr(cx, size_mul(cx, tensor_size(cx, tensor), type_bytes(tensor->type)));
    return cx_format(cx, "(size_t)(%s)", model_size_code(file, graph, interface, bytes));
}

void model_check_sizes(Text *calls, CFile *file, const Graph *graph, const Interface *interface)
{
    for (int i = 0; i < interface->sizes.count; i++) {
        const char *name = interface->sizes.items[i];
        Range range = graph->sizes.items[i].range;
        if (!graph_kept_size(graph, i) && graph_size_is_hidden(calls->cx, graph, i))
            continue;
        text_line(calls, "if (%s < %lld%s)", name, (long long)range.min,
                  range.max < INT32_MAX ? cx_format(calls->cx, " || %s > %lld", name, (long long)range.max) : "");
        text_line(calls, "    return -3; /* a size is outside its range */");
    }
    for (int i = 0; i < interface->sizes.count; i++) {
        if (!graph_size_is_tied(calls->cx, &graph->sizes.items[i]))
            continue;
        const GraphSize *size = &graph->sizes.items[i];
        const char *value = model_size_code(file, graph, interface, size_expr(calls->cx, size->size));
        if (graph_size_is_hidden(calls->cx, graph, i))
            text_line(calls, "if (%s < %lld || %s > %lld)", value, (long long)size->range.min, value,
                      (long long)size->range.max);
        else
            text_line(calls, "if (%s != %s)", interface->sizes.items[i], value);
        text_line(calls, "    return -3; /* the sizes do not go together */");
    }
}

void model_define_sizes(Text *header, const Graph *graph, const Interface *interface)
{
    Context *cx = header->cx;
    for (int i = 0, number = 0; i < graph->sizes.count; i++) {
        const GraphSize *size = &graph->sizes.items[i];
        if (graph_size_is_hidden(cx, graph, i)) {
            text_line(header, "/* The state keeps the size \"%s\". A run may start with at most %lld. */\n",
                      model_comment_text(cx, size->name), (long long)size->range.max);
            continue;
        }
        const char *tie =
            graph_size_is_tied(cx, size) ? cx_format(cx, ", which must be %s", print_size(cx, size->size)) : "";
        text_line(header, "/* The size \"%s\"%s */", model_comment_text(cx, size->name), tie);
        text_line(header, "#define %s_SIZE%d_MIN %lld", interface->macro_prefix, number, (long long)size->range.min);
        text_line(header, "#define %s_SIZE%d_MAX %lld\n", interface->macro_prefix, number++,
                  (long long)size->range.max);
    }
    if (graph->sizes.count)
        text_line(header,
                  "/* The shapes below are the largest. Tensors are dense at the sizes that a run is given. */\n");
}

json_t *model_json_of_sizes(Context *cx, const Graph *graph, bool of_state)
{
    json_t *list = json_array();
    const Graph spelt_out = {.sizes = graph->sizes};
    vec_each (size, graph->sizes) {
        if (graph_size_is_hidden(cx, graph, (int)(size - graph->sizes.items)) != of_state)
            continue;
        json_t *tie =
            graph_size_is_tied(cx, size) ? model_json_name(cx, graph_size_text(cx, &spelt_out, size->size)) : NULL;
        json_array_append_new(list, json_pack("{s:o, s:I, s:I, s:o*}", "name", model_json_name(cx, size->name), "min",
                                              (json_int_t)size->range.min, "max", (json_int_t)size->range.max, "equals",
                                              tie));
    }
    return list;
}
