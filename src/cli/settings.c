/* From the command line's options to a compiled model. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>

static Exit fix_input(const Invocation *invocation, TnOptions *settings, const char *word)
{
    size_t length = strcspn(word, "=");
    if (!length || !word[length] || !word[length + 1])
        return fail(EXIT_USAGE, "--const takes an input's name and a file, as in --const shape=shape.npy, not `%s`",
                    word);
    char *name = copy_start(word, length);
    Exit status = check(invocation, tn_fix_input(settings, name, word + length + 1));
    free(name);
    return status;
}

static Exit bind_dim(const Invocation *invocation, TnOptions *settings, const char *word)
{
    size_t length = strcspn(word, "=");
    if (!length || !word[length])
        return fail(EXIT_USAGE, "--dim takes a name and a size, as in --dim N=4, not `%s`", word);
    char *name = copy_start(word, length);
    int64_t size;
    Exit status = parse_integer("--dim", word + length + 1, &size);
    if (!status)
        status = check(invocation, tn_bind_dim(settings, name, size));
    free(name);
    return status;
}

static Exit set_integer(const Invocation *invocation, TnOptions *settings, OptionId option,
                        TnStatus (*set)(TnOptions *, int64_t))
{
    int64_t value = 0;
    Exit status = option_integer(invocation, option, &value);
    return status ? status : check(invocation, set(settings, value));
}

static Exit add_pool(const Invocation *invocation, TnOptions *settings, OptionId option, const char *word)
{
    size_t length = strcspn(word, "=");
    int64_t bytes = 0;
    Exit status = word[length] ? parse_integer(options[option].name, word + length + 1, &bytes) : EXIT_OK;
    if (!status && word[length] && bytes == 0)
        status =
            fail(EXIT_USAGE, "%s %s could hold nothing; leave out the size for no limit", options[option].name, word);
    char *name = copy_start(word, length);
    if (!status)
        status = check(invocation, (option == OPTION_POOL ? tn_add_pool : tn_add_constant_pool)(settings, name, bytes));
    free(name);
    return status;
}

static Exit apply_option(const Invocation *invocation, TnOptions *settings, OptionId option, const char *value)
{
    switch (option) {
    case OPTION_TARGET: return check(invocation, tn_set_target(settings, value));
    case OPTION_NAME: return check(invocation, tn_set_name(settings, value));
    case OPTION_THREADS: return set_integer(invocation, settings, option, tn_set_threads);
    case OPTION_DIM: return bind_dim(invocation, settings, value);
    case OPTION_CONST: return fix_input(invocation, settings, value);
    case OPTION_WITH: return check(invocation, tn_add_overlay(settings, value));
    case OPTION_LINK: return check(invocation, tn_add_link(settings, value));
    case OPTION_RUNNER: return check(invocation, tn_set_runner(settings, value));
    case OPTION_ENTRY: return check(invocation, tn_set_entry(settings, value));
    case OPTION_REQUANTIZE: return check(invocation, tn_set_requantize(settings, value));
    case OPTION_STRICT_FP: return check(invocation, tn_set_strict_fp(settings, true));
    case OPTION_IO_INSIDE: return check(invocation, tn_set_io_in_workspace(settings, true));
    case OPTION_LIMIT: return set_integer(invocation, settings, option, tn_set_workspace_limit);
    case OPTION_POOL:
    case OPTION_CONSTANT_POOL: return add_pool(invocation, settings, option, value);
    case OPTION_WORKSPACE_SECTION: return check(invocation, tn_set_workspace_section(settings, value));
    case OPTION_CONSTANT_SECTION: return check(invocation, tn_set_constant_section(settings, value));
    case OPTION_PROJECT:
        return check(invocation,
                     tn_set_project(settings, (TnProject)(TN_PROJECT_CMAKE + option_choice(invocation, option, 0))));
    case OPTION_DATABASE:
        return invocation->command == TUNE ? EXIT_OK : check(invocation, tn_set_database(settings, value));
    case OPTION_FOLDER: /* the commands read these themselves */
    case OPTION_EMIT:
    case OPTION_DEPFILE:
    case OPTION_STAGE:
    case OPTION_INPUT:
    case OPTION_OUTPUT:
    case OPTION_SEED:
    case OPTION_CASES:
    case OPTION_SECONDS:
    case OPTION_JSON:
    case OPTION_TRIALS:
    case OPTION_EXPORT:
    case OPTION_COUNT: break;
    }
    return EXIT_OK;
}

Exit compile(const Invocation *invocation, TnStage stage, TnModel **model)
{
    tn_on_warning(invocation->context, print_line, "tenon: warning: ");
    TnOptions *settings = tn_options_create(invocation->context);
    Exit status = check(invocation, tn_set_build_only(settings, invocation->command == BUILD));
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        for (int i = 0; i < invocation->values[option].count && !status; i++)
            status = apply_option(invocation, settings, option, invocation->values[option].items[i]);
    return status ? status : check(invocation, tn_compile_file(settings, invocation->file, stage, model));
}
