#include "report/peak.h"

#include "base/text.h"
#include "compile/compile.h"
#include "graph/macs.h"

#include <string.h>

enum { PROBE_ROWS = 48, PROBE_COLUMNS = 64, PROBE_TERMS = 128, LARGEST_SIZE = 4096 };

static Substitution sizes_as(Context *cx, const Proc *meaning, const int64_t *values)
{
    Substitution sizes = {0};
    for (int i = 0; i < meaning->sizes.count; i++)
        substitution_add(cx, &sizes, meaning->sizes.items[i], expr_index(cx, values[i]));
    return sizes;
}

static bool allows(Context *cx, const Instr *instr, const int64_t *values)
{
    Substitution sizes = sizes_as(cx, instr->meaning, values);
    return expr_is_int(expr_substitute(cx, instr->precondition, &sizes), 1);
}

/* At the largest powers of two that it allows. */
static double macs_per_cycle(Context *cx, const Instr *instr)
{
    int count = instr->meaning->sizes.count;
    int64_t *values = cx_array(cx, int64_t, count);
    bool is_allowed = false;
    for (int64_t size = 1; size <= LARGEST_SIZE && !is_allowed; size *= 2) {
        for (int i = 0; i < count; i++)
            values[i] = size;
        is_allowed = allows(cx, instr, values);
    }
    for (int i = 0; i < count && is_allowed; i++) {
        while (values[i] <= LARGEST_SIZE && allows(cx, instr, values))
            values[i] *= 2;
        values[i] /= 2;
    }
    Substitution sizes = sizes_as(cx, instr->meaning, values);
    const Expr *cost = instr->cost_cycles ? expr_substitute(cx, instr->cost_cycles, &sizes) : expr_index(cx, 1);
    const Proc *bound = is_allowed ? proc_bind_sizes(cx, instr->meaning, &sizes) : NULL;
    int64_t cycles;
    if (cx_take_refusal(cx) || !bound || !expr_get_int(cost, &cycles) || cycles < 1)
        return 0;
    return (double)kernel_count_macs(cx, bound) / (double)cycles;
}

Peak described_peak(Context *cx, const Target *target)
{
    Peak peak = {0, ""};
    vec_each (instr, target->instrs) {
        double rate = (*instr)->queue ? macs_per_cycle(cx, *instr) : 0;
        if (rate > peak.macs_per_unit)
            peak = (Peak){rate, cx_format(cx, "the description's cost for %s", (*instr)->meaning->name)};
    }
    return peak;
}

static const char *probe_text(Context *cx, const Target *target, Type type)
{
    const char *data = type_is_float(type) ? type_name(type) : target->prefers_unsigned_data ? "u8" : "i8";
    const char *weight = type_is_float(type) ? data : "i8", *sum = type_is_float(type) ? data : "i32";
    const char *x = cx_format(cx, "x: %s[%d, %d]", data, PROBE_ROWS, PROBE_TERMS);
    const char *w = cx_format(cx, "w: %s[%d, %d]", weight, PROBE_COLUMNS, PROBE_TERMS);
    const char *y = cx_format(cx, "y: %s[%d, %d]", sum, PROBE_ROWS, PROBE_COLUMNS);
    return cx_format(cx,
                     "kernel fill() -> (%s) { w[j, k] = %s((j + k) %% 5) }\n"
                     "kernel product(%s, %s) -> (%s) { y[i, j] = sum[k < %d](%s(x[i, k]) * %s(w[j, k])) }\n"
                     "graph peak(%s) -> (%s) { w = fill()  y = product(x, w) }\n",
                     w, weight, x, w, y, PROBE_TERMS, sum, sum, x, y);
}

/* A CPU's description has no costs, so its peak is what the rules reach on a product that stays in the nearest cache.
 */
static Peak measured_peak(const Program *model, Type type, double seconds)
{
    Context *cx = model->cx;
    BuildOptions build = {model->options.lower, .link_paths = model->options.link_paths,
                          .runner = model->options.runner};
    build.lower.threads = 1;
    const char *text = probe_text(cx, build.lower.target, type);
    const Source *source = source_from_bytes(cx, "peak", text, strlen(text));
    const Graph *graph =
        source ? compile_source(cx, source, &(CompileOptions){.lower = build.lower}, STAGE_LOWERED) : NULL;
    const Program *program = graph ? program_build(cx, graph, &build) : NULL;
    Cases inputs;
    Timing timing = {0};
    if (program && cases_random(cx, graph->inputs, 1, 0, &inputs))
        program_time(program, &inputs, seconds, &timing);
    const char *error = cx->error;
    if (cx_take_refusal(cx)) /* a board may have no room for it */
        cx_warn(cx, "the page gives no fractions of the peak, which could not be measured: %s", error);
    if (error || timing.total <= 0)
        return (Peak){0, ""};
    int threads = model->options.lower.threads;
    return (Peak){PROBE_ROWS * PROBE_COLUMNS * PROBE_TERMS / timing.total * threads,
                  cx_format(cx, "measured on a %d × %d × %d product of %s%s", PROBE_ROWS, PROBE_COLUMNS, PROBE_TERMS,
                            type_name(type), threads > 1 ? ", times the threads" : "")};
}

const Peak *const *peaks_of_layers(const Program *program, const Timing *timing, double seconds)
{
    Context *cx = program->cx;
    LayerList layers = program->graph->layers;
    const Peak **results = cx_array(cx, const Peak *, layers.count);
    Peak *by_type = cx_array(cx, Peak, TYPE_COUNT);
    for (int i = 0; i < layers.count && !cx->failed; i++) {
        const Layer *layer = layers.items[i];
        if (!layer->macs || !layer->inputs.count || timing->layers[i] <= 0)
            continue;
        Type type = layer->inputs.items[0]->type;
        type = type_is_float(type) ? type : TYPE_I8;
        Peak *peak = &by_type[type];
        if (!peak->source)
            *peak = timing->system ? described_peak(cx, program->options.lower.target)
                                   : measured_peak(program, type, seconds);
        double rate = (double)layer_costed_macs(layer, timing) / timing->layers[i];
        if (rate > peak->macs_per_unit && peak->macs_per_unit > 0)
            *peak = (Peak){rate, cx_format(cx, "what %s reaches", layer->name)};
        results[i] = peak->macs_per_unit > 0 ? peak : NULL;
    }
    return results;
}
