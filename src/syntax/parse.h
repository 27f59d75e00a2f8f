/* Parsers for the parts of a `.tn` file. Each starts at the part's keyword. import/ and target/ read whole files. */
#ifndef TENON_SYNTAX_PARSE_H
#define TENON_SYNTAX_PARSE_H

#include "ir/command.h"
#include "ir/stmt.h"
#include "syntax/lexer.h"

/* These return NULL after an error. The result has passed `verify_proc`. `instrs` are those that it may call. */
const Proc *parse_kernel(Lexer *lexer, InstrList instrs);
const Instr *parse_instr(Lexer *lexer, InstrList instrs); /* or a `control` */

/* An expression whose only names are those of these scalars. Poison after an error. */
const Expr *parse_formula(Context *cx, const char *text, ExprList scalars);

/* The name, if a template has `{name}` at this point; else NULL. */
const char *instr_placeholder(Context *cx, const char *text);

/* An expression of literals, of type index or bool. 0 after an error, or `least` for the second. */
int64_t parse_literals(Lexer *lexer, Type type);
int64_t parse_bounded(Lexer *lexer, const char *what, int64_t least, int64_t most);

/* For a lexer with `find_size`. A lone integer does not count as the start of one. */
int64_t parse_size(Lexer *lexer);
bool lexer_at_size(const Lexer *lexer);

Value parse_value(Lexer *lexer);
Command parse_command(Lexer *lexer);
CommandList parse_commands(Lexer *lexer);                       /* "{" command... "}" */
CommandList parse_commands_text(Context *cx, const char *text); /* command..., without locations */

#endif
