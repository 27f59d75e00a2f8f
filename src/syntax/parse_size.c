/* Sizes in a graph's shapes and attributes: arithmetic on numbers and on the sizes that --dim names. */
#include "ir/size.h"
#include "syntax/parse.h"

static bool is_extreme(const Lexer *lexer)
{
    return (lexer_at(lexer, "min") || lexer_at(lexer, "max")) && token_is(lexer_peek(lexer), "(");
}

/* factor = integer | name | "-" factor | "(" size ")" | ("min" | "max") "(" size "," size ")" */
static int64_t parse_factor(Lexer *lexer)
{
    Context *cx = lexer->cx;
    Token token = lexer->token;
    int64_t size = 1;
    if (!lexer_descend(lexer))
        return size;
    if (lexer_accept(lexer, "-")) {
        size = size_sub(cx, 0, parse_factor(lexer));
    } else if (lexer_accept(lexer, "(")) {
        size = parse_size(lexer);
        lexer_expect(lexer, ")");
    } else if (is_extreme(lexer)) {
        lexer_next(lexer);
        lexer_next(lexer);
        size = parse_size(lexer);
        lexer_expect(lexer, ",");
        size = size_apply(cx, token_is(token, "min") ? OP_MIN : OP_MAX, size, parse_size(lexer));
        lexer_expect(lexer, ")");
    } else if (token.kind != TOKEN_NAME) {
        size = lexer_expect_int(lexer, "a size");
        size = size_is_open(size) ? INT64_MAX : size;
    } else if (lexer->find_size(lexer, token.text, &size)) {
        lexer_next(lexer);
    } else {
        cx_fail_at(cx, token.location, "the size `%s` needs a value, such as --dim %s=64", token.text, token.text);
    }
    lexer->nesting--;
    return size;
}

/* term = factor (("*" | "/" | "%") factor)... */
static int64_t parse_term(Lexer *lexer)
{
    int64_t size = parse_factor(lexer);
    while (!lexer->cx->failed && (lexer_at(lexer, "*") || lexer_at(lexer, "/") || lexer_at(lexer, "%"))) {
        Token sign = lexer_next(lexer);
        Op op = token_is(sign, "*") ? OP_MUL : token_is(sign, "/") ? OP_DIV : OP_MOD;
        size = size_apply(lexer->cx, op, size, parse_factor(lexer));
    }
    return size;
}

/* size = term (("+" | "-") term)... */
int64_t parse_size(Lexer *lexer)
{
    int64_t size = parse_term(lexer);
    while (!lexer->cx->failed && (lexer_at(lexer, "+") || lexer_at(lexer, "-"))) {
        Op op = token_is(lexer_next(lexer), "+") ? OP_ADD : OP_SUB;
        size = size_apply(lexer->cx, op, size, parse_term(lexer));
    }
    return size;
}

bool lexer_at_size(const Lexer *lexer)
{
    if (!lexer->find_size)
        return false;
    Lexer ahead = *lexer;
    int64_t size;
    lexer_accept(&ahead, "-");
    if (ahead.token.kind == TOKEN_NAME)
        return is_extreme(&ahead) || lexer->find_size(lexer, ahead.token.text, &size);
    if (lexer_at(&ahead, "("))
        return true;
    bool is_integer = lexer_next(&ahead).kind == TOKEN_INT;
    return is_integer && (lexer_at(&ahead, "+") || lexer_at(&ahead, "-") || lexer_at(&ahead, "*") ||
                          lexer_at(&ahead, "/") || lexer_at(&ahead, "%"));
}
