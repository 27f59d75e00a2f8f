/* QEMU disassembles each block when it first meets it, and then writes a line each time that it runs it:
 *
 *     IN: compute_conv_1
 *     0x000041fc:  e92d 4ff0  push.w   {r4, lr}
 *     Trace 0: 0x7fa850023440 [00800400/000041fc/00000010/ff020200] compute_conv_1
 *
 * The harness calls two empty functions where each stretch of the model starts and stops, and its response names the
 * layer of each stretch. */
#include "run/traced_cycles.h"

#include "run/exchange.h"
#include "run/pipeline_model.h"
#include "run/runner.h"
#include "run/stand_in.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct TracedBlock {
    CodeBlock code;
    bool starts, stops;
} TracedBlock;

typedef struct Trace {
    Context *cx;
    const Timings *timings;
    Map blocks;           /* by the address of QEMU's translation */
    TracedBlock *listed;  /* which the next to run is */
    TracedBlock *entered; /* it has run, unless the next line says otherwise */
    TracedBlock *previous;
    bool is_running, lacks_code;
    Vec(int64_t) stretches;
} Trace;

static void run_entered(Trace *trace)
{
    TracedBlock *block = trace->entered;
    trace->entered = NULL;
    if (!block || trace->cx->failed)
        return;
    if (block->starts && !trace->is_running)
        vec_push(trace->cx, &trace->stretches, 0);
    else if (trace->is_running && !block->stops)
        vec_last(trace->stretches) += pipeline_cycles(trace->cx, trace->timings, &trace->previous->code, &block->code);
    trace->is_running = block->starts || (trace->is_running && !block->stops);
    trace->previous = block;
}

static void list_instr(Trace *trace, const char *line)
{
    char *rest;
    uint64_t address = strtoull(line, &rest, 16);
    if (!text_starts_with(rest, ":  ") || strlen(rest) < strlen(":  e92d 4ff0  "))
        return;
    bool is_wide = isxdigit((unsigned char)rest[strlen(":  e92d ")]);
    code_block_add(trace->cx, trace->timings, &trace->listed->code, address, is_wide ? 4 : 2,
                   rest + strlen(":  e92d 4ff0  "));
}

static void read_line(void *state, const char *line)
{
    Trace *trace = state;
    if (text_starts_with(line, "Trace ") && strchr(line, ':')) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is only a key */
        const void *key = (const void *)(uintptr_t)strtoull(strchr(line, ':') + 1, NULL, 16);
        run_entered(trace);
        if (trace->listed && key)
            map_put(trace->cx, &trace->blocks, key, trace->listed);
        trace->listed = NULL;
        trace->entered = map_get(&trace->blocks, key);
        trace->lacks_code |= !trace->entered || !trace->entered->code.instrs.count;
    } else if (text_starts_with(line, "Stopped ")) {
        trace->entered = NULL;
    } else if (text_starts_with(line, "IN: ")) {
        trace->listed = cx_new(trace->cx, TracedBlock);
        trace->listed->starts = strcmp(line, "IN: tenon_harness_start") == 0;
        trace->listed->stops = strcmp(line, "IN: tenon_harness_stop") == 0;
    } else if (trace->listed && text_starts_with(line, "0x")) {
        list_instr(trace, line);
    }
}

/* Only state makes the earlier cases matter. */
static Text write_request(const Program *program, const Cases *inputs, int64_t *cases)
{
    *cases = program->graph->states.count ? inputs->count : 1;
    Text request = request_begin(program, *cases, WATCH_STRETCHES, 0);
    for (int64_t c = inputs->count - *cases; c < inputs->count; c++)
        request_add_case(&request, program, inputs, c);
    return request;
}

/* A case's stretches end with two that are no layer's: the return, and an empty one that shows what marking costs. */
static const int64_t *read_case(const Program *program, Response *response, const int64_t *stretch, const int64_t *end,
                                Timing *timing)
{
    int count = program->graph->layers.count;
    IntList layers = {0};
    for (int64_t layer; (layer = response_word(response)) >= 0 && layer <= count && !program->cx->failed;)
        vec_push(program->cx, &layers, (int)layer);
    vec_each (output, program->graph->outputs)
        response_take(response, tensor_bytes(*output));
    if (end - stretch <= layers.count)
        return NULL;
    timing->total = 0;
    memset(timing->layers, 0, sizeof *timing->layers * (size_t)(count + 1));
    for (int i = 0; i < layers.count; i++) {
        double cycles = stretch[i] > stretch[layers.count] ? (double)(stretch[i] - stretch[layers.count]) : 0;
        timing->layers[layers.items[i]] += cycles;
        timing->total += cycles;
    }
    return stretch + layers.count + 1;
}

bool program_model_cycles(const Program *program, const Cases *inputs, Timing *timing)
{
    Context *cx = program->cx;
    Trace trace = {cx, .timings = program->options.lower.target->timings};
    if (!trace.timings || timing->unit != COST_INSTRUCTIONS || !program->is_emulated ||
        !strstr(program->runner.items[0], "qemu-system-arm") || (program->stand_in && program->stand_in->is_needed))
        return !cx->failed;
    NameList runner = {0};
    vec_append(cx, &runner, program->runner);
    static const char *const logging[] = {"-d", "in_asm,exec,nochain", "-D", PROCESS_TAP_PATH};
    for (int i = 0; i < COUNT_OF(logging); i++)
        vec_push(cx, &runner, logging[i]);

    int64_t cases;
    Text request = write_request(program, inputs, &cases);
    Response response = {.cx = cx};
    double limit_seconds = cx->process_limit_seconds;
    cx->process_limit_seconds = 0; /* it is known to end, and tracing is far slower */
    response.next = runner_exchange(cx, runner, program->path, request.chars, request.length, &response.left_bytes,
                                    NULL, &(ProcessTap){read_line, &trace});
    cx->process_limit_seconds = limit_seconds;

    Timing *modelled =
        cx_make(cx, Timing, COST_CYCLES, .layers = cx_array(cx, double, program->graph->layers.count + 1),
                .stack_bytes = timing->stack_bytes, .cycle_model = trace.timings->source);
    const int64_t *stretch = trace.lacks_code ? NULL : trace.stretches.items;
    for (int64_t c = 0; c < cases && stretch && !cx->failed; c++)
        stretch = read_case(program, &response, stretch, trace.stretches.items + trace.stretches.count, modelled);
    if (stretch)
        timing->modelled = modelled;
    else if (!cx->failed)
        cx_warn(cx, "there are no cycles, since they need an image with symbols and a QEMU that disassembles Arm code");
    return !cx->failed;
}

bool program_cost(const Program *program, const Cases *inputs, double seconds, Timing *timing)
{
    if (program_time(program, inputs, seconds, timing) && program_model_cycles(program, inputs, timing) &&
        timing->modelled)
        *timing = *timing->modelled;
    return !program->cx->failed;
}
