/* Reading the command line against the tables. Nothing that is given goes unused. */
#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

enum { LONGEST_OPTION = 64 };

/* -1 if absent. */
static int words_find(Words words, const char *word)
{
    for (int i = 0; i < words.count; i++)
        if (strcmp(words.items[i], word) == 0)
            return i;
    return -1;
}

static const char *take_word(Words *words)
{
    words->count--;
    return *words->items++;
}

static const char *suggest(TnContext *context, const char *word, Words choices)
{
    return tn_suggest(context, word, choices.items, choices.count);
}

static Words choices_of(OptionId option)
{
    Words choices = {(const char **)options[option].choices, 0};
    while (choices.items && choices.items[choices.count])
        choices.count++;
    return choices;
}

Exit parse_command_name(TnContext *context, const char *word, CommandId *command)
{
    const char *names[COMMAND_COUNT];
    for (int i = 0; i < COMMAND_COUNT; i++)
        names[i] = commands[i].name;
    Words choices = {names, COMMAND_COUNT};
    int found = words_find(choices, word);
    if (found < 0)
        return fail(EXIT_USAGE, "unknown command `%s`%s", word, suggest(context, word, choices));
    *command = (CommandId)found;
    return EXIT_OK;
}

static Exit fail_misplaced(OptionId option, CommandId command)
{
    char users[LONGEST_OPTION] = "";
    for (CommandId other = 0; other < COMMAND_COUNT; other++) {
        size_t used = strlen(users);
        if (option_applies(option, other))
            snprintf(users + used, sizeof users - used, "%s%s", used ? ", " : "", commands[other].name);
    }
    const char *hint = "";
    if (option == OPTION_FOLDER && command == RUN)
        hint = "; did you mean `--output`?";
    else if (option == OPTION_OUTPUT && command == BUILD)
        hint = "; did you mean `-o`?";
    return fail(EXIT_USAGE, "%s does not apply to `tenon %s`, only to: %s%s", options[option].name,
                commands[command].name, users, hint);
}

static Exit find_option(const Invocation *invocation, const char *name, OptionId *option)
{
    const char *names[OPTION_COUNT + 1];
    Words applicable = {names, 0};
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        bool applies = option_applies(id, invocation->command);
        if (strcmp(name, options[id].name) == 0) {
            *option = id;
            return applies ? EXIT_OK : fail_misplaced(id, invocation->command);
        }
        if (applies)
            names[applicable.count++] = options[id].name;
    }
    names[applicable.count++] = "--help";
    return fail(EXIT_USAGE, "unknown option `%s`%s", name, suggest(invocation->context, name, applicable));
}

static Exit add_value(Invocation *invocation, OptionId option, const char *value)
{
    const OptionInfo *info = &options[option];
    Words *values = &invocation->values[option], choices = choices_of(option);
    if (values->count && info->arity < REPEATS)
        return fail(EXIT_USAGE, "%s is given twice", info->name);
    if (!value || !*value)
        return fail(EXIT_USAGE, "%s needs a value: %s %s", info->name, info->name, info->placeholder);
    if (choices.count && words_find(choices, value) < 0)
        return fail(EXIT_USAGE, "unknown value `%s` for %s%s", value, info->name,
                    suggest(invocation->context, value, choices));
    values->items[values->count++] = value;
    return EXIT_OK;
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] && !(word[1] >= '0' && word[1] <= '9');
}

bool has_extension(const char *word, const char *extension)
{
    const char *dot = strrchr(word, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static bool is_array_file(const char *word)
{
    return has_extension(word, ".npy") || has_extension(word, ".npz") || has_extension(word, ".bin") ||
           has_extension(word, ".raw");
}

/* Takes `--name`, `--name=value` or `--name value...` from the start of `*rest`. */
static Exit parse_option(Invocation *invocation, Words *rest)
{
    const char *word = take_word(rest);
    size_t length = strcspn(word, "=");
    char name[LONGEST_OPTION + 1] = "";
    memcpy(name, word, length < LONGEST_OPTION ? length : LONGEST_OPTION);
    OptionId option = 0;
    Exit status = find_option(invocation, name, &option);
    if (status)
        return status;

    const char *value = word[length] ? word + length + 1 : NULL;
    if (options[option].arity == NO_VALUE)
        return value ? fail(EXIT_USAGE, "%s takes no value", name) : add_value(invocation, option, word);
    if (!value && rest->count && !is_option(*rest->items))
        value = take_word(rest);
    status = add_value(invocation, option, value);
    while (!status && options[option].arity == FILE_LIST && rest->count && !is_option(*rest->items) &&
           (invocation->file || is_array_file(*rest->items)))
        status = add_value(invocation, option, take_word(rest));
    return status;
}

static Exit set_file(Invocation *invocation, const char *word)
{
    const CommandInfo *command = &commands[invocation->command];
    if (invocation->file || !*command->usage)
        return fail(EXIT_USAGE, "unexpected argument `%s`; the usage is: tenon %s%s", word, command->name,
                    command->usage);
    invocation->file = word;
    return EXIT_OK;
}

/* A slip such as `tenon report model.onnx -o model.onnx` must not cost the model. */
static Exit check_file_is_kept(const Invocation *invocation)
{
    static const OptionId writers[] = {OPTION_FOLDER, OPTION_DEPFILE, OPTION_OUTPUT, OPTION_EXPORT};
    struct stat file, written;
    if (!invocation->file || stat(invocation->file, &file) != 0 || !S_ISREG(file.st_mode))
        return EXIT_OK;
    for (int i = 0; i < COUNT_OF(writers); i++) {
        Words paths = invocation->values[writers[i]];
        for (int j = 0; j < paths.count; j++)
            if (stat(paths.items[j], &written) == 0 && written.st_dev == file.st_dev && written.st_ino == file.st_ino)
                return fail(EXIT_USAGE, "%s %s would overwrite the file that is being compiled",
                            options[writers[i]].name, paths.items[j]);
    }
    return EXIT_OK;
}

Exit parse_arguments(Invocation *invocation, int count, char **words)
{
    for (int i = 0; i < OPTION_COUNT; i++)
        invocation->values[i].items = allocate(count, sizeof(const char *));
    Exit status = EXIT_OK;
    bool options_ended = false;
    for (Words rest = {(const char **)words, count}; rest.count && !status;) {
        if (options_ended || !is_option(*rest.items)) {
            status = set_file(invocation, take_word(&rest));
        } else if (strcmp(*rest.items, "--") == 0) {
            options_ended = true;
            take_word(&rest);
        } else {
            status = parse_option(invocation, &rest);
        }
    }
    const CommandInfo *command = &commands[invocation->command];
    if (!status && *command->usage && !invocation->file)
        return fail(EXIT_USAGE, "no file was given; the usage is: tenon %s%s", command->name, command->usage);
    return status ? status : check_file_is_kept(invocation);
}

void free_arguments(Invocation *invocation)
{
    for (int i = 0; i < OPTION_COUNT; i++)
        free(invocation->values[i].items);
}

const char *option_text(const Invocation *invocation, OptionId option, const char *otherwise)
{
    return invocation->values[option].count ? invocation->values[option].items[0] : otherwise;
}

int option_choice(const Invocation *invocation, OptionId option, int otherwise)
{
    const char *text = option_text(invocation, option, NULL);
    return text ? words_find(choices_of(option), text) : otherwise;
}

Exit parse_integer(const char *what, const char *text, int64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end == text || *end)
        return fail(EXIT_USAGE, "%s takes a whole number, not `%s`", what, text);
    return errno ? fail(EXIT_USAGE, "%s is out of range for %s", text, what) : EXIT_OK;
}

Exit option_integer(const Invocation *invocation, OptionId option, int64_t *value)
{
    const char *text = option_text(invocation, option, NULL);
    return text ? parse_integer(options[option].name, text, value) : EXIT_OK;
}
