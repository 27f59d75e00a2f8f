/* graph = "graph" name "(" declaration, ... ")" "->" "(" declaration, ... ")" "{" statement... "}"
 * statement = constant | state | count | results "=" (call | loop | branch)
 * declaration = tensor ":" type
 * constant = "const" tensor [":" type] "=" elements
 * results = (tensor [":" type]), ...
 * call = name "(" (tensor | keyword "=" value), ... ")" ["as" name]
 * tensor = name | string */
#include "base/map.h"
#include "base/text.h"
#include "graph/flow.h"
#include "import/source_file.h"
#include "import/states.h"
#include "import/tensor_text.h"
#include "ops/operator.h"
#include "syntax/parse.h"

typedef struct GraphParser {
    Context *cx;
    Lexer lexer;
    const SourceFile *file;
    Dimensions *dimensions;
    Graph *graph;
    Map defined;            /* name -> tensor, for those that have their values */
    NameList defined_names; /* for suggestions */
    Map outputs, layer_names;
    Map hidden; /* the tensors of the loops and branches that have ended */
    int depth;  /* of those that have not */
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
    if (!tensor || cx->failed || !tensor_check_maybe_empty(cx, tensor))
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
        Tensor *tensor = parse_tensor_type(lexer, name);
        if (!tensor || !tensor_check_maybe_empty(cx, tensor))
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
    Tensor *declared = lexer_accept(lexer, ":") ? parse_tensor_type(lexer, name) : NULL;
    if (declared && tensor_is_open(declared))
        cx_fail(parser->cx, "`%s` is %s, but a constant's sizes must be fixed", name,
                tensor_type_text(parser->cx, declared));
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
        if (declared && parser->depth)
            cx_fail(cx, "`%s` is an output, so it must get its value outside all loops and branches", name);
        if (lexer_accept(lexer, ":")) {
            if (declared)
                cx_fail(cx, "`%s` is an output, so it already has its type", name);
            declared = parse_tensor_type(lexer, name);
        }
        if (declared)
            tensor_check(cx, declared);
        vec_push(cx, &names, name);
        vec_push(cx, &layer->outputs, declared);
    } while (!cx->failed && lexer_accept(lexer, ","));
    lexer_expect(lexer, "=");
    return names;
}

static Tensor *find_tensor(GraphParser *parser, const char *name, Location location)
{
    Context *cx = parser->cx;
    Tensor *tensor = map_get_name(&parser->defined, name);
    if (!tensor)
        cx_fail_at(cx, location, "`%s` has no value here%s", name, text_suggest(cx, name, parser->defined_names));
    else if (map_get(&parser->hidden, tensor))
        cx_fail_at(cx, location, "`%s` has a value only within its loop or branch; `yield` it", name);
    else
        tensor_check(cx, tensor);
    return cx->failed ? NULL : tensor;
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
        Tensor *tensor = find_tensor(parser, argument->text, argument->location);
        if (!tensor)
            return false;
        vec_push(cx, &layer->inputs, tensor);
    }
    return true;
}

static void call_operator(Context *cx, Layer *layer, NameList results)
{
    if (results.count != 1 || (!layer->inputs.count && layer->op->least_inputs)) {
        cx_fail(cx, "%s takes tensors and gives one result", layer->op->name);
        return;
    }
    Tensor *declared = layer->outputs.items[0],
           like_input = layer->inputs.count ? *layer->inputs.items[0] : (Tensor){0};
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
static void parse_call(GraphParser *parser, Layer *layer, NameList results)
{
    Context *cx = parser->cx;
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
        vec_append(cx, &known, operators);
        cx_fail(cx, "there is no kernel or operator `%s`%s", call.name, text_suggest(cx, call.name, known));
    }
    vec_each (output, layer->outputs)
        define_tensor(parser, *output);
    vec_push(cx, &parser->graph->layers, layer);
    graph_check_size(cx, parser->graph);
}

static void add_marker(GraphParser *parser, Flow flow, TensorList inputs, TensorList outputs)
{
    Context *cx = parser->cx;
    vec_each (output, outputs)
        define_tensor(parser, *output);
    if (!cx->failed)
        vec_push(cx, &parser->graph->layers, flow_marker(cx, flow, inputs, outputs));
    graph_check_size(cx, parser->graph);
}

static Tensor *parse_operand(GraphParser *parser)
{
    Location location = parser->lexer.token.location;
    return find_tensor(parser, parse_tensor_name(&parser->lexer), location);
}

static void parse_condition(GraphParser *parser, Flow flow)
{
    Context *cx = parser->cx;
    TensorList inputs = {0};
    cx->blame = parser->lexer.token.location;
    Tensor *condition = parse_operand(parser);
    if (condition && (condition->type != TYPE_BOOL || tensor_size(cx, condition) != 1))
        cx_fail(cx, "a condition must be one bool, but `%s` is %s", condition->name, tensor_type_text(cx, condition));
    vec_push(cx, &inputs, condition);
    add_marker(parser, flow, inputs, (TensorList){0});
}

/* A tensor may have such a name too. */
static bool accept_word(Lexer *lexer, const char *word)
{
    if (!lexer_at(lexer, word))
        return false;
    Token next = lexer_peek(lexer);
    return !token_is(next, "=") && !token_is(next, ",") && !token_is(next, ":") && lexer_accept(lexer, word);
}

static void parse_statement(GraphParser *parser);

/* block = "{" (statement | "while" tensor)... ["yield" tensor, ...] "}"
 * What is defined from `first_name` on ends with it. */
static TensorList parse_block(GraphParser *parser, bool is_loop, int first_name)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    TensorList yielded = {0};
    if (++parser->depth > MAX_SUBGRAPH_DEPTH)
        cx_fail(cx, "loops and branches nest more than %d deep", MAX_SUBGRAPH_DEPTH);
    lexer_expect(lexer, "{");
    while (!cx_should_stop(cx) && lexer_in_block(lexer)) {
        cx->blame = lexer->token.location;
        if (yielded.count) {
            cx_fail(cx, "`yield` must come last in its block");
        } else if (accept_word(lexer, "yield")) {
            do
                vec_push(cx, &yielded, parse_operand(parser));
            while (!cx->failed && lexer_accept(lexer, ","));
        } else if (is_loop && accept_word(lexer, "while")) {
            parse_condition(parser, FLOW_WHILE);
        } else {
            parse_statement(parser);
        }
    }
    parser->depth--;
    for (int i = first_name; i < parser->defined_names.count && !cx->failed; i++) {
        const Tensor *tensor = map_get_name(&parser->defined, parser->defined_names.items[i]);
        if (!tensor->data)
            map_put(cx, &parser->hidden, tensor, tensor);
    }
    return yielded;
}

static void require_alike(Context *cx, const Tensor *a, const Tensor *b)
{
    bool are_quantized = a->quantization.count && b->quantization.count;
    if (a->type != b->type || !tensor_same_shape(a, b) || (are_quantized && !tensor_same_encoding(a, b)))
        cx_fail(cx, "`%s` is %s, but it stands for `%s`, which is %s", a->name, print_tensor_type(cx, a), b->name,
                print_tensor_type(cx, b));
}

static void check_yield(Context *cx, TensorList yielded, TensorList wanted)
{
    if (yielded.count != wanted.count)
        cx_fail(cx, "this block must end by yielding %d tensor%s, not %d", wanted.count, wanted.count == 1 ? "" : "s",
                yielded.count);
    for (int i = 0; i < wanted.count && !cx->failed; i++)
        require_alike(cx, yielded.items[i], wanted.items[i]);
}

/* Those that are not declared are like the `values`. */
static void settle_results(Context *cx, TensorList results, NameList names, TensorList values)
{
    for (int i = 0; i < results.count && i < values.count && !cx->failed; i++) {
        if (!results.items[i])
            results.items[i] = tensor_like(cx, names.items[i], values.items[i]);
        require_alike(cx, values.items[i], results.items[i]);
    }
}

static Tensor *parse_counter(GraphParser *parser)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    const char *name = parse_tensor_name(lexer);
    lexer_expect(lexer, "<");
    cx->blame = lexer->token.location;
    const char *size = lexer->token.kind == TOKEN_NAME ? lexer_next(lexer).text : NULL;
    int64_t steps = size ? dimension_size(cx, parser->dimensions, size) : lexer_expect_int(lexer, "a number of steps");
    if (size && !steps)
        cx_fail(cx, "the steps of a loop must be a number, or a size such as --dim %s=8; `while` ends it by data",
                size);
    if (steps < 1 || steps > INT32_MAX)
        cx_fail(cx, "a loop must have from 1 to 2^31 - 1 steps");
    return flow_new_counter(cx, name, steps);
}

/* loop = "for" [tensor "<" (integer | size_name)] ["(" (tensor "=" tensor), ... ")"] block */
static void parse_loop(GraphParser *parser, TensorList results, NameList names)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    Location location = cx->blame;
    int first = parser->graph->layers.count, first_name = parser->defined_names.count;
    Tensor *counter = lexer_at(lexer, "(") || lexer_at(lexer, "{") ? NULL : parse_counter(parser);
    TensorList initial = {0}, carried = {0};
    for (bool has_list = lexer_accept(lexer, "("); has_list && lexer_in_list(lexer, initial.count, ")");) {
        const char *name = parse_tensor_name(lexer);
        Tensor *value = lexer_expect(lexer, "=") ? parse_operand(parser) : NULL;
        if (!value)
            return;
        vec_push(cx, &initial, value);
        vec_push(cx, &carried, tensor_like(cx, name, value));
    }
    cx->blame = location;
    if (results.count != carried.count)
        cx_fail(cx, "a loop has a result for each tensor that it carries: %d, not %d", carried.count, results.count);
    settle_results(cx, results, names, carried);
    TensorList inside = carried;
    if (counter)
        vec_push(cx, &inside, counter);
    vec_each (tensor, inside)
        if (map_get_name(&parser->outputs, (*tensor)->name))
            cx_fail(cx, "the graph already has a parameter named `%s`", (*tensor)->name);
    add_marker(parser, FLOW_LOOP, initial, inside);
    TensorList next = parse_block(parser, true, first_name);
    check_yield(cx, next, carried);
    cx->blame = location;
    add_marker(parser, FLOW_REPEAT, next, results);
    if (!counter && !cx->failed && graph_regions(cx, parser->graph)[first]->middle == first)
        cx_fail(cx, "this loop would never end; give it steps, as in `for t < 8`, or a `while`");
}

/* branch = "if" tensor block "else" block */
static void parse_branch(GraphParser *parser, TensorList results, NameList names)
{
    Context *cx = parser->cx;
    parse_condition(parser, FLOW_IF);
    for (int side = 0; side < 2; side++) {
        if (side)
            lexer_expect(&parser->lexer, "else");
        TensorList values = parse_block(parser, false, parser->defined_names.count);
        settle_results(cx, results, names, values);
        check_yield(cx, values, results);
        add_marker(parser, side ? FLOW_END_IF : FLOW_ELSE, values, side ? results : (TensorList){0});
    }
}

/* state = "state" (tensor "->" tensor ["from" tensor] | "size" size "->" size) */
static void parse_state(GraphParser *parser)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    if (parser->depth)
        cx_fail(cx, "`state` must stand outside all loops and branches");
    if (!token_is(lexer_peek(lexer), "->") && lexer_accept(lexer, "size")) {
        int64_t next = parse_size(lexer), size = lexer_expect(lexer, "->") ? parse_size(lexer) : 0;
        if (!cx->failed)
            states_keep_size(cx, parser->graph, size, next);
        return;
    }
    Feedback names = {.output = parse_tensor_name(lexer)};
    lexer_expect(lexer, "->");
    names.input = parse_tensor_name(lexer);
    const Tensor *initial = accept_word(lexer, "from") ? parse_operand(parser) : NULL;
    if (!cx->failed)
        states_add(cx, parser->graph, names, initial);
}

static Tensor *parse_output(GraphParser *parser)
{
    const char *name = parse_tensor_name(&parser->lexer);
    Tensor *output = map_get_name(&parser->outputs, name);
    if (tensors_find(parser->graph->outputs, output) < 0)
        cx_fail(parser->cx, "the graph has no output `%s`", name);
    return output;
}

/* count = "count" tensor "of" tensor "along" integer */
static void parse_count(GraphParser *parser)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    TensorList outputs = parser->graph->outputs;
    Tensor *count = parse_output(parser), *padded = lexer_expect(lexer, "of") ? parse_output(parser) : NULL;
    int64_t axis = lexer_expect(lexer, "along") ? lexer_expect_int(lexer, "an axis") : 0;
    if (cx->failed || !count || !padded)
        return;
    if (count->type != TYPE_I32 || count->rank || tensors_find(outputs, count) < tensors_find(outputs, padded))
        cx_fail(cx, "the count `%s` must be one i32, and follow `%s` among the outputs", count->name, padded->name);
    if (axis < 0 || axis >= padded->rank)
        cx_fail(cx, "`%s` is %s, so it has no axis %lld", padded->name, tensor_type_text(cx, padded), (long long)axis);
    if (padded->count_name)
        cx_fail(cx, "`%s` has a count already", padded->name);
    padded->count_name = count->name;
    padded->counted_axis = (int)axis;
}

static void parse_statement(GraphParser *parser)
{
    Context *cx = parser->cx;
    Lexer *lexer = &parser->lexer;
    if (lexer_accept(lexer, "const")) {
        parse_constant_statement(parser);
        return;
    }
    if (accept_word(lexer, "state")) {
        parse_state(parser);
        return;
    }
    if (accept_word(lexer, "count")) {
        parse_count(parser);
        return;
    }
    if (accept_word(lexer, "while") || accept_word(lexer, "yield"))
        cx_fail(cx, "`while` stands directly in a loop, and `yield` at the end of a loop or a branch");
    Layer *layer = cx_new(cx, Layer);
    NameList results = lexer_at(lexer, "for") || lexer_at(lexer, "if") ? (NameList){0} : parse_results(parser, layer);
    layer->location = cx->blame = lexer->token.location;
    if (cx->failed)
        return;
    if (lexer_accept(lexer, "for"))
        parse_loop(parser, layer->outputs, results);
    else if (lexer_accept(lexer, "if"))
        parse_branch(parser, layer->outputs, results);
    else
        parse_call(parser, layer, results);
}

Graph *graph_parse(const GraphText *text, const SourceFile *file, Dimensions *dimensions)
{
    Context *cx = text->lexer.cx;
    Graph *graph = cx_new(cx, Graph);
    graph->name = text->name;
    GraphParser parser = {.cx = cx, .lexer = text->lexer, .file = file, .dimensions = dimensions, .graph = graph};
    Lexer *lexer = &parser.lexer;
    dimensions_lend(dimensions, lexer);
    graph->sizes = dimensions->open;
    parse_declarations(&parser, &graph->inputs);
    lexer_expect(lexer, "->");
    Location outputs_location = lexer->token.location;
    parse_declarations(&parser, &graph->outputs);
    lexer_expect(lexer, "{");
    while (!cx_should_stop(cx) && lexer_in_block(lexer)) {
        cx->blame = lexer->token.location;
        parse_statement(&parser);
    }
    cx->blame = (Location){0};
    if (!graph->outputs.count)
        cx_fail_at(cx, outputs_location, "a graph needs an output");
    vec_each (output, graph_sinks(cx, graph))
        if (!map_get_name(&parser.defined, (*output)->name) && tensor_elements(*output))
            cx_fail_at(cx, outputs_location, "no call gives the output `%s` its value", (*output)->name);
    return !cx->failed && states_settle(cx, graph) ? graph : NULL;
}
