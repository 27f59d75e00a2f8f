/* A node's inputs and attributes, by the names that its row gives them. */
#include "import/onnx/onnx.h"

#include <string.h>

enum { KIND_REAL = 1, KIND_INTEGER = 2, KIND_REALS = 6, KIND_INTEGERS = 7, MOST_LISTED_INTEGERS = 1 << 20 };

static const char *bare_name(Context *cx, const char *word)
{
    return cx_substring(cx, word, strcspn(word, "%?!$*#@="));
}

static NameList bare_names(Context *cx, const char *words)
{
    NameList names = text_words(cx, words);
    vec_each (name, names)
        *name = bare_name(cx, *name);
    return names;
}

/* What the row has after `name=`, split at each `|`. */
static NameList listed_values(const OnnxNode *node, const char *name)
{
    Context *cx = node->cx;
    int position = names_find(bare_names(cx, node->op->attributes), name);
    NameList values = {0};
    for (const char *at = position < 0 ? NULL : strchr(text_words(cx, node->op->attributes).items[position], '='); at;
         at = strchr(at + 1, '|'))
        vec_push(cx, &values, cx_substring(cx, at + 1, strcspn(at + 1, "|")));
    return values;
}

const char onnx_loop_source[] = "";

bool onnx_is_setting(const OnnxImporter *importer, const char *source)
{
    const Graph *graph = importer->builder.graph;
    vec_each (input, graph->inputs)
        if ((*input)->name == source)
            return input_is_setting(*input, importer->model->graph->n_inputs > 1);
    return false;
}

/* It is the one that is harder to make a constant. */
const char *onnx_firmer_source(const OnnxImporter *importer, const char *a, const char *b)
{
    if (!a || !b || a == b || a == onnx_loop_source || b == onnx_loop_source)
        return !a || (b && a == onnx_loop_source) ? b : a;
    return onnx_is_setting(importer, a) && !onnx_is_setting(importer, b) ? b : a;
}

const char *node_cause(const OnnxNode *node, const char *source)
{
    Context *cx = node->cx;
    if (!source)
        return "one of your kernels computes it";
    if (source == onnx_loop_source && node->importer->loop_setting)
        return cx_format(
            cx, "it changes between the steps of a loop; to unroll that, fix its length with --const %s=FILE.npy",
            node->importer->loop_setting);
    if (source == onnx_loop_source)
        return "it changes between the steps of a loop; give that loop a fixed length, so that it can be unrolled";
    if (onnx_is_setting(node->importer, source))
        return cx_format(cx, "it depends on the input `%s`; fix that with --const %s=FILE.npy", source, source);
    return cx_format(cx,
                     "it depends on the data in `%s`; end the model before this node, as onnx.utils.extract_model "
                     "does, and do the rest on its outputs",
                     source);
}

static void check_input(OnnxNode *node, const char *word, OnnxValue value)
{
    Context *cx = node->cx;
    const char *name = bare_name(cx, word);
    if (value.kind == ONNX_NOTHING && !strchr(word, '?'))
        cx_fail(cx, "it lacks its input `%s`", name);
    if (value.kind == ONNX_SEQUENCE && !strchr(word, '@'))
        cx_fail(cx, "its input `%s` is a sequence, but it must be a tensor", name);
    if (!strchr(word, '!') || (value.source ? strchr(word, '~') != NULL : !value.view || view_is_constant(value.view)))
        return;
    if (value.source || (!node->importer->dimensions->open.count && !node->importer->counts.count))
        cx_fail(cx, "its input `%s` must be known when building, as shapes are, but %s", name,
                node_cause(node, value.source));
    else if (!node->importer->dimensions->open.count &&
             !(strchr(word, '$') && view_size_values(node->builder, value.view)))
        cx_fail(cx, "its input `%s` must be known when building, but it follows from a size that depends on the data",
                name);
    else if (!strchr(word, '$'))
        cx_fail(cx, "its input `%s` must be fixed, but it follows from open sizes; give --dim one value", name);
    else if (!view_size_values(node->builder, value.view))
        cx_fail(cx,
                "its input `%s` follows from open sizes, but not by integer arithmetic that holds all through their "
                "ranges; give --dim narrower ranges, or one value",
                name);
}

static void check_attribute(OnnxNode *node, const char *name)
{
    Context *cx = node->cx;
    NameList choices = listed_values(node, name);
    if (names_find(bare_names(cx, node->op->attributes), name) < 0)
        cx_fail(cx, "its attribute `%s` is not supported; write the operator as a kernel, and give that to --with",
                printable_name(cx, name));
    else if (choices.count > 1 && names_find(choices, node_text(node, name)) < 0)
        cx_fail(cx, "its attribute %s=%s is not supported; the choices are %s", name, node_text(node, name),
                text_join(cx, choices, ", "));
}

/* All that can be told without the inputs' shapes, so that it is reported even after an earlier problem. */
void node_check(OnnxNode *node)
{
    Context *cx = node->cx;
    vec_each (attribute, node->attributes)
        check_attribute(node, (*attribute)->name);
    NameList words = text_words(cx, node->op->inputs);
    while (node->values.count > words.count && vec_last(node->values).kind == ONNX_NOTHING &&
           !strchr(node->op->inputs, '*'))
        node->values.count--;
    if (node->values.count > words.count && !strchr(node->op->inputs, '*')) {
        cx_fail(cx, "it has %d inputs, but at most %d are supported", node->values.count, words.count);
        return;
    }
    while (node->values.count < words.count - (strstr(node->op->inputs, "?*") != NULL))
        vec_push(cx, &node->values, (OnnxValue){.kind = ONNX_NOTHING});
    for (int i = 0; i < node->values.count; i++) {
        check_input(node, words.items[i < words.count ? i : words.count - 1], node->values.items[i]);
        vec_push(cx, &node->inputs, node->values.items[i].view);
    }
}

void node_bind_numbers(OnnxNode *node)
{
    NameList names = bare_names(node->cx, node->op->attributes);
    node->builder->numbers = (ValueList){0};
    vec_each (name, names)
        if (listed_values(node, *name).count == 1 && !node_input(node, *name))
            vec_push(node->cx, &node->builder->numbers, with_real(*name, node_real(node, *name)));
}

const View *node_input(const OnnxNode *node, const char *name)
{
    int position = names_find(bare_names(node->cx, node->op->inputs), name);
    return position >= 0 && position < node->inputs.count ? node->inputs.items[position] : NULL;
}

const Onnx__Attribute *node_attribute(const OnnxNode *node, const char *name)
{
    vec_each (attribute, node->attributes)
        if (!strcmp((*attribute)->name, name))
            return *attribute;
    return NULL;
}

bool node_has(const OnnxNode *node, const char *name)
{
    const View *input = node_input(node, name);
    return input ? view_elements(input) > 0 : node_attribute(node, name) != NULL;
}

const View *node_numbers(const OnnxNode *node, const char *name)
{
    Context *cx = node->cx;
    const Onnx__Attribute *attribute = node_attribute(node, name);
    if (node_input(node, name))
        return node_input(node, name);
    if (!attribute) {
        NameList fallback = listed_values(node, name);
        return fallback.count ? view_number(cx, TYPE_F64, text_to_real(fallback.items[0], NULL)) : NULL;
    }
    if (attribute->kind == KIND_REAL || attribute->has_real)
        return view_constant(cx, TYPE_F32, 0, NULL, &attribute->real);
    if (attribute->kind == KIND_INTEGER || attribute->has_integer)
        return view_constant(cx, TYPE_I64, 0, NULL, &attribute->integer);
    if (attribute->kind == KIND_REALS || attribute->n_reals)
        return view_constant(cx, TYPE_F32, 1, (int64_t[]){(int64_t)attribute->n_reals}, attribute->reals);
    if (attribute->kind != KIND_INTEGERS && !attribute->n_integers)
        cx_fail(cx, "its attribute `%s` must hold numbers", name);
    return view_constant(cx, TYPE_I64, 1, (int64_t[]){(int64_t)attribute->n_integers}, attribute->integers);
}

static const View *one_number(const OnnxNode *node, const char *name)
{
    const View *view = node_numbers(node, name);
    if (!view || view_elements(view) != 1 || !view_is_constant(view))
        cx_fail(node->cx, "it needs one number for `%s`", name);
    return node->cx->failed ? view_poison(node->cx) : view;
}

static int64_t integer_at(const View *view, int64_t position)
{
    int64_t integer = scalar_cast(TYPE_I64, view->type, view_element(view, position)).integer;
    return size_is_open(integer) ? INT64_MAX : integer;
}

int64_t node_integer(const OnnxNode *node, const char *name)
{
    return integer_at(one_number(node, name), 0);
}

bool node_flag(const OnnxNode *node, const char *name)
{
    return node_has(node, name) && node_integer(node, name);
}

double node_real(const OnnxNode *node, const char *name)
{
    return view_real(one_number(node, name), 0);
}

Integers node_integers(const OnnxNode *node, const char *name)
{
    const View *view = node_numbers(node, name);
    Integers integers = {0};
    if (view && view_elements(view) > MOST_LISTED_INTEGERS)
        cx_fail(node->cx, "`%s` has more than 2^20 entries", name);
    for (int64_t i = 0; view && !node->cx->failed && i < view_elements(view); i++)
        vec_push(node->cx, &integers, integer_at(view, i));
    return integers;
}

Integers node_open_sizes(const OnnxNode *node, const char *name)
{
    const View *view = node_input(node, name);
    const int64_t *values = view ? view_size_values(node->builder, view) : NULL;
    Integers sizes = values ? (Integers){0} : node_integers(node, name);
    for (int64_t i = 0; values && i < view_elements(view); i++)
        vec_push(node->cx, &sizes, values[i]);
    return sizes;
}

const char *node_text(const OnnxNode *node, const char *name)
{
    const Onnx__Attribute *attribute = node_attribute(node, name);
    NameList fallback = listed_values(node, name);
    if (!attribute)
        return fallback.count ? fallback.items[0] : "";
    if (attribute->kind == KIND_INTEGER || attribute->has_integer)
        return cx_format(node->cx, "%" PRId64, attribute->integer);
    const char *text = attribute->text.len ? (const char *)attribute->text.data : "";
    return printable_name(node->cx, cx_substring(node->cx, text, attribute->text.len));
}

bool node_text_is(const OnnxNode *node, const char *name, const char *text)
{
    return !strcmp(node_text(node, name), text);
}

int node_axis(const OnnxNode *node)
{
    return view_axis(node->cx, node->inputs.items[0], node_integer(node, "axis"));
}

void node_sizes(const OnnxNode *node, const char *name, int count, int64_t least, int64_t fallback, int64_t *values)
{
    Integers given = node_integers(node, name);
    bool fits = !given.count || given.count == count;
    vec_each (value, given)
        fits &= *value >= least && *value <= INT32_MAX;
    if (!fits)
        cx_fail(node->cx, "`%s` must be %d integers from %" PRId64 " to 2^31 - 1", name, count, least);
    for (int i = 0; i < count; i++)
        values[i] = fits && given.count ? given.items[i] : fallback;
}

int64_t node_size(const OnnxNode *node, const char *name, int64_t fallback)
{
    node_sizes(node, name, 1, 1, fallback, &fallback);
    return fallback;
}

Integers node_axes(const OnnxNode *node, const char *name, int rank)
{
    Integers axes = node_integers(node, name);
    for (int axis = 0; !node_has(node, name) && axis < rank; axis++)
        vec_push(node->cx, &axes, axis);
    unsigned seen = 0;
    vec_each (axis, axes) {
        if (rank > MAX_RANK || *axis < -rank || *axis >= rank || seen >> (*axis + rank) % rank & 1) {
            cx_fail(node->cx, "`%s` must name distinct axes of a tensor that has %d", name, rank);
            return (Integers){0};
        }
        *axis = (*axis + rank) % rank;
        seen |= 1U << *axis;
    }
    return axes;
}

void node_give_half(OnnxNode *node, const View *result, Type half)
{
    vec_push(node->cx, &node->results, (OnnxValue){ONNX_TENSOR, result, .half = half});
}

void node_give(OnnxNode *node, const View *result)
{
    Type half = 0;
    for (int i = node->values.count - 1; i >= 0; i--)
        if (node->values.items[i].view && node->values.items[i].view->type == TYPE_F32)
            half = node->values.items[i].half;
    node_give_half(node, result, result->type == TYPE_F32 ? half : 0);
}

Value with_axes_from(Context *cx, int first, const View *x)
{
    Value axes = with_list(cx, "axes", NULL, 0);
    for (int axis = first; axis < x->rank; axis++)
        vec_push(cx, &axes.list, with_int(NULL, axis));
    return axes;
}
