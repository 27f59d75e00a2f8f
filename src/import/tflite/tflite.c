/* Imports one signature of a TFLite model. As in TFLite's own interpreter, the shapes of results are inferred, and
 * the file's are not trusted. An operator that cannot be imported is noted and stepped over, so that all of a model's
 * problems are reported at once. */
#include "base/map.h"
#include "base/text.h"
#include "import/importer.h"
#include "import/tflite/operators.h"

#include <inttypes.h>
#include <string.h>

/* Field numbers in the schema. */
enum { MODEL_VERSION = 0, MODEL_OPERATOR_CODES = 1, MODEL_SUBGRAPHS = 2, MODEL_BUFFERS = 4, MODEL_SIGNATURES = 7 };
enum { SIGNATURE_KEY = 2, SIGNATURE_SUBGRAPH = 4 };
enum { SUBGRAPH_TENSORS = 0, SUBGRAPH_INPUTS = 1, SUBGRAPH_OUTPUTS = 2, SUBGRAPH_OPERATORS = 3 };
enum { TENSOR_IS_VARIABLE = 5, TENSOR_SHAPE_SIGNATURE = 7 };
enum { OPERATOR_CODE = 0, OPERATOR_INPUTS = 1, OPERATOR_OUTPUTS = 2, OPERATOR_OPTIONS_TYPE = 3, OPERATOR_OPTIONS = 4 };
enum { OPERATOR_CUSTOM_OPTIONS = 5, OPERATOR_INTERMEDIATES = 8 };
enum { CODE_SMALL = 0, CODE_CUSTOM_NAME = 1, CODE_LARGE = 3 };
enum { SCHEMA_VERSION = 3, OMITTED_INPUT = -1 };

typedef struct Slot {
    Tensor *declared; /* as the file has it */
    Tensor *value;    /* what an operator gave for it */
    Variable *variable;
    bool has_writer; /* perhaps one that could not be imported */
} Slot;

typedef struct Importer {
    Context *cx;
    FlatBuffer file;
    const ReadOptions *options;
    Dimensions *dimensions;
    FlatVector codes, buffers, subgraphs, tensors;
    VariableList variables;
    bool has_initialized;
    Slot *slots; /* one for each of `tensors` */
    Builder builder;
    ProblemList problems;
} Importer;

bool tflite_recognizes(const uint8_t *bytes, size_t size_bytes)
{
    return size_bytes >= 8 && !memcmp(bytes + 4, "TFL3", 4);
}

/* NULL, with an error, if the tensor is of a kind that is not supported. */
static Tensor *read_tensor(Importer *importer, int64_t number)
{
    Context *cx = importer->cx;
    FlatTable table = flat_table_at(importer->tensors, number);
    if (importer->file.damaged) {
        cx_fail(cx, "damaged");
        return NULL;
    }
    if (importer->slots[number].declared)
        return importer->slots[number].declared;
    return importer->slots[number].declared = tflite_read_tensor(cx, table, importer->buffers, number);
}

static Tensor *read_variable(Importer *importer, Slot *slot)
{
    if (!slot->variable) {
        slot->variable = cx_new(importer->cx, Variable);
        vec_push(importer->cx, &importer->variables, slot->variable);
    }
    return tflite_read_variable(&importer->builder, slot->variable, slot->declared);
}

static Tensor *read_operand(Importer *importer, int64_t number)
{
    Tensor *tensor = read_tensor(importer, number);
    if (tensor && importer->slots[number].value)
        return importer->slots[number].value;
    if (tensor && flat_integer(flat_table_at(importer->tensors, number), TENSOR_IS_VARIABLE, TYPE_U8, 0))
        return read_variable(importer, &importer->slots[number]);
    if (tensor && !tensor->data && !importer->slots[number].has_writer)
        cx_fail(importer->cx, "`%s` is read, but it has no data and nothing before writes it", tensor->name);
    return !importer->cx->failed && tensor_check(importer->cx, tensor) ? tensor : NULL;
}

static void note_problem(Importer *importer, const char *subject, int64_t node)
{
    problems_note(importer->cx, &importer->problems, subject, "number", cx_format(importer->cx, "%" PRId64, node));
}

/* A size that the model leaves open keeps the file's value, unless --dim gives `batch` or, for axis 1 on, `axis1`. */
static void import_input(Importer *importer, int64_t number)
{
    Context *cx = importer->cx;
    Tensor *tensor = read_tensor(importer, number);
    if (!tensor)
        return;
    if (importer->slots[number].has_writer)
        cx_fail(cx, "`%s` is listed twice", tensor->name);
    FlatVector signature = flat_vector(flat_table_at(importer->tensors, number), TENSOR_SHAPE_SIGNATURE, TYPE_I32);
    for (int axis = 0; axis < signature.count && axis < tensor->rank; axis++) {
        if (flat_element(signature, axis).integer != -1)
            continue;
        int64_t size = dimension_size(cx, importer->dimensions, axis ? cx_format(cx, "axis%d", axis) : "batch");
        if (size_is_open(size))
            cx_fail(cx, "a TFLite model cannot take an open size; fix it with --dim");
        tensor->shape[axis] = size < 0 ? tensor->shape[axis] : size;
    }
    tensor->data = NULL;
    if (tensor_check(cx, tensor) && graph_check_size(cx, importer->builder.graph))
        vec_push(cx, &importer->builder.graph->inputs, tensor);
}

static void mark_written(Importer *importer, int64_t number)
{
    if (number >= 0 && number < importer->tensors.count)
        importer->slots[number].has_writer = true;
}

static bool read_operands(Importer *importer, FlatVector inputs, TfliteNode *node)
{
    Context *cx = importer->cx;
    const TfliteOperator *op = node->op;
    while (inputs.count && flat_element(inputs, inputs.count - 1).integer == OMITTED_INPUT)
        inputs.count--;
    if (inputs.count < op->least_inputs || inputs.count > op->most_inputs)
        return cx_fail(cx, "it has %" PRId64 " inputs, but it takes at %s %d", inputs.count,
                       inputs.count < op->least_inputs ? "least" : "most",
                       inputs.count < op->least_inputs ? op->least_inputs : op->most_inputs);
    for (int64_t i = 0; i < inputs.count; i++) {
        int64_t number = flat_element(inputs, i).integer;
        if (number == OMITTED_INPUT && !text_ends_with(op->name, "LSTM") && (i != 3 || strcmp(op->name, "SVDF") != 0))
            return cx_fail(cx, "it lacks its input %" PRId64, i);
        vec_push(cx, &node->inputs, number == OMITTED_INPUT ? NULL : view_of(cx, read_operand(importer, number)));
        vec_push(cx, &node->complex_inputs,
                 number != OMITTED_INPUT && tflite_is_complex(flat_table_at(importer->tensors, number)));
        if (cx->failed)
            return false;
    }
    return !cx->failed;
}

static bool read_declarations(Importer *importer, FlatVector outputs, TfliteNode *node)
{
    for (int64_t i = 0; i < outputs.count; i++) {
        int64_t number = flat_element(outputs, i).integer;
        Tensor *declared = read_tensor(importer, number);
        if (!declared)
            return false;
        if (importer->slots[number].has_writer)
            return cx_fail(importer->cx, "its result `%s` already has a value", declared->name);
        vec_push(importer->cx, &node->declared, declared);
        node->gives_complex |= tflite_is_complex(flat_table_at(importer->tensors, number));
    }
    if (!outputs.count && node->op->import && strcmp(node->op->name, "ASSIGN_VARIABLE") != 0)
        cx_fail(importer->cx, "it has no result");
    return !importer->cx->failed;
}

static void import_operators(Importer *importer, FlatVector operators);

static bool enter_subgraph(Importer *importer, FlatTable subgraph)
{
    importer->tensors = flat_vector(subgraph, SUBGRAPH_TENSORS, TYPE_U32);
    importer->slots = cx_alloc_data(importer->cx, sizeof(Slot) * (size_t)(importer->tensors.count + 1));
    return importer->slots != NULL;
}

/* The subgraph has no inputs, so all that it assigns is worked out now. */
static void initialize_variables(Importer *importer, int64_t number)
{
    Importer outer = *importer;
    FlatTable subgraph = flat_table_at(importer->subgraphs, number);
    bool is_late = importer->has_initialized;
    vec_each (variable, importer->variables)
        is_late |= (*variable)->current != NULL;
    importer->has_initialized = true;
    if (is_late)
        cx_fail(importer->cx, "variables can be initialised only once, before any is used");
    else if (enter_subgraph(importer, subgraph))
        import_operators(importer, flat_vector(subgraph, SUBGRAPH_OPERATORS, TYPE_U32));
    importer->tensors = outer.tensors;
    importer->slots = outer.slots;
    for (int i = 0; i < importer->variables.count && !is_late; i++) {
        Variable *variable = importer->variables.items[i];
        if (variable->state)
            cx_fail(importer->cx, "it reads a variable that has no value yet");
        *variable = (Variable){variable->name, .initial = variable->current};
    }
}

/* A result whose shape the file does not give gets that of the kernel's. */
static void call_kernel(Importer *importer, TfliteNode *node, const Proc *kernel)
{
    Context *cx = importer->cx;
    Layer *layer = cx_new(cx, Layer);
    NameList names = {0};
    vec_each (input, node->inputs)
        vec_push(cx, &layer->inputs, (*input)->base);
    vec_each (item, node->declared) {
        const Tensor *declared = *item;
        vec_push(cx, &names, declared->name);
        vec_push(cx, &layer->outputs,
                 declared->rank ? tensor_new(cx, declared->name, declared->type, declared->rank, declared->shape)
                                : NULL);
    }
    if (cx->failed || !layer_call_kernel(cx, layer, kernel, names, importer->dimensions))
        return;
    vec_push(cx, &importer->builder.graph->layers, layer);
    for (int i = 0; i < layer->outputs.count; i++) {
        layer->outputs.items[i]->quantization = node->declared.items[i]->quantization;
        if (tensor_check(cx, layer->outputs.items[i]))
            tflite_give(node, view_of(cx, layer->outputs.items[i]));
    }
}

/* `kernel` is the user's, which stands for the operator; or NULL. */
static void import_operator(Importer *importer, const TfliteOperator *op, const Proc *kernel, FlatTable table)
{
    Context *cx = importer->cx;
    TfliteNode node = {.cx = cx,
                       .builder = &importer->builder,
                       .op = op,
                       .variables = &importer->variables,
                       .options = flat_table(table, OPERATOR_OPTIONS),
                       .custom_options = flat_vector(table, OPERATOR_CUSTOM_OPTIONS, TYPE_U8)};
    FlatVector outputs = flat_vector(table, OPERATOR_OUTPUTS, TYPE_I32);
    if (!read_operands(importer, flat_vector(table, OPERATOR_INPUTS, TYPE_I32), &node) ||
        !read_declarations(importer, outputs, &node))
        return;
    if (flat_integer(table, OPERATOR_OPTIONS_TYPE, TYPE_U8, 0) != op->options_type)
        node.options.position = 0;
    if (node.inputs.count && node.inputs.items[0] && outputs.count) {
        FlatVector inputs = flat_vector(table, OPERATOR_INPUTS, TYPE_I32);
        node.first_input = flat_table_at(importer->tensors, flat_element(inputs, 0).integer);
        node.first_result = flat_table_at(importer->tensors, flat_element(outputs, 0).integer);
    }
    FlatVector intermediates = flat_vector(table, OPERATOR_INTERMEDIATES, TYPE_I32);
    if (intermediates.count)
        node.intermediate = read_tensor(importer, flat_element(intermediates, intermediates.count - 1).integer);
    importer->builder.name = outputs.count ? node.declared.items[0]->name : "variable";
    /* An LSTM joins its gates first. */
    for (int i = 0;
         i < node.inputs.count && !kernel && !text_has_word("DEQUANTIZE UNIDIRECTIONAL_SEQUENCE_LSTM", op->name); i++)
        node.inputs.items[i] = tflite_weights(&node, node.inputs.items[i]);
    if (kernel)
        call_kernel(importer, &node, kernel);
    else if (op->import && tflite_has_complex(&node))
        tflite_import_complex(&node);
    else if (op->import)
        op->import(&node);
    else
        initialize_variables(importer, tflite_option(&node, 0, TYPE_I32));
    if (node.results.count != outputs.count)
        cx_fail(cx, "it lists %" PRId64 " results, but it gives %d", outputs.count, node.results.count);
    for (int i = 0; i < node.results.count && !cx->failed; i++)
        importer->slots[flat_element(outputs, i).integer].value = node.results.items[i];
}

/* Codes over 127 are only in the newer, larger field. Returns the name for messages. */
static const char *import_by_code(Importer *importer, FlatTable table)
{
    static const TfliteOperator supplied = {"", 0, 0, INT32_MAX, NULL, NULL};
    Context *cx = importer->cx;
    FlatTable code = flat_table_at(importer->codes, flat_integer(table, OPERATOR_CODE, TYPE_U32, 0));
    int64_t small = flat_integer(code, CODE_SMALL, TYPE_I8, 0), large = flat_integer(code, CODE_LARGE, TYPE_I32, 0);
    const char *name = tflite_operator_name(cx, small > large ? small : large);
    bool is_custom = !strcmp(name, "CUSTOM");
    const char *own_name = is_custom ? tflite_text(cx, code, CODE_CUSTOM_NAME) : name;
    const Proc *kernel = supplied_kernel(importer->options, own_name);
    const TfliteOperator *op = kernel ? &supplied : tflite_operator(own_name);
    if (op)
        import_operator(importer, op, kernel, table);
    else
        cx_fail(cx, "this operator is not supported; write it as `kernel %s` in a file, and give that to --with",
                own_name);
    return is_custom ? cx_format(cx, "CUSTOM \"%s\"", own_name) : name;
}

static void import_operators(Importer *importer, FlatVector operators)
{
    for (int64_t node = 0; node < operators.count && !importer->file.damaged && !cx_should_stop(importer->cx); node++) {
        FlatTable table = flat_table_at(operators, node);
        note_problem(importer, import_by_code(importer, table), node);
        FlatVector outputs = flat_vector(table, OPERATOR_OUTPUTS, TYPE_I32);
        for (int64_t i = 0; i < outputs.count; i++)
            mark_written(importer, flat_element(outputs, i).integer);
    }
}

static void import_output(Importer *importer, int64_t number)
{
    Tensor *tensor = read_operand(importer, number);
    if (tensor)
        build_output(&importer->builder, view_of(importer->cx, tensor), importer->slots[number].declared->name);
}

static void import_subgraph(Importer *importer, FlatTable subgraph)
{
    Context *cx = importer->cx;
    FlatVector inputs = flat_vector(subgraph, SUBGRAPH_INPUTS, TYPE_I32);
    FlatVector outputs = flat_vector(subgraph, SUBGRAPH_OUTPUTS, TYPE_I32);
    for (int64_t i = 0; i < inputs.count && !importer->file.damaged; i++) {
        import_input(importer, flat_element(inputs, i).integer);
        mark_written(importer, flat_element(inputs, i).integer);
        note_problem(importer, "input", i);
    }
    import_operators(importer, flat_vector(subgraph, SUBGRAPH_OPERATORS, TYPE_U32));
    for (int64_t i = 0; i < outputs.count && !importer->file.damaged; i++) {
        import_output(importer, flat_element(outputs, i).integer);
        note_problem(importer, "output", i);
    }
    for (int i = 0; i < importer->variables.count && !importer->problems.count && !importer->file.damaged; i++) {
        tflite_keep_variable(&importer->builder, importer->variables.items[i]);
        note_problem(importer, "variable", i);
    }
    Map names = {0};
    vec_each (tensor, importer->builder.graph->inputs)
        (*tensor)->name = map_claim_name(cx, &names, (*tensor)->name);
    vec_each (tensor, importer->builder.graph->outputs)
        (*tensor)->name = map_claim_name(cx, &names, (*tensor)->name);
}

static void report_problems(Importer *importer, const char *path)
{
    Context *cx = importer->cx;
    cx_fail(cx, "cannot compile %s:\n%s\nTenon supports these TFLite operators: %s", path,
            problems_text(cx, importer->problems), text_join(cx, tflite_supported_names(cx), ", "));
}

/* The subgraph of the signature that --entry names, or else of the only one or of `serving_default`. */
static int64_t choose_subgraph(Importer *importer, FlatVector signatures, const char *path)
{
    Context *cx = importer->cx;
    const char *entry = importer->options->entry;
    NameList keys = {0};
    for (int64_t i = 0; i < signatures.count && !importer->file.damaged && !cx->failed; i++)
        vec_push(cx, &keys, tflite_text(cx, flat_table_at(signatures, i), SIGNATURE_KEY));
    int chosen = !entry && keys.count == 1 ? 0 : names_find(keys, entry ? entry : "serving_default");
    if (chosen >= 0)
        return flat_integer(flat_table_at(signatures, chosen), SIGNATURE_SUBGRAPH, TYPE_U32, 0);
    if (entry && !importer->file.damaged)
        cx_fail(cx, "--entry %s: %s has no such signature%s", entry, path, text_suggest(cx, entry, keys));
    else if (keys.count && !importer->file.damaged)
        cx_fail(cx, "%s has several signatures; choose one with --entry: %s", path, text_join(cx, keys, ", "));
    return 0;
}

Graph *tflite_import(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes, const ReadOptions *options,
                     Dimensions *dimensions)
{
    Importer importer = {.options = options,
                         .dimensions = dimensions,
                         .cx = cx,
                         .file = {.bytes = bytes, .size_bytes = size_bytes},
                         .builder = {.cx = cx, .graph = cx_new(cx, Graph)}};
    importer.builder.graph->name = "model";
    FlatTable model = flat_root(&importer.file);
    importer.subgraphs = flat_vector(model, MODEL_SUBGRAPHS, TYPE_U32);
    int64_t chosen = choose_subgraph(&importer, flat_vector(model, MODEL_SIGNATURES, TYPE_U32), path);
    FlatTable subgraph = flat_table_at(importer.subgraphs, chosen);
    int64_t version = flat_integer(model, MODEL_VERSION, TYPE_U32, 0);
    importer.codes = flat_vector(model, MODEL_OPERATOR_CODES, TYPE_U32);
    importer.buffers = flat_vector(model, MODEL_BUFFERS, TYPE_U32);
    if (!cx->failed && enter_subgraph(&importer, subgraph) && version == SCHEMA_VERSION)
        import_subgraph(&importer, subgraph);

    if (importer.file.damaged)
        cx_fail(cx, "%s is damaged or cut off: it refers to things that its %zu bytes do not hold", path, size_bytes);
    else if (version != SCHEMA_VERSION)
        cx_fail(cx, "%s has version %" PRId64 " of TFLite's schema; Tenon reads version %d", path, version,
                SCHEMA_VERSION);
    else if (importer.problems.count)
        report_problems(&importer, path);
    else if (!importer.builder.graph->outputs.count)
        cx_fail(cx, "%s has no outputs", path);
    if (!cx->failed)
        graph_drop_unused_layers(cx, importer.builder.graph);
    build_stored_halves(&importer.builder);
    return cx->failed ? NULL : importer.builder.graph;
}
