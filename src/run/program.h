/* A model compiled into a program of its own, so that a crash or a sanitizer's report in it cannot harm the caller.
 *
 *     Graph *graph = compile_source(cx, source, &compile_options, STAGE_LOWERED);
 *     Program *program = program_build(cx, graph, &(BuildOptions){compile_options.lower, .link_paths = links});
 *     cases_random(cx, graph->inputs, 4, seed, &inputs);
 *     program_run(program, &inputs, &outputs); */
#ifndef TENON_RUN_PROGRAM_H
#define TENON_RUN_PROGRAM_H

#include "graph/sizes.h"
#include "run/cases.h"
#include "run/object_file.h"
#include "run/toolchain.h"
#include "tenon.h"

typedef struct Program {
    Context *cx;
    const Graph *graph; /* to run a model with open sizes, put in the result of `graph_at_sizes` */
    const Graph *open;  /* the one that was built */
    SizeStream stream;  /* empty unless its state has sizes */
    BuildOptions options;
    const char *path;
    NameList runner;
    int64_t constant_bytes;
    ObjectSizes sizes;        /* zeros if unknown */
    bool is_emulated;         /* it runs under the target's own runner */
    bool has_counters;        /* of an accelerator's simulator */
    bool is_measured;         /* and not run for its results */
    struct StandIn *stand_in; /* NULL unless its emulator may lack an opcode */
} Program;

/* In the order of the response's codes. */
typedef enum CostUnit { COST_MICROSECONDS, COST_INSTRUCTIONS, COST_CYCLES } CostUnit;

enum { ACTIVITY_BINS = 1024, CPU_QUEUE = MAX_QUEUES };

/* One layer on a CPU and its accelerator, from the CPU's entering it to its leaving. */
typedef struct Activity {
    int64_t cycles, device_cycles, cpu_instructions, bin_cycles;
    int64_t busy_cycles[CPU_QUEUE + 1][ACTIVITY_BINS];
} Activity;

typedef Vec(TnCounter) CounterList;

typedef struct SystemTiming {
    int64_t device_cycles, cpu_instructions;
    Activity *layers;
    CounterList counters;     /* the simulator's, of the run that was measured */
    const char *device_model; /* what the simulator assumed */
} SystemTiming;

/* The least costs seen. */
typedef struct Timing {
    CostUnit unit;
    double total, *layers;
    int64_t stack_bytes;           /* 0 if unknown */
    const SystemTiming *system;    /* NULL unless an accelerator was simulated */
    const char *cycle_model;       /* with it, all that was assumed */
    const struct Timing *modelled; /* cycles beside these instructions, or NULL: see run/traced_cycles.h */
} Timing;

/* From the cache, if it is there. NULL after an error, such as a target that this machine cannot run. */
Program *program_build(Context *cx, const Graph *graph, const BuildOptions *options);

const Graph *program_graph_of_case(const Program *program, int64_t which_case); /* NULL after an error */

bool program_checks_positions(const Graph *graph);

/* Narrows the random integers that positions depend on, until the program accepts them, and those that the length of
 * a loop depends on. */
bool program_fit_positions(const Program *program, const Cases *inputs);

bool program_run(const Program *program, const Cases *inputs, Cases *outputs);

/* The same, with the totals of an accelerator's simulator, if there is one. */
bool program_count(const Program *program, const Cases *inputs, Cases *outputs, CounterList *counters);

/* The layers that ran in one case, but for markers, with their outputs as they were just then. */
typedef struct LayerCall {
    int layer;
    void **outputs;
} LayerCall;
typedef Vec(LayerCall) LayerCallList;

/* One for each case. NULL after an error. */
const LayerCallList *program_trace(const Program *program, const Cases *inputs, Cases *outputs);

/* `written` gets every layer's outputs, in order, as they were when it had last run; or zeros. */
bool program_watch(const Program *program, const Cases *inputs, Cases *written, Cases *outputs);

/* Repeats the last case for about so long. */
bool program_time(const Program *program, const Cases *inputs, double seconds, Timing *timing);

#endif
