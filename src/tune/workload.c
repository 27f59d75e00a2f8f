#include "tune/workload.h"

#include "graph/sizes.h"
#include "import/source_file.h"
#include "run/cases.h"
#include "syntax/parse.h"
#include "syntax/print.h"

#include <string.h>

enum { MOST_FLOATS_CARRIED = 4096 };

static Operand operand_of(const Tensor *tensor)
{
    if (!tensor->data)
        return (Operand){.filling = FILLING_INPUT};
    if (type_is_float(tensor->type) && tensor_elements(tensor) > MOST_FLOATS_CARRIED)
        return (Operand){.filling = FILLING_RANDOM};
    return (Operand){FILLING_GIVEN, {tensor->data, (size_t)tensor_bytes(tensor)}};
}

Workload workload_of_layer(Context *cx, const Graph *graph, const Layer *layer)
{
    Text text = {.cx = cx};
    if (proc_is_open(layer->kernel))
        text_add(&text, size_declarations_text(cx, graph));
    vec_each (instr, graph->instrs)
        text_printf(&text, "%s\n", print_instr(cx, *instr));
    text_add(&text, print_kernel_loops(cx, proc_named(cx, layer->kernel, "workload")));
    if (layer->has_schedule)
        text_add(&text, print_schedule(cx, "workload", layer->schedule));
    Workload workload = {.text = text_string(&text), .macs = layer->macs};
    vec_each (input, layer->inputs)
        vec_push(cx, &workload.operands, operand_of(*input));
    return workload;
}

CompileOptions options_for_child(Context *child, const CompileOptions *options)
{
    const Target *given = options->lower.target;
    const Target *loaded = target_load(child, strcmp(given->origin, "host") == 0 ? given->name : given->origin);
    CompileOptions own = *options;
    if (loaded) { /* TVM's options may have changed these */
        Target *target = cx_copy(child, loaded, sizeof *loaded);
        target->compiler_flags = given->compiler_flags;
        target->alignment_bytes = given->alignment_bytes;
        own.lower.target = target;
    }
    return own;
}

const char *child_finish(Context *cx, Context *child)
{
    const char *error = !child ? "out of memory" : child->failed ? cx_format(cx, "%s", child->error) : NULL;
    cx_destroy(child);
    cx_should_stop(cx);
    return error;
}

static void fill(Context *cx, Tensor *tensor, const Operand *operand, bool is_filled, uint64_t seed)
{
    Cases random;
    if (operand->filling == FILLING_GIVEN && operand->given.count != (size_t)tensor_bytes(tensor))
        cx_fail(cx, "the values of `%s` are of the wrong size", tensor->name);
    else if (operand->filling == FILLING_GIVEN)
        tensor->data = operand->given.start;
    else if (!is_filled)
        tensor->data = "";
    else if (cases_random(cx, (TensorList){.items = &tensor, .count = 1}, 1, seed, &random))
        tensor->data = random.tensors.items[0]->data;
}

Graph *workload_graph(Context *cx, const Workload *workload, const Target *target, bool is_filled)
{
    SourceFile file = {.source = cx_make(cx, Source, "<layer>", workload->text)};
    if (cx->failed || !source_file_parse(cx, &file, target->instrs))
        return NULL;
    if (file.kernels.count != 1 || file.kernels.items[0]->input_count != workload->operands.count) {
        cx_fail(cx, "the layer's kernel does not take its operands");
        return NULL;
    }
    Dimensions dimensions;
    Substitution sizes = {0};
    if (!dimensions_begin(cx, (DimensionList){0}, file.sizes, &dimensions))
        return NULL;
    sizes_bind_dimensions(cx, file.kernels.items[0], &dimensions, &sizes);
    Graph *graph = cx_make(cx, Graph, .name = "workload", .instrs = file.instrs, .sizes = dimensions.open);
    Layer *layer = cx_make(cx, Layer, .name = "workload", .kernel = file.kernels.items[0]);
    if (sizes.from.count)
        layer->kernel = proc_bind_sizes(cx, layer->kernel, &sizes);
    if (cx->failed)
        return NULL;
    layer->macs = workload->macs;
    layer->has_schedule = file.schedules.count;
    if (layer->has_schedule)
        layer->schedule = file.schedules.items[0].steps;
    for (int i = 0; i < layer->kernel->params.count; i++) {
        Tensor *tensor = tensor_for_buffer(cx, layer->kernel->params.items[i]->name, layer->kernel->params.items[i]);
        vec_push(cx, i < workload->operands.count ? &layer->inputs : &layer->outputs, tensor);
        if (i >= workload->operands.count)
            vec_push(cx, &graph->outputs, tensor);
        else if (workload->operands.items[i].filling == FILLING_INPUT)
            vec_push(cx, &graph->inputs, tensor);
        else
            fill(cx, tensor, &workload->operands.items[i], is_filled, (uint64_t)i + 1);
    }
    vec_push(cx, &graph->layers, layer);
    return cx->failed ? NULL : graph;
}

const Program *program_at_largest(Context *cx, const Graph *graph, const BuildOptions *options)
{
    Program *program = program_build(cx, graph, options);
    const int64_t *sizes = program && graph->sizes.count ? sizes_choose(cx, graph, 0) : NULL;
    if (sizes)
        program->graph = graph_at_sizes(cx, graph, sizes);
    return cx->failed ? NULL : program;
}

const char *script_of_steps(Context *cx, CommandList steps)
{
    Text text = {.cx = cx};
    vec_each (step, steps)
        text_line(&text, "%s", print_command(cx, step));
    return text_string(&text);
}

static const char *script_in(Context *child, const Workload *workload, const CompileOptions *parents, const char *given,
                             Decisions *decisions)
{
    CompileOptions options = {.lower = options_for_child(child, parents).lower, .decisions = decisions};
    Graph *graph = workload_graph(child, workload, options.lower.target, false);
    if (!graph)
        return NULL;
    Layer *layer = graph->layers.items[0];
    if (given) {
        layer->has_schedule = true;
        layer->schedule = parse_commands_text(child, given);
    }
    return compile_graph(child, graph, &options, STAGE_SCHEDULED, STAGE_SCHEDULED)
               ? script_of_steps(child, layer->scheduled.steps)
               : NULL;
}

static Decision decision_copy(Context *cx, Decision decision)
{
    decision.kind = cx_format(cx, "%s", decision.kind);
    decision.name = cx_format(cx, "%s", decision.name);
    if (decision.options)
        decision.options = cx_copy(cx, decision.options, sizeof(Option) * (size_t)decision.count);
    return decision;
}

const char *workload_script(Context *cx, const Workload *workload, const CompileOptions *options, const char *given,
                            Decisions *decisions, const char **refusal)
{
    Context *child = cx_create_child(cx);
    Decisions own = decisions ? *decisions : (Decisions){0};
    const char *script = child ? script_in(child, workload, options, given, &own) : NULL;
    script = script ? cx_format(cx, "%s", script) : NULL;
    for (int i = 0; decisions && i < own.made.count; i++)
        vec_push(cx, &decisions->made, decision_copy(cx, own.made.items[i]));
    *refusal = child_finish(cx, child);
    return *refusal ? NULL : script;
}
