/* The part of Python's grammar that scripts use. After an error each function returns a node of the usual shape. */
#include "script/tree.h"

#include "base/text.h"
#include "script/tokens.h"

#include <string.h>

typedef struct TreeParser {
    Context *cx;
    Scanner scanner;
    int nesting;
    const char *line_start; /* where the statement's first word ends: that word alone may start a line */
} TreeParser;

/* From the loosest. "not" and the signs are prefixes. */
static const char *const levels[][7] = {{"or"},         {"and"},
                                        {"not"},        {"<", "<=", ">", ">=", "==", "!="},
                                        {"|"},          {"^"},
                                        {"&"},          {"<<", ">>"},
                                        {"+", "-"},     {"*", "/", "//", "%"},
                                        {"-", "+", "~"}};
enum { LEVEL_NOT = 2, LEVEL_COMPARE = 3, LEVEL_SIGN = 10 };

static const Node *parse_test(TreeParser *parser);
static const Node *parse_body(TreeParser *parser, int outer_indent);

static Node *new_node(TreeParser *parser, NodeKind kind, const char *text, Location location)
{
    return cx_make(parser->cx, Node, .kind = kind, .text = text, .location = location);
}

static void add(TreeParser *parser, Node *node, const Node *part)
{
    vec_push(parser->cx, &node->parts, part);
    node->has_chain |= part && part->has_chain;
    if (part && part->height >= node->height)
        node->height = part->height + 1;
    if (node->height > MAX_SCRIPT_HEIGHT)
        cx_fail_at(parser->cx, node->location, "this is over %d operations deep; give its parts names",
                   MAX_SCRIPT_HEIGHT);
}

static bool line_ended(const TreeParser *parser)
{
    return parser->cx->failed || parser->scanner.word.kind == WORD_END ||
           (parser->scanner.word.indent >= 0 && parser->scanner.next != parser->line_start);
}

static bool at(const TreeParser *parser, const char *text)
{
    return !line_ended(parser) && scanner_at(&parser->scanner, text);
}

static bool accept(TreeParser *parser, const char *text)
{
    bool found = at(parser, text);
    if (found)
        scanner_next(&parser->scanner);
    return found;
}

bool tree_refuse_one_line(Context *cx, Location location)
{
    return cx_fail_at(cx, location,
                      "the line breaks of this script seem to have been lost, and Python needs them; copy it again "
                      "from where it was printed");
}

static bool fail_expected(TreeParser *parser, const char *what)
{
    const Word *word = &parser->scanner.word;
    if (word->kind == WORD_END)
        return cx_fail_at(parser->cx, word->location, "expected %s, but the text ends; was it cut short?", what);
    if (line_ended(parser))
        return cx_fail_at(parser->cx, word->location, "expected %s before this line", what);
    return cx_fail_at(parser->cx, word->location, "expected %s, but found `%s`", what, word->text);
}

static bool expect(TreeParser *parser, const char *text)
{
    return accept(parser, text) || fail_expected(parser, cx_format(parser->cx, "`%s`", text));
}

static const char *expect_name(TreeParser *parser)
{
    if (line_ended(parser) || parser->scanner.word.kind != WORD_NAME)
        fail_expected(parser, "a name");
    return scanner_next(&parser->scanner).text;
}

static bool descend(TreeParser *parser)
{
    if (++parser->nesting > MAX_NESTING)
        cx_fail_at(parser->cx, parser->scanner.word.location, "this is nested over %d deep", MAX_NESTING);
    return !parser->cx->failed;
}

/* Takes the commas and the closing bracket. */
static bool in_list(TreeParser *parser, int position, const char *closing)
{
    if (position && !accept(parser, ",")) {
        if (!accept(parser, closing))
            fail_expected(parser, cx_format(parser->cx, "`,` or `%s`", closing));
        return false;
    }
    return !accept(parser, closing) && !parser->cx->failed;
}

/* "(" test ")" | "(" test, ... ")" | "[" test, ... "]" | "{" test ":" test, ... "}" */
static const Node *parse_brackets(TreeParser *parser)
{
    Word opening = scanner_next(&parser->scanner);
    const char *closing = *opening.text == '(' ? ")" : *opening.text == '[' ? "]" : "}";
    Node *list = new_node(parser, *closing == '}' ? NODE_DICT : NODE_LIST, opening.text, opening.location);
    for (int i = 0; in_list(parser, i, closing); i++) {
        add(parser, list, parse_test(parser));
        if (i == 0 && *closing == ')' && accept(parser, ")"))
            return list->parts.items[0];
        if (list->kind == NODE_DICT && expect(parser, ":"))
            add(parser, list, parse_test(parser));
        if (at(parser, "for"))
            cx_fail_at(parser->cx, parser->scanner.word.location,
                       "a comprehension is outside the subset of TVMScript that Tenon reads");
        if (parser->scanner.word.kind == WORD_END)
            cx_fail_at(parser->cx, opening.location, "this `%s` is never closed: the text ends after %d of its items",
                       opening.text, i + 1);
    }
    return list;
}

static const Node *parse_atom(TreeParser *parser)
{
    static const NodeKind kinds[] = {
        [WORD_INT] = NODE_INT, [WORD_REAL] = NODE_REAL, [WORD_STRING] = NODE_STRING, [WORD_SYMBOL] = NODE_NAME};
    if (at(parser, "(") || at(parser, "[") || at(parser, "{"))
        return parse_brackets(parser);
    Word word = parser->scanner.word;
    bool is_value = word.kind == WORD_SYMBOL
                        ? at(parser, "...")
                        : word.kind != WORD_NAME || *word.text <= 'Z' || !python_reserves(word.text);
    if (at(parser, "lambda"))
        cx_fail_at(parser->cx, word.location, "`lambda` is outside the subset of TVMScript that Tenon reads");
    if (line_ended(parser) || !is_value)
        fail_expected(parser, "a value");
    Node *node = new_node(parser, kinds[word.kind], word.text, word.location);
    if (word.kind == WORD_REAL)
        node->real = word.real;
    else
        node->integer = word.integer;
    scanner_next(&parser->scanner);
    for (Text joined = {.cx = parser->cx};
         node->kind == NODE_STRING && !line_ended(parser) && parser->scanner.word.kind == WORD_STRING;) {
        text_add(&joined, joined.length ? "" : node->text);
        text_add(&joined, scanner_next(&parser->scanner).text);
        node->text = text_string(&joined);
    }
    return node;
}

/* subscript = test | [test] ":" [test] [":" [test]] */
static const Node *parse_subscript(TreeParser *parser)
{
    Node *slice = new_node(parser, NODE_SLICE, ":", parser->scanner.word.location);
    const Node *begin = at(parser, ":") ? NULL : parse_test(parser);
    if (begin && !at(parser, ":"))
        return begin;
    add(parser, slice, begin);
    for (int i = 0; i < 2; i++) {
        bool is_given = accept(parser, ":") && !at(parser, ":") && !at(parser, ",") && !at(parser, "]");
        add(parser, slice, is_given ? parse_test(parser) : NULL);
    }
    return slice;
}

/* argument = [name "="] test */
static const Node *parse_argument(TreeParser *parser)
{
    const Node *first = parse_test(parser);
    if (first->kind != NODE_NAME || !accept(parser, "="))
        return first;
    Node *value = cx_copy(parser->cx, parse_test(parser), sizeof(Node));
    value->keyword = first->text;
    return value;
}

/* postfix = atom ("." name | "(" argument, ... ")" | "[" subscript, ... "]")... ["**" operand] */
static const Node *parse_postfix(TreeParser *parser)
{
    const Node *node = parse_atom(parser);
    while (at(parser, ".") || at(parser, "(") || at(parser, "[")) {
        char opening = *scanner_next(&parser->scanner).text;
        Node *outer = new_node(parser,
                               opening == '.'   ? NODE_ATTRIBUTE
                               : opening == '(' ? NODE_CALL
                                                : NODE_INDEX,
                               opening == '.' ? expect_name(parser) : "", node->location);
        add(parser, outer, node);
        for (int i = 0; opening != '.' && in_list(parser, i, opening == '(' ? ")" : "]"); i++)
            add(parser, outer, opening == '(' ? parse_argument(parser) : parse_subscript(parser));
        node = outer;
    }
    return node;
}

static bool at_level(const TreeParser *parser, int level)
{
    for (int i = 0; levels[level][i]; i++)
        if (at(parser, levels[level][i]))
            return true;
    return false;
}

static Node *start_operator(TreeParser *parser, const Node *maybe_left)
{
    Word symbol = scanner_next(&parser->scanner);
    Node *node = new_node(parser, NODE_OPERATOR, symbol.text, symbol.location);
    if (maybe_left)
        add(parser, node, maybe_left);
    return node;
}

static int infix_level(const TreeParser *parser)
{
    for (int level = 0; level < LEVEL_SIGN && !at(parser, ","); level++)
        if (level != LEVEL_NOT && at_level(parser, level))
            return level;
    return -1;
}

static const Node *parse_operators(TreeParser *parser, int loosest);

static const Node *parse_operand(TreeParser *parser)
{
    int level = at(parser, "not") ? LEVEL_NOT : LEVEL_SIGN;
    const Node *operand = at_level(parser, level) ? NULL : parse_postfix(parser);
    if (operand && !at(parser, "**"))
        return operand;
    Node *node = start_operator(parser, operand);
    add(parser, node, parse_operators(parser, level));
    return node;
}

static const Node *parse_operators(TreeParser *parser, int loosest)
{
    const Node *left = descend(parser) ? parse_operand(parser) : parse_atom(parser), *compared = NULL;
    for (int level; (level = infix_level(parser)) >= loosest;) {
        bool chains = compared && level == LEVEL_COMPARE; /* a < b < c is a < b and b < c */
        if (chains && compared->has_chain)
            cx_fail_at(parser->cx, compared->location, "a chain of comparisons cannot stand in the middle of another");
        Node *node = start_operator(parser, chains ? compared : left);
        node->has_chain |= chains;
        add(parser, node, parse_operators(parser, level + 1));
        compared = level == LEVEL_COMPARE ? vec_last(node->parts) : NULL;
        if (chains) {
            Node *both = new_node(parser, NODE_OPERATOR, "and", node->location);
            add(parser, both, left);
            add(parser, both, node);
            node = both;
        }
        left = node;
    }
    parser->nesting--;
    return left;
}

/* test = operators ["if" operators "else" test] */
static const Node *parse_test(TreeParser *parser)
{
    const Node *value = parse_operators(parser, 0);
    if (!at(parser, "if"))
        return value;
    Node *choice = start_operator(parser, NULL);
    add(parser, choice, parse_operators(parser, 0));
    add(parser, choice, value);
    add(parser, choice, descend(parser) && expect(parser, "else") ? parse_test(parser) : value);
    parser->nesting--;
    return choice;
}

/* tests = test, ... */
static const Node *parse_tests(TreeParser *parser)
{
    const Node *first = parse_test(parser);
    if (!at(parser, ","))
        return first;
    Node *tuple = new_node(parser, NODE_LIST, "(", first->location);
    add(parser, tuple, first);
    while (accept(parser, ",") && !line_ended(parser) && !at(parser, "=") && !at(parser, "in"))
        add(parser, tuple, parse_test(parser));
    return tuple;
}

/* assignment = target [":" test] [("=" | "+=" | ...) value] */
static const Node *finish_assignment(TreeParser *parser, const Node *target, bool is_parameter)
{
    Node *node = new_node(parser, NODE_ASSIGN, "=", target->location);
    add(parser, node, target);
    add(parser, node, accept(parser, ":") ? parse_test(parser) : NULL);
    const Word *word = &parser->scanner.word;
    bool assigns = !line_ended(parser) && word->kind == WORD_SYMBOL && text_ends_with(word->text, "=");
    if (assigns)
        node->text = scanner_next(&parser->scanner).text;
    add(parser, node, !assigns ? NULL : is_parameter ? parse_test(parser) : parse_tests(parser));
    return assigns || is_parameter || node->parts.items[1] ? node : target;
}

/* Of an import, keeps what `tir` is called. */
static void skip_import(TreeParser *parser, Node *node)
{
    node->text = "import";
    for (const char *previous = ""; !line_ended(parser) && !at(parser, ";");) {
        if (at(parser, "@") || at(parser, "def") || at(parser, "class"))
            tree_refuse_one_line(parser->cx, parser->scanner.word.location);
        if ((!strcmp(previous, "tir") || !strcmp(previous, "tirx")) && accept(parser, "as"))
            add(parser, node, parse_atom(parser));
        previous = line_ended(parser) ? "" : scanner_next(&parser->scanner).text;
    }
}

static const Node *parse_simple_statement(TreeParser *parser)
{
    Word word = parser->scanner.word;
    if (word.kind != WORD_NAME || *word.text <= 'Z' || !python_reserves(word.text) || at(parser, "not"))
        return finish_assignment(parser, parse_tests(parser), false);
    if (at(parser, "for") || at(parser, "with") || at(parser, "def") || at(parser, "if"))
        tree_refuse_one_line(parser->cx, word.location);
    Node *node = new_node(parser, NODE_KEYWORD, word.text, word.location);
    if (accept(parser, "import") || accept(parser, "from"))
        skip_import(parser, node);
    else if (accept(parser, "assert"))
        add(parser, node, parse_tests(parser));
    else if (!accept(parser, "pass"))
        cx_fail_at(parser->cx, word.location, "`%s` is outside the subset of TVMScript that Tenon reads", word.text);
    return node;
}

static void end_line(TreeParser *parser)
{
    if (!line_ended(parser) && (parser->scanner.word.kind == WORD_NAME || at(parser, "@")))
        tree_refuse_one_line(parser->cx, parser->scanner.word.location);
    if (!line_ended(parser))
        fail_expected(parser, "the end of the line");
}

static void parse_simple_statements(TreeParser *parser, Node *body)
{
    do
        add(parser, body, parse_simple_statement(parser));
    while (accept(parser, ";") && !line_ended(parser));
    end_line(parser);
}

static void start_line(TreeParser *parser)
{
    parser->line_start = parser->scanner.next;
}

/* if = ("if" | "elif") test body [if | "else" body] */
static const Node *parse_if(TreeParser *parser, int indent)
{
    Node *node = new_node(parser, NODE_IF, "if", scanner_next(&parser->scanner).location);
    add(parser, node, parse_test(parser));
    add(parser, node, parse_body(parser, indent));
    start_line(parser);
    bool continues = descend(parser) && parser->scanner.word.indent == indent;
    if (continues && at(parser, "elif")) {
        Node *body = new_node(parser, NODE_LIST, "", parser->scanner.word.location);
        add(parser, body, parse_if(parser, indent));
        add(parser, node, body);
    } else {
        add(parser, node, continues && accept(parser, "else") ? parse_body(parser, indent) : NULL);
    }
    parser->nesting--;
    return node;
}

/* definition = ("@" test)... ("def" name "(" assignment, ... ")" ["->" test] | "class" name) body */
static const Node *parse_definition(TreeParser *parser, int indent)
{
    Node *decorators = new_node(parser, NODE_LIST, "", parser->scanner.word.location);
    for (; accept(parser, "@"); start_line(parser)) {
        add(parser, decorators, parse_test(parser));
        end_line(parser);
    }
    bool is_class = accept(parser, "class");
    if (!is_class)
        expect(parser, "def");
    Node *node = new_node(parser, is_class ? NODE_CLASS : NODE_DEF, "", parser->scanner.word.location);
    node->text = expect_name(parser);
    add(parser, node, decorators);
    if (is_class && at(parser, "("))
        parse_brackets(parser);
    if (!is_class) {
        Node *parameters = new_node(parser, NODE_LIST, "", node->location);
        expect(parser, "(");
        for (int i = 0; in_list(parser, i, ")"); i++)
            add(parser, parameters, finish_assignment(parser, parse_atom(parser), true));
        if (accept(parser, "->"))
            parse_test(parser);
        add(parser, node, parameters);
    }
    add(parser, node, parse_body(parser, indent));
    return node;
}

/* for = "for" tests "in" test body;  with = "with" test ["as" test] body */
static const Node *parse_for_or_with(TreeParser *parser, int indent)
{
    bool is_for = at(parser, "for");
    Word word = scanner_next(&parser->scanner);
    Node *node = new_node(parser, is_for ? NODE_FOR : NODE_WITH, word.text, word.location);
    add(parser, node, is_for ? parse_tests(parser) : parse_test(parser));
    add(parser, node, (is_for ? expect(parser, "in") : accept(parser, "as")) ? parse_test(parser) : NULL);
    add(parser, node, parse_body(parser, indent));
    return node;
}

static void parse_line(TreeParser *parser, Node *body)
{
    int indent = parser->scanner.word.indent;
    start_line(parser);
    if (at(parser, "if"))
        add(parser, body, parse_if(parser, indent));
    else if (at(parser, "for") || at(parser, "with"))
        add(parser, body, parse_for_or_with(parser, indent));
    else if (at(parser, "@") || at(parser, "def") || at(parser, "class"))
        add(parser, body, parse_definition(parser, indent));
    else
        parse_simple_statements(parser, body);
}

static bool has_more(const TreeParser *parser)
{
    return !parser->cx->failed && parser->scanner.word.kind != WORD_END;
}

/* body = ":" (simple statement; ... | more deeply indented lines) */
static const Node *parse_body(TreeParser *parser, int outer_indent)
{
    expect(parser, ":");
    const Word *word = &parser->scanner.word;
    Node *body = new_node(parser, NODE_LIST, "", word->location);
    if (at(parser, "@"))
        tree_refuse_one_line(parser->cx, word->location);
    if (!line_ended(parser)) {
        parse_simple_statements(parser, body);
        return body;
    }
    int indent = word->indent;
    if (word->kind == WORD_END)
        fail_expected(parser, "an indented line");
    if (indent <= outer_indent)
        cx_fail_at(
            parser->cx, word->location,
            "this line must be indented; if the script's indentation was lost, copy it again from where it was printed");
    descend(parser);
    while (has_more(parser) && word->indent == indent)
        parse_line(parser, body);
    if (has_more(parser) && word->indent > outer_indent)
        cx_fail_at(parser->cx, word->location, "this line's indentation matches none of the lines above it");
    parser->nesting--;
    return body;
}

const Node *tree_parse(Context *cx, const Source *source)
{
    TreeParser parser = {.cx = cx, .scanner = scanner_start(cx, source)};
    Node *body = new_node(&parser, NODE_LIST, "", parser.scanner.word.location);
    while (has_more(&parser))
        parse_line(&parser, body);
    return cx->failed ? NULL : body;
}

static void relocate(Node *node, Location location)
{
    node->location = location;
    vec_each (part, node->parts)
        if (*part)
            relocate((Node *)*part, location);
}

const Node *tree_parse_size(Context *cx, const Node *in_quotes)
{
    if (cx->failed)
        return in_quotes;
    Source source = {"", in_quotes->text};
    TreeParser parser = {.cx = cx, .scanner = scanner_start(cx, &source)};
    start_line(&parser);
    const Node *node = parse_test(&parser);
    if (cx_take_refusal(cx) || has_more(&parser) || in_quotes->text[strcspn(in_quotes->text, "\"'")]) {
        cx_fail_at(cx, in_quotes->location, "\"%s\" is not a size", in_quotes->text);
        return in_quotes;
    }
    relocate((Node *)node, in_quotes->location);
    return node;
}

bool node_is_name(const Node *node, const char *name)
{
    return node->kind == NODE_NAME && !strcmp(node->text, name);
}

const char *node_path(Context *cx, const Node *node)
{
    if (node->kind != NODE_ATTRIBUTE)
        return node->kind == NODE_NAME ? node->text : "";
    const char *owner = node_path(cx, node->parts.items[0]);
    return *owner ? cx_format(cx, "%s.%s", owner, node->text) : "";
}
