/* Tenon: a tensor compiler that writes plain C.
 *
 * Every handle and string belongs to a context, and lasts until that is destroyed. A context serves one thread at a
 * time; separate contexts share nothing. Strings that are passed in are copied. A function that returns a status other
 * than TN_OK leaves its message in `tn_error`, its results unset, and the context and its handles fit for use.
 *
 * No function replaces a file that the context has read for a model, nor one of the user's: see docs/files.md. */
#ifndef TENON_H
#define TENON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef struct TnContext TnContext;
typedef struct TnOptions TnOptions;
typedef struct TnTensor TnTensor;
typedef struct TnModel TnModel;
typedef struct TnSchedule TnSchedule;
typedef struct TnLoop TnLoop;

typedef enum TnStatus {
    TN_OK,
    TN_FAILED,       /* the input was refused, a check failed, or the system could not do it */
    TN_BAD_ARGUMENT, /* the call makes no sense, whatever the files hold */
    TN_INTERRUPTED,
} TnStatus;

const char *tn_version(void);

/* Contexts */

TnContext *tn_context_create(void); /* NULL if there is no memory */
void tn_context_destroy(TnContext *context);
const char *tn_error(const TnContext *context); /* of the latest failure; "" if there has been none */

/* Receives a message, which lasts as long as the context. Without one, warnings are dropped. */
typedef void TnReport(void *user, const char *message);
void tn_on_warning(TnContext *context, TnReport *report, void *user);

/* Makes the call in progress, or else the next long one, stop soon and clean up. Safe in a signal handler, and from
 * another thread. */
void tn_interrupt(TnContext *context);
void tn_clear_interrupt(TnContext *context); /* withdraws one that came too late to stop anything */

/* An ending for a message about an unknown word: "; did you mean `split`?", or else a list of the choices. */
const char *tn_suggest(TnContext *context, const char *word, const char *const *choices, int count);

/* The nearest thing to `text` that can be a name in `.tn`. */
const char *tn_valid_name(TnContext *context, const char *text);

/* Targets */

typedef struct TnTargetInfo {
    const char *name;
    const char *summary;
    const char *missing; /* what this machine lacks in order to run its code, or NULL */
} TnTargetInfo;

TnStatus tn_list_targets(TnContext *context, const TnTargetInfo **targets, int *count);

/* Options. A model keeps those that it was compiled with. */

TnOptions *tn_options_create(TnContext *context);
TnStatus tn_set_target(TnOptions *options, const char *name_or_path); /* default: "host" */
TnStatus tn_set_name(TnOptions *options, const char *c_name);         /* default: from the file's name */
TnStatus tn_set_threads(TnOptions *options, int64_t threads);         /* default: 1 */
TnStatus tn_set_entry(TnOptions *options, const char *name);          /* default: the graph, or the only kernel */
TnStatus tn_set_lstm(TnOptions *options, const char *arithmetic);     /* in TFLite: "litert" (default) or "micro" */
TnStatus tn_set_weights(TnOptions *options, const char *type);        /* "f16", "int8" or "int4": see docs/weights.md */
TnStatus tn_set_requantize(TnOptions *options, const char *requantize); /* "exact" (default) or "native" */
TnStatus tn_set_strict_fp(TnOptions *options, bool strict_fp);          /* floating point as written: default false */
TnStatus tn_set_io_in_workspace(TnOptions *options, bool io_in_workspace); /* default: false */
/* Saves memory by keeping weights only as the C needs them. Such a model cannot be verified or tuned. */
TnStatus tn_set_build_only(TnOptions *options, bool build_only);
TnStatus tn_set_workspace_limit(TnOptions *options, int64_t bytes); /* default: none */
TnStatus tn_bind_dim(TnOptions *options, const char *name, int64_t size);
TnStatus tn_open_dim(TnOptions *options, const char *name, int64_t least, int64_t most); /* given at each run */
TnStatus tn_fix_input(TnOptions *options, const char *name, const char *path); /* makes that input a constant */
/* Feeds an output back as the next run's input. A `*` in both stands for the same text. */
TnStatus tn_add_state(TnOptions *options, const char *output, const char *input);
TnStatus tn_add_overlay(TnOptions *options, const char *path); /* a `.tn` file to lay over the input */
TnStatus tn_add_link(TnOptions *options, const char *path);    /* the user's C source, object or library */
/* The command that runs a compiled model, in place of the target's own way: see docs/firmware.md. */
TnStatus tn_set_runner(TnOptions *options, const char *command);
TnStatus tn_set_compiler(TnOptions *options, const char *command); /* in place of CC, or of the target's own */

/* An overlay as text, which `path` names in messages. These are laid after those that are files. */
TnStatus tn_add_overlay_text(TnOptions *options, const char *path, const char *text);

/* Options for firmware: see docs/firmware.md. A limit of 0 is none; pools are given fastest first. */

typedef enum TnProject { TN_PROJECT_NONE, TN_PROJECT_CMAKE, TN_PROJECT_ZEPHYR, TN_PROJECT_ARDUINO } TnProject;

TnStatus tn_set_project(TnOptions *options, TnProject project);
TnStatus tn_set_constant_section(TnOptions *options, const char *section);
TnStatus tn_set_workspace_section(TnOptions *options, const char *section);
TnStatus tn_add_pool(TnOptions *options, const char *name, int64_t limit_bytes);
TnStatus tn_add_constant_pool(TnOptions *options, const char *name, int64_t limit_bytes);

/* An option of Apache TVM's executor or runtime, as a target string spells it: "executor" and "aot", "unpacked-api" and
 * "1". It adds TVM's interface to what is built. `tn_set_target` takes whole target strings. */
TnStatus tn_set_tvm_option(TnOptions *options, const char *key, const char *value);

/* Tensors: dense and row-major. A dtype is named as in NumPy: "int8", "float32". */

/* The data is not copied, and must last as long as the tensor is used. */
TnStatus tn_tensor_wrap(TnContext *context, const char *dtype, int rank, const int64_t *shape, const void *data,
                        const TnTensor **tensor);
TnStatus tn_tensor_load(TnContext *context, const char *path, const TnTensor **tensor); /* .npy, or a .npz of one */

/* Writes all the files, or none. A path that ends in .npz may be given for several tensors, which it holds by name;
 * one in .bin or .raw gets the bare elements; any other is a .npy file. */
TnStatus tn_tensors_save(TnContext *context, const TnTensor *const *tensors, const char *const *paths, int count);

const char *tn_tensor_name(const TnTensor *tensor);
const char *tn_tensor_dtype(const TnTensor *tensor);
const char *tn_tensor_type_text(const TnTensor *tensor); /* as in `.tn`: "i8[1, 12]" */
int tn_tensor_rank(const TnTensor *tensor);
const int64_t *tn_tensor_shape(const TnTensor *tensor);             /* -1 for a size that is open */
int64_t tn_tensor_elements(const TnTensor *tensor);                 /* at most */
const void *tn_tensor_data(const TnTensor *tensor);                 /* NULL for a model's declarations */
double tn_tensor_element(const TnTensor *tensor, int64_t position); /* NaN if there is none */

/* Models. A lone kernel is a model of one layer. */

typedef enum TnStage { TN_STAGE_GRAPH, TN_STAGE_LOOPS, TN_STAGE_SCHEDULED, TN_STAGE_LOWERED } TnStage;

/* Compiles as far as `stage`. A model must be TN_STAGE_LOWERED to be built, run, verified or measured.
 * `text` is `.tn`; its `path` names it in messages, and is what the paths in it are relative to. */
TnStatus tn_compile_file(const TnOptions *options, const char *path, TnStage stage, TnModel **model);
TnStatus tn_compile_text(const TnOptions *options, const char *path, const char *text, TnStage stage, TnModel **model);

TnStatus tn_model_print(TnModel *model, const char **text); /* its stage, as a `.tn` file */
const char *tn_model_name(const TnModel *model);
bool tn_model_is_native(const TnModel *model);   /* this process can load it, and call NAME_run on tensors */
bool tn_model_is_loadable(const TnModel *model); /* the same, but it may need NAME_reset first */
bool tn_model_keeps_state(const TnModel *model);
int tn_model_layer_count(const TnModel *model);
int tn_model_instr_count(const TnModel *model); /* those that the user declared or the code calls */
const TnTensor *const *tn_model_inputs(const TnModel *model, int *count);
const TnTensor *const *tn_model_outputs(const TnModel *model, int *count);

/* A size that is open, as NAME_run takes it. */
typedef struct TnSize {
    const char *name;
    int64_t min, max;
} TnSize;

TnStatus tn_list_sizes(const TnModel *model, const TnSize **sizes, int *count);
const char *tn_model_size_text(const TnModel *model, const TnTensor *declared, int axis); /* "384", "P + S" */

/* What the shapes of the inputs, which outputs may follow, make of the sizes: a value for each, and the declarations of
 * the inputs and then the outputs at those. The tensors' elements are not read. `before` is NULL, or the values
 * of the last run since a reset, which give the length of a state that only an output shows. */
TnStatus tn_model_find_sizes(TnModel *model, const int64_t *before, const TnTensor *const *tensors, int count,
                             const int64_t **values, const TnTensor *const **declared);

/* An output whose size depends on the data is padded with zeros to its bound. The last few outputs are then counts. */
int tn_model_extra_output_count(const TnModel *model);

/* The outputs of `tn_model_run` without that padding. Those of a stack of cases stay as they are. */
TnStatus tn_model_trim_outputs(const TnModel *model, const TnTensor *const *outputs, const TnTensor *const **trimmed);

/* The passes of the pipeline, in the order in which they run. Their names may change from release to release. */
typedef struct TnPassInfo {
    const char *name, *summary;
    TnStage stage; /* the first that needs it */
} TnPassInfo;

TnStatus tn_list_passes(TnContext *context, const TnPassInfo **passes, int *count);

/* Compiles as far as the end of a pass, and prints the result as `.tn`. If `text` is NULL it reads the file. */
TnStatus tn_print_after_pass(const TnOptions *options, const char *path, const char *text, const char *pass,
                             const char **printed);

/* Hears of each pass as it ends. To meet a limit on the workspace, the passes may run more than once. */
typedef void TnPassReport(void *user, const char *pass, double seconds);
TnStatus tn_on_pass(TnOptions *options, TnPassReport *report, void *user);

/* The type and shape of a built-in operator's result. `call` is as in a graph, less its tensors: "conv(stride=2)".
 * The inputs' elements are not read. */
TnStatus tn_infer_operator(TnContext *context, const char *call, const TnTensor *const *inputs, int count,
                           const TnTensor **result);

typedef struct TnLayerInfo {
    const char *name;
    const char *op; /* the built-in operator that it calls, or NULL */
} TnLayerInfo;

TnStatus tn_list_layers(const TnModel *model, const TnLayerInfo **layers, int *count);

/* A kernel that can replace the layer's sum alone, with an output called `result_name`; "" if the layer is no sum.
 * The model must be at TN_STAGE_LOOPS. */
TnStatus tn_print_layer_sum(const TnModel *model, const char *layer, const char *result_name, const char **text);

typedef enum TnEmit { TN_EMIT_C, TN_EMIT_STATIC, TN_EMIT_SHARED, TN_EMIT_MLF, TN_EMIT_OBJECT } TnEmit;

/* Writes NAME.c, NAME.h and NAME.json, and libNAME.a, libNAME.so or NAME.tar if asked; or, on failure, nothing. */
TnStatus tn_model_build(TnModel *model, TnEmit emit, const char *folder);

/* One model to build, which stores equal constants once and has `NAME_MODEL_run` for each of these. They are lowered,
 * in one context, for one target. It takes the first one's options for firmware and linking. */
TnStatus tn_join_models(TnModel *const *models, int count, const char *c_name, TnModel **joined);

/* Puts a copy of a built file at `path`. What is there is replaced only if it is empty, or a text that Tenon wrote and
 * nobody has edited, or if the caller knows it for an earlier output. */
TnStatus tn_publish_file(TnContext *context, const char *built, const char *path, bool is_earlier_output);

/* Writes a rule for make: NAME.c in `folder` depends on each file that was read for the model or its options. */
TnStatus tn_model_write_dependencies(TnModel *model, const char *folder, const char *path);

/* These take one tensor for each input, in declaration order. Inputs with an extra leading axis are a stack of cases,
 * and the outputs are stacked alike. The model is compiled with CC and CFLAGS, cached, and run in another process. */

/* Each path is a .npy, a .npz that holds the input by name, or a .bin or .raw of its elements. */
TnStatus tn_model_load_inputs(TnModel *model, const char *const *paths, int count, const TnTensor *const **inputs);
/* The same, where a raw file may also hold a stack of `raw_cases`. */
TnStatus tn_model_load_cases(TnModel *model, const char *const *paths, int count, int64_t raw_cases,
                             const TnTensor *const **inputs);
/* Open sizes are the largest for the seed 0, the least for 1, and otherwise random. */
TnStatus tn_model_random_inputs(TnModel *model, int64_t cases, uint64_t seed, const TnTensor *const **inputs);
TnStatus tn_model_run(TnModel *model, const TnTensor *const *inputs, int count, const TnTensor *const **outputs);

typedef struct TnCounter {
    const char *name;
    int64_t value;
} TnCounter;

/* What an accelerator's simulator counted in the latest `tn_model_run`; nothing for other targets. */
TnStatus tn_list_counters(const TnModel *model, const TnCounter **counters, int *count);

/* TN_FAILED, naming the first kernel and element that differ, unless the code agrees with the reference interpreter.
 * Before that, it tests the C of each instruction against its meaning, and names the one that lies. */
TnStatus tn_model_verify(TnModel *model, const TnTensor *const *inputs, int count);

typedef struct TnDifference {
    int64_t elements, different; /* in all the outputs */
    double largest, mean;        /* of the absolute differences */
} TnDifference;

/* How the outputs differ from those of the same model with exact requantisation. */
TnStatus tn_model_compare_with_exact(TnModel *model, const TnTensor *const *inputs, int count,
                                     TnDifference *difference);

/* Something that was considered for a layer. */
typedef struct TnRemark {
    const char *kind;    /* "accelerator", "instruction", "form" or "vectors" */
    const char *subject; /* such as the instruction's name */
    const char *why_not; /* NULL if it is used */
    const char *stage;   /* NULL if it is about the whole layer */
} TnRemark;

typedef struct TnLayerTime {
    const char *name;
    double latency_us;
    int64_t instructions, cycles;
    int64_t macs;
    int64_t offloaded_macs; /* those that the target's accelerator does */
    const char *why_on_cpu; /* NULL, unless there is one and the layer does not use it */
    int remark_count;
    const TnRemark *remarks;
    const char *remarks_text;                /* the same as a few lines, for people */
    int64_t device_cycles, cpu_instructions; /* as in TnMeasurement */
} TnLayerTime;

/* Times are the best seen. A target measures one of time, instructions and cycles, and the others are 0. */
typedef struct TnMeasurement {
    double latency_us;
    int64_t instructions, cycles;
    bool is_emulated; /* so `latency_us` is the emulator's, and says little about the real machine */
    int64_t macs, workspace_bytes, constant_bytes;
    int64_t code_bytes, stack_bytes; /* 0 if unknown */
    int64_t static_data_bytes;       /* writable; known if `code_bytes` is */
    bool has_accelerator;
    int64_t offloaded_macs;
    const char *cycle_model; /* if set, `cycles` are modelled under these assumptions, and include an accelerator's */
    int layer_count;
    const TnLayerTime *layers;
    int64_t device_cycles, cpu_instructions; /* with a `cycle_model`; the first is `cycles` were the CPU free */
} TnMeasurement;

TnStatus tn_model_bench(TnModel *model, const TnTensor *const *inputs, int count, double seconds,
                        const TnMeasurement **measurement);

/* Measures the model, and writes one HTML page with its graph, times, workspace, schedules and C. */
TnStatus tn_model_report(TnModel *model, const TnTensor *const *inputs, int count, double seconds, const char *path);

/* A sweep compiles and measures the model for each combination of values of its target's parameters. */
typedef struct TnParameter {
    const char *name;
    const int64_t *values;
    int count;
} TnParameter;

typedef struct TnSweep {
    const TnParameter *parameters;
    int parameter_count;
    const TnTensor *const *inputs; /* NULL for random ones: so many `cases` (0: one) from this `seed` */
    int input_count;
    int64_t cases;
    uint64_t seed;
    double seconds;        /* for each design, where time is measured */
    const char *page_path; /* NULL, or where to write the plot and the table as HTML */
    TnReport *report;      /* NULL, or what receives a line as each design begins */
    void *user;
} TnSweep;

typedef struct TnDesign {
    const char *name, *target; /* "DIM=8", and "gemmini:DIM=8" for `tn_set_target` */
    const int64_t *values;     /* one for each parameter */
    const char *refusal;       /* if set, why there are no figures */
    const char *unit;          /* of the cost: "cycles", "instructions" or "latency_us" */
    double cost;
    int64_t macs, offloaded_macs, workspace_bytes, constant_bytes;
    const char *bottleneck, *costliest_layer;
    double bottleneck_share; /* of the cost */
    const char *cycle_model; /* as in TnMeasurement; the rest are 0 without one */
    int64_t device_cycles, cpu_instructions, traffic_bytes;
    double utilisation; /* the accelerator's multiply-adds, over the most that it could do in those cycles */
} TnDesign;

/* The model need only be compiled to TN_STAGE_LOOPS. */
TnStatus tn_model_sweep(TnModel *model, const TnSweep *sweep, const TnDesign **designs, int *design_count);

/* Quantising: see docs/quantize.md. */
typedef struct TnKeep {
    const char *layers;    /* a name, in which `*` matches any text */
    const char *precision; /* "int8", "int16" or "float" */
} TnKeep;

typedef struct TnQuantizing {
    const TnTensor *const *calibration; /* a stack of cases for each input */
    int input_count;
    const TnKeep *kept; /* of those that match a layer, the last counts */
    int kept_count;
    bool has_int8_io;
    const char *path; /* NULL, or where to write the graph */
} TnQuantizing;

/* Errors are root mean squares, relative to those of the float values. */
typedef struct TnLayerError {
    const char *name, *precision;
    const char *why_float;               /* NULL unless it computes in float */
    double weight_error, rounding_error; /* its own */
    double total_error;                  /* with that of the layers before it */
} TnLayerError;

typedef struct TnQuantized {
    const char *text; /* the graph, as `.tn` */
    const TnLayerError *layers;
    int layer_count;
} TnQuantized;

/* The model must be compiled to TN_STAGE_GRAPH. It is calibrated on its target. */
TnStatus tn_model_quantize(TnModel *model, const TnQuantizing *quantizing, const TnQuantized **quantized);

/* Tuning. A layer that has a record in the database takes its schedule from there. */
TnStatus tn_set_database(TnOptions *options, const char *path);

/* Makes a schedule of a lone kernel, in place of the rules, with `tn_choose` for each number that it leaves open.
 * Returns its steps as `.tn`, which are copied at once; or NULL if these numbers give none. */
typedef struct TnChoices TnChoices;
typedef const char *TnSpace(void *user, TnChoices *choices);
int tn_choose(TnChoices *choices, const int64_t *values, int count); /* a position; the first is the untuned one */

/* Hears of a candidate that has been measured: what `tn_choose` answered wherever there were several values, and its
 * microseconds, instructions or cycles. These are negative if it failed. */
typedef void TnTrialReport(void *user, const int *picks, int count, double cost);

typedef struct TnTuning {
    const char *database_path; /* made if absent; a search resumes from what it holds */
    double seconds;
    int64_t most_trials;           /* 0: as many as the time allows */
    const char *export_path;       /* NULL, or where to write the winners as a `.tn` for `tn_add_overlay` */
    TnReport *report;              /* NULL, or what receives a line for each trial and a summary */
    void *user;                    /* for the callbacks */
    int64_t most_trials_per_layer; /* 0: no limit */
    uint64_t seed;
    TnSpace *space;            /* or NULL */
    const char *const *layers; /* the only ones to tune, with those like them, and then NULL; NULL for all */
    TnTrialReport *on_trial;   /* or NULL */
} TnTuning;

/* `model` was compiled without a database. What a search has found is kept, however it ends. */
TnStatus tn_model_tune(TnModel *model, const TnTuning *tuning);

typedef struct TnTuningTask {
    const char *name; /* of the first of the layers that are alike */
    int uses;
} TnTuningTask;

/* For a model from TN_STAGE_SCHEDULED on. The text is an overlay with the schedules that it took from its database. */
TnStatus tn_list_tuning_tasks(const TnModel *model, const TnTuningTask **tasks, int *count);
TnStatus tn_print_tuned_schedules(const TnModel *model, const char **text);
const char *tn_target_name(const TnOptions *options); /* as records have it: never "host" */

/* The same search, with the measuring left to the caller. A job is bytes that hold all that it needs, for `tn_job_run`
 * in any process, on any machine with this version of Tenon. It holds C, so run only those of a tuner that you trust.
 * Any number may be out at once, and come back in any order. */
typedef struct TnTuner TnTuner;

typedef struct TnJob {
    int64_t number;
    const void *bytes;
    size_t size_bytes;
} TnJob;

TnStatus tn_tuner_begin(TnModel *model, const TnTuning *tuning, TnTuner **tuner);

/* The job lasts until the next call. It is NULL if there is nothing to do before one comes back; so if none is out,
 * the search is over. */
TnStatus tn_tuner_ask(TnTuner *tuner, const TnJob **job);
TnStatus tn_tuner_tell(TnTuner *tuner, int64_t number, const void *result, size_t size_bytes);
TnStatus tn_tuner_lose(TnTuner *tuner, int64_t number, const char *reason); /* it is asked again, a few times */
TnStatus tn_tuner_end(TnTuner *tuner); /* reports and exports, whether or not the search is over */

/* `maybe_runner` takes the place of the model's. If this machine cannot do the job, the result says so. */
TnStatus tn_job_run(TnContext *context, const void *job, size_t job_bytes, const char *maybe_runner,
                    const void **result, size_t *result_bytes);

/* Schedules. A step either keeps the kernel's answer, or is refused and changes nothing.
 *
 * Stages, buffers and instructions go by their names. A loop has a handle, which stays with it wherever later steps
 * move it, until one replaces it. A "place" is the name of a stage, or `tn_loop_name` of a loop. */

/* `text` is `.tn` with any instructions and the kernel, which `tn_set_entry` chooses if there are several. Sizes that
 * the options do not bind stay symbolic. If the text has a schedule for the kernel, its steps are the first. */
TnStatus tn_schedule_begin(const TnOptions *options, const char *path, const char *text, TnSchedule **schedule);

/* Any number of steps as they are written in `.tn`; if one is refused, none is kept. */
TnStatus tn_apply_steps(TnSchedule *schedule, const char *steps);
TnStatus tn_apply_rules(TnSchedule *schedule); /* the steps that the target's rules choose */

TnStatus tn_print_kernel(const TnSchedule *schedule, const char **text); /* as it is now, with every loop written out */
TnStatus tn_print_trace(const TnSchedule *schedule, const char **text);  /* the steps so far, as a `schedule` block */
TnStatus tn_print_source(const TnSchedule *schedule, const char **text); /* a `.tn` file: instructions, kernel, steps */

/* With the options that the schedule began with. For others, give `tn_print_source` to `tn_compile_text`. */
TnStatus tn_compile_schedule(const TnSchedule *schedule, TnStage stage, TnModel **model);

TnStatus tn_find_loop(TnSchedule *schedule, const char *name, const TnLoop **loop); /* "i", or "y.i" */
const char *tn_loop_name(const TnLoop *loop);                                       /* as of now; "" once it is gone */
int64_t tn_loop_extent(const TnLoop *loop); /* -1 if it is not constant, or is gone */

/* Adds the instructions of `text` to those that steps can name. */
TnStatus tn_declare_instrs(TnSchedule *schedule, const char *path, const char *text);

typedef struct TnBuffer {
    const char *name, *dtype;
    int rank;
    const char *const *shape; /* as in `.tn`: "16", "N", "N + 2" */
} TnBuffer;

typedef struct TnBuffers {
    const TnBuffer *items;
    int count;
} TnBuffers;

typedef struct TnStageInfo {
    const char *name;
    const char *parent; /* the stage that holds it, or NULL */
    int loop_count;
    const TnLoop *const *loops; /* those around it, outermost first */
    TnBuffers reads, writes;    /* in order of first use */
    bool is_reduction;          /* and not yet taken apart */
} TnStageInfo;

const char *tn_kernel_name(const TnSchedule *schedule);
bool tn_name_is_free(const TnSchedule *schedule, const char *name); /* for a step's result */
TnStatus tn_list_parameters(const TnSchedule *schedule, TnBuffers *inputs, TnBuffers *outputs);
TnStatus tn_list_stages(const TnSchedule *schedule, const TnStageInfo **stages, int *count); /* in the text's order */

/* One part of a `.tn` text. Its lists end with NULL, or are NULL. */
typedef struct TnPart {
    const char *kind; /* "instr", "kernel" or "schedule" */
    const char *name;
    const char *text;                /* without an instruction's `declare` clauses */
    const char *body;                /* an instruction's C, a kernel's statements, or a schedule's steps */
    const char *const *declarations; /* the C of those clauses */
    const char *const *memories;     /* of an instruction's arrays, or a kernel's local buffers; "" is main memory */
    bool writes_main_memory;         /* of an instruction */
} TnPart;

/* It checks only the syntax. `maybe_name` renames the kernel, its schedule and its opaque instructions, or without a
 * kernel the instruction. `maybe_moves` has pairs of memories, and ends with NULL: a buffer in the first of a pair
 * moves to the second. */
TnStatus tn_list_parts(const TnOptions *options, const char *text, const char *maybe_name,
                       const char *const *maybe_moves, const TnPart **parts, int *count);

/* The primitives, as docs/schedules.md describes them. A pointer for a resulting loop may be NULL, and so may a
 * parameter that starts with `maybe_`. `name` is what to call a new stage or buffer; NULL gives the default. */

TnStatus tn_split_loop(TnSchedule *schedule, const TnLoop *loop, int64_t factor, const TnLoop **outer,
                       const TnLoop **inner);
TnStatus tn_split_loop_into(TnSchedule *schedule, const TnLoop *loop, int64_t parts, const TnLoop **outer,
                            const TnLoop **inner);
/* The results are the outer x and y, then the inner x and y. */
TnStatus tn_tile_loops(TnSchedule *schedule, const TnLoop *x, const TnLoop *y, int64_t x_factor, int64_t y_factor,
                       const TnLoop *results[4]);
TnStatus tn_fuse_loops(TnSchedule *schedule, const TnLoop *const *loops, int count, const TnLoop **fused);
TnStatus tn_merge_loops(TnSchedule *schedule, const TnLoop *const *loops, int count, const TnLoop **merged);
TnStatus tn_reorder_loops(TnSchedule *schedule, const TnLoop *const *loops, int count);
TnStatus tn_unroll_loop(TnSchedule *schedule, const TnLoop *loop);
TnStatus tn_vectorize_loop(TnSchedule *schedule, const TnLoop *loop);
TnStatus tn_parallelize_loop(TnSchedule *schedule, const TnLoop *loop);
TnStatus tn_roll_loop(TnSchedule *schedule, const TnLoop *loop);
TnStatus tn_interleave_loop(TnSchedule *schedule, const TnLoop *loop);
TnStatus tn_pad_loop(TnSchedule *schedule, const TnLoop *loop);
/* There is one more piece than `count`. */
TnStatus tn_partition_loop(TnSchedule *schedule, const TnLoop *loop, const int64_t *lengths, int count,
                           const TnLoop **pieces);
TnStatus tn_peel_first(TnSchedule *schedule, const TnLoop *loop, int64_t iterations, const TnLoop **head);
TnStatus tn_peel_last(TnSchedule *schedule, const TnLoop *loop, int64_t iterations, const TnLoop **tail);
TnStatus tn_fission_loop(TnSchedule *schedule, const TnLoop *loop, const char *after_place, const TnLoop **second);
TnStatus tn_add_unit_loop(TnSchedule *schedule, const char *place, const TnLoop **loop);
TnStatus tn_blockize_loop(TnSchedule *schedule, const TnLoop *loop, const char *name);
TnStatus tn_bind_loop(TnSchedule *schedule, const TnLoop *loop, const char *thread);
/* One phase for each statement of the loop, and likewise one turn. */
TnStatus tn_pipeline_loop(TnSchedule *schedule, const TnLoop *loop, const int64_t *phases, const int64_t *maybe_order,
                          int count);
TnStatus tn_move_before(TnSchedule *schedule, const char *place, const char *other_place);
TnStatus tn_move_after(TnSchedule *schedule, const char *place, const char *other_place);

/* `maybe_into` is "target" or "tile". */
TnStatus tn_decompose_reduction(TnSchedule *schedule, const char *stage, const TnLoop *maybe_loop,
                                const char *maybe_into);
TnStatus tn_rfactor(TnSchedule *schedule, const TnLoop *loop, const char *name);
TnStatus tn_decompose_padding(TnSchedule *schedule, const char *stage, const TnLoop *loop, const char *name);
TnStatus tn_pad_einsum(TnSchedule *schedule, const char *stage, const int64_t *multiples, int count);
TnStatus tn_make_unsigned(TnSchedule *schedule, const char *buffer, const char *stage);
TnStatus tn_compute_at(TnSchedule *schedule, const char *stage, const TnLoop *loop);
TnStatus tn_reverse_compute_at(TnSchedule *schedule, const char *stage, const TnLoop *loop);
TnStatus tn_inline(TnSchedule *schedule, const char *stage);
TnStatus tn_reverse_inline(TnSchedule *schedule, const char *stage);

/* About a copy of a buffer. Any field may be NULL. */
typedef struct TnStaging {
    const char *name;
    const char *stage; /* the one that is to use the copy */
    const TnLoop *at;
    const char *memory;
    const char *type; /* as in `.tn`: "i16" */
} TnStaging;

TnStatus tn_cache_read(TnSchedule *schedule, const char *buffer, const TnStaging *maybe_staging);
TnStatus tn_cache_write(TnSchedule *schedule, const char *buffer, const TnStaging *maybe_staging);
TnStatus tn_pack(TnSchedule *schedule, const char *buffer, const TnLoop *const *loops, int count,
                 const TnStaging *maybe_staging);
TnStatus tn_extract(TnSchedule *schedule, const char *stage, int part, const TnLoop *const *loops, int count,
                    const char *maybe_memory, const char *name);
TnStatus tn_reindex(TnSchedule *schedule, const char *buffer, const char *stage, const char *name);
TnStatus tn_set_scope(TnSchedule *schedule, const char *buffer, const char *memory);
TnStatus tn_storage_align(TnSchedule *schedule, const char *buffer, int dimension, int64_t factor, int64_t offset);
/* `map` is as in `.tn`: "[i, j] -> [j / 4, i, j % 4]". */
TnStatus tn_transform_layout(TnSchedule *schedule, const char *buffer, const char *map, const char *name);
TnStatus tn_remap(TnSchedule *schedule, const char *stage, const char *map);
TnStatus tn_rolling_buffer(TnSchedule *schedule, const char *buffer, const TnLoop *maybe_at);
TnStatus tn_double_buffer(TnSchedule *schedule, const char *buffer);
TnStatus tn_prefetch(TnSchedule *schedule, const char *buffer, const TnLoop *loop, int64_t ahead,
                     const TnLoop *maybe_spread);

TnStatus tn_tensorize(TnSchedule *schedule, const TnLoop *loop, const char *instr, const char *maybe_reset_instr);

/* `tile` is rows, columns and depth, in the blocks of the accelerator's instruction. */
TnStatus tn_offload(TnSchedule *schedule, const char *stage, const int64_t tile[3], int64_t panel, bool keep_weights,
                    int64_t copies, bool gather_data);

/* `tile` is rows, periods, blocks and depth: see docs/vta.md. */
TnStatus tn_offload_lines(TnSchedule *schedule, const char *stage, const int64_t tile[4]);

/* TVMScript, which is parsed and never executed: see docs/tvmscript.md. The functions above take it wherever they take
 * a `.tn` kernel; these translate it. `text` may be indented as a whole. A name that a function does not bind is looked
 * for among the assignments at the top level (`M = 128`, `shape = (4, M)`, `dtype = "int8"`), before or after it. */

/* A block's buffers in TVM's order, which is that of `T.reads` and `T.writes` if it has them. Each list ends with NULL.
 */
typedef struct TnScriptBlock {
    const char *name;
    const char *const *reads, *const *writes;
} TnScriptBlock;

typedef struct TnScriptKernel {
    const char *name; /* of the kernel in `text` */
    const char *text; /* `.tn`: an instruction for each external call, then the kernel */
    int argument_count;
    const char *const *arguments; /* the function's parameters, in its own order, named as in `text` */
    /* For each of the kernel's inputs and then outputs, its position among `arguments`, or -1 for a constant.
     * An argument that is updated in place is both an input and an output. One that is a size is neither. */
    int parameter_count;
    const int *positions;
    int constant_count;
    const TnTensor *const *constants; /* of `T.allocate_const`: the values of the last inputs */
    int block_count;
    const TnScriptBlock *blocks;
    const char *symbol; /* its `global_symbol`, or NULL */
    bool has_noalias;   /* without it, TVM lets a caller pass one array twice: see tn_print_in_place */
} TnScriptKernel;

/* The names of the text's functions. It checks only the syntax, so it also takes an intrinsic's implementation. */
TnStatus tn_script_functions(TnContext *context, const char *path, const char *text, const char *const **names,
                             int *count);
TnStatus tn_script_kernel(TnContext *context, const char *path, const char *text, const char *maybe_function,
                          const TnScriptKernel **kernel);

/* The two functions of a `TensorIntrin`, each the only one in its text, as an instruction in `.tn`. */
TnStatus tn_script_instr(TnContext *context, const char *name, const char *description_path, const char *description,
                         const char *implementation_path, const char *implementation, const char **text);

/* The kernel as it is now, as `.tn`, for a call in which this input and this output are one array. */
TnStatus tn_print_in_place(const TnSchedule *schedule, const char *input, const char *output, const char **text);

/* The kernel whose callers pass `parameter` as its `copy` is laid out, which transform_layout has just made. */
TnStatus tn_print_with_parameter(const TnSchedule *schedule, const char *parameter, const char *copy,
                                 const char **text);

/* The kernel as it is now, as one function. The inputs in `constant_names` are written as `T.allocate_const`.
 * `maybe_order` names all the other parameters, in the order wanted, and ends with NULL. */
TnStatus tn_print_script(const TnSchedule *schedule, const char *const *maybe_order, const char *const *constant_names,
                         const TnTensor *const *constants, int constant_count, const char **text);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
