/* The `tenon` command. It uses nothing of the library but tenon.h. The first failure ends it, through `finish`. */
#ifndef TENON_CLI_CLI_H
#define TENON_CLI_CLI_H

#include "tenon.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef enum Exit { EXIT_OK, EXIT_REFUSED, EXIT_USAGE } Exit;

typedef enum CommandId {
    BUILD,
    RUN,
    VERIFY,
    BENCH,
    SHOW,
    TUNE,
    REPORT,
    SWEEP,
    QUANTIZE,
    TARGETS,
    PASSES,
    COMMAND_COUNT
} CommandId;

typedef enum OptionId {
    OPTION_FOLDER,
    OPTION_EMIT,
    OPTION_DEPFILE,
    OPTION_STAGE,
    OPTION_AFTER,
    OPTION_TIME_PASSES,
    OPTION_INPUT,
    OPTION_OUTPUT,
    OPTION_SEED,
    OPTION_CASES,
    OPTION_SECONDS,
    OPTION_JSON,
    OPTION_PARAMETER,
    OPTION_CALIBRATION,
    OPTION_KEEP,
    OPTION_IO,
    OPTION_TRIALS,
    OPTION_EXPORT,
    OPTION_DATABASE,
    OPTION_TARGET,
    OPTION_NAME,
    OPTION_THREADS,
    OPTION_DIM,
    OPTION_CONST,
    OPTION_STATE,
    OPTION_WITH,
    OPTION_LINK,
    OPTION_RUNNER,
    OPTION_ENTRY,
    OPTION_STRICT_FP,
    OPTION_REQUANTIZE,
    OPTION_LSTM,
    OPTION_WEIGHTS,
    OPTION_IO_INSIDE,
    OPTION_LIMIT,
    OPTION_POOL,
    OPTION_CONSTANT_POOL,
    OPTION_WORKSPACE_SECTION,
    OPTION_CONSTANT_SECTION,
    OPTION_PROJECT,
    OPTION_COUNT
} OptionId;

typedef struct Words {
    const char **items;
    int count;
} Words;

typedef struct Invocation {
    TnContext *context;
    CommandId command;
    const char *file;
    Words files;                /* that and any more, which only `build` takes */
    Words values[OPTION_COUNT]; /* for an option without a value, its own name */
} Invocation;

typedef struct CommandInfo {
    const char *name;
    void (*perform)(const Invocation *invocation);
    const char *usage, *summary;
} CommandInfo;

typedef enum Arity {
    NO_VALUE,
    ONE_VALUE,
    REPEATS,   /* one value each time that it is given */
    FILE_LIST, /* repeats, and takes the words that follow too */
} Arity;

typedef struct OptionInfo {
    const char *name, *placeholder;
    Arity arity;
    unsigned commands; /* a bit for each that it applies to */
    const char *help;
    const char *const *choices; /* ends with NULL; or NULL for any value */
} OptionInfo;

/* tables.c */
extern const CommandInfo commands[COMMAND_COUNT];
extern const OptionInfo options[OPTION_COUNT];
bool option_applies(OptionId option, CommandId command);
void print_help(void);
void print_command_help(CommandId command);

/* arguments.c */
CommandId parse_command_name(TnContext *context, const char *word);
void parse_arguments(Invocation *invocation, int count, char **words); /* those after the command */
int64_t parse_integer(const char *what, const char *text);
bool has_extension(const char *word, const char *extension); /* in either case */
bool is_given(const Invocation *invocation, OptionId option);
const char *option_required(const Invocation *invocation, OptionId option, const char *what);

/* These give `otherwise` if the option is absent. */
const char *option_text(const Invocation *invocation, OptionId option, const char *otherwise);
int option_choice(const Invocation *invocation, OptionId option, int otherwise);
int64_t option_integer(const Invocation *invocation, OptionId option, int64_t otherwise);

/* main.c */
_Noreturn void finish(Exit status);
_Noreturn void fail(Exit status, const char *format, ...) __attribute__((format(printf, 2, 3)));
void check(TnStatus status);

/* These last until `finish`. */
void *allocate(int count, size_t item_bytes); /* zeroed */
char *copy_start(const char *word, size_t length);

/* settings.c */
TnOptions *make_settings(const Invocation *invocation);
TnModel *compile(const Invocation *invocation, TnStage stage);

/* entries.c */
TnModel *compile_entries(const Invocation *invocation); /* one, or several joined */

/* commands.c */
void perform_build(const Invocation *invocation);
void perform_run(const Invocation *invocation);
void perform_verify(const Invocation *invocation);
void perform_bench(const Invocation *invocation);
void perform_show(const Invocation *invocation);
void perform_tune(const Invocation *invocation);
void perform_report(const Invocation *invocation);
void perform_sweep(const Invocation *invocation);
void perform_targets(const Invocation *invocation);
void perform_passes(const Invocation *invocation);

/* tensor_files.c */
/* The path that --input or --output gives each of the `declared` tensors, or NULL. */
const char **assign_paths(const Invocation *invocation, OptionId option, const TnTensor *const *declared, int count);

/* quantize.c */
void perform_quantize(const Invocation *invocation);

/* sweep.c */
TnParameter parse_parameter(const char *word);
const TnDesign *best_design(const TnDesign *designs, int count); /* NULL if all were refused */
void print_sweep(const TnSweep *sweep, const TnDesign *designs, int count);
void print_sweep_json(const TnSweep *sweep, const TnDesign *designs, int count);

/* reports.c */
void print_line(void *prefix, const char *message); /* a TnReport, to standard error */
void print_tensor_summary(const TnTensor *tensor);
void print_measurement(const TnMeasurement *measurement);
void print_measurement_json(const TnMeasurement *measurement);

#endif
