/* The ways into the pipeline, and its small passes. */
#include "analysis/check.h"
#include "base/file.h"
#include "compile/passes.h"
#include "graph/macs.h"
#include "ir/verify.h"
#include "ir/walk.h"
#include "lower/vector_code.h"
#include "rewrite/rewrite.h"

bool lay_over(Context *cx, Graph *graph, const CompileOptions *options)
{
    vec_each (path, options->overlay_paths) {
        const Source *source = source_read(cx, *path);
        if (!source || !frontend_overlay(cx, graph, source, options->lower.target->instrs))
            return false;
    }
    vec_each (source, options->overlay_sources)
        if (!frontend_overlay(cx, graph, *source, options->lower.target->instrs))
            return false;
    return true;
}

/* A constant gets any alignment that a kernel asks for. */
static bool check_alignments(Context *cx, const Graph *graph, const CompileOptions *options)
{
    vec_each (item, graph->layers) {
        const Layer *layer = *item;
        for (int i = 0; i < layer->kernel->params.count; i++) {
            const Buffer *param = layer->kernel->params.items[i];
            Tensor *tensor = layer_operand(layer, i);
            int bytes = tensor_alignment_bytes(graph, options, tensor);
            if (!tensor->data && param->alignment_bytes > bytes)
                return cx_fail_at(
                    cx, layer->kernel->location,
                    "%s of %s cannot have `align %d`, as it is not a constant and is only sure to have %d; "
                    "copy it to a local buffer",
                    param->name, layer->kernel->name, param->alignment_bytes, bytes);
        }
    }
    return true;
}

bool check_user_kernels(Context *cx, Graph *graph, const CompileOptions *options)
{
    (void)options;
    vec_each (layer, graph->layers)
        if ((*layer)->kernel && !(*layer)->flow && !check_layer(cx, *layer))
            return blame_layer(cx, graph, *layer);
    return true;
}

bool settle_definitions(Context *cx, Graph *graph, const CompileOptions *options)
{
    vec_each (layer, graph->layers) {
        if (!check_iterations(cx, (*layer)->kernel))
            return blame_layer(cx, graph, *layer);
        if (schedule_asks_for_rewrites((*layer)->schedule))
            (*layer)->schedule = (CommandList){(*layer)->schedule.items + 1, (*layer)->schedule.count - 1, 0};
        if (!(*layer)->macs)
            (*layer)->macs = kernel_count_macs(cx, (*layer)->kernel);
    }
    return !cx->failed && check_alignments(cx, graph, options);
}

static void count_offloaded(Context *cx, Layer *layer)
{
    if (!stmt_calls_device(layer->lowered.proc->body))
        return;
    layer->lowered.offloaded_macs = kernel_count_offloaded_macs(cx, layer->lowered.proc, layer->macs);
    bool only_moves = layer->macs && !layer->lowered.offloaded_macs && !layer->has_schedule;
    if (!only_moves)
        remarks_add(cx, &layer->remarks, remark_on_accelerator(NULL));
}

bool lower_layer(Context *cx, Layer *layer, const LowerOptions *options)
{
    LowerOptions own = *options;
    own.remarks = &layer->remarks;
    layer->lowered.proc = lower_kernel(cx, layer->lowered.hoisted, &own);
    if (!cx_should_stop(cx))
        count_offloaded(cx, layer);
    return !cx->failed;
}

/* Two nibbles share a byte, which neither the caller's tensors nor the plan of the workspace allow for. */
static bool check_constant_forms(Context *cx, const Layer *layer)
{
    const Proc *proc = layer->lowered.proc;
    vec_each (buffer, stmt_buffers(cx, proc->body)) {
        int position = buffers_find(proc->params, *buffer);
        bool is_input = position >= 0 && position < proc->input_count;
        const Tensor *input = is_input ? layer->lowered.inputs.items[position] : NULL;
        bool is_constant = input && input->data;
        if ((*buffer)->within && !(is_constant && tensor_is_within(input, (*buffer)->within)))
            return cx_fail(cx,
                           "`%s` is declared `within %d`, so it must be a constant whose elements are from -%d to %d",
                           (*buffer)->name, (*buffer)->within, (*buffer)->within, (*buffer)->within);
        if (type_is_nibble((*buffer)->type) && !is_constant)
            return cx_fail(cx, "`%s` is %s, but only constants can have 4 bits; make it a constant, or give it 8",
                           (*buffer)->name, type_name((*buffer)->type));
    }
    return true;
}

bool check_lowered_layers(Context *cx, Graph *graph, const CompileOptions *options)
{
    vec_each (layer, graph->layers) {
        cx->blame = (*layer)->lowered.proc->location;
        if ((!options->tests_instruction && !check_constant_forms(cx, *layer)) ||
            (!(*layer)->lowered.twin && !verify_proc(cx, (*layer)->lowered.proc)))
            return blame_layer(cx, graph, *layer);
        count_offloaded(cx, *layer);
    }
    return true;
}

Graph *compile_graph(Context *cx, Graph *graph, const CompileOptions *options, Stage first, Stage last)
{
    return run_passes(cx, graph, options, first == STAGE_GRAPH ? 0 : stage_last_pass(first - 1) + 1,
                      stage_last_pass(last));
}

static Graph *read_graph(Context *cx, const char *path, const Source *source, const CompileOptions *options, Stage last)
{
    ReadOptions read = {.entry = options->entry,
                        .dimensions = options->dimensions,
                        .fixed_inputs = options->fixed_inputs,
                        .strict_fp = options->lower.strict_fp,
                        .has_micro_lstm = options->has_micro_lstm,
                        .overlay_paths = options->overlay_paths,
                        .target_instrs = options->lower.target->instrs,
                        .may_stay_symbolic = last != STAGE_LOWERED};
    Graph *graph = source ? frontend_read_source(cx, source, &read) : frontend_read_file(cx, path, &read);
    if (graph && states_feed_back(cx, graph, options->feedbacks) && graph->sizes.count && options->lower.target->device)
        cx_fail(cx, "the accelerator of the target `%s` needs fixed sizes; give `%s` one value, or build for a CPU",
                options->lower.target->name, graph->sizes.items[0].name);
    return cx->failed ? NULL : graph;
}

static Graph *warn_of_unused_records(Context *cx, Graph *graph, const CompileOptions *options, int last)
{
    bool is_unused = graph && options->tuned_keys.count && last >= stage_last_pass(STAGE_SCHEDULED);
    for (int i = 0; is_unused && i < graph->layers.count; i++)
        is_unused = !graph->layers.items[i]->scheduled.is_in_database;
    if (is_unused)
        cx_warn(cx, "none of the tuning records is for a layer of this model, on %s with %d thread%s",
                options->lower.target->name, options->lower.threads, options->lower.threads == 1 ? "" : "s");
    return graph;
}

/* What a limit costs shows only in the plan, and so the result of an earlier pass is made once that is known. */
static Graph *compile_until(Context *cx, const char *path, const Source *source, const CompileOptions *given, int last)
{
    Graph *graph = read_graph(cx, path, source, given, pass_info(last).stage);
    if (!graph || !has_limit(given) || pass_info(last).stage == STAGE_GRAPH ||
        (graph->is_lone_kernel && graph->layers.items[0]->kernel->sizes.count))
        return warn_of_unused_records(cx, run_passes(cx, graph, given, 0, last), given, last);
    CompileOptions options = *given;
    void (*warn)(void *, const char *) = cx->warn;
    Graph *result = compile_within_limits(cx, graph, &options);
    bool has_strips = false; /* which are part of the schedule */
    for (int i = 0; result && i < result->layers.count; i++)
        has_strips |= result->layers.items[i]->scheduled.strip_count > 0;
    cx->warn = NULL;
    if (result && last != stage_last_pass(STAGE_LOWERED) && !(has_strips && last == stage_last_pass(STAGE_SCHEDULED)))
        result = run_passes(cx, graph, &options, 0, last);
    cx->warn = warn;
    return warn_of_unused_records(cx, result, given, last);
}

Graph *compile_file(Context *cx, const char *path, const CompileOptions *options, Stage last)
{
    return compile_until(cx, path, NULL, options, stage_last_pass(last));
}

Graph *compile_source(Context *cx, const Source *source, const CompileOptions *options, Stage last)
{
    return compile_until(cx, NULL, source, options, stage_last_pass(last));
}

const char *compile_print_after(Context *cx, const char *path, const Source *source, const CompileOptions *options,
                                int pass)
{
    const Graph *graph = compile_until(cx, path, source, options, pass);
    Stage stage = pass_info(pass).stage;
    for (int i = 0; graph && i < graph->layers.count; i++)
        stage = graph->layers.items[i]->kernel ? stage : STAGE_GRAPH;
    if (!graph)
        return NULL;
    Text text = {.cx = cx};
    text_add(&text, compile_print(cx, graph, options, stage));
    for (int i = 0; pass_chooses_vectors(pass) && i < graph->layers.count; i++)
        print_as_comment(&text, cx_format(cx, "The vectors of %s:\n%s", graph->layers.items[i]->name,
                                          vector_code_print(cx, graph->layers.items[i]->lowered.proc)));
    return text_string(&text);
}
