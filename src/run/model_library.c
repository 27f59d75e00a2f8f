#include "run/model_library.h"

#include "base/archives.h"
#include "base/embedded.h"
#include "emit/model_parts.h"
#include "import/npy.h"

#include <string.h>

enum { FORMAT_VERSION = 7, CPU_DEVICE = 1 };

/* The same source must give the same bytes, so the time of export is the start of the epoch. */
#define EXPORT_TIME "1970-01-01 00:00:00Z"

static void add_text(Context *cx, MemberList *tar, const char *path, const char *text)
{
    vec_push(cx, tar, (Member){cx_format(cx, "./%s", path), {text, strlen(text)}});
}

static json_t *describe_tensors(Context *cx, TensorList tensors, int64_t *total_bytes)
{
    json_t *map = json_object();
    Map taken = {0};
    vec_each (tensor, tensors) {
        json_t *name = model_json_name(cx, map_claim_name(cx, &taken, (*tensor)->name));
        json_object_set_new(
            map, json_string_value(name),
            json_pack("{s:s, s:I}", "dtype", npy_tensor_dtype(cx, *tensor), "size", (json_int_t)tensor_bytes(*tensor)));
        json_decref(name);
        *total_bytes += tensor_bytes(*tensor);
    }
    return map;
}

static json_t *describe_memory(Context *cx, const Graph *graph, const char *name, const ModelFiles *files)
{
    int64_t io_bytes = 0;
    json_t *inputs = describe_tensors(cx, graph->inputs, &io_bytes);
    json_t *outputs = describe_tensors(cx, graph->outputs, &io_bytes), *operators = json_array();
    vec_each (layer, graph->layers) {
        int64_t bytes = (*layer)->memory.scratch ? tensor_bytes((*layer)->memory.scratch) : 0;
        vec_each (local, (*layer)->memory.locals)
            bytes += tensor_bytes(*local);
        json_array_append_new(operators,
                              json_pack("{s:s, s:[{s:i, s:I}]}", "function_name",
                                        cx_format(cx, "tvmgen_%s_fused_%s", name, (*layer)->name), "workspace",
                                        "device", CPU_DEVICE, "workspace_size_bytes", (json_int_t)bytes));
    }
    return json_pack("{s:{s:[{s:i, s:I, s:I, s:I, s:o, s:o}], s:o}}", "functions", "main", "device", CPU_DEVICE,
                     "workspace_size_bytes", (json_int_t)graph->workspace_bytes, "constants_size_bytes",
                     (json_int_t)files->constant_bytes, "io_size_bytes", (json_int_t)io_bytes, "inputs", inputs,
                     "outputs", outputs, "operator_functions", operators);
}

static const char *metadata(Context *cx, const Graph *graph, const BuildOptions *options, const ModelFiles *files)
{
    const char *name = build_name(options), *target = options->firmware.tvm.target_string;
    json_t *module =
        json_pack("{s:s, s:s, s:s, s:[o], s:[s], s:[], s:o}", "model_name", name, "export_datetime", EXPORT_TIME,
                  "style", "full-model", "target", model_json_name(cx, target ? target : options->lower.target->name),
                  "executors", "aot", "external_dependencies", "memory", describe_memory(cx, graph, name, files));
    return model_json_text(cx, json_pack("{s:i, s:{s:o}}", "version", FORMAT_VERSION, "modules", name, module),
                           JSON_SORT_KEYS);
}

/* The format has a place for Relay's text, which a list of the layers stands in for. */
static const char *layer_list(Context *cx, const Graph *graph)
{
    Text text = {.cx = cx};
    text_line(&text, "// " GENERATED_MARK ", which has no Relay. The layers and their results:");
    vec_each (layer, graph->layers)
        vec_each (output, (*layer)->outputs)
            text_line(&text, "// %s -> %s", (*layer)->name, model_describe_tensor(cx, *output));
    return text_string(&text);
}

/* Firmware compiles the sources with TVM's header alone on its path, so ours goes into the source. */
static const char *with_own_header(Context *cx, const char *name, const ModelFiles *files)
{
    const char *directive = cx_format(cx, "\n#include \"%s.h\"\n", name), *at = strstr(files->source, directive);
    Text source = {.cx = cx};
    text_append(&source, files->source, (size_t)(at - files->source) + 1);
    text_add(&source, files->header);
    text_add(&source, at + strlen(directive));
    return text_string(&source);
}

/* The headers of TVM's C runtime that firmware needs in order to make a packed call. */
static void add_runtime_headers(Context *cx, MemberList *tar)
{
    NameList names = text_words(cx, "dlpack/dlpack.h tvm/runtime/c_runtime_api.h tvm/runtime/c_backend_api.h "
                                    "tvm/runtime/crt/func_registry.h tvm/runtime/crt/module.h");
    vec_each (name, names)
        add_text(cx, tar, cx_format(cx, "runtime/include/%s", *name), embedded_text("runtime/tvm/abi.h"));
}

OutputFile model_library(Context *cx, const Graph *graph, const BuildOptions *options, const ModelFiles *files)
{
    /* A magic number, a reserved word, no names and no tensors: the weights are in the code. */
    static const uint8_t no_parameters[32] = {0xb7, 0x9c, 0x04, 0x05, 0x4f, 0x8d, 0xe5, 0xf7};
    const char *name = build_name(options);
    MemberList tar = {0};
    add_text(cx, &tar, "metadata.json", metadata(cx, graph, options, files));
    if (files->tvm_header)
        add_text(cx, &tar, cx_format(cx, "codegen/host/include/%s", emit_tvm_header_name(cx, name)), files->tvm_header);
    add_text(cx, &tar, cx_format(cx, "codegen/host/src/%s_lib0.c", name), files->tvm_source);
    add_text(cx, &tar, cx_format(cx, "codegen/host/src/%s_lib1.c", name), with_own_header(cx, name, files));
    vec_push(cx, &tar, (Member){cx_format(cx, "./parameters/%s.params", name), {no_parameters, sizeof no_parameters}});
    add_text(cx, &tar, cx_format(cx, "src/%s.relay", name), layer_list(cx, graph));
    add_runtime_headers(cx, &tar);
    return (OutputFile){.path = cx_format(cx, "%s.tar", name), .more = members_encode(cx, FORMAT_TAR, tar)};
}
