/* The pipeline: a file becomes a graph, then kernels, then scheduled kernels, then lowered ones with a memory plan. */
#ifndef TENON_COMPILE_COMPILE_H
#define TENON_COMPILE_COMPILE_H

#include "import/frontend.h"
#include "import/states.h"
#include "lower/lower.h"
#include "schedule/schedule.h"

typedef enum Stage { STAGE_GRAPH, STAGE_LOOPS, STAGE_SCHEDULED, STAGE_LOWERED } Stage;

/* The user's kernel, where it has just been fitted in; or what the rewrites have made of one. */
typedef struct Replacement {
    const Layer *layer;
    const Proc *original; /* what it stands for, with parameters of the same types unless `is_rewrite` */
    bool is_rewrite;
    LayerList followers; /* a chain of elementwise layers that read nothing but its result */
} Replacement;

typedef struct CompileOptions {
    LowerOptions lower;
    const char *entry; /* NULL: the file's graph, or its only kernel */
    DimensionList dimensions;
    FixedInputList fixed_inputs; /* --const */
    FeedbackList feedbacks;      /* --state */
    NameList overlay_paths;      /* --with */
    bool requantizes_natively;
    bool has_micro_lstm;    /* --lstm micro */
    int weight_bits;        /* --weights: 16, 8 or 4; 0 leaves them as they are */
    bool tests_instruction; /* so inputs may be what only constants otherwise can: nibbles, or `within` a size */
    bool drops_unpacked;    /* constants, once packed; the layers' definitions can then no longer run */
    bool io_in_workspace, has_workspace_limit;
    int64_t workspace_limit_bytes;
    PoolList pools;
    bool keeps_all_plain; /* to meet a limit, no layer gets a fast algorithm */
    Map plain_layers;     /* or only these get none, by name */
    Vec(const Source *) overlay_sources;
    Map tuned_scripts;                             /* `compile_tuning_key` -> steps, as text */
    Map tuned_keys;                                /* those, and the keys of layers that were tuned without gain */
    Decisions *decisions;                          /* for the tuner, whose graphs have one layer */
    void (*on_pass)(void *user, const char *name); /* called as each ends; or NULL */
    void *on_pass_user;
    void (*on_replacement)(void *user, const Replacement *replacement); /* it may fail; or NULL */
    void *on_replacement_user;
} CompileOptions;

/* Passes are numbered in the order in which they run. */
typedef struct PassInfo {
    const char *name, *summary;
    Stage stage; /* the first that needs it */
} PassInfo;

int pass_count(void);
PassInfo pass_info(int pass);

/* Both return NULL after an error. `compile_source` takes `.tn` text. Before STAGE_LOWERED a lone kernel
 * may keep symbolic sizes. */
Graph *compile_file(Context *cx, const char *path, const CompileOptions *options, Stage last);
Graph *compile_source(Context *cx, const Source *source, const CompileOptions *options, Stage last);

/* What `compile_print` gives straight after a pass. Without `source` it reads the file. NULL after an error. */
const char *compile_print_after(Context *cx, const char *path, const Source *source, const CompileOptions *options,
                                int pass);

/* Takes a graph that has had the stages before `first` on to `last`, in place. It may exceed the limits. */
Graph *compile_graph(Context *cx, Graph *graph, const CompileOptions *options, Stage first, Stage last);

/* `check_proc` on the layer's kernel, knowing the bounds of its integer constants. */
bool check_layer(Context *cx, Layer *layer);

const Proc *lower_kernel(Context *cx, const Proc *proc, const LowerOptions *options); /* NULL after an error */

/* The graph, compiled as far as `stage`, as a `.tn` file that builds from any folder to the same results. */
const char *compile_print(Context *cx, const Graph *graph, const CompileOptions *options, Stage stage);

/* All that the best schedule of a scheduled layer depends on. */
const char *compile_tuning_key(Context *cx, const Layer *layer, const LowerOptions *options);
/* That, or the layer's key in an older database if `records` lacks it. */
const char *compile_record_key(Context *cx, const Layer *layer, const LowerOptions *options, const Map *records);
/* A kernel that computes the layer's sum alone, and so can replace it; NULL if the layer has no such part. */
const Proc *layer_sum_kernel(Context *cx, Layer *layer, const char *result_name);

#endif
