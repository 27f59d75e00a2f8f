#include "report/html.h"

#include "base/embedded.h"
#include <math.h>
#include <string.h>

#define KEYWORDS "kernel schedule for if then else let sum static return"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static void add_escaped(Text *page, const char *text, size_t length)
{
    static const char *const entities[] = {['"'] = "&quot;", ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;"};
    for (const unsigned char *c = (const unsigned char *)text; length--; c++) {
        if (*c < COUNT_OF(entities) && entities[*c])
            text_add(page, entities[*c]);
        else
            text_append(page, (const char *)c, 1);
    }
}

/* The page is UTF-8, so text that is not loses its other characters. */
static const char *as_utf8(Context *cx, const char *text)
{
    if (text_is_utf8(text))
        return text;
    char *copy = cx_format(cx, "%s", text);
    for (char *c = copy; *c; c++)
        if (*c & 0x80)
            *c = '?';
    return copy;
}

const char *html_escape(Context *cx, const char *text)
{
    Text escaped = {.cx = cx};
    text = as_utf8(cx, text);
    add_escaped(&escaped, text, strlen(text));
    return text_string(&escaped);
}

const char *html_shortened(Context *cx, const char *text, size_t most_chars)
{
    if (strlen(text) <= most_chars)
        return html_escape(cx, text);
    const char *end = text + strlen(text) - (most_chars - 1);
    while ((*end & 0xc0) == 0x80)
        end++;
    return cx_format(cx, "…%s", html_escape(cx, end));
}

static size_t comment_length(const char *code, bool is_c)
{
    if (!is_c)
        return *code == '#' ? strcspn(code, "\n") : 0;
    const char *end = text_starts_with(code, "/*") ? strstr(code + 2, "*/") : NULL;
    return end ? (size_t)(end + 2 - code) : 0;
}

const char *html_code(Context *cx, const char *code, bool is_c)
{
    Text page = {.cx = cx};
    for (code = as_utf8(cx, code); *code && !cx->failed;) {
        size_t comment = comment_length(code, is_c), word = strspn(code, WORD_CHARACTERS);
        size_t length = comment ? comment : word + !word;
        const char *tag = comment ? "i" : text_has_word(KEYWORDS, cx_substring(cx, code, word)) ? "b" : NULL;
        if (tag)
            text_printf(&page, "<%s>", tag);
        add_escaped(&page, code, length);
        if (tag)
            text_printf(&page, "</%s>", tag);
        code += length;
    }
    return text_string(&page);
}

const char *html_count(Context *cx, int64_t count)
{
    return count < 1000 ? cx_format(cx, "%lld", (long long)count)
                        : cx_format(cx, "%s,%03d", html_count(cx, count / 1000), (int)(count % 1000));
}

const char *html_tenths(Context *cx, double value)
{
    int64_t tenths = llround(10 * value);
    return cx_format(cx, "%s.%d", html_count(cx, tenths / 10), (int)(tenths % 10));
}

const char *html_bytes(Context *cx, int64_t bytes)
{
    if (bytes < 10000)
        return cx_format(cx, "%s B", html_count(cx, bytes));
    bool is_large = bytes >= 1 << 20;
    return cx_format(cx, "%s %s", html_tenths(cx, (double)bytes / (is_large ? 1 << 20 : 1 << 10)),
                     is_large ? "MiB" : "KiB");
}

const char *html_percent(Context *cx, double share)
{
    return share > 0 && share < 0.005 ? "&lt;1%" : cx_format(cx, "%ld%%", lround(100 * share));
}

void html_begin(Text *page, const char *title)
{
    text_printf(page,
                "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                "<meta name=\"viewport\" content=\"width=device-width\">\n<title>%s</title>\n<style>\n%s</style>\n",
                title, embedded_text("runtime/report.css"));
}
