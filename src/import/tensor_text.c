#include "import/tensor_text.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/text.h"
#include "import/array_file.h"
#include "syntax/parse.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_LISTED_ELEMENTS = 32 };
static const char base64_digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/* A list's items, or else the value alone. */
static ValueList items_of(Value *value)
{
    return value->kind == VALUE_LIST ? value->list : (ValueList){.items = value, .count = 1};
}

static bool is_number(const Value *value)
{
    return value->kind == VALUE_INT || value->kind == VALUE_REAL;
}

static bool read_quantization(Context *cx, const Command *command, Quantization *quantization)
{
    static const char *const keywords[] = {"scale", "zero_point", "axis"};
    bool is_well_formed = command->args.count == 2 || command->args.count == 3;
    for (int i = 0; is_well_formed && i < command->args.count; i++)
        is_well_formed = !command->args.items[i].keyword || !strcmp(command->args.items[i].keyword, keywords[i]);
    if (!is_well_formed)
        return cx_fail(cx, "expected quantized(scale, zero_point), or quantized([scales], [zero points], axis=N)");
    ValueList scales = items_of(&command->args.items[0]), zero_points = items_of(&command->args.items[1]);
    if (!scales.count || (zero_points.count != 1 && zero_points.count != scales.count))
        return cx_fail(cx, "there are %d scales but %d zero points", scales.count, zero_points.count);
    const Value *axis = command->args.count == 3 ? &command->args.items[2] : NULL;
    if (axis ? axis->kind != VALUE_INT || axis->integer < 0 || axis->integer >= MAX_RANK : scales.count > 1)
        return cx_fail(cx, "a list of scales needs the number of the axis that it runs along, such as axis=0");
    float *scale_values = cx_try_array(cx, float, scales.count);
    int64_t *zero_point_values = cx_try_array(cx, int64_t, scales.count);
    if (!scale_values || !zero_point_values)
        return false;
    for (int i = 0; i < scales.count; i++) {
        const Value *scale = &scales.items[i], *zero_point = &zero_points.items[i % zero_points.count];
        if (!is_number(scale))
            return cx_fail_at(cx, scale->location, "a scale must be a number");
        if (zero_point->kind != VALUE_INT)
            return cx_fail_at(cx, zero_point->location, "a zero point must be an integer");
        scale_values[i] = (float)scale->real;
        zero_point_values[i] = zero_point->integer;
    }
    *quantization = (Quantization){scales.count, axis ? (int)axis->integer : 0, scale_values, zero_point_values, 0};
    return true;
}

Tensor *parse_tensor_type(Lexer *lexer, const char *name)
{
    Context *cx = lexer->cx;
    Tensor *tensor = tensor_new(cx, name, TYPE_F32, 0, NULL);
    if (lexer->token.kind != TOKEN_NAME || !type_from_name(lexer->token.text, &tensor->type) ||
        tensor->type == TYPE_INDEX)
        lexer_fail_expected(lexer, "an element type, such as f32 or i8");
    lexer_next(lexer);
    if (lexer_accept(lexer, "[")) {
        while (!cx->failed && lexer_in_list(lexer, tensor->rank, "]")) {
            if (tensor->rank == MAX_RANK)
                cx_fail_at(cx, lexer->token.location, "a tensor has at most %d axes", MAX_RANK);
            else
                tensor->shape[tensor->rank++] = parse_size(lexer);
        }
    }
    if (lexer_at(lexer, "quantized") && token_is(lexer_peek(lexer), "(")) {
        Command command = parse_command(lexer);
        if (!cx->failed)
            read_quantization(cx, &command, &tensor->quantization);
    }
    return cx->failed ? NULL : tensor;
}

static bool read_element(Context *cx, const Value *value, Type type, Scalar *element)
{
    bool is_name = value->kind == VALUE_NAME;
    if (type == TYPE_BOOL && is_name && (!strcmp(value->text, "true") || !strcmp(value->text, "false")))
        element->integer = !strcmp(value->text, "true");
    else if (type_is_float(type) && is_number(value))
        element->real = value->real;
    else if (value->kind == VALUE_INT && value->integer >= type_min(type) && value->integer <= type_max(type))
        element->integer = value->integer;
    else
        return cx_fail_at(cx, value->location, "this is not a value of type %s", type_name(type));
    return true;
}

/* Lists may nest in any way. The parser has bounded their depth. */
static void flatten(Context *cx, const Value *value, ValueList *elements)
{
    if (value->kind != VALUE_LIST) {
        vec_push(cx, elements, *value);
        return;
    }
    vec_each (item, value->list)
        flatten(cx, item, elements);
}

static bool read_list(Context *cx, const Value *list, Tensor *tensor)
{
    ValueList values = {0};
    flatten(cx, list, &values);
    if (values.count != tensor_elements(tensor))
        return cx_fail_at(cx, list->location, "`%s` is %s, but there are %d values", tensor->name,
                          tensor_type_text(cx, tensor), values.count);
    void *data = cx_alloc_data(cx, (size_t)tensor_bytes(tensor) + 1);
    for (int i = 0; data && i < values.count; i++) {
        Scalar element = {0};
        if (!read_element(cx, &values.items[i], tensor->type, &element))
            return false;
        scalar_store(tensor->type, data, i, element);
    }
    tensor->data = data;
    return data != NULL;
}

static bool read_base64(Context *cx, const char *text, Tensor *tensor)
{
    size_t digits = strspn(text, base64_digits), size_bytes = digits * 6 / 8;
    if (text[digits + strspn(text + digits, "=")])
        return cx_fail(cx, "this is not base64: character %zu is not one of its digits", digits + 1);
    if ((int64_t)size_bytes != tensor_bytes(tensor))
        return cx_fail(cx, "`%s` is %s, but the text holds %zu bytes", tensor->name, tensor_type_text(cx, tensor),
                       size_bytes);
    uint8_t *data = cx_alloc_data(cx, size_bytes + 1), *next = data;
    unsigned bits = 0, bit_count = 0;
    for (size_t i = 0; data && i < digits; i++) {
        bits = bits << 6 | (unsigned)(strchr(base64_digits, text[i]) - base64_digits);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            uint8_t byte = (uint8_t)(bits >> bit_count);
            *next++ = tensor->type == TYPE_BOOL ? byte != 0 : byte;
        }
    }
    tensor->data = data;
    return data != NULL;
}

/* NumPy has no 4-bit types, so a file has a byte for each element. */
static bool take_as_nibbles(Context *cx, Tensor *bytes, Type type)
{
    for (int64_t i = 0, count = tensor_elements(bytes); i < count; i++) {
        int64_t value = scalar_load(bytes->type, bytes->data, i).integer;
        if (value != scalar_wrap(type, value))
            return cx_fail(cx, "%s holds %" PRId64 ", which is not a value of type %s", bytes->name, value,
                           type_name(type));
    }
    bytes->type = type;
    return true;
}

static Tensor *load_constant(Context *cx, const char *path, const char *name, const Tensor *declared)
{
    Tensor *tensor = array_file_read(cx, path, name, declared);
    if (!tensor)
        return NULL;
    if (declared && type_is_nibble(declared->type) && type_bytes(tensor->type) == 1 &&
        !take_as_nibbles(cx, tensor, declared->type))
        return NULL;
    if (declared && (declared->type != tensor->type || !tensor_same_shape(declared, tensor))) {
        cx_fail(cx, "`%s` is declared %s, but %s holds %s", name, tensor_type_text(cx, declared), path,
                tensor_type_text(cx, tensor));
        return NULL;
    }
    tensor->name = name;
    if (declared)
        tensor->quantization = declared->quantization;
    return tensor;
}

static const char *parse_string_argument(Lexer *lexer, const char *what)
{
    lexer_expect(lexer, "(");
    const char *text = lexer_expect_string(lexer, what);
    lexer_expect(lexer, ")");
    return text;
}

Tensor *parse_constant(Lexer *lexer, const char *name, Tensor *declared)
{
    Context *cx = lexer->cx;
    if (lexer_accept(lexer, "load")) {
        const char *path = parse_string_argument(lexer, "the path of a .npy file");
        return cx->failed ? NULL : load_constant(cx, path_beside(cx, lexer->source->path, path), name, declared);
    }
    if (!declared) {
        cx_fail(cx, "`%s` needs a type, as in `const %s: f32[2] = [1, 2]`, unless it comes from load(\"FILE.npy\")",
                name, name);
        return NULL;
    }
    if (lexer_accept(lexer, "base64")) {
        const char *text = parse_string_argument(lexer, "the elements' bytes in base64");
        return !cx->failed && read_base64(cx, text, declared) ? declared : NULL;
    }
    Value list = parse_value(lexer);
    return !cx->failed && read_list(cx, &list, declared) ? declared : NULL;
}

static const char *list_text(Context *cx, Type type, const void *data, int64_t count)
{
    NameList items = {0};
    for (int64_t i = 0; i < count && !cx_should_stop(cx); i++)
        vec_push(cx, &items, scalar_text(cx, type, scalar_load(type, data, i)));
    return cx_format(cx, "[%s]", text_join(cx, items, ", "));
}

const char *print_tensor_type(Context *cx, const Tensor *tensor)
{
    const Quantization *quantization = &tensor->quantization;
    const char *type = tensor_type_text(cx, tensor);
    if (!quantization->count)
        return type;
    const int64_t *zero_points = quantization->zero_points;
    if (quantization->count == 1)
        return cx_format(cx, "%s quantized(%s, %" PRId64 ")", type, text_of_real(cx, quantization->scales[0], true),
                         zero_points[0]);
    bool all_equal = !memcmp(zero_points, zero_points + 1, sizeof *zero_points * (size_t)(quantization->count - 1));
    return cx_format(
        cx, "%s quantized(%s, %s, axis=%d)", type, list_text(cx, TYPE_F32, quantization->scales, quantization->count),
        all_equal ? cx_format(cx, "%" PRId64, zero_points[0]) : integers_text(cx, zero_points, quantization->count),
        quantization->axis);
}

/* Short, and with only values that a list can spell. */
static bool reads_well_as_list(const Tensor *tensor)
{
    bool reads_well = tensor_elements(tensor) <= MOST_LISTED_ELEMENTS;
    for (int64_t i = 0; reads_well && i < tensor_elements(tensor); i++) {
        Scalar element = scalar_load(tensor->type, tensor->data, i);
        if (type_is_float(tensor->type))
            reads_well = isfinite(element.real);
        else
            reads_well = element.integer >= type_min(tensor->type) && element.integer != INT64_MIN;
    }
    return reads_well;
}

const char *print_constant(Context *cx, const Tensor *tensor)
{
    if (reads_well_as_list(tensor))
        return list_text(cx, tensor->type, tensor->data, tensor_elements(tensor));
    const uint8_t *bytes = tensor->data;
    int64_t size_bytes = tensor_bytes(tensor);
    Text text = {.cx = cx};
    text_add(&text, "base64(\"");
    for (int64_t start = 0; start < size_bytes && !cx_should_stop(cx); start += 3) {
        unsigned bits = 0;
        for (int i = 0; i < 3; i++)
            bits = bits << 8 | (start + i < size_bytes ? bytes[start + i] : 0);
        char group[] = "====";
        for (int i = 0; i < 4 && start + i <= size_bytes; i++)
            group[i] = base64_digits[bits >> (18 - 6 * i) & 63];
        text_append(&text, group, 4);
    }
    text_add(&text, "\")");
    return text_string(&text);
}
