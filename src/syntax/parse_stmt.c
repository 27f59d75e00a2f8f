/* Statements. Each function stands under its grammar rule. */
#include "syntax/parser.h"

#include "base/embedded.h"
#include "base/text.h"
#include "ir/reduction.h"

static const Stmt *parse_statement(Parser *parser);

static Type parse_type(Parser *parser)
{
    Token name = parser_expect_name(parser, "a type, such as f32");
    Type type = TYPE_F32;
    if (!type_from_name(name.text, &type)) {
        NameList types = {0};
        for (int i = 0; i < TYPE_COUNT; i++)
            vec_push(parser->cx, &types, type_name((Type)i));
        cx_fail_at(parser->cx, name.location, "unknown type `%s`%s", name.text,
                   text_suggest(parser->cx, name.text, types));
    }
    return type;
}

static ExprList parse_indices(Parser *parser)
{
    ExprList indices = {0};
    for (lexer_expect(parser->lexer, "["); lexer_in_list(parser->lexer, indices.count, "]");)
        vec_push(parser->cx, &indices, parse_index(parser));
    return indices;
}

/* These words are not reserved, so what follows decides whether one belongs to the declaration. */
static bool accept_clause(Parser *parser, const char *word, TokenKind next)
{
    Lexer *lexer = parser->lexer;
    return lexer_at(lexer, word) && lexer_peek(lexer).kind == next && lexer_accept(lexer, word);
}

static void parse_buffer_clauses(Parser *parser, Buffer *buffer)
{
    Lexer *lexer = parser->lexer;
    for (;;) {
        Location location = lexer->token.location;
        if (lexer_accept(lexer, "in")) {
            buffer->memory =
                lexer->token.kind == TOKEN_STRING ? lexer_next(lexer).text : lexer_expect_name(lexer, "a memory");
        } else if (accept_clause(parser, "align", TOKEN_INT)) {
            int64_t bytes = lexer_expect_int(lexer, "an alignment");
            int most_bytes = parser->sizes && bytes > 64 ? 4096 : 64; /* a device's operand may need more */
            if (bytes < 1 || bytes > most_bytes || (bytes & (bytes - 1)))
                cx_fail_at(parser->cx, location, "an alignment is a power of two, from 1 to %d bytes", most_bytes);
            buffer->alignment_bytes = (int)bytes;
        } else if (accept_clause(parser, "within", TOKEN_INT)) {
            int64_t size = lexer_expect_int(lexer, "a size");
            if (buffer->type != TYPE_I8 || size < 1 || size > INT8_MAX)
                cx_fail_at(parser->cx, location, "`within` is for i8, and takes a size from 1 to 127");
            buffer->within = (int)size;
        } else if (!parser->sizes && accept_clause(parser, "at", TOKEN_INT)) {
            buffer->offset_bytes = lexer_expect_int(lexer, "an offset");
        } else if (parser->sizes && lexer_accept(lexer, "stride")) {
            ExprList strides = parse_indices(parser);
            if (strides.count != buffer->rank)
                cx_fail_at(parser->cx, location, "%s has %d dimensions, but %d strides", buffer->name, buffer->rank,
                           strides.count);
            for (int i = 0; i < strides.count && i < buffer->rank; i++)
                buffer->strides[i] = strides.items[i];
        } else {
            return;
        }
    }
}

/* buffer type = type [ "[" index, ... "]" ] { "in" memory | "align" n | "within" n | "at" n | "stride" "[" index, ...
 * "]" } */
Buffer *parse_buffer_type(Parser *parser, const char *name)
{
    Location location = parser->lexer->token.location;
    Type type = parse_type(parser);
    ExprList shape = lexer_at(parser->lexer, "[") ? parse_indices(parser) : (ExprList){0};
    parser->cx->blame = location;
    Buffer *buffer = buffer_new(parser->cx, name, type, shape.count, shape.items);
    parse_buffer_clauses(parser, buffer);
    return buffer;
}

static void refuse_pending_reductions(Parser *parser, Location location)
{
    if (parser->pending.count)
        cx_fail_at(parser->cx, location,
                   "a reduction can only stand on the right of `=`; compute it first, with `let`");
}

typedef struct Assignment {
    Store store;
    const char *label;
    Location location;
} Assignment;

/* A lone reduction stays in its statement; any others are computed before it. */
static const Stmt *finish_assignment(Parser *parser, Assignment assignment)
{
    Context *cx = parser->cx;
    Store store = assignment.store;
    if (cx->failed)
        return stmt_empty();
    cx->blame = assignment.location;
    PendingReduction kept = {.prelude = stmt_empty()};
    bool lone = parser->pending.count == 1 && expr_contains(store.value, parser->pending.items[0].reduce);
    if (lone && !store.updates && !reduction_reads_target(store.target, store.value))
        kept = parser->pending.items[--parser->pending.count];
    const Stmt *before = parser_hoist_reductions(parser, &store.value);
    const Stmt *stmt = store.updates ? stmt_update(cx, store.target, store.op, store.value)
                                     : stmt_store(cx, store.target, store.value);
    if (assignment.label && !cx->failed)
        stmt = stmt_labelled(cx, stmt, assignment.label);
    return stmt_then(cx, before, parser_nest(parser, kept.loops, stmt_then(cx, kept.prelude, stmt)));
}

/* let = "let" name [ ":" buffer type ] [ "=" expr ] */
static const Stmt *parse_let(Parser *parser, Location location)
{
    Context *cx = parser->cx;
    Token name = parser_expect_name(parser, "a name");
    const Buffer *buffer = lexer_accept(parser->lexer, ":") ? parse_buffer_type(parser, name.text) : NULL;
    const Expr *value = NULL;
    refuse_pending_reductions(parser, location);
    if (!buffer || lexer_at(parser->lexer, "=")) {
        if (buffer && buffer->rank)
            cx_fail_at(cx, parser->lexer->token.location,
                       "only a scalar takes its value in `let`; define %s[...] in a statement of its own", name.text);
        lexer_expect(parser->lexer, "=");
        value = buffer ? parse_expr(parser, buffer->type) : parse_untyped_expr(parser);
        buffer = buffer ? buffer : buffer_new(cx, name.text, value->type, 0, NULL);
    }
    parser_bind(parser, name, NULL, buffer);
    cx->blame = location;
    const Stmt *let = stmt_let(cx, buffer);
    if (!value || cx->failed)
        return let;
    Assignment assignment = {.store = {.target = expr_load(cx, buffer, NULL), .value = value}, .location = location};
    return stmt_then(cx, let, finish_assignment(parser, assignment));
}

static void parse_assignment_operator(Parser *parser, Store *store, bool *negates)
{
    static const struct {
        const char *token;
        Op op;
    } updates[] = {{"+=", OP_ADD}, {"-=", OP_ADD}, {"*=", OP_MUL}, {"min", OP_MIN}, {"max", OP_MAX}};
    Lexer *lexer = parser->lexer;
    bool is_word = lexer->token.kind == TOKEN_NAME;
    *negates = lexer_at(lexer, "-=");
    for (int i = 0; i < COUNT_OF(updates) && !store->updates; i++)
        if (lexer_accept(lexer, updates[i].token)) {
            store->updates = true;
            store->op = updates[i].op;
        }
    if (!store->updates || is_word)
        lexer_expect(lexer, "=");
}

/* assignment = element ( "=" | "+=" | "-=" | "*=" | "min=" | "max=" ) expr */
static const Stmt *parse_assignment(Parser *parser, const char *label)
{
    int binding_count = parser->bindings.count;
    Assignment assignment = {.label = label, .location = parser->lexer->token.location};
    LoopList loops = {0};
    bool negates;
    assignment.store.target = parse_element(parser, &loops);
    refuse_pending_reductions(parser, assignment.location);
    parse_assignment_operator(parser, &assignment.store, &negates);
    const Expr *value = parse_expr(parser, assignment.store.target->type);
    assignment.store.value = negates ? expr_unary(parser->cx, OP_NEG, value) : value;
    parser->bindings.count = binding_count;
    return parser_nest(parser, loops, finish_assignment(parser, assignment));
}

static const Instr *parse_instr_name(Parser *parser)
{
    Token name = parser_expect_name(parser, "an instruction");
    const Instr *instr = instrs_find(parser->instrs, name.text);
    if (!instr) {
        NameList known = {0};
        vec_each (other, parser->instrs)
            vec_push(parser->cx, &known, (*other)->meaning->name);
        const char *advice = text_suggest(parser->cx, name.text, known);
        advice = embedded_name_owners(parser->cx, cx_format(parser->cx, "\ncontrol %s(", name.text), advice);
        advice = embedded_name_owners(parser->cx, cx_format(parser->cx, "\ninstr %s(", name.text), advice);
        cx_fail_at(parser->cx, name.location, "unknown instruction `%s`%s", name.text, advice);
    }
    return instr;
}

static const Expr *parse_argument(Parser *parser, const Instr *instr, int position)
{
    const Proc *meaning = instr->meaning;
    if (position >= meaning->params.count)
        return parse_index(parser);
    const Buffer *operand = meaning->params.items[position];
    Location location = parser->lexer->token.location;
    const Expr *arg =
        instr_takes_value(instr, position) ? parse_expr(parser, operand->type) : parse_element(parser, NULL);
    if (arg->type != operand->type)
        cx_fail_at(parser->cx, location, "%s of %s is %s, but this is %s", operand->name, meaning->name,
                   type_name(operand->type), type_name(arg->type));
    return arg;
}

/* call = instruction "(" ( element | expr ), ... ")" */
const Stmt *parse_instr_call(Parser *parser, Location location)
{
    const Instr *instr = parse_instr_name(parser);
    if (!instr)
        return stmt_empty();
    ExprList args = {0};
    for (lexer_expect(parser->lexer, "("); lexer_in_list(parser->lexer, args.count, ")");)
        vec_push(parser->cx, &args, parse_argument(parser, instr, args.count));
    refuse_pending_reductions(parser, location);
    parser->cx->blame = location;
    const Proc *meaning = instr->meaning;
    if (args.count != meaning->params.count + meaning->sizes.count)
        cx_fail(parser->cx, "%s takes %d operands and then %d sizes, but has %d arguments here", meaning->name,
                meaning->params.count, meaning->sizes.count, args.count);
    return stmt_call(parser->cx, instr, args);
}

/* loop = [ kind ] "for" name range [ "on" string ] [ "as" instruction ] block */
static const Stmt *parse_loop(Parser *parser, LoopKind kind, Location location)
{
    int binding_count = parser->bindings.count;
    Token name = parser_expect_name(parser, "the name of an index");
    Loop loop = {.var = expr_var(parser->cx, name.text), .kind = kind};
    parse_loop_range(parser, &loop);
    refuse_pending_reductions(parser, location);
    if (lexer_accept(parser->lexer, "on"))
        loop.thread = lexer_expect_string(parser->lexer, "a thread axis, in quotes");
    if (lexer_accept(parser->lexer, "as"))
        loop.instr = parse_instr_name(parser);
    parser_bind(parser, name, loop.var, NULL);
    loop.body = parse_block(parser);
    parser->bindings.count = binding_count;
    parser->cx->blame = location;
    return stmt_for(parser->cx, loop);
}

/* branch = "if" expr block [ "else" ( block | branch ) ] */
static const Stmt *parse_branch(Parser *parser, Location location)
{
    const Expr *condition = parse_expr(parser, TYPE_BOOL);
    refuse_pending_reductions(parser, location);
    const Stmt *then = parse_block(parser), *otherwise = stmt_empty();
    if (lexer_accept(parser->lexer, "else"))
        otherwise = lexer_at(parser->lexer, "if") ? parse_statement(parser) : parse_block(parser);
    parser->cx->blame = location;
    return stmt_if(parser->cx, condition, then, otherwise);
}

/* Returns NULL at an assignment. */
static const Stmt *parse_compound(Parser *parser)
{
    Lexer *lexer = parser->lexer;
    Location location = lexer->token.location;
    Token next = lexer_peek(lexer);
    if (lexer_accept(lexer, "let"))
        return parse_let(parser, location);
    if (lexer_accept(lexer, "if"))
        return parse_branch(parser, location);
    if (lexer_accept(lexer, "for"))
        return parse_loop(parser, LOOP_SERIAL, location);
    if (token_is(next, "for")) {
        NameList kinds = {0};
        for (LoopKind kind = LOOP_UNROLLED; kind <= LOOP_PARALLEL; kind++) {
            if (lexer_accept(lexer, loop_kind_name(kind)) && lexer_accept(lexer, "for"))
                return parse_loop(parser, kind, location);
            vec_push(parser->cx, &kinds, loop_kind_name(kind));
        }
        cx_fail_at(parser->cx, location, "unknown kind of loop `%s`%s", lexer->token.text,
                   text_suggest(parser->cx, lexer->token.text, kinds));
    }
    /* Two names in a row start no statement: most likely a `}` is missing, and this is the next kernel or schedule. */
    bool starts_next_part = next.kind == TOKEN_NAME && !token_is(next, "min") && !token_is(next, "max");
    if (lexer->token.kind != TOKEN_NAME || lexer_reserves(lexer->token.text) || starts_next_part)
        lexer_fail_expected(lexer, "a statement or `}`");
    return token_is(next, "(") && !parser_find(parser, lexer->token.text) ? parse_instr_call(parser, location) : NULL;
}

/* statement = [ label ":" ] ( let | loop | branch | call | assignment ) */
static const Stmt *parse_statement(Parser *parser)
{
    Lexer *lexer = parser->lexer;
    if (!lexer_descend(lexer))
        return stmt_empty();
    Token label = {.text = NULL};
    if (lexer->token.kind == TOKEN_NAME && token_is(lexer_peek(lexer), ":")) {
        label = lexer_next(lexer);
        lexer_next(lexer);
        if (lexer_at(lexer, "let"))
            cx_fail_at(parser->cx, label.location, "a `let` takes no label");
    }
    const Stmt *stmt = parse_compound(parser);
    if (!stmt)
        stmt = parse_assignment(parser, label.text);
    else if (label.text && stmt->kind != STMT_SEQ)
        stmt = stmt_labelled(parser->cx, stmt, label.text);
    lexer->nesting--;
    return stmt;
}

/* block = "{" statement... "}" */
const Stmt *parse_block(Parser *parser)
{
    int binding_count = parser->bindings.count;
    StmtList parts = {0};
    for (lexer_expect(parser->lexer, "{"); lexer_in_block(parser->lexer);)
        vec_push(parser->cx, &parts, parse_statement(parser));
    parser->bindings.count = binding_count;
    return stmt_seq(parser->cx, parts);
}
