/* The commands and their options, and the help that is made from them. */
#include "cli.h"

#include <stdio.h>

enum {
    RUNNING = 1 << RUN | 1 << VERIFY | 1 << BENCH | 1 << REPORT | 1 << SWEEP,
    WRITING_C = RUNNING | 1 << BUILD,
    COMPILING = WRITING_C | 1 << SHOW | 1 << TUNE,
    READING = COMPILING | 1 << QUANTIZE,
};

enum { TERM_COLUMNS = 34 };

/* In the order of TnEmit, TnProject and TnStage. */
static const char *const emit_choices[] = {"c", "static", "shared", "mlf", "object", NULL};
static const char *const project_choices[] = {"cmake", "zephyr", "arduino", NULL};
static const char *const stage_choices[] = {"graph", "loops", "scheduled", "lowered", NULL};
static const char *const io_choices[] = {"same", "int8", NULL};

/* clang-format off */
const CommandInfo commands[COMMAND_COUNT] = {
    [BUILD]   = {"build",   perform_build,   " FILE -o DIR", "Write a model or a kernel as C"},
    [RUN]     = {"run",     perform_run,     " FILE",        "Build it and run it"},
    [VERIFY]  = {"verify",  perform_verify,  " FILE",        "Check the built code against the reference interpreter"},
    [BENCH]   = {"bench",   perform_bench,   " FILE",        "Measure it, in total and for each kernel"},
    [SHOW]    = {"show",    perform_show,    " FILE",        "Print a stage of its compilation as .tn"},
    [TUNE]    = {"tune",    perform_tune,    " FILE --db PATH", "Search for faster schedules"},
    [REPORT]  = {"report",  perform_report,  " FILE -o PAGE.html", "Write a page about the build"},
    [SWEEP]   = {"sweep",   perform_sweep,   " FILE --param NAME=VALUES", "Measure it on each design of a target"},
    [QUANTIZE] = {"quantize", perform_quantize, " FILE --calibration X.npy -o OUT.tn", "Make a float model int8 inside"},
    [TARGETS] = {"targets", perform_targets, "",             "List the built-in targets"},
    [PASSES]  = {"passes",  perform_passes,  "",             "List the passes of the compiler"},
};

const OptionInfo options[OPTION_COUNT] = {
    [OPTION_FOLDER]    = {"-o",          "PATH",    ONE_VALUE, 1 << BUILD | 1 << REPORT | 1 << SWEEP | 1 << QUANTIZE, "The folder for NAME.c, NAME.h and NAME.json; or the page or graph", NULL},
    [OPTION_EMIT]      = {"--emit",      "c|static|shared|mlf|object", ONE_VALUE, 1 << BUILD, "Only the C (default), or a library as well", emit_choices},
    [OPTION_DEPFILE]   = {"--depfile",   "FILE.d",  ONE_VALUE, 1 << BUILD,  "Also write what NAME.c depends on, for make", NULL},
    [OPTION_STAGE]     = {"--stage",     "graph|loops|scheduled|lowered", ONE_VALUE, 1 << SHOW, "What to print (default: scheduled)", stage_choices},
    [OPTION_AFTER]     = {"--after",     "PASS",    ONE_VALUE, 1 << SHOW,   "Print the result of one of `tenon passes` instead", NULL},
    [OPTION_TIME_PASSES] = {"--time-passes", "",    NO_VALUE,  WRITING_C | 1 << SHOW, "Say how long each pass of the compiler takes", NULL},
    [OPTION_INPUT]     = {"--input",     "X.npy",   FILE_LIST, RUNNING,     "Inputs (.npy, .npz, .bin), in order or as name=X (default: random)", NULL},
    [OPTION_OUTPUT]    = {"--output",    "Y.npy",   FILE_LIST, 1 << RUN,    "Where the outputs go, given likewise (default: a summary)", NULL},
    [OPTION_SEED]      = {"--seed",      "N",       ONE_VALUE, RUNNING,     "The seed of the random inputs (default 0)", NULL},
    [OPTION_CASES]     = {"--cases",     "N",       ONE_VALUE, RUNNING | 1 << QUANTIZE, "How many cases are drawn (default 1; 2 to verify), or are in a raw input", NULL},
    [OPTION_SECONDS]   = {"--seconds",   "S",       ONE_VALUE, 1 << BENCH | 1 << REPORT | 1 << SWEEP | 1 << TUNE, "How long to measure (default 0.5) or to search (default 60)", NULL},
    [OPTION_JSON]      = {"--json",      "",        NO_VALUE,  1 << BENCH | 1 << SWEEP, "Print one JSON object", NULL},
    [OPTION_PARAMETER] = {"--param",     "NAME=4,8,16", REPEATS, 1 << SWEEP, "Values for a parameter of the target; 1..4 is a range", NULL},
    [OPTION_CALIBRATION] = {"--calibration", "X.npy", FILE_LIST, 1 << QUANTIZE, "A stack of typical cases for each input, in order or as name=X", NULL},
    [OPTION_KEEP]      = {"--keep",      "LAYER=int16", REPEATS, 1 << QUANTIZE, "Give layers (* matches any text) int16, float or int8", NULL},
    [OPTION_IO]        = {"--io",        "same|int8", ONE_VALUE, 1 << QUANTIZE, "The types of the inputs and outputs (default: same)", io_choices},
    [OPTION_TARGET]    = {"--target",    "T",       ONE_VALUE, COMPILING,   "host (default), one of `tenon targets`, a file or a TVM string", NULL},
    [OPTION_TRIALS]    = {"--trials",    "N",       ONE_VALUE, 1 << TUNE,   "Stop after so many candidates, if that comes first", NULL},
    [OPTION_EXPORT]    = {"--export",    "FILE.tn", ONE_VALUE, 1 << TUNE,   "Also write the winners as schedules for --with", NULL},
    [OPTION_DATABASE]  = {"--db",        "PATH",    ONE_VALUE, COMPILING,   "The tuning database", NULL},
    [OPTION_NAME]      = {"--name",      "NAME",    ONE_VALUE, WRITING_C,   "The model's name in C (default: the file's stem)", NULL},
    [OPTION_THREADS]   = {"--threads",   "N",       ONE_VALUE, COMPILING,   "How many threads the code uses (default 1)", NULL},
    [OPTION_DIM]       = {"--dim",       "N=4",     REPEATS,   READING,     "The value of a symbolic size", NULL},
    [OPTION_CONST]     = {"--const",     "name=X.npy", REPEATS, READING,    "Make an input a constant", NULL},
    [OPTION_STATE]     = {"--state",     "OUTPUT=INPUT", REPEATS, READING, "Feed an output back as the next run's input", NULL},
    [OPTION_WITH]      = {"--with",      "FILE.tn", REPEATS,   READING,     "Schedules, kernels and instructions to lay over FILE", NULL},
    [OPTION_LINK]      = {"--link",      "FILE.c",  REPEATS,   WRITING_C | 1 << TUNE | 1 << QUANTIZE, "Your own C source, object or library, to link in", NULL},
    [OPTION_RUNNER]    = {"--runner",    "COMMAND", ONE_VALUE, RUNNING | 1 << TUNE, "Runs the image on your board: COMMAND IMAGE REQUEST RESPONSE", NULL},
    [OPTION_ENTRY]     = {"--entry",     "NAME",    ONE_VALUE, READING,     "The graph or kernel to compile, if FILE has several", NULL},
    [OPTION_LSTM] = {"--lstm", "litert|micro", ONE_VALUE, COMPILING, "Whose bits an int8 LSTM has (default: litert)", NULL},
    [OPTION_WEIGHTS] = {"--weights", "f16|int8|int4", ONE_VALUE, COMPILING, "Store the float constants of products so", NULL},
    [OPTION_REQUANTIZE] = {"--requantize", "exact|native", ONE_VALUE, COMPILING, "With native, the accelerator rounds (default: exact)", NULL},
    [OPTION_STRICT_FP] = {"--strict-fp", "",        NO_VALUE,  COMPILING,   "Keep floating-point operations as they are written", NULL},
    [OPTION_IO_INSIDE] = {"--io-in-workspace", "",  NO_VALUE,  COMPILING,   "Put inputs and outputs in the workspace too", NULL},
    [OPTION_LIMIT]     = {"--workspace-limit", "BYTES", ONE_VALUE, COMPILING, "Give up speed until the workspace fits", NULL},

    [OPTION_POOL]              = {"--pool",              "NAME[=BYTES]", REPEATS,   WRITING_C | 1 << SHOW, "A piece of the workspace; give the fastest first", NULL},
    [OPTION_CONSTANT_POOL]     = {"--constant-pool",     "NAME[=BYTES]", REPEATS,   WRITING_C,  "Your own memory for the most used constants", NULL},
    [OPTION_WORKSPACE_SECTION] = {"--workspace-section", "SECTION",      ONE_VALUE, 1 << BUILD, "Define the workspace, in this linker section", NULL},
    [OPTION_CONSTANT_SECTION]  = {"--constant-section",  "SECTION",      ONE_VALUE, 1 << BUILD, "The linker section of the constants", NULL},
    [OPTION_PROJECT]           = {"--project",           "cmake|zephyr|arduino", ONE_VALUE, 1 << BUILD, "Make DIR a library for that build system", project_choices},
};
/* clang-format on */

bool option_applies(OptionId option, CommandId command)
{
    return options[option].commands >> command & 1;
}

void print_help(void)
{
    puts("Tenon compiles a kernel or a model to plain C.\n\nUsage: tenon COMMAND [FILE] [OPTIONS]\n");
    for (int i = 0; i < COMMAND_COUNT; i++)
        printf("  %-9s %s\n", commands[i].name, commands[i].summary);
    puts("\nFILE is a .tn, .tflite, .onnx or TVMScript file.\n"
         "`tenon COMMAND --help` lists a command's options; `tenon --version` prints the version.");
}

void print_command_help(CommandId command)
{
    const CommandInfo *info = &commands[command];
    printf("%s.\n\nUsage: tenon %s%s%s\n", info->summary, info->name, info->usage, *info->usage ? " [OPTIONS]\n" : "");
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        const OptionInfo *option = &options[id];
        if (option_applies(id, command)) {
            int width = printf("  %s %s%s", option->name, option->placeholder, option->arity >= REPEATS ? " ..." : "");
            printf("%*s  %s\n", width < TERM_COLUMNS ? TERM_COLUMNS - width : 0, "", option->help);
        }
    }
    if (RUNNING >> command & 1)
        puts("\nAn input with one extra leading axis is a stack of cases.\n"
             "The C is compiled with $CC and $CFLAGS, and cached in $TENON_CACHE_DIR or ~/.cache/tenon.\n"
             "For another machine, they are $CROSS_CC (default: the target's compiler) and $CROSS_CFLAGS.");
}
