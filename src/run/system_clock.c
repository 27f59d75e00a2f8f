#include "run/system_clock.h"

#include "run/exchange.h"

#include <math.h>
#include <string.h>

enum { MOST_RUNS = 2, EMULATOR_SLOWDOWN = 20, WORD_BYTES = sizeof(int64_t) };

/* What one pass says of one run, for the next pass. */
typedef struct Stream {
    const void *data;
    int64_t bytes;
} Stream;

typedef struct Measuring {
    Context *cx;
    const Program *program;
    const Cases *inputs;
    int runs, parts; /* the parts are the layers, and what follows the last */
    int64_t output_bytes, calls[MOST_RUNS];
    Stream streams[MOST_RUNS];
    const void *outputs;
    SystemTiming *system;
} Measuring;

/* `millicycles` is for the last pass. The replay is told each stream's length instead. */
static bool run_pass(Measuring *measuring, const Program *program, Watch watch, int64_t millicycles, Response *response)
{
    Text request = request_begin(program, measuring->runs, watch, 0);
    for (int run = 0; run < measuring->runs; run++) {
        Stream stream = measuring->streams[run];
        request_add_case(&request, program, measuring->inputs, measuring->inputs->count - 1);
        if (watch == WATCH_RECORD)
            continue;
        request_add_word(&request, watch == WATCH_REPLAY ? stream.bytes : millicycles);
        text_append(&request, stream.data, (size_t)stream.bytes);
    }
    return request_send(program, request, false, response);
}

static bool record(Measuring *measuring)
{
    Response response;
    run_pass(measuring, measuring->program, WATCH_RECORD, 0, &response);
    for (int run = 0; run < measuring->runs && !measuring->cx->failed; run++) {
        const uint8_t *start = response.next;
        for (int64_t bytes = 1; bytes && !measuring->cx->failed; response_take(&response, bytes)) {
            measuring->calls[run] = response_word(&response);
            response_take(&response, (int64_t)2 * WORD_BYTES);
            bytes = response_word(&response);
        }
        measuring->streams[run] = (Stream){start, response.next - start};
        for (int i = 0; i < measuring->parts; i++)
            measuring->system->layers[i].device_cycles = response_word(&response);
        measuring->outputs = response_take(&response, measuring->output_bytes);
    }
    return !measuring->cx->failed;
}

/* Two machines' libraries may round a function of floats differently. */
static bool has_floats(const Graph *graph)
{
    vec_each (layer, graph->layers)
        vec_each (output, (*layer)->outputs)
            if (type_is_float((*output)->type))
                return true;
    return false;
}

static bool replay(Measuring *measuring, const Program *counted)
{
    Response response;
    const void *outputs = NULL;
    run_pass(measuring, counted, WATCH_REPLAY, 0, &response);
    for (int run = 0; run < measuring->runs && !measuring->cx->failed; run++) {
        int64_t bytes = measuring->calls[run] * WORD_BYTES;
        measuring->streams[run] = (Stream){response_take(&response, bytes), bytes};
        outputs = response_take(&response, measuring->output_bytes);
    }
    if (outputs && !has_floats(counted->graph) && !measuring->program->stand_in &&
        memcmp(outputs, measuring->outputs, (size_t)measuring->output_bytes) != 0)
        cx_fail(measuring->cx, "the model's results on %s, where its instructions are counted, differ from those here",
                counted->options.lower.target->cpu->summary);
    return !measuring->cx->failed;
}

static bool combine(Measuring *measuring, double cycles_per_instruction)
{
    Context *cx = measuring->cx;
    SystemTiming *system = measuring->system;
    Response response;
    run_pass(measuring, measuring->program, WATCH_COMBINE, llround(1000 * cycles_per_instruction), &response);
    for (int run = 0; run < measuring->runs && !cx->failed; run++) {
        for (Activity *layer = system->layers; layer < system->layers + measuring->parts; layer++) {
            layer->cycles = response_word(&response);
            layer->cpu_instructions = response_word(&response);
            layer->bin_cycles = response_word(&response);
            const void *bins = response_take(&response, sizeof layer->busy_cycles);
            if (bins)
                memcpy(layer->busy_cycles, bins, sizeof layer->busy_cycles);
            if (layer->cycles < 0 || layer->bin_cycles < 1)
                return cx_fail(
                    cx, "the response does not say how busy the queues were; a runner must run the image itself to "
                        "measure an accelerator");
        }
        system->device_model = response_text(&response);
        system->counters = (CounterList){0};
        for (const char *name; *(name = response_text(&response));)
            vec_push(cx, &system->counters, (TnCounter){name, response_word(&response)});
        response_take(&response, measuring->output_bytes);
    }
    return !cx->failed;
}

static void add_up(const Measuring *measuring, Timing *timing)
{
    SystemTiming *system = measuring->system;
    *timing = (Timing){COST_CYCLES, .layers = cx_array(measuring->cx, double, measuring->parts), .system = system};
    Activity *rest = &system->layers[measuring->parts - 1];
    if (rest > system->layers) { /* it goes to the last layer, so that the layers add up to the whole */
        rest[-1].cycles += rest->cycles;
        rest[-1].device_cycles += rest->device_cycles;
        rest[-1].cpu_instructions += rest->cpu_instructions;
        rest--;
    }
    for (const Activity *layer = system->layers; layer <= rest; layer++) {
        timing->total += timing->layers[layer - system->layers] = (double)layer->cycles;
        system->device_cycles += layer->device_cycles;
        system->cpu_instructions += layer->cpu_instructions;
    }
}

bool system_clock_time(const Program *program, const Cases *inputs, Timing *timing)
{
    Context *cx = program->cx;
    const Target *target = program->options.lower.target;
    /* Where the device has a memory of its own for them, a first run may put the weights there. */
    Measuring measuring = {cx, program, inputs, .runs = device_staging_memory(target->device) ? MOST_RUNS : 1,
                           .parts = program->graph->layers.count + 1};
    SystemTiming *system = measuring.system = cx_new(cx, SystemTiming);
    system->layers = cx_array(cx, Activity, measuring.parts);
    vec_each (output, program->graph->outputs)
        measuring.output_bytes += tensor_bytes(*output);

    BuildOptions options = program->options;
    options.replays = true;
    options.runner = NULL;
    double limit_seconds = cx->process_limit_seconds; /* which was meant for one run beside the simulator */
    cx->process_limit_seconds = 0;
    const Program *counted = program_build(cx, program->graph, &options);
    cx->process_limit_seconds = EMULATOR_SLOWDOWN * limit_seconds;
    bool is_timed = counted && record(&measuring) && replay(&measuring, counted) &&
                    combine(&measuring, target->cycles_per_instruction);
    cx->process_limit_seconds = limit_seconds;
    if (!is_timed)
        return false;
    add_up(&measuring, timing);
    timing->cycle_model =
        cx_format(cx, "the CPU is %s, at %g cycle%s for each instruction; the device has %s", target->cpu->summary,
                  target->cycles_per_instruction, target->cycles_per_instruction == 1 ? "" : "s", system->device_model);
    return true;
}
