#include "tune/trial.h"

#include "base/file.h"
#include "base/text.h"
#include "run/compare.h"
#include "run/process.h"
#include "run/verify.h"
#include "syntax/print.h"

#include <string.h>

#define MEASURE_SECONDS 0.04
enum {
    CASES = 2,
    MOST_MACS_INTERPRETED = 20000000, /* about a second */
    SLOWDOWN_THAT_IS_A_HANG = 10,
    LEAST_LIMIT_SECONDS = 20,
};

static TensorList standing_alone(Context *cx, TensorList tensors, Map *copies, TensorList *variable)
{
    TensorList result = {0};
    vec_each (tensor, tensors) {
        Tensor *copy = map_get(copies, *tensor);
        if (!copy) {
            copy = tensor_new(cx, cx_format(cx, "t%zu", copies->count), (*tensor)->type, (*tensor)->rank,
                              (*tensor)->shape);
            copy->data = (*tensor)->data;
            map_put(cx, copies, *tensor, copy);
            if (!copy->data)
                vec_push(cx, variable, copy);
        }
        vec_push(cx, &result, copy);
    }
    return result;
}

Subject subject_of_layer(Context *cx, const Graph *graph, const Layer *layer, const CompileOptions *compile,
                         const BuildOptions *build)
{
    Graph alone = {.name = "subject", .instrs = graph->instrs};
    Layer only = {.name = layer->name,
                  .kernel = layer->kernel,
                  .has_schedule = layer->has_schedule,
                  .schedule = layer->given_schedule};
    Map copies = {0};
    only.inputs = only.kernel_inputs = standing_alone(cx, layer->kernel_inputs, &copies, &alone.inputs);
    only.outputs = standing_alone(cx, layer->outputs, &copies, &alone.outputs);
    vec_push(cx, &alone.layers, &only);
    const char *text = compile_print(cx, &alone, compile, STAGE_LOOPS);
    Source *source = cx_new(cx, Source);
    *source = (Source){layer->name, text};
    return (Subject){.name = layer->name, .source = source, .compile = compile, .build = build, .macs = layer->macs};
}

/* Expressions belong to one context, so the child reads the target, and so its instructions, for itself. */
static CompileOptions options_in(Context *child, const Subject *subject)
{
    CompileOptions options = {.lower = subject->compile->lower};
    options.lower.target = target_load(child, options.lower.target->origin);
    return options;
}

/* Returns the child's error, if any, in the parent's memory. */
static const char *finish(Context *cx, Context *child)
{
    const char *error = !child ? "out of memory" : child->failed ? cx_format(cx, "%s", child->error) : NULL;
    cx_destroy(child);
    cx_should_stop(cx);
    return error;
}

const char *trial_script(Context *cx, const Subject *subject, Decisions *decisions)
{
    Context *child = cx_create_child(cx);
    const char *script = NULL;
    if (child) {
        Decisions made = {.wanted_in_order = decisions->wanted_in_order};
        CompileOptions options = options_in(child, subject);
        options.decisions = &made;
        const Graph *graph = child->failed ? NULL : compile_source(child, subject->source, &options, STAGE_SCHEDULED);
        Text text = {.cx = cx};
        for (int i = 0; graph && graph->layers.count == 1 && i < graph->layers.items[0]->schedule.count; i++)
            text_line(&text, "%s", print_command(child, &graph->layers.items[0]->schedule.items[i]));
        script = text_string(&text);
        decisions->made = (DecisionList){0};
        vec_each (decision, made.made)
            vec_push(cx, &decisions->made, (Decision){.count = decision->count});
    }
    return finish(cx, child) ? NULL : script;
}

static void keep_outputs(Context *cx, Subject *subject, const Cases *outputs)
{
    vec_each (output, outputs->tensors) {
        void *copy = cx_alloc_data(cx, (size_t)tensor_bytes(*output));
        if (copy)
            vec_push(cx, &subject->expected, memcpy(copy, (*output)->data, (size_t)tensor_bytes(*output)));
    }
}

static void compare_outputs(Context *child, const Subject *subject, const Cases *outputs)
{
    for (int i = 0; i < outputs->tensors.count; i++) {
        const Tensor *output = outputs->tensors.items[i];
        int64_t terms = CASES * subject->macs / (tensor_elements(output) + 1);
        double tolerance = subject->compile->lower.strict_fp ? 0 : compare_tolerance(output->type, terms + 1);
        const char *difference = compare_tensors(child, output, output->data, subject->expected.items[i], tolerance, 0);
        if (difference)
            cx_fail(child, "it differs from the untuned schedule: %s", difference);
    }
}

static void measure_in(Context *cx, Context *child, Subject *subject, const char *script, double *cost)
{
    CompileOptions options = options_in(child, subject);
    const char *overlay = cx_format(child, "schedule \"*\" {\n%s}\n", script);
    vec_push(child, &options.overlay_sources, source_from_bytes(child, "candidate", overlay, strlen(overlay)));
    const Graph *graph = child->failed ? NULL : compile_source(child, subject->source, &options, STAGE_LOWERED);
    BuildOptions build = {.lower = options.lower,
                          .name = "subject",
                          .link_paths = subject->build->link_paths,
                          .runner = subject->build->runner,
                          .skips_cache = true};
    const Program *program = graph ? program_build(child, graph, &build) : NULL;
    Cases inputs, outputs;
    Timing timing;
    if (!program || !cases_random(child, graph->inputs, CASES, 0, &inputs) || !program_run(program, &inputs, &outputs))
        return;
    if (subject->expected.count)
        compare_outputs(child, subject, &outputs);
    else if (subject->macs > MOST_MACS_INTERPRETED || verify_program(program, &inputs))
        keep_outputs(cx, subject, &outputs);
    if (!child->failed && program_time(program, &inputs, MEASURE_SECONDS, &timing)) {
        subject->unit = timing.unit;
        *cost = timing.total;
    }
}

const char *trial_measure(Context *cx, Subject *subject, const char *script, double *cost)
{
    Context *child = cx_create_child(cx);
    double start = process_clock_seconds();
    if (child) {
        child->process_limit_seconds = subject->limit_seconds;
        measure_in(cx, child, subject, script, cost);
    }
    if (subject->limit_seconds == 0)
        subject->limit_seconds = LEAST_LIMIT_SECONDS + SLOWDOWN_THAT_IS_A_HANG * (process_clock_seconds() - start);
    return finish(cx, child);
}
