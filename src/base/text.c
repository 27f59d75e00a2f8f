#include "base/text.h"

#include "base/arena.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_SUGGESTION = 64, MOST_CHOICES_LISTED = 40 };

const char *text_string(const Text *text)
{
    return text->chars ? text->chars : "";
}

static bool make_room(Text *text, size_t extra)
{
    size_t needed = text->length + extra + 1;
    if (needed <= text->capacity)
        return true;
    size_t capacity = needed > 2 * text->capacity ? needed : 2 * text->capacity;
    char *chars = cx_try_alloc(text->cx, capacity);
    if (!chars)
        return false;
    text->chars = memcpy(chars, text_string(text), text->length);
    text->capacity = capacity;
    return true;
}

void text_append(Text *text, const char *chars, size_t length)
{
    if (!make_room(text, length))
        return;
    memcpy(text->chars + text->length, chars, length);
    text->length += length;
    text->chars[text->length] = '\0';
}

void text_add(Text *text, const char *string)
{
    text_append(text, string, strlen(string));
}

void text_vprintf(Text *text, const char *format, va_list arguments)
{
    char small[256];
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(small, sizeof small, format, arguments);
    if (length >= 0 && (size_t)length < sizeof small)
        text_append(text, small, (size_t)length);
    else if (length >= 0 && make_room(text, (size_t)length))
        text->length += (size_t)vsnprintf(text->chars + text->length, (size_t)length + 1, format, again);
    va_end(again);
}

void text_printf(Text *text, const char *format, ...)
{
    text_add_arguments(text, format);
}

void text_indent(Text *text)
{
    text_printf(text, "%*s", text->depth * (text->indent_width ? text->indent_width : 4), "");
}

void text_line(Text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_indent(text);
    text_vprintf(text, format, arguments);
    text_add(text, "\n");
    va_end(arguments);
}

void text_open(Text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_indent(text);
    size_t before = text->length;
    text_vprintf(text, format, arguments);
    text_add(text, text->length > before ? " {\n" : "{\n");
    text->depth++;
    va_end(arguments);
}

void text_close(Text *text)
{
    text->depth--;
    text_line(text, "}");
}

NameList text_split(Context *cx, const char *string, const char *separators)
{
    NameList parts = {0};
    for (string += strspn(string, separators); *string; string += strspn(string, separators)) {
        vec_push(cx, &parts, cx_substring(cx, string, strcspn(string, separators)));
        string += strcspn(string, separators);
    }
    return parts;
}

NameList text_words(Context *cx, const char *string)
{
    return text_split(cx, string, " ");
}

bool text_has_word(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = words; length && !strchr(word, ' ') && (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

const char *text_free_name(Context *cx, const char *wanted, NameTest *is_taken, const void *state)
{
    enum { TRIED_IN_TURN = 16 };
    if (!is_taken(state, wanted))
        return wanted;
    const char *name = NULL;
    /* Doubling and then halving, so that thousands of namesakes do not each try all the others. */
    for (int64_t taken = 1, untaken = 0; !name || (taken + 1 < untaken && !cx->failed);) {
        int64_t number = untaken ? (taken + untaken) / 2 : taken < TRIED_IN_TURN ? taken + 1 : 2 * taken;
        const char *tried = cx_format(cx, "%s_%" PRId64, wanted, number);
        if (is_taken(state, tried) && !cx->failed) {
            taken = number;
        } else {
            untaken = number;
            name = tried;
        }
    }
    return name;
}

bool text_starts_with(const char *string, const char *start)
{
    return strncmp(string, start, strlen(start)) == 0;
}

bool text_ends_with(const char *string, const char *ending)
{
    return strlen(string) >= strlen(ending) && strcmp(string + strlen(string) - strlen(ending), ending) == 0;
}

bool bytes_start_with(const uint8_t *bytes, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

bool text_is_utf8(const char *string)
{
    json_t *checked = json_string(string);
    bool is_utf8 = checked;
    json_decref(checked);
    return is_utf8;
}

const char *text_replace(Context *cx, const char *string, const char *const (*pairs)[2], int count)
{
    Text text = {.cx = cx};
    while (*string) {
        int pair = 0;
        while (pair < count && !text_starts_with(string, pairs[pair][0]))
            pair++;
        text_append(&text, pair < count ? pairs[pair][1] : string, pair < count ? strlen(pairs[pair][1]) : 1);
        string += pair < count ? strlen(pairs[pair][0]) : 1;
    }
    return text_string(&text);
}

void text_lines(Text *text, const char *lines)
{
    /* Text that starts on a line of its own shows its indentation there. */
    size_t margin = *lines == '\n' ? strspn(lines + strspn(lines, "\n"), " ") : 0;
    for (lines += strspn(lines, "\n"); lines[strspn(lines, " \n")];) {
        size_t spaces = strspn(lines, " ");
        lines += spaces < margin ? spaces : margin;
        size_t length = strcspn(lines, "\n");
        if (length)
            text_indent(text);
        text_append(text, lines, length);
        text_add(text, "\n");
        lines += length + (lines[length] != '\0');
    }
}

const char *text_join(Context *cx, NameList parts, const char *separator)
{
    Text text = {.cx = cx};
    for (int i = 0; i < parts.count; i++) {
        text_add(&text, i ? separator : "");
        text_add(&text, parts.items[i]);
    }
    return text_string(&text);
}

locale_t locale_enter(const char *name)
{
    locale_t wanted = newlocale(LC_ALL_MASK, name, (locale_t)0);
    return wanted ? uselocale(wanted) : (locale_t)0;
}

void locale_leave(locale_t previous)
{
    if (previous)
        freelocale(uselocale(previous));
}

double text_to_real(const char *digits, char **end)
{
    locale_t previous = locale_enter("C");
    double value = strtod(digits, end);
    locale_leave(previous);
    return value;
}

enum { MOST_DIGITS = 40 };

/* Returns the value of the digits. */
static double write_shortest(char digits[MOST_DIGITS], double value, bool single_precision)
{
    double read = value;
    locale_t previous = locale_enter("C");
    /* %g drops trailing zeros, so starting at 6 digits loses no shorter form. */
    for (int precision = 6; precision <= 17; precision++) {
        (void)snprintf(digits, MOST_DIGITS, "%.*g", precision, value);
        /* A C compiler rounds an f32 literal once; the `.tn` parser goes through a double. */
        read = strtod(digits, NULL);
        if (single_precision ? (float)read == (float)value && strtof(digits, NULL) == (float)value : read == value)
            break;
    }
    locale_leave(previous);
    return read;
}

const char *text_of_real(Context *cx, double value, bool single_precision)
{
    if (!isfinite(value))
        return isnan(value) ? "nan" : value < 0 ? "-inf" : "inf";
    char digits[MOST_DIGITS];
    write_shortest(digits, value, single_precision);
    return cx_format(cx, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

double real_with_fewest_digits(double value)
{
    return write_shortest((char[MOST_DIGITS]){0}, value, true);
}

static int least(int a, int b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, const char *b)
{
    int a_length = (int)strlen(a), b_length = (int)strlen(b);
    if (a_length >= LONGEST_SUGGESTION || b_length >= LONGEST_SUGGESTION)
        return LONGEST_SUGGESTION;
    int cost[LONGEST_SUGGESTION][LONGEST_SUGGESTION] = {{0}};
    for (int i = 0; i <= a_length; i++)
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = least(least(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return cost[a_length][b_length];
}

const char *text_suggest(Context *cx, const char *word, NameList choices)
{
    const char *nearest = NULL;
    int nearest_distance = (int)(strlen(word) + 1) / 3 + 1;
    vec_each (choice, choices) {
        int distance = edit_distance(word, *choice);
        if (distance < nearest_distance) {
            nearest = *choice;
            nearest_distance = distance;
        }
    }
    if (nearest)
        return cx_format(cx, "; did you mean `%s`?", nearest);
    if (choices.count == 0)
        return "";
    bool too_many = choices.count > MOST_CHOICES_LISTED;
    choices.count = least(choices.count, MOST_CHOICES_LISTED);
    return cx_format(cx, "; the choices are %s%s", text_join(cx, choices, ", "), too_many ? ", ..." : "");
}
