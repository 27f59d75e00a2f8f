/* Running, verifying and measuring a compiled model. */
#include "api/handles.h"

#include "base/text.h"
#include "graph/flow.h"
#include "graph/sizes.h"
#include "report/report.h"
#include "run/publish.h"
#include "run/replacement.h"
#include "run/traced_cycles.h"
#include "run/verify.h"

#include <math.h>

enum { LONGEST_BENCH_SECONDS = 86400 };

/* Builds the program if there is none yet, and sets it to run at the graph's sizes. */
static bool prepare_program(TnModel *model, const Graph *sized, int64_t cases)
{
    Context *cx = model->context->cx;
    SizeStream stream =
        sized->kept_sizes.count ? sizes_of_stream(cx, model->graph, sized->size_values, cases) : (SizeStream){0};
    const Program *built =
        model->program || cx->failed ? model->program : program_build(cx, model->graph, &model->build);
    if (cx->failed)
        return false;
    Program *program = cx_copy(cx, built, sizeof *built);
    program->graph = sized;
    program->stream = stream;
    model->program = program;
    return true;
}

static const Graph *graph_at(const TnModel *model, const int64_t *sizes)
{
    return sizes && model->graph->sizes.count ? graph_at_sizes(model->context->cx, model->graph, sizes) : model->graph;
}

/* Sizes at which the state has room for all the cases; or else there is only one. */
static const int64_t *choose_for_stream(Context *cx, const Graph *graph, uint64_t seed, int64_t *cases)
{
    enum { MOST_TRIES = 16, LEAST = 1 };
    for (int tries = 0; graph->kept_sizes.count && tries <= MOST_TRIES && !cx->failed; tries++) {
        const int64_t *sizes = sizes_choose(cx, graph, tries < MOST_TRIES ? seed + 2 * (uint64_t)tries : LEAST);
        if (sizes)
            sizes_of_stream(cx, graph, sizes, *cases);
        if (!sizes || !cx_take_refusal(cx))
            return sizes;
    }
    if (graph->kept_sizes.count && !cx->failed) {
        cx_warn(cx, "the state's sizes allow no stack of %lld cases, so there is only one", (long long)*cases);
        *cases = 1;
    }
    return sizes_choose(cx, graph, seed);
}

const TnTensor *const *api_random_inputs(TnModel *model, int64_t cases, uint64_t seed)
{
    Context *cx = model->context->cx;
    if (cases < 1)
        cx_fail_as(cx, ERROR_BAD_ARGUMENT, "the number of cases must be at least 1, not %lld", (long long)cases);
    Cases random;
    const Graph *sized = graph_at(model, choose_for_stream(cx, model->graph, seed, &cases));
    bool is_drawn = !cx->failed && api_has_reached(model, TN_STAGE_LOWERED) &&
                    cases_random(cx, sized->inputs, cases, seed, &random) &&
                    (!program_checks_positions(sized) ||
                     (prepare_program(model, sized, cases) && program_fit_positions(model->program, &random)));
    return is_drawn ? api_tensors(cx, random.tensors) : NULL;
}

TnStatus tn_model_random_inputs(TnModel *model, int64_t cases, uint64_t seed, const TnTensor *const **inputs)
{
    const TnTensor *const *drawn = api_random_inputs(model, cases, seed);
    if (drawn)
        *inputs = drawn;
    return api_finish(model->context);
}

/* Checks the inputs before the compiler is started, as that takes far longer. */
static bool prepare_to_run(TnModel *model, const TnTensor *const *inputs, int count, Cases *cases)
{
    Context *cx = model->context->cx;
    TensorList tensors = {0};
    NameList origins = {0};
    for (int i = 0; i < count; i++) {
        if (!inputs[i]->tensor->data)
            return cx_fail_as(cx, ERROR_BAD_ARGUMENT, "%s has no data", inputs[i]->origin);
        vec_push(cx, &tensors, inputs[i]->tensor);
        vec_push(cx, &origins, inputs[i]->origin);
    }
    const Graph *sized = model->graph;
    if (api_has_reached(model, TN_STAGE_LOWERED) && sized->sizes.count && count == sized->inputs.count)
        sized = graph_at(model, sizes_from_shapes(cx, sized, tensors, origins));
    return !cx->failed && cases_of_inputs(cx, sized, tensors, origins, cases) &&
           prepare_program(model, sized, cases->count);
}

/* To check or to time a model, zeros of any length will do for its state. */
static bool starts_empty(Context *cx, const Graph *sized)
{
    vec_each (kept, sized->kept_sizes)
        if (kept->grows && sized->size_values[kept->position])
            return cx_fail(cx, "the inputs make `%s` %lld, but the state starts empty",
                           sized->sizes.items[kept->position].name, (long long)sized->size_values[kept->position]);
    return true;
}

TnStatus tn_model_run(TnModel *model, const TnTensor *const *inputs, int count, const TnTensor *const **outputs)
{
    Cases given, results;
    if (prepare_to_run(model, inputs, count, &given) && starts_empty(model->context->cx, model->program->graph) &&
        program_count(model->program, &given, &results, &model->counters))
        *outputs = api_tensors(model->context->cx, results.tensors);
    return api_finish(model->context);
}

TnStatus tn_list_counters(const TnModel *model, const TnCounter **counters, int *count)
{
    *counters = model->counters.items;
    *count = model->counters.count;
    return TN_OK;
}

static void verify_replacement(void *observed, const Replacement *replacement)
{
    replacement_verify(replacement, observed);
}

/* What a kernel replaces is gone from the finished graph, so the first passes run again. */
static void verify_replacements(const TnModel *model, const Cases *inputs)
{
    Observed observed;
    TnModel early = *model;
    early.stage = TN_STAGE_LOOPS;
    early.compile.dimensions = (DimensionList){0};
    vec_each (dimension, model->compile.dimensions)
        if (!dimension->is_open)
            vec_push(model->context->cx, &early.compile.dimensions, *dimension);
    for (int i = 0; i < model->graph->sizes.count; i++) {
        int64_t value = model->program->graph->size_values[i];
        if (!value || model->graph->kept_sizes.count) /* a fixed size can neither be 0 nor grow */
            return;
        vec_push(model->context->cx, &early.compile.dimensions,
                 (Dimension){model->graph->sizes.items[i].name, .size = value});
    }
    early.compile.on_replacement = verify_replacement;
    early.compile.on_replacement_user = &observed;
    if (program_observe(model->program, inputs, &observed))
        api_compile(&early, &early.compile);
}

TnStatus tn_model_verify(TnModel *model, const TnTensor *const *inputs, int count)
{
    if (model->compile.drops_unpacked)
        return api_bad_argument(model->context, "a model to verify must be compiled without tn_set_build_only");
    Cases given;
    if (!prepare_to_run(model, inputs, count, &given))
        return api_finish(model->context);
    /* An instruction that lies is the cause, and a kernel that differs only the symptom. */
    Context *cx = model->context->cx;
    if (verify_instrs(cx, model->graph, &model->build, &model->untested_instrs) &&
        verify_program(model->program, &given) && model->has_replacements)
        verify_replacements(model, &given);
    return api_finish(model->context);
}

static void add_differences(const Tensor *a, const Tensor *b, TnDifference *difference)
{
    for (int64_t i = 0; i < tensor_elements(a); i++) {
        double gap = fabs(scalar_cast(TYPE_F64, a->type, scalar_load(a->type, a->data, i)).real -
                          scalar_cast(TYPE_F64, b->type, scalar_load(b->type, b->data, i)).real);
        difference->different += gap > 0;
        difference->largest = fmax(difference->largest, gap);
        difference->mean += (gap - difference->mean) / (double)++difference->elements;
    }
}

TnStatus tn_model_compare_with_exact(TnModel *model, const TnTensor *const *inputs, int count, TnDifference *difference)
{
    Context *cx = model->context->cx;
    Cases given, own, exact;
    if (!prepare_to_run(model, inputs, count, &given))
        return api_finish(model->context);
    CompileOptions options = model->compile;
    options.requantizes_natively = false;
    const Graph *graph = api_compile(model, &options);
    const Program *program = graph ? program_build(cx, graph, &model->build) : NULL;
    *difference = (TnDifference){0};
    if (program && program_run(model->program, &given, &own) && program_run(program, &given, &exact))
        for (int i = 0; i < own.tensors.count; i++)
            add_differences(own.tensors.items[i], exact.tensors.items[i], difference);
    return api_finish(model->context);
}

int tn_model_instr_count(const TnModel *model)
{
    return instrs_to_verify(model->context->cx, model->graph).count - model->untested_instrs;
}

static TnLayerTime cost_in(CostUnit unit, double cost)
{
    return (TnLayerTime){
        .latency_us = unit == COST_MICROSECONDS ? cost : 0,
        .instructions = unit == COST_INSTRUCTIONS ? (int64_t)cost : 0,
        .cycles = unit == COST_CYCLES ? (int64_t)cost : 0,
    };
}

static void describe_remarks(Context *cx, RemarkList remarks, TnLayerTime *layer)
{
    TnRemark *described = cx_array(cx, TnRemark, remarks.count);
    for (int i = 0; i < remarks.count; i++) {
        const Remark *remark = &remarks.items[i];
        described[i] = (TnRemark){remark_kind_name(remark->kind), remark->subject, remark->why_not, remark->stage};
    }
    layer->remark_count = remarks.count;
    layer->remarks = described;
    layer->remarks_text = text_join(cx, remarks_lines(cx, remarks), "\n");
    layer->why_on_cpu = remarks_why_on_cpu(remarks);
}

static const TnMeasurement *describe_timing(const Program *program, const Timing *timing)
{
    const Graph *graph = program->graph;
    TnLayerTime *layers = cx_array(program->cx, TnLayerTime, graph->layers.count);
    TnMeasurement *measurement = cx_new(program->cx, TnMeasurement);
    TnLayerTime total = cost_in(timing->unit, timing->total);
    *measurement = (TnMeasurement){
        .latency_us = total.latency_us,
        .instructions = total.instructions,
        .cycles = timing->modelled ? (int64_t)timing->modelled->total : total.cycles,
        .is_emulated = program->is_emulated,
        .workspace_bytes = graph->workspace_bytes,
        .constant_bytes = program->constant_bytes,
        .code_bytes = program->sizes.code_bytes,
        .stack_bytes = timing->stack_bytes,
        .static_data_bytes = program->sizes.static_data_bytes,
        .has_accelerator = program->options.lower.target->device != NULL,
        .cycle_model = (timing->modelled ? timing->modelled : timing)->cycle_model,
        .layer_count = graph->layers.count,
        .layers = layers,
        .device_cycles = timing->system ? timing->system->device_cycles : 0,
        .cpu_instructions = timing->system ? timing->system->cpu_instructions : 0,
    };
    for (int i = 0; i < graph->layers.count; i++) {
        layers[i] = cost_in(timing->unit, timing->layers[i]);
        layers[i].name = graph->layers.items[i]->name;
        layers[i].macs = layer_in_all(graph->layers.items[i], graph->layers.items[i]->macs);
        layers[i].offloaded_macs = layer_in_all(graph->layers.items[i], graph->layers.items[i]->lowered.offloaded_macs);
        if (timing->modelled)
            layers[i].cycles = (int64_t)timing->modelled->layers[i];
        if (timing->system) {
            layers[i].device_cycles = timing->system->layers[i].device_cycles;
            layers[i].cpu_instructions = timing->system->layers[i].cpu_instructions;
        }
        describe_remarks(program->cx, graph->layers.items[i]->remarks, &layers[i]);
        measurement->macs += layers[i].macs;
        measurement->offloaded_macs += layers[i].offloaded_macs;
    }
    return measurement;
}

bool api_prepare_to_measure(TnModel *model, const TnTensor *const *inputs, int count, double seconds, Cases *cases)
{
    if (!(seconds >= 0 && seconds <= LONGEST_BENCH_SECONDS))
        return cx_fail_as(model->context->cx, ERROR_BAD_ARGUMENT,
                          "the time to measure for must be from 0 to %d seconds", LONGEST_BENCH_SECONDS);
    return prepare_to_run(model, inputs, count, cases);
}

TnStatus tn_model_report(TnModel *model, const TnTensor *const *inputs, int count, double seconds, const char *path)
{
    Cases given;
    if (!api_prepare_to_measure(model, inputs, count, seconds, &given))
        return api_finish(model->context);
    const char *page = report_page(model->program, &given, seconds);
    if (page)
        text_publish(model->context->cx, path, page, CHECKSUM_HTML);
    return api_finish(model->context);
}

TnStatus tn_model_bench(TnModel *model, const TnTensor *const *inputs, int count, double seconds,
                        const TnMeasurement **measurement)
{
    Cases given;
    Timing timing;
    if (api_prepare_to_measure(model, inputs, count, seconds, &given) &&
        program_time(model->program, &given, seconds, &timing) && program_model_cycles(model->program, &given, &timing))
        *measurement = describe_timing(model->program, &timing);
    return api_finish(model->context);
}
