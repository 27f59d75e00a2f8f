#include "syntax/lexer.h"

#include "base/limits.h"
#include "base/text.h"
#include "ir/type.h"
#include "syntax/parse.h"

#include <string.h>

static const char *const keywords[] = {"if", "then", "else", "for",   "in",  "let", "and",
                                       "or", "not",  "true", "false", "inf", "nan"};

/* Longer symbols first. */
static const char *const symbols[] = {
    "->", "..", "<=", ">=", "==", "!=", "<<", ">>", "+=", "-=", "*=", "(", ")", "[", "]", "{", "}",
    ",",  ":",  ";",  ".",  "=",  "<",  ">",  "+",  "-",  "*",  "/",  "%", "&", "|", "^", "~"};

bool lexer_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

bool lexer_is_name_char(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || lexer_is_digit(c);
}

static int digit_value(char c)
{
    return lexer_is_digit(c) ? c - '0' : (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : 16;
}

static const char *skip_space(const char *c, bool *starts_line)
{
    for (;; c++) {
        if (*c == '#')
            c += strcspn(c, "\n");
        if (*c == '\n')
            *starts_line = true;
        else if (*c != ' ' && *c != '\t' && *c != '\r' && *c != '\f')
            return c;
    }
}

static const char *scan_number(Context *cx, const char *start, Token *token)
{
    unsigned base = start[0] == '0' && (start[1] | 0x20) == 'x' && digit_value(start[2]) < 16 ? 16 : 10;
    const char *c = start + (base == 16 ? 2 : 0);
    bool overflows = false;
    for (; (unsigned)digit_value(*c) < base; c++)
        overflows |= __builtin_mul_overflow(token->integer, base, &token->integer) ||
                     __builtin_add_overflow(token->integer, (unsigned)digit_value(*c), &token->integer);
    token->kind = TOKEN_INT;
    token->real = (double)token->integer;
    if (base == 10 && ((*c == '.' && c[1] != '.') || (*c | 0x20) == 'e')) {
        char *end;
        token->kind = TOKEN_REAL;
        token->real = text_to_real(start, &end);
        c = end;
    } else if (overflows) {
        cx_fail_at(cx, token->location, "this number needs more than 64 bits");
    }
    if (lexer_is_name_char(*c))
        cx_fail_at(cx, token->location, "a number has no suffix: it takes the type of the other operand");
    return c;
}

static const char *scan_escape(const char *c, Text *contents)
{
    char byte = *c;
    if (*c == 'n' || *c == 't') {
        byte = *c == 'n' ? '\n' : '\t';
    } else if (*c == 'x' && digit_value(c[1]) < 16 && digit_value(c[2]) < 16 && !text_starts_with(c, "x00")) {
        byte = (char)(digit_value(c[1]) * 16 + digit_value(c[2]));
        c += 2;
    } else if (*c != '"' && *c != '\\') {
        return NULL;
    }
    text_append(contents, &byte, 1);
    return c + 1;
}

/* A string may run over several lines, as C templates do. */
static const char *scan_string(Context *cx, const char *start, Token *token)
{
    Text contents = {.cx = cx};
    const char *c = start + 1;
    for (;;) {
        size_t plain = strcspn(c, "\"\\");
        text_append(&contents, c, plain);
        c += plain;
        if (*c != '\\')
            break;
        const char *next = scan_escape(c + 1, &contents);
        if (!next) {
            Location at = {token->location.source, token->location.offset_bytes + (int)(c - start)};
            cx_fail_at(cx, at, "unknown escape; the escapes are \\n, \\t, \\\", \\\\ and \\x01 to \\xff");
            return c;
        }
        c = next;
    }
    if (!*c)
        cx_fail_at(cx, token->location, "this string has no closing quote");
    token->kind = TOKEN_STRING;
    token->text = text_string(&contents);
    return c + (*c != '\0');
}

static const char *scan_symbol(Context *cx, const char *start, Token *token)
{
    if (strncmp(start, "//", 2) == 0 || strncmp(start, "/*", 2) == 0)
        cx_fail_at(cx, token->location, "comments start with `#`, and `/` already rounds down");
    if (strncmp(start, "&&", 2) == 0 || strncmp(start, "||", 2) == 0)
        cx_fail_at(cx, token->location, "write `%s`", *start == '&' ? "and" : "or");
    for (int i = 0; i < COUNT_OF(symbols); i++)
        if (*start == *symbols[i] && text_starts_with(start, symbols[i])) {
            token->kind = TOKEN_SYMBOL;
            token->text = symbols[i];
            return start + strlen(symbols[i]);
        }
    bool curly_quote = strncmp(start, "\xe2\x80\x9c", 3) == 0 || strncmp(start, "\xe2\x80\x9d", 3) == 0;
    cx_fail_at(cx, token->location, "this character cannot stand here%s",
               curly_quote || *start == '\'' ? "; strings take plain double quotes"
               : *start & 0x80               ? "; outside strings and comments, use ASCII"
                                             : "");
    return start;
}

static void substitute_constants(Context *cx, const Map *constants, Token *token)
{
    const int64_t *value = token->kind == TOKEN_NAME ? map_get_name(constants, token->text) : NULL;
    if (value) {
        token->kind = TOKEN_INT;
        token->integer = (uint64_t)*value;
        token->real = (double)*value;
    }
    if (token->kind != TOKEN_STRING)
        return;
    Text text = {.cx = cx};
    for (const char *c = token->text; *c; c++) {
        const char *name = instr_placeholder(cx, c);
        value = name ? map_get_name(constants, name) : NULL;
        if (value) {
            text_printf(&text, "%lld", (long long)*value);
            c += strlen(name) + 1;
        } else {
            text_append(&text, c, 1);
        }
    }
    token->text = text_string(&text);
}

static void scan(Lexer *lexer)
{
    Context *cx = lexer->cx;
    Token token = {.text = "", .starts_line = lexer->next_bytes == 0};
    const char *start = skip_space(lexer->source->text + lexer->next_bytes, &token.starts_line), *end = start;
    token.location = (Location){lexer->source, (int)(start - lexer->source->text)};
    if (lexer_is_digit(*start)) {
        end = scan_number(cx, start, &token);
    } else if (lexer_is_name_char(*start)) {
        token.kind = TOKEN_NAME;
        while (lexer_is_name_char(*end))
            end++;
    } else if (*start) {
        end = *start == '"' ? scan_string(cx, start, &token) : scan_symbol(cx, start, &token);
    }
    if (token.kind != TOKEN_STRING && token.kind != TOKEN_SYMBOL)
        token.text = cx_substring(cx, start, (size_t)(end - start));
    if (lexer->constants && !cx->failed)
        substitute_constants(cx, lexer->constants, &token);
    lexer->next_bytes = (int)(end - lexer->source->text);
    lexer->token = cx->failed ? (Token){.text = "", .location = token.location} : token;
}

Lexer lexer_start(Context *cx, const Source *source)
{
    Lexer lexer = {.cx = cx, .source = source};
    scan(&lexer);
    return lexer;
}

Token lexer_next(Lexer *lexer)
{
    Token token = lexer->token;
    scan(lexer);
    return token;
}

Token lexer_peek(const Lexer *lexer)
{
    Lexer ahead = *lexer;
    scan(&ahead);
    return ahead.token;
}

bool token_is(Token token, const char *text)
{
    return (token.kind == TOKEN_SYMBOL || token.kind == TOKEN_NAME) && strcmp(token.text, text) == 0;
}

bool lexer_at(const Lexer *lexer, const char *text)
{
    return !lexer->cx->failed && token_is(lexer->token, text);
}

bool lexer_accept(Lexer *lexer, const char *text)
{
    bool present = lexer_at(lexer, text);
    if (present)
        scan(lexer);
    return present;
}

bool lexer_fail_expected(Lexer *lexer, const char *what)
{
    Context *cx = lexer->cx;
    Token token = lexer->token;
    lexer->token = (Token){.text = "", .location = token.location};
    return cx_fail_at(cx, token.location, "expected %s, but found %s", what,
                      token.kind == TOKEN_END      ? "the end of the file"
                      : token.kind == TOKEN_STRING ? "a string"
                                                   : cx_format(cx, "`%s`", token.text));
}

bool lexer_expect(Lexer *lexer, const char *text)
{
    return lexer_accept(lexer, text) || lexer_fail_expected(lexer, cx_format(lexer->cx, "`%s`", text));
}

static Token expect_kind(Lexer *lexer, TokenKind kind, const char *what)
{
    if (lexer->token.kind != kind || lexer->cx->failed)
        lexer_fail_expected(lexer, what);
    return lexer_next(lexer);
}

const char *lexer_expect_name(Lexer *lexer, const char *what)
{
    return expect_kind(lexer, TOKEN_NAME, what).text;
}

const char *lexer_expect_string(Lexer *lexer, const char *what)
{
    return expect_kind(lexer, TOKEN_STRING, what).text;
}

int64_t lexer_expect_int(Lexer *lexer, const char *what)
{
    bool negative = lexer_accept(lexer, "-");
    Token token = expect_kind(lexer, TOKEN_INT, what);
    if (token.integer > (uint64_t)INT64_MAX + negative)
        return cx_fail_at(lexer->cx, token.location, "this number is too large");
    return (int64_t)(negative ? 0 - token.integer : token.integer);
}

bool lexer_in_block(Lexer *lexer)
{
    while (lexer_accept(lexer, ";"))
        continue;
    if (lexer->token.kind == TOKEN_END)
        lexer_fail_expected(lexer, "`}`");
    return !lexer->cx->failed && !lexer_accept(lexer, "}");
}

bool lexer_in_list(Lexer *lexer, int position, const char *closing)
{
    if (position > 0 && !lexer_at(lexer, closing) && !lexer_accept(lexer, ","))
        lexer_fail_expected(lexer, cx_format(lexer->cx, "`,` or `%s`", closing));
    return !lexer->cx->failed && !lexer_accept(lexer, closing);
}

bool lexer_descend(Lexer *lexer)
{
    if (lexer->nesting == MAX_NESTING)
        cx_fail_at(lexer->cx, lexer->token.location, "this is nested more than %d deep", MAX_NESTING);
    lexer->nesting += !lexer->cx->failed;
    return !lexer->cx->failed;
}

bool lexer_reserves(const char *word)
{
    Type type;
    /* `index` is a common name for a tensor, and as a type it stands only after `:` or before `(`. */
    return (type_from_name(word, &type) && type <= TYPE_F64) ||
           names_find((NameList){(const char **)keywords, COUNT_OF(keywords), 0}, word) >= 0;
}

const char *lexer_valid_name(Context *cx, const char *text)
{
    char *name =
        cx_format(cx, "%s%s%s", lexer_is_digit(*text) || !*text ? "t" : "", text, lexer_reserves(text) ? "_" : "");
    for (char *c = name; *c; c++)
        if (!lexer_is_name_char(*c))
            *c = '_';
    return name;
}
