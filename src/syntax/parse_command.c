/* Commands: the steps of schedules and the calls of graphs. */
#include "syntax/parser.h"

#include "ir/size.h"

#include <math.h>

/* In `[i, j] -> [...]`, the left side has been read as a list of names. */
static void parse_map(Lexer *lexer, Value *value)
{
    Context *cx = lexer->cx;
    Location blame = cx->blame;
    Parser parser = {.cx = cx, .lexer = lexer};
    vec_each (item, value->list) {
        if (item->kind != VALUE_NAME) {
            cx_fail_at(cx, item->location, "expected the name of an index, as in [i, j] -> [j, i]");
            return;
        }
        vec_push(cx, &value->from, expr_var(cx, item->text));
        parser_bind(&parser, (Token){.text = item->text, .location = item->location}, vec_last(value->from), NULL);
    }
    for (lexer_expect(lexer, "["); lexer_in_list(lexer, value->to.count, "]");)
        vec_push(cx, &value->to, parse_index(&parser));
    if (parser.pending.count)
        cx_fail_at(cx, value->location, "an index map cannot hold a reduction");
    value->kind = VALUE_MAP;
    value->list = (ValueList){0};
    cx->blame = blame;
}

static void parse_number(Lexer *lexer, Value *value)
{
    Token digits = lexer_at(lexer, "-") ? lexer_peek(lexer) : lexer->token;
    if (digits.kind == TOKEN_INT) {
        value->kind = VALUE_INT;
        value->integer = lexer_expect_int(lexer, "a number");
        value->real = (double)value->integer;
        return;
    }
    double sign = lexer_accept(lexer, "-") ? -1 : 1;
    if (digits.kind != TOKEN_REAL && !lexer_at(lexer, "inf") && !lexer_at(lexer, "nan"))
        lexer_fail_expected(lexer, "a name, a number, a string or a list");
    value->kind = VALUE_REAL;
    value->real = sign * (lexer_at(lexer, "inf") ? INFINITY : lexer_at(lexer, "nan") ? NAN : digits.real);
    lexer_next(lexer);
}

/* value = size | name [ "." name ] | number | string | "[" value, ... "]" [ "->" "[" index, ... "]" ] */
Value parse_value(Lexer *lexer)
{
    Context *cx = lexer->cx;
    Value value = {.location = lexer->token.location, .text = ""};
    if (!lexer_descend(lexer))
        return value;
    if (lexer_at_size(lexer)) {
        value.kind = VALUE_INT;
        value.integer = parse_size(lexer);
        value.real = size_is_open(value.integer) ? NAN : (double)value.integer;
    } else if (lexer_accept(lexer, "[")) {
        value.kind = VALUE_LIST;
        while (lexer_in_list(lexer, value.list.count, "]"))
            vec_push(cx, &value.list, parse_value(lexer));
        if (lexer_accept(lexer, "->"))
            parse_map(lexer, &value);
    } else if (lexer->token.kind == TOKEN_STRING) {
        value.kind = VALUE_STRING;
        value.text = lexer_next(lexer).text;
    } else if (lexer->token.kind == TOKEN_NAME && !lexer_at(lexer, "inf") && !lexer_at(lexer, "nan")) {
        value.text = lexer_next(lexer).text;
        if (lexer_accept(lexer, "."))
            value.text = cx_format(cx, "%s.%s", value.text, lexer_expect_name(lexer, "the name of an index"));
    } else {
        parse_number(lexer, &value);
    }
    lexer->nesting--;
    return value;
}

static Value parse_argument(Lexer *lexer)
{
    const char *keyword = NULL;
    if (lexer->token.kind == TOKEN_NAME && token_is(lexer_peek(lexer), "=")) {
        keyword = lexer_next(lexer).text;
        lexer_next(lexer);
    }
    Lexer before = *lexer;
    lexer->find_size = keyword ? lexer->find_size : NULL; /* a tensor may share a size's name */
    Value value = parse_value(lexer);
    lexer->find_size = before.find_size;
    value.keyword = keyword;
    return value;
}

/* command = [ name, ... "=" ] name "(" [ name "=" ] value, ... ")" */
Command parse_command(Lexer *lexer)
{
    Context *cx = lexer->cx;
    Command command = {.location = lexer->token.location};
    if (!token_is(lexer_peek(lexer), "(")) {
        do
            vec_push(cx, &command.results, lexer_expect_name(lexer, "a name"));
        while (lexer_accept(lexer, ","));
        if (!lexer_accept(lexer, "="))
            lexer_fail_expected(lexer, command.results.count == 1 ? "`(` or `=`" : "`=`");
    }
    command.name = lexer_expect_name(lexer, "a name to call");
    for (lexer_expect(lexer, "("); lexer_in_list(lexer, command.args.count, ")");)
        vec_push(cx, &command.args, parse_argument(lexer));
    return command;
}

CommandList parse_commands(Lexer *lexer)
{
    CommandList commands = {0};
    for (lexer_expect(lexer, "{"); lexer_in_block(lexer);)
        vec_push(lexer->cx, &commands, parse_command(lexer));
    return commands;
}

static void value_forget_location(Value *value)
{
    value->location = (Location){0};
    vec_each (item, value->list)
        value_forget_location(item);
}

CommandList parse_commands_text(Context *cx, const char *text)
{
    const Source *source = cx_make(cx, Source, "<steps>", text);
    CommandList commands = {0};
    for (Lexer lexer = lexer_start(cx, source); lexer.token.kind != TOKEN_END && !cx->failed;) {
        if (lexer_accept(&lexer, ";"))
            continue;
        Command command = parse_command(&lexer);
        command.location = (Location){0};
        vec_each (argument, command.args)
            value_forget_location(argument);
        vec_push(cx, &commands, command);
    }
    return commands;
}
