/* Runs through the nodes of a graph, of a subgraph or of a function, and so expands the last two in place. A node that
 * cannot be imported is noted and its results become unknown, so that all of a model's problems are reported at once.
 */
#include "import/onnx/counted.h"

#include <string.h>

static const struct {
    const OnnxOperator *rows;
    bool takes_empty_tensors; /* other than as constants that stand for attributes */
} families[] = {
    {onnx_math_operators, true},       {onnx_shape_operators, true},      {onnx_convolution_operators, false},
    {onnx_pool_operators, false},      {onnx_product_operators, false},   {onnx_block_operators, false},
    {onnx_norm_operators, false},      {onnx_quantized_operators, false}, {onnx_indexing_operators, false},
    {onnx_selection_operators, false}, {onnx_resize_operators, false},    {onnx_control_operators, true},
    {onnx_flow_operators, true},       {onnx_recurrent_operators, false}, {onnx_attention_operators, false},
    {onnx_fourier_operators, false},   {onnx_ngram_operators, false},     {onnx_optimizer_operators, false},
};

OnnxOperatorList onnx_operators(Context *cx)
{
    OnnxOperatorList all = {0};
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const OnnxOperator *op = families[family].rows; op->name; op++)
            vec_push(cx, &all, op);
    return all;
}

const OnnxOperator *onnx_operator_in(const OnnxOperator *family, const char *name)
{
    while (family->name && strcmp(family->name, name) != 0)
        family++;
    return family->name ? family : NULL;
}

static bool is_standard(const char *domain)
{
    return !*domain || !strcmp(domain, "ai.onnx");
}

static const char *full_name(Context *cx, const Onnx__Node *stored)
{
    return printable_name(cx, is_standard(stored->domain) ? stored->op_type
                                                          : cx_format(cx, "%s.%s", stored->domain, stored->op_type));
}

int64_t onnx_opset(Context *cx, Onnx__Opset *const *opsets, size_t count, int64_t fallback)
{
    for (size_t i = 0; i < count; i++) {
        if (!is_standard(opsets[i]->domain))
            continue;
        if (opsets[i]->version < 1 || opsets[i]->version > ONNX_NEWEST_OPSET)
            cx_fail(cx, "Tenon reads opsets %d to %d; export the model for one of those, or use onnx.version_converter",
                    ONNX_OLDEST_OPSET, ONNX_NEWEST_OPSET);
        return opsets[i]->version;
    }
    return fallback;
}

void onnx_bind(Context *cx, OnnxScope *scope, const char *name, OnnxValue value)
{
    if (*name)
        map_put_name(cx, &scope->values, name, cx_copy(cx, &value, sizeof value));
}

OnnxValue onnx_find(Context *cx, const OnnxScope *scope, const char *name)
{
    if (!*name)
        return (OnnxValue){.kind = ONNX_NOTHING};
    for (; scope; scope = scope->outer)
        if (map_get_name(&scope->values, name))
            return *(const OnnxValue *)map_get_name(&scope->values, name);
    cx_fail(cx, "`%s` is read, but nothing before gives it a value", printable_name(cx, name));
    return (OnnxValue){.kind = ONNX_UNKNOWN};
}

static void read_attributes(OnnxNode *node, const Onnx__Node *stored)
{
    for (size_t i = 0; i < stored->n_attributes; i++) {
        const Onnx__Attribute *attribute = stored->attributes[i];
        if (!*attribute->reference) {
            vec_push(node->cx, &node->attributes, attribute);
            continue;
        }
        const Onnx__Attribute *given =
            node_attribute(&(OnnxNode){.attributes = node->scope->attributes}, attribute->reference);
        if (!given)
            continue;
        Onnx__Attribute *renamed = cx_copy(node->cx, given, sizeof *given);
        renamed->name = attribute->name;
        vec_push(node->cx, &node->attributes, renamed);
    }
}

static bool has_unknown_input(const OnnxNode *node)
{
    vec_each (value, node->values)
        if (value->kind == ONNX_UNKNOWN)
            return true;
    return false;
}

static void run_nodes(OnnxImporter *importer, OnnxScope *scope, Onnx__Node *const *nodes, size_t count);

static bool descend(OnnxImporter *importer, size_t node_count)
{
    importer->expanded_nodes += (int64_t)node_count + 1;
    if (importer->depth == MAX_SUBGRAPH_DEPTH)
        cx_fail(importer->cx, "subgraphs and functions nest more than %d deep", MAX_SUBGRAPH_DEPTH);
    if (importer->expanded_nodes > MAX_EXPANDED_NODES)
        cx_fail(importer->cx, "loops and functions expand to more than %d nodes", MAX_EXPANDED_NODES);
    importer->unrolling->is_in_vain |= importer->expanded_nodes > MAX_EXPANDED_NODES;
    importer->depth += !importer->cx->failed;
    return !importer->cx->failed;
}

static const char *function_key(Context *cx, const char *domain, const char *name, const char *overload)
{
    return cx_format(cx, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name, overload);
}

static const Onnx__Function *find_function(OnnxImporter *importer, const Onnx__Node *stored)
{
    Context *cx = importer->cx;
    if (!importer->model->n_functions)
        return NULL;
    for (size_t i = importer->functions.count ? 0 : importer->model->n_functions; i > 0; i--) {
        const Onnx__Function *function = importer->model->functions[i - 1];
        map_put_name(cx, &importer->functions, function_key(cx, function->domain, function->name, function->overload),
                     function);
    }
    return map_get_name(&importer->functions, function_key(cx, stored->domain, stored->op_type, stored->overload));
}

static void call_function(OnnxNode *node, const Onnx__Function *function)
{
    Context *cx = node->cx;
    OnnxScope scope = {.attributes = node->attributes,
                       .opset = onnx_opset(cx, function->opsets, function->n_opsets, node->scope->opset)};
    for (size_t i = 0; i < function->n_defaults; i++)
        vec_push(cx, &scope.attributes, function->defaults[i]);
    if ((size_t)node->values.count > function->n_inputs)
        cx_fail(cx, "it has %d inputs, but the function takes %zu", node->values.count, function->n_inputs);
    for (int i = 0; (size_t)i < function->n_inputs; i++)
        onnx_bind(cx, &scope, function->inputs[i],
                  i < node->values.count ? node->values.items[i] : (OnnxValue){.kind = ONNX_NOTHING});
    if (!descend(node->importer, function->n_nodes))
        return;
    run_nodes(node->importer, &scope, function->nodes, function->n_nodes);
    node->importer->depth--;
    for (size_t i = 0; i < function->n_outputs; i++)
        vec_push(cx, &node->results, onnx_find(cx, &scope, function->outputs[i]));
}

OnnxValueList onnx_run_subgraph(OnnxNode *node, const Onnx__Graph *graph, OnnxValueList arguments)
{
    Context *cx = node->cx;
    OnnxScope scope = {.outer = node->scope, .attributes = node->scope->attributes, .opset = node->scope->opset};
    OnnxValueList results = {0};
    if (graph->n_inputs != (size_t)arguments.count)
        cx_fail(cx, "its subgraph has %zu inputs, but it must have %d", graph->n_inputs, arguments.count);
    if (!descend(node->importer, graph->n_nodes))
        return results;
    for (int i = 0; i < arguments.count; i++)
        onnx_bind(cx, &scope, graph->inputs[i]->name, arguments.items[i]);
    onnx_run_graph(node->importer, &scope, graph);
    node->importer->depth--;
    for (size_t i = 0; i < graph->n_outputs; i++)
        vec_push(cx, &results, onnx_find(cx, &scope, graph->outputs[i]->name));
    if (values_are_counted(results) && strcmp(node->op->name, "If") != 0)
        cx_fail(cx, "the size of one of its subgraph's results depends on the data; pad it to one shape");
    return results;
}

/* The user's kernel takes the node's inputs. An attribute gives the further input, or the size, that has its name. */
static void call_kernel(OnnxNode *node, const Proc *kernel)
{
    Context *cx = node->cx;
    Layer *layer = cx_new(cx, Layer);
    node->op = &(const OnnxOperator){"", "", "", NULL, NULL};
    vec_each (value, node->values) {
        if (value->kind == ONNX_SEQUENCE)
            cx_fail(cx, "a kernel cannot take a sequence");
        if (value->extents)
            cx_fail(cx, "a kernel cannot take a tensor whose size depends on the data");
        if (value->view)
            vec_push(cx, &layer->inputs, view_tensor(node->builder, value->view));
    }
    for (int i = layer->inputs.count; i < kernel->input_count && node_has(node, kernel->params.items[i]->name); i++) {
        const View *numbers = node_numbers(node, kernel->params.items[i]->name);
        vec_push(cx, &layer->inputs,
                 view_tensor(node->builder, build_cast(node->builder, numbers, kernel->params.items[i]->type)));
    }
    vec_each (size, kernel->sizes)
        if (node_has(node, (*size)->name))
            vec_push(cx, &layer->attributes, with_int((*size)->name, node_integer(node, (*size)->name)));
    NameList names = {0};
    for (int i = kernel->input_count; i < kernel->params.count; i++) {
        vec_push(cx, &names, node->builder->name);
        vec_push(cx, &layer->outputs, NULL);
    }
    node->op = NULL;
    if (cx->failed || !layer_call_kernel(cx, layer, kernel, names, node->importer->dimensions))
        return;
    vec_push(cx, &node->builder->graph->layers, layer);
    vec_each (output, layer->outputs)
        if (tensor_check(cx, *output))
            node_give(node, view_of(cx, *output));
}

static void refuse_empty_inputs(OnnxNode *node)
{
    NameList words = text_words(node->cx, node->op->inputs);
    for (int i = 0; i < node->inputs.count; i++) {
        const View *input = node->inputs.items[i];
        if (input && !view_elements(input) && !(i < words.count && strpbrk(words.items[i], "!%")))
            view_tensor(node->builder, input);
    }
}

void node_import(OnnxNode *node)
{
    Context *cx = node->cx;
    node_bind_numbers(node);
    if (!cx->failed && node->op->import)
        node->op->import(node);
    else if (!cx->failed)
        node_give(node, BUILD(node->builder, node->op->recipe, node->inputs));
}

/* Before the oldest opset that is read in full, others broadcast differently, or default to training. */
static void check_age(OnnxNode *node)
{
    static const char unchanged[] =
        "Abs ArgMax ArgMin Ceil Clip Concat Constant Conv ConvTranspose DepthToSpace Elu Exp Flatten Floor Gather "
        "GlobalAveragePool GlobalMaxPool HardSigmoid Hardmax Identity InstanceNormalization LRN LeakyRelu Log LogSoftmax "
        "MatMul Max MaxPool Mean Min Neg Not Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax "
        "ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Selu Shape Sigmoid Size Slice Softmax Softplus "
        "Softsign SpaceToDepth Sqrt Squeeze Sum Tanh Transpose Unsqueeze";
    if (node->scope->opset < ONNX_OLDEST_OPSET && !text_has_word(unchanged, node->op->name))
        cx_fail(node->cx,
                "Tenon reads this in opsets %d to %d; export the model for one of those, or use onnx.version_converter",
                ONNX_OLDEST_OPSET, ONNX_NEWEST_OPSET);
}

static void call_operator(OnnxNode *node, const Onnx__Node *stored)
{
    Context *cx = node->cx;
    const char *name = full_name(cx, stored);
    bool takes_empty_tensors = false;
    for (int family = 0; !node->op && family < COUNT_OF(families); family++) {
        takes_empty_tensors = families[family].takes_empty_tensors;
        node->op = onnx_operator_in(families[family].rows, name);
    }
    if (!node->op) {
        refuse_operator(cx, name, printable_name(cx, stored->op_type));
        return;
    }
    check_age(node);
    node_check(node);
    if (cx->failed || has_unknown_input(node))
        return;
    if (!takes_empty_tensors)
        refuse_empty_inputs(node);
    node_refuse_open_inputs(node);
    if (!node_import_counted(node))
        node_import(node);
}

static const char *source_of(const OnnxNode *node)
{
    NameList words = text_words(node->cx, node->op ? node->op->inputs : "");
    const char *source = NULL;
    for (int i = 0; i < node->values.count; i++)
        if (!(i < words.count && strchr(words.items[i], '#')))
            source = onnx_firmer_source(node->importer, source, node->values.items[i].source);
    return source;
}

static void bind_results(OnnxNode *node, OnnxScope *scope, const Onnx__Node *stored)
{
    Context *cx = node->cx;
    if (node->results.count && node->results.count < node->result_count)
        cx_fail(cx, "it has %d results, but only %d are supported", node->result_count, node->results.count);
    for (int i = 0; i < node->result_count; i++) {
        OnnxValue value =
            cx->failed || !node->results.count ? (OnnxValue){.kind = ONNX_UNKNOWN} : node->results.items[i];
        value.view = value.view ? view_settled(node->builder, value.view) : NULL;
        value.source = value.view && view_is_constant(value.view) ? NULL
                       : value.source                             ? value.source
                                                                  : source_of(node);
        onnx_bind(cx, scope, stored->outputs[i], value);
    }
}

static void run_node(OnnxImporter *importer, OnnxScope *scope, const Onnx__Node *stored)
{
    Context *cx = importer->cx;
    OnnxNode node = {.cx = cx, .builder = &importer->builder, .importer = importer, .scope = scope};
    for (size_t i = 0; i < stored->n_inputs; i++)
        vec_push(cx, &node.values, onnx_find(cx, scope, stored->inputs[i]));
    for (size_t i = 0; i < stored->n_outputs; i++)
        node.result_count = *stored->outputs[i] ? (int)i + 1 : node.result_count;
    node.output_count = (int)stored->n_outputs;
    read_attributes(&node, stored);
    const char *name = node.result_count
                           ? printable_name(cx, stored->outputs[*stored->outputs[0] ? 0 : node.result_count - 1])
                           : "result";
    importer->builder.name = name;
    const Proc *kernel = supplied_kernel(cx, importer->options, stored->op_type);
    const Onnx__Function *function = find_function(importer, stored);
    if (!kernel && function)
        call_function(&node, function);
    else if (!kernel)
        call_operator(&node, stored);
    else if (!has_unknown_input(&node))
        call_kernel(&node, kernel);
    bind_results(&node, scope, stored);
    bool has_failed = cx->failed;
    problems_note(cx, &importer->problems, full_name(cx, stored), "node",
                  cx_format(cx, "`%s`", *stored->name ? printable_name(cx, stored->name) : name));
    if (has_failed && !importer->must_restart)
        importer->must_restart = dimensions_tie(cx, importer->dimensions);
    size_take_mismatch(cx);
}

static void run_nodes(OnnxImporter *importer, OnnxScope *scope, Onnx__Node *const *nodes, size_t count)
{
    for (size_t i = 0; i < count && !cx_should_stop(importer->cx) && !importer->must_restart; i++)
        run_node(importer, scope, nodes[i]);
}

void onnx_run_graph(OnnxImporter *importer, OnnxScope *scope, const Onnx__Graph *graph)
{
    Context *cx = importer->cx;
    for (size_t i = 0; i < graph->n_initializers && !cx_should_stop(cx); i++) {
        const Onnx__Tensor *stored = graph->initializers[i];
        if (map_get_name(&scope->values, stored->name))
            continue;
        Tensor *tensor = onnx_read_tensor(importer, stored);
        onnx_bind(cx, scope, stored->name,
                  tensor ? (OnnxValue){ONNX_TENSOR, view_of(cx, tensor), .half = onnx_half(stored->element_type)}
                         : (OnnxValue){.kind = ONNX_UNKNOWN});
        problems_note(cx, &importer->problems, "constant", "tensor",
                      cx_format(cx, "`%s`", printable_name(cx, stored->name)));
    }
    if (graph->n_sparse_initializers)
        cx_fail(cx, "sparse tensors are not supported; save the model with dense ones");
    run_nodes(importer, scope, graph->nodes, graph->n_nodes);
}
