/* What the parsers of expressions, statements and declarations share. */
#ifndef TENON_SYNTAX_PARSER_H
#define TENON_SYNTAX_PARSER_H

#include "syntax/parse.h"

typedef struct Binding {
    const char *name;
    const Expr *var;      /* either this */
    const Buffer *buffer; /* or this */
    int loop_depth;
} Binding;

typedef Vec(Loop) LoopList;

/* A reduction whose loops have yet to be put around its statement. */
typedef struct PendingReduction {
    const Expr *reduce;
    LoopList loops;
    const Stmt *prelude; /* computes the reductions within its term */
} PendingReduction;
typedef Vec(PendingReduction) PendingList;

typedef struct Parser {
    Context *cx;
    Lexer *lexer;
    InstrList instrs;
    Vec(Binding) bindings; /* innermost last */
    ExprList *sizes;       /* while parsing a parameter: where unknown names are entered */
    PendingList pending;
    int reduction_count;
    bool checks_positions; /* in a kernel; an instruction clamps a subscript that is data */
    const Expr *guard;     /* the choices that lead to the expression being parsed, or NULL */
} Parser;

const Binding *parser_find(const Parser *parser, const char *name);
void parser_bind(Parser *parser, Token name, const Expr *var, const Buffer *buffer);
const Expr *parser_bind_var(Parser *parser);
Token parser_expect_name(Parser *parser, const char *what);

/* A literal takes the type `wanted`; any other expression keeps its own. */
const Expr *parse_expr(Parser *parser, Type wanted);
const Expr *parse_untyped_expr(Parser *parser); /* a literal is an i32 or an f32 */
const Expr *parse_index(Parser *parser);        /* stops before a comparison */
void parse_loop_range(Parser *parser, Loop *loop);

/* An element of a buffer. With `implicit`, a subscript that is a new name adds a loop over its dimension. */
const Expr *parse_element(Parser *parser, LoopList *implicit);

const Stmt *parser_nest(Parser *parser, LoopList loops, const Stmt *body);

/* Statements that compute each pending reduction into a scalar, which then takes its place in `*expr`. */
const Stmt *parser_hoist_reductions(Parser *parser, const Expr **expr);

Buffer *parse_buffer_type(Parser *parser, const char *name);
const Stmt *parse_instr_call(Parser *parser, Location location);
const Stmt *parse_block(Parser *parser);

#endif
