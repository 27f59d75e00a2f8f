/* Imports an ONNX model: its inputs and outputs. The shapes of results are inferred, and the file's are not trusted. */
#include "import/onnx/counted.h"

#include "import/array_file.h"

#include <string.h>

/* A file starts with its first field, the version of the format. No text starts with this byte. */
bool onnx_recognizes(const uint8_t *bytes, size_t size_bytes)
{
    return size_bytes >= 2 && bytes[0] == 0x08;
}

typedef struct PortForm {
    const Onnx__TensorType *tensor; /* NULL if it holds none, or has no type */
    bool is_sequence, is_optional;
} PortForm;

static PortForm port_form(const Onnx__Port *port)
{
    const Onnx__PortType *type = port->type;
    if (!type)
        return (PortForm){0};
    const Onnx__ContentType *content = type->optional ? type->optional->content : NULL;
    const Onnx__SequenceType *sequence = content ? content->sequence : type->sequence;
    const Onnx__TensorType *tensor = content ? content->tensor : type->tensor;
    return (PortForm){sequence && sequence->item ? sequence->item->tensor : tensor, sequence != NULL, content != NULL};
}

static const char *dim_option(Context *cx, const char *name)
{
    return cx_format(cx, strpbrk(name, " *?()[]<>|&;$") ? "--dim '%s=N'" : "--dim %s=N", name);
}

static void check_fixed_inputs(OnnxImporter *importer, const Onnx__Graph *graph)
{
    Context *cx = importer->cx;
    NameList names = {0};
    for (size_t i = 0; i < graph->n_inputs; i++)
        vec_push(cx, &names, printable_name(cx, graph->inputs[i]->name));
    vec_each (fixed, importer->options->fixed_inputs)
        if (names_find(names, fixed->name) < 0)
            refuse_fixed_input(cx, fixed, importer->path, names);
}

/* A size that has no name is called after its input, as `image.0`. So may any of an item of a sequence be, as its items
 * can differ. It is -1 while it is unbound. */
static int64_t input_size(OnnxImporter *importer, const Onnx__Size *size, const char *input, int axis, bool is_item,
                          NameList *unbound)
{
    Context *cx = importer->cx;
    if (size->has_value && size->value >= 0)
        return size_is_open(size->value) ? INT64_MAX : size->value;
    const char *name = cx_format(cx, "%s.%d", input, axis);
    if (*size->name && !(is_item && dimension_size(cx, importer->dimensions, name) >= 0))
        name = printable_name(cx, size->name);
    int64_t bound = dimension_size(cx, importer->dimensions, name);
    const char *option = dim_option(cx, name);
    if (bound < 0 && names_find(*unbound, option) < 0)
        vec_push(cx, unbound, option);
    return bound;
}

static Tensor *declared_input(OnnxImporter *importer, PortForm form, const char *name, NameList *unbound)
{
    const Onnx__TensorType *type = form.tensor;
    Context *cx = importer->cx;
    Tensor *tensor = tensor_new(cx, name, onnx_type(cx, type->element_type), 0, NULL);
    tensor->type = onnx_half(type->element_type) ? onnx_half(type->element_type) : tensor->type;
    if (type->shape && type->shape->n_sizes > MAX_RANK)
        cx_fail(cx, "tensors of more than %d axes are not supported", MAX_RANK);
    for (; !cx->failed && type->shape && (size_t)tensor->rank < type->shape->n_sizes; tensor->rank++)
        tensor->shape[tensor->rank] =
            input_size(importer, type->shape->sizes[tensor->rank], name, tensor->rank, form.is_sequence, unbound);
    while (!type->shape && tensor->rank < MAX_RANK) {
        int64_t size = dimension_size(cx, importer->dimensions, cx_format(cx, "%s.%d", name, tensor->rank));
        if (size < 0)
            break;
        tensor->shape[tensor->rank++] = size;
    }
    return tensor;
}

static const View *read_fixed(Context *cx, const FixedInput *fixed, const Onnx__TensorType *type,
                              const Tensor *declared)
{
    Tensor *array = array_file_read(cx, fixed->path, fixed->name, type->shape ? declared : NULL);
    if (!array)
        return NULL;
    bool fits = array->type == declared->type && (!type->shape || array->rank == declared->rank);
    for (int axis = 0; fits && axis < declared->rank; axis++)
        fits = array->shape[axis] == declared->shape[axis] || declared->shape[axis] < 0;
    if (!fits)
        cx_fail(cx, "it is %s, but %s holds %s", tensor_type_text(cx, declared), fixed->path,
                tensor_type_text(cx, array));
    array->name = declared->name;
    return view_of(cx, array);
}

static OnnxValue import_tensor(OnnxImporter *importer, PortForm form, const char *name)
{
    Context *cx = importer->cx;
    const FixedInput *fixed = fixed_input_named(importer->options, name);
    const Onnx__TensorType *type = form.tensor;
    OnnxValue value = {.kind = ONNX_UNKNOWN, .source = fixed ? NULL : name};
    NameList unbound = {0};
    Tensor *tensor = declared_input(importer, form, name, &unbound);
    if (!fixed && !type->shape && !tensor->rank)
        cx_fail(cx, "the model does not give its shape; export it with one, or give each size, from %s on",
                dim_option(cx, cx_format(cx, "%s.0", name)));
    if (!fixed && unbound.count)
        cx_fail(cx, "its shape is not fixed; bind it with %s", text_join(cx, unbound, " "));
    if (cx->failed || (!fixed && !tensor_check_maybe_empty(cx, tensor)) ||
        !graph_check_size(cx, importer->builder.graph))
        return value;
    value.half = onnx_half(type->element_type);
    if (!fixed)
        vec_push(cx, &importer->builder.graph->inputs, tensor);
    const View *view = fixed ? read_fixed(cx, fixed, type, tensor) : view_of(cx, tensor);
    if (value.half && view)
        view = build_cast(&importer->builder, view, TYPE_F32);
    value.kind = cx->failed ? ONNX_UNKNOWN : ONNX_TENSOR;
    value.view = cx->failed ? NULL : view;
    return value;
}

/* How many tensors an input stands for, which --dim gives. 0 after an error. */
static int input_count(OnnxImporter *importer, const char *name, int most, const char *question)
{
    Context *cx = importer->cx;
    int64_t count = dimension_size(cx, importer->dimensions, name);
    if (count < 0 || count > most)
        cx_fail(cx, "say %s with %s, from 0 to %d", question, dim_option(cx, name), most);
    return cx->failed ? 0 : (int)count;
}

/* The items of a sequence `x` are the inputs `x.0`, `x.1`, ... */
static OnnxValue import_input(OnnxImporter *importer, const Onnx__Port *port, const char *name)
{
    Context *cx = importer->cx;
    PortForm form = port_form(port);
    if (!form.tensor)
        cx_fail(cx, "it must be a tensor, a sequence of tensors, or an optional one of those");
    else if (form.is_sequence && fixed_input_named(importer->options, name))
        cx_fail(cx, "it is a sequence, which --const cannot give");
    if (!form.tensor || (form.is_optional && !input_count(importer, cx_format(cx, "%s.present", name), 1,
                                                          "whether this optional is given")))
        return (OnnxValue){.kind = cx->failed ? ONNX_UNKNOWN : ONNX_NOTHING};
    if (!form.is_sequence)
        return import_tensor(importer, form, name);
    OnnxValue sequence = {.kind = ONNX_SEQUENCE};
    int count = input_count(importer, cx_format(cx, "%s.length", name), MAX_EDGES, "how long this sequence is");
    for (int i = 0; i < count && !cx->failed; i++) {
        OnnxValue item = import_tensor(importer, form, cx_format(cx, "%s.%d", name, i));
        vec_push(cx, &sequence.items, item.view);
        sequence.source = name;
    }
    return cx->failed ? (OnnxValue){.kind = ONNX_UNKNOWN} : sequence;
}

/* An input that has an initializer is a constant, unless --const gives it another value. */
static void import_inputs(OnnxImporter *importer, OnnxScope *scope, const Onnx__Graph *graph)
{
    Context *cx = importer->cx;
    Map initializers = {0};
    for (size_t i = 0; i < graph->n_initializers; i++)
        map_put_name(cx, &initializers, graph->initializers[i]->name, graph);
    for (size_t i = 0; i < graph->n_inputs && !cx->failed; i++) {
        const Onnx__Port *port = graph->inputs[i];
        const char *name = importer->builder.name = printable_name(cx, port->name);
        if (map_get_name(&initializers, port->name) && !fixed_input_named(importer->options, name))
            continue;
        if (!*name || map_get_name(&scope->values, port->name))
            cx_fail(cx, "it needs a name of its own");
        onnx_bind(cx, scope, port->name, import_input(importer, port, name));
        problems_note(cx, &importer->problems, "input", "tensor", cx_format(cx, "`%s`", name));
    }
}

static void give_tensor(OnnxImporter *importer, const View *view, int code, Type half, const char *name)
{
    Context *cx = importer->cx;
    if (code && onnx_type(cx, code) != view->type)
        cx_fail(cx, "it is declared %s, but the model gives %s", type_name(onnx_type(cx, code)), type_name(view->type));
    half = code ? onnx_half(code) : half;
    build_output(&importer->builder, half ? build_cast(&importer->builder, view, half) : view, name);
}

/* A sequence gives an output for each item, and an empty optional none. */
static void import_output(OnnxImporter *importer, const OnnxScope *scope, const Onnx__Port *port, Map *names)
{
    Context *cx = importer->cx;
    OnnxValue value = onnx_find(cx, scope, port->name);
    PortForm form = port_form(port);
    const char *name = printable_name(cx, port->name);
    int code = form.tensor ? form.tensor->element_type : 0;
    if (value.kind == ONNX_UNKNOWN || (value.kind == ONNX_NOTHING && form.is_optional))
        return;
    if (value.kind == ONNX_NOTHING || (form.tensor && form.is_sequence != (value.kind == ONNX_SEQUENCE)))
        cx_fail(cx, "the model does not give the %s that it declares", form.is_sequence ? "sequence" : "tensor");
    else if (value.kind == ONNX_TENSOR)
        give_tensor(importer, value_filled(importer, &value, 0), code, value.half, map_claim_name(cx, names, name));
    if (value.extents && !cx->failed)
        map_put(cx, &importer->output_extents, vec_last(importer->builder.graph->outputs), value.extents);
    for (int i = 0; i < onnx_items_of(cx, value).count && !cx->failed; i++)
        give_tensor(importer, value.items.items[i], code, 0,
                    map_claim_name(cx, names, cx_format(cx, "%s.%d", name, i)));
}

static void import_outputs(OnnxImporter *importer, const OnnxScope *scope, const Onnx__Graph *graph)
{
    Context *cx = importer->cx;
    Map names = {0};
    vec_each (input, importer->builder.graph->inputs)
        (*input)->name = map_claim_name(cx, &names, (*input)->name);
    for (size_t i = 0; i < graph->n_outputs && !cx->failed; i++) {
        import_output(importer, scope, graph->outputs[i], &names);
        problems_note(cx, &importer->problems, "output", "tensor",
                      cx_format(cx, "`%s`", printable_name(cx, graph->outputs[i]->name)));
    }
    onnx_add_count_outputs(importer, &names);
}

static void import_model(OnnxImporter *importer)
{
    Context *cx = importer->cx;
    const Onnx__Model *model = importer->model;
    OnnxScope scope = {.opset = onnx_opset(cx, model->opsets, model->n_opsets, ONNX_NEWEST_OPSET)};
    problems_note(cx, &importer->problems, "the model", "opset", cx_format(cx, "%" PRId64, scope.opset));
    import_inputs(importer, &scope, model->graph);
    onnx_run_graph(importer, &scope, model->graph);
    if (!importer->must_restart)
        import_outputs(importer, &scope, model->graph);
}

/* Each new start has tied one more size, so there are only so many. */
static OnnxImporter attempt(const OnnxImporter *fresh)
{
    OnnxImporter importer;
    do {
        importer = *fresh;
        importer.builder.graph = cx_copy(importer.cx, fresh->builder.graph, sizeof(Graph));
        importer.unrolling->has_choice = false;
        import_model(&importer);
    } while (importer.must_restart && !importer.cx->failed);
    return importer;
}

/* If unrolling is no help, the first attempt says best what is wrong. */
static OnnxImporter import_with_fewest_unrolled(const OnnxImporter *fresh)
{
    enum { MOST_ATTEMPTS = 8 };
    Unrolling *unrolling = fresh->unrolling;
    OnnxImporter first = attempt(fresh), last = first;
    for (size_t attempts = 1, unrolled = 0;
         unrolling->has_choice && !unrolling->unrolls_all && !unrolling->is_in_vain && !cx_should_stop(fresh->cx);
         attempts++) {
        bool has_more = unrolling->reasons.count > unrolled;
        if (!has_more && !last.problems.count)
            break;
        unrolled = unrolling->reasons.count;
        unrolling->unrolls_all = !has_more || attempts == MOST_ATTEMPTS;
        last = attempt(fresh);
    }
    if (!last.problems.count || !unrolling->has_doubts)
        return unrolling->is_in_vain ? first : last;
    *unrolling = (Unrolling){.takes_risks = true};
    return import_with_fewest_unrolled(fresh);
}

Graph *onnx_import(Context *cx, const char *path, const uint8_t *bytes, size_t size_bytes, const ReadOptions *options,
                   Dimensions *dimensions)
{
    Graph *graph = cx_new(cx, Graph);
    graph->name = "model";
    OnnxImporter importer = {cx,
                             path,
                             .options = options,
                             .dimensions = dimensions,
                             .unrolling = cx_new(cx, Unrolling),
                             .builder = {cx, graph, .name = "constant"}};
    importer.model = onnx_decode(cx, &onnx__model__descriptor, bytes, size_bytes);
    cx_release_data(cx, bytes);
    if (!importer.model || !importer.model->graph) {
        cx_take_refusal(cx);
        cx_fail(cx, "%s is damaged or cut off: it is no whole ONNX model", path);
        return NULL;
    }
    check_fixed_inputs(&importer, importer.model->graph);
    if (!cx->failed)
        importer = import_with_fewest_unrolled(&importer);
    graph = importer.builder.graph;
    dimensions_keep_limits(cx, dimensions, path);
    if (importer.problems.count)
        cx_fail(cx, "cannot compile %s:\n%s", path, problems_text(cx, importer.problems));
    else if (!graph->outputs.count)
        cx_fail(cx, "%s has no outputs", path);
    if (!cx->failed)
        graph_drop_unused_layers(cx, graph);
    if (!cx->failed && !options->strict_fp)
        build_integer_layers(&importer.builder, importer.constant_scales);
    if (!cx->failed)
        build_stored_bytes(&importer.builder, importer.constant_scales);
    build_stored_halves(&importer.builder);
    if (!cx->failed && !options->strict_fp)
        build_merge_patterns(&importer.builder);
    if (!cx->failed)
        onnx_release_unread(&importer);
    return cx->failed ? NULL : graph;
}
