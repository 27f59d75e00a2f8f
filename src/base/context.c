/* Strings and errors. arena.c has a context's memory. */
#include "base/context.h"

#include "base/arena.h"
#include "base/text.h"

#include <string.h>

enum { EXCERPT_RADIUS = 80 };

char *cx_format(Context *cx, const char *format, ...)
{
    Text text = {.cx = cx};
    text_add_arguments(&text, format);
    return text.chars ? text.chars : cx_alloc(cx, 1);
}

char *cx_substring(Context *cx, const char *start, size_t length)
{
    char *copy = cx_try_alloc(cx, length + 1);
    return copy ? memcpy(copy, start, length) : cx_alloc(cx, 1);
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

static const char *line_start(Location location)
{
    const char *start = location.source->text + location.offset_bytes;
    while (start > location.source->text && start[-1] != '\n')
        start--;
    return start;
}

static void write_position(Text *text, Location location)
{
    int line = 1, column = 1;
    const char *start = line_start(location);
    for (const char *c = location.source->text; c < start; c++)
        line += *c == '\n';
    for (const char *c = start; c < location.source->text + location.offset_bytes; c++)
        column += starts_character(*c);
    text_printf(text, "%s:%d:%d: ", location.source->path, line, column);
}

static void write_excerpt(Text *text, Location location)
{
    const char *at = location.source->text + location.offset_bytes;
    const char *start = line_start(location), *end = at;
    while (at - start > EXCERPT_RADIUS || (start < at && !starts_character(*start)))
        start++;
    while (*end && *end != '\n' && (end - at < EXCERPT_RADIUS || !starts_character(*end)))
        end++;
    text_add(text, "\n    ");
    text_append(text, start, (size_t)(end - start));
    text_add(text, "\n    ");
    for (const char *c = start; c < at; c++)
        if (starts_character(*c))
            text_add(text, *c == '\t' ? "\t" : " ");
    text_add(text, "^");
}

static void fail(Context *cx, ErrorKind kind, Location location, const char *format, va_list arguments)
{
    if (cx->failed)
        return;
    Text cause = {.cx = cx}, message = {.cx = cx};
    text_vprintf(&cause, format, arguments);
    const char *whole = text_string(&cause);
    size_t first_line = strcspn(whole, "\n");
    if (location.source)
        write_position(&message, location);
    text_append(&message, whole, first_line);
    if (location.source)
        write_excerpt(&message, location);
    text_add(&message, whole + first_line);
    const char *reason = cx_substring(cx, whole, first_line);
    if (cx->failed)
        return;
    cx->error = text_string(&message);
    cx->error_reason = reason;
    if (cx->error_kind != ERROR_NO_MEMORY)
        cx->error_kind = kind;
    cx->failed = true;
}

void cx_warn(Context *cx, const char *format, ...)
{
    Text message = {.cx = cx};
    text_add_arguments(&message, format);
    if (cx->warn && !cx->failed)
        cx->warn(cx->warn_user, text_string(&message));
}

bool cx_fail(Context *cx, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(cx, ERROR_REFUSAL, cx->blame, format, arguments);
    va_end(arguments);
    return false;
}

bool cx_fail_at(Context *cx, Location location, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(cx, ERROR_REFUSAL, location.source ? location : cx->blame, format, arguments);
    va_end(arguments);
    return false;
}

bool cx_fail_as(Context *cx, ErrorKind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(cx, kind, cx->blame, format, arguments);
    va_end(arguments);
    return false;
}

bool cx_lacks_memory(const Context *cx)
{
    return cx->failed && cx->error_kind == ERROR_NO_MEMORY;
}

bool cx_take_refusal(Context *cx)
{
    bool failed = cx->failed;
    if (failed && !cx->interrupted && !cx_lacks_memory(cx))
        cx_take_error(cx);
    return failed;
}

const char *cx_take_error(Context *cx)
{
    const char *error = cx->error;
    cx->error = NULL;
    cx->failed = false;
    return error;
}
