/* A growing string that also keeps indentation, for messages, `.tn` and C. Start one with `Text text = {.cx = cx}`. */
#ifndef TENON_BASE_TEXT_H
#define TENON_BASE_TEXT_H

#include "base/vec.h"

#include <locale.h>
#include <stdarg.h>

typedef struct Text {
    Context *cx;
    char *chars;
    size_t length, capacity;
    int depth;        /* of open blocks */
    int indent_width; /* 0 means 4 */
} Text;

const char *text_string(const Text *text);
void text_append(Text *text, const char *chars, size_t length);
void text_add(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_vprintf(Text *text, const char *format, va_list arguments);

/* In a function like printf, whose last named parameter is `format`. */
#define text_add_arguments(text, format)        \
    do {                                        \
        va_list arguments_;                     \
        va_start(arguments_, format);           \
        text_vprintf(text, format, arguments_); \
        va_end(arguments_);                     \
    } while (0)

/* Whole, indented lines. `text_open` adds " {" and indents; `text_close` writes the "}". */
void text_line(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_open(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_close(Text *text);
void text_indent(Text *text);
void text_lines(Text *text, const char *lines); /* re-indented as a whole, without blank lines at either end */

const char *text_join(Context *cx, NameList parts, const char *separator);
NameList text_split(Context *cx, const char *string, const char *separators); /* no part is empty */
NameList text_words(Context *cx, const char *string);                         /* the parts between spaces */
bool text_has_word(const char *words, const char *word);
bool text_starts_with(const char *string, const char *start);
bool text_ends_with(const char *string, const char *ending);
bool bytes_start_with(const uint8_t *bytes, size_t size, const char *prefix);
bool text_is_utf8(const char *string);

/* Puts the second of a pair wherever the first stands, in one pass. */
const char *text_replace(Context *cx, const char *string, const char *const (*pairs)[2], int count);

/* For this thread alone. The program that hosts the library may have chosen a decimal comma, or another encoding. */
locale_t locale_enter(const char *name);
void locale_leave(locale_t previous);

/* The shortest decimal that reads back as the same float or double, with "." or "e" in it, in any locale. */
const char *text_of_real(Context *cx, double value, bool single_precision);
double real_with_fewest_digits(double value);        /* that of the decimal for the nearest float */
double text_to_real(const char *digits, char **end); /* strtod in any locale */

/* `wanted`, or else a free one of `wanted_2`, `wanted_3`, ...: the first, unless many are taken and with gaps. */
typedef bool NameTest(const void *state, const char *name);
const char *text_free_name(Context *cx, const char *wanted, NameTest *is_taken, const void *state);

/* "; did you mean `split`?" if a choice is near the word, else "; the choices are a, b, c", or "" without choices. */
const char *text_suggest(Context *cx, const char *word, NameList choices);

#endif
