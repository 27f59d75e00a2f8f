/* Names, and the arguments that are known while reading: lists, strings and types. */
#include "script/reader.h"

#include "base/text.h"
#include "script/spelling.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LANES = 65536 };

bool reader_refuse(Reader *reader, const Node *node, const char *format, ...)
{
    Text text = {.cx = reader->cx};
    text_add_arguments(&text, format);
    return cx_fail_at(reader->cx, node->location, "%s", text_string(&text));
}

bool refuse_construct(Reader *reader, const Node *node)
{
    const Node *head = node->kind == NODE_CALL || node->kind == NODE_INDEX ? node->parts.items[0] : node;
    const char *path = node_path(reader->cx, head), *name = *path ? path : head->text;
    return reader_refuse(reader, node, "%s is outside the subset of TVMScript that Tenon reads here",
                         head->kind == NODE_DEF      ? "a function within a function"
                         : head->kind == NODE_STRING ? "a string"
                         : head->kind == NODE_LIST   ? "a list"
                         : *name                     ? cx_format(reader->cx, "`%s`", name)
                                                     : "this");
}

bool reader_descend(Reader *reader, const Node *node)
{
    if (++reader->depth > MAX_SCRIPT_DEPTH)
        reader_refuse(reader, node, "this is defined in terms of itself, or nested too deeply");
    return !cx_should_stop(reader->cx);
}

Meaning *reader_find(const Reader *reader, const Node *name)
{
    for (int i = reader->names.count - 1; name->kind == NODE_NAME && i >= 0; i--)
        if (!strcmp(reader->names.items[i]->name, name->text))
            return reader->names.items[i];
    return NULL;
}

Meaning *reader_bind(Reader *reader, const Node *name, Meaning meaning)
{
    if (name->kind != NODE_NAME)
        reader_refuse(reader, name, "expected a name");
    if (reader->names.count >= MAX_NAMES_IN_SCOPE)
        reader_refuse(reader, name, "at most %d names may be in scope; split this function", MAX_NAMES_IN_SCOPE);
    meaning.name = name->text;
    vec_push(reader->cx, &reader->names, cx_copy(reader->cx, &meaning, sizeof meaning));
    return vec_last(reader->names);
}

static const Node *look_through(Reader *reader, const Node *node)
{
    if (node->kind == NODE_NAME) {
        const Meaning *meaning = reader_find(reader, node);
        return meaning ? meaning->node : map_get_name(&reader->module->assignments, node->text);
    }
    const Node *list =
        node->kind == NODE_INDEX && node->parts.count == 2 ? reader_resolve(reader, node->parts.items[0]) : node;
    if (node->kind != NODE_INDEX || list->kind != NODE_LIST)
        return NULL;
    int64_t position = read_integer(reader, node->parts.items[1]);
    if (position < -list->parts.count || position >= list->parts.count)
        reader_refuse(reader, node, "this list has %d items", list->parts.count);
    return reader->cx->failed ? NULL : list->parts.items[position < 0 ? position + list->parts.count : position];
}

const Node *reader_resolve(Reader *reader, const Node *node)
{
    const Node *next = reader_descend(reader, node) ? look_through(reader, node) : NULL;
    if (next && ++reader->steps > MAX_SCRIPT_LOOKUPS)
        reader_refuse(reader, node, "the script's constants expand to over %d terms", MAX_SCRIPT_LOOKUPS);
    node = next ? reader_resolve(reader, next) : node;
    reader->depth--;
    return node;
}

const char *reader_builtin(Reader *reader, const Node *node)
{
    return module_builtin(reader->cx, reader->module, node);
}

bool reader_calls(Reader *reader, const Node *node, const char *builtins)
{
    return node->kind == NODE_CALL && text_has_word(builtins, reader_builtin(reader, node));
}

bool calls_method(const Node *node, const char *method)
{
    return node->kind == NODE_CALL && node->parts.items[0]->kind == NODE_ATTRIBUTE &&
           !strcmp(node->parts.items[0]->text, method);
}

bool read_arguments(Reader *reader, const Node *call, const char *signature, const Node **given)
{
    Context *cx = reader->cx;
    NameList words = text_words(cx, signature), names = {0};
    for (int i = 0; i < words.count; i++) {
        vec_push(cx, &names, cx_substring(cx, words.items[i], strcspn(words.items[i], "?")));
        given[i] = NULL;
    }
    const char *callee = node_path(cx, call->parts.items[0]);
    for (int i = 1; i < call->parts.count && !cx->failed; i++) {
        const Node *argument = call->parts.items[i];
        int slot = argument->keyword ? names_find(names, argument->keyword) : i - 1;
        if (slot < 0 && !strcmp(argument->keyword, "dtype"))
            continue; /* older releases print the type of every call's result */
        if (slot < 0)
            return reader_refuse(reader, argument, "`%s` has no argument `%s` that Tenon reads%s", callee,
                                 argument->keyword, text_suggest(cx, argument->keyword, names));
        if (slot >= names.count)
            return reader_refuse(reader, argument, "`%s` takes at most %d arguments", callee, names.count);
        if (given[slot])
            return reader_refuse(reader, argument, "`%s` is given its `%s` twice", callee, names.items[slot]);
        given[slot] = node_is_name(argument, "None") ? NULL : argument;
    }
    for (int i = 0; i < words.count && !cx->failed; i++)
        if (!given[i] && !strchr(words.items[i], '?'))
            return reader_refuse(reader, call, "`%s` needs its `%s`", callee, names.items[i]);
    return !cx->failed;
}

NodeList read_list(Reader *reader, const Node *node)
{
    node = reader_resolve(reader, node);
    NodeList one = {0};
    vec_push(reader->cx, &one, node);
    return node->kind == NODE_LIST ? node->parts : one;
}

const char *read_string(Reader *reader, const Node *node)
{
    const Node *string = reader_resolve(reader, node);
    if (string->kind != NODE_STRING)
        reader_refuse(reader, node, "expected a string");
    return reader->cx->failed ? "" : string->text;
}

bool data_type_named(Context *cx, const char *name, DataType *type)
{
    size_t length = strcspn(name, "x");
    char *end = NULL;
    long lanes = name[length] ? strtol(name + length + 1, &end, 10) : 1;
    if ((end && *end) || lanes < 1 || lanes > MAX_LANES)
        return false;
    const char *scalar = cx_substring(cx, name, length);
    for (int i = 0; i < TYPE_INDEX; i++)
        if (!strcmp(!strcmp(scalar, "uint1") ? "bool" : scalar, type_long_name(cx, (Type)i))) {
            *type = (DataType){(Type)i, (int)lanes};
            return true;
        }
    return false;
}

DataType read_data_type(Reader *reader, const Node *maybe_node)
{
    DataType type = {TYPE_F32, 1};
    if (!maybe_node)
        return type;
    const Node *node = reader_resolve(reader, maybe_node);
    const char *name = *reader_builtin(reader, node) ? reader_builtin(reader, node) : read_string(reader, node);
    if (!data_type_named(reader->cx, name, &type))
        reader_refuse(reader, maybe_node,
                      "Tenon has no type `%s`; it has bool, floats of 16 to 64 bits, and integers of 4 to 64 bits",
                      name);
    return type;
}

/* All the others are hints, which cannot change a result. */
void read_annotation(Reader *reader, const Node *key, const Node *value)
{
    const char *name = read_string(reader, key);
    if (!strcmp(name, SPECULATIVE_ATTRIBUTE))
        reader->is_speculative = true;
    const Node *plain = value->kind == NODE_CALL && value->parts.count > 1 ? vec_last(value->parts) : value;
    if (!strcmp(name, "tir.noalias") || !strcmp(name, "tirx.noalias"))
        reader->has_noalias = node_is_name(plain, "True") || (plain->kind == NODE_INT && plain->integer);
    if (!strcmp(name, "global_symbol") && plain->kind == NODE_STRING)
        reader->symbol = plain->text;
    if (!strcmp(name, "pragma_import_llvm"))
        reader_refuse(reader, key, "Tenon writes C, so it cannot take `pragma_import_llvm`; use `pragma_import_c`");
    if (strcmp(name, "pragma_import_c") != 0)
        return;
    const char *source = read_string(reader, reader_calls(reader, value, "StringImm") ? vec_last(value->parts) : value);
    names_add(reader->cx, &reader->imported_c, source);
}

void read_annotations(Reader *reader, const Node *maybe_dict)
{
    const Node *dict = maybe_dict ? reader_resolve(reader, maybe_dict) : NULL;
    if (dict && dict->kind != NODE_DICT)
        reader_refuse(reader, dict, "expected a dictionary");
    for (int i = 0; dict && !reader->cx->failed && i < dict->parts.count; i += 2)
        read_annotation(reader, dict->parts.items[i], dict->parts.items[i + 1]);
}
