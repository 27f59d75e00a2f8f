/* Breaks long lines of C, each where it is least deep in brackets. */
#include "emit/wrap.h"

#include "ir/linear.h"

#include <string.h>

enum { COLUMNS = 119 /* and a semicolon that is added later */, DEEPEST_INDENT = 56 };

typedef struct Place {
    const char *at;
    int depth;
    char quote; /* that it is inside of */
    bool in_comment;
} Place;

static void step(Place *place)
{
    const char *c = place->at++;
    if (place->quote) {
        place->at += *c == '\\';
        place->quote = (char)(*c == place->quote ? 0 : place->quote);
        return;
    }
    place->depth += (strchr("([{", *c) != NULL) - (strchr(")]}", *c) != NULL);
    if (place->in_comment)
        place->in_comment = !text_starts_with(c, "*/");
    else if (*c == '"' || *c == '\'' || text_starts_with(c, "//"))
        place->quote = (char)(*c == '/' ? '\n' : *c);
    else
        place->in_comment = text_starts_with(c, "/*");
}

/* Of a break before this character, or -1 for none. After a comma is best, then after a loose operator. */
static int break_cost(Place place)
{
    enum { PER_BRACKET = 4, WITHOUT_SPACE = 11 };
    char before = place.at[-1];
    if (place.quote)
        return -1;
    if (*place.at != ' ')
        return strchr(place.in_comment ? "/;" : "(", before) && *place.at != '*'
                   ? PER_BRACKET * place.depth + WITHOUT_SPACE
                   : -1;
    int cost = strchr(",;", before) ? 0 : strchr("+-|:?", before) ? 1 : strchr("*/&^<>", before) ? 2 : 3;
    return place.in_comment || cost < 3 || strchr("=)", before) ? PER_BRACKET * place.depth + cost : -1;
}

static void wrap_line(Text *text, const char *line, const char *end, bool is_directive)
{
    int indent = (int)strspn(line, " "), column = 0;
    for (Place start = {.at = line, .in_comment = text_starts_with(line, " * ")};
         column + (end - start.at) > COLUMNS;) {
        Place best = {0}, place = start;
        ptrdiff_t room = COLUMNS - column - (is_directive ? 2 : 0);
        for (step(&place); place.at < end - 1 && (!best.at || place.at - start.at <= room); step(&place)) {
            bool is_far_enough = place.at - start.at > (column ? 0 : indent) + room / 5;
            if (is_far_enough && break_cost(place) >= 0 && (!best.at || break_cost(place) <= break_cost(best)))
                best = place;
        }
        if (!best.at)
            break;
        text_append(text, start.at, (size_t)(best.at - start.at));
        column = best.in_comment ? indent / 4 * 4 + 3 : indent + 4 * (int)int64_max(best.depth, 1);
        column = (int)int64_min(column, int64_max(indent + 4, DEEPEST_INDENT));
        text_printf(text, "%s\n%*s", is_directive ? " \\" : "", column, best.in_comment ? "* " : "");
        start = best;
        line = start.at += *start.at == ' ';
    }
    text_append(text, line, (size_t)(end - line));
}

const char *c_wrap_lines(Context *cx, const char *code)
{
    Text text = {.cx = cx};
    bool is_continued = false;
    for (const char *line = code, *end; *line; line = end + (*end != '\0')) {
        end = line + strcspn(line, "\n");
        wrap_line(&text, line, end, is_continued || line[strspn(line, " ")] == '#');
        text_add(&text, *end ? "\n" : "");
        is_continued = end > line && end[-1] == '\\';
    }
    return text_string(&text);
}
