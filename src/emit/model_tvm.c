/* tvmgen_NAME.h and tvmgen_NAME.c: the entry points that Apache TVM's ahead-of-time executor gave firmware, as thin
 * wrappers around NAME_run. In the registry every function is packed, whatever convention the exported ones have. */
#include "emit/model_parts.h"

#include "base/embedded.h"
#include "emit/kernel.h"
#include "syntax/lexer.h"

#include <string.h>

/* TVM lets inputs and outputs lie only in a pool that the caller holds. */
#define SOLE_POOL "global_workspace"
#define PACKED_PARAMETERS                                                                        \
    "(TVMValue *args, int *type_codes, int num_args, TVMValue *out_value, int *out_type_code,\n" \
    "    void *resource_handle)"

typedef struct TvmWriter {
    Context *cx;
    const Graph *graph;
    const ModelOptions *options;
    const Interface *interface;
    const char *prefix, *macro_prefix; /* tvmgen_NAME */
    TensorList tensors;                /* inputs, then outputs */
    NameList fields;                   /* one for each of those */
    AreaList pools;                    /* the areas that the caller passes on, each with its name */
    bool owns_workspace;
} TvmWriter;

const char *emit_tvm_header_name(Context *cx, const char *model_name)
{
    return cx_format(cx, "tvmgen_%s.h", model_name_in_case(cx, model_name, false));
}

/* As TVM spells it; where that would not compile, it is repaired. */
static const char *field_name(Context *cx, const char *wanted)
{
    char *name = cx_format(cx, "%s%s", !*wanted || (*wanted >= '0' && *wanted <= '9') ? "_" : "", wanted);
    for (char *c = name; *c; c++)
        if (!lexer_is_name_char(*c))
            *c = '_';
    return c_is_keyword(name) ? cx_format(cx, "%s_", name) : name;
}

static void add_fields(TvmWriter *writer, TensorList tensors)
{
    Map taken = {0};
    vec_each (tensor, tensors) {
        vec_push(writer->cx, &writer->tensors, *tensor);
        vec_push(writer->cx, &writer->fields,
                 map_claim_name(writer->cx, &taken, field_name(writer->cx, (*tensor)->name)));
    }
}

static const char *role_of(const TvmWriter *writer, int tensor)
{
    return tensor < writer->graph->inputs.count ? "inputs" : "outputs";
}

static const char *run_prototype(const TvmWriter *writer)
{
    Context *cx = writer->cx;
    const char *prefix = writer->prefix;
    NameList parameters = {0};
    if (!writer->graph->io_in_workspace) {
        vec_push(cx, &parameters, cx_format(cx, "struct %s_inputs *inputs", prefix));
        vec_push(cx, &parameters, cx_format(cx, "struct %s_outputs *outputs", prefix));
    }
    if (writer->pools.count)
        vec_push(cx, &parameters, cx_format(cx, "struct %s_workspace_pools *workspace_pools", prefix));
    return model_call_text(cx, cx_format(cx, "int32_t %s_run", prefix), parameters, 0);
}

static const char *map_prototype(const TvmWriter *writer, const char *role)
{
    const char *prefix = writer->prefix;
    return cx_format(writer->cx, "struct %s_%s %s_map_%s(struct %s_workspace_pools *workspace_pools)", prefix, role,
                     prefix, role, prefix);
}

static void declare_struct(const TvmWriter *writer, Text *text, const char *role, const char *const *fields, int count)
{
    text_printf(text, "\nstruct %s_%s {\n", writer->prefix, role);
    for (int i = 0; i < count; i++)
        text_printf(text, "    void *%s;\n", fields[i]);
    text_printf(text, "%s};\n", count ? "" : "    char unused;\n");
}

static void define_sizes(const TvmWriter *writer, Text *text)
{
    Context *cx = writer->cx;
    Map taken = {0};
    map_claim_name(cx, &taken, "WORKSPACE");
    for (int i = 0; i < writer->tensors.count; i++)
        text_line(text, "#define %s_%s_SIZE %lld", writer->macro_prefix,
                  map_claim_name(cx, &taken, model_name_in_case(cx, writer->fields.items[i], true)),
                  (long long)tensor_bytes(writer->tensors.items[i]));
}

static void define_pools(const TvmWriter *writer, Text *text)
{
    Context *cx = writer->cx;
    text_line(text, "\n#define %s_WORKSPACE_SIZE %lld", writer->macro_prefix,
              (long long)writer->graph->workspace_bytes);
    vec_each (pool, writer->pools) {
        const char *prefix =
            cx_format(cx, "%s_%s_%s_POOL", writer->macro_prefix, model_name_in_case(cx, pool->pool, true),
                      pool->constants ? "CONSTANT" : "WORKSPACE");
        text_line(text, "#define %s_SIZE %lld", prefix, (long long)pool->size_bytes);
        text_line(text, "#define %s_ALIGN %lld", prefix, (long long)pool->alignment_bytes);
        if (pool->constants)
            model_define_pool_data(text, cx_format(cx, "%s_DATA", prefix), pool);
    }
}

static const char *write_header(const TvmWriter *writer)
{
    Context *cx = writer->cx;
    const Graph *graph = writer->graph;
    Text text = {.cx = cx};
    text_printf(&text, "%s#ifndef %s_H_\n#define %s_H_\n\n#include <stdint.h>\n\n", model_banner(cx, writer->options),
                writer->macro_prefix, writer->macro_prefix);
    text_add(&text, "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
    define_sizes(writer, &text);
    declare_struct(writer, &text, "inputs", writer->fields.items, graph->inputs.count);
    declare_struct(writer, &text, "outputs", writer->fields.items + graph->inputs.count, graph->outputs.count);
    NameList pools = {0};
    vec_each (pool, writer->pools)
        vec_push(cx, &pools, field_name(cx, pool->pool));
    if (pools.count)
        declare_struct(writer, &text, "workspace_pools", pools.items, pools.count);
    if (graph->io_in_workspace)
        text_printf(&text, "\n%s;\n%s;\n", map_prototype(writer, "inputs"), map_prototype(writer, "outputs"));
    text_printf(&text, "\n/* Returns 0 on success. */\n%s;\n", run_prototype(writer));
    define_pools(writer, &text);
    text_add(&text, "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    return text_string(&text);
}

/* "PREFIX0", "PREFIX1" and so on, each followed by `suffix`. */
static NameList numbered(Context *cx, const char *prefix, const char *suffix, int count)
{
    NameList names = {0};
    for (int i = 0; i < count; i++)
        vec_push(cx, &names, cx_format(cx, "%s%d%s", prefix, i, suffix));
    return names;
}

/* Those of NAME_run, and of the unpacked function, which has the pools after them. */
static int passed_tensor_count(const TvmWriter *writer)
{
    return writer->interface->parameters.count;
}

static void define_unpacked(const TvmWriter *writer, Text *text, const char *head)
{
    Context *cx = writer->cx;
    int tensors = passed_tensor_count(writer);
    NameList parameters = numbered(cx, "void *arg", "", tensors + writer->pools.count);
    NameList arguments = numbered(cx, "arg", "", tensors);
    if (writer->owns_workspace)
        vec_push(cx, &arguments, "global_workspace");
    for (int i = 0; i < writer->pools.count; i++)
        vec_push(cx, &arguments, cx_format(cx, "arg%d", tensors + i));
    const char *prototype = model_call_text(cx, head, parameters, 0);
    text_printf(text, "\n%s;\n%s\n{\n    return %s;\n}\n", prototype, prototype,
                model_call_text(cx, cx_format(cx, "%s_run", writer->options->name), arguments, 4));
}

static void define_map(const TvmWriter *writer, Text *text, const char *role)
{
    text_printf(text, "\n%s\n{\n    struct %s_%s %s = {0};\n    (void)workspace_pools;\n", map_prototype(writer, role),
                writer->prefix, role, role);
    for (int i = 0; i < writer->tensors.count; i++) {
        int64_t offset_bytes = tensor_storage(writer->tensors.items[i])->offset_bytes;
        const Area *area = model_area_at(writer->interface, offset_bytes);
        if (strcmp(role_of(writer, i), role) == 0)
            text_printf(text, "    %s.%s = (uint8_t *)workspace_pools->%s + %lld;\n", role, writer->fields.items[i],
                        area->pool ? field_name(writer->cx, area->pool) : SOLE_POOL,
                        (long long)(offset_bytes - area->start_bytes));
    }
    text_printf(text, "    return %s;\n}\n", role);
}

static void define_run_with_structs(const TvmWriter *writer, Text *text, const char *unpacked)
{
    Context *cx = writer->cx;
    NameList arguments = {0};
    for (int i = 0; i < passed_tensor_count(writer); i++)
        vec_push(cx, &arguments, cx_format(cx, "%s->%s", role_of(writer, i), writer->fields.items[i]));
    vec_each (pool, writer->pools)
        vec_push(cx, &arguments, cx_format(cx, "workspace_pools->%s", field_name(cx, pool->pool)));
    bool ignores_inputs = !writer->graph->io_in_workspace && !writer->graph->inputs.count;
    text_printf(text, "\n%s\n{\n%s    return %s;\n}\n", run_prototype(writer),
                ignores_inputs ? "    (void)inputs;\n" : "", model_call_text(cx, unpacked, arguments, 4));
    if (writer->graph->io_in_workspace) {
        define_map(writer, text, "inputs");
        define_map(writer, text, "outputs");
    }
}

static const char *form_of(Context *cx, const Tensor *tensor)
{
    const char *code = tensor->type == TYPE_BOOL                  ? "kDLBool"
                       : tensor->type == TYPE_BF16                ? "kDLBfloat"
                       : type_is_float(tensor->type)              ? "kDLFloat"
                       : type_class(tensor->type) == CLASS_SIGNED ? "kDLInt"
                                                                  : "kDLUInt";
    const char *sizes = integers_text(cx, tensor->shape, tensor->rank);
    const char *shape = cx_format(cx, "(const int64_t[]){%.*s}", (int)strlen(sizes) - 2, sizes + 1);
    return cx_format(cx, "{{%s, %d, 1}, %d, %s}", code, 8 * type_bytes(tensor->type), tensor->rank,
                     tensor->rank ? shape : "NULL");
}

static void define_packed(const TvmWriter *writer, Text *text, const char *unpacked)
{
    Context *cx = writer->cx;
    int count = writer->tensors.count;
    text_printf(text, "\n%s\nstatic const TensorForm forms[] = {\n", embedded_text("runtime/tvm/unpack.c"));
    vec_each (tensor, writer->tensors)
        text_printf(text, "    %s,\n", form_of(cx, *tensor));
    text_printf(text,
                "};\n\nstatic int32_t call_packed" PACKED_PARAMETERS "\n{\n"
                "    void *data[%d];\n"
                "    (void)out_value, (void)out_type_code, (void)resource_handle;\n"
                "    if (!unpack(args, type_codes, num_args, forms, %d, data))\n        return -1;\n"
                "    return %s;\n}\n",
                count, count, model_call_text(cx, unpacked, numbered(cx, "data[", "]", count), 4));
}

static void export_packed(Text *text, const char *name)
{
    text_printf(text,
                "\nint32_t %s" PACKED_PARAMETERS ";\nint32_t %s" PACKED_PARAMETERS "\n{\n"
                "    return call_packed(args, type_codes, num_args, out_value, out_type_code, resource_handle);\n}\n",
                name, name);
}

static void define_registry(const TvmWriter *writer, Text *text, const char *main_name)
{
    text_printf(
        text,
        "\nstatic const TVMBackendPackedCFunc functions[] = {call_packed, call_packed};\n"
        "static const TVMFuncRegistry function_registry = {\"\\002\\000\" \"%s\\000\" \"%s_run\\000\", functions};\n"
        "static const TVMModule system_library = {&function_registry};\n\n"
        "const TVMModule *TVMSystemLibEntryPoint(void)\n{\n    return &system_library;\n}\n\n%s",
        main_name, writer->prefix, embedded_text("runtime/tvm/registry.c"));
}

static const char *write_source(const TvmWriter *writer)
{
    Context *cx = writer->cx;
    const ModelOptions *options = writer->options;
    const TvmOptions *tvm = &options->firmware.tvm;
    bool has_packed = tvm->c_interface == NO || tvm->system_library == YES;
    Text text = {.cx = cx};
    text_add(&text, model_banner(cx, options));
    if (tvm->c_interface == YES)
        text_line(&text, "#include \"%s\"\n", emit_tvm_header_name(cx, options->name));
    text_printf(&text, "#include <stdbool.h>\n#include <stdint.h>\n\n%s\n", embedded_text("runtime/placement.h"));
    if (has_packed)
        text_line(&text, "%s", embedded_text("runtime/tvm/abi.h"));
    text_line(&text, "%s;", writer->interface->prototype);
    if (writer->owns_workspace)
        text_line(
            &text, "\n%s static uint8_t global_workspace[%lld];",
            model_placement_text(cx, writer->graph->workspace_alignment_bytes, options->firmware.workspace_section),
            (long long)writer->graph->workspace_bytes + !writer->graph->workspace_bytes);

    const char *main_name = cx_format(cx, "%s___tvm_main__", writer->prefix);
    const char *unpacked = tvm->unpacked == YES ? main_name : "call_unpacked";
    define_unpacked(writer, &text, cx_format(cx, "%sint32_t %s", tvm->unpacked == YES ? "" : "static ", unpacked));
    if (has_packed)
        define_packed(writer, &text, unpacked);
    if (tvm->unpacked == NO)
        export_packed(&text, main_name);
    if (tvm->c_interface == YES)
        define_run_with_structs(writer, &text, unpacked);
    else
        export_packed(&text, cx_format(cx, "%s_run", writer->prefix));
    if (tvm->system_library == YES)
        define_registry(writer, &text, main_name);
    return text_string(&text);
}

bool model_tvm_files(Context *cx, const Graph *graph, const ModelOptions *options, const Interface *interface,
                     ModelFiles *files)
{
    const TvmOptions *tvm = &options->firmware.tvm;
    TvmWriter writer = {cx, graph, options, interface, .prefix = cx_format(cx, "tvmgen_%s", options->name)};
    writer.macro_prefix = model_name_in_case(cx, writer.prefix, true);
    writer.owns_workspace = !graph->pools.count && !graph->io_in_workspace;
    add_fields(&writer, graph->inputs);
    add_fields(&writer, graph->outputs);
    vec_each (area, interface->areas) {
        Area pool = *area;
        pool.pool = area->pool ? area->pool : SOLE_POOL;
        if (area->pool || !writer.owns_workspace)
            vec_push(cx, &writer.pools, pool);
    }
    if (writer.pools.count && (tvm->c_interface == NO || tvm->system_library == YES))
        return cx_fail(cx, "a packed function takes only tensors, so pools and --io-in-workspace need "
                           "`interface-api=c`, without `system-lib`");
    files->tvm_header = tvm->c_interface == YES ? write_header(&writer) : NULL;
    files->tvm_source = write_source(&writer);
    return !cx->failed;
}
