/* Expressions, by precedence climbing over the table of operations.
 *
 * A literal has no type until it meets one. Until then it is held as an i64 or an f64, and marked; so is anything made
 * of literals alone, such as `1 << 20` or `if c then 1 else 0`. */
#include "syntax/parser.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

typedef struct Operand {
    const Expr *expr;
    bool is_literal;
    Location location;
} Operand;

static Operand parse_operand(Parser *parser, Precedence loosest);

const Binding *parser_find(const Parser *parser, const char *name)
{
    for (int i = parser->bindings.count - 1; i >= 0; i--)
        if (strcmp(parser->bindings.items[i].name, name) == 0)
            return &parser->bindings.items[i];
    return NULL;
}

void parser_bind(Parser *parser, Token name, const Expr *var, const Buffer *buffer)
{
    if (lexer_reserves(name.text))
        cx_fail_at(parser->cx, name.location, "`%s` is a reserved word; choose another name", name.text);
    if (parser_find(parser, name.text))
        cx_fail_at(parser->cx, name.location, "`%s` already names something here; choose another name", name.text);
    int loop_depth = (parser->bindings.count ? vec_last(parser->bindings).loop_depth : 0) + (var && !parser->sizes);
    if (loop_depth > MAX_NESTING)
        cx_fail_at(parser->cx, name.location, "loops may be nested at most %d deep", MAX_NESTING);
    if (parser->bindings.count >= MAX_NAMES_IN_SCOPE)
        cx_fail_at(parser->cx, name.location, "at most %d names may be in scope; split this kernel",
                   MAX_NAMES_IN_SCOPE);
    vec_push(parser->cx, &parser->bindings, (Binding){name.text, var, buffer, loop_depth});
}

Token parser_expect_name(Parser *parser, const char *what)
{
    Token token = parser->lexer->token;
    token.text = lexer_expect_name(parser->lexer, what);
    return token;
}

const Expr *parser_bind_var(Parser *parser)
{
    Token name = parser_expect_name(parser, "the name of an index");
    const Expr *var = expr_var(parser->cx, name.text);
    parser_bind(parser, name, var, NULL);
    return var;
}

static void fail_unknown(Parser *parser, Token name)
{
    NameList known = {0};
    vec_each (binding, parser->bindings)
        vec_push(parser->cx, &known, binding->name);
    cx_fail_at(parser->cx, name.location, "unknown name `%s`%s", name.text, text_suggest(parser->cx, name.text, known));
}

static const Expr *convert_literal(Context *cx, const Expr *literal, Type type, Location location)
{
    if (literal->kind != EXPR_CONST) {
        const Expr *args[3] = {literal, literal, literal};
        for (int i = 0; i < literal->count; i++)
            args[i] = literal->op == OP_SELECT && i == 0 ? literal->args[0]
                                                         : convert_literal(cx, literal->args[i], type, location);
        return expr_rebuild(cx, literal, args);
    }
    const Expr *converted = expr_cast(cx, type, literal);
    const char *text = scalar_text(cx, literal->type, literal->value);
    if (type == TYPE_BOOL)
        cx_fail_at(cx, location, "a bool is needed here, not %s; write `true` or `false`", text);
    else if (type_is_float(literal->type) && !type_is_float(type))
        cx_fail_at(cx, location, "%s is not an integer, and it meets %s; convert that, as in f32(...)", text,
                   type_name(type));
    else if (type_is_float(type)
                 ? type_is_float(literal->type) && isinf(converted->value.real) && !isinf(literal->value.real)
                 : strcmp(scalar_text(cx, type, converted->value), text) != 0)
        cx_fail_at(cx, location, "%s does not fit in %s", text, type_name(type));
    return converted;
}

static const Expr *settle(Parser *parser, Operand operand, Type type)
{
    if (parser->cx->failed)
        return expr_poison();
    return operand.is_literal ? convert_literal(parser->cx, operand.expr, type, operand.location) : operand.expr;
}

static Operand apply(Parser *parser, Op op, const Operand *operands, Location location)
{
    int first = op == OP_SELECT, arity = op_facts[op].arity;
    unsigned properties = op_facts[op].properties;
    bool all_literal = true;
    Type type = properties & ON_INTEGER ? TYPE_I64
                : properties & ON_FLOAT ? TYPE_F64
                : properties & ON_I32   ? TYPE_I32
                                        : TYPE_BOOL;
    for (int i = first; i < arity; i++) {
        if (all_literal && (!operands[i].is_literal || (type == TYPE_I64 && operands[i].expr->type != TYPE_I64)))
            type = operands[i].expr->type;
        all_literal &= operands[i].is_literal;
    }
    parser->cx->blame = location;
    const Expr *args[3] = {expr_poison(), expr_poison(), expr_poison()};
    for (int i = 0; i < arity; i++)
        args[i] = settle(parser, operands[i], i < first ? TYPE_BOOL : type);
    const Expr *result = expr_op(parser->cx, op, args);
    return (Operand){result, all_literal && type_bytes(result->type) == 8, operands[0].location};
}

const Expr *parse_expr(Parser *parser, Type wanted)
{
    return settle(parser, parse_operand(parser, PREC_CHOICE), wanted);
}

const Expr *parse_untyped_expr(Parser *parser)
{
    Operand operand = parse_operand(parser, PREC_CHOICE);
    return settle(parser, operand, type_is_float(operand.expr->type) ? TYPE_F32 : TYPE_I32);
}

const Expr *parse_index(Parser *parser)
{
    Location location = parser->lexer->token.location;
    const Expr *index = settle(parser, parse_operand(parser, PREC_BIT_OR), TYPE_INDEX);
    if (index->type != TYPE_INDEX)
        cx_fail_at(parser->cx, location, "this must be an index, not %s", type_name(index->type));
    return index;
}

/* range = "<" index | "in" index ".." index */
void parse_loop_range(Parser *parser, Loop *loop)
{
    loop->begin = expr_index(parser->cx, 0);
    if (lexer_accept(parser->lexer, "in")) {
        loop->begin = parse_index(parser);
        lexer_expect(parser->lexer, "..");
    } else if (!lexer_accept(parser->lexer, "<")) {
        lexer_fail_expected(parser->lexer, "`< end` or `in begin..end`");
    }
    loop->end = parse_index(parser);
}

static bool at_lone_name(const Parser *parser)
{
    if (parser->lexer->token.kind != TOKEN_NAME)
        return false;
    Token next = lexer_peek(parser->lexer);
    return token_is(next, ",") || token_is(next, "]");
}

/* element = name [ "[" expr, ... "]" ] */
const Expr *parse_element(Parser *parser, LoopList *implicit)
{
    Context *cx = parser->cx;
    Token name = parser_expect_name(parser, "a tensor");
    const Binding *binding = parser_find(parser, name.text);
    if (!binding)
        fail_unknown(parser, name);
    else if (!binding->buffer)
        cx_fail_at(cx, name.location, "%s is an index, not a tensor", name.text);
    if (!binding || !binding->buffer)
        return expr_poison();
    const Buffer *buffer = binding->buffer;
    ExprList subscripts = {0};
    for (bool open = lexer_accept(parser->lexer, "["); open && lexer_in_list(parser->lexer, subscripts.count, "]");) {
        if (implicit && at_lone_name(parser) && !parser_find(parser, parser->lexer->token.text)) {
            const Expr *extent = subscripts.count < buffer->rank ? buffer->shape[subscripts.count] : expr_poison();
            vec_push(cx, &subscripts, parser_bind_var(parser));
            vec_push(cx, implicit, (Loop){.var = vec_last(subscripts), .begin = expr_index(cx, 0), .end = extent});
        } else {
            vec_push(cx, &subscripts, parse_expr(parser, TYPE_INDEX));
        }
    }
    cx->blame = name.location;
    if (subscripts.count != buffer->rank)
        cx_fail(cx, "%s has %d dimension%s, but %d subscript%s here", name.text, buffer->rank,
                buffer->rank == 1 ? "" : "s", subscripts.count, subscripts.count == 1 ? "" : "s");
    for (int i = 0; i < subscripts.count && parser->checks_positions && !cx->failed; i++)
        if (subscripts.items[i]->type != TYPE_INDEX && type_is_integer(subscripts.items[i]->type))
            subscripts.items[i] = expr_checked_subscript(cx, subscripts.items[i], buffer->shape[i]);
    return cx->failed ? expr_poison() : expr_load(cx, buffer, subscripts.items);
}

const Stmt *parser_nest(Parser *parser, LoopList loops, const Stmt *body)
{
    for (int i = loops.count - 1; i >= 0; i--) {
        Loop loop = loops.items[i];
        loop.body = body;
        body = stmt_for(parser->cx, loop);
    }
    return body;
}

const Stmt *parser_hoist_reductions(Parser *parser, const Expr **expr)
{
    Context *cx = parser->cx;
    StmtList parts = {0};
    vec_each (pending, parser->pending) {
        const Expr *reduce = pending->reduce;
        const char *name = cx_format(cx, "%s_%s", op_reduction_name(reduce->op), reduce->args[1]->name);
        const Buffer *buffer = buffer_new(cx, name, reduce->type, 0, NULL);
        const Expr *total = expr_load(cx, buffer, NULL);
        vec_push(cx, &parts, stmt_let(cx, buffer));
        vec_push(cx, &parts,
                 parser_nest(parser, pending->loops, stmt_then(cx, pending->prelude, stmt_store(cx, total, reduce))));
        *expr = expr_replace(cx, *expr, reduce, total);
    }
    parser->pending = (PendingList){0};
    return stmt_seq(cx, parts);
}

static const Expr *parse_reduction_index(Parser *parser, LoopList *loops)
{
    const Binding *enclosing = at_lone_name(parser) ? parser_find(parser, parser->lexer->token.text) : NULL;
    if (enclosing && enclosing->var) {
        lexer_next(parser->lexer);
        return enclosing->var;
    }
    Token name = parser_expect_name(parser, "the name of an index");
    Loop loop = {.var = expr_var(parser->cx, name.text)};
    parse_loop_range(parser, &loop);
    parser_bind(parser, name, loop.var, NULL);
    vec_push(parser->cx, loops, loop);
    return loop.var;
}

/* reduction = ("sum" | "product" | "min" | "max") "[" name [range], ... "]" "(" expr ")" */
static const Expr *parse_reduction(Parser *parser, Op op)
{
    Context *cx = parser->cx;
    Location location = lexer_next(parser->lexer).location;
    if (++parser->reduction_count > MAX_REDUCTIONS)
        cx_fail_at(cx, location, "a kernel may have at most %d reductions; use loops, or split it", MAX_REDUCTIONS);
    int binding_count = parser->bindings.count;
    PendingList outer = parser->pending;
    PendingReduction pending = {0};
    ExprList over = {0};
    parser->pending = (PendingList){0};
    lexer_expect(parser->lexer, "[");
    while (lexer_in_list(parser->lexer, over.count, "]"))
        vec_push(cx, &over, parse_reduction_index(parser, &pending.loops));
    if (over.count == 0)
        cx_fail_at(cx, location, "a reduction needs an index, as in %s[k < 8](...)", op_reduction_name(op));
    lexer_expect(parser->lexer, "(");
    const Expr *term = parse_untyped_expr(parser);
    lexer_expect(parser->lexer, ")");

    cx->blame = location;
    pending.prelude = parser_hoist_reductions(parser, &term);
    /* The terms are evaluated before the choices around the reduction, so they take those as a guard of their own. */
    bool is_guarded = expr_is_op(term, OP_SELECT) && term->args[0] == parser->guard;
    if (parser->guard && pending.loops.count && !is_guarded && !expr_find(parser->guard, EXPR_REDUCE) &&
        op_accepts(op, term->type))
        term = expr_select(cx, parser->guard, term, expr_const(cx, term->type, op_identity(op, term->type)));
    pending.reduce = expr_reduce(cx, op, term, over.items, over.count);
    parser->bindings.count = binding_count;
    parser->pending = outer;
    if (!cx->failed && (pending.loops.count || !stmt_is_empty(pending.prelude)))
        vec_push(cx, &parser->pending, pending);
    return pending.reduce;
}

/* A tensor may be called `sum`: only a reduction has "(" after its brackets. */
static bool at_reduction(const Parser *parser, Op op)
{
    if (!(op_facts[op].properties & REDUCES) || !lexer_at(parser->lexer, op_reduction_name(op)) ||
        !token_is(lexer_peek(parser->lexer), "["))
        return false;
    if (!parser_find(parser, parser->lexer->token.text))
        return true;
    Lexer ahead = *parser->lexer;
    lexer_next(&ahead);
    int depth = 0;
    do {
        Token token = lexer_next(&ahead);
        depth += token_is(token, "[") - token_is(token, "]");
    } while (depth > 0 && ahead.token.kind != TOKEN_END);
    return lexer_at(&ahead, "(");
}

/* call = (type | function) "(" expr, ... ")" */
static Operand parse_call(Parser *parser)
{
    Context *cx = parser->cx;
    Token name = lexer_next(parser->lexer);
    Vec(Operand) args = {0};
    for (lexer_expect(parser->lexer, "("); lexer_in_list(parser->lexer, args.count, ")");)
        vec_push(cx, &args, parse_operand(parser, PREC_CHOICE));
    cx->blame = name.location;

    Type type = TYPE_BOOL;
    bool is_cast = type_from_name(name.text, &type);
    NameList functions = {0};
    int op = 0;
    for (; op < OP_COUNT && !is_cast && strcmp(op_facts[op].spelling, name.text) != 0; op++)
        if (op_facts[op].precedence == PREC_CALL)
            vec_push(cx, &functions, op_facts[op].spelling);
    int arity = is_cast || op == OP_COUNT ? 1 : op_facts[op].arity;
    if (op == OP_COUNT && parser_find(parser, name.text))
        cx_fail(cx, "%s is not a function; subscripts go in square brackets", name.text);
    else if (op == OP_COUNT)
        cx_fail(cx, "unknown function `%s`%s", name.text,
                strcmp(name.text, "sum") == 0 ? "; a sum is written sum[k < n](...)"
                                              : text_suggest(cx, name.text, functions));
    else if (args.count != arity)
        cx_fail(cx, "%s takes %d argument%s, not %d", name.text, arity, arity == 1 ? "" : "s", args.count);
    if (cx->failed || !args.items)
        return (Operand){.expr = expr_poison()};
    return is_cast ? (Operand){.expr = expr_cast(cx, type, args.items[0].expr)}
                   : apply(parser, (Op)op, args.items, name.location);
}

static const Expr *parse_name(Parser *parser)
{
    Token name = parser->lexer->token;
    const Binding *binding = parser_find(parser, name.text);
    if (!binding && parser->sizes) {
        vec_push(parser->cx, parser->sizes, parser_bind_var(parser));
        return vec_last(*parser->sizes);
    }
    if (!binding || !binding->var || token_is(lexer_peek(parser->lexer), "["))
        return parse_element(parser, NULL);
    lexer_next(parser->lexer);
    return binding->var;
}

/* primary = literal | "(" expr ")" | reduction | call | index | element */
static Operand parse_primary(Parser *parser)
{
    Context *cx = parser->cx;
    Lexer *lexer = parser->lexer;
    Token token = lexer->token;
    Type type;
    if (token.kind == TOKEN_INT) {
        Scalar value = {.integer = (int64_t)lexer_next(lexer).integer};
        return (Operand){.expr = expr_const(cx, value.integer < 0 ? TYPE_U64 : TYPE_I64, value), .is_literal = true};
    }
    if (token.kind == TOKEN_REAL || lexer_at(lexer, "inf") || lexer_at(lexer, "nan")) {
        Scalar value = {.real = token.kind == TOKEN_REAL ? token.real : lexer_at(lexer, "inf") ? INFINITY : NAN};
        lexer_next(lexer);
        return (Operand){.expr = expr_const(cx, TYPE_F64, value), .is_literal = true};
    }
    if (lexer_accept(lexer, "true") || lexer_accept(lexer, "false"))
        return (Operand){.expr = expr_bool(cx, token_is(token, "true"))};
    if (lexer_accept(lexer, "(")) {
        Operand inner = parse_operand(parser, PREC_CHOICE);
        lexer_expect(lexer, ")");
        return inner;
    }
    if (token.kind != TOKEN_NAME || (lexer_reserves(token.text) && !type_from_name(token.text, &type))) {
        lexer_fail_expected(lexer, "an expression");
        return (Operand){.expr = expr_poison()};
    }
    for (int op = 0; op < OP_COUNT; op++)
        if (at_reduction(parser, (Op)op))
            return (Operand){.expr = parse_reduction(parser, (Op)op)};
    return token_is(lexer_peek(lexer), "(") ? parse_call(parser) : (Operand){.expr = parse_name(parser)};
}

static Operand parse_guarded(Parser *parser, Precedence loosest, Operand condition, bool holds)
{
    const Expr *outer = parser->guard;
    if (condition.expr->type == TYPE_BOOL) {
        const Expr *guard = holds ? condition.expr : expr_unary(parser->cx, OP_NOT, condition.expr);
        parser->guard = outer ? expr_and(parser->cx, outer, guard) : guard;
    }
    Operand operand = parse_operand(parser, loosest);
    parser->guard = outer;
    return operand;
}

static bool accept_operator(Parser *parser, int arity, Precedence loosest, Op *op)
{
    for (int i = 0; i < OP_COUNT; i++)
        if (op_facts[i].arity == arity && op_facts[i].precedence >= loosest && op_facts[i].precedence != PREC_CALL &&
            lexer_accept(parser->lexer, op_facts[i].spelling)) {
            *op = (Op)i;
            return true;
        }
    return false;
}

/* prefix = "if" expr "then" expr "else" expr | ("not" | "-" | "~") operand | primary */
static Operand parse_prefix(Parser *parser)
{
    Location location = parser->lexer->token.location;
    Operand operands[3] = {{0}}, result;
    Op op;
    if (lexer_accept(parser->lexer, "if")) {
        operands[0] = parse_operand(parser, PREC_OR);
        lexer_expect(parser->lexer, "then");
        operands[1] = parse_guarded(parser, PREC_CHOICE, operands[0], true);
        lexer_expect(parser->lexer, "else");
        operands[2] = parse_guarded(parser, PREC_CHOICE, operands[0], false);
        result = apply(parser, OP_SELECT, operands, location);
    } else if (accept_operator(parser, 1, PREC_CHOICE, &op)) {
        operands[0] = parse_operand(parser, op_facts[op].precedence);
        if (op == OP_NEG && operands[0].is_literal && expr_is_int(operands[0].expr, INT64_MIN))
            operands[0].expr = expr_int(parser->cx, TYPE_I64, INT64_MIN); /* its magnitude was read as a u64 */
        result = apply(parser, op, operands, location);
    } else {
        result = parse_primary(parser);
    }
    result.location = location;
    return result;
}

/* operand = prefix { operator operand } */
static Operand parse_operand(Parser *parser, Precedence loosest)
{
    if (!lexer_descend(parser->lexer))
        return (Operand){.expr = expr_poison()};
    Operand operands[3] = {parse_prefix(parser)};
    bool compared = false;
    Op op;
    for (Location at = parser->lexer->token.location; accept_operator(parser, 2, loosest, &op);
         at = parser->lexer->token.location) {
        if (compared && op_facts[op].precedence == PREC_COMPARE)
            cx_fail_at(parser->cx, at, "comparisons do not chain; join them with `and`");
        compared = op_facts[op].precedence == PREC_COMPARE;
        Precedence tighter = (Precedence)(op_facts[op].precedence + 1);
        operands[1] = op == OP_AND || op == OP_OR ? parse_guarded(parser, tighter, operands[0], op == OP_AND)
                                                  : parse_operand(parser, tighter);
        operands[0] = apply(parser, op, operands, at);
    }
    parser->lexer->nesting--;
    return operands[0];
}

const Expr *parse_formula(Context *cx, const char *text, ExprList scalars)
{
    Location blame = cx->blame;
    Lexer lexer = lexer_start(cx, cx_make(cx, Source, "<formula>", text));
    Parser parser = {.cx = cx, .lexer = &lexer};
    vec_each (scalar, scalars)
        vec_push(cx, &parser.bindings, (Binding){(*scalar)->buffer->name, .buffer = (*scalar)->buffer});
    const Expr *value = parse_untyped_expr(&parser);
    cx->blame = blame;
    return value;
}
