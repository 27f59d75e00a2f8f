/* A graph at any stage as one `.tn` file: the user's instructions, each layer's kernel with its schedule, and the graph
 * with its constants written out. Views print as reshapes. A lowered kernel has an empty schedule, which keeps the
 * rules away from it. */
#include "syntax/print.h"
#include "compile/passes.h"
#include "graph/flow.h"
#include "graph/sizes.h"
#include "import/tensor_text.h"
#include "ops/operator.h"

#include <string.h>

typedef struct GraphPrinter {
    Context *cx;
    const Graph *graph;
    Stage stage;
    Text declarations, body;
    Map tensor_names, kernel_names;
    Map printed; /* storage -> a tensor in the text that holds its value, named as it is spelt there */
} GraphPrinter;

enum { LONGEST_KEPT_NAME = 24 };

/* A graph has two words of its own that could be taken for the start of a call. */
static bool is_plain_name(Context *cx, const char *name)
{
    return !strcmp(name, lexer_valid_name(cx, name)) && strcmp(name, "const") != 0 && strcmp(name, "as") != 0;
}

static const char *claim_tensor_name(GraphPrinter *printer, const char *wanted)
{
    const char *name = map_claim_name(printer->cx, &printer->tensor_names, wanted);
    return is_plain_name(printer->cx, name) ? name : print_string(printer->cx, name);
}

/* Converters give inner tensors long names, full of punctuation. */
static const char *inner_name(GraphPrinter *printer, const Tensor *tensor, const char *otherwise)
{
    bool keeps = is_plain_name(printer->cx, tensor->name) && strlen(tensor->name) <= LONGEST_KEPT_NAME;
    return claim_tensor_name(printer, keeps ? tensor->name : otherwise);
}

static Tensor *remember(GraphPrinter *printer, Tensor *storage, const Tensor *form, const char *name)
{
    Tensor *printed = cx_copy(printer->cx, form, sizeof *form);
    printed->name = name;
    map_put(printer->cx, &printer->printed, storage, printed);
    return printed;
}

static void print_reshape(GraphPrinter *printer, const char *name, const Tensor *from, const Tensor *form)
{
    text_line(&printer->body, "%s = reshape(%s, shape=%s)", name, from->name,
              integers_text(printer->cx, form->shape, form->rank));
}

/* The tensor in the shape that a kernel takes it in. Once there are kernels, quantisation is within them. */
static Tensor *form_of(GraphPrinter *printer, Tensor *tensor, const Proc *kernel, int position)
{
    if (printer->stage == STAGE_GRAPH)
        return tensor;
    Tensor *form = tensor_for_buffer(printer->cx, tensor->name, kernel->params.items[position]);
    form->data = tensor->data;
    return form;
}

static const char *print_argument(GraphPrinter *printer, Tensor *tensor, const Tensor *form, const char *fallback_name)
{
    Context *cx = printer->cx;
    const Tensor *printed = map_get(&printer->printed, tensor_storage(tensor));
    if (!printed) {
        printed = remember(printer, tensor_storage(tensor), form, inner_name(printer, tensor, fallback_name));
        text_line(&printer->body, "const %s: %s = %s", printed->name, print_tensor_type(cx, form),
                  print_constant(cx, form));
    }
    if (tensor_same_shape(printed, form))
        return printed->name;
    const char *name = claim_tensor_name(printer, fallback_name);
    print_reshape(printer, name, printed, form);
    return name;
}

static const char *print_result(GraphPrinter *printer, const Layer *layer, Tensor *tensor, const Tensor *form)
{
    Context *cx = printer->cx;
    const Tensor *output = map_get(&printer->printed, tensor_storage(tensor));
    if (output && tensor_same_shape(output, form))
        return output->name;
    const char *name = output ? claim_tensor_name(printer, layer->name) : inner_name(printer, tensor, layer->name);
    remember(printer, tensor_storage(tensor), form, name);
    return printer->stage == STAGE_GRAPH ? cx_format(cx, "%s: %s", name, print_tensor_type(cx, form)) : name;
}

/* A layer that is in place prints as its definition, from which that is found again. Strips come from no schedule. */
static bool prints_lowered(const GraphPrinter *printer, const Layer *layer)
{
    return !layer->scheduled.is_in_place && (printer->stage == STAGE_LOWERED || layer->scheduled.strip_count);
}

static const Proc *kernel_at_stage(const GraphPrinter *printer, const Layer *layer)
{
    if (prints_lowered(printer, layer))
        return printer->stage == STAGE_LOWERED && layer->lowered.proc ? layer->lowered.proc : layer->lowered.hoisted;
    return layer->scheduled.placed && !layer->scheduled.is_in_place ? layer->scheduled.placed : layer->kernel;
}

static const char *declare_kernel(GraphPrinter *printer, const Proc *kernel, const char *wanted_name)
{
    Context *cx = printer->cx;
    kernel = proc_named(cx, kernel, map_claim_name(cx, &printer->kernel_names, wanted_name));
    bool shows_loops = printer->stage == STAGE_LOOPS || printer->stage == STAGE_LOWERED;
    text_printf(&printer->declarations, "%s\n",
                shows_loops ? print_kernel_loops(cx, kernel) : print_kernel(cx, kernel));
    return kernel->name;
}

/* A copy of the printed kernel may come back as a replacement, and must not get the layer's epilogue a second time. */
static const Proc *marked_if_whole(Context *cx, const Layer *layer, const Proc *kernel)
{
    if (!kernel || !(layer->op || layer->has_fused))
        return kernel;
    Proc *marked = cx_copy(cx, kernel, sizeof *kernel);
    marked->is_whole = true;
    return marked;
}

/* Returns the name that the graph calls. */
static const char *declare_layer(GraphPrinter *printer, const Layer *layer)
{
    Context *cx = printer->cx;
    const Proc *kernel = marked_if_whole(cx, layer, kernel_at_stage(printer, layer));
    vec_each (line, remarks_lines(cx, layer->remarks))
        text_printf(&printer->declarations, "# %s\n", *line);
    const char *callee = kernel ? declare_kernel(printer, kernel, layer->name) : layer->op->name;
    const char *scheduled = kernel ? callee : layer->name;
    if (layer->replacement) {
        scheduled = declare_kernel(printer, layer->replacement, cx_format(cx, "%s_replacement", layer->name));
        text_printf(&printer->declarations, "replace %s with %s\n\n", layer->name, scheduled);
    }
    if (prints_lowered(printer, layer))
        text_printf(&printer->declarations, "%s\n", print_schedule(cx, scheduled, (CommandList){0}));
    else if (layer->has_schedule || (layer->scheduled.proc && !layer->scheduled.is_in_place))
        text_printf(&printer->declarations, "%s\n",
                    print_schedule(cx, scheduled, layer->scheduled.proc ? layer->scheduled.steps : layer->schedule));
    return callee;
}

static void print_layer(GraphPrinter *printer, const Layer *layer)
{
    Context *cx = printer->cx;
    const Proc *kernel = kernel_at_stage(printer, layer);
    const char *callee = declare_layer(printer, layer);
    TensorList inputs = prints_lowered(printer, layer) ? layer->lowered.inputs : layer->inputs;
    NameList arguments = {0}, results = {0};
    for (int i = 0; i < inputs.count; i++) {
        const char *fallback = kernel ? cx_format(cx, "%s_%s", layer->name, kernel->params.items[i]->name)
                                      : cx_format(cx, "%s_input%d", layer->name, i);
        vec_push(cx, &arguments,
                 print_argument(printer, inputs.items[i], form_of(printer, inputs.items[i], kernel, i), fallback));
    }
    ExprList sizes = kernel ? proc_open_sizes(cx, kernel) : (ExprList){0};
    vec_each (size, sizes)
        vec_push(cx, &arguments, cx_format(cx, "%s=%s", (*size)->name, print_expr(cx, size_expanded(cx, *size))));
    for (int i = 0; !kernel && i < layer->attributes.count; i++)
        vec_push(
            cx, &arguments,
            cx_format(cx, "%s=%s", layer->attributes.items[i].keyword, print_value(cx, &layer->attributes.items[i])));
    for (int i = 0; i < layer->outputs.count; i++) {
        Tensor *output = layer->outputs.items[i];
        vec_push(cx, &results,
                 print_result(printer, layer, output, form_of(printer, output, kernel, inputs.count + i)));
    }
    text_line(&printer->body, "%s = %s(%s)%s", text_join(cx, results, ", "), callee, text_join(cx, arguments, ", "),
              strcmp(callee, layer->name) ? cx_format(cx, " as %s", layer->name) : "");
}

/* Quantisation is dropped once there are kernels, as in `form_of`. */
static Tensor *own_form(GraphPrinter *printer, Tensor *tensor)
{
    Tensor *form = cx_copy(printer->cx, tensor, sizeof *tensor);
    form->quantization = printer->stage == STAGE_GRAPH ? form->quantization : (Quantization){0};
    return form;
}

static NameList print_marker_inputs(GraphPrinter *printer, const Layer *marker)
{
    NameList names = {0};
    vec_each (input, marker->inputs)
        vec_push(printer->cx, &names,
                 print_argument(printer, *input, own_form(printer, *input),
                                cx_format(printer->cx, "%s_value", marker->name)));
    return names;
}

/* `a, b = `, or nothing. */
static const char *print_region_results(GraphPrinter *printer, const Region *region)
{
    Context *cx = printer->cx;
    const Layer *end = printer->graph->layers.items[region->last];
    NameList results = {0};
    vec_each (output, end->outputs)
        vec_push(cx, &results, print_result(printer, end, *output, own_form(printer, *output)));
    return results.count ? cx_format(cx, "%s = ", text_join(cx, results, ", ")) : "";
}

static const char *print_loop_head(GraphPrinter *printer, const Layer *loop, NameList initial)
{
    Context *cx = printer->cx;
    NameList carried = {0};
    Text head = {.cx = cx};
    for (int i = 0; i < loop->outputs.count; i++) {
        Tensor *tensor = loop->outputs.items[i];
        const char *name = remember(printer, tensor, tensor, inner_name(printer, tensor, "carried"))->name;
        if (i < initial.count)
            vec_push(cx, &carried, cx_format(cx, "%s = %s", name, initial.items[i]));
        else
            text_printf(&head, " %s < %lld", name, (long long)tensor->steps);
    }
    if (carried.count)
        text_printf(&head, " (%s)", text_join(cx, carried, ", "));
    return text_string(&head);
}

static void print_marker(GraphPrinter *printer, const Layer *marker, const Region *region)
{
    Text *body = &printer->body;
    NameList inputs = print_marker_inputs(printer, marker);
    const char *list = text_join(printer->cx, inputs, ", ");
    if (marker->flow == FLOW_LOOP || marker->flow == FLOW_IF) {
        const char *results = print_region_results(printer, region);
        if (region->is_loop)
            text_open(body, "%sfor%s", results, print_loop_head(printer, marker, inputs));
        else
            text_open(body, "%sif %s", results, list);
        return;
    }
    if (inputs.count)
        text_line(body, "%s %s", marker->flow == FLOW_WHILE ? "while" : "yield", list);
    if (marker->flow == FLOW_ELSE) {
        body->depth--;
        text_open(body, "} else");
    } else if (marker->flow != FLOW_WHILE) {
        text_close(body);
    }
}

static const char *print_parameters(GraphPrinter *printer, TensorList tensors, NameList *names)
{
    Context *cx = printer->cx;
    NameList parameters = {0};
    vec_each (tensor, tensors) {
        vec_push(cx, names, remember(printer, *tensor, *tensor, claim_tensor_name(printer, (*tensor)->name))->name);
        vec_push(cx, &parameters, cx_format(cx, "%s: %s", vec_last(*names), print_tensor_type(cx, *tensor)));
    }
    return text_join(cx, parameters, ", ");
}

static void print_states(GraphPrinter *printer, NameList sources, NameList sinks)
{
    Context *cx = printer->cx;
    const Graph *graph = printer->graph;
    for (int i = 0; i < graph->states.count && !cx->failed; i++) {
        Tensor *initial = cx_copy(cx, graph->states.items[i].value, sizeof *initial);
        initial->data = graph->states.items[i].initial;
        const char *from = initial->data ? print_argument(printer, initial, initial, "initial") : NULL;
        text_line(&printer->body, "state %s -> %s%s%s", sinks.items[graph->outputs.count + i],
                  sources.items[graph->inputs.count + i], from ? " from " : "", from ? from : "");
    }
    vec_each (kept, graph->kept_sizes)
        text_line(&printer->body, "state size %s -> %s", print_size(cx, kept->next),
                  graph->sizes.items[kept->position].var->name);
}

static void print_counts(GraphPrinter *printer, NameList names)
{
    TensorList outputs = printer->graph->outputs;
    for (int i = 0; i < outputs.count && !printer->cx->failed; i++) {
        int count = graph_count_position(printer->graph, outputs.items[i]);
        if (count >= 0)
            text_line(&printer->body, "count %s of %s along %d", names.items[count], names.items[i],
                      outputs.items[i]->counted_axis);
    }
}

static void print_graph(GraphPrinter *printer)
{
    Context *cx = printer->cx;
    const Graph *graph = printer->graph;
    map_put_name(cx, &printer->kernel_names, "reshape", graph);
    vec_each (layer, graph->layers)
        if (!(*layer)->kernel)
            map_put_name(cx, &printer->kernel_names, (*layer)->op->name, graph);
    NameList input_names = {0}, output_names = {0};
    TensorList sinks = graph_sinks(cx, graph);
    const char *inputs = print_parameters(printer, graph_sources(cx, graph), &input_names);
    const char *outputs = print_parameters(printer, sinks, &output_names);
    text_open(&printer->body, "graph %s(%s) -> (%s)", graph->name, inputs, outputs);
    print_states(printer, input_names, output_names);
    print_counts(printer, output_names);
    const Region *const *regions = graph_regions(cx, graph);
    for (int i = 0; i < graph->layers.count; i++) {
        if (graph->layers.items[i]->flow)
            print_marker(printer, graph->layers.items[i], regions[i]);
        else
            print_layer(printer, graph->layers.items[i]);
    }
    for (int i = 0; i < output_names.count; i++) {
        const Tensor *printed = map_get(&printer->printed, sinks.items[i]);
        if (printed->name != output_names.items[i])
            print_reshape(printer, output_names.items[i], printed, sinks.items[i]);
    }
    text_close(&printer->body);
}

/* True if the kernel alone says all that the graph would. */
static bool prints_as_lone_kernel(const GraphPrinter *printer)
{
    if (!printer->graph->is_lone_kernel)
        return false;
    const Layer *layer = printer->graph->layers.items[0];
    const Proc *kernel = kernel_at_stage(printer, layer);
    bool is_alone = !layer->replacement && !layer->scheduled.strip_count;
    vec_each (size, proc_open_sizes(printer->cx, kernel))
        is_alone &= !open_size_of(*size)->definition;
    for (int i = 0; is_alone && i < kernel->params.count; i++) {
        const Tensor *tensor = tensor_among(layer_latest_inputs(layer), layer->outputs, i);
        const Tensor *form = tensor_for_buffer(printer->cx, kernel->params.items[i]->name, kernel->params.items[i]);
        is_alone &= tensor_same_shape(tensor, form) && !strcmp(tensor->name, form->name) && !tensor->data;
    }
    return is_alone;
}

void print_as_comment(Text *text, const char *lines)
{
    for (const char *line = lines; *line; line += strspn(line, "\n")) {
        int length = (int)strcspn(line, "\n");
        text_printf(text, "# %.*s\n", length, line);
        line += length;
    }
}

const char *compile_print(Context *cx, const Graph *graph, const CompileOptions *options, Stage stage)
{
    GraphPrinter printer = {cx, graph, stage, .declarations = {.cx = cx}, .body = {.cx = cx, .indent_width = 2}};
    Text *text = &printer.declarations;
    if (stage >= STAGE_SCHEDULED)
        text_printf(text, "# For the target %s.\n\n", print_string(cx, options->lower.target->name));
    if (graph->sizes.count)
        text_printf(text, "%s\n", size_declarations_text(cx, graph));
    vec_each (instr, graph->instrs)
        text_printf(text, "%s\n", print_instr(cx, *instr));
    if (!prints_as_lone_kernel(&printer)) {
        print_graph(&printer);
        text_add(text, text_string(&printer.body));
        return text_string(text);
    }
    const Layer *layer = graph->layers.items[0];
    declare_layer(&printer, layer);
    if (stage != STAGE_SCHEDULED)
        return cx_substring(cx, text_string(text), text->length ? text->length - 1 : 0);
    print_as_comment(text, cx_format(cx, "The schedule gives:\n%s", print_kernel_loops(cx, layer->scheduled.proc)));
    return text_string(text);
}
