/* Imports one signature of a TFLite model. As in TFLite's own interpreter, the shapes of results are inferred, and
 * the file's are not trusted. An operator that cannot be imported is noted and stepped over, so that all of a model's
 * problems are reported at once; but none that only follows from another. */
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
    bool is_unknown; /* then: what the file declares is no guide to it */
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
    Map cuts;
    int64_t subgraph, expanded_operators; /* the one that is being read; those of all but the main one */
    int64_t failures;                     /* operators that gave no results */
    int depth;
    bool lacks_builtin, is_past_limit; /* then no more subgraphs are read */
    NameList input_names;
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

static bool is_variable(const Importer *importer, int64_t number)
{
    return flat_integer(flat_table_at(importer->tensors, number), TENSOR_IS_VARIABLE, TYPE_U8, 0);
}

/* One that an operator has given a constant starts with that, as the states of a float16 model's LSTM do. */
static Tensor *read_variable(Importer *importer, Slot *slot)
{
    if (!slot->variable) {
        slot->variable = cx_make(importer->cx, Variable, .initial = slot->value);
        vec_push(importer->cx, &importer->variables, slot->variable);
    }
    return tflite_read_variable(&importer->builder, slot->variable, slot->declared);
}

static Tensor *read_operand(Importer *importer, int64_t number)
{
    Tensor *tensor = read_tensor(importer, number);
    Tensor *value = tensor ? importer->slots[number].value : NULL;
    if (value && !(value->data && is_variable(importer, number)))
        return map_get(&importer->cuts, value) || tensor_check(importer->cx, value) ? value : NULL;
    if (tensor && is_variable(importer, number))
        return read_variable(importer, &importer->slots[number]);
    if (tensor && !tensor->data && !importer->slots[number].has_writer)
        cx_fail(importer->cx, "`%s` is read, but it has no data and nothing before writes it", tensor->name);
    return !importer->cx->failed && tensor_check(importer->cx, tensor) ? tensor : NULL;
}

static void note_problem(Importer *importer, const char *subject, int64_t node)
{
    Context *cx = importer->cx;
    const char *within = importer->depth ? cx_format(cx, " of subgraph %" PRId64, importer->subgraph) : "";
    importer->failures += cx->failed;
    problems_note(cx, &importer->problems, subject, "number", cx_format(cx, "%" PRId64 "%s", node, within));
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
        tensor->shape[axis] = size < 0 ? tensor->shape[axis] : size;
    }
    tensor->data = NULL;
    const FixedInput *fixed = fixed_input_named(importer->options, tensor->name);
    vec_push(cx, &importer->input_names, tensor->name);
    if (!tensor_check(cx, tensor) || !graph_check_size(cx, importer->builder.graph))
        return;
    if (fixed)
        fix_input(cx, fixed, tensor);
    else
        vec_push(cx, &importer->builder.graph->inputs, tensor);
}

static void mark_written(Importer *importer, int64_t number, bool is_unknown)
{
    if (number < 0 || number >= importer->tensors.count)
        return;
    importer->slots[number].has_writer = true;
    importer->slots[number].is_unknown = is_unknown;
}

static bool is_unknown(const Importer *importer, int64_t number)
{
    return number >= 0 && number < importer->tensors.count && importer->slots[number].is_unknown;
}

/* Whether the file's shape can stand in for a result that could not be imported. Integers may be wanted as constants.
 */
static bool is_well_declared(Importer *importer, int64_t number)
{
    const Tensor *declared = read_tensor(importer, number);
    FlatVector signature = flat_vector(flat_table_at(importer->tensors, number), TENSOR_SHAPE_SIGNATURE, TYPE_I32);
    bool is_sound = declared && declared->rank && !importer->options->dimensions.count &&
                    tensor_check(importer->cx, declared) &&
                    (type_is_float(declared->type) || declared->quantization.count);
    for (int64_t axis = 1; axis < signature.count; axis++)
        is_sound &= flat_element(signature, axis).integer >= 0;
    return !cx_take_refusal(importer->cx) && is_sound;
}

static void mark_failed(Importer *importer, FlatTable table)
{
    FlatVector inputs = flat_vector(table, OPERATOR_INPUTS, TYPE_I32),
               outputs = flat_vector(table, OPERATOR_OUTPUTS, TYPE_I32);
    bool reads_data = false; /* if not, its results may be wanted as constants too */
    for (int64_t i = 0; i < inputs.count && !importer->file.damaged; i++) {
        int64_t number = flat_element(inputs, i).integer;
        const Slot *slot = number >= 0 && number < importer->tensors.count ? &importer->slots[number] : NULL;
        reads_data |= slot && slot->has_writer && !slot->is_unknown && !(slot->value && slot->value->data);
    }
    for (int64_t i = 0; i < outputs.count && !importer->file.damaged; i++) {
        int64_t number = flat_element(outputs, i).integer;
        mark_written(importer, number, !reads_data || !is_well_declared(importer, number));
    }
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
        if (cx->failed)
            return false;
        const View *input = vec_last(node->inputs);
        if (input && map_get(&importer->cuts, input->base) && strcmp(op->name, "CONCATENATION") != 0)
            return tflite_refuse_cut(cx, input->base);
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
    }
    if (!outputs.count && node->op->import && !text_has_word("ASSIGN_VARIABLE IF WHILE", node->op->name))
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

/* The arguments are bytes, which the subgraph reads as it declares them. */
static void bind_arguments(Importer *importer, FlatVector inputs, ViewList arguments)
{
    Context *cx = importer->cx;
    if (inputs.count != arguments.count)
        cx_fail(cx, "one of its subgraphs has %" PRId64 " inputs, but it must have %d", inputs.count, arguments.count);
    for (int i = 0; i < arguments.count && !cx->failed; i++) {
        int64_t number = flat_element(inputs, i).integer;
        const Tensor *declared = read_tensor(importer, number);
        if (!declared)
            return;
        if (declared->type != arguments.items[i]->type)
            cx_fail(cx, "`%s` is declared %s, but it is given %s", declared->name, type_name(declared->type),
                    type_name(arguments.items[i]->type));
        const View *argument = build_relabelled(&importer->builder, arguments.items[i], declared->quantization);
        importer->slots[number] = (Slot){(Tensor *)declared, argument->base, .has_writer = true};
    }
}

static Tensor *read_result(Importer *importer, int64_t number)
{
    Tensor *tensor = is_unknown(importer, number) ? NULL : read_operand(importer, number);
    return tensor && map_get(&importer->cuts, tensor) && !tflite_refuse_cut(importer->cx, tensor) ? NULL : tensor;
}

static bool fits_limits(Importer *importer, FlatTable subgraph)
{
    if (importer->is_past_limit) {
        importer->failures++;
        return false;
    }
    importer->expanded_operators += 1 + flat_vector(subgraph, SUBGRAPH_OPERATORS, TYPE_U32).count +
                                    flat_vector(subgraph, SUBGRAPH_TENSORS, TYPE_U32).count / 8;
    if (importer->depth == MAX_SUBGRAPH_DEPTH)
        cx_fail(importer->cx, "loops and branches nest more than %d deep", MAX_SUBGRAPH_DEPTH);
    if (importer->expanded_operators > MAX_EXPANDED_NODES)
        cx_fail(importer->cx, "loops and branches hold more than %d operators", MAX_EXPANDED_NODES);
    importer->is_past_limit = importer->cx->failed;
    return !importer->is_past_limit;
}

bool tflite_run_subgraph(TfliteNode *node, int64_t number, ViewList arguments, ViewList *results)
{
    Context *cx = node->cx;
    Importer *importer = node->importer, outer = *importer;
    FlatTable subgraph = flat_table_at(importer->subgraphs, number);
    FlatVector operators = flat_vector(subgraph, SUBGRAPH_OPERATORS, TYPE_U32);
    FlatVector outputs = flat_vector(subgraph, SUBGRAPH_OUTPUTS, TYPE_I32);
    *results = (ViewList){0};
    if (cx->failed || !fits_limits(importer, subgraph)) {
        node->has_problems = true;
        return false;
    }
    if (enter_subgraph(importer, subgraph))
        bind_arguments(importer, flat_vector(subgraph, SUBGRAPH_INPUTS, TYPE_I32), arguments);
    importer->depth++;
    importer->subgraph = number;
    import_operators(importer, operators);
    node->has_problems |= importer->failures > outer.failures || importer->file.damaged;
    for (int64_t i = 0; i < outputs.count && !node->has_problems && !cx->failed; i++)
        vec_push(cx, results, view_of(cx, read_result(importer, flat_element(outputs, i).integer)));
    importer->depth--;
    importer->subgraph = outer.subgraph;
    importer->tensors = outer.tensors;
    importer->slots = outer.slots;
    importer->builder.name = outer.builder.name;
    return !cx->failed && !node->has_problems;
}

bool tflite_passes_on(const TfliteNode *node, int64_t number, int position)
{
    FlatTable subgraph = flat_table_at(node->importer->subgraphs, number);
    FlatVector inputs = flat_vector(subgraph, SUBGRAPH_INPUTS, TYPE_I32),
               outputs = flat_vector(subgraph, SUBGRAPH_OUTPUTS, TYPE_I32);
    return position < inputs.count && position < outputs.count &&
           flat_element(inputs, position).integer == flat_element(outputs, position).integer;
}

/* Codes over 127 are only in the newer, larger field. */
static const char *builtin_name(Context *cx, FlatTable code)
{
    int64_t small = flat_integer(code, CODE_SMALL, TYPE_I8, 0), large = flat_integer(code, CODE_LARGE, TYPE_I32, 0);
    return tflite_operator_name(cx, small > large ? small : large);
}

static FlatTable code_of(const Importer *importer, FlatTable table)
{
    return flat_table_at(importer->codes, flat_integer(table, OPERATOR_CODE, TYPE_U32, 0));
}

static bool assigns(Importer *importer, int64_t number, int depth)
{
    FlatVector operators = flat_vector(flat_table_at(importer->subgraphs, number), SUBGRAPH_OPERATORS, TYPE_U32);
    for (int64_t i = 0; i < operators.count && !importer->file.damaged && !importer->cx->failed; i++) {
        FlatTable table = flat_table_at(operators, i), options = flat_table(table, OPERATOR_OPTIONS);
        const char *name = builtin_name(importer->cx, code_of(importer, table));
        bool nests = text_has_word("IF WHILE", name), found = !strcmp(name, "ASSIGN_VARIABLE");
        for (int field = 0; nests && !found && field < 2; field++)
            found =
                depth == MAX_SUBGRAPH_DEPTH || assigns(importer, flat_integer(options, field, TYPE_I32, 0), depth + 1);
        if (found)
            return true;
    }
    return false;
}

bool tflite_assigns(const TfliteNode *node, int64_t number)
{
    return assigns(node->importer, number, 0);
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
    FlatVector operands = flat_vector(table, OPERATOR_INPUTS, TYPE_I32);
    FlatVector outputs = flat_vector(table, OPERATOR_OUTPUTS, TYPE_I32);
    TfliteNode node = {cx,
                       &importer->builder,
                       op,
                       flat_table(table, OPERATOR_OPTIONS),
                       .custom_options = flat_vector(table, OPERATOR_CUSTOM_OPTIONS, TYPE_U8),
                       .variables = &importer->variables,
                       .importer = importer,
                       .cuts = &importer->cuts,
                       .follows_micro = importer->options->has_micro_lstm,
                       .tensors = importer->tensors,
                       .input_numbers = operands,
                       .result_numbers = outputs};
    for (int64_t i = 0; i < operands.count && !importer->file.damaged; i++)
        if (is_unknown(importer, flat_element(operands, i).integer)) {
            importer->failures++;
            return;
        }
    if (!read_operands(importer, operands, &node) || !read_declarations(importer, outputs, &node))
        return;
    if (flat_integer(table, OPERATOR_OPTIONS_TYPE, TYPE_U8, 0) != op->options_type)
        node.options.position = 0;
    FlatVector intermediates = flat_vector(table, OPERATOR_INTERMEDIATES, TYPE_I32);
    if (intermediates.count)
        node.intermediate = read_tensor(importer, flat_element(intermediates, intermediates.count - 1).integer);
    importer->builder.name = outputs.count ? node.declared.items[0]->name : "variable";
    /* An LSTM joins its gates first. */
    for (int i = 0;
         i < node.inputs.count && !kernel &&
         !text_has_word("DEQUANTIZE TFLM_DECODE TFLite_Detection_PostProcess UNIDIRECTIONAL_SEQUENCE_LSTM", op->name);
         i++)
        node.inputs.items[i] = tflite_weights(&node, node.inputs.items[i]);
    if (kernel)
        call_kernel(importer, &node, kernel);
    else if (!op->import)
        initialize_variables(importer, tflite_option(&node, 0, TYPE_I32));
    else if (tflite_takes_open_inputs(&node) && !tflite_import_complex(&node))
        op->import(&node);
    if (node.results.count != outputs.count && !node.has_problems)
        cx_fail(cx, "it lists %" PRId64 " results, but it gives %d", outputs.count, node.results.count);
    for (int i = 0; i < node.results.count && !cx->failed; i++)
        importer->slots[flat_element(outputs, i).integer].value = node.results.items[i];
}

/* Returns the name for messages. */
static const char *import_by_code(Importer *importer, FlatTable table)
{
    static const TfliteOperator supplied = {"", 0, 0, INT32_MAX, NULL, NULL};
    Context *cx = importer->cx;
    FlatTable code = code_of(importer, table);
    const char *name = builtin_name(cx, code);
    bool is_custom = !strcmp(name, "CUSTOM");
    const char *own_name = is_custom ? tflite_text(cx, code, CODE_CUSTOM_NAME) : name;
    const Proc *kernel = supplied_kernel(cx, importer->options, own_name);
    const TfliteOperator *op = kernel ? &supplied : tflite_operator(own_name);
    if (op)
        import_operator(importer, op, kernel, table);
    else
        refuse_operator(cx, own_name, own_name);
    importer->lacks_builtin |= !op && !is_custom && !advice_without_kernel(cx, name);
    return is_custom ? cx_format(cx, "CUSTOM \"%s\"", own_name) : name;
}

static void import_operators(Importer *importer, FlatVector operators)
{
    for (int64_t node = 0; node < operators.count && !importer->file.damaged && !cx_should_stop(importer->cx); node++) {
        FlatTable table = flat_table_at(operators, node);
        int64_t failures = importer->failures;
        note_problem(importer, import_by_code(importer, table), node);
        if (importer->failures > failures) {
            mark_failed(importer, table);
            continue;
        }
        FlatVector outputs = flat_vector(table, OPERATOR_OUTPUTS, TYPE_I32);
        for (int64_t i = 0; i < outputs.count; i++)
            mark_written(importer, flat_element(outputs, i).integer, false);
    }
}

static void import_output(Importer *importer, int64_t number)
{
    Tensor *tensor = read_result(importer, number);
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
        mark_written(importer, flat_element(inputs, i).integer, cx->failed);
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
    const char *supported = text_join(cx, tflite_supported_names(cx), ", ");
    cx_fail(cx, "cannot compile %s:\n%s%s", path, problems_text(cx, importer->problems),
            importer->lacks_builtin ? cx_format(cx, "\nTenon supports these TFLite operators: %s", supported) : "");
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

    vec_each (fixed, options->fixed_inputs)
        if (!importer.file.damaged && version == SCHEMA_VERSION && names_find(importer.input_names, fixed->name) < 0)
            refuse_fixed_input(cx, fixed, path, importer.input_names);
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
