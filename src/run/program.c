/* runtime/harness.c is the other side of this file; docs/firmware.md describes the request and the response. */
#include "run/program.h"

#include "base/file.h"
#include "base/text.h"
#include "graph/flow.h"
#include "run/cache.h"
#include "run/exchange.h"
#include "run/files.h"
#include "run/port.h"
#include "run/runner.h"
#include "run/stand_in.h"
#include "run/system_clock.h"

#include <string.h>

/* Leaves in `entry` only what is worth keeping. */
static bool compile_into(Toolchain *toolchain, const Graph *graph, const char *entry)
{
    Context *cx = toolchain->cx;
    TemporaryFolder folder = temporary_folder_make(cx, NULL);
    if (!folder.path)
        return false;
    NameList harness = port_prepare(toolchain, graph, folder.path);
    if (folder_make(cx, entry) && toolchain_compile(toolchain, folder.path, false) &&
        toolchain_link(toolchain, path_join(cx, entry, CACHED_PROGRAM), harness)) {
        ObjectSizes sizes = object_file_sizes(toolchain->objects.items[0]);
        file_write(cx, (OutputFile){path_join(cx, entry, CACHED_SIZES), &sizes, .size_bytes = sizeof sizes});
    }
    temporary_folder_remove(folder);
    return !cx->failed;
}

static const char *find_or_compile(Toolchain *toolchain, const Graph *graph, bool skips_cache)
{
    Context *cx = toolchain->cx;
    Cache cache = {cx, .key = digest_start()};
    if (!cache_open(&cache, skips_cache))
        return NULL;
    toolchain_describe(toolchain, &cache);
    port_describe(toolchain, graph, &cache.key);
    const char *entry = cache_find(&cache);
    if (entry || cx->failed)
        return entry;
    toolchain->cache = cx_copy(cx, &cache, sizeof cache);
    TemporaryFolder folder = temporary_folder_make(cx, cache.folder);
    const char *made = folder.path ? path_join(cx, folder.path, "entry") : NULL;
    if (made && compile_into(toolchain, graph, made))
        entry = cache_add(&cache, toolchain->dependencies, made);
    temporary_folder_remove(folder);
    return entry;
}

Program *program_build(Context *cx, const Graph *graph, const BuildOptions *options)
{
    Program *program = cx_make(cx, Program, .cx = cx, .graph = graph, .open = graph, .options = *options);
    Toolchain toolchain;
    if (!runner_choose(cx, options, &program->runner) || !toolchain_begin(cx, graph, options, true, &toolchain))
        return NULL;
    const char *entry = find_or_compile(&toolchain, graph, options->skips_cache);
    size_t size_bytes;
    const uint8_t *sizes = entry ? file_read(cx, path_join(cx, entry, CACHED_SIZES), &size_bytes) : NULL;
    if (!sizes)
        return NULL;
    if (size_bytes == sizeof program->sizes)
        memcpy(&program->sizes, sizes, size_bytes);
    program->path = path_join(cx, entry, CACHED_PROGRAM);
    program->is_emulated = program->runner.count && !options->runner;
    program->has_counters = toolchain.has_counters;
    program->constant_bytes = toolchain.files.constant_bytes;
    program->stand_in = stand_in_prepare(program);
    return program;
}

void request_add_word(Text *request, int64_t word)
{
    text_append(request, (const char *)&word, sizeof word);
}

static void add_sizes(Text *request, TensorList tensors)
{
    vec_each (tensor, tensors) {
        request_add_word(request, tensor_bytes(*tensor));
        request_add_word(request, type_bytes((*tensor)->type));
    }
}

Text request_begin(const Program *program, int64_t cases, Watch watch, int64_t timing_ns)
{
    const Graph *graph = program->graph;
    Text request = {.cx = program->cx};
    const int64_t words[] = {cases,
                             watch,
                             timing_ns,
                             graph->layers.count,
                             graph->workspace_bytes,
                             graph->inputs.count + (graph->sizes.count > 0),
                             graph->outputs.count};
    for (int i = 0; i < COUNT_OF(words); i++)
        request_add_word(&request, words[i]);
    add_sizes(&request, graph->inputs);
    if (graph->sizes.count) { /* which follow as one more input */
        request_add_word(&request, graph->sizes.count * (int64_t)sizeof(int32_t));
        request_add_word(&request, sizeof(int32_t));
    }
    add_sizes(&request, graph->outputs);
    return request;
}

void request_add_case(Text *request, const Program *program, const Cases *inputs, int64_t which_case)
{
    TensorList declared = program->graph->inputs;
    for (int t = 0; t < declared.count; t++)
        text_append(request, cases_data(inputs, t, which_case), (size_t)tensor_bytes(declared.items[t]));
    const int64_t *sizes = program->stream.count ? program->stream.items[which_case] : program->graph->size_values;
    for (int i = 0; i < program->graph->sizes.count; i++)
        text_append(request, (const char *)&(int32_t){(int32_t)sizes[i]}, sizeof(int32_t));
}

const Graph *program_graph_of_case(const Program *program, int64_t which_case)
{
    return program->stream.count && which_case
               ? graph_at_sizes(program->cx, program->open, program->stream.items[which_case])
               : program->graph;
}

static Text write_request(const Program *program, const Cases *inputs, Watch watch, int64_t timing_ns)
{
    Text request = request_begin(program, inputs->count, watch, timing_ns);
    for (int64_t c = 0; c < inputs->count; c++)
        request_add_case(&request, program, inputs, c);
    return request;
}

bool program_checks_positions(const Graph *graph)
{
    vec_each (layer, graph->layers)
        if ((*layer)->kernel->is_check)
            return true;
    return false;
}

/* The case in which a position was outside its tensor, or -1. */
static int64_t send_request(const Program *program, Text request, Response *response)
{
    Context *cx = program->cx;
    *response = (Response){.cx = cx};
    response->next = stand_in_exchange(program, request, &response->left_bytes);
    struct {
        int64_t which_case;
        char mark[sizeof "outside"];
    } ending = {0};
    if (!cx->failed && program_checks_positions(program->graph) && response->left_bytes >= sizeof ending)
        memcpy(&ending, response->next + response->left_bytes - sizeof ending, sizeof ending);
    return memcmp(ending.mark, "outside", sizeof ending.mark) ? -1 : ending.which_case;
}

/* Only text can hold an assertion. */
static bool may_assert(const Graph *graph)
{
    vec_each (layer, graph->layers)
        if ((*layer)->kernel->is_check && !(*layer)->location.source)
            return false;
    return true;
}

bool request_send(const Program *program, Text request, bool is_stacked, Response *response)
{
    Context *cx = program->cx;
    int64_t outside = send_request(program, request, response);
    if (outside >= 0)
        cx_fail(cx, "a position, such as a token id, is outside its tensor%s%s",
                is_stacked ? cx_format(cx, " in case %lld", (long long)outside) : "",
                may_assert(program->graph) ? ", or an assertion is false" : "");
    return !cx->failed;
}

static bool is_check(const Layer *layer)
{
    return layer->kernel->is_check;
}

static bool ends_loop(const Layer *layer)
{
    return layer->flow == FLOW_WHILE;
}

static void add_sources(Context *cx, Map *found, FlowCopyList copies)
{
    vec_each (copy, copies)
        if (map_get(found, tensor_storage(copy->to)))
            map_put(cx, found, tensor_storage(copy->from), copy->from);
}

/* The storage of whatever such layers depend on. */
static Map tensors_behind(Context *cx, const Graph *graph, bool (*is_wanted)(const Layer *))
{
    const Region *const *regions = graph_regions(cx, graph);
    Map found = {0};
    for (size_t before = SIZE_MAX; found.count != before && !cx_should_stop(cx);) {
        before = found.count;
        for (int i = graph->layers.count - 1; i >= 0; i--) {
            const Layer *layer = graph->layers.items[i];
            bool matters = is_wanted(layer);
            if (layer->flow == FLOW_REPEAT)
                add_sources(cx, &found, flow_results(cx, graph, regions[i]));
            add_sources(cx, &found, flow_copies(cx, graph, regions[i], i));
            vec_each (output, layer->outputs)
                matters |= !layer->flow && map_get(&found, tensor_storage(*output));
            for (int input = 0; matters && input < layer->inputs.count; input++)
                map_put(cx, &found, tensor_storage(layer->inputs.items[input]), layer);
        }
    }
    return found;
}

static void keep_low_bits(const Graph *graph, const Cases *inputs, const Map *chosen, int bits)
{
    for (int t = 0; t < inputs->tensors.count; t++) {
        Tensor *stack = inputs->tensors.items[t];
        if (!type_is_integer(stack->type) || !map_get(chosen, tensor_storage(graph->inputs.items[t])))
            continue;
        for (int64_t i = 0, count = tensor_elements(stack); i < count; i++) {
            int64_t low_bits = scalar_load(stack->type, stack->data, i).integer & ((1 << bits) - 1);
            scalar_store(stack->type, (void *)stack->data, i, (Scalar){.integer = low_bits});
        }
    }
}

bool program_fit_positions(const Program *program, const Cases *inputs)
{
    enum { MOST_BITS = 16, BITS_OF_STEPS = 4 };
    Context *cx = program->cx;
    Map behind = tensors_behind(cx, program->graph, is_check), steps = tensors_behind(cx, program->graph, ends_loop);
    Response response;
    keep_low_bits(program->graph, inputs, &steps, BITS_OF_STEPS);
    for (int bits = MOST_BITS; bits >= 0 && behind.count; bits--) {
        keep_low_bits(program->graph, inputs, &behind, bits);
        if (send_request(program, write_request(program, inputs, WATCH_NOTHING, 0), &response) < 0)
            return !cx->failed;
    }
    return !behind.count || cx_fail(cx, "random inputs put a position outside its tensor; give real ones with --input");
}

const void *response_take(Response *response, int64_t bytes)
{
    if (response->cx->failed || (uint64_t)bytes > response->left_bytes) {
        cx_fail(response->cx, "the compiled model exited before it had given all its results");
        return NULL;
    }
    response->next += bytes;
    response->left_bytes -= (size_t)bytes;
    return response->next - bytes;
}

static void receive(Response *response, void *data, int64_t bytes)
{
    const void *taken = response_take(response, bytes);
    if (taken)
        memcpy(data, taken, (size_t)bytes);
}

int64_t response_word(Response *response)
{
    int64_t word = 0;
    receive(response, &word, sizeof word);
    return word;
}

const char *response_text(Response *response)
{
    size_t length = response->cx->failed ? 0 : strnlen((const char *)response->next, response->left_bytes);
    const char *text = response_take(response, (int64_t)length + 1);
    return text ? text : "";
}

static void receive_case(Response *response, const Cases *cases, int64_t which_case)
{
    for (int t = 0; t < cases->tensors.count; t++)
        receive(response, cases_data(cases, t, which_case), tensor_bytes(cases->tensors.items[t]) / cases->count);
}

static LayerCallList receive_calls(Response *response, const Graph *graph)
{
    Context *cx = response->cx;
    LayerCallList calls = {0};
    bool is_announced = graph_has_flow(graph);
    while (!cx_should_stop(cx)) {
        int32_t layer = calls.count;
        if (is_announced)
            receive(response, &layer, sizeof layer);
        if (cx->failed || layer < 0 || layer >= graph->layers.count)
            break;
        TensorList tensors = graph->layers.items[layer]->outputs;
        void **outputs = cx_array(cx, void *, tensors.count);
        for (int i = 0; i < tensors.count && (outputs[i] = cx_alloc_data(cx, (size_t)tensor_bytes(tensors.items[i])));
             i++)
            receive(response, outputs[i], tensor_bytes(tensors.items[i]));
        vec_push(cx, &calls, (LayerCall){layer, outputs});
    }
    return calls;
}

/* `traces` may be NULL. What follows the cases is left in `response`. */
static bool run_cases(const Program *program, const Cases *inputs, int64_t timing_ns, LayerCallList *traces,
                      Cases *outputs, Response *response)
{
    Context *cx = program->cx;
    if (!cases_allocate(cx, program->graph->outputs, inputs->count, inputs->stacked, outputs) ||
        !request_send(program, write_request(program, inputs, traces ? WATCH_TENSORS : WATCH_NOTHING, timing_ns),
                      inputs->stacked, response))
        return false;
    for (int64_t c = 0; c < inputs->count; c++) {
        const Graph *graph = traces ? program_graph_of_case(program, c) : NULL;
        if (graph)
            traces[c] = receive_calls(response, graph);
        receive_case(response, outputs, c);
    }
    return !cx->failed;
}

bool program_run(const Program *program, const Cases *inputs, Cases *outputs)
{
    Response response;
    return run_cases(program, inputs, 0, NULL, outputs, &response);
}

const LayerCallList *program_trace(const Program *program, const Cases *inputs, Cases *outputs)
{
    LayerCallList *traces = cx_alloc_data(program->cx, sizeof *traces * (size_t)inputs->count);
    Response response;
    return traces && run_cases(program, inputs, 0, traces, outputs, &response) ? traces : NULL;
}

bool program_watch(const Program *program, const Cases *inputs, Cases *written, Cases *outputs)
{
    Context *cx = program->cx;
    LayerList layers = program->graph->layers;
    TensorList tensors = {0};
    IntList firsts = {0};
    vec_each (layer, layers) {
        vec_push(cx, &firsts, tensors.count);
        vec_append(cx, &tensors, (*layer)->outputs);
    }
    const LayerCallList *traces = program_trace(program, inputs, outputs);
    if (!traces || !cases_allocate(cx, tensors, inputs->count, inputs->stacked, written))
        return false;
    for (int64_t c = 0; c < inputs->count; c++)
        vec_each (call, traces[c])
            for (int i = 0, t = firsts.items[call->layer]; i < layers.items[call->layer]->outputs.count; i++, t++)
                memcpy(cases_data(written, t, c), call->outputs[i], (size_t)tensor_bytes(tensors.items[t]));
    return true;
}

bool program_count(const Program *program, const Cases *inputs, Cases *outputs, CounterList *counters)
{
    Context *cx = program->cx;
    Response response = {0};
    *counters = (CounterList){0};
    run_cases(program, inputs, 0, NULL, outputs, &response);
    while (!cx->failed && program->has_counters && response.left_bytes) {
        int64_t value = response_word(&response);
        vec_push(cx, counters, (TnCounter){response_text(&response), value});
    }
    return !cx->failed;
}

bool program_time(const Program *program, const Cases *inputs, double seconds, Timing *timing)
{
    if (program->has_counters)
        return system_clock_time(program, inputs, timing);
    Cases outputs;
    Response response;
    Program measured = *program;
    measured.is_measured = true;
    measured.runner = runner_for_measuring(program->cx, &program->options, program->runner);
    if (!run_cases(&measured, inputs, 1 + (int64_t)(seconds * 1e9), NULL, &outputs, &response))
        return false;
    int64_t unit = response_word(&response);
    if (unit < 0 || unit > COST_CYCLES)
        return cx_fail(program->cx, "the response gives its times in the unit %lld, but 0, 1 and 2 are all there are",
                       (long long)unit);
    double scale = unit == COST_MICROSECONDS ? 1e-6 : 1; /* times come in picoseconds */
    *timing = (Timing){.unit = (CostUnit)unit};
    timing->stack_bytes = response_word(&response);
    timing->total = scale * (double)response_word(&response);
    timing->layers = cx_array(program->cx, double, program->graph->layers.count);
    for (int i = 0; i < program->graph->layers.count; i++)
        timing->layers[i] = scale * (double)response_word(&response);
    stand_in_add_costs(&measured, timing);
    return !program->cx->failed;
}
