/* Reading the command line against the tables. Nothing that is given goes unused. */
#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { ALL_COMMANDS_BYTES = 128 };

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

CommandId parse_command_name(TnContext *context, const char *word)
{
    const char *names[COMMAND_COUNT];
    for (int i = 0; i < COMMAND_COUNT; i++)
        names[i] = commands[i].name;
    Words choices = {names, COMMAND_COUNT};
    int found = words_find(choices, word);
    if (found < 0)
        fail(EXIT_USAGE, "unknown command `%s`%s", word, suggest(context, word, choices));
    return (CommandId)found;
}

static void fail_misplaced(OptionId option, CommandId command)
{
    char users[ALL_COMMANDS_BYTES] = "";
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
    fail(EXIT_USAGE, "%s does not apply to `tenon %s`, only to: %s%s", options[option].name, commands[command].name,
         users, hint);
}

static OptionId find_option(const Invocation *invocation, const char *name)
{
    const char *names[OPTION_COUNT + 1];
    Words applicable = {names, 0};
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        bool applies = option_applies(id, invocation->command);
        bool is_named = strcmp(name, options[id].name) == 0;
        if (is_named && applies)
            return id;
        if (is_named)
            fail_misplaced(id, invocation->command);
        if (applies)
            names[applicable.count++] = options[id].name;
    }
    names[applicable.count++] = "--help";
    fail(EXIT_USAGE, "unknown option `%s`%s", name, suggest(invocation->context, name, applicable));
}

static void add_value(Invocation *invocation, OptionId option, const char *value)
{
    const OptionInfo *info = &options[option];
    Words *values = &invocation->values[option], choices = choices_of(option);
    bool repeats = info->arity >= REPEATS || (option == OPTION_ENTRY && invocation->command == BUILD);
    if (values->count && !repeats)
        fail(EXIT_USAGE, "%s is given twice", info->name);
    if (!value || !*value)
        fail(EXIT_USAGE, "%s needs a value: %s %s", info->name, info->name, info->placeholder);
    if (choices.count && words_find(choices, value) < 0)
        fail(EXIT_USAGE, "unknown value `%s` for %s%s", value, info->name,
             suggest(invocation->context, value, choices));
    values->items[values->count++] = value;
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
static void parse_option(Invocation *invocation, Words *rest)
{
    const char *word = take_word(rest);
    size_t length = strcspn(word, "=");
    OptionId option = find_option(invocation, copy_start(word, length));
    const char *value = word[length] ? word + length + 1 : NULL;
    if (options[option].arity == NO_VALUE && value)
        fail(EXIT_USAGE, "%s takes no value", options[option].name);
    if (options[option].arity == NO_VALUE)
        value = word;
    if (!value && rest->count && !is_option(*rest->items))
        value = take_word(rest);
    add_value(invocation, option, value);
    while (options[option].arity == FILE_LIST && rest->count && !is_option(*rest->items) &&
           (invocation->file || is_array_file(*rest->items)))
        add_value(invocation, option, take_word(rest));
}

static void set_file(Invocation *invocation, const char *word)
{
    const CommandInfo *command = &commands[invocation->command];
    if ((invocation->file && invocation->command != BUILD) || !*command->usage)
        fail(EXIT_USAGE, "unexpected argument `%s`; the usage is: tenon %s%s", word, command->name, command->usage);
    invocation->files.items[invocation->files.count++] = word;
    invocation->file = invocation->files.items[0];
}

void parse_arguments(Invocation *invocation, int count, char **words)
{
    for (int i = 0; i < OPTION_COUNT; i++)
        invocation->values[i].items = allocate(count, sizeof(const char *));
    invocation->files.items = allocate(count, sizeof(const char *));
    bool options_ended = false;
    for (Words rest = {(const char **)words, count}; rest.count;) {
        if (options_ended || !is_option(*rest.items)) {
            set_file(invocation, take_word(&rest));
        } else if (strcmp(*rest.items, "--") == 0) {
            options_ended = true;
            take_word(&rest);
        } else {
            parse_option(invocation, &rest);
        }
    }
    const CommandInfo *command = &commands[invocation->command];
    if (*command->usage && !invocation->file)
        fail(EXIT_USAGE, "no file was given; the usage is: tenon %s%s", command->name, command->usage);
}

bool is_given(const Invocation *invocation, OptionId option)
{
    return invocation->values[option].count > 0;
}

const char *option_required(const Invocation *invocation, OptionId option, const char *what)
{
    const CommandInfo *command = &commands[invocation->command];
    if (!is_given(invocation, option))
        fail(EXIT_USAGE, "no %s was given; the usage is: tenon %s%s", what, command->name, command->usage);
    return option_text(invocation, option, NULL);
}

const char *option_text(const Invocation *invocation, OptionId option, const char *otherwise)
{
    return is_given(invocation, option) ? invocation->values[option].items[0] : otherwise;
}

int option_choice(const Invocation *invocation, OptionId option, int otherwise)
{
    const char *text = option_text(invocation, option, NULL);
    return text ? words_find(choices_of(option), text) : otherwise;
}

int64_t parse_integer(const char *what, const char *text)
{
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end)
        fail(EXIT_USAGE, "%s takes a whole number, not `%s`", what, text);
    if (errno)
        fail(EXIT_USAGE, "%s is out of range for %s", text, what);
    return value;
}

int64_t option_integer(const Invocation *invocation, OptionId option, int64_t otherwise)
{
    const char *text = option_text(invocation, option, NULL);
    return text ? parse_integer(options[option].name, text) : otherwise;
}
