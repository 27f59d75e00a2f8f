/* The pipeline: a file becomes a graph, then kernels, then scheduled kernels, then lowered ones with a memory plan. */
#ifndef TENON_COMPILE_COMPILE_H
#define TENON_COMPILE_COMPILE_H

#include "frontend/frontend.h"
#include "lower/lower.h"
#include "schedule/schedule.h"

typedef enum Stage { STAGE_GRAPH, STAGE_LOOPS, STAGE_SCHEDULED, STAGE_LOWERED } Stage;

typedef struct CompileOptions {
    LowerOptions lower;
    const char *entry; /* NULL: the file's graph, or its only kernel */
    DimensionList dimensions;
    FixedInputList fixed_inputs; /* --const */
    NameList overlay_paths;      /* --with */
    bool requantizes_natively;
    bool drops_unpacked; /* constants, once packed; the layers' definitions can then no longer run */
    bool io_in_workspace, has_workspace_limit;
    int64_t workspace_limit_bytes;
    PoolList pools;
    Vec(const Source *) overlay_sources;
    Map tuned_scripts;    /* `compile_tuning_key` -> steps, as text */
    Map tuned_keys;       /* those, and the keys of layers that were tuned without gain */
    Decisions *decisions; /* for the tuner, whose graphs have one layer */
} CompileOptions;

/* Both return NULL after an error. `compile_source` takes `.tn` text. Before STAGE_LOWERED a lone kernel
 * may keep symbolic sizes. */
Graph *compile_file(Context *cx, const char *path, const CompileOptions *options, Stage last);
Graph *compile_source(Context *cx, const Source *source, const CompileOptions *options, Stage last);

/* Takes a graph that has had the stages before `first` on to `last`, in place. */
Graph *compile_graph(Context *cx, Graph *graph, const CompileOptions *options, Stage first, Stage last);

/* The graph, compiled as far as `stage`, as a `.tn` file that builds from any folder to the same results. */
const char *compile_print(Context *cx, const Graph *graph, const CompileOptions *options, Stage stage);

/* All that the best schedule of a scheduled layer depends on. */
const char *compile_tuning_key(Context *cx, const Layer *layer, const LowerOptions *options);
/* A kernel that computes the layer's sum alone, and so can replace it; NULL if the layer has no such part. */
const Proc *layer_sum_kernel(Context *cx, Layer *layer, const char *result_name);

#endif
