/* A description's parameters, whose values a design's configuration file may give.
 *
 *     setting = "param" name "=" expr [ "optional" ]
 *                                                the file's number under that key
 *             | "flag" name "=" expr [ "for" key string... ]
 *                                                1 if the file defines the name, or gives the key one of these values
 *             | "const" name "=" expr
 *             | "expect" key string...           the file's text under that key must be one of these
 *             | "require" expr string */
#include "target/accelerator.h"

#include "base/arena.h"
#include "base/embedded.h"
#include "base/file.h"
#include "base/text.h"
#include "syntax/parse.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool read_json(Context *cx, const Source *source, Configuration *configuration)
{
    enum { ROOM_PER_BYTE = 256 }; /* Jansson reports a lack of memory as bad syntax, or not at all */
    if (!cx_check_room(cx, ROOM_PER_BYTE * (strlen(source->text) + 4096)))
        return false;
    json_error_t error;
    json_t *root = json_loads(source->text, JSON_REJECT_DUPLICATES, &error), *value = NULL;
    if (!root)
        return cx_fail(cx, "%s:%d: %s", source->path, error.line, error.text);
    if (!json_is_object(root))
        cx_fail(cx, "%s: expected an object of keys and values", source->path);
    const char *key = NULL;
    json_object_foreach(root, key, value)
    {
        char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        const char *text = dumped ? dumped : json_string_value(value);
        map_put_name(cx, &configuration->values, cx_format(cx, "%s", key), cx_format(cx, "%s", text ? text : ""));
        free(dumped);
    }
    json_decref(root);
    return !cx->failed;
}

static const char *without_comments(Context *cx, const char *code)
{
    Text text = {.cx = cx};
    for (const char *c = code; *c;) {
        if (strncmp(c, "//", 2) == 0) {
            c += strcspn(c, "\n");
        } else if (strncmp(c, "/*", 2) == 0) {
            const char *end = strstr(c + 2, "*/");
            c = end ? end + 2 : c + strlen(c);
        } else {
            text_append(&text, strchr("\t;", *c) ? " " : c, 1);
            c++;
        }
    }
    return text_string(&text);
}

static void read_header(Context *cx, const Source *source, Configuration *configuration)
{
    for (const char *line = without_comments(cx, source->text); *line; line += strspn(line, "\n")) {
        size_t length = strcspn(line, "\n");
        NameList words = text_words(cx, cx_substring(cx, line, length));
        line += length;
        if (words.count >= 2 && strcmp(words.items[0], "#define") == 0)
            map_put_name(cx, &configuration->values, words.items[1],
                         text_join(cx, (NameList){words.items + 2, words.count - 2, 0}, " "));
        if (words.count >= 3 && strcmp(words.items[0], "typedef") == 0)
            map_put_name(cx, &configuration->values, vec_last(words),
                         text_join(cx, (NameList){words.items + 1, words.count - 2, 0}, " "));
    }
}

bool configuration_read(Context *cx, const char *path, Configuration *configuration)
{
    const Source *source = source_read(cx, path);
    *configuration = (Configuration){.path = path};
    if (source && (path_has_extension(path, ".json") || source->text[strspn(source->text, " \t\n")] == '{'))
        return read_json(cx, source, configuration);
    if (source)
        read_header(cx, source, configuration);
    configuration->design.header = source ? source->text : NULL;
    return !cx->failed;
}

/* A whole number, as 3, 3.0, 0x3 or (3u). */
static int64_t configured_number(Context *cx, const Configuration *configuration, const char *key)
{
    const char *text = map_get_name(&configuration->values, key);
    if (!text)
        return cx_fail(cx, "%s: the key %s is missing", configuration->path, key);
    char *end = NULL;
    const char *digits = text + strspn(text, "( ");
    double value = strpbrk(digits, ".eE") ? text_to_real(digits, &end) : (double)strtoll(digits, &end, 0);
    if (end == digits || end[strspn(end, ") uUlL")] || !(value >= 0 && value <= INT32_MAX) || value != floor(value))
        return cx_fail(cx, "%s: %s is `%s`, but it must be a whole number, from 0 to %d", configuration->path, key,
                       text, INT32_MAX);
    return (int64_t)value;
}

NameList assignments_take(Context *cx, const char **name)
{
    const char *colon = strrchr(*name, ':');
    if (!colon || !strchr(colon, '=') || strchr(colon, '/'))
        return (NameList){0};
    NameList assignments = text_split(cx, colon + 1, ","), seen = {0};
    vec_each (assignment, assignments) {
        size_t length = strcspn(*assignment, "=");
        const char *digits = *assignment + length + ((*assignment)[length] != '\0'),
                   *key = cx_substring(cx, *assignment, length);
        if (!*digits || digits[strspn(digits, "0123456789")] || strtoll(digits, NULL, 10) > INT32_MAX)
            cx_fail(cx, "in the target %s, expected NAME=VALUE with a whole number from 0 to %d, not `%s`", *name,
                    INT32_MAX, *assignment);
        if (names_find(seen, key) >= 0)
            cx_fail(cx, "the target %s sets %s twice", *name, key);
        vec_push(cx, &seen, key);
    }
    *name = cx_substring(cx, *name, (size_t)(colon - *name));
    return assignments;
}

bool target_check_settable(Context *cx, const Target *target, const char *parameter)
{
    return names_find(target->settable, parameter) >= 0 ||
           cx_fail(cx, "the target %s has no `param` or `flag` called `%s`%s", target->name, parameter,
                   text_suggest(cx, parameter, target->settable));
}

/* The value that the target's name gives it, or else `value`. */
static int64_t assigned(Context *cx, Target *target, const Configuration *configuration, const char *name, bool is_flag,
                        int64_t value)
{
    vec_push(cx, &target->settable, name);
    vec_each (assignment, configuration->assignments) {
        if (!text_starts_with(*assignment, name) || (*assignment)[strlen(name)] != '=')
            continue;
        value = strtoll(*assignment + strlen(name) + 1, NULL, 10);
        if (is_flag && value > 1)
            cx_fail(cx, "%s is a flag, so it is 0 or 1", name);
        const char *definition = is_flag && !value ? "" : cx_format(cx, "#define %s %lld\n", name, (long long)value);
        vec_push(cx, &target->set_macros, cx_format(cx, "#undef %s\n%s", name, definition));
        break;
    }
    return value;
}

void parse_field(Lexer *lexer, const char *owner, const Field *fields, int count, void *record)
{
    Context *cx = lexer->cx;
    Location location = lexer->token.location;
    const char *name = lexer_expect_name(lexer, cx_format(cx, "a setting of %s", owner));
    NameList known = {0};
    for (const Field *field = fields; field < fields + count; field++) {
        if (strcmp(field->name, name) == 0) {
            *(int64_t *)((char *)record + field->offset) =
                field->least == field->most ? field->least : parse_bounded(lexer, name, field->least, field->most);
            return;
        }
        vec_push(cx, &known, field->name);
    }
    cx_fail_at(cx, location, "unknown setting of %s `%s`%s", owner, name, text_suggest(cx, name, known));
}

static NameList parse_choices(Lexer *lexer)
{
    NameList choices = {0};
    do
        vec_push(lexer->cx, &choices, lexer_expect_string(lexer, "one of its values, in quotes"));
    while (lexer->token.kind == TOKEN_STRING);
    return choices;
}

static int64_t configured_flag(Lexer *lexer, const Configuration *configuration, const char *name)
{
    if (!lexer_accept(lexer, "for"))
        return map_get_name(&configuration->values, name) != NULL;
    const char *text = map_get_name(&configuration->values, lexer_expect_name(lexer, "a key"));
    NameList choices = parse_choices(lexer);
    return text && names_find(choices, text) >= 0;
}

static const char *guard_of(Context *cx, const char *name, long long value)
{
    return cx_format(
        cx, "#if defined(%s) && %s != %lld\n#error \"this was generated for a design whose %s is %lld\"\n#endif", name,
        name, value, name, value);
}

static void parse_definition(Lexer *lexer, const char *kind, Target *target, Configuration *configuration)
{
    Context *cx = lexer->cx;
    const char *name = lexer_expect_name(lexer, "a name that no parameter has yet");
    lexer_expect(lexer, "=");
    int64_t usual = parse_bounded(lexer, name, 0, INT64_MAX), value = usual;
    bool is_param = strcmp(kind, "param") == 0, is_built_in = embedded_text(lexer->source->path) != NULL;
    if (strcmp(kind, "flag") == 0) {
        int64_t flag = configured_flag(lexer, configuration, name);
        value = configuration->path ? flag : value;
    } else if (is_param) {
        bool is_optional = lexer_accept(lexer, "optional");
        if (is_optional ? map_get_name(&configuration->values, name) != NULL : configuration->path != NULL)
            value = configured_number(cx, configuration, name);
    }
    if (strcmp(kind, "const") != 0)
        value = assigned(cx, target, configuration, name, !is_param, value);
    configuration->is_used |= strcmp(kind, "const") != 0;
    map_put_name(cx, &target->parameters, name, cx_copy(cx, &value, sizeof value));

    Design *design = target->device ? &target->device->design : &configuration->design;
    if (value != usual || !is_built_in)
        vec_push(cx, &design->facts, cx_format(cx, "%s=%lld", name, (long long)value));
    if (is_param && !is_built_in) /* a built-in description knows its macros, and has a guard of its own */
        vec_push(cx, &design->guards, guard_of(cx, name, value));
}

static void parse_expectation(Lexer *lexer, const Target *target, const Configuration *configuration)
{
    const char *key = lexer_expect_name(lexer, "a key"), *text = map_get_name(&configuration->values, key);
    NameList wanted = parse_choices(lexer);
    if (text && names_find(wanted, text) < 0)
        cx_fail(lexer->cx, "%s: %s is `%s`, but the target %s needs `%s`", configuration->path, key, text, target->name,
                text_join(lexer->cx, wanted, "` or `"));
}

static void parse_requirement(Lexer *lexer, const Configuration *configuration)
{
    Location location = lexer->token.location;
    bool holds = parse_literals(lexer, TYPE_BOOL);
    const char *complaint = lexer_expect_string(lexer, "what to say if it fails, in quotes");
    if (!holds && configuration->path)
        cx_fail(lexer->cx, "%s: %s", configuration->path, complaint);
    else if (!holds)
        cx_fail_at(lexer->cx, location, "%s", complaint);
}

bool parse_parameter_setting(Lexer *lexer, const char *key, Target *target, Configuration *configuration,
                             NameList *known)
{
    NameList keys = text_words(lexer->cx, "param flag const expect require");
    if (names_find(keys, key) < 0) {
        vec_append(lexer->cx, known, keys);
        return false;
    }
    if (strcmp(key, "expect") == 0)
        parse_expectation(lexer, target, configuration);
    else if (strcmp(key, "require") == 0)
        parse_requirement(lexer, configuration);
    else
        parse_definition(lexer, key, target, configuration);
    return true;
}
