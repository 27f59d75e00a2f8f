#include "script/tokens.h"

#include "base/text.h"
#include "syntax/lexer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { TAB_WIDTH = 8 };

/* Longer ones first. Forums and word processors produce those that are not ASCII. */
static const struct {
    const char *written, *plain;
} symbols[] = {{"...", "..."}, {"…", "..."}, {"−", "-"},   {"–", "-"},   {"//=", "//="}, {"<<=", "<<="},
               {">>=", ">>="}, {"**", "**"}, {"//", "//"}, {"<<", "<<"}, {">>", ">>"},   {"<=", "<="},
               {">=", ">="},   {"==", "=="}, {"!=", "!="}, {"->", "->"}, {"+=", "+="},   {"-=", "-="},
               {"*=", "*="},   {"/=", "/="}, {"%=", "%="}, {"&=", "&="}, {"|=", "|="},   {"^=", "^="}};

static const struct {
    const char *written;
    char plain;
} quotes[] = {{"\"", '"'}, {"'", '\''}, {"“", '"'}, {"”", '"'}, {"„", '"'}, {"‘", '\''}, {"’", '\''}};

bool python_reserves(const char *name)
{
    return text_has_word("False None True and as assert async await break class continue def del elif else except "
                         "finally for from global if import in is lambda nonlocal not or pass raise return try while "
                         "with yield",
                         name);
}

static int quote_at(const char *text)
{
    for (int i = 0; i < COUNT_OF(quotes); i++)
        if (text_starts_with(text, quotes[i].written))
            return i;
    return -1;
}

/* Returns the indentation of the next word, if that starts a line; else -1. */
static int skip_space(Scanner *scanner)
{
    int indent = scanner->next == scanner->source->text ? 0 : -1;
    for (const char *c = scanner->next;; scanner->next = c) {
        if (*c == '#' || (indent >= 0 && text_starts_with(c, "```"))) {
            c += strcspn(c, "\n");
        } else if (*c == '\\' && c[1] == '\n') {
            c += 2;
        } else if (*c == '\n') {
            indent = scanner->open_brackets ? -1 : 0;
            c++;
        } else if (*c == ' ' || *c == '\t' || *c == '\f') {
            if (indent >= 0 && indent < INT32_MAX - TAB_WIDTH)
                indent += *c == '\t' ? TAB_WIDTH - indent % TAB_WIDTH : 1;
            c++;
        } else {
            return indent;
        }
    }
}

static void scan_number(Scanner *scanner, Word *word)
{
    const char *c = scanner->next;
    bool is_hex = c[0] == '0' && (c[1] == 'x' || c[1] == 'X');
    Text digits = {.cx = scanner->cx};
    for (; lexer_is_name_char(*c) || *c == '.' || (!is_hex && (*c == '+' || *c == '-') && (c[-1] | 0x20) == 'e'); c++)
        text_append(&digits, c, *c != '_');
    scanner->next = c;
    word->text = text_string(&digits);
    word->kind = !is_hex && strpbrk(word->text, ".eE") ? WORD_REAL : WORD_INT;
    char *end;
    errno = 0;
    if (word->kind == WORD_REAL)
        word->real = text_to_real(word->text, &end);
    else
        word->integer = strtoull(word->text, &end, is_hex ? 16 : 10);
    if (*end)
        cx_fail_at(scanner->cx, word->location, "`%s` is not a number", word->text);
    if (word->kind == WORD_INT && errno) { /* as in T.float32(340282346638528859811704183484516925440) */
        word->kind = WORD_REAL;
        word->real = text_to_real(word->text, &end);
    }
}

/* `c` is after the backslash. Returns what follows the escape. */
static const char *scan_escape(Text *text, const char *c)
{
    static const char letters[] = "ntr\\'\"", meanings[] = "\n\t\r\\'\"";
    const char *letter = strchr(letters, *c);
    if (*c == 'x' && strspn(c + 1, "0123456789abcdefABCDEF") >= 2 && !text_starts_with(c, "x00")) {
        text_append(text, &(char){(char)strtol((char[]){c[1], c[2], 0}, NULL, 16)}, 1);
        return c + 3;
    }
    if (letter)
        text_append(text, meanings + (letter - letters), 1);
    else if (*c != '\n')
        text_append(text, c - 1, 2);
    return c + 1;
}

static void scan_string(Scanner *scanner, Word *word, bool is_raw)
{
    const char *c = scanner->next;
    int opening = quote_at(c);
    char plain = quotes[opening].plain;
    bool is_plain = *c == plain, is_triple = is_plain && c[1] == plain && c[2] == plain;
    Text text = {.cx = scanner->cx};
    for (c += is_triple ? 3 : strlen(quotes[opening].written); *c && (is_triple || *c != '\n');) {
        int quote = is_plain && *c != plain ? -1 : quote_at(c);
        if (quote >= 0 && quotes[quote].plain == plain && (!is_triple || (c[1] == plain && c[2] == plain))) {
            scanner->next = c + (is_triple ? 3 : strlen(quotes[quote].written));
            word->kind = WORD_STRING;
            word->text = text_string(&text);
            return;
        }
        if (*c == '\\' && c[1] && !is_raw)
            c = scan_escape(&text, c + 1);
        else
            text_append(&text, c++, 1);
    }
    cx_fail_at(scanner->cx, word->location, "this string is never closed");
}

static void scan_symbol(Scanner *scanner, Word *word)
{
    const char *c = scanner->next;
    word->kind = WORD_SYMBOL;
    for (int i = 0; i < COUNT_OF(symbols); i++)
        if (*c == *symbols[i].written && text_starts_with(c, symbols[i].written)) {
            word->text = symbols[i].plain;
            scanner->next += strlen(symbols[i].written);
            return;
        }
    if (!strchr("()[]{}.,:;=+-*/%&|^~<>@", *c))
        cx_fail_at(scanner->cx, word->location, "this character has no meaning in TVMScript");
    if (strchr("([{", *c))
        scanner->open_brackets++;
    else if (strchr(")]}", *c) && scanner->open_brackets)
        scanner->open_brackets--;
    word->text = cx_substring(scanner->cx, scanner->next++, 1);
}

static Word scan(Scanner *scanner)
{
    Word word = {.text = "", .indent = skip_space(scanner)};
    const char *c = scanner->next;
    word.location = (Location){scanner->source, (int)(c - scanner->source->text)};
    if (!*c || scanner->cx->failed) {
        word.indent = 0;
    } else if (lexer_is_digit(*c) || (*c == '.' && lexer_is_digit(c[1]))) {
        scan_number(scanner, &word);
    } else if (quote_at(c + (*c == 'r')) >= 0) {
        scanner->next += *c == 'r';
        scan_string(scanner, &word, *c == 'r');
    } else if (lexer_is_name_char(*c)) {
        while (lexer_is_name_char(*scanner->next))
            scanner->next++;
        word.kind = WORD_NAME;
        word.text = cx_substring(scanner->cx, c, (size_t)(scanner->next - c));
    } else {
        scan_symbol(scanner, &word);
    }
    return word;
}

Scanner scanner_start(Context *cx, const Source *source)
{
    Scanner scanner = {.cx = cx, .source = source, .next = source->text};
    scanner_next(&scanner);
    return scanner;
}

Word scanner_next(Scanner *scanner)
{
    Word current = scanner->word;
    scanner->word = scan(scanner);
    if (cx_should_stop(scanner->cx))
        scanner->word = (Word){.kind = WORD_END, .text = "", .location = scanner->word.location};
    return current;
}

bool scanner_at(const Scanner *scanner, const char *text)
{
    const Word *word = &scanner->word;
    return !scanner->cx->failed && (word->kind == WORD_NAME || word->kind == WORD_SYMBOL) && !strcmp(word->text, text);
}
