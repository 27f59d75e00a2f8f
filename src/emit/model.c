/* NAME.c: the kernels, then the constants, then one function that calls a kernel for each layer.
 *
 *     int32_t net_run(const int8_t *x, int8_t *y, void *workspace)
 *     {
 *         uint8_t *const memory = workspace;
 *         compute_dense(x, w_data, bias_data, (void *)&memory[0]);
 *         compute_narrow((const void *)&memory[0], y);
 *         return 0;
 *     } */
#include "base/digest.h"
#include "emit/kernel.h"
#include "emit/model_parts.h"
#include "graph/part.h"
#include "ir/linear.h"
#include "memory/plan.h"
#include "syntax/print.h"

#include <string.h>

enum { LONGEST_NAME = 48, MOST_LAYERS_NAMED = 8 };

/* Where a tensor's bytes are, as a C pointer. */
typedef struct Place {
    const char *address;
    Type type; /* that it points at */
} Place;

/* What the entries have in common. */
typedef struct Library {
    const ModelOptions *options;
    CFile *file;
    Text constants;
    DataFile data;
    Map stored; /* with several entries: `content_key` -> Place */
    int64_t constant_bytes;
} Library;

typedef struct ModelWriter {
    Context *cx;
    const Graph *graph;
    const ModelOptions *options;
    CFile *file;
    Interface interface;
    Map functions; /* lowered kernel -> its C name */
    Map places;    /* tensor that is no view -> Place */
    Library *library;
    ConstantList constants;
    Text calls;
    DeviceWriter device;
    bool uses_memcpy;
} ModelWriter;

/* In lower case, so that it is no macro of the header's, or of the program that includes it. */
static const char *claim_tensor_name(ModelWriter *writer, const Tensor *tensor, const char *suffix)
{
    Context *cx = writer->cx;
    const char *name = model_plain_name(cx, tensor->name, "tensor");
    size_t length = strlen(name);
    if (length > LONGEST_NAME) /* exporters put the telling part last */
        name = model_plain_name(cx, name + length - LONGEST_NAME, "tensor");
    return cfile_claim_name(writer->file, cx_format(cx, "%s%s", model_name_in_case(cx, name, false), suffix));
}

static const Place *set_place(ModelWriter *writer, const Tensor *storage, const char *address, Type type)
{
    Place *place = cx_make(writer->cx, Place, address, type);
    map_put(writer->cx, &writer->places, storage, place);
    return place;
}

static const char *address_in(ModelWriter *writer, Area *area, int64_t offset_bytes)
{
    if (!area->as_bytes)
        area->as_bytes =
            cfile_claim_name(writer->file, area->pool ? cx_format(writer->cx, "%s_bytes", area->parameter) : "memory");
    return cx_format(writer->cx, "&%s[%lld]", area->as_bytes, (long long)offset_bytes);
}

static const char *workspace_address(ModelWriter *writer, int64_t offset_bytes)
{
    Area *area = model_area_at(&writer->interface, offset_bytes);
    return address_in(writer, area, offset_bytes - area->start_bytes);
}

static const Place *store_constant(ModelWriter *writer, const Constant *constant)
{
    Library *library = writer->library;
    const Tensor *tensor = constant->tensor;
    library->constant_bytes += tensor_bytes(constant->stored);
    if (constant->pool)
        return set_place(writer, tensor, address_in(writer, constant->pool, constant->offset_bytes), TYPE_U8);
    const char *address = model_add_to_data_file(writer->cx, &library->data, constant->stored, library->options);
    if (address)
        return set_place(writer, tensor, address, TYPE_U8);
    /* The suffix keeps it clear of the C library, which has a `gamma`, an `index` and a `y1`. */
    const char *name = claim_tensor_name(writer, tensor, "_data");
    address = model_define_constant(&library->constants, name, constant, library->options);
    return set_place(writer, tensor, address, tensor->type);
}

static const char *content_key(Context *cx, const Constant *constant)
{
    Digest digest = digest_start();
    digest_add_bytes(&digest, constant->stored->data, (size_t)tensor_bytes(constant->stored));
    return cx_format(cx, "%s %s %d", digest_text(cx, digest), type_name(constant->tensor->type),
                     (int)constant->alignment_bytes);
}

static void place_constant(ModelWriter *writer, const Constant *constant)
{
    Library *library = writer->library;
    const char *key = library->options->entries.count ? content_key(writer->cx, constant) : NULL;
    const Place *place = key ? map_get_name(&library->stored, key) : NULL;
    place = place ? set_place(writer, constant->tensor, place->address, place->type) : store_constant(writer, constant);
    if (key)
        map_put_name(writer->cx, &library->stored, key, place);
}

static const Place *place_of(ModelWriter *writer, Tensor *tensor)
{
    const Tensor *storage = tensor_storage(tensor);
    const Place *place = map_get(&writer->places, storage);
    if (place)
        return place;
    int64_t on_device = device_plan_offset(writer->device.plan, tensor);
    if (on_device >= 0)
        return set_place(writer, storage, model_device_address(&writer->device, on_device), TYPE_U8);
    const Part *part = storage->part;
    if (part && part->whole->offset_bytes >= 0) {
        int64_t offset_bytes = part->whole->offset_bytes + part->offset_elems * type_bytes(storage->type);
        return set_place(writer, storage, workspace_address(writer, offset_bytes), TYPE_U8);
    }
    if (part) { /* of one of the caller's tensors */
        const char *whole = place_of(writer, part->whole)->address;
        const char *within = cx_format(writer->cx, "&%s[%lld]", whole, (long long)part->offset_elems);
        return set_place(writer, storage, part->offset_elems ? within : whole, storage->type);
    }
    if (storage->offset_bytes < 0)
        cx_fail(writer->cx, "internal error: the tensor `%s` has no place in memory", storage->name);
    return set_place(writer, storage, workspace_address(writer, storage->offset_bytes), TYPE_U8);
}

/* A parameter is the place of its tensor, unless that has one already: then it gets a copy at the end. */
static void declare_parameters(ModelWriter *writer, TensorList tensors, const char *qualifier, NameList *declarations)
{
    Context *cx = writer->cx;
    vec_each (item, tensors) {
        const char *name = claim_tensor_name(writer, *item, "");
        vec_push(cx, &writer->interface.parameters, name);
        vec_push(cx, declarations, cx_format(cx, "%s%s *%s", qualifier, type_c_name((*item)->type), name));
        const Tensor *storage = tensor_storage(*item);
        if (!storage->data && storage->offset_bytes < 0 && !map_get(&writer->places, storage))
            set_place(writer, storage, name, (*item)->type);
    }
}

static void declare_interface(ModelWriter *writer, const char *function)
{
    Context *cx = writer->cx;
    NameList declarations = {0};
    vec_each (area, writer->interface.areas)
        area->parameter = cfile_claim_name(
            writer->file,
            area->pool ? cx_format(cx, "%s_pool", model_name_in_case(cx, area->pool, false)) : "workspace");
    if (!writer->graph->io_in_workspace) {
        declare_parameters(writer, writer->graph->inputs, "const ", &declarations);
        declare_parameters(writer, writer->graph->outputs, "", &declarations);
    }
    vec_each (size, writer->graph->sizes) {
        vec_push(cx, &writer->interface.sizes, claim_tensor_name(writer, &(Tensor){.name = size->name}, "_size"));
        if (!graph_size_is_hidden(cx, writer->graph, writer->interface.sizes.count - 1))
            vec_push(cx, &declarations, cx_format(cx, "int32_t %s", vec_last(writer->interface.sizes)));
    }
    vec_each (area, writer->interface.areas)
        vec_push(cx, &declarations, cx_format(cx, "%svoid *%s", area->constants ? "const " : "", area->parameter));
    writer->interface.prototype = model_call_text(cx, cx_format(cx, "int32_t %s", function), declarations, 0);
}

static const char *bytes_of(void *user, const Tensor *tensor)
{
    const ModelWriter *writer = user;
    return model_bytes_code(writer->file, writer->graph, &writer->interface, tensor);
}

static void call_harness_hooks(ModelWriter *writer, const Layer *layer, int number)
{
    vec_each (output, layer->outputs) {
        if (device_plan_offset(writer->device.plan, *output) >= 0) {
            text_open(&writer->calls, "if (tenon_harness_tensor)");
            model_device_show_to_cpu(&writer->device, *output);
            text_close(&writer->calls);
        }
        model_harness_send(&writer->calls, *output, place_of(writer, *output)->address, bytes_of(writer, *output));
    }
    text_line(&writer->calls, "if (tenon_harness_layer) tenon_harness_layer(%d);", number);
}

static bool does_nothing(const Layer *layer)
{
    return (layer->flow || layer->scheduled.is_in_place) && stmt_is_empty(layer->lowered.proc->body);
}

static void call_layer(ModelWriter *writer, const Layer *layer)
{
    Context *cx = writer->cx;
    const char *function = map_get(&writer->functions, layer->lowered.proc);
    if (!function) {
        text_line(&writer->calls, "/* %s is in place. */", model_comment_text(cx, layer->name));
        return;
    }
    const DeviceOperand *operands = writer->device.plan ? map_get(&writer->device.plan->operands, layer) : NULL;
    NameList arguments = {0}, addresses = {0};
    for (int i = 0; i < layer->lowered.proc->params.count; i++) {
        bool is_input = i < layer->lowered.inputs.count;
        Tensor *tensor = tensor_among(layer->lowered.inputs, layer->outputs, i);
        Place place = *place_of(writer, tensor);
        vec_push(cx, &addresses, place.address);
        if (operands && operands[i].is_reached)
            place = (Place){model_device_address(&writer->device, operands[i].offset_bytes), TYPE_U8};
        Type type = layer->lowered.proc->params.items[i]->type;
        const char *cast = type == place.type ? "" : is_input ? "(const void *)" : "(void *)";
        vec_push(cx, &arguments, cx_format(cx, "%s%s", cast, place.address));
    }
    vec_each (local, layer->memory.locals)
        vec_push(cx, &arguments, cx_format(cx, "(void *)%s", place_of(writer, *local)->address));
    if (layer->memory.scratch)
        vec_push(cx, &arguments, place_of(writer, layer->memory.scratch)->address);
    vec_each (size, proc_open_sizes(cx, layer->lowered.proc))
        vec_push(cx, &arguments, model_size_code(writer->file, writer->graph, &writer->interface, *size));
    if (!text_ends_with(function, layer->name))
        text_line(&writer->calls, "/* %s */", model_comment_text(cx, layer->name));
    if (operands)
        model_device_around_layer(&writer->device, layer, addresses, true);
    text_line(&writer->calls, "%s;", model_call_text(cx, function, arguments, 4 * (size_t)writer->calls.depth));
    if (operands)
        model_device_around_layer(&writer->device, layer, addresses, false);
    if (layer->lowered.proc->is_check) {
        text_line(&writer->calls, "if (*(const int32_t *)(const void *)%s)",
                  place_of(writer, layer->outputs.items[0])->address);
        text_line(&writer->calls, "    return -2; /* a position is outside its tensor */");
    }
}

static const char *address_of(void *writer, Tensor *tensor)
{
    return place_of(writer, tensor)->address;
}

static void call_layers(ModelWriter *writer)
{
    Context *cx = writer->cx;
    const Graph *graph = writer->graph;
    const Region *const *regions = graph_regions(cx, graph);
    FlowWriter flow = {graph, &writer->calls, writer->options->for_harness, address_of, bytes_of, writer};
    bool has_flow = graph_has_flow(graph);
    writer->uses_memcpy |= has_flow;
    for (int i = 0; i < graph->layers.count && !cx->failed; i++) {
        const Layer *layer = graph->layers.items[i];
        const Tensor *counter = flow_counter(layer);
        if (counter)
            set_place(writer, counter, cx_format(cx, "&%s", cfile_claim_name(writer->file, "step")), TYPE_I32);
        if (layer->flow) {
            model_write_marker(&flow, regions[i], i);
            continue;
        }
        call_layer(writer, layer);
        if (flow.for_harness && has_flow)
            model_harness_announce(&writer->calls, i);
        if (flow.for_harness)
            call_harness_hooks(writer, layer, i);
    }
    if (flow.for_harness && has_flow)
        model_harness_announce(&writer->calls, -1);
}

static void open_device(ModelWriter *writer)
{
    NameList addresses = {0};
    vec_each (constant, writer->device.plan->constants)
        vec_push(writer->cx, &addresses, place_of(writer, *constant)->address);
    model_device_open(&writer->device, addresses);
    writer->uses_memcpy = true;
}

static void copy_outputs(ModelWriter *writer)
{
    const Graph *graph = writer->graph;
    for (int i = 0; i < graph->outputs.count; i++) {
        const Tensor *storage = tensor_storage(graph->outputs.items[i]);
        if (graph->io_in_workspace && !storage->data)
            continue;
        const char *parameter = graph->io_in_workspace ? workspace_address(writer, storage->offset_bytes)
                                                       : writer->interface.parameters.items[graph->inputs.count + i];
        const char *address = place_of(writer, graph->outputs.items[i])->address;
        if (address == parameter)
            continue;
        text_line(&writer->calls, "memcpy(%s, %s, %s);", parameter, address, bytes_of(writer, graph->outputs.items[i]));
        writer->uses_memcpy = true;
    }
}

static const char *kept_size_code(ModelWriter *writer, const KeptSize *kept)
{
    return cx_format(writer->cx, "*(int32_t *)(void *)%s", place_of(writer, kept->place)->address);
}

static const char *size_code(ModelWriter *writer, int64_t size)
{
    return model_size_code(writer->file, writer->graph, &writer->interface, size_expr(writer->cx, size));
}

/* The ranges are checked afterwards, so even a workspace that was never reset leads to no stray access. */
static void recall_sizes(ModelWriter *writer)
{
    const Graph *graph = writer->graph;
    vec_each (kept, graph->kept_sizes) {
        const char *name = writer->interface.sizes.items[kept->position], *held = kept_size_code(writer, kept);
        if (graph_size_is_hidden(writer->cx, graph, kept->position)) {
            text_line(&writer->calls, "const int32_t %s = %s;", name, held);
            continue;
        }
        text_line(&writer->calls, "if (%s != %s%s)", name, held,
                  kept->grows ? "" : cx_format(writer->cx, " && %s >= 0", held));
        text_line(&writer->calls, "    return -3; /* the state has another size */");
    }
}

/* A state that has outgrown its room is never read, since the next run is refused. */
static void keep_states(ModelWriter *writer)
{
    vec_each (state, writer->graph->states) {
        writer->uses_memcpy = true;
        if (tensor_home(state->next) == state->value)
            continue;
        const char *value = place_of(writer, state->value)->address, *bytes = bytes_of(writer, state->next);
        bool may_outgrow = tensor_bytes(state->next) > tensor_bytes(state->value);
        if (may_outgrow)
            text_line(&writer->calls, "if (%s <= %lld)", bytes, (long long)tensor_bytes(state->value));
        text_line(&writer->calls, "%smemcpy(%s, %s, %s);", may_outgrow ? "    " : "", value,
                  place_of(writer, state->next)->address, bytes);
    }
    vec_each (kept, writer->graph->kept_sizes)
        text_line(&writer->calls, "%s = (int32_t)(%s);", kept_size_code(writer, kept), size_code(writer, kept->next));
}

static void mark_unused_inputs(ModelWriter *writer)
{
    const Graph *graph = writer->graph;
    Map used = {0};
    vec_each (layer, graph->layers)
        vec_each (input, (*layer)->lowered.inputs)
            if ((*layer)->flow || !does_nothing(*layer))
                map_put(writer->cx, &used, tensor_home(*input), *input);
    for (int i = 0; i < graph->inputs.count && !graph->io_in_workspace; i++)
        if (!map_get(&used, tensor_storage(graph->inputs.items[i])))
            text_line(&writer->calls, "(void)%s;", writer->interface.parameters.items[i]);
}

static void write_entry_point(ModelWriter *writer, Text *source)
{
    text_printf(source, "%s\n{\n", writer->interface.prototype);
    vec_each (area, writer->interface.areas) {
        const char *missing = area->size_bytes ? cx_format(writer->cx, "!%s || ", area->parameter) : "";
        text_printf(source, "    if (%s(uintptr_t)%s %% %s_ALIGN != 0)\n        return -1;\n", missing, area->parameter,
                    area->macro_prefix);
    }
    vec_each (area, writer->interface.areas)
        if (area->as_bytes)
            text_printf(source, "    %suint8_t *const %s = TENON_KNOWN_ALIGNED(%s, %s_ALIGN);\n",
                        area->constants ? "const " : "", area->as_bytes, area->parameter, area->macro_prefix);
    text_printf(source, "\n%s    return 0;\n}\n", text_string(&writer->calls));
}

static const char *entry_source(ModelWriter *writer)
{
    Text source = {.cx = writer->cx};
    if (model_defines_workspace(writer->options))
        text_printf(&source, "%s uint8_t %s_workspace[%lld];\n\n",
                    model_placement_text(writer->cx, writer->graph->workspace_alignment_bytes,
                                         writer->options->firmware.workspace_section),
                    writer->options->name, (long long)writer->graph->workspace_bytes + !writer->graph->workspace_bytes);
    if (writer->options->for_harness)
        text_add(&source, model_harness_declarations);
    if (device_keeps_memory(writer->options->lower.target->device))
        text_add(&source, model_device_close(&writer->device, writer->options->name));
    write_entry_point(writer, &source);
    model_write_reset(&source, writer->graph, &writer->interface, writer->options);
    if (writer->options->for_harness)
        model_harness_entry_points(&source, writer->file, writer->graph, &writer->interface, writer->options->name);
    return text_string(&source);
}

static const char *assemble_source(Context *cx, const Library *library, NameList entries, const char *include)
{
    Text source = {.cx = cx};
    text_add(&source, model_banner(cx, library->options));
    text_add(&source, cfile_text(library->file));
    text_printf(&source, "\n#include \"%s.h\"\n%s\n", library->options->name, include);
    text_add(&source, text_string(&library->constants));
    text_add(&source, text_join(cx, entries, "\n"));
    return text_string(&source);
}

bool emit_model_simulates(const ModelOptions *options)
{
    const Device *device = options->lower.target->device;
    return options->for_harness && device && !device->runtime.count;
}

static bool check_options(Context *cx, const Graph *graph, const ModelOptions *options)
{
    if (options->lower.threads > 1 && options->lower.target->platform != PLATFORM_POSIX)
        return cx_fail(cx, "the target `%s` has no operating system, so it has no threads; leave out --threads",
                       options->lower.target->name);
    const char *why_one = options->for_harness                     ? "only one can be run at a time"
                          : options->firmware.tvm.wanted           ? "TVM's interfaces have only one"
                          : options->firmware.constant_pools.count ? "a pool of constants serves only one"
                          : options->lower.target->device          ? "an accelerator's memory is planned for only one"
                                                                   : NULL;
    if (options->entries.count && why_one)
        return cx_fail(cx, "this model has several entries, but %s", why_one);
    if (graph->states.count && options->firmware.tvm.wanted)
        return cx_fail(cx, "this model keeps state between runs, which TVM's interfaces have no call to reset; "
                           "build it as C, and call NAME_reset and NAME_run");
    if (graph->sizes.count && options->firmware.tvm.wanted)
        return cx_fail(cx, "TVM's interfaces cannot pass sizes; give `%s` one value", graph->sizes.items[0].name);
    if (options->firmware.workspace_section &&
        (graph->pools.count || (graph->io_in_workspace && options->firmware.tvm.wanted)))
        return cx_fail(
            cx,
            "the workspace is in pools that your firmware defines, so it cannot have a section of Tenon's; leave out --workspace-section");
    return true;
}

static void claim_fixed_names(Context *cx, CFile *file, const char *prefix, const char *endings)
{
    vec_each (ending, text_words(cx, endings)) {
        const char *name = cx_format(cx, "%s_%s", prefix, *ending);
        if (strcmp(cfile_claim_name(file, name), name) != 0)
            cx_fail(cx, "the generated C has its own use for `%s`; choose another --name", name);
    }
}

static const char *kernel_comment(Context *cx, const LayerList *layers)
{
    const Proc *kernel = layers->items[0]->lowered.proc;
    NameList names = {0}, sides[2] = {{0}, {0}};
    for (int i = 0; i < layers->count && i < MOST_LAYERS_NAMED; i++)
        vec_push(cx, &names, layers->items[i]->name);
    if (layers->count > names.count)
        vec_push(cx, &names, cx_format(cx, "and %d more", layers->count - MOST_LAYERS_NAMED));
    for (int i = 0; i < kernel->params.count; i++)
        vec_push(
            cx, &sides[i >= kernel->input_count],
            cx_format(cx, "%s: %s", kernel->params.items[i]->name, print_buffer_type(cx, kernel->params.items[i])));
    return cx_format(cx, "/* Layer%s %s\n * Reads %s\n * Writes %s */\n", layers->count > 1 ? "s" : "",
                     model_comment_text(cx, text_join(cx, names, ", ")),
                     sides[0].count ? model_comment_text(cx, text_join(cx, sides[0], ", ")) : "nothing",
                     model_comment_text(cx, text_join(cx, sides[1], ", ")));
}

static void write_kernels(ModelWriter *writer)
{
    Context *cx = writer->cx;
    Map users = {0}; /* lowered kernel -> LayerList */
    vec_each (layer, writer->graph->layers) {
        LayerList *layers = map_entry(cx, &users, (*layer)->lowered.proc, LayerList);
        vec_push(cx, layers, *layer);
    }
    vec_each (first, writer->graph->layers) {
        const Proc *kernel = (*first)->lowered.proc;
        const LayerList *layers = map_get(&users, kernel);
        if (cx->failed || layers->items[0] != *first || does_nothing(*first))
            continue;
        for (int i = 0; i < kernel->input_count; i++) {
            bool is_constant = true;
            vec_each (layer, *layers)
                is_constant &= tensor_storage((*layer)->lowered.inputs.items[i])->data != NULL;
            if (is_constant)
                cfile_note_constant(writer->file, kernel->params.items[i]);
        }
        map_put(cx, &writer->functions, kernel, emit_kernel(writer->file, kernel, kernel_comment(cx, layers)));
    }
}

static void begin_entry(Context *cx, Library *library, Entry entry, ModelWriter *writer)
{
    const Graph *graph = entry.graph;
    ModelOptions *options = cx_copy(cx, library->options, sizeof *options);
    options->name = entry.name ? cx_format(cx, "%s_%s", options->name, entry.name) : options->name;
    *writer = (ModelWriter){
        .cx = cx,
        .graph = graph,
        .options = options,
        .file = library->file,
        .library = library,
        .calls = {.cx = cx, .depth = 1},
        .uses_memcpy = options->for_harness && graph->io_in_workspace,
    };
    claim_fixed_names(cx, writer->file, options->name, "run workspace reset close");
    vec_each (layer, graph->layers) {
        vec_each (buffer, memory_overlapped(cx, *layer))
            cfile_note_overlap(writer->file, *buffer);
    }
    if (emit_model_simulates(options))
        cfile_simulate_device(writer->file);
    writer->device = (DeviceWriter){graph->device_plan, writer->file, .calls = &writer->calls};
    writer->device.replays =
        graph->device_plan && options->lower.target->device->replaying && model_device_can_replay(cx, graph);
    if (writer->device.replays)
        cfile_replay_device(writer->file);
}

static void write_interface(ModelWriter *writer)
{
    Context *cx = writer->cx;
    writer->interface.macro_prefix = model_name_in_case(cx, writer->options->name, true);
    writer->constants = model_lay_out(cx, writer->graph, writer->options, &writer->interface);
    declare_interface(writer, cx_format(cx, "%s_run", writer->options->name));
    recall_sizes(writer);
    model_check_sizes(&writer->calls, writer->file, writer->graph, &writer->interface);
}

static void write_constants(Context *cx, Library *library, ModelWriter *writers, int count)
{
    ConstantList all = {0};
    for (int i = 0; i < count; i++)
        vec_append(cx, &all, writers[i].constants);
    if (model_wants_data_file(all, library->options))
        library->data.symbol = cfile_claim_name(library->file, cx_format(cx, "%s_constants", library->options->name));
    for (int i = 0; i < count && !cx->failed; i++)
        vec_each (constant, writers[i].constants)
            place_constant(&writers[i], constant);
    if (!library->data.size_bytes || cx->failed)
        return;
    model_include_data_file(&library->constants, &library->data, library->options);
    Text check = {.cx = cx, .depth = 1};
    model_check_data_file(&check, &library->data);
    for (int i = 0; i < count; i++) {
        writers[i].interface.data_file = library->options->entries.count ? NULL : &library->data;
        text_add(&writers[i].calls, text_string(&check));
        writers[i].uses_memcpy = true;
    }
}

static void write_calls(ModelWriter *writer)
{
    mark_unused_inputs(writer);
    if (writer->graph->device_plan && !writer->cx->failed)
        open_device(writer);
    call_layers(writer);
    copy_outputs(writer);
    keep_states(writer);
}

static bool write_model(Context *cx, EntryList entries, const ModelOptions *options, ModelFiles *files)
{
    Library library = {options, cfile_begin(cx, &options->lower), .constants = {.cx = cx}};
    ModelWriter *writers = cx_array(cx, ModelWriter, entries.count);
    claim_fixed_names(cx, library.file, "tenon_harness", "call exchange layer tensor");
    for (int i = 0; i < entries.count && !cx->failed; i++)
        begin_entry(cx, &library, entries.items[i], &writers[i]);
    /* Kernels come first, so that the tensors' names do not displace those inside them. */
    for (int i = 0; i < entries.count && !cx->failed; i++)
        write_kernels(&writers[i]);
    if (cx->failed)
        return false;
    for (int i = 0; i < entries.count; i++)
        write_interface(&writers[i]);
    write_constants(cx, &library, writers, entries.count);

    *files = (ModelFiles){.data = library.data.pieces, .constant_bytes = library.constant_bytes};
    NameList sources = {0}, headers = {0}, descriptions = {0};
    bool uses_memcpy = false, has_sizes = false;
    for (ModelWriter *writer = writers; writer < writers + entries.count && !cx->failed; writer++) {
        write_calls(writer);
        vec_push(cx, &sources, entry_source(writer));
        vec_push(cx, &headers, model_header(cx, writer->graph, writer->options, &writer->interface));
        vec_push(cx, &descriptions, model_json(cx, writer->graph, writer->options, &writer->interface));
        files->stack_bytes = int64_max(files->stack_bytes, writer->interface.stack_bytes);
        uses_memcpy |= writer->uses_memcpy;
        has_sizes |= writer->graph->sizes.count > 0;
    }
    if (cx->failed)
        return false;
    files->source = assemble_source(cx, &library, sources,
                                    uses_memcpy ? "#include <string.h>\n"
                                    : has_sizes ? "#include <stddef.h>\n"
                                                : "");
    files->header = options->entries.count ? model_joint_header(cx, options, headers, &library.data) : headers.items[0];
    files->json = options->entries.count ? model_joint_json(cx, options, descriptions, library.constant_bytes)
                                         : descriptions.items[0];
    files->uses_threads = cfile_uses_threads(library.file);
    if (options->firmware.tvm.wanted && !options->for_harness && !cx->failed)
        model_tvm_files(cx, writers->graph, options, &writers->interface, files);
    return !cx->failed;
}

bool emit_model(Context *cx, const Graph *graph, const ModelOptions *options, ModelFiles *files)
{
    ModelOptions settled = *options;
    FirmwareOptions *firmware = &settled.firmware;
    if (!check_options(cx, graph, options) || !tvm_settle_options(cx, &firmware->tvm))
        return false;
    if (options->for_harness) { /* which has a linker script and a workspace of its own */
        firmware->constant_section = firmware->workspace_section = NULL;
    } else if (firmware->tvm.wanted) { /* linker scripts that were written for TVM name these */
        firmware->constant_section = firmware->constant_section ? firmware->constant_section : ".rodata.tvm";
        firmware->workspace_section = firmware->workspace_section ? firmware->workspace_section : ".bss.noinit.tvm";
    }
    return write_model(cx, options->entries.count ? options->entries : (EntryList){&(Entry){NULL, graph}, 1, 0},
                       &settled, files);
}
