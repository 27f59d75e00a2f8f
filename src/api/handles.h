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
    NameList link_paths;
    const char *runner;
    FirmwareOptions firmware;
    Project project;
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
    const Source *source; /* NULL if it came from the file */
    CompileOptions compile;
    BuildOptions build;
    Project project;
    TnStage stage;
    const Graph *graph;
    const TnTensor *const *inputs, *const *outputs;
    const Program *program; /* once it has been needed */
    CounterList counters;   /* of the latest run */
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
TnStatus api_require_lowered(const TnModel *model);
const char *api_copy(Context *cx, const char *string);
const TnTensor *const *api_tensors(Context *cx, TensorList tensors);
const TnLoop *api_loop(const TnSchedule *owner, const Stmt *loop); /* NULL for NULL */

/* Keeps `changed`, a fork of the handle's schedule, unless there has been an error. */
TnStatus api_finish_steps(TnSchedule *handle, Schedule *changed);

/* A copy that later changes to `options` do not reach, with the default target if none was set. */
CompileOptions api_compile_options(const TnOptions *options);

#endif
