/* From the command line's options to a compiled model. */
#include "cli.h"

#include <stdio.h>
#include <string.h>

/* The two sides of NAME=VALUE. */
typedef struct Pair {
    const char *name, *value; /* the value is NULL without "=" */
} Pair;

static Pair pair_of(const char *word)
{
    size_t length = strcspn(word, "=");
    return (Pair){copy_start(word, length), word[length] ? word + length + 1 : NULL};
}

static TnStatus fix_input(TnOptions *settings, const char *word)
{
    Pair pair = pair_of(word);
    if (!*pair.name || !pair.value || !*pair.value)
        fail(EXIT_USAGE, "--const takes an input's name and a file, as in --const shape=shape.npy, not `%s`", word);
    return tn_fix_input(settings, pair.name, pair.value);
}

static TnStatus add_state(TnOptions *settings, const char *word)
{
    Pair pair = pair_of(word);
    if (!*pair.name || !pair.value || !*pair.value)
        fail(EXIT_USAGE, "--state takes an output and an input, as in --state 'present.*=past.*', not `%s`", word);
    return tn_add_state(settings, pair.name, pair.value);
}

static TnStatus bind_dim(TnOptions *settings, const char *word)
{
    Pair pair = pair_of(word);
    if (!*pair.name || !pair.value)
        fail(EXIT_USAGE, "--dim takes a name and a size, as in --dim N=4 or --dim N=1..512, not `%s`", word);
    const char *dots = strstr(pair.value, "..");
    if (dots)
        return tn_open_dim(settings, pair.name,
                           parse_integer("--dim", copy_start(pair.value, (size_t)(dots - pair.value))),
                           parse_integer("--dim", dots + 2));
    return tn_bind_dim(settings, pair.name, parse_integer("--dim", pair.value));
}

static TnStatus add_pool(TnOptions *settings, OptionId option, const char *word)
{
    Pair pair = pair_of(word);
    int64_t bytes = pair.value ? parse_integer(options[option].name, pair.value) : 0;
    if (pair.value && bytes == 0)
        fail(EXIT_USAGE, "%s %s could hold nothing; leave out the size for no limit", options[option].name, word);
    return (option == OPTION_POOL ? tn_add_pool : tn_add_constant_pool)(settings, pair.name, bytes);
}

static void print_pass_time(void *user, const char *pass, double seconds)
{
    (void)user;
    fprintf(stderr, "%-20s %9.2f ms\n", pass, 1e3 * seconds);
}

static TnStatus apply_option(const Invocation *invocation, TnOptions *settings, OptionId option, const char *value)
{
    switch (option) {
    case OPTION_TARGET: return tn_set_target(settings, value);
    case OPTION_NAME: return tn_set_name(settings, value);
    case OPTION_THREADS: return tn_set_threads(settings, option_integer(invocation, option, 0));
    case OPTION_DIM: return bind_dim(settings, value);
    case OPTION_CONST: return fix_input(settings, value);
    case OPTION_STATE: return add_state(settings, value);
    case OPTION_WITH: return tn_add_overlay(settings, value);
    case OPTION_LINK: return tn_add_link(settings, value);
    case OPTION_RUNNER: return tn_set_runner(settings, value);
    case OPTION_ENTRY: return tn_set_entry(settings, value);
    case OPTION_LSTM: return tn_set_lstm(settings, value);
    case OPTION_WEIGHTS: return tn_set_weights(settings, value);
    case OPTION_REQUANTIZE: return tn_set_requantize(settings, value);
    case OPTION_STRICT_FP: return tn_set_strict_fp(settings, true);
    case OPTION_IO_INSIDE: return tn_set_io_in_workspace(settings, true);
    case OPTION_LIMIT: return tn_set_workspace_limit(settings, option_integer(invocation, option, 0));
    case OPTION_POOL:
    case OPTION_CONSTANT_POOL: return add_pool(settings, option, value);
    case OPTION_WORKSPACE_SECTION: return tn_set_workspace_section(settings, value);
    case OPTION_CONSTANT_SECTION: return tn_set_constant_section(settings, value);
    case OPTION_PROJECT:
        return tn_set_project(settings, (TnProject)(TN_PROJECT_CMAKE + option_choice(invocation, option, 0)));
    case OPTION_TIME_PASSES: return tn_on_pass(settings, print_pass_time, NULL);
    case OPTION_DATABASE: return invocation->command == TUNE ? TN_OK : tn_set_database(settings, value);
    case OPTION_FOLDER: /* the commands read these themselves */
    case OPTION_EMIT:
    case OPTION_DEPFILE:
    case OPTION_STAGE:
    case OPTION_AFTER:
    case OPTION_INPUT:
    case OPTION_OUTPUT:
    case OPTION_SEED:
    case OPTION_CASES:
    case OPTION_SECONDS:
    case OPTION_JSON:
    case OPTION_PARAMETER:
    case OPTION_CALIBRATION:
    case OPTION_KEEP:
    case OPTION_IO:
    case OPTION_TRIALS:
    case OPTION_EXPORT:
    case OPTION_COUNT: break;
    }
    return TN_OK;
}

TnOptions *make_settings(const Invocation *invocation)
{
    tn_on_warning(invocation->context, print_line, "tenon: warning: ");
    TnOptions *settings = tn_options_create(invocation->context);
    check(tn_set_build_only(settings, invocation->command == BUILD));
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        for (int i = 0; i < invocation->values[option].count; i++)
            check(apply_option(invocation, settings, option, invocation->values[option].items[i]));
    return settings;
}

TnModel *compile(const Invocation *invocation, TnStage stage)
{
    TnModel *model;
    check(tn_compile_file(make_settings(invocation), invocation->file, stage, &model));
    return model;
}
