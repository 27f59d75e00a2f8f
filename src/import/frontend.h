/* Reading a model or a `.tn` file into a graph, and laying the user's own schedules and kernels over it. */
#ifndef TENON_IMPORT_FRONTEND_H
#define TENON_IMPORT_FRONTEND_H

#include "graph/graph.h"

typedef struct Dimension {
    const char *name;
    int64_t size;
    bool is_open; /* then it may be anything from `least` to `size` */
    int64_t least;
    const char *spelling; /* its name in `.tn`, if a file declares it */
} Dimension;
typedef Vec(Dimension) DimensionList;

/* An input of the model that --const replaces by an array. */
typedef struct FixedInput {
    const char *name, *path;
} FixedInput;
typedef Vec(FixedInput) FixedInputList;

typedef struct ReadOptions {
    const char *entry; /* NULL: the file's graph, or its only kernel */
    DimensionList dimensions;
    FixedInputList fixed_inputs;
    NameList overlay_paths;
    Vec(const Proc *) supplied_kernels; /* those of the overlays, once a model's reader needs them */
    InstrList target_instrs;            /* kernels may call these as well as the file's own */
    bool strict_fp, has_micro_lstm;
    bool may_stay_symbolic; /* a lone kernel's sizes need not be bound */
} ReadOptions;

/* Both return NULL after an error. A file's format is found from its content. */
Graph *frontend_read_file(Context *cx, const char *path, const ReadOptions *options);
Graph *frontend_read_source(Context *cx, const Source *source, const ReadOptions *options);

/* Adds the file's instructions to the graph, and sets `schedule` or `replacement` in the layers that it names. */
bool frontend_overlay(Context *cx, Graph *graph, const Source *source, InstrList target_instrs);

/* Fails, naming the options that would bind the sizes that the kernel still has. */
bool refuse_unbound_sizes(Context *cx, const Proc *kernel);

/* What a kernel or a schedule can name: the user's instructions, then those of the target that they do not hide. */
InstrList instrs_visible(Context *cx, InstrList own, InstrList target_instrs);

#endif
