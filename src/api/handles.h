/* What is behind the handles of tenon.h. */
#ifndef TENON_API_HANDLES_H
#define TENON_API_HANDLES_H

#include "compile/compile.h"
#include "run/program.h"
#include "run/project.h"
#include "schedule/schedule.h"
#include "tenon.h"

struct TnContext {
    Context *cx;
    const char *error;
};

struct TnOptions {
    TnContext *context;
    CompileOptions compile; /* its target is NULL until one is set */
    const char *name;
    const struct PathRead *reads_before; /* its creation */
    NameList link_paths, compiler;
    const char *runner;
    FirmwareOptions firmware;
    TnProject project;
    TnPassReport *on_pass;
    void *on_pass_user;
};

struct TnTensor {
    Context *cx;
    Tensor *tensor;
    const char *origin; /* for messages */
};

struct TnModel {
    TnContext *context;
    const char *path;
    NameList paths_read;
    NameList compiled_from; /* the C compiler's inputs, for the latest library */
    const Source *source;   /* NULL if it came from the file */
    CompileOptions compile;
    BuildOptions build;
    TnProject project;
    TnStage stage;
    const Graph *graph;
    bool has_replacements;
    const TnTensor *const *inputs, *const *outputs;
    const Program *program; /* once it has been needed */
    CounterList counters;   /* of the latest run */
    int untested_instrs;    /* by the latest verification, as the emulator lacks their opcodes */
};

struct TnSchedule {
    TnOptions options; /* to compile its source with */
    const char *path;
    InstrList instrs;   /* the user's own */
    const Proc *kernel; /* before any step */
    Schedule *schedule; /* replaced, never changed, so that a refusal has nothing to undo */
};

struct TnLoop {
    const TnSchedule *owner;
    const Expr *var;
};

/* Each public function ends with one of these. They move any error from the `Context` to `tn_error`. */
TnStatus api_finish(TnContext *context);
TnStatus api_bad_argument(TnContext *context, const char *format, ...) PRINTF_LIKE(2);

const Graph *api_compile(const TnModel *model, const CompileOptions *options); /* its input, to its stage */
CompileOptions api_timing_passes(const TnOptions *options,
                                 CompileOptions compile);  /* from now on, if that was asked for */
bool api_has_reached(const TnModel *model, TnStage stage); /* else it fails, as a bad argument */
const TnTensor *const *api_random_inputs(TnModel *model, int64_t cases, uint64_t seed); /* NULL after an error */
bool api_prepare_to_measure(TnModel *model, const TnTensor *const *inputs, int count, double seconds, Cases *cases);
const char *api_copy(Context *cx, const char *string);
const char *const *api_names(Context *cx, NameList names); /* ending with NULL */
const TnTensor *const *api_tensors(Context *cx, TensorList tensors);
const TnLoop *api_loop(const TnSchedule *owner, const Stmt *loop); /* NULL for NULL */

/* Keeps `changed`, a fork of the handle's schedule, unless there has been an error. */
TnStatus api_finish_steps(TnSchedule *handle, Schedule *changed);
const Proc *api_current_kernel(const TnSchedule *handle); /* with the checks of positions, which steps leave out */

/* A copy that later changes to `options` do not reach, with the default target if none was set. */
CompileOptions api_compile_options(const TnOptions *options);

#endif
