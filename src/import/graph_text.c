/* graph = "graph" name "(" declaration, ... ")" "->" "(" declaration, ... ")" "{" (constant | call)... "}"
 * declaration = tensor ":" type
 * constant = "const" tensor [":" type] "=" elements
 * call = (tensor [":" type]), ... "=" name "(" (tensor | keyword "=" value), ... ")" ["as" name]
 * tensor = name | string */
#include "base/map.h"
#include "base/text.h"
#include "import/source_file.h"
#include "import/tensor_text.h"
#include "ops/operator.h"
#include "syntax/parse.h"

#include <string.h>

typedef struct GraphParser {
    Context *cx;
    Lexer lexer;
    const SourceFile *file;
    Dimensions *dimensions;
    Graph *graph;
    Map defined;            /* name -> tensor, for those that have their values */
    NameList defined_names; /* for suggestions */
    Map outputs, layer_names;
} GraphParser;

static const char *parse_tensor_name(Lexer *lexer)
{
    if (lexer->token.kind == TOKEN_STRING && lexer->token.text[0])
        return lexer_next(lexer).text;
    return lexer_expect_name(lexer, "a tensor's name");
}

static void define_tensor(GraphParser *parser, Tensor *tensor)
{
    Context *cx = parser->cx;
    if (!tensor || cx->failed || !tensor_check(cx, tensor))
        return;
    if (map_get_name(&parser->defined, tensor->name))
        cx_fail(cx, "`%s` already has a value; each tensor is given one once", tensor->name);
    map_put_name(cx, &parser->defined, tensor->name, tensor);
    vec_push(cx, &parser->defined_names, tensor->name);
}

static void parse_declarations(GraphParser *parser, TensorList *tensors)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    lexer_expect(lexer, "(");
    while (!cx->failed && lexer_in_list(lexer, tensors->count, ")")) {
        cx->blame = lexer->token.location;
        const char *name = parse_tensor_name(lexer);
        lexer_expect(lexer, ":");
        Tensor *tensor = parse_tensor_type(lexer, name, parser->dimensions);
        if (!tensor || !tensor_check(cx, tensor))
            return;
        if (map_get_name(&parser->defined, name) || map_get_name(&parser->outputs, name))
            cx_fail(cx, "the graph already has a parameter named `%s`", name);
        if (tensors == &parser->graph->inputs)
            define_tensor(parser, tensor);
        if (tensors == &parser->graph->outputs)
            map_put_name(cx, &parser->outputs, name, tensor);
        vec_push(cx, tensors, tensor);
        graph_check_size(cx, parser->graph);
    }
}

static void parse_constant_statement(GraphParser *parser)
{
    Lexer *lexer = &parser->lexer;
    const char *name = parse_tensor_name(lexer);
    if (map_get_name(&parser->outputs, name))
        cx_fail(parser->cx, "`%s` is an output, so a call must give it its value", name);
    Tensor *declared = lexer_accept(lexer, ":") ? parse_tensor_type(lexer, name, parser->dimensions) : NULL;
    if (lexer_expect(lexer, "=") && !parser->cx->failed)
        define_tensor(parser, parse_constant(lexer, name, declared));
}

/* Fills the layer's outputs with the declared tensors, or NULL for a result whose type is to be found. */
static NameList parse_results(GraphParser *parser, Layer *layer)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    NameList names = {0};
    do {
        const char *name = parse_tensor_name(lexer);
        Tensor *declared = map_get_name(&parser->outputs, name);
        if (lexer_accept(lexer, ":")) {
            if (declared)
                cx_fail(cx, "`%s` is an output, so it already has its type", name);
            declared = parse_tensor_type(lexer, name, parser->dimensions);
        }
        if (declared)
            tensor_check(cx, declared);
        vec_push(cx, &names, name);
        vec_push(cx, &layer->outputs, declared);
    } while (!cx->failed && lexer_accept(lexer, ","));
    lexer_expect(lexer, "=");
    return names;
}

static bool read_arguments(GraphParser *parser, const Command *call, Layer *layer)
{
    Context *cx = parser->cx;
    vec_each (argument, call->args) {
        if (argument->keyword) {
            vec_push(cx, &layer->attributes, *argument);
            continue;
        }
        if (argument->kind != VALUE_NAME && argument->kind != VALUE_STRING)
            return cx_fail_at(cx, argument->location, "expected a tensor's name; a value goes in a `const` first");
        Tensor *tensor = map_get_name(&parser->defined, argument->text);
        if (!tensor)
            return cx_fail_at(cx, argument->location, "`%s` has no value here%s", argument->text,
                              text_suggest(cx, argument->text, parser->defined_names));
        vec_push(cx, &layer->inputs, tensor);
    }
    return true;
}

static void call_operator(Context *cx, Layer *layer, NameList results)
{
    if (results.count != 1 || !layer->inputs.count) {
        cx_fail(cx, "%s takes tensors and gives one result", layer->op->name);
        return;
    }
    Tensor *declared = layer->outputs.items[0], like_input = *layer->inputs.items[0];
    like_input.name = results.items[0];
    Tensor *result = operator_infer(cx, layer, declared ? declared : &like_input);
    if (result && declared && (result->type != declared->type || !tensor_same_shape(result, declared)))
        cx_fail(cx, "`%s` is declared %s, but %s gives %s", declared->name, tensor_type_text(cx, declared),
                layer->op->name, tensor_type_text(cx, result));
    layer->outputs.items[0] = declared ? declared : result;
}

static void parse_layer_name(GraphParser *parser, Layer *layer)
{
    Location location = parser->lexer.token.location;
    layer->name = lexer_expect_name(&parser->lexer, "a name for the layer");
    if (map_get_name(&parser->layer_names, layer->name))
        cx_fail_at(parser->cx, location, "the graph already has a layer named `%s`", layer->name);
    map_put_name(parser->cx, &parser->layer_names, layer->name, layer);
}

/* The file's own kernels hide built-in operators. */
static void parse_call(GraphParser *parser)
{
    Context *cx = parser->cx;
    Layer *layer = cx_new(cx, Layer);
    NameList results = parse_results(parser, layer);
    layer->location = cx->blame = parser->lexer.token.location;
    if (!cx->failed && !token_is(lexer_peek(&parser->lexer), "("))
        lexer_fail_expected(&parser->lexer, "a call of a kernel or an operator");
    Command call = parse_command(&parser->lexer);
    if (lexer_accept(&parser->lexer, "as"))
        parse_layer_name(parser, layer);
    if (cx->failed || !read_arguments(parser, &call, layer))
        return;
    const Proc *kernel = source_file_kernel(parser->file, call.name);
    layer->op = kernel ? NULL : operator_find(call.name);
    if (kernel) {
        layer_call_kernel(cx, layer, kernel, results, parser->dimensions);
    } else if (layer->op) {
        call_operator(cx, layer, results);
    } else {
        NameList known = source_file_kernel_names(cx, parser->file), operators = operator_names(cx);
        vec_each (name, operators)
            vec_push(cx, &known, *name);
        cx_fail(cx, "there is no kernel or operator `%s`%s", call.name, text_suggest(cx, call.name, known));
    }
    vec_each (output, layer->outputs)
        define_tensor(parser, *output);
    vec_push(cx, &parser->graph->layers, layer);
    graph_check_size(cx, parser->graph);
}

Graph *graph_parse(const GraphText *text, const SourceFile *file, Dimensions *dimensions)
{
    Context *cx = text->lexer.cx;
    Graph *graph = cx_new(cx, Graph);
    graph->name = text->name;
    GraphParser parser = {.cx = cx, .lexer = text->lexer, .file = file, .dimensions = dimensions, .graph = graph};
    Lexer *lexer = &parser.lexer;
    parse_declarations(&parser, &graph->inputs);
    lexer_expect(lexer, "->");
    Location outputs_location = lexer->token.location;
    parse_declarations(&parser, &graph->outputs);
    lexer_expect(lexer, "{");
    while (!cx_should_stop(cx) && lexer_in_block(lexer)) {
        cx->blame = lexer->token.location;
        if (lexer_accept(lexer, "const"))
            parse_constant_statement(&parser);
        else
            parse_call(&parser);
    }
    cx->blame = (Location){0};
    if (!graph->outputs.count)
        cx_fail_at(cx, outputs_location, "a graph needs an output");
    vec_each (output, graph->outputs)
        if (!map_get_name(&parser.defined, (*output)->name))
            cx_fail_at(cx, outputs_location, "no call gives the output `%s` its value", (*output)->name);
    return cx->failed ? NULL : graph;
}
