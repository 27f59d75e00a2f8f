/* The tokens of `.tn`, and a cursor over them that every parser of such text shares.
 * After an error the cursor stands at TOKEN_END, so loops that look for a closing token end. */
#ifndef TENON_SYNTAX_LEXER_H
#define TENON_SYNTAX_LEXER_H

#include "base/map.h"
#include "base/vec.h"

typedef enum TokenKind { TOKEN_END, TOKEN_NAME, TOKEN_INT, TOKEN_REAL, TOKEN_STRING, TOKEN_SYMBOL } TokenKind;

typedef struct Token {
    TokenKind kind;
    const char *text; /* of a string: its contents, with escapes resolved */
    uint64_t integer;
    double real; /* set for TOKEN_INT too */
    bool starts_line;
    Location location;
} Token;

typedef struct Lexer {
    Context *cx;
    const Source *source;
    int next_bytes;
    int nesting; /* see lexer_descend */
    Token token; /* the current one */
    /* NULL, or names (-> int64_t) that read as numbers, as `{NAME}` does within a string. */
    const Map *constants;
    /* NULL, or where attributes may be sizes: false if the name is none of those in `sizes`. */
    bool (*find_size)(const struct Lexer *lexer, const char *name, int64_t *size);
    void *sizes;
} Lexer;

Lexer lexer_start(Context *cx, const Source *source);
Token lexer_next(Lexer *lexer);       /* returns the current token and moves on */
Token lexer_peek(const Lexer *lexer); /* the one after the current one */

/* `text` is a symbol or a word. */
bool token_is(Token token, const char *text);
bool lexer_at(const Lexer *lexer, const char *text);
bool lexer_accept(Lexer *lexer, const char *text);
bool lexer_expect(Lexer *lexer, const char *text);

/* `what` completes "expected ...". After an error they return "" or 0. */
const char *lexer_expect_name(Lexer *lexer, const char *what);
const char *lexer_expect_string(Lexer *lexer, const char *what);
int64_t lexer_expect_int(Lexer *lexer, const char *what);
bool lexer_fail_expected(Lexer *lexer, const char *what);

/* For `while (lexer_in_block(lexer))` after a "{": skips ";", and takes the closing "}". */
bool lexer_in_block(Lexer *lexer);

/* For `for (int i = 0; lexer_in_list(lexer, i, ")"); i++)`: takes the commas and the closing token. */
bool lexer_in_list(Lexer *lexer, int position, const char *closing);

/* Bounds recursion. Pair each call that returns true with `lexer->nesting--`. */
bool lexer_descend(Lexer *lexer);

/* True for the words that cannot name a buffer or a variable: keywords and types. */
bool lexer_reserves(const char *word);
bool lexer_is_digit(char c);
bool lexer_is_name_char(char c);
const char *lexer_valid_name(Context *cx, const char *text); /* as like `text` as a name can be */

#endif
