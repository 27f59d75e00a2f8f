/* Kernels and instructions. */
#include "syntax/parser.h"

#include "base/text.h"
#include "ir/device.h"
#include "ir/verify.h"
#include "ir/walk.h"

#include <string.h>

/* parameter = name ":" buffer type */
static Buffer *parse_parameter(Parser *parser, ExprList *sizes)
{
    Token name = parser_expect_name(parser, "a parameter's name");
    lexer_expect(parser->lexer, ":");
    parser->sizes = sizes;
    Buffer *buffer = parse_buffer_type(parser, name.text);
    parser->sizes = NULL;
    for (int i = 0; i < buffer->rank; i++)
        if (expr_find(buffer->shape[i], EXPR_LOAD) || expr_find(buffer->shape[i], EXPR_REDUCE))
            cx_fail_at(parser->cx, name.location, "the size of %s cannot depend on data", name.text);
    parser_bind(parser, name, NULL, buffer);
    return buffer;
}

static bool strides_are_in_order(const Buffer *param)
{
    int64_t span = 1, stride, extent;
    for (int axis = param->rank - 1; axis >= 0; axis--)
        if (!expr_get_int(param->strides[axis], &stride) || !expr_get_int(param->shape[axis], &extent) ||
            stride < span || __builtin_mul_overflow(stride, extent ? extent : 1, &span) || span > MAX_BUFFER_BYTES)
            return false;
    return true;
}

static void parse_parameters(Parser *parser, Proc *proc, bool of_kernel)
{
    lexer_expect(parser->lexer, "(");
    for (int i = 0; lexer_in_list(parser->lexer, i, ")"); i++) {
        Location location = parser->lexer->token.location;
        const Buffer *param = parse_parameter(parser, &proc->sizes);
        if (of_kernel && param->memory)
            cx_fail_at(parser->cx, location, "a kernel's parameters are in main memory; `in` is for an instruction's");
        if (of_kernel && param->strides[0] && !strides_are_in_order(param))
            cx_fail_at(parser->cx, location, "a kernel's strides are numbers, each at least the span of the next axis");
        if (of_kernel && param->type == TYPE_INDEX)
            cx_fail_at(parser->cx, location, "a kernel's parameter cannot be an index; use i32 or i64");
        vec_push(parser->cx, &proc->params, param);
    }
}

static Proc *parse_heading(Parser *parser, const char *keyword)
{
    Proc *proc = cx_new(parser->cx, Proc);
    lexer_expect(parser->lexer, keyword);
    proc->location = parser->lexer->token.location;
    proc->name = lexer_expect_name(parser->lexer, cx_format(parser->cx, "the %s's name", keyword));
    return proc;
}

static bool finish(Context *cx, const Proc *proc, Location outer_blame)
{
    cx->blame = (Location){0};
    verify_proc(cx, proc);
    cx->blame = outer_blame;
    return !cx->failed;
}

/* kernel = "kernel" name [ "[" size, ... "]" ] "(" parameter, ... ")" "->" "(" parameter, ... ")" [ "whole" ] [ "check"
 * ] [ "speculative" ] block */
const Proc *parse_kernel(Lexer *lexer, InstrList instrs)
{
    Context *cx = lexer->cx;
    Location blame = cx->blame;
    Parser parser = {.cx = cx, .lexer = lexer, .instrs = instrs, .checks_positions = true};
    Proc *proc = parse_heading(&parser, "kernel");
    parser.sizes = &proc->sizes;
    for (int i = 0; (i || lexer_accept(lexer, "[")) && lexer_in_list(lexer, i, "]"); i++)
        vec_push(cx, &proc->sizes, parser_bind_var(&parser));
    parser.sizes = NULL;
    parse_parameters(&parser, proc, true);
    proc->input_count = proc->params.count;
    lexer_expect(lexer, "->");
    parse_parameters(&parser, proc, true);
    proc->is_whole = lexer_accept(lexer, "whole");
    proc->is_check = lexer_accept(lexer, "check");
    if (proc->is_check && !cx->failed &&
        (proc->params.count != proc->input_count + 1 || vec_last(proc->params)->type != TYPE_I32 ||
         vec_last(proc->params)->rank))
        cx_fail_at(cx, proc->location, "kernel %s is a check, so its output must be one i32", proc->name);
    proc->is_speculative = lexer_accept(lexer, "speculative");
    proc->body = parse_block(&parser);
    return finish(cx, proc, blame) ? proc : NULL;
}

static const char *parse_template(Parser *parser)
{
    Context *cx = parser->cx;
    Location location = parser->lexer->token.location;
    const char *text = lexer_expect_string(parser->lexer, "C statements, in quotes");
    NameList known = {0};
    vec_each (binding, parser->bindings)
        vec_push(cx, &known, binding->name);
    for (const char *c = text; *c; c++) {
        const char *name = instr_placeholder(cx, c);
        if (name && names_find(known, name) < 0)
            cx_fail_at(cx, location, "{%s} is neither an operand nor a size%s", name, text_suggest(cx, name, known));
    }
    return text;
}

const char *instr_placeholder(Context *cx, const char *text)
{
    size_t length = 0;
    while (*text == '{' && lexer_is_name_char(text[1 + length]))
        length++;
    bool is_name = length && text[1 + length] == '}' && !lexer_is_digit(text[1]);
    return is_name ? cx_substring(cx, text + 1, length) : NULL;
}

int64_t parse_literals(Lexer *lexer, Type type)
{
    Location blame = lexer->cx->blame, location = lexer->token.location;
    const Expr *expr = parse_expr(&(Parser){.cx = lexer->cx, .lexer = lexer}, type);
    int64_t value = 0;
    if (expr->type != type || !expr_get_int(expr, &value))
        cx_fail_at(lexer->cx, location, "expected %s", type == TYPE_BOOL ? "a condition on numbers" : "a whole number");
    lexer->cx->blame = blame;
    return value;
}

int64_t parse_bounded(Lexer *lexer, const char *what, int64_t least, int64_t most)
{
    Location location = lexer->token.location;
    int64_t value = parse_literals(lexer, TYPE_INDEX);
    if (value < least || value > most)
        cx_fail_at(lexer->cx, location, "%s is %lld, but must be from %lld to %lld", what, (long long)value,
                   (long long)least, (long long)most);
    return lexer->cx->failed ? least : value;
}

static bool reads_elements(const Expr *expr)
{
    for (int i = 0; i < expr->count; i++)
        if (expr->kind == EXPR_LOAD || reads_elements(expr->args[i]))
            return true;
    return false;
}

/* An expression over sizes, strides and operands that are passed by value. */
static const Expr *parse_over_sizes(Parser *parser, Token clause, Type type, const char *example)
{
    const Expr *expr = parse_expr(parser, type);
    if (expr->type != type || reads_elements(expr) || parser->pending.count)
        cx_fail_at(parser->cx, clause.location, "`%s` takes %s on sizes and strides, such as `%s`", clause.text,
                   type == TYPE_BOOL ? "a condition" : "arithmetic", example);
    return expr;
}

static void parse_need(Parser *parser, Instr *instr)
{
    Location location = parser->lexer->token.location;
    const Stmt *need = parse_instr_call(parser, location);
    if (need->kind != STMT_CALL)
        return;
    bool is_plain = need->call.instr->is_control;
    vec_each (arg, need->call.args)
        is_plain &= !reads_elements(*arg);
    if (!is_plain)
        cx_fail_at(parser->cx, location, "`needs` takes a control, with arguments made of sizes and values");
    vec_push(parser->cx, &instr->needs, need);
}

/* clause = "queue" name | "cost" expr | "needs" call | "micro_op" string */
static void parse_device_clause(Parser *parser, Instr *instr)
{
    Lexer *lexer = parser->lexer;
    Token word = lexer->token;
    if (lexer_accept(lexer, "queue"))
        instr->queue = lexer_expect_name(lexer, "a queue");
    else if (lexer_accept(lexer, "cost"))
        instr->cost_cycles = parse_over_sizes(parser, word, TYPE_INDEX, "4 + 2 * n");
    else if (lexer_accept(lexer, "needs"))
        parse_need(parser, instr);
    else if (lexer_accept(lexer, "micro_op"))
        instr->micro_op = lexer_expect_string(lexer, "a C function's name, in quotes");
    else
        lexer_fail_expected(lexer, "`where`, `does`, `let`, `declare`, `emit`, `queue`, `cost`, `needs` or `}`");
}

/* clause = "where" expr | "does" block | "let" name "=" expr | "declare" string | "emit" string */
static void parse_instr_clause(Parser *parser, Instr *instr, Proc *meaning)
{
    Context *cx = parser->cx;
    Lexer *lexer = parser->lexer;
    Token word = lexer->token;
    if ((lexer_at(lexer, "does") && meaning->body) || (lexer_at(lexer, "emit") && instr->c_template)) {
        cx_fail_at(cx, word.location, "%s already has its `%s`", meaning->name, word.text);
    } else if (lexer_accept(lexer, "declare")) {
        vec_push(cx, &instr->declarations, lexer_expect_string(lexer, "C declarations, in quotes"));
    } else if (lexer_accept(lexer, "emit")) {
        instr->c_template = parse_template(parser);
    } else if (lexer_accept(lexer, "let")) {
        Token name = parser_expect_name(parser, "a name");
        lexer_expect(lexer, "=");
        vec_push(cx, &instr->value_names, name.text);
        vec_push(cx, &instr->values, parse_over_sizes(parser, word, TYPE_INDEX, "n / 16"));
        parser_bind(parser, name, vec_last(instr->values), NULL);
    } else if (instr->is_control) {
        lexer_fail_expected(lexer, "`let`, `declare`, `emit` or `}`");
    } else if (lexer_accept(lexer, "where")) {
        instr->precondition = expr_and(cx, instr->precondition, parse_over_sizes(parser, word, TYPE_BOOL, "n <= 16"));
    } else if (lexer_accept(lexer, "does")) {
        instr->is_opaque = lexer_accept(lexer, "opaque");
        instr->is_hint = !instr->is_opaque && lexer_accept(lexer, "nothing");
        meaning->body = instr->is_hint ? stmt_empty() : parse_block(parser);
    } else {
        parse_device_clause(parser, instr);
    }
}

static bool reads_written_scalar(const Instr *instr, const Expr *expr)
{
    vec_each (param, instr->meaning->params)
        if (expr && expr_reads(expr, *param) && stmt_writes(instr->meaning->body, *param))
            return true;
    return false;
}

static void check_instr(Context *cx, const Instr *instr)
{
    const Proc *meaning = instr->meaning;
    Location location = meaning->location;
    if (!instr->is_control && !instr->is_hint && (!meaning->body || !stmt_find(meaning->body, STMT_STORE)))
        cx_fail_at(cx, location, "instruction %s needs `does { ... }`, to say what it computes", meaning->name);
    if (!instr->c_template)
        cx_fail_at(cx, location, "instruction %s needs `emit \"...\"`, the C that carries it out", meaning->name);
    if (cx->failed)
        return;
    bool reads_result =
        reads_written_scalar(instr, instr->precondition) || reads_written_scalar(instr, instr->cost_cycles);
    vec_each (value, instr->values)
        reads_result |= reads_written_scalar(instr, *value);
    vec_each (need, instr->needs)
        vec_each (arg, (*need)->call.args)
            reads_result |= reads_written_scalar(instr, *arg);
    bool has_state = instr->queue;
    vec_each (param, meaning->params)
        has_state |= !memory_is_cpus((*param)->memory);
    if (reads_result || (!has_state && expr_find(instr->precondition, EXPR_LOAD)))
        cx_fail_at(cx, location, "`where` takes a condition on sizes and strides, such as `n <= 16`");
    if (!instr->queue && (instr->needs.count || instr->micro_op))
        cx_fail_at(cx, location, "`needs` and `micro_op` are for an accelerator; give %s a `queue`", meaning->name);
    vec_each (param, meaning->params) {
        if (instr->is_control && (*param)->rank)
            cx_fail_at(cx, location, "a control takes only values, such as `%s: index`", (*param)->name);
        if (!instr->queue && (*param)->alignment_bytes > 64)
            cx_fail_at(cx, location, "an alignment is a power of two, from 1 to 64 bytes");
    }
}

/* instruction = ( "instr" | "control" ) name "(" parameter, ... ")" "{" clause... "}" */
const Instr *parse_instr(Lexer *lexer, InstrList instrs)
{
    Context *cx = lexer->cx;
    Location blame = cx->blame;
    Parser parser = {.cx = cx, .lexer = lexer, .instrs = instrs};
    bool is_control = lexer_at(lexer, "control");
    Proc *meaning = parse_heading(&parser, is_control ? "control" : "instr");
    Instr *instr =
        cx_make(cx, Instr, .meaning = meaning, .precondition = expr_bool(cx, true), .is_control = is_control);
    parse_parameters(&parser, meaning, false);
    for (lexer_expect(lexer, "{"); lexer_in_block(lexer);)
        parse_instr_clause(&parser, instr, meaning);
    if (is_control)
        meaning->body = stmt_empty();
    check_instr(cx, instr);
    return finish(cx, meaning, blame) ? instr : NULL;
}
