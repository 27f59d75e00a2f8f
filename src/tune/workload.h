/* A layer by itself, as plain data that any context, or machine, can compile. */
#ifndef TENON_TUNE_WORKLOAD_H
#define TENON_TUNE_WORKLOAD_H

#include "base/file.h"
#include "compile/compile.h"
#include "run/program.h"

typedef enum Filling {
    FILLING_INPUT,  /* it is no constant */
    FILLING_GIVEN,  /* the model's own values, on whose bounds the code may depend */
    FILLING_RANDOM, /* floats, whose values matter to no schedule, and which are too many to carry about */
} Filling;

typedef struct Operand {
    Filling filling;
    Bytes given;
} Operand;

typedef struct Workload {
    const char *text; /* the user's instructions, the kernel, and the user's schedule if it has one */
    Vec(Operand) operands;
    int64_t macs;
} Workload;

Workload workload_of_layer(Context *cx, const Graph *graph, const Layer *layer);

/* Expressions belong to one context, so a child needs a target, and so instructions, of its own. */
CompileOptions options_for_child(Context *child, const CompileOptions *options);

/* Destroys the child, which is NULL for lack of memory. Returns its error, or NULL. Only an interrupt fails `cx`. */
const char *child_finish(Context *cx, Context *child);

/* A graph of the one layer, as it is after STAGE_LOOPS. NULL after an error. Without `is_filled`, it can only be
 * scheduled. */
Graph *workload_graph(Context *cx, const Workload *workload, const Target *target, bool is_filled);

const Program *program_at_largest(Context *cx, const Graph *graph, const BuildOptions *options); /* of its open sizes */

const char *script_of_steps(Context *cx, CommandList steps);

/* The steps that `decisions` lead to, or else that `given` comes to, as a script. NULL if they are refused, and then
 * `*refusal` says why. */
const char *workload_script(Context *cx, const Workload *workload, const CompileOptions *options, const char *given,
                            Decisions *decisions, const char **refusal);

#endif
